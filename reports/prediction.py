"""The report of `predict`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from answerkey.inference import curves
from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import MATERIAL
from answerkey.inference.common.trees import Axes as Labels
from answerkey.inference.errors import listing
from answerkey.inference.posterior.labels import with_labels
from answerkey.inference.query.estimates import MEAN
from answerkey.inference.whatif.predict import Prediction
from answerkey.reports import figures, intervals, panels, plots, terminal, words
from answerkey.reports.figures import Figure
from answerkey.reports.folder import Files, as_csv
from answerkey.reports.report import Page, Report
from answerkey.reports.results import Results, frame

TABLE = "predictions.csv"
_LEAST_FOR_A_CURVE, _MOST_CURVES = 8, 4
_ROOM, _ROOM_FOR_FITS = 0.05, 0.2  # of the range of the true intervals


@dataclass(frozen=True)
class _Predicted:
    """One variable, as it is shown."""

    name: str
    title: str
    own: Array  # the places of its scalars
    inputs: pd.DataFrame  # those that tell its rows apart
    table: pd.DataFrame
    binary: bool  # then its mean is a chance, and its interval says nothing


def _inputs(result: Prediction) -> pd.DataFrame:
    """The new data that have one value for each row, beside each predicted scalar that belongs to that row."""
    given, parts = {name: x.ravel() for name, x in result.inputs.items() if x.shape[:1] == (x.size,)}, []
    for name, shape in result.shapes.items():
        columns = dict(given)
        if name in result.row_labels:
            dim = result.truth.model.named_vars_to_dims.get(name, [None])[0] or "label"
            columns = {dim: pd.Index(result.row_labels[name], tupleize_cols=False).to_numpy(object), **given}
        own = {key: np.repeat(x, np.prod(shape[1:], dtype=int)) for key, x in columns.items() if shape[:1] == x.shape}
        parts.append(pd.DataFrame(own, np.array(result.found.labels)[result.places[name]], dtype=object))
    return pd.concat(parts)


def _reasons(result: Prediction) -> dict[str, str]:
    """Each fit's, with the labels of the new rows, which are not the model's own."""
    named = result.truth.model.named_vars_to_dims
    first = {name: f"{named.get(name, [None])[0] or 'label'}__{name}" for name in result.row_labels}
    dims = {name: [dim, *[None] * (len(result.shapes[name]) - 1)] for name, dim in first.items()}
    labels = Labels({dim: result.row_labels[name] for name, dim in first.items()}, dims)
    return {name: with_labels(" ".join(x.reasons), labels) for name, x in result.fits.items()}


def _predicted(result: Prediction) -> list[_Predicted]:
    """A chance or a rate comes first, and stands in for an outcome that is only a yes or a no."""
    asked = {name: x for name, x in curves.parameters(result.truth).items() if name in result.shapes}
    binary, inputs, found = curves.binary(result.truth), _inputs(result), []
    for name in sorted(result.shapes, key=lambda x: x not in asked):
        if name in binary and name in (outcome for _, outcome in asked.values()):
            continue
        own = result.places[name]
        given = inputs.iloc[own].dropna(axis=1).infer_objects()
        varied = given.loc[:, given.nunique() > (len(own) > 1)]
        varied = given.iloc[:, :1] if result.continues and name in result.row_labels else varied  # its times alone
        table = result.table.iloc[own]
        if name in binary:
            table = intervals.tidied(table.assign(error=result.found.errors[MEAN, own]))
            table = table.drop(columns=["sd", "lower", "median", "upper"], errors="ignore")
            table = table.rename(columns={"mean": "chance"})
        else:
            table = intervals.headed(table, result.ci_prob)
        table = table.round({f"{x}_gap": 2 for x in result.fits})
        table = table.rename(columns={f"{x}_{y}": f"{x} {y}" for x in result.fits for y in ("gap", "verdict")})
        typed = given.map(words.as_typed).rename(columns={x: f"new {x}" for x in (*result.table, *table)})
        table = pd.concat([typed, table], axis=1)
        title = "{}, the {} of {}".format(name, *asked[name]) if name in asked else name
        title = f"The chance of {name}" if name in binary else title
        found.append(_Predicted(name, title, own, varied, table, name in binary))
    return found


def _said(row: pd.Series) -> str:
    return ", ".join(x if isinstance(x, str) else f"{key} = {words.as_typed(x)}" for key, x in row.items())


def _along(inputs: pd.DataFrame, least: int) -> dict[str, pd.Series] | None:
    """The input with most values, in order, for each setting of the others; or None if that makes no few curves."""
    if (numbers := inputs.select_dtypes(["number", "datetime"])).empty:
        return None
    x = numbers[numbers.nunique().idxmax()].reset_index(drop=True)
    settings = [_said(row) for _, row in inputs.drop(columns=x.name).astype(object).iterrows()]
    found = {setting: own.sort_values() for setting, own in x.groupby(settings, sort=False)}
    smooth = all(own.is_unique and len(own) >= least for own in found.values())
    return found if smooth and len(found) <= _MOST_CURVES else None


def _picture(result: Prediction, shown: _Predicted) -> Figure:
    """A curve with its band if one input runs over enough values, and otherwise a line for each row."""
    series = {}
    for method, found in ({"exact": result.found} | {name: x.found for name, x in result.fits.items()}).items():
        centre = intervals.centre(found)
        lines = [centre] * 3 if shown.binary else [found["lower"], centre, found["upper"]]
        series[method] = np.array(lines)[:, shown.own]
    low, high = series["exact"].min(), series["exact"].max()  # a wild fit runs off the edge, and does not squash it
    margin = (_ROOM_FOR_FITS if result.fits else _ROOM) * (high - low) or 1
    limits = (-_ROOM, 1 + _ROOM) if shown.binary else (low - margin, high + margin)
    word = "mean" if np.isfinite(result.found["mean"][shown.own]).all() else "mean (or median, where there is none)"
    reading = f"The true {word}, with its {intervals.percent(result.ci_prob)} interval."
    reading = "It allows for all that is unknown." if shown.binary else reading
    if (along := _along(shown.inputs, 1 if result.continues else _LEAST_FOR_A_CURVE)) is None:
        names = [_said(row) for _, row in shown.inputs.astype(object).iterrows()]
        names = names if len({*names}) == len(names) and all(names) else list(shown.inputs.index)
        reading += f" Its {len(names):,} rows run from the first down." if len(names) > panels.MOST_NAMED else ""
        return panels.forest(shown.title, reading, names, series, xlabel=shown.title, xlim=limits)

    def draw(ax: Axes) -> None:
        for (setting, x), shade in zip(along.items(), plots.OTHERS if len(along) > 1 else ["black"]):
            lower, middle, upper = series["exact"][:, x.index]
            if few := len(x) < _LEAST_FOR_A_CURVE:
                ax.vlines(x, lower, upper, color=shade)
            else:
                ax.fill_between(x, lower, upper, color=shade, alpha=0.15, linewidth=0)
            ax.plot(x, middle, "o" if few else "-", color=shade, linewidth=2, label=setting or "prediction")
            for method in result.fits:
                ends = ax.plot(x, series[method][::2, x.index].T, **plots.style(method, label=None, linewidth=1))
                ends[0].set_label(None if setting != next(iter(along)) else method)
        ax.set(xlabel=x.name, ylabel=shown.title, ylim=limits)
        if result.continues and (past := curves.history(result.truth.model, shown.name, x.name)):
            ax.plot(*past, ".", color=plots.OTHERS[1], label="data")
            ax.set_ylim(min(limits[0], past[1].min() - margin), max(limits[1], past[1].max() + margin))
        if x.dtype.kind != "M":
            ax.locator_params(axis="x", integer=curves.is_whole(x.to_numpy(float)))

    if result.fits and not shown.binary:
        reading += " A fit's lines are the ends of its own interval, and should follow the band's edges."
    return figures.figure(shown.title, reading, draw)


class PredictionReport(Report[Prediction]):
    beside: ClassVar = {"Table": TABLE}

    @cached_property
    def _shown(self) -> list[_Predicted]:
        return _predicted(self.result)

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
        found = self.result.table
        inputs = _inputs(self.result).rename(columns=lambda x: f"new {x}" if x in found else x)
        table = pd.concat([inputs, found], axis=1)
        table.insert(0, "label", table.index, allow_duplicates=True)
        return {TABLE: as_csv(table)}

    def headline(self) -> str:
        return f"Predictions of {listing(self.result.shapes)} at new data."

    def page(self) -> Page:
        result = self.result
        return "prediction.html", {
            "title": f"Predictions of {result.name}",
            "shown": self._shown,
            "picture": _picture(result, self._shown[0]),
            "tolerance": MATERIAL,
            "reasons": _reasons(result),
        }

    def _lines(self) -> list[str]:
        result = self.result
        return [*(f"{x}: {result.fits[x].verdict}. {text}" for x, text in _reasons(result).items()), *result.notes]

    def notebook(self) -> str:
        return intervals.in_notebook(self.result.table, 20, self._lines(), _picture(self.result, self._shown[0]))

    def in_terminal(self, stored: Mapping[str, Any]) -> None:
        terminal.show(stored, reasons=False)
        most = max(words.MOST_ROWS // len(self._shown), 2)
        for x in self._shown:
            terminal.say(x.title, "bold")
            terminal.say(x.table.to_string(max_rows=most, na_rep="none", float_format=words.number))
        for line in self._lines():
            terminal.say(line)
