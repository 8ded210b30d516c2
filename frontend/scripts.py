"""Run a user's script, and find its model and its fits."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pymc as pm
import xarray as xr

from answerkey.course import COURSE, name_of, script_of
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import BadInput, FormulaMismatch, InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.fitting import AnyMethod, labelled
from answerkey.inference.grade.formats import from_approximation
from answerkey.inference.graph.from_bambi import as_pymc, built_model, is_bambi, reported_name
from answerkey.inference.teach.script import Lesson


@contextlib.contextmanager
def users_code(script: Path) -> Iterator[None]:
    """Run as the script would by itself, beside its neighbours. A fault is reported at the user's own line."""
    home, arguments = script.absolute().parent, sys.argv
    sys.path.insert(0, str(home))
    sys.argv = [str(script)]
    try:
        with quiet(), contextlib.redirect_stdout(sys.stderr):
            yield
    except (BadInput, FormulaMismatch, InvalidPosterior, NoExactAnswer):
        raise
    except SyntaxError as error:
        raise BadInput(
            f"{error.filename or script}, line {error.lineno}: SyntaxError: "
            f"{error.msg}\n    {(error.text or '').strip()}"
        ) from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            x
            for x in frames
            if (path := Path(x.filename).absolute()).is_relative_to(home)
            and path.is_file()
            and not _installed(path, script)
        ]
        if not own:
            raise
        raise BadInput(
            f"{own[-1].filename}, line {own[-1].lineno}: {type(error).__name__}: {error}\n    {own[-1].line}"
        ) from error
    finally:
        sys.argv = arguments
        sys.path.remove(str(home))


def _installed(path: Path, script: Path) -> bool:
    """A library, which may well lie in a virtual environment under the script's folder."""
    roots = [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parent]
    return path != script.absolute() and any(path.is_relative_to(root) for root in roots)


def run_script(script: Path, name: str = "answerkey_script") -> dict[str, Any]:
    with users_code(script):
        return runpy.run_path(str(script), run_name=name)


def _split(argument: str) -> tuple[str, str]:
    file, colon, name = argument.rpartition(":")
    return (file, name) if colon and name.isidentifier() else (argument, "")


@contextlib.contextmanager
def beside(argument: str) -> Iterator[None]:
    """Workers that start in this block can import the neighbours of FILE.py or FILE.py:NAME."""
    file = Path(_split(argument)[0])
    homes = [str(file.absolute().parent)] if file.is_file() else []
    sys.path.extend(homes)  # last, so that no neighbour takes a library's place
    try:
        yield
    finally:
        for home in homes:
            sys.path.remove(home)


def _function(argument: str) -> Any:
    """The function that FILE.py:NAME names."""
    file, name = _split(argument)
    if not Path(file).is_file():
        raise BadInput(f"There is no file {file}.")
    if not callable(found := run_script(Path(file)).get(name)):
        raise BadInput(f"{file} defines no function {name}.")
    return found


def methods(words: Sequence[str] | None) -> dict[str, AnyMethod]:
    """From each --method, which is a name or FILE.py:FUNCTION."""
    return labelled([_function(word) if ":" in word else word for word in dict.fromkeys(words or ())])


class Loaded(NamedTuple):
    name: str
    model: Any
    fits: dict[str, xr.DataTree]  # those that the script made


def load(argument: str) -> Loaded:
    """From FILE.py, FILE.py:NAME or a lecture."""
    file, wanted = _split(argument)
    script = script_of(file) if file in COURSE and not Path(file).is_file() else Path(file)
    if not script.is_file():
        raise BadInput(f"There is no file {file}.")
    if script.suffix == ".ipynb":
        raise BadInput(f"{file} is a notebook. Export it as a script, or call answerkey.check(model) in it.")
    found = run_script(script)
    if not wanted and not _models(found):
        if callable(found.get("lesson")):
            return Loaded(name_of(script), _chosen(script, found, "lesson"), {})
        if b"__main__" in script.read_bytes():  # the model may be built only when the script is run as a program
            found = run_script(script, "__main__")
    models = _models(found)
    if not wanted and len(models) != 1:
        problem = (
            f"leaves several models: {listing(models.values())}"
            if models
            else "leaves no PyMC model or Bambi model at module level"
        )
        raise BadInput(f"{file} {problem}. Name one, or a function that returns one, as {file}:NAME.")
    model = _chosen(script, found, wanted) if wanted else next(iter(models))
    model = next((other for other in models if built_model(other) is model), model)
    return Loaded(f"{script.stem}-{wanted}" if wanted else script.stem, model, _fits_of(model, found))


def _fits_of(model: Any, found: dict[str, Any]) -> dict[str, xr.DataTree]:
    """Where several models share their variables' names, nothing tells whose fit is whose, and none is taken."""
    names = _reported(model)
    rivals = [theirs for other in _models(found) if other is not model and not (theirs := _reported(other)) < names]
    fits: dict[str, xr.DataTree] = {}
    for name, x in found.items():
        if isinstance(x, xr.DataTree) and "posterior" in x and not any(x is fit for fit in fits.values()):
            held = set(x["posterior"].data_vars)
            if names <= held and not any(theirs <= held for theirs in rivals):
                fits[name] = x
        elif isinstance(x, pm.variational.Approximation) and x.model is built_model(model):  # from pm.fit
            fits[name] = from_approximation(x)
    return fits


def _models(found: dict[str, Any]) -> dict[Any, str]:
    """A Bambi model stands for the PyMC model inside it."""
    bambi = {x: name for name, x in found.items() if is_bambi(x)}
    plain = {x: name for name, x in found.items() if isinstance(x, pm.Model) and x.parent is None}
    return {x: name for x, name in plain.items() if x not in map(built_model, bambi)} | bambi


def _reported(model: Any) -> set[str]:
    """The variables that any fit of the model holds."""
    names = {rv.name for rv in (as_pymc(model) if is_bambi(model) else model).free_RVs}
    return set(map(reported_name, names)) if is_bambi(model) else names


def _chosen(script: Path, found: dict[str, Any], name: str) -> Any:
    if name not in found:
        raise BadInput(f"{script} defines no {name}. Its models are: {listing(_models(found).values()) or 'none'}.")
    value = found[name]
    if callable(value) and not isinstance(value, pm.Model):
        try:
            with users_code(script):
                value = value()
        except TypeError as error:
            raise BadInput(f"{script}: the function must take no arguments, but {error}.") from error
    value = value.model if isinstance(value, Lesson) else value
    if not (isinstance(value, pm.Model) or is_bambi(value)):
        raise BadInput(f"{name} in {script} gives {type(value).__name__}, not a PyMC model.")
    return value
