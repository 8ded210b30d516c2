"""The Student-t proposal, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from answerkey.inference.montecarlo.proposal import StudentT, student_log_density, triangular

MEAN, ROOT = np.array([1.0, -2, 30]), np.array([[1.0, 2, 0], [-3, 0.5, 1], [0.01, 0, -0.02]])


@pytest.mark.parametrize("df", [1, 4.5])
def test_the_density_is_scipys(df):
    points = MEAN + np.random.default_rng(0).normal(size=(9, 3))
    expected = stats.multivariate_t(MEAN, ROOT @ ROOT.T, df).logpdf(points)
    np.testing.assert_allclose(StudentT(MEAN, triangular(ROOT), df).log_density(points), expected)
    np.testing.assert_allclose(student_log_density(points**2, df), stats.t.logpdf(points, df))


def test_random_and_placed_draws_have_the_radius_of_an_f_distribution():
    rng, proposal = np.random.default_rng(0), StudentT(MEAN, triangular(ROOT), 3)
    for points in (proposal.draw(4000, rng), proposal.place(rng.random((4000, 4)))):
        squares = np.square(np.linalg.solve(ROOT, (points - MEAN).T)).sum(axis=0)
        assert stats.kstest(squares / 3, stats.f(3, 3).cdf).pvalue > 0.01
