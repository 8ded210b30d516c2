"""The Gaussian variables of a part: which algebra solves them, and how they map back to the model's variables."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from answerkey.inference.common import limits
from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.common.errors import InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.graph.affine import ONE, forms
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.terms import Term
from answerkey.inference.solve.blocks.gaussian.banded import BandedBlock, find_layout
from answerkey.inference.solve.blocks.gaussian.dense import DenseBlock
from answerkey.inference.solve.blocks.gaussian.system import Factor, Leaves, Rows, System

_SMALL = 40  # up to this size, dense QR is as quick as anything


class GaussianBlock:
    def __init__(
        self,
        terms: Sequence[tuple[Term, Rows]],
        scalars: Mapping[str, Array],
        latents: Mapping[str, Latent],
        reference: Leaves,
        *,
        banded: bool,
    ) -> None:
        self.latents = {name: latents[name] for name in scalars}
        self.system = system = System(terms, scalars, {name: latents[name].leaf for name in scalars})
        layout = find_layout(system) if banded and system.size > _SMALL else None
        algebra = BandedBlock(system, layout, reference) if layout else None
        self.algebra: BandedBlock | DenseBlock
        flat = [name for name in scalars if latents[name].prior.family in ("Flat", "HalfFlat")]
        if algebra and algebra.usable:
            self.algebra = algebra
        elif system.size > limits.DENSE_BLOCK or system.probed_rows * system.size > 2e8:
            raise NoExactAnswer(
                f"{listing(scalars)} form a Gaussian block of {system.size:,} scalars with no narrow band, and the "
                f"limit for such a block is {limits.DENSE_BLOCK:,}. "
                "Use fewer levels, or nest them rather than cross them."
            )
        else:
            self.algebra = DenseBlock(system, reference, bool(flat))
        if self.algebra.singular:
            raise InvalidPosterior(
                f"The posterior is improper: the data do not determine {listing(flat)}, and a flat prior does not "
                "either. Use a proper prior, or remove predictors that repeat others."
            )
        self._basis = sparse.eye_array(system.size, format="csr") if system.basis is None else system.basis

    def readout(self, name: str, elements: Array) -> Array:
        """The matrix that maps the block to some elements of a variable, or to their logs under a log link."""
        latent, columns = self.latents[name], self.system.columns[name]
        rows = self._basis[columns]
        if latent.link != "linear":
            return rows[np.searchsorted(self.system.scalars[name], elements)]
        (form,) = forms([latent.value], [name])
        assert form is not None  # a linear link has constant coefficients
        return sparse.csr_array(form[ONE, name])[elements][:, self.system.scalars[name]] @ rows

    def draw(self, factor: Factor, each: int, rng: np.random.Generator) -> tuple[dict[str, Array], Array]:
        """Draws as (node, draw, scalar) for each variable, and their log density."""
        size = self.system.size
        noise = rng.standard_normal((len(factor.log_weight), each, size))
        values = factor.mean(sparse.eye_array(size, format="csr"))[:, None] + factor.colour(noise)
        if self.system.basis is not None:
            values = (self.system.basis @ values.reshape(-1, size).T).T.reshape(values.shape)
        log_density = factor.log_det[:, None] - (np.square(noise).sum(axis=2) + size * LOG_2PI) / 2
        return {name: values[:, :, columns] for name, columns in self.system.columns.items()}, log_density
