"""How well a linear-Gaussian model predicts data that it has not seen: exactly, and by ArviZ's PSIS."""

from dataclasses import dataclass, replace
from typing import Any

import arviz as az
import numpy as np

from answerkey.inference.common.arrays import LOG_2PI, Array, log_sum, numerics
from answerkey.inference.common.errors import InvalidPosterior, NoExactAnswer
from answerkey.inference.common.trees import quiet
from answerkey.inference.compare import least_squares
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.model import Site
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.solver import EXACT

MOST_ROWS = 10_000  # beyond this, only the least-squares scores and the S-fold score are given
_MOST_DOWNDATES = 3e7  # nodes times rows, which must fit in memory
_MOST_SOLVES = 200
_DRAWS = 4000
_LEAST_SLACK = 1e-5  # with a leverage nearer to one, the downdate loses its digits
_LOO_ERROR = 1e-9  # nats in one row, so that the most rows together stay within the solver's limit
_OUTERMOST = 1e-14  # the weight of nodes at the rule's edge, on which a held-out posterior must not lean
_PSIS_TOLERANCE = 0.1  # nats: too few to change a ranking


@dataclass(frozen=True)
class Regression:
    """One Normal likelihood whose mean is design @ scalars + offset."""

    solution: Solution
    site: Site
    scalars: Array
    design: Array
    target: Array  # the data, less the offset

    @classmethod
    def of(cls, solution: Solution) -> "Regression | None":
        seen = [(a, b) for a, b in zip(solution.graph.sites, solution.natural.sites) if a.role == "observed"]
        if len(seen) != 1 or seen[0][0].family != "Normal" or not seen[0][0].params:
            return None
        (site, natural), shape = seen[0], seen[0][0].logp.shape
        assert site.value is not None
        mean, noise = natural.params
        found = (
            None
            if mean.leaves & noise.leaves or site.value.leaves
            else coefficients(ex.broadcast(mean, shape), solution.positions)
        )
        if found is None or not len(found[0]) or solution.discrete[found[0]].any():
            return None
        return cls(solution, site, found[0], found[1], site.value.detail.ravel() - found[2])

    def _flat(self) -> list[ex.Expr]:
        assert self.site.value is not None
        return [
            ex.reshape(ex.broadcast(x, self.site.logp.shape), (len(self.target),))
            for x in (self.site.value, *self.site.params)
        ]

    def held_out(self, out: Array) -> float:
        """log p(some rows | the others): the evidence of all, less that of the others."""
        value, mean, noise = (ex.take([x], np.flatnonzero(~out)) for x in self._flat())
        square = apply("sqr", apply("truediv", apply("sub", value, mean), noise))
        logp = apply("sub", apply("mul", -0.5, apply("add", square, LOG_2PI)), apply("log", noise))
        logp = ex.check(logp, ex.reduce("all", apply("gt", noise, 0)))
        site, graph = replace(self.site, logp=logp, value=value, params=(mean, noise), source=None), self.solution.graph
        sites = [site if x is self.site else x for x in graph.sites if x is not self.site or not out.all()]
        try:
            return self.solution.log_normaliser - EXACT.solve(replace(graph, sites=sites)).log_normaliser
        except (InvalidPosterior, NoExactAnswer):
            return np.nan

    def leave_one_out(self) -> Array:
        """Each row's log predictive density, by a rank-one downdate at each node, or else by solving again."""
        count, found = len(self.target), self.solution.combinations(self.scalars, self.design)
        result = np.full(count, np.nan)
        noise = (
            found.on_nodes(self._flat()[2]) if found and len(found.nodes.weights) * count < _MOST_DOWNDATES else None
        )
        if found and noise is not None:
            nodes, (mean, spread), variance = found.nodes, found.at_nodes(), noise**2
            slack = np.where(spread < (1 - _LEAST_SLACK) * variance, 1 - spread / variance, np.nan)
            terms = ((self.target - mean) ** 2 / variance / slack + np.log(variance / slack) + LOG_2PI) / 2
            terms += np.log(nodes.weights)[:, None]
            total = log_sum(terms, 0)
            shares = np.exp(terms - total)
            settled = nodes.error((nodes.rows / nodes.weights) @ shares) < _LOO_ERROR
            result = np.where(settled & (shares[nodes.weights < _OUTERMOST].sum(axis=0) < _LOO_ERROR), -total, np.nan)
        doubtful = np.flatnonzero(np.isnan(result))
        for row in doubtful if len(doubtful) <= _MOST_SOLVES else ():
            result[row] = self.held_out(np.arange(count) == row)
        return result

    def psis(self, seed: int) -> tuple[float, float, float]:
        """ArviZ's estimate from exact draws, its Monte Carlo error, and the worst k-hat."""
        leaves = self.solution.draw(_DRAWS, np.random.default_rng(seed))
        logp = Program([self.site.logp]).over(leaves, _DRAWS)[0].reshape(4, _DRAWS // 4, -1)
        with quiet():
            found = az.loo(
                az.from_dict({"posterior": {"unused": logp[:, :, 0]}, "log_likelihood": {"y": logp}}),
                pointwise=True,
                reff=1.0,
            )
        weights = found.log_weights.transpose("chain", "draw", ...).values
        weights = np.exp(weights - log_sum(weights, (0, 1)))
        influence = (weights * np.expm1(logp - found.elpd_i.values)).sum(axis=2)
        return float(found.elpd), float(np.linalg.norm(influence)), float(found.pareto_k.max())


def scores(solution: Solution, folds: int, seed: int) -> dict[str, Any]:
    """Empty unless the model is a linear-Gaussian regression."""
    regression = Regression.of(solution)
    if regression is None:
        return {}
    design, target = regression.design, regression.target
    with numerics():
        found: dict[str, Any] = {
            "s_fold": sum(regression.held_out(out) for out in least_squares.folds(len(target), folds))
        }
        noise = regression.site.params[1]
        if noise.size == 1 or (not noise.leaves and np.ptp(noise.detail) == 0):  # least squares assumes one noise level
            found |= dict(zip(("aic", "bic"), least_squares.criteria(design, target)))
            found |= {
                "loo_rms": least_squares.loo_rms(design, target),
                "s_fold_rms": least_squares.fold_rms(design, target, folds),
            }
        if len(target) <= MOST_ROWS:
            loo, (estimate, noise_level, k_hat) = float(regression.leave_one_out().sum()), regression.psis(seed)
            verdict = (
                "ungraded"
                if np.isnan(loo)
                else "agrees"
                if abs(estimate - loo) <= _PSIS_TOLERANCE
                else "differs"
                if abs(estimate - loo) > _PSIS_TOLERANCE + 3 * noise_level
                else "inconclusive"
            )
            found = {
                "loo": loo,
                **found,
                "psis_loo": estimate,
                "psis_error": estimate - loo,
                "psis_k_hat": k_hat,
                "psis_verdict": verdict,
            }
    return found
