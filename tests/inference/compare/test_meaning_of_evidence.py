"""An evidence is given only where it has one meaning."""

import numpy as np
import pymc as pm
import pytest
from pymc.distributions import transforms
from pytest import approx
from rungs import forced
from scipy import stats

import answerkey as ak
from answerkey.inference.posterior.answer import solution_of
from answerkey.reports import results

RING = np.roll(np.eye(4), 1, axis=0) + np.roll(np.eye(4), -1, axis=0)


def around(prior):
    with pm.Model() as model:
        pm.Normal("y", prior().sum(), 1, observed=1.5)
    return model


def above_two(mean):
    return pm.Normal("x", mean, 1, default_transform=transforms.Interval(2, None), initval=3)


def ordered(mean, sd):
    return pm.Normal("x", mean, sd, shape=2, transform=transforms.ordered, initval=[0, 1])


@pytest.mark.parametrize(
    ("prior", "reason"),
    [
        (lambda: above_two(pm.Normal("mu")), "depends on other unknowns"),
        (lambda: ordered([0, 1], pm.Gamma("sd", 20, 20)), "depends on other unknowns"),
        (lambda: pm.CAR("x", np.zeros(4), RING, 0.5, 1), "normalising constant"),
        (lambda: pm.ICAR("x", RING.astype(int)), "normalising constant"),
        (lambda: pm.CustomDist("x", logp=lambda x: -(x**2) / 2), "does not integrate to 1"),
    ],
)
def test_no_evidence_is_shown_anywhere(prior, reason, tmp_path):
    truth = ak.exact(around(prior))
    truth.save(tmp_path / "truth.nc")
    for shown in (truth, ak.load(tmp_path / "truth.nc")):
        assert shown.log_evidence is None and np.isfinite(shown.log_normaliser)
        assert reason in repr(shown) and reason in results.of_truth(shown)["no_evidence"]
        with pytest.raises(ak.BadInput, match=reason):
            ak.query(shown, "log_evidence()")
    with pytest.raises(ak.BadInput, match=reason):
        ak.compare({"only": truth})


def test_a_sampled_truth_has_none_either():
    truth = forced("importance sampling", around(lambda: above_two(pm.Normal("mu"))), error=0.05)
    assert truth.log_evidence is None and "depends on other unknowns" in repr(truth)


@pytest.mark.parametrize(
    ("prior", "variance"),
    [
        (lambda: ordered(pm.Normal("mu"), 1), 4 + 2 + 1),  # the sum does not feel the ordering
        (lambda: pm.CustomDist("x", logp=lambda x: -(x**2 + np.log(2 * np.pi)) / 2), 2),
    ],
)
def test_a_prior_of_known_mass_keeps_its_evidence(prior, variance):
    truth = ak.exact(around(prior))
    assert truth.log_evidence == approx(stats.norm.logpdf(1.5, 0, variance**0.5), abs=1e-5)
    assert solution_of(truth).evidence_is_comparable


def test_an_evidence_under_a_potential_is_not_for_comparing():
    with around(lambda: pm.Normal("x")) as model:
        pm.Potential("tilt", -model["x"])
    assert not solution_of(ak.exact(model)).evidence_is_comparable
