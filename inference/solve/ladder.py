"""The ladder: exact if possible, else importance sampling, else a long run."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.errors import NoExactAnswer, TooMuchWork, Unreadable, listing
from answerkey.inference.common.trees import Axes
from answerkey.inference.graph import support
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.posterior.distribution import IMPORTANCE, LONG_RUN, Distribution, PriorMass
from answerkey.inference.posterior.pool import Pooled, room_for
from answerkey.inference.solve.budget import Budget, OutOfTime, Unsuited
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.evidence import prior_mass, priors_of
from answerkey.inference.solve.exact import read_graph, solve_model
from answerkey.inference.solve.integrate.importance.solution import sample
from answerkey.inference.solve.integrate.quadrature.integrator import Quadrature
from answerkey.inference.solve.integrate.summation import Summation
from answerkey.inference.solve.long_run.run import long_run
from answerkey.inference.solve.possible import require_density
from answerkey.inference.solve.solver import Solver
from answerkey.inference.solve.witness.density import POINTS, Reading
from answerkey.inference.solve.witness.witness import Witness

ROUGHEST = 0.1  # sds; with a larger error, a mean that is off by 0.3 sd could pass
_WORTH_SAVING = 3e8  # nanoseconds of quadrature, about as long as the least that importance sampling takes
_SAMPLED_NODES = 10  # over error²: five times the nodes that importance sampling usually needs


class _PassedOver(TooMuchWork):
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
    release: Collection[str] = ()  # observed variables that are taken as unknown

    @property
    def _thrifty(self) -> Solver:
        return Solver(integrators=(Summation(), _Thrifty(self.budget.error)))

    def _read(self) -> tuple[Graph, Graph]:
        graph = read_graph(self.model, release=self.release)
        with numerics():
            require_density(graph, split_graph(graph))
        transformed = any(latent.link != "identity" for latent in graph.latents.values())
        return graph, read_graph(self.model, release=self.release, unconstrained=False) if transformed else graph

    def importance(self, *, everywhere: bool = False) -> Pooled:
        """With `everywhere`, even the clusters that have a cheap exact answer are sampled."""
        graph, natural = self._read()
        room = room_for(len(graph.labels), self.budget.error)
        Witness(graph, support.windows(graph.latents))  # checks the reading of the model at points from its prior
        pieces = sample(graph, None if everywhere else self._thrifty, room, self.budget, self.seed)
        fixed = [site for site in graph.sites if not site.logp.leaves and site.role != "latent"]
        pool = Pooled.joining(graph, pieces, sum(float(site.logp.detail.sum()) for site in fixed), Axes.of(self.model))
        leaves = {name: x[:: len(x) // POINTS][:POINTS] for piece in pieces for name, x in piece.leaves.items()}
        rounding = Reading(graph).vouch(leaves, likely=True)
        if rounding > max(ROUGHEST, self.budget.error):
            raise Unsuited(f"rounding alone moves the log density by {rounding:.1g}; centre and scale the data")
        pool.log_normaliser_error = math.hypot(pool.log_normaliser_error or 0, rounding)
        if (scalar := pool.inconsistent()) is not None:
            raise Unsuited(f"the moments found for {pool.labels[scalar]} do not agree with its own draws")
        pool.prior_mass = self._prior_mass(graph)
        return self._vouched(pool, natural)

    def _prior_mass(self, graph: Graph) -> PriorMass:
        """Where the exact routes cannot find it, as for four ordered cut points, it is sampled too."""
        found, cut = prior_mass(graph), [name for name, x in graph.latents.items() if x.constrained]
        if not found.doubt:
            return found
        priors = priors_of(graph, [name for name, x in graph.latents.items() if x.constrained or x.handmade])
        try:
            pieces = sample(priors, self._thrifty, room_for(len(priors.labels), 1), self.budget.trial(), self.seed)
        except (Unsuited, OutOfTime, NoExactAnswer):
            return found
        mass = Pooled.joining(priors, pieces, 0.0, Axes({}, {}))
        return PriorMass(mass.log_normaliser, mass.log_normaliser_error or 0) if cut else PriorMass(0.0)

    def long_run(self) -> Pooled:
        if self.release:
            raise Unsuited("it cannot take an observed variable as unknown")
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

    def climb(self, *, from_exact: bool, to_long_run: bool = True) -> Distribution:
        rungs: dict[str, Callable[[], Distribution]] = {IMPORTANCE: self.importance, LONG_RUN: self.long_run}
        if from_exact:
            self.budget.say("solving exactly")
            try:
                return solve_model(self.model, self.release, solver=self._thrifty)
            except _PassedOver:
                rungs = {IMPORTANCE: self.importance, "exact route": self._exact, LONG_RUN: self.long_run}
            except NoExactAnswer:
                pass
        if not to_long_run:
            del rungs[LONG_RUN]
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
            return solve_model(self.model, self.release)
        except NoExactAnswer as refusal:
            raise Unsuited(str(refusal).rstrip(".")) from refusal
