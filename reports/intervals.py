"""What the reports of `sensitivity` and `predict` share: tables of means and intervals with their errors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array
from answerkey.inference.query.estimates import FIGURES, Summaries
from answerkey.reports import words
from answerkey.reports.figures import Figure
from answerkey.reports.report import render

_ROUNDING = 1e-9  # of an interval's width


def percent(probability: float) -> str:
    return f"{100 * probability:.6g}%"


def centre(found: Summaries) -> Array:
    return np.where(np.isfinite(found["mean"]), found["mean"], found["median"])


def tidied(table: pd.DataFrame) -> pd.DataFrame:
    """For reading: an error has two digits, and the figures in its row end where it starts."""
    noise = _ROUNDING * (table["upper"] - table["lower"])
    pairs = list(zip(table.to_dict("records"), np.fmax(table["error"], noise)))
    rounded = {name: [words.rough(row, name, error) for row, error in pairs] for name in FIGURES if name in table}
    error = table["error"].map(lambda x: float(f"{x:.2g}"))
    return table.assign(**rounded, error=error.mask(error < noise, 0.0))


def headed(table: pd.DataFrame, ci_prob: float) -> pd.DataFrame:
    """Tidied for a page, with each end of the interval under its level."""
    return tidied(table).rename(columns={"lower": percent((1 - ci_prob) / 2), "upper": percent((1 + ci_prob) / 2)})


def rows(found: Summaries) -> dict[str, dict[str, float]]:
    return {
        label: dict(zip([*FIGURES, "error"], [*values, error]))
        for label, values, error in zip(found.labels, found.values.T, found.error)
    }


def in_notebook(table: pd.DataFrame, most_rows: int, lines: Sequence[str], picture: Figure) -> str:
    html = tidied(table).to_html(max_rows=most_rows, na_rep="–", float_format=words.number)
    return render("intervals.html", table=html, lines=lines, picture=picture)
