"""A figure as an image that a page can embed, with words for those who cannot see it."""

import base64
import contextlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure as Canvas

from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import listing
from answerkey.reports.plots import OTHERS

SIZE, _DPI = (5.2, 3.9), 150  # in inches
_STYLE: Any = {
    "text.parse_math": False,  # a user's "$x$" is a label, not a formula
    "font.size": 11, "axes.titlesize": 12, "legend.fontsize": 10.5, "legend.frameon": False, "axes.spines.top": False,
    "axes.spines.right": False, "axes.edgecolor": "#555555", "xtick.color": "#333333", "ytick.color": "#333333",
    "figure.constrained_layout.use": True, "interactive": False, "legend.columnspacing": 1.2,
    "axes.prop_cycle": f"cycler(color={[shade[1:] for shade in OTHERS]})", "date.converter": "concise",
}  # fmt: skip


@dataclass(frozen=True)
class Figure:
    title: str
    reading: str
    alt: str = ""
    source: str | None = None  # None if it could not be drawn, and then `reading` says why


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    with quiet(), np.errstate(all="ignore"), plt.style.context(["default", _STYLE]):
        yield


def embed(canvas: Any) -> str:
    buffer = io.BytesIO()
    # Lossless WebP is half the size of PNG. Here its quality and method set only how hard it tries.
    canvas.savefig(buffer, format="webp", dpi=_DPI, pil_kwargs={"lossless": True, "quality": 0, "method": 1})
    plt.close(canvas)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()


def label(canvas: Canvas, title: str, reading: str, truth: str) -> str:
    """Give a drawn canvas its legend, and return its alt text. `truth` is shown for whatever is labelled "exact"."""
    named: dict[Any, str] = {}
    for ax in canvas.axes:
        for axis in (ax.xaxis, ax.yaxis):
            if axis.get_scale() in ("log", "symlog"):  # the usual labels are formulas
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        named |= {handle: truth if name == "exact" else name for handle, name in zip(*ax.get_legend_handles_labels())}
    names = list(named.values())
    if len(names) > 1:
        longest = max(map(len, names))
        columns = 1 if longest > 26 else 2 if longest > 13 or len(names) == 4 else 3
        canvas.legend(list(named), names, loc="outside lower center", ncols=columns)
    x, y = canvas.axes[0].get_xlabel(), canvas.axes[0].get_ylabel()
    axes = f"{y} against {x}" if x and y else x or y or title
    return f"A plot of {axes}{f', for {listing(names, 8)}' * bool(names)}. {reading}"


def figure(
    title: str, reading: str, draw: Callable[[Any], object], size: tuple[float, float] = SIZE, truth: str = "exact"
) -> Figure:
    """`truth` is the name to show for whatever is labelled "exact"."""
    canvas = Canvas(figsize=size, layout="constrained")
    draw(canvas.add_subplot())
    return Figure(title, reading, label(canvas, title, reading, truth), embed(canvas))
