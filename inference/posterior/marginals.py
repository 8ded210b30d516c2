"""Distribution functions of single scalars, from a part's mixture."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.optimize import elementwise

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.posterior.laws import LINK, Law
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.solve.conditional import Solved
from answerkey.inference.solve.integrate.quadrature import charts
from answerkey.inference.solve.integrate.quadrature.charts import LINKS, Fixed, Folded, Marginal
from answerkey.inference.solve.integrate.quadrature.integrand import Integrand
from answerkey.inference.solve.integrate.quadrature.peaks import climb
from answerkey.inference.solve.integrate.quadrature.rules import integrate

_UNRESOLVED = 1e-4  # a larger gap between the CDFs of the fine and the coarse rule


class Marginals(Protocol):
    """Some scalars of the model. Arguments and results are (count, len(columns)); `columns` picks among the scalars."""

    scalars: Array

    def cdf(self, x: Array, columns: Array) -> Array: ...
    def pdf(self, x: Array, columns: Array) -> Array: ...
    def quantile(self, levels: Array, columns: Array) -> Array: ...


def marginals_of(mixture: Mixture) -> list[Marginals]:
    given = mixture.given
    found: list[Marginals] = [Tabled(given.positions[n], given.windows[n].low, x) for n, x in mixture.tables.items()]
    found += [Integrated(mixture, name) for name in given.quadrature]
    for i, (family, scalars) in enumerate(mixture.families):
        if family != "other":
            found.append(Mixed(mixture, family, scalars, lambda solved, i=i: given.laws(solved)[i], kept=i))  # type: ignore[misc]
    return found


class Tabled:
    def __init__(self, scalars: Array, low: int, table: Array) -> None:
        self.scalars, self.low, self.table = scalars, low, table

    def cdf(self, x: Array, columns: Array) -> Array:
        running = np.pad(np.cumsum(self.table, axis=1), ((0, 0), (1, 0)))
        return np.minimum(running[columns, np.clip(np.floor(x) - self.low + 1, 0, self.table.shape[1]).astype(int)], 1)

    def pdf(self, x: Array, columns: Array) -> Array:
        state = np.clip(x - self.low, 0, self.table.shape[1] - 1).astype(int)
        return np.where(state + self.low == x, self.table[columns, state], 0.0)

    def quantile(self, levels: Array, columns: Array) -> Array:
        running = np.cumsum(self.table[columns], axis=1)
        found = [np.searchsorted(row, np.maximum(own - 1e-13, 1e-300)) for row, own in zip(running, levels.T)]
        return self.low + np.minimum(np.array(found).T, self.table.shape[1] - 1)


class Integrated:
    """A quadrature variable. Each scalar's marginal is found when it is first asked for."""

    def __init__(self, mixture: Mixture, name: str) -> None:
        self.mixture, self.name, self.scalars = mixture, name, mixture.given.positions[name]
        self._found: dict[int, Marginal | Folded | Fixed] = {}

    def _each(self, method: str, x: Array, columns: Array) -> Array:
        found, link = self.mixture.quadrature, self.mixture.given.latents[self.name].link
        assert found is not None
        for column in set(columns.tolist()) - self._found.keys():
            variable = self.mixture.value_of(self.name, column)
            self._found[column] = charts.marginal(found.integrand, found.peaks, found.rule, variable, link)
        return np.column_stack([getattr(self._found[column], method)(own) for column, own in zip(columns, x.T)])

    def cdf(self, x: Array, columns: Array) -> Array:
        return self._each("cdf", x, columns)

    def pdf(self, x: Array, columns: Array) -> Array:
        return self._each("pdf", x, columns)

    def quantile(self, levels: Array, columns: Array) -> Array:
        return self._each("quantile", levels, columns)


class Mixed:
    """Scalars with a closed form at each node.

    Where that form is narrow beside the distance between nodes, the mixture is a comb rather than a density. Such a
    scalar is made one more dimension of quadrature instead.
    """

    def __init__(
        self, mixture: Mixture, family: str, scalars: Array, law: Callable[[Solved], Law], kept: int | None = None
    ) -> None:
        self.mixture, self.scalars, self._law, self._kept = mixture, scalars, law, kept
        self._inward, self._outward = LINKS[LINK[family]]
        self._link = LINK[family]
        self._combs: dict[int, Marginal | None] = {}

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
        total = np.zeros(s.shape)
        for rows, law in self._laws():
            used = np.abs(weights[rows]) > 1e-16
            law = replace(law, a=law.a[used], b=law.b[used]).select(columns)
            for i, own in enumerate(s):
                total[i] += weights[rows][used] @ function(law, own)
        return total

    @cached_property
    def _spread(self) -> tuple[Array, Array]:
        """A typical place and width of each scalar, on the link's scale."""
        weights, columns = self.mixture.nodes.weights, np.arange(len(self.scalars))
        weights = np.where(weights > 1e-4 * weights.max(), weights, 0)
        weights, zero = weights / weights.sum(), np.zeros((1, len(columns)))
        centre = self._average(lambda law, _: law.spread()[0], zero, columns, weights)
        width = self._average(lambda law, c: np.hypot(law.spread()[0] - c, law.spread()[1]), centre, columns, weights)
        return centre[0], np.maximum(width[0], 1e-300)

    def _find_combs(self, columns: Array) -> list[tuple[int, Marginal]]:
        nodes, fresh = self.mixture.nodes, np.array(sorted(set(columns.tolist()) - self._combs.keys()), int)
        if self.mixture.quadrature and len(fresh):
            centre, width = self._spread
            s = centre[fresh] + np.array([[-1.3], [-0.37], [0.11], [0.83]]) * width[fresh]
            gaps = np.abs(self._average(Law.cdf, s, fresh, nodes.weights - nodes.coarse)).max(axis=0)
            self._combs.update(
                {j: self._integrate(j) if gap > _UNRESOLVED else None for j, gap in zip(fresh.tolist(), gaps)}
            )
        return [(i, comb) for i, j in enumerate(columns.tolist()) if (comb := self._combs.get(j))]

    def _integrate(self, column: int) -> Marginal:
        given, found = self.mixture.given, self.mixture.quadrature
        assert found is not None
        f = found.integrand

        def closed_forms(points: Array) -> tuple[Array, Law]:
            parts = [(x.log_weight, self._law(x).select([column])) for _, x in given.batches(*given.crossed(points))]
            log_weight, a, b = (
                np.concatenate(x).reshape(len(points), -1) for x in zip(*((w, law.a, law.b) for w, law in parts))
            )
            return log_weight, replace(parts[0][1], a=a, b=b)

        def density(points: Array) -> Array:
            log_weight, law = closed_forms(points[:, 1:])
            return log_sum(np.nan_to_num(log_weight + law.log_pdf(points[:, :1]), nan=-np.inf, neginf=-np.inf), 1)

        g = Integrand(
            density,
            np.append(self._link != "identity", f.logged),
            f.subject,
            2 * f.cost,
            lambda p: f.switches(p[:, 1:]),
        )
        starts, frames = [], []
        for peak in found.peaks:
            log_weight, law = closed_forms(peak.centre + np.vstack([np.zeros(f.dims), 1e-3 * peak.frame.T]))
            for state in np.flatnonzero(log_weight[0] > log_weight[0].max() - 25)[:50]:
                centre, sd = (x[:, state] for x in law.spread())
                starts.append(np.append(centre[0], peak.centre))
                frames.append(
                    np.block(
                        [[sd[:1], np.nan_to_num(centre[1:] - centre[0]) * 1e3], [np.zeros((f.dims, 1)), peak.frame]]
                    )
                )
        rule = integrate(g, climb(g, np.array(starts), np.array(frames), []))
        if abs(rule.log_mass - found.rule.log_mass) > 1e-5:
            raise f.failure("gave two different masses in two sets of coordinates")
        return Marginal(rule.marginal, self._inward, self._outward)

    def cdf(self, x: Array, columns: Array) -> Array:
        result = np.clip(self._average(Law.cdf, self._inward(x), columns, self.mixture.nodes.weights), 0, 1)
        for i, comb in self._find_combs(columns):
            result[:, i] = comb.cdf(x[:, i])
        return result

    def pdf(self, x: Array, columns: Array) -> Array:
        slope = {"identity": np.ones_like(x), "log": x, "logit": x * (1 - x)}[self._link]
        density = self._average(
            lambda law, s: np.exp(law.log_pdf(s)), self._inward(x), columns, self.mixture.nodes.weights
        )
        result = np.where((slope > 0) & np.isfinite(x), density / slope, 0.0)
        for i, comb in self._find_combs(columns):
            result[:, i] = comb.pdf(x[:, i])
        return result

    def quantile(self, levels: Array, columns: Array) -> Array:
        centre, width = self._spread

        def gap(t: Array, level: Array, column: Array) -> Array:
            own = column.astype(int).ravel()
            s = centre[own] + width[own] * np.sinh(t.ravel())
            return self._average(Law.cdf, s[None], own, self.mixture.nodes.weights).reshape(t.shape) - level

        args = np.broadcast_arrays(levels, columns.astype(float))
        bracket = elementwise.bracket_root(gap, np.full(levels.shape, -1.5), 1.5, args=tuple(args), maxiter=12).bracket
        t = elementwise.find_root(gap, bracket, args=tuple(args), tolerances={"xatol": 1e-13}).x
        result = self._outward(centre[columns] + width[columns] * np.sinh(t))
        for i, comb in self._find_combs(columns):
            result[:, i] = comb.quantile(levels[:, i])
        return result
