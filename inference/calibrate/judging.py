"""From a calibration's ranks to its verdict, with the fault that they show and what to do about it."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from answerkey.inference.common.thresholds import CALIBRATION_FAILURES, CALIBRATION_LEVEL, CALIBRATION_REPLICATES
from answerkey.inference.common.trees import quiet

_KOLMOGOROV = 1.95  # over √n, the largest gap between CDFs that Kolmogorov's test allows at a level of 0.001
_OFF_CENTRE, _OFF_COVERAGE = 0.08, 0.04  # gaps in the mean rank and in coverage that are large enough to name a fault
_LOW, _HIGH, _NARROW = "lie too low", "lie too high", "are too narrow"


def judge(ranks: pd.DataFrame, failures: list[str]) -> tuple[str, list[str], pd.DataFrame]:
    """The verdict, its reasons, and a table with each quantity's test of uniformity."""
    with quiet():
        p_values = [float(array_stats.uniformity_test(ranks[name].to_numpy(), method="pot_c")[0]) for name in ranks]
    table = pd.DataFrame(
        {"p_value": p_values, "mean_rank": ranks.mean(), "coverage_90": ((ranks - 0.5).abs() < 0.45).mean()}
    )
    table["differs"] = table["p_value"] < CALIBRATION_LEVEL / len(table)
    table = table.sort_values("p_value", kind="stable")
    notes = []
    if failures:
        notes.append(
            f"{len(failures)} replicates could not be fitted and are left out, which can bend the ranks: {failures[0]}"
        )
    too_many = len(failures) > CALIBRATION_FAILURES * len(ranks)
    if table["differs"].any() and not too_many:
        faults = table[table["differs"]]
        more = [f"Likewise {len(faults) - 3:,} other quantities."] if len(faults) > 3 else []
        return "differs", [*(finding(str(name), row) for name, row in faults[:3].iterrows()), *more, *notes], table
    if len(ranks) < CALIBRATION_REPLICATES or too_many:
        reason = f"A verdict takes {CALIBRATION_REPLICATES} fitted replicates and few failures; there are {len(ranks)}."
        return "inconclusive", [reason, *notes], table
    undetected = _KOLMOGOROV / np.sqrt(len(ranks))
    reason = (
        f"Over {len(ranks)} simulated data sets, the truths' ranks show no clear departure from uniform. An "
        f"interval's coverage could still be off by about {undetected:.0%}, and this is an average over the prior, "
        "not a grade on your own data."
    )
    return "agrees", [reason, *notes], table


def _fault(row: Any) -> str:
    """Of ranks that are not uniform: a shifted mean shows bias, and the coverage shows a wrong spread."""
    if abs(row["mean_rank"] - 0.5) > max(_OFF_CENTRE, abs(row["coverage_90"] - 0.9) / 2):
        return _LOW if row["mean_rank"] > 0.5 else _HIGH
    if abs(row["coverage_90"] - 0.9) < _OFF_COVERAGE:
        return "have the wrong shape"
    return _NARROW if row["coverage_90"] < 0.9 else "are too wide"


def finding(name: str, row: Any) -> str:
    """What one row of a calibration's table shows, with the figure that shows it."""
    coverage = f"90% intervals held the truth {row['coverage_90']:.0%} of the time"
    if not row["differs"]:
        return f"The draws of {name} show no fault: {coverage}."
    if (fault := _fault(row)) in (_LOW, _HIGH):
        coverage = f"on average {row['mean_rank']:.0%} of them lay below the truth, where half should, and {coverage}"
    return f"The draws of {name} {fault}: {coverage}."


def remedy_for(verdict: str, method: Any, table: pd.DataFrame, fitted: int, failures: int) -> str | None:
    """What to type next. Ranks show that a method is wrong; only a grade against a truth can show why."""
    if verdict == "agrees":
        return None
    if failures > CALIBRATION_FAILURES * fitted:
        return (
            "Narrow the priors, so that they give only data that can be fitted; `pm.sample_prior_predictive()` shows "
            "what they give now."
        )
    if verdict == "inconclusive":
        ample = 2 * CALIBRATION_REPLICATES
        return f"Run it again with `--replicates {ample}`, or in Python `replicates={ample}`."
    if callable(method):
        return (
            "To find the cause, grade one fit against the true posterior: "
            "`print(ak.grade(method(model, 1), ak.reference(model)))`."
        )
    if method == "mcmc":
        return "To find the cause, grade one fit against the true posterior: `answerkey check SCRIPT --method mcmc`."
    if method in ("advi", "meanfield") and len(table) > 2 and _fault(table.iloc[0]) == _NARROW:
        return (
            "A mean-field fit is too narrow wherever unknowns are correlated. Calibrate `--method fullrank`, which "
            "fits the correlations, and if that fails too, `--method mcmc`."
        )
    return "Do not rely on this method here. Calibrate `--method mcmc` instead."
