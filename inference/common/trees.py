"""Draws as the labelled DataTrees that ArviZ reads."""

import contextlib
import datetime
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata

from answerkey.inference.common.arrays import Array, label_text
from answerkey.inference.errors import BadInput, listing


@dataclass(frozen=True)
class Axes:
    """A model's named dimensions and their labels."""

    coords: dict[str, Any]
    dims: dict[str, Any]

    @classmethod
    def of(cls, model: Any) -> "Axes":
        return cls(*coords_and_dims_for_inferencedata(model))

    def names(self, variable: str, rank: int) -> list[str]:
        given = [*self.dims.get(variable, ()), *[None] * rank]
        return [given[axis] or f"{variable}_dim_{axis}" for axis in range(rank)]

    def dataset(self, values: Mapping[str, Array], leading: Mapping[str, Array]) -> xr.Dataset:
        variables = {name: ([*leading, *self.names(name, x.ndim - len(leading))], x) for name, x in values.items()}
        lengths = {dim: length for dims, x in variables.values() for dim, length in zip(dims, x.shape)}
        coords = {dim: leading.get(dim, self.coords.get(dim, np.arange(length))) for dim, length in lengths.items()}
        return xr.Dataset(variables, coords)

    def in_chains(self, draws: Mapping[str, Array], chains: int) -> xr.Dataset:
        """From arrays that are (draw, ...), with the chains laid end to end."""
        length = len(next(iter(draws.values()))) // chains
        arrays = {name: x.reshape(chains, length, *x.shape[1:]) for name, x in draws.items()}
        return self.dataset(arrays, {"chain": np.arange(chains), "draw": np.arange(length)})


def places_among(labels: Sequence[Any], asked: Sequence[Any]) -> Array:
    """The place of each label that is asked for, or −1. One that reads like a label is it, as 7.0 or "7" is 7."""
    moments = (datetime.date, np.datetime64)
    dated = any(isinstance(x, moments) for x in labels)

    def value(x: Any) -> Any:
        if isinstance(x, moments) or (dated and isinstance(x, str)):
            moment = pd.to_datetime(x, errors="coerce")
            return x if pd.isna(moment) else moment
        return x

    def text(x: Any) -> str:
        return label_text(value(x)).removesuffix(".0")

    by_value = {value(x): i for i, x in enumerate(labels)}
    by_text = {text(x): i for i, x in enumerate(labels)}
    return np.array([by_value.get(value(x), by_text.get(text(x), -1)) for x in asked], int)


def labelled_axes(name: str, given: Any, dims: Sequence[str], coords: Mapping[str, Any]) -> list[pd.Index]:
    """The labels that pandas or xarray gives each axis. Raises BadInput if they show another order than `dims`."""
    axes = [given.get_index(x) for x in given.dims] if isinstance(given, xr.DataArray) else getattr(given, "axes", [])
    for own, axis in zip(dims, axes) if len(axes) == len(dims) else ():
        labels = None if isinstance(axis, pd.RangeIndex) else set(axis)
        meant = [dim for dim in dims if dim and (dim == axis.name or labels == set(coords.get(dim) or ()))]
        if meant and own not in meant:
            raise BadInput(f"{name} has its axes in another order. Give them as {listing(map(str, dims))}.")
    return axes


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence the libraries' warnings and logs. A grade reports the same diagnostics itself."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def pooled(tree: xr.DataTree, name: str) -> Array:
    """One variable's draws, with the chains laid end to end."""
    values = tree["posterior"].to_dataset()[name].transpose("chain", "draw", ...).values
    return values.reshape(-1, *values.shape[2:])


def with_predictions(tree: xr.DataTree, model: Any, seed: int | None) -> xr.DataTree:
    """The tree, with new data drawn for each of its draws. Nothing is compiled."""
    free = xr.DataTree.from_dict({"posterior": tree["posterior"].to_dataset()[[rv.name for rv in model.free_RVs]]})
    with quiet():
        drawn = pm.sample_posterior_predictive(
            free, model, random_seed=seed, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
        )
    result = tree.copy()
    result.update({name: drawn[name] for name in ("posterior_predictive", "observed_data") if name in drawn})
    return result
