"""Joint tables, independence, entropy and KL, under an exact posterior."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.common.errors import BadInput, NoExactAnswer
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.query.beliefs import Exact, Impossible
from answerkey.inference.query.line import Line, line_of

MOST_CELLS = 2000  # of a joint table, each row of which takes one solve
_SURE = 1e-7  # a probability from which a table holds it to several digits, whatever its sum left out
_UNFELT = 1e-16  # a probability that adds nothing to a KL, unless the other distribution rules its state out
_CLOSE = 1e-10  # relative: between a joint probability and a product, where both are closed forms
_UNDERFLOW = 1e-24  # a joint probability that rounding can leave where there should be none

type Table = dict[tuple[float, ...], float]


def _line(belief: Exact, x: Expr) -> Line:
    line = line_of(belief.solution, [x])
    if line is None or (not line.discrete and coefficients(x, belief.solution.positions) is None):
        raise NoExactAnswer(
            "Entropy, KL and independence take a scalar variable, such as x[0], or a linear combination of "
            "Gaussian ones."
        )
    return line


def table(belief: Exact, exprs: Sequence[Expr]) -> Table:
    """The joint distribution of functions of discrete scalars, by the product rule."""
    lines = [_line(belief, x) for x in exprs]
    if not all(line.discrete for line in lines):
        raise BadInput("A joint entropy or a test of independence takes discrete variables only.")
    if math.prod(len(line.table()[0]) for line in lines[:-1]) > MOST_CELLS:
        raise NoExactAnswer(f"These variables have more than {MOST_CELLS:,} joint states; ask about fewer.")
    states, chances = lines[0].table()
    values, result = lines[0].at(exprs[0], states), dict[tuple[float, ...], float]()
    for value in np.unique(values).tolist():
        rest = table(belief.given(apply("eq", exprs[0], value)), exprs[1:]) if exprs[1:] else {(): 1.0}
        result |= {(value, *key): chances[values == value].sum() * chance for key, chance in rest.items()}
    return result


def _density(belief: Exact, x: Expr) -> tuple[Line, float, float]:
    """The line of a continuous affine scalar, which is slope · t + offset."""
    line = _line(belief, x)
    offset, moved = line.at(x, np.array([0.0, 1.0]))
    return line, moved - offset, offset


def entropy(belief: Exact, exprs: Sequence[Expr]) -> float:
    if len(exprs) == 1 and not _line(belief, exprs[0]).discrete:
        line, slope, _ = _density(belief, exprs[0])
        return line.integral(lambda _, density: special.entr(density)) + math.log(abs(slope))
    found = coefficients(ex.take(exprs, np.arange(len(exprs))), belief.solution.positions)
    block = found and belief.solution.combinations(*found[:2])
    if found and block and len(block.nodes.weights) == 1:
        return (
            float(
                np.linalg.slogdet(found[1] @ belief.solution.covariance(found[0]) @ found[1].T)[1]
                + len(exprs) * (1 + LOG_2PI)
            )
            / 2
        )
    return float(special.entr(list(table(belief, exprs).values())).sum())


def divergence(belief: Exact, x: Expr, other: Exact, y: Expr) -> float:
    """KL of the distribution of x here from that of y in the other."""
    if _line(belief, x).discrete != _line(other, y).discrete:
        raise BadInput("KL compares two discrete quantities or two continuous ones.")
    if _line(belief, x).discrete:
        return _discrete_divergence(table(belief, [x]), other, y)
    (line, slope, offset), (second, other_slope, other_offset) = _density(belief, x), _density(other, y)

    def their_density(t: Array) -> Array:
        return second.evaluate("pdf", (slope * t + offset - other_offset) / other_slope) * abs(slope / other_slope)

    if not (their_density(line.landmarks) > 0).all():
        raise NoExactAnswer(
            "This KL is infinite, or too large to work out: one density vanishes where the other has mass."
        )
    return line.integral(
        lambda t, density: np.where(their_density(t) > 0, special.rel_entr(density, their_density(t)), 0)
    )


def _discrete_divergence(ours: Table, other: Exact, y: Expr) -> float:
    """Where the other's probabilities are tiny, they are found again given that y takes one of those values."""
    total, left = 0.0, {key[0]: chance for key, chance in ours.items() if chance > _UNFELT}
    rest, log_share = other, 0.0
    while left:
        theirs = table(rest, [y])
        for value in [value for value in left if theirs.get((value,), 0.0) > _SURE]:
            chance = left.pop(value)
            total += chance * (math.log(chance / theirs[(value,)]) - log_share)
        try:
            rest = other.given(_among(y, list(left))) if left else rest
        except Impossible:
            return math.inf
        log_share = rest.solution.log_normaliser - other.solution.log_normaliser
    return total


def _among(y: Expr, values: Sequence[float]) -> Expr:
    return ex.reduce("any", apply("eq", y, ex.constant(np.array(values))))


def independent(belief: Exact, first: Sequence[Expr], second: Sequence[Expr], given: Sequence[Expr]) -> bool:
    """Whether p(a, b | c) = p(a | c) p(b | c) at every c. Rare states count as much as any."""
    start, split, groups = len(given), len(given) + len(first), defaultdict[tuple[float, ...], Table](dict)
    for key, chance in table(belief, [*given, *first, *second]).items():
        groups[key[:start]][key] = chance
    for head, group in groups.items():
        firsts, seconds = {key[start:split] for key in group}, {key[split:] for key in group}
        cells = np.array([group.get(head + a + b, 0.0) for a, b in itertools.product(firsts, seconds)])
        cells = cells.reshape(len(firsts), -1) / cells.sum()
        product = np.outer(cells.sum(axis=1), cells.sum(axis=0))
        if not np.allclose(cells, product, rtol=max(_CLOSE, 10 * belief.solution.error), atol=_UNDERFLOW):
            return False
    return True
