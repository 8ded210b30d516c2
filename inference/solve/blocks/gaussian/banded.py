"""Solve a large Gaussian block by banded Cholesky factorisation, in time linear in its size.

Group effects and time series have a precision that can be ordered into a narrow band with a dense border. The band is
factorised first, and then the border's Schur complement. Marginal variances need only the band of the inverse
(Takahashi, Fagan and Chin 1973). These are the normal equations, which square the condition number, so a node at which
a pivot is lost to cancellation is reported as NaN.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import EPSILON, LOG_2PI, Array, Matrix
from answerkey.inference.graph.affine import Monomial, dense
from answerkey.inference.graph.kernels import each_matrix, solve_triangular
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.blocks.gaussian.system import System, Values

_BUSIER = 1.2  # the border is tried ending at each column that has this many times the nonzeros of the next
_ERROR = 1e-12  # in sds, of the normal equations at a node whose pivots are sound
_CANCELLED = (1e-8, 1e-13)  # absolute and relative rounding in a sum of squares, beyond which it is found again
_HOPELESS = (0.01, 1e-6)  # the same in that second sum, beyond which the node has no value
_SMALLEST_PIVOT = 1e-13  # as a share of the diagonal entry from which it was left


@dataclass(frozen=True)
class BandOrdering:
    local: Array  # columns in the band, in order
    border: Array
    bandwidth: int

    @property
    def width(self) -> int:
        return self.bandwidth + len(self.border)


def find_ordering(system: System) -> BandOrdering | None:
    """Move the columns with most nonzeros to the border, order the rest, and keep the narrowest arrangement.

    Both the given order and reverse Cuthill–McKee are tried. Returns None if no arrangement is narrow enough.
    """
    size = system.size
    rows = [sum(abs(group.sparse(m, size + 1)) for m in group.monomials) for group in system.row_groups]
    if system.probed or not rows:
        return None
    pattern = sparse.vstack(rows, format="csr")[:, :size].astype(bool)
    if np.diff(pattern.indptr).max() > thresholds.SPARSE_WIDTH:
        return None
    links = (pattern.T @ pattern).tocsr()
    degrees = np.diff(links.indptr)
    ranked = np.argsort(-degrees, kind="stable")
    drops = np.flatnonzero(degrees[ranked[:-1]] > _BUSIER * degrees[ranked[1:]]) + 1
    orderings = []
    for count in [0, *drops[drops <= thresholds.SPARSE_WIDTH][:12]]:
        local = np.sort(ranked[count:])
        inner = links[local][:, local]
        cuthill_mckee = csgraph.reverse_cuthill_mckee(sparse.csr_matrix(inner), symmetric_mode=True)
        for order in (np.arange(len(local)), cuthill_mckee):
            entries = inner[order][:, order].tocoo()
            bandwidth = int(np.abs(entries.row - entries.col).max(initial=0))
            orderings.append(BandOrdering(local[order], ranked[:count], bandwidth))
    best = min(orderings, key=lambda ordering: ordering.width)
    return best if best.width <= min(thresholds.SPARSE_WIDTH, size / 3) else None


@dataclass(frozen=True)
class BandedCholesky:
    """The precision's lower root is [[L, 0], [Cᵀ, S]]. The last column of `cross` and `target` solve for the mean."""

    log_weight: Array
    log_det: Array
    band: Array  # L, as (node, column, diagonal)
    cross: Array  # (node, border + 1, column)
    corner: Array  # S
    target: Array
    block: "BandedBlock"

    def _back(self, local: Array, border: Array) -> Array:
        """Solve the transposed root against (node, count, ·), and return to the block's own order."""
        ordering = self.block.ordering
        border = solve_triangular(self.corner.mT, border.mT, lower=False).mT if border.shape[2] else border
        local = local - border @ self.cross[:, :-1]
        result = np.empty((*local.shape[:2], self.block.system.size))
        result[:, :, ordering.border] = border
        result[:, :, ordering.local] = [_solve(band, right, "T") for band, right in zip(self.band, local)]
        return result

    @cached_property
    def shift(self) -> Array:
        """The mean, less the block's centre."""
        return -self._back(self.cross[:, -1:], self.target[:, None])[:, 0]

    def mean(self, readout: Matrix) -> Array:
        return np.asarray(readout @ (self.block.centre + self.shift).T).T

    def colour(self, noise: Array) -> Array:
        count = len(self.block.ordering.local)
        return self._back(noise[:, :, :count], noise[:, :, count:])

    def variance(self, readout: Matrix) -> Array:
        ordering, nodes = self.block.ordering, len(self.band)
        readout = sparse.csr_array(readout)
        shared = self._back(np.zeros((1, 1, len(ordering.local))), np.tile(np.eye(len(ordering.border)), (nodes, 1, 1)))
        squares = np.square(readout @ shared.reshape(-1, shared.shape[2]).T)
        total = squares.reshape(readout.shape[0], nodes, len(ordering.border)).sum(axis=2).T
        local = readout[:, ordering.local].tocsr()
        local.sort_indices()
        used = np.flatnonzero(np.diff(local.indptr))
        if (local.indices[local.indptr[used + 1] - 1] - local.indices[local.indptr[used]] > ordering.bandwidth).any():
            return np.asarray(total + [np.square(_solve(band, local.toarray(), "N")).sum(axis=1) for band in self.band])
        for gap in range(ordering.bandwidth + 1):
            count = local.shape[1] - gap
            pairs = local[:, :count].multiply(local[:, gap:])
            if pairs.nnz:
                total += (1 + (gap > 0)) * (pairs @ self._inverse_band[:count, gap]).T
        return np.asarray(total)

    @cached_property
    def _inverse_band(self) -> Array:
        """The band of (L Lᵀ)⁻¹, as (column, diagonal, node), by Takahashi's recursion."""
        band = np.ascontiguousarray(self.band.transpose(1, 2, 0))
        ratios, result = band[:, 1:] / band[:, :1], np.empty_like(band)
        result[:, 0] = band[:, 0] ** -2
        width = ratios.shape[1]
        window = np.zeros((width, width, band.shape[2]))
        for i in reversed(range(len(band) if width else 0)):
            result[i, 1:] = -(window * ratios[i]).sum(axis=1)
            result[i, 0] -= (result[i, 1:] * ratios[i]).sum(axis=0)
            window[1:, 1:] = window[:-1, :-1]
            window[0] = window[:, 0] = result[i, :width]
        return result


def _solve(band: Array, right: Array, transpose: str) -> Array:
    """L⁻¹ or L⁻ᵀ applied to each row of `right`."""
    if band.shape[1] == 1 or not right.size:
        return right / band[:, 0]
    return np.asarray(lapack.dtbtrs(band.T, right.T, uplo="L", trans=transpose)[0].T)


class BandedBlock:
    dependence = 1.0  # a singular block shows itself as NaN at every node, and is then solved densely
    condition = 1.0

    def __init__(self, system: System, ordering: BandOrdering, reference: Leaves) -> None:
        self.system, self.ordering = system, ordering
        self.width = system.size * (ordering.width + 2)
        self.centre = np.zeros(system.size)
        self._assemble()
        self.cost = 20_000 + system.cost + self.width * (20 + ordering.width / 4 + len(self.keys) / 4)
        with np.errstate(all="ignore"):
            rough = self.solve(reference, 1)
            self.usable = bool(np.isfinite(rough.log_weight[0]))
            if self.usable:  # about a rough solution, the residuals' sum of squares does not cancel
                self.centre = rough.mean(sparse.eye_array(system.size))[0]
                self._assemble()

    def error(self) -> float:
        return _ERROR

    def _assemble(self) -> None:
        """The constant matrices whose combination, at any node, is the precision bordered by the linear terms."""
        size, ordering = self.system.size, self.ordering
        shift = sparse.hstack([sparse.eye_array(size + 1, size), np.append(self.centre, 1)[:, None]], format="csr")
        self._rows = [{m: x.sparse(m, size + 1) @ shift for m in x.monomials} for x in self.system.row_groups]
        self._linear = {monomial: vector @ shift for monomial, vector in self.system.linear.items()}
        grams: dict[tuple[Monomial, ...], Matrix] = {}
        for group, matrices in zip(self.system.row_groups, self._rows):
            for (k, left), (m, right) in itertools.combinations_with_replacement(matrices.items(), 2):
                gram = group.sign * (left.T @ right)
                grams[group.weight, k, m] = grams.get((group.weight, k, m), 0) + (gram if k == m else gram + gram.T)
        for monomial, vector in self._linear.items():
            column = sparse.csr_array((-vector, (np.arange(size + 1), np.full(size + 1, size))))
            grams[(monomial,)] = column + column.T
        self.keys = list(grams)
        border = np.append(ordering.border, size)
        self._bands = np.zeros((len(grams), len(ordering.local), ordering.bandwidth + 1))
        for band, gram in zip(self._bands, grams.values()):
            entries = sparse.tril(gram.tocsr()[ordering.local][:, ordering.local]).tocoo()
            entries.eliminate_zeros()
            band[entries.col, entries.row - entries.col] = entries.data
        rims = np.array([dense(gram.tocsr()[border]) for gram in grams.values()])
        self._crosses, self._corners = np.ascontiguousarray(rims[:, :, ordering.local]), rims[:, :, border]

    def solve(self, leaves: Leaves, count: int) -> BandedCholesky:
        values = self.system.values(leaves, count)
        factors = np.stack([np.prod([values[monomial] for monomial in key], axis=0) for key in self.keys], axis=1)
        band, cross, corner = (np.tensordot(factors, x, axes=1) for x in (self._bands, self._crosses, self._corners))
        diagonal = np.concatenate([band[:, :, 0], np.diagonal(corner, axis1=1, axis2=2)[:, :-1]], axis=1)
        if self.ordering.bandwidth == 0:
            band = np.sqrt(band)
            cross /= band.mT
        for node in range(count if self.ordering.bandwidth else 0):
            root, failed = lapack.dpbtrf(band[node].T, lower=1)
            band[node] = np.nan if failed else root.T
            cross[node] = _solve(band[node], cross[node], "N")
        corner -= cross @ cross.mT
        root = each_matrix(np.linalg.cholesky, corner[:, :-1, :-1])
        target = solve_triangular(root, corner[:, :-1, -1:], lower=True)[:, :, 0] if root.size else corner[:, :-1, -1]
        pivots = np.concatenate([band[:, :, 0], np.diagonal(root, axis1=1, axis2=2)], axis=1)
        log_det = np.log(pivots).sum(axis=1)
        squares = corner[:, -1, -1] - np.square(target).sum(axis=1)
        sound = (pivots**2 > _SMALLEST_PIVOT * diagonal).all(axis=1)
        # Where a scale is tiny, that difference cancels. The residuals at the mean then give it with all its digits.
        rounding = EPSILON * np.abs(factors) @ np.abs(self._corners[:, -1, -1])
        if len(own := np.flatnonzero(sound & (rounding > _CANCELLED[0] + _CANCELLED[1] * np.abs(squares)))):
            some = BandedCholesky(squares[own], log_det[own], band[own], cross[own], root[own], target[own], self)
            squares[own], doubt = self._squares(some.shift, {m: x[own] for m, x in values.items()})
            sound[own] = doubt < _HOPELESS[0] + _HOPELESS[1] * np.abs(squares[own])
        log_weight = np.where(sound, self.system.size / 2 * LOG_2PI - log_det - squares / 2, np.nan)
        return BandedCholesky(log_weight, log_det, band, cross, root, target, self)

    def _squares(self, shift: Array, values: Values) -> tuple[Array, Array]:
        """Minus twice the log density at these shifts from the centre, and what their rounding could add to it."""
        points = np.vstack([shift.T, np.ones(len(shift))])
        total, doubt = np.zeros((2, len(shift)))
        for monomial, vector in self._linear.items():
            total -= 2 * values[monomial] * (vector @ points)
        for group, matrices in zip(self.system.row_groups, self._rows):
            residuals = np.asarray(sum(values[m] * (matrix @ points) for m, matrix in matrices.items()))
            total += group.sign * values[group.weight] * np.einsum("rn,rn->n", residuals, residuals)
            for m, matrix in matrices.items():
                size = np.square(matrix.data).sum() * np.square(EPSILON * np.abs(points).max(axis=0))
                doubt += 100 * size * np.abs(values[group.weight]) * values[m] ** 2
        return total, doubt
