"""Local worker processes. Nothing heavy is imported here, so that they start at once."""

import contextlib
import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import loky

# loky would take a compiled model for a leak of memory, and replace the worker that holds it.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}


def settle() -> None:
    """Set up a process that is ours alone: no library's log lines, and few garbage collections.

    PyMC and Numba make millions of small objects, and by default the collector spends a sixth of a run on them.
    """
    logging.disable(logging.WARNING)
    gc.set_threshold(100_000, 20, 50)


@contextlib.contextmanager
def local_pool(workers: int) -> Iterator[Any]:
    """Fresh processes, which are killed on the way out, and which end by themselves if this one is killed."""
    lifeline, held = multiprocessing.Pipe(duplex=False)  # nothing is ever sent: it closes when this process ends
    with lifeline, held:
        pool = loky.ProcessPoolExecutor(max_workers=workers, initializer=_start, initargs=(lifeline,), env=_ENVIRONMENT)
        jobs = pool._call_queue
        try:
            yield pool
        finally:
            pool.shutdown(kill_workers=True)
            jobs._reader.close()  # or loky's thread waits for ever to send a job that no worker is left to read


def _start(lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to answer
    settle()
    if sys.platform == "linux":  # the kernel can end it even while compiled code holds the interpreter's lock
        import fcntl

        with contextlib.suppress(OSError):
            end = os.open(f"/proc/self/fd/{lifeline.fileno()}", os.O_RDONLY | os.O_NONBLOCK)  # shared with no other
            fcntl.fcntl(end, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=_end_with, args=(lifeline,), daemon=True).start()


def _end_with(lifeline: Connection) -> None:
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(1)


class Deputy:
    """The one worker that runs users' code for this process. It starts when first needed, and is kept while in use."""

    def __init__(self) -> None:
        self.turn = threading.Lock()  # for one thread at a time to use it
        self.holds: dict[Any, int] = {}  # what it has been sent, and under which number
        self.unsendable: set[Any] = set()
        self._stack = contextlib.ExitStack()
        self._pool: Any = None
        self._users, self._counting = 0, threading.Lock()

    def submit(self, *job: Any) -> Any:
        self._pool = self._pool or self._stack.enter_context(local_pool(1))
        return self._pool.submit(*job)

    def kill(self) -> None:
        self._pool, self.holds, self.unsendable = None, {}, set()
        self._stack.close()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        with self._counting:
            self._users += 1
        try:
            yield
        finally:
            with self._counting:
                self._users -= 1
                if not self._users:
                    self.kill()


DEPUTY = Deputy()
