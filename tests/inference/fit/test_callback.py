"""The two routes into nutpie must give users the same thing."""

import numpy as np
import nutpie
import pymc as pm
import pytest
import xarray as xr

import answerkey as ak
from answerkey.inference.fit import callback, methods


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="side")
        pm.Deterministic("wait", 1 / rate, dims="side")
        pm.Poisson("count", rate * pm.Data("hours", [2.0, 3.0], dims="side"), observed=[4, 9], dims="side")
    return model


@pytest.fixture(scope="module")
def compiled(model):
    return methods.prepare(model, "mcmc")(3)


def test_a_small_model_gets_the_same_tree_without_nutpie_compiling(model, compiled, monkeypatch):
    monkeypatch.delattr(nutpie, "compile_pymc_model")
    fit = ak.fit(model, "mcmc", seed=3)
    assert set(fit.children) == set(compiled.children)
    for group in fit.children:
        xr.testing.assert_equal(xr.zeros_like(fit[group].to_dataset()), xr.zeros_like(compiled[group].to_dataset()))
    rate = fit["posterior"]["rate"]
    np.testing.assert_allclose(rate.mean(["chain", "draw"]), [6 / 3, 11 / 4], atol=0.06)
    np.testing.assert_allclose(fit["posterior"]["wait"], 1 / rate)


def test_a_model_that_needs_too_many_calls_is_compiled(model, compiled, monkeypatch, capfd):
    monkeypatch.setattr(callback, "MOST_CALLS", 500)
    xr.testing.assert_equal(ak.fit(model, "mcmc", seed=3)["posterior"], compiled["posterior"])
    assert capfd.readouterr() == ("", "")
