"""Look for mass that an answer lacks: climb from the prior under each discrete state, and weigh what is found."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from answerkey.inference.common import climbing
from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.common.errors import MissedMass, listing
from answerkey.inference.graph.ancestral import LARGEST_STATE
from answerkey.inference.solve.witness.space import Space

_WORK = 4e7  # nanoseconds, about, for each dimension; a costly density gets fewer starts and climbers, never none
_STARTS = (24, 400)  # the fewest and the most for each dimension
_CLIMBERS = (3, 96)
_FREE_CLIMBERS = 12  # these move between states too
_NEIGHBOURS = 5  # for each dimension
_CANDIDATES = 8  # for each free climber, which cost one point each
_STEPS = 30
_SAMPLES = (96, 1536)
_JUMPS = 2 ** np.arange(21)
_DEGREES = 3.0  # of the Student-t around each summit
_CORE, _REACH = 2.0, 5.0  # sds: mass found within the first of a summit must have nodes within the second
_EXCESS = 3.0  # times what the nodes there hold, which allows for their spacing
# A mode beside another has that one's nodes within reach. So the mass near a summit, in all states together, is also
# held to the nodes in a closer reach, with less excess. That is fair only to a mass that outweighs any one node.
_CLOSE_REACH, _CLOSE_EXCESS, _CLOSE_MASS = 2.75, 1.5, 0.01
_CAPS = (np.inf, 30.0, 8.0)  # times an even share of the mass; capped weights understate it, with far less noise
_SIGNIFICANT = 5.0  # standard errors
_SLACK = 1e-3  # of the whole mass, for the error of the sample's own error
_NOTICED = 0.1  # of it, which the sample should be large enough to rule out
_MATTERS = 2e-6  # of the mass, weighted for second moments: less cannot move a moment by the limit of error
_PATIENCE = 1e3  # a climber is dropped if so many more steps would leave it so many nats below the best
_LEVEL = 0.05  # nats: a smaller gain is the top
_LOW = 60.0  # nats below the best summit at which one is not weighed, unless it is far away


@dataclass(frozen=True)
class _Summits:
    points: Array
    states: Array
    frames: Array
    heights: Array

    def __getitem__(self, rows: Array) -> "_Summits":
        return _Summits(self.points[rows], self.states[rows], self.frames[rows], self.heights[rows])

    def offsets(self, points: Array) -> Array:
        """In each summit's own sds, as (summit, point, coordinate)."""
        return np.asarray((points - self.points[:, None]) @ np.linalg.inv(self.frames).mT)

    def same_state(self) -> Array:
        return np.asarray((self.states[:, None] == self.states).all(axis=2))


def vouch(space: Space, share: float) -> None:
    """Raises MissedMass. `share` is this part's share of the work."""
    rng, affordable = np.random.default_rng(2), share * _WORK * max(space.dims, 1) / space.cost
    points, states = space.starts(int(np.clip(affordable / 8, *np.multiply(_STARTS, max(space.dims, 1)))), rng)
    heights = space.checked(points, states, rng)
    climbers = int(np.clip(affordable / (3**space.dims + 6) / 12, *_CLIMBERS))
    chosen, free = _choose(space, points, states, heights, climbers, rng)
    frames = np.tile(np.diag(space.widths), (len(chosen), 1, 1))
    found = _climb(space, _Summits(points[chosen], states[chosen], frames, heights[chosen]), free)
    samples = int(np.clip(affordable / 4, *_SAMPLES))
    for more in (1, 6, 36):  # look closer while the whole may be larger than the answer's, and that can be afforded
        total, error = _weigh(space, found, more * samples, rng)
        doubt = total > 1 + error + _SLACK or (more == 1 and total + 3 * error > 1 + _NOTICED)
        if not doubt or 6 * more * samples > 4 * affordable * (1 + 9 * (total > 1 + 2 * error)):
            break


def _choose(
    space: Space, points: Array, states: Array, heights: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The best start in each state, those that stand above their neighbours, and a few more; and which are free."""
    order = np.argsort(-heights)[: np.count_nonzero(heights > -np.inf)]
    best = order[np.sort(np.unique(states[order], axis=0, return_index=True)[1])] if states.size else order[:1]
    outside = space.chance(states[best]) == 0
    best = np.concatenate([best[outside][: count // 4 + 1], best[~outside][:count]])
    spread = order[:0]
    if space.dims:
        places = np.column_stack([np.arcsinh((points - points[0]) / space.widths), np.arcsinh(states)])[order]
        near = KDTree(places).query(places, k=np.arange(1, min(len(order), _NEIGHBOURS * space.dims) + 1))[1]
        wanted = min(_FREE_CLIMBERS * space.dims, count)
        tops = np.flatnonzero(near.min(axis=1) >= np.arange(len(order)))[: _CANDIDATES * wanted]
        # Where starts crowd, many on one slope stand above their neighbours. Those parted by a dip come first.
        own, above = order[tops], order[[_nearest_above(places, top) for top in tops]]
        level = space((points[own] + points[above]) / 2, states[own]) >= heights[own]
        level &= (states[own] == states[above]).all(axis=1) & (tops > 0)
        spread = own[np.argsort(level, kind="stable")[:wanted]]
    chosen = np.concatenate([best, best[: 1 + count // 8], spread, rng.choice(order, 1 + min(count // 8, 4))])
    return chosen, np.arange(len(chosen)) >= len(best)


def _nearest_above(places: Array, rank: int) -> int:
    return int(np.square(places[: max(rank, 1)] - places[rank]).sum(axis=1).argmin())


def _climb(space: Space, at: _Summits, free: Array) -> _Summits:
    moving = np.arange(len(at.heights))
    unfitted, free = np.zeros(len(moving), bool), free & space.open.any()
    for turn in range(_STEPS):
        before = at.heights[moving]
        if space.dims:
            moved = climbing.step(
                space.within(at.states[moving]), at.points[moving], at.frames[moving], before, turn > _STEPS // 2
            )
            at.points[moving], at.frames[moving], at.heights[moving] = moved.points, moved.frames, moved.heights
            unfitted[moving] = ~moved.fitted
        if free[moving].any():
            _jump(space, at, moving[free[moving]])
        near = np.linalg.norm(at.offsets(at.points), axis=2) < 1
        higher = np.argsort(np.argsort(at.heights + 0.5 * ~unfitted))
        alike = at.same_state() & (free == free[:, None])  # a free climber may only be passing through
        twin = (near & near.T & alike & (higher > higher[:, None])).any(axis=1)
        gains = at.heights[moving] - before
        hopeless = (at.heights[moving] + _PATIENCE * gains < at.heights.max() - _PATIENCE) & (turn > 8)
        at.heights[twin] = -np.inf
        moving = moving[~twin[moving] & ~hopeless & ((gains > _LEVEL) | unfitted[moving])]
        if not len(moving):
            break
    importance = at.heights + np.linalg.slogdet(at.frames)[1] + np.log(space.leverage(at.points, at.states))
    kept = (at.heights > -np.inf) & ((importance > -_LOW) | (at.heights > at.heights.max() - _LOW))
    if space.dims:
        own = np.flatnonzero(kept)
        # Beside a wall the frame can be stuck askew, so the plain axes are measured too, and the larger one is kept.
        upright = np.abs(at.frames[own]).max(axis=2)[..., None] * np.eye(space.dims) / 2**10
        within, points, heights = space.within(at.states[own]), at.points[own], at.heights[own]
        both = np.array([climbing.widen(within, points, x, heights) for x in (at.frames[own], upright)])
        at.frames[own] = both[np.linalg.slogdet(both)[1].argmax(axis=0), np.arange(len(own))]
    return at[kept]


def _jump(space: Space, at: _Summits, rows: Array) -> None:
    """Move one unbounded count of each climber by the power of two that gains most."""
    moves = np.kron(np.eye(len(space.open), dtype=int)[space.open], np.concatenate([_JUMPS, -_JUMPS])[:, None])
    states = np.clip(at.states[rows, None] + moves, -LARGEST_STATE, LARGEST_STATE).astype(int)
    heights = space(np.repeat(at.points[rows], len(moves), axis=0), np.concatenate(states)).reshape(len(rows), -1)
    best, better = heights.argmax(axis=1), heights.max(axis=1) > at.heights[rows]
    at.states[rows[better]], at.heights[rows[better]] = states[better, best[better]], heights[better, best[better]]


def _at_least(weights: Array) -> Array:
    """A lower bound on the mass of weights that are (..., summit, sample)."""
    count, each = weights.shape[-2:]
    capped = (np.minimum(weights, cap / count) for cap in _CAPS)
    bounds = [x.mean(axis=-1).sum(axis=-1) - _SIGNIFICANT * np.sqrt(x.var(axis=-1).sum(axis=-1) / each) for x in capped]
    return np.asarray(np.max(bounds, axis=0))


def _weigh(space: Space, at: _Summits, samples: int, rng: np.random.Generator) -> tuple[float, float]:
    """The whole mass and its error, by importance sampling from a Student-t around each summit, in its own state."""
    count, dims = len(at.heights), space.dims
    each = max(samples // count, _SAMPLES[0] // 2) if dims else 1
    z = rng.normal(size=(count, each, dims)) / np.sqrt(rng.chisquare(_DEGREES, (count, each, 1)) / _DEGREES)
    points = (at.points[:, None] + z @ at.frames.mT).reshape(count * each, dims)
    heights = space.checked(points, np.repeat(at.states, each, axis=0), rng).reshape(count, each)
    constant = (
        special.gammaln((_DEGREES + dims) / 2) - special.gammaln(_DEGREES / 2) - dims / 2 * np.log(_DEGREES * np.pi)
    )
    squares = np.square(at.offsets(points)).sum(axis=2)
    kernels = -(_DEGREES + dims) / 2 * np.log1p(squares / _DEGREES)
    kernels = (kernels + constant - np.linalg.slogdet(at.frames)[1][:, None]).reshape(count, count, each)
    pooled = np.exp(heights - log_sum(np.where(at.same_state()[..., None], kernels, -np.inf), 0))
    whole, error = pooled.mean(axis=1).sum(), np.sqrt(pooled.var(axis=1).sum() / each)
    local = np.where(
        np.linalg.norm(z, axis=2) < _CORE, np.exp(heights - kernels[np.arange(count), np.arange(count)]), 0
    )
    least = np.maximum(local.mean(axis=1) - _SIGNIFICANT * local.std(axis=1) / np.sqrt(each), local.mean(axis=1) / 10)
    reaches = np.array([_CLOSE_REACH, _REACH])
    close, wide = np.transpose([space.held(centre, frame, reaches) for centre, frame in zip(at.points, at.frames)])
    held = np.minimum(wide, space.chance(at.states))
    lacking = np.nan_to_num(least - _EXCESS * held, nan=np.inf) * space.leverage(at.points, at.states) > _MATTERS
    cores = (squares < _CORE**2).reshape(count, count, each)
    lacking |= _at_least(pooled * cores) > _CLOSE_EXCESS * close + _CLOSE_MASS
    if lacking.any() or not _at_least(pooled) < 1 + _SLACK:
        where = space.words(at.points[lacking.argmax()], at.states[lacking.argmax()]) if lacking.any() else ""
        raise MissedMass(
            f"An independent search finds mass{where} that the answer for {listing(space.given.scalars)} lacks, so it "
            "is not trusted. Bound the variables, or solve the far-apart cases one by one.",
            space.by_name(at.states[lacking]),
        )
    return whole, error
