"""The transform from a variable's unconstrained scale onto its support, and the log Jacobian of that transform."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.distributions import transforms

from answerkey.inference.common.errors import Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.hidden import family as family_of
from answerkey.inference.graph.lower import Known, lower, shape_of

_LINKS = {
    "LogTransform": "log",
    "LogOddsTransform": "logit",
    "SimplexTransform": "simplex",
    "ZeroSumTransform": "linear",
}
_SIMPLE_TRANSFORMS = {"log": "exp", "logit": "sigmoid"}


@dataclass(frozen=True)
class Parameterisation:
    """The fields of a `Latent` that its transform settles."""

    leaf: Expr
    value: Expr
    link: str
    log_jacobian: Expr
    constrained: bool
    forward: Expr
    transform: Any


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
    if family_of(rv.owner.op) in ("Uniform", "Beta", "PyMCBeta") and not constrained:
        bounds = lower(rv.owner.op.dist_params(rv.owner), known)
        link = "logit" if family_of(rv.owner.op) != "Uniform" or (bounds[0].equals(0) and bounds[1].equals(1)) else link
    if link in _SIMPLE_TRANSFORMS:
        leaf = ex.leaf(rv.name, shape)
        sides = apply("add", apply("softplus", leaf), apply("softplus", apply("neg", leaf)))
        inward = apply("log", leaf if link == "log" else apply("truediv", leaf, apply("sub", 1.0, leaf)))
        jacobian = leaf if link == "log" else apply("neg", sides)
        return Parameterisation(
            leaf, apply(_SIMPLE_TRANSFORMS[link], leaf), link, jacobian, constrained, inward, transform
        )
    natural = rv.type()
    forward = transform.forward(natural, *rv.owner.inputs)
    inward = lower([forward], known | {natural: ex.leaf(rv.name, shape)})[0]
    free, leaf = forward.type(), ex.leaf(rv.name, inward.shape)
    known[free] = leaf
    graphs = [transform.backward(free, *rv.owner.inputs), transform.log_jac_det(free, *rv.owner.inputs)]
    value, jacobian = lower(graphs, known)
    return Parameterisation(leaf, value, link, jacobian, constrained, inward, transform)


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
