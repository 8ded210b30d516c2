"""New elements of a joint law, given its old ones: of a random walk, an autoregression or a Gaussian process.

Each is written in its innovations, which are independent and so can be drawn forwards (Brockwell and Davis 1991, §5.2).
A new element is its own innovation plus a function of what came before. That map has a Jacobian of one, so the log
density of the new elements given the old is that of the innovations, which is what the witness checks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from answerkey.inference.common.arrays import Shape
from answerkey.inference.graph.copies import resized, unsized
from answerkey.inference.graph.dimensions import ModelVariable
from answerkey.inference.graph.ops import SERIES


@dataclass(frozen=True)
class Continuation:
    innovations: Any  # a random variable with the steps along its first axis, of which the last are the new ones
    example: Any  # a value that they may take, whose first steps do not depend on how many follow
    whole: Any  # the old elements and then the new
    joint: Any  # PyMC's own law for those, which only the witness reads


def continuation(variable: ModelVariable, inputs: Sequence[Any], lengths: Shape, shape: Shape) -> Continuation:
    """Of a variable that grows from `lengths` to `shape`. `inputs` are its law's, over the old elements and the new."""
    axis, op, inputs = variable.batch, variable.rv.owner.op, list(inputs)
    old = pt.moveaxis(variable.node, axis, 0)
    size = (shape[axis] - lengths[axis], *shape[:axis])
    if variable.family == "RandomWalk":
        inputs[SERIES[variable.family]] = unsized(shape[axis] - 1)
        innovations, example, new = _walk(old, inputs[1], lengths[axis], shape[axis])
    elif variable.family == "AutoRegressive":
        inputs[SERIES[variable.family]] = unsized(shape[axis] - op.ar_order)
        innovations, example, new = _autoregression(old, inputs[0], inputs[1], op, size)
    else:
        innovations, example, new = _gaussian(variable.node, inputs[2], inputs[3], size)
    whole = pt.moveaxis(pt.concatenate([old, new])[unsized(np.arange(shape[axis]))], 0, axis)
    joint = resized(variable.rv, inputs, shape[:axis])
    joint.name = f"{variable.name} (old and new)"
    return Continuation(innovations, example, whole, joint)


def _walk(old: Any, steps: Any, before: int, after: int) -> tuple[Any, Any, Any]:
    """Its innovations are its steps, whatever their law."""
    example = pt.diff(old, axis=0)[np.arange(after - 1) % max(before - 1, 1)]
    return steps, example, old[-1] + steps[before - 1 :].cumsum(axis=0)


def _normal(mean: Any, sd: Any, size: Shape) -> tuple[Any, Any]:
    """Normal innovations, and an example of them."""
    scores = np.cos(1 + np.arange(np.prod(size))).reshape(size)
    return pm.Normal.dist(mean, sd, size=size), mean + sd * scores


def _autoregression(old: Any, rho: Any, sigma: Any, op: Any, size: Shape) -> tuple[Any, Any, Any]:
    def step(innovation: Any, *rest: Any) -> Any:
        *past, weights = rest
        following = innovation + sum(weights[-1 - i] * x for i, x in enumerate(past))
        return pt.specify_shape(following, size[1:])

    innovations, example = _normal(rho[..., 0] if op.constant_term else 0.0, sigma, size)
    last = pt.specify_shape(old[-op.ar_order :], (op.ar_order, *size[1:]))
    start = {"initial": last, "taps": range(-op.ar_order, 0)}
    new = pytensor.scan(step, [innovations], [start], [pt.moveaxis(rho, -1, 0)], return_updates=False)
    return innovations, example, new


def _gaussian(old: Any, mu: Any, cov: Any, size: Shape) -> tuple[Any, Any, Any]:
    """By blocks of the Cholesky factor (Rasmussen and Williams 2006, algorithm 2.1)."""
    before, after = slice(-size[0]), slice(-size[0], None)
    factor = pt.linalg.cholesky(cov)
    whitened = pt.linalg.solve_triangular(factor[..., before, before], old - mu[..., before], lower=True, b_ndim=1)
    mean = mu[..., after] + pt.matvec(factor[..., after, before], whitened)
    sd = pt.diagonal(factor, axis1=-2, axis2=-1)[..., after] + pt.zeros_like(mean)
    innovations, example = _normal(pt.moveaxis(mean, -1, 0), pt.moveaxis(sd, -1, 0), size)
    scores = (pt.moveaxis(innovations, 0, -1) - mean) / sd
    return innovations, example, pt.moveaxis(mean + pt.matvec(factor[..., after, after], scores), -1, 0)
