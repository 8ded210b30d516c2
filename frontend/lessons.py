"""Turn --set, --data and --column into lessons, and run those side by side.

PyMC is imported only once the inputs are known to be sound; and for several lectures, only by the workers.
"""

import inspect
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import loky
import pydantic

from answerkey.course import Doubt, Inputs, argument_for, name_of, pairs_of, syllabus
from answerkey.inference.common.progress import Say
from answerkey.inference.common.tasks import TaskPool
from answerkey.inference.errors import BadInput, WorkersDied
from answerkey.inference.fit.options import require_seed
from answerkey.inference.teach.script import Lesson
from answerkey.models import Column, Points
from answerkey.signatures import Parameters, Script, read_parameters

if TYPE_CHECKING:
    from answerkey.inference.teach.lesson import Provenance

SMALLEST, LARGEST, MOST_POINTS = 1e-30, 1e15, 10_000
MOST_WORKERS = 8


@dataclass(frozen=True)
class Request:
    """One lecture, with all that was read for it. It can be sent to another process."""

    script: Script
    inputs: Inputs
    typed: dict[str, str]  # the settings that were given
    points: dict[str, list[float]]  # those of them that name a file, as read
    data: dict[str, Any]
    warnings: list[str]

    @property
    def name(self) -> str:
        return name_of(self.script.path)

    def settings(self, parameters: Parameters) -> dict[str, Any]:
        found = {key: x.default for key, x in parameters.items() if key not in _columns(parameters)}
        for key, text in self.typed.items():
            annotation = parameters[key].annotation
            annotation = type(found[key]) if annotation is inspect.Parameter.empty else annotation
            given = self.points.get(key, text.split(",") if annotation == Points else text)
            found[key] = _setting(key, annotation, given, text)
        return found

    def shown(self) -> dict[str, str]:
        """Each setting and the source of the data, as a report gives them."""
        settings = self.settings(self.script.parameters())
        found = {key: self.typed.get(key, str(value))[:80] for key, value in settings.items() if value != ()}
        if self.inputs.data:
            rows = len(next(iter(self.data.values())))
            found["data"] = ", ".join([self.inputs.data.name, f"{rows:,} rows", *self.inputs.columns])
        return found

    def build(self) -> Lesson:
        from answerkey.scripts import users_code

        function, settings = self.script.names()["lesson"], self.settings(self.script.parameters())
        with users_code(self.script.path):
            lesson = function(**self.data, **settings)
        if not isinstance(lesson, Lesson):
            raise BadInput(
                f"The function lesson of {self.script.path} must return a Lesson, not {type(lesson).__name__}."
            )
        return replace(lesson, warnings=[*self.warnings, *lesson.warnings])

    def origin(self) -> "Provenance":
        from answerkey.inference.teach.lesson import Provenance

        path, settings = self.script.path, self.settings(self.script.parameters())
        given = self.data | {key: settings[key] for key in self.typed}
        return Provenance(path, argument_for(path), given, lambda texts: read(path, Inputs(settings=texts)).build())


def _columns(parameters: Parameters) -> dict[str, Column]:
    return {
        key: mark
        for key, x in parameters.items()
        for mark in getattr(x.annotation, "__metadata__", ())
        if isinstance(mark, Column)
    }


def _setting(name: str, annotation: Any, given: object, text: str) -> Any:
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


def _is_file(text: str) -> bool:
    """places.csv is, and 1.e5 is not."""
    suffix = Path(text[:200]).suffix
    return suffix[1:2].isalpha() and not suffix[2:].lstrip("+-").isdigit()


def _points(text: str) -> list[float]:
    from answerkey import tables

    return list(map(float, tables.read_columns(Path(text), {"x": Column(most_rows=MOST_POINTS)}, (), {})["x"]))


def _data(name: str, columns: Mapping[str, Column], optional: Sequence[str], inputs: Inputs) -> dict[str, Any]:
    if inputs.data is None:
        if inputs.columns:
            raise BadInput("--column names a header of the --data file, but there is no --data.")
        return {}
    if not columns:
        raise BadInput(f"{name} has no data, so it takes no --data. Change it with --set.")
    from answerkey import tables

    table = next((role for role, column in columns.items() if column.kind == "table"), None)
    renamed = pairs_of("--column", inputs.columns, tables.TABLE_ROLES if table else list(columns), name)
    if table:
        return {table: tables.read_counts(inputs.data, renamed)}
    return tables.read_columns(inputs.data, columns, optional, renamed)


def read(path: Path, inputs: Inputs) -> Request:
    """Raises BadInput for any fault in the inputs."""
    script, name = Script(path), name_of(path)
    if (parameters := read_parameters(path)) is None:
        parameters = script.parameters()
    columns = _columns(parameters)
    typed = pairs_of("--set", inputs.settings, [key for key in parameters if key not in columns], name)
    with warnings.catch_warnings(record=True, action="always", category=Doubt) as caught:
        points = {key: _points(x) for key, x in typed.items() if parameters[key].annotation == Points and _is_file(x)}
        data = _data(name, columns, [key for key in columns if parameters[key].default is None], inputs)
    request = Request(script, inputs, typed, points, data, [str(x.message) for x in caught if x.category is Doubt])
    request.settings(parameters)
    return request


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    methods: Sequence[str]
    seed: int
    out: Path

    def teach(self, request: Request, progress: Say = lambda step: None) -> None:
        from answerkey import scripts
        from answerkey.inference.common.trees import quiet
        from answerkey.inference.teach.lesson import teach
        from answerkey.reports.folder import require_writable
        from answerkey.reports.lectures import LectureReport

        def say(step: str) -> None:
            progress(f"{request.name}: {step}")

        require_seed(self.seed)
        methods = scripts.methods(self.methods)
        require_writable(self.out)
        with quiet():
            lesson, text = request.build(), request.script.names()["__doc__"] or request.name
            with scripts.users_code(request.script.path):  # its pictures and tables are its own code too
                shown, origin = request.shown(), request.origin()
                result, taught = teach(lesson, request.name, text, shown, origin, self.seed, methods, say)
                say("writing the report")
                LectureReport(result, taught).write(self.out / request.name, self._command(request.script.path))

    def _command(self, script: Path) -> list[str]:
        """The words that make this one lecture's report again."""
        options = [
            *(("--data", path) for path in [self.inputs.data] if path),
            *(("--column", text) for text in self.inputs.columns),
            *(("--set", text) for text in self.inputs.settings),
            *(("--method", name) for name in self.methods),
            ("--seed", self.seed),
            *(("--out", path) for path in [self.out] if path != Path("out")),
        ]
        return ["lectures", argument_for(script), *(str(word) for option in options for word in option)]

    def index(self) -> None:
        from answerkey.reports.index import write_index

        write_index(self.out, syllabus())

    def run(self, scripts: Sequence[Path], progress: Say) -> list[Any]:
        """What each lecture's results.json holds, in order."""
        if len({name_of(script) for script in scripts}) < len(scripts):
            raise BadInput("Two of these scripts have the same name, so their reports would share a folder.")
        requests = [read(script, self.inputs) for script in scripts]
        if len(requests) == 1:
            self.teach(requests[0], progress)
            self.index()
        else:
            self._share(requests, progress)
        return [json.loads((self.out / request.name / "results.json").read_bytes()) for request in requests]

    def _share(self, requests: Sequence[Request], progress: Say) -> None:
        progress(f"solving, fitting and grading {len(requests)} lectures")
        try:
            with TaskPool(processes=min(len(requests), loky.cpu_count(), MOST_WORKERS)) as pool:
                # Later lectures tend to take longer, and a long one started last would leave the other cores idle.
                calls = [[request] for request in reversed(requests)]
                for done, (number, _) in enumerate(pool.given(self.teach).each(calls, "running the lectures"), 1):
                    progress(f"{calls[number][0].name} is done ({done} of {len(calls)})")
                list(pool.given(self.index).each([()], "writing the index"))
        except WorkersDied as error:
            raise BadInput(
                "A worker was killed, perhaps for lack of memory. Run the lectures one at a time."
            ) from error
