"""A model's priors, for a figure only."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import Chain, Ordered
from pytensor.graph.traversal import ancestors

from answerkey.inference.common.arrays import Array, Shape

_NUMBERS_DRAWN, _FEWEST, _MOST = 2e7, 100, 3000
_LARGEST = 1000  # scalars in a variable whose density is evaluated whole


def place_of(label: str, names: Any) -> tuple[str, tuple[int, ...]]:
    """w[1,2] as ("w", (1, 2)). A variable's own name may hold brackets too."""
    name, _, index = label.rpartition("[")
    if label in names or name not in names:
        return label, ()
    return name, tuple(map(int, index.removesuffix("]").split(",")))


class Priors:
    """Each gives None where the prior as declared is not the one in force, or has no shape to draw."""

    def __init__(self, model: Any, seed: int, shapes: Mapping[str, Shape]) -> None:
        self.model, self.seed, self.shapes = model, seed, shapes
        ordered = any(isinstance(x, Chain | Ordered) for x in model.rvs_to_transforms.values())
        self.as_declared = not (model.potentials or ordered)

    def density(self, label: str, x: Array) -> Array | None:
        """Of a scalar that depends on no other."""
        name, index = place_of(label, self.model.named_vars)
        rv, shape = self.model[name], self.shapes[name]
        plain = type(rv.owner.op).__module__.startswith("pytensor") and rv.owner.op.ndim_supp == 0
        if not (self.as_declared and plain) or math.prod(shape) > _LARGEST:
            return None
        if set(ancestors(rv.owner.inputs)) & set(self.model.basic_RVs):
            return None
        values = np.broadcast_to(x.reshape(-1, *[1] * rv.ndim), (len(x), *shape)).astype(rv.dtype)
        return np.asarray(np.exp(pm.logp(rv, values).eval(mode="FAST_COMPILE"))[:, *index])

    def draws(self, label: str) -> Array | None:
        name, index = place_of(label, self.model.named_vars)
        return np.moveaxis(self._drawn[name], 0, -1)[index] if name in self._drawn else None

    @cached_property
    def _drawn(self) -> dict[str, Array]:
        if not self.as_declared:
            return {}
        variables = self.model.free_RVs
        count = int(
            np.clip(_NUMBERS_DRAWN / sum(map(math.prod, self.shapes.values())) / len(variables), _FEWEST, _MOST)
        )
        try:
            drawn = pm.draw(variables, count, random_seed=self.seed, mode="FAST_COMPILE")
        except (NotImplementedError, ValueError):  # an improper prior; or a vague one, whose draws NumPy refuses
            return {}
        return {rv.name: values for rv, values in zip(variables, drawn)}
