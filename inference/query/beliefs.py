"""What a query is asked of: an exact posterior, or a fit's draws."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.common.errors import BadInput, ImpossibleData, InvalidPosterior, NoExactAnswer
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import CLOSED_FORM
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.query.line import Line, line_of
from answerkey.inference.solve.solver import EXACT

MOST_CELLS = 2000  # of a joint table, each row of which takes one solve

type Table = dict[tuple[float, ...], float]


class Impossible(BadInput):
    """A condition has probability zero."""


class Infinite(NoExactAnswer):
    """An expectation does not exist."""


class Unanswerable(Exception):
    """Draws from the posterior cannot answer this."""


@dataclass(frozen=True)
class Exact:
    """Expressions are over the variables themselves. Anything but a moment or a marginal takes another solve."""

    solution: Solution

    def _over_leaves(self, x: Expr) -> Expr:
        latents = self.solution.graph.latents
        return ex.substitute(x, lambda part: latents[part.detail].value if part.op == "leaf" else None)

    def _weighted(self, log_factor: Expr) -> Solution | None:
        """The posterior times a factor, or None if that is zero everywhere."""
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
        return None

    def _free(self, found: tuple[Array, Array, Array]) -> bool:
        """Whether a combination can vary at all, as the sum of a simplex cannot."""
        return (
            len(found[0]) == 1
            or not (
                np.nan_to_num(self.solution.project(*found[:2])[1], nan=1) < 1e-7 * self.solution.sd[found[0]].min()
            ).any()
        )

    def given(self, event: Expr) -> "Exact":
        found = self._weighted(apply("switch", ex.substitute(event, self._settled), 0.0, -np.inf))
        if found is None:
            raise Impossible
        return Exact(found)

    @cached_property
    def prior(self) -> "Exact":
        if self.solution.graph.improper_priors:
            raise BadInput(
                f"The prior of {self.solution.graph.improper_priors[0]} is improper, so it has no probabilities."
            )
        return Exact(EXACT.solve(self.solution.graph.prior()))

    def log_evidence(self) -> float:
        if self.solution.graph.improper_priors:
            raise BadInput("A model with an improper prior has no evidence.")
        return self.solution.log_normaliser

    def probability(self, event: Expr) -> float:
        event = ex.substitute(event, self._settled)
        if not event.leaves:
            return float(event.detail)
        if line := line_of(self.solution, [event]):
            return line.probability(event)
        return min(1.0, self._share(self._weighted(apply("switch", event, 0.0, -np.inf))))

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
            return (moments[0] ** 2 + moments[1]).reshape(x.shape)
        varying = [arg for arg in x.args if arg.leaves]
        if x.op == "mul" and len(varying) == 2:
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
                return ex.make(x.op, [ex.constant(part) for part in parts], x.shape, "f", x.detail).detail
        return None

    def _covariances(self, a: Expr, b: Expr) -> Array:
        """Of two affine expressions: a quarter of var(a + b) − var(a − b), in units of their sds."""
        units = [np.sqrt(found[1]).reshape(x.shape) for x in (a, b) if (found := self._moments(x))]
        a, b = (apply("truediv", x, ex.constant(np.where(unit > 0, unit, 1))) for x, unit in zip((a, b), units))
        plus, minus = (found[1] for op in ("add", "sub") if (found := self._moments(apply(op, a, b))))
        return (plus - minus) / 4 * (units[0] * units[1]).ravel()

    def expect(self, x: Expr) -> float:
        value = self._quadratic(x)
        return self._by_weighting(x) if value is None else float(np.ravel(value)[0])

    def _by_weighting(self, x: Expr) -> float:
        """E(x) is the mass of the posterior times x. Solving for that also shows whether it is finite."""
        x = ex.reshape(x, ())
        line = line_of(self.solution, [x])
        # A tame function grows no faster than a square.
        tame = line is not None and np.abs(line.at(x, np.array([-1e6, 1e6]))).max() < 1e13
        if line and line.discrete and tame:
            return line.expect(x)
        leaves = self.solution.draw(2000, np.random.default_rng(0))
        if np.isnan(Program([self._over_leaves(x)]).over(leaves, 2000)[0]).any():
            raise BadInput("The function in this query is undefined for some values that the posterior allows.")
        try:
            above, below = (
                self._weighted(apply("switch", apply("gt", side, 0), apply("log", side), -np.inf))
                for side in (x, apply("neg", x))
            )
        except Infinite:
            raise
        except NoExactAnswer:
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
        return self._share(above) - self._share(below)

    def covariance(self, a: Expr, b: Expr) -> float:
        first, second = self._moments(a), self._moments(b)
        if first and second:
            return float(first[1][0] if a is b else self._covariances(a, b)[0])
        centred = {x: apply("sub", x, self.expect(x), kind="f") for x in {a, b}}
        return self.expect(apply("mul", centred[a], centred[b]))

    def line(self, x: Expr) -> Line:
        line = line_of(self.solution, [x])
        if line is None or (not line.discrete and coefficients(x, self.solution.positions) is None):
            raise NoExactAnswer(
                "Entropy, KL and independence take a scalar variable, such as x[0], or a linear combination of "
                "Gaussian ones."
            )
        return line

    def table(self, exprs: Sequence[Expr]) -> Table:
        """The joint distribution of functions of discrete scalars, by the product rule."""
        lines = [self.line(x) for x in exprs]
        if not all(line.discrete for line in lines):
            raise BadInput("A joint entropy or a test of independence takes discrete variables only.")
        if math.prod(len(line.table()[0]) for line in lines[:-1]) > MOST_CELLS:
            raise NoExactAnswer(f"These variables have more than {MOST_CELLS:,} joint states; ask about fewer.")
        states, chances = lines[0].table()
        values, result = lines[0].at(exprs[0], states), dict[tuple[float, ...], float]()
        for value in np.unique(values).tolist():
            rest = self.given(apply("eq", exprs[0], value)).table(exprs[1:]) if exprs[1:] else {(): 1.0}
            result |= {(value, *key): chances[values == value].sum() * chance for key, chance in rest.items()}
        return result

    def density(self, x: Expr) -> tuple[Line, float, float]:
        """The line of a continuous affine scalar, which is slope · t + offset."""
        line = self.line(x)
        offset, moved = line.at(x, np.array([0.0, 1.0]))
        return line, moved - offset, offset

    def entropy(self, exprs: Sequence[Expr]) -> float:
        if len(exprs) == 1 and not self.line(exprs[0]).discrete:
            line, slope, _ = self.density(exprs[0])
            return line.integral(lambda _, density: special.entr(density)) + math.log(abs(slope))
        found = coefficients(ex.take(exprs, np.arange(len(exprs))), self.solution.positions)
        block = found and self.solution.combinations(*found[:2])
        if found and block and len(block.nodes.weights) == 1:
            return (
                float(
                    np.linalg.slogdet(found[1] @ self.solution.covariance(found[0]) @ found[1].T)[1]
                    + len(exprs) * (1 + LOG_2PI)
                )
                / 2
            )
        return float(special.entr(list(self.table(exprs).values())).sum())

    def divergence(self, x: Expr, other: "Exact", y: Expr) -> float:
        """KL of the distribution of x here from that of y in the other."""
        if self.line(x).discrete != other.line(y).discrete:
            raise BadInput("KL compares two discrete quantities or two continuous ones.")
        if self.line(x).discrete:
            theirs = other.table([y])
            return float(sum(special.rel_entr(chance, theirs.get(key, 0.0)) for key, chance in self.table([x]).items()))
        (line, slope, offset), (second, other_slope, other_offset) = self.density(x), other.density(y)

        def their_density(t: Array) -> Array:
            return second.evaluate("pdf", (slope * t + offset - other_offset) / other_slope) * abs(slope / other_slope)

        if not (their_density(line.landmarks) > 0).all():
            raise NoExactAnswer(
                "This KL is infinite, or too large to work out: one density vanishes where the other has mass."
            )
        return line.integral(
            lambda t, density: np.where(their_density(t) > 0, special.rel_entr(density, their_density(t)), 0)
        )


@dataclass(frozen=True)
class Sampled:
    """The same questions, answered by counting draws."""

    leaves: Mapping[str, Array]
    estimated_evidence: float | None = None

    def _values(self, *exprs: Expr) -> list[Array]:
        return Program(exprs).over(self.leaves, len(next(iter(self.leaves.values()))))

    def given(self, event: Expr) -> "Sampled":
        (kept,) = self._values(event)
        if not kept.any():
            raise Unanswerable
        return Sampled({name: x[kept] for name, x in self.leaves.items()})

    def log_evidence(self) -> float:
        if self.estimated_evidence is None:
            raise Unanswerable
        return self.estimated_evidence

    def expect(self, x: Expr) -> float:
        return float(self._values(x)[0].mean())

    probability = expect

    def covariance(self, a: Expr, b: Expr) -> float:
        return float(np.cov(*self._values(a, b))[0, 1])
