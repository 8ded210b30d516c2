"""The report of `sensitivity`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure as Canvas
from rich.console import Console

from answerkey.inference.common.thresholds import MATERIAL
from answerkey.inference.errors import listing
from answerkey.inference.whatif.sensitivity import AS_WRITTEN, Sensitivity
from answerkey.reports import figures, intervals, terminal
from answerkey.reports.figures import Figure
from answerkey.reports.folder import Files, as_csv
from answerkey.reports.plots import OTHERS
from answerkey.reports.report import Making, Report, render
from answerkey.reports.results import Results, frame

TABLE = "sensitivity.csv"
_MOST_PANELS, _ACROSS, _MOST_PRIORS = 6, 3, 14
_MOST_TABLES = 12
_STILL, _MOVED = "#777777", OTHERS[1]


def _by_largest_move(result: Sensitivity) -> tuple[list[str], list[int]]:
    """The other priors that were answered, and the places of the quantities, each with the largest move first."""
    moves = {label: x.sizes.max(axis=0) for label, x in result.moves.items()}
    largest = np.max([np.zeros(len(result.written.labels)), *moves.values()], axis=0)
    return sorted(moves, key=lambda x: -moves[x].max()), np.argsort(-largest, kind="stable").tolist()


def _picture(result: Sensitivity) -> Figure:
    priors, places = _by_largest_move(result)
    shown, places = [AS_WRITTEN, *(x for x in result.priors if x in priors[:_MOST_PRIORS])], places[:_MOST_PANELS]
    across = min(len(places), 2 if len(places) == 4 else _ACROSS)
    down = -(-len(places) // across)
    canvas = Canvas(
        figsize=(2.6 + 2.5 * across + (across == 1), down * (0.9 + 0.27 * len(shown))), layout="constrained"
    )
    axes = canvas.subplots(down, across, sharey=True, squeeze=False).ravel()
    for ax, i in zip(axes, places):
        ax.axvspan(result.written["lower"][i], result.written["upper"][i], color="black", alpha=0.07, linewidth=0)
        for row, label in enumerate(shown):
            shade = "black" if label == AS_WRITTEN else _MOVED if result.moves[label].hanging[i] else _STILL
            found = result.priors[label].found
            ax.plot([found["lower"][i], found["upper"][i]], [row, row], color=shade, linewidth=2)
            ax.plot(intervals.centre(found)[i], row, "D" if shade == _MOVED else "o", color=shade, markersize=6)
        ax.set_title(result.written.labels[i][:32])
        ax.locator_params(axis="x", nbins=4)
    for ax in axes[len(places) :]:
        ax.set_visible(False)
    axes[0].set_yticks(range(len(shown)), [label[:36] for label in shown])
    axes[0].set_ylim(len(shown) - 0.4, -0.6)
    reading = (
        f"Each line is a {intervals.percent(result.ci_prob)} interval, and its marker the mean, or the median if there "
        f"is no mean. The grey band is the interval as written. An orange diamond marks a move of over {MATERIAL} sd."
        + " These are the quantities that move most."
        * (len(places) < len(result.written.labels))
    )
    alt = f"Intervals of {listing(result.written.labels[i] for i in places)} under each prior. {reading}"
    return Figure("Each quantity under each prior", reading, alt, figures.embed(canvas))


class SensitivityReport(Report[Sensitivity]):
    def results(self) -> Results:
        result, fields = self.result, ("changes", "method", "log_evidence", "log_evidence_error", "refusal")
        return {
            **frame(result.name, result.seed, result.truth),
            "sensitivity": {
                "ci_prob": result.ci_prob,
                "conclusions": result.conclusions,
                "notes": result.notes,
                "priors": {
                    label: {key: getattr(x, key) for key in fields} | {"quantities": intervals.rows(x.found)}
                    for label, x in result.priors.items()
                },
            },
        }

    def files(self) -> Files:
        return {TABLE: as_csv(self.result.table.reset_index())}

    def page(self, making: Making) -> str:
        result, title = self.result, f"Prior sensitivity of {self.result.name}"
        chosen = [result.written.labels[i] for i in _by_largest_move(result)[1][:_MOST_TABLES]]
        table = result.table.drop(columns="log_evidence")
        tables = {label: intervals.headed(table.xs(label, level="quantity"), result.ci_prob) for label in chosen}
        picture = _picture(result)
        return render("sensitivity.html", result=result, making=making, title=title, picture=picture, tables=tables)

    def notebook(self) -> str:
        result = self.result
        return intervals.in_notebook(result.table, 40, [*result.conclusions, *result.notes], _picture(result))

    def in_terminal(self, console: Console, stored: Mapping[str, Any], out: Path) -> None:
        terminal.show(console, stored, reasons=False)
        for line in [*self.result.conclusions, *self.result.notes]:
            terminal.say(console, line)
        terminal.paths(out, Table=TABLE)
