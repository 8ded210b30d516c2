"""One step of multi-start Newton's method, for maximising a log density in a few dimensions without its gradient.

Each run keeps a point x and a covariance root R, whose columns are steps of about one sd. The log density is evaluated
on the stencil x + R·s, for s in {−1, 0, 1}ᵈ, and a quadratic is fitted to it by least squares. That gives the gradient
g and the negative Hessian H in R's coordinates. The run moves to the best of the stencil's points and of some multiples
of the Newton step R·|H|⁻¹·g, so its log density never falls. R is then rescaled to make |H| the identity. Here |H| has
the absolute values of H's eigenvalues, so that the step leads upwards at a saddle too.

Differences over a whole sd are not upset by kinks, and where one side of the stencil is outside the support the other
side stands in for it. The stencil has 3ᵈ points. The rungs have another optimiser, so that the witness does not share
their mistakes.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array

# Log densities of points (run, place, coordinate); −∞ outside the support.
type BatchedDensity = Callable[[Array], Array]

_STEP_LENGTHS = np.array([0.1, 0.4, 1.0, 3.0, 10.0, 50.0])  # multiples of the Newton step that are tried
_BOTH_OUTSIDE = -8.0  # the change assumed where both sides leave the support, so the stencil shrinks fourfold
_DEEPEST = -1e30  # a fall beyond this would overflow the fit
_FLATTEST = 1e-3  # the least curvature that is assumed, which bounds the step where the density is flat
_RESIZING = (1 / 25, 1e3)  # curvatures beyond these resize the stencil no faster
_ONE_SD = (0.4, 2.5)  # curvatures at which the stencil fits
_COLLAPSED = 1e13  # the condition number of a covariance root that has lost a direction


@dataclass(frozen=True)
class Step:
    """The state of every run after one step."""

    points: Array
    roots: Array  # the columns of each are steps of about one sd
    logps: Array
    fitted: Array  # whether the stencil had the right size


@functools.cache
def _stencil(dims: int) -> tuple[Array, Array, Array]:
    """Its points, the matrix that fits a quadratic to them, and the point opposite each."""
    stencil = np.array(list(itertools.product([0, 1, -1], repeat=dims)))[1:]
    first, second = np.triu_indices(dims)
    opposite = np.array([np.flatnonzero((stencil == -row).all(axis=1))[0] for row in stencil])
    return stencil, np.linalg.pinv(np.hstack([stencil, stencil[:, first] * stencil[:, second]])), opposite


def step(f: BatchedDensity, x: Array, roots: Array, logp: Array, damped: bool = False) -> Step:
    """Advance every run. With `damped`, the stencil resizes by half as much, so that it cannot oscillate at a kink."""
    dims = x.shape[1]
    stencil, fitting, opposite = _stencil(dims)
    around = x[:, None] + stencil @ roots.mT
    seen = f(around)
    rise = np.maximum(seen - logp[:, None], _DEEPEST)
    rise = np.where(
        seen > -np.inf, rise, np.where(seen[:, opposite] > -np.inf, -np.abs(rise[:, opposite]), _BOTH_OUTSIDE)
    )
    fitted = rise @ fitting.T
    curvature = np.zeros((len(x), dims, dims))
    curvature[:, *np.triu_indices(dims)] = -fitted[:, dims:]
    sizes, axes = np.linalg.eigh(curvature + curvature.mT)
    turned = roots @ axes
    gradient = np.einsum("nij,ni->nj", axes, fitted[:, :dims])
    newton = np.einsum("nij,nj->ni", turned, gradient / np.maximum(np.abs(sizes), _FLATTEST))
    ahead = x[:, None] + _STEP_LENGTHS[:, None] * newton[:, None]
    options = np.concatenate([x[:, None], around, ahead], axis=1)
    logps = np.concatenate([logp[:, None], seen, f(ahead)], axis=1)
    resized = turned * np.clip(np.abs(sizes), *_RESIZING)[:, None, :] ** (-0.25 if damped else -0.5)
    return Step(
        options[np.arange(len(x)), logps.argmax(axis=1)],
        _usable(resized, roots),
        logps.max(axis=1),
        ((sizes > _ONE_SD[0]) & (sizes < _ONE_SD[1])).all(axis=1),
    )


def widen(f: BatchedDensity, x: Array, roots: Array, logp: Array) -> Array:
    """Lengthen each column of the roots by doubling, while the log density on one side or the other falls by under 1.

    At a discontinuity `step` shrinks the root without end, so that it no longer describes the width of the mode.
    """
    factors = 2.0 ** np.arange(48)
    steps = np.einsum("s,j,nik->nsjki", [1, -1], factors, roots)
    seen = f(x[:, None] + steps.reshape(len(x), -1, x.shape[1])).reshape(steps.shape[:-1])
    doublings = np.cumprod(seen > logp[:, None, None, None] - 1, axis=2).sum(axis=2).max(axis=1)
    return _usable(roots * factors[np.maximum(doublings - 1, 0)][:, None], roots)


def _usable(roots: Array, earlier: Array) -> Array:
    """The new roots, or the earlier ones where a new one is numerically singular."""
    scaled = np.nan_to_num(roots / np.linalg.norm(roots, axis=2, keepdims=True))
    return np.where((np.linalg.cond(scaled) < _COLLAPSED)[:, None, None], roots, earlier)
