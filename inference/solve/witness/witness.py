"""Every answer meets this before it is handed out. Each check raises NoExactAnswer."""

import weakref
from collections.abc import Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.ancestral import prior_draws
from answerkey.inference.graph.model import Graph, Latent, Site
from answerkey.inference.graph.support import Window
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.solve.witness import handout, mass
from answerkey.inference.solve.witness.density import POINTS, Reading
from answerkey.inference.solve.witness.space import Space
from answerkey.inference.solve.witness.unsplit import Unsplit

_MOST_PRIOR_DRAWS = 600
_PRIOR_WORK = 2e7  # nanoseconds, about
_read = weakref.WeakSet[Site]()  # a query solves the same factors again, under a condition


class Witness:
    def __init__(self, graph: Graph, windows: Mapping[str, Window]) -> None:
        """The reading is checked on the prior first, so that no refusal is built on a misreading either."""
        self._reading = Reading(graph)
        self._fresh = any(site.source and site not in _read for site in graph.sites)
        if self._fresh:
            self._reading.vouch(prior_draws(graph.latents, windows, POINTS, np.random.default_rng(3)), likely=False)
            _read.update(graph.sites)
        self._points: dict[str, Array] = {}

    def vouch(self, latents: Mapping[str, Latent], sites: Sequence[Site], mixtures: Sequence[Mixture]) -> None:
        """For the parts of one cluster."""
        unsplit, prior = Unsplit(latents, sites, mixtures), dict[str, Array]()
        parts = [mixture for mixture in mixtures if mixture.given.scalars]
        for mixture in parts:
            given = mixture.given
            if given.continuous or given.scalars.keys() & given.windows.keys():
                size = sum(200 * x.leaf.size + x.prior.logp.size for x in latents.values())
                count = int(np.clip(_PRIOR_WORK / size, 2 * POINTS, _MOST_PRIOR_DRAWS))
                prior = prior or prior_draws(latents, given.windows, count, np.random.default_rng(4))
                space = Space(mixture, unsplit, prior)
                if space.summed:
                    space.vouch_edges()
                if space.dims or space.discrete:
                    mass.vouch(space, 1 / len(parts))
            handout.vouch(mixture, {name: x[:1] for name, x in unsplit.points.items()})
        self._points |= unsplit.points

    def finish(self) -> float:
        """Check the reading at points of the whole answer, and return the log density's rounding error there."""
        return self._reading.vouch({n: x[: POINTS if self._fresh else 2] for n, x in self._points.items()}, likely=True)
