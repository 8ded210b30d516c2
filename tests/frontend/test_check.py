"""The commands that grade: references, named quantities, other people's files and Bambi."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import answerkey as ak
from answerkey.inference import checking
from answerkey.inference.errors import Unsuited
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.rungs.importance.rung import ImportanceRung
from answerkey.inference.solve.rungs.long_run.run import LongRun

BEYOND = (
    "import pymc as pm\nwith pm.Model() as model:\n    w = pm.StudentT('w', 30, shape=4)\n"
    "    pm.Deterministic('total', w.sum())\n    pm.Normal('y', w.sum(), 0.3, observed=[1.0])\n"
)


@pytest.fixture
def beyond(cli):
    Path("beyond.py").write_text(BEYOND)
    return "beyond.py"


@pytest.mark.slow
def test_check_makes_a_reference_that_serves_again_but_not_for_other_data(cli, beyond, monkeypatch):
    run = cli("check", beyond, "--method", "fullrank", "--json")
    results = json.loads(run.out)
    assert run.status == 0 and results["exact"] is None and results["refusal"]
    assert results["reference"]["method"] == "importance sampling"
    monkeypatch.delattr(checking, "find")
    again = ["check", beyond, "--method", "meanfield", "--reference", "out/beyond/reference.nc"]
    run = cli(*again)
    assert run.status == 1 and "importance sampling" in run.out
    Path(beyond).write_text(BEYOND.replace("[1.0]", "[1.1]"))
    for arguments, message in (
        (again, "other data"),
        ([*again[:-1], "out/beyond/fullrank.nc"], "not a saved truth"),
        ([*again, "--no-reference"], "not both"),
    ):
        run = cli(*arguments)
        assert run.status == 2 and message in run.err


@pytest.mark.slow
def test_the_reference_command_and_named_quantities(cli, beyond):
    run = cli("reference", beyond, "--error", 0.02)
    assert run.status == 0 and "out/beyond-reference/reference.nc" in run.out
    assert ak.load("out/beyond-reference/reference.nc").error <= 0.02
    w = ak.load("out/beyond-reference/reference.nc").sample(seed=4)["posterior"]["w"].values + np.array([1, -1, 0, 0])
    for chain, rows in enumerate(w, 1):
        lines = ["# model = beyond", "lp__,w.1,w.2,w.3,w.4", *("0," + ",".join(map(str, row)) for row in rows)]
        Path(f"stan_{chain}.csv").write_text("\n".join(lines))
    given = ["--reference", "out/beyond-reference/reference.nc", "--fit", *Path().glob("stan_*.csv")]
    run = cli("check", beyond, *given, "--var", "total", "w[2]", "--json")
    ((name, fit),) = json.loads(run.out)["fits"].items()
    assert (run.status, name, list(fit["variables"])) == (0, "stan", ["w[2]", "total"])
    assert "as a whole differs" in Path("out/beyond/report.html").read_text()
    assert cli("check", "--var", "w", beyond, *given).status == 1


def test_with_nothing_to_grade_against_check_exits_3_and_says_why(cli, beyond, monkeypatch):
    def decline(*_, **__):
        raise Unsuited("The runs disagree.")

    monkeypatch.setattr(ImportanceRung, "solve", decline)
    monkeypatch.setattr(LongRun, "solve", decline)
    run = cli("check", beyond, "--method", "laplace")
    assert run.status == 3 and "w (4)" in run.err and "The runs disagree." in run.err and "ungraded" in run.out


@pytest.mark.slow
def test_ctrl_c_stops_a_reference_with_no_traceback(beyond):
    command = [sys.executable, "-m", "answerkey", "reference", beyond, "--error", "0.00002"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "importance" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130 and not Path("out").exists()


@pytest.mark.slow
def test_a_bambi_script_with_its_own_fit(cli):
    pytest.importorskip("bambi")
    Path("line.py").write_text(
        "import bambi, numpy as np, pandas as pd\nx = np.arange(20.0)\n"
        "line = bambi.Model('y ~ x', pd.DataFrame({'x': x, 'y': x + np.sin(x * x)}))\n"
        "fit = line.fit(chains=4, cores=1, random_seed=1, progressbar=False)\ninner = line.backend.model\n"
    )
    run = cli("check", "line.py", "--method", "laplace", "--var", "Intercept", "--draws", 200, "--json")
    fits = json.loads(run.out)["fits"]
    assert fits["fit"]["verdict"] == "agrees" and fits["laplace"]["settings"]["draws"] == 200


def test_tolerances_and_a_function_on_the_command_line(cli):
    Path("one.py").write_text(
        "import numpy as np, pymc as pm\nwith pm.Model() as model:\n    pm.Normal('b')\n"
        "def shifted(model, seed):\n    return {'b': np.random.default_rng(seed).normal(0.2, 1, (4, 2000))}\n"
    )
    check = ["check", "one.py", "--method", "one.py:shifted", "--tolerance"]
    run = cli(*check, "b >= 0=0.12", "--tolerance", "b=0.5")
    assert run.status == 0 and run.err.index("truth: closed form") < run.err.index("shifted: agrees")
    assert cli(*check, "b=0.1").status == 1
    assert json.loads(cli(*check, "0.3", "--json").out)["fits"]["shifted"]["tolerance"] == 0.3
    for words, message in (
        (["b=wide"], "QUANTITY=NUMBER"),
        (["1", "--tolerance", "b=1"], "not both"),
        (["b=-1"], "zero"),
    ):
        run = cli(*check, *words)
        assert run.status == 2 and message in run.err


def test_the_truth_is_settled_before_any_fit_is_made(monkeypatch):
    def decline(*_):
        raise ak.NoExactAnswer("No marginal.")

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=2.0)
    monkeypatch.setattr(Solution, "evaluate", decline)
    lines = []
    result = ak.check(model, methods=["laplace"], reference=False, progress=lines.append)
    assert (result.reference, result.refusal, result.grades["laplace"].verdict) == (None, "No marginal.", "ungraded")
    assert "truth: closed form" not in lines
    assert ak.check(model, methods=(), reference=False).exact  # with nothing to grade, no marginal is needed
