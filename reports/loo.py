"""Leave-one-out as a page, as results.json and loo.csv, in a notebook and in the terminal."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from answerkey.inference.common.thresholds import LOO_TOLERANCE, UNRELIABLE_K
from answerkey.inference.compare.loo import LeaveOneOut
from answerkey.reports import figures, panels, plots, terminal, words
from answerkey.reports.folder import Files, as_csv
from answerkey.reports.report import Page, Report, render
from answerkey.reports.results import Results, frame

_NAMED = 3  # points in the picture, and rows in the terminal
_LISTED = 6  # rows on a page
_MOST_COLUMNS = 6  # of their data
_HEADERS = {"elpd": "true elpd", "error": "its error", "psis": "PSIS", "k_hat": "Pareto k"}


def _least_expected(result: LeaveOneOut, count: int, columns: list[str]) -> pd.DataFrame:
    """With their data."""
    order = np.argsort(result.table["elpd"].to_numpy(), kind="stable")[:count]
    scores = result.table[columns].iloc[order].dropna(axis=1, how="all").rename(columns=_HEADERS)
    data = result.data.iloc[order, :_MOST_COLUMNS].map(words.as_typed, na_action="ignore")
    rows = _joined(scores, data)
    return rows[[*rows.columns[scores.shape[1] :], *scores]]


def _joined(scores: pd.DataFrame, data: pd.DataFrame) -> pd.DataFrame:
    return scores.assign(
        **{f"{name} (data)" if name in scores else str(name): x.to_numpy() for name, x in data.items()}
    )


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
            text = panels.cut(str(name), 20)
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
                "after": result.after,
                "unit": result.table.index.name,
                "rows": self._labelled().to_dict("records"),
            },
        }

    def headline(self) -> str:
        result = self.result
        score = "leave-one-out elpd" if result.after is None else "elpd of one step ahead"
        if np.isnan(result.elpd):
            return f"Some values are missing, so there is no true {score}."
        return (
            f"The true {score} is {result.elpd:,.2f}, with a standard error of {result.se:,.2f} over the data. "
            f"Its numerical error is {words.number(result.error, 1)}."
        ).replace(" -", " −")

    def _labelled(self) -> pd.DataFrame:
        rows = self.result.table.assign(method=self.result.methods.to_numpy())
        rows["missing"] = [self.result.missing.get(label) for label in rows.index]
        return rows.rename(index=str).reset_index(names="label")

    def files(self) -> Files:
        return {"loo.csv": as_csv(_joined(self._labelled(), self.result.data))}

    def _shown(self) -> dict[str, Any]:
        result = self.result
        pictures = [_picture(result)] if result.table["psis"].notna().any() else []
        return {"rows": _least_expected(result, _LISTED, list(_HEADERS)), "pictures": pictures}

    def page(self) -> Page:
        kind = "Leave-one-out" if self.result.after is None else "Forward validation"
        return "loo.html", {"title": f"{kind} of {self.result.name}", **self._shown()}

    def notebook(self) -> str:
        return render("loo_notebook.html", result=self.result, headline=self.headline(), **self._shown())

    def in_terminal(self, stored: Mapping[str, Any]) -> None:
        result = self.result
        terminal.heading(stored)
        terminal.say(self.headline())
        rows = _least_expected(result, _NAMED, ["elpd"])
        cells = ([str(label), *(words.number(x, 3) for x in row)] for label, row in rows.iterrows())
        terminal.table(["least expected", *rows], cells)
        if result.table["psis"].notna().any():
            terminal.say(f"PSIS {result.psis_verdict}: {' '.join(result.reasons)}")
        terminal.warn(stored)
