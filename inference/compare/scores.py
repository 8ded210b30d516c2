"""The predictive columns of `compare`'s table: cross-validation, and a regression's information criteria."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import loky
import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.errors import BadInput, OutOfTime
from answerkey.inference.compare import least_squares
from answerkey.inference.compare.held_out import MOST_UNITS, HeldOut
from answerkey.inference.compare.loo import spread_of_sum
from answerkey.inference.compare.psis import Psis
from answerkey.inference.compare.refits import LATE, Refitting
from answerkey.inference.compare.routes import Regression, densities
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.solve.reference import Need

_COLUMNS = [
    "loo", "loo_se", "loo_error", "loo_diff", "loo_diff_se", "s_fold", "aic", "bic", "loo_rms", "s_fold_rms",
    "psis_loo", "psis_error", "psis_k_hat", "psis_verdict",
]  # fmt: skip


@dataclass
class _Scores:
    """Of one model."""

    elpd: Array  # of each unit
    columns: dict[str, Any] = field(default_factory=dict)
    note: str = ""  # why some are missing


def table(
    models: Sequence[tuple[HeldOut, Distribution]], folds: int, budget: Budget, seed: int, loo: bool
) -> tuple[pd.DataFrame, list[str]]:
    """A row for each model, and why it lacks what it does. Without `loo`, only regressions are scored, exactly."""
    found = []
    for i, (data, solution) in enumerate(models):
        found.append(own := _Scores(np.full(len(data.index), np.nan), {"loo": np.nan} if loo else {}, LATE))
        with suppress(OutOfTime), (share := budget.share(1 / (len(models) - i))).enforced("scoring"), numerics():
            own.note = _score(own, data, solution, folds, share, seed, loo)
    if loo:
        best = max(found, key=lambda x: np.nan_to_num(x.elpd.sum(), nan=-np.inf))
        for own in found:
            gaps = own.elpd - best.elpd
            own.columns |= {
                "loo_se": spread_of_sum(own.elpd),
                "loo_diff": gaps.sum(),
                "loo_diff_se": spread_of_sum(gaps),
            }
    return pd.DataFrame([x.columns for x in found]).filter(_COLUMNS), [x.note for x in found]


def require_same_units(models: Sequence[HeldOut]) -> None:
    """Differences are paired, so the units must be the same, in the same order."""
    first = models[0]
    for data in models[1:]:
        names = [[x.name for x in own.factors] for own in (first, data)]
        if not np.array_equal(data.units, first.units) or (names[0] != names[1] and {*names[0]} == {*names[1]}):
            raise BadInput(
                "The models must have their data in the same order, and in the same rows and groups, so that their "
                "leave-one-out scores can be paired."
            )


def _score(
    own: _Scores, data: HeldOut, solution: Distribution, folds: int, budget: Budget, seed: int, loo: bool
) -> str:
    """Fills in the columns, and returns the note."""
    regression, notes = Regression.of(solution) if len(data.factors) == 1 else None, list[str]()
    if regression:
        own.columns |= regression.least_squares_scores(folds)
    if regression and (reason := HeldOut.by_row(data.model, data.graph, data.factors).why_still_read()):
        own.columns = {name: x for name, x in own.columns.items() if not name.endswith("_rms")}
        notes.append(f"No single rows are held out. {reason}")
        if not loo:
            return notes[0]
    elif regression:
        sets = [np.flatnonzero(out) for out in least_squares.folds(len(data.units), folds)]
        refits = Refitting(data, solution, Need(exact=True), seed).each(sets, budget)
        own.columns["s_fold"] = sum(x.elpd for x in refits)
        if reason := next((x.missing for x in refits if x.missing), None):
            notes.append(f"There is no s_fold, for want of a fold. {reason}")
    elif not loo:
        return "Only an exactly solved linear-Gaussian regression is cross-validated unasked. Pass loo=True."
    if len(data.index) > MOST_UNITS:
        return " ".join([*notes, f"Leave-one-out stops at {MOST_UNITS:,} rows. Pass loo=True, with folds as `by`."])
    estimate = Psis.of(data, solution, seed)
    found = densities(data, solution, budget, seed, loky.cpu_count() if loo else 1, exactly=not loo)
    own.elpd, total, guess = found.elpd, float(found.elpd.sum()), float(estimate.elpd.sum())
    own.columns |= {
        "loo": total,
        "psis_loo": guess,
        "psis_error": guess - total,
        "psis_k_hat": np.fmax.reduce(estimate.k_hat),
    }
    own.columns |= {"psis_verdict": estimate.verdict(total, found.error)} | ({"loo_error": found.error} if loo else {})
    return " ".join([*notes, *([found.why_missing(data.index)] if found.missing else [])])
