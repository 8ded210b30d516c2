"""What the tests need to know of an exact posterior. It is worked out once and serves every fit."""

import weakref
from dataclasses import dataclass

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import Unreadable
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.answer import ExactPosterior, solution_of
from answerkey.inference.posterior.solution import Solution

DRAWS = 6000
CUTS = 0.24 * np.arange(-11, 12)  # bin edges, as normal quantiles; the eighth either side leaves a tail of 2.7%
_known: "weakref.WeakKeyDictionary[ExactPosterior, Reference]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Bins:
    """Each scalar's line cut into bins of known probability. A bin's score is the mean normal score within it.

    Scores are bounded and near normal whatever the posterior, so tests on them hold for skewed, discrete and
    heavy-tailed scalars alike.
    """

    edges: Array  # (edge, scalar)
    below: Array  # the probability of being at or below each edge

    @property
    def chances(self) -> Array:
        return np.diff(self.below, axis=0, prepend=0, append=1)

    @property
    def scores(self) -> Array:
        heights = np.exp(-(special.ndtri(self.below) ** 2) / 2) / np.sqrt(2 * np.pi)
        scores = -np.diff(heights, axis=0, prepend=0, append=0) / np.maximum(self.chances, 1e-12)
        middles = special.ndtri(np.clip(np.cumsum(self.chances, axis=0), 1e-12, 1 - 1e-12))
        return np.clip(np.where(self.chances > 1e-9, scores, middles), -4, 4)

    def index(self, x: Array) -> Array:
        index = np.zeros(x.shape, np.int8)
        for edge in self.edges:
            index += x > edge
        return index

    def score(self, index: Array) -> Array:
        return self.scores[index, np.arange(index.shape[-1])]


@dataclass(frozen=True)
class Reference:
    solution: Solution
    draws: Array  # (draw, scalar)
    bins: Bins
    kurtosis: Array
    density: Program | None  # of the variables themselves, without Jacobians
    log_density: Array | None

    def log_density_at(self, draws: Array) -> Array:
        assert self.density is not None
        return _log_density(self.density, self.solution, draws)


def _log_density(density: Program, solution: Solution, draws: Array) -> Array:
    leaves = {
        name: draws[:, solution.positions[name]].reshape(-1, *x.value.shape).astype(x.leaf.dtype)
        for name, x in solution.graph.latents.items()
    }
    try:
        return density.over(leaves, len(draws))[0]
    except Unreadable:  # a discrete draw outside its support
        return np.full(len(draws), -np.inf)


def _kurtosis(squares: Array, far_mass: Array) -> Array:
    """Infinite where a tail is heavy, or holds variance that the draws missed: they would understate it."""
    kurtosis = (squares**2).mean(axis=0)
    seen = squares.mean(axis=0) > 1 - 4 * squares.std(axis=0) / np.sqrt(len(squares))
    return np.where(seen & (far_mass < 1e-4), kurtosis, np.inf)


def reference_for(exact: ExactPosterior) -> Reference:
    if exact not in _known:
        solution, rng = solution_of(exact), np.random.default_rng(2**40)  # a seed that no fit is likely to share
        count = DRAWS if solution.size <= 2000 else DRAWS // 3
        values = Program([x.value for x in solution.graph.latents.values()]).over(solution.draw(count, rng), count)
        draws = np.concatenate([x.reshape(count, -1) for x in values], axis=1, dtype=float)
        edges = np.quantile(draws, special.ndtr(CUTS), axis=0, method="inverted_cdf")
        edges[0] = np.where(solution.discrete & (edges[0] == edges[-1]), edges[0] - 1, edges[0])
        far = np.nan_to_num(solution.mean + np.array([[-8], [8]]) * solution.sd, posinf=0, neginf=0)
        below, beyond = np.split(solution.evaluate("cdf", np.vstack([edges, far])), [len(edges)])
        below = np.maximum.accumulate(below, axis=0)
        kurtosis = _kurtosis(((draws - solution.mean) / solution.sd) ** 2, beyond[0] + 1 - beyond[1])
        density = Program([solution.natural.log_density()])
        log_density = _log_density(density, solution, draws)
        usable = np.isfinite(log_density).all()
        _known[exact] = Reference(
            solution, draws, Bins(edges, below), kurtosis, density if usable else None, log_density
        )
    return _known[exact]
