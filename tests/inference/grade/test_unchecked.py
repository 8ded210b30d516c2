"""A grade claims no more than its draws and its checks can bear."""

import numpy as np
import pymc as pm
import pytest
from pymc.distributions.transforms import ordered

import answerkey as ak
from answerkey.inference.errors import Unreadable
from answerkey.inference.grade import support
from answerkey.inference.grade.layout import Layout
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.pool import Pooled
from helpers import kinds


@pytest.fixture(scope="module")
def normal():
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    return ak.exact(model)


def sampled(worth, seed):
    """A right but sampled truth for two standard normals, whose pool repeats each of its draws eight times."""
    values = np.repeat(np.random.default_rng(seed).normal(size=(worth, 2)), 8, axis=0)
    errors = np.full((2, 2), worth**-0.5)
    pool = Pooled(
        method="importance sampling", shapes={"x": (2,)}, discrete=np.zeros(2, bool), values=values, ess=worth,
        mean=values.mean(0), sd=values.std(0), errors=errors, log_normaliser=None, log_normaliser_error=None,
    )  # fmt: skip
    return Posterior(None, pool)


@pytest.mark.filterwarnings("ignore:These draws come from a pool")
def test_draws_from_a_sampled_truth_are_not_taken_for_more_than_they_are_worth(normal, tmp_path):
    fits = [sampled(512, seed).sample(draws=4000) for seed in range(12)]
    assert fits[0]["posterior"].attrs == {"method": "importance sampling", "independent": 0, "pool_ess": 512}
    assert {ak.grade(fit, normal).verdict for fit in fits} == {"agrees"}
    fits[0]["posterior"]["x"].values += 0.4
    assert ak.grade(fits[0], normal).verdict == "differs"
    few = ak.grade(sampled(256, 0).sample(), normal)
    assert few.verdict == "inconclusive" and "pooled" in kinds(few)


def test_only_draws_that_are_independent_say_so(normal, tmp_path):
    normal.save(tmp_path / "key.nc")
    loaded = ak.load(tmp_path / "key.nc")
    for truth, draws, expected in ((normal, 20_000, 1), (loaded, 1000, 1), (loaded, 20_000, 0)):
        posterior = truth.sample(draws)["posterior"]
        assert posterior.attrs["independent"] == expected == (len(np.unique(posterior["x"])) == posterior["x"].size)


def unreadable(*_):
    raise Unreadable("an operation fails")


def test_a_constraint_that_cannot_be_read_is_named(monkeypatch):
    with pm.Model() as model:
        pm.Normal("x", shape=2, transform=ordered, initval=[0.0, 1])
    right = {"x": np.sort(np.random.default_rng(0).normal(size=(4, 1000, 2)))}
    assert "unread constraint" not in kinds(ak.grade(right, ak.exact(model)))
    monkeypatch.setattr(support, "lower", unreadable)
    grade = ak.grade(right, ak.exact(model))
    assert grade.verdict == "agrees" and "not checked against the constraint that a transform puts on x" in grade.gist


def test_a_factor_that_fails_at_true_draws_is_named():
    with pm.Model() as model:
        pm.InverseGamma("x", 0.004, 1)  # one draw in twenty overflows
    with np.errstate(all="ignore"):
        right = {"x": 1 / np.random.default_rng(0).gamma(0.004, size=(4, 1000))}
    assert {"unusable factor", "no density"} <= kinds(ak.grade(right, ak.exact(model)))


def test_a_deterministic_that_cannot_be_recomputed_is_named(monkeypatch):
    with pm.Model() as model:
        pm.Deterministic("twice", 2 * pm.Normal("x"))
    truth, x = ak.exact(model), np.random.default_rng(0).normal(size=(4, 1000))
    assert "not recomputed" not in kinds(ak.grade({"x": x, "twice": 2 * x}, truth))
    monkeypatch.setattr(Layout, "compute", unreadable)  # the truth's own draws of it are kept from above
    assert "not recomputed" in kinds(ak.grade({"x": x, "twice": 2 * x}, truth))


def test_an_elbo_above_the_evidence_is_named(normal):
    fit = normal.sample()
    fit["posterior"].attrs |= {"elbo": 3.0, "elbo_se": 0.01}
    grade = ak.grade(fit, normal)
    assert "elbo too high" in kinds(grade) and "kl" not in grade.diagnostics
