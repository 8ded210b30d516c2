"""Moments that do not exist although the draws look tame. Each case says why, and has a twin whose moments do."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import answerkey as ak
from answerkey.inference.query.existence import MayBeInfinite
from answerkey.inference.solve.reference import IMPORTANCE_SAMPLING, find

LOGS = np.random.default_rng(0).normal(1, 0.6, 3000)


def log_normal(sigma, mu=lambda: pm.Normal("mu", 0, 5), count=30):
    """The likelihood of a large sigma falls only as sigma^(−count)."""
    return lambda: pm.Normal("y", mu(), sigma(), observed=LOGS[:count])


def pair(mean=8.0):
    return pm.Normal("a", 1, 0.1), pm.Normal("b", mean, 1)


def derived(function):
    return lambda: pm.Deterministic("f", function(*pair()))


def half_cauchy():
    return pm.HalfCauchy("sigma", 1)


MEAN = "exp(mu + sigma**2 / 2)"
CASES = {  # a model, a quantity, and how many of its mean and sd may be printed
    "a power law loses to exp": (log_normal(half_cauchy), MEAN, 0),
    "however many the data": (log_normal(half_cauchy, count=3000), MEAN, 0),
    "and in a sum": (log_normal(half_cauchy, count=3000), "mu + exp(sigma) * exp(mu)", 0),
    "exp(-sigma²/2) just cancels it": (log_normal(lambda: pm.HalfNormal("sigma", 1)), MEAN, 1),
    "exp(-2 sigma²) beats its square": (log_normal(lambda: pm.HalfNormal("sigma", 0.5)), MEAN, 2),
    "it is about exp(5000)": (log_normal(lambda: pm.Uniform("sigma", 0, 100)), MEAN, 0),
    "a tight bound": (log_normal(lambda: pm.Uniform("sigma", 0, 2)), MEAN, 2),
    "mu is a Student-t": (log_normal(half_cauchy, lambda: pm.Flat("mu")), "exp(mu)", 0),
    "mu has a normal's tail": (log_normal(half_cauchy), "exp(mu)", 2),
    "a pole 8 sds off": (pair, "a / b", 0),
    "a pole of tan": (derived(lambda a, b: pt.tan(a)), "f", 0),
    "a pole in an inverse": (
        derived(lambda a, b: pt.linalg.inv(pt.stacklists([[a, 1.0], [1.0, b]]))[0, 1]),
        "f",
        0,
    ),
    "no pole in an inverse": (
        derived(lambda a, b: pt.linalg.inv(pt.stacklists([[1.0, a], [0.0, 1.0]]))[0, 1]),
        "f",
        2,
    ),
    "a gamma function beats a normal's tail": (derived(lambda a, b: pt.gamma(1 + pt.exp(a))), "f", 0),
    "and so does exp of exp": (pair, "exp(exp(a))", 0),
    "a pole 60 sds off": (lambda: pair(60.0), "1 / b", 0),
    "a pole with no change of sign": (pair, "a / (b - a)**2", 0),
    "an integrable pole": (pair, "a / sqrt(abs(b))", 1),
    "a bounded function of a pole": (pair, "sigmoid(a / b)", 2),
    "no pole": (pair, "a / (1 + b**2)", 2),
    "Beta(40, 40) has 39 moments of its odds": (lambda: pm.Beta("p", 40, 40, shape=2), "p[0] / (1 - p[1])", 2),
    "a ridge far thinner than a step": (lambda: pm.Normal("b", pm.Normal("a", 0, 1e6), 1), "a * (b - a)**2", 2),
    "a count may be zero": (lambda: (pm.Binomial("n", 80, 0.5), pm.Normal("z")), "z / n", 0),
    "a count that is mostly at its end": (lambda: (pm.Poisson("n", 0.1), pm.Normal("z", 3)), "z / (n + 1)", 2),
    "a geometric tail loses to exp": (lambda: (pm.Geometric("n", 0.5), pm.Normal("z")), "exp(0.4 * n + z)", 1),
}


def built(build):
    with pm.Model() as model:
        build()
    return model


@pytest.mark.parametrize("case", CASES)
def test_a_summary_has_only_the_moments_that_exist(case):
    build, quantity, count = CASES[case]
    row = ak.exact(built(build)).summary([quantity]).iloc[0]
    assert np.isfinite(row[["mean", "sd", "median"]]).tolist() == [count > 0, count > 1, True]


@pytest.mark.parametrize("sampled", [False, True])
def test_a_query_declines_a_ratio_unless_its_condition_removes_the_pole(sampled):
    model = built(lambda: (pm.Normal("a", 1, 0.1), pm.Logistic("b", 8, 0.3)))
    truth = find(model, rungs=[IMPORTANCE_SAMPLING]).truth() if sampled else ak.exact(model)
    with pytest.raises(MayBeInfinite):
        ak.query(truth, "E(a / b)")
    answer = ak.query(truth, "E(a / b)", given="b > 1")
    right = stats.logistic(8, 0.3).expect(lambda b: 1 / b, lb=1, ub=30)
    assert answer.value == pytest.approx(right, abs=4 * answer.error + 1e-6)


def test_a_grade_gives_no_true_mean_that_does_not_exist_and_advice_claims_none():
    with pm.Model() as model:
        a, b = pair()
        pm.Deterministic("ratio", a / b)
        pm.Deterministic("product", a * b)
    truth = ak.exact(model)
    grade = ak.grade(truth.sample(seed=2), truth)
    assert grade.verdict == "agrees" and np.isnan(grade.table.loc["ratio", "exact_mean"])
    assert grade.table.loc["product", "exact_mean"] == pytest.approx(8, abs=0.05)
    claims = {"ratio": "the median and the 95% interval of ratio", "b > 8": "the mean of b > 8 within"}
    for quantity, claim in claims.items():
        assert claim in ak.recommend(model, var_names=[quantity], methods=["laplace"], reference=truth).summary
