"""ArviZ's diagnostics, which need no exact answer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from answerkey.inference.common.arrays import Array

RHAT_LIMIT, LEAST_ESS = 1.05, 400
_MOST_SCALARS = 300  # of independent draws, whose ESS and R-hat are known anyway


def is_independent(tree: xr.DataTree) -> bool:
    return bool(tree["posterior"].attrs.get("independent", 0))


def ess(series: Array, method: str = "mean", **options: Any) -> Array:
    """For each column of (chain, draw, column)."""
    return np.atleast_1d(array_stats.ess(series, chain_axis=0, draw_axis=1, method=method, **options))


def scalar_diagnostics(tree: xr.DataTree, draws: Array) -> pd.DataFrame:
    """Missing where the draws are constant or not finite: ArviZ would report a full ESS for a stuck chain."""
    table = pd.DataFrame(np.nan, np.arange(draws.shape[2]), ["r_hat", "ess_bulk", "ess_tail", "mcse_mean", "mcse_sd"])
    usable = np.isfinite(draws).all(axis=(0, 1)) & (np.ptp(draws, axis=(0, 1)) > 0)
    if draws.shape[1] < 8 or not usable.any() or (is_independent(tree) and draws.shape[2] > _MOST_SCALARS):
        return table
    x = draws[:, :, usable]
    halves = x if len(x) > 1 else x[0, : x.shape[1] // 2 * 2].reshape(2, -1, x.shape[2])
    axes = {"chain_axis": 0, "draw_axis": 1}
    # Folding makes a two-valued variable constant, and its rank R-hat NaN, if its median falls between the values.
    r_hat = np.atleast_1d(array_stats.rhat(halves, method="rank", **axes))
    if np.isnan(r_hat).any():
        r_hat = np.where(np.isnan(r_hat), array_stats.rhat(halves, method="z_scale", **axes), r_hat)
    errors = [np.atleast_1d(array_stats.mcse(x, method=method, **axes)) for method in ("mean", "sd")]
    table.loc[usable] = np.column_stack([r_hat, ess(x, "bulk"), ess(x, "tail", prob=0.05), *errors])
    return table


def fit_diagnostics(tree: xr.DataTree, table: pd.DataFrame) -> dict[str, float]:
    """The worst of the scalars' diagnostics, and those of the fit as a whole that it has the statistics for."""
    found = {"r_hat": table["r_hat"].max(), "ess_bulk": table["ess_bulk"].min(), "ess_tail": table["ess_tail"].min()}
    stats = tree["sample_stats"].to_dataset() if "sample_stats" in tree else xr.Dataset()
    if "diverging" in stats:
        found["divergences"] = stats["diverging"].sum()
    if "energy" in stats and set(stats["energy"].dims) == {"chain", "draw"}:
        found["bfmi"] = array_stats.bfmi(stats["energy"].transpose("chain", "draw").values).min()
    if "log_q" in stats and "lp" in stats:
        found["k_hat"] = _k_hat((stats["lp"] - stats["log_q"]).values.ravel())
    return {name: float(value) for name, value in found.items() if not np.isnan(value)}


def _k_hat(log_ratios: Array) -> float:
    """NaN where the ratios have no tail to fit: they are all but constant, or take a few values."""
    if (
        not np.isfinite(log_ratios).all()
        or np.ptp(log_ratios) < 1e-4
        or len(np.unique(log_ratios)) < len(log_ratios) / 10
    ):
        return np.nan
    try:
        k_hat = float(array_stats.psislw(-log_ratios, r_eff=1, axis=-1)[1])  # psislw negates its input
    except ValueError:
        k_hat = np.nan
    return np.inf if np.isnan(k_hat) and np.ptp(log_ratios) > 700 else k_hat  # one draw outweighs all the others


def complaints(found: dict[str, float]) -> list[str]:
    """What ArviZ's usual thresholds object to."""
    checks: list[tuple[str, Callable[[float], bool], str]] = [
        ("r_hat", lambda x: x > 1.01, "R-hat is {:.3f}"),
        ("ess_bulk", lambda x: x < LEAST_ESS, "bulk ESS is {:.0f}"),
        ("ess_tail", lambda x: x < LEAST_ESS, "tail ESS is {:.0f}"),
        ("divergences", lambda x: x > 0, "{:.0f} transitions diverged"),
        ("bfmi", lambda x: x < 0.3, "BFMI is {:.2f}"),
        ("k_hat", lambda x: x > 0.7, "k-hat is {:.2f}"),
    ]
    return [text.format(found[name]) for name, fails, text in checks if name in found and fails(found[name])]
