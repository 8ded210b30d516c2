"""What a model has to be graded: its variables and Deterministics, and the quantities that can be made of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array, Shape, labels
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import BadInput, Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.model import Graph, read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.query.inputs import ModelInputs
from answerkey.inference.query.names import Names
from answerkey.inference.query.quantities import Estimand, VarNames, resolve

_MOST_NAMED = 2000  # scalars of a named Deterministic, each of which needs thousands of true draws
_MOST_WORK = 1e10  # nanoseconds to work out one Deterministic at every draw
type Named = list[str] | dict[str, str]  # quantities, or each one's expression by its name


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
    vocabulary: Names  # what an expression may name

    @classmethod
    def of_model(cls, model: Any) -> "Layout":
        try:
            graph = read_model(model, unconstrained=False)
        except Unreadable:
            lengths = model.eval_rv_shapes()
            shapes = {rv.name: tuple(map(int, lengths[rv.name])) for rv in model.free_RVs}
            return cls(shapes, Names.of_shapes(shapes, Axes.of(model)))
        shapes = {name: x.value.shape for name, x in graph.latents.items()}
        return cls(shapes, Names.of_graph(graph, Axes.of(model), ModelInputs(model)))

    @property
    def axes(self) -> Axes:
        return self.vocabulary.axes

    @property
    def natural(self) -> Graph | None:
        """The model, if it is at hand and can be read."""
        return self.vocabulary.graph

    @property
    def deterministics(self) -> list[str]:
        """Without the model, those that a truth kept."""
        if self.natural:
            return list(self.natural.deterministics)
        return [name for name in self.vocabulary.leaves if name not in self.shapes]

    @property
    def names(self) -> list[str]:
        return [*self.shapes, *self.deterministics]

    def shape(self, name: str) -> Shape:
        """Raises Unreadable for a Deterministic that cannot be worked out."""
        if self.natural and name not in self.shapes:
            return self.natural.deterministic(name).shape
        return self.vocabulary.leaves[name].shape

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
            if x.variable not in self.shapes and size > _MOST_NAMED:
                raise BadInput(f"{x.text} has {size:,} scalars; name up to {_MOST_NAMED:,}, as in {x.labels[0]}.")
            if x.variable:
                chosen.setdefault(x.variable, set()).update(x.elements)
            else:
                expressions[x.text] = Quantity(x.text, (size,) * (size > 1), tuple(range(size)), False, x, x.formula)
        names = [x for x in self.names if x in chosen]
        variables = [Quantity(x, self.shape(x), tuple(sorted(chosen[x])), x in self.shapes) for x in names]
        return [*variables, *expressions.values()]
