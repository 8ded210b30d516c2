"""A recommendation as a page, as results.json, in a notebook and in the terminal."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from answerkey.inference.posterior.answer import solution_of
from answerkey.inference.posterior.labels import with_labels
from answerkey.inference.recommend import Recommendation
from answerkey.reports import terminal, words
from answerkey.reports.folder import Files
from answerkey.reports.report import Page, Report, render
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

    def label(self, text: str) -> str:
        return with_labels(text, solution_of(self.result.reference).axes)

    def headline(self) -> str:
        return self.label(self.result.summary)

    def files(self) -> Files:
        result = self.result
        sampled = {} if result.reference.is_exact else {"reference.nc": result.reference}
        winner = {} if result.fit is None else {f"{result.method}.nc": result.fit}
        return {**sampled, **winner}

    def page(self) -> Page:
        result, intervals = self.result, None
        if result.grade:
            table, solution = result.grade.table, solution_of(result.reference)
            exact = solution.labels if solution.analytic else []
            rows = table.assign(from_draws=~table.index.isin(exact)).to_dict("records")
            cells = [[words.cell(row, x) for x in _FIGURES] for row in rows]
            intervals = pd.DataFrame(cells, table.index.map(self.label), _HEADERS)
        return "recommendation.html", {"title": f"How to fit {result.name}", "intervals": intervals}

    def notebook(self) -> str:
        return render("recommendation_notebook.html", result=self.result, label=self.label)

    def in_terminal(self, stored: Mapping[str, Any]) -> None:
        terminal.heading(stored)
        rows = (
            (
                x["method"],
                "the same, on a fresh seed" if x["confirmation"] else x["settings"],
                words.number(x["seconds"], 2),
                x["verdict"],
            )
            for x in stored["recommendation"]["tries"]
        )
        terminal.table(("method", "settings", "seconds", "verdict"), rows)
        terminal.warn(stored)
        terminal.say("\n\n".join(filter(None, [self.headline(), self.result.code])))
