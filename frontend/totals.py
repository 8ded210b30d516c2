"""A spreadsheet's rows of totals, which are no data."""

import re
import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from answerkey.course import Doubt
from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import BadInput
from answerkey.inference.tables.sheet import Sheet, plain

_TOTAL = r"(grand |sub-? ?|overall )?(totals?|sums?)|summe|gesamt|somme|suma|totale|totaal"
_SUMMARY = re.compile(rf"({_TOTAL}|mean|average|avg|median|count|sd|st\.? ?dev|min|max)( ?\(.*\))? ?[:=.]?")
_NAMED_TOTAL = re.compile(rf"\b({_TOTAL})\b", re.I)  # as in "North Total", which Excel's subtotals are called
_FEWEST = 3  # rows, below which a sum is too easily matched by chance
_SAME = 1e-6  # relative: a sum that was written with seven digits


def is_total(label: str) -> bool:
    return bool(re.fullmatch(rf"({_TOTAL}) ?:?", plain(label)))


def without_summary(sheet: Sheet, known: Collection[str] = ()) -> Sheet:
    """Leave out, with a warning, the last rows if each has a label such as Total or Mean that no row above it has.

    A label that the model has, such as SD for South Dakota, is `known`, in `plain` form, and marks no summary.
    """
    end, labels = len(sheet.rows), list[str]()
    while end > 1:
        words = [(i, cell) for i, cell in enumerate(sheet.rows[end - 1]) if _SUMMARY.fullmatch(plain(cell))]
        words = [(i, cell) for i, cell in words if plain(cell) not in known]
        new = [cell for i, cell in words if all(plain(row[i]) != plain(cell) for row in sheet.rows[: end - 1])]
        if not new:
            break
        end, labels = end - 1, [new[0].strip(), *labels]
    for number, label in zip(sheet.numbers[end:], labels):
        warnings.warn(f"Row {number} of {sheet.path.name} is labelled {label}, so it was left out.", Doubt, 1)
    return replace(sheet, numbers=sheet.numbers[:end], rows=sheet.rows[:end])


def require_no_sums(sheet: Sheet, columns: Collection[Array], known: Collection[str] = ()) -> None:
    """Refuse a row that is called a total, and holds the sums of the rows above it, back to the last such row.

    With any other label, or none, a last row of sums may be chance. It is kept, with a warning.
    """
    values = np.column_stack(list(columns)).astype(float)

    def sums(start: int, row: int) -> bool:
        return bool(values[row].any() and np.allclose(values[start:row].sum(axis=0), values[row], _SAME, 0))

    start = 0
    for i, row in enumerate(sheet.rows):
        if labels := [cell.split() for cell in row if _NAMED_TOTAL.search(cell) and plain(cell) not in known]:
            if i - start > 1 and sums(start, i):
                raise BadInput(
                    f"{sheet.path}, row {sheet.numbers[i]}: {' '.join(labels[0])[:40]} is the sum of the rows above "
                    "it, which would be counted twice. Delete the row."
                )
            start = i + 1
    # A last 1 below a single other 1 is no sign of anything.
    if np.count_nonzero(values[:-1].any(axis=1)) >= _FEWEST and sums(0, len(values) - 1):
        warnings.warn(
            f"Row {sheet.numbers[-1]} of {sheet.path.name} is the sum of the rows above it. It was read as data; "
            "if it is a total, delete it.",
            Doubt,
            1,
        )
