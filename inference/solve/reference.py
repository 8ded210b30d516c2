"""The one policy for finding a truth: which rungs are tried, in which order, and what becomes of an objection.

The rungs are exact integration, importance sampling and a long run of MCMC. One that refuses passes the model down, and
its refusal stays in the `Problem` for the next to read. One that would cost far more than the next, or that has used up
its share of the time, waits until the next has been tried. A sampled answer is handed out only after the witness has
searched for mass that it lacks. What the witness finds goes back to the same rung as new starting points.
"""

import numbers
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.budget import Budget, require_seconds
from answerkey.inference.common.progress import Say, shown
from answerkey.inference.common.thresholds import REFERENCE_ERROR, ROUGHEST_ERROR
from answerkey.inference.common.workers import DEPUTY
from answerkey.inference.errors import (
    BadInput,
    MissedMass,
    NoExactAnswer,
    OutOfTime,
    PassedOver,
    Refusal,
    SeveralModes,
    Unreadable,
    Unsuited,
    listing,
)
from answerkey.inference.fit.options import require_seed
from answerkey.inference.graph.failures import among, excusing
from answerkey.inference.graph.model import on_all_data
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.distribution import Distribution, PriorMass
from answerkey.inference.posterior.pool import Pooled
from answerkey.inference.solve.possible import require_density
from answerkey.inference.solve.problem import Problem, Rung
from answerkey.inference.solve.rungs.exact.evidence import judged_mass, prior_mass, priors_of
from answerkey.inference.solve.rungs.exact.rung import ExactRung, thrifty
from answerkey.inference.solve.rungs.importance.rung import ImportanceRung
from answerkey.inference.solve.rungs.long_run.run import LongRun, expected_work
from answerkey.inference.solve.witness.sampled.witness import SampledWitness

SECONDS = 600
_TRIES = 3  # of one rung, each after the first with the mass that the witness found
_SAMPLING = 0.92  # of the time left, for a rung; the rest is for its witness
_OVERTIME = 0.1, 7.0  # a share of the seconds, and further seconds, in which the checks of an answer may still finish
_A_MINUTE = 60.0  # seconds: the most for the prior's mass, and the fewest that are advised
_UNKNOWN_NEED, _SAFE_NEED = 4, 1.5  # factors of the seconds that are advised: with no estimate, and of an estimate

IMPORTANCE_SAMPLING = ImportanceRung(lambda graph, error: thrifty(error).solve(graph), expected_work)
SAMPLED: tuple[Rung, ...] = (IMPORTANCE_SAMPLING, LongRun())


@dataclass(frozen=True)
class Need:
    """What a caller asks of an answer, and what it already knows. The rungs follow from that."""

    exact: bool = False  # only an exact answer will do
    thrifty: bool = False  # sampling may answer in place of a quadrature that would cost far more
    evidence: bool = False  # an exact answer is passed over if its prior's mass is unknown
    marginals: bool = False  # an exact answer is refused if its CDFs cannot be worked out
    near_sampled: bool = False  # a model much like this one had to be sampled, so a quadrature would be costly here too
    shortcut: Rung | None = None  # from that model's answer; it comes before any sampling

    @property
    def rungs(self) -> tuple[Rung, ...]:
        exact, shortcuts = ExactRung(thrifty=self.thrifty), [self.shortcut] if self.shortcut else []
        if self.exact:
            return (exact,)
        if self.near_sampled:
            return (*shortcuts, SAMPLED[0], exact, *SAMPLED[1:])
        return (exact, *shortcuts, *SAMPLED)


@dataclass(frozen=True)
class Outcome:
    """An answer, or else why there is none; and why it is not exact, if the exact rung refused."""

    model: Any
    error: float  # that was asked for
    found: Distribution | NoExactAnswer
    not_exact: str | None

    def answer(self) -> Distribution:
        if isinstance(self.found, NoExactAnswer):
            raise self.found
        return self.found

    def truth(self) -> Posterior:
        """The answer with the model's labels. Its warnings go to whoever called the caller."""
        answer = self.answer()
        rough = f"The reference stopped at an error of {answer.error:.2g} sd, above the {self.error:g} asked for."
        truth = Posterior(
            self.model, answer, warnings=[rough] if answer.error > self.error and not answer.exact else []
        )
        for message in truth.warnings:
            warnings.warn(message, stacklevel=3)
        return truth


def find(
    model: Any,
    seed: int = 1,
    *,
    need: Need | None = None,
    rungs: Sequence[Rung] = (),
    error: float = REFERENCE_ERROR,
    seconds: float = SECONDS,
    scheduler: str | None = None,
    progress: Say | None = None,
    release: Collection[str] = (),
) -> Outcome:
    """Try in turn the rungs that the need calls for. Only a test or a benchmark names `rungs` of its own."""
    need = need or Need()
    require_seed(seed)
    if not (isinstance(error, numbers.Real) and 0 < error <= 1):
        raise BadInput(f"The error is in posterior sds, and must be above 0 and at most 1; got {error!r}.")
    require_seconds(seconds)
    problem = Problem(on_all_data(model), seed, release)
    with shown(progress) as say, numerics(), DEPUTY.kept():
        budget = Budget(float(error), time.monotonic() + float(seconds), say, scheduler)
        ladder = _Ladder(problem, need, budget, float(seconds))
        found: Distribution | NoExactAnswer
        try:
            found = ladder.descend(rungs or need.rungs)
        except NoExactAnswer as refusal:
            found = refusal
    return Outcome(problem.model, error, found, ladder.not_exact)


@dataclass
class _Ladder:
    problem: Problem
    need: Need
    budget: Budget
    seconds: float
    not_exact: str | None = None
    refusals: dict[str, Refusal] = field(default_factory=dict)  # the latest of each rung, by its name
    witness: SampledWitness | None = None

    def descend(self, rungs: Sequence[Rung]) -> Distribution:
        """An answer with no normaliser is kept in hand, while a rung that had to wait may still find one."""
        waiting, deferred = list(rungs), list[Rung]()
        in_hand: Distribution | None = None
        while waiting:
            rung = waiting.pop(0)
            trial = max(rung.share * self.budget.left, rung.least_seconds) if waiting or in_hand else np.inf
            try:
                answer = self._answer(rung, trial)
            except Refusal as refusal:
                passed_over = isinstance(refusal, PassedOver)
                if not passed_over:
                    self._note(rung, refusal)
                cut_short = isinstance(refusal, OutOfTime) and self.budget.left > trial
                if (passed_over or cut_short) and (fallback := rung.fallback):
                    deferred.append(fallback)
                    waiting.insert(1, fallback)
                continue
            if self.need.evidence and answer.exact and answer.prior_mass.doubt:
                continue
            if answer.log_normaliser is None and any(x in deferred for x in waiting):
                in_hand = answer
            elif in_hand and answer.error > max(in_hand.error, self.budget.error):
                return in_hand
            else:
                return answer
        if in_hand:
            return in_hand
        raise self._refusal()

    def _answer(self, rung: Rung, trial: float) -> Distribution:
        trial_ends = time.monotonic() + trial
        try:
            if not rung.exact:
                return self._sampled(rung, replace(self.budget, trial_ends=trial_ends))
            answer = rung.solve(self.problem, replace(self._overtime, trial_ends=trial_ends))
            if self.need.marginals:
                _require_marginals(answer)
            return answer
        except Unreadable as error:
            raise NoExactAnswer(f"The density cannot be evaluated: {error}.") from error

    def _note(self, rung: Rung, refusal: Refusal) -> None:
        self.problem.refusals.append(refusal)
        self.refusals[rung.name] = refusal
        if rung.exact:
            self.not_exact = str(refusal)

    def _refusal(self) -> NoExactAnswer:
        """That a model is beyond exact reach is no news, so the message leaves that out unless it is all there is."""
        reasons = {name: str(x).rstrip(".") for name, x in self.refusals.items()}
        told = [name for name, x in self.refusals.items() if name != ExactRung.name or isinstance(x, OutOfTime)]
        if not told:
            self.problem.refusals[-1].reasons = reasons
            return self.problem.refusals[-1]
        names = listing(rv.name for rv in self.problem.model.free_RVs)
        why = " ".join(f"{name.capitalize()}: {reasons[name]}." for name in told)
        advice = self._advice([x for x in self.refusals.values() if isinstance(x, OutOfTime)])
        return NoExactAnswer(f"No trustworthy reference was found for {names}. {why}{advice}", reasons=reasons)

    @property
    def _overtime(self) -> Budget:
        """The promise to the caller, less a little for leaving a batch and for stopping workers."""
        return replace(self.budget, deadline=self.budget.deadline + _OVERTIME[0] * self.seconds + _OVERTIME[1])

    def _advice(self, late: Sequence[OutOfTime]) -> str:
        """Time is blamed only where a rung was stopped by the clock."""
        if not late:
            return ""
        if known := [x.more for x in late if x.more is not None]:
            return f" About {float(f'{_SAFE_NEED * (self.seconds + min(known)):.2g}'):,.0f} seconds may do."
        longer = max(_UNKNOWN_NEED * self.seconds, _A_MINUTE)
        return f" It stopped too early to tell how long it needs: try {longer:,.0f} seconds."

    def _sampled(self, rung: Rung, budget: Budget) -> Pooled:
        if budget.left < 0:
            raise OutOfTime("no time was left for it")
        with self._overtime.enforced("reading the model"):
            graph = self.problem.graph
        with self._overtime.enforced("checking the answer"), excusing(graph) as vouch:
            answer = self._witnessed(rung, budget)
            vouch(among(graph, answer.values))
        mass = answer.prior_mass if answer.log_normaliser is None else self._prior_mass()
        return answer.with_model(graph, self.problem.natural, answer.axes, mass)

    def _witnessed(self, rung: Rung, budget: Budget) -> Pooled:
        """Mass that the witness finds goes back to the rung as new starts. If the rung cannot hold it, it refuses."""
        problem, earlier = self.problem, len(self.problem.refusals)
        if self.witness is None:
            require_density(problem.graph, split_graph(problem.graph))
            self.witness = SampledWitness(problem.graph)
        trial = budget.trial_ends - time.monotonic()
        while True:
            objections = problem.refusals[earlier:]
            try:
                with self._overtime.enforced("it was being set up or summarised"):
                    answer = rung.solve(problem, replace(budget.share(_SAMPLING), trial_ends=time.monotonic() + trial))
            except Refusal as refusal:
                if not objections:
                    raise
                raise SeveralModes(f"{objections[-1]}; when that was added, {refusal}") from refusal
            assert isinstance(answer, Pooled)  # it has sampling error, so it is held as draws
            if not answer.error <= max(ROUGHEST_ERROR, budget.error):
                more = self.seconds * ((answer.error / max(ROUGHEST_ERROR, budget.error)) ** 2 - 1)
                raise OutOfTime(
                    f"the time ran out at an error of {answer.error:.2g} sd, too rough to grade with",
                    more if np.isfinite(more) else None,
                )
            doubts = [x for x in problem.refusals if isinstance(x, SeveralModes | MissedMass)]
            try:
                budget.say("searching for mass that the answer lacks")
                testimony = self.witness.vouch(
                    answer, budget.error, [problem.seed, len(problem.refusals)], doubts, tails=True
                )
            except MissedMass as objection:
                if len(objections) + 1 == _TRIES:
                    raise
                problem.refusals.append(objection)
                continue
            if testimony.rounding > max(ROUGHEST_ERROR, budget.error):
                raise Unsuited(
                    f"rounding alone moves the log density by {testimony.rounding:.1g}; centre and scale the data"
                )
            history = [f"An earlier attempt was refused: {str(x).rstrip('.')}." for x in doubts]
            return answer.amended(testimony.errors, testimony.rounding, [*history, *testimony.steps])

    def _prior_mass(self) -> PriorMass:
        """An answer that has passed its checks is not lost for want of time for this."""
        try:
            with self._overtime.enforced("finding the prior's mass"):
                return self._found_or_sampled()
        except OutOfTime as late:
            return PriorMass(None, doubt=f"There is no evidence: {late}.")

    def _found_or_sampled(self) -> PriorMass:
        """Where the exact routes cannot find it, as for four ordered cut points, it is sampled too."""
        graph = self.problem.graph
        found = prior_mass(graph)
        if not found.doubt:
            return found
        priors = Problem(self.problem.model, self.problem.seed)
        priors.graph = priors_of(graph, [name for name, x in graph.latents.items() if x.constrained or x.handmade])
        try:
            mass = replace(IMPORTANCE_SAMPLING, rival=None).solve(
                priors, self.budget.within(min(self.budget.left, _A_MINUTE))
            )
            SampledWitness(priors.graph).vouch(mass, self.budget.error, [priors.seed], [])
        except NoExactAnswer:
            return found
        assert mass.log_normaliser is not None  # importance sampling always has one
        return judged_mass(graph, mass.log_normaliser, mass.log_normaliser_error or 0)


def _require_marginals(answer: Distribution) -> None:
    """They are worked out only when first asked for, and may need a finer quadrature than the moments did."""
    try:
        answer.evaluate("cdf", np.zeros((1, answer.size)), np.arange(answer.size))
    except NoExactAnswer as error:
        raise Unsuited(str(error)) from error


def reference(
    model: Any = None,
    seed: int = 1,
    *,
    error: float = REFERENCE_ERROR,
    seconds: float = SECONDS,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Posterior:
    """Find the best posterior that can be vouched for, exact or not, with its error.

    Three rungs are tried in turn: an exact solution, importance sampling, and a long run of NUTS. The first answer that
    passes its checks is returned. A quadrature that would cost far more than `error` calls for may be passed over in
    favour of importance sampling, so use `exact` where only an exact answer will do.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        The model, with its data. It is not changed. Inside `with model:`, that model is the default.
    seed : int, default 1
        Seed of the sampled rungs, from 0 to 2**63 - 1.
    error : float, default 0.01
        The largest standard error wanted for any mean or sd, in posterior sds. It is above 0 and at most 1.
    seconds : float, default 600
        Wall-clock time, in seconds, after which the work stops even if `error` has not been reached. The call returns
        within a tenth more, plus ten seconds.
    scheduler : str, optional
        Address of a Dask scheduler, such as "tcp://HOST:8786", for the adaptations and replicates of importance
        sampling, and for the chains of a long run. All other work is done on this machine.
    progress : callable, optional
        Called with each line of progress, as a str. By default a terminal or a notebook shows a bar.

    Returns
    -------
    Posterior
        The truth. Its `method` names the rung, and its `error` is the error that was reached.

    Raises
    ------
    NoExactAnswer
        If no rung passes its checks in the time. The message gives the reasons, and `reasons` has each rung's.
    InvalidPosterior
        If the posterior is improper, or the data are impossible under the model.
    BadInput
        If `model` is not a model with free variables, or a setting is out of range.

    Warns
    -----
    UserWarning
        For each of the truth's `warnings`, as when sampling stopped at an error above `error`.

    Examples
    --------
    This model is conjugate, so the first rung answers. The posterior is Beta(3, 2).

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1)
    ...     y = pm.Bernoulli("y", p, observed=[1, 1, 0])
    >>> truth = ak.reference(model, error=0.02, seconds=60)
    >>> truth.method, truth.is_exact
    ('closed form', True)
    >>> round(float(truth.mean()["p"]), 6)
    0.6
    """
    need = Need(thrifty=True)
    return find(model, seed, need=need, error=error, seconds=seconds, scheduler=scheduler, progress=progress).truth()
