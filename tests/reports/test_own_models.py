"""What the page, the terminal and the files say of a user's own model."""

import contextlib
import io
import json
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import signal, stats

import answerkey as ak
from answerkey.inference import convergence, curves
from answerkey.reports import checks, dispatch, figures, terminal, words

Z = np.random.default_rng(0).normal(size=(4, 1000, 210))


def text_of(html):
    return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", "", html.replace("<td", " <td"), flags=re.S).split())


def written(result, folder):
    page = text_of(ak.report(result, folder).read_text(encoding="utf-8"))
    results = json.loads((folder / "results.json").read_text())
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        terminal.show(results, reasons=True)
    return page, results, " ".join(printed.getvalue().split())


@pytest.mark.slow
def test_every_interval_is_kept_and_each_cut_is_named(tmp_path):
    with pm.Model(coords={"place": [f"=p{i}" for i in range(209)]}) as model:
        pm.Normal("w", np.arange(209), 2, dims="place")
        pm.Normal("day", 2459000.3, 0.01)
    draws = {"w": np.arange(209) + 2 * Z[..., 1:], "day": 2459000.3 + 0.01 * Z[..., 0]}
    page, results, printed = written(ak.check(model, methods=(), fits={"mine": draws}), tmp_path)
    assert "12 of the 210 unknowns are drawn" in page and "first 25 of 210" in page and "202 more" in printed
    assert "day 2459000.3 0.01 2459000.28 2459000.3 2459000.32" in page
    table = pd.read_csv(tmp_path / "intervals.csv").set_index(["source", "quantity"])
    assert len(table) == 420 and table.loc[("truth", "w[7]"), "label"] == "'=p7"
    for i in (7, 208):
        true, fitted = results["intervals"][f"w[{i}]"], results["fits"]["mine"]["variables"][f"w[{i}]"]
        assert true["from_draws"] == (i == 208) and table.loc[("truth", f"w[{i}]"), "upper"] == pytest.approx(
            true["upper"]
        )
        assert true["upper"] == pytest.approx(stats.norm(i, 2).ppf(0.975), abs=0.1 if i == 208 else 1e-8)
        assert (draws["w"][..., i] <= fitted["lower"]).mean() == 0.025


def test_a_named_quantitys_estimate_stands_beside_its_verdict(tmp_path):
    with pm.Model() as model:
        pm.Deterministic("double", 2 * pm.Normal("w", [5, 0], 1)[0])
    result = ak.check(model, methods=(), fits={"mine": {"w": Z[..., :2] + [6, 0]}}, var_names="double")
    page, _, printed = written(result, tmp_path)
    for shown in (page, text_of(dispatch.notebook_html(result))):
        assert re.search(r"double truth 10 \(6\.08 to 13\.92\) mine No 1[12][.\d]* \(\S+ to \S+\)", shown)
    assert "truth 10 (6.08 to 13.92) mine differs" in printed
    assert "cover double alone" in page and "Each number in the model" not in page


@pytest.mark.filterwarnings("ignore")
def test_a_bambi_model_is_shown_as_it_was_written(tmp_path):
    bambi, data = pytest.importorskip("bambi"), pd.DataFrame({"x": Z[0, :20, 0] + 5, "y": Z[0, :20, 1]})
    model = bambi.Model("y ~ x", data, priors={"x": bambi.Prior("Normal", mu=0, sigma=7), "sigma": 1})
    page, results, _ = written(ak.check(model, methods=()), tmp_path)
    for line in ("Formula: y ~ x", "Family: gaussian", "Link: mu = identity", "x ~ Normal(mu: 0.0, sigma: 7.0)"):
        assert line in page
    assert results["intervals"]["Intercept"]["mean"] == pytest.approx(np.polyfit(data.x, data.y, 1)[1], abs=0.01)


def test_without_a_truth_the_page_leads_with_what_the_fits_dispute(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Logistic("w", shape=4).sum(), observed=1)
    fits = {"one": {"w": Z[..., :4]}, "other": {"w": Z[..., 4:8] + [0, 0, 1, 0]}}
    result = ak.check(model, methods=(), fits=fits, reference=False)
    assert [x.label for x in curves.marginals(result, 1)] == ["w[2]"]
    assert "Leave out --no-reference" in written(result, tmp_path)[0]


def chains(rho, count, seed):
    noise = np.random.default_rng(seed).normal(size=(count, 1000))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise)


@pytest.mark.parametrize(("rho", "count"), [(-0.5, 4), (0, 2), (0.9, 4), (0.98, 2)])
def test_the_band_of_a_rank_plot_allows_for_autocorrelation(rho, count):
    assert sum(convergence.rank_curves(chains(rho, count, seed)).strays for seed in range(40)) <= 1


@pytest.mark.parametrize(("shift", "said"), [(0, "Here they do."), (1, "leave it for w"), (50, "leave it for w")])
def test_a_rank_plots_caption_says_what_it_shows(shift, said):
    with pm.Model() as model:
        pm.Normal("w")
    result = ak.check(model, methods=(), fits={"mine": {"w": chains(0.5, 2, 0) + np.array([[0], [shift]])}})
    with figures.drawing():
        assert said in checks.sampler_plots(result, "mine")[1].reading


def test_an_elbo_is_drawn_at_its_mean_and_never_above_its_ceiling():
    """The noise is skewed as ADVI's is, so that the median lies above the ceiling."""
    true = -0.02 - 5 * np.exp(-np.arange(10_000) / 1000)
    trace = true + 0.3 * (1 - np.random.default_rng(0).exponential(size=10_000))
    found = convergence.climb(trace, true[-1], 0.0, 0.0)
    assert np.median(trace[-2000:]) > 0 and (found.shortfall > 0).all() and found.shortfall[-1] == -true[-1]
    np.testing.assert_allclose(found.shortfall, -np.interp(found.steps, range(10_000), true), atol=0.06)
    flattered = convergence.climb(np.array([-3, -1, 0.1]), -0.2, 0.0, 0.0)
    np.testing.assert_allclose(flattered.shortfall, [3.3, 1.3, 0.2])


@pytest.mark.parametrize(("prior", "proper"), [(pm.HalfFlat, False), (pm.HalfNormal, True)])
def test_no_log_evidence_is_drawn_where_there_is_none(prior, proper):
    with pm.Model() as model:
        pm.Poisson("y", prior("rate"), observed=[1, 0])
    result = ak.check(model, methods=["meanfield"])
    with figures.drawing():
        assert ("log evidence" in checks.elbo_trace("m", result.fits["meanfield"], result.exact).alt) == proper


def test_a_panel_shows_a_tail_that_is_too_long_or_says_what_it_cuts():
    with pm.Model() as model:
        pm.Normal("w")
    truth = ak.exact(model)
    grades = {str(sd): ak.grade({"w": sd * Z[..., 0]}, truth) for sd in (3, 10)}
    found = curves.marginal("w", grades, truth, None)
    assert max(found.beyond["3"]) < 0.01
    assert found.beyond["10"][1] == pytest.approx(stats.norm.sf(found.edges[-1], scale=10), abs=0.02)


def test_an_estimate_without_a_mean_gives_its_median():
    assert (
        words.estimate({"mean": None, "sd": None, "median": 1.0, "lower": -2.0, "upper": 3.0}) == "median 1 (−2 to 3)"
    )
