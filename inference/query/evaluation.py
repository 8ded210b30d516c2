"""The value of a parsed query under one measure, which is an exact posterior or a set of draws.

Entropy, Kullback–Leibler divergence and conditional independence need an exact posterior.
In nats, H(p) = −E log p and KL(p ‖ q) = E log(p / q), with both expectations under p (Cover and Thomas 2006). They are
sums over a joint probability table for discrete variables, and integrals for one continuous scalar. The entropy of d
jointly Gaussian scalars with covariance Σ is ½ (log det Σ + d log 2πe).
"""

import ast
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.errors import BadInput, NoExactAnswer
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.query.exact import ExactMeasure, Impossible
from answerkey.inference.query.language import STATISTICS, Reader, both, calls
from answerkey.inference.query.monte_carlo import EmpiricalMeasure, Unanswerable
from answerkey.inference.query.names import Names
from answerkey.inference.query.univariate import Univariate, univariate_of

MOST_CELLS = 2000  # of a joint table, each row of which takes one solve
_ACCURATE = 1e-7  # a table holds any larger probability to several digits, whatever its sum left out
_NEGLIGIBLE = 1e-16  # states of a smaller probability are left out of a KL
_CLOSE = 1e-10  # relative: between a joint probability and a product, where both are closed forms
_UNDERFLOW = 1e-24  # a joint probability that rounding can leave where there should be none

type Table = dict[tuple[float, ...], float]


class Evaluation:
    """One query, evaluated under one measure. The result is `value`, and `is_event` says if it is a probability."""

    gap = 0.0  # to the same answer on half the nodes, where that was worked out

    def __init__(
        self, measure: ExactMeasure | EmpiricalMeasure, names: Names, given: ast.expr | None, asked: ast.expr
    ) -> None:
        self.whole, self.measure, self.given = measure, measure, given
        self.reader = Reader(names, self._statistic)
        self.others: list[Expr] = []  # variables at all of whose states independent() must hold
        if given is not None:
            parts = given.elts if isinstance(given, ast.Tuple) else [given]
            bare = [x for x in parts if calls(asked, "independent") and isinstance(x, ast.Name | ast.Subscript)]
            self.others = self._scalars(bare)
            if len(bare) < len(parts):
                self.measure = measure.given(both([self.reader.event(x) for x in parts if x not in bare]))
        self.value, self.is_event = self._answer(asked)

    def _answer(self, asked: ast.expr) -> tuple[float, bool]:
        if not isinstance(asked, ast.Tuple):
            expr = self.reader.number(asked)
            if not expr.leaves:
                return (bool(expr.detail) if expr.kind == "b" else float(expr.detail)), False
            if expr.kind == "b":
                return self.measure.probability(expr), True
        return self.measure.probability(self.reader.event(asked)), True

    def _scalars(self, nodes: Sequence[ast.expr]) -> list[Expr]:
        return [ex.take([x], np.array(i)) for x in map(self.reader.array, nodes) for i in range(x.size)]

    def _statistic(self, name: str, args: Sequence[ast.expr]) -> float:
        measure, (fewest, most) = self.measure, STATISTICS[name]
        if not fewest <= len(args) <= most:
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            raise BadInput(f"{name} takes {wanted} argument(s), not {len(args)}.")
        if name == "P":
            return measure.probability(both([self.reader.event(x) for x in args]))
        if name == "log_evidence":
            return measure.log_evidence()
        if name == "E":
            return measure.expect(self.reader.number(args[0]))
        if name in ("median", "quantile"):
            level = self.reader.number(args[1]) if name == "quantile" else ex.constant(0.5)
            if level.leaves or not 0 < level.detail < 1:
                raise BadInput("A quantile's level is a number strictly between 0 and 1.")
            x = self.reader.number(args[0])
            return measure.quantile(x, float(level.detail)) if x.leaves else float(x.detail)
        if name in ("var", "sd", "cov", "corr"):
            a = self.reader.number(args[0])
            b = self.reader.number(args[1]) if args[1:] else a
            value = measure.covariance(a, b)
            scale = measure.covariance(a, a) * measure.covariance(b, b) if name == "corr" else 1.0
            return float(np.sqrt(value) if name == "sd" else value / np.sqrt(scale))
        if name == "prior" or not (isinstance(measure, ExactMeasure) and isinstance(self.whole, ExactMeasure)):
            raise Unanswerable
        if name == "entropy":
            return entropy(measure, self._scalars(args))
        if name == "kl":
            other = measure if len(args) == 2 else self.whole.prior
            reader = self.reader if other is measure else Reader(Names.of(other.solution), self._statistic)
            return divergence(measure, self.reader.number(args[0]), other, reader.number(args[-1]))
        return independent(measure, self._scalars(args[:1]), self._scalars(args[1:]), self.others)


def _margin(measure: ExactMeasure, x: Expr) -> Univariate:
    margin = univariate_of(measure.solution, x)
    if margin is None or (not margin.discrete and coefficients(x, measure.solution.positions) is None):
        raise NoExactAnswer(
            "Entropy, KL and independence take a scalar variable, such as x[0], or a linear combination of "
            "Gaussian ones."
        )
    return margin


def table(measure: ExactMeasure, exprs: Sequence[Expr]) -> Table:
    """The joint distribution of functions of discrete scalars, by the product rule."""
    margins = [_margin(measure, x) for x in exprs]
    if not all(margin.discrete for margin in margins):
        raise BadInput("A joint entropy or a test of independence takes discrete variables only.")
    if math.prod(len(margin.table()[0]) for margin in margins[:-1]) > MOST_CELLS:
        raise NoExactAnswer(f"These variables have more than {MOST_CELLS:,} joint states; ask about fewer.")
    states, masses = margins[0].table()
    values, result = margins[0].at(exprs[0], states), dict[tuple[float, ...], float]()
    for value in np.unique(values).tolist():
        rest = table(measure.given(apply("eq", exprs[0], value)), exprs[1:]) if exprs[1:] else {(): 1.0}
        result |= {(value, *key): masses[values == value].sum() * mass for key, mass in rest.items()}
    return result


def entropy(measure: ExactMeasure, exprs: Sequence[Expr]) -> float:
    if len(exprs) == 1 and not (margin := _margin(measure, exprs[0])).discrete:
        slope, _ = margin.slope_and_offset(exprs[0])
        return margin.integral(lambda _, density: special.entr(density)) + math.log(abs(slope))
    found = coefficients(ex.take(exprs, np.arange(len(exprs))), measure.solution.positions)
    block = found and measure.solution.combinations(*found[:2])
    if found and block and len(block.nodes.weights) == 1:  # one Gaussian, and not a mixture of them
        covariance = found[1] @ measure.solution.covariance(found[0]) @ found[1].T
        return float(np.linalg.slogdet(covariance)[1] + len(exprs) * (1 + LOG_2PI)) / 2
    return float(special.entr(list(table(measure, exprs).values())).sum())


def divergence(measure: ExactMeasure, x: Expr, other: ExactMeasure, y: Expr) -> float:
    """KL of the distribution of x here from that of y in the other."""
    margin, second = _margin(measure, x), _margin(other, y)
    if margin.discrete != second.discrete:
        raise BadInput("KL compares two discrete quantities or two continuous ones.")
    if margin.discrete:
        return _discrete_divergence(table(measure, [x]), other, y)
    (slope, offset), (other_slope, other_offset) = margin.slope_and_offset(x), second.slope_and_offset(y)

    def their_density(t: Array) -> Array:
        return second.evaluate("pdf", (slope * t + offset - other_offset) / other_slope) * abs(slope / other_slope)

    if not (their_density(margin.knots) > 0).all():
        raise NoExactAnswer(
            "This KL is infinite, or too large to work out: one density vanishes where the other has mass."
        )
    return margin.integral(
        lambda t, density: np.where(their_density(t) > 0, special.rel_entr(density, their_density(t)), 0)
    )


def _discrete_divergence(ours: Table, other: ExactMeasure, y: Expr) -> float:
    """Σ p log(p / q). A tiny q has few correct digits, so the table is made again given that y is in such a state."""
    total, left = 0.0, {key[0]: mass for key, mass in ours.items() if mass > _NEGLIGIBLE}
    rest, log_share = other, 0.0
    while left:
        theirs = table(rest, [y])
        for value in [value for value in left if theirs.get((value,), 0.0) > _ACCURATE]:
            mass = left.pop(value)
            total += mass * (math.log(mass / theirs[(value,)]) - log_share)
        try:
            rest = other.given(ex.reduce("any", apply("eq", y, ex.constant(np.array(list(left)))))) if left else rest
        except Impossible:
            return math.inf
        log_share = rest.solution.log_normaliser - other.solution.log_normaliser
    return total


def independent(measure: ExactMeasure, first: Sequence[Expr], second: Sequence[Expr], given: Sequence[Expr]) -> bool:
    """Whether p(a, b | c) = p(a | c) p(b | c) at every c. Rare states count as much as any."""
    start, split, groups = len(given), len(given) + len(first), defaultdict[tuple[float, ...], Table](dict)
    for key, mass in table(measure, [*given, *first, *second]).items():
        groups[key[:start]][key] = mass
    for head, group in groups.items():
        firsts, seconds = {key[start:split] for key in group}, {key[split:] for key in group}
        cells = np.array([group.get(head + a + b, 0.0) for a, b in itertools.product(firsts, seconds)])
        cells = cells.reshape(len(firsts), -1) / cells.sum()
        product = np.outer(cells.sum(axis=1), cells.sum(axis=0))
        if not np.allclose(cells, product, rtol=max(_CLOSE, 10 * measure.solution.error), atol=_UNDERFLOW):
            return False
    return True
