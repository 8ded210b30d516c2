"""Batched multi-start L-BFGS with backtracking (Nocedal and Wright 2006), and the Laplace approximation at a mode."""

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.flat import Density

_MEMORY = 10  # pairs of steps and changes of gradient
_ARMIJO = 1e-4  # the least share of the gain that the slope promised
_BACK, _ONWARD = 0.25, 4.0  # factors of a step that failed, and of one along which the density curved upward
_LEVEL, _PATIENCE = 1e-3, 4  # a point stops after so many steps in a row that promise fewer nats
_PASSES = 3  # of the differences, each over about one sd as the pass before found it
_OUTSIDE, _SHORTENINGS = 2.0, 20  # nats, as at two sds; and enough quarterings for a mode 1e-12 of the step wide
_FLATTEST = 1e-10  # eigenvalue of a curvature whose diagonal is one; a smaller one is rounding
_NARROWEST = 1e-100  # an sd whose square a float still holds


def ascend(density: Density, starts: Array, units: Array, steps: int) -> tuple[Array, Array]:
    """The points reached, and their log densities. `units` is each start's first step along each axis, and a
    coordinate whose unit is zero stays where it is."""
    x, (log_densities, gradients) = starts.copy(), density.with_gradient(starts)
    gradients, count = gradients * units, len(x)
    moves, changes = np.zeros((2, _MEMORY, *x.shape))
    rates, lengths, idle = np.zeros((_MEMORY, count)), np.ones(count), np.zeros(count, int)
    scales = 1 / np.maximum(np.linalg.norm(gradients, axis=1), 1)
    rows = np.flatnonzero(log_densities > -np.inf)
    for _ in range(steps):
        if not len(rows):
            break
        step = lengths[rows, None] * _direction(
            gradients[rows], moves[:, rows], changes[:, rows], rates[:, rows], scales[rows]
        )
        promise, tried = np.vecdot(step, gradients[rows]), x[rows] + step * units[rows]
        found, gradient = density.with_gradient(tried)
        gradient *= units[rows]
        better, change = found > log_densities[rows] + _ARMIJO * np.abs(promise), gradients[rows] - gradient
        curvature = np.vecdot(step, change)
        curved = better & (curvature > 0) & np.isfinite(np.vecdot(change, change))
        for history, new in ((moves, step), (changes, change), (rates, 1 / curvature)):
            history[:, rows[curved]] = np.concatenate([history[1:, rows[curved]], new[None, curved]])
        scales[rows[curved]] = (curvature / np.vecdot(change, change))[curved]
        lengths[rows] = np.where(curved, 1, lengths[rows] * np.where(better, _ONWARD, _BACK))
        x[rows[better]], log_densities[rows[better]], gradients[rows[better]] = (
            tried[better],
            found[better],
            gradient[better],
        )
        idle[rows] = np.where((promise > _LEVEL) | (better & ~curved), 0, idle[rows] + 1)
        rows = rows[idle[rows] < _PATIENCE]
    return x, log_densities


def _direction(gradients: Array, moves: Array, changes: Array, rates: Array, scales: Array) -> Array:
    """The two-loop recursion, for every point at once."""
    direction, weights = gradients.copy(), []
    for move, change, rate in zip(moves[::-1], changes[::-1], rates[::-1]):
        weights.append(rate * np.vecdot(move, direction))
        direction -= weights[-1][:, None] * change
    direction *= scales[:, None]
    for move, change, rate, weight in zip(moves, changes, rates, weights[::-1]):
        direction += (weight - rate * np.vecdot(change, direction))[:, None] * move
    return direction


def _either_side(points: Array, columns: Array, steps: Array) -> Array:
    """Each point moved by its own step along its own coordinate; and then each moved the other way."""
    probes = np.tile(points, (2, 1, 1))
    probes[:, np.arange(len(points)), columns] += [steps, -steps]
    return probes.reshape(-1, points.shape[1])


def _within_the_modes(density: Density, points: Array, free: Array, first: Array) -> Array:
    """Steps as (point, free), each shortened while the density is far lower at both its ends. Beyond a narrow mode on
    a broad one, the gradients would show only the broad one."""
    steps, tops = np.tile(first, (len(points), 1)), density(points)
    rows, axes = np.indices(steps.shape).reshape(2, -1)
    for _ in range(_SHORTENINGS):
        ends = density(_either_side(points[rows], free[axes], steps[rows, axes])).reshape(2, -1)
        outside = ends.max(axis=0) < tops[rows] - _OUTSIDE
        if not outside.any():
            break
        rows, axes = rows[outside], axes[outside]
        steps[rows, axes] *= _BACK
    return steps


def covariance_roots(density: Density, points: Array, free: Array, unit: Array, widest: Array) -> Array:
    """Of the Laplace approximation at each point, in the `free` coordinates, from differences of the gradient.

    Differences over a whole sd see across kinks. An upward curvature counts as a downward one, and no sd exceeds
    `widest`, so there is a Gaussian even where the point is no mode.
    """
    size, diagonal, rows = len(free), np.arange(len(free)), np.arange(len(points))
    steps = _within_the_modes(density, points, free, unit[free] / 10)
    scaled, all_sds = np.empty((len(points), size, size)), np.empty(steps.shape)
    for _ in range(_PASSES):
        before = steps[rows]
        probes = _either_side(np.repeat(points[rows], size, axis=0), np.tile(free, len(rows)), before.ravel())
        log_densities, gradients = density.with_gradient(probes)
        up, down = gradients[:, free].reshape(2, -1, size, size)
        walled = (log_densities.reshape(2, -1, size) == -np.inf).any(axis=0)
        curvature = np.where(walled[:, :, None] | walled[:, None], 0, (down - up) / (2 * before[:, :, None]))
        along = curvature[:, diagonal, diagonal]
        sds = np.fmax(np.where(walled, before / 4, 1 / np.sqrt(np.abs(along) + widest[free] ** -2.0)), _NARROWEST)
        curvature[:, diagonal, diagonal] = np.where(walled, sds**-2.0, along)
        scaled[rows] = (curvature + curvature.mT) / 2 * (sds[:, :, None] * sds[:, None])
        all_sds[rows] = sds
        # Where a curvature is far from constant, a step longer than an sd would overstate it by ever more.
        steps[rows] = np.clip(sds / 2, before / 30, before * 5)
        rows = rows[~(np.abs(np.log(steps[rows] / before)) < 1).all(axis=1)]
        if not len(rows):
            break
    values, axes = np.linalg.eigh(np.clip(np.nan_to_num(scaled), -2, 2))
    downward = axes * np.abs(values[:, None]) @ axes.mT
    downward[:, diagonal, diagonal] += np.square(all_sds / widest[free])
    values, axes = np.linalg.eigh(downward)
    return np.asarray(all_sds[:, :, None] * axes / np.sqrt(np.maximum(values[:, None], _FLATTEST)))
