"""Whether a function of the variables has a mean and a variance. Draws always give numbers, even where none exist.

The *order* of a scalar is the number of its moments that are sure to exist. These tests can only lower it.

exp(σ² / 2) has no mean if the tail of σ is a power law, and a / b has none if b can be zero, yet the draws of both may
look tame. So |f|ᵏ times the model's own density is followed from a few draws, along each scalar that f reads. If its
integral along such lines is infinite, so is the moment (Tonelli's theorem). Each line is also followed with the scales
growing in step, since that is how a mixture of normals comes by its heavy tail.

This can only show that a moment is lost. A tail that needs other scalars to move together is not seen.
"""

import contextlib
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import EPSILON, TINY, Array, chunks, log_sum
from answerkey.inference.errors import NoExactAnswer, Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import Density, side_by_side, to_leaves
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.solve.witness.sampled.claims import ZeroOnFailure, spread

LIGHT = 17  # the order of a tail with no sign of a power law; _FAR to twice the largest other order is still a float
PROBES = 256  # draws that are moved out into a tail
_FAR = 1e8  # the factor by which draws are moved, twice
_STEP = 0.25  # to which a power of growth is rounded, since a logarithm seems to grow at a power of 0.04 there
_POWERS = np.array([1, 2])  # of the moments
_STEPS = np.arange(-7.0, 20)  # logs of the distances along a line, up to 2e8 spreads: there 1 − p still has 7 digits
_RIDGES = np.array([0, 1, 2, -1, -2])  # powers of the distance: none, or as an sd, a variance, a rate or a precision
_FALL = 0.01  # nats in a step; an integrand that falls by less is level, so its integral is infinite
_ROUNDING = 16 * EPSILON  # of the terms of a log integrand, which may all but cancel
_STARTS = (2, 32)  # the fewest and the most draws from which lines are followed
_WORK, _FEWEST_AXES = 1e8, 50  # estimated nanoseconds; and scalars that are followed whatever they cost
_TYPICAL = 2000  # draws that show the function's usual size
_MOST_ROOTS, _BISECTIONS = 2000, 64  # the second takes the widest bracket down to rounding
_BESIDE = np.array([1e-7, 1e-9])  # spreads from a root: so near that the density is level, and clear of rounding


class MayBeInfinite(NoExactAnswer):
    """An expectation may not exist, as when its integral does not settle. Further draws would not show that."""


class Infinite(MayBeInfinite):
    """It does not exist."""


def _order(exist: Array) -> Array:
    """From whether the mean and the variance exist, as (moment, ...). With both, the rest are presumed."""
    return np.where(exist.all(axis=0), LIGHT, exist.sum(axis=0))


def orders_of(truth: Distribution, among: Container[str] | None = None) -> dict[str, Array]:
    """Of each variable, or of each among these. Unless it was drawn forwards, a truth knows of two moments."""
    flat = _order(np.isfinite([truth.mean, truth.sd])) if truth.orders is None else truth.orders
    found = {name: flat[own].reshape(truth.shapes[name]) for name, own in truth.positions.items()}
    # A loaded truth's Deterministics have lost their formulas, so each is taken to be as heavy as any variable.
    found |= {name: np.full(x.shape[1:], flat.min()) for name, x in truth.stored.items()}
    return {name: x for name, x in found.items() if among is None or name in among}


def orders_by_density(graph: Graph | None, expr: Expr, draws: Mapping[str, Array]) -> Array:
    """The order of each element, as far as these draws of the variables can estimate its moments.

    One is lost if more of it lies beyond the draws than among them. A loaded truth has no density to show that.
    """
    return np.full(expr.size, LIGHT) if graph is None else _order(beyond_draws(graph, expr, draws) < 1)


def orders_by_growth(
    function: Callable[[Mapping[str, Array]], Array], leaves: Mapping[str, Array], orders: Mapping[str, Array]
) -> Array:
    """The order of each element of a function, from draws of its leaves and their own orders.

    If it grows as |θ|^p in a scalar θ of order m, then its k-th moment is sure to exist only for kp ≤ m, whatever the
    draws show. The power p is estimated far out in the tail.
    """
    rng, some = np.random.default_rng(0), {name: own[:PROBES] for name, own in leaves.items()}
    found = np.array(LIGHT)
    for order in {int(x) for own in orders.values() for x in np.unique(own)} - {LIGHT}:
        moved = {name: (own == order) & (rng.random(some[name].shape) < 0.5) for name, own in orders.items()}
        near, far = (
            function(some | {n: np.where(own, some[n] * factor, some[n]) for n, own in moved.items() if own.any()})
            for factor in (_FAR, _FAR**2)
        )
        ratio = (np.abs(far * 1.0).max(axis=0) + TINY) / (np.abs(near * 1.0).max(axis=0) + TINY)
        power = _STEP * np.round(np.nan_to_num(np.log(ratio), nan=np.inf) / np.log(_FAR) / _STEP)
        found = np.minimum(found, np.where(power > 0, order // np.maximum(power, _STEP), LIGHT).astype(int))
    return found


def beyond_draws(graph: Graph, expr: Expr, draws: Mapping[str, Array]) -> Array:
    """For the mean and the variance of each element, as (moment, element): about how much lies beyond the draws, as a
    multiple of what lies among them. It is infinite for a moment that does not exist, or that no float can hold.

    The expression and the draws are of the variables themselves, and the graph has their transforms.
    """
    expr, shares = ex.reshape(expr, (expr.size,)), np.zeros((len(_POWERS), expr.size))
    density = ZeroOnFailure.of(graph)
    with np.errstate(all="ignore"), contextlib.suppress(Unreadable):  # an Op may fail so far out, which shows nothing
        points = density.flatten(to_leaves(graph.latents, draws))
        points = points[np.isfinite(points).all(axis=1)]  # a draw may have rounded onto a bound
        if not len(points):
            return shares
        expr = graph.over_leaves(expr)
        typical = points[:: 1 + len(points) // _TYPICAL]
        values = Program([expr]).over(density.unflatten(typical), len(typical))[0].astype(float)
        centre = np.nan_to_num(np.median(values, axis=0), posinf=0, neginf=0)
        lines = _Lines(graph, density, expr, Program([_log_size(apply("sub", expr, ex.constant(centre)))]), points)
        usual = np.array([np.mean(np.abs(values - centre) ** k, axis=0) for k in _POWERS])
        axes, starts, complete = lines.plan()
        for run in chunks(len(axes), 2 * len(_STEPS) * len(starts) * max(density.dims, expr.size)):
            log_tails = lines.follow(axes[run], starts)
            # A function that is constant among the draws has no size to compare with.
            shares = np.fmax(shares, np.where(usual > 0, np.exp(log_tails - np.log(usual)), 0))
            shares[log_tails == np.inf] = np.inf
        if not complete:  # the scalars that were not followed are taken to be like the worst that was
            shares = np.broadcast_to(shares.max(axis=1, keepdims=True), shares.shape)
    return np.maximum.accumulate(shares)


def in_divisors(root: Expr) -> set[str]:
    """The leaves in which a function may have a pole."""
    return {name for parts in _may_vanish(root) for x in parts for name in x.leaves}


def _may_vanish(root: Expr) -> tuple[list[Expr], list[Expr]]:
    """The parts of a function that change sign across its poles; and the matrices whose determinants do."""
    every = ex.walk([root])
    dividing = [x for x in every if x.op in ("truediv", "reciprocal", "pow")]
    divisors = ex.walk(x.args[1 if x.op == "truediv" else 0] for x in dividing)
    parts = [x for x in divisors if x.kind != "b" and x.op not in ("take", "reshape")]
    parts += [x for x in every if x.op in ("tan", "gamma", "psi")]
    parts += [x.args[0] for x in every if x.op == "log" and any(y.op == "leaf" and y.kind == "i" for y in ex.walk([x]))]
    inverted = [x.args[0] for x in every if x.op in ("solve", "inverse", "opaque")]
    matrices = [x for x in inverted if len(x.shape) > 1 and x.shape[-1] == x.shape[-2]]
    return [x for x in parts if x.leaves], [x for x in matrices if x.leaves]


def _log_size(root: Expr) -> Expr:
    """log |root|, in a form that does not overflow where the root does."""
    logs: dict[Expr, Expr] = {}
    for x in ex.walk([root]):
        args = [logs[arg] for arg in x.args]
        log = apply("log", x if x.op in ("exp", "sigmoid") else apply("abs", apply("cast", x, kind="f")))
        if x.op in ("neg", "abs", "reshape"):
            log = ex.reshape(args[0], x.shape)
        elif x.op == "take":
            log = ex.take(args, x.detail)
        elif x.op in ("mul", "truediv"):
            log = apply("add" if x.op == "mul" else "sub", *args)
        elif x.op in ("sqr", "sqrt", "reciprocal", "pow"):
            log = apply("mul", args[0], {"sqr": 2.0, "sqrt": 0.5, "reciprocal": -1.0}.get(x.op, x.args[-1]))
        elif x.op == "switch":
            log = apply("switch", x.args[0], *args[1:])
        elif x.op in ("add", "sub"):  # terms may cancel, so their sizes serve only after an overflow
            log = apply("switch", apply("eq", log, np.inf), apply("maximum", *args), log)
        elif x.op == "sum":
            log = apply("switch", apply("eq", log, np.inf), ex.reduce("max", args[0], x.detail), log)
        elif x.op in ("expm1", "sinh", "cosh", "exp2"):
            rate = np.log(2) if x.op == "exp2" else 1.0
            log = apply("switch", apply("eq", log, np.inf), apply("mul", apply("abs", x.args[0]), rate), log)
        elif x.op == "gamma":
            log = apply("gammaln", x.args[0])
        logs[x] = log
    return logs[root]


def _never_falls(last_three: Array) -> Array:
    """Whether the log integrand is level or rising at the end of any line, from (moment, line, place, element).

    One that bends down, as under a wide log-normal, may still fall beyond the end of the line.
    """
    earlier, rise = np.moveaxis(np.diff(last_three, axis=2), 2, 0)
    return np.asarray((np.isfinite(last_three).all(axis=2) & (rise > -_FALL) & (rise > earlier - _FALL)).any(axis=1))


@dataclass(frozen=True)
class _Lines:
    """Lines through draws, each along one unconstrained scalar, or axis. Their points are (line, place, scalar)."""

    graph: Graph
    density: Density
    expr: Expr
    log_size: Program  # of the function, less its median
    draws: Array

    def plan(self) -> tuple[Array, Array, bool]:
        """The axes, those of the smallest variables first; the draws to start from; and whether the axes are all."""
        density = self.density
        first = {x: density.columns[name].start for name, x in density.leaves.items()}
        axes = np.unique(patterns([self.expr], first, density.dims)[0].nonzero()[1])
        lookups = [x for x in ex.walk([self.expr, *density.program.outputs]) if x.op in ("pick", "scatter")]
        indices = [name for x in lookups for index in x.args[1:] for name in index.leaves]
        axes = axes[density.continuous[axes] | ~np.isin(density.owners[axes], indices)]  # an index has no far values
        axes = axes[np.argsort([density.leaves[name].size for name in density.owners[axes]], kind="stable")]
        lines = _WORK / (4 * len(_STEPS) * (density.cost + self.log_size.cost + density.dims))
        most = max(_FEWEST_AXES, int(lines / _STARTS[0]))
        count = int(np.clip(lines / max(len(axes), 1), *_STARTS))
        return axes[:most], self.draws[np.linspace(0, len(self.draws) - 1, count).astype(int)], len(axes) <= most

    def _at(self, program: Program, points: Array) -> list[Array]:
        flat = points.reshape(-1, self.density.dims)
        return program.over(self.density.unflatten(flat), len(flat))

    def _log_density(self, points: Array) -> Array:
        return self.density(points.reshape(-1, self.density.dims)).reshape(points.shape[:-1])

    def _integrand(self, points: Array, log_weights: Array) -> Array:
        """The log of weight × |f|ᵏ, at the least that rounding allows, as (moment, ..., element)."""
        log_size = self._at(self.log_size, points)[0].reshape(*points.shape[:-1], -1)
        sizes, weights = np.multiply.outer(_POWERS, log_size), log_weights[..., None]
        logs = sizes + weights - _ROUNDING * (np.abs(np.nan_to_num(sizes, posinf=0)) + np.abs(weights))
        return np.asarray(np.fmax(logs, -np.inf))

    def follow(self, axes: Array, starts: Array) -> Array:
        """The log of the most that any one axis adds to each moment beyond the draws, as (moment, element)."""
        axis, origins = np.repeat(axes, len(starts)), np.tile(starts, (len(axes), 1))
        unbounded = np.array([self.graph.latents[name].unbounded for name in self.density.owners[axis]])[:, None]
        units = np.repeat(np.maximum(spread(self.draws[:, axes]), ~self.density.continuous[axes]), len(starts))
        # A log or a logit moves by even steps, so the variable itself moves by even factors there too.
        distances = np.where(unbounded, units[:, None] * np.exp(_STEPS), np.logaddexp(0, _STEPS))
        widths = np.where(unbounded, distances, special.expit(_STEPS))
        offsets, log_widths = np.hstack([-distances[:, ::-1], distances]), np.log(np.hstack([widths[:, ::-1], widths]))
        offsets = np.where(self.density.continuous[axis, None], offsets, offsets.round())
        directions = np.arange(self.density.dims) == axis[:, None]
        points = origins[:, None] + offsets[..., None] * directions[:, None]
        places = origins[directions][:, None] + offsets
        low, high = (np.repeat(end(self.draws[:, axes], axis=0), len(starts))[:, None] for end in (np.min, np.max))
        # States that no draw has are counted in the error instead: see `RareStates`.
        outside = ((places < low) | (places > high)) & self.density.continuous[axis, None]
        log_weights = self._log_density(points) + log_widths
        # Given the other scalars, all the mass may lie within the first step.
        at_origin = self._log_density(origins) + np.log(distances[:, 0])
        total = np.logaddexp(log_sum(log_weights, 1), at_origin)[:, None]
        courses = [(points, log_weights)]
        if (ridges := self._in_step(points, unbounded[:, 0])) is not None:
            courses.append((ridges, self._log_density(ridges) + log_widths))
        tails = np.where(self._has_pole(points, directions * units[:, None]), np.inf, -np.inf)
        for course, weights in courses:
            logs = self._integrand(course, weights - total)
            logs[logs == np.inf] = -np.inf  # an overflow, which shows nothing
            far = np.where(outside[..., None], logs, -np.inf).reshape(len(_POWERS), len(axes), -1, self.expr.size)
            tails = np.maximum(tails, log_sum(far, 2).max(axis=1) - np.log(len(starts)))
            tails[_never_falls(logs[:, :, 2::-1]) | _never_falls(logs[:, :, -3:])] = np.inf
        return tails

    def _in_step(self, points: Array, unbounded: Array) -> Array | None:
        """The lines, with each positive variable moved along too if that raises the density at their ends."""
        scales = [name for name, x in self.graph.latents.items() if x.link == "log"]
        if not (scales and unbounded.any()):
            return None
        growth = np.logaddexp(0, np.concatenate([_STEPS[::-1], _STEPS]))
        for name in scales:
            shift = growth[:, None] * (self.density.owners == name)
            ends = [self._log_density(points[:, [0, -1]] + power * shift[[0, -1]]).max(axis=1) for power in _RIDGES]
            powers = np.where(unbounded, _RIDGES[np.argmax(ends, axis=0)], 0)
            points = points + powers[:, None, None] * shift
        return points

    def _has_pole(self, points: Array, units: Array) -> Array:
        """Whether each moment's integral is infinite beside a point where some part of a divisor changes sign."""
        parts, matrices = _may_vanish(self.expr)
        if not (parts or matrices):
            return np.zeros((len(_POWERS), self.expr.size), bool)
        program = Program([*parts, *matrices])

        def signs_at(points: Array) -> Array:
            values = self._at(program, points)
            values[len(parts) :] = [np.linalg.slogdet(x).sign for x in values[len(parts) :]]
            return np.asarray(np.sign(side_by_side(values)).reshape(*points.shape[:-1], -1))

        signs = signs_at(points)
        crossings = np.argwhere(np.abs(np.diff(signs, axis=1)) > 0)
        if not len(crossings):
            return np.zeros((len(_POWERS), self.expr.size), bool)
        line, place, part = np.random.default_rng(0).permutation(crossings)[:_MOST_ROOTS].T
        low, high = points[line, place], points[line, place + 1]
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            same = signs_at(middle)[np.arange(len(part)), part] == signs[line, place, part]
            low, high = np.where(same[:, None], middle, low), np.where(same[:, None], high, middle)
        beside = high[:, None, None] + np.multiply.outer([-1, 1], _BESIDE)[..., None] * units[line][:, None, None]
        logs = self._integrand(beside, self._log_density(beside) + np.log(_BESIDE))
        farther, nearer = logs[:, :, :, 0], logs[:, :, :, 1]
        # A count may be zero itself. For any other scalar an infinite value is rounding.
        discrete = (units[line] * ~self.density.continuous).any(axis=1)[:, None, None]
        endless = np.where(nearer == np.inf, discrete, np.isfinite(farther) & (nearer > farther - _FALL))
        return np.asarray(endless.any(axis=(1, 2)))
