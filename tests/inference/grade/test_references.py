"""Grading against a truth that has an error of its own, or no model."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import answerkey as ak
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.inference.posterior.probes import AnotherModel
from helpers import kinds


def build(df=6):
    with pm.Model() as model:
        x = pm.StudentT("x", df, shape=4)
        pm.Potential("ties", 0 * pm.math.sin(x.prod()))  # hides that the four are independent
        pm.Deterministic("total", x.sum())
    return model


def right(seed, draws=1000):
    return stats.t.ppf(special.ndtr(np.random.default_rng(seed).normal(size=(4, draws, 4))), 6)


@pytest.fixture(scope="module")
def checked():
    return ak.check(build(), methods=[], fits={"right": {"x": right(0)}, "wrong": {"x": right(0) + 0.25}})


def test_check_falls_back_on_a_reference(checked):
    assert checked.exact is None and checked.refusal and checked.reference.method == "importance sampling"
    assert [grade.verdict for grade in checked.grades.values()] == ["agrees", "differs"]
    assert "match the reference" in checked.grades["right"].gist
    assert "exact" not in " ".join(map(str, checked.grades.values()))


def test_a_saved_truth_grades_deterministics_and_says_what_it_left_out(checked, tmp_path):
    checked.reference.save(tmp_path / "key.nc")
    key, x = ak.load(tmp_path / "key.nc"), right(1)
    grade = ak.grade({"x": x, "total": x.sum(-1)}, key)
    assert grade.verdict == "agrees" and "no model" in kinds(grade)
    assert ak.grade({"x": x, "total": x.mean(-1)}, key).verdict == "differs"
    again = ak.check(build(), methods=[], fits={"mine": {"x": x}}, reference=key).grades["mine"]
    assert again.verdict == "agrees" and "no model" not in kinds(again)
    with pytest.raises(AnotherModel):
        ak.check(build(7), methods=[], reference=key)


@pytest.mark.parametrize(("error", "expected"), [(0.001, "differs"), (0.03, "agrees"), (0.08, "inconclusive")])
def test_the_truths_own_error_is_allowed_for(checked, error, expected):
    """The true means are 0. This truth has them 0.06 sd off, which 40,000 draws can see."""
    solution = solution_of(checked.reference)
    solution = replace(solution, mean=0.06 * solution.sd, least_error=error)
    assert ak.grade({"x": right(2, 10_000)}, Posterior(checked.model, solution)).verdict == expected
