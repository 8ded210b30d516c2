"""Translate PyTensor's indexing, by constants or by latent integers, into expressions."""

import math
from typing import Any

import numpy as np
from pytensor.tensor.subtensor import unflatten_index_variables

from answerkey.inference.common.arrays import Shape
from answerkey.inference.errors import Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.ops import writes


def lower_indexing(op: Any, args: list[Expr]) -> Expr | None:
    """x[key], or x with x[key] set or increased. None where only PyTensor's own code will do."""
    x = args[0]
    key = unflatten_index_variables([arg if arg.leaves else arg.detail for arg in args[1 + writes(op) :]], op.idx_list)
    if any(isinstance(entry, slice) and Expr in map(type, (entry.start, entry.stop, entry.step)) for entry in key):
        raise Unreadable("a latent variable sets the ends of a slice; use pm.math.switch on the whole array instead")
    latent = any(isinstance(entry, Expr) for entry in key)
    if latent and any(getattr(entry, "kind", "") == "b" or getattr(entry, "dtype", None) == np.bool_ for entry in key):
        return None
    try:
        if not writes(op):
            if latent:
                return _pick(x, key)
            return ex.take([x], ex.positions(x.shape)[key]) if x.leaves else ex.constant(x.detail[key])
        if op.set_instead_of_inc:
            if latent:
                return None
            index = ex.positions(x.shape)
            index[key] = x.size + ex.positions(args[1].shape)
            return ex.take([x, args[1]], index)
        if getattr(op, "ignore_duplicates", False) or x.kind != "f":
            return None
        numbered = ex.positions(x.shape)
        where = _pick(ex.constant(numbered), key) if latent else ex.constant(numbered[key])
    except IndexError as error:
        raise Unreadable(f"an index is out of range: {error}") from error
    added = ex.scatter(args[1], where, x.shape)
    return added if x.equals(0) else apply("add", x, added)


def _pick(x: Expr, key: tuple[Any, ...]) -> Expr:
    fixed = tuple(np.zeros(entry.shape, int) if isinstance(entry, Expr) else entry for entry in key)
    steps = [
        (_spread(entry, axis, x.shape, fixed), math.prod(x.shape[axis + 1 :]), x.shape[axis])
        for axis, entry in enumerate(key)
        if isinstance(entry, Expr)
    ]
    return ex.pick(x, np.asarray(ex.positions(x.shape)[fixed]), steps)


def _spread(index: Expr, axis: int, shape: Shape, key: tuple[Any, ...]) -> Expr:
    """Lay one axis's index out like the result, by letting NumPy index an array that counts along that axis."""
    counting = np.arange(index.size).reshape([-1 if other == axis else 1 for other in range(len(shape))])
    stand_in = np.broadcast_to(counting, (*shape[:axis], index.size, *shape[axis + 1 :]))
    return ex.take([index], stand_in[(*key[:axis], ex.positions(index.shape), *key[axis + 1 :])])
