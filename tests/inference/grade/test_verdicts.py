"""A few seeded cases of each kind. benchmarks/verdicts.py measures the rates."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import answerkey as ak
from answerkey.testing import assert_agrees
from helpers import chains, kinds

ROOT = np.linalg.cholesky([[1, 0.8], [0.8, 1]])


def solved(build):
    with pm.Model(coords={"side": ["left", "right"], "step": [0, 1, 2]}) as model:
        build()
    return ak.exact(model)


@pytest.fixture(scope="module")
def pair():
    return solved(lambda: pm.MvNormal("x", np.zeros(2), chol=ROOT, dims="side"))


def normals(seed, size=2, draws=1000, rho=0.5):
    return chains(np.random.default_rng(seed), (4, draws, size), rho)


@pytest.mark.parametrize("seed", range(5))
def test_right_draws_agree(pair, seed):
    grade = ak.grade({"x": normals(seed) @ ROOT.T}, pair)
    assert (
        grade.verdict == "agrees" and "unseen error" in grade.reasons[0] and list(grade.table.index) == ["x[0]", "x[1]"]
    )


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda z: z @ ROOT.T + [0, 0.2], "mean of x[1]"),
        (lambda z: z @ ROOT.T * [0.85, 1], "sd of x[0]"),
        (lambda z: z, "correlation of x[0] and x[1]"),
        (lambda z: np.stack([special.ndtri(0.97 * special.ndtr(z[..., 0])), z[..., 1]], -1) @ ROOT.T, "x[0]"),
        (lambda z: np.where(z > 3, np.nan, z) @ ROOT.T, "NaN"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_wrong_draws_differ_and_the_reason_says_how(pair, spoil, words, seed):
    grade = ak.grade({"x": spoil(normals(seed))}, pair)
    assert grade.verdict == "differs" and words in " ".join(grade.reasons)


def test_dependence_that_no_correlation_shows():
    z = normals(0, rho=0)
    z[..., 1] = np.abs(z[..., 0]) * np.sign(z[..., 1])
    grade = ak.grade({"x": z}, solved(lambda: pm.Normal("x", shape=2)))
    assert grade.verdict == "differs" and grade.findings[0].kind == "density"


def test_a_missed_mode_is_named():
    grade = ak.grade({"x": normals(0)[..., 0]}, solved(lambda: pm.NormalMixture("x", [0.9, 0.1], [0, 12], 1)))
    assert grade.verdict == "differs" and "near x = 12 holds 10%" in grade.reasons[-1]


def test_a_mode_too_light_to_be_drawn_raises_no_alarm():
    exact = solved(lambda: pm.NormalMixture("x", [1 - 1e-6, 1e-6], [0, 1000], 1))  # it holds half the variance
    assert ak.grade({"x": normals(0)[..., 0]}, exact).verdict == "agrees"


def test_a_forgotten_jacobian():
    exact, u = solved(lambda: pm.Gamma("x", 20, 1)), special.ndtr(normals(0)[..., 0])
    assert ak.grade({"x": stats.gamma.ppf(u, 20)}, exact).verdict == "agrees"
    assert "jacobian" in kinds(ak.grade({"x": stats.gamma.ppf(u, 19)}, exact))


def test_without_a_mean_quantiles_are_graded():
    exact, x = solved(lambda: pm.Cauchy("x", 0, 1)), stats.cauchy.ppf(special.ndtr(normals(0)[..., 0]))
    assert (
        ak.grade({"x": x}, exact).reasons[0].startswith("Quantiles")
        and ak.grade({"x": x + 0.4}, exact).verdict == "differs"
    )


@pytest.mark.parametrize(
    "x",
    [
        normals(0, draws=40),
        normals(0, draws=3),
        normals(0, rho=0.995),
        np.zeros((4, 1000, 2)),
        normals(0)[:, :1].repeat(1000, 1),
    ],
)
def test_short_or_stuck_chains_never_agree(pair, x):
    assert ak.grade({"x": x @ ROOT.T}, pair).verdict != "agrees"


def test_a_constant_chain_is_right_only_where_the_posterior_is_constant():
    zeros = {"z": np.zeros((4, 1000))}
    assert ak.grade(zeros, solved(lambda: pm.Bernoulli("z", 1e-7))).verdict == "agrees"
    assert ak.grade(zeros, solved(lambda: pm.Bernoulli("z", 0.01))).verdict != "agrees"


def test_a_tolerance_forgives_small_errors(pair):
    draws = {"x": normals(0, draws=10_000, rho=0) @ ROOT.T + 0.05}
    assert (ak.grade(draws, pair).verdict, ak.grade(draws, pair, tolerance=0.1).verdict) == ("differs", "agrees")


def test_an_approximation_that_loses_heavy_tails_differs():
    exact = solved(lambda: pm.StudentT("x", 4))
    assert "sd of x" in ak.grade(ak.fit(exact.model, "fullrank"), exact).reasons[0]


def test_dimensions_and_labels_match_by_name(tmp_path):
    means = np.arange(6.0).reshape(2, 3)
    exact = solved(lambda: pm.Normal("x", means, dims=("side", "step")))
    values = normals(0, 6).reshape(4, 1000, 2, 3) + means
    data = xr.Dataset({"x": (("chain", "draw", "side", "step"), values)}, {"side": ["left", "right"]})
    muddled = data.sel(side=["right", "left"]).transpose("step", "draw", "side", "chain")
    muddled.attrs["arviz_version"] = "0.17.1"
    muddled.to_netcdf(
        tmp_path / "old.nc", group="posterior", engine="h5netcdf", encoding={"x": {"zlib": True}}
    )  # as ArviZ 0.x writes
    for draws in (
        muddled,
        xr.DataTree.from_dict({"posterior": muddled}),
        tmp_path / "old.nc",
        {"x": values.reshape(-1, 2, 3), "extra": 1},
    ):
        assert ak.grade(draws, exact).verdict == "agrees"


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({"y": np.zeros((4, 9))}, "lack x"),
        ({"x": np.zeros((4, 9, 3))}, r"expected \(chain, draw, 2\)"),
        ("none.nc", "no file"),
        (__file__, "netCDF"),
        ([1], "list"),
    ],
)
def test_unusable_draws_get_a_clear_message(pair, draws, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.grade(draws, pair)


def test_assert_agrees(pair):
    assert assert_agrees({"x": normals(0) @ ROOT.T}, pair.model).verdict == "agrees"
    with pytest.raises(AssertionError, match="correlation"):
        assert_agrees({"x": normals(0)}, pair.model)


def test_a_correlation_of_normal_scores_is_called_one(pair):
    """The scores of exp(2 a) and exp(−2 b) have a correlation of −0.8, but their own, as log-normals, is −0.02."""
    draws = {"x": normals(0)}
    for names, words in (
        ({"u": "exp(2 * x[0])", "v": "exp(-2 * x[1])"}, "of the normal scores of u and v is"),
        ({"u": "2 * x[0]", "v": "exp(-2 * x[1])"}, "of u and the normal score of v is"),
        ({"u": "2 * x[0]", "v": "-2 * x[1]"}, "of u and v is"),
    ):
        (finding,) = (x for x in ak.grade(draws, pair, var_names=names).findings if x.kind == "correlation")
        assert words in str(finding) and finding.fields["true"] == pytest.approx(-0.8, abs=0.03)
    events = ak.grade(draws, pair, var_names={"u": "x[0] > 0", "v": "x[1] > 0"}).findings[0]
    assert "of u and v is" in str(events)
    assert events.fields["true"] == pytest.approx(2 * np.arcsin(0.8) / np.pi, abs=0.03)
    copied = ak.grade({"x": draws["x"][..., [0, 0]]}, pair, var_names={"u": "exp(2 * x[0])", "v": "exp(2 * x[1])"})
    assert copied.findings[0].kind == "copied" and "the normal scores of u and v should be" in copied.reasons[0]
