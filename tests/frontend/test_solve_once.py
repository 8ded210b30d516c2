"""One truth serves every command, but only for its own model; and a class's submissions are graded one by one."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx
from scipy import stats

import answerkey as ak
from answerkey.inference.posterior.probes import AnotherModel

X, Y = np.array([0.5, 1.0, -1.5, 2.0]), np.array([1.0, 0.4, -2.0, 3.5])
LINE = f"""
import pymc as pm
with pm.Model() as model:
    w = pm.Normal("w", 0, 1)
    x = pm.Data("x", {X.tolist()})
    pm.Deterministic("twice", 2 * w)
    pm.Normal("y", w * x, 1, observed={Y.tolist()}, shape=x.shape)
"""
QUESTIONS = [
    "query m.py w>1",
    "query m.py w>1 --out asked",
    "loo m.py",
    "sensitivity m.py",
    "predict m.py --data new.csv",
    "check m.py --method laplace",
    "recommend m.py --method laplace",
]


def slope(x=X, y=Y, prior_sd=1.0):
    precision = x @ x + prior_sd**-2
    return stats.norm(x @ y / precision, precision**-0.5)


def left_out(x, y):
    laws = [slope(np.delete(x, i), np.delete(y, i)) for i in range(len(x))]
    return [stats.norm(w.mean() * a, np.hypot(w.std() * a, 1)).logpdf(b) for w, a, b in zip(laws, x, y)]


def model_of(script):
    exec(script, names := {})
    return names["model"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("truth") / "line.nc"
    ak.exact(model_of(LINE)).save(path)
    return path


def test_a_loaded_truth_answers_every_question_within_its_errors(saved):
    truth, w = ak.load(saved, model_of(LINE)), slope()
    row = ak.predict(truth, {"x": [3.0]}).loc["y[0]"]
    assert row[["mean", "sd"]].tolist() == approx([3 * w.mean(), np.hypot(3 * w.std(), 1)], abs=4 * row["error"])
    assert ak.loo(truth).table["elpd"].tolist() == approx(left_out(X, Y), abs=1e-6)
    table = ak.sensitivity(truth)
    assert table["mean"].tolist() == approx([slope(prior_sd=x).mean() for x in (1, 2, 0.5)])
    row = table.iloc[0]
    assert 1e-5 < row["error"] > abs(row["upper"] - w.ppf(0.975)) / 4  # it is from draws, and says so


OTHERS = {
    "a datum": ("3.5]", "3.501]"),
    "a predictor": ("[0.5, 1.0", "[0.5, 1.001"),
    "a row fewer": (f"w * x, 1, observed={Y.tolist()}, shape=x.shape", f"w * x[:3], 1, observed={Y[:3].tolist()}"),
    "the prior's sd": ('"w", 0, 1)', '"w", 0, 1.001)'),
    "the prior's family": ('Normal("w", 0, 1)', 'StudentT("w", 1000, mu=0, sigma=1)'),
    "the noise": ("w * x, 1,", "w * x, 1.001,"),
    "the likelihood's family": ('Normal("y", w * x, 1,', 'Laplace("y", w * x, 1,'),
    "the outcomes' order": (str(Y.tolist()), str(Y[::-1].tolist())),
    "a name": ('"w"', '"v"'),
    "a further variable": ("    x = ", '    pm.Normal("more")\n    x = '),
    "a constant factor": ("    x = ", '    pm.Potential("more", 0 * w + 0.01)\n    x = '),
    "the prior alone": ('pm.Normal("w", 0, 1)', 'pm.Flat("w"); pm.Normal("z", w, 1, observed=0.0)'),
}


@pytest.mark.parametrize("change", OTHERS)
def test_a_truth_is_refused_for_a_model_that_differs_in(saved, change):
    with pytest.raises(AnotherModel):
        ak.load(saved, model_of(LINE.replace(*OTHERS[change])))


def test_rows_in_another_order_have_the_same_truth_and_their_own_places(saved):
    script = LINE.replace(str(X.tolist()), str(X[::-1].tolist())).replace(str(Y.tolist()), str(Y[::-1].tolist()))
    assert ak.loo(ak.load(saved, model_of(script))).table["elpd"].tolist() == approx(left_out(X, Y)[::-1], abs=1e-6)


def test_effects_in_another_order_are_another_model(tmp_path):
    def model(order):
        with pm.Model(coords={"site": np.array(list("abcd"))[order]}) as built:
            pm.Normal("y", pm.Normal("effect", dims="site"), 1, observed=Y[order])
        return built

    ak.exact(model([0, 1, 2, 3])).save(tmp_path / "t.nc")
    with pytest.raises(AnotherModel):
        ak.load(tmp_path / "t.nc", model([1, 0, 2, 3]))


def test_deterministics_are_the_models_own_and_never_the_files(saved):
    truth = ak.load(saved, model_of(LINE.replace("2 * w", "5 * w")))
    draws = truth.sample(10).posterior
    assert draws["twice"].values == approx(5 * draws["w"].values)
    assert truth.summary("twice")["mean"].item() == approx(5 * slope().mean())
    with pytest.raises(ak.BadInput):
        ak.query(ak.load(saved, model_of(LINE.replace('"twice"', '"double"'))), "E(twice)")


def test_data_that_are_set_after_loading_are_a_change(saved):
    truth = ak.load(saved, model := model_of(LINE))
    pm.set_data({"x": -X}, model=model)
    for ask in (ak.loo, ak.sensitivity, lambda x: ak.predict(x, {"x": [1.0]})):
        with pytest.raises(AnotherModel):
            ask(truth)


@pytest.mark.parametrize("question", QUESTIONS)
def test_every_command_refuses_a_stale_truth(cli, saved, question):
    Path("m.py").write_text(LINE.replace(*OTHERS["a datum"]))
    Path("new.csv").write_text("x\n3\n")
    run = cli(*question.split(), "--reference", saved)
    assert run.status == 2 and "other data" in run.err and not run.out and not Path("out").exists()


def test_a_saved_exact_truth_claims_no_exact_quantiles(cli, saved):
    Path("m.py").write_text(LINE)
    run = cli("query", "m.py", "w > 1", "--reference", saved, "--out", "asked", "--json")
    results = json.loads(run.out)
    (value,), (accuracy,) = results["answers"].values(), results["accuracy"].values()
    assert value == approx(slope().sf(1), abs=4 * accuracy["error"]) and results["intervals"]["w"]["from_draws"]


def test_an_exact_truth_is_not_saved_unasked(cli):
    Path("m.py").write_text(LINE)
    runs = [cli("query", "m.py", "w > 1"), cli("loo", "m.py")]
    assert not list(Path().rglob("*.nc")) and not any("--reference" in x.out + x.err for x in runs)


SAMPLED = """
import pymc as pm
with pm.Model() as model:
    w, x = pm.StudentT("w", 30, shape=4), pm.Data("x", [1.0, 0.5, -1.0])
    pm.Normal("y", w.sum() * x, 1, observed=[1.0, 0.0, -0.5], shape=x.shape)
"""


@pytest.mark.parametrize("first", ["query m.py w[0]>0", "loo m.py", "predict m.py --data new.csv"])
def test_a_sampled_truth_is_saved_and_its_flag_serves_the_next_question(cli, first):
    Path("m.py").write_text(SAMPLED)
    Path("new.csv").write_text("x\n3\n")
    run = cli(*first.split())
    flag = shlex.split((run.out + run.err).partition("add: ")[2].splitlines()[0])
    assert run.status == 0 and flag[0] == "--reference"
    again = cli("predict", "m.py", "--data", "new.csv", "--out", "next", "--seed", 2, *flag)
    truth = json.loads(Path("next/results.json").read_text())["reference"]
    assert truth["log_evidence"] == ak.load(flag[1]).log_evidence  # another seed would have given another
    assert "--reference" not in again.out and not Path("next/reference.nc").exists()
    unasked = json.loads(cli("predict", "m.py", "--data", "new.csv", "--seed", 2, "--json").out)
    assert unasked["reference"]["log_evidence"] != truth["log_evidence"]


def test_compare_gives_each_saved_truth_to_its_own_model(cli, saved):
    Path("m.py").write_text(LINE)
    Path("wide.py").write_text(LINE.replace('"w", 0, 1)', '"w", 0, 3)'))
    Path("noisy.py").write_text(LINE.replace(*OTHERS["the noise"]))
    found = json.loads(cli("compare", "wide.py", "m.py", "--reference", saved, "--json").out)["comparison"]["models"]
    for name, sd in (("m", 1), ("wide", 3)):
        right = stats.multivariate_normal.logpdf(Y, cov=sd**2 * np.outer(X, X) + np.eye(4))
        assert found[name]["log_evidence"] == approx(right)
    assert found["m"]["loo"] == approx(sum(left_out(X, Y)))
    assert all("wide-comparison/report.html" in Path(f"out/{name}-index.html").read_text() for name in found)
    run = cli("compare", "wide.py", "noisy.py", "--reference", saved)
    assert run.status == 2 and "belongs to none" in run.err


@pytest.fixture
def submissions(cli):
    Path("m.py").write_text(LINE)
    draws = slope().rvs(4000, random_state=1)
    for name, values in {"ada": draws, "bob": draws + 0.3}.items():
        pd.DataFrame({"w": values}).to_csv(f"{name}.csv", index=False)
    pd.DataFrame({"v": draws}).to_csv("misnamed.csv", index=False)
    Path("junk.csv").write_bytes(bytes(range(256)))
    Path("empty.csv").touch()
    return ["junk", "ada", "misnamed", "absent", "bob", "empty"]


def test_a_submission_that_cannot_be_read_is_named_and_the_rest_are_graded(cli, submissions):
    run = cli("check", "m.py", "--fit", *(f"{name}.csv" for name in submissions))
    results = json.loads(Path("out/m/results.json").read_text())
    assert {name: x["verdict"] for name, x in results["fits"].items()} == {"ada": "agrees", "bob": "differs"}
    assert run.status == 2 and list(results["skipped"]) == ["junk", "misnamed", "absent", "empty"]
    assert all(name in run.out and name in Path("out/m/report.html").read_text() for name in submissions)
    assert "ada" not in json.dumps(results["fits"]["bob"])


def test_with_no_submission_to_read_there_is_no_report(cli, submissions):
    run = cli("check", "m.py", "--fit", "junk.csv", "empty.csv")
    assert run.status == 2 and "junk" in run.err and "empty" in run.err and not Path("out").exists()


def test_with_no_truth_no_submission_is_measured_against_another():
    draws = np.random.default_rng(0).normal(size=(2, 4, 200, 4))
    fits = {"ada": {"w": draws[0]}, "bob": {"w": draws[1]}}
    result = ak.check(model_of(SAMPLED), methods=(), fits=fits, reference=False)
    assert result.grades["bob"].verdict == "ungraded" and "ada" not in str(result.grades["bob"])
