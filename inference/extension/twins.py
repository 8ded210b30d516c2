"""A model with twins, which is the form that a prediction takes.

A variable with new elements gets a twin, which has the same law over the old elements and the new. Its children read
the old elements from the variable, and the new ones from the twin. The twin of a series or a process is its
innovations instead: see `joint`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.errors import BadInput, NoExactAnswer, Unreadable, first_line, listing
from answerkey.inference.extension.joint import Continuation
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.copies import unsized, view
from answerkey.inference.graph.dimensions import Dimensions, ModelVariable, measured
from answerkey.inference.graph.model import Graph, read_model

CONTINUED = ("RandomWalk", "AutoRegressive", "MvNormal")  # the joint laws whose new elements can be drawn given the old
BY_ROW = "Whatever has a value for each row must be pm.Data, or take its shape from one"


@dataclass(frozen=True)
class Twin:
    variable: ModelVariable
    rv: Any
    places: list[Array]  # along each axis, among the variable's old elements and then its new
    lengths: Shape  # of the old variable
    continued: Continuation | None = None

    @property
    def batch(self) -> int:
        """The number of leading axes along which the witness has a figure for each element."""
        return len(self.lengths) if self.continued else self.variable.batch

    @property
    def fresh(self) -> Array:
        """Which elements are new."""
        return np.asarray(sum(np.ix_(*(1 * (x >= n) for x, n in zip(self.places, self.lengths)))) > 0)

    @property
    def nearest_old(self) -> tuple[Array, ...]:
        """An index into the old variable: each old element itself, and for the new ones the old in turn."""
        return np.ix_(*(x % n for x, n in zip(self.places, self.lengths)))

    def beside(self, old: Any, drawn: Array) -> Any:
        """The twin where it is `drawn`, and the old variable elsewhere."""
        index = np.where(
            drawn, np.prod(self.lengths) + ex.positions(drawn.shape), ex.positions(self.lengths)[self.nearest_old]
        )
        return pt.concatenate([old.ravel(), self.rv.ravel()])[unsized(index.astype(int))]


@dataclass(frozen=True)
class Extension:
    """A model with twins, and what is to be predicted in it."""

    original: Any
    twins: list[Twin]  # parents first
    targets: dict[str, Any]  # observed variables and then Deterministics, at the rows that were asked for
    notes: list[str] = field(default_factory=list)
    fitted: dict[str, Any] = field(default_factory=dict)  # Deterministics that feed a density, over old and new
    effects: dict[str, Any] = field(default_factory=dict)  # free variables with new elements, which quantities may name

    @cached_property
    def model(self) -> Any:
        twins = [x.rv for x in self.twins] + [x.continued.joint for x in self.twins if x.continued]
        return view(self.beside(twins), potentials=[])

    def beside(self, twins: Sequence[Any]) -> Any:
        """The original, with these as further free variables."""
        named = {**self.original.named_vars, **{rv.name: rv for rv in twins}}
        return view(self.original, free_RVs=[*self.original.free_RVs, *twins], named_vars=named)

    @cached_property
    def natural(self) -> Graph:
        try:
            return read_model(self.model, unconstrained=False)
        except Unreadable as error:
            raise misfit(error) from error


def misfit(error: Exception) -> BadInput:
    cause = first_line(error)
    return BadInput(f"The new data do not fit the model: {cause}. {BY_ROW}; and a new group needs a label in coords.")


def require_drawable(dims: Dimensions, variable: ModelVariable, grown: Sequence[int]) -> None:
    """New elements are drawn from the variable's own distribution, which is right only if that is their whole law."""
    name, is_joint = variable.name, any(axis >= variable.batch for axis in grown)
    if is_joint and variable.family not in CONTINUED:
        raise NoExactAnswer(
            f"New elements of {name} cannot be drawn: in a {variable.family} they depend on each other and on the old "
            "ones. Of such laws, only a RandomWalk, an AR and an MvNormal can be continued."
        )
    if is_joint and list(grown) != [variable.batch]:
        raise NoExactAnswer(f"New elements of {name} cannot be drawn: it is continued only in the series that it has.")
    if variable.observed:
        dims.require_whole_law(variable)
        return
    potentials = [x.name for x in dims.model.potentials if variable.node in dims.read_by([x], dims.variables)]
    if potentials:
        raise NoExactAnswer(f"New elements of {name} cannot be drawn: the Potential {listing(potentials)} reads it.")
    if dims.natural.latents[name].improper and not is_joint:  # a series may have a flat start
        raise NoExactAnswer(f"New elements of {name} cannot be drawn: its prior is improper.")
    if dims.transformed.latents[name].constrained:
        raise NoExactAnswer(f"New elements of {name} cannot be drawn: its transform ties them to the others.")


def grafted(dims: Dimensions, other: Any, names: Sequence[str], start: int) -> Extension:
    """The extension that another model of the same variables gives, whose rows from `start` on are the new ones."""
    model, swaps, twins = dims.model, dict[Any, Any](), list[Twin]()
    known = read_model(other, unconstrained=False).known
    for rv in (x for x in other.named_vars.values() if x in other.basic_RVs):
        old, shape = model[rv.name], known[rv].shape
        lengths = measured(old, dims.known)
        if shape == lengths and rv not in other.observed_RVs:
            swaps[rv] = old
            continue
        variable = dims.variables[old]
        require_drawable(dims, variable, [axis for axis, length in enumerate(lengths) if shape[axis] != length])
        new = graph_replace(rv, swaps, strict=False) if swaps else rv
        new.name = f"{variable.name} (new)"
        twins.append(twin := Twin(variable, new, [np.arange(n) for n in shape], lengths))
        swaps[rv] = new if variable.observed else twin.beside(old, twin.fresh)
    fitted = dict(zip(names[1:], graph_replace([other[name] for name in names[1:]], swaps, strict=False)))
    targets = {name: x[start:] for name, x in {names[0]: twins[-1].rv, **fitted}.items()}
    return Extension(model, twins, targets, fitted=fitted)
