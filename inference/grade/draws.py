"""Line anyone's draws up with the model: by the variables' names, their dimensions, and the labels along those."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.common.errors import BadInput, Unreadable, listing
from answerkey.inference.common.netcdf import stored_labels
from answerkey.inference.common.trees import Axes
from answerkey.inference.grade.formats import as_tree
from answerkey.inference.grade.layout import Layout, Quantity
from answerkey.inference.graph.from_bambi import CENTRED, ROWS

_DROPPED = (CENTRED, "_offset")  # Bambi reports `x`, and drops `x_offset` or `x_centred`, from which it was made
_RECOVERED = 1e-6  # how closely a recovered variable must give back its Deterministic; only rounding may part them
ROUNDING = 1e-5  # relative: a little above the error of single precision, and of Stan's six digits


@dataclass(frozen=True)
class Draws:
    tree: xr.DataTree
    layout: Layout
    free: dict[str, Array]  # the free variables that it holds, each as (chain, draw, ...)

    @property
    def attrs(self) -> dict[Any, Any]:
        return self.tree["posterior"].attrs

    @property
    def pooled(self) -> dict[str, Array]:
        return {name: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for name, x in self.free.items()}

    @property
    def lacking(self) -> list[str]:
        """Without the model, a variable that Bambi drops cannot be recovered, so its Deterministic stands for it."""
        missing = [name for name in self.layout.shapes if name not in self.free]
        return [x for x in missing if self.layout.natural or not self.holds(_reported(x, self.layout))]

    def first(self, count: int) -> "Draws":
        """The start of the first chain."""
        start = self.tree["posterior"].to_dataset().isel(chain=slice(1), draw=slice(count), missing_dims="ignore")
        free = {name: x[:1, :count] for name, x in self.free.items()}
        return Draws(xr.DataTree.from_dict({"posterior": start}), self.layout, free)

    def holds(self, name: str | None) -> bool:
        return name in self.tree["posterior"].data_vars

    def require(self, names: Sequence[str]) -> None:
        if names:
            held = listing(self.tree["posterior"].data_vars) or "nothing"
            raise BadInput(f"The draws lack {listing(names)}; they hold {held}. Names must match the model's.")

    def of(self, quantity: Quantity) -> Array:
        """As (chain, draw, element). A Deterministic that is not among the draws is worked out from them."""
        name = quantity.name
        if name in self.free:
            return quantity.of(self.free[name])
        if self.holds(name):
            return quantity.of(_aligned(self.tree, name, quantity.shape, self.layout.axes)).astype(float)
        self.require([name] if quantity.free or not self.free else [])
        try:
            values = self.layout.compute(quantity, self.pooled)
        except Unreadable as error:
            raise BadInput(f"The draws lack {name}, and {error}.") from error
        return values.reshape(*next(iter(self.free.values())).shape[:2], -1)


def read(given: Any, layout: Layout, var_names: Sequence[str] | None = None) -> Draws:
    """Raises BadInput unless the draws hold the named quantities, or by default every free variable."""
    tree = _before_bambi(as_tree(given, layout, var_names), layout)
    held = [name for name in layout.shapes if name in tree["posterior"].data_vars]
    free = {x: _aligned(tree, x, layout.shapes[x], layout.axes).astype(float, copy=False) for x in held}
    draws = Draws(tree, layout, free)
    for name in draws.lacking:
        draws = _recovered(draws, name)
    draws.require([] if var_names else draws.lacking)
    return draws


def _reported(name: str, layout: Layout) -> str | None:
    stems = (name.removesuffix(ending) for ending in _DROPPED if name.endswith(ending))
    return next((stem for stem in stems if stem in layout.deterministics), None)


def _before_bambi(tree: xr.DataTree, layout: Layout) -> xr.DataTree:
    """In what PyMC itself draws from a Bambi model, the variable that is called the intercept is the centred one."""
    posterior = tree["posterior"].to_dataset()
    if posterior.attrs.get("inference_library") not in ("pymc", "nutpie") or "modeling_interface" in posterior.attrs:
        return tree
    names = {x.removesuffix(CENTRED): x for x in layout.shapes if x.endswith(CENTRED) and x not in posterior}
    if ROWS not in layout.axes.coords or not names or not names.keys() <= set(posterior.data_vars):
        return tree
    return _with_posterior(tree, posterior.rename(names))


def _with_posterior(tree: xr.DataTree, posterior: xr.Dataset) -> xr.DataTree:
    copy = tree.copy()
    copy["posterior"] = xr.DataTree(posterior)
    return copy


def _recovered(draws: Draws, name: str) -> Draws:
    """With a dropped variable, solved for from the Deterministic that shifts and scales it."""
    layout, reported = draws.layout, _reported(name, draws.layout)
    if reported is None or not draws.holds(reported) or not draws.free:
        return draws
    try:
        quantity, shape, pooled = layout.quantity(reported), layout.shapes[name], draws.pooled
        if quantity.shape != shape:
            return draws
        wanted = draws.of(quantity).reshape(-1, quantity.size)
        zero, one = (layout.compute(quantity, pooled | {name: np.full((1, *shape), x)}) for x in (0.0, 1.0))
        values = ((wanted - zero) / (one - zero)).reshape(-1, *shape)
        again = layout.compute(quantity, pooled | {name: values})
    except Unreadable:
        return draws
    if not (np.abs(again - wanted) <= _RECOVERED * (np.abs(wanted) + np.abs(zero))).all():
        return draws
    values = values.reshape(*next(iter(draws.free.values())).shape[:2], *shape)
    posterior = draws.tree["posterior"].to_dataset()
    posterior = posterior if "chain" in posterior.dims else posterior.expand_dims("chain")
    posterior[name] = ("chain", "draw", *(f"{name}_axis_{i}" for i in range(len(shape)))), values
    return Draws(_with_posterior(draws.tree, posterior), layout, draws.free | {name: values})


def _aligned(tree: xr.DataTree, name: str, shape: Shape, axes: Axes) -> Array:
    array = tree["posterior"].to_dataset()[name]
    if "draw" not in array.dims or not array.sizes["draw"]:
        raise BadInput(f"{name} has no full array of draws: its dimensions are {dict(array.sizes)}, with no draw.")
    array = array if "chain" in array.dims else array.expand_dims("chain")
    wanted, own = axes.names(name, len(shape)), [dim for dim in array.dims if dim not in ("chain", "draw")]
    unnamed = iter(dim for dim in own if dim not in wanted)  # these match by position
    order = [dim if dim in own else next(unnamed, None) for dim in wanted] if len(own) == len(wanted) else own
    array = array.transpose("chain", "draw", *order)
    if array.shape[2:] != shape:
        raise BadInput(f"Each draw of {name} has shape {array.shape[2:]}, but the model's {name} has shape {shape}.")
    if array.dtype.kind not in "fiub":
        raise BadInput(f"The draws of {name} are not numbers.")
    for dim, theirs in zip(wanted, order):
        if dim not in axes.coords or theirs not in array.indexes:
            continue
        given, ours = array.indexes[theirs], pd.Index(list(axes.coords[dim]), tupleize_cols=False)
        counted = pd.RangeIndex(len(ours))  # ArviZ's default, which is no label at all
        if given.equals(ours) or (given.equals(counted) and theirs != dim):
            continue
        if (places := _places(given, ours)) is not None:
            array = array.isel({theirs: places})
        elif not (given.equals(counted) or ours.equals(counted)):
            raise BadInput(f"The draws of {name} label {dim} as {listing(given)}, but the model has {listing(ours)}.")
    return array.values


def _places(given: pd.Index, ours: pd.Index) -> Array | None:
    """Where each of our labels lies among theirs: as it is, as text, or as a time, since files change their types."""
    plain = [stored_labels(labels) for labels in (given, ours)]
    texts = [pd.Index([str(label).replace(" ", "") for label in labels]) for labels in plain]
    times = [pd.to_datetime(x.map(str), errors="coerce", format="ISO8601", utc=True) for x in plain]
    for theirs, own in (plain, texts, times):
        if theirs.hasnans or own.hasnans:
            continue
        if theirs.equals(own):
            return np.arange(len(own))
        if theirs.is_unique and set(theirs) == set(own):
            return np.asarray(theirs.get_indexer(own))
    return None
