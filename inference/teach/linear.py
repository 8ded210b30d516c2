"""The numerical care around the textbook formula of Bayesian linear regression.

ΦᵀΦ squares the condition number of Φ, so for a polynomial the formula as printed loses its digits. The prior N(0, I/α)
looks the same along any axes. Along the eigenvectors of ΦᵀΦ every matrix in the formula is diagonal, and it loses none.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.teach.brute_force import Mixture, Spectrum, grid

_LOG_BETAS = (-90, 12)  # noise from an sd of 1e19, beyond any data that are read, to where its prior has no mass


class Weights(NamedTuple):
    mean: Array
    covariance: Array
    log_evidence: float


class Careful:
    """`formula(Phi, t, alpha, beta)`, run along those axes. A β given as a SciPy prior is summed over a grid."""

    def __init__(
        self, formula: Callable[[Array, Array, float, float], Weights], design: Array, t: Array, alpha: float, beta: Any
    ) -> None:
        self.gram = gram = Spectrum(design, t)
        # A few rows with the same ΦᵀΦ, Φᵀt and tᵀt as the data: one for each axis, and one for the residual.
        rows = np.vstack([np.diag(np.sqrt(gram.values)), np.zeros(len(gram.values))])
        targets = np.append(np.sign(gram.pulls) * np.sqrt(gram.explained), np.sqrt(gram.residual))

        @np.vectorize
        def log_evidence(beta: float) -> float:
            other_rows = (len(t) - len(rows)) * (np.log(beta) - LOG_2PI) / 2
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
