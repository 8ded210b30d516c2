"""PyMC's joint log density and its gradient, over flat vectors, evaluated in batches without compiling."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.traversal import ancestors

from answerkey.inference.common import trees
from answerkey.inference.common.arrays import Array, labels
from answerkey.inference.fit.refusals import library
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.tree import build_tree

_NEEDS_STABILISING = {"Sigmoid", "Erf", "Erfc", "Softmax"}


class Symbolic:
    """The PyTensor graphs, built once. Each `Target` made from them reads the model's data afresh."""

    @library()
    def __init__(self, model: Any) -> None:
        self.model = model
        self.continuous = [value for value in model.value_vars if value.dtype[0] == "f"]
        self.discrete = [value for value in model.value_vars if value.dtype[0] != "f"]
        self.natural = model.replace_rvs_by_values(model.free_RVs)
        self.logp, self.gradients = None, []
        if self.continuous:
            self.logp = model.logp()
            ops = {
                type(getattr(x.owner.op, "scalar_op", x.owner.op)).__name__ for x in ancestors([self.logp]) if x.owner
            }
            self.logp = rewrite_pregrad(self.logp) if ops & _NEEDS_STABILISING else self.logp
            self.gradients = pytensor.grad(
                self.logp, self.continuous, disconnected_inputs="ignore", return_disconnected="zero"
            )
        self.start = model.initial_point(random_seed=0)


class Target:
    """Points are (count, dims) in PyMC's unconstrained space; states are (count, number of discrete scalars)."""

    def __init__(self, symbolic: Symbolic) -> None:
        self.symbolic, start = symbolic, symbolic.start
        self.graph = read_model(symbolic.model, unconstrained=False)
        self._shapes = [
            {x.name: start[x.name].shape for x in group} for group in (symbolic.continuous, symbolic.discrete)
        ]
        self.start, self.start_state = (
            np.concatenate([np.empty(0, kind), *(start[name].ravel() for name in shapes)])
            for shapes, kind in zip(self._shapes, (float, int))
        )
        self.dims = len(self.start)
        self.labels, self.state_labels = (
            [x for name, shape in group.items() for x in labels(name, shape)] for group in self._shapes
        )
        self.state_names = [name for name, shape in self._shapes[1].items() for _ in np.ndindex(shape)]
        self._known = {
            x: ex.leaf(x.name, start[x.name].shape, x.dtype[0].replace("u", "i")) for x in symbolic.model.value_vars
        }
        self._logp = Program(lower([symbolic.logp], self._known) if self.dims else [self.graph.log_density()])
        self.cost = self._logp.cost

    @cached_property
    def _gradient(self) -> Program:
        logp, *gradients = lower([self.symbolic.logp, *self.symbolic.gradients], self._known)
        return Program([logp, ex.take(gradients, np.arange(self.dims))])

    def _leaves(self, points: Array, states: Array | None) -> dict[str, Array]:
        leaves: dict[str, Array] = {}
        for shapes, flat in zip(self._shapes, (points, self.start_state[None] if states is None else states)):
            ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()], dtype=int)
            parts = np.split(flat, ends[:-1], axis=1)
            leaves |= {name: part.reshape(len(flat), *shape) for (name, shape), part in zip(shapes.items(), parts)}
        return leaves

    def logp(self, points: Array, states: Array | None = None) -> Array:
        values = self._logp.over(self._leaves(points, states), len(points))[0]
        return np.where(np.isfinite(values), values, -np.inf)

    def logp_and_gradient(self, points: Array, states: Array | None = None) -> tuple[Array, Array]:
        values, gradients = self._gradient.over(self._leaves(points, states), len(points))
        return values, gradients

    def natural(self, points: Array, states: Array | None = None) -> dict[str, Array]:
        """Each variable on its own scale."""
        values = Program(lower(self.symbolic.natural, self._known)).over(self._leaves(points, states), len(points))
        return {rv.name: value for rv, value in zip(self.symbolic.model.free_RVs, values)}

    def tree(self, points: Array, states: Array, log_q: Array, chains: int, attrs: dict[str, Any]) -> Any:
        """Draws from an approximation, with log p and log q of each."""
        leaves, stats = self.natural(points, states), {"lp": self.logp(points, states), "log_q": log_q}
        return build_tree(trees.Axes.of(self.symbolic.model), self.graph, leaves, chains, attrs, stats)
