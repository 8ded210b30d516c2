"""Weighted nodes: what the solver's integrators hand to the posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from answerkey.inference.common.arrays import EPSILON, Array
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.laws import Law


@dataclass(frozen=True)
class Nodes:
    """Each row of weights adds up to one. The first gives the answer; the others are replicates, to show its error."""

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


class Distribution(Protocol):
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

    def marginal(self, name: str, element: int) -> Distribution:
        """Of a variable that the points set. `element` counts the part's own elements of it."""

    def resolve(self, law: Callable[[Solved], Law], gap: float) -> Distribution | None:
        """Of a scalar with a closed form, whose CDF on the nodes has this error. None if the nodes will do."""

    def modes(self) -> list[tuple[Array, int, float]]:
        """Each mode's point, state and mass, largest first."""

    def describe(self) -> list[str]: ...
