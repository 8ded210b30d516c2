"""Each scalar's mean, sd, median and equal-tailed interval under a truth, with their errors.

Every figure comes by the best route that the truth offers for it.

1. A multiple of one free scalar has that scalar's own moments and quantiles.
2. Under an exact truth, a combination of jointly Gaussian scalars has a mixture of Gaussians as its distribution.
3. Under an exact truth, a function of one such scalar or combination has its moments by `ExactMeasure`. If it is
   monotone, its quantiles are that function of the scalar's.
4. All else is estimated from draws, in `estimates`.
"""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, chunks, numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.progress import shown
from answerkey.inference.errors import BadInput, NoExactAnswer, OutOfTime, Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.expr import Expr
from answerkey.inference.montecarlo.replicates import levels_of
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.pool import DISCRETE_UNIT
from answerkey.inference.query.estimates import DRAWS_ERROR, MEAN, MOMENTS, QUANTILES, SD, Summaries, TrueDraws
from answerkey.inference.query.exact import ExactMeasure, vouch_for
from answerkey.inference.query.existence import MayBeInfinite
from answerkey.inference.query.names import Names
from answerkey.inference.query.quantities import Estimand, VarNames, resolve
from answerkey.inference.query.univariate import Univariate, univariate_of

_MOST_SOLVED = 12  # scalars of one quantity whose moments are found by solving again, at up to four solves each
_BATCH = 500  # scalars whose coefficients are held as one dense matrix
_GRACE = 1.0  # seconds that exact quantiles may take even past the deadline, since most need less than draws would
_PENDING = -1.0  # in place of the error of a figure that is still to be found
_BETWEEN = 50  # points between two knots at which a function is seen to be monotone


def summarise(
    truth: Distribution,
    estimands: Sequence[Estimand],
    ci_prob: float = 0.95,
    seed: int = 1,
    deadline: float = math.inf,
    *,
    error: float = DRAWS_ERROR,
) -> Summaries:
    """The estimands must have been resolved in `Names.of(truth)`. Raises BadInput for one that has no distribution.

    Past the `deadline`, on the monotonic clock, draws serve for all that would take long. Where an exact
    truth must be drawn from, the `error` wanted, in sds, sets the number of draws.
    """
    work = _Routes(truth, levels_of(ci_prob), TrueDraws(truth, seed, error), deadline)
    parts = []
    with numerics():
        for estimand in estimands:
            try:
                if truth.analytic:
                    vouch_for(truth.analytic, estimand.names)
                parts.append(work.summarise(estimand))
            except Unreadable as error:
                raise BadInput(f"{estimand.text} cannot be worked out: {error}.") from error
    return Summaries.joining(parts)


def table(truth: Distribution, model: Any, var_names: VarNames, ci_prob: float, columns: list[str]) -> pd.DataFrame:
    """What `Posterior.summary` gives for named quantities."""
    with shown(doing="summarising"):
        found = summarise(truth, resolve(var_names, Names.of(truth, model)), ci_prob)
    rows = pd.DataFrame(found.values.T, found.labels, columns)
    return rows.assign(error=found.error)[~rows.index.duplicated()]


@dataclass(frozen=True)
class _Routes:
    truth: Distribution
    levels: Array
    draws: TrueDraws
    deadline: float

    def summarise(self, estimand: Estimand) -> Summaries:
        found = Summaries.joining([self._without_draws(estimand, x) for x in chunks(estimand.expr.size, 1, _BATCH)])
        if (own := np.flatnonzero((found.errors == _PENDING).any(axis=0))).size:
            rest = replace(estimand, labels=[estimand.labels[i] for i in own], expr=ex.take([estimand.expr], own))
            drawn, left = self.draws.summarise(rest, self.levels), found.errors[:, own] == _PENDING
            found.values[:, own] = np.where(left, drawn.values, found.values[:, own])
            found.errors[:, own] = np.where(left, drawn.errors, found.errors[:, own])
        return found

    def _without_draws(self, whole: Estimand, rows: slice) -> Summaries:
        """Each route fills in the figures that it can."""
        truth = self.truth
        expr = ex.take([whole.expr], np.arange(rows.start, rows.stop))
        found = Summaries.blank(whole.labels[rows], _PENDING)
        if expr.leaves <= truth.positions.keys() and (affine := coefficients(expr, truth.positions)):
            self._affine(found, *affine)
        elif truth.analytic and whole.expr.size <= _MOST_SOLVED:
            for i in range(expr.size):
                if margin := univariate_of(truth.analytic, scalar := ex.take([expr], np.array(i))):
                    self._univariate(found, i, margin, scalar)
        return found

    def _affine(self, found: Summaries, scalars: Array, matrix: Array, offset: Array) -> None:
        terms = np.count_nonzero(matrix, axis=1)
        found.values[:, terms == 0], found.errors[:, terms == 0] = offset[terms == 0], 0
        found.values[SD, terms == 0] = 0
        if (own := np.flatnonzero(terms == 1)).size:
            at = scalars[np.abs(matrix[own]).argmax(axis=1)]
            self._multiples(found, own, at, matrix[own].sum(axis=1), offset[own])
        has_sd = ~(matrix[:, ~np.isfinite(self.truth.sd[scalars])] != 0).any(axis=1)
        own = np.flatnonzero((terms > 1) & has_sd)
        if own.size and self.truth.analytic and time.monotonic() < self.deadline:
            used = (matrix[own] != 0).any(axis=0)
            with contextlib.suppress(BadInput, NoExactAnswer):  # too many covariances, or a CDF that fails its check
                self._combinations(found, own, scalars[used], matrix[own][:, used], offset[own])

    def _multiples(self, found: Summaries, own: Array, at: Array, slope: Array, offset: Array) -> None:
        truth = self.truth
        found.values[MOMENTS, own] = slope * truth.mean[at] + offset, np.abs(slope) * truth.sd[at]
        errors = np.abs(slope) * truth.errors[:, at] * np.maximum(truth.sd, DISCRETE_UNIT * truth.discrete)[at]
        if not truth.exact:  # a count that never moved has no error only because its other states were not seen
            errors[:, truth.discrete[at] & (errors[0] == 0)] = _PENDING
        found.errors[MOMENTS, own] = np.where(np.isfinite(found.values[MOMENTS, own]), errors, np.nan)
        if truth.analytic:
            levels = np.where(slope > 0, self.levels[:, None], 1 - self.levels[:, None])
            budget = Budget(0, max(self.deadline, time.monotonic() + _GRACE))
            with contextlib.suppress(OutOfTime), budget.enforced("finding quantiles"):
                self._quantiles(found, own, slope * truth.evaluate("quantile", levels, at) + offset)

    def _combinations(self, found: Summaries, own: Array, scalars: Array, matrix: Array, offset: Array) -> None:
        mean, sd = self.truth.project(scalars, matrix)
        found.values[MOMENTS, own] = mean + offset, np.nan_to_num(sd)
        found.errors[MOMENTS, own] = self.truth.error * np.nan_to_num(sd)
        if (sd > 0).all() and (block := self.truth.analytic.combinations(scalars, matrix)):
            levels = np.broadcast_to(self.levels[:, None], (len(self.levels), len(own)))
            self._quantiles(found, own, block.quantile(levels, np.arange(len(own))) + offset)

    def _quantiles(self, found: Summaries, own: Array, values: Array) -> None:
        """Those of an exact truth. Its error is in sds, for which the interval's width is a generous stand-in."""
        found.values[QUANTILES, own], found.errors[QUANTILES, own] = values, self.truth.error * np.ptp(values, axis=0)

    def _univariate(self, found: Summaries, i: int, margin: Univariate, scalar: Expr) -> None:
        measure = ExactMeasure(margin.solution)
        with contextlib.suppress(NoExactAnswer):
            if margin.discrete:
                self._quantiles(found, np.array([i]), np.array([[measure.quantile(scalar, x)] for x in self.levels]))
            elif scalar.kind == "f":
                grid = np.linspace(margin.knots[:-1], margin.knots[1:], _BETWEEN, endpoint=False).T.ravel()
                steps = np.diff(margin.at(scalar, np.union1d(grid, margin.breaks(scalar).clip(grid[0], grid[-1]))))
                if (steps >= 0).all() or (steps <= 0).all():
                    at = margin.evaluate("quantile", self.levels if steps.sum() > 0 else 1 - self.levels)
                    self._quantiles(found, np.array([i]), margin.at(scalar, at)[:, None])
        try:
            with Budget(0, self.deadline).enforced("finding moments"):
                found.values[MEAN, i] = mean = measure.expect(scalar)
                found.errors[MEAN, i] = self.truth.error * abs(mean)
                variance = mean * (1 - mean) if scalar.kind == "b" else measure.covariance(scalar, scalar)
                found.values[SD, i] = sd = math.sqrt(variance)
                found.errors[MOMENTS, i] = self.truth.error * (abs(mean) + sd)
        except MayBeInfinite:
            errors = found.errors[MOMENTS, i]
            errors[errors == _PENDING] = np.nan
        except NoExactAnswer:
            pass  # draws will serve
