"""Expressions as quantities, and tolerances in a quantity's own units."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import answerkey as ak
from answerkey.testing import assert_agrees
from helpers import kinds


def normal(seed, *more, draws=5000):
    return np.random.default_rng(seed).normal(size=(4, draws, *more))


def regression(y=0.0):
    """The posterior of b is N((0, 0.5), 0.1² I), and that of z is N(y / 2, 1 / 2)."""
    with pm.Model() as model:
        b = pm.Normal("b", [0, 0.5], 0.1)
        pm.Deterministic("gap", b[1] - b[0])
        pm.Normal("y", pm.Normal("z"), 1, observed=y)
    return model


@pytest.fixture(scope="module")
def truth():
    return ak.exact(regression())


@pytest.fixture(scope="module")
def saved(truth, tmp_path_factory):
    truth.save(path := tmp_path_factory.mktemp("truth") / "reference.nc")
    return path


B = np.array([0, 0.5]) + 0.1 * normal(0, 2)


def test_an_expression_is_graded_on_its_own_values(truth, saved):
    for source in (truth, ak.load(saved)):
        grade = ak.grade({"b": B + 0.05}, source, var_names=["exp(b[1] - b[0])"])
        assert grade.verdict == "agrees" and list(grade.table.index) == ["exp(b[1] - b[0])"]
        assert grade.table["exact_mean"].item() == pytest.approx(np.exp(0.5 + 0.01), abs=0.01)
        assert ak.grade({"b": B + 0.05}, source, var_names=["b[0]", "exp(b)"]).table["differs"].tolist() == [True] * 3


def test_an_expression_takes_a_deterministic_from_the_draws(truth):
    gap = B[..., 1] - B[..., 0]
    assert ak.grade({"gap": gap}, truth, {"exp(gap)": 0.05}).verdict == "agrees"
    assert ak.grade({"b": B, "gap": gap + 0.1}, truth, {"exp(gap)": 0.05}).verdict == "differs"
    with pytest.raises(ak.BadInput, match="lack z"):
        ak.grade({"gap": gap}, truth, var_names="gap + z")


@pytest.mark.parametrize(
    ("change", "figure"),
    [
        (lambda z: z + 0.45 * (np.abs(z) < 1.4), "mean"),
        (lambda z: np.maximum(z, -1.6), "2.5% point"),
        (lambda z: np.minimum(z, 1.6), "97.5% point"),
    ],
)
def test_each_of_the_three_figures_is_held_to_the_tolerance(truth, change, figure):
    draws = {"b": np.array([0, 0.5]) + 0.1 * change(normal(1, 2))}
    tight, loose = (ak.grade(draws, truth, {"b[1]": x}) for x in (0.02, 0.05))
    assert (tight.verdict, tight.findings[0].fields["figure"], loose.verdict) == ("differs", figure, "agrees")
    row = tight.table.loc["b[1]"]
    assert [row["exact_lower"], row["exact_upper"]] == pytest.approx(stats.norm(0.5, 0.1).interval(0.95))
    assert (tight.tolerance, tight.tolerances, tight.var_names) == (0, {"b[1]": 0.02}, ["b[1]"])


def test_a_fit_at_the_edge_is_neither_passed_nor_failed(truth):
    fits = ({"b": np.array([0, 0.52]) + 0.1 * normal(seed, 2, draws=500)} for seed in range(20))
    assert {ak.grade(x, truth, {"b[1]": 0.02}).verdict for x in fits} == {"inconclusive"}


def test_noise_cannot_pass_and_the_draws_asked_for_settle_it(truth):
    few = ak.grade({"b": B[:, :100]}, truth, {"b": 0.01})
    count = next(x.fields["draws"] for x in few.findings if x.kind == "undecided")
    assert few.verdict == "inconclusive" and 2.33**2 * 2.67**2 * 100 < count < 200_000
    assert (
        ak.grade({"b": np.array([0, 0.5]) + 0.1 * normal(2, 2, draws=int(count / 4))}, truth, {"b": 0.01}).verdict
        == "agrees"
    )
    assert ak.grade({"b": B[:, :10]}, truth, {"b": 1e-4}).verdict == "inconclusive"


def test_a_truths_own_error_can_leave_the_verdict_open(truth, saved):
    b = np.array([0, 0.5]) + 0.1 * normal(3, 2, draws=100_000)
    assert ak.grade({"b": b}, truth, {"b[1]": 0.0021}).verdict == "agrees"
    rough = ak.grade({"b": b}, ak.load(saved), {"b[1]": 0.0021})
    assert rough.verdict == "inconclusive" and "truth too rough" in kinds(rough)


def test_events_counts_and_quantities_with_no_mean():
    with pm.Model() as model:
        pm.Cauchy("c", 0, 1)
        pm.Poisson("n", 3.7)  # P(n = 0) is 0.0247, so its 2.5% point is all but a tie between 0 and 1
    truth, u = ak.exact(model), special.ndtr(normal(4, 2))
    draws = {"c": stats.cauchy.ppf(u[..., 0]), "n": stats.poisson.ppf(u[..., 1], 3.63)}
    grade = ak.grade(draws, truth, {"c": 3, "n": 0.15, "c > 12": 0.01})
    assert grade.verdict == "agrees" and "The median of c was graded" in grade.gist
    assert "2.5% point of n is 0 against 1, but" in grade.gist
    assert ak.grade(draws | {"n": draws["n"] + (draws["n"] > 6)}, truth, {"n": 0.5}).verdict == "differs"


def test_the_tighter_of_two_tolerances_holds(truth):
    assert ak.grade({"b": B}, truth, {"b[1]": 0.03, "b": 0.1}).table["tolerance"].tolist() == [0.1, 0.03]


@pytest.mark.parametrize(
    ("tolerance", "names", "message"),
    [
        ({}, None, "names no quantity"),
        ({"b": 0}, None, "above zero"),
        ({"b": "0.1"}, None, "above zero"),
        ({"b": 0.1}, ["gap"], "give one for gap"),
        ({"exp(c)": 0.1}, None, "no variable c"),
        ({"log(b[0])": 0.1}, None, "NaN on part"),
        ("0.1", None, "zero or more"),
    ],
)
def test_bad_tolerances(truth, tolerance, names, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.grade({"b": B}, truth, tolerance, var_names=names)


def test_a_nightly_gate_notices_changed_data(saved):
    assert assert_agrees({"b": B}, regression(), {"exp(b[1])": 0.05}, reference=saved).verdict == "agrees"
    with pytest.raises(AssertionError, match=r"97.5% point of exp\(b\[1\]\)"):
        assert_agrees({"b": B + 0.05}, regression(), {"exp(b[1])": 0.05}, reference=ak.load(saved))
    with pytest.raises(ak.BadInput, match="other data"):
        assert_agrees({"b": B}, regression(y=0.5), {"exp(b[1])": 0.05}, reference=saved)
