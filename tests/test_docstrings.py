"""help() describes every public name and each of its parameters, and the examples that it shows are true."""

import dataclasses
import doctest
import inspect
import pydoc
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import answerkey as ak
from answerkey import models, testing
from answerkey.inference import brute, curves, least_squares
from answerkey.inference.teach.linear import Careful, Weights

DOCS = Path(__file__).parent.parent / "docs"
MANUAL = "".join((DOCS / page).read_text(encoding="utf-8") for page in ("reference.md", "own-examples.md"))
MODULES = {"answerkey": ak, "answerkey.models": models}
NAMES = {
    f"{module.__name__}.{name}": getattr(module, name) for module in (ak, models, testing) for name in module.__all__
}
NAMES |= {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (brute, curves, least_squares)
    for name in vars(module)
    if f"`{name}`" in next(line for line in MANUAL.splitlines() if line.startswith(f"| `{module.__name__}`"))
} | {"Careful": Careful, "Weights": Weights}
# An annotation such as `Numbers` can have no docstring of its own, so its module describes it.
ANNOTATIONS = {name for name, x in NAMES.items() if typing.get_origin(x)}
CALLABLES = {name: x for name, x in NAMES.items() if name not in ANNOTATIONS}
RETURNED = [typing.get_type_hints(x)["return"] for x in CALLABLES.values() if inspect.isfunction(x)]
RESULTS = {x.__name__: x for x in RETURNED if inspect.isclass(x) and x.__module__.startswith("answerkey.")}
CLASSES = RESULTS | {
    name: x
    for name, x in CALLABLES.items()
    if inspect.isclass(x) and not issubclass(x, Exception) and x not in RESULTS.values()
}
FUNCTIONS = {name: x for name, x in CALLABLES.items() if inspect.isfunction(x)} | {
    f"{owner}.{name}": x
    for owner, cls in (RESULTS | {"Story": models.Story}).items()
    for name, x in vars(cls).items()
    if inspect.isfunction(x) and f"`{name}(" in MANUAL
}
WITH_EXAMPLES = MODULES | CALLABLES


def section(thing, title):
    """The text under one heading of a NumPy-style docstring, or "" if it has no such heading."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(thing.__doc__ or ""), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2])).get(title, "")


def described(thing, title):
    """The names in a section that are followed by an indented description."""
    entries = re.findall(r"^([*\w][*\w, ]*?)(?: : .*)?\n {4}\S", section(thing, title), re.M)
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = section(WITH_EXAMPLES[name], "Examples")
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, None, 0)
    assert any(example.want for example in test.examples), f"{name} has no example with output"
    report = []
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE).run(test, out=report.append)
    assert result.attempted == len(test.examples) and not result.failed, "".join(report)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_describes_its_parameters_and_its_result(name):
    signature = inspect.signature(FUNCTIONS[name])
    assert described(FUNCTIONS[name], "Parameters") == signature.parameters.keys() - {"self"}
    assert signature.return_annotation is None or section(FUNCTIONS[name], "Returns")


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_describes_its_fields(name):
    cls = CLASSES[name]
    if name not in RESULTS:
        fields = inspect.signature(cls).parameters.keys()
    elif dataclasses.is_dataclass(cls):
        fields = {x.name for x in dataclasses.fields(cls) if not x.name.startswith("_")}
    else:
        fields = set(re.findall(r"self\.([a-z]\w*)", inspect.getsource(cls.__init__)))
    assert fields and fields <= described(cls, "Attributes" if name in RESULTS else "Parameters")


def test_every_result_and_its_methods_are_covered():
    assert all(getattr(ak, name) is x for name, x in RESULTS.items())
    assert RESULTS.keys() == {
        "Posterior",
        "Comparison",
        "Answer",
        "Calibration",
        "Explanation",
        "Grade",
        "LeaveOneOut",
        "Recommendation",
    }
    methods = {f"Posterior.{name}" for name, x in vars(RESULTS["Posterior"]).items() if callable(x) and name[0] != "_"}
    assert methods | {"Comparison.draws"} <= FUNCTIONS.keys()


@pytest.mark.parametrize("name", sorted(ANNOTATIONS))
def test_an_annotation_is_described_by_its_module(name):
    assert re.search(rf"^{name.rpartition('.')[2]}  +\w", models.__doc__, re.M)


def test_help_shows_names_that_are_not_yet_imported():
    code = "import answerkey as ak; help(ak.check); print('THE PACKAGE'); help(ak)"
    shown = subprocess.run([sys.executable, "-X", "utf8", "-c", code], capture_output=True, check=True).stdout.decode()
    function, package = shown.split("THE PACKAGE")
    assert pydoc.getdoc(ak.check).splitlines()[0] in function and ">>> result = ak.check(" in function
    assert all(pydoc.getdoc(getattr(ak, name)).splitlines()[0] in package for name in ak.__all__)
