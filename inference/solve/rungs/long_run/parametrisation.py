"""The forms in which a model is sampled, non-centred and as it is written, and the starts of their chains.

Most starts are plain draws from the prior. The best of many draws would favour a high mode over a heavy one. A few are
that all the same, or lie near PyMC's own start, since under a vague prior a plain draw may never reach the data.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import Unsuited
from answerkey.inference.fit.standardise import centred, non_centred
from answerkey.inference.graph.flat import Density, flat_values
from answerkey.inference.graph.prior import Prior
from answerkey.inference.solve.problem import Problem
from answerkey.inference.solve.rungs.long_run.chains import Chain
from answerkey.inference.solve.rungs.long_run.space import SamplerSpace

_TRIES = [1, 1, 1, 1, 1, 4, 32, 0]  # in turn, a start is the best of so many prior draws; with none, it is near PyMC's
_STAND_IN = 2.0  # the scale of a leaf whose prior cannot be drawn from; Stan starts within 2 of zero
_JITTERED_TRIES = 100
_LONGEST_SERIES = 300  # that is non-centred; the data tie its steps together, and NUTS's paths grow with their number
_CHECKED = 3  # points at which the density is checked against the model's


@dataclass
class Parametrisation:
    problem: Problem
    model: Any
    words: str

    @cached_property
    def density(self) -> Density:
        """The model's own, over the variables on their own scale."""
        return Density.of(self.problem.natural)

    @cached_property
    def space(self) -> SamplerSpace:
        return SamplerSpace(self.model)

    @cached_property
    def _prior(self) -> Prior:
        return Prior(self.problem.graph, scale=_STAND_IN)

    def points_at(self, values: Array) -> Array:
        """In the sampler's space, from (point, scalar)."""
        return self.space.points_at(self.density.unflatten(values))

    def possible(self, points: Array) -> Array:
        return np.asarray(np.isfinite(points.sum(axis=1) + self.space.density(points)))

    def from_the_prior(self, count: int, rng: np.random.Generator) -> list[Array]:
        """Starts for so many chains. Raises Unsuited if this form's density is not the model's."""
        graph, space, tries = self.problem.graph, self.space, np.resize(_TRIES, count)
        leaves = self._prior.density.unflatten(np.nan_to_num(self._prior.draw(int(tries.sum()), rng)))
        drawn = np.split(self.points_at(flat_values(graph.latents, leaves)), np.cumsum(tries)[:-1])
        best = np.array([space.best(x) for x in drawn if len(x)])
        starts = list(best[self.possible(best)])
        if starts:
            space.verify(graph, np.array(starts[-_CHECKED:]))
        reaches = _STAND_IN / (1 + np.arange(count - len(starts)) % 4)
        return starts + [space.jittered(rng, reach, _JITTERED_TRIES) for reach in reaches]

    def images_of(self, values: Array, count: int, rng: np.random.Generator) -> list[Array]:
        """Starts at which one scalar of some variable has changed its sign, or all those before or after it have."""
        latents, images = self.problem.graph.latents, np.tile(values, (count, 1))
        signed = [self.density.columns[name] for name, x in latents.items() if x.unbounded and not x.discrete]
        if not signed:
            return self.from_the_prior(count, rng)
        cuts = [(x, i) for x in signed for i in range(x.start, x.stop)]
        order = np.resize(rng.permutation(3 * len(cuts)), count)  # none is repeated until all have been tried
        for image, (cut, kind) in zip(images, zip(*np.divmod(order, 3))):
            columns, i = cuts[cut]
            image[(slice(i, i + 1), slice(i, columns.stop), slice(columns.start, i + 1))[kind]] *= -1
        points = self.points_at(images)
        return list(points[self.possible(points)])

    def verify(self, chains: list[Chain]) -> None:
        """What the compiled code recorded at the chains' last draws must be the model's own density."""
        ends, claimed, values = map(np.array, zip(*((x.end, x.log_density, x.values[-1]) for x in chains[:_CHECKED])))
        self.space.verify(self.problem.graph, ends, claimed, self.density.unflatten(values))


def forms_of(problem: Problem, rng: np.random.Generator) -> list[Parametrisation]:
    """The non-centred form comes first, unless the witness finds that its density is not the model's."""
    as_written = Parametrisation(problem, problem.model, "as the model is written")
    series = {
        name: x for name, x in problem.graph.latents.items() if x.prior.family in ("RandomWalk", "AutoRegressive")
    }
    long = [name for name, x in series.items() if x.leaf.shape[-1] > _LONGEST_SERIES]
    if not (names := [name for name in centred(problem.graph) if name not in long]):
        return [as_written]
    other = Parametrisation(problem, non_centred(problem.model, problem.graph, names), "in a non-centred form")
    try:
        other.from_the_prior(len(_TRIES), rng)
    except Unsuited:
        return [as_written]
    return [other, as_written]
