"""new(y) against conjugate predictive laws; and what a query that names the data themselves says of them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import answerkey as ak
from answerkey.inference.query.existence import MayBeInfinite

HOURS = np.array([30.0, 5, 70, 195])
NEXT = stats.lomax(6, scale=400)


def waiting(**more):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 100)
        pm.Exponential("hours", rate * np.ones(4), observed=HOURS)
        for name, values in more.items():
            pm.Exponential(name, rate, observed=values)
    return model


def assert_answer(answer, right):
    assert abs(answer.value - right) <= max(4 * answer.error, 1e-6 * right) and answer.error < 0.02 * right


def test_one_more_datum_is_exact_under_an_exact_truth():
    truth = ak.exact(waiting())
    for event, given, right in [
        ("new(hours) > 100", None, NEXT.sf(100)),
        ("E(rate)", "new(hours) > 100", 6 / 500),
        ("prior(new(hours) > 100)", None, 1 / 4),
    ]:
        answer = ak.query(truth, event, given)
        assert_answer(answer, right)
        assert answer.is_exact and not answer.left_out


def test_it_is_drawn_beside_a_sampled_truth():
    with pm.Model() as model:
        w = pm.Logistic("w", shape=4)
        pm.Normal("y", w.sum(), 1, observed=[1.0, 2.0])
        pm.Cauchy("wild", 0, 1, observed=[0.5, 1.0])
    grid = np.linspace(-40, 40, 4001)
    pair = np.convolve(*[stats.logistic.pdf(grid)] * 2, "same")
    weights = np.convolve(pair, pair, "same") * stats.norm.pdf(1.5, grid, 0.5**0.5)
    truth = ak.reference(model)
    answer = ak.query(truth, "new(y) > 2")
    assert answer.method == "importance sampling"
    assert_answer(answer, np.average(stats.norm.sf(2, grid), weights=weights))
    with pytest.raises(MayBeInfinite):
        ak.query(truth, "E(new(wild))")


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_states_vectors_compounds_and_missing_values():
    with pm.Model(coords={"toss_states": ["tails", "heads"]}) as model:
        pm.Bernoulli("toss", pm.Beta("p", 1, 1), observed=[1, 1, 0])
        pm.Binomial("hits", np.full(2, 3), pm.Beta("q", 1, 1), observed=[1, 2])
        pm.MvNormal("pair", pm.Normal("m", shape=2), np.eye(2), observed=[[1.0, 2], [0, 1], [1, 1]])
        pm.Normal("gappy", pm.Normal("c"), 1, observed=[2.0, np.nan, 1])
        pm.Censored("capped", pm.Exponential.dist(pm.Gamma("rate", 2, 100)), None, 70, observed=HOURS.clip(max=70))
    truth = ak.exact(model)
    assert_answer(ak.query(truth, "new(toss) == heads"), 3 / 5)
    assert_answer(ak.query(truth, "new(hits) == 3"), stats.betabinom.pmf(3, 3, 4, 4))
    assert_answer(ak.query(truth, "E(new(pair)[1])"), 1)
    assert_answer(ak.query(truth, "var(new(gappy))"), 4 / 3)
    assert_answer(ak.query(truth, "new(capped) > 50"), (275 / 325) ** 4)


def by_differences(value, mu):
    return -((pt.concatenate([value[:1], value[1:] - value[:-1]]) - mu) ** 2)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda m, **data: pm.Normal("y", m * np.arange(4), **data),
        lambda m, **data: pm.Normal("y", m, [1, 1, 1, 2], **data),
        lambda m, **data: pm.Normal("y", pm.Normal("own", m, shape=4), **data),
        lambda m, **data: pm.Censored("y", pm.Normal.dist(m), None, [300, 300, 400, 500], **data),
        lambda m, **data: pm.CustomDist("y", m, logp=by_differences, **data),
    ],
)
def test_data_that_are_not_alike_are_refused(likelihood):
    with pm.Model() as model:
        likelihood(pm.Normal("m"), observed=HOURS)
    with pytest.raises(ak.BadInput, match="not shown to be alike"):
        ak.query(model, "new(y) > 0")


@pytest.mark.parametrize(
    ("event", "given", "message"),
    [
        ("hours[0] > 100", None, r"new\(hours\).*prior\("),
        ("rate > 0.01", "hours[1] > 100", r"new\(hours\)"),
        ("hours > 100", None, r"write new\(hours\)"),
        ("new(rate) > 1", None, "observed variable"),
        ("new(hours[0]) > 1", None, r"new\("),
    ],
)
def test_the_way_to_a_new_datum_is_shown(event, given, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.query(waiting(), event, given)


def test_an_answer_says_which_data_it_left_out():
    answer = ak.query(waiting(later=[200.0]), "later[0] > 100")
    assert_answer(answer, NEXT.sf(100))
    assert answer.left_out == ["later"] and str(answer).endswith(", with the data of later left out")
    both = ak.query(waiting(), "E(rate) / prior(hours[0] > 100)")  # a prior leaves the rest of the query its data
    assert_answer(both, 6 / 400 * 4)
    assert not both.left_out


def test_one_more_of_a_single_datum_is_at_its_old_parent():
    with pm.Model() as model:
        eggs = pm.Poisson("eggs", pm.Gamma("rate", 2, 0.2), observed=12)
        pm.Binomial("hatched", eggs, pm.Beta("p", 1, 1), observed=9)
        pm.Multinomial("votes", 10, pm.Dirichlet("shares", np.ones(3)), observed=[2, 3, 5])
    truth = ak.exact(model)
    assert_answer(ak.query(truth, "E(new(hatched))"), 12 * 10 / 14)
    assert_answer(ak.query(truth, "E(new(votes)[2])"), 10 * 6 / 13)
    with pytest.raises(ak.BadInput, match="old eggs"):
        ak.query(truth, "E(new(hatched))", "new(eggs) == 5")


def test_a_new_datum_is_never_without_the_old_ones():
    with pytest.raises(ak.BadInput, match="leaves out the data"):
        ak.query(waiting(), "new(hours) > max(hours)")
    with pm.Model() as model:
        pm.GaussianRandomWalk("y", mu=pm.Normal("drift"), init_dist=pm.Normal.dist(), observed=[1.0, 2, 4])
        pm.MvStudentT("curve", nu=5, mu=pm.Normal("m"), scale=1 + np.eye(3), observed=[1.0, 2, 4])
    for name in ("y", "curve"):
        with pytest.raises(ak.BadInput, match="start afresh"):
            ak.query(model, f"E(new({name})[0])")
