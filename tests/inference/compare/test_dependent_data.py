"""The elements of one observed vector, and each datum given its past. The oracles are Gaussian algebra and grids."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import linalg, optimize, special, stats

import answerkey as ak
from answerkey.inference.compare.held_out import StillRead

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

Y, T = np.array([1.2, 1.9, 1.4, 2.6, 3.1, 2.7, 3.8, 4.1]), np.arange(8)
DATES = pd.date_range("2024-01-01", periods=8, freq="MS")
KERNEL = 4 * np.exp(-(np.subtract.outer(T, T) ** 2) / 8) + 0.16 * np.eye(8)
WALK = 4 + 0.36 * np.minimum.outer(T, T)


def built(build, **coords):
    with pm.Model(coords=coords) as model:
        build()
    return model


def gaussian(cov, y=Y):
    """The log evidence of the rows that a mask keeps, for centred data."""
    return lambda kept: stats.multivariate_normal.logpdf(y[kept], cov=cov[np.ix_(kept, kept)]) if kept.any() else 0.0


def given_others(evidence, labels=T):
    return [evidence(labels == labels) - evidence(labels != x) for x in pd.unique(labels)]


def given_past(evidence, after, times=T):
    return [evidence(times <= t) - evidence(times < t) for t in np.unique(times)[after:]]


def assert_rows(found, right, slack=1e-5):
    gaps = found.table["elpd"].to_numpy() - right
    assert (abs(gaps) < 5 * found.table["error"] + slack).all() and abs(gaps.sum()) < 5 * found.error + slack


def start():
    return pm.Normal.dist(0, 2)


def autoregression(rhos, count=8, sigma=0.6):
    """The covariance, and each element's mean for a constant term of 1."""
    p = len(rhos)
    lags = np.eye(count) - sum(rho * np.eye(count, k=-1 - i) for i, rho in enumerate(rhos))
    lags[:p] = np.eye(count)[:p]
    inverse, is_step = linalg.inv(lags), np.arange(count) >= p
    return inverse * np.where(is_step, sigma**2, 4) @ inverse.T, inverse @ is_step


def with_constant(cov, mean):
    return cov + np.outer(mean, mean)


def marginal_process():
    gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(pm.Normal("mu")), cov_func=4 * pm.gp.cov.ExpQuad(1, 2.0))
    gp.marginal_likelihood("y", X=pm.Data("x", T[:, None] * 1.0), y=Y, sigma=0.4, jitter=0)


def drifting(y=Y):
    pm.GaussianRandomWalk("y", pm.Normal("mu"), 0.6, init_dist=start(), observed=y)


def second_order():
    pm.AR("y", pt.stack([pm.Normal("c"), 0.5, 0.3]), 0.6, constant=True, init_dist=start(), observed=Y)


def diffusion():
    pm.EulerMaruyama("y", 0.25, lambda x, c: (4 * c - x, 1.2), (pm.Normal("c"),), init_dist=start(), observed=Y)


VECTORS = [
    (marginal_process, 1 + KERNEL),
    (lambda: pm.MvNormal("y", pm.Normal("mu"), tau=linalg.inv(KERNEL), observed=Y[None]), 1 + KERNEL),
    (lambda: drifting(pm.Data("series", Y)), with_constant(WALK, T)),
    (second_order, with_constant(*autoregression([0.5, 0.3]))),
    (diffusion, with_constant(*autoregression([0.75]))),
]


@pytest.mark.parametrize(("build", "cov"), VECTORS)
def test_the_elements_of_a_gaussian_vector(build, cov):
    truth, evidence = ak.exact(built(build)), gaussian(cov)
    found = ak.loo(truth)
    assert_rows(found, given_others(evidence))
    assert found.table["psis"].to_numpy() == approx(given_others(evidence), abs=0.06)
    assert_rows(ak.loo(truth, T % 3), given_others(evidence, T % 3))
    assert_rows(ak.loo(truth, after=0), given_past(evidence, 0))


def test_a_long_autoregression_is_reweighted():
    """Its coefficient is unknown, so the data are Gaussian only given that."""
    rhos, times = np.linspace(-1, 2, 121), np.arange(70)
    y = np.random.default_rng(0).multivariate_normal(np.zeros(70), autoregression([0.6], 70)[0])
    model = built(
        lambda: pm.AR("y", pm.Normal("rho", shape=1), pm.Gamma("sd", 3600, 6000), init_dist=start(), observed=y)
    )
    rho, sd = (x.reshape(-1, 1) for x in np.meshgrid(rhos, np.linspace(0.55, 0.65, 21)))
    prior = (stats.norm.logpdf(rho) + stats.gamma.logpdf(sd, 3600, scale=1 / 6000))[:, 0]
    steps = stats.norm.logpdf(y[1:], rho * y[:-1], sd)
    whole = prior + steps.sum(axis=1)
    over_two = stats.norm.logpdf(y[2:], rho**2 * y[:-2], sd * np.hypot(1, rho))
    right = special.logsumexp(whole) - special.logsumexp(whole[:, None] - steps[:, 1:] - steps[:, :-1] + over_two, 0)
    found = ak.loo(model)
    assert (found.methods == "reweighting").sum() > 60 and list(found.table.index) == [f"y[{i}]" for i in times]
    assert (abs(found.table["elpd"][1:-1] - right) < 5 * found.table["error"][1:-1] + 1e-4).all()


def test_a_process_with_an_unknown_length_scale_is_reweighted():
    x = np.linspace(0, 10, 24)
    y = np.sin(x) + np.random.default_rng(1).normal(0, 0.3, 24)

    def build():
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.LogNormal("length", 0.5, 0.3)))
        gp.marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.LogNormal("sd", -1, 0.2), jitter=0)

    a, b = (z.ravel() for z in np.meshgrid(*[np.linspace(-5, 5, 25)] * 2))
    length, sd = np.exp(0.5 + 0.3 * a)[:, None, None], np.exp(-1 + 0.2 * b)[:, None, None]
    covs = np.exp(-((np.subtract.outer(x, x) / length) ** 2) / 2) + sd**2 * np.eye(24)

    def evidence(kept):
        own = covs[:, kept][:, :, kept]
        return special.logsumexp(
            -(a**2 + b**2 + np.linalg.slogdet(2 * np.pi * own)[1] + np.linalg.inv(own) @ y[kept] @ y[kept]) / 2
        )

    found = ak.loo(built(build))
    assert (found.methods == "reweighting").sum() > 20
    assert_rows(found, given_others(evidence, np.arange(24)))


def test_a_student_t_vector():
    model, means = (
        built(lambda: pm.MvStudentT("y", 4, mu=pm.Normal("mu"), scale=KERNEL, observed=Y)),
        np.linspace(-6, 6, 241),
    )

    def evidence(kept):
        law = stats.multivariate_t(shape=KERNEL[np.ix_(kept, kept)], df=4)
        return special.logsumexp(law.logpdf(Y[kept] - means[:, None]) + stats.norm.logpdf(means))

    found = ak.loo(model)
    assert_rows(found, given_others(evidence))
    assert found.psis_verdict == "ungraded" and found.table["psis"].isna().all()
    assert_rows(ak.loo(model, after=5), given_past(evidence, 5))


def test_a_walk_with_heavy_tailed_steps():
    y, mu, gap = Y[:4], np.linspace(-5, 5, 201)[:, None], np.linspace(-40, 40, 1601)
    model = built(
        lambda: pm.RandomWalk(
            "y", init_dist=start(), innovation_dist=pm.StudentT.dist(5, pm.Normal("mu"), sigma=0.6), observed=y
        )
    )

    def density(*values):
        steps = sum(stats.t.logpdf(b - a, 5, mu, 0.6) for a, b in pairwise(values))
        return np.exp(stats.norm.logpdf(mu) + stats.norm.logpdf(values[0], 0, 2) + steps).sum()

    right = [np.log(density(*y) / (0.05 * density(*y[:i], gap, *y[i + 1 :]))) for i in range(4)]
    assert_rows(ak.loo(model), right)


def test_a_garch_series_from_its_past():
    y, omega = Y - 2.5, np.linspace(0, 12, 6001)[1:]
    model = built(lambda: pm.GARCH11("y", pm.Gamma("omega", 4, 4), 0.3, 0.4, 1.0, observed=y))
    variances = [np.ones_like(omega)]
    for value in y[:-1]:
        variances.append(omega + 0.3 * value**2 + 0.4 * variances[-1])
    terms, prior = stats.norm.logpdf(y[:, None], 0, np.sqrt(variances)), stats.gamma.logpdf(omega, 4, scale=0.25)
    assert_rows(ak.loo(model, after=5), given_past(lambda kept: special.logsumexp(prior + terms[kept].sum(0)), 5))


def test_a_saved_truth_serves(tmp_path):
    ak.exact(built(second_order)).save(tmp_path / "truth.nc")
    truth = ak.load(tmp_path / "truth.nc", built(second_order))
    evidence = gaussian(with_constant(*autoregression([0.5, 0.3])))
    assert_rows(ak.loo(truth), given_others(evidence))
    assert_rows(ak.loo(truth, after=5), given_past(evidence, 5))


def test_several_vectors_stay_one_datum_each():
    def build():
        mean = pm.Normal("mu")
        pm.MvNormal("a", mean, np.eye(4), observed=Y[:4])
        pm.MvNormal("b", mean, np.eye(4), observed=Y[4:])

    model, evidence = built(build), gaussian(1 + np.eye(8))
    assert_rows(ak.loo(model), given_others(evidence, T // 4))
    assert_rows(ak.loo(model, var_name="b"), given_others(evidence)[4:])


def local_level(y=Y, at=slice(None), **options):
    pm.Normal(
        "y", pm.GaussianRandomWalk("level", sigma=0.6, init_dist=start(), shape=8)[at], 0.4, observed=y, **options
    )


def lagged(y):
    pm.Normal("y", pm.Normal("rho") * y[:-1], 0.6, observed=y[1:])


def scanned():
    def series(rho, size):
        def step(last, rng, rho):
            return pm.Normal.dist(rho * last, 0.6, rng=rng, return_next_rng=True)[::-1]

        first = [pt.as_tensor(Y[0]), pt.random.shared_rng(seed=0)]
        return pytensor.scan(step, outputs_info=first, non_sequences=[rho], n_steps=7, return_updates=False)[0]

    pm.CustomDist("y", pm.Normal("rho"), dist=series, observed=Y[1:])


def handwritten():
    def logp(value, rho):
        return pm.logp(pm.Normal.dist(rho * pt.concatenate([Y[:1], value[:-1]]), 0.6), value)

    pm.CustomDist("y", pm.Normal("rho"), logp=logp, observed=Y[1:])


@pytest.mark.parametrize("build", [lambda: lagged(Y), lambda: lagged(pm.Data("series", Y)), handwritten, scanned])
def test_a_regression_on_its_lag_is_predicted_only_from_its_past(build):
    model, evidence = built(build), gaussian(np.outer(Y[:-1], Y[:-1]) + 0.36 * np.eye(7), Y[1:])
    assert_rows(ak.loo(model, after=4), given_past(evidence, 4, T[:7]))
    with pytest.raises(StillRead):
        ak.loo(model)


def test_times_put_the_rows_in_order():
    order = np.array([5, 0, 7, 2, 2, 6, 1, 3])
    model = built(lambda: local_level(at=order, dims="month"), month=DATES[order])
    evidence = gaussian(WALK[np.ix_(order, order)] + 0.16 * np.eye(8))
    found = ak.loo(model, "month", after=2)
    assert_rows(found, given_past(evidence, 2, order))
    assert list(found.table.index) == list(DATES[[2, 3, 5, 6, 7]]) and list(found.data["rows"]) == [2, 1, 1, 1, 1]


def test_a_missing_value_has_no_position():
    found = ak.loo(built(lambda: local_level(np.where(T == 1, np.nan, Y), dims="month"), month=DATES), after=3)
    evidence = gaussian(WALK + 0.16 * np.eye(8))
    assert_rows(found, given_past(lambda kept: evidence(kept & (T != 1)), 4))
    assert list(found.data["month"]) == list(DATES[4:]) and list(found.data["y"]) == list(Y[4:])


def test_a_past_that_leaves_the_posterior_improper():
    with pytest.warns(UserWarning, match=r"value for y\[0\]"):
        found = ak.loo(built(lambda: pm.Normal("y", pm.Flat("mu"), observed=Y[:3])), after=0)
    assert np.isnan(found.elpd) and found.table["elpd"].iloc[1] == approx(stats.norm.logpdf(Y[1], Y[0], 2**0.5))


def two_outcomes():
    local_level()
    pm.Normal("other", pm.modelcontext(None)["level"], observed=T % 3)


def centred(y):
    return y - y.mean()


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: local_level(dims="newest_first"), {}, "not in order of newest_first"),
        (lambda: local_level(at=T[::-1]), {}, "order of the series level"),
        (lambda: local_level(pm.Data("seen", Y)[::-1]), {}, "changes the order"),
        (lambda: pm.Normal("y", pm.Normal("mu"), observed=Y.reshape(2, 4)), {}, "2 axes"),
        (local_level, {"by": list("aabbccdd")}, "not numbers or dates"),
        (two_outcomes, {}, "in one order"),
        (two_outcomes, {"var_name": "y"}, "of other would stay in"),
        (lambda: lagged(pm.Data("series", Y)), {"by": -T[:7]}, "its earlier rows"),
        (lambda: pm.Normal("y", pm.Normal("b") * Y[1:], observed=Y[:-1]), {}, "its earlier rows"),
        (lambda: local_level(centred(pm.Data("seen", Y))), {}, "by a statistic"),
        (lambda: local_level((y := pm.Data("seen", Y)) / y[-1]), {}, "by a statistic"),
        (lambda: drifting(centred(Y) / Y.std()), {}, "by a statistic"),
        (lambda: pm.Normal("y", pm.Normal("mu", (y := pm.Data("seen", Y)).mean()), observed=y), {}, "the prior of mu"),
        (
            lambda: pm.MvNormal("y", pm.Normal("mu"), (y := pm.Data("seen", Y)).var() * KERNEL, observed=y),
            {},
            "earlier",
        ),
        *((local_level, {"after": x}, "`after` is a position") for x in (-1, 7, 2.5, "3", True)),
    ],
)
def test_a_past_that_cannot_be_vouched_for(build, options, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.loo(built(build, newest_first=DATES[::-1]), **{"after": 2} | options)


def test_a_prior_may_read_data_that_are_never_left_out():
    model = built(lambda: pm.Normal("y", pm.Normal("mu", (y := pm.Data("seen", Y))[:2].mean()), observed=y))
    assert_rows(ak.loo(model, after=2), given_past(gaussian(1 + np.eye(8), Y - Y[:2].mean()), 2))


def test_data_may_be_differenced_and_scaled_by_their_past():
    def build():
        steps = pt.diff(pm.Data("seen", Y))
        pm.Normal("y", pm.Normal("mu"), observed=steps / steps[:3].max())

    evidence = gaussian(1 + np.eye(7), np.diff(Y) / np.diff(Y)[:3].max())
    assert_rows(ak.loo(built(build), after=3), given_past(evidence, 3, T[:7]))


def test_a_custom_density_of_independent_data_is_not_refused():
    """Most of the prior rules the largest datum out."""

    def logp(value, top):
        return pm.logp(pm.Uniform.dist(0, top), value)

    model = built(lambda: pm.CustomDist("y", pm.Pareto("top", 1, 1), logp=logp, observed=Y[:4]))
    right = np.log(4 / 5) + 4 * np.log([2.6, 2.6, 2.6, 1.9]) - 5 * np.log(2.6)
    assert_rows(ak.loo(model), right)


def test_a_walk_far_from_zero_with_an_unknown_scale():
    y, scales = 1e6 + 500 * Y[:5], np.arange(5, 8000, 10)

    def build():
        first = pm.Normal.dist(1e6, 1e3)
        pm.GaussianRandomWalk("y", sigma=pm.HalfNormal("sd", 1e3), init_dist=first, observed=y)

    evidences = [gaussian(1e6 + x**2 * np.minimum.outer(T[:5], T[:5]), y - 1e6) for x in scales]
    right = given_others(lambda kept: special.logsumexp([x(kept) for x in evidences] - (scales / 1e3) ** 2 / 2), T[:5])
    assert_rows(ak.loo(built(build)), right, slack=1e-4)


def test_an_autoregression_whose_start_is_joint():
    first = np.array([[4, 3], [3, 4.0]])
    rhos = lambda: pt.stack([pm.Normal("c"), 0.5, 0.3])  # noqa: E731
    model = built(lambda: pm.AR("y", rhos(), 0.6, constant=True, init_dist=pm.MvNormal.dist(0, first), observed=Y))
    lags = np.eye(8) - (0.5 * np.eye(8, k=-1) + 0.3 * np.eye(8, k=-2)) * (T[:, None] > 1)
    shocks = linalg.block_diag(first, 1 + 0.36 * np.eye(6))
    evidence = gaussian(linalg.inv(lags) @ shocks @ linalg.inv(lags).T)
    found = ak.loo(model)
    assert_rows(found, given_others(evidence))
    assert not (abs(found.table["psis"] - given_others(evidence)) > 0.06).any()
    assert_rows(ak.loo(model, after=1), given_past(evidence, 1))


def test_a_walk_that_only_rises():
    """Under a Gamma(2, 1) rate, its n steps with the sum s have the evidence Γ(2 + n) / (1 + s)^(2 + n)."""
    y = np.array([0.5, 1.2, 2.6, 3.1])

    def build():
        steps = pm.Exponential.dist(pm.Gamma("rate", 2, 1))
        pm.RandomWalk("y", init_dist=start(), innovation_dist=steps, observed=y)

    found = ak.loo(built(build))
    right = [-np.log(2.6 - 0.5), -np.log(3.1 - 1.2), np.log(4 * 3.1**4 / 3.6**5)]
    assert found.table["elpd"].iloc[1:].to_numpy() == approx(right, abs=max(1e-5, 5 * found.error))


def test_counts_about_a_latent_walk_from_their_past():
    """The truths are sampled. The oracle is a filter on a grid."""
    counts, grid = np.array([3, 5, 4, 9, 12, 7]), np.linspace(-6, 6, 1201)
    walk = lambda: pm.GaussianRandomWalk("level", sigma=0.3, init_dist=start(), shape=6)  # noqa: E731
    model = built(lambda: pm.Poisson("y", pm.math.exp(walk()), observed=counts))
    mass, right = 0.01 * stats.norm.pdf(grid, 0, 2), []
    for count in counts:
        mass = mass * stats.poisson.pmf(count, np.exp(grid))
        right.append(np.log(mass.sum()))
        mass = 0.01 * stats.norm.pdf(grid[:, None], grid, 0.3) @ mass / mass.sum()
    found = ak.loo(model, after=3)
    assert_rows(found, right[3:])
    assert 0 < found.error < 0.02


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.MvNormal("y", pm.Normal("mu"), KERNEL, observed=np.where(T == 2, np.nan, Y)), "missing values"),
        (lambda: pm.Multinomial("y", 6, pm.Dirichlet("p", np.ones(3)), observed=[1, 2, 3]), "one datum"),
        (lambda: pm.ZeroSumNormal("y", pm.HalfNormal("sd"), observed=centred(Y)), "one datum"),
        (lambda: pm.MvNormal("y", pm.Normal("rho") * Y[:-1], np.eye(7), observed=Y[1:]), "also enters"),
    ],
)
def test_vectors_whose_elements_cannot_be_left_out(build, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.loo(built(build))


@pytest.mark.parametrize("after", [None, 3])
def test_a_vector_is_compared_with_rows(after):
    covs = {"process": 1 + KERNEL, "level": WALK + 0.16 * np.eye(8), "drift": with_constant(WALK, T)}
    builds = {"process": marginal_process, "level": local_level, "drift": drifting}
    table = ak.compare({name: built(x) for name, x in builds.items()}, loo=after is None, after=after).loc[list(covs)]
    rows = np.array([given_past(gaussian(x), after) if after else given_others(gaussian(x)) for x in covs.values()])
    gaps = rows - rows[rows.sum(axis=1).argmax()]
    assert table["loo"].to_numpy() == approx(rows.sum(axis=1)) and ("psis_loo" in table) == (after is None)
    assert table["loo_diff_se"].to_numpy() == approx(np.sqrt(gaps.shape[1]) * gaps.std(axis=1, ddof=1))
    assert ("s_fold" in table) == (after is None)


def test_stacking_weights():
    """Each model is right about one cluster, and the last about none."""
    y = np.array([-2.1, -1.8, -2.4, 1.9, 2.2, 2.0, 1.7, 2.5])
    models = {mean: built(lambda m=mean: pm.Normal("y", pm.Normal("mu", m, 0.1), observed=y)) for mean in (-2, 2, 9)}
    low, high = (np.exp(given_others(gaussian(0.01 + np.eye(8), y - mean))) for mean in (-2, 2))
    weight = optimize.brentq(lambda w: ((low - high) / (w * low + (1 - w) * high)).sum(), 0.01, 0.99)
    assert ak.compare(models, loo=True)["stacking"].to_dict() == approx({-2: weight, 2: 1 - weight, 9: 0}, abs=1e-5)


def test_the_data_of_each_row():
    site = np.array([2, 0, 1, 1, 0, 2, 2, 0])

    def build():
        mean = pm.Normal("u", dims="site")[pm.Data("site_number", site)] + pm.Normal("b") * pm.Data("dose", 10.0 * T)
        pm.Data("unused", -T)
        pm.Normal("y", mean[T != 3], observed=pm.Data("seen", Y)[T != 3])

    right = pd.DataFrame({"y": Y, "site": np.array(["n", "e", "s"])[site], "dose": 10.0 * T})[T != 3]
    assert ak.loo(built(build, site=["n", "e", "s"])).data.to_dict("list") == right.to_dict("list")


def test_the_rows_of_a_bambi_model():
    bambi = pytest.importorskip("bambi")
    frame = pd.DataFrame({"day": DATES, "x": np.where(T == 1, np.nan, T % 3), "y": Y}, index=10 * T)
    options = {"priors": {"x": bambi.Prior("Normal", mu=0, sigma=1), "sigma": 1.0}, "dropna": True}
    found, kept = ak.loo(bambi.Model("y ~ 0 + x", frame, **options), after=4), frame.dropna()
    assert_rows(found, given_past(gaussian(np.outer(kept.x, kept.x) + np.eye(7), kept.y.to_numpy()), 4, T[:7]))
    assert found.data.to_dict("list") == {"y": list(Y[5:]), "x": [2, 0, 1], "index": [50, 60, 70]}
    with pytest.raises(ak.BadInput, match="not in order of day"):
        ak.loo(bambi.Model("y ~ 0 + x", frame[::-1], **options), after=4)
