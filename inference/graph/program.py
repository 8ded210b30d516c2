"""Evaluate expressions on batches of points."""

from collections.abc import Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array, chunks, rows_of
from answerkey.inference.common.budget import tick
from answerkey.inference.graph import kernels
from answerkey.inference.graph.expr import Expr, walk

CACHE_SIZED = 150_000  # numbers in an array that stays in the processor's cache


class Program:
    """A fixed list of outputs, ready to be evaluated many times."""

    def __init__(self, outputs: Sequence[Expr]) -> None:
        self.outputs = list(outputs)
        same = _originals(walk(outputs))
        exprs, self._results = list(dict.fromkeys(same.values())), [same[output] for output in outputs]
        self._constants = {expr: expr.detail[None, None] for expr in exprs if expr.op == "constant"}
        self.leaves = [expr for expr in exprs if expr.op == "leaf"]
        steps = [expr for expr in exprs if expr.args]
        inputs = {expr: [same[arg] for arg in expr.args] for expr in steps}
        last_use = {arg: expr for expr in steps for arg in inputs[expr]}
        for output in self._results:
            last_use.pop(output, None)
        self._steps = [(x, inputs[x], {arg for arg in inputs[x] if last_use.get(arg) is x}) for x in steps]
        self.width = max((expr.size for expr in [*steps, *self.leaves]), default=1)
        self.cost = sum(map(_cost, steps))  # roughly the nanoseconds that one point takes

    def __call__(self, leaves: Mapping[str, Array]) -> list[Array]:
        """Leaves and results carry two batch axes in front, as `kernels` describes."""
        tick()
        values = self._constants | {expr: leaves[expr.detail] for expr in self.leaves}
        with np.errstate(all="ignore"):
            for expr, args, spent in self._steps:
                values[expr] = kernels.run(expr, [values[arg] for arg in args])
                for arg in spent:
                    del values[arg]
        return [values[output] for output in self._results]

    def over(self, draws: Mapping[str, Array], count: int) -> list[Array]:
        """Evaluate at `count` points. Leaves and results carry one batch axis; a leaf's may have length one."""
        results = [np.empty((count, *out.shape), kernels.DTYPES[out.kind]) for out in self.outputs]
        needed = {expr.detail: draws[expr.detail][:, None] for expr in self.leaves}
        for rows in chunks(count, self.width, CACHE_SIZED):
            values = self(rows_of(needed, rows))
            for result, value in zip(results, values):
                result[rows] = value[:, 0]
        return results


def _originals(exprs: Sequence[Expr]) -> dict[Expr, Expr]:
    """For each expression, the first that is the same elementwise function of the same arguments."""
    same: dict[Expr, Expr] = {}
    seen: dict[object, Expr] = {}
    for expr in exprs:
        key: object = expr
        if expr.op == "constant" and expr.size == 1:
            key = (expr.shape, expr.kind, expr.detail.tobytes())
        elif expr.elementwise or expr.op == "reshape":
            key = (expr.op, id(expr.detail), expr.shape, expr.kind, *(same[arg] for arg in expr.args))
        same[expr] = seen.setdefault(key, expr)
    return same


def _cost(expr: Expr) -> float:
    if expr.op == "opaque":
        return 20_000 + expr.size
    if expr.op == "scan":
        return float(expr.detail.cost)
    if expr.op in ("cholesky", "inverse", "solve", "matmul"):
        return expr.size * (2 + expr.args[0].shape[-1] / 10)
    return 0 if expr.op == "reshape" else 2 * max(expr.size, expr.args[0].size if expr.op in kernels.REDUCERS else 0)
