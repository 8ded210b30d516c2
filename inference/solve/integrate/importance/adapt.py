"""One adaptation: find the modes, and then fit a proposal to its own weighted points, round after round."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.posterior.pool import DISCRETE_UNIT, NORMAL_IQR
from answerkey.inference.solve.budget import Unsuited
from answerkey.inference.solve.integrate.importance import fitting, tails
from answerkey.inference.solve.integrate.importance.climb import Peak
from answerkey.inference.solve.integrate.importance.fitting import effective_size
from answerkey.inference.solve.integrate.importance.integrand import Integrand, Tick, Weighed
from answerkey.inference.solve.integrate.importance.modes import NoPoint, Search
from answerkey.inference.solve.integrate.importance.proposal import Proposal
from answerkey.inference.solve.integrate.importance.starts import Spread

_ROUNDS = 14
_REMEMBERED = 3  # rounds whose points are fitted to
_GOOD, _PERFECT = 0.6, 0.8  # efficiencies that further rounds would not repay; the latter before any fitting
_CHEAP, _CHEAP_ROUND = 3e4, 1024  # at so few nanoseconds a point, more points cost less than more rounds
_MOST_GUARDS = 40  # with more, each gets too few nodes to help
_SITE_DRAWS = 32
_MOST_NUMBERS = 2e7  # in one round's moments
_BITS = 30
_STALLED, _SURE = 1.15, 300  # a smaller gain in efficiency is no gain, once this effective size lets it be measured
_FOREIGN = 7.0  # nats below the whole proposal, beyond which a point is not an island's own
_UNFITTED, _UNCOUNTED = 1e-6, 1e-12  # of the largest weight: too little to move a fit, and to move a moment
_LEAST_UNIT = 1e-12  # of a scalar's size, below which its spread is rounding


@dataclass(frozen=True)
class Scales:
    """Rough figures for every scalar, against which the sums are taken."""

    level: float  # the log normaliser
    centre: Array
    unit: Array
    least_unit: Array
    orders: Array  # how many moments exist, up to two

    def terms(self, weighed: Weighed) -> tuple[Array, Array]:
        """The first and second moments at each point, standardised; zero where they do not exist."""
        first = (weighed.mean - self.centre) / self.unit
        second = first**2 + weighed.variance / self.unit**2
        return np.where(self.orders > 0, first, 0), np.where(self.orders > 1, second, 0)


@dataclass(frozen=True)
class Nodes:
    integrand: Integrand
    proposal: Proposal | None  # None where there are no outer variables

    def weigh(self, seed: int, start: int, count: int, each: int, tick: Tick = lambda: None) -> tuple[Array, Weighed]:
        """Some nodes of one scrambled Sobol sequence, and what the integrand gives there, over the proposal."""
        integrand, dims = self.integrand, self.integrand.dims
        sobol = qmc.Sobol(dims + 2 + integrand.noise, bits=_BITS, rng=seed)
        uniforms = (sobol.fast_forward(start) if start else sobol).random(count) + 0.5 ** (_BITS + 1)
        points = self.proposal.place(uniforms) if self.proposal else np.empty((count, 0))
        found = integrand.weigh(points, uniforms[:, dims + 2 :], np.random.default_rng([seed, start]), each, tick)
        if self.proposal:
            log_proposal = self.proposal.log_density(points)
            found.log_mass[:] = np.where(np.isfinite(log_proposal), found.log_mass - log_proposal, -np.inf)
        return points, found


@dataclass(frozen=True)
class Adapted:
    nodes: Nodes
    peaks: list[Peak]
    scales: Scales
    efficiency: float  # the effective sample size per node

    @property
    def integrand(self) -> Integrand:
        return self.nodes.integrand


@dataclass(frozen=True)
class _Round:
    points: Array
    log_weights: Array  # tilted towards the points that weigh most in the moments


def adapt(integrand: Integrand, spread: Spread, seeds: list[Peak], effort: int, seed: int, tick: Tick) -> Adapted:
    """More `effort` means more starts, more points in a round, and no stop before the fit has ceased to improve."""
    rng = np.random.default_rng(seed)
    integrand, peaks = _explore(integrand, spread, seeds, effort, rng, tick)
    masses = np.exp([x.log_mass - peaks[0].log_mass for x in peaks])
    risky = np.flatnonzero(tails.bounded(integrand.given.latents[name] for name in integrand.given.continuous))
    risky = risky[: 0 if len(risky) * len(peaks) > _MOST_GUARDS else None]
    proposal = Proposal(tuple(fitting.around(x, risky) for x in peaks), masses / masses.sum()) if peaks else None
    tails.require_decay(integrand, peaks, np.empty((0, integrand.dims)), tick)
    orders, dims = tails.orders(integrand, peaks, tick), integrand.dims
    count = max(_CHEAP_ROUND if integrand.cost < _CHEAP else 512, 64 * dims) * len(peaks or [0]) ** 0.75 * effort**1.25
    most, rounds, history = min(8 * count, _MOST_NUMBERS / integrand.size), list[_Round](), list[float]()
    while True:
        nodes = Nodes(integrand, proposal)
        points, weighed = nodes.weigh(int(rng.integers(2**62)), 0, _power_of_two(min(count, most)), 0, tick)
        log_weights = np.where(weighed.log_mass < np.inf, weighed.log_mass, -np.inf)
        if not np.isfinite(log_weights).any():
            raise NoPoint("the density is zero at every node")
        scales = _scales(integrand, weighed, log_weights, orders)
        rounds = [*rounds[1 - _REMEMBERED :], _Round(points, log_weights + _tilt(scales, weighed, log_weights))]
        plain, size = (effective_size(np.exp(x - x.max())) for x in (log_weights, rounds[-1].log_weights))
        history.append(size / len(points))
        level = len(history) > 3 and max(history[-2:]) < _STALLED * max(history[:-2])
        stalled = level and (size > _SURE or count >= most)
        good = effort == 1 and history[-1] > (_GOOD if len(history) > 1 else _PERFECT if not integrand.inner else 1)
        if last := good or stalled or len(history) == _ROUNDS:
            tails.require_decay(integrand, peaks, points[np.argsort(-log_weights)[:8]], tick)
        elif len(history) in (1, 3):
            typical = rng.choice(len(points), _SITE_DRAWS, p=_tempered(log_weights, _SITE_DRAWS))
            integrand = integrand.tuned(points[typical], rng)
        if proposal and (not last or size > 10 * len(peaks) * (dims + 1) ** 2):
            proposal = _refit(proposal, rounds, rng)
        if last:
            return Adapted(Nodes(integrand, proposal), peaks, scales, plain / len(points))
        count *= 2 if len(history) > 1 and size < 30 * len(peaks) * (dims + 1) ** 1.5 else 1


def _tilt(scales: Scales, weighed: Weighed, log_weights: Array) -> Array:
    """The log of the factor by which the best proposal differs from the posterior.

    It is the root of the summed squares of what is integrated, in which the noisiest moments count most.
    """
    first, second = scales.terms(weighed)
    squares = np.nan_to_num(np.hstack([first**2, np.where(scales.orders > 1, second - 1, 0) ** 2 / 4]), posinf=1e200)
    weights = np.exp(log_weights - log_weights.max())
    importance = np.minimum(weights[weights > 0] @ squares[weights > 0] / weights.sum(), 1e100) ** 2 + 1e-100
    return np.asarray(np.log1p(squares @ (importance / importance.sum())) / 2)


def _power_of_two(count: float) -> int:
    return int(2 ** round(np.log2(max(count, 64))))


def _explore(
    integrand: Integrand, spread: Spread, seeds: list[Peak], effort: int, rng: np.random.Generator, tick: Tick
) -> tuple[Integrand, list[Peak]]:
    """The modes. The inner approximation and the first of them depend on each other, so they are found in turn."""

    def search(now: Integrand) -> Search:
        return Search(now.given, spread, lambda points: now.log_density(points, tick), now.cost, rng)

    if integrand.inner:
        integrand = integrand.tuned(
            (spread.centre + 0.2 * np.minimum(spread.scale, 1) * rng.normal(size=integrand.dims))[None], rng
        )
    if not integrand.dims:
        return integrand, []
    if integrand.inner:
        best = search(integrand).from_prior(1, [])[:1]
        for _ in range(4):
            if not best:
                raise Unsuited("no mode was found")
            integrand = integrand.tuned(best[0].centre[None], rng)
            before, best = best[0], search(integrand).again(best)
            if best and best[0].distance(before.centre) < 1:
                break
        seeds = seeds + best
    return integrand, search(integrand).everywhere(seeds, effort)


def _tempered(log_weights: Array, size: float) -> Array:
    """The weights to the highest power, up to one, that leaves them this effective size."""
    for power in 0.7 ** np.arange(80):
        weights = np.exp(power * (log_weights - log_weights.max()))
        if effective_size(weights) >= min(size, np.isfinite(log_weights).sum() / 4):
            break
    found: Array = weights / weights.sum()
    return found


def _refit(proposal: Proposal, rounds: list[_Round], rng: np.random.Generator) -> Proposal:
    """Each island is fitted to its share of the points. Rounds count by their effective sizes."""
    parts = [proposal.by_island(x.points) for x in rounds]
    shared = [x.log_weights + np.nan_to_num(own - log_sum(own, 0), nan=-np.inf) for x, own in zip(rounds, parts)]
    islands, points = [], np.vstack([x.points for x in rounds])
    for i, island in enumerate(proposal.islands):
        own = [np.where(part[i] > log_sum(part, 0) - _FOREIGN, x[i], -np.inf) for x, part in zip(shared, parts)]
        raw = [effective_size(np.exp(x - x.max())) if np.isfinite(x).any() else 0 for x in own]
        weights = np.concatenate(
            [size * _tempered(x, 8 * proposal.dims + 20) if size else np.zeros(len(x)) for x, size in zip(own, raw)]
        )
        used = weights > _UNFITTED * weights.max()
        islands.append(fitting.fit(island, points[used], weights[used], rng))
    masses = np.mean([np.exp(log_sum(x, 1) - log_sum(x)) for x in shared], axis=0)
    return Proposal(tuple(islands), masses)


def _scales(integrand: Integrand, weighed: Weighed, log_weights: Array, orders: Array) -> Scales:
    weights = np.exp(log_weights - log_weights.max())
    used = weights > _UNCOUNTED
    weights, mean, variance = weights[used] / weights[used].sum(), weighed.mean[used], weighed.variance[used]
    orders = np.minimum(orders, np.isfinite(mean).all(axis=0) * (1 + np.isfinite(variance).all(axis=0)))
    centre = mean[0] + weights @ (mean - mean[0])
    unit = np.sqrt(weights @ ((mean - centre) ** 2 + variance))
    if (heavy := np.flatnonzero(orders < 2)).size:  # with no sd, the quartiles give the unit
        low, centre[heavy], high = fitting.quantiles(mean[:, heavy], weights, np.array([0.25, 0.5, 0.75]))
        inner = fitting.quantiles(variance[:, heavy], weights, np.array([0.5]))[0]
        unit[heavy] = np.sqrt(
            ((high - low) / NORMAL_IQR) ** 2 + np.where(np.isfinite(inner), inner, centre[heavy] ** 2)
        )
    discrete = np.concatenate([np.full(x.value.size, x.discrete) for x in integrand.given.latents.values()])
    least = np.where(discrete, DISCRETE_UNIT, _LEAST_UNIT * np.nan_to_num(np.abs(centre), posinf=0) + 1e-150)
    level = float(log_sum(log_weights) - np.log(len(log_weights)))
    return Scales(level, centre, np.maximum(np.nan_to_num(unit, posinf=0), least), least, orders)
