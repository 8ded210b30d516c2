"""A CSV, TSV or Excel file as rows of text, and the place of its header among them."""

import csv
import io
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import chardet
import python_calamine

from answerkey.inference.common.errors import BadInput, listing

MOST_ROWS, MOST_BYTES = 2_000_000, 200_000_000
_TITLE_ROWS = 200  # the header is looked for among so many
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")

type Row = list[str]


class EmptyRows(UserWarning):
    pass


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


def plain(text: str) -> str:
    """A header or a word, without its letter case and stray spaces."""
    return " ".join(text.split()).casefold()


def _too_large(path: Path) -> BadInput:
    return BadInput(f"{path} is too large: the limit is {MOST_ROWS:,} rows and {MOST_BYTES // 10**6} MB.")


def _cell(value: object) -> str:
    if isinstance(value, float):  # in a form that no separator of thousands can be mistaken in
        return (
            f"{value:.0f}"
            if value.is_integer()
            else f"{value:.16e}"
            if len(str(value).partition(".")[2]) == 3
            else str(value)
        )
    return str(value)


def _readings(path: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    """Each way to see the file as rows: a workbook's sheets, or a text split at each separator."""
    if path.suffix.lower() in _WORKBOOKS:
        book = python_calamine.load_workbook(path)
        for name in book.sheet_names:
            yield (
                "",
                (
                    [_cell(value) for value in row]
                    for row in book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                ),
            )
        return
    data = path.read_bytes()
    if max(data.count(b"\n"), data.count(b"\r")) > MOST_ROWS + 1:
        raise _too_large(path)
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    text = encoding and data.decode(encoding)
    if text is None or "\0" in text:
        raise BadInput(f"{path} is not text. Save it as CSV, or give a workbook a name that ends in .xlsx.")
    for separator in "\t;,|":
        yield (
            separator,
            csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t"),
        )


def read_sheet(path: Path, find_header: Callable[[Sequence[Row]], int | None], missing: Callable[[Row], str]) -> Sheet:
    """Of the readings in which `find_header` finds a header, take the one that splits it into the most columns."""
    try:
        if not path.is_file():
            raise BadInput(f"There is no file {path}.")
        if path.stat().st_size > MOST_BYTES:
            raise _too_large(path)
        starts = [(separator, list(itertools.islice(rows, _TITLE_ROWS)), rows) for separator, rows in _readings(path)]
        found = [
            (place, separator, top, rest) for separator, top, rest in starts if (place := find_header(top)) is not None
        ]
        if not found:
            widest = max((row for _, top, _ in starts for row in top), key=lambda row: sum(map(bool, row)), default=[])
            raise BadInput(
                f"{path} {missing(widest)}" if any(map(str.strip, widest)) else f"{path} is empty: it has no rows."
            )
        if len(found) > 1 and not found[0][1]:
            raise BadInput(f"{path} has {len(found)} sheets with these columns. Keep one, or save it as CSV.")
        place, separator, top, rest = max(found, key=lambda x: len(x[2][x[0]]))
        header = [cell.strip() for cell in top[place]]
        sheet = Sheet(path, separator, header, place + 1, [], [])
        for number, row in enumerate(itertools.chain(top[place + 1 :], rest), place + 2):
            if "".join(row).strip() or (separator and row == [""] and len(header) == 1):  # "" is an empty cell
                _append(sheet, number, row)
    except (OSError, UnicodeError, csv.Error, python_calamine.CalamineError) as error:
        raise BadInput(f"{path} cannot be read as a table: {error}.") from error
    if not sheet.rows:
        raise BadInput(f"{path} has no rows below its header.")
    gaps = len(sheet.header) == 1 and sorted(set(range(sheet.numbers[0], sheet.numbers[-1])) - set(sheet.numbers))
    if gaps:  # with one column, an empty row may be a missing value
        warnings.warn(f"{path.name} has empty rows among its data, which were skipped: {listing(gaps)}.", EmptyRows, 1)
    return sheet


def _append(sheet: Sheet, number: int, row: Row) -> None:
    width = len(sheet.header)
    if len(row) > width and "".join(row[width:]).strip():
        raise BadInput(
            f"{sheet.path}, row {number}, column {width + 1}: the row has more cells than the header's {width}. "
            "If a number holds a comma, as in 1,234, write it without."
        )
    if sheet.separator and any(
        "\n" in cell and sheet.separator in cell.rpartition("\n")[0].partition("\n")[2] for cell in row
    ):
        raise BadInput(
            f"{sheet.path}, row {number}: a quotation mark is never closed, so one cell swallows the rows below."
        )
    sheet.numbers.append(number)
    sheet.rows.append(row if len(row) == width else (row + [""] * width)[:width])
