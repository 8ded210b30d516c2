"""One map of a function over tasks, on a Dask cluster, in local processes, on threads or in the caller's own thread.

    with TaskPool(scheduler, processes=4) as workers:
        results = workers.given(function).map(calls, budget, "sampling")

The rules are the same everywhere. The function is pickled once, with the user's code, and a worker keeps its copy, so
whatever is large or is compiled belongs in it. Tasks that were lost with their worker are run again, so a result must
depend only on its call. Local processes are killed on the way out, and never outlive this one.
"""

import contextlib
import functools
import importlib.util
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any, Self

from answerkey.inference.common.budget import Budget, tick
from answerkey.inference.common.pickling import dumps, pickled, unpickled
from answerkey.inference.common.workers import local_pool
from answerkey.inference.errors import BadInput, WorkersDied

type Calls = Sequence[Sequence[Any]]  # the arguments of each task

PATIENCE = 60.0  # seconds that a scheduler may have no workers: time enough to start or replace one
_RESTARTS = 3  # of workers that are lost without finishing another task
_POLL = 1.0  # seconds between checks on the workers and the deadline
_unpickling = threading.Lock()  # so that a worker's threads get one copy between them
_importing = threading.Lock()


class TaskPool(contextlib.ExitStack):
    """The first of these that is asked for and can be had: a scheduler's workers, processes, threads, this thread.

    A daemonic process, such as a worker of Dask, may start no other. And a function may hold a lock or a handle, which
    cannot be pickled. Neither stops the work, unless there is a scheduler: then what cannot be sent is BadInput.
    """

    def __init__(self, scheduler: str | None = None, *, processes: int = 0, threads: int = 0) -> None:
        super().__init__()
        self.remote = bool(scheduler)
        self._scheduler = scheduler
        self._processes = 0 if multiprocessing.current_process().daemon else processes
        self._threads = self.enter_context(futures.ThreadPoolExecutor(threads)) if threads else None
        self._started = self.enter_context(contextlib.ExitStack())
        self._pool: Any = None
        self._client: Any = None
        self._losses: tuple[type[Exception], ...] = (futures.BrokenExecutor,)
        self._last_seen = time.monotonic()

    def warm(self, function: Callable[..., Any]) -> Self:
        """Start any processes now, and have one import this function's module while the caller does other work."""
        if self.remote or self._processes:
            self._submit(callable, function)
        return self

    def given[Result](self, function: Callable[..., Result], *, thread_safe: bool = True) -> "TaskMap[Result]":
        """Unless it is `thread_safe`, each thread of a Dask worker gets a copy of its own."""
        if self.remote or self._processes:
            try:
                return TaskMap(self, function, pickled(function), thread_safe)
            except BadInput:
                if self.remote:
                    raise
        if self._threads:
            finish_imports()
        return TaskMap(self, function, None, thread_safe)

    def _submit(self, *job: Any) -> "futures.Future[Any]":
        if self._pool is None:
            self._pool = self._connect() if self.remote else self._started.enter_context(local_pool(self._processes))
        future: futures.Future[Any] = self._pool.submit(*job)
        return future

    def _restart(self) -> None:
        self._pool = self._client = None
        self._started.close()

    def _connect(self) -> Any:
        try:
            from distributed import Client, KilledWorker
        except ImportError as error:
            raise BadInput("A scheduler needs Dask: install answerkey with its extra, as answerkey[dask].") from error
        try:
            self._client = self._started.enter_context(Client(self._scheduler, timeout=10, set_as_default=False))
        except (OSError, ValueError) as error:
            raise BadInput(
                f"No Dask scheduler answers at {self._scheduler}. An address looks like tcp://127.0.0.1:8786."
            ) from error
        self._losses = futures.BrokenExecutor, KilledWorker
        self._last_seen = time.monotonic()
        return self._client.get_executor(pure=False)

    def _watch(self) -> None:
        """Raise BadInput if a cluster has no workers left to finish the work."""
        if self._client is None:
            return
        with contextlib.suppress(OSError):  # a scheduler that is gone has no workers either
            if self._client.status == "running" and self._client.nthreads():
                self._last_seen = time.monotonic()
        if time.monotonic() - self._last_seen > PATIENCE:
            raise BadInput(
                f"The scheduler at {self._scheduler} has had no workers for {PATIENCE:.0f} s. "
                "Start some, and run again."
            )


@dataclass(frozen=True)
class TaskMap[Result]:
    """A function that the workers hold. A Budget among a call's arguments arrives with the time that it has left."""

    workers: TaskPool
    function: Callable[..., Result]
    payload: bytes | None  # the function's pickle, or None if it runs in this process
    thread_safe: bool

    def map(self, calls: Calls, budget: Budget, doing: str, waiting: Callable[[], None] = lambda: None) -> list[Result]:
        """The results in order, or the error of the first call that has one, or OutOfTime at the deadline.

        Threads cannot be killed, so a function that runs on them must enforce the budget itself.
        """
        try:
            with budget.enforced(doing):
                return [result for _, result in self.each(calls, doing, waiting, in_order=True)]
        except KeyboardInterrupt:
            budget.stop.set()
            raise

    def each(
        self, calls: Calls, doing: str, waiting: Callable[[], None] = lambda: None, *, in_order: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Each call's number and result as it finishes, under any deadline that is being enforced.

        It calls `waiting` now and then. If workers keep dying it raises WorkersDied.
        """
        pending, losses = dict(enumerate(calls)), 0
        if self.payload is None and self.workers._threads is None:
            yield from ((number, self.function(*call)) for number, call in pending.items())
            return
        while pending:
            jobs: dict[futures.Future[Any], int] = {}
            try:
                jobs = {self.start(*call): number for number, call in pending.items()}
                while jobs:
                    job = self._first_done([next(iter(jobs))] if in_order else list(jobs), waiting)
                    result = self.result(job)
                    number = jobs.pop(job)
                    del pending[number]
                    losses = 0
                    yield number, result
            except self.workers._losses as error:
                losses += 1
                if losses > _RESTARTS:
                    raise WorkersDied(f"the workers died while {doing}, perhaps for lack of memory") from error
                self.workers._restart()
            except futures.CancelledError as error:
                raise BadInput(f"The scheduler at {self.workers._scheduler} dropped the work. Run again.") from error
            finally:
                if self.workers._client or self.payload is None:  # processes are killed: loky fails on a cancelled job
                    for job in jobs:
                        job.cancel()

    def start(self, *call: Any) -> "futures.Future[Any]":
        """One task, for a caller that will not wait now. `result` reads it. It is not run again if it is lost."""
        if self.payload is not None:
            return self.workers._submit(_run, self.payload, self.thread_safe, dumps(call))
        assert self.workers._threads is not None
        return self.workers._threads.submit(self.function, *call)

    def result(self, job: "futures.Future[Any]") -> Result:
        result: Result = job.result() if self.payload is None else unpickled(job.result())
        return result

    def _first_done(self, jobs: list["futures.Future[Any]"], waiting: Callable[[], None]) -> "futures.Future[Any]":
        while not (done := futures.wait(jobs, _POLL, futures.FIRST_COMPLETED).done):
            tick()
            waiting()
            self.workers._watch()
        return done.pop()


def _run(payload: bytes, thread_safe: bool, call: bytes) -> bytes:
    """One task, in a worker."""
    arguments = unpickled(call)  # first, since a budget's time runs from here
    with _unpickling:
        function = _kept(payload, None if thread_safe else threading.get_ident())
    return dumps(function(*arguments))


@functools.lru_cache(maxsize=16)
def _kept(payload: bytes, thread: int | None) -> Any:
    function = unpickled(payload)
    finish_imports()
    return function


def finish_imports() -> None:
    """Complete every lazy import, such as ArviZ's of jax, before numerical work runs on several threads.

    While one thread imports such a module, the others see it half empty. SciPy looks into jax, torch and the like
    whenever they are in `sys.modules`, so any of its functions can start that import.
    """
    with _importing:
        for module in list(sys.modules.values()):
            if type(module).__module__ == importlib.util.__name__:  # the class that LazyLoader gives it meanwhile
                with contextlib.suppress(Exception):  # a package that is broken is no concern of ours
                    vars(module)
