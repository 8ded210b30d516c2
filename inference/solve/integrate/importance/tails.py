"""Look far out along rays, where no node would go, for a density or a moment that does not die away."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from answerkey.inference.common.arrays import TINY, Array, chunks
from answerkey.inference.common.errors import NoExactAnswer, listing
from answerkey.inference.graph.model import Latent, Site
from answerkey.inference.solve.integrate.importance.climb import Density, Peak
from answerkey.inference.solve.integrate.importance.integrand import Integrand, Tick

_EVEN = np.array([6.0, 12, 18, 24, 32])  # for a log or a logit, in which a heavy tail is exponential
_GEOMETRIC = np.array([1e2, 1e3, 1e4, 1e5, 1e6])  # sds, for a variable on the whole line, in which it is a power
_LEVEL = 0.05  # nats; a smaller fall from one radius to the next is no fall
_STEADY = 0.5  # nats between steps; an uneven rise that stays below the top is a valley's far side, or rounding
_PEAKS = 3
_NAMED = 0.2  # of the largest move along a level ray; a variable that moves less is not blamed


class LooksImproper(NoExactAnswer):
    """No lower rung should be tried: a sampler might never notice."""


def may_be_improper(latents: Iterable[Latent], sites: Iterable[Site]) -> bool:
    """With proper priors and real likelihoods, almost every data set gives a proper posterior."""
    return any(x.improper or x.handmade for x in latents) or any(x.role == "potential" for x in sites)


def _rays(centre: Array, steps: Array, bounded: Array) -> tuple[Array, Array]:
    """Points as (ray, radius, coordinate), both ways along each step, and their radii."""
    steps, bounded = np.vstack([steps, -steps]), np.tile(bounded, 2)
    units = steps[bounded] / np.minimum(np.abs(steps[bounded]).max(axis=1, keepdims=True), 1)
    radii = np.vstack([np.tile(_GEOMETRIC, (len(steps), 1)), np.tile(_EVEN, (len(units), 1))])
    return centre + radii[:, :, None] * np.vstack([steps, units])[:, None], radii


def _undying(heights: Array, top: float = np.inf) -> Array:
    """Whether each ray's last three steps before any overflow never fall. Heights are (ray, radius, ...)."""
    rises = np.diff(heights, axis=1)
    seen = np.logical_and.accumulate(np.isfinite(rises), axis=1)
    last = seen & (seen[:, ::-1].cumsum(axis=1)[:, ::-1] <= 3)
    steady = np.where(last, rises, -np.inf).max(axis=1) - np.where(last, rises, np.inf).min(axis=1) < _STEADY
    level = (rises > -_LEVEL) & (steady[:, None] | (heights[:, 1:] > top))
    found: Array = (last.sum(axis=1) >= 2) & (level | ~last).all(axis=1)
    return found


def bounded(latents: Iterable[Latent]) -> Array:
    """Which coordinates pass through a transform."""
    flags = [np.full(x.leaf.size, x.link not in ("identity", "linear")) for x in latents]
    return np.concatenate([np.empty(0, bool), *flags])


def orders(integrand: Integrand, peaks: list[Peak], tick: Tick) -> Array:
    """How many moments of each scalar exist, up to two, as far as the axes show."""
    found, given = np.full(integrand.size, 2), integrand.given
    for peak in peaks[:_PEAKS]:
        steps = np.diag(np.linalg.norm(peak.frame, axis=1))
        points, radii = _rays(peak.centre, steps, bounded(given.latents[name] for name in given.continuous))
        flat = np.vstack([peak.centre, points.reshape(-1, integrand.dims)])
        weighed = integrand.weigh(flat, np.full((len(flat), integrand.noise), 0.6), np.random.default_rng(0), 0, tick)
        mass = weighed.log_mass[1:].reshape(radii.shape) + np.log(radii)
        mass[_undying(mass)] = -np.inf  # a very vague prior is still level out there, which says nothing of moments
        square = np.log((weighed.mean[1:] - weighed.mean[0]) ** 2 + weighed.variance[1:]).reshape(*radii.shape, -1)
        for order in (2, 1):
            found[_undying(mass[:, :, None] + order / 2 * square).any(axis=0) & (found >= order)] = order - 1
    return found


def require_decay(integrand: Integrand, peaks: list[Peak], heaviest: Array, tick: Tick) -> None:
    given = integrand.given
    if may_be_improper(given.latents.values(), given.cluster.sites):
        outer = [given.latents[name] for name in given.continuous]
        owners = np.repeat([x.name for x in outer], [x.leaf.size for x in outer]) if outer else np.empty(0, str)
        logs = bounded(outer) | np.isin(owners, [x.name for x in outer if x.improper or x.handmade])
        for peak in peaks[:_PEAKS]:
            require_falling(partial(integrand.log_density, tick=tick), peak, heaviest, owners, logs)


def require_falling(density: Density, peak: Peak, towards: Array, owners: Array, transformed: Array) -> None:
    """Along the axes, along the peak's own, away from the origin, and towards some points.

    `owners` names the variable of each coordinate. The `transformed` ones may be logs, as one with a flat prior may.
    """
    centre, sds = peak.centre, np.linalg.norm(peak.frame, axis=1)
    left, lengths, _ = np.linalg.svd(peak.frame, full_matrices=False)
    others = np.vstack([towards - centre, centre])  # a short one would end on the hill's level top, so it is lengthened
    others = others / np.clip(np.abs(others / sds).max(axis=1, keepdims=True), TINY, 1)
    steps = np.vstack([np.diag(sds), (left * lengths).T, others])
    for run in chunks(len(steps), 4 * len(_EVEN) * len(centre)):
        own = steps[run][np.abs(steps[run]).max(axis=1) > 0]
        points, radii = _rays(centre, own, (own[:, transformed] != 0).any(axis=1))
        heights = density(points.reshape(-1, len(centre))).reshape(radii.shape) + np.log(radii)
        if (level := np.flatnonzero(_undying(heights, peak.height))).size:
            moves = np.abs(points[level[0], -1] - centre) / sds
            raise LooksImproper(
                "The posterior looks improper: its density does not fall off far out in "
                f"{listing(dict.fromkeys(owners[moves > _NAMED * moves.max()]))}. Use proper priors."
            )
