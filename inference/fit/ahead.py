"""Give the methods that compile a head start, in another process, while this one seeks the truth.

The worker runs the same code with the same seed and one BLAS thread, so its draws are those that this process would
make. Whatever goes wrong there, the fit is simply made here afterwards.
"""

import contextlib
import multiprocessing
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import loky
import pytensor
import xarray as xr

from answerkey.inference.common.tasks import TaskPool
from answerkey.inference.fit.methods import fit_with
from answerkey.inference.fit.options import Sampling
from answerkey.inference.fit.registry import METHODS

PATIENCE = 3.0  # seconds, about what a worker takes to start: a truth that comes sooner leaves it nothing to gain
_FLAGS = ("floatX", "mode", "linker", "optimizer", "cxx")  # of PyTensor's, which a user may have set in this process


class HeadStart:
    def __init__(self) -> None:
        self._results: dict[str, Callable[[], xr.DataTree | None]] = {}

    def __contains__(self, method: object) -> bool:
        return isinstance(method, str) and method in self._results

    def take(self, method: object) -> xr.DataTree | None:
        """Wait for the worker's fit. None if there is none."""
        with contextlib.suppress(Exception):  # the fit that is then made here will raise it again, if it matters
            return self._results[str(method)]() if method in self else None
        return None

    @contextlib.contextmanager
    def during(
        self, stack: contextlib.ExitStack, model: Any, methods: Iterable[object], seed: int, sampling: Sampling
    ) -> Iterator[None]:
        """Start the worker if this block outlasts the patience. It lives as long as the stack."""
        names = {x: None for x in methods if isinstance(x, str) and METHODS[x].compiles}
        spare_core = loky.cpu_count() > 1 and not multiprocessing.parent_process()
        workers = stack.enter_context(TaskPool(processes=1 if names and spare_core else 0))
        job = workers.given(partial(_fit, model, _flags(), seed, sampling))

        def start() -> None:
            if job.payload:
                self._results = {name: partial(job.result, job.start(name)) for name in names}

        timer = threading.Timer(PATIENCE, start)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def _flags() -> list[str]:
    return [str(getattr(pytensor.config, name)) for name in _FLAGS]


def _fit(model: Any, flags: list[str], seed: int, sampling: Sampling, method: str) -> xr.DataTree | None:
    return fit_with(model, method, seed, sampling) if flags == _flags() else None
