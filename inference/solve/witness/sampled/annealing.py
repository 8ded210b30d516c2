"""Annealed importance sampling (Neal 2001) and sequential Monte Carlo (Del Moral, Doucet and Jasra 2006).

Particles follow the geometric path q^(1 − β) p^β from one density to another, moved by Hamiltonian Monte Carlo. Each
step in β multiplies their weights by p / q to the power of that step. With a schedule that was fixed beforehand, the
mean weight is an unbiased estimate of the ratio of the normalisers.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.graph.flat import Density
from answerkey.inference.montecarlo.replicates import effective_size, systematic_resample
from answerkey.inference.solve.witness.sampled.claims import spread

type Ends = Callable[[Array], tuple[Array, Array]]  # log q and log p as (end, particle), and their gradients

_LEAPFROGS = 4
_ACCEPTED = 0.65  # the acceptance rate that the step size is adapted to
_JITTER = 1.5  # each step size is shrunk by up to e^this, since a mode or a funnel may need far less than the rest
_KEPT = 0.6  # of the effective sample size, by each step in β
_MOVES, _MOST_STAGES = 2, 60


class Particles:
    def __init__(self, ends: Ends, points: Array, rng: np.random.Generator) -> None:
        self.ends, self.points, self.rng = ends, points.copy(), rng
        self.logs, self.gradients = ends(points)

    @property
    def log_ratio(self) -> Array:
        """Of p to q. A particle at which either is zero has no weight."""
        return np.where(np.isfinite(self.logs).all(axis=0), self.logs[1] - self.logs[0], np.nan)

    def move(self, beta: float, steps: Array) -> Array:
        """One Hamiltonian move, which leaves q^(1 − β) p^β as it is. Returns which particles moved."""
        mix, x = np.array([1 - beta, beta]), self.points
        steps = steps * np.exp(-_JITTER * self.rng.random((len(x), 1)) ** 2)
        first = self.rng.standard_normal(x.shape)
        momentum, gradient = first, np.tensordot(mix, self.gradients, 1)
        for _ in range(_LEAPFROGS):
            momentum = momentum + steps * gradient / 2
            x = x + steps * momentum
            logs, gradients = self.ends(x)
            gradient = np.tensordot(mix, gradients, 1)
            momentum = momentum + steps * gradient / 2
        return self._accept(mix, x, logs, gradients, (np.vecdot(first, first) - np.vecdot(momentum, momentum)) / 2)

    def flip(self, beta: float, columns: Array, low: Array, high: Array) -> None:
        """One Metropolis move of one discrete scalar of each particle, within the range given."""
        x, rows = self.points.copy(), np.arange(len(self.points))
        chosen = self.rng.choice(columns, len(x))
        values = x[rows, chosen] + self.rng.choice([-1, 1], len(x)) * np.ceil(
            (high - low)[chosen] ** self.rng.random(len(x))
        )
        inside = [(low[chosen] <= own) & (own <= high[chosen]) for own in (values, x[rows, chosen])]
        x[rows, chosen] = np.where(inside[0] & inside[1], values, x[rows, chosen])
        self._accept(np.array([1 - beta, beta]), x, *self.ends(x), np.zeros(len(x)))

    def _accept(self, mix: Array, x: Array, logs: Array, gradients: Array, gain: Array) -> Array:
        moved: Array = np.log(self.rng.random(len(x))) < mix @ (logs - self.logs) + gain
        self.points[moved], self.logs[:, moved], self.gradients[:, moved] = (
            x[moved],
            logs[:, moved],
            gradients[:, moved],
        )
        return moved

    def resample(self, log_weights: Array) -> None:
        chosen = systematic_resample(special.softmax(log_weights), len(log_weights), self.rng.random())
        self.points, self.logs, self.gradients = self.points[chosen], self.logs[:, chosen], self.gradients[:, chosen]


def _adapted(step: Array | float, accepted: Array | float) -> Array:
    return np.asarray(step * np.exp(2 * (accepted - _ACCEPTED)))


def anneal(particles: Particles, betas: Array, sets: int) -> Array:
    """Annealed importance sampling along `betas`, which may fall: the log weights. The coordinates are whitened, and
    the particles form so many equal sets, each with a step size of its own."""
    count, dims = particles.points.shape
    log_weights, steps = np.zeros(count), np.full(sets, dims**-0.25)
    for before, beta in itertools.pairwise(betas):
        log_weights += (beta - before) * particles.log_ratio
        moved = particles.move(beta, np.repeat(steps, count // sets)[:, None])
        steps = np.minimum(_adapted(steps, moved.reshape(sets, -1).mean(axis=1)), 1)
    return np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf)


@dataclass
class Schedule:
    """Each stage's β and step sizes. A run along one that is already filled in adapts nothing."""

    stages: list[tuple[float, Array]] = field(default_factory=list)


def temper(
    prior: Density, model: Density, draws: Array, schedule: Schedule, rng: np.random.Generator
) -> tuple[float, Array]:
    """Sequential Monte Carlo from prior draws, of which some may be NaN. Gives the log normaliser and the particles."""

    def ends(x: Array) -> tuple[Array, Array]:
        (a, da), (b, db) = prior.with_gradient(x), model.with_gradient(x)
        return np.array([a, b]), np.array([da, db])

    usable = np.isfinite(draws).all(axis=1)
    if not usable.any():
        return -np.inf, draws[:0]
    particles, discrete = Particles(ends, draws[usable], rng), np.flatnonzero(~model.continuous)
    total, beta, step, fixed = float(np.log(usable.mean())), 0.0, model.dims**-0.25, bool(schedule.stages)
    low, high = particles.points.min(axis=0), particles.points.max(axis=0)
    for stage in range(_MOST_STAGES):
        ratios = np.nan_to_num(particles.log_ratio, nan=-np.inf, neginf=-np.inf)
        if not np.isfinite(ratios).any():
            return -np.inf, particles.points[:0]
        last = stage == _MOST_STAGES - 1
        before, beta = beta, schedule.stages[stage][0] if fixed else 1.0 if last else _next_beta(ratios, beta)
        total += float(log_sum((beta - before) * ratios) - np.log(len(ratios)))
        particles.resample((beta - before) * ratios)
        if not fixed:
            schedule.stages.append((beta, step * spread(particles.points) * model.continuous))
        for _ in range(_MOVES):
            step = min(float(_adapted(step, particles.move(beta, schedule.stages[stage][1]).mean() ** 0.5 - 0.1)), 1)
            for _ in discrete[:_LEAPFROGS]:
                particles.flip(beta, discrete, low, high)
        if beta == 1:
            break
    return total, particles.points


def _next_beta(ratios: Array, beta: float) -> float:
    """The longest of a ladder of steps that keeps enough of the effective sample size."""
    steps = (1 - beta) * 0.7 ** np.arange(120)
    weights = special.softmax(np.outer(steps, ratios[np.isfinite(ratios)]), axis=1)
    best = int(np.argmax(np.append(effective_size(weights)[:-1] > _KEPT * weights.shape[1], True)))
    return 1.0 if best == 0 else max(beta + float(steps[best]), float(np.nextafter(beta, 1)))
