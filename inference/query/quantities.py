"""A quantity is what a user names to be summarised or graded: a variable, a scalar, a Deterministic or an expression.

`resolve` reads each into an `Estimand`, whose scalars have labels and can be evaluated on any draws. `summaries` has
their moments and intervals under a truth.
"""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array, labels
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.program import Program
from answerkey.inference.query.language import Reader, index_of, names_in, parse
from answerkey.inference.query.names import Names


@dataclass(frozen=True, eq=False)
class Estimand:
    """The scalars of one quantity. A whole variable's are labelled by position; one that was picked out, as typed."""

    text: str
    labels: list[str]
    expr: Expr  # a vector, over the leaves of its `Names`
    names: set[str]  # of the variables and the Deterministics in the text
    variable: str | None = None  # if its scalars are elements of one variable or Deterministic,
    elements: tuple[int, ...] = ()  # at these places in the flattened array

    def at(self, leaves: Mapping[str, Array]) -> Array:
        """Its values as (draw, scalar), from draws of the leaves as (draw, ...). Raises Unreadable."""
        if lacking := self.expr.leaves - leaves.keys():
            raise Unreadable(f"it depends on {listing(sorted(lacking))}, of which there are no draws")
        program = Program([self.expr])
        typed = {x.detail: leaves[x.detail].astype(x.dtype, copy=False) for x in program.leaves}
        return program.over(typed, max(map(len, leaves.values())))[0].astype(float)


def resolve(quantities: str | Iterable[str], names: Names) -> list[Estimand]:
    """In the order given, without repeats. Raises BadInput, which names the quantity and the cause."""
    texts = [quantities] if isinstance(quantities, str) or not isinstance(quantities, Iterable) else list(quantities)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise BadInput(f"Name quantities by a list of strings, such as ['b', 'exp(b[1])']; got {quantities!r}.")
    return [_resolve(text, names) for text in dict.fromkeys(texts)]


def _resolve(text: str, names: Names) -> Estimand:
    node = _syntax(text, names)
    reader = Reader(names, _no_statistic)
    try:
        expr = reader.array(node)
    except Unreadable as error:
        raise BadInput(f"{text} cannot be worked out: {error}.") from error
    flat, text = ex.reshape(expr, (expr.size,)), text.strip()
    if not expr.size:
        raise BadInput(f"{text} has no elements.")
    match node:
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            return Estimand(text, labels(name, expr.shape), flat, {name}, name, tuple(range(expr.size)))
        case ast.Subscript(value=ast.Name(id=name) | ast.Constant(value=str(name)) as whole, slice=index):
            shape = names[name].shape
            elements = np.ravel(ex.positions(shape)[index_of(index, reader.labels(whole))])
            places = zip(*np.unravel_index(elements, shape))
            own = [f"{name}[{','.join(map(str, place))}]" for place in places] if expr.shape else [text]
            return Estimand(text, own, flat, {name}, name, tuple(elements.tolist()))
    if not expr.leaves:
        raise BadInput(f"{text} is a constant; a quantity must depend on a variable.")
    enclosed = text if isinstance(node, ast.Call) or not expr.shape else f"({text})"
    return Estimand(text, labels(enclosed, expr.shape), flat, names_in(node))


def _syntax(text: str, names: Names) -> ast.expr:
    """A name that Python would not allow, such as Bambi's 1|group, needs no quotes unless it is in an expression."""
    if text in names.known:
        return ast.Constant(text)
    name, bracket, index = text.strip().rpartition("[")
    return parse(f"{name.strip()!r}{bracket}{index}" if name.strip() in names.known else text)


def _no_statistic(name: str, args: Sequence[ast.expr]) -> float:
    raise BadInput(f"{name}() is a statistic, which is for a query. A quantity is a function of the variables.")
