"""Sample one region of the posterior: extend eight chains until the Monte Carlo error is small.

Each mean and sd is that of all the draws. Its Monte Carlo standard error allows for autocorrelation through the
effective sample size (ESS): for a mean it is sd / √ESS. That holds only if the chains have mixed, so every scalar must
have a rank-normalised split R-hat below 1.01 and a large bulk ESS (Vehtari et al. 2021). After a divergence, stalls, a
deep neck or a disagreement, the next form is tried, and then a higher target acceptance, which means shorter steps.

Draws outside the region are left out. A Markov chain, watched only while it is in a set, is a Markov chain whose
stationary law is the posterior restricted to that set.
"""

import itertools
import time
from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.thresholds import HEAVY_K, MEMORY, REFERENCE_ESS, REFERENCE_RHAT
from answerkey.inference.errors import OutOfTime, SeveralModes, Unsuited
from answerkey.inference.montecarlo.tails import pareto_k
from answerkey.inference.solve.rungs.long_run.chains import (
    CHAINS,
    PILOTS,
    Chain,
    RareDivergence,
    Settings,
    Unmixed,
    require_few_stalls,
    require_no_divergences,
)
from answerkey.inference.solve.rungs.long_run.diagnostics import diagnose, in_crevices, narrowing
from answerkey.inference.solve.rungs.long_run.parametrisation import Parametrisation
from answerkey.inference.solve.rungs.long_run.survey import Region, Survey, far_apart
from answerkey.inference.solve.rungs.long_run.workers import ChainRunner
from answerkey.inference.solve.search.tails import may_be_improper

_PILOT_RHAT = 1.5  # chains this far apart are in different modes, and no length of run will mend that
_STRAY_RHAT = 1.03  # one chain of eight that spends a part of its time in another mode gives more
_RESTARTS = 5  # of chains that fail, or never move
_MARGIN = 1.15  # times the draws that seem needed, since an ESS is noisy
_GROWTH = 10  # times the draws made, at most, in one round
_FEWEST_DRAWS = 250  # in each chain; with fewer, a divergence has had little chance to show
_NEXT_RUN = 0.8  # of the time left, for step methods: the pace varies, and only NUTS keeps a round that is cut short
_MOST_EXITS = 0.01  # for each draw in a region; with more, its border is no barrier, or cuts through a mode


class NewRegion(Exception):
    """The survey has gained a region, so the borders have moved."""


class Leaky(Unsuited):
    """The chains do not keep to their region. `places` are some of those that they went to."""

    def __init__(self, places: Array) -> None:
        super().__init__("the chains do not keep to one mode")
        self.places = places


@dataclass(frozen=True)
class RegionDraws:
    """Of one region, after they have passed their checks."""

    form: Parametrisation
    values: Array  # (chain, draw, scalar)
    errors: Array  # of the means and the sds, in sds
    rhat: float
    ess: float
    exits: float  # from the region, for each draw in it
    divergences: int  # all of them at zeros of the density


class RegionRun:
    def __init__(self, survey: Survey, region: Region, other: "RegionRun | None") -> None:
        """The settings that serve `other`, the run of another region, are tried first."""
        self._survey, self._rng = survey, survey.rng
        self._waiting = list(itertools.product(PILOTS, range(len(survey.forms))))  # settings, and which form
        pilots = far_apart(region.pilots, CHAINS)
        self._chains = [] if other else [x.chain for x in pilots]  # those of the warm-up
        self._starts = np.array([x.last for x in pilots])
        if other and other._waiting:
            served = other._waiting[0]
            self._waiting.sort(key=lambda x: (x != served, x[0].target_accept < served[0].target_accept))
        self._rounds: list[list[Chain]] = []
        self._refusal: Unmixed | None = None
        self._promising = False  # some warm-up has passed its checks, so a failure after it was a rare one
        self._pace = survey.pace
        self.set_aside: list[Array] = []  # the last draws of chains that disagreed

    def reach(self, error: float, region: Region, budget: Budget) -> RegionDraws:
        """It may be called again, with a smaller error or another border, and goes on from the draws that it has."""
        while self._waiting:
            try:
                if not self._rounds:
                    in_doubt = self._refusal is not None and not self._promising
                    self._warm_up(budget.trial() if in_doubt else budget)
                return self._extend(error, region, budget)
            except Unmixed as unmixed:
                pilot, which = self._waiting.pop(0)
                self._refusal, self._chains, self._rounds = unmixed, [], []
                if isinstance(unmixed, RareDivergence) and pilot is PILOTS[0]:
                    self._waiting.sort(key=lambda x: x[1] != which or x[0] is not PILOTS[1])
            except OutOfTime as late:
                if self._refusal is None:
                    raise
                raise OutOfTime(f"{self._refusal}; with other settings, {late}", late.more) from None
        assert self._refusal is not None  # there is always a form to try
        raise self._refusal

    @property
    def _attempt(self) -> tuple[Settings, Parametrisation, ChainRunner]:
        pilot, which = self._waiting[0]
        return pilot, self._survey.forms[which], self._survey.runners[which]

    def _warm_up(self, budget: Budget) -> None:
        pilot, form, runner = self._attempt
        points, natural = form.points_at(self._starts), form.problem.natural
        starts = itertools.islice(itertools.cycle(points[form.possible(points)]), len(self._chains), None)
        for _ in range(_RESTARTS):
            if some := list(itertools.islice(starts, CHAINS - len(self._chains))):
                began = time.monotonic()
                chains = runner.run(some, pilot, self._rng, budget, "warming up the chains", np.inf)
                self._chains += [x for x in chains if np.ptp(x.values, axis=0).any() or not form.space.continuous.any()]
                if len(some) == CHAINS:
                    self._pace = (time.monotonic() - began) / (pilot.tune + pilot.draws)
        if len(self._chains) < CHAINS:
            raise Unmixed("most chains were stuck during warm-up")
        form.verify(self._chains)
        if may_be_improper(natural.latents.values(), natural.factors):
            flat = [name for name, x in natural.latents.items() if x.improper or x.handmade]
            form.space.require_proper([x.end for x in self._chains], flat)
        self._rounds = [self._chains]

    def _extend(self, error: float, region: Region, budget: Budget) -> RegionDraws:
        """Add draws in rounds. Errors fall as 1/√n, which says how many to add."""
        pilot, form, runner = self._attempt
        labels, wanted = form.problem.natural.labels, 1 / error**2
        several = len(self._survey.groups) > 1  # then a zero of the density may lie between this region and the next
        most = int(MEMORY / CHAINS / len(labels))
        while True:
            began, every = time.monotonic(), [x for chains in self._rounds for x in chains]
            made = sum(len(x.values) for x in every)
            failed = np.concatenate([x.divergences for x in every])
            harmless = several and bool(in_crevices(form.space.density, failed, np.array([x.end for x in every])).all())
            require_no_divergences(len(failed), made, pilot, harmless)
            require_few_stalls(every, pilot)
            values, exits, stayed = self._within(region)
            rhat, ess, errors = diagnose(values, ~form.density.continuous)
            if rhat.max() > _STRAY_RHAT and self._survey.adopt(self._rounds[-1]):
                raise NewRegion
            if rhat.max() > _PILOT_RHAT:
                self.set_aside += list(values[:, -1])  # a later run may visit only some of these places
                doubt = Unmixed if pilot is PILOTS[0] else SeveralModes
                raise doubt(f"chains from different starts disagree about {labels[rhat.argmax()]}")
            neck = narrowing(form.space.density, form.points_at, values, self._rng)
            if neck > pilot.deepest:
                raise Unmixed(f"a funnel's neck is too narrow for a target acceptance of {pilot.target_accept}")
            self._promising = True
            # How many times the draws would do. R-hat's excess over one falls as 1/n too.
            have, mixing = values.shape[1], (rhat.max() - 1) / (REFERENCE_RHAT - 1)
            short = max(wanted / ess, (errors.max() / error) ** 2, mixing, _FEWEST_DRAWS / have)
            needed = int(np.clip((_MARGIN * short - 1) * have, pilot.tune, _GROWTH * have + pilot.tune))
            share = 1 if form.space.continuous.all() else _NEXT_RUN
            in_time = share * (budget.left - (time.monotonic() - began)) / self._pace - pilot.tune
            more = int(min(needed, most - made // CHAINS, in_time))
            if (short <= 1 and rhat.max() < REFERENCE_RHAT) or more < min(needed, have / 4):
                break
            if stayed.mean() < 0.5:  # most of a long round would be spent elsewhere
                more = min(more, 2 * pilot.tune)
            fresh = form.points_at(values[:, self._rng.integers(have)])
            starts = list(np.where(stayed[:, None], [x.end for x in self._rounds[-1]], fresh))
            began, settings, steps = time.monotonic(), replace(pilot, draws=more, runs_on=several), pilot.tune + more
            try:
                doing = f"{CHAINS} chains of {have + more:,} draws"
                chains = runner.run(starts, settings, self._rng, budget, doing, self._pace * steps)
            except OutOfTime:
                break
            if len(chains) < CHAINS:
                raise Unsuited("some chains failed")
            self._pace = (time.monotonic() - began) / steps
            self._rounds.append(chains)
        lacking = max(mixing, min(REFERENCE_ESS, wanted) / ess, _FEWEST_DRAWS / have)
        if lacking > 1 or not rhat.max() < REFERENCE_RHAT:
            state = f"R-hat of {labels[rhat.argmax()]} is {rhat.max():.3f}, and the smallest bulk ESS is {ess:,.0f}"
            if most < min(lacking, _GROWTH) * made / CHAINS:
                raise Unsuited(f"the chains do not mix within the {most:,} draws that memory allows each: {state}")
            more_seconds = self._pace * (pilot.tune + (_MARGIN * lacking - 1) * have)
            raise OutOfTime(f"the chains had not mixed in the time allowed: {state}", more_seconds)
        noisy_sds = errors[1] > 3 / np.sqrt(ess)  # only a heavy tail does that
        for i in np.flatnonzero(noisy_sds & form.density.continuous):
            k = pareto_k(np.abs(values[:, :, i] - np.median(values[:, :, i])).ravel())
            if k > HEAVY_K:
                raise Unsuited(f"the tail of {labels[i]} is too heavy for its sd to be found (Pareto k = {k:.2f})")
        return RegionDraws(form, values, errors, float(rhat.max()), ess, exits, len(failed))

    def _within(self, region: Region) -> tuple[Array, float, Array]:
        """The draws in the region, as (chain, draw, scalar); the rate of exits; and which chains ended in it."""
        lengths = [min(len(x.values) for x in chains) for chains in self._rounds]  # some may have been cut short
        values = np.concatenate([[x.values[:n] for x in chains] for chains, n in zip(self._rounds, lengths)], axis=1)
        if len(self._survey.groups) == 1:
            return values, 0.0, np.ones(CHAINS, bool)
        inside = np.array([region.holds(self._survey.places(x)) for x in values])
        exits = (inside[:, :-1] & ~inside[:, 1:]).sum() / max(inside.sum(), 1)
        if exits > _MOST_EXITS or inside.sum() < _FEWEST_DRAWS / 2:
            raise Leaky(self._survey.places(self._rng.choice(values[~inside], _FEWEST_DRAWS)))
        kept = values[inside][: inside.sum() // CHAINS * CHAINS]
        return kept.reshape(CHAINS, -1, values.shape[2]), float(exits), inside[:, -1]
