"""Probabilities, moments and quantiles of expressions under an exact posterior, without sampling.

There are three routes, of which the cheapest that applies is taken.

1. The expectation of a linear or quadratic expression follows from the posterior's means and covariances.
2. An event on one scalar, or on one Gaussian combination, follows from its marginal CDF: see `univariate`.
3. Anything else is a ratio of normalising constants. With Z[g] the integral of g(θ) times the unnormalised posterior,
   E f = (Z[f⁺] − Z[f⁻]) / Z[1], where f⁺ and f⁻ are the positive and negative parts of f. Each Z is found by solving
   the model again with log g as one more factor, so it passes all the solver's checks, that of heavy tails included.
   For a probability, g is the event's indicator, and the model so solved is the posterior given that event.
"""

import math
from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import optimize

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import (
    BadInput,
    ImpossibleData,
    InvalidPosterior,
    NoExactAnswer,
    NothingFound,
    TooMuchWork,
    Unsettled,
)
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.failures import excuse
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.phrases import CLOSED_FORM
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.query.existence import Infinite, MayBeInfinite, beyond_draws
from answerkey.inference.query.monte_carlo import require_defined
from answerkey.inference.query.univariate import univariate_of
from answerkey.inference.solve.exact import solve_graph
from answerkey.inference.solve.witness.density import POINTS, DensityCheck

# A difference of CDFs has an absolute error, so a small one has few correct digits. It is used above _TRUSTED times
# the solution's error, with that threshold kept within _SMALL. Any smaller probability is a ratio of normalisers.
_TRUSTED, _SMALL = 1e5, (1e-9, 1e-4)
_USABLE = 100  # where that ratio is out of reach, the difference still serves above so many errors: it has two digits
_PERTURBATION = 1e-9  # relative: a move that rounding does not hide, and that changes no probability
_CONSTANT = 1e-7  # a combination whose sd is below this share of its scalars' sds is constant but for rounding
_FAR, _FAR_SQUARE = 1e6, 1e13  # a function that is below the second at ± the first grows no faster than a square
_TRIAL_DRAWS = 2000  # used to bracket a quantile, and to see where a function is positive or undefined


class Impossible(BadInput):
    """A condition has probability zero."""


def vouch_for(solution: Solution, names: Set[str]) -> None:
    """Have the witness check how the Deterministics among these names are read, which a solve does not need."""
    if derived := names & solution.graph.deterministics.keys():
        assert solution.natural is not None  # it is a whole answer
        roots = [solution.graph.over_leaves(solution.natural.deterministic(name)) for name in sorted(derived)]
        excuse(solution.graph, roots, solution.draw)
        DensityCheck(solution.graph, derived).vouch(solution.draw(POINTS, np.random.default_rng(0)), likely=False)


@dataclass(frozen=True)
class ExactMeasure:
    """An exact posterior, to be queried. Expressions are over the variables themselves, not their transforms."""

    solution: Solution
    solve_prior: Callable[[], Solution] | None = None  # solves the same model without its data

    def _times(self, log_factor: Expr) -> Solution | None:
        """The posterior times a factor, or None if that is proved to be zero. Raises NothingFound without a proof."""
        try:
            graph = self.solution.graph
            return solve_graph(graph.with_factor(graph.over_leaves(log_factor)))
        except ImpossibleData:
            return None
        except InvalidPosterior as error:
            raise Infinite("This expectation does not exist: the posterior's tails are too heavy for it.") from error

    def _normaliser_ratio(self, log_factor: Expr) -> float:
        """The posterior expectation of the factor."""
        other = self._times(log_factor)
        return math.exp(other.log_normaliser - self.solution.log_normaliser) if other else 0.0

    def _almost_surely(self, x: Expr) -> Expr | None:
        """Rewrite a test of equality so that it is false where it holds only on a set of measure zero."""
        if x.op not in ("eq", "neq"):
            return None
        found = coefficients(apply("sub", *x.args, kind="f"), self.solution.positions)
        if found and np.abs(found[1][:, ~self.solution.discrete[found[0]]]).sum(axis=1).all() and self._varies(found):
            return ex.constant(np.full(x.shape, x.op == "neq"))
        latents = self.solution.graph.latents
        if all(latents[name].discrete for name in x.leaves):
            return None
        # Otherwise equality has mass only where it also holds nearby, as on the flat part of max(x, 0).
        equal = apply("eq", *x.args)
        rng = np.random.default_rng(0)
        steps = {n: 1 + _PERTURBATION * rng.uniform(1, 2, y.value.shape) for n, y in latents.items() if not y.discrete}
        steps = {n: step for n, step in steps.items() if latents[n].leaf.size == latents[n].value.size}

        def perturbed(part: Expr) -> Expr | None:
            moves = part.op == "leaf" and part.detail in steps
            return apply("mul", apply("add", part, _PERTURBATION), ex.constant(steps[part.detail])) if moves else None

        equal = apply("and", equal, ex.substitute(equal, perturbed))
        return equal if x.op == "eq" else apply("invert", equal)

    def _varies(self, found: tuple[Array, Array, Array]) -> bool:
        """Whether a combination can vary at all, as the sum of a simplex cannot."""
        if len(found[0]) == 1:
            return True
        sds = np.nan_to_num(self.solution.project(*found[:2])[1], nan=1)
        return not (sds < _CONSTANT * self.solution.sd[found[0]].min()).any()

    def given(self, event: Expr) -> "ExactMeasure":
        try:
            found = self._times(apply("switch", ex.substitute(event, self._almost_surely), 0.0, -np.inf))
        except NothingFound:
            found = None
        if found is None:
            raise Impossible
        return ExactMeasure(replace(found, prior_mass=self.solution.prior_mass))

    @cached_property
    def prior(self) -> "ExactMeasure":
        assert self.solve_prior is not None
        return ExactMeasure(self.solve_prior())

    def log_evidence(self) -> float:
        mass = self.solution.prior_mass
        if fault := mass.fault_in(self.solution.graph):
            raise BadInput(f"The model has no evidence: {fault}.")
        if mass.log is None:
            raise NoExactAnswer(mass.doubt)
        return self.solution.log_normaliser - mass.log

    @property
    def _least_trusted(self) -> float:
        return float(np.clip(_TRUSTED * self.solution.error, *_SMALL))

    def probability(self, event: Expr) -> float:
        event = ex.substitute(event, self._almost_surely)
        if not event.leaves:
            return float(event.detail)
        margin = univariate_of(self.solution, event)
        from_cdf = margin.probability(event) if margin else 0.0
        if from_cdf > self._least_trusted:
            return from_cdf
        usable = from_cdf > _USABLE * self.solution.error
        try:
            solved = min(1.0, self._normaliser_ratio(apply("switch", event, 0.0, -np.inf)))
        except NothingFound:  # the search can miss a very short interval, whose ends the marginal still finds
            if margin:
                return margin.expect(event)
            raise
        except NoExactAnswer:
            if usable:
                return from_cdf
            raise
        return margin.expect(event) if margin and usable and solved < from_cdf * (1 - 1 / _USABLE) else solved

    def quantile(self, x: Expr, level: float) -> float:
        """The least value at which the CDF reaches the level. In general, by Brent's method in a bracket from draws."""
        margin = univariate_of(self.solution, x)
        if margin and margin.discrete:
            states, masses = margin.table()
            lowered = max(level - self.solution.error, 0)  # a CDF that equals the level may be computed just below it
            return float(
                np.quantile(require_defined(margin.at(x, states)), lowered, weights=masses, method="inverted_cdf")
            )
        if margin and coefficients(x, self.solution.positions):
            slope, _ = margin.slope_and_offset(x)
            return float(margin.at(x, margin.evaluate("quantile", np.array([level if slope > 0 else 1 - level])))[0])
        values = np.unique(drawn := self._draws(x))
        if len(values) < len(drawn):  # it has point masses, and the quantile may be one of them
            guess = float(np.quantile(drawn, level, method="inverted_cdf"))
            for value in values[np.argsort(np.abs(values - guess))[:3]].tolist():
                if self.probability(apply("lt", x, value)) < level <= self.probability(apply("le", x, value)):
                    return float(value)
        reach = 5 * math.sqrt(level * (1 - level) / len(drawn))  # five standard errors of the empirical CDF
        low, high = np.quantile(drawn, np.clip([level - reach, level + reach], 0, 1))

        @cache
        def gap(value: float) -> float:
            return self.probability(apply("le", x, value)) - level

        if not gap(low) < 0 <= gap(high):
            raise NoExactAnswer("This quantile lies too far out in a tail to be found, for anything but a linear form.")
        return float(optimize.brentq(gap, low, high, xtol=_PERTURBATION * (high - low)))

    def _draws(self, x: Expr) -> Array:
        leaves = self.solution.draw(_TRIAL_DRAWS, np.random.default_rng(0))
        return require_defined(Program([self.solution.graph.over_leaves(x)]).over(leaves, _TRIAL_DRAWS)[0])

    def _moments(self, x: Expr) -> tuple[Array, Array] | None:
        """The mean and variance of each element of an affine expression."""
        found = coefficients(x, self.solution.positions)
        if found is None or not len(found[0]):
            return found and (found[2], 0 * found[2])
        scalars, matrix, offset = found
        if (np.count_nonzero(matrix, axis=1) <= 1).all():
            mean, variance = (
                np.where(matrix != 0, y, 0).sum(axis=1)
                for y in (matrix * self.solution.mean[scalars], (matrix * self.solution.sd[scalars]) ** 2)
            )
            return mean + offset, variance
        mean, sd = self.solution.project(scalars, matrix)
        return mean + offset, sd**2

    def _from_moments(self, x: Expr) -> Array | None:
        """The elements' expectations, if they follow from means and covariances."""
        if x.kind == "b" and x.size == 1:
            return np.full(x.shape, self.probability(ex.reshape(x, ())))
        if moments := self._moments(x):
            return moments[0].reshape(x.shape)
        if x.op == "sqr" and (moments := self._moments(x.args[0])):
            return np.reshape(moments[0] ** 2 + moments[1], x.shape)
        varying = [arg for arg in x.args if arg.leaves]
        if x.op == "mul" and len(varying) == 2:
            if self.solution.independent(*(arg.leaves for arg in x.args)) and x.size == 1:
                return np.full(x.shape, math.prod(self.expect(ex.reshape(arg, ())) for arg in x.args))
            factors = [ex.broadcast(arg, x.shape) for arg in x.args]
            a, b = map(self._moments, factors)
            return a and b and (a[0] * b[0] + self._covariances(*factors)).reshape(x.shape)
        linear = x.op in ("add", "sub", "neg", "sum", "reshape", "take", "mul") or (
            x.op == "truediv" and not x.args[1].leaves
        )
        if linear or (x.op == "cast" and x.args[0].kind != "f" and x.kind != "b"):
            parts = [self._from_moments(arg) for arg in x.args]
            parts = [
                np.full(arg.shape, self._from_normalisers(arg)) if part is None and arg.size == 1 else part
                for arg, part in zip(x.args, parts)
            ]
            if all(part is not None for part in parts):
                return np.asarray(ex.make(x.op, [ex.constant(part) for part in parts], x.shape, "f", x.detail).detail)
        return None

    def _covariances(self, a: Expr, b: Expr) -> Array:
        """Of two affine expressions, by the polarisation identity: cov(a, b) = (var(a + b) − var(a − b)) / 4.

        Each is first divided by its sd, so that the larger does not swamp the smaller.
        """
        units = [np.sqrt(found[1]).reshape(x.shape) for x in (a, b) if (found := self._moments(x))]
        a, b = (apply("truediv", x, ex.constant(np.where(unit > 0, unit, 1))) for x, unit in zip((a, b), units))
        plus, minus = (found[1] for op in ("add", "sub") if (found := self._moments(apply(op, a, b))))
        return np.asarray(np.ravel((plus - minus) / 4) * np.ravel(units[0] * units[1]))

    @cached_property
    def _variables(self) -> dict[str, Array]:
        return self.solution.variables(self.solution.flat_draws(_TRIAL_DRAWS, np.random.default_rng(0)))

    def expect(self, x: Expr) -> float:
        # A free variable's own moments were checked when it was solved.
        unchecked = x.kind != "b" and coefficients(x, self.solution.positions) is None
        if unchecked and np.isinf(beyond_draws(self.solution.graph, x, self._variables)[0]).any():
            raise Infinite("This expectation does not exist, or is beyond any float: a tail or a pole makes it so.")
        value = self._from_moments(x)
        return self._from_normalisers(x) if value is None else float(np.ravel(value)[0])

    def _from_normalisers(self, x: Expr) -> float:
        """E(x) as a ratio of normalising constants. Solving for those also shows whether it is finite."""
        x = ex.reshape(x, ())
        margin = univariate_of(self.solution, x)
        mild = margin is not None and np.abs(margin.at(x, np.array([-1, 1]) * _FAR)).max() < _FAR_SQUARE
        if margin and margin.discrete and mild and abs(value := margin.expect(x)) > self._least_trusted:
            return value
        drawn = self._draws(x)
        try:
            above, below = self._positive_part(x, drawn), self._positive_part(apply("neg", x), -drawn)
        except Infinite:
            raise
        except NoExactAnswer:
            if margin is None or margin.discrete or margin.has_pole(x):
                raise
            # A factor on one element takes a whole vector out of closed form. That element's marginal serves instead,
            # if it has a variance, and either it is in closed form or the function grows no faster than a square.
            closed = self.solution.method == CLOSED_FORM
            if not ((closed or mild) and np.isfinite(self.solution.sd[margin.scalars]).all()):
                raise
            return margin.expect(x)
        return above - below

    def _positive_part(self, x: Expr, drawn: Array) -> float:
        """E(max(x, 0)), where `drawn` holds some draws of x."""
        try:
            return self._normaliser_ratio(apply("switch", apply("gt", x, 0), apply("log", x), -np.inf))
        except NothingFound:
            if (drawn > 0).any():
                raise
            return 0.0
        except TooMuchWork:
            raise
        except Unsettled as refusal:
            raise MayBeInfinite(f"The expectation may not exist. {refusal}") from refusal

    def covariance(self, a: Expr, b: Expr) -> float:
        first, second = self._moments(a), self._moments(b)
        if first and second:
            return float(first[1][0] if a is b else self._covariances(a, b)[0])
        centred = {x: apply("sub", x, self.expect(x), kind="f") for x in {a, b}}
        return self.expect(apply("mul", centred[a], centred[b]))
