"""Time answerkey beside its peers, in one run. Prints the figures of docs/performance.md.

Usage: speed.py [ROW ...]    by default, all of those in GROUPS, below
"""

import os
import platform
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from speed_from_cold import bambi, hard, large
from speed_of_asking_again import again
from speed_of_loo import loo
from speed_of_references import beyond, evidence, mixed, slow
from timing import SHARED, megabytes, nutpie, row, seconds

import answerkey as ak
from answerkey.course import COURSE
from answerkey.inference.common.trees import quiet

HERE = Path(__file__).resolve().parent
POSTERIORDB = SHARED / "reference/posteriordb"


def solve(model, draws=0):
    exact = ak.exact(model)
    return exact.mean(), exact.std(), draws and exact.sample(draws // 4, 4)


def default_fullrank(model):
    try:
        pm.fit(method="fullrank_advi", model=model, random_seed=1, progressbar=False)
    except FloatingPointError:  # it gives up early, which only flatters its time
        print("pm.fit met NaN", file=sys.stderr)


def posteriordb():
    paths = [x for x in sorted(POSTERIORDB.glob("*.py")) if not x.name.startswith(("garch", "gp_", "low_dim"))]
    if not paths:
        print(f"Skipping three rows: there is no {POSTERIORDB}.", file=sys.stderr)
        return
    times, _ = [], ak.exact  # its imports are not timed, any more than PyMC's are
    for path in paths:
        model = runpy.run_path(path)["model"]
        draws, first = nutpie(model), seconds(solve, model, 4000, repeats=1)
        fresh = [ak.exact(model) for _ in range(3)]  # a posterior that has graded once is quicker
        if not ak.fit(model, "fullrank").posterior.attrs["converged"]:
            raise SystemExit(f"fullrank did not converge on {path.stem}")
        times.append(
            [
                first,
                seconds(nutpie, model, repeats=1),
                min(seconds(ak.grade, draws, x, repeats=1) for x in fresh),
                seconds(ak.fit, model, "fullrank"),
                seconds(default_fullrank, model, repeats=2),
            ]
        )
        print(path.stem, np.round(times[-1], 3), file=sys.stderr)
    exact, sampler, grade, fullrank, advi = stats.gmean(times)
    row(f"A first `ak.exact` with 4,000 draws, {len(paths)} models", "nutpie", exact, sampler, faster=15)
    row("`ak.grade`, the same models", "nutpie", grade, sampler, within=0.25)
    row("`fullrank`, the same models", "`pm.fit`, full rank", fullrank, advi, faster=3)


def lectures():
    commands = [
        [sys.executable, "-m", "answerkey", "lectures", *COURSE[:4]],
        [sys.executable, HERE / "plain_lectures.py"],
    ]

    def run(i, folder):
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={folder}/cache{i}", "NUMBA_CACHE_DIR": f"{folder}/numba{i}"}
        subprocess.run(commands[i], cwd=folder, env=os.environ | caches, check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            times = [seconds(run, i, folder, repeats=1) for i in (0, 1)]
            row(f"Four lectures with reports, {cache} cache", "a plain script", *times, within=1)


def rows():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1_000_000, 20))
    y = x @ rng.standard_normal(20) + rng.standard_normal(len(x))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("w", 0, 10, shape=20), pm.HalfNormal("sigma", 5), observed=y)
    row("Regression, 1,000,000 × 20", "`lstsq`", seconds(solve, model), seconds(np.linalg.lstsq, x, y), within=5)
    row("… its memory", "the data", megabytes(solve, model), (x.nbytes + y.nbytes) / 1e6, within=5, unit="MB")


def intercepts(size):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(size), 5)
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=size)
        pm.Normal(
            "y",
            a[group],
            pm.HalfNormal("sigma", 2),
            observed=rng.normal(1, 1, size)[group] + rng.normal(0, 0.7, len(group)),
        )
    return model


def walk(size):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        x = pm.GaussianRandomWalk("x", sigma=pm.HalfNormal("step", 1), init_dist=pm.Normal.dist(0, 5), shape=size)
        pm.Normal(
            "y", x, pm.HalfNormal("sigma", 2), observed=rng.normal(0, 0.3, size).cumsum() + rng.normal(0, 0.7, size)
        )
    return model


def scale():
    for name, build in (("Varying intercepts", intercepts), ("Random walk", walk)):
        models = {size: build(size) for size in (1000, 10_000)}
        times = {size: seconds(solve, model, repeats=1) for size, model in models.items()}
        row(f"{name}, 10,000", "itself at 1,000", times[10_000], times[1000], within=15)
        row(
            "… its memory",
            "itself at 1,000",
            megabytes(solve, models[10_000]),
            megabytes(solve, models[1000]),
            within=15,
            unit="MB",
        )
        for size, model in models.items():
            nutpie(model, draws=1, tune=1)  # fills the compile cache
            row(f"… at {size:,}", "nutpie", times[size], seconds(nutpie, model, repeats=1), faster=1)


def chain():
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    times = {}
    for size in (100, 1000):
        tables = np.random.default_rng(0).dirichlet(np.ones(3), (size, 3))
        with pm.Model() as model:
            state = pm.Categorical("s0", tables[0, 0])
            for i in range(1, size):
                state = pm.Categorical(f"s{i}", pt.as_tensor(tables[i])[state], observed=1 if i == size - 1 else None)
        network = DiscreteBayesianNetwork([(f"s{i - 1}", f"s{i}") for i in range(1, size)])
        network.add_cpds(
            TabularCPD("s0", 3, tables[0, :1].T),
            *(TabularCPD(f"s{i}", 3, tables[i].T, [f"s{i - 1}"], [3]) for i in range(1, size)),
        )
        times[size], means = seconds(solve, model, repeats=1), solve(model)[0]
        solver, asked, start = (
            VariableElimination(network),
            np.linspace(0, size - 2, min(size - 1, 100)).astype(int),
            time.perf_counter(),
        )
        theirs = [
            solver.query(
                [f"s{i}"],
                {f"s{size - 1}": 1},
                elimination_order="MinNeighbors" if size > 52 else "greedy",
                show_progress=False,
            ).values
            @ range(3)
            for i in asked[:: 1 + 19 * (size > 100)]
        ]
        elapsed = time.perf_counter() - start
        np.testing.assert_allclose([means[f"s{i}"] for i in asked[:: 1 + 19 * (size > 100)]], theirs, rtol=1e-9)
        row(
            f"Discrete chain, all marginals of {size:,} nodes",
            f"pgmpy, {len(theirs)} of them",
            times[size],
            elapsed,
            faster=1,
        )
    row("… at 1,000", "itself at 100", times[1000], times[100], within=15)


GROUPS = (posteriordb, beyond, slow, evidence, mixed, hard, large, bambi, loo, again, lectures, rows, scale, chain)

if __name__ == "__main__":
    everything = {work.__name__: work for work in GROUPS}
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, PyMC {pm.__version__}\n")
    print("| Work | answerkey | Peer | Peer's figure | Ratio | Target |\n|---|--:|---|--:|--:|---|")
    with quiet():
        for name in sys.argv[1:] or everything:
            everything[name]()
