"""Hold an answer to sequential Monte Carlo from the prior: over the whole space, and where a scale is wide.

With a wide scale, each group of a hierarchy may take any of its modes. Those combinations are too many to weigh one by
one, and no scalar can reach them alone, yet together they can hold much of the scale's variance.

Adapting a schedule biases its estimate. So an objection rests only on further runs, along that schedule.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.prior import Prior
from answerkey.inference.solve.witness.sampled.annealing import Schedule, Tilt, temper
from answerkey.inference.solve.witness.sampled.claims import Claims, ZeroOnFailure, at_least

_PARTICLES, _PARTICLE_COST = (32, 192), 1500  # the fewest and the most; and the evaluations that one costs
_GROSS = 7.0  # nats; by Markov's inequality, an unbiased estimate lies so far above the truth once in 1,100 runs
_REPEATS = 32  # runs, from whose spread comes a lower bound
_WIDE = 0.01  # of the draws; the rest then have light tails, and show their part of a variance with little noise


@dataclass(frozen=True)
class Tempering:
    claims: Claims
    prior: Prior
    work: float
    rng: np.random.Generator

    @cached_property
    def _base(self) -> ZeroOnFailure:
        return ZeroOnFailure(list(self.claims.density.leaves.values()), self.prior.density.program.outputs[0])

    def _run(self, schedule: Schedule, tilt: Tilt) -> tuple[float, Array]:
        count = int(np.clip(self.work / (_PARTICLE_COST * self.claims.density.cost), *_PARTICLES))
        draws = self.prior.draw(count, self.rng)
        log_mass, particles = temper(self._base, self.claims.density, draws, schedule, self.rng, tilt)
        return log_mass, self.rng.permutation(particles)

    def starts(self) -> Array:
        """Some particles, as new starts. Raises MissedMass if the normaliser is far above the answer's."""

        def level(points: Array) -> Array:
            return np.zeros(len(points))

        schedule, stated = Schedule(), self.claims.answer.log_normaliser
        log_mass, particles = self._run(schedule, level)
        if stated is not None and log_mass > stated + _GROSS:
            again, others = self._run(schedule, level)
            if again > stated + _GROSS:
                raise self.claims.objection(others[::8])
        return np.vstack([particles[::8], self.claims.draws[:1]])

    def vouch_wide(self, scales: Array) -> None:
        """Raises MissedMass unless the stated variances have room for the region in which some scale is wide."""
        claims, schedule, stated = self.claims, Schedule(), self.claims.answer.log_normaliser
        if stated is None or not scales.any():
            return
        border = np.quantile(claims.draws[:, scales], 1 - _WIDE / scales.sum(), axis=0)

        def is_wide(points: Array) -> Array:
            return np.asarray((points[:, scales] > border).any(axis=1))

        def tilt(points: Array) -> Array:
            """Particles are spent where they add most to a variance."""
            return np.where(is_wide(points), np.log1p(claims.scores(claims.values(points)).max(axis=1)), -np.inf)

        inside, scalars = is_wide(claims.draws)[:, None], np.arange(claims.answer.size)
        parts, places = list[Array](), list[Array]()  # of each run: what the region adds to each variance, and where
        for _ in range(1 + _REPEATS):
            log_integral, particles = self._run(schedule, tilt)
            if not len(particles):
                return
            weights = np.exp(log_integral - stated - tilt(particles)) / len(particles)
            parts.append(weights @ claims.scores(claims.values(particles)))
            places.append(particles[0])
            generous = np.mean(parts, axis=0) * (1 + 1 / len(parts))  # since a few runs tend to fall short
            if not claims.widening(generous, inside, scalars).max() > claims.wanted:
                return
        if claims.too_narrow(at_least(np.array(parts[1:])), inside, scalars).any():
            raise claims.objection(np.array(places))
