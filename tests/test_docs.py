"""The manual's examples run, and what it says of names, settings and limits is true."""

import inspect
import re
import shlex
import sys
from pathlib import Path

import pytest

import answerkey as ak
from answerkey import models, scripts
from answerkey.course import COURSE, script_of
from answerkey.inference.common import thresholds

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "checking.md",
        "examples.md",
        "ladder.md",
        "own-examples.md",
        "queries.md",
        "verdicts.md",
        "what-if.md",
        "working.md",
    ],
)
def test_examples(page, cli, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("model", "line", "growth", "dose"):  # another test may have run a script of the same name
        monkeypatch.delitem(sys.modules, module, raising=False)
    namespace, ran = {}, 0
    for language, file, body in re.findall(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", PAGES[page], re.M | re.S):
        if file:
            Path(file).write_text(body, encoding="utf-8")
        elif language == "python":
            exec(body, namespace)
            ran += 1
        for line in re.findall(r"^answerkey (.*)", body, re.M) if language == "sh" else ():
            run = cli(*shlex.split(line, comments=True))
            assert run.status == ("exits 1" in line), run.err
            ran += 1
    assert ran


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
            path = (ROOT if page == "README.md" else ROOT / "docs") / (target or page)
            assert path.exists() and (
                not anchor or f"# {anchor.replace('-', ' ')}" in path.read_text(encoding="utf-8").lower()
            )


def test_public_names_are_documented():
    assert all(f"ak.{name}" in PAGES["reference.md"] and getattr(ak, name) for name in ak.__all__)
    assert all(name in PAGES["own-examples.md"] for name in models.__all__)


def test_limits_are_as_stated():
    for value in (
        thresholds.DIMENSIONS,
        thresholds.STATES,
        thresholds.TABLE,
        thresholds.DENSE_BLOCK,
        thresholds.SPARSE_WIDTH,
        thresholds.NODES,
    ):
        assert f"| {value:,} |" in PAGES["limits.md"]


@pytest.mark.parametrize("name", COURSE)
def test_settings_are_as_stated(name):
    (row,) = re.findall(rf"^\| `{name}` \|.*", PAGES["examples.md"], re.M)
    parameters = inspect.signature(scripts.run_script(script_of(name))["lesson"]).parameters
    defaults = {key: str(x.default or 0) for key, x in parameters.items() if isinstance(x.default, int | float | str)}
    assert dict(re.findall(r"`(\w+)=([^`]+)`", row)) == defaults
