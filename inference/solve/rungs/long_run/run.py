"""A reference from MCMC: survey the posterior, sample each of its modes, and weigh them.

Where the survey finds one region there is nothing to weigh. Otherwise each is sampled by chains of its own, and its
mass is the integral of the density over that region alone, by bridge sampling. A region is dropped only if its mass is
bounded. Regions that cannot be weighed are joined, and then the chains must mix across them all.

The mass of the modes that only one chain reached estimates that of the modes that none did (Good 1953). More scouts are
sent until it is small. The witness then searches for what they all missed.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import OutOfTime, SeveralModes, Unsuited, listing
from answerkey.inference.graph.concavity import is_concave
from answerkey.inference.graph.flat import Density
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.montecarlo.bridge import MOST_DIMS, bridge
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.phrases import LONG_RUN
from answerkey.inference.posterior.pool import DISCRETE_UNIT, Pooled, room_for
from answerkey.inference.solve.problem import Problem, Rung
from answerkey.inference.solve.rungs.long_run import workers
from answerkey.inference.solve.rungs.long_run.chains import CHAINS, PILOTS
from answerkey.inference.solve.rungs.long_run.mixing import GRADIENTS, WeighedMode, WeighedModes
from answerkey.inference.solve.rungs.long_run.parametrisation import forms_of
from answerkey.inference.solve.rungs.long_run.sampling import Leaky, NewRegion, RegionDraws, RegionRun
from answerkey.inference.solve.rungs.long_run.survey import Region, Survey, Visit

_SCOUTS, _MOST_SCOUTS = 48, 400  # at first; and beyond which no more are sent, since each takes about 50 ms
_RUGGED_SCOUTS, _FEW_ARRIVALS = 192, 5  # the fewest scouts, if some mode has had fewer arrivals than this
_MOST_MODES = 24  # that are weighed; four components that can swap labels have so many
_ROUGH = 0.05  # sds: the error to which each of several modes is sampled, before its weight is known
_SLACK = 1.0  # nats, and a quarter of the root of the number of scalars, by which noise may lower a pilot's bound
_NEGLIGIBLE = 0.2  # of the error: the most that a region that is dropped may move a mean or an sd
_GROWTH = 4  # times a mode's ESS, at most, in one refinement; a bridge improves faster than its draws grow
_REFINEMENTS, _AIM = 8, 0.85  # rounds of further draws; and the share of the error that each aims at
_MOST_SET_ASIDE = 16  # places that are passed on to the witness
_SAMPLING = 0.95  # of the time; the rest is for the diagnostics
_BRIDGE_WORK, _FEWEST_BRIDGED = 2e9, 2000  # estimated nanoseconds; a costly model's draws are thinned, to no fewer
_COMPILING = 1e10  # nanoseconds, about
_DRAWS_PER_ESS, _PARALLEL = 4, 2  # are assumed in advance, whatever the machine, so that one seed gives one answer


@dataclass(frozen=True)
class LongRun(Rung):
    name = LONG_RUN
    least_seconds = 60.0  # for its later settings to warm up

    def solve(self, problem: Problem, budget: Budget) -> Pooled:
        if problem.release:
            raise Unsuited("it cannot take an observed variable as unknown")
        rng, graph = np.random.default_rng([problem.seed, *map(len, problem.lost.values())]), problem.graph
        with workers.started(budget.scheduler) as pool:
            survey, runs = problem.kept.get(self.name) or (Survey(forms_of(problem, rng), rng), {})
            problem.kept[self.name] = survey, runs  # after the witness has objected, the work goes on from here
            survey.runners = [workers.ChainRunner(pool, x.model, list(graph.latents)) for x in survey.forms]
            weighing = _Weighing(survey, runs, budget, budget.share(_SAMPLING))
            if not survey.sent:
                concave = is_concave([x.expr for x in split_graph(graph)])
                survey.explore(CHAINS if concave else _SCOUTS, weighing.sampling)
            survey.visit_lost(weighing.sampling)
            mixture = weighing.mixture()
        places = [x.last for x in survey.left_out()[:_MOST_SET_ASIDE]]
        places += [x.last for region in survey.groups for x in region.pilots if weighing.unweighed]
        places += [x for run in weighing.runs.values() for x in run.set_aside]
        aside = np.reshape(places, (-1, len(graph.labels)))
        piece = mixture.piece(room_for(len(graph.labels), budget.error), _steps(mixture, survey.sent), aside, rng)
        return Pooled.joining(problem.natural, [piece], 0.0, Axes.of(problem.model))


def expected_work(graph: Graph, error: float) -> float:
    """Roughly the nanoseconds of a long run that goes well. With discrete variables, too few do to count on it."""
    if graph.discrete.any():
        return np.inf
    iterations = CHAINS * 2 * PILOTS[0].tune + _DRAWS_PER_ESS / error**2
    return _COMPILING + iterations * GRADIENTS * Density.of(graph).cost / _PARALLEL


@dataclass
class _Weighing:
    survey: Survey
    runs: dict[tuple[Visit, ...], RegionRun]  # by the pilots of their regions
    budget: Budget
    sampling: Budget  # which ends a little sooner
    rugged: bool = False  # whether some mode, however light, was reached by few chains
    unweighed: str | None = None  # why regions were joined that may be separate modes

    def mixture(self) -> WeighedModes:
        while True:
            with contextlib.suppress(NewRegion):
                if mixture := self._attempt():
                    return mixture

    def _attempt(self) -> WeighedModes | None:
        """None if the survey has changed."""
        survey = self.survey
        regions = sorted(survey.groups, key=lambda x: -x.heaviest.log_bound)
        modes = self._weighed(regions) if len(regions) > 1 else []
        if modes is None:
            return None
        weights = WeighedModes(modes).weights if modes else np.ones(1)
        arrivals = np.array([survey.arrivals(x) for x in regions])
        self.rugged |= len(regions) > 1 and arrivals.min() < _FEW_ARRIVALS
        if self.rugged and survey.sent < _RUGGED_SCOUTS:
            survey.explore(_RUGGED_SCOUTS // 2, self.sampling)
        elif weights @ (arrivals == 1) <= self.budget.error:
            return self._refined(regions, modes) if modes else WeighedModes([self._alone(regions[0])])
        elif survey.sent < _MOST_SCOUTS:
            survey.explore(survey.sent, self.sampling)
        else:
            raise SeveralModes(f"only one of {survey.sent} chains reached a heavy mode, so others may be unseen")
        return None

    def _draws(self, region: Region, error: float) -> RegionDraws:
        if region.pilots not in self.runs:
            first = next(iter(self.runs.values()), None)
            self.runs[region.pilots] = RegionRun(self.survey, region, first)
        return self.runs[region.pilots].reach(error, region, self.sampling)

    def _alone(self, region: Region) -> WeighedMode:
        try:
            draws = self._draws(region, self.budget.error)
        except Unsuited as refusal:
            if self.unweighed is None:
                raise
            raise SeveralModes(f"{self.unweighed}, and {refusal}") from refusal
        try:
            return self._with_mass(draws, region)
        except OutOfTime:
            return WeighedMode(draws, None)

    def _weighed(self, regions: Sequence[Region]) -> list[WeighedMode] | None:
        """Each region roughly, heaviest first. None if the survey's regions had to be changed."""
        survey, modes = self.survey, list[WeighedMode]()
        for region in regions:
            try:
                mode = self._first_weighing(region)
            except Leaky as leak:
                strays = [-1 if x is region else x.holds(leak.places).sum() for x in regions]
                survey.join([region, regions[strays.index(max(strays))]])
                return None
            if mode is not None:
                modes.append(mode)
                weighed = WeighedModes(modes)
                total = float(special.logsumexp([x.log_mass for x in modes]))
                if light := [x for x in regions[len(modes) :] if self._is_negligible(x, weighed, total)]:
                    self.rugged |= min(map(survey.arrivals, light)) < _FEW_ARRIVALS
                    survey.drop(light)
                    return None
            if mode is None or len(regions) > _MOST_MODES:
                self.unweighed = f"short chains ended in {len(regions)} separate places, which could not be weighed"
                survey.join(regions)
                return None
        return modes

    def _first_weighing(self, region: Region) -> WeighedMode | None:
        """A bridge that fails may only lack draws."""
        for error in (_ROUGH, _ROUGH / 3) if self.survey.density.dims <= MOST_DIMS else ():
            try:
                mode = self._with_mass(self._draws(region, error), region)
            except Leaky:
                raise
            except Unsuited:
                return None
            if mode.log_mass is not None:
                return mode
        return None

    def _is_negligible(self, region: Region, weighed: WeighedModes, log_total: float) -> bool:
        """Even a small mass matters if it is far away, since it adds its squared distance to a variance."""
        values = np.vstack([x.chain.values for x in region.pilots])
        unit = np.maximum(weighed.sd, DISCRETE_UNIT * ~self.survey.forms[0].density.continuous)
        leverage = 1 + np.nanmax(np.square((values - weighed.mean) / unit).mean(axis=0))
        bound = region.heaviest.log_bound + _SLACK + np.sqrt(self.survey.density.dims) / 4
        return bool(bound + np.log(leverage / 2) < log_total + np.log(_NEGLIGIBLE * self.budget.error))

    def _refined(self, regions: Sequence[Region], modes: list[WeighedMode]) -> WeighedModes:
        """Lengthen the runs that add most to the error, each by the root of its part, which costs the fewest draws."""
        mixture = WeighedModes(modes)
        for _ in range(_REFINEMENTS):
            if mixture.variances.sum(axis=0).max() <= self.budget.error**2:
                break
            parts, sizes = mixture.variances.max(axis=(1, 2)), np.array([x.ess for x in mixture.runs])
            wanted = np.sqrt(parts * sizes) * np.sqrt(parts * sizes).sum() / (_AIM * self.budget.error) ** 2
            for i in np.flatnonzero(wanted > sizes).tolist():
                draws = self._draws(regions[i], min(wanted[i], _GROWTH * sizes[i]) ** -0.5)
                try:
                    mode = self._with_mass(draws, regions[i])
                except OutOfTime:
                    return WeighedModes(modes)
                if mode.log_mass is None:
                    raise SeveralModes("a mode could not be weighed again from more draws")
                modes[i] = mode
            mixture = WeighedModes(modes)
        return mixture

    def _with_mass(self, draws: RegionDraws, region: Region) -> WeighedMode:
        """By bridge sampling in the sampler's own space, where the posterior is closest to a Gaussian."""
        form, space, (_, length, scalars) = draws.form, draws.form.space, draws.values.shape
        if space.density.dims > MOST_DIMS:
            return WeighedMode(draws, None)
        alone = len(self.survey.groups) == 1

        def restricted(points: Array) -> Array:
            places = self.survey.places(form.density.flatten(space.variables_at(points)))
            return np.where(region.holds(places), space.density(points), -np.inf)

        pool = REPLICATES * room_for(scalars, self.budget.error)
        most = min(max(_BRIDGE_WORK / space.density.cost, _FEWEST_BRIDGED), pool)
        every = max(int(CHAINS * length / most), 1) if alone else 1
        with self.budget.enforced("bridge sampling"):
            chains = np.array([form.points_at(x[::every]) for x in draws.values])
            estimate = bridge(space.density if alone else restricted, chains, space.continuous, self.survey.rng)
        return WeighedMode(draws, *estimate) if estimate else WeighedMode(draws, None)


def _steps(mixture: WeighedModes, scouts: int) -> list[str]:
    runs = mixture.runs
    kind = "NUTS chains" if runs[0].form.density.continuous.all() else "chains of PyMC's step methods"
    forms = " or ".join(dict.fromkeys(x.form.words for x in runs))
    draws = sum(x.values[:, :, 0].size for x in runs)
    found, each, bridged = "one region of mass", "It", "The log evidence was"
    if len(runs) > 1:
        masses = listing(f"{100 * x:.3g}%" for x in sorted(mixture.weights, reverse=True))
        found, each, bridged = f"{len(runs)} regions, with masses of {masses}", "Each", "Masses and log evidence were"
    diverged = "no transition diverged"
    if count := sum(x.divergences for x in runs):
        diverged = f"transitions diverged only at zeros of the density, which hide no mass ({count} in all)"
    evidence = f"{bridged} estimated by bridge sampling."
    if mixture.modes[0].log_mass is None:
        evidence = "Its log evidence is unknown: bridge sampling gave no estimate that could be trusted in the time."
    return [
        f"{scouts} short chains found {found}.",
        f"{each} was sampled by {CHAINS} separately seeded {kind}, {forms}, with {draws:,} draws in all.",
        f"The smallest bulk ESS is {min(x.ess for x in runs):,.0f}, split R-hat is at most "
        f"{max(x.rhat for x in runs):.3f}, and {diverged}.",
        "This reference is MCMC too: it can miss whatever its chains and the search for lost mass all miss.",
        evidence,
    ]
