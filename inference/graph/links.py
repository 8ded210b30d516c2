"""The transform from a variable's unconstrained scale onto its support, and the log Jacobian of that transform."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.distributions import transforms

from answerkey.inference.errors import Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.lower import Known, lower, shape_of
from answerkey.inference.graph.ops import family

_LINKS = {
    "LogTransform": "log",
    "LogOddsTransform": "logit",
    "SimplexTransform": "simplex",
    "ZeroSumTransform": "linear",
}


@dataclass(frozen=True, eq=False)
class Parameterisation:
    """What a variable's transform settles. Its leaf is unconstrained; `value` maps the leaf onto its support."""

    leaf: Expr
    value: Expr
    link: str  # "identity", "log", "logit", "simplex", "linear" or "other"
    log_jacobian: Expr
    constrained: bool  # by a transform that cuts the prior's support down, such as an ordering
    forward: Expr  # the leaf, where the leaf of this name stands for the variable itself
    transform: Any  # PyMC's own, or None


def read_support(rv: Any, given: Any, known: Known, unconstrained: bool) -> Parameterisation:
    if hasattr(rv.type, "dims"):
        raise Unreadable("some of this pymc.dims model has no plain form; write it with plain tensors and dims=")
    shape, zero = shape_of(rv, known), ex.constant(0.0)
    discrete = rv.dtype[0] != "f"
    default = None if discrete else transforms._default_transform(rv.owner.op, rv)
    transform = given or default
    if transform is None or discrete or not unconstrained:
        leaf = ex.leaf(rv.name, shape, "i" if discrete else "f")
        return Parameterisation(leaf, leaf, "identity", zero, False, leaf, None)
    constrained = kind_of(transform) != kind_of(default)
    link = _LINKS.get(type(transform).__name__, "other")
    if type(transform).__name__ == "CircularTransform":  # periodic, so it would count every angle without end
        transform = transforms.Interval(-np.pi, np.pi)
    if not constrained and _is_on_unit_interval(rv, known):
        link = "logit"
    leaf = ex.leaf(rv.name, shape)
    if link == "log":
        return Parameterisation(leaf, apply("exp", leaf), link, leaf, constrained, apply("log", leaf), transform)
    if link == "logit":
        jacobian = apply("neg", apply("add", apply("softplus", leaf), apply("softplus", apply("neg", leaf))))
        inward = apply("log", apply("truediv", leaf, apply("sub", 1.0, leaf)))
        return Parameterisation(leaf, apply("sigmoid", leaf), link, jacobian, constrained, inward, transform)
    natural = rv.type()
    forward = transform.forward(natural, *rv.owner.inputs)
    inward = lower([forward], known | {natural: leaf})[0]
    free, leaf = forward.type(), ex.leaf(rv.name, inward.shape)
    known[free] = leaf
    graphs = [transform.backward(free, *rv.owner.inputs), transform.log_jac_det(free, *rv.owner.inputs)]
    value, jacobian = lower(graphs, known)
    return Parameterisation(leaf, value, link, jacobian, constrained, inward, transform)


def _is_on_unit_interval(rv: Any, known: Known) -> bool:
    if family(rv.owner.op) != "Uniform":
        return family(rv.owner.op) == "Beta"
    low, high = lower(rv.owner.op.dist_params(rv.owner), known)
    return low.equals(0) and high.equals(1)


def only_orders(rv: Any, transform: Any) -> bool:
    """Whether a transform adds an ordering to the distribution's own, and nothing else."""
    *before, last = getattr(transform, "transform_list", [transform])
    default = transforms._default_transform(rv.owner.op, rv)
    if not isinstance(last, transforms.Ordered):
        return False
    if last.positive:
        return not before and default is transforms.log
    return [kind_of(x) for x in before] == ([] if default is None else [kind_of(default)])


def kind_of(transform: Any) -> tuple[type, str]:
    """Enough to tell a distribution's own transform from a user's, even where both are intervals."""
    return type(transform), getattr(getattr(transform, "args_fn", None), "__qualname__", "")
