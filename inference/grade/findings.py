"""What a grade found, as a kind and fields, and the sentence for each kind.

Code branches on kinds and fields, never on words. The word "exact" is kept for a truth that is.
"""

import math
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from answerkey.inference.errors import listing

type Role = Literal["lead", "error", "tally", "doubt", "limits", "scope", "note", "cause", "remedy"]
type Words = str | Callable[..., str]  # a template or a function, of the finding's fields


def _counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}" if count == 1 else f"{count:,.0f} {noun}s"


def to_error(value: float, error: float) -> float:
    """Rounded at the first digit of its error, if it has one."""
    return round(float(value), -math.floor(math.log10(error))) + 0.0 if 0 < error < math.inf else value


def _figure(value: float, unit: float) -> str:
    """To four digits, or as many more as it takes to show a tenth of the unit."""
    ratio = abs(value / unit) if unit and math.isfinite(unit) and math.isfinite(value) else 0
    return f"{value:.{min(max(4, math.ceil(math.log10(ratio or 1)) + 2), 17)}g}"


def _correlation(value: float) -> str:
    """It is from thousands of true draws, so it is good to about 0.03 (1 − r²), and gets no more digits than that."""
    digits = min(math.floor(-math.log10(0.03 * (1 - value**2) + 1e-9)), 3)
    return f"about {value:z.{digits}f}"


_SPECS: dict[str, Callable[[Any], str]] = {
    "list": listing,
    "share": lambda ratio: f"{100 * ratio:.3g}% of" if ratio < 2 else f"{ratio:.3g} times",
    "transitions": lambda count: _counted(count, "transition"),
    "way": lambda error: "high" if error > 0 else "low",
    "correlation": _correlation,
    "spread": lambda ratio: f"{'widely' if ratio > 1 else 'tightly'} spread, by about {abs(ratio - 1):.0%}",
    "size": lambda error: f"{abs(error):.3g}",
}


class _Formatter(string.Formatter):
    def format_field(self, value: Any, spec: str) -> str:
        return _SPECS[spec](value) if spec in _SPECS else format(value, spec)


def _match(*, moments: bool, joint: bool, exact: bool, tolerance: float, mean: float, sd: float | None) -> str:
    features = ["Means", "spreads", "tails"] if moments else ["Quantiles"]
    if joint:
        features.append("correlations")
    within = f"the tolerance of {tolerance:g}, plus noise" if tolerance else "Monte Carlo error"
    subject = "a mean" if moments else "a centre"
    return (
        f"{listing(features)} match the {'exact posterior' if exact else 'reference'} to within {within}. That rules "
        f"out large errors: an unseen error in {subject} is at most about {mean:.2f} sd"
        + ("." if sd is None else f", and in an sd about {sd:.0%}.")
    )


def _tail(*, name: str, share: float, true: float, edge: float, unit: float, **_: Any) -> str:
    side, share, true = ("at or below", share, true) if true <= 0.5 else ("above", 1 - share, 1 - true)
    return f"{share:.1%} of the draws of {name} lie {side} {_figure(round(edge, 20), unit)}, where {true:.1%} should."


def _pair(name: str, other: str, scored: Sequence[str]) -> str:
    if len(scored) == 2:
        return f"the normal scores of {name} and {other}"
    return " and ".join(f"the normal score of {x}" if x in scored else x for x in (name, other))


def _miscorrelated(*, name: str, other: str, scored: Sequence[str], value: float, true: float, **_: Any) -> str:
    return f"The correlation of {_pair(name, other, scored)} is {value:z.2f}, where it should be {_correlation(true)}."


def _copied(*, name: str, other: str, scored: Sequence[str], true: float, **_: Any) -> str:
    subject = f"The correlation of {_pair(name, other, scored)}" if scored else "Their correlation"
    return (
        f"{name} and {other} rise and fall together in every draw, as if one were copied over the other. "
        f"{subject} should be {_correlation(true)}."
    )


def _stuck_chains(*, chains: list[Any], name: str, still: bool, rest: str) -> str:
    subject = f"Chain {chains[0]} is" if len(chains) == 1 else f"Chains {listing(chains)} are"
    how = f"stuck, and {name} barely moves there" if still else f"stuck away from the others, most plainly in {name}"
    others = "agree with the truth" if rest == "agrees" else "show no error, but are too few to vouch for"
    return f"{subject} {how}. The other draws {others}."


def graded_figures(*, count: int, by_median: Sequence[str] = (), by_mean_alone: Sequence[str] = (), **_: Any) -> str:
    """What a test of equivalence held to the truth, of so many scalars."""
    if len(by_mean_alone) == count:
        return "mean"
    centre = "median" if len(by_median) == count else "mean or median" if by_median else "mean"
    return f"{centre} and the 95% interval"


def _within(*, count: int, name: str, figure: str, most: float, tolerance: float, **graded: Any) -> str:
    subject = name if count == 1 else f"each of the {count:,} quantities"
    figures = graded_figures(count=count, **graded)
    verb = "is" if len(graded.get("by_mean_alone", ())) == count else "are"
    closest = figure if count == 1 else f"{figure} of {name}"
    return (
        f"The {figures} of {subject} {verb} within the tolerance. The closest call is the {closest}, "
        f"which is off by at most {most:.2g}, where {tolerance:.3g} is allowed."
    )


def _undecided(
    *, name: str, figure: str, error: float, most: float, tolerance: float, draws: int | None, **_: Any
) -> str:
    reach = f"up to {most:.3g}" if math.isfinite(most) else "any amount"
    more = f"About {draws:,} draws in all would" if draws else "It may be that no number of draws would"
    return (
        f"The {figure} of {name} is off by {abs(error):.2g} in these draws, and may be off by {reach}, where the "
        f"tolerance is {tolerance:.3g}. {more} settle it."
    )


def _tally(*, count: int, total: int, free: bool) -> str:
    subject = "both" if count == total == 2 else "all" if count == total else f"{count:,}"
    verb = "are" if count > 1 else "is"
    return f"Of the {total:,} {'unknowns' if free else 'quantities'} graded, {subject} {verb} wrong."


def _independence(*, name: str, other: str, true: float, narrow: bool) -> str:
    lost = f"The fit treats {name} and {other} as independent, but their correlation is {_correlation(true)}."
    if not narrow:
        return lost
    return f"{lost} Without it, the fit can avoid improbable pairs of values only by making {name} too narrow."


def _missed_mode(
    *, count: int, place: Mapping[str, tuple[float, float]], mass: float, share: float, absent: int
) -> str:
    near = ", ".join(f"{name} = {_figure(*x)}" for name, x in place.items())
    fault = f", and {absent} of the chains all but never go there" if absent else f" but {share:.0%} of the draws"
    return f"The posterior has {count} modes. The one near {near} holds {mass:.0%} of the mass{fault}."


def _optimiser(*, kl_optimiser: float | None, kl_family: float | None, enough: bool) -> str:
    if kl_optimiser is None:
        return "The optimiser did not converge."
    short = f"The optimiser did not converge: it stopped {kl_optimiser:,.2f} nats short of its family's best fit"
    return f"{short}." if enough else f"{short}, which is itself {kl_family:,.2f} nats from the truth."


def _gap(*, other: str, name: str, shift: float, low: float, high: float) -> str:
    spread = " to ".join(dict.fromkeys([f"{low:.0%}", f"{high:.0%}"]))
    return (
        f"Its means are up to {shift:.2g} sds from those of {other} (at {name}), and its sds are {spread} of that "
        "fit's. Either may be the wrong one."
    )


_WORDS: dict[Role, dict[str, Words]] = {
    "lead": {
        "unconverged": "The optimiser did not converge.",
        "stopped close": "The optimiser did not converge, but it stopped close enough for what is graded here.",
        "match": _match,
        "hidden": "No error stands out from the Monte Carlo noise, but these draws could hide one.",
        "unmixed": "The chains have not mixed, so these draws are too poor to grade.",
        "open": "These draws cannot show whether the fit is within the tolerance.",
        "within": _within,
        "objections": lambda objections: f"ArviZ objects: {', '.join(objections)}.",
        "no objection": "ArviZ's diagnostics raise no objection, which is no proof.",
    },
    "error": {
        "not finite": "The draws of {names:list} hold NaN or infinite values.",
        "not whole": "The draws of {names:list} are not whole numbers, but the model's are.",
        "outside": "In {count:,} of {total:,} draws, {factor} lies outside its support.",
        "impossible": "In {count:,} of {total:,} draws, {names:list} make {factor} impossible: its density is zero.",
        "copied": _copied,
        "detached": "The draws of {names:list} are not what the model computes from the other variables of each draw.",
        "mean": "The mean of {name} is {error:size} posterior sds too {error:way}: {against}.",
        "sd": "The sd of {name} is {ratio:share} the true one: {against}.",
        "location": "The draws of {name} lie too {error:way}, by about {size:.2g} sds: median {against}.",
        "spread": "The draws of {name} are too {ratio:spread}.",
        "share": _tail,
        "correlation": _miscorrelated,
        "density": "The draws' joint log density is off, so the variables do not move together as they should.",
        "evidence": "The log evidence that came with the draws is {estimate:.2f}, where it should be {true:.2f}.",
        "beyond": "The {figure} of {name} is {error:size} too {error:way}, where the tolerance is {tolerance:.3g}: "
        "{against}.",
    },
    "tally": {"tally": _tally},
    "doubt": {
        "short": "Each chain has only {draws} draws.",
        "still": "The draws of {names:list} never move, though the posterior does: the sampler is stuck.",
        "ess": "The bulk ESS of {name} is {ess:.0f}, below {least}.",
        "pooled": "The draws come from a truth's finite pool, and are worth {ess:.0f} independent ones, below {least}.",
        "rough": "With the truth's own error, the comparison of {name} is worth {ess:.0f} draws, below {least}.",
        "r_hat": "R-hat of {name} is {r_hat:.2f}: the chains disagree, and may be stuck or in different modes.",
        "undecided": _undecided,
        "truth too rough": "The true {figure} of {name} is too uncertain for a tolerance of {tolerance:.3g}.",
        "wild": "A few wild draws of {names:list} pull its moments far off. Look for them in the trace.",
    },
    "limits": {
        "unseen": "Smaller errors are not ruled out, nor are errors beyond the outer {tail:.0%} of each tail.",
        "diverged": "{count:transitions} diverged, so the sampler may have missed a small part of the posterior.",
        "tie": "The {figure} of {name} is {against}, but in the truth those two are all but tied for it.",
        "by median": "The median of {names:list} was graded in place of the mean, which rare values drive.",
        "mean is noise": "The mean of {name} is {error:size} sds too {error:way}, but noise could explain that much.",
        "sd is noise": "The sd of {name} is {ratio:share} the true one, but noise could explain that much.",
        "mean is close": "The mean of {name} is {error:size} sds too {error:way}: over the tolerance, but not clearly.",
        "sd is close": "The sd of {name} is {ratio:share} the true one: over the tolerance, but not clearly.",
        "sd untested": "The sd of {name} is {ratio:share} the true one, but rare values drive it, so these draws "
        "cannot test it. Its quantiles were tested instead: do not rely on its sd.",
    },
    "scope": {
        "named": "This verdict is about {names:list} alone.",
        "good enough": "This verdict is about {names:list} alone. The fit as a whole differs from the truth, in "
        "{others:list}, yet it is good enough for that.",
        "sound parts": "No error was found in {names:list}. If only that matters, use `var_names` or `check --var`.",
        "relabelled": "With the components sorted by {name}, what does not depend on their labels is graded {verdict}"
        "{detail}",
        "long run": "The reference is MCMC too, so a fault that it shares with this fit would go unseen.",
        "unread constraint": "The draws were not checked against the constraint that a transform puts on {name}, "
        "because {why}.",
        "unusable factor": "Some draws have no density under {names:list}, but neither have some true draws, as "
        "happens by underflow. Whether those draws are possible was not checked.",
        "rounded": "The draws of {name} are rounded to steps of {step:g}, so errors of up to {tolerance:g} sd were "
        "forgiven, and the joint density was not tested. Save more digits for a stricter test.",
        "censored": "These draws of {names:list} cannot resolve values below about {least:g}, so such values were only "
        "counted, and the joint density was not tested.",
        "not recomputed": "Whether {name} belongs to the other variables of each draw was not checked, because {why}.",
    },
    "note": {
        "approximation": "These draws are of an approximation ({words}), which is never quite right, and were graded "
        "with no tolerance. To forgive what answerkey forgives its own, give `tolerance={usual}`.",
        "no model": "A saved truth has no model, so the joint density and the support were not tested.",
        "no density": "The joint log density was not tested, as it is not finite at every draw or every true draw.",
        "elbo too high": "The ELBO that came with the draws, {elbo:.2f}, is above the true log normaliser, {true:.2f}. "
        "It may be another model's, so no KL divergence is given.",
        "left out": "The Deterministic {name} was not graded: {why}",
        "thinned": "Of the Deterministic {name}, {count:,} of {total:,} scalars were graded.",
        "evidence agrees": "The log evidence that came with the draws, {estimate:.2f}, is within {allowed:.2f} of "
        "the true {true:.2f}.",
        "evidence aside": "The log evidence that came with the draws is {estimate:.2f}, not {true:.2f}.",
        "evidence untested": "The log evidence that came with the draws was not tested, as the true one is unknown.",
        "neck reached": "The draws reach the neck of the funnel in {child}: {share:.1%} have {name} {side} "
        "{edge:.3g}, where about {true:.0%} should.",
        "gap": _gap,
    },
    "cause": {
        "miscomputed": "{name} is not what the model computes from the other variables of the same draw.",
        "swapped": "The labels of {names:list} can swap, so the posterior has mirror images, and the draws do not "
        "visit them evenly.",
        "stuck chains": _stuck_chains,
        "missed mode": _missed_mode,
        "funnel": "The posterior is a funnel: {child} narrows where {name} is {side} {edge:.3g}. That neck holds "
        "about {true:.0%} of the mass and {share:.1%} of the draws.",
        "divergences": "{count:transitions} diverged, which can keep a sampler out of some regions.",
        "ridge": "{name} and {other} have a correlation of {true:correlation}, and the chains move slowly along it.",
        "optimiser": _optimiser,
        "independence": _independence,
        "skewed": "The fit is a Gaussian on the unconstrained scale, where {name} is skewed to the {side}.",
        "tails": "The fit is a Gaussian on the unconstrained scale, where {name} has {way} tails than that.",
        "joint": "The marginals look right but the joint does not.",
        "jacobian": "The draws are off just as they would be without the Jacobians of the transforms of {names:list}.",
        "no prior": "The draws are off just as they would be without the prior of {names:list}.",
        "either": "They cannot show which of the two it is.",
        "other data": "The draws record other values of {name} than this model has observed.",
        "unknown": "The draws show no cause: no stuck chain, divergence, funnel or missed mode.",
    },
    "remedy": {"remedy": "{remedy}"},
}


@dataclass(frozen=True)
class Finding:
    """One thing that a grade found. `str` gives its sentence.

    Attributes
    ----------
    kind : str
        Such as "mean", "sd", "r_hat" or "funnel".
    fields : mapping
        The names and numbers in its sentence. A mean's ``error`` is in posterior sds.
    role : str
        "lead", "error", "tally", "doubt", "limits", "scope", "note", "cause" or "remedy".

    Examples
    --------
    >>> import answerkey as ak
    >>> import numpy as np
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[2.0])
    >>> shifted = np.random.default_rng(0).normal(2, 0.5**0.5, size=(4, 1000))
    >>> first = ak.grade({"mu": shifted}, ak.exact(model)).findings[0]
    >>> first.kind, first.role, first.fields["name"]
    ('mean', 'error', 'mu')
    """

    kind: str
    fields: Mapping[str, Any]

    @property
    def role(self) -> Role:
        return next(role for role, kinds in _WORDS.items() if self.kind in kinds)

    def __str__(self) -> str:
        words, fields = _WORDS[self.role][self.kind], dict(self.fields)
        if not isinstance(words, str):
            return words(**fields)
        if "{against}" in words:  # with the digits that tell the two apart
            value, true = fields["value"], to_error(fields["true"], fields["true_error"])
            fields["against"] = f"{_figure(value, value - true)} against {_figure(true, value - true)}"
        return _Formatter().format(words, **fields)

    @property
    def likewise(self) -> str:
        """How many more errors there are on the same topic."""
        unit = "pair" if self.kind in ("correlation", "copied") else "scalar"
        return f" Likewise {_counted(count, f'other {unit}')}." if (count := self.fields.get("more")) else ""


def found(kind: str, /, **fields: Any) -> Finding:
    return Finding(kind, fields)
