"""Choose the scalars to grade, and gather a fit's draws of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import BadInput, Unreadable
from answerkey.inference.grade.diagnostics import Sample, is_independent
from answerkey.inference.grade.draws import ROUNDING, Draws
from answerkey.inference.grade.expected import Key
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.layout import Quantity

MOST_UNNAMED, _IN_ALL, _LEAST = 100, 600, 10  # scalars of one Deterministic: each costs time, and dilutes every test
_PROBED = 16  # draws at which all of a larger one is recomputed, to find elements that need a look
_MISCOMPUTED = 1e-3  # relative: more than rounding
_COMPARED = 400  # draws at which the graded Deterministics are recomputed
_DETACHED = 0.3  # of a scalar's mean deviation; shuffled draws are 1.4 times that away from their own values
_OFTEN = 0.05  # of the draws; rounding can tip a few over a threshold


@dataclass(frozen=True)
class Scope:
    quantities: list[Quantity]  # the free variables first
    sample: Sample
    notes: list[Finding]

    @property
    def labels(self) -> list[str]:
        return [label for quantity in self.quantities for label in quantity.labels]


def _scope(draws: Draws, values: dict[Quantity, Array], notes: list[Finding], *, pair_all: bool) -> Scope:
    paired = np.concatenate([np.full(len(x.elements), pair_all or x.free) for x in values])
    joined = np.concatenate(list(values.values()), axis=2)
    return Scope(
        list(values), Sample(joined, paired, is_independent(draws.tree), bool(draws.attrs.get("approximate"))), notes
    )


def named(draws: Draws, var_names: Sequence[str], key: Key | None) -> Scope:
    quantities = draws.layout.named(var_names)
    for quantity in (x for x in quantities if not x.free):
        try:
            key and key.derived(quantity)
        except Unreadable as error:
            raise BadInput(f"{quantity.name} cannot be graded: {error}.") from error
    return _scope(draws, {x: draws.of(x) for x in quantities}, [], pair_all=True)


def whole(draws: Draws, key: Key | None) -> Scope:
    """Every free variable, and the Deterministics that the draws hold. One that cannot be graded is only noted."""
    layout, notes = draws.layout, []
    values = {x: draws.of(x) for x in (layout.quantity(name) for name in layout.shapes if name in draws.free)}
    held = [name for name in layout.deterministics if draws.holds(name)]
    for name in held:
        try:
            quantity = _with_suspects(
                layout.quantity(name, min(MOST_UNNAMED, max(_LEAST, _IN_ALL // len(held)))), draws
            )
            if quantity.size:
                key and key.derived(quantity)
                values[quantity] = draws.of(quantity)
        except (Unreadable, BadInput) as error:
            notes.append(found("left out", name=name, why=f"{str(error).rstrip('.')}."))
            continue
        if len(quantity.elements) < quantity.size:
            notes.append(found("thinned", name=name, count=len(quantity.elements), total=quantity.size))
    # Where Deterministics stand in for variables that Bambi dropped, their correlations must too.
    return _scope(draws, values, notes, pair_all=len(draws.free) < len(layout.shapes))


def _with_suspects(quantity: Quantity, draws: Draws) -> Quantity:
    """Of a large Deterministic, also the elements that are furthest from what the model computes, if any are off."""
    if len(quantity.elements) == quantity.size or draws.layout.natural is None:
        return quantity
    few, everything = draws.first(_PROBED), draws.layout.quantity(quantity.name)
    again = few.layout.compute(everything, few.pooled)
    gaps = np.abs(np.concatenate(few.of(everything)) - again).max(axis=0) / np.abs(again).max(axis=0)
    suspects = [i for i in np.argsort(-np.nan_to_num(gaps))[:_LEAST].tolist() if gaps[i] > _MISCOMPUTED]
    return replace(quantity, elements=tuple(sorted({*quantity.elements, *suspects})))


def detached(chosen: Scope, draws: Draws) -> list[Finding]:
    """Deterministics that belong to other draws, which no test of one scalar at a time can see."""
    derived, natural = [x for x in chosen.quantities if not x.free], draws.layout.natural
    if not derived or natural is None:
        return []
    few, rng, names = draws.first(_COMPARED), np.random.default_rng(0), list[str]()
    rounded = {
        name: x if natural.latents[name].discrete else x * (1 + ROUNDING * rng.choice([-1, 1], x.shape))
        for name, x in few.pooled.items()
    }
    for quantity in derived:
        try:
            again, moved = (few.layout.compute(quantity, x) for x in (few.pooled, rounded))
        except Unreadable:
            continue
        spread, noise = (np.abs(x - again).mean(axis=0) for x in (again.mean(axis=0), moved))
        off = np.abs(np.concatenate(few.of(quantity)) - again) > _DETACHED * spread + noise + ROUNDING * np.abs(again)
        names += compress(quantity.labels, (off.mean(axis=0) > _OFTEN) & (spread > noise))
    return [found("detached", names=names)] if names else []
