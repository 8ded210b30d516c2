"""Each page answers its question first, in the user's own names."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx
from scipy import special, stats

import answerkey as ak
from answerkey.inference.common.trees import Axes
from answerkey.inference.grade.written import distribution_of
from answerkey.inference.posterior.labels import with_labels
from answerkey.reports.words import cell

SITES = """
import pymc as pm
with pm.Model(coords={"site": ["Bath", "<b>Hull", "York"]}) as model:
    effect = pm.Normal("effect", 0, [1, 1, 1], dims="site")
    pm.Normal("y", effect, 1, observed=[2.0, -4.0, 6.0], dims="site")
"""  # the posterior is N([1, −2, 3], 1/2)
Z = np.random.default_rng(0).normal(size=(4, 1000, 3))


def sites():
    exec(SITES, names := {})
    return names["model"]


@pytest.mark.parametrize("width", [375, 1100])
def test_every_verdict_is_on_the_first_screen_and_each_caveat_is_said_once(visit, tmp_path, width):
    right = [1, -2, 3] + Z / 2**0.5
    fits = {f"right {i}": {"effect": np.roll(right, i, 0)} for i in range(4)} | {
        "off": {"effect": right + np.eye(3)[1]}
    }
    page = visit(ak.report(ak.check(sites(), methods=(), fits=fits), tmp_path), width)
    badges = page.locator(".glance .badge")
    assert badges.all_inner_texts() == ["Yes"] * 4 + ["No"] and badges.last.bounding_box()["y"] < 600
    assert page.locator(".verdicts > li").count() == 1 and "The mean of effect[<b>Hull]" in page.inner_text(".verdicts")
    assert "not ruled out" not in page.inner_text("main")
    page.get_by_text("What a Yes shows").click()
    assert page.inner_text("main").count("not ruled out") == 1 and "effect[1]" not in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_groups_are_drawn_side_by_side_and_sorted_while_the_files_keep_positions(cli):
    Path("m.py").write_text(SITES)
    run = cli("reference", "m.py")
    assert "effect[York]" in run.out and "effect[2]" not in run.out
    assert "From the top: York, Bath and &lt;b&gt;Hull." in Path("out/m-reference/report.html").read_text()
    assert json.loads(Path("out/m-reference/results.json").read_text())["intervals"]["effect[2]"]["mean"] == approx(3)


def test_a_summary_has_a_column_of_labels_if_there_are_any(tmp_path):
    (truth := ak.exact(sites())).save(tmp_path / "t.nc")
    for table in (truth.summary(), truth.summary("effect"), ak.load(tmp_path / "t.nc").summary()):
        assert table["label"].to_dict() == {"effect[0]": "Bath", "effect[1]": "<b>Hull", "effect[2]": "York"}
    assert "label" not in truth.summary("sum(effect)")
    assert '"row">effect[York]' in ak.report(ak.load(tmp_path / "t.nc"), tmp_path).read_text(encoding="utf-8")


def test_labels_never_read_as_positions_and_code_keeps_its_own():
    coords = {"g": [1, 2], "day": pd.date_range("2020-03-01", periods=2).values, "n": [0, 1]}
    axes = Axes(coords, {"a": ["g"], "b": ["day", None], "c": ["n"]})
    assert with_labels("a[1], b[1,0] and c[1]", axes) == "a[g 2], b[2020-03-02, 0] and c[1]"
    assert with_labels(same := "`a[1]`, data[1], x:a[1], a[7] and a[0,1]", axes) == same


def test_each_command_brings_its_models_index_up_to_date(cli, visit):
    Path("m.py").write_text(SITES)
    Path("other.py").write_text(SITES)
    for words in ("reference m.py", "loo other.py", "sensitivity m.py", "loo m.py", "loo m.py --out far/away"):
        assert cli(*words.split()).status == 0
    page = visit(Path("out/m-reference/report.html"))
    page.get_by_text("All pages on m").click()
    assert page.locator("main a").all_inner_texts() == ["Loo", "Reference", "Sensitivity"]
    page.get_by_text("Sensitivity", exact=True).click()
    assert "effect ~ Normal(0, [1, 1, 1])" in page.inner_text("table") and "pm.Normal(" in page.inner_text("pre")
    assert [x.name for x in Path("far").iterdir()] == ["away"] and "All pages" not in Path(
        "far/away/report.html"
    ).read_text()


def test_a_prior_is_shown_with_the_arguments_that_were_typed():
    with pm.Model():
        priors = [pm.Gamma("a", 2, 4), pm.Exponential("b", 5), scale := pm.HalfNormal("c", 3), pm.Normal("d", 1, scale)]
    assert list(map(distribution_of, priors)) == ["Gamma(2, 4)", "Exponential(5)", "HalfNormal(3)", "Normal(1, c)"]


def logistic(named):
    with pm.Model() as model:
        x = pm.Data("dose", [-1.0, 0.0, 1.0, 2.0])
        slope = pm.Normal("slope")
        if named:
            pm.Deterministic("q", pm.math.sigmoid(-slope * x))
            pm.Deterministic("risk", pm.math.sigmoid(slope * x))
        pm.Bernoulli("ill", logit_p=slope * x, observed=[0, 0, 1, 1], shape=x.shape)
    return model


@pytest.mark.parametrize(("named", "title"), [(True, "risk, the chance of ill"), (False, "The chance of ill")])
def test_a_binary_outcome_is_predicted_as_its_chance(visit, tmp_path, named, title):
    page = visit(ak.report(ak.predict(logistic(named), {"dose": [0.001, 3.0]}), tmp_path))
    table = page.locator("table").first
    cells = dict(
        zip(
            table.locator("thead th").all_inner_texts()[1:],
            table.locator("tbody tr").last.locator("td").all_inner_texts(),
        )
    )
    w = np.linspace(-8, 8, 2001)
    weights = stats.norm.pdf(w) * special.expit(w) ** 2 * special.expit(2 * w)
    assert page.inner_text("h3") == title and ("2.5%" in cells) == named
    assert float(cells["mean" if named else "chance"]) == approx(
        np.average(special.expit(3 * w), weights=weights), abs=0.005
    )
    assert all(float(x.replace("−", "-")) < 0.01 for x in table.locator('td[data-name="error"]').all_inner_texts())


def test_a_derived_quantity_has_one_true_sd(tmp_path):
    with pm.Model() as model:
        pm.Normal("w", shape=3)
    names = ["exp(w[0] / 3)", "2 * w[1]"]
    result = ak.check(model, methods=(), fits={"mine": {"w": 2 * Z}}, var_names=names)
    ak.report(result, tmp_path)
    true = json.loads((tmp_path / "results.json").read_text())["intervals"]
    assert [true[x]["sd"] for x in names] == approx(result.grades["mine"].table["exact_sd"][names].tolist(), rel=1e-9)
    assert true["2 * w[1]"]["sd"] == approx(2)


def test_a_true_figure_from_draws_ends_where_its_error_starts(visit, tmp_path):
    with pm.Model() as model:
        pm.Deterministic("odds", pm.math.exp(pm.Normal("w", 0, 0.5)))
    mean = np.exp(0.125)
    sd, fit = mean * np.expm1(0.25) ** 0.5, {"w": Z[..., 0]}
    result = ak.check(model, methods=(), fits={"mine": fit}, var_names=["odds"])
    page = visit(ak.report(result, tmp_path))
    said = re.search(r"against (\d\.\d{1,3})\.", page.inner_text(".verdicts"))
    assert said and float(said[1]) == approx(sd, abs=0.03)
    for column, true in {"mean": mean, "sd": sd, "true mean": mean, "true sd": sd}.items():
        shown = page.locator(f'td[data-name="{column}"]').first.text_content()
        assert len(shown) <= 4 and float(shown) == approx(true, abs=0.03)


def test_rounding_spares_exact_figures_and_small_ones():
    row = {"mean": 90.0171, "sd": 8102.58, "lower": 0.00279512, "median": 1.03124, "upper": 357.767}
    assert [cell(row | {"from_draws": True}, x) for x in row] == ["90", "8,100", "0.0028", "1", "358"]
    assert cell(row, "median") == "1.031"


def test_a_fit_of_a_forecast_is_faulted_under_the_new_labels(visit, tmp_path):
    with pm.Model(coords={"year": [2018, 2019]}) as model:
        level = pm.GaussianRandomWalk("level", sigma=0.3, init_dist=pm.Normal.dist(0, 5), dims="year")
        pm.Normal("y", level, 0.4, observed=[0.0, 0.0], dims="year")
    table = ak.predict(model, {}, coords={"year": [2020]}, fits={"off": {"level": 3 + Z[..., :2]}})
    assert re.search(r"(level|y)\[year 2020\]", visit(ak.report(table, tmp_path)).inner_text(".verdicts"))
    assert "[year 2020]" in table._repr_html_()


def test_a_calibration_shows_its_model_and_its_labels(visit, tmp_path):
    def off(model, seed):
        return {"effect": Z + np.eye(3)[2] * 9}

    page = visit(ak.report(ak.calibrate(sites(), off, replicates=12, workers=1), tmp_path))
    assert "effect[York] lie too high" in page.inner_text(".verdicts") and "effect[2]" not in page.inner_text("main")
    assert "effect ∼ Normal" in page.inner_text("#model + *")


def test_a_closed_form_is_named_at_the_top(visit, tmp_path):
    with pm.Model() as model:
        pm.Poisson("calls", pm.Gamma("rate", 2, 1), observed=[3, 1, 4, 2, 0])
    assert "Gamma(12, 6)" in visit(ak.report(ak.exact(model), tmp_path)).inner_text(".truth")


@pytest.mark.parametrize("first", [1960, 2019])
def test_a_forecast_shows_the_future_under_its_own_labels_beside_the_data(visit, tmp_path, first):
    with pm.Model(coords={"year": range(1960, 2020)}) as model:
        level = pm.GaussianRandomWalk("level", sigma=0.3, init_dist=pm.Normal.dist(0, 5), dims="year")
        pm.Normal("y", level, 0.4, observed=Z[0, :60, 0].cumsum() / 3, dims="year")
    page = visit(ak.report(ak.predict(model, {}, coords={"year": range(first, 2023)}), tmp_path))
    assert page.locator("table").first.locator('td[data-name="year"]').all_inner_texts()[-2:] == ["2021", "2022"]
    assert "y against year, for prediction and data" in page.get_attribute("figure img", "alt")
    assert pd.read_csv(tmp_path / "predictions.csv")["year"].iloc[-1] == 2022
