"""What can be told of a fit with no truth: what made it, and ArviZ's diagnostics.

- Rank-normalised split R-hat compares the variance between half chains with that within them. The effective sample
  size (ESS) is the number of independent draws that would be as precise, and gives the Monte Carlo standard errors
  (Vehtari et al. 2021).
- The Bayesian fraction of missing information (BFMI) says how well a Hamiltonian sampler's new momenta explore the
  distribution of the energy (Betancourt 2016).
- Pareto k-hat is the tail shape of an approximation's importance ratios p / q. Above 0.7, importance sampling cannot
  be relied on to correct it (Yao et al. 2018).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import FIT_BFMI, FIT_ESS, REFERENCE_RHAT, UNRELIABLE_K
from answerkey.inference.errors import BadInput
from answerkey.inference.fit.options import Sampling, asked_of
from answerkey.inference.fit.registry import METHODS, Recipe
from answerkey.inference.montecarlo.tails import pareto_k_of_log_ratios

LEAST_DRAWS = 8  # in a chain, for ArviZ to have halves to compare
TAIL = 0.05  # the tail ESS is of this quantile and its mirror (Vehtari et al. 2021); az.summary follows its ci_prob
_MOST_SCALARS = 300  # of independent draws, whose ESS and R-hat are known anyway
_THRESHOLDS = {  # the range that ArviZ usually asks for
    "r_hat": (0, REFERENCE_RHAT, "R-hat is {:.3f}"),
    "ess_bulk": (FIT_ESS, np.inf, "bulk ESS is {:.0f}"),
    "ess_tail": (FIT_ESS, np.inf, "tail ESS is {:.0f} (at 5% and 95%, unlike az.summary)"),
    "divergences": (0, 0, "{:.0f} transitions diverged"),
    "bfmi": (FIT_BFMI, np.inf, "BFMI is {:.2f}"),
    "k_hat": (-np.inf, UNRELIABLE_K, "k-hat is {:.2f}"),
}
_STAN = {"log_g__": "ADVI", "log_q__": "Laplace approximation", "lp_approx__": "Pathfinder"}  # by CmdStan's columns
_SAMPLERS = {"pymc": "nuts", "nutpie": "nuts", "numpyro": "numpyro", "blackjax": "blackjax"}


def is_independent(tree: xr.DataTree) -> bool:
    """Whether the draws are in no order, unlike a chain's. They may still come from a finite pool."""
    return bool(tree["posterior"].attrs.get("independent", 0)) or pool_ess(tree) < np.inf


def pool_ess(tree: xr.DataTree) -> float:
    """The ESS of the finite pool from which these were resampled, as a sampled truth's are; otherwise infinite."""
    return float(tree["posterior"].attrs.get("pool_ess", np.inf))


def ess(series: Array, method: str = "mean", **options: Any) -> Array:
    """For each column of (chain, draw, column)."""
    return np.array(array_stats.ess(series, chain_axis=0, draw_axis=1, method=method, **options), ndmin=1)


@dataclass(frozen=True)
class Sample:
    """A fit's draws of the scalars that are graded."""

    values: Array  # (chain, draw, scalar)
    paired: Array  # which scalars' correlations are tested
    independent: bool
    approximate: bool
    pool_ess: float = np.inf

    @property
    def count(self) -> int:
        return int(self.values.shape[0] * self.values.shape[1])

    @property
    def max_ess(self) -> float:
        """The ESS if the draws have no autocorrelation. A pool's own variance adds to that of drawing from it."""
        return self.count / (1 + self.count / self.pool_ess)

    @cached_property
    def sizes(self) -> Array:
        """Each scalar's effective sample size."""
        sizes = np.full(self.values.shape[2], np.nan) if self.independent else self.table["ess_bulk"].to_numpy()
        return np.where(np.isnan(sizes), self.max_ess, sizes)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Diagnostics are missing where draws are constant or not finite: ArviZ gives a stuck chain a full ESS."""
        draws, columns = self.values, ["r_hat", "ess_bulk", "ess_tail", "mcse_mean", "mcse_sd"]
        table = pd.DataFrame(np.nan, np.arange(draws.shape[2]), columns)
        usable = np.isfinite(draws).all(axis=(0, 1)) & (np.ptp(draws, axis=(0, 1)) > 0)
        if draws.shape[1] >= LEAST_DRAWS and usable.any() and not (self.independent and len(table) > _MOST_SCALARS):
            table.loc[usable] = _diagnose(draws[:, :, usable])
        table.insert(0, "mean", draws.mean(axis=(0, 1)))
        table.insert(1, "sd", draws.std(axis=(0, 1), ddof=1))
        return table


def _diagnose(x: Array) -> Array:
    halves = x if len(x) > 1 else x[0, : x.shape[1] // 2 * 2].reshape(2, -1, x.shape[2])
    axes = {"chain_axis": 0, "draw_axis": 1}
    # Folding makes a two-valued variable constant, and its rank R-hat NaN, if its median falls between the values.
    r_hat = np.atleast_1d(array_stats.rhat(halves, method="rank", **axes))
    if np.isnan(r_hat).any():
        r_hat = np.where(np.isnan(r_hat), array_stats.rhat(halves, method="z_scale", **axes), r_hat)
    errors = [np.atleast_1d(array_stats.mcse(x, method=method, **axes)) for method in ("mean", "sd")]
    return np.column_stack([r_hat, ess(x, "bulk"), ess(x, "tail", prob=TAIL), *errors])


def fit_diagnostics(tree: xr.DataTree, table: pd.DataFrame) -> dict[str, float]:
    """The worst of the scalars' diagnostics, and those of the fit as a whole that it has the statistics for."""
    found = {"r_hat": table["r_hat"].max(), "ess_bulk": table["ess_bulk"].min(), "ess_tail": table["ess_tail"].min()}
    stats = group_of(tree, "sample_stats")
    if "diverging" in stats:
        found["divergences"] = stats["diverging"].sum()
    if "energy" in stats and set(stats["energy"].dims) == {"chain", "draw"}:
        found["bfmi"] = array_stats.bfmi(stats["energy"].transpose("chain", "draw").values).min()
    if "log_q" in stats and "lp" in stats:
        found["k_hat"] = pareto_k_of_log_ratios((stats["lp"] - stats["log_q"]).values.ravel())
    attrs = tree["posterior"].attrs
    found |= {x: attrs[x] for x in ("elbo", "log_evidence", "sweeps", "damping", "moment_gap") if x in attrs}
    return {name: float(value) for name, value in found.items() if not np.isnan(value)}


def complaints(found: Mapping[str, float]) -> list[str]:
    """What ArviZ's usual thresholds object to."""
    return [
        text.format(found[name])
        for name, (low, high, text) in _THRESHOLDS.items()
        if name in found and not low <= found[name] <= high
    ]


@dataclass(frozen=True)
class Origin:
    words: str | None = None
    approximate: bool = False
    recipe: Recipe | None = None  # that makes such draws again
    converged: bool | None = None  # an approximation's optimiser, if it says
    stan: bool = False  # whether it is Stan's sampler


def origin_of(tree: xr.DataTree) -> Origin:
    """By what each library records beside its draws. That words a verdict, and never changes one."""
    posterior, attrs = tree["posterior"], tree["posterior"].attrs
    converged = bool(attrs["converged"]) if "converged" in attrs else None
    if isinstance(name := attrs.get("method"), str) and name in METHODS:
        method = METHODS[name]
        return Origin(method.words, method.approximate, Recipe(name, asked_of(tree) or Sampling()), converged)
    for column, words in _STAN.items():
        if column in posterior.data_vars:
            return Origin(f"Stan's {words}", approximate=True)
    if "lp__" in posterior.data_vars:
        return Origin("MCMC, by Stan", stan=True)
    if extra := _of_extras(tree):
        success = group_of(tree, "optimizer_result").get("success")
        return Origin(f"{extra}, by pymc-extras", True, None, None if success is None else bool(success))
    library, stats = str(attrs.get("inference_library")), group_of(tree, "sample_stats")
    sizes = {"draws": posterior.sizes.get("draw"), "chains": posterior.sizes.get("chain")}
    if library == "pymc" and "log_marginal_likelihood" in stats:
        return Origin("sequential Monte Carlo, by PyMC", recipe=_again("smc", **sizes))
    if library in _SAMPLERS and "sampling_time" in attrs:  # which only pm.sample records
        recipe = _again(_SAMPLERS[library], **sizes, tune=attrs.get("tuning_steps") or None)
        return Origin("MCMC, by pm.sample()", recipe=recipe)
    if library == "pymc" and "sample_stats" in tree and not stats:  # as Approximation.sample leaves it
        return Origin("VI, by pm.fit()", approximate=True)
    return Origin(None, bool(attrs.get("approximate")), None, converged)


def _again(method: str, **settings: Any) -> Recipe | None:
    try:
        return Recipe(method, Sampling(**settings))
    except BadInput:  # a longer run than answerkey would make
        return None


def _of_extras(tree: xr.DataTree) -> str | None:
    fit = group_of(tree, "fit")
    if "pathfinder" in tree:
        return "Pathfinder"
    if "covariance_matrix" in fit:
        return "Laplace's approximation"
    return "ADVI" if "elbo" in fit else "deterministic ADVI" if "optimizer_result" in tree else None


def group_of(tree: xr.DataTree, name: str) -> xr.Dataset:
    """Empty if there is none."""
    return tree.children[name].to_dataset() if name in tree.children else xr.Dataset()
