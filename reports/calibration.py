"""The report of `calibrate`."""

import arviz as az

from answerkey.inference.calibrate.judging import finding
from answerkey.inference.calibrate.run import Calibration
from answerkey.inference.common.thresholds import CALIBRATION_LEVEL
from answerkey.reports.checks import by_arviz
from answerkey.reports.figures import Figure
from answerkey.reports.panels import name_of
from answerkey.reports.plots import colour
from answerkey.reports.report import Page, Report, render
from answerkey.reports.results import Results, frame

_ON_A_PAGE, _IN_A_NOTEBOOK = 12, 2  # plots of ranks


def _rank_plots(result: Calibration, count: int) -> list[Figure]:
    """ArviZ marks a line by the test that the verdict rests on, at the same level."""
    found, level = [], CALIBRATION_LEVEL / len(result.table)
    visuals = {
        "ecdf_lines": {"color": colour(result.method)},
        "suspicious_points": {"color": "black", "size": 12},
        "p_value_text": False,
        "xlabel": {"text": "rank of the true value among the draws"},
        "ylabel": {"text": "excess share"},
    }
    for scalar, row in result.table[:count].iterrows():
        name = name_of(scalar, result.model)
        tree = az.from_dict({"prior_sbc": {name.replace("/", "∕"): result.ranks[scalar].to_numpy()[None]}})
        options = {"envelope_prob": 1 - level, "visuals": visuals}
        found.append(by_arviz(az.plot_ecdf_pit, tree, f"Ranks of {name}", finding(name, row), 2.8, **options))
    return found


class CalibrationReport(Report[Calibration]):
    def label(self, text: str) -> str:
        return name_of(text, self.result.model)

    def results(self) -> Results:
        result = self.result
        return {
            **frame(result.name, result.seed),
            "fits": {result.method: {"verdict": result.verdict, "seconds": result.seconds, "reasons": result.reasons}},
            "calibration": {
                "method": result.method,
                "replicates": len(result.ranks),
                "failures": result.failures,
                "resumed": result.resumed,
                "remedy": result.remedy,
                "quantities": result.table.to_dict("index"),
                "ranks": result.ranks.to_dict("list"),
            },
        }

    def page(self) -> Page:
        title, plots = f"Calibration of {self.result.name}", _rank_plots(self.result, _ON_A_PAGE)
        return "calibration.html", {"title": title, "plots": plots}

    def notebook(self) -> str:
        plots = _rank_plots(self.result, _IN_A_NOTEBOOK)
        return render("notebook.html", calibration=self.result, figures=plots, label=self.label)
