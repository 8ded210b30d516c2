"""Stratified quadrature: a separate rule in each discrete state s, combined by p(y) = Σₛ ∫ p(x, s, y) dx.

It serves where the support of x depends on s, or where the conditional posteriors of x lie far apart. A state in which
no point of positive density is found is left out only if it is proved to have none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import elementwise

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.errors import NothingFound, TooMuchWork, Unsettled, listing
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.integral import Nodes, ScalarDistribution
from answerkey.inference.posterior.laws import Law
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.possible import is_empty
from answerkey.inference.solve.rungs.exact.quadrature.joint import JointQuadrature, doubling_error
from answerkey.inference.solve.rungs.exact.quadrature.rules import search

_UNDERFLOW = 300.0  # nats below the best state at which one cannot matter to any moment that a float holds
_ROOT = 1e-13  # of a CDF, at a quantile
_LEAST_SHARE = 1e-10  # a state's share of the mass that cannot change a CDF


class Strata:
    """The states' quadratures as one `Integral`, weighted by their posterior probabilities, `shares`."""

    method, largest_error = JointQuadrature.method, JointQuadrature.largest_error

    def __init__(self, given: Conditional) -> None:
        states = given.possible_states().tolist()
        if len(states) > thresholds.STRATA[given.dims]:
            raise TooMuchWork(
                f"Quadrature over {listing(given.continuous)} is needed in each of {len(states):,} states of "
                f"{listing(given.listed)}, and the limit is {thresholds.STRATA[given.dims]:,}. Give them fewer states."
            )
        self.given, searches, unfound = given, {}, []
        for state in states:
            try:
                searches[state] = search(given.in_state(state))
            except NothingFound:
                unfound.append(given.in_state(state))
        if not searches:
            raise NothingFound(f"No value of {listing(given.scalars)} was found at which the density is positive.")
        for alone in unfound:
            if not is_empty(alone):
                values = alone.values(np.zeros((1, given.dims)), np.zeros(1, int))
                where = listing(f"{name} = {np.squeeze(values[name]).tolist()}" for name in given.listed)
                raise Unsettled(
                    f"Where {where}, no value of {listing(given.continuous)} was found at which the density is "
                    "positive, but that state is not proved impossible. Rule it out in its prior, or give the "
                    "variables bounds that match their support."
                )
        best = max(found.modes[0].log_mass for found in searches.values())
        searches = {state: x for state, x in searches.items() if x.modes[0].log_mass > best - _UNDERFLOW}
        self.parts = {state: JointQuadrature(x) for state, x in searches.items()}
        parts = list(self.parts.values())
        masses = np.array([part.log_normaliser for part in parts])
        self.log_normaliser = float(log_sum(masses))
        self.shares = np.exp(masses - self.log_normaliser)
        self.error = max(part.error for part in parts)
        self.exists = np.all([part.exists for part in parts], axis=0)
        self.draw_cost = max(part.draw_cost for part in parts)
        self.nodes = Nodes(
            np.concatenate([part.nodes.points for part in parts]),
            np.concatenate([part.nodes.states + state for state, part in self.parts.items()]),
            np.hstack([part.nodes.rows * share for part, share in zip(parts, self.shares)]),
            doubling_error,
        )

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        counts = rng.multinomial(count, self.shares / self.shares.sum())
        points = np.concatenate([part.draw(n, rng)[0] for part, n in zip(self.parts.values(), counts) if n])
        order = rng.permutation(count)
        return points[order], np.repeat(list(self.parts), counts)[order]

    def _mix(self, find: Callable[[JointQuadrature], ScalarDistribution]) -> ScalarDistribution:
        used = self.shares > _LEAST_SHARE
        return _FiniteMixture([find(part) for part, own in zip(self.parts.values(), used) if own], self.shares[used])

    def marginal(self, name: str, element: int) -> ScalarDistribution:
        return self._mix(lambda part: part.marginal(name, element))

    def integrate_law(self, law: Callable[[Solved], Law]) -> ScalarDistribution:
        return self._mix(lambda part: part.integrate_law(law))

    def modes(self) -> list[tuple[Array, int, float]]:
        """Of the joint posterior, so each state has its own."""
        found = [
            (point, state, mass * share)
            for (state, part), share in zip(self.parts.items(), self.shares)
            if share > _LEAST_SHARE
            for point, _, mass in part.modes()
        ]
        return sorted(found, key=lambda mode: -mode[2])

    def describe(self) -> list[str]:
        given = self.given
        return [
            f"In each of them, {listing(given.continuous)} is integrated by itself, in {given.dims} "
            f"dimension{'s' * (given.dims > 1)}."
        ]


@dataclass(frozen=True)
class _FiniteMixture:
    parts: Sequence[ScalarDistribution]
    shares: Array

    def cdf(self, x: Array) -> Array:
        return np.asarray(self.shares @ [part.cdf(x) for part in self.parts] / self.shares.sum())

    def pdf(self, x: Array) -> Array:
        return np.asarray(self.shares @ [part.pdf(x) for part in self.parts] / self.shares.sum())

    def quantile(self, levels: Array) -> Array:
        """By root finding on the CDF. A mixture's quantile lies within the range of its components' quantiles."""
        own = np.array([part.quantile(levels) for part in self.parts])
        low, high = own.min(axis=0), own.max(axis=0)
        found = elementwise.find_root(
            lambda x, level: self.cdf(x) - level, (low, high), args=(levels,), tolerances={"fatol": _ROOT}
        ).x
        return np.where(np.isfinite(found), found, np.where(self.cdf(low) >= levels, low, high))
