"""Find where the posterior's mass may lie, by many short chains, and part the space into a region for each mode.

Scouts are short, shallow chains from the prior, in each form of the model (compare Margossian et al. 2024). Those that
end in new places go on as pilots. Pilots are parted wherever some coordinate has a gap that none of them spans, so each
region is a box, and the boxes fill the space.

Height is not mass. A chain's region has the log mass E[log γ] + H, and its entropy H is at most that of independent
Gaussians with the same variances (Cover and Thomas 2006, theorem 8.6.5). Chains are compared by that bound.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from answerkey.inference.common.arrays import LOG_2PI, TINY, Array
from answerkey.inference.common.budget import Budget
from answerkey.inference.errors import SeveralModes
from answerkey.inference.graph.flat import LOG_EDGE, Density, finite_leaves, flat_values
from answerkey.inference.solve.rungs.long_run.chains import CHAINS, PILOTS, SCOUT, Chain, Unmixed
from answerkey.inference.solve.rungs.long_run.parametrisation import Parametrisation
from answerkey.inference.solve.rungs.long_run.workers import ChainRunner

_AT_ONCE = 32  # scouts, each of which has a thread
_IMAGES, _PARENTS = 0.75, 2  # the share of later scouts that start from images of so many of the heaviest regions
_ADOPTIONS = 6  # at most, since chains that mix slowly would seem to find modes for ever
_BATCHES = 12  # of pilots, after one round of scouts
_STRETCHES = 5  # of a chain; the median of their sds is that of one mode, even if the chain has moved to another
_REACH = 1.5  # sds on each side of a chain's median, which it is taken to span
_COVER = 3.0  # sds, beyond which a chain's draws may be a short stay in another mode
_FAR_BELOW = 30.0  # nats, and one for each scalar: a short chain's bound may be too low, and the best one's too high


@dataclass(frozen=True, eq=False)
class Visit:
    """Where one chain went. Its coordinates are the model's leaves, and last the log density."""

    chain: Chain
    last: Array  # of its draws
    median: Array
    sd: Array
    low: Array
    high: Array
    log_bound: float  # on the mass of the region that it explored


@dataclass(frozen=True)
class Region:
    """A box, and the pilots that are in it."""

    pilots: tuple[Visit, ...]
    low: Array | float = -np.inf
    high: Array | float = np.inf

    @property
    def heaviest(self) -> Visit:
        return max(self.pilots, key=lambda x: x.log_bound)

    @cached_property
    def span(self) -> Array:
        """As (end, coordinate)."""
        ends = np.array([[x.median - _REACH * x.sd, x.median + _REACH * x.sd] for x in self.pilots])
        return np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])

    def holds(self, places: Array) -> Array:
        return np.asarray(((places >= self.low) & (places < self.high)).all(axis=-1))

    def covers(self, visit: Visit) -> bool:
        """Whether its pilots' draws surround the other chain's median."""
        low, high = np.min([x.low for x in self.pilots], axis=0), np.max([x.high for x in self.pilots], axis=0)
        return bool(self.holds(visit.median) and (low <= visit.median).all() and (visit.median <= high).all())


def joined(regions: Sequence[Region]) -> Region:
    return Region(tuple(x for region in regions for x in region.pilots))


def partition(groups: Sequence[Region], low: Array | float = -np.inf, high: Array | float = np.inf) -> list[Region]:
    """Cut the box at the clearest gap between the groups, and each half likewise. Groups with no gap are joined."""
    if len(groups) > 1:
        spans = np.array([x.span for x in groups])
        spans = np.take_along_axis(spans, np.argsort(spans[:, :1], axis=0), axis=0)
        widths = np.maximum(spans[:, 1] - spans[:, 0], TINY)
        below, above = np.maximum.accumulate(spans[:-1, 1]), spans[1:, 0]
        clearness = (above - below) / (widths[:-1] + widths[1:])
        if clearness.max() > 0:
            i, j = np.unravel_index(clearness.argmax(), clearness.shape)
            share = np.clip(widths[i, j] / (widths[i, j] + widths[i + 1, j]), 0.1, 0.9)  # nearer the narrower group
            cut, axis = below[i, j] + share * (above[i, j] - below[i, j]), np.arange(spans.shape[2]) == j
            return [
                *partition([x for x in groups if x.span[0, j] < above[i, j]], low, np.where(axis, cut, high)),
                *partition([x for x in groups if x.span[0, j] >= above[i, j]], np.where(axis, cut, low), high),
            ]
    return [replace(joined(groups), low=low, high=high)]


@dataclass
class Survey:
    forms: list[Parametrisation]  # the pilots use the first
    rng: np.random.Generator
    runners: list[ChainRunner] = field(default_factory=list)  # of each form
    groups: list[Region] = field(default_factory=list)  # of the pilots whose regions may matter
    others: list[Visit] = field(default_factory=list)  # scouts, and the pilots that were left out
    sent: int = 0
    adoptions: int = 0
    pace: float = 0.0  # seconds for one step of eight pilots

    @cached_property
    def density(self) -> Density:
        return Density.of(self.forms[0].problem.graph)

    def places(self, values: Array) -> Array:
        """A visit's coordinates, from (draw, scalar)."""
        form = self.forms[0]
        leaves = finite_leaves(form.problem.graph.latents, form.density.unflatten(values))
        return np.column_stack([leaves, self.density(leaves)])

    def visit_lost(self, budget: Budget) -> None:
        """Pilots from where the witness found mass. All that reach one place count as one arrival."""
        if lost := self.forms[0].problem.lost:
            pilots = self._pilots(flat_values(self.forms[0].problem.graph.latents, lost), budget)
            if unknown := [Region((x,)) for x in pilots if self._is_new(x)]:
                self._regroup([x.heaviest for x in partition(unknown)])

    def explore(self, count: int, budget: Budget) -> None:
        """Send so many more scouts, and then pilots, until a batch of those finds no new place.

        Once some regions are known, most scouts start from their images. One that only falls back tells nothing.
        """
        scouts = list[Visit]()
        parents = sorted(self.groups, key=lambda x: -x.heaviest.log_bound)[:_PARENTS]
        each = int(_IMAGES * count / len(parents)) if parents else 0
        for form, runner in zip(self.forms, self.runners):
            runner.compile(budget)
            starts = form.from_the_prior(max(1, (count - each * len(parents)) // len(self.forms)), self.rng)
            scouts += self._scouts(runner, starts, budget)
        for parent in parents:
            starts = self.forms[-1].images_of(parent.heaviest.last, each, self.rng)
            scouts += [x for x in self._scouts(self.runners[-1], starts, budget) if not parent.covers(x)]
        self.sent += count
        scouts.sort(key=lambda x: -x.log_bound)
        for batch in range(_BATCHES):
            unknown = [x for x in scouts if self._is_new(x)]
            floor = self._floor(scouts)
            waiting = [x for x in unknown if x.log_bound > floor]
            if batch == 0 and len(waiting) < CHAINS:  # a scout far below the best may only be on its way
                waiting = unknown[:CHAINS]
            chosen = far_apart(waiting, CHAINS)
            scouts = [x for x in scouts if x not in chosen]
            pilots = self._pilots(np.array([x.last for x in chosen]), budget) if chosen else []
            unknown = [x for x in pilots if self._is_new(x)]
            self.others += [x for x in pilots if x not in unknown]
            self._regroup(unknown)
            anything_new = any(set(x.pilots) <= set(unknown) for x in self.groups)
            if not anything_new and (self.groups or not chosen):
                break
        else:
            raise SeveralModes("short chains from the prior keep finding further modes")
        self.others += scouts
        if not self.groups:
            raise Unmixed("the chains were stuck during warm-up, and never reached the bulk of the posterior")

    def adopt(self, chains: Sequence[Chain]) -> bool:
        """Whether some of a run's chains have strayed into a new mode, which then gets a region."""
        thinned = [replace(x, values=x.values[:: 1 + len(x.values) // (2 * PILOTS[0].draws)]) for x in chains]
        floor = self._floor([])
        strays = [Region((x,)) for x in self._visits(thinned) if x.log_bound > floor and self._is_new(x)]
        groups = partition([*self.groups, *strays])
        if len(groups) <= len(self.groups) or self.adoptions == _ADOPTIONS:
            return False
        self.groups = groups
        self.adoptions += 1
        return True

    def arrivals(self, region: Region) -> int:
        """How many separate chains have reached it."""
        return len(region.pilots) + sum(map(region.covers, self.others))

    def left_out(self) -> list[Visit]:
        """The chains that ended elsewhere than in the groups, heaviest first."""
        return sorted(filter(self._is_new, self.others), key=lambda x: -x.log_bound)

    def drop(self, regions: Sequence[Region]) -> None:
        gone = joined(regions).pilots
        self.others += gone
        self.groups = partition([x for x in self.groups if x.pilots[0] not in gone])

    def join(self, regions: Sequence[Region]) -> None:
        whole = joined(regions)
        self.groups = partition([whole, *(x for x in self.groups if x.pilots[0] not in whole.pilots)])

    def _is_new(self, visit: Visit) -> bool:
        return not any(x.covers(visit) for x in self.groups)

    def _floor(self, visits: Sequence[Visit]) -> float:
        best = max((x.log_bound for x in [*visits, *joined(self.groups).pilots]), default=-np.inf)
        return best - _FAR_BELOW - self.density.dims

    def _regroup(self, pilots: Sequence[Visit]) -> None:
        floor, groups = self._floor(pilots), [*self.groups, *(Region((x,)) for x in pilots)]
        self.others += joined([x for x in groups if x.heaviest.log_bound <= floor]).pilots
        kept = [x for x in groups if x.heaviest.log_bound > floor]
        self.groups = partition(kept) if kept else []

    def _scouts(self, runner: ChainRunner, starts: list[Array], budget: Budget) -> list[Visit]:
        batches = [starts[first : first + _AT_ONCE] for first in range(0, len(starts), _AT_ONCE)]
        chains = [runner.run(x, SCOUT, self.rng, budget, "scouting for modes", np.inf) for x in batches]
        return self._visits([x for batch in chains for x in batch])

    def _pilots(self, values: Array, budget: Budget) -> list[Visit]:
        form, runner = self.forms[0], self.runners[0]
        runner.compile(budget)
        points = form.points_at(values)
        starts = list(points[form.possible(points)])
        if not starts:
            return []
        began, pilot = time.monotonic(), PILOTS[0]
        chains = runner.run(starts, pilot, self.rng, budget, "warming up the chains", np.inf)
        self.pace = (time.monotonic() - began) / (pilot.tune + pilot.draws) * CHAINS / len(starts)
        return self._visits(chains)

    def _visits(self, chains: Sequence[Chain]) -> list[Visit]:
        """A chain that never moved is left out. So are draws that have rounded onto a bound."""
        visits, discrete = [], ~self.density.continuous
        for chain in chains:
            places = self.places(chain.values)
            inner = (np.abs(places[:, :-1]) != LOG_EDGE).all(axis=1)
            sound = np.flatnonzero(inner & (places[:, -1] > -np.inf))
            if len(sound) < 2 * _STRETCHES or not (np.ptp(chain.values, axis=0).any() or discrete.all()):
                continue
            places = places[sound]
            # A discrete scalar has the entropy of itself plus uniform noise, whose variance is 1/12.
            variances = places[:, :-1].var(axis=0) + discrete / 12 + TINY
            bound = float(places[:, -1].mean() + (np.log(variances) + 1 + LOG_2PI).sum() / 2)
            sd = np.median([x.std(axis=0) for x in np.array_split(places, _STRETCHES)], axis=0)
            low, median, high = np.quantile(places, [0, 0.5, 1], axis=0)
            low, high = np.maximum(low, median - _COVER * sd), np.minimum(high, median + _COVER * sd)
            visits.append(Visit(chain, chain.values[sound[-1]], median, sd, low, high, bound))
        return visits


def far_apart(visits: Sequence[Visit], count: int) -> list[Visit]:
    """The first, and then in turn the one that is farthest from all those chosen (Gonzalez 1985)."""
    if len(visits) <= count:
        return list(visits)
    unit = np.median([x.sd for x in visits], axis=0)
    places, chosen = np.array([x.median for x in visits]) / np.where(unit > 0, unit, 1), [0]
    distances = np.full(len(visits), np.inf)
    while len(chosen) < count:
        distances = np.fmin(distances, np.linalg.norm(places - places[chosen[-1]], axis=1))
        distances[chosen] = -1
        chosen.append(int(distances.argmax()))
    return [visits[i] for i in chosen]
