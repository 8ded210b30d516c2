"""Fit one island of a proposal to weighted points."""

import itertools

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.solve.integrate.importance.climb import Peak
from answerkey.inference.solve.integrate.importance.proposal import Bell, Island, Warp, triangular

_SCORES = np.linspace(-2.4, 2.4, 13)
_SKEWS, _LIGHTNESSES = np.array(
    list(itertools.product(np.linspace(-0.9, 0.9, 19), [0.25, 0.32, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.15]))
).T
_SHAPES = np.sinh((np.arcsinh(_SCORES) + _SKEWS[:, None]) / _LIGHTNESSES[:, None])
_MOST_BELLS = 16
_FARTHEST = 1e7  # sds; one point beyond leaves a covariance no digits
_EM_STEPS = 10
_LEAST_GAIN = 0.02  # nats per point, for which twice the bells are worth their cost
_LEAST_SHARE = 1e-3  # of the weight; a bell with less is dropped, since it would be fitted to a few points
_JITTER = 1e-9  # of each variance, which keeps Cholesky's method clear of rounding


def effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def around(peak: Peak, risky: Array) -> Island:
    scale = np.linalg.norm(peak.frame, axis=1)
    bell = Bell.fitted(np.zeros(len(scale)), triangular(peak.frame / scale[:, None]))
    return Island(Warp.none(peak.centre, scale), bell, (bell,), np.ones(1), risky)


def fit(old: Island, points: Array, weights: Array, rng: np.random.Generator) -> Island:
    """Each richer form must gain more than its parameters would by chance, as in Akaike's criterion."""
    size, dims = effective_size(weights), points.shape[1]
    if size < 2 * dims + 10:
        return old
    weights, points = weights / weights.sum(), np.asfortranarray(points)  # NumPy is slow along short rows
    options, correlations = [], old.whole.root / np.linalg.norm(old.whole.root, axis=1, keepdims=True)
    for warp, extra in zip(_warps(points, weights), (0, 2 * dims)):
        z, log_slope = warp.inward(points)
        if not (np.abs(z) < _FARTHEST).all():
            continue
        bell = _bell(z, weights, Bell.fitted(np.zeros(dims), correlations), size)
        options.append((weights @ (bell.log_density(z) + log_slope) - extra / size, warp, bell, z))
    if not options:
        return old
    # Where the axes are tied closely, a warp bends the ridge; where they are not, it saves a factor in every axis.
    best, warp, whole, z = max(options, key=lambda option: np.nan_to_num(option[0], nan=-np.inf))
    if not np.isfinite(best):
        return old
    bells, shares, score = [whole], np.ones(1), float(weights @ whole.log_density(z))
    parameters = dims * (dims + 3) / 2 + 1
    while len(bells) < _MOST_BELLS and size > 6 * len(bells) * parameters:
        more, more_shares, new = _refine(z, weights, *_split(z, weights, bells, shares, rng), size)
        if new - score < _LEAST_GAIN + (len(more) - len(bells)) * parameters / size:
            break
        bells, shares, score = more, more_shares, new
    return Island(warp, whole, tuple(bells), shares, old.risky)


def quantiles(points: Array, weights: Array, levels: Array) -> Array:
    """Of each column, as (level, column)."""
    order = np.argsort(points, axis=0)
    running = np.cumsum(weights[order], axis=0) / weights.sum()
    places = np.minimum([(running < level).sum(axis=0) for level in levels], len(points) - 1)
    return np.take_along_axis(points, np.take_along_axis(order, places, axis=0), axis=0)


def _warps(points: Array, weights: Array) -> tuple[Warp, Warp]:
    """No warp, and the one whose quantiles are closest to the points' along every axis."""
    found = quantiles(points, weights, special.ndtr(_SCORES))
    middle, width = found[len(found) // 2], np.maximum((found[-3] - found[2]) / (2 * _SCORES[-3]), 1e-150)
    found = (found - middle) / width
    trust = 1 / (np.gradient(found, axis=0) ** 2 + 0.01) / (1 + _SCORES[:, None] ** 2 / 2)  # errors count in z
    trust /= trust.sum(axis=0)
    level, shape = (trust * found).sum(axis=0), _SHAPES @ trust
    cross, square = _SHAPES @ (trust * (found - level)), _SHAPES**2 @ trust - shape**2
    best, columns = (cross**2 / square).argmax(axis=0), np.arange(points.shape[1])
    slope = np.maximum(cross / square, 1e-6)[best, columns]
    centre = middle + width * (level - slope * shape[best, columns])
    return Warp.none(middle, width), Warp(centre, width * slope, _SKEWS[best], _LIGHTNESSES[best])


def _bell(z: Array, weights: Array, prior: Bell, size: float) -> Bell:
    """The weighted mean and covariance. A few points' worth of the prior's shape keeps the latter from collapsing."""
    weights, dims = weights / weights.sum(), z.shape[1]
    mean, trust = weights @ z, size / (size + dims + 2)
    white = prior.inverse @ (z - mean).T * np.sqrt(weights)
    covariance = white @ white.T
    filler = np.diag(np.minimum(np.diag(covariance), 1)) + _JITTER * np.diag(np.diag(covariance)) + 1e-20 * np.eye(dims)
    return Bell.fitted(mean, prior.root @ np.linalg.cholesky(trust * covariance + (1 - trust) * filler))


def _responsibilities(z: Array, bells: list[Bell], shares: Array) -> tuple[Array, Array]:
    parts = np.array([bell.log_density(z) for bell in bells]) + np.log(shares)[:, None]
    total = log_sum(parts, 0)
    return np.exp(parts - total), total


def _split(
    z: Array, weights: Array, bells: list[Bell], shares: Array, rng: np.random.Generator
) -> tuple[list[Bell], Array]:
    """Halve each bell along the direction in which its points are most lopsided: the axis of a funnel or a bend."""
    halves = []
    for bell, own in zip(bells, _responsibilities(z, bells, shares)[0] * weights):
        white = np.clip(bell.whiten(z), -4, 4)
        direction = (own / own.sum() * np.square(white).sum(axis=1)) @ white + 0.05 * rng.standard_normal(z.shape[1])
        step = 0.7 * bell.root @ direction / np.linalg.norm(direction)
        halves += [Bell.fitted(bell.mean + sign * step, bell.root) for sign in (-1, 1)]
    return halves, np.repeat(shares, 2) / 2


def _refine(z: Array, weights: Array, bells: list[Bell], shares: Array, size: float) -> tuple[list[Bell], Array, float]:
    """Weighted expectation-maximisation, and the mean log density that it reaches."""
    for _ in range(_EM_STEPS):
        parts = _responsibilities(z, bells, shares)[0] * weights
        kept = [(bell, own) for bell, own in zip(bells, parts) if own.sum() > _LEAST_SHARE]
        if not kept:
            return bells, shares, -np.inf
        bells = [_bell(z, own, bell, min(effective_size(own), size)) for bell, own in kept]
        shares = np.array([own.sum() for _, own in kept])
        shares /= shares.sum()
    return bells, shares, float(weights @ _responsibilities(z, bells, shares)[1])
