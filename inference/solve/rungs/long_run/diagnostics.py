"""R-hat, effective sample sizes and Monte Carlo standard errors of many scalars at once (Vehtari et al. 2021).

These are ArviZ's estimators, and the tests hold them to it. ArviZ takes one scalar at a time, which for thousands of
them takes longer than the sampling does. Arrays here are (scalar, half chain, draw).
"""

from collections.abc import Callable

import numpy as np
from scipy import fft, special, stats

from answerkey.inference.common.arrays import Array, chunks
from answerkey.inference.common.budget import tick
from answerkey.inference.graph.flat import Density
from answerkey.inference.posterior.pool import DISCRETE_UNIT

_CONSTANT = 1e-12  # of its size; a scalar that moves less moves only by rounding, and has no R-hat
_BATCH = 3e5  # numbers, so that the transforms stay in the processor's cache
_RANKED, _HIGHEST, _COMPARED = 4000, 0.01, 128  # draws; the share of them that is highest; and the typical ones

_ACROSS = 8, 32  # nats along the tangent, and at most one sd; a zero like |x|ᵏ is mirrored at 2k


def diagnose(values: Array, discrete: Array) -> tuple[Array, float, Array]:
    """From (chain, draw, scalar): each scalar's R-hat, the least bulk ESS, and the errors of means and sds, in sds."""
    rhat, ess, errors = np.ones(values.shape[2]), float(values[:, :, 0].size), np.zeros((2, values.shape[2]))
    moving, half = np.flatnonzero(np.ptp(values, axis=(0, 1)) > _CONSTANT * np.abs(values[0, 0])), values.shape[1] // 2
    for run in chunks(len(moving), values[:, :, 0].size, _BATCH):
        tick()
        own = moving[run]
        x = np.moveaxis(np.concatenate([values[:, :half, own], values[:, -half:, own]]), 2, 0).copy()
        largest = np.abs(x).max(axis=(1, 2))  # the error of an sd takes fourth powers, which could overflow
        x /= largest[:, None, None]
        scores, folded = (_normal_scores(y) for y in (x, np.abs(x - np.median(x, axis=(1, 2), keepdims=True))))
        rhat[own] = np.where(discrete[own], _rhat(scores), np.fmax(_rhat(scores), _rhat(folded)))
        ess = min(ess, float(_ess(scores).min()))
        squares = np.square(x - x.mean(axis=(1, 2), keepdims=True))
        variance = squares.mean(axis=(1, 2))
        unit = np.maximum(np.sqrt(variance), DISCRETE_UNIT * discrete[own] / largest)
        errors[:, own] = np.sqrt([variance / _ess(x), squares.var(axis=(1, 2)) / _ess(squares) / (4 * variance)]) / unit
    return np.nan_to_num(rhat, nan=np.inf), ess, np.nan_to_num(errors)


def narrowing(density: Density, points_at: Callable[[Array], Array], values: Array, rng: np.random.Generator) -> float:
    """How many times narrower the posterior is at its highest draws than at typical ones, in the worst variable.

    Where draws have the width w, their gradients have the size 1 / w. Near an ordinary mode those are smaller than
    elsewhere. They grow with the density only in a funnel's neck, into which steps of one length go only so far.
    """
    flat = values.reshape(-1, values.shape[2])
    points = points_at(flat[rng.permutation(len(flat))[:_RANKED]])
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) < _COMPARED or not density.continuous.any():
        return 0.0
    highest = np.argsort(-density(points))[: max(int(_HIGHEST * len(points)), _COMPARED // 4)]
    top, typical = (np.square(density.with_gradient(x)[1]) for x in (points[highest], points[:_COMPARED]))
    unit = np.median(typical, axis=0)
    variables = [(density.owners == name) & (unit > 0) for name in density.leaves]
    sizes = [[np.median((x[:, j] / unit[j]).sum(axis=1)) for x in (top, typical)] for j in variables if j.any()]
    return float(np.sqrt(np.fmax.reduce([at_top / usual for at_top, usual in sizes], initial=0)))


def in_crevices(density: Density, steps: Array, draws: Array) -> Array:
    """Which of these failed steps began or ended in a crevice, where the density dips to zero and rises again.

    A count whose rate is a square has one. The gradient there has no bound, so steps of any length now and then
    diverge, and yet no mass is hidden. The test is that the density is higher a little way off on both sides, along the
    gradient. In a funnel that cannot be, as the density only falls on the side away from the mass.
    """
    found, sd = np.zeros(len(steps), bool), draws.std(axis=0)
    if not len(steps) or not np.isfinite(steps).all():
        return found
    for points in steps.swapaxes(0, 1):
        here, gradient = density.with_gradient(points)
        slope = np.linalg.norm(gradient * sd, axis=1, keepdims=True)
        for nats in _ACROSS:
            move = nats * gradient * np.square(sd / slope)
            found |= (nats < slope[:, 0]) & (density(points - move) > here) & (density(points + move) > here)
    return found


def _normal_scores(x: Array) -> Array:
    """Blom's, from ranks over all the chains. Tied ranks are averaged, so twice a rank is a whole number."""
    count = x[0].size
    table = special.ndtri((np.arange(2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    return np.asarray(table[(2 * stats.rankdata(x.reshape(len(x), -1), axis=1)).astype(int)].reshape(x.shape))


def _rhat(x: Array) -> Array:
    between, within = x.mean(axis=2).var(axis=1, ddof=1), x.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt(between / within + 1 - 1 / x.shape[2]))


def _ess(x: Array) -> Array:
    """By Geyer's initial monotone sequence: sums of pairs of autocorrelations, for as long as they are positive."""
    draws, means, size = x.shape[2], x.mean(axis=2, keepdims=True), x[0].size
    length = fft.next_fast_len(2 * draws, real=True)
    spectrum = fft.rfft(x - means, length)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :draws] / draws
    within, whole = covariance[:, :1] * draws / (draws - 1), covariance[:, :1] + means.var(axis=1, ddof=1)
    correlation = 1 - (within - covariance) / whole
    correlation[:, 0] = 1
    even, odd = correlation[:, : draws - 2 : 2], correlation[:, 1 : draws - 1 : 2]
    pairs = np.minimum.accumulate(even + odd, axis=1)
    pairs[:, -1] = 0
    first_lost = even[np.arange(len(x)), (pairs > 0).sum(axis=1)]  # it steadies the estimate for antithetic chains
    time = 2 * np.maximum(pairs, 0).sum(axis=1) - 1 + np.maximum(first_lost, 0)
    return np.asarray(size / np.maximum(time, 1 / np.log10(size)))
