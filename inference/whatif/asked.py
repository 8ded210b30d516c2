"""A prediction of quantities over the new rows, such as a weighted mean of cells.

They are expressions over the targets of the extended model, so its witness covers them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from answerkey.inference.errors import BadInput, NoExactAnswer
from answerkey.inference.extension.new_data import NewData
from answerkey.inference.extension.witness import Point
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.from_bambi import source_of
from answerkey.inference.graph.lower import lower
from answerkey.inference.query.inputs import ModelInputs, Settings
from answerkey.inference.query.quantities import VarNames, resolve, words_in
from answerkey.inference.whatif.forecast import Forecast


@dataclass(frozen=True)
class Asked(Forecast):
    var_names: VarNames = ()
    data: Mapping[str, Any] = field(default_factory=dict)  # those that the model takes
    beside: Mapping[str, Any] = field(default_factory=dict)  # the columns that only the quantities read
    coords: Any = None
    points: Sequence[Point] = ()  # at which it was witnessed

    @classmethod
    def about(cls, var_names: VarNames, model: Any, data: Any, coords: Any) -> Forecast:
        beside = {}
        if isinstance(data, Mapping | pd.DataFrame) and source_of(model) is None:
            read = words_in(var_names) - {x.name for x in model.data_vars}
            beside = {name: x for name, x in data.items() if name in read}
            data = {name: x for name, x in data.items() if name not in read}
        found = cls.of(model, data, coords)
        assert isinstance(found, cls)
        return replace(found, var_names=var_names, data=dict(data.items()), beside=beside, coords=coords)

    def witnessed(self, points: Sequence[Point]) -> Forecast:
        return Forecast.witnessed(replace(self, points=points), points)

    @cached_property
    def targets(self) -> dict[str, Expr]:
        effects, old = self.extension.effects, self.names
        predicted = dict(zip(effects, lower(list(effects.values()), self.extension.natural.known))) | super().targets
        by_position = replace(old.axes, dims={name: x for name, x in old.axes.dims.items() if name not in predicted})
        names = replace(old, leaves={**old.leaves, **predicted}, axes=by_position, inputs=_NewInputs(self, predicted))
        found = {}
        for x in resolve(self.var_names, names):
            is_word = not x.shape or x.text != x.formula or x.text in names.known
            found[x.text if is_word else f"({x.text})"] = ex.reshape(x.expr, x.shape)
        return found


class _NewInputs(ModelInputs):
    """Nothing that belongs to the old rows, or to labels that have moved, may stand in for the new."""

    def __init__(self, asked: Asked, predicted: Mapping[str, Expr]) -> None:
        super().__init__(asked.dims.model)
        self.asked, self.predicted = asked, predicted

    @cached_property
    def columns(self) -> Mapping[str, Any]:
        kept = {x.name: x.get_value() for x in self.model.data_vars if not _has_changed(self.asked, x.name)}
        return {**kept, **self.asked.data, **self.asked.beside}

    def worked_out(self, name: str, settings: Settings) -> Expr | None:
        if name not in self.predicted and _has_changed(self.asked, name):
            cause = f"{name} is not predicted, and its fitted values would not fit the new rows or labels."
            raise BadInput(" ".join([cause, *self.asked.extension.notes]))
        return super().worked_out(name, settings)

    def _at(self, name: str, settings: Settings) -> Expr | None:
        asked = self.asked
        other = Forecast.of(self.model, {**asked.data, **settings}, asked.coords)
        found = (other.witnessed(asked.points) if asked.points else other).targets.get(name)
        if _has_changed(other, name) if found is None else not found.leaves <= asked.names.leaves.keys():
            raise NoExactAnswer(f"at() cannot take {name} at the new data, where some of it is drawn anew or unknown.")
        return found


def _has_changed(forecast: Forecast, name: str) -> bool:
    """Whether it reads the new data, or runs over labels that have moved. All such are predicted for a Bambi model."""
    dims, new = forecast.dims, forecast.new
    if not isinstance(new, NewData) or name not in dims.model.named_vars:
        return False
    moved = {key for key, own in new.changes.items() if len(own.places) != own.length or not own.in_order}
    read = dims.read_by([dims.model[name]], dims.variables)
    return any(x in new.values or moved.intersection(dims.of(x)) for x in read)
