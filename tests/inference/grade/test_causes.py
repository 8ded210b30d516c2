"""A verdict that a person can act on: what was ruled out, the cause, and a remedy."""

import re
import runpy

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats
from troubled import TROUBLES, mixed

import answerkey as ak
from helpers import correlated_regression, kinds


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
    assert right.verdict == "agrees" and "neck reached" in kinds(right)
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


def test_a_remedy_names_what_worked_and_never_what_failed():
    model = correlated_regression()[0]
    assert ak.check(model, methods=["meanfield"]).grades["meanfield"].remedy.flags == "--method fullrank"
    grade = ak.check(model, methods=["meanfield", "fullrank", "laplace"]).grades["meanfield"]
    assert grade.remedy.method == "laplace" and "Use laplace, which agreed" in grade.reasons[-1]
    grades = ak.check(model, methods=["meanfield", "fullrank"], draws=50).grades
    assert grades["fullrank"].verdict == "inconclusive" and grades["fullrank"].remedy.sampling.draws >= 100
    wide = ak.check(model, methods=["meanfield", "fullrank"], tolerance=0, draws=60).grades
    assert wide["meanfield"].remedy == wide["fullrank"].remedy  # its own choice, fullrank, needs more draws here
    given = {"earlier": ak.fit(model, "fullrank", draws=60)}
    assert ak.check(model, methods=["meanfield"], fits=given).grades["meanfield"].remedy.sampling.draws > 60
    with pm.Model() as skewed:
        pm.Gamma("x", 0.3, 1, shape=2)
    assert ak.check(skewed, methods=["meanfield"]).grades["meanfield"].remedy.call == 'ak.fit(model, "mcmc")'


@pytest.mark.parametrize(
    "name",
    [
        "A correlated line, by mean-field",
        "A tight tolerance",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("Eight schools, by NUTS", "Two modes, by full-rank VI")),
    ],
)
def test_following_the_remedy_mends_the_fit(name):
    trouble = TROUBLES[name]
    first, second = trouble.grades(*trouble.solved(), seed=1)
    assert first.verdict != "agrees" and trouble.cause in {None, *causes(first)} and second.verdict == "agrees"


def test_mean_field_on_a_mixed_model_is_told_its_own_fault():
    with pm.Model() as model:
        mixed()
    grade = ak.check(model, methods=["meanfield"]).grades["meanfield"]
    assert causes(grade)["independence"]["name"] == "typical" and "centre" not in grade.reasons[-1]
    assert f"{grade.table['sd_ratio'].min():.1%}" in grade.reasons[0] and "Of the 22 unknowns graded" in grade.gist


@pytest.fixture(scope="module")
def correlated():
    return solved(lambda: pm.MvNormal("x", np.zeros(2), [[1, 0.9], [0.9, 1]]))


def approximation(x, **attrs):
    return xr.Dataset({"x": (("chain", "draw", "i"), x)}, attrs={"approximate": 1, "independent": 1, **attrs})


def test_a_cause_must_point_the_way_of_the_error(correlated):
    """The best mean-field fit has sds of √(1 − 0.9²), and a KL of −½ log(1 − 0.9²) = 0.83."""
    narrow = ak.grade(approximation(0.19**0.5 * normal(0, 2)), correlated)
    assert list(causes(narrow)) == ["independence"] and "too narrow" in narrow.gist
    for attrs in ({}, {"converged": 0, "elbo": -9, "elbo_se": 0.01, "family_elbo": -0.83}):
        wide = ak.grade(approximation(3.8 * normal(0, 2), **attrs), correlated)
        assert list(causes(wide)) == ["optimiser"] * bool(attrs) and "narrow" not in str(wide)
    assert "8.17 nats short" in wide.gist and wide.remedy.method == "fullrank"


def test_the_largest_error_leads_and_the_wrong_unknowns_are_counted():
    x = normal(0, 9)
    x[..., :6] += 0.3
    x[..., 7] *= 0.2
    grade = ak.grade({"x": x}, solved(lambda: pm.Normal("x", shape=9)))
    assert grade.gist.startswith("The sd of x[7]") and "Of the 9 unknowns graded, 7 are wrong." in grade.gist


def test_chains_in_two_modes_open_with_that_and_no_symmetry_is_invented():
    truth = solved(lambda: pm.NormalMixture("x", [0.5, 0.5], [0, 12], [1, 2]))
    grade = ak.grade({"x": normal(0) * [[1], [1], [2], [2]] + [[0], [0], [12], [12]]}, truth)
    assert grade.gist.startswith("The chains have not mixed") and causes(grade)["missed mode"]["absent"] == 2
    assert grade.remedy.method == "smc" and "symmetr" not in str(grade)


def test_where_two_causes_fit_both_are_given():
    """Under Gamma(2, 1), the prior's density is x e^−x and the Jacobian is x. With these data, x is near 0.05."""
    u = special.ndtr(normal(0))
    truth = solved(lambda: pm.Poisson("y", 100 * pm.Gamma("x", 2, 1), observed=3))  # Gamma(5, 101)
    assert list(causes(ak.grade({"x": stats.gamma.ppf(u, 4) / 100}, truth))) == ["jacobian", "no prior", "either"]
    truth = solved(lambda: pm.Normal("y", pm.Normal("x", 0, 2), 1, observed=3.0))
    assert causes(ak.grade({"x": 3 + normal(0)}, truth)) == {"no prior": {"names": ["x"]}}


SCHOOLS = """
import numpy as np, pymc as pm
with pm.Model(coords={{"school": list("abcdef")}}) as model:
    sigma, width = pm.Normal("centre", 0, 5), pm.HalfNormal("tau", 5)
    effect = {}
    pm.Normal("y", effect, 12, observed=[28, 8, -3, 7, -1, 1])
"""


@pytest.mark.parametrize(
    "line",
    [
        "pm.Normal('theta', sigma - 1, width + width, dims='school')",
        "pm.Normal('theta', sigma=2 * width, mu=sigma + np.full(6, -1))",
    ],
)
def test_the_rewrite_of_a_funnel_runs_and_is_the_same_model(line, tmp_path):
    def built(name, text):
        (tmp_path / name).write_text(SCHOOLS.format(text))
        return runpy.run_path(str(tmp_path / name))["model"]

    model = built("centred.py", line)
    truth = ak.exact(model)
    draws = truth.sample(8000, 1).posterior.to_dataset().isel(chain=0)
    wide = draws.isel(draw=draws["tau"] > truth.quantile(0.3)["tau"])
    remedy = ak.grade({name: x.values for name, x in wide.items()}, truth).said("remedy")[0]
    old, new = re.search("`([^`]*)` becomes `([^`]*)`", remedy).groups()
    again = built("rewritten.py", new)
    assert old == line and again.named_vars_to_dims.get("theta") == model.named_vars_to_dims.get("theta")
    z = np.linspace(-1, 1, 6)
    point = {again["centre"]: 2.0, again["tau"]: 3.0, again["theta_z"]: z}
    np.testing.assert_allclose(again["theta"].eval(point, mode="FAST_COMPILE"), 1 + 6 * z)
    assert ak.exact(again).log_evidence == pytest.approx(truth.log_evidence, abs=1e-5)


def test_a_jacobian_is_blamed_only_for_the_error_that_it_makes():
    truth, u = solved(lambda: pm.Gamma("x", 5, 1)), special.ndtr(normal(0))
    named = [list(causes(ak.grade({"x": stats.gamma.ppf(u, shape)}, truth))) for shape in (4, 6, 2.5)]
    assert named == [["jacobian"], ["unknown"], ["unknown"]]


def test_draws_of_other_data_are_told_so():
    truths = [solved(lambda y=y: pm.Normal("y", pm.Normal("x"), 1, observed=[y])) for y in (1.0, 2.0)]
    assert list(causes(ak.grade(truths[0].sample(), truths[1]))) == ["other data"]


def test_a_yes_mentions_divergences(plain):
    diverging = (("chain", "draw"), np.arange(4000).reshape(4, -1) < 3)
    groups = {"posterior": xr.Dataset({"x": (("chain", "draw", "i"), normal(0, 2))})}
    grade = ak.grade(xr.DataTree.from_dict(groups | {"sample_stats": xr.Dataset({"diverging": diverging})}), plain)
    assert grade.verdict == "agrees" and "3 transitions diverged" in grade.gist


def test_two_figures_that_are_compared_never_look_the_same():
    grade = ak.grade({"t": 2459000.31 + normal(0) / 100}, solved(lambda: pm.Normal("t", 2459000.3, 0.01)))
    assert re.search(r"2459000\.3[01]\d* against 2459000\.3\.$", grade.reasons[0])
    assert "e+06" not in str(grade)


@pytest.mark.parametrize(
    ("group", "variable", "words"),
    [
        ("fit", "covariance_matrix", "Laplace's approximation, by pymc-extras"),
        ("pathfinder", "pareto_k", "Pathfinder, by pymc-extras"),
        ("optimizer_result", "x", "deterministic ADVI, by pymc-extras"),
        ("posterior", "log_q__", "Stan's Laplace approximation"),
        ("posterior", "lp_approx__", "Stan's Pathfinder"),
        ("posterior", "log_g__", "Stan's ADVI"),
        ("sample_stats", None, "VI, by pm.fit()"),
    ],
)
def test_another_librarys_approximation_is_worded_as_one(group, variable, words):
    """Laplace's approximation of Gamma(2) on the log scale is N(log 2, 1 / 2)."""
    x = np.exp(np.log(2) + normal(0) / 2**0.5)
    groups = {"posterior": xr.Dataset({"x": (("chain", "draw"), x)}, attrs={"inference_library": "pymc"})}
    groups[group] = groups.get(group, xr.Dataset()).assign({variable: (("chain", "draw"), x)} if variable else {})
    grade = ak.grade(xr.DataTree.from_dict(groups), solved(lambda: pm.Gamma("x", 2, 1)))
    assert (grade.verdict, grade.origin, grade.tolerance, list(causes(grade))) == ("differs", words, 0, ["skewed"])
    assert grade.remedy.method == "mcmc" and "Jacobian" not in str(grade) and "chains" not in str(grade)


def test_a_remedy_is_in_the_words_of_the_library_that_made_the_draws(plain):
    short = xr.Dataset({"x": (("chain", "draw", "i"), normal(0, 2)[:, :50])})
    by_pymc = short.assign_attrs(inference_library="nutpie", sampling_time=1.0, tuning_steps=400)
    assert re.search(r"`pm.sample\(draws=[34]00, tune=400, chains=4\)`", ak.grade(by_pymc, plain).reasons[-1])
    by_stan = ak.grade(short.assign(lp__=short["x"][..., 0]), plain)
    assert re.search("`sample num_samples=[34]00`", by_stan.reasons[-1]) and by_stan.remedy is None
