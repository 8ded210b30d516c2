import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx
from scipy import stats

import answerkey as ak

SCRIPT = """
import pymc as pm

with pm.Model() as model:
    effect = pm.{prior}("effect", shape=3)
    pm.Normal("y", effect[[0, 0, 1, 1, 2]], 1, observed=[0.0, 1, 2, 2, 5])
"""


def test_the_command(cli):
    Path("model.py").write_text(SCRIPT.format(prior="Normal"))
    run = cli("loo", "model.py", "--by", "effect")
    found = json.loads(Path("out/model-loo/results.json").read_text())["loo"]
    pair = stats.multivariate_normal(cov=1 + np.eye(2))
    right = [*pair.logpdf([[0, 1], [2, 2]]), stats.norm.logpdf(5, 0, 2**0.5)]
    assert run.status == 0 and f"elpd is −{-sum(right):.2f}" in run.out and "Least expected: 2" in run.out
    assert [x["elpd"] for x in found["rows"]] == approx(right) and found["unit"] == "group"
    assert pd.read_csv("out/model-loo/loo.csv")["elpd"].to_numpy() == approx(right)
    assert (run := cli("loo", "model.py", "--by", "town")).status == 2 and "The model has effect" in run.err


def test_missing_values_are_null_and_say_why(cli):
    Path("model.py").write_text(SCRIPT.format(prior="Flat"))
    run = cli("loo", "model.py", "--json")
    found = json.loads(run.out)["loo"]
    assert run.status == 3 and found["elpd"] is found["rows"][4]["elpd"] is None
    assert "improper" in found["rows"][4]["missing"] and found["rows"][0]["missing"] is None


@pytest.mark.parametrize("width", [375, 1100])
def test_the_page_keeps_labels_as_text(width, visit, tmp_path):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 1, 4, 40])
    found = ak.loo(model, ["<b>a</b>", "=1+1", "=1+1", "$x_$"])
    page = visit(ak.report(found, tmp_path), width)
    assert page.locator("tbody th").all_inner_texts() == list(found.table.sort_values("elpd").index)
    assert page.locator(".badge").inner_text() == "No" and page.locator("figure img").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert "'=1+1" in (tmp_path / "loo.csv").read_text() and "&lt;b&gt;a" in found._repr_html_()


TILTED = """
import pymc as pm

with pm.Model() as model:
    mu = pm.Normal("mu")
    pm.Potential("tilt", -mu**2 * pm.Data("weight", 0.5))
    pm.Normal("y", mu, observed=[0.0, 1.0, 2.0])
"""


def test_the_command_asks_what_a_potential_is(cli):
    Path("tilted.py").write_text(TILTED)
    assert cli("loo", "tilted.py").status == 2
    assert cli("loo", "tilted.py", "--as-prior", "tilt").status == 0
