"""The distribution of one coordinate s, from a piecewise polynomial through the quadrature's nodes.

It is a list of curves, such as one for each separate mode, whose densities are added. That of a variable v = g(s)
follows by p(v) = Σ p(s) / |g′(s)| over g(s) = v.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import TINY, Array
from answerkey.inference.posterior.laws import Map

_LARGE = 1e3  # a coordinate beyond which the step grows with it
_ENDS = np.array([0.01, 0.99])  # levels that show which way a variable runs
_STEP = 1e-5  # of a central difference: near the cube root of rounding


@dataclass(frozen=True)
class Curve:
    """A piecewise polynomial density in t, where x = centre + scale · sinh(t)."""

    polynomial: Any
    centre: float
    scale: float

    @cached_property
    def _integral(self) -> Any:
        return self.polynomial.antiderivative()

    def _t(self, x: Array) -> Array:
        return np.clip(np.arcsinh((x - self.centre) / self.scale), self.polynomial.x[0], self.polynomial.x[-1])

    @cached_property
    def mass(self) -> float:
        return float(self._integral(self.polynomial.x[-1]))

    def cdf(self, x: Array) -> Array:
        return np.asarray(self._integral(self._t(x)))

    def pdf(self, x: Array) -> Array:
        t = self._t(x)
        inside = (t > self.polynomial.x[0]) & (t < self.polynomial.x[-1])
        return np.where(inside, np.maximum(self.polynomial(t), 0) / (self.scale * np.cosh(t)), 0.0)

    def knots(self) -> Array:
        edges = self.polynomial.x
        t = np.interp(np.arange(16 * len(edges) - 15) / 16, np.arange(len(edges)), edges)
        return np.asarray(self.centre + self.scale * np.sinh(t))


def cdf(curves: Sequence[Curve], x: Array) -> Array:
    return np.asarray(np.clip(np.sum([curve.cdf(x) for curve in curves], axis=0) / sum(x.mass for x in curves), 0, 1))


def pdf(curves: Sequence[Curve], x: Array) -> Array:
    return np.asarray(np.sum([curve.pdf(x) for curve in curves], axis=0) / sum(x.mass for x in curves))


def quantile(curves: Sequence[Curve], levels: Array) -> Array:
    """Bracket each level between two knots, then solve CDF(x) = level by false position (regula falsi)."""
    knots = np.unique(np.concatenate([curve.knots() for curve in curves]))
    table = np.maximum.accumulate(cdf(curves, knots))
    above = np.clip(np.searchsorted(table, levels), 1, len(knots) - 1)
    low, high, at_low, at_high = knots[above - 1], knots[above], table[above - 1], table[above]
    for _ in range(8):
        x = low + (high - low) * np.clip((levels - at_low) / np.maximum(at_high - at_low, TINY), 0, 1)
        value = cdf(curves, x)
        under = value < levels
        low, at_low = np.where(under, x, low), np.where(under, value, at_low)
        high, at_high = np.where(under, high, x), np.where(under, at_high, value)
    return np.asarray(x)


@dataclass(frozen=True)
class TransformedMarginal:
    """The distribution of outward(s), where s has the density of the curves and `outward` is monotone."""

    curves: list[Curve]
    inward: Map
    outward: Map

    @cached_property
    def _rising(self) -> bool:
        low, high = self.outward(quantile(self.curves, _ENDS))
        return bool(high >= low)

    def cdf(self, x: Array) -> Array:
        below = cdf(self.curves, self.inward(x))
        return below if self._rising else 1 - below

    def pdf(self, x: Array) -> Array:
        return _density(self.curves, self.outward, self.inward(x))

    def quantile(self, levels: Array) -> Array:
        return self.outward(quantile(self.curves, levels if self._rising else 1 - levels))


@dataclass(frozen=True)
class Folded:
    """The distribution of outward(s) where `outward` is monotone only between `turns`, its turning points."""

    curves: list[Curve]
    outward: Map
    turns: Array  # with both ends of the range

    def _crossings(self, x: Array) -> tuple[Array, Array]:
        """Where each piece reaches x, or comes nearest to it, as (piece, x); also whether it does reach it."""
        low, high, _ = np.broadcast_arrays(self.turns[:-1, None], self.turns[1:, None], x)
        return bisect(self.outward, x, low, high)

    def cdf(self, x: Array) -> Array:
        values = self.outward(self.turns)
        lowest = np.where(values[1:] > values[:-1], self.turns[:-1], self.turns[1:])
        masses = cdf(self.curves, self._crossings(x)[0]) - cdf(self.curves, lowest[:, None])
        return np.abs(masses).sum(axis=0)

    def pdf(self, x: Array) -> Array:
        s, reached = self._crossings(x)
        return np.where(reached, _density(self.curves, self.outward, s), 0.0).sum(axis=0)

    def quantile(self, levels: Array) -> Array:
        values = self.outward(self.turns)
        return bisect(self.cdf, levels, *(np.full(len(levels), end) for end in (values.min(), values.max())))[0]


@dataclass(frozen=True)
class Fixed:
    """An element that never varies, such as a zero of a Cholesky factor."""

    value: float

    def cdf(self, x: Array) -> Array:
        return 1.0 * (x >= self.value)

    def pdf(self, x: Array) -> Array:
        return np.where(x == self.value, np.inf, 0.0)

    def quantile(self, levels: Array) -> Array:
        return np.full(np.shape(levels), self.value)


def _density(curves: list[Curve], outward: Map, s: Array) -> Array:
    step = _STEP * np.maximum(1, np.abs(s) / _LARGE)
    slope = np.abs(outward(s + step) - outward(s - step)) / (2 * step)
    return np.where(slope > 0, pdf(curves, s) / slope, 0.0)


def bisect(function: Map, target: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Solve function(s) = target between two bounds by bisection on asinh(s); also whether a solution lies there."""
    at_low, at_high = function(low), function(high)
    low, high = np.arcsinh(low), np.arcsinh(high)
    rising = at_high >= at_low
    for _ in range(58):
        middle = (low + high) / 2
        under = (function(np.sinh(middle)) <= target) == rising
        low, high = np.where(under, middle, low), np.where(under, high, middle)
    return np.sinh((low + high) / 2), (target > np.minimum(at_low, at_high)) & (target < np.maximum(at_low, at_high))
