"""The terms of a grade: which scalars it is about, and what error is forgiven in them."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.grade.deterministics import with_suspects
from answerkey.inference.grade.diagnostics import Sample
from answerkey.inference.grade.draws import Draws
from answerkey.inference.grade.expected import PreparedTruth
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.layout import Layout, Named, Quantity
from answerkey.inference.query.quantities import VarNames, by_name

_MOST_UNNAMED, _IN_ALL, _LEAST = 100, 600, 10  # scalars of one Deterministic: each costs time, and dilutes every test

type Tolerance = float | Mapping[str, float] | None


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


@dataclass(frozen=True)
class Scope:
    quantities: list[Quantity]  # the free variables first
    sample: Sample
    notes: list[Finding]

    @property
    def labels(self) -> list[str]:
        return [label for quantity in self.quantities for label in quantity.labels]


def choose(draws: Draws, var_names: Named | None, key: PreparedTruth | None) -> Scope:
    """The named quantities, or by default all. Without a truth, `key` is None."""
    values, notes = _all(draws, key) if var_names is None else (_named(draws, var_names, key), [])
    # Correlations are tested among free variables, and among Deterministics that are named or stand in for them.
    pair_all = var_names is not None or len(draws.free) < len(draws.layout.shapes)
    paired = np.concatenate([np.full(len(x.elements), pair_all or x.free) for x in values])
    return Scope(list(values), draws.sample(np.concatenate(list(values.values()), axis=2), paired), notes)


def _named(draws: Draws, var_names: Named, key: PreparedTruth | None) -> dict[Quantity, Array]:
    quantities = draws.layout.named(var_names)
    for quantity in quantities:
        try:
            if key and not quantity.free:
                key.derived(quantity)
        except Unreadable as error:
            raise BadInput(f"{quantity.name} cannot be graded: {error}.") from error
    return {x: draws.of(x) for x in quantities}


def _all(draws: Draws, key: PreparedTruth | None) -> tuple[dict[Quantity, Array], list[Finding]]:
    """Every free variable, and the Deterministics that the draws hold. One that cannot be graded is only noted."""
    layout, notes = draws.layout, []
    values = {x: draws.of(x) for x in (layout.quantity(name) for name in layout.shapes if name in draws.free)}
    held = [name for name in layout.deterministics if draws.holds(name)]
    for name in held:
        most = min(_MOST_UNNAMED, max(_LEAST, _IN_ALL // len(held)))
        try:
            quantity = with_suspects(layout.quantity(name, most), draws)
            if quantity.size:
                if key:
                    key.derived(quantity)
                values[quantity] = draws.of(quantity)
        except (Unreadable, BadInput) as error:
            notes.append(found("left out", name=name, why=f"{str(error).rstrip('.')}."))
            continue
        if len(quantity.elements) < quantity.size:
            notes.append(found("thinned", name=name, count=len(quantity.elements), total=quantity.size))
    return values, notes
