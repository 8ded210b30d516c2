import numpy as np
import pymc as pm
import pytest
from pytest import approx
from scipy import integrate, special, stats

import answerkey as ak
from answerkey.inference.compare import least_squares

X = np.linspace(0, 1, 9)
Y = np.sin(5 * X) + np.random.default_rng(0).normal(0, 0.3, 9)


def polynomial(order, y=Y, noise=0.3, prior=lambda size: pm.Normal("w", 0, 4, shape=size)):
    with pm.Model() as model:
        pm.Normal("y", np.vander(X, order + 1) @ prior(order + 1), noise or pm.HalfNormal("sigma", 1), observed=y)
    return model


def log_evidence(order, rows, noise, y=Y):
    design = np.vander(X, order + 1)[rows]
    if noise:
        return stats.multivariate_normal(cov=16 * design @ design.T + noise**2 * np.eye(len(design))).logpdf(y[rows])
    return np.log(
        integrate.quad(
            lambda s: stats.halfnorm.pdf(s) * np.exp(log_evidence(order, rows, s, y)),
            0.004,
            9,
            epsabs=0,
            epsrel=1e-9,
            points=[0.3, 1],
        )[0]
    )


def test_evidence_ranks_the_models():
    table = ak.compare({f"order {m}": polynomial(m) for m in range(5)})
    logs = np.array([log_evidence(m, slice(None), 0.3) for m in range(5)])
    assert list(table.index) == [f"order {m}" for m in np.argsort(-logs)]
    np.testing.assert_allclose(
        table.sort_index()[["log_evidence", "bayes_factor", "probability"]].T,
        [logs, np.exp(logs - logs.max()), special.softmax(logs)],
    )


@pytest.mark.parametrize(("noise", "outlier"), [(0.3, 0), (None, 0), (None, 5)])
def test_predictive_scores_equal_refitting(noise, outlier):
    y, index = Y + outlier * (X == 0.5), np.arange(9)
    row = ak.compare({"m": polynomial(2, y, noise)}).loc["m"]
    whole = log_evidence(2, index, noise, y)
    assert row["loo"] == approx(sum(whole - log_evidence(2, index != i, noise, y) for i in index), abs=1e-5)
    assert row["s_fold"] == approx(sum(whole - log_evidence(2, index % 4 != i, noise, y) for i in range(4)), abs=1e-5)
    residuals = y - np.polyval(np.polyfit(X, y, 2), X)
    best = stats.norm.logpdf(residuals, 0, residuals.std()).sum()
    assert (row["aic"], row["bic"]) == approx((best - 4, best - 2 * np.log(9)))
    errors = [y[i] - np.polyval(np.polyfit(np.delete(X, i), np.delete(y, i), 2), X[i]) for i in index]
    assert row["loo_rms"] == approx(np.sqrt(np.mean(np.square(errors))))


def test_psis_is_graded_against_the_exact_value():
    table = ak.compare(
        {
            "easy": polynomial(0, noise=1),
            "hard": polynomial(7, noise=0.02, prior=lambda size: pm.Normal("w", 0, 1000, shape=size)),
        }
    )
    assert list(table.loc[["easy", "hard"], "psis_verdict"]) == ["agrees", "differs"]
    assert table.loc["hard", "psis_k_hat"] > 0.7


def test_undefined_scores():
    assert (
        np.isnan(least_squares.criteria(np.vander(X, 9), Y)).all()
        and np.isnan(least_squares.criteria(np.vander(X, 2), 2 * X)).all()
    )
    assert np.isnan(least_squares.loo_rms(np.vander(X, 9), Y)) and np.isnan(
        least_squares.fold_rms(np.vander(X, 7), Y, 4)
    )


def test_an_ordered_prior_is_normalised():
    def model(**options):
        with pm.Model() as built:
            pm.Normal("y", pm.Normal("mu", 0, 2, shape=2, **options).sum(), 1, observed=Y)
        return built

    # The likelihood is symmetric, so ordering changes nothing once the prior is scaled up again.
    table = ak.compare(
        {"plain": model(), "ordered": model(transform=pm.distributions.transforms.ordered, initval=[0, 1])}
    )
    assert table["probability"].to_numpy() == approx([0.5, 0.5], abs=1e-6)


def test_refusals():
    tilted = polynomial(1)
    with tilted:
        pm.Potential("tilt", -tilted["w"].sum())
    for other, message in (
        (polynomial(1, prior=lambda size: pm.Flat("w", shape=size)), "improper"),
        (polynomial(1, Y[::-1]), "data differ"),
        (tilted, "Potential"),
        (polynomial(1, prior=lambda size: pm.ICAR("w", 1 - np.eye(size))), "normalising constant"),
        (3, "other: Expected"),
    ):
        with pytest.raises(ak.BadInput, match=message):
            ak.compare({"line": polynomial(1), "other": other})


def test_other_models_get_the_evidence_alone():
    def coin(a):
        with pm.Model() as model:
            pm.Bernoulli("toss", pm.Beta("p", a, a), observed=[1, 1, 1])
        return ak.exact(model)

    table = ak.compare({"flat": coin(1), "fairish": coin(2)})
    assert list(table.columns) == ["log_evidence", "bayes_factor", "probability"] and table.loc[
        "fairish", "bayes_factor"
    ] == approx(4 / 5)
