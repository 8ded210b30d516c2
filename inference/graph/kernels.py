"""What each operation computes.

Every value carries two leading batch axes, either of which may have length one. The first runs over quadrature
nodes or draws; the second over whatever varies within one of those, such as the states of discrete variables.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from answerkey.inference.common.arrays import Array, Shape, by_halves, is_short, log_sum
from answerkey.inference.errors import Unreadable

_SMALL_MATRIX = 40  # rows; a larger one takes longer to factorise than to single out
DTYPES: dict[str, Any] = {"f": np.dtype(np.float64), "i": np.dtype(np.int64), "b": np.dtype(bool)}
REDUCERS: dict[str, Any] = {
    "sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min, "all": np.all, "any": np.any, "logsumexp": log_sum,
}  # fmt: skip


class Operation(Protocol):
    """All that a kernel needs to know of an expression."""

    op: str
    shape: Shape
    kind: str
    detail: Any

    @property
    def size(self) -> int: ...


def run(expr: Operation, values: Sequence[Array]) -> Array:
    kernel = KERNELS.get(expr.op)
    result = kernel(expr, *values) if kernel else expr.detail(*values)
    return np.asarray(result, DTYPES[expr.kind])


def flatten(value: Array) -> Array:
    return value.reshape(*value.shape[:2], -1)


def _batch(values: Sequence[Array]) -> tuple[int, int]:
    return max(value.shape[0] for value in values), max(value.shape[1] for value in values)


def members(values: Sequence[Array]) -> list[list[Array]]:
    """The values for each member of the batch in turn."""
    return [[x[i % x.shape[0], j % x.shape[1]] for x in values] for i, j in np.ndindex(_batch(values))]


def _take(expr: Operation, *sources: Array) -> Array:
    flat = [flatten(source) for source in sources]
    if len(flat) > 1:
        batch = _batch(flat)
        flat = [np.concatenate([np.broadcast_to(part, (*batch, part.shape[2])) for part in flat], axis=2)]
    return np.asarray(np.take(flat[0], expr.detail, axis=2))


def _pick(expr: Operation, x: Array, *indices: Array) -> Array:
    base, steps = expr.detail
    where = base[None, None]
    for index, (stride, length) in zip(indices, steps):
        if index.size and (index.max() >= length or index.min() < -length):
            raise Unreadable(f"a latent index can point outside an axis of length {length}")
        where = where + index % length * stride
    picked = np.take_along_axis(flatten(x), flatten(where), axis=2)
    return picked.reshape(*picked.shape[:2], *expr.shape)


def _scatter(expr: Operation, values: Array, index: Array) -> Array:
    values, index = np.broadcast_arrays(flatten(values), flatten(index))
    rows = np.arange(values.shape[0] * values.shape[1]).reshape(*values.shape[:2], 1)
    total = np.bincount((index + rows * expr.size).ravel(), values.ravel(), minlength=rows.size * expr.size)
    return total.reshape(*values.shape[:2], *expr.shape)


def _reduce(expr: Operation, x: Array) -> Array:
    if expr.op == "sum" and not expr.shape and 1 < math.prod(x.shape[2:]) <= 32 and x.dtype.kind == "f":
        return np.asarray(np.einsum("abc->ab", flatten(x)))  # NumPy's own sum is slow along a short axis
    axes = tuple(axis + 2 for axis in expr.detail)
    if len(axes) == 1 and is_short(x, axes[0]):
        x, axes = np.ascontiguousarray(np.moveaxis(x, axes[0], 0)), (0,)
    return np.asarray(REDUCERS[expr.op](x, axis=axes))


def _cumsum(expr: Operation, x: Array) -> Array:
    if not is_short(x, axis := expr.detail + 2):
        return np.cumsum(x, axis=axis)
    result = np.array(x, DTYPES[expr.kind])
    for before, after in itertools.pairwise(np.moveaxis(result, axis, 0)):
        after += before
    return result


def _matmul(expr: Operation, left: Array, right: Array) -> Array:
    if left.ndim == 4 and left.shape[:2] == (1, 1):  # one large product is far quicker than a stack of thin ones
        return np.moveaxis(np.tensordot(right, left[0, 0], axes=(2, 1)), 2, 3)
    if left.ndim == 4 and right.shape[:2] == (1, 1):
        return np.tensordot(left, right[0, 0], axes=1)
    return left @ right


def _check(expr: Operation, value: Array, condition: Array) -> Array:
    return np.where(condition.reshape(*condition.shape[:2], *[1] * len(expr.shape)), value, -np.inf)


def each_matrix(function: Callable[[Array], Array], stack: Array) -> Array:
    """Apply a NumPy factorisation to a stack, with NaN for the matrices on which it fails."""
    flat = stack.reshape(math.prod(stack.shape[:-2]), *stack.shape[-2:])
    found = by_halves(lambda rows: function(flat[rows]), len(flat), lambda _: np.nan * flat[:1], np.linalg.LinAlgError)
    return found.reshape(stack.shape)


def cholesky(stack: Array) -> Array:
    """NumPy gives up on a whole stack for one bad matrix. Small ones are then factorised together, column by column."""
    size = stack.shape[-1]
    if size > _SMALL_MATRIX:
        return each_matrix(np.linalg.cholesky, stack)
    try:
        return np.linalg.cholesky(stack)
    except np.linalg.LinAlgError:
        root = np.zeros(stack.shape)
        for j in range(size):
            column = stack[..., j:, j] - np.einsum("...ik,...k->...i", root[..., j:, :j], root[..., j, :j])
            root[..., j:, j] = column / np.sqrt(np.where(column[..., :1] > 0, column[..., :1], np.nan))
        return np.where(np.isnan(root[..., -1:, -1:]), np.nan, root)


def solve_triangular(matrix: Array, right: Array, lower: bool) -> Array:
    """Solve stacks of triangular systems. SciPy would loop over the stack in Python; this loops over the rows."""
    size = matrix.shape[-1]
    if matrix.size == size * size and np.diagonal(matrix, axis1=-2, axis2=-1).all():
        columns = np.moveaxis(right, -2, 0)
        solved = linalg.solve_triangular(
            matrix.reshape(size, size), columns.reshape(size, -1), lower=lower, check_finite=False
        )
        return np.asarray(np.moveaxis(solved.reshape(columns.shape), 0, -2))
    result = np.empty((*np.broadcast_shapes(matrix.shape[:-2], right.shape[:-2]), *right.shape[-2:]))
    for row in range(size) if lower else reversed(range(size)):
        known = slice(0, row) if lower else slice(row + 1, size)
        rest = (matrix[..., row : row + 1, known] @ result[..., known, :])[..., 0, :]
        result[..., row, :] = (right[..., row, :] - rest) / matrix[..., row, row, None]
    return result


def _opaque(expr: Operation, *values: Array) -> Array:
    """Any other operation: PyTensor's own code for it, one member of the batch at a time."""
    subgraph, index = expr.detail
    batch = _batch(values)
    result = np.full((*batch, *expr.shape), np.nan if expr.kind == "f" else 0, DTYPES[expr.kind])
    for (i, j), outputs in zip(np.ndindex(batch), subgraph(members(values))):
        if outputs is None:  # it failed there
            continue
        if np.shape(outputs[index]) != expr.shape:
            raise Unreadable("the shape of an array depends on a latent variable")
        result[i, j] = outputs[index]
    return result


KERNELS: dict[str, Any] = {
    "reshape": lambda expr, x: x.reshape(*x.shape[:2], *expr.shape),
    "take": _take,
    "pick": _pick,
    "scatter": _scatter,
    "cumsum": _cumsum,
    "matmul": _matmul,
    "cholesky": lambda expr, x: cholesky(x),
    "inverse": lambda expr, x: each_matrix(np.linalg.inv, x),
    "solve": lambda expr, matrix, right: solve_triangular(matrix, right, expr.detail),
    "check": _check,
    "opaque": _opaque,
    "scan": lambda expr, *values: expr.detail(*values),
    **dict.fromkeys(REDUCERS, _reduce),
}
