"""The states of discrete variables that draws have all but missed, and what they could add to an estimate's error.

A state with a probability of 1e-4 may be in no draw, and yet double the sd of something that it makes large. The spread
of the draws cannot show that. But if s is a common state of a scalar and s′ is a rare one near it, the density gives

    E[f; s′] = E[f(s′, rest) · γ(s′, rest) / γ(s, rest); s].
"""

from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array, how_many
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.solve.witness.sampled.claims import ZeroOnFailure

_RARE = 10  # effective draws, below which their spread says little of a state's share
_REACH = 12  # states on each side of a common one
_EACH, _IN_ALL = 64, 4096  # points for one rare state, and for all of them


@dataclass(frozen=True)
class RareStates:
    points: Array  # (point, scalar)
    weights: Array  # which add up to the probability of the rare states

    @classmethod
    def beside(cls, truth: Distribution, draws: Array, rng: np.random.Generator) -> "RareStates":
        """`draws` is (draw, scalar). A loaded truth has no density, so none are found."""
        least = _RARE * max(1, len(draws) / truth.ess)
        moves = []  # a scalar, a common state, and a rare one near it
        for scalar in np.flatnonzero(truth.discrete):
            states, counts = np.unique(draws[:, scalar], return_counts=True)
            common = states[counts >= least]
            rare = np.setdiff1d(np.add.outer(common, np.arange(-_REACH, _REACH + 1)), common)
            moves += [(scalar, common[np.abs(common - x).argmin()], x) for x in rare]
        if not moves or truth.natural is None:
            return cls(draws[:0], np.empty(0))
        each = how_many(len(moves), 1, _EACH, _IN_ALL)
        starts, points, shares = [], [], []
        for scalar, state, other in sorted(moves, key=lambda x: abs(x[2] - x[1]))[:_IN_ALL]:
            rows = np.flatnonzero(draws[:, scalar] == state)
            starts.append(draws[rng.choice(rows, each)])
            points.append(np.where(np.arange(truth.size) == scalar, other, starts[-1]))
            shares += [len(rows) / len(draws) / each] * each
        density = ZeroOnFailure.of(truth.natural)
        moved = np.vstack(points)
        weights = np.array(shares) * np.exp(density(moved) - density(np.vstack(starts)))
        return cls(moved[weights > 0], weights[weights > 0])

    def errors(self, values: Array, mean: Array, sd: Array) -> Array:
        """How far they move each mean and each sd, from the values at the points as (point, scalar)."""
        gaps = np.nan_to_num(values - mean)
        return np.array([np.abs(self.weights @ gaps), np.sqrt(sd**2 + self.weights @ gaps**2) - sd])
