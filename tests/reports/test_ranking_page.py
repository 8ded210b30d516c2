import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx
from scipy import stats

import answerkey as ak

X = np.linspace(-2, 2, 12)
Y = (X + np.random.default_rng(0).normal(0, 0.3, 12)).round(2)
SCRIPT = f"""
import numpy as np
import pymc as pm

def polynomial(order, prior=pm.Normal):
    with pm.Model() as model:
        pm.Normal("y", np.vander({X.tolist()}, order + 1) @ prior("w", shape=order + 1), 0.3, observed={Y.tolist()})
    return model

flat, line, vague = polynomial(0), polynomial(1), polynomial(1, pm.Flat)
"""


def log_evidence(order, rows=slice(None)):
    design = np.vander(X[rows], order + 1)
    return stats.multivariate_normal.logpdf(Y[rows], cov=design @ design.T + 0.09 * np.eye(len(design)))


def test_the_command(cli):
    Path("fits.py").write_text(SCRIPT)
    run = cli("compare", "fits.py:flat", "fits.py:line", "--after", "4", "--out", "both")
    found = json.loads(Path("both/results.json").read_text())["comparison"]
    right = {name: log_evidence(i) - log_evidence(i, slice(4)) for i, name in enumerate(["fits-flat", "fits-line"])}
    assert run.status == 0 and "“fits-line” predicts best" in run.out and found["after"] == 4
    assert {name: row["loo"] for name, row in found["models"].items()} == approx(right)
    assert pd.read_csv("both/comparison.csv", index_col="model")["loo"].to_dict() == approx(right)
    run = cli("compare", "fits.py:flat", "fits.py:line", "--no-loo", "--out", "both")
    assert run.status == 0 and "log evidence" in run.out and "elpd" not in run.out
    assert log_evidence(1) - log_evidence(0) > np.log(200) and "probability, over 0.99, to" in run.out
    assert cli("compare", "fits.py:flat", "fits.py:vague", "--no-loo").status == 2
    assert cli("compare", "fits.py:flat", "fits.py:flat").status == 2


@pytest.mark.parametrize("width", [375, 1100])
def test_the_page_leaves_out_what_does_not_apply(width, visit, tmp_path):
    exec(SCRIPT, made := {})
    models = {"<b>flat</b>": made["flat"], "=line": made["line"], "$vague_$": made["vague"]}
    table = ak.compare(models, loo=True)
    page = visit(ak.report(table, tmp_path), width)
    ranking = page.locator("table").first
    assert ranking.locator("tbody th").all_inner_texts() == list(table["loo"].sort_values(ascending=False).index)
    assert "probability" not in ranking.text_content() and "improper prior" in page.inner_text(".warning")
    close = page.inner_text(".lede").partition("cannot tell it from")[2]
    assert table["loo"].sort_values().index[1] in close and "flat" not in close
    assert page.locator("figure img").count() == 1 and ranking.bounding_box()["y"] < 500
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#model ~ h3").all_inner_texts() == list(models) and "w ∼ Flat" in page.inner_text("main")
    assert "'=line" in (tmp_path / "comparison.csv").read_text()


def test_a_table_must_be_as_it_was_returned(tmp_path):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 1, 0])
    table = ak.compare({"only": model})
    assert "not two models" in ak.report(table, tmp_path).read_text()
    with pytest.raises(ak.BadInput):
        ak.report(table[["log_evidence"]], tmp_path)
