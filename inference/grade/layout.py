"""What a model has to be graded, and the terms of a grade: which quantities, and what error is forgiven in them."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array, Shape, labels
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.model import Graph, read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.query.inputs import ModelInputs
from answerkey.inference.query.names import Names
from answerkey.inference.query.quantities import Estimand, VarNames, by_name, resolve

MOST_NAMED = 2000  # scalars of a named Deterministic, each of which needs thousands of true draws
_MOST_WORK = 1e10  # nanoseconds to work out one Deterministic at every draw
type Named = list[str] | dict[str, str]  # quantities, or each one's expression by its name
type Tolerance = float | Mapping[str, float] | None


@dataclass(frozen=True)
class Quantity:
    """Some elements of one variable, or an expression, whose name is by default its text."""

    name: str
    shape: Shape
    elements: tuple[int, ...]  # places in the flattened variable
    free: bool
    expression: Estimand | None = field(default=None, compare=False)
    formula: str = ""  # which tells apart two expressions that were given one name

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def labels(self) -> list[str]:
        if self.expression:
            return self.expression.labels
        if not self.shape or len(self.elements) == self.size:
            return labels(self.name, self.shape)
        return [f"{self.name}[{','.join(map(str, x))}]" for x in zip(*np.unravel_index(self.elements, self.shape))]

    def estimand(self, variable: ex.Expr) -> Estimand:
        """Its elements, of this formula for the whole variable."""
        return Estimand(self.name, self.labels, ex.take([variable], np.array(self.elements, int)), {self.name})

    def of(self, values: Array) -> Array:
        """Its elements, along the last axis, of draws of the whole variable."""
        return values.reshape(*values.shape[: values.ndim - len(self.shape)], self.size)[..., list(self.elements)]


@dataclass(frozen=True)
class Layout:
    shapes: Mapping[str, Shape]  # of the free variables
    axes: Axes
    natural: Graph | None  # the model, if it is at hand and can be read
    stored: Mapping[str, Shape] = field(default_factory=dict)  # without it, the Deterministics that a truth kept
    inputs: ModelInputs | None = None

    @classmethod
    def of_model(cls, model: Any) -> "Layout":
        try:
            graph = read_model(model, unconstrained=False)
        except Unreadable:
            lengths = model.eval_rv_shapes()
            return cls({rv.name: tuple(map(int, lengths[rv.name])) for rv in model.free_RVs}, Axes.of(model), None)
        shapes = {name: x.value.shape for name, x in graph.latents.items()}
        return cls(shapes, Axes.of(model), graph, inputs=ModelInputs(model))

    @property
    def deterministics(self) -> list[str]:
        return list(self.natural.deterministics if self.natural else self.stored)

    @property
    def names(self) -> list[str]:
        return [*self.shapes, *self.deterministics]

    @property
    def vocabulary(self) -> Names:
        """What an expression may name."""
        if self.natural:
            return Names.of_graph(self.natural, self.axes, self.inputs)
        return Names.of_shapes({**self.shapes, **self.stored}, self.axes)

    def shape(self, name: str) -> Shape:
        """Raises Unreadable for a Deterministic that cannot be worked out."""
        if name in self.shapes:
            return self.shapes[name]
        return self.natural.deterministic(name).shape if self.natural else self.stored[name]

    def quantity(self, name: str, most: int | None = None) -> Quantity:
        """All of a variable, or `most` of its elements, evenly spaced."""
        size = int(np.prod(shape := self.shape(name)))
        elements = np.linspace(0, size - 1, min(size, most or size)).round().astype(int)
        return Quantity(name, shape, tuple(elements.tolist()), name in self.shapes)

    def compute(self, quantity: Quantity, free: Mapping[str, Array]) -> Array:
        """A Deterministic or an expression as (draw, element), from the variables' draws. Raises Unreadable."""
        if quantity.expression:
            return quantity.expression.at(free)
        if self.natural is None:
            raise Unreadable("there is no model to work it out from")
        estimand = quantity.estimand(self.natural.deterministic(quantity.name))
        if Program([estimand.expr]).cost * max(map(len, free.values()), default=1) > _MOST_WORK:
            raise Unreadable("it would take too long to work out")
        return estimand.at(free)

    def leaves(self, free: Mapping[str, Array]) -> dict[str, Array]:
        assert self.natural is not None
        return {name: x.astype(self.natural.latents[name].leaf.dtype, copy=False) for name, x in free.items()}

    def named(self, var_names: VarNames) -> list[Quantity]:
        """The free variables first, then the Deterministics, then the expressions."""
        chosen, expressions = dict[str, set[int]](), dict[str, Quantity]()
        if not var_names:
            raise BadInput("var_names names nothing to grade.")
        for x in resolve(var_names, self.vocabulary):
            size = len(x.labels)
            if x.variable not in self.shapes and size > MOST_NAMED:
                raise BadInput(f"{x.text} has {size:,} scalars; name up to {MOST_NAMED:,}, as in {x.labels[0]}.")
            if x.variable:
                chosen.setdefault(x.variable, set()).update(x.elements)
            else:
                expressions[x.text] = Quantity(x.text, (size,) * (size > 1), tuple(range(size)), False, x, x.formula)
        names = [x for x in self.names if x in chosen]
        variables = [Quantity(x, self.shape(x), tuple(sorted(chosen[x])), x in self.shapes) for x in names]
        return [*variables, *expressions.values()]


@dataclass(frozen=True)
class Terms:
    names: Named | None = None
    tolerance: float | None = None  # in posterior sds; None leaves it to the kind of fit
    by_quantity: dict[str, float] | None = None  # in each one's own units
    equivalence: bool = False  # whether errors must be shown to be within the tolerance, not just not shown beyond it

    @classmethod
    def of(cls, tolerance: Tolerance, var_names: VarNames | None, *, equivalence: bool = False) -> "Terms":
        """Raises BadInput."""
        names: Named | None = by_name(var_names) if isinstance(var_names, Mapping) else None
        if names is None and var_names is not None:
            names = [var_names] if isinstance(var_names, str) else list(var_names)
        if not isinstance(tolerance, Mapping):
            if equivalence and not _positive(tolerance):
                raise BadInput(f"The tolerance must be above zero, or a dict by quantity; got {tolerance!r}.")
            is_zero = isinstance(tolerance, numbers.Real) and tolerance == 0
            if not (tolerance is None or is_zero or _positive(tolerance)):
                raise BadInput(f"The tolerance must be zero or more, or a dict by quantity; got {tolerance!r}.")
            return cls(names, tolerance, None, equivalence)
        if not tolerance:
            raise BadInput("The tolerance names no quantity, so there is nothing to grade.")
        for name, value in tolerance.items():
            if not _positive(value):
                raise BadInput(f"The tolerance of {name} must be a number above zero; got {value!r}.")
        if lacking := [name for name in names or () if name not in tolerance]:
            raise BadInput(f"Only quantities with a tolerance are graded, so give one for {listing(lacking)} too.")
        graded = {name: names.get(name, name) for name in tolerance} if isinstance(names, dict) else list(tolerance)
        return cls(graded, 0.0, {name: float(value) for name, value in tolerance.items()}, True)

    def margins(self, labels: Sequence[str], layout: Layout) -> Array | float:
        """Each scalar's tolerance in its own units, the least if it is named twice; or else one for all, in sds."""
        if self.by_quantity is None:
            return self.tolerance or 0.0
        widest_first = sorted(self.by_quantity.items(), key=lambda x: -x[1])
        formulas = by_name(self.names or ())
        own = {label: value for name, value in widest_first for label in layout.named({name: formulas[name]})[0].labels}
        return np.array([own[label] for label in labels])


def _positive(value: object) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < math.inf
