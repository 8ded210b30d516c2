"""Write a run's files, so that an interruption leaves the earlier ones whole."""

import contextlib
import json
import os
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from answerkey.inference.calibrate.run import Calibration
from answerkey.inference.checking import Comparison
from answerkey.inference.common import netcdf
from answerkey.inference.common.errors import BadInput
from answerkey.inference.common.trees import quiet
from answerkey.inference.query.answer import Answer
from answerkey.inference.teach.lesson import Taught
from answerkey.reports import pages, results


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
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"Cannot write into the folder {folder}: {error.strerror or error}.") from error


def require_writable(folder: Path) -> None:
    """Find out before the work, rather than after it."""
    with _writing(folder):
        tempfile.TemporaryFile(dir=next(x for x in (folder, *folder.parents) if x.exists())).close()


def _replace(folder: Path, files: Mapping[str, str | xr.DataTree]) -> None:
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as scratch, quiet():
            for name, content in files.items():
                if isinstance(content, str):
                    Path(scratch, name).write_text(content, encoding="utf-8", newline="")
                else:
                    Path(scratch, name).write_bytes(netcdf.to_bytes(content))
            with _uninterrupted():
                for name in files:
                    os.replace(Path(scratch, name), folder / name)


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run a text that starts like a formula, so such a text gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    return str(table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n"))


def write(
    result: Comparison | Calibration,
    folder: Path,
    taught: Taught | None = None,
    answers: Sequence[Answer] = (),
    *,
    command: Sequence[str] = (),
    keep_reference: bool = False,
) -> dict[str, Any]:
    """Returns what results.json holds."""
    files: dict[str, str | xr.DataTree] = {}
    if isinstance(result, Calibration):
        found, page = results.of_calibration(result), pages.calibration_page(result)
    else:
        found, page = (
            results.of_comparison(result, taught),
            pages.comparison_page(result, taught, list(map(str, answers))),
        )
        found["answers"] |= {answer.question: answer.value for answer in answers}
        files |= {f"{name}.nc": fit for name, fit in result.fits.items() if name in result.methods}
        files |= {table.file: as_csv(rows) for table, rows in (taught.tables if taught else ()) if table.file}
    found = dict(results.strict(found))
    _replace(folder, files | {"report.html": page, "results.json": json.dumps(found, indent=1, allow_nan=False) + "\n"})
    return found


def report(result: Comparison | Calibration, folder: str | os.PathLike[str]) -> Path:
    """Write report.html, results.json and each method's draws into the folder. Returns the page's path."""
    if not isinstance(result, Comparison | Calibration):
        raise BadInput(
            f"report takes the result of answerkey.check or answerkey.calibrate; got {type(result).__name__}."
        )
    write(result, Path(folder))
    return Path(folder) / "report.html"


def write_index(folder: Path, course: Sequence[str]) -> Path:
    """An index of every lecture in the folder, from this run or an earlier one: the course in order, then others."""
    entries = []
    for path in sorted(folder.glob("*/results.json")):
        with contextlib.suppress(OSError, ValueError):
            found = json.loads(path.read_bytes())
            if isinstance(found, dict) and found.get("format") == results.FORMAT and "title" in found:
                entries.append((path.parent.name, found))
    entries.sort(key=lambda entry: course.index(entry[0]) if entry[0] in course else len(course))
    _replace(folder, {"index.html": pages.index_page(entries)})
    return folder / "index.html"
