import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import answerkey as ak
from answerkey.inference.common import thresholds
from answerkey.inference.errors import ImpossibleData, TooMuchWork
from answerkey.inference.solve.rungs.exact.quadrature.integrand import LogIntegrand

X, Y = np.array([-1.0, 0.5, 2.0, 3.0]), np.array([0.3, 2.1, 2.6, 5.0])


def hierarchy(scale):
    pm.Normal("y", pm.Normal("theta", pm.Normal("mu"), scale, shape=4), 1, observed=Y)


def jeffreys():
    pm.Potential("jeffreys", -pt.log(tau := pm.HalfFlat("tau")))
    return tau


IMPROPER = {
    "no data": lambda: pm.Flat("x"),
    "half flat": lambda: pm.HalfFlat("x"),
    "only a sum is seen": lambda: pm.Normal("y", pm.Flat("a") + pm.Flat("b"), observed=Y),
    "repeated predictor": lambda: pm.Normal(
        "y", np.c_[X, 0.1 * X] @ pm.Flat("b", shape=2), pm.HalfNormal("s"), observed=Y
    ),
    "three points": lambda: pm.Normal("y", pm.Flat("a") + pm.Flat("b") * X[:3], pm.HalfFlat("s"), observed=Y[:3]),
    "separation": lambda: pm.Bernoulli("y", logit_p=pm.Flat("b") * X, observed=X > 0),
    "saturation": lambda: pm.Normal("y", pt.minimum(pm.Flat("x"), 40), observed=Y),
    "jeffreys on a group scale": lambda: hierarchy(jeffreys()),
    "flat log scale": lambda: hierarchy(pt.exp(pm.Flat("log_tau"))),
    "identical data": lambda: pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=[0.7, 0.7, 0.7]),
    "a growing potential": lambda: pm.Potential("p", pm.Normal("x") ** 2),
    "unused in one state": lambda: pm.Normal("y", pm.Flat("x") * pm.Bernoulli("on", 0.5), observed=Y),
}
IMPOSSIBLE = {
    "negative count": lambda: pm.Poisson("y", pm.Gamma("r", 1, 1), observed=[1, -2]),
    "too many successes": lambda: pm.Binomial("y", 3, pm.Beta("p", 1, 1), observed=5),
    "out of range": lambda: pm.Uniform("y", 0, pm.Uniform("top", 0, 1), observed=2.0),
    "out of range in two dimensions": lambda: pm.Uniform(
        "y", pm.Uniform("a", -1, 0), pm.Uniform("b", 0, 1), observed=2.0
    ),
    "contradiction": lambda: pm.Bernoulli("y", pm.Bernoulli("z", 0.5) * 1.0, observed=[0, 1]),
    "negative lognormal": lambda: pm.LogNormal("y", pm.Normal("m"), observed=[1.0, -1.0]),
    "infinite datum": lambda: pm.Normal("y", pm.Normal("m"), observed=[1.0, np.inf]),
}
BEYOND_REACH = {
    r"w \(5\).*5 continuous dimensions": lambda: pm.Poisson("y", pt.exp(pm.Normal("w", shape=5).sum()), observed=3),
    "z.*entangled": lambda: pm.Poisson("y", 1 + pm.Bernoulli("z", 0.5, shape=60).sum(), observed=30),
    "x.*single points": lambda: pm.Censored("x", pm.Normal.dist(), lower=0, upper=None),
    "y.*random numbers": lambda: pm.Normal("y", pm.Normal("x") + pm.Normal.dist(), observed=1.0),
    "x has nothing free": lambda: pm.Normal("y", pm.ZeroSumNormal("x", shape=1) + pm.Normal("m"), observed=[1.0]),
    "x.*tail": lambda: pm.StudentT("x", nu=2.01),
    "w.*block of 4,000": lambda: pm.Normal("y", pm.Normal("w", shape=4000).sum(), observed=1.0),
}


def refusal_of(build):
    with pm.Model() as model:
        build()
    with pytest.raises((ak.InvalidPosterior, ak.NoExactAnswer)) as refusal:
        ak.exact(model)
    return refusal


@pytest.mark.parametrize("case", IMPROPER)
def test_an_improper_posterior_is_invalid(case):
    assert refusal_of(IMPROPER[case]).type is ak.InvalidPosterior


@pytest.mark.parametrize("case", IMPOSSIBLE)
def test_impossible_data_are_refused_as_such(case):
    assert refusal_of(IMPOSSIBLE[case]).type is ImpossibleData


@pytest.mark.parametrize("words", BEYOND_REACH)
def test_a_model_beyond_reach_is_told_the_variable_and_the_cause(words):
    refusal = refusal_of(BEYOND_REACH[words])
    assert refusal.errisinstance(ak.NoExactAnswer) and refusal.match(words)


def test_a_column_against_a_row_is_solved_as_written_with_a_warning():
    with pm.Model() as model:
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("x", shape=4)), Y[:, None]))
    with pytest.warns(UserWarning, match="16 likelihood terms for 4 data"):
        exact = ak.exact(model)
    np.testing.assert_allclose(exact.mean()["x"], Y.sum() / 5)


def test_something_other_than_a_model():
    with pytest.raises(ak.BadInput, match="Expected a PyMC model"):
        ak.exact("model.py")


def test_a_quadrature_that_cannot_be_afforded_is_refused_before_its_first_node(monkeypatch):
    with pm.Model() as model:
        pm.StudentT("y", pm.Gamma("nu", 2, 0.1), mu=pm.Normal("mu"), sigma=pm.HalfNormal("sigma"), observed=[1, 2, 4])
    monkeypatch.setattr(thresholds, "WORK", 1000)
    monkeypatch.setattr(LogIntegrand, "__call__", lambda self, points: pytest.fail("a node was visited"))
    with pytest.raises(TooMuchWork):
        ak.exact(model)
