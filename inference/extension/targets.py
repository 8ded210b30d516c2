"""What is predicted in an extended model: the observed variables, series and Deterministics that new data reach.

A Deterministic that feeds no density is only an output. It is worked out from the rows that were asked about, so a
total is theirs. Where it repeats a statistic that a density uses, as a second `x - x.mean()` does, it is frozen too.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.tensor.subtensor import BaseSubtensor

from answerkey.inference.errors import BadInput, NoExactAnswer, Unreadable, listing
from answerkey.inference.extension.extended import Extender
from answerkey.inference.extension.twins import CONTINUED, Extension, misfit
from answerkey.inference.graph.copies import UNFIT, unsized
from answerkey.inference.graph.dimensions import Dimensions
from answerkey.inference.graph.ops import COPIES, SHAPES, index_key, index_source, is_array, op_name


def extension(extender: Extender) -> Extension:
    """Raises BadInput or NoExactAnswer if an observed variable that the new data reach cannot be predicted."""
    dims, outputs = extender.dims, Outputs(extender)
    targets, notes = {}, []
    sources = []  # the extended arrays on which the targets rest
    for variable in dims.observed:
        state = extender[variable.node]
        _, law = extender.twins.get(variable.name, (None, state))
        is_input = variable.node in extender.parents and not law.reads and extender.new.values
        if is_input and not state.fault and variable.name not in state.twins:
            continue
        if error := law.fault or law.lacks:
            raise error
        if variable.name in extender.twins:
            targets[variable.name] = _in_users_order(extender, variable.node, law.now)
            sources.append(law)
    _require_nothing_to_learn(extender, list(targets))
    for variable in (x for x in dims.variables.values() if x.family in CONTINUED and not x.observed):
        law, along = extender[variable.node], extender.changes(variable.node).get(variable.batch)
        if not (along and along.added):
            continue
        if error := law.fault or law.lacks:
            notes.append(f"{variable.name} is left out. {error}")
        else:
            targets[variable.name] = _in_users_order(extender, variable.node, law.now)
            sources.append(law)
    for x in dims.model.deterministics:
        if x not in dims.variables and outputs.is_reached(x):
            try:
                targets[x.name] = outputs.of(x)
            except (BadInput, NoExactAnswer) as error:
                notes.append(f"{x.name} is left out. {error}")
                continue
            sources += [extender[y] for y in outputs.sources(x)]
    needed = {name for x in sources for name in x.twins}
    read = {data for x in sources for data in x.reads}
    targets = {name: x for name, x in targets.items() if 0 not in extender.shape(x)}
    fed = dims.read_by(x.node for x in dims.observed)
    if ignored := [x.name for x in extender.new.values if x in fed and x not in read]:
        raise BadInput(
            f"The model reads {listing(ignored)} only through statistics, such as a mean or a fixed choice of rows, "
            "which stay as they were fitted. So new values of it change no prediction."
        )
    if not targets:
        given = listing(x.name for x in extender.new.values) or "these labels"
        raise BadInput(" ".join([f"No observed variable or Deterministic can be predicted from {given}.", *notes]))
    twins = [twin for name, (twin, _) in extender.twins.items() if name in needed]
    feeding = [x for x in dims.model.deterministics if x.name in targets and x in extender.arrays]
    fitted = {x.name: extender[x].now for x in feeding if x not in dims.variables}
    free = [x.variable.node for x in twins if not x.variable.observed and len(extender.changes(x.variable.node)) == 1]
    effects = {x.name: _in_users_order(extender, x, extender[x].now) for x in free}
    return Extension(dims.model, twins, targets, [*_notes(extender, needed), *notes], fitted, effects)


def _in_users_order(extender: Extender, x: Any, extended: Any, *, rows: bool | None = None) -> Any:
    """Along the dimensions of rows, or along the others, or by default along both."""
    changes = {axis: own for axis, own in extender.changes(x).items() if rows in (None, own.rows)}
    reordered = [extender.dims.of(x)[axis] for axis, change in changes.items() if not (change.rows or change.in_order)]
    if len(set(reordered)) < len(reordered):
        raise BadInput("Two of its axes run over labels that are in a new order. Give the old ones first, in order.")
    places = extender.asked(x, extender.shape(extended), changes)
    for axis in changes:
        extended = extended.take(unsized(places[axis]), axis)
    return extended


def _require_nothing_to_learn(extender: Extender, predicted: list[str]) -> None:
    """New values of one variable would tell of a new element that another depends on, as a noisy measurement does."""
    unknown = {name for name, (twin, _) in extender.twins.items() if not twin.variable.observed and twin.fresh.any()}
    for name, (twin, law) in extender.twins.items():
        if twin.variable.observed and extender.has_new_values(twin.variable):
            for other in (x for x in predicted if x != name):
                if shared := unknown & law.twins & extender.twins[other][1].twins:
                    raise NoExactAnswer(
                        f"The new values of {name} would tell of new elements of {listing(sorted(shared))}, and so of "
                        f"{other}, but a prediction does not learn from them. Add those rows to the model; or leave "
                        "the values out, if they only hold a place."
                    )


def _notes(extender: Extender, needed: set[str]) -> list[str]:
    notes = []
    for name, (twin, _) in extender.twins.items():
        variable = twin.variable
        if variable.observed and variable.node in extender.parents and extender.has_new_values(variable):
            notes.append(f"What depends on {name} takes its new values as given.")
        elif twin.continued:
            if variable.observed and not all(x.all_new for x in extender.changes(variable.node).values() if x.added):
                notes.append(f"At an old label, {name} is the datum itself, on which the new elements rest.")
        elif name in needed and not variable.observed and twin.fresh.any():
            change = next(x for x in extender.changes(variable.node).values() if x.added)
            new = np.flatnonzero(change.places >= change.length)
            which = listing((change.labels or range(len(change.places)))[i] for i in new)
            notes.append(drawn_anew(name, "each row" if change.rows and change.labels is None else which))
    return notes


def drawn_anew(name: str, which: str) -> str:
    return f"Drawn anew from the model, as the data say nothing of it: {name} for {which}."


class Outputs:
    """The Deterministics, over the rows that were asked about and over all the groups."""

    def __init__(self, extender: Extender) -> None:
        self.extender, self.dims = extender, extender.dims
        self._feeding = set(self.dims.feeding)
        self._keys = keys = _computations(self.dims)
        statistics = set()
        for x in (x for x in self.dims.feeding if x in extender.arrays):
            for y in self.dims.inputs(x):
                while op_name(y) in ("DimShuffle", *COPIES):
                    y = y.owner.inputs[0]
                statistics.add(y)
        fed = {keys[x]: x for x in self.dims.feeding if x in statistics or self.extender.grows(x)}
        fed = {key: x for key, x in fed.items() if not extender[x].is_length}
        self._same = {x: fed[keys[x]] for x in self.dims.order if x not in self._feeding and keys[x] in fed}

    def _is_source(self, x: Any) -> bool:
        return not x.owner or x in self._same or (x in self._feeding and not self.extender[x].is_length)

    def _steps(self, output: Any) -> list[Any]:
        """All from which an output is worked out, back to what a density reads too."""
        needed = {output}
        for x in reversed(self.dims.order):
            if x in needed and not self._is_source(x):
                needed.update(self.dims.inputs(x))
        return [x for x in self.dims.order if x in needed]

    def sources(self, output: Any) -> list[Any]:
        return [self._same.get(x, x) for x in self._steps(output) if self._is_source(x)]

    def is_reached(self, output: Any) -> bool:
        new = self.extender.new
        relabelled = any(x.labels is not None for x in self.extender.changes(output).values())
        return bool(new.values or new.changes) and (
            relabelled or any(x in self.extender.arrays for x in self.sources(output))
        )

    def of(self, output: Any) -> Any:
        built: dict[Any, Any] = {}
        self._require_one_meaning(output)
        try:
            for x in self._steps(output):
                built[x] = self._source(self._same.get(x, x)) if self._is_source(x) else self._step(x, built, output)
            result = _in_users_order(self.extender, output, built[output], rows=False)
            self.extender.shape(result)
        except BadInput:
            raise
        except (Unreadable, *UNFIT) as error:
            raise misfit(error) from error
        return result

    def _require_one_meaning(self, output: Any) -> None:
        """`b / x.std()` undoes the fit's scaling, while `mu.sum() / x.sum()` is a rate over the new rows."""
        dims, given = self.dims, self.extender.new.values.keys()
        steps = [x for x in self._steps(output) if not self._is_source(x)]
        taken = [x for x in steps if not self.extender.grows(x) and any(map(self.extender.grows, x.owner.inputs))]
        continued = any(self.extender.new.changes[key].added for key in self._series(output))
        if continued and any(op_name(x) not in SHAPES for x in taken):
            raise BadInput("It sets each row beside a statistic of the rows, which may mean the old ones'.")
        frozen = {x: dims.read_by([x], dims.variables) & given for x in self.extender.frozen}
        # A parameter such as `mu` is what it is, however its data were scaled.
        kept = [
            x
            for x in self.sources(output)
            if x not in self.extender.arrays or dims.read_by([x]).isdisjoint(dims.variables)
        ]
        if taken and any(frozen.get(x) for x in dims.read_by(kept, dims.variables)):
            raise BadInput("It reads one statistic as it was fitted and another of the new rows.")
        summed = {
            self._keys[y] for x in frozen for y in x.owner.inputs if not dims.read_by([y]).isdisjoint(dims.variables)
        }
        if any(self._keys[y] in summed and self.extender.grows(y) for x in taken for y in x.owner.inputs):
            raise BadInput("It sums up effects that the model also centres, which may mean the old rows' or the new.")
        read = dims.read_by(taken)
        if read.isdisjoint(dims.variables) and not read.isdisjoint(set().union(*frozen.values())):
            raise BadInput("It reads a statistic of data that the model also scales, which may mean the old rows'.")

    def _source(self, x: Any) -> Any:
        extender, state = self.extender, self.extender[x]
        if error := state.fault or state.lacks:
            raise error
        if state.is_length and (change := extender.change_of_length(x)):
            return unsized(np.asarray(len(change.places), x.dtype)) if change.rows else state.now
        return _in_users_order(extender, x, state.now, rows=True) if is_array(x) else state.now

    def _step(self, x: Any, built: dict[Any, Any], output: Any) -> Any:
        extender, node = self.extender, x.owner
        axes = {key for y in (x, *node.inputs) for key in self.dims.of(y)}
        changes = {key: own for key, own in extender.new.changes.items() if key in axes}
        partial = {key: own for key, own in changes.items() if len(own.places) < own.length + own.added}
        reordered = {key for key, own in changes.items() if own.rows and not own.in_order}
        if isinstance(node.op, BaseSubtensor):
            indices = [index for index, key in self.dims.lookups if key in reordered and index in node.inputs]
            ordered = reordered & {*self.dims.of(output), *self._series(node.inputs[0])}
            along = [y for y, key in zip(index_key(node), self.dims.of(node.inputs[0])) if key in ordered]
            by_place = any(y != slice(None) and not getattr(y, "ndim", 0) for y in along)
            if by_place or any(getattr(y, "ndim", 0) and not index_source(y).owner for y in indices):
                raise BadInput("It picks among the rows by their places, which could count the old rows or the new.")
            negative = [y for y in index_key(node) if isinstance(y, Constant) and np.min(y.data, initial=0) < 0]
            if negative and any(own.added and not own.rows for own in changes.values()):
                raise BadInput("It counts from the end of a dimension that has new labels.")
        elif op_name(x) not in SHAPES and any(
            not own.rows and key not in self.dims.of(x) for key, own in partial.items()
        ):
            raise BadInput("It sums up a dimension of which coords has only some labels.")
        if op_name(x) in ("CumOp", "Scan", "ARange") and (reordered | partial.keys()) & self._series(x):
            raise BadInput("It runs along the rows, and could start at the first old one or at the first new one.")
        matrices = [y for y in node.inputs for key in reordered & self.dims.joint if self.dims.of(y).count(key) > 1]
        if matrices and op_name(x) not in SHAPES:
            raise BadInput("It works with the covariance of a process, which could be over the old rows or the new.")
        counts_places = op_name(x) in ("Argmax", "ArgSortOp", "Nonzero")
        if counts_places and any(not (change.rows or change.in_order) for change in changes.values()):
            raise BadInput("It gives places among labels that are in a new order.")
        inputs = [built[y] for y in node.inputs]
        if op_name(x) == "SpecifyShape":
            return inputs[0]
        return x if all(a is b for a, b in zip(inputs, node.inputs)) else node.op.make_node(*inputs).outputs[x.index]

    def _series(self, x: Any) -> set[Any]:
        """Its dimensions of rows that have an order in the model, or variables of their own."""
        dims = self.dims
        effects = {key for y in dims.read_by([x]) if y in dims.variables for key in dims.of(y)}
        rows = {key for key, change in self.extender.new.changes.items() if change.rows}
        return rows & set(dims.of(x)) & (dims.sequences | effects)


def _computations(dims: Dimensions) -> dict[Any, int]:
    """A number for each array, which is the same for two that are worked out in the same way from the same things."""
    numbers: dict[Hashable, int] = {}
    keys: dict[Any, int] = {}
    for x in dims.order:
        key: Hashable = x
        if isinstance(x, Constant):
            key = x.signature() if is_array(x) else (x.type, repr(x.data))
        elif op_name(x) == "ViewOp" and x not in dims.variables:
            keys[x] = keys[x.owner.inputs[0]]
            continue
        elif x.owner and x not in dims.variables:
            key = (x.owner.op, x.index, *(keys[y] for y in x.owner.inputs))
        keys[x] = numbers.setdefault(key, len(numbers))
    return keys
