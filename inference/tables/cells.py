"""A column of text as numbers. Where a cell could mean two things, it is named and refused."""

import contextlib
import re

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.tables.rows import Valueless
from answerkey.inference.tables.sheet import Sheet, plain

LARGEST = 1e15
# What a draw may be besides a number, as Python, R, Stan and spreadsheets write it.
_OTHER_DRAWS = {
    **dict.fromkeys(["", "nan", "-nan", "na", "<na>", "n/a", "#n/a", "null", "none"], np.nan),
    **dict.fromkeys(["inf", "+inf", "infinity"], np.inf),
    **dict.fromkeys(["-inf", "-infinity"], -np.inf),
    "true": 1.0,
    "false": 0.0,
}
_BINARY = {
    **dict.fromkeys(["1", "h", "head", "heads", "true", "yes"], 1),
    **dict.fromkeys(["0", "t", "tail", "tails", "false", "no"], 0),
}
_SPACES = dict.fromkeys(map(ord, "\u00a0\u202f\u2009'’"), " ") | {ord("−"): "-"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} ]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII
    )
    for mark, other in (".,", ",.")
}
_PLAIN_NUMBERS = re.compile(r"[0-9.eE+-]*")  # which NumPy reads alike, and many times faster


def text(sheet: Sheet, column: int) -> list[str]:
    """The cells, none of which may be empty."""
    for i, row in enumerate(() if sheet.source.separator else sheet.rows):
        if isinstance(cell := row[column], Valueless):
            if cell.startswith("="):
                remedy = "Open the file in a spreadsheet, and save it."
                raise sheet.fault(i, column, f"the formula {cell[:40]} was saved without its value. {remedy}")
            raise sheet.fault(i, column, f"the cell holds the error {cell}. Mend it, or delete the row.")
    cells = sheet.column(column)
    if "" in cells:
        raise sheet.fault(cells.index(""), column, "the cell is empty. Fill it in, or delete the row.")
    return cells


def _unreadable(sheet: Sheet, row: int, column: int, wanted: str) -> Exception:
    cell = sheet.rows[row][column].strip()
    if plain(cell) == plain(sheet.header[column]):
        return sheet.fault(row, column, "the header is repeated here. Delete the row.")
    return sheet.fault(row, column, f"{cell[:40]!r} is not {wanted}.")


def labels(sheet: Sheet, column: int) -> list[str]:
    """Labels that differ only in case or spaces take their first spelling."""
    first: dict[str, str] = {}
    return [first.setdefault(plain(cell), " ".join(cell.split())) for cell in text(sheet, column)]


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell.strip().translate(_SPACES)) for pattern in _NUMBER.values())


def binary(sheet: Sheet, column: int) -> Array:
    words = [cell.lower() for cell in text(sheet, column)]
    meanings = {word: _BINARY.get(re.sub(r"(?<=^[01])([.,]0+)?(e\+?0+)?$", "", word)) for word in set(words)}
    values = [meanings[word] for word in words]
    if None in values:
        raise _unreadable(sheet, values.index(None), column, "one of 0/1, H/T, heads/tails, true/false or yes/no")
    if "t" in words and {"true", "false"} & set(words):
        raise sheet.fault(words.index("t"), column, "T could mean tails or true. Use one spelling throughout.")
    return np.array(values)


def numbers(sheet: Sheet, column: int) -> Array:
    cells = text(sheet, column)
    values = _parsed(sheet, column, cells)
    if (beyond := np.flatnonzero(np.abs(values) > LARGEST)).size:
        cell = cells[beyond[0]][:40]
        raise sheet.fault(beyond[0], column, f"{cell} is beyond the limit of {LARGEST:g}. Use larger units.")
    return values


def draws(sheet: Sheet, column: int) -> Array:
    """Numbers of any size, which may be missing or infinite: that is for a grade to object to."""
    cells = sheet.column(column)
    others = {i: _OTHER_DRAWS[word] for i, word in enumerate(map(str.lower, cells)) if word in _OTHER_DRAWS}
    for i in others:
        cells[i] = "0"
    values = _parsed(sheet, column, cells)
    values[list(others)] = list(others.values())
    return values


def _parsed(sheet: Sheet, column: int, cells: list[str]) -> Array:
    if sheet.source.separator == "," and _PLAIN_NUMBERS.fullmatch("".join(cells)):
        with contextlib.suppress(ValueError):  # such as 1.2.3, which is named below
            return np.array(cells, float)
    cells = [cell if cell.isascii() and "'" not in cell else cell.translate(_SPACES) for cell in cells]
    clean = str.maketrans({" ": None, ".": None, ",": None} | {_decimal_mark(sheet, column, cells): "."})
    return np.array([float(cell.translate(clean)) for cell in cells])


def _usual_mark(sheet: Sheet) -> str:
    """The decimal mark that the separator suggests, or failing that, the other columns."""
    if sheet.source.separator in (",", ";"):
        return "," if sheet.source.separator == ";" else "."
    settled = any(_NUMBER[","].fullmatch(x) and not _NUMBER["."].fullmatch(x) for x in sheet.cells_with_commas)
    return "," if settled else "."


def _decimal_mark(sheet: Sheet, column: int, cells: list[str]) -> str:
    """The point or the comma, by the cells that can be read only one way."""
    shown: dict[str, int] = {}
    doubtful: dict[str, int] = {}
    for row, cell in enumerate(cells):
        point, comma = _NUMBER["."].fullmatch(cell), _NUMBER[","].fullmatch(cell)
        if not (point or comma):
            raise _unreadable(sheet, row, column, "a number")
        if not (point and comma):
            shown.setdefault("." if point else ",", row)
        elif "." in cell or "," in cell:
            doubtful.setdefault("." if "." in cell else ",", row)
    if len(shown) == 2:
        first, second = sorted(shown.values())
        raise sheet.fault(
            second, column, f"{cells[second]} and {cells[first]} above it use different decimal marks. Use one."
        )
    mark = next(iter(shown), None) or _usual_mark(sheet)
    # A workbook's numbers are given here with points, which says nothing of a number that it holds as text.
    if mark == "." and mark in doubtful and not sheet.source.separator:
        mark = _usual_mark(sheet)
    for sign, row in doubtful.items():
        # A decimal mark is taken on trust. A mark between thousands needs a cell, such as 1,234.5, that proves it.
        proved = mark in shown and any(sign in cell and (mark in cell or cell.count(sign) > 1) for cell in cells)
        if sign != mark and not proved:
            whole, part = cells[row].replace(sign, ""), cells[row].replace(sign, mark)
            raise sheet.fault(
                row, column, f"{cells[row]} is ambiguous: it could be {whole} or {part}. Write it as one of those."
            )
    return mark
