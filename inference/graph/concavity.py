"""Prove that a log density is concave in its leaves, and so has one mode.

The rules are those of disciplined convex programming: sums keep curvature, a negative factor turns it over, and a
rising convex function of a convex one is convex. Whatever they do not cover is unknown.
"""

import functools
import operator
from collections.abc import Sequence
from enum import Flag, auto

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.expr import Expr, walk


class _Curve(Flag):
    UNKNOWN = 0
    CONVEX = auto()
    CONCAVE = auto()
    AFFINE = CONVEX | CONCAVE


_ADDING = {"reshape", "take", "sum", "cumsum", "add", "cast"}
_RISING = dict.fromkeys(["exp", "softplus", "logaddexp", "logsumexp", "maximum", "max"], _Curve.CONVEX)
_RISING |= dict.fromkeys(["log_ndtr", "minimum", "min"], _Curve.CONCAVE)
_TURNED = {_Curve.CONVEX: _Curve.CONCAVE, _Curve.CONCAVE: _Curve.CONVEX}
_LOGIC = {"and", "or", "invert", "mul", "cast", "reshape"}


def is_concave(terms: Sequence[Expr]) -> bool:
    found: dict[Expr, _Curve] = {}
    for expr in walk(terms):
        found[expr] = _curve(expr, [found[x] for x in expr.args])
    return all(_Curve.CONCAVE in found[term] for term in terms)


def _all(curves: Sequence[_Curve]) -> _Curve:
    return functools.reduce(operator.and_, curves, _Curve.AFFINE)


def _where(present: object, curve: _Curve) -> _Curve:
    """A part that is absent adds no curvature."""
    return curve if present else _Curve.AFFINE


def _scaled(curve: _Curve, factor: Array) -> _Curve:
    return _where((factor > 0).any(), curve) & _where((factor < 0).any(), _TURNED.get(curve, curve))


def _curve(expr: Expr, curves: list[_Curve]) -> _Curve:
    op, args = expr.op, expr.args
    if not expr.leaves or (op == "leaf" and expr.kind == "f"):
        return _Curve.AFFINE
    if expr.kind != "f":
        return _Curve.UNKNOWN
    if op in _ADDING:
        return _all(curves)
    if op in ("neg", "sub"):
        return _all([*curves[:-1], _TURNED.get(curves[-1], curves[-1])])
    if op in ("mul", "matmul", "truediv") and not args[1].leaves:
        return _scaled(curves[0], args[1].detail)
    if op in ("mul", "matmul") and not args[0].leaves:
        return _scaled(curves[1], args[0].detail)
    if op in _RISING:
        return _RISING[op] & _all(curves)
    if op in ("sqr", "abs"):
        return _Curve.CONVEX if curves[0] == _Curve.AFFINE else _Curve.UNKNOWN
    if op == "solve" and not args[0].leaves:
        return curves[1] if curves[1] == _Curve.AFFINE else _Curve.UNKNOWN
    if op == "switch" and (test := _settled(args[0])) is not None:
        return _where(test.any(), curves[1]) & _where(not test.all(), curves[2])
    if op == "wall" and (test := _settled(args[0])) is not None:
        return _Curve.AFFINE
    return _Curve.UNKNOWN


def _settled(test: Expr) -> Array | None:
    """A condition's value, if it is the same at all finite values of the leaves, as PyMC's tests for 0 · log 0 are."""
    if not test.leaves:
        return np.asarray(test.detail)
    if test.op == "eq" and (test.args[1].equals(-np.inf) or (test.args[1].equals(0) and test.args[0].op == "exp")):
        return np.zeros(test.shape, bool)
    values = [_settled(x) for x in test.args] if test.op in _LOGIC else [None]
    if any(x is None for x in values):
        return None
    return np.reshape(np.asarray(values[0]), test.shape) if test.op == "reshape" else np.asarray(test.detail(*values))
