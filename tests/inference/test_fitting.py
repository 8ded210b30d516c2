"""Any method: a user's function, the optional packages, non-centring, and fits made while the truth is sought."""

import time
from importlib import metadata

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import answerkey as ak
from answerkey.inference import checking
from answerkey.inference.common import netcdf
from answerkey.inference.fit import ahead, methods
from answerkey.inference.fit.registry import METHODS

with pm.Model() as MODEL:  # the posterior is N(1, 1 / 2)
    pm.Normal("y", pm.Normal("mu"), 1, observed=2.0)


def conjugate(model, seed):
    assert model is MODEL and pm.modelcontext(None) is MODEL
    return {"mu": np.random.default_rng(seed).normal(1, 0.5**0.5, (4, 1000))}


def broken(model, seed):
    return {}["mu"]


def test_a_function_goes_wherever_a_name_goes(tmp_path):
    assert np.array_equal(
        ak.fit(MODEL, conjugate, 7)["posterior"]["mu"], np.random.default_rng(7).normal(1, 0.5**0.5, (4, 1000))
    )
    result = ak.check(MODEL, methods={"mine": conjugate, "peak": "laplace", "bad": broken})
    assert {name: x.verdict for name, x in result.grades.items()} == {"mine": "agrees", "peak": "agrees"}
    assert "test_fitting.py, line" in result.skipped["bad"] and "KeyError" in result.skipped["bad"]
    assert {x.name for x in ak.report(result, tmp_path).parent.glob("*.nc")} == {"mine.nc", "peak.nc"}
    assert ak.check(MODEL, methods=[conjugate, "laplace"]).methods == ["conjugate", "laplace"]


def test_a_functions_ragged_statistics_can_be_saved(tmp_path):
    """pm.sample_smc leaves a list of stages for each chain."""

    def like_smc(model, seed):
        tree = az.from_dict({"posterior": conjugate(model, seed)})
        stages = np.array([[np.nan] * count + [-2.27] for count in (1, 2, 2, 3)], object)
        tree["sample_stats"] = xr.Dataset({"log_marginal_likelihood": ("chain", stages)})
        return tree

    (path := tmp_path / "fit.nc").write_bytes(netcdf.to_bytes(ak.fit(MODEL, like_smc)))
    assert ak.grade(path, ak.exact(MODEL)).diagnostics["log_evidence"] == pytest.approx(-2.27)


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"../up": conjugate}, "cannot name a fit"),
        ({"reference": "laplace"}, "cannot name a fit"),
        ([lambda model, seed: 1, lambda model, seed: 2], "Two methods are called function"),
        ({"mine": 3}, "no method 3"),
    ],
)
def test_bad_methods(chosen, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.check(MODEL, methods=chosen)


@pytest.mark.parametrize(("name", "version"), [("numpyro", None), ("pathfinder", None), ("blackjax", "1.7.1")])
def test_a_package_that_is_missing_or_unfit_is_named(monkeypatch, name, version):
    def installed(package):
        if version is None:
            raise metadata.PackageNotFoundError(package)
        return version

    monkeypatch.setattr(methods.metadata, "version", installed)
    assert f'pip install "{METHODS[name].requires}"' in ak.check(MODEL, methods=[name]).skipped[name]


@pytest.mark.slow
def test_smc_fits_and_is_saved(tmp_path):
    name = "smc"
    result = ak.check(MODEL, methods=[name], chains=4)
    grade = result.grades[name]
    assert grade.verdict == "agrees" and grade.settings["chains"] == 4
    again = ak.grade(ak.report(result, tmp_path).with_name(f"{name}.nc"), result.reference)
    assert again.diagnostics == pytest.approx(grade.diagnostics) and again.origin == METHODS[name].words
    assert grade.diagnostics["log_evidence"] == pytest.approx(stats.norm(0, 2**0.5).logpdf(2), abs=0.1)


def test_non_centring_changes_the_coordinates_and_not_the_posterior():
    """In its non-centred form this funnel is a standard normal, which Laplace's approximation gets right."""
    with pm.Model():
        pm.Normal("x", 3, pm.LogNormal("scale", 0, 0.5), shape=4)
        grades = [ak.check(methods=["laplace"], non_centred=x).grades["laplace"] for x in (None, "x")]
    assert [x.verdict for x in grades] == ["differs", "agrees"] and grades[1].settings["non_centred"] == "x"
    assert grades[1].table.loc["x[0]", ["mean", "sd"]].tolist() == pytest.approx([3, np.exp(0.25)], abs=0.08)


def test_a_log_normal_is_non_centred_on_the_log_scale():
    """Again the form is a standard normal, so given the scale, (log x − 3) / scale is one too."""
    with pm.Model() as model:
        pm.LogNormal("x", 3, pm.LogNormal("scale", -1, 0.5), shape=4)
    draws = ak.fit(model, "laplace", non_centred="x")["posterior"]
    assert stats.kstest(np.ravel(np.log(draws["scale"])), stats.norm(-1, 0.5).cdf).pvalue > 0.001
    assert stats.kstest(np.ravel((np.log(draws["x"]) - 3) / draws["scale"]), "norm").pvalue > 0.001


@pytest.mark.parametrize(("shape", "power"), [((4,), 0), ((2, 5), 0), ((2, 5), 1)])
def test_a_random_walk_is_non_centred_in_its_start_and_steps(shape, power):
    with pm.Model() as model:
        scale = pm.LogNormal("scale", -1, 0.5, shape=shape[:-1])
        pm.GaussianRandomWalk("x", 3, scale, init_dist=pm.Normal.dist(5, scale if power else 1), shape=shape)
    draws = ak.fit(model, "laplace", non_centred="x")["posterior"]
    steps = (np.diff(draws["x"].values) - 3) / draws["scale"].values[..., None]
    start = (draws["x"].values[..., 0] - 5) / draws["scale"].values ** power
    for standard in (steps, start, (np.log(draws["scale"].values) + 1) / 0.5):
        assert stats.kstest(standard.ravel(), "norm").pvalue > 0.001


@pytest.mark.parametrize(("rho", "constant", "shape"), [([0.7], False, (6,)), ([2.0, 0.5, -0.3], True, (2, 6))])
def test_an_autoregression_is_non_centred_in_its_shocks(rho, constant, shape):
    with pm.Model() as model:
        scale = pm.LogNormal("scale", -1, 0.5, shape=shape[:-1])
        pm.AR("x", rho, sigma=scale, constant=constant, init_dist=pm.Normal.dist(5, 1), shape=shape)
    draws = ak.fit(model, "laplace", non_centred="x")["posterior"]
    x, scale = draws["x"].values, draws["scale"].values
    expected = 2 + 0.5 * x[..., 1:-1] - 0.3 * x[..., :-2] if constant else 0.7 * x[..., 1:-1]
    for standard in ((x[..., 2:] - expected) / scale[..., None], x[..., 0] - 5, (np.log(scale) + 1) / 0.5):
        assert stats.kstest(standard.ravel(), "norm").pvalue > 0.001


def test_an_ordered_log_normal_keeps_its_order():
    with pm.Model() as model:
        order = pm.distributions.transforms.ordered
        pm.LogNormal("x", 0, pm.HalfNormal("scale"), shape=2, transform=order, initval=[1, 2])
    with pytest.raises(ak.BadInput, match="x cannot be non-centred"):
        ak.fit(model, "laplace", non_centred="x")


def test_the_seconds_reach_the_search_for_a_truth():
    with pytest.raises(ak.BadInput, match="seconds must be above 0"):
        ak.check(MODEL, methods=(), seconds=0)


@pytest.mark.slow
def test_a_fit_made_while_the_truth_is_sought_is_the_same_fit(monkeypatch):
    find, here = checking.find, []
    monkeypatch.setattr(ahead, "PATIENCE", 0)
    monkeypatch.setattr(ahead.loky, "cpu_count", lambda: 2)
    monkeypatch.setattr(ahead.multiprocessing, "parent_process", lambda: None)
    monkeypatch.setattr(checking, "find", lambda *args, **more: (time.sleep(0.2), find(*args, **more))[1])
    monkeypatch.setattr(checking, "fit_by", lambda *args: here.append(args[1]) or methods.fit_with(*args))
    ak.fit(MODEL, "mcmc", 5)  # code that is fresh from the compiler may round differently
    result = ak.check(MODEL, 5, methods=["mcmc", "laplace"])
    assert here == ["laplace"] and list(result.fits) == ["mcmc", "laplace"]
    assert result.fits["mcmc"]["posterior"]["mu"].equals(ak.fit(MODEL, "mcmc", 5)["posterior"]["mu"])
