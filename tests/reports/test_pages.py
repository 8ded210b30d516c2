import itertools
import json
import os
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib.colors import to_rgb

import answerkey as ak
from answerkey.inference import curves
from answerkey.reports import checks, dispatch, plots
from helpers import correlated_regression


@pytest.mark.slow
def test_the_index_links_what_was_run_and_names_the_rest(cli):
    assert cli("lectures", "flu-network", "fruit-box", "--method", "meanfield").status == 0
    index = Path("out/index.html").read_text()
    assert index.index("fruit-box/") < index.index("flu-network/") and "differs" in index
    assert "coin-toss/" not in index and "answerkey lectures coin-toss" in index
    assert 'href="../flu-network/report.html"' in Path("out/fruit-box/report.html").read_text()


def test_the_command_on_a_page_makes_it_again(cli, visit):
    Path("my tosses.csv").write_text("side\nH\nT\nT\n")
    words = ["--data", "my tosses.csv", "--column", "toss=side", "--set", "a=3", "--method", "laplace", "--seed", "7"]
    first = json.loads(cli("lectures", "coin-toss", *words, "--out", "here", "--json").out)
    page = visit(Path("here/coin-toss/report.html"))
    assert "my tosses.csv, 3 rows" in page.inner_text("footer") and "a = 3; b = 2" in page.inner_text("footer")
    again = json.loads(cli(*shlex.split(page.inner_text(".command"))[1:], "--json").out)
    assert again["fits"]["laplace"]["variables"] == first["fits"]["laplace"]["variables"]


def test_a_checked_model_shows_its_own_code_and_not_its_neighbours(cli, visit):
    block = "with pm.Model() as {}:\n    pm.Normal('x', {})  # <b>\n"
    Path("two.py").write_text("import pymc as pm\n" + block.format("one", 1) + block.format("two", 2))
    assert cli("check", "two.py:two", "--method", "laplace").status == 0
    page = visit(Path("out/two-two/report.html"), 360)
    assert page.inner_text("pre") == block.format("two", 2).strip()
    assert page.inner_text(".command") == "answerkey check two.py:two --method laplace"
    assert page.inner_text(".truth").startswith("The truth. Exact by closed form")


def test_no_two_methods_have_nearly_one_colour():
    shades = [to_rgb(plots.colour(name)) for name in ("mcmc", "nuts", "advi", "meanfield", "fullrank", "laplace", "ep")]
    assert min(np.linalg.norm(np.subtract(a, b)) for a, b in itertools.combinations(shades, 2)) > 0.29


def test_a_fault_of_ours_in_a_figure_is_not_hidden(tmp_path, monkeypatch):
    result = ak.check(correlated_regression()[0], methods=())
    monkeypatch.setattr(checks.az, "plot_ppc_dist", lambda *_, **__: {}["oops"])
    with pytest.raises(KeyError):
        ak.report(result, tmp_path)


def test_a_figure_that_cannot_be_drawn_says_why(tmp_path):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("m"), logp=lambda y, m: -((y - m) ** 2) / 2, observed=[0.0, 1.0, 2.0])
    assert "could not simulate new data" in ak.report(ak.check(model, methods=()), tmp_path).read_text()


def test_results_in_a_notebook():
    result = ak.check(correlated_regression()[0], methods=["meanfield"])
    for shown in (result, result.grades["meanfield"]):
        html = dispatch.notebook_html(shown)
        assert "differs" in html and "<table" in html and 'alt="The posterior density of w[' in html


def test_labels_stay_text(cli, visit):
    Path("t.csv").write_text(",<b>bold</b>,$\\oops$\n=1+1,1,2\n<script>x</script>,3,4\n")
    assert cli("lectures", "die-coin-table", "--data", "t.csv", "--method", "laplace").status == 0
    page = visit(Path("out/die-coin-table/report.html"))
    assert "p(=1+1, <b>bold</b>)" in page.inner_text("main") and not page.locator("main script, td b, th b").count()
    assert "\n'=1+1,1,2\n" in Path("out/die-coin-table/counts.csv").read_text()


@pytest.mark.slow
def test_a_large_model_shows_its_worst_scalars_in_a_small_page(tmp_path):
    with pm.Model() as model:
        pm.Normal("<i>$x", shape=10_000)
    draws = np.random.default_rng(0).standard_normal((2, 250, 10_000))
    draws[:, :, 7654] += 2
    page = ak.report(ak.check(model, methods=(), fits={"mine": {"<i>$x": draws}}), tmp_path)
    assert (
        page.stat().st_size < 5e6
        and "density of &lt;i&gt;$x[7654]" in page.read_text()
        and "<i>" not in page.read_text()
    )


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


@pytest.mark.slow
def test_fixed_elements_get_no_panel_and_rounding_is_not_shown(tmp_path):
    with pm.Model() as model:
        pm.LKJCorr("x", n=2, eta=2)
        pm.Beta("rare", 0.02, 1)
    result = ak.check(model, methods=[])
    page = ak.report(result, tmp_path).read_text(encoding="utf-8")
    assert re.findall(r'alt="The posterior density of (\S+)\.', page) == ["rare", "x[1,0]", "x[1,1]"]
    page = re.sub(' data-name="[^"]*"', "", page)
    assert re.search(r"x\[1,0\]</th>\s*<td>0</td>\s*<td>0.4472</td>\s*<td>−0.8114</td>\s*<td>0</td>", page)
    assert f"{0.5**50:.4g}".replace("-", "−") in page  # the median of rare


def test_a_panel_loses_no_peak_however_sharp():
    with pm.Model() as model:
        pm.Normal("x", 1000 * pm.Bernoulli("far", 0.3), 0.001)
    x, density = curves.marginal("x", {}, ak.exact(model), None).truth
    assert (density * (x[1] - x[0]))[x > 500].sum() == pytest.approx(0.3)


def test_the_word_exact_is_kept_for_what_is(cli):
    line = "pm.Normal('y', pm.Logistic('w', shape=4).sum(), observed=1)"
    Path("t.py").write_text(f"import pymc as pm\nwith pm.Model() as m:\n    {line}")
    run = cli("check", "t.py", "--method", "laplace")
    results, page = json.loads(Path("out/t/results.json").read_text()), Path("out/t/report.html").read_text()
    assert results["exact"] is None and results["reference"]["method"] == "importance sampling"
    assert ak.load("out/t/reference.nc").error == results["reference"]["error"] and 'href="reference.nc"' in page
    for text in (run.out, page.partition("</style>")[2]):
        assert "Reference by importance sampling" in text
        assert not re.search(r"(?<!no )\bexact\b", re.sub('src="[^"]*"', "", text), re.I)
