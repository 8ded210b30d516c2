"""Turn --set, --data and --column into the arguments of a script's `lesson` function."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic

from answerkey import tables
from answerkey.course import Inputs, name_of
from answerkey.inference.common.errors import BadInput, listing
from answerkey.inference.teach.lesson import Lesson
from answerkey.models.inputs import Column, Points
from answerkey.scripts import run_script, users_code
from answerkey.sheets import EmptyRows

SMALLEST, LARGEST, MOST_POINTS = 1e-30, 1e15, 10_000


def _pairs(option: str, texts: Sequence[str], known: Sequence[str], name: str) -> dict[str, str]:
    pairs = {}
    for text in texts:
        key, sign, value = (part.strip() for part in text.partition("="))
        if not (sign and value):
            raise BadInput(f"{option} takes NAME=VALUE; got {text!r}.")
        if key not in known or key in pairs:
            kind = "setting" if option == "--set" else "column"
            raise BadInput(
                f"{option} gives {key} twice."
                if key in pairs
                else f"{name} has no {kind} {key!r}; it has {listing(known, 12) or 'none'}."
            )
        pairs[key] = value
    return pairs


def _setting(name: str, annotation: Any, text: str) -> Any:
    given: Any = text
    if annotation == Points:
        is_file = Path(text[:200]).suffix[1:2].isalpha() and not Path(text[:200]).suffix[2:].lstrip("+-").isdigit()
        given = (
            tables.read_columns(Path(text), {"x": Column(most_rows=MOST_POINTS)}, (), {})["x"].tolist()
            if is_file
            else text.split(",")
        )
    try:
        value = pydantic.TypeAdapter(annotation, config={"allow_inf_nan": False}).validate_python(given)
    except pydantic.ValidationError as error:
        wanted = dict.fromkeys(x["msg"].removeprefix("Input should be ").partition(",")[0] for x in error.errors())
        raise BadInput(f"The setting {name} must be {' or '.join(wanted)}; got {text}.") from error
    if any(
        isinstance(x, float) and x and not SMALLEST <= abs(x) <= LARGEST
        for x in (value if isinstance(value, tuple) else [value])
    ):
        raise BadInput(f"The setting {name} must be between {SMALLEST:g} and {LARGEST:g} in size; got {text}.")
    return value


def _data(name: str, columns: Mapping[str, Column], optional: Sequence[str], inputs: Inputs) -> dict[str, Any]:
    table = next((role for role, column in columns.items() if column.kind == "table"), None)
    renamed = _pairs("--column", inputs.columns, tables.TABLE_ROLES if table else list(columns), name)
    if inputs.data is None:
        if renamed:
            raise BadInput("--column names a header of the --data file, but there is no --data.")
        return {}
    if not columns:
        raise BadInput(f"{name} has no data, so it takes no --data. Change it with --set.")
    return (
        {table: tables.read_counts(inputs.data, renamed)}
        if table
        else tables.read_columns(inputs.data, columns, optional, renamed)
    )


def prepare(script: Path, inputs: Inputs) -> tuple[Callable[[], Lesson], str, dict[str, str]]:
    """A call that builds the lesson, the script's docstring, and the inputs as a report shows them."""
    found, name = run_script(script), name_of(script)
    if not callable(found.get("lesson")):
        raise BadInput(f"{script} defines no function named lesson. For a plain PyMC model, use answerkey check.")
    with users_code(script):
        parameters = inspect.signature(found["lesson"], eval_str=True).parameters
    columns = {
        key: mark
        for key, x in parameters.items()
        for mark in getattr(x.annotation, "__metadata__", ())
        if isinstance(mark, Column)
    }
    if bare := [key for key, x in parameters.items() if x.default is x.empty]:
        raise BadInput(f"In {script}, the argument {bare[0]} of lesson needs a default.")
    settings = {key: x.default for key, x in parameters.items() if key not in columns}
    texts = _pairs("--set", inputs.settings, list(settings), name)
    for key, text in texts.items():
        annotation = parameters[key].annotation
        settings[key] = _setting(
            key, type(settings[key]) if annotation is inspect.Parameter.empty else annotation, text
        )
    with warnings.catch_warnings(record=True, action="always", category=EmptyRows) as caught:
        data = _data(name, columns, [key for key in columns if parameters[key].default is None], inputs)
    shown = {key: texts.get(key, str(value))[:80] for key, value in settings.items() if value != ()}
    if inputs.data:
        shown["data"] = f"{inputs.data.name}, {len(next(iter(data.values()))):,} rows" + "".join(
            f", {x}" for x in inputs.columns
        )

    def build() -> Lesson:
        with users_code(script):
            lesson = found["lesson"](**data, **settings)
        if not isinstance(lesson, Lesson):
            raise BadInput(f"The function lesson of {script} must return a Lesson, not {type(lesson).__name__}.")
        return replace(
            lesson, warnings=[*(str(x.message) for x in caught if x.category is EmptyRows), *lesson.warnings]
        )

    return build, found["__doc__"] or name, shown
