"""The report of `predict`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from rich.console import Console

from answerkey.inference.common.arrays import Array
from answerkey.inference.whatif.predict import TOLERANCE, Prediction
from answerkey.reports import figures, intervals, plots, terminal, words
from answerkey.reports.figures import Figure
from answerkey.reports.folder import Files, as_csv
from answerkey.reports.report import Making, Report, render
from answerkey.reports.results import Results, frame

TABLE = "predictions.csv"
_LEAST_FOR_A_CURVE, _MOST_BARS, _MOST_ROWS = 8, 30, 50
_MOST_PRINTED = 25
_ROOM, _ROOM_FOR_FITS = 0.05, 0.2  # of the range of the true intervals
_BESIDE = 0.5  # of the distance between two rows, which the truth and the fits share


def _inputs(result: Prediction) -> pd.DataFrame:
    """The new data that have one value for each row, beside each predicted scalar that belongs to that row."""
    columns = {name: x for name, x in result.inputs.items() if x.ndim == 1}
    parts = []
    for name, shape in result.shapes.items():
        own = {key: np.repeat(x, np.prod(shape[1:], dtype=int)) for key, x in columns.items() if shape[:1] == x.shape}
        parts.append(pd.DataFrame(own, np.array(result.found.labels)[result.places[name]], dtype=object))
    return pd.concat(parts)


def _limits(result: Prediction, own: Array) -> tuple[float, float]:
    """The truth sets the range, so that a wild fit runs off the edge and does not squash it."""
    low, high = result.found["lower"][own].min(), result.found["upper"][own].max()
    margin = (_ROOM_FOR_FITS if result.fits else _ROOM) * (high - low) or 1
    return low - margin, high + margin


def _curves(result: Prediction, name: str, varied: pd.Series, centre: str) -> Figure:
    x, interval = varied.to_numpy(float), f"{intervals.percent(result.ci_prob)} interval"
    own, x = result.places[name][np.argsort(x)], np.sort(x)

    def draw(ax: Axes) -> None:
        found = result.found
        ax.fill_between(x, found["lower"][own], found["upper"][own], color="#dddddd", linewidth=0, label=interval)
        ax.plot(x, intervals.centre(found)[own], **plots.style("exact", label="true prediction"))
        for method, fitted in result.fits.items():
            ax.plot(x, fitted.found["lower"][own], **plots.style(method))
            ax.plot(x, fitted.found["upper"][own], **plots.style(method, label=None))
        ax.set(xlabel=varied.name, ylabel=name, ylim=_limits(result, own))

    reading = f"The black line is the true {centre}, and the band is its {interval}."
    if result.fits:
        reading += " A fit's lines are the ends of its own interval, and should follow the band's edges."
    return figures.figure(f"{name} at the new data", reading, draw, (8, 4.6))


def _bars(result: Prediction, name: str, varied: pd.DataFrame, centre: str) -> Figure:
    own, names = result.places[name][:_MOST_BARS], []
    for i, (_, row) in zip(own, varied.astype(object).iterrows()):
        inputs = ", ".join(f"{key} = {words.number(value)}" for key, value in row.items())
        names.append(": ".join(filter(None, [result.found.labels[i], inputs]))[:44])
    series = {"exact": result.found} | {method: x.found for method, x in result.fits.items()}

    def draw(ax: Axes) -> None:
        for i, (method, found) in enumerate(series.items()):
            rows, shade = np.arange(len(own)) + _BESIDE * ((i + 0.5) / len(series) - 0.5), plots.colour(method)
            ax.hlines(rows, found["lower"][own], found["upper"][own], color=shade, linewidth=2)
            label = method if i else "true prediction"
            ax.plot(intervals.centre(found)[own], rows, "osD^v<>"[i % 7], color=shade, markersize=5, label=label)
        ax.set_yticks(range(len(own)), names)
        ax.set(xlabel=name, xlim=_limits(result, own), ylim=(len(own) - 0.4, -0.6))

    reading = f"Each line is a {intervals.percent(result.ci_prob)} interval, and its marker the {centre}."
    if len(own) < len(varied):
        reading += f" These are the first {len(own)} of {len(varied):,}."
    height = 1.3 + len(own) * (0.26 + 0.12 * len(result.fits))
    return figures.figure(f"{name} at the new data", reading, draw, (8, height))


def _picture(result: Prediction) -> Figure:
    """Of the first variable: a band if just one input varies, over enough values, and otherwise a line for each row."""
    name, own = next(iter(result.places.items()))
    inputs = _inputs(result).iloc[own].dropna(axis=1).infer_objects()
    varied = inputs.loc[:, inputs.nunique() > (len(own) > 1)]
    numbers = varied.select_dtypes("number")
    centre = "mean" if np.isfinite(result.found["mean"][own]).all() else "mean, or the median where there is no mean"
    if varied.shape[1] == numbers.shape[1] == 1 and numbers.nunique().iloc[0] == len(own) >= _LEAST_FOR_A_CURVE:
        return _curves(result, name, numbers.iloc[:, 0], centre)
    return _bars(result, name, varied, centre)


def _table(result: Prediction) -> pd.DataFrame:
    inputs = _inputs(result)
    return pd.concat([inputs.rename(columns=lambda x: f"new {x}" if x in result.table else x), result.table], axis=1)


class PredictionReport(Report[Prediction]):
    def results(self) -> Results:
        result = self.result
        return {
            **frame(result.name, result.seed, result.truth),
            "prediction": {
                "ci_prob": result.ci_prob,
                "draws": result.draws,
                "notes": result.notes,
                "predictions": intervals.rows(result.found),
                "fits": {
                    name: {"verdict": x.verdict, "reasons": x.reasons, "predictions": x.rows.to_dict("index")}
                    for name, x in result.fits.items()
                },
            },
        }

    def files(self) -> Files:
        table = _table(self.result)
        table.insert(0, "label", table.index, allow_duplicates=True)
        return {TABLE: as_csv(table)}

    def page(self, making: Making) -> str:
        result = self.result
        headers = {f"{x}_{y}": f"{x} {y}" for x in result.fits for y in ("gap", "verdict")}
        whole = intervals.headed(_table(result), result.ci_prob).rename(columns=headers)
        whole = whole.round({f"{x} gap": 2 for x in result.fits})
        tables = {name: whole.iloc[own[:_MOST_ROWS]] for name, own in result.places.items()}
        facts = {"title": f"Predictions of {result.name}", "picture": _picture(result), "tolerance": TOLERANCE}
        return render("prediction.html", result=result, making=making, tables=tables, **facts)

    def notebook(self) -> str:
        result = self.result
        verdicts = [f"{name}: {x.verdict}. {x.reasons[0]}" for name, x in result.fits.items()]
        return intervals.in_notebook(result.table, 20, [*verdicts, *result.notes], _picture(result))

    def in_terminal(self, console: Console, stored: Mapping[str, Any], out: Path) -> None:
        terminal.show(console, stored, reasons=False)
        table = intervals.tidied(pd.DataFrame.from_dict(stored["prediction"]["predictions"], "index", float))
        terminal.say(console, table[:_MOST_PRINTED].to_string(na_rep="none", float_format=words.number))
        if len(table) > _MOST_PRINTED:
            terminal.say(console, f"… and {len(table) - _MOST_PRINTED:,} more in {TABLE}")
        verdicts = [f"{name}: {x.verdict}. {' '.join(x.reasons)}" for name, x in self.result.fits.items()]
        for line in [*verdicts, *self.result.notes]:
            terminal.say(console, line)
        terminal.paths(out, Table=TABLE)
