"""Least squares, with or without a ridge, and the classical scores built on it. NaN marks what is undefined."""

from collections.abc import Iterable

import numpy as np

from answerkey.inference.common.arrays import LOG_2PI, Array

_NO_RESIDUAL = 1e-13  # of the data's size: what rounding leaves of a perfect fit
_LEAST_SLACK = 1e-4  # one less a leverage, below which dividing by it would cost four digits
_DEPENDENT = 1e-11  # a relative singular value below which columns count as dependent


def _factor(design: Array, ridge: float) -> tuple[Array, Array] | None:
    """U and V for which the fitted values are U Uᵀ t and the weights V Uᵀ t, or None if those are not determined."""
    rows = np.vstack([design, np.sqrt(ridge) * np.eye(design.shape[1])]) if ridge else design
    lengths = np.linalg.norm(rows, axis=0)
    if len(rows) < rows.shape[1] or not (np.isfinite(lengths) & (lengths > 0)).all():
        return None
    left, sizes, right = np.linalg.svd(rows / lengths, full_matrices=False)
    return (left[: len(design)], right.T / sizes / lengths[:, None]) if sizes[-1] > _DEPENDENT * sizes[0] else None


def weights(design: Array, t: Array, ridge: float = 0.0) -> Array:
    found = _factor(design, ridge)
    return np.full(design.shape[1], np.nan) if found is None else found[1] @ (t @ found[0])


def rms(errors: Array) -> float:
    return float(np.sqrt(np.mean(np.square(errors)))) if len(errors) else np.nan


def noise_precision(design: Array, t: Array) -> float:
    """β by maximum likelihood. A fit that leaves no residual has none."""
    found = _factor(design, 0.0)
    error = np.nan if found is None or len(t) == design.shape[1] else rms(t - found[0] @ (t @ found[0]))
    return error**-2 if error > _NO_RESIDUAL * rms(t) else np.nan


def criteria(design: Array, t: Array) -> tuple[float, float]:
    """AIC and BIC, on the scale of a log likelihood, so that larger is better. β counts as a parameter."""
    count, parameters = len(t), design.shape[1] + 1
    best = count / 2 * (np.log(noise_precision(design, t)) - LOG_2PI - 1)
    return float(best - parameters), float(best - parameters / 2 * np.log(count))


def folds(count: int, number: int) -> Iterable[Array]:
    """Masks of the held-out rows. Folds interleave, so that sorted data are not all extrapolated to."""
    return (np.arange(count) % number == fold for fold in range(min(number, count)))


def fold_rms(design: Array, t: Array, number: int, ridge: float = 0.0) -> float:
    errors = [t[out] - design[out] @ weights(design[~out], t[~out], ridge) for out in folds(len(t), number)]
    return rms(np.concatenate(errors))


def loo_rms(design: Array, t: Array, ridge: float = 0.0) -> float:
    """By leverages, except where one is so near 1 that the formula loses its digits."""
    found = _factor(design, ridge)
    if found is None:
        return np.nan
    slack = 1 - np.square(found[0]).sum(axis=1)
    errors = (t - found[0] @ (t @ found[0])) / np.maximum(slack, _LEAST_SLACK)
    for i in np.flatnonzero(slack < _LEAST_SLACK):
        errors[i] = t[i] - design[i] @ weights(np.delete(design, i, axis=0), np.delete(t, i), ridge)
    return rms(errors)
