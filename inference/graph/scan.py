"""PyTensor's Scan as one expression, whose step is lowered once and then run on a whole batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import Unreadable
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


def lower_scan(node: Any, args: list[Expr], lower: Lower) -> list[Expr] | None:
    """None where only PyTensor's own code will do: a loop that ends on a condition, or the gradient of one."""
    op, info = node.op, node.op.info
    lengths = [args[0], *op.outer_nitsot(args)]
    if info.as_while or info.n_mit_mot or info.n_untraced_sit_sot or any(x.leaves for x in lengths):
        return None
    steps, taps = int(args[0].detail), info.tap_array
    sequences, buffers, rest = (
        op.outer_seqs(args),
        [*op.outer_mitsot(args), *op.outer_sitsot(args)],
        op.outer_non_seqs(args),
    )
    whole = all(x.shape[0] == steps - min(own) for x, own in zip(buffers, taps)) and all(
        x.equals(steps) for x in lengths
    )
    if steps < 1 or not whole or any(x.shape[0] < steps for x in sequences):
        return None

    def leaf(name: str, like: Expr, skip: int) -> Expr:
        return ex.leaf(name, like.shape[skip:], like.kind)

    moving = [leaf(f"sequence {i}", x, 1) for i, x in enumerate(sequences)]
    pasts = [{leaf(f"state {i} at {tap}", x, 1): tap for tap in own} for i, (x, own) in enumerate(zip(buffers, taps))]
    fixed = {i: leaf(f"fixed {i}", x, 0) for i, x in enumerate(rest) if x.leaves}
    inputs = [*moving, *(x for own in pasts for x in own), *(fixed.get(i, x) for i, x in enumerate(rest))]
    try:
        outputs = lower(op.inner_outputs, dict(zip(op.inner_inputs, inputs)))
    except Unreadable:  # as when a sequence sets the ends of a slice
        return None
    if any((x.shape, x.kind) != (buffer.shape[1:], buffer.kind) for x, buffer in zip(outputs, buffers)):
        return None
    starts = [ex.take([x], ex.positions(x.shape)[: -min(own)]) for x, own in zip(buffers, taps)]
    outer = [*sequences, *starts, *(rest[i] for i in fixed)]
    names = [
        *([x.detail] for x in moving),
        *([x.detail for x in own] for own in pasts),
        *([x.detail] for x in fixed.values()),
    ]
    loop = Loop(
        steps,
        Program(outputs),
        [x.detail for x in moving],
        [{x.detail: tap for x, tap in own.items()} for own in pasts],
        [x.detail for x in fixed.values()],
        _linear(outputs, outer, names, range(len(moving), len(moving) + len(pasts))),
    )
    shapes = [*(x.shape for x in buffers), *((steps, *x.shape) for x in outputs[len(buffers) :])]
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    flat = ex.make("scan", outer, (int(ends[-1]),), "f", loop)
    parts = [ex.take([flat], end - ex.positions(shape).size + ex.positions(shape)) for end, shape in zip(ends, shapes)]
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
