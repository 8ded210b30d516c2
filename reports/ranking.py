"""The report of `compare`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from answerkey.inference.common.thresholds import RANKING_SIGMAS
from answerkey.inference.errors import listing
from answerkey.inference.selection import Ranking
from answerkey.reports import figures, panels, plots, terminal
from answerkey.reports.folder import Files, as_csv
from answerkey.reports.report import Page, Report
from answerkey.reports.results import Results, frame, of_truth
from answerkey.reports.words import number

TABLE = "comparison.csv"
_PREDICTION = {"loo": "elpd", "loo_diff": "less the best", "loo_diff_se": "its se", "stacking": "stacking weight"}
_EVIDENCE = {"log_evidence": "log evidence", "log_evidence_error": "its error", "probability": "probability"}


def _chance(value: float) -> str:
    """Rounding must not make a model certain, or rule it out."""
    return "over 0.99" if value > 0.99 else "under 0.01" if value < 0.01 else f"{value:.2f}"


class RankingReport(Report[Ranking]):
    beside: ClassVar = {"Table": TABLE}

    @property
    def _table(self) -> pd.DataFrame:
        """Best first, by the score that was asked for, and without the columns that apply to no model."""
        table = self.result.table.drop(columns="note", errors="ignore").rename(index=str)
        order = "log_evidence" if self.result.units is None else "loo"
        return table.sort_values(order, ascending=False, kind="stable").dropna(axis=1, how="all")

    @property
    def _scored(self) -> pd.DataFrame:
        """The models with a paired difference. Its `spread` has the numerical errors too."""
        table = self._table.reindex(columns=["loo_diff", "loo_diff_se", "loo_error"]).dropna()
        numerical = np.hypot(table["loo_error"], table["loo_error"][:1].sum())
        return table.assign(spread=np.hypot(table["loo_diff_se"], numerical))

    def _conclusions(self) -> list[str]:
        table, scored = (x.rename(index="“{}”".format) for x in (self._table, self._scored))
        lines = []
        if len(scored) > 1:
            best, others = scored.index[0], scored[1:]
            among = "" if len(scored) == len(table) else " of those with a score"
            if close := listing(others.index[-others["loo_diff"] <= RANKING_SIGMAS * others["spread"]]):
                lines.append(f"{best} has the highest elpd{among}, but these data cannot tell it from {close}.")
            else:
                lines.append(f"{best} predicts best{among}, by more than {RANKING_SIGMAS} standard errors.")
        if "probability" in table and len(table) > 1:
            chances = table["probability"]
            likeliest = listing(table.index[chances == chances.max()])
            lines.append(f"The evidence gives its highest probability, {_chance(chances.max())}, to {likeliest}.")
        return lines or ["There are not two models with a score to compare."]

    def headline(self) -> str:
        return self._conclusions()[0]

    def _ranking(self) -> pd.DataFrame:
        """As text, with as many decimals in every row."""
        headers = _EVIDENCE if self.result.units is None else _PREDICTION | _EVIDENCE
        table = self._table.filter(headers).rename(columns=headers)
        text = table.map(lambda x: f"{x:,.2f}".replace("-", "−"), na_action="ignore")
        return text.assign(**table.filter(["probability"]).map(_chance, na_action="ignore"))

    def _picture(self) -> figures.Figure:
        scored = self._scored

        def draw(ax: Axes) -> None:
            ax.axvline(0, color="#555555", linewidth=1)
            places, bars = np.arange(len(scored)), RANKING_SIGMAS * scored["spread"] * (np.arange(len(scored)) > 0)
            ax.errorbar(scored["loo_diff"], places, xerr=bars, fmt="o", color=plots.OTHERS[0])
            ax.set_yticks(places, [panels.cut(x, 28) for x in scored.index])
            ax.set(ylim=(len(scored) - 0.5, -0.5), xlabel="elpd less the best model's, in nats")

        reading = (
            f"Each bar is ±{RANKING_SIGMAS} standard errors. "
            "Where it reaches the line, the gap may be the luck of the data."
        )
        return figures.figure("Paired differences", reading, draw, (figures.SIZE[0], 0.9 + 0.35 * len(scored)))

    def results(self) -> Results:
        result = self.result
        return {
            **frame("comparison", result.seed),
            "warnings": [f"{name}: {x}" for name, truth in result.truths.items() for x in truth.warnings],
            "comparison": {
                "after": result.after,
                "unit": None if result.units is None else result.units.name,
                "conclusions": self._conclusions(),
                "models": result.table.to_dict("index"),
                "references": {name: of_truth(truth) for name, truth in result.truths.items()},
            },
        }

    def files(self) -> Files:
        return {TABLE: as_csv(self.result.table.rename(index=str).reset_index())}

    def _notes(self) -> list[str]:
        """Why a score that was asked for is missing."""
        return [] if self.result.units is None else [f"{k}: {x}" for k, x in self.result.table.attrs["missing"].items()]

    def page(self) -> Page:
        return "ranking.html", {
            "title": "Comparison of models",
            "notes": self._notes(),
            "ranking": self._ranking(),
            "scores": self._table.drop(columns="method", errors="ignore").T,
            "pictures": [self._picture()] if len(self._scored) > 1 else [],
        }

    def notebook(self) -> str:
        return str(self.result.table.to_html())

    def in_terminal(self, stored: Mapping[str, Any]) -> None:
        for line in self._conclusions():
            terminal.say(line)
        ranking = self._ranking()
        terminal.table(["model", *ranking], ([name, *map(number, row)] for name, row in ranking.iterrows()))
        terminal.warn({**stored, "warnings": [*stored["warnings"], *self._notes()]})
