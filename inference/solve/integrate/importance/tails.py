"""Look far out along rays, where no node would go, for a density or a moment that does not die away."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from answerkey.inference.common.arrays import TINY, Array, chunks
from answerkey.inference.common.errors import NoExactAnswer, listing
from answerkey.inference.graph.model import Latent, Site
from answerkey.inference.solve.integrate.importance.climb import Density, Peak
from answerkey.inference.solve.integrate.importance.integrand import Integrand, Tick

_EVEN = np.linspace(6, 32, 5)  # for a log or a logit, in which a heavy tail is exponential
_RIDGE = np.linspace(12, 44, 5)  # further, since a likelihood that is thousands of nats down levels off late
_GEOMETRIC = np.array([1e2, 1e3, 1e4, 1e5, 1e6])  # sds, for a variable on the whole line, in which it is a power
_LEVEL = 0.05  # nats; a smaller fall from one radius to the next is no fall
_STEADY = 0.5  # nats between steps; an uneven rise that stays below the top is a valley's far side, or rounding
_PEAKS = 3
_PAIRED = 8  # coordinates, of the smallest variables, whose ridges are followed: 560 points
_ASIDE = 0.137  # in a log, so that no ray runs exactly along a ridge of vanishing width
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


def _ridges(centre: Array, owners: Array, logged: Array) -> tuple[Array, Array]:
    """Rays on which two variables grow or shrink by one factor, so that their ratio or their product stays as it is.

    The points are (ray, radius, coordinate), and each has a log volume.
    """
    _, owner, sizes = np.unique(owners, return_inverse=True, return_counts=True)
    pairs = itertools.combinations(np.eye(len(centre))[np.lexsort([~logged, sizes[owner]])[:_PAIRED]], 2)
    signed = [(up * x, down * y) for x, y in pairs for up in (1, -1) for down in (1, -1)]
    logs = np.reshape([np.outer(_RIDGE, x + y) + _ASIDE * x for x, y in signed], (-1, len(_RIDGE), len(centre)))
    return np.where(logged, centre + logs, centre * np.exp(logs)), logs @ ~logged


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


def _owners(integrand: Integrand) -> tuple[list[Latent], Array]:
    outer = [integrand.given.latents[name] for name in integrand.given.continuous]
    return outer, np.repeat([x.name for x in outer], [x.leaf.size for x in outer]) if outer else np.empty(0, str)


def orders(integrand: Integrand, peaks: list[Peak], tick: Tick) -> Array:
    """How many moments of each scalar exist, up to two, as far as the rays show."""

    def weigh(points: Array) -> tuple[Array, Array]:
        x = integrand.weigh(points, np.full((len(points), integrand.noise), 0.6), np.random.default_rng(0), 0, tick)
        return x.log_mass, (x.mean - x.mean[0]) ** 2 + x.variance

    outer, owners = _owners(integrand)
    found = [orders_about(weigh, x, owners, bounded(outer), ridges=x is peaks[0]) for x in peaks[:_PEAKS]]
    return np.asarray(np.min([np.full(integrand.size, 2), *found], axis=0))


def orders_about(
    weigh: Callable[[Array], tuple[Array, Array]], peak: Peak, owners: Array, logged: Array, *, ridges: bool
) -> Array:
    """`weigh` gives each point's log density, and every scalar's second moment about its mean at the first point."""
    points, radii = _rays(peak.centre, np.diag(np.linalg.norm(peak.frame, axis=1)), logged)
    volumes = np.log(radii)
    if ridges:
        points, volumes = (np.concatenate(x) for x in zip((points, volumes), _ridges(peak.centre, owners, logged)))
    heights, squares = weigh(np.vstack([peak.centre, points.reshape(-1, len(peak.centre))]))
    mass, square = heights[1:].reshape(volumes.shape) + volumes, np.log(squares[1:]).reshape(*volumes.shape, -1)
    mass[_undying(mass)] = -np.inf  # a very vague prior is still level out there, which says nothing of moments
    no_mean, no_sd = (_undying(mass[:, :, None] + power * square).any(axis=0) for power in (0.5, 1))
    return np.where(no_mean, 0, np.where(no_sd, 1, 2))


def require_decay(integrand: Integrand, peaks: list[Peak], heaviest: Array, tick: Tick) -> None:
    given = integrand.given
    if may_be_improper(given.latents.values(), given.cluster.sites):
        outer, owners = _owners(integrand)
        flat = np.isin(owners, [x.name for x in outer if x.improper or x.handmade])
        for peak in peaks[:_PEAKS]:
            require_falling(partial(integrand.log_density, tick=tick), peak, heaviest, owners, bounded(outer), flat)


def require_falling(density: Density, peak: Peak, towards: Array, owners: Array, logged: Array, flat: Array) -> None:
    """Along the axes, along the peak's own, away from the origin, towards some points, and along ridges.

    `owners` names the variable of each coordinate. One with a `flat` prior may be a log, though it is not `logged`.
    """
    centre, sds = peak.centre, np.linalg.norm(peak.frame, axis=1)

    def follow(points: Array, volumes: Array, measure: Callable[[Array], Array]) -> None:
        heights = density(points.reshape(-1, len(centre))).reshape(volumes.shape) + volumes
        if (level := np.flatnonzero(_undying(heights, peak.height))).size:
            moves = measure(np.abs(points[level[0], -1] - centre) / sds)
            raise LooksImproper(
                "The posterior looks improper: its density does not fall off far out in "
                f"{listing(dict.fromkeys(owners[moves > _NAMED * moves.max()]))}. Use proper priors."
            )

    left, lengths, _ = np.linalg.svd(peak.frame, full_matrices=False)
    others = np.vstack([towards - centre, centre])  # a short one would end on the hill's level top, so it is lengthened
    others = others / np.clip(np.abs(others / sds).max(axis=1, keepdims=True), TINY, 1)
    steps = np.vstack([np.diag(sds), (left * lengths).T, others])
    for run in chunks(len(steps), 4 * len(_EVEN) * len(centre)):
        own = steps[run][np.abs(steps[run]).max(axis=1) > 0]
        points, radii = _rays(centre, own, (own[:, logged | flat] != 0).any(axis=1))
        follow(points, np.log(radii), np.asarray)
    for logs in np.unique([logged, logged | flat], axis=0) if len(centre) > 1 else ():
        follow(*_ridges(centre, owners, logs), np.sign)
