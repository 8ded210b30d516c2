"""DataTrees as the bytes of a netCDF file, whatever their labels."""

import pandas as pd
import xarray as xr


def stored_labels(labels: pd.Index) -> pd.Index:
    """What a file holds in place of these labels.

    Numbers and times without a zone stay. netCDF has no type for the rest, such as dates, periods, bins
    and the tuples of a MultiIndex, so each becomes its text.
    """
    plain = pd.Index(labels.to_flat_index().tolist(), tupleize_cols=False)
    if plain.dtype.kind in "biufM" and not isinstance(plain.dtype, pd.DatetimeTZDtype):
        return plain
    return pd.Index([str(label) for label in plain], dtype=object)


def _storable(group: xr.Dataset) -> xr.Dataset:
    indexes = {dim: group.indexes[dim] for dim in group.dims if dim in group.indexes}
    for dim, labels in indexes.items():
        levels = labels.names if isinstance(labels, pd.MultiIndex) else ()
        group = group.drop_vars([dim, *levels], errors="ignore").assign_coords({dim: stored_labels(labels).to_numpy()})
    return group


def to_bytes(tree: xr.DataTree) -> bytes:
    """Made in memory, because HDF5 crashes the process when a write to a disk fails."""
    groups = {node.path: _storable(node.to_dataset()) for node in tree.subtree}
    return bytes(xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf"))
