"""The report of `sensitivity`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from answerkey.inference.common.thresholds import MATERIAL
from answerkey.inference.whatif.sensitivity import AS_WRITTEN, Sensitivity
from answerkey.reports import intervals, terminal
from answerkey.reports.figures import Figure
from answerkey.reports.folder import Files, as_csv
from answerkey.reports.panels import forest, name_of
from answerkey.reports.report import Page, Report
from answerkey.reports.results import Results, frame

TABLE = "sensitivity.csv"
_MOST_PANELS, _MOST_PRIORS = 6, 14
_MOST_TABLES = 12


def _by_largest_move(result: Sensitivity) -> tuple[list[str], list[int]]:
    """The other priors that were answered, and the places of the quantities, each with the largest move first."""
    moves = {label: x.sizes.max(axis=0) for label, x in result.moves.items()}
    largest = np.max([np.zeros(len(result.written.labels)), *moves.values()], axis=0)
    return sorted(moves, key=lambda x: -moves[x].max()), np.argsort(-largest, kind="stable").tolist()


def _pictures(result: Sensitivity, count: int) -> list[Figure]:
    """Of the quantities that move most, each under the priors that move anything most."""
    priors, places = _by_largest_move(result)
    shown, found = [AS_WRITTEN, *(x for x in result.priors if x in priors[:_MOST_PRIORS])], []
    lines = np.array([[x["lower"], intervals.centre(x), x["upper"]] for x in (result.priors[y].found for y in shown)])
    for i in places[:count]:
        name = name_of(result.written.labels[i], result.truth.model)
        moved = [x != AS_WRITTEN and result.moves[x].hanging[i] for x in shown]
        reading = f"Its centre and {intervals.percent(result.ci_prob)} interval under each prior."
        reading += f" A diamond marks a move of over {MATERIAL} sd." if any(moved) else ""
        found.append(forest(name, reading, shown, {"exact": lines[:, :, i].T}, moved, xlabel=name))
    return found


class SensitivityReport(Report[Sensitivity]):
    beside: ClassVar = {"Table": TABLE}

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

    def label(self, text: str) -> str:
        return name_of(text, self.result.truth.model)

    def headline(self) -> str:
        return self.label("".join(self.result.conclusions[:1]))

    def files(self) -> Files:
        return {TABLE: as_csv(self.result.table.reset_index())}

    def page(self) -> Page:
        result, title = self.result, f"Prior sensitivity of {self.result.name}"
        chosen = [result.written.labels[i] for i in _by_largest_move(result)[1][:_MOST_TABLES]]
        table = result.table.drop(columns="log_evidence")
        tables = {label: intervals.headed(table.xs(label, level="quantity"), result.ci_prob) for label in chosen}
        return "sensitivity.html", {"title": title, "pictures": _pictures(result, _MOST_PANELS), "tables": tables}

    def _lines(self) -> list[str]:
        return [self.label(x) for x in (*self.result.conclusions, *self.result.notes)]

    def notebook(self) -> str:
        return intervals.in_notebook(self.result.table, 40, self._lines(), _pictures(self.result, 1)[0])

    def in_terminal(self, stored: Mapping[str, Any]) -> None:
        terminal.show(stored, reasons=False)
        for line in self._lines():
            terminal.say(line)
