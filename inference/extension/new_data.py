"""What a user's new data and labels say: which dimensions gain elements, and which values stand where.

Each dimension keeps its old elements in their old order, and the new ones follow. The user's order only labels the
output, so an index into a dimension is translated to that order.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.tensor.subtensor import BaseSubtensor

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.times import ranks_after
from answerkey.inference.common.trees import labelled_axes, places_among
from answerkey.inference.errors import Ambiguous, BadInput, listing
from answerkey.inference.graph.dimensions import Dimension, Dimensions, ModelVariable
from answerkey.inference.graph.ops import SERIES, SHAPES, index_key, index_source, is_array, is_copy, op_name

_SAY_WHICH = (
    "Give the rows a dimension with labels other than 0, 1, 2 and so on, and give the new rows' labels in coords: an "
    "old label is that row again, and a new one follows the old rows."
)


@dataclass(frozen=True)
class Change:
    """Of one dimension."""

    length: int  # before
    places: Array  # of each element that the user asks about, among the old ones and then the new
    rows: bool  # whether data are observed along it, or none depend on it
    labels: list[Any] | None = None  # the user's

    @classmethod
    def appending(cls, length: int, count: int) -> "Change":
        return cls(length, length + np.arange(count), rows=True)

    @property
    def added(self) -> int:
        return int((self.places >= self.length).sum())

    @property
    def all_new(self) -> bool:
        return self.added == len(self.places)

    @property
    def in_order(self) -> bool:
        """Whether the user's places are the model's."""
        return bool((self.places == np.arange(len(self.places))).all())

    @property
    def repeats(self) -> bool:
        """Whether an input that is not given is taken again, row for row. Under new labels it could be a time."""
        return self.rows and self.all_new and self.added == self.length and self.labels is None


@dataclass(frozen=True)
class NewData:
    values: dict[Any, Array]  # by pm.Data, in the user's order
    changes: dict[Dimension, Change]

    def old_rows_again(self) -> "NewData":
        changes = {key: Change.appending(x.length, x.length) for key, x in self.changes.items() if x.rows and x.added}
        return NewData({}, changes)

    def first_row(self, dims: Dimensions, dimension: Dimension, times: int) -> "NewData":
        """So many times over, in a dimension whose rows are all new."""
        change = self.changes[dimension]
        first = np.full(times, change.places.argmin())
        values = {}
        for x, new in self.values.items():
            for axis in (i for i, key in enumerate(dims.of(x)) if key == dimension):
                new = new.take(first, axis, mode="clip")
            values[x] = new
        return NewData(values, self.changes | {dimension: Change.appending(change.length, times)})


def containers(dims: Dimensions) -> dict[str, Any]:
    """The `pm.Data` that are inputs, and not the observed values themselves."""
    observed = dims.read_by(x.values for x in dims.observed if x.missing is None)
    used = dims.read_by([*dims.variables, *dims.model.deterministics])
    named = {name: x for name, x in dims.model.named_vars.items() if isinstance(x, SharedVariable)}
    return {name: x for name, x in named.items() if x in used or x not in observed}


def row_inputs(dims: Dimensions) -> list[str]:
    """The inputs that have a value for each observation."""
    rows = {dimension for x in dims.observed for dimension in dims.of(x.node)[:1]}
    read = dims.read_by(x.node for x in dims.observed)
    return [name for name, x in containers(dims).items() if x in read and rows.intersection(dims.of(x)[:1])]


def read(dims: Dimensions, data: Any, coords: Any) -> NewData:
    """Raises BadInput for data that do not fit the model, or that could mean two things."""
    values, labels = _values(dims, data), _labels(dims.model, coords)
    reader = _Reader(dims, values)
    for name, given in labels.items():
        reader.label(name, given)
    for x, new in values.items():
        for axis, dimension in enumerate(dims.of(x)):
            reader.measure(x.name, dimension, dims.shapes[x][axis], new.shape[axis], leads=not axis)
    for variable in dims.observed:
        reader.choose_rows(variable)
    for x in values:
        names = dims.model.named_vars_to_dims.get(x.name, ())
        axes = labelled_axes(f"The new {x.name}", data[x.name], names, {**dims.model.coords, **labels})
        for dimension, axis in zip(dims.of(x), axes):
            _require_order(x.name, axis, reader.labels_of(dimension))
    return NewData({x: reader.translated(x) for x in values}, reader.checked())


def require_one_order(data: Any, coords: Any) -> None:
    """pandas would line columns up by their labels, and a model lines them up by place."""
    columns = data.items() if isinstance(data, Mapping) else ()
    rows = {name: axis for name, x in columns for axis in labelled_axes(name, x, (), {})[:1]}
    for name, axis in rows.items():
        _require_order(name, axis, [*(coords or {}).values(), *rows.values()])


def _require_order(name: str, labels: pd.Index, orders: Iterable[Sequence[Any]]) -> None:
    if order := next((list(x) for x in orders if list(x) != list(labels) and set(x) == set(labels)), None):
        raise Ambiguous(f"The new {name} has its labels in another order. Give them as {listing(order)}.")


def _values(dims: Dimensions, data: Any) -> dict[Any, Array]:
    if not isinstance(data, Mapping | pd.DataFrame):
        raise BadInput(f'New data for a PyMC model are a dict such as {{"x": [1.5, 2]}}; got {type(data).__name__}.')
    values = {}
    for name, given in data.items():
        if not isinstance(x := dims.model.named_vars.get(name), SharedVariable):
            known = listing(containers(dims), 12)
            advice = f"it has {known}" if known else f'write the input as pm.Data("{name}", values)'
            raise BadInput(f"The model has no pm.Data named {name}; {advice}.")
        values[x] = _numbers(name, given, x.get_value())
    return values


def _numbers(name: str, given: Any, old: Array) -> Array:
    try:
        if (kind := np.asarray(given).dtype).kind in "mMc":  # NumPy would count a date's nanoseconds
            raise TypeError(f"it holds {kind.name}")
        new = np.ma.filled(given.astype(float), np.nan) if np.ma.isMaskedArray(given) else np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise BadInput(f"The new {name} must be an array of numbers: {error}.") from error
    if new.ndim != old.ndim or not new.size:
        raise BadInput(f"The new {name} has shape {new.shape}, which does not fit the model's {old.shape}.")
    if np.isnan(new).any() or (np.isinf(new).any() and np.isfinite(old).all()):
        raise BadInput(f"The new {name} has a missing or infinite value.")
    if old.dtype.kind != "f" and (new != new.astype(old.dtype)).any():
        raise BadInput(f"The model's {name} holds whole numbers, but the new one does not. Give pm.Data floats.")
    return np.asarray(new.astype(old.dtype))


def _labels(model: Any, coords: Any) -> dict[str, list[Any]]:
    if not isinstance(coords := {} if coords is None else coords, Mapping):
        raise BadInput('Give coords as a dict such as {"group": ["a", "b", "new"]}.')
    labels = {}
    for dim, given in coords.items():
        if dim not in model.coords:
            raise BadInput(f"The model has no dimension {dim}; it has {listing(model.coords, 12) or 'none'}.")
        listed = list(given) if pd.api.types.is_list_like(given, allow_sets=False) else []
        labels[dim] = [str(x) if isinstance(x, tuple) else x for x in listed]  # as the model's own tuples are
        if not listed or not all(pd.api.types.is_scalar(x) for x in labels[dim]):
            raise BadInput(f"The labels of {dim} must be a list; got {given!r}.")
    return labels


class _Reader:
    def __init__(self, dims: Dimensions, values: Mapping[Any, Array]) -> None:
        self.dims, self.values = dims, values
        self.changes: dict[Dimension, Change] = {}
        self._named_by: dict[Dimension, str] = {}  # what set each one's length, in words
        self._observed = {key for x in dims.observed for key in self._axes_of_rows(x)}
        read = dims.read_by([*(x.node for x in dims.observed), *dims.model.potentials])
        self._groups = {key for x in read for key in dims.of(x)} - self._observed
        self._with_effects = {key for x in dims.variables.values() if not x.observed for key in dims.of(x.node)}
        self._indexed = {key for index, key in dims.lookups if not values.keys().isdisjoint(dims.read_by([index]))}

    def _axes_of_rows(self, variable: ModelVariable) -> list[Dimension]:
        """The elements of one joint observation, such as a series, are rows too."""
        dims, axes = self.dims, self.dims.of(variable.node)
        places = dims.read_by(dims.covariances) & self.values.keys()
        is_process = variable.family == "MvNormal" and any(dims.of(x).count(axes[-1]) == 1 for x in places)
        return axes[: variable.batch + (not variable.batch or variable.family in SERIES or is_process)]

    def label(self, name: str, labels: list[Any]) -> None:
        model, dimension = self.dims.model, self.dims.named(name)
        old = list(model.coords[name] or range(self.dims.count(model.dim_lengths[name])))
        rows, sequence = dimension not in self._groups, dimension in self.dims.sequences
        counting = all(isinstance(x, int | np.integer) for x in labels) and labels == list(range(len(labels)))
        repeated = pd.Index(old).has_duplicates or pd.Index(labels).has_duplicates
        if rows and counting and (len(labels) < len(old) or not _starts_with_old(self.dims, self.values, dimension)):
            if sequence:
                raise Ambiguous(f"It is not clear whether the new rows continue the old ones. {_SAY_WHICH}")
            change = Change.appending(len(old), len(labels))
        elif repeated and rows and not sequence and dimension not in self._with_effects | self._indexed:
            change = Change.appending(len(old), len(labels))
        else:
            places = places_among(old, labels)
            if repeated or len(set(places[places >= 0])) < (places >= 0).sum():
                raise Ambiguous(f"The labels of {name} repeat, so they do not say which element is which.")
            new = [label for label, place in zip(labels, places) if place < 0]
            places[places < 0] = len(old) + (_in_turn(name, old, new, places) if sequence else np.arange(len(new)))
            change = Change(len(old), places, rows, labels)
        known = self.changes.setdefault(dimension, change)
        same_new = change.all_new and np.array_equal(known.places - known.length, change.places - change.length)
        # One may lack a reference level, or the first step.
        if same_new or (known.added == change.added and known.in_order and change.in_order):
            self.changes[dimension] = max(known, change, key=lambda x: x.length)
        elif not np.array_equal(known.places, change.places):
            raise BadInput(f"The model pairs the labels of {name} with {self._named_by[dimension]}, but they differ.")
        self._named_by[dimension] = f"the labels of {name}"

    def labels_of(self, dimension: Dimension) -> list[Sequence[Any]]:
        """The user's; or else the model's, unless the elements are new."""
        change, coords = self.changes[dimension], self.dims.model.coords
        own = [x for name, x in coords.items() if x and self.dims.named(name) == dimension and not change.added]
        return own if change.labels is None else [change.labels]

    def measure(self, name: str, dimension: Dimension, before: int, after: int, *, leads: bool) -> None:
        """A dimension with no labels is by position, until `choose_rows` finds that it is the rows."""
        rows = dimension not in self._groups
        known = self.changes.setdefault(dimension, Change(before, np.arange(after), rows))
        source = self._named_by.setdefault(dimension, name)
        if known.length == before and len(known.places) != after:
            raise BadInput(f"The new {name} has length {after}, against {len(known.places)} for {source}.")
        if known.labels is not None or known.all_new:
            return
        if rows and (after != before or (leads and dimension not in self._observed)):
            self.changes[dimension] = Change.appending(before, after)
        elif after != before:
            labelled = [key for key, own in self.dims.model.coords.items() if own and self.dims.named(key) == dimension]
            if labelled:
                dim = labelled[0]
                raise BadInput(f"{name} changes the length of {dim}, so give its labels as coords={{'{dim}': ...}}.")
            if dimension not in self._indexed:
                raise BadInput(
                    f"The new {name} has length {after} where the model's has {before}, and no new index says which "
                    "of its elements each row takes. Whatever has a value for each row must be pm.Data."
                )

    def choose_rows(self, variable: ModelVariable) -> None:
        """An observed variable that the new data reach, with no new length or labels, has as many new rows as old."""
        dims, axes = self.dims, self._axes_of_rows(variable)
        given = [key for key in axes if key in self.changes]
        if any(self.changes[key].added or self.changes[key].labels is not None for key in given):
            return
        if not axes or not (given or dims.read_by([variable.node]) & self.values.keys()):
            return
        if len(axes) > 1:  # an effect of each site says that the sites are the old ones
            free = [set(dims.of(x.node)) for x in dims.variables.values() if not x.observed]
            units = [key for key in axes if any(key in own and not own.issuperset(axes) for own in free)]
            same_units = all(_starts_with_old(dims, self.values, key) for key in units)
            axes = [key for key in axes if key not in units and same_units]
        elif not variable.batch and not given:
            return
        if not axes:
            raise Ambiguous(f"It is not clear along which axis of {variable.name} the rows are new. {_SAY_WHICH}")
        length = dims.shapes[variable.node][dims.of(variable.node).index(axes[0])]
        length = self.changes[axes[0]].length if axes[0] in self.changes else length
        self.changes[axes[0]] = Change.appending(length, length)

    def translated(self, x: Any) -> Array:
        """The new values of an index are places in the user's list of labels."""
        new = self.values[x]
        looked_up = {key for index, key in self.dims.lookups if index_source(index) is x}
        changes = [self.changes[key] for key in looked_up if key in self.changes]
        if not changes:
            return new
        places = changes[0].places
        if self.dims.lengths_looked_up(x) != {changes[0].length}:  # as where a control group is put in front
            if changes[0].in_order:
                return new
            raise Ambiguous(f"{x.name} does not count the labels one for one. Give the old ones first, in their order.")
        if (outside := (new < 0) | (new >= len(places))).any():
            raise BadInput(
                f"The new {x.name} holds {new[outside][0]}, but it counts among {len(places)} elements, from 0. An "
                "index is a place in the labels that are given in coords, and a new group needs a label there."
            )
        if changes[0].in_order:
            return new
        if len(looked_up) > 1 or self._is_also_a_number(x):
            raise Ambiguous(
                f"The model reads {x.name} as a place among the labels and in another way too. Give the old labels "
                "first, in their order, and then the new."
            )
        return np.asarray(places[new.astype(int)])

    def _is_also_a_number(self, x: Any) -> bool:
        """Whether an index is read in any other way, as in `effect[t] + slope * t`."""
        for y in self.dims.order:
            indices = index_key(y.owner) if y.owner and isinstance(y.owner.op, BaseSubtensor) else ()
            numbers = [z for z in self.dims.inputs(y) if not any(z is index for index in indices)]
            if op_name(y) not in SHAPES and not is_copy(y) and any(index_source(z) is x for z in numbers):
                return True
        return False

    def checked(self) -> dict[Dimension, Change]:
        """The changes, once none is left that could mean two things."""
        for dimension, change in self.changes.items():
            if change.in_order:
                continue
            indices = [index for index, key in self.dims.lookups if key == dimension]
            sources = [index_source(x) for x in indices if not change.rows or (is_array(x) and x.ndim > 0)]
            computed = self.dims.read_by(x for x in sources if x.owner and op_name(x) not in ("ARange", "Nonzero"))
            direct = any(index_source(x) in self.values for x in indices)
            # A matrix with a column for each label shows it too. A covariate of the groups says nothing of the rows.
            by_row = [x for x in self.values if not self._observed.isdisjoint(self.dims.of(x))]
            along = any(dimension in self.dims.of(x) for x in by_row or self.values)
            unseen = not change.rows and self.values and not direct and not along
            if unseen or not computed.isdisjoint(self.values):
                raise Ambiguous(
                    f"The new data do not show how the rows refer to {self._named_by[dimension]}, as the model works "
                    "that out. Give the old labels first, in their order, and then the new."
                )
        return {
            key: replace(x, rows=False) if x.labels is None and not x.added else x for key, x in self.changes.items()
        }


def _starts_with_old(dims: Dimensions, values: Mapping[Any, Array], dimension: Dimension) -> bool:
    """Whether all that is given along a dimension begins with its old values."""
    along = [(x.get_value(), new) for x, new in values.items() if dimension in dims.of(x)]
    return all(np.array_equal(old, new[tuple(map(slice, old.shape))]) for old, new in along)


def require_clear_continuation(dims: Dimensions, new: NewData) -> None:
    """With no labels, the rows of a series that look like the old period could be that period or the next."""
    for dimension, change in new.changes.items():
        unlabelled = change.labels is None and change.added and dimension in dims.sequences
        if unlabelled and (change.added == change.length or _starts_with_old(dims, new.values, dimension)):
            raise Ambiguous(
                f"The model reads the rows in their order, and it is not clear whether the new ones continue the old. "
                f"{_SAY_WHICH}"
            )


def _in_turn(name: str, old: list[Any], new: list[Any], places: Array) -> Array:
    """The rank of each new label of a series. One step of the model is one label, so none may be passed over."""
    come_last = bool((places[len(places) - len(new) :] < 0).all())
    if (ranks := ranks_after(old, new, come_last=come_last)) is None:
        raise BadInput(
            f"The model runs along {name} one step at a time, so new labels must come next after {old[-1]}, with none "
            f"left out; got {listing(new)}."
        )
    return ranks
