"""Look far out along rays, where no node would go, for a density or a moment that does not die away."""

from collections.abc import Callable, Iterable

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import NoExactAnswer, listing
from answerkey.inference.graph.model import Latent, Site
from answerkey.inference.solve.integrate.importance.climb import Peak
from answerkey.inference.solve.integrate.importance.integrand import Integrand, Tick

_EVEN = np.array([8.0, 16, 24, 32])  # for a log or a logit, in which a heavy tail is exponential
_GEOMETRIC = np.array([1e2, 1e3, 1e4, 1e5])  # sds, for a variable on the whole line, in which it is a power
_LEVEL = 0.05  # nats; a smaller fall from one radius to the next is no fall
_PEAKS = 3


class LooksImproper(NoExactAnswer):
    """No lower rung should be tried: a sampler might never notice."""


def may_be_improper(sites: Iterable[Site]) -> bool:
    """With proper priors and real likelihoods, almost every data set gives a proper posterior."""
    plain = (site.role == "observed" or (site.params and "Flat" not in site.family) for site in sites)
    return not all(plain)


def _rays(centre: Array, steps: Array, bounded: Array) -> tuple[Array, Array]:
    """Points as (ray, radius, coordinate), both ways along each step, and their radii."""
    steps, bounded = np.vstack([steps, -steps]), np.tile(bounded, 2)
    units = steps[bounded] / np.minimum(np.abs(steps[bounded]).max(axis=1, keepdims=True), 1)
    radii = np.vstack([np.tile(_GEOMETRIC, (len(steps), 1)), np.tile(_EVEN, (len(units), 1))])
    return centre + radii[:, :, None] * np.vstack([steps, units])[:, None], radii


def _undying(heights: Array) -> Array:
    """Whether, on some ray, the last three finite heights never fall. They are (ray, radius, ...)."""
    level = np.isfinite(heights[:, 1:] + heights[:, :-1]) & (np.diff(heights, axis=1) > -_LEVEL)
    overflow = ~np.isfinite(heights[:, -1])
    found: Array = (level[:, 1] & (level[:, 2] | (level[:, 0] & overflow))).any(axis=0)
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
        mass = (weighed.log_mass[1:] + np.log(radii.ravel()))[:, None]
        square = np.log((weighed.mean[1:] - weighed.mean[0]) ** 2 + weighed.variance[1:])
        if _undying(mass.reshape(radii.shape)):  # a tail that is still level out there says nothing of the moments
            mass = np.where(
                np.repeat([_undying(x[None]) for x in mass.reshape(radii.shape)], 4)[:, None], -np.inf, mass
            )
        for order in (2, 1):
            found[_undying((mass + order / 2 * square).reshape(*radii.shape, -1)) & (found >= order)] = order - 1
    return found


def require_decay(integrand: Integrand, peaks: list[Peak], heaviest: Array, tick: Tick) -> None:
    """Along the axes, along the mode's own, and towards the points with the largest weights."""
    given = integrand.given
    if peaks and may_be_improper(given.cluster.sites):
        outer = {name: given.latents[name] for name in given.continuous}
        for peak in peaks[:_PEAKS]:
            require_falling(
                lambda points: integrand.log_density(points, tick), outer, peak.centre, peak.frame, heaviest
            )


def require_falling(
    density: Callable[[Array], Array], latents: dict[str, Latent], centre: Array, frame: Array, towards: Array
) -> None:
    left, lengths, _ = np.linalg.svd(frame, full_matrices=False)
    steps = np.vstack([np.diag(np.linalg.norm(frame, axis=1)), (left * lengths).T, towards - centre, centre])
    steps = steps[np.abs(steps).max(axis=1) > 0]
    transformed = bounded(latents.values())
    points, radii = _rays(centre, steps, (steps[:, transformed] != 0).any(axis=1))
    heights = density(points.reshape(-1, len(centre))).reshape(radii.shape) + np.log(radii)
    for ray, own in zip(points, heights):
        if _undying(own[None]):
            moves = np.abs(ray[-1] - centre) / np.linalg.norm(frame, axis=1)
            owners = np.repeat(list(latents), [x.leaf.size for x in latents.values()])
            raise LooksImproper(
                f"The posterior looks improper: its density does not fall off as "
                f"{listing(dict.fromkeys(owners[moves > 0.2 * moves.max()]))} moves far out. Use proper priors."
            )
