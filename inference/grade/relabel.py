"""Where a mixture's labels can swap, the part of the posterior that does not depend on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.grade.expected import DRAWS, from_draws
from answerkey.inference.grade.judge import Trial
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
    trial: Trial


@dataclass(frozen=True)
class _Components:
    name: str
    columns: Array  # (anything else, component)


def _alike(quantities: Sequence[Quantity], true: Array) -> list[_Components]:
    """Each variable with an axis along which every element has the same marginal."""
    result, start = [], 0
    for x in quantities:
        columns, start = start + np.arange(len(x.elements)), start + len(x.elements)
        for axis, length in enumerate(x.shape if len(columns) == x.size else ()):
            if 1 < length <= _MOST_COMPONENTS:
                own = np.moveaxis(columns.reshape(x.shape), axis, -1).reshape(-1, length)
                mean, sd = true[:, own].mean(axis=0), true[:, own].std(axis=0)
                if (np.maximum(np.ptp(mean, axis=1), np.ptp(sd, axis=1)) < _ALIKE * sd.mean(axis=1)).all():
                    result.append(_Components(x.name, own))
                    break
    return result


def _gap(components: Array) -> float:
    """Between the two neighbours that lie furthest apart once sorted, in their sds."""
    ordered = np.sort(components, axis=1)
    sd = ordered.std(axis=0)
    return float(np.nan_to_num(np.diff(ordered.mean(axis=0)) / np.maximum(sd[1:], sd[:-1])).max())


def relabelled(trial: Trial, quantities: Sequence[Quantity]) -> Relabelled | None:
    """None unless the truth has mirror images that some chain visits unevenly."""
    truth, draws = trial.truth, trial.sample.values
    groups = _alike(quantities, truth.draws[:DRAWS])
    keys = [(x.name, row) for x in groups for row in x.columns if not truth.discrete[row].any()]
    name, key = max(keys, key=lambda x: _gap(truth.draws[:DRAWS, x[1]]), default=("", np.empty(0, int)))
    if not len(key) or _gap(truth.draws[:DRAWS, key]) < _APART:
        return None
    ours, theirs = np.argsort(draws[..., key]), np.argsort(truth.draws[:, key])
    places = [(order[..., None] == np.arange(len(key))).reshape(*order.shape[:-1], -1) for order in (ours, theirs)]
    if np.abs(places[0].mean(axis=1) - places[1].mean(axis=0)).max() < _LOPSIDED:
        return None
    groups = [x for x in groups if x.columns.shape[1] == len(key)]
    draws, true = draws.copy(), truth.draws.copy()
    for values, order in ((draws, ours), (true, theirs)):
        for x in groups:
            values[..., x.columns] = np.take_along_axis(values[..., x.columns], order[..., None, :], axis=-1)
    # An assignment to a component, or a difference between two, still shows which is which.
    leaks = np.abs(standardised(places[1].astype(float)).T @ standardised(true)).max(axis=0) / len(true)
    kept = np.flatnonzero(~(leaks > _DEPENDS))
    if not np.isin(key, kept).all():
        return None
    moved = np.isin(np.arange(true.shape[1]), np.concatenate([x.columns.ravel() for x in groups]))
    labels = [f"sorted {label}" if sort else label for label, sort in zip(truth.labels[kept], moved[kept])]
    sample = replace(trial.sample, values=draws[..., kept], paired=trial.sample.paired[kept])
    sorted_truth = from_draws(labels, true[:, kept], trial.worth)
    return Relabelled([x.name for x in groups], name, replace(trial, truth=sorted_truth, sample=sample, known=()))
