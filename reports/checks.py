"""Figures that check a sampler, an optimiser or a model. ArviZ draws those that it has."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from answerkey.inference import convergence, curves
from answerkey.inference.checking import Comparison
from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import FIT_ESS
from answerkey.inference.errors import NoExactAnswer, first_line, listing
from answerkey.inference.grade.verdict import Grade
from answerkey.inference.posterior.answer import Posterior
from answerkey.reports import words
from answerkey.reports.figures import Figure, embed, figure
from answerkey.reports.panels import cut, name_of, state_of
from answerkey.reports.plots import OTHERS, colour

MOST_TRACES = 3
_FEWEST_DRAWS = 8
_LEVEL_ELBO = 1e-3  # nats; a smaller rise means that the optimiser began at its best
_FINEST_ELBO = 0.01  # nats, up to which its axis is linear
_MOST_COUNT = 60  # that a rootogram has room for


def elbo_trace(name: str, fit: xr.DataTree, truth: Posterior | None) -> Figure | None:
    """The ELBO's distance from its ceiling, on a log scale, since the first steps would otherwise flatten the last.

    None if there is no climb to show.
    """
    attrs, known = fit["posterior"].attrs, truth.log_normaliser if truth else None
    if "approximation" not in fit or "elbo" not in fit["approximation"] or not np.isfinite(attrs.get("elbo", np.nan)):
        return None
    best = max(attrs["elbo"], attrs.get("family_elbo", -np.inf))
    ceiling = best if known is None else known
    short = attrs.get("converged") == 0 and best > attrs["elbo"]
    trace = fit["approximation"].to_dataset()["elbo"].values
    found = convergence.climb(trace, attrs["elbo"], ceiling, best if short else ceiling)
    if found is None or np.ptp(found.shortfall) < _LEVEL_ELBO:
        return None
    left, limit = found.shortfall[-1], max(ceiling - best, 0)
    if truth is None or known is None:
        top, reading = "best value found", "The true ceiling of the ELBO is not known here."
    elif truth.log_evidence is None or truth.log_prior_mass:
        top, reading = "ceiling", "The ELBO cannot pass the log of the area under prior × likelihood, its ceiling."
    else:
        top, reading = "log evidence", "The ELBO cannot pass the log evidence."

    def draw(ax: Axes) -> None:
        ax.plot(found.steps, -found.shortfall, color=colour(name), label=name, marker="o", markevery=[-1])
        ax.axhline(0, color="black", linestyle="--", linewidth=1, label=top)
        if short and known is not None:
            ax.axhline(-limit, color=colour("prior"), linestyle=":", label="best of its family")
        linear = 10 ** np.floor(np.log10(max(limit if short and limit else left, _FINEST_ELBO)))
        ax.set_yscale("symlog", linthresh=linear, linscale=0.7)
        ax.set(xlabel="step", ylabel=f"ELBO − {top}", ylim=(-2 * max(found.shortfall.max(), linear), linear / 5))
        ax.locator_params(axis="x", integer=True, nbins=5)

    reading += f" It ends {words.number(left, 2)} below" + (
        ", and that gap is KL." if known is not None else " the best."
    )
    if short:
        reading += f" A fit of this shape could gain {words.number(left - limit, 2)} more, so it has not converged."
    reading += " The scale is logarithmic" + (", and the line averages noisy steps." if found.averaged else ".")
    return figure(f"ELBO of {name}", reading, draw, (5.2, 3.4))


def by_arviz(
    plot: Callable[..., Any], tree: xr.DataTree, title: str, reading: str, height: float, **options: Any
) -> Figure:
    before, names = set(plt.get_fignums()), options.get("var_names") or next(iter(tree.children.values())).data_vars
    try:
        drawn = plot(tree, backend="matplotlib", figure_kwargs={"figsize": (5.2, height)}, **options)
        for ax in drawn.get_viz("figure").axes if plot is az.plot_ecdf_pit else ():
            low, high = ax.get_ylim()  # ArviZ's limits cut off the very lines that stray
            ax.set_ylim(min(low, 1.1 * ax.dataLim.y0), max(high, 1.1 * ax.dataLim.y1))
        return Figure(title, reading, f"{title}, for {listing(names)}. {reading}", embed(drawn.get_viz("figure")))
    except (ValueError, ArithmeticError) as error:  # its density estimates fail on draws that are all but constant
        return Figure(title, f"ArviZ could not draw this: {error}")
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)


def _state_shares(result: Comparison, name: str, label: str) -> Figure:
    """Traces and ranks make no sense of draws that are mostly ties."""
    found, truth = convergence.running_shares(curves.draws_of(result.grades[name], label)), result.reference
    shares, sign = found.running, "=" if found.low == found.high else "≤"
    event = f"{name_of(label, result.model)} {sign} {state_of(label, found.high, result.model)}"

    def draw(ax: Axes) -> None:
        step = 1 + shares.shape[1] // 1000
        for chain, (own, shade) in enumerate(zip(shares, OTHERS)):
            ax.plot(np.arange(1, len(own) + 1, step), own[::step], color=shade, linewidth=1.2, label=f"chain {chain}")
        if truth and label in curves.free_labels(truth):
            share = truth.cdf(label, found.high) - truth.cdf(label, found.low - 1)
            ax.axhline(share, color="black", linestyle="--", linewidth=1.2, label="exact")
        ax.set(xlabel="draws so far", ylabel=f"share with {cut(event, 24)}", ylim=(0, 1.02))

    reading = f"The share of each chain's draws so far that have {event}. Healthy chains settle at one level."
    return figure(f"Running shares of {name}", reading, draw, (5.2, 3.4), words.truth_name(truth))


def _ranks(name: str, grade: Grade, labels: Sequence[str], model: Any) -> Figure:
    """ArviZ's own rank plot tests as if the draws were independent."""
    found = {label: convergence.rank_curves(curves.draws_of(grade, label), len(labels)) for label in labels}
    canvas = Canvas(figsize=(5.2, 0.7 + 1.4 * len(labels)), layout="constrained")
    for ax, (label, own) in zip(canvas.subplots(len(labels), sharex=True, squeeze=False)[:, 0], found.items()):
        ax.fill_between(own.ranks, -own.band, own.band, color="#d4d6da", linewidth=0)
        ax.plot(own.ranks, own.excess.T, linewidth=1.4)
        ax.set_title(f"{cut(name_of(label, model), 30)} (R-hat {grade.table['r_hat'][label]:.2f})")
    ax.set_xlabel("rank among all the draws")
    canvas.supylabel("a chain's excess share", fontsize=11)
    reading = (
        "Each line is how much more than its share one chain has of the draws up to each rank. If all the chains "
        f"sample one distribution, all stay in the grey band {1 - convergence.RANK_LEVEL:.0%} of the time, allowing "
        "for their autocorrelation. "
    )
    if strays := [label for label, own in found.items() if own.strays]:
        reading += f"Here they leave it for {name_of(listing(strays), model)}: the chains disagree."
    elif grade.table["ess_bulk"][labels].min() < FIT_ESS:
        reading += "Here they do, but they mix so slowly that the band is wide, and shows little."
    else:
        reading += "Here they do. That compares them with each other, and not with the truth."
    return Figure(f"Ranks of {name}", reading, f"Ranks of {name}, for {listing(labels)}. {reading}", embed(canvas))


def sampler_plots(result: Comparison, name: str) -> list[Figure]:
    """Of one sampler's worst-graded scalars."""
    grade = result.grades[name]
    draws = {label: curves.draws_of(grade, label) for label in curves.worst_first(grade.table).index[: 4 * MOST_TRACES]}
    draws = {label: x for label, x in draws.items() if np.isfinite(x).all() and x.shape[1] >= _FEWEST_DRAWS}
    stated = [label for label, x in draws.items() if curves.is_whole(x)]
    found = [_state_shares(result, name, label) for label in stated[:MOST_TRACES]]
    smooth = [label for label in draws if label not in stated][:MOST_TRACES]
    return found + (_chain_plots(result, name, {label: draws[label] for label in smooth}) if smooth else [])


def _chain_plots(result: Comparison, name: str, draws: Mapping[str, Array]) -> list[Figure]:
    """The traces of continuous scalars; and their ranks, their pairs and the energy, where those can be drawn."""
    grade, fit, smooth = result.grades[name], result.fits[name], list(draws)
    stats = fit["sample_stats"].data_vars if "sample_stats" in fit else {}
    kept = {
        key: stats[key].transpose("chain", "draw").values
        for key in ("diverging", "energy")
        if key in stats and set(stats[key].dims) == {"chain", "draw"}
    }
    posterior = {name_of(label, result.model).replace("/", "∕"): draws[label] for label in smooth}
    tree = az.from_dict({"posterior": posterior, **({"sample_stats": kept} if kept else {})})
    show, height = partial(by_arviz, tree=tree), 0.7 + 1.4 * len(smooth)
    reading = "One line for each chain, draw by draw. Healthy chains overlap like noise, with no drift or flat stretch."
    if len(grade.table) > len(smooth):
        reading += f" These are the {len(smooth)} worst of {len(grade.table):,} scalars."
    if grade.diagnostics.get("divergences"):
        reading += " Black ticks are divergences."
    layout: dict[str, Any] = {"col_wrap": 1, "visuals": {"xlabel": False}}
    found = [show(az.plot_trace, title=f"Trace of {name}", reading=reading, height=height, **layout)]
    moving = all(np.ptp(draws[label]) > 0 for label in smooth)
    if moving and len(grade.draws) > 1:
        found.append(_ranks(name, grade, smooth, result.model))
    if moving and len(smooth) > 1:
        reading = "Each dot is a draw, and a tilted cloud is a correlation. Any large dots are divergences."
        visuals = {
            "scatter": {"color": colour(name), "alpha": 0.25, "size": 6},
            "dist": {"color": colour(name)},
            "divergence": {"color": "black", "size": 14} if "diverging" in kept else False,
        }
        found.append(show(az.plot_pair, title=f"Pairs of {name}", reading=reading, height=4.8, visuals=visuals))
    if "energy" in kept:
        reading = (
            "The two curves should match. If the transitions are much narrower, the tails are reached slowly. BFMI "
            "measures that, and should be over 0.3 in every chain. "
            f"The lowest here is {words.number(grade.diagnostics.get('bfmi'), 2)}."
        )
        found.append(show(az.plot_energy, title=f"Energy of {name}", reading=reading, height=3.0, show_bfmi=False))
    return found


def predictive_plots(result: Comparison) -> list[Figure]:
    try:
        drawn = curves.predictions(result)
    except (NotImplementedError, ValueError, NoExactAnswer) as error:
        reason = f"answerkey could not simulate new data from this model: {first_line(error)}."
        return [Figure("Predictive check", reason)]
    if drawn is None:
        return []
    source, found = "the posterior" if result.reference else "the first fit", []
    observed = [pair for pair in drawn["observed_data"].to_dataset().items() if pair[1].size > 2]
    for name, data in observed[:MOST_TRACES]:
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
        found.append(by_arviz(plot, tree, f"Predictive check of {name}", reading, 2.8, **options))
    if rest := [name for name, _ in observed[MOST_TRACES:]]:
        found.append(Figure("Not drawn", f"There is no check here of {listing(rest)}."))
    return found
