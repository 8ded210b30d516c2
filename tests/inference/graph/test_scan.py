"""A Scan is run on whole batches, and one that is affine in a Gaussian block keeps that block in closed form."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import answerkey as ak
from answerkey.inference.graph.expr import walk
from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.program import Program

Y = np.array([0.3, 1.1, 0.4, -0.8, -0.2, 0.9])


def scan(*args, **options):
    return pytensor.scan(*args, return_updates=False, **options)


def test_taps_counters_and_outputs_that_are_not_fed_back():
    def step(push, older, old, count, rate):
        new = rate * pt.sin(old) - 0.3 * older + push
        return new, count + 1, (new * count).sum()

    with pm.Model() as model:
        first, rate = pm.Normal("first", shape=(3, 2)), pm.Normal("rate")
        starts = [{"initial": first, "taps": [-3, -1]}, pt.constant(1, dtype="int64"), None]
        path, counts, sums = scan(step, sequences=[pt.as_tensor(Y)], outputs_info=starts, non_sequences=[rate])
        pm.Deterministic("all", pt.concatenate([path.ravel(), counts // 2, sums]))
    expr = read_model(model).deterministic("all")
    assert "scan" in {x.op for x in walk([expr])} and "opaque" not in {x.op for x in walk([expr])}
    rng = np.random.default_rng(0)
    draws = {"first": rng.normal(size=(4, 3, 2)), "rate": rng.normal(size=4)}
    for found, first, rate in zip(Program([expr]).over(draws, 4)[0], *draws.values()):
        path = list(first)
        for push in Y:
            path.append(rate * np.sin(path[-1]) - 0.3 * path[-3] + push)
        sums = np.sum(path[3:], axis=1) * np.arange(1, 7)
        np.testing.assert_allclose(found, [*np.ravel(path[3:]), *np.arange(2, 8) // 2, *sums], rtol=1e-12)


def series(step):
    with pm.Model() as model:
        memory, drift, shock = pm.Uniform("memory", -1, 1), pm.Normal("drift", 0, 2), pm.Normal("shock", shape=6)
        hidden = scan(step, sequences=[shock], outputs_info=[pt.zeros(())], non_sequences=[memory, drift])
        pm.Normal("y", hidden, 0.5, observed=Y)
    return model


def test_an_affine_scan_is_exact():
    def density(memory):
        lags = np.subtract.outer(np.arange(6), np.arange(6))
        matrix = np.where(lags >= 0, memory ** np.abs(lags), 0)
        covariance = matrix @ (np.eye(6) + 4) @ matrix.T + 0.25 * np.eye(6)
        return stats.multivariate_normal(cov=covariance).pdf(Y) / 2

    mass, first = (integrate.quad(lambda m, k=k: m**k * density(m), -1, 1, epsabs=0)[0] for k in (0, 1))
    posterior = ak.exact(series(lambda new, last, memory, drift: memory * last + drift + new))
    assert posterior.log_evidence == pytest.approx(np.log(mass), abs=1e-6)
    assert float(posterior.mean()["memory"]) == pytest.approx(first / mass, abs=1e-6)


@pytest.mark.parametrize(
    "step",
    [
        lambda new, last, memory, drift: memory * pt.tanh(last) + drift + new,
        lambda new, last, memory, drift: memory + last * new + drift,
    ],
)
def test_a_bent_scan_has_no_closed_form(step):
    with pytest.raises(ak.NoExactAnswer, match=r"No closed form was found for .*shock"):
        ak.exact(series(step))
