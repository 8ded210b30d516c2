import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import wrap_py
from pytest import approx
from scipy import optimize, special, stats

import answerkey as ak
from answerkey.inference.fit import laplace
from helpers import Line, correlated_regression, kinds, lesson_of


@pytest.fixture(scope="module")
def line():
    model, truth = correlated_regression()
    return model, ak.exact(model), truth


def test_polynomial_families_reach_their_optima():
    model = lesson_of("polynomial-regression").model
    exact, design = ak.exact(model), np.vander(np.linspace(0, 1, 10), 10, increasing=True)
    precision = 0.005 * np.eye(10) + 11.1 * design.T @ design
    optimum = (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]) / 2
    full, field = (ak.grade(ak.fit(model, method), exact) for method in ("fullrank", "meanfield"))
    assert full.verdict == "agrees" and full.diagnostics["kl"] < 1e-4
    assert field.verdict == "differs" and "independence" in kinds(field)
    assert field.diagnostics["kl"] == approx(optimum, abs=0.01) and optimum == approx(25.2134, abs=1e-4)
    assert field.diagnostics["sd_ratio"] == approx(0.02, abs=0.002) and field.diagnostics["kl_optimiser"] == 0


@pytest.mark.parametrize("method", ["fullrank", "laplace", "ep"])
def test_gaussian_methods_are_exact_on_a_gaussian(line, method):
    model, exact, (mean, cov, log_evidence) = line
    fit = ak.fit(model, method)
    np.testing.assert_allclose(fit["approximation"]["mean"], mean, atol=1e-4)
    np.testing.assert_allclose(fit["approximation"]["covariance"], cov, rtol=1e-4)
    assert fit.posterior.attrs.get("log_evidence", fit.posterior.attrs["elbo"]) == approx(log_evidence, abs=1e-6)
    assert ak.grade(fit, exact).verdict == "agrees" and len(az.summary(fit)) == 2


@pytest.mark.slow
def test_mcmc_agrees_and_follows_its_seed(line):
    model, exact, _ = line
    fit, again, other = (ak.fit(model, "mcmc", seed) for seed in (1, 1, 2))
    grade = ak.grade(fit, exact)
    assert grade.verdict == "agrees" and fit.posterior.sizes["chain"] == 4
    assert {"r_hat", "ess_bulk", "ess_tail", "divergences", "bfmi"} <= grade.diagnostics.keys()
    assert fit.posterior["w"].equals(again.posterior["w"]) and not fit.posterior["w"].equals(other.posterior["w"])


@pytest.mark.slow
def test_advi_is_pm_fit_and_its_kl_is_split(line):
    model, exact, (mean, cov, _) = line
    fit, theirs = ak.fit(model, "advi"), pm.fit(model=model, random_seed=1, progressbar=False)
    m, s = fit["approximation"]["mean"].values, fit["approximation"]["sd"].values
    np.testing.assert_allclose(
        [m, s], [theirs.mean.eval(), theirs.std.eval()], atol=0.04
    )  # the two draw different noise
    precision = np.linalg.inv(cov)
    kl = (np.diag(precision) @ s**2 + (m - mean) @ precision @ (m - mean) - 2 + np.linalg.slogdet(cov)[1]) / 2 - np.log(
        s
    ).sum()
    grade = ak.grade(fit, exact)
    assert grade.diagnostics["kl"] == approx(kl, abs=1e-6)
    assert grade.diagnostics["kl_family"] == approx(-np.log(1 - cov[0, 1] ** 2 / cov[0, 0] / cov[1, 1]) / 2, abs=1e-4)
    assert ("did not converge" in " ".join(grade.reasons)) == (grade.diagnostics["kl_optimiser"] > 0.05)


@pytest.mark.slow
def test_an_unconverged_fit_says_so():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1000), 1, observed=[500.0])
    grade = ak.grade(ak.fit(model, "advi"), ak.exact(model))
    assert "did not converge" in " ".join(grade.reasons) and grade.diagnostics["k_hat"] > 0.7


@pytest.mark.parametrize("method", ["meanfield", "fullrank"])
def test_a_start_far_from_the_posterior_is_not_taken_for_convergence(method):
    years = np.arange(1995.0, 2025)
    with pm.Model() as model:
        pm.Normal("y", np.vander(years, 10) @ pm.Normal("w", 0, 14, shape=10), 0.3, observed=np.full(30, 14.0))
    fit = ak.fit(model, method)
    kl = ak.exact(model).log_normaliser - fit.posterior.attrs["elbo"]
    assert fit.posterior.attrs["converged"] == (kl < 1000)  # it starts near 1e59


X, SEEN = np.linspace(-2, 2, 15), np.array([0, 0, 1, 0, 0, 0, 1, 0, 1, 1, 0, 1, 1, 1, 1])
LIKELIHOODS = {
    "probit": (
        lambda w: pm.Bernoulli("y", pm.math.invprobit(w * X), observed=SEEN),
        lambda w: special.log_ndtr((2 * SEEN - 1) * w * X),
    ),
    "logistic": (
        lambda w: pm.Bernoulli("y", logit_p=w * X, observed=SEEN),
        lambda w: special.log_expit((2 * SEEN - 1) * w * X),
    ),
    "poisson": (
        lambda w: pm.Poisson("y", pm.math.exp(w * X), observed=2 * SEEN),
        lambda w: stats.poisson.logpmf(2 * SEEN, np.exp(w * X)),
    ),
    "clutter": (
        lambda w: pm.Mixture("y", [0.7, 0.3], [pm.Normal.dist(w), pm.Normal.dist(0, 3)], observed=X + 2),
        lambda w: np.log(0.7 * stats.norm.pdf(X + 2, w) + 0.3 * stats.norm.pdf(X + 2, 0, 3)),
    ),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_ep_and_laplace_under_other_likelihoods(name):
    with pm.Model() as model:
        LIKELIHOODS[name][0](pm.Normal("w", 0, 2))
    truth = Line(lambda w: stats.norm.logpdf(w, 0, 2) + LIKELIHOODS[name][1](w).sum(), [-12, 0, 2, 12])
    mean = truth.expect(lambda w: w)
    sd = truth.expect(lambda w: (w - mean) ** 2) ** 0.5
    ep, laplace = ak.fit(model, "ep"), ak.fit(model, "laplace")
    assert ep.posterior.attrs["converged"] and ep.posterior.attrs["sweeps"] > 1
    assert ep["approximation"]["mean"].item() == approx(mean, abs=0.02 * sd) and ep["approximation"][
        "sd"
    ].item() == approx(sd, rel=0.05)
    assert ep.posterior.attrs["log_evidence"] == approx(truth.log_evidence, abs=0.02)
    assert laplace.posterior.attrs["log_evidence"] == approx(truth.log_evidence, abs=0.08)


def test_fullrank_on_constrained_variables():
    with pm.Model() as model:
        pm.Multinomial("counts", 120, pm.Dirichlet("p", np.ones(3)), observed=[20, 40, 60])
        pm.Normal("y", pm.Uniform("u", 2, 5), 0.2, observed=[3.1, 3.3])
    draws = ak.fit(model, "fullrank").posterior
    law = stats.dirichlet([21, 41, 61])
    np.testing.assert_allclose(draws["p"].mean(("chain", "draw")), law.mean(), atol=0.003)
    np.testing.assert_allclose(draws["p"].std(("chain", "draw")), np.sqrt(law.var()), rtol=0.05)
    assert float(draws["u"].std()) == approx(0.2 / np.sqrt(2), rel=0.05)


@pytest.mark.slow
def test_discrete_and_continuous_together():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu") + 0.3 * pm.Bernoulli("z", 0.4), 2, observed=[1.5, 0.5])
    result = ak.check(model, methods=["mcmc", "advi", "fullrank", "ep"])
    assert {name: grade.verdict for name, grade in result.grades.items()} == {"mcmc": "agrees", "fullrank": "agrees"}
    assert result.fits["fullrank"].posterior["z"].dtype.kind == "i" and "z is discrete" in result.skipped["advi"]
    assert result.fits["mcmc"].posterior["z"].equals(ak.fit(model).posterior["z"])


def test_beyond_exact_reach_the_fits_are_ungraded():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("w", shape=5).cumsum()), observed=[1, 3, 2, 6, 4])
    result = ak.check(model, methods=["fullrank", "meanfield"], reference=False)
    assert result.exact is None and "w (5)" in result.refusal
    assert (
        result.grades["meanfield"].verdict == "ungraded"
        and "from those of fullrank" in result.grades["meanfield"].reasons[-1]
    )


def test_a_librarys_refusal_is_reported_but_a_fault_of_ours_is_not_hidden(line, monkeypatch):
    with pm.Model() as model:
        pm.Potential(
            "tilt", wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.array(np.sin(x)))(pm.Normal("x"))
        )  # it has no gradient
    with pytest.raises(ak.BadInput, match=r"^advi cannot serve this model"):
        ak.fit(model, "advi")
    mode = ak.fit(model, "laplace")["approximation"]["mean"].item()  # by central differences
    assert mode == approx(optimize.brentq(lambda x: np.cos(x) - x, 0, 1), abs=1e-4)
    monkeypatch.setattr(laplace, "find_mode", lambda *_: [][0])
    with pytest.raises(IndexError):
        ak.fit(line[0], "laplace")


def test_bad_arguments(line):
    for method, seed, message in (("gibbs", 1, "no method 'gibbs'"), ("mcmc", -1, "seed")):
        with pytest.raises(ak.BadInput, match=message):
            ak.fit(line[0], method, seed)


@pytest.mark.parametrize("method", ["laplace", "meanfield", "fullrank"])
def test_a_density_that_underflows_at_the_initial_point(method):
    """At a scale of one, PyMC's chance of surviving 900 hours rounds to zero."""
    hours = np.minimum(np.random.default_rng(3).exponential(1000, 60), 900)
    with pm.Model() as model:
        lifetime = pm.Weibull.dist(1, pm.math.exp(pm.Normal("log_scale", 0, 5)))
        pm.Censored("y", lifetime, lower=None, upper=900, observed=hours)
    grid = np.linspace(5, 9, 2001)
    logs = stats.norm.logpdf(grid, 0, 5) - (hours < 900).sum() * grid - hours.sum() * np.exp(-grid)
    mean = np.average(grid, weights=np.exp(logs - logs.max()))
    assert float(ak.fit(model, method)["posterior"]["log_scale"].mean()) == pytest.approx(mean, abs=0.03)
