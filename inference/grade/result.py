"""A grade, as users see it, and its remedy: one record gives the words, and the fit that `recommend` makes next."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.notebook import Shown
from answerkey.inference.errors import listing
from answerkey.inference.fit.registry import Recipe
from answerkey.inference.grade.findings import Finding, Role, found

_CHANGES: dict[str, Callable[[Any], str]] = {
    "non_centred": lambda names: f"make {listing(names)} non-centred",
    "target_accept": "raise target_accept to {}".format,
    "tune": "tune for {:,} steps".format,
    "draws": "take {:,} draws in each chain".format,
    "steps": "optimise for {:,} steps".format,
}
_STAN = {"draws": "num_samples={}", "tune": "num_warmup={}", "target_accept": "adapt delta={}"}  # in CmdStan's order
_ADVICE = {
    "overflow": "Look for an overflow in the sampler.",
    "names": "Check that each name has its own variable's draws.",
    "scale": "Give the variables on their own scale, and check the sampler's bounds and transforms.",
    "formula": "Drop {name} from the draws, and it is worked out from the model.",
    "evidence": "Check that the sampler's density keeps every constant.",
    "order": "Order the components, by giving {name} `transform=pm.distributions.transforms.ordered` and a rising "
    "`initval`; or report only what does not depend on their labels.",
    "modes": "Report each mode by itself, or take the draws from `truth.sample()`.",
    "starts": "Start the chains nearer the posterior, with `initvals` from `truth.quantile(0.5)`.",
    "iterations": "Check that each draw's variables come from the same iteration.",
    "density": "Compare the sampler's log density with `model.compile_logp()` at a few points.",
    "jacobian": "Add the log Jacobians of {names} to the sampler's density, as `model.logp(jacobian=True)` does.",
    "no prior": "Check that the sampler's density has the prior of {names}, as `model.logp()` does.",
    "data": "Fit again with this model's {name}.",
    "layout": "Arrays must be (chain, draw, ...).",
    "reference": "Grade against a truth with a smaller error, such as `ak.reference(model, error={error:.1g})`.",
    "tolerance": "Allow a wider tolerance, or take the draws from `truth.sample()`.",
    "rewrite": "In the model, `{old}` becomes `{new}`.",
    "truth": "No setting is left to try, so take the draws from `truth.sample()`.",
}
_ORDER: tuple[Role, ...] = ("lead", "error", "tally", "doubt", "limits", "scope", "note")


@dataclass(frozen=True)
class Remedy:
    """Another method, other settings, advice on what no setting can mend, or several of those."""

    method: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)  # of the settings in `Sampling`
    advice: str | None = None
    about: Mapping[str, Any] = field(default_factory=dict)  # the names and numbers in the advice
    before: Recipe | None = None  # that made the fit, if it is known
    library: str | None = None  # "pymc" or "stan", to give the settings as that library takes them
    agreed: Sequence[str] = ()  # other fits of the same model that agreed with the truth

    @property
    def recipe(self) -> Recipe | None:
        """The fit to make next, if answerkey can make it."""
        start = Recipe(self.method) if self.method else self.before if self.changes else None
        return start and start.changed(self.changes)

    def then(self, recipe: Recipe) -> "Remedy":
        """The same, with this fit in place of its own."""
        return replace(self, method=recipe.method, changes=recipe.sampling.given)

    def __str__(self) -> str:
        advice = [_ADVICE[self.advice].format(**self.about)] if self.advice else []
        steps = [words(self.changes[name]) for name, words in _CHANGES.items() if name in self.changes]
        if self.method:
            seen = ", which agreed with the truth here" if self.method in self.agreed else ""
            steps.insert(0, f"use {self.method}{seen}")
        action = f"{listing(steps)}{self._typed()}." if steps else ""
        if action and self.advice == "order":
            sentences = [*advice, f"Or {action}"]
        else:
            sentences = [action[:1].upper() + action[1:], *advice]
        if self.agreed and self.method not in self.agreed:
            sentences.append(f"On this model, {listing(self.agreed)} agreed with the truth.")
        return " ".join(filter(None, sentences))

    def _typed(self) -> str:
        if recipe := self.recipe:
            call = recipe.pymc_call() if self.library == "pymc" else None
            command = "`answerkey check` with " if recipe.sampling.given else ""  # `lectures` takes only the method
            return f": `{call or recipe.call}`, or {command}`{recipe.flags}`"
        arguments = [words.format(self.changes[name]) for name, words in _STAN.items() if name in self.changes]
        return f": `sample {' '.join(arguments)}`" if arguments and self.library == "stan" else ""


def round_up(count: float) -> int:
    """To a number that a person would type: 1, 1.5, 2, 3, 4, 5 or 7 times a power of ten."""
    power = 10 ** math.floor(math.log10(max(count, 10)))
    return int(next(x * power for x in (1, 1.5, 2, 3, 4, 5, 7, 10) if x * power >= count))


@dataclass(frozen=True)
class Grade(Shown):
    """A verdict on one fit, with the reasons and the figures behind it. `answerkey.grade` returns one.

    Attributes
    ----------
    verdict : str
        "agrees", "differs" or "inconclusive"; or "ungraded" where there was no truth.
    reasons : list of str
        What was found, in sentences. Any cause and remedy come last.
    findings : list of Finding
        The same as data, each with a ``kind`` and ``fields``.
    table : pandas.DataFrame
        A row for each scalar. ``mean``, ``sd``, ``mcse_mean`` and ``mcse_sd`` are in the scalar's own units, beside
        ``r_hat``, ``ess_bulk`` and ``ess_tail``. With a truth it also has ``exact_mean``, ``exact_sd``, ``mean_error``
        (in true sds), ``sd_ratio`` (the fit's over the truth's) and ``differs``. With `tolerances` it also has
        the 95% interval's ``lower`` and ``upper`` ends, ``exact_lower``, ``exact_upper`` and ``tolerance``.
    diagnostics : dict of str to float
        The worst ``mean_error``, ``sd_ratio``, ``r_hat``, ``ess_bulk`` and ``ess_tail``; and those that apply of
        ``divergences``, ``bfmi``, ``k_hat``, and in nats ``elbo``, ``kl`` and ``log_evidence``, among others.
    draws : numpy.ndarray
        The draws that were graded, as (chain, draw, row of the table).
    truth_draws : numpy.ndarray or None
        Draws of the truth, as (draw, row of the table).
    tolerance : float
        The error that was forgiven; for a mean, in posterior sds.
    settings : dict
        What the draws record of how they were made, such as ``chains``, ``draws`` and ``tune``.
    var_names : list of str, dict or None
        The quantities that the verdict is about, if any were named. It is a dict if they were given as one.
    relabelled : Grade or None
        Where a mixture's labels can swap, the grade with its components sorted.
    tolerances : dict of str to float, or None
        The errors that were forgiven in each quantity's own units, if they were given so. `tolerance` is then 0.
    origin : str or None
        What made the draws, in words, if they record it.
    remedy : Recipe or None
        The fit that the remedy asks for, if answerkey can make it. Its ``call`` is the Python, and its ``flags`` are
        those of ``answerkey check``.

    Examples
    --------
    >>> import answerkey as ak
    >>> import numpy as np
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[2.0])
    >>> too_wide = np.random.default_rng(0).normal(1, 2 * 0.5**0.5, size=(4, 1000))
    >>> grade = ak.grade({"mu": too_wide}, ak.exact(model))
    >>> grade.verdict, round(grade.diagnostics["sd_ratio"], 1)
    ('differs', 2.0)
    """

    verdict: str
    reasons: list[str] = field(init=False)
    findings: list[Finding] = field(repr=False)
    table: pd.DataFrame = field(repr=False)
    diagnostics: dict[str, float] = field(repr=False)
    draws: Array = field(repr=False)
    truth_draws: Array | None = field(default=None, repr=False)
    tolerance: float = field(default=0.0, repr=False)
    settings: dict[str, int | float | str] = field(default_factory=dict, repr=False)
    var_names: list[str] | dict[str, str] | None = field(default=None, repr=False)
    relabelled: "Grade | None" = field(default=None, repr=False)
    tolerances: dict[str, float] | None = field(default=None, repr=False)
    origin: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        reasons = [str(x) + x.likewise for role in _ORDER for x in self.findings if x.role == role]
        advice = " ".join(self.said("cause", "remedy"))
        object.__setattr__(self, "reasons", [*reasons, advice] if advice else reasons)

    def said(self, *roles: Role) -> list[str]:
        """The sentences of the findings with these roles, such as "error", "cause" or "remedy"."""
        return [str(finding) for role in roles for finding in self.findings if finding.role == role]

    @property
    def gist(self) -> str:
        """A few sentences for a reader who will go no further."""
        causes = [str(x) for x in self.findings if x.role == "cause" and x.kind != "unknown"]
        first = [*self.said("lead"), *self.said("error", "doubt")[:1], *self.said("tally")]
        return " ".join([*first, *causes, *self.said("limits", "scope")])

    @property
    def remedy(self) -> Recipe | None:
        return self._remedy.recipe if self._remedy else None

    @property
    def _remedy(self) -> Remedy | None:
        return next((x.fields["remedy"] for x in self.findings if x.kind == "remedy"), None)

    def beside(self, others: Mapping[str, tuple[Recipe | None, "Grade"]], refused: Collection[str] = ()) -> "Grade":
        """This grade, given how the other fits were made and how they fared, and the methods that could not run.

        A remedy that changes the method then names the cheapest that agreed, and never a fit that has failed.
        """
        if (remedy := self._remedy) is None:
            return self
        agreed = {name: recipe for name, (recipe, grade) in others.items() if grade.verdict == "agrees"}
        failed = {recipe: grade for recipe, grade in others.values() if recipe and grade.verdict != "agrees"}
        if remedy.method and (worked := list(filter(None, agreed.values()))):
            remedy = remedy.then(min(worked, key=lambda x: x.cost))
        elif remedy.method in refused:
            remedy = remedy.then(Recipe("mcmc")) if "mcmc" not in refused else Remedy(advice="truth")
        seen = set[Recipe]()
        while remedy.method and (tried := next((x for x in failed if x.covers(remedy.recipe)), None)):
            following = None if tried in seen else failed[tried].remedy  # take up that fit's own remedy
            remedy = remedy.then(following) if following else Remedy(advice="truth")
            seen.add(tried)
        findings = [x for x in self.findings if x.kind != "remedy"]
        return replace(self, findings=[*findings, found("remedy", remedy=replace(remedy, agreed=list(agreed)))])

    def __str__(self) -> str:
        return "\n".join([self.verdict, *(f"- {reason}" for reason in self.reasons)])
