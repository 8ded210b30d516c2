"""Slow, plain routes to an answer, for the lectures' textbook formulas. They share nothing with the solver."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
import pandas as pd
from scipy import special
from scipy.optimize import elementwise

from answerkey.inference.common.arrays import Array, chunks

_DIGITS = 250  # ΦᵀΦ of years to the 15th power has a condition number near 1e130
_DEAD = 20 - _DIGITS  # the power of ten, relative to the largest, below which an eigenvalue is rounding
_MOST_HALVINGS = 40  # a cell is then as narrow as double precision can tell
_NEGLIGIBLE = 45  # nats below the peak: 3e-20 of it
_OVERSHOOT = 0.2  # how far the density may rise between a cell's points, as a share of its range over them
_GENTLE, _SLACK = 1.5, 1 / 3  # nats that a cell may span and keep 12 digits; and more, for each nat below the peak
_QUANTILE_REACH = 10.0  # sds; by Chebyshev's inequality, every quantile from 1% to 99% lies within


def grid(log_density: Callable[..., Array], *ranges: Sequence[float], cost: int = 1) -> tuple[Array, Array, float]:
    """Integrate a density over a box, by adaptive composite Gauss–Legendre quadrature.

    Cells are halved until the log density varies little across each. The middle of each range is an edge of cells.

    Parameters
    ----------
    log_density : callable
        Takes an array of coordinates for each axis, and returns the unnormalised log density at those points.
    *ranges : (float, float)
        The lower and the upper limit of each axis.
    cost : int, default 1
        How many numbers `log_density` holds in memory for each point, which sets the size of a batch.

    Returns
    -------
    points : numpy.ndarray
        The nodes, with a row for each axis.
    probabilities : numpy.ndarray
        Each node's share of the integral.
    log_integral : float
        The log of the density's integral.

    Examples
    --------
    >>> from answerkey.inference.brute import grid
    >>> (x,), probabilities, log_integral = grid(lambda x: -(x**2) / 2, (-10, 10))
    >>> round(float(probabilities @ x**2), 6), round(log_integral, 4)  # 1, and log √(2π)
    (1.0, 0.9189)
    """
    dims, (low, high) = len(ranges), np.transpose(ranges)
    nodes, weights = (
        np.array(list(itertools.product(x, repeat=dims))) for x in special.roots_sh_legendre(20 if dims == 1 else 10)
    )
    count = 1024 if dims == 1 else 32
    size = (high - low) / count
    corners = low + size * np.array(list(itertools.product(range(count), repeat=dims)))
    halves = np.array(list(itertools.product((0, 1), repeat=dims)))
    points, logs, top = [], [], -np.inf
    for depth in range(_MOST_HALVINGS):
        at = corners[:, None] + size * nodes
        found = np.concatenate(
            [log_density(*np.moveaxis(at[run], -1, 0)) for run in chunks(len(at), len(nodes) * cost)]
        )
        top, peak, spread = max(top, found.max()), found.max(axis=1), np.ptp(found, axis=1)
        matters = peak + _OVERSHOOT * spread > top - _NEGLIGIBLE
        halve = matters & ((spread > _GENTLE + _SLACK * (top - peak)) | (depth == 0))
        points.append(at[matters & ~halve].reshape(-1, dims))
        logs.append((found + np.log(weights.prod(axis=1) * size.prod()))[matters & ~halve].ravel())
        size = size / 2
        corners = (corners[halve, None] + size * halves).reshape(-1, dims)
        if not len(corners):
            break
    log_masses = np.concatenate(logs)
    return np.concatenate(points).T, special.softmax(log_masses), float(special.logsumexp(log_masses))


@dataclass(frozen=True)
class Mixture:
    """A finite mixture of Gaussians, or of point masses.

    `moments()` gives each quantity's mean and sd. For Gaussians in columns, `quantile(level)` gives each column's
    quantile, and `table(**columns)` a DataFrame of the moments and a central 95% interval, after the columns given.

    Parameters
    ----------
    chances : numpy.ndarray
        The components' probabilities, which sum to 1.
    means : numpy.ndarray
        A row for each component, and a column for each quantity if there are several.
    variances : numpy.ndarray or float, default 0
        The components' variances, which broadcast against `means`. 0 makes them point masses.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.inference.brute import Mixture
    >>> mean, sd = Mixture(np.array([0.5, 0.5]), np.array([-3.0, 3.0]), 16.0).moments()
    >>> float(mean), float(sd)
    (0.0, 5.0)
    """

    chances: Array
    means: Array
    variances: Array | float = 0.0

    def moments(self) -> tuple[Array, Array]:
        mean = self.chances @ self.means
        return mean, np.sqrt(self.chances @ ((self.means - mean) ** 2 + self.variances))

    def quantile(self, level: float) -> Array:
        (mean, sd), sds = self.moments(), np.broadcast_to(np.sqrt(self.variances), self.means.shape)

        def gap(z: Array, column: Array) -> Array:
            own = column.astype(int)
            below = special.ndtr((mean[own] - self.means[:, own] + z * sd[own]) / sds[:, own])
            return np.asarray(self.chances @ below - level)

        found = elementwise.find_root(gap, (-_QUANTILE_REACH, _QUANTILE_REACH), args=(np.arange(len(mean)),))
        return np.asarray(mean + sd * found.x)

    def table(self, **places: Array) -> pd.DataFrame:
        """With a central 95% interval."""
        mean, sd = self.moments()
        return pd.DataFrame(
            {**places, "mean": mean, "sd": sd, "lower": self.quantile(0.025), "upper": self.quantile(0.975)}
        )


class Spectrum:
    """The eigendecomposition ΦᵀΦ = V diag(λ) Vᵀ, in 250 digits, since ΦᵀΦ squares a condition number that may be huge.

    `rotate(rows)` gives rows @ V.

    Parameters
    ----------
    design : numpy.ndarray
        Φ, with a row for each datum.
    t : numpy.ndarray
        The targets, one for each row.

    Attributes
    ----------
    values : numpy.ndarray
        The eigenvalues λ.
    pulls : numpy.ndarray
        VᵀΦᵀt.
    explained : numpy.ndarray
        The part of tᵀt that least squares explains along each eigenvector.
    residual : float
        The rest of tᵀt: the residual sum of squares.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.inference.brute import Spectrum
    >>> spectrum = Spectrum(np.ones((3, 1)), np.array([1.0, 2.0, 6.0]))
    >>> spectrum.values.round(6).tolist(), round(spectrum.residual, 6)
    ([3.0], 14.0)
    """

    def __init__(self, design: Array, t: Array) -> None:
        self._rotated: dict[bytes, Array] = {}
        columns = [_whole_numbers(column) for column in (*design.T, t)]
        with mpmath.workdps(_DIGITS):
            gram = mpmath.matrix(len(columns))
            for (i, (a, p)), (j, (b, q)) in itertools.combinations_with_replacement(enumerate(columns), 2):
                gram[i, j] = gram[j, i] = mpmath.ldexp(int(a @ b), p + q)
            size = design.shape[1]
            values, self._vectors = mpmath.eigsy(gram[:size, :size])
            pulls = self._vectors.T * gram[:size, size]
            live = [value > mpmath.mpf(10) ** _DEAD * max(values) for value in values]
            explained = [pull**2 / value if alive else 0 for pull, value, alive in zip(pulls, values, live)]
            self.values: Array = np.array(list(values), float) * live  # λ
            self.pulls: Array = np.array(list(pulls), float) * live  # VᵀΦᵀt
            self.explained: Array = np.array(explained, float)  # each direction's share of tᵀt
            self.residual = max(0.0, float(gram[size, size] - sum(explained)))

    def rotate(self, rows: Array) -> Array:
        """rows @ V."""
        rows = np.atleast_2d(rows).astype(float)
        if (key := rows.tobytes()) not in self._rotated:  # each frame of a picture asks for the same rows
            with mpmath.workdps(_DIGITS):
                self._rotated[key] = np.array((mpmath.matrix(rows.tolist()) * self._vectors).tolist(), float)
        return self._rotated[key].copy()


def _whole_numbers(column: Array) -> tuple[Any, int]:
    """Python integers n and a power p for which the column is exactly n · 2ᵖ."""
    fractions, powers = np.frexp(np.asarray(column, float))
    least = int(powers.min())
    return (fractions * 2.0**53).astype(np.int64).astype(object) << (powers - least).astype(object), least - 53
