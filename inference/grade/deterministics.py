"""Compare the draws of a Deterministic with the values that the model computes from the free variables beside them.

A Deterministic is a function g of the free variables, so each draw (x, d) must have d = g(x), up to rounding. The gap
|d − g(x)| is measured in one place, and answers three questions, each on the scale that suits it:

- Which elements of a large Deterministic need to be graded? Those with any gap above 0.1% of their size.
- Is the fit wrong, even if every marginal is right? Yes, if the gap is often of the order of the posterior's spread.
- If a Deterministic has failed a test, is its formula the cause? Yes, if the median gap is above 0.01 sd.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from answerkey.inference.common.arrays import Array, end_to_end
from answerkey.inference.common.thresholds import DRAWS_ROUNDING
from answerkey.inference.errors import Unreadable
from answerkey.inference.grade.assessment import Assessment
from answerkey.inference.grade.draws import Draws
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.layout import Quantity

_SCREENED, _MOST_SUSPECTS = 16, 10  # draws at which all of a large Deterministic is recomputed, and elements taken
_SUSPECT = 1e-3  # relative to an element's size: well above the rounding of single precision
_COMPARED = 400  # draws at which the graded elements are recomputed
_DETACHED = 0.3  # of a scalar's mean absolute deviation; shuffled draws are 1.4 times that away from their own values
_OFTEN = 0.05  # of the draws, since rounding can tip a few over a threshold in the model
_MISCOMPUTED = 0.01  # sds, in most draws: more than rounding can do


def _gaps(quantity: Quantity, draws: Draws, given: Array | None = None) -> tuple[Array, Array]:
    """|d − g(x)| and g(x), each as (draw, element). By default d is read from the draws. Raises Unreadable."""
    recomputed = draws.layout.compute(quantity, draws.pooled)
    return np.abs(np.concatenate(draws.of(quantity) if given is None else given) - recomputed), recomputed


def with_suspects(quantity: Quantity, draws: Draws) -> Quantity:
    """Add to a thinned Deterministic the elements that are furthest from their recomputed values, if any are far."""
    if len(quantity.elements) == quantity.size or draws.layout.natural is None:
        return quantity
    gaps, recomputed = _gaps(draws.layout.quantity(quantity.name), draws.first(_SCREENED))
    relative = gaps.max(axis=0) / np.abs(recomputed).max(axis=0)
    suspects = [i for i in np.argsort(-np.nan_to_num(relative))[:_MOST_SUSPECTS].tolist() if relative[i] > _SUSPECT]
    return replace(quantity, elements=tuple(sorted({*quantity.elements, *suspects})))


def detached(quantities: Sequence[Quantity], draws: Draws) -> list[Finding]:
    """An error for Deterministics that belong to other draws, and a note for each that cannot be recomputed.

    To see how much rounding can explain, g is also evaluated with x perturbed by a rounding error.
    """
    derived, natural = [x for x in quantities if not x.free], draws.layout.natural
    if not derived or natural is None:
        return []
    few, rng, names, unchecked = draws.first(_COMPARED), np.random.default_rng(0), list[str](), []
    rounded = {
        name: x if natural.latents[name].discrete else x * (1 + DRAWS_ROUNDING * rng.choice([-1, 1], x.shape))
        for name, x in few.pooled.items()
    }
    for quantity in derived:
        try:
            (gaps, recomputed), perturbed = _gaps(quantity, few), few.layout.compute(quantity, rounded)
        except Unreadable as error:
            unchecked.append(found("not recomputed", name=quantity.name, why=str(error)))
            continue
        spread, noise = (np.abs(x - recomputed).mean(axis=0) for x in (recomputed.mean(axis=0), perturbed))
        off = gaps > _DETACHED * spread + noise + DRAWS_ROUNDING * np.abs(recomputed)
        names += compress(quantity.labels, (off.mean(axis=0) > _OFTEN) & (spread > noise))
    return [found("detached", names=names), *unchecked] if names else unchecked


def miscomputed(quantities: Sequence[Quantity], draws: Draws, assessment: Assessment) -> str | None:
    """The first Deterministic that has failed a test, and is not the model's function of the free variables."""
    columns = end_to_end({x.name: len(x.elements) for x in quantities})
    for quantity in quantities:
        if quantity.free or not draws.free or not assessment.faults(quantity):
            continue
        try:
            gaps, recomputed = _gaps(quantity, draws, assessment.sample.values[:, :, columns[quantity.name]])
        except Unreadable:
            continue
        allowed = _MISCOMPUTED * recomputed.std(axis=0) + np.spacing(np.abs(recomputed).max(axis=0))
        if (np.median(gaps, axis=0) > allowed).any():
            return quantity.name
    return None
