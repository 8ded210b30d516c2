"""The stopping rule for a reference, which is a target error and a deadline, and the report of its progress.

A deadline is enforced in one place. Reading a model and evaluating it both call `tick`, so any work inside
`Budget.enforced` stops within one batch of the deadline. Only loops that refine an answer read the clock too.
A user's own code never ticks, so it runs in a worker that can be killed: see `killable.killably`.
"""

import contextlib
import math
import numbers
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from answerkey.inference.common.workers import DEPUTY
from answerkey.inference.errors import BadInput, OutOfTime, PassedOver

_BAR = 20  # characters


def require_seconds(seconds: object) -> None:
    if not (isinstance(seconds, numbers.Real) and float(seconds) > 0):
        raise BadInput(f"The seconds must be above 0; got {seconds!r}.")


class _Stopped(BaseException):
    """Like an interruption, it passes every handler on its way, so no check can take it for a failure and go on."""


@dataclass
class Meter:
    """The work that was counted in one `Budget.enforced` block, in estimated nanoseconds."""

    budget: "Budget"
    allowed: float
    spent: float = 0.0


_meter = ContextVar[Meter | None]("meter", default=None)


def tick(work: float = 0.0) -> None:
    """Count work that is about to be done. Leave the innermost `Budget.enforced` block if it may not be."""
    if (meter := _meter.get()) is not None:
        meter.spent += work
        if meter.spent > meter.allowed or meter.budget.left < 0 or meter.budget.stop.is_set():
            raise _Stopped


def has_deadline() -> bool:
    return (meter := _meter.get()) is not None and meter.budget.deadline < math.inf


@dataclass(frozen=True)
class Budget:
    error: float  # wanted, in posterior sds
    deadline: float  # on the monotonic clock
    say: Callable[[str], None] = lambda line: None
    scheduler: str | None = None
    stop: threading.Event = field(default_factory=threading.Event)  # tells other threads of an interruption
    trial_ends: float = math.inf  # by then a rung must have shown that it works, or leave the rest to the next

    def __reduce__(self) -> tuple[object, ...]:
        """In a worker, whose clock may differ, it has the same error, and the seconds that it had left."""
        return _received, (self.error, self.left)

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def within(self, seconds: float) -> "Budget":
        """The same budget, ending so many seconds from now."""
        return replace(self, deadline=time.monotonic() + seconds)

    def share(self, fraction: float) -> "Budget":
        """The same budget, with only this fraction of the time that is left."""
        return self.within(fraction * self.left)

    def trial(self) -> "Budget":
        return replace(self, deadline=min(self.deadline, self.trial_ends))

    @contextlib.contextmanager
    def enforced(self, doing: str, work: float = math.inf) -> Iterator[Meter]:
        """Stop this thread's work in the block with OutOfTime at the deadline, or with PassedOver beyond `work`.

        Work is counted, so where it stops does not depend on the machine. An inner block's budget replaces this one.
        """
        meter = Meter(self, work)
        token = _meter.set(meter)
        try:
            tick()
            with DEPUTY.kept():
                yield meter
        except _Stopped:
            raise PassedOver if meter.spent > work else OutOfTime(f"the time ran out while {doing}") from None
        finally:
            _meter.reset(token)

    def report(self, rung: str, done: float, detail: str) -> None:
        """Show a progress bar, where `done` runs from 0 to 1."""
        full = int(_BAR * min(done, 1)) if done > 0 else 0
        self.say(f"{rung} {'█' * full}{'░' * (_BAR - full)} {detail}")


def _received(error: float, seconds: float) -> Budget:
    return Budget(error, time.monotonic() + seconds)
