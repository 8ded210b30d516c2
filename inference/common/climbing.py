"""Climb a log density from many starts at once, by Newton steps on a stencil that resizes itself to one sd.

Differences over so wide a stencil are not upset by kinks, and a wall only hides one side of it.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array

type Heights = Callable[[Array], Array]  # of points (climber, place, coordinate); −∞ where there is none

_STRIDES = np.array([0.1, 0.4, 1.0, 3.0, 10.0, 50.0])  # multiples of the Newton step that are tried
_WALLED_IN = -8.0  # the rise assumed where both sides are walls, which makes the stencil shrink fourfold
_DEEPEST = -1e30  # a fall beyond this would overflow the fit
_FLATTEST = 1e-3  # of a curvature, which bounds the step on a plain
_RESIZING = (1 / 25, 1e3)  # curvatures beyond these resize the stencil no faster
_ONE_SD = (0.4, 2.5)  # curvatures at which the stencil fits
_LEVEL = 0.02  # nats: a smaller gain is the top
_COLLAPSED = 1e13  # the condition number of a frame that has lost a direction


@dataclass(frozen=True)
class Step:
    points: Array
    frames: Array  # the columns of each are steps of about one sd
    heights: Array
    gains: Array
    fitted: Array  # whether the stencil had the right size

    @property
    def level(self) -> Array:
        return self.gains < _LEVEL


@functools.cache
def _stencil(dims: int) -> tuple[Array, Array, Array]:
    """Its points, the matrix that fits a quadratic to them, and the point opposite each."""
    stencil = np.array(list(itertools.product([0, 1, -1], repeat=dims)))[1:]
    first, second = np.triu_indices(dims)
    opposite = np.array([np.flatnonzero((stencil == -row).all(axis=1))[0] for row in stencil])
    return stencil, np.linalg.pinv(np.hstack([stencil, stencil[:, first] * stencil[:, second]])), opposite


def step(f: Heights, x: Array, frames: Array, height: Array, damped: bool = False) -> Step:
    """With `damped`, the stencil resizes by half as much, so that it cannot swing for ever at a kink."""
    dims = x.shape[1]
    stencil, fitting, opposite = _stencil(dims)
    around = x[:, None] + stencil @ frames.mT
    seen = f(around)
    rise = np.maximum(seen - height[:, None], _DEEPEST)
    rise = np.where(seen > -np.inf, rise, np.where(seen[:, opposite] > -np.inf, -np.abs(rise[:, opposite]), _WALLED_IN))
    fitted = rise @ fitting.T
    curvature = np.zeros((len(x), dims, dims))
    curvature[:, *np.triu_indices(dims)] = -fitted[:, dims:]
    sizes, axes = np.linalg.eigh(curvature + curvature.mT)
    turned = frames @ axes
    slope = np.einsum("nij,ni->nj", axes, fitted[:, :dims])
    newton = np.einsum("nij,nj->ni", turned, slope / np.maximum(np.abs(sizes), _FLATTEST))
    ahead = x[:, None] + _STRIDES[:, None] * newton[:, None]
    options = np.concatenate([x[:, None], around, ahead], axis=1)
    heights = np.concatenate([height[:, None], seen, f(ahead)], axis=1)
    resized = turned * np.clip(np.abs(sizes), *_RESIZING)[:, None, :] ** (-0.25 if damped else -0.5)
    return Step(
        options[np.arange(len(x)), heights.argmax(axis=1)],
        _usable(resized, frames),
        heights.max(axis=1),
        heights.max(axis=1) - height,
        ((sizes > _ONE_SD[0]) & (sizes < _ONE_SD[1])).all(axis=1),
    )


def widen(f: Heights, x: Array, frames: Array, height: Array) -> Array:
    """A jump shrinks the stencil without end, so measure how far the density extends on its gentler side."""
    factors = 2.0 ** np.arange(48)
    steps = np.einsum("s,j,nik->nsjki", [1, -1], factors, frames)
    seen = f(x[:, None] + steps.reshape(len(x), -1, x.shape[1])).reshape(steps.shape[:-1])
    level = np.cumprod(seen > height[:, None, None, None] - 1, axis=2).sum(axis=2).max(axis=1)
    return _usable(frames * factors[np.maximum(level - 1, 0)][:, None], frames)


def _usable(frames: Array, earlier: Array) -> Array:
    scaled = np.nan_to_num(frames / np.linalg.norm(frames, axis=2, keepdims=True))
    return np.where((np.linalg.cond(scaled) < _COLLAPSED)[:, None, None], frames, earlier)
