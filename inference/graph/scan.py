"""PyTensor's Scan as one expression, whose step is lowered once and then run on a whole batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import affine_in
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.program import Program

type Lower = Callable[[Sequence[Any], dict[Any, Any]], list[Expr]]


@dataclass(frozen=True)
class Loop:
    """Its arguments are the sequences, the first values of each state, and what stays fixed.

    Its result is every output's whole history, first values included, flattened and laid end to end.
    """

    steps: int
    step: Program  # its outputs are the states, and then those that are not fed back
    sequences: list[str]  # the names of the step's leaves
    states: list[dict[str, int]]  # with how far back each looks
    fixed: list[str]
    linear: frozenset[int]  # arguments in which the result is jointly affine

    @property
    def cost(self) -> float:
        return self.steps * (self.step.cost + 10 * len(self.step.outputs))

    def __call__(self, *values: Array) -> Array:
        first, last = len(self.sequences), len(self.sequences) + len(self.states)
        histories = [list(np.moveaxis(x, 2, 0)) for x in values[first:last]]
        histories += [[] for _ in self.step.outputs[len(histories) :]]
        leaves = dict(zip(self.fixed, values[last:]))
        for i in range(self.steps):
            leaves.update({name: x[:, :, i] for name, x in zip(self.sequences, values)})
            leaves.update({name: past[tap] for taps, past in zip(self.states, histories) for name, tap in taps.items()})
            for past, value in zip(histories, self.step(leaves)):
                past.append(value)
        parts, start = [x.reshape(*x.shape[:2], -1) for past in histories for x in past], 0
        result = np.empty((*np.broadcast_shapes(*(x.shape[:2] for x in values)), sum(x.shape[2] for x in parts)))
        for part in parts:
            result[:, :, start : start + part.shape[2]] = part
            start += part.shape[2]
        return result


@dataclass(frozen=True)
class _Arguments:
    """Those of a Scan that runs for a fixed number of steps."""

    steps: int
    sequences: list[Expr]
    buffers: list[Expr]  # each state's first values, and then room for its history
    taps: Sequence[Sequence[int]]  # how far back the step looks at each state, as negative numbers
    others: list[Expr]  # which are the same at every step


def _recognised(op: Any, args: list[Expr]) -> _Arguments | None:
    """None for a loop that ends on a condition, the gradient of a loop, or one that keeps only part of a history."""
    info = op.info
    if info.as_while or info.n_mit_mot or info.n_untraced_sit_sot or args[0].leaves:
        return None
    steps = int(args[0].detail)
    if steps < 1 or not all(length.equals(steps) for length in op.outer_nitsot(args)):
        return None
    buffers = [*op.outer_mitsot(args), *op.outer_sitsot(args)]
    if any(x.shape[0] != steps - min(taps) for x, taps in zip(buffers, info.tap_array)):
        return None
    if any(x.shape[0] < steps for x in op.outer_seqs(args)):
        return None
    return _Arguments(steps, op.outer_seqs(args), buffers, info.tap_array, op.outer_non_seqs(args))


def lower_scan(node: Any, args: list[Expr], lower: Lower) -> list[Expr] | None:
    """The history of each output. None where only PyTensor's own code will do."""
    if (given := _recognised(node.op, args)) is None:
        return None
    # The step is lowered over leaves of its own, which stand for one element of each sequence, and so on.
    elements = [ex.leaf(f"sequence {i}", x.shape[1:], x.kind) for i, x in enumerate(given.sequences)]
    pasts = [
        {ex.leaf(f"state {i} at {tap}", x.shape[1:], x.kind): tap for tap in taps}
        for i, (x, taps) in enumerate(zip(given.buffers, given.taps))
    ]
    fixed = {i: ex.leaf(f"fixed {i}", x.shape, x.kind) for i, x in enumerate(given.others) if x.leaves}
    inputs = [*elements, *chain(*pasts), *(fixed.get(i, x) for i, x in enumerate(given.others))]
    try:
        outputs = lower(node.op.inner_outputs, dict(zip(node.op.inner_inputs, inputs)))
    except Unreadable:  # as when a sequence sets the ends of a slice
        return None
    if any((x.shape, x.kind) != (buffer.shape[1:], buffer.kind) for x, buffer in zip(outputs, given.buffers)):
        return None

    starts = [ex.take([x], ex.positions(x.shape)[: -min(taps)]) for x, taps in zip(given.buffers, given.taps)]
    outer = [*given.sequences, *starts, *(given.others[i] for i in fixed)]
    sequences = [x.detail for x in elements]
    states = [{x.detail: tap for x, tap in past.items()} for past in pasts]
    constants = [x.detail for x in fixed.values()]
    names = [*([x] for x in sequences), *map(list, states), *([x] for x in constants)]  # for each outer argument
    linear = _linear(outputs, outer, names, range(len(sequences), len(sequences) + len(states)))
    return _histories(Loop(given.steps, Program(outputs), sequences, states, constants, linear), outer)


def _histories(loop: Loop, outer: list[Expr]) -> list[Expr]:
    """The loop's one flat result, cut up into its outputs."""
    outputs = loop.step.outputs
    leads = [-min(taps.values()) for taps in loop.states] + [0] * (len(outputs) - len(loop.states))
    indices = [ex.positions((lead + loop.steps, *x.shape)) for lead, x in zip(leads, outputs)]
    starts = np.cumsum([0, *(index.size for index in indices)])
    flat = ex.make("scan", outer, (int(starts[-1]),), "f", loop)
    parts = [ex.take([flat], start + index) for start, index in zip(starts, indices)]
    return [part if x.kind == "f" else apply("cast", part, kind=x.kind) for part, x in zip(parts, outputs)]


def _linear(outputs: list[Expr], outer: list[Expr], names: list[list[str]], states: range) -> frozenset[int]:
    """If a step is affine in the states, take in each other argument that leaves it so, the largest first."""
    chosen = list(states)

    def holds(positions: list[int]) -> bool:
        found = affine_in(outputs, {name for i in positions for name in names[i]})
        return all(found.get(x, True) for x in outputs)

    if not holds(chosen):
        return frozenset()
    for i in sorted(range(len(outer)), key=lambda i: -outer[i].size):
        if outer[i].leaves and holds([*chosen, i]):
            chosen.append(i)
    return frozenset(chosen)
