"""Quantities are resolved into labelled scalars, and summarised under exact, sampled and loaded truths."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import answerkey as ak
from answerkey.inference.posterior.answer import solution_of
from answerkey.inference.query.estimates import Summaries
from answerkey.inference.query.names import Names
from answerkey.inference.query.quantities import resolve
from answerkey.inference.query.summaries import summarise

LEVELS = [0.025, 0.5, 0.975]


@pytest.fixture(scope="module")
def truth():
    with pm.Model(coords={"term": ["age", "dose"], "box_states": ["blue", "red"]}) as model:
        b = pm.Normal("b", [0.5, -1], [0.2, 0.3], dims="term")
        pm.Deterministic("1|total", b.sum() * np.ones(2))
        pm.Poisson("n", 3)
        pm.Bernoulli("box", 0.4)
        pm.Bernoulli("rain", 0.5)
        pm.Gamma("g", 5, 2)
    return ak.exact(model)


@pytest.fixture(scope="module")
def loaded(truth, tmp_path_factory):
    truth.save(path := tmp_path_factory.mktemp("truth") / "truth.nc")
    return ak.load(path)


def summaries(truth, *texts):
    return summarise(solution_of(truth), resolve(texts, Names.of(solution_of(truth))))


LAWS = {
    "b[dose]": stats.norm(-1, 0.3),
    "1 - 2 * b[0]": stats.norm(0, 0.4),
    "1|total[1]": stats.norm(-0.5, np.hypot(0.2, 0.3)),
    "exp(b[1])": stats.lognorm(0.3, scale=np.exp(-1)),
    "1 / g": stats.invgamma(5, scale=2),
    "n": stats.poisson(3),
    "b[0] > 0.6": stats.bernoulli(stats.norm.sf(0.5)),
}


@pytest.mark.parametrize("text", LAWS)
def test_a_quantity_is_exact_under_an_exact_truth_and_within_its_errors_under_a_loaded_one(truth, loaded, text):
    right = np.array([LAWS[text].mean(), LAWS[text].std(), *LAWS[text].ppf(LEVELS)])
    assert summaries(truth, text).values[:, 0] == pytest.approx(right, abs=1e-6)
    found = summaries(loaded, text)
    known = np.isfinite(found.values[:, 0])
    assert (np.abs(found.values[:, 0] - right) <= 4 * found.errors[:, 0] + 1e-9)[known].all()
    assert found.labels == [text] and found.error < 0.1 * right[1] and (known.all() or text == "1 / g")


def test_labels_and_values_on_any_draws(truth):
    found = resolve(["b", "b[::-1]", "exp(b)", "b * g", "1|total"], Names.of(solution_of(truth)))
    assert [x.labels[0] for x in found] == ["b[0]", "b[1]", "exp(b)[0]", "(b * g)[0]", "1|total[0]"]
    assert found[3].at({"b": np.array([[1.0, 2], [3, 4]]), "g": np.array([2.0, 10])}).tolist() == [[2, 4], [30, 40]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("c", "no variable c"),
        ("b[2]", "out of bounds"),
        ("E(g)", "statistic"),
        ("3", "constant"),
        ("log(b)", "undefined"),
    ],
)
def test_a_bad_quantity_is_refused(truth, text, cause):
    with pytest.raises(ak.BadInput, match=cause):
        summaries(truth, text)


def test_moments_that_do_not_exist_are_not_numbers():
    with pm.Model() as model:
        pm.StudentT("t", 1.8, shape=2)
        pm.Normal("z")
    found = summaries(ak.exact(model), "t[0] + t[1]", "exp(t[0])", "1 / z", "sigmoid(t[0] * z)")
    assert np.isfinite(found["mean"][1:]).tolist() == [False, False, True]
    assert np.isfinite(found["sd"]).tolist() == [False, False, False, True]
    assert np.isfinite(found["upper"]).all()


def test_a_loaded_truth_answers_what_its_draws_can(loaded):
    found = ak.query(loaded, "b[age] > 0.6", given="n > 1")
    assert abs(found.value - stats.norm.sf(0.5)) < 4 * found.error < 0.02
    found = ak.query(loaded, "box == red and rain")
    assert abs(found.value - 0.2) < 4 * found.error < 0.02
    with pytest.raises(ak.NoExactAnswer, match="Draws cannot"):
        ak.query(loaded, "entropy(n)")


def test_out_of_time_a_query_is_answered_by_draws(truth):
    found = ak.query(truth, "b[0] * b[1] < -0.5", seconds=1e-9)
    right = stats.norm(0.5, 0.2).expect(lambda x: stats.norm(-1, 0.3).cdf(-0.5 / x), lb=1e-9)
    assert not found.is_exact and abs(found.value - right) < 4 * found.error


@pytest.mark.parametrize("var_names", [None, ["g"]])
def test_a_summary_has_the_interval_that_is_asked_for(truth, var_names):
    row = truth.summary(var_names, ci_prob=0.89).loc["g"]
    assert row[["5.5%", "94.5%"]].tolist() == pytest.approx(stats.gamma(5, scale=0.5).interval(0.89))
    with pytest.raises(ak.BadInput, match="ci_prob"):
        truth.summary(var_names, ci_prob=95)


def test_a_querys_seed_chooses_its_draws(truth):
    first, again, other = (ak.query(truth, "b[0] * b[1] < -0.5", seed=x, seconds=1e-9).value for x in (1, 1, 2))
    assert first == again != other


def test_a_query_passes_on_the_truths_warnings():
    with pm.Model() as model:
        pm.Potential("y", -((pm.Normal("b") * np.arange(3.0) - np.arange(3.0)[:, None]) ** 2))
    with pytest.warns(UserWarning) as solving:
        truth = ak.exact(model)
    for asked in (model, truth):
        with pytest.warns(UserWarning) as asking:
            answer = ak.query(asked, "b > 0")
        assert answer.warnings == [str(x.message) for x in asking] == [str(x.message) for x in solving]


def test_a_tables_error_covers_the_median_just_where_that_is_shown():
    found = Summaries(["x"], np.ones((5, 1)), np.c_[[0.1, 0.1, 0.2, 0.9, 0.2]])
    assert [found.table(median=x).loc["x", "error"] for x in (False, True)] == [0.2, 0.9]
