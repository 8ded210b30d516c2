"""The search for modes: rounds of multi-start Newton, until a round finds no mode that is new.

A rung supplies the starts, since it knows what it can afford. Quadrature surveys its few dimensions densely, and
importance sampling draws from the prior. No such search is complete, so the witness makes another.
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
