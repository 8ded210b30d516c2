"""Where the chains run: in another process, or on a Dask cluster.

Compiling cannot be interrupted, but a process can be stopped at a deadline. One local process compiles once, and runs
all the chains on threads. On a cluster each chain is a task, and each worker compiles for itself. A chain's draws
depend only on its start and its seed, so a task that was lost with its worker is simply run again.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.gradient import NullTypeGradError

from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.tasks import TaskPool
from answerkey.inference.errors import Unsuited
from answerkey.inference.posterior.phrases import LONG_RUN
from answerkey.inference.solve.rungs.long_run.chains import Chain, Nuts, Settings, Steps

_RETURNING = 3.0  # seconds after the deadline, in which chains that were cut short may still arrive
_compiling = threading.Lock()  # a worker's threads share one compiled model


@dataclass
class Compiled:
    """What a worker holds of one form of the model. It compiles at its first call."""

    model: Any
    names: Sequence[str]

    @cached_property
    def _sampler(self) -> Nuts | Steps:
        try:
            return (Steps if self.model.discrete_value_vars else Nuts)(self.model, self.names)
        except (NotImplementedError, NullTypeGradError) as error:
            raise Unsuited("the model has an operation with no gradient, which NUTS needs") from error

    def __call__(
        self, starts: Sequence[Array], seeds: Sequence[int], settings: Settings | None, budget: Budget
    ) -> list[Chain]:
        """With no settings it only compiles."""
        with _compiling:
            sampler = self._sampler
        with numerics():
            return [] if settings is None else sampler.run(starts, seeds, settings, budget)


def started(scheduler: str | None) -> TaskPool:
    """The workers start at once, so that they import PyMC while the chains' starts are being drawn.

    Where no process can take the model, the chains run on a thread of this one, and compiling can overrun.
    """
    return TaskPool(scheduler, processes=1, threads=1).warm(started)


class ChainRunner:
    def __init__(self, pool: TaskPool, model: Any, names: Sequence[str]) -> None:
        self._job = pool.given(Compiled(model, names))
        self._remote = pool.remote

    def compile(self, budget: Budget) -> None:
        budget.report(LONG_RUN, 0, "compiling")
        self._job.map([([], [], None, budget)], budget, "compiling")

    def run(
        self,
        starts: Sequence[Array],
        settings: Settings,
        rng: np.random.Generator,
        budget: Budget,
        doing: str,
        expected: float,
    ) -> list[Chain]:
        """`expected` is the seconds that it should take, for the progress bar."""
        seeds, began = rng.integers(2**31, size=len(starts)).tolist(), time.monotonic()
        parts = [slice(i, i + 1) for i in range(len(starts))] if self._remote else [slice(None)]
        calls = [(starts[part], seeds[part], settings, budget) for part in parts]

        def waiting() -> None:
            budget.report(LONG_RUN, (time.monotonic() - began) / expected, doing)

        waiting()
        found = self._job.map(calls, budget.within(budget.left + _RETURNING), "the chains were running", waiting)
        return [chain for chains in found for chain in chains]
