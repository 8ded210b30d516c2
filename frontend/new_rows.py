"""The new data for a prediction, from a user's table."""

import datetime
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from answerkey import totals
from answerkey.course import pairs_of
from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import BadInput
from answerkey.inference.extension.new_data import row_inputs
from answerkey.inference.graph.dimensions import Dimensions
from answerkey.inference.graph.from_bambi import columns_of, is_bambi
from answerkey.inference.graph.model import on_all_data
from answerkey.inference.query.quantities import VarNames, words_in
from answerkey.inference.solve.problem import read_graph
from answerkey.inference.tables import cells
from answerkey.inference.tables.sheet import Sheet, plain
from answerkey.tables import sheet_with, warn_of_guessed_letters


def read(path: Path, model: Any, renamed: Sequence[str], quantities: VarNames | None = None) -> dict[str, Array]:
    """By the model's names, with any columns that only the `quantities` read.

    `renamed` has NAME=HEADER for each column that the file calls something else.
    """
    also = sorted(words_in(quantities) - on_all_data(model).named_vars.keys()) if quantities else []
    if is_bambi(model):
        labelled = columns_of(model)
        old = {name: model.data[name].dropna().drop_duplicates().tolist() for name in labelled}
        groups = {name for name in labelled if labelled[name]}
        return _columns(path, old, groups, renamed, list(map(str, model.data.columns)), also)
    model = on_all_data(model)
    inputs = row_inputs(Dimensions(model, read_graph(model, unconstrained=False)))
    headers = {name: _headers(model, name) for name in inputs}
    values = {name: model[name].get_value() for name in inputs}
    old = {x: column for name in inputs for x, column in zip(headers[name], np.atleast_2d(values[name].T))}
    columns = _columns(path, old, (), renamed, [x.name for x in model.data_vars], also)
    return {name: columns[name] for name in also if name in columns} | {
        name: np.column_stack([columns[x] for x in headers[name]]).reshape(-1, *values[name].shape[1:])
        for name in inputs
    }


def _headers(model: Any, name: str) -> list[str]:
    """A matrix has a column for each of its own, named by its label or else as X[0], X[1] and so on."""
    shape, dims = model[name].get_value().shape, model.named_vars_to_dims.get(name, ())
    if len(shape) > 2:
        raise BadInput(
            f"{name} has {len(shape)} dimensions, which a table cannot hold. Use answerkey.predict in Python."
        )
    if len(shape) == 1:
        return [name]
    return [str(x) for x in (dims and model.coords.get(dims[1])) or (f"{name}[{i}]" for i in range(shape[1]))]


def _columns(
    path: Path,
    old: Mapping[str, Any],
    groups: Collection[str],
    renamed: Sequence[str],
    other_names: Collection[str],
    also: Sequence[str],
) -> dict[str, Array]:
    """Each column is read as the kind of thing that its `old` values are. Those of `groups` are labels."""
    if not old:
        raise BadInput(
            "The model has no input with a value for each row. Write each predictor as pm.Data; or, to forecast a "
            "series, give its next labels to `ak.predict` as `coords`."
        )
    headers = {name: name for name in (*old, *also)}
    headers |= pairs_of("--column", renamed, list(headers), "The model")
    sheet, places = sheet_with(path, headers, list(old), other_names)
    known = {plain(str(label)) for name in groups for label in old[name]}
    sheet = totals.without_summary(sheet, known)
    found = {name: (_labels if name in groups else _numbers)(sheet, places[name], old[name]) for name in old}
    if numeric := [values for name, values in found.items() if name not in groups]:
        totals.require_no_sums(sheet, numeric, known)
    for name, i in places.items():
        if name not in old:
            numbers = any(map(cells.is_number, sheet.column(i)))
            found[name] = cells.numbers(sheet, i) if numbers else np.array(cells.text(sheet, i))
    return found


def _numbers(sheet: Sheet, place: int, old: Sequence[Any]) -> Array:
    if np.isin(old, (0, 1)).all() and not any(map(cells.is_number, sheet.column(place))):
        return _truths(sheet, place).astype(float)
    values = cells.numbers(sheet, place)
    # A pm.Data keeps its type, where a column of a Bambi model's data, which comes as a list, need not.
    if isinstance(old, np.ndarray) and old.dtype.kind != "f" and (bad := np.flatnonzero(values % 1)).size:
        raise sheet.fault(bad[0], place, "the model's input holds whole numbers only.")
    return values


def _truths(sheet: Sheet, place: int) -> Array:
    """No coin is tossed here, so T and F are true and false, as R writes them."""
    if set(words := [cell.upper() for cell in sheet.column(place)]) <= {"T", "F"}:
        return np.array([word == "T" for word in words])
    return cells.binary(sheet, place).astype(bool)


def _labels(sheet: Sheet, place: int, old: Sequence[Any]) -> Array:
    typed = cells.text(sheet, place)
    if all(isinstance(x, bool | np.bool_) for x in old):
        return _truths(sheet, place)
    if all(isinstance(x, datetime.date) for x in old):
        return _times(sheet, place, old)
    if all(isinstance(x, int | float | np.number) for x in old) and all(map(cells.is_number, typed)):
        if all(cell.isdecimal() for cell in typed):  # of any length, which a float could not hold
            return np.array([int(cell) for cell in typed], object)
        return np.array([int(x) if x.is_integer() else x for x in cells.numbers(sheet, place).tolist()], object)
    exact = {str(x).strip(): x for x in old}
    sheet.require_legible(typed, exact)
    # Case, spaces and zeros are ignored, unless they are all that tells two of the model's own labels apart.
    key = next((key for key in (_loosest, plain) if len(set(map(key, exact))) == len(exact)), str)
    labels = {key(text): label for text, label in exact.items()}
    found = [labels.setdefault(key(cell), " ".join(cell.split())) for cell in typed]
    warn_of_guessed_letters(sheet, list(labels.values())[len(exact) :])
    return np.array(found, object)


def _loosest(label: str) -> str:
    """A spreadsheet turns the label 007 into 7, and pandas turns 7 into 7.0."""
    number = re.fullmatch(r"0*(\d+)(\.0+)?", label)
    return number[1] if number else plain(label)


def _times(sheet: Sheet, place: int, old: Sequence[Any]) -> Array:
    """One with no time zone is in the model's. Only the year can come first, since 01/02/2020 is two days."""
    known, zone, found = {pd.Timestamp(x): x for x in old}, pd.Timestamp(old[0]).tz, []
    for row, cell in enumerate(sheet.column(place)):
        time = pd.to_datetime(cell, format="ISO8601", errors="coerce")
        if time is not pd.NaT and not time.tz:
            time = time.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if time is pd.NaT or (time.tz and not zone):
            raise sheet.fault(row, place, f"{cell[:40]!r} is not a date like the model's. Write it as in {old[0]}.")
        found.append(known.get(time, time if isinstance(old[0], datetime.datetime) else time.date()))
    return np.array(found, object)
