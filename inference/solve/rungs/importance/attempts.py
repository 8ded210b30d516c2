"""Try each route through a cluster until one passes its checks.

A route is adapted twice, with different seeds, and half of the replicates use each proposal. Both are unbiased for the
same integrals, so a disagreement shows that one has missed mass.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from answerkey.inference.common.budget import Budget
from answerkey.inference.errors import OutOfTime, PassedOver, SeveralModes, Unsuited
from answerkey.inference.graph.support import Window
from answerkey.inference.posterior.phrases import IMPORTANCE
from answerkey.inference.solve.blocks.block import Cluster
from answerkey.inference.solve.rungs.importance.adapt import Adaptation, adapt, usual_work
from answerkey.inference.solve.rungs.importance.integrand import Integrand
from answerkey.inference.solve.rungs.importance.routes import Route, routes
from answerkey.inference.solve.rungs.importance.sampler import Pair, SampledCluster, refine, running
from answerkey.inference.solve.rungs.importance.starts import SearchRegion, StartingPoints
from answerkey.inference.solve.search.newton import LocalMode

_ADAPTING = "searching for modes and fitting proposals"
_LOST_STEP = 0.05  # of the prior's scale: a first step from the witness's point that is too short to leave its mode
_EFFORT = 3  # the factor by which a second attempt has more starts and more points
# A failed check must pass within this multiple of the first sample size, in a first and a second attempt.
_PATIENCE, _LAST_PATIENCE = 4, 64


def integrate(
    cluster: Cluster,
    windows: Mapping[str, Window],
    region: SearchRegion,
    room: int,
    budget: Budget,
    seed: int,
    allowed: float,
) -> SampledCluster:
    """Raises Unsuited, with the reason of the route that got furthest, if none passes.

    A route is passed over if adapting it would take more than the work that is `allowed`, less what has been spent.
    """
    attempts = _Attempts(region, budget.trial(), np.random.default_rng(seed), allowed)
    try:
        for candidates in routes(cluster, windows, region):
            for pair, patience in attempts.pairs(candidates):
                try:
                    return refine(pair, room, budget, attempts.trial, patience, attempts.rng)
                except Unsuited as refusal:
                    attempts.refusals.insert(0, refusal)
    except OutOfTime as late:
        if not attempts.refusals:
            raise
        if not _multimodal(attempts.refusals):
            raise OutOfTime(f"{attempts.refusals[0]}; in another attempt, {late}") from None
    if attempts.passed_over and not _multimodal(attempts.refusals):
        raise PassedOver
    raise (_multimodal(attempts.refusals) or attempts.refusals)[0]


def _multimodal(refusals: list[Unsuited]) -> list[Unsuited]:
    """The refusals for several modes. They are reported first, since the next rung must know of them."""
    return [x for x in refusals if isinstance(x, SeveralModes)]


def _relative_ess(pair: Pair) -> float:
    return min(x.relative_ess for x in pair)


@dataclass
class _Attempts:
    region: SearchRegion
    trial: Budget
    rng: np.random.Generator
    allowed: float
    refusals: list[Unsuited] = field(default_factory=list)
    passed_over: bool = False

    def pairs(self, candidates: list[Route]) -> Iterator[tuple[Pair, int]]:
        """Pairs of adaptations to try, each with its patience.

        A route whose relative ESS is good enough is tried at once, and the others in order of theirs. Then each gets a
        second attempt, which searches more widely, starts from all the modes seen, and fits to more points.
        """
        adapted: list[tuple[Integrand, Pair]] = []
        waiting: list[Pair] = []
        for route in candidates:
            pair = None
            with self._noting():
                integrand = route.build()
                pair = self._adapt(integrand, (), 1)
            if pair is None:
                continue
            adapted.append((integrand, pair))
            if _relative_ess(pair) > route.good_enough:
                yield pair, _PATIENCE
            else:
                waiting.append(pair)
        yield from ((pair, _PATIENCE) for pair in sorted(waiting, key=_relative_ess, reverse=True))
        for integrand, pair in sorted(adapted, key=lambda x: -_relative_ess(x[1])):
            with self._noting():
                yield self._adapt(integrand, pair, _EFFORT), _LAST_PATIENCE

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Unsuited as refusal:
            self.refusals.append(refusal)
        except PassedOver:
            self.passed_over = True

    def _adapt(self, integrand: Integrand, before: tuple[Adaptation, ...], effort: int) -> Pair:
        if usual_work(integrand, effort) > self.allowed:
            raise PassedOver
        self.trial.report(IMPORTANCE, 0, _ADAPTING)
        with self.trial.enforced(_ADAPTING):
            starts_from = StartingPoints.of(integrand, self.rng)
        modes = [mode for x in before for mode in x.modes]
        if self.region.lost and integrand.dims:
            flat = self.region.lost_in(integrand.given.latents)
            root = np.diag(_LOST_STEP * np.minimum(starts_from.scale, 1))
            modes += [LocalMode(point, root, -np.inf) for point in integrand.points_of(flat)]
        adapting = partial(adapt, integrand, starts_from, modes, effort, self.allowed)
        try:
            with running(adapting, integrand, self.trial, _ADAPTING, self.allowed) as each:
                pair, spent = zip(*each(self.rng.integers(2**62, size=2).tolist()))
        except PassedOver:
            self.allowed = 0
            raise
        self.allowed -= max(spent)
        return pair
