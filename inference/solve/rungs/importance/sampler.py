"""The sampling stage: with the proposals fixed, lengthen every replicate until the error is small and the checks pass.

No point that was used for adapting is used here, so adaptation adds no bias. Each replicate is an independent
scrambling of a Sobol' sequence (Owen 1998), and the replicates' spread gives the standard error.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import loky
import numpy as np

from answerkey.inference.common.arrays import Array, labels, numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.tasks import TaskPool
from answerkey.inference.common.thresholds import BATCH
from answerkey.inference.errors import OutOfTime, Unsuited
from answerkey.inference.graph import expr as ex
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.phrases import IMPORTANCE
from answerkey.inference.solve.rungs.importance.adapt import Adaptation, weigh_nodes
from answerkey.inference.solve.rungs.importance.estimate import TAIL, RatioEstimate, RunningSums, Scales
from answerkey.inference.solve.rungs.importance.integrand import Integrand

_PROBABILITIES = 0.5  # over error², the least ESS; a probability's standard error is then at most 0.7 of the error
_LEAST_SHARE_OF_ESS = 0.2  # of the relative ESS seen in adapting; less means that the proposal missed something
_RUN_COST = 2e8  # estimated nanoseconds for one batch of one replicate, so that the clock is read often
_THREADED = 1e4  # nanoseconds a point; with less, threads mostly queue for the interpreter
_EACH = 4  # draws of the closed forms and inner variables at a node, while the pool has room
_NO_WEIGHT = 1e-300  # of the mean weight; below it, floats lose their digits
_FAINT = 1e-100  # a weight; below it an infinite moment is an overflow and is dropped, above it it is kept


@dataclass(frozen=True)
class SampledCluster:
    adapted: Adaptation
    estimate: RatioEstimate
    draws: Array  # (replicate, draw, leaf scalar), equally weighted


@dataclass(frozen=True)
class _Run:
    """Nodes start, ..., start + count − 1 of the Sobol' sequence that the seed scrambles."""

    adaptation: int
    seed: int
    start: int
    count: int


type Pair = tuple[Adaptation, ...]


def refine(
    pair: Pair, room: int, budget: Budget, trial: Budget, patience: int, rng: np.random.Generator
) -> SampledCluster:
    """Sample until the budget's error is reached or its time is used. `room` is the draws kept for each replicate.

    Raises Unsuited if a check still fails when the `trial` ends, or at `patience` times the first sample size.
    """
    scales = replace(pair[0].scales, orders=np.minimum(*(x.scales.orders for x in pair)))
    integrand = pair[0].integrand
    names = [label for name, x in integrand.given.latents.items() for label in labels(name, x.value.shape)]
    least_ess = min(_PROBABILITIES / budget.error**2, REPLICATES * room)
    promised = float(np.mean([x.relative_ess for x in pair]))
    first_goal = goal = _rounded(max(least_ess / REPLICATES / promised, 32))
    replicates = _Replicates(integrand, room, rng)
    trial_over = False
    with running(partial(_sum_run, pair, scales, room), integrand, budget, "sampling") as each:
        while True:
            began = time.monotonic()
            try:
                replicates.add([x for x, _ in each(replicates.next_runs(goal))])
                late = time.monotonic() - began > budget.left
            except OutOfTime:
                if not replicates.sums:
                    raise
                late = True
            estimate = RatioEstimate.of(replicates.sums, scales)
            needed = max((estimate.error / budget.error) ** 2, least_ess / estimate.size)  # times the nodes so far
            budget.report(IMPORTANCE, 1 / needed, f"error {estimate.error:.2g} sd with {estimate.nodes:,} nodes")
            trial_ends_now = trial.left <= 0 and not trial_over
            if replicates.length < goal and not (late or trial_ends_now):
                continue
            trial_over = trial.left <= 0
            failure = estimate.failure(replicates.largest, max(budget.error, estimate.error), names)
            if not failure and (needed <= 1 or late):
                break
            hopeless = not estimate.size > _LEAST_SHARE_OF_ESS * promised * estimate.nodes
            if failure and (late or hopeless or trial_over or replicates.length >= patience * first_goal):
                raise Unsuited(failure)
            least_growth = 1.9 if failure else 1.1
            goal = _rounded(replicates.length * float(np.clip(0.8 * needed, least_growth, 4)))
    draws = np.array([rng.permutation(x.resampled(room, rng).draws) for x in replicates.sums])
    for adapted in pair:  # weight times proposal must equal the model's whole density
        if not adapted.integrand.gap(adapted.integrand.points_of(draws[:6, 0]), rng) <= 1:
            raise Unsuited("the weights do not match PyMC's own density; centring and scaling the data may help")
    return SampledCluster(pair[0], estimate, draws)


class _Replicates:
    """They alternate between the two adaptations, and all have the same length."""

    def __init__(self, integrand: Integrand, room: int, rng: np.random.Generator) -> None:
        self.room, self.rng = room, rng
        self.seeds = rng.integers(2**62, size=REPLICATES).tolist()
        self.longest_run = 2 ** int(np.log2(max(min(_RUN_COST / integrand.cost, BATCH / integrand.size), 4)))
        self.sums: list[RunningSums] = []
        self.largest = np.empty((0, 1 + integrand.size))  # terms, over all the replicates

    @property
    def length(self) -> int:
        return self.sums[0].nodes if self.sums else 0

    def next_runs(self, goal: int) -> list[_Run]:
        """Sobol' points are balanced in runs of a power of two that divides their start."""
        start = self.length or goal
        count = min(self.longest_run, goal - self.length, start & -start)
        return [_Run(i % 2, seed, self.length, count) for i, seed in enumerate(self.seeds)]

    def add(self, results: list[tuple[RunningSums, Array]]) -> None:
        sums, terms = zip(*results)
        joined = map(RunningSums.plus, self.sums, sums) if self.sums else sums
        self.sums = [x.resampled(2 * self.room, self.rng) if len(x.draws) > 4 * self.room else x for x in joined]
        self.largest = _largest(np.vstack([self.largest, *terms]))


def _sum_run(pair: Pair, scales: Scales, room: int, run: _Run) -> tuple[RunningSums, Array]:
    """The sums, and their largest terms: of the weights, and then of each scalar's highest moment."""
    integrand, proposal = pair[run.adaptation].integrand, pair[run.adaptation].proposal
    hidden = integrand.dims < sum(x.leaf.size for x in integrand.given.latents.values())
    each = _EACH if hidden and run.start < room / 2 else 1
    _, weighted = weigh_nodes(integrand, proposal, run.seed, run.start, run.count, each)
    broken = ~(weighted.log_mass < np.inf)
    weights = np.exp(weighted.log_mass - scales.level)
    used = (weights > _NO_WEIGHT) & ~broken
    weights = weights[used]
    first, second = (x[used] for x in scales.terms(weighted))
    overflowed = (weights < _FAINT)[:, None] & ~np.isfinite(first + second)
    first[overflowed] = second[overflowed] = 0
    totals = float(weights.sum()), float(weights @ weights), weights @ first, weights @ second
    draws = weighted.draws[used].reshape(-1, weighted.draws.shape[2])
    sums = RunningSums(run.count, int(broken.sum()), *totals, draws, np.repeat(weights / each, each))
    if len(draws) > 2 * room:
        sums = sums.resampled(2 * room, np.random.default_rng([run.seed, run.start, 1]))
    highest = np.where(scales.orders > 1, second / 2, np.abs(first))
    return sums, _largest(weights[:, None] * np.column_stack([np.ones(len(weights)), highest]))


def _largest(terms: Array) -> Array:
    return np.partition(terms, -TAIL, axis=0)[-TAIL:] if len(terms) > TAIL else terms


def _rounded(count: float) -> int:
    """Up to a power of two, or one and a half times one: Sobol points are balanced in such numbers."""
    power = 1 << int(np.log2(count))
    return next(x for x in (power, power * 3 // 2, 2 * power) if x >= count)


@contextlib.contextmanager
def running[Task, Result](
    function: Callable[[Task], Result], integrand: Integrand, budget: Budget, doing: str, allowed: float = np.inf
) -> Iterator[Callable[[Sequence[Task]], list[tuple[Result, float]]]]:
    """A map over tasks, which gives each one's result and counted work. Each is `allowed` so much of that.

    Every task has its own seed, and results come in a fixed order, so the answer is the same wherever it runs.
    PyTensor's own functions hold state, so a model that needs them gets one thread.
    """
    cluster = integrand.given.cluster
    roots = [*(x.logp for x in cluster.factors), *(x.value for x in cluster.latents.values())]
    cores = loky.cpu_count()
    threaded = cores > 1 and integrand.cost >= _THREADED and not any(x.op == "opaque" for x in ex.walk(roots))
    with TaskPool(budget.scheduler, threads=cores if threaded else 0) as pool:
        workers = pool.given(partial(_metered, function, doing, allowed), thread_safe=False)
        yield lambda tasks: workers.map([(budget, task) for task in tasks], budget, doing)


def _metered[Task, Result](
    function: Callable[[Task], Result], doing: str, allowed: float, budget: Budget, task: Task
) -> tuple[Result, float]:
    with numerics(), budget.enforced(doing, allowed) as meter:
        return function(task), meter.spent
