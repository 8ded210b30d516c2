"""The rows of a text file or a workbook, with each cell as text."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chardet
import python_calamine

OPEN_XML, OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xls", ".ods")
WORKBOOKS = OPEN_XML + OTHER_WORKBOOKS
# A table of numbers has too few letters to tell code pages apart: with a second one, "año" is read as Cyrillic or Thai.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
TITLE_ROWS = 200  # the header is looked for among so many
# A terminal's colour codes, NULs that pad a cell, and the fence around a table that was copied from Markdown.
_DEBRIS = re.compile(r'\x1b\[[\d;]*m|\0+(?=["\t;,|\r\n])|^```\w*(?=\s*$)')

type Row = list[str]


class Valueless(str):
    """A workbook's error, such as #DIV/0!, or a formula that was saved without its value."""


class Unclosed(list[str]):
    """Stands for a row in which a quotation mark opens a cell and never closes it."""


@dataclass(frozen=True)
class Interpretation:
    separator: str  # empty for a workbook's sheet
    rows: Iterator[Row]
    comments: Sequence[str] = ()
    unicode: bool = True  # if not, its letters beyond ASCII are a guess


def readings(path: Path, comment: re.Pattern[str] | None = None) -> list[Interpretation]:
    """Each way to see the file as rows: a workbook's sheets, or a text split at each separator.

    A line that starts with `comment` is an empty row.
    """
    if path.suffix.lower() in WORKBOOKS:
        book = python_calamine.load_workbook(path)
        return [Interpretation("", _sheet(path, book.get_sheet_by_name(name))) for name in book.sheet_names]
    data = path.read_bytes()
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    with path.open(encoding=encoding, newline="") as file:
        lines = [_DEBRIS.sub("", line) for line in file]
    comments = {i: line for i, line in enumerate(lines) if comment and comment.match(line)}
    for i in comments:
        lines[i] = "\n"
    # Split at the wrong separator, a line of thousands of draws is one cell.
    csv.field_size_limit(max([csv.field_size_limit(), *map(len, lines)]))
    # Under a header of one column, only a quotation mark can show that the row "1",5 is two cells and not one number.
    top = "".join(lines[:TITLE_ROWS])
    separators = sorted("\t;,|", key=lambda separator: f'"{separator}' not in top)
    unicode = encoding != "Windows-1252"
    return [Interpretation(x, _split(lines, x), list(comments.values()), unicode) for x in separators]


def _split(lines: list[str], separator: str) -> Iterator[Row]:
    """A stray quotation mark within a line is forgiven. One that takes in further lines must be closed properly."""
    spaces = separator != "\t"
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=spaces), 0
    try:
        for row in reader:
            if reader.line_num > start + 1:
                tidy = (re.sub('" +', '"', line) for line in lines[start : reader.line_num])
                next(csv.reader(tidy, delimiter=separator, skipinitialspace=spaces, strict=True))
            start = reader.line_num
            yield row
    except csv.Error:
        yield Unclosed()


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if value.is_integer():
        return f"{value:.0f}"
    return f"{value:.16e}" if len(str(value).partition(".")[2]) == 3 else str(value)  # 1.234 could mean 1234


def _sheet(path: Path, sheet: python_calamine.CalamineSheet) -> Iterator[Row]:
    rows = ([_text(value) for value in row] for row in sheet.to_python(skip_empty_area=False))
    for row, hidden in itertools.zip_longest(rows, _valueless(path, sheet.name), fillvalue=list[str]()):
        yield [own or other for own, other in itertools.zip_longest(row, hidden, fillvalue="")] if hidden else row


def _valueless(path: Path, name: str) -> Iterator[Row]:
    """The cells that calamine gives as empty though they are not. openpyxl can tell, but takes ten times as long."""
    if path.suffix.lower() not in OPEN_XML or not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as parts:
        sheets = (parts.read(part) for part in parts.namelist() if "worksheets/" in part)
        if not any(re.search(rb"""t=["']e["']|[<:]f[ >]""", xml) for xml in sheets):  # no error, and no formula
            return
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # of styles and extensions
        content = path.read_bytes()
        saved, typed = (
            openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=values) for values in (True, False)
        )
    if name not in [sheet.title for sheet in saved.worksheets]:  # a chart
        return
    for book in (saved, typed):
        book[name].reset_dimensions()  # some programs record a wrong size
    for results, sources in zip(saved[name].iter_rows(), typed[name].iter_rows()):
        yield [_without_value(result, source) for result, source in zip(results, sources)]


def _without_value(result: Any, source: Any) -> str:
    if result.data_type == "e":
        return Valueless(result.value or "#N/A")
    if source.data_type == "f" and result.value is None and result.data_type == "n":
        return Valueless(getattr(source.value, "text", source.value))
    return ""
