"""nutpie on a small model, calling its density through Python.

nutpie's usual route compiles wrappers that Numba cannot cache. They take seconds, which is longer than all the Python
calls of a small model that is easy to sample. The work is capped by a count, not a clock, so a seed has one result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.initial_point import make_initial_point_fn

from answerkey.inference.common import trees
from answerkey.inference.common.arrays import Array
from answerkey.inference.fit.target import Symbolic, Target
from answerkey.inference.graph.tree import build_tree

MOST_DIMS, MOST_COST = 20, 10_000  # the cost is in `Program`'s nanoseconds; a call through Python takes about as long
MOST_CALLS = 150_000  # an easy model needs 15,000 to 80,000


def sample(model: Any, run: Callable[..., xr.DataTree]) -> xr.DataTree | None:
    """`run` samples a nutpie model. None where this route does not suit, and the usual one should be taken."""
    if len(model.free_RVs) > MOST_DIMS:  # known at once, where reading so many variables takes seconds
        return None
    try:
        target = Target(Symbolic(model))
        if target.dims > MOST_DIMS or target.cost > MOST_COST:
            return None
        for name in target.graph.deterministics:
            target.graph.deterministic(name)  # raises if it cannot be read
        density = _Density(target)
        # More threads would only queue for the interpreter.
        tree = run(_for_nutpie(target, density), cores=1, watch=density.require_budget)
    except Exception:  # the usual route gets further, or fails with the better message
        return None
    sampled, leaves = tree["posterior"], target.natural(trees.pooled(tree, "point"))
    built = build_tree(trees.Axes.of(model), target.graph, leaves, sampled.sizes["chain"], {})
    tree["posterior"] = built["posterior"].to_dataset().assign_attrs(sampled.attrs)
    return tree


class _Density:
    """PyMC's compiled log density and gradient, with a count of calls."""

    def __init__(self, target: Target) -> None:
        with target.symbolic.model as model:
            self._function = model.logp_dlogp_function(
                ravel_inputs=True, initial_point=target.symbolic.start, trust_input=True
            )
        self._calls = 0

    def __call__(self, point: Array) -> tuple[float, Array]:
        self._calls += 1
        try:
            value, gradient = self._function((point,))
        except Exception:  # a divergence, as on the usual route; if raised, it would make nutpie's thread panic
            return -np.inf, np.zeros_like(point)
        return float(value), gradient

    def require_budget(self) -> None:
        if self._calls > MOST_CALLS:
            raise RuntimeError("Too many calls.")


def _for_nutpie(target: Target, density: _Density) -> Any:
    model = target.symbolic.model
    start = make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs), return_transformed=True)

    def initial_point(seed: int) -> Array:
        values = start(seed)
        return np.concatenate([values[x.name].ravel() for x in target.symbolic.continuous], dtype=float)

    return from_pyfunc(
        target.dims, lambda: density, lambda *seeds_and_chain: lambda point: {"point": point},
        [np.dtype(float)], [(target.dims,)], ["point"], make_initial_point_fn=initial_point,
    )  # fmt: skip
