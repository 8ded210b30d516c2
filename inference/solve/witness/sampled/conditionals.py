"""Full conditional densities at draws of the answer. Scalars that share no term of the density form one batch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from answerkey.inference.common.arrays import Array, Matrix, by_halves, chunks
from answerkey.inference.errors import Unreadable
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.graph.terms import Term
from answerkey.inference.solve.witness.sampled.claims import Claims


@dataclass(frozen=True)
class Conditionals:
    """Scalars of one variable that are independent given all others."""

    claims: Claims
    latent: Latent
    own: Array  # positions in the leaf
    terms: Program
    sums: Matrix  # adds the terms' rows up by scalar

    @property
    def columns(self) -> Array:
        return self.claims.density.columns[self.latent.name].start + self.own

    def _run(self, program: Program, draws: Array, values: Array) -> Array:
        """With the scalars at (draw, point, scalar) values, as (draw, point, row)."""
        density, leaf = self.claims.density, self.latent.leaf
        moved = np.repeat(draws[:, None, density.columns[leaf.detail]], values.shape[1], axis=1)
        moved[:, :, self.own] = values
        own = moved.reshape(*values.shape[:2], *leaf.shape).astype(leaf.dtype)
        found = [x.reshape(*x.shape[:2], -1) for x in program(density.unflatten(draws[:, None]) | {leaf.detail: own})]
        return np.concatenate([np.broadcast_to(x, (*values.shape[:2], x.shape[2])) for x in found], axis=2)

    def __call__(self, draws: Array, values: Array) -> Array:
        """Each scalar's log conditional density, up to a constant."""
        result, width = np.empty(values.shape), self.terms.width
        for rows in chunks(len(draws), values.shape[1] * width, CACHE_SIZED):
            for run in chunks(values.shape[1], width, CACHE_SIZED):
                result[rows, run] = self._zero_on_failure(draws[rows], values[rows, run])
        return np.where(result < np.inf, result, -np.inf)

    def _zero_on_failure(self, draws: Array, values: Array) -> Array:
        """Halving finds the draws at which an operation fails, and then the values."""

        def of_one_draw(row: int) -> Array:
            def at(run: slice) -> Array:
                return np.asarray(self._summed(draws[[row]], values[[row], run])[0])

            failed = np.full((1, values.shape[2]), -np.inf)
            return by_halves(at, values.shape[1], lambda _: failed, Unreadable)[None]

        return by_halves(lambda rows: self._summed(draws[rows], values[rows]), len(draws), of_one_draw, Unreadable)

    def _summed(self, draws: Array, values: Array) -> Array:
        rows = self._run(self.terms, draws, values)
        return np.asarray((self.sums @ rows.reshape(-1, rows.shape[2]).T).T.reshape(values.shape))

    @property
    def scalars(self) -> Array | None:
        """Their places among the answer's, unless the variable has other elements than its leaf, as a simplex has."""
        same = self.latent.leaf.shape == self.latent.value.shape
        return self.claims.answer.positions[self.latent.name][self.own] if same else None

    def squares(self, draws: Array, values: Array) -> Array:
        if self.scalars is None:
            return np.zeros(values.shape)
        return self.claims.scores(self._run(Program([self.latent.value]), draws, values)[:, :, self.own], self.scalars)


def batches(claims: Claims, terms: list[Term], latents: Iterable[Latent] | None = None) -> Iterator[Conditionals]:
    """By greedy colouring of the graph in which two scalars are joined if they share a row."""
    for latent in sorted(claims.graph.latents.values() if latents is None else latents, key=lambda x: x.leaf.size):
        exprs, size = [x.expr for x in terms if latent.name in x.expr.leaves], latent.leaf.size
        try:
            links = sparse.csc_array(sparse.vstack(patterns(exprs, {latent.leaf: 0}, size))) if exprs else None
        except Unreadable:  # its elements have too many links even to list
            links = None
        if links is None:
            continue
        links.eliminate_zeros()
        program, waiting = Program(exprs), list(range(size))
        while waiting:
            taken, chosen = np.zeros(links.shape[0], bool), []
            for i in waiting:
                if not taken[rows := links.indices[links.indptr[i] : links.indptr[i + 1]]].any():
                    taken[rows] = True
                    chosen.append(i)
            waiting = sorted({*waiting} - {*chosen})
            yield Conditionals(claims, latent, np.array(chosen), program, links[:, chosen].T.astype(float).tocsr())
