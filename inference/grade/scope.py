"""Choose the scalars to grade, and gather a fit's draws of them."""

from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import BadInput, Unreadable
from answerkey.inference.grade.deterministics import with_suspects
from answerkey.inference.grade.diagnostics import Sample
from answerkey.inference.grade.draws import Draws
from answerkey.inference.grade.expected import PreparedTruth
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.layout import Named, Quantity

MOST_UNNAMED, _IN_ALL, _LEAST = 100, 600, 10  # scalars of one Deterministic: each costs time, and dilutes every test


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
    for quantity in (x for x in quantities if not x.free):
        try:
            key and key.derived(quantity)
        except Unreadable as error:
            raise BadInput(f"{quantity.name} cannot be graded: {error}.") from error
    return {x: draws.of(x) for x in quantities}


def _all(draws: Draws, key: PreparedTruth | None) -> tuple[dict[Quantity, Array], list[Finding]]:
    """Every free variable, and the Deterministics that the draws hold. One that cannot be graded is only noted."""
    layout, notes = draws.layout, []
    values = {x: draws.of(x) for x in (layout.quantity(name) for name in layout.shapes if name in draws.free)}
    held = [name for name in layout.deterministics if draws.holds(name)]
    for name in held:
        most = min(MOST_UNNAMED, max(_LEAST, _IN_ALL // len(held)))
        try:
            quantity = with_suspects(layout.quantity(name, most), draws)
            if quantity.size:
                key and key.derived(quantity)
                values[quantity] = draws.of(quantity)
        except (Unreadable, BadInput) as error:
            notes.append(found("left out", name=name, why=f"{str(error).rstrip('.')}."))
            continue
        if len(quantity.elements) < quantity.size:
            notes.append(found("thinned", name=name, count=len(quantity.elements), total=quantity.size))
    return values, notes
