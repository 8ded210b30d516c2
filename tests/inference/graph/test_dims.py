"""Models in pymc.dims: the plain copy against PyMC's density of the original, and answers against formulas."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from pymc.dims.distributions import transforms
from rungs import RUNGS, forced
from scipy import stats

import answerkey as ak
from answerkey.inference.graph.flat import Density
from answerkey.inference.graph.from_dims import has_dims
from answerkey.inference.graph.model import on_all_data, read_model

X = np.linspace(-1, 2, 6)
Y = np.array([-0.7, 0.0, 1.1, 0.7, 1.8, 2.0])
COORDS = {"row": range(6), "g": list("abc"), "h": list("uvw"), "k": [0, 1]}


def along(values, *dims):
    return pmd.as_xtensor(np.asarray(values), dims=dims)


def families():
    pmd.Beta("beta", 2, 3)
    pmd.Gamma("gamma", 2, 3, dims="k")
    pmd.Uniform("uniform", along([0.0, 1], "k"), 3, dims=("k", "g"))
    pmd.TruncatedNormal("truncated", 0, 2, lower=1)
    pmd.Pareto("pareto", 3, 2)
    pmd.StudentT("t", pmd.Exponential("exponential", 2), sigma=pmd.LogNormal("lognormal"), initval=0.5)
    pmd.Weibull("weibull", pmd.HalfNormal("half"), pmd.InverseGamma("inverse", 3, 1))
    pmd.Dirichlet("shares", along([1.0, 2, 3], "g"), core_dims="g", dims=("k", "g"))
    pmd.ZeroSumNormal("contrast", core_dims="g", dims=("k", "g"))
    pmd.MvNormal("pair", along([0.0, 1, 2], "g"), along(np.eye(3) + 1, "g", "h"), core_dims=("g", "h"))


def transposed():
    centre = pmd.Normal("centre", along([0.0, 1, 5], "g"), dims=("g", "h"))
    scale = pmd.HalfCauchy("scale", along([1.0, 2, 3], "h"), dims=("h", "g"))
    pmd.Normal(
        "y", centre, scale, observed=along(np.arange(18.0).reshape(3, 2, 3), "h", "k", "g"), dims=("g", "k", "h")
    )
    pmd.Dirichlet("shares", along([[1.0, 2], [3, 4], [5, 6]], "g", "k"), core_dims="k", dims=("g", "h", "k"))


def core_dims_first():
    shares = pmd.Dirichlet("shares", along([1.0, 2, 3], "g"), core_dims="g", dims=("g", "h"))
    pmd.Normal(
        "y", shares + pmd.ZeroSumNormal("contrast", core_dims="g", dims=("g", "h")), observed=along(np.tri(3), "g", "h")
    )


def compound():
    mu = pmd.Normal("mu", dims="g").isel(g=pmd.Data("group", np.arange(6) % 3, dims="row"))
    pmd.Censored("capped", pmd.Normal.dist(mu), upper=2.0, observed=along(Y, "row"))
    pmd.CustomDist("formula", mu, logp=lambda y, mu: -abs(y - mu), observed=along(Y, "row"))
    pmd.CustomDist("drawn", mu, dist=lambda mu, extra: pmd.math.exp(pmd.Normal.dist(mu, dim_lengths=extra)),
                   observed=along(Y + 1, "row"))  # fmt: skip


def cut_down():
    pmd.Uniform("part", 0, 3, default_transform=transforms.IntervalTransform(1, 2))
    pmd.Normal("positive", dims="k", default_transform=transforms.log_transform)


def mixed():
    slope = pmd.Deterministic("same", pmd.Normal("slope"))
    mu = pmd.Deterministic("mu", slope * along(pm.Data("x", X, dims="row").eval(), "row") + pm.Normal("plain"))
    with pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", mu.values, observed=np.where(X < 2, Y, np.nan))
    pmd.Potential("pull", -(mu**4))


@pytest.mark.parametrize("write", [families, transposed, core_dims_first, compound, cut_down, mixed])
def test_the_plain_copy_has_the_same_density(write):
    with pm.Model(coords=COORDS) as model:
        write()
    plain = on_all_data(model)
    assert not has_dims(plain) and on_all_data(plain) is plain
    assert list(plain.named_vars) == list(model.named_vars)
    assert plain.named_vars_to_dims == {name: dims for name, dims in model.named_vars_to_dims.items() if dims}
    graph, rng = read_model(plain), np.random.default_rng(0)
    point = {name: x + rng.normal(0, 0.5, x.shape) for name, x in plain.initial_point().items()}
    theirs = model.compile_logp(mode="FAST_COMPILE")(point)
    density = Density.of(graph)
    leaves = {rv.name: point[plain.rvs_to_values[rv].name][None] for rv in plain.free_RVs}
    assert density(density.flatten(leaves))[0] == pytest.approx(theirs, rel=1e-6)
    assert plain.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(theirs, rel=1e-6)
    assert [x.constrained for x in graph.latents.values()] == [write in (cut_down, core_dims_first)] * len(leaves)


def line(prior_sd=2.0):
    design = np.column_stack([np.ones(6), X])
    cov = np.linalg.inv(design.T @ design * 4 + np.diag([1 / 4, prior_sd**-2]))
    return design, cov @ design.T @ Y * 4, cov


@pytest.fixture
def regression():
    with pm.Model(coords={"row": range(6)}) as model:
        mu = pmd.Normal("a", 0, 2) + pmd.Normal("b", 0, 2) * pmd.Data("x", X, dims="row")
        pmd.Normal("y", pmd.Deterministic("mu", mu), 0.5, observed=along(Y, "row"))
    return model


def test_all_that_is_built_on_a_truth(regression):
    truth, (design, mean, cov) = ak.exact(regression), line()
    joint = 4 * design @ design.T + np.eye(6) / 4
    assert truth.method == "closed form" and float(truth.mean()["b"]) == pytest.approx(mean[1])
    assert truth.log_evidence == pytest.approx(stats.multivariate_normal(cov=joint).logpdf(Y))
    assert float(ak.query(truth, "P(b > 1)")) == pytest.approx(stats.norm.sf(1, mean[1], cov[1, 1] ** 0.5), abs=1e-5)
    precision = np.linalg.inv(joint)
    left_out = stats.norm.logpdf(precision @ Y / np.diag(precision), 0, np.diag(precision) ** -0.5)
    assert ak.loo(truth).elpd == pytest.approx(left_out.sum())
    assert ak.check(regression, methods=["laplace"]).grades["laplace"].verdict == "agrees"
    assert ak.predict(truth, {"x": [3.0, 4.0]})["mean"]["mu[0]"] == pytest.approx(mean @ [1, 3], abs=0.02)
    changed = ak.sensitivity(truth, priors={"tight": {"b": pm.Normal.dist(0, 0.3)}})
    assert changed["mean"]["tight", "b"] == pytest.approx(line(0.3)[1][1], abs=1e-3)


def test_a_truth_notices_that_the_originals_data_changed(regression):
    truth = ak.exact(regression)
    pm.set_data({"x": X + 1}, model=regression)
    with pytest.raises(ak.BadInput, match="has changed"):
        ak.loo(truth)


@pytest.mark.slow
@pytest.mark.parametrize("rung", RUNGS)
def test_each_sampled_rung_on_effects_whose_core_dim_comes_first(rung):
    y = np.array([[1.0, -2], [0, 3], [4, 0]])
    with pm.Model(coords=COORDS) as model:
        effect = pmd.ZeroSumNormal("effect", core_dims="g", dims=("g", "k"))
        pmd.Normal("y", effect + pmd.Normal("level", dims="k"), observed=along(y, "g", "k"))
    truth = forced(rung, model, error=0.03)
    np.testing.assert_allclose(truth.mean()["effect"].transpose("g", "k"), (y - y.mean(axis=0)) / 2, atol=0.07)
    np.testing.assert_allclose(truth.mean()["level"], y.sum(axis=0) / 4, atol=0.07)
    joint = stats.multivariate_normal(cov=2 * np.eye(3) + 2 / 3)
    assert truth.log_evidence == pytest.approx(joint.logpdf(y.T).sum(), abs=0.1)
    assert ak.grade(ak.fit(model), truth).verdict == "agrees"
