"""What is graded: Deterministics, named quantities, the support, copies and an evidence."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import answerkey as ak
from answerkey.testing import assert_agrees
from helpers import kinds


def normal(seed, *more):
    return np.random.default_rng(seed).normal(size=(4, 1000, *more))


def solved(build):
    with pm.Model() as model:
        build()
    return ak.exact(model)


@pytest.fixture(scope="module")
def pair():
    def build():
        w = pm.Normal("w", [0, 3], 1)
        pm.Deterministic("gap", w[1] - w[0])
        pm.Deterministic("ratio", w[1] / w[0])  # it has no mean
        pm.Deterministic("ahead", w[0] > w[1])
        pm.Deterministic("hinge", pm.math.maximum(w[0], 0.3))
        pm.Deterministic("nothing", (w - w.mean()).sum())
        pm.Deterministic("positives", w[w > 0])
        pm.Deterministic("root", pm.math.sqrt(w[0]))
        pm.Deterministic("line", w[0] + w[1] * np.linspace(0, 1, 700))

    return solved(build)


W = normal(0, 2) + np.array([0, 3])
A, B = W[..., 0], W[..., 1]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_right_deterministics_of_every_kind_agree(pair, dtype):
    draws = {"w": W, "gap": B - A, "ratio": B / A, "ahead": A > B, "hinge": np.maximum(A, 0.3), "nothing": 0 * A}
    grade = ak.grade({name: x.astype(dtype) for name, x in draws.items()}, pair)
    assert grade.verdict == "agrees" and list(grade.table.index) == ["w[0]", "w[1]", *list(draws)[1:]]
    assert grade.table.loc["gap", ["exact_mean", "exact_sd"]].tolist() == pytest.approx([3, 2**0.5], abs=0.03)
    assert np.isnan(grade.table.loc["ratio", "exact_mean"])


@pytest.mark.parametrize(
    ("name", "wrong"), [("gap", B + A + 1), ("ratio", A / B), ("ahead", A < B), ("nothing", 0 * A + 0.01)]
)
def test_a_wrong_deterministic(pair, name, wrong):
    grade = ak.grade({"w": W, name: wrong}, pair)
    assert list(grade.table.index[grade.table["differs"]]) == [name] and "miscomputed" in kinds(grade)


@pytest.mark.parametrize(("name", "right"), [("gap", B - A), ("ratio", B / A), ("hinge", np.maximum(A, 0.3))])
def test_a_deterministic_that_belongs_to_other_draws(pair, name, right):
    assert ak.grade({"w": W.round(3), name: right.round(3)}, pair).verdict == "agrees"
    grade = ak.grade({"w": W, name: right[::-1]}, pair)
    assert grade.verdict == "differs" and "detached" in kinds(grade) and grade.table["differs"][name]
    assert ak.grade({"w": W, name: right[::-1]}, pair, var_names=name).verdict == "agrees"


def test_a_deterministic_may_be_finer_than_its_rounded_parents():
    def build():
        x = pm.Normal("x", 1000, 100)
        pm.Deterministic("step", pm.Normal("y", x, 1e-4) - x)

    x, step = 1000 + 100 * normal(1), 1e-4 * normal(2)
    draws = {"x": x.astype("float32"), "y": (x + step).astype("float32"), "step": step}
    assert "detached" not in kinds(ak.grade(draws, solved(build)))


def test_a_ragged_or_undefined_deterministic_stops_nothing(pair):
    draws = {"w": W + 1, "positives": [[list(x[x > 0]) for x in chain] for chain in W], "root": np.sqrt(np.abs(A))}
    grade = ak.grade(draws, pair)
    assert grade.verdict == "differs"
    assert [x.fields["name"] for x in grade.findings if x.kind == "left out"] == ["positives", "root"]


def test_one_wrong_element_of_a_large_deterministic(pair):
    line = A[..., None] + B[..., None] * np.linspace(0, 1, 700)
    grade = ak.grade({"w": W, "line": line}, pair)
    assert grade.verdict == "agrees" and "100 of 700" in str(grade) and "line[333]" not in grade.table.index
    line[..., 333] += 1
    assert "mean of line[333]" in ak.grade({"w": W, "line": line}, pair).reasons[0]


def test_only_the_quantity_that_matters(pair):
    draws = {"w": W + 0.5, "gap": B - A}
    assert [x.fields["names"] for x in ak.grade(draws, pair).findings if x.kind == "sound parts"] == [["gap"]]
    for given in (draws, {"w": W + 0.5}):
        grade = assert_agrees(given, pair, var_names=["gap"])
        assert list(grade.table.index) == ["gap"] and "as a whole differs from the truth, in w[0]" in grade.gist
    assert "named" in kinds(assert_agrees({"gap": B - A}, pair, var_names="gap"))
    assert ak.grade(draws, pair, var_names=["w"]).verdict == "differs"
    shifted = {"w": W + np.array([1, 0])}
    assert [ak.grade(shifted, pair, var_names=[x]).verdict for x in ("w[0]", "w[1]")] == ["differs", "agrees"]


@pytest.mark.parametrize(
    ("names", "message"),
    [(["gapp"], "it has w, gap"), (["w[2]"], "out of bounds"), ([], "nothing"), (["positives"], "cannot be graded")],
)
def test_names_that_cannot_be_graded(pair, names, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.grade({"w": W}, pair, var_names=names)


def test_one_scalar_written_over_another():
    truth, w = solved(lambda: pm.Normal("w", shape=450)), normal(0, 450)[:1]
    w[..., 433] = 0.01 + w[..., 17]
    grade = ak.grade({"w": w}, truth)
    assert grade.verdict == "differs" and grade.reasons[0].startswith("w[17] and w[433]")


@pytest.mark.parametrize(
    ("build", "draws", "bad"),
    [
        (lambda: pm.Exponential("x", 1), -np.log(special.ndtr(normal(0))), -0.01),
        (lambda: pm.Poisson("x", 3), np.random.default_rng(0).poisson(3, (4, 1000)), -1),
        (lambda: pm.Dirichlet("x", np.ones(3)), np.random.default_rng(0).dirichlet([1] * 3, (4, 1000)), 0.35),
        (lambda: pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered), np.sort(normal(0, 2)), [1, 0]),
        (lambda: pm.Potential("cut", pm.math.switch(pm.Normal("x") > 0, 0, -np.inf)), np.abs(normal(0)), -0.01),
        (
            lambda: pm.Normal("y", pm.math.constant(np.zeros(2))[pm.Bernoulli("x", 0.5)], observed=0),
            1 * (normal(0) > 0),
            2,
        ),
    ],
)
def test_a_few_impossible_draws(build, draws, bad):
    truth, spoilt = solved(build), draws.copy()
    spoilt[:, ::400] = bad
    assert ak.grade({"x": draws.astype("float32")}, truth).verdict == "agrees"
    assert ak.grade({"x": spoilt}, truth).reasons[0].startswith("In 12 of 4,000 draws")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    ("build", "draw"),
    [
        (lambda n: pm.Gamma("x", 0.001, 0.001, shape=n), lambda rng, size: rng.gamma(0.001, 1000, size)),
        (lambda n: pm.Beta("x", 0.1, 0.1, shape=n), lambda rng, size: rng.beta(0.1, 0.1, size)),
        (lambda n: pm.Uniform("x", 1000.1, 1000.2, shape=n), lambda rng, size: rng.uniform(1000.1, 1000.2, size)),
    ],
)
def test_right_draws_that_underflow_or_are_rounded(build, draw, shape, dtype):
    x = draw(np.random.default_rng(0), (4, 1000, *shape)).astype(dtype)
    assert ak.grade({"x": x}, solved(lambda: build(shape))).verdict == "agrees"


@pytest.mark.parametrize(("centre", "expected"), [(0, "agrees"), (-25, "differs"), (-0.7, "differs")])
@pytest.mark.parametrize("ragged", [False, True])
def test_an_evidence_that_comes_with_the_draws(pair, centre, expected, ragged):
    """With no data, the true log evidence is 0."""
    rows = [[np.nan] * (2 + i * ragged) + [centre + miss] for i, miss in enumerate((0.04, -0.07, 0.02, -0.01))]
    stages, draws = np.array(rows, dtype=object), az.from_dict({"posterior": {"w": W}})
    draws["sample_stats"] = xr.Dataset({"log_marginal_likelihood": (("chain", "stage")[: stages.ndim], stages)})
    grade = ak.grade(draws, pair)
    assert grade.verdict == expected and grade.diagnostics["evidence_error"] == pytest.approx(centre, abs=0.01)
    assert ak.grade(draws, pair, var_names=["gap"]).verdict == "agrees"
