"""A recommendation as a page, as results.json, in a notebook and in the terminal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from answerkey.inference.recommend import Recommendation
from answerkey.reports import terminal, words
from answerkey.reports.folder import Files
from answerkey.reports.report import Making, Report, render
from answerkey.reports.results import Results, frame

_FIGURES = ["exact_mean", "mean", "exact_lower", "lower", "exact_upper", "upper", "tolerance"]
_HEADERS = ["true mean", "fit's mean", "true 2.5%", "fit's 2.5%", "true 97.5%", "fit's 97.5%", "tolerance"]


class RecommendationReport(Report[Recommendation]):
    def results(self) -> Results:
        result = self.result
        return {
            **frame(result.name, result.seed, result.reference),
            "recommendation": {
                "summary": result.summary,
                "method": result.method,
                "code": result.code,
                "var_names": result.var_names,
                "tolerance": 0.0 if isinstance(result.tolerance, dict) else result.tolerance,
                "tolerances": result.tolerance if isinstance(result.tolerance, dict) else None,
                "tries": result.table.to_dict("records"),
                "variables": result.grade.table[_FIGURES].to_dict("index") if result.grade else None,
            },
        }

    def files(self) -> Files:
        result = self.result
        sampled = {} if result.reference.is_exact else {"reference.nc": result.reference}
        winner = {} if result.fit is None else {f"{result.method}.nc": result.fit}
        return {**sampled, **winner}

    def page(self, making: Making) -> str:
        result, title = self.result, f"How to fit {self.result.name}"
        intervals = result.grade and result.grade.table[_FIGURES].set_axis(_HEADERS, axis=1)
        return render("recommendation.html", result=result, intervals=intervals, making=making, title=title)

    def notebook(self) -> str:
        return render("recommendation_notebook.html", result=self.result)

    def in_terminal(self, console: Console, stored: Mapping[str, Any], out: Path) -> None:
        terminal.heading(console, stored)
        table = Table("method", "settings", "seconds", "verdict", box=None, pad_edge=False)
        for row in stored["recommendation"]["tries"]:
            settings = "the same, on a fresh seed" if row["confirmation"] else row["settings"]
            table.add_row(*map(Text, (row["method"], settings, words.number(row["seconds"], 2), row["verdict"])))
        console.print(table)
        terminal.warn(console, stored)
        terminal.say(console, "\n\n".join(filter(None, [self.result.summary, self.result.code])))
        terminal.paths(out)
