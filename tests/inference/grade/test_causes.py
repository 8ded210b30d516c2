"""A verdict that a person can act on: what was ruled out, the cause, and a remedy."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import answerkey as ak
from helpers import correlated_regression


def normal(seed, *more):
    return np.random.default_rng(seed).normal(size=(4, 1000, *more))


def solved(build):
    with pm.Model() as model:
        build()
    return ak.exact(model)


def causes(grade):
    return {finding.kind: finding.fields for finding in grade.findings if finding.role == "cause"}


@pytest.fixture(scope="module")
def plain():
    return solved(lambda: pm.Normal("x", shape=2))


@pytest.mark.parametrize(("stuck", "still"), [(lambda x: 0.4 + x / 100, True), (lambda x: x + 5, False)])
def test_the_stuck_chain_is_named_by_its_label(plain, stuck, still):
    x = normal(0, 2)
    x[2] = stuck(x[2])
    grade = ak.grade(xr.Dataset({"x": (("chain", "draw", "i"), x)}, {"chain": [1, 2, 3, 4]}), plain)
    assert grade.verdict != "agrees" and "Chain 3 is stuck" in grade.gist
    assert causes(grade)["stuck chains"]["still"] == still
    assert "stuck chains" not in causes(ak.grade({"x": x + 0.3}, plain))  # the others are wrong too


@pytest.fixture(scope="module")
def mirrored():
    """Half of N((−4, 4), I), and half of its mirror image."""

    def build():
        centre = pm.Normal("centre", shape=2)
        pm.Potential("mirror", pm.math.logaddexp(4 * (centre[1] - centre[0]), 4 * (centre[0] - centre[1])))
        pm.Deterministic("gap", centre[1] - centre[0])
        pm.Normal("other")

    return solved(build)


@pytest.mark.parametrize("swapped", [[], [0], [0, 1]])
@pytest.mark.parametrize(("shift", "expected"), [(0, "agrees"), (0.3, "differs")])
def test_swapped_labels_are_named_and_the_rest_is_graded(mirrored, swapped, shift, expected):
    centre = normal(0, 2) + np.array([-4, 4 + shift])
    centre[swapped] = centre[swapped, :, ::-1]
    grade = ak.grade({"centre": centre, "other": normal(1), "gap": centre[..., 1] - centre[..., 0]}, mirrored)
    assert grade.verdict != "agrees" and list(causes(grade)) == ["swapped"] and f"graded {expected}" in grade.gist
    assert list(grade.relabelled.table.index) == ["sorted centre[0]", "sorted centre[1]", "other"]
    assert grade.relabelled.table["exact_mean"].tolist() == pytest.approx([-4, 4, 0], abs=0.03)


def test_scalars_that_are_merely_alike_are_not_taken_for_labels(plain):
    grade = ak.grade({"x": np.sort(normal(0, 2))}, plain)
    assert grade.verdict == "differs" and grade.relabelled is None and list(causes(grade)) == ["unknown"]


def test_a_funnel_is_named_whether_or_not_its_neck_is_reached():
    truth, u = solved(lambda: pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=5)), special.ndtr(normal(0))
    whole, cut = (stats.halfnorm.ppf(low + (1 - low) * u) for low in (0, 0.08))
    right, wrong = (ak.grade({"tau": x, "effect": x[..., None] * normal(1, 5)}, truth) for x in (whole, cut))
    assert right.verdict == "agrees" and "reach the neck" in str(right)
    neck = causes(wrong)["funnel"]
    assert wrong.verdict == "differs" and (neck["name"], neck["child"]) == ("tau", "effect")
    assert neck["edge"] == pytest.approx(stats.halfnorm.ppf(0.1), rel=0.1) and "non-centred" in wrong.reasons[-1]


def test_a_yes_explains_a_figure_that_reads_as_no(plain):
    x = normal(0, 2)
    draws = xr.Dataset({"x": (("chain", "draw", "i"), x / x.std(axis=(0, 1)) * [0.88, 1])})
    grade = ak.grade(draws.assign_attrs(approximate=1, independent=1, converged=0), plain)
    assert grade.verdict == "agrees"
    for words in ("did not converge, but", "rules out", "not ruled out", "sd of x[0] is 88% of the true one: over the"):
        assert words in grade.gist


def test_a_remedy_names_only_what_worked():
    with pm.Model() as skewed:
        pm.Gamma("x", 0.3, 1, shape=2)
    alone, both = (ak.check(skewed, methods=x).grades["meanfield"] for x in (["meanfield"], ["meanfield", "fullrank"]))
    assert (alone.said("remedy"), both.said("remedy")) == (["Try fullrank or mcmc."], ["Try mcmc."])
    grades = ak.check(correlated_regression()[0], methods=["meanfield", "laplace"]).grades
    assert grades["meanfield"].said("remedy") == ["On this model, laplace agreed with the truth."]
