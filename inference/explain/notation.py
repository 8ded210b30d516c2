"""A model in symbols, read from PyTensor's graph, which still has the user's names."""

import keyword
import operator
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from answerkey.inference.errors import listing
from answerkey.inference.explain.families import law_name
from answerkey.inference.explain.maths import ATOM, SERIES, Maths, display, literal, number, symbol, written
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Factor, Graph
from answerkey.inference.graph.ops import family, is_random, op_name

MOST_LINES = 20  # of a list or a table
_DEEPEST = 8  # operations, beyond which an expression is just f(…)
_GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_LETTERS = dict(zip("αβγδεζηθκλμνξπρστφχψω", _GREEK.split())) | {x: x for x in _GREEK.split()}
_RESERVED = set("ABIMNQij")  # the steps use these letters, so a variable of that name is set upright
_JOINS = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Dot": operator.mul}
_JOINS |= {"TrueDiv": operator.truediv, "Pow": operator.pow}
_RAISES = {"Sqr": 2, "Sqrt": 0.5, "MatrixInverse": -1}
_FUNCTIONS = {"Exp": r"\exp", "Log": r"\ln", "Sigmoid": r"\text{logistic}", "Maximum": r"\max", "Minimum": r"\min"}
_FUNCTIONS |= {"Sin": r"\sin", "Cos": r"\cos", "Abs": r"\text{abs}", "MakeVector": ""}
_TEMPLATES = {"LT": "#0 < #1", "GT": "#0 > #1", "LE": r"#0 \le #1", "GE": r"#0 \ge #1", "EQ": "#0 = #1"}
_TEMPLATES |= {"Switch": r"#1\text{ if }#0\text{, else }#2"}
_BROADCASTS = ("Second", "DimShuffle")
_UNSEEN = ("Identity", "ViewOp", "SpecifyShape", "ScalarFromTensor", *_BROADCASTS)  # they change no value
# The power of each of PyTensor's parameters that a textbook writes.
_POWERS = {"Normal": (1, 2), "LogNormal": (1, 2), "Gamma": (1, -1), "Exponential": (-1,), "HalfNormal": (0, 1)}


def plain(text: object) -> str:
    """A user's text as Markdown that shows just that."""
    return re.sub(r"([!-'*+/:-@\[-`{-~])", r"\\\1", " ".join(str(text).split()))


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, [":--", *["--:"] * (len(head) - 1)], *rows])


def _outline(values: Any) -> str:
    if not values.size or (values.ndim <= 1 and values.size <= MOST_LINES):
        return "is " + (", ".join(f"${number(x)}$" for x in values.ravel()) or "empty")
    shown = number(values)
    return f"is ${shown}$" + (f", with mean ${number(values.mean())}$" if values.size > MOST_LINES else "")


class Notation:
    """A symbol for each of the user's names. One that is no plain word gets a letter, and so stays out of the maths."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._notes, self._arrays = graph, dict[str, str](), dict[object, str]()
        self._variables = graph.rvs | set(graph.deterministics.values())
        self._stand_ins: dict[str, str] = {}
        self._taken = {self.name(x.name) for x in graph.factors} | set(map(self.name, graph.deterministics))
        self._taken |= {self.name(x.name) for x in graph.known if isinstance(x, TensorSharedVariable) and x.name}

    def name(self, name: str) -> str:
        if name in _LETTERS:
            return "\\" + _LETTERS[name]
        if re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
            return name if len(name) == 1 and name not in _RESERVED else r"\mathrm{" + name.replace("_", r"\_") + "}"
        return self._stand_ins.setdefault(name, rf"\vartheta^{{({len(self._stand_ins) + 1})}}".join("{}"))

    def names(self, names: Iterable[str]) -> str:
        return listing(f"${self.name(name)}$" for name in names)

    def identifier(self, name: str) -> str:
        """For Python."""
        is_safe = re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) and not keyword.iskeyword(name)
        return name if is_safe and name not in ("np", "pm") else f"_{list(self.graph.latents).index(name)}"

    def parameter(self, factor: Factor, slot: int, power: int = 1) -> Maths | None:
        """As the model's line shows it, if it depends on unknowns."""
        if not (factor.params and factor.params[slot].leaves):
            return None
        return replace(self._arguments(factor.rv, 0)[slot] ** power, by_datum=factor.params[slot].size > 1)

    def free(self, *letters: str) -> str:
        """The first that the user has not taken."""
        return next((x for x in letters if x not in self._taken), rf"\hat{{{letters[0]}}}")

    def model(self, constrained: Collection[str]) -> list[str]:
        """A line for each variable, and then what each array holds."""
        factors, deterministics, lines = self.graph.factors, list(self.graph.deterministics.items()), []
        for x in factors[:MOST_LINES]:
            name = self.name(x.name)
            if x.rv is None and x.source:
                lines.append(f"{name} = {self._maths(x.source.output, 0)}")
                self._notes[name] = "is a Potential: its sum is added to the log density"
                continue
            lines.append(rf"{name} \sim {self._law(x.rv, 0)}")
            if x.value and not x.value.leaves:
                self._notes[name] = f"{_outline(x.value.detail)}, as observed"
            elif x.name in constrained:
                self._notes[name] = "is also confined by its transform, as to an order or an interval"
            elif x.value and x.value.size > 1:
                self._notes[name] = f"has {' by '.join(map(str, x.value.shape))} elements, counted from 0"
        lines += [f"{self.name(name)} = {self._maths(x, 0, inside=True)}" for name, x in deterministics[:MOST_LINES]]
        lines += [r"\text{and more}"] if max(len(factors), len(deterministics)) > MOST_LINES else []
        notes = [f"- ${text}$ stands for {plain(name)}." for name, text in self._stand_ins.items()]
        return [*map(display, lines), "\n".join(notes + [f"- ${text}$ {note}." for text, note in self._notes.items()])]

    def _arguments(self, rv: Any, depth: int) -> list[Maths]:
        op, name = rv.owner.op, family(rv.owner.op)
        if name == "Truncated":
            *inputs, lower_end, upper_end = rv.owner.inputs
            params = [op.base_rv_op.make_node(*inputs).default_output(), lower_end, upper_end]
        elif getattr(op, "extended_signature", True):
            params = op.dist_params(rv.owner)
        else:  # PyMC does not say which of its inputs are parameters
            return [symbol(r"\ldots")]
        powers = _POWERS.get(name, [1] * len(params))
        args = [self._maths(x, depth) ** power for x, power in zip(params, powers) if power]
        return [literal(x.value) if name in ("Gamma", "Exponential") and x.numeric else x for x in args]

    def _law(self, rv: Any, depth: int) -> Maths:
        name, args = law_name(family(rv.owner.op)), self._arguments(rv, depth)
        if len(args) == 1 and args[0].template.startswith(r"\left("):  # a short vector
            return symbol(name + str(args[0]))
        return written(name, *args) if args else symbol(name)

    def _maths(self, x: Any, depth: int, inside: bool = False) -> Maths:
        """`inside` looks behind a Deterministic's name."""
        op, inputs = op_name(x), x.owner.inputs if x.owner else []
        below = list(ancestors([x], self._variables - {x} if inside else self._variables))
        named = [y for y in below if y in self._variables or (isinstance(y, TensorSharedVariable) and y.name)]
        if x in named and not inside:
            if x not in self._variables:  # a pm.Data
                self._notes.setdefault(self.name(x.name), _outline(lower([x], self.graph.known)[0].detail))
            return symbol(self.name(x.name))
        if is_random(x):  # a component, as of a mixture
            return self._law(x, depth)
        if op in _UNSEEN and not getattr(x.owner.op, "is_transpose", False):
            return self._maths(inputs[op == "Second"], depth)
        if op == "Cast" and np.can_cast(inputs[0].dtype, x.dtype, "same_kind"):
            return self._maths(inputs[0], depth)
        if op == "Reciprocal":  # even of a constant, since PyMC writes a rate as one over it
            return self._maths(inputs[0], depth) ** -1
        if op == "Mul" and list(map(op_name, inputs)) == ["Pow", "Sign"]:  # PyMC writes an sd as |τ|^−½ · sign(τ)
            (size, power), (tau,) = (y.owner.inputs for y in inputs)
            if op_name(size) == "Abs" and size.owner.inputs == [tau]:
                return self._maths(tau, depth) ** self._maths(power, depth)
        if not named and not any(map(is_random, below)):
            return self._constant(getattr(lower([x], self.graph.known)[0], "detail", np.nan))
        if depth < _DEEPEST and (found := _operate(x, op, lambda y: self._maths(y, depth + 1))):
            return found
        letter = self.free("f", "g")
        self._notes[rf"{letter}(\cdot)"] = "stands for any function that is not written out here"
        return written(letter, *(self._maths(y, depth) for y in named[:MOST_LINES] if y is not x))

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
    if op == "DimShuffle" and x.ndim == 2:
        return symbol(r"{#0}^\top", args=tuple(args), needs=(ATOM,))
    if op == "Sum" and not x.ndim:
        return symbol(r"\sum #0", args=tuple(args), needs=(SERIES,), rank=SERIES)
    if op in ("Subtensor", "AdvancedSubtensor") and not any(isinstance(i, slice) for i in x.owner.op.idx_list):
        source = x.owner.inputs[0]
        while op_name(source) in _BROADCASTS:  # the indices are then not its own
            source = source.owner.inputs[op_name(source) == "Second"]
        if source is not x.owner.inputs[0]:
            return None if source.ndim else read(source)
        places = ", ".join(f"#{i}" for i in range(1, len(x.owner.inputs)))
        return symbol(f"{{#0}}_{{{places}}}", args=tuple(args), needs=(ATOM,))
    return None
