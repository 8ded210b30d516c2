"""The searches for modes.

In several dimensions it is rounds of multi-start Newton, until a round finds no mode that is new. A rung supplies the
starts, since it knows what it can afford: quadrature surveys its few dimensions densely, and importance sampling draws
from the prior. No such search is complete, so the witness makes another.

Many functions of one variable are searched at once by local maxima on a grid, each refined by bisection.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.solve.search.newton import Density, LocalMode, WithGradient, newton

_DIP = 0.5  # nats; a smaller dip parts no modes, and a smaller rise makes no new one
_LEVEL = 0.05  # nats by which a run may have stopped short of its mode
_APART = 3.0  # sds; on a skewed or flat mode, two runs can stop this far from each other
# Where a dip is looked for, on the way from one mode to another. Even steps could stay in phase with a period.
_ON_THE_WAY = np.sort(np.arange(1, 10) * (5**0.5 - 1) / 2 % 1)[:, None]
_NEIGHBOURS = 3  # the nearest modes, from which a further one must be parted
type Lines = Callable[[Array, Array], Array]  # log densities of some rows at points that are (row, point, function)

_BISECTIONS = 40  # enough for a mode 1e-12 of the grid's spacing wide
_RESOLVED = 2.0  # nats; a bracket is halved until both of its ends are this close to its middle
_PATIENT = 12  # bisections for a maximum that is still far below the best, which may be the edge of the support
_HOPELESS = 60.0  # nats; what counts as far below


@dataclass
class ModeSearch:
    density: Density
    negligible: float  # nats below the heaviest mode, at which one is dropped
    with_gradient: WithGradient | None = None
    thorough: bool = False  # whether evaluations are cheap enough to persist at slow climbs, kinks and jumps
    seen: list[LocalMode] = field(default_factory=list)

    def start(self, points: Array, roots: Array) -> list[LocalMode]:
        """Run Newton's method from these points, with these covariance roots. Gives the new modes, highest first."""
        if not len(points):
            return []
        found = newton(self.density, points, roots, self.seen, with_gradient=self.with_gradient, thorough=self.thorough)
        self.seen = self.seen + found
        return found

    @property
    def heavy(self) -> list[LocalMode]:
        """The modes whose mass, by Laplace's method, is not negligible; heaviest first."""
        ranked = sorted((x for x in self.seen if np.isfinite(x.log_mass)), key=lambda x: -x.log_mass)
        return [x for x in ranked if ranked[0].log_mass - x.log_mass < self.negligible]

    def distinct(self) -> list[LocalMode]:
        """Two of those count as one, unless the density dips between them or one is a spike on the other's slope."""
        kept: list[LocalMode] = []
        for mode in self.heavy:
            order = np.argsort(mode.distance(np.reshape([x.centre for x in kept], (-1, len(mode.centre)))))
            same = next((i for i in order[:_NEIGHBOURS] if self._joined(mode, kept[i])), None)
            if same is None:
                kept.append(mode)
            elif mode.converged and not kept[same].converged and mode.log_density > kept[same].log_density:
                kept[same] = mode  # the other had stalled on its slope
        return kept

    def _joined(self, one: LocalMode, other: LocalMode) -> bool:
        apart = {one: float(one.distance(other.centre)), other: float(other.distance(one.centre))}
        broad, narrow = sorted(apart, key=apart.__getitem__)
        foot = max(1 - _APART / max(apart[narrow], _APART), 0.5)  # of the narrow one
        line = self.density(broad.centre + np.vstack([_ON_THE_WAY, [foot]]) * (narrow.centre - broad.centre))
        spike = apart[narrow] > _APART * max(apart[broad], 1) and line[-1] < narrow.log_density - _DIP
        # A run that stalled on a slope is no mode: the density rises as soon as the line leaves it.
        if spike and line[0] < broad.log_density + _LEVEL:
            return False
        return bool(line.min() > min(one.log_density, other.log_density) - _DIP)

    def complete(
        self, explore: Callable[[list[LocalMode]], None], rounds: int, most: int
    ) -> tuple[list[LocalMode], bool]:
        """Let `explore` start more runs, given the distinct modes so far, until it finds none that is new.

        Gives the modes, and whether that happened within so many rounds and with no more than `most` of them.
        """
        kept = self.distinct()
        for _ in range(rounds):
            if not 0 < len(kept) <= most:
                break
            explore(kept)
            before, kept = kept, self.distinct()
            if len(kept) <= len(before) and all(x in before or any(_same(x, old) for old in before) for x in kept):
                return kept, True
        return kept, False


def _same(mode: LocalMode, old: LocalMode) -> bool:
    return bool(old.distance(mode.centre) < _APART and mode.log_density < old.log_density + _DIP)


@dataclass(frozen=True)
class LineModes:
    """As (row, mode, function), heaviest first. Where a function has fewer modes, the rest have log density −∞."""

    centre: Array
    sd: Array
    log_density: Array

    @property
    def log_share(self) -> Array:
        """The log of each mode's mass, by Laplace's method, over the heaviest's."""
        mass = self.log_density + np.log(self.sd)
        return np.asarray(np.nan_to_num(mass - mass[:, :1], nan=-np.inf, neginf=-np.inf))


def line_modes(f: Lines, grid: Array, most: int) -> LineModes:
    """The grid is (row, point, function), in any order. There are as many modes as some function has, up to `most`."""
    grid, rows = np.sort(grid, axis=1), np.arange(len(grid))
    repeated = np.diff(grid, axis=1, prepend=-np.inf) == 0  # such a point would pass for a mode on any slope
    grid = np.sort(np.where(repeated | ~np.isfinite(grid), np.nan, grid), axis=1)
    log_densities = np.where(np.isnan(grid), np.nan, f(rows, grid))
    middle = log_densities[:, 1:-1]
    tops = np.where((middle > log_densities[:, :-2]) & (middle >= log_densities[:, 2:]), middle, -np.inf)
    best = np.argsort(-tops, axis=1)[:, : np.clip((tops > -np.inf).sum(axis=1).max(), 1, most)]
    real = np.take_along_axis(tops, best, 1) > -np.inf
    x, h = (np.array([np.take_along_axis(own, best + i, 1) for i in range(3)]) for own in (grid, log_densities))
    for turn in range(_BISECTIONS):
        wide = real & (h[1] - np.minimum(h[0], h[2]) > _RESOLVED)
        wide &= (turn < _PATIENT) | (h[1] > np.where(real, h[1], -np.inf).max(axis=1, keepdims=True) - _HOPELESS)
        if not len(rows := np.flatnonzero(wide.any(axis=(1, 2)))):
            break
        halves = (x[:2, rows] + x[1:, rows]) / 2
        between = np.split(f(rows, np.concatenate(halves, axis=1)), 2, axis=1)
        five = [np.array([a[0, rows], b[0], a[1, rows], b[1], a[2, rows]]) for a, b in ((x, halves), (h, between))]
        kept = np.array([2, 1, 3])[five[1][[2, 1, 3]].argmax(axis=0)] + np.arange(-1, 2).reshape(3, 1, 1, 1)
        for old, new in zip((x, h), five):
            old[:, rows] = np.where(wide[rows], np.take_along_axis(new, kept, 0), old[:, rows])
    slopes = np.diff(np.maximum(h, h[1] - 2 * _RESOLVED), axis=0) / np.diff(x, axis=0)
    variance = (x[2] - x[0]) / (2 * (slopes[0] - slopes[1]))
    centre = (x[0] + x[1]) / 2 + slopes[0] * variance  # of the parabola through the three points
    span = np.nanmax(grid, axis=1, keepdims=True) - np.nanmin(grid, axis=1, keepdims=True)
    real &= variance > 0
    sd, log_density = np.where(real, np.fmin(np.sqrt(variance), span), 1), np.where(real, h[1], -np.inf)
    order = np.argsort(-log_density - np.log(sd), axis=1, kind="stable")
    return LineModes(*(np.take_along_axis(own, order, 1) for own in (np.where(real, centre, 0), sd, log_density)))


def covering(draws: Array, count: int) -> Array:
    """A grid for each column, as (point, column): the draws' quantiles, even steps, and tails to thrice their range."""
    tails = count // 8
    inner = np.quantile(draws, np.linspace(0, 1, (count - 2 * tails) // 2), axis=0)
    even = np.linspace(inner[0], inner[-1], len(inner) + 2)[1:-1]
    beyond = np.square(np.arange(1, tails + 1) / tails)[:, None] * (inner[-1] - inner[0])
    return np.vstack([inner[0] - beyond, inner, even, inner[-1] + beyond])
