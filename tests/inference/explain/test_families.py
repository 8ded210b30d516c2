"""Random members of each family, against numerical integration of SciPy's densities or the textbook's formula."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import answerkey as ak

LEVELS = np.array([0.01, 0.5, 0.9])
N = 4

# PyMC's prior, SciPy's, and the name of the posterior.
PRIORS = {
    "beta": (lambda a, b: pm.Beta("x", a, b), stats.beta, "beta"),
    "uniform": (lambda a, b: pm.Uniform("x"), lambda a, b: stats.uniform(), "beta"),
    "gamma": (lambda a, b: pm.Gamma("x", a, b), lambda a, b: stats.gamma(a, scale=1 / b), "gamma"),
    "exponential": (lambda a, b: pm.Exponential("x", scale=b), lambda a, b: stats.expon(scale=b), "gamma"),
    "inverse": (lambda a, b: pm.InverseGamma("x", a, b), lambda a, b: stats.invgamma(a, scale=b), "invgamma"),
    "pareto": (lambda a, b: pm.Pareto("x", a, b), lambda a, b: stats.pareto(a, scale=b), "pareto"),
}
# A prior, PyMC's law of a datum and SciPy's, given x and a known c, and whether a new datum's law has a name.
PAIRS = [
    ("beta", pm.Bernoulli, lambda x, c: {"p": x}, lambda x, c: stats.bernoulli(x), True),
    ("beta", pm.Bernoulli, lambda x, c: {"p": 1 - x}, lambda x, c: stats.bernoulli(1 - x), False),
    ("beta", pm.Categorical, lambda x, c: {"p": pt.stack([1 - x, x])}, lambda x, c: stats.bernoulli(x), True),
    ("uniform", pm.Binomial, lambda x, c: {"n": 7, "p": x}, lambda x, c: stats.binom(7, x), True),
    ("beta", pm.Geometric, lambda x, c: {"p": x}, lambda x, c: stats.geom(x), True),
    ("beta", pm.NegativeBinomial, lambda x, c: {"n": 3, "p": x}, lambda x, c: stats.nbinom(3, x), True),
    ("exponential", pm.Poisson, lambda x, c: {"mu": c * x}, lambda x, c: stats.poisson(c * x), True),
    ("inverse", pm.Poisson, lambda x, c: {"mu": c / x}, lambda x, c: stats.poisson(c / x), True),
    ("gamma", pm.Exponential, lambda x, c: {"lam": x / c}, lambda x, c: stats.expon(scale=c / x), True),
    ("inverse", pm.Exponential, lambda x, c: {"scale": x}, lambda x, c: stats.expon(scale=x), True),
    ("gamma", pm.Gamma, lambda x, c: {"alpha": 2.5, "beta": c * x}, lambda x, c: stats.gamma(2.5, 0, 1 / c / x), True),
    (
        "gamma",
        pm.InverseGamma,
        lambda x, c: {"alpha": 3, "beta": c * x},
        lambda x, c: stats.invgamma(3, 0, c * x),
        True,
    ),
    ("gamma", pm.Normal, lambda x, c: {"mu": 1, "tau": c * x}, lambda x, c: stats.norm(1, (c * x) ** -0.5), True),
    ("inverse", pm.Normal, lambda x, c: {"sigma": c * x**0.5}, lambda x, c: stats.norm(0, c * x**0.5), True),
    ("gamma", pm.LogNormal, lambda x, c: {"mu": 1, "tau": x}, lambda x, c: stats.lognorm(x**-0.5, 0, np.e), False),
    ("gamma", pm.HalfNormal, lambda x, c: {"tau": c * x}, lambda x, c: stats.halfnorm(0, (c * x) ** -0.5), False),
    ("gamma", pm.Pareto, lambda x, c: {"alpha": c * x, "m": 2}, lambda x, c: stats.pareto(c * x, 0, 2), False),
    ("pareto", pm.Uniform, lambda x, c: {"lower": 0, "upper": c * x}, lambda x, c: stats.uniform(0, c * x), False),
]


@pytest.mark.parametrize("seed", range(len(PAIRS)))
def test_a_conjugate_pair_is_the_integral_of_prior_times_likelihood(seed):
    kind, family, params, law, predicts = PAIRS[seed]
    declare, scipy_prior, name = PRIORS[kind]
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform(1.5, 4, 3)
    prior = scipy_prior(a, b)
    y = law(prior.median(), c).rvs(N, random_state=rng)
    with pm.Model() as model:
        family("y", **params(declare(a, b), c), observed=y)
    found = ak.explain(model)
    posterior = found.laws["x"]

    x = np.linspace(*posterior.ppf([1e-12, 1 - 1e-10]), 200_001)[:, None]
    logs = law(x, c).logpmf(y) if y.dtype.kind == "i" else law(x, c).logpdf(y)
    joint = prior.pdf(x[:, 0]) * np.exp(logs.sum(axis=1))
    density = joint / integrate.simpson(joint, x=x[:, 0])
    assert posterior.dist.name == name
    assert posterior.pdf(x[:, 0]) == pytest.approx(density, rel=1e-5)
    assert "**The evidence.**" in found.markdown  # it is shown only if it is the solver's
    assert ("y" in found.predictive) == predicts
    if predicts:
        mixed = integrate.simpson(density[:, None] * law(x, c).cdf(y), x=x[:, 0], axis=0)
        assert found.predictive["y"].cdf(y) == pytest.approx(mixed, rel=1e-5)


def assert_law(found, law):
    assert found.dist.name == law.dist.name
    assert found.ppf(LEVELS) == pytest.approx(law.ppf(LEVELS), rel=1e-8)


def test_groups_exposures_and_several_likelihoods():
    group, hours, counts = np.array([0, 1, 0, 1]), np.array([1.0, 2, 3, 4]), np.array([3, 1, 4, 2])
    with pm.Model() as model:
        rate = pm.Gamma("rate", [2, 3, 4], 1)
        pm.Poisson("k", rate[group] * pm.Data("hours", hours), observed=counts)
        pm.Exponential("wait", rate[0], observed=[0.5, 1.5])
        pm.Poisson("future", rate[1])
    found = ak.explain(model)
    for i, (shape, exposure) in enumerate([(2 + 7 + 2, 1 + 4 + 2), (3 + 3, 1 + 6), (4, 1)]):
        assert_law(found.laws[f"rate[{i}]"], stats.gamma(shape, scale=1 / exposure))
    assert list(found.predictive) == ["wait"] and found.code is None


def test_two_variables_share_a_likelihood_and_one_is_seen_from_both_sides():
    arm, lie = np.array([0, 0, 1, 1, 1]), np.array([0, 1, 0, 0, 0])
    with pm.Model() as model:
        p, q = pm.Beta("p", 1, 2), pm.Beta("q", 3, 1)
        pm.Binomial("y", 5, pt.switch(arm, q, pt.switch(lie, 1 - p, p)), observed=[1, 3, 2, 2, 5])
    found = ak.explain(model)
    assert_law(found.laws["p"], stats.beta(1 + 1 + 2, 2 + 4 + 3))
    assert_law(found.laws["q"], stats.beta(3 + 9, 1 + 6))
    assert found.markdown.count("**The evidence.**") == 2


def test_a_flat_prior_has_a_posterior_but_no_evidence():
    with pm.Model() as model:
        pm.Poisson("k", pm.HalfFlat("rate"), observed=[3, 1])
        pm.Normal("y", pm.Flat("mu"), [1, 2], observed=[1.0, 6.0])
    found = ak.explain(model)
    assert_law(found.laws["rate"], stats.gamma(5, scale=1 / 2))
    assert_law(found.laws["mu"], stats.norm(2, 0.8**0.5))
    assert "evidence" not in found.markdown


def test_rows_of_a_dirichlet():
    with pm.Model() as model:
        p = pm.Dirichlet("p", np.array([[1.0, 2, 3], [1, 1, 1]]))
        pm.Categorical("y", p[[0, 1, 1]], observed=[2, 0, 0])
        pm.Multinomial("z", 4, p[0], observed=[1, 2, 1])
    found = ak.explain(model)
    assert_law(found.laws["p[0,2]"], stats.beta(5, 6))
    assert_law(found.laws["p[1,0]"], stats.beta(3, 2))
    assert "**The evidence**" in found.markdown


def test_the_next_throw_of_a_die():
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=[2, 0, 0])
    assert ak.explain(model).predictive["y"].pmf([0, 1, 2]) == pytest.approx([3 / 6, 1 / 6, 2 / 6])


def regression(spelling, design, y, weights, mean, cov):
    """With the noise's precision τ ~ Gamma(2, 3), and w ~ N(mean, cov / τ)."""
    if spelling == "variance":
        tau = 1 / pm.InverseGamma("scale", 2, 3)
        w = pm.MvNormal("w", mean, cov / tau)
    elif spelling == "apart":
        tau = pm.Gamma("scale", 2, 3)
        w = pt.stack([pm.Normal(f"w{i}", mean[i], tau=tau / cov[i, i]) for i in range(len(mean))])
    else:
        tau = pm.Gamma("scale", 2, 3)
        given = {"tau": tau * np.linalg.inv(cov)} if spelling == "tau" else {"chol": np.linalg.cholesky(cov) / tau**0.5}
        w = pm.MvNormal("w", mean, **given)
    pm.Normal("y", design @ w + 0.5, tau=tau * weights, observed=y + 0.5)


@pytest.mark.parametrize("spelling", ["variance", "apart", "tau", "chol"])
def test_a_regression_with_unknown_noise_and_its_code(spelling):
    rng = np.random.default_rng(len(spelling))
    design, y, weights, mean = rng.normal(size=(6, 2)), rng.normal(size=6), rng.uniform(1, 3, 6), rng.normal(size=2)
    cov = np.array([[2, 0.0], [0, 1]]) if spelling == "apart" else np.array([[2, 0.5], [0.5, 1]])
    with pm.Model() as model:
        regression(spelling, design, y, weights, mean, cov)
    found = ak.explain(model)

    precision = np.linalg.inv(cov) + design.T @ (weights[:, None] * design)
    centre = np.linalg.solve(precision, np.linalg.solve(cov, mean) + design.T @ (weights * y))
    a, b = 2 + 3, 3 + (y @ (weights * y) + mean @ np.linalg.solve(cov, mean) - centre @ precision @ centre) / 2
    scale = stats.invgamma(a, scale=b) if spelling == "variance" else stats.gamma(a, scale=1 / b)
    spread = b / a * np.linalg.inv(precision)
    label = "w1" if spelling == "apart" else "w[1]"
    assert_law(found.laws["scale"], scale)
    assert_law(found.laws[label], stats.t(2 * a, centre[1], spread[1, 1] ** 0.5))
    assert "**The evidence.**" in found.markdown and "**A new datum.**" in found.markdown and not found.predictive

    with pm.Model() as again:
        exec(found.code, {})
    point = {"scale_log__": 0.3} | ({"w0": 0.2, "w1": -0.4} if spelling == "apart" else {"w": np.array([0.2, -0.4])})
    tau = np.exp(-0.3 if spelling == "variance" else 0.3)
    weights = stats.multivariate_normal(centre, np.linalg.inv(precision * tau))
    joint = scale.logpdf(np.exp(0.3)) + weights.logpdf([0.2, -0.4])
    assert again.compile_logp(jacobian=False, mode="FAST_COMPILE")(point) == pytest.approx(joint)


def test_gaussians_with_known_noise():
    noise, seen = np.array([[1, 0.5], [0.5, 2]]), np.array([[1.0, 2], [0, 3]])
    with pm.Model() as model:
        pm.MvNormal("x", pm.Normal("m", 0, 1, shape=2), noise, observed=seen)
        pm.LogNormal("z", pm.Normal("log", 1, 1), 1, observed=np.exp([2.0, 3.0]))
        pm.Normal("y", pm.Normal("mean", 0, 1, shape=2)[[0, 0, 1]], 1, observed=[1.0, 2.0, 4.0])
        pm.Normal("t", pm.Normal("child", pm.Normal("parent", 1, 1), 1), 1, observed=4.0)
    found = ak.explain(model)
    cov = np.linalg.inv(np.eye(2) + 2 * np.linalg.inv(noise))
    assert_law(found.laws["m[1]"], stats.norm((cov @ np.linalg.solve(noise, seen.sum(axis=0)))[1], cov[1, 1] ** 0.5))
    assert_law(found.laws["log"], stats.norm(2, 3**-0.5))
    assert_law(found.laws["mean[1]"], stats.norm(2, 2**-0.5))
    assert_law(found.laws["parent"], stats.norm(2, (2 / 3) ** 0.5))
    assert found.markdown.count("**The evidence") == 4

    with pm.Model() as again:
        exec(found.code, {})
    assert ak.exact(again).cov().to_numpy() == pytest.approx(ak.exact(model).cov().to_numpy(), abs=1e-9)


COUNTS, VALUES = [3, 1, 4], [0.4, 1.2, 2.0]


def potential():
    pm.Poisson("y", x := pm.Gamma("x", 2, 1), observed=COUNTS)
    pm.Potential("tilt", -1e-9 * x**2)


def independent_noise():
    pm.Normal("y", pm.Normal("x", 0, 1e4), tau=pm.Gamma("tau", 2, 2), observed=VALUES)


# Most of these are so near that no comparison of numbers would tell them apart.
NEAR_MISSES = [
    lambda: pm.Poisson("y", pm.math.minimum(pm.Gamma("x", 2, 1), 1000), observed=COUNTS),
    lambda: pm.Poisson("y", pm.Gamma("x", 2, 1) + 1e-9, observed=COUNTS),
    lambda: pm.Poisson("y", pm.Gamma("x", 2, 1) ** (1 + 1e-9), observed=COUNTS),
    lambda: pm.Poisson("y", pm.Gamma("x", 2, 1, shape=2).sum(), observed=COUNTS),
    lambda: pm.Binomial("y", 9, pm.Beta("x", 2, 2) * (1 - 1e-9), observed=COUNTS),
    lambda: pm.Binomial("y", 9, pm.Uniform("x", 1e-9, 1), observed=COUNTS),
    lambda: pm.Normal("y", 0, pm.Gamma("x", 2, 1), observed=VALUES),
    lambda: pm.Normal("y", abs(pm.Normal("x", 50, 1)), 9, observed=VALUES),
    lambda: pm.Uniform("y", -1e-9, pm.Pareto("x", 2, 1), observed=VALUES),
    lambda: pm.Normal("y", pm.Normal("x", [-9, 9], transform=pm.distributions.transforms.ordered), observed=[-9, 9]),
    potential,
    independent_noise,
]


@pytest.mark.parametrize("declare", NEAR_MISSES)
def test_a_near_miss_gets_no_name(declare):
    with pm.Model() as model:
        declare()
    found = ak.explain(model)
    assert found.laws == found.predictive == {} and found.code is None
