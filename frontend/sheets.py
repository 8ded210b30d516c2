"""A CSV, TSV or Excel file as a header and the rows below it."""

import csv
import itertools
import unicodedata
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import python_calamine

from answerkey.course import Doubt
from answerkey.inference.common.errors import BadInput, listing
from answerkey.rows import OTHER_WORKBOOKS, Row, Unclosed, Valueless, readings

_TITLE_ROWS = 200  # the header is looked for among so many


@dataclass(frozen=True)
class Sheet:
    path: Path
    separator: str  # empty for a workbook
    header: Row
    header_number: int
    numbers: list[int]  # of the rows, as an editor or a spreadsheet counts them
    rows: list[Row]  # without the empty ones, and as wide as the header

    def fault(self, row: int, column: int, problem: str) -> BadInput:
        return BadInput(f"{self.path}, row {self.numbers[row]}, column {self.header[column] or column + 1}: {problem}")

    def filled(self, columns: Collection[int]) -> "Sheet":
        """Without the rows that hold nothing but errors in other columns, as below data that a formula runs past."""
        if self.separator:
            return self
        kept = [
            i for i, row in enumerate(self.rows) if any(row[column].strip() for column in columns) or _values_in(row)
        ]
        if not kept:
            raise BadInput(f"{self.path} has no rows below its header.")
        return replace(self, numbers=[self.numbers[i] for i in kept], rows=[self.rows[i] for i in kept])


def plain(text: str) -> str:
    """A header or a word, without its letter case and stray spaces."""
    return unicodedata.normalize("NFC", " ".join(text.split())).casefold()


def _values_in(cells: Row) -> bool:
    return any(cell.strip() and not isinstance(cell, Valueless) for cell in cells)


def _unclosed(path: Path, number: int) -> BadInput:
    return BadInput(f"{path}, row {number}: a quotation mark is never closed, so one cell swallows the rows below.")


def read_sheet(path: Path, find_header: Callable[[Sequence[Row]], int | None], missing: Callable[[Row], str]) -> Sheet:
    """Of the readings in which `find_header` finds a header, take the one that splits it into the most columns."""
    try:
        if not path.is_file():
            raise BadInput(f"There is no file {path}.")
        tops = [(reading, list(itertools.islice(reading.rows, _TITLE_ROWS))) for reading in readings(path)]
        found = [(reading, top, place) for reading, top in tops if (place := find_header(top)) is not None]
        if not found:
            if open_at := [len(top) for _, top in tops if top and isinstance(top[-1], Unclosed)]:
                raise _unclosed(path, open_at[0])
            widest = max((row for _, top in tops for row in top), key=lambda row: sum(map(bool, row)), default=[])
            raise BadInput(
                f"{path} {missing(widest)}" if any(map(str.strip, widest)) else f"{path} is empty: it has no rows."
            )
        if len(found) > 1 and not found[0][0].separator:
            raise BadInput(f"{path} has {len(found)} sheets with these columns. Keep one, or save it as CSV.")
        reading, top, place = max(found, key=lambda x: len(x[1][x[2]]))
        header = [cell.strip() for cell in top[place]]
        sheet = Sheet(path, reading.separator, header, place + 1, [], [])
        for number, row in enumerate(itertools.chain(top[place + 1 :], reading.rows), place + 2):
            if isinstance(row, Unclosed):
                raise _unclosed(path, number)
            if "".join(row).strip() or (sheet.separator and row == [""] and len(header) == 1):  # "" is an empty cell
                _append(sheet, number, row)
    except (OSError, csv.Error, python_calamine.CalamineError) as error:
        raise BadInput(f"{path} cannot be read as a table: {error}.") from error
    if not sheet.rows:
        raise BadInput(f"{path} has no rows below its header.")
    _warn_of_doubts(sheet)
    return sheet


def _append(sheet: Sheet, number: int, row: Row) -> None:
    width = len(sheet.header)
    if len(row) > width and _values_in(row[width:]):
        raise BadInput(
            f"{sheet.path}, row {number}, column {width + 1}: the row has more cells than the header's {width}. "
            "If a number holds a comma, as in 1,234, write it without."
        )
    sheet.numbers.append(number)
    sheet.rows.append(row if len(row) == width else (row + [""] * width)[:width])


def _warn_of_doubts(sheet: Sheet) -> None:
    name, width = sheet.path.name, len(sheet.header)
    # With one column, an empty row may be a missing value. In an old workbook, it may be a row of errors.
    if (width == 1 or sheet.path.suffix.lower() in OTHER_WORKBOOKS) and (
        gaps := sorted(set(range(sheet.numbers[0], sheet.numbers[-1])) - set(sheet.numbers))
    ):
        warnings.warn(f"{name} has empty rows among its data, which were skipped: {listing(gaps)}.", Doubt, 1)
    if sheet.separator and width > 1:
        like_rows = [
            number
            for number, row in zip(sheet.numbers, sheet.rows)
            for cell in row
            if "\n" in cell and any(line.count(sheet.separator) == width - 1 for line in cell.splitlines()[1:])
        ]
        if like_rows:
            warnings.warn(
                f"In row {listing(like_rows)} of {name}, a quoted cell runs over lines that look like rows. "
                "They were read as part of that cell.",
                Doubt,
                1,
            )
