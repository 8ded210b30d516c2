"""Sums over the nodes of one replicate. Their size does not grow with the number of nodes."""

from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.solve.integrate.importance.adapt import Adapted, Scales
from answerkey.inference.solve.integrate.importance.integrand import Tick

TAIL = 200  # the largest terms that are kept, for Pareto's k
_EACH = 4  # draws of the closed forms and inner variables at a node, while the pool has room
_NO_WEIGHT = 1e-300  # of the mean weight; below it, floats lose their digits
_FAINT = 1e-100  # a moment that exists overflows only at a smaller weight; a larger one must keep its infinity


@dataclass(frozen=True)
class Run:
    """Nodes start, ..., start + count − 1 of the Sobol sequence that the seed scrambles."""

    adaptation: int
    seed: int
    start: int
    count: int


@dataclass(frozen=True)
class Tally:
    nodes: int
    broken: int  # nodes at which the density is not a number
    mass: float
    squared_mass: float
    first: Array
    second: Array
    draws: Array
    weights: Array

    def plus(self, other: "Tally", room: int, rng: np.random.Generator) -> "Tally":
        draws, weights = np.vstack([self.draws, other.draws]), np.concatenate([self.weights, other.weights])
        return Tally(
            self.nodes + other.nodes,
            self.broken + other.broken,
            self.mass + other.mass,
            self.squared_mass + other.squared_mass,
            self.first + other.first,
            self.second + other.second,
            *(thin(draws, weights, 2 * room, rng) if len(weights) > 4 * room else (draws, weights)),
        )


def thin(draws: Array, weights: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Systematic resampling, to `count` draws that share the same total weight equally."""
    running = np.cumsum(weights)
    chosen = np.searchsorted(running, (np.arange(count) + rng.random()) / count * running[-1])
    return draws[np.minimum(chosen, len(draws) - 1)], np.full(count, running[-1] / count)


def largest(terms: Array) -> Array:
    return np.partition(terms, -TAIL, axis=0)[-TAIL:] if len(terms) > TAIL else terms


@dataclass(frozen=True)
class Job:
    """All that a worker needs."""

    adaptations: tuple[Adapted, ...]
    scales: Scales
    room: int  # for draws, in each replicate's pool

    def __call__(self, run: Run, tick: Tick = lambda: None) -> tuple[Tally, Array]:
        """The sums, and their largest terms: of the weights, and then of each scalar's highest moment."""
        adapted = self.adaptations[run.adaptation]
        hidden = adapted.integrand.dims < sum(x.leaf.size for x in adapted.integrand.given.latents.values())
        each = _EACH if hidden and run.start < self.room / 2 else 1
        with np.errstate(all="ignore"):
            _, weighed = adapted.nodes.weigh(run.seed, run.start, run.count, each, tick)
            weights = np.exp(weighed.log_mass - self.scales.level)
            used = (weights > _NO_WEIGHT) & (weighed.log_mass < np.inf)
            weights, (first, second) = weights[used], (x[used] for x in self.scales.terms(weighed))
            faint = (weights < _FAINT)[:, None] & ~np.isfinite(first + second)
            first, second = np.where(faint, 0, first), np.where(faint, 0, second)
            draws, shares = weighed.draws[used].reshape(-1, weighed.draws.shape[2]), np.repeat(weights / each, each)
            if len(shares) > 2 * self.room:
                draws, shares = thin(draws, shares, 2 * self.room, np.random.default_rng([run.seed, run.start, 1]))
            sums = float(weights.sum()), float(weights @ weights), weights @ first, weights @ second
            highest = np.where(self.scales.orders > 1, second / 2, np.abs(first))
            terms = weights[:, None] * np.column_stack([np.ones(len(weights)), highest])
        broken = int((~(weighed.log_mass < np.inf)).sum())
        return Tally(run.count, broken, *sums, draws, shares), largest(terms)
