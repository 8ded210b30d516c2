"""Local worker processes. Nothing heavy is imported here, so that they start at once."""

import contextlib
import gc
import signal
from collections.abc import Iterator
from typing import Any

import loky


def collect_rarely() -> None:
    """PyMC and Numba make millions of small objects, and Python's default collector takes a sixth of a run on them."""
    gc.set_threshold(100_000, 20, 50)


@contextlib.contextmanager
def local_pool(workers: int) -> Iterator[Any]:
    """Fresh processes, which are killed on the way out, so that an interruption leaves none behind."""
    pool = loky.ProcessPoolExecutor(max_workers=workers, initializer=_start, env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to answer
    collect_rarely()
