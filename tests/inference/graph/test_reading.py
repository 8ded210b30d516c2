"""The graph that answerkey evaluates must give PyMC's own log density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.program import Program

Y = np.array([0.3, 1.7, 0.9])
BUILDERS = {
    "student": lambda: pm.StudentT(
        "y", pm.Gamma("nu", 2, 0.1), mu=pm.Laplace("m", 0, 1), sigma=pm.HalfCauchy("s", 1), observed=Y
    ),
    "interval": lambda: pm.Uniform("u", -pm.Exponential("e", 1), 3, shape=2),
    "simplex": lambda: pm.Multinomial("y", 6, pm.Dirichlet("p", [1, 2, 3]), observed=[1, 2, 3]),
    "ordered": lambda: pm.NormalMixture(
        "y", [0.3, 0.7], pm.Normal("m", shape=2, transform=pm.distributions.transforms.ordered), 1, observed=Y
    ),
    "censored": lambda: pm.Censored("y", pm.Normal.dist(pm.Normal("m")), None, 1.7, observed=Y),
    "truncated": lambda: pm.Truncated("y", pm.Gamma.dist(2, pm.LogNormal("b")), 0.1, 4, observed=Y),
    "walk": lambda: pm.Poisson(
        "y", pt.exp(pm.GaussianRandomWalk("w", sigma=0.3, init_dist=pm.Normal.dist(), shape=3)), observed=[1, 0, 4]
    ),
    "covariance": lambda: pm.MvNormal(
        "y", 0, pm.gp.cov.Matern32(1, pm.HalfNormal("l"))(Y[:, None]) + np.eye(3), observed=Y
    ),
    "indexing": lambda: pm.Potential(
        "y", -(pt.set_subtensor(pm.Normal("x", shape=(2, 3))[0, 1], 2.0).T[::-1, [1, 1, 0]].cumsum(axis=0) ** 2)
    ),
    "softmax": lambda: pm.Categorical("y", pt.special.softmax(pm.ZeroSumNormal("z", shape=3)), observed=[0, 2]),
    "probit": lambda: pm.Bernoulli("y", pm.math.invprobit(pm.Normal("w") * Y), observed=[0, 1, 1]),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_log_density_is_pymcs(name):
    with pm.Model() as model:
        BUILDERS[name]()
    graph, rng = read_model(model), np.random.default_rng(0)
    leaves = {name: rng.normal(size=(4, *latent.leaf.shape)) for name, latent in graph.latents.items()}
    logp = model.compile_logp(mode="FAST_COMPILE")
    expected = [logp({model.rvs_to_values[rv].name: leaves[rv.name][i] for rv in model.free_RVs}) for i in range(4)]
    np.testing.assert_allclose(Program([graph.log_density()]).over(leaves, 4)[0], expected, rtol=1e-7)
