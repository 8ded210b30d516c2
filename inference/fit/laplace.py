"""The Laplace approximation: the Gaussian with the log density's mode and curvature, on the unconstrained scale.

With mode m and H the negative Hessian of log p(x, y) there, a second-order Taylor expansion gives

    q = N(m, H⁻¹),    log p(y) ≈ log p(m, y) + (d / 2) log 2π − ½ log det H

(Tierney and Kadane 1986). Both are exact for a Gaussian posterior. The mode is found by L-BFGS (Byrd et al. 1995) from
a few starts, and H by central differences of the gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize

from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.errors import CannotFit
from answerkey.inference.fit.approximation import Factors, Gaussian, as_tree, require_small
from answerkey.inference.fit.options import Sampling
from answerkey.inference.fit.target import Target, uncompiled

_OVERFLOW = 1e12  # a rise in the objective that is taken for an overflow
_STOP = {"ftol": 1e-14, "gtol": 1e-6}  # near rounding: callers judge convergence themselves
_JITTER, _WIDE_JITTER = 0.3, 2  # added to starts: enough to leave a saddle, and to reach another mode
_CHEAP = 3000  # nanoseconds for one density, up to which more starts are tried
_STEP = 1e-3  # sds, for second differences
_CURVATURES = 1e-8, 1e12  # limits on the Hessian's eigenvalues, so that a flat or kinked direction stays finite
_WHITENED, _FLAT = 0.05, 1e-3  # at a mode, the whitened curvature is this near 1, and the gradient this near 0
_UNBOUNDED = 1e100  # an sd this large means that there is no mode


@dataclass(frozen=True)
class Mode:
    gaussian: Gaussian
    log_evidence: float
    converged: bool


def minimise(objective: Callable[[Array], tuple[float, Array]], size: int, steps: int, **options: Any) -> Any:
    """L-BFGS from zero. Where the objective is not finite, a steep quadratic makes the line search back off."""
    first = objective(np.zeros(size))

    def finite(x: Array) -> tuple[float, Array]:
        value, gradient = objective(x) if x.any() else first
        if np.isfinite(value) and np.isfinite(gradient).all() and value - first[0] < _OVERFLOW:
            return value - first[0], gradient
        slope = 10 * (1 + abs(first[1] @ x))
        return float(slope), 2 * slope * x / max(x @ x, np.finfo(float).tiny)

    limits = {"maxiter": steps, **_STOP}
    found = optimize.minimize(finite, np.zeros(size), jac=True, method="L-BFGS-B", options=limits, **options)
    found.first, found.first_gradient = first
    return found


def find_mode(target: Target, rng: np.random.Generator, states: Array | None = None) -> Mode | None:
    """The best of the modes reached from a few starts, or None if the density is zero at all of them."""
    jittered = target.start + rng.uniform(-_JITTER, _JITTER, target.dims)
    found = [_maximise(target, jittered, states) or _maximise(target, target.start, states)]
    if target.cost < _CHEAP and found[0]:  # small models are the ones most likely to have symmetric modes
        mirrored = 2 * target.start - found[0].gaussian.mean
        starts = mirrored, target.start + rng.uniform(-_WIDE_JITTER, _WIDE_JITTER, target.dims)
        found += [_maximise(target, start, states) for start in starts]
    return max(filter(None, found), key=lambda mode: (mode.converged, round(mode.log_evidence, 3)), default=None)


def _maximise(target: Target, x: Array, states: Array | None) -> Mode | None:
    """Alternate L-BFGS with whitening by the curvature, so that badly scaled problems converge too."""
    dims, root, converged = target.dims, np.eye(target.dims), False
    if not np.isfinite(target.logp(x[None], states)[0]):
        return None

    def objective(step: Array) -> tuple[float, Array]:
        value, gradient = target.logp_and_gradient((x + root @ step)[None], states)
        return -value[0], -gradient[0] @ root

    for _ in range(25):
        x = x + root @ minimise(objective, dims, 25).x
        steps = _STEP * root.T
        values, gradients = target.logp_and_gradient(x + np.vstack([np.zeros(dims), steps, -steps]), states)
        hessian = (gradients[1 + dims :] - gradients[1 : 1 + dims]) @ root / (2 * _STEP)
        if not np.isfinite(hessian).all():
            break
        eigenvalues, axes = np.linalg.eigh(hessian + hessian.T)
        root = root @ axes / np.sqrt(np.clip(np.abs(eigenvalues) / 2, *_CURVATURES))
        converged = bool((np.abs(eigenvalues / 2 - 1) < _WHITENED).all() and np.abs(gradients[0] @ root).max() < _FLAT)
        if converged or not np.abs(root).max() < _UNBOUNDED:
            break
    gaussian = Gaussian(x, root)
    return Mode(gaussian, float(values[0] + gaussian.log_det + dims * LOG_2PI / 2), converged)


def fit(target: Target, sampling: Sampling, seed: int) -> xr.DataTree:
    require_small(target)
    mode = find_mode(target, np.random.default_rng(seed))
    if mode is None or not mode.converged:
        raise CannotFit(
            "it found no smooth mode: the density may have a kink there, or rise without end, as in a funnel."
        )
    return as_tree(target, mode.gaussian, Factors(), seed, sampling, converged=1, log_evidence=mode.log_evidence)


prepare = uncompiled(fit)
