"""Data by name, at(), named quantities, and quantities at new data, against the algebra of a Gaussian regression."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import answerkey as ak
from answerkey.inference.query.quantities import from_words

X = np.array([0.5, 2.0, 1.0, 3.5, 1.5, 4.0, 2.5, 0.2])
T = np.array([0.0, 0, 0, 0, 0, 1, 1, 1])
G = np.array([0, 1, 2, 0, 1, 2, 0, 1])
Y = np.array([0.3, 1.9, 0.4, 3.1, 1.2, 5.9, 4.0, 1.1])
ONE = np.ones(8)
EFFECT = {"effect": "mean(at(mu, t=1) - at(mu, t=0))"}


def regression(columns, **coords):
    """y ~ N(Σ wᵢ columnᵢ, 1), with standard normal weights. The columns are a function of x, t and g."""
    with pm.Model(coords=coords) as model:
        parts = columns(pm.Data("x", X), pm.Data("t", T), pm.Data("g", G))
        w = pm.Normal("w", shape=len(parts))
        pm.Normal("y", pm.Deterministic("mu", sum(w[i] * x for i, x in enumerate(parts))), 1, observed=Y)
    return model


def moments(fitted, asked, noise=0.0):
    """The means and sds of asked @ w, after Y was fitted to these columns."""
    design, asked = np.column_stack(fitted), np.atleast_2d(asked)
    cov = np.linalg.inv(np.eye(design.shape[1]) + design.T @ design)
    return np.c_[asked @ cov @ design.T @ Y, np.sqrt(np.diag(asked @ cov @ asked.T) + noise)]


def assert_moments(table, right):
    gaps = np.abs(table[["mean", "sd"]].to_numpy() - right)
    assert (gaps <= 5 * table[["error"]].to_numpy() + 1e-8).all() and (
        table["error"] <= 0.06 * right[:, 1] + 1e-8
    ).all()


@pytest.fixture(scope="module")
def trial():
    return ak.exact(regression(lambda x, t, g: [x - x.mean(), t, (x - x.mean()) * t]))


TRIAL = [X - X.mean(), T, (X - X.mean()) * T]


def by_group(x, g):
    return (pt.zeros(3)[g].inc(x) / pt.zeros(3)[g].inc(1))[g]


def lagged(x):
    return pt.concatenate([pt.zeros(1), x[:-1]])


GROUP_MEANS = np.bincount(G, X) / np.bincount(G)
# The model's column; what is set; and that column as it was fitted, and then as it should be.
WRITTEN = {
    "scaled": (lambda x, t, g: (x - x.mean()) / x.std(), "x=3", stats.zscore(X), (3 - X.mean()) / X.std() * ONE),
    "shifted": (lambda x, t, g: x / x.max(), "x=x + 1", X / 4, (X + 1) / 4),
    "less the first": (lambda x, t, g: x - x[0], "x=2 * data(x)", X - 0.5, 2 * X - 0.5),
    "less the median": (lambda x, t, g: x - pt.sort(x)[4], "x=0", X - 2, -2 * ONE),
    "split at the mean": (lambda x, t, g: x > x.mean(), "x=x + 0.5", X.mean() < X, X.mean() < X + 0.5),
    "a product centred": (lambda x, t, g: x * t - (x * t).mean(), "t=1", X * T - X @ T / 8, X - X @ T / 8),
    "less the controls": (lambda x, t, g: x - x[pt.eq(t, 0)].mean() + t, "t=1", X - 1.7 + T, X - 0.7),
    "within groups": (lambda x, t, g: x - by_group(x, g), "x=1", X - GROUP_MEANS[G], 1 - GROUP_MEANS[G]),
    "another group": (lambda x, t, g: x - by_group(x, g), "g=2", X - GROUP_MEANS[G], X - GROUP_MEANS[2]),
    "a running sum": (lambda x, t, g: t.cumsum(), "t=1", T.cumsum(), ONE.cumsum()),
    "a lag": (lambda x, t, g: lagged(x - x.mean()), "x=1", np.r_[0, X[:-1] - X.mean()], np.r_[0, ONE[1:] - X.mean()]),
    "a scalar": (lambda x, t, g: (z := pm.Data("k", 1.0) * x) - z.mean(), "k=2", X - X.mean(), 2 * X - X.mean()),
    "a group's covariate": (
        lambda x, t, g: ((u := pm.Data("u", [1.0, 2, 6])) - u.mean())[g], "u=5", np.array([-2, -1, 3])[G], 2 * ONE,
    ),
    "one column of a matrix": (
        lambda x, t, g: ((m := pm.Data("m", np.c_[X, T])) - m.mean(axis=0)).sum(axis=1), "m=m * [1, 0] + [0, 1]",
        X + T - (X + T).mean(), X + 1 - (X + T).mean(),
    ),
    "two at once": (lambda x, t, g: x * t, "t=1, x=x - t", X * T, X - T),
}  # fmt: skip


@pytest.mark.parametrize("name", WRITTEN)
def test_what_the_old_data_fixed_stays_fixed(name):
    column, setting, fitted, right = WRITTEN[name]
    table = ak.exact(regression(lambda *data: [ONE, column(*data)])).summary(f"at(mu, {setting})")
    assert_moments(table, moments([ONE, fitted], np.c_[ONE, right]))


def test_each_row_keeps_its_own_effect_and_outputs_follow():
    with pm.Model() as model:
        t = pm.Data("t", T)
        b, extra = pm.Normal("b"), pm.Normal("extra", shape=t.shape)
        pm.Normal("y", b * (t - t.mean()) + extra, 1, observed=Y)
        pm.Deterministic("total", pm.Deterministic("again", b * (t - t.mean()) + extra).sum())
    fitted, rows = [T - T.mean(), *np.eye(8)], np.c_[ONE - T.mean(), np.eye(8)]
    table = ak.exact(model).summary(["at(again, t=1)", "at(total, t=1)", "at(at(again[0] - b, t=t + 1), t=0)"])
    assert_moments(table, moments(fitted, [*rows, rows.sum(axis=0), rows[0] - np.eye(9)[0]]))


def test_an_input_is_set_beside_a_random_walk():
    with pm.Model(coords={"year": range(8)}) as model:
        level = pm.GaussianRandomWalk("level", init_dist=pm.Normal.dist(), dims="year")
        mu = pm.Deterministic("mu", level + pm.Normal("b") * pm.Data("t", T, dims="year"), dims="year")
        pm.Normal("y", mu, 1, observed=Y, dims="year")
    assert_moments(ak.exact(model).summary("at(mu, t=0)"), moments([*np.tri(8).T, T], np.c_[np.tri(8), 0 * T]))


def process(x, t, g):
    return [pm.gp.Latent(cov_func=pm.gp.cov.Matern32(2, 1.0)).prior("f", X=pt.stack([x, t], axis=1))]


def through_a_prior(x, t, g):
    return [pm.Normal("effect", t, 1, shape=8), t]


def through_a_mediator(x, t, g):
    return [pm.Normal("m", t, 1, observed=pm.Data("m_data", X)), t]


def normalised(x, t, g):
    weights = pt.exp(pm.Normal("b") * t)
    return [weights / weights.sum()]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (through_a_prior, "change the law of effect"),
        (through_a_mediator, "change the law of m"),
        (process, "covariance of the old elements"),
        (normalised, "sums up rows"),
        (lambda x, t, g: [pt.argsort(pt.argsort(t - x / 9))], "changes others"),
        (lambda x, t, g: [pt.special.softmax(t, axis=0)], "changes others"),
        (lambda x, t, g: [t[::-1].cumsum()[::-1]], "changes others"),
    ],
)
def test_what_has_no_one_meaning_is_refused_before_any_solving(columns, message):
    with pytest.raises((ak.NoExactAnswer, ak.BadInput), match=message):
        ak.sensitivity(regression(columns), EFFECT)


def test_a_mediator_may_be_set_too():
    table = ak.exact(regression(through_a_mediator)).summary("at(mu[0], t=1, m_data=m_data)")
    assert_moments(table, moments([X, T], [X[0], 1]))


@pytest.mark.parametrize("style", ["a panel's means", "an output alone", "a Potential"])
def test_a_statistic_that_cannot_be_frozen_is_not_taken_again(style):
    with pm.Model() as model:
        t, b = pm.Data("t", T.reshape(2, 4) if style == "a panel's means" else T), pm.Normal("b")
        centre = pt.sort(t)[4] if style == "a Potential" else t.mean(axis=-1, keepdims=True)
        mu = pm.Deterministic("mu", b * (t - centre))
        if style == "a Potential":
            pm.Potential("y", -((Y - mu) ** 2))
        else:
            pm.Normal("y", mu if style == "a panel's means" else b, 1, observed=Y.reshape(t.get_value().shape))
    with pytest.raises(ak.BadInput if style == "a Potential" else ak.NoExactAnswer):
        ak.exact(model).summary(EFFECT)


@pytest.mark.parametrize(
    ("var_names", "message"),
    [
        ("at(mu, dose=1)", "no data named dose"),
        ("at(w, t=1)", "changes nothing in w"),
        ("at(mu, g=1)", "changes nothing in mu"),
        ("at(mu, t=w[0])", "is unknown"),
        ("at(mu, t='drug')", "cannot be set to drug"),
        ("at(mu, g=0.5)", "cannot be set to 0.5"),
        ("at(mu, t=[1, 0])", "Cannot work out"),
        ("at(mu, t=0 / 0)", "undefined"),
        ("at(mu, 1)", "as in at"),
        ("at(mu, **t)", "no data named"),
        ("at(E(mu[0]), t=1)", "no statistic"),
        ("data(x + 1)", "as in data"),
        ("x", "is a constant"),
        ("new(y)", "for a query"),
        ({"w": "exp(w)"}, "no variable has"),
        ({"a[0]": "w[0]"}, "no brackets"),
        ({"a": 1}, "by strings"),
    ],
)
def test_bad_quantities(trial, var_names, message):
    with pytest.raises(ak.BadInput, match=message):
        trial.summary(var_names)


def test_data_that_changed_after_the_solve_are_not_read():
    truth = ak.exact(model := regression(lambda x, t, g: [x, t]))
    pm.set_data({"x": X + 1}, model=model)
    assert_moments(truth.summary("mu[0]"), moments([X, T], [X[0], 0]))
    for text in ("at(mu, t=1)", "w[0] * x"):
        with pytest.raises(ak.BadInput, match="has changed"):
            truth.summary(text)


def test_an_effect_in_a_query(trial):
    ((mean, sd),) = moments(TRIAL, [0, 1, (X - X.mean())[T == 1].mean()])
    on_the_treated = "sum(t * (mu - at(mu, t=0))) / sum(t)"
    assert ak.query(trial, f"{on_the_treated} > 2").value == pytest.approx(stats.norm.sf(2, mean, sd))
    assert ak.query(trial, f"prior(var({on_the_treated}))").value == pytest.approx(1 + (X[5:].mean() - X.mean()) ** 2)
    assert ak.query(trial, f"E(Phi({on_the_treated}))").value == pytest.approx(special.ndtr(mean / np.hypot(1, sd)))
    assert ak.query(trial, "lgamma(max(x))").value == pytest.approx(np.log(6))


def test_names_serve_for_grades_tolerances_and_pages(trial, tmp_path):
    draws = {"w": trial.sample().posterior["w"].values + np.array([0.5, 0, 0])}  # which the effect does not read
    assert ak.grade(draws, trial, var_names=EFFECT).verdict == "agrees"
    assert ak.grade(draws, trial, var_names={"effect": "w[0]"}).verdict == "differs"  # the same name, for another
    grade = ak.grade(draws, trial, {"effect": 0.3, "w[0]": 0.8}, var_names=EFFECT)
    assert grade.verdict == "agrees" and grade.table["tolerance"].to_dict() == {"w[0]": 0.8, "effect": 0.3}
    result = ak.check(trial.model, methods=(), fits={"mine": draws}, var_names=EFFECT, reference=trial)
    ak.report(result, tmp_path)
    assert f"{moments(TRIAL, [0, 1, 0])[0, 0]:.3g}" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "effect" in ak.recommend(trial.model, var_names=EFFECT, methods=["laplace"], reference=trial).summary


def test_an_effect_under_another_prior(trial):
    table = ak.sensitivity(trial, EFFECT, priors={"wide": {"w": pm.Normal.dist(0, 3)}})
    assert_moments(table.loc["wide"], moments([3 * x for x in TRIAL], [0, 3, 0]))


def test_names_on_the_command_line():
    plain = ["z == 1", "at(p, t=1)", "w[0] <= 2", "bs(x, df=4)[0]"]
    assert from_words(plain) == plain and from_words(None) is None
    assert from_words(["b", "the odds=exp(b) >= 1"]) == {"b": "b", "the odds": "exp(b) >= 1"}
    with pytest.raises(ak.BadInput, match="one name"):
        from_words(["a=b", "a=c"])


CELLS = pd.DataFrame({"x": np.linspace(0, 6, 4000), "t": np.arange(4000) % 2.0, "people": np.arange(4000) % 7})


def test_a_weighted_mean_of_thousands_of_cells(trial, tmp_path):
    x, t, share = CELLS.x - X.mean(), CELLS.t, CELLS.people / CELLS.people.sum()
    asked = {
        "mean": "sum(mu * people) / sum(people)",
        "effect": "sum(people * (at(mu, t=1) - at(mu, t=0))) / sum(people)",
    }
    table = ak.predict(trial, CELLS, var_names=asked | {"seen": "sum(y * people) / sum(people)"})
    average = share @ np.c_[x, t, x * t]
    assert list(table.index) == ["mean", "effect", "seen"]
    assert_moments(table, moments(TRIAL, [average, [0, 1, share @ x], average], np.array([0, 0, share @ share])))
    ak.report(table, tmp_path)
    assert list(pd.read_csv(tmp_path / "predictions.csv")["label"]) == list(table.index)


def test_too_many_cells_are_refused(trial):
    with pytest.raises(ak.BadInput, match="limit is 50,000"):
        ak.predict(trial, {"x": np.ones(50_001), "t": np.ones(50_001)}, var_names="mean(y)")


def test_a_mean_of_cells_under_a_loaded_pool_of_draws(trial, tmp_path):
    trial.save(tmp_path / "truth.nc")
    truth = ak.check(trial.model, methods=(), reference=ak.load(tmp_path / "truth.nc")).reference
    table = ak.predict(truth, {"x": [1.0, 3], "t": [1.0, 1]}, var_names="mean(mu)")
    assert_moments(table, moments(TRIAL, [2 - X.mean(), 1, 2 - X.mean()]))
    assert_moments(truth.summary(EFFECT), moments(TRIAL, [0, 1, 0]))


def test_nothing_old_stands_in_for_the_new():
    with pm.Model(coords={"site": ["a", "b", "c"]}) as model:
        x, t, g = pm.Data("x", X), pm.Data("t", T), pm.Data("g", G)
        pm.Data("size", 10 * X, dims="row")
        effect, b = pm.Normal("effect", dims="site"), pm.Normal("b")
        pm.Deterministic("doubled", 2 * effect, dims="site")
        pm.Normal("y", pm.Deterministic("mu", effect[g] + b * x * t, dims="row"), 1, observed=Y, dims="row")
    truth, new, sites = ak.exact(model), {"x": [1.0, 2], "t": [1.0, 1], "g": [0, 1]}, {"site": ["c", "d"]}
    table = ak.predict(truth, new, coords=sites, var_names=["mu - b * x", "doubled[0]", "effect"])
    assert list(table.index) == ["(mu - b * x)[0]", "(mu - b * x)[1]", "doubled[0]", "effect[0]", "effect[1]"]
    old = moments([*np.eye(3)[G].T, X * T], [0, 0, 1, 0])
    assert_moments(table, np.vstack([old, [0, 1], 2 * old, old, [0, 1]]))
    for text in ("effect['a']", "doubled['a']", "sum(mu) * mean(size)"):
        with pytest.raises(ak.BadInput):
            ak.predict(truth, new, coords=sites, var_names=text)
    with pytest.raises(ak.NoExactAnswer, match="drawn anew"):
        ak.predict(truth, new, coords=sites, var_names="at(y, t=0)")
    with pytest.raises(ak.BadInput, match="does not read people"):
        ak.predict(truth, new | {"people": [1, 2]}, var_names="at(mu * people, people=1)")
    with pytest.raises(ak.BadInput, match="named peple"):
        ak.predict(truth, new | {"peple": [1, 2]}, var_names="mu")


def test_a_bambi_formula_with_a_factor_an_interaction_and_a_dropped_row():
    bambi = pytest.importorskip("bambi")
    data = pd.DataFrame({"y": Y, "x": X, "arm": np.where(T, "drug", "control"), "old": X > 2, "site": G})
    data = pd.concat([data[:1].assign(y=np.nan, x=50), data], ignore_index=True)
    priors = {name: bambi.Prior("Normal", mu=0, sigma=1) for name in ("Intercept", "common")} | {"sigma": 1}
    truth = ak.exact(bambi.Model("y ~ scale(x) * arm + old", data, priors=priors, dropna=True))

    def design(x=X, t=T, old=X > 2):
        z = (x - X.mean()) / X.std()
        return np.column_stack([z * ONE, t * ONE, old * ONE, z * t])

    fitted = [ONE, *(design() - design().mean(axis=0)).T]
    asked = {
        "mean(at(mu, arm='drug') - at(mu, arm='control'))": (design(t=1) - design(t=0)).mean(axis=0),
        "sum((data(arm) == 'drug') * (at(mu, x=x + 1) - mu))": T @ (design(X + 1) - design()),
        "at(mu, old=True)[0] - mu[0]": np.eye(4)[2],
    }
    assert_moments(truth.summary(list(asked)), moments(fitted, np.c_[np.zeros(3), list(asked.values())]))
    cells = {"x": [1.0, 3], "arm": ["drug", "drug"], "old": [False, True], "people": [3, 1]}
    table = ak.predict(truth, cells, var_names={"effect": "sum(people * (mu - at(mu, arm='control'))) / 4"})
    assert_moments(table, moments(fitted, [0, 0, 1, 0, (1.5 - X.mean()) / X.std()]))
    for text, message in [
        ("at(mu, arm='drg')", "do not fit the term"),
        ("at(mu, site=1)", "does not read site"),
        ("mu * data(arm)", "holds labels"),
        ("mu * (data(arm) == 'drg')", "no label"),
    ]:
        with pytest.raises(ak.BadInput, match=message):
            truth.summary(text)


def test_a_first_dose_is_not_taken_again_from_the_new_doses():
    with pm.Model() as model:
        dose = pm.Data("dose", [1.0, 2, 4, 8])
        pm.Normal("y", pm.Deterministic("mu", pm.Normal("b") * pt.repeat(dose - dose[0], 2)), observed=Y)
    with pytest.raises(ak.BadInput, match="statistic of dose"):
        ak.exact(model).summary("mean(at(mu, dose=dose + 1) - mu)")


def test_weights_pair_off_with_their_rows(trial):
    cells, asked = {"x": pd.Series([1.0, 2], ["a", "b"]), "t": [0.0, 0]}, "sum(mu * people)"
    table = ak.predict(trial, cells | {"people": pd.Series([3, 1], ["a", "b"])}, var_names=asked)
    assert_moments(table, moments(TRIAL, [5 - 4 * X.mean(), 0, 0]))
    for people in (pd.Series([1, 3], ["b", "a"]), [[3], [1]]):
        with pytest.raises(ak.BadInput):
            ak.predict(trial, cells | {"people": people}, var_names=asked)
    with pm.Model() as model:
        pm.Normal("y", pm.Data("x", X)[:, None] * pm.Normal("b", shape=2), observed=np.c_[Y, T])
    with pytest.raises(ak.BadInput, match="by row"):
        ak.predict(model, {"x": [1.0, 2], "people": [3, 1]}, var_names="sum(y * people)")


def test_an_event_that_no_draw_meets_has_an_error(trial):
    (mean, sd), new = moments(TRIAL, [0, 1, 0], noise=1)[0], {"x": [X.mean()], "t": [1.0]}
    row = ak.predict(trial, new, var_names=f"y[0] > {mean + 5.5 * sd}").iloc[0]
    assert row["mean"] == 0 and row["error"] > stats.norm.sf(5.5) ** 0.5
    row = trial.summary("w[0] * w[1] > 50").iloc[0]
    assert row["mean"] == 0 and row["error"] > 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_bambis_faults_are_named(monkeypatch):
    bmb = pytest.importorskip("bambi")
    rows = pd.DataFrame({"y": Y, "arm": np.where(T, "drug", "none")})
    with pytest.raises(ak.NoExactAnswer, match="no such label"):
        ak.exact(bmb.Model("y ~ 0 + I(1.0 * (arm == 'drug'))", rows)).summary("mean(at(mu, arm='Drug'))")
    monkeypatch.setattr(bmb.Model, "build", lambda self: len(5))
    with pytest.raises(ak.BadInput, match=r"Bambi cannot build.*has no len"):
        ak.exact(bmb.Model("y ~ arm", rows))
