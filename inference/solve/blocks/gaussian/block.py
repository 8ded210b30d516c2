"""Integrate out variables z in which the log density is quadratic, given the other variables.

If the terms that hold z add up to c − ½ (z − m)ᵀ Q (z − m), then z is Normal(m, Q⁻¹), and in n dimensions

    log ∫ exp(terms) dz = c + (n/2) log 2π − ½ log det Q.

`system` writes the terms as a least-squares problem, and `dense` or `banded` solves it. This file chooses between those
two, and maps z back to the model's variables. A variable whose log is Gaussian is log-normal.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import LOG_2PI, Array, Matrix, chunks
from answerkey.inference.errors import InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.graph.affine import ONE, forms, obstacles
from answerkey.inference.posterior.forms import Drawn, Form, Leaves, among
from answerkey.inference.posterior.laws import Law, LogNormal, Normal
from answerkey.inference.solve.blocks.block import Block, Cluster, Offer, Task
from answerkey.inference.solve.blocks.gaussian.banded import BandedBlock, BandedCholesky, find_ordering
from answerkey.inference.solve.blocks.gaussian.dense import SINGULAR, UNDECIDED, DenseBlock, DenseQR
from answerkey.inference.solve.blocks.gaussian.system import SMALL, System

type Factorisation = BandedCholesky | DenseQR

_MOST_PROBED = 2e8  # entries of the matrix that is built afresh at each node
_RETRIED = 300  # up to this size, dense QR is tried where an answer by banded Cholesky was refused


class GaussianBlock(Block):
    def __init__(self, task: Task) -> None:
        terms, scalars, latents, reference = task.terms, task.scalars, task.cluster.latents, task.example
        self.latents = {name: latents[name] for name in scalars}
        self.system = system = System(terms, scalars, {name: latents[name].leaf for name in scalars})
        ordering = find_ordering(system) if not task.careful and system.size > SMALL else None
        algebra = BandedBlock(system, ordering, reference) if ordering else None
        self.algebra: BandedBlock | DenseBlock
        flat = [name for name in scalars if latents[name].improper]
        if algebra and algebra.usable:
            self.algebra = algebra
        elif system.size > thresholds.DENSE_BLOCK or system.probed_rows * system.size > _MOST_PROBED:
            raise NoExactAnswer(
                f"{listing(scalars)} form a Gaussian block of {system.size:,} scalars with no narrow band, and the "
                f"limit for such a block is {thresholds.DENSE_BLOCK:,}. "
                "Use fewer levels, or nest them rather than cross them."
            )
        else:
            self.algebra = DenseBlock(system, reference, bool(flat))
        if UNDECIDED < self.algebra.dependence <= SINGULAR:
            raise NoExactAnswer(
                f"The predictors of {listing(flat)} are so nearly dependent that rounding decides whether the "
                "posterior exists. Centre and scale them, or use proper priors."
            )
        if self.algebra.dependence > SINGULAR:
            raise InvalidPosterior(
                f"The posterior is improper: the data do not determine {listing(flat)}, and a flat prior does not "
                "either. Use a proper prior, or remove predictors that repeat others, but for rounding."
            )
        self._basis = sparse.eye_array(system.size, format="csr") if system.basis is None else system.basis
        self.cost, self.width = self.algebra.cost, self.algebra.width
        self.error, self.condition = self.algebra.error(), self.algebra.condition
        self.has_fallback = self.algebra is algebra and system.size <= _RETRIED
        self.readout = sparse.vstack([self._readout(name, task.elements[name]) for name in scalars], format="csr")
        self.positions = np.concatenate([task.positions[name] for name in scalars])
        self.logged = np.concatenate([np.full(len(task.elements[n]), x.link == "log") for n, x in self.latents.items()])
        kinds = ((LogNormal, self.logged), (Normal, ~self.logged))
        self.readouts = [(law, self.positions[own], self.readout[own]) for law, own in kinds if own.any()]

    @staticmethod
    def offer(cluster: Cluster) -> Offer:
        """Variables in which the log density is a sum of weighted squares and linear terms."""
        bent, products = obstacles([term.residual or term.expr for term in cluster.terms])
        for term in cluster.terms:
            if term.weight is not None:
                convex = not term.weight.leaves and (term.weight.detail > 0).any()
                bent |= term.expr.leaves if convex else term.weight.leaves
        usable = {n for n, x in cluster.latents.items() if not x.discrete and x.link in ("identity", "log", "linear")}
        return Offer(usable - bent - cluster.movers, products)

    def solve(self, leaves: Leaves, count: int) -> Form:
        return _Gaussian(self, self.algebra.solve(leaves, count))

    def describe(self, nodes: Sequence[str]) -> list[str]:
        size, how = self.system.size, "banded Cholesky" if isinstance(self.algebra, BandedBlock) else "QR"
        lead = f"Given {listing(nodes)}, the" if nodes else "The"
        return [
            f"{lead} log density is quadratic in {listing(self.latents)}, "
            f"so the posterior is Gaussian in {size:,} dimension{'s' * (size > 1)}; it is solved by {how}."
        ]

    def _readout(self, name: str, elements: Array) -> Matrix:
        """The matrix that maps the block to some elements of a variable, or to their logs under a log link."""
        latent, columns = self.latents[name], self.system.columns[name]
        rows = self._basis[columns]
        if latent.link != "linear":
            return rows[np.searchsorted(self.system.scalars[name], elements)]
        (form,) = forms([latent.value], [name])
        assert form is not None  # a linear link has constant coefficients
        return sparse.csr_array(form[ONE, name])[elements][:, self.system.scalars[name]] @ rows


@dataclass(frozen=True)
class _Gaussian(Form):
    block: GaussianBlock
    factor: Factorisation

    @property
    def log_weight(self) -> Array:
        return self.factor.log_weight

    def laws(self) -> list[Law]:
        return [law(own, self.factor.mean(x), self.factor.variance(x)) for law, own, x in self.block.readouts]

    def combine(self, scalars: Array, matrix: Array) -> Law | None:
        _, positions, rows = self.block.readouts[-1]
        if self.block.logged.all() or not np.isin(scalars, positions).all():
            return None
        readout = sparse.csr_array(matrix) @ rows[np.searchsorted(positions, scalars)]
        return Normal(np.arange(readout.shape[0]), self.factor.mean(readout), self.factor.variance(readout))

    def covariance(self, weights: Array, wanted: Array, means: Array) -> Array:
        """With logs, Cov(eᵘ, eᵛ) = E eᵘ · E eᵛ · (exp Cov(u, v) − 1), and Cov(eᵘ, v) = E eᵘ · Cov(u, v)."""
        own, places = among(self.block.positions, wanted)
        readout, logged, size = self.block.readout[own], self.block.logged[own], self.block.system.size
        within, total = np.zeros((len(weights), len(own), len(own))), np.zeros((len(wanted), len(wanted)))
        for run in chunks(size, size * len(weights)):
            basis = np.eye(run.stop - run.start, size, run.start)
            root = self.factor.colour(np.tile(basis, (len(weights), 1, 1)))
            root = (readout @ root.reshape(-1, size).T).T.reshape(len(weights), len(basis), -1)
            within += root.mT @ root
        scale = np.where(logged, means[:, places], 1)
        within = np.where(np.outer(logged, logged), np.expm1(within), within) * scale[:, :, None] * scale[:, None]
        total[np.ix_(places, places)] = np.tensordot(weights, within, 1)
        return total

    def draw(self, each: int, rng: np.random.Generator, breadth: float | None) -> Drawn:
        system, factor = self.block.system, self.factor
        noise = rng.standard_normal((len(factor.log_weight), each, system.size)) * (breadth or 1.0)
        values = factor.mean(sparse.eye_array(system.size, format="csr"))[:, None] + factor.colour(noise)
        if system.basis is not None:
            values = (system.basis @ values.reshape(-1, system.size).T).T.reshape(values.shape)
        log_density = factor.log_det[:, None] - (np.square(noise).sum(axis=2) + system.size * LOG_2PI) / 2
        return {name: values[:, :, columns] for name, columns in system.columns.items()}, log_density
