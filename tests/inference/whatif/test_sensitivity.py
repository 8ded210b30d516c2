"""Other priors, against conjugate formulas and plain sums."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import answerkey as ak
from answerkey.inference.solve.problem import Problem
from answerkey.inference.solve.reference import SAMPLED, find
from answerkey.inference.whatif.priors import require_same_support, variations, with_priors


def test_by_default_each_top_level_prior_is_wider_and_narrower():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[6.0])
        pm.Normal("z", pm.Normal("free", 0, 100), 1, observed=[1.0])
        pm.Poisson("n", 2)
    table = ak.sensitivity(model, ["mu", "free"], ci_prob=0.8)
    for label, sd in {"as written": 1, "mu wider": 2, "mu narrower": 0.5}.items():
        right = stats.norm(6 * sd**2 / (1 + sd**2), sd / np.hypot(1, sd))
        evidence = stats.norm.logpdf(6, 0, np.hypot(1, sd)) + stats.norm.logpdf(1, 0, np.hypot(1, 100))
        expected = [right.mean(), right.std(), *right.interval(0.8), 0, evidence]
        assert table.loc[(label, "mu")].tolist() == pytest.approx(expected)
    said = table.about.conclusions
    assert said[0].startswith("mu hangs on the prior of mu") and "Nothing hangs on “free wider” and" in said[2]
    assert table.about.notes == ["Not varied, for lack of a plain width: n (Poisson)."]
    assert pickle.loads(pickle.dumps(table)).equals(table)


FAMILIES = [
    ("Normal", (1, 2)), ("Laplace", (1, 2)), ("Logistic", (1, 2)), ("Gumbel", (1, 2)), ("HalfNormal", (2,)),
    ("Exponential", (2,)), ("Gamma", (9, 2)), ("Weibull", (3, 2)), ("Uniform", (-1, 3)), ("Uniform", (0, 3)),
    ("StudentT", (9,)), ("HalfStudentT", (9, 2)), ("Cauchy", (1, 2)), ("HalfCauchy", (2,)), ("SkewNormal", (3,)),
    ("LogNormal", (1, 0.05)), ("LogitNormal", (1, 0.05)), ("InverseGamma", (900, 2)), ("Beta", (90, 200)),
    ("Dirichlet", (np.array([90, 200]),)), ("VonMises", (1, 90)), ("MvNormal", (np.ones(2), np.eye(2))),
]  # fmt: skip


def test_wider_is_twice_as_wide_in_every_family():
    with pm.Model() as model:
        for i, (family, args) in enumerate(FAMILIES):
            getattr(pm, family)(f"{family}{i}", *args)
        pm.TruncatedNormal("cut", 9, 0.5, lower=0)
        pm.ZeroSumNormal("balanced", 2, shape=3)
    problem = Problem(model)
    priors, notes = variations(problem.graph, problem.natural)
    assert not notes
    for rv in model.free_RVs:
        pair = (pm.draw(x, 600, 1, mode="FAST_COMPILE") for x in (rv, priors[f"{rv.name} wider"][rv.name]))
        before, after = (stats.iqr(x, axis=0) for x in pair)
        assert after / before == pytest.approx(2, rel=0.2), rv.name


def test_offsets_and_lower_levels_are_not_varied():
    with pm.Model() as model:
        tau, slope = pm.HalfNormal("tau"), pm.Normal("slope", shape=3)
        spread = pm.HalfNormal("spread")  # it has another job too, so it is no stand-in for the prior of `scaled`
        effects = pm.Normal("z", shape=3) * tau + pm.Normal("u", 0, spread, shape=3)
        pm.Normal("y", effects + 2 * slope + spread * pm.Normal("scaled", shape=3), observed=np.ones(3))
    problem = Problem(model)
    priors, notes = variations(problem.graph, problem.natural)
    assert {name for own in priors.values() for name in own} == {"tau", "spread", "slope", "scaled"}
    assert notes == [
        "Not varied, as offsets whose width is another variable: z (times tau).",
        "Not varied, as lower levels of the model: u (given spread).",
    ]


def test_reweighting_serves_a_near_prior_but_not_one_that_wakes_another_mode():
    """The likelihood has modes at ±3. As written, the one at −3 has 1e-12 of the mass, so no draw lies in it."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 3, 0.8) ** 2, 1, observed=9.0)
    sampled = find(model, rungs=SAMPLED, error=0.02).truth()
    priors = {"near": (3.1, 0.9), "wide": (3, 10)}
    table = ak.sensitivity(sampled, priors={k: {"x": pm.Normal.dist(*x)} for k, x in priors.items()})
    assert [x.method == "reweighting" for x in table.about.priors.values()] == [False, True, False]
    x = np.linspace(-5, 5, 20001)
    for label, prior in priors.items():
        logs = stats.norm.logpdf(x, *prior) + stats.norm.logpdf(9, x**2)
        row = table.loc[(label, "x")]
        assert abs(row["mean"] - special.softmax(logs) @ x) < 4 * row["error"] + 1e-6
        assert row["log_evidence"] == pytest.approx(special.logsumexp(logs) + np.log(x[1] - x[0]), abs=0.01)


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        w, sigma = pm.Normal("w", 0, 1, shape=2, initval=np.ones(2)), pm.HalfNormal("sigma")
        pm.Normal("y", w.sum() + pm.Uniform("u", 0, 5) + pm.Beta("p", 2, 2) + pm.Poisson("n", 2), sigma, observed=1.0)
    return model


@pytest.mark.parametrize(
    ("priors", "cause"),
    [
        ({"v": pm.Normal.dist()}, "v is not a free variable"),
        ({"y": pm.Normal.dist()}, "y is not a free variable"),
        ({"w": pm.Normal.dist(shape=3)}, r"shape \(3,\), but w has shape \(2,\)"),
        ({"sigma": pm.Normal.dist()}, "another support"),
        ({"w": pm.HalfNormal.dist()}, "another support"),
        ({"w": pm.Dirichlet.dist(np.ones(2))}, "another support"),
        ({"p": pm.Uniform.dist(0, 2)}, "another support"),
        ({"n": pm.Normal.dist()}, "n is discrete"),
        ({"n": pm.Binomial.dist(4, 0.5)}, "another support"),
        ({"w": pm.LogitNormal.dist()}, "another support"),
        ({"sigma": pm.LogitNormal.dist()}, "another support"),
        ({"w": pm.Normal.dist([0, np.nan], 1)}, "NaN or out of range"),
        ({"w": pm.Normal.dist(0, np.inf)}, "NaN or out of range"),
        ({"sigma": pm.HalfNormal.dist(-1)}, "NaN or out of range"),
        ({"n": pm.Poisson.dist(-1)}, "NaN or out of range"),
        ({"w": 3.0}, "must be a distribution"),
        (pm.Normal.dist(), "a label for each set"),
    ],
)
def test_a_prior_that_does_not_fit_is_refused(model, priors, cause):
    with pytest.raises(ak.BadInput, match=cause):
        ak.sensitivity(model, priors={"other": priors})


def test_a_replacement_keeps_the_model_and_its_order(model):
    priors = {
        "w": pm.Laplace.dist(0, 3),
        "u": pm.Uniform.dist(0, 9),
        "p": pm.Uniform.dist(),
        "sigma": pm.Exponential.dist(1),
    }
    graph = Problem(model).graph
    require_same_support(graph, changed := with_priors(model, graph, priors), priors)
    families = [[x.prior.family for x in Problem(own).graph.latents.values()] for own in (model, changed)]
    assert families == [
        ["Normal", "HalfNormal", "Uniform", "Beta", "Poisson"],
        ["Laplace", "Exponential", "Uniform", "Uniform", "Poisson"],
    ]


def test_a_prior_with_no_posterior_has_empty_rows_and_a_reason():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Uniform("top", 1, 10), observed=[7.0])
    with pytest.warns(UserWarning, match="no answer under “top narrower”"):
        table = ak.sensitivity(model)
    assert table.loc["top narrower"].isna().all(axis=None)
    assert table.loc[("top wider", "top"), "mean"] == pytest.approx(12 / np.log(19 / 7))


def test_a_table_keeps_its_findings_through_rounding_and_copying_and_progress_is_told():
    with pm.Model() as model:
        pm.Bernoulli("toss", pm.Beta("heads", 2, 2), observed=[1, 1, 1])
    lines = []
    table = ak.sensitivity(model, progress=lines.append)
    rounded = table.round(2)
    assert rounded.about is table.copy().about is table.about and rounded["mean"].iloc[0] == 0.71
    assert any(line.startswith("prior 2 of 2") for line in lines)


def test_an_event_that_no_draw_meets_is_not_said_to_hang(tmp_path):
    """Its chance is 6e-7 as written, and 8e-8 under the wider prior: a move of under 0.001 sd."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m"), observed=np.full(8, 2.6))
    ak.exact(model).save(tmp_path / "truth.nc")
    priors = {"wide": {"m": pm.Normal.dist(0, 2)}, "sceptic": {"m": pm.Normal.dist(0, 0.2)}}
    moves = ak.sensitivity(ak.load(tmp_path / "truth.nc", model), {"harm": "m < 0.7"}, priors=priors).about.moves
    assert moves["sceptic"].hanging.all() and not moves["wide"].hanging.any()
