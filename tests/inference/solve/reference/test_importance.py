"""The second rung, against exact answers and independent quadrature, and its checks, against planted faults."""

import gc
from dataclasses import replace

import hard_models
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from random_models import hierarchies, nested_grids
from rungs import forced
from scipy import special, stats

import answerkey as ak
from answerkey.inference.common.budget import Budget
from answerkey.inference.errors import LooksImproper, OutOfTime, PassedOver
from answerkey.inference.posterior.answer import solution_of
from answerkey.inference.solve.blocks.gaussian.system import System
from answerkey.inference.solve.problem import Problem
from answerkey.inference.solve.rungs.importance import adapt, attempts, field, proposal
from answerkey.inference.solve.rungs.importance.integrand import Integrand
from answerkey.inference.solve.rungs.importance.rung import ImportanceRung
from answerkey.inference.solve.search.newton import LocalMode

ERROR = 0.025  # asked for, to keep these quick
FAR = 6  # stated errors


@pytest.mark.parametrize("kind", ["funnel, as a field", "heavy-tailed scale", "separated modes", "indicators"])
def test_within_its_own_errors_of_the_exact_answer(kind):
    model, twin = hard_models.twins(kind, 0)
    found = hard_models.sampled(model, error=ERROR)
    assert found.error <= ERROR
    for own in hard_models.misses(found, solution_of(ak.exact(twin))).values():
        assert len(own) and own.max() < FAR


@pytest.mark.parametrize(
    ("law", "standard", "route"),
    [(pm.Normal, stats.norm, "Gaussian approximation"), (pm.Logistic, stats.logistic, "independent groups")],
)
def test_a_centred_logistic_mixed_model(law, standard, route):
    hits = np.array([9, 11, 12, 13, 15, 15, 16, 18, 19, 22])
    with pm.Model() as model:
        effect = law("effect", pm.Normal("typical"), pm.HalfNormal("spread"), shape=10)
        pm.Binomial("hits", 30, logit_p=effect, observed=hits)
    (x, wx), z = special.roots_legendre(70), np.linspace(-14, 14, 201)
    wz = standard.pdf(z)
    typical, spread = 1.5 * x[:, None], x + 1
    odds = (typical[..., None] + spread[:, None] * z)[..., None]
    rows = stats.binom.pmf(hits, 30, special.expit(odds)) * (wz / wz.sum())[:, None]
    weights = (
        rows.sum(axis=2).prod(axis=2) * stats.norm.pdf(typical) * stats.halfnorm.pdf(spread) * np.outer(wx, wx) * 1.5
    )
    powers = [
        [typical**k + 0 * spread, spread**k + 0 * typical, *np.moveaxis((rows * odds**k).sum(2) / rows.sum(2), 2, 0)]
        for k in (1, 2)
    ]
    mean, square = (np.array(powers) * weights).sum(axis=(2, 3)) / weights.sum()
    truth = ak.reference(model, error=ERROR)
    found = solution_of(truth)
    assert truth.method == "importance sampling" and route in truth.derivation
    assert (np.abs([found.mean - mean, found.sd - np.sqrt(square - mean**2)]) < FAR * found.errors * found.sd).all()
    assert abs(truth.log_evidence - np.log(weights.sum())) < FAR * truth.log_normaliser_error


def test_an_lkj_prior_keeps_its_mass_and_moments():
    with pm.Model() as model:
        pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.Gamma.dist(4, 4, shape=3), compute_corr=False)
    truth = ak.reference(model, error=ERROR)
    # Each row's squares sum to a Gamma's square, and a correlation's variance is 1 / (2η + n − 1).
    squares = (truth.mean() ** 2 + truth.std() ** 2)["chol"].values
    np.testing.assert_allclose(np.add.reduceat(squares, [0, 1, 3]), 1.25, rtol=0.05)
    np.testing.assert_allclose(squares[[1, 3]], 1.25 / 6, rtol=0.08)


def test_every_mirror_image_of_a_mixture_is_found():
    y = np.repeat([-6.0, 0, 6], 6) + np.tile(np.linspace(-1, 1, 6), 3)
    with pm.Model() as model:
        pm.NormalMixture("y", pm.Dirichlet("share", [3, 3, 3]), pm.Normal("centre", 0, 5, shape=3), 0.7, observed=y)
    truth = ak.reference(model, error=ERROR)
    np.testing.assert_allclose(truth.modes()["mass"], np.full(6, 1 / 6), atol=0.04)
    np.testing.assert_allclose(truth.std()["centre"], np.sqrt(24), rtol=0.03)


def test_a_field_for_the_noise():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(8, 3)), rng.normal(size=8)
    with pm.Model() as model:
        level = pm.Normal("level", 0, 0.4, shape=8)
        pm.Normal("y", x @ pm.Normal("w", shape=3), pt.exp(level), observed=y)
    levels = rng.normal(0, 0.4, (100_000, 8))
    covariance = x @ x.T + np.exp(2 * levels)[:, None] * np.eye(8)
    solved = np.linalg.solve(covariance, y[:, None])[:, :, 0]
    weights = np.exp(-(solved @ y + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)
    truth = ak.reference(model, error=ERROR)
    assert "level (8 scalars) are drawn from a Gaussian approximation" in truth.derivation
    assert truth.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.01 + FAR * truth.log_normaliser_error)
    np.testing.assert_allclose(truth.mean()["w"], weights @ solved @ x / weights.sum(), atol=0.04)


def test_moments_that_do_not_exist_are_not_given():
    with pm.Model() as model:
        for freedom in (1, 2, 6):
            pm.StudentT(f"t{freedom}", nu=freedom)
    found = hard_models.sampled(model, error=ERROR)
    np.testing.assert_allclose(found.mean, [np.nan, 0, 0], atol=0.1)
    np.testing.assert_allclose(found.sd, [np.nan, np.inf, np.sqrt(1.5)], rtol=0.06)


@pytest.mark.parametrize("freedom", [30, 1e6])
def test_a_moment_that_is_lost_along_a_ridge(freedom):
    found = hard_models.sampled(hard_models.saturating(lambda: pm.HalfCauchy("top", 10), freedom), error=ERROR)
    assert np.isfinite(found.mean[0]) and found.sd[0] == found.mean[1] == np.inf


def test_a_faint_tail_between_two_whole_powers():
    with pm.Model() as model:
        pm.Mixture("x", [1 - 1e-12, 1e-12], [pm.HalfNormal.dist(1), pm.HalfStudentT.dist(1.5)])
    found = hard_models.sampled(model, error=ERROR)
    assert found.mean[0] == pytest.approx(np.sqrt(2 / np.pi), abs=0.05) and found.sd[0] == np.inf


def test_a_mode_at_the_data_far_beyond_the_prior():
    x = np.array([2.9e6, 3e6, 3.2e6])
    with pm.Model() as model:
        parts = [pm.Normal.dist(pm.Normal("theta", 0, 10), 1), pm.Normal.dist(0, 10**0.5)]
        pm.Mixture("x", [0.5, 0.5], parts, observed=x)
    truth = ak.reference(model, error=ERROR)
    assert float(truth.mean()["theta"]) == pytest.approx(x.sum() / 3.01, abs=0.05)


def test_hundreds_of_local_modes_are_a_refusal():
    rng = np.random.default_rng(13)
    times = np.sort(rng.uniform(0, 1500, 50))
    with pm.Model() as model:
        wave = pt.sin(2 * np.pi * times / pm.Uniform("period", 1, 100))
        pm.Normal("y", wave, 0.2, observed=rng.normal(np.sin(2 * np.pi * times / 2.2), 0.2))
    with pytest.raises(ak.NoExactAnswer, match="too many local modes"):
        hard_models.sampled(model, error=ERROR)


def separable():
    x = np.random.default_rng(0).normal(size=(20, 4))
    pm.Bernoulli("y", logit_p=x @ pm.Flat("w", shape=4), observed=x @ [1, 2, -1, 1] > 0)


def flat_on_a_log_scale():
    effect = pm.Normal("effect", 0, pt.exp(pm.Flat("log_spread")), shape=8)
    pm.Binomial("y", 20, logit_p=effect, observed=[1, 3, 6, 9, 12, 15, 18, 19])


@pytest.mark.parametrize("write", [separable, flat_on_a_log_scale])
def test_an_improper_posterior_gets_no_reference(write):
    with pm.Model() as model:
        write()
    with pytest.raises(ak.NoExactAnswer, match="looks improper"):
        ak.reference(model)


@pytest.mark.parametrize("falls", [True, False])
def test_a_ray_that_rises_far_below_the_mode_is_followed_further(falls):
    """Beyond a deep valley, the density rises steadily to x = 70. Then it falls, or stays level."""
    with pm.Model() as model:
        x = pm.Flat("x")
        far = -900 + 5 * pt.minimum(x - 70, 5 * falls * (70 - x))
        pm.Potential("prior", pt.logaddexp(-10 * x**2 - x**4, far))
    if falls:
        assert hard_models.sampled(model, error=0.05).mean[0] == pytest.approx(0, abs=0.05)
    else:
        with pytest.raises(ak.NoExactAnswer, match="looks improper"):
            hard_models.sampled(model, error=0.05)


def test_a_fall_that_rounding_swallows_is_not_taken_for_a_level_tail():
    """As the spread goes to zero, the log density stays near −1e60, beside which its Jacobian is lost."""
    y, grid = np.array([0.3, -1.2, 0.8, 1.9, -0.4, 0.1]), np.linspace(0.01, 8, 4000)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("level"), pm.HalfNormal("spread") + 1e-30, observed=y)
    weights = stats.halfnorm.pdf(grid) * grid ** (1 - len(y)) * np.exp(-len(y) * y.var() / (2 * grid**2))
    found = hard_models.sampled(model, error=ERROR)
    assert found.mean == pytest.approx([y.mean(), np.average(grid, weights=weights)], abs=0.02)


@pytest.mark.parametrize("prior", [pm.HalfFlat, pm.Flat])
def test_a_ridge_that_is_level_gets_no_reference(prior):
    with pytest.raises(ak.NoExactAnswer, match=r"looks improper.*top and half"):
        hard_models.sampled(hard_models.saturating(lambda: prior("top")))


def test_a_mode_that_one_adaptation_misses_is_a_refusal(monkeypatch):
    calls = []

    def every_other_keeps_one_mode(*args, **options):
        found = adapt.adapt(*args, **options)
        calls.append(found)
        lone = proposal.Proposal(found.proposal.per_mode[:1], np.ones(1))
        return replace(found, proposal=lone) if len(calls) % 2 else found

    monkeypatch.setattr(attempts, "adapt", every_other_keeps_one_mode)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0, 10) ** 2, 0.01, observed=100.0)
    with pytest.raises(ak.NoExactAnswer, match="two independent adaptations disagree"):
        hard_models.sampled(model, error=ERROR)


def test_weights_that_do_not_match_the_model_are_a_refusal(monkeypatch):
    nodes = field.Field.nodes

    def heavier(*args):
        found = nodes(*args)
        return replace(found, log_weights=found.log_weights + 0.01)

    with pm.Model() as model:  # too many scalars for any route but the field
        level = pm.GaussianRandomWalk("level", sigma=0.1, init_dist=pm.Normal.dist(2), shape=90)
        pm.Poisson("y", pt.exp(level), observed=np.arange(90) % 5 + 5)
    assert "Gaussian approximation" in hard_models.sampled(model, error=0.05).describe()
    monkeypatch.setattr(field.Field, "nodes", heavier)
    with pytest.raises(ak.NoExactAnswer, match="do not match PyMC's own density"):
        hard_models.sampled(model, error=0.05)


def test_no_component_collapses_on_a_thin_curved_ridge():
    """A few points at its far ends get large weights, and plain EM shrinks a component onto each."""
    with pm.Model() as model:
        x = pm.Normal("x", 0.6, 1, shape=3)
        pm.StudentT("y", nu=4, mu=x[0] * x[1] * x[2], sigma=0.15, observed=1.8)
    grid = np.linspace(-5.4, 6.6, 301)
    prior, product = stats.norm.pdf(grid, 0.6) * (grid[1] - grid[0]), np.outer(grid, grid)
    marginal = prior * [prior @ stats.t.pdf(1.8, 4, first * product, 0.15) @ prior for first in grid]
    found = hard_models.sampled(model)
    assert abs(found.log_normaliser - np.log(marginal.sum())) < FAR * found.log_normaliser_error
    assert (abs(found.mean - np.average(grid, weights=marginal)) < FAR * found.errors[0] * found.sd).all()


def test_effects_that_are_pinned_by_heavy_tailed_data_are_no_field():
    """Gaussian draws miss about 1% of each one's mass, and a short run can pass the test of Pareto k."""
    with pm.Model() as model:
        effect = pm.LogNormal("spread", 0, 0.3) * pm.Normal("z", shape=90)  # too many for the plain route
        pm.StudentT("y", nu=3, mu=effect, sigma=0.03, observed=np.random.default_rng(0).normal(size=90))
    with pytest.raises(ak.NoExactAnswer, match="too heavy for a Gaussian approximation"):
        hard_models.sampled(model, error=0.05)


def test_fitting_a_proposal_stops_at_the_deadline():
    points, budget = np.random.default_rng(0).normal(size=(500, 2)), Budget(0.01, np.inf)
    start = proposal.around(LocalMode(np.zeros(2), np.eye(2), 0.0), np.zeros(2))
    with pytest.raises(OutOfTime), budget.enforced("fitting"):
        budget.stop.set()
        proposal.fit(start, points, np.ones(500), np.random.default_rng(0))


def test_a_fields_discarded_matrices_are_freed_at_once():
    """Each Newton step builds a new system. Left to the collector of cycles, they came to gigabytes."""
    with pm.Model() as model:
        level = pm.GaussianRandomWalk("level", sigma=0.1, init_dist=pm.Normal.dist(2), shape=90)
        pm.Poisson("y", pt.exp(level), observed=np.arange(90) % 5 + 5)
    gc.collect()
    gc.disable()
    try:
        before = sum(type(x) is System for x in gc.get_objects())
        hard_models.sampled(model, error=0.05)
        assert sum(type(x) is System for x in gc.get_objects()) - before <= 2
    finally:
        gc.enable()


def test_a_component_narrower_than_rounding_is_a_refusal(monkeypatch):
    def with_a_spike(*arguments, fit=proposal.fit):
        found = fit(*arguments)
        spike = replace(found.overall, mean=found.overall.mean + 0.1, root=1e-30 * found.overall.root)
        return replace(found, fitted=(found.overall, spike), shares=np.array([0.98, 0.02]))

    monkeypatch.setattr(adapt, "fit", with_a_spike)
    with pm.Model() as model:
        pm.SkewNormal("x", mu=0.3, alpha=4, shape=2)
        pm.Potential("tie", -((model["x"][0] - model["x"][1]) ** 4))
    with pytest.raises(ak.NoExactAnswer, match="no proposal was found"):
        hard_models.sampled(model)


def test_a_proposal_with_too_light_a_tail_is_a_refusal(monkeypatch):
    def narrow(self):
        return [(proposal.StudentT(self.overall.mean, 0.6 * self.overall.root, 1000.0), 1.0)]

    monkeypatch.setattr(proposal.ModeProposal, "components", property(narrow))
    with pytest.raises(ak.NoExactAnswer, match="Pareto k"):
        hard_models.sampled(hard_models.twins("logistic", 0)[0], error=ERROR)


@pytest.mark.parametrize("far", [250, 3000])
def test_a_count_whose_parent_can_send_it_far_away(far):
    with pm.Model() as model:
        pm.Poisson("count", pt.switch(pm.Normal("switch") > 1, far, 5.0))
    found, chance = hard_models.sampled(model, error=0.05), stats.norm.sf(1)
    assert found.mean[1] == pytest.approx(5 + chance * (far - 5), rel=0.2)


def test_a_count_beyond_its_first_window():
    seen = np.array([40, 44, 47])
    with pm.Model() as model:
        pm.Binomial("seen", pm.Poisson("count", 10), pm.Uniform("chance", 0.2, 0.9), observed=seen)
    count, chance = np.arange(200)[:, None], np.linspace(0.2, 0.9, 2001)
    weights = stats.poisson.pmf(count, 10) * np.prod([stats.binom.pmf(x, count, chance) for x in seen], axis=0)
    found = hard_models.sampled(model, error=ERROR)
    assert found.mean[0] == pytest.approx((weights * count).sum() / weights.sum(), abs=0.05)


@pytest.mark.slow
def test_a_density_with_many_slight_modes_is_left_to_another_rung():
    """Any three points make a mode of a robust plane. Half lie on one plane, and half on its mirror image."""
    rng = np.random.default_rng(0)
    x, noise = np.tile(rng.normal(size=(15, 3)), (2, 1)), np.tile(rng.normal(0, 0.1, 15), 2)
    y = (x @ [1.5, -1.0, 1.0] + noise) * np.repeat([1, -1], 15)
    with pm.Model() as model:
        parts = [pm.Normal.dist(x @ pm.Normal("w", 0, 2, shape=3), 0.1), pm.Normal.dist(np.zeros(30), 100)]
        pm.Mixture("y", [0.6, 0.4], parts, observed=y)
    truth = ak.reference(model, error=0.03)
    assert truth.method != "importance sampling"
    assert abs(truth.mean()["w"][0]) < 0.15 and abs(truth.std()["w"][0] - 1.5) < 0.1


def test_a_search_that_cannot_finish_is_given_up_early(monkeypatch):
    """A two-parameter item-response model, whose 23 outer dimensions make one run of Newton's method take seconds."""
    rng, work, log_density = np.random.default_rng(0), [], Integrand.log_density
    odds = rng.lognormal(0, 0.4, (20, 1)) * (rng.normal(size=100) - rng.normal(size=(20, 1)))
    with pm.Model() as model:
        ability = pm.Normal("ability", 0, pm.HalfCauchy("ability_sd", 2), shape=100)
        slope = pm.LogNormal("slope", 0, pm.HalfCauchy("slope_sd", 2), shape=20)
        difficulty = pm.Normal("difficulty", pm.Normal("typical", 0, 5), pm.HalfCauchy("difficulty_sd", 2), shape=20)
        right = rng.random(odds.shape) < special.expit(odds)
        pm.Bernoulli("right", logit_p=slope[:, None] * (ability - difficulty[:, None]), observed=right)

    def counted(self, points):
        work.append(len(points) * self.cost)
        return log_density(self, points)

    monkeypatch.setattr(Integrand, "log_density", counted)
    with pytest.raises(PassedOver):
        ImportanceRung(rival=lambda *_: 1.4e10).solve(Problem(model), Budget(0.03, np.inf))
    assert 0 < sum(work) < 1.4e10 / 5


@pytest.mark.slow
def test_a_shoulder_along_which_several_scalars_move_together():
    """The walk's first level may be negative. That is no mode, and gives its second step a fifth of its variance."""
    case = hierarchies.generate(60115)
    truth = ak.reference(case.model())
    assert truth.std()["z"].values[1] == pytest.approx(nested_grids.Oracle(case).moments["z[1]"][1], rel=0.06)


def test_a_funnel_that_cannot_be_integrated_out_keeps_its_neck():
    """A centred, skewed walk whose scale may be zero. As it is written, a proposal loses a tenth of the mass."""
    case = hierarchies.generate(61220)
    truth, oracle = ak.reference(case.model(), error=0.05), nested_grids.Oracle(case)
    assert truth.method == "importance sampling" and not nested_grids.faults(truth, oracle)
    assert truth.log_evidence == pytest.approx(oracle.log_evidence, abs=0.06)


def lasso(prior):
    """Given the coefficients, the likelihood of their variance v falls like 1 / v."""
    x = np.random.default_rng(0).normal(size=(8, 2))
    with pm.Model() as model:
        b = pm.Laplace("b", 0, pt.sqrt(prior("v")), shape=2)
        pm.Poisson("y", pt.exp(x @ b), observed=[1, 0, 2, 1, 3, 0, 1, 2])
    return model


@pytest.mark.parametrize(("shape", "finite"), [(1, False), (4, True)])
def test_a_scale_has_an_sd_only_if_it_has_one_with_its_variables_held(shape, finite):
    """The tail of v is v^−(shape + 2). In the non-centred form it runs along no axis."""
    for seed in range(3):
        truth = forced("importance sampling", lasso(lambda x: pm.InverseGamma(x, shape, 0.01)), seed, error=0.05)
        assert np.isfinite(float(truth.std()["v"])) == finite and np.isfinite(float(truth.mean()["v"]))


@pytest.mark.parametrize("seed", range(3))
def test_a_plateau_that_reaches_overflow_is_improper(seed):
    with pytest.raises(LooksImproper):
        forced("importance sampling", lasso(pm.HalfFlat), seed, error=0.05)


def test_a_zero_inflated_mixed_model_falls_into_groups():
    counts, exposure = np.random.default_rng(0).poisson(3, (2, 90)) * (np.arange(90) % 3 > 0), 2.5
    with pm.Model() as model:
        effect = pm.Logistic("effect", pm.Normal("typical"), 0.4, shape=90)
        pm.ZeroInflatedPoisson("counts", psi=0.7, mu=exposure * pt.exp(effect), observed=counts)
    typical, effects = np.linspace(-1, 1, 401), np.linspace(-9, 6, 1501)
    chances = 0.3 * (counts[..., None] == 0) + 0.7 * stats.poisson.pmf(counts[..., None], exposure * np.exp(effects))
    groups = chances.prod(axis=0) @ stats.logistic.pdf(effects[:, None], typical, 0.4) * 0.01
    logs = np.log(groups).sum(axis=0) + stats.norm.logpdf(typical)
    truth = forced("importance sampling", model, error=ERROR)
    assert "90 independent groups" in truth.derivation
    assert truth.log_evidence == pytest.approx(special.logsumexp(logs) + np.log(0.005), abs=0.1)
    assert float(truth.mean()["typical"]) == pytest.approx(special.softmax(logs) @ typical, abs=0.01)
