import numpy as np
import pymc as pm
import pytest

import answerkey as ak
from answerkey.inference.fit import samplers
from answerkey.inference.fit.registry import METHODS
from helpers import correlated_regression

MODEL = correlated_regression()[0]


@pytest.mark.parametrize("name", METHODS)
def test_each_method_is_in_the_help(name):
    assert f'- "{name}":' in ak.fit.__doc__


@pytest.mark.slow
def test_nuts_is_the_plain_call():
    fit, plain = ak.fit(MODEL, "nuts", 3), pm.sample(model=MODEL, random_seed=3, progressbar=False)
    assert fit["posterior"]["w"].equals(plain["posterior"]["w"])
    assert ak.grade(fit, ak.exact(MODEL)).settings["tune"] == plain["posterior"].attrs["tuning_steps"]


def test_settings_reach_each_method_and_a_ragged_deterministic_stops_none():
    with pm.Model() as model:
        w = pm.Normal("w", shape=2)
        pm.Deterministic("positives", w[w > 0])
        pm.Deterministic("gap", w[1] - w[0])
    settings = {"draws": 300, "tune": 200, "chains": 3, "target_accept": 0.97}
    result = ak.check(model, methods=["mcmc", "nuts", "fullrank"], **settings)
    assert not result.skipped
    assert [list(x.table.index) for x in result.grades.values()] == [["w[0]", "w[1]", "gap"]] * 3
    assert result.grades["fullrank"].settings == {"chains": 3, "draws": 300}
    for method in ("mcmc", "nuts"):
        assert settings.items() <= result.grades[method].settings.items()
        assert result.fits[method]["sample_stats"]["mean_tree_accept"].mean() > 0.93


def test_a_sampler_records_no_deterministic_that_would_fill_the_memory():
    with pm.Model(coords={"row": range(3)}) as model:
        w = pm.Normal("w", dims="row")
        pm.Deterministic("small", w * pm.Data("x", np.ones(3)))
        assert samplers.recorded(model, 4000) is None
        pm.Deterministic("huge", w[:, None] * pm.Data("grid", np.ones(10**5)))
    assert samplers.recorded(model, 4000) == ["w", "small"]


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("mcmc", {"draws": 0}, "draws must be"),
        ("mcmc", {"chains": 1.5}, "chains must be"),
        ("nuts", {"target_accept": 1}, "between 0 and 1"),
        ("nuts", {"draws": 10**9}, "up to"),
        ("advi", {"tune": 10}, "advi has neither"),
        ("mcmc", {"steps": 10}, "steps are for advi"),
        ("laplace", {"non_centred": "w"}, "w cannot be non-centred.*has none"),
        ("laplace", {"non_centred": [1]}, "list of variables' names"),
        (lambda model, seed: {}, {"draws": 10}, "set draws inside it"),
    ],
)
def test_bad_settings(method, settings, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.fit(MODEL, method, **settings)
