import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, stats

import answerkey as ak
from helpers import (
    CLOSED,
    QUADRATURE,
    Line,
    assert_draws_match,
    assert_moments,
    condition_gaussian,
    flat,
    gauss_mesh,
    mix_gaussians,
    weighted,
)

rng = np.random.default_rng(0)
Y = rng.normal(size=6) + np.arange(6) / 2


def check(model, names, mean, cov, log_evidence):
    exact = ak.exact(model)
    assert exact.method == "closed form"
    assert_moments(exact, names, mean, np.sqrt(np.diag(cov)))
    np.testing.assert_allclose(exact.cov(*names), cov, atol=CLOSED)
    assert exact.log_evidence == pytest.approx(log_evidence, abs=1e-8)
    assert_draws_match(exact)


AFFINE_MAPS = [  # each works on PyTensor and NumPy vectors of four
    lambda xp, x, r: x[::-1] * r.normal(size=4),
    lambda xp, x, r: r.normal(size=(4, 4)) @ x,
    lambda xp, x, r: x @ r.normal(size=(4, 4)) / 3,
    lambda xp, x, r: xp.cumsum(x) - x.mean(),
    lambda xp, x, r: x[r.integers(-4, 4, size=4)] + x,
    lambda xp, x, r: xp.concatenate([x[2:], xp.stack([x[0] - 1, x.sum()])]),
    lambda xp, x, r: (x.reshape((2, 2)).T @ r.normal(size=(2, 2))).ravel(),
    lambda xp, x, r: xp.where(r.random(4) < 0.5, x, -2 * x + 1),
    lambda xp, x, r: (x[:, None] + r.normal(size=(4, 3))).sum(axis=1),
    lambda xp, x, r: xp.repeat(x[:2], 2) + xp.tile(x[2:], 2),
    lambda xp, x, r: xp.concatenate([x[:1], xp.diff(x)]),
    lambda xp, x, r: xp.einsum("ij,j->i", r.normal(size=(4, 4)), x),
]


@pytest.mark.parametrize("seed", range(25))
def test_random_linear_gaussian_models(seed):
    r = np.random.default_rng(seed)
    chosen, mean, sd, y = r.integers(len(AFFINE_MAPS), size=3), r.normal(size=4), r.uniform(0.5, 2, 4), r.normal(size=4)

    def link(xp, x):
        for i in chosen:
            x = AFFINE_MAPS[i](xp, x, np.random.default_rng(i))
        return x

    with pm.Model() as model:
        pm.Normal("y", link(pt, pm.Normal("x", mean, sd)), 0.7, observed=y)
    offset = link(np, np.zeros(4))
    design = np.column_stack([link(np, e) - offset for e in np.eye(4)])
    check(model, ["x"], *condition_gaussian(mean, np.diag(sd**2), design, 0.49 * np.eye(4), y - offset))


WALKS = {
    "GaussianRandomWalk": lambda: pm.GaussianRandomWalk("x", sigma=1, init_dist=pm.Normal.dist(0, 1), steps=5),
    "AR": lambda: pm.AR("x", rho=[1.0], sigma=1, init_dist=pm.Normal.dist(0, 1), steps=5),
    "cov": lambda: pm.MvNormal("x", np.zeros(6), cov=np.minimum.outer(np.arange(1.0, 7), np.arange(1.0, 7))),
    "chol": lambda: pm.MvNormal("x", np.zeros(6), chol=np.tri(6)),
    "tau": lambda: pm.MvNormal("x", np.zeros(6), tau=np.linalg.inv(np.tri(6) @ np.tri(6).T)),
    "cumsum": lambda: pm.Normal("z", shape=6).cumsum(),
    "loop": lambda: pt.stack([x := pm.Normal("x0"), *((x := pm.Normal(f"x{i}", x)) for i in range(1, 6))]),
}
LIKELIHOODS = {
    "sigma": lambda x: pm.Normal("y", x, 0.5, observed=Y),
    "tau": lambda x: pm.Normal("y", x, tau=4, observed=pm.Data("data", Y)),
    "potential": lambda x: pm.Potential("y", pm.logp(pm.Normal.dist(x, 0.5), Y)),
    "by hand": lambda x: pm.Potential("y", -2 * pt.sum((Y - x) ** 2) - 3 * np.log(np.pi / 2)),
    "multivariate": lambda x: pm.MvNormal("y", x, np.eye(6) / 4, observed=Y),
}


@pytest.mark.parametrize(("walk", "likelihood"), [*((w, "sigma") for w in WALKS), *(("AR", x) for x in LIKELIHOODS)])
def test_one_model_written_in_many_ways(walk, likelihood):
    with pm.Model() as model:
        LIKELIHOODS[likelihood](WALKS[walk]())
    design = np.tri(6) if walk == "cumsum" else np.eye(6)
    prior = np.eye(6) if walk == "cumsum" else np.tri(6) @ np.tri(6).T
    check(model, [rv.name for rv in model.free_RVs], *condition_gaussian(np.zeros(6), prior, design, np.eye(6) / 4, Y))


def test_a_short_running_sum_is_banded_too():
    y = np.random.default_rng(0).normal(size=60).cumsum()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("z", shape=60).cumsum(), 0.5, observed=y)
    check(model, ["z"], *condition_gaussian(np.zeros(60), np.eye(60), np.tri(60), np.eye(60) / 4, y))
    assert "banded" in ak.exact(model).derivation


def test_zero_sum_normal():
    with pm.Model(coords={"g": list("abcdef")}) as model:
        pm.Normal("y", pm.ZeroSumNormal("z", 2.0, dims="g"), 1, observed=Y)
    check(model, ["z"], *condition_gaussian(np.zeros(6), 4 * (np.eye(6) - 1 / 6), np.eye(6), np.eye(6), Y))
    assert list(ak.exact(model).mean()["g"]) == list("abcdef")


def test_latent_lognormals():
    with pm.Model() as model:
        pm.LogNormal("y", pt.log(pm.LogNormal("x", 0.2, 0.5, shape=6)), 1, observed=np.exp(Y))
    mean, cov, log_evidence = condition_gaussian(np.full(6, 0.2), np.eye(6) / 4, np.eye(6), np.eye(6), Y)
    law = stats.lognorm(np.sqrt(np.diag(cov)), scale=np.exp(mean))
    check(model, ["x"], law.mean(), np.diag(law.var()), log_evidence - Y.sum())
    np.testing.assert_allclose(flat(ak.exact(model).quantile(0.2)), law.ppf(0.2), rtol=CLOSED)


@pytest.mark.filterwarnings("ignore:Data in")
@pytest.mark.parametrize("joint", [False, True])
def test_imputed_values(joint):
    y, cov = np.where(np.arange(6) % 3 == 1, np.nan, Y), np.eye(6) + 0.5 * joint
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.MvNormal("y", mu * np.ones(6), cov, observed=y) if joint else pm.Normal("y", mu, 1, observed=y)
    prior, seen = np.ones((7, 7)) + linalg.block_diag(0, cov), np.append(False, ~np.isnan(y))
    mean, after, log_evidence = condition_gaussian(np.zeros(7), prior, np.eye(7)[seen], 0, y[seen[1:]])
    check(model, ["mu", "y_unobserved"], mean[~seen], after[np.ix_(~seen, ~seen)], log_evidence)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("groups", [4, 60])
@pytest.mark.slow
def test_varying_intercepts_with_two_unknown_scales(centred, groups):
    r = np.random.default_rng(groups)
    group = np.repeat(np.arange(groups), 2)
    y = 1 + r.normal(size=groups)[group] + 0.5 * r.normal(size=2 * groups)
    with pm.Model() as model:
        mu, tau, sigma = pm.Normal("mu", 0, 2), pm.LogNormal("tau", 0, 0.3), pm.LogNormal("sigma", -0.7, 0.3)
        a = pm.Normal("a", mu, tau, shape=groups) if centred else mu + tau * pm.Normal("z", shape=groups)
        pm.Normal("y", a[group], sigma, observed=y)
    (s, t), weights = gauss_mesh([-2.4, -0.7, 1.2], [-2, 0, 2], order=22)
    design = np.column_stack([np.ones(len(y)), np.eye(groups)[group]])
    parts = [
        condition_gaussian(
            np.zeros(groups + 1), np.diag([4, *[np.exp(2 * b)] * groups]), design, np.exp(2 * a) * np.eye(len(y)), y
        )
        for a, b in zip(s.ravel(), t.ravel())
    ]
    mean, sd, log_evidence = mix_gaussians(
        parts, np.log(weights * stats.norm.pdf(s, -0.7, 0.3) * stats.norm.pdf(t, 0, 0.3)).ravel()
    )
    exact = ak.exact(model)
    assert_moments(exact, ["mu"], mean[0], sd[0], 1e-5)
    if centred:
        np.testing.assert_allclose(flat(exact.mean(), "a"), mean[0] + mean[1:], atol=1e-5)
    assert exact.log_evidence == pytest.approx(log_evidence, abs=1e-5)
    assert_draws_match(exact)


@pytest.mark.parametrize("form", ["walk", "cumsum", "AR"])
def test_long_series_use_the_band(form):
    y = np.cumsum(np.random.default_rng(1).normal(size=150))
    root = np.tri(150)
    if form == "AR":
        lags = np.eye(150) - 0.5 * np.eye(150, k=-1) - 0.3 * np.eye(150, k=-2)
        lags[1, 0] = 0
        root = np.linalg.inv(lags)
    with pm.Model() as model:
        level = pm.Normal("level", 0, 3)
        if form == "cumsum":
            x = pm.Normal("x", shape=150).cumsum()
        elif form == "walk":
            x = pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), shape=150)
        else:
            x = pm.AR("x", [0.5, 0.3], init_dist=pm.Normal.dist(), shape=150)
        pm.Normal("y", level + x, 0.8, observed=y)
    prior, seen = (np.eye(150), root) if form == "cumsum" else (root @ root.T, np.eye(150))
    design = np.column_stack([np.ones(150), seen])
    check(
        model,
        ["level", "x"],
        *condition_gaussian(np.zeros(151), linalg.block_diag(9, prior), design, 0.64 * np.eye(150), y),
    )
    assert "banded" in ak.exact(model).derivation


@pytest.mark.parametrize("latent", [False, True])
def test_gaussian_process_with_unknown_length(latent):
    x = np.linspace(0, 3, 6)[:, None]
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, ls=pm.Gamma("length", 5, 5))
        if latent:
            pm.Normal("y", pm.gp.Latent(cov_func=kernel).prior("f", X=x, jitter=1e-4), 0.5, observed=Y)
        else:
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X=x, y=Y, sigma=0.5, jitter=1e-4)

    def log_density(length):
        cov = np.exp(-0.5 * (x - x.T) ** 2 / length**2) + 0.2501 * np.eye(6)
        return stats.gamma.logpdf(length, 5, scale=0.2) + stats.multivariate_normal(cov=cov).logpdf(Y)

    Line(log_density, [0, 1, 3, 12]).check(model, "length")


def test_a_narrow_conditional_is_not_mistaken_for_a_comb():
    """Given the slope, the intercept is known a hundred times better than it is overall."""
    years = np.arange(2000.0, 2006)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.StudentT("b", nu=5, sigma=1) * years, 1, observed=Y)
    slope = Line(lambda b: stats.t.logpdf(b, 5) - 3 * np.var(Y - b * years), [-3, 0, 1, 4])
    exact = ak.exact(model)
    median = float(exact.quantile(0.5)["a"])
    crossing = (Y.mean() - median) / years.mean()
    slope.points = np.array([-3, crossing - 0.002, crossing + 0.002, 4])
    below = slope.expect(lambda b: stats.norm.cdf(median, Y.mean() - b * years.mean(), 6**-0.5))
    assert below == pytest.approx(0.5, abs=QUADRATURE)


def test_years_to_the_ninth_power():
    design, t = np.vander(np.arange(1995.0, 2020), 10, increasing=True), np.sin(np.arange(25))
    with pm.Model() as model:
        pm.Normal("t", design @ pm.Normal("w", 0, 16, shape=10), 0.25, observed=t)
    with mpmath.workdps(120):
        phi = mpmath.matrix(design.tolist())
        cov = (mpmath.eye(10) / 256 + 16 * phi.T * phi) ** -1
        mean = 16 * cov * phi.T * mpmath.matrix(t.tolist())
        assert_moments(
            ak.exact(model), ["w"], [float(x) for x in mean], [float(cov[i, i] ** 0.5) for i in range(10)], 1e-8
        )


def test_student_t_marginals_and_missing_moments():
    design = np.column_stack([np.ones(5), np.arange(5.0)])
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Flat("b", shape=2), pm.HalfFlat("s"), observed=Y[:5])
    fit, squares = np.linalg.lstsq(design, Y[:5])[:2]
    law = stats.t(2, fit, np.sqrt(squares / 2 * np.diag(np.linalg.inv(design.T @ design))))
    exact = ak.exact(model)
    np.testing.assert_allclose(flat(exact.mean(), "b"), fit, atol=1e-7)
    np.testing.assert_allclose(flat(exact.quantile(0.9), "b"), law.ppf(0.9), atol=1e-7)
    assert exact.pdf("b[1]", 0.3) == pytest.approx(law.pdf(0.3)[1], rel=1e-7)
    assert np.isinf(flat(exact.std())).all()
    assert float(exact.mean()["s"]) == pytest.approx(np.sqrt(squares[0] * np.pi / 2), rel=1e-6)
    assert exact.log_evidence is None


def test_a_model_built_by_bambi():
    bambi = pytest.importorskip("bambi")
    r = np.random.default_rng(2)
    data = pd.DataFrame({"x": r.normal(size=24), "g": np.repeat(list("abcd"), 6), "y": r.normal(size=24)})
    data["x"] -= data["x"].mean()
    normal = bambi.Prior("Normal", mu=0, sigma=2)
    priors = {
        "Intercept": normal,
        "x": normal,
        "sigma": 1.0,
        "1|g": bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=1)),
    }
    built = bambi.Model("y ~ x + (1|g)", data, priors=priors)
    built.build()
    fixed, same = 4 + 4 * np.outer(data["x"], data["x"]) + np.eye(24), np.kron(np.eye(4), np.ones((6, 6)))
    line = Line(
        lambda s: stats.halfnorm.logpdf(s) + stats.multivariate_normal(cov=fixed + s**2 * same).logpdf(data["y"]),
        [0, 1, 9],
    )
    line.check(built.backend.model, "1|g_sigma")


@pytest.mark.parametrize(
    ("size", "true_tau", "taus"),
    [(10_000, 1, [0.92, 1, 1.08]), (1500, 0, [0, 0.1, 0.2, 0.4]), (200, 0, [0, 0.2, 0.4, 0.8])],
)
def test_many_groups_with_unknown_scales(size, true_tau, taus):
    """Balanced groups reduce to two sums of squares, whose posterior is a two-dimensional integral."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(size), 5)
    y = rng.normal(1, true_tau, size)[group] + rng.normal(0, 0.7, len(group))
    with pm.Model() as model:
        a = pm.Normal("a", pm.Flat("mu"), pm.HalfNormal("tau", 2), shape=size)
        pm.Normal("y", a[group], pm.HalfNormal("sigma", 2), observed=y)
    means = y.reshape(size, 5).mean(axis=1)
    (tau, sigma), weights = gauss_mesh(taus, 0.7 + np.array([-3, 0, 3]) / np.sqrt(size))
    spread = tau**2 + sigma**2 / 5
    logs = -4 * size * np.log(sigma) - np.square(y - means[group]).sum() / sigma**2 / 2 - (tau**2 + sigma**2) / 8
    logs -= (size - 1) / 2 * np.log(spread) + size * means.var() / spread / 2
    mean, sd, _ = weighted([tau, sigma], weights * np.exp(logs - logs.max()))
    exact = ak.exact(model)
    assert_moments(exact, ["tau", "sigma"], mean, sd, exact.error)
