"""A CSV, TSV or Excel file as a header and the rows below it."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import python_calamine

from answerkey.inference.errors import BadInput, listing
from answerkey.inference.tables.rows import TITLE_ROWS, Interpretation, Row, Unclosed, Valueless, readings

NOT_UNICODE = "The file was read as Western European Windows text. If it is not, save it as UTF-8."


@dataclass(frozen=True)
class Sheet:
    path: Path
    source: Interpretation
    header: Row
    header_number: int
    numbers: list[int]  # of the rows, as an editor or a spreadsheet counts them
    rows: list[Row]  # without the empty ones, and as wide as the header
    cut_short: bool  # whether the last row had fewer cells than the header

    @cached_property
    def cells_with_commas(self) -> list[str]:
        return [cell.strip() for row in self.rows for cell in row if "," in cell]

    def column(self, place: int) -> list[str]:
        return [row[place].strip() for row in self.rows]

    def fault(self, row: int, column: int, problem: str) -> BadInput:
        return BadInput(f"{self.path}, row {self.numbers[row]}, column {self.header[column] or column + 1}: {problem}")

    def filled(self, columns: Collection[int]) -> "Sheet":
        """Without the rows that hold nothing but errors in other columns, as below data that a formula runs past."""
        if self.source.separator:
            return self
        kept = [i for i, row in enumerate(self.rows) if any(row[x].strip() for x in columns) or has_values(row)]
        if not kept:
            raise BadInput(f"{self.path} has no rows below its header.")
        return replace(self, numbers=[self.numbers[i] for i in kept], rows=[self.rows[i] for i in kept])

    def require_legible(self, words: Iterable[str], known: Iterable[str]) -> None:
        """Refuse a word that would be one of the model's own, but for letters whose encoding was a guess."""
        if self.source.unicode:
            return
        typed, ours = set(map(plain, words)), {plain(word): word for word in known}
        absent = {_ascii_part(key): word for key, word in ours.items() if key not in typed and not key.isascii()}
        for word in sorted(typed - ours.keys()):
            if not word.isascii() and (meant := absent.get(_ascii_part(word))):
                raise BadInput(f"{self.path} has {word[:40]}, which may stand for a name like {meant}. {NOT_UNICODE}")


def plain(text: str) -> str:
    """A header or a word, without its letter case and stray spaces."""
    return unicodedata.normalize("NFC", " ".join(text.split())).casefold()


def _ascii_part(text: str) -> str:
    return re.sub(r"[^\0-\x7f]+", "?", text)


def has_values(cells: Iterable[str]) -> bool:
    return any(cell.strip() and not isinstance(cell, Valueless) for cell in cells)


def read_sheet(
    path: Path,
    find_header: Callable[[Sequence[Row]], int | None],
    missing: Callable[[Row], str],
    *,
    comment: re.Pattern[str] | None = None,
    most_rows: int | None = None,
) -> Sheet:
    """Of the readings in which `find_header` finds a header, take the one that splits it into the most columns.

    If there is none, `missing` says what the likeliest header lacks.
    """
    try:
        if not path.is_file():
            raise BadInput(f"There is no file {path}.")
        tops = [(source, list(itertools.islice(source.rows, TITLE_ROWS))) for source in readings(path, comment)]
        found = [(source, top, place) for source, top in tops if (place := find_header(top)) is not None]
        if not found:
            raise _no_header(path, tops, missing)
        source, top, place = max(found, key=lambda x: len(x[1][x[2]]))
        if len(found) > 1 and not source.separator:
            raise BadInput(f"{path} has {len(found)} sheets with these columns. Keep one, or save it as CSV.")
        header = [cell.strip() for cell in top[place]]
        below = enumerate(itertools.chain(top[place + 1 :], source.rows), place + 2)
        rows = _filled_rows(path, below, bool(source.separator) and len(header) == 1, most_rows)
    except UnicodeError as error:
        raise BadInput(f"{path} is not text. Save it as CSV in UTF-8, or end a workbook's name in .xlsx.") from error
    except (OSError, python_calamine.CalamineError) as error:
        raise BadInput(f"{path} cannot be read as a table: {error}.") from error
    width = len(header)
    _require_no_long_row(path, rows, width, bool(source.separator))
    even = [row if len(row) == width else (row + [""] * width)[:width] for row in rows.values()]
    return Sheet(path, source, header, place + 1, list(rows), even, len(rows[max(rows)]) < width)


def _no_header(path: Path, tops: Sequence[tuple[Interpretation, list[Row]]], missing: Callable[[Row], str]) -> BadInput:
    for _, top in tops:
        if top and isinstance(top[-1], Unclosed):
            return _unclosed(path, len(top))
    widest = max((row for _, top in tops for row in top), key=lambda row: sum(map(bool, row)), default=[])
    if not (headers := [cell.strip()[:30] for cell in widest if cell.strip()]):
        return BadInput(f"{path} is empty: it has no rows.")
    message = f"{path} {missing(widest)} Its headers seem to be {listing(headers, 10)}."
    legible = tops[0][0].unicode or "".join(headers).isascii()
    return BadInput(message if legible else f"{message} {NOT_UNICODE}")


def _unclosed(path: Path, number: int) -> BadInput:
    return BadInput(f"{path}, row {number}: a quotation mark is never closed, so one cell swallows the rows below.")


def _filled_rows(path: Path, rows: Iterable[tuple[int, Row]], one_column: bool, most: int | None) -> dict[int, Row]:
    """By their numbers. In a text of one column, "" is an empty cell and not an empty row."""
    filled = {}
    for number, row in rows:
        if isinstance(row, Unclosed):
            raise _unclosed(path, number)
        if "".join(row).strip() or (one_column and row == [""]):
            filled[number] = row
        if most and len(filled) > most:
            raise BadInput(f"{path} is too large: the limit is {most:,} rows.")
    if not filled:
        raise BadInput(f"{path} has no rows below its header.")
    return filled


def _require_no_long_row(path: Path, rows: dict[int, Row], width: int, is_text: bool) -> None:
    """In a text, even an empty extra cell can mean that the others have shifted, unless every row ends in one."""
    ragged = is_text and any(len(row) <= width for row in rows.values())
    for number, row in rows.items():
        if len(row) > width and (ragged or has_values(row[width:])):
            raise BadInput(
                f"{path}, row {number}, column {width + 1}: the row has more cells than the header's {width}. "
                "Give every column a header, row names too; and if a number holds a comma, write it without."
            )
