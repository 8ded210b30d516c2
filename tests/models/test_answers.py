"""The lectures' figures, written out by hand or found with SciPy and mpmath."""

import dataclasses
import json
import math
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import answerkey as ak
from answerkey.course import COURSE
from answerkey.inference.errors import FormulaMismatch
from helpers import answers_of, lesson_of, write_table

FIGURES = {
    "coin-toss": {
        "p(next toss is heads)": 5 / 7,
        "the same, updating toss by toss": 5 / 7,
        "evidence": 1 / 5,
        "log evidence, toss by toss": math.log(1 / 5),
        "maximum-likelihood chance of heads": 1,
        "area under the likelihood": 1 / 4,
    },
    "fruit-box": {
        "p(orange)": 9 / 20,
        "p(red given orange)": 2 / 3,
        "p(blue given orange)": 1 / 3,
        "p(apple)": 11 / 20,
        "p(blue, orange)": 3 / 20,
        "share of oranges in all the fruit (not p(orange))": 7 / 12,
        "are fruit and box independent?": False,
        "are they, with equal shares in both boxes?": True,
    },
    "die-coin-table": {
        "p(1, tail)": 3 / 35,
        "p(5, head)": 4 / 35,
        "p(6)": 6 / 35,
        "p(head)": 15 / 35,
        "p(head given 3)": 4 / 6,
        "p(6 given tail)": 5 / 20,
        "posterior mean of the chance of (1, tail)": 4 / 47,
    },
    "flu-network": {
        "p(flu), before the headache": 0.165,
        "p(flu given headache, coffee)": 0.165 * 0.95 / (0.165 * 0.95 + 0.835 * 0.6),
    },
    "fresh-evidence": {
        "p(lost), after the first": 7 / 23,
        "p(lost), after all of them": 1 / (1 + 4 * (4 / 7) ** 6 * 2**2),
    },
    "distributions": {
        "Exponential(mean 2): entropy": 1 + math.log(2),
        "Uniform(0, 4): variance": 4 / 3,
        "posterior mean of end": 4,
    },
    "gaussian-algebra": {"linear map: its variance": 4 + 1 - 4 * 0.8, "sum: its variance": 3},
    "central-limit": {"the mean of 1, 1, 1 and 6": 2.25, "expected mean of 4 throws": 3, "its variance, σ²/n": 1},
    "likelihood-bias": {"average ML variance over the truth, at N = 5": 4 / 5},
    "high-dimensions": {
        "share of a sphere within 0.1 of its surface": 1 - 0.9**20,
        "its mean radius": 2**0.5 * math.gamma(10.5) / math.gamma(10),
    },
    "polynomial-regression": {"s(0.5)": 0.3443637, "β_ML at order 9": math.nan},
}


@pytest.mark.parametrize("name", COURSE)
def test_formula_solver_and_lecture_agree(name):
    lesson = lesson_of(name)
    answers = answers_of(lesson)
    assert len(answers) == len(lesson.questions) and lesson.moments and lesson.pictures and not lesson.warnings
    for label, expected in FIGURES.get(name, {}).items():
        assert answers[label] == approx(expected, rel=2e-7, nan_ok=True), label


@pytest.mark.parametrize(
    "line",
    [
        "coin-toss", "die-coin-table", "distributions", "gaussian-parameters", "gaussian-parameters tau=4",
        "gaussian-algebra", "polynomial-regression", "fruit-box", "fresh-evidence",
        "flu-network",
    ],
)  # fmt: skip
def test_the_derived_working_has_the_lectures_own_formulas(line):
    lesson = lesson_of(*line.split())
    found = ak.explain(lesson.model)
    for name, (mean, sd) in lesson.moments.items():
        if found.table is None:
            derived = np.array([law.stats() for label, law in found.laws.items() if label.partition("[")[0] == name])
        else:
            states = np.reshape(pd.factorize(found.table.index.get_level_values(name))[0], (-1, 1))
            centre = found.table["posterior"].to_numpy() @ states
            derived = np.c_[centre, found.table["posterior"].to_numpy() @ (states - centre) ** 2]
        assert derived[:, 0] == approx(np.ravel(mean), rel=1e-8, abs=1e-12), name
        assert np.sqrt(derived[:, 1]) == approx(np.broadcast_to(np.ravel(sd), len(derived)), rel=1e-8), name
    if (formula := next((x.formula for x in lesson.questions if x.label == "log evidence"), None)) is not None:
        assert "**The evidence" in found.markdown or found.table is not None
        assert f"the log evidence is ${formula:.5g}$" in found.markdown


SETTINGS = [
    "coin-toss a=0.01 b=0.01",
    "coin-toss a=100000 b=0.5",
    "fruit-box fruit=apple p_red=0.999",
    "fruit-box p_red=0",
    "fruit-box p_orange_red=1 p_orange_blue=0",
    "fruit-box p_orange_red=0.3 p_orange_blue=0.3",
    "gaussian-parameters tau=4",
    "gaussian-parameters a=0.01 b=1e-6 kappa=50 mu0=-3",
    "gaussian-parameters a=100000 b=100000",
    "polynomial-regression order=0",
    "polynomial-regression order=15 alpha=1e-9",
    "polynomial-regression beta=unknown",
    "polynomial-regression beta=unknown order=3 alpha=10",
    "polynomial-regression beta=1e8",
    "die-coin-table a=0.01",
    "flu-network p_virus=0.001 p_coffee=0.999",
    "fresh-evidence p_lost=1e-9 p_sign_kept=0.01",
    "distributions trials=1 sigma=0.01",
    "gaussian-algebra rho_a=0.999 rho_b=0",
    "central-limit n=1",
    "central-limit n=7 mean=5.9 noise=0.01",
    "likelihood-bias size=200",
    "model-selection order=2 folds=2",
    "high-dimensions dimensions=1",
    "high-dimensions dimensions=300 epsilon=0.001",
    "gaussian-mixture weight=0.5",
    "gaussian-mixture sigma=0.2 weight=0.1",
    "gaussian-mixture sigma=4 prior_sd=20",
    "kalman-filter step=0.001 noise=30",
    "kalman-filter noise=0.001",
    "expectation-propagation clutter=0.95",
    "expectation-propagation clutter=0.01 b=10000",
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("line", SETTINGS)
def test_they_agree_under_other_settings(line):
    assert answers_of(lesson_of(*line.split()))


ROLES = {
    "gaussian-parameters": ["x"],
    "polynomial-regression": ["x", "t"],
    "likelihood-bias": ["x"],
    "gaussian-mixture": ["x"],
    "probabilistic-pca": ["x1", "x2", "x3"],
    "kalman-filter": ["y"],
    "expectation-propagation": ["x"],
    "distributions": ["uniform", "exponential", "gaussian"],
    "model-selection": ["x", "t"],
}


@pytest.mark.parametrize(
    ("centre", "spread", "rows"),
    [(4, 1, 6), (4, 1, 300), (70, 13, 60), (2005, 8, 25), (3e6, 4e5, 25), (1e-4, 1e-5, 25)],
)
@pytest.mark.parametrize("name", ROLES)
def test_they_agree_on_other_data(name, centre, spread, rows, tmp_path):
    rng = np.random.default_rng(rows)
    columns = {role: np.abs(rng.normal(centre, spread, rows)) for role in ROLES[name]}
    if "t" in columns and centre > 1000:
        columns["t" if centre < 1e4 else "x"] = rng.random(rows)
    lesson = lesson_of(name, data=write_table(tmp_path / "data.csv", **columns))
    if centre > 1e6 and name in (
        "gaussian-mixture",
        "expectation-propagation",
    ):  # a log density near −1e13 has no digits left
        with pytest.raises(ak.NoExactAnswer, match="rescale"):
            answers_of(lesson)
    else:
        assert answers_of(lesson)
    has_a_scale = name not in ("likelihood-bias", "probabilistic-pca")
    if centre == 4 or (centre > 1000 and has_a_scale):
        assert any("prior dominates" in warning for warning in lesson.warnings) == (centre > 1000)


def test_years_as_x_against_mpmath(tmp_path):
    x, t = np.arange(1995.0, 2025), np.random.default_rng(0).normal(14, 0.3, 30)
    exact = ak.exact(
        lesson_of("polynomial-regression", "order=4", data=write_table(tmp_path / "d.csv", x=x, t=t)).model
    )
    with mpmath.workdps(80):
        design = mpmath.matrix([[int(year) ** k for k in range(5)] for year in x])
        cov = (0.005 * mpmath.eye(5) + 11.1 * design.T * design) ** -1
        mean = 11.1 * cov * design.T * mpmath.matrix(t.tolist())
    np.testing.assert_allclose(exact.mean()["w"], np.array(list(mean), float), rtol=1e-8)
    np.testing.assert_allclose(exact.std()["w"], [float(cov[i, i]) ** 0.5 for i in range(5)], rtol=1e-8)


def test_polynomial_tables(tmp_path):
    x, t = np.linspace(0, 1, 12), np.random.default_rng(1).normal(size=12)
    lesson = lesson_of("polynomial-regression", "new_x=0.25,1.5", data=write_table(tmp_path / "d.csv", x=x, t=t))
    weights, predictions = (table.rows for table in lesson.tables)
    np.testing.assert_allclose(weights["least squares, order 3"][:4], np.polyfit(x, t, 3)[::-1])
    np.testing.assert_allclose(weights.iloc[:, -2], weights["posterior mean"], rtol=1e-8)  # ridge is the MAP
    design, new = np.vander(x, 10), np.vander([0.25, 1.5], 10)
    cov = np.linalg.inv(0.005 * np.eye(10) + 11.1 * design.T @ design)
    law = stats.norm(11.1 * new @ cov @ design.T @ t, np.sqrt(1 / 11.1 + np.diag(new @ cov @ new.T)))
    np.testing.assert_allclose(
        predictions[["mean", "sd", "lower", "upper"]].T, [law.mean(), law.std(), *law.interval(0.95)], rtol=1e-8
    )


def test_a_formula_that_is_off_by_a_ten_millionth_fails_the_run():
    lesson = lesson_of("coin-toss")
    mean, sd = lesson.moments["heads"]
    with pytest.raises(FormulaMismatch, match="mean of heads"):
        answers_of(dataclasses.replace(lesson, moments={"heads": (mean + 1e-7, sd)}))
    wrong = dataclasses.replace(lesson.questions[0], formula=5 / 7 + 1e-7)
    with pytest.raises(FormulaMismatch, match="next toss"):
        answers_of(dataclasses.replace(lesson, questions=[wrong]))


def test_weights_that_cancel_beyond_double_precision_get_an_answer_and_a_warning(cli):
    x, t = np.repeat([2021.0, 2022, 2023], 5), np.random.default_rng(0).normal(14, 0.3, 15)
    data = write_table("d.csv", x=x, t=t)
    run = cli("lectures", "polynomial-regression", "--data", data, "--method", "fullrank", "--json")
    results = json.loads(run.out)
    assert run.status == 0 and any("other axes" in warning for warning in results["warnings"])
    # Three years and ten weights: the curve passes through each year's mean.
    assert results["exact"] and results["answers"]["m(2022)"] == approx(t[5:10].mean(), rel=1e-9)
    assert results["answers"]["s(2022)"] == approx(np.sqrt(1.2 / 11.1), rel=1e-6)


@pytest.mark.parametrize(("name", "scalar"), [("expectation-propagation", "theta"), ("gaussian-mixture", "mu[0]")])
def test_values_in_the_millions_get_an_answer_and_a_warning(cli, name, scalar):
    x = np.array([2.0e6, 2.1e6, 2.2e6, 3.8e6, 3.9e6, 4.0e6] if name == "gaussian-mixture" else [2.9e6, 3e6, 3.2e6])
    run = cli("lectures", name, "--data", write_table("d.csv", x=x), "--method", "laplace")
    results = json.loads(Path("out", name, "results.json").read_text())
    assert run.status == 0 and "prior dominates" in run.out and "Reference by importance sampling" in run.out
    assert results["exact"] is None and "Exact by" not in Path("out", name, "report.html").read_text(encoding="utf-8")
    # No point is in doubt, so the posterior is conjugate; the mixture's two labellings are equally likely.
    low, high = x[:3].sum() / (3 + 1 / 25), x[3:].sum() / (3 + 1 / 25)
    mean, sd = ((low + high) / 2, (high - low) / 2) if len(x) > 3 else (x.sum() / 3.01, 3.01**-0.5)
    assert results["reference"]["variables"][scalar] == approx({"mean": mean, "sd": sd}, abs=0.05 * sd, rel=0)
