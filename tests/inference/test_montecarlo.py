"""Estimates from replicated draws, against the laws that they were drawn from."""

import numpy as np
from pytest import approx
from scipy import stats

from answerkey.inference.montecarlo.replicates import ReplicatedDraws, standard_error
from answerkey.inference.montecarlo.tails import MeanRatios


def test_repeated_draws_do_not_shrink_the_error():
    x = np.random.default_rng(0).normal(size=(1024, 200))
    found = MeanRatios.of(np.repeat(0.3 * x, 8, axis=0), 1024)
    z = (found.log_mean - 0.3**2 / 2) / standard_error(found.influence)
    assert found.sound.all() and 0.85 < z.std() < 1.25


def test_the_jackknife_gives_the_error_of_a_mean():
    draws = ReplicatedDraws(np.random.default_rng(0).normal(size=(1600, 300)), 1600)
    mean, error = draws.estimate(lambda rows: draws.values[rows].mean(axis=0))
    assert np.array_equal(mean, draws.values.mean(axis=0)) and error.mean() == approx(1 / 40, rel=0.05)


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
