"""Write the log density of a Gaussian block z as a weighted least-squares problem, −½ Σ wᵢ (aᵢᵀz + bᵢ)² + linear terms.

The weights and the rows depend on the other variables, but usually only through scalar factors such as 1/σ², called
monomials. The matrices that those multiply are then constant, and are built once for all nodes. A term without that
structure is probed: its rows are found at each node by finite differences, which are exact for an affine function.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from answerkey.inference.common.arrays import Array, Matrix, end_to_end
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import ONE, Form, Monomial, dense, forms, spread
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import Term
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.blocks.block import Rows, Terms

type Values = Mapping[Monomial, Array]

SMALL = 40  # up to this size, dense QR is as quick as anything
_PROBE = 2.0**30  # a step this long is not lost in the rounding of the offset


@dataclass(frozen=True)
class WeightedRows:
    """Rows that add −½ · weight · Σ (scale · Σ monomial · matrix @ [block, 1])² to the log density."""

    weight: Monomial
    sign: float
    scale: Array
    blocks: list[tuple[Monomial, Array, Matrix]]  # monomial, the matrix's columns in the block, matrix

    @property
    def monomials(self) -> list[Monomial]:
        return list(dict.fromkeys(monomial for monomial, _, _ in self.blocks))

    def dense(self, monomial: Monomial, rows: slice, width: int) -> Array:
        result = np.zeros((len(self.scale[rows]), width))
        for own, columns, matrix in self.blocks:
            if own == monomial:
                run = slice(columns[0], columns[-1] + 1)  # a variable's columns are consecutive
                result[:, run] += dense(matrix[rows])
        return result

    def sparse(self, monomial: Monomial, width: int) -> Matrix:
        parts = [(columns, sparse.coo_array(matrix)) for own, columns, matrix in self.blocks if own == monomial]
        entries = [(part.row, columns[part.col], part.data) for columns, part in parts]
        rows, places, values = map(np.concatenate, zip(*entries))
        return sparse.csr_array((values * self.scale[rows], (rows, places)), shape=(len(self.scale), width))


class System:
    """The terms that involve the block. Those with no fixed matrices are `probed` afresh at every node."""

    def __init__(self, terms: Terms, scalars: Mapping[str, Array], leaves: Mapping[str, ex.Expr]) -> None:
        self.scalars, self.leaves = scalars, leaves
        self.columns = end_to_end({name: len(own) for name, own in scalars.items()})
        self.size = sum(map(len, scalars.values()))
        self.row_groups: list[WeightedRows] = []
        # A lambda would hold `self` in a cycle, and so keep the matrices of every discarded system in memory.
        self.linear: dict[Monomial, Array] = defaultdict(partial(np.zeros, self.size + 1))
        bodies = [term.residual or term.expr for term, _ in terms]
        weights = [term.weight or ex.constant(1.0) for term, _ in terms]
        bases = self._differences(bodies)
        found = forms([*bodies, *weights], scalars, bases)
        if bases and any(form is None for form in found):
            bases, found = {}, forms([*bodies, *weights], scalars)
        diagonal = (bases[name] if name in bases else sparse.eye_array(len(own)) for name, own in scalars.items())
        self.basis = sparse.block_diag(list(diagonal), format="csr") if bases else None
        self.probed = [
            (term, rows, Program([ex.broadcast(x, term.expr.shape) for x in (bodies[i], weights[i])]))
            for i, (term, rows) in enumerate(terms)
            if not self._add(term, rows, found[i], found[len(terms) + i])
        ]
        self._monomials = {*self.linear, *(m for group in self.row_groups for m in (group.weight, *group.monomials))}
        self._atoms = Program(list({expr: None for monomial in self._monomials for (expr, _), _ in monomial}))
        self.cost = self._atoms.cost + sum(program.cost * (1 + self.size) for _, _, program in self.probed)
        self.probed_rows = sum(term.expr.size for term, _, _ in self.probed)

    def _differences(self, bodies: Iterable[ex.Expr]) -> dict[str, Array]:
        """A long cumulative sum of steps is dense. In terms of the sums themselves, it and the steps are banded."""
        summed = {name for expr in ex.walk(bodies) if expr.op == "cumsum" for name in expr.leaves}
        return {
            name: (sparse.eye_array(len(own)) - sparse.eye_array(len(own), k=-1)).tocsr()
            for name, own in self.scalars.items()
            if name in summed and len(own) > SMALL and self.leaves[name].shape == (len(own),)
        }

    def _blocks(self, form: Form, rows: Rows) -> list[tuple[Monomial, Array, Matrix]]:
        blocks = []
        for (monomial, name), matrix in form.items():
            matrix = matrix if rows is None else matrix[rows]
            if name is None:
                blocks.append((monomial, np.array([self.size]), matrix))
            elif len(own := self.scalars[name]):
                blocks.append((monomial, self.columns[name], matrix if len(own) == matrix.shape[1] else matrix[:, own]))
        return blocks

    def _add(self, term: Term, rows: Rows, body: Form | None, weight: Form | None) -> bool:
        if body is None or weight is None:
            return False
        if term.residual is None or term.weight is None:
            for monomial, columns, matrix in self._blocks(body, rows):
                self.linear[monomial][columns] += matrix.sum(axis=0)
            return True
        shape = term.expr.shape
        body = spread(body, term.residual.shape, shape)
        weights = {key[0]: dense(x).ravel() for key, x in spread(weight, term.weight.shape, shape).items()}
        if len(weights) > 1 and (np.count_nonzero(list(weights.values()), axis=0) > 1).any():
            return False
        for monomial, column in weights.items():
            for sign in (1.0, -1.0):
                chosen = np.flatnonzero(sign * column < 0)
                chosen = chosen if rows is None else np.intersect1d(chosen, rows)
                if len(chosen):
                    blocks = self._blocks(body, None if len(chosen) == len(column) else chosen)
                    self.row_groups.append(WeightedRows(monomial, sign, np.sqrt(-2 * sign * column[chosen]), blocks))
        return True

    def values(self, leaves: Leaves, count: int) -> Values:
        """Every monomial at each of `count` nodes."""
        atoms = dict(zip(self._atoms.outputs, self._atoms(leaves)))
        values = {ONE: np.ones(count)}
        for monomial in self._monomials:
            value = values[ONE]
            for (expr, element), power in sorted(monomial, key=lambda item: (item[0][0].serial, item[0][1])):
                value = value * atoms[expr].reshape(-1, expr.size)[:, element] ** float(power)
            values[monomial] = value
        return values

    def probe(self, leaves: Leaves, count: int) -> tuple[list[Array], Array]:
        """Whitened rows of the probed squares, and the summed probed linear terms, from steps along each column."""
        squares, linear = [], np.zeros((count, self.size + 1))
        for term, rows, program in self.probed:
            names = [name for name in self.scalars if name in term.expr.leaves]
            columns = np.concatenate([self.columns[name] for name in names])
            steps = {name: np.zeros((len(columns) + 1, self.leaves[name].size)) for name in names}
            for name, step in steps.items():
                step[np.searchsorted(columns, self.columns[name]), self.scalars[name]] = _PROBE
            moved = {name: step.reshape(1, -1, *self.leaves[name].shape) for name, step in steps.items()}
            body, weight = (x.reshape(*x.shape[:2], -1) for x in program({**leaves, **moved}))
            body, weight = (body, weight) if rows is None else (body[:, :, rows], weight[:, :, rows])
            matrix = np.zeros((count, body.shape[2], self.size + 1))
            matrix[:, :, columns] = (body[:, :-1] - body[:, -1:]).mT / _PROBE
            matrix[:, :, -1] = body[:, -1]
            if term.residual is None:
                linear += matrix.sum(axis=1)
            else:
                squares.append(matrix * np.sqrt(-2 * weight.mT))
        return squares, linear
