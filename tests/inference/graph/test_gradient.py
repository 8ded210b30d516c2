"""Batched gradients against PyTensor's own, draws of the prior against SciPy, and proofs of log-concavity."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from answerkey.inference.graph.concavity import is_concave
from answerkey.inference.graph.flat import Density
from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.prior import Prior
from answerkey.inference.graph.terms import split_graph

X = np.random.default_rng(0).normal(size=(6, 3))
Y = np.array([0, 1, 1, 0, 3, 2])


def regression():
    w, scale = pm.Laplace("w", 0, 1, shape=3), pm.Gamma("scale", 2, 1)
    pm.NegativeBinomial("counts", pt.exp(X @ w), scale, observed=Y)
    pm.Bernoulli("hits", pm.math.invprobit(X @ w), observed=Y > 0)
    pm.StudentT("y", scale, mu=pt.sin(w[Y % 3]) ** 2 + pt.arctan(w[0]) + pt.clip(w[1], -0.2, w[2] ** 2), observed=Y)


def matrices():
    root = pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3), compute_corr=False)
    root = pm.math.expand_packed_triangular(3, root)
    pm.MvNormal("y", pm.Normal("centre", shape=3), chol=root, observed=X)
    pm.Potential("more", pt.linalg.inv(root @ root.T + np.eye(3))[0, 1] + pt.linalg.det(root + np.eye(3)))


def mixture():
    shares, centre = pm.Dirichlet("shares", np.ones(3)), pm.Normal("centre", shape=3)
    pm.NormalMixture("y", shares, centre.cumsum(), 1, observed=Y)
    pm.Normal("z", centre[pm.Categorical("class", shares, shape=2)] * centre.prod() + centre.max(), observed=[0.3, 1])


def recursion():
    pull, first = pm.Normal("pull", shape=2), pm.Normal("first", shape=2)
    path, product = pytensor.scan(
        lambda shock, older, old, a: (pt.tanh(a[0] * old) + a[1] * older + shock, old * shock),
        sequences=[pm.Normal("shock", shape=6)], outputs_info=[{"initial": first, "taps": [-2, -1]}, None],
        non_sequences=[pull], return_updates=False,
    )  # fmt: skip
    pm.Normal("y", path + product, observed=Y)


@pytest.mark.parametrize("write", [regression, matrices, pytest.param(mixture, marks=pytest.mark.slow), recursion])
def test_gradients_are_pytensors(write):
    with pm.Model() as model:
        write()
    density = Density.of(read_model(model))
    points = np.where(density.continuous, np.random.default_rng(1).normal(0, 0.5, (3, density.dims)), 1)
    order = [model[name] for name in density.leaves]
    theirs = model.compile_fn(model.dlogp([x for x in order if x.dtype[0] == "f"]), inputs=model.value_vars,
                              mode="FAST_COMPILE", on_unused_input="ignore")  # fmt: skip
    for point, ours in zip(points, density.with_gradient(points)[1]):
        values = {model.rvs_to_values[rv].name: x for rv, x in zip(order, density.unflatten(point).values())}
        np.testing.assert_allclose(ours[density.continuous], theirs(values), rtol=1e-6, atol=1e-8)


def test_an_infinity_in_the_branch_not_taken_does_no_harm():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("either", pt.switch(np.array([True, False]), -x * np.array([2, np.inf]), 0))
    assert Density.of(read_model(model)).with_gradient(np.array([[0.5]]))[1] == -2.5


def test_the_priors_draws_follow_its_density():
    with pm.Model() as model:
        pm.GaussianRandomWalk("walk", sigma=pm.LogNormal("step"), init_dist=pm.Normal.dist(3), steps=1)
        pm.Flat("flat")
    prior = Prior(read_model(model), np.full(4, 7.0), np.full(4, 2.0))
    draws = prior.draw(400, np.random.default_rng(0))
    step, first, second, flat = draws.T
    laws = [(step, stats.norm()), (first, stats.norm(3)), ((second - first) / np.exp(step), stats.norm())]
    laws.append((flat, stats.t(3, 7, 2)))
    assert all(stats.kstest(x, law.cdf).pvalue > 0.001 for x, law in laws)
    np.testing.assert_allclose(prior.density(draws), sum(law.logpdf(x) for x, law in laws) - step)


@pytest.mark.parametrize(
    ("observe", "concave"),
    [
        (lambda w: pm.Bernoulli("y", logit_p=X @ w, observed=Y > 0), True),
        (lambda w: pm.Poisson("y", pt.exp(X @ w), observed=Y), True),
        (lambda w: pm.Laplace("y", X @ w, 1, observed=Y), True),
        (lambda w: pm.StudentT("y", 3, mu=X @ w, observed=Y), False),
        (lambda w: pm.Normal("y", (X @ w) ** 2, observed=Y), False),
        (lambda w: pm.Normal("y", w[0] * w[1], observed=Y), False),
        (lambda w: pm.Potential("y", np.array([-1, 1, -1]) * abs(w)), False),
        (lambda w: pm.Potential("y", pt.switch(abs(w) > 1, 0, -np.inf)), False),
    ],
)
def test_log_concavity(observe, concave):
    with pm.Model() as model:
        observe(pm.Normal("w", shape=3))
    assert is_concave([x.expr for x in split_graph(read_model(model))]) == concave
