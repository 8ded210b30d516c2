"""`reference` as users meet it: the rung it takes, its budget, its workers, and its file."""

import pickle
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from distributed import LocalCluster
from random_models.sampled_sabotage import Stubborn
from rungs import forced
from scipy import stats

import answerkey as ak
from answerkey.inference.common import budget
from answerkey.inference.errors import Unsuited
from answerkey.inference.posterior.probes import AnotherModel
from answerkey.inference.posterior.stored import attach
from answerkey.inference.solve import reference as policy
from answerkey.inference.solve.problem import Problem, Rung
from answerkey.inference.solve.reference import find
from answerkey.inference.solve.rungs.importance import sampler
from answerkey.inference.solve.rungs.importance.estimate import RatioEstimate
from answerkey.inference.solve.rungs.importance.rung import ImportanceRung

X = np.random.default_rng(0).normal(size=(30, 4))
Y = X[:, 0] > np.random.default_rng(1).logistic(size=30)


def logistic(y=Y, prior=2.0, **options):
    with pm.Model(coords={"input": list("abcd")}) as model:
        w = pm.Normal("w", 0, prior, dims="input", **options)
        pm.Deterministic("gap", w[0] - w[1])
        pm.Bernoulli("y", logit_p=X @ w, observed=y)
    return model


def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("p", 2, 2), observed=7)
    return model


@pytest.fixture(scope="module")
def truth():
    return ak.reference(logistic())


def test_it_offers_what_an_exact_answer_does(truth):
    w = np.random.default_rng(2).normal(0, 2, (400_000, 4))
    weights = stats.bernoulli.pmf(Y, 1 / (1 + np.exp(-w @ X.T))).prod(axis=1)
    assert truth.method == "importance sampling" and not truth.is_exact and 0 < truth.error <= 0.01
    assert truth.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.06)
    np.testing.assert_allclose(truth.cov(), np.cov(w.T, aweights=weights), atol=0.03)
    assert truth.cdf("w[0]", 1.0) == pytest.approx(np.average(w[:, 0] <= 1, weights=weights), abs=0.03)
    assert truth.cdf("w[1]", truth.quantile(0.3)["w"].sel(input="b")) == pytest.approx(0.3, abs=0.002)
    assert truth.pdf("w[0]", 1.0) == pytest.approx(np.average(abs(w[:, 0] - 1) < 0.2, weights=weights) / 0.4, rel=0.15)
    draws = truth.sample().posterior
    assert len(np.unique(draws["gap"])) > 2500
    assert "xact" not in repr(truth)


def test_an_exact_answer_is_the_first_rung():
    found = ak.reference(coin())
    assert found.method == "closed form" and float(found.mean()["p"]) == pytest.approx(9 / 14, abs=1e-12)


def test_a_costly_quadrature_is_passed_over():
    x = np.linspace(-2, 2, 300)
    with pm.Model() as model:
        w = pm.Normal("w", shape=3)
        pm.Poisson("y", np.exp(w[0] + w[1] * x + w[2] * x**2), observed=np.arange(300) % 3)
    assert ak.reference(model, error=0.03).method == "importance sampling"


def test_the_evidence_of_ordered_cut_points_counts_their_prior_as_one():
    with pm.Model() as model:
        pm.Normal("cuts", 0, 1, shape=4, transform=pm.distributions.transforms.ordered, initval=np.arange(4.0))
    found = ak.reference(model, error=0.03)
    assert found.log_normaliser == pytest.approx(-np.log(24), abs=5 * found.log_normaliser_error)
    assert found.log_evidence == pytest.approx(0, abs=5 * found.log_evidence_error)
    assert found.log_evidence_error > 1.1 * found.log_normaliser_error  # the prior's mass was sampled too


@pytest.mark.slow
def test_the_answer_does_not_depend_on_the_workers(truth, monkeypatch):
    monkeypatch.setattr(sampler, "_THREADED", 0)
    threaded = ak.reference(logistic())
    with LocalCluster(
        n_workers=1, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None
    ) as cluster:
        remote = ak.reference(logistic(), scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= 16
    for other in (threaded, remote):
        assert other.log_normaliser == truth.log_normaliser and other.summary().equals(truth.summary())
    assert ak.reference(logistic(), seed=2, error=0.03).log_normaliser != truth.log_normaliser


def jumping(monkeypatch, when, by):
    """A progress function that moves the clock on by so many seconds, once a line has `when` in it."""
    clock, lines = time.monotonic, []
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: clock() + by * (when in "".join(lines))))
    return lines.append


def test_out_of_time_it_gives_what_has_passed_its_checks(monkeypatch):
    with pytest.warns(UserWarning, match=r"above the 0\.0001 asked for"):
        found = ak.reference(logistic(), error=1e-4, progress=jumping(monkeypatch, "nodes", 601))
    assert 1e-4 < found.error < 0.01 and "witness" in found.derivation


@pytest.mark.parametrize(
    ("when", "doing"),
    [("solving", "solving exactly"), ("modes", "searching for modes"), ("lacks", "checking the answer")],
)
def test_every_stage_stops_at_the_deadline(when, doing, monkeypatch):
    with pytest.raises(ak.NoExactAnswer, match=f"time ran out while {doing}.*try 2,400 seconds"):
        ak.reference(logistic(), progress=jumping(monkeypatch, when, 670))


def test_an_exact_answer_has_no_deadline(monkeypatch):
    jumping(monkeypatch, "", 1e9)
    with coin():
        assert float(ak.exact().mean()["p"]) == pytest.approx(9 / 14)


def test_time_is_not_blamed_for_a_limit():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Laplace("w", 0, 1, shape=90).sum(), observed=1)
    with pytest.raises(ak.NoExactAnswer, match=r"the limit is 80\.$"):
        forced("importance sampling", model)


def test_a_costly_adaptation_waits_until_the_next_rung_has_failed():
    order = []

    class Failing(Rung):
        name = "next rung"

        def solve(self, problem, budget):
            order.append(self.name)
            raise Unsuited("it fails")

    rungs = [ImportanceRung(rival=lambda graph, error: 1e6), Failing()]
    found = find(logistic(), rungs=rungs, error=0.05, progress=order.append).truth()
    assert found.method == "importance sampling" and order[0] == "next rung" and "modes" in order[1]


def test_a_rung_that_overruns_its_share_leaves_the_next_most_of_the_time_and_is_tried_again(monkeypatch):
    shares = []

    class Failing(Rung):
        name = "next rung"

        def solve(self, problem, budget):
            shares.append(budget.left / 900)
            raise Unsuited("it fails")

    rungs = [ImportanceRung(rival=lambda graph, error: np.inf), Failing()]
    progress = jumping(monkeypatch, "modes", 226)
    monkeypatch.setattr(policy, "time", budget.time)
    found = find(logistic(), rungs=rungs, error=0.05, seconds=900, progress=progress).truth()
    assert found.method == "importance sampling" and 0.5 < shares[0] < 0.75


def test_a_refusal_has_each_rungs_reason(monkeypatch):
    def decline(self, problem, budget):
        raise Unsuited(f"no {self.name} today.")

    for rung in policy.SAMPLED:
        monkeypatch.setattr(type(rung), "solve", decline)
    with pytest.raises(ak.NoExactAnswer, match="Long run: no long run today") as refusal:
        ak.reference(logistic())
    reasons = pickle.loads(pickle.dumps(refusal.value)).reasons
    assert list(reasons) == ["exact route", "importance sampling", "long run"]
    assert reasons["long run"] == "no long run today"


def test_an_answer_with_no_evidence_is_kept_while_a_rung_that_was_passed_over_is_tried(monkeypatch):
    found = ImportanceRung().solve(Problem(logistic()), budget.Budget(0.05, np.inf))
    found = replace(found, log_normaliser=None, log_normaliser_error=None)
    rungs = [ImportanceRung(rival=lambda *_: 1e6), Stubborn(found)]
    assert find(logistic(), rungs=rungs, error=0.05).truth().log_evidence is not None
    monkeypatch.setattr(RatioEstimate, "failure", lambda *_: "it fails")
    assert find(logistic(), rungs=rungs, error=0.05).truth().log_evidence is None


def test_an_interruption_stops_every_thread(monkeypatch):
    def interrupt(line):
        if "nodes" in line:
            raise KeyboardInterrupt

    monkeypatch.setattr(sampler, "_THREADED", 0)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        ak.reference(logistic(), progress=interrupt)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("options", [{"error": 0}, {"error": np.nan}, {"error": "1"}, {"seconds": -1}, {"seed": -1}])
def test_bad_settings(options):
    with pytest.raises(ak.BadInput, match=next(iter(options))):
        ak.reference(coin(), **options)


def test_a_saved_truth_comes_back(truth, tmp_path):
    truth.save(tmp_path / "key.nc")
    loaded = ak.load(tmp_path / "key.nc")
    for name in ("method", "error", "log_normaliser", "log_normaliser_error", "log_evidence", "derivation"):
        assert getattr(loaded, name) == getattr(truth, name)
    assert loaded.model is None and loaded.summary().equals(truth.summary()) and loaded.modes().equals(truth.modes())
    draws = loaded.sample().posterior
    np.testing.assert_allclose(draws["gap"], draws["w"].sel(input="a") - draws["w"].sel(input="b"))
    loaded.save(tmp_path / "again.nc")
    assert attach(ak.load(tmp_path / "again.nc"), logistic()).log_evidence == truth.log_evidence


def test_a_saved_exact_answer_keeps_its_moments(tmp_path):
    ak.exact(coin()).save(tmp_path / "key.nc")
    loaded, law = ak.load(tmp_path / "key.nc"), stats.beta(9, 5)
    assert loaded.is_exact and float(loaded.std()["p"]) == pytest.approx(law.std(), abs=1e-12)
    assert loaded.cdf("p", 0.6) == pytest.approx(law.cdf(0.6), abs=0.01)


@pytest.mark.parametrize(
    "other",
    [
        coin,
        lambda: logistic(y=np.append(~Y[0], Y[1:])),
        lambda: logistic(prior=2.01),
        lambda: logistic(transform=pm.distributions.transforms.ordered, initval=np.arange(4.0)),
    ],
)
def test_a_truth_knows_its_model(truth, other, tmp_path):
    truth.save(tmp_path / "key.nc")
    for own in (truth, ak.load(tmp_path / "key.nc")):
        with pytest.raises(AnotherModel):
            attach(own, other())


def test_files_that_are_not_truths(truth, tmp_path):
    truth.save(tmp_path / "cut.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "cut.nc").read_bytes()[:5000])
    xr.Dataset({"x": ("draw", [1.0])}).to_netcdf(tmp_path / "draws.nc")
    for name, words in (("cut.nc", "damaged"), ("draws.nc", "not a saved truth"), ("none.nc", "no file")):
        with pytest.raises(ak.BadInput, match=words):
            ak.load(tmp_path / name)
    with pytest.raises(ak.BadInput, match="cannot be written"):
        truth.save(tmp_path / "nowhere" / "key.nc")
