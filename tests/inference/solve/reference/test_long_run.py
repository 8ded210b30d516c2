"""The third rung is labelled, has no evidence, and refuses chains that disagree."""

import hard_models
import numpy as np
import pymc as pm
import pytest

import answerkey as ak
from answerkey.inference.posterior.answer import solution_of
from answerkey.inference.solve.budget import Unsuited
from answerkey.inference.solve.ladder import Ladder
from answerkey.inference.solve.long_run import run
from answerkey.inference.solve.reference import beyond_exact


@pytest.fixture(autouse=True)
def no_second_rung(monkeypatch):
    def refuse(self):
        raise Unsuited("it is switched off")

    monkeypatch.setattr(Ladder, "importance", refuse)


def test_a_centred_funnel_is_run_non_centred(tmp_path):
    model = hard_models.twins("funnel", 0)[0]
    truth, exact = beyond_exact(model, error=0.03), solution_of(ak.exact(model))
    found = solution_of(truth)
    assert truth.method == "long run" and truth.log_normaliser is truth.log_evidence is None
    assert "non-centred" in truth.derivation and "MCMC too" in truth.derivation and truth.error <= 0.03
    assert (np.abs([found.mean - exact.mean, found.sd - exact.sd]) < 5 * found.errors * exact.sd).all()
    truth.save(tmp_path / "key.nc")
    assert ak.load(tmp_path / "key.nc").log_normaliser_error is None


def test_discrete_variables():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("on", 0.5), 1, observed=1.5)
    truth = beyond_exact(model, error=0.04)
    assert float(truth.mean()["on"]) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.05)


def test_chains_in_different_modes_are_a_refusal():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root") ** 2, 0.05, observed=4.0)
    with pytest.raises(ak.NoExactAnswer, match=r"switched off.*disagree about root"):
        beyond_exact(model)


def test_a_ridge_that_the_chains_never_reach():
    with pytest.raises(ak.NoExactAnswer, match="looks improper"):
        beyond_exact(hard_models.saturating(lambda: pm.HalfFlat("top")), error=0.03)
    found = solution_of(beyond_exact(hard_models.saturating(lambda: pm.HalfCauchy("top", 10)), error=0.03))
    assert np.isfinite(found.mean[0]) and found.sd[0] == found.mean[1] == np.inf and found.error < 0.04


def test_a_lost_moment_is_seen_beside_a_bound_that_moves():
    with pm.Model() as model:
        low = pm.Exponential("low", 1)
        pm.Uniform("x", low, low + 1)
        wide = pm.HalfCauchy("wide", 1)
        pm.Potential("seen", pm.math.log(1e-12 + (1 + wide**2) * pm.math.exp(-wide)))
    found = solution_of(beyond_exact(model, error=0.03))
    np.testing.assert_allclose(found.mean, [1, 1.5, np.inf], atol=0.15)


def test_vast_draws_still_have_an_error():
    errors = run._diagnose(1e150 * np.random.default_rng(0).normal(size=(8, 500, 1)), np.array([False]))[2]
    np.testing.assert_allclose(errors[:, 0], [4000**-0.5, 8000**-0.5], rtol=0.15)
