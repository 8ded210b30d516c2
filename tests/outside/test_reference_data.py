"""The figures that rest on data kept outside the project."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import answerkey as ak
from helpers import answers_of, flat, lesson_of

REFERENCE = Path(__file__).resolve().parents[3] / "shared/reference"
CURVE = REFERENCE / "tables/curvefitting.csv"
REGRESSIONS = [
    x for x in sorted(REFERENCE.glob("posteriordb/*.py")) if not x.name.startswith(("eight", "garch", "gp_", "low_dim"))
]

pytestmark = pytest.mark.skipif(not REFERENCE.is_dir(), reason="There is no ../shared/reference.")


def test_polynomial_on_the_textbooks_points():
    lesson = lesson_of("polynomial-regression", data=CURVE)
    answers = answers_of(lesson)
    assert [answers[label] for label in ("log evidence", "m(0.5)", "s(0.5)")] == approx(
        [-16.290274, 0.185000, 0.344364], abs=6e-7
    )
    assert list(lesson.tables[0].rows["least squares, order 3"][:4]) == approx([0.31, 7.99, -25.43, 17.37], abs=0.005)
    grades = ak.check(lesson.model, methods=["meanfield", "fullrank"]).grades
    assert (
        grades["meanfield"].diagnostics["kl"] == approx(25.2134, abs=1e-4)
        and grades["fullrank"].diagnostics["kl"] < 1e-4
    )
    assert grades["meanfield"].diagnostics["sd_ratio"] == approx(0.02, abs=0.002)


def test_model_selection_on_the_textbooks_points():
    lesson = lesson_of("model-selection", data=CURVE)
    answers, errors, scores = answers_of(lesson), lesson.tables[0].rows, lesson.tables[1].rows
    assert (answers["best order by evidence"], answers["best order by leave-one-out error"]) == (4, 3)
    assert [answers[f"log evidence at order {m}"] for m in (3, 4)] == approx([-13.934109, -13.712935], abs=6e-7)
    assert errors["leave-one-out"][3] == approx(0.2707, abs=5e-5)
    assert np.isnan([scores["AIC"][9], scores["BIC"][9], errors["leave-one-out"][9], errors["S-fold"][7]]).all()


def test_old_faithful():
    path = REFERENCE / "tables/faithful.csv"
    answers = answers_of(lesson_of("gaussian-parameters", data=path, columns=["x=waiting"]))
    assert answers["posterior mean of mu"] == approx(pd.read_csv(path)["waiting"].sum() / 272.001)


@pytest.mark.slow
def test_eight_schools(cli):
    run = cli(
        "check",
        REFERENCE / "posteriordb/eight_schools-eight_schools_centered.py",
        "--json",
        "--method",
        "mcmc",
        "--method",
        "nuts",
    )
    results = json.loads(run.out)
    assert [results["exact"]["variables"][name]["mean"] for name in ("mu", "tau")] == approx([4.40, 3.60], abs=0.01)
    assert run.status == 1 and "funnel" in " ".join(results["fits"]["nuts"]["reasons"])
    assert results["fits"]["mcmc"]["verdict"] == "agrees"


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_fullrank_on_the_linear_regressions(path):
    model = runpy.run_path(path)["model"]
    exact, fit = ak.exact(model), ak.fit(model, "fullrank").posterior
    names, draws = list(exact.mean()), fit.to_dataset()
    sd = flat(exact.std(), *names)
    assert len(REGRESSIONS) == 12 and fit.attrs["converged"]
    assert np.abs((flat(draws.mean(("chain", "draw")), *names) - flat(exact.mean(), *names)) / sd).max() < 0.2
    assert np.abs(flat(draws.std(("chain", "draw")), *names) / sd - 1).max() < 0.15
