"""Each scalar's posterior, with a row for the truth and one for each fit; and forests of many scalars' intervals."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.trees import Axes as Labels
from answerkey.inference.curves import PlottedMarginal, place_of
from answerkey.inference.errors import listing
from answerkey.inference.posterior.labels import with_labels
from answerkey.reports.figures import Figure, embed, figure
from answerkey.reports.plots import OTHERS, colour
from answerkey.reports.words import cell

_WIDTH, _ROW, _ABOVE, _BELOW, _LEFT = 3.7, 0.52, 0.32, 0.42, 0.95  # inches
_PEAK, _CEILING = 0.58, 0.82  # of a row's height: the truth's highest point, and where a taller fit is cut off
_UNDER = 0.08  # of a row's height: how far below it the 95% interval is drawn
_BESIDE = 0.5  # of the distance between two rows of a forest, which the truth and the fits share
MOST_NAMED = 40  # rows of a forest
NOTED = 0.02  # the share of a fit's draws beyond the edge of a panel that is written there
_SHADE = "#d4d6da"


def name_of(text: str, model: Any) -> str:
    """A scalar, or a sentence, with labels in place of positions: "rate[north]"."""
    return with_labels(text, Labels.of(model)) if model else text


def state_of(label: str, state: float, model: Any) -> str:
    """By name, if the model has a coordinate VARIABLE_states, or the variable is a yes or no."""
    name = place_of(label, model.named_vars if model else ())[0]
    names = (model.coords.get(f"{name}_states") or ()) if model else ()
    if not names and model and name in model.named_vars and isinstance(model[name].owner.op, pm.Bernoulli):
        names = ("no (0)", "yes (1)")
    return str(names[int(state)]) if 0 <= state < len(names) else f"{state:.0f}"


def cut(text: str, length: int) -> str:
    """In the middle, since names that are alike often part only at their ends."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - (length + 1) // 2 :]}"


def forest(
    title: str, reading: str, names: Sequence[str], series: Mapping[str, Array], marked: Any = False, **axes: Any
) -> Figure:
    """A line for each name. Each of the `series` holds lower ends, centres and upper ends. `marked` rows stand out."""
    named = len(names) <= MOST_NAMED
    texts = [textwrap.fill(cut(name, 200), 26) for name in names if named]

    def draw(ax: Axes) -> None:
        for i, (method, (lower, centre, upper)) in enumerate(series.items()):
            rows, shade = np.arange(len(names)) + _BESIDE * ((i + 0.5) / len(series) - 0.5), colour(method)
            ax.hlines(rows, lower, upper, color=shade, linewidth=2 if named else 0.5, alpha=1 if named else 0.4)
            ax.plot(centre, rows, "osD^v<>"[i % 7], color=shade, markersize=5 if named else 1.5, label=method)
            ax.plot(np.where(marked, centre, np.nan), rows, "D", color=OTHERS[1], markersize=8)
        ax.set_yticks(range(len(texts)), texts)
        ax.set(ylim=(len(names) - 0.4, -0.6), **axes)

    row = max(0.19 * (1 + max((x.count("\n") for x in texts), default=0)) + 0.07, 0.12 * len(series) + 0.14)
    height = 0.9 + 0.3 * (len(series) > 1) + len(names) * row if named else 4
    drawn = figure(title, reading, draw, (5.2, height), "truth")
    return replace(drawn, alt=f"{drawn.alt} From the top: {listing(names, 12)}.")


def _draw_states(ax: Axes, marginal: PlottedMarginal, rows: Mapping[str, Array | None], truth: str) -> None:
    x, known = marginal.edges, marginal.truth
    unit = _CEILING / max((y.max() for y in rows.values() if y is not None), default=1)
    few = len(x) <= 3  # then each bar has its figure beside it
    width = 0.4 if few else 0.8
    for level, (name, y) in enumerate(rows.items()):
        if known and name != "prior":
            ax.bar(x, known[1] * unit, width, -level, color=_SHADE, edgecolor="black", linewidth=0.6)
        if y is not None and not (known and name == truth):
            ax.bar(x, y * unit, width / 2, -level, color=colour(name))
        for place, share in zip(x, y) if few and y is not None else ():
            ax.text(place + 0.24, 0.08 - level, f"{share:.2f}", fontsize=9)
    ax.set_xlim(x[0] - 0.5, x[-1] + 0.7)


def _draw_densities(ax: Axes, marginal: PlottedMarginal, rows: Mapping[str, Array | None]) -> None:
    edges, known = marginal.edges, marginal.truth
    tallest = [y[np.isfinite(y)].max(initial=0) for y in ([known[1]] if known else rows.values()) if y is not None]
    unit = _PEAK / (np.median(tallest) or 1) if tallest else 1
    for level, y in enumerate(rows.values()):
        if known:
            top = np.fmin(known[1] * unit, _CEILING) - level
            ax.fill_between(known[0], -level, top, color=_SHADE, linewidth=0)
            ax.plot(known[0], top, color="black", linewidth=0.7 if level else 1.6, zorder=3)
        if y is not None and (level or not known):
            shade = colour(list(rows)[level])
            ax.stairs(np.fmin(y * unit, _CEILING) - level, edges, baseline=-level, fill=True, color=shade, alpha=0.85)
    for level, name in enumerate([None] * bool(known) + list(marginal.fits)):
        if name in marginal.spans:  # a tail can be too thin to see, and still long
            shade = colour(name or "exact")
            ax.plot(marginal.spans[name], [-level - _UNDER] * 2, color=shade, lw=2, solid_capstyle="butt")
    if marginal.prior:
        x, y = marginal.prior
        ax.plot(x, np.where(y * unit < _CEILING, y * unit, np.nan), color="#555555", linestyle=(0, (1, 1.5)))
    ax.set_xlim(edges[0], edges[-1])
    ax.locator_params(axis="x", nbins=4 if np.ptp(edges) > 1e-2 * np.abs(edges).max() else 2)


def _alt(
    marginal: PlottedMarginal, title: str, rows: Mapping[str, Array | None], states: Sequence[str], truth: str
) -> str:
    if marginal.stated:
        shown = {name: y for name, y in rows.items() if y is not None}
        likeliest = int(next(y for name, y in shown.items() if name != "prior" or len(shown) == 1).argmax())
        shares = "; ".join(f"{name} {y[likeliest]:.2f}" for name, y in shown.items())
        return f"Bars of the probability of each state of {title}. That of {states[likeliest]} is: {shares}."
    ends = {name or truth: {"lower": a, "upper": b, "sd": (b - a) / 4} for name, (a, b) in marginal.spans.items()}
    spans = (f"{name} {cell(x, 'lower', 3)} to {cell(x, 'upper', 3)}" for name, x in ends.items())
    return f"The posterior density of {title}. Its 95% interval runs: {'; '.join(spans)}."


def panel(marginal: PlottedMarginal, model: Any, truth: str) -> Figure:
    """`truth` is the name of the top row."""
    rows: dict[str, Array | None] = {"prior": marginal.prior[1]} if marginal.stated and marginal.prior else {}
    rows |= {truth: marginal.truth[1]} if marginal.truth else {}
    rows |= {f"{name} (given)" if name in rows else name: y for name, y in marginal.fits.items()}
    row = _ROW if len(rows) > 2 else 3 * _ROW / len(rows)
    height = _ABOVE + _BELOW + row * len(rows)
    canvas = Canvas(figsize=(_WIDTH, height))
    canvas.set_layout_engine("none")  # panels are many, and fitting one costs a second drawing
    ax = canvas.add_axes((_LEFT / _WIDTH, _BELOW / height, 0.96 - _LEFT / _WIDTH, row * len(rows) / height))
    title, states = name_of(marginal.label, model), list[str]()
    if marginal.stated:
        _draw_states(ax, marginal, rows, truth)
        states, step = [state_of(marginal.label, x, model) for x in marginal.edges], 1 + len(marginal.edges) // 9
        ax.set_xticks(marginal.edges[::step], [cut(x, 30 // len(states[::step]) + 1) for x in states[::step]])
    else:
        _draw_densities(ax, marginal, rows)
    for level in range(len(rows)):
        ax.axhline(-level, color="#999999", linewidth=0.6)
    for level, name in enumerate(marginal.fits, len(rows) - len(marginal.fits)):
        left, right = marginal.beyond.get(name, (0, 0))
        for x, side, share, text in ((0, "left", left, f"← {left:.0%}"), (1, "right", right, f"{right:.0%} →")):
            if share >= NOTED:
                ax.text(x, 0.45 - level, text, transform=ax.get_yaxis_transform(), ha=side, fontsize=9.5)
    ax.set_yticks(0.25 - np.arange(len(rows)), [cut(name, 10) for name in rows])
    ax.set(ylim=(1 - len(rows) - 2 * _UNDER, 1), title=cut(title, 34))
    ax.tick_params(axis="y", length=0)
    ax.tick_params(labelsize=10)
    ax.spines["left"].set_visible(False)
    return Figure(title, "", _alt(marginal, title, rows, states, truth), embed(canvas))
