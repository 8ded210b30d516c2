"""ArviZ's leave-one-out by Pareto-smoothed importance sampling (PSIS; Vehtari et al. 2017), and a verdict on it.

It gets as many draws as a default run of MCMC gives, but from the truth, so any fault is its own and not a sampler's.
"""

from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.common.budget import tick
from answerkey.inference.common.trees import quiet
from answerkey.inference.compare.held_out import HeldOut
from answerkey.inference.montecarlo.tails import pareto_smoothed
from answerkey.inference.posterior.distribution import Distribution

DRAWS = 4000
TOLERANCE = 0.1  # nats: too few to change a ranking
UNRELIABLE_K = 0.7  # above which ArviZ warns
_SIGNIFICANT = 3  # Monte Carlo errors


@dataclass(frozen=True)
class Psis:
    elpd: Array  # of each unit
    k_hat: Array
    error: float  # of the sum: its Monte Carlo error, by the delta method

    @classmethod
    def of(cls, data: HeldOut, solution: Distribution, seed: int) -> "Psis":
        draws = solution.flat_draws(DRAWS, np.random.default_rng(seed))
        logp = data.log_likelihood(data.leaves(solution, draws))
        elpd, k_hat = np.empty((2, len(data.index)))
        influence = np.zeros(DRAWS)
        with quiet():
            for i, own in enumerate(logp.T):
                tick()
                log_weights, k_hat[i] = pareto_smoothed(-own)
                elpd[i] = log_sum(log_weights + own)
                influence += np.exp(log_weights) * np.expm1(own - elpd[i])
        return cls(elpd, k_hat, float(np.linalg.norm(influence) * np.sqrt(1 + DRAWS / solution.ess)))

    def verdict(self, elpd: float, error: float) -> str:
        """Against the true sum, which has this error."""
        gap = abs(self.elpd.sum() - elpd)
        if np.isnan(gap):
            return "ungraded"
        if gap + error <= TOLERANCE:
            return "agrees"
        return "differs" if gap > TOLERANCE + _SIGNIFICANT * np.hypot(self.error, error) else "inconclusive"
