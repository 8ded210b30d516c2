"""Kinds of model on which an answer can be wrong while every rule converges."""

from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import answerkey as ak
from answerkey.inference.solve.rungs.exact.quadrature import tails
from answerkey.inference.solve.witness import consistency
from helpers import QUADRATURE, Line, assert_draws_match, assert_moments, median_of

ORDERED = pm.distributions.transforms.ordered


def built(build):
    with pm.Model() as model:
        build()
    return model


def z(p=0.3):
    return pm.Bernoulli("z", p)


MIXTURES = {  # x under each state of a discrete parent
    "a die sets the upper bound": (
        lambda: pm.Uniform("x", 0, pm.DiscreteUniform("die", 1, 6)),
        [(1 / 6, stats.uniform(0, k)) for k in range(1, 7)],
    ),
    "a count sets the lower bound": (
        lambda: pm.Pareto("x", 7, 1 + pm.Binomial("n", 2, 0.5)),
        [(p, stats.pareto(7, 0, k + 1)) for k, p in enumerate([0.25, 0.5, 0.25])],
    ),
    "a truncation switches": (
        lambda: pm.TruncatedNormal("x", 0, 1, lower=pt.switch(z(), 1.0, -1.0)),
        [(0.3, stats.truncnorm(1, np.inf)), (0.7, stats.truncnorm(-1, np.inf))],
    ),
    "a bound switches on a continuous parent": (
        lambda: pm.Uniform("x", 0, pt.switch(pm.Normal("c") > 1, 5.0, 1.0)),
        [(stats.norm.sf(1), stats.uniform(0, 5)), (stats.norm.cdf(1), stats.uniform(0, 1))],
    ),
    "far centres": (
        lambda: pm.Laplace("x", 1e4 * z(), 1e-2),
        [(0.3, stats.laplace(1e4, 1e-2)), (0.7, stats.laplace(0, 1e-2))],
    ),
    "a rare, far centre": (
        lambda: pm.Logistic("x", 1e8 * z(1e-14), 1),
        [(1e-14, stats.logistic(1e8)), (1 - 1e-14, stats.logistic(0))],
    ),
    "a needle under a hill": (
        lambda: pm.Gumbel("x", 7.3 * (s := z()), pt.switch(s, 1e-3, 100.0)),
        [(0.3, stats.gumbel_r(7.3, 1e-3)), (0.7, stats.gumbel_r(0, 100))],
    ),
}


@pytest.mark.parametrize(("build", "parts"), MIXTURES.values(), ids=MIXTURES)
def test_conditionals_that_move_with_a_parent(build, parts):
    exact = ak.exact(built(build))
    mean = sum(p * law.mean() for p, law in parts)
    sd = np.sqrt(sum(p * (law.var() + (law.mean() - mean) ** 2) for p, law in parts))
    assert_moments(exact, ["x"], mean, sd, 1e-5)
    median = median_of(lambda x: sum(p * law.cdf(x) for p, law in parts), -1e5, 1e5)
    assert float(exact.quantile(0.5)["x"]) == pytest.approx(median, abs=1e-5 * sd)
    assert exact.cdf("x", median) == pytest.approx(0.5, abs=1e-5)
    assert exact.log_evidence == pytest.approx(0, abs=QUADRATURE)
    assert_draws_match(exact)


def test_counts_far_apart_when_imputed():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Poisson("y", pt.stack([3.0, pt.switch(z(), 400.0, 2.0)]), observed=np.ma.masked_invalid([2, np.nan]))
    assert_moments(ak.exact(model), ["y_unobserved"], 121.4, np.sqrt(121.4 + 0.21 * 398**2))


def test_a_count_that_only_one_state_sends_far_away():
    """With z = 0 the reading says nothing; with z = 1 it puts n near 700, where the prior is 1e-16."""
    with pm.Model() as model:
        n = pm.Geometric("n", 0.05)
        pm.Normal("y", pt.switch(z(0.5), 3 * n + 11, 2111 - 8.3), 1, observed=2111)
    states = np.arange(1, 3000)
    weights = stats.geom.pmf(states, 0.05) * (stats.norm.pdf(2111, 3 * states + 11) + stats.norm.pdf(8.3))
    mean = weights @ states / weights.sum()
    assert_moments(ak.exact(model), ["n"], mean, np.sqrt(weights @ (states - mean) ** 2 / weights.sum()), 1e-7)


def test_data_that_are_possible_only_far_out():
    exact = ak.exact(built(lambda: pm.Uniform("y", 0, pm.Geometric("top", 0.02), observed=5000.5)))
    states = np.arange(5001, 9000)
    assert exact.log_evidence == pytest.approx(special.logsumexp(stats.geom.logpmf(states, 0.02) - np.log(states)))


def test_a_variance_that_lies_in_a_counts_tail():
    exact = ak.exact(built(lambda: pm.Normal("x", 3.0 ** pm.Poisson("n", 2), 1)))
    assert_moments(exact, ["x"], np.exp(4), np.sqrt(1 + np.exp(16) - np.exp(8)), 1e-7)


def test_moments_far_out_in_a_tail():
    law = stats.weibull_min(0.1)
    assert_moments(ak.exact(built(lambda: pm.Weibull("x", 0.1, 1))), ["x"], law.mean(), law.std(), 1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: pm.StudentT("x", nu=2 + pm.Exponential("e", 1)),
        lambda: pm.StudentT("x", nu=pm.Gamma("nu", 6, 0.3)),
        lambda: pm.InverseGamma("x", 2 + pm.Exponential("e", 1), 1),
        lambda: pm.InverseGamma("x", pm.Gamma("a", 50, 5), 1),
        lambda: pm.LogNormal("x", 0, pm.Exponential("s", 10)),
    ],
)
def test_a_variance_that_is_lost_in_the_mixing_is_never_a_number(build):
    try:
        assert not np.isfinite(ak.exact(built(build)).std()["x"])
    except ak.NoExactAnswer as refusal:
        assert "tail" in str(refusal)


@pytest.mark.parametrize(("seed", "period"), [(1, 1.07)])
def test_a_period_among_hundreds_of_modes(seed, period):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 1000, 40)
    y = np.sin(2 * np.pi * t / period) + rng.normal(0, 0.2, 40)

    def log_density(p):
        return stats.norm.logpdf(y, np.sin(2 * np.pi * t / p), 0.2).sum() - np.log(49)

    best = optimize.minimize_scalar(lambda p: -log_density(p), bounds=period + np.array([-2e-4, 2e-4])).x
    model = built(lambda: pm.Normal("y", pt.sin(2 * np.pi * t / pm.Uniform("p", 1, 50)), 0.2, observed=y))
    Line(log_density, best + period**2 * np.array([-2e-4, 0, 2e-4])).check(model, "p")
    unknown = built(
        lambda: pm.Normal("y", pt.sin(2 * np.pi * t / pm.Uniform("p", 1, 50)), pm.HalfNormal("s"), observed=y)
    )
    with pytest.raises(ak.NoExactAnswer, match="narrow modes"):
        ak.exact(unknown)


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), shape=2),
        lambda: pm.AR("x", [0.5], init_dist=pm.Flat.dist(), shape=2),
        lambda: pm.CustomDist("x", dist=lambda size: 2 * pm.Flat.dist(size=size)),
        lambda: pm.CustomDist("x", logp=lambda x: 0 * x),
    ],
)
def test_a_hidden_improper_prior_has_no_evidence(prior):
    model = built(lambda: pm.Normal("y", prior(), 1, observed=[0.5, 1.5]))
    assert ak.exact(model).log_evidence is None
    with pytest.raises(ak.BadInput, match="improper"):
        ak.compare({"hidden": model})


def test_one_meaning_of_the_evidence_under_an_ordering():
    """Given the data, x[1] − x[0] would be N(0.75, 1) without the ordering, which keeps half of the prior."""
    model = built(lambda: pm.Normal("y", pm.Normal("x", shape=2, transform=ORDERED), 1, observed=[-0.5, 1.0]))
    exact = ak.exact(model)
    normaliser = stats.norm.logpdf([-0.5, 1.0], 0, 2**0.5).sum() + stats.norm.logcdf(0.75)
    assert exact.log_normaliser == pytest.approx(normaliser, abs=QUADRATURE)
    found = [exact.log_evidence, ak.compare({"m": exact})["log_evidence"]["m"], ak.query(exact, "log_evidence()").value]
    np.testing.assert_allclose(found, normaliser + np.log(2), atol=QUADRATURE)


@pytest.mark.parametrize(
    "collapse", [pt.floor, pt.ceil, pt.round, lambda x: pt.clip(x, 0, 9), lambda x: pt.switch(x > 1, x, 0)]
)
def test_point_masses_inside_a_custom_distribution(collapse):
    with pytest.raises(ak.NoExactAnswer):
        ak.exact(built(lambda: pm.CustomDist("x", dist=lambda size: collapse(pm.Normal.dist(3, 1, size=size)))))


@pytest.mark.parametrize("seed", range(10))
def test_one_predictor_in_two_units(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(12, 3, 10 + 30 * seed)
    design = np.column_stack([np.ones(len(x)), x, [2.54 * x, 1.8 * x + 32][seed % 2]])
    with pytest.raises(ak.InvalidPosterior, match="determine w"):
        ak.exact(built(lambda: pm.Normal("y", design @ pm.Flat("w", shape=3), pm.HalfNormal("s"), observed=x / 4)))


@pytest.mark.parametrize("trials", [10**6, 10**8, 10**10])
def test_the_stated_error_includes_rounding(trials):
    try:
        exact = ak.exact(built(lambda: pm.Binomial("k", trials, pm.Beta("p", 1, 1), observed=3 * trials // 10)))
    except ak.NoExactAnswer as refusal:
        assert trials == 10**10 and "Rounding" in str(refusal)
    else:
        assert abs(exact.log_evidence + np.log1p(trials)) <= exact.error


def correlated(seen):
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
    pm.MvNormal("y", np.zeros(2), chol=chol, observed=seen)


@pytest.mark.parametrize(
    "build",
    [
        lambda: pm.Normal("y", 0, tau=pm.Gamma("t", 0.001, 0.001) + pm.Gamma("u", 0.001, 0.001), observed=[0.3, -1.0]),
        lambda: pm.MvNormal("y", np.zeros(2), chol=pm.LKJCorr("r", n=2, eta=1), observed=[[0.3, 0.5], [-1, -0.6]]),
        lambda: correlated([[0.3, 0.5], [-1, -0.6], [0.1, 0.9]]),
        lambda: pm.Uniform("y", (x := pm.Normal("x") ** 3 / 3), x + 1e-15, observed=1.0),
    ],
)
def test_no_claim_without_a_proof(build):
    """Each has a posterior. It is found or declined, and never called improper or impossible."""
    with suppress(ak.NoExactAnswer):
        assert np.isfinite(ak.exact(built(build)).log_evidence)


def test_centring_many_scalars_needs_no_dense_matrix():
    with pm.Model() as model:
        w = pm.Normal("w", shape=30_000)
        pm.Deterministic("centred", w - w.mean())
    exact = ak.exact(model)
    assert exact.sample(2, 2).posterior["centred"].std() == pytest.approx(1, abs=0.02)
    with pytest.raises(ak.NoExactAnswer):
        ak.query(exact, "var(centred[0])")
    with model:
        pm.Normal("y", w - w.mean(), 1, observed=np.zeros(30_000))
    with pytest.raises(ak.NoExactAnswer):
        ak.exact(model)


def test_a_chain_of_transforms_does_not_make_a_proper_prior_improper():
    with pm.Model() as model:
        pm.Binomial("y", 3, pm.Uniform("x", 0, 1, shape=2, transform=ORDERED, initval=[0.2, 0.6])[1], observed=3)
    truth = ak.reference(model)  # the density is x[1]³ on the triangle, so x[1] is Beta(5, 1)
    np.testing.assert_allclose(truth.mean()["x"], [5 / 12, 5 / 6], atol=0.01)
    assert truth.log_evidence == pytest.approx(np.log(2 / 5), abs=0.02)


@pytest.mark.parametrize("checked", [True, False])
def test_a_ray_that_ends_on_its_way_to_another_mode_shows_no_heavy_tail(checked, monkeypatch):
    """The skew normal's density underflows on its short side. Unchecked, the solver must be right by itself."""
    if not checked:
        monkeypatch.setattr(consistency, "vouch", lambda *_: None)
    exact = ak.exact(built(far_skewed_states))
    assert_moments(exact, ["a"], 2, 2**0.5, QUADRATURE)


def far_skewed_states():
    a = pm.DiscreteUniform("a", 0, 4)
    pm.SkewNormal("b", mu=23 * a * a, sigma=0.23, alpha=3)


def test_the_witness_knows_that_a_bounded_count_has_moments(monkeypatch):
    read = tails.read
    monkeypatch.setattr(tails, "read", lambda f, fan, values, density=None: read(f, fan, values))
    assert_moments(ak.exact(built(far_skewed_states)), ["a"], 2, 2**0.5, QUADRATURE)
