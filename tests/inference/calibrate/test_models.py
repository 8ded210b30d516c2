"""Calibration of the models and samplers that people bring."""

from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from distributed import LocalCluster

import answerkey as ak
from answerkey.inference.calibrate import pool
from answerkey.inference.common import tasks


@pytest.fixture
def here(monkeypatch):
    """Replicates run in this process, which spares starting another."""

    monkeypatch.setattr(pool, "TaskPool", lambda *_, **__: tasks.TaskPool())


def chances(x):
    return pm.math.softmax(x * np.array([-1, 0, 1]))


# The model's own data are extreme, so a fit that saw them would leave every truth below its draws.
FAMILIES = {
    "Normal": lambda x, **seen: pm.Normal("y", x, **seen),
    "StudentT": lambda x, **seen: pm.StudentT("y", 30, mu=x, **seen),
    "Gamma": lambda x, **seen: pm.Gamma("y", 2, pm.math.exp(-x), **seen),
    "Exponential": lambda x, **seen: pm.Exponential("y", pm.math.exp(-x), **seen),
    "NormalMixture": lambda x, **seen: pm.NormalMixture("y", [0.5, 0.5], x + np.array([0, 1]), 1, **seen),
    "Poisson": lambda x, **seen: pm.Poisson("y", pm.math.exp(x), **seen),
    "NegativeBinomial": lambda x, **seen: pm.NegativeBinomial("y", pm.math.exp(x), 5, **seen),
    "Binomial": lambda x, **seen: pm.Binomial("y", 9, logit_p=x, **seen),
    "Bernoulli": lambda x, observed: pm.Bernoulli("y", logit_p=x, observed=observed > 0),
    "Categorical": lambda x, observed: pm.Categorical("y", chances(x), observed=observed // 4),
    "Multinomial": lambda x, observed: pm.Multinomial("y", 9, chances(x), observed=np.outer(observed, [0, 0, 1])),
    "MvNormal": lambda x, observed: pm.MvNormal("y", x * np.ones(2), np.eye(2), observed=observed.reshape(-1, 2)),
    "counts in pm.Data": lambda x, observed: pm.Poisson("y", pm.math.exp(x), observed=pm.Data("seen", observed)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_observed_families(family, here):
    with pm.Model() as model:
        FAMILIES[family](pm.Normal("x", 0, 0.5), observed=np.full(200, 9))
    result = ak.calibrate(model, "laplace", 4)
    assert result.failures == 0 and result.ranks["x"].max() > 0.05


def counts(prior=lambda: pm.Gamma("rate", 2, 1)):
    with pm.Model() as model:
        pm.Poisson("calls", prior(), observed=pm.Data("seen", [3, 1, 4, 2]))
    return model


def conjugate(model, seed, rate=1):
    calls = model.rvs_to_values[model["calls"]].data
    assert np.array_equal(model["seen"].get_value(), calls)
    return {"rate": np.random.default_rng(seed).gamma(2 + calls.sum(), 1 / (rate + len(calls)), 60)}


@pytest.mark.slow
def test_a_users_own_sampler(here, tmp_path):
    model = counts()
    right = ak.calibrate(model, conjugate, 100, folder=tmp_path)
    assert (right.method, right.verdict) == ("conjugate", "agrees")
    wrong = ak.calibrate(model, lambda model, seed: conjugate(model, seed, 4), 30, folder=tmp_path)
    assert wrong.verdict == "differs" and wrong.resumed == 0 and "too low" in wrong.reasons[0]
    assert ak.calibrate(model, conjugate, 5, folder=tmp_path).resumed == 5
    assert model["seen"].get_value().tolist() == [3, 1, 4, 2]
    for sampler, message in ((lambda *_: 1 / 0, r"line \d+: ZeroDivisionError"), (lambda *_: {"r": [1]}, "lack rate")):
        with pytest.raises(ak.BadInput, match=message):
            ak.calibrate(model, sampler, 2)


def test_a_vague_prior_is_drawn_again_where_it_gives_no_data(here):
    def flat_in_the_log(model, seed):
        calls = model.rvs_to_values[model["calls"]].data.astype(float)
        return {"log_rate": np.log(np.random.default_rng(seed).gamma(calls.sum() + 0.5, 1 / 4, 50))}

    result = ak.calibrate(counts(lambda: pm.math.exp(pm.Normal("log_rate", 0, 100))), flat_in_the_log, 12)
    assert result.failures == 0 and len(result.ranks) == 12 and "drawn again" in result.reasons[-1]
    with pytest.raises(ak.BadInput, match="in a row"):
        ak.calibrate(counts(lambda: pm.math.exp(pm.Normal("log_rate", 100, 1))), "laplace", 2)


def test_a_script_and_a_sampler_that_import_their_neighbours(cli):
    Path("sub").mkdir()
    Path("sub/near_the_model.py").write_text(
        "import pymc as pm\ndef dist(rate, size): return pm.Poisson.dist(rate, size=size)\n"
        "def prior_shape(): return 2\n"
    )
    Path("sub/calls.py").write_text(
        "import pymc as pm, numpy as np\nfrom near_the_model import dist, prior_shape\nwith pm.Model() as model:\n"
        "    pm.CustomDist('calls', pm.Gamma('rate', 2, 1), dist=dist, observed=[3, 1], dtype='int64')\n"
        "def mine(model, seed):\n    seen = model.rvs_to_values[model['calls']].data\n"
        "    return {'rate': np.random.default_rng(seed).gamma(prior_shape() + seen.sum(), 1 / 3, 100)}\n"
    )
    run = cli("calibrate", "sub/calls.py", "--method", "sub/calls.py:mine", "--replicates", 3, "--workers", 1)
    assert run.status == 1 and "there are 3" in run.out, run.err


def test_losing_the_last_dask_worker_ends_the_wait(monkeypatch):
    monkeypatch.setattr(tasks, "PATIENCE", 1)
    with (
        LocalCluster(n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None) as local,
        pytest.raises(ak.BadInput, match="no workers"),
        tasks.TaskPool(local.scheduler_address) as remote,
    ):
        assert list(remote.given(abs).each([(-1,)], "testing")) == [(0, 1)]
        local.scale(0)
        local.sync(local._correct_state)
        list(remote.given(abs).each([(-2,)], "testing"))
