"""Run a lesson: solve its model, hold the solver to the textbook formula, and put its questions to the fits."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from answerkey.inference.checking import Comparison, check
from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import FORMULA_AGREEMENT
from answerkey.inference.errors import BadInput, FormulaMismatch, NoExactAnswer
from answerkey.inference.fitting import AnyMethod
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.query.answer import query, query_draws
from answerkey.inference.solve.exact import exact
from answerkey.inference.teach.script import Exercise, Lesson, Question, Table

_ROUNDED_ZERO = 1e-15
_SD_FLOOR = 1e-6  # as a share of the mean: an sd below this has lost digits to it
_STATED_ERRORS = 10  # a gap of more than so many of the solver's own errors is not its roughness
MOST_FITTED = 200_000  # data values; beyond this each fit takes minutes, so it must be asked for


@dataclass(frozen=True)
class Row:
    """One question's answers."""

    label: str
    formula: float
    solver: float | None
    fits: dict[str, float | None]

    @property
    def value(self) -> float:
        return self.formula if self.solver is None else self.solver


@dataclass(frozen=True)
class Provenance:
    """Where a lesson came from."""

    script: Path
    argument: str  # what names the script on the command line
    given: Mapping[str, Any]  # the arguments of `lesson` that were not left at their defaults
    build: Callable[[Sequence[str]], Lesson]  # from the script's own data, with these settings as --set takes them


@dataclass(frozen=True)
class Worked:
    """An exercise, with the values that its texts name."""

    exercise: Exercise
    facts: dict[str, Any]
    command: list[str]  # the words after `answerkey` that give its answer; none if there is no such command


@dataclass(frozen=True)
class Taught:
    """What a lecture adds to the comparison of its fits."""

    lesson: Lesson
    title: str
    introduction: list[str]
    inputs: dict[str, str]  # each setting and the source of the data, as shown
    rows: list[Row]
    tables: list[tuple[Table, pd.DataFrame]]
    spare: bool  # the lesson's spare model was the one solved
    rough: bool  # the solver met the formula to within its stated error, but not to FORMULA_AGREEMENT
    origin: Provenance
    exercises: list[Worked]
    size: int  # the number of rows of data


class _Rough(NoExactAnswer):
    pass


def _require_agreement(
    what: str, formula: ArrayLike, solver: ArrayLike, scale: ArrayLike, error: ArrayLike, strict: bool
) -> None:
    """`error` is the solver's stated one, in the quantity's own units."""
    formula, solver = np.broadcast_arrays(np.asarray(formula, float), np.asarray(solver, float))
    with np.errstate(invalid="ignore"):
        gap = np.where(np.isfinite(formula), np.abs(formula - solver), np.where(np.isfinite(solver), np.inf, 0))
    allowed = FORMULA_AGREEMENT * np.fmax(_finite(formula), _finite(scale)) + _ROUNDED_ZERO * (formula == 0)
    if (wrong := ~(gap <= allowed + _STATED_ERRORS * _finite(error))).any():
        raise FormulaMismatch(
            f"The textbook formula and the solver part on {what}: {formula[wrong][0]:.12g} against "
            f"{solver[wrong][0]:.12g}. If you changed the script's model, change its formula to match. "
            "If not, this is a fault in answerkey."
        )
    if strict and (gap > allowed).any():
        raise _Rough(
            f"On these data the solver is too rough to be held to the formula for {what} at {FORMULA_AGREEMENT:g}."
        )


def _finite(sizes: ArrayLike) -> Array:
    return np.nan_to_num(np.abs(np.asarray(sizes, float)), posinf=0)


def solve_lesson(lesson: Lesson, truth: Posterior, strict: bool = True) -> list[float | None]:
    """The solver's answer to each question. Raises FormulaMismatch if one, or a moment, is not the formula's."""
    means, sds = truth.mean(), truth.std()
    for name, (mean, sd) in lesson.moments.items():
        if name in means:
            found = [means[name].values, sds[name].values]
        else:  # a vector that a spare model has as a Deterministic
            scalars = [f"{name}[{i}]" for i in range(np.size(sd))]
            found = [np.array([query(truth, f"{f}({x})").value for x in scalars]) for f in ("E", "sd")]
        errors = truth.error * _finite(sd)
        _require_agreement(f"the mean of {name}", mean, found[0], sd, errors, strict)
        _require_agreement(f"the sd of {name}", sd, found[1], _SD_FLOOR * _finite(mean), errors, strict)
    solved: dict[int, Posterior] = {id(None): truth}
    answers = []
    for question in lesson.questions:
        value, error = question.solver, truth.error * max(1.0, float(_finite(question.formula)))
        if question.query and not math.isnan(question.formula):
            if id(question.on) not in solved:
                solved[id(question.on)] = exact(question.on)
            answer = query(solved[id(question.on)], question.query, question.given)
            # Sampling can miss an event as rare as the truth's own error, and then states no error for it.
            value, error = answer.value, error if truth.is_exact else max(answer.error, truth.error)
        if value is not None:
            _require_agreement(repr(question.label), question.formula, value, 1.0, error, strict)
        answers.append(value)
    return answers


def _solvable(lesson: Lesson) -> Lesson:
    """The lesson, with its spare model if the solver declines the first."""
    if lesson.spare:
        try:
            solve_lesson(lesson, exact(lesson.model))
        except NoExactAnswer:
            return replace(lesson, model=lesson.spare.build(), warnings=[*lesson.warnings, lesson.spare.warning])
    return lesson


def _command(argument: str, settings: Sequence[str], asked: Sequence[Question]) -> list[str]:
    if settings:  # in another folder, so that the page being read is not replaced
        return ["lectures", argument, *(word for text in settings for word in ("--set", text)), "--out", "tried"]
    if asked and (first := asked[0]).query and first.on is None:
        return ["query", argument, first.query, *(["--given", first.given] if first.given else [])]
    return []


def work(lesson: Lesson, origin: Provenance) -> list[Worked]:
    """The lesson's exercises. They are set on the script's own data, since their texts say what happens there."""
    if not (lesson.story and lesson.story.exercises):
        return []
    usual, found = origin.build(()) if origin.given else lesson, []
    before = {question.label: question.formula for question in usual.questions}
    for exercise in lesson.story.exercises:
        settings = exercise.settings.split()
        changed = origin.build(settings) if settings else usual
        questions = {question.label: question for question in changed.questions}
        if missing := [label for label in exercise.asks.values() if label not in questions]:
            raise BadInput(
                f"An exercise asks for {missing[0]!r}, but the lesson has no question with that label. If you "
                "changed the script's data or defaults, change the exercises to match, or delete them."
            )
        asked = [questions[label] for label in exercise.asks.values()]
        changed = _solvable(replace(changed, questions=asked))
        solve_lesson(changed, exact(changed.model))
        facts = dict(changed.story.facts if changed.story else {})
        facts |= {name: question.formula for name, question in zip(exercise.asks, asked)}
        facts["before"] = {name: before[label] for name, label in exercise.asks.items() if label in before}
        found.append(Worked(exercise, facts, _command(origin.argument, settings, asked)))
    return found


def _row(question: Question, value: float | None, result: Comparison) -> Row:
    fits: dict[str, float | None] = dict.fromkeys(result.fits)
    if result.reference and value is not None and question.query and (question.on is None or question.fits):
        fits = {
            method: query_draws(fit, result.reference, question.query, question.given)
            for method, fit in result.fits.items()
        }
    if isinstance(question.formula, bool | np.bool_):
        return Row(question.label, bool(question.formula), value, fits)
    return Row(question.label, float(question.formula), value, fits)


def as_drawn(result: Comparison) -> Comparison:
    """What a script's pictures and tables are given: its `exact` is the truth, by whatever route that came."""
    return replace(result, exact=result.reference)


def _rows_of(model: Any) -> int:
    return sum(model.rvs_to_values[rv].type.shape[0] or 0 for rv in model.observed_RVs if rv.ndim)


def teach(
    written: Lesson,
    name: str,
    text: str,
    inputs: dict[str, str],
    origin: Provenance,
    seed: int,
    methods: Mapping[str, AnyMethod],
    progress: Callable[[str], None],
) -> tuple[Comparison, Taught]:
    """`text` is the script's docstring: a title, then paragraphs."""
    lesson, exercises = _solvable(written), work(written, origin)
    size = _rows_of(lesson.model)
    left_out = lesson.methods if size > MOST_FITTED and not methods else ()
    result = check(
        lesson.model, seed, methods=() if left_out else methods or lesson.methods, name=name, progress=progress
    )
    for method in left_out:
        result.skipped[method] = f"{method} would take minutes on {size:,} rows. Ask for it with --method {method}."
    progress("answering")
    truth, rough = result.reference, False
    answers: list[float | None] = [None] * len(lesson.questions)
    if truth:
        try:
            answers = solve_lesson(lesson, truth)
        except _Rough:
            answers, rough = solve_lesson(lesson, truth, strict=False), True
            warning = f"On these data the solver is good to only {truth.error:.1g} sd, and meets the formula to that."
            lesson = replace(lesson, warnings=[*lesson.warnings, warning])
    rows = [_row(question, value, result) for question, value in zip(lesson.questions, answers)]
    tables = [
        (x, x.rows(as_drawn(result)) if callable(x.rows) else x.rows)
        for x in lesson.tables
        if truth or not callable(x.rows)
    ]
    title, *paragraphs = (" ".join(part.split()) for part in text.split("\n\n"))
    spare = lesson.model is not written.model
    title = title.rstrip(".") or name
    return result, Taught(lesson, title, paragraphs, inputs, rows, tables, spare, rough, origin, exercises, size)
