"""Scan each scalar's full conditional over its prior's range, at draws of the answer, for a mode that it lacks.

A Gibbs step leaves the posterior as it is. So if the answer is right, its draws lie in each mode of a full conditional
as often as that mode's mass says. The masses come from importance sampling with the draw itself as one of the points
(iterated sampling-importance-resampling; Andrieu, Lee and Vihola 2018). For that, the identity is exact however poor
the proposal is, provided that the proposal does not depend on the draw's own value of the scalar.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array, chunks, log_sum
from answerkey.inference.common.thresholds import BATCH
from answerkey.inference.graph.terms import Term
from answerkey.inference.montecarlo.proposal import student_log_density
from answerkey.inference.solve.witness.sampled.claims import Claims, at_least, spread
from answerkey.inference.solve.witness.sampled.conditionals import Conditionals, batches

_GRID = (40, 40, 16)  # points from the prior, at every distance from the answer's centre, and from its other draws
_REACH = 2.0  # times the range of the prior's draws
_MODES = 6  # of one conditional
_BISECTIONS, _RESOLVED = 14, 3.0  # a bracket is halved until its ends are within so many nats of its middle
_POINTS, _DF, _DEFENSIVE = 24, 4.0, 0.1  # of the proposal: a Student-t at each mode, and a share for a wide one
_DRAWS = (4, 64, 512)  # in each pass; a pass is made only if the one before found lesser modes that may matter
_FAINTEST = 1e-12  # a lesser mode's mass at the first pass's few draws, which at other draws may be far larger
_EVALUATIONS = 300  # for one draw, about, where there are several modes
FAR = 4.0**2  # the squared score beyond which a scalar's part of its own variance is tested
_FEWEST_EXPECTED = 5  # draws in a mode; fewer could never be missed significantly
_MOST_STARTS = 24


@dataclass(frozen=True)
class Scanned:
    starts: Array  # at lesser modes, which may matter more once other scalars move too
    scalars: int  # how many were scanned


def scan(claims: Claims, terms: list[Term], prior: Array, work: float, rng: np.random.Generator) -> Scanned:
    """Raises MissedMass. The smallest variables come first, and `work` limits each pass over them."""
    starts, ranks, done, closer = [claims.draws[:0]], [np.empty(0)], 0, list[Conditionals]()
    left = work
    for batch in batches(claims, terms):
        if left < 0:
            break
        each = sum(_GRID) * batch.terms.cost
        count = int(np.clip(left / claims.density.dims * len(batch.own) / each, 1, _DRAWS[0]))
        draws = claims.draws[rng.integers(len(claims.draws), size=count)]
        modes, left, done = _modes(batch, draws, prior, rng), left - count * each, done + len(batch.own)
        lesser = np.where(modes.mass > -np.inf, modes.mass - modes.mass[:, :1], -np.inf)[:, 1:]
        closer += [batch] * bool((lesser > np.log(_FAINTEST)).any())
        for i, k, j in np.argwhere(lesser > -np.inf)[np.argsort(-lesser[lesser > -np.inf])[:_MOST_STARTS]]:
            starts.append(_moved(draws[i], batch.columns[j], modes.centre[i, k + 1, j]))
            ranks.append(lesser[i, [k], j])
    for batch in closer:
        affordable = max(work / len(closer) / (_EVALUATIONS * batch.terms.cost), _DRAWS[1] / 2)
        for count in sorted({int(min(x, affordable, claims.ess)) for x in _DRAWS[1:]}):
            if not _compare(batch, claims.draws[rng.choice(len(claims.draws), count, replace=False)], prior, rng):
                break
    return Scanned(np.vstack(starts)[np.argsort(-np.concatenate(ranks))[:_MOST_STARTS]], done)


def sweep(
    claims: Claims, terms: list[Term], points: Array, prior: Array, work: float, rng: np.random.Generator
) -> Array:
    """One sweep of iterated conditional modes: each scalar in turn goes to its full conditional's heaviest mode."""
    points = points.copy()
    for batch in batches(claims, terms) if len(points) else ():
        if (work := work - len(points) * sum(_GRID) * batch.terms.cost) < 0:
            break
        modes = _modes(batch, points, prior, rng)
        points[:, batch.columns] = np.where(modes.mass[:, 0] > -np.inf, modes.centre[:, 0], points[:, batch.columns])
    return points


def _moved(draw: Array, column: int, value: float) -> Array:
    return np.where(np.arange(len(draw)) == column, value, draw)[None]


@dataclass(frozen=True)
class _ConditionalModes:
    """As (draw, mode, scalar), heaviest first. The log mass is by Laplace's method, and −∞ where there is no mode."""

    centre: Array
    sd: Array
    mass: Array


def _grid(batch: Conditionals, count: int, prior: Array, rng: np.random.Generator) -> Array:
    """As (draw, point, scalar), sorted. Each draw gets its own."""
    wide, own = prior[:, batch.columns], batch.claims.draws[:, batch.columns]
    picked = [x[rng.integers(len(x), size=(count, n))] for x, n in zip((wide, own), _GRID[::2])]
    if batch.latent.discrete:
        near = picked[1][:, :4] + np.array([-2, -1, 1, 2])[:, None]
        return np.sort(np.concatenate([*picked, np.clip(near, wide.min(axis=0), wide.max(axis=0))], axis=1), axis=1)
    centre, unit = batch.claims.centre[batch.columns], batch.claims.unit[batch.columns]
    reach = np.arcsinh(_REACH * np.abs(np.vstack([wide, own[: _DRAWS[1]]]) - centre).max(axis=0) / unit)
    levels = (np.arange(_GRID[1])[:, None] + rng.random((count, 1, 1))) * 2 / _GRID[1] - 1
    grid = np.concatenate([*picked, centre + unit * np.sinh(reach * levels)], axis=1)
    grid += 1e-3 * unit * rng.standard_normal(grid.shape)  # two equal points would pass for a mode
    return np.sort(grid, axis=1)


def _modes(batch: Conditionals, draws: Array, prior: Array, rng: np.random.Generator) -> _ConditionalModes:
    """The grid's highest local maxima, each closed in on by bisection. For a discrete scalar, every state tried."""
    grid = _grid(batch, len(draws), prior, rng)
    if batch.latent.discrete:
        fresh = np.diff(grid, axis=1, prepend=-np.inf) > 0
        first = np.argsort(~fresh, axis=1, kind="stable")[:, : fresh.sum(axis=1).max()]
        states = np.take_along_axis(grid, first, 1)
        return _ranked(states, 0 * states, np.where(np.take_along_axis(fresh, first, 1), batch(draws, states), -np.inf))
    log_densities = batch(draws, grid)
    maxima = np.where(
        (log_densities[:, 1:-1] > log_densities[:, :-2]) & (log_densities[:, 1:-1] >= log_densities[:, 2:]),
        log_densities[:, 1:-1],
        -np.inf,
    )
    best = np.argsort(-maxima, axis=1)[:, : np.clip((maxima > -np.inf).sum(axis=1).max(), 1, _MODES)]
    real = np.take_along_axis(maxima, best, 1) > -np.inf
    x, h = (np.array([np.take_along_axis(own, best + i, 1) for i in range(3)]) for own in (grid, log_densities))
    for _ in range(_BISECTIONS if real.shape[1] > 1 else 0):
        if not (wide := real & (h[1] - np.minimum(h[0], h[2]) > _RESOLVED)).any():
            break
        halves = (x[:2] + x[1:]) / 2
        between = np.split(batch(draws, np.concatenate(halves, axis=1)), 2, axis=1)
        five = [np.array([a[0], b[0], a[1], b[1], a[2]]) for a, b in ((x, halves), (h, between))]
        around = five[1][1:4].argmax(axis=0) + np.arange(3).reshape(3, 1, 1, 1)
        x, h = (np.where(wide, np.take_along_axis(new, around, 0), old) for new, old in zip(five, (x, h)))
    gradients = np.diff(np.maximum(h, h[1] - 2 * _RESOLVED), axis=0) / np.diff(x, axis=0)
    sd = np.fmin(np.sqrt((x[2] - x[0]) / (2 * (gradients[0] - gradients[1]))), np.ptp(grid, axis=1, keepdims=True))
    return _ranked(x[1], sd, np.where(real & (sd > 0), h[1] + np.log(sd), -np.inf))


def _ranked(centre: Array, sd: Array, mass: Array) -> _ConditionalModes:
    order = np.argsort(-mass, axis=1, kind="stable")
    return _ConditionalModes(*(np.take_along_axis(x, order, 1) for x in (centre, sd, mass)))


def _gibbs(batch: Conditionals, draws: Array, prior: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Points as (draw, point, scalar), the first being the draw's own; their weights; and on which side of the heaviest
    mode lies the mode of each: −1, 0 or 1."""
    modes, here = _modes(batch, draws, prior, rng), draws[:, None, batch.columns]
    real = modes.mass > -np.inf
    if batch.latent.discrete:  # a draw whose state was not tried stays as it is
        tried = (real & (modes.centre == here)).any(axis=1, keepdims=True)
        log_weights = np.concatenate([np.where(tried, -np.inf, 0), np.where(tried, modes.mass, -np.inf)], axis=1)
        points = np.concatenate([here, modes.centre], axis=1)
        return points, special.softmax(log_weights, axis=1), np.sign(points - modes.centre[:, :1])
    wide = np.vstack([prior[:, batch.columns], batch.claims.draws[: len(prior), batch.columns]])
    centre, sd = (
        np.concatenate([np.where(real, own, 1), np.broadcast_to(last, here.shape)], axis=1)
        for own, last in (
            (modes.centre, np.median(wide, axis=0)),
            (modes.sd, spread(wide) + spread(wide[: len(prior)])),
        )
    )
    shares = np.concatenate([real / np.maximum(real.sum(axis=1, keepdims=True), 1), np.full(here.shape, _DEFENSIVE)], 1)
    shares /= shares.sum(axis=1, keepdims=True)
    levels = rng.random((len(draws), _POINTS, 1, len(batch.own)))
    chosen = (np.cumsum(shares, axis=1)[:, None, :-1] < levels).sum(axis=2)
    noise = rng.standard_t(_DF, chosen.shape)
    points = np.concatenate(
        [here, np.take_along_axis(centre, chosen, 1) + np.take_along_axis(sd, chosen, 1) * noise], 1
    )
    z = (points[:, :, None] - centre[:, None]) / sd[:, None]
    parts = student_log_density(z * z, _DF) - np.log(sd)[:, None]
    log_weights = batch(draws, points) - log_sum(parts + np.log(shares)[:, None], 2)
    nearest = np.where(real[:, None], -(z * z)[:, :, :-1] / 2 - np.log(sd)[:, None, :-1], -np.inf).argmax(axis=2)
    sides = np.sign(np.take_along_axis(modes.centre, nearest, 1) - modes.centre[:, :1])
    return points, np.nan_to_num(special.softmax(log_weights, axis=1)), sides


def _compare(batch: Conditionals, draws: Array, prior: Array, rng: np.random.Generator) -> bool:
    """Raises MissedMass, and otherwise says whether more draws could show that mass is missing."""
    claims, count = batch.claims, len(draws)
    runs = chunks(count, len(batch.own) * _POINTS * _MODES + batch.latent.leaf.size * _POINTS, 2 * BATCH)
    found = [_summed(batch, draws[run], *_gibbs(batch, draws[run], prior, rng)) for run in runs]
    masses, seen, far, places = (np.concatenate(x) for x in zip(*found))  # as (draw, ..., scalar)
    expected, share = masses.mean(axis=0), seen.mean(axis=0)
    tests = 2 + int((expected * count > _FEWEST_EXPECTED).sum())
    lacking = claims.too_few(expected, share, count, tests)
    together = claims.too_few(expected.sum(axis=1), share.sum(axis=1), count, tests)
    lacking |= together[:, None] & (expected > share) & (expected > expected.max(axis=1, keepdims=True) / count)
    if batch.scalars is not None:
        beyond = claims.squares[:, batch.scalars] > FAR
        narrow = claims.too_narrow(at_least(far), beyond, batch.scalars)
        lacking = np.vstack([lacking, narrow])
    weights = np.concatenate([masses, far[:, None]], axis=1)
    if lacking.any():
        pairs = sorted(np.argwhere(lacking).tolist(), key=lambda x: -weights[:, x[0], x[1]].mean())[:_MOST_STARTS]
        best = [(weights[:, k, j].argmax(), k, j) for k, j in pairs]
        raise claims.objection(np.vstack([_moved(draws[i], batch.columns[j], places[i, k, j]) for i, k, j in best]))
    return bool(max(expected.sum(), far.mean(axis=0).max()) > claims.wanted / 4)


def _summed(batch: Conditionals, draws: Array, points: Array, weights: Array, sides: Array) -> tuple[Array, ...]:
    """For each draw: the mass on each side, which side the draw is on, the far part of the variance, and the heaviest
    point of each of those three."""
    squares = batch.squares(draws, points)
    parts = np.stack([weights * (sides < 0), weights * (sides > 0), weights * squares * (squares > FAR)], axis=1)
    places = np.take_along_axis(points, parts.argmax(axis=2), 1)
    own_side = np.stack([sides[:, 0] < 0, sides[:, 0] > 0], axis=1)
    return parts[:, :2].sum(axis=2), own_side, parts[:, 2].sum(axis=1), places
