"""Find the conditionally independent groups, and every group's density and Laplace approximation at once.

The groups are the connected components of the graph in which two scalars are joined if they share a term of the
density. Arrays of points are (coordinate, node, draw, group), so that every operation runs along the groups.

A group with one mode gets Newton's method, with derivatives from finite differences. A group of one scalar that may
have several gets a scan along a grid. The approximations only place the lattices, so their error is no bias.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse

from answerkey.inference.common.arrays import LOG_2PI, Array, chunks, rows_of
from answerkey.inference.graph.affine import affine_in
from answerkey.inference.graph.dependence import patterns, summing
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import layout_of
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.graph.terms import Term
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.plan import components
from answerkey.inference.solve.search.modes import LineModes, line_modes

_MOST_COMPONENTS = 8  # of a prior, for each group
_NEWTON_STEPS = 15
# Least curvatures, downward and upward: an sd grows at most 7 times, or twice, in a step.
_FLATTEST, _FLATTEST_UPWARD = 0.02, 0.25
_SETTLED = 0.4  # a change in a log sd that the rule's heavy tails absorb
_WIDER = 4.0  # a group with fewer modes than others gets copies of its heaviest, wider by this factor


class Grouping:
    """Which group each scalar and each row of the density belongs to."""

    def __init__(self, latents: Mapping[str, Latent], terms: Sequence[Term]) -> None:
        self.latents = latents
        self.groups, self.element_groups, rows = components(latents, terms)
        self.terms = [(term.expr, np.maximum(x, 0)) for term, x in zip(terms, rows)]  # a row in no group joins any
        labels = np.concatenate(list(self.groups.values()))
        sizes = np.bincount(labels)
        self.count, self.dims = len(sizes), int(sizes.max())
        order, slots = np.argsort(labels, kind="stable"), np.empty_like(labels)
        slots[order] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[order]]
        self.slots = {name: slots[own] for name, own in layout_of(x.leaf for x in latents.values()).columns.items()}
        self.spare = np.arange(self.dims)[:, None] >= sizes  # a small group is filled up with standard normals


class GroupDensity:
    """Every group's log density at once."""

    def __init__(self, grouping: Grouping) -> None:
        self.grouping, merged = grouping, dict[tuple[tuple[int, ...], bytes], tuple[Expr, Array]]()
        for expr, rows in grouping.terms:
            key = expr.shape, rows.tobytes()
            merged[key] = (apply("add", merged[key][0], expr) if key in merged else expr, rows)
        self.program = Program([expr for expr, _ in merged.values()])
        self._sums = [
            None if np.array_equal(rows, np.arange(grouping.count)) else summing(rows, grouping.count, float)
            for _, rows in merged.values()
        ]
        self.values = Program([x.value for x in grouping.latents.values()])

    def leaves(self, points: Array) -> dict[str, Array]:
        grouping, flat = self.grouping, np.moveaxis(points, 0, 2).reshape(*points.shape[1:3], -1)
        return {
            name: np.take(flat, grouping.slots[name] * grouping.count + grouping.groups[name], axis=2).reshape(
                *flat.shape[:2], *x.leaf.shape
            )
            for name, x in grouping.latents.items()
        }

    def points(self, leaves: Leaves) -> Array:
        """As (coordinate, draw, group), from leaves that are (draw, ...)."""
        grouping, count = self.grouping, len(next(iter(leaves.values())))
        found = np.zeros((grouping.dims, count, grouping.count))
        for name in grouping.latents:
            found[grouping.slots[name], :, grouping.groups[name]] = leaves[name].reshape(count, -1).T
        return found

    def __call__(self, outer: Leaves, points: Array) -> Array:
        total = np.zeros(points.shape[1:])
        for draws in chunks(points.shape[2], points.shape[1] * self.program.width, 2 * CACHE_SIZED):
            own = total[:, draws]
            for rows, adder in zip(self.program({**outer, **self.leaves(points[:, :, draws])}), self._sums):
                flat = rows.reshape(rows.shape[0] * rows.shape[1], -1)
                own += (flat if adder is None else (adder @ flat.T).T).reshape(*rows.shape[:2], -1)
        if self.grouping.spare.any():
            total -= np.where(self.grouping.spare[:, None, None], points**2 + LOG_2PI, 0).sum(axis=0) / 2
        return np.where(total < np.inf, total, -np.inf)


class PriorComponents:
    """The location and scale of each component of a one-dimensional group's prior, as (node, component, group).

    A location-scale density sees its variable through a standard score, which is affine in it. The score's root is the
    location, and one over its slope the scale. Any other affine expression gives a component that does no harm.
    """

    def __init__(self, density: GroupDensity, example: Leaves) -> None:
        grouping, self._density = density.grouping, density
        affine = affine_in([x.prior.logp for x in grouping.latents.values()], grouping.latents)
        scores = list(dict.fromkeys(x for expr, ok in affine.items() if not ok for x in expr.args if affine.get(x)))
        starts = np.cumsum([0, *(x.leaf.size for x in grouping.latents.values())])
        columns = {x.leaf: start for x, start in zip(grouping.latents.values(), starts)}
        links = sparse.vstack([sparse.csr_array((0, starts[-1])), *patterns(scores, columns, starts[-1])], "csc")
        self._program, self._rows = Program(scores), np.zeros((0, grouping.count), int)
        if (counts := np.diff(links.indptr)).min():
            own = links.indptr[:-1] + np.arange(min(counts.max(), _MOST_COMPONENTS))[:, None] % counts
            self._rows = links.indices[own][:, np.argsort(np.concatenate(list(grouping.groups.values())))]
            both = np.concatenate(self({name: x[:1] for name, x in example.items()}, 1), axis=2)[0]
            self._rows = self._rows[np.sort(np.unique(both, axis=0, return_index=True)[1])]

    def __len__(self) -> int:
        return len(self._rows)

    def __call__(self, outer: Leaves, count: int) -> tuple[Array, Array]:
        groups = self._density.grouping.count
        if not len(self):
            return np.empty((count, 0, groups)), np.empty((count, 0, groups))
        ends = self._density.leaves(np.arange(2.0).reshape(1, 1, 2, 1) * np.ones(groups))
        parts = [x.reshape(*x.shape[:2], -1) for x in self._program({**outer, **ends})]
        scores = np.concatenate([np.broadcast_to(x, (count, 2, x.shape[2])) for x in parts], axis=2)[:, :, self._rows]
        slope = scores[:, 1] - scores[:, 0]
        usable = np.isfinite(scores[:, 0] / slope + 1 / slope + slope)
        return np.where(usable, -scores[:, 0] / slope, 0), np.where(usable, 1 / np.abs(slope), 1)


@dataclass(frozen=True)
class LaplaceFits:
    """Means as (coordinate, node, group), and upper triangular covariance roots as (coordinate, axis, node, group)."""

    centre: Array
    root: Array

    def place(self, offsets: Array) -> Array:
        """Offsets are (axis, node, draw, group), where node and group may have length one."""
        return np.asarray(self.centre[:, :, None] + sum(self.root[:, j, :, None] * x for j, x in enumerate(offsets)))

    def at(self, nodes: Array | slice) -> "LaplaceFits":
        return LaplaceFits(self.centre[:, nodes], self.root[:, :, nodes])

    def offsets(self, points: Array) -> Array:
        """The inverse of `place`, by back substitution."""
        found = points - self.centre[:, :, None]
        for j in reversed(range(len(found))):
            found[j] /= self.root[j, j, :, None]
            found[:j] -= self.root[:j, j, :, None] * found[j]
        return found

    @property
    def sds(self) -> Array:
        """The root's diagonal: each coordinate's sd given the later ones."""
        return np.asarray(np.einsum("iing->ing", self.root))


def newton(density: GroupDensity, leaves: Leaves, start: LaplaceFits) -> tuple[LaplaceFits, Array]:
    """Newton's method in every group at once, by differences over one sd. A step downhill is shortened.

    Also the log density at each mode, as (node, group), which is −∞ where the method did not settle.
    """
    centre, root = start.centre.copy(), start.root.copy()
    last, log_density = centre.copy(), np.full(centre.shape[1:], -np.inf)
    moving, steps = np.ones(log_density.shape, bool), stencil(len(centre))[:, None, :, None]
    for _ in range(_NEWTON_STEPS):
        rows = np.flatnonzero(moving.any(axis=1))
        if not len(rows):
            break
        here = LaplaceFits(centre[:, rows], root[:, :, rows])
        values = density(rows_of(leaves, rows), here.place(steps))
        target, settled = _newton(here, values)
        worse = moving[rows] & (values[:, 0] < log_density[rows] - 1)
        better = moving[rows] & ~worse
        retreat = np.where(worse, (here.centre + 3 * last[:, rows]) / 4, here.centre)
        last[:, rows] = np.where(better, here.centre, last[:, rows])
        log_density[rows] = np.where(better, values[:, 0], log_density[rows])
        centre[:, rows] = np.where(better, target.centre, retreat)
        root[:, :, rows] = np.where(better, target.root, here.root)
        moving[rows] &= ~(better & settled)
    return LaplaceFits(np.where(moving, last, centre), root), np.where(moving, -np.inf, log_density)


@dataclass(frozen=True)
class Scan:
    """For groups of one scalar. The grid is fixed, but for the prior's locations, which move with the outer nodes."""

    density: GroupDensity
    prior: PriorComponents
    grid: Array  # (point, group)
    most: int  # local maxima that are closed in on

    def modes(self, leaves: Leaves, count: int) -> LineModes:
        places, scales = self.prior(leaves, count)
        fixed = np.broadcast_to(self.grid, (count, *self.grid.shape))
        grid = np.concatenate([fixed, places - scales, places, places + scales], axis=1)
        return line_modes(lambda rows, x: self.density(rows_of(leaves, rows), x[None]), grid, self.most)

    def fits(self, leaves: Leaves, count: int, kept: int) -> list[LaplaceFits]:
        """At the heaviest modes, and then at the prior's components."""
        modes, (places, scales) = self.modes(leaves, count), self.prior(leaves, count)
        own = np.minimum(np.arange(kept), modes.centre.shape[1] - 1)
        real = (modes.log_density[:, own] > -np.inf) & (own == np.arange(kept))[:, None]
        centre = np.concatenate([np.where(real, modes.centre[:, own], modes.centre[:, :1]), places], axis=1)
        sd = np.concatenate([np.where(real, modes.sd[:, own], _WIDER * modes.sd[:, :1]), scales], axis=1)
        return [LaplaceFits(centre[None, :, i], sd[None, None, :, i]) for i in range(centre.shape[1])]


@cache
def stencil(dims: int) -> Array:
    """The centre, a step either way along each axis, and a step along each pair of axes."""
    eye = np.eye(dims)
    pairs = [(eye[i] + eye[j])[:, None] for i, j in itertools.combinations(range(dims), 2)]
    return np.hstack([np.zeros((dims, 1)), eye, -eye, *pairs])


def _newton(fits: LaplaceFits, values: Array) -> tuple[LaplaceFits, Array]:
    """One Newton step from the log densities on the stencil, and whether each group has converged."""
    dims, values = len(fits.centre), np.moveaxis(values - values[:, :1], 1, 0)
    sound = np.isfinite(values).all(axis=0)
    values = np.where(sound, values, 0)
    up, down = values[1 : dims + 1], values[dims + 1 : 2 * dims + 1]
    curvature, pull, root = np.zeros((dims, *up.shape)), (up - down) / 2, fits.root.copy()
    for (i, j), value in zip(itertools.combinations(range(dims), 2), values[2 * dims + 1 :]):
        curvature[j, i] = up[i] + up[j] - value
    settled = sound.copy()
    for j in range(dims):  # Cholesky's method, with pivots kept positive
        left = -(up[j] + down[j]) - (curvature[j, :j] ** 2).sum(axis=0)
        left = np.where(left > 0, np.maximum(left, _FLATTEST), np.maximum(-left, _FLATTEST_UPWARD))
        pivot = np.where(sound, np.sqrt(left), 4)
        curvature[j + 1 :, j] = (curvature[j + 1 :, j] - (curvature[j + 1 :, :j] * curvature[j, :j]).sum(1)) / pivot
        pull[j] = (pull[j] - (curvature[j, :j] * pull[:j]).sum(axis=0)) / pivot
        root[:, j] = (root[:, j] - (root[:, :j] * curvature[j, :j]).sum(axis=1)) / pivot
        settled &= (np.abs(pull[j]) < 1) & (np.abs(np.log(pivot)) < _SETTLED)
    return LaplaceFits(fits.centre + (root * pull).sum(axis=1), root), settled
