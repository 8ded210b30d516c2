"""DataTrees as netCDF files, whatever their labels, and a safe way to read such files.

On damaged bytes HDF5 can crash, or loop for ever in C, where no signal handler runs. So our files end with a checksum,
which HDF5 ignores, and any file without one is parsed in another process.
"""

import hashlib
import io
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xarray as xr

_MARK = b"answerkey sha256 "
_TRAILER = len(_MARK) + hashlib.sha256().digest_size
# Allowed for parsing: some fifty times what a sound file takes.
PATIENCE = 10.0  # seconds
_BYTES_A_SECOND = 1e6
# faulthandler's timer needs no interpreter, so it ends a loop in C, even if the parent has gone.
_PARSER = """
import faulthandler, pickle, sys
path, seconds, sys.path[:] = pickle.load(sys.stdin.buffer)
import h5netcdf, h5py, xarray
faulthandler.dump_traceback_later(seconds, exit=True)
tree = xarray.load_datatree(path, engine="h5netcdf")
faulthandler.cancel_dump_traceback_later()
pickle.dump(tree, sys.stdout.buffer)
"""


@dataclass(frozen=True)
class Read:
    tree: xr.DataTree
    verified: bool  # by its checksum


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
    content = bytes(xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf"))
    return content + _MARK + hashlib.sha256(content).digest()


def read(path: Path) -> Read:
    """Raises OSError if the file cannot be opened, and ValueError if it is damaged or is not netCDF."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(size - _TRAILER, 0))
        trailer = file.read()
    if not trailer.startswith(_MARK):
        return Read(_parse_in_subprocess(path, PATIENCE + size / _BYTES_A_SECOND), verified=False)
    content = path.read_bytes()[:-_TRAILER]
    if trailer != _MARK + hashlib.sha256(content).digest():
        raise ValueError("The file does not match its checksum.")
    return Read(xr.load_datatree(io.BytesIO(content), engine="h5netcdf"), verified=True)


def _parse_in_subprocess(path: Path, seconds: float) -> xr.DataTree:
    job = pickle.dumps((str(path), seconds, sys.path))
    done = subprocess.run([sys.executable, "-P", "-c", _PARSER], input=job, capture_output=True, check=False)
    if done.returncode:
        raise ValueError(f"HDF5 failed, or did not finish in {seconds:.0f} s:\n{done.stderr.decode(errors='replace')}")
    tree: xr.DataTree = pickle.loads(done.stdout)  # written by the lines above, and not taken from the file
    return tree
