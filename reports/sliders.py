"""A figure that sliders move. Python draws every frame into one SVG, and the page's script only chooses among them.

The frames are drawn on the same axes, so these stay still, and cover all the frames unless `draw` sets their limits.
"""

import inspect
import io
import itertools
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure as Canvas

from answerkey.inference.errors import BadInput
from answerkey.inference.teach.script import Slider
from answerkey.reports import figures
from answerkey.reports.words import number

MOST_FRAMES = 500  # each adds a few kilobytes and milliseconds
_MOST_PRINTED = 7  # values of one slider, in the table that stands in for it on paper
_FRAME = "frame-"


@dataclass(frozen=True)
class Scale:
    label: str
    stops: list[str]
    start: int


@dataclass(frozen=True)
class Movable:
    title: str
    reading: str
    svg: Markup
    scales: list[Scale]
    answers: list[dict[str, str]]  # for each frame; the last slider's value changes fastest

    def at(self, places: Sequence[int]) -> dict[str, str]:
        return self.answers[int(np.ravel_multi_index(tuple(places), [len(x.stops) for x in self.scales]))]

    def tables(self) -> list[pd.DataFrame]:
        """For a reader who cannot move the sliders: the answers along each, with the others where they start."""
        found = []
        for scale in self.scales:
            places = np.unique(np.linspace(0, len(scale.stops) - 1, _MOST_PRINTED).round().astype(int))
            rows = [self.at([i if x is scale else x.start for x in self.scales]) for i in places]
            found.append(pd.DataFrame([{scale.label: scale.stops[i]} | row for i, row in zip(places, rows)]))
        return found


def _start(draw: Callable[..., object], slider: Slider) -> Any:
    argument = inspect.signature(draw).parameters.get(slider.name)
    if argument is None or argument.default is argument.empty:
        raise BadInput(
            f"For the slider {slider.name}, its picture's draw needs an argument {slider.name} with a default."
        )
    return argument.default


def _inline(canvas: Canvas, alt: str, start: int) -> Markup:
    """The canvas as an element of a page. Each shape lists its frames, and one that several share is kept once."""
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "answerkey"}):
        canvas.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    text = re.sub(r' xmlns(:xlink)?="[^"]*"|(?<= )xlink:(?=href=)', "", buffer.getvalue())  # HTML needs neither
    text = re.sub(r'( id="|href="#|url\(#)(?!frame-)', rf"\1s{zlib.crc32(alt.encode()):x}", text)  # unique in a page
    root = ElementTree.fromstring(text)
    for element in root.iter():
        element.text = element.tail = None  # white space, and a style sheet that would apply to the whole page
        for key in {"d", "x", "y"} & element.attrib.keys():  # a tenth of a point is finer than any screen
            element.set(key, " ".join(re.sub(r"(\.\d)\d+", r"\1", element.attrib[key]).split()))
    for parent in list(root.iter("g")):
        kept: dict[bytes, ElementTree.Element] = {}
        for shape in [x for x in parent if x.get("id", "").startswith(_FRAME)]:
            frame = shape.attrib.pop("id").removeprefix(_FRAME)
            twin = kept.setdefault(ElementTree.tostring(shape), shape)
            twin.set("data-frames", f"{twin.get('data-frames', '')} {frame}".strip())
            if twin is not shape:
                parent.remove(shape)
        for shape in kept.values():
            shape.set("display", "inline" if str(start) in shape.attrib["data-frames"].split() else "none")
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": alt, "stroke-linejoin": "round"}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def movable(
    title: str,
    reading: str,
    draw: Callable[..., object],
    sliders: Sequence[Slider],
    *given: Any,
    heights: Sequence[float] = (figures.SIZE[1],),
    truth: str = "exact",
) -> Movable:
    """`draw` gets axes for each of the panels whose `heights` are given, then `given`, then the sliders' values."""
    starts = tuple(_start(draw, slider) for slider in sliders)
    stops = [sorted({start, *slider.values}) for start, slider in zip(starts, sliders)]
    frames = {values: i for i, values in enumerate(itertools.product(*stops))}
    if len(frames) > MOST_FRAMES:
        raise BadInput(f"The sliders of {title!r} make {len(frames):,} frames, and the most is {MOST_FRAMES}.")
    canvas = Canvas(figsize=(figures.SIZE[0], sum(heights)), layout="constrained")
    panels = canvas.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    seen, answers = {artist for ax in panels for artist in ax.get_children()}, {}

    def add(values: tuple[float, ...]) -> None:
        found = draw(*panels, *given, **{slider.name: value for slider, value in zip(sliders, values)})
        numbers = found if isinstance(found, Mapping) else {}
        answers[values] = {str(name): number(value, 3, "undefined") for name, value in numbers.items()}
        for ax in panels:
            ax.set_prop_cycle(None)
            for artist in set(ax.get_children()) - seen:
                artist.set(gid=f"{_FRAME}{frames[values]}", in_layout=values == starts)
                seen.add(artist)

    add(starts)
    alt = figures.label(canvas, title, reading, truth)
    for values in frames:
        if values != starts:
            add(values)
    scales = [
        Scale(slider.label, [number(value) for value in own], own.index(start))
        for slider, own, start in zip(sliders, stops, starts)
    ]
    return Movable(title, reading, _inline(canvas, alt, frames[starts]), scales, [answers[x] for x in frames])
