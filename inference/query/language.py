"""The parser of the query language: from text to expressions over a model's variables.

Python's own parser gives the syntax tree, of which a fixed set of nodes is translated. Nothing in it is ever run.
"""

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeGuard

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.trees import places_among
from answerkey.inference.errors import BadInput, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.query.names import Names

LONGEST = 2000  # characters
_ARITHMETIC: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"}
_TESTS: dict[type, str] = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "neq"}
# Each is these operations in turn.
_ELEMENTWISE = {x: [x] for x in ("abs", "exp", "log", "sqrt", "sigmoid")}
_ELEMENTWISE |= {"Phi": ["log_ndtr", "exp"], "lgamma": ["gammaln"]}
ABOUT_DATA = {"data": "data(age)", "at": "at(p, treated=1)", "new": "new(y)"}  # each with an example
_REDUCTIONS = ("sum", "mean", "all", "any", "min", "max")
# The fewest and the most arguments of each statistic.
STATISTICS = {
    "P": (1, 50), "E": (1, 1), "var": (1, 1), "sd": (1, 1), "cov": (2, 2), "corr": (2, 2), "entropy": (1, 50),
    "kl": (1, 2), "independent": (2, 2), "prior": (1, 1), "log_evidence": (0, 0), "median": (1, 1), "quantile": (2, 2),
}  # fmt: skip

type Statistic = Callable[[str, Sequence[ast.expr]], float]


def parse(text: str) -> ast.expr:
    if not isinstance(text, str) or not 0 < len(text.strip()) <= LONGEST:
        raise BadInput(f"A query is a line of up to {LONGEST:,} characters, such as 'x > 0'.")
    try:
        root = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise BadInput(
            f"Cannot read the query {text!r}. Write it like 'x == 1 and 0.4 < y < 0.6'; equality is ==."
        ) from error
    inside = [y for x in ast.walk(root) if calls(x, "at") for arg in x.args for y in ast.walk(arg)]
    if any(calls(x, *STATISTICS, "new") for x in inside):
        raise BadInput("at() takes no statistic and no new(). Put it inside the statistic: E(mean(at(p, treated=1))).")
    return root


def calls(node: ast.AST, *names: str) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in names


def names_in(node: ast.expr) -> set[str]:
    """The names that may be variables, which leaves out those of functions and data, and the labels in an index."""
    others: set[ast.AST] = {x.func for x in ast.walk(node) if isinstance(x, ast.Call)}
    others |= {y for x in ast.walk(node) if isinstance(x, ast.Subscript) for y in ast.walk(x.slice)}
    others |= {y for x in ast.walk(node) if calls(x, "data", "new") for y in x.args}
    return {name for x in ast.walk(node) if x not in others and (name := variable_of(x))}


def both(events: Sequence[Expr]) -> Expr:
    """The event that all of these hold."""
    return reduce(lambda a, b: apply("and", a, b), events, ex.constant(True))


class Reader:
    """Turns syntax into expressions over the variables. Calls such as E(x) go to `statistic` for a number."""

    def __init__(self, names: Names, statistic: Statistic) -> None:
        self.names, self.statistic = names, statistic

    def event(self, node: ast.expr) -> Expr:
        """True or false. A variable that can only be 0 or 1 stands for its being 1; commas mean and."""
        if isinstance(node, ast.Tuple):
            return both([self.event(part) for part in node.elts])
        expr, text = self.number(node), ast.unparse(node)
        if expr.kind == "b":
            return expr
        if variable_of(node) in self.names.binary and not self._states(node):
            return apply("neq", expr, 0)
        raise BadInput(f"{text} is a quantity, not an event. Compare it with something, or ask for E({text}).")

    def number(self, node: ast.expr) -> Expr:
        expr, text = self.array(node), ast.unparse(node)
        if expr.size != 1:
            observed = [x.name for x in self.names.inputs.model.observed_RVs] if self.names.inputs else []
            named = [name for name in observed if name in names_in(node)]
            one = f"For one more datum, write new({named[0]})" if named else "Pick one with an index such as [0]"
            raise BadInput(f"{text} has {expr.size:,} values. {one}, or use sum(), all() or any().")
        return ex.reshape(expr, ())

    def array(self, node: ast.expr) -> Expr:
        try:
            return self._read(node)
        except BadInput:
            raise
        except (ValueError, IndexError, TypeError, OverflowError, RecursionError) as error:
            raise BadInput(f"Cannot work out {ast.unparse(node)[:80]}: {error}.") from error

    def _read(self, node: ast.expr) -> Expr:
        match node:
            case ast.Constant(value=bool() | int() | float() as value):
                return ex.constant(value if abs(value) < 2**53 else float(value))
            case ast.Name(id=name) | ast.Constant(value=str(name)):
                return self.names[name]
            case ast.List(elts=[_, *_] as parts):
                return ex.take([self.number(part) for part in parts], np.arange(len(parts)))
            case ast.Subscript(value=value, slice=index):
                whole = self._read(value)
                return ex.take([whole], ex.positions(whole.shape)[index_of(index, self.labels(value))])
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return apply("mul", -1 if isinstance(sign, ast.USub) else 1, self._read(operand))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return apply("invert", self.event(operand))
            case ast.BoolOp(op=op, values=parts):
                return reduce(
                    lambda a, b: apply("and" if isinstance(op, ast.And) else "or", a, b), map(self.event, parts)
                )
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                a, b = (self._read(x) for x in (left, right))
                self._require_paired(a, b, left, right)
                return apply(_ARITHMETIC[type(op)], a, b, kind="f")
            case ast.Compare(left=left, ops=ops, comparators=rest):
                return both([self._compare(*triple) for triple in zip([left, *rest], ops, rest)])
            case ast.Call(func=ast.Name(id="at"), args=[inner], keywords=[_, *_] as keywords):
                given = {x.arg or ast.unparse(x): self._setting(x.value) for x in keywords}
                return Reader(self.names.at(given, names_in(inner)), self.statistic)._read(inner)
            case ast.Call(func=ast.Name(id="data"), keywords=[]) if column := self._column(node):
                return self.names.numbers(column)
            case ast.Call(func=ast.Name(id="new"), keywords=[]) if new := variable_of(node):
                if new not in self.names.leaves:
                    raise BadInput(f"{new} is for a query. For a table of new data, use predict.")
                datum = self.names[new]
                return ex.reshape(datum, tuple(length for length in datum.shape if length > 1))
            case ast.Call(func=ast.Name(id=name)) if name in ABOUT_DATA:
                raise BadInput(f"Write {name}() as in {ABOUT_DATA[name]}; got {ast.unparse(node)[:80]}.")
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return self._call(name, args)
        raise BadInput(
            f"{ast.unparse(node)[:80]} is not part of the query language, which has variables, indices, numbers, "
            "+ - * / **, comparisons, in, and, or, not and a few functions. Give a condition with --given."
        )

    def _column(self, node: ast.expr) -> str | None:
        """The data that it names. A bare name will do where no variable has it."""
        match node:
            case ast.Call(func=ast.Name(id="data"), args=[ast.Name(id=name) | ast.Constant(value=str(name))]):
                return name
            case ast.Name(id=name) if name not in self.names.known and name in self.names.columns:
                return name
        return None

    def _setting(self, node: ast.expr) -> Array:
        """What at() sets an input to: a label in quotes, or numbers that are worked out from the data."""
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return np.array(node.value, object)
        if (value := self._read(node)).leaves:
            raise BadInput(f"at() sets an input to data, such as data(x) + 1, and {ast.unparse(node)} is unknown.")
        return np.asarray(value.detail)

    def labels(self, node: ast.expr) -> list[list[str]]:
        """Along each axis of a whole variable."""
        dims = () if isinstance(node, ast.Subscript) else self.names.axes.dims.get(variable_of(node) or "", ())
        return [self.names.labels(dim) for dim in dims]

    def _states(self, node: ast.expr) -> list[str]:
        return self.names.labels(f"{variable_of(node.args[0] if calls(node, 'new') and node.args else node)}_states")

    def _operand(self, node: ast.expr, other: ast.expr) -> Expr:
        """One side of a comparison, which may name a state of the other side."""
        states, word = self._states(other), getattr(node, "id", None) or getattr(node, "value", None)
        if isinstance(word, str) and word in states:
            return ex.constant(states.index(word))
        if isinstance(word, str) and states and word not in self.names.known and word not in self.names.columns:
            raise BadInput(f"{ast.unparse(other)} has no state {word}; it has {listing(states, 12)}.")
        if isinstance(word, str) and word not in self.names.known and word not in self.names.columns:
            raise BadInput(
                f"The model has no variable {word}; it has {listing(self.names.known, 12)}. "
                "States are named by a coordinate such as box_states."
            )
        return self._read(node)

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Expr:
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple | ast.Set):
            outside = both([self._compare(left, ast.NotEq(), member) for member in right.elts])
            return outside if isinstance(op, ast.NotIn) else apply("invert", outside)
        if type(op) not in _TESTS:
            raise BadInput("Compare with ==, !=, <, <=, > or >=, or write 'x in (1, 2)'.")
        if (name := self._column(left)) and self.names.data(name).dtype == object and type(op) in (ast.Eq, ast.NotEq):
            labels, label = self.names.data(name), getattr(right, "id", getattr(right, "value", None))
            if (place := places_among(list(labels), [label])[0]) < 0:
                raise BadInput(f"{name} has no label {ast.unparse(right)}; it has {listing(dict.fromkeys(labels))}.")
            return ex.constant((labels == labels[place]) == isinstance(op, ast.Eq))
        a, b = self._operand(left, right), self._operand(right, left)
        self._require_paired(a, b, left, right)
        return apply(_TESTS[type(op)], a, b)

    def _require_paired(self, a: Expr, b: Expr, *nodes: ast.expr) -> None:
        """NumPy would lay data that have a value for each row across the columns of a square, or of a column."""
        for x, node, other in zip((a, b), nodes, (b, a)):
            shapes = sorted([x.shape, other.shape], key=len)
            crossed = x.size > 1 and shapes in ([(x.size,), (x.size, 1)], [(x.size,), (x.size, x.size)])
            if crossed and any(self._column(y) for y in ast.walk(node) if isinstance(y, ast.expr)):
                raise ValueError(f"shapes {a.shape} and {b.shape} may not pair off by row; take a column with [:, 0]")

    def _call(self, name: str, args: Sequence[ast.expr]) -> Expr:
        if name in STATISTICS:
            return ex.constant(self.statistic(name, args))
        if name not in (known := [*STATISTICS, *_ELEMENTWISE, *_REDUCTIONS, *ABOUT_DATA]):
            raise BadInput(f"There is no function {name}; there are {listing(known, len(known))}.")
        if name in ("min", "max") and len(args) > 1:
            return reduce(lambda a, b: apply(f"{name}imum", a, b), map(self._read, args))
        if len(args) != 1:
            raise BadInput(f"{name} takes one argument, not {len(args)}.")
        x = self._read(args[0])
        if name == "mean":
            if x.size == 1:
                raise BadInput(
                    f"mean() averages the elements of an array. For an expectation, write E({ast.unparse(args[0])})."
                )
            return apply("truediv", ex.reduce("sum", x), x.size)
        return reduce(lambda y, op: apply(op, y), _ELEMENTWISE[name], x) if name in _ELEMENTWISE else ex.reduce(name, x)


def variable_of(node: ast.AST) -> str | None:
    """A name that Python would not allow, such as Bambi's 1|group, is written in quotes."""
    match node:
        case ast.Subscript(value=value):
            return variable_of(value)
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            return name
        case ast.Call(func=ast.Name(id="new"), args=[ast.Name(id=name) | ast.Constant(value=str(name))]):
            return f"new({name})"
    return None


def index_of(node: ast.expr, labels: Sequence[Sequence[str]] = ()) -> Any:
    """A whole number is a position. A label is quoted, or a bare word."""
    if isinstance(node, ast.Tuple):
        return tuple(index_of(part, labels[axis : axis + 1]) for axis, part in enumerate(node.elts))
    if isinstance(node, ast.Name | ast.Constant) and (label := variable_of(node)) and labels and labels[0]:
        if labels[0].count(label) != 1:
            raise BadInput(f"{label} must be exactly one of the labels, which are {listing(labels[0], 12)}.")
        return labels[0].index(label)
    if isinstance(node, ast.Slice):
        return slice(*(part and index_of(part) for part in (node.lower, node.upper, node.step)))
    match node:
        case ast.Constant(value=int(index)):
            return index
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(index))):
            return -index
    raise BadInput(f"An index is a whole number, counted from 0, or a coordinate's label; got {ast.unparse(node)}.")
