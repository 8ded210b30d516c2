"""The time that a reference may take, the report of its progress, and the two ways in which a rung gives up."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

_BAR = 20  # characters
_TRIAL, _LEAST_TRIAL = 0.25, 60.0  # a share of the time, and seconds: a long run can do little in less


class Unsuited(Exception):
    """This way to a reference failed a check, and the message says which. Another way may pass."""


class OutOfTime(Exception):
    """The time ran out, or the work was interrupted."""


@dataclass(frozen=True)
class Budget:
    error: float  # wanted, in posterior sds
    deadline: float  # on the monotonic clock
    say: Callable[[str], None]
    scheduler: str | None = None
    stop: threading.Event = field(default_factory=threading.Event)  # tells other threads of an interruption

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def share(self, fraction: float) -> "Budget":
        return replace(self, deadline=time.monotonic() + fraction * self.left)

    def trial(self) -> "Budget":
        """The time in which a rung must show that it works, if it is to leave the next one enough."""
        return replace(self, deadline=min(time.monotonic() + max(_TRIAL * self.left, _LEAST_TRIAL), self.deadline))

    def tick(self) -> None:
        if self.stop.is_set() or self.left < 0:
            raise OutOfTime

    def report(self, rung: str, done: float, detail: str) -> None:
        full = int(_BAR * min(done, 1)) if done > 0 else 0
        self.say(f"{rung} {'█' * full}{'░' * (_BAR - full)} {detail}")
