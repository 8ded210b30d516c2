"""Bridge sampling on autocorrelated draws from densities whose normalisers are known."""

import numpy as np
import pytest
from scipy import signal, special, stats

from answerkey.inference.montecarlo.bridge import bridge

LOG_NORMALISER = -37.5


def normal_chains(dims, memory, rng, length=500):
    noise = rng.normal(size=(8, length + 200, dims)) * np.sqrt(1 - memory**2)
    return signal.lfilter([1], [1, -memory], noise, axis=1)[:, 200:]


def skewed(scores):
    return stats.loggamma.ppf(special.ndtr(scores), 2), lambda x: (2 * x - np.exp(x)).sum(axis=1)


def walk(scores):
    return scores.cumsum(axis=2), lambda x: stats.norm.logpdf(np.diff(x, prepend=0)).sum(axis=1)


def with_a_switch(scores):
    on = scores[..., :1] > special.ndtri(0.7)

    def density(x):
        return stats.bernoulli.logpmf(x[:, 0], 0.3) + stats.norm.logpdf(x[:, 1:], 2 * x[:, :1]).sum(axis=1)

    return np.concatenate([on, scores[..., 1:] + 2 * on], axis=2), density


@pytest.mark.parametrize(("target", "dims", "memory"), [(skewed, 6, 0.8), (walk, 30, 0.5), (with_a_switch, 4, 0.8)])
def test_the_error_is_honest(target, dims, memory):
    rng, scores = np.random.default_rng(0), []
    continuous = np.arange(dims) >= (target is with_a_switch)
    for _ in range(60):
        chains, density = target(normal_chains(dims, memory, rng))
        value, error = bridge(lambda x, density=density: density(x) + LOG_NORMALISER, chains, continuous, rng)
        scores.append((value - LOG_NORMALISER) / error)
    assert abs(np.mean(scores)) < 0.5 and 0.7 < np.std(scores) < 1.35


def test_no_estimate_without_overlap():
    """A thin shell in 40 dimensions, which a Gaussian all but never hits."""
    rng = np.random.default_rng(0)
    chains = normal_chains(40, 0, rng)
    chains *= rng.normal(1, 1e-5, (8, 500, 1)) / np.linalg.norm(chains, axis=2, keepdims=True)

    def density(x):
        return stats.norm.logpdf(np.linalg.norm(x, axis=1), 1, 1e-5)

    assert bridge(density, chains, np.ones(40, bool), rng) is None


def test_many_coordinates_with_heavy_tails():
    """A Gaussian is 14 nats from these, and would overlap them too little."""
    rng = np.random.default_rng(0)
    chains = rng.laplace(size=(8, 600, 200))
    value, error = bridge(lambda x: -np.abs(x).sum(axis=1), chains, np.ones(200, bool), rng)
    assert abs(value - 200 * np.log(2)) < 4 * error < 0.2
