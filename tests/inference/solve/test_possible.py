"""Densities that are placeholders, and states in which a search finds nothing."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.tensor.random.op import RandomVariable

import answerkey as ak
from answerkey.inference.errors import Unsettled
from answerkey.inference.graph.expr import leaf
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.ranges import ranges


def stand_in(density):
    class Forest(RandomVariable):
        name, signature, dtype = "forest", "()->()", "floatX"

        @classmethod
        def rng_fn(cls, rng, centre, size):
            return rng.normal(centre, size=size)

    class Trees(pm.Continuous):
        rv_op = Forest()

        @classmethod
        def dist(cls, **options):
            return super().dist([0.0], **options)

        def logp(value, centre):
            return density(value)

    return Trees


def observed(prior):
    with pm.Model() as model:
        pm.Normal("y", prior("mu", shape=2), 1, observed=[1.0, 3])
    return model


@pytest.mark.parametrize("density", [pt.zeros_like, lambda x: 0 * x])
@pytest.mark.parametrize("find", [ak.exact, ak.reference])
def test_a_placeholder_is_declined(find, density):
    with pytest.raises(ak.NoExactAnswer, match="mu ignores its value"):
        find(observed(stand_in(density)))


def test_a_random_density_is_declined():
    with pm.Model() as model:
        pm.Simulator("y", lambda rng, x, size: rng.normal(x, size=size), pm.Normal("x"), observed=np.ones(3))
    with pytest.raises(ak.NoExactAnswer, match="random numbers"):
        ak.reference(model)


@pytest.mark.parametrize(
    ("prior", "shrinkage"),
    [
        (pm.Flat, 1),
        (lambda name, **shape: pm.CustomDist(name, logp=pt.zeros_like, **shape), 1),
        (lambda name, **shape: pm.CustomDist(name, logp=pt.zeros_like, class_name="Level", **shape), 1),
        (stand_in(lambda x: -(x**2) / 2), 0.5),
    ],
)
def test_a_flat_prior_or_a_real_density_is_answered(prior, shrinkage):
    assert np.allclose(ak.exact(observed(prior)).mean()["mu"], shrinkage * np.array([1, 3]))


def test_a_state_in_which_nothing_is_found_is_not_dropped():
    """Where k is 1, all the mass lies in a sliver that holds none of the model's numbers, and it is nearly all."""
    with pm.Model() as model:
        k = pm.Bernoulli("k", 0.5)
        x = pm.Uniform("x", 0, 1 + k)
        sliver = pt.lt(pt.sqr(pt.sqr(x) - 2), 1e-18)
        pm.Potential("p", pt.switch(k, pt.switch(sliver, 40.0, -np.inf), 0.0))
    with pytest.raises(Unsettled, match="k = 1"):
        ak.exact(model)


def test_states_that_are_proved_impossible_are_dropped():
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 4)
        pm.Uniform("y", 0, pm.Uniform("x", k, k + 1), observed=3.001)
    weights = np.log([4 / 3.001, 5 / 4])  # ∫ dx / x, where k is 3 and 4
    assert float(ak.exact(model).mean()["k"]) == pytest.approx(weights @ [3, 4] / weights.sum())


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, m: x**3,
        lambda x, m: x**4,
        lambda x, m: m.exp(x) ** x,
        lambda x, m: m.dot(np.array([[1.0, -2], [0, 3]]), x),
    ],
)
def test_the_bounds_behind_a_proof_hold_and_are_finite(formula):
    rng, x = np.random.default_rng(0), pt.dvector()
    ends = np.sort(rng.normal(size=(2, 50, 1, 2)), axis=0)
    low, high = ranges(lower([formula(x, pt)], {x: leaf("x", (2,))}), {"x": tuple(ends)})[0]
    assert np.isfinite(high - low).all()
    for point, least, greatest in zip(rng.uniform(*ends)[:, 0], low, high):
        assert ((least <= formula(point, np)) & (formula(point, np) <= greatest)).all()
