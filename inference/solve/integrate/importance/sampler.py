"""Add nodes to every replicate until the error is small and trusted."""

import time
from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import Array, labels
from answerkey.inference.posterior.distribution import IMPORTANCE
from answerkey.inference.posterior.pool import REPLICATES
from answerkey.inference.solve.budget import Budget, OutOfTime, Unsuited
from answerkey.inference.solve.integrate.importance import workers
from answerkey.inference.solve.integrate.importance.adapt import Adapted
from answerkey.inference.solve.integrate.importance.estimate import Estimate
from answerkey.inference.solve.integrate.importance.tally import Job, Run, Tally, largest, thin

_PROBABILITIES = 0.5  # over error², the least effective size: probabilities are then good to 0.7 of the error
_LET_DOWN = 0.2  # of the efficiency seen in adapting; less means that the proposal missed something
_RUN_COST = 2e8  # nanoseconds, as the integrand's cost reckons them
_RUN_NUMBERS = 2e6


@dataclass(frozen=True)
class Integrated:
    adapted: Adapted
    estimate: Estimate
    draws: Array  # (replicate, draw, leaf scalar), equally weighted


type Pair = tuple[Adapted, ...]


def refine(pair: Pair, room: int, budget: Budget, trial: Budget, patience: int, rng: np.random.Generator) -> Integrated:
    """Raises Unsuited if a doubt outlasts the trial, or `patience` times the first nodes."""
    scales = replace(pair[0].scales, orders=np.minimum(*(x.scales.orders for x in pair)))
    integrand, wanted = pair[0].integrand, budget.error
    names = [label for name, x in integrand.given.latents.items() for label in labels(name, x.value.shape)]
    seeds, least = rng.integers(2**62, size=REPLICATES).tolist(), min(_PROBABILITIES / wanted**2, REPLICATES * room)
    longest = 2 ** int(np.log2(max(min(_RUN_COST / integrand.cost, _RUN_NUMBERS / integrand.size), 4)))
    tallies, terms = list[Tally](), np.empty((0, 1 + integrand.size))
    done, tried, promised = 0, False, float(np.mean([x.efficiency for x in pair]))
    goal = first = _rounded(max(least / REPLICATES / promised, 32))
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
            if done < goal and not late and (trial.left > 0 or tried):
                continue
            tried = trial.left < 0
            doubt = estimate.doubt(terms, max(wanted, estimate.error), names)
            if not doubt and (short <= 1 or late):
                break
            hopeless = not estimate.size > _LET_DOWN * promised * estimate.nodes
            if doubt and (late or hopeless or tried or done >= patience * first):
                raise Unsuited(doubt)
            goal = _rounded(done * float(np.clip(0.8 * short, 1.9 if doubt else 1.1, 4)))
    draws = np.array([rng.permutation(thin(x.draws, x.weights, room, rng)[0]) for x in tallies])
    for adapted in pair:
        _verify(adapted, draws, rng)
    return Integrated(pair[0], estimate, draws)


def _rounded(count: float) -> int:
    """Up to a power of two, or one and a half times one: Sobol points are balanced in such numbers."""
    power = 1 << int(np.log2(count))
    return next(x for x in (power, power * 3 // 2, 2 * power) if x >= count)


def _verify(adapted: Adapted, draws: Array, rng: np.random.Generator) -> None:
    if not adapted.integrand.gap(adapted.integrand.points_of(draws[:6, 0]), rng) <= 1:
        raise Unsuited("the weights do not match PyMC's own density; centring and scaling the data may help")
