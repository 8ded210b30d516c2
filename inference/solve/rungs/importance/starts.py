"""Where the searches for modes start: at the priors, at the data and the model's other numbers, wherever the witness
found lost mass, and at the mirror images of known modes."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from answerkey.inference.common.arrays import Array, how_many
from answerkey.inference.common.thresholds import BATCH
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.ancestral import numbers_in, prior_draws
from answerkey.inference.graph.flat import finite_leaves, layout_of, variables_of
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.prior import Prior
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.rungs.importance.integrand import Integrand
from answerkey.inference.solve.search.newton import newton

_STAND_IN = 3.0  # the scale of a leaf whose prior cannot be drawn from: wide for a log or a logit
_LARGEST_PRIOR = 60  # scalars in a variable whose prior mode is sought; a larger variable starts around zero
_LONGEST_SWAP = 8  # labels of a mixture


@dataclass(frozen=True)
class SearchRegion:
    """The range that the searches for inner modes cover. Leaves are (point, ...)."""

    graph: Graph
    lost: Leaves  # where the witness found mass that an earlier answer lacked
    non_centred: Callable[[Sequence[str]], Graph]  # the whole model's graph, with these variables standardised

    def lost_in(self, latents: Mapping[str, Latent]) -> Array:
        """The lost points as flat leaves of these variables, which may be in another form."""
        return finite_leaves(latents, variables_of(self.graph.latents, self.lost))

    @cached_property
    def prior(self) -> dict[str, Array]:
        """Draws from the prior, with the lost points, and the origin in case all else overflowed."""
        prior = Prior(self.graph, scale=_STAND_IN)
        layout = prior.density
        drawn = prior.draw(how_many(layout.dims, 24, 192, BATCH / 2), np.random.default_rng(5))
        lost = [layout.flatten(self.lost)] if self.lost else []
        return layout.unflatten(np.vstack([drawn[np.isfinite(drawn).all(axis=1)], *lost, np.zeros(layout.dims)]))


@dataclass(frozen=True)
class StartingPoints:
    """Where the priors put the outer coordinates."""

    centre: Array
    scale: Array
    drawn: Array  # from the priors themselves, each given its parents
    constants: Array  # the data and the other numbers in the model
    logged: Array  # which coordinates are logs

    @classmethod
    def of(cls, integrand: Integrand, rng: np.random.Generator) -> "StartingPoints":
        """The centre and scale are those of each prior's Laplace approximation, with its parents at their modes."""
        given = integrand.given
        leaves, scales = {name: x[:, 0] for name, x in given.reference.items()}, {}
        wanted = {parent for name in given.continuous for parent in given.latents[name].prior.logp.leaves}
        for name, latent in given.latents.items():
            size, scales[name] = latent.leaf.size, np.ones(latent.leaf.size)
            if name in wanted and not latent.discrete and size <= _LARGEST_PRIOR:
                modes = newton(_prior(latent, leaves), np.full((1, size), 0.01), np.eye(size)[None], [], steps=12)
                if modes and latent.prior.family not in ("Flat", "HalfFlat"):
                    leaves[name] = modes[0].centre.reshape(1, *latent.leaf.shape)
                    scales[name] = modes[0].widths
            if latent.link not in ("identity", "linear", "other"):  # a vague prior on a log reaches overflow
                scales[name] = np.minimum(scales[name], 3)
        count = how_many(integrand.size, 4, 200, BATCH / 10)
        drawn = prior_draws(given.latents, given.windows, count, rng) if given.dims else {}
        centre, scale, drawn_outer = (
            np.hstack([np.empty((rows, 0)), *(own[name].reshape(rows, -1) for name in given.continuous)])
            for own, rows in ((leaves, 1), (scales, 1), (drawn, count))
        )
        constants = numbers_in(x.logp for x in given.cluster.factors)
        logged = np.isin(integrand.owners, [x.name for x in integrand.outer if x.link == "log"])
        return cls(centre[0], scale[0], integrand.coordinates.inward(drawn_outer), constants, logged)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Half are as wide as the prior. The rest are closer in, or near zero, where a vague prior's posterior often
        is."""
        noise, kind = rng.standard_t(4, (count, len(self.centre))), rng.integers(4, size=(count, 1))
        shrunk = self.centre + self.scale * noise * 10 ** -rng.exponential(2, (count, 1))
        small = noise * 10 ** -rng.exponential(0.5, (count, 1))
        return np.choose(kind, [small, shrunk, self.centre + self.scale * noise, rng.choice(self.drawn, count)])

    def along_axes(self, centre: Array, count: int, rng: np.random.Generator) -> Array:
        """Copies of a point with one coordinate moved: to a constant, to a prior draw, or by a distance of any size."""
        dims, third = len(centre), count // 3
        constants = rng.permutation(
            np.append(self.constants, -self.constants) if len(self.constants) < third / 2 else self.constants
        )
        constants = np.where(self.logged, np.log(np.abs(constants[:third, None])), constants[:third, None])
        steps = np.geomspace(0.5, np.where(self.logged, 40, 1e9), third // 2) * rng.uniform(0.7, 1.4)
        values = np.vstack([constants, centre + steps, centre - steps, self.draw(third, rng)])
        points = np.tile(centre, (dims, len(values), 1))
        points[np.arange(dims), :, np.arange(dims)] = values.T
        return points.reshape(-1, dims)


def _prior(latent: Latent, leaves: Mapping[str, Array]) -> Callable[[Array], Array]:
    program = Program([ex.reduce("sum", latent.prior.logp), ex.reduce("sum", latent.log_jacobian)])

    def density(points: Array) -> Array:
        total = np.add(*program.over({**leaves, latent.name: points.reshape(-1, *latent.leaf.shape)}, len(points)))
        return np.where(total < np.inf, total, -np.inf)

    return density


def symmetries(integrand: Integrand) -> Iterator[Array]:
    """Matrices that swap labels or flip signs. Each is only a candidate: the search tests it on the density."""
    latents, dims = integrand.outer, integrand.dims
    places = layout_of(x.leaf for x in latents).columns
    for length in sorted({n for x in latents for n in x.value.shape if 1 < n <= _LONGEST_SWAP}):
        for i, j in itertools.combinations(range(length), 2):
            order = np.arange(length)
            order[[i, j]] = j, i
            whole = np.eye(dims)
            for x in latents:
                whole[places[x.name], places[x.name]] = _swapped(x, order)
            yield whole
            if length == 2:  # the share of one of two components is often a lone probability
                lone = [places[x.name].start for x in latents if x.link == "logit" and x.leaf.size == 1]
                yield whole * np.where(np.isin(np.arange(dims), lone), -1, 1)
    signed = [x.name for x in latents if x.link == "identity"]
    together = [signed] if len(signed) > 1 else []
    for names in (*together, *([name] for name in signed)):
        signs = np.ones(dims)
        for name in names:
            signs[places[name]] = -1
        yield np.diag(signs)


def _swapped(latent: Latent, order: Array) -> Array:
    """The map of a leaf that reorders every axis of the variable that has the order's length."""
    size = latent.leaf.size
    basis = np.eye(size).reshape(size, *latent.leaf.shape)
    if latent.link == "simplex":  # its leaf is the centred logs, less the last
        basis = np.concatenate([basis, -basis.sum(axis=-1, keepdims=True)], axis=-1)
    if basis.shape[1:] != latent.value.shape or latent.constrained:
        return np.eye(size)
    for axis in (axis for axis in range(1, basis.ndim) if basis.shape[axis] == len(order)):
        basis = np.take(basis, order, axis)
    return (basis[..., :-1] if latent.link == "simplex" else basis).reshape(size, size).T
