"""Prove from the graph that an expression is affine in some variables, and extract its matrices.

An affine expression is written as Σ monomial · (matrix @ variable). A monomial is a product of powers of scalars that
depend only on the other variables, so the matrices are constant and can be reduced once for all quadrature nodes.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from answerkey.inference.common.arrays import Array, Matrix, Shape
from answerkey.inference.errors import Unreadable
from answerkey.inference.graph import kernels
from answerkey.inference.graph.dependence import reduced_positions, summing
from answerkey.inference.graph.expr import Expr, constant, make, positions, walk

type Monomial = frozenset[tuple[tuple[Expr, int], int]]  # ((expression, element), power)
type Form = dict[tuple[Monomial, str | None], Matrix]  # the variable None stands for the number one

ONE: Monomial = frozenset()
_MOST_MONOMIALS = 64  # in one form, each of which has a matrix to reduce
_DENSE_COLUMNS = 32  # scalars of a variable, beyond which its matrices start sparse
_MOST_REPEATED = 200_000_000  # entries of one matrix: 2.4 GB, if it is sparse
_MOST_ENTRIES = 20_000_000  # in the matrix of a cumulative sum
_LINEAR_IN_ALL = {"reshape", "take", "sum", "cumsum", "add", "sub", "neg", "mul", "matmul", "leaf"}
_LINEAR_IN = {"truediv": [0], "switch": [1, 2], "pick": [0], "scatter": [0], "solve": [1]}


def is_linear(expr: Expr, position: int) -> bool:
    """Whether the operation is affine in this argument, with the others held still."""
    if expr.op == "scan":
        return position in expr.detail.linear
    return expr.op in _LINEAR_IN_ALL or position in _LINEAR_IN.get(expr.op, ())


def affine_in(roots: Sequence[Expr], names: Collection[str]) -> dict[Expr, bool]:
    """For every expression that involves the named variables, whether it is jointly affine in them."""
    found: dict[Expr, bool] = {}
    for expr in walk(roots):
        if not expr.leaves.isdisjoint(names):
            moving = [i for i, arg in enumerate(expr.args) if arg in found]
            product = expr.op in ("mul", "matmul") and len(moving) > 1
            found[expr] = not product and all(found[expr.args[i]] and is_linear(expr, i) for i in moving)
    return found


def obstacles(roots: Sequence[Expr]) -> tuple[set[str], list[tuple[frozenset[str], frozenset[str]]]]:
    """Variables in which some root is not affine, and pairs of sets whose members multiply each other."""
    bent: set[str] = set()
    products = []
    for expr in walk(roots):
        for position, arg in enumerate(expr.args):
            if not is_linear(expr, position):
                bent |= arg.leaves
        if expr.op in ("mul", "matmul") and all(arg.leaves for arg in expr.args):
            products.append((expr.args[0].leaves, expr.args[1].leaves))
    return bent, products


def forms(roots: Sequence[Expr], block: Collection[str], bases: Mapping[str, Array] | None = None) -> list[Form | None]:
    """The form of each root, which must be affine in the block; None where it needs too many monomials.

    A variable with an entry in `bases` is that matrix times new coordinates, in which the forms are then written.
    """
    exprs = walk(roots)
    uses = Counter([*roots, *(arg for expr in exprs for arg in expr.args)])
    found: dict[Expr, Form | None] = {}
    for expr in exprs:
        inputs = [found[arg] for arg in expr.args]
        complete = [form for form in inputs if form is not None]
        form = _form(expr, complete, block) if len(complete) == len(inputs) else None
        if bases and expr.op == "leaf" and expr.detail in bases:
            form = {(ONE, expr.detail): bases[expr.detail]}
        if form is None and expr.leaves.isdisjoint(block):
            form = _atoms(expr, complete if expr.elementwise and len(complete) == len(inputs) else None)
        found[expr] = form if form is None or len({monomial for monomial, _ in form}) <= _MOST_MONOMIALS else None
        for arg in expr.args:
            uses[arg] -= 1
            if not uses[arg]:
                del found[arg]
    return [found[root] for root in roots]


def coefficients(expr: Expr, positions: Mapping[str, Array]) -> tuple[Array, Array, Array] | None:
    """(scalars, matrix, offset) for which the flattened expression is matrix @ scalars + offset, if it is affine."""
    bent, products = obstacles([expr])
    form = None if bent or products else forms([expr], expr.leaves)[0]
    if form is None:
        return None
    names = [name for name in positions if (ONE, name) in form]
    scalars = np.concatenate([np.empty(0, int), *(positions[name] for name in names)])
    matrix = sparse.hstack(
        [sparse.csr_array((expr.size, 0)), *(sparse.csr_array(form[ONE, name]) for name in names)], "csr"
    )
    matrix.eliminate_zeros()
    used = np.unique(matrix.indices)
    offset = dense(form[ONE, None]).ravel() if (ONE, None) in form else np.zeros(expr.size)
    return scalars[used], matrix[:, used].toarray().astype(float), offset


def dense(matrix: Matrix) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def spread(form: Form, shape: Shape, target: Shape) -> Form:
    if shape == target:
        return form
    rows = np.broadcast_to(positions(shape), target).ravel()
    return _map(form, lambda matrix: _rows(matrix, rows))


def _rows(matrix: Matrix, rows: Array) -> Matrix:
    """Repeating a long row, as w − mean(w) does, could fill any memory."""
    lengths = np.full(matrix.shape[0], matrix.shape[1])
    lengths = np.diff(sparse.csr_array(matrix).indptr) if sparse.issparse(matrix) else lengths
    if lengths[rows].sum() > max(_MOST_REPEATED, lengths.sum()):
        raise Unreadable(f"{len(rows):,} of its elements each depend on up to {lengths.max():,} scalars")
    return matrix[rows]


def _map(form: Form, function: Callable[[Matrix], Matrix]) -> Form:
    return {key: function(matrix) for key, matrix in form.items()}


def _add(*parts: Form) -> Form:
    total: Form = dict(parts[0])
    for part in parts[1:]:
        for key, matrix in part.items():
            total[key] = total[key] + matrix if key in total else matrix
    return total


def _times(left: Monomial, right: Monomial, sign: int = 1) -> Monomial:
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + sign * power
    return frozenset((atom, power) for atom, power in powers.items() if power)


def _scale_rows(column: Array, matrix: Matrix) -> Matrix:
    return matrix.multiply(column).tocsr() if sparse.issparse(matrix) else matrix * column


def _scale(form: Form, factor: Form) -> Form:
    """The elementwise product with a form that holds no variable of the block."""
    parts: list[Form] = [{}]
    for (monomial, _), column in factor.items():
        column = dense(column)
        scaled = form if (column == 1).all() else _map(form, partial(_scale_rows, column))
        parts.append({(_times(own, monomial), name): matrix for (own, name), matrix in scaled.items()})
    return _add(*parts)


def _atoms(expr: Expr, inputs: list[Form] | None) -> Form | None:
    """Give each distinct element a monomial. Elements are equal if an elementwise operation had equal inputs there."""
    classes = first = np.arange(expr.size)
    if inputs is not None and expr.size > 1:
        columns = [
            dense(x) for form, arg in zip(inputs, expr.args) for x in spread(form, arg.shape, expr.shape).values()
        ]
        _, first, classes = np.unique(np.hstack(columns), axis=0, return_index=True, return_inverse=True)
    if len(first) > _MOST_MONOMIALS:
        return None
    return {
        (frozenset([((expr, int(element)), 1)]), None): (classes.reshape(-1, 1) == i).astype(float)
        for i, element in enumerate(first)
    }


def _form(expr: Expr, inputs: list[Form], block: Collection[str]) -> Form | None:
    op, args = expr.op, expr.args
    if op == "constant":
        return {(ONE, None): expr.detail.reshape(-1, 1).astype(float, copy=False)}
    if op == "leaf":
        identity: Any = np.eye if expr.size <= _DENSE_COLUMNS else lambda n: sparse.eye_array(n, format="csr")
        return {(ONE, expr.detail): identity(expr.size)} if expr.detail in block else None
    if expr.kind == "b" or (expr.size == 1 and expr.leaves.isdisjoint(block)):
        return None
    if op == "reshape":
        return inputs[0]
    if op == "take":
        return _take(expr, inputs)
    if op == "sum":
        adder = summing(reduced_positions(args[0].shape, expr.detail), expr.size, float)
        return _map(inputs[0], lambda matrix: adder @ matrix)
    if op == "scatter" and not args[1].leaves:
        return _map(inputs[0], lambda matrix: summing(args[1].detail, expr.size, float) @ matrix)
    if op == "cumsum" and len(expr.shape) == 1:
        return _map(inputs[0], lambda x: _sparse_cumsum(x) if sparse.issparse(x) else np.cumsum(x, axis=0))
    if op == "cumsum" and expr.shape[expr.detail] <= _DENSE_COLUMNS:
        factors = [np.tri(n) if axis == expr.detail else sparse.eye_array(n) for axis, n in enumerate(expr.shape)]
        adder = reduce(partial(sparse.kron, format="csr"), map(sparse.csr_array, factors))
        return _map(inputs[0], lambda matrix: adder @ matrix)
    if op in ("matmul", "solve") and all(arg.leaves for arg in args):
        return _small_product(expr, inputs, block)
    if op in ("cumsum", "matmul", "solve"):
        return _linear_map(expr, inputs)
    if op in ("add", "sub", "neg", "mul", "truediv", "switch"):
        return _arithmetic(expr, [spread(form, arg.shape, expr.shape) for form, arg in zip(inputs, args)], block)
    return None


def _arithmetic(expr: Expr, inputs: list[Form], block: Collection[str]) -> Form | None:
    op, first, last = expr.op, inputs[0], inputs[-1]
    if op == "add":
        return _add(first, last)
    if op in ("sub", "neg"):
        return _add(first if op == "sub" else {}, _map(last, lambda matrix: -matrix))
    if op == "mul":
        return _scale(first, last) if expr.args[1].leaves.isdisjoint(block) else _scale(last, first)
    if op == "switch":
        if expr.args[0].leaves:
            return None
        chosen = dense(first[ONE, None]) != 0
        return _add(_scale(inputs[1], {(ONE, None): chosen * 1.0}), _scale(last, {(ONE, None): ~chosen * 1.0}))
    columns = np.hstack([dense(column) for column in last.values()])
    if ((columns != 0).sum(axis=1) != 1).any():  # only a single product can be inverted term by term
        return None
    inverses = np.divide(1, columns, out=np.zeros_like(columns), where=columns != 0)
    return _scale(first, {(_times(ONE, monomial, -1), None): inverses[:, [i]] for i, (monomial, _) in enumerate(last)})


def _small_product(expr: Expr, inputs: list[Form], block: Collection[str]) -> Form | None:
    """The block times a small matrix of other variables, such as a Cholesky factor, or times its inverse."""
    (left, right), (one, other) = expr.args, inputs
    fixed = [arg for arg in expr.args if arg.leaves.isdisjoint(block)]
    if len(fixed) != 1 or fixed[0].size > _MOST_MONOMIALS or (expr.op == "solve" and fixed[0] is right):
        return None
    if expr.op == "solve":
        identity = constant(np.eye(left.shape[-1]).reshape((1,) * (len(left.shape) - 2) + left.shape[-2:]))
        one = _atoms(make("solve", [left, identity], left.shape, "f", expr.detail), None) or {}
    shape = (*expr.shape[:-1], left.shape[-1], expr.shape[-1])
    one, other = spread(one, (*left.shape, 1), shape), spread(other, (*right.shape[:-2], 1, *right.shape[-2:]), shape)
    adder = summing(reduced_positions(shape, [len(shape) - 2]), expr.size, float)
    return _map(_scale(other, one) if fixed[0] is left else _scale(one, other), lambda matrix: adder @ matrix)


def _take(expr: Expr, inputs: list[Form]) -> Form:
    index, start, parts = expr.detail.ravel(), 0, []
    for form, arg in zip(inputs, expr.args):
        rows = np.flatnonzero((index >= start) & (index < start + arg.size))
        taken = {key: _rows(matrix, index[rows] - start) for key, matrix in form.items()}
        if len(rows) < expr.size:
            placing = summing(rows, expr.size, float)
            taken = {
                key: placing @ (x if expr.size <= 1000 or not key[1] else sparse.csr_array(x))
                for key, x in taken.items()
            }
        parts.append({key: x for key, x in taken.items() if key[1] or key[0] == ONE or dense(x).any()})
        start += arg.size
    return _add(*parts)


def _sparse_cumsum(matrix: Matrix) -> Matrix:
    """Stays sparse where a column's entries cancel, as they do in the cumulative sum of differences."""
    columns = sparse.csc_array(matrix)
    columns.sort_indices()
    height, runs = columns.shape[0], []
    for j, (begin, end) in enumerate(zip(columns.indptr[:-1], columns.indptr[1:])):
        edges = [*columns.indices[begin:end], height]
        runs += [(j, *run) for run in zip(edges, edges[1:], np.cumsum(columns.data[begin:end])) if run[2]]
    column, top, bottom, value = np.array(runs).reshape(-1, 4).T
    lengths = (bottom - top).astype(int)
    if lengths.sum() > _MOST_ENTRIES:
        raise Unreadable(f"a cumulative sum over {height:,} steps ties every step to every other")
    rows = np.arange(lengths.sum()) + np.repeat(top - np.cumsum(lengths) + lengths, lengths).astype(int)
    return sparse.csr_array((np.repeat(value, lengths), (rows, np.repeat(column.astype(int), lengths))), matrix.shape)


def _linear_map(expr: Expr, inputs: list[Form]) -> Form | None:
    """An operation that is linear in one argument, with the others constant, is run on the matrices' columns."""
    varying = [i for i, arg in enumerate(expr.args) if arg.leaves]
    if len(varying) > 1 or not is_linear(expr, varying[0]):
        return None
    moving = expr.args[varying[0]]

    def run(matrix: Matrix) -> Matrix:
        if expr.op == "matmul" and len(expr.shape) == 2 and expr.shape[varying[0]] == 1:
            fixed = expr.args[0].detail if varying[0] else expr.args[1].detail.T
            if sparse.issparse(matrix):
                return sparse.csr_array(fixed) @ matrix if np.count_nonzero(fixed) < fixed.size / 10 else fixed @ matrix
            return fixed * 1.0 if np.array_equal(matrix, np.eye(len(matrix))) else fixed @ matrix
        columns = dense(matrix).T.reshape(-1, 1, *moving.shape)
        values = [columns if arg is moving else arg.detail[None, None] for arg in expr.args]
        return kernels.run(expr, values).reshape(len(columns), -1).T

    return _map(inputs[varying[0]], run)
