"""The flat, unconstrained space in which PyMC's samplers move: its starts, and a look at its far tails."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pymc.initial_point import make_initial_point_fn

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.program import Program
from answerkey.inference.solve.integrate.importance.climb import Peak
from answerkey.inference.solve.integrate.importance.tails import require_falling

_MOST_AXES = 2000  # beyond them only the small variables, which are those that have flat priors, are followed out


class Space:
    def __init__(self, model: Any) -> None:
        start = make_initial_point_fn(model=model, return_transformed=True)(0)
        self.model, self._start = model, {x.name: np.asarray(start[x.name]) for x in model.value_vars}
        leaves = {x: ex.leaf(x.name, start[x.name].shape, x.dtype[0].replace("u", "i")) for x in model.value_vars}
        self._density, sizes = Program(lower([model.logp()], leaves)), [x.size for x in self._start.values()]
        self._ends, self._sizes = np.cumsum(sizes), np.repeat(sizes, sizes)
        self.continuous = np.repeat([x.dtype.kind == "f" for x in self._start.values()], sizes)
        variables = [model.values_to_rvs[x] for x in model.value_vars]
        self._owners = np.repeat([x.name for x in variables], sizes)
        self._transformed = np.repeat([model.rvs_to_transforms[x] is not None for x in variables], sizes)

    def flat(self, point: Mapping[str, Array]) -> Array:
        return np.concatenate([np.ravel(point[name]) for name in self._start], dtype=float)

    def point(self, flat: Array) -> dict[str, Array]:
        """Of one flat vector, or of a batch."""
        parts = zip(self._start.items(), np.split(flat, self._ends[:-1], axis=-1))
        return {name: x.reshape((*flat.shape[:-1], *like.shape)).astype(like.dtype) for (name, like), x in parts}

    def log_density(self, points: Array) -> Array:
        found = self._density.over(self.point(points), len(points))[0]
        return np.where(found < np.inf, found, -np.inf)

    def scattered(self, rng: np.random.Generator, reach: float, tries: int) -> Array:
        """PyMC's own start, moved by up to `reach` along every continuous axis: the best of so many tries."""
        points = self.flat(self._start) + self.continuous * rng.uniform(-reach, reach, (tries, len(self.continuous)))
        best: Array = points[self.log_density(points).argmax()]
        return best

    def require_proper(self, ends: Sequence[Array], flat: Sequence[str]) -> None:
        """Chains can mix well in the bulk, and never meet the plateau that makes a posterior improper."""
        moved = self.continuous & (self._sizes <= (np.inf if len(self._sizes) <= _MOST_AXES else 100))
        own = np.array(ends)[:, moved]

        def density(points: Array) -> Array:
            whole = np.tile(ends[0], (len(points), 1))
            whole[:, moved] = points
            return self.log_density(whole)

        if moved.any():
            peak = Peak(own[0], np.diag(own.std(axis=0) + 1e-300), float(density(own[:1])[0]))
            owners = self._owners[moved]
            require_falling(density, peak, own[1:], owners, self._transformed[moved], np.isin(owners, flat))
