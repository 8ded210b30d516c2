"""Line anyone's draws up with the model: by the variables' names, their dimensions, and the labels along those."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.common.netcdf import stored_labels
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.fit.options import settings_of
from answerkey.inference.grade.diagnostics import Origin, Sample, group_of, is_independent, origin_of, pool_ess
from answerkey.inference.grade.formats import as_chains, as_tree, interleaved
from answerkey.inference.grade.layout import Layout, Named, Quantity
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.flat import side_by_side
from answerkey.inference.graph.from_bambi import CENTRED, ROWS, made_draws, reported_name
from answerkey.inference.query.quantities import Estimand, resolve

_RECOVERED = 1e-6  # how closely a recovered variable must give back its Deterministic; only rounding may part them
_WEIGHTS = (".log_weight", "log_weight", "log_weights", "logwt", "weight", "weights")
_COMPARED, _SAME = 8, 1e-4  # draws at which a Deterministic is recomputed, and the relative gap that rounding can leave


@dataclass(frozen=True)
class Draws:
    tree: xr.DataTree
    layout: Layout
    free: dict[str, Array]  # the free variables that it holds, each as (chain, draw, ...)

    @property
    def attrs(self) -> dict[Any, Any]:
        return self.tree["posterior"].attrs

    @property
    def approximate(self) -> bool:
        """Whether they are marked so, as answerkey marks its own approximations. Unlike `origin`, this sets a test."""
        return bool(self.attrs.get("approximate"))

    @cached_property
    def origin(self) -> Origin:
        return origin_of(self.tree)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return settings_of(self.tree)

    @property
    def size(self) -> Shape:
        """The number of chains, and of draws in each. It needs some free variable."""
        return next(iter(self.free.values())).shape[:2]

    @property
    def pooled(self) -> dict[str, Array]:
        return {name: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for name, x in self.free.items()}

    @cached_property
    def flat(self) -> Array | None:
        """As (draw, scalar), in a truth's order; None unless they hold every free variable."""
        whole = self.free.keys() == self.layout.shapes.keys()
        return side_by_side(self.pooled[name] for name in self.layout.shapes) if whole else None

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
        if quantity.expression:
            return self._expression(quantity.expression)
        if name in self.free:
            return quantity.of(self.free[name])
        if self.holds(name):
            return quantity.of(_aligned(self.tree, name, quantity.shape, self.layout.axes)).astype(float)
        self.require([name] if quantity.free or not self.free else [])
        try:
            values = self.layout.compute(quantity, self.pooled)
        except Unreadable as error:
            raise BadInput(f"The draws lack {name}, and {error}.") from error
        return values.reshape(*self.size, -1)

    def _expression(self, expression: Estimand) -> Array:
        """It takes any Deterministic in it from the draws, if they hold it."""
        layout, names = self.layout, self.layout.vocabulary
        held = [name for name in layout.deterministics if name in expression.names and self.holds(name)]
        values = {name: self.of(layout.quantity(name)) for name in held}
        stand_ins = {name: ex.leaf(name, names[name].shape, names[name].kind) for name in held}
        (estimand,) = resolve(expression.formula, replace(names, leaves={**names.leaves, **stand_ins}))
        self.require(sorted(estimand.expr.leaves - {*self.free, *held}))
        leaves = self.pooled | {name: x.reshape(-1, *names[name].shape) for name, x in values.items()}
        try:
            return estimand.at(leaves).reshape(*next(iter((self.free | values).values())).shape[:2], -1)
        except Unreadable as error:
            raise BadInput(f"{expression.text} cannot be worked out from the draws: {error}.") from error

    def sample(self, values: Array, paired: Array) -> Sample:
        """These scalars, which were worked out from the draws, and so are as independent as they."""
        return Sample(values, paired, is_independent(self.tree), self.approximate, pool_ess(self.tree))


def read(given: Any, layout: Layout, var_names: Named | None = None) -> Draws:
    """Raises BadInput unless the draws hold the named quantities, or by default every free variable."""
    tree = as_tree(given, layout, list(var_names or ()))
    _require_unweighted(tree, layout)
    draws = _untangled(_before_bambi(_lined_up(tree, layout)))
    for name in draws.lacking:
        draws = _recovered(draws, name)
    draws.require([] if var_names else draws.lacking)
    return draws


def _lined_up(tree: xr.DataTree, layout: Layout) -> Draws:
    held = [name for name in layout.shapes if name in tree["posterior"].data_vars]
    free = {x: _aligned(tree, x, layout.shapes[x], layout.axes).astype(float, copy=False) for x in held}
    return Draws(tree, layout, free)


def _require_unweighted(tree: xr.DataTree, layout: Layout) -> None:
    from_stan = "lp__" in tree["posterior"].data_vars  # whose quantities can have any of these names but the first
    for group in (group_of(tree, "posterior"), group_of(tree, "sample_stats")):
        for name in (x for x in _WEIGHTS[: 1 if from_stan else None] if x in group.data_vars and x not in layout.names):
            if not (group[name].values == group[name].values.flat[:1]).all():  # equal weights are none
                raise BadInput(
                    f"The draws come with {name}, and only unweighted draws can be graded. Resample them by weight, "
                    f"taking well under their effective sample size. If {name} is no weight, leave it out."
                )


def _untangled(draws: Draws) -> Draws:
    """A single chain in which several walkers take turns becomes a chain for each."""
    if not draws.free or draws.size[0] > 1 or is_independent(draws.tree):
        return draws
    count = interleaved(np.hstack([x.reshape(x.shape[1], -1) for x in draws.free.values()]))
    return draws if count == 1 else _lined_up(as_chains(draws.tree, count), draws.layout)


def _reported(name: str, layout: Layout) -> str | None:
    stem = reported_name(name)
    return stem if stem != name and stem in layout.deterministics else None


def _before_bambi(draws: Draws) -> Draws:
    """In draws of the PyMC model inside a Bambi one, the variable that is called the intercept is the centred one.

    The Deterministics beside it show which is meant. Without any, it is told by the program that made the draws.
    """
    layout, tree = draws.layout, draws.tree
    names = {x.removesuffix(CENTRED): x for x in layout.shapes if x.endswith(CENTRED) and x not in draws.free}
    if ROWS not in layout.axes.coords or not names or not all(map(draws.holds, names)) or made_draws(draws.attrs):
        return draws
    centred = _lined_up(_with_posterior(tree, tree["posterior"].to_dataset().rename(names)), layout)
    few = centred.first(_COMPARED)
    for name in filter(few.holds, layout.deterministics):
        with contextlib.suppress(Unreadable, BadInput):
            if layout.natural and layout.natural.deterministic(name).leaves & set(names.values()):
                quantity = layout.quantity(name)
                given, computed = few.of(quantity)[0], layout.compute(quantity, few.pooled)
                return centred if np.abs(given - computed).max() <= _SAME * np.abs(given).max() else draws
    makers = {node.attrs.get("inference_library") for node in tree.subtree}
    return centred if makers & {"pymc", "nutpie"} else draws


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
    values = values.reshape(*draws.size, *shape)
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
