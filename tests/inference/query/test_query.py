import itertools
from fractions import Fraction

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import integrate, special, stats

import answerkey as ak
from answerkey.inference.query.answer import query_draws
from helpers import correlated_regression, lesson_of

BETA = stats.beta(5, 2)


@pytest.fixture(scope="module")
def solved():
    found = {name: ak.exact(lesson_of(name).model) for name in ("fruit-box", "coin-toss", "gaussian-parameters")}
    return found | {"line": ak.exact(correlated_regression()[0])}


@pytest.mark.parametrize(
    ("event", "given", "fraction"),
    [
        ("box == red", None, "2/3"),
        ("box == red", "fruit == orange", "2/3"),
        ("box == 'red'", "fruit == apple", "2/11"),
        ("fruit == orange", None, "9/20"),
        ("box == blue, fruit == orange", None, "3/20"),
        ("red != box or fruit == 1", None, "9/10"),
        ("not box in (red,)", None, "1/3"),
        ("prior(box == red)", None, "2/5"),
        ("cov(box, fruit)", None, "3/25"),
        ("P(box == red, fruit == orange) / P(fruit == orange)", None, "2/3"),
        ("E(3 * box + 1)", None, "3"),
    ],
)
def test_fruit_box(solved, event, given, fraction):
    answer = ak.query(solved["fruit-box"], event, given)
    assert float(answer) == approx(float(Fraction(fraction)), abs=1e-13) and answer.fraction == Fraction(fraction)


def test_an_answer_reads_well(solved):
    assert (
        str(ak.query(solved["fruit-box"], "box == red", "fruit == orange"))
        == "p(box == red given fruit == orange) = 0.6666667 (2/3), with the data of fruit left out"
    )
    assert ak.query(solved["coin-toss"], "entropy(heads)").fraction is None


@pytest.mark.parametrize(
    ("event", "given", "expected"),
    [
        ("0.4 < heads < 0.6", None, BETA.cdf(0.6) - BETA.cdf(0.4)),
        ("heads < 0.2 or heads > 0.9", None, BETA.cdf(0.2) + BETA.sf(0.9)),
        ("heads > 0.8", "heads > 0.5", BETA.sf(0.8) / BETA.sf(0.5)),
        ("heads / (1 - heads) > 3", None, BETA.sf(0.75)),
        ("heads * heads - heads + 0.25 < 1e-12", None, 2e-6 * BETA.pdf(0.5)),
        ("heads == 0.5", None, 0),
        ("heads != 0.5", None, 1),
        ("heads > 2", None, 0),
        ("log(heads - 0.5) < -1", None, BETA.cdf(0.5 + np.exp(-1)) - BETA.cdf(0.5)),
        ("E(heads ** 3)", None, BETA.moment(3)),
        ("E(heads / (1 - heads))", None, 5),
        ("var(log(heads))", None, special.polygamma(1, 5) - special.polygamma(1, 7)),
        ("E(heads)", "heads < 0.5", BETA.expect(ub=0.5, conditional=True)),
        ("sd(heads)", None, BETA.std()),
        ("entropy(heads)", None, BETA.entropy()),
        ("entropy(3 * heads)", None, BETA.entropy() + np.log(3)),
        ("kl(heads)", None, BETA.expect(lambda x: BETA.logpdf(x) - stats.beta.logpdf(x, 2, 2))),
        ("sum(toss) == 3", None, 1 / 5),
        ("prior(toss[2] == 1)", "toss[0] == 1, toss[1] == 1", 2 / 3),
        ("E(heads)", "all(toss == 1)", 5 / 7),
    ],
)
def test_coin(solved, event, given, expected):
    assert float(ak.query(solved["coin-toss"], event, given)) == approx(expected, rel=1e-7, abs=1e-10)


def test_gaussian_block(solved):
    mean, cov, _ = correlated_regression()[1]
    gap = stats.norm(mean[0] - mean[1], np.sqrt(cov[0, 0] + cov[1, 1] - 2 * cov[0, 1]))
    expected = {
        "w[0] > w[1]": gap.sf(0),
        "abs(w[0] - w[1]) < 0.5": gap.cdf(0.5) - gap.cdf(-0.5),
        "cov(w[0], w[1])": cov[0, 1],
        "corr(w[0], w[1])": cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]),
        "E(w[0] * w[1])": cov[0, 1] + mean.prod(),
        "E(exp(w[1]))": np.exp(mean[1] + cov[1, 1] / 2),
        "E(sum(w ** 2))": np.trace(cov) + mean @ mean,
        "entropy(w)": stats.multivariate_normal(mean, cov).entropy(),
        "w[0] == w[1]": 0,
        "kl(w[0], w[1])": np.log(cov[1, 1] / cov[0, 0]) / 2 + (cov[0, 0] + gap.mean() ** 2) / (2 * cov[1, 1]) - 1 / 2,
        f"w[0] < {mean[0]} and w[1] < {mean[1]}": 1 / 4
        + np.arcsin(cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1])) / (2 * np.pi),
    }
    for event, value in expected.items():
        assert float(ak.query(solved["line"], event)) == approx(value, rel=1e-6, abs=1e-9), event


def test_one_weight_of_many():
    with pm.Model() as model:
        pm.Normal("w", 1, 0.5, shape=12)
    exact, law = ak.exact(model), stats.norm(1, 0.5)
    assert float(ak.query(exact, "E(exp(w[3]))")) == approx(np.exp(1.125))
    assert float(ak.query(exact, "w[3] > 2", "w[3] > 1")) == approx(2 * law.sf(2))
    assert float(ak.query(exact, "E(w[3])", "w[3] > 1")) == approx(law.expect(lb=1, conditional=True))
    largest = ak.query(exact, "max(w) > 2")
    assert largest.method == "independent draws" and abs(largest.value - 1 + law.cdf(2) ** 12) < 4 * largest.error


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["known", "unknown"])
def test_two_weights_of_a_larger_regression(noise):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 6)) + 1, rng.normal(size=30)
    with pm.Model() as model:
        sigma = 1 if noise == "known" else pm.math.exp(pm.Flat("log_sigma"))
        pm.Normal("y", x @ pm.Flat("the w", shape=6), sigma, observed=y)
    mean, cov = np.linalg.lstsq(x, y)[0], np.linalg.inv(x.T @ x)
    quadrant = 1 / 4 + np.arcsin(cov[0, 4] / np.sqrt(cov[0, 0] * cov[4, 4])) / (2 * np.pi)  # of any elliptical law
    answer = ak.query(model, f"'the w'[0] > {mean[0]}", f"'the w'[4] > {mean[4]}")
    assert float(answer) == approx(2 * quadrant, abs=1e-6)


def test_mixed_quadrature_and_closed_form(solved):
    mu, tau = (float(x) for x in solved["gaussian-parameters"].mean()[["mu", "tau"]].values())
    law = stats.gamma(7, scale=tau / 7)
    inside = integrate.quad(lambda t: law.pdf(t) * stats.norm.sf(5.3, mu, (12.001 * t) ** -0.5), 1, np.inf)[0]
    assert float(ak.query(solved["gaussian-parameters"], "mu > 5.3", "tau > 1")) == approx(inside / law.sf(1), rel=1e-6)
    assert float(ak.query(solved["gaussian-parameters"], "1 / sqrt(tau) > 1.5")) == approx(law.cdf(1 / 2.25), rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_networks_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    a, b, c, d = (rng.dirichlet(np.ones(3), shape) for shape in ((), (3,), (3,), (3, 3)))
    with pm.Model() as model:
        first = pm.Categorical("a", a)
        pair = pm.Categorical("b", pt.as_tensor(b)[first]), pm.Categorical("c", pt.as_tensor(c)[first])
        pm.Categorical("d", pt.as_tensor(d)[pair], observed=1)
    joint, exact = np.einsum("a,ab,ac,bcd->abcd", a, b, c, d), ak.exact(model)
    seen = joint[..., 1] / joint[..., 1].sum()
    total = sum(seen[i] for i in itertools.product(range(3), repeat=3) if i[0] + i[1] > i[2])
    assert float(ak.query(exact, "a + b > c")) == approx(total)
    assert float(ak.query(exact, "a == 2", "d != 0, b == 1")) == approx(
        joint[2, 1, :, 1:].sum() / joint[:, 1, :, 1:].sum()
    )
    assert float(ak.query(exact, "entropy(b, c)")) == approx(stats.entropy(seen.sum(axis=0).ravel()))
    assert float(ak.query(exact, "kl(a)")) == approx(stats.entropy(seen.sum(axis=(1, 2)), a))
    assert float(ak.query(exact, "E(a * b)")) == approx(np.einsum("abc,a,b->", seen, range(3), range(3)))
    assert ak.query(exact, "prior(independent(b, c))", "a") and ak.query(exact, "independent(a, d)", "b, c")
    assert not ak.query(exact, "independent(b, c)", "a") and not ak.query(exact, "independent(a, d)", "b == 1")


def test_an_expectation_that_does_not_exist_gets_no_number():
    with pm.Model() as model:
        pm.StudentT("x", 200)
        pm.Geometric("k", 0.5)
    for event in ("E(exp(x))", "E(3 ** k)"):
        with pytest.raises(ak.NoExactAnswer):
            ak.query(model, event)


@pytest.mark.parametrize(
    ("name", "event", "given", "message"),
    [
        ("fruit-box", "box == red", "box == red and box == blue", "probability zero"),
        ("coin-toss", "heads > 0.5", "heads == 0.7", "probability zero"),
        ("coin-toss", "heads > 0.5", "heads > 1", "probability zero"),
        ("fruit-box", "box == green", None, "no state green"),
        ("fruit-box", "crate == 1", None, "no variable crate"),
        ("fruit-box", "box = red", None, "equality is =="),
        ("fruit-box", "", None, "A query"),
        ("fruit-box", "box", None, "not an event"),
        ("line", "w > 0", None, "2 values"),
        ("line", "w[2] > 0", None, "out of bounds"),
        ("line", "w[0].real > 0", None, "not part of"),
        ("line", "print(1)", None, "no function print"),
        ("line", "cov(w[0])", None, "takes 2"),
        ("line", "independent(w[0], w[1])", None, "discrete"),
        ("line", "E(log(w[0]))", None, "undefined"),
        ("line", "(" * 500 + "1" + ")" * 500, None, "Cannot read"),
    ],
)
def test_bad_queries(solved, name, event, given, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.query(solved[name], event, given)


def test_a_query_is_never_run_as_code(solved, tmp_path):
    with pytest.raises(ak.BadInput):
        ak.query(solved["coin-toss"], f"open({str(tmp_path / 'made')!r}, 'w')")
    assert not list(tmp_path.iterdir())


def test_the_same_query_counts_draws(solved):
    exact = solved["coin-toss"]
    draws = exact.sample()
    heads = draws.posterior["heads"].values
    assert query_draws(draws, exact, "E(heads)", "heads > 0.5") == approx(heads[heads > 0.5].mean())
    assert query_draws(draws, exact, "toss[0] == 1") is None


@pytest.mark.parametrize("shape", [0.001, 0.1])
def test_a_threshold_very_close_to_a_bound(shape):
    with pm.Model() as model:
        pm.Gamma("x", shape, shape)
    assert ak.query(model, "x < 1e-100").value == approx(stats.gamma.cdf(1e-100, shape, scale=1 / shape), rel=1e-5)


@pytest.mark.parametrize(("low", "high"), [(1, 1.000000001), (0, 1e-10), (-3e-200, -1e-200)])
def test_a_sliver_has_its_probability(low, high):
    with pm.Model() as model:
        pm.Normal("x")
    assert ak.query(model, f"{low} < x < {high}").value == approx(stats.norm.pdf(low) * (high - low), rel=1e-5, abs=0)
    assert ak.query(model, f"{high} < x < {low}").value == 0


@pytest.mark.slow
def test_an_event_that_no_search_meets_is_not_called_impossible():
    with pm.Model() as model:
        pm.Normal("x"), pm.Normal("y")
    answer = ak.query(model, "abs(x - y ** 3 - 0.123) < 1e-6")
    truth = 2e-6 * integrate.quad(lambda y: stats.norm.pdf(y) * stats.norm.pdf(y**3 + 0.123), -5, 5)[0]
    assert abs(answer.value - truth) <= 3 * answer.error


def test_quantiles_of_a_discrete_variable():
    with pm.Model() as model:
        pm.DiscreteUniform("die", 1, 6)
    truth = ak.exact(model)
    # The CDF of a fair die is exactly 1/2 at 3, and that of its negative at -4.
    expected = {"median(die)": 3, "median(-die)": -4, "quantile(die, 1e-30)": 1, "quantile((die - 3) ** 2, 0.9)": 9}
    assert {text: ak.query(truth, text).value for text in expected} == expected
    with pytest.raises(ak.BadInput, match="undefined"):
        ak.query(truth, "median(sqrt(die - 2))")


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (lambda: pm.Uniform("x", -3, 5), stats.uniform(-3, 8)),
        (lambda: pm.Beta("x", 0.7, 0.8), stats.beta(0.7, 0.8)),
        (lambda: pm.Gamma("x", 1.5, 2), stats.gamma(1.5, scale=0.5)),
        (lambda: pm.TruncatedNormal("x", 0, 1, lower=0.5, upper=2), stats.truncnorm(0.5, 2)),
    ],
)
def test_an_integral_is_cut_at_the_ends_of_a_support(prior, law):
    with pm.Model() as model:
        prior()
    assert ak.query(model, "entropy(x)").value == approx(law.entropy(), abs=1e-10)


def test_the_entropy_after_a_jeffreys_prior_and_no_failure():
    with pm.Model() as model:
        pm.Binomial("y", 100, pm.Beta("x", 0.5, 0.5), observed=100)
    assert ak.query(model, "entropy(x)").value == approx(stats.beta(100.5, 0.5).entropy(), abs=1e-5)


@pytest.mark.parametrize(("a", "b"), [(2, 0.4), (2, 1e-10), (0.02, 2)])
def test_mass_within_rounding_of_a_bound_is_not_lost_in_silence(a, b):
    """The quadrature settles, at 1e-5, 1e10 and 4e-4 from SciPy's entropy."""
    with pm.Model() as model:
        pm.Beta("x", a, b)
    with pytest.raises(ak.NoExactAnswer):
        ak.query(model, "entropy(x)")


def test_a_loaded_truth_needs_its_model_for_a_prior_or_a_new_datum(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), observed=[1.0, 2])
    ak.exact(model).save(tmp_path / "truth.nc")
    for event in ("prior(x > 0)", "new(y) > 0"):
        with pytest.raises(ak.BadInput, match=r"load\(path, model\)"):
            ak.query(ak.load(tmp_path / "truth.nc"), event)
