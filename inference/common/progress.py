"""Show a long computation's progress to someone who is watching, unless the caller has its own way."""

import contextlib
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from rich.console import Console
from rich.live import Live
from rich.text import Text

type Say = Callable[[str], None]

_PATIENCE = 2.0  # seconds before anything is shown
_outer = ContextVar[Say | None]("progress", default=None)  # one line on the screen serves all nested work


class News(str):
    """A result that is known before the work is over. The command line keeps it on the screen."""


def _silent(line: str) -> None:
    pass


@contextlib.contextmanager
def shown(progress: Say | bool | None = None, doing: str = "working") -> Iterator[Say]:
    """Give a function to call with each line of progress.

    If `progress` is a function, it gets every line. Otherwise a terminal or a notebook shows the latest one, starting
    with `doing`, unless `progress` is False.
    """
    outer = _outer.get()
    with contextlib.ExitStack() as stack:
        inner: Say = _silent
        if callable(progress) or progress is False:
            say = progress or _silent
        else:
            say = inner = outer or stack.enter_context(_on_screen())
            say(doing)
        stack.callback(_outer.reset, _outer.set(inner))
        yield say


@contextlib.contextmanager
def _on_screen() -> Iterator[Say]:
    console = Console(stderr=True)
    if multiprocessing.parent_process() or not (console.is_terminal or console.is_jupyter):
        yield _silent
        return
    latest, began = [""], time.monotonic()
    live = Live(
        console=console, transient=True, redirect_stdout=False, redirect_stderr=False,
        get_renderable=lambda: Text(f"{latest[0]} ({time.monotonic() - began:.0f} s)"),
    )  # fmt: skip
    timer = threading.Timer(_PATIENCE, live.start)
    timer.start()
    try:
        yield lambda line: latest.__setitem__(0, line)
    finally:
        timer.cancel()
        timer.join()
        live.stop()
