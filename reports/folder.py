"""Write a run's files, so that an interruption leaves the earlier ones whole."""

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from answerkey.inference.common import netcdf
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import BadInput
from answerkey.inference.posterior.answer import Posterior

type Files = Mapping[str, str | xr.DataTree | Posterior]  # the content of each, by name


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and a polite kill until the block is done."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for arrived in caught:
            signal.raise_signal(arrived)


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"Cannot write into the folder {folder}: {error.strerror or error}.") from error


def require_writable(folder: Path) -> None:
    """Find out before the work, rather than after it."""
    with writing(folder):
        tempfile.TemporaryFile(dir=next(x for x in (folder, *folder.parents) if x.exists())).close()


def _save(truth: Posterior, path: Path) -> None:
    try:
        truth.save(path)
    except BadInput as error:  # it names the scratch file, which the user never sees
        raise error.__cause__ or error from None


def replace_files(folder: Path, files: Files) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as scratch, quiet():
            for name, content in files.items():
                if isinstance(content, str):
                    Path(scratch, name).write_text(content, encoding="utf-8", errors="backslashreplace", newline="")
                elif isinstance(content, xr.DataTree):
                    Path(scratch, name).write_bytes(netcdf.to_bytes(content))
                else:
                    _save(content, Path(scratch, name))
            with _uninterrupted():
                for name in files:
                    os.replace(Path(scratch, name), folder / name)


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run a text that starts like a formula, so such a text gets a leading apostrophe.

    Lines end as in RFC 4180, so that a cell with either of those characters is quoted.
    """

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    return str(table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\r\n"))
