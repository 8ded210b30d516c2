"""Which report belongs to which kind of result."""

import os
from pathlib import Path
from typing import Any

from answerkey.inference.calibrate.run import Calibration
from answerkey.inference.checking import Comparison
from answerkey.inference.common.progress import shown
from answerkey.inference.compare.loo import LeaveOneOut
from answerkey.inference.errors import BadInput
from answerkey.inference.grade.verdict import Grade
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.query.answer import Answer
from answerkey.inference.query.asking import ReportedTable
from answerkey.inference.recommend import Recommendation
from answerkey.inference.selection import Ranking
from answerkey.inference.whatif.predict import Prediction
from answerkey.inference.whatif.sensitivity import Sensitivity
from answerkey.reports import calibration, comparison, figures, loo, prediction, ranking, recommendation, sensitivity
from answerkey.reports.report import Report

_REPORTS: dict[type, type[Report[Any]]] = {
    Answer: comparison.AnswerReport,
    Calibration: calibration.CalibrationReport,
    Comparison: comparison.ComparisonReport,
    Grade: comparison.GradeReport,
    LeaveOneOut: loo.LooReport,
    Posterior: comparison.TruthReport,
    Prediction: prediction.PredictionReport,
    Ranking: ranking.RankingReport,
    Recommendation: recommendation.RecommendationReport,
    Sensitivity: sensitivity.SensitivityReport,
}


def report_of(result: Any) -> Report[Any]:
    result = result.about if isinstance(result, ReportedTable) else result
    for kind, reporter in _REPORTS.items():
        if isinstance(result, kind):
            return reporter(result)
    raise BadInput(
        "report takes a truth, or the result of check, grade, query, calibrate, recommend, loo, compare, sensitivity "
        f"or predict as it was returned; got {type(result).__name__}."
    )


def notebook_html(result: Any) -> str:
    with figures.drawing():
        return report_of(result).notebook()


def report(result: Any, folder: str | os.PathLike[str]) -> Path:
    """Write a result into a folder, as a self-contained web page and as data.

    Parameters
    ----------
    result : object
        A truth; or what `check`, `grade`, `query`, `calibrate`, `recommend`, `loo`, `compare`, `sensitivity` or
        `predict` returned. A table must be whole.
    folder : str or path
        It is made if need be, and gets report.html and results.json. A check adds intervals.csv, METHOD.nc for
        each fit that it made, and reference.nc if its truth is not exact; a truth adds intervals.csv and
        reference.nc; a table adds its CSV file. Files with those names are replaced, and others are left.

    Returns
    -------
    pathlib.Path
        The path of report.html.

    Raises
    ------
    BadInput
        If the result is of another kind, or the folder cannot be written.

    Examples
    --------
    >>> import answerkey as ak
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[2.0])
    >>> page = ak.report(ak.check(model, methods=["laplace"]), "mean_report")
    >>> sorted(path.name for path in page.parent.iterdir())
    ['intervals.csv', 'laplace.nc', 'report.html', 'results.json']
    """
    chosen = report_of(result)
    if not isinstance(folder, str | os.PathLike):
        raise BadInput(f"report needs the path of a folder; got {folder!r}.")
    with shown(doing="writing the report"):
        chosen.write(Path(folder))
    return Path(folder) / "report.html"
