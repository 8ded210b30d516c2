"""A latent Gaussian field under a likelihood that is not Gaussian.

The likelihood sees the field through linear predictors. Each element of those gets a site: a parabola that stands in
for its part of the log likelihood. With the sites the model is Gaussian, so the ordinary Gaussian block gives the
field's distribution at any outer point, funnels and all. Draws from that are weighed by what the sites left out
(Durbin and Koopman 1997), so poor sites add noise but no bias.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from answerkey.inference.common.arrays import LOG_2PI, Array, chunks
from answerkey.inference.common.errors import NoExactAnswer, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import Term
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.blocks.block import Cluster, Task
from answerkey.inference.solve.blocks.gaussian.block import GaussianBlock
from answerkey.inference.solve.blocks.gaussian.system import Factor
from answerkey.inference.solve.budget import Unsuited
from answerkey.inference.solve.integrate.importance.integrand import InnerNodes
from answerkey.inference.solve.integrate.importance.predictors import Likelihood, is_gaussian

_MOST_NOISE = 1000  # quasi-random coordinates; those beyond are pseudo-random, which is as good by then
_MOST_SLACK = 0.3
_NEWTON_STEPS = 30
_NEWTON_GAIN = 0.3  # nats; the sites are refitted to draws later, so the mode need not be sharp
_STEP_LENGTHS = np.array([0, *0.5 ** np.arange(12)])
_DIFFERENCE = 0.05  # predictors are log odds, log rates or standardised residuals, for which this is a small step


@dataclass(frozen=True)
class Sites:
    """−precision / 2 · (predictor − target)², for every element of the predictors, laid end to end."""

    precision: Array
    target: Array

    @classmethod
    def matching(cls, centre: Array, slope: Array, curvature: Array) -> "Sites":
        # A straight stretch gets a slight curve, so that its slope can be written as a distant target.
        precision = np.maximum(curvature, 1e-4 * np.minimum(slope**2, np.abs(slope)))
        usable = (precision > 0) & np.isfinite(precision + slope)
        return cls(np.where(usable, precision, 0), np.where(usable, centre + slope / precision, 0))


class Structure:
    """What does not change as the sites are tuned."""

    def __init__(self, latents: Mapping[str, Latent], terms: Sequence[Term]) -> None:
        self.latents, self.size = latents, sum(x.leaf.size for x in latents.values())
        self.gaussian = [term for term in terms if is_gaussian(term, latents)]
        self.likelihood = Likelihood([term for term in terms if term not in self.gaussian], latents)
        sums = [ex.reduce("sum", term.expr) for term in terms]
        self.total = Program([ex.reduce("sum", ex.take(sums, np.arange(len(sums))))])

    def leaves(self, flat: Array) -> dict[str, Array]:
        ends = np.cumsum([x.leaf.size for x in self.latents.values()])
        parts = np.split(flat, ends[:-1], axis=2)
        return {
            name: x.reshape(*flat.shape[:2], *self.latents[name].leaf.shape) for name, x in zip(self.latents, parts)
        }

    def block(self, sites: Sites, example: Leaves) -> GaussianBlock:
        terms, start = list(self.gaussian), 0
        for predictor in self.likelihood.predictors:
            own = slice(start, start + predictor.size)
            weight = ex.constant(-sites.precision[own].reshape(predictor.shape) / 2)
            residual = apply("sub", predictor, ex.constant(sites.target[own].reshape(predictor.shape)))
            terms.append(Term("", apply("mul", weight, apply("sqr", residual)), weight, residual))
            start += predictor.size
        scalars = {name: np.arange(x.leaf.size) for name, x in self.latents.items()}
        elements = {name: np.arange(x.value.size) for name, x in self.latents.items()}
        cluster, first = Cluster(dict(self.latents), [], terms), {name: x[:1] for name, x in example.items()}
        try:
            return GaussianBlock(
                Task(cluster, scalars, elements, elements, [(x, None) for x in terms], {}, first, False)
            )
        except NoExactAnswer as refusal:
            raise Unsuited(str(refusal).rstrip(".")) from refusal


@dataclass(frozen=True)
class Field:
    structure: Structure
    sites: Sites | None = None  # None until it is first tuned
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

    def _solve(self, leaves: Leaves, count: int) -> tuple[Factor, Array]:
        assert self.block is not None
        factor = self.block.algebra.solve(leaves, count)
        return factor, factor.mean(sparse.eye_array(self.structure.size, format="csr"))[:, None]

    def _in_leaves(self, values: Array) -> Array:
        assert self.block is not None
        basis = self.block.system.basis
        return values if basis is None else (basis @ values.reshape(-1, values.shape[2]).T).T.reshape(values.shape)

    def _left_out(self, leaves: Leaves) -> Array:
        assert self.sites is not None
        predictors = self.structure.likelihood.predict(leaves)
        total = self.structure.likelihood.total(leaves, predictors)
        found: Array = total + np.square(predictors - self.sites.target) @ self.sites.precision / 2
        return np.where(np.isnan(total), -np.inf, found)

    def approximate(self, leaves: Leaves, count: int) -> Array:
        factor, mean = self._solve(leaves, count)
        found: Array = (
            factor.log_weight + self._left_out({**leaves, **self.structure.leaves(self._in_leaves(mean))})[:, 0]
        )
        return found

    def nodes(self, leaves: Leaves, count: int, uniforms: Array, rng: np.random.Generator) -> InnerNodes:
        """A mirrored pair of draws. They are Student-t, so that the weights stay bounded in the tails."""
        size = self.structure.size
        factor, mean = self._solve(leaves, count)
        freedom = 4 * size + 20  # costs under 2% of the effective sample
        noise = np.hstack([special.ndtri(uniforms), rng.standard_normal((count, size - self.noise))])
        noise *= np.sqrt(freedom / rng.chisquare(freedom, (count, 1)))
        squares = np.square(noise).sum(axis=1, keepdims=True)
        log_t = (
            special.gammaln((freedom + size) / 2) - special.gammaln(freedom / 2) - size / 2 * np.log(freedom * np.pi)
        )
        log_t = log_t - (freedom + size) / 2 * np.log1p(squares / freedom)
        drawn = self.structure.leaves(self._in_leaves(mean + factor.colour(noise[:, None]) * np.array([[1], [-1]])))
        log_normal = -(squares + size * LOG_2PI) / 2
        log_weights = factor.log_weight[:, None] + self._left_out({**leaves, **drawn}) + log_normal - log_t
        return InnerNodes(drawn, log_weights[:, :, None], (factor.log_det[:, None] + log_t)[:, :, None])

    def tuned(self, leaves: Leaves, count: int, rng: np.random.Generator) -> "Field":
        return self._at_mode(leaves, rng) if count == 1 else self._over_draws(leaves, count, rng)

    def _with(self, sites: Sites, leaves: Leaves) -> "Field":
        return Field(self.structure, sites, self.structure.block(sites, leaves))

    def _at_mode(self, leaves: Leaves, rng: np.random.Generator) -> "Field":
        """Newton's method with a line search."""
        structure, field = self.structure, self
        here = self._in_leaves(self._solve(leaves, 1)[1]) if self.block else np.zeros((1, 1, structure.size))
        for _ in range(_NEWTON_STEPS):
            whole = {**leaves, **structure.leaves(here)}
            centre = structure.likelihood.predict(whole)
            slope, curvature = structure.likelihood.derivatives(whole, centre, np.full(centre.shape[2], _DIFFERENCE))
            field = self._with(Sites.matching(centre[0, 0], slope[0, 0], curvature[0, 0]), leaves)
            line = here + _STEP_LENGTHS[:, None] * (field._in_leaves(field._solve(leaves, 1)[1]) - here)
            heights = np.nan_to_num(structure.total({**leaves, **structure.leaves(line)})[0][0], nan=-np.inf)
            here = line[:, [heights.argmax()]]
            if not heights.max() > heights[0] + _NEWTON_GAIN:
                break
        if not np.isfinite(field.approximate(leaves, 1)).all():
            raise Unsuited(f"no Gaussian approximation of {listing(structure.latents)} was found")
        return field

    def _over_draws(self, leaves: Leaves, count: int, rng: np.random.Generator) -> "Field":
        """Match each site to its mean slope and curvature over draws, as a variational Gaussian would."""
        likelihood = self.structure.likelihood
        nodes = self.nodes(leaves, count, rng.random((count, self.noise)), rng)
        whole = {**leaves, **nodes.leaves}
        predictors = likelihood.predict(whole)
        centre, sd = predictors.mean(axis=(0, 1)), predictors.std(axis=(0, 1))
        slope, curvature = np.zeros((2, len(centre)))
        for run in chunks(count, self.width):
            some = {name: x[run] if len(x) > 1 else x for name, x in whole.items()}
            found = likelihood.derivatives(some, predictors[run], np.maximum(sd / 2, 1e-4))
            slope, curvature = (old + new.sum(axis=(0, 1)) / (2 * count) for old, new in zip((slope, curvature), found))
        likelihood.require_one_peak({name: x[:1, :1] for name, x in whole.items()}, centre, sd)
        # That Gaussian is too narrow on the side where the likelihood flattens. The more the weights vary, the more it
        # is widened: by as much as adds half again to their variance.
        noise, pinned = np.nan_to_num(np.diff(nodes.log_weights, axis=1).var() / 4), np.abs(curvature) @ sd**2
        slack = min(np.sqrt(2 * noise / max(pinned, 1)), _MOST_SLACK)
        return self._with(Sites.matching(centre, slope, (1 - slack) * curvature), leaves)


def members(latents: Mapping[str, Latent], terms: Collection[Term]) -> list[str]:
    """The variables that make up a field: as many scalars as have Gaussian priors and do not multiply each other."""
    chosen: list[str] = []
    for name in sorted(latents, key=lambda name: -latents[name].leaf.size):
        latent, trial = latents[name], {*chosen, name}
        if latent.discrete or latent.link not in ("identity", "linear", "log"):
            continue
        priors = [term for term in terms if term.site in trial and not term.expr.leaves.isdisjoint(trial)]
        squared = any(term.residual and name in term.residual.leaves for term in priors if term.site == name)
        bounds = any(name in x.value.leaves for other, x in latents.items() if other != name)
        if squared and not bounds and all(is_gaussian(term, trial) for term in priors):
            others = [term for term in terms if not is_gaussian(term, trial)]
            if not chosen or Likelihood.joins(others, chosen, name):
                chosen.append(name)
    return [name for name in latents if name in chosen]
