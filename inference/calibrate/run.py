"""Simulation-based calibration (Talts et al. 2018), with the likelihood as a test quantity (Modrák et al. 2023)."""

import hashlib
import inspect
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import loky
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from answerkey.inference.calibrate import simulate
from answerkey.inference.calibrate.pool import Store, run_all
from answerkey.inference.common.arrays import labels
from answerkey.inference.common.cluster import pickled
from answerkey.inference.common.errors import BadInput, CannotFit
from answerkey.inference.common.notebook import Shown
from answerkey.inference.common.progress import shown
from answerkey.inference.common.trees import quiet
from answerkey.inference.fit.methods import require_method, require_seed
from answerkey.inference.graph.model import on_all_data

LEVEL = 0.01  # over all quantities
ENOUGH = 100  # replicates, below which passing shows too little
MOST = 100_000
_MOST_FAILED = 0.02  # of the replicates; leaving more out could bend the ranks enough to matter
_KOLMOGOROV = 1.95  # its critical value at a level of 0.001
_OFF_CENTRE, _OFF_COVERAGE = 0.08, 0.04  # gaps in the mean rank and in coverage that are large enough to name a fault


@dataclass(frozen=True)
class Calibration(Shown):
    name: str
    method: str
    seed: int
    verdict: str
    reasons: list[str]
    table: pd.DataFrame = field(repr=False)  # a row for each quantity
    ranks: pd.DataFrame = field(repr=False)  # a row for each replicate that was fitted, scaled to (0, 1)
    failures: int
    resumed: int
    seconds: float


def calibrate(
    model: Any,
    method: str | Callable[[Any, int], Any] = "mcmc",
    replicates: int = 200,
    seed: int = 1,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    folder: str | os.PathLike[str] | None = None,
    name: str = "model",
    progress: Callable[[str], None] | None = None,
) -> Calibration:
    """Fit data sets simulated from the prior, and test whether each truth ranks uniformly among its fit's draws.

    `method` is a name, or a function from a model and a seed to draws in any form that `grade` takes.
    Finished replicates are kept in `folder`, if there is one, and a later call resumes from them.
    """
    start = time.perf_counter()
    if not callable(method):
        require_method(method)
    require_seed(seed)
    if not 1 <= replicates <= MOST or (workers is not None and workers < 1):
        raise BadInput(
            f"Calibration takes 1 to {MOST:,} replicates and at least one worker; "
            f"got {replicates} and {workers or 'all cores'}."
        )
    with quiet():
        model = on_all_data(model)
        slotted = simulate.with_slots(model)
        sent = pickled(method) if callable(method) else method
        drawn = list(simulate.replicates(slotted, _identity(method, sent), replicates, seed))
    store = Store(None if folder is None else Path(folder) / "replicates")
    job = pickled(model if callable(method) else slotted)
    with shown(progress, "calibrating") as say:
        results, resumed = run_all(job, sent, drawn, store, scheduler, workers or loky.cpu_count(), say)
    failures = [result["failure"] for result in results if "failure" in result]
    if len(failures) == replicates:
        raise CannotFit(f"No replicate could be fitted: {failures[0]}")
    names = [label for rv in model.free_RVs for label in labels(rv.name, drawn[0].values[rv.name].shape)]
    ranks = pd.DataFrame(
        [result["ranks"] for result in results if "ranks" in result], columns=[*names, "log likelihood"]
    )
    verdict, reasons, table = judge(ranks, failures)
    if redrawn := sum(x.redrawn for x in drawn):
        reasons.append(
            f"{redrawn:,} draws from the prior were too extreme to simulate data from, and were drawn again."
        )
    label = getattr(method, "__name__", type(method).__name__) if callable(method) else method
    return Calibration(
        name, label, seed, verdict, reasons, table, ranks, len(failures), resumed, time.perf_counter() - start
    )


def _identity(method: Any, sent: str | bytes) -> str:
    """An edited function must not resume from what it gave before. One that is sent by name shows it by its file."""
    if isinstance(sent, str):
        return sent
    file = Path(getattr(inspect.getmodule(method), "__file__", None) or "")
    return hashlib.sha256(sent + (file.read_bytes() if file.is_file() else b"")).hexdigest()


def judge(ranks: pd.DataFrame, failures: list[str]) -> tuple[str, list[str], pd.DataFrame]:
    with quiet():
        chances = [float(array_stats.uniformity_test(ranks[name].to_numpy(), method="pot_c")[0]) for name in ranks]
    table = pd.DataFrame(
        {"p_value": chances, "mean_rank": ranks.mean(), "coverage_90": ((ranks - 0.5).abs() < 0.45).mean()}
    )
    table["differs"] = table["p_value"] < LEVEL / len(table)
    table = table.sort_values("p_value", kind="stable")
    notes = (
        [f"{len(failures)} replicates could not be fitted and are left out, which can bend the ranks: {failures[0]}"]
        if failures
        else []
    )
    too_many = len(failures) > _MOST_FAILED * len(ranks)
    if table["differs"].any() and not too_many:
        faults = table[table["differs"]]
        more = [f"Likewise {len(faults) - 3:,} other quantities."] if len(faults) > 3 else []
        return "differs", [*(_fault(str(name), row) for name, row in faults[:3].iterrows()), *more, *notes], table
    if len(ranks) < ENOUGH or too_many:
        return (
            "inconclusive",
            [f"A verdict takes {ENOUGH} fitted replicates and few failures; there are {len(ranks)}.", *notes],
            table,
        )
    unseen = _KOLMOGOROV / np.sqrt(len(ranks))
    reason = (
        f"Over {len(ranks)} simulated data sets, the truths rank uniformly among the draws. An interval's coverage "
        f"could still be off by about {unseen:.0%}, and this is an average over the prior, not a grade on your "
        "own data."
    )
    return "agrees", [reason, *notes], table


def _fault(name: str, row: Any) -> str:
    if abs(row["mean_rank"] - 0.5) > max(_OFF_CENTRE, abs(row["coverage_90"] - 0.9) / 2):
        fault = f"lie too {'low' if row['mean_rank'] > 0.5 else 'high'}"
    elif abs(row["coverage_90"] - 0.9) < _OFF_COVERAGE:
        fault = "have the wrong shape"
    else:
        fault = "are too narrow" if row["coverage_90"] < 0.9 else "are too wide"
    return (
        f"The draws of {name} {fault}: 90% intervals held the truth {row['coverage_90']:.0%} of the time, and its "
        f"mean rank was {row['mean_rank']:.2f}."
    )
