"""What all commands share: how their options are read, and a report for every kind of result."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import answerkey as ak
from answerkey.cli import app
from answerkey.reports.folder import as_csv
from answerkey.shell import spread

MEAN = """
import numpy as np, pymc as pm
with pm.Model() as model:
    pm.Normal("y", pm.Normal("mu") * pm.Data("x", [1.0]), 1, observed=[2.0])
def shifted(model, seed):
    return {"mu": np.random.default_rng(seed).normal(3, 0.5**0.5, (4, 1000))}
"""  # the posterior is N(1, 1/2)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("check m.py --method mcmc mine.py:fit", "check m.py --method mcmc --method mine.py:fit"),
        ("check --method mcmc mine.py:fit m.py:one", "check --method mcmc --method mine.py:fit m.py:one"),
        ("check --var a b m.py --fit x.nc y.tsv", "check --var a --var b m.py --fit x.nc --fit y.tsv"),
        ("check --json m.py --non-centred a b", "check --json m.py --non-centred a --non-centred b"),
        ("check --var a coin-toss --tolerance a=1 b=2", "check --var a coin-toss --tolerance a=1 --tolerance b=2"),
        ("lectures --method mcmc ep fruit-box", "lectures --method mcmc --method ep fruit-box"),
        ("lectures coin-toss --set a=1 b=2", "lectures coin-toss --set a=1 --set b=2"),
        ("compare --reference a.nc b.nc m.py n.py:two", "compare --reference a.nc --reference b.nc m.py n.py:two"),
        ("loo --var y m.py", "loo --var y m.py"),
        ("query --given -1<a m.py -1<b", "query --given -1<a m.py -1<b"),
    ],
)
def test_an_option_takes_the_values_that_follow_it(typed, meant):
    assert spread(app, typed.split()) == meant.split()


@pytest.mark.parametrize(
    "typed", ["loo m.py --var y z", "calibrate m.py --method mcmc laplace", "query m.py a --given y --given=z"]
)
def test_no_value_is_dropped_in_silence(cli, typed):
    run = cli(*typed.split())
    assert run.status == 2 and "takes one" in run.err


def test_predict_takes_a_function_as_a_method(cli):
    Path("m.py").write_text(MEAN)
    Path("new.csv").write_text("x\n2\n")
    run = cli("predict", "m.py", "--data", "new.csv", "--method", "laplace", "m.py:shifted", "--json")
    verdicts = {name: fit["verdict"] for name, fit in json.loads(run.out)["prediction"]["fits"].items()}
    assert (run.status, verdicts) == (1, {"laplace": "agrees", "shifted": "differs"})
    assert cli("predict", "m.py", "--data", "x" * 300 + ".csv").status == 2


@pytest.mark.slow
def test_lectures_take_a_function_as_a_method(cli):
    Path("mine.py").write_text(
        "import numpy as np\ndef beta(model, seed):\n"
        "    return {'heads': np.random.default_rng(seed).beta(5, 2, (4, 1000))}\n"
    )
    run = cli("lectures", "coin-toss", "--method", "mine.py:beta", "--json")
    assert json.loads(run.out)["fits"]["beta"]["verdict"] == "agrees"


@pytest.fixture(scope="module")
def truth():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=2.0)
    return ak.exact(model)


def stored(result, folder):
    assert "Seed" not in ak.report(result, folder).read_text(encoding="utf-8")  # none of these knows its own
    return json.loads((folder / "results.json").read_text())


def test_a_truth_has_a_report_with_or_without_its_model(truth, tmp_path):
    found = stored(truth, tmp_path)
    assert found["intervals"]["mu"]["upper"] == pytest.approx(stats.norm(1, 0.5**0.5).ppf(0.975))
    again = stored(ak.load(tmp_path / "reference.nc"), tmp_path / "again")
    assert again["reference"]["variables"]["mu"] == pytest.approx({"mean": 1, "sd": 0.5**0.5})
    assert isinstance(truth, ak.Posterior) and found["seed"] is None


def test_a_grade_and_an_answer_have_reports(truth, tmp_path):
    grade = ak.grade({"mu": np.random.default_rng(0).normal(size=(4, 1000))}, truth)
    assert isinstance(grade, ak.Grade) and stored(grade, tmp_path)["fits"]["draws"]["verdict"] == "differs"
    assert stored(ak.query(truth, "mu < 1"), tmp_path)["answers"] == pytest.approx({"p(mu < 1)": 0.5})
    assert "mu &lt; 1" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_report_needs_a_result_and_a_folder(truth, tmp_path):
    for result, folder in ((truth, None), ("truth", tmp_path)):
        with pytest.raises(ak.BadInput):
            ak.report(result, folder)


def test_a_label_with_a_line_break_stays_in_its_cell(tmp_path):
    table = pd.DataFrame({"label": ["a\rb", "c\nd"], "mean": [1, 2]})
    (tmp_path / "t.csv").write_text(as_csv(table), newline="")
    assert pd.read_csv(tmp_path / "t.csv").equals(table)
