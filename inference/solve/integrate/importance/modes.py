"""Search for the modes of the outer variables: from the prior, from mirror images, and from crosses of those found."""

from dataclasses import dataclass

import numpy as np

from answerkey.inference.solve.budget import Unsuited
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.integrate.importance.climb import Density, Peak, climb, evaluations
from answerkey.inference.solve.integrate.importance.starts import Spread
from answerkey.inference.solve.integrate.importance.symmetry import symmetries

MOST_MODES = 130  # five components that can swap labels have 120
_NEGLIGIBLE = 16.0  # nats below the heaviest mode; even 100 sds away, such a mode moves no sd by 0.1%
_WORK = 1.5e8  # nanoseconds for a wave of climbers, as the integrand's cost reckons them
_FEWEST, _MOST = 4, 24  # climbers in a wave
_ALONG_AN_AXIS = (36, 600)  # the fewest and the most points
_RUGGED, _SAME_HEIGHT = 12, 2.0  # peaks of different heights, and nats
_MOST_FRESH = 5  # new, lower peaks in one large wave
_WAVES = 8
_ROUNDING = 1e-9  # of a height, by which a mirror image may differ when its terms are added in another order


class NoPoint(Unsuited):
    """The data may be impossible, or possible only in states beyond the windows."""


@dataclass(frozen=True)
class Search:
    given: Conditional
    spread: Spread
    density: Density
    cost: float
    rng: np.random.Generator

    def _wave(self, effort: int) -> int:
        return effort * int(np.clip(_WORK / (10 * evaluations(self.given.dims) * self.cost), _FEWEST, _MOST))

    def from_prior(self, count: int, known: list[Peak]) -> list[Peak]:
        """Climb from the best of many draws, and as often from draws that are merely possible."""
        for tries in (20 * count, 500 * count):
            points = self.spread.draw(tries, self.rng)
            heights = self.density(points)
            if (possible := np.flatnonzero(np.isfinite(heights))).size:
                chosen = np.union1d(np.argsort(-heights)[: (count + 1) // 2], possible[: count // 2])
                frame = np.diag(np.minimum(self.spread.scale, 1 + 0.1 * self.spread.scale))
                return climb(self.density, points[chosen], np.tile(frame, (len(chosen), 1, 1)), known)
        raise NoPoint("no point was found at which the density is positive")

    def again(self, peaks: list[Peak]) -> list[Peak]:
        return climb(self.density, np.array([x.centre for x in peaks]), np.array([x.frame for x in peaks]), [])

    def everywhere(self, seeds: list[Peak], effort: int) -> list[Peak]:
        """The modes that matter, heaviest first. The search goes on for as long as it turns up new ones."""
        count, seen = self._wave(effort), self.again(seeds) if seeds else []
        seen += self.from_prior(count, seen)
        seen += self._along_axes(seen, count)
        kept, scanned = list[Peak](), False
        for wave in range(_WAVES * effort):
            if not scanned and len({round(x.height, 1) for x in seen if x.settled}) > _RUGGED:
                seen, scanned = seen + self._require_saturated(seen, count), True
            seen += self._mirror_images(seen, kept)
            before, kept = kept, self._distinct(_heavy(seen))
            if not kept:
                raise Unsuited("no mode was found")
            if len(kept) > MOST_MODES:
                raise Unsuited(f"there are more than {MOST_MODES} modes")
            if wave and {id(x) for x in kept} <= {id(x) for x in before}:
                break
            seen += self._crosses(kept, seen, count if len(seen) > 1 else (count + 1) // 2)
            seen += self.from_prior(count, seen) if len(seen) > 1 else []
        return kept

    def _require_saturated(self, seen: list[Peak], count: int) -> list[Peak]:
        """More climbers, most of which must come to peaks already seen. In a landscape like a sine wave's, where each
        finds a hill of its own, the highest may be one that none has reached."""
        found, heights = self.from_prior(4 * count, seen), {round(x.height, 1) for x in seen}
        top = max(x.height for x in seen + found)
        fresh = {round(x.height, 1) for x in found if x.settled and x.height < top - _SAME_HEIGHT} - heights
        if len(fresh) > _MOST_FRESH:
            raise Unsuited("the density has too many local modes for the search to be trusted")
        return found

    def _along_axes(self, seen: list[Peak], count: int) -> list[Peak]:
        """Climb from the highest points on the lines through the best mode that no known mode accounts for."""
        if not (heavy := _heavy(seen)):
            return []
        each = int(np.clip(_WORK / (self.cost * self.given.dims), *_ALONG_AN_AXIS))
        points = self.spread.along_axes(heavy[0].centre, each, self.rng)
        heights = self.density(points)
        bells = np.max([x.height - x.distance(points) ** 2 / 2 for x in heavy], axis=0)
        odd = np.flatnonzero((heights > bells + _NEGLIGIBLE) & (heights > heavy[0].height - 3 * _NEGLIGIBLE))
        ranked = odd[np.argsort(-heights[odd])]
        # A long tail gives many such points, so some are taken from all down the list.
        chosen = np.union1d(ranked[: count // 2], ranked[:: 1 + 2 * len(ranked) // count])
        return (
            climb(self.density, points[chosen], np.tile(heavy[0].frame, (len(chosen), 1, 1)), seen) if len(odd) else []
        )

    def _crosses(self, kept: list[Peak], seen: list[Peak], count: int) -> list[Peak]:
        """Starts at a mode with some coordinates moved: to the prior, or towards others of the same variable."""
        rng, chosen = self.rng, [kept[i] for i in self.rng.integers(len(kept), size=count)]
        starts, start = np.array([x.centre for x in chosen]), 0
        moved = self.spread.draw(count, rng)
        for own in self.given.continuous.values():
            values = starts[:, start : start + len(own)]
            jitter = np.ptp(values, axis=1, keepdims=True) * 10 ** rng.uniform(-2, 0, (count, 1))
            others = rng.permuted(values, axis=1) + jitter * rng.standard_normal(values.shape)
            if len(own) > 1:
                moved[::2, start : start + len(own)] = others[::2]
            start += len(own)
        starts = np.where(rng.random(starts.shape) < 0.5, moved, starts)
        return climb(self.density, starts, np.array([x.frame for x in chosen]), seen)

    def _mirror_images(self, seen: list[Peak], done: list[Peak]) -> list[Peak]:
        """Swap labels or flip signs in each new mode, and climb from the images that stay about as high."""
        maps, found = np.array(list(symmetries(self.given))), list[Peak]()
        waiting = [x for x in _heavy(seen) if not any(x is old for old in done)]
        while waiting and len(maps) and len(found) <= MOST_MODES:
            peak = waiting.pop()
            images = maps @ peak.centre
            close = self.density(images) > peak.height - 3 * _NEGLIGIBLE - _ROUNDING * abs(peak.height)
            close &= np.min([x.distance(images) for x in seen + found], axis=0) > 1
            if close.any():
                new = climb(self.density, images[close], maps[close] @ peak.frame, seen + found)
                found += new
                waiting += [x for x in new if x.log_mass > peak.log_mass - _NEGLIGIBLE / 2]
        return found

    def _distinct(self, peaks: list[Peak]) -> list[Peak]:
        """Two peaks with no real dip between them are one hill."""
        kept: list[Peak] = []
        for peak in peaks:
            nearest = sorted(kept, key=lambda x: float(peak.distance(x.centre)))[:3]
            lines = [np.linspace(peak.centre, x.centre, 11)[1:-1] for x in nearest]
            lows = self.density(np.vstack(lines)).reshape(len(lines), -1).min(axis=1) if lines else np.empty(0)
            if not any(low > min(peak.height, x.height) - 0.5 for low, x in zip(lows, nearest)):
                kept.append(peak)
        return kept


def _heavy(peaks: list[Peak]) -> list[Peak]:
    ranked = sorted((x for x in peaks if np.isfinite(x.log_mass)), key=lambda x: -x.log_mass)
    return [x for x in ranked if x.log_mass > ranked[0].log_mass - _NEGLIGIBLE]
