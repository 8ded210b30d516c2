import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import answerkey as ak
from answerkey.inference.solve.blocks.elimination import draw_rows
from helpers import CLOSED, QUADRATURE, Line, assert_draws_match, assert_moments, flat, gauss_mesh, weighted


def check(model, names, values, weights, tolerance=CLOSED):
    mean, sd, log_evidence = weighted(values, weights)
    exact = ak.exact(model)
    assert_moments(exact, names, mean, sd, tolerance)
    assert exact.log_evidence == pytest.approx(log_evidence, abs=tolerance)
    assert_draws_match(exact)
    return exact


@pytest.mark.parametrize("seed", range(20))
def test_random_networks_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    sizes, seen = rng.integers(2, 4, size=7), set(rng.choice(7, 2, replace=False))
    states = [np.zeros(1, int) if i in seen else np.arange(size) for i, size in enumerate(sizes)]
    grid = [x.ravel() for x in np.meshgrid(*states, indexing="ij")]
    weights, nodes = np.ones(len(grid[0])), []
    with pm.Model() as model:
        for i, size in enumerate(sizes):
            parents = rng.permutation(i)[: rng.integers(4)]
            table = rng.dirichlet(np.ones(size), size=sizes[parents])
            p = pt.as_tensor(table)[tuple(nodes[j] for j in parents)] if len(parents) else table
            nodes.append(pm.Categorical(f"n{i}", p, observed=0 if i in seen else None))
            weights *= table[(*(grid[j] for j in parents), grid[i])]
    free = [i for i in range(7) if i not in seen]
    exact = check(model, [f"n{i}" for i in free], [grid[i] for i in free], weights)
    np.testing.assert_allclose(exact.cov(), np.cov([grid[i] for i in free], aweights=weights, ddof=0), atol=CLOSED)


def test_a_hidden_markov_chain_held_in_one_vector():
    transition, y = np.array([[0.9, 0.1], [0.3, 0.7]]), np.random.default_rng(0).normal(0.5, 1, 200)
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=200)
        pm.Potential("chain", pt.log(2 * pt.as_tensor(transition)[z[:-1], z[1:]]).sum())
        pm.Normal("y", z, 1, observed=y)
    emission = stats.norm.pdf(y[:, None], [0, 1])
    forward, backward = [emission[0] / 2], [np.ones(2)]
    for t in range(1, 200):
        forward.append(forward[-1] @ transition * emission[t])
        backward.insert(0, transition @ (emission[-t] * backward[0]))
    exact = ak.exact(model)
    np.testing.assert_allclose(
        flat(exact.mean()), (np.array(forward) * backward)[:, 1] / forward[-1].sum(), atol=CLOSED
    )
    assert exact.log_evidence == pytest.approx(np.log(forward[-1].sum()), abs=CLOSED)
    assert_draws_match(exact)


def test_many_labels_under_quadrature():
    y = np.random.default_rng(1).normal(np.arange(40) % 2 * 3, 1)
    with pm.Model() as model:
        share, shift = pm.Beta("share", 2, 2), pm.Normal("shift", 2, 1)
        pm.Normal("y", shift * pm.Bernoulli("z", share, shape=40), 1, observed=y)
    (p, s), weights = gauss_mesh([0, 0.5, 1], [0, 3, 6])
    on, off = p * stats.norm.pdf(y[:, None, None], s), (1 - p) * stats.norm.pdf(y[:, None, None])
    weights *= stats.beta.pdf(p, 2, 2) * stats.norm.pdf(s, 2) * (on + off).prod(axis=0)
    exact = check(model, ["share", "shift"], [p, s], weights, QUADRATURE)
    np.testing.assert_allclose(flat(exact.mean(), "z"), weighted(on / (on + off), weights)[0], atol=QUADRATURE)


def test_spike_and_slab():
    rng = np.random.default_rng(2)
    design, y = rng.normal(size=(10, 4)), rng.normal(size=10)
    with pm.Model() as model:
        pm.Normal("y", design @ (pm.Bernoulli("on", 0.5, shape=4) * pm.Normal("b", shape=4)), 1, observed=y)
    states = np.array(list(itertools.product([0, 1], repeat=4)))
    weights = np.array(
        [stats.multivariate_normal(cov=design * on @ design.T + np.eye(10)).pdf(y) / 16 for on in states]
    )
    check(model, ["on"], states.T, weights)


def test_fifty_independent_switches_each_with_a_gaussian():
    y = np.linspace(-3, 3, 50)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, pt.switch(pm.Bernoulli("z", 0.3, shape=50), 2, 0.1)), 1, observed=y)
    on, off = 0.3 * stats.norm.pdf(y, 0, 5**0.5), 0.7 * stats.norm.pdf(y, 0, 1.01**0.5)
    np.testing.assert_allclose(flat(ak.exact(model).mean(), "z"), on / (on + off), atol=1e-8)


N = np.arange(40_000)
COUNTS = {
    "thinned": (
        lambda: pm.Binomial("y", pm.Poisson("n", 20), 0.3, observed=9),
        lambda: stats.poisson.pmf(N, 20) * stats.binom.pmf(9, N, 0.3),
    ),
    "beyond the prior's bulk": (
        lambda: pm.Binomial("y", pm.Poisson("n", 5), 0.5, observed=70),
        lambda: stats.poisson.pmf(N, 5) * stats.binom.pmf(70, N, 0.5),
    ),
    "pulled out": (
        lambda: pm.Normal("y", pm.Geometric("n", 0.3), 2, observed=300),
        lambda: stats.geom.pmf(N, 0.3) * stats.norm.pdf(300, N, 2),
    ),
    "large": (
        lambda: pm.Normal("y", pm.Poisson("n", 30_000), 90, observed=30_100),
        lambda: stats.poisson.pmf(N, 30_000) * stats.norm.pdf(30_100, N, 90),
    ),
    "switch far out": (
        lambda: pm.Normal("y", pt.switch(pm.Poisson("n", 3) > 70, 16, 0), 1, observed=18),
        lambda: stats.poisson.pmf(N, 3) * stats.norm.pdf(18, 16 * (N > 70)),
    ),
    "with a conjugate rate": (
        lambda: pm.Binomial("y", pm.NegativeBinomial("n", n=4, p=0.2), pm.Beta("p", 3, 3), observed=6),
        lambda: stats.nbinom.pmf(N, 4, 0.2) * np.nan_to_num(stats.betabinom.pmf(6, N, 3, 3)),
    ),
    "truncated": (
        lambda: pm.Normal("y", pm.Truncated("n", pm.Poisson.dist(4), lower=2), 1, observed=3),
        lambda: stats.poisson.pmf(N, 4) * (N >= 2) / stats.poisson.sf(1, 4) * stats.norm.pdf(3, N),
    ),
}


@pytest.mark.parametrize("case", COUNTS)
def test_unbounded_counts(case):
    with pm.Model() as model:
        COUNTS[case][0]()
    check(model, ["n"], [N], COUNTS[case][1](), 1e-8)


@pytest.mark.filterwarnings("ignore:Data in")
def test_missing_counts():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=np.ma.masked_equal([3, -1, 5, -1, -1, 2, -1, -1], -1))
    exact = Line(lambda r: stats.gamma.logpdf(r, 2) + stats.poisson.logpmf([3, 5, 2], r).sum(), [0, 3, 30]).check(
        model, "rate"
    )
    law = stats.nbinom(12, 0.8)
    assert_moments(exact, ["y_unobserved"], [law.mean()] * 5, [law.std()] * 5, QUADRATURE)
    assert exact.pdf("y_unobserved[2]", 4) == pytest.approx(law.pmf(4), abs=QUADRATURE)
    assert exact.cov("y_unobserved").values[0, 1] == pytest.approx(12 / 16, abs=QUADRATURE)


def test_a_long_chain_of_scalars():
    with pm.Model() as model:
        node = pm.Bernoulli("n0", 0.9)
        for i in range(1, 400):
            node = pm.Bernoulli(f"n{i}", pt.switch(node, 0.99, 0.01))
    np.testing.assert_allclose(flat(ak.exact(model).mean()), 0.5 + 0.4 * 0.98 ** np.arange(400), atol=CLOSED)


def test_evidence_far_below_the_smallest_float():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", 0.5), 1, observed=np.full(3000, 0.5001))
    assert float(ak.exact(model).mean()["z"]) == pytest.approx(special.expit(0.3), abs=CLOSED)


@pytest.mark.parametrize("broken", [np.nan, -np.inf])
def test_an_impossible_node_leaves_the_draws_at_the_others_alone(broken):
    table = np.tile(stats.binom.logpmf(np.arange(21), 20, 0.3), (5, 1))
    table[[0, 2]] = broken
    with np.errstate(invalid="ignore"):
        chosen, _ = draw_rows(table, np.tile(np.arange(5), (4000, 1)), np.random.default_rng(0))
    np.testing.assert_allclose(chosen[:, [1, 3, 4]].mean(axis=0), 6, atol=0.15)
