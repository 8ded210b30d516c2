"""Bring anyone's draws into one array of (chain, draw, scalar), in the model's order."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.common.errors import BadInput, listing
from answerkey.inference.common.trees import Axes


def as_tree(draws: Any, shapes: Mapping[str, Shape], axes: Axes) -> xr.DataTree:
    """Accepts a DataTree, a Dataset, the path of a netCDF file, or a dict of arrays."""
    if isinstance(draws, str | os.PathLike):
        draws = read_netcdf(Path(draws))
    if isinstance(draws, xr.DataTree) and "posterior" not in draws and draws.data_vars:
        draws = draws.to_dataset()
    if isinstance(draws, xr.Dataset):
        return xr.DataTree.from_dict({"posterior": draws})
    if isinstance(draws, xr.DataTree):
        if "posterior" not in draws:
            raise BadInput(f"The draws have no posterior group; they have {listing(draws.children) or 'no groups'}.")
        return draws
    if not isinstance(draws, Mapping):
        raise BadInput(f"Expected a DataTree, a netCDF file or a dict of arrays; got {type(draws).__name__}.")
    _require_all(shapes, draws)
    arrays = {}
    for name, shape in shapes.items():
        try:
            array = np.asarray(draws[name], float)
        except (TypeError, ValueError) as error:
            raise BadInput(f"The draws of {name} are not an array of numbers.") from error
        leading = array.ndim - len(shape)
        if leading not in (1, 2) or array.shape[leading:] != shape:
            wanted = ", ".join(["draw", *map(str, shape)])
            raise BadInput(f"The draws of {name} have shape {array.shape}; expected (chain, {wanted}) or ({wanted}).")
        arrays[name] = array if leading == 2 else array[None]
    counts = {name: array.shape[:2] for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise BadInput(f"The variables have different numbers of chains and draws: {counts}.")
    chains, length = next(iter(counts.values()))
    return xr.DataTree.from_dict(
        {"posterior": axes.dataset(arrays, {"chain": np.arange(chains), "draw": np.arange(length)})}
    )


def read_netcdf(path: Path) -> xr.DataTree:
    if not path.is_file():
        raise BadInput(f"There is no file {path}.")
    try:
        return xr.load_datatree(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError) as error:
        raise BadInput(f"{path} cannot be read as a netCDF file of draws, such as to_netcdf writes.") from error


def _require_all(shapes: Mapping[str, Shape], found: Mapping[Any, Any]) -> None:
    missing = [name for name in shapes if name not in found]
    if missing:
        raise BadInput(
            f"The draws lack {listing(missing)}; they hold {listing(found) or 'nothing'}. Names must match the model's."
        )


def flatten(tree: xr.DataTree, shapes: Mapping[str, Shape], axes: Axes) -> Array:
    posterior = tree["posterior"].to_dataset()
    _require_all(shapes, posterior.data_vars)
    parts = []
    for name, shape in shapes.items():
        array = posterior[name]
        if "draw" not in array.dims or not array.sizes["draw"]:
            raise BadInput(f"{name} has no draws: its dimensions are {dict(array.sizes)}, and one must be named draw.")
        array = array if "chain" in array.dims else array.expand_dims("chain")
        wanted, own = axes.names(name, len(shape)), [dim for dim in array.dims if dim not in ("chain", "draw")]
        unnamed = iter(dim for dim in own if dim not in wanted)  # these match by position
        order = [dim if dim in own else next(unnamed, None) for dim in wanted] if len(own) == len(wanted) else own
        array = array.transpose("chain", "draw", *order)
        if array.shape[2:] != shape:
            raise BadInput(
                f"Each draw of {name} has shape {array.shape[2:]}, but the model's {name} has shape {shape}."
            )
        for dim in set(wanted) & array.indexes.keys() & axes.coords.keys():
            theirs, ours = array.indexes[dim], list(axes.coords[dim])
            if theirs.is_unique and set(theirs) == set(ours):
                array = array.sel({dim: ours})
            elif (
                theirs.dtype.kind not in "iu"
                and list(map(str, theirs)) != list(map(str, ours))
                and isinstance(ours[0], str)
            ):
                raise BadInput(
                    f"The draws of {name} label {dim} as {listing(theirs)}, but the model has {listing(ours)}."
                )
        if array.dtype.kind not in "fiub":
            raise BadInput(f"The draws of {name} are not numbers.")
        parts.append(array.values.reshape(*array.shape[:2], -1))
    return np.concatenate(parts, axis=2, dtype=float)
