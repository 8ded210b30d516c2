"""Integrate out random effects that fall into small groups, independent given the outer variables.

Each group gets a rank-1 lattice rule with a random shift (Cranley and Patterson 1976), mapped through a heavy-tailed
density that is placed by the group's Laplace approximation. The shift makes the rule unbiased, so a poor placement adds
only noise, which the replicates show. The groups' integrals multiply, so the time is linear in their number.

Noise does not show a mode that no node comes near, so each group is also searched over its prior's range. A group of
one scalar then gets a lattice at each of its modes and at each component of its prior, and the nodes are weighed
against the mixture of those (multiple importance sampling; Owen and Zhou 2000). A larger group with several modes is
refused.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import LOG_2PI, Array, log_sum, rows_of
from answerkey.inference.errors import SeveralModes, Unsuited, listing
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.rungs.importance.grouping import (
    GroupDensity,
    Grouping,
    LaplaceFits,
    PriorComponents,
    Scan,
    newton,
    stencil,
)
from answerkey.inference.solve.rungs.importance.integrand import InnerNodes
from answerkey.inference.solve.rungs.importance.starts import SearchRegion
from answerkey.inference.solve.search.modes import LineModes, covering

LARGEST_GROUP = 5  # scalars; a lattice of a few hundred nodes does not fill more dimensions
_TAIL = 0.15  # the rule's density falls like that of a Student-t with 1 / _TAIL degrees of freedom
_SIZES = (5, 8, 13, 21, 34, 55, 89, 144, 233, 377, 610)  # Fibonacci numbers make the best lattices in the plane
_WIDTHS = (0.6, 0.8, 1.1, 1.6)  # the scales of the rule that are tried, in the Laplace approximation's sds
_NARROWEST = 1e-12  # of its distance from zero; the nodes of a narrower group are rounded onto each other
_NOISE = 0.2  # the variance of a node's log mass that is accepted; it costs that share of the effective sample
_MISSED = 0.02  # nats that a wider rule may add beyond the noise of both; the plain rule's own tails find so little
_GRIDS = (32, 64, 128, 256, 512)  # points in a scan; the last is the one that the others are held to
_MOST_MODES, _EXPLORED = 24, 6  # modes of one group that are kept: in sampling, and while the outer modes are sought
_NEGLIGIBLE = 20.0  # nats below a group's heaviest mode; even 1,000 sds away, such a mode moves no sd by 0.1%
_UNSEEN = 1e-3  # of a group's variance, which the modes that a coarser scan misses may hold
_SAME = 3.0  # sds within which two modes are one
_STARTS = 16  # of Newton's method from the prior, in a group of several scalars
_MOST_SCANNED = 3e8  # nanoseconds, about, of the finest scan at all the outer draws together


@dataclass(frozen=True)
class Groups:
    density: GroupDensity
    prior: Array  # draws, as (coordinate, draw, group)
    start: LaplaceFits  # where Newton's method begins
    size: int
    spread: float
    scan: Scan | None  # for groups of one scalar
    modes: int = 0  # that the scan keeps at every node; if 0, it serves only where Newton's method fails
    noise = 0

    @classmethod
    def of(cls, grouping: Grouping, region: SearchRegion) -> "Groups":
        density, root = GroupDensity(grouping), np.eye(grouping.dims)[:, :, None, None] * np.ones(grouping.count)
        start, prior = LaplaceFits(np.zeros((grouping.dims, 1, grouping.count)), root), density.points(region.prior)
        scan = None
        if grouping.dims == 1:
            components = PriorComponents(density, {name: x[:, None] for name, x in region.prior.items()})
            scan = Scan(density, components, covering(prior[0], _GRIDS[1]), _EXPLORED)
        size = _SIZES[min(2 * grouping.dims - 1, 7)]
        return cls(density, prior, start, size, _WIDTHS[1], scan, _EXPLORED if scan and region.lost else 0)

    @property
    def groups(self) -> dict[str, Array]:
        return self.density.grouping.groups

    @property
    def element_groups(self) -> dict[str, Array]:
        return self.density.grouping.element_groups

    @property
    def _lattices(self) -> int:
        return self.modes + len(self.scan.prior) if self.scan and self.modes else 1

    @property
    def cost(self) -> float:
        grouping = self.density.grouping
        scan = self.scan if self.modes else None
        placing = len(scan.grid) + 12 * scan.most if scan else 2 * len(stencil(grouping.dims).T)
        nodes = self.size * self._lattices
        arithmetic = 30 * grouping.spare.size * (nodes * self._lattices + placing)
        return (nodes + placing) * self.density.program.cost + arithmetic

    @property
    def width(self) -> int:
        return self.size * self._lattices * max(self.density.program.width, self.density.grouping.spare.size)

    def describe(self) -> str:
        grouping = self.density.grouping
        place = f"each of its modes, up to {self.modes}, and around its prior" if self.modes else "its own mode"
        return (
            f"{listing(grouping.latents)} fall into {grouping.count:,} independent groups, each integrated by a "
            f"randomly shifted lattice of {self.size} nodes around {place}"
        )

    def nodes(self, leaves: Leaves, count: int, uniforms: Array, rng: np.random.Generator) -> InnerNodes:
        fits = self._place(leaves, count)
        return self._rule(leaves, fits, rng.random((len(fits), *fits[0].centre.shape)))

    def approximate(self, leaves: Leaves, count: int) -> Array:
        shifts = np.full((self._lattices, self.density.grouping.dims, 1, 1), 0.5)
        return np.asarray(self._log_masses(leaves, self._place(leaves, count), shifts / self.size).sum(axis=1))

    def _place(self, leaves: Leaves, count: int) -> list[LaplaceFits]:
        """Each node's Laplace approximations. Deep in a funnel's neck Newton's method fails, and a scan is used."""
        if self.scan and self.modes:
            return self.scan.fits(leaves, count, self.modes)
        fits, log_densities = newton(self.density, leaves, self.start.at(np.zeros(count, int)))
        if self.scan and len(rows := np.flatnonzero((log_densities == -np.inf).any(axis=1))):
            found = self.scan.fits(rows_of(leaves, rows), len(rows), 1)[0]
            fits.centre[:, rows], fits.root[:, :, rows] = found.centre, found.root
        return [fits]

    def _log_masses(self, leaves: Leaves, fits: list[LaplaceFits], shifts: Array) -> Array:
        return log_sum(self._rule(leaves, fits, shifts).log_weights, 1) - math.log(self.size * len(fits))

    def _rule(self, leaves: Leaves, fits: list[LaplaceFits], shifts: Array) -> InnerNodes:
        """Along each axis, a node lies at sinh(_TAIL · logit(level)) · spread / _TAIL sds from the centre."""
        levels = _lattice(self.size, shifts.shape[1])[:, None, :, None] + shifts[:, :, :, None]
        levels = np.clip(levels - (levels >= 1), 1e-300, 1 - 1e-16)
        grown = np.exp(_TAIL * np.log(levels / (1 - levels)))
        points = np.concatenate([x.place(self.spread / (2 * _TAIL) * (y - 1 / y)) for x, y in zip(fits, grown)], axis=2)
        log_dets = [np.log(np.where(x.sds > _NARROWEST * np.abs(x.centre), x.sds, np.nan)).sum(axis=0) for x in fits]
        if len(fits) == 1:
            odds = 2 / self.spread * levels[0] * (1 - levels[0]) / (grown[0] + 1 / grown[0])
            log_proposal = np.log(odds).sum(axis=0) - log_dets[0][:, None]
        else:
            parts = (self._density_at(x.offsets(points)) / np.exp(y)[:, None] for x, y in zip(fits, log_dets))
            log_proposal = np.log(sum(parts, np.zeros(points.shape[1:])) / len(fits))
        log_weights = self.density(leaves, points) - log_proposal
        filling = np.where(self.density.grouping.spare[:, None, None], points**2 + LOG_2PI, 0).sum(axis=0) / 2
        return InnerNodes(self.density.leaves(points), log_weights, log_proposal + filling)

    def _density_at(self, offsets: Array) -> Array:
        """Of one lattice's nodes, in its own sds."""
        sinh = np.abs(offsets) * (_TAIL / self.spread)
        cosh = np.sqrt(1 + sinh * sinh)
        odds = np.exp(np.log(sinh + cosh) / -_TAIL)
        return np.asarray((odds / (np.square(1 + odds) * self.spread * cosh)).prod(axis=0))

    def tuned(self, leaves: Leaves, count: int, rng: np.random.Generator) -> "Groups":
        """Choose the cheapest placement, and the smallest lattice, whose log integral has little noise at these outer
        draws. With one draw, only move the start of Newton's method."""
        few = min(count, 6)
        first = rows_of(leaves, slice(few))
        fits = replace(self, modes=0)._place(first, few)[0]
        middle = LaplaceFits(np.median(fits.centre, axis=1, keepdims=True), np.median(fits.root, axis=2, keepdims=True))
        found = replace(self, start=middle)
        if count == 1:
            several = self.scan and (len(self.scan.prior) > 1 or self._finest(leaves, 1).centre.shape[1] > 1)
            return replace(found, modes=_EXPLORED) if several else found
        for placed in found._placements(leaves, count, rng):
            own = placed._place(first, few)
            for size in _SIZES[len(fits.centre) - 1 : 6 if self.scan else None]:
                rules = [replace(placed, size=size, spread=spread) for spread in _WIDTHS]
                masses = [rule._repeats(first, own, rng) for rule in rules]
                noises = np.nan_to_num([x.var(axis=0, ddof=1).sum(axis=1).mean() for x in masses], nan=np.inf)
                if noises.min() < _NOISE and not placed._misses_mass(first, own, masses[noises.argmin()], rng):
                    placed._require_light_tails(first, own)
                    return rules[noises.argmin()]
        raise Unsuited(f"the groups of {listing(self.groups)} are too far from Gaussian for a small rule")

    def _finest(self, leaves: Leaves, count: int) -> LineModes:
        assert self.scan is not None
        grid = np.vstack([self.scan.grid, covering(self.prior[0], _GRIDS[-1])])
        return replace(self.scan, grid=grid, most=2 * _MOST_MODES).modes(leaves, count)

    def _placements(self, leaves: Leaves, count: int, rng: np.random.Generator) -> Iterator["Groups"]:
        """The ways to place the rule that find every mode that matters at these outer draws, the cheapest first."""
        if self.scan is None:
            self._require_one_mode(rows_of(leaves, slice(1)), rng)
            yield self
            return
        count = int(np.clip(_MOST_SCANNED / (_GRIDS[-1] * self.density.program.cost), 2, count))
        leaves, plain = rows_of(leaves, slice(count)), replace(self, modes=0)
        finest = self._finest(leaves, count)
        heavy = finest.log_share > -_NEGLIGIBLE
        kept = int(np.clip(heavy.sum(axis=1).max(), 1, _MOST_MODES))
        if kept == 1 and len(self.scan.prior) <= 1 and _finds(plain._place(leaves, count), finest):
            yield plain
        # The grid is densest where modes were seen, and reaches over the prior's range for those that were not.
        seen = np.where(heavy, finest.centre + finest.sd * rng.normal(0, 1.5, heavy.shape), np.nan)
        for size in _GRIDS:
            near = np.nanquantile(np.concatenate(seen), np.linspace(0, 1, size // 2), axis=0)
            grid = np.vstack([np.nan_to_num(near), covering(self.prior[0], size // 2)])
            scan = replace(self.scan, grid=grid, most=min(finest.centre.shape[1], 2 * kept) + 1)
            if _finds(scan.fits(leaves, count, kept), finest):
                yield replace(self, scan=scan, modes=kept)
                return
        if kept > 1:
            raise SeveralModes(f"the groups of {listing(self.groups)} have more modes than a scan can follow")

    def _require_one_mode(self, leaves: Leaves, rng: np.random.Generator) -> None:
        """Multi-start Newton from the prior, for groups of several scalars."""
        own, (log_density,) = newton(self.density, leaves, self.start)
        starts = LaplaceFits(
            self.prior[:, rng.integers(self.prior.shape[1], size=_STARTS)], own.root[:, :, [0] * _STARTS]
        )
        found, log_densities = newton(self.density, leaves, newton(self.density, leaves, starts)[0])
        apart = np.linalg.norm(own.offsets(found.centre[:, None])[:, 0], axis=0) > _SAME * len(own.centre)
        if (apart & (log_densities + np.log(found.sds / own.sds).sum(axis=0) > log_density - _NEGLIGIBLE)).any():
            raise SeveralModes(f"the groups of {listing(self.groups)} have several modes")

    def _repeats(self, leaves: Leaves, fits: list[LaplaceFits], rng: np.random.Generator, times: int = 4) -> Array:
        shape = (len(fits), *fits[0].centre.shape)
        return np.array([self._log_masses(leaves, fits, rng.random(shape)) for _ in range(times)])

    def _misses_mass(self, leaves: Leaves, fits: list[LaplaceFits], masses: Array, rng: np.random.Generator) -> bool:
        """Whether a much finer and wider rule finds more in some group, such as a shoulder."""
        dims = len(fits[0].centre)
        wide = replace(self, size=_SIZES[7 if dims == 1 else -1], spread=5 / dims)
        found = wide._repeats(rows_of(leaves, slice(1)), [x.at(slice(1)) for x in fits], rng)[:, 0]
        excess = special.logsumexp(found, axis=0) - special.logsumexp(masses[:, 0], axis=0)
        return bool((excess > _MISSED + 4 * masses[:, 0].std(axis=0) + 2 * found.std(axis=0)).any())

    def _require_light_tails(self, leaves: Leaves, placed: list[LaplaceFits]) -> None:
        """The outer checks cannot see a group's tails, so its density must fall at least like a fourth power."""
        reaches = [np.abs(x.root) + np.abs(x.centre - placed[0].centre) for x in placed]
        fits = placed[0] if len(placed) == 1 else LaplaceFits(placed[0].centre, np.max(reaches, axis=0))  # over all
        dims = len(fits.centre)
        rays = np.concatenate([np.zeros((dims, 1)), *(r * np.eye(dims) for r in (-1e3, 1e3, -40, 40))], axis=1)
        points = fits.place(rays[:, None, :, None])
        log_densities = self.density(leaves, points)
        values = self.density.values({**leaves, **self.density.leaves(points)})
        near = self.density.values({**leaves, **self.density.leaves(fits.place(np.ones((dims, 1, 1, 1))))})
        for groups, far, step in zip(self.element_groups.values(), values, near):
            far, step = far.reshape(*far.shape[:2], -1), step.reshape(*step.shape[:2], -1)
            unit = np.abs(step - far[:, :1])
            reach = np.log(np.maximum(np.abs(far - far[:, :1]) / np.where(unit > 0, unit, np.inf), 1))
            fall = (log_densities[:, :1] - log_densities)[:, 1:, groups]
            if (np.isfinite(reach[:, 1:]) & (fall < 4 * reach[:, 1:] - 3)).any():
                raise Unsuited(f"the groups of {listing(self.groups)} have heavy tails")


def _finds(fits: list[LaplaceFits], finest: LineModes) -> bool:
    """Whether the modes that have no lattice of their own hold next to none of any group's mass and variance."""
    centres, sds = (np.stack(x, axis=1)[:, :, None] for x in zip(*((x.centre[0], x.sds[0]) for x in fits)))
    near = (np.abs(centres - finest.centre[:, None]) < _SAME * sds) & (sds < 2 * _SAME * finest.sd[:, None])
    shares = np.nan_to_num(special.softmax(finest.log_share, axis=1)) / len(centres)
    squares = np.square(finest.centre - (shares * finest.centre).sum(axis=(0, 1))) + finest.sd**2
    parts = shares * (1 + squares / (shares * squares).sum(axis=(0, 1)))
    return bool(((parts * ~near.any(axis=1)).sum(axis=(0, 1)) < _UNSEEN).all())


@cache
def _lattice(size: int, dims: int) -> Array:
    """Korobov's lattice in the unit cube, as (axis, node), with the generator that best integrates smooth functions."""
    options = [
        np.outer([pow(a, j, size) for j in range(dims)], np.arange(size)) % size / size
        for a in range(1, size)
        if math.gcd(a, size) == 1
    ]
    return min(options, key=lambda x: (1 + 6 * (x * x - x + 1 / 6)).prod(axis=0).mean())
