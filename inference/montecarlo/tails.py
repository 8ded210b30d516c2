"""Whether a mean of draws can be believed, by the Pareto k of their tail (Vehtari et al. 2024).

Above k = 0.5 the terms have no variance, so their mean has no standard error.
"""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats

from answerkey.inference.common.arrays import Array, chunks
from answerkey.inference.common.budget import tick
from answerkey.inference.montecarlo.replicates import by_replicate

LEAST_ESS = 1000  # of draws that are to be reweighted; fewer show too little of the ratios' tail
_HEAVY_K = 0.5  # a tail with a larger Pareto k has no variance
_FEWEST_DISTINCT = 100  # values, to which a tail can be fitted
_DOMINANT = 0.1  # of the sum of squares; if no draw holds more, no mean rests on a few of them
_LEVEL = 5.0  # times the mean ratio; if none is larger, k would describe only noise
_ROUGHEST = 0.03  # nats in the log of the mean ratio; beyond this, solving again is worth its cost


def pareto_k(terms: Array) -> float:
    """Of the upper tail; NaN for too few values. Repeats would pass for a tail that ends, so each counts once."""
    distinct = np.unique(terms)
    if len(distinct) < _FEWEST_DISTINCT:
        return np.nan
    return float(array_stats.pareto_khat(distinct[None], r_eff=1.0, tail="right"))


def heavy_tailed(sizes: Array) -> Array:
    """For each column of these positive draws, whether its mean rests on a few of them, far out in a tail."""
    heavy: Array = ~np.isfinite(sizes).all(axis=0)
    for i in np.flatnonzero(~heavy & (sizes.max(axis=0) ** 2 > _DOMINANT * np.square(sizes).sum(axis=0))):
        heavy[i] = pareto_k(sizes[:, i]) > _HEAVY_K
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
            sound = (ratios.var(axis=0) / ess < _ROUGHEST**2) & (ess >= LEAST_ESS)
            for i in np.flatnonzero(sound & (ratios.max(axis=0) > _LEVEL)):
                sound[i] = pareto_k(ratios[:, i]) < _HEAVY_K
            parts.append((top + np.log(mean), by_replicate(ratios) - 1, sound))
        return cls(*map(np.hstack, zip(*parts)))
