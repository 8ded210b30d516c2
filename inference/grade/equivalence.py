"""Tests of equivalence: are a quantity's mean, and both ends of its 95% interval, within a tolerance of the true ones?

The error of each figure gets a confidence interval. A mean's is normal, on its effective sample size (ESS). A
quantile's lies between two order statistics, by the binomial law on the ESS of its indicator, so it needs no density.
The truth's own standard error is added to each side in quadrature.

`agrees` takes two one-sided tests of each figure (Lauzon and Caffo 2009). All must pass, so a fit with any figure at
or beyond its tolerance passes with a chance of at most YES_LEVEL, with no correction for their number. `differs` needs
only one figure outside, so those tests share GRADE_LEVEL by Bonferroni's correction.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import (
    DRAWS_ROUNDING,
    ESS_CAP,
    ESS_DISCOUNT,
    GRADE_LEVEL,
    TOLERANCE_ESS,
    YES_LEVEL,
)
from answerkey.inference.grade import diagnostics
from answerkey.inference.grade.assessment import Assessment, untestable
from answerkey.inference.grade.diagnostics import LEAST_DRAWS
from answerkey.inference.grade.expected import Expected
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.result import round_up
from answerkey.inference.grade.significance import Rejection
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.pool import DISCRETE_UNIT
from answerkey.inference.query.estimates import FIGURES, Summaries

_LEVELS = np.array([[0.5], [0.025], [0.975]])  # the median stands in for a mean that has no standard error
_SLACK = 0.005  # a count's quantile jumps, so any value that is a true quantile within this of the level is right
_UNSETTLED = 0.05  # the chance that the number of draws asked for still leaves some figure undecided
_JUMP = 4  # times the draws, to settle a count's quantile, whose error does not shrink smoothly
_NORMAL_WIDTH, _NORMAL_END = 3.92, 2.67  # sds: a normal 95% interval, and the standard error of an end times √n


@dataclass(frozen=True)
class Margins:
    """What the draws are held to. Arrays are (figure, scalar), where the figures are the centre and the two ends."""

    tolerance: Array  # of each scalar
    unit: Array  # its sd; or without one, that of a normal with the same interval
    by_median: Array
    tested: Array
    true: Array
    lowest: Array  # of the values that count as true
    highest: Array
    error: Array  # the truth's standard error

    @classmethod
    def of(cls, true: Summaries, expected: Expected, tolerance: Array | float) -> "Margins":
        """An array gives each scalar's tolerance in its own units, and a number gives all of them in sds."""
        by_median, discrete = ~np.isfinite(true["mean"] + true["sd"]), expected.discrete
        ends = [FIGURES.index("lower"), FIGURES.index("upper")]
        values, error = (
            np.vstack([np.where(by_median, x[FIGURES.index("median")], x[FIGURES.index("mean")]), x[ends]])
            for x in (true.values, true.errors)
        )
        unit = np.where(by_median, (values[2] - values[1]) / _NORMAL_WIDTH, true["sd"])
        if not isinstance(tolerance, np.ndarray):
            tolerance = tolerance * np.maximum(unit, DISCRETE_UNIT * discrete)
            tolerance = np.where(expected.sd == 0, DRAWS_ROUNDING * np.maximum(np.abs(values[0]), 1), tolerance)
        jumps = discrete & np.vstack([by_median, np.ones((2, len(unit)), bool)])
        low, high = (
            np.quantile(expected.draws, _LEVELS[:, 0] + x, 0, method="inverted_cdf") for x in (-_SLACK, _SLACK)
        )
        lowest, highest = np.where(jumps, np.fmin(low, values), values), np.where(jumps, np.fmax(high, values), values)
        # The mean of an event, or of any quantity with two values, says all that there is to say.
        extreme = (expected.draws == expected.draws.min(axis=0)) | (expected.draws == expected.draws.max(axis=0))
        tested = np.vstack([np.ones(len(unit), bool), *[by_median | ~extreme.all(axis=0)] * 2])
        return cls(tolerance, unit, by_median, tested, values, lowest, highest, np.where(jumps, 0, error))


@dataclass(frozen=True)
class Equivalence(Assessment):
    margins: Margins = field(kw_only=True)

    @cached_property
    def table(self) -> pd.DataFrame:
        (_, lower, upper), (_, exact_lower, exact_upper) = self._estimates, self.margins.true
        ends = {"lower": lower, "upper": upper, "exact_lower": exact_lower, "exact_upper": exact_upper}
        return self._table().assign(**ends, tolerance=self.margins.tolerance)

    @cached_property
    def _ranked(self) -> Array:
        return np.sort(np.concatenate(self.sample.values), axis=0)

    def _quantiles(self, levels: Array) -> Array:
        """Infinite at a level outside (0, 1), where the draws set no limit."""
        rows = np.clip(levels * len(self._ranked), 0, len(self._ranked) - 1).astype(int)
        values = self._ranked[rows, np.arange(self._ranked.shape[1])]
        return np.where(levels < 0, -np.inf, np.where(levels > 1, np.inf, values))

    @cached_property
    def _estimates(self) -> Array:
        estimates = self._quantiles(_LEVELS)
        estimates[0] = np.where(self.margins.by_median, estimates[0], self._ranked.mean(axis=0))
        return estimates

    @cached_property
    def _counts(self) -> Array:
        """Each figure's ESS."""
        sample = self.sample
        if sample.independent:
            return np.full(self._estimates.shape, sample.max_ess)
        series = [(sample.values <= x).astype(float) for x in self._estimates]
        series[0] = np.where(self.margins.by_median, series[0], sample.values)
        sizes = np.fmin([diagnostics.ess(x) for x in series], ESS_CAP * sample.sizes)
        return np.asarray(np.maximum(ESS_DISCOUNT * sizes, 1))

    def _reach(self, level: float) -> Array:
        """How far below and above each estimate the fit's own figure may lie, at this one-sided level."""
        counts = self._counts.round()
        ranks = stats.binom.ppf(level, counts, _LEVELS) - 0.5, stats.binom.isf(level, counts, _LEVELS) + 0.5
        reach = np.abs([self._quantiles(rank / counts) - self._estimates for rank in ranks])
        spread = np.maximum(self._ranked.std(axis=0), self.margins.unit) / np.sqrt(self._counts[0])
        reach[:, 0] = np.where(self.margins.by_median, reach[:, 0], stats.norm.isf(level) * spread)
        return np.asarray(reach)

    def _bounds(self, level: float) -> tuple[Array, Array]:
        """The least and the most that each figure can be off by. A sampled truth's error is from a few replicates."""
        margins = self.margins
        below, above = np.hypot(self._reach(level), stats.t.isf(level, REPLICATES - 1) * margins.error)
        low, high = self._estimates - below, self._estimates + above
        least = np.maximum(low - margins.highest, margins.lowest - high).clip(0)
        most = np.maximum(high - margins.highest, margins.lowest - low).clip(0)
        return np.where(margins.tested, least, 0), np.where(margins.tested, np.nan_to_num(most, nan=np.inf), 0)

    @cached_property
    def _no(self) -> float:
        return GRADE_LEVEL / 2 / int(self.margins.tested.sum())

    def _fields(self, shares: Array) -> dict[str, Any]:
        """Of the figure with the largest of these."""
        row, i = np.unravel_index(shares.argmax(), shares.shape)
        value, true = self._estimates[row, i], self.margins.true[row, i]
        figure = ("median" if self.margins.by_median[i] else "mean", "2.5% point", "97.5% point")[row]
        fields = {"name": self.truth.labels[i], "figure": figure, "value": value, "true": true, "error": value - true}
        fields["true_error"] = self.margins.error[row, i]
        return fields | {"tolerance": self.margins.tolerance[i], "most": self._bounds(YES_LEVEL)[1][row, i]}

    @cached_property
    def rejections(self) -> list[Rejection]:
        return []

    @cached_property
    def errors(self) -> list[Finding]:
        if broken := untestable(self.truth, self.sample.values):
            return broken
        if self.sample.values.shape[1] < LEAST_DRAWS:
            return []
        outside = self._bounds(self._no)[0] > self.margins.tolerance
        shares = np.where(outside, np.abs(self._estimates - self.margins.true) / self.margins.tolerance, 0)
        names = list(self.truth.labels[outside.any(axis=0)])
        return [found("beyond", **self._fields(shares), names=names)] if names else []

    @cached_property
    def doubts(self) -> list[Finding]:
        doubts = self._mixing(TOLERANCE_ESS)
        if any(x.kind == "short" for x in doubts):
            return doubts
        shares = self._bounds(YES_LEVEL)[1] / self.margins.tolerance
        if (shares > 1).any():
            blur = np.where(self.margins.tested, stats.t.isf(YES_LEVEL, REPLICATES - 1) * self.margins.error, 0)
            rough = blur / self.margins.tolerance
            if rough.max() >= 1:
                return [*doubts, found("truth too rough", **self._fields(rough))]
            chains, length = self.sample.values.shape[:2]
            count = chains * round_up(length * self.shortfall) if self.shortfall < np.inf else None
            doubts.append(found("undecided", **self._fields(shares), draws=count))
        return doubts

    @cached_property
    def shortfall(self) -> float:
        """Infinite if no number would do, as when an error is just at the tolerance.

        An error that has not been shown to exist is taken to be zero, and any other to be as estimated.
        """
        margins, z_yes, z_no = self.margins, stats.norm.isf(YES_LEVEL), stats.norm.isf(self._no)
        own = self._reach(YES_LEVEL).mean(axis=0) / z_yes
        own = np.where(np.isfinite(own), own, _NORMAL_END * margins.unit / np.sqrt(self._counts))
        error = np.where(self._bounds(self._no)[0] > 0, np.abs(self._estimates - margins.true), 0)
        z = np.where(error < margins.tolerance, z_yes, z_no) + stats.norm.isf(_UNSETTLED / 2 / margins.tested.sum())
        room = ((margins.tolerance - error) / z) ** 2 - margins.error**2
        factors = np.where(margins.tested, np.where(room > 0, own**2 / room, np.inf), 0)
        factors[1:] = np.where(self.truth.discrete, np.minimum(factors[1:], _JUMP), factors[1:])
        outside = factors[margins.tested & (error > margins.tolerance)].min(initial=np.inf)  # one such would settle it
        return float(max(2, min(factors.max(), outside), 2 * TOLERANCE_ESS / self.sample.sizes.min()))

    @cached_property
    def by_scalar(self) -> pd.DataFrame:
        """Each scalar's largest gap from the truth, in its sds, and its own verdict."""
        margins = self.margins
        gaps = np.maximum(self._estimates - margins.highest, margins.lowest - self._estimates).clip(0)
        unit = np.maximum(margins.unit, DISCRETE_UNIT * self.truth.discrete)
        gap = np.where(margins.tested, gaps, 0).max(axis=0) / np.where(unit > 0, unit, np.inf)
        trusted = not (untestable(self.truth, self.sample.values) or self._mixing(TOLERANCE_ESS))
        inside = trusted and (self._bounds(YES_LEVEL)[1] <= margins.tolerance).all(axis=0)
        verdict = np.where(self.table["differs"], "differs", np.where(inside, "agrees", "inconclusive"))
        return pd.DataFrame({"gap": gap, "verdict": verdict}, self.table.index)

    def _assurance(self) -> Iterator[Finding]:
        shares = self._bounds(YES_LEVEL)[1] / self.margins.tolerance
        by_median, by_mean_alone = self.margins.by_median, ~self.margins.tested[1]
        graded = {
            "by_median": list(self.truth.labels[by_median]),
            "by_mean_alone": list(self.truth.labels[by_mean_alone]),
        }
        yield found("within", **self._fields(shares), count=len(self.truth.labels), **graded)
        gaps = self.margins.tested * np.abs(self._estimates - self.margins.true) / self.margins.tolerance
        if gaps.max() > 1:
            yield found("tie", **self._fields(gaps))
        if self.margins.by_median.any():
            yield found("by median", names=list(self.truth.labels[self.margins.by_median]))
