"""The terms of a density add up to it, and tie together only the scalars that it does."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.flat import side_by_side
from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.solve.plan import components


@pytest.mark.parametrize(("counts", "groups"), [([0, 2, 0], 3), ([0, 0, 0], 1)])
def test_a_components_check_is_a_wall_only_if_some_row_needs_the_component(counts, groups):
    """One negative rate takes the Poisson component from all the rows. Zeros alone can do without it."""
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", psi=0.7, mu=pm.Flat("rate", shape=3), observed=counts)
    graph, counts = read_model(model), np.array(counts)
    terms, rates = split_graph(graph), np.array([[0.5, 1.0, 2.0], [-0.5, 1.0, 2.0]])
    rows = side_by_side(Program([x.expr for x in terms]).over({"rate": rates}, 2))
    found = np.where((rows == -np.inf).any(axis=1), -np.inf, rows.sum(axis=1))  # behind a wall, a term may be NaN
    chances = 0.3 * (counts == 0) + 0.7 * np.array([stats.poisson.pmf(counts, rates[0]), np.zeros(3)])
    assert np.exp(found) == pytest.approx(chances.prod(axis=1))
    assert len(set(components(graph.latents, terms)[0]["rate"])) == groups


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sums_along_a_short_axis_of_a_large_array(axis):
    x = np.random.default_rng(0).normal(size=(50, 40, 3, 2))
    with pm.Model() as model:
        own = pm.Flat("x", shape=x.shape[1:])
        for name, function in {"running": pt.cumsum, "total": pt.sum, "top": pt.max, "soft": pt.logsumexp}.items():
            pm.Deterministic(name, function(own, axis=axis))
    graph = read_model(model)
    exprs = [graph.deterministic(name) for name in graph.deterministics]
    for found, function in zip(Program(exprs).over({"x": x}, 50), (np.cumsum, np.sum, np.max, special.logsumexp)):
        np.testing.assert_allclose(found, function(x, axis=axis + 1), atol=1e-12)
    _, matrix, _ = coefficients(exprs[0], graph.positions)
    np.testing.assert_allclose(matrix @ x[0].ravel(), x[0].cumsum(axis).ravel(), atol=1e-12)
