"""The new data for a prediction, from a user's table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from answerkey import cells, totals
from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import BadInput, listing
from answerkey.inference.graph.dimensions import Dimensions
from answerkey.inference.graph.from_bambi import columns_of, is_bambi
from answerkey.inference.graph.model import on_all_data
from answerkey.inference.solve.problem import read_graph
from answerkey.inference.whatif.new_data import row_inputs
from answerkey.inference.whatif.predict import MOST_PREDICTED
from answerkey.sheets import Sheet, plain
from answerkey.tables import sheet_with


def read(path: Path, model: Any, renamed: Sequence[str]) -> dict[str, Array]:
    """By the model's names. `renamed` has NAME=HEADER for each column that the file calls something else."""
    if is_bambi(model):
        labelled = columns_of(model)
        sheet, places = _sheet(path, list(labelled), renamed)
        old = {name: model.data[name].dropna().unique() for name in labelled if labelled[name]}
        return {n: _labels(sheet, i, old[n]) if n in old else cells.numbers(sheet, i) for n, i in places.items()}
    model = on_all_data(model)
    inputs = row_inputs(Dimensions(model, read_graph(model, unconstrained=False)))
    columns = {name: _headers(model, name) for name in inputs}
    sheet, places = _sheet(path, [x for own in columns.values() for x in own], renamed)
    found = {}
    for name, own in columns.items():
        values = np.column_stack([cells.numbers(sheet, places[x]) for x in own])
        if model[name].dtype[0] != "f" and (bad := np.argwhere(values % 1)).size:
            raise sheet.fault(bad[0, 0], places[own[bad[0, 1]]], f"the model's {name} holds whole numbers only.")
        found[name] = values.reshape(-1, *model[name].get_value().shape[1:])
    return found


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


def _sheet(path: Path, names: Sequence[str], renamed: Sequence[str]) -> tuple[Sheet, Mapping[str, int]]:
    if not names:
        raise BadInput("The model has no input with a value for each row. Write each predictor as pm.Data.")
    headers = {name: name for name in names}
    for name, equals, header in (x.partition("=") for x in renamed):
        if not equals or name not in headers:
            raise BadInput(f"--column takes NAME=HEADER, where NAME is one of {listing(names, 12)}; got {name}.")
        headers[name] = header
    sheet, places = sheet_with(path, headers, names)
    sheet = totals.without_summary(sheet)
    if not 0 < len(sheet.rows) <= MOST_PREDICTED:
        raise BadInput(f"{path} has {len(sheet.rows):,} rows; a prediction takes from 1 to {MOST_PREDICTED:,}.")
    return sheet, places


def _labels(sheet: Sheet, place: int, old: Sequence[Any]) -> Array:
    """One that differs from a model's label only in case, in spaces or in how a number is written is that label."""
    if all(isinstance(x, bool | np.bool_) for x in old):
        return cells.binary(sheet, place).astype(bool)
    if all(isinstance(x, int | float | np.number) for x in old) and all(cells.is_number(x[place]) for x in sheet.rows):
        return np.array([int(x) if x.is_integer() else x for x in cells.numbers(sheet, place).tolist()], object)
    exact, loose = {str(x): x for x in old}, {plain(str(x)): x for x in old}
    typed = zip((row[place].strip() for row in sheet.rows), cells.labels(sheet, place))
    return np.array([exact.get(cell, loose.get(plain(label), label)) for cell, label in typed], object)
