"""The rule that turns significance tests and diagnostics into a verdict, with the findings that bear it out.

`differs`: a test rejects, or some draws are impossible. `inconclusive`: no test rejects, but the tests have too little
power or cannot be trusted, as when the ESS is low or R-hat is high. `agrees`: neither. A test that fails to reject
proves nothing by itself, so `agrees` also states the size of error that the tests would usually have caught.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import FIT_ESS, FIT_RHAT, WILD_MEAN, WILD_SD
from answerkey.inference.grade.diagnostics import LEAST_DRAWS, Sample
from answerkey.inference.grade.expected import CUTS, DRAWS, VAST, Expected
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.layout import Quantity
from answerkey.inference.grade.result import Grade
from answerkey.inference.grade.significance import Densities, Rejection, iqr, rejections, sd_is_tested

_UNSEEN = 6.0  # standard errors, at which an error is usually caught: 0.3 sd at an ESS of 400
_SHOULD_HAVE_MOVED = 7  # draws expected in other bins: constant draws then have a chance of about exp(−7)
_SHOULD_HAVE_PARTED = 30  # the same for two scalars in lockstep, of which there are very many pairs
_STRIKING = 0.1  # an error in sds, or in an sd, that a reader would not expect beside `agrees`
_AMPLE_ESS = 1000  # to aim for, so that a second run clears the least even if it mixes half as well
_LEADS = {"unmixed": {"still", "r_hat"}, "open": {"undecided", "truth too rough"}}  # by the kinds of doubt
_TOPICS = {"mean": "centre", "location": "centre", "sd": "width", "spread": "width"}


@dataclass(frozen=True)
class Assessment:
    truth: Expected
    sample: Sample
    tolerance: float
    truth_ess: float  # the effective sample size of a sampled truth; infinite for an exact one
    exact: bool
    densities: Densities | None = None
    known: Sequence[Finding] = ()  # by other means: errors, and checks that could not be made

    @cached_property
    def table(self) -> pd.DataFrame:
        return self._table()

    def _table(self) -> pd.DataFrame:
        truth, table = self.truth, self.sample.table.set_axis(list(self.truth.labels))
        unit = np.where(truth.has_sd, truth.sd, np.nan)
        table.insert(0, "exact_mean", truth.mean)
        table.insert(1, "exact_sd", truth.sd)
        table.insert(4, "mean_error", (table["mean"] - truth.mean) / unit)
        table.insert(5, "sd_ratio", table["sd"] / unit)
        named = {name for x in self.errors for name in x.fields.get("names", ())}
        missed = [i for rejection in self.rejections if rejection.kind != "density" for i in rejection.scalars]
        table["differs"] = table.index.isin(named) | np.isin(np.arange(len(table)), missed)
        return table

    @cached_property
    def rejections(self) -> list[Rejection]:
        if untestable(self.truth, self.sample.values) or self.sample.values.shape[1] < LEAST_DRAWS:
            return []
        return rejections(self.truth, self.sample, self.tolerance, self.truth_ess, self.densities)

    @cached_property
    def errors(self) -> list[Finding]:
        if broken := untestable(self.truth, self.sample.values):
            return broken
        known = [x for x in self.known if x.role == "error"]
        described = sorted(_describe(self.rejections, self.truth, self.sample.values), key=lambda x: -x.fields["size"])
        return [*known, *_copies(self.truth, self.sample), *described]

    def faults(self, quantity: Quantity) -> bool:
        """Whether any of its scalars differs."""
        return bool(self.table["differs"][quantity.labels].any())

    @cached_property
    def _sizes(self) -> Array:
        """The ESS of each scalar's comparison, which combines the variances of the fit and of the truth."""
        noise = np.where(np.isfinite(self.truth.mean), self.truth.mean_noise, self.truth.noise)
        return 1 / (1 / self.sample.sizes + noise)

    def _mixing(self, least: int) -> list[Finding]:
        """Signs that the draws have not covered the posterior, the gravest first."""
        sample, table, names, bins = self.sample, self.sample.table, self.truth.labels, self.truth.bins
        if sample.values.shape[1] < LEAST_DRAWS:
            return [found("short", draws=sample.values.shape[1])]
        doubts = []
        elsewhere = 1 - bins.chances[bins.index(sample.values[0, 0]), np.arange(len(names))]
        still = (np.ptp(sample.values, axis=(0, 1)) == 0) & (elsewhere * sample.count > _SHOULD_HAVE_MOVED)
        still &= self.truth.sd != 0
        if still.any() and not sample.independent:
            doubts.append(found("still", names=list(names[still])))
        if not sample.independent and table["r_hat"].max() > FIT_RHAT:
            doubts.append(found("r_hat", name=names[table["r_hat"].idxmax()], r_hat=table["r_hat"].max()))
        if sample.sizes.min() < least:
            kind = "pooled" if sample.pool_ess < sample.count else "ess"
            doubts.append(found(kind, name=names[sample.sizes.argmin()], ess=sample.sizes.min(), least=least))
        return doubts

    @cached_property
    def shortfall(self) -> float:
        """How many times more draws would settle the verdict."""
        return max(2.0, _AMPLE_ESS / float(self.sample.sizes.min()))

    @cached_property
    def doubts(self) -> list[Finding]:
        """Why draws in which no error was found still cannot be said to agree."""
        doubts = self._mixing(FIT_ESS)
        table, names, sizes = self.table, self.truth.labels, self._sizes
        if sizes.min() < FIT_ESS <= self.sample.sizes.min() and self.sample.values.shape[1] >= LEAST_DRAWS:
            doubts.append(found("rough", name=names[sizes.argmin()], ess=sizes.min(), least=FIT_ESS))
        wild = table["mean_error"].abs() > self.tolerance + WILD_MEAN
        wild |= table["sd_ratio"] > self.tolerance + WILD_SD
        return doubts or ([found("wild", names=list(names[wild]))] if wild.any() else [])

    @property
    def verdict(self) -> str:
        return "differs" if self.errors else "inconclusive" if self.doubts else "agrees"

    @property
    def findings(self) -> list[Finding]:
        unchecked = [x for x in self.known if x.role != "error"]
        if self.errors:
            wrong, total = int(self.table["differs"].sum()), len(self.table)
            tally = found("tally", count=wrong, total=total, free=self.truth.free.all())
            stuck = [x for x in self.doubts if x.kind == "still"]
            return [*self.errors, *([tally] if wrong and total > 1 else []), *stuck, *unchecked]
        if not self.doubts:
            return [*self._assurance(), *unchecked]
        kinds = {x.kind for x in self.doubts}
        lead = next((lead for lead, reasons in _LEADS.items() if kinds & reasons), "hidden")
        return [found(lead), *self.doubts, *unchecked]

    def grade(self, findings: list[Finding], figures: dict[str, float], **details: Any) -> Grade:
        draws, true = self.sample.values, self.truth.draws
        return Grade(self.verdict, findings, self.table, figures, draws, true, self.tolerance, **details)

    def _assurance(self) -> Iterator[Finding]:
        """What `agrees` rules out, what it does not, and why any large error in the table is not significant."""
        truth, table, tolerance = self.truth, self.table, self.tolerance
        tested = sd_is_tested(truth, self.sample)
        own = (table["mcse_sd"] / table["sd"]).fillna(np.sqrt(0.5 / self.sample.count))
        errors = np.hypot(own * np.sqrt(self.sample.count / self.sample.max_ess), truth.sd_noise**0.5)
        yield found(
            "match",
            moments=bool(np.isfinite(truth.mean).all()),
            joint=bool(self.sample.paired.sum() > 1),
            exact=self.exact,
            tolerance=tolerance,
            mean=tolerance + _UNSEEN / np.sqrt(self._sizes.min()),
            sd=tolerance + _UNSEEN * errors[tested].max() if tested.any() else None,
        )
        yield found("unseen", tail=special.ndtr(CUTS[3]))
        striking, why = max(tolerance, _STRIKING), "close" if tolerance >= _STRIKING else "noise"
        if (means := table["mean_error"].abs()).max() > striking:
            yield found(f"mean is {why}", name=means.idxmax(), error=table["mean_error"][means.idxmax()])
        for kind, rows in ((f"sd is {why}", tested), ("sd untested", ~tested)):
            if (gaps := (table["sd_ratio"][rows] - 1).abs()).max() > striking:
                yield found(kind, name=gaps.idxmax(), ratio=table["sd_ratio"][gaps.idxmax()])


def untestable(truth: Expected, draws: Array) -> list[Finding]:
    """Draws on which no test can be run. An infinity is in order where true draws may overflow too."""
    broken = ~np.isfinite(draws).all(axis=(0, 1))
    if broken.any():
        vast = np.abs(truth.draws).max(axis=0) > VAST
        broken &= ~vast | np.isnan(draws).any(axis=(0, 1))
    if broken.any():
        return [found("not finite", names=list(truth.labels[broken]))]
    whole = np.flatnonzero(truth.discrete & truth.free)
    broken = whole[(draws[:, :, whole] != np.round(draws[:, :, whole])).any(axis=(0, 1))]
    return [found("not whole", names=list(truth.labels[broken]))] if len(broken) else []


def _copies(truth: Expected, sample: Sample) -> list[Finding]:
    """Scalars that go up and down together at every step, where true draws often part. Unlike the correlations, this
    covers every pair, at the cost of one look at each scalar."""
    draws, first, pairs = sample.values, dict[bytes, int](), []
    before, after = draws[:, :-1], draws[:, 1:]
    rises, falls = (np.packbits(np.concatenate(x), axis=0) for x in (after > before, after < before))
    for i in np.flatnonzero(rises.any(axis=0) & (truth.sd != 0)).tolist():
        if (j := first.setdefault(rises[:, i].tobytes() + falls[:, i].tobytes(), i)) != i:
            steps = np.sign(np.diff(truth.draws[:DRAWS, [i, j]], axis=0))
            moved = np.unpackbits(rises[:, i] | falls[:, i]).mean()
            if min((steps[:, 0] != steps[:, 1]).mean(), moved) * sample.sizes[i] > _SHOULD_HAVE_PARTED:
                pairs.append([j, i])
    if not pairs:
        return []
    pair, names = pairs[0], list(truth.labels[np.unique(pairs)])
    true = np.corrcoef(np.where(truth.light_tailed[pair], truth.draws[:, pair], truth.scores[:, pair]).T)[0, 1]
    fields = {"name": truth.labels[pair[0]], **_pair_fields(truth, pair), "true": round(true, 2) + 0.0}
    return [found("copied", **fields, names=names, more=len(pairs) - 1)]


def _pair_fields(truth: Expected, pair: Sequence[int]) -> dict[str, Any]:
    """The second scalar, and those whose normal scores were correlated: their own correlation may be far from that.

    With two values it is the same, since the score is then a linear function.
    """
    scored = [truth.labels[i] for i in pair if not truth.light_tailed[i] and len(np.unique(truth.draws[:, i])) > 2]
    return {"other": truth.labels[pair[1]], "scored": scored}


def _describe(missed: Sequence[Rejection], truth: Expected, draws: Array) -> Iterator[Finding]:
    """The worst rejection on each topic, and how many others there are."""
    topics: dict[str, list[Rejection]] = {}
    for rejection in missed:
        topics.setdefault(_TOPICS.get(rejection.kind, rejection.kind), []).append(rejection)
    for group in topics.values():
        rejection = max(group, key=lambda x: (x.kind in ("mean", "sd"), _distance(x)))
        i, fields = rejection.scalars[0], dict[str, object](value=rejection.found, true=rejection.expected)
        match rejection.kind:
            case "mean":
                fields = {"error": rejection.found, "value": draws[:, :, i].mean(), "true": truth.mean[i]}
                fields["true_error"] = truth.sd[i] * np.sqrt(truth.mean_noise[i])
            case "sd":
                fields = {"ratio": rejection.found, "value": rejection.found * truth.sd[i], "true": truth.sd[i]}
                fields["true_error"] = truth.sd[i] * np.sqrt(truth.sd_noise[i])
            case "location":
                step = min(np.sqrt(1 / len(truth.draws) + truth.noise[i]), 1) / 2  # the error of the median's level
                low, true, high = np.quantile(truth.draws[:, i], [0.5 - step, 0.5, 0.5 + step])
                fields = {"value": np.median(draws[:, :, i]), "true": true, "true_error": (high - low) / 2}
                fields["error"] = rejection.found - rejection.expected
            case "spread":
                fields = {"ratio": np.sqrt(np.divide(rejection.found, rejection.expected))}
            case "share":
                fields = {"share": rejection.found, "true": rejection.expected, "edge": rejection.edge}
                fields["unit"] = float(iqr(truth.draws[:, i]))
            case "correlation":
                fields |= _pair_fields(truth, rejection.scalars)
        more, size = len({x.scalars for x in group}) - 1, _distance(rejection)
        yield found(rejection.kind, name=truth.labels[i], more=more, size=size, **fields)


def _distance(rejection: Rejection) -> float:
    """Roughly how many sds an error moves the ends of an interval by. The indirect signs of one count for less."""
    found, true = rejection.found, rejection.expected
    if rejection.kind in ("sd", "spread"):
        ratio = np.divide(found, true) ** (1 if rejection.kind == "sd" else 0.5)
        return float(2 * abs(ratio - 1))
    return 0.0 if rejection.kind == "density" else abs(found - true)
