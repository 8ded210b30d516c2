"""Local worker processes. Nothing heavy is imported here, so that they start at once."""

import contextlib
import gc
import logging
import signal
from collections.abc import Iterator
from typing import Any

import loky


def settle() -> None:
    """Set up a process that is ours alone: no library's log lines, and few garbage collections.

    PyMC and Numba make millions of small objects, and by default the collector spends a sixth of a run on them.
    """
    logging.disable(logging.WARNING)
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
    settle()
