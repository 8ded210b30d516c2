import json
import re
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
    assert run.status == 0 and f"elpd is −{-sum(right):.2f}" in run.out and re.search(r"least expected.*\n2 ", run.out)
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


SERIES = """
import pandas as pd
import pymc as pm

with pm.Model(coords={"day": pd.date_range("2024-03-01", periods=5), "site": ["north", "=south"]}) as model:
    mean = pm.Normal("effect", dims="site")[pm.Data("number", [0, 1, 0, 1, 0])] * pm.Data("error", [1, 1, 1, 2025, 1])
    pm.Normal("y", mean, observed=[0.1, 0.2, 0.3, 9000.5, 0.4], dims="day")
"""


@pytest.mark.parametrize("width", [375, 1100])
def test_the_worst_rows_show_their_data_on_the_first_screen(width, cli, visit):
    Path("model.py").write_text(SERIES)
    run = cli("loo", "model.py", "--after", "2")
    assert re.search(r"y\[3\] +9000.5 +2024-03-04 +=south +2025 ", run.out) and "PSIS" not in run.out
    rows = pd.read_csv("out/model-loo/loo.csv", index_col="label")
    assert list(rows.index) == ["y[2]", "y[3]", "y[4]"]
    assert list(rows.loc["y[3]", ["y", "site", "day", "error (data)"]]) == [9000.5, "'=south", "2024-03-04", 2025]
    page = visit(Path("out/model-loo/report.html"), width)
    worst = page.locator("tbody tr").first
    assert worst.locator("td").all_inner_texts()[:3] == ["9000.5", "2024-03-04", "=south"]
    assert worst.bounding_box()["y"] < 500 and "PSIS" not in page.inner_text("main")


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
