"""Newton's method from many starts at once, on a density that can only be evaluated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import LOG_2PI, Array

type Density = Callable[[Array], Array]

_STEP = 0.3  # of the differences, in sds: long enough to see over kinks and rounding
_LENGTHS = np.array([12, 3, 1, 0.4, 0.1, 0.01])
_GAIN = 0.02  # nats; a smaller step is no progress
_HOPE, _OUTCLASSED = 15, 25.0  # a climber stops if so many steps like its last leave it so many nats below the best
_SAME = 1.5  # sds within which two climbers are on one hill
_CURVATURES = (0.04, 1e12)  # in a frame's own units, so that it grows at most fivefold in a step
_FITTED, _AT_TOP = 0.7, 0.5  # a top is where no log curvature is larger, and a step gains fewer nats
_ROUNDING = 1e-14  # of a height: some fifty units in its last place
_WILD = 30  # sds; if so long a step leads nowhere, the frame was too wide to be trusted


@dataclass(frozen=True)
class Peak:
    centre: Array
    frame: Array  # its columns are one sd long
    height: float
    settled: bool = True  # whether its climber was at a top when it stopped

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation."""
        return self.height + float(np.linalg.slogdet(self.frame)[1]) + len(self.centre) * LOG_2PI / 2

    def distance(self, points: Array) -> Array:
        found: Array = np.linalg.norm((points - self.centre) @ np.linalg.pinv(self.frame, 1e-300).T, axis=-1)
        return found


def evaluations(dims: int) -> int:
    """Of the density, in one step of one climber."""
    return dims * (dims + 3) // 2 + len(_LENGTHS)


def climb(density: Density, starts: Array, frames: Array, known: list[Peak], steps: int = 60) -> list[Peak]:
    """The peaks above the starts, highest first, other than those known."""
    points, frames, heights = starts.copy(), np.array(frames), density(starts)
    alive = np.isfinite(heights)
    moving, (idle, slow) = alive.copy(), np.zeros((2, len(points)), int)
    settled = np.zeros(len(points), bool)
    for _ in range(steps):
        if not (rows := np.flatnonzero(moving)).size:
            break
        slope, curvature = _derivatives(density, points[rows], frames[rows], heights[rows])
        values, axes = np.linalg.eigh(curvature)
        values = np.clip(np.abs(values), *_CURVATURES)  # an upward curve is taken as a downward one
        turn = axes / np.sqrt(values)[:, None]
        frames[rows] = frames[rows] @ turn
        step = np.einsum("nij,nkj,nk->ni", frames[rows], turn, slope)
        line = points[rows, None] + _LENGTHS[:, None] * step[:, None]
        found = density(line.reshape(-1, line.shape[2])).reshape(len(rows), -1)
        gain = found.max(axis=1) - heights[rows]
        points[rows] = np.where(gain[:, None] > 0, line[np.arange(len(rows)), found.argmax(axis=1)], points[rows])
        heights[rows] = np.maximum(heights[rows], found.max(axis=1))
        frames[rows[(gain <= 0) & (np.linalg.norm(np.einsum("nkj,nk->nj", turn, slope), axis=1) > _WILD)]] /= 4
        stalled = ~(gain > _GAIN + _ROUNDING * np.abs(heights[rows]))
        idle[rows] = np.where(stalled, idle[rows] + 1, 0)
        fitted = np.abs(np.log(values)).max(axis=1) < _FITTED
        settled[rows], moving[rows] = fitted & (gain < _AT_TOP), ~(stalled & fitted) & (idle[rows] < 5)
        best = max([heights[alive].max(), *(x.height for x in known)])
        slow[rows] = np.where(heights[rows] + _HOPE * gain < best - _OUTCLASSED, slow[rows] + 1, 0)
        moving &= slow < 4
        alive[rows] &= np.isfinite(frames[rows]).all(axis=(1, 2))
        alive &= ~_overtaken(points, frames, heights, alive, known)
        moving &= alive
    peaks = [Peak(points[i], frames[i], float(heights[i]), bool(settled[i])) for i in np.flatnonzero(alive)]
    return sorted(peaks, key=lambda peak: -peak.height)


def _derivatives(density: Density, points: Array, frames: Array, heights: Array) -> tuple[Array, Array]:
    """In each climber's own frame. Against a wall, the side that is open gives the slope, and the frame is kept."""
    count, dims = points.shape
    i, j = np.triu_indices(dims, 1)
    axes = _STEP * frames.mT
    probes = points[:, None] + np.concatenate([axes, -axes, axes[:, i] + axes[:, j]], axis=1)
    rises = density(probes.reshape(-1, dims)).reshape(count, -1) - heights[:, None]
    up, down, both = rises[:, :dims], rises[:, dims : 2 * dims], rises[:, 2 * dims :]
    cross = np.nan_to_num(up[:, i] + up[:, j] - both, nan=0, posinf=0, neginf=0)
    shut = np.isinf(up) & np.isinf(down)
    up, down = (np.where(np.isinf(x), -other - _STEP**2, x) for x, other in ((up, down), (down, up)))
    up, down = (np.where(shut, -50 * _STEP**2, x) for x in (up, down))
    curvature = np.zeros((count, dims, dims))
    curvature[:, i, j] = curvature[:, j, i] = cross
    curvature[:, np.arange(dims), np.arange(dims)] = -(up + down)
    return (up - down) / (2 * _STEP), np.clip(curvature / _STEP**2, -1e150, 1e150)


def _overtaken(points: Array, frames: Array, heights: Array, alive: Array, known: list[Peak]) -> Array:
    """Which climbers stand beside a higher one, or beside a known peak, as both of their frames see it."""
    rows, result = np.flatnonzero(alive), np.zeros(len(points), bool)
    if not rows.size:
        return result
    centres = np.vstack([*(x.centre for x in known), points[rows]])
    inverses = np.linalg.pinv(np.concatenate([*(x.frame[None] for x in known), frames[rows]]), 1e-300)
    near = np.linalg.norm((centres[None] - centres[:, None]) @ inverses.mT, axis=2) < _SAME
    rank = np.concatenate([np.full(len(known), -1), np.argsort(np.argsort(-heights[rows], kind="stable"))])
    result[rows] = (near & near.T & (rank[:, None] < rank)).any(axis=0)[len(known) :]
    return result
