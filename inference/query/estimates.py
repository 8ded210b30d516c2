"""A quantity's mean, sd and interval from a truth's draws, with standard errors, and without moments that it lacks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, chunks, how_many
from answerkey.inference.common.thresholds import HELD
from answerkey.inference.errors import BadInput
from answerkey.inference.montecarlo.replicates import REPLICATES, ReplicatedDraws
from answerkey.inference.montecarlo.tails import heavy_tailed
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.pool import room_for
from answerkey.inference.query.existence import orders_by_density, orders_by_growth, orders_of
from answerkey.inference.query.names import leaves_of
from answerkey.inference.query.quantities import Estimand
from answerkey.inference.solve.witness.sampled.claims import ZeroOnFailure

_RARE = 10  # effective draws, below which their spread says little of a state's share
_REACH = 12  # states on each side of a common one
_EACH, _IN_ALL = 64, 4096  # points for one rare state, and for all of them
DRAWS_ERROR = 0.004  # posterior sds: the error that sets how many draws are taken from an exact posterior
FIGURES = ("mean", "sd", "lower", "median", "upper")
MEAN, SD, MOMENTS, QUANTILES = 0, 1, slice(0, 2), slice(2, 5)
FEWEST_DRAWS = 2**12
MOST_NUMBERS = 3 * HELD  # in all the draws of a quantity, unless the fewest take more


@dataclass(frozen=True)
class RareStates:
    """The states of discrete variables that draws have all but missed, and what they could add to an error.

    A state with a probability of 1e-4 may be in no draw, and yet double the sd of something that it makes large. The
    draws' spread cannot show that. But if s is a common state of a scalar and s′ a rare one near it, the density gives

        E[f; s′] = E[f(s′, rest) · γ(s′, rest) / γ(s, rest); s].
    """

    points: Array  # (point, scalar)
    weights: Array  # which add up to the probability of the rare states
    ess: float  # of the truth's draws

    @classmethod
    def beside(cls, truth: Distribution, draws: Array, rng: np.random.Generator) -> "RareStates":
        """`draws` is (draw, scalar). A loaded truth has no density, so none are found."""
        least = _RARE * max(1, len(draws) / truth.ess)
        moves = []  # a scalar, a common state, and a rare one near it
        for scalar in np.flatnonzero(truth.discrete):
            states, counts = np.unique(draws[:, scalar], return_counts=True)
            common = states[counts >= least]
            rare = np.setdiff1d(np.add.outer(common, np.arange(-_REACH, _REACH + 1)), common)
            moves += [(scalar, common[np.abs(common - x).argmin()], x) for x in rare]
        if not moves or truth.natural is None:
            return cls(draws[:0], np.empty(0), truth.ess)
        each = how_many(len(moves), 1, _EACH, _IN_ALL)
        starts, points, shares = [], [], []
        for scalar, state, other in sorted(moves, key=lambda x: abs(x[2] - x[1]))[:_IN_ALL]:
            rows = np.flatnonzero(draws[:, scalar] == state)
            starts.append(draws[rng.choice(rows, each)])
            points.append(np.where(np.arange(truth.size) == scalar, other, starts[-1]))
            shares += [len(rows) / len(draws) / each] * each
        density = ZeroOnFailure.of(truth.natural)
        moved = np.vstack(points)
        weights = np.array(shares) * np.exp(density(moved) - density(np.vstack(starts)))
        return cls(moved[weights > 0], weights[weights > 0], truth.ess)

    def allowed_for(self, found: "Summaries", values: Array, kind: str, draws: int) -> "Summaries":
        """With larger errors for moments from so many draws, given the `values` at the points as (point, scalar).

        An event or a count that is the same in every draw may also differ, by one, in one more effective draw.
        """
        mean, sd = found.values[MOMENTS]
        shares = [(self.weights, np.nan_to_num(values - mean))]
        if kind != "f":
            shares.append((np.array([1 / min(draws, self.ess)]), np.ones((1, len(mean)))))
        errors = found.errors[MOMENTS]
        for weights, gaps in shares:
            errors = np.hypot(errors, [weights @ gaps, np.sqrt(sd**2 + weights @ gaps**2) - sd])
        return found.only_where(np.isfinite(errors), errors)  # the quantity may be infinite in such a state


@dataclass(frozen=True)
class Summaries:
    """A moment that does not exist, or may not, is NaN or infinite, and its error is NaN."""

    labels: list[str]
    values: Array  # (figure, scalar), in the order of FIGURES
    errors: Array  # of each value, in its own units: a standard error, or a rough bound on one that is exact

    @classmethod
    def joining(cls, parts: Sequence["Summaries"]) -> "Summaries":
        labels = [label for part in parts for label in part.labels]
        return cls(labels, np.hstack([x.values for x in parts]), np.hstack([x.errors for x in parts]))

    @classmethod
    def blank(cls, labels: list[str], error: float = np.nan) -> "Summaries":
        shape = len(FIGURES), len(labels)
        return cls(labels, np.full(shape, np.nan), np.full(shape, error))

    def only_where(self, exist: Array, errors: Array) -> "Summaries":
        """With only the moments that exist, and these errors for them."""
        values = np.vstack([np.where(exist, self.values[MOMENTS], np.nan), self.values[QUANTILES]])
        return Summaries(self.labels, values, np.vstack([np.where(exist, errors, np.nan), self.errors[QUANTILES]]))

    def __getitem__(self, figure: str) -> Array:
        return np.asarray(self.values[FIGURES.index(figure)])

    @property
    def error(self) -> Array:
        """Each scalar's largest."""
        return np.asarray(np.fmax.reduce(self.errors))

    @property
    def lacks_a_mean(self) -> bool:
        return not np.isfinite(self["mean"]).all()

    def table(self, *, median: bool) -> pd.DataFrame:
        """The error is of what the table shows. Any median comes last."""
        figures = [x for x in FIGURES if median or x != "median"]
        table = pd.DataFrame({x: self[x] for x in figures if x != "median"}, self.labels)
        table["error"] = np.fmax.reduce(self.errors[[FIGURES.index(x) for x in figures]])
        return table.assign(median=self["median"]) if median else table


def from_draws(labels: Sequence[str], draws: Array, levels: Array, orders: Array) -> Summaries:
    """`draws` is (draw, scalar), replicate after replicate. `orders` is how many moments each scalar may have."""
    orders, runs = np.broadcast_to(orders, len(labels)), chunks(len(labels), len(draws))
    return Summaries.joining([_from_draws(labels[run], draws[:, run], levels, orders[run]) for run in runs])


def _from_draws(labels: Sequence[str], draws: Array, levels: Array, orders: Array) -> Summaries:
    sample = ReplicatedDraws(draws, len(draws))
    moments, moment_errors = sample.moments()
    quantiles, quantile_errors = sample.quantiles(levels)
    gaps = np.abs(draws - moments[MEAN])
    exist = np.logical_and.accumulate([(orders >= power) & ~heavy_tailed(gaps**power) for power in (1, 2)])
    found = Summaries(list(labels), np.vstack([moments, quantiles]), np.vstack([moment_errors, quantile_errors]))
    return found.only_where(exist, moment_errors)


@dataclass(frozen=True)
class TrueDraws:
    """A truth's draws in independent replicates: its pool, or fresh ones if it is exact. They are made when needed."""

    truth: Distribution
    seed: int = 1
    error: float = DRAWS_ERROR  # in sds, which sets how many fresh draws are made

    @cached_property
    def replicated(self) -> ReplicatedDraws:
        count = REPLICATES * room_for(self.truth.size, self.error)
        return self.truth.replicated(count, np.random.default_rng(self.seed), whole_pool=True)

    @cached_property
    def leaves(self) -> dict[str, Array]:
        return leaves_of(self.truth, self.replicated.values)

    @cached_property
    def rare(self) -> RareStates:
        return RareStates.beside(self.truth, self.replicated.values, np.random.default_rng(self.seed))

    def summarise(self, estimand: Estimand, levels: Array) -> Summaries:
        """A large quantity takes only some of each replicate's draws."""
        rows = np.arange(len(next(iter(self.leaves.values())))).reshape(REPLICATES, -1)
        most = max(MOST_NUMBERS / estimand.expr.size, FEWEST_DRAWS)
        leaves = {name: x[rows[:, :: math.ceil(rows.size / most)].ravel()] for name, x in self.leaves.items()}
        values = estimand.at(leaves)
        if np.isnan(values).any():
            raise BadInput(f"{estimand.text} is undefined for some values that the posterior allows.")
        known = orders_of(self.truth, estimand.expr.leaves)
        orders = np.minimum(
            orders_by_growth(estimand.at, leaves, known), orders_by_density(self.truth.graph, estimand.expr, leaves)
        )
        found, rare = from_draws(estimand.labels, values, levels, orders), self.rare
        in_rare = estimand.at(self.truth.variables(rare.points)) if len(rare.points) else values[:0]
        return rare.allowed_for(found, in_rare, estimand.expr.kind, len(values))
