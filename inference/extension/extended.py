"""The extended model: the old rows and then the new, and the old labels and then the new.

The user's own graph stays as it is, and stands for the past. Whatever the new data reach is built again beside it, by
one rule: *an array that sums up old elements, and does not grow with them, keeps the value that it had.* That freezes a
mean, a maximum, a first element or a table of group means, however it is written, and lets a running sum continue.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.subtensor import BaseSubtensor

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.errors import Ambiguous, BadInput, NoExactAnswer, Unreadable, listing
from answerkey.inference.extension.joint import continuation
from answerkey.inference.extension.new_data import Change, NewData
from answerkey.inference.extension.twins import BY_ROW, Twin, misfit, require_drawable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.copies import UNFIT, resized, unsized
from answerkey.inference.graph.dimensions import Dimension, Dimensions, ModelVariable, measured
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.ops import COPIES, SHAPES, index_key, index_source, is_array, is_random, op_name, writes


@dataclass(frozen=True)
class _Extended:
    """One array of the model, over the old elements and the new."""

    now: Any
    then: Any  # the same, but with the old values of inputs that are not by row, until it reaches the rows
    reads: frozenset[Any] = frozenset()  # the pm.Data that were given
    twins: frozenset[str] = frozenset()  # the variables whose twins it rests on
    is_length: bool = False
    lacks: BadInput | None = None  # it has a shape, but values that nobody gave
    fault: Exception | None = None  # it could not be built


class Extender:
    """`unchanged` puts the old values back wherever there are any. `full`, if given, is the extension with the old
    rows in it, and then this one leaves them out."""

    def __init__(self, dims: Dimensions, new: NewData, *, unchanged: bool = False, full: "Extender | None" = None):
        self.dims, self.new, self._unchanged, self._full = dims, new, unchanged, full
        self._known = dict(dims.known)
        self.arrays: dict[Any, _Extended] = {}  # only those that differ from the old
        self.twins: dict[str, tuple[Twin, _Extended]] = {}
        self.frozen: set[Any] = set()
        self._repeated: set[Any] = set()
        self._counting: set[Any] = set()
        self.parents = dims.read_by(y for x in dims.variables for y in dims.inputs(x))
        feeding = set(dims.feeding)
        for x in dims.order:
            if x in feeding or not x.owner:
                self._visit(x)

    def __getitem__(self, x: Any) -> _Extended:
        return self.arrays.get(x) or _Extended(x, x)

    def changes(self, x: Any) -> dict[int, Change]:
        return {axis: self.new.changes[key] for axis, key in enumerate(self.dims.of(x)) if key in self.new.changes}

    def gains(self, x: Any) -> bool:
        """Whether it has new elements."""
        return any(change.added for change in self.changes(x).values())

    def grows(self, x: Any) -> bool:
        """Whether it has new elements, or runs over rows that are asked about."""
        return any(change.rows or change.added for change in self.changes(x).values())

    def change_of_length(self, x: Any) -> Change | None:
        """Of the named dimension whose length x is."""
        return self.new.changes.get(self.dims.named(self.dims.lengths[x])) if x in self.dims.lengths else None

    def shape(self, x: Any) -> Shape:
        return measured(x, self._known)

    def _dropped(self, change: Change) -> bool:
        return self._full is not None and change.rows and change.all_new

    def _visit(self, x: Any) -> None:
        try:
            if x in self.dims.variables:
                result = self._variable(self.dims.variables[x])
            else:
                result = self._operation(x) if x.owner else self._root(x)
        except (BadInput, NoExactAnswer) as error:
            result = _Extended(x, x, fault=error)
        except (Unreadable, *UNFIT) as error:
            result = _Extended(x, x, fault=misfit(error))
        if result is not None:
            self.arrays[x] = result

    # Inputs

    def _root(self, x: Any) -> _Extended | None:
        if change := self.change_of_length(x):
            length = change.added + (0 if self._dropped(change) else self.dims.count(x))
            now = unsized(np.asarray(length, x.dtype))
            return _Extended(now, now, is_length=True)
        if x in self.new.values:
            return self._given(x)
        if not self.gains(x):
            return None
        result = self._not_given(x, x)
        if result.lacks is None and self._is_outcome(x):
            return replace(result, lacks=BadInput(f"The new data lack {x.name}, on which the new rows depend."))
        return result

    def _is_outcome(self, x: Any) -> bool:
        """Whether these are the values of a variable that the new data change, or that reads them as a lag."""
        dims = self.dims
        if x.dtype == "bool" or any(index_source(index) is x for index, _ in dims.lookups):  # it only picks the values
            return False
        holders = [y for y in dims.observed if y.missing is None and x in dims.read_by([y.values])]
        return any(not dims.read_by([y.node]).isdisjoint([x, *self.new.values]) for y in holders)

    def _given(self, x: Any) -> _Extended:
        old, new, changes = x.get_value(), self.new.values[x], self.changes(x)
        places = [
            self._places(changes[axis], *lengths, x.name) for axis, lengths in enumerate(zip(old.shape, new.shape))
        ]
        shape = [max(length, own.max(initial=0) + 1) for length, own in zip(old.shape, places)]
        rows = [axis for axis, change in changes.items() if change.rows]
        partial = any(len(places[axis]) < shape[axis] for axis in changes if axis not in rows)
        if partial and any(changes[axis].added for axis in rows):
            raise BadInput(f"The new {x.name} has no values for some old labels. Give all of them in coords.")
        # A new group's column is zero in the old rows. A cell of a panel that nobody gave has no value.
        # PyMC keeps whole numbers in 32 bits, in which the square of a new one could wrap round.
        dtype = np.dtype(int) if old.dtype.kind in "iu" else old.dtype
        now = np.full(shape, np.nan if len(rows) > 1 and dtype.kind == "f" else 0, dtype)
        now[tuple(map(slice, old.shape))] = old
        now[np.ix_(*places)] = new
        then = now.copy()
        then[tuple(map(slice, old.shape))] = old
        if not np.array_equal(now, then, equal_nan=True):
            self._require_same_covariances(x)
        kept = tuple(slice(n if self._dropped(changes[axis]) else 0, None) for axis, n in enumerate(old.shape))
        after = unsized((then if self._unchanged else now)[kept])
        same = self._unchanged or rows or np.array_equal(now, then)
        return _Extended(after, after if same else unsized(then[kept]), frozenset([x]))

    def _require_same_covariances(self, x: Any) -> None:
        """The posterior of a process, and still more that of its whitened form, holds only at its own places."""
        dims = self.dims
        factorised = [y.owner.inputs[0] for y in dims.feeding if op_name(y) == "Cholesky"]
        growing = [y for y in dims.covariances if self.gains(y)]
        if x in dims.read_by([*factorised, *growing]):
            raise BadInput(
                f"The new {x.name} would change the covariance of the old elements of a process. Leave its old values "
                "as they were, and give each new place a new label in coords."
            )

    def _places(self, change: Change, before: int, after: int, name: str) -> Array:
        """Of the user's elements along an axis, which a slice or a mask may have left shorter than its dimension."""
        if before == change.length and after == len(change.places):
            return change.places
        if change.all_new and (np.diff(change.places) > 0).all():
            return before + np.arange(after)
        if change.in_order and len(change.places) >= change.length:
            return np.arange(after)
        raise BadInput(f"{name} covers only some of the rows, so give the old labels in order, or new ones alone.")

    def _not_given(self, x: Any, values: Any, base: _Extended | None = None) -> _Extended:
        """An array with no new values: the old ones again, which stand in for a shape unless rows may repeat."""
        self._repeated.add(x)
        result = base or _Extended(values, values)
        if (filled := self._filled(x)) is not None:
            return replace(result, now=filled, then=filled)
        for axis, change in self.changes(x).items():
            if change.added:
                length = self.dims.shapes[x][axis]
                added = length if change.repeats else change.added
                index = unsized(np.arange(length if self._dropped(change) else 0, length + added) % length)
                now = result.now.take(index, axis)
                result = replace(
                    result, now=now, then=now if result.then is result.now else result.then.take(index, axis)
                )
                is_matrix = self.dims.of(x).count(self.dims.of(x)[axis]) > 1
                if is_matrix or not change.repeats:
                    result = replace(result, lacks=_lacking(x, change))
        return result

    def _filled(self, x: Any) -> Any:
        """The `np.zeros(n)` or `np.eye(n)` of a process, or a multiple of either, at its new size. Otherwise None."""
        dims = self.dims
        if not (isinstance(x, Constant) or op_name(x) == "Eye") or not dims.joint.issuperset(dims.of(x)):
            return None
        old, shape = lower([x], self._known)[0].detail, self._new_shape(x, [])
        patterns = [np.ones(shape), np.eye(shape[0], shape[1])] if x.ndim == 2 else [np.ones(shape)]
        for filled in (old.flat[0] * pattern for pattern in patterns):
            if old.size > 1 and np.array_equal(old, filled[tuple(map(slice, old.shape))]):
                return unsized(filled.astype(x.dtype))
        return None

    # Operations

    def _operation(self, x: Any) -> _Extended | None:
        node, name = x.owner, op_name(x)
        inputs = [self[y] for y in node.inputs]
        reached = any(y in self.arrays for y in node.inputs)
        along = {axis: change for axis, change in self.changes(x).items() if change.added}
        if not reached and not along:
            return None
        if name in SHAPES and is_random(node.inputs[0]) and node.inputs[0] in self.dims.variables:
            inputs = [replace(inputs[0], twins=frozenset())]
        result = _joined(inputs)
        if result.fault:
            return result
        if is_random(x):
            return replace(result, **dict.fromkeys(["now", "then"], self._resized(x, x)))
        is_length = name in SHAPES or (_is_count(x) and all(y.is_length or not _varies(y.now) for y in inputs))
        if is_length and reached:
            now = self._apply(x, [y.now for y in inputs])
            return _Extended(now, now, is_length=True)
        if any(y.is_length for y in inputs) and self._takes_lengths_as_numbers(x, inputs):
            self._counting.add(x)
            inputs = [_Extended(old, old) if y.is_length else y for old, y in zip(node.inputs, inputs)]
            if not along and all(y.now is old for old, y in zip(node.inputs, inputs)) and not result.twins:
                self.frozen.add(x)
                return None
        now = self._apply(x, [y.now for y in inputs])
        then = now if all(y.then is y.now for y in inputs) else self._apply(x, [y.then for y in inputs])
        result = replace(result, now=now, then=then)
        if x in self._full.frozen if self._full else self._is_statistic(x, now):
            self.frozen.add(x)
            return None
        if then is not now:
            self._require_no_statistic(x, result)
            self._require_same_history(x, result)
        if name == "Dot":
            self._require_gaussian_process(x)
        if isinstance(node.op, BaseSubtensor):
            self._require_usable_indices(x)
        if x in self._full._repeated if self._full else self._is_left_behind(x, now, along):
            result = self._not_given(x, None, result)
        return self._spliced(x, result)

    def _takes_lengths_as_numbers(self, x: Any, inputs: list[_Extended]) -> bool:
        """A count of the rows is a statistic too, unless it gives an array its size."""
        if self._full:
            return x in self._full._counting
        if isinstance(x.owner.op, Elemwise):
            return True
        if not is_array(x) or self.gains(x):
            return False
        return self.shape(self._apply(x, [y.now for y in inputs])) == self.dims.shapes[x]

    def _apply(self, x: Any, inputs: list[Any]) -> Any:
        """The operation that made x, at other inputs. One that was told the old length is told the new."""
        node, name = x.owner, op_name(x)
        if name == "SpecifyShape":
            return inputs[0]
        if name in ("Alloc", "AllocEmpty"):
            start = len(inputs) - x.ndim
            for axis, length in enumerate(self._new_shape(x, node.inputs[:start])):
                if node.inputs[start + axis] not in self.arrays and length != self.dims.shapes[x][axis]:
                    inputs[start + axis] = unsized(length)
        if (
            name == "Reshape"
            and node.inputs[1] not in self.arrays
            and set(self.dims.of(x)) & set(self.dims.of(node.inputs[0]))
        ):
            return inputs[0].reshape([unsized(n) if n != 1 else 1 for n in self._new_shape(x, node.inputs[:1])])
        if all(new is old for new, old in zip(inputs, node.inputs)):
            return x
        if hasattr(node.op, "inner_outputs"):  # its inner graph takes the types that it was built for
            inputs = [new.astype(old.dtype) if is_array(old) else new for new, old in zip(inputs, node.inputs)]
        if writes(node.op):
            inputs = self._from_the_start(node, inputs)
        return node.op.make_node(*inputs).outputs[x.index]

    def _from_the_start(self, node: Any, inputs: list[Any]) -> list[Any]:
        """The last element, to which `linspace` writes, is the last old one."""
        changes = self.changes(node.inputs[0])
        for axis, index in enumerate(index_key(node)):
            if isinstance(index, Constant) and not np.ndim(index.data) and index.data < 0 and axis in changes:
                place = type(index)(
                    index.type.clone(dtype="int64"), self.dims.shapes[node.inputs[0]][axis] + index.data
                )
                inputs = [place if y is index else y for y in inputs]
        return inputs

    def _new_shape(self, x: Any, inputs: Sequence[Any]) -> Shape:
        """Each axis is as long as an input's that it is lined up with, or else grows with its dimension."""
        dims, shape = self.dims, list(self.dims.shapes[x])
        for axis, change in self.changes(x).items():
            key = dims.of(x)[axis], shape[axis]
            lined_up = [
                length
                for y in inputs
                if y in self.arrays and not self[y].fault
                for *own, length in zip(dims.of(y), dims.shapes[y], self.shape(self[y].now))
                if tuple(own) == key
            ]
            repeats = change.repeats and key[0] not in dims.joint  # a walk has one step fewer than it has rows
            added = shape[axis] if repeats else change.added
            shape[axis] = lined_up[0] if lined_up else added + (0 if self._dropped(change) else shape[axis])
        return tuple(shape)

    def _is_statistic(self, x: Any, now: Any) -> bool:
        """Whether it sums up rows or groups that change, and has no new elements of its own."""
        dims, node = self.dims, x.owner
        if not is_array(x) or self.grows(x) or self.shape(now) != dims.shapes[x]:
            return False
        if isinstance(node.op, BaseSubtensor) and any(self[y].reads for y in node.inputs[1:] if not self.changes(y)):
            return False  # the new data choose the element
        summed = [y for y in node.inputs if self._units.intersection(dims.of(y)).difference(dims.of(x))]
        picked = writes(node.op)
        return any(picked or np.prod(dims.shapes[y]) > np.prod(dims.shapes[x]) or y.ndim > x.ndim for y in summed)

    @cached_property
    def _units(self) -> set[Dimension]:
        """The changed dimensions that run over rows or groups. Along any other, an input is a list of settings."""
        dims = self.dims
        units = {key for index, key in dims.lookups if getattr(index, "ndim", 0)}
        units |= {key for x in dims.observed for key in dims.of(x.node)}
        return {key for key, x in self.new.changes.items() if x.added or key in units}

    def _require_no_statistic(self, x: Any, result: _Extended) -> None:
        """The sum of a list that is not by row may be a new setting, or a statistic to keep. So may any number that
        is taken from it and then set beside it, as in `dose - dose[0]`."""
        dims, inputs = self.dims, x.owner.inputs
        taken = [x] if isinstance(x.owner.op, CAReduce) and self.changes(inputs[0]) else []
        if isinstance(x.owner.op, Elemwise):
            taken += [y for y in inputs for z in self[y].reads if set(dims.of(z)) & set(dims.of(x))]
        if any(not self.changes(y) and dims.read_by([y]).isdisjoint(dims.variables) for y in taken):
            raise Ambiguous(
                f"The model reads a sum or another statistic of {listing(y.name for y in result.reads)}, and it is not "
                "clear whether that should stay as it was fitted. Give the statistic a pm.Data of its own."
            )

    def _require_same_history(self, x: Any, result: _Extended) -> None:
        """A new setting that has not yet reached the rows would be carried through the old steps of a series too."""
        node = x.owner
        growing = {key for key in self.dims.sequences if key in self.new.changes and self.new.changes[key].added}
        looks_up = op_name(x) == "AdvancedSubtensor"
        if isinstance(node.op, Elemwise) or looks_up or op_name(x) in (*COPIES, "DimShuffle"):
            return
        if any(growing.intersection(self.dims.of(y)) for y in (x, *node.inputs)):
            raise BadInput(
                f"A new value of {listing(sorted(y.name for y in result.reads))} would change the past of a series "
                "too. Give the input a value for each step, so that only the new steps have the new one."
            )

    def _require_gaussian_process(self, x: Any) -> None:
        """A Cholesky factor times any other noise is no process: a place's law depends on the places before it."""
        dims = self.dims
        for factor, noise in (x.owner.inputs, x.owner.inputs[::-1]):
            if self.gains(factor) and op_name(index_source(factor)) == "Cholesky":
                others = [y for y in dims.read_by([noise], dims.variables) if y in dims.variables and self.changes(y)]
                if names := [y.name for y in others if dims.variables[y].family != "Normal"]:
                    raise NoExactAnswer(f"New elements of {listing(names)} cannot be drawn: its process is not normal.")

    def _is_left_behind(self, x: Any, now: Any, along: Mapping[int, Change]) -> bool:
        """Whether it has an element for each row, but no input that brings it the new rows."""
        brought = {key for y in x.owner.inputs for key in self.dims.of(y)}
        alone = [axis for axis in along if self.dims.of(x)[axis] not in brought]
        return any(self.shape(now)[axis] == self.dims.shapes[x][axis] for axis in alone)

    def _require_usable_indices(self, x: Any) -> None:
        for index, dimension in self.dims.lookups:
            if not any(index is entry for entry in index_key(x.owner)):
                continue
            source, change = index_source(index), self.new.changes.get(dimension)
            is_old = source in self._repeated or (index not in self.arrays and is_array(index) and index.ndim > 0)
            if is_old and change and change.rows and change.added:
                raise BadInput(f"The model picks among its rows by an index that is not given. {BY_ROW}.")
            old, new = lower([index, self[index].now], self._known)
            if not new.leaves and new.detail.min(initial=0) < 0 <= old.detail.min(initial=0):
                raise BadInput(
                    f"The new {listing(y.name for y in self[index].reads)} gives the index {new.detail.min()}, as "
                    "pandas does for a label that it has not seen. A new group needs a label in coords."
                )

    def _spliced(self, x: Any, result: _Extended) -> _Extended:
        """An input that is not by row has its new value in the rows that are asked about, and its old one elsewhere."""
        rows = {axis: change for axis, change in self.changes(x).items() if change.rows}
        if result.then is result.now or not rows:
            return result
        asked = np.zeros(self.shape(result.now), bool)
        asked[np.ix_(*self.asked(x, asked.shape, rows))] = True
        spliced = pt.switch(unsized(asked), result.now, result.then)
        return replace(result, now=spliced, then=spliced)

    def asked(self, x: Any, shape: Shape, changes: Mapping[int, Change]) -> list[Array]:
        """Along each axis of the extension of x, the places that the user asks about, in the user's order."""
        places = [np.arange(length) for length in shape]
        for axis, change in changes.items():
            before = self.dims.shapes[x][axis]
            start = before if self._dropped(change) else 0
            count = start + shape[axis] - (before if change.all_new else 0)
            whole = before == change.length and start + shape[axis] == before + change.added
            places[axis] = (
                self._places(change, before, len(change.places) if whole else count, x.name or "An array") - start
            )
        return places

    # Variables

    def _law(self, x: Any, rv: Any) -> tuple[list[Any], Shape]:
        """The inputs and the shape of a random variable, over the old elements and the new."""
        variable = self.dims.variables.get(x)
        extra = [variable.values] if variable and variable.observed and variable.values is not x else []
        shape = self._new_shape(x, [*rv.owner.inputs, *extra])
        return [y if self[y].is_length else self[y].now for y in rv.owner.inputs], shape

    def _resized(self, x: Any, rv: Any) -> Any:
        inputs, shape = self._law(x, rv)
        return resized(rv, inputs, shape[: rv.ndim - rv.owner.op.ndim_supp])

    def _variable(self, variable: ModelVariable) -> _Extended | None:
        x, lengths, changes = variable.node, self.dims.shapes[variable.node], self.changes(variable.node)
        parameters = [self[y] for y in variable.rv.owner.inputs if y in self.arrays and not self[y].is_length]
        grown = [axis for axis, change in changes.items() if change.added]
        replicated = variable.observed and (any(own.rows for own in changes.values()) or self.new == NewData({}, {}))
        if not (grown or parameters or replicated):
            return None
        if variable.observed and not grown:
            self._require_more_than_history(variable, bool(parameters))
        if grown or variable.observed:
            require_drawable(self.dims, variable, grown)
        law = _joined(parameters)
        if law.fault:
            return law
        if not is_random(variable.rv):
            raise NoExactAnswer(
                f"New elements of {variable.name} cannot be drawn: it is not one of PyMC's distributions."
            )
        inputs, whole = self._law(x, variable.rv)
        continued = continuation(variable, inputs, lengths, whole) if variable.batch in grown else None
        rv = continued.innovations if continued else self._resized(x, variable.rv)
        rv.name = f"{variable.name} (new)"
        self._known[rv] = ex.leaf(rv.name, self.shape(rv), "f" if rv.dtype[0] == "f" else "i")
        now = continued.whole if continued else rv
        starts = [n if axis in changes and self._dropped(changes[axis]) else 0 for axis, n in enumerate(lengths)]
        places = [start + np.arange(n) for start, n in zip(starts, self.shape(now))]
        twin = Twin(variable, rv, places, lengths, continued)
        law = replace(law, now=now, then=now, twins=law.twins | {variable.name})
        self.twins[variable.name] = twin, law
        if continued and not (variable.observed and self.has_new_values(variable)):
            return law
        if not variable.observed:
            both = twin.beside(x, twin.fresh) if grown else x
            return replace(law, now=both, then=both)
        return self._as_parent(twin, law) if x in self.parents else law

    def _require_more_than_history(self, variable: ModelVariable, is_changed: bool) -> None:
        """Drawn again, one observed series would start afresh, and owe nothing to its data."""
        is_compound = variable.node.ndim and not variable.batch and hasattr(variable.rv.owner.op, "inner_outputs")
        along = self.changes(variable.node).get(variable.batch)
        is_history = along and along.rows and self.dims.of(variable.node)[variable.batch] in self.dims.joint
        if (is_compound and is_changed) or is_history:
            raise NoExactAnswer(
                f"The old elements of {variable.name} depend on each other, and are known. Only new ones can be "
                "predicted, so give new labels in coords."
            )

    def _as_parent(self, twin: Twin, law: _Extended) -> _Extended | None:
        """An observed variable's values, as its children read them: given, or as they were, or else drawn."""
        x, values = twin.variable.node, twin.variable.values
        changes = self.changes(x)
        if self.has_new_values(twin.variable):
            return self[values]
        if not law.reads and all(change.repeats or not change.added for change in changes.values()):
            return self._not_given(x, x) if twin.fresh.any() else None
        drawn = twin.fresh.copy()
        if law.reads and not self._unchanged:
            drawn[np.ix_(*self.asked(x, drawn.shape, changes))] = True
        both = twin.beside(x, drawn)
        return replace(law, now=both, then=both)

    def has_new_values(self, variable: ModelVariable) -> bool:
        values = self[variable.values]
        given = bool(values.reads) and not values.lacks and not values.fault
        return variable.missing is None and given


def _joined(inputs: Sequence[_Extended]) -> _Extended:
    return _Extended(
        None,
        None,
        frozenset().union(*(x.reads for x in inputs)),
        frozenset().union(*(x.twins for x in inputs)),
        lacks=next((x.lacks for x in inputs if x.lacks), None),
        fault=next((x.fault for x in inputs if x.fault), None),
    )


def _is_count(x: Any) -> bool:
    """Whether its type is that of a length, a shape, or a test of one."""
    shape = getattr(x.type, "shape", ())
    return str(getattr(x, "dtype", "f"))[0] in "iub" and None not in shape and len(shape) < 2 and op_name(x) != "ARange"


def _varies(x: Any) -> bool:
    return not (isinstance(x, Constant) or op_name(x) in SHAPES) and (not x.owner or any(map(_varies, x.owner.inputs)))


def _lacking(x: Any, change: Change) -> BadInput:
    what = "rows" if change.rows else "groups"
    if x.name and not x.owner and not isinstance(x, Constant):
        return BadInput(f"The new data lack {x.name}, which has a value for each of the old {what}. Give it too.")
    return BadInput(f"The model has an array with a value for each of the old {what}, and none for the new. {BY_ROW}.")
