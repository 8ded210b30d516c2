"""Draws as a table with a column for each scalar: a DataFrame, or CmdStan's CSV files, which ArviZ 1 cannot read."""

import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import BadInput, listing
from answerkey.inference.grade.layout import Layout

# As ArviZ, CmdStanPy and R's posterior name them.
_CHAIN, _DRAW = ("chain", "chain__", ".chain"), ("draw", "iter__", ".iteration", "draw__", ".draw")
_STATISTICS = {"divergent__": "diverging", "diverging": "diverging", "energy__": "energy"}

type Cells = dict[tuple[str, ...], Array]  # one variable's draws, by the words in each column's brackets


def from_csv(paths: Sequence[Path], layout: Layout) -> xr.DataTree:
    """A file for each chain, unless a column says which chain a row is of."""
    tables = [_read_csv(path) for path in paths]
    if len({frozenset(table) for table in tables}) > 1:
        raise BadInput(f"{listing(paths)} have different columns, so they are not the chains of one fit.")
    tables = [x if set(_CHAIN) & set(x) else x.assign(chain=i) for i, x in enumerate(tables, 1)]
    return from_frame(pd.concat(tables, ignore_index=True), layout)


def is_stan_csv(path: Path) -> bool:
    """Stan's files start with comments, or without them with the column lp__."""
    if path.suffix.lower() != ".csv" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4).startswith((b"#", b"lp__"))


def _read_csv(path: Path) -> pd.DataFrame:
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        rows = [line for line in lines if line.strip(", \t") and not line.startswith("#")]
        table = pd.read_csv(io.StringIO("\n".join(rows)), skipinitialspace=True, index_col=False)
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} cannot be read as a CSV file of draws: {str(error).strip()}") from error
    if table.shape[1] == 1 and re.search("[;\t]", rows[0]):
        raise BadInput(f"The columns of {path} must be separated by commas, as CmdStan writes them.")
    if rows[-1].count(",") < table.shape[1] - 1:
        raise BadInput(f"The last row of {path} is cut short. Is the sampler still running?")
    config = dict(re.findall(r"^#\s*(\w+)\s*=\s*(\w+)", "\n".join(x for x in lines if x.startswith("#")), re.M))
    if config.get("method") == "variational":  # the first row is the approximation's mean
        return table[1:]
    if config.get("save_warmup") in ("1", "true") and config.get("algorithm") != "fixed_param":
        return table[-(-int(config.get("num_warmup", 1000)) // int(config.get("thin", 1))) :]
    return table


def from_frame(frame: pd.DataFrame, layout: Layout, *, positional: bool = False) -> xr.DataTree:
    """Columns are named as `w[0]`, `w[left]`, `w[1]` counting from one, or `w.1`."""
    frame = frame.reset_index([x for x in frame.index.names if x in (*_CHAIN, *_DRAW) and x not in frame])
    frame = frame.rename(columns=lambda name: str(name).strip())
    if not frame.columns.is_unique:
        raise BadInput(f"The draws have more than one column named {frame.columns[frame.columns.duplicated()][0]}.")
    chain, draw = (next((name for name in names if name in frame), None) for names in (_CHAIN, _DRAW))
    if draw and frame.duplicated([x for x in (chain, draw) if x]).any():
        raise BadInput(f"Several rows have the same {draw}. Give a row to each draw, and a column named chain.")
    frame = frame.sort_values([x for x in (chain, draw) if x], kind="stable")
    chains, lengths = np.unique(frame[chain].to_numpy() if chain else np.zeros(len(frame), int), return_counts=True)
    if len(set(lengths)) != 1:
        raise BadInput(f"The chains must have the same number of draws; they have {listing(lengths) or 'none'}.")
    variables: dict[str, Cells] = {}
    names, statistics = set(layout.names), {}
    for column in frame.columns.drop([x for x in (*_CHAIN, *_DRAW) if x in frame]):
        values = frame[column].to_numpy().reshape(len(chains), -1)
        if column in _STATISTICS and column not in names:
            statistics[_STATISTICS[column]] = ("chain", "draw"), values
        elif "/" not in column:  # no name in a DataTree, or in a model, has one
            name, words = _parse(column, names)
            variables.setdefault(name, {})[words] = values
    positional = positional or "lp__" in frame  # Stan knows no labels
    posterior = {name: _assemble(name, cells, layout, positional) for name, cells in variables.items()}
    coords = {"chain": chains}
    return xr.DataTree.from_dict(
        {"posterior": xr.Dataset(posterior, coords), "sample_stats": xr.Dataset(statistics, coords)}
    )


def _parse(column: str, names: Collection[str]) -> tuple[str, tuple[str, ...]]:
    if column in names:
        return column, ()
    for bracket in re.finditer(r"\[", column) if column.endswith("]") else ():
        if column[: bracket.start()] in names:
            return column[: bracket.start()], tuple(x.strip() for x in column[bracket.end() : -1].split(","))
    dotted = re.fullmatch(r"(.+?)((?:\.\d+)+)", column)
    return (dotted[1], tuple(dotted[2][1:].split("."))) if dotted and dotted[1] in names else (column, ())


def _assemble(name: str, cells: Cells, layout: Layout, positional: bool) -> xr.DataArray:
    if name in layout.shapes and len(layout.shapes[name]) == 1:  # a label may hold a comma
        cells = {(", ".join(words),) if words else (): values for words, values in cells.items()}
    sides = [list(dict.fromkeys(words)) for words in zip(*cells)]
    if len({len(words) for words in cells}) > 1 or len(cells) != np.prod([len(side) for side in sides]):
        return xr.DataArray(np.nan)  # it has no draws to speak of, which is an error only if it is needed
    coords = {}
    dims = [f"{name}_column_{axis}" for axis in range(len(sides))]
    for dim, side, own in zip(dims, sides, layout.axes.names(name, len(sides))):
        counted = any(set(side) == set(map(str, range(first, first + len(side)))) for first in (0, 1))
        if counted and (positional or set(side) != set(map(str, layout.axes.coords.get(own, ())))):
            side.sort(key=int)
        else:
            coords[dim] = side
    shape = [len(side) for side in sides]
    values = np.stack([cells[tuple(side[i] for side, i in zip(sides, at))] for at in np.ndindex(*shape)], axis=-1)
    return xr.DataArray(values.reshape(*values.shape[:2], *shape), coords, ["chain", "draw", *dims])
