"""A process or a series that is observed as one vector, with its elements as the data.

Its density is no product over them. It is still the product of each element's conditional density, given all the
others, and of a remainder; and without one of those conditionals it is the density of the other elements. So the routes
can treat them as any other terms. A Gaussian has them in closed form (Bürkner, Gabry and Vehtari 2021): where the log
density has the slope g and the curvature −q in one element, its conditional is log N(g / q | 0, 1 / q).
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace, graph_replace

from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.compare.provenance import TRACED, traced
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import affine_in
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.hidden import has_atoms
from answerkey.inference.graph.model import Factor, Graph
from answerkey.inference.graph.ops import SERIES
from answerkey.inference.graph.terms import split

_PROCESSES = ("MvNormal", "MvStudentT")


def is_joint(graph: Graph, factor: Factor) -> bool:
    """Whether it is one vector, of a family in which the elements have densities of their own."""
    value = factor.value
    if factor.family not in (*_PROCESSES, *SERIES) or value is None or value.leaves or factor.logp.size > 1:
        return False
    is_continuous = value.kind == "f" and not has_atoms(factor.rv, graph.rvs)
    return is_continuous and value.shape[-1] == value.size > 1


def by_element(graph: Graph, joint: Factor) -> tuple[Graph, Factor]:
    """The same model, and its factor with a term for each element. The terms are NaN unless it is Gaussian."""
    assert joint.value is not None
    value = ex.reshape(joint.value, (joint.value.size,))
    logp = ex.constant(np.full(value.shape, np.nan))
    if found := _dense(joint, value) if joint.family == "MvNormal" else _banded(graph, joint, value):
        slope, precision = found
        square = apply("truediv", apply("sqr", slope), precision)
        logp = apply("mul", -0.5, apply("add", square, apply("sub", LOG_2PI, apply("log", precision))))
    elements = replace(joint, logp=logp, value=value, params=())
    rest = apply("sub", ex.total([joint.logp]), ex.total([logp]))
    remainder = Factor(joint.name, "remainder", joint.family, rest)
    return replace(graph, factors=[*(x for x in graph.factors if x is not joint), elements, remainder]), elements


def _dense(joint: Factor, value: Expr) -> tuple[Expr, Expr]:
    """The slopes and the curvatures. With W the inverse of the Cholesky factor, the precision matrix is WᵀW."""
    (mean, cov), square = joint.params, (value.size, value.size)
    whitening = ex.make("inverse", [ex.make("cholesky", [ex.reshape(cov, square)], square, "f")], square, "f")
    scores = ex.matmul(whitening, ex.reshape(apply("sub", mean, value), (value.size, 1)))
    return ex.reduce("sum", apply("mul", whitening, scores), [0]), ex.reduce("sum", apply("sqr", whitening), [0])


def _banded(graph: Graph, joint: Factor, value: Expr) -> tuple[Expr, Expr] | None:
    """The same for a sum of weighted squares of residuals that are affine in the data, and None for any other density.

    A residual reads a few neighbours. So elements that lie further apart are moved at once, to find its coefficients.
    """
    leaf, logp = traced(graph, joint)
    slope = precision = ex.constant(np.zeros(value.size))
    stride, step = getattr(joint.op, "ar_order", 1) + 1, float(value.detail.std()) or 1.0
    moves = [0, *(step * (np.arange(value.size) % stride == first) for first in range(stride))]
    for term in (x for x in split(joint.name, logp) if TRACED in x.expr.leaves):
        weight, residual = term.weight, term.residual
        if not (weight and residual) or TRACED in weight.leaves or not affine_in([residual], [TRACED])[residual]:
            return None
        weight, residual = ex.broadcast(weight, term.expr.shape), ex.broadcast(residual, term.expr.shape)
        rows, elements = patterns([residual], {leaf: 0}, leaf.size)[0].nonzero()
        places = rows + residual.size * (elements % stride)
        if len(np.unique(places)) < len(places):
            return None
        points = [ex.constant((value.detail + move).reshape(leaf.shape)) for move in moves]
        at_data, *moved = (ex.substitute(residual, {leaf: point}.get) for point in points)
        coefficients = apply("truediv", apply("sub", ex.take(moved, places), ex.take([at_data], rows)), step)
        scaled = apply("mul", apply("mul", 2.0, ex.take([weight], rows)), coefficients)
        own = (apply("mul", scaled, x) for x in (ex.take([at_data], rows), coefficients))
        first, second = (ex.scatter(x, ex.constant(elements), value.shape) for x in own)
        slope, precision = apply("add", slope, first), apply("sub", precision, second)
    return slope, precision


def with_elements(model: Any, joint: Factor, kept: Array) -> tuple[Any, Any]:
    """A random variable for the kept elements, and their data; or, for a series with gaps, its log density and None.

    The values in the gaps become unknowns of the model, under a flat prior, for the solver to integrate out.
    """
    assert joint.value is not None
    rv, held = _marginal(joint, kept)
    values = pt.as_tensor(joint.value.detail.ravel()[held].reshape(*[1] * (rv.ndim - 1), -1))
    if not len(gaps := np.setdiff1d(held, kept)):
        return rv, values
    unknown = pm.Flat.dist(shape=len(gaps))
    unknown.name = f"{joint.name} left out"
    model.named_vars[unknown.name], model.rvs_to_transforms[unknown] = unknown, None
    model.rvs_to_values[unknown] = unknown.type(unknown.name)
    model.values_to_rvs = {value: x for x, value in model.rvs_to_values.items()}
    model.rvs_to_initial_values = {**model.rvs_to_initial_values, unknown: None}
    model.free_RVs = [*model.free_RVs, unknown]
    parents = {x: x.type() for x in model.basic_RVs}  # they are cut away, or PyMC would copy them
    logp = pm.logp(clone_replace(rv, parents), values[..., gaps].inc(parents[unknown]))
    return graph_replace(logp, {stand_in: x for x, stand_in in parents.items()}, strict=False), None


def _marginal(joint: Factor, kept: Array) -> tuple[Any, Array]:
    """A random variable of the same family that holds the kept elements, and which of the elements it has.

    A process has just those. A series ends with the last of them, or after its first step.
    """
    node, op = joint.rv.owner, joint.op
    assert joint.value is not None
    if joint.family in _PROCESSES:
        *freedom, mean, scale = op.dist_params(node)
        mean, scale = mean.ravel()[kept], scale.reshape((joint.value.size,) * 2)[kept][:, kept]
        return pm.MvStudentT.dist(*freedom, mu=mean, scale=scale) if freedom else pm.MvNormal.dist(mean, scale), kept
    start, place = getattr(op, "ar_order", 1), SERIES[joint.family]
    steps = max(kept[-1] + 1 - start, 1)
    settings = {name: getattr(op, name) for name in ("ar_order", "constant_term", "dt", "sde_fn") if hasattr(op, name)}
    if joint.family == "EulerMaruyama":
        settings["sde_pars"] = node.inputs[place + 1 : -1]
    return op.rv_op(*node.inputs[:place], pt.as_tensor(steps), **settings), np.arange(start + steps)
