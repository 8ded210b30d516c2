"""The numbers behind a report's figures."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats

from answerkey.inference.checking import Comparison
from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.trees import quiet, with_predictions
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.answer import ExactPosterior, solution_of
from answerkey.inference.posterior.solution import Solution

_MOST_PREDICTED = 20_000  # data values


@dataclass(frozen=True)
class Marginal:
    """One scalar's densities, or its probabilities, as (x, y) for "exact", "prior" and each fit."""

    label: str
    discrete: bool
    window: tuple[float, float]
    curves: dict[str, tuple[Array, Array]]
    outside: list[str]  # fits whose draws all but miss the window


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    """A grade's rows, those that differ most first."""
    if "differs" not in table:
        return table.sort_values("r_hat", ascending=False, kind="stable")
    with numerics():
        size = (
            np.fmax(table["mean_error"].abs(), np.abs(np.log(table["sd_ratio"]))).fillna(0).clip(upper=1e6)
            + 1e7 * table["differs"]
        )
    return table.iloc[np.argsort(-size.to_numpy(), kind="stable")]


def worst_scalars(result: Comparison, count: int) -> Array:
    """Positions, in the model's order, of the scalars that each fit in turn gets most wrong."""
    tables = [x.table[: solution_of(result.exact).size if result.exact else None] for x in result.grades.values()]
    orders = [table.index.get_indexer(worst_first(table).index[:count]) for table in tables]
    if not orders:
        return np.arange(min(count, solution_of(result.exact).size if result.exact else 0))
    return np.sort(pd.unique(np.column_stack(orders).ravel())[:count])


def scalar_draws(result: Comparison, name: str, scalars: Array) -> Array:
    """One fit's draws of the scalars, as (chain, draw, scalar)."""
    return result.grades[name].draws[:, :, scalars]


class _Prior:
    """Prior densities, for a figure only: a parentless scalar's own, and otherwise an estimate from draws."""

    def __init__(self, result: Comparison, solution: Solution) -> None:
        self.model, self.seed, self.solution = result.model, result.seed, solution
        self.drawable = not (self.model.potentials or any(x.constrained for x in solution.graph.latents.values()))

    @cached_property
    def _draws(self) -> Array:
        count = int(np.clip(2e7 / self.solution.size / len(self.model.free_RVs), 100, 3000))
        try:
            variables = [self.model[name] for name in self.solution.positions]
            drawn = pm.draw(variables, count, random_seed=self.seed, mode="FAST_COMPILE")
        except (NotImplementedError, ValueError):  # a prior is improper, or has no way to draw
            return np.empty((0, self.solution.size))
        return np.hstack([x.reshape(count, -1) for x in drawn])

    def curve(self, scalar: int, x: Array, discrete: bool) -> tuple[Array, Array] | None:
        name, own = next((name, own) for name, own in self.solution.positions.items() if scalar in own)
        latent = self.solution.natural.latents[name]
        prior, shape = latent.prior, latent.leaf.shape
        if not self.drawable or name in self.solution.graph.improper_priors:
            return None
        if not (prior.params and prior.logp.leaves == {name} and prior.logp.shape == shape):
            return _estimate(self._draws[:, scalar], x, discrete)
        values = np.broadcast_to(x.reshape(-1, *[1] * len(shape)), (len(x), *shape)).astype(latent.leaf.dtype)
        return x, np.exp(Program([prior.logp]).over({name: values}, len(x))[0].reshape(len(x), -1)[:, scalar - own[0]])


def _places(quantiles: Array, draws: Iterable[Array], discrete: bool) -> Array:
    """Where to evaluate a density: over its bulk, and out to any fit that lies near."""
    low, left, right, high = quantiles
    if discrete:
        return np.unique(np.linspace(0 if 0 < low < 4 else low, max(high, 1), 200).round())
    low, high = max(low, left - 6 * (right - left)), min(high, right + 6 * (right - left))
    centres = [x for x in map(np.median, filter(len, draws)) if low - (high - low) < x < high + (high - low)]
    low, high = min([low, *centres]), max([high, *centres])
    return np.linspace(low - (high - low) / 12, high + (high - low) / 12, 200)


def marginals(result: Comparison, scalars: Array) -> list[Marginal]:
    draws = {name: scalar_draws(result, name, scalars) for name in result.fits}
    solution = solution_of(result.exact) if result.exact else None
    names = solution.graph.labels if solution else next(iter(result.grades.values())).table.index
    levels = np.array([0.002, 0.25, 0.75, 0.998])
    prior, ends = (
        (_Prior(result, solution), solution.evaluate("quantile", levels[:, None], scalars))
        if solution
        else (None, None)
    )
    found = []
    for i, scalar in enumerate(scalars):
        own = {name: x[:, :, i][np.isfinite(x[:, :, i])] for name, x in draws.items()}
        pooled = np.concatenate([np.empty(0), *own.values()])
        if ends is None and not len(pooled):
            continue
        discrete = bool(solution.discrete[scalar] if solution else (pooled == np.round(pooled)).all())
        if solution and solution.sd[scalar] == 0 and not discrete:  # a fixed element has no density
            continue
        x = _places(np.quantile(pooled, levels) if ends is None else ends[:, i], own.values(), discrete)
        curves: dict[str, tuple[Array, Array] | None] = {}
        if solution and prior:
            curves["prior"] = prior.curve(scalar, x, discrete)
            curves["exact"] = x, solution.evaluate("pdf", x[:, None], scalars[[i]])[:, 0]
        curves |= {name: _estimate(values, x, discrete) for name, values in own.items()}
        drawn = {name: curve for name, curve in curves.items() if curve}
        found.append(Marginal(names[scalar], discrete, (x[0], x[-1]), drawn, [x for x in own if x not in drawn]))
    return found


def _estimate(values: Array, x: Array, discrete: bool) -> tuple[Array, Array] | None:
    inside = values[(values >= x[0]) & (values <= x[-1])]
    if len(inside) < max(2, len(values) / 100):
        return None
    if discrete:
        return x, (inside == x[:, None]).sum(axis=1) / len(values)
    if np.ptp(inside) <= 1e-12 * np.abs(inside).max():  # a stuck chain is a spike
        return inside[[0, 0]], np.array([0, 1e3 / np.ptp(x)])
    with quiet():
        grid, density, _ = array_stats.kde(inside, grid_len=128, bw="scott")
    return grid, density * len(inside) / len(values)


def predictions(result: Comparison) -> xr.DataTree | None:
    """New data given 100 draws of the first fit, or of the exact posterior. None where the model cannot make any."""
    if not result.model.observed_RVs:
        return None
    source = result.exact.sample(25, 4, result.seed) if result.exact else next(iter(result.fits.values()), None)
    if source is None or (
        "observed_data" in source
        and sum(x.size for x in source["observed_data"].to_dataset().values()) > _MOST_PREDICTED
    ):
        return None
    try:
        return with_predictions(
            source.isel(draw=slice(None, None, 1 + source["posterior"].sizes["draw"] // 26)), result.model, result.seed
        )
    except (NotImplementedError, ValueError, TypeError, KeyError):  # such as a CustomDist with no way to draw
        return None


def predictive(posterior: ExactPosterior, name: str, design: Array) -> tuple[Array, Array]:
    """The exact mean and sd of design @ variable."""
    solution = solution_of(posterior)
    return solution.project(solution.positions[name], design)
