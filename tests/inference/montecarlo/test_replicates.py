"""Estimates from replicated draws, against the laws that they were drawn from."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from answerkey.inference.montecarlo.replicates import (
    ReplicatedDraws,
    effective_size,
    jackknife_error,
    standard_error,
    systematic_resample,
)
from answerkey.inference.montecarlo.tails import MeanRatios, pareto_k, pareto_k_of_largest, pareto_k_of_log_ratios


def test_repeated_draws_do_not_shrink_the_error():
    x = np.random.default_rng(0).normal(size=(1024, 200))
    found = MeanRatios.of(np.repeat(0.3 * x, 8, axis=0), 1024)
    z = (found.log_mean - 0.3**2 / 2) / standard_error(found.influence)
    assert found.sound.all() and 0.85 < z.std() < 1.25


def test_the_jackknife_gives_the_error_of_a_mean():
    draws = ReplicatedDraws(np.random.default_rng(0).normal(size=(1600, 300)), 1600)
    error = jackknife_error(lambda rows: draws.values[rows].mean(axis=0), len(draws.values))
    assert error.mean() == approx(1 / 40, rel=0.05)


def test_weighted_estimates_lie_within_their_errors():
    """Draws of N(0, 1) with the weights exp(x / 2) are of N(0.5, 1)."""
    rng, levels = np.random.default_rng(0), np.array([0.1, 0.5])
    right, scores = np.array([0.5, 1, *stats.norm.ppf(levels, 0.5)]), []
    for x in rng.normal(size=(200, 4096, 1)):
        draws = ReplicatedDraws(x, len(x), np.exp(x[:, 0] / 2))
        values, errors = np.concatenate([draws.moments(), draws.quantiles(levels)], axis=1)[..., 0]
        scores.append((values - right) / errors)
    assert np.sqrt(np.mean(np.square(scores), axis=0)) == approx(1, abs=0.25)
    assert draws.resampled().ess == approx(4096 * np.exp(-0.25), rel=0.05)


def test_thinning_keeps_the_replicates_apart_and_each_weight_with_its_draw():
    rows = np.arange(160.0)
    thin = ReplicatedDraws(rows[:, None], 160, rows).thinned(32)
    assert thin.weights.tolist() == thin.values[:, 0].tolist() == list(range(0, 160, 5)) and thin.ess == approx(32)


@pytest.mark.parametrize("offset", [0.01, 0.5, 0.99])
def test_resampling_gives_each_row_its_share_to_within_one(offset):
    weights = np.array([3.0, 0.0, 1.0, 16.0, 0.5])
    counts = np.bincount(systematic_resample(weights, 100, offset), minlength=5)
    assert np.abs(counts - 100 * weights / weights.sum()).max() < 1 and counts[1] == 0


def test_the_effective_size_counts_the_draws_that_share_the_weight():
    assert effective_size(np.array([[2.0, 2, 2, 0], [5, 0, 0, 0]])).tolist() == [3, 1]


@pytest.mark.parametrize("k", [0.3, 0.8])
def test_each_way_to_a_pareto_k_finds_that_of_a_pareto_law(k):
    terms = ((np.arange(20_000) + 0.5) / 20_000) ** -k
    found = [pareto_k(np.repeat(terms, 3)), pareto_k_of_largest(terms[:200]), pareto_k_of_log_ratios(np.log(terms))]
    assert found == approx([k] * 3, abs=0.03)
