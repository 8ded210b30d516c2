"""The closed-form distributions of single scalars, for a batch of nodes at once."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import LOG_2PI, Array

LINK = {"normal": "identity", "lognormal": "log", "gamma": "log", "inverse gamma": "log", "beta": "logit"}


@dataclass(frozen=True)
class Law:
    """`a` and `b` are (node, scalar): mean and variance (of the log, for a lognormal), shape and rate, or two shapes.

    The family "other" gives only a mean and a variance. Distribution functions take and return values on the link's
    scale, where mass piled against a bound is not rounded onto it.
    """

    family: str
    scalars: Array  # positions among all the model's scalars
    a: Array
    b: Array

    def select(self, columns: Array) -> "Law":
        return replace(self, scalars=self.scalars[columns], a=self.a[:, columns], b=self.b[:, columns])

    def moments(self) -> tuple[Array, Array]:
        a, b = self.a, self.b
        if self.family == "lognormal":
            mean = np.exp(a + b / 2)
            return mean, mean**2 * np.expm1(b)
        if self.family == "gamma":
            return a / b, a / b**2
        if self.family == "inverse gamma":
            mean = np.where(a > 1, b / (a - 1), np.inf)
            return mean, np.where(a > 2, mean**2 / (a - 2), np.inf)
        if self.family == "beta":
            return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))
        return a, b

    def spread(self) -> tuple[Array, Array]:
        """The mean and sd on the link's scale."""
        a, b = self.a, self.b
        if self.family == "beta":
            return special.psi(a) - special.psi(b), np.sqrt(special.polygamma(1, a) + special.polygamma(1, b))
        if self.family in ("gamma", "inverse gamma"):
            return self._sign * (special.psi(a) - np.log(b)), np.sqrt(special.polygamma(1, a))
        return a, np.sqrt(b)

    @property
    def _sign(self) -> int:
        return -1 if self.family == "inverse gamma" else 1

    def cdf(self, s: Array) -> Array:
        a, b = self.a, self.b
        if self.family == "gamma":
            return special.gammainc(a, b * np.exp(s))
        if self.family == "inverse gamma":
            return special.gammaincc(a, b * np.exp(-s))
        if self.family == "beta":
            near = special.betainc(np.where(s < 0, a, b), np.where(s < 0, b, a), special.expit(-np.abs(s)))
            return np.where(s < 0, near, 1 - near)
        return np.where(b > 0, special.ndtr((s - a) / np.sqrt(b)), s >= a)

    def log_pdf(self, s: Array) -> Array:
        a, b = self.a, self.b
        if self.family in ("gamma", "inverse gamma"):
            scaled = self._sign * s + np.log(b)
            return a * scaled - np.exp(scaled) - special.gammaln(a)
        if self.family == "beta":
            return a * special.log_expit(s) + b * special.log_expit(-s) - special.betaln(a, b)
        return -((s - a) ** 2 / b + np.log(b) + LOG_2PI) / 2
