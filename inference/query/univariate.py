"""Queries that depend on one scalar t, answered from its marginal distribution.

t is a scalar of the model, or a linear combination of jointly Gaussian ones. An event is then a union of intervals,
whose ends are found by bisection, and its probability is a sum of differences of the CDF. An expectation is a sum over
the states of a discrete t. For a continuous t it is ∫ f(t) p(t) dt, by tanh-sinh quadrature (Bailey et al. 2005), which
tolerates a singularity at an end of its interval. So the range is cut wherever f may have a jump, a kink or a pole.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import integrate, special
from scipy.optimize import elementwise

from answerkey.inference.common.arrays import TINY, Array
from answerkey.inference.common.thresholds import EXACT_ERROR
from answerkey.inference.errors import NoExactAnswer
from answerkey.inference.graph.affine import coefficients, is_linear
from answerkey.inference.graph.elementwise import TESTS, apply
from answerkey.inference.graph.expr import Expr, walk
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.solution import Solution

_POLE = 0.1  # if a 1000 times shorter interval beside a point keeps this share of the integral, it is taken to diverge
_FAR = np.geomspace(1e-3, 1e6, 60)  # distances beyond the knots, in widths of their span, that are searched for roots
_BESIDE = np.array([1e-6, 1e-9])  # small steps, relative to that width or to a point, that rounding does not hide
_SAME = 1e-13  # relative: two edges, or two directions, that differ by rounding alone
_ATOL, _RTOL = 1e-12, 1e-10  # asked of each piece of an integral
_ACCEPTED, _SMALL = 1e-6, 1e-3  # the relative error accepted in their sum, and the size below which it is absolute
_LEVELS = special.ndtr(np.linspace(-6, 6, 13))  # of the knots: for a Gaussian, one at each whole sd out to six


@dataclass(frozen=True)
class Univariate:
    """The distribution of t = direction @ scalars."""

    solution: Solution
    scalars: Array
    direction: Array
    evaluate: Callable[[str, Array], Array]  # "cdf", "pdf" or "quantile"

    @property
    def discrete(self) -> bool:
        return bool(self.solution.discrete[self.scalars[0]])

    @cached_property
    def knots(self) -> Array:
        """Quantiles that span the distribution. Integrals are split at them, and roots sought between them."""
        return np.unique(self.evaluate("quantile", _LEVELS))

    def table(self) -> tuple[Array, Array]:
        """A discrete scalar's possible states, and their probabilities."""
        states = self.solution.states(self.scalars[0])
        masses = self.evaluate("pdf", states)
        return states[masses > 0], masses[masses > 0]

    def at(self, expr: Expr, t: Array) -> Array:
        """The expression's values where the combination is t. It depends on nothing else, so the rest may be zero."""
        flat, leaves = np.ravel(t), {}
        for name in expr.leaves:
            own, latent = self.solution.positions[name], self.solution.graph.latents[name]
            step = (own[:, None] == self.scalars) @ self.direction / (self.direction @ self.direction)
            leaves[name] = np.outer(flat, step).reshape(-1, *latent.value.shape).astype(latent.leaf.dtype)
        return Program([expr]).over(leaves, len(flat))[0].reshape(np.shape(t))

    def slope_and_offset(self, expr: Expr) -> tuple[float, float]:
        """Of an affine expression, which is slope · t + offset."""
        offset, at_one = self.at(expr, np.array([0.0, 1.0]))
        return at_one - offset, offset

    def breaks(self, expr: Expr) -> Array:
        """Where any scalar part of the expression, or any comparison in it, changes sign."""
        knots = self.knots
        far = np.ptp(knots) * _FAR
        grid = np.concatenate([knots[0] - far, knots[-1] + far, np.linspace(knots[:-1], knots[1:], 200).ravel()])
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
        reach = _BESIDE[0] * np.ptp(self.knots) + _BESIDE[1] * np.abs(cuts[[0, -1]])
        inside = np.concatenate([cuts[:1] - reach[0], (cuts[:-1] + cuts[1:]) / 2, cuts[-1:] + reach[1]])
        masses = np.diff(self.evaluate("cdf", cuts), prepend=0, append=1)
        return float(np.clip(masses @ self.at(event, inside), 0, 1))

    def has_pole(self, expr: Expr) -> bool:
        """Whether |f(t)| p(t) has a singularity that is not integrable, as 1/t has at zero."""
        cuts, width = self.breaks(expr), np.ptp(self.knots)
        steps = width * _BESIDE[:, None]
        for side in (-1, 1) if len(cuts) else ():
            t = cuts + side * steps
            far, near = np.nan_to_num(np.abs(self.at(expr, t)) * self.evaluate("pdf", t) * steps)
            if (near > _POLE * far).any():
                return True
        return False

    def expect(self, expr: Expr) -> float:
        if self.discrete:
            states, masses = self.table()
            return float(masses @ self.at(expr, states))
        return self.integral(lambda t, density: np.where(density > 0, density * self.at(expr, t), 0), self.breaks(expr))

    def integral(self, integrand: Callable[[Array, Array], Array], cuts: Array | Sequence[float] = ()) -> float:
        """The integral over t of integrand(t, p(t)), split at the knots and at `cuts`."""
        bounds = self._bounds()
        edges = np.union1d([*self.knots, *cuts], [-np.inf, *bounds, np.inf])
        edges = edges[np.append(True, np.diff(edges) > _SAME * np.abs(np.nan_to_num(edges[1:])) + TINY)]
        found = integrate.tanhsinh(
            lambda t: integrand(t, self.evaluate("pdf", t)), edges[:-1], edges[1:], atol=_ATOL, rtol=_RTOL, maxlevel=7
        )
        size = _SMALL + np.abs(found.integral).sum()
        if not found.error.sum() < _ACCEPTED * size:
            raise NoExactAnswer("The integral behind this query does not settle; it may be infinite.")
        if not self._within_rounding(integrand, bounds) < EXACT_ERROR * size:
            raise NoExactAnswer("Part of the integral behind this query lies too near a bound for floats to reach.")
        return float(found.integral.sum())

    def _within_rounding(self, integrand: Callable[[Array, Array], Array], bounds: Array) -> float:
        """About how much of an integral no node can reach. Of a Beta(2, 0.1), 3% lies between 1 and the next float."""
        beside = bounds + np.outer([-2, 2], np.maximum(np.abs(np.spacing(bounds)), TINY))
        masses, density = np.diff(self.evaluate("cdf", beside), axis=0)[0], self.evaluate("pdf", beside)
        sizes = np.nan_to_num(np.abs(integrand(beside, density) / density)).max(axis=0)
        return float(np.where(masses > _ATOL, masses * sizes, 0).sum())

    def _bounds(self) -> Array:
        """Zero, and any ends of the support near the outermost knots."""
        inner = self.knots[[0, -1]]
        grid = np.union1d(inner, inner + np.ptp(inner) * np.array([-1, 1]))
        return np.union1d(0.0, _roots(lambda t: np.sign(self.evaluate("pdf", t)), grid))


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
    # Bisection needs no continuity, and the function may jump or be undefined on one side. It halves the number of
    # floats in the bracket, not its length, so that a root at 1e-100 is told from one at zero.
    while (low + 1 < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        same = np.nan_to_num(np.sign(function(_ranks(middle).view(float))), nan=2) == sides[changes]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return _ranks(high).view(float)


def _ranks(bits: Array) -> Array:
    """From the bits of floats to whole numbers in the same order, and back again."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def univariate_of(solution: Solution, expr: Expr) -> Univariate | None:
    """The one scalar, or the one combination of Gaussian scalars, on which an expression depends, if there is one.

    Each largest affine part of the expression must be a multiple of the same combination, plus a constant.
    """
    nonlinear: set[Expr] = set()
    for part in walk([expr]):
        product = part.op in ("mul", "matmul") and all(arg.leaves for arg in part.args)
        if product or any(x in nonlinear or (x.leaves and not is_linear(part, i)) for i, x in enumerate(part.args)):
            nonlinear.add(part)
    affine = {x for x in [expr, *(arg for part in nonlinear for arg in part.args)] if x.leaves} - nonlinear
    found = [
        coefficients(x, solution.positions) if x.size == 1 else None for x in sorted(affine, key=lambda x: x.serial)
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
    combination = solution.combinations(scalars, direction[None]) if len(scalars) > 1 else None

    def evaluate(function: str, t: Array) -> Array:
        column = np.reshape(t, (-1, 1))
        if combination is None:
            return solution.evaluate(function, column, scalars).reshape(np.shape(t))
        return np.reshape(getattr(combination, function)(column, np.zeros(1, int)), np.shape(t))

    return Univariate(solution, scalars, direction, evaluate) if len(scalars) == 1 or combination else None
