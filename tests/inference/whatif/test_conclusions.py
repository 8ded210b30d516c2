"""What `sensitivity` finds on models as people write them, and that what it says is true of its table."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import answerkey as ak
from answerkey.inference.solve.reference import IMPORTANCE_SAMPLING, find
from answerkey.inference.whatif.moves import EvidenceMoves, Hangs, MomentLost, Steady


def true_of(table):
    """Works each conclusion out again from the table alone, and returns the conclusions."""
    before = table.loc["as written"]
    width = (before["upper"] - before["lower"]) / (2 * stats.norm.ppf((1 + table.about.ci_prob) / 2))
    unit = before["sd"].where(np.isfinite(before["sd"]), width)

    def largest(prior):
        gaps = (table.loc[prior] - before).abs()
        centre = gaps["mean"].where(np.isfinite(gaps["mean"]), gaps.get("median"))
        return pd.concat([centre, gaps["lower"], gaps["upper"]], axis=1).max(axis=1) / unit

    spoken_of = []
    for finding, sentence in zip(table.about.findings, table.about.conclusions, strict=True):
        if move := getattr(finding, "move", None):
            figures = [table.loc[(prior, move.quantity), move.figure] for prior in ("as written", move.prior)]
            assert [move.before, move.after] == figures and move.quantity in sentence and move.prior in sentence
            assert move.size == pytest.approx(np.ptp(figures) / unit[move.quantity], abs=1e-9)
            if printed := re.search(r"from (\S+) to (\S+?)[,.]( |$)", sentence):
                assert [float(x) for x in printed.groups()[:2]] == pytest.approx(figures, abs=0.1 * np.ptp(figures))
            spoken_of += getattr(finding, "priors", [move.prior])
        if isinstance(finding, Hangs):
            assert (largest(move.prior)[finding.quantities] > 0.25).all()
        if isinstance(finding, Steady):
            assert max(largest(x).max() for x in finding.priors) == pytest.approx(move.size, abs=1e-9)
            assert move.size <= 0.25
        if isinstance(finding, EvidenceMoves):
            assert finding.gain == pytest.approx((table.loc[finding.prior] - before)["log_evidence"].iloc[0])
        if isinstance(finding, MomentLost):
            assert not np.isfinite(table.loc[finding.prior].loc[finding.quantities, finding.figure]).any()
    assert sorted(spoken_of) == sorted(table.about.answered)
    return table.about.findings


def test_the_end_of_a_counts_interval_is_a_move():
    with pm.Model() as model:
        pm.Binomial("seen", pm.Poisson("n", pm.Gamma("rate", 20, 10)), 0.7, observed=1)
    n = np.arange(200)
    masses = [stats.nbinom.pmf(n, a, b / (1 + b)) * stats.binom.pmf(1, n, 0.7) for a, b in [(20, 10), (5, 2.5)]]
    move = true_of(ak.sensitivity(model, ["n"]))[0].move
    assert (move.prior, move.figure) == ("rate wider", "upper")
    assert [move.before, move.after] == [n[np.cumsum(x) >= 0.975 * x.sum()][0] for x in masses]


def test_a_move_far_from_zero_has_its_digits_and_a_constant_never_moves():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("year", 2000, 0.01), 0.01, observed=2000.05)
        pm.ZeroSumNormal("balanced", shape=3)
    findings = true_of(ak.sensitivity(model, ["year"]))
    assert findings[0].quantities == ["year"]
    assert [type(x) for x in ak.sensitivity(model, ["sum(balanced)"]).about.findings] == [Steady, EvidenceMoves]


def test_without_a_mean_the_median_is_in_the_table():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b", 0, 2), observed=[1, 1, 1])
    table = ak.sensitivity(model, priors={"cauchy": {"b": pm.Cauchy.dist(0, 2)}})
    assert MomentLost("cauchy", "mean", ["b"]) in true_of(table)
    b = stats.cauchy.ppf((np.arange(10**5) + 0.5) / 10**5, 0, 2)
    median = np.quantile(b, 0.5, weights=special.expit(b) ** 3, method="inverted_cdf")
    assert table.loc[("cauchy", "b"), "median"] == pytest.approx(median, abs=0.001)


def test_nothing_is_said_of_the_evidence_under_a_potential():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 1)
        pm.Potential("floor", pm.math.switch(mu > 2, 0, -np.inf))
        pm.Normal("y", mu, 1, observed=[2.1, 2.4, 1.9])
    table = ak.sensitivity(model)
    assert np.ptp(table["log_evidence"]) > 5 and not any(isinstance(x, EvidenceMoves) for x in true_of(table))


def test_an_ordering_follows_the_new_familys_own_transform():
    with pm.Model() as model:
        p = pm.Uniform("p", 0, 1, shape=2, transform=pm.distributions.transforms.ordered, initval=[0.3, 0.6])
        pm.Binomial("y", 10, p, observed=[3, 5])
    grid = (np.arange(4000) + 0.5) / 4000
    right = np.average(grid, weights=stats.beta.pdf(grid, 4 + 3, 4 + 7) * stats.beta.sf(grid, 4 + 5, 4 + 5))
    table = ak.sensitivity(model, priors={"beta": {"p": pm.Beta.dist(4, 4)}})
    row = table.loc[("beta", "p[0]")]
    assert row["mean"] == pytest.approx(right, abs=4 * row["error"] + 1e-6) and row["error"] < 0.01


def test_each_row_of_a_zero_sum_normal_is_widened_from_its_own_scale():
    with pm.Model() as model:
        pm.ZeroSumNormal("effect", np.array([[1.0], [10.0]]), shape=(2, 3))
    sds = ak.sensitivity(model).loc["effect wider", "sd"]
    assert sds.tolist() == pytest.approx(np.repeat([2, 20], 3) * np.sqrt(2 / 3))


def test_a_logit_normal_allows_the_same_values_as_a_beta():
    with pm.Model() as model:
        pm.Binomial("y", 20, pm.Beta("p", 2, 2), observed=5)
    x = np.linspace(-8, 8, 2001)
    right = np.average(special.expit(x), weights=stats.norm.pdf(x) * stats.binom.pmf(5, 20, special.expit(x)))
    table = ak.sensitivity(model, priors={"logit": {"p": pm.LogitNormal.dist(0, 1)}})
    assert table.loc[("logit", "p"), "mean"] == pytest.approx(right, abs=1e-4)


def test_it_takes_a_prior_of_bambis():
    bmb = pytest.importorskip("bambi")
    data = pd.DataFrame({"x": [1.0, 2, 3], "y": [1.2, 1.9, 3.2]})
    model = bmb.Model("y ~ 0 + x", data, priors={"sigma": 0.5})
    table = ak.sensitivity(model, priors={"sceptic": {"x": bmb.Prior("Normal", mu=0, sigma=0.1)}})
    assert table.loc[("sceptic", "x"), "mean"] == pytest.approx(4 * data.x @ data.y / (100 + 4 * data.x @ data.x))


def test_an_open_conclusion_is_refined_until_it_is_settled():
    """The other prior shifts the whole posterior by 0.15 sd, which a truth with an error of 0.05 sd cannot settle."""

    def model_with(centre):
        with pm.Model() as model:
            pm.Logistic("x", centre, 1)
        return model

    rough = find(model_with(0), rungs=[IMPORTANCE_SAMPLING], error=0.05).truth()
    priors = {"shifted": {"x": pm.Logistic.dist(0.15 * np.pi / np.sqrt(3), 1)}}
    (finding,) = true_of(ak.sensitivity(rough, priors=priors))
    assert isinstance(finding, Steady) and abs(finding.move.size - 0.15) < 4 * finding.move.error


@pytest.mark.slow
@pytest.mark.parametrize("centred", [True, False])
def test_a_heavier_prior_of_a_spread_keeps_its_tail(centred):
    y = np.array([12, 15, 17])
    with pm.Model() as model:
        mu, spread = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1)
        effect = pm.Normal("effect", mu, spread, shape=3) if centred else mu + spread * pm.Normal("z", shape=3)
        pm.Binomial("y", 30, logit_p=effect, observed=y)
    tau, mu, grid = np.exp(np.linspace(-7, 9, 400)), np.linspace(-9, 9, 241), np.linspace(-5, 5, 501)
    each = stats.binom.pmf(y, 30, special.expit(grid)[:, None])
    given = [stats.norm.pdf(grid, mu[:, None], max(x, 0.02)) @ each for x in tau]
    weights = np.prod(given, axis=2) @ stats.norm.pdf(mu, 0, 2) * stats.halfcauchy.pdf(tau) * tau
    weights /= weights.sum()
    right = np.sqrt(weights @ tau**2 - (weights @ tau) ** 2), np.interp(0.975, np.cumsum(weights) - weights / 2, tau)
    table = ak.sensitivity(ak.reference(model), ["tau"], priors={"cauchy": {"tau": pm.HalfCauchy.dist(1)}})
    row = table.loc[("cauchy", "tau")]
    assert [row["sd"], row["upper"]] == pytest.approx(right, abs=4 * row["error"])
    true_of(table)


def test_the_law_of_a_missing_datum_is_no_prior():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("x", 0, 1, observed=np.array([0.5, np.nan]))
        pm.Normal("b")
    about = ak.sensitivity(model).about
    assert about.answered == ["b wider", "b narrower"] and about.notes == ["Not varied, as missing data: x_unobserved."]


def test_a_gap_within_the_errors_of_exact_answers_is_no_move():
    with pm.Model() as model:
        pm.Binomial("k", 10, pm.Uniform("pct", 0, 100) / 100, observed=7)
    table = ak.sensitivity(model, priors={"wider": {"pct": pm.Uniform.dist(0, 200)}})
    assert " stays at " in table.about.conclusions[0]
