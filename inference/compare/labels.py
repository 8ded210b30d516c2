"""The labels by which rows are left out together, as a user gives them or names them.

A label belongs to a row of the user's data, which may have been masked, split, reordered or dropped on its way to a
term of the likelihood. Where the model does not show which row a term came from, the labels are refused.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.common.times import runs_back, sortable
from answerkey.inference.common.trees import labelled_axes
from answerkey.inference.compare.provenance import arrays_in, pointwise, reads, shuffles, stored
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph import from_bambi
from answerkey.inference.graph.dependence import patterns, summing
from answerkey.inference.graph.dimensions import Dimension, Dimensions, model_variables
from answerkey.inference.graph.model import Factor, Graph, read_model
from answerkey.inference.graph.ops import SERIES, index_source

IMPUTED = "_observed"  # what PyMC adds to the name of a variable with missing values, for those that are there
_CLOCKS = ("t", "time", "date", "week", "period", "wave")  # names under which numbers are taken for times


class Unplaced(BadInput):
    """The model does not show which label belongs to which term."""


def groups_of(by: Any, model: Any, graph: Graph, factors: Sequence[Factor]) -> tuple[Array, Array]:
    """The group of each row of the factors, and the groups' labels in order of first appearance."""
    for given in by.values() if isinstance(by, Mapping) else [by]:
        for name in (x.name for x in factors if from_bambi.fitted_rows(model) is None):
            _require_models_order(given, model, _dims_of(model, name))
    if isinstance(by, str):
        labels, rows = _named(by, model, graph, factors)
    elif isinstance(by, Mapping):
        if lacking := [x.name for x in factors if x.name not in by]:
            raise BadInput(f"`by` has no labels for {listing(lacking)}.")
        frame = from_bambi.fitted_rows(model)
        indices = [x.index for x in by.values() if isinstance(x, pd.Series)]
        if frame is not None and not all(map(frame.index.equals, indices)):
            raise BadInput(
                "The labels in `by` have another index than the rows that were fitted. Give the name of a column, or a "
                "plain array in the order of those rows."
            )
        labels = np.hstack([_in_place(_as_labels(by[x.name]), [x]) for x in factors])
        rows = np.arange(len(labels))
    else:
        holder = next((x for x in model.data_vars if np.array_equal(stored(x), _as_labels(by))), None)
        labels, rows = _placed(by, holder, model, graph, factors)
    used, rows = np.unique(rows, return_inverse=True)
    labels = np.asarray(labels, object).ravel()[used]
    if not all(map(pd.api.types.is_hashable, labels)):
        raise BadInput("Each label in `by` must be a number or a text.")
    if (blank := used[pd.isna(labels)]).size:
        raise BadInput(f"`by` has no label for the datum at position {blank[0]}.")
    groups, names = pd.factorize(labels)
    return groups[rows], names


def data_of(model: Any, graph: Graph, factor: Factor) -> pd.DataFrame:
    """Each term's row of the user's data, as far as the model shows it: its labels, its value and its predictors."""
    count, frame = factor.logp.size, from_bambi.fitted_rows(model)
    if frame is not None and len(frame) == count:
        formulas = from_bambi.description(model).partition("Family:")[0]
        read = ["".join(x) for x in re.findall(r"`(.+?)`|(\w+)", formulas)]
        own_index = {} if frame.index.equals(pd.RangeIndex(count)) else {"index": frame.index.to_numpy()}
        return frame.filter(dict.fromkeys(read)).assign(**own_index).reset_index(drop=True)
    places, columns = _along_dims(model, graph, factor), dict[str, Any]()
    if factor.value is not None and factor.value.size == count:
        columns[factor.name.removesuffix(IMPUTED)] = factor.value.detail.ravel()
    indexes = set()  # for which labels stand
    with suppress(Unreadable):
        for name in (x for x in graph.latents if x in factor.logp.leaves):
            dims = model.named_vars_to_dims.get(name, ())
            along = _places_in(graph.latents[name].value, [factor]) if set(dims) - places.keys() else {}
            places |= {dim: along[axis] for axis, dim in enumerate(dims) if axis in along and dim not in places}
        if any(map(model.coords.get, places)):
            indexes = {index_source(x) for x, _ in _Table((), None, model).dims.lookups}
    columns |= {dim: pd.Index(model.coords[dim]).take(at) for dim, at in places.items() if model.coords.get(dim)}
    predictors = set(arrays_in(graph, factor, of_value=False)) - {*arrays_in(graph, factor, of_value=True), *indexes}
    for array in (x for x in model.data_vars if x in predictors):
        with suppress(BadInput, Unreadable):
            values, rows = _placed(stored(array), array, model, graph, [factor], by_name=True)
            columns[array.name] = values.ravel()[rows]
    return pd.DataFrame(columns, range(count)).infer_objects()


def why_unordered(model: Any, graph: Graph, factors: Sequence[Factor]) -> str | None:
    """Why the order of the terms may not be that of time."""
    factor = factors[0]
    if len(factors) > 1:
        return f"nothing puts the data of {listing(x.name for x in factors)} in one order"
    shapes = _before_imputing(model, graph, factor)[0], (factor.value or factor.logp).shape
    if (axes := max(sum(n > 1 for n in shape) for shape in shapes)) > 1:
        return f"{factor.name} has {axes} axes"
    if shuffles(graph, factors):
        return f"the model changes the order of {factor.name}"
    own, frame = _along_dims(model, graph, factor), from_bambi.fitted_rows(model)
    for name, column in [*(() if frame is None else frame.items()), *data_of(model, graph, factor).items()]:
        if name != factor.name and runs_back(column, is_clock=name in own or str(name).lower() in _CLOCKS):
            return f"the rows of {factor.name} are not in order of {name}"
    series = {x.value: name for name, x in graph.latents.items() if x.prior.family in SERIES}
    series |= {x: listing(sorted(x.leaves)) for x in ex.walk([factor.logp]) if x.op == "cumsum"}  # handwritten walks
    for value in series.keys() - {x.value for x in graph.latents.values() if x.ordered}:
        if any((np.diff(at) < 0).any() for at in _places_in(value, factors).values()):
            return f"the rows of {factor.name} are not in the order of the series {series[value]}"
    return None


def order_in_time(by: Any, model: Any, labels: pd.Index) -> Array:
    """Of the groups that `by` made. Ordered categories keep their own order, as the months of a school year do."""
    if isinstance(by, str) and (frame := from_bambi.fitted_rows(model)) is not None:
        by = frame.get(by)
    kind, *others = (getattr(x, "dtype", None) for x in (by.values() if isinstance(by, Mapping) else [by]))
    if getattr(kind, "ordered", False) and all(kind == x for x in others):
        labels = pd.Index(pd.Categorical(labels, dtype=kind).codes)
    times = sortable(labels)
    if times.nunique() < len(labels):
        raise BadInput("With `after`, the labels in `by` are times, and these are not numbers or dates (year first).")
    return np.asarray(times.argsort())


def _as_labels(given: Any) -> Array:
    """As objects. NumPy alone would turn dates and durations in nanoseconds into whole numbers."""
    if isinstance(dtype := getattr(given, "dtype", None), np.dtype) and dtype.kind in "mM":
        return np.reshape(pd.Index(np.ravel(given)).to_numpy(object), np.shape(given))
    return np.asarray(given.tolist() if np.ma.isMaskedArray(given) else given, object)  # a masked label is None


def _require_models_order(given: Any, model: Any, dims: Sequence[str]) -> None:
    """Labels are taken by place, so their own axes must not say otherwise."""
    coords = {dim: list(model.coords.get(dim) or ()) for dim in dims}
    for axis, dim in product(labelled_axes("`by`", given, dims, coords), dims):
        if set(axis) == set(coords[dim]) and list(axis) != coords[dim]:
            raise BadInput(f"The index of `by` has the labels of {dim} in another order. Put it in the model's order.")
    is_zipped = isinstance(given, list) and any(isinstance(x, tuple) for x in given)
    if is_zipped or (isinstance(given, pd.DataFrame) and given.shape[1] > 1 and list(given) not in coords.values()):
        raise BadInput("Join the columns of `by` into one label for each row; or give an array, to label each cell.")


def _named(name: str, model: Any, graph: Graph, factors: Sequence[Factor]) -> tuple[Any, Array]:
    """The labels in a column of Bambi's data or in a pm.Data; or each row's place along a dimension of the data, or in
    a variable."""
    data = {x.name: x for x in model.data_vars}
    frame = from_bambi.fitted_rows(model)
    columns = [] if frame is None else list(frame)
    along = [_along_dims(model, graph, x) for x in factors]
    shared = [dim for dim in along[0] if all(dim in places for places in along)]
    effects = [key for key, x in graph.latents.items() if x.value.size > 1]
    if frame is not None and name in columns:
        return _placed(frame[name].to_numpy(object), None, model, graph, factors)
    if name in data:
        return _placed(stored(data[name]), data[name], model, graph, factors, by_name=True)
    axes: list[tuple[str | None, Array]]  # each dimension that groups the terms, and their places along it
    if name in shared:
        axes = [(name, np.hstack([x[name] for x in along]))]
    elif name in effects:
        dims = dict(enumerate(model.named_vars_to_dims.get(name, ())))
        axes = [(dims.get(axis), places) for axis, places in _places_in(graph.latents[name].value, factors).items()]
        axes = [(None if pd.Index(model.coords.get(dim) or ()).has_duplicates else dim, at) for dim, at in axes]
        if not axes:
            raise BadInput(f"Not every datum depends on just one element of {name}, so it cannot group them.")
    else:
        known = listing([*columns, *data, *shared, *effects], 12) or "none"
        raise BadInput(f"{name} is not a name that can group the data. The model has {known}.")
    parts = [at if model.coords.get(dim) is None else pd.Index(model.coords[dim]).take(at) for dim, at in axes]
    labels = parts[0] if len(parts) == 1 else pd.MultiIndex.from_arrays(parts).to_numpy()
    return labels, np.arange(len(labels))


def _along_dims(model: Any, graph: Graph, factor: Factor) -> dict[str, Array]:
    """Each term's place along each named dimension."""
    shape, rows = _before_imputing(model, graph, factor)
    return {dim: places.ravel()[rows] for dim, places in zip(_dims_of(model, factor.name), np.indices(shape)) if dim}


def _dims_of(model: Any, name: str) -> Any:
    return model.named_vars_to_dims.get(name) or model.named_vars_to_dims.get(name.removesuffix(IMPUTED), ())


def imputed(model: Any, graph: Graph) -> dict[str, Array]:
    """For each likelihood in which PyMC imputes some values, a mask of those."""
    return {x.seen.name: x.missing for x in model_variables(model, dict(graph.known)) if x.seen is not None}


def _before_imputing(model: Any, graph: Graph, factor: Factor) -> tuple[Shape, Array]:
    """The shape of the data as the user gave them, missing values included, and each term's position in them."""
    missing = imputed(model, graph).get(factor.name)
    if missing is None or factor.value is None or factor.value.shape != factor.logp.shape:
        return factor.logp.shape, np.arange(factor.logp.size)
    return missing.shape, np.flatnonzero(~missing)


def _places_in(value: ex.Expr, factors: Sequence[Factor]) -> dict[int, Array]:
    """For each axis of a variable along which every term depends on just one place: those places."""
    links = sparse.vstack(patterns([pointwise(x.logp) for x in factors], {value: 0}, value.size))
    along = {axis: links @ summing(at, value.shape[axis]).T for axis, at in enumerate(np.indices(value.shape))}
    return {axis: x.argmax(axis=1) for axis, x in along.items() if x.shape[1] > 1 and (x.sum(axis=1) == 1).all()}


class _Table:
    """What the axes of the labels run over. `holder` is the pm.Data that has them; without one, nothing is known."""

    def __init__(self, shape: Shape, holder: Any, model: Any) -> None:
        self.shape, self.holder = shape, holder
        self.dims = dims = Dimensions(model, read_model(model, unconstrained=False))
        self.axes = [] if holder is None else dims.of(holder)[: len(shape)]
        self.with_names = {dims.named(name) for name in model.dim_lengths}
        self.in_density = {axis for x in dims.feeding for axis in dims.of(x)}

    def axes_of(self, factor: Factor) -> list[Dimension]:
        whole = [x.node for x in self.dims.observed if x.seen is not None and x.seen.name == factor.name]
        return self.dims.of(whole[0] if whole else self.dims.model[factor.name])

    def may_run_over(self, axes: Sequence[Dimension]) -> bool:
        """Two dimensions are different things if both have names, or if the density has both and never joins them."""
        pairs = [{ours, theirs} for ours, theirs, n in zip(self.axes, axes, self.shape) if ours != theirs and n > 1]
        return not any(pair <= self.with_names or pair <= self.in_density for pair in pairs)

    def among(self, axes: Sequence[Dimension], whole: Shape, by_name: bool) -> list[int] | None:
        """Which of the data's axes are the labels'. Lengths decide only if nothing else does, and one choice fits."""
        if by_name and all(axes.count(x) == 1 for x in self.axes):
            chosen = [axes.index(x) for x in self.axes]
        else:
            chosen = [i for i, n in enumerate(whole) if self.shape in (whole, (n,))]
        fits = len(axes) == len(whole) and tuple(whole[i] for i in chosen) == self.shape
        return chosen if fits and self.may_run_over([axes[i] for i in chosen]) else None


def _placed(
    by: Any, holder: Any, model: Any, graph: Graph, factors: Sequence[Factor], *, by_name: bool = False
) -> tuple[Array, Array]:
    """The labels, and the position among them of each term's. `holder` is the pm.Data that has them, if one does.

    As many labels as terms may follow the user's rows, or the terms: both readings must agree. An array may equal a
    pm.Data by chance, so the dimensions of that can rule a reading out, but choose one only if it was given `by_name`.
    """
    labels = _as_labels(by)
    count = sum(x.logp.size for x in factors)
    labels = labels[:, 0] if labels.shape[1:] == (1,) and labels.shape != factors[0].logp.shape else labels
    by_row, is_elsewhere = None, False
    if (frame := from_bambi.fitted_rows(model)) is not None:
        if isinstance(by, pd.Series) and by.index.is_unique and frame.index.isin(by.index).all():
            by_row = np.asarray(by.index.get_indexer(frame.index))
    elif labels.ndim:
        table = _Table(labels.shape, holder, model)
        by_row, is_elsewhere = _rows(table, graph, factors, by_name), not table.may_run_over(table.axes_of(factors[0]))
        if by_row is None and by_name:
            by_row = _rows_of_groups(table, graph, factors)
    if by_row is not None and (holder is not None or labels.size != count):
        return labels, by_row
    flat = _in_place(labels, factors)
    is_plain = holder is None or (labels.shape != factors[0].logp.shape and not is_elsewhere)
    if by_row is None and len(factors) == 1 and is_plain:
        return labels, np.arange(count)
    if by_row is not None and pd.Index(flat[by_row]).equals(pd.Index(flat)):
        return labels, by_row
    example = ", ".join(f'"{x.name}": ...' for x in factors)
    raise Unplaced(
        f"The model does not show which label in `by` belongs to which datum of {listing(x.name for x in factors)}, "
        "since the labels may be of other things, or your rows split or reordered. "
        f"Give each its labels in its own order: by={{{example}}}."
    )


def _in_place(labels: Array, factors: Sequence[Factor]) -> Array:
    count = sum(x.logp.size for x in factors)
    if labels.shape not in ((count,), (count, 1), factors[0].logp.shape) or labels.size != count:
        sizes = listing(f"{x.logp.size:,} of {x.name}" for x in factors)
        given = " by ".join(f"{n:,}" for n in labels.shape) or "no list of them"
        raise BadInput(f"`by` needs one label for each datum, and there are {sizes}; got {given}.")
    return labels.ravel()


def _rows_of_groups(table: _Table, graph: Graph, factors: Sequence[Factor]) -> Array | None:
    """For labels of groups in which an index looks effects up, as pupils do their schools': each term's group."""
    looked_up = {axis for _, axis in table.dims.lookups}.difference(*map(table.axes_of, factors))
    readings = [
        places
        for name, latent in graph.latents.items()
        if looked_up.intersection(axes := table.dims.of(table.dims.model[name]))
        for axis, places in _places_in(latent.value, factors).items()
        if axes[axis] in looked_up and [axes[axis]] == table.axes and (latent.value.shape[axis],) == table.shape
    ]
    return readings[0] if readings and all(np.array_equal(x, readings[0]) for x in readings) else None


def _rows(table: _Table, graph: Graph, factors: Sequence[Factor], by_name: bool) -> Array | None:
    """Each term's position in the user's table, where the model shows it."""
    shape, named, dims = table.shape, table.holder, table.dims
    rows, by_predictors, matched = list[Array](), False, set[Dimension]()

    def of_same_rows(arrays: Sequence[Any]) -> list[Any]:
        return [x for x in arrays if x not in dims.shapes or table.may_run_over(dims.of(x))]

    for factor in factors:
        in_law = of_same_rows(arrays_in(graph, factor, of_value=False))
        in_value = of_same_rows(arrays_in(graph, factor, of_value=True))
        in_value = [x for x in in_value if x is not graph.observed[factor.rv]]
        agreed = _origins(graph, factor, [x for x in in_law if x is named], shape, of_value=False)
        agreed = agreed or _origins(graph, factor, in_value, shape, of_value=True)
        axes, (whole, seen) = table.axes_of(factor), _before_imputing(dims.model, graph, factor)
        if not agreed and named is not None:
            columns = [x for x in of_same_rows(dims.model.data_vars) if stored(x).shape == shape]
            agreed = _origins_by_value(factor, columns)
        if not agreed and (chosen := table.among(axes[: len(whole)], whole, by_name)) is not None:
            agreed = [np.ravel_multi_index(tuple(np.indices(whole)[chosen]), shape).ravel()[seen]]
            matched.add(axes[chosen[0]])
            if named is not None and named not in in_value and named is not graph.observed.get(factor.rv):
                agreed += _origins(graph, factor, in_law, shape, of_value=False)  # to see if they were reordered
        elif not agreed:
            agreed = _origins(graph, factor, in_law, shape, of_value=False)
            by_predictors |= any((np.diff(x) == 1).all() for x in agreed)
        if not agreed or any(not np.array_equal(x, agreed[0]) for x in agreed):
            return None
        rows.append(agreed[0])
    if by_predictors and len(np.unique(np.hstack(rows))) < np.prod(shape):
        return None  # a slice of a predictor may be a lag, and not the term's own row
    if len(matched & table.with_names) > 1 or (len(matched) > 1 and any(x in matched for _, x in dims.lookups)):
        return None  # the likelihoods are of different things, of which there happen to be as many
    return np.hstack(rows)


def _origins_by_value(factor: Factor, data: Sequence[Any]) -> list[Array]:
    """For each of these pm.Data that holds each datum once: where. Whole numbers could be there by chance."""
    if factor.value is None or factor.value.shape != factor.logp.shape or not (factor.value.detail % 1).any():
        return []
    columns = [pd.Index(stored(x).ravel()) for x in data]
    places = [x.get_indexer(pd.Index(factor.value.detail.ravel())) for x in columns if x.is_unique]
    return [x for x in places if (x >= 0).all() and len(np.unique(x)) == len(x)]


def _origins(graph: Graph, factor: Factor, arrays: Sequence[Any], shape: Shape, *, of_value: bool) -> list[Array]:
    """For each of the arrays that has the user's rows, and of which each term reads a row of its own: those rows."""
    origins = []
    for array in (x for x in arrays if stored(x).shape[: len(shape)] == shape):
        count, size = int(np.prod(shape)), stored(array).size
        links = reads(graph, factor, array, of_value=of_value) @ summing(np.arange(size) // (size // count), count).T
        if (links.sum(axis=1) == 1).all() and (of_value or (links.sum(axis=0) <= 1).all()):
            origins.append(np.asarray(links.argmax(axis=1)))
    return origins
