"""The numerical care around the textbook formula of Bayesian linear regression.

ΦᵀΦ squares the condition number of Φ, so for a polynomial the formula as printed loses its digits. The prior N(0, I/α)
looks the same along any axes. Along the eigenvectors of ΦᵀΦ every matrix in the formula is diagonal, and it loses none.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from answerkey.inference.brute import Mixture, Spectrum, grid
from answerkey.inference.common.arrays import LOG_2PI, Array

_LOG_BETAS = (-90, 12)  # noise from an sd of 1e19, beyond any data that are read, to where its prior has no mass


class Weights(NamedTuple):
    """What a formula for Bayesian linear regression returns: the Gaussian posterior of the weights, and the evidence.

    Parameters
    ----------
    mean : numpy.ndarray
        The posterior mean.
    covariance : numpy.ndarray
        The posterior covariance matrix.
    log_evidence : float
        The log marginal likelihood of the targets, in nats.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.models.polynomial_regression import posterior
    >>> weights = posterior(np.ones((3, 1)), np.array([1.0, 2.0, 3.0]), alpha=1, beta=1)
    >>> weights.mean.round(6).tolist(), weights.covariance.round(6).tolist()
    ([1.5], [[0.25]])
    """

    mean: Array
    covariance: Array
    log_evidence: float


class Careful:
    """Run a formula for Bayesian linear regression along the eigenvectors of ΦᵀΦ, where it loses no digits.

    `at(rows, noise=True)` gives the `Mixture` of new targets at those rows of a design matrix, or without `noise`
    that of rows @ w. `covariance(rows)` gives the covariance matrix of rows @ w. `with_prior(alpha)` is the same
    under another prior.

    Parameters
    ----------
    formula : callable
        From (Φ, t, α, β) to `Weights`.
    design : numpy.ndarray
        Φ, with a row for each datum.
    t : numpy.ndarray
        The targets, one for each row.
    alpha : float
        The prior precision of each weight.
    beta : float or frozen scipy.stats distribution
        The precision of the noise; or its prior, over which the formula is then integrated by quadrature.

    Attributes
    ----------
    log_evidence : float
        The log marginal likelihood of the targets, in nats.
    betas, chances : numpy.ndarray
        The values of β that were used, and their posterior probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.inference.teach.linear import Careful
    >>> from answerkey.models.polynomial_regression import posterior
    >>> careful = Careful(posterior, np.ones((3, 1)), np.array([1.0, 2.0, 3.0]), alpha=1, beta=1)
    >>> mean, sd = careful.at(np.ones((1, 1)), noise=False).moments()
    >>> mean.round(6).tolist(), sd.round(6).tolist()
    ([1.5], [0.5])
    """

    def __init__(
        self, formula: Callable[[Array, Array, float, float], Weights], design: Array, t: Array, alpha: float, beta: Any
    ) -> None:
        self.gram, self._formula, self._count, self._beta = Spectrum(design, t), formula, len(t), beta
        self._solve(alpha)

    def with_prior(self, alpha: float) -> Self:
        """The same under another α, without finding the eigenvectors again."""
        other = copy.copy(self)
        other._solve(alpha)
        return other

    def _solve(self, alpha: float) -> None:
        gram, formula, beta = self.gram, self._formula, self._beta
        # A few rows with the same ΦᵀΦ, Φᵀt and tᵀt as the data: one for each axis, and one for the residual.
        rows = np.vstack([np.diag(np.sqrt(gram.values)), np.zeros(len(gram.values))])
        targets = np.append(np.sign(gram.pulls) * np.sqrt(gram.explained), np.sqrt(gram.residual))

        @np.vectorize
        def log_evidence(beta: float) -> float:
            other_rows = (self._count - len(rows)) * (np.log(beta) - LOG_2PI) / 2
            return float(formula(rows, targets, alpha, beta).log_evidence + other_rows)

        if hasattr(beta, "logpdf"):
            (logs,), self.chances, self.log_evidence = grid(
                lambda s: log_evidence(np.exp(s)) + beta.logpdf(np.exp(s)) + s, _LOG_BETAS
            )
            self.betas = np.exp(logs)
        else:
            self.betas, self.chances, self.log_evidence = np.array([beta]), np.ones(1), float(log_evidence(beta))
        found = [formula(rows, targets, alpha, beta) for beta in self.betas]
        self.m, self.s = np.array([x.mean for x in found]), np.array([np.diag(x.covariance) for x in found])

    def at(self, rows: Array, noise: bool = True) -> Mixture:
        """The distribution of rows @ w, or of new targets there."""
        turned = self.gram.rotate(rows).T
        return Mixture(self.chances, self.m @ turned, self.s @ turned**2 + noise / self.betas[:, None])

    def covariance(self, rows: Array) -> Array:
        """Of rows @ w."""
        turned = self.gram.rotate(rows)
        gaps = (self.m - self.chances @ self.m) @ turned.T
        return np.asarray(turned * (self.chances @ self.s) @ turned.T + gaps.T * self.chances @ gaps)
