"""A datum is known by its row in the user's data, and is left out wherever it enters the model, or refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pytest import approx
from scipy import special, stats

import answerkey as ak
from answerkey.inference.compare.held_out import HeldOut, StillRead
from answerkey.inference.compare.labels import Unplaced

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

TIME, WARD = np.array([5.0, 0.3, 5, 0.6, 1.2, 5, 0.2, 0.9]), np.array([0, 1, 0, 1, 2, 0, 1, 2])
EVENT, ORDER = TIME < 5, np.array([3, 0, 7, 5, 1, 6, 2, 4])
SERIES = np.array([0.0, 0.8, 1.5, 1.1, 2.4, 2.0, 1.2, 0.3])


def built(build):
    with pm.Model() as model:
        build()
    return model


def gaussian(y, cov, labels):
    """Each group's log density given the others, for centred Gaussian data."""

    def evidence(rows):
        return stats.multivariate_normal.logpdf(y[rows], cov=cov[np.ix_(rows, rows)])

    return {x: evidence(labels == labels) - evidence(labels != x) for x in pd.unique(labels)}


def assert_groups(result, right):
    assert list(result.table.index) == list(right)
    assert result.table["elpd"].tolist() == approx(list(right.values()), abs=1e-6)


def survival(in_graph):
    with pm.Model() as model:
        pm.Data("ward", WARD)
        rate, time = pm.Gamma("rate", 2, 1), pm.Data("times", TIME) if in_graph else TIME
        pm.Exponential("time", rate, observed=time[time < 5])
        pm.Potential("censored", -rate * time[time >= 5])
    return model


@pytest.mark.parametrize(
    ("in_graph", "by"), [(True, "ward"), (True, WARD), (False, {"time": WARD[EVENT], "censored": WARD[~EVENT]})]
)
def test_labels_follow_a_split(in_graph, by):
    def evidence(rows):
        return special.gammaln(2 + EVENT[rows].sum()) - (2 + EVENT[rows].sum()) * np.log(1 + TIME[rows].sum())

    table = ak.loo(survival(in_graph), by, likelihood="censored").table.sort_index()
    assert table["elpd"].tolist() == approx([evidence(WARD >= 0) - evidence(x != WARD) for x in range(3)])


@pytest.mark.parametrize(("in_graph", "by"), [(False, "ward"), (False, WARD), (True, WARD + 1)])
def test_labels_that_could_be_in_either_order_are_refused(in_graph, by):
    with pytest.raises(Unplaced):
        ak.loo(survival(in_graph), by, likelihood="censored")


def split_by_predictors():
    mean = pm.Normal("b") * pm.Data("x", SERIES)
    pm.Normal("early", mean[EVENT], observed=TIME[EVENT])
    pm.Normal("late", mean[~EVENT], observed=TIME[~EVENT])


@pytest.mark.parametrize(
    ("build", "kept"),
    [
        (split_by_predictors, WARD >= 0),
        (lambda: pm.Normal("y", pm.Normal("b") * SERIES[ORDER], observed=pm.Data("seen", TIME)[ORDER]), WARD >= 0),
        (lambda: pm.Normal("y", (pm.Normal("b") * SERIES)[TIME > 0.4], observed=TIME[TIME > 0.4]), TIME > 0.4),
        (lambda: pm.Normal("y", pm.Normal("b") * SERIES, observed=np.where(TIME > 0.4, TIME, np.nan)), TIME > 0.4),
    ],
    ids=["split", "reordered", "masked", "imputed"],
)
def test_a_named_column_keeps_its_rows(build, kept):
    with built(build) as model:
        pm.Data("ward", WARD)
    x = SERIES[kept]
    assert_groups(ak.loo(model, "ward"), gaussian(TIME[kept], np.outer(x, x) + np.eye(len(x)), WARD[kept]))


def test_rows_are_known_by_their_values_in_a_pm_data():
    with built(lambda: pm.Normal("y", pm.Normal("mu"), observed=SERIES[ORDER])) as model:
        pm.Data("ward", WARD), pm.Data("series", SERIES)
    assert_groups(ak.loo(model, "ward"), gaussian(SERIES, 1 + np.eye(8), WARD))


def test_data_that_are_standardised_and_then_split():
    with pm.Model() as model:
        mu, z = pm.Normal("mu"), standardised(pm.Data("series", SERIES))
        pm.Data("ward", WARD)
        pm.Normal("y", mu, observed=z[EVENT])
        pm.Potential("rest", pm.logp(pm.Normal.dist(mu), z[~EVENT]))
    assert_groups(ak.loo(model, "ward", likelihood="rest"), gaussian(standardised(SERIES), 1 + np.eye(8), WARD))


def test_a_lag_that_is_an_observed_parent():
    model = built(lambda: pm.Normal("y", pm.Normal("b") * pm.Normal("lag", observed=SERIES[:-1]), observed=SERIES[1:]))
    with pytest.raises(StillRead, match="enters lag"):
        ak.loo(model, var_name="y")


def test_a_label_for_each_row_in_another_order():
    with built(split_by_predictors) as model:
        pm.Data("row", np.arange(8))
    assert_groups(ak.loo(model, "row"), gaussian(TIME, np.outer(SERIES, SERIES) + np.eye(8), np.arange(8)))


@pytest.mark.parametrize("by", ["site", ["a", "b", "c", "d"]])
def test_a_table_with_missing_values(by):
    y = np.where(np.arange(8) == 2, np.nan, TIME)
    with pm.Model(coords={"site": list("abcd"), "visit": [1, 2]}) as model:
        pm.Normal("y", pm.Normal("mu"), observed=y.reshape(4, 2), dims=("site", "visit"))
    seen = ~np.isnan(y)
    assert_groups(ak.loo(model, by, var_name="y"), gaussian(y[seen], 1 + np.eye(7), np.repeat(list("abcd"), 2)[seen]))


def test_two_outcomes_of_the_same_rows():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("one", mu, observed=TIME)
        pm.Normal("two", mu, observed=SERIES)
    assert_groups(ak.loo(model, WARD), gaussian(np.r_[TIME, SERIES], 1 + np.eye(16), np.tile(WARD, 2)))


def test_equal_halves_are_not_taken_for_outcomes_of_the_same_rows():
    time, folds = np.array([0.2, 5, 0.4, 7, 0.3, 0.6, 9, 6]), np.arange(8) % 4
    event = time < 5
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Exponential("time", rate, observed=time[event])
        pm.Poisson("censored", rate * time[~event], observed=np.zeros(4, int))

    def evidence(rows):
        return special.gammaln(2 + event[rows].sum()) - (2 + event[rows].sum()) * np.log(1 + time[rows].sum())

    with pytest.raises(Unplaced):
        ak.loo(model, folds)
    table = ak.loo(model, {"time": folds[event], "censored": folds[~event]}).table.sort_index()
    assert table["elpd"].tolist() == approx([evidence(folds >= 0) - evidence(folds != x) for x in range(4)])


def test_labels_that_match_an_effect_by_chance_are_refused():
    with pm.Model() as model:
        arm = pm.Normal("arm", shape=2)
        pm.Normal("treated", arm[0], observed=SERIES[::2])
        pm.Normal("control", arm[1], observed=SERIES[1::2])
    with pytest.raises(Unplaced):
        ak.loo(model, np.arange(8) // 4)


SCHOOL, DISTRICT = np.array([0, 0, 1, 2, 3, 3, 6, 7]), np.array([0, 1, 1, 0, 2, 2, 1, 2])


def same(labels):
    return 1.0 * (labels[:, None] == labels)


@pytest.mark.parametrize("pupils", [8, 7])
@pytest.mark.parametrize(("schools", "rows"), [("school", "pupil"), ("school", None), (None, None)])
def test_labels_of_schools_follow_the_index_to_their_pupils(schools, rows, pupils):
    school, y = SCHOOL[:pupils], SERIES[:pupils]
    with pm.Model(coords={"school": range(8), "pupil": range(pupils)}) as model:
        district = pm.Data("district", DISTRICT, dims=schools)
        effect = pm.Normal("effect", pm.Normal("u", shape=3)[district], dims=schools)
        pm.Normal("y", effect[pm.Data("g", school, dims=rows)], observed=pm.Data("seen", y), dims=rows)
    cov = same(DISTRICT[school]) + same(school) + np.eye(pupils)
    assert_groups(ak.loo(model, "district"), gaussian(y, cov, DISTRICT[school]))
    with pytest.raises(ak.BadInput, match="label"):
        ak.loo(model, DISTRICT)


def test_labels_of_other_things_are_refused():
    with pm.Model(coords={"school": range(8), "pupil": range(8)}) as model:
        pm.Data("district", DISTRICT, dims="school")
        pm.Normal("y", pm.Normal("b") * TIME, observed=SERIES, dims="pupil")
    with pytest.raises(Unplaced):
        ak.loo(model, "district")


@pytest.mark.parametrize("named", [True, False])
def test_as_many_schools_as_pupils_share_no_labels(named):
    with pm.Model(coords={"school": range(8), "pupil": range(8)}) as model:
        effect = pm.Normal("effect", shape=8)
        pm.Normal("rating", effect, observed=TIME, dims="school" if named else None)
        pm.Normal("y", effect.mean() if named else effect[SCHOOL], observed=SERIES, dims="pupil" if named else None)
    with pytest.raises(ak.BadInput, match="one label for each datum"):
        ak.loo(model, WARD)


def test_a_table_of_effects_groups_by_its_cells():
    sex, site = np.arange(8) // 4, np.arange(8) % 2
    with pm.Model(coords={"sex": ["f", "m"], "site": ["n", "s"]}) as model:
        pm.Normal("y", pm.Normal("cell", pm.Normal("mu"), dims=("sex", "site"))[sex, site], observed=SERIES)
    right = gaussian(SERIES, 1 + same(2 * sex + site) + np.eye(8), 2 * sex + site)
    assert_groups(ak.loo(model, "cell"), dict(zip([("f", "n"), ("f", "s"), ("m", "n"), ("m", "s")], right.values())))


@pytest.mark.parametrize("dims", [("site",), ("t",), ("t", "site")])
def test_dims_name_the_axis_of_a_square_panel(dims):
    y, era = np.r_[SERIES, 0.7], np.array([0, 0, 1] if len(dims) == 1 else [[0, 1, 2], [1, 1, 0], [0, 2, 2]])
    places = dict(zip(["site", "t"], np.divmod(np.arange(9), 3)))
    with pm.Model(coords={"site": list("abc"), "t": [1, 2, 3]}) as model:
        pm.Data("era", era, dims=dims)
        pm.Normal("y", pm.Normal("u", dims="site")[:, None], observed=y.reshape(3, 3), dims=("site", "t"))
    labels = era[tuple(places[x] for x in dims)]
    assert_groups(ak.loo(model, "era"), gaussian(y, same(places["site"]) + np.eye(9), labels))


def test_labels_of_the_rows_of_a_multivariate_outcome():
    with pm.Model(coords={"pair": range(4), "twin": range(2)}) as model:
        pm.Data("ward", WARD[:4], dims="pair")
        pm.MvNormal("y", pm.Normal("mu") * np.ones(2), np.eye(2), observed=SERIES.reshape(4, 2), dims=("pair", "twin"))
    result, right = ak.loo(model, "ward"), gaussian(SERIES, 1 + np.eye(8), np.repeat(WARD[:4], 2))
    assert result.table["elpd"].to_dict() == approx(right, abs=max(5 * result.error, 1e-6))


def test_bambi_rows_are_known_by_their_index():
    bambi = pytest.importorskip("bambi")
    frame = pd.DataFrame({"x": np.where(TIME == 0.6, np.nan, SERIES), "y": TIME, "ward": WARD}, index=10 * ORDER)
    priors = {"x": bambi.Prior("Normal", mu=0, sigma=1), "sigma": 1.0}
    truth, kept = ak.exact(bambi.Model("y ~ 0 + x", frame, priors=priors, dropna=True)), frame.dropna()
    right = gaussian(kept.y.to_numpy(), np.outer(kept.x, kept.x) + np.eye(7), kept.ward.to_numpy())
    for by in ("ward", frame.ward, frame.ward.sort_index(), kept.ward.to_numpy()):
        assert ak.loo(truth, by).table["elpd"].to_dict() == approx(right)


def lagged(y):
    pm.Normal("y", pm.Normal("rho") * y[:-1], 0.6, observed=y[1:])


def standardised(y):
    return (y - y.mean()) / y.std()


def mediated():
    pm.Normal("m", pm.Normal("a"), observed=SERIES)
    pm.Normal("y", pm.Normal("b") * SERIES, observed=TIME)


def hurdle():
    y = pm.Data("amounts", SERIES)
    pm.Bernoulli("any", pm.Beta("p", 1, 1), observed=y > 1)
    pm.Exponential("y", pm.Gamma("rate", 2, 1), observed=y[y > 1])


def lagged_potential(y):
    pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("rho") * y[:-1]), y[1:]))


def separable(build, by=None):
    model = built(build)
    HeldOut.of(model, by, likelihood=[x.name for x in model.potentials]).require_separable()


RNG = np.random.default_rng(0)
COUNTS, STATES, PANEL = RNG.poisson(4, 30), RNG.integers(2, size=100), RNG.normal(size=(6, 4))
SHUFFLED = RNG.permutation(23)


@pytest.mark.parametrize(
    "build",
    [
        lambda: lagged(pm.Data("series", SERIES)),
        lambda: lagged(standardised(pm.Data("series", SERIES))),
        lambda: lagged(SERIES),
        lambda: lagged(PANEL),
        lambda: lagged_potential(pm.Data("series", SERIES[:4])),
        lambda: pm.Normal("y", pm.Normal("b") * standardised(COUNTS[:-2]), observed=COUNTS[2:]),
        lambda: pm.Normal("y", pm.Normal("b") * PANEL.flat[SHUFFLED], observed=PANEL.flat[SHUFFLED + 1]),
        lambda: pm.Poisson("y", pm.math.exp(pm.Normal("b") * np.log1p(COUNTS[:-1])), observed=COUNTS[1:]),
        lambda: pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=2)[STATES[:-1]], observed=STATES[1:]),
        lambda: pm.Normal("y", pm.Normal("mu", (y := pm.Data("seen", TIME)).mean()), observed=y),
        lambda: pm.Normal("y", pm.Normal("mu"), (y := pm.Data("seen", TIME)).std(), observed=y),
        lambda: pm.Normal("y", ((pm.Normal("mu") - SERIES) * pm.Normal("rho"))[:-1], observed=SERIES[1:]),
        lambda: lagged_potential(SERIES),
        lambda: lagged(np.array([0.31, 1.27, 0.83, 2.11, 1.49, 0.57])),
        lambda: lagged(np.array([1.0, 1.4, 2.1, 2.5, 3.3, 3.6, 4.4, 5.1, 5.5, 6.4])),
        mediated,
        hurdle,
    ],
)
def test_a_datum_that_enters_twice_is_refused(build):
    with pytest.raises(StillRead):
        separable(build)


@pytest.mark.parametrize(
    "build",
    [
        lambda: pm.Normal("y", pm.Normal("b") * np.arange(12), observed=np.arange(1.0, 13)),
        lambda: pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=2)[1 * (np.arange(90) > 40)], observed=np.arange(90) > 44),
        lambda: pm.Normal("y", pm.Normal("mu"), observed=(y := pm.Data("seen", TIME)), shape=y.shape),
        lambda: pm.Normal("y", pm.Normal("mu"), observed=standardised(pm.Data("seen", TIME))),
        lambda: pm.Normal("y", pm.Normal("b") * standardised((z := pm.Data("all", PANEL))[:, 0]), observed=z[:, 1]),
        lambda: pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), None, (y := pm.Data("t", TIME)) + EVENT, observed=y),
        lambda: pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("mu")), standardised(pm.Data("seen", TIME)))),
    ],
)
def test_what_only_looks_like_that_is_not_refused(build):
    separable(build)


@pytest.mark.parametrize("hold", [np.asarray, lambda x: pm.Data("panel", x)])
def test_whole_series_can_be_left_out(hold):
    x = PANEL[:-1].ravel()
    right = gaussian(PANEL[1:].ravel(), np.outer(x, x) + 0.36 * np.eye(20), np.tile(np.arange(4), 5))
    assert_groups(ak.loo(built(lambda: lagged(hold(PANEL))), np.arange(4)), right)


def test_compare_holds_out_no_rows_of_a_lagged_regression():
    model, x = built(lambda: lagged(SERIES)), SERIES[:-1]
    table = ak.compare({"lag": model})
    right = stats.multivariate_normal.logpdf(SERIES[1:], cov=np.outer(x, x) + 0.36 * np.eye(7))
    assert table.loc["lag", "log_evidence"] == approx(right) and "as a lag does" in table.attrs["missing"]["lag"]
    assert "aic" in table and not {"loo", "s_fold", "loo_rms", "psis_loo"} & set(table)
    with pytest.raises(StillRead):
        ak.compare({"lag": model}, loo=True)


def tilted(potential):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("tilt", potential(mu))
        pm.Normal("y", mu, observed=SERIES)
    return model


@pytest.mark.parametrize(
    "potential", [lambda mu: -(mu**2) * np.full(2, 0.25), lambda mu: -(mu**2) * pm.Data("weight", 0.5)]
)
def test_a_potential_that_may_hold_data_must_be_named(potential):
    model, cov = tilted(potential), 0.5 + np.eye(8)  # the prior's precision is 2
    for ask in (lambda: ak.loo(model), lambda: ak.compare({"m": model}, loo=True)):
        with pytest.raises(ak.BadInput, match="`likelihood` or in `as_prior`"):
            ask()
    row = ak.compare({"m": model}, loo=True, as_prior="tilt").loc["m"]
    assert row["loo"] == approx(sum(gaussian(SERIES, cov, np.arange(8)).values()))
    assert row["log_evidence"] == approx(stats.multivariate_normal.logpdf(SERIES, cov=cov))
    with pytest.raises(ak.BadInput, match="in both"):
        ak.loo(model, likelihood="tilt", as_prior="tilt")


def test_any_other_potential_counts_as_prior():
    with pytest.warns(UserWarning, match="tilt counts as prior"):
        result = ak.loo(tilted(lambda mu: -(mu**2) / 2))
    assert result.elpd == approx(sum(gaussian(SERIES, 0.5 + np.eye(8), np.arange(8)).values()))


def test_a_constant_prior_potential_leaves_the_evidence_alone():
    table = ak.compare({"m": tilted(lambda _: pm.Data("level", -3.0) + 0)}, as_prior="tilt")
    assert table.loc["m", "log_evidence"] == approx(stats.multivariate_normal.logpdf(SERIES, cov=1 + np.eye(8)))


@pytest.mark.parametrize("written", ["before its log", "for each unit", "differenced", "shuffled, with a tie"])
def test_more_numpy_lags_are_seen(written):
    rng = np.random.default_rng(0)
    series = rng.normal(size=(4, 13))
    y, lag = series[:, 1:].ravel(), series[:, :-1].ravel()[:, None]
    if written == "before its log":
        y, lag = series[0, 1:].round(3), np.exp(series[0, :-1].round(3))[:, None]
    elif written == "differenced":
        y, lag = np.diff(series[0].round(2)), series[0, :-1, None].round(2)
    elif written == "for each unit":
        lag = lag * np.repeat(np.eye(4), 12, axis=0)
    else:
        order = rng.permutation(48)
        y, lag = np.r_[y[order], 0, 0], np.r_[lag[order], [[1.0], [2.0]]]
    with pm.Model() as model:
        pm.Normal("y", lag @ pm.Normal("b", shape=lag.shape[1]), observed=y)
    with pytest.raises((ak.BadInput, ak.NoExactAnswer)):
        ak.loo(model)


def test_a_series_with_the_rows_labels_in_another_order_is_refused():
    with pm.Model(coords={"row": list("pqrs")}) as model:
        pm.Normal("y", pm.Normal("mu"), observed=[0.1, 0.9, 2.2, 2.9], dims="row")
    with pytest.raises(ak.BadInput, match="another order"):
        ak.loo(model, by=pd.Series([0, 0, 1, 1], list("prqs")))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"y": x}])
def test_dates_stay_dates_as_labels(wrap):
    days = np.array(["2024-01-02", "2024-01-01", "2024-01-02"], "datetime64[ns]")
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, 3), 1, observed=[0.3, 1.2, 0.8])
    assert list(ak.loo(model, by=wrap(days)).table.index) == [pd.Timestamp(2024, 1, 2), pd.Timestamp(2024, 1, 1)]


def test_a_change_from_a_centred_baseline_is_refused_with_a_remedy_that_works():
    before, after = np.array([[1.0, 2.5, 0.2, 3.1, 1.7], [1.4, 2.2, 1.3, 3.0, 2.9]])

    def changes(worked_out):
        with pm.Model() as model:
            pre, post = pm.Data("pre", before), pm.Data("post", after)
            mean = pm.Normal("b", 0, 1) * (pre - pre.mean())
            pm.Normal("change", mean, 0.5, observed=after - before if worked_out else post - pre)
        return model

    with pytest.raises(StillRead):
        ak.loo(changes(worked_out=False))
    assert np.isfinite(ak.loo(changes(worked_out=True)).elpd)


def test_a_table_of_labels_is_lined_up_with_the_data_or_refused():
    y, labels = np.r_[SERIES, 2].reshape(3, 3), np.array([[0, 0, 1], [1, 1, 2], [2, 0, 2]])
    with pm.Model(coords={"site": list("cab"), "year": [1, 2, 3]}) as model:
        pm.Normal("y", pm.Normal("u", dims="site")[:, None], observed=y, dims=("site", "year"))
    right = gaussian(y.ravel(), np.kron(np.eye(3), np.ones((3, 3))) + np.eye(9), labels.ravel())
    frame, array = pd.DataFrame(labels, list("cab"), [1, 2, 3]), xr.DataArray(labels, dims=("site", "year"))
    for by in (frame, array):
        assert_groups(ak.loo(model, by), right)
    keys = pd.DataFrame(labels, columns=["region", "size", "owner"])
    for by in (frame.sort_index(), frame.T, array.T, keys, list(zip(*labels)), np.ma.masked_equal(labels, 2)):
        with pytest.raises(ak.BadInput):
            ak.loo(model, by)
