"""What the derivations share: proofs of how an unknown enters a parameter, and sums over the data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.explain.families import ConjugatePrior, NamedLaw
from answerkey.inference.explain.maths import (
    MINUS,
    OVER,
    SERIES,
    TIMES,
    Maths,
    alike,
    defined,
    equation,
    literal,
    symbol,
)
from answerkey.inference.explain.notation import Notation
from answerkey.inference.graph.expr import Expr, walk
from answerkey.inference.graph.model import Factor
from answerkey.inference.graph.program import Program

_POWERS: dict[str, Any] = {"sqrt": [0.5], "sqr": [2], "reciprocal": [-1], "abs": [1], "sign": [0]}
_POWERS |= {"mul": [1, 1], "truediv": [1, -1]}
_MATRIX_POWERS = {"matmul": (1, 1), "solve": (-1, 1), "cholesky": (0.5,), "inverse": (-1,)}


@dataclass(frozen=True)
class Derivation:
    """The working for some variables. With no `laws`, it ends in their full conditional, in symbols."""

    names: list[str]
    steps: list[str]  # paragraphs of Markdown
    laws: Mapping[str, NamedLaw] = field(default_factory=dict)
    evidence: Maths | None = None  # with a value for each independent element
    new: Mapping[Factor, NamedLaw] = field(default_factory=dict)  # of one more datum like each of a factor's
    code: Iterable[str] = ()  # it is read once


def powers(root: Expr, name: str) -> Array:
    """The p for which each element is multiplied by tᵖ when the variable is multiplied by t > 0; NaN if not proved.

    So an element that reads just one positive scalar x of the variable is c·xᵖ.
    """
    found: dict[Expr, Array] = {}
    for x in walk([root]):
        args = [found[arg] for arg in x.args]
        power: Any = np.nan
        if name not in x.leaves or x.op == "leaf":
            power = float(name in x.leaves)
        elif x.op in ("reshape", "take"):
            flat = np.concatenate([arg.ravel() for arg in args])
            power = flat[x.detail] if x.op == "take" else flat.reshape(x.shape)
        elif x.op in _POWERS:
            power = sum(arg * times for arg, times in zip(args, _POWERS[x.op]))
        elif x.op in _MATRIX_POWERS and all(map(alike, args)):
            power = sum(arg.flat[0] * times for arg, times in zip(args, _MATRIX_POWERS[x.op]))
        elif x.op == "pow" and not x.args[1].leaves:
            power = args[0] * x.args[1].detail
        elif x.op == "switch" and not x.args[0].leaves:
            power = np.where(x.args[0].detail, args[1], args[2])
        found[x] = np.broadcast_to(power, x.shape)
    return found[root]


def value_at(expr: Expr, x: float) -> Array:
    """With every continuous unknown at x."""
    leaves = {y.detail: np.full((1, *y.shape), x * (y.kind == "f"), y.dtype) for y in walk([expr]) if y.op == "leaf"}
    return np.asarray(Program([expr]).over(leaves, 1)[0][0], float)


def known(expr: Any) -> Array:
    return np.full(expr.shape, np.nan) if expr.leaves else np.asarray(expr.detail, float)


def parameters(factor: Factor, prior: ConjugatePrior, notation: Notation) -> list[Maths]:
    """a₀ and b₀, if the factor is a member of that family."""
    read = prior.members.get(factor.family)
    if not (values := read and read(*map(known, factor.params))):
        return []
    return list(map(defined, ("a_0", "b_0"), values, [notation.parameter(factor, slot) for slot in (0, -1)]))


def python(values: Array, shape: Shape) -> str:
    return f"np.array({np.broadcast_to(values + 0.0, shape).tolist()})" if shape else f"{values.item():.15g}"


def declared(name: str, law: NamedLaw, shape: Shape, notation: Notation) -> str:
    params = ", ".join(python(x.value, shape) for x in law.maths.args)
    return f"{notation.identifier(name)} = pm.{law.name.replace('Inv', 'Inverse')}({name!r}, {params})"


class Observations:
    """Data, each of which belongs to one element of an unknown. `tag` tells them from other data of that unknown."""

    def __init__(self, index: Array, shape: Shape, tag: str = "") -> None:
        self.index, self.shape, self.tag = index, shape, tag
        self.single = len(index) == 1 and not shape
        self.count = symbol("" if self.single else f"N{tag}", self._gather(np.add, 1.0))
        self.statistics = {"N": self.count}
        self.glosses = ""

    def _gather(self, join: Any, values: Any) -> Array:
        totals = np.zeros(self.shape)
        join.at(totals.reshape(-1), self.index, values)
        return totals

    def datum(self, text: str, values: Array) -> Maths:
        return symbol(text if self.single else f"{{{text}}}_i", values, by_datum=True)

    def given(self, letter: str, values: Array, meaning: str, usual: float, formula: Maths | None = None) -> Maths:
        """A parameter of each datum. It is left out of the formulas if it has its `usual` value."""
        if (values == usual).all():
            return literal(usual)
        if formula and np.isnan(values).any():
            if not formula.by_datum:
                return formula
            meaning += f", an element of ${formula}$"
        found = symbol(letter + self.tag, values[0]) if alike(values) else self.datum(letter + self.tag, values)
        self.glosses += f" Write ${' '.join(equation(found).split())}$ for {meaning}."
        return found

    def statistic(self, operator: str, join: Any, x: Maths) -> Maths:
        text = str(x) if self.single else f"{operator}_i {x.latex(least=SERIES)}"
        found = symbol(text, self._gather(join, x.value), rank=x.rank if self.single else SERIES)
        self.statistics[text] = found
        return found

    def total(self, x: Maths) -> Maths:
        """The sum, with whatever is the same for all the data taken outside it."""
        if not x.by_datum:
            return self.count * x.args[0] / x.args[1] if x.template == OVER else self.count * x
        if x.template == MINUS:
            return self.total(x.args[0]) - self.total(x.args[1])
        if x.template == TIMES and not x.args[0].by_datum:
            return x.args[0] * self.total(x.args[1])
        return self.statistic(r"\sum", np.add, x)

    def product(self, x: Maths) -> Maths:
        if not x.by_datum:
            return x**self.count
        log = self._gather(np.add, x.log)
        text = str(x) if self.single else rf"\prod_i {x.latex(least=SERIES)}"
        return symbol(text, np.exp(log), log=log, rank=SERIES)

    def each(self, x: Maths) -> Maths:
        """What each datum's own element has."""
        return symbol(x.template, np.broadcast_to(x.value, self.shape).ravel()[self.index])
