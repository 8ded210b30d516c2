"""Each unit's log predictive density given the others, log Z − log Z₋ᵢ, by the cheapest route that is safe.

The routes are the closed form of a Gaussian regression, reweighting the truth's draws, and solving the model again.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.errors import NoExactAnswer, OutOfTime, Unreadable, listing
from answerkey.inference.compare.harmonic import reweigh
from answerkey.inference.compare.held_out import HeldOut
from answerkey.inference.compare.refits import LATE, Refitting
from answerkey.inference.compare.regression import ROW_ERROR, Regression
from answerkey.inference.compare.reweighting import REWEIGHTING
from answerkey.inference.graph.failures import excusing
from answerkey.inference.montecarlo.replicates import standard_error
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.phrases import CLOSED_FORM
from answerkey.inference.solve.reference import EXACTLY, rungs_near

SOLVED_AGAIN = "solved again"
_EXACT_SOLVES = {0: 200, 1: 60, 2: 20}  # by dimensions of quadrature: so many take a few seconds, and beat draws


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
        others = f" Another {len(self.missing) - len(same):,} are missing too." * (len(same) < len(self.missing))
        return f"There is no leave-one-out value for {listing(same, 3)}, and so no sum. {reason}{others}"


def densities(
    data: HeldOut, solution: Distribution, budget: Budget, seed: int, workers: int = 1, *, exactly: bool = False
) -> UnitDensities:
    """With `exactly`, nothing is sampled, and only so many units are solved again."""
    count = len(data.index)
    found = UnitDensities(np.full(count, np.nan), np.full(count, np.nan), np.full(count, "", object))
    with suppress(OutOfTime), budget.enforced("leaving out the data"), numerics():
        if (regression := Regression.of(solution)) and data.is_by_row_of(regression.factor.name):
            closed = regression.leave_one_out()
            found.fill(np.isfinite(closed), CLOSED_FORM, closed[np.isfinite(closed)], ROW_ERROR)
            found.shared += ROW_ERROR * np.isfinite(closed).sum()
        if not found.left.any():
            return found
        twins = data.twins()
        solves = len(np.unique(twins[found.left]))
        if exactly and solves > _EXACT_SOLVES[0]:
            return found.give_up("The closed form does not serve, and there are too many to solve. Pass loo=True.")
        if not exactly and not (solution.exact and solves <= _EXACT_SOLVES.get(_dimensions(solution), 0)):
            _reweigh(found, data, solution, budget, seed)
        rungs = EXACTLY if exactly else rungs_near(solution)
        _solve_again(found, twins, Refitting(data, solution, rungs, seed, workers), budget)
    return found.give_up(LATE)


def _dimensions(solution: Distribution) -> int:
    return sum(len(x.scalars) for x in solution.modes)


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
