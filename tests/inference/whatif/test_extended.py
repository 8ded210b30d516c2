"""Predictions in models as people write them. The oracle is Gaussian algebra on what the writer meant."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.compile.builders import OpFromGraph

import answerkey as ak
from answerkey.inference.errors import Ambiguous, Unvouched
from answerkey.inference.whatif import predict

X, Y = np.array([1.0, 2, 3, 4, 5, 6, 8, 10]), np.array([1.2, 1.9, 3.2, 3.9, 5.1, 6.2, 7.7, 10.1])
SITE, HEIGHT = np.array([0, 0, 1, 1, 1, 2, 2, 2]), np.array([-2.0, 0, 3])
NEW, NOISE = np.array([2.5, 12, 4]), 0.5
REFUSALS = ak.BadInput, ak.NoExactAnswer


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr(predict, "MOST_DRAWS", 2**14)


def law(design, y=Y, noise=NOISE):
    """Mean and sd of the rows that follow the data, where the rows are design @ w + noise and w is standard normal."""
    cov, n = design @ design.T, len(y)
    gain = np.linalg.solve(cov[:n, :n] + NOISE**2 * np.eye(n), cov[:n, n:]).T
    return gain @ y, np.sqrt(np.diag(cov[n:, n:] - gain @ cov[:n, n:]) + noise**2)


def assert_law(table, expected, name="y"):
    rows = table.filter(regex=rf"^{name}(\[|$)", axis=0)
    assert len(rows) == len(expected[0]) and (rows["error"] < 0.05 * expected[1]).all()
    for column, right in zip(["mean", "sd"], expected):
        assert (np.abs(rows[column] - right) < 4 * rows["error"] + 1e-8).all(), (rows, expected)


def line(feature):
    with pm.Model() as model:
        x = pm.Data("x", X)
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * feature(x), NOISE, observed=Y)
    return model


FROZEN = {
    "standardised": (lambda x: (x - x.mean()) / x.std(), lambda x: (x - X.mean()) / X.std()),
    "min-max": (lambda x: (x - x.min()) / (x.max() - x.min()), lambda x: (x - 1) / 9),
    "first": (lambda x: x - x[0], lambda x: x - 1),
    "last": (lambda x: x - x[-1], lambda x: x - 10),
    "baseline": (lambda x: x - x[:3].mean(), lambda x: x - 2),
    "median": (lambda x: x - pt.sort(x)[4], lambda x: x - 5),
    "pt.median": (lambda x: x - pt.median(x), lambda x: x - 4.5),
    "linspace": (lambda x: x + pt.linspace(0, 1, x.shape[0]), lambda x: x + np.arange(len(x)) / 7),
    "count": (lambda x: x / x.shape[0], lambda x: x / 8),
    "norm": (lambda x: x / pt.sqrt(x @ x), lambda x: x / np.linalg.norm(X)),
    "subset": (lambda x: x - x[x > 4].mean(), lambda x: x - 7.25),
    "reshaped": (lambda x: (x.reshape((8, 1)) * np.ones(2)).sum(axis=1), lambda x: 2 * x),
    "stacked": (lambda x: pt.stack([pt.ones(8), x], axis=1) @ np.array([1, 0.5]), lambda x: 1 + x / 2),
    "position": (lambda x: x + pt.arange(x.shape[0]), lambda x: x + np.arange(len(x))),
    "running": (lambda x: x.cumsum() / 9, lambda x: x.cumsum() / 9),
    "lag": (lambda x: pt.concatenate([[0.0], x[:-1]]), lambda x: np.r_[0, x[:-1]]),
    "lag of two": (lambda x: pt.concatenate([pt.zeros(2), x[:-2]]), lambda x: np.r_[0, 0, x[:-2]]),
    "lag from given values": (lambda x: pt.concatenate([[3.0, 1, 2], x])[:-3], lambda x: np.r_[3, 1, 2, x[:-3]]),
    "adstock": (
        lambda x: pytensor.scan(lambda u, s: u + s / 2, [x], [np.float64(0)], return_updates=False),
        lambda x: np.tril(0.5 ** np.subtract.outer(*[np.arange(len(x))] * 2)) @ x,
    ),
}


@pytest.mark.parametrize("name", FROZEN)
def test_what_the_old_rows_fixed_stays_fixed_and_a_series_continues(name):
    written, meant = FROZEN[name]
    feature = meant(np.r_[X, NEW])
    assert_law(ak.predict(line(written), {"x": NEW}), law(np.c_[np.ones(11), feature]))


@pytest.mark.parametrize("name", ["standardised", "min-max", "last", "count", "norm", "subset"])
def test_the_witness_refuses_a_statistic_that_is_taken_again(name):
    def in_one_operation(x):  # in which the extension cannot see the statistic
        inner = x.type()
        return OpFromGraph([inner], [FROZEN[name][0](inner)])(x)

    with pytest.raises(Unvouched, match="on y "):
        ak.predict(line(in_one_operation), {"x": NEW})


@pytest.mark.parametrize(
    "feature",
    [
        pt.special.softmax,
        lambda x: x[::-1],
        lambda x: x.argsort().argsort(),
        pt.sort,
        lambda x: x - x[np.roll(range(8), 1)],
    ],
    ids=["softmax", "reversed", "rank", "sorted", "fixed index"],
)
@pytest.mark.parametrize("new", [NEW, 30 - X])
def test_rows_that_depend_on_each_other_in_no_order_are_refused(feature, new):
    with pytest.raises(REFUSALS):
        ak.predict(line(feature), {"x": new})


def test_an_input_that_is_read_only_through_a_statistic_is_not_ignored():
    with pytest.raises(ak.BadInput, match="statistic"):
        ak.predict(line(lambda x: x.mean() + X), {"x": X + 1})
    with pm.Model(coords={"row": range(8)}) as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", X, dims="row").mean(), NOISE, observed=Y, dims="row")
    with pytest.raises(ak.BadInput, match="only through statistics"):
        ak.predict(model, {"x": NEW})


def test_a_series_is_not_guessed_to_be_the_next_period():
    with pytest.raises(Ambiguous):
        ak.predict(line(pt.cumsum), {"x": X + 1})


def test_outputs_are_over_the_new_rows_but_share_the_fitted_centring():
    with pm.Model() as model:
        x, b = pm.Data("x", X), pm.Normal("b")
        mu = b * (x - x.mean())
        pm.Normal("y", mu, NOISE, observed=Y)
        pm.Deterministic("again", b * (x - x.mean()))
        pm.Deterministic("average", mu.mean())
        pm.Deterministic("weighted", (mu * x).sum() / x.sum())
        pm.Deterministic("running", mu.cumsum())
        pm.Deterministic("first", mu[0])
        pm.Deterministic("at_zero", -b * x.mean())
        pm.Deterministic("residual", Y - mu)
    table, new = ak.predict(model, {"x": NEW}), NEW - X.mean()
    right = {"again": new, "average": new.mean(), "running": new.cumsum(), "first": new[0]}
    right["weighted"] = new @ NEW / NEW.sum()
    for name, feature in right.items():
        assert_law(table, law(np.c_[np.r_[X - X.mean(), feature]], noise=0), name)
    assert "at_zero" not in table.index and any("residual is left out" in x for x in table.about.notes)


def sites(effect):
    with pm.Model(coords={"site": ["a", "b", "c"]}) as model:
        site, height = pm.Data("number", SITE), pm.Data("height", HEIGHT, dims="site")
        level = pm.Deterministic("level", effect(pm.Normal("b"), height, pm.Normal("z", dims="site")), dims="site")
        pm.Normal("y", level[site], NOISE, observed=Y)
    return model


def test_groups_in_another_order_with_a_new_one_among_them():
    model = sites(lambda b, height, z: b * (height - height.mean()) + z - z.mean())
    data = {"number": [0, 1, 2], "height": [3, 7, -2]}
    table = ak.predict(model, data, coords={"site": ["c", "new", "a"]})
    levels = np.c_[np.r_[HEIGHT, 7] - HEIGHT.mean(), np.eye(4) - [1 / 3, 1 / 3, 1 / 3, 0]]
    assert_law(table, law(levels[np.r_[SITE, 2, 3, 0]]))
    assert_law(table, law(levels[np.r_[SITE, 2, 3, 0]], noise=0), "level")


def test_a_changed_group_covariate_applies_to_the_new_rows_alone():
    model = sites(lambda b, height, z: b * (height - height.mean()) + z)
    table = ak.predict(model, {"number": [0, 2], "height": HEIGHT + 1})
    height = np.r_[HEIGHT[SITE], HEIGHT[[0, 2]] + 1] - HEIGHT.mean()
    assert_law(table, law(np.c_[height, np.eye(3)[np.r_[SITE, 0, 2]]]))


def test_a_last_effect_that_balances_the_others_gets_no_new_group():
    with pm.Model(coords={"site": ["a", "b", "c"]}) as model:
        z = pm.Normal("z", shape=2)
        level = pm.Deterministic("level", pt.concatenate([z, [-z.sum()]]), dims="site")
        pm.Normal("y", level[pm.Data("number", SITE)], NOISE, observed=Y)
    with pytest.raises(Unvouched):
        ak.predict(model, {"number": [3]}, coords={"site": list("abcd")})


def test_an_index_that_is_worked_out_is_not_taken_in_the_old_order():
    with pm.Model(coords={"site": ["a", "b", "c"]}) as model:
        pm.Normal("y", pm.Normal("z", dims="site")[pm.Data("number", SITE + 1) - 1], NOISE, observed=Y)
    assert_law(ak.predict(model, {"number": [4]}, coords={"site": list("abcd")}), law(np.eye(4)[np.r_[SITE, 3]]))
    for number, labels in [([1], "cab"), ([0], "abc")]:
        with pytest.raises(ak.BadInput):
            ak.predict(model, {"number": number}, coords={"site": list(labels)})


def walk(years):
    with pm.Model(coords={"year": years}) as model:
        level = (pm.Data("drift", 0.0) * pm.Normal("b") + pm.Normal("step", dims="year")).cumsum()
        pm.Normal("y", level, NOISE, observed=Y, dims="year")
    return model


MONTHS = pd.date_range("2020-01-01", periods=11, freq="MS")
DAYS = pd.date_range("2024-01-01", periods=11).delete(3)
WORKING_DAYS = pd.bdate_range("2024-12-16", periods=11).delete(7)  # with Christmas off
QUARTERS = pd.period_range("2020Q1", periods=10, freq="Q").astype(str)


@pytest.mark.parametrize(
    ("old", "new", "rows"),
    [
        (range(2010, 2018), [2019.0, 2018.0], [9, 8]),
        (range(8), range(10), range(10)),
        (MONTHS[:8], ["2020-08-01", "2020-09-01"], [7, 8]),
        (list("abcdefgh"), ["i"], [8]),
        (MONTHS[:8].strftime("%Y-%m"), ["2020-10", "2020-09"], [9, 8]),
        (MONTHS[:8].strftime("%b"), ["Sep", "Oct"], [8, 9]),
        (MONTHS[:8].strftime("%d/%m/%Y"), ["01/09/2020", "01/10/2020"], [8, 9]),
        (DAYS[:8], DAYS[8:10], [8, 9]),
        ([f"{day:02}/03/2024" for day in range(4, 12)], ["12/03/2024", "13/03/2024"], [8, 9]),
        ([(2024, week) for week in range(45, 53)], [(2025, 1), (2025, 2)], [8, 9]),
        (pd.to_timedelta(np.arange(8), "h"), pd.to_timedelta([8], "h"), [8]),
        (WORKING_DAYS[:8], WORKING_DAYS[8:10], [8, 9]),
        (QUARTERS[:8], QUARTERS[8:10], [8, 9]),
        ([f"week {i}" for i in range(1, 9)], ["week 9", "week 10"], [8, 9]),
    ],
)
def test_a_walk_continues_by_its_labels(old, new, rows):
    assert_law(ak.predict(walk(old), {}, coords={"year": new}), law(np.tri(10)[np.r_[0:8, rows]]))


def test_a_changed_scalar_leaves_the_past_of_a_walk_alone():
    table = ak.predict(walk(range(2010, 2018)), {"drift": 3.0}, coords={"year": [2018, 2019]})
    assert_law(table, law(np.c_[np.tri(10), np.r_[np.zeros(8), 3, 6]]))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (range(2010, 2018), [2020]),
        (MONTHS[:8], MONTHS[9:]),
        (range(8), [0, 1]),
        (range(17, 9, -1), [18]),
        ([1, 2, 3, 5, 6, 7, 8, 9], [14]),
        (MONTHS[:8].strftime("%Y-%m"), ["2020-10"]),
        ([2010, 2011, 2012, 2013, 2015, 2016, 2017, 2018], [2020]),
        (DAYS[:8], DAYS[9:]),
        (QUARTERS[:8], QUARTERS[9:]),
        (QUARTERS[:8], ["2022Q4"]),
        (QUARTERS[1:9], ["2023Q1"]),
        ([f"week {i}" for i in range(8)], ["week 10"]),
        (list("bcdefghi"), ["a"]),
        ([f"20{i}/{i + 1}" for i in range(10, 18)], ["2020/21"]),
        ([(year, quarter) for year in (2020, 2021) for quarter in (1, 2, 3, 4)], [(2022, 3)]),
        (pd.to_timedelta(np.arange(8), "h"), pd.to_timedelta([10], "h")),
    ],
)
def test_labels_that_do_not_come_next_are_refused(old, new):
    with pytest.raises(ak.BadInput):
        ak.predict(walk(old), {}, coords={"year": new})


def test_a_panel_keeps_its_sites_at_new_times():
    with pm.Model() as model:
        mu = pm.Normal("z", shape=2)[:, None] + pm.Normal("b") * pm.Data("t", X[:4])
        pm.Normal("y", mu, NOISE, observed=Y.reshape(2, 4))
    truth = ak.exact(model)
    for new in (NEW, X[4:]):
        site = np.r_[np.repeat([0, 1], 4), np.repeat([0, 1], len(new))]
        assert_law(ak.predict(truth, {"t": new}), law(np.c_[np.eye(2)[site], np.r_[X[:4], X[:4], new, new]]))


def test_rows_go_to_the_likelihood_that_their_mask_names():
    with pm.Model() as model:
        mu, high = pm.Normal("b") * pm.Data("x", X), pm.Data("high", X > 4)
        pm.Normal("upper", 2 * mu[high], NOISE, observed=Y[4:])
        pm.Normal("lower", mu[~high], NOISE, observed=Y[:4])
    table, old = ak.predict(model, {"x": NEW, "high": [False, True, False]}), X * (1 + (X > 4))
    assert_law(table, law(np.c_[np.r_[old, 24]]), "upper")
    assert_law(table, law(np.c_[np.r_[old, 2.5, 4]]), "lower")


def test_a_mediator_is_drawn_unless_it_is_given():
    with pm.Model() as model:
        m = pm.Normal("m", pm.Data("x", X), 2, observed=pm.Data("m_data", X + 1))
        pm.Normal("y", pm.Normal("b") * m, NOISE, observed=Y)
    truth, (b, sd) = ak.exact(model), law(np.c_[np.r_[X + 1, 1]], noise=0)
    assert_law(ak.predict(truth, {"x": [3.0]}), (3 * b, np.sqrt(13 * (b**2 + sd**2) - 9 * b**2 + NOISE**2)))
    assert_law(ak.predict(truth, {"x": [3.0], "m_data": [9.0]}), law(np.c_[np.r_[X + 1, 9]]))


def test_a_new_measurement_of_a_latent_predictor_is_not_ignored():
    with pm.Model() as model:
        true = pm.Normal("true", 0, 5, shape=8)
        pm.Normal("x", true, 1, observed=pm.Data("x_data", X))
        pm.Normal("y", true, NOISE, observed=Y)
    with pytest.raises(ak.NoExactAnswer, match=r"of x .* of true"):
        ak.predict(model, {"x_data": NEW})


def test_a_series_inside_a_custom_distribution_does_not_restart():
    with pm.Model() as model:
        mu = pm.Normal("b") * pm.Data("x", X)
        pm.CustomDist("y", mu, dist=lambda mu, size: pm.Normal.dist(mu, 1, size=size).cumsum(), observed=Y)
    with pytest.raises(Unvouched, match="on y "):
        ak.predict(model, {"x": NEW})


@pytest.mark.parametrize("reads", ["variable", "rows"])
def test_a_potential_in_the_law_of_the_data_is_not_ignored(reads):
    with pm.Model() as model:
        mu = pm.Normal("b") * pm.Data("x", X)
        y = pm.Normal("y", mu, 3, observed=Y)
        pm.Potential("floor", -y if reads == "variable" else -pm.logcdf(pm.Normal.dist(-mu, 3), 0).sum())
    truth = ak.exact(model)
    with pytest.raises(ak.NoExactAnswer, match="Potential floor"):
        ak.predict(truth, {"x": NEW})
    with pytest.raises(ak.NoExactAnswer, match="Potential floor"):
        truth.sample_posterior_predictive(10)
    assert "posterior_predictive" not in truth.sample(10, log_likelihood=True)


def test_replicates_of_the_old_rows_keep_every_old_element():
    with pm.Model() as model:
        height = pm.Normal("height", 0, 3, observed=HEIGHT)
        pm.Normal("y", pm.Normal("z", height, 1)[SITE], NOISE, observed=Y)
    drawn = ak.exact(model).sample_posterior_predictive(500)["posterior_predictive"]["y"].values.reshape(-1, 8)
    mean, sd = law(np.eye(3)[np.r_[SITE, SITE]], Y - HEIGHT[SITE])
    assert drawn.mean(axis=0) == pytest.approx(mean + HEIGHT[SITE], abs=0.06)
    assert drawn.std(axis=0) == pytest.approx(sd, rel=0.07)


@pytest.mark.parametrize(
    ("fitted", "output"),
    [
        (lambda x: x / x.sum(), lambda b, x: b * x.mean()),
        (lambda x: x / x.sum(), lambda b, x: (x / x.sum()) @ (b * x)),
        (lambda x: x / x.std(), lambda b, x: b / x.var()),
        (lambda x: x - x.mean(keepdims=True), lambda b, x: b * x.max()),
        (lambda x: x / x.sum(), lambda b, x: (b * x).sum() / x.sum()),
    ],
)
def test_an_output_whose_statistic_could_be_the_old_rows_or_the_new_is_left_out(fitted, output):
    model = line(fitted)
    pm.Deterministic("output", output(model["b"], model["x"]), model=model)
    table = ak.predict(model, {"x": NEW})
    assert "output" not in table.index and "output is left out" in table.about.notes[0]


def test_a_lag_of_a_transformed_response_is_not_taken_for_its_future():
    with pm.Model() as model:
        logs = pt.log(pm.Data("sales", Y))
        pm.Normal("y", pm.Normal("r") * logs[:-1] + pm.Data("x", X, dims="year")[1:], observed=logs[1:])
    with pytest.raises(ak.BadInput, match="lack sales"):
        ak.predict(model, {"x": X + 1}, coords={"year": range(8, 16)})


def test_as_many_subjects_as_before_are_not_guessed_to_be_the_old_ones():
    with pm.Model() as model:
        mu = pm.Normal("b") * pm.Data("x", X[:4]) + pm.Normal("u", shape=4)
        pm.Normal("y", mu[:, None], NOISE, observed=Y.reshape(4, 2))
    with pytest.raises(Ambiguous, match="of y "):
        ak.predict(model, {"x": X[4:]})


@pytest.mark.parametrize(("shape", "moments"), [(0.4, 1), (20, 2)])
def test_a_pole_in_a_parameter_takes_a_predictions_moments(shape, moments):
    """Given one wait, the rate is Gamma(shape + 1), and the next wait is a Lomax with moments below shape + 1."""
    with pm.Model() as model:
        pm.Exponential("y", pm.Gamma("rate", shape, 1) * pm.Data("x", [1.0]), observed=[2.0])
    row = ak.predict(model, {"x": [1.0]}).loc["y[0]"]
    assert np.isfinite(row["sd"]) == (moments == 2)
    assert row["upper"] == pytest.approx(3 * (40 ** (1 / (shape + 1)) - 1), abs=5 * row["error"])


def test_a_ratio_has_no_mean_however_far_its_denominator_is_from_zero():
    with pm.Model() as model:
        pm.Normal("y", pm.Data("x", X) / pm.Normal("b", 1, 1), NOISE, observed=Y)
        pm.Normal("ratio", pm.Data("w", np.zeros(3)) / pm.Normal("c", 9, 1), NOISE, observed=np.zeros(3))
    table = ak.predict(model, {"x": [1.0], "w": [1.0]})  # the data rule out b = 0, and say nothing of c
    assert np.isfinite(table["mean"]).to_dict() == {"y[0]": True, "ratio[0]": False}


def test_the_square_of_a_new_whole_number_does_not_wrap_round():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("income", (4000 * X).astype(int)) ** 2 / 1e9, NOISE, observed=Y)
    assert_law(ak.predict(model, {"income": [60_000]}), law(np.c_[np.r_[4000 * X, 6e4] ** 2 / 1e9]))


def test_a_new_group_beside_a_reference_level():
    with pm.Model(coords={"arm": list("abc"), "active": list("bc")}) as model:
        effect = pm.Deterministic("effect", pt.concatenate([[0], pm.Normal("d", dims="active")]), dims="arm")
        pm.Normal("y", effect[pm.Data("number", SITE)], NOISE, observed=Y)
    table = ak.predict(model, {"number": [3, 1]}, coords={"arm": list("abcd"), "active": list("bcd")})
    assert_law(table, law(np.eye(4)[np.r_[SITE, 3, 1], 1:]))


def test_a_row_that_reads_the_rows_after_it_is_refused():
    def last_doubled(x):
        return pt.switch(pt.arange(x.shape[0])[::-1] + (x < 11), x, 2 * x) - x[0]

    for new in ([12.0], [13.0, 12]):
        with pytest.raises(Unvouched, match="on y "):
            ak.predict(line(last_doubled), {"x": new})


def test_a_new_setting_does_not_rewrite_the_past_of_a_series():
    with pm.Model(coords={"week": range(1, 4)}) as weekly:
        level = (pm.Normal("step", dims="week") + pm.Data("drift", 1.0)).cumsum()
        pm.Normal("y", level[pm.Data("number", SITE)], NOISE, observed=Y)
    with pytest.raises(ak.BadInput, match="of drift"):
        ak.predict(weekly, {"number": [3], "drift": 0.0}, coords={"week": range(1, 5)})

    def stock(x):
        start, decay = [np.float64(0)], [pm.Data("decay", 0.5)]
        return pytensor.scan(lambda u, s, d: u + d * s, [x], start, decay, return_updates=False)

    with pytest.raises(ak.BadInput, match="of decay"):
        ak.predict(line(stock), {"x": NEW, "decay": 0.9})


def test_only_what_is_wholly_an_index_is_translated():
    with pm.Model(coords={"site": list("abc")}) as table:
        columns = pm.Data("columns", np.c_[SITE, X])
        level = pm.Normal("z", dims="site")[columns[:, 0].astype(int)]
        pm.Normal("y", level + pm.Normal("b") * columns[:, 1], NOISE, observed=Y)
    new = {"columns": [[3, 1.7]]}
    right = law(np.c_[np.eye(4)[np.r_[SITE, 3]], np.r_[X, 1.7]])
    assert_law(ak.predict(table, new, coords={"site": list("abcd")}), right)
    with pytest.raises(Ambiguous, match="site"):
        ak.predict(table, new, coords={"site": list("dcba")})
    with pm.Model(coords={"year": [2000, 2001, 2002]}) as trend:
        t = pm.Data("t", SITE)
        pm.Normal("y", pm.Normal("z", dims="year")[t] + pm.Normal("b") * t, NOISE, observed=Y)
    with pytest.raises(Ambiguous, match=" t "):
        ak.predict(trend, {"t": [0, 1]}, coords={"year": [2004, 2003]})


def test_an_index_that_counts_a_control_first_is_not_translated():
    with pm.Model(coords={"arm": list("ab")}) as model:
        effect = pt.concatenate([[0.0], pm.Normal("d", dims="arm")])
        pm.Normal("y", effect[pm.Data("number", SITE)], NOISE, observed=Y)
    table = ak.predict(model, {"number": [3, 1]}, coords={"arm": list("abc")})
    assert_law(table, law(np.eye(4)[np.r_[SITE, 3, 1], 1:]))
    with pytest.raises(Ambiguous, match="number"):
        ak.predict(model, {"number": [0, 1]}, coords={"arm": list("ba")})


def test_outputs_that_a_new_order_or_new_rows_make_ambiguous_are_left_out():
    with pm.Model(coords={"site": list("abc")}) as model:
        z, site = pm.Normal("z", dims="site") * pm.Data("gain", 1.0), pm.Data("number", SITE)
        pm.Normal("y", z[site] - z[site].mean(), NOISE, observed=Y)
        pm.Deterministic("best", z.argmax())
        pm.Deterministic("gaps", z[:, None] - z)
        pm.Deterministic("centred", z[site] - z[site].sum() / site.shape[0])
    table = ak.predict(model, {"number": [0], "gain": 2.0}, coords={"site": list("cab")})
    assert list(table.index) == ["y[0]"]
    assert [x.partition(" is left out")[0] for x in table.about.notes] == ["best", "gaps", "centred"]


def test_a_group_covariate_does_not_show_how_dummies_refer_to_reordered_labels():
    with pm.Model(coords={"site": list("abc")}) as model:
        level = pm.Normal("z", dims="site") + pm.Data("height", HEIGHT, dims="site")
        pm.Normal("y", pt.eq(pm.Data("number", SITE)[:, None], np.arange(3)) @ level, NOISE, observed=Y)
    with pytest.raises(Ambiguous, match="site"):
        ak.predict(model, {"number": [0, 1], "height": HEIGHT[[2, 0, 1]]}, coords={"site": list("cab")})


def test_a_tables_columns_are_not_taken_by_place_against_their_labels():
    with pm.Model(coords={"term": ["x", "one"]}) as model:
        design = pm.Data("design", np.c_[X, np.ones(8)], dims=("row", "term"))
        pm.Normal("y", design @ pm.Normal("b", dims="term"), NOISE, observed=Y)
    new = pd.DataFrame({"x": NEW, "one": 1.0}, index=[2, 0, 1])
    assert_law(ak.predict(model, {"design": new}), law(np.c_[np.r_[X, NEW], np.ones(11)]))
    for swapped in (new[["one", "x"]], xr.DataArray(new[["one", "x"]])):
        with pytest.raises(Ambiguous, match="design"):
            ak.predict(model, {"design": swapped})
