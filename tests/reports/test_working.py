"""The working on the pages, in the terminal and in working.md."""

import json
import shutil
import subprocess
from pathlib import Path

import pymc as pm
import pytest

import answerkey as ak

HOMEWORK = """
import numpy as np
import pymc as pm

with pm.Model(coords={"term": ["<i>a|b", "$x_1$", "c"]}) as model:
    tau = pm.Gamma("tau", 2, 2)
    w = pm.Normal("w_<b>", 0, tau=0.5 * tau, dims="term")
    pm.Normal("y", np.vander(np.linspace(0, 1, 5), 3) @ w, tau=tau, observed=[1.2, 0.4, 2.2, 1.9, 3.1])
    pm.Deterministic("variance", 1 / tau)
"""
LECTURE = '''"""Goals"""
import pymc as pm
from answerkey.models import Lesson

def lesson():
    with pm.Model() as model:
        pm.Poisson("goals", pm.Gamma("rate", 2, 1), observed=[3, 1, 4])
    return Lesson(model, methods=["laplace"])
'''


@pytest.fixture
def homework(cli):
    Path("homework.py").write_text(HOMEWORK)
    return cli("exact", "homework.py", "--out", "out"), next(Path("out").rglob("working.md")).parent


def test_exact_prints_the_laws_and_its_page_fits_a_phone(homework, visit):
    run, out = homework
    assert run.status == 0 and "The posterior of tau is Gamma(4.5, " in run.out and "working.md" in run.out
    results = json.loads((out / "results.json").read_text())
    shape, rate = 4.5, 4.5 / results["intervals"]["tau"]["mean"]
    assert results["intervals"]["variance"]["mean"] == pytest.approx(rate / (shape - 1), rel=1e-5)
    page = visit(out / "report.html", width=360)
    working = page.locator(".working")
    assert all(x in working.inner_text() for x in ["<i>a|b", "$x_1$", "w_<b>"]) and "\\" not in working.inner_text()
    assert working.locator("math").count() > 30 and not working.locator("i, b").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.skipif(not shutil.which("pandoc"), reason="There is no pandoc on the PATH.")
def test_pandoc_reads_every_formula(homework):
    command = ["pandoc", homework[1] / "working.md", "--mathml", "--fail-if-warnings"]
    html = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert html.count("$") == 2 and "$x_1$" in html and "<table" in html


def test_the_page_of_a_check_has_the_working(tmp_path):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=[1, 1, 1])
    page = ak.report(ak.check(model, methods=["laplace"]), tmp_path).read_text(encoding="utf-8")
    working = page.partition('id="working"')[2].partition("<h2")[0]
    assert "The update." in working and "<img" in working


def test_a_lecture_with_no_answer_by_hand_gets_the_derived_one(cli):
    Path("goals.py").write_text(LECTURE)
    assert cli("lectures", "goals.py").status == 0
    page = Path("out/goals/report.html").read_text(encoding="utf-8")
    assert "The update." in page.partition("The answer by hand")[2]
    cells = json.loads(next(Path("out/goals").glob("*.ipynb")).read_text())["cells"]
    assert any("= 2 + 8\n= 10" in "".join(cell["source"]) for cell in cells)
