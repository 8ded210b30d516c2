"""The sampling stage: with the proposals fixed, lengthen every replicate until the error is small and the checks pass.

No point that was used for adapting is used here, so adaptation adds no bias. Each replicate is an independent
scrambling of a Sobol' sequence (Owen 1998), and the replicates' spread gives the standard error.
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import Array, labels
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.errors import OutOfTime, Unsuited
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.phrases import IMPORTANCE
from answerkey.inference.solve.rungs.importance import workers
from answerkey.inference.solve.rungs.importance.adapt import Adaptation
from answerkey.inference.solve.rungs.importance.estimate import RatioEstimate
from answerkey.inference.solve.rungs.importance.sums import Job, Run, RunningSums, largest, systematic_resample

_PROBABILITIES = 0.5  # over error², the least ESS; a probability's standard error is then at most 0.7 of the error
_LEAST_SHARE_OF_ESS = 0.2  # of the relative ESS seen in adapting; less means that the proposal missed something
_RUN_COST = 2e8  # estimated nanoseconds for one batch of one replicate, so that the clock is read often
_RUN_NUMBERS = 2e6  # in one batch's arrays, which bounds the memory


@dataclass(frozen=True)
class SampledCluster:
    adapted: Adaptation
    estimate: RatioEstimate
    draws: Array  # (replicate, draw, leaf scalar), equally weighted


type Pair = tuple[Adaptation, ...]


def refine(
    pair: Pair, room: int, budget: Budget, trial: Budget, patience: int, rng: np.random.Generator
) -> SampledCluster:
    """Sample until the budget's error is reached or its time is used. `room` is the draws kept for each replicate.

    Raises Unsuited if a check still fails when the `trial` ends, or at `patience` times the first sample size.
    """
    scales = replace(pair[0].scales, orders=np.minimum(*(x.scales.orders for x in pair)))
    integrand, wanted = pair[0].integrand, budget.error
    names = [label for name, x in integrand.given.latents.items() for label in labels(name, x.value.shape)]
    seeds, least = rng.integers(2**62, size=REPLICATES).tolist(), min(_PROBABILITIES / wanted**2, REPLICATES * room)
    longest = 2 ** int(np.log2(max(min(_RUN_COST / integrand.cost, _RUN_NUMBERS / integrand.size), 4)))
    sums, terms = list[RunningSums](), np.empty((0, 1 + integrand.size))
    done, tried, promised = 0, False, float(np.mean([x.relative_ess for x in pair]))
    goal = first = _rounded(max(least / REPLICATES / promised, 32))
    work = workers.Work(Job(pair, scales, room), [x.integrand for x in pair], "sampling")
    with workers.running(work, budget) as each:
        while True:
            began, count = time.monotonic(), min(longest, goal - done, done & -done or goal & -goal)
            try:
                results = [x for x, _ in each([Run(i % 2, seed, done, count) for i, seed in enumerate(seeds)])]
            except OutOfTime:
                if not sums:
                    raise
                late = True
            else:
                sums = [x.plus(y, room, rng) for x, (y, _) in zip(sums, results)] or [x for x, _ in results]
                terms, done = largest(np.vstack([terms, *(x for _, x in results)])), done + count
                late = time.monotonic() - began > budget.left
            estimate = RatioEstimate.of(sums, scales)
            short = max((estimate.error / wanted) ** 2, least / estimate.size)  # how many times the nodes would do
            budget.report(IMPORTANCE, 1 / short, f"error {estimate.error:.2g} sd with {estimate.nodes:,} nodes")
            if done < goal and not late and (trial.left > 0 or tried):
                continue
            tried = trial.left < 0
            failure = estimate.failure(terms, max(wanted, estimate.error), names)
            if not failure and (short <= 1 or late):
                break
            hopeless = not estimate.size > _LEAST_SHARE_OF_ESS * promised * estimate.nodes
            if failure and (late or hopeless or tried or done >= patience * first):
                raise Unsuited(failure)
            goal = _rounded(done * float(np.clip(0.8 * short, 1.9 if failure else 1.1, 4)))
    draws = np.array([rng.permutation(systematic_resample(x.draws, x.weights, room, rng)[0]) for x in sums])
    for adapted in pair:
        _verify(adapted, draws, rng)
    return SampledCluster(pair[0], estimate, draws)


def _rounded(count: float) -> int:
    """Up to a power of two, or one and a half times one: Sobol points are balanced in such numbers."""
    power = 1 << int(np.log2(count))
    return next(x for x in (power, power * 3 // 2, 2 * power) if x >= count)


def _verify(adapted: Adaptation, draws: Array, rng: np.random.Generator) -> None:
    """Weight times proposal must equal the model's whole density, at a few of the draws."""
    if not adapted.integrand.gap(adapted.integrand.points_of(draws[:6, 0]), rng) <= 1:
        raise Unsuited("the weights do not match PyMC's own density; centring and scaling the data may help")
