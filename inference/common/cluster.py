"""One interface for running jobs in other processes, local or on a Dask cluster, and for pickling what they need."""

import contextlib
import itertools
import multiprocessing
import pickle
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass, replace
from typing import Any

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.budget import Budget, has_deadline, tick
from answerkey.inference.common.errors import BadInput, Unsuited
from answerkey.inference.common.pickling import pickled, unpickled
from answerkey.inference.common.workers import DEPUTY, local_pool

__all__ = ["Pool", "executor", "killably", "pickled", "unpickled"]

PATIENCE = 60.0  # seconds that a scheduler may have no workers: time enough to start or replace one
_POLL = 1.0  # seconds between checks on the workers
_GLANCE = 0.1  # seconds between looks at the deadline, while a user's code runs
_CALLS = 256  # that are sent at once: enough to hide the millisecond that sending takes
_held: list[Any] = []  # in the deputy, what it has been sent


@dataclass(frozen=True)
class Pool:
    submit: Callable[..., "futures.Future[Any]"]
    watch: Callable[[], None] = lambda: None  # raises if the work can never be done
    remote: bool = False

    def completed(self, jobs: Collection["futures.Future[Any]"]) -> Iterator["futures.Future[Any]"]:
        """Each job as it finishes. Meanwhile it checks that there are still workers to finish the rest."""
        pending = set(jobs)
        while pending:
            try:
                for job in futures.as_completed(list(pending), _POLL):
                    pending.remove(job)
                    yield job
            except TimeoutError:
                self.watch()

    def results(
        self,
        jobs: Sequence["futures.Future[Any]"],
        budget: Budget,
        doing: str,
        waiting: Callable[[], None] = lambda: None,
    ) -> list[Any]:
        """In order. It calls `waiting` now and then, and raises OutOfTime at the budget's deadline."""

        def watch() -> None:
            tick()
            waiting()
            self.watch()

        try:
            with budget.enforced(doing):
                for job in replace(self, watch=watch).completed(jobs):
                    job.result()
            return [job.result() for job in jobs]
        except futures.BrokenExecutor as error:
            raise Unsuited(f"the workers died while {doing}, perhaps for lack of memory") from error
        finally:
            for job in jobs if self.remote else ():  # local workers are killed, and loky fails on a cancelled job
                job.cancel()


@contextlib.contextmanager
def executor(scheduler: str | None, workers: int) -> Iterator[Pool]:
    """A pool of local processes, or of the scheduler's workers if there is an address.

    A lost worker raises BrokenExecutor, and a cluster with none left raises BadInput.
    """
    if scheduler is None:
        with local_pool(workers) as pool:
            yield Pool(pool.submit)
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise BadInput("A scheduler needs Dask: install answerkey with its extra, as answerkey[dask].") from error
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BadInput(
            f"No Dask scheduler answers at {scheduler}. An address looks like tcp://127.0.0.1:8786."
        ) from error
    last_seen = time.monotonic()

    def watch() -> None:
        nonlocal last_seen
        with contextlib.suppress(OSError):  # a scheduler that is gone has no workers either
            if client.status == "running" and client.nthreads():
                last_seen = time.monotonic()
        if time.monotonic() - last_seen > PATIENCE:
            raise BadInput(
                f"The scheduler at {scheduler} has had no workers for {PATIENCE:.0f} s. Start some, and run again."
            )

    with client:
        try:
            yield Pool(client.get_executor(pure=False).submit, watch, remote=True)
        except KilledWorker as error:
            raise futures.BrokenExecutor from error
        except futures.CancelledError as error:
            raise BadInput(f"The scheduler at {scheduler} dropped the work. Run again.") from error


def killably[Result](function: Callable[..., Result], subject: Any, calls: Iterable[Sequence[Any]]) -> Iterator[Result]:
    """`function(subject, *call)` for each call, where the subject holds a user's code, which may never return.

    Under a deadline the calls run in the deputy, which is killed when the time is up. They run here if they cannot be
    sent, or if this process is daemonic, and so may start no other.
    """
    for batch in itertools.batched(calls, _CALLS):
        tick()
        apart = has_deadline() and not multiprocessing.current_process().daemon
        if apart and (results := _by_deputy(function, subject, batch)) is not None:
            yield from results
            continue
        for call in batch:
            tick()
            yield function(subject, *call)


def _by_deputy(function: Callable[..., Any], subject: Any, calls: Sequence[Sequence[Any]]) -> list[Any] | None:
    while not DEPUTY.turn.acquire(timeout=_GLANCE):
        tick()
    try:
        if subject in DEPUTY.unsendable:
            return None
        if subject not in DEPUTY.holds:
            DEPUTY.holds[subject] = _awaited(_hold, pickled(subject))
        return list(pickle.loads(_awaited(_call_held, function, DEPUTY.holds[subject], pickle.dumps(calls))))
    except futures.BrokenExecutor as error:
        DEPUTY.kill()
        raise Unsuited("an operation of the model's own crashed the process that ran it") from error
    except Exception:  # pickling and unpickling a user's objects may raise anything
        DEPUTY.unsendable.add(subject)
        return None
    except BaseException:  # the deadline, or an interruption
        DEPUTY.kill()
        raise
    finally:
        DEPUTY.turn.release()


def _awaited(*job: Any) -> Any:
    future = DEPUTY.submit(*job)
    while not futures.wait([future], _GLANCE).done:
        tick()
    return future.result()


def _hold(subject: bytes) -> int:
    _held.append(unpickled(subject))
    return len(_held) - 1


def _call_held(function: Callable[..., Any], number: int, calls: bytes) -> bytes:
    """With its own pickling, since a failure of loky's would break the pool."""
    with numerics():
        return pickle.dumps([function(_held[number], *call) for call in pickle.loads(calls)])
