"""The data that a lesson declares, from a user's file."""

import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from answerkey import totals
from answerkey.course import Doubt
from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import BadInput, listing
from answerkey.inference.tables import cells
from answerkey.inference.tables.rows import OTHER_WORKBOOKS, Row, Valueless
from answerkey.inference.tables.sheet import NOT_UNICODE, Sheet, has_values, plain, read_sheet
from answerkey.models import Column

if TYPE_CHECKING:  # only a two-way table needs pandas, which would double the wait for a message
    import pandas as pd

MOST_ROWS, MOST_BYTES = 2_000_000, 200_000_000
MOST_CELLS, LARGEST_TOTAL = 400, 2_000_000  # of a two-way table
TABLE_ROLES = ("row", "column", "count")
_COUNT = Column(least=0, whole=True)


def _read(path: Path, find_header: Callable[[Sequence[Row]], int | None], missing: Callable[[Row], str]) -> Sheet:
    """With a warning of any rows that may have been lost."""
    if os.path.isfile(path) and path.stat().st_size > MOST_BYTES:
        raise BadInput(f"{path} is too large: the limit is {MOST_BYTES // 10**6} MB.")
    sheet = read_sheet(path, find_header, missing, most_rows=MOST_ROWS)
    width, separator = len(sheet.header), sheet.source.separator
    # With one column, an empty row may be a missing value. In an old workbook, it may be a row of errors.
    if width == 1 or path.suffix.lower() in OTHER_WORKBOOKS:
        if gaps := sorted(set(range(sheet.numbers[0], sheet.numbers[-1])) - set(sheet.numbers)):
            warnings.warn(f"{path.name} has empty rows among its data, which were skipped: {listing(gaps)}.", Doubt, 1)
    elif separator:
        notes = ((number, cell) for number, row in zip(sheet.numbers, sheet.rows) for cell in row if "\n" in cell)
        if like_rows := [i for i, note in notes if any(x.count(separator) == width - 1 for x in note.splitlines()[1:])]:
            where = f"In row {listing(like_rows)} of {path.name}, a quoted cell runs over lines that look like rows."
            warnings.warn(f"{where} They were read as part of that cell.", Doubt, 1)
    return sheet


def sheet_with(
    path: Path, headers: Mapping[str, str], needed: Collection[str], other_names: Collection[str] = ()
) -> tuple[Sheet, dict[str, int]]:
    """The sheet, and the column of each role that it has. With no role needed, any one will do.

    A header's letter case is ignored, unless it alone tells the header from another, or from one of `other_names`.
    """
    names = {name.strip() for name in (*headers.values(), *other_names)}
    cased = {role for role, header in headers.items() if sum(plain(x) == plain(header) for x in names) > 1}

    def places(role: str, row: Row) -> list[int]:
        key = str.strip if role in cased else plain
        wanted = key(headers[role])
        return [i for i, cell in enumerate(row) if key(cell) == wanted]

    def find_header(rows: Sequence[Row]) -> int | None:
        present = ({role for role in headers if places(role, row)} for row in rows)
        return next((i for i, roles in enumerate(present) if roles and roles.issuperset(needed)), None)

    def missing(row: Row) -> str:
        role = next((role for role in needed if not places(role, row)), next(iter(headers)))
        wanted = repr(headers[role]) if needed else " or ".join(headers.values())
        return f"has no column {wanted}. Choose one with --column {role}=HEADER."

    sheet, columns = _read(path, find_header, missing), dict[str, int]()
    for role, header in headers.items():
        found = places(role, sheet.header)
        if len(found) > 1:
            raise BadInput(
                f"{path}, row {sheet.header_number}: the header {header} is repeated, in columns "
                f"{listing(i + 1 for i in found)}. Rename one."
            )
        if found:
            columns[role] = found[0]
    return sheet.filled(columns.values()), columns


def _values(sheet: Sheet, place: int, column: Column) -> Array:
    count = f"{sheet.path} has {len(sheet.rows):,} row(s)"
    if len(sheet.rows) < column.fewest_rows:
        raise BadInput(f"{count}, and this example takes at least {column.fewest_rows}.")
    if column.most_rows and len(sheet.rows) > column.most_rows:
        raise BadInput(f"{count}, and this example takes at most {column.most_rows:,}.")
    if column.kind == "binary":
        return cells.binary(sheet, place)
    values = cells.numbers(sheet, place)
    if column.least is not None and (bad := np.flatnonzero(values < column.least)).size:
        raise sheet.fault(bad[0], place, f"{values[bad[0]]:g} is below {column.least:g}.")
    if column.whole and (bad := np.flatnonzero(values % 1)).size:
        raise sheet.fault(bad[0], place, f"{values[bad[0]]:g} is not a whole number.")
    return values.astype(int) if column.whole else values


def read_columns(
    path: Path, columns: Mapping[str, Column], optional: Collection[str], renamed: Mapping[str, str]
) -> dict[str, Any]:
    needed = [role for role in columns if role not in optional or role in renamed]
    taken = {plain(header) for header in renamed.values()}
    headers = {role: renamed.get(role, role) for role in columns if role in needed or plain(role) not in taken}
    sheet, places = sheet_with(path, headers, needed)
    sheet = totals.without_summary(sheet)
    found = {role: _values(sheet, place, columns[role]) for role, place in places.items()}
    totals.require_no_sums(sheet, found.values())
    return found


def read_counts(path: Path, renamed: Mapping[str, str]) -> "pd.DataFrame":
    """A two-way table with its labels down the left and along the top, or one that is listed row by row."""
    if renamed:
        headers = {role: renamed.get(role, role) for role in TABLE_ROLES}
        sheet, places = sheet_with(path, headers, {"row", "column", *renamed})
        return _checked(sheet, _listed(sheet, places))
    sheet = _read(path, _table_header, lambda _: "holds no two-way table, with labels down the left and along the top.")
    columns = enumerate(zip(sheet.header, zip(*sheet.rows)))
    used = [i for i, (header, column) in columns if has_values(column) or (header and any(map(str.strip, column)))]
    sheet = sheet.filled(used)
    if len(used) == 2 or (len(used) == 3 and plain(sheet.header[used[2]]) in ("count", "n", "freq", "frequency")):
        return _checked(sheet, _listed(sheet, dict(zip(TABLE_ROLES, used))))
    return _checked(sheet, _crossed(sheet, used[0], used[1:]))


def _table_header(rows: Sequence[Row]) -> int | None:
    """The first row that reaches as far right as the table does; a title above it does not."""
    filled = ([i for i, cell in enumerate(row) if cell.strip()] for row in rows)
    ends = {number: columns[-1] for number, columns in enumerate(filled) if len(columns) > 1}
    if len(ends) < 2:
        return None
    usual = np.median(list(ends.values()))
    return next(number for number, end in ends.items() if end >= usual)


def _listed(sheet: Sheet, places: Mapping[str, int]) -> "pd.DataFrame":
    import pandas as pd

    counts = _values(sheet, places["count"], _COUNT) if "count" in places else np.ones(len(sheet.rows), int)
    rows, columns = (cells.labels(sheet, places[role]) for role in ("row", "column"))
    for i, pair in enumerate(zip(rows, columns)):
        if pair == (sheet.header[places["row"]], sheet.header[places["column"]]):
            raise sheet.fault(i, places["row"], "the header is repeated here. Delete the row.")
    _require_size(sheet.path, len(set(rows)), len(set(columns)))
    table = pd.Series(counts).groupby([np.array(rows), np.array(columns)]).sum().unstack(fill_value=0)
    return table.loc[list(dict.fromkeys(rows)), list(dict.fromkeys(columns))]


def _crossed(sheet: Sheet, labels: int, columns: Sequence[int]) -> "pd.DataFrame":
    import pandas as pd

    rows = cells.labels(sheet, labels)
    remarks = [
        i for i in columns if not any(cells.is_number(row[i]) or isinstance(row[i], Valueless) for row in sheet.rows)
    ]
    for i in remarks if sheet.header[labels] and all(map(cells.is_number, rows)) else ():
        if len(set(sheet.column(i)) - {""}) == len(rows):
            remedy = "Put the labels first, and delete the other."
            raise sheet.fault(0, i, f"this column could hold the labels, and so could the first. {remedy}")
    columns = [i for i in columns if i not in remarks]
    headers = [sheet.header[i] for i in columns]
    _require_size(sheet.path, len(rows), len(columns))
    for i, header in zip(columns, headers):
        if not header or headers.count(header) > 1:
            fault = f"{header} is repeated" if header else "is empty"
            raise BadInput(f"{sheet.path}, row {sheet.header_number}, column {i + 1}: the header {fault}.")
    table = pd.DataFrame({header: _values(sheet, i, _COUNT) for i, header in zip(columns, headers)}, index=rows)
    if (again := np.flatnonzero(table.index.duplicated())).size:
        raise sheet.fault(again[0], labels, f"the label {rows[again[0]]} is repeated.")
    return table


def _require_size(path: Path, rows: int, columns: int) -> None:
    if min(rows, columns) < 2 or rows * columns > MOST_CELLS:
        raise BadInput(
            f"{path} makes a {rows:,} × {columns:,} table; it must be at least 2 × 2, with at most {MOST_CELLS} cells."
        )


def _checked(sheet: Sheet, table: "pd.DataFrame") -> "pd.DataFrame":
    path, labels = sheet.path, [*table.index, *table.columns]
    twice = [label for label in labels if totals.is_total(label)]
    twice += [x.index[-1] for x in (table, table.T) if plain(x.index[-1]) == "all" and x[:-1].sum().equals(x.iloc[-1])]
    if twice:
        raise BadInput(f"{path} has a row or column {twice[0]}, which would be counted twice. Delete it.")
    if not 0 < (total := table.to_numpy().sum()) <= LARGEST_TOTAL:
        raise BadInput(f"The counts in {path} add up to {total:,}; they must come to between 1 and {LARGEST_TOTAL:,}.")
    warn_of_guessed_letters(sheet, labels)
    return table


def warn_of_guessed_letters(sheet: Sheet, labels: Collection[str]) -> None:
    if not sheet.source.unicode and (guessed := [x for x in labels if not x.isascii()]):
        warnings.warn(f"Check the spelling of {listing(guessed, 3)} in {sheet.path.name}. {NOT_UNICODE}", Doubt, 1)
