"""Figures that check a sampler, an optimiser or a model. ArviZ draws those that it has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from answerkey.inference.calibrate.run import LEVEL, Calibration
from answerkey.inference.checking import Comparison
from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import listing
from answerkey.inference.teach import curves
from answerkey.reports import words
from answerkey.reports.figures import Figure, embed, figure
from answerkey.reports.panels import name_of, state_of
from answerkey.reports.plots import OTHERS, colour

MOST_TRACES, MOST_RANKS = 3, 12
_FEWEST_DRAWS = 8
_THINNABLE = 200  # the ESS from which thinning leaves enough draws to see
_LEVEL_ELBO = 1e-3  # nats; a smaller rise means that the optimiser began at its best
_ELBO_POINTS = 100
_MOST_COUNT = 60  # that a rootogram has room for


def elbo_trace(name: str, trace: Array, ceiling: float | None) -> Figure | None:
    """None if there is no climb to show."""
    steps = np.flatnonzero(np.isfinite(trace))
    if len(steps) < 3 or np.ptp(trace[steps]) < _LEVEL_ELBO:
        return None
    runs = np.array_split(steps, min(len(steps), _ELBO_POINTS))  # ADVI's single steps are mostly noise
    x, y = np.array([(run.mean(), np.median(trace[run])) for run in runs]).T

    def draw(ax: Axes) -> None:
        ax.plot(x, y, color=colour(name), marker="." if len(x) < 60 else None, label=name)
        if ceiling is not None:
            ax.axhline(ceiling, color="black", linestyle="--", linewidth=1, label="log evidence")
        ax.set(xlabel="step", ylabel="ELBO")
        ax.locator_params(axis="x", integer=True)

    reading = "The optimiser raises this bound on the log evidence. A curve still climbing has not converged."
    return figure(f"ELBO of {name}", reading, draw, (5.2, 3.0))


def _arviz(
    plot: Callable[..., Any], tree: xr.DataTree, title: str, reading: str, height: float, **options: Any
) -> Figure:
    before, names = set(plt.get_fignums()), options.get("var_names") or next(iter(tree.children.values())).data_vars
    try:
        drawn = plot(tree, backend="matplotlib", figure_kwargs={"figsize": (5.2, height)}, **options)
        for ax in drawn.get_viz("figure").axes if plot in (az.plot_rank, az.plot_ecdf_pit) else ():
            low, high = ax.get_ylim()  # ArviZ's limits cut off the very lines that stray
            ax.set_ylim(min(low, 1.1 * ax.dataLim.y0), max(high, 1.4 * ax.dataLim.y1))
        return Figure(title, reading, f"{title}, for {listing(names)}. {reading}", embed(drawn.get_viz("figure")))
    except (ValueError, ArithmeticError) as error:  # its density estimates fail on draws that are all but constant
        return Figure(title, f"ArviZ could not draw this: {error}", "", None)
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)


def _state_shares(result: Comparison, name: str, label: str) -> Figure:
    """Traces and ranks make no sense of draws that are mostly ties."""
    found, truth = curves.running_shares(curves.draws_of(result.grades[name], label)), result.reference
    shares, sign = found.running, "=" if found.low == found.high else "≤"
    event = f"{name_of(label, result.model)} {sign} {state_of(label, found.high, result.model)}"

    def draw(ax: Axes) -> None:
        step = 1 + shares.shape[1] // 1000
        for chain, (own, shade) in enumerate(zip(shares, OTHERS)):
            ax.plot(np.arange(1, len(own) + 1, step), own[::step], color=shade, linewidth=1.2, label=f"chain {chain}")
        if truth and label in curves.free_labels(truth):
            share = truth.cdf(label, found.high) - truth.cdf(label, found.low - 1)
            ax.axhline(share, color="black", linestyle="--", linewidth=1.2, label="exact")
        ax.set(xlabel="draws so far", ylabel=f"share with {event[:24]}", ylim=(0, 1.02))

    reading = f"The share of each chain's draws so far that have {event}. Healthy chains settle at one level."
    return figure(f"Running shares of {name}", reading, draw, (5.2, 3.4), words.truth_name(truth))


def sampler_plots(result: Comparison, name: str) -> list[Figure]:
    """Of one sampler's worst-graded scalars."""
    grade, fit = result.grades[name], result.fits[name]
    draws = {label: curves.draws_of(grade, label) for label in curves.worst_first(grade.table).index[: 4 * MOST_TRACES]}
    draws = {label: x for label, x in draws.items() if np.isfinite(x).all() and x.shape[1] >= _FEWEST_DRAWS}
    stated = [label for label, x in draws.items() if curves.is_whole(x)]
    found = [_state_shares(result, name, label) for label in stated[:MOST_TRACES]]
    smooth = [label for label in draws if label not in stated][:MOST_TRACES]
    if not smooth:
        return found
    stats = fit["sample_stats"].data_vars if "sample_stats" in fit else {}
    kept = {
        key: stats[key].transpose("chain", "draw").values
        for key in ("diverging", "energy")
        if key in stats and set(stats[key].dims) == {"chain", "draw"}
    }
    posterior = {name_of(label, result.model).replace("/", "∕")[:40]: draws[label] for label in smooth}
    tree = az.from_dict({"posterior": posterior, **({"sample_stats": kept} if kept else {})})
    show, height = partial(_arviz, tree=tree), 0.7 + 1.4 * len(smooth)
    reading = "One line for each chain. Healthy chains overlap like noise, with no drift or flat stretch."
    found.append(show(az.plot_trace, title=f"Trace of {name}", reading=reading, height=height, col_wrap=1))
    moving = all(np.ptp(draws[label]) > 0 for label in smooth)
    if moving and len(grade.draws) > 1:
        reading = (
            "One line for each chain. If all sample one distribution, each wanders near zero, and p is rarely below "
            "0.01. This compares the chains with each other, and not with the truth."
        )
        # Its test assumes independent draws, but thinning a badly mixed chain would leave nothing to see.
        thin = bool(grade.table["ess_bulk"][smooth].min() > _THINNABLE)
        found.append(
            show(az.plot_rank, title=f"Ranks of {name}", reading=reading, height=height, col_wrap=1, thin=thin)
        )
    if moving and len(smooth) > 1:
        reading = "Each dot is a draw, and a tilted cloud is a correlation. Any large dots are divergences."
        visuals = {
            "scatter": {"color": colour(name), "alpha": 0.25, "size": 6},
            "dist": {"color": colour(name)},
            "divergence": {"color": "black", "size": 14} if "diverging" in kept else False,
        }
        found.append(show(az.plot_pair, title=f"Pairs of {name}", reading=reading, height=4.8, visuals=visuals))
    if "energy" in kept:
        reading = "The two curves should match. If the transitions are much narrower, the tails are reached slowly."
        found.append(show(az.plot_energy, title=f"Energy of {name}", reading=reading, height=3.0))
    return found


def predictive_plots(result: Comparison) -> list[Figure]:
    try:
        drawn = curves.predictions(result)
    except (NotImplementedError, ValueError) as error:
        reason = f"PyMC could not simulate new data from this model: {str(error).partition(chr(10))[0]}"
        return [Figure("Predictive check", reason, "", None)]
    if drawn is None:
        return []
    source, found = "the posterior" if result.reference else "the first fit", []
    for name, data in [pair for pair in drawn["observed_data"].to_dataset().items() if pair[1].size > 2][:MOST_TRACES]:
        new = drawn["posterior_predictive"].to_dataset()[name].transpose("chain", "draw", ...).values
        tree = az.from_dict({"posterior_predictive": {name: new}, "observed_data": {name: data.values}})
        options: dict[str, Any] = {"var_names": [name]}
        if data.dtype.kind == "f":
            plot = az.plot_ppc_dist
            reading = "The strong line is the data's cumulative distribution, and each faint one that of a data set"
            options |= {"kind": "ecdf", "visuals": {"predictive_dist": {"color": colour("prior")}}}
            options |= {"num_samples": min(40, new.shape[0] * new.shape[1])}
        elif data.max() > 1 and min(data.min(), new.min()) >= 0 and new.max() <= _MOST_COUNT:
            plot = az.plot_ppc_rootogram
            reading = "The strong dots count each value in the data; the bars span the counts in data sets"
        else:
            plot = az.plot_ppc_tstat
            reading = "The dot is the data's mean; the histogram shows the means of data sets"
            options |= {"t_stat": "mean", "kind": "hist"}
        reading += f" simulated from {source}. A good model surrounds the data."
        found.append(_arviz(plot, tree, f"Predictive check of {name}", reading, 2.8, **options))
    return found


def rank_plots(result: Calibration, count: int = MOST_RANKS) -> list[Figure]:
    found = []
    for name in result.table.index[:count]:
        tree = az.from_dict({"prior_sbc": {name.replace("/", "∕"): result.ranks[name].to_numpy()[None]}})
        reading = f"The truth's mean rank is {result.table['mean_rank'][name]:.2f}, where 0.5 is right."
        visuals = {"ecdf_lines": {"color": colour(result.method)}}
        found.append(
            _arviz(az.plot_ecdf_pit, tree, f"Ranks of {name}", reading, 2.8, envelope_prob=1 - LEVEL, visuals=visuals)
        )
    return found
