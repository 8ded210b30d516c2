"""How a sampler's chains compare with each other, and how an optimiser climbed: the numbers behind those figures."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from answerkey.inference.common.arrays import Array
from answerkey.inference.curves import MOST_STATES
from answerkey.inference.grade.diagnostics import ess

RANK_LEVEL = 0.01  # the chance that any line of a figure leaves its band, if all the chains sample one distribution
_RANKS = np.linspace(0.1, 0.9, 17)  # further out, a slow chain has too few visits for a normal approximation
_BLOCKS = 40  # of a noisy optimiser's steps, each of which is averaged
_NOISY = 0.25  # the share of steps that go down, above which the trace is of Monte Carlo estimates
_CLEAR = 3  # standard errors by which an average must lie below a bound for its distance from it to be known


@dataclass(frozen=True)
class RankCurves:
    """For each chain, the share of its draws at or below each quantile of all the draws, less the share of all."""

    ranks: Array
    excess: Array  # (chain, rank)
    band: Array  # its half width at each rank

    @property
    def strays(self) -> bool:
        return bool((np.abs(self.excess) > self.band).any())


def rank_curves(draws: Array, shown: int = 1) -> RankCurves:
    """Of (chain, draw), as one of `shown` scalars in a figure.

    These are the ECDF differences of Säilynoja et al. (2022), whose own bands hold for independent draws. Here, with C
    chains of n draws, the excess at a share u has the variance u (1 − u) (1 − 1 / C) τ / n. The autocorrelation time τ
    is measured within each chain, since chains that disagree would inflate that of all together, and hide themselves.
    Bonferroni's correction makes the band hold for the whole figure.
    """
    chains, length = draws.shape
    below = draws[..., None] <= np.quantile(draws, _RANKS)
    share = below.mean(axis=(0, 1))
    series = np.concatenate([stats.rankdata(draws, axis=1)[..., None], below], axis=2)
    times = length / ess(series.swapaxes(0, 1).reshape(1, length, -1)).reshape(chains, -1)
    times = np.where(np.ptp(series, axis=1) > 0, times, 1).mean(axis=0)
    variance = share * (1 - share) * (1 - 1 / chains) * np.fmax(times[1:], times[0]) / length
    z = -special.ndtri(RANK_LEVEL / 2 / (shown * chains * len(_RANKS)))
    return RankCurves(_RANKS, below.mean(axis=1) - share, z * np.sqrt(variance))


@dataclass(frozen=True)
class Shares:
    """Of each chain's draws so far, the share from `low` to `high`."""

    low: float
    high: float
    running: Array


def running_shares(draws: Array) -> Shares:
    """Of the commonest state of (chain, draw); or where the states are many, of those up to the median."""
    states, counts = np.unique(draws, return_counts=True)
    low = high = states[counts.argmax()]
    if len(states) > MOST_STATES:
        low, high = -np.inf, np.floor(np.median(draws))
    return Shares(low, high, np.cumsum((low <= draws) & (draws <= high), axis=1) / np.arange(1, draws.shape[1] + 1))


@dataclass(frozen=True)
class Climb:
    steps: Array
    shortfall: Array  # of the ELBO from its ceiling, in nats
    averaged: bool


def climb(trace: Array, final: float, ceiling: float, unreached: float) -> Climb | None:
    """An optimiser's ELBO, ending at `final`, which was measured afresh. None if it has too few steps to show.

    A stochastic optimiser's trace is of unbiased but skewed estimates, so it is their mean that is the ELBO, and not
    their median. Steps are pooled until their mean is clear of `unreached`, a value that it is known to stay below.
    A deterministic optimiser's trace is of the points that it trained on, which flatter it, so the trace is shifted to
    end at `final`.
    """
    steps, left = np.flatnonzero(np.isfinite(trace)), max(ceiling - final, 0)
    if len(steps) < 3:
        return None
    if len(steps) < _BLOCKS**2 or (np.diff(trace[steps]) < 0).mean() < _NOISY:
        return Climb(steps, np.maximum(left + trace[steps[-1]] - trace[steps], 0), averaged=False)
    points, pooled = list[tuple[float, float]](), steps[:0]
    for block in np.array_split(steps, _BLOCKS):
        pooled = np.append(pooled, block)
        if (mean := trace[pooled].mean()) + _CLEAR * stats.sem(trace[pooled]) < min(unreached, ceiling):
            points, pooled = [*points, (pooled.mean(), ceiling - mean)], steps[:0]
    x, y = np.array([*points, (len(trace), left)]).T
    return Climb(x, y, averaged=True)
