"""The marginal distribution of one variable, found by integrating again with that variable outermost."""

import numpy as np
from scipy import optimize, special
from scipy.optimize import elementwise

from answerkey.inference.common.arrays import Array
from answerkey.inference.posterior.integral import Distribution
from answerkey.inference.posterior.laws import LINKS, Map
from answerkey.inference.solve.integrate.quadrature import curve
from answerkey.inference.solve.integrate.quadrature.distributions import Fixed, Folded, Marginal
from answerkey.inference.solve.integrate.quadrature.integrand import Integrand, Peak, Rule
from answerkey.inference.solve.integrate.quadrature.inversion import LOG_SLOPES, Inverse
from answerkey.inference.solve.integrate.quadrature.peaks import climb
from answerkey.inference.solve.integrate.quadrature.rules import integrate_again

_LEVELS = special.ndtr(np.linspace(-6.5, 6.5, 261))  # quantiles between which a variable's turns are looked for
_LEAST_COVERAGE = 0.2  # of the variable's range that an axis must reach, for its quick inverse to be preferred
_FLAT_TOP = 1e-6  # an extreme is found only to the root of rounding, so one this near zero is at zero
_LOST = 1e-13  # relative: a step that is lost in rounding


def marginal(f: Integrand, peaks: list[Peak], rule: Rule, variable: Map, axes: Array, link: str) -> Distribution:
    """`variable` maps points to one scalar of the model, and can depend on these axes alone."""
    centre, rng = peaks[0].centre, np.random.default_rng(0)
    # The graph can overstate them, as for a zero of a matrix. They are tried on all the nodes, since one can switch on.
    shuffled = rng.permutation(rule.points)
    moved = (variable(np.where(np.arange(f.dims) == axis, shuffled, rule.points)) for axis in axes)
    axes = axes[[(x != variable(rule.points)).any() for x in moved]] if len(axes) > 1 else axes
    if len(axes) == 1 and not np.ptp(variable(rule.points)):
        axes = axes[:0]
    if len(axes) > 1:
        return compound(f, peaks, rule, variable, axes)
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
        turned = Integrand(
            lambda p: f.function(p[:, back]), f.logged[order], f.subject, f.cost, lambda p: f.switches(p[:, back])
        )
        rule = integrate_again(turned, [Peak(x.centre[order], x.frame[order], x.height) for x in peaks], rule)
    if link in LINKS:
        return Marginal(rule.marginal, *LINKS[link])
    if inverse.link:
        return Marginal(rule.marginal, inward, outward)
    grid = np.unique(curve.quantile(rule.marginal, _LEVELS))
    directions = _direction(outward(grid))
    moving = np.flatnonzero(directions)
    signs = directions[moving]
    if not (turned_at := np.flatnonzero(np.diff(signs))).size:
        return Marginal(rule.marginal, inward, outward)
    before, after = moving[turned_at], moving[turned_at + 1]
    bracket = (grid[before], grid[after], grid[after + 1])
    turns = elementwise.find_minimum(lambda s, sign: -sign * outward(s), bracket, args=(signs[turned_at],)).x
    return Folded(rule.marginal, outward, np.concatenate([grid[:1], turns, grid[-1:]]))


def compound(f: Integrand, peaks: list[Peak], rule: Rule, variable: Map, axes: Array) -> Marginal:
    """A variable made of several coordinates, as in an ordered vector or a simplex, takes the place of one of them."""
    values = variable(rule.points)
    link = "identity" if values.min() < 0 else "log" if values.max() > 1 else "logit"
    inward, outward = LINKS[link]
    heavy = rule.points[np.argsort(-rule.log_weights)[: len(rule.points) // 4]]
    sample = heavy[np.random.default_rng(0).integers(len(heavy), size=200)]

    inverses = {axis: Inverse.of(variable, axis, f.logged[axis], sample) for axis in axes.tolist()}

    def chart(points: Array, axis: int) -> Array:
        return np.column_stack([inward(variable(points)), np.delete(points, axis, axis=1)])

    def unchart(points: Array, axis: int) -> tuple[Array, Array]:
        """The original coordinates, and the log Jacobian: −∞ where the variable cannot take that value."""

        values = outward(points[:, 0])
        s, log_slope = inverses[axis](values, points[:, 1:])
        return np.insert(points[:, 1:], axis, s, axis=1), log_slope + LOG_SLOPES[link](points[:, 0])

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
        return _around_its_extreme(f, rule, variable, axes)
    axis = max(
        usable, key=lambda axis: (coverage(axis) > _LEAST_COVERAGE and bool(inverses[axis].link), coverage(axis))
    )

    def density(points: Array) -> Array:
        original, log_jacobian = unchart(points, axis)
        return f.function(original) + log_jacobian

    def switches(points: Array) -> Array:
        """The density's own, and where the variable passes either end of its range along the axis."""
        ends = inverses[axis].ends(points[:, 1:]) - outward(points[:, 0])
        own = f.switches(unchart(points, axis)[0] if moves else np.insert(points[:, 1:], axis, 0, axis=1))
        return np.column_stack([own, *(ends if f.logged[axis] else [])])

    stepped = sample + np.where(np.arange(f.dims) == axis, 1.0, 0.0)
    moves = not np.array_equal(f.switches(sample), f.switches(stepped), equal_nan=True)
    logged = np.append(values.min() >= 0, np.delete(f.logged, axis))
    charted = Integrand(density, logged, f.subject, f.cost + 1000, switches)
    starts = chart(np.vstack([*(peak.centre for peak in peaks), sample[:8]]), axis)
    frames = np.tile(np.diag(chart(sample, axis).std(axis=0)), (len(starts), 1, 1))
    return Marginal(integrate_again(charted, climb(charted, starts, frames, []), rule).marginal, inward, outward)


def _around_its_extreme(f: Integrand, rule: Rule, variable: Map, axes: Array) -> Marginal:
    """One that rises and falls with each coordinate, as a correlation factor's diagonal does, falls along each ray."""
    start, values = rule.points[rule.log_weights.argmax()], variable(rule.points)
    ray = np.where(np.isin(np.arange(f.dims), axes), 1.0, 0.0)
    sign = np.sign(variable((start + 30 * ray)[None])[0] - np.median(values))
    centre = optimize.minimize(lambda x: sign * variable(x[None])[0], start, tol=_LOST / 10).x * ray
    centre = np.where(np.abs(centre) < _FLAT_TOP, 0.0, centre)
    rest = np.setdiff1d(np.arange(f.dims), axes)

    def unfold(polar: Array) -> tuple[Array, Array]:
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
        points, log_jacobian = unfold(polar)
        return np.asarray(f.function(points) + log_jacobian)

    if len(axes) < 2:
        raise f.failure("cannot find the distribution of an element that rises and falls with its coordinates")
    g = Integrand(density, np.append(np.ones(len(axes), bool), f.logged[rest]), f.subject, f.cost + 200)
    starts = np.hstack([np.random.default_rng(0).normal(size=(24, len(axes))), np.tile(start[rest], (24, 1))])
    peaks = climb(g, starts, np.tile(np.eye(f.dims) / 3, (len(starts), 1, 1)), [])
    return compound(g, peaks, integrate_again(g, peaks, rule), lambda x: variable(unfold(x)[0]), np.zeros(1, int))


def _direction(heights: Array) -> Array:
    """Whether each step along the last axis rises or falls; zero for one that is lost in rounding."""
    steps = np.diff(heights)
    return np.where(np.abs(steps) > _LOST * np.abs(heights[..., 1:]), np.sign(steps), 0)
