"""Initial values, commas in names and Bambi's smallest models, all of which need a copy of the model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import answerkey as ak
from answerkey.inference.calibrate.simulate import observing, with_slots
from answerkey.inference.fit.samplers import without_commas
from answerkey.inference.graph.copies import rebuilt

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])


def test_initial_values_follow_the_copy_and_stay_in_the_original():
    with pm.Model() as model:
        pm.HalfNormal("a", initval=3.0)
        pm.Normal("y", pm.Normal("b", initval=2 * pm.Data("start", 1.0)), observed=[0.0])
    before, copy = dict(model.rvs_to_initial_values), rebuilt(model)
    pm.set_data({"start": 5.0}, model=copy)
    assert copy.initial_point() == pytest.approx({"a_log__": np.log(3), "b": 10})
    assert model.initial_point() == pytest.approx({"a_log__": np.log(3), "b": 2})
    assert all(model.rvs_to_initial_values[rv] is x for rv, x in before.items())
    for own in (with_slots(model), observing(model, {"y": np.ones(1)})):
        assert own.initial_point()["b"] == 2


def test_an_initial_value_beside_minibatches():
    with pm.Model() as model:
        batch = pm.Minibatch(np.ones(9), batch_size=3)
        pm.Normal("y", pm.Normal("x", initval=1.0), observed=batch, total_size=9)
    assert float(ak.exact(model).mean()["x"]) == pytest.approx(0.9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mcmc", "nuts"])
def test_commas_in_names(method):
    with pm.Model(coords={"left, right": ["l", "r"]}) as model:
        pm.Dirichlet("p(a,b)", np.ones(3))
        x = pm.Normal("x", pm.Data("centre", [-5.0, 5], dims="left, right"), dims="left, right", initval=[0.0, 0])
        pm.Deterministic("x, doubled", 2 * x)
        pm.Normal("y", x, observed=[-5.0, 5], dims="left, right")
    assert [x.name[0] for x in without_commas(model).value_vars] == ["p", "x"]
    fit = ak.fit(model, method, draws=200, tune=200, chains=2)
    posterior = fit["posterior"]
    assert posterior["p(a,b)"].dims == ("chain", "draw", "p(a,b)_dim_0")
    assert fit["observed_data"]["y"].dims == ("left, right",)
    assert float(posterior["x"].sel({"left, right": "r"}).mean()) == pytest.approx(5, abs=0.25)  # five standard errors
    assert np.allclose(posterior["x, doubled"], 2 * posterior["x"].values)
    assert list(model.coords) == ["left, right"]


def test_bambi_with_an_intercept_alone():
    bambi = pytest.importorskip("bambi")
    model = bambi.Model("y ~ 1", TABLE, priors={"Intercept": bambi.Prior("Normal", mu=0, sigma=1), "sigma": 1.0})
    truth = ak.exact(model)
    assert float(truth.mean()["Intercept"]) == pytest.approx(TABLE.y.sum() / 31)
    draws = truth.sample()["posterior"]
    assert draws["mu"].shape[-1] == 30
    assert (draws["mu"] == draws["Intercept"]).all()
