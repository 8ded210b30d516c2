"""What `mcmc` does after divergences."""

import json
from types import SimpleNamespace

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytest
from scipy import stats

import answerkey as ak
from answerkey.inference.fit.methods import prepare
from answerkey.inference.fit.options import asked_of, settings_of

SDS, EFFECTS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18]), np.array([28.0, 8, -3, 7, -1, 1, 18, 12])


def schools():
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, SDS, observed=pm.Data("effects", EFFECTS))
    return model


@pytest.mark.slow
def test_the_neck_of_the_eight_schools_is_reached_and_new_data_are_read():
    model, grid = schools(), np.linspace(0.005, 60, 6000)
    fitter = prepare(model, "mcmc")
    for effects in (EFFECTS, EFFECTS - 15):
        pm.set_data({"effects": effects}, model=model)
        laws = [stats.multivariate_normal(cov=25 + np.diag(SDS**2 + x**2)) for x in grid]
        weights = np.array([x.pdf(effects) for x in laws]) * stats.halfcauchy.pdf(grid, scale=5)
        mu = np.average([25 * np.linalg.solve(x.cov, effects).sum() for x in laws], weights=weights)
        draws = fitter(1)["posterior"]
        assert draws.attrs["retuned_after"] > 0 and float(draws["mu"].mean()) == pytest.approx(mu, abs=0.3)
        assert float((draws["tau"] < 0.5).mean()) == pytest.approx(np.average(grid < 0.5, weights=weights), abs=0.025)


@pytest.fixture
def scripted(monkeypatch):
    """A sampler whose runs have the given numbers of divergences, negative for a run whose chains are stuck apart."""

    def fit(counts, stalls=0, **settings):
        runs, counts, order = [], iter(counts), np.arange(4000).reshape(4, 1000)

        def compile_model(model, **_):
            return SimpleNamespace(shared_var_keys=[], n_dim=10, with_data=lambda: model)

        def sample(model, target_accept, **_):
            runs.append((model.rvs_to_transforms[model["theta"]] is not None, target_accept))
            count, noise = next(counts), np.random.default_rng(0).random((4, 1000, 10))
            x = noise + np.arange(4)[:, None, None] * (count < 0)
            acceptance = np.where(order < stalls * (len(runs) == 1), 0, 0.9)
            posterior = {"mu": x[..., 0], "tau": x[..., 1], "theta": x[..., 2:]}
            statistics = {"diverging": order < count, "mean_tree_accept": acceptance}
            tree = az.from_dict({"posterior": posterior, "sample_stats": statistics})
            tree["sample_stats"].attrs["inference_library_settings"] = json.dumps({"settings": {"num_tune": 1000}})
            return tree

        monkeypatch.setattr(nutpie, "compile_pymc_model", compile_model)
        monkeypatch.setattr(nutpie, "sample", sample)
        tree = ak.fit(schools(), **settings)
        return runs, asked_of(tree).given, settings_of(tree).get("retuned_after")

    return fit


def test_it_stops_at_the_first_run_that_does_not_diverge(scripted):
    assert scripted([0]) == ([(False, 0.8)], {}, None)
    assert scripted([9, 0]) == ([(False, 0.8), (True, 0.9)], {"target_accept": 0.9, "non_centred": ("theta",)}, 9)


def test_many_stalls_count_as_divergences_do(scripted):
    assert scripted([0], stalls=2)[2] is None
    assert scripted([0, 0], stalls=30)[2] == 30


def test_it_keeps_no_run_that_diverges_more_or_mixes_worse(scripted):
    runs, settings, _ = scripted([9, 12, -1, 3])
    assert runs == [(False, 0.8), (True, 0.9), (True, 0.99), (False, 0.99)] and settings == {"target_accept": 0.99}
    assert scripted([9, 9, 9, 9])[1:] == ({}, None)


def test_it_leaves_the_users_settings_alone(scripted):
    assert scripted([9, 9], target_accept=0.7)[0] == [(False, 0.7), (True, 0.7)]
    assert scripted([9, 9, 9], non_centred="theta")[0] == [(True, 0.8), (True, 0.9), (True, 0.99)]
    assert scripted([9], target_accept=0.7, non_centred="theta")[0] == [(True, 0.7)]


def test_a_form_whose_density_is_in_doubt_is_not_run(scripted, monkeypatch):
    monkeypatch.setattr(pm.Model, "compile_logp", lambda *args, **options: lambda point: -1.0)
    assert scripted([9, 0])[0] == [(False, 0.8), (False, 0.99)]
