"""A truth never answers for a model other than its own."""

import numpy as np
import pymc as pm
import pytest
from pymc.distributions.transforms import Interval
from pytest import approx

import answerkey as ak
from answerkey.inference.common import netcdf
from answerkey.inference.posterior.answer import solution_of
from answerkey.inference.posterior.probes import AnotherModel
from answerkey.inference.posterior.storage import is_damaged
from answerkey.inference.posterior.stored import attach

X = np.arange(4.0)
W = X @ X / 0.01 / (X @ X / 0.01 + 0.01)  # the conjugate posterior mean of `line`'s slope


def line():
    with pm.Model() as model:
        w = pm.Normal("w", 0, 10)
        pm.Deterministic("ahead", w * pm.Data("new_x", 5.0))
        pm.Normal("y", w * pm.Data("x", X), 0.1, observed=pm.Data("t", X))
    return model


@pytest.mark.parametrize("data", [{"x": X + 10}, {"t": -X}, {"new_x": 50.0}, {"x": np.ones(2), "t": np.ones(2)}])
def test_after_set_data_a_truth_keeps_its_own_data_or_refuses(data, tmp_path):
    model = line()
    result = ak.check(model, methods=[])
    truth = result.reference
    pm.set_data(data, model=model)
    draws = truth.sample()
    np.testing.assert_allclose(draws["posterior"]["ahead"], 5 * draws["posterior"]["w"])
    right = np.random.default_rng(0).normal(W, (X @ X / 0.01 + 0.01) ** -0.5, (4, 1000))
    assert ak.grade({"w": right, "ahead": 5 * right}, truth).verdict == "agrees"
    for use in (
        truth.sample_posterior_predictive,
        lambda: ak.query(truth, "E(ahead)"),
        lambda: truth.save(tmp_path / "key.nc"),
        lambda: ak.check(model, methods=[], reference=truth),
        lambda: ak.compare({"one": truth, "other": line()}),
        lambda: ak.report(result, tmp_path),
    ):
        with pytest.raises(AnotherModel):
            use()
    pm.set_data({"x": X, "t": X, "new_x": 5.0}, model=model)
    assert ak.query(truth, "E(ahead)").value == approx(5 * W)


def test_a_factor_added_later_is_a_change():
    truth = ak.exact(model := line())
    pm.Potential("pull", -(model["w"] ** 2), model=model)
    with pytest.raises(AnotherModel, match="pull"):
        truth.sample_posterior_predictive()


def seen(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=0.4)
    return model


def with_potential(log_factor, shape=()):
    b = pm.Normal("b", 0, 3, shape=shape)
    pm.Potential("extra", log_factor(b))
    return b.sum()


def wall(allowed, shape=()):
    return lambda: with_potential(lambda b: pm.math.switch(allowed(b), 0, -np.inf), shape)


def free(shape=()):
    return lambda: with_potential(lambda b: 0 * b.sum(), shape)


# Within each pair the densities are equal wherever the first has draws.
CHANGES = {
    "half line": (lambda: pm.HalfFlat("b"), lambda: pm.Flat("b")),
    "interval": (lambda: pm.Uniform("b", 0, 10), lambda: pm.Uniform("b", -5, 5)),
    "states": (lambda: pm.DiscreteUniform("b", 1, 10), lambda: pm.DiscreteUniform("b", -4, 5)),
    "wall": (wall(lambda b: b > 0), free()),
    "hole": (wall(lambda b: abs(b) > 0.5), free()),
    "transform": tuple(
        lambda low=low: pm.Normal("b", 0, 3, default_transform=Interval(low, None), initval=1.0) for low in (0.0, -2.0)
    ),
    "far mode": (free(), lambda: with_potential(lambda b: pm.math.switch(abs(b - 20) < 1, 220, 0))),
}


def without_far_probes(path):
    """As it is loaded from a file of the first release."""
    early = path.with_name("early.nc")
    early.write_bytes(netcdf.to_bytes(netcdf.read(path).tree.drop_nodes("far")))
    return ak.load(early)


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_that_differs_only_away_from_the_draws_is_refused(change, tmp_path):
    old, new = CHANGES[change]
    truth = ak.exact(seen(old))
    truth.save(tmp_path / "key.nc")
    for own in (truth, ak.load(tmp_path / "key.nc"), without_far_probes(tmp_path / "key.nc")):
        assert attach(own, seen(old)).mean().equals(truth.mean())
        with pytest.raises(AnotherModel):
            attach(own, seen(new))


def test_far_probes_see_a_change_too_small_for_the_draws_to_show(tmp_path):
    """The wall cuts off 0.02% of the posterior. The probes survive a second saving."""
    ak.exact(seen(wall(lambda b: b > -3))).save(tmp_path / "key.nc")
    ak.load(tmp_path / "key.nc").save(tmp_path / "again.nc")
    assert attach(without_far_probes(tmp_path / "again.nc"), seen(free())).is_exact
    with pytest.raises(AnotherModel):
        attach(ak.load(tmp_path / "again.nc"), seen(free()))


def test_a_narrower_transform_is_refused(tmp_path):
    narrow, wide = CHANGES["transform"]
    ak.exact(seen(wide)).save(tmp_path / "key.nc")
    with pytest.raises(AnotherModel, match="transforms"):
        attach(without_far_probes(tmp_path / "key.nc"), seen(narrow))


def awkward():
    with pm.Model() as model:
        pm.Gamma("tiny", 0.005, 1)
        pm.Beta("ends", 0.02, 0.02)
        pm.Cauchy("wild", 0, 1)
        pm.Dirichlet("shares", [0.05, 1, 3])
        pm.ZeroSumNormal("effects", shape=3)
        pm.Bernoulli("rare", [1e-3, 0.999, 0.0, 1.0])
        k = pm.Categorical("k", [0.2, 0.3, 0.5])
        pm.Normal("y", pm.math.constant([0.0, 1, 5])[k], 1, observed=0.7)
        pm.Deterministic("hinge", pm.math.maximum(model["wild"] - 3, 0))
    return model


def test_awkward_distributions_are_no_sign_of_change_or_damage(tmp_path):
    ak.exact(awkward()).save(tmp_path / "key.nc")
    loaded = ak.load(tmp_path / "key.nc")
    assert not is_damaged(solution_of(loaded))
    assert attach(loaded, awkward()).is_exact
