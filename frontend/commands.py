"""What each command does. Each returns the content of its results.json."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from answerkey import lessons, scripts
from answerkey.course import Inputs, name_of
from answerkey.inference import checking
from answerkey.inference.calibrate import run as calibration
from answerkey.inference.common.errors import NoExactAnswer
from answerkey.inference.common.trees import quiet
from answerkey.inference.fit.methods import DEFAULT_METHODS, require_method, require_seed
from answerkey.inference.query import answer
from answerkey.inference.query.language import parse
from answerkey.inference.teach.lesson import teach
from answerkey.reports import folder, results

type Results = dict[str, Any]
type Progress = Callable[[str], None]


def _require(seed: int, methods: Sequence[str], out: Path | None) -> None:
    require_seed(seed)
    for method in methods:
        require_method(method)
    folder.require_writable(out or Path("out"))


def lecture(
    script: Path, inputs: Inputs, methods: Sequence[str], seed: int, out: Path, progress: Progress | None = None
) -> Results:
    _require(seed, methods, out)
    name = name_of(script)

    def say(step: str) -> None:
        if progress:
            progress(f"{name}: {step}")

    with quiet():
        build, text, shown = lessons.prepare(script, inputs)
        lesson = build()
        with scripts.users_code(script):  # its pictures and tables are its own code too
            result, taught = teach(lesson, name, text, shown, seed, methods, say)
            say("writing the report")
            return folder.write(result, out / name, taught)


def check(
    script: str, methods: Sequence[str], files: Sequence[Path], seed: int, out: Path | None, progress: Progress
) -> tuple[Results, Path, list[str]]:
    """Also returns the folder, and the fits that decide the exit status."""
    _require(seed, methods, out)
    progress("running the script")
    name, model, found = scripts.load(script)
    stems = [file.stem for file in files]
    given = {file.stem if stems.count(file.stem) == 1 and file.stem not in found else str(file): file for file in files}
    chosen = methods or ([] if files else DEFAULT_METHODS)
    result = checking.check(model, seed, methods=chosen, fits=found | given, name=name, progress=progress)
    progress("writing the report")
    out = out or Path("out", name)
    named = [*methods, *(checking.given_label(label, chosen) for label in given)]
    return folder.write(result, out), out, named or ["mcmc"]


def exact(script: str, seed: int, out: Path | None, progress: Progress) -> tuple[Results, Path]:
    _require(seed, (), out)
    progress("running the script")
    name, model, _ = scripts.load(script)
    result = checking.check(model, seed, methods=(), name=name, progress=progress)
    if result.refusal:
        raise NoExactAnswer(result.refusal)
    progress("writing the report")
    out = out or Path("out", f"{name}-exact")
    return folder.write(result, out), out


def query(script: str, event: str, given: str | None, seed: int, out: Path | None) -> tuple[Results, answer.Answer]:
    require_seed(seed)
    parse(event)
    name, model, _ = scripts.load(script)
    if out is None:
        found = answer.query(model, event, given)
        return results.of_answer(name, seed, found), found
    result = checking.check(model, seed, methods=(), name=name)
    found = answer.query(result.exact or model, event, given)
    return folder.write(result, out, answers=[found]), found


def calibrate(
    script: str, method: str, replicates: int, seed: int, out: Path | None, progress: Progress, **pool: Any
) -> tuple[Results, Path]:
    _require(seed, [method], out)
    name, model, _ = scripts.load(script)
    out = out or Path("out", f"{name}-calibration")
    result = calibration.calibrate(model, method, replicates, seed, folder=out, name=name, progress=progress, **pool)
    return folder.write(result, out), out
