"""Drawing helpers for reports and for lecture scripts. Each method keeps one colour and one dash."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from answerkey.inference.common.arrays import Array
from answerkey.inference.fit.registry import METHODS

COLOURS = {"exact": "#000000", "posterior": "#000000", "prior": "#8c8c8c"} | {
    x.name: x.colour for x in METHODS.values()
}
_DASHES = {"prior": (1, 2)} | {x.name: x.dashes for x in METHODS.values() if x.dashes}
_SPECK = 50  # times its sd that the picture is wide
OTHERS = ["#3f3fa8", "#d55e00", "#7d8a1e", "#2a9d9a"]  # for whatever is not a method


def colour(name: str) -> str:
    return COLOURS.get("exact" if name == "reference" else name, OTHERS[zlib.crc32(name.encode()) % len(OTHERS)])


def style(name: str, **changes: Any) -> dict[str, Any]:
    """Keywords for a line. Dashes tell the methods apart in black and white too."""
    dashes = {"linestyle": (0, _DASHES[name])} if name in _DASHES else {}
    return {
        "color": colour(name),
        "label": name,
        "linewidth": 2.4 if name in ("exact", "posterior") else 1.6,
        **dashes,
    } | changes


def band(ax: Axes, x: Array, mean: Array, sd: Array, name: str, label: str | None = None) -> None:
    """The mean ± 1 sd: shaded for the exact answer, and as two lines for a fit."""
    if name == "exact":
        ax.plot(x, mean, **style(name, label=label or name))
        ax.fill_between(x, mean - sd, mean + sd, color="#000000", alpha=0.12, linewidth=0)
    else:
        ax.plot(x, mean - sd, **style(name))
        ax.plot(x, mean + sd, **style(name, label=None))


def scatter(ax: Axes, x: Array, y: Array, x_label: str, y_label: str) -> None:
    """The data, thinned to 2,000 points. They set the vertical range, so a wild fit cannot squash them."""
    step, margin = 1 + len(x) // 2000, 0.3 * np.ptp(y) or 1
    ax.plot(
        x[::step],
        y[::step],
        "o",
        color="black",
        markerfacecolor="white",
        markersize=5 if len(x) < 100 else 2,
        label="data",
        zorder=1.9 + (len(x) < 100),
    )
    ax.set(xlabel=x_label, ylabel=y_label, ylim=(y.min() - margin, y.max() + margin))


def ellipse(ax: Axes, mean: Array, covariance: Array, name: str) -> None:
    """The contour 1 sd from a Gaussian's mean. One that is a speck beside those drawn before it gets a ring."""
    angles = np.linspace(0, 2 * np.pi, 200)
    variances, axes = np.linalg.eigh(covariance)  # a Cholesky factor fails on an ellipse as thin as a line
    radii = np.sqrt(variances.clip(0))
    ax.plot(*(mean[:, None] + axes * radii @ np.array([np.cos(angles), np.sin(angles)])), **style(name))
    if np.ptp(ax.dataLim.intervalx) > _SPECK * np.sqrt(covariance[0, 0]):
        ax.plot(*mean, "o", markersize=16, markerfacecolor="none", color=colour(name))


def own_scale(ax: Axes, top: float) -> None:
    """For heights that were divided by `top`. The labels are drawn, so each frame of a slider can have its own."""
    shares = np.linspace(0, 1, 4)
    ax.set(ylim=(-0.025, 1.025), yticks=shares, yticklabels=[])
    ax.yaxis.labelpad = 8 + 7 * len(f"{top:2g}")
    for share in shares:
        ax.text(-0.025, share, f"{top * share:g}", transform=ax.get_yaxis_transform(), ha="right", va="center")


def log_scale(ax: Axes) -> None:
    """For the vertical axis, with plain labels. Where a curve reaches 0, the scale is linear up to 1."""
    if ax.dataLim.y0 <= 0:
        ax.set_yscale("symlog", linthresh=1, linscale=0.6)
    elif ax.dataLim.y1 > 10 * ax.dataLim.y0:
        ax.set_yscale("log")
    if ax.get_yscale() != "linear" and ax.dataLim.y1 < 1000 * (ax.dataLim.y0 or 1):
        low, high = ax.get_ylim()
        ticks = np.outer(10.0 ** np.arange(np.floor(np.log10(ax.dataLim.y0 or 1)), np.log10(high)), [1, 3]).ravel()
        ax.set_yticks([tick for tick in (0, *ticks) if low <= tick <= high])


def bars(ax: Axes, names: Sequence[Any], heights: Mapping[str, Array]) -> None:
    """A group of bars for each name, with one bar for each series."""
    width, places = 0.8 / len(heights), np.arange(len(names))
    for i, (series, own) in enumerate(heights.items()):
        shade = COLOURS.get(series, OTHERS[i % len(OTHERS)])
        ax.bar(
            places + (i + 0.5) * width - 0.4, own, width, label=series, color=shade, edgecolor="white", linewidth=0.3
        )
    step = 1 + len(names) // 14
    ax.set_xticks(places[::step], [str(name)[:24] for name in names][::step])


def histograms(ax: Axes, draws: Mapping[str, Array], edges: Array) -> None:
    """The density of each fit's draws, as steps."""
    for name, own in draws.items():
        ax.hist(
            own,
            list(edges),
            weights=np.full(len(own), 1 / len(own) / (edges[1] - edges[0])),
            histtype="step",
            **style(name),
        )
