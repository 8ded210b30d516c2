"""Run a lesson: solve its model, hold the solver to the textbook formula, and put its questions to the fits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

from answerkey.inference.checking import Comparison, check
from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import FormulaMismatch, NoExactAnswer
from answerkey.inference.posterior.answer import ExactPosterior
from answerkey.inference.query.answer import as_fraction, query, query_draws
from answerkey.inference.solve.exact import exact
from answerkey.inference.teach.script import Lesson, Table

__all__ = ["Lesson", "Row", "Taught", "solve_lesson", "teach"]

AGREEMENT = 1e-8
MOST_FITTED = 200_000  # data values; beyond this each fit takes minutes, so it must be asked for


@dataclass(frozen=True)
class Row:
    """One question's answers."""

    label: str
    formula: float
    exact: float | None
    fraction: Fraction | None
    fits: dict[str, float | None]

    @property
    def value(self) -> float:
        return self.formula if self.exact is None else self.exact


@dataclass(frozen=True)
class Taught:
    """What a lecture adds to the comparison of its fits."""

    lesson: Lesson
    title: str
    introduction: list[str]
    inputs: dict[str, str]  # each setting and the source of the data, as shown
    rows: list[Row]
    tables: list[tuple[Table, pd.DataFrame]]


def _require_agreement(what: str, formula: Array, solver: Array, scale: Array, error: float) -> None:
    formula, solver = np.broadcast_arrays(np.asarray(formula, float), np.asarray(solver, float))
    with np.errstate(invalid="ignore"):
        close = np.abs(formula - solver) <= AGREEMENT * np.fmax(
            np.abs(formula), np.nan_to_num(scale, posinf=0)
        ) + 1e-15 * (formula == 0)
    wrong = ~np.where(np.isfinite(formula), close, ~np.isfinite(solver))
    if wrong.any() and (np.abs(formula - solver)[wrong] <= 10 * error * np.fmax(np.abs(formula), scale)[wrong]).all():
        raise NoExactAnswer(
            f"On these data the solver is good to only {error:.0e}, too rough to be held to the formula at 1e-8. "
            "Rescale the data."
        )
    if wrong.any():
        raise FormulaMismatch(
            f"The textbook formula and the solver part on {what}: {formula[wrong][0]:.12g} against "
            f"{solver[wrong][0]:.12g}. If you changed the script's model, change its formula to match. "
            "If not, this is a fault in answerkey."
        )


def solve_lesson(lesson: Lesson, posterior: ExactPosterior) -> list[float | None]:
    """The solver's answer to each question. Raises FormulaMismatch if one, or a moment, is not the formula's."""
    means, sds = posterior.mean(), posterior.std()
    for name, (mean, sd) in lesson.moments.items():
        _require_agreement(f"the mean of {name}", mean, means[name].values, sd, posterior.error)
        _require_agreement(f"the sd of {name}", sd, sds[name].values, 1e-6 * np.abs(mean), posterior.error)
    solved: dict[int, ExactPosterior] = {id(None): posterior}
    answers = []
    for question in lesson.questions:
        value = question.solver
        if question.query and not math.isnan(question.formula):
            if id(question.on) not in solved:
                solved[id(question.on)] = exact(question.on)
            value = query(solved[id(question.on)], question.query, question.given).value
        if value is not None:
            _require_agreement(repr(question.label), question.formula, value, 1.0, posterior.error)
        answers.append(value)
    return answers


def teach(
    lesson: Lesson,
    name: str,
    text: str,
    inputs: dict[str, str],
    seed: int,
    methods: Sequence[str],
    progress: Callable[[str], None],
) -> tuple[Comparison, Taught]:
    """`text` is the script's docstring: a title, then paragraphs."""
    size = sum(lesson.model.rvs_to_values[rv].type.shape[0] or 0 for rv in lesson.model.observed_RVs if rv.ndim)
    left_out = lesson.methods if size > MOST_FITTED and not methods else ()
    result = check(
        lesson.model, seed, methods=() if left_out else methods or lesson.methods, name=name, progress=progress
    )
    for method in left_out:
        result.skipped[method] = f"{method} would take minutes on {size:,} rows. Ask for it with --method {method}."
    progress("answering")
    answers = solve_lesson(lesson, result.exact) if result.exact else [None] * len(lesson.questions)
    rows = []
    for question, value in zip(lesson.questions, answers):
        fits: dict[str, float | None] = dict.fromkeys(result.fits)
        if result.exact and value is not None and question.query and (question.on is None or question.fits):
            fits = {
                method: query_draws(fit, result.exact, question.query, question.given)
                for method, fit in result.fits.items()
            }
        formula = question.formula
        truth = isinstance(formula, bool | np.bool_)
        rows.append(
            Row(
                question.label,
                bool(formula) if truth else float(formula),
                value,
                None if truth else as_fraction(float(formula)),
                fits,
            )
        )
    tables = [
        (x, x.rows(result) if callable(x.rows) else x.rows)
        for x in lesson.tables
        if result.exact or not callable(x.rows)
    ]
    title, *paragraphs = (" ".join(part.split()) for part in text.split("\n\n"))
    return result, Taught(lesson, title.rstrip(".") or name, paragraphs, inputs, rows, tables)
