"""Least squares and ridge regression, and the classical scores built on them. NaN marks what is undefined.

The weights minimise ‖t − Φw‖² + λ‖w‖². They come from a singular value decomposition of Φ with its columns scaled to
unit length, since the normal equations would square its condition number. With L the maximised likelihood, M the number
of parameters and N the number of rows, AIC is log L − M (Akaike 1974) and BIC is log L − (M / 2) log N (Schwarz 1978).
Those are −1/2 times the forms that most software prints.
"""

from collections.abc import Iterable

import numpy as np

from answerkey.inference.common.arrays import LOG_2PI, Array

_NO_RESIDUAL = 1e-13  # of the data's size: what rounding leaves of a perfect fit
_LEAST_SLACK = 1e-4  # of 1 − leverage; dividing by less would cost over four digits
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
    """The w that minimises ‖t − design @ w‖² + ridge ‖w‖².

    Parameters
    ----------
    design : numpy.ndarray
        The design matrix, with a row for each datum and a column for each weight.
    t : numpy.ndarray
        The targets, one for each row.
    ridge : float, default 0
        The penalty λ on the squared length of the weights.

    Returns
    -------
    numpy.ndarray
        One weight for each column, or NaNs if they are not unique.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.inference import least_squares
    >>> design, t = np.ones((3, 1)), np.array([1.0, 2.0, 6.0])
    >>> least_squares.weights(design, t).round(6)  # the mean
    array([3.])
    """
    found = _factor(design, ridge)
    return np.full(design.shape[1], np.nan) if found is None else found[1] @ (t @ found[0])


def rms(errors: Array) -> float:
    """The root mean square.

    Parameters
    ----------
    errors : numpy.ndarray
        A vector.

    Returns
    -------
    float
        In the units of `errors`. NaN if there are none.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.inference import least_squares
    >>> least_squares.rms(np.array([1.0, -7.0]))
    5.0
    """
    return float(np.sqrt(np.mean(np.square(errors)))) if len(errors) else np.nan


def noise_precision(design: Array, t: Array) -> float:
    """β, which is 1 / the noise variance, by maximum likelihood.

    Parameters
    ----------
    design : numpy.ndarray
        The design matrix, with a row for each datum and a column for each weight.
    t : numpy.ndarray
        The targets, one for each row.

    Returns
    -------
    float
        In the units of t⁻². NaN if the weights are not unique, or the fit leaves no residual.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.inference import least_squares
    >>> design, t = np.ones((3, 1)), np.array([1.0, 2.0, 6.0])
    >>> round(least_squares.noise_precision(design, t), 4)  # 3 / 14
    0.2143
    """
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
    """The RMS error of held-out rows, by cross-validation.

    Parameters
    ----------
    design : numpy.ndarray
        The design matrix, with a row for each datum and a column for each weight.
    t : numpy.ndarray
        The targets, one for each row.
    number : int
        The number of folds. Row i is in fold i mod `number`.
    ridge : float, default 0
        The penalty λ on the squared length of the weights.

    Returns
    -------
    float
        In the units of `t`. NaN if the weights are not unique without some fold.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.inference import least_squares
    >>> design, t = np.ones((3, 1)), np.array([1.0, 2.0, 6.0])
    >>> round(least_squares.fold_rms(design, t, 3) ** 2, 6)  # the errors are −3, −1.5 and 4.5
    10.5
    """
    errors = [t[out] - design[out] @ weights(design[~out], t[~out], ridge) for out in folds(len(t), number)]
    return rms(np.concatenate(errors))


def loo_rms(design: Array, t: Array, ridge: float = 0.0) -> float:
    """The RMS leave-one-out error. A row with residual r and leverage h has the error r / (1 − h).

    Where h is so near 1 that this loses its digits, the fit is made again without the row.

    Parameters
    ----------
    design : numpy.ndarray
        The design matrix, with a row for each datum and a column for each weight.
    t : numpy.ndarray
        The targets, one for each row.
    ridge : float, default 0
        The penalty λ on the squared length of the weights.

    Returns
    -------
    float
        In the units of `t`. NaN if the weights are not unique without some row.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.inference import least_squares
    >>> design, t = np.ones((3, 1)), np.array([1.0, 2.0, 6.0])
    >>> round(least_squares.loo_rms(design, t) ** 2, 6)  # the errors are −3, −1.5 and 4.5
    10.5
    """
    found = _factor(design, ridge)
    if found is None:
        return np.nan
    slack = 1 - np.square(found[0]).sum(axis=1)
    errors = (t - found[0] @ (t @ found[0])) / np.maximum(slack, _LEAST_SLACK)
    for i in np.flatnonzero(slack < _LEAST_SLACK):
        errors[i] = t[i] - design[i] @ weights(np.delete(design, i, axis=0), np.delete(t, i), ridge)
    return rms(errors)
