"""Run separately seeded Markov chains, each from a given start, and cut them short when the time is up.

A continuous model gets nutpie's NUTS (Hoffman and Gelman 2011), and one with discrete variables PyMC's step methods.
Each chain also returns its last point and the log density there, so that it can be continued, and so that the
sampler's code can be checked against the model.
"""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute
import xarray as xr

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import OutOfTime, Unsuited
from answerkey.inference.fit.samplers import (
    MOST_STALLED,
    STALLED,
    compile_nutpie,
    hidden,
    is_low_rank,
    panics_as_errors,
    sample_nutpie,
    sample_pymc,
)
from answerkey.inference.graph.flat import side_by_side
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.solve.rungs.long_run.space import SamplerSpace

_FEWEST_DRAWS = 100  # in each chain, for an unfinished run to be kept
_RARE = 0.005  # of the draws; a funnel that another form would cure diverges more often
_POLL = 0.2  # seconds between looks at the clock


@dataclass(frozen=True)
class Settings:
    tune: int
    draws: int
    target_accept: float
    low_rank: bool  # whether the metric may follow correlations, which is much quicker but does badly in a funnel
    runs_on: bool = True  # after a divergence, and records where it was; a pilot's chain may be a stuck one
    depth: int = 10  # doublings of a trajectory, at most
    deepest: float = np.inf  # the narrowing of a funnel's neck that these steps can be trusted with


CHAINS = REPLICATES // 2
SCOUT = Settings(100, 50, 0.8, False, depth=6)
PILOTS = [
    Settings(400, 250, 0.9, True, deepest=2.0),
    Settings(400, 250, 0.99, False, deepest=4.0),
    Settings(400, 250, 0.999, False, deepest=8.0),
]


@dataclass(frozen=True)
class Chain:
    values: Array  # (draw, scalar)
    divergences: Array  # the steps that failed, as (divergence, start or end, coordinate); NaN where not recorded
    stalls: int  # transitions that accepted almost nothing
    end: Array  # in the sampler's space
    log_density: float  # at `end`, as the sampler's own code computed it


def _late(done: float, began: float) -> OutOfTime:
    """From the share of a run that is done."""
    more = (time.monotonic() - began) * (1 / done - 1) if done else None
    return OutOfTime("the time ran out while the chains were running", more)


def _of_pymc(tree: xr.DataTree, names: Sequence[str], end: Array, log_density: float) -> Chain:
    stats = tree["sample_stats"].to_dataset()
    values = side_by_side(tree["posterior"].to_dataset()[name].values[0] for name in names)
    diverged = int(stats["diverging"].sum()) if "diverging" in stats else 0
    stalls = int((stats["acceptance_rate"] < STALLED).sum()) if "acceptance_rate" in stats else 0
    return Chain(values, np.full((diverged, 2, len(end)), np.nan), stalls, end, log_density)


def _of_nutpie(trace: Any, names: Sequence[str], settings: Settings) -> Chain:
    """From its Arrow tables, since to make a DataTree takes far longer than to run a short chain."""
    draws, stats = (pyarrow.record_batch(x) for (x,) in trace.get_arrow_trace())
    sampling = pyarrow.compute.invert(stats["tuning"])
    draws, stats = draws.filter(sampling), stats.filter(sampling)
    end = _rows(stats["unconstrained_draw"][-1:])[0]
    failed = stats.filter(stats["diverging"])
    divergences = np.full((len(failed), 2, len(end)), np.nan)
    for i, name in enumerate(("divergence_start", "divergence_end") if settings.runs_on else ()):
        if (known := failed[name].is_valid().to_numpy(zero_copy_only=False)).any():
            divergences[known, i] = _rows(failed[name].drop_null())
    stalls = int((stats["mean_tree_accept"].to_numpy() < STALLED).sum())
    return Chain(np.hstack([_rows(draws[x]) for x in names]), divergences, stalls, end, stats["logp"][-1].as_py())


def _rows(column: Any) -> Array:
    """An Arrow column of numbers, or of lists of one length, as (row, number)."""
    numbers = column.flatten() if pyarrow.types.is_nested(column.type) else column
    return np.array(numbers, float).reshape(len(column), -1)


class Unmixed(Unsuited):
    """The chains did not mix. Another parametrisation, or shorter steps, may do better."""


class RareDivergence(Unmixed):
    """The parametrisation all but works, so shorter steps are likelier to help than another one."""


def require_no_divergences(count: int, draws: int, settings: Settings, harmless: bool = False) -> None:
    """`harmless` says that each was shown to hide no mass. Even so, they must be rare."""
    if count > harmless * _RARE * draws:
        kind = RareDivergence if count <= _RARE * draws else Unmixed
        raise kind(f"transitions diverged at a target acceptance of {settings.target_accept}")


def require_few_stalls(chains: Sequence[Chain], settings: Settings) -> None:
    """A funnel of many dimensions narrows slowly. Chains then stall, and turn back, before any step fails so badly that
    it counts as a divergence."""
    if sum(x.stalls for x in chains) > MOST_STALLED * sum(len(x.values) for x in chains):
        raise RareDivergence(f"the chains stalled, as in a funnel, at a target acceptance of {settings.target_accept}")


class Nuts:
    """nutpie's NUTS. Chains that fail are left out. Out of time, they are cut short, or OutOfTime is raised."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        self._names, self._compiled = hidden(names) or [], compile_nutpie(model, names)

    def run(self, starts: Sequence[Array], seeds: Sequence[int], settings: Settings, budget: Budget) -> list[Chain]:
        (done, diverged), running, traces = np.zeros((2, len(starts)), int), list[Any](), []

        def begin(i: int) -> Any:
            def note(progress: Any) -> None:
                done[i], diverged[i] = progress[0].finished_draws, progress[0].divergences  # after tuning

            return sample_nutpie(
                dataclasses.replace(self._compiled, initial_point_func=lambda seed: starts[i].copy()),
                low_rank=settings.low_rank and is_low_rank(self._compiled), seed=seeds[i],
                tune=settings.tune, draws=settings.draws, target_accept=settings.target_accept, chains=1,
                maxdepth=settings.depth, store_unconstrained=True, store_divergences=settings.runs_on,
                return_raw_trace=True, blocking=False, progress_callback=note,
            )  # fmt: skip

        began = time.monotonic()
        try:
            running.extend(map(begin, range(len(starts))))
            while running and budget.left > 0:
                if not settings.runs_on:
                    require_no_divergences(int(diverged.sum()), int(done.sum()), settings)
                try:
                    with panics_as_errors():
                        traces.append(running[0].wait(timeout=_POLL))
                except TimeoutError:
                    continue
                except RuntimeError:  # the density or its gradient is not finite where this chain starts or retunes
                    pass
                running.pop(0)
            if running and done.min() < settings.tune + _FEWEST_DRAWS:
                raise _late(done.mean() / (settings.tune + settings.draws), began)
            while running:
                with contextlib.suppress(RuntimeError), panics_as_errors():
                    traces.append(running.pop().abort())
        finally:
            for sampler in running:
                with contextlib.suppress(RuntimeError), panics_as_errors():
                    sampler.cancel()
        return [_of_nutpie(x, self._names, settings) for x in traces]


class Steps:
    """PyMC's own step methods, for a model with discrete variables."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        self._space, self._names = SamplerSpace(model), names

    def run(self, starts: Sequence[Array], seeds: Sequence[int], settings: Settings, budget: Budget) -> list[Chain]:
        space, total, ends, began = self._space, settings.tune + settings.draws, {}, time.monotonic()
        # PyMC refuses a start on the transformed scale if the transform involves other variables.
        variables = space.variables_at(np.array(starts))
        possible = np.flatnonzero(space.density(space.points_at(variables)) > -np.inf)
        usable = [{name: x[i] for name, x in variables.items()} for i in possible]

        def note(trace: Any, draw: Any) -> None:
            if draw.draw_idx == total - 1:
                ends[draw.chain] = space.density.flatten(draw.point)
            if budget.left < 0:
                raise _late((draw.chain + draw.draw_idx / total) / len(usable), began)

        if not usable:
            return []
        nuts = {"target_accept": settings.target_accept, "max_treedepth": settings.depth}
        with quiet():
            tree = sample_pymc(
                space.model, draws=settings.draws, tune=settings.tune, chains=len(usable), cores=1, initvals=usable,
                random_seed=np.take(seeds, possible).tolist(), callback=note, var_names=list(self._names),
                nuts_sampler="pymc", **({"nuts": nuts} if space.continuous.any() else {}),
            )  # fmt: skip
        return [_of_pymc(tree.isel(chain=[i]), self._names, x[0], space.density(x)[0]) for i, x in ends.items()]
