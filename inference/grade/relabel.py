"""Label switching (Stephens 2000): grade the part of a mixture's posterior that does not depend on the labels.

If the components are exchangeable, each permutation of them gives a mirror image of every mode, and a chain often
stays in one. Its draws then differ from the posterior, but may be right up to the labels. To test that, the components
of the fit's draws and of the true draws are sorted by one variable, which is an ordering constraint, and the sorted
draws are graded.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import Array, end_to_end
from answerkey.inference.grade.assessment import Assessment, untestable
from answerkey.inference.grade.expected import DRAWS, from_draws
from answerkey.inference.grade.layout import Quantity
from answerkey.inference.grade.significance import standardised

_MOST_COMPONENTS = 8
_ALIKE = 0.25  # sds: mirror images give components the same marginal, up to a reference's error
_APART = 2.5  # sds between sorted components; sorting two independent normals gives 1.4, and uniforms too
_LOPSIDED = 0.25  # how far a chain's share of one order must be from the truth's
_DEPENDS = 0.1  # a correlation with the order, above which a scalar depends on the labels


@dataclass(frozen=True)
class Relabelled:
    names: list[str]  # the variables whose components swap
    key: str  # the one that they are sorted by
    assessment: Assessment


def _alike(quantities: Sequence[Quantity], true: Array) -> dict[str, Array]:
    """Each variable with an axis along which every element has the same marginal; its columns, that axis last."""
    result = {}
    for x, columns in zip(quantities, end_to_end({x.name: len(x.elements) for x in quantities}).values()):
        for axis, length in enumerate(x.shape if len(columns) == x.size else ()):
            if 1 < length <= _MOST_COMPONENTS:
                own = np.moveaxis(columns.reshape(x.shape), axis, -1).reshape(-1, length)
                mean, sd = true[:, own].mean(axis=0), true[:, own].std(axis=0)
                if (np.maximum(np.ptp(mean, axis=1), np.ptp(sd, axis=1)) < _ALIKE * sd.mean(axis=1)).all():
                    result[x.name] = own
                    break
    return result


def _gap(components: Array) -> float:
    """Between the two neighbours that lie furthest apart once sorted, in their sds."""
    ordered = np.sort(components, axis=1)
    sd = ordered.std(axis=0)
    return float(np.nan_to_num(np.diff(ordered.mean(axis=0)) / np.maximum(sd[1:], sd[:-1])).max())


def relabelled(assessment: Assessment, quantities: Sequence[Quantity]) -> Relabelled | None:
    """None unless the truth has mirror images that some chain visits unevenly."""
    truth, draws = assessment.truth, assessment.sample.values
    groups = {} if untestable(truth, draws) else _alike(quantities, truth.draws[:DRAWS])
    keys = [(name, row) for name, columns in groups.items() for row in columns if not truth.discrete[row].any()]
    name, key = max(keys, key=lambda x: _gap(truth.draws[:DRAWS, x[1]]), default=("", np.empty(0, int)))
    if not len(key) or _gap(truth.draws[:DRAWS, key]) < _APART:
        return None
    ours, theirs = np.argsort(draws[..., key]), np.argsort(truth.draws[:, key])
    places = [(order[..., None] == np.arange(len(key))).reshape(*order.shape[:-1], -1) for order in (ours, theirs)]
    if np.abs(places[0].mean(axis=1) - places[1].mean(axis=0)).max() < _LOPSIDED:
        return None
    groups = {x: columns for x, columns in groups.items() if columns.shape[1] == len(key)}
    draws, true = draws.copy(), truth.draws.copy()
    for values, order in ((draws, ours), (true, theirs)):
        for columns in groups.values():
            values[..., columns] = np.take_along_axis(values[..., columns], order[..., None, :], axis=-1)
    # An assignment to a component, or a difference between two, still shows which is which.
    leaks = np.abs(standardised(places[1].astype(float)).T @ standardised(true)).max(axis=0) / len(true)
    kept = np.flatnonzero(~(leaks > _DEPENDS))
    if not np.isin(key, kept).all():
        return None
    moved = np.isin(np.arange(true.shape[1]), np.concatenate([x.ravel() for x in groups.values()]))
    labels = [f"sorted {label}" if sort else label for label, sort in zip(truth.labels[kept], moved[kept])]
    sample = replace(assessment.sample, values=draws[..., kept], paired=assessment.sample.paired[kept])
    sorted_truth = from_draws(labels, true[:, kept], assessment.truth_ess)
    densities = assessment.densities
    inner = Assessment(sorted_truth, sample, assessment.tolerance, assessment.truth_ess, assessment.exact, densities)
    return Relabelled(list(groups), name, inner)
