"""The result of a numerical integration, as the posterior sees it: weighted nodes, with the means to find an error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from answerkey.inference.common.arrays import EPSILON, Array
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.laws import Law


@dataclass(frozen=True)
class Nodes:
    """Points and discrete states, with rows of weights that each add up to one.

    The first row gives the answer. The others, such as the weights of a coarser rule, give it again to show its error.
    """

    points: Array
    states: Array
    rows: Array
    rule: Callable[[Array], Array]  # the error of a quantity, from its value on each row, in units of its own scale

    @property
    def weights(self) -> Array:
        return np.asarray(self.rows[0])

    def error(self, values: Array, unit: Array | float = 1.0) -> Array:
        """Of any quantity, given as (row, ...), in multiples of the unit. Rounding sets a floor."""
        return np.asarray(np.maximum(self.rule(values / unit), EPSILON * np.abs(values[0] / unit)))


class ScalarDistribution(Protocol):
    """Of one continuous scalar."""

    def cdf(self, x: Array) -> Array: ...
    def pdf(self, x: Array) -> Array: ...
    def quantile(self, levels: Array) -> Array: ...


class Integral(Protocol):
    """One part, integrated over the variables that have no closed form."""

    method: str  # as users see it
    nodes: Nodes
    log_normaliser: float
    error: float  # of the log normaliser
    largest_error: float  # of a moment, in sds, that the method may hand out
    draw_cost: float  # of one draw, in evaluations of the density
    exists: Array  # (2, scalar) or (2, 1): whether each mean and variance does, in the order of `Solved.laws`

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent draws of a point and its state."""

    def marginal(self, name: str, element: int) -> ScalarDistribution:
        """Of a variable that the points set. `element` counts the part's own elements of it."""

    def integrate_law(self, law: Callable[[Solved], Law]) -> ScalarDistribution:
        """The marginal of a scalar with a closed form, where the nodes lie too far apart to give its CDF."""

    def modes(self) -> list[tuple[Array, int, float]]:
        """Each mode's point, state and mass, largest first."""

    def describe(self) -> list[str]: ...
