"""Each unit's log predictive density given the others, log Z − log Z₋ᵢ, by the cheapest route that is safe.

The routes are the closed form of a Gaussian regression, reweighting the truth's draws, and solving the model again.

The first rests on this identity, for any parameters φ (Gelfand et al. 1992):

    1 / p(yᵢ | y₋ᵢ) = E[1 / p(yᵢ | y₋ᵢ, φ) | y].

Here φ is the variables outside the Gaussian block, and the expectation is a sum over the solver's quadrature nodes.
Given φ, let row i have residual r and noise variance σ², and let its leverage h be the posterior variance of its mean,
over σ². Its LOO residual is then r / (1 − h), with variance σ² / (1 − h).
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from answerkey.inference import least_squares
from answerkey.inference.common.arrays import LOG_2PI, Array, log_sum, numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.thresholds import EXACT_REFITS
from answerkey.inference.compare.harmonic import reweigh
from answerkey.inference.compare.held_out import HeldOut
from answerkey.inference.compare.refits import LATE, Refit, Refitting
from answerkey.inference.compare.reweighting import REWEIGHTING
from answerkey.inference.errors import NoExactAnswer, OutOfTime, Unreadable, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.failures import excusing
from answerkey.inference.graph.model import Factor
from answerkey.inference.montecarlo.replicates import standard_error
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.phrases import CLOSED_FORM
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.reference import Need

ROW_ERROR = 1e-9  # nats in one row, so that the most rows together stay within the solver's limit
_MOST_DOWNDATES = 3e7  # nodes times rows, which must fit in memory
_LEAST_SLACK = 1e-5  # of 1 − h; dividing by less would lose too many digits
_OUTERMOST = 1e-14  # nodes of less weight lie at the rule's edge; a LOO posterior with mass there has no value
SOLVED_AGAIN = "solved again"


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
        """Empty unless all rows have one noise level and the weights may be any numbers, as least squares assumes."""
        design, target, graph = self.design, self.target, self.solution.graph
        noise, weights = self.factor.params[1], [graph.latents[name] for name in self.factor.params[0].leaves]
        is_bounded = graph.potentials or any(x.link != "identity" or x.constrained for x in weights)
        if is_bounded or (noise.size > 1 and (noise.leaves or np.ptp(noise.detail) > 0)):
            return {}
        aic, bic = least_squares.criteria(design, target)
        rms = least_squares.loo_rms(design, target), least_squares.fold_rms(design, target, folds)
        return {"aic": aic, "bic": bic, "loo_rms": rms[0], "s_fold_rms": rms[1]}


@dataclass
class UnitDensities:
    """The units' log predictive densities, as the routes fill them in."""

    elpd: Array
    errors: Array
    routes: Array  # by name; empty where there is no value
    missing: dict[int, str] = field(default_factory=dict)  # why there is none
    effects: list[str] = field(default_factory=list)  # variables that were integrated out
    shared: float = 0.0  # the error of the sum that comes from the truth, and that which does not
    own: float = 0.0

    @property
    def error(self) -> float:
        """Of the sum."""
        return float(np.hypot(self.shared, self.own)) if not self.missing else np.nan

    @property
    def left(self) -> Array:
        return np.asarray(self.routes == "")

    def fill(self, units: Array, route: str, elpd: Array | float, errors: Array | float) -> None:
        self.elpd[units], self.errors[units], self.routes[units] = elpd, errors, route

    def give_up(self, reason: str) -> "UnitDensities":
        """On the units that have neither a value nor a reason yet."""
        self.missing = dict.fromkeys(np.flatnonzero(self.left).tolist(), reason) | self.missing
        return self

    def why_missing(self, index: pd.Index) -> str:
        """The commonest reason, and the units that it holds for."""
        reason = Counter(self.missing.values()).most_common(1)[0][0]
        same = [index[i] for i, own in sorted(self.missing.items()) if own == reason]
        rest = len(self.missing) - len(same)
        others = f" Another {rest:,} are missing too." if rest else ""
        return f"There is no leave-one-out value for {listing(same, 3)}, and so no sum. {reason}{others}"


def densities(
    data: HeldOut, solution: Distribution, budget: Budget, seed: int, workers: int = 1, *, exactly: bool = False
) -> UnitDensities:
    """With `exactly`, nothing is sampled, and only so many units are solved again."""
    count, need = len(data.index), Need(exact=exactly, near_sampled=not solution.exact)
    refitting = Refitting(data, solution, need, seed, workers)
    found = UnitDensities(np.full(count, np.nan), np.full(count, np.nan), np.full(count, "", object))
    with suppress(OutOfTime), budget.enforced("leaving out the data"), numerics():
        if data.after is not None:
            return _forwards(found, refitting, budget)
        if (regression := Regression.of(solution)) and data.is_by_row_of(regression.factor.name):
            closed = regression.leave_one_out()
            found.fill(np.isfinite(closed), CLOSED_FORM, closed[np.isfinite(closed)], ROW_ERROR)
            found.shared += ROW_ERROR * np.isfinite(closed).sum()
        if not found.left.any():
            return found
        twins = data.twins()
        solves = len(np.unique(twins[found.left]))
        if exactly and solves > EXACT_REFITS[0]:
            return found.give_up("The closed form does not serve, and there are too many to solve. Pass loo=True.")
        are_few = solution.exact and solves <= EXACT_REFITS.get(sum(len(x.scalars) for x in solution.modes), 0)
        if data.has_terms and not exactly and not are_few:
            _reweigh(found, data, solution, budget, seed)
        _solve_again(found, twins, refitting, budget)
    return found.give_up(LATE)


def _forwards(found: UnitDensities, refitting: Refitting, budget: Budget) -> UnitDensities:
    """Each unit given its past is the density of all from it on, less that of all after it. So the sum is the first."""
    refits = refitting.each([np.flatnonzero(refitting.data.units >= i) for i in range(len(found.elpd))], budget)
    for i, (first, rest) in enumerate(zip(refits, [*refits[1:], Refit(0, 0, 0)])):
        if reason := first.missing or rest.missing:
            found.missing[i] = reason
        else:
            error = float(np.linalg.norm([first.shared, first.own, rest.shared, rest.own]))
            found.fill(np.array([i]), SOLVED_AGAIN, first.elpd - rest.elpd, error)
    found.shared, found.own = refits[0].shared, refits[0].own
    return found


def _reweigh(found: UnitDensities, data: HeldOut, solution: Distribution, budget: Budget, seed: int) -> None:
    """Whatever stops this route leaves the units to be solved again.

    The replicates cannot show a state too rare to have been drawn, so each error allows for one effective draw.
    """
    with suppress(NoExactAnswer, Unreadable), excusing(data.graph):
        own = reweigh(data, solution, found.left, budget, seed)
        influence, bias = own.ratios.influence[:, own.safe], own.bias[own.safe]
        errors = np.hypot(standard_error(influence), 1 / own.ess) + bias
        found.fill(own.safe, REWEIGHTING, -own.ratios.log_mean[own.safe], errors)
        found.shared += np.hypot(standard_error(influence.sum(axis=1)), np.sqrt(len(bias)) / own.ess) + bias.sum()
        found.effects = own.effects if own.safe.any() else []


def _solve_again(found: UnitDensities, twins: Array, refitting: Refitting, budget: Budget) -> None:
    left, firsts = found.left, np.unique(twins[found.left])
    refits = refitting.each([np.flatnonzero(refitting.data.units == i) for i in firsts], budget)
    for first, refit in zip(firsts, refits):
        units = np.flatnonzero(left & (twins == first))
        if refit.missing:
            found.missing |= dict.fromkeys(units.tolist(), refit.missing)
            continue
        found.fill(units, SOLVED_AGAIN, refit.elpd, np.hypot(refit.shared, refit.own))
        found.shared += len(units) * refit.shared
        found.own = np.hypot(found.own, len(units) * refit.own)
