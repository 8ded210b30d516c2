"""A model in symbols, read from PyTensor's graph, which still has the user's names."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.sharedvar import TensorSharedVariable

from answerkey.inference.errors import listing
from answerkey.inference.explain.families import law_name
from answerkey.inference.explain.maths import ATOM, Maths, display, literal, number, symbol, written
from answerkey.inference.graph.hidden import family
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph

MOST_LINES = 20  # of a list or a table
_DEEPEST = 8  # operations, beyond which an expression is just f(…)
_GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_LETTERS = dict(zip("αβγδεζηθκλμνξπρστφχψω", _GREEK.split())) | {x: x for x in _GREEK.split()}
_JOINS = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Dot": operator.mul}
_JOINS |= {"TrueDiv": operator.truediv, "Pow": operator.pow}
_RAISES = {"Sqr": 2, "Sqrt": 0.5, "Reciprocal": -1, "MatrixInverse": -1}
_FUNCTIONS = {"Exp": r"\exp", "Log": r"\ln", "Sigmoid": r"\text{logistic}", "Maximum": r"\max", "Minimum": r"\min"}
_FUNCTIONS |= {"Sin": r"\sin", "Cos": r"\cos", "Abs": r"\text{abs}", "MakeVector": ""}
_TEMPLATES = {"LT": "#0 < #1", "GT": "#0 > #1", "LE": r"#0 \le #1", "GE": r"#0 \ge #1", "EQ": "#0 = #1"}
_TEMPLATES |= {"Switch": r"#1\text{ if }#0\text{, else }#2"}
_UNSEEN = ("Identity", "ViewOp", "SpecifyShape", "Second", "DimShuffle")  # they only name or broadcast
# The power of each of PyTensor's parameters that a textbook writes.
_POWERS = {"Normal": (1, 2), "LogNormal": (1, 2), "Gamma": (1, -1), "Exponential": (-1,), "HalfNormal": (0, 1)}


def plain(text: object) -> str:
    """A user's text as Markdown that shows just that."""
    return re.sub(r"([!-'*+/:-@\[-`{-~])", r"\\\1", " ".join(str(text).split()))


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, [":--", *["--:"] * (len(head) - 1)], *rows])


def _operation(x: Any) -> str:
    op = getattr(x.owner, "op", x)
    return type(op.scalar_op if type(op).__name__ == "Elemwise" else getattr(op, "core_op", op)).__name__


def _outline(values: Any) -> str:
    if values.ndim <= 1 and values.size <= MOST_LINES:
        return "is " + (", ".join(f"${number(x)}$" for x in values.ravel()) or "empty")
    return f"is ${number(values)}$"


class Notation:
    """A symbol for each of the user's names. One that is no plain word gets a letter, and so stays out of the maths."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._notes, self._arrays = graph, dict[str, str](), dict[object, str]()
        self._variables = {x.rv for x in graph.factors} | set(graph.deterministics.values())
        self._stand_ins: dict[str, str] = {}
        self._taken = {self.name(x.name) for x in graph.factors} | set(map(self.name, graph.deterministics))

    def name(self, name: str) -> str:
        if name in _LETTERS:
            return "\\" + _LETTERS[name]
        if re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
            return name if len(name) == 1 and name != "N" else r"\mathrm{" + name.replace("_", r"\_") + "}"
        return self._stand_ins.setdefault(name, rf"\vartheta^{{({len(self._stand_ins) + 1})}}".join("{}"))

    def names(self, names: Iterable[str]) -> str:
        return listing(f"${self.name(name)}$" for name in names)

    def free(self, *letters: str) -> str:
        """The first that the user has not taken."""
        return next((x for x in letters if x not in self._taken), rf"\hat{{{letters[0]}}}")

    def model(self) -> list[str]:
        """A line for each variable, and then what each array holds."""
        factors, deterministics, lines = self.graph.factors, list(self.graph.deterministics.items()), []
        for x in factors[:MOST_LINES]:
            if x.rv is None:
                self._notes[self.name(x.name)] = "is a Potential, whose exponential multiplies the likelihood"
                continue
            lines.append(rf"{self.name(x.name)} \sim {self._law(x.rv, 0)}")
            if x.value and not x.value.leaves:
                self._notes[self.name(x.name)] = f"{_outline(x.value.detail)}, as observed"
        lines += [f"{self.name(name)} = {self._maths(x, 0, inside=True)}" for name, x in deterministics[:MOST_LINES]]
        lines += [r"\text{and more}"] if max(len(factors), len(deterministics)) > MOST_LINES else []
        notes = [f"- ${text}$ stands for {plain(name)}." for name, text in self._stand_ins.items()]
        return [*map(display, lines), "\n".join(notes + [f"- ${text}$ {note}." for text, note in self._notes.items()])]

    def _law(self, rv: Any, depth: int) -> Maths:
        op, name = rv.owner.op, family(rv.owner.op).removeprefix("PyMC")
        params = op.dist_params(rv.owner) if getattr(op, "extended_signature", True) else []
        powers = _POWERS.get(name, [1] * len(params))
        args = [self._maths(x, depth) ** power for x, power in zip(params, powers) if power]
        args = [literal(x.value) if name in ("Gamma", "Exponential") and x.numeric else x for x in args]
        return written(law_name(name), *args) if args else symbol(law_name(name))

    def _maths(self, x: Any, depth: int, inside: bool = False) -> Maths:
        """`inside` looks behind a Deterministic's name."""
        op, inputs = _operation(x), x.owner.inputs if x.owner else []
        below = list(ancestors([x], self._variables - {x} if inside else self._variables))
        named = [y for y in below if y in self._variables or (isinstance(y, TensorSharedVariable) and y.name)]
        if x in named and not inside:
            if x not in self._variables:  # a pm.Data
                self._notes.setdefault(self.name(x.name), _outline(lower([x], self.graph.known)[0].detail))
            return symbol(self.name(x.name))
        if x.owner and isinstance(x.owner.op, RNGConsumerOp):  # a component, as of a mixture
            return self._law(x, depth)
        if op in _UNSEEN and not getattr(x.owner.op, "is_transpose", False):
            return self._maths(inputs[op == "Second"], depth)
        if op == "Mul" and list(map(_operation, inputs)) == ["Pow", "Sign"]:  # PyMC writes an sd as |τ|^−½ · sign(τ)
            (size, power), (tau,) = (y.owner.inputs for y in inputs)
            if _operation(size) == "Abs" and size.owner.inputs == [tau]:
                return self._maths(tau, depth) ** self._maths(power, depth)
        if not named and not any(y.owner and isinstance(y.owner.op, RNGConsumerOp) for y in below):
            return self._constant(getattr(lower([x], self.graph.known)[0], "detail", np.nan))
        if depth < _DEEPEST and (found := _operate(x, op, lambda y: self._maths(y, depth + 1))):
            return found
        self._notes[r"f(\cdot)"] = "is some function, which is not written out here"
        return written("f", *(self._maths(y, depth) for y in named[:MOST_LINES] if y is not x))

    def _constant(self, values: Any) -> Maths:
        values = np.squeeze(values)
        if values.ndim <= 1 and values.size <= 3:
            return symbol(number(values)) if values.ndim else literal(values)
        letter = rf"\mathbf{{{'x' if values.ndim == 1 else 'X'}}}_{{{len(self._arrays) + 1}}}"
        letter = self._arrays.setdefault((values.shape, values.tobytes()), letter)
        self._notes[letter] = _outline(values)
        return symbol(letter)


def _operate(x: Any, op: str, read: Callable[[Any], Maths]) -> Maths | None:
    args = map(read, x.owner.inputs)
    if op in _JOINS:
        return reduce(_JOINS[op], args)
    if op == "Neg":
        return -next(args)
    if op in _RAISES:
        return next(args) ** _RAISES[op]
    if op in _FUNCTIONS:
        return written(_FUNCTIONS[op], *args)
    if op in _TEMPLATES:
        return symbol(f"[{_TEMPLATES[op]}]", args=tuple(args))
    if op in ("Subtensor", "AdvancedSubtensor") and not any(isinstance(i, slice) for i in x.owner.op.idx_list):
        places = ", ".join(f"#{i}" for i in range(1, len(x.owner.inputs)))
        return symbol(f"{{#0}}_{{{places}}}", args=tuple(args), needs=(ATOM,))
    return None
