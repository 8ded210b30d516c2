"""Operations that only PyTensor can evaluate: a user's own, those that raise, and those whose shape varies."""

import math

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.conditional.op import ifelse
from pytensor.graph.op import Op
from pytensor.scan.utils import until
from scipy import integrate, stats

import answerkey as ak
from answerkey.inference.graph.expr import walk
from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.solve.reference import SAMPLED, find
from answerkey.inference.solve.witness.interpreter import UNDEFINED, Interpreter

EXACT = 1e-5  # the limit on an exact answer's error
MEAN, SD = 0.8, 0.2**0.5  # of x ~ N(0, 1), given 1 ~ N(x, 0.5)


class Diverged(Exception):
    pass


class Fragile(Op):
    """The identity, which raises between two limits."""

    itypes, otypes = [pt.dscalar], [pt.dscalar]

    def __init__(self, low, high=math.inf, error=Diverged):
        self.low, self.high, self.error = low, high, error

    def perform(self, node, inputs, outputs):
        if self.low < inputs[0] < self.high:
            raise self.error("too stiff")
        outputs[0][0] = inputs[0].copy()


class SmoothFragile(Fragile):
    def pullback(self, inputs, outputs, cotangents):
        return cotangents


def through(op, prior_sd=1.0, noise=0.5):
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("d", op(pm.Normal("x", 0, prior_sd))), noise, observed=1.0)
    return model


def moments(log_density, cuts):
    """Mean and sd by SciPy's quadrature."""
    totals = [
        integrate.quad(lambda x, k=k: x**k * math.exp(log_density(x)), -9, 9, points=cuts, limit=200)[0]
        for k in range(3)
    ]
    return totals[1] / totals[0], math.sqrt(totals[2] / totals[0] - (totals[1] / totals[0]) ** 2)


@pytest.mark.parametrize("error", [Diverged, RuntimeError, ValueError, OverflowError])
def test_a_failure_far_in_a_tail_is_passed_over(error):
    truth = ak.exact(through(Fragile(8, error=error)))
    assert float(truth.mean()["x"]) == pytest.approx(MEAN, abs=EXACT)
    assert float(truth.quantile(0.9)["x"]) == pytest.approx(stats.norm.ppf(0.9, MEAN, SD), abs=EXACT)


def test_queries_and_grades_pass_over_it_too():
    truth = ak.exact(through(Fragile(8)))
    assert ak.query(truth, "d > 1").value == pytest.approx(stats.norm.sf(1, MEAN, SD), abs=EXACT)
    draws = np.random.default_rng(0).normal(MEAN, SD, (4, 1000))
    assert ak.grade({"x": draws}, truth).verdict == "agrees"
    draws[0, :400] = 9.0
    assert ak.grade({"x": draws}, truth).verdict != "agrees"


@pytest.mark.parametrize("error", [Diverged, ZeroDivisionError])
@pytest.mark.parametrize("limits", [(1.5, math.inf), (1.0, 1.05), (-math.inf, -0.7)])
def test_a_failure_near_the_mass_is_refused_by_name(limits, error):
    with pytest.raises(ak.NoExactAnswer, match="Fragile"):
        ak.exact(through(Fragile(*limits, error=error)))


@pytest.mark.parametrize("rung", SAMPLED, ids=lambda rung: rung.name)
@pytest.mark.slow
def test_the_sampled_rungs_tell_far_from_near(rung):
    truth = find(through(SmoothFragile(8)), rungs=[rung], error=0.05).truth()
    assert float(truth.mean()["x"]) == pytest.approx(MEAN, abs=4 * SD * truth.error)
    with pytest.raises(ak.NoExactAnswer, match="Fragile"):
        find(through(SmoothFragile(1.8)), rungs=[rung], error=0.05, seconds=10).truth()


def test_a_failure_that_a_comparison_hides_is_refused():
    with pytest.raises(ak.NoExactAnswer, match="Fragile"):
        ak.exact(through(lambda x: pt.switch(Fragile(2)(x) > 0, 1.0, 0.0)))


def test_a_failure_on_much_of_the_prior_is_refused():
    """The likelihood has a second mode at -1, where the operation gives no value."""
    with pytest.raises(ak.NoExactAnswer, match="Fragile"):
        ak.exact(through(lambda x: Fragile(-math.inf, 0)(x) ** 2, noise=0.01))


def test_a_failure_in_a_rare_category_is_refused():
    with pm.Model() as model:
        pm.Normal("y", Fragile(50)(100.0 * pt.cast(pm.Bernoulli("k", 1e-6), "float64")), 1, observed=100.0)
    with pytest.raises(ak.NoExactAnswer, match="Fragile"):
        ak.exact(model)


@pytest.mark.parametrize("limit", [1, 12])
def test_a_deterministic_alone_that_fails(limit):
    with pm.Model() as model:
        pm.Deterministic("d", Fragile(limit)(pm.Normal("x")))
    if limit == 1:
        with pytest.raises(ak.NoExactAnswer, match="Fragile"):
            ak.query(model, "d > -1")
    else:
        assert ak.query(model, "d > -1").value == pytest.approx(stats.norm.sf(-1), abs=EXACT)


@pytest.mark.slow
def test_fits_carry_on_or_name_the_operation():
    fit = ak.fit(through(Fragile(8)), "laplace", draws=1000)
    assert float(fit["posterior"]["x"].mean()) == pytest.approx(MEAN, abs=4 * SD / 1000**0.5)
    for method in ("meanfield", "nuts"):
        with pytest.raises(ak.BadInput, match="Fragile"):
            ak.fit(through(Fragile(1)), method, chains=1)


def test_the_interpreter_calls_any_failure_undefined():
    x = pt.dscalar()
    with pytest.raises(UNDEFINED):
        Interpreter({})(Fragile(0)(x), {x: np.array(1.0)})


def halved(x):
    """Halve it until it is below one."""
    return pytensor.scan(lambda z: (z / 2, until(z / 2 < 1)), outputs_info=x, n_steps=60, return_updates=False)


def test_a_loop_that_ends_on_a_condition():
    def last(x):
        return x / 2 if x / 2 < 1 else last(x / 2)

    mean, sd = moments(lambda x: -(x**2) / 2 - 2 * (1 - last(x + 1)) ** 2, [1, 3, 7])
    truth = ak.reference(through(lambda x: halved(x + 1)[-1]), error=0.03)
    assert float(truth.mean()["x"]) == pytest.approx(mean, abs=EXACT + 4 * sd * truth.error)


@pytest.mark.parametrize("summed", [False, True])
def test_a_mask_that_a_latent_variable_sets(summed):
    data = np.array([-1.0, 0.3, 1.2])
    with pm.Model() as model:
        x = pm.Normal("x")
        terms = pm.logp(pm.Normal.dist(x, 1), pt.as_tensor(data)[data > x])
        pm.Potential("seen", terms.sum() if summed else terms)
    mean, sd = moments(lambda x: -(x**2) / 2 + stats.norm.logpdf(data[data > x], x).sum(), data)
    truth = ak.reference(model, error=0.03)
    assert float(truth.mean()["x"]) == pytest.approx(mean, abs=EXACT + 4 * sd * truth.error)


def opaque_in(model):
    return next(x for x in walk([read_model(model).log_density()]) if x.op == "opaque")


def pullback(detail, *member):
    subgraph, index = detail
    return next(subgraph.pullbacks(index, [member]))


def test_pullbacks_are_pytensors_own_and_survive_pickling():
    with pm.Model() as model:
        pm.Potential("p", pt.linalg.det(pm.Normal("a", shape=(2, 2))))
    detail, a = opaque_in(model).detail, np.array([[1.0, 2], [3, 5]])
    for own in (detail, cloudpickle.loads(cloudpickle.dumps(detail))):
        assert np.allclose(pullback(own, np.array(2.0), a)[0], [[10, -6], [-4, 2]])  # twice the cofactors
    assert pullback(opaque_in(through(Fragile(8))).detail, np.array(1.0), np.array(0.0)) is None


@pytest.mark.slow
def test_the_pullback_of_a_loop_that_ends_on_a_condition():
    expr = opaque_in(through(lambda x: halved(x)[-1]))
    values = Program(expr.args).over({"x": np.array([5.0])}, 1)
    slopes = pullback(expr.detail, np.array(1.0), *(x[0] for x in values))
    assert [x is not None for x in slopes] == [bool(x.leaves) for x in expr.args]
    (history,) = (x for x in slopes if x is not None)
    assert history[0] == pytest.approx(1 / 8)  # the rest of it is empty room for the steps


def test_ifelse_with_branches_of_any_length():
    with pm.Model() as model:
        k = pm.Bernoulli("k", 0.5)
        short, long = (pt.ones(pytensor.shared(n)) for n in (1, 2))
        pm.Normal("y", ifelse(k, long, short).sum() + ifelse(k, 0.5, 0.0), 1, observed=1.0)
    assert float(ak.exact(model).mean()["k"]) == pytest.approx(1 / (1 + math.exp(1.5**2 / 2)))
