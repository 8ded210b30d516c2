"""What the names of Stan's CSV files, and the comments in them, say of the draws. ArviZ 1 cannot read them."""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from answerkey.inference.common.errors import BadInput
from answerkey.inference.tables.rows import readings

# CmdStan and CmdStanPy end a name with the chain's number, and CmdStanR adds a random tag that the chains share.
_CHAIN_NUMBER = re.compile(r"(?<=.)[-_]\d{1,3}(?=-[0-9a-f]{6}$|$)")
_TIMESTAMP = re.compile(r"(?<!\d)(\d\d|\d{4})([-_])\d\d\2\d\d$")  # a date or a time of day, whose end is no chain
COMMENT = re.compile(r"#(?!N/A\b|[A-Z/0]+[!?])")  # and not a spreadsheet's error in the first cell

type Config = dict[str, str]


def config_in(comments: Iterable[str]) -> Config:
    """The settings: `# thin = 1` from CmdStan, and `# thin=1` from RStan. A file that is not Stan's has none."""
    return dict(re.findall(r"^#\s*(\w+)\s*=\s*(\w+)", "\n".join(comments), re.M))


def run_of(config: Config) -> tuple[str, str]:
    """What all the chains of one fit have in common."""
    return config.get("model", ""), config.get("method", "")


def draws_in(table: pd.DataFrame, config: Config, path: Path) -> pd.DataFrame:
    """The rows that are draws."""
    if config.get("method") == "optimize":
        raise BadInput(f"{path} holds the result of Stan's optimiser, which is a point and not draws.")
    if (skipped := _rows_before_draws(config)) >= len(table):
        raise BadInput(f"{path} holds no draws{' after its warm-up' * (skipped > 1)}. Is the sampler still running?")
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
            text = readings(path, COMMENT)[0]
            if text.comments or "".join(next(text.rows, [])).startswith("lp__"):
                return run_of(config_in(text.comments))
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
