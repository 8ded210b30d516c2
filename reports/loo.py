"""Leave-one-out as a page, as results.json and loo.csv, in a notebook and in the terminal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from rich.console import Console

from answerkey.inference.common.thresholds import LOO_TOLERANCE, UNRELIABLE_K
from answerkey.inference.compare.loo import LeaveOneOut
from answerkey.reports import figures, plots, terminal, words
from answerkey.reports.folder import Files, as_csv
from answerkey.reports.report import Making, Report, render
from answerkey.reports.results import Results, frame

_NAMED = 3  # points in the picture, and rows in the terminal
_LONGEST_NAME = 20  # characters of one in the picture
_LISTED = 10  # rows on a page
_HEADERS = {"elpd": "true elpd", "error": "its error", "psis": "PSIS", "k_hat": "Pareto k", "method": "found by"}


def _headline(result: LeaveOneOut) -> str:
    if np.isnan(result.elpd):
        return "Some values are missing, so there is no true leave-one-out elpd."
    return (
        f"The true leave-one-out elpd is {result.elpd:,.2f}, with a standard error of {result.se:,.2f} over the data. "
        f"Its numerical error is {result.error:.1g}."
    ).replace(" -", " −")


def _rows(result: LeaveOneOut) -> pd.DataFrame:
    return result.table.assign(method=result.methods.to_numpy())


def _picture(result: LeaveOneOut) -> figures.Figure:
    table = result.table.assign(gap=result.table["psis"] - result.table["elpd"]).dropna(subset="gap")
    warned, unit = table["k_hat"] > UNRELIABLE_K, result.table.index.name

    def draw(ax: Axes) -> None:
        ax.axhspan(-LOO_TOLERANCE, LOO_TOLERANCE, color="#000000", alpha=0.07, linewidth=0)
        ax.axhline(0, color="#555555", linewidth=1)
        kinds = ("ArviZ does not warn", ~warned, "o"), (f"ArviZ warns: k above {UNRELIABLE_K}", warned, "^")
        for (label, chosen, marker), shade in zip(kinds, plots.OTHERS):
            own = table[chosen]
            ax.errorbar(own["elpd"], own["gap"], 2 * own["error"], fmt=marker, color=shade, ms=5, lw=1, label=label)
        worst = table.iloc[np.argsort(-table["gap"].abs().to_numpy())[:_NAMED]]
        for name, row in worst[worst["gap"].abs() > LOO_TOLERANCE].iterrows():
            text = str(name)[:_LONGEST_NAME]
            ax.annotate(text, (row["elpd"], row["gap"]), xytext=(6, 2), textcoords="offset points", size=9)
        ax.set(xlabel=f"true log predictive density of each {unit}", ylabel="PSIS less the truth, in nats")

    reading = (
        f"Each point is a {unit}. Those on the left are the least expected, given the others. Above the line, PSIS "
        f"flatters the model. The band is ±{LOO_TOLERANCE}, and any bars are two numerical errors."
    )
    return figures.figure("Where PSIS is off", reading, draw)


class LooReport(Report[LeaveOneOut]):
    def results(self) -> Results:
        result = self.result
        return {
            **frame(result.name, result.seed, result.truth),
            "warnings": result.warnings,
            "loo": {
                "elpd": result.elpd,
                "se": result.se,
                "error": result.error,
                "psis_verdict": result.psis_verdict,
                "reasons": result.reasons,
                "derivation": result.derivation,
                "unit": result.table.index.name,
                "rows": self._labelled().to_dict("records"),
            },
        }

    def _labelled(self) -> pd.DataFrame:
        rows = _rows(self.result)
        rows["missing"] = [self.result.missing.get(label) for label in rows.index]
        return rows.rename(index=str).reset_index(names="label")

    def files(self) -> Files:
        return {"loo.csv": as_csv(self._labelled())}

    def _render(self, template: str, **facts: Any) -> str:
        result = self.result
        rows = _rows(result).sort_values("elpd", kind="stable")[:_LISTED].rename(columns=_HEADERS)
        return render(template, result=result, headline=_headline(result), picture=_picture(result), rows=rows, **facts)

    def page(self, making: Making) -> str:
        return self._render("loo.html", making=making, title=f"Leave-one-out of {self.result.name}")

    def notebook(self) -> str:
        return self._render("loo_notebook.html")

    def in_terminal(self, console: Console, stored: Mapping[str, Any], out: Path) -> None:
        result = self.result
        terminal.heading(console, stored)
        terminal.say(console, _headline(result))
        terminal.say(console, f"PSIS {result.psis_verdict}: {' '.join(result.reasons)}")
        lowest = result.table["elpd"].dropna().nsmallest(_NAMED)
        if named := ", ".join(f"{label} ({words.number(elpd, 3)})" for label, elpd in lowest.items()):
            terminal.say(console, f"Least expected: {named}")
        terminal.warn(console, stored)
        terminal.paths(out)
