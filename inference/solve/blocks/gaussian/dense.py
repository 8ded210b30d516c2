"""Solve a Gaussian block by QR factorisation of its least-squares problem.

With the weighted rows stacked, the log density is −½ ‖Az + b‖². The QR factorisation of [A b] gives a triangular R with
RᵀR = AᵀA, the precision, along with the mean and the residual sum of squares. Unlike the normal equations, it does not
square the condition number. The data's rows are reduced to a triangle once, so the cost of a node does not grow with
their number. An ill-conditioned problem is first preconditioned by a rough solution.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from answerkey.inference.common.arrays import EPSILON, LOG_2PI, Array, Matrix, chunks
from answerkey.inference.graph.affine import ONE, dense
from answerkey.inference.graph.kernels import solve_triangular
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.blocks.gaussian.system import System, WeightedRows

# Condition numbers of scaled columns. Those that are dependent but for rounding give 1e15 or more on any processor, and
# NIST's hardest set gives 1e10. Between the two limits, neither an answer nor a claim that there is none is safe.
SINGULAR, UNDECIDED = 1e14, 1e12
_ILL_CONDITIONED = 1e6  # a condition number beyond which the problem is preconditioned
_MOST_PRECISE = 100_000  # rows, up to which data that lie very far from zero are also a reason to precondition
_MOST_PRECONDITIONED = 200  # scalars; the double-double product loops over them in Python
_SPLITTER = 2.0**27 + 1  # cuts a float into two halves whose products are exact
_NO_RESIDUAL = 2e-15  # of the data's length: what rounding leaves of a perfect fit
_STIFF = 1e7  # rows that differ by more than this in size need sorting and pivoting


def precise_product(left: Array, right: Array) -> Array:
    """left @ right as if in twice the precision, by the algorithm Dot2 (Ogita, Rump and Oishi 2005)."""

    def halves(x: Array) -> tuple[Array, Array]:
        scaled = _SPLITTER * x
        high = scaled - (scaled - x)
        return high, x - high

    total, lost = np.zeros((2, len(left), right.shape[1]))
    for a, b in zip(left.T[:, :, None], right):
        (a1, a2), (b1, b2) = halves(a), halves(b)
        product = a * b
        summed = total + product
        part = summed - total
        lost += (a1 * b1 - product) + a1 * b2 + a2 * b1 + a2 * b2 + ((total - (summed - part)) + (product - part))
        total = summed
    return total + lost


def condition_number(matrix: Array) -> float:
    """With every column scaled to unit length, since QR does not care about columns' units."""
    lengths = np.linalg.norm(matrix, axis=0)
    if len(matrix) < matrix.shape[1] or not lengths.all():
        return np.inf
    inverse = float(lapack.dtrcon(np.linalg.qr(matrix / lengths, mode="r"))[0])
    return 1 / inverse if inverse > 0 else np.inf


@dataclass(frozen=True)
class DenseQR:
    """The block's posterior at a batch of nodes. `BandedCholesky` has the same methods and the same first fields."""

    log_weight: Array  # the log integral of its terms over the block
    log_det: Array  # of the precision's triangular root
    triangle: Array  # R, whose columns are those of `order`
    order: Array
    target: Array  # R @ mean
    block: "DenseBlock"

    def _solve(self, right: Array) -> Array:
        solved = solve_triangular(self.triangle, right, lower=False)
        return np.take_along_axis(solved, np.argsort(self.order, axis=1)[:, :, None], axis=1)

    @cached_property
    def _root(self) -> Array:
        return self._solve(np.eye(self.order.shape[1])[None])

    def mean(self, readout: Matrix) -> Array:
        matrix, offset = self.block.read(readout)
        return np.asarray(self._solve(self.target[:, :, None])[:, :, 0] @ matrix.T + offset)

    def variance(self, readout: Matrix) -> Array:
        return np.square(self.block.read(readout)[0] @ self._root).sum(axis=2)

    def colour(self, noise: Array) -> Array:
        """Map standard normals, (node, draw, size), to deviations from the mean."""
        deviations, change = self._solve(noise.mT).mT, self.block.change
        return deviations if change is None else deviations @ change[:-1, :-1].T


class DenseBlock:
    def __init__(self, system: System, reference: Leaves, has_flat: bool) -> None:
        self.system, self.has_flat, size = system, has_flat, system.size
        self.change: Array | None = None  # [block, 1] = change @ [better-conditioned coordinates, 1]
        self.reduced = [self._reduce(group) for group in system.row_groups]
        rows = sum(x.shape[1] for x in self.reduced) + system.probed_rows + 1
        self.width = rows * (size + 1)
        self.cost = 1000 + system.cost + self.width * (6 + size / 8)
        with np.errstate(all="ignore"):
            example = self._rows(reference, 1)[0][0]
        self.condition = self.dependence = 1.0
        if np.isfinite(example).all():
            self.condition = condition_number(example[:, :-1])
            if has_flat and self.condition > UNDECIDED:
                self.dependence = min(self.condition, self._structure(example[:, :-1]))
            # With known scales, data that lie very many sds from zero cost digits too.
            known = all({x.weight, *x.monomials} == {ONE} and len(x.scale) <= _MOST_PRECISE for x in system.row_groups)
            strain = self.condition * max(1.0, known * np.linalg.norm(example[:, -1]) / 10)
            feasible = self.dependence <= UNDECIDED and not system.probed and size <= _MOST_PRECONDITIONED
            if feasible and _ILL_CONDITIONED < strain < np.inf:
                self._precondition(reference)

    def _structure(self, rows: Array) -> float:
        """The condition number with each group of rows weighted alike, since a very vague prior is still a proper one.

        The rows of a group keep their relative sizes: they are reduced, so a small one may be nothing but rounding.
        """
        lengths = np.linalg.norm(rows, axis=0)
        sizes = [x.shape[1] for x in self.reduced]
        probed = sum(x.expr.size if own is None else len(own) for x, own, _ in self.system.probed if x.residual)
        parts = np.split(rows / np.where(lengths > 0, lengths, 1), np.cumsum([1] * probed + sizes))
        return condition_number(np.vstack([x / (np.abs(x).max(initial=0) or 1) for x in parts]))

    def _precondition(self, reference: Leaves) -> None:
        """Change variables by a first, rough solution. Done in double-double, that leaves an easy problem."""
        rough, size = self.solve(reference, 1), self.system.size
        change = np.eye(size + 1)
        change[:size, :size] = rough._root[0]
        change[:size, size] = rough.mean(np.eye(size))[0]
        self.change, self._log_change = change, float(np.log(np.abs(np.diag(change[rough.order[0]]))).sum())
        self.reduced = [self._reduce(group) for group in self.system.row_groups]
        self.left_over = condition_number(self._rows(reference, 1)[0][0, :, :-1])

    def error(self) -> float:
        return float(EPSILON * (self.condition if self.change is None else self.left_over))

    def read(self, readout: Matrix) -> tuple[Array, Array]:
        if self.change is None:
            return dense(readout), np.zeros(())
        changed = precise_product(dense(readout), self.change[:-1])
        return changed[:, :-1], changed[:, -1]

    def _reduce(self, group: WeightedRows) -> Array:
        """An array (monomial, row, column) with the same sums of squares as the group, and as few rows as will do."""
        monomials, width = group.monomials, self.system.size + 1
        reduced = np.empty((0, len(monomials) * width))
        for rows in chunks(len(group.scale), reduced.shape[1], max(60_000, 4 * reduced.shape[1] ** 2)):
            parts = [group.dense(monomial, rows, width) for monomial in monomials]
            if self.change is not None:
                parts = [precise_product(part, self.change) for part in parts]
            reduced = np.vstack([reduced, np.hstack(parts) * group.scale[rows, None]])
            used = np.flatnonzero(reduced.any(axis=0))
            if len(reduced) > len(used):
                triangle = np.linalg.qr(reduced[:, used], mode="r")
                reduced = np.zeros((len(used), reduced.shape[1]))
                reduced[:, used] = triangle
                # A perfect fit leaves only rounding, which must not be taken for a residual.
                if self.change is None and len(used):
                    corner = reduced[-1, used[-1]]
                    reduced[-1, used[-1]] = corner * (abs(corner) > _NO_RESIDUAL * np.linalg.norm(triangle[:, -1]))
        return reduced.reshape(len(reduced), len(monomials), width).swapaxes(0, 1)

    def _rows(self, leaves: Leaves, count: int) -> tuple[Array, Array]:
        system, values = self.system, self.system.values(leaves, count)
        rows, linear = system.probe(leaves, count)
        for group, reduced in zip(system.row_groups, self.reduced):
            factors = np.stack([values[monomial] for monomial in group.monomials], axis=1)
            rows.append(np.tensordot(factors * np.sqrt(group.sign * values[group.weight])[:, None], reduced, axes=1))
        for monomial, vector in system.linear.items():
            linear += values[monomial][:, None] * (vector if self.change is None else vector @ self.change)
        missing = max(system.size + 1 - sum(part.shape[1] for part in rows), 0)
        return np.concatenate([*rows, np.zeros((count, missing, system.size + 1))], axis=1), linear

    def solve(self, leaves: Leaves, count: int) -> DenseQR:
        rows, linear = self._rows(leaves, count)
        size = self.system.size
        sizes = np.abs(rows[:, :, :-1]).max(axis=2)
        broken = ~np.isfinite(sizes.sum(axis=1) + rows[:, :, -1].sum(axis=1))
        rows[broken] = 0
        full = np.linalg.qr(rows, mode="r")
        order = np.tile(np.arange(size), (count, 1))
        stiff = ~broken & (sizes.max(axis=1) > _STIFF * np.where(sizes > 0, sizes, np.inf).min(axis=1))
        if stiff.any():
            ranked = np.take_along_axis(rows[stiff], np.argsort(-sizes[stiff])[:, :, None], axis=1)
            full[stiff], order[stiff] = _pivoted(ranked)
        triangle, target = full[:, :size, :size], -full[:, :size, size]
        diagonal = np.abs(np.diagonal(triangle, axis1=1, axis2=2))
        log_det = np.log(diagonal).sum(axis=1) - (0 if self.change is None else self._log_change)
        log_weight = size / 2 * LOG_2PI - log_det - full[:, size, size] ** 2 / 2 + linear[:, -1]
        if linear[:, :-1].any():
            ordered = np.take_along_axis(linear, order, axis=1)[:, :, None]
            pull = solve_triangular(triangle.mT, ordered, lower=True)[:, :, 0]
            log_weight += (pull * (pull / 2 + target)).sum(axis=1)
            target = target + pull
        if self.has_flat:
            log_weight[~stiff & (diagonal * SINGULAR <= np.abs(triangle).max(axis=1)).any(axis=1)] = np.inf
        log_weight[broken] = np.nan
        return DenseQR(log_weight, log_det, triangle, order, target, self)


def _pivoted(rows: Array) -> tuple[Array, Array]:
    """Householder QR with column pivoting, of rows that are sorted by decreasing size.

    It is accurate however much the rows' weights differ (Cox and Higham 1998).
    """
    size = rows.shape[2] - 1
    order = np.empty((len(rows), size), int)
    for own, columns in zip(rows, order):  # LAPACK takes one matrix at a time
        packed, columns[:], reflectors, _, _ = lapack.dgeqp3(own[:, :size])
        own[:, :size], own[:, size:] = packed, lapack.dormqr("L", "T", packed, reflectors, own[:, size:], 64)[0]
    full = np.triu(rows[:, : size + 1])
    full[:, size, size] = np.linalg.norm(rows[:, size:, size], axis=1)
    return full, order - 1
