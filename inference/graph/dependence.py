"""The sparsity pattern of an expression's Jacobian: which latent scalars each of its elements can depend on."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from answerkey.inference.common.arrays import Array, Matrix, Shape
from answerkey.inference.errors import Unreadable
from answerkey.inference.graph.expr import Expr, positions, walk
from answerkey.inference.graph.kernels import REDUCERS

_MOST_LINKS = 200_000_000  # true entries in one pattern, of about five bytes each


def patterns(roots: Sequence[Expr], starts: Mapping[Expr, int], columns: int) -> list[Matrix]:
    """One sparse Boolean matrix for each root: a row for each element, and a column for each source scalar.

    `starts` gives each source's first column. An entry that is false is a proof of independence.
    """
    found: dict[Expr, Matrix] = {}
    for expr in walk(roots, stop=starts.__contains__):
        if expr in starts:
            found[expr] = sparse.eye_array(expr.size, columns, k=starts[expr], dtype=bool, format="csr")
        elif any(arg in found for arg in expr.args):
            inputs = [found[arg] if arg in found else _empty(arg.size, columns) for arg in expr.args]
            found[expr] = _propagate(expr, inputs)
    return [found[root] if root in found else _empty(root.size, columns) for root in roots]


def summing(target: Array, size: int, dtype: type = bool) -> Matrix:
    """The sparse matrix that adds element i of a vector to element target[i] of the result."""
    count = np.size(target)
    return sparse.csr_array((np.ones(count, dtype), (np.ravel(target), np.arange(count))), shape=(size, count))


def reduced_positions(shape: Shape, axes: Sequence[int]) -> Array:
    """For each element, the element of the result that it ends in when the axes are reduced."""
    return np.broadcast_to(positions(tuple(1 if i in axes else n for i, n in enumerate(shape))), shape)


def _empty(rows: int, columns: int) -> Matrix:
    return sparse.csr_array((rows, columns), dtype=bool)


def _spread(pattern: Matrix, shape: Shape, target: Shape) -> Matrix:
    if shape == target:
        return pattern
    if pattern.nnz * math.prod(target) > _MOST_LINKS * max(math.prod(shape), 1):
        raise Unreadable("too many of its elements depend on each other")
    return pattern[np.broadcast_to(positions(shape), target).ravel()]


def _pool(pattern: Matrix, shape: Shape, axes: Sequence[int], target: Shape) -> Matrix:
    """Merge the rows along some axes, and spread the result over the target shape."""
    kept = tuple(1 if i in axes else n for i, n in enumerate(shape))
    return _spread(summing(reduced_positions(shape, axes), math.prod(kept)) @ pattern, kept, target)


def _propagate(expr: Expr, inputs: list[Matrix]) -> Matrix:
    op, first, rank = expr.op, expr.args[0], len(expr.shape)
    if op == "reshape":
        return inputs[0]
    if op == "take":
        return sparse.vstack(inputs, format="csr")[expr.detail.ravel()]
    if op in REDUCERS:
        return summing(reduced_positions(first.shape, expr.detail), expr.size) @ inputs[0]
    if op == "scatter" and not expr.args[1].leaves:
        return summing(expr.args[1].detail, expr.size) @ inputs[0]
    if op == "cumsum":
        return _pool(inputs[0], first.shape, [expr.detail], expr.shape)
    if op == "matmul" and rank == 2 and not first.leaves:
        each_column = sparse.eye_array(expr.shape[1], dtype=bool)
        return sparse.kron(sparse.csr_array(first.detail != 0), each_column, "csr").astype(bool) @ inputs[1]
    if expr.elementwise:
        parts = [_spread(x, arg.shape, expr.shape) for x, arg in zip(inputs, expr.args) if x.nnz]
    elif op == "matmul":
        parts = [
            _pool(x, arg.shape, [axis], expr.shape) for x, arg, axis in zip(inputs, expr.args, (rank - 1, rank - 2))
        ]
    elif op == "solve":  # each system of a stack, and each of its columns, is solved apart from the others
        pooled = ([rank - 2, rank - 1], [rank - 2])
        parts = [_pool(x, arg.shape, axes, expr.shape) for x, arg, axes in zip(inputs, expr.args, pooled)]
    elif op == "pick":
        base, steps = expr.detail
        offsets = np.zeros(1, int)
        for stride, length in steps if inputs[0].nnz else ():
            offsets = np.add.outer(offsets, stride * np.arange(length)).ravel()
        reach = np.add.outer(base.ravel(), offsets)
        rows = np.repeat(np.arange(expr.size), offsets.size)
        parts = [summing(rows, expr.size) @ inputs[0][reach.ravel()], *inputs[1:]]
    else:
        parts = [_pool(x, (arg.size,), [0], (expr.size,)) for x, arg in zip(inputs, expr.args)]
        if op == "check":
            parts[0] = inputs[0]
    return sum(parts, _empty(expr.size, inputs[0].shape[1]))
