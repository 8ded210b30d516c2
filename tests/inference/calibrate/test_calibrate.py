import os
import signal

import numpy as np
import pandas as pd
import psutil
import pymc as pm
import pytest
from distributed import LocalCluster

import answerkey as ak
from answerkey.inference.calibrate import simulate, worker
from answerkey.inference.calibrate.judging import judge
from answerkey.inference.common import trees
from answerkey.inference.fit import methods
from helpers import correlated_regression

MODEL = correlated_regression()[0]


@pytest.fixture(scope="module")
def few():
    return ak.calibrate(MODEL, "fullrank", 12, workers=1).ranks


@pytest.mark.slow
def test_mcmc_passes_and_meanfield_fails(tmp_path):
    good, bad = (ak.calibrate(MODEL, method, 100) for method in ("mcmc", "meanfield"))
    assert (good.verdict, bad.verdict) == ("agrees", "differs") and "too narrow" in bad.reasons[0]
    page = ak.report(bad, tmp_path).read_text()
    assert page.count("<img") == 3 and "too narrow" in page
    assert list(MODEL.named_vars) == ["w", "y"]


@pytest.mark.slow
def test_a_calibration_names_its_fault_and_a_remedy_that_works(tmp_path):
    bad = ak.calibrate(MODEL, "meanfield", 100, workers=1)
    worst, page = bad.table.index[0], ak.report(bad, tmp_path).read_text()
    coverage = bad.ranks[worst].between(0.05, 0.95).mean()
    assert f"</b> The draws of {worst} are too narrow: 90% intervals held the truth {coverage:.0%} of" in page
    assert "What to do" in page and "--method fullrank" in bad.remedy
    mended = ak.calibrate(MODEL, "fullrank", 100, workers=1)
    assert (mended.verdict, mended.remedy) == ("agrees", None)


@pytest.mark.slow
def test_an_interrupted_run_resumes(few, tmp_path):
    def interrupt(step):
        if step.startswith("5 of"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ak.calibrate(MODEL, "fullrank", 8, workers=2, folder=tmp_path, progress=interrupt)
    next((tmp_path / "replicates").iterdir()).write_text('{"ran')
    again = ak.calibrate(MODEL, "fullrank", 12, workers=2, folder=tmp_path)
    assert again.resumed == 4 and again.ranks.equals(few) and again.verdict == "inconclusive"
    assert ak.calibrate(MODEL, "fullrank", 1, seed=2, folder=tmp_path).resumed == 0


@pytest.mark.slow
def test_a_killed_worker_loses_nothing(few):
    killed = []

    def kill(step):
        if step.startswith("3 of") and not killed:
            killed.extend(child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline()))
            os.kill(killed[0].pid, signal.SIGKILL)

    assert ak.calibrate(MODEL, "fullrank", 12, workers=2, progress=kill).ranks.equals(few) and killed


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_ranks(few):
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        killed = []

        def kill(step):
            if step.startswith("3 of") and not killed:
                killed.append(cluster.workers[0].pid)
                os.kill(killed[0], signal.SIGKILL)

        assert (
            ak.calibrate(MODEL, "fullrank", 12, scheduler=cluster.scheduler_address, progress=kill).ranks.equals(few)
            and killed
        )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["advi", "mcmc"])
def test_a_worker_compiles_once_and_still_sees_each_data_set(method, monkeypatch):
    import cloudpickle

    with pm.Model() as model:
        shift = pm.Bernoulli("z", 0.5) if method == "mcmc" else 0
        pm.Normal("y", pm.Normal("mu", 0, 0.5) + shift, 0.2, observed=pm.Data("seen", [30.0, 30.0]))
    calls, slotted = [], simulate.with_slots(model)
    monkeypatch.setattr(worker, "prepare", lambda *args: calls.append(args) or methods.prepare(*args))
    pickled = cloudpickle.dumps(slotted)
    with trees.quiet():
        ranks = np.array(
            [worker.rank_truth(pickled, method, x)["ranks"][-2] for x in simulate.replicates(slotted, method, 5, 1)]
        )
    assert len(calls) == 1 and ranks.max() > 0.2  # on the original data, every draw of mu would lie above the truth


def test_uniform_ranks_rarely_fail():
    rng = np.random.default_rng(0)
    verdicts = [judge(pd.DataFrame(rng.random((200, 3))), [])[0] for _ in range(100)]
    assert verdicts.count("agrees") >= 97


@pytest.mark.parametrize(("name", "value"), [("workers", 0), ("workers", 1.5), ("replicates", 0), ("replicates", 2.5)])
def test_a_bad_count_is_named_as_it_was_given(name, value):
    with pytest.raises(ak.BadInput, match=rf"{name}.*got {value}\.$"):
        ak.calibrate(MODEL, "laplace", **{name: value})


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: pm.Flat("x"), "x has an improper prior"),
        (lambda: pm.Potential("tilt", -(pm.Normal("x") ** 2)), "Potential tilt"),
        (lambda: pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered), "transform on x"),
        (lambda: pm.Bernoulli("x", 0.5), "x is discrete"),
    ],
)
def test_refusals(prior, message):
    with pm.Model() as model:
        pm.Normal("y", prior(), observed=[0.0, 1.0])
    with pytest.raises(ak.BadInput, match=message):
        ak.calibrate(model, "laplace", 2, workers=1)
