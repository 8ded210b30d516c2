"""Draws as a table with a column for each scalar: a DataFrame, or files such as Stan's, which ArviZ 1 cannot read."""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import BadInput, listing
from answerkey.inference.grade.layout import Layout
from answerkey.inference.tables import cells
from answerkey.inference.tables.rows import Row, readings
from answerkey.inference.tables.sheet import read_sheet

# As CmdStanPy, R's posterior and ArviZ name them. The plain words come last, since a quantity may have such a name.
_CHAIN, _DRAW = ("chain__", ".chain", "chain"), ("iter__", ".iteration", "draw__", ".draw", "draw")
_STATISTICS = {"divergent__": "diverging", "diverging": "diverging", "energy__": "energy"}
_STANS = ("lp__", "log_p__", "lp_approx__", "chain__", "iter__", "draw__")  # each of its methods writes one of these

type Elements = dict[tuple[str, ...], Array]  # one variable's draws, by the words in each column's brackets
# CmdStan and CmdStanPy end a name with the chain's number, and CmdStanR adds a random tag that the chains share.
_CHAIN_NUMBER = re.compile(r"(?<=.)[-_]\d{1,3}(?=-[0-9a-f]{6}$|$)")
_TIMESTAMP = re.compile(r"(?<!\d)(\d\d|\d{4})([-_])\d\d\2\d\d$")  # a date or a time of day, whose end is no chain
_COMMENT = re.compile(r"#(?!N/A\b|[A-Z/0]+[!?])")  # and not a spreadsheet's error in the first cell

type Config = dict[str, str]


def from_files(paths: Sequence[Path], layout: Layout) -> xr.DataTree:
    """A file for each chain, unless a column says which chain a row is of."""
    tables, configs = zip(*(_read(path, layout) for path in paths))
    if len({frozenset(table) for table in tables}) > 1:
        raise BadInput(f"{listing(paths)} have different columns, so they are not the chains of one fit.")
    if len(set(map(_run_of, configs))) > 1:
        raise BadInput(f"{listing(paths)} are of different models or methods, so they are not the chains of one fit.")
    chains = [x if set(_CHAIN) & set(x) else x.assign(chain=i) for i, x in enumerate(tables, 1)]
    return from_frame(pd.concat(chains, ignore_index=True), layout)


def _read(path: Path, layout: Layout) -> tuple[pd.DataFrame, Config]:
    names = set(layout.names)

    def find_header(rows: Sequence[Row]) -> int | None:
        """The first row with the most of the model's names, since a title may have one too."""
        starts = tuple(names)
        candidates = ([cell for cell in map(str.strip, row) if cell.startswith(starts)] for row in rows)
        counts = [sum(_parse(cell, names)[0] in names for cell in row) for row in candidates]
        return int(np.argmax(counts)) if any(counts) else None

    lacks = f"lacks {listing(layout.shapes)}. Names must match the model's."
    sheet = read_sheet(path, find_header, lambda _: lacks, comment=_COMMENT)
    if sheet.cut_short:
        raise BadInput(f"The last row of {path} is cut short. Is the sampler still running?")
    parsed = [_parse(header, names) for header in sheet.header]
    labels = [str(label) for labels in layout.axes.coords.values() for label in labels]
    sheet.require_legible([word for name, words in parsed for word in (name, *words)], [*names, *labels])
    columns = {}
    for i, (name, _) in enumerate(parsed):
        try:
            columns[i] = cells.draws(sheet, i)
        except BadInput:
            if name in layout.shapes or name in _STATISTICS:
                raise
            columns[i] = np.array(sheet.column(i), object)  # such as notes, or the chains' names
    table = pd.DataFrame(columns).set_axis(sheet.header, axis=1).drop(columns="", errors="ignore")
    config = _config_in(sheet.source.comments)
    return _draws_in(_with_unique_columns(table), config, path), config


def _with_unique_columns(frame: pd.DataFrame) -> pd.DataFrame:
    if not frame.columns.is_unique:
        raise BadInput(f"The draws have more than one column named {frame.columns[frame.columns.duplicated()][0]}.")
    return frame


def _index(frame: pd.DataFrame, names: Sequence[str]) -> str | None:
    """The column that numbers the chains, or the draws. One that holds fractions is a quantity."""
    present = (frame[name] for name in names if name in frame)
    return next((str(x.name) for x in present if x.dtype.kind != "f" or not (x % 1).any()), None)


def _in_order(frame: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    """Sorted by chain and then by draw, with the chains' labels."""
    chain, draw = _index(frame, _CHAIN), _index(frame, _DRAW)
    keys = [x for x in (chain, draw) if x]
    if draw and frame.duplicated(keys).any():
        raise BadInput(
            f"Several rows have the same {draw}. Give a row to each draw, and a column named chain; or if {draw} is a "
            "quantity, rename it."
        )
    chains, lengths = np.unique(frame[chain].to_numpy() if chain else np.zeros(len(frame), int), return_counts=True)
    if len(set(lengths)) != 1:
        raise BadInput(f"The chains must have the same number of draws; they have {listing(lengths) or 'none'}.")
    return frame.sort_values(keys, kind="stable"), chains.astype(int) if chains.dtype.kind == "f" else chains


def from_frame(frame: pd.DataFrame, layout: Layout, *, positional: bool = False) -> xr.DataTree:
    """Columns are named as `w[0]`, `w[left]`, `w[1]` counting from one, or `w.1`."""
    frame = frame.reset_index([x for x in frame.index.names if x in (*_CHAIN, *_DRAW) and x not in frame])
    frame = _with_unique_columns(frame.rename(columns=lambda name: str(name).strip()))
    frame, chains = _in_order(frame)
    variables: dict[str, Elements] = {}
    names, statistics = set(layout.names), {}
    for column in frame.columns.drop([x for x in (*_CHAIN, *_DRAW) if x in frame]):
        values = frame[column].to_numpy().reshape(len(chains), -1)
        name, words = _parse(column, names)
        if column in _STATISTICS and column not in names:
            statistics[_STATISTICS[column]] = ("chain", "draw"), values
        elif "/" not in name:  # no name in a DataTree, or in a model, has one
            variables.setdefault(name, {})[words] = values
            positional |= bool(words) and not column.endswith("]")  # as in w.1
    positional |= any(x in frame for x in _STANS)  # Stan knows no labels
    from_r = any(x in frame for x in (".chain", ".iteration", ".draw"))
    posterior = {name: _assemble(name, columns, layout, positional, from_r) for name, columns in variables.items()}
    groups: dict[str, dict[str, Any]] = {"posterior": posterior, "sample_stats": statistics}
    return xr.DataTree.from_dict({name: xr.Dataset(group, {"chain": chains}) for name, group in groups.items()})


def _parse(column: str, names: Collection[str]) -> tuple[str, tuple[str, ...]]:
    if column in names:
        return column, ()
    for bracket in re.finditer(r"\[", column) if column.endswith("]") else ():
        if column[: bracket.start()] in names:
            return column[: bracket.start()], tuple(x.strip() for x in column[bracket.end() : -1].split(","))
    dotted = re.fullmatch(r"(.+?)((?:\.\d+)+)", column)
    return (dotted[1], tuple(dotted[2][1:].split("."))) if dotted and dotted[1] in names else (column, ())


def _assemble(name: str, columns: Elements, layout: Layout, positional: bool, from_r: bool) -> xr.DataArray:
    if name in layout.shapes and len(layout.shapes[name]) == 1:  # a label may hold a comma
        columns = {(", ".join(words),) if words else (): values for words, values in columns.items()}
    sides = [list(dict.fromkeys(words)) for words in zip(*columns)]
    if len({len(words) for words in columns}) > 1 or len(columns) != np.prod([len(side) for side in sides]):
        return xr.DataArray(np.nan)  # it has no draws to speak of, which is an error only if it is needed
    coords = {}
    dims = [f"{name}_column_{axis}" for axis in range(len(sides))]
    for dim, side, own in zip(dims, sides, layout.axes.names(name, len(sides))):
        counted = any(set(side) == set(map(str, range(first, first + len(side)))) for first in (0, 1))
        known = list(map(str, layout.axes.coords.get(own, ())))
        if counted and (positional or set(side) != set(known)):
            side.sort(key=int)
        elif counted and from_r and side != known:
            raise BadInput(
                f"The model labels {own} as {listing(known)}, so {name}[{side[0]}] could be a label or a position. "
                f"Name the columns {name}.1, {name}.2 and so on for positions, or put them in the labels' order."
            )
        else:
            coords[dim] = side
    shape = [len(side) for side in sides]
    values = np.stack([columns[tuple(side[i] for side, i in zip(sides, at))] for at in np.ndindex(*shape)], axis=-1)
    return xr.DataArray(values.reshape(*values.shape[:2], *shape), coords, ["chain", "draw", *dims])


def _config_in(comments: Iterable[str]) -> Config:
    """The settings: `# thin = 1` from CmdStan, and `# thin=1` from RStan. A file that is not Stan's has none."""
    return dict(re.findall(r"^#\s*(\w+)\s*=\s*(\w+)", "\n".join(comments), re.M))


def _run_of(config: Config) -> tuple[str, str]:
    """What all the chains of one fit have in common."""
    return config.get("model", ""), config.get("method", "")


def _draws_in(table: pd.DataFrame, config: Config, path: Path) -> pd.DataFrame:
    """The rows that are draws."""
    if config.get("method") == "optimize":
        raise BadInput(f"{path} holds the result of Stan's optimiser, which is a point and not draws.")
    if (skipped := _rows_before_draws(config)) >= len(table):
        when = " after its warm-up" if skipped > 1 else ""
        raise BadInput(f"{path} holds no draws{when}. Is the sampler still running?")
    if config and any(column.endswith("__") for column in table):  # Stan writes no index, so these are quantities
        table = table.drop(columns=["chain", "draw"], errors="ignore")
    return table[skipped:]


def _rows_before_draws(config: Config) -> int:
    if config.get("method") == "variational":  # the first row is the approximation's mean
        return 1
    sampler = config.get("algorithm", config.get("sampler_t", "")).lower()
    if config.get("save_warmup", "").lower() not in ("1", "true") or sampler == "fixed_param":
        return 0
    warmup, thin = config.get("num_warmup", config.get("warmup", "1000")), config.get("thin", "1")
    if not (warmup.isdecimal() and thin.isdecimal() and int(thin)):
        raise BadInput(f"The comments give a warm-up of {warmup} and a thinning of {thin}, which are not counts.")
    return -(-int(warmup) // int(thin))


def _run_in(path: Path) -> tuple[str, str] | None:
    """None unless the file is Stan's, which starts with comments, or without them with the column lp__."""
    if path.suffix.lower() == ".csv":
        with contextlib.suppress(OSError, UnicodeError):  # which is named when the draws are read
            text = readings(path, _COMMENT)[0]
            if text.comments or "".join(next(text.rows, [])).startswith("lp__"):
                return _run_of(_config_in(text.comments))
    return None


def fits_in(files: Sequence[Path], taken: Collection[str]) -> dict[str, list[Path]]:
    """The files of each fit, under a name that is not `taken`.

    Stan's files are the chains of one fit if their names differ only in a chain's number, as `fit_1.csv` and
    `fit_2.csv` do, and their comments name one model and one method.
    """
    groups: dict[Path, list[Path]] = {}
    runs = {file: _run_in(file) for file in files}
    for file, run in runs.items():
        stem = file.stem if run is None or _TIMESTAMP.search(file.stem) else _CHAIN_NUMBER.sub("", file.stem)
        groups.setdefault(file.with_name(stem + file.suffix), []).append(file)
    for shared, own in list(groups.items()):
        if len({runs[file] for file in own}) > 1:
            del groups[shared]
            groups |= {file: [file] for file in own}
    stems = [x.stem for x in groups]
    return {x.stem if stems.count(x.stem) == 1 and x.stem not in taken else str(x): own for x, own in groups.items()}
