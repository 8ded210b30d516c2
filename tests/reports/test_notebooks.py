"""The code on a lecture's page and in its notebook is the lecture's own, and runs."""

import os
import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

from answerkey import lessons
from answerkey.course import COURSE, Inputs, script_of
from answerkey.inference.fit.target import Symbolic, Target
from answerkey.reports import listing
from helpers import write_table

RELEASED = sorted(Path(__file__).parents[1].glob("stored/scripts-3349369/[dfk]*.py"))
EXECUTED = COURSE if os.environ.get("ALL_NOTEBOOKS") else COURSE[:4]


def run_alone(script, given, spare=False):
    code, names = listing.as_code(listing.Listing(script, given).model(spare)), {}
    exec(code, names)
    return code, names


def assert_same_density(model, other):
    one, two = (Target(Symbolic(x)) for x in (model, other))
    points = np.random.default_rng(0).normal(size=(3, one.dims))
    assert np.isfinite(one.logp(points)).all() and one.logp(points) == pytest.approx(two.logp(points), rel=1e-12)


@pytest.mark.parametrize("script", [*map(script_of, COURSE), *RELEASED], ids=lambda x: f"{x.parent.name}/{x.stem}")
def test_the_code_on_the_page_makes_the_model_by_itself(script):
    request = lessons.read(script, Inputs())
    code, names = run_alone(request.script.path, {})
    assert_same_density(names["model"], request.build().model)
    assert not re.search("Lesson|Picture|STORY|Axes", code)


@pytest.mark.parametrize("rows", [7, 41])
def test_it_has_the_users_data_and_settings(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_table("d.csv", **dict(zip("xt", np.random.default_rng(0).random((2, rows)))))
    request = lessons.read(script_of("polynomial-regression"), Inputs(Path(data), (), ["order=2", "beta=unknown"]))
    given, lesson = request.origin().given, request.build()
    pd.DataFrame(listing.long_columns(given)).to_csv(listing.DATA_FILE, index=False)
    code, names = run_alone(request.script.path, given)
    assert (listing.DATA_FILE in code) == (rows > 40)
    assert_same_density(names["model"], lesson.model)
    assert_same_density(run_alone(request.script.path, given, spare=True)[1]["model"], lesson.spare.build())


def test_it_has_the_users_table(tmp_path):
    (data := tmp_path / "d.csv").write_text(",it's,b\n1,1,2\nx,3,4\n")
    request = lessons.read(script_of("die-coin-table"), Inputs(data))
    assert run_alone(request.script.path, request.origin().given)[1]["model"].coords == request.build().model.coords


@pytest.mark.parametrize(
    "body",
    [
        "rng = np.random.default_rng(0)\nunused = rng.normal()\nmodel = rng.normal()",
        "np.random.seed(0)\nunused = np.random.rand()\nmodel = np.random.rand()",
        "model = []\nmodel.append(a)\nfor i in range(2):\n    model.extend([i])",
        "model = {}\nmodel['a'] = a",
        "def later(x: int = 1) -> int:\n    return b + x\nb = 2\nmodel = [later() for b in range(2)]",
    ],
)
def test_a_slice_keeps_whatever_changes_its_result(body, tmp_path):
    text = "import numpy as np\nLesson = lambda x: x\ndef lesson(a: int = 3):\n    {}\n    return Lesson(model)\n"
    (script := tmp_path / "own.py").write_text(text := text.format(body.replace("\n", "\n    ")))
    exec(text, whole := {})
    assert run_alone(script, {})[1]["model"] == whole["lesson"]()


@pytest.mark.parametrize(
    "text",
    [
        "def lesson(a=1):\n    if a:\n        return Lesson(1)\n    return Lesson(2)",
        "def lesson():\n    made = Lesson(1)\n    return made",
        "import neighbour\ndef lesson():\n    return Lesson(neighbour.model)",
        "def lesson():\n    return Lesson(open(__file__))",
        "x = 1\ndef f():\n    return x\ndef lesson():\n    x = 2\n    return Lesson(f() + x)",
        "def lesson():\n    model, other = 1, 2\n    return Lesson(other)",
        "def lesson():\n    text = '''\nText\n'''\n    return Lesson(text)",
        "def lesson():\n    return Lesson(**{'model': 1})",
        "def lesson():\n    model = [1]; model.append(2)\n    return Lesson(model)",
    ],
)
def test_a_script_that_would_change_its_meaning_is_not_unwrapped(text, tmp_path):
    (tmp_path / "neighbour.py").touch()
    (script := tmp_path / "own.py").write_text(text)
    with pytest.raises(listing.NotPlain):
        run_alone(script, {})


def test_such_a_script_still_gets_its_page(cli):
    text = script_of("fruit-box").read_text(encoding="utf-8").replace("    return Lesson(", "    return (Lesson or 0)(")
    Path("own.py").write_text(text, encoding="utf-8")
    assert cli("lectures", "own.py", "--method", "meanfield").status == 0
    page = Path("out/own/report.html").read_text(encoding="utf-8")
    assert "come from own.py" in page and "notebook.ipynb" not in page and not Path("out/own/notebook.ipynb").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", EXECUTED)
def test_the_notebook_runs_from_top_to_bottom(name, cli, monkeypatch):
    assert cli("lectures", name, "--method", "laplace").status == 0
    notebook = nbformat.read(Path("out", name, "notebook.ipynb"), nbformat.NO_CONVERT)
    nbformat.validate(notebook)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert all(call in code for call in ("pm.Model(", "pm.sample(", "az.summary(", "textbook formula", "ak.check("))
    check = "for q in questions: assert solved(q) is None or np.isclose(solved(q), q.formula, rtol=1e-7), q.label"
    notebook.cells.append(nbformat.v4.new_code_cell(f"{check}\nassert 'nuts' in comparison.grades"))
    monkeypatch.delenv("MPLBACKEND")
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": f"out/{name}"}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) >= 2
