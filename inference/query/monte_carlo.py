"""Monte Carlo answers to a query, with a standard error by the grouped (delete-a-block) jackknife.

The empirical measure of n draws puts mass 1/n on each, and to condition on an event is to keep the draws that lie in
it. Its methods are those of `exact.ExactMeasure`, so a query can take either.

Leaving out whole replicates allows for dependence within one, and needs no formula for each kind of query.
The error means nothing where the answer rests on a few draws, or on a moment that does
not exist, so those cases are refused.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from answerkey.inference.common.arrays import Array, rows_of
from answerkey.inference.common.thresholds import CONDITION_ESS, QUANTILE_ESS
from answerkey.inference.errors import BadInput, NoExactAnswer
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.program import Program
from answerkey.inference.montecarlo.replicates import REPLICATES, jackknife_error
from answerkey.inference.montecarlo.tails import heavy_tailed
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.query.estimates import TrueDraws
from answerkey.inference.query.existence import MayBeInfinite, orders_by_density, orders_by_growth, orders_of
from answerkey.inference.query.language import both
from answerkey.inference.query.names import leaves_of

DRAWN = "independent draws"


class Unanswerable(Exception):
    """Draws from the posterior cannot answer this."""


def require_defined(values: Array) -> Array:
    """A function's values, as floats. Raises BadInput if any is NaN."""
    if np.isnan(values).any():
        raise BadInput("The function in this query is undefined for some values that the posterior allows.")
    return values.astype(float)


@dataclass(frozen=True)
class EmpiricalMeasure:
    leaves: Mapping[str, Array]  # each variable's draws, along the first axis
    estimated_evidence: float | None = None  # as a log, if the method that made the draws gives one
    weights: Array | None = None  # equal by default

    def values(self, *exprs: Expr) -> list[Array]:
        return Program(exprs).over(self.leaves, len(next(iter(self.leaves.values()))))

    def given(self, event: Expr) -> "EmpiricalMeasure":
        (kept,) = self.values(event)
        if not kept.any():
            raise Unanswerable
        return EmpiricalMeasure(
            {name: x[kept] for name, x in self.leaves.items()},
            weights=self.weights if self.weights is None else self.weights[kept],
        )

    def log_evidence(self) -> float:
        if self.estimated_evidence is None:
            raise Unanswerable
        return self.estimated_evidence

    def expect(self, x: Expr) -> float:
        return float(np.average(self.values(x)[0], weights=self.weights))

    probability = expect

    def covariance(self, a: Expr, b: Expr) -> float:
        return float(np.cov(self.values(a, b), aweights=self.weights)[0, 1])

    def quantile(self, x: Expr, level: float) -> float:
        return float(np.quantile(self.values(x)[0].astype(float), level, weights=self.weights, method="inverted_cdf"))


@dataclass(frozen=True)
class _CheckedMeasure(EmpiricalMeasure):
    """An empirical measure that refuses an answer which rests on too few draws, or on a heavy tail."""

    _: KW_ONLY
    truth: Distribution
    ess: float  # the effective sample size of all the draws
    conditions: tuple[Expr, ...] = ()

    def given(self, event: Expr) -> EmpiricalMeasure:
        (kept,) = self.values(event)
        if kept.mean() * self.ess < CONDITION_ESS:
            raise NoExactAnswer("The condition is too rare among the reference's draws. Ask for a smaller error.")
        leaves = {name: x[kept] for name, x in self.leaves.items()}
        return _CheckedMeasure(
            leaves, truth=self.truth, ess=kept.mean() * self.ess, conditions=(*self.conditions, event)
        )

    def log_evidence(self) -> float:
        if fault := self.truth.evidence_fault:
            raise BadInput(f"The model has no evidence: {fault}.")
        return super().log_evidence()

    def _where_given(self, x: Expr, leaves: Mapping[str, Array]) -> Array:
        values, *conditions = EmpiricalMeasure(leaves).values(x, *self.conditions)
        return np.where(np.all(conditions, axis=0), values, 0)

    def expect(self, x: Expr) -> float:
        values = require_defined(self.values(x)[0])
        if not orders_by_growth(partial(self._where_given, x), self.leaves, orders_of(self.truth, x.leaves)):
            raise MayBeInfinite("This expectation may not exist: it needs a moment that the posterior does not have.")
        if heavy_tailed(np.unique(np.abs(values - np.median(values)))[:, None])[0]:
            raise MayBeInfinite("This expectation rests on a few draws far out in a tail, and may not exist.")
        graph = self.truth.graph
        if graph and self.conditions:
            graph = graph.with_factor(graph.over_leaves(apply("switch", both(self.conditions), 0.0, -np.inf)))
        if not orders_by_density(graph, x, self.leaves)[0]:
            raise MayBeInfinite("This expectation may not exist: most of it lies beyond the draws, or beside a pole.")
        return float(values.mean())

    def covariance(self, a: Expr, b: Expr) -> float:
        return self.expect(apply("mul", *(apply("sub", x, self.expect(x), kind="f") for x in (a, b))))

    def quantile(self, x: Expr, level: float) -> float:
        if min(level, 1 - level) * self.ess < QUANTILE_ESS:
            raise NoExactAnswer("This quantile lies beyond the reference's draws. Ask for a smaller error.")
        return super().quantile(x, level)


def estimate(
    solution: Distribution, ask: Callable[[EmpiricalMeasure], tuple[float, bool]], seed: int
) -> tuple[float, float, bool]:
    """The answer, its standard error, and whether it is an event's probability. `ask` gives the first and the last."""
    draws = TrueDraws(solution, seed)
    flat, ess, leaves, evidence = draws.replicated.values, draws.replicated.ess, draws.leaves, solution.log_evidence
    # The log evidence does not come from these draws. Shifting it by this much, up and down in turn, makes the
    # jackknife reproduce its own standard error.
    shifts = itertools.cycle(np.array([1, -1]) * solution.log_evidence_error / np.sqrt(REPLICATES - 1))

    def from_rows(rows: Array) -> float:
        return ask(EmpiricalMeasure(rows_of(leaves, rows), None if evidence is None else evidence + next(shifts)))[0]

    try:
        value, is_event = ask(_CheckedMeasure(leaves, evidence, truth=solution, ess=ess))
        error = float(jackknife_error(from_rows, len(flat)))
        if len((rare := draws.rare).weights):  # no spread of the draws can show a state that they lack
            weights = np.append(np.full(len(flat), 1 / len(flat)), rare.weights)
            with_rare = ask(EmpiricalMeasure(leaves_of(solution, np.vstack([flat, rare.points])), evidence, weights))[0]
            error = float(np.fmax(error, np.hypot(error, with_rare - value)))
    except Unanswerable:
        raise NoExactAnswer(
            f"Draws cannot answer this query, and it is beyond exact reach: a reference by {solution.method} gives "
            "probabilities, moments, quantiles and, if it has one, the evidence."
        ) from None
    # The jackknife gives zero for an event that no draw meets, or that all do, so allow for one effective draw.
    return value, max(error, 1 / ess) if is_event else error, is_event
