"""Try the routes through a cluster until one passes its checks, each with two independent adaptations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from answerkey.inference.common.errors import listing
from answerkey.inference.graph.support import Window
from answerkey.inference.posterior.distribution import IMPORTANCE
from answerkey.inference.solve.blocks.block import Cluster
from answerkey.inference.solve.budget import Budget, OutOfTime, Unsuited
from answerkey.inference.solve.integrate.importance import workers
from answerkey.inference.solve.integrate.importance.adapt import Adapted, adapt
from answerkey.inference.solve.integrate.importance.integrand import Integrand
from answerkey.inference.solve.integrate.importance.routes import Route, routes
from answerkey.inference.solve.integrate.importance.sampler import Integrated, Pair, refine
from answerkey.inference.solve.integrate.importance.starts import Spread

_HOPELESS = 0.01  # an efficiency at which the tails of the weights are never seen
_EFFORT = 3  # of a second attempt
_PATIENCE, _LAST_PATIENCE = 4, 64  # times the first nodes, within which a doubt must lift


def integrate(cluster: Cluster, windows: Mapping[str, Window], room: int, budget: Budget, seed: int) -> Integrated:
    """Raises Unsuited, with the reason of the route that got furthest, if none passes."""
    attempts = _Attempts(budget.trial(), np.random.default_rng(seed))
    try:
        for rivals in routes(cluster, windows):
            for pair, patience in attempts.pairs(rivals):
                try:
                    return refine(pair, room, budget, attempts.trial, patience, attempts.rng)
                except Unsuited as refusal:
                    attempts.refusals.insert(0, refusal)
    except OutOfTime:
        if budget.left < 0 or not attempts.refusals:
            raise
    raise attempts.refusals[0]


def _efficiency(pair: Pair) -> float:
    return min(x.efficiency for x in pair)


@dataclass(frozen=True)
class _Attempts:
    trial: Budget
    rng: np.random.Generator
    refusals: list[Unsuited] = field(default_factory=list)

    def pairs(self, rivals: list[Route]) -> Iterator[tuple[Pair, int]]:
        """A route that adapts well comes at once, and the others by efficiency. Then each gets a second attempt,
        which searches more widely, starts from all the modes seen, and fits to more points."""
        adapted: list[tuple[Integrand, Pair]] = []
        waiting: list[Pair] = []
        for route in rivals:
            try:
                integrand = route.build()
                pair = self._adapt(integrand, (), 1)
            except Unsuited as refusal:
                self.refusals.append(refusal)
                continue
            adapted.append((integrand, pair))
            if _efficiency(pair) > route.fair:
                yield pair, _PATIENCE
            else:
                waiting.append(pair)
        yield from ((pair, _PATIENCE) for pair in sorted(waiting, key=_efficiency, reverse=True))
        for integrand, pair in sorted(adapted, key=lambda x: -_efficiency(x[1])):
            try:
                yield self._adapt(integrand, pair, _EFFORT), _LAST_PATIENCE
            except Unsuited as refusal:
                self.refusals.append(refusal)

    def _adapt(self, integrand: Integrand, before: tuple[Adapted, ...], effort: int) -> Pair:
        self.trial.report(IMPORTANCE, 0, "searching for modes and fitting proposals")
        peaks = [peak for x in before for peak in x.peaks]
        once = partial(adapt, integrand, Spread.of(integrand, self.rng), peaks, effort, tick=self.trial.tick)
        with workers.threads(integrand, self.trial) as each:
            pair = tuple(each(once, self.rng.integers(2**62, size=2).tolist()))
        if not _efficiency(pair) > _HOPELESS:
            raise Unsuited(f"no proposal was found that fits {listing(integrand.given.latents)}")
        return pair
