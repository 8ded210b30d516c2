"""Drawing helpers for reports and for lecture scripts. Each method keeps one colour, from Okabe and Ito's set."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array

COLOURS = {
    "exact": "#000000", "prior": "#8c8c8c", "mcmc": "#0072b2", "advi": "#e69f00", "meanfield": "#d55e00",
    "fullrank": "#009e73", "laplace": "#cc79a7", "ep": "#56b4e9",
}  # fmt: skip
_DASHES = {
    "prior": (1, 2),
    "advi": (5, 2),
    "meanfield": (2, 1),
    "fullrank": (6, 2, 1, 2),
    "laplace": (3, 3),
    "ep": (8, 2),
}
OTHERS = ["#332288", "#999933", "#882255", "#44aa99"]  # Paul Tol's, for whatever is not a method


def colour(name: str) -> str:
    return COLOURS.get(name, OTHERS[zlib.crc32(name.encode()) % len(OTHERS)])


def style(name: str) -> dict[str, Any]:
    """Keywords for a line. Dashes tell the methods apart in black and white too."""
    dashes = {"linestyle": (0, _DASHES[name])} if name in _DASHES else {}
    return {"color": colour(name), "label": name, "linewidth": 2.4 if name == "exact" else 1.6, **dashes}


def band(ax: Any, x: Array, mean: Array, sd: Array, name: str) -> None:
    """The mean ± 1 sd: shaded for the exact answer, and as two lines for a fit."""
    if name == "exact":
        ax.plot(x, mean, **style(name))
        ax.fill_between(x, mean - sd, mean + sd, color="#000000", alpha=0.12, linewidth=0)
    else:
        ax.plot(x, mean - sd, **style(name))
        ax.plot(x, mean + sd, **style(name) | {"label": None})


def scatter(ax: Any, x: Array, y: Array, x_label: str, y_label: str) -> None:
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


def ellipse(ax: Any, mean: Array, covariance: Array, name: str) -> None:
    """The contour 1 sd from a Gaussian's mean."""
    angles = np.linspace(0, 2 * np.pi, 200)
    ax.plot(*(mean[:, None] + np.linalg.cholesky(covariance) @ [np.cos(angles), np.sin(angles)]), **style(name))


def bars(ax: Any, names: Sequence[Any], heights: Mapping[str, Array]) -> None:
    """A group of bars for each name, with one bar for each series."""
    width, places = 0.8 / len(heights), np.arange(len(names))
    for i, (series, own) in enumerate(heights.items()):
        shade = COLOURS.get(series, OTHERS[i % len(OTHERS)])
        ax.bar(
            places + (i + 0.5) * width - 0.4, own, width, label=series, color=shade, edgecolor="white", linewidth=0.3
        )
    step = 1 + len(names) // 14
    ax.set_xticks(places[::step], [str(name)[:24] for name in names][::step])


def histograms(ax: Any, draws: Mapping[str, Array], edges: Array) -> None:
    """The density of each fit's draws, as steps."""
    for name, own in draws.items():
        ax.hist(
            own, edges, weights=np.full(len(own), 1 / len(own) / (edges[1] - edges[0])), histtype="step", **style(name)
        )
