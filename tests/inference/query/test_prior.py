"""prior(...) in a query, where the prior is beyond exact reach."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import answerkey as ak
from answerkey.inference.query.existence import MayBeInfinite


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        w = pm.Laplace("w", 0, 1, shape=5)
        pm.Deterministic("total", pm.Laplace("u", w.sum(), 1))
        pm.StudentT("t", nu=pm.Gamma("nu", 20, 1), mu=w.sum())
        pm.Normal("far", pm.Cauchy("c", w.sum(), 1), 1)
        pm.Flat("flat")
        pm.Bernoulli("y", logit_p=w.sum() + model["flat"], observed=[1, 0])
    return model


def test_it_is_exact_where_the_named_variables_allow(model):
    found = ak.query(model, "prior(nu > 22)")
    assert found.is_exact and found.value == pytest.approx(stats.gamma(20).sf(22))


def test_otherwise_draws_answer_with_an_error(model):
    found = ak.query(model, "prior(var(total))")
    assert found.method == "independent draws" and abs(found.value - 12) < 4 * found.error < 0.3


@pytest.mark.parametrize("name", ["t", "c", "far"])
def test_a_mean_that_does_not_exist_is_refused(model, name):
    """Degrees of freedom below 1 have a prior probability of 2e-19, which no draw shows."""
    with pytest.raises(MayBeInfinite):
        ak.query(model, f"prior(E({name}))")


def test_only_an_improper_prior_that_matters_is_refused(model):
    with pytest.raises(ak.BadInput, match="flat is improper"):
        ak.query(model, "prior(y[0] == 1)")


def test_its_error_carries_into_a_query_of_the_posterior():
    with pm.Model() as model:
        w = pm.Normal("w", pm.Laplace("m", 0, 1, shape=5).sum(), 1)
        pm.Deterministic("both", w * pm.Bernoulli("z", 0.5))
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 1, 0])
    alone = ak.query(model, "prior(w > 0)")
    found = ak.query(ak.reference(model, error=0.05), "100 * prior(w > 0) + 0 * E(p)")
    assert found.error == pytest.approx(100 * alone.error) and abs(found.value - 50) < 4 * found.error


def test_an_ordering_is_part_of_the_prior():
    with pm.Model() as model:
        pm.Normal("cut", 0, 1, shape=4, transform=pm.distributions.transforms.ordered, initval=np.arange(4.0))
    found = ak.query(model, "prior(cut[3] < 1)")
    assert abs(found.value - stats.norm.cdf(1) ** 4) < 4 * found.error + 1e-6
