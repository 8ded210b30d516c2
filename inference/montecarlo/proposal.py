"""The Student-t as a proposal for importance sampling, whose tails are heavier than those of most posteriors.

A standard one in d dimensions is a standard normal over √(χ²/ν), with ν degrees of freedom (Kotz and Nadarajah 2004,
ch. 1). Its density depends only on the squared length of the score. The two functions serve callers that scale whole
batches of scores for themselves, and the class has a place and a shape of its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from answerkey.inference.common.arrays import Array, Shape


def student_scores(shape: Shape, df: float, rng: np.random.Generator) -> Array:
    """Draws of the standard multivariate Student-t, whose dimensions run along the last axis."""
    return rng.standard_normal(shape) / np.sqrt(rng.chisquare(df, (*shape[:-1], 1)) / df)


def student_log_density(squares: Array, df: float, dims: int = 1) -> Array:
    """Of the standard Student-t in so many dimensions, at scores with these squared lengths."""
    constant = special.gammaln((df + dims) / 2) - special.gammaln(df / 2) - dims / 2 * np.log(df * np.pi)
    return np.asarray(constant - (df + dims) / 2 * np.log1p(squares / df))


def triangular(root: Array) -> Array:
    """The Cholesky factor of root @ root.T, without the product, which would lose half of the digits."""
    lower: Array = np.linalg.qr(root.T, mode="r").T
    return lower * np.where(np.diag(lower) < 0, -1, 1)


@dataclass(frozen=True)
class StudentT:
    """The law of mean + root @ score. Points are (point, dimension)."""

    mean: Array
    root: Array  # lower triangular; see `triangular`
    df: float

    @cached_property
    def inverse(self) -> Array:
        return np.asarray(linalg.solve_triangular(self.root, np.eye(len(self.mean)), lower=True, check_finite=False))

    def whiten(self, points: Array) -> Array:
        """The points' scores."""
        return np.asarray(self.inverse @ (points - self.mean).T).T

    def log_density(self, points: Array) -> Array:
        scores = self.whiten(points)
        standard = student_log_density(np.einsum("ij,ij->i", scores, scores), self.df, len(self.mean))
        return np.asarray(standard - np.log(np.diag(self.root)).sum())

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.mean + student_scores((count, len(self.mean)), self.df, rng) @ self.root.T)

    def place(self, uniforms: Array) -> Array:
        """Draws by inversion, for quasi-random points: the first coordinate gives the χ², and the others a normal."""
        radius = np.sqrt(self.df / (2 * special.gammaincinv(self.df / 2, uniforms[:, :1])))
        return np.asarray(self.mean + radius * special.ndtri(uniforms[:, 1:]) @ self.root.T)
