"""Allow for draws that were stored with too few digits, as a year is in Stan's six, or a Julian date in float32.

Rounding to steps of h moves no draw by more than h / 2. So it is forgiven as a tolerance of h / 2, in posterior sds,
and the grade says so. Steps so coarse that they could hide a real error are refused.

A probability is often worked out as one less some others, as in the stick-breaking form of a simplex. Its rounding
error is then absolute, and values far below the precision of 1 cannot be told apart. Those share one bin.
"""

from dataclasses import replace

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import COARSEST_ROUNDING, DRAWS_ROUNDING
from answerkey.inference.errors import BadInput
from answerkey.inference.grade.expected import STEP, Expected
from answerkey.inference.grade.findings import Finding, found

_LEAST_PROBABILITY = 1e-6  # some ten times the precision of 1 in float32
_NEGLIGIBLE = 0.01  # a step in sds: it would take a million draws to see its effect
_ON_GRID = 1e-14  # relative: the error of parsing a decimal, and of dividing it by its step
_LEAST_STEP = 1e-11  # relative: on a finer grid, any number would seem to lie
_FEWEST_DIGITS = 6  # that a program writes by default. Draws that all equal a rounder number are stuck there
_LARGEST = 8  # distinct values that are looked at; by chance they lie on a coarser grid once in 10⁸
_QUARTILE = 3  # bins from the median to about a quartile, which gives a width where there is no sd


def allow(values: Array, truth: Expected) -> tuple[Expected, float, list[Finding]]:
    """The truth with its bins no finer than these (chain, draw, scalar) draws, the tolerance, and what to say of it.

    If there is anything to say, their joint density is not to be trusted. Raises BadInput if they are too coarse.
    """
    _snap(values, truth)
    draws = np.concatenate(values)
    tolerance, name, step = _coarsest(draws, truth)
    truth, merged = _censored(draws, truth)
    findings = [found("rounded", name=name, step=step, tolerance=tolerance)] if tolerance else []
    findings += [found("censored", names=merged, least=_LEAST_PROBABILITY)] if merged else []
    return truth, tolerance, findings


def _snap(values: Array, truth: Expected) -> None:
    """Rounding in an element that never varies is no error, so it is undone, in place."""
    fixed, sds = np.flatnonzero(truth.sd == 0), truth.sd[truth.has_sd]
    drawn, value = values[:, :, fixed], truth.mean[fixed]
    close = np.isclose(drawn, value, rtol=DRAWS_ROUNDING, atol=DRAWS_ROUNDING * sds.min(initial=1.0))
    values[:, :, fixed] = np.where(close, value, drawn)


def _is_single(draws: Array) -> Array:
    return np.asarray((draws.astype(np.float32) == draws).all(axis=0))


def _censored(draws: Array, truth: Expected) -> tuple[Expected, list[str]]:
    """With one bin for all the tiny values of each probability whose draws reach zero, or are in single precision."""
    tiny = truth.edges < np.fmin(_LEAST_PROBABILITY, _NEGLIGIBLE * truth.sd)
    own = np.flatnonzero(tiny[0] & ~truth.discrete)
    own = own[(truth.draws[:, own].min(axis=0) >= 0) & (truth.draws[:, own].max(axis=0) <= 1)]
    own = own[(draws[:, own] <= 0).any(axis=0) | _is_single(draws[:, own])]
    if not len(own):
        return truth, []
    edges, below = truth.edges.copy(), truth.below.copy()
    kept = np.maximum(np.arange(len(edges))[:, None], tiny[:-1, own].sum(axis=0))
    edges[:, own], below[:, own] = edges[kept, own], below[kept, own]
    return replace(truth, edges=edges, below=below), list(truth.labels[own])


def _step(draws: Array, least: float) -> float:
    """The spacing of the decimal or single-precision grid that one scalar's draws lie on, or 0 if below `least`.

    With a fixed number of significant digits, it is the largest draws that are the coarsest. Each value counts once,
    so that a pile of draws on a round bound does not pass for a grid.
    """
    sizes = np.unique(np.abs(draws[draws != 0]))[-_LARGEST:]
    if not len(sizes):
        return 0.0
    size = float(sizes[-1])
    spacing = float(np.spacing(np.float32(size))) if _is_single(draws) else 0.0
    top = np.floor(np.log10(size)) - (0 if np.ptp(draws) else _FEWEST_DIGITS - 1)
    for step in 10.0 ** np.arange(np.ceil(np.log10(max(least, _LEAST_STEP * size))), top + 1):
        if not (np.abs(sizes - step * np.round(sizes / step)) <= _ON_GRID * sizes).all():
            break
        spacing = max(spacing, step)
    return spacing if spacing >= least else 0.0


def _coarsest(draws: Array, truth: Expected) -> tuple[float, str, float]:
    """The tolerance that the rounding calls for, with the scalar that needs it and the size of its steps."""
    low, centre, high = truth.edges[len(truth.edges) // 2 + np.array([-_QUARTILE, 0, _QUARTILE])]
    widths = np.where(np.isfinite(truth.sd), truth.sd, (high - low) / (2 * _QUARTILE * STEP))
    # Rounding that matters makes draws repeat, which spares all other scalars a closer look.
    ordered = np.sort(draws, axis=0)
    worst, usable = (0.0, "", 0.0), np.isfinite(draws).all(axis=0) & np.isfinite(widths) & (widths > 0)
    usable &= ~truth.discrete | (np.abs(centre) >= 10**_FEWEST_DIGITS)  # a smaller count is written whole
    for i in np.flatnonzero((np.diff(ordered, axis=0) == 0).any(axis=0) & usable):
        name, step = str(truth.labels[i]), _step(ordered[:, i], _NEGLIGIBLE * widths[i])
        if not step or _step(truth.draws[:, i], step) or (truth.discrete[i] and step <= 1):
            continue  # the true values lie on that grid too
        if abs(np.median(ordered[:, i]) - centre[i]) > step + widths[i] or step > abs(centre[i]) + 3 * widths[i]:
            continue  # no rounding of right draws gives these
        if step > COARSEST_ROUNDING * widths[i]:
            raise BadInput(
                f"The draws of {name} are rounded to steps of {step:g}, and its posterior sd is only {widths[i]:.2g}. "
                "Save them with more digits, as with CmdStan's sig_figs=18 or in float64, or subtract a constant."
            )
        worst = max(worst, (float(f"{step / widths[i] / 2:.2g}"), name, step))
    return worst
