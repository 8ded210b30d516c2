"""The closed form of leave-one-out (LOO) for a linear-Gaussian regression, and the scores of its least-squares fit.

For any parameters φ (Gelfand et al. 1992),

    1 / p(yᵢ | y₋ᵢ) = E[1 / p(yᵢ | y₋ᵢ, φ) | y].

Here φ is the variables outside the Gaussian block, and the expectation is a sum over the solver's quadrature nodes.
Given φ, let row i have residual r and noise variance σ², and let its leverage h be the posterior variance of its mean,
over σ². Its LOO residual is then r / (1 − h), with variance σ² / (1 − h).
"""

from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import LOG_2PI, Array, log_sum
from answerkey.inference.compare import least_squares
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.model import Factor
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.solution import Solution

ROW_ERROR = 1e-9  # nats in one row, so that the most rows together stay within the solver's limit
_MOST_DOWNDATES = 3e7  # nodes times rows, which must fit in memory
_LEAST_SLACK = 1e-5  # of 1 − h; dividing by less would lose too many digits
_OUTERMOST = 1e-14  # nodes of less weight lie at the rule's edge; a LOO posterior with mass there has no value


@dataclass(frozen=True)
class Regression:
    """One Normal likelihood whose mean is design @ scalars + offset."""

    solution: Solution
    factor: Factor
    scalars: Array
    design: Array
    target: Array  # the data, less the offset

    @classmethod
    def of(cls, truth: Distribution) -> "Regression | None":
        if (solution := truth.analytic) is None:
            return None
        seen = [(a, b) for a, b in zip(solution.graph.factors, solution.natural.factors) if a.role == "observed"]
        if len(seen) != 1 or seen[0][0].family != "Normal" or not seen[0][0].params:
            return None
        (factor, natural), shape = seen[0], seen[0][0].logp.shape
        assert factor.value is not None
        mean, noise = natural.params
        if mean.leaves & noise.leaves or factor.value.leaves:
            return None
        found = coefficients(ex.broadcast(mean, shape), solution.positions)
        if found is None or not len(found[0]) or solution.discrete[found[0]].any():
            return None
        return cls(solution, factor, found[0], found[1], factor.value.detail.ravel() - found[2])

    def leave_one_out(self) -> Array:
        """Each row's log predictive density, by a rank-one downdate at each node. NaN where the nodes do not serve."""
        count, found = len(self.target), self.solution.combinations(self.scalars, self.design)
        sds = ex.reshape(ex.broadcast(self.factor.params[1], self.factor.logp.shape), (count,))
        noise = found.on_nodes(sds) if found and len(found.nodes.weights) * count < _MOST_DOWNDATES else None
        if not found or noise is None:
            return np.full(count, np.nan)
        nodes, (mean, spread), variance = found.nodes, found.at_nodes(), noise**2
        slack = np.where(spread < (1 - _LEAST_SLACK) * variance, 1 - spread / variance, np.nan)
        terms = ((self.target - mean) ** 2 / variance / slack + np.log(variance / slack) + LOG_2PI) / 2
        terms += np.log(nodes.weights)[:, None]
        total = log_sum(terms, 0)
        shares = np.exp(terms - total)
        settled = nodes.error((nodes.rows / nodes.weights) @ shares) < ROW_ERROR
        return np.where(settled & (shares[nodes.weights < _OUTERMOST].sum(axis=0) < ROW_ERROR), -total, np.nan)

    def least_squares_scores(self, folds: int) -> dict[str, float]:
        """Empty unless all rows have one noise level, which least squares assumes."""
        design, target, noise = self.design, self.target, self.factor.params[1]
        if noise.size > 1 and (noise.leaves or np.ptp(noise.detail) > 0):
            return {}
        aic, bic = least_squares.criteria(design, target)
        rms = least_squares.loo_rms(design, target), least_squares.fold_rms(design, target, folds)
        return {"aic": aic, "bic": bic, "loo_rms": rms[0], "s_fold_rms": rms[1]}
