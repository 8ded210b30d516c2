"""The ladder: exact if possible, else importance sampling, else a long run."""

import numbers
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.errors import BadInput, NoExactAnswer, Unreadable, Unsettled, listing
from answerkey.inference.common.trees import Axes
from answerkey.inference.fit.methods import require_seed
from answerkey.inference.graph.model import Graph, on_all_data
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.distribution import IMPORTANCE, LONG_RUN, Distribution
from answerkey.inference.posterior.pool import Pooled, room_for
from answerkey.inference.solve import progress as bars
from answerkey.inference.solve.budget import Budget, OutOfTime, Unsuited
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.evidence import prior_mass
from answerkey.inference.solve.exact import read_graph, solve_model
from answerkey.inference.solve.integrate.importance.solution import sample
from answerkey.inference.solve.integrate.quadrature.integrator import Quadrature
from answerkey.inference.solve.integrate.summation import Summation
from answerkey.inference.solve.long_run.run import long_run
from answerkey.inference.solve.possible import require_density
from answerkey.inference.solve.solver import Solver

ROUGHEST = 0.1  # sds; with a larger error, a mean that is off by 0.3 sd could pass
_WORTH_SAVING = 3e8  # nanoseconds of quadrature, about as long as the least that importance sampling takes
_SAMPLED_NODES = 10  # over error²: five times the nodes that importance sampling usually needs


class _PassedOver(Unsettled):
    """Quadrature may well succeed, at far more cost than the error asked for is worth."""


@dataclass(frozen=True)
class _Thrifty(Quadrature):
    error: float

    def integrate(self, given: Conditional) -> Any:
        nodes = self.cost(given.dims, 1)
        if (
            nodes > _SAMPLED_NODES / self.error**2
            and given.dims > 2
            and nodes * given.states * given.cost > _WORTH_SAVING
        ):
            raise _PassedOver
        return super().integrate(given)


@dataclass(frozen=True)
class Ladder:
    """One climb. Each rung gives an answer, or raises Unsuited with its reason."""

    model: Any
    seed: int
    budget: Budget

    @property
    def _thrifty(self) -> Solver:
        return Solver(integrators=(Summation(), _Thrifty(self.budget.error)))

    def _read(self) -> tuple[Graph, Graph]:
        graph = read_graph(self.model)
        with numerics():
            require_density(graph, split_graph(graph))
        transformed = any(latent.link != "identity" for latent in graph.latents.values())
        return graph, read_graph(self.model, unconstrained=False) if transformed else graph

    def importance(self, *, everywhere: bool = False) -> Pooled:
        """With `everywhere`, even the clusters that have a cheap exact answer are sampled."""
        graph, natural = self._read()
        room = room_for(len(graph.labels), self.budget.error)
        pieces = sample(graph, None if everywhere else self._thrifty, room, self.budget, self.seed)
        fixed = [site for site in graph.sites if not site.logp.leaves and site.role != "latent"]
        pool = Pooled.joining(graph, pieces, sum(float(site.logp.detail.sum()) for site in fixed), Axes.of(self.model))
        pool.prior_mass = prior_mass(graph)
        return self._vouched(pool, natural)

    def long_run(self) -> Pooled:
        graph, natural = self._read()
        piece = long_run(
            self.model, graph, natural, room_for(len(graph.labels), self.budget.error), self.budget, self.seed
        )
        return self._vouched(Pooled.joining(natural, [piece], 0.0, Axes.of(self.model)), natural)

    def _vouched(self, pool: Pooled, natural: Graph) -> Pooled:
        if not pool.error <= max(ROUGHEST, self.budget.error):
            raise Unsuited(f"the time ran out at an error of {pool.error:.2g} sd, which is too rough to grade with")
        pool.natural = natural
        return pool

    def climb(self, *, from_exact: bool) -> Distribution:
        rungs: dict[str, Callable[[], Distribution]] = {IMPORTANCE: self.importance, LONG_RUN: self.long_run}
        if from_exact:
            self.budget.say("solving exactly")
            try:
                return solve_model(self.model, solver=self._thrifty)
            except _PassedOver:
                rungs = {IMPORTANCE: self.importance, "exact route": self._exact, LONG_RUN: self.long_run}
            except NoExactAnswer:
                pass
        reasons = []
        for name, rung in rungs.items():
            try:
                self.budget.tick()
                with numerics():
                    return rung()
            except Unsuited as reason:
                reasons.append(f"{name.capitalize()}: {reason}.")
            except OutOfTime:
                reasons.append(f"{name.capitalize()}: the time ran out.")
            except Unreadable as error:
                raise NoExactAnswer(f"The density cannot be evaluated: {error}.") from error
        advice = " More seconds may help." * (self.budget.left < 0)
        names = listing(rv.name for rv in self.model.free_RVs)
        raise NoExactAnswer(f"No trustworthy reference was found for {names}. {' '.join(reasons)}{advice}")

    def _exact(self) -> Distribution:
        try:
            return solve_model(self.model)
        except NoExactAnswer as refusal:
            raise Unsuited(str(refusal).rstrip(".")) from refusal


def _climb(
    model: Any, seed: int, error: float, seconds: float, scheduler: str | None, progress: bars.Say | None, exact: bool
) -> Posterior:
    require_seed(seed)
    if not (isinstance(error, numbers.Real) and 0 < error <= 1):
        raise BadInput(f"The error is in posterior sds, and must be above 0 and at most 1; got {error!r}.")
    if not (isinstance(seconds, numbers.Real) and seconds > 0):
        raise BadInput(f"The seconds must be above 0; got {seconds!r}.")
    model = on_all_data(model)
    with bars.shown(progress) as say:
        budget = Budget(float(error), time.monotonic() + float(seconds), say, scheduler)
        truth = Posterior(model, Ladder(model, seed, budget).climb(from_exact=exact))
    if truth.error > error and not truth.is_exact:
        truth.warnings.append(
            f"The reference stopped at an error of {truth.error:.2g} sd, above the {error:g} asked for."
        )
    for message in truth.warnings:
        warnings.warn(message, stacklevel=3)
    return truth


def reference(
    model: Any,
    seed: int = 1,
    *,
    error: float = 0.01,
    seconds: float = 600,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Posterior:
    """The best answer that can be vouched for, with its error. `method` says which rung it came from.

    It refines until no mean or sd has a standard error above `error` posterior sds, or `seconds` are used up.
    Raises NoExactAnswer if no rung passes its checks, and InvalidPosterior as `exact` does.
    """
    return _climb(model, seed, error, seconds, scheduler, progress, exact=True)


def beyond_exact(
    model: Any,
    seed: int = 1,
    *,
    error: float = 0.01,
    seconds: float = 600,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Posterior:
    """As `reference`, for a caller whom `exact` has already refused."""
    return _climb(model, seed, error, seconds, scheduler, progress, exact=False)
