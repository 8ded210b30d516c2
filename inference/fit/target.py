"""The target of an approximation: PyMC's joint log density and its gradient, on the unconstrained scale.

The density includes the Jacobians of PyMC's transforms. It is evaluated on batches of flat vectors, without compiling.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.traversal import ancestors

from answerkey.inference.common.arrays import Array
from answerkey.inference.fit.options import Fitter, Sampling
from answerkey.inference.fit.samplers import library
from answerkey.inference.graph.flat import Density
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.prior import Prior
from answerkey.inference.graph.program import Program

_NEEDS_STABILISING = {"Sigmoid", "Erf", "Erfc", "Softmax"}
_PRIOR_DRAWS = 256  # enough to meet a region that holds a fiftieth of the prior, 99 times in 100


class Symbolic:
    """The PyTensor graphs, built once. Each `Target` made from them reads the model's data afresh."""

    @library()
    def __init__(self, model: Any) -> None:
        self.model = model
        self.continuous = [value for value in model.value_vars if value.dtype[0] == "f"]
        self.discrete = [value for value in model.value_vars if value.dtype[0] != "f"]
        self.natural = model.replace_rvs_by_values(model.free_RVs)
        self.start = model.initial_point(random_seed=0)
        self.logp = model.logp()
        ops = {type(getattr(x.owner.op, "scalar_op", x.owner.op)).__name__ for x in ancestors([self.logp]) if x.owner}
        if ops & _NEEDS_STABILISING:
            self.logp = rewrite_pregrad(self.logp)


class Target:
    """Points are (count, dims) in PyMC's unconstrained space; states are (count, number of discrete scalars)."""

    def __init__(self, symbolic: Symbolic) -> None:
        self.symbolic = symbolic
        self.graph = read_model(symbolic.model, unconstrained=False)
        variables = [*symbolic.continuous, *symbolic.discrete]
        self._density, self._known = Density.of_values(variables, symbolic.start, symbolic.logp)
        self.dims, self.cost = int(self._density.continuous.sum()), self._density.cost
        self.start, state = np.split(self._first_point(), [self.dims])
        self.start_state, self.state_names = state.astype(int), self._density.owners[self.dims :].tolist()
        self.labels, self.state_labels = self._density.labels[: self.dims], self._density.labels[self.dims :]

    def _first_point(self) -> Array:
        """PyMC's initial point. If the density is zero there, as by underflow, the best of some prior draws."""
        model, point = self.symbolic.model, self._density.flatten(self.symbolic.start)
        if self._density(point)[0] > -np.inf:
            return np.asarray(point[0])
        prior = Prior(read_model(model))
        drawn = prior.density.unflatten(np.nan_to_num(prior.draw(_PRIOR_DRAWS, np.random.default_rng(0))))
        leaves = {model.rvs_to_values[rv].name: drawn[rv.name] for rv in model.free_RVs}
        points = np.vstack([point, self._density.flatten(leaves)])
        return np.asarray(points[self._density(points).argmax()])

    def _joined(self, points: Array, states: Array | None) -> Array:
        states = self.start_state[None] if states is None else states
        return np.hstack([points, np.broadcast_to(states, (len(points), states.shape[1]))]) if states.size else points

    def logp(self, points: Array, states: Array | None = None) -> Array:
        return self._density(self._joined(points, states))

    def logp_and_gradient(self, points: Array, states: Array | None = None) -> tuple[Array, Array]:
        values, gradients = self._density.with_gradient(self._joined(points, states))
        return values, gradients[:, : self.dims]

    def natural(self, points: Array, states: Array | None = None) -> dict[str, Array]:
        """Each variable on its own scale."""
        leaves = self._density.unflatten(self._joined(points, states))
        values = Program(lower(self.symbolic.natural, self._known)).over(leaves, len(points))
        return {rv.name: value for rv, value in zip(self.symbolic.model.free_RVs, values)}


def uncompiled(fit: Callable[[Target, Sampling, int], Any]) -> Callable[[Any, Sampling], Fitter]:
    """The `prepare` function of a method that needs only a `Target`, and so has nothing to compile."""

    def prepare(model: Any, sampling: Sampling) -> Fitter:
        symbolic = Symbolic(model)
        return lambda seed: fit(Target(symbolic), sampling, seed)

    return prepare
