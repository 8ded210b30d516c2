"""The witness of a prediction: it holds the extended model to what any extension must satisfy.

Densities are evaluated by PyTensor's own code, at a few draws of the truth. A new element takes an old one's value, so
that two extensions can be compared with no draw from either. Each failure is a refusal that names the variable.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import SAME_JOINT_LAW, SAME_LAW
from answerkey.inference.errors import BadInput, NoExactAnswer, Unvouched, first_line
from answerkey.inference.extension.extended import Extender
from answerkey.inference.extension.joint import Continuation
from answerkey.inference.extension.new_data import NewData, require_clear_continuation
from answerkey.inference.extension.targets import extension
from answerkey.inference.extension.twins import Extension, Twin
from answerkey.inference.graph import from_bambi
from answerkey.inference.graph.dimensions import Dimensions
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.ops import index_source
from answerkey.inference.solve.witness.interpreter import UNDEFINED, Interpreter

type Point = Mapping[str, Array]  # one draw of the free variables

POINTS = 3  # draws of the truth; an identity that fails at all fails at almost every one
_IN_ORDER = "The model reads the rows in their order, and the new ones follow the old."
_SINGULAR = " Two places may be too near for its covariance: add a little to the diagonal, as pm.gp does."


class _Evaluation:
    """A model and its twins at one point."""

    def __init__(self, dims: Dimensions, graph: Graph, point: Point, twins: Sequence[Twin] = ()) -> None:
        self.model = dims.model
        self._interpreter, self._factors = Interpreter(graph.known), {x.rv: x for x in graph.factors}
        self._values = {x.rv: np.asarray(point[name], x.rv.dtype) for name, x in dims.natural.latents.items()}
        for rv, data in dims.natural.observed.items():
            self._values[rv] = self.of(data)
        for twin in twins:
            value = self.of(twin.continued.example) if twin.continued else self.of(twin.variable.node)[twin.nearest_old]
            self._values[twin.rv] = np.asarray(value, twin.rv.dtype)

    def of(self, x: Any) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._interpreter(x, self._values))

    def log_density(self, rv: Any, value: Array | None = None) -> Array:
        source = self._factors[rv].source
        assert source is not None  # only a query adds factors of its own
        inputs = {y: self._interpreter(x, self._values) for y, x in source.inputs.items() if x is not rv}
        inputs |= {y: self.of(rv) if value is None else value for y, x in source.inputs.items() if x is rv}
        with np.errstate(all="ignore"):
            return np.asarray(self._interpreter(source.output, inputs), float)

    def log_densities(self, twin: Twin) -> Array:
        """Of each element, at its own value and at the least of the old ones, which more laws allow."""
        if twin.continued:  # each element's value, and the log density of its step's innovations
            whole, steps = self.of(twin.continued.whole), self.log_density(twin.rv)
            length, *others = whole.shape[twin.variable.batch :]
            along = np.zeros((length, *[1] * len(others)))
            along.flat[-len(steps) :] = steps.reshape(len(steps), -1).sum(axis=1)
            return np.stack(np.broadcast_arrays(whole, along), axis=-1)
        value, old = self.of(twin.rv), self.of(twin.variable.node)
        least = np.broadcast_to(old.min(), value.shape) if twin.variable.batch == old.ndim else value
        logps = [self.log_density(twin.rv, x) for x in (value, least)]
        if logps[0].shape != value.shape[: twin.variable.batch]:
            raise _refusal(twin.variable.name, "its density does not have a term for each element")
        return np.stack(logps, axis=-1)


def _refusal(name: str, cause: str) -> Unvouched:
    return Unvouched(f"A prediction that rests on {name} cannot be vouched for: {cause}.")


def _same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and np.allclose(one, other, SAME_LAW, SAME_LAW, equal_nan=True)


def _evaluations(dims: Dimensions, own: Extension, points: Sequence[Point]) -> list[_Evaluation]:
    return [_Evaluation(dims, own.natural, point, own.twins) for point in points]


def witnessed(dims: Dimensions, new: NewData, points: Sequence[Point]) -> Extension:
    """The extension to draw from. It leaves the old rows out if the new ones are shown not to depend on them."""
    extender = Extender(dims, new)
    full = extension(extender)
    try:
        _require_same_past(dims, extension(Extender(dims, new, unchanged=True)), points)
        laws = _laws_of_new(dims, full, points)
        _require_no_look_ahead(dims, new, laws, points)
        grown = [key for key, x in new.changes.items() if x.rows and x.added]
        alone = _without_old_rows(extender, laws, points) if dims.joint.isdisjoint(grown) else None
        if alone is None or not _old_rows_are_as_fitted(dims, new, full, points):
            if (dims.sequences | dims.joint).isdisjoint(grown):
                raise _refusal(next(iter(full.targets)), "a new row depends on other rows, and not as in a series")
            require_clear_continuation(dims, new)
            alone = full if dims.sequences.isdisjoint(grown) else replace(full, notes=[*full.notes, _IN_ORDER])
        _require_same_priors(dims, alone, points)
    except BadInput:
        raise
    except UNDEFINED as error:
        cause = first_line(error)
        raise _refusal(next(iter(full.targets)), f"PyTensor cannot evaluate it at the new data ({cause})") from error
    return alone


def _has_old_law(at: _Evaluation, twin: Twin) -> bool:
    """Whether a twin's old elements have the log densities that they had."""
    variable, batch = twin.variable, twin.variable.batch
    if twin.continued:
        return _is_conditional(at, twin, twin.continued)
    old = [x[x < n] for x, n in zip(twin.places[:batch], twin.lengths)]
    now = at.log_densities(twin)[..., 0][np.ix_(*(np.arange(len(x)) for x in old))]
    if variable.missing is None:
        return _same(now, at.log_density(variable.node)[np.ix_(*old)])
    if variable.missing.shape != now.shape:
        raise _refusal(variable.name, "some of its rows are missing in part")
    return _same(now[~variable.missing], at.log_density(variable.seen))


def _is_conditional(at: _Evaluation, twin: Twin, continued: Continuation) -> bool:
    """Whether the log density of old and new together, less that of the old, is the one that the new are drawn from."""
    variable, whole = twin.variable, at.of(continued.whole)
    added = whole.shape[variable.batch] - twin.lengths[variable.batch]
    halves = [variable.node] if variable.missing is None else [variable.seen, at.model[f"{variable.name}_unobserved"]]
    given_old = at.log_density(continued.joint, whole).sum() - sum(at.log_density(x).sum() for x in halves)
    keeps_old = np.array_equal(whole[tuple(map(slice, twin.lengths))], at.of(variable.node))
    return keeps_old and bool(abs(given_old - at.log_density(twin.rv)[-added:].sum()) < SAME_JOINT_LAW)


def _require_same_past(dims: Dimensions, own: Extension, points: Sequence[Point]) -> None:
    """Beside the new elements, the old ones have the density that they had."""
    for at in _evaluations(dims, own, points):
        for twin in own.twins:
            name = twin.variable.name
            is_process = twin.continued and twin.variable.family == "MvNormal"
            _require_in_range(name, at.log_density(twin.rv), _SINGULAR if is_process else "")
            if not _has_old_law(at, twin):
                raise _refusal(name, "with the new rows or labels beside them, its old elements have another law")
            if twin.fresh.any() and not twin.fresh.all() and not twin.continued:
                _require_independent_of_old(at, twin)
        for name, x in own.fitted.items():
            before = at.of(dims.model[name])
            if not _same(at.of(x)[tuple(map(slice, before.shape))], before):
                raise _refusal(name, "with the new rows or labels beside them, its old elements have other values")


def _require_in_range(name: str, log_densities: Array, advice: str = "") -> None:
    """One parameter out of range, in any row, makes PyMC's density zero in all of them."""
    if not np.isfinite(log_densities).any():
        raise BadInput(f"The new data give {name} a parameter outside its range.{advice}")


def _require_independent_of_old(at: _Evaluation, twin: Twin) -> None:
    """The density of old and new together, less that of the old, is the one that the new are drawn from."""
    value, fresh, batch = at.of(twin.rv), twin.fresh, twin.variable.batch
    fresh_terms = fresh.reshape(*fresh.shape[:batch], -1).all(axis=-1)
    before, moved = at.log_density(twin.rv), value.copy()
    elements = moved.reshape(-1, *value.shape[batch:])
    old = np.flatnonzero(~fresh_terms)
    for order in (np.roll(old, 1), old[::-1], np.full_like(old, old[0])):
        elements[old] = value.reshape(elements.shape)[order]
        if not _same(at.log_density(twin.rv, moved)[fresh_terms], before[fresh_terms]):
            raise _refusal(twin.variable.name, "its new elements depend on its old ones, as in a time series")


def _require_same_priors(dims: Dimensions, own: Extension, points: Sequence[Point]) -> None:
    """An element's posterior holds only under the prior that it had."""
    for at in _evaluations(dims, own, points):
        for twin in (x for x in own.twins if x.continued or not x.variable.observed):
            if not _has_old_law(at, twin):
                law = "law" if twin.variable.observed else "prior"
                raise BadInput(
                    f"The new data change the {law} of {twin.variable.name}, so the posterior does not carry over. "
                    f"Write that {law} with fixed numbers, or give new labels to the elements that are new."
                )


def _laws_of_new(dims: Dimensions, own: Extension, points: Sequence[Point]) -> dict[str, tuple[Twin, Array]]:
    """The log densities of each twin, with the points and the values along the last axes."""
    evaluations = _evaluations(dims, own, points)
    return {x.variable.name: (x, np.stack([at.log_densities(x) for at in evaluations], -1)) for x in own.twins}


def _agree(some: Mapping[str, tuple[Twin, Array]], every: Mapping[str, tuple[Twin, Array]]) -> str | None:
    """The first variable whose elements in the smaller extension have another law in the larger."""
    for name in (name for name in some if name in every):
        (twin, logps), (_, whole) = some[name], every[name]
        places = twin.places[: twin.batch]
        within = all(x.max(initial=0) < n for x, n in zip(places, whole.shape))
        if not within or not _same(logps, whole[np.ix_(*places)]):
            return name
    return None


def _require_no_look_ahead(
    dims: Dimensions, new: NewData, laws: Mapping[str, tuple[Twin, Array]], points: Sequence[Point]
) -> None:
    """The first new row has the same law alone as among the others."""
    looked_up = {key for index, key in dims.lookups if index_source(index) in new.values}
    for dimension, change in new.changes.items():
        if change.rows and change.all_new and dimension not in looked_up:
            lone = change.added == 1  # and then it is given a second
            if lone and dimension in dims.joint:  # which has no density with one time or place twice
                continue
            extender = Extender(dims, new.first_row(dims, dimension, 2 if lone else 1))
            twins = [twin for name, (twin, _) in extender.twins.items() if name in laws]
            others = _laws_of_new(dims, Extension(dims.model, twins, {}), points)
            if name := _agree(laws, others) if lone else _agree(others, laws):
                raise _refusal(name, "a new row has another law alone than among other new rows")


def _without_old_rows(
    extender: Extender, laws: Mapping[str, tuple[Twin, Array]], points: Sequence[Point]
) -> Extension | None:
    """None if the new rows would then have another law."""
    dims, new = extender.dims, extender.new
    dropped = {key for key, x in new.changes.items() if x.rows and x.all_new}
    if any(
        key in dropped and not index_source(index).owner and getattr(index, "ndim", 0) for index, key in dims.lookups
    ):
        return extension(extender)  # an index counts the old rows too
    try:
        alone = extension(Extender(dims, new, full=extender))
        own = _laws_of_new(dims, alone, points)
    except (BadInput, NoExactAnswer, *UNDEFINED):  # as where a lag has no row before it
        return None
    whole = all(
        np.array_equal(x[-1:], y[-1:])
        for name in own
        for x, y in zip(own[name][0].places, laws[name][0].places)
        if len(x)
    )
    return alone if own.keys() == laws.keys() and whole and not _agree(own, laws) else None


def _old_rows_are_as_fitted(dims: Dimensions, new: NewData, full: Extension, points: Sequence[Point]) -> bool:
    """Whether the old rows, given again as new ones, have the law that they had."""
    again = new.old_rows_again()
    names = {x.variable.name for x in full.twins}
    twins = [twin for name, (twin, _) in Extender(dims, again).twins.items() if name in names and twin.fresh.any()]
    for twin, logps in _laws_of_new(dims, Extension(dims.model, twins, {}), points).values():
        lengths = twin.lengths[: twin.batch]
        last = tuple(slice(n if size > n else 0, None) for n, size in zip(lengths, logps.shape))
        if not _same(logps[last], logps[tuple(map(slice, lengths))]):
            return False
    return True


def hold_to_bambi(dims: Dimensions, own: Extension, rows: from_bambi.NewRows, points: Sequence[Point]) -> None:
    """A few old rows, given again, have the parameters that they were fitted with, and the new rows have Bambi's."""
    evaluations, again = _evaluations(dims, own, points), rows.again
    response = own.twins[-1]
    _require_same_priors(dims, own, points)
    for at in evaluations:
        for name, x in own.fitted.items():
            if not _same(at.of(x)[: len(again)], at.of(dims.model[name])[again]):
                raise _refusal(name, "an old row, given again, has another value than it was fitted with")
        if rows.same_law:
            before = at.log_density(response.variable.node)[again]
            observed = at.of(response.rv).copy()
            observed[: len(again)] = at.of(response.variable.node)[again]
            after = at.log_density(response.rv, observed)[: len(again)]
            _require_in_range(response.variable.name, after)
            if not _same(after, before):
                raise _refusal(response.variable.name, "an old row, given again, has another law than in the fit")
    named = {x.name: x for x in (*dims.model.free_RVs, *dims.model.deterministics)}
    draws = {name: np.stack([at.of(x) for at in evaluations]) for name, x in named.items()}
    for name, theirs in rows.by_bambi(dims.model, draws).items():
        ours = np.stack([at.of(own.targets[name])[rows.known] for at in evaluations])
        if not _same(ours, theirs):
            raise _refusal(name, "at the new rows it is not what Bambi's own predict gives")
