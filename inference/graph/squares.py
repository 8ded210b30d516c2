"""Gaussian densities that PyMC writes as traces or products, rewritten as the sums of squares that the solver knows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob
from scipy import sparse

from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.lower import Known, lower


def _total(weight: Expr, residual: Expr) -> Expr:
    return ex.reduce("sum", apply("mul", weight, apply("sqr", residual)))


def _car(gap: Expr, links: Expr, alpha: Expr, tau: Expr, *_: Expr) -> Expr | None:
    """D − αW is (1 + α)/2 of D − W, whose form sums (x_i − x_j)² over links, and (1 − α)/2 of D + W."""
    if len(gap.shape) != 1 or links.leaves or (links.detail < 0).any() or alpha.size > 1 or tau.size > 1:
        return None
    weights = links.detail.reshape(gap.size, gap.size)
    i, j = np.nonzero(np.triu(weights))
    root = ex.constant(np.sqrt(weights[i, j] / (2 + 2 * (i == j))))
    ends, alpha, tau = (ex.take([gap], i), ex.take([gap], j)), ex.reshape(alpha, ()), ex.reshape(tau, ())
    halves = [
        _total(apply("mul", tau, apply(outer, 1.0, alpha)), apply("mul", root, apply(inner, *ends)))
        for outer, inner in (("add", "sub"), ("sub", "add"))
    ]
    return apply("add", *halves)


def _matrix_normal(gap: Expr, rows: Expr, columns: Expr) -> Expr | None:
    if {len(gap.shape), len(rows.shape), len(columns.shape)} != {2}:
        return None
    half = ex.make("solve", [rows, gap], gap.shape, "f", True)
    turned = ex.take([half], ex.positions(gap.shape).T)
    return _total(ex.constant(1.0), ex.make("solve", [columns, turned], turned.shape, "f", True))


_FORMS: dict[str, Callable[..., Expr | None]] = {"CAR": _car, "MatrixNormal": _matrix_normal}


def as_squares(rv: Any, family: str, value: Expr, known: Known) -> Expr | None:
    """PyMC's own log density at the mean, less half the quadratic form. None for other families, and for batches."""
    if family not in _FORMS:
        return None
    node = rv.owner
    mean, *others = node.op.dist_params(node)
    (centre,), params = lower([mean], known), list[Any](lower(others, known))
    params = [ex.constant(x.toarray()) if sparse.issparse(x) else x for x in params]
    if np.broadcast_shapes(value.shape, centre.shape) != value.shape:
        return None
    form = _FORMS[family](apply("sub", value, centre), *params)
    if form is None:
        return None
    zeros = [pt.as_tensor(np.zeros(x.shape)) for x in (value, centre)]
    (top,) = lower([_logprob(node.op, zeros[:1], *node.inputs[:2], zeros[1], *others)], known)
    return apply("add", top, apply("mul", -0.5, form))
