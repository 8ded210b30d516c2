"""Take draws in the forms that people have them, and make a DataTree of them.

A test of draws must know their autocorrelation, and that is hidden if neighbours in the array belong to different
walkers of an ensemble sampler such as emcee. The draws themselves show their order: each is most like the one that
came before it in its own walker.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import fft

from answerkey.inference.common import netcdf
from answerkey.inference.common.arrays import Array, labels
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.fit.options import CHAINS, DRAWS
from answerkey.inference.grade import frames
from answerkey.inference.grade.layout import Layout
from answerkey.inference.tables.rows import WORKBOOKS

_CONVERTERS = {"CmdStanMCMC": "from_cmdstanpy", "InferenceData": "convert_to_datatree"}  # ArviZ's, by class
_SIGNIFICANT = 6  # standard errors of an autocorrelation; independent draws pass it at one lag in a billion
_FEWEST_STEPS = 8  # of a walker, for it to count as a chain
_MOST_SCALARS = 20  # that are looked at; all share one order


def as_tree(draws: Any, layout: Layout, var_names: Sequence[str] | None = None) -> xr.DataTree:
    """`var_names` also names the columns of a bare array."""
    if isinstance(draws, str | os.PathLike):
        draws = [draws]
    if type(draws).__name__ in _CONVERTERS:
        draws = getattr(az, _CONVERTERS[type(draws).__name__])(draws)
    match draws:
        case [*files] if files and all(isinstance(x, str | os.PathLike) for x in files):
            return _from_files([Path(x) for x in files], layout)
        case [np.ndarray() as array, names] if np.ndim(names) == 1 and all(isinstance(x, str) for x in names):
            return _from_walkers(array, list(names), layout)
        case np.ndarray() if var_names:
            return _from_walkers(draws, var_names, layout)
        case pm.variational.Approximation():
            return from_approximation(draws)
        case pd.DataFrame():
            return frames.from_frame(draws, layout)
        case xr.DataTree() if "posterior" in draws.children:
            return draws
        case xr.DataTree() if not draws.data_vars:
            raise BadInput(f"The draws have no posterior group; they have {listing(draws.children) or 'no groups'}.")
        case xr.DataTree():
            return as_tree(draws.to_dataset(), layout)
        case xr.DataArray() if draws.name:
            return as_tree(draws.to_dataset(promote_attrs=True), layout)
        case xr.Dataset():
            return xr.DataTree.from_dict({"posterior": _unstacked(draws)})
        case Mapping():
            return _from_arrays(draws, layout)
    raise BadInput(
        "Expected a DataTree, a DataFrame, a dict of arrays, a netCDF file, a zarr store, Stan's CSV files, or "
        f"emcee's array and its names as (array, names); got {type(draws).__name__}."
    )


def from_approximation(approximation: Any) -> xr.DataTree:
    """Draws from what `pm.fit` returns."""
    with quiet():
        tree: xr.DataTree = approximation.sample(CHAINS * DRAWS, random_seed=0)
    tree["posterior"].attrs.update(independent=1, approximate=1)
    return tree


def _from_files(paths: Sequence[Path], layout: Layout) -> xr.DataTree:
    for path in paths:
        if not os.path.exists(path):
            raise BadInput(f"There is no file {path}.")
    if all(path.suffix.lower() in (".csv", ".tsv", *WORKBOOKS) for path in paths):
        return frames.from_files(paths, layout)
    if len(paths) > 1:
        raise BadInput(f"Only CSV files can be the chains of one fit; got {listing(paths)}.")
    return as_tree(_from_zarr(paths[0]) if paths[0].is_dir() else _from_netcdf(paths[0]), layout)


def _from_zarr(path: Path) -> xr.DataTree:
    try:
        return xr.load_datatree(path, engine="zarr", consolidated=False)
    except (OSError, ValueError, KeyError, RuntimeError) as error:  # the last is a codec's, on damaged bytes
        raise BadInput(f"{path} is a folder, but no zarr store of draws, such as to_zarr writes.") from error


def _from_netcdf(path: Path) -> xr.DataTree | xr.Dataset:
    try:
        with path.open("rb") as file:
            classic = file.read(3) == b"CDF"  # netCDF-3, which has no groups and is not HDF5
        return xr.load_dataset(path, engine="scipy", mmap=False) if classic else netcdf.read(path).tree
    except (OSError, ValueError, TypeError, LookupError) as error:  # SciPy's parser raises any of these
        raise BadInput(
            f"{path} cannot be read as a netCDF file of draws, such as to_netcdf writes. It may be damaged."
        ) from error


def _unstacked(data: xr.Dataset) -> xr.Dataset:
    """az.extract's samples, back in their order. A random subset of them leaves uneven chains, which become one."""
    if "sample" not in data.dims or "draw" in data.dims:
        return data
    if isinstance(data.indexes.get("sample"), pd.MultiIndex):
        data = data.reset_index("sample")
    if {"chain", "draw"} <= data.coords.keys():
        data = data.sortby(["chain", "draw"])
        places = pd.MultiIndex.from_arrays([data["chain"].values, data["draw"].values])
        if places.is_unique and len(places) == np.prod(places.levshape):
            return data.set_index(sample=["chain", "draw"]).unstack("sample")
    return data.drop_vars(["sample", "chain", "draw"], errors="ignore").rename_dims(sample="draw")


def _from_walkers(array: Array, names: Sequence[str], layout: Layout) -> xr.DataTree:
    """emcee's (step, walker, parameter), or flattened. A name stands for one column, or for a whole variable's."""
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[1] > len(array) and transposed(array)):
        raise BadInput(
            f"An array of shape {array.shape} does not look like emcee's (step, walker, parameter). "
            "Give a dict of arrays instead, each shaped (chain, draw, ...)."
        )
    whole = [layout.shapes.get(name, ()) for name in names]
    columns = [label for name, shape in zip(names, whole) for label in labels(name, shape)]
    if len(columns) != array.shape[-1]:
        raise BadInput(f"The array has {array.shape[-1]} parameters, but {listing(names)} make {len(columns)}.")
    frame = pd.DataFrame(array.reshape(-1, len(columns)), columns=columns)
    frame["chain"] = np.arange(len(frame)) % (array.shape[1] if array.ndim == 3 else 1)
    return frames.from_frame(frame, layout, positional=True)


def _from_arrays(draws: Mapping[Any, Any], layout: Layout) -> xr.DataTree:
    arrays = {name: _chains(name, draws[name], layout) for name in layout.shapes if name in draws}
    counts = {name: array.shape[:2] for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise BadInput(f"The variables have different numbers of chains and draws: {counts}.")
    for name in (name for name in layout.deterministics if name in draws):
        try:
            array = _chains(name, draws[name], layout)
        except (BadInput, Unreadable):  # ragged, say, which must not stop the rest
            continue
        if all(array.shape[:2] == other.shape[:2] for other in arrays.values()):
            arrays[name] = array
    chains, length = next((array.shape[:2] for array in arrays.values()), (0, 0))
    data = layout.axes.dataset(arrays, {"chain": np.arange(chains), "draw": np.arange(length)})
    # What could not be used keeps its name, so that a message can speak of it.
    others = {x: np.nan for x in map(str, draws) if x not in data.variables and "/" not in x}
    return xr.DataTree.from_dict({"posterior": data.assign(others)})


def _chains(name: str, values: Any, layout: Layout) -> Array:
    shape = layout.shape(name)
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise BadInput(f"The draws of {name} are not an array of numbers.") from error
    leading = array.ndim - len(shape)
    if leading not in (1, 2) or array.shape[leading:] != shape:
        wanted = ", ".join(["draw", *map(str, shape)])
        raise BadInput(f"The draws of {name} have shape {array.shape}; expected (chain, {wanted}) or ({wanted}).")
    return array if leading == 2 else array[None]


def _signs(values: Array) -> Array:
    """±1 for above or below each scalar's median, which no heavy tail upsets. The last axis runs over the scalars.

    A scalar that mostly takes one value is left out, since its few other values would be alike by chance.
    """
    values = values[..., :: 1 + values.shape[-1] // _MOST_SCALARS]
    draws = tuple(range(values.ndim - 1))
    signs = np.where(values > np.median(values, axis=draws), 1.0, -1.0)
    signs -= (mean := signs.mean(axis=draws))
    return np.asarray(signs[..., np.abs(mean) < 0.5])


def transposed(array: Array) -> bool:
    """Whether this is (chain, draw, scalar), and not emcee's (step, walker, scalar)."""
    if len(array) < _FEWEST_STEPS:
        return True
    if not (signs := _signs(array)).size:
        return False
    first, second = np.abs([(signs[1:] * signs[:-1]).mean(), (signs[:, 1:] * signs[:, :-1]).mean()])
    return bool(second > max(first, _SIGNIFICANT / np.sqrt(signs[..., 0].size)))


def interleaved(chain: Array) -> int:
    """How many walkers take turns in these draws, shaped (draw, scalar), as in emcee's `get_chain(flat=True)`.

    With W walkers the autocorrelation is near zero up to lag W, and peaks there. A true chain's is largest at lag 1.
    """
    count = len(chain)
    if count < 2 * _FEWEST_STEPS or not (signs := _signs(chain)).size:
        return 1
    power = (np.abs(fft.rfft(signs, 2 * count, axis=0)) ** 2).mean(axis=1)
    correlations = fft.irfft(power)[1 : count // _FEWEST_STEPS + 1] / count
    peak = int(correlations.argmax())
    clear = correlations[peak] > max(2 * np.abs(correlations[:peak]).max(initial=0), _SIGNIFICANT / np.sqrt(count))
    return peak + 1 if clear else 1


def as_chains(tree: xr.DataTree, walkers: int) -> xr.DataTree:
    """One interleaved chain as a chain for each walker. An incomplete first step is left out."""
    count = tree["posterior"].sizes["draw"]
    places = xr.DataArray(np.arange(count % walkers, count).reshape(-1, walkers).T, dims=("chain", "draw"))

    def parted(group: xr.Dataset) -> xr.Dataset:
        if group.sizes.get("draw") != count:
            return group
        plain = group.drop_vars(["chain", "draw"], errors="ignore").isel(chain=0, missing_dims="ignore")
        return plain.isel(draw=places)

    return xr.DataTree.from_dict({node.path: parted(node.to_dataset()) for node in tree.subtree})
