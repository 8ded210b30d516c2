"""The witness must catch faults that are planted in the solver, and the random models must meet their oracle."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from random_models import sabotage
from random_models.generate import generate
from random_models.oracle import judge
from scipy import stats

import answerkey as ak
from answerkey.inference.common import thresholds
from answerkey.inference.graph import elementwise, lower, support
from answerkey.inference.solve.blocks import block, network
from answerkey.inference.solve.rungs.exact.quadrature import marginals

SABOTAGED = {
    "kernel": (sabotage.corrupt_a_kernel(0), lambda: pm.Normal("y", pm.Laplace("x", 0, 1), 1, observed=4)),
    "mode": (sabotage.drop_a_mode(0), lambda: pm.NormalMixture("x", [0.8, 0.2], [0, 300], 1)),
    "window": (sabotage.cut_a_window(0), lambda: pm.Poisson("x", 8)),
    "moment of a law": (
        sabotage.shift_a_moment_rule(0),
        lambda: pm.Normal("y", pm.Normal("x", shape=5).sum(), observed=1),
    ),
    "moment on the nodes": (sabotage.shift_a_moment_rule(1), lambda: pm.Laplace("x", 5, 1)),
    "bound": (sabotage.misplace_a_bound(0), lambda: pm.Uniform("x", 2, 5)),
    "top state": (sabotage.misplace_a_bound(1), lambda: pm.DiscreteUniform("x", 1, 4)),
}


def built(build):
    with pm.Model() as model:
        build()
    return model


def assert_only_the_witness_sees_it(patches, model):
    right = ak.exact(model)
    with sabotage.planted([*patches, sabotage.no_witness()]):
        blind = ak.exact(model)
    assert (abs(blind.mean()["x"] - right.mean()["x"]) > 0.1 * right.std()["x"]).all()
    with sabotage.planted(patches), pytest.raises(ak.NoExactAnswer):
        ak.exact(model)


@pytest.mark.parametrize(("patches", "build"), SABOTAGED.values(), ids=SABOTAGED)
def test_a_planted_fault_ends_in_a_refusal(patches, build):
    assert_only_the_witness_sees_it(patches, built(build))


def all_summed(cluster):
    return block.Offer({name for name, latent in cluster.latents.items() if latent.discrete})


UNMENDED = {
    "a support that moves with a summed state": (
        [mock.patch.object(network.Network, "offer", all_summed), mock.patch.dict(thresholds.STRATA, clear=True)],
        lambda: pm.Uniform("x", 0, pm.DiscreteUniform("die", 1, 6)),
    ),
    "NumPy's clip": (
        [mock.patch.dict(elementwise.FUNCTIONS, clip=np.clip)],
        lambda: pm.Normal("y", pt.clip(0.0, pm.Normal("x", 0, 2), 1.0), 0.3, observed=2.0),
    ),
    "integers that never wrap": (
        [mock.patch.object(lower, "_narrowed", lambda x, node: x)],
        lambda: pm.Normal("y", (200 * pm.Bernoulli("x", 0.5)).astype("int8"), 60, observed=150),
    ),
    "a window for one state of the parent": (
        [mock.patch.object(support, "_telling_states", lambda window: [0]), *sabotage.cut_a_window(0)[1:]],
        lambda: pm.Poisson("x", pt.switch(pm.Bernoulli("busy", 0.3), 100, 2)),
    ),
}


@pytest.mark.parametrize(("patches", "build"), UNMENDED.values(), ids=UNMENDED)
def test_the_witness_alone_refuses_a_textbook_fault(patches, build):
    assert_only_the_witness_sees_it(patches, built(build))


@pytest.mark.parametrize(
    ("fault", "seed"),
    [
        pytest.param(sabotage.drop_a_mode, 50_073, id="a mode that no climber finds"),
        pytest.param(sabotage.drop_a_mode, 50_301, id="a mode within reach of another's nodes"),
        pytest.param(sabotage.drop_a_mode, 50_601, id="a mode that is spread over many states"),
        pytest.param(sabotage.cut_a_window, 50_003, id="a state that climbers only pass through"),
    ],
)
def test_mass_that_is_hard_to_notice(fault, seed):
    assert sabotage.outcome(fault, generate(seed), seed) == "refused"


def test_a_query_that_solves_again_is_witnessed():
    truth = ak.exact(built(lambda: [pm.Poisson("n", 8), pm.Poisson("m", 8)]))
    with sabotage.planted(sabotage.cut_a_window(0)):
        found = ak.query(truth, "n > m")
    assert found.method == "independent draws"
    assert found.value == pytest.approx(stats.skellam.sf(0, 8, 8), abs=4 * found.error)


def test_a_cdf_that_parts_from_the_nodes_is_refused():
    right = marginals.marginal

    def shifted(*args):
        return replace(right(*args), inward=lambda x: x - 0.05, outward=lambda s: s + 0.05)

    truth = ak.exact(built(lambda: pm.Logistic("x", 0, 1)))
    with mock.patch.object(marginals, "marginal", shifted), pytest.raises(ak.NoExactAnswer, match="nodes"):
        truth.quantile(0.5)


@pytest.mark.parametrize("seed", range(16, 36))
def test_random_models_meet_their_oracle(seed):
    assert judge(generate(seed), seed) == ("right", "")


def test_the_oracle_notices_a_query_that_is_declined_or_wrong():
    with mock.patch.object(ak, "query", side_effect=ak.NoExactAnswer("beyond reach")):
        assert judge(generate(16), 16)[0] == "query declined"
    with mock.patch.object(ak, "query", return_value=mock.Mock(value=1.1, error=0.0)):
        assert judge(generate(16), 16)[0] == "wrong"
