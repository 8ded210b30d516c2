"""Expectation propagation (EP; Minka 2001), with parallel damped updates and tilted moments by quadrature.

The posterior must be a Gaussian times factors fᵢ(tᵢ), each of one linear projection tᵢ of the variables. EP replaces
each factor by a site approximation exp(shiftᵢ tᵢ − precisionᵢ tᵢ² / 2), which acts as a Gaussian pseudo-observation of
tᵢ. Their product with the Gaussian part is the fit q. In each sweep, for every i at once:

1. The cavity distribution is q's marginal of tᵢ, with site i divided out.
2. The tilted distribution is the cavity times the true factor fᵢ.
3. The site moves part of the way to the one that would give q the tilted mean and variance.

At a fixed point all those moments match. The evidence is estimated by the integral of the Gaussian part times the
sites, each scaled to have the same mass under its cavity as its factor has. EP need not converge, so the fit records
whether it did.
"""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy import linalg

from answerkey.inference.common.arrays import LOG_2PI, Array, log_sum
from answerkey.inference.errors import CannotFit
from answerkey.inference.fit.approximation import Factors, Gaussian, as_tree, require_small
from answerkey.inference.fit.options import Sampling
from answerkey.inference.fit.projections import project, quadratic
from answerkey.inference.fit.target import Target, uncompiled
from answerkey.inference.graph.model import Graph, read_model

DAMPING = 0.6  # the share of each update that is taken, at first
SWEEPS = 300
TOLERANCE = 1e-6  # the largest gap between tilted and fitted moments, in sds
_BACK_OFF, _RECOVER, _LEAST_DAMPING = 0.7, 1.05, 0.05  # damping falls fast when the gap grows, and rises slowly
_NODES = np.linspace(-5, 5, 301)[:, None]

type Factor = Callable[[Array], Array]


def _read(graph: Graph, dims: int) -> tuple[Array, Array, Factor]:
    """The Gaussian part as a quadratic form in [x, 1], and the other factors' directions and log densities."""
    base, others = np.zeros((dims + 1, dims + 1)), []
    for site in graph.factors:
        latent = graph.latents.get(site.name) if site.role == "latent" else None
        form = quadratic(graph, site.name, site.logp)
        if latent and (form is None or latent.link not in ("identity", "linear") or site.family == "Flat"):
            raise CannotFit(f"it needs a Gaussian prior on every variable, and that of {site.name} is not one.")
        if form is None:
            others.append(project(graph, site))
        else:
            base += form
    ends = np.cumsum([len(other.directions) for other in others])[:-1]

    def factors(t: Array) -> Array:
        return np.hstack([t[:, :0], *(other(part) for other, part in zip(others, np.split(t, ends, axis=1)))])

    return base, np.vstack([np.empty((0, dims)), *(other.directions for other in others)]), factors


def _tilted(
    factors: Factor, cavity_mean: Array, cavity_variance: Array, mean: Array, variance: Array
) -> tuple[Array, Array, Array]:
    """The log mass, mean and variance of each tilted distribution.

    They are sums over an even grid in asinh((t − mean) / sd), which reaches far into the tails. The grid is centred and
    scaled again until it matches the moments that it gives.
    """
    for _ in range(30):
        scale = np.sqrt(variance)
        t = mean + scale * np.sinh(_NODES)
        logs = factors(t) - ((t - cavity_mean) ** 2 / cavity_variance + np.log(cavity_variance) + LOG_2PI) / 2
        logs += np.log(scale * np.cosh(_NODES) * (_NODES[1] - _NODES[0]))
        log_mass = log_sum(logs, 0)
        weights = np.exp(logs - log_mass)
        moved = (weights * t).sum(axis=0)
        spread = np.maximum((weights * (t - moved) ** 2).sum(axis=0), variance / 100)
        fitting = ((np.abs(moved - mean) < 2 * scale) & (spread > variance / 10)).all()
        mean, variance = moved, spread
        if fitting:
            break
    return log_mass, mean, variance


def _combine(base: Array, directions: Array, precisions: Array, shifts: Array) -> tuple[Gaussian, float]:
    """The Gaussian part times the sites, and the log of its integral."""
    lower = np.linalg.cholesky(base[:-1, :-1] + (directions.T * precisions) @ directions)
    root = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
    whitened = (shifts @ directions - base[-1, :-1]) @ root
    q = Gaussian(root @ whitened, root)
    return q, float((whitened @ whitened - base[-1, -1] + len(lower) * LOG_2PI) / 2 + q.log_det)


def fit(target: Target, sampling: Sampling, seed: int) -> xr.DataTree:
    require_small(target)
    base, directions, factors = _read(read_model(target.symbolic.model), target.dims)
    precisions, shifts = np.zeros((2, len(directions)))
    q, log_mass = _combine(base, directions, precisions, shifts)
    damping, gap, live = DAMPING, np.inf, directions.any(axis=1)
    for sweep in range(1, SWEEPS + 1):  # noqa: B007 (the count is reported)
        mean, variance = directions @ q.mean, np.where(live, np.square(directions @ q.root).sum(axis=1), 1.0)
        proper = 1 / variance > precisions  # a site whose cavity has a negative variance is not updated in this sweep
        cavity_variance = np.where(proper, 1 / (1 / variance - precisions), variance)
        cavity_mean = np.where(proper, (mean / variance - shifts) * cavity_variance, mean)
        masses, tilted_mean, tilted_variance = _tilted(factors, cavity_mean, cavity_variance, mean, variance)
        if not np.isfinite(masses).all():
            raise CannotFit("it met a factor that is zero wherever its cavity has mass.")
        # Each site's constant makes the cavity times the site have the same mass as the tilted distribution.
        overlaps = np.log(cavity_variance / variance) + cavity_mean**2 / cavity_variance - mean**2 / variance
        log_evidence = float(log_mass + (masses + overlaps / 2).sum())
        shifted = np.abs(tilted_mean - mean) / np.sqrt(variance)
        gaps = np.maximum(shifted, np.abs(np.log(tilted_variance / variance)) / 2)
        before, gap = gap, float(gaps[proper & live].max(initial=0))
        if gap < TOLERANCE:
            break
        damping = max(_BACK_OFF * damping, _LEAST_DAMPING) if gap > before else min(_RECOVER * damping, DAMPING)
        step = np.array([1 / tilted_variance - 1 / variance, tilted_mean / tilted_variance - mean / variance])
        step *= proper & live
        for share in damping / 2.0 ** np.arange(40):
            try:
                q, log_mass = _combine(base, directions, precisions + share * step[0], shifts + share * step[1])
            except np.linalg.LinAlgError:
                continue
            precisions, shifts = precisions + share * step[0], shifts + share * step[1]
            break
    report = {"converged": int(gap < TOLERANCE and proper.all()), "sweeps": sweep, "damping": damping}
    return as_tree(target, q, Factors(), seed, sampling, None, **report, moment_gap=gap, log_evidence=log_evidence)


prepare = uncompiled(fit)
