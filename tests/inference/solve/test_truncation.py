"""Far beyond its limit, a truncated density is the difference of two huge numbers, whose rounding makes false modes."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import answerkey as ak

Y = np.array([3, 5, 4, 1, 2, 5, 4, 2]) + 0.3


def by_hand(level):
    pm.Normal("y", level, observed=Y)
    pm.Potential("cut", -len(Y) * pm.logcdf(pm.Normal.dist(level), 6))


@pytest.mark.parametrize(
    ("observe", "law", "lower"),
    [
        (lambda level: pm.TruncatedNormal("y", level, 1, upper=6, observed=Y), stats.norm, -np.inf),
        (lambda level: pm.TruncatedNormal("y", -level, 1, lower=-6, observed=-Y), stats.norm, -np.inf),
        (lambda level: pm.TruncatedNormal("y", level, 1, lower=1, upper=6, observed=Y), stats.norm, 1),
        (lambda level: pm.Truncated("y", pm.Logistic.dist(level), upper=6, observed=Y), stats.logistic, -np.inf),
        (lambda level: pm.Truncated("y", pm.Laplace.dist(level, 1), upper=6, observed=Y), stats.laplace, -np.inf),
        (by_hand, stats.norm, -np.inf),
    ],
)
def test_a_positive_mean_under_a_truncation(observe, law, lower):
    with pm.Model() as model:
        observe(pm.LogNormal("level", 1, 0.5))
    grid = np.linspace(0.01, 40, 40_000)
    log_likelihood = law.logpdf(Y[:, None], grid) - np.log(law.cdf(6, grid) - law.cdf(lower, grid))
    weights = np.exp(log_likelihood.sum(axis=0)) * stats.lognorm.pdf(grid, 0.5, scale=np.e)
    assert float(ak.exact(model).mean()["level"]) == pytest.approx(np.average(grid, weights=weights), abs=1e-4)
