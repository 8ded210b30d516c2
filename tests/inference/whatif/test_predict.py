"""Predictions at new data, against Gaussian algebra."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import answerkey as ak

X, Y = np.array([0.0, 1, 2, 3]), np.array([0.1, 0.9, 2.2, 2.9])
GROUP = np.array([0, 0, 1, 1])


def assert_right(table, mean, variance):
    right = stats.norm(mean, np.sqrt(variance))
    expected = np.column_stack(np.broadcast_arrays(right.mean(), right.std(), *right.interval(0.95)))
    assert (
        4 * table["error"].to_numpy() + 1e-9 >= np.abs(table[["mean", "sd", "lower", "upper"]].to_numpy() - expected).T
    ).all()
    assert (table["error"] < 0.03 * right.std()).all()


def gaussian(design, prior_sds, noise, new):
    """The mean and variance of new @ w, where columns beyond the design's are weights that no datum has seen."""
    design = np.pad(design, ((0, 0), (0, new.shape[1] - design.shape[1])))
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.diag(np.power(prior_sds, -2.0)))
    return new @ covariance @ design.T @ Y / noise**2, np.einsum("ij,jk,ik->i", new, covariance, new)


@pytest.mark.parametrize(
    ("style", "new"),
    [
        *itertools.product(["shape", "plain", "dims", "observed data"], [[5.0], [5.0, 6, 7, 8]]),
        pytest.param("censored", [5.0, 6], marks=pytest.mark.slow),
    ],
)
def test_a_line_however_it_is_written(style, new):
    with pm.Model(coords={"row": list("abcd")}) as model:
        x = pm.Data("x", X, dims="row" if style == "dims" else None)
        mu = pm.Deterministic("mu", pm.Normal("w", 0, 10) * x)
        y = pm.Data("seen", Y) if style == "observed data" else Y
        options = {"shape": {"shape": x.shape}, "dims": {"dims": "row"}}.get(style, {})
        if style == "censored":
            pm.Censored("y", pm.Normal.dist(mu, 0.5), lower=-99, upper=None, observed=y)
        else:
            pm.Normal("y", mu, 0.5, observed=y, **options)
    table, (mean, variance) = ak.predict(model, {"x": new}), gaussian(X[:, None], [10], 0.5, np.c_[new])
    assert_right(table[: len(new)], mean, variance + 0.25)
    assert_right(table[len(new) :], mean, variance)
    assert table["error"].iloc[-1] < 1e-9 and table.index[-1] == f"mu[{len(new) - 1}]"
    assert model["x"].get_value().tolist() == X.tolist() and model.coords["row"] == tuple("abcd")
    assert model.dim_lengths["row"].get_value() == 4


@pytest.fixture(scope="module")
def grouped():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        x, index = pm.Data("x", X), pm.Data("index", GROUP)
        effect = pm.Normal("effect", pm.Normal("typical", 0, 3), 2, dims="group")
        pm.Normal("y", effect[index] + x + pm.Normal("own", 0, 0.4, shape=x.shape), 0.3, observed=Y + X)
    return ak.exact(model)


def test_groups_keep_their_posterior_by_label_and_each_row_is_new(grouped):
    data = {"x": np.zeros(4), "index": [0, 1, 2, 1]}
    table = ak.predict(grouped, data, coords={"group": ["b", "new", "a"]})
    design, new = np.c_[np.ones(4), np.eye(2)[GROUP]], np.c_[np.ones(4), np.eye(3)[[1, 2, 0, 2]]]
    mean, variance = gaussian(design, [3, 2, 2, 2], 0.5, new)
    assert_right(table, mean, variance + 0.25)
    assert sorted(x.rpartition(": ")[2] for x in table.about.notes) == ["effect for new.", "own for each row."]


@pytest.mark.parametrize(
    ("data", "coords", "cause"),
    [
        ({"x": [1.0]}, None, "lack index"),
        ({"z": [1.0]}, None, "no pm.Data named z; it has x and index"),
        ({"x": [1.0], "index": [2]}, None, "a new group needs a label"),
        ({"x": [1.0], "index": [0.5]}, None, "whole numbers"),
        ({"x": [np.nan], "index": [0]}, None, "missing"),
        ({"x": ["a"], "index": [0]}, None, "numbers"),
        ({"x": [1.0, 2], "index": [0, 1, 1]}, None, "length"),
        ({"x": [1.0, 2], "index": [0]}, None, "length"),
        ({"x": [[1.0]], "index": [0]}, None, "shape"),
        ({"x": [1.0], "index": [0]}, {"plate": ["a"]}, "no dimension plate"),
        ({"x": [1.0], "index": [0]}, {"group": ["a", "a"]}, "repeat"),
        ([1.0], None, "a dict"),
    ],
)
def test_new_data_that_do_not_fit_are_refused(grouped, data, coords, cause):
    with pytest.raises(ak.BadInput, match=cause):
        ak.predict(grouped, data, coords=coords)


def test_what_cannot_be_carried_over_is_refused():
    with pm.Model() as scaled:
        pm.Normal("y", pm.Normal("w", 0, pm.Data("width", 1.0)) * pm.Data("x", X), observed=Y)
    with pytest.raises(ak.BadInput, match="change the prior of w"):
        ak.predict(scaled, {"x": [1.0, 9], "width": 2.0})
    with pm.Model(coords={"group": ["a", "b"]}) as balanced:
        pm.Normal("y", pm.ZeroSumNormal("u", dims="group")[pm.Data("index", GROUP)], observed=Y)
    with pytest.raises(ak.NoExactAnswer, match="ZeroSumNormal"):
        ak.predict(balanced, {"index": [2]}, coords={"group": ["a", "b", "c"]})


def test_one_new_row_is_not_broadcast_against_old_constants():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w") * pm.Data("x", X) + GROUP, observed=Y)
    with pytest.raises(ak.BadInput, match="a value for each row must be"):
        ak.predict(model, {"x": [1.0]})


def test_a_walk_is_continued_by_its_labels():
    with pm.Model(coords={"year": range(2001, 2005)}) as model:
        level = pm.Normal("step", dims="year").cumsum()
        pm.Normal("y", level + pm.Data("x", 0 * X, dims="year"), 0.5, observed=Y, dims="year")
    table = ak.predict(model, {"x": np.zeros(6)}, coords={"year": range(2001, 2007)})
    mean, variance = gaussian(np.tri(4), np.ones(6), 0.5, np.tri(6))
    assert_right(table, mean, variance + 0.25)
    with pytest.raises(ak.BadInput, match="continue the old"):
        ak.predict(model, {"x": np.zeros(6)})


@pytest.mark.parametrize(
    ("noise", "moments"),
    [
        (lambda mu, **seen: pm.StudentT("y", nu=8, mu=mu, **seen), 2),
        (lambda mu, **seen: pm.StudentT("y", nu=2, mu=mu, **seen), 1),
        (lambda mu, **seen: pm.StudentT("y", nu=pm.Gamma("nu", 30, 1), mu=mu, **seen), 0),
        (lambda mu, **seen: pm.StudentT("y", nu=pm.Uniform("nu", 9, 30), mu=mu, **seen), 2),
        (lambda mu, **seen: pm.LogNormal("y", mu / 9, pm.HalfNormal("s", 0.2), **seen), 2),
        (lambda mu, **seen: pm.LogNormal("y", mu / 9, pm.Gamma("s", 50, 500), **seen), 0),
        (lambda mu, **seen: pm.Normal("y", mu, pm.HalfCauchy("s", 1), **seen), 2),
    ],
)
def test_only_moments_that_exist_are_given(noise, moments):
    """Under the two Gamma priors the draws look normal, but ν may be below 1, and E exp(s² / 2) diverges."""
    with pm.Model() as model:
        noise(pm.Normal("w") * pm.Data("x", np.tile(X, 5)), observed=np.tile(1 + Y / 9, 5))
    row = ak.predict(model, {"x": [1.0]}).loc["y[0]"]
    assert np.isfinite(row[["mean", "sd"]]).sum() == moments and np.isfinite(row["upper"])
    assert ("median" in row) == (moments == 0)


def test_a_new_groups_rate_may_have_no_mean_where_an_old_groups_has():
    with pm.Model(coords={"group": range(3)}) as model:
        effect = pm.Normal("z", dims="group") * pm.Gamma("tau", 50, 200)
        pm.Poisson("y", pm.math.exp(1 + effect[pm.Data("index", [0, 1, 2])]), observed=[2, 3, 4])
    table = ak.predict(ak.reference(model, error=0.05), {"index": [0, 3]}, coords={"group": range(4)})
    assert np.isfinite(table["mean"]).tolist() == [True, False]


def test_a_state_that_no_draw_has_still_counts_in_the_error():
    with pm.Model() as model:
        wild = pm.Bernoulli("wild", 1e-7)
        pm.Normal("y", 0, pm.Data("x", [1.0]) * (1 + 1e4 * wild), observed=[0.0])
    chance = 1e-7 / 10_001
    row = ak.predict(model, {"x": [1.0]}).loc["y[0]"]
    assert row["error"] < 0.02 and abs(row["sd"] - np.sqrt(1 + chance * 1e8)) < 4 * row["error"]
    with model:
        pm.Potential("likelier", np.log(10_001) * wild)
    row = ak.predict(model, {"x": [1.0]}).loc["y[0]"]
    assert row["sd"] < 1.1 and abs(row["sd"] - np.sqrt(11)) < 2 * row["error"] < 7


def test_a_fit_can_be_wrong_in_its_weights_and_right_in_its_predictions():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w", 0, 10, shape=2).sum() * pm.Data("x", X), 0.5, observed=Y)
    truth = ak.exact(model)
    w = truth.sample(2000).posterior["w"].values
    fits = {"lopsided": {"w": w + np.array([9, -9])}, "shifted": {"w": w + 0.1}, "few": {"w": w[:1, :60]}}
    table = ak.predict(truth, {"x": [0.0, 9]}, fits=fits, ci_prob=0.5)
    assert ak.grade(fits["lopsided"], truth).verdict == "differs"
    assert table.filter(like="verdict").to_numpy().tolist() == [
        ["agrees", "agrees", "inconclusive"],
        ["agrees", "differs", "inconclusive"],
    ]
    assert table.loc["y[1]", "shifted_gap"] == pytest.approx(1.8 / np.sqrt(0.25 + 81 * 0.25 / 14), abs=0.1)


@pytest.mark.parametrize("rows", [[0], [0, 1, 2, 3]])
def test_bambi_with_a_transform_and_new_groups(rows):
    bmb = pytest.importorskip("bambi")
    normal = lambda sd: bmb.Prior("Normal", mu=0, sigma=sd)  # noqa: E731
    spread = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("TruncatedNormal", mu=2, sigma=1e-4, lower=0))
    priors = {"Intercept": normal(3), "scale(x)": normal(1), "1|g": spread, "sigma": 0.5}
    model = bmb.Model("y ~ scale(x) + (1|g)", pd.DataFrame({"y": Y, "x": X, "g": GROUP + 7}), priors=priors)
    new = pd.DataFrame({"x": [5.0, 6, 7, 8], "g": ["p", "8", "q", "p"]}).iloc[rows]
    table = ak.predict(model, new)
    design = np.c_[np.ones(4), (X - X.mean()) / X.std(), np.eye(2)[GROUP]]
    at = np.c_[np.ones(len(rows)), (new["x"] - X.mean()) / X.std(), np.eye(4)[[2, 1, 3, 2]][rows]]
    mean, variance = gaussian(design, [3, 1, 2, 2, 2, 2], 0.5, at)
    assert_right(table[: len(rows)], mean, variance + 0.25)
    assert_right(table[len(rows) :], mean, variance)
    assert not model.built and len(model.parameters["mu"].terms["1|g"].groups) == 2
    with pytest.raises(ak.BadInput, match="one column named g"):
        ak.predict(model, new[["x"]])


def test_a_square_table_whose_labels_show_that_it_is_transposed_is_refused():
    design, new = np.c_[X, X**2], pd.DataFrame([[1.0, 3], [2, 5]], columns=["x", "square"])
    with pm.Model(coords={"row": range(4), "term": list(new)}) as model:
        mean = pm.Data("design", design, dims=("row", "term")) @ pm.Normal("w", dims="term")
        pm.Normal("y", mean, 1, observed=Y, dims="row")
    mean, variance = gaussian(design, [1, 1], 1, new.to_numpy())
    assert_right(ak.predict(model, {"design": new}), mean, variance + 1)
    with pytest.raises(ak.BadInput, match="axes in another order"):
        ak.predict(model, {"design": new.T})
