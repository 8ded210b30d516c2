"""The marginal distribution of one scalar v = g(x), where x are the coordinates of the quadrature.

A rule gives the marginal density of its first coordinate only. So the integral is done again in coordinates that put v
first, by the change of variables

    p(v) = ∫ p(xₖ(v, x₋ₖ), x₋ₖ) |∂xₖ/∂v| dx₋ₖ,

where g is monotone in xₖ. The second integral must have the same mass as the first, which checks it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
from scipy.optimize import elementwise

from answerkey.inference.common.arrays import Array
from answerkey.inference.posterior.integral import ScalarDistribution
from answerkey.inference.posterior.laws import LINKS, Map
from answerkey.inference.solve.rungs.exact.quadrature import curve
from answerkey.inference.solve.rungs.exact.quadrature.curve import Fixed, Folded, TransformedMarginal
from answerkey.inference.solve.rungs.exact.quadrature.integrand import LogIntegrand, Rule
from answerkey.inference.solve.rungs.exact.quadrature.modes import maximise
from answerkey.inference.solve.rungs.exact.quadrature.rules import integrate_again
from answerkey.inference.solve.search.newton import LocalMode

_END = 200.0  # a log or a logit at which a variable has reached the end of its range
_FARTHEST = 1e30  # the same for any other coordinate
_TRIAL = np.array([-2.3, 0.7, 1.9])  # coordinates at which a formula is tried
_SAME = 1e-7  # of a step along the coordinate, within which the formula and the variable agree
_LARGE = 100  # a coordinate beyond which the step grows with it
_STEP = 1e-4  # of a central difference; long, since the variable's rounding can be large beside its changes
_LOG_SLOPES: dict[str, Map] = {
    "identity": np.zeros_like,
    "log": np.asarray,
    "logit": lambda s: special.log_expit(s) + special.log_expit(-s),
}
_LEVELS = special.ndtr(np.linspace(-6.5, 6.5, 261))  # quantiles between which turning points of g are looked for
_LEAST_COVERAGE = 0.2  # of the variable's range that an axis must reach, for its quick inverse to be preferred
_FLAT_TOP = 1e-6  # an extremum is located only to the square root of rounding, so one this near zero is put at zero
_LOST = 1e-13  # relative: a step that is lost in rounding


@dataclass(frozen=True)
class Inverse:
    """The inverse of a monotone function `along(s, rest)` of one coordinate s, at many values of the others at once.

    It is usually a + b·h(s), where h is the inverse of a `link`. Any other is inverted by bisection.
    """

    along: Callable[[Array, Array], Array]
    reach: float
    link: str | None

    @classmethod
    def of(cls, variable: Map, axis: int, logged: bool, sample: Array) -> "Inverse":
        """Try each link at a sample of points. Intervals, bounds and orderings all match one, and need no bisection."""

        def along(s: Array, rest: Array) -> Array:
            return variable(np.insert(rest, axis, s, axis=1))

        rest, reach = np.delete(sample, axis, axis=1), _END if logged else _FARTHEST
        for link, (_, outward) in LINKS.items():
            offset, slope = (found := cls(along, reach, link))._line(rest)
            gaps = [along(np.full(len(rest), s), rest) - offset - slope * outward(s) for s in _TRIAL]
            if (np.abs(gaps) <= _SAME * np.abs(slope) + 16 * np.spacing(np.abs(offset))).all():
                return found
        return cls(along, reach, None)

    def _line(self, rest: Array) -> tuple[Array, Array]:
        """The offset a and the slope b."""
        assert self.link is not None
        ends = np.array({"identity": [0.0, 1.0], "log": [-_END, 0.0], "logit": [-_END, _END]}[self.link])
        low, high = self.along(np.repeat(ends, len(rest)), np.tile(rest, (2, 1))).reshape(2, -1)
        return low, high - low

    def ends(self, rest: Array) -> Array:
        """The variable's values at both ends of the coordinate, as (end, point)."""
        return self.along(np.repeat([-self.reach, self.reach], len(rest)), np.tile(rest, (2, 1))).reshape(2, -1)

    def __call__(self, values: Array, rest: Array) -> tuple[Array, Array]:
        """The coordinate, or the nearest end; and the log of its slope in the variable, −∞ beyond the ends."""
        if self.link:
            offset, slope = self._line(rest)
            s = np.clip(LINKS[self.link][0]((values - offset) / slope), -self.reach, self.reach)
            s = np.nan_to_num(s, nan=self.reach)
            return s, np.where(np.abs(s) < self.reach, -np.log(np.abs(slope)) - _LOG_SLOPES[self.link](s), -np.inf)
        reach = np.full(len(values), self.reach)
        s, reached = curve.bisect(lambda s: self.along(s, rest), values, -reach, reach)
        step = _STEP * np.maximum(1, np.abs(s) / _LARGE)
        slope = np.abs(self.along(s + step, rest) - self.along(s - step, rest)) / (2 * step)
        return s, np.where(reached, -np.log(slope), -np.inf)


def marginal(
    f: LogIntegrand, modes: list[LocalMode], rule: Rule, variable: Map, axes: Array, link: str
) -> ScalarDistribution:
    """`variable` is g, and can depend on these axes alone. `link` names its transform, if it is a standard one."""
    centre, rng = modes[0].centre, np.random.default_rng(0)
    # The graph can overstate which axes matter, as for a structural zero of a matrix. So each is tested by shuffling it
    # among all the nodes, since a dependence may hold in only part of the space.
    shuffled = rng.permutation(rule.points)
    moved = (variable(np.where(np.arange(f.dims) == axis, shuffled, rule.points)) for axis in axes)
    axes = axes[[(x != variable(rule.points)).any() for x in moved]] if len(axes) > 1 else axes
    if len(axes) == 1 and not np.ptp(variable(rule.points)):
        axes = axes[:0]
    if len(axes) > 1:
        return compound(f, modes, rule, variable, axes)
    if not len(axes):
        return Fixed(float(variable(centre[None])[0]))
    axis = int(axes[0])

    def outward(s: Array) -> Array:
        return variable(np.where(np.arange(f.dims) == axis, np.reshape(s, (-1, 1)), centre)).reshape(np.shape(s))

    def inward(x: Array) -> Array:
        return inverse(np.ravel(x), np.tile(np.delete(centre, axis), (np.size(x), 1)))[0].reshape(np.shape(x))

    inverse = Inverse.of(variable, axis, f.logged[axis], centre[None])
    if axis:
        order = [axis, *(k for k in range(f.dims) if k != axis)]
        back = np.argsort(order)
        reordered = LogIntegrand(
            lambda p: f.function(p[:, back]), f.logged[order], f.subject, f.cost, lambda p: f.switches(p[:, back])
        )
        rule = integrate_again(
            reordered, [LocalMode(x.centre[order], x.root[order], x.log_density) for x in modes], rule
        )
    if link in LINKS:
        return TransformedMarginal(rule.marginal, *LINKS[link])
    if inverse.link:
        return TransformedMarginal(rule.marginal, inward, outward)
    grid = np.unique(curve.quantile(rule.marginal, _LEVELS))
    directions = _direction(outward(grid))
    moving = np.flatnonzero(directions)
    signs = directions[moving]
    if not (turned_at := np.flatnonzero(np.diff(signs))).size:
        return TransformedMarginal(rule.marginal, inward, outward)
    before, after = moving[turned_at], moving[turned_at + 1]
    bracket = (grid[before], grid[after], grid[after + 1])
    turns = elementwise.find_minimum(lambda s, sign: -sign * outward(s), bracket, args=(signs[turned_at],)).x
    return Folded(rule.marginal, outward, np.concatenate([grid[:1], turns, grid[-1:]]))


def compound(f: LogIntegrand, modes: list[LocalMode], rule: Rule, variable: Map, axes: Array) -> TransformedMarginal:
    """The marginal of a scalar that depends on several coordinates, as in an ordered vector or a simplex.

    It replaces a coordinate in which it is monotone: by preference one with an inverse in closed form, and then the one
    along which it reaches most of its range.
    """
    values = variable(rule.points)
    link = "identity" if values.min() < 0 else "log" if values.max() > 1 else "logit"
    inward, outward = LINKS[link]
    heavy = rule.points[np.argsort(-rule.log_weights)[: len(rule.points) // 4]]
    sample = heavy[np.random.default_rng(0).integers(len(heavy), size=200)]

    inverses = {axis: Inverse.of(variable, axis, f.logged[axis], sample) for axis in axes.tolist()}

    def forward(points: Array, axis: int) -> Array:
        return np.column_stack([inward(variable(points)), np.delete(points, axis, axis=1)])

    def backward(points: Array, axis: int) -> tuple[Array, Array]:
        """The original coordinates, and the log Jacobian: −∞ where the variable cannot take that value."""
        values = outward(points[:, 0])
        s, log_slope = inverses[axis](values, points[:, 1:])
        return np.insert(points[:, 1:], axis, s, axis=1), log_slope + _LOG_SLOPES[link](points[:, 0])

    def coverage(axis: int) -> float:
        """The share of sampled points from which a move along this axis reaches another point's value."""
        shuffled = forward(sample, axis)
        shuffled[:, 0] = np.roll(shuffled[:, 0], 1)
        return float(np.isfinite(backward(shuffled, axis)[1]).mean())

    def monotone(axis: int) -> bool:
        lines = np.repeat(sample[:20, None], len(sample), axis=1)
        lines[..., axis] = np.sort(sample[:, axis])
        signs = _direction(variable(lines.reshape(-1, f.dims)).reshape(lines.shape[:2]))
        return bool(np.ptp(signs, axis=1).max() < 2)

    if not (usable := [int(axis) for axis in axes if monotone(axis)]):
        return _in_polar_coordinates(f, rule, variable, axes)
    shares = {axis: coverage(axis) for axis in usable}
    axis = max(usable, key=lambda k: (shares[k] > _LEAST_COVERAGE and bool(inverses[k].link), shares[k]))

    def density(points: Array) -> Array:
        original, log_jacobian = backward(points, axis)
        return f.function(original) + log_jacobian

    def switches(points: Array) -> Array:
        """The density's own switches, and the places where v passes either end of its range along the axis."""
        ends = inverses[axis].ends(points[:, 1:]) - outward(points[:, 0])
        own = f.switches(backward(points, axis)[0] if moves else np.insert(points[:, 1:], axis, 0, axis=1))
        return np.column_stack([own, *(ends if f.logged[axis] else [])])

    stepped = sample + np.where(np.arange(f.dims) == axis, 1.0, 0.0)
    moves = not np.array_equal(f.switches(sample), f.switches(stepped), equal_nan=True)
    logged = np.append(values.min() >= 0, np.delete(f.logged, axis))
    transformed = LogIntegrand(density, logged, f.subject, f.cost + 1000, switches)
    starts = forward(np.vstack([*(mode.centre for mode in modes), sample[:8]]), axis)
    roots = np.tile(np.diag(forward(sample, axis).std(axis=0)), (len(starts), 1, 1))
    rule = integrate_again(transformed, maximise(transformed, starts, roots), rule)
    return TransformedMarginal(rule.marginal, inward, outward)


def _in_polar_coordinates(f: LogIntegrand, rule: Rule, variable: Map, axes: Array) -> TransformedMarginal:
    """The marginal of a scalar that is monotone in no coordinate, such as a correlation factor's diagonal.

    It has one extremum, and is monotone in the distance from that, so polar coordinates about the extremum will serve.
    """
    start, values = rule.points[rule.log_weights.argmax()], variable(rule.points)
    ray = np.where(np.isin(np.arange(f.dims), axes), 1.0, 0.0)
    sign = np.sign(variable((start + 30 * ray)[None])[0] - np.median(values))
    centre = optimize.minimize(lambda x: sign * variable(x[None])[0], start, tol=_LOST / 10).x * ray
    centre = np.where(np.abs(centre) < _FLAT_TOP, 0.0, centre)
    rest = np.setdiff1d(np.arange(f.dims), axes)

    def from_polar(polar: Array) -> tuple[Array, Array]:
        """From the log radius, a logit of each angle, and the other coordinates; with the log Jacobian."""
        spans = np.append(np.full(len(axes) - 2, np.pi), 2 * np.pi)
        logits = polar[:, 1 : len(axes)]
        angles, points = spans * special.expit(logits), np.empty_like(polar)
        sines = np.cumprod(np.column_stack([np.exp(polar[:, 0]), np.sin(angles)]), axis=1)
        points[:, axes] = centre[axes] + sines * np.column_stack([np.cos(angles), np.ones(len(polar))])
        points[:, rest] = polar[:, len(axes) :]
        stretch = np.log(spans) + special.log_expit(logits) + special.log_expit(-logits)
        return points, polar[:, 0] + np.log(sines[:, :-1]).sum(axis=1) + stretch.sum(axis=1)

    def density(polar: Array) -> Array:
        points, log_jacobian = from_polar(polar)
        return np.asarray(f.function(points) + log_jacobian)

    if len(axes) < 2:
        raise f.failure("cannot find the distribution of an element that is monotone in none of its coordinates")
    g = LogIntegrand(density, np.append(np.ones(len(axes), bool), f.logged[rest]), f.subject, f.cost + 200)
    starts = np.hstack([np.random.default_rng(0).normal(size=(24, len(axes))), np.tile(start[rest], (24, 1))])
    modes = maximise(g, starts, np.tile(np.eye(f.dims) / 3, (len(starts), 1, 1)))
    return compound(g, modes, integrate_again(g, modes, rule), lambda x: variable(from_polar(x)[0]), np.zeros(1, int))


def _direction(values: Array) -> Array:
    """Whether each step along the last axis rises or falls; zero for one that is lost in rounding."""
    steps = np.diff(values)
    return np.where(np.abs(steps) > _LOST * np.abs(values[..., 1:]), np.sign(steps), 0)
