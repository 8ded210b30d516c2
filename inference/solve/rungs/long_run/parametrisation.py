"""One parametrisation of the model, centred or non-centred, and the warm-up of its chains.

R-hat can show a failure to mix only if the chains start far apart. So they start from draws of the prior, each the
best of a different number of draws: some starts are widely dispersed, and others already fit the data. A short pilot
run then takes the chains to the typical set. A chain that never moves, or whose log density stays far below the
others', is replaced, and the witness is told where it ended.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import CountlessModes, SeveralModes
from answerkey.inference.graph.density import Density
from answerkey.inference.graph.prior import Prior
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.distribution import flat_values
from answerkey.inference.solve.problem import Problem
from answerkey.inference.solve.rungs.long_run.chains import Chain, Unmixed
from answerkey.inference.solve.rungs.long_run.space import SamplerSpace

CHAINS = REPLICATES // 2
_TRIES = [1, 1, 2, 4, 8, 16, 32, 64]  # each chain starts at the best of so many draws from the prior
_STAND_IN = 2.0  # the scale of a leaf whose prior cannot be drawn from; Stan starts within 2 of zero
_REPLACEMENTS, _REPLACEMENT_TRIES = 5, 300  # rounds, each closer to PyMC's own start
_STUCK_BELOW = 30.0  # nats, and as many again as there are scalars, below the best chain's typical log density
_CHECKED = 3  # points at which the density is checked against the model's


@dataclass
class Parametrisation:
    problem: Problem
    model: Any
    words: str
    starts: list[Array] = field(default_factory=list)  # from the prior; after warm-up, where the chains ended
    set_aside: list[Array] = field(default_factory=list)  # the last draws of chains that were dropped, in any form
    replaced: int = 0

    @cached_property
    def density(self) -> Density:
        """The model's own, over the variables on their own scale."""
        return Density.of(self.problem.natural)

    @cached_property
    def space(self) -> SamplerSpace:
        return SamplerSpace(self.model)

    def from_the_prior(self, rng: np.random.Generator) -> list[Array]:
        """Starts for the chains. Where the witness has found lost mass, up to half of them lie there instead.

        Raises Unsuited if this parametrisation's density is not the model's.
        """
        graph, space, whole = self.problem.graph, self.space, Density.of(self.problem.graph)

        def placed(leaves: Array) -> Array:
            values = flat_values(graph.latents, whole.unflatten(np.nan_to_num(leaves)))
            return space.points_at(self.density.unflatten(values))

        drawn = Prior(graph, np.zeros(whole.dims), np.full(whole.dims, _STAND_IN)).draw(sum(_TRIES), rng)
        starts = [space.best(x) for x in np.split(placed(drawn), np.cumsum(_TRIES)[:-1])]
        lost = list(placed(whole.flatten(self.problem.lost))[-CHAINS // 2 :]) if self.problem.lost else []
        usable = [x for x in [*lost, *starts[len(lost) :]] if np.isfinite(x.sum() + space.density(x[None])[0])]
        if usable:
            space.verify(graph, np.array(usable[-_CHECKED:]))
        return usable

    def warm_up(self, run: Callable[[list[Array]], list[Chain]], rng: np.random.Generator) -> list[Chain]:
        """Pilot chains that have reached the typical set, after replacing any that are stuck.

        The witness estimates the mass where a stuck chain ended, since a mode of low density may be wide enough to
        hold much of it.
        """
        natural, chains, starts = self.density, list[Chain](), self.starts
        for attempt in range(1, _REPLACEMENTS + 1):
            missing, reach = CHAINS - len(chains) - len(starts), 2 / attempt
            starts = starts + [self.space.jittered(rng, reach, _REPLACEMENT_TRIES) for _ in range(missing)]
            chains += [x for x in run(starts) if np.ptp(x.values, axis=0).any() or not natural.continuous.any()]
            log_densities = np.array([np.median(natural(x.values)) for x in chains])
            low = ~(log_densities > log_densities.max(initial=-np.inf) - _STUCK_BELOW - natural.dims)
            self.set_aside += [x.values[-1] for x, own in zip(chains, low) if own]
            if low.any() and any(isinstance(x, CountlessModes) for x in self.problem.refusals):
                raise SeveralModes("chains from different starts converge to different modes")
            chains, starts = [x for x, own in zip(chains, low) if not own], []
            self.replaced += CHAINS - len(chains)
            if len(chains) == CHAINS:
                self.starts = [x.end for x in chains]
                self.verify(chains)
                return chains
        raise Unmixed("most chains were stuck during warm-up, and never reached the bulk of the posterior")

    def verify(self, chains: list[Chain]) -> None:
        """What the compiled code recorded at the chains' last draws must be the model's own density."""
        ends, claimed, values = map(np.array, zip(*((x.end, x.log_density, x.values[-1]) for x in chains[:_CHECKED])))
        self.space.verify(self.problem.graph, ends, claimed, self.density.unflatten(values))
