"""Groups that are independent given the outer variables, each integrated by a small rule of its own.

The rule is a lattice with a random shift, placed by the group's Laplace approximation. The shift makes it unbiased,
so a poor placing adds noise, which the replicates show, and never a hidden error. Arrays of points are laid out as
(coordinate, node, draw, group), so that every operation runs along the groups.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import sparse, special
from scipy.sparse import csgraph

from answerkey.inference.common.arrays import LOG_2PI, Array, chunks, log_sum
from answerkey.inference.common.errors import listing
from answerkey.inference.graph.dependence import patterns, summing
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import Term
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.budget import Unsuited
from answerkey.inference.solve.integrate.importance.integrand import InnerNodes

LARGEST_GROUP = 5  # scalars; a lattice of a few hundred nodes does not fill more dimensions
_NEWTON_STEPS = 15
_TAIL = 0.15  # the rule's density falls like that of a Student-t with 1 / _TAIL degrees of freedom
_SIZES = (5, 8, 13, 21, 34, 55, 89, 144, 233, 377, 610)  # Fibonacci numbers make the best lattices in the plane
_WIDTHS = (0.6, 0.8, 1.1, 1.6)
_NARROWEST = 1e-12  # of its distance from zero; the nodes of a narrower group are rounded onto each other
_NOISE = 0.2  # the variance of a node's log mass that is accepted; it costs that share of the effective sample
_MISSED = 0.02  # nats that a wider rule may add beyond the noise of both; the plain rule's own tails find so little
_FLATTEST, _FLATTEST_UPWARD = 0.02, 0.25  # curvatures, so that a frame grows at most sevenfold, or twofold, in a step
_SETTLED = 0.4  # a change in a frame's log width that the rule's heavy tails absorb


class Layout:
    """Which group each scalar and each row of the density belongs to."""

    def __init__(self, latents: Mapping[str, Latent], terms: Sequence[Term]) -> None:
        self.latents = latents
        starts = np.cumsum([0, *(x.leaf.size for x in latents.values())])
        self._roots = [*(x.value for x in latents.values()), *(term.expr for term in terms)]
        columns = {x.leaf: start for x, start in zip(latents.values(), starts)}
        links = sparse.vstack(patterns(self._roots, columns, starts[-1]), "csr")
        links.eliminate_zeros()
        counts, first = np.diff(links.indptr), np.append(links.indices, 0)[links.indptr[:-1]]
        star = (np.ones(links.nnz, bool), (np.repeat(first, counts), links.indices))
        self.count, labels = csgraph.connected_components(sparse.csr_array(star, (starts[-1],) * 2), directed=False)
        sizes = np.bincount(labels)
        self.dims = int(sizes.max())
        order, slots = np.argsort(labels, kind="stable"), np.empty_like(labels)
        slots[order] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[order]]
        self.groups, self.slots = (dict(zip(latents, np.split(x, starts[1:-1]))) for x in (labels, slots))
        self.spare = np.arange(self.dims)[:, None] >= sizes  # a small group is filled up with standard normals
        # A row that involves no group may go with any.
        self._rows = np.split(labels[first], np.cumsum([root.size for root in self._roots])[:-1])
        self.element_groups = dict(zip(latents, self._rows))


class Density:
    """Every group's log density at once."""

    def __init__(self, layout: Layout) -> None:
        self.layout, merged = layout, dict[tuple[tuple[int, ...], bytes], tuple[Expr, Array]]()
        for expr, rows in list(zip(layout._roots, layout._rows))[len(layout.latents) :]:
            key = expr.shape, rows.tobytes()
            merged[key] = (apply("add", merged[key][0], expr) if key in merged else expr, rows)
        self.program = Program([expr for expr, _ in merged.values()])
        self._sums = [
            None if np.array_equal(rows, np.arange(layout.count)) else summing(rows, layout.count, float)
            for _, rows in merged.values()
        ]
        self.values = Program([x.value for x in layout.latents.values()])

    def leaves(self, points: Array) -> dict[str, Array]:
        layout, flat = self.layout, np.moveaxis(points, 0, 2).reshape(*points.shape[1:3], -1)
        return {
            name: np.take(flat, layout.slots[name] * layout.count + layout.groups[name], axis=2).reshape(
                *flat.shape[:2], *x.leaf.shape
            )
            for name, x in layout.latents.items()
        }

    def __call__(self, outer: Leaves, points: Array) -> Array:
        total = np.zeros(points.shape[1:])
        for draws in chunks(points.shape[2], points.shape[1] * self.program.width, 1e6):
            own = total[:, draws]
            for rows, adder in zip(self.program({**outer, **self.leaves(points[:, :, draws])}), self._sums):
                flat = rows.reshape(rows.shape[0] * rows.shape[1], -1)
                own += (flat if adder is None else (adder @ flat.T).T).reshape(*rows.shape[:2], -1)
        if self.layout.spare.any():
            total -= np.where(self.layout.spare[:, None, None], points**2 + LOG_2PI, 0).sum(axis=0) / 2
        return np.where(total < np.inf, total, -np.inf)


@dataclass(frozen=True)
class Bells:
    """A centre, as (coordinate, node, group), and an upper triangular frame, as (coordinate, axis, node, group)."""

    centre: Array
    frame: Array

    def place(self, offsets: Array) -> Array:
        """Offsets are (axis, node, draw, group), where node and group may have length one."""
        points: Array = self.centre[:, :, None] + sum(self.frame[:, j, :, None] * x for j, x in enumerate(offsets))
        return points


@dataclass(frozen=True)
class Groups:
    density: Density
    start: Bells  # where Newton's method begins
    size: int
    spread: float
    noise = 0

    @classmethod
    def of(cls, layout: Layout) -> "Groups":
        frame = np.eye(layout.dims)[:, :, None, None] * np.ones(layout.count)
        start = Bells(np.zeros((layout.dims, 1, layout.count)), frame)
        return cls(Density(layout), start, _SIZES[min(2 * layout.dims - 1, 7)], _WIDTHS[1])

    @property
    def groups(self) -> dict[str, Array]:
        return self.density.layout.groups

    @property
    def element_groups(self) -> dict[str, Array]:
        return self.density.layout.element_groups

    @property
    def cost(self) -> float:
        layout = self.density.layout
        return (self.size + 2 * len(_stencil(layout.dims).T)) * (self.density.program.cost + 30 * layout.spare.size)

    @property
    def width(self) -> int:
        return self.size * max(self.density.program.width, self.density.layout.spare.size)

    def describe(self) -> str:
        layout = self.density.layout
        return (
            f"{listing(layout.latents)} fall into {layout.count:,} independent groups, each integrated by a randomly "
            f"shifted lattice of {self.size} nodes around its own mode"
        )

    def nodes(self, leaves: Leaves, count: int, uniforms: Array, rng: np.random.Generator) -> InnerNodes:
        bells = self._climb(leaves, count)
        return self._rule(leaves, bells, rng.random(bells.centre.shape))

    def approximate(self, leaves: Leaves, count: int) -> Array:
        shifts = np.full((self.density.layout.dims, 1, 1), 0.5 / self.size)
        total: Array = self._log_masses(leaves, self._climb(leaves, count), shifts).sum(axis=1)
        return total

    def _log_masses(self, leaves: Leaves, bells: Bells, shifts: Array) -> Array:
        return log_sum(self._rule(leaves, bells, shifts).log_weights, 1) - math.log(self.size)

    def _rule(self, leaves: Leaves, bells: Bells, shifts: Array) -> InnerNodes:
        levels = _lattice(self.size, len(shifts))[:, None, :, None] + shifts[:, :, None]
        levels = np.clip(levels - (levels >= 1), 1e-300, 1 - 1e-16)
        grown = np.exp(_TAIL * np.log(levels / (1 - levels)))
        shrunk = 1 / grown
        points = bells.place(self.spread / (2 * _TAIL) * (grown - shrunk))
        sds = np.einsum("iing->ing", bells.frame)
        log_det = np.log(np.where(sds > _NARROWEST * np.abs(bells.centre), sds, np.nan)).sum(axis=0)[:, None]
        log_proposal = np.log(2 / self.spread * levels * (1 - levels) / (grown + shrunk)).sum(axis=0) - log_det
        log_weights = self.density(leaves, points) - log_proposal
        filling = np.where(self.density.layout.spare[:, None, None], points**2 + LOG_2PI, 0).sum(axis=0) / 2
        return InnerNodes(self.density.leaves(points), log_weights, log_proposal + filling)

    def _climb(self, leaves: Leaves, count: int) -> Bells:
        """Newton's method in every group at once, by differences over one sd. A step downhill is shortened."""
        centre, frame = (np.repeat(x, count, axis=-2) for x in (self.start.centre, self.start.frame))
        last, height = centre.copy(), np.full(centre.shape[1:], -np.inf)
        moving, stencil = np.ones(height.shape, bool), _stencil(len(centre))[:, None, :, None]
        for _ in range(_NEWTON_STEPS):
            rows = np.flatnonzero(moving.any(axis=1))
            if not len(rows):
                break
            here = Bells(centre[:, rows], frame[:, :, rows])
            values = self.density({n: x[rows] if len(x) > 1 else x for n, x in leaves.items()}, here.place(stencil))
            target, settled = _newton(here, values)
            worse = moving[rows] & (values[:, 0] < height[rows] - 1)
            better = moving[rows] & ~worse
            retreat = np.where(worse, (here.centre + 3 * last[:, rows]) / 4, here.centre)
            last[:, rows] = np.where(better, here.centre, last[:, rows])
            height[rows] = np.where(better, values[:, 0], height[rows])
            centre[:, rows] = np.where(better, target.centre, retreat)
            frame[:, :, rows] = np.where(better, target.frame, here.frame)
            moving[rows] &= ~(better & settled)
        return Bells(np.where(moving, last, centre), frame)

    def tuned(self, leaves: Leaves, count: int, rng: np.random.Generator) -> "Groups":
        few = min(count, 6)
        leaves = {name: x[:few] for name, x in leaves.items()}
        bells = self._climb(leaves, few)
        middle = Bells(np.median(bells.centre, axis=1, keepdims=True), np.median(bells.frame, axis=2, keepdims=True))
        found = replace(self, start=middle)
        if count == 1:
            return found
        for size in _SIZES[len(bells.centre) - 1 :]:
            rules = [replace(found, size=size, spread=spread) for spread in _WIDTHS]
            masses = [rule._repeats(leaves, bells, rng) for rule in rules]
            noises = np.nan_to_num([x.var(axis=0, ddof=1).sum(axis=1).mean() for x in masses], nan=np.inf)
            if noises.min() < _NOISE and not found._misses_mass(leaves, bells, masses[noises.argmin()], rng):
                found._require_light_tails(leaves, bells)
                return rules[noises.argmin()]
        raise Unsuited(f"the groups of {listing(self.groups)} are too far from bell-shaped for a small rule")

    def _repeats(self, leaves: Leaves, bells: Bells, rng: np.random.Generator, times: int = 4) -> Array:
        return np.array([self._log_masses(leaves, bells, rng.random(bells.centre.shape)) for _ in range(times)])

    def _misses_mass(self, leaves: Leaves, bells: Bells, masses: Array, rng: np.random.Generator) -> bool:
        """Whether a much finer and wider rule finds more in some group, such as a second mode."""
        first = {name: x[:1] for name, x in leaves.items()}
        wide = replace(self, size=_SIZES[7 if len(bells.centre) == 1 else -1], spread=5 / len(bells.centre))
        found = wide._repeats(first, Bells(bells.centre[:, :1], bells.frame[:, :, :1]), rng)[:, 0]
        excess = special.logsumexp(found, axis=0) - special.logsumexp(masses[:, 0], axis=0)
        return bool((excess > _MISSED + 4 * masses[:, 0].std(axis=0) + 2 * found.std(axis=0)).any())

    def _require_light_tails(self, leaves: Leaves, bells: Bells) -> None:
        """The outer checks cannot see a group's tails, so its fourth moments must plainly exist."""
        dims = len(bells.centre)
        rays = np.concatenate([np.zeros((dims, 1)), *(r * np.eye(dims) for r in (-1e3, 1e3, -40, 40))], axis=1)
        points = bells.place(rays[:, None, :, None])
        heights = self.density(leaves, points)
        values = self.density.values({**leaves, **self.density.leaves(points)})
        near = self.density.values({**leaves, **self.density.leaves(bells.place(np.ones((dims, 1, 1, 1))))})
        for groups, far, step in zip(self.element_groups.values(), values, near):
            far, step = far.reshape(*far.shape[:2], -1), step.reshape(*step.shape[:2], -1)
            unit = np.abs(step - far[:, :1])
            reach = np.log(np.maximum(np.abs(far - far[:, :1]) / np.where(unit > 0, unit, np.inf), 1))
            fall = (heights[:, :1] - heights)[:, 1:, groups]
            if (np.isfinite(reach[:, 1:]) & (fall < 4 * reach[:, 1:] - 3)).any():
                raise Unsuited(f"the groups of {listing(self.groups)} have heavy tails")


@cache
def _stencil(dims: int) -> Array:
    """The centre, a step either way along each axis, and a step along each pair of axes."""
    eye = np.eye(dims)
    pairs = [(eye[i] + eye[j])[:, None] for i, j in itertools.combinations(range(dims), 2)]
    return np.hstack([np.zeros((dims, 1)), eye, -eye, *pairs])


def _newton(bells: Bells, values: Array) -> tuple[Bells, Array]:
    """The bells that the values on the stencil imply, and where those are close to the old ones."""
    dims, values = len(bells.centre), np.moveaxis(values - values[:, :1], 1, 0)
    sound = np.isfinite(values).all(axis=0)
    values = np.where(sound, values, 0)
    up, down = values[1 : dims + 1], values[dims + 1 : 2 * dims + 1]
    curvature, pull, frame = np.zeros((dims, *up.shape)), (up - down) / 2, bells.frame.copy()
    for (i, j), value in zip(itertools.combinations(range(dims), 2), values[2 * dims + 1 :]):
        curvature[j, i] = up[i] + up[j] - value
    settled = sound.copy()
    for j in range(dims):  # Cholesky's method, with pivots kept positive
        left = -(up[j] + down[j]) - (curvature[j, :j] ** 2).sum(axis=0)
        left = np.where(left > 0, np.maximum(left, _FLATTEST), np.maximum(-left, _FLATTEST_UPWARD))
        pivot = np.where(sound, np.sqrt(left), 4)
        curvature[j + 1 :, j] = (curvature[j + 1 :, j] - (curvature[j + 1 :, :j] * curvature[j, :j]).sum(1)) / pivot
        pull[j] = (pull[j] - (curvature[j, :j] * pull[:j]).sum(axis=0)) / pivot
        frame[:, j] = (frame[:, j] - (frame[:, :j] * curvature[j, :j]).sum(axis=1)) / pivot
        settled &= (np.abs(pull[j]) < 1) & (np.abs(np.log(pivot)) < _SETTLED)
    return Bells(bells.centre + (frame * pull).sum(axis=1), frame), settled


@cache
def _lattice(size: int, dims: int) -> Array:
    """Korobov's lattice in the unit cube, as (axis, node), with the generator that best integrates smooth functions."""
    options = [
        np.outer([pow(a, j, size) for j in range(dims)], np.arange(size)) % size / size
        for a in range(1, size)
        if math.gcd(a, size) == 1
    ]
    return min(options, key=lambda x: (1 + 6 * (x * x - x + 1 / 6)).prod(axis=0).mean())
