"""Probabilities, moments and quantiles of expressions, under an exact posterior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import optimize

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import (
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
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import CLOSED_FORM
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.query.line import line_of
from answerkey.inference.solve.solver import EXACT

_TRUSTED = 1e5  # times the solution's error: a smaller probability has too few digits, so it is solved for by itself
_SMALL = (1e-9, 1e-4)  # the least and the most that this threshold may be
_USABLE = 100  # times the error, from which it is still given where that fails
_NUDGE = 1e-9  # relative: a move that rounding does not hide, and that changes no probability
_FIXED = 1e-7  # of its scalars' sds, below which a combination is constant but for rounding
_TAME = (1e6, 1e13)  # a function that is below the second at the first grows no faster than a square
_TRIAL_DRAWS = 2000


class Impossible(BadInput):
    """A condition has probability zero."""


class Infinite(NoExactAnswer):
    """An expectation does not exist."""


class Doubtful(NoExactAnswer):
    """The integral behind an expectation did not settle. It may be infinite, which draws would not show."""


@dataclass(frozen=True)
class Exact:
    """Expressions are over the variables themselves. Anything but a moment or a marginal takes another solve."""

    solution: Solution
    forget: Callable[[], Solution] | None = None  # solves the same model without its data

    def _over_leaves(self, x: Expr) -> Expr:
        latents = self.solution.graph.latents
        return ex.substitute(x, lambda part: latents[part.detail].value if part.op == "leaf" else None)

    def _weighted(self, log_factor: Expr) -> Solution | None:
        """The posterior times a factor, or None if that is proved to be zero. Raises NothingFound without a proof."""
        try:
            return EXACT.solve(self.solution.graph.with_factor(self._over_leaves(log_factor)))
        except ImpossibleData:
            return None
        except InvalidPosterior as error:
            raise Infinite("This expectation does not exist: the posterior's tails are too heavy for it.") from error

    def _share(self, other: Solution | None) -> float:
        return math.exp(other.log_normaliser - self.solution.log_normaliser) if other else 0.0

    def _settled(self, x: Expr) -> Expr | None:
        """A continuous quantity equals a given number with probability zero."""
        if x.op not in ("eq", "neq"):
            return None
        found = coefficients(apply("sub", *x.args, kind="f"), self.solution.positions)
        if found and np.abs(found[1][:, ~self.solution.discrete[found[0]]]).sum(axis=1).all() and self._free(found):
            return ex.constant(np.full(x.shape, x.op == "neq"))
        latents = self.solution.graph.latents
        if all(latents[name].discrete for name in x.leaves):
            return None
        # Otherwise equality has mass only where it also holds nearby, as on the flat part of max(x, 0).
        equal = apply("eq", *x.args)
        rng = np.random.default_rng(0)
        steps = {n: 1 + _NUDGE * rng.uniform(1, 2, y.value.shape) for n, y in latents.items() if not y.discrete}
        steps = {n: step for n, step in steps.items() if latents[n].leaf.size == latents[n].value.size}

        def nudged(part: Expr) -> Expr | None:
            moves = part.op == "leaf" and part.detail in steps
            return apply("mul", apply("add", part, _NUDGE), ex.constant(steps[part.detail])) if moves else None

        equal = apply("and", equal, ex.substitute(equal, nudged))
        return equal if x.op == "eq" else apply("invert", equal)

    def _free(self, found: tuple[Array, Array, Array]) -> bool:
        """Whether a combination can vary at all, as the sum of a simplex cannot."""
        return (
            len(found[0]) == 1
            or not (
                np.nan_to_num(self.solution.project(*found[:2])[1], nan=1) < _FIXED * self.solution.sd[found[0]].min()
            ).any()
        )

    def given(self, event: Expr) -> "Exact":
        try:
            found = self._weighted(apply("switch", ex.substitute(event, self._settled), 0.0, -np.inf))
        except NothingFound:
            found = None
        if found is None:
            raise Impossible
        found.prior_mass = self.solution.prior_mass
        return Exact(found)

    @cached_property
    def prior(self) -> "Exact":
        assert self.forget is not None
        if self.solution.graph.improper_priors:
            raise BadInput(
                f"The prior of {self.solution.graph.improper_priors[0]} is improper, so it has no probabilities."
            )
        return Exact(self.forget(), self.forget)

    def log_evidence(self) -> float:
        mass = self.solution.prior_mass
        if mass.doubt:
            raise NoExactAnswer(mass.doubt)
        if mass.log is None or self.solution.graph.improper_priors:
            raise BadInput("A model with an improper prior has no evidence.")
        return self.solution.log_normaliser - mass.log

    @property
    def _least_trusted(self) -> float:
        return float(np.clip(_TRUSTED * self.solution.error, *_SMALL))

    def probability(self, event: Expr) -> float:
        event = ex.substitute(event, self._settled)
        if not event.leaves:
            return float(event.detail)
        line = line_of(self.solution, [event])
        rough = line.probability(event) if line else 0.0
        if rough > self._least_trusted:
            return rough
        usable = rough > _USABLE * self.solution.error
        try:
            solved = min(1.0, self._share(self._weighted(apply("switch", event, 0.0, -np.inf))))
        except NothingFound:  # the event may be a sliver, which no search meets but whose ends the line knows
            if line:
                return line.expect(event)
            raise
        except NoExactAnswer:
            if usable:
                return rough
            raise
        return line.expect(event) if line and usable and solved < rough * (1 - 1 / _USABLE) else solved

    def quantile(self, x: Expr, level: float) -> float:
        """The least value at which the CDF reaches the level."""
        line = line_of(self.solution, [x])
        if line and line.discrete:
            states, chances = line.table()
            order = np.argsort(values := line.at(x, states))
            return float(values[order][np.searchsorted(np.cumsum(chances[order]), level - self.solution.error)])
        if line and coefficients(x, self.solution.positions):
            offset, moved = line.at(x, np.array([0.0, 1.0]))
            return float(line.at(x, line.evaluate("quantile", np.array([level if moved > offset else 1 - level])))[0])
        values = np.unique(drawn := self._draws(x))
        if len(values) < len(drawn):  # it has point masses, and the quantile may be one of them
            guess = float(np.quantile(drawn, level, method="inverted_cdf"))
            for value in values[np.argsort(np.abs(values - guess))[:3]].tolist():
                if self.probability(apply("lt", x, value)) < level <= self.probability(apply("le", x, value)):
                    return float(value)
        reach = 5 * math.sqrt(level * (1 - level) / len(drawn))  # standard errors of the draws' own CDF
        low, high = np.quantile(drawn, np.clip([level - reach, level + reach], 0, 1))

        @cache
        def gap(value: float) -> float:
            return self.probability(apply("le", x, value)) - level

        if not gap(low) < 0 <= gap(high):
            raise NoExactAnswer("This quantile lies too far out in a tail to be found, for anything but a linear form.")
        return float(optimize.brentq(gap, low, high, xtol=_NUDGE * (high - low)))

    def _draws(self, x: Expr) -> Array:
        leaves = self.solution.draw(_TRIAL_DRAWS, np.random.default_rng(0))
        values = Program([self._over_leaves(x)]).over(leaves, _TRIAL_DRAWS)[0].astype(float)
        if np.isnan(values).any():
            raise BadInput("The function in this query is undefined for some values that the posterior allows.")
        return values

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

    def _quadratic(self, x: Expr) -> Array | None:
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
            a, b = (self._moments(ex.broadcast(arg, x.shape)) for arg in x.args)
            return (
                a
                and b
                and (a[0] * b[0] + self._covariances(*(ex.broadcast(arg, x.shape) for arg in x.args))).reshape(x.shape)
            )
        linear = x.op in ("add", "sub", "neg", "sum", "reshape", "take", "mul") or (
            x.op == "truediv" and not x.args[1].leaves
        )
        if linear or (x.op == "cast" and x.args[0].kind != "f" and x.kind != "b"):
            parts = [self._quadratic(arg) for arg in x.args]
            parts = [
                np.full(arg.shape, self._by_weighting(arg)) if part is None and arg.size == 1 else part
                for arg, part in zip(x.args, parts)
            ]
            if all(part is not None for part in parts):
                return np.asarray(ex.make(x.op, [ex.constant(part) for part in parts], x.shape, "f", x.detail).detail)
        return None

    def _covariances(self, a: Expr, b: Expr) -> Array:
        """Of two affine expressions: a quarter of var(a + b) − var(a − b), in units of their sds."""
        units = [np.sqrt(found[1]).reshape(x.shape) for x in (a, b) if (found := self._moments(x))]
        a, b = (apply("truediv", x, ex.constant(np.where(unit > 0, unit, 1))) for x, unit in zip((a, b), units))
        plus, minus = (found[1] for op in ("add", "sub") if (found := self._moments(apply(op, a, b))))
        return np.asarray(np.ravel((plus - minus) / 4) * np.ravel(units[0] * units[1]))

    def expect(self, x: Expr) -> float:
        value = self._quadratic(x)
        return self._by_weighting(x) if value is None else float(np.ravel(value)[0])

    def _by_weighting(self, x: Expr) -> float:
        """E(x) is the mass of the posterior times x. Solving for that also shows whether it is finite."""
        x = ex.reshape(x, ())
        line = line_of(self.solution, [x])
        tame = line is not None and np.abs(line.at(x, np.array([-1, 1]) * _TAME[0])).max() < _TAME[1]
        if line and line.discrete and tame and abs(value := line.expect(x)) > self._least_trusted:
            return value
        drawn = self._draws(x)
        try:
            above, below = self._positive_part(x, drawn), self._positive_part(apply("neg", x), -drawn)
        except Infinite:
            raise
        except NoExactAnswer:
            if line and not line.discrete and line.has_pole(x):
                raise
            # Weighting one element takes a whole vector out of closed form, but its marginal may serve.
            gaussian = self.solution.method == CLOSED_FORM
            if (
                line is None
                or line.discrete
                or not (gaussian or tame)
                or not np.isfinite(self.solution.sd[line.scalars]).all()
            ):
                raise
            return line.expect(x)
        return above - below

    def _positive_part(self, x: Expr, drawn: Array) -> float:
        """E(max(x, 0)), where `drawn` holds some draws of x."""
        try:
            return self._share(self._weighted(apply("switch", apply("gt", x, 0), apply("log", x), -np.inf)))
        except NothingFound:
            if (drawn > 0).any():
                raise
            return 0.0
        except TooMuchWork:
            raise
        except Unsettled as refusal:
            raise Doubtful(f"The expectation may not exist. {refusal}") from refusal

    def covariance(self, a: Expr, b: Expr) -> float:
        first, second = self._moments(a), self._moments(b)
        if first and second:
            return float(first[1][0] if a is b else self._covariances(a, b)[0])
        centred = {x: apply("sub", x, self.expect(x), kind="f") for x in {a, b}}
        return self.expect(apply("mul", centred[a], centred[b]))
