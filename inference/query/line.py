"""Questions about a function of one scalar, or of one linear combination, answered from its distribution function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import integrate, special
from scipy.optimize import elementwise

from answerkey.inference.common.arrays import TINY, Array
from answerkey.inference.common.errors import NoExactAnswer
from answerkey.inference.graph.affine import coefficients, is_linear
from answerkey.inference.graph.elementwise import TESTS, apply
from answerkey.inference.graph.expr import Expr, walk
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.solution import Solution

_POLE = 0.1  # of the mass in a step beside a point that is left in a thousandth of that step
_FAR = np.geomspace(1e-3, 1e6, 60)  # widths beyond the landmarks at which a change of sign is looked for
_BESIDE = np.array([1e-6, 1e-9])  # of the width, and of a point's own size: steps that rounding does not hide
_SAME = 1e-13  # relative: two edges, or two directions, that differ by rounding alone
_ATOL, _RTOL = 1e-12, 1e-10  # asked of each piece of an integral
_SETTLED, _SMALL = 1e-6, 1e-3  # the relative error accepted in their sum, and the size below which it is absolute
_LEVELS = special.ndtr(np.linspace(-6, 6, 13))


@dataclass(frozen=True)
class Line:
    """The distribution of t = direction @ scalars."""

    solution: Solution
    scalars: Array
    direction: Array
    evaluate: Callable[[str, Array], Array]  # "cdf", "pdf" or "quantile"

    @property
    def discrete(self) -> bool:
        return bool(self.solution.discrete[self.scalars[0]])

    @cached_property
    def landmarks(self) -> Array:
        return np.unique(self.evaluate("quantile", _LEVELS))

    def table(self) -> tuple[Array, Array]:
        """A discrete scalar's possible states, and their probabilities."""
        states = self.solution.states(self.scalars[0])
        chances = self.evaluate("pdf", states)
        return states[chances > 0], chances[chances > 0]

    def at(self, expr: Expr, t: Array) -> Array:
        """The expression's values where the combination is t. It depends on nothing else, so the rest may be zero."""
        flat, leaves = np.ravel(t), {}
        for name in expr.leaves:
            own, latent = self.solution.positions[name], self.solution.graph.latents[name]
            step = (own[:, None] == self.scalars) @ self.direction / (self.direction @ self.direction)
            leaves[name] = np.outer(flat, step).reshape(-1, *latent.value.shape).astype(latent.leaf.dtype)
        return Program([expr]).over(leaves, len(flat))[0].reshape(np.shape(t))

    def breaks(self, expr: Expr) -> Array:
        """Where any scalar part of the expression, or any comparison in it, changes sign."""
        marks = self.landmarks
        far = np.ptp(marks) * _FAR
        grid = np.concatenate([marks[0] - far, marks[-1] + far, np.linspace(marks[:-1], marks[1:], 200).ravel()])
        found = np.empty(0)
        for part in walk([expr]):
            gap = apply("sub", *part.args, kind="f") if part.op in TESTS else part
            if gap.leaves and gap.kind == "f" and gap.size == 1:
                found = np.union1d(found, _roots(lambda t, gap=gap: self.at(gap, t), np.union1d(grid, found)))  # type: ignore[misc]
        return found

    def probability(self, event: Expr) -> float:
        if self.discrete:
            return self.expect(event)
        cuts = np.union1d(self.breaks(event), self.evaluate("quantile", np.array([0.5])))
        reach = _BESIDE[0] * np.ptp(self.landmarks) + _BESIDE[1] * np.abs(cuts[[0, -1]])
        inside = np.concatenate([cuts[:1] - reach[0], (cuts[:-1] + cuts[1:]) / 2, cuts[-1:] + reach[1]])
        chances = np.diff(self.evaluate("cdf", cuts), prepend=0, append=1)
        return float(np.clip(chances @ self.at(event, inside), 0, 1))

    def has_pole(self, expr: Expr) -> bool:
        """Whether it grows without end beside a point where there is density, too fast for a finite integral."""
        cuts, width = self.breaks(expr), np.ptp(self.landmarks)
        steps = width * _BESIDE[:, None]
        for side in (-1, 1) if len(cuts) else ():
            t = cuts + side * steps
            far, near = np.nan_to_num(np.abs(self.at(expr, t)) * self.evaluate("pdf", t) * steps)
            if (near > _POLE * far).any():
                return True
        return False

    def expect(self, expr: Expr) -> float:
        if self.discrete:
            states, chances = self.table()
            return float(chances @ self.at(expr, states))
        return self.integral(lambda t, density: np.where(density > 0, density * self.at(expr, t), 0), self.breaks(expr))

    def integral(self, integrand: Callable[[Array, Array], Array], cuts: Array | Sequence[float] = ()) -> float:
        """Of a function of t and the density there."""
        edges = np.union1d([*self.landmarks, *cuts], [-np.inf, *self._bounds(), np.inf])
        edges = edges[np.append(True, np.diff(edges) > _SAME * np.abs(np.nan_to_num(edges[1:])) + TINY)]
        found = integrate.tanhsinh(
            lambda t: integrand(t, self.evaluate("pdf", t)), edges[:-1], edges[1:], atol=_ATOL, rtol=_RTOL, maxlevel=7
        )
        if not found.error.sum() < _SETTLED * (_SMALL + np.abs(found.integral).sum()):
            raise NoExactAnswer("The integral behind this query does not settle; it may be infinite.")
        return float(found.integral.sum())

    def _bounds(self) -> list[float]:
        """Where the density steps to zero, found by halving outwards from the outermost landmarks."""
        inner = self.landmarks[[0, -1]]
        outer = inner + np.ptp(inner) * np.array([-1, 1])
        bounded = self.evaluate("pdf", outer) == 0
        for _ in range(70 if bounded.any() else 0):
            middle = (inner + outer) / 2
            within = self.evaluate("pdf", middle) > 0
            inner, outer = np.where(within, middle, inner), np.where(within, outer, middle)
        return [0.0, *outer[bounded]]


def _roots(function: Callable[[Array], Array], grid: Array) -> Array:
    """Sign changes between grid points, dips that cross zero between them, and the edges of the function's domain."""
    size = np.abs(function(grid))
    dips = np.flatnonzero((size[1:-1] < size[:-2]) & (size[1:-1] <= size[2:]))
    if len(dips):
        brackets, signs = (grid[dips], grid[dips + 1], grid[dips + 2]), np.sign(function(grid[dips + 1]))
        lowest = elementwise.find_minimum(lambda t, sign: sign * function(t), brackets, args=(signs,)).x
        grid = np.union1d(grid, lowest[np.isfinite(lowest)])
    sides = np.nan_to_num(np.sign(function(grid)), nan=2)
    changes = np.flatnonzero(sides[:-1] != sides[1:])
    low, high = (_ranks(x.view(np.int64)) for x in (grid[changes], grid[changes + 1]))
    # Bisection, since the function may jump or be undefined on one side; by rank, so that 1e-100 is told from zero.
    while (low + 1 < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        same = np.nan_to_num(np.sign(function(_ranks(middle).view(float))), nan=2) == sides[changes]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return _ranks(high).view(float)


def _ranks(bits: Array) -> Array:
    """From the bits of floats to whole numbers in the same order, and back again."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def line_of(solution: Solution, exprs: Sequence[Expr]) -> Line | None:
    """The one scalar, or the one combination of Gaussian scalars, on which the expressions depend, if there is one."""
    bent: set[Expr] = set()
    parts = walk(exprs)
    for part in parts:
        product = part.op in ("mul", "matmul") and all(arg.leaves for arg in part.args)
        if product or any(arg in bent or (arg.leaves and not is_linear(part, i)) for i, arg in enumerate(part.args)):
            bent.add(part)
    straight = {x for x in [*exprs, *(arg for part in bent for arg in part.args)] if x.leaves and x not in bent}
    found = [
        coefficients(x, solution.positions) if x.size == 1 else None for x in sorted(straight, key=lambda x: x.serial)
    ]
    rows = [(x[0], x[1][0]) for x in found if x is not None and len(x[0])]
    if not rows or any(x is None for x in found):
        return None
    scalars, direction = rows[0][0], rows[0][1] / rows[0][1][0]
    if not all(
        np.array_equal(own, scalars) and np.allclose(row / row[0], direction, rtol=_SAME / 10, atol=0)
        for own, row in rows
    ):
        return None
    if len(scalars) == 1:
        return Line(
            solution,
            scalars,
            direction,
            lambda f, x: solution.evaluate(f, np.reshape(x, (-1, 1)), scalars).reshape(np.shape(x)),
        )
    combination = solution.combinations(scalars, direction[None])
    if combination is None:
        return None
    return Line(
        solution,
        scalars,
        direction,
        lambda f, x: getattr(combination, f)(np.reshape(x, (-1, 1)), np.zeros(1, int)).reshape(np.shape(x)),
    )
