"""How a posterior and its evidence move when a prior changes.

Each other prior gives another model, whose truth the one policy finds. Reweighting the first truth's draws is one of
its rungs, and is witnessed like any other. So a prior that moves the mass away from the draws is solved afresh.
"""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from answerkey.inference.common.arrays import TINY
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.thresholds import MATERIAL_EVIDENCE, MOVE_SIGMAS, REFERENCE_ERROR, ROUGHEST_ERROR
from answerkey.inference.common.trees import Axes
from answerkey.inference.compare.reweighting import Reweighting
from answerkey.inference.errors import BadInput, InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.grade.written import distribution_of
from answerkey.inference.montecarlo.replicates import levels_of
from answerkey.inference.posterior.answer import Posterior, model_for, solution_of
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.query.asking import ReportedTable, budgeted, truth_for
from answerkey.inference.query.estimates import QUANTILES, Summaries
from answerkey.inference.query.inputs import ModelInputs
from answerkey.inference.query.names import Names
from answerkey.inference.query.quantities import Estimand, VarNames, resolve
from answerkey.inference.query.summaries import summarise
from answerkey.inference.solve.problem import Problem
from answerkey.inference.solve.reference import SECONDS, Need, find
from answerkey.inference.whatif.moves import (
    Conclusion,
    EvidenceMoves,
    Hangs,
    MomentLost,
    Moves,
    Steady,
    Unanswered,
    Undecided,
    quoted,
)
from answerkey.inference.whatif.priors import Priors, by_variable, require_same_support, variations, with_priors

AS_WRITTEN = "as written"
_LARGEST = 50  # scalars; a larger variable is summarised only if it is named
_HEADROOM = 2.0  # times the time kept for each later prior, which one prior may take
_FIRST_SHARE = 0.5  # of the time, for the model as written
_FINEST = REFERENCE_ERROR / 4  # sds: the error to which an open conclusion is refined; a pool has no room for less
_ROUNDING = 1e-12  # of a figure, or of the least sd of a variable, as in a sum that must be zero


@dataclass(frozen=True)
class UnderPrior:
    """The answer under one set of priors, or else why there is none."""

    changes: dict[str, str]  # each new prior as PyMC prints it, by variable
    found: Summaries
    method: str | None = None
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    refusal: str | None = None
    sampled: bool = False

    def is_finer_than(self, other: "UnderPrior") -> bool:
        """By the errors of the quantiles, which every quantity has, and which are the largest as a rule."""
        return bool(self.found.errors[QUANTILES].sum() < other.found.errors[QUANTILES].sum())


@dataclass(frozen=True)
class Sensitivity:
    truth: Posterior
    priors: dict[str, UnderPrior]  # the first is as written
    ci_prob: float
    seed: int
    notes: list[str]
    name: str = "model"

    @property
    def written(self) -> Summaries:
        return self.priors[AS_WRITTEN].found

    @property
    def answered(self) -> list[str]:
        """The other priors under which there is an answer."""
        return [label for label, x in self.priors.items() if label != AS_WRITTEN and not x.refusal]

    @property
    def table(self) -> pd.DataFrame:
        median = any(x.found.lacks_a_mean for x in self.priors.values() if not x.refusal)
        parts = {label: x.found.table(median=median) for label, x in self.priors.items()}
        table = pd.concat(parts, names=["prior", "quantity"])
        evidences = np.array([x.log_evidence for x in self.priors.values()], float)
        table.insert(table.columns.get_loc("error") + 1, "log_evidence", evidences.repeat(len(self.written.labels)))
        return table[~table.index.duplicated()]

    @property
    def compares_evidence(self) -> bool:
        return solution_of(self.truth).evidence_is_comparable

    @cached_property
    def moves(self) -> dict[str, Moves]:
        """Under each other prior that has an answer."""
        normal_width = 2 * special.ndtri((1 + self.ci_prob) / 2)
        sds = solution_of(self.truth).sd
        rounding = _ROUNDING * np.maximum(np.abs(self.written["median"]), sds[sds > 0].min(initial=1.0))
        return {x: Moves.between(x, self.written, self.priors[x].found, normal_width, rounding) for x in self.answered}

    @property
    def findings(self) -> list[Conclusion]:
        """Which quantities hang on which prior, the largest move first; then the evidence, and what is missing."""
        hanging = sorted((x for x in self.moves.values() if x.hanging.any()), key=lambda x: -x.least.max())
        findings: list[Conclusion] = [Hangs.of(x, list(self.priors[x.prior].changes)) for x in hanging]
        findings += [Undecided(x.largest(x.most)) for x in self.moves.values() if x.is_open]
        if steady := [x for x in self.moves.values() if not (x.hanging.any() or x.is_open)]:
            largest = max((x.largest(x.sizes) for x in steady), key=lambda x: x.size)
            findings.append(Steady([x.prior for x in steady], largest))
        findings += filter(None, map(self._moment_lost, self.answered))
        findings += filter(None, [self._evidence_moves()])
        return findings + [Unanswered(label, x.refusal) for label, x in self.priors.items() if x.refusal]

    @property
    def conclusions(self) -> list[str]:
        return [str(finding) for finding in self.findings]

    def _moment_lost(self, label: str) -> MomentLost | None:
        for figure in ("mean", "sd"):
            if (lost := np.isfinite(self.written[figure]) & ~np.isfinite(self.priors[label].found[figure])).any():
                return MomentLost(label, figure, [self.written.labels[i] for i in np.flatnonzero(lost)])
        return None

    def _evidence_moves(self) -> EvidenceMoves | None:
        """The largest change, of those that are shown to be worth a mention."""
        written, changes = self.priors[AS_WRITTEN], []
        if written.log_evidence is None or not self.compares_evidence:
            return None
        for label, other in self.priors.items():
            if other.log_evidence is not None:
                gain = other.log_evidence - written.log_evidence
                error = np.hypot(written.log_evidence_error or 0, other.log_evidence_error or 0)
                if abs(gain) - MOVE_SIGMAS * error > MATERIAL_EVIDENCE:
                    changes.append(EvidenceMoves(label, gain))
        return max(changes, key=lambda x: abs(x.gain), default=None)


def sensitivity(
    truth: Any,
    var_names: VarNames | None = None,
    *,
    priors: Mapping[str, Priors] | None = None,
    ci_prob: float = 0.95,
    seed: int = 1,
    seconds: float = SECONDS,
    progress: Callable[[str], None] | None = None,
) -> pd.DataFrame:
    """Find how each quantity, its interval and the evidence move under other priors.

    Each other prior gets a truth of its own: exact where it can be, by reweighting where that passes its checks, and
    otherwise by solving the model again. So a prior that is far from the posterior is seen for what it does. Where
    the errors leave it open whether anything hangs on a prior, both posteriors are found again more closely.

    Parameters
    ----------
    truth : Posterior, pymc.Model or bambi.Model
        A truth from `exact` or `reference`; or a model, which is solved first. It is not changed.
    var_names : str, sequence of str, or dict, optional
        Quantities: variables, scalars, Deterministics, or expressions such as "exp(b[1])". By default, the free
        variables of up to 50 scalars, as people read them: Bambi's effects, and an LKJ factor's sds and correlations.
        A dict gives them names.
    priors : dict, optional
        A label for each set of replacements, as in ``{"sure": {"heads": pm.Beta.dist(50, 50)}}``. A replacement may
        be a `bambi.Prior`. It has the variable's support, and its shape or one that broadcasts to it. By default, each
        prior that depends on no other variable is made twice as wide and half as wide.
    ci_prob : float, default 0.95
        The probability of the equal-tailed intervals.
    seed : int, default 1
        Seed of whatever is sampled.
    seconds : float, default 600
        Wall-clock time, in seconds, for all the solving.
    progress : callable, optional
        Called with each line of progress, as a str. By default a terminal or a notebook shows a bar.

    Returns
    -------
    pandas.DataFrame
        Indexed by (prior, quantity), where the first prior is "as written". The columns are `mean`, `sd`, `lower` and
        `upper`; `error`, their largest error in the quantity's own units; and `log_evidence`. A moment that does not
        exist, or may not, is NaN or inf. If a mean is so, there is also a column `median`.
        `table.about.conclusions` says in sentences what hangs on which prior, as a notebook and `answerkey.report` do.
        `table.about.notes` says which priors were not varied, and why.

    Raises
    ------
    BadInput
        If a name is unknown, a replacement has another shape or support, or the truth was loaded without its model.
    NoExactAnswer
        If the model as written has no truth.

    Warns
    -----
    UserWarning
        For each prior under which there is no answer, with the reason. Its rows are NaN.

    Examples
    --------
    Three heads turn Beta(2, 2) into Beta(5, 2), and Beta(50, 50) into Beta(53, 50).

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     toss = pm.Bernoulli("toss", pm.Beta("heads", 2, 2), observed=[1, 1, 1])
    >>> table = ak.sensitivity(model, priors={"sure": {"heads": pm.Beta.dist(50, 50)}})
    >>> table["mean"].round(3).to_dict()
    {('as written', 'heads'): 0.714, ('sure', 'heads'): 0.515}
    """
    levels_of(ci_prob)
    model = model_for(truth, "a change of prior")
    with budgeted("finding the truth", seed, seconds, progress) as budget:
        notes: list[str] = []
        problem = Problem(model)
        names = Names.of_graph(problem.natural, Axes.of(model), ModelInputs(model))
        var_names = _usual(names, notes) if var_names is None else var_names
        resolve(var_names, names)  # so that a fault in them is reported before any work
        models = _models(problem, priors, notes)
        truth = truth_for(truth, model, seed, budget.share(_FIRST_SHARE))
        study = _Study(models, resolve(var_names, Names.of(solution_of(truth), model)), ci_prob, seed, budget)
        result = Sensitivity(truth, study.answers(solution_of(truth)), ci_prob, seed, notes)
        while finer := study.refined(result):
            result = finer
    for label, answer in result.priors.items():
        if answer.refusal:
            warnings.warn(f"There is no answer under {quoted([label])}: {answer.refusal}", stacklevel=2)
    return ReportedTable.of(result)


@dataclass(frozen=True)
class _Changed:
    model: Any
    changes: dict[str, str]  # each new prior as PyMC prints it, by variable


@dataclass
class _Study:
    """Solves the changed models, and summarises the same quantities under each."""

    models: dict[str, _Changed]
    estimands: list[Estimand]  # other priors leave the variables, and the functions of them, as they are
    ci_prob: float
    seed: int
    budget: Budget
    error: float = REFERENCE_ERROR  # the last that was asked for, in sds

    def answers(self, first: Distribution) -> dict[str, UnderPrior]:
        """Each is wanted as closely as the first."""
        self.error = float(np.clip(first.error, REFERENCE_ERROR, ROUGHEST_ERROR))
        written = self._under(first, {}, self.budget.share(1 / (len(self.models) + 1)))
        return {AS_WRITTEN: written} | self._others(first, list(self.models))

    def refined(self, result: Sensitivity) -> Sensitivity | None:
        """With half the error in the sampled posteriors behind an open conclusion; None if no more can be done."""
        labels = [label for label, x in result.moves.items() if x.is_open]
        truth, answers = result.truth, dict(result.priors)
        if not any(answers[x].sampled or answers[AS_WRITTEN].sampled for x in labels):
            return None
        if self.error <= _FINEST or self.budget.left <= 0:
            return None
        self.error = max(self.error / 2, _FINEST)
        if answers[AS_WRITTEN].sampled:
            budget = self.budget.share(_FIRST_SHARE)
            with contextlib.suppress(NoExactAnswer):  # the answer in hand stands
                finer = self._find(truth.model, Need(near_sampled=True), budget, "refining")
                written = self._under(finer, {}, budget)
                if written.is_finer_than(answers[AS_WRITTEN]):
                    truth, answers[AS_WRITTEN] = Posterior(truth.model, finer), written
        rough = [label for label in labels if answers[label].sampled]
        for label, answer in self._others(solution_of(truth), rough).items():
            if answer.is_finer_than(answers[label]):
                answers[label] = answer
        return replace(result, truth=truth, priors=answers)

    def _others(self, first: Distribution, labels: list[str]) -> dict[str, UnderPrior]:
        need = Need(near_sampled=not first.exact, shortcut=Reweighting(first))
        answers = {}
        for i, label in enumerate(labels):
            changed, budget = self.models[label], self.budget.share(_HEADROOM / (len(labels) - i - 1 + _HEADROOM))
            try:
                solution = self._find(changed.model, need, budget, f"prior {i + 1} of {len(labels)}")
                answers[label] = self._under(solution, changed.changes, budget)
            except (NoExactAnswer, InvalidPosterior, BadInput) as reason:
                why = f"{str(reason).rstrip('.')}."
                empty = Summaries.blank([label for x in self.estimands for label in x.labels])
                answers[label] = UnderPrior(changed.changes, empty, refusal=why[0].upper() + why[1:])
        return answers

    def _find(self, model: Any, need: Need, budget: Budget, step: str) -> Distribution:
        def say(line: str) -> None:
            budget.say(f"{step}: {line}")

        with budget.enforced("solving it"):
            seconds = max(budget.left, TINY)
            return find(model, self.seed, need=need, error=self.error, seconds=seconds, progress=say).answer()

    def _under(self, solution: Distribution, changes: dict[str, str], budget: Budget) -> UnderPrior:
        found = summarise(solution, self.estimands, self.ci_prob, self.seed, budget.deadline)
        evidence = solution.log_evidence
        evidence_error = None if evidence is None else solution.log_evidence_error
        return UnderPrior(changes, found, solution.method, evidence, evidence_error, sampled=not solution.exact)


def _usual(names: Names, notes: list[str]) -> list[str]:
    sizes = {name: x.size for name, x in names.leaves.items()}
    small = [name for name, size in sizes.items() if size <= max(_LARGEST, min(sizes.values()))]
    if large := [name for name in sizes if name not in small]:
        notes.append(f"Left out, for having over {_LARGEST} scalars, unless named: {listing(names.readable(large))}.")
    return names.readable(small)


def _models(problem: Problem, priors: Any, notes: list[str]) -> dict[str, _Changed]:
    given = priors is not None
    if not given:
        priors, left = variations(problem.graph, problem.natural)
        notes += left
        if not priors:
            raise BadInput(f"No prior can be made wider or narrower; give others with priors=. {' '.join(notes)}")
    if not (isinstance(priors, Mapping) and priors and all(isinstance(x, str) for x in priors)) or AS_WRITTEN in priors:
        raise BadInput(f'Give priors as {{"label": {{"variable": pm.Normal.dist(0, 1)}}}}; "{AS_WRITTEN}" is taken.')
    models = {}
    for label, own in priors.items():
        own = by_variable(own, problem.graph)
        changed = with_priors(problem.model, problem.graph, own)
        if given:
            require_same_support(problem.graph, changed, own)
        models[label] = _Changed(changed, {name: distribution_of(changed[name]) for name in own})
    return models
