"""Search for the modes of the outer variables: from the prior, from mirror images, and from crosses of those found."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.ancestral import prior_draws
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import Program
from answerkey.inference.solve.budget import Unsuited
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.integrate.importance.climb import Density, Peak, climb, evaluations
from answerkey.inference.solve.integrate.importance.integrand import Integrand

MOST_MODES = 130  # five components that can swap labels have 120
_NEGLIGIBLE = 16.0  # nats below the heaviest mode; even 100 sds away, such a mode moves no sd by 0.1%
_WORK = 1.5e8  # nanoseconds for a wave of climbers, as the integrand's cost reckons them
_FEWEST, _MOST = 4, 24  # climbers in a wave
_WAVES = 8
_PRIOR_DRAWS, _PRIOR_NUMBERS = 200, 2e5
_LONGEST_SWAP = 8  # labels of a mixture
_LARGEST_PRIOR = 60  # scalars in a variable whose prior is climbed; a larger one starts around zero


class NoPoint(Unsuited):
    """The data may be impossible, or possible only in states beyond the windows."""


@dataclass(frozen=True)
class Spread:
    """Where the priors put the outer coordinates."""

    centre: Array
    scale: Array
    drawn: Array  # from the priors themselves, each given its parents

    @classmethod
    def of(cls, integrand: Integrand, rng: np.random.Generator) -> "Spread":
        """Each variable's prior is climbed with its parents at the top of theirs."""
        given = integrand.given
        leaves, scales = {name: x[:, 0] for name, x in given.reference.items()}, {}
        wanted = {parent for name in given.continuous for parent in given.latents[name].prior.logp.leaves}
        for name, latent in given.latents.items():
            size, scales[name] = latent.leaf.size, np.ones(latent.leaf.size)
            if name in wanted and not latent.discrete and size <= _LARGEST_PRIOR:
                peaks = climb(_prior(latent, leaves), np.full((1, size), 0.01), np.eye(size)[None], [], steps=12)
                if peaks and latent.prior.family not in ("Flat", "HalfFlat"):
                    leaves[name] = peaks[0].centre.reshape(1, *latent.leaf.shape)
                    scales[name] = np.linalg.norm(peaks[0].frame, axis=1)
            if latent.link not in ("identity", "linear", "other"):  # a vague prior on a log reaches overflow
                scales[name] = np.minimum(scales[name], 3)
        count = int(np.clip(_PRIOR_NUMBERS / integrand.size, 4, _PRIOR_DRAWS))
        drawn = prior_draws(given.latents, given.windows, count, rng) if given.dims else {}
        centre, scale, drawn_outer = (
            np.hstack([np.empty((rows, 0)), *(own[name].reshape(rows, -1) for name in given.continuous)])
            for own, rows in ((leaves, 1), (scales, 1), (drawn, count))
        )
        return cls(centre[0], scale[0], integrand.chart.inward(drawn_outer))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Half as the prior has it; the rest closer in, or near zero, where a vague prior's posterior often lies."""
        noise, kind = rng.standard_t(4, (count, len(self.centre))), rng.integers(4, size=(count, 1))
        shrunk = self.centre + self.scale * noise * 10 ** -rng.exponential(2, (count, 1))
        small = noise * 10 ** -rng.exponential(0.5, (count, 1))
        return np.choose(kind, [small, shrunk, self.centre + self.scale * noise, rng.choice(self.drawn, count)])


def _prior(latent: Latent, leaves: Mapping[str, Array]) -> Density:
    program = Program([ex.reduce("sum", latent.prior.logp), ex.reduce("sum", latent.log_jacobian)])

    def density(points: Array) -> Array:
        total = np.add(*program.over({**leaves, latent.name: points.reshape(-1, *latent.leaf.shape)}, len(points)))
        return np.where(total < np.inf, total, -np.inf)

    return density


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
        kept: list[Peak] = []
        for wave in range(_WAVES * effort):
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
        maps, found = np.array(list(_symmetries(self.given))), list[Peak]()
        waiting = [x for x in _heavy(seen) if not any(x is old for old in done)]
        while waiting and len(maps) and len(found) <= MOST_MODES:
            peak = waiting.pop()
            images = maps @ peak.centre
            close = self.density(images) > peak.height - 3 * _NEGLIGIBLE - 1e-9 * abs(peak.height)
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
            lows = self.density(np.vstack(lines)).reshape(len(lines), -1).min(axis=1) if lines else []
            if not any(low > min(peak.height, x.height) - 0.5 for low, x in zip(lows, nearest)):
                kept.append(peak)
        return kept


def _heavy(peaks: list[Peak]) -> list[Peak]:
    ranked = sorted((x for x in peaks if np.isfinite(x.log_mass)), key=lambda x: -x.log_mass)
    return [x for x in ranked if x.log_mass > ranked[0].log_mass - _NEGLIGIBLE]


def _symmetries(given: Conditional) -> Iterator[Array]:
    """Linear maps of the outer coordinates under which a model is often unchanged."""
    latents = [given.latents[name] for name in given.continuous]
    ends = np.cumsum([x.leaf.size for x in latents])
    places = {x.name: slice(end - x.leaf.size, end) for x, end in zip(latents, ends)}
    for length in sorted({n for x in latents for n in x.value.shape if 1 < n <= _LONGEST_SWAP}):
        for i, j in itertools.combinations(range(length), 2):
            order = np.arange(length)
            order[[i, j]] = j, i
            whole = np.eye(given.dims)
            for x in latents:
                whole[places[x.name], places[x.name]] = _swapped(x, order)
            yield whole
            if length == 2:  # the share of one of two components is often a lone probability
                lone = [places[x.name].start for x in latents if x.link == "logit" and x.leaf.size == 1]
                yield whole * np.where(np.isin(np.arange(given.dims), lone), -1, 1)
    signed = [x.name for x in latents if x.link == "identity"]
    for names in ([name] for name in signed) if len(signed) < 2 else (signed, *([name] for name in signed)):
        signs = np.ones(given.dims)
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
