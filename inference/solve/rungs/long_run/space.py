"""The flat, unconstrained space in which PyMC's samplers move.

It maps the variables to points of that space, makes jittered starts, and tests that the density decays far from the
draws, as that of a proper posterior must.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pymc.initial_point import make_initial_point_fn

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.flat import Density
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph, read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.solve.search.newton import LocalMode
from answerkey.inference.solve.search.tails import require_falling, unless_cancelled
from answerkey.inference.solve.witness.sampled import rewritten

_MOST_AXES = 2000  # beyond them only the small variables, which are those that have flat priors, are followed out


class SamplerSpace:
    def __init__(self, model: Any) -> None:
        start = make_initial_point_fn(model=model, return_transformed=True)(0)
        self.model, (self.density, known) = model, Density.of_values(model.value_vars, start, model.logp())
        self._known = known
        self.start, self.continuous = self.density.flatten(start)[0], self.density.continuous
        variables, sizes = [model.values_to_rvs[x] for x in model.value_vars], [known[x].size for x in model.value_vars]
        self._sizes, self._owners = np.repeat(sizes, sizes), np.repeat([x.name for x in variables], sizes)
        transforms = [model.rvs_to_transforms[x] for x in variables]
        self._transformed = np.repeat([x is not None for x in transforms], sizes)
        outward = lower(model.replace_rvs_by_values(variables), known)
        self._maps = {rv.name: (known[x], own) for rv, x, own in zip(variables, model.value_vars, outward)}
        inward = [rv if own is None else own.forward(rv, *rv.owner.inputs) for rv, own in zip(variables, transforms)]
        self._inward = Program(lower(inward, read_model(model, unconstrained=False).known))

    def points_at(self, variables: Mapping[str, Array]) -> Array:
        """From values of the variables themselves, as (point, ...)."""
        found = self._inward.over(variables, len(next(iter(variables.values()))))
        return self.density.flatten(dict(zip(self.density.leaves, found)))

    def variables_at(self, points: Array) -> dict[str, Array]:
        """The inverse of `points_at`."""
        found = Program([x for _, x in self._maps.values()]).over(self.density.unflatten(points), len(points))
        return dict(zip(self._maps, found))

    def jittered(self, rng: np.random.Generator, reach: float, tries: int) -> Array:
        """PyMC's own start, moved by up to `reach` along every continuous axis: the best of so many tries."""
        return self.best(self.start + self.continuous * rng.uniform(-reach, reach, (tries, len(self.start))))

    def best(self, points: Array) -> Array:
        return np.asarray(points[self.density(points).argmax()])

    def verify(
        self, graph: Graph, points: Array, claimed: Array | None = None, variables: Mapping[str, Array] | None = None
    ) -> None:
        """Have the witness check this parametrisation against the model's graph at these points.

        By default the log densities and the variables are computed here. A sampler's own record may be given instead.
        """
        log_densities = self.density(points) if claimed is None else claimed
        own, variables = self.density.unflatten(points), variables or self.variables_at(points)
        rewritten.vouch(graph, self._maps, own, log_densities, variables, likely=claimed is not None)

    def require_proper(self, ends: Sequence[Array], flat: Sequence[str]) -> None:
        """Chains can mix well in the bulk, and never reach a far region where the density fails to decay."""
        moved = self.continuous & (self._sizes <= (np.inf if len(self._sizes) <= _MOST_AXES else 100))
        own = np.array(ends)[:, moved]
        factors = Program([ex.reduce("sum", x) for x in lower(self.model.logp(sum=False), self._known)])

        def density(points: Array) -> Array:
            whole = np.tile(ends[0], (len(points), 1))
            whole[:, moved] = points
            return unless_cancelled(self.density(whole), factors.over(self.density.unflatten(whole), len(whole)))

        if moved.any():
            centre = LocalMode(own[0], np.diag(own.std(axis=0) + 1e-300), float(density(own[:1])[0]))
            owners = self._owners[moved]
            for towards in (None, own[1:]):
                require_falling(density, centre, towards, owners, self._transformed[moved], np.isin(owners, flat))
