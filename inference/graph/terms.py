"""Split a log density into the terms of which it is the sum, and spot those that are weighted squares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.ranges import ranges

_ONE = ex.constant(1.0)


@dataclass(frozen=True, eq=False)
class Term:
    """The sum of the elements of `expr` is added to the log density. For a square, expr = weight · residual²."""

    factor: str
    expr: Expr
    weight: Expr | None = None
    residual: Expr | None = None


def split_graph(graph: Graph) -> list[Term]:
    factors = [(factor.name, factor.logp) for factor in graph.factors]
    factors += [(name, latent.log_jacobian) for name, latent in graph.latents.items()]
    return [term for name, logp in factors for term in split(name, logp)]


def split(factor: str, logp: Expr) -> Iterator[Term]:
    """Terms whose sum equals that of `logp`. A term that broadcasting repeats is counted, not copied."""
    stack = [(logp, _ONE, logp.shape)]
    while stack:
        body, weight, shape = stack.pop()
        if not math.prod(shape) or not body.size or body.equals(0):
            continue
        own = np.broadcast_shapes(body.shape, weight.shape) if weight.size > 1 else body.shape
        if math.prod(own) != math.prod(shape) and body.op != "wall":
            weight = apply("mul", weight, math.prod(shape) / math.prod(own))
        parts = (_parts(body, weight) or _without_inner_check(body, weight)) if body.leaves else None
        if parts is not None:
            regrouped = weight.size == 1 and not body.elementwise and body.op != "check"
            stack += [(part, scale, part.shape if regrouped else own) for part, scale in parts]
        elif body.op == "sqr":
            expr, residual = apply("mul", weight, body), body.args[0]
            if residual.op == "truediv":
                residual, weight = residual.args[0], apply("truediv", weight, apply("sqr", residual.args[1]))
            yield Term(factor, expr, weight, residual)
        else:
            yield Term(factor, apply("mul", weight, body, kind="f"))


def _parts(body: Expr, weight: Expr) -> list[tuple[Expr, Expr]] | None:
    """Weighted pieces that add up to the weighted body, or None if it does not come apart."""
    op, args = body.op, body.args
    if op in ("add", "sub") and body.kind == "f":
        return [(args[0], weight), (args[1], weight if op == "add" else apply("neg", weight))]
    if op == "neg":
        return [(args[0], apply("neg", weight))]
    if op == "truediv" and (not args[1].leaves or _holds_square(args[0])):
        return [(args[0], apply("truediv", weight, args[1]))]
    if op == "mul":
        for factor, rest in (args, args[::-1]):
            if (not factor.leaves and factor.size == 1) or (_holds_square(rest) and not _holds_square(factor)):
                return [(rest, apply("mul", weight, factor))]
    if op == "switch" and args[0].kind == "b":
        if args[2].equals(-np.inf):
            return _with_walls(args[1], _conjuncts(args[0]), weight)
        if args[1].equals(-np.inf):
            return _with_walls(args[2], [apply("invert", args[0])], weight)
    if op == "check":
        return _with_walls(args[0], _conjuncts(args[1], whole=True), weight)
    if weight.size > 1:
        return None
    weight = ex.reshape(weight, ())
    if op in ("sum", "reshape"):
        return [(args[0], weight)]
    if op == "take" and np.array_equal(np.sort(body.detail, axis=None), np.arange(sum(arg.size for arg in args))):
        return [(arg, weight) for arg in args]
    return None


def _without_inner_check(body: Expr, weight: Expr) -> list[tuple[Expr, Expr]] | None:
    """A mixture's component checks all its rows' parameters at once, which ties the rows together.

    If some row is impossible without that component, as a count above zero is in a zero-inflated law, it is a wall.
    """
    for check in (x for x in ex.walk([body]) if x.op == "check"):
        value, conditions = check.args[0], _conjuncts(check.args[1], whole=True)
        if any(x.leaves and x.size > 1 for x in conditions):
            failed = ex.substitute(body, {check: ex.constant(np.full(check.shape, -np.inf))}.get)
            if (ranges([failed], {})[0][1] == -np.inf).any():
                return _with_walls(ex.substitute(body, {check: value}.get), conditions, weight)
    return None


def _with_walls(value: Expr, conditions: list[Expr], weight: Expr) -> list[tuple[Expr, Expr]]:
    walls = [apply("wall", condition, function=_wall, kind="f") for condition in conditions]
    return [(value, weight), *((wall, _ONE) for wall in walls)]


def _wall(condition: Array) -> Array:
    return np.where(condition, 0.0, -np.inf)


def _conjuncts(condition: Expr, whole: bool = False) -> list[Expr]:
    """Conditions that must all hold. With `whole`, any failure is fatal, so their elements need not line up."""
    op, args = condition.op, condition.args
    if condition.kind == "b" and (op == "and" or (whole and op in ("all", "reshape"))):
        return [part for arg in args for part in _conjuncts(arg, whole)]
    if whole and op == "take" and len(np.unique(condition.detail)) == sum(arg.size for arg in args):
        return [part for arg in args for part in _conjuncts(arg, whole)]
    return [condition]


def _holds_square(expr: Expr, depth: int = 8) -> bool:
    if expr.op == "sqr":
        return True
    linear = ("add", "sub", "neg", "mul", "truediv", "sum", "reshape", "check")
    inner = expr.args[:1] if expr.op in ("truediv", "check") else expr.args
    return depth > 0 and expr.op in linear and any(_holds_square(arg, depth - 1) for arg in inner)
