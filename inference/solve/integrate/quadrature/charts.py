"""The marginal distribution of one variable, found by integrating again with that variable outermost."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from answerkey.inference.common import limits
from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import NoExactAnswer
from answerkey.inference.posterior.laws import LINKS, Map
from answerkey.inference.solve.integrate.quadrature import curve
from answerkey.inference.solve.integrate.quadrature.integrand import Integrand, Peak, Rule, no_switches
from answerkey.inference.solve.integrate.quadrature.peaks import climb
from answerkey.inference.solve.integrate.quadrature.rules import integrate


@dataclass(frozen=True)
class Marginal:
    """The distribution of outward(s), where s has the density of the curves and `outward` is monotone."""

    curves: list[curve.Curve]
    inward: Map
    outward: Map

    @property
    def _rising(self) -> bool:
        low, high = self.outward(curve.quantile(self.curves, np.array([0.01, 0.99])))
        return bool(high >= low)

    def cdf(self, x: Array) -> Array:
        below = curve.cdf(self.curves, self.inward(x))
        return below if self._rising else 1 - below

    def pdf(self, x: Array) -> Array:
        return _density(self.curves, self.outward, self.inward(x))

    def quantile(self, levels: Array) -> Array:
        return self.outward(curve.quantile(self.curves, levels if self._rising else 1 - levels))


@dataclass(frozen=True)
class Folded:
    """The same where `outward` turns back, as a correlation matrix's diagonal does. It is monotone between `turns`."""

    curves: list[curve.Curve]
    outward: Map
    turns: Array  # with both ends of the range

    def _crossings(self, x: Array) -> tuple[Array, Array]:
        """Where each piece reaches x, or comes nearest to it, as (piece, x); also whether it does reach it."""
        low, high, _ = np.broadcast_arrays(self.turns[:-1, None], self.turns[1:, None], x)
        return _invert(self.outward, x, low, high)

    def cdf(self, x: Array) -> Array:
        heights = self.outward(self.turns)
        lowest = np.where(heights[1:] > heights[:-1], self.turns[:-1], self.turns[1:])
        masses = curve.cdf(self.curves, self._crossings(x)[0]) - curve.cdf(self.curves, lowest[:, None])
        return np.abs(masses).sum(axis=0)

    def pdf(self, x: Array) -> Array:
        s, reached = self._crossings(x)
        return np.where(reached, _density(self.curves, self.outward, s), 0.0).sum(axis=0)

    def quantile(self, levels: Array) -> Array:
        heights = self.outward(self.turns)
        return _invert(self.cdf, levels, *(np.full(len(levels), end) for end in (heights.min(), heights.max())))[0]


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


def _density(curves: list[curve.Curve], outward: Map, s: Array) -> Array:
    step = 1e-5 * np.maximum(1, 1e-3 * np.abs(s))
    slope = np.abs(outward(s + step) - outward(s - step)) / (2 * step)
    return np.where(slope > 0, curve.pdf(curves, s) / slope, 0.0)


def marginal(f: Integrand, peaks: list[Peak], rule: Rule, variable: Map, link: str) -> Marginal | Folded | Fixed:
    """`variable` maps points to one scalar of the model."""
    centre = peaks[0].centre
    # Not at the centre alone, where a product with a coordinate that is zero would hide its other factor.
    bases = np.vstack([centre, np.random.default_rng(0).normal(size=(3, f.dims))])
    steps = np.diag(np.maximum(peaks[0].widths, 1e-6 * np.abs(centre)))
    axes = np.flatnonzero([(variable(bases + step) != variable(bases)).any() for step in steps])
    if len(axes) > 1:
        return _compound(f, peaks, rule, variable, axes)
    if not len(axes):
        return Fixed(float(variable(centre[None])[0]))
    axis = int(axes[0])

    def outward(s: Array) -> Array:
        return variable(np.where(np.arange(f.dims) == axis, np.reshape(s, (-1, 1)), centre)).reshape(np.shape(s))

    def inward(x: Array) -> Array:
        reach = np.full(np.shape(x), 800.0)
        return _invert(outward, x, -reach, reach)[0]

    if axis:
        order = [axis, *(k for k in range(f.dims) if k != axis)]
        back = np.argsort(order)
        turned = Integrand(
            lambda p: f.function(p[:, back]), f.logged[order], f.subject, f.cost, lambda p: f.switches(p[:, back])
        )
        rule = integrate(turned, [Peak(peak.centre[order], peak.frame[order], peak.height) for peak in peaks])
    if link in LINKS:
        return Marginal(rule.marginal, *LINKS[link])
    grid = np.unique(curve.quantile(rule.marginal, special.ndtr(np.linspace(-6.5, 6.5, 261))))
    directions = _direction(outward(grid))
    moving = np.flatnonzero(directions)
    signs = directions[moving]
    if not (turned_at := np.flatnonzero(np.diff(signs))).size:
        return Marginal(rule.marginal, inward, outward)
    before, after = moving[turned_at], moving[turned_at + 1]
    bracket = (grid[before], grid[after], grid[after + 1])
    turns = elementwise.find_minimum(lambda s, sign: -sign * outward(s), bracket, args=(signs[turned_at],)).x
    return Folded(rule.marginal, outward, np.concatenate([grid[:1], turns, grid[-1:]]))


def _direction(heights: Array) -> Array:
    """Whether each step along the last axis rises or falls; zero for one that is lost in rounding."""
    steps = np.diff(heights)
    return np.where(np.abs(steps) > 1e-13 * np.abs(heights[..., 1:]), np.sign(steps), 0)


def _invert(function: Map, target: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Solve function(s) = target between two bounds by bisection on asinh(s); also whether a solution lies there."""
    at_low, at_high = function(low), function(high)
    low, high = np.arcsinh(low), np.arcsinh(high)
    rising = at_high >= at_low
    for _ in range(58):
        middle = (low + high) / 2
        under = (function(np.sinh(middle)) <= target) == rising
        low, high = np.where(under, middle, low), np.where(under, high, middle)
    return np.sinh((low + high) / 2), (target > np.minimum(at_low, at_high)) & (target < np.maximum(at_low, at_high))


def _compound(f: Integrand, peaks: list[Peak], rule: Rule, variable: Map, axes: Array) -> Marginal:
    """A variable made of several coordinates, as in an ordered vector or a simplex, takes the place of one of them."""
    values = variable(rule.points)
    inward, outward = LINKS["identity" if values.min() < 0 else "log" if values.max() > 1 else "logit"]
    heavy = rule.points[np.argsort(-rule.log_weights)[: len(rule.points) // 4]]
    sample = heavy[np.random.default_rng(0).integers(len(heavy), size=200)]

    def chart(points: Array, axis: int) -> Array:
        return np.column_stack([inward(variable(points)), np.delete(points, axis, axis=1)])

    def unchart(points: Array, axis: int) -> tuple[Array, Array]:
        """The original coordinates, and the log Jacobian: −∞ where the variable cannot take that value."""

        def along(s: Array) -> Array:
            return inward(variable(np.insert(points[:, 1:], axis, s, axis=1)))

        reach = np.full(len(points), 200.0 if f.logged[axis] else 1e30)
        s, reached = _invert(along, points[:, 0], -reach, reach)
        step = 1e-4 * np.maximum(1, 1e-2 * np.abs(s))
        slope = np.abs(along(s + step) - along(s - step)) / (2 * step)
        return np.insert(points[:, 1:], axis, s, axis=1), np.where(reached, -np.log(slope), -np.inf)

    def coverage(axis: int) -> float:
        shuffled = chart(sample, axis)
        shuffled[:, 0] = np.roll(shuffled[:, 0], 1)
        return float(np.isfinite(unchart(shuffled, axis)[1]).mean())

    def monotone(axis: int) -> bool:
        lines = np.repeat(sample[:20, None], len(sample), axis=1)
        lines[..., axis] = np.sort(sample[:, axis])
        signs = _direction(variable(lines.reshape(-1, f.dims)).reshape(lines.shape[:2]))
        return bool(np.ptp(signs, axis=1).max() < 2)

    if not (usable := [int(axis) for axis in axes if monotone(axis)]):
        raise NoExactAnswer(
            f"The moments of {f.subject} are known, but not the distribution of an element that rises and falls with "
            "each of its coordinates. Build the matrix from scalar variables, such as its correlations."
        )
    axis = max(usable, key=coverage)

    def density(points: Array) -> Array:
        original, log_jacobian = unchart(points, axis)
        return f.function(original) + log_jacobian

    def switches(points: Array) -> Array:
        return f.switches(unchart(points, axis)[0])

    logged = np.append(values.min() >= 0, np.delete(f.logged, axis))
    charted = Integrand(density, logged, f.subject, f.cost + 1000, switches if f.switches(sample).size else no_switches)
    starts = chart(np.array([peak.centre for peak in peaks]), axis)
    frames = np.tile(np.diag(chart(sample, axis).std(axis=0)), (len(peaks), 1, 1))
    again = integrate(charted, climb(charted, starts, frames, []))
    if abs(again.log_mass - rule.log_mass) > limits.ERROR:
        raise f.failure("gave two different masses in two sets of coordinates")
    return Marginal(again.marginal, inward, outward)
