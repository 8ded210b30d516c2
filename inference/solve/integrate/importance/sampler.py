"""Integrate one cluster: adapt twice, then add nodes to every replicate until the error is small and trusted."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from answerkey.inference.common.arrays import Array, labels
from answerkey.inference.common.errors import listing
from answerkey.inference.graph.support import Window
from answerkey.inference.posterior.distribution import IMPORTANCE
from answerkey.inference.posterior.pool import REPLICATES
from answerkey.inference.solve.blocks.block import Cluster
from answerkey.inference.solve.budget import Budget, OutOfTime, Unsuited
from answerkey.inference.solve.integrate.importance import workers
from answerkey.inference.solve.integrate.importance.adapt import Adapted, adapt
from answerkey.inference.solve.integrate.importance.climb import Peak
from answerkey.inference.solve.integrate.importance.estimate import Estimate
from answerkey.inference.solve.integrate.importance.integrand import Integrand
from answerkey.inference.solve.integrate.importance.modes import Spread
from answerkey.inference.solve.integrate.importance.routes import routes
from answerkey.inference.solve.integrate.importance.tally import Job, Run, Tally, largest, thin

_FAIR = 0.1  # an efficiency with which no other route is looked at
_HOPELESS = 0.003  # one at which a few million nodes would not do
_PROBABILITIES = 0.5  # over error², the least effective size: probabilities are then good to 0.7 of the error
_LET_DOWN = 0.2  # of the efficiency seen in adapting; less means that the proposal missed something
_PATIENCE = 8  # times the nodes that reached the error, within which a doubt must lift
_RUN_COST = 2e8  # nanoseconds, as the integrand's cost reckons them
_RUN_NUMBERS = 2e6


@dataclass(frozen=True)
class Integrated:
    adapted: Adapted
    estimate: Estimate
    draws: Array  # (replicate, draw, leaf scalar), equally weighted


def integrate(cluster: Cluster, windows: Mapping[str, Window], room: int, budget: Budget, seed: int) -> Integrated:
    """Raises Unsuited, with the reason of the most promising route, if none passes its checks."""
    rng, refusals = np.random.default_rng(seed), list[Unsuited]()
    for pair, again in _adaptations(cluster, windows, budget, rng, refusals):
        try:
            try:
                return _refine(pair, room, budget, rng)
            except Unsuited:  # with a wider search that starts from all the modes seen, and more points to fit to
                return _refine(again([peak for x in pair for peak in x.peaks], 3), room, budget, rng)
        except Unsuited as refusal:
            refusals.insert(0, refusal)
    raise refusals[0]


type Pair = tuple[Adapted, ...]
type Adapter = Callable[[list[Peak], int], Pair]


def _adaptations(
    cluster: Cluster, windows: Mapping[str, Window], budget: Budget, rng: np.random.Generator, refusals: list[Unsuited]
) -> Iterator[tuple[Pair, Adapter]]:
    """Routes that adapt well come at once; the others wait, and then come by their cost for an effective node."""
    waiting = []
    for route in routes(cluster, windows):
        try:
            integrand = route()
            adapter = partial(_adapt_twice, integrand, Spread.of(integrand.given), budget, rng)
            pair = adapter([], 1)
        except Unsuited as refusal:
            refusals.append(refusal)
            continue
        efficiency = min(x.efficiency for x in pair)
        if efficiency > _FAIR:
            yield pair, adapter
        elif efficiency > _HOPELESS:
            waiting.append((pair[0].integrand.cost / efficiency, pair, adapter))
        else:
            refusals.append(Unsuited(f"no proposal was found that fits {listing(cluster.latents)}"))
    yield from (x[1:] for x in sorted(waiting, key=lambda x: x[0]))


def _adapt_twice(
    integrand: Integrand, spread: Spread, budget: Budget, rng: np.random.Generator, seeds: list[Peak], effort: int
) -> Pair:
    budget.report(IMPORTANCE, 0, "searching for modes and fitting proposals")
    calls = [partial(adapt, integrand, spread, seeds, effort, int(x), budget.tick) for x in rng.integers(2**62, size=2)]
    with workers.threads(integrand, budget) as each:
        return tuple(each(lambda call: call(), calls))


def _refine(pair: Pair, room: int, budget: Budget, rng: np.random.Generator) -> Integrated:
    scales = replace(pair[0].scales, orders=np.minimum(*(x.scales.orders for x in pair)))
    integrand, wanted = pair[0].integrand, budget.error
    names = [label for name, x in integrand.given.latents.items() for label in labels(name, x.value.shape)]
    seeds, least = rng.integers(2**62, size=REPLICATES).tolist(), min(_PROBABILITIES / wanted**2, REPLICATES * room)
    longest = 2 ** int(np.log2(max(min(_RUN_COST / integrand.cost, _RUN_NUMBERS / integrand.size), 4)))
    tallies, terms = list[Tally](), np.empty((0, 1 + integrand.size))
    done, reached, promised = 0, np.inf, float(np.mean([x.efficiency for x in pair]))
    goal = _rounded(max(least / REPLICATES / promised, 32))
    with workers.runner(Job(pair, scales, room), budget) as each:
        while True:
            began, count = time.monotonic(), min(longest, goal - done, done & -done or goal & -goal)
            try:
                results = each([Run(i % 2, seed, done, count) for i, seed in enumerate(seeds)])
            except OutOfTime:
                if not tallies:
                    raise
                late = True
            else:
                tallies = [x.plus(y, room, rng) for x, (y, _) in zip(tallies, results)] or [x for x, _ in results]
                terms, done = largest(np.vstack([terms, *(x for _, x in results)])), done + count
                late = time.monotonic() - began > budget.left
            estimate = Estimate.of(tallies, scales)
            short = max((estimate.error / wanted) ** 2, least / estimate.size)  # how many times the nodes would do
            budget.report(IMPORTANCE, 1 / short, f"error {estimate.error:.2g} sd with {estimate.nodes:,} nodes")
            if done < goal and not late:
                continue
            doubt = estimate.doubt(terms, max(wanted, estimate.error), names)
            if not doubt and (short <= 1 or late):
                break
            reached = min(reached, done if short <= 1 else np.inf)
            hopeless = not estimate.size > _LET_DOWN * promised * estimate.nodes
            if doubt and (late or hopeless or done >= _PATIENCE * reached or estimate.nodes > 400 * least):
                raise Unsuited(doubt)
            goal = _rounded(done * float(np.clip(0.8 * short, 1.1, 4)))
    draws = np.array([rng.permutation(thin(x.draws, x.weights, room, rng)[0]) for x in tallies])
    for adapted in pair:
        _verify(adapted, draws, rng)
    return Integrated(pair[0], estimate, draws)


def _rounded(count: float) -> int:
    """Up to a power of two, or one and a half times one: Sobol points are balanced in such numbers."""
    power = 2 ** int(np.log2(count))
    return next(x for x in (power, power * 3 // 2, 2 * power) if x >= count)


def _verify(adapted: Adapted, draws: Array, rng: np.random.Generator) -> None:
    if not adapted.integrand.gap(adapted.integrand.points_of(draws[:6, 0]), rng) <= 1:
        raise Unsuited("the weights do not match PyMC's own density; centring and scaling the data may help")
