"""Points of a model in their forms, and the ways between them: its variables, their leaves, flat vectors and DataTrees.

`Density` is a log density and its gradient on batches of flat vectors, without compiling.
"""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import xarray as xr

from answerkey.inference.common.arrays import Array, Shape, chunks, end_to_end, labels
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.gradient import Differentiable
from answerkey.inference.graph.lower import Known, lower
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.program import CACHE_SIZED, Program

LOG_EDGE = 700.0  # a variable that has rounded onto its bound gets this leaf, whose exponential a float still holds
LARGEST_DETERMINISTIC = 200_000_000  # numbers over all draws; a larger one is left out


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


def finite_leaves(latents: Mapping[str, Latent], values: Mapping[str, Array]) -> Array:
    """Flat leaves, from the variables themselves. One that has rounded onto its bound is put at `LOG_EDGE`."""
    leaves = to_leaves(latents, values)
    return np.nan_to_num(side_by_side(leaves[name] for name in latents), posinf=LOG_EDGE, neginf=-LOG_EDGE)


def variables_of(latents: Mapping[str, Latent], leaves: Mapping[str, Array]) -> dict[str, Array]:
    """The variables themselves, as (draw, ...). It is the inverse of `to_leaves`."""
    count = len(next(iter(leaves.values())))
    return dict(zip(latents, Program([x.value for x in latents.values()]).over(leaves, count)))


def flat_values(latents: Mapping[str, Latent], leaves: Mapping[str, Array]) -> Array:
    """The variables themselves, as (draw, scalar)."""
    return side_by_side(variables_of(latents, leaves).values())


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


class Density(FlatLayout):
    """Points are (count, dims): the leaves, flattened and laid end to end, with whole numbers held as floats."""

    def __init__(self, leaves: Sequence[Expr], log_density: Expr) -> None:
        super().__init__({x.detail: x.shape for x in leaves}, {x.detail: x.dtype for x in leaves})
        self.leaves = {x.detail: x for x in leaves}
        self.program = Differentiable([log_density])
        self.cost = self.program.cost  # roughly the nanoseconds that one point takes

    @classmethod
    def of(cls, graph: Graph) -> "Density":
        """The whole model's, over its leaves."""
        return cls([x.leaf for x in graph.latents.values()], graph.log_density())

    @classmethod
    def of_values(cls, variables: Sequence[Any], start: Mapping[str, Array], logp: Any) -> tuple["Density", Known]:
        """A PyTensor graph over PyMC's value variables, whose shapes `start` shows; and what lowers others like it."""
        known = {x: ex.leaf(x.name, start[x.name].shape, x.dtype[0].replace("u", "i")) for x in variables}
        return cls(list(known.values()), lower([logp], known)[0]), known

    @cached_property
    def continuous(self) -> Array:
        return np.isin(self.owners, [name for name, x in self.leaves.items() if x.kind == "f"])

    def __call__(self, points: Array) -> Array:
        """It is −∞ wherever it is not a finite number."""
        found = self.program.over(self.unflatten(points), len(points))[0]
        return np.where(found < np.inf, found, -np.inf)

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """The same, and the gradient, which is zero along discrete coordinates."""
        values, gradients = np.empty(len(points)), np.zeros(points.shape)
        for rows in chunks(len(points), self.program.width, CACHE_SIZED):
            own = points[rows, None]
            (value,), found = self.program.pullback(self.unflatten(own), [np.ones(own.shape[:2])])
            values[rows] = value[:, 0]
            for name, gradient in found.items():
                gradients[rows, self.columns[name]] = gradient.reshape(len(own), -1)
        return np.where(values < np.inf, values, -np.inf), gradients


def build_tree(
    axes: Axes,
    graph: Graph,
    leaves: Mapping[str, Array],
    chains: int,
    attrs: Mapping[str, Any],
    stats: Mapping[str, Array] | None = None,
) -> xr.DataTree:
    """A tree of the variables, the Deterministics and the data, from draws of the graph's leaves."""
    count = len(next(iter(leaves.values())))
    outputs = {name: latent.value for name, latent in graph.latents.items()}
    values = dict(zip(outputs, Program(list(outputs.values())).over(leaves, count)))
    for name in graph.deterministics:
        try:
            if (expr := graph.deterministic(name)).size * count <= LARGEST_DETERMINISTIC:
                values[name] = Program([expr]).over(leaves, count)[0]
        except Unreadable as error:  # a ragged one shows it only when it is evaluated
            warnings.warn(f"The Deterministic {name} is left out: {error}.", stacklevel=3)
    groups = {
        group: axes.in_chains(members, chains)
        for group, members in (("posterior", values), ("sample_stats", stats))
        if members
    }
    data = {
        factor.name: factor.value.detail
        for factor in graph.factors
        if factor.role == "observed" and factor.value and not factor.value.leaves
    }
    if data:
        groups["observed_data"] = axes.dataset(data, {})
    groups["posterior"].attrs.update(attrs)
    return xr.DataTree.from_dict(groups)
