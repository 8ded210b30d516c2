"""Which axes of a model's arrays run over the same things: its rows, its groups, its years.

Few arrays name their dimensions, so the rest is read off the graph: two axes are one dimension if an operation lines
them up, as addition does. Equal lengths alone join nothing. A slice or a mask keeps its dimension at another length.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import ancestors, general_toposort, walk
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.subtensor import BaseSubtensor
from pytensor.tensor.type import TensorType
from scipy.cluster.hierarchy import DisjointSet

from answerkey.inference.common.arrays import Shape
from answerkey.inference.errors import NoExactAnswer, Unreadable, first_line
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.lower import Known, lower, shape_of
from answerkey.inference.graph.model import Graph, read_model
from answerkey.inference.graph.ops import (
    COPIES,
    SERIES,
    SHAPES,
    family,
    index_key,
    index_source,
    is_array,
    is_random,
    op_name,
    parameters_of,
    writes,
)

type Axis = tuple[Any, int]  # an array, or the name of a dimension, and a place among its axes
type Dimension = Axis  # the one axis that stands for all of its kind


@dataclass(frozen=True, eq=False)
class ModelVariable:
    """A free or an observed variable, whole even if PyMC has split it to impute its missing values."""

    name: str
    node: Any  # what its children read
    rv: Any  # its law, over all its elements
    values: Any = None  # the data, if it is observed
    missing: Any = None  # a mask of those that are imputed
    seen: Any = None  # and then PyMC's variable for the others

    @property
    def observed(self) -> bool:
        return self.values is not None

    @property
    def family(self) -> str:
        return family(self.rv.owner.op)

    @property
    def batch(self) -> int:
        """The number of leading axes along which its elements are independent, given its parameters."""
        return int(self.rv.ndim - (getattr(self.rv.owner.op, "ndim_supp", None) or 0))


def measured(x: Any, known: Known) -> Shape:
    """The shape of any variable of a graph, with no draw from it. Raises Unreadable."""
    if not is_array(x):
        return ()
    try:
        return shape_of(x, known) if is_random(x) and x not in known else tuple(lower([x], known)[0].shape)
    except Exception as error:  # PyTensor's code for an operation may raise anything at arrays that do not fit it
        raise Unreadable(first_line(error)) from error


class Dimensions:
    def __init__(self, model: Any, natural: Graph) -> None:
        self.model, self.natural, self.known = model, natural, dict(natural.known)
        self.lengths = {x: name for name, x in model.dim_lengths.items()}  # the dimension that each counts
        self.variables = {x.node: x for x in model_variables(model, self.known)}
        densities = [*self.variables, *model.potentials]
        self.feeding = list(general_toposort(densities, self._with_values))  # all on which a density depends
        self.order = list(dict.fromkeys([*self.feeding, *general_toposort(model.deterministics, self._with_values)]))
        self.order += [x for x in model.named_vars.values() if not x.owner and x not in self.order]
        self.shapes = {x: self._shape(x) for x in self.order}
        self._sets, self._sequences, self._lookups = DisjointSet(), list[Axis](), list[tuple[Any, Axis]]()
        for x in self.order:
            self._read(x)
        self._join_by_name()
        self._join_by_index()

    @cached_property
    def transformed(self) -> Graph:
        return read_model(self.model)

    def inputs(self, x: Any) -> Sequence[Any]:
        node = self.variables[x].rv.owner if x in self.variables else x.owner
        return node.inputs if node else ()

    def _with_values(self, x: Any) -> Sequence[Any]:
        values = self.variables[x].values if x in self.variables else None
        return self.inputs(x) if values is None or values is x else [*self.inputs(x), values]

    def read_by(self, outputs: Iterable[Any], blockers: Collection[Any] = ()) -> set[Any]:
        """All on whose values these depend, themselves included. A shape alone does not count."""
        return set(walk(outputs, lambda x: () if x in blockers or op_name(x) in SHAPES else self.inputs(x)))

    def of(self, x: Any) -> list[Dimension]:
        return [self._dimension((x, axis)) for axis in range(len(self.shapes[x]))]

    def named(self, name: str) -> Dimension:
        return self._dimension((name, 0))

    def count(self, length: Any) -> int:
        """The value of one of the `lengths`."""
        return int(lower([length], self.known)[0].detail)

    @property
    def observed(self) -> list[ModelVariable]:
        return [x for x in self.variables.values() if x.observed]

    @property
    def sequences(self) -> set[Dimension]:
        """Those along which a density reads elements in their order, as a running sum or a lag does."""
        feeding = set(self.feeding)
        return {self._dimension(axis) for axis in self._sequences if axis[0] in feeding}

    @cached_property
    def covariances(self) -> dict[Any, Dimension]:
        """Each matrix that a density factorises, with the dimension of its process, in which order plays no part."""
        matrices = [x.owner.inputs[0] for x in self.feeding if op_name(x) == "Cholesky"]
        matrices += [x.rv.owner.inputs[-1] for x in self.variables.values() if x.family == "MvNormal"]
        return {x: self.of(x)[-1] for x in matrices if self.shapes[x]}

    @property
    def joint(self) -> set[Dimension]:
        """Those along which a series or a process ties elements together."""
        series = {self.of(x.node)[x.batch] for x in self.variables.values() if x.family in SERIES}
        return series.union(self.covariances.values())

    @property
    def lookups(self) -> list[tuple[Any, Dimension]]:
        """Each index of whole numbers, with the dimension in which it looks elements up."""
        return [(index, self._dimension(axis)) for index, axis in self._lookups]

    def lengths_looked_up(self, source: Any) -> set[int]:
        """Of the axes in which the numbers of this array look elements up."""
        return {
            self.shapes[x][axis]
            for index, (x, axis) in self._lookups
            if index_source(index) is source and self.shapes[x]
        }

    def require_whole_law(self, variable: ModelVariable) -> None:
        """A Potential that reads an observed variable, or has a term for each of its rows, is part of its law."""
        rows = set(zip(self.of(variable.node), self.shapes[variable.node][: variable.batch or 1]))
        inputs = self.read_by(self.inputs(variable.node))
        for potential in self.model.potentials:
            read = self.read_by([potential], self.variables)
            by_row = any(rows.intersection(zip(self.of(x), self.shapes[x])) for x in read - inputs if x.owner)
            if by_row or not read.isdisjoint([variable.node, variable.values]):
                raise NoExactAnswer(
                    f"New values of {variable.name} cannot be drawn: the Potential {potential.name} is part of its "
                    "law. Write that law as a distribution, such as pm.Truncated or pm.Censored."
                )

    def _shape(self, x: Any) -> Shape:
        try:
            return measured(x, self.known)
        except Unreadable:  # a Deterministic that cannot be worked out is no reason to refuse the others
            return ()

    def _dimension(self, axis: Axis) -> Dimension:
        self._sets.add(axis)
        return self._sets[axis]  # type: ignore[no-any-return]

    def _join(self, one: Axis, other: Axis) -> None:
        self._sets.add(one)
        self._sets.add(other)
        self._sets.merge(one, other)

    def _line_up(self, x: Any, axes: Sequence[Axis], lengths: Shape, core: int = 0) -> None:
        """Join the last axes of x, short of its `core` ones, to these, except where it is broadcast."""
        places = range(len(self.shapes[x]) - core)
        for place, axis, length in zip(reversed(places), reversed(axes), reversed(lengths)):
            if x.type.shape[place] != 1 and self.shapes[x][place] == length:
                self._join((x, place), axis)

    def _read(self, x: Any) -> None:
        inputs, shape = [y for y in self.inputs(x) if is_array(y)], self.shapes[x]
        if not is_array(x) or not inputs or x.ndim != len(shape):
            return
        variable, axes = self.variables.get(x), [(x, axis) for axis in range(x.ndim)]
        made = variable.rv if variable else x
        op, name, first = made.owner.op, op_name(made), inputs[0]
        if variable and variable.observed:
            self._line_up(variable.values, axes, shape)
        self._join_by_size(x, inputs)
        if isinstance(op, BaseSubtensor):
            self._read_indexing(x)
        elif name == "DimShuffle":
            for axis, place in zip(axes, op.new_order):
                if place != "x":
                    self._join(axis, (first, place))
        elif isinstance(op, CAReduce) or name == "LogSumExp":
            reduced = range(first.ndim) if op.axis is None else op.axis
            for axis, place in zip(axes, (i for i in range(first.ndim) if i not in reduced)):
                self._join(axis, (first, place))
        elif name == "Join":
            pads = [y for y in inputs if all(z.owner or isinstance(z, Constant) for z in ancestors([y]))]
            for part, place in itertools.product(inputs, range(x.ndim)):
                is_pad = place == op.axis and part in pads and len(pads) < len(inputs)  # as the zeros before a lag are
                if part.type.shape[place] != 1 and not is_pad:
                    self._join(axes[place], (part, place))
        elif name in ("Nonzero", "AllocDiag") and first.ndim == 1:
            for axis in axes:
                self._join(axis, (first, 0))
        elif name == "Scan":
            self._sequences.append(axes[0])
            for steps in op.outer_seqs(x.owner.inputs):
                self._join(axes[0], (steps, 0))
        elif name == "Reshape":
            before, after = ([(y, i) for i, n in enumerate(self.shapes[y]) if n > 1] for y in (first, x))
            if [self.shapes[y][i] for y, i in before] == [shape[i] for _, i in after]:
                for pair in zip(before, after):
                    self._join(*pair)
        elif (cores := _cores(op)) and len(cores[0]) == len(parameters := parameters_of(made)):
            self._read_signature(x, made, parameters, *cores)
        elif name not in (*SHAPES, "MakeVector"):
            aligned = isinstance(op, Elemwise | RNGConsumerOp) or name == "Alloc"
            for y in parameters_of(made):
                if aligned or self.shapes[y] == shape:
                    self._line_up(y, axes, shape)
        if name == "CumOp" or name == "ARange":
            self._sequences.append(axes[getattr(op, "axis", 0) or 0])
        if variable and variable.family in SERIES:
            self._sequences.append(axes[variable.batch])
        if variable and variable.family == "RandomWalk":  # whose steps come first in their own array
            self._join(axes[variable.batch], (inputs[1], 0))

    def _read_signature(self, x: Any, made: Any, inputs: list[Any], cores: list[list[str]], out: list[str]) -> None:
        """Core axes with the same letter are one, and the others broadcast."""
        batch = x.ndim - len(out)
        letters: dict[str, Axis] = {}
        for y, core in [(x, out), *zip(inputs, cores)]:
            self._line_up(y, [(x, axis) for axis in range(batch)], self.shapes[x][:batch], len(core))
            for place, letter in zip(range(y.ndim - len(core), y.ndim), core):
                if place >= 0 and y.type.shape[place] != 1:
                    self._join(letters.setdefault(letter, (y, place)), (y, place))

    def _read_indexing(self, x: Any) -> None:
        node = x.owner
        array, key = node.inputs[0], index_key(node)
        is_write = writes(node.op)
        basic: list[Axis | None] = []  # what each axis of array[key] runs over, apart from those of array indices
        advanced, starts, place = [], [], 0
        for entry in key:
            if isinstance(entry, slice):
                basic.append((array, place) if self._keeps_dimension(entry, (array, place)) else None)
            elif is_array(entry) and entry.dtype == "bool":
                for axis in range(entry.ndim):
                    self._join((entry, axis), (array, place + axis))
                advanced.append([(entry, 0) if entry.ndim == 1 else None])
                place += entry.ndim - 1
            else:
                self._lookups.append((entry, (array, place)))
                lengths = entry.type.shape if is_array(entry) else ()
                advanced.append([None if n == 1 else (entry, axis) for axis, n in enumerate(lengths)])
            starts += [] if isinstance(entry, slice) else [len(basic)]
            place += 1
        basic += [(array, axis) for axis in range(place, array.ndim)]
        block = list(itertools.zip_longest(*map(reversed, advanced)))[::-1]
        start = starts[0] if len(set(starts)) == 1 else 0  # NumPy puts indices that are not side by side first
        result = [*([axis] for axis in basic[:start]), *block, *([axis] for axis in basic[start:])]
        other = node.inputs[1] if is_write else x
        for place, sources in zip(reversed(range(other.ndim)), reversed(result)):
            for axis in filter(None, sources):
                if not is_write or other.type.shape[place] != 1:
                    self._join((other, place), axis)
        for place in range(x.ndim if is_write else 0):
            self._join((x, place), (array, place))

    def _keeps_dimension(self, part: slice, axis: Axis) -> bool:
        """Whether a slice would be longer if the axis were, as [1:] would and [:3] would not."""
        ends = [None if y is None else lower([y], self.known)[0] for y in (part.start, part.stop, part.step)]
        if any(isinstance(y, Expr) and y.leaves for y in ends) or not self.shapes[axis[0]]:
            return False
        fixed, length = slice(*(None if y is None else int(y.detail) for y in ends)), self.shapes[axis[0]][axis[1]]
        follows_length = part.stop is not None and bool(self._sized_by(part.stop))
        keeps = follows_length or len(range(2 * length + 2)[fixed]) > len(range(length)[fixed])
        if keeps and range(length)[fixed] != range(length):
            self._sequences.append(axis)
        return keeps

    def _sized_by(self, x: Any) -> list[tuple[Axis, int]]:
        """The axes, with their lengths, from whose lengths alone a whole number is worked out."""
        if not str(getattr(x, "dtype", "")).startswith("int") or None in getattr(x.type, "shape", ()):
            return []
        found: list[tuple[Axis, int]] = []
        for y in walk([x], lambda y: () if op_name(y) in SHAPES or y in self.variables else self.inputs(y)):
            if y in self.lengths:
                found.append(((self.lengths[y], 0), self.count(y)))
            elif op_name(y) in SHAPES:
                shape = self.shapes[array := y.owner.inputs[0]]
                found += [((array, axis), n) for axis, n in enumerate(shape) if shape.count(n) == 1]
        return found

    def _join_by_size(self, x: Any, inputs: list[Any]) -> None:
        """An array that is made to measure, as by `shape=x.shape`."""
        if x in self.variables or is_random(x) or op_name(x) in ("Alloc", "AllocEmpty", "ARange"):
            sizes = [pair for y in inputs for pair in self._sized_by(y)]
            for place, length in enumerate(self.shapes[x]):
                axes = {axis for axis, n in sizes if n == length}
                if len(axes) == 1 and self.shapes[x].count(length) == 1:
                    self._join((x, place), *axes)

    def _join_by_name(self) -> None:
        for name, dims in self.model.named_vars_to_dims.items():
            x = self.model[name]
            for place, dim in enumerate(dims):
                if dim and x in self.shapes:
                    self._join((x, place), (dim, 0))

    def _join_by_index(self) -> None:
        """Arrays in which one index looks things up are over the same groups."""
        first: dict[tuple[Any, Shape], Axis] = {}
        for index, (array, place) in self._lookups:
            source = index_source(index)
            if op_name(source) in ("ARange", "Nonzero"):  # these count the places of their own dimension
                self._join((source, 0), (array, place))
            elif source.name and not source.owner:
                length = self.shapes[array][place : place + 1]
                self._join(first.setdefault((source, length), (array, place)), (array, place))


def require_whole_laws(model: Any) -> None:
    """Raises NoExactAnswer if PyMC's draws of new data would ignore a part of their law."""
    if model.potentials and model.observed_RVs:
        dims = Dimensions(model, read_model(model, unconstrained=False))
        for variable in dims.observed:
            dims.require_whole_law(variable)


def _cores(op: Any) -> tuple[list[list[str]], list[str]] | None:
    """The letters of the core axes of each input and of the output, from a signature such as (m,n),(n)->(m)."""
    signature = getattr(op, "signature", None) or getattr(op, "gufunc_signature", None)
    if not isinstance(signature, str):
        return None
    inputs, outputs = (
        [re.findall(r"\w+", core) for core in re.findall(r"\((.*?)\)", side)] for side in signature.split("->")
    )
    return inputs, outputs[0]


def model_variables(model: Any, known: Known) -> Iterator[ModelVariable]:
    """PyMC splits a variable with missing values into NAME_observed and NAME_unobserved, and calls their union NAME."""
    for rv in model.basic_RVs:
        name = rv.name.removesuffix("_observed")
        if rv not in model.observed_RVs:
            yield ModelVariable(rv.name, rv, rv)
        elif name != rv.name and {name, f"{name}_unobserved"} <= model.named_vars.keys() and _mask(model[name]):
            seen = _mask(model[name])[0]
            whole = _before_split(rv, seen, measured(model[name], known))
            yield ModelVariable(name, model[name], whole, model[name], ~np.asarray(seen.data), rv)
        else:
            whole = rv.owner.inputs[0] if family(rv.owner.op) == "MinibatchRandomVariable" else rv
            yield ModelVariable(rv.name, rv, whole, model.rvs_to_values[rv])


def _mask(union: Any) -> list[Any]:
    while op_name(union) in COPIES:
        union = union.owner.inputs[0]
    return [x for x in union.owner.inputs[2:] if x.dtype == "bool"] if union.owner else []


def _before_split(half: Any, seen: Any, shape: Shape) -> Any:
    """PyMC masks the parameters where it can, and otherwise wraps the whole variable."""
    if family(half.owner.op) == "PartialObserved":
        return half.owner.inputs[0]
    node = half.owner

    def unmasked(x: Any) -> Any:
        masks = x.owner.inputs[1:] if op_name(x) == "AdvancedSubtensor" else []
        return x.owner.inputs[0] if len(masks) == 1 and np.array_equal(getattr(masks[0], "data", 0), seen.data) else x

    return Apply(
        node.op, list(map(unmasked, node.inputs)), [node.outputs[0].type(), TensorType(half.dtype, shape)()]
    ).outputs[1]
