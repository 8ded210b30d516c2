"""Starts for the search for modes (`search/modes.py`) in the outer variables' marginal density.

They are draws from the prior, points along the axes through the best mode, images of known modes under swapped
labels and flipped signs, and crossovers of known modes.
"""

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import NothingFound, PassedOver, SeveralModes, Unsuited
from answerkey.inference.graph.flat import layout_of
from answerkey.inference.solve.rungs.importance.integrand import Integrand
from answerkey.inference.solve.rungs.importance.starts import StartingPoints, symmetries
from answerkey.inference.solve.search.modes import ModeSearch
from answerkey.inference.solve.search.newton import LocalMode, evaluations

_MOST_MODES = 130  # five components that can swap labels have 120
_NEGLIGIBLE = 16.0  # nats below the heaviest mode; even 100 sds away, such a mode moves no sd by 0.1%
_WORK = 1.5e8  # estimated nanoseconds for one round of starts
_FEWEST, _MOST = 4, 24  # starts in a round
_ALONG_AN_AXIS = (36, 600)  # the fewest and the most points
# With modes of more distinct log densities the search is tested; and nats within which two count as equal.
_RUGGED, _SAME_DENSITY = 12, 2.0
_MOST_FRESH = 5  # new, lower modes in one large round; more mean that the search is far from complete
_ROUNDS = 8
_ROUNDING = 1e-9  # of a log density, by which a mirror image may differ when its terms are added in another order


class NoPoint(NothingFound, Unsuited):
    """The data may be impossible, or possible only in states beyond the windows."""


class Exploration:
    """Raises PassedOver before it would do more work than is `allowed`, in estimated nanoseconds."""

    def __init__(
        self, integrand: Integrand, starts_from: StartingPoints, rng: np.random.Generator, allowed: float = np.inf
    ) -> None:
        def density(points: Array) -> Array:
            nonlocal allowed
            allowed -= len(points) * integrand.cost
            if allowed < 0:
                raise PassedOver
            return integrand.log_density(points)

        self.integrand, self.density = integrand, density
        self.starts_from, self.rng = starts_from, rng
        self.search = ModeSearch(density, _NEGLIGIBLE, integrand.with_gradient)

    def _round_size(self, effort: int) -> int:
        run = 10 * evaluations(self.integrand.dims, self.search.with_gradient is not None) * self.integrand.cost
        return effort * int(np.clip(_WORK / run, _FEWEST, _MOST))

    def from_prior(self, count: int) -> list[LocalMode]:
        """Newton's method from `count` prior draws: half are the best of many, and half any with positive density."""
        for tries in (20 * count, 500 * count):
            points = self.starts_from.draw(tries, self.rng)
            log_densities = self.density(points)
            if (possible := np.flatnonzero(np.isfinite(log_densities))).size:
                chosen = np.union1d(np.argsort(-log_densities)[: (count + 1) // 2], possible[: count // 2])
                root = np.diag(np.minimum(self.starts_from.scale, 1 + 0.1 * self.starts_from.scale))
                return self.search.start(points[chosen], np.tile(root, (len(chosen), 1, 1)))
        raise NoPoint("no point was found at which the density is positive")

    def polish(self, modes: list[LocalMode]) -> list[LocalMode]:
        """Newton's method from modes that were found under another approximation of the density."""
        return self.search.start(np.array([x.centre for x in modes]), np.array([x.root for x in modes]))

    def everywhere(self, seeds: list[LocalMode], effort: int) -> list[LocalMode]:
        """The modes that matter, heaviest first. The search goes on for as long as it turns up new ones."""
        search, count, mirrored, tested = self.search, self._round_size(effort), list[LocalMode](), False

        def reflect() -> None:
            nonlocal tested
            if not tested and len({round(x.log_density, 1) for x in search.seen if x.converged}) > _RUGGED:
                self._require_saturated(count)
                tested = True
            self._mirror_images(mirrored)

        def explore(kept: list[LocalMode]) -> None:
            self._crossovers(kept, count if len(search.seen) > 1 else (count + 1) // 2)
            if len(search.seen) > 1:
                self.from_prior(count)
            reflect()

        self.polish(seeds)
        self.from_prior(count)
        self._along_axes(count)
        reflect()
        kept = search.complete(explore, _ROUNDS * effort, _MOST_MODES)[0]
        if not kept:
            raise Unsuited("no mode was found")
        if len(kept) > _MOST_MODES:
            raise SeveralModes(f"there are more than {_MOST_MODES} modes")
        return kept

    def _require_saturated(self, count: int) -> None:
        """Run many more starts, and refuse unless most end at known modes.

        If each start finds a local mode of its own, as when fitting a sine wave's period, the highest may be one that
        no start has reached.
        """
        seen = self.search.seen
        found, log_densities = self.from_prior(4 * count), {round(x.log_density, 1) for x in seen}
        top = max(x.log_density for x in seen + found)
        fresh = {
            round(x.log_density, 1) for x in found if x.converged and x.log_density < top - _SAME_DENSITY
        } - log_densities
        if len(fresh) > _MOST_FRESH:
            raise SeveralModes("the density has too many local modes for the search to be trusted")

    def _along_axes(self, count: int) -> None:
        """Scan each axis through the best mode. Start Newton's method wherever the density is far above what the known
        modes' Laplace approximations predict."""
        if not (heavy := self.search.heavy):
            return
        each = int(np.clip(_WORK / (self.integrand.cost * self.integrand.dims), *_ALONG_AN_AXIS))
        points = self.starts_from.along_axes(heavy[0].centre, each, self.rng)
        log_densities = self.density(points)
        explained = np.max([x.log_density - x.distance(points) ** 2 / 2 for x in heavy], axis=0)
        odd = np.flatnonzero(
            (log_densities > explained + _NEGLIGIBLE) & (log_densities > heavy[0].log_density - 3 * _NEGLIGIBLE)
        )
        ranked = odd[np.argsort(-log_densities[odd])]
        # A long tail gives many such points, so some are taken from all down the list.
        chosen = np.union1d(ranked[: count // 2], ranked[:: 1 + 2 * len(ranked) // count])
        self.search.start(points[chosen], np.tile(heavy[0].root, (len(chosen), 1, 1)))

    def _crossovers(self, kept: list[LocalMode], count: int) -> None:
        """Start from known modes with half of the coordinates replaced: by prior draws, or by a permutation of them."""
        rng = self.rng
        chosen = [kept[i] for i in rng.integers(len(kept), size=count)]
        starts, moved = np.array([x.centre for x in chosen]), self.starts_from.draw(count, rng)
        for columns in layout_of(x.leaf for x in self.integrand.outer).columns.values():
            values = starts[:, columns]
            jitter = np.ptp(values, axis=1, keepdims=True) * 10 ** rng.uniform(-2, 0, (count, 1))
            permuted = rng.permuted(values, axis=1) + jitter * rng.standard_normal(values.shape)
            if values.shape[1] > 1:
                moved[::2, columns] = permuted[::2]
        starts = np.where(rng.random(starts.shape) < 0.5, moved, starts)
        self.search.start(starts, np.array([x.root for x in chosen]))

    def _mirror_images(self, done: list[LocalMode]) -> None:
        """Swap labels or flip signs in each mode not yet `done`, and start from images that are not far lower."""
        search, maps, found = self.search, np.array(list(symmetries(self.integrand))), 0
        waiting = [x for x in search.heavy if x not in done]
        while waiting and len(maps) and found <= _MOST_MODES:
            done.append(mode := waiting.pop())
            images = maps @ mode.centre
            close = self.density(images) > mode.log_density - 3 * _NEGLIGIBLE - _ROUNDING * abs(mode.log_density)
            close &= np.min([x.distance(images) for x in search.seen], axis=0) > 1
            new = search.start(images[close], maps[close] @ mode.root)
            found += len(new)
            waiting += [x for x in new if x.log_mass > mode.log_mass - _NEGLIGIBLE / 2]
