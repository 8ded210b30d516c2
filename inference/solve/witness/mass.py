"""Search for posterior mass that an exact answer lacks, by multi-start Newton and importance sampling.

Runs start from the prior and from scattered points, in each discrete state. A Student-t is put at each mode that they
reach, and the mass is estimated by multiple importance sampling with the mixture as the denominator (Owen and Zhou
2000). With n draws from each component qₖ, and p divided by the answer's normalising constant,

    mass = Σₖ (1/n) Σᵢ p(xₖᵢ) / Σⱼ qⱼ(xₖᵢ),

which is unbiased, and is 1 if the answer is right. The answer is refused if a lower confidence bound exceeds 1, or if
the mass near a mode far exceeds the weight of the answer's nodes there. The tests are one-sided, since a proposal that
covers the posterior poorly usually gives too little.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.common.thresholds import EXACT_MASS_SIGMAS, MISSED_MASS
from answerkey.inference.errors import MissedMass, listing
from answerkey.inference.graph.ancestral import LARGEST_STATE
from answerkey.inference.montecarlo.proposal import student_log_density, student_scores
from answerkey.inference.solve.witness import newton
from answerkey.inference.solve.witness.target import WitnessTarget

_WORK = 4e7  # nanoseconds, about, for each dimension; a costly density gets fewer starts and runs, but never none
_STARTS = (24, 400)  # the fewest and the most for each dimension
_RUNS = (3, 96)  # of Newton's method: the fewest and the most
_FREE_RUNS = 12  # for each dimension; these may also change their discrete state
_NEIGHBOURS = 5  # for each dimension
_CANDIDATES = 8  # starts that are considered for each free run, at the cost of one evaluation each
_STEPS = 30
_SAMPLES = (96, 1536)
_JUMPS = 2 ** np.arange(21)
_DEGREES = 3.0  # of freedom of the Student-t around each mode
_CORE, _REACH = 2.0, 5.0  # sds: mass found within the first of a mode must have nodes within the second
_EXCESS = 3.0  # times what the nodes there hold, which allows for their spacing
# A missed mode beside another has that one's nodes within reach. So the mass near a mode, in all states together, is
# compared with the nodes in a closer reach too, with less excess. That is fair only if it outweighs any one node.
_CLOSE_REACH, _CLOSE_EXCESS, _CLOSE_MASS = 2.75, 1.5, 0.01
_CAPS = (np.inf, 30.0, 8.0)  # times an even share of the mass; truncated weights understate it, with far less variance
_SLACK = 1e-3  # of the whole mass, to allow for the error of the estimated standard error
_NOTICED = 0.1  # a missing share of the mass that the sample should be large enough to rule out
_FAR_BELOW = 1e3  # a run is dropped if so many more steps like its last would leave it so many nats below the best
_LEAST_GAIN = 0.05  # nats: a run that gains less in a step has converged
_LOW = 60.0  # nats below the best mode at which one is ignored, unless it is far enough away to affect a variance


@dataclass(frozen=True)
class _Iterates:
    """Each run's point, discrete state, covariance root and log density."""

    points: Array
    states: Array
    roots: Array
    logps: Array

    def __getitem__(self, rows: Array) -> "_Iterates":
        return _Iterates(self.points[rows], self.states[rows], self.roots[rows], self.logps[rows])

    def offsets(self, points: Array) -> Array:
        """Points in each run's standardised coordinates, as (run, point, coordinate)."""
        return np.asarray((points - self.points[:, None]) @ np.linalg.inv(self.roots).mT)

    def same_state(self) -> Array:
        return np.asarray((self.states[:, None] == self.states).all(axis=2))


def vouch(target: WitnessTarget, share: float) -> None:
    """Raises MissedMass. `share` is this part's share of the work."""
    rng, affordable = np.random.default_rng(2), share * _WORK * max(target.dims, 1) / target.cost
    points, states = target.starts(int(np.clip(affordable / 8, *np.multiply(_STARTS, max(target.dims, 1)))), rng)
    logps = target.checked(points, states, rng)
    runs = int(np.clip(affordable / (3**target.dims + 6) / 12, *_RUNS))
    chosen, free = _choose_starts(target, points, states, logps, runs, rng)
    roots = np.tile(np.diag(target.widths), (len(chosen), 1, 1))
    found = _maximise(target, _Iterates(points[chosen], states[chosen], roots, logps[chosen]), free)
    samples = int(np.clip(affordable / 4, *_SAMPLES))
    for more in (1, 6, 36):  # take a larger sample while the mass may exceed the answer's, and that can be afforded
        total, error = _estimate_mass(target, found, more * samples, rng)
        doubt = total > 1 + error + _SLACK or (more == 1 and total + 3 * error > 1 + _NOTICED)
        if not doubt or 6 * more * samples > 4 * affordable * (1 + 9 * (total > 1 + 2 * error)):
            break


def _choose_starts(
    target: WitnessTarget, points: Array, states: Array, logps: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The best point in each state, the local maxima among the points, and a few at random.

    Also returns which of these runs are free to change their state.
    """
    order = np.argsort(-logps)[: np.count_nonzero(logps > -np.inf)]
    best = order[np.sort(np.unique(states[order], axis=0, return_index=True)[1])] if states.size else order[:1]
    outside = target.probability_bound(states[best]) == 0
    best = np.concatenate([best[outside][: count // 4 + 1], best[~outside][:count]])
    spread = order[:0]
    if target.dims:
        places = np.column_stack([np.arcsinh((points - points[0]) / target.widths), np.arcsinh(states)])[order]
        near = KDTree(places).query(places, k=np.arange(1, min(len(order), _NEIGHBOURS * target.dims) + 1))[1]
        wanted = min(_FREE_RUNS * target.dims, count)
        maxima = np.flatnonzero(near.min(axis=1) >= np.arange(len(order)))[: _CANDIDATES * wanted]
        # Where the points are dense, many on the flank of one mode are local maxima by chance. So each is compared with
        # the nearest better point, and those with a lower density halfway to it come first, as likely separate modes.
        own, above = order[maxima], order[[_nearest_above(places, rank) for rank in maxima]]
        same_mode = target((points[own] + points[above]) / 2, states[own]) >= logps[own]
        same_mode &= (states[own] == states[above]).all(axis=1) & (maxima > 0)
        spread = own[np.argsort(same_mode, kind="stable")[:wanted]]
    chosen = np.concatenate([best, best[: 1 + count // 8], spread, rng.choice(order, 1 + min(count // 8, 4))])
    return chosen, np.arange(len(chosen)) >= len(best)


def _nearest_above(places: Array, rank: int) -> int:
    return int(np.square(places[: max(rank, 1)] - places[rank]).sum(axis=1).argmin())


def _maximise(target: WitnessTarget, at: _Iterates, free: Array) -> _Iterates:
    """Alternate Newton steps in the continuous variables with jumps in the counts, dropping runs that coincide."""
    moving = np.arange(len(at.logps))
    unfitted, free = np.zeros(len(moving), bool), free & target.open.any()
    for turn in range(_STEPS):
        before = at.logps[moving]
        if target.dims:
            within, damped = target.within(at.states[moving]), turn > _STEPS // 2
            moved = newton.step(within, at.points[moving], at.roots[moving], before, damped)
            at.points[moving], at.roots[moving], at.logps[moving] = moved.points, moved.roots, moved.logps
            unfitted[moving] = ~moved.fitted
        if free[moving].any():
            _jump(target, at, moving[free[moving]])
        near = np.linalg.norm(at.offsets(at.points), axis=2) < 1
        higher = np.argsort(np.argsort(at.logps + 0.5 * ~unfitted))
        alike = at.same_state() & (free == free[:, None])  # a free run may yet leave this state
        duplicate = (near & near.T & alike & (higher > higher[:, None])).any(axis=1)
        gains = at.logps[moving] - before
        hopeless = (at.logps[moving] + _FAR_BELOW * gains < at.logps.max() - _FAR_BELOW) & (turn > 8)
        at.logps[duplicate] = -np.inf
        moving = moving[~duplicate[moving] & ~hopeless & ((gains > _LEAST_GAIN) | unfitted[moving])]
        if not len(moving):
            break
    importance = at.logps + np.linalg.slogdet(at.roots)[1] + np.log(target.leverage(at.points, at.states))
    kept = (at.logps > -np.inf) & ((importance > -_LOW) | (at.logps > at.logps.max() - _LOW))
    if target.dims:
        own = np.flatnonzero(kept)
        # At a boundary of the support the root can be stuck at a poor angle. So widths are measured along the
        # coordinate axes too, and the root with the larger volume is kept.
        upright = np.abs(at.roots[own]).max(axis=2)[..., None] * np.eye(target.dims) / 2**10
        within, points, logps = target.within(at.states[own]), at.points[own], at.logps[own]
        both = np.array([newton.widen(within, points, x, logps) for x in (at.roots[own], upright)])
        at.roots[own] = both[np.linalg.slogdet(both)[1].argmax(axis=0), np.arange(len(own))]
    return at[kept]


def _jump(target: WitnessTarget, at: _Iterates, rows: Array) -> None:
    """Move one unbounded count of each run by the power of two that gains most."""
    moves = np.kron(np.eye(len(target.open), dtype=int)[target.open], np.concatenate([_JUMPS, -_JUMPS])[:, None])
    states = np.clip(at.states[rows, None] + moves, -LARGEST_STATE, LARGEST_STATE).astype(int)
    logps = target(np.repeat(at.points[rows], len(moves), axis=0), np.concatenate(states)).reshape(len(rows), -1)
    best, better = logps.argmax(axis=1), logps.max(axis=1) > at.logps[rows]
    at.states[rows[better]], at.logps[rows[better]] = states[better, best[better]], logps[better, best[better]]


def _lower_bound(weights: Array) -> Array:
    """A lower confidence bound on a mass, from importance weights that are (..., mode, draw)."""
    count, each = weights.shape[-2:]
    capped = (np.minimum(weights, cap / count) for cap in _CAPS)
    bounds = [
        x.mean(axis=-1).sum(axis=-1) - EXACT_MASS_SIGMAS * np.sqrt(x.var(axis=-1).sum(axis=-1) / each) for x in capped
    ]
    return np.asarray(np.max(bounds, axis=0))


def _estimate_mass(target: WitnessTarget, at: _Iterates, samples: int, rng: np.random.Generator) -> tuple[float, float]:
    """The whole mass and its standard error. Raises MissedMass if it, or the mass near any mode, is too large."""
    count, dims = len(at.logps), target.dims
    each = max(samples // count, _SAMPLES[0] // 2) if dims else 1
    z = student_scores((count, each, dims), _DEGREES, rng)
    points = (at.points[:, None] + z @ at.roots.mT).reshape(count * each, dims)
    logps = target.checked(points, np.repeat(at.states, each, axis=0), rng).reshape(count, each)
    squares = np.square(at.offsets(points)).sum(axis=2)
    kernels = student_log_density(squares, _DEGREES, dims) - np.linalg.slogdet(at.roots)[1][:, None]
    kernels = kernels.reshape(count, count, each)
    pooled = np.exp(logps - log_sum(np.where(at.same_state()[..., None], kernels, -np.inf), 0))
    whole, error = pooled.mean(axis=1).sum(), np.sqrt(pooled.var(axis=1).sum() / each)
    own = np.exp(logps - kernels[np.arange(count), np.arange(count)])  # weights under each draw's own component alone
    local = np.where(np.linalg.norm(z, axis=2) < _CORE, own, 0)
    least = np.maximum(
        local.mean(axis=1) - EXACT_MASS_SIGMAS * local.std(axis=1) / np.sqrt(each), local.mean(axis=1) / 10
    )
    reaches = np.array([_CLOSE_REACH, _REACH])
    close, wide = np.transpose([target.node_mass(centre, root, reaches) for centre, root in zip(at.points, at.roots)])
    held = np.minimum(wide, target.probability_bound(at.states))
    lacking = np.nan_to_num(least - _EXCESS * held, nan=np.inf) * target.leverage(at.points, at.states) > MISSED_MASS
    cores = (squares < _CORE**2).reshape(count, count, each)
    lacking |= _lower_bound(pooled * cores) > _CLOSE_EXCESS * close + _CLOSE_MASS
    if lacking.any() or not _lower_bound(pooled) < 1 + _SLACK:
        where = target.describe(at.points[lacking.argmax()], at.states[lacking.argmax()]) if lacking.any() else ""
        raise MissedMass(
            f"An independent search finds mass{where} that the answer for {listing(target.given.scalars)} lacks, so it "
            "is not trusted. Bound the variables, or solve the far-apart cases one by one.",
            target.by_name(at.states[lacking]),
            target.leaves(at.points[lacking], at.states[lacking]) if lacking.any() else None,
        )
    return whole, error
