"""Structured Gaussian priors are in closed form. Each is held against the dense covariance that it stands for."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, sparse, stats

import answerkey as ak

Y = np.array([0.3, 1.1, 0.4, -0.8, -0.2, 0.9])
LINKS = np.diag([1, 2, 1, 1, 0.5], 1) + np.diag([1.0, 0, 1], 3)
LINKS += LINKS.T
ROWS, COLUMNS = np.array([[1, 0.6], [0.6, 2]]), 0.5 ** np.abs(np.subtract.outer(range(3), range(3)))


def car(s):
    return np.linalg.inv(1.5 * (np.diag(LINKS.sum(axis=0)) - s * LINKS))


def lower(s):
    return np.array([[1, 0], [0, 0.7]]) + s * np.array([[0, 0], [1, 1]])


CASES = {
    "CAR": (lambda s: pm.CAR("x", np.full(6, 0.2), LINKS, s, 1.5), car),
    "sparse CAR": (lambda s: pm.CAR("x", np.full(6, 0.2), sparse.csr_matrix(LINKS), s, 1.5), car),
    "MatrixNormal": (
        lambda s: pm.MatrixNormal("x", np.full((2, 3), 0.2), rowcov=s * ROWS, colcov=COLUMNS),
        lambda s: s * np.kron(ROWS, COLUMNS),
    ),
    "KroneckerNormal": (
        lambda s: pm.KroneckerNormal("x", np.full(6, 0.2), covs=[ROWS, COLUMNS], sigma=s),
        lambda s: np.kron(ROWS, COLUMNS) + s**2 * np.eye(6),
    ),
    "rows of an MvNormal": (
        lambda s: pm.MvNormal("x", np.full(2, 0.2), chol=lower(s), shape=(3, 2)),
        lambda s: np.kron(np.eye(3), lower(s) @ lower(s).T),
    ),
    "times a factor": (
        lambda s: pm.Deterministic("x", 0.2 + pm.Normal("z", shape=(3, 2)) @ lower(s).T),
        lambda s: np.kron(np.eye(3), lower(s) @ lower(s).T),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_the_dense_form(name):
    prior, covariance = CASES[name]
    with pm.Model() as model:
        pm.Normal("y", prior(pm.Uniform("s", 0.1, 0.9)).ravel(), 0.5, observed=Y)

    def density(s):
        return stats.multivariate_normal(np.full(6, 0.2), covariance(s) + 0.25 * np.eye(6)).pdf(Y) / 0.8

    mass, first = (integrate.quad(lambda s, k=k: s**k * density(s), 0.1, 0.9, epsabs=0)[0] for k in (0, 1))
    # PyMC leaves this constant out of a CAR's density.
    missing = (np.log(LINKS.sum(axis=0)).sum() - 6 * np.log(2 * np.pi)) / 2 if "CAR" in name else 0
    posterior = ak.exact(model)
    assert posterior.log_normaliser + missing == pytest.approx(np.log(mass), abs=1e-6)
    assert float(posterior.mean()["s"]) == pytest.approx(first / mass, abs=1e-6)
