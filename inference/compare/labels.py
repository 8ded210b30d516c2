"""The labels by which rows are left out together, as a user gives them or names them.

A label belongs to a row of the user's data, which may have been masked, split, reordered or dropped on its way to a
term of the likelihood. Where the model does not show which row a term came from, the labels are refused.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.common.errors import BadInput, listing
from answerkey.inference.compare.pointwise import pointwise
from answerkey.inference.compare.provenance import arrays_in, reads, stored
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph import from_bambi
from answerkey.inference.graph.dependence import patterns, summing
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Factor, Graph, Latent

IMPUTED = "_observed"  # what PyMC adds to the name of a variable with missing values, for those that are there


def groups_of(by: Any, model: Any, graph: Graph, factors: Sequence[Factor]) -> tuple[Array, Array]:
    """The group of each row of the factors, and the groups' labels in order of first appearance."""
    if isinstance(by, str):
        labels, rows = _named(by, model, graph, factors)
    elif isinstance(by, Mapping):
        if lacking := [x.name for x in factors if x.name not in by]:
            raise BadInput(f"`by` has no labels for {listing(lacking)}.")
        labels = np.hstack([_in_place(np.asarray(by[x.name], object), [x]) for x in factors])
        rows = np.arange(len(labels))
    else:
        holder = next((x for x in model.data_vars if np.array_equal(stored(x), np.asarray(by, object))), None)
        labels, rows = _placed(by, holder, model, graph, factors)
    used, rows = np.unique(rows, return_inverse=True)
    labels = np.asarray(labels, object).ravel()[used]
    if not all(map(pd.api.types.is_hashable, labels)):
        raise BadInput("Each label in `by` must be a number or a text.")
    if (blank := used[pd.isna(labels)]).size:
        raise BadInput(f"`by` has no label for the datum at position {blank[0]}.")
    groups, names = pd.factorize(labels)
    return groups[rows], names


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
        return _placed(stored(data[name]), data[name], model, graph, factors)
    if name in shared:
        dim, places = name, np.hstack([x[name] for x in along])
    elif name in effects:
        dim = model.named_vars_to_dims.get(name, [None])[0]
        if (in_latent := _places_in(graph.latents[name], factors)) is None:
            raise BadInput(f"Not every datum depends on just one element of {name}, so it cannot group them.")
        places = in_latent
    else:
        known = listing([*columns, *data, *shared, *effects], 12) or "none"
        raise BadInput(f"{name} is not a name that can group the data. The model has {known}.")
    labels = places if model.coords.get(dim) is None else pd.Index(model.coords[dim]).take(places)
    return labels, np.arange(len(places))


def _along_dims(model: Any, graph: Graph, factor: Factor) -> dict[str, Array]:
    """Each term's place along each named dimension."""
    name, (shape, rows) = factor.name, _before_imputing(graph, factor)
    dims = model.named_vars_to_dims.get(name) or model.named_vars_to_dims.get(name.removesuffix(IMPUTED), ())
    return {dim: places.ravel()[rows] for dim, places in zip(dims, np.indices(shape)) if dim}


def _before_imputing(graph: Graph, factor: Factor) -> tuple[Shape, Array]:
    """The shape of the data as the user gave them, missing values included, and each term's position in them."""
    whole = graph.deterministics.get(factor.name.removesuffix(IMPUTED))
    missing = graph.latents.get(factor.name.removesuffix(IMPUTED) + "_unobserved")
    if whole is None or missing is None or factor.value is None or factor.value.shape != factor.logp.shape:
        return factor.logp.shape, np.arange(factor.logp.size)
    known = {x.rv: graph.known[x.rv] for x in graph.factors if x.rv is not None}
    known[factor.rv] = ex.constant(np.ones(factor.value.shape))
    known[missing.rv] = ex.constant(np.zeros(missing.value.shape))
    seen = lower([whole], known)[0]
    return seen.shape, np.flatnonzero(seen.detail)


def _places_in(latent: Latent, factors: Sequence[Factor]) -> Array | None:
    """The one place along a variable's first axis on which each row depends, if each has just one."""
    value = latent.value
    links = sparse.vstack(patterns([pointwise(x.logp) for x in factors], {value: 0}, value.size))
    links = links @ summing(np.indices(value.shape)[0], value.shape[0]).T
    return np.asarray(links.argmax(axis=1)) if (links.sum(axis=1) == 1).all() else None


def _placed(by: Any, named: Any, model: Any, graph: Graph, factors: Sequence[Factor]) -> tuple[Array, Array]:
    """The labels, and the position among them of each term's. `named` is the pm.Data that holds them, if one does.

    As many labels as terms may follow the user's rows, or the terms. Both readings must agree, or one be borne out.
    """
    labels, count = np.asarray(by, object), sum(x.logp.size for x in factors)
    labels = labels[:, 0] if labels.shape[1:] == (1,) and labels.shape != factors[0].logp.shape else labels
    by_row = _rows(by, labels.shape, named, model, graph, factors) if labels.ndim else None
    if by_row is not None and (named is not None or labels.size != count):
        return labels, by_row
    flat, by_term = _in_place(labels, factors), np.arange(count)
    if by_row is None and len(factors) == 1 and (named is None or labels.shape != factors[0].logp.shape):
        return labels, by_term
    if by_row is not None and pd.Index(flat[by_row]).equals(pd.Index(flat)):
        return labels, by_row
    readings = [x for x in (by_row, by_term) if x is not None and _is_borne_out(flat[x], model, graph, factors)]
    if len(readings) == 1:
        return labels, readings[0]
    example = ", ".join(f'"{x.name}": ...' for x in factors)
    raise BadInput(
        f"The model does not show which label in `by` belongs to which datum of {listing(x.name for x in factors)}, "
        f"since your rows may have been split or reordered. Give each its labels in its own order: by={{{example}}}."
    )


def _in_place(labels: Array, factors: Sequence[Factor]) -> Array:
    count = sum(x.logp.size for x in factors)
    if labels.shape not in ((count,), (count, 1), factors[0].logp.shape) or labels.size != count:
        sizes = listing(f"{x.logp.size:,} of {x.name}" for x in factors)
        given = " by ".join(f"{n:,}" for n in labels.shape) or "no list of them"
        raise BadInput(f"`by` needs one label for each datum, and there are {sizes}; got {given}.")
    return labels.ravel()


def _is_borne_out(labels: Array, model: Any, graph: Graph, factors: Sequence[Factor]) -> bool:
    """Whether the terms' labels group them as a variable of effects does, or repeat for each outcome of a row."""
    if not all(map(pd.api.types.is_hashable, labels)):
        return False
    groups = pd.factorize(labels)[0]
    places = (_places_in(x, factors) for x in graph.latents.values() if x.value.size > 1)
    if any(x is not None and np.array_equal(pd.factorize(x)[0], groups) for x in places):
        return True
    if len(factors) == 1 or len({x.logp.shape for x in factors}) > 1:
        return False
    dims = {model.named_vars_to_dims.get(x.name, (x.name,))[0] for x in factors}
    outcomes = {x.family for x in factors if x.role == "observed"}
    repeated = (groups.reshape(len(factors), -1) == groups[: factors[0].logp.size]).all()
    return bool(repeated and (len(dims) == 1 or len(outcomes) == len(factors)))


def _rows(by: Any, shape: Shape, named: Any, model: Any, graph: Graph, factors: Sequence[Factor]) -> Array | None:
    """Each term's position in a table of the user's with this shape, where the model shows it."""
    if (frame := from_bambi.fitted_rows(model)) is not None:
        if isinstance(by, pd.Series) and by.index.is_unique and frame.index.isin(by.index).all():
            return np.asarray(by.index.get_indexer(frame.index))
        return None
    rows, by_predictors = list[Array](), False
    for factor in factors:
        in_law = arrays_in(graph, factor, of_value=False)
        in_value = [x for x in arrays_in(graph, factor, of_value=True) if x is not graph.observed[factor.rv]]
        agreed = _origins(graph, factor, [x for x in in_law if x is named], shape, of_value=False)
        agreed = agreed or _origins(graph, factor, in_value, shape, of_value=True)
        if not agreed and named is not None:
            agreed = _origins_by_value(model, factor, shape)
        whole, seen = _before_imputing(graph, factor)
        if not agreed and (axis := _axis_of(shape, whole)) is not None:
            agreed = [np.broadcast_to(ex.positions(axis), whole).ravel()[seen]]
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
    return np.hstack(rows)


def _origins_by_value(model: Any, factor: Factor, shape: Shape) -> list[Array]:
    """For each pm.Data of this shape that holds each datum once: where. Whole numbers could be there by chance."""
    if factor.value is None or factor.value.shape != factor.logp.shape or not (factor.value.detail % 1).any():
        return []
    columns = [pd.Index(stored(x).ravel()) for x in model.data_vars if stored(x).shape == shape]
    places = [x.get_indexer(pd.Index(factor.value.detail.ravel())) for x in columns if x.is_unique]
    return [x for x in places if (x >= 0).all() and len(np.unique(x)) == len(x)]


def _axis_of(shape: Shape, whole: Shape) -> Shape | None:
    """The shape in which labels broadcast over the data: they have its shape, or the length of just one of its axes."""
    if shape == whole:
        return shape
    if len(shape) == 1 and whole.count(shape[0]) == 1:
        return tuple(length if length == shape[0] else 1 for length in whole)
    return None


def _origins(graph: Graph, factor: Factor, arrays: Sequence[Any], shape: Shape, *, of_value: bool) -> list[Array]:
    """For each of the arrays that has the user's rows, and of which each term reads a row of its own: those rows."""
    origins = []
    for array in (x for x in arrays if stored(x).shape[: len(shape)] == shape):
        count, size = int(np.prod(shape)), stored(array).size
        links = reads(graph, factor, array, of_value=of_value) @ summing(np.arange(size) // (size // count), count).T
        if (links.sum(axis=1) == 1).all() and (of_value or (links.sum(axis=0) <= 1).all()):
            origins.append(np.asarray(links.argmax(axis=1)))
    return origins
