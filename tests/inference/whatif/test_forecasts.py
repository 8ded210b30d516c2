"""Walks, autoregressions and processes at new times and places. The oracle is the covariance that the writer meant."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import linalg, special, stats

import answerkey as ak
from answerkey.inference.errors import Ambiguous, Unvouched
from answerkey.inference.extension import extended
from answerkey.inference.whatif import predict

Y = np.array([1.2, 1.9, 1.4, 2.6, 3.1, 2.7, 3.8, 4.1])
PANEL = np.stack([Y, 2 - Y[::-1] / 2])
YEARS, AHEAD = {"year": range(2010, 2018)}, {"year": [2018, 2019, 2020]}
TIMES = np.array([0, 0.5, 2, 2.2, 4, 5, 7.5, 8, 9, 12, 12.5])  # eight old and three new
PLACES = np.r_[TIMES[:8], 3.1, 10, 2]
OLD, NEW, NOISE = np.arange(8), np.arange(8, 11), 0.4
REFUSALS = ak.BadInput, ak.NoExactAnswer


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr(predict, "MOST_DRAWS", 2**14)


def start():
    return pm.Normal.dist(0, 5)


def given(cov, y=Y, mean=0.0, seen=OLD, asked=NEW, noise=NOISE, new_noise=NOISE):
    """Mean and sd of some elements of a Gaussian, given noisy values of others."""
    mean = np.broadcast_to(mean, len(cov))
    gain = np.linalg.solve(cov[np.ix_(seen, seen)] + noise**2 * np.eye(len(seen)), cov[np.ix_(seen, asked)]).T
    left = cov[np.ix_(asked, asked)] - gain @ cov[np.ix_(seen, asked)]
    return mean[asked] + gain @ (y - mean[seen]), np.sqrt(np.diag(left).clip(0) + new_noise**2)


def mixed(log_weights, laws):
    weights, (means, sds) = special.softmax(log_weights), np.swapaxes(laws, 0, 1)
    return weights @ means, np.sqrt(weights @ (means**2 + sds**2) - (weights @ means) ** 2)


def assert_law(table, expected, name="y"):
    rows = table.filter(regex=rf"^{name}(\[|$)", axis=0)
    assert len(rows) == len(expected[0]) and (rows["error"] <= 0.08 * expected[1] + 1e-6).all()
    for column, right in zip(["mean", "sd"], expected):
        assert (np.abs(rows[column] - right) < np.minimum(4 * rows["error"], 0.06 * expected[1]) + 1e-6).all(), rows


def recursion(weights=(1.0,), sd=0.6, constant=0.0, length=11):
    """The covariance and mean of x[t] = constant + weights @ (x[t-1], ...) + noise, whose first values have sd 5."""
    order = len(weights)
    matrix = np.eye(length) - sum(x * np.eye(length, k=-1 - i) for i, x in enumerate(weights))
    matrix[:order] = np.eye(length)[:order]
    inverse, steps = np.linalg.inv(matrix), np.ones(length - order)
    root = inverse * np.r_[np.full(order, 5.0), sd * steps]
    return root @ root.T, inverse @ np.r_[np.zeros(order), constant * steps]


def kernel(x, scale=2.0):
    x = np.reshape(x, (len(x), -1))
    return 4 * np.exp(-(((x[:, None] - x) / scale) ** 2).sum(axis=-1) / 2)


LAGS = [0.7, -0.4, 0.2]
SERIES = {
    "walk": (lambda **x: pm.GaussianRandomWalk(sigma=0.6, **x), recursion()),
    "drift": (lambda **x: pm.GaussianRandomWalk(mu=0.5, sigma=0.6, **x), recursion(constant=0.5)),
    "RandomWalk": (lambda **x: pm.RandomWalk(innovation_dist=pm.Normal.dist(0, 0.6), **x), recursion()),
    "AR(1)": (lambda **x: pm.AR(rho=[0.8], sigma=0.6, **x), recursion([0.8])),
    "AR(3)": (
        lambda **x: pm.AR(rho=[1, 0.7, -0.4, 0.2], constant=True, tau=4, **x),
        recursion([0.7, -0.4, 0.2], 0.5, 1),
    ),
}


def latent(kind="walk", **shape):
    with pm.Model(coords=YEARS) as model:
        level = SERIES[kind][0](name="level", init_dist=start(), **(shape or {"dims": "year"}))
        pm.Normal("y", level, NOISE, observed=Y, dims="year")
    return model


@pytest.mark.parametrize("kind", SERIES)
def test_a_latent_series_is_continued_and_shown_beside_its_history(kind):
    truth, (cov, mean) = ak.exact(latent(kind)), SERIES[kind][1]
    for years in (np.r_[2018:2021], np.r_[2010:2021], np.r_[2019, 2017, 2018]):
        table = ak.predict(truth, {}, coords={"year": years})
        assert_law(table, given(cov, mean=mean, asked=years - 2010))
        assert_law(table, given(cov, mean=mean, asked=years - 2010, new_noise=0), "level")


@pytest.mark.parametrize("kind", SERIES)
def test_an_observed_series_is_continued_from_its_data(kind):
    with pm.Model(coords=YEARS) as model:
        series = SERIES[kind][0](name="y", init_dist=start(), dims="year", observed=Y)
        pm.Normal("z", pm.Normal("b") * series, 0.001, observed=2 * Y, dims="year")
    table, (cov, mean) = ak.predict(model, {}, coords={"year": range(2016, 2021)}), SERIES[kind][1]
    law = given(cov, mean=mean, asked=np.arange(6, 11), noise=0, new_noise=0)
    assert_law(table, law)
    assert_law(table.drop(["z[0]", "z[1]"]), 2 * np.array(law)[:, 2:], "z")
    assert any("the datum itself" in x for x in table.about.notes)


@pytest.mark.parametrize("kind", ["drift", "AR(1)"])
def test_as_many_new_steps_as_old_do_not_repeat_the_old(kind):
    with pm.Model(coords=YEARS) as model:
        series = SERIES[kind][0](name="x", init_dist=start(), dims="year", observed=Y)
        pm.Normal("y", series + pm.Normal("a", 0, 1e-4), NOISE, observed=Y, dims="year")
    table = ak.predict(model, {}, coords={"year": range(2018, 2026)})
    cov, mean = recursion([0.8], length=16) if kind == "AR(1)" else recursion(constant=0.5, length=16)
    assert_law(table, given(cov, mean=mean, asked=np.arange(8, 16), noise=0))


@pytest.mark.parametrize(("kind", "shape"), [("walk", {"steps": 7}), ("AR(3)", {"shape": 8})])
def test_a_series_of_a_fixed_length_grows_with_its_rows(kind, shape):
    cov, mean = SERIES[kind][1]
    assert_law(ak.predict(latent(kind, **shape), {}, coords=AHEAD), given(cov, mean=mean))


def test_uneven_times_with_an_unknown_drift():
    with pm.Model() as model:
        gaps = pt.diff(time := pm.Data("time", TIMES[:8]))
        steps = {"mu": pm.Normal("drift") * gaps, "sigma": 0.6 * pt.sqrt(gaps)}
        pm.Normal("y", pm.GaussianRandomWalk("level", **steps, init_dist=start(), shape=time.shape), NOISE, observed=Y)
    truth, cov = ak.exact(model), 25 + 0.36 * np.minimum.outer(TIMES, TIMES) + np.outer(TIMES, TIMES)
    assert_law(ak.predict(truth, {"time": TIMES[8:]}), given(cov))
    assert_law(ak.predict(truth, {"time": [12.0]}), given(cov, asked=[9]))
    with pytest.raises(ak.BadInput, match="outside its range"):
        ak.predict(truth, {"time": [3.0]})


def test_a_sigma_for_each_step_must_be_given_for_the_new_steps():
    sds = np.linspace(0.2, 2, 10)

    def model(sigma):
        with pm.Model(coords=YEARS) as model:
            level = pm.GaussianRandomWalk("level", sigma=sigma(), init_dist=start(), dims="year")
            pm.Normal("y", level, NOISE, observed=Y, dims="year")
        return model

    truth = ak.exact(model(lambda: pm.Data("sd", sds[:7])))
    assert_law(ak.predict(truth, {"sd": sds[7:]}, coords=AHEAD), given(recursion(sd=sds)[0]))
    for data, years in [({}, AHEAD), ({"sd": sds[8:]}, AHEAD), ({"sd": sds[:5]}, AHEAD)]:
        with pytest.raises(ak.BadInput):
            ak.predict(truth, data, coords=years)
    for years in (AHEAD, {"year": range(2018, 2025)}, {"year": range(2018, 2026)}):
        with pytest.raises(ak.BadInput):
            ak.predict(model(lambda: sds[:7]), {}, coords=years)


@pytest.mark.parametrize("observed", [False, True])
@pytest.mark.parametrize("kind", ["walk", "AR"])
def test_several_series_with_time_last(kind, observed):
    sds, rho = np.array([0.3, 1.1]), np.array([[0.5, 0.9, -0.3], [-1, 0.2, 0.6]])
    with pm.Model(coords=YEARS | {"site": ["a", "b"]}) as model:
        shared = {"sigma": sds, "init_dist": start(), "dims": ("site", "year"), "observed": PANEL if observed else None}
        x = pm.GaussianRandomWalk("x", **shared) if kind == "walk" else pm.AR("x", rho, constant=True, **shared)
        pm.Normal("y", x.T + pm.Normal("a", 0, 1e-4), NOISE, observed=PANEL.T, dims=("year", "site"))
    priors = [recursion(sd=sd) if kind == "walk" else recursion(own[1:], sd, own[0]) for sd, own in zip(sds, rho)]
    noise = 0 if observed else NOISE
    laws = np.array([given(cov, y, mean, noise=noise, new_noise=0) for y, (cov, mean) in zip(PANEL, priors)])
    truth = ak.exact(model)
    table = ak.predict(truth, {}, coords=AHEAD)
    assert_law(table, (laws[:, 0].ravel(), laws[:, 1].ravel()), "x")
    assert_law(table, (laws[:, 0].T.ravel(), np.hypot(laws[:, 1], NOISE).T.ravel()))
    assert_law(ak.predict(truth, {}, coords=AHEAD | {"site": ["b"]}), laws[1], "x")
    with pytest.raises(REFUSALS):
        ak.predict(truth, {}, coords=AHEAD | {"site": ["a", "b", "c"]})


@pytest.mark.parametrize("observed", [False, True])
def test_correlated_walks_with_time_first(observed):
    steps, drift = np.array([[0.4, 0.3], [0.3, 0.9]]), np.array([0.5, -0.2])
    with pm.Model(coords=YEARS | {"site": ["a", "b"]}) as model:
        first, dims = pm.MvNormal.dist(np.zeros(2), 25 * np.eye(2)), ("year", "site")
        x = pm.MvGaussianRandomWalk(
            "x", mu=drift, cov=steps, init_dist=first, dims=dims, observed=PANEL.T if observed else None
        )
        pm.Normal("y", x + pm.Normal("a", 0, 1e-4), NOISE, observed=PANEL.T, dims=dims)
        pm.Deterministic("gap", x[:, 0] - x[:, 1], dims="year")
    t = np.arange(11)
    cov, mean = np.kron(np.minimum.outer(t, t), steps) + np.kron(np.ones((11, 11)), 25 * np.eye(2)), np.kron(t, drift)
    table, noise = ak.predict(model, {}, coords=AHEAD), 0 if observed else NOISE
    assert_law(table, given(cov, PANEL.T.ravel(), mean, np.arange(16), np.arange(16, 22), noise))
    gaps = np.r_[np.eye(22), np.kron(np.eye(11), [1, -1])[8:]]
    law = given(gaps @ cov @ gaps.T, PANEL.T.ravel(), gaps @ mean, np.arange(16), np.arange(22, 25), noise, 0)
    assert_law(table, law, "gap")


@pytest.mark.parametrize("kind", ["drift", "AR(1)"])
def test_a_series_that_the_rows_look_up(kind):
    index, (cov, mean) = np.array([0, 0, 1, 3, 4, 4, 6, 7]), SERIES[kind][1]
    with pm.Model(coords=YEARS) as model:
        level = SERIES[kind][0](name="level", init_dist=start(), dims="year")
        pm.Normal("y", level[pm.Data("index", index)], NOISE, observed=Y)
    truth = ak.exact(model)
    for years, new in [(np.r_[2010:2021], [10, 2, 10]), (np.r_[2018:2021], [2, 0, 1]), (np.r_[2010:2018], [7, 5, 0])]:
        every = np.r_[index, years[new] - 2010]
        table = ak.predict(truth, {"index": new}, coords={"year": years})
        assert_law(table, given(cov[np.ix_(every, every)], mean=mean[every]))


def test_missing_values_of_an_observed_series_are_integrated_out():
    seen = np.array([0, 1, 3, 4, 5, 6])
    with pm.Model(coords=YEARS) as model, pytest.warns(pm.exceptions.ImputationWarning):
        y = np.where(np.isin(OLD, seen), Y, np.nan)
        pm.AR("y", [0.8], sigma=0.6, init_dist=start(), dims="year", observed=y)
    law = given(recursion([0.8])[0], Y[seen], seen=seen, noise=0, new_noise=0)
    assert_law(ak.predict(model, {}, coords=AHEAD), law)


def test_an_unknown_sigma_and_a_flat_start():
    with pm.Model(coords=YEARS) as model:
        level = pm.GaussianRandomWalk("level", sigma=pm.HalfNormal("sd"), init_dist=pm.Flat.dist(), dims="year")
        pm.Normal("y", level, NOISE, observed=Y, dims="year")
    sds = np.arange(0.01, 6, 0.02)
    covs = [recursion(sd=sd)[0] + 1e5 for sd in sds]
    logs = [stats.multivariate_normal.logpdf(Y, cov=x[:8, :8] + NOISE**2 * np.eye(8)) for x in covs]
    assert_law(ak.predict(model, {}, coords=AHEAD), mixed(logs - sds**2 / 2, [given(x) for x in covs]))


@pytest.mark.parametrize(("nu", "sd"), [(10, 0.6 * np.sqrt(1.25)), (2, np.inf)])
def test_steps_keep_their_own_law(nu, sd):
    with pm.Model(coords=YEARS) as model:
        steps = pm.StudentT.dist(nu, mu=pm.Normal("drift", 0.5, 1e-4), sigma=0.6)
        pm.RandomWalk("y", init_dist=start(), innovation_dist=steps, observed=Y, dims="year")
    table = ak.predict(model, {}, coords=AHEAD)
    assert table["upper"].iloc[0] == pytest.approx(stats.t.ppf(0.975, nu, 4.6, 0.6), abs=4 * table["error"].iloc[0])
    assert np.nan_to_num(table["sd"], nan=np.inf, posinf=np.inf) == pytest.approx(sd * np.sqrt([1, 2, 3]), rel=0.04)


def process(kind, x, scale=2.0, **dims):
    covariance = 4 * pm.gp.cov.ExpQuad(x.get_value().shape[1], scale)
    mean = pm.gp.mean.Constant(pm.Normal("a"))
    if kind == "Marginal":
        return pm.gp.Marginal(mean_func=mean, cov_func=covariance).marginal_likelihood("y", x, Y, NOISE, **dims)
    if kind == "by hand":
        cov = 4 * pt.exp(-(((x[:, None] - x) / scale) ** 2).sum(axis=-1) / 2) + NOISE**2 * np.eye(8)
        return pm.MvNormal("y", mean.c * np.ones(8), cov, observed=Y, **dims)
    if kind == "HSGP":
        f = pm.gp.HSGP(m=[40], c=5.0, mean_func=mean, cov_func=covariance).prior("f", x, **dims)
    else:
        f = pm.gp.Latent(mean_func=mean, cov_func=covariance).prior("f", x, reparameterize=kind == "whitened", **dims)
    return pm.Normal("y", f, NOISE, observed=Y, **dims)


PROCESSES = ["Marginal", "by hand", "whitened", "centred"]


@pytest.mark.parametrize("kind", [*PROCESSES, "HSGP"])
def test_a_process_between_beyond_and_at_its_places(kind):
    with pm.Model() as model:
        process(kind, pm.Data("x", 2000 + PLACES[:8, None]))
    truth = ak.exact(model)
    for new in (PLACES[8:], [3.1], PLACES[:8] + 0.3, PLACES):
        table, cov = ak.predict(truth, {"x": 2000 + np.c_[new]}), 1 + kernel(np.r_[PLACES[:8], new])
        assert_law(table, given(cov, asked=8 + np.arange(len(new))))
        if "f" in model.named_vars:
            assert_law(table, given(cov, asked=8 + np.arange(len(new)), new_noise=0), "f")


@pytest.mark.parametrize("kind", PROCESSES)
def test_a_process_in_the_plane_with_labels_in_no_order(kind):
    x, scale = np.c_[PLACES, np.cos(np.arange(11))], np.array([2.0, 0.7])
    with pm.Model(coords={"well": [7, 3, 9, 1, 4, 20, 6, 8]}) as model:
        process(kind, pm.Data("x", x[:8], dims=("well", "axis")), scale, dims="well")
    truth = ak.exact(model)
    assert_law(ak.predict(truth, {"x": x[8:]}, coords={"well": [50, 2, 5]}), given(1 + kernel(x, scale)))
    for data, wells in [({"x": x[8:10]}, [7, 50]), ({"x": x[8:10]}, [7, 3]), ({}, [50])]:
        with pytest.raises(REFUSALS):
            ak.predict(truth, data, coords={"well": wells})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Marginal", "whitened"])
def test_an_unknown_length_scale(kind):
    with pm.Model() as model:
        process(kind, pm.Data("x", PLACES[:8, None]), pm.LogNormal("scale", 1, 0.5))
    scores = np.linspace(-6, 6, 121)
    covs = [1 + kernel(PLACES, np.exp(1 + z / 2)) for z in scores]
    logs = [stats.multivariate_normal.logpdf(Y, cov=x[:8, :8] + NOISE**2 * np.eye(8)) for x in covs]
    assert_law(ak.predict(model, {"x": PLACES[8:, None]}), mixed(logs - scores**2 / 2, [given(x) for x in covs]))


@pytest.mark.parametrize("whitened", [False, True])
def test_a_process_over_sites_that_the_rows_look_up(whitened):
    index = np.array([0, 0, 1, 2, 2, 3, 3, 3])
    with pm.Model(coords={"site": list("abcd")}) as model:
        x = pm.Data("x", PLACES[:4], dims="site")
        gp = pm.gp.Latent(cov_func=4 * pm.gp.cov.ExpQuad(1, 2.0))
        f = gp.prior("f", x[:, None], reparameterize=whitened, dims="site")
        pm.Normal("y", f[pm.Data("index", index)], NOISE, observed=Y)
    truth, new = ak.exact(model), {"x": [3.1, 0.5, -1], "index": [2, 1, 0]}
    table = ak.predict(truth, new, coords={"site": ["z", "b", "e"]})
    assert_law(table, given(kernel(np.r_[PLACES[index], -1, 0.5, 3.1])))
    with pytest.raises(REFUSALS):  # the old sites would move
        ak.predict(truth, {"x": PLACES[:4] * 2, "index": [0, 3]})


def test_several_curves_of_one_process():
    with pm.Model() as model:
        cov = 4 * pm.gp.cov.ExpQuad(1, 2.0) + pm.gp.cov.WhiteNoise(NOISE)
        pm.MvNormal("y", pm.Normal("a", shape=(2, 1)), cov(pm.Data("x", PLACES[:8, None])), observed=PANEL)
    laws = np.array([given(1 + kernel(PLACES), y) for y in PANEL])
    assert_law(ak.predict(model, {"x": PLACES[8:, None]}), (laws[:, 0].ravel(), laws[:, 1].ravel()))


def test_a_walk_a_process_and_a_regression_together():
    with pm.Model(coords=YEARS) as model:
        x = pm.Data("x", PLACES[:8], dims="year")
        level = pm.GaussianRandomWalk("level", sigma=0.6, init_dist=start(), dims="year")
        cov = 4 * pm.gp.cov.ExpQuad(1, 2.0)(((x - x.mean()) / x.std())[:, None]) + NOISE**2 * pt.eye(8)
        pm.MvNormal("y", level + pm.Normal("b") * x, cov, observed=Y, dims="year")
    cov = recursion()[0] + np.outer(PLACES, PLACES) + kernel(PLACES / PLACES[:8].std())
    assert_law(ak.predict(model, {"x": PLACES[8:]}, coords=AHEAD), given(cov))


def test_a_walk_whose_steps_are_a_walk():
    with pm.Model(coords=YEARS) as model:
        slope = pm.GaussianRandomWalk("slope", sigma=0.2, init_dist=start(), dims="year")
        level = pm.GaussianRandomWalk("level", mu=slope[:-1], sigma=0.6, init_dist=start(), dims="year")
        pm.Normal("y", level, NOISE, observed=Y, dims="year")
    sums = np.tri(11, k=-1)
    assert_law(ak.predict(model, {}, coords=AHEAD), given(recursion()[0] + sums @ recursion(sd=0.2)[0] @ sums.T))


def test_two_outputs_of_a_sum_of_kernels():
    with pm.Model() as model:
        cov = 4 * pm.gp.cov.ExpQuad(1, 2.0) + pm.gp.cov.Linear(1, 3.0) * pm.gp.cov.Periodic(1, 5.0, ls=1.0)
        f = pm.gp.Latent(cov_func=cov).prior("f", pm.Data("x", PLACES[:8, None]), n_outputs=2)
        pm.Normal("y", f, NOISE, observed=PANEL)
    waves = np.exp(-(np.sin(np.pi * np.subtract.outer(PLACES, PLACES) / 5) ** 2) / 2)
    laws = np.array([given(kernel(PLACES) + np.outer(PLACES - 3, PLACES - 3) * waves, y) for y in PANEL])
    assert_law(ak.predict(model, {"x": PLACES[8:, None]}), (laws[:, 0].ravel(), laws[:, 1].ravel()))


def test_a_process_with_a_missing_datum():
    seen = np.delete(OLD, 4)
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        gp = pm.gp.Marginal(cov_func=4 * pm.gp.cov.ExpQuad(1, 2.0))
        gp.marginal_likelihood("y", pm.Data("x", PLACES[:8, None]), np.where(OLD == 4, np.nan, Y), NOISE)
    assert_law(ak.predict(model, {"x": PLACES[8:, None]}), given(kernel(PLACES), Y[seen], seen=seen))


def test_the_models_own_conditional_is_taken_to_other_places():
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=4 * pm.gp.cov.ExpQuad(1, 2.0))
        gp.marginal_likelihood("y", PLACES[:8, None], Y, NOISE)
        gp.conditional("f", pm.Data("grid", [[1.0], [6.0]]))
    assert_law(ak.predict(model, {"grid": PLACES[8:, None]}), given(kernel(PLACES), new_noise=0), "f")


def test_an_output_that_solves_with_the_covariance_is_left_out():
    with pm.Model() as model:
        y = process("Marginal", pm.Data("x", PLACES[:8, None]))
        pm.Deterministic("weights", pt.linalg.solve(y.owner.inputs[-1], Y - model["a"]))
    table = ak.predict(model, {"x": PLACES[:8, None] + 1})
    assert len(table) == 8 and "weights is left out" in table.about.notes[0]


@pytest.mark.parametrize("kind", ["drift", "AR(3)"])
def test_a_batch_of_one_is_taken_one_step(kind):
    with pm.Model() as model:
        x, (cov, mean) = pm.Data("x", OLD), SERIES[kind][1]
        level = SERIES[kind][0](name="level", init_dist=start(), shape=(1, 8))
        pm.Normal("y", level[0] + x, NOISE, observed=Y + OLD)
    assert_law(ak.predict(model, {"x": [0]}), given(cov, mean=mean, asked=[8]))


def test_a_new_series_starts_from_its_own_beginning():
    with pm.Model(coords=YEARS | {"site": ["a", "b"]}) as model:
        level = pm.GaussianRandomWalk("level", sigma=0.6, init_dist=start(), dims=("site", "year"))
        pm.Normal("y", level, NOISE, observed=PANEL, dims=("site", "year"))
    table = ak.predict(model, {}, coords={"site": ["c"]})
    assert_law(table, (np.zeros(8), np.sqrt(25 + 0.36 * OLD + NOISE**2)))


@pytest.mark.parametrize("nu", [None, 30])
def test_counts_whose_log_rate_is_a_walk(nu):
    with pm.Model(coords=YEARS) as model:
        steps = pm.StudentT.dist(nu, sigma=0.3) if nu else pm.Normal.dist(0, 0.3)
        level = pm.RandomWalk("level", init_dist=start(), innovation_dist=steps, observed=Y, dims="year")
        pm.Poisson("y", pt.exp(level) * pm.Gamma("rate", 1, 1), observed=np.full(8, 9), dims="year")
    rate = 73 / (1 + np.exp(Y).sum())
    means = np.full(3, np.nan) if nu else rate * np.exp(Y[-1] + 0.045 * np.arange(1, 4))
    found = ak.predict(model, {}, coords=AHEAD).filter(like="y[", axis=0)["mean"]
    assert found.where(np.isfinite(found)).to_numpy() == pytest.approx(means, rel=0.02, nan_ok=True)


def restarted(right, variable):
    new = right.whole[8:] - variable.node[-1]
    return replace(right, whole=pt.concatenate([variable.node, new]))


def widened(right, variable):
    return replace(right, whole=right.whole + np.r_[np.zeros(10), 0.1] * right.innovations[-1])


@pytest.mark.parametrize("fault", [restarted, widened])
@pytest.mark.parametrize("kind", ["walk", "AR(3)", "Marginal"])
def test_the_witness_refuses_a_wrong_conditional(kind, fault, monkeypatch):
    right = extended.continuation
    monkeypatch.setattr(extended, "continuation", lambda variable, *rest: fault(right(variable, *rest), variable))
    with pm.Model(coords=YEARS) as marginal:
        process("Marginal", pm.Data("x", PLACES[:8, None]), dims="year")
    model, data = (marginal, {"x": PLACES[8:, None]}) if kind == "Marginal" else (latent(kind), {})
    with pytest.raises(Unvouched):
        ak.predict(model, data, coords=AHEAD)


def centred_walk():
    level = pm.GaussianRandomWalk("u", init_dist=start(), dims="year")
    pm.Potential("centre", -(level.sum() ** 2))
    return level


def smooth(x):
    differences = pt.diff(pt.eye(x.shape[0]), axis=0)
    return pm.MvNormal("u", 0 * x, tau=differences.T @ differences + pt.eye(x.shape[0]))


UNVOUCHED = {
    "a Potential": lambda x: centred_walk(),
    "GARCH": lambda x: pm.GARCH11("u", 1, 0.2, 0.2, 1, dims="year"),
    "a fixed covariance": lambda x: pm.MvNormal("u", x, linalg.toeplitz(0.5 ** np.arange(8))),
    "fixed places": lambda x: pm.MvNormal("u", x, pm.gp.cov.Matern12(1, 2.0)(TIMES[:8, None]) + pt.eye(8)),
    "a precision that is no marginal": smooth,
    "a t process": lambda x: pm.gp.TP(scale_func=pm.gp.cov.Matern32(1, 1.0), nu=4).prior("u", x[:, None]),
    "a singular covariance": lambda x: pm.MvNormal("u", 0, pt.minimum(x[:, None], x) + 1),
}


@pytest.mark.parametrize("kind", UNVOUCHED)
@pytest.mark.parametrize("count", [3, 8])
def test_what_cannot_be_continued_is_refused(kind, count):
    with pm.Model(coords=YEARS) as model:
        pm.Normal("y", UNVOUCHED[kind](pm.Data("x", np.arange(8.0), dims="year")), NOISE, observed=Y, dims="year")
    with pytest.raises(REFUSALS):
        ak.predict(model, {"x": np.arange(count) + 7.0}, coords={"year": range(2018, 2018 + count)})


@pytest.mark.parametrize("years", [[2020], [2009], [2016, 2017]])
def test_an_observed_series_is_not_taken_to_times_that_do_not_come_next(years):
    with pm.Model(coords=YEARS) as model:
        pm.AR("y", pm.Normal("rho", shape=1), init_dist=start(), observed=Y, dims="year")
    with pytest.raises(REFUSALS):
        ak.predict(model, {}, coords={"year": years})


OBSERVED_SERIES = {
    "GARCH11": lambda c, **data: pm.GARCH11("y", c, 0.3, 0.4, 1.0, **data),
    "EulerMaruyama": lambda c, **data: pm.EulerMaruyama(
        "y", 0.25, lambda x, c: (4 * c - x, 1.2), (c,), init_dist=start(), **data
    ),
}


@pytest.mark.parametrize("kind", OBSERVED_SERIES)
def test_no_observed_series_is_drawn_afresh_at_its_old_times(kind):
    with pm.Model(coords=YEARS) as model:
        OBSERVED_SERIES[kind](pm.Gamma("c", 4, 4), observed=Y, dims="year")
    with pytest.raises(ak.NoExactAnswer, match="of y "):
        ak.predict(model, {}, coords={"year": [2016, 2017]})


@pytest.mark.parametrize("kind", ["AR", "whitened", "Marginal"])
def test_a_new_setting_does_not_rewrite_the_past(kind):
    with pm.Model(coords=YEARS) as model:
        x, scale = pm.Data("x", PLACES[:8, None], dims=("year", "axis")), pm.Data("scale", 2.0)
        if kind == "AR":
            pm.AR("y", pm.Normal("rho", shape=1), sigma=scale, init_dist=start(), observed=Y, dims="year")
        else:
            process(kind, x, scale, dims="year")
    with pytest.raises(ak.BadInput):
        ak.predict(model, {"x": PLACES[8:, None], "scale": 1.0}, coords=AHEAD)


def test_a_fit_is_graded_by_its_forecast():
    table = ak.predict(latent(), {}, coords={"year": pd.RangeIndex(2017, 2020)}, fits=["laplace"])
    assert (table["laplace_verdict"] == "agrees").all()


def test_a_fit_is_not_faulted_for_the_history_of_an_observed_series(tmp_path):
    with pm.Model(coords=YEARS) as model:
        pm.AR("y", pm.Normal("rho", shape=1), init_dist=start(), observed=Y, dims="year")
    table = ak.predict(model, {}, coords={"year": [2017, 2018]}, fits=["laplace"])
    assert (table["laplace_verdict"] == "agrees").all()
    assert ak.report(table, tmp_path / "page")


def test_a_quantity_of_the_forecast_keeps_the_dependence_between_its_steps():
    table = ak.predict(latent(), {}, coords=AHEAD, var_names={"rise": "level[2] - level[0]"})
    assert_law(table, ([0.0], 0.6 * np.sqrt([2])), "rise")


def local_level(beside=lambda level: 0):
    with pm.Model(coords=YEARS) as model:
        level = pm.GaussianRandomWalk("level", sigma=0.6, init_dist=start(), dims="year")
        pm.Normal("y", level + beside(level), NOISE, observed=Y, dims="year")
    return model


def test_a_trend_does_not_start_again_in_as_many_new_years_as_old():
    with pytest.raises(ak.BadInput, match="none for the new"):
        ak.predict(local_level(lambda _: pm.Normal("b") * np.arange(8)), {}, coords={"year": range(2018, 2026)})


def test_an_output_of_a_series_does_not_start_again_at_the_first_new_year():
    with local_level() as model:
        level = model["level"]
        pm.Deterministic("since", level - level[0])
        pm.Deterministic("anomaly", level - level.mean())
        pm.Deterministic("growth", pt.concatenate([[0.0], pt.diff(level)]))
        pm.Deterministic("lag", level[pt.maximum(pt.arange(level.shape[0]) - 1, 0)], dims="year")
        pm.Deterministic("doubled", 2 * level)
    table = ak.predict(model, {}, coords=AHEAD)
    assert {label.partition("[")[0] for label in table.index} == {"y", "level", "doubled"}
    assert_law(table, 2 * np.array(given(recursion()[0], new_noise=0)), "doubled")


def test_a_ratio_of_new_values_has_a_mean_only_if_it_is_bounded_or_its_divisor_keeps_from_zero():
    table = ak.predict(local_level(), {}, coords=AHEAD, var_names=["y[1] / y[0]", "1 / (1 + exp(y[0]))"])
    assert list(np.isfinite(table["mean"])) == [False, True]
    with pm.Model() as model:
        pm.Exponential("wait", pm.Gamma("rate", 2, 1) * pm.Data("x", Y), observed=Y)
    table = ak.predict(model, {"x": [1.0, 1]}, var_names={"odds": "wait[1] / wait[0]", "share": "wait[1] / sum(wait)"})
    assert np.isnan(table["mean"]["odds"])
    assert_law(table, np.array([[0.5], [12**-0.5]]), "share")


@pytest.mark.parametrize("kind", ["steps with labels of their own", "a scan from an unknown start"])
def test_a_walk_that_is_written_out(kind):
    with pm.Model(coords=YEARS | {"step": range(2011, 2018)}) as model:
        first, steps = pm.Normal("first", 0, 5), pm.Normal("steps", 0, 0.6, dims="step")
        later = first + steps.cumsum()
        if kind.startswith("a scan"):
            later = pytensor.scan(lambda step, level: level + step, [steps], [first], return_updates=False)
        pm.Normal("y", pt.concatenate([first[None], later]), NOISE, observed=Y, dims="year")
    assert_law(ak.predict(model, {}, coords=AHEAD | {"step": AHEAD["year"]}), given(recursion()[0]))


def test_a_process_with_a_known_error_for_each_datum():
    errors = np.linspace(0.2, 1, 11)
    with pm.Model() as model:
        cov = 4 * pm.gp.cov.ExpQuad(1, 2.0)(pm.Data("x", PLACES[:8, None])) + pt.diag(pm.Data("se", errors[:8]) ** 2)
        pm.MvNormal("y", pm.Normal("c") * np.ones(8), cov, observed=Y)
    right = given(1 + kernel(PLACES) + np.diag(errors**2), noise=0, new_noise=0)
    assert_law(ak.predict(model, {"x": PLACES[8:, None], "se": errors[8:]}), right)


def test_weights_are_not_taken_by_place_against_the_new_labels():
    weights = pd.Series([0.8, 0.9, 1], [2020, 2019, 2018])
    with pytest.raises(Ambiguous, match="weight"):
        ak.predict(local_level(), {"weight": weights}, coords=AHEAD, var_names="sum(y * weight)")


def test_the_log_of_a_new_count_has_no_mean_however_rare_a_zero_is():
    with pm.Model() as model:
        pm.Poisson("n", pm.Gamma("rate", 20, 1) * pm.Data("hours", [1.0, 2]), observed=[20, 40])
    table = ak.predict(model, {"hours": [2.0]}, var_names=["log(n[0])", "log(n[0] + 1)"])
    counts = np.arange(400)
    assert np.isnan(table["mean"].iloc[0])
    assert table["mean"].iloc[1] == pytest.approx(stats.nbinom.pmf(counts, 80, 2 / 3) @ np.log1p(counts), abs=0.01)
