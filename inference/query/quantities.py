"""A quantity is what a user names to be summarised or graded: a variable, a scalar, a Deterministic or an expression.

`resolve` reads each into an `Estimand`, whose scalars have labels and can be evaluated on any draws. `summaries` has
their moments and intervals under a truth.
"""

import ast
import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import Array, Shape, labels
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.program import Program
from answerkey.inference.query.language import Reader, calls, index_of, names_in, parse, variable_of
from answerkey.inference.query.names import Names

type VarNames = str | Iterable[str] | Mapping[str, str]  # a dict gives the quantities names

_NAMED = re.compile(r"([^=<>!()[\]'\"]+)=(?!=)(.*)", re.S)  # not x == 1, x <= 1 or at(p, treated=1)


@dataclass(frozen=True, eq=False)
class Estimand:
    """The scalars of one quantity. A whole variable's are labelled by position; one that was picked out, as typed."""

    text: str  # its name, if it was given one
    labels: list[str]
    expr: Expr  # a vector, over the leaves of its `Names`
    names: set[str]  # of the variables and the Deterministics in the text
    variable: str | None = None  # if its scalars are elements of one variable or Deterministic,
    elements: tuple[int, ...] = ()  # at these places in the flattened array
    formula: str = ""  # the expression, as it was typed
    shape: Shape = ()

    def at(self, leaves: Mapping[str, Array]) -> Array:
        """Its values as (draw, scalar), from draws of the leaves as (draw, ...). Raises Unreadable."""
        if lacking := self.expr.leaves - leaves.keys():
            raise Unreadable(f"it depends on {listing(sorted(lacking))}, of which there are no draws")
        program = Program([self.expr])
        typed = {x.detail: leaves[x.detail].astype(x.dtype, copy=False) for x in program.leaves}
        return program.over(typed, max(map(len, leaves.values())))[0].astype(float)


def from_words(words: Sequence[str] | None) -> list[str] | dict[str, str] | None:
    """From the command line, where NAME=EXPRESSION gives a quantity a name."""
    matches = {word: _NAMED.fullmatch(word) for word in words or ()}
    if not any(matches.values()):
        return list(matches) or None
    pairs = [(x[1].strip(), x[2]) if x else (word, word) for word, x in matches.items()]
    if len(dict(pairs)) < len(pairs):
        raise BadInput(f"Two quantities have one name, among {listing(name for name, _ in pairs)}.")
    return dict(pairs)


def by_name(quantities: VarNames) -> dict[str, str]:
    """One that has no name is its own. Raises BadInput."""
    texts = [quantities] if isinstance(quantities, str) or not isinstance(quantities, Iterable) else list(quantities)
    formulas = list(quantities.values()) if isinstance(quantities, Mapping) else texts
    if not texts or not all(isinstance(text, str) for text in (*texts, *formulas)):
        raise BadInput(
            f"Name quantities by strings, as in ['b', 'exp(b[1])'] or {{'odds': 'exp(b[1])'}}; got {quantities!r}."
        )
    return dict(zip(texts, formulas))


def words_in(quantities: VarNames) -> set[str]:
    """The bare names in them, and those inside data(): all that could be the name of a column."""
    nodes = list[ast.AST]()
    for formula in by_name(quantities).values():
        with contextlib.suppress(BadInput):  # it may be a name that Python would not allow
            nodes += ast.walk(parse(formula))
    functions = {x.func for x in nodes if isinstance(x, ast.Call)}
    bare = {x.id for x in nodes if isinstance(x, ast.Name) and x not in functions}
    return bare | {variable_of(y) or "" for x in nodes if calls(x, "data") for y in x.args}


def resolve(quantities: VarNames, names: Names) -> list[Estimand]:
    """In the order given, without repeats. Raises BadInput, which names the quantity and the cause."""
    found = []
    for name, formula in by_name(quantities).items():
        x = _resolve(formula, names)
        if name != formula:
            if not name.strip() or "[" in name or name in names.known:  # its labels could be another quantity's
                raise BadInput(f"{formula} needs a name that no variable has, with no brackets; got {name!r}.")
            x = replace(x, text=name, labels=labels(name, x.shape), variable=None, elements=())
        found.append(x)
    return found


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
    enclosed = text if isinstance(node, ast.Call) or not expr.shape else f"({text})"
    found = Estimand(text, labels(enclosed, expr.shape), flat, names_in(node), formula=text, shape=expr.shape)
    match node:
        case ast.Name(id=name) | ast.Constant(value=str(name)) if name in names.known:
            return replace(found, labels=labels(name, expr.shape), variable=name, elements=tuple(range(expr.size)))
        case ast.Subscript(ast.Name(id=name) | ast.Constant(value=str(name)) as whole, index) if name in names.known:
            shape = names[name].shape
            elements = np.ravel(ex.positions(shape)[index_of(index, reader.labels(whole))])
            places = zip(*np.unravel_index(elements, shape))
            own = [f"{name}[{','.join(map(str, place))}]" for place in places] if expr.shape else [text]
            return replace(found, labels=own, variable=name, elements=tuple(elements.tolist()))
    if not expr.leaves:
        raise BadInput(f"{text} is a constant; a quantity must depend on a variable.")
    return found


def _syntax(text: str, names: Names) -> ast.expr:
    """A name that Python would not allow, such as Bambi's 1|group, needs no quotes unless it is in an expression."""
    if text in names.known:
        return ast.Constant(text)
    name, bracket, index = text.strip().rpartition("[")
    return parse(f"{name.strip()!r}{bracket}{index}" if name.strip() in names.known else text)


def _no_statistic(name: str, args: Sequence[ast.expr]) -> float:
    raise BadInput(f"{name}() is a statistic, which is for a query. A quantity is a function of the variables.")
