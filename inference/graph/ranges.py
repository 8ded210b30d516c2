"""Bounds on expressions over boxes of their inputs, by interval arithmetic (Moore, Kearfott and Cloud 2009).

An operation of which nothing is known can give any value.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph import kernels
from answerkey.inference.graph.expr import Expr, walk

type Range = tuple[Array, Array]  # the least and the greatest value, each with the kernels' two batch axes

_RISING = {
    "reshape", "take", "sum", "cumsum", "max", "min", "all", "any", "logsumexp", "add", "maximum", "minimum", "exp",
    "sigmoid", "softplus", "logaddexp", "tanh", "floor", "ceil", "sign", "wall", "log_ndtr", "check", "expm1", "sinh",
    "arcsinh", "arctan", "erf", "normaliser",
}  # fmt: skip
_DOMAINS = {"log": 0.0, "sqrt": 0.0, "log1p": -1.0}  # these rise from here, and give no density below
_MOST_PRODUCTS = 1000  # in a matrix product that is bounded, since each takes memory in every box


def ranges(roots: Sequence[Expr], leaves: Mapping[str, Range]) -> list[Range]:
    found: dict[Expr, Range] = {}
    with np.errstate(all="ignore"):
        for expr in walk(roots):
            own: Range | None
            if expr.op == "constant":
                own = (expr.detail[None, None],) * 2
            else:
                own = leaves.get(expr.detail) if expr.op == "leaf" else _range(expr, [found[x] for x in expr.args])
            least, greatest = (0.0, 1.0) if expr.kind == "b" else (-np.inf, np.inf)
            low, high = own or (np.full((1, 1, *expr.shape), np.nan),) * 2
            found[expr] = np.where(np.isnan(low), least, low), np.where(np.isnan(high), greatest, high)
    return [found[root] for root in roots]


def _range(expr: Expr, args: list[Range]) -> Range | None:
    op, (a, b), (c, d) = expr.op, args[0], args[-1]
    if op in _RISING or op in _DOMAINS:
        kernel = kernels.KERNELS.get(op)
        ends = ([np.maximum(x[side], _DOMAINS.get(op, -np.inf)) for x in args] for side in (0, 1))
        low, high = (1.0 * (kernel(expr, *x) if kernel else expr.detail(*x)) for x in ends)
        return low, high
    if op == "cast" and expr.args[0].kind != "f" and expr.kind != "b":
        return a, b
    if op in ("neg", "sub"):
        return (-b, -a) if op == "neg" else (a - d, b - c)
    if op in ("abs", "sqr"):
        return expr.detail(np.maximum(np.maximum(a, -b), 0)), expr.detail(np.maximum(-a, b))
    if op in ("truediv", "reciprocal"):
        signed = (c > 0) | (d < 0)
        inverse = np.where(signed | (c == 0), 1 / d, -np.inf), np.where(signed, 1 / c, np.inf)
        return inverse if op == "reciprocal" else _product((a, b), inverse)
    if op == "mul":
        return _product((a, b), (c, d))
    if op == "matmul" and expr.size * a.shape[-1] <= _MOST_PRODUCTS:
        low, high = _product((a[..., None], b[..., None]), (c[..., None, :, :], d[..., None, :, :]))
        return low.sum(axis=-2), high.sum(axis=-2)
    if op == "pow":  # on each side of zero, it is monotone in the base and in the exponent
        corners = np.broadcast_arrays(*(expr.detail(x, y) for x in (a, b, np.clip(0, a, b)) for y in (c, d)))
        known = (a >= 0) & (c > 0) | (a > 0) | (c == d) & (c > 0) & (c % 1 == 0)
        return np.where(known, np.min(corners, axis=0), np.nan), np.where(known, np.max(corners, axis=0), np.nan)
    if op in ("sin", "cos"):
        return np.full(a.shape, -1.0), np.full(a.shape, 1.0)
    if op in ("gt", "ge", "lt", "le"):
        low, high = (expr.detail(a, d), expr.detail(b, c))[:: 1 if op[0] == "g" else -1]
        return 1.0 * low, 1.0 * high
    if op in ("eq", "neq"):
        low, high = 1.0 * ((a == d) & (b == c)), 1.0 * ((a <= d) & (c <= b))
        return (low, high) if op == "eq" else (1 - high, 1 - low)
    if expr.kind == "b" and op in ("and", "or", "invert"):
        join = np.minimum if op == "and" else np.maximum
        return (1 - b, 1 - a) if op == "invert" else (join(a, c), join(b, d))
    if op == "switch":
        true, false, (e, f) = (a > 0) | (b < 0), (a == 0) & (b == 0), args[1]
        low, high = np.minimum(e, c), np.maximum(f, d)
        return np.where(true, e, np.where(false, c, low)), np.where(true, f, np.where(false, d, high))
    return None


def _product(left: Range, right: Range) -> Range:
    corners = np.broadcast_arrays(*(np.where((x == 0) | (y == 0), 0.0, x * y) for x in left for y in right))
    return np.min(corners, axis=0), np.max(corners, axis=0)
