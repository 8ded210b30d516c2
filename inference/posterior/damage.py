"""Detect damage in a saved truth that has no checksum, by testing its draws against its moments and for zeros."""

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.pool import Pooled

_LEVEL = 1e-9  # the chance that Chebyshev's inequality leaves for any one sound draw to be taken for damage
_ROUNDING = 1e-9  # relative: a scalar that never varies may still differ by this much
_UNDERFLOW = 1e-30  # a continuous scalar with no draw this small has none that was rounded to zero
_LONGER = 16  # the longest runs in 16 replicates of independent draws seldom differ by a factor of four


def is_damaged(pool: Pooled) -> bool:
    """A lost stretch of a file reads as zeros, and a garbled one as numbers of any size."""
    values, count = pool.values, len(pool.values)
    with np.errstate(all="ignore"):
        reach = pool.sd * np.sqrt(values.size / _LEVEL) + _ROUNDING * (1 + np.abs(pool.mean))
        wild = np.isnan(values) | (np.abs(values - pool.mean) > reach)
        zeros, still = values == 0, np.ptp(values, axis=0) == 0
        smallest = np.where(zeros, np.inf, np.abs(values)).min(axis=0)
        blank = zeros.any(axis=0) & (smallest > _UNDERFLOW) & np.where(still, pool.sd > _ROUNDING, True)
    if wild.any() or (blank & ~pool.discrete & ~_has_atoms(zeros)).any() or pool.inconsistent() is not None:
        return True
    repeats = max(count / pool.ess, 1.0)  # a sampled truth repeats its draws
    return any(_has_blank_run(x.reshape(count, -1) == 0, repeats) for x in [values, *pool.deterministics.values()])


def _has_atoms(zeros: Array) -> Array:
    """Zeros that are scattered through every replicate belong to the distribution."""
    shares = zeros.reshape(REPLICATES, -1, zeros.shape[1]).mean(axis=1)
    return np.asarray(((shares > 0) & (shares < 1)).all(axis=0))


def _has_blank_run(zeros: Array, repeats: float) -> bool:
    """Whether a scalar has a run of zeros in one replicate that is far longer than those of most others."""
    by_draw = zeros.reshape(REPLICATES, -1, zeros.shape[1]).swapaxes(0, 1)
    run, longest = np.zeros((2, *by_draw.shape[1:]))
    for row in by_draw:
        run = (run + 1) * row
        longest = np.maximum(longest, run)
    return bool((longest.max(axis=0) > _LONGER * (np.quantile(longest, 0.25, axis=0) + repeats)).any())
