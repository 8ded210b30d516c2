"""Distribution functions of single scalars, from a part's mixture."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy.optimize import elementwise

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import NoExactAnswer
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.integral import Distribution
from answerkey.inference.posterior.laws import LINKS, Law
from answerkey.inference.posterior.mixture import Mixture

_UNFELT = 1e-16  # a weight that cannot change a CDF
_BULK = 1e-4  # of the heaviest node's weight: lighter nodes do not set the scale
_ROUNDING = 1e-13  # of a running sum of probabilities, or of a root
_LIGHT, _MOST_KNOTS = 1e-6, 2000  # the mass of the nodes that a CDF is not tried on, and the places where it is
_APART = 2e-3  # in a CDF's mean over the nodes, which were not placed to resolve its bends
_MARGIN = 3  # times the replicates' own disagreement on that
_BRACKET = 1.5  # asinh of the widths within which a quantile is sought first
_PROBES = np.array([[-1.3], [-0.37], [0.11], [0.83]])  # uneven places, in widths, at which a CDF's error is read


class Marginals(Protocol):
    """Some scalars of the model. Arguments and results are (count, len(columns)); `columns` picks among the scalars."""

    scalars: Array

    def cdf(self, x: Array, columns: Array) -> Array: ...
    def pdf(self, x: Array, columns: Array) -> Array: ...
    def quantile(self, levels: Array, columns: Array) -> Array: ...


def marginals_of(mixture: Mixture) -> list[Marginals]:
    given = mixture.given
    found: list[Marginals] = [Tabled(given.positions[n], given.windows[n].low, x) for n, x in mixture.tables.items()]
    found += [Integrated(mixture, name) for name in given.continuous]
    laws = enumerate(mixture.example.laws())
    return found + [Mixed(mixture, partial(_nth_law, i), kept=i) for i, law in laws if law.link]


def _nth_law(n: int, solved: Solved) -> Law:
    return solved.laws()[n]


class Tabled:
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
        running, levels = np.cumsum(self.table[columns], axis=1), np.maximum(levels - _ROUNDING, np.finfo(float).tiny)
        found = [np.searchsorted(row, own) for row, own in zip(running, levels.T)]
        return np.asarray(self.low + np.minimum(np.array(found).T, self.table.shape[1] - 1))


class Integrated:
    """A variable that the points set. Each scalar's marginal is found when it is first asked for."""

    def __init__(self, mixture: Mixture, name: str) -> None:
        self.mixture, self.name, self.scalars = mixture, name, mixture.given.positions[name]
        self._found: dict[int, Distribution] = {}

    def _each(self, method: str, x: Array, columns: Array) -> Array:
        for column in set(columns.tolist()) - self._found.keys():
            self._found[column] = self._checked(self.mixture.integral.marginal(self.name, column), column)
        return np.column_stack([getattr(self._found[column], method)(own) for column, own in zip(columns, x.T)])

    def _checked(self, found: Distribution, column: int) -> Distribution:
        """It was integrated afresh, so hold it to the nodes: under the right CDF, they average as a uniform does."""
        nodes = self.mixture.nodes
        used = np.flatnonzero(nodes.weights > _LIGHT / len(nodes.weights))
        values, back = np.unique(
            self.mixture.given.values(nodes.points[used], nodes.states[used])[self.name][:, column], return_inverse=True
        )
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


class Mixed:
    """Scalars, or combinations of them, with a closed form at each node.

    Where that form is narrow beside the distance between nodes, the mixture is a comb rather than a density. The
    integrator then resolves that scalar by other means.
    """

    def __init__(self, mixture: Mixture, law: Callable[[Solved], Law], kept: int | None = None) -> None:
        self.mixture, self.nodes, self._law, self._kept = mixture, mixture.nodes, law, kept
        example = law(mixture.example)
        self.scalars, self._link = example.scalars, example.link
        self._inward, self._outward = LINKS[self._link]
        self._combs: dict[int, Distribution | None] = {}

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
            used = np.atleast_2d(weights)[0, rows] > _UNFELT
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
        return centre[0], np.maximum(width[0], np.finfo(float).tiny)

    def _find_combs(self, columns: Array) -> list[tuple[int, Distribution]]:
        fresh = np.array(sorted(set(columns.tolist()) - self._combs.keys()), int)
        if len(self.nodes.rows) > 1 and len(fresh):
            centre, width = self._spread
            values = self._average(_cdf, centre[fresh] + _PROBES * width[fresh], fresh, self.nodes.rows)
            for column, gap in zip(fresh.tolist(), self.nodes.error(values.swapaxes(0, 1)).max(axis=0)):
                self._combs[column] = self.mixture.integral.resolve(partial(self._column, column), gap)
        return [(i, comb) for i, j in enumerate(columns.tolist()) if (comb := self._combs.get(j))]

    def _column(self, column: int, solved: Solved) -> Law:
        return self._law(solved).select(np.array([column]))

    def cdf(self, x: Array, columns: Array) -> Array:
        result = np.clip(self._average(_cdf, self._inward(x), columns, self.nodes.weights), 0, 1)
        for i, comb in self._find_combs(columns):
            result[:, i] = comb.cdf(x[:, i])
        return result

    def pdf(self, x: Array, columns: Array) -> Array:
        slope = {"identity": np.ones_like(x), "log": x, "logit": x * (1 - x)}[self._link]
        density = self._average(lambda law, s: np.exp(law.log_pdf(s)), self._inward(x), columns, self.nodes.weights)
        result = np.where((slope > 0) & np.isfinite(x), density / slope, 0.0)
        for i, comb in self._find_combs(columns):
            result[:, i] = comb.pdf(x[:, i])
        return result

    def quantile(self, levels: Array, columns: Array) -> Array:
        centre, width = self._spread

        def gap(t: Array, level: Array, column: Array) -> Array:
            own = column.astype(int).ravel()
            s = centre[own] + width[own] * np.sinh(t.ravel())
            return np.asarray(self._average(_cdf, s[None], own, self.nodes.weights).reshape(t.shape) - level)

        args = np.broadcast_arrays(levels, columns.astype(float))
        bracket = elementwise.bracket_root(
            gap, np.full(levels.shape, -_BRACKET), _BRACKET, args=tuple(args), maxiter=12
        ).bracket
        t = elementwise.find_root(gap, bracket, args=tuple(args), tolerances={"xatol": _ROUNDING}).x
        result = self._outward(centre[columns] + width[columns] * np.sinh(t))
        for i, comb in self._find_combs(columns):
            result[:, i] = comb.quantile(levels[:, i])
        return result


def _cdf(law: Law, s: Array) -> Array:
    return law.cdf(s)
