"""The rows of `make bench` in which each side is a process of its own, with a compile cache of its own.

speed_from_cold.py FUNCTION [ARGUMENT ...] runs one side, and prints its result as JSON.
"""

import json
import os
import resource
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
from scipy import special, stats
from speed_of_references import error_of, logistic, timed
from timing import SHARED, row

import answerkey as ak

HERE, POSTERIORDB = Path(__file__).resolve().parent, SHARED / "posteriordb"
ERROR, SECONDS, GIGABYTES = 0.03, 600, 2
# On most of the others nutpie's default run is unsound, which takes most of an hour to show. Prophet takes six minutes.
SOUND = ("lsat_model", "grsm_latent_reg_irt", "bym2_offset_only")


def run(command, folder, check=True):
    caches = {"PYTENSOR_FLAGS": f"base_compiledir={folder}/cache", "NUMBA_CACHE_DIR": f"{folder}/numba"}
    return subprocess.run(
        [sys.executable, *command], cwd=folder, env=os.environ | caches, check=check, capture_output=True
    )


def cold(function, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(run([__file__, function.__name__, *arguments], folder).stdout.splitlines()[-1])


def ported(data, name):
    return runpy.run_path(POSTERIORDB / "score.py")["build"](POSTERIORDB, data, name)


def referenced(model):
    """Seconds, or None if the error was not reached; and the peak memory of this process and its largest child."""
    start = time.perf_counter()
    try:
        truth = ak.reference(model, error=ERROR, seconds=SECONDS)
    except ak.NoExactAnswer:
        truth = None
    peak = sum(resource.getrusage(x).ru_maxrss for x in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 2**20
    return time.perf_counter() - start if truth and truth.error <= ERROR else None, peak, truth and truth.method


def ours(data, name):
    return referenced(ported(data, name))


def theirs(data, name):
    """nutpie's seconds to the error, if its default run is sound. More draws than those are extrapolated."""
    model = ported(data, name)
    names = [x.name for x in model.free_RVs]
    fit, spent = timed(
        pm.sample,
        model=model,
        chains=4,
        nuts_sampler="nutpie",
        var_names=names,
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
    )
    ess, rhat = (
        np.concatenate([np.ravel(x[name]) for name in names]) for x in (az.ess(fit, method="mean"), az.rhat(fit))
    )
    if np.nanmin(ess) < 400 or np.nanmax(rhat) > 1.02 or fit["sample_stats"]["diverging"].any():
        return None
    attrs = fit["posterior"].attrs
    drawing = attrs["sampling_time"] * 1000 / (1000 + attrs["tuning_steps"])
    return spent + drawing * max((error_of(model, fit) / ERROR) ** 2 - 1, 0)


def hard():
    if not POSTERIORDB.exists():
        print(f"Skipping a row: there is no {POSTERIORDB}.", file=sys.stderr)
        return
    times = []
    for pair in map(str.split, (POSTERIORDB / "posteriors.txt").read_text().splitlines()):
        if pair[1] not in SOUND:
            continue
        if peer := cold(theirs, *pair):
            times.append([cold(ours, *pair)[0] or SECONDS, peer])
        print(pair[1], np.round(times[-1], 1) if peer else "nutpie is unsound", file=sys.stderr, flush=True)
    row(
        f"{len(times)} hard posteriordb models, to {ERROR}",
        "nutpie, to the same error",
        *stats.gmean(times),
        within=1,
    )
    row("… the worst of them", "nutpie, to the same error", *max(times, key=lambda x: x[0] / x[1]), within=2.5)


def regression(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = rng.random(rows) < special.expit(x @ rng.normal(size=columns) / np.sqrt(columns))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("w", 0, 1, shape=columns), observed=y)
    return model


LARGE = {
    "Logistic regression, 100,000 × 20": lambda: regression(100_000, 20),
    "Logistic mixed model, 5,000 groups of 10": lambda: logistic(5000, 10),
}


def one_large(name):
    return referenced(LARGE[name]())


def large():
    for name in LARGE:
        spent, peak, method = cold(one_large, name)
        row(f"{name}, to {ERROR} by {method}", "the default time", spent or np.inf, SECONDS, within=1)
        row("… its memory", "the limit", peak, GIGABYTES, within=1, unit="GB")


def bambi():
    script = HERE / "plain_bambi.py"
    sides = [["-m", "answerkey", "check", f"{script}:build"], [script]]
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        for cache in ("cold", "warm"):
            (done, spent), (_, plain) = timed(run, sides[0], one, check=False), timed(run, sides[1], other)
            if done.returncode > 1:
                raise SystemExit(done.stderr.decode())
            row(f"`answerkey check` of a Bambi mixed model, {cache} cache", "a plain script", spent, plain, within=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
