"""The exact solver as a rung of the ladder, with the option to leave a costly quadrature to importance sampling."""

from dataclasses import dataclass

from answerkey.inference.common.budget import Budget
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import MissedMass, NoExactAnswer, PassedOver, Refusal, Unsuited
from answerkey.inference.posterior.integral import Integral
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.problem import Problem, Rung
from answerkey.inference.solve.rungs.exact.evidence import prior_mass
from answerkey.inference.solve.rungs.exact.integrators import Quadrature, Summation
from answerkey.inference.solve.rungs.exact.solver import EXACT, Solver

_LEAST_SAVING = 3e8  # nanoseconds of quadrature, about as long as the least that importance sampling takes
_SAMPLED_NODES = 10  # over error²: five times the nodes that importance sampling usually needs


@dataclass(frozen=True)
class _Thrifty(Quadrature):
    """Quadrature that declines three dimensions where importance sampling would reach `error` at far less cost."""

    error: float

    def integrate(self, given: Conditional) -> Integral:
        nodes = self.cost(given.dims, 1)
        costly = nodes > _SAMPLED_NODES / self.error**2 and nodes * given.states * given.cost > _LEAST_SAVING
        if costly and given.dims > 2:
            raise PassedOver
        return super().integrate(given)


def thrifty(error: float) -> Solver:
    """A solver that raises PassedOver where sampling would reach this error at far less cost."""
    return Solver(integrators=(Summation(), _Thrifty(error)))


def solve_exactly(problem: Problem, solver: Solver = EXACT) -> Solution:
    graph = problem.graph
    return solver.solve(graph).with_model(graph, problem.natural, Axes.of(problem.model), prior_mass(graph))


@dataclass(frozen=True)
class ExactRung(Rung):
    thrifty: bool = False
    name = "exact route"
    exact = True
    share = 0.5
    least_seconds = 5.0

    @property
    def fallback(self) -> Rung | None:
        return ExactRung() if self.thrifty else None

    def solve(self, problem: Problem, budget: Budget) -> Solution:
        budget.say("solving exactly")
        try:
            with budget.trial().enforced("solving exactly"):
                return solve_exactly(problem, thrifty(budget.error) if self.thrifty else EXACT)
        except MissedMass as objection:  # the next rung can start from its points, if they place every variable
            objection.points = objection.points if objection.points.keys() == problem.graph.latents.keys() else {}
            raise
        except Refusal:
            raise
        except NoExactAnswer as reason:  # whatever stops this rung, the others judge for themselves
            raise Unsuited(str(reason)) from reason
