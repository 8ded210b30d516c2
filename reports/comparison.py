"""The reports of a truth and of what is held to it: a comparison of fits, one grade, and the answer to a query."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd
from markupsafe import Markup

from answerkey.inference import curves, intervals
from answerkey.inference.checking import Comparison
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import NoExactAnswer
from answerkey.inference.explaining import explain
from answerkey.inference.grade import diagnostics
from answerkey.inference.grade.verdict import Grade
from answerkey.inference.posterior.answer import Posterior, model_of, solution_of
from answerkey.inference.posterior.labels import coordinates_of, with_labels
from answerkey.inference.query.answer import Answer
from answerkey.inference.query.estimates import FIGURES
from answerkey.reports import checks, panels, prose, words
from answerkey.reports.figures import Figure
from answerkey.reports.folder import Files, as_csv
from answerkey.reports.report import Page, Report, render
from answerkey.reports.results import Results, frame, of_grade, of_truth

INTERVALS, WORKING = "intervals.csv", "working.md"
MOST_SAMPLERS, MOST_PANELS, OPEN_PANELS = 3, 12, 3
_FEWEST_IN_A_FOREST, _MOST_FORESTS = 5, 6  # a variable with labels needs only two scalars
_BESIDE_THE_VERDICT = ["lower", "upper", "exact_lower", "exact_upper", "tolerance"]  # so not in a fit's own table


@dataclass(frozen=True)
class _Fit:
    name: str
    grade: Grade
    settings: str
    worst: pd.DataFrame
    parameters: list[pd.DataFrame]
    figures: list[Figure]


def _parameters(fit: Any, model: Any) -> list[pd.DataFrame]:
    """An approximation's Gaussian, and the chances that it gives to the states that it allows."""

    def state(text: str) -> str:
        label, _, number = text.rpartition(" = ")
        return f"{panels.name_of(label, model)} = {panels.state_of(label, int(number), model)}"

    fitted = fit["approximation"].to_dataset() if "approximation" in fit else {}
    found = [fitted[["mean", "sd"]].to_pandas()] if "mean" in fitted else []
    if "probability" in fitted:
        chances = fitted["probability"].to_series().loc[lambda x: x > 0]
        found.append(chances.rename({x: state(x) for x in chances.index[: words.MOST_ROWS]}).to_frame())
    return found


def _fits(result: Comparison, true: pd.DataFrame | None) -> list[_Fit]:
    samplers = [name for name, fit in result.fits.items() if not diagnostics.is_independent(fit)]
    found = []
    for name, grade in result.grades.items():
        tree = result.fits[name]
        drawn = checks.sampler_plots(result, name) if name in samplers[:MOST_SAMPLERS] else []
        if name in samplers[MOST_SAMPLERS:]:
            drawn.append(Figure("No plots", f"Only the first {MOST_SAMPLERS} samplers' chains are drawn."))
        drawn += filter(None, [checks.elbo_trace(name, tree, result.reference)])
        table = curves.worst_first(grade.table).drop(columns=_BESIDE_THE_VERDICT, errors="ignore")
        worst = table if true is None else table.join(true["from_draws"])
        settings = words.settings(grade.settings, independent=name not in samplers)
        found.append(_Fit(name, grade, settings, worst, _parameters(tree, result.model), drawn))
    return found


def _forest(name: str, rows: pd.DataFrame, labels: pd.Series) -> Figure:
    """Groups are sorted. Positions, times and other numbers keep their order."""
    grouped = labels.str.contains(r"[^\W\dT]").any()
    rows = rows.sort_values("median", ascending=False) if grouped else rows
    order = "from the largest down" if grouped else "from the first down"
    reading = f"Its {len(rows):,} medians and 95% intervals, {order}."
    series = {"exact": rows[["lower", "median", "upper"]].to_numpy().T}
    return panels.forest(name, reading, [labels[x] or x for x in rows.index], series, xlabel=name)


def _panels(marginals: Sequence[curves.PlottedMarginal], result: Comparison) -> list[Figure]:
    return [panels.panel(marginal, result.model, words.truth_name(result.reference)) for marginal in marginals]


@dataclass
class ComparisonReport(Report[Comparison]):
    @cached_property
    def axes(self) -> Axes:
        truth = self.result.reference
        return solution_of(truth).axes if truth else Axes.of(self.result.model)

    def label(self, text: str) -> str:
        return with_labels(text, self.axes)

    @cached_property
    def true(self) -> pd.DataFrame | None:
        """The truth's estimates and intervals."""
        if self.result.reference:
            model_of(self.result.reference)  # the page draws the priors and predictions from the model as it is now
        return intervals.of_truth(self.result)

    @cached_property
    def steps(self) -> str:
        """The working of an exact truth, as Markdown. A saved one has none, since it would be solved again for it."""
        truth = self.result.reference
        if truth and truth.model and solution_of(truth).analytic:
            with contextlib.suppress(NoExactAnswer):
                return explain(truth).markdown
        return ""

    def headline(self) -> str:
        truth = self.result.reference
        return f"{words.rung(of_truth(truth))}." if truth else "No truth was found."

    def results(self) -> Results:
        result = self.result
        seconds = {name: fit["posterior"].attrs.get("seconds") for name, fit in result.fits.items()}
        return {
            **frame(result.name, result.seed, result.reference),
            "intervals": {} if self.true is None else self.true.to_dict("index"),
            "fits": {name: of_grade(grade, seconds[name]) for name, grade in result.grades.items()},
            "refusal": result.refusal,
            "no_reference": result.no_reference,
            "skipped": result.skipped,
            "warnings": result.reference.warnings if result.reference else [],
        }

    def files(self) -> Files:
        result = self.result
        made = {f"{name}.nc": fit for name, fit in result.fits.items() if name in result.methods}
        sampled = {"reference.nc": result.reference} if result.reference and not result.exact else {}
        return {**made, INTERVALS: as_csv(self._intervals()), **sampled}

    def _intervals(self) -> pd.DataFrame:
        """A row for each scalar of the truth, and then of each fit."""
        parts = [] if self.true is None else [self.true.assign(source="truth")]
        parts += [intervals.of_fit(x).assign(source=name, verdict=x.verdict) for name, x in self.result.grades.items()]
        table = pd.concat(parts or [pd.DataFrame()]).rename_axis("quantity").reset_index()
        table["label"] = [coordinates_of(label, self.axes) for label in table["quantity"]]
        return table.reindex(columns=["source", "quantity", "label", *FIGURES, "verdict"])

    def _read(self) -> tuple[list[Figure], list[str]]:
        """With no fits, what people read is drawn: a forest of each variable with many scalars, and those left over."""
        truth = self.result.reference
        if self.result.grades or truth is None or self.true is None:
            return [], []
        forests, others, names = list[Figure](), list[str](), curves.readable(truth)
        for name, rows in self.true.groupby(lambda x: curves.place_of(x, names)[0], sort=False):
            labels = pd.Series([coordinates_of(x, self.axes) for x in rows.index], rows.index)
            few = len(rows) < (2 if labels.any() else _FEWEST_IN_A_FOREST)
            if name not in names:
                continue
            if few or len(forests) == _MOST_FORESTS or curves.is_whole(rows[["lower", "upper"]].to_numpy()):
                others += list(rows.index)
            else:
                forests.append(_forest(name, rows, labels))
        return forests, others

    def page(self) -> Page:
        facts = self.facts()
        if self.steps:  # with no fits, the page already draws the prior and the posterior alone
            first = curves.marginals(replace(self.result, grades={}), OPEN_PANELS) if self.result.grades else []
            updates = _panels([x for x in first if x.prior], self.result)
            facts |= {"working": prose.working(self.steps), "working_file": WORKING, "updates": updates}
        return "check.html", facts

    def facts(self) -> dict[str, Any]:
        """What sections.html needs. A loaded truth has no model."""
        result, truth, model = self.result, self.result.reference, self.result.model
        forests, others = self._read()
        marginals = curves.marginals(result, MOST_PANELS, others)
        return {
            "result": result,
            "title": result.name,
            "taught": None,
            "truth": truth,
            "truth_name": words.truth_name(truth),
            "label": self.label,
            "forests": forests,
            "named": intervals.named_in(result),
            "summary": self.true,
            "scalars": len(curves.labels_in(result) if result.grades else others),
            "panels": _panels(marginals, result),
            "open_panels": OPEN_PANELS,
            "arrows": any(max(x) >= panels.NOTED for marginal in marginals for x in marginal.beyond.values()),
            "smooth": [marginal for marginal in marginals if not marginal.stated],
            "fits": _fits(result, self.true),
            "predictions": model and checks.predictive_plots(result),
        }

    def notebook(self) -> str:
        result = self.result
        drawn, scalars = _panels(curves.marginals(result, OPEN_PANELS), result), len(curves.labels_in(result))
        facts = {"stored": self.results(), "label": self.label, "figures": drawn, "scalars": scalars}
        return render("notebook.html", comparison=result, **facts)


class ExactReport(ComparisonReport):
    """An exact truth alone, with its working and its Deterministics, which are often the question that was set."""

    beside: ClassVar = {"Working": WORKING}

    @cached_property
    def true(self) -> pd.DataFrame | None:
        return intervals.of_truth(self.result, [x.name for x in self.result.model.deterministics])

    def files(self) -> Files:
        return {**super().files(), WORKING: f"## The working\n\n{self.steps}"}


class TruthReport(ComparisonReport):
    """A comparison with no fits, whose truth is saved even if it is exact. A truth does not know its own seed."""

    beside: ClassVar = {"Reference": "reference.nc"}

    def __init__(self, truth: Posterior, name: str = "model", seed: int | None = None) -> None:
        self.truth, self.seed = truth, seed
        exact = truth if truth.is_exact else None
        super().__init__(Comparison(name, truth.model, 1 if seed is None else seed, exact, None, {}, {}, [], {}, truth))

    def results(self) -> Results:
        return {**super().results(), "seed": self.seed}

    def files(self) -> Files:
        return {**super().files(), "reference.nc": self.truth}


class GradeReport(Report[Grade]):
    def results(self) -> Results:
        return {**frame("model", None), "fits": {"draws": of_grade(self.result, None)}}

    def page(self) -> Page:
        return "brief.html", {"title": "The grade of some draws", "view": Markup(self.notebook())}

    def notebook(self) -> str:
        grade = self.result
        marginals = (
            curves.marginal(x, {"draws": grade}, None, None) for x in curves.worst_labels([grade], OPEN_PANELS)
        )
        drawn = [panels.panel(marginal, None, "truth") for marginal in marginals if marginal]
        return render("notebook.html", grade=grade, worst=curves.worst_first(grade.table), figures=drawn, label=str)


@dataclass
class AnswerReport(Report[Answer]):
    name: str = "model"
    seed: int | None = None
    within: ComparisonReport | None = None  # the report of its truth, at the top of which it then stands

    def results(self) -> Results:
        answer = self.result
        found = self.within.results() if self.within else frame(self.name, self.seed) | {"warnings": answer.warnings}
        accuracy = {"method": answer.method, "error": answer.error, "left_out": answer.left_out}
        return found | {"answers": {answer.question: answer.value}, "accuracy": {answer.question: accuracy}}

    def files(self) -> Files:
        return self.within.files() if self.within else {}

    def headline(self) -> str:
        return str(self.result)

    def page(self) -> Page:
        if self.within:
            return "check.html", {"answer": str(self.result), **self.within.facts()}
        return "brief.html", {"title": "The answer", "view": Markup(self.notebook())}

    def in_terminal(self, stored: Mapping[str, Any]) -> None:
        print(self.result)
        for warning in self.result.warnings:
            print(f"Warning: {warning}", file=sys.stderr)
