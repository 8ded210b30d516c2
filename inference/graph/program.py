"""Evaluate expressions on batches of points."""

from collections.abc import Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array, chunks
from answerkey.inference.graph import kernels
from answerkey.inference.graph.expr import Expr, walk

CACHE_SIZED = 150_000  # numbers in an array that stays in the processor's cache


class Program:
    """A fixed list of outputs, ready to be evaluated many times."""

    def __init__(self, outputs: Sequence[Expr]) -> None:
        self.outputs = list(outputs)
        exprs = walk(outputs)
        self._constants = {expr: expr.detail[None, None] for expr in exprs if expr.op == "constant"}
        self.leaves = [expr for expr in exprs if expr.op == "leaf"]
        steps = [expr for expr in exprs if expr.args]
        last_use = {arg: expr for expr in steps for arg in expr.args}
        for output in outputs:
            last_use.pop(output, None)
        self._steps = [(expr, {arg for arg in expr.args if last_use.get(arg) is expr}) for expr in steps]
        self.width = max((expr.size for expr in [*steps, *self.leaves]), default=1)
        self.cost = sum(map(_cost, steps))  # roughly the nanoseconds that one point takes

    def __call__(self, leaves: Mapping[str, Array]) -> list[Array]:
        """Leaves and results carry two batch axes in front, as `kernels` describes."""
        values = self._constants | {expr: leaves[expr.detail] for expr in self.leaves}
        with np.errstate(all="ignore"):
            for expr, spent in self._steps:
                values[expr] = kernels.run(expr, [values[arg] for arg in expr.args])
                for arg in spent:
                    del values[arg]
        return [values[output] for output in self.outputs]

    def over(self, draws: Mapping[str, Array], count: int) -> list[Array]:
        """Evaluate at `count` points. Leaves and results carry one batch axis; a leaf's may have length one."""
        results = [np.empty((count, *out.shape), kernels.DTYPES[out.kind]) for out in self.outputs]
        needed = {expr.detail: draws[expr.detail][:, None] for expr in self.leaves}
        for rows in chunks(count, self.width, CACHE_SIZED):
            values = self({name: value[rows] if len(value) > 1 else value for name, value in needed.items()})
            for result, value in zip(results, values):
                result[rows] = value[:, 0]
        return results


def _cost(expr: Expr) -> float:
    if expr.op == "opaque":
        return 20_000 + expr.size
    if expr.op in ("cholesky", "inverse", "solve", "matmul"):
        return expr.size * (2 + expr.args[0].shape[-1] / 10)
    return 0 if expr.op == "reshape" else 2 * max(expr.size, expr.args[0].size if expr.op in kernels.REDUCERS else 0)
