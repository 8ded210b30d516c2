"""Integrate out a latent Gaussian field under a likelihood that is not Gaussian.

The likelihood sees the field through linear predictors. Each element of those gets a Gaussian pseudo-observation, which
approximates its part of the likelihood. With the pseudo-observations the model is Gaussian, so the ordinary Gaussian
block gives the field's distribution at any outer point, funnels and all. Draws from that are weighed by the true
likelihood over its approximation (Durbin and Koopman 1997), so a poor approximation adds noise but no bias.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from answerkey.inference.common.arrays import LOG_2PI, Array, chunks, rows_of
from answerkey.inference.errors import NoExactAnswer, Unsuited, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.flat import unflatten
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import Term
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.blocks.block import Cluster, Task
from answerkey.inference.solve.blocks.gaussian.block import Factorisation, GaussianBlock
from answerkey.inference.solve.rungs.importance.integrand import InnerNodes
from answerkey.inference.solve.rungs.importance.predictors import STEP, Likelihood, PseudoData, is_gaussian
from answerkey.inference.solve.rungs.importance.starts import SearchRegion

_MOST_NOISE = 1000  # quasi-random coordinates; those beyond are pseudo-random, which is as good by then
_WIDE, _WIDTH = 0.3, 2.5  # how many coordinates of a draw are wide, on average, and by what factor
_ROUNDING = 0.02  # nats by which the two ways to work out a weight may differ
_RELATIVE = 1e-10  # of a log density: the rounding of a sum of many terms
_LEAST_STEP = 1e-4  # in a predictor; a second difference over less is mostly rounding
_MOST_SLACK = 0.3  # of a pseudo-observation's precision, which may be given up to widen the proposal
_NEWTON_STEPS = 30
_NEWTON_GAIN = 0.3  # nats; the approximation is refitted to draws later, so the mode need not be sharp
_STEP_LENGTHS = np.array([0, *0.5 ** np.arange(12)])


class Structure:
    """The parts of a field that do not change as its pseudo-observations are tuned."""

    def __init__(self, latents: Mapping[str, Latent], terms: Sequence[Term]) -> None:
        self.latents, self.size = latents, sum(x.leaf.size for x in latents.values())
        self.gaussian = [term for term in terms if is_gaussian(term, latents)]
        self.likelihood = Likelihood([term for term in terms if term not in self.gaussian], latents)
        self.total = Program([ex.total([x.expr for x in terms])])
        self.gaussian_total = Program([ex.total([x.expr for x in self.gaussian])])

    def block(self, pseudo: PseudoData, example: Leaves) -> GaussianBlock:
        terms = [*self.gaussian, *pseudo.terms()]
        scalars = {name: np.arange(x.leaf.size) for name, x in self.latents.items()}
        elements = {name: np.arange(x.value.size) for name, x in self.latents.items()}
        cluster, first = Cluster(dict(self.latents), [], terms), rows_of(example, slice(1))
        task = Task(cluster, scalars, elements, elements, [(x, None) for x in terms], {}, first, careful=False)
        try:
            return GaussianBlock(task)
        except NoExactAnswer as refusal:
            raise Unsuited(str(refusal).rstrip(".")) from refusal


def members(latents: Mapping[str, Latent], terms: Collection[Term], closed: Collection[str]) -> list[str]:
    """Choose a field greedily: variables with Gaussian priors that do not multiply each other, the largest first. The
    first must be one that has no closed form."""
    chosen: list[str] = []
    for name in sorted(latents, key=lambda name: (name in closed, -latents[name].leaf.size)):
        latent, trial = latents[name], {*chosen, name}
        if latent.discrete or latent.link not in ("identity", "linear", "log"):
            continue
        priors = [term for term in terms if term.factor in trial and not term.expr.leaves.isdisjoint(trial)]
        squared = any(term.residual and name in term.residual.leaves for term in priors if term.factor == name)
        bounds = any(name in x.value.leaves for other, x in latents.items() if other != name)
        if squared and not bounds and all(is_gaussian(term, trial) for term in priors):
            others = [term for term in terms if not is_gaussian(term, trial)]
            if Likelihood.joins(others, chosen, name) if chosen else name not in closed:
                chosen.append(name)
    return [name for name in latents if name in chosen]


@dataclass(frozen=True)
class Field:
    structure: Structure
    region: SearchRegion
    pseudo: PseudoData | None = None  # None until it is first tuned
    block: GaussianBlock | None = None

    @cached_property
    def groups(self) -> dict[str, Array]:
        return {name: np.zeros(x.leaf.size, int) for name, x in self.structure.latents.items()}

    @cached_property
    def element_groups(self) -> dict[str, Array]:
        return {name: np.zeros(x.value.size, int) for name, x in self.structure.latents.items()}

    @property
    def noise(self) -> int:
        return min(self.structure.size, _MOST_NOISE)

    @property
    def cost(self) -> float:
        return float(2 * self.structure.total.cost + (self.block.algebra.cost if self.block else 0))

    @property
    def width(self) -> int:
        return int(2 * self.structure.total.width + (self.block.algebra.width if self.block else 0))

    def describe(self) -> str:
        return (
            f"{listing(self.structure.latents)} ({self.structure.size:,} scalars) are drawn from a Gaussian "
            "approximation, and the weights correct it"
        )

    def _solve(self, leaves: Leaves, count: int) -> tuple[Factorisation, Array]:
        assert self.block is not None
        factor = self.block.algebra.solve(leaves, count)
        return factor, factor.mean(sparse.eye_array(self.structure.size, format="csr"))[:, None]

    def _in_leaves(self, values: Array) -> Array:
        assert self.block is not None
        basis = self.block.system.basis
        return values if basis is None else (basis @ values.reshape(-1, values.shape[2]).T).T.reshape(values.shape)

    def _weigh(self, leaves: Leaves, factor: Factorisation, squares: Array) -> Array:
        """The log of the true density over the Gaussian's, at draws whose noise has these squared lengths.

        It is worked out twice: from the block's own integral, and from the model's terms. Each loses its digits at
        some extreme of the scales, so where they differ it is NaN.
        """
        assert self.pseudo is not None
        predictors = self.structure.likelihood.predict(leaves)
        rough = self.structure.likelihood.total(leaves, predictors)
        by_block = factor.log_weight[:, None] - self.pseudo.total(leaves, predictors)
        log_normal = factor.log_det[:, None] - (squares + self.structure.size * LOG_2PI) / 2
        by_terms = self.structure.gaussian_total(leaves)[0] - log_normal
        agree = np.abs(by_block - by_terms) < _ROUNDING + _RELATIVE * np.abs(by_terms)
        return np.where(np.isnan(rough), -np.inf, np.where(agree, rough + by_block, np.nan))

    def approximate(self, leaves: Leaves, count: int) -> Array:
        factor, mean = self._solve(leaves, count)
        drawn = unflatten(self.structure.latents, self._in_leaves(mean))
        return self._weigh({**leaves, **drawn}, factor, np.zeros(1))[:, 0]

    def nodes(self, leaves: Leaves, count: int, uniforms: Array, rng: np.random.Generator) -> InnerNodes:
        """An antithetic pair of draws at each node.

        Now and then one coordinate's noise is widened. This defensive mixture bounds the weights where the likelihood
        flattens, so that the tail is the prior's.
        """
        size = self.structure.size
        factor, mean = self._solve(leaves, count)
        noise = np.hstack([special.ndtri(uniforms), rng.standard_normal((count, size - self.noise))])
        chance = _WIDE / size
        noise[rng.random(noise.shape) < chance] *= _WIDTH
        squares = np.square(noise)
        ratios = 1 - chance + chance / _WIDTH * np.exp(squares * (1 - _WIDTH**-2) / 2)
        log_ratio, squares = np.log(ratios).sum(axis=1, keepdims=True), squares.sum(axis=1, keepdims=True)
        pair = self._in_leaves(mean + factor.colour(noise[:, None]) * np.array([[1], [-1]]))
        drawn = unflatten(self.structure.latents, pair)
        log_weights = self._weigh({**leaves, **drawn}, factor, squares) - log_ratio
        log_proposal = factor.log_det[:, None] - (squares + size * LOG_2PI) / 2 + log_ratio
        return InnerNodes(drawn, log_weights[:, :, None], log_proposal[:, :, None])

    def tuned(self, leaves: Leaves, count: int, rng: np.random.Generator) -> "Field":
        return self._at_mode(leaves) if count == 1 else self._over_draws(leaves, count, rng)

    def _with(self, pseudo: PseudoData, leaves: Leaves) -> "Field":
        return Field(self.structure, self.region, pseudo, self.structure.block(pseudo, leaves))

    def _at_mode(self, leaves: Leaves) -> "Field":
        """Newton's method with a line search."""
        structure, field = self.structure, self
        here = self._in_leaves(self._solve(leaves, 1)[1]) if self.block else np.zeros((1, 1, structure.size))
        for _ in range(_NEWTON_STEPS):
            whole = {**leaves, **unflatten(structure.latents, here)}
            centre = structure.likelihood.predict(whole)
            slope, curvature = structure.likelihood.derivatives(whole, centre, np.full(centre.shape[2], STEP))
            pseudo = PseudoData.matching(structure.likelihood, whole, centre[0, 0], slope[0, 0], curvature[0, 0])
            field = self._with(pseudo, leaves)
            line = here + _STEP_LENGTHS[:, None] * (field._in_leaves(field._solve(leaves, 1)[1]) - here)
            (totals,) = structure.total({**leaves, **unflatten(structure.latents, line)})
            log_densities = np.nan_to_num(totals[0], nan=-np.inf)
            here = line[:, [log_densities.argmax()]]
            if not log_densities.max() > log_densities[0] + _NEWTON_GAIN:
                break
        if not np.isfinite(field.approximate(leaves, 1)).all():
            raise Unsuited(f"no Gaussian approximation of {listing(structure.latents)} was found")
        return field

    def _over_draws(self, leaves: Leaves, count: int, rng: np.random.Generator) -> "Field":
        """Match each pseudo-observation to the mean slope and curvature over draws, as a variational Gaussian would."""
        likelihood = self.structure.likelihood
        nodes = self.nodes(leaves, count, rng.random((count, self.noise)), rng)
        whole = {**leaves, **nodes.leaves}
        predictors = likelihood.predict(whole)
        centre, sd = predictors.mean(axis=(0, 1)), predictors.std(axis=(0, 1))
        slope, curvature = np.zeros((2, len(centre)))
        for run in chunks(count, self.width):
            found = likelihood.derivatives(rows_of(whole, run), predictors[run], np.maximum(sd / 2, _LEAST_STEP))
            slope, curvature = (old + new.sum(axis=(0, 1)) / (2 * count) for old, new in zip((slope, curvature), found))
        first = {name: x[:1, :1] for name, x in whole.items()}
        likelihood.require_one_mode(first, centre, sd, self.region.prior)
        likelihood.require_light_tails(first, centre, sd, slope, curvature)
        # That Gaussian is too narrow on the side where the likelihood flattens. The more the weights vary, the more it
        # is widened: by as much as adds half again to their variance.
        noise, pinned = np.nan_to_num(np.diff(nodes.log_weights, axis=1).var() / 4), np.abs(curvature) @ sd**2
        slack = min(np.sqrt(2 * noise / max(float(pinned), 1)), _MOST_SLACK)
        return self._with(PseudoData.matching(likelihood, whole, centre, slope, (1 - slack) * curvature), leaves)
