"""Run a user's code where the deadline can kill it: in the deputy, a worker that is kept for that alone."""

import itertools
import multiprocessing
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.budget import has_deadline, tick
from answerkey.inference.common.pickling import pickled, unpickled
from answerkey.inference.common.workers import DEPUTY
from answerkey.inference.errors import Unsuited

_GLANCE = 0.1  # seconds between looks at the deadline, while a user's code runs
_CALLS = 256  # that are sent at once: enough to hide the millisecond that sending takes
_held: list[Any] = []  # in the deputy, what it has been sent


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
