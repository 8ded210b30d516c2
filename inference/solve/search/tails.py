"""Test, in any number of dimensions, whether a posterior looks proper and which of its moments exist.

Along a ray, ∫ g(r) dr = ∫ r·g(r) d(log r), so a tail is integrable only if r·g(r) decays. That is evaluated at five
radii, far beyond any draw, with g the density for propriety, and the density times |v| or v² for the moments of a
scalar v. A ray on which it does not fall is taken as divergence. Finitely many rays prove nothing either way.

Importance sampling and the long run both use these tests. Quadrature needs more, namely the mass that it leaves out,
and can afford more in three dimensions: it has its own, in `rungs/exact/quadrature/tails.py`.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from answerkey.inference.common.arrays import EPSILON, TINY, Array, chunks
from answerkey.inference.errors import LooksImproper, listing
from answerkey.inference.graph import flat as forms
from answerkey.inference.graph.model import Factor, Graph, Latent
from answerkey.inference.solve.search.newton import Density, LocalMode

_EVEN = np.linspace(6, 32, 5)  # for a log or a logit, in which a heavy tail is exponential
_RIDGE = np.linspace(12, 44, 5)  # further, since a likelihood that is thousands of nats down levels off late
_GEOMETRIC = np.array([1e2, 1e3, 1e4, 1e5, 1e6])  # sds, for a variable on the whole line, in which it is a power
_LEVEL = 0.05  # nats; a smaller fall from one radius to the next is no fall
_CANCELLED = 1e3  # a sum within some 20,000 of its own roundings is not believed
_STEADY = 0.5  # nats between steps; an uneven rise that stays below the mode is the approach to another, or rounding
_RISING = 3.0  # nats between steps: more than the growth in volume, which alone lifts a level ray by up to 2.3
_FURTHER = (3, 10)  # factors of the radii; a log stays below 700, where its exponential overflows
_PAIRED = 8  # coordinates, of the smallest variables, whose ridges are followed: 560 points
_MOST_AXES = 50  # the same, of those that are followed out from a draw: each costs 20 densities
_FARTHEST_LOG = 300.0  # a ray that overflows is shortened to this move in a log, whose square a float still holds
_ASIDE = 0.137  # in a log, so that no ray runs exactly along a ridge of vanishing width
_NAMED = 0.2  # of the largest move along a level ray; a variable that moves less is not blamed


def may_be_improper(latents: Iterable[Latent], factors: Iterable[Factor]) -> bool:
    """With proper priors and real likelihoods, almost every data set gives a proper posterior."""
    return any(x.improper or x.handmade for x in latents) or any(x.role == "potential" for x in factors)


def _rays(centre: Array, steps: Array, bounded: Array, reach: float = 1) -> tuple[Array, Array]:
    """Points as (ray, radius, coordinate), both ways along each step, and their log volumes."""
    steps, bounded = np.vstack([steps, -steps]), np.tile(bounded, 2)
    units = steps[bounded] / np.minimum(np.abs(steps[bounded]).max(axis=1, keepdims=True), 1)
    radii = reach * np.vstack([np.tile(_GEOMETRIC, (len(steps), 1)), np.tile(_EVEN, (len(units), 1))])
    return centre + radii[:, :, None] * np.vstack([steps, units])[:, None], np.log(radii)


def _ridges(centre: Array, owners: Array, logged: Array, reach: float = 1) -> tuple[Array, Array]:
    """Rays on which two variables grow or shrink by one factor, so that their ratio or their product stays as it is.

    The points are (ray, radius, coordinate), and each has a log volume.
    """
    _, owner, sizes = np.unique(owners, return_inverse=True, return_counts=True)
    pairs = itertools.combinations(np.eye(len(centre))[np.lexsort([~logged, sizes[owner]])[:_PAIRED]], 2)
    signed = [(up * x, down * y) for x, y in pairs for up in (1, -1) for down in (1, -1)]
    radii = reach * _RIDGE
    logs = np.reshape([np.outer(radii, x + y) + _ASIDE * x for x, y in signed], (-1, len(_RIDGE), len(centre)))
    return np.where(logged, centre + logs, centre * np.exp(logs)), logs @ ~logged


def _fails_to_decay(logps: Array, top: float = np.inf) -> Array:
    """Whether each ray's last three steps before any overflow never fall. `logps` is (ray, radius, ...).

    A log density so low that rounding would swallow its fall is not taken for level.
    """
    rises = np.diff(logps, axis=1)
    seen = np.logical_and.accumulate(np.isfinite(rises), axis=1)
    last = seen & (seen[:, ::-1].cumsum(axis=1)[:, ::-1] <= 3)
    steady = np.where(last, rises, -np.inf).max(axis=1) - np.where(last, rises, np.inf).min(axis=1) < _STEADY
    rounding = EPSILON * np.maximum(-logps[:, 1:], 0)
    level = (rises - rounding > -_LEVEL) & (steady[:, None] | (logps[:, 1:] > top))
    return np.asarray((last.sum(axis=1) >= 2) & (level | ~last).all(axis=1))


def bounded(latents: Iterable[Latent]) -> Array:
    """Which coordinates pass through a transform."""
    flags = [np.full(x.leaf.size, x.link not in ("identity", "linear")) for x in latents]
    return np.concatenate([np.empty(0, bool), *flags])


def unless_cancelled(log_densities: Array, terms: Sequence[Array]) -> Array:
    """NaN where they are what rounding leaves of far larger terms, as when a Potential takes a prior away again.

    Far out, such a sum can come to a constant, which would pass for a level tail.
    """
    rounding = EPSILON * np.fmax.reduce(np.abs(np.nan_to_num(terms, posinf=0, neginf=0)))
    return np.where(rounding > _LEVEL * (1 + np.abs(log_densities) / _CANCELLED), np.nan, log_densities)


def orders_about(
    weigh: Callable[[Array], tuple[Array, Array]], mode: LocalMode, owners: Array, logged: Array, *, ridges: bool
) -> Array:
    """How many moments of each scalar exist, up to two, by rays along the axes and, if asked, along ridges.

    `weigh` gives each point's log density, and every scalar's second moment about its mean at the first point.
    """
    points, volumes = _rays(mode.centre, np.diag(mode.widths), logged)
    if ridges:
        points, volumes = (np.concatenate(x) for x in zip((points, volumes), _ridges(mode.centre, owners, logged)))
    logps, squares = weigh(np.vstack([mode.centre, points.reshape(-1, len(mode.centre))]))
    mass, square = logps[1:].reshape(volumes.shape) + volumes, np.log(squares[1:]).reshape(*volumes.shape, -1)
    mass[_fails_to_decay(mass)] = -np.inf  # a very vague prior is still level out there, which says nothing of moments
    no_mean, no_sd = (_fails_to_decay(mass[:, :, None] + power * square).any(axis=0) for power in (0.5, 1))
    return np.where(no_mean, 0, np.where(no_sd, 1, 2))


def orders_at_draws(graph: Graph, draws: Mapping[str, Array]) -> Array:
    """How many moments of each scalar exist, up to two. `draws` are a few of the variables themselves.

    Draws always have a finite mean and sd, even where the posterior has neither. E|x|ᵏ is finite only if |x|ᵏ times the
    density is integrable, so that product is followed outwards from a draw, along axes and ridges.
    """
    latents, density = graph.latents.values(), forms.Density.of(graph)
    leaves = density.flatten(forms.to_leaves(graph.latents, draws))
    sizes = [x.leaf.size for x in latents]
    usable = np.flatnonzero(density.continuous & np.isfinite(leaves).all(axis=0))
    moved = usable[np.argsort(np.repeat(sizes, sizes)[usable], kind="stable")[:_MOST_AXES]]
    if not moved.size:
        return np.full(len(graph.labels), 2)

    def evaluate(points: Array) -> tuple[Array, Array]:
        log_densities, values = [], []
        for run in chunks(len(points), density.program.width):
            whole = np.tile(leaves[0], (len(points[run]), 1))
            whole[:, moved] = points[run]
            log_densities.append(density(whole))
            values.append(forms.flat_values(graph.latents, density.unflatten(whole)))
        return np.concatenate(log_densities), (np.vstack(values) - values[0][0]) ** 2

    centre = LocalMode(leaves[0, moved], np.diag(leaves[:, moved].std(axis=0) + TINY), 0.0)
    owners = density.owners[moved]
    return orders_about(evaluate, centre, owners, bounded(latents)[moved], ridges=True)


def require_falling(
    density: Density, mode: LocalMode, towards: Array | None, owners: Array, logged: Array, flat: Array
) -> None:
    """Raises LooksImproper if the density does not decay along some ray from the mode.

    The rays run `towards` some points, if any are given. Otherwise they run along the coordinate axes, along the mode's
    principal axes, away from the origin, and along ridges. `owners` names the variable of each coordinate. One with a
    `flat` prior may be a log, though it is not `logged`.
    """
    centre, sds = mode.centre, mode.widths

    def along(points: Array, volumes: Array) -> Array:
        return np.asarray(density(points.reshape(-1, len(centre))).reshape(volumes.shape) + volumes)

    def follow(rays: Callable[[float], tuple[Array, Array]], measure: Callable[[Array], Array]) -> None:
        points, volumes = rays(1)
        logps = along(points, volumes)
        # A mode on a plateau is so wide that its rays overflow before they show anything.
        in_logs = np.abs(points - centre)[:, :, logged].max(axis=2, initial=0)
        evenly_spaced = in_logs[:, -1] < 2 * in_logs[:, 2]
        if (blind := evenly_spaced & ~np.isfinite(logps[:, 2]) & (in_logs[:, 2] > _FARTHEST_LOG)).any():
            points[blind] = centre + (points[blind] - centre) * (_FARTHEST_LOG / in_logs[blind, -1])[:, None, None]
            logps[blind] = along(points[blind], volumes[blind])
        suspect = _fails_to_decay(logps, mode.log_density)
        # A ray that is rising, but is still below the mode, may only be crossing a valley. It is followed further.
        rising = (np.diff(logps[:, -3:]) > _RISING).all(axis=1) & (logps[:, -1] < mode.log_density)
        for reach in _FURTHER:
            if (rows := np.flatnonzero(suspect & rising)).size:
                further = along(*(x[rows] for x in rays(reach)))
                suspect[rows] = ~(np.isfinite(further).all(axis=1) & (np.diff(further[:, -3:]) < -_RISING).all(axis=1))
        if (level := np.flatnonzero(suspect)).size:
            moves = measure(np.abs(points[level[0], -1] - centre) / sds)
            raise LooksImproper(
                "The posterior looks improper: its density does not fall off far out in "
                f"{listing(dict.fromkeys(owners[moves > _NAMED * moves.max()]))}. Use proper priors."
            )

    left, lengths, _ = np.linalg.svd(mode.root, full_matrices=False)
    # A short step is lengthened to one sd, or its ray would end before the density begins to fall.
    others = centre[None] if towards is None else towards - centre
    others = others / np.clip(np.abs(others / sds).max(axis=1, keepdims=True), TINY, 1)
    steps = np.vstack([np.diag(sds), (left * lengths).T, others]) if towards is None else others
    for run in chunks(len(steps), 4 * len(_EVEN) * len(centre)):
        own = steps[run][np.abs(steps[run]).max(axis=1) > 0]
        follow(partial(_rays, centre, own, (own[:, logged | flat] != 0).any(axis=1)), np.asarray)
    for logs in np.unique([logged, logged | flat], axis=0) if len(centre) > 1 and towards is None else ():
        follow(partial(_ridges, centre, owners, logs), np.sign)
