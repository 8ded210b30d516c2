"""Multi-start Newton: maximise a log density from many starts at once. It is the one optimiser of the rungs.

Each start keeps a covariance root, whose columns are one sd long, and takes finite differences in those units: of the
gradient where there is one, and otherwise of the density. Negative curvature is replaced by its absolute value, and
each step is followed by a line search (Nocedal and Wright 2006, ch. 3). The root at a mode is that of the Laplace
approximation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from answerkey.inference.common.arrays import LOG_2PI, TINY, Array
from answerkey.inference.montecarlo.proposal import triangular

type Density = Callable[[Array], Array]
type WithGradient = Callable[[Array], tuple[Array, Array]]

_GRADIENT = 3  # evaluations of the density that one of its gradient costs
_STEP = 0.3  # of the differences, in sds: long enough to see over kinks and rounding
_LENGTHS = np.array([12, 3, 1, 0.4, 0.1, 0.01])  # multiples of the Newton step in the line search
_GAIN = 0.02  # nats; a smaller step is no progress
# A start is dropped if so many steps like its last would leave it so many nats below the best; and if thorough.
_HOPELESS = (15, 25.0), (1000, 200.0)
_PER_PERIOD = 5  # dimensions for each step between whole Hessians, which then take about half the work
_FEW = 3  # dimensions, up to which the crossed differences are central too, so that skew does not bias them
_IDLE = 5, 12  # steps without progress that end a run whose root has not settled; and if thorough
_SAME = 1.5  # sds within which two starts are heading for one mode
_CURVATURES = (0.04, 1e12)  # limits, in the root's own units, so that it grows at most fivefold in a step
# At a mode no log curvature is larger than the first, and a step gains fewer nats than the second.
_FITTED, _AT_MODE = 0.7, 0.5
_ROUNDING = 1e-14  # of a log density: some fifty units in its last place
_TOO_LONG = 30  # sds; if so long a step gains nothing, the root was too wide to be trusted


@dataclass(frozen=True, eq=False)
class LocalMode:
    """A local maximum with its Laplace approximation, Normal(centre, root @ root.T)."""

    centre: Array
    root: Array
    log_density: float
    converged: bool = True  # whether Newton's method had reached the mode when it stopped

    @cached_property
    def log_mass(self) -> float:
        """By Laplace's method (Tierney and Kadane 1986): log p(m) + log |det root| + (d/2) log 2π."""
        return self.log_density + float(np.linalg.slogdet(self.root)[1]) + len(self.centre) * LOG_2PI / 2

    @property
    def widths(self) -> Array:
        """The approximation's marginal sds."""
        return np.linalg.norm(self.root, axis=1)

    @property
    def lower(self) -> Array:
        """The Cholesky factor of the approximation's covariance, whose diagonal holds the conditional sds."""
        return triangular(self.root)

    @cached_property
    def inverse(self) -> Array:
        return _inverse(self.root)

    def distance(self, points: Array) -> Array:
        """Mahalanobis's, from the mode."""
        return np.asarray(np.linalg.norm((points - self.centre) @ self.inverse.T, axis=-1))


def _period(dims: int) -> int:
    return max(dims // _PER_PERIOD, 1)


def evaluations(dims: int, with_gradient: bool = False) -> int:
    """Of the density, or work that equals so many, in one step from one start that has the whole Hessian's effect."""
    crossed = int(dims * (dims - 1) / 2 / _period(dims) ** 0.5)
    return 2 * dims + (min(crossed, 2 * dims * (_GRADIENT - 1)) if with_gradient else crossed) + len(_LENGTHS)


def newton(
    density: Density,
    starts: Array,
    roots: Array,
    known: list[LocalMode],
    steps: int = 60,
    *,
    with_gradient: WithGradient | None = None,
    thorough: bool = False,
) -> list[LocalMode]:
    """The modes that the starts lead to, highest first, other than those known.

    If `thorough`, a slow climb is given up far later, and the width of a mode at a kink or a jump is measured directly.
    """
    ahead, far_below = _HOPELESS[thorough]
    points, roots, log_densities = starts.copy(), np.array(roots), density(starts)
    alive = np.isfinite(log_densities)
    moving = alive.copy()
    idle, slow = np.zeros((2, len(points)), int)  # steps in a row with no progress, and with too little
    converged = np.zeros(len(points), bool)
    with_gradient = with_gradient if starts.shape[1] + 3 > 4 * _GRADIENT else None  # or differences cost less
    period = 1 if with_gradient else _period(starts.shape[1])
    for turn in range(int(steps * period**0.5)):
        if not (rows := np.flatnonzero(moving)).size:
            break
        whole = (idle[rows] > 0) | (turn % period == period // 2)
        here = points[rows], roots[rows], log_densities[rows]
        gradient, curvature = (
            _of_gradient(density, with_gradient, *here) if with_gradient else _of_density(density, *here, whole)
        )
        curvatures, axes = np.linalg.eigh(curvature)
        curvatures = np.clip(np.abs(curvatures), *_CURVATURES)  # an upward curve is taken as a downward one
        whitening = axes / np.sqrt(curvatures)[:, None]
        roots[rows] = roots[rows] @ whitening
        step = np.einsum("nkj,nk->nj", whitening, gradient)  # in the new root's units
        line = points[rows, None] + _LENGTHS[:, None] * np.einsum("nij,nj->ni", roots[rows], step)[:, None]
        along = density(line.reshape(-1, line.shape[2])).reshape(len(rows), -1)
        gain = along.max(axis=1) - log_densities[rows]
        points[rows] = np.where(gain[:, None] > 0, line[np.arange(len(rows)), along.argmax(axis=1)], points[rows])
        log_densities[rows] = np.maximum(log_densities[rows], along.max(axis=1))
        roots[rows[(gain <= 0) & (np.linalg.norm(step, axis=1) > _TOO_LONG)]] /= 4
        stalled = ~(gain > _GAIN + _ROUNDING * np.abs(log_densities[rows]))
        idle[rows] = np.where(stalled, idle[rows] + 1, 0)
        fitted = whole & (np.abs(np.log(curvatures)).max(axis=1) < _FITTED)
        converged[rows] = fitted & (gain < _AT_MODE)
        moving[rows] = ~(stalled & fitted) & (idle[rows] < _IDLE[thorough])
        best = max([log_densities[alive].max(), *(x.log_density for x in known)])
        slow[rows] = np.where(log_densities[rows] + ahead * gain < best - far_below, slow[rows] + 1, 0)
        moving &= slow < 4
        alive[rows] &= np.isfinite(roots[rows]).all(axis=(1, 2))
        alive &= ~_duplicates(points, roots, log_densities, alive, known)
        moving &= alive
    if thorough and (rows := np.flatnonzero(alive & ~converged & (slow < 4))).size:
        roots[rows] = _widened(density, points[rows], roots[rows], log_densities[rows])
    modes = [LocalMode(points[i], roots[i], float(log_densities[i]), bool(converged[i])) for i in np.flatnonzero(alive)]
    return sorted(modes, key=lambda mode: -mode.log_density)


def _inverse(roots: Array) -> Array:
    """The rows are scaled first, since their lengths may differ by more than a float's digits."""
    sds = np.linalg.norm(roots, axis=-1, keepdims=True) + TINY
    return np.asarray(np.linalg.pinv(roots / sds, 1e-300) / sds.mT)


def _widened(density: Density, points: Array, roots: Array, log_densities: Array) -> Array:
    """At a discontinuity a root shrinks without end. Double each of its columns for as long as the log density, on one
    side or the other, falls by less than one."""
    factors = 2.0 ** np.arange(48)
    probes = points + np.multiply.outer(np.outer([1, -1], factors), roots.transpose(2, 0, 1))
    high = density(probes.reshape(-1, points.shape[1])).reshape(probes.shape[:-1]) > log_densities - 1
    doublings = np.logical_and.accumulate(high, axis=1).sum(axis=1).max(axis=0)
    return np.asarray(roots * factors[np.maximum(doublings - 1, 0)].T[:, None])


def _of_gradient(
    density: Density, with_gradient: WithGradient, points: Array, roots: Array, log_densities: Array
) -> tuple[Array, Array]:
    """The gradient and the negative Hessian, in each root's units, from 2d gradients."""
    probes = points[:, None] + _STEP * np.concatenate([roots.mT, -roots.mT], axis=1)
    values, gradients = with_gradient(probes.reshape(-1, points.shape[1]))
    up, down = np.split(gradients.reshape(probes.shape) @ roots, 2, axis=1)
    gradient, curvature = (up + down).mean(axis=1) / 2, (down - up + (down - up).mT) / (4 * _STEP)
    edge = ~(np.isfinite(values.reshape(len(points), -1)).all(axis=1) & np.isfinite(curvature).all(axis=(1, 2)))
    if edge.any():
        gradient[edge], curvature[edge] = _of_density(
            density, points[edge], roots[edge], log_densities[edge], edge[edge]
        )
    return gradient, np.clip(curvature, -1e150, 1e150)


def _of_density(
    density: Density, points: Array, roots: Array, log_densities: Array, whole: Array
) -> tuple[Array, Array]:
    """The same from 2d densities, and d(d − 1)/2 more where the `whole` Hessian is wanted. Elsewhere it is taken as
    diagonal, as it was in these units when it was last whole.

    At the edge of the support, the side that is inside gives the gradient, and the root is kept.
    """
    count, dims = points.shape
    i, j = np.triu_indices(dims, 1)
    axes = _STEP * roots.mT
    along = points[:, None] + np.concatenate([axes, -axes], axis=1)
    signs = np.array([1, -1] if dims <= _FEW else [1])[:, None, None, None]
    across = points[whole, None] + signs * (axes[whole][:, i] + axes[whole][:, j])
    found = np.split(density(np.vstack([along.reshape(-1, dims), across.reshape(-1, dims)])), [2 * dims * count])
    up, down = np.split(found[0].reshape(count, -1) - log_densities[:, None], 2, axis=1)
    cross = np.zeros((count, len(i)))
    sides = np.array([x[:, i] + x[:, j] + log_densities[:, None] for x in (up, down)[: len(signs)]])
    cross[whole] = (sides[:, whole] - found[1].reshape(across.shape[:3])).mean(axis=0)
    cross[~np.isfinite(cross)] = 0
    shut = np.isinf(up) & np.isinf(down)
    up, down = (np.where(np.isinf(x), -other - _STEP**2, x) for x, other in ((up, down), (down, up)))
    up, down = (np.where(shut, -50 * _STEP**2, x) for x in (up, down))
    curvature = np.zeros((count, dims, dims))
    curvature[:, i, j] = curvature[:, j, i] = cross
    curvature[:, np.arange(dims), np.arange(dims)] = -(up + down)
    return (up - down) / (2 * _STEP), np.clip(curvature / _STEP**2, -1e150, 1e150)


def _duplicates(points: Array, roots: Array, log_densities: Array, alive: Array, known: list[LocalMode]) -> Array:
    """Which points are close to a higher one, or to a known mode, by the Mahalanobis distances of both."""
    rows, result = np.flatnonzero(alive), np.zeros(len(points), bool)
    if not rows.size:
        return result
    centres = np.vstack([*(x.centre for x in known), points[rows]])
    inverses = np.concatenate([*(x.inverse[None] for x in known), _inverse(roots[rows])])
    gaps = points[rows] - centres[:, None]  # as (other, point, coordinate)
    near = np.linalg.norm(gaps @ inverses.mT, axis=2) < _SAME
    near &= np.linalg.norm(gaps.swapaxes(0, 1) @ inverses[len(known) :].mT, axis=2).T < _SAME
    rank = np.concatenate([np.full(len(known), -1), np.argsort(np.argsort(-log_densities[rows], kind="stable"))])
    result[rows] = (near & (rank[:, None] < rank[len(known) :])).any(axis=0)
    return result
