"""Show a long computation's progress to someone who is watching, unless the caller has its own way."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

type Say = Callable[[str], None]

_PATIENCE = 2.0  # seconds before anything is shown


@contextlib.contextmanager
def shown(progress: Say | bool | None) -> Iterator[Say]:
    """A function is given every line. Otherwise a terminal or a notebook shows the latest, unless this is False."""
    console = Console(stderr=True)
    if callable(progress) or progress is False or not (console.is_terminal or console.is_jupyter):
        yield progress if callable(progress) else lambda line: None
        return
    live, began = Live(console=console, transient=True, auto_refresh=False), time.monotonic()

    def say(line: str) -> None:
        if time.monotonic() - began > _PATIENCE:
            live.start()
            live.update(Text(line), refresh=True)

    try:
        yield say
    finally:
        live.stop()
