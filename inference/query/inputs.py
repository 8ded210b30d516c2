"""A model's inputs, which a quantity may read, as in data(age), or set, as in at(p, treated=1).

Setting an input works a Deterministic out again in the rows that were fitted, with every unknown as it is. That is the
extended model with no new element, so what the old data fixed, such as a mean that centres a predictor, stays fixed.
A mean over the rows is then the g-formula's standardised mean (Hernán and Robins 2020, ch. 13).

The witness: with an input set in only some rows, all the others must be as they were fitted, in every array on the way
to the result. A Bambi model has a prediction's witness, which includes Bambi's own `predict`.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.errors import BadInput, NoExactAnswer, listing
from answerkey.inference.extension.extended import Extender
from answerkey.inference.extension.new_data import Change, NewData
from answerkey.inference.extension.targets import Outputs
from answerkey.inference.extension.twins import grafted
from answerkey.inference.extension.witness import POINTS, hold_to_bambi
from answerkey.inference.graph import from_bambi
from answerkey.inference.graph.ancestral import prior_draws
from answerkey.inference.graph.dimensions import Dimensions
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.solve.problem import read_graph

type Settings = Mapping[str, Array]  # the values that some inputs are set to, each in its input's shape

SAME = 1e-9  # relative and absolute: the same arithmetic, done twice


@dataclass(eq=False)
class ModelInputs:
    """The `truth`, if there is one, says which data were solved for, and gives the witness its points."""

    model: Any
    truth: Distribution | None = None
    _found: dict[str, Expr | None] = field(default_factory=dict, init=False)

    @cached_property
    def columns(self) -> Mapping[str, Any]:
        """Each pm.Data; or each column of a Bambi model, in the rows that were fitted."""
        if (rows := from_bambi.fitted_rows(self.model)) is not None:
            return dict(rows.items())
        solved = self.truth.natural.known if self.truth and self.truth.natural else {}
        for x in self.model.data_vars:
            if isinstance(solved.get(x), Expr) and not np.array_equal(solved[x].detail, x.get_value(), equal_nan=True):
                raise BadInput(f"The model has changed since this truth was found, in {x.name}. Find the truth again.")
        return {x.name: x.get_value() for x in self.model.data_vars}

    @property
    def settable(self) -> list[str]:
        spec = from_bambi.source_of(self.model)
        return [x.name for x in self.model.data_vars] if spec is None else list(from_bambi.columns_of(spec))

    def worked_out(self, name: str, settings: Settings) -> Expr | None:
        """A variable or a Deterministic under these settings; None if they do not reach it."""
        if not settings or name not in self.model.named_vars:
            return None
        key = repr([name, *((x, values.tolist()) for x, values in settings.items())])
        if key not in self._found:
            with numerics():
                self._found[key] = self._at(name, settings)
        return self._found[key]

    @cached_property
    def _dims(self) -> Dimensions:
        unknown = self.truth.shapes if self.truth else ()
        return Dimensions(self.model, read_graph(self.model, release=unknown, unconstrained=False))

    @cached_property
    def _points(self) -> dict[str, Array]:
        latents, rng = self._dims.natural.latents, np.random.default_rng(0)
        if self.truth and latents.keys() <= self.truth.shapes.keys():
            return self.truth.variables(self.truth.flat_draws(POINTS, rng))
        return {name: x.astype(latents[name].leaf.dtype) for name, x in prior_draws(latents, {}, POINTS, rng).items()}

    def _at(self, name: str, settings: Settings) -> Expr | None:
        if from_bambi.source_of(self.model) is not None:
            return self._by_bambi(name, settings)
        dims, x = self._dims, self.model[name]
        values = {self.model[key]: _typed(self.model[key], new) for key, new in settings.items()}
        extender = _extender(dims, values)
        outputs = Outputs(extender)
        result, sources = outputs.of(x), outputs.sources(x)
        if drawn := sorted({twin for y in sources for twin in extender[y].twins if extender.twins[twin][1].reads}):
            raise NoExactAnswer(
                f"Setting {listing(settings)} would change the law of {listing(drawn)}, so {name} cannot be worked "
                "out with that held as it is. Write an effect as its mean plus a scale times a standard variable; "
                "or, for an observed variable, also set the pm.Data that it observes."
            )
        if not any(extender[y].reads for y in sources):
            return None
        free = [y.node for y in dims.variables.values() if not y.observed]
        for statistic in extender.frozen & dims.read_by(sources, dims.variables):
            read = dims.read_by([statistic], dims.variables)
            if not (read.isdisjoint(values) or read.isdisjoint(free)):
                raise _refusal(name, settings, "the model sums up rows that depend on both that and its unknowns")
        moved = {y for y, state in extender.arrays.items() if state.reads}
        steps = moved & dims.read_by(sources, set(dims.order) - moved)
        if not all(same for y in values for same in self._other_rows_stay(x, steps, values, y)):
            raise _refusal(name, settings, "setting it in some rows changes others, as a rank would")
        return lower([result], dims.known)[0]

    def _other_rows_stay(self, x: Any, steps: Collection[Any], values: dict[Any, Array], given: Any) -> Iterator[bool]:
        """For each array up to x, and each axis of the `given` input that runs over rows or groups."""
        dims, old, new = self._dims, given.get_value(), values[given]
        for axis, key in enumerate(dims.of(given)):
            if axis and key not in _rows(dims):
                continue
            length = old.shape[axis]
            changed = np.flatnonzero((old != new).swapaxes(0, axis).reshape(length, -1).any(axis=1))
            for chosen in (changed[1:], changed[len(changed) // 2 :]):
                is_set = np.isin(np.indices(old.shape)[axis], chosen)
                extender = _extender(dims, {y: y.get_value() for y in values} | {given: np.where(is_set, new, old)})
                others = np.setdiff1d(np.arange(length), chosen)
                if key in dims.sequences:  # whose later rows follow from the earlier
                    others = others[others < chosen.min(initial=length)]
                for y, now in ({y: extender[y].now for y in steps} | {x: Outputs(extender).of(x)}).items():
                    if (key, length) in zip(dims.of(y), dims.shapes[y]):
                        both = Program(lower([y, now], dims.known)).over(self._points, POINTS)
                        before, after = (z.take(others, 1 + dims.of(y).index(key)) for z in both)
                        yield np.allclose(before, after, SAME, SAME, equal_nan=True)

    def _by_bambi(self, name: str, settings: Settings) -> Expr | None:
        """The fitted rows, so changed, are new rows of the old groups."""
        if from_bambi.ROWS not in self.model.named_vars_to_dims.get(name, ()):
            return None
        columns = {key: np.asarray(x) for key, x in {**self.columns, **settings}.items()}
        rows = from_bambi.NewRows.of(self.model, columns)
        if any(x.dtype == object and not rows.inputs[key].isin(self.columns[key]).all() for key, x in settings.items()):
            raise _refusal(name, settings, "the fitted rows have no such label. For a new group, use predict")
        if name not in rows.names[1:] or not rows.known.all():
            raise _refusal(name, settings, "it would have to be drawn anew, as a new group is. Use predict")
        extension = grafted(self._dims, rows.model, rows.names, len(rows.again))
        hold_to_bambi(self._dims, extension, rows, [{y: x[i] for y, x in self._points.items()} for i in range(POINTS)])
        return lower([extension.targets[name]], self._dims.known)[0]


def _rows(dims: Dimensions) -> set[Any]:
    return {key for x in dims.observed for key in dims.of(x.node)[: x.batch or 1]}


def _extender(dims: Dimensions, values: dict[Any, Array]) -> Extender:
    """Every old element is asked about again, in its place."""
    axes = [pair for x in (*values, *(y.node for y in dims.observed)) for pair in zip(dims.of(x), dims.shapes[x])]
    longest, rows = dict(sorted(axes, key=lambda x: x[1])), _rows(dims)
    return Extender(dims, NewData(values, {key: Change(n, np.arange(n), key in rows) for key, n in longest.items()}))


def _typed(x: Any, new: Array) -> Array:
    if new.dtype == object or (x.dtype[0] != "f" and (new != new.astype(x.dtype)).any()):
        raise BadInput(f"The model's {x.name} holds numbers of type {x.dtype}, so it cannot be set to {new.flat[0]}.")
    return new.astype(x.dtype)


def _refusal(name: str, settings: Settings, cause: str) -> NoExactAnswer:
    return NoExactAnswer(f"{name} at another {listing(settings)} cannot be vouched for: {cause}.")
