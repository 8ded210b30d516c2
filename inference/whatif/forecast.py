"""A prediction as a function of the truth's draws and of new noise.

Given the old variables, each new element or innovation is independent of the data, and is drawn parents first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array, Shape, labels
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.extension import new_data, targets, witness
from answerkey.inference.extension.extended import Extender
from answerkey.inference.extension.twins import Extension, grafted, misfit
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph import from_bambi
from answerkey.inference.graph.dimensions import Dimensions
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import side_by_side
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import read_model, with_ancestors
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.query.existence import orders_by_density, orders_of
from answerkey.inference.query.forward import Simulator
from answerkey.inference.query.names import Names
from answerkey.inference.query.quantities import Estimand
from answerkey.inference.solve.problem import read_graph

_WORK_PER_NUMBER = 1000  # estimated nanoseconds, which keeps all the draws to about half a minute


@dataclass(frozen=True)
class Forecast:
    dims: Dimensions
    new: new_data.NewData | from_bambi.NewRows
    extension: Extension
    inputs: dict[str, Array]  # the new data, by name

    @classmethod
    def of(cls, model: Any, data: Any, coords: Any) -> "Forecast":
        """It refuses what it can before a truth is sought, and is not to be drawn from until it is `witnessed`."""
        dims = Dimensions(model, read_graph(model, unconstrained=False))
        if from_bambi.source_of(model) is None:
            new = new_data.read(dims, data, coords)
            inputs = {x.name: np.asarray(data[x.name], x.dtype) for x in new.values}
            return cls(dims, new, targets.extension(Extender(dims, new)), inputs)
        if coords is not None:
            raise BadInput("A Bambi model takes its labels from the new rows, so it needs no coords.")
        rows = from_bambi.NewRows.of(model, data)
        extension = grafted(dims, rows.model, rows.names, len(rows.again))
        notes = list(rows.notes)
        for twin in extension.twins[:-1]:
            name = twin.variable.name
            groups = rows.model.coords[rows.model.named_vars_to_dims[name][0]][twin.lengths[0] :]
            notes.append(targets.drawn_anew(from_bambi.reported_name(name), listing(groups)))
        inputs = {name: x.to_numpy() for name, x in rows.inputs.items()}
        return cls(dims, rows, replace(extension, notes=notes), inputs)

    def witnessed(self, points: Sequence[witness.Point]) -> "Forecast":
        if isinstance(self.new, from_bambi.NewRows):
            witness.hold_to_bambi(self.dims, self.extension, self.new, points)
            return self
        return replace(self, extension=witness.witnessed(self.dims, self.new, points))

    @cached_property
    def names(self) -> Names:
        """Of the model as it was solved."""
        return Names.of_graph(self.dims.natural, Axes.of(self.dims.model))

    @cached_property
    def targets(self) -> dict[str, Expr]:
        """Over the old variables and the twins. A Deterministic of the data alone is no prediction."""
        known = self.extension.natural.known
        try:
            lowered = lower(list(self.extension.targets.values()), known)
        except (Unreadable, ValueError, IndexError) as error:
            raise misfit(error) from error
        found = {name: x for name, x in zip(self.extension.targets, lowered) if x.leaves}
        if not found:
            raise BadInput(f"The new data reach only {listing(self.extension.targets)}, in which nothing is unknown.")
        return found

    @property
    def row_labels(self) -> dict[str, list[Any]]:
        """The user's labels along the first axis of each target that has any."""
        if isinstance(self.new, from_bambi.NewRows):
            return {}
        dims, named = self.dims, self.extension.targets.keys() & self.targets.keys()
        changes = {name: self.new.changes.get(key) for name in named for key in dims.of(dims.model[name])[:1]}
        labelled = {name: x.labels for name, x in changes.items() if x and x.labels}
        return {name: x for name, x in labelled.items() if (len(x),) == self.shapes[name][:1]}

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: x.shape for name, x in self.targets.items()}

    @cached_property
    def labels(self) -> list[str]:
        return [label for name, x in self.targets.items() for label in labels(name, x.shape)]

    @cached_property
    def _needed(self) -> dict[str, Shape]:
        leaves = {name for x in self.targets.values() for name in x.leaves}
        return {name: x.value.shape for name, x in with_ancestors(self.extension.natural.latents, leaves).items()}

    @cached_property
    def simulator(self) -> Simulator:
        fresh = {name: np.ones(shape, bool) for name, shape in self._needed.items() if name not in self.names.leaves}
        return Simulator(self.extension.natural, read_model(self.extension.model), fresh)

    @property
    def width(self) -> int:
        """The numbers that one draw takes, or their worth in work, as where each draw factorises a matrix."""
        fresh, latents = self.simulator.fresh, self.extension.natural.latents
        programs = [Program(list(self.targets.values())), *(Program(latents[name].prior.params) for name in fresh)]
        work = sum(x.cost for x in programs) / _WORK_PER_NUMBER
        return max(sum(x.size for x in fresh.values()) + len(self.labels), int(work))

    def estimand(self, name: str) -> Estimand | None:
        """A target as a quantity of the old model, if nothing in it is drawn."""
        x = self.targets[name]
        if not x.leaves.isdisjoint(self.simulator.fresh):
            return None
        own = ex.substitute(x, lambda part: self.names[part.detail] if part.op == "leaf" else None)
        return Estimand(name, labels(name, x.shape), ex.reshape(own, (x.size,)), set())

    def _leaves(self, old: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        given = {name: x for name, x in old.items() if name in self._needed}
        return self.simulator.draw(given, len(next(iter(old.values()))), rng)

    def draw(self, old: Mapping[str, Array], rng: np.random.Generator) -> Array:
        """The targets as (draw, scalar), once for each draw of the old variables."""
        count = len(next(iter(old.values())))
        return side_by_side(Program(list(self.targets.values())).over(self._leaves(old, rng), count))

    def orders(self, truth: Distribution, probes: Mapping[str, Array], draws: Mapping[str, Array]) -> Array:
        """How many moments each scalar of the targets has. `probes` are PROBES of the truth's `draws`."""
        leaves = self._leaves(probes, np.random.default_rng(0))
        known = orders_of(truth, self._needed)

        def by_lines(x: Expr) -> Array:
            if x.leaves.isdisjoint(self.simulator.fresh):
                return orders_by_density(truth.graph, x, draws)
            drawn = [twin.rv for twin in self.extension.twins if twin.rv.name in self.simulator.fresh]
            return orders_by_density(read_model(self.extension.beside(drawn)), x, {**probes, **leaves})

        orders = self.simulator.orders(leaves, known, list(self.targets.values()), by_lines)
        return np.concatenate([x.ravel() for x in orders])
