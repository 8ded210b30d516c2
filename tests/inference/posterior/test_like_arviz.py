"""A truth summarises what people read, and its draws serve ArviZ's model checks."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import answerkey as ak
from answerkey.inference.posterior.answer import solution_of
from answerkey.inference.query.names import Names

Y = np.array([1.0, 2.0, 3.0, 0.5])


@pytest.fixture(scope="module")
def truth():
    with pm.Model(coords={"row": list("abcd")}) as model:
        pm.Normal("y", pm.Normal("mu", 0, 1) + pm.HalfNormal("unused") * 0, 1, observed=Y, dims="row")
    return ak.exact(model)


def test_summary_takes_quantities_or_a_count(truth):
    right = stats.lognorm(5**-0.5, scale=np.exp(Y.sum() / 5))
    row = truth.summary(var_names=["exp(mu)"]).loc["exp(mu)"]
    assert row.tolist() == pytest.approx([right.mean(), right.std(), *right.ppf([0.025, 0.5, 0.975]), 0], abs=1e-5)
    assert truth.summary(1).equals(truth.summary()[:1]) and truth.summary(scalars=1).equals(truth.summary(1))


def test_an_lkj_factor_has_correlations_and_sds():
    with pm.Model() as model:
        pm.LKJCholeskyCov("chol", n=2, eta=3, sd_dist=pm.Gamma.dist(9, 3), compute_corr=False)
    truth = ak.reference(model, error=0.05)
    table = truth.summary(Names.of(solution_of(truth)).readable(["chol"]))
    assert list(table.index) == ["chol_stds[0]", "chol_stds[1]", "chol_corr[0,1]"]
    assert (np.abs(table["mean"] - [3, 3, 0]) < 4 * table["error"]).all()
    assert (np.abs(table["sd"] - [1, 1, 7**-0.5]) < 4 * table["error"]).all() and table["error"].max() < 0.1


def test_arviz_takes_its_draws(truth):
    tree = truth.sample(500, log_likelihood=True)
    right = stats.norm.logpdf(Y, (Y.sum() - Y) / 4, np.sqrt(1.25))
    assert az.loo(tree, pointwise=True).elpd_i.sel(row=list("abcd")).values == pytest.approx(right, abs=0.1)
    assert az.plot_ppc_dist(tree, backend="none") and "log_likelihood" not in truth.sample(10)


def test_the_log_likelihood_of_an_outlier_is_finite():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b", 1, 0.01) * np.array([60.0, 1]), observed=[0, 1])
    draws = ak.exact(model).sample(5, 2, log_likelihood=True)
    right = -np.logaddexp(0, draws["posterior"]["b"].values[..., None] * [60, -1])
    assert draws["log_likelihood"]["y"].values == pytest.approx(right)
