"""Marginal CDFs, densities and quantiles of the scalars of an exact posterior.

A discrete scalar has a table of probabilities. A coordinate of the quadrature has its own integral. A scalar z with a
closed form at each node xᵢ is a finite mixture, F(z) = Σ wᵢ F(z | xᵢ, y).
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy.optimize import elementwise

from answerkey.inference.common.arrays import TINY, Array
from answerkey.inference.common.thresholds import CDF_ERROR
from answerkey.inference.errors import NoExactAnswer
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.integral import ScalarDistribution
from answerkey.inference.posterior.laws import LINKS, Law
from answerkey.inference.posterior.mixture import PartPosterior

_LEAST_WEIGHT = 1e-16  # a weight that cannot change a CDF
_BULK = 1e-4  # of the heaviest node's weight: lighter nodes do not set the scale
_ROUNDING = 1e-13  # of a running sum of probabilities, or of a root
# The mass of the nodes that the check of a CDF ignores, and the most places at which it evaluates it.
_LIGHT, _MOST_KNOTS = 1e-6, 2000
_APART = 2e-3  # allowed in the moments of F(x) over the nodes, which were not placed to integrate F
_MARGIN = 3  # times the disagreement between the fine and coarse rules on those moments, which is allowed too
_BRACKET = 1.5  # asinh of the widths within which a quantile is sought first
_PROBES = np.array([[-1.3], [-0.37], [0.11], [0.83]])  # uneven places, in widths, at which a CDF's error is read


class Marginals(Protocol):
    """Some scalars of the model. Arguments and results are (count, len(columns)); `columns` picks among the scalars."""

    scalars: Array

    def cdf(self, x: Array, columns: Array) -> Array: ...
    def pdf(self, x: Array, columns: Array) -> Array: ...
    def quantile(self, levels: Array, columns: Array) -> Array: ...


def marginals_of(mixture: PartPosterior) -> list[Marginals]:
    given = mixture.given
    found: list[Marginals] = [
        DiscreteMarginals(given.positions[n], given.windows[n].low, x) for n, x in mixture.tables.items()
    ]
    found += [QuadratureMarginals(mixture, name) for name in given.continuous]
    laws = enumerate(mixture.example.laws())
    return found + [MixtureMarginals(mixture, partial(_nth_law, i), kept=i) for i, law in laws if law.link]


def _nth_law(n: int, solved: Solved) -> Law:
    return solved.laws()[n]


class DiscreteMarginals:
    """From probabilities as (scalar, state), whose first state is `low`."""

    def __init__(self, scalars: Array, low: int, table: Array) -> None:
        self.scalars, self.low, self.table = scalars, low, table

    def cdf(self, x: Array, columns: Array) -> Array:
        running = np.pad(np.cumsum(self.table, axis=1), ((0, 0), (1, 0)))
        states = np.clip(np.floor(x) - self.low + 1, 0, self.table.shape[1]).astype(int)
        return np.asarray(np.minimum(running[columns, states], 1))

    def pdf(self, x: Array, columns: Array) -> Array:
        state = np.clip(x - self.low, 0, self.table.shape[1] - 1).astype(int)
        return np.where(state + self.low == x, self.table[columns, state], 0.0)

    def quantile(self, levels: Array, columns: Array) -> Array:
        states = self.low + np.arange(self.table.shape[1])
        pairs = zip((levels - _ROUNDING).clip(0, 1).T, self.table[columns])
        return np.column_stack([np.quantile(states, own, weights=row, method="inverted_cdf") for own, row in pairs])


class QuadratureMarginals:
    """A variable that the points set. Each scalar's marginal is found when it is first asked for."""

    def __init__(self, mixture: PartPosterior, name: str) -> None:
        self.mixture, self.name, self.scalars = mixture, name, mixture.given.positions[name]
        self._found: dict[int, ScalarDistribution] = {}

    def _each(self, method: str, x: Array, columns: Array) -> Array:
        for column in set(columns.tolist()) - self._found.keys():
            self._found[column] = self._checked(self.mixture.integral.marginal(self.name, column), column)
        return np.column_stack([getattr(self._found[column], method)(own) for column, own in zip(columns, x.T)])

    def _checked(self, found: ScalarDistribution, column: int) -> ScalarDistribution:
        """Check a CDF F by the probability integral transform: over the nodes, E F(x) = 1/2 and E F(x)² = 1/3."""
        nodes = self.mixture.nodes
        used = np.flatnonzero(nodes.weights > _LIGHT / len(nodes.weights))
        at_nodes = self.mixture.given.values(nodes.points[used], nodes.states[used])[self.name]
        values, back = np.unique(at_nodes[:, column], return_inverse=True)
        knots = values[:: 1 + len(values) // _MOST_KNOTS]
        levels = np.interp(values, knots, found.cdf(knots))[back]
        piled = np.bincount(back, nodes.weights[used])[[0, -1]].sum()  # mass that is rounded onto a bound
        moments = nodes.rows[:, used] @ np.column_stack([levels, levels**2])
        allowed = _APART + piled + _MARGIN * np.abs(moments - moments[0]).max(axis=0)
        if (np.abs(moments[0] - [1 / 2, 1 / 3]) > allowed).any():
            raise NoExactAnswer(f"The distribution found for {self.name} does not agree with the weighted nodes.")
        return found

    def cdf(self, x: Array, columns: Array) -> Array:
        return self._each("cdf", x, columns)

    def pdf(self, x: Array, columns: Array) -> Array:
        return self._each("pdf", x, columns)

    def quantile(self, levels: Array, columns: Array) -> Array:
        return self._each("quantile", levels, columns)


class MixtureMarginals:
    """Scalars, or linear combinations of them, with a closed form at each node.

    Where that form is narrow beside the distance between nodes, the finite mixture is a row of spikes and not the
    smooth density that it stands for. The fine and coarse rules then disagree, and the integrator is asked for that
    marginal.
    """

    def __init__(self, mixture: PartPosterior, law: Callable[[Solved], Law], kept: int | None = None) -> None:
        self.mixture, self.nodes, self._law, self._kept = mixture, mixture.nodes, law, kept
        example = law(mixture.example)
        self.scalars, self._link = example.scalars, example.link
        self._inward, self._outward = LINKS[self._link]
        self._refined: dict[int, ScalarDistribution | None] = {}

    def _laws(self) -> Iterator[tuple[slice, Law]]:
        if self._kept is None:
            return iter(self._computed)
        return ((rows, laws[self._kept]) for rows, laws in self.mixture.laws())

    @cached_property
    def _computed(self) -> list[tuple[slice, Law]]:
        return [(rows, self._law(solved)) for rows, solved in self.mixture.solved()]

    def at_nodes(self) -> tuple[Array, Array]:
        """The two parameters of every scalar's law, each as (node, scalar)."""
        laws = [law for _, law in self._laws()]
        return np.vstack([law.a for law in laws]), np.vstack([law.b for law in laws])

    def _average(self, function: Callable[[Law, Array], Array], s: Array, columns: Array, weights: Array) -> Array:
        """As (count, column), or with rows of weights, as (count, row, column)."""
        total = np.zeros((len(s), *weights.shape[:-1], len(columns)))
        for rows, law in self._laws():
            used = np.atleast_2d(weights)[0, rows] > _LEAST_WEIGHT
            law, own = law.select(columns).at(used), weights[..., rows][..., used]
            for i, places in enumerate(s):
                total[i] += own @ function(law, places)
        return total

    @cached_property
    def _spread(self) -> tuple[Array, Array]:
        """A typical place and width of each scalar, on the link's scale."""
        weights, columns = self.nodes.weights, np.arange(len(self.scalars))
        weights = np.where(weights > _BULK * weights.max(), weights, 0)
        weights, zero = weights / weights.sum(), np.zeros((1, len(columns)))
        centre = self._average(lambda law, _: law.spread()[0], zero, columns, weights)
        width = self._average(lambda law, c: np.hypot(law.spread()[0] - c, law.spread()[1]), centre, columns, weights)
        return centre[0], np.maximum(width[0], TINY)

    def _refine(self, columns: Array) -> list[tuple[int, ScalarDistribution]]:
        """The places among the columns whose mixtures are too coarse, each with the integrator's own marginal."""
        fresh = np.array(sorted(set(columns.tolist()) - self._refined.keys()), int)
        if len(self.nodes.rows) > 1 and len(fresh):
            centre, width = self._spread
            values = self._average(_cdf, centre[fresh] + _PROBES * width[fresh], fresh, self.nodes.rows)
            for column, gap in zip(fresh.tolist(), self.nodes.error(values.swapaxes(0, 1)).max(axis=0)):
                law = partial(self._column, column)
                self._refined[column] = self.mixture.integral.integrate_law(law) if gap > CDF_ERROR else None
        return [(i, refined) for i, j in enumerate(columns.tolist()) if (refined := self._refined.get(j))]

    def _column(self, column: int, solved: Solved) -> Law:
        return self._law(solved).select(np.array([column]))

    def cdf(self, x: Array, columns: Array) -> Array:
        result = np.clip(self._average(_cdf, self._inward(x), columns, self.nodes.weights), 0, 1)
        for i, refined in self._refine(columns):
            result[:, i] = refined.cdf(x[:, i])
        return result

    def pdf(self, x: Array, columns: Array) -> Array:
        slope = {"identity": np.ones_like(x), "log": x, "logit": x * (1 - x)}[self._link]
        density = self._average(lambda law, s: np.exp(law.log_pdf(s)), self._inward(x), columns, self.nodes.weights)
        result = np.where((slope > 0) & np.isfinite(x), density / slope, 0.0)
        for i, refined in self._refine(columns):
            result[:, i] = refined.pdf(x[:, i])
        return result

    def quantile(self, levels: Array, columns: Array) -> Array:
        centre, width = self._spread

        def gap(t: Array, level: Array, column: Array) -> Array:
            own = column.astype(int).ravel()
            s = centre[own] + width[own] * np.sinh(t.ravel())
            return np.asarray(self._average(_cdf, s[None], own, self.nodes.weights).reshape(t.shape) - level)

        args = tuple(np.broadcast_arrays(levels, columns.astype(float)))
        first = elementwise.bracket_root(gap, np.full(levels.shape, -_BRACKET), _BRACKET, args=args, maxiter=12)
        t = elementwise.find_root(gap, first.bracket, args=args, tolerances={"xatol": _ROUNDING}).x
        result = self._outward(centre[columns] + width[columns] * np.sinh(t))
        for i, refined in self._refine(columns):
            result[:, i] = refined.quantile(levels[:, i])
        return result


def _cdf(law: Law, s: Array) -> Array:
    return law.cdf(s)
