import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import answerkey as ak
from helpers import CLOSED, QUADRATURE, Line, assert_draws_match, assert_moments, flat, gauss_mesh, weighted

COUNTS, TIMES = np.array([1, 4, 2, 7]), np.array([0.4, 1.9, 0.7, 2.2])
PRIORS = {
    "Beta": (lambda: pm.Beta("x", 2.5, 3), stats.beta(2.5, 3), [0, 0.5, 1]),
    "Uniform": (lambda: pm.Uniform("x", 0, 1), stats.uniform(), [0, 0.5, 1]),
    "Gamma": (lambda: pm.Gamma("x", 3, 2), stats.gamma(3, scale=0.5), [0, 5, np.inf]),
    "Exponential": (lambda: pm.Exponential("x", 0.7), stats.expon(scale=1 / 0.7), [0, 5, np.inf]),
    "InverseGamma": (lambda: pm.InverseGamma("x", 4, 2), stats.invgamma(4, scale=2), [0, 5, np.inf]),
}
PAIRS = [
    ("Beta", lambda x: pm.Bernoulli("y", x, observed=COUNTS % 2), lambda x: stats.bernoulli.logpmf(COUNTS % 2, x)),
    ("Uniform", lambda x: pm.Binomial("y", 9, 1 - x, observed=COUNTS), lambda x: stats.binom.logpmf(COUNTS, 9, 1 - x)),
    ("Beta", lambda x: pm.Geometric("y", x, observed=COUNTS), lambda x: stats.geom.logpmf(COUNTS, x)),
    (
        "Beta",
        lambda x: pm.NegativeBinomial("y", n=3, p=x, observed=COUNTS),
        lambda x: stats.nbinom.logpmf(COUNTS, 3, x),
    ),
    ("Beta", lambda x: pm.Categorical("y", pt.stack([1 - x, x]), observed=[1, 1, 0]), lambda x: np.log([x, x, 1 - x])),
    ("Gamma", lambda x: pm.Poisson("y", x * TIMES, observed=COUNTS), lambda x: stats.poisson.logpmf(COUNTS, x * TIMES)),
    ("Exponential", lambda x: pm.Exponential("y", x, observed=TIMES), lambda x: stats.expon.logpdf(TIMES, scale=1 / x)),
    ("Gamma", lambda x: pm.Gamma("y", 2, x, observed=TIMES), lambda x: stats.gamma.logpdf(TIMES, 2, scale=1 / x)),
    (
        "Gamma",
        lambda x: pm.Normal("y", 1, tau=3 * x, observed=TIMES),
        lambda x: stats.norm.logpdf(TIMES, 1, (3 * x) ** -0.5),
    ),
    (
        "Gamma",
        lambda x: pm.Normal("y", 1, 1 / pt.sqrt(x), observed=TIMES),
        lambda x: stats.norm.logpdf(TIMES, 1, x**-0.5),
    ),
    (
        "InverseGamma",
        lambda x: pm.Normal("y", 1, pt.sqrt(x), observed=TIMES),
        lambda x: stats.norm.logpdf(TIMES, 1, x**0.5),
    ),
    (
        "InverseGamma",
        lambda x: pm.LogNormal("y", 0, x**0.5, observed=TIMES),
        lambda x: stats.lognorm.logpdf(TIMES, x**0.5),
    ),
    (
        "InverseGamma",
        lambda x: pm.Exponential("y", scale=x, observed=TIMES),
        lambda x: stats.expon.logpdf(TIMES, scale=x),
    ),
]
NEAR_MISSES = [
    ("Beta", lambda x: pm.Binomial("y", 9, 0.9 * x, observed=COUNTS), lambda x: stats.binom.logpmf(COUNTS, 9, 0.9 * x)),
    ("Gamma", lambda x: pm.Poisson("y", x + 0.1, observed=COUNTS), lambda x: stats.poisson.logpmf(COUNTS, x + 0.1)),
    ("Gamma", lambda x: pm.Poisson("y", x * x, observed=COUNTS), lambda x: stats.poisson.logpmf(COUNTS, x * x)),
    ("Gamma", lambda x: pm.Normal("y", 1, x, observed=TIMES), lambda x: stats.norm.logpdf(TIMES, 1, x)),
    ("Gamma", lambda x: pm.Normal("y", x, tau=x, observed=TIMES), lambda x: stats.norm.logpdf(TIMES, x, x**-0.5)),
    ("Beta", lambda x: pm.Potential("y", -3 * x), lambda x: -3 * x),
]


@pytest.mark.parametrize("case", PAIRS + NEAR_MISSES, ids=lambda case: case[0])
def test_scalar_pairs(case):
    (prior, law, points), likelihood, log_likelihood = PRIORS[case[0]], *case[1:]
    with pm.Model() as model:
        likelihood(prior())
    exact = Line(lambda x: law.logpdf(x) + np.sum(log_likelihood(x)), points).check(model, "x", 1e-8)
    assert exact.method == ("closed form" if case in PAIRS else "quadrature")


def test_vectors_indexed_by_group():
    group = np.array([0, 5, 5, 2])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1, shape=6)[group], observed=COUNTS)
    law = stats.gamma(2 + np.bincount(group, COUNTS), scale=1 / (1 + np.bincount(group)))
    exact = ak.exact(model)
    assert_moments(exact, ["rate"], law.mean(), law.std())
    np.testing.assert_allclose(flat(exact.quantile(0.99)), law.ppf(0.99), rtol=CLOSED)


def test_rows_of_a_transition_matrix():
    chain = np.array([0, 1, 1, 2, 0, 1, 2, 2, 2, 0])
    with pm.Model() as model:
        pm.Categorical("next", pm.Dirichlet("T", np.full((3, 3), 0.5))[chain[:-1]], observed=chain[1:])
    counts = np.zeros((3, 3))
    np.add.at(counts, (chain[:-1], chain[1:]), 1)
    laws = [stats.dirichlet(row + 0.5) for row in counts]
    exact = ak.exact(model)
    assert_moments(exact, ["T"], [law.mean() for law in laws], np.sqrt([law.var() for law in laws]))
    np.testing.assert_allclose(exact.cov().values[3:6, 3:6], laws[1].cov(), atol=CLOSED)
    norm = lambda a: special.gammaln(a).sum() - special.gammaln(a.sum(axis=1)).sum()  # noqa: E731
    assert exact.log_evidence == pytest.approx(norm(counts + 0.5) - norm(np.full((3, 3), 0.5)), abs=CLOSED)
    assert_draws_match(exact)


def test_mass_piled_against_a_bound():
    with pm.Model() as model:
        pm.Binomial("y", 12, pm.Beta("p", 0.05, 0.05), observed=0)
    assert float(ak.exact(model).quantile(0.1)["p"]) == pytest.approx(stats.beta.ppf(0.1, 0.05, 12.05), rel=1e-8)


def test_an_inverse_gamma_without_a_variance():
    with pm.Model() as model:
        pm.Normal("y", 0, pt.sqrt(pm.InverseGamma("v", 1, 1)), observed=2.0)
    exact = ak.exact(model)
    assert (float(exact.mean()["v"]), float(exact.std()["v"])) == (pytest.approx(6), np.inf)


def test_rates_under_an_unknown_hyperprior():
    with pm.Model() as model:
        rate = pm.Gamma("rate", pm.Exponential("a", 1), pm.Gamma("b", 2, 1), shape=4)
        pm.Poisson("y", rate * TIMES, observed=COUNTS)
    (a, b), weights = gauss_mesh([0, 1, 5, 35], [0, 0.01, 1, 5, 35])
    weights *= (
        stats.expon.pdf(a)
        * stats.gamma.pdf(b, 2)
        * np.prod([stats.nbinom.pmf(y, a, b / (b + t)) for y, t in zip(COUNTS, TIMES)], axis=0)
    )
    mean, sd, log_evidence = weighted([a, b], weights)
    exact = ak.exact(model)
    assert_moments(exact, ["a", "b"], mean, sd, QUADRATURE)
    assert exact.log_evidence == pytest.approx(log_evidence, abs=QUADRATURE)
    below = (stats.gamma.cdf(2, a + COUNTS[1], scale=1 / (b + TIMES[1])) * weights).sum() / weights.sum()
    assert exact.cdf("rate[1]", 2) == pytest.approx(below, abs=QUADRATURE)
    assert_draws_match(exact)
