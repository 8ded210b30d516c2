"""A log density and its gradient, on batches of flat vectors, without compiling."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array, chunks
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import FlatLayout
from answerkey.inference.graph.gradient import Differentiable
from answerkey.inference.graph.lower import Known, lower
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import CACHE_SIZED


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
