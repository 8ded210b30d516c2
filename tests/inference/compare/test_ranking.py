import pickle
import time
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from pytest import approx
from rungs import forced
from scipy import integrate, special, stats

import answerkey as ak
from answerkey.inference import least_squares, selection
from answerkey.inference.selection import OtherData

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


@pytest.mark.slow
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
    assert "Pass loo=True" in table.attrs["missing"]["flat"]


def test_the_table_keeps_its_page_and_its_notes_when_it_is_rounded_or_pickled():
    table = ak.compare({"<line>": polynomial(1), "curved": polynomial(0, prior=lambda n: pm.Normal("w", shape=n) ** 3)})
    assert table.round(2).about is table.copy().about is table.about
    for other in (table.round(2), table.copy(), pickle.loads(pickle.dumps(table))):
        assert list(other.attrs["missing"]) == ["curved"] and list(other.index) == list(table.index)
    assert "<th>&lt;line&gt;</th>" in table._repr_html_()
    table["probability"] *= 100
    assert table.about.table["probability"].sum() == approx(1)


COUNTS = np.array([3, 1, 4, 1, 9, 2])


def rate_of(prior):
    with pm.Model() as model:
        pm.Poisson("y", prior(), observed=COUNTS)
    return model


def held_out(shape, rate):
    """Each count's log probability given the others, under a Gamma prior."""
    return stats.nbinom.logpmf(COUNTS, shape + COUNTS.sum() - COUNTS, (rate + 5) / (rate + 6))


def test_any_model_gets_loo_with_paired_differences():
    models = {"low": rate_of(lambda: pm.Gamma("rate", 20, 20)), "wide": rate_of(lambda: pm.Gamma("rate", 2, 1))}
    table, gaps = ak.compare(models, loo=True), held_out(20, 20) - held_out(2, 1)
    assert list(table.index) == ["wide", "low"] and "note" not in table and table.attrs["missing"] == {}
    assert table.loc["wide", ["loo", "loo_diff", "loo_diff_se"]].tolist() == approx([held_out(2, 1).sum(), 0, 0])
    assert table.loc["low", ["loo_diff", "loo_diff_se"]].tolist() == approx([gaps.sum(), 6**0.5 * gaps.std(ddof=1)])
    assert table.loc["low", "loo_se"] == approx(6**0.5 * held_out(20, 20).std(ddof=1))
    grouped = ak.compare(models, loo=True, by=[0, 0, 1, 1, 2, 2])
    assert grouped.loc["low", "loo"] == ak.loo(models["low"], [0, 0, 1, 1, 2, 2]).elpd != table.loc["low", "loo"]


def test_what_is_missing_says_why():
    models = {"low": rate_of(lambda: pm.Gamma("rate", 20, 20)), "flat": rate_of(lambda: pm.HalfFlat("rate"))}
    table = ak.compare(models, loo=True)
    assert list(table.index) == ["flat", "low"] and table.loc["flat", "loo"] == approx(held_out(1, 0).sum())
    assert "improper prior on rate" in table.loc["flat", "note"] and table["probability"].isna().all()
    curved = polynomial(0, prior=lambda size: pm.Normal("w", 0, 1, shape=size) ** 3)
    table = ak.compare({"line": polynomial(1), "curved": curved})
    assert np.isnan(table.loc["curved", "loo"]) and "Pass loo=True" in table.loc["curved", "note"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": X}, "needs loo=True"),
        ({"likelihood": ["tilt"]}, "tilt is not a Potential"),
        ({"seconds": -1}, "above 0"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.compare({"line": polynomial(1)}, **options)


def test_the_models_share_one_deadline(monkeypatch):
    """The first needs 50 of the 90 seconds, which it gets once the others have left them."""
    given, passed, now, find = [], [], time.monotonic, selection.find

    def slow(model, seed, *, seconds, **options):
        given.append(seconds)
        needed = 50 if model is models[0] else 1
        passed.append(min(needed, seconds))
        outcome = find(model, seed, **options)
        return outcome if needed <= seconds else replace(outcome, found=ak.NoExactAnswer("the time ran out"))

    monkeypatch.setattr(time, "monotonic", lambda: now() + sum(passed))
    monkeypatch.setattr(selection, "find", slow)
    models = {order: polynomial(order) for order in range(3)}
    assert len(ak.compare(models, seconds=90)) == 3 and given == approx([30, 20, 29.5, 58], abs=3)
    with pytest.raises(ak.NoExactAnswer, match="0: the time ran out"):
        ak.compare(models, seconds=60)


@pytest.mark.slow
def test_a_long_run_is_compared_by_its_evidence():
    run = forced("long run", rate_of(lambda: pm.Gamma("rate", 2, 1)), error=0.02)
    table = ak.compare({"run": run, "solved": rate_of(lambda: pm.Gamma("rate", 2, 1))}, loo=True)
    right = special.gammaln(2 + COUNTS.sum()) - (2 + COUNTS.sum()) * np.log(7) - special.gammaln(COUNTS + 1).sum()
    row = table.loc["run"]
    assert row["method"] == "long run" and 0 < row["log_evidence_error"] < 0.02
    assert row["log_evidence"] == approx(right, abs=5 * row["log_evidence_error"])
    assert row["loo"] == approx(held_out(2, 1).sum(), abs=5 * row["loo_error"])


def test_models_with_other_rows_missing_are_not_compared():
    def coin(tosses):
        with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
            pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=np.array(tosses))
        return model

    with pytest.raises(OtherData):
        ak.compare({"second": coin([0, np.nan, 1]), "third": coin([0, 1, np.nan])})


def test_rows_that_one_model_reorders_within_ties_are_not_paired():
    def line(order):
        with pm.Model() as model:
            x, y = pm.Data("x", [0.0, 1, 2, 3]), pm.Data("seen", [1.0, 1, 3, 3])
            pm.Normal("y", pm.Normal("b") * x[order], observed=y[order])
        return model

    with pytest.raises(OtherData):
        ak.compare({"plain": line([0, 1, 2, 3]), "sorted": line([1, 0, 3, 2])}, loo=True)


@pytest.mark.parametrize("bounded", [pm.HalfNormal, pm.ZeroSumNormal])
def test_least_squares_is_not_taken_for_the_best_fit_of_bounded_weights(bounded):
    table = ak.compare({"free": polynomial(1), "bounded": polynomial(1, prior=lambda n: bounded("w", 4, shape=n))})
    residuals = Y - np.polyval(np.polyfit(X, Y, 1), X)
    assert table.loc["free", "aic"] == approx(stats.norm.logpdf(residuals, 0, residuals.std()).sum() - 3)
    assert table.loc["bounded", ["aic", "bic"]].isna().all()
