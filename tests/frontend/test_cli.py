import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pytest import approx

from answerkey.course import COURSE, script_of

LINE = (
    "import pymc as pm\nwith pm.Model() as anything:\n    w = pm.Normal('w', shape=2)\n    pm.Normal('y', w.sum(), "
    "0.3, observed=[1.0])\n"
)


def script(text, name="script.py"):
    Path(name).write_text(text)
    return name


@pytest.mark.slow
def test_a_lecture_writes_its_folder_and_repeats_itself(cli):
    run = cli("lectures", "coin-toss", "--json")
    results = json.loads(run.out, parse_constant=pytest.fail)
    assert (run.status, run.err) == (0, "") and run.out == Path("out/coin-toss/results.json").read_text()
    assert (results["format"], results["name"], results["exact"]["method"]) == (1, "coin-toss", "closed form")
    assert results["exact"]["log_evidence"] == approx(np.log(1 / 5)) and results["exact"]["variables"]["heads"][
        "mean"
    ] == approx(5 / 7)
    assert (
        results["answers"]["p(next toss is heads)"] == approx(5 / 7) and results["fits"]["mcmc"]["verdict"] == "agrees"
    )
    assert {x.name for x in Path("out/coin-toss").iterdir()} == {
        "intervals.csv",
        "notebook.ipynb",
        "report.html",
        "results.json",
        "mcmc.nc",
        "advi.nc",
        "meanfield.nc",
        "fullrank.nc",
    }
    again = json.loads(cli("lectures", "coin-toss", "--json").out)
    assert all(fit["variables"] == results["fits"][name]["variables"] for name, fit in again["fits"].items())


@pytest.mark.slow
def test_own_data_settings_and_predictions(cli):
    Path("d.csv").write_text("Time;<b>y</b>\n0;1\n0,5;2\n1;3,5\n")
    Path("new.csv").write_text("x\n2\n3\n")
    arguments = [
        "--data",
        "d.csv",
        "--column",
        "x=time",
        "--column",
        "t=<b>y</b>",
        "--set",
        "order=1",
        "--set",
        "alpha=1e-9",
        "--set",
        "new_x=new.csv",
    ]
    run = cli("lectures", "polynomial-regression", *arguments, "--method", "fullrank")
    assert run.status == 0 and "agrees" in run.out and "out/polynomial-regression/report.html" in run.out
    np.testing.assert_allclose(
        pd.read_csv("out/polynomial-regression/predictions.csv")["mean"],
        np.polyval(np.polyfit([0, 0.5, 1], [1, 2, 3.5], 1), [2, 3]),
    )


def test_on_many_rows_the_fits_must_be_asked_for(cli):
    Path("many.csv").write_text("toss\n" + "H\nT\nH\n" * 100_000)
    results = json.loads(cli("lectures", "coin-toss", "--data", "many.csv", "--json").out)
    assert results["answers"]["p(next toss is heads)"] == approx(200_002 / 300_004, abs=1e-12)
    assert not results["fits"] and "--method mcmc" in results["skipped"]["mcmc"]


@pytest.mark.slow
def test_a_copied_script_runs_by_itself_beside_a_models_py(tmp_path):
    (tmp_path / "models.py").write_text("raise SystemExit('the wrong models')")
    (tmp_path / "my_box.py").write_text(
        script_of("fruit-box").read_text().replace("p_red: Probability = 0.4", "p_red: Probability = 0.5")
    )
    run = subprocess.run(
        [sys.executable, "my_box.py", "--method", "meanfield", "--json"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (run.returncode, run.stderr) == (0, "") and json.loads(run.stdout)["answers"][
        "p(red given orange)"
    ] == approx(3 / 4)
    assert "my-box/report.html" in (tmp_path / "out/index.html").read_text()


def test_a_formula_that_parts_from_the_solver_exits_4_and_keeps_earlier_results(cli):
    text = script_of("coin-toss").read_text()
    assert cli("lectures", script(text), "--method", "laplace").status == 0
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    run = cli(
        "lectures", script(text.replace('pm.Beta("heads", a, b)', 'pm.Beta("heads", a, b + 1)')), "--method", "laplace"
    )
    assert run.status == 4 and "formula and the solver part" in run.err
    assert before == {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def test_help_and_list_do_not_import_pymc():
    for arguments in (["--help"], ["lectures", "--list"]):
        run = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "answerkey", *arguments], capture_output=True, text=True
        )
        assert run.returncode == 0 and "typer" in run.stderr and "pymc" not in run.stderr
    assert [line.split()[0] for line in run.stdout.splitlines()] == list(COURSE) and len(COURSE) == 17


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lectures coin-tos", "Did you mean coin-toss"),
        ("lectures coin-toss --data none.csv", "no file none.csv"),
        ("lectures coin-toss --data bad.csv", "row 3, column toss: '2'"),
        ("lectures gaussian-parameters --data bad.csv", "no column 'x'"),
        ("lectures gaussian-parameters --set tau=-1", "greater than 0 or 'unknown'"),
        ("lectures coin-toss --set c=1", "no setting 'c'; it has a and b"),
        ("lectures coin-toss --set a", "NAME=VALUE"),
        ("lectures coin-toss --set a=nan", "finite"),
        ("lectures polynomial-regression --set order=2.5", "integer"),
        ("lectures fruit-box --set fruit=pear", "'apple' or 'orange'"),
        ("lectures fruit-box --data bad.csv", "takes no --data"),
        ("lectures --set a=1", "need the name"),
        ("lectures coin-toss --column toss=x", "no --data"),
        ("lectures coin-toss --seed -1", "seed"),
        ("lectures coin-toss --out bad.csv/below", "Cannot write"),
        ("lectures fruit-box --set p_orange_red=0 --set p_orange_blue=0", "impossible"),
        ("check none.py", "no file"),
        ("check coin-toss --method gibbs", "no method"),
        ("check coin-toss --fit bad.csv", "lacks heads"),
        ("query fruit-box box==1 --given box==2", "probability zero"),
        ("calibrate coin-toss --replicates 0", "1 to"),
        ("calibrate likelihood-bias", "improper"),
    ],
)
def test_bad_input(cli, line, message):
    Path("bad.csv").write_text("toss\n1\n2\n")
    run = cli(*line.split())
    assert (
        run.status == 2
        and message in run.err
        and "Traceback" not in run.err
        and not run.out
        and not Path("out").exists()
    )


def test_check_exit_statuses(cli):
    assert cli("check", script(LINE), "--method", "fullrank", "laplace").status == 0
    run = cli("check", "script.py", "--method", "meanfield", "--out", "here")
    assert run.status == 1 and "treats w[0] and w[1] as independent" in run.out
    run = cli("check", "script.py", "--fit", "out/script/fullrank.nc", "here/meanfield.nc", "--json")
    assert run.status == 1 and {name: fit["verdict"] for name, fit in json.loads(run.out)["fits"].items()} == {
        "fullrank": "agrees",
        "meanfield": "differs",
    }
    assert cli("check", "script.py", "--fit", "out/script/fullrank.nc").status == 0


@pytest.mark.slow
def test_only_mcmc_decides_by_default_and_the_scripts_own_fits_are_graded(cli):
    own = (
        "import answerkey as ak\nprint('noise')\nmine = ak.exact(anything).sample()\nmine.posterior['w'].values += 1\n"
    )
    own += "hasty = pm.fit(20, model=anything, random_seed=1, progressbar=False)\n"
    run = cli("check", script(LINE + own), "--json")
    verdicts = {name: fit["verdict"] for name, fit in json.loads(run.out)["fits"].items()}
    assert run.status == 0 and (verdicts["mcmc"], verdicts["meanfield"], verdicts["mine"]) == (
        "agrees",
        "differs",
        "differs",
    )
    assert verdicts["hasty"] == "differs"
    assert xr.load_datatree("out/script/mcmc.nc").posterior["w"].shape == (4, 1000, 2)


def test_no_exact_answer(cli):
    script(LINE.replace("pm.Normal('w', shape=2)", "pm.StudentT('w', 5, shape=4)"))
    run = cli("exact", "script.py")
    assert run.status == 3 and "w (4)" in run.err and not Path("out").exists()
    run = cli("check", "script.py", "--method", "fullrank", "--no-reference", "--json")
    assert (
        run.status == 3
        and json.loads(run.out)["exact"] is None
        and "ungraded" in Path("out/script/report.html").read_text()
    )


def test_exact_and_query(cli):
    run = cli("exact", script(LINE))
    assert run.status == 0 and f"{1 / 2.09:.6g}" in run.out and "Gaussian in 2 dimensions" in run.out
    answer = cli("query", script_of("fruit-box"), "fruit == orange").out
    assert answer == "p(fruit == orange) = 0.45 (9/20), with the data of fruit left out\n"
    run = cli("query", "script.py", "-1 < w[0] - w[1] < 1", "--json", "--out", "asked")
    assert (
        list(json.loads(run.out)["answers"].values()) == approx([0.5204999])
        and "0.5204999" in Path("asked/report.html").read_text()
    )


def test_a_query_has_its_seed_and_the_truths_warnings(cli):
    squares = "pm.Potential('y', -((w.sum() * np.arange(3.0) - np.arange(3.0)[:, None]) ** 2))"
    path = script(
        f"import numpy as np, pymc as pm\nwith pm.Model() as m:\n w = pm.Laplace('w', 0, 1, shape=4)\n {squares}"
    )
    first, other = (cli("query", path, "w[0] > 0", "--seed", seed) for seed in (1, 2))
    assert first.out != other.out and "Warning: Broadcasting gives y 9" in first.err
    again = json.loads(cli("query", path, "w[0] > 0", "--json").out)
    assert again["answers"]["p(w[0] > 0)"] == approx(float(first.out.split()[4]), abs=1e-4) and again["warnings"]


@pytest.mark.slow
def test_calibrate(cli):
    run = cli("calibrate", script(LINE), "--method", "meanfield", "--replicates", 40)
    assert (
        run.status == 1
        and "too narrow" in run.out
        and len(list(Path("out/script-calibration/replicates").iterdir())) == 40
    )


def test_ways_to_name_a_model(cli):
    Path("sub").mkdir()
    script("CENTRE = 7", "sub/neighbour_of_script.py")
    build = (
        "import pymc as pm\nfrom neighbour_of_script import CENTRE\ndef build(shift=0):\n    with pm.Model() as "
        "m:\n        pm.Normal('x', CENTRE + shift)\n    return m\n"
    )
    script(build + "one, two = build(1), build(2)\nalias = two\nthree = 3\ndef needy(a): pass\n", "sub/many.py")
    script(build + "if __name__ == '__main__':\n    guarded = build(3)\n", "sub/guarded.py")
    for name, mean in (("many.py:two", 9), ("many.py:build", 7), ("guarded.py", 10)):
        assert cli("query", f"sub/{name}", "E(x)").out == f"E(x) = {mean}\n"
    for name, message in (
        ("many.py", "several models"),
        ("many.py:four", "defines no four"),
        ("many.py:three", "gives int"),
        ("many.py:needy", "no arguments"),
        ("neighbour_of_script.py", "no PyMC model"),
    ):
        run = cli("exact", f"sub/{name}")
        assert run.status == 2 and message in run.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINE + "    pm.Normal('y')\n", "script.py, line 5: ValueError"),
        ("x = (\n", "line 1: SyntaxError"),
        ("import sys\nsys.exit(3)", "line 2"),
    ],
)
def test_an_error_in_a_script_is_shown_at_the_users_line(cli, text, message):
    run = cli("check", script(text))
    assert run.status == 2 and message in run.err and "site-packages" not in run.err
