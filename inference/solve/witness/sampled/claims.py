"""One-sided tests of a sampled answer against a region whose mass was estimated independently.

The region is missing if the answer has too few draws in it (a Poisson test), or if its stated variances have no room
for what the region adds to them.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import stats

from answerkey.inference.common.arrays import Array, by_halves, how_many
from answerkey.inference.common.thresholds import BATCH, FALSE_ALARM, SAMPLED_MASS_SIGMAS
from answerkey.inference.errors import MissedMass, Unreadable
from answerkey.inference.graph.flat import Density, finite_leaves, flat_values
from answerkey.inference.graph.model import Graph
from answerkey.inference.posterior.distribution import Distribution, squared_scores
from answerkey.inference.posterior.pool import NORMAL_IQR

_MOST_DRAWS = 2**15
_CAPS = (1.0, 0.97, 0.85)  # quantiles at which weights are capped, which understates their mean with far less noise
_EXCESS = 1.5  # times the answer's own figure, which allows for the draws' dependence and the weights' bias
_NARROWEST = 1e-12  # of a coordinate's size; a smaller spread is rounding


class ZeroOnFailure(Density):
    """A density that is zero wherever an operation raises, since the searches go where no answer would."""

    def __call__(self, points: Array) -> Array:
        plain = super().__call__
        return by_halves(lambda rows: plain(points[rows]), len(points), lambda _: np.full(1, -np.inf), Unreadable)

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """A point whose gradient overflows is out of bounds too."""
        plain, failed = super().with_gradient, np.full((1, 1 + self.dims), -np.inf)
        both = by_halves(lambda rows: np.column_stack(plain(points[rows])), len(points), lambda _: failed, Unreadable)
        values, gradients = both[:, 0], both[:, 1:]
        usable = np.isfinite(values + gradients.sum(axis=1))
        return np.where(usable, values, -np.inf), np.where(usable[:, None], gradients, 0)


def spread(points: Array) -> Array:
    """Of each column: like an sd, but not upset by heavy tails."""
    low, middle, high = np.quantile(np.sort(points.T), [0.25, 0.5, 0.75], axis=1)  # quicker when sorted
    return np.asarray(
        np.where(high > low, (high - low) / NORMAL_IQR, points.std(axis=0)) + _NARROWEST * (1 + abs(middle))
    )


def at_least(terms: Array) -> Array:
    """A lower confidence bound on the expectation of independent terms that are not negative, along axis 0."""
    capped = (np.minimum(terms, cap) for cap in np.quantile(terms, _CAPS, axis=0))
    bounds = [x.mean(axis=0) - SAMPLED_MASS_SIGMAS * x.std(axis=0) / np.sqrt(len(x)) for x in capped]
    # By Markov's inequality, a mean is seldom more than 1 / FALSE_ALARM times its expectation, whatever its spread.
    return np.asarray(np.fmax.reduce([*bounds, FALSE_ALARM * terms.mean(axis=0)]))


@dataclass
class Claims:
    """What a sampled answer states, with its draws in the forms that the tests need."""

    graph: Graph
    density: ZeroOnFailure
    answer: Distribution
    wanted: float  # the error asked for, in sds
    draws: Array  # flat leaves, in a random order
    squares: Array  # (draw, scalar): the same draws' squared distances from the stated means, in stated sds
    unconfirmed: Array = field(init=False)  # by how much each sd would move, if the answer lacks what it may lack

    @classmethod
    def of(
        cls, graph: Graph, density: ZeroOnFailure, answer: Distribution, wanted: float, rng: np.random.Generator
    ) -> "Claims":
        values = answer.flat_draws(how_many(answer.size, 1, min(_MOST_DRAWS, 8 * answer.ess), 4 * BATCH), rng)
        found = cls(graph, density, answer, max(wanted, answer.error), values, values)
        found.draws, found.squares = found.leaves(values), found.scores(values)
        found.unconfirmed = np.zeros(answer.size)
        return found

    @property
    def ess(self) -> float:
        return min(self.answer.ess, len(self.draws))

    @cached_property
    def centre(self) -> Array:
        return np.asarray(np.median(self.draws, axis=0))

    @cached_property
    def unit(self) -> Array:
        return spread(self.draws)

    def leaves(self, values: Array) -> Array:
        """Flat leaves, from the scalars themselves."""
        return finite_leaves(self.graph.latents, self.answer.variables(values))

    def values(self, points: Array) -> Array:
        return flat_values(self.graph.latents, self.density.unflatten(points))

    def scores(self, values: Array, scalars: Array | slice = slice(None)) -> Array:
        """Squared standard scores, by the stated means and sds; zero for a scalar with no sd."""
        answer = self.answer
        return squared_scores(values, answer.mean[scalars], answer.sd[scalars], answer.discrete[scalars])

    def too_few(self, mass: Array | float, share: Array | float, draws: float, tests: int = 1) -> Array:
        """Whether so small a share of so many independent draws cannot come from a region of this mass."""
        rare = stats.poisson.cdf(np.ceil(share * draws), mass * draws) < FALSE_ALARM / tests
        return np.asarray(rare & (mass > _EXCESS * share + self.wanted / 4))

    def widening(self, parts: Array, inside: Array, scalars: Array, excess: float = _EXCESS) -> Array:
        """By how much each sd is too small, in sds, if a region with these draws adds these parts to the variances.

        A small, far region may have no draws and yet be counted in the stated moments. The room for it is then what
        the draws outside leave of each variance.
        """
        squares = self.squares[:, scalars]
        room = np.maximum((squares * inside).mean(axis=0), 1 - (squares * ~inside).mean(axis=0))
        return np.asarray(np.maximum(parts - excess * room, 0) / 2)

    def too_narrow(self, parts: Array, inside: Array, scalars: Array) -> Array:
        """Whether that is more than the error. A widening too small to object to is added to the stated error."""
        shift = self.widening(parts, inside, scalars)
        self.unconfirmed[scalars] = np.maximum(self.unconfirmed[scalars], shift)
        return np.asarray(shift > self.wanted)

    def objection(self, points: Array) -> MissedMass:
        """It names the scalar in which the first point is furthest from the answer."""
        values = self.values(points[:1])[0]
        worst = int(self.scores(values).argmax())
        place = f"{self.answer.labels[worst]} = {values[worst]:.4g}"
        return MissedMass(
            f"an independent search finds mass near {place} that the answer lacks",
            points=self.density.unflatten(points),
        )
