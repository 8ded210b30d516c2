"""Weighted draws in independent replicates: their means, sds and quantiles, each with a standard error.

Draws may repeat, or follow each other in chains, so every error comes from the spread between the replicates.

A moment's error is the infinitesimal jackknife's (Efron 1982). A quantile's follows from that of the empirical CDF
there: the level is moved three standard errors each way, and the error is a third of the larger move of the quantile
(Woodruff 1952). That needs no density, so it serves for counts too. Any other statistic has the grouped jackknife.
"""

import numbers
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import BadInput

REPLICATES = 16  # independent parts of a set of draws, whose spread is the error of anything worked out from it
_REACH = 3  # standard errors by which a quantile's level is moved


def levels_of(ci_prob: float) -> Array:
    """Of the interval's lower end, the median and the upper end."""
    if not (isinstance(ci_prob, numbers.Real) and 0 < ci_prob < 1):
        raise BadInput(f"ci_prob is a probability strictly between 0 and 1, such as 0.95; got {ci_prob!r}.")
    return np.round([(1 - ci_prob) / 2, 0.5, (1 + ci_prob) / 2], 15)


def by_replicate(terms: Array) -> Array:
    """Each replicate's mean of these terms, which run along axis 0."""
    return np.asarray(terms.reshape(REPLICATES, -1, *terms.shape[1:]).mean(axis=1))


def standard_error(influence: Array) -> Array:
    """From each replicate's influence on an estimate, along axis 0."""
    return np.asarray(influence.std(axis=0, ddof=1) / np.sqrt(len(influence)))


def jackknife_error(statistic: Callable[[Array], Array | float], count: int) -> Array:
    """Of a statistic of so many draws, given their row numbers, with each replicate left out in turn (Künsch 1989)."""
    rows = np.arange(count)
    left_out = [statistic(np.delete(rows, replicate)) for replicate in np.split(rows, REPLICATES)]
    return np.asarray(np.std(np.array(left_out), axis=0) * np.sqrt(len(left_out) - 1))


def effective_size(weights: Array) -> Array:
    """(Σ w)² / Σ w² along the last axis: the number of equally weighted draws that these are worth (Kish 1965)."""
    return np.asarray(weights.sum(axis=-1) ** 2 / np.square(weights).sum(axis=-1))


def systematic_resample(weights: Array, count: int, offset: float) -> Array:
    """So many row numbers, each as often as its weight asks, to within one (Kitagawa 1996).

    The weights may have any scale. With an offset that is uniform on (0, 1), each expected count is exact.
    """
    running = np.cumsum(weights)
    chosen = np.searchsorted(running, (np.arange(count) + offset) / count * running[-1])
    return np.asarray(np.minimum(chosen, len(weights) - 1))


def resample(weights: Array) -> Array:
    """Row numbers that resample each replicate by itself, to keep them independent."""
    each = len(weights) // REPLICATES
    replicates = enumerate(weights.reshape(REPLICATES, each))
    return np.concatenate([i * each + systematic_resample(x, each, 0.5) for i, x in replicates])


@dataclass(frozen=True)
class ReplicatedDraws:
    """Draws in independent replicates of equal length, which follow one another."""

    values: Array  # (draw, scalar)
    ess: float  # their effective sample size, apart from the weights
    weights: Array | None = None  # on any scale; equal by default

    def thinned(self, most: int) -> "ReplicatedDraws":
        """At most so many draws, evenly spaced within each replicate."""
        rows = np.arange(len(self.values)).reshape(REPLICATES, -1)
        each = most // REPLICATES
        if each >= rows.shape[1]:
            return self
        kept = rows[:, np.arange(each) * rows.shape[1] // each].ravel()
        ess = 1 / (1 / self.ess + 1 / len(kept) - 1 / len(self.values))
        return ReplicatedDraws(self.values[kept], ess, None if self.weights is None else self.weights[kept])

    def resampled(self) -> "ReplicatedDraws":
        """As many draws of equal weight. The effective size falls by Kish's (1965) factor."""
        if self.weights is None:
            return self
        efficiency = effective_size(self.weights) / len(self.weights)
        return ReplicatedDraws(self.values[resample(self.weights)], self.ess * float(efficiency))

    def moments(self) -> tuple[Array, Array]:
        """The mean and the sd as (moment, scalar), and the standard error of each, in the scalars' own units."""
        weights = 1.0 if self.weights is None else self.weights[:, None] / self.weights.mean()
        mean = np.mean(weights * self.values, axis=0)
        gaps = self.values - mean
        variance = np.mean(weights * gaps**2, axis=0)
        sd = np.sqrt(variance)
        mean_error = standard_error(by_replicate(weights * gaps))
        variance_error = standard_error(by_replicate(weights * (gaps**2 - variance)))
        return np.array([mean, sd]), np.array([mean_error, variance_error / np.where(sd > 0, 2 * sd, np.inf)])

    def quantiles(self, levels: Array) -> tuple[Array, Array]:
        """As (level, scalar), and the standard error of each. It is infinite where the draws do not reach so far."""
        draws = self.resampled().values
        ranked = np.sort(draws, axis=0)

        def quantile(level: Array) -> Array:
            rows = np.clip(np.ceil(level * len(draws)) - 1, 0, len(draws) - 1).astype(int)
            return np.asarray(ranked[rows, np.arange(draws.shape[1])])

        quantiles = np.array([quantile(level) for level in levels])
        errors = []
        for level, at in zip(levels, quantiles):
            # At a point mass the CDF may be 1, with no spread, so the error is at least that of independent draws.
            noise = np.maximum(standard_error(by_replicate(draws <= at)), np.sqrt(level * (1 - level) / len(draws)))
            moves = np.abs([quantile(level + side * _REACH * noise) - at for side in (-1, 1)])
            beyond = _REACH * noise >= min(level, 1 - level)
            errors.append(np.where(beyond, np.inf, moves.max(axis=0) / _REACH))
        return quantiles, np.array(errors)
