"""Queries and comparisons beyond exact reach come with an error, and lie within it."""

import numpy as np
import pymc as pm
import pytest
from rungs import forced
from scipy import integrate, stats

import answerkey as ak
from answerkey.inference.query.existence import MayBeInfinite

WINS = np.array([6, 9, 8, 4])


def arms():
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1, shape=4)
        pm.Binomial("wins", 20, rate, observed=WINS)
    return model


def best_arm():
    laws = [stats.beta(1 + wins, 21 - wins) for wins in WINS]
    return integrate.quad(lambda x: laws[1].pdf(x) * laws[0].cdf(x) * laws[2].cdf(x) * laws[3].cdf(x), 0, 1)[0]


def test_the_best_of_four_arms():
    answer = ak.query(arms(), "rate[1] > rate[0], rate[1] > rate[2], rate[1] > rate[3]")
    assert 0 < answer.error < 0.003 and abs(answer.value - best_arm()) < 5 * answer.error
    assert "±" in str(answer) and answer.fraction is None
    assert ak.query(arms(), "rate[1] > 0.5").error < 1e-9


def tied(scale=1.0):
    """Four Laplace variables seen through their sum, which the data make nearly irrelevant."""
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("x", 0, 1, shape=4).sum(), 1e3 * scale, observed=0.0)
    return model


@pytest.fixture(scope="module")
def truth():
    return ak.reference(tied())


@pytest.mark.parametrize(
    ("event", "given", "expected"),
    [
        ("x[0] > 1", None, np.exp(-1) / 2),
        ("E(x[0])", "x[0] > 1", 2.0),
        ("var(x[0] + x[1])", None, 4.0),
        ("quantile(x[2], 0.9)", None, np.log(5)),
        ("log_evidence()", None, stats.norm.logpdf(0, 0, np.sqrt(1e6 + 8))),
    ],
)
def test_a_reference_answers_within_its_error(truth, event, given, expected):
    answer = ak.query(truth, event, given)
    assert 0 < answer.error < 0.1 and abs(answer.value - expected) < 5 * answer.error
    assert "importance sampling" in str(answer)


@pytest.mark.parametrize(
    ("event", "given", "words"),
    [
        ("E(1 / x[0] ** 2)", None, "may not exist"),
        ("x[1] > 0", "x[0] > 9", "too rare"),
        ("entropy(x[0])", None, "Draws"),
    ],
)
def test_what_draws_cannot_vouch_for(truth, event, given, words):
    with pytest.raises(ak.NoExactAnswer, match=words):
        ak.query(truth, event, given)


def test_compare_takes_the_evidence_of_a_reference(truth):
    table = ak.compare({"narrow": truth, "wide": tied(2.0)})
    assert list(table.index) == ["narrow", "wide"] and set(table["method"]) == {"importance sampling"}
    assert abs(np.log(table.loc["wide", "bayes_factor"] / 0.5)) < 5 * np.linalg.norm(table["log_evidence_error"])


def test_a_moment_that_the_truth_lacks_is_not_estimated():
    """The likelihood levels off a trillion times below its top, so x keeps its prior's tail, and no draw shows it."""
    with pm.Model() as model:
        x = pm.HalfCauchy("x", 1)
        pm.Potential("seen", pm.math.log(1e-12 + (1 + x**2) * pm.math.exp(-x)))
    truth = forced("importance sampling", model, error=0.02)
    for asked in ("E(x)", "sd(x)", "E(sqrt(x) * x - 3)"):
        with pytest.raises(MayBeInfinite):
            ak.query(truth, asked)
    assert ak.query(truth, "E(log(x))").value == pytest.approx(-np.euler_gamma, abs=0.06)
    assert ak.query(truth, "E(x)", "x < 30").value == pytest.approx(1, abs=0.06)


def test_a_state_that_no_draw_has_is_counted_in_the_error():
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("x", 0, 1) + 0 * pm.Bernoulli("jackpot", 1e-7), 1, observed=0.0)
    answer = ak.query(forced("importance sampling", model, error=0.05), "E(x + 10000000 * jackpot)")
    assert abs(answer.value - 1) > 0.5 and answer.error == pytest.approx(1, abs=0.1)
