"""What each command does. Each returns the content of its results.json."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from answerkey import scripts
from answerkey.inference import checking
from answerkey.inference.calibrate import run as calibration
from answerkey.inference.common.errors import NoExactAnswer
from answerkey.inference.fit.options import require_seed
from answerkey.inference.fit.registry import DEFAULT_METHODS, require_method
from answerkey.inference.fitting import AnyMethod, labelled
from answerkey.inference.grade.frames import fits_in
from answerkey.inference.grade.layout import Terms
from answerkey.inference.posterior.stored import load
from answerkey.inference.query import answer
from answerkey.inference.query.language import parse
from answerkey.inference.recommend import search
from answerkey.inference.solve.reference import reference as find_reference
from answerkey.reports import folder, recommendation, results

type Results = dict[str, Any]
type Progress = Callable[[str], None]


@dataclass(frozen=True)
class Checked:
    results: Results
    folder: Path
    deciding: list[str]  # the fits that decide the exit status
    ungraded: str | None  # why there was nothing to grade against


def _require(seed: int, methods: Sequence[str], out: Path | None) -> None:
    require_seed(seed)
    for method in methods:
        require_method(method)
    folder.require_writable(out or Path("out"))


def _write(result: Any, out: Path, progress: Progress, **options: Any) -> Results:
    progress("writing the report")
    return folder.write(result, out, command=sys.argv[1:], **options)


def _methods(words: Sequence[str]) -> dict[str, AnyMethod]:
    """Each is a name, or FILE.py:FUNCTION."""
    return labelled([scripts.function(word) if ":" in word else word for word in dict.fromkeys(words)])


def check(
    script: str,
    methods: Sequence[str],
    files: Sequence[Path],
    seed: int,
    out: Path | None,
    progress: Progress,
    *,
    reference: Path | bool,
    **options: Any,
) -> Checked:
    _require(seed, [x for x in methods if ":" not in x], out)
    Terms.of(options["tolerance"], options["var_names"])  # a fault in them is reported before the script runs
    truth = load(reference) if isinstance(reference, Path) else reference
    progress("running the script")
    name, model, found = scripts.load(script)
    given, asked = fits_in(files, found), _methods(methods)
    chosen = asked or labelled([] if files else DEFAULT_METHODS)
    result = checking.check(
        model, seed, methods=chosen, fits=found | given, name=name, progress=progress, reference=truth, **options
    )
    out = out or Path("out", name)
    named = [*asked, *(checking.given_label(label, list(chosen)) for label in given)]
    ungraded = None if result.reference else " ".join(filter(None, [result.refusal, result.no_reference]))
    return Checked(_write(result, out, progress), out, named or ["mcmc"], ungraded)


def recommend(
    script: str,
    methods: Sequence[str],
    reference: Path | None,
    seed: int,
    out: Path | None,
    progress: Progress,
    **options: Any,
) -> tuple[Results, Path]:
    _require(seed, [x for x in methods if ":" not in x], out)
    truth = load(reference) if reference else True
    progress("running the script")
    name, model, _ = scripts.load(script)
    result = search.recommend(
        model, methods=_methods(methods) or None, reference=truth, seed=seed, name=name, progress=progress, **options
    )
    out = out or Path("out", f"{name}-recommendation")
    progress("writing the report")
    return recommendation.write(result, out, sys.argv[1:]), out


def exact(script: str, seed: int, out: Path | None, progress: Progress) -> tuple[Results, Path]:
    _require(seed, (), out)
    progress("running the script")
    name, model, _ = scripts.load(script)
    result = checking.check(model, seed, methods=(), name=name, progress=progress, reference=False)
    if result.refusal:
        raise NoExactAnswer(result.refusal)
    out = out or Path("out", f"{name}-exact")
    return _write(result, out, progress), out


def reference(script: str, seed: int, out: Path | None, progress: Progress, **options: Any) -> tuple[Results, Path]:
    _require(seed, (), out)
    progress("running the script")
    name, model, _ = scripts.load(script)
    with scripts.beside(script):
        truth = find_reference(model, seed, progress=progress, **options)
    out = out or Path("out", f"{name}-reference")
    result = checking.check(model, seed, methods=(), name=name, reference=truth)
    return _write(result, out, progress, keep_reference=True), out


def query(
    script: str, event: str, given: str | None, seed: int, out: Path | None, seconds: float
) -> tuple[Results, answer.Answer]:
    require_seed(seed)
    parse(event)
    name, model, _ = scripts.load(script)
    if out is None:
        found = answer.query(model, event, given, seed=seed, seconds=seconds)
        return results.of_answer(name, seed, found), found
    result = checking.check(model, seed, methods=(), name=name, seconds=seconds)
    found = answer.query(result.reference or model, event, given, seed=seed, seconds=seconds)
    return folder.write(result, out, answers=[found], command=sys.argv[1:]), found


def calibrate(
    script: str, method: str, replicates: int, seed: int, out: Path | None, progress: Progress, **pool: Any
) -> tuple[Results, Path]:
    """`method` is a name, or FILE.py:FUNCTION."""
    _require(seed, [] if ":" in method else [method], out)
    name, model, _ = scripts.load(script)
    fitter = scripts.function(method) if ":" in method else method
    out = out or Path("out", f"{name}-calibration")
    with scripts.beside(script), scripts.beside(method):
        result = calibration.calibrate(
            model, fitter, replicates, seed, folder=out, name=name, progress=progress, **pool
        )
    return _write(result, out, progress), out
