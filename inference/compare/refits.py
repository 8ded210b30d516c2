"""The log predictive density of some rows, log Z − log Z′, by solving the model again without them.

Where a long run has no normaliser, the ratio comes from bridge sampling between the two posteriors' draws. Many sets of
rows are solved here, in other processes, or on Dask.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import TINY, Array, numerics
from answerkey.inference.common.budget import Budget, tick
from answerkey.inference.common.tasks import TaskPool
from answerkey.inference.common.thresholds import OVERLAP_ESS, ROUGHEST_BRIDGE
from answerkey.inference.compare.held_out import HeldOut
from answerkey.inference.errors import InvalidPosterior, NoExactAnswer, OutOfTime, WorkersDied
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.montecarlo.bridge import optimal_bridge
from answerkey.inference.montecarlo.replicates import REPLICATES, standard_error
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.solve.reference import Need, find

LATE = "The time ran out. Allow more seconds."
_ERROR = 0.02  # sds; only the normaliser is wanted, and its error is then a few thousandths of a nat as a rule
_BRIDGED = 2**15  # draws on each side, at most
_WORTH_WORKERS = 30.0  # seconds of work left; starting a worker takes about five


@dataclass(frozen=True)
class Refit:
    elpd: float = np.nan
    shared: float = np.nan  # the part of its error that comes from the truth, and so is common to all refits
    own: float = np.nan
    missing: str | None = None  # why there is no value


@dataclass(frozen=True)
class _Solved:
    """The model without some rows."""

    log_normaliser: float | None
    error: float
    log_likelihoods: Array | None  # of those rows, at its draws, if bridge sampling will need them


def _log_likelihoods(data: HeldOut, solution: Distribution, out: Array, seed: int) -> Array:
    """Of some rows together, as (replicate, draw)."""
    values = solution.replicated(_BRIDGED, np.random.default_rng(seed)).values
    program = Program([ex.reduce("sum", ex.take([data.rows], out))])
    return np.fmax(program.over(data.leaves(solution, values), len(values))[0], -np.inf).reshape(REPLICATES, -1)


def bridged(whole: Array, without: Array) -> Refit:
    """From the rows' log likelihoods under each posterior. The error is the delta method's."""
    if found := optimal_bridge(without, whole):
        root, left, right = found
        own, shared = (float(standard_error(x.mean(axis=1) / x.mean())) for x in (left, right))
        if np.hypot(shared, own) < ROUGHEST_BRIDGE and right.mean() * min(whole.size, without.size) > OVERLAP_ESS:
            return Refit(root, shared, own)
    return Refit(missing="A long run has no evidence, and the posteriors with and without it overlap too little.")


def _solve(data: HeldOut, out: Array, need: Need, seed: int, bridging: bool, budget: Budget) -> _Solved | str:
    """Or why there is no answer. `out` has the rows' numbers, which pick the seed too, wherever this is run."""
    model = data.without(np.isin(np.arange(len(data.units)), out))
    seed = int(np.random.default_rng([seed, out[0]]).integers(2**62))
    try:
        found = find(
            model, seed, need=need, error=_ERROR, seconds=max(budget.left, TINY), progress=lambda _: None
        ).answer()
    except (InvalidPosterior, NoExactAnswer) as error:
        return f"Without it, the model has no answer. {error}"
    bridging = bridging or found.log_normaliser is None
    if bridging and data.joint:
        return "A long run has no evidence, which a joint density needs."
    with numerics():
        drawn = _log_likelihoods(data, found, out, seed) if bridging else None
    return _Solved(found.log_normaliser, found.log_normaliser_error or 0.0, drawn)


def _solve_elsewhere(model: Any, names: list[str], *arguments: Any) -> _Solved | str:
    graph = read_model(model)
    return _solve(HeldOut.by_row(model, graph, [x for x in graph.factors if x.name in names]), *arguments)


@dataclass(frozen=True)
class Refitting:
    data: HeldOut
    truth: Distribution
    need: Need
    seed: int
    workers: int = 1

    def each(self, sets: Sequence[Array], budget: Budget) -> list[Refit]:
        """Local workers start once the first solves show that they will pay. What they fail to do is done here."""
        done: dict[int, Refit] = {}
        began = time.monotonic()

        def needed() -> float:
            return (time.monotonic() - began) / len(done) * (len(sets) - len(done)) if done else 0.0

        def pays() -> bool:
            return min(self.workers, len(sets) - len(done)) > 1 and needed() > _WORTH_WORKERS

        def report() -> None:
            tick()
            budget.say(f"{len(done)} of {len(sets)} solved again without their data")

        def solve_rest(pool: TaskPool, solve: Callable[..., _Solved | str], until: Callable[[], bool]) -> None:
            waiting = [i for i in range(len(sets)) if i not in done]
            calls = [(sets[i], self.need, self.seed, self.truth.log_normaliser is None, budget) for i in waiting]
            with pool, suppress(WorkersDied):
                report()
                for number, solved in pool.given(solve, thread_safe=False).each(calls, "solving again"):
                    done[waiting[number]] = self._compared(sets[waiting[number]], solved)
                    report()
                    if until():
                        return

        here = partial(_solve, self.data)
        elsewhere = partial(_solve_elsewhere, self.data.model, [x.name for x in self.data.factors])
        with suppress(OutOfTime), budget.enforced("solving again"):
            if not budget.scheduler:
                solve_rest(TaskPool(), here, pays)
            if left := len(sets) - len(done):
                solve_rest(TaskPool(budget.scheduler, processes=min(self.workers, left)), elsewhere, lambda: False)
                solve_rest(TaskPool(), here, lambda: False)
        advice = f"The time ran out. About {needed():,.0f} more seconds would do." if needed() > 1 else LATE
        return [done.get(i, Refit(missing=advice)) for i in range(len(sets))]

    def _compared(self, out: Array, solved: _Solved | str) -> Refit:
        truth = self.truth
        if isinstance(solved, str):
            return Refit(missing=solved)
        if truth.log_normaliser is not None and solved.log_normaliser is not None:
            return Refit(truth.log_normaliser - solved.log_normaliser, truth.log_normaliser_error or 0.0, solved.error)
        assert solved.log_likelihoods is not None
        return bridged(_log_likelihoods(self.data, truth, out, self.seed), solved.log_likelihoods)
