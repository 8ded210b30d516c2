"""The ways to integrate over what no closed form takes. A new one is an `Integrator`, and a line in `solver.py`.

With no continuous dimension left, p(y) = Σₛ p(s, y) is summed over the joint discrete states. Otherwise it takes
`quadrature`: one rule for all the states, or one for each.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import LARGEST_LOG, Array, log_sum
from answerkey.inference.errors import ImpossibleData, InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.integral import Integral, Nodes, ScalarDistribution
from answerkey.inference.posterior.laws import Law
from answerkey.inference.posterior.phrases import CLOSED_FORM
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.rungs.exact.quadrature.joint import JointQuadrature
from answerkey.inference.solve.rungs.exact.quadrature.rules import search
from answerkey.inference.solve.rungs.exact.quadrature.strata import Strata

_TYPICAL_NODES = {1: 1e3, 2: 2e4, 3: 3e5}  # by number of dimensions


class Integrator(Protocol):
    def cost(self, dims: int, states: float) -> float:
        """Typical nodes for so many continuous dimensions and listed states; infinite if they are beyond it."""

    def integrate(self, given: Conditional) -> Integral:
        """Raises `Unsettled` if more dimensions would fail too, and another NoExactAnswer otherwise."""


class Summation:
    def cost(self, dims: int, states: float) -> float:
        return np.inf if dims or states > thresholds.STATES else states

    def integrate(self, given: Conditional) -> "Sum":
        return Sum(given)


class Sum:
    """The normalised weights p(s | y), as an `Integral`. Its only error is rounding."""

    method, largest_error, exists = CLOSED_FORM, thresholds.EXACT_ERROR, np.ones((2, 1), bool)
    draw_cost = 1.0

    def __init__(self, given: Conditional) -> None:
        log_weights = given.log_weights(np.empty((1, 0)))[0]
        self.log_normaliser = float(log_sum(log_weights))
        _require_finite(given, self.log_normaliser)
        states = np.flatnonzero(log_weights > self.log_normaliser - LARGEST_LOG)
        weights = np.exp(log_weights[states] - self.log_normaliser)
        self.nodes = Nodes(np.empty((len(states), 0)), states, weights[None] / weights.sum(), lambda x: 0 * x[0])
        self.error = given.rounding(self.log_normaliser if len(states) > 1 else 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return np.empty((count, 0)), rng.choice(self.nodes.states, count, p=self.nodes.weights)

    def marginal(self, name: str, element: int) -> ScalarDistribution:
        raise KeyError(name)  # there are no points

    def integrate_law(self, law: Callable[[Solved], Law]) -> ScalarDistribution:
        raise NotImplementedError  # the nodes of a sum give every CDF exactly

    def modes(self) -> list[tuple[Array, int, float]]:
        return []

    def describe(self) -> list[str]:
        return []


def _require_finite(given: Conditional, log_normaliser: float) -> None:
    names = listing(given.scalars)
    if log_normaliser == np.inf:
        raise InvalidPosterior(
            f"The posterior is improper: in some states nothing determines {names}. Use proper priors."
        )
    if log_normaliser == -np.inf:
        seen = [factor.name for factor in given.cluster.factors if factor.role != "latent"]
        raise ImpossibleData(
            f"The data are impossible: the model gives {listing(seen) or 'them'} probability zero, whatever "
            f"{names} may be."
        )
    if np.isnan(log_normaliser):
        raise NoExactAnswer(
            f"The density of {names} is not a number. Look for NaN in the data and for invalid parameters."
        )


class Quadrature:
    def cost(self, dims: int, states: float) -> float:
        nodes = _TYPICAL_NODES.get(dims, np.inf) * states
        return nodes if states <= thresholds.STATES and nodes <= 4 * thresholds.NODES else np.inf

    def integrate(self, given: Conditional) -> Integral:
        apart = given.moving or (given.careful and given.states <= thresholds.STRATA[given.dims])
        return Strata(given) if apart and given.states > 1 else JointQuadrature(search(given))
