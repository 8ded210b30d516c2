"""The checks that every sampled answer must pass before it is handed out.

1. Our reading of the density equals PyTensor's own, at draws from the prior and from the answer.
2. The stated means and sds agree with the answer's draws.
3. No search finds mass that the answer lacks: a scan of each full conditional, multi-start gradient ascent, and,
   where those leave doubt, sequential Monte Carlo from the prior. A log-concave density needs no search.
4. No funnel's neck has mass that the draws lack.
5. The variances have room for each top-level scalar's far tails, with any groups held, and integrated out.
6. They have room for the tails along which one row of the density gives way.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import MissedMass, NoExactAnswer, Unsuited, listing
from answerkey.inference.graph import support
from answerkey.inference.graph.ancestral import prior_draws
from answerkey.inference.graph.concavity import is_concave
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.prior import Prior
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.posterior.pool import Pooled
from answerkey.inference.solve.witness.components import component_modes
from answerkey.inference.solve.witness.density import POINTS, DensityCheck
from answerkey.inference.solve.witness.sampled.annealing import Schedule, temper
from answerkey.inference.solve.witness.sampled.claims import Claims, ZeroOnFailure
from answerkey.inference.solve.witness.sampled.modes import OWN_STARTS, MissedModeSearch
from answerkey.inference.solve.witness.sampled.necks import vouch_necks
from answerkey.inference.solve.witness.sampled.scan import scan, sweep
from answerkey.inference.solve.witness.sampled.shoulders import vouch_shoulders
from answerkey.inference.solve.witness.sampled.tails import vouch_collapsed_tails, vouch_tails

# Each search gets this share of the rung's work, and at least so many estimated nanoseconds.
_SHARE, _LEAST_WORK = 0.1, 4e8
_PRIOR_DRAWS = 192
_STAND_IN = 10.0  # times the answer's spread, for a variable whose prior cannot be drawn from
_STARTS, _START_COST = (8, 64), 600  # the fewest and the most starts; and the evaluations that one ascent costs
_PARTICLES, _PARTICLE_COST = (32, _PRIOR_DRAWS), 1500  # the same for tempering
_GROSS = 7.0  # nats; by Markov's inequality, an unbiased estimate lies so far above the truth once in 1,100 runs


@dataclass(frozen=True)
class Testimony:
    steps: list[str]  # for the derivation
    errors: Array  # to add to those of the means and sds, for mass that was neither confirmed nor shown to be missing
    rounding: float  # of the log density, at the answer's draws


class SampledWitness:
    def __init__(self, graph: Graph) -> None:
        """The reading is checked on the prior first, so that no refusal is built on a misreading either."""
        self._graph, self._reading, self._terms = graph, DensityCheck(graph), split_graph(graph)
        self._density = ZeroOnFailure([x.leaf for x in graph.latents.values()], graph.log_density())
        points = prior_draws(graph.latents, support.windows(graph.latents), POINTS, np.random.default_rng(3))
        self._reading.vouch(points, likely=False)

    def vouch(
        self, answer: Pooled, wanted: float, seed: Sequence[int], doubts: Sequence[NoExactAnswer], tails: bool = False
    ) -> Testimony:
        """Raises MissedMass, or Unsuited. `doubts` are earlier refusals for several modes or for lost mass.

        `tails` is for an answer whose sds will be read, since a tail with no mass to speak of can move those.
        """
        rng = np.random.default_rng([*seed, 17])
        claims = Claims.of(self._graph, self._density, answer, wanted, rng)
        sound = claims.draws[: 8 * POINTS][self._density(claims.draws[: 8 * POINTS]) > -np.inf][:POINTS]
        if not len(sound):
            raise Unsuited("the model's density is zero at the answer's own draws")
        rounding = self._reading.vouch(self._density.unflatten(sound), likely=True)
        if (scalar := answer.inconsistent()) is not None:
            raise Unsuited(f"the moments found for {answer.labels[scalar]} do not agree with its own draws")
        if is_concave([x.expr for x in self._terms]):
            step = "The density is log-concave, so there is no other mode to search for."
        else:
            step = f"It found no mass that the answer lacks, by {self._search(claims, answer, doubts, tails, rng)}."
        errors = np.array([0 * claims.unconfirmed, claims.unconfirmed])
        return Testimony(
            [f"An independent check (the witness) compared the result with PyTensor's own density. {step}"],
            errors,
            rounding,
        )

    def _search(
        self, claims: Claims, answer: Pooled, doubts: Sequence[NoExactAnswer], tails: bool, rng: np.random.Generator
    ) -> str:
        """Raises MissedMass, and otherwise names the searches that ran."""
        density, work = self._density, max(_SHARE * answer.work, _LEAST_WORK)
        prior = Prior(self._graph, claims.centre, _STAND_IN * claims.unit)
        drawn = prior.draw(_PRIOR_DRAWS, rng)
        wide = np.vstack([drawn[np.isfinite(drawn).all(axis=1)], claims.draws[:2]])
        scanned = scan(claims, self._terms, wide, work, rng)
        search = MissedModeSearch(claims, wide, work, rng)
        known = [density.flatten(x.points) for x in doubts if isinstance(x, MissedMass) and x.points]
        known += [] if answer.set_aside is None else [claims.leaves(answer.set_aside)]
        known.append(
            density.flatten(
                component_modes(self._graph.latents, self._graph.factors, density.unflatten(claims.draws[:POINTS]))
            )
        )
        count = int(np.clip(work / (_START_COST * density.cost), *_STARTS))
        starts = np.vstack([claims.draws[:OWN_STARTS], *known, scanned.starts[:count], search.starts(count)])
        some = "every scalar" if scanned.scalars == density.dims else f"{scanned.scalars:,} of {density.dims:,} scalars"
        searches = [f"a scan of {some} over the prior's range", f"gradient ascent from {len(starts)} starts"]
        ascents = search.ascend(starts)
        if len(search.distinct(ascents[0])) > 1 or doubts or len(scanned.starts) or not density.continuous.all():
            searches.append("tempering from the prior")
            # A far mode, such as a mirror image, may be reached with a few scalars in poor modes of their own.
            swept = sweep(claims, self._terms, search.remote(ascents), wide, work, rng)
            more = search.ascend(np.vstack([self._temper(search, prior, drawn), swept]))
            ascents = [(np.vstack([x, y]), np.append(a, b)) for (x, a), (y, b) in zip(ascents, more)]
        search.vouch(ascents)
        vouch_necks(claims, prior, rng)
        if tails:
            vouch_tails(claims, self._terms, wide, work, rng)
            vouch_collapsed_tails(claims, self._terms, prior, wide, work, rng)
            vouch_shoulders(claims, self._terms, work, rng)
        return listing(searches)

    def _temper(self, search: MissedModeSearch, prior: Prior, drawn: Array) -> Array:
        """Temper from the prior, and return some particles as new starts.

        Adapting the schedule biases the normaliser, so one far above the answer's must be found again on a fixed
        schedule before it is an objection.
        """
        density, rng, stated = self._density, search.rng, search.claims.answer.log_normaliser
        count, schedule = int(np.clip(search.work / (_PARTICLE_COST * density.cost), *_PARTICLES)), Schedule()
        base = ZeroOnFailure(list(density.leaves.values()), prior.density.program.outputs[0])
        found, particles = temper(base, density, drawn[:count], schedule, rng)
        if stated is not None and found > stated + _GROSS:
            again, others = temper(base, density, prior.draw(count, rng), schedule, rng)
            if again > stated + _GROSS:
                raise search.claims.objection(rng.permutation(others)[: count // 8])
        return np.vstack([rng.permutation(particles)[: count // 8], search.claims.draws[:1]])
