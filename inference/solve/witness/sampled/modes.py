"""Find modes of the whole model by multi-start gradient ascent, and weigh those that the answer does not cover.

A mode's region is an ellipsoid of its Laplace approximation. Annealed importance sampling from that Gaussian gives an
unbiased estimate of the region's mass, however poor the Gaussian is (Neal 2001). Where the answer has no normaliser to
divide by, the same run backwards, from the answer's draws to the Gaussian at its main mode, gives an unbiased estimate
of one over the normaliser (Grosse, Ghahramani and Adams 2015). Both tend to fall short, so noise hides lost mass and
does not invent it. The step sizes follow the particles' acceptance rate, which adds a slight bias.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from answerkey.inference.common.arrays import LOG_2PI, Array, chunks
from answerkey.inference.solve.witness.sampled.annealing import Particles, anneal
from answerkey.inference.solve.witness.sampled.ascent import ascend, covariance_roots
from answerkey.inference.solve.witness.sampled.claims import Claims, at_least, spread

type Ascents = tuple[Array, Array]  # the points reached, and their log densities

OWN_STARTS = 4  # the first starts, which are draws of the answer
_STEPS = 150
_REMOTE = 8  # ends of each ascent that are swept; it about doubles the fewest starts
_SAME = 0.25  # of the answer's spread in every coordinate, within which two points are at one mode
_MOST_FREE = 256  # coordinates in one Gaussian; the others stay at the answer's draws
_BOX, _ELLIPSOID = 4.5, 0.99  # a region: sds along every axis, and the Gaussian's mass in the ellipsoid
_COLUMNS = 8  # that are tested at a time, since the first few put most points outside a region
_ACCOUNTED = 0.5  # of the draws; a region that holds more cannot have half as much mass again
# Nats by which Laplace's method, and a pilot run, may understate a mass that is still weighed.
_LAPLACE_SLACK, _PILOT_SLACK = 12.0, 3.0
_FEWEST_WEIGHED, _MOST_WEIGHED = 4, 10
_PILOT, _FINAL = (32, 10), (128, 32)  # particles, and temperatures
_RESCALING = (0.5, 3.0)  # limits of a pilot's change to an sd


@dataclass(frozen=True)
class _GaussianAtMode:
    """A Gaussian in the free coordinates. Discrete scalars are as at the centre, and any others as at a draw."""

    centre: Array
    free: Array
    root: Array
    log_mass: float  # by Laplace's method

    def whitened(self, points: Array) -> Array:
        sds = np.linalg.norm(self.root, axis=1)[:, None]  # they may differ by more than a float's digits
        return np.asarray(np.linalg.solve(self.root / sds, (points - self.centre)[:, self.free].T / sds).T)

    def holds(self, points: Array, discrete: Array) -> Array:
        rows = np.flatnonzero((points[:, discrete] == self.centre[discrete]).all(axis=1))
        reach = _BOX * np.linalg.norm(self.root, axis=1)
        for run in chunks(len(self.free), 1, _COLUMNS):
            columns = self.free[run]
            rows = rows[(np.abs(points[np.ix_(rows, columns)] - self.centre[columns]) < reach[run]).all(axis=1)]
        inside = np.zeros(len(points), bool)
        inside[rows] = np.square(self.whitened(points[rows])).sum(axis=1) < stats.chi2.ppf(_ELLIPSOID, len(self.free))
        return inside


@dataclass(frozen=True)
class MissedModeSearch:
    claims: Claims
    prior: Array  # draws
    work: float
    rng: np.random.Generator

    def starts(self, count: int) -> Array:
        """Draws from the prior; and the answer's draws, with some variables redrawn, negated or permuted."""
        claims, rng = self.claims, self.rng
        own, wide = (x[rng.integers(len(x), size=count)] for x in (claims.draws, self.prior))
        for i, point in enumerate(own):
            for columns in claims.density.columns.values():
                if i % 2 == 0 or rng.random() < 0.5:
                    part, other = point[columns], wide[i, columns]
                    signed = np.where(claims.density.continuous[columns], -part, other)
                    new = other if i % 2 == 0 else (other, signed, rng.permutation(part))[rng.integers(3)]
                    ends = np.sort(rng.integers(len(part) + 1, size=2)) if i % 4 == 3 else (0, len(part))
                    part[slice(*ends)] = new[slice(*ends)]
        return own

    def ascend(self, starts: Array) -> list[Ascents]:
        """In a hierarchical model the highest point may lie in a funnel's neck, far from any mass. So where there are
        scales, the ascent is made twice: with those held at the answer's own, and then with all free."""
        density, scales, centre = self.claims.density, self._scales(), self.claims.centre
        held = [scales] * bool(scales.any()) + [np.zeros(density.dims, bool)]
        tried = np.vstack([np.where(own, centre, starts) for own in held])
        units = np.repeat([self.claims.unit * (density.continuous & ~own) for own in held], len(starts), axis=0)
        return list(zip(*(np.split(x, len(held)) for x in ascend(density, tried, units, _STEPS))))

    def distinct(self, found: Ascents) -> list[Array]:
        """Highest first."""
        kept: list[Array] = []
        for point in found[0][np.argsort(-found[1])[: np.count_nonzero(found[1] > -np.inf)]]:
            if not kept or np.abs((np.array(kept) - point) / self.claims.unit).max(axis=1).min() > _SAME:
                kept.append(point)
        return kept

    def remote(self, ascents: list[Ascents]) -> Array:
        """The few ends of each ascent at which the most coordinates lie far outside the answer's draws."""
        centre, found = self.claims.centre, []
        for ends in (np.reshape(self.distinct(x), (-1, len(centre))) for x in ascents):
            moved = (np.abs(ends - centre) > _BOX * self.claims.unit).sum(axis=1)
            found.append(ends[np.argsort(-moved, kind="stable")[: min(_REMOTE, (moved > 1).sum())]])
        return np.vstack(found)

    def vouch(self, ascents: list[Ascents]) -> None:
        """Raises MissedMass. The first few ascents must have begun at the answer's own draws."""
        claims, density, unit = self.claims, self.claims.density, self.claims.unit
        main, found = ascents[0][0][ascents[0][1][:OWN_STARTS].argmax()], [self.distinct(x) for x in ascents]
        others = [x[i] for i in range(max(map(len, found))) for x in found if i < len(x)]
        size = min(int(density.continuous.sum()), _MOST_FREE)
        if size and (others := [x for x in others if np.abs((x - main) / unit).max() > _SAME]):
            affordable = int(max(self.work / (4 * size * (3 * density.cost + size**2)), 2 * _FEWEST_WEIGHED))
            self._weigh(
                others[:affordable], main, unit, np.maximum(spread(self.prior), claims.draws.std(axis=0) + unit)
            )

    def _scales(self) -> Array:
        """The bounded variables that are smaller than the largest: a hierarchy's scales are among them."""
        latents = self.claims.graph.latents.values()
        largest = max(x.leaf.size for x in latents)
        names = [x.name for x in latents if not x.unbounded and x.leaf.size < largest]
        return np.isin(self.claims.density.owners, names)

    def _weigh(self, points: list[Array], main: Array, unit: Array, widest: Array) -> None:
        """Narrow the modes down by Laplace's method, then by a pilot annealing, and test those left by a full one."""
        claims, density, discrete = self.claims, self.claims.density, ~self.claims.density.continuous
        moved = np.abs((np.array(points) - main) / unit).max(axis=0)
        free = np.sort(np.flatnonzero(~discrete)[np.argsort(-moved[~discrete])[:_MOST_FREE]])
        whole = len(free) == density.continuous.sum()

        def laplace(centres: Array) -> list[_GaussianAtMode]:
            runs = chunks(len(centres), 2 * len(free) * density.dims)
            roots = np.concatenate([covariance_roots(density, centres[run], free, unit, widest) for run in runs])
            fitted = zip(centres, roots, density(centres))
            return [_GaussianAtMode(centre, free, root, top + _log_volume(root)) for centre, root, top in fitted]

        modes, level = laplace(np.array(points)), claims.answer.log_normaliser if whole else None
        own = laplace(main[None])[0] if level is None else None
        rough = own.log_mass if own else level
        assert rough is not None
        shortfalls = np.array([self._shortfall(x, x.log_mass - rough + _LAPLACE_SLACK) for x in modes])
        count = int(np.clip(self.work / (15 * np.prod(_PILOT) * density.cost), _FEWEST_WEIGHED, _MOST_WEIGHED))
        if not (modes := _apart([modes[i] for i in np.argsort(-shortfalls) if shortfalls[i] > 0], count, discrete)):
            return
        if own:
            own = _refitted(own, self._forward([own], *_PILOT)[1][0])
            rough = -_log_mean(self._backward(own, *_PILOT))
        pilots, ends, _ = self._forward(modes, *_PILOT)
        modes = [_refitted(mode, x) for mode, x in zip(modes, ends)]
        if not (
            modes := [x for x, w in zip(modes, pilots) if self._shortfall(x, _log_mean(w) - rough + _PILOT_SLACK) > 0]
        ):
            return
        log_weights, ends, rows = self._forward(modes, *_FINAL)
        if own:
            back = self._backward(own, *_FINAL, rows)
            log_weights = log_weights + (np.log(at_least(np.exp(back + rough))) - rough if whole else back)
        weights = np.exp(np.minimum(log_weights - (level or 0), 100))
        weighed = list(zip(modes, weights, ends))
        lost = [x[0] for x in weighed if self._lacks([x])]
        if lost or (len(modes) > 1 and self._lacks(weighed)):  # many small modes may matter only together
            raise claims.objection(np.array([x.centre for x in lost or modes]))

    def _shortfall(self, mode: _GaussianAtMode, log_mass: float) -> float:
        """Positive if a mass as large as this would matter, and is more than the answer's draws show."""
        claims = self.claims
        share = mode.holds(claims.draws, ~claims.density.continuous).mean()
        leverage = 1 + claims.scores(claims.values(mode.centre[None])).max()
        if share > _ACCOUNTED or np.isnan(log_mass):
            return -np.inf
        return float(log_mass - np.log(share + claims.wanted / 4 / leverage))

    def _lacks(self, weighed: list[tuple[_GaussianAtMode, Array, Array]]) -> bool:
        """Test the union of some modes' regions, given the weights and points of each one's particles.

        A point in several regions counts only for the first. So one particle of each mode together give an estimate
        for the union, and the bound on the mean of those is closer than the sum of the regions' own bounds.
        """
        claims, discrete = self.claims, ~self.claims.density.continuous
        mass, parts, inside = np.zeros(1), np.zeros(claims.answer.size), np.zeros(len(claims.draws), bool)
        for i, (mode, weights, points) in enumerate(weighed):
            earlier = np.any([x.holds(points, discrete) for x, _, _ in weighed[:i]], axis=0)
            own = weights * (mode.holds(points, discrete) & ~earlier)
            mass, parts = mass + own, parts + own[:, None] * claims.scores(claims.values(points))
            inside |= mode.holds(claims.draws, discrete)
        narrow = claims.too_narrow(at_least(parts), inside[:, None], np.arange(claims.answer.size))
        return bool(narrow.any() or claims.too_few(at_least(mass), inside.mean(), claims.ess, _MOST_WEIGHED))

    def _path(self, modes: list[_GaussianAtMode], rest: Array, start: Array, betas: Array) -> tuple[Array, Array]:
        """Anneal whitened points, which are (mode, particle, coordinate), between each Gaussian and the model."""
        density, free = self.claims.density, modes[0].free
        roots, centres = np.array([x.root for x in modes]), np.array([x.centre for x in modes])[:, None]
        base, volumes = np.where(density.continuous, rest, centres), np.array([_log_volume(x) for x in roots])

        def placed(u: Array) -> Array:
            points = base.copy()
            points[:, :, free] = centres[:, :, free] + u.reshape(start.shape) @ roots.mT
            return points

        def ends(u: Array) -> tuple[Array, Array]:
            log_densities, gradients = density.with_gradient(placed(u).reshape(len(u), -1))
            normal = -np.vecdot(u, u) / 2 - np.repeat(volumes, start.shape[1])
            return np.array([normal, log_densities]), np.array(
                [-u, (gradients[:, free].reshape(start.shape) @ roots).reshape(u.shape)]
            )

        particles = Particles(ends, start.reshape(-1, len(free)), self.rng)
        return anneal(particles, betas, len(modes)).reshape(len(modes), -1), placed(particles.points)

    def _forward(self, modes: list[_GaussianAtMode], count: int, stages: int) -> tuple[Array, Array, Array]:
        """Log weights and points, by mode and particle; and the draws that gave the coordinates that are not free."""
        rows = self.rng.integers(len(self.claims.draws), size=count)
        start = self.rng.standard_normal((len(modes), count, len(modes[0].free)))
        return *self._path(modes, self.claims.draws[rows], start, _betas(stages)), rows

    def _backward(self, main: _GaussianAtMode, count: int, stages: int, rows: Array | None = None) -> Array:
        claims, discrete = self.claims, ~self.claims.density.continuous
        draws = claims.draws[self.rng.integers(len(claims.draws), size=count) if rows is None else rows]
        log_weights = self._path([main], draws, main.whitened(draws)[None], _betas(stages)[::-1])[0][0]
        return np.where((draws[:, discrete] == main.centre[discrete]).all(axis=1), log_weights, -np.inf)


def _apart(modes: list[_GaussianAtMode], count: int, discrete: Array) -> list[_GaussianAtMode]:
    """The first so many, but those whose regions are all but an earlier one's come last.

    Ascents stop all along a ridge, and weighing one stretch of it many times would leave the other modes unweighed.
    """
    kept, repeats = list[_GaussianAtMode](), list[_GaussianAtMode]()
    for mode in modes:
        if len(kept) == count:
            break
        same = any(x.holds(mode.centre[None], discrete) and mode.holds(x.centre[None], discrete) for x in kept)
        (repeats if same else kept).append(mode)
    return [*kept, *repeats][:count]


def _betas(stages: int) -> Array:
    """Closer together at both ends, where one density's tails meet the other's bulk."""
    return np.asarray(np.sin(np.linspace(0, np.pi / 2, stages + 1)) ** 2)


def _log_volume(root: Array) -> float:
    return float(np.linalg.slogdet(root)[1] + len(root) * LOG_2PI / 2)


def _log_mean(log_weights: Array) -> float:
    return float(np.logaddexp.reduce(log_weights) - np.log(len(log_weights)))


def _refitted(mode: _GaussianAtMode, points: Array) -> _GaussianAtMode:
    """Moved and stretched towards a pilot's particles, by as much as is not their own noise."""
    white, centre = mode.whitened(points), mode.centre.copy()
    shift, stretch = np.median(white, axis=0), np.log(np.clip(white.std(axis=0), *_RESCALING))
    shift, stretch = (x * (np.abs(x) > 2 * np.sqrt(noise / len(points))) for x, noise in ((shift, 1.5), (stretch, 0.5)))
    centre[mode.free] += mode.root @ shift
    return replace(mode, centre=centre, root=mode.root * np.exp(stretch))
