"""Whether a mean of draws can be believed, by the Pareto k of their tail (Vehtari et al. 2024).

Above k = 0.5 the terms have no variance, so their mean has no standard error.
"""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats

from answerkey.inference.common.arrays import LARGEST_LOG, Array, chunks, log_sum
from answerkey.inference.common.budget import tick
from answerkey.inference.common.thresholds import HEAVY_K, REFERENCE_ESS, ROUGHEST_RATIO
from answerkey.inference.montecarlo.replicates import by_replicate

_FEWEST_DISTINCT = 100  # values, to which a tail can be fitted
_EVEN = 1e-4  # log ratios within this range have no tail to fit
_DOMINANT = 0.1  # of the sum of squares; if no draw holds more, no mean rests on a few of them
_LEVEL = 5.0  # times the mean ratio; if none is larger, k would describe only noise


def pareto_k(terms: Array) -> float:
    """Of the upper tail of these draws, or of these chains as (chain, draw). NaN for too few values.

    Repeats, as after resampling or a rejected step, would pass for a tail that ends, so each value counts once.
    """
    distinct = np.unique(terms)
    return _fitted_k(distinct) if len(distinct) >= _FEWEST_DISTINCT else np.nan


def pareto_k_of_largest(largest: Array) -> float:
    """From only the largest terms of a sum, all of which are taken as its tail. Infinite where none can be fitted."""
    count = len(largest)
    if count < _FEWEST_DISTINCT or not np.isfinite(largest).all():
        return np.inf
    if np.sort(largest)[count // 4 + 1] <= largest.min():  # level at the top
        return 0.0 if largest.max() < 2 * largest.min() else np.inf
    # ArviZ takes the top 3√n of n values as the tail, so these are padded to the n that makes them the tail.
    return _fitted_k(np.concatenate([np.zeros(int(((count - 1) / 3) ** 2) - count), largest]))


def _fitted_k(terms: Array) -> float:
    return float(array_stats.pareto_khat(terms[None], r_eff=1.0, tail="right"))


def pareto_smoothed(log_ratios: Array) -> tuple[Array, float]:
    """The normalised log weights of Pareto-smoothed importance sampling, as ArviZ has them, and their k."""
    try:
        log_weights, k = array_stats.psislw(-log_ratios, r_eff=1.0)  # it negates its input
    except ValueError:  # the largest weights are equal, as under a discrete posterior, so there is no tail to smooth
        return log_ratios - log_sum(log_ratios), np.nan
    return log_weights, float(k)


def pareto_k_of_log_ratios(log_ratios: Array) -> float:
    """NaN where the importance ratios have no tail to fit: they are all but constant, or take a few values."""
    if not np.isfinite(log_ratios).all() or np.ptp(log_ratios) < _EVEN:
        return np.nan
    if len(np.unique(log_ratios)) < len(log_ratios) / 10:
        return np.nan
    k = pareto_smoothed(log_ratios)[1]
    return np.inf if np.isnan(k) and np.ptp(log_ratios) > LARGEST_LOG else k  # one draw outweighs the others


def heavy_tailed(sizes: Array) -> Array:
    """For each column of these positive draws, whether its mean rests on a few of them, far out in a tail."""
    heavy: Array = ~np.isfinite(sizes).all(axis=0)
    for i in np.flatnonzero(~heavy & (sizes.max(axis=0) ** 2 > _DOMINANT * np.square(sizes).sum(axis=0))):
        heavy[i] = pareto_k(sizes[:, i]) > HEAVY_K
    return heavy


@dataclass(frozen=True)
class MeanRatios:
    """The mean of the importance ratios γ′ / γ at draws of γ, which is Z′ / Z, for each of several densities γ′."""

    log_mean: Array  # log Z′ − log Z
    influence: Array  # (replicate, density), on that
    sound: Array  # whether the ratios have a variance, and a small enough one

    @classmethod
    def of(cls, log_ratios: Array, ess: float) -> "MeanRatios":
        """`log_ratios` is (draw, density), at replicated draws with this effective sample size."""
        parts = []
        for run in chunks(log_ratios.shape[1], len(log_ratios)):
            tick()
            top = log_ratios[:, run].max(axis=0)
            ratios = np.exp(log_ratios[:, run] - top)
            mean = ratios.mean(axis=0)
            ratios /= mean
            sound = (ratios.var(axis=0) / ess < ROUGHEST_RATIO**2) & (ess >= REFERENCE_ESS)
            for i in np.flatnonzero(sound & (ratios.max(axis=0) > _LEVEL)):
                sound[i] = pareto_k(ratios[:, i]) < HEAVY_K
            parts.append((top + np.log(mean), by_replicate(ratios) - 1, sound))
        return cls(*map(np.hstack, zip(*parts)))
