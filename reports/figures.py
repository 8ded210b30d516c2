"""The figures of a report, as images that a page can embed."""

import base64
import contextlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure as Canvas

from answerkey.inference.calibrate.run import LEVEL, Calibration
from answerkey.inference.checking import Comparison
from answerkey.inference.common.arrays import Array
from answerkey.inference.common.trees import quiet
from answerkey.inference.teach import curves
from answerkey.reports.plots import OTHERS, bars, colour, style

MOST_DENSITIES, MOST_TRACES = 12, 3
_STYLE: Any = {
    "text.parse_math": False,  # a user's "$x$" is a label, not a formula
    "font.size": 11, "axes.titlesize": 12, "legend.fontsize": 9.5, "legend.frameon": False, "axes.spines.top": False,
    "axes.spines.right": False, "figure.constrained_layout.use": True, "interactive": False,
    "axes.prop_cycle": f"cycler(color={[shade[1:] for shade in OTHERS]})",
}  # fmt: skip


@dataclass(frozen=True)
class Figure:
    title: str
    reading: str
    source: str


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    with quiet(), np.errstate(all="ignore"), plt.style.context(["default", _STYLE]):
        yield


def _embed(canvas: Any, title: str, reading: str) -> Figure:
    buffer = io.BytesIO()
    canvas.savefig(buffer, format="png", dpi=130, metadata={"Software": None}, pil_kwargs={"compress_level": 4})
    plt.close(canvas)
    return Figure(title, reading, "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode())


def figure(
    title: str, reading: str, draw: Callable[[Any], object], size: tuple[float, float] = (5.2, 3.9), legend: bool = True
) -> Figure:
    layout: Any = "constrained" if legend else "none"  # small panels are many, and fitting one costs a second drawing
    canvas = Canvas(figsize=size, layout=layout)
    if not legend:
        canvas.subplots_adjust(left=0.12, right=0.96, bottom=0.13, top=0.8)
    ax = canvas.add_subplot()
    draw(ax)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "log":  # the usual labels are formulas
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    handles, names = ax.get_legend_handles_labels()
    if legend and len(handles) > 1:
        canvas.legend(handles, names, loc="outside lower center", ncols=2 if max(map(len, names)) > 12 else 3)
    return _embed(canvas, title, reading)


def _marginal(marginal: curves.Marginal, states: Any, ax: Any) -> None:
    if marginal.discrete and marginal.curves and np.ptp(marginal.window) < 12:
        x = next(iter(marginal.curves.values()))[0].astype(int)
        bars(
            ax,
            [states[i] if 0 <= i < len(states) else i for i in x],
            {name: y for name, (_, y) in marginal.curves.items()},
        )
    elif marginal.curves:
        for name, (x, y) in marginal.curves.items():
            ax.plot(x, y, **style(name))
        peaks = {name: np.nanmax(y[np.isfinite(y)], initial=0) for name, (_, y) in marginal.curves.items()}
        ax.set(
            xlim=marginal.window,
            ylim=(0, 1.05 * min(max(peaks.values()), 1.7 * peaks.get("exact", np.inf)) or 1),
            yticks=[],
        )
        ax.locator_params(axis="x", nbins=4)
    ax.set_title(
        marginal.label[:40] + (f"\noff the scale: {', '.join(marginal.outside)[:24]}" if marginal.outside else "")
    )


def densities(result: Comparison) -> list[Figure]:
    scalars = curves.worst_scalars(result, MOST_DENSITIES)
    if not len(scalars):
        return []
    return [
        figure(
            x.label,
            "",
            partial(_marginal, x, result.model.coords.get(f"{x.label.partition('[')[0]}_states") or ()),
            (3.2, 2.3),
            legend=False,
        )
        for x in curves.marginals(result, scalars)
    ]


def elbo_trace(name: str, trace: Array) -> Figure:
    def draw(ax: Any) -> None:
        step = 1 + len(trace) // 2000
        ax.plot(
            np.arange(0, len(trace), step),
            trace[::step],
            color=colour(name),
            linewidth=1,
            marker="." if len(trace) < 60 else None,
        )
        ax.set(xlabel="step", ylabel="ELBO")

    return figure(
        f"ELBO of {name}",
        "The optimiser raises this bound. A curve still climbing at the right has not converged; "
        "a level one began at its best.",
        draw,
        (4.6, 2.4),
    )


def _arviz(
    plot: Callable[..., Any], tree: xr.DataTree, title: str, reading: str, height: float, **options: Any
) -> list[Figure]:
    """Nothing, where ArviZ cannot draw these draws, as when they are constant."""
    before = set(plt.get_fignums())
    try:
        drawn = plot(tree, backend="matplotlib", figure_kwargs={"figsize": (5.2, height)}, **options)
        return [_embed(drawn.get_viz("figure"), title, reading)]
    except (ValueError, TypeError, IndexError, KeyError, OverflowError, ZeroDivisionError):
        return []
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)


def sampler_plots(result: Comparison, name: str) -> list[Figure]:
    """ArviZ's plots of one sampler's worst-graded scalars."""
    table, fit, shade = result.grades[name].table, result.fits[name], colour(name)
    scalars = np.sort(table.index.get_indexer(curves.worst_first(table).index[:MOST_TRACES]))
    draws = curves.scalar_draws(result, name, scalars)
    if not np.isfinite(draws).all() or draws.shape[1] < 8:
        return []
    posterior = {label: draws[:, :, i] for i, label in enumerate(table.index[scalars])}
    stats = fit["sample_stats"].data_vars if "sample_stats" in fit else {}
    kept = {
        key: stats[key].transpose("chain", "draw").values
        for key in ("diverging", "energy")
        if key in stats and set(stats[key].dims) == {"chain", "draw"}
    }
    tree = az.from_dict({"posterior": posterior, **({"sample_stats": kept} if kept else {})})
    height, found = 0.6 + 1.4 * len(scalars), []
    found += _arviz(
        az.plot_trace,
        tree,
        f"Trace of {name}",
        "One line per chain. Healthy chains overlap like noise, with no drift or flat stretch.",
        height,
        col_wrap=1,
    )
    if len(draws) > 1:
        reading = (
            "One line per chain. If all sample one distribution, each wanders near zero; "
            "marked stretches stray too far."
        )
        # Its test assumes independent draws, but thinning a badly mixed chain would leave nothing to see.
        found += _arviz(
            az.plot_rank,
            tree,
            f"Ranks of {name}",
            reading,
            height,
            col_wrap=1,
            thin=bool(table["ess_bulk"].min() > 200),
        )
    if len(scalars) > 1:
        reading = (
            "Each dot is a draw. A tilted cloud is a correlation; "
            "black dots are divergences, where the sampler struggled."
        )
        visuals = {
            "scatter": {"color": shade, "alpha": 0.25, "size": 6},
            "dist": {"color": shade},
            "divergence": {"color": "black", "size": 12} if "diverging" in kept else False,
        }
        found += _arviz(az.plot_pair, tree, f"Pairs of {name}", reading, 4.8, visuals=visuals)
    if "energy" in kept:
        found += _arviz(
            az.plot_energy,
            tree,
            f"Energy of {name}",
            "The two curves should match. If the transitions are much narrower, the sampler reaches the tails slowly.",
            3.0,
        )
    return found


def predictive_plots(result: Comparison) -> list[Figure]:
    tree = curves.predictions(result)
    if tree is None or "observed_data" not in tree:
        return []
    source, found = "the exact posterior" if result.exact else next(iter(result.fits)), []
    for name, data in [pair for pair in tree["observed_data"].items() if pair[1].size > 2][:3]:
        options: dict[str, Any] = {"var_names": [name]}
        if data.dtype.kind == "f":
            plot, reading = (
                az.plot_ppc_dist,
                "The black line is the data's cumulative distribution, and each pale line a data set",
            )
            options |= {"kind": "ecdf", "num_samples": 40, "visuals": {"predictive_dist": {"color": colour("prior")}}}
        elif data.max() > 1 and tree["posterior_predictive"][name].max() <= 60:
            plot, reading = (
                az.plot_ppc_rootogram,
                "Black dots count each value in the data; the bars span the counts in data sets",
            )
        else:
            plot, reading = (
                az.plot_ppc_tstat,
                "The black dot is the data's mean; the histogram shows the means of data sets",
            )
            options |= {"t_stat": "mean", "kind": "hist"}
        found += _arviz(
            plot,
            tree,
            f"Predictive check of {name}",
            f"{reading} simulated from {source}. A good model surrounds the data.",
            2.8,
            **options,
        )
    return found


def rank_plots(result: Calibration) -> list[Figure]:
    found = []
    for name in result.table.index[:MOST_DENSITIES]:
        tree = az.from_dict({"prior_sbc": {name: result.ranks[name].to_numpy()[None]}})
        found += _arviz(
            az.plot_ecdf_pit,
            tree,
            name,
            "",
            2.8,
            envelope_prob=1 - LEVEL,
            visuals={"ecdf_lines": {"color": colour(result.method)}},
        )
    return found
