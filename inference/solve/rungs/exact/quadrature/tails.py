"""Decide whether a density and its moments have finite integrals, and estimate the mass beyond the range of floats.

In logarithmic coordinates the log of a power-law tail, with its Jacobian, is a straight line, and the integral along a
ray is finite only if the slope is negative. Ridges run in directions with small whole-number slopes. So rays in those
directions are followed to the end of the floating-point range, and their last slopes are measured. A tail's weight can
also depend on another coordinate, such as degrees of freedom, so rays along each axis start from many places.

This takes up to hundreds of rays in three dimensions, and gives the figure for the lost mass that an exact answer's
error needs. `solve/search/tails.py` is the sampled rungs' test, which works in any dimension but only says yes or no.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.solve.rungs.exact.quadrature.integrand import LogIntegrand
from answerkey.inference.solve.search.newton import LocalMode

# The three extra radii come just before the normal equations of a Gaussian block fail, near e^-14.
_RADII = np.sort([*(0.5 * 1.3 ** np.arange(24.6)), 10.3, 12.8, 14.0])
_FALLEN = 35.0  # nats below the highest point, at which a tail has decayed
_BASES = {1: [], 2: [-8, -5, -3, -2, -1, 1, 2, 3, 5, 8], 3: [-5, -2, 0, 2, 5]}  # where rays along an axis start
_CHEAP = 1e5  # nanoseconds for each point, up to which those are followed
_STRAIGHT = 1e-7  # a slope, or a change in one, that is only rounding
_LEVEL = 1e-5  # a slope within this of zero does not fall
_BENDING = (0.02, 1e-3)  # relative and absolute change in slope along a ray that is still straight
_SHALLOWEST = 1e-3  # the least fall that is assumed beyond a ray's end
_NOISE = 1e9  # a log density so large that its slopes are rounding
_OFFSETS = np.array([0.137, -0.211, 0.293])  # so that no ray runs exactly along a ridge of vanishing width


@dataclass(frozen=True)
class Rays:
    """Points on straight lines in v, where x = mode + sd · sinh(v), or x = mode + v far out in a log or a logit.

    `log_volumes` is the log Jacobian of that map.
    """

    directions: Array
    radii: Array  # (direction, radius)
    points: Array  # (direction, radius, coordinate)
    log_volumes: Array


@dataclass(frozen=True)
class TailEstimate:
    """One entry for each integrand that was read."""

    diverges: Array
    lost: Array  # roughly the share that lies where the arithmetic gives out, if it is not shown to diverge
    log_total: Array  # rough
    direction: Array  # of the ray that shows divergence
    proved: Array  # whether that ray is a straight line to the very end of the range


def follow(f: LogIntegrand, mode: LocalMode, function: Callable[[Array], Array]) -> tuple[Rays, Array]:
    """Rays from a mode, and on them a function whose first column is the log density.

    A light tail can fall from the bulk to an underflow between two radii. The outer one is then moved in to see it.
    """
    whole = [e for e in itertools.product(range(-2, 3), repeat=f.dims) if math.gcd(*e) == 1]
    directions = np.array(whole) / np.abs(whole).max(axis=1, keepdims=True)
    bases = list(itertools.product(_BASES[f.dims], repeat=f.dims - 1)) if f.dims > 1 and f.cost < _CHEAP else []
    starts = [
        (np.insert(base, k, 0), sign * axis)
        for base in bases
        for k, axis in enumerate(np.eye(f.dims))
        for sign in (1, -1)
    ]
    origins = np.vstack([0 * directions, *(origin for origin, _ in starts)])
    directions = np.vstack([directions, *(direction for _, direction in starts)])
    rays = _rays(f, mode, origins, directions, np.tile(_RADII, (len(directions), 1)))
    values = _along(rays, f, function)
    g = values[..., 0]
    top = g.max(initial=-np.inf, where=np.isfinite(g))
    last = np.minimum(_last(np.isfinite(g)), len(_RADII) - 2)
    logp, beyond = (g[np.arange(len(g)), last + step] for step in (0, 1))
    cut = np.flatnonzero((logp > top - 2 * _FALLEN) & (beyond == -np.inf))
    if not len(cut):
        return rays, values
    radii = np.linspace(_RADII[last[cut]], _RADII[last[cut] + 1], 17, axis=1)
    between = _rays(f, mode, origins[cut], directions[cut], radii)
    finer = _along(between, f, function)
    for i, (ray, end) in enumerate(zip(cut, _last(np.isfinite(finer[..., 0])))):
        if -np.inf < finer[i, end, 0] < min(top - _FALLEN, logp[ray] - 10):
            rays.radii[ray, last[ray] + 1], values[ray, last[ray] + 1] = between.radii[i, end], finer[i, end]
    return _rays(f, mode, origins, directions, rays.radii), values


def _last(flags: Array) -> Array:
    return np.asarray(flags.shape[1] - 1 - np.argmax(flags[:, ::-1], axis=1))


def _rays(f: LogIntegrand, mode: LocalMode, origins: Array, directions: Array, radii: Array) -> Rays:
    v = origins[:, None] + directions[:, None] * radii[..., None] + _OFFSETS[: f.dims]
    stretched, slope = mode.widths * np.sinh(v), mode.widths * np.cosh(v)
    even = f.logged & (np.abs(stretched) > np.abs(v))
    points = mode.centre + np.where(even, v, stretched)
    return Rays(directions, radii, points, np.log(np.where(even, 1, slope)).sum(axis=2))


def read(f: LogIntegrand, rays: Rays, log_values: Array, log_density: Array | None = None) -> TailEstimate:
    """Estimate the tails of any number of integrands, whose logs are given as (direction, radius, integrand).

    For moments, give the log density too. A ray that ends while the density is rising is approaching another mode, and
    says nothing of a tail.
    """
    g = np.where(f.within_range(rays.points)[..., None], log_values + rays.log_volumes[..., None], np.nan)
    finite = np.isfinite(g)
    total = log_sum(np.where(finite, g, -np.inf) + np.log(np.gradient(_RADII))[:, None], axis=(0, 1))
    finite &= ~(_rebounds(g) & (g < total - 2 * _FALLEN))
    last = _last(finite)
    end = np.maximum(last[:, None] - np.array([2, 1, 0])[:, None], 0)
    ends, radii = np.take_along_axis(g, end, axis=1), np.take_along_axis(rays.radii[..., None], end, axis=1)
    with np.errstate(all="ignore"):
        before, after = np.moveaxis(np.diff(ends, axis=1) / np.diff(radii, axis=1), 1, 0)
        open_ended = finite.any(axis=1) & ~np.take_along_axis(_crosses_a_switch(f, rays), last, axis=1)
        bend = _BENDING[0] * np.abs(before) + _BENDING[1]
        straight = (after > -_LEVEL) & (after > before - bend) & (radii[:, 2] > 5)
        # A ray that gives out early, below the mass, may just be crossing a slope, unless it is truly straight.
        settled = (radii[:, 2] > 25) | (ends[:, 2] > total - 10) | (after < before + bend)
        diverges = open_ended & straight & settled & (np.abs(ends[:, 2]) < _NOISE + np.abs(total))
        if log_density is not None:
            masses = np.take_along_axis(log_density + rays.log_volumes[..., None], end, axis=1)
            diverges &= ~(masses[:, 2] > masses[:, 1])
        # One point proves nothing, since it may be rounding, so the step before the last must not fall either.
        proved = (
            diverges & (radii[:, 2] > 100) & (np.minimum(before, after) > -_STRAIGHT) & (after > before - _STRAIGHT)
        )
        # A tail that falls at least as fast as it last did leaves no more than this beyond the last point.
        beyond = ends[:, 2] - np.log(np.clip(np.nan_to_num(-after), _SHALLOWEST, 1))
        lost = np.where(open_ended & ~diverges.any(axis=0), np.exp(beyond - total), 0).max(axis=0)
    lightest = np.argmin(np.where(diverges, np.abs(rays.directions).sum(axis=1)[:, None], np.inf), axis=0)
    return TailEstimate(diverges.any(axis=0), lost, total, rays.directions[lightest], proved.any(axis=0))


def _rebounds(g: Array) -> Array:
    """Whether each value comes just after a failure, or rises by over a nat just after it fell by as much.

    Rounding leaves such values where the arithmetic begins to give out, so one that has no mass does not end a ray.
    """
    padded = np.concatenate([g[:, :1], g[:, :1], g], axis=1)
    earlier, previous = padded[:, :-2], padded[:, 1:-1]
    return np.asarray(~np.isfinite(previous) | (previous + 1 < np.minimum(earlier, g)))


def _crosses_a_switch(f: LogIntegrand, rays: Rays) -> Array:
    """Whether a switch lies between each point and the next, so that a density which ends there really ends."""
    signs = np.sign(f.switches(rays.points.reshape(-1, f.dims))).reshape(*rays.log_volumes.shape, -1)
    return np.pad((signs[:, 1:] * signs[:, :-1] < 0).any(axis=2), ((0, 0), (0, 1)))


def _along(rays: Rays, f: LogIntegrand, function: Callable[[Array], Array]) -> Array:
    """Evaluate a function of points on the rays, with NaN out of range."""
    inside = f.within_range(rays.points)
    values = function(rays.points[inside])
    result = np.full((*inside.shape, *values.shape[1:]), np.nan)
    result[inside] = values
    return result
