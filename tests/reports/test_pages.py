import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import answerkey as ak
from answerkey import batch
from answerkey.course import COURSE, Inputs, script_of
from answerkey.reports import figures, folder
from helpers import correlated_regression


def lecture(name, out, *methods):
    return batch.Batch(Inputs(), methods, 1, out).run([script_of(name)], lambda step: None)[0]


@pytest.mark.parametrize("width", [1100, 375])
def test_the_polynomial_report(visit, tmp_path, width):
    lecture("polynomial-regression", tmp_path)
    page = visit(tmp_path / "polynomial-regression/report.html", width)
    cards = page.locator(".verdicts > li")
    assert (
        cards.locator(".badge").all_inner_texts() == ["Yes", "No", "No", "Yes"]
        and "independent" in cards.nth(2).inner_text()
    )
    assert cards.last.evaluate("x => x.getBoundingClientRect().bottom") < 800
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(x => x.naturalWidth > 100 && x.alt)")
    assert page.locator("math msubsup, math munder, math msub").first.bounding_box()["height"] > 10
    titles = " ".join(page.locator("figcaption b").all_inner_texts())
    assert all(
        word in titles for word in ("predictive band", "Trace", "Ranks", "Pairs", "Energy", "Predictive check", "ELBO")
    )
    assert "Seed 1" in page.inner_text("footer") and f"pymc {pm.__version__}" in page.inner_text("footer")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 720, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") <= 720


@pytest.mark.parametrize("name", COURSE)
def test_every_lecture_draws_and_fits_a_phone(visit, tmp_path, name):
    results = lecture(name, tmp_path, "fullrank")
    page = visit(folder.write_index(tmp_path, COURSE), 375)
    page.click("li a")
    assert page.inner_text("h1") == results["title"] and page.locator("figcaption").count() >= 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 375 and "\\" not in page.inner_text("main")


def test_the_index_keeps_the_order_of_the_course(cli):
    assert cli("lectures", "flu-network", "fruit-box", "--method", "meanfield").status == 0
    index = Path("out/index.html").read_text()
    assert index.index("fruit-box/") < index.index("flu-network/") and "differs" in index


def test_labels_stay_text(cli, visit):
    Path("t.csv").write_text(",<b>bold</b>,$\\oops$\n=1+1,1,2\n<script>x</script>,3,4\n")
    assert cli("lectures", "die-coin-table", "--data", "t.csv", "--method", "laplace").status == 0
    page = visit(Path("out/die-coin-table/report.html"))
    assert "p(=1+1, <b>bold</b>)" in page.inner_text("main") and not page.locator("script, td b, th b").count()
    assert "\n'=1+1,1,2\n" in Path("out/die-coin-table/counts.csv").read_text()


def test_a_large_model_shows_its_worst_scalars_in_a_small_page(tmp_path):
    with pm.Model() as model:
        pm.Normal("<i>$x", shape=10_000)
    draws = np.random.default_rng(0).standard_normal((2, 250, 10_000))
    draws[:, :, 7654] += 2
    page = ak.report(ak.check(model, methods=(), fits={"mine": {"<i>$x": draws}}), tmp_path)
    assert page.stat().st_size < 5e6 and 'alt="&lt;i&gt;$x[7654]"' in page.read_text() and "<i>" not in page.read_text()


def test_an_interruption_leaves_old_or_new_results_but_never_a_mixture(tmp_path, monkeypatch):
    model = correlated_regression()[0]
    first, second = (ak.check(model, seed, methods=["laplace"]) for seed in (1, 2))
    ak.report(first, tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(xr.DataTree, "to_netcdf", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        ak.report(second, tmp_path)
    assert before == {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    replace = os.replace
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGINT)))
        ak.report(second, tmp_path)
    assert all(path.read_bytes() != before[path.name] for path in tmp_path.iterdir())
    assert json.loads((tmp_path / "results.json").read_text())["seed"] == 2


def test_moments_that_do_not_exist_are_null(tmp_path):
    with pm.Model() as model:
        pm.Cauchy("x", 0, 1)
    ak.report(ak.check(model, methods=()), tmp_path)
    results = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert results["exact"]["variables"] == {"x": {"mean": None, "sd": None}}


def test_fixed_elements_get_no_panel_and_rounding_is_not_shown(tmp_path):
    with pm.Model() as model:
        pm.LKJCorr("x", n=2, eta=2)
        pm.Beta("rare", 0.02, 1)
    result = ak.check(model, methods=[])
    assert [panel.title for panel in figures.densities(result)] == ["x[1,0]", "x[1,1]", "rare"]
    page = ak.report(result, tmp_path).read_text(encoding="utf-8")
    assert re.search(r"x\[1,0\]</th>\s*<td>0</td>\s*<td>0.4472</td>\s*<td>−0.8114</td>\s*<td>0</td>", page)
    assert f"{0.5**50:.4g}".replace("-", "−") in page  # the median of rare
