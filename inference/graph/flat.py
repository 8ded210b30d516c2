"""Points of a model in three forms, and the ways between them: its variables, their leaves, and flat vectors."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array, Shape, end_to_end, labels
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import Program

LOG_EDGE = 700.0  # a variable that has rounded onto its bound gets this leaf, whose exponential a float still holds


class FlatLayout:
    """Named arrays, flattened and laid end to end along the last axis of one array of floats."""

    def __init__(self, shapes: Mapping[str, Shape], dtypes: Mapping[str, Any] | None = None) -> None:
        """An array with no dtype is of floats."""
        self.shapes = dict(shapes)
        self.dtypes = dict.fromkeys(shapes, float) | dict(dtypes or {})
        self.sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        self.dims = sum(self.sizes.values())
        ends = zip(self.sizes.items(), accumulate(self.sizes.values()))
        self.columns = {name: slice(end - size, end) for (name, size), end in ends}

    @cached_property
    def positions(self) -> dict[str, Array]:
        """The columns, as arrays of indices."""
        return end_to_end(self.sizes)

    @cached_property
    def labels(self) -> list[str]:
        return [label for name, shape in self.shapes.items() for label in labels(name, shape)]

    @cached_property
    def owners(self) -> Array:
        """The name of each column's array."""
        return np.repeat(list(self.sizes), list(self.sizes.values()))

    def flatten(self, arrays: Mapping[str, Array]) -> Array:
        """As (count, dims), from arrays that are (count, ...)."""
        return np.hstack([np.reshape(arrays[name], (-1, size)) for name, size in self.sizes.items()], dtype=float)

    def unflatten(self, points: Array) -> dict[str, Array]:
        """Any leading axes are kept."""
        leading = points.shape[:-1]
        return {
            name: points[..., own].reshape(leading + self.shapes[name]).astype(self.dtypes[name], copy=False)
            for name, own in self.columns.items()
        }


def layout_of(leaves: Iterable[Expr]) -> FlatLayout:
    named = {x.detail: x for x in leaves}
    return FlatLayout({name: x.shape for name, x in named.items()}, {name: x.dtype for name, x in named.items()})


def unflatten(latents: Mapping[str, Latent], flat: Array) -> dict[str, Array]:
    """Each leaf's draws, from (..., leaf scalar)."""
    return layout_of(x.leaf for x in latents.values()).unflatten(flat)


def side_by_side(arrays: Iterable[Array]) -> Array:
    """As (count, scalar), from arrays that are (count, ...)."""
    return np.hstack([x.reshape(len(x), math.prod(x.shape[1:])) for x in arrays], dtype=float)


def flat_values(latents: Mapping[str, Latent], leaves: Mapping[str, Array]) -> Array:
    """The variables themselves, as (draw, scalar)."""
    count = len(next(iter(leaves.values())))
    return side_by_side(Program([x.value for x in latents.values()]).over(leaves, count))


def blank_leaves(latents: Mapping[str, Latent]) -> dict[str, Array]:
    """One point, to be filled in by turns. An imputed variable may name its other half before that half's turn."""
    return {name: np.zeros((1, *x.leaf.shape), x.leaf.dtype) for name, x in latents.items()}


def to_leaf(latent: Latent, natural: Array, parents: Mapping[str, Array]) -> Array:
    return Program([latent.forward]).over({**parents, latent.name: natural}, len(natural))[0].astype(float)


def to_leaves(latents: Mapping[str, Latent], natural: Mapping[str, Array]) -> dict[str, Array]:
    """The leaves of all the variables, from draws of the variables themselves."""
    leaves = blank_leaves(latents)
    for name, latent in latents.items():
        leaves[name] = to_leaf(latent, natural[name], leaves).astype(latent.leaf.dtype)
    return leaves
