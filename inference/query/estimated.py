"""Answer a query from a reference's draws, with the spread of their replicates as its error."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from arviz_stats.base import array_stats

from answerkey.inference.common.arrays import TINY, Array
from answerkey.inference.common.errors import BadInput, NoExactAnswer
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.pool import REPLICATES, Pooled, room_for
from answerkey.inference.query.sampled import Sampled, Unanswerable

_ERROR = 0.004  # sds, for which an exact answer's draws are counted
_FEWEST = 100  # independent draws that must meet a condition, or lie beyond a quantile
_HEAVY_K = 0.5  # Pareto's k from which a mean has no standard error
_LEADING = 0.1  # the share of a sum of squares that one draw must hold for a tail to be looked at
_PROBES, _FAR = 256, 1e8  # draws whose heavy-tailed scalars are moved out by this factor, and then by it again
_SLACK = 0.1  # in the power at which a function grows out there; a logarithm seems to grow at 0.04


@dataclass(frozen=True)
class _Guarded(Sampled):
    """Refuses what rests on too few draws."""

    worth: float = np.inf
    orders: Mapping[str, Array] = field(default_factory=dict)  # how many moments of each scalar exist, up to two
    conditions: tuple[Expr, ...] = ()

    def given(self, event: Expr) -> Sampled:
        (kept,) = self._values(event)
        if kept.mean() * self.worth < _FEWEST:
            raise NoExactAnswer("The condition is too rare among the reference's draws. Ask for a smaller error.")
        leaves = {name: x[kept] for name, x in self.leaves.items()}
        return _Guarded(leaves, None, kept.mean() * self.worth, self.orders, (*self.conditions, event))

    def _outgrows(self, x: Expr, order: int) -> bool:
        """Whether x grows faster than the highest moment of some scalar, in a tail that the draws need not show."""
        rng, some = np.random.default_rng(0), {name: own[:_PROBES] for name, own in self.leaves.items()}
        moved = {n: (own == order) & (rng.random(some[n].shape) < 0.5) for n, own in self.orders.items()}
        if not any(moved[name].any() for name in x.leaves):
            return False
        near, far = (
            Sampled(
                {n: np.where(moved[n], own * factor, own) if moved[n].any() else own for n, own in some.items()}
            )._values(x, *self.conditions)
            for factor in (_FAR, _FAR**2)
        )
        grows = np.abs(far[0] * 1.0) >= _FAR ** (order + _SLACK) * (np.abs(near[0] * 1.0) + TINY)
        return bool(np.all([grows, *near[1:], *far[1:]], axis=0).any())

    def expect(self, x: Expr) -> float:
        values = self._values(x)[0].astype(float)
        if np.isnan(values).any():
            raise BadInput("The function in this query is undefined for some values that the posterior allows.")
        if self._outgrows(x, 0) or self._outgrows(x, 1):
            raise NoExactAnswer("This expectation may not exist: it needs a moment that the posterior does not have.")
        sizes = np.unique(np.abs(values - np.median(values)))
        if not np.isfinite(sizes[-1]) or (
            len(sizes) > _FEWEST
            and sizes[-1] ** 2 > _LEADING * np.square(sizes).sum()
            and array_stats.pareto_khat(sizes[None], r_eff=1.0, tail="right") > _HEAVY_K
        ):
            raise NoExactAnswer("This expectation rests on a few draws far out in a tail, and may not exist.")
        return float(values.mean())

    def covariance(self, a: Expr, b: Expr) -> float:
        return self.expect(apply("mul", *(apply("sub", x, self.expect(x), kind="f") for x in (a, b))))

    def quantile(self, x: Expr, level: float) -> float:
        if min(level, 1 - level) * self.worth < _FEWEST / 10:
            raise NoExactAnswer("This quantile lies beyond the reference's draws. Ask for a smaller error.")
        return super().quantile(x, level)


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    is_event: bool


def estimate(solution: Distribution, ask: Callable[[Sampled], tuple[float, bool]]) -> Estimate:
    """`ask` gives the value, and whether it is an event's probability. The error is by leaving out each replicate."""
    if isinstance(solution, Pooled):
        flat, worth = solution.values, solution.worth
    else:
        worth = REPLICATES * room_for(solution.size, _ERROR)
        flat = solution.flat_draws(worth, np.random.default_rng(1))
    variables, evidence = solution.variables(flat), solution.log_evidence
    # Moved by this much either way in turn, the evidence shows its own error among the replicates.
    nudge = np.hypot(solution.log_normaliser_error or 0, solution.prior_mass.error) / np.sqrt(REPLICATES - 1)
    orders = solution.variables(np.isfinite([solution.mean, solution.sd]).sum(axis=0)[None])
    try:
        value, is_event = ask(_Guarded(variables, evidence, worth, orders))
        others = [
            ask(Sampled(_without(variables, i), None if evidence is None else evidence + nudge * (-1) ** i))[0]
            for i in range(REPLICATES)
        ]
    except Unanswerable:
        raise NoExactAnswer(
            f"Draws cannot answer this query, and it is beyond exact reach: a reference by {solution.method} gives "
            "probabilities, moments, quantiles and, if it has one, the evidence."
        ) from None
    error = float(np.std(others) * np.sqrt(REPLICATES - 1))
    # An event that no draw meets, or that all do, has no spread to show.
    return Estimate(value, max(error, 1 / worth) if is_event else error, is_event)


def _without(variables: Mapping[str, Array], replicate: int) -> dict[str, Array]:
    each = len(next(iter(variables.values()))) // REPLICATES
    return {
        name: np.delete(x, slice(replicate * each, (replicate + 1) * each), axis=0) for name, x in variables.items()
    }
