import re
import time
from dataclasses import replace
from unittest.mock import patch

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx
from random_models import left_out
from rungs import forced
from scipy import special, stats

import answerkey as ak
from answerkey.inference.common.thresholds import EXACT_REFITS
from answerkey.inference.compare import refits
from answerkey.inference.compare.held_out import HeldOut
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.inference.solve.witness.sampled.witness import SampledWitness

GROUP = np.repeat(np.arange(6), 3)


@pytest.fixture
def reweighting():
    """Reweight even where solving again would be quick."""
    with patch.dict(EXACT_REFITS, clear=True):
        yield


def on_a_grid(log_prior, rows):
    """From the log prior at each point of an even grid, and the rows' log likelihoods as (point, row)."""
    others = [log_prior + np.delete(rows, i, axis=1).sum(axis=1) for i in range(rows.shape[1])]
    return special.logsumexp(log_prior + rows.sum(axis=1)) - special.logsumexp(others, axis=1)


def within_errors(found, right, slack=1e-5):
    gaps = found.table["elpd"] - right
    return (gaps.abs() < 5 * found.table["error"] + slack).all() and abs(gaps.sum()) < 5 * found.error + slack


def counts(y=(3, 1, 4, 1, 9)):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=y)
    return model


def right_for_counts(y):
    return stats.nbinom.logpmf(y, 2 + np.sum(y) - np.array(y), len(y) / (len(y) + 1))


def test_equal_data_are_solved_for_once():
    y, lines = np.random.default_rng(0).poisson(1, 500), []
    found = ak.loo(counts(y), progress=lines.append)
    assert found.table["elpd"].to_numpy() == approx(right_for_counts(y), abs=1e-9) and found.error < 1e-5
    assert f"0 of {len(set(y))} solved again without their data" in lines and found.psis_verdict == "agrees"
    assert list(found.table.columns) == ["elpd", "error", "psis", "k_hat"] and found.table.index[3] == "y[3]"


def test_only_provably_equal_data_are_twins():
    """The last two differ only where x is above 40."""
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Normal("y", pm.math.minimum(x[[0, 1, 0, 1, 1, 1]], [9, 9, 9, 9, 40, 41]), observed=[1, 1, 1, 2, 3, 3])
    assert list(HeldOut.of(model).twins()) == [0, 1, 0, 3, 4, 5]
    assert list(HeldOut.of(model, list("abcbde")).twins()) == [0, 1, 0, 3, 4]


def test_psis_and_the_standard_error_are_arviz_own():
    truth = ak.exact(model := counts())
    found, draws = ak.loo(truth), truth.sample()
    logp = stats.poisson.logpmf(model.rvs_to_values[model["y"]].data, draws.posterior["rate"].values[..., None])
    theirs = az.loo(az.from_dict({"posterior": {"x": logp[..., 0]}, "log_likelihood": {"y": logp}}), True, reff=1.0)
    assert approx(np.array([theirs.elpd_i, theirs.pareto_k])) == found.table[["psis", "k_hat"]].to_numpy().T
    assert found.se == approx(theirs.se, rel=0.02)


def lines_by_group():
    """The model, and the covariance of its data."""
    x, root = np.tile([-1.0, 0.5, 2], 6), np.array([[1.0, 0], [0.6, 0.5]])
    design = np.column_stack([np.ones(18), x]) @ root
    cov = 4 + design @ design.T * (GROUP[:, None] == GROUP) + 0.3**2 * np.eye(18)
    y = np.random.default_rng(1).multivariate_normal(np.zeros(18), cov)
    with pm.Model(coords={"site": list("fedcba"), "term": [0, 1]}) as model:
        pm.Data("place", 10 * GROUP)
        line = pm.MvNormal("line", [0, 0], chol=root, dims=("site", "term"))
        pm.Normal("y", pm.Normal("mu", 0, 2) + line[GROUP, 0] + line[GROUP, 1] * x, 0.3, observed=y)

    def right(labels):
        without = [
            stats.multivariate_normal(cov=cov[np.ix_(k, k)]).logpdf(y[k]) for k in labels != np.c_[np.unique(labels)]
        ]
        return stats.multivariate_normal(cov=cov).logpdf(y) - np.array(without)

    return model, right


@pytest.mark.parametrize(("by", "names"), [("line", list("fedcba")), ("place", [0, 10, 20, 30, 40, 50])])
def test_a_gaussian_model_has_exact_values_by_row_and_by_group(by, names):
    model, right = lines_by_group()
    rows, groups = ak.loo(model), ak.loo(model, by)
    assert set(rows.methods) == {"closed form"} and rows.table["elpd"].to_numpy() == approx(right(np.arange(18)))
    assert list(groups.table.index) == names and groups.table["elpd"].to_numpy() == approx(right(GROUP))
    assert groups.psis_verdict == "differs" and "k is above 0.7" in groups.reasons[-1]


def test_own_effects_are_integrated_out(reweighting):
    model, right = lines_by_group()
    found = ak.loo(model, GROUP)
    assert (found.methods == "reweighting").sum() >= 4 and "line integrated out" in found.derivation
    assert within_errors(found, right(GROUP)) and found.error < 0.05 < (found.table["psis"] - right(GROUP)).min()


def test_a_datums_own_label_is_summed_out(reweighting):
    """Given its label, a datum's likelihood hardly varies, so plain reweighting would be wrong with no sign of it."""
    y, mu = np.array([-0.3, 0.2, 0.5, 0.1, 12.4, 11.2, 12.0, -0.8]), np.linspace(-3, 3, 601)[:, None]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1) + 12 * pm.Bernoulli("far", 0.3, shape=8), 1, observed=y)
    rows = np.log(0.7 * stats.norm.pdf(y, mu) + 0.3 * stats.norm.pdf(y, mu + 12))
    found, right = ak.loo(model), on_a_grid(stats.norm.logpdf(mu[:, 0]), rows)
    assert set(found.methods) == {"reweighting"} and within_errors(found, right)
    assert found.psis_verdict == "differs" and found.table["k_hat"].max() < 0.7


def test_a_mode_that_one_datum_hides(reweighting, monkeypatch):
    """Only the first datum sees the sign."""
    signed, x = np.arange(40) == 0, np.linspace(-6, 6, 2401)[:, None]
    y = np.random.default_rng(0).normal(4, 1, 40)
    with pm.Model() as model:
        own = pm.Normal("x", 0, 3)
        pm.Normal("y", pm.math.switch(signed, own, abs(own)), 1, observed=y)
    right = on_a_grid(stats.norm.logpdf(x[:, 0], 0, 3), stats.norm.logpdf(y, np.where(signed, x, abs(x))))
    found = ak.loo(model)
    assert within_errors(found, right) and list(found.methods) == ["solved again", *["reweighting"] * 39]
    monkeypatch.setattr(SampledWitness, "vouch", lambda *_: None)
    assert ak.loo(model).table["elpd"].iloc[0] - right[0] == approx(np.log(2), abs=0.01)


def test_a_bound_that_one_datum_sets(reweighting):
    """Under a Pareto prior on the top of a uniform, the evidence of n data is 1 / ((n + 1) max^(n + 1))."""
    y = np.append(np.linspace(1.1, 3, 29), 3.3)
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 1, 1), observed=y)
    right = np.log(30 / 31) + 30 * np.log(np.where(y == 3.3, 3, 3.3)) - 31 * np.log(3.3)
    found = ak.loo(model)
    assert within_errors(found, right) and list(found.methods) == [*["reweighting"] * 29, "solved again"]


@pytest.mark.parametrize("prior", [lambda: pm.DiscreteUniform("change", 0, 200), lambda: pm.Uniform("change", 0, 200)])
def test_a_change_point_that_one_datum_holds_back(prior, reweighting):
    """The draws spread over the vague data before it, and none passes it."""
    at, y = np.arange(200), np.r_[np.zeros(97), np.full(3, 2.5), np.full(100, 5.0)]
    with pm.Model() as model:
        pm.Normal("y", 5 * (at >= prior()), 1, observed=y + 1e-4 * at)
    right = on_a_grid(0, stats.norm.logpdf(y + 1e-4 * at, 5 * (at >= np.arange(1, 201)[:, None])))
    found = ak.loo(model)
    assert within_errors(found, right) and list(np.flatnonzero(found.methods != "reweighting")) == [96, 100]


def test_weights_with_no_variance_are_not_used(reweighting):
    y = [3, 1, 4, 2, 2, 3, 1, 45]
    found = ak.loo(counts(y))
    assert within_errors(found, right_for_counts(y)) and found.methods.iloc[-1] == "solved again"


def censored(by_hand):
    seen, limits = np.array([0.4, 1.1, 0.2]), np.array([1.5, 2.0])
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        if by_hand:
            pm.Exponential("y", rate, observed=seen)
            pm.Potential("alive", -rate * limits)
        else:
            pm.Censored("y", pm.Exponential.dist(rate), None, np.r_[9, 9, 9, limits], observed=np.r_[seen, limits])
    return model


def test_a_truth_with_no_evidence_is_bridged():
    y = [3, 1, 4, 2, 16]
    truth = forced("importance sampling", counts(y))
    found = ak.loo(Posterior(truth.model, replace(solution_of(truth), log_normaliser=None)))
    assert found.methods.iloc[-1] == "solved again" and within_errors(found, right_for_counts(y)) and found.error < 0.1
    apart = np.random.default_rng(0).normal(size=(2, 16, 100)) + np.reshape([0, -12], (2, 1, 1))
    assert "overlap too little" in refits.bridged(*apart).missing


def test_a_potential_can_be_declared_a_likelihood():
    times, events = np.array([0.4, 1.1, 0.2, 1.5, 2.0]), np.array([1, 1, 1, 0, 0])

    def log_evidence(events, time):
        return special.gammaln(2 + events) - (2 + events) * np.log(1 + time)

    right = log_evidence(3, times.sum()) - log_evidence(3 - events, times.sum() - times)
    for found in (ak.loo(censored(True), likelihood="alive"), ak.loo(censored(False))):
        assert found.table["elpd"].to_numpy() == approx(right, abs=1e-6)
    assert ak.loo(censored(True), var_name="alive", likelihood=["alive"]).elpd == approx(right[3:].sum(), abs=1e-6)
    assert ak.loo(censored(True), as_prior="alive").elpd == approx(right[:3].sum(), abs=1e-6)
    row = ak.compare({"m": censored(True)}, likelihood=["alive"], loo=True).loc["m"]
    assert (row["log_evidence"], row["loo"]) == approx((log_evidence(3, times.sum()), right.sum()), abs=1e-6)


@pytest.mark.parametrize(
    "observe",
    [
        lambda w: pm.Normal("y", w[:, None], [1, 2], observed=np.arange(6.0).reshape(3, 2)),
        lambda w: pm.Categorical("y", pm.math.softmax(w), observed=[0, 2, 2, 1]),
        lambda w: pm.Multinomial("y", [3, 4, 2], pm.math.softmax(w), observed=[[1, 1, 1], [4, 0, 0], [0, 1, 1]]),
        lambda w: pm.MvNormal("y", w[:2], [[1, 0.5], [0.5, 2]], observed=np.arange(6.0).reshape(3, 2)),
        lambda w: pm.Gamma("y", mu=pm.math.exp(w), sigma=2, observed=pm.Data("seen", [0.5, 1, 3])),
        lambda w: pm.OrderedLogistic("y", w, cutpoints=[-1, 1], observed=[0, 2, 1]),
        lambda w: pm.ZeroInflatedPoisson("y", 0.7, pm.math.exp(w), observed=[0, 2, 1]),
    ],
)
def test_the_model_without_a_row_lacks_just_its_term(observe):
    with pm.Model() as model:
        observe(pm.Normal("w", shape=3))
    data, point = HeldOut.of(model), {"w": np.array([0.3, -0.5, 1.0])}
    rows = model.compile_logp([model["y"]], sum=False, mode="FAST_COMPILE")(point)[0].ravel()
    assert data.log_likelihood({"w": point["w"][None]})[0] == approx(rows)
    rest = data.without(np.arange(len(rows)) == 1).copy()
    expected = rows.sum() - rows[1] + stats.norm.logpdf(point["w"]).sum()
    assert rest.compile_logp(mode="FAST_COMPILE")(point) == approx(expected) and "y" in model.named_vars


def test_a_bambi_column_names_the_groups():
    bambi = pytest.importorskip("bambi")
    frame = pd.DataFrame({"y": [0.1, 0.5, 1.2, 0.9, 2.3, 2.0], "x": range(6), "town": list("bbaacc")})
    truth = ak.exact(bambi.Model("y ~ x", frame))
    found = ak.loo(truth, "town")
    assert list(found.table.index) == list("bac") and found.elpd == ak.loo(truth, [0, 0, 1, 1, 2, 2]).elpd


def test_a_datum_without_which_the_posterior_is_improper():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu", shape=2)[[0, 0, 1]], 1, observed=[0.0, 1, 5])
    with pytest.warns(UserWarning, match=r"no leave-one-out value for y\[2\]"):
        found = ak.loo(model)
    assert np.isnan(found.elpd) and found.psis_verdict == "ungraded" and "improper" in found.missing["y[2]"]
    assert found.table["elpd"].iloc[:2].to_numpy() == approx(stats.norm.logpdf(1, 0, 2**0.5))


def each_solve_takes(seconds, monkeypatch):
    """A `progress` that moves the clock on whenever it hears of one more."""
    solved, now = set(), time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + seconds * len(solved))
    return lambda line: solved.update(re.findall(r"^([1-9]\d*) of \d+ solved", line))


def test_what_the_time_does_not_allow_is_missing(monkeypatch):
    with pytest.warns(UserWarning, match=r"About 8\d\d more seconds"):
        found = ak.loo(ak.exact(counts()), workers=1, progress=each_solve_takes(800, monkeypatch))
    assert list(found.missing) == ["y[2]", "y[4]"] and np.isnan([found.elpd, found.error]).all()


@pytest.mark.slow
def test_other_processes_give_the_same_values(monkeypatch):
    here, find = [], refits.find
    monkeypatch.setattr(refits, "find", lambda *x, **options: here.append(1) or find(*x, **options))
    found = ak.loo(counts([3, 1, 4]), workers=2, progress=each_solve_takes(20, monkeypatch))
    assert found.table["elpd"].to_numpy() == approx(right_for_counts([3, 1, 4])) and len(here) == 1


@pytest.mark.slow
def test_a_cluster_does_the_solving(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(refits, "find", None)  # in this process alone
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as own:
        found = ak.loo(counts(), scheduler=own.scheduler_address)
    assert found.table["elpd"].to_numpy() == approx(right_for_counts([3, 1, 4, 1, 9]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": [1, 2]}, "there are 5 of y; got 2"),
        ({"by": [1, 1, None, 2, 2]}, "no label for the datum at position 2"),
        ({"by": 3}, "one label for each datum"),
        ({"by": "town"}, "town is not a name"),
        ({"by": [1] * 5}, "at least two"),
        ({"var_name": "rate"}, "data, which are y"),
        ({"likelihood": ["y"]}, "y is not a Potential"),
        ({"likelihood": None}, "names of Potentials"),
        ({"seconds": 0}, "seconds"),
        ({"workers": 0}, "worker"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.loo(counts(), **options)


def test_models_with_nothing_to_leave_out(tmp_path):
    with pm.Model() as chained:
        pm.Normal("y", pm.Normal("x", pm.Normal("mu"), observed=[1.0, 2]), observed=[0.0, 1])
    with pm.Model() as summed:
        pm.Potential("fit", -((pm.Normal("mu") - np.arange(3)) ** 2).sum())
    with pm.Model() as joint:
        pm.Dirichlet("y", pm.HalfNormal("a", shape=3), observed=[0.2, 0.3, 0.5])
    ak.exact(counts()).save(tmp_path / "truth.nc")
    for given, options, message in (
        (chained, {}, "depends on the data x"),
        (summed, {}, "name it in `likelihood`"),
        (summed, {"likelihood": "fit"}, "fit is a sum"),
        (joint, {}, "counts as one datum"),
        (counts(np.ones(10_001)), {}, "Up to 10,000"),
        (ak.load(tmp_path / "truth.nc"), {}, "loaded truth"),
    ):
        with pytest.raises(ak.BadInput, match=message):
            ak.loo(given, **options)


@pytest.mark.slow
def test_random_models_lie_within_their_errors():
    tables = [left_out.judge(left_out.small, seed) for seed in (20_002, 20_011, 20_015, 20_018, 20_023)]
    rows = pd.concat([*tables, left_out.judge(left_out.hierarchical, 20_000, seconds=120)])
    assert rows["z"].abs().max() < 4 and 0.3 < rows["z"].std() < 1.5 and rows["elpd"].notna().all()
    assert {"reweighting", "solved again", "sum"} == set(rows["method"])
