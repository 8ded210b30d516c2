"""Find the modes of a density: survey it at many scales, then climb from every hilltop seen."""

import itertools

import numpy as np
from scipy.optimize import elementwise
from scipy.spatial import KDTree

from answerkey.inference.common import climbing
from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.ancestral import scattered
from answerkey.inference.solve.integrate.quadrature.integrand import NEGLIGIBLE, Integrand, Peak

MOST_PEAKS = 400
_PROMINENT = 0.05  # nats above its neighbours, and above rounding, at which a hilltop is one
_NOISE = 1e12  # nats below the top, where the ripples are those of rounding
_SURVEY_WORK = 2e7  # nanoseconds, about, times the square of the dimensions
_HINTED = 0.6  # of a survey's coordinates
_ROUNDED = 1e-4  # of a hilltop's depth below the best: a smaller prominence may be rounding
_NO_MORE = 1.02  # the growth in the count of hilltops, over two halvings, at which all are taken to be found
_NEARLY_HALF = 0.47  # a period could match an exact half
_BESIDE = 1e-9  # relative: a step that rounding does not hide
_FIRST_WIDTH = 0.1  # of a climber's stencil, where its neighbours do not tell
_PATIENCE, _FAR_BELOW = 1e3, 200  # a climber is dropped if so many more steps would leave it so many nats below
_SMOOTH = 12  # hilltops on a line, up to which it is not looked at more closely
_RIPPLED = 40  # up to which several dimensions are searched at all
_MOST_ON_A_LINE = 600_000


def survey_size(f: Integrand) -> int:
    return int(np.clip(_SURVEY_WORK * f.dims**2 / f.cost, 150 * f.dims, 1500 * f.dims**2))


def cloud(f: Integrand, hints: list[Array], count: int, rng: np.random.Generator) -> Array:
    """Points at every scale. `hints` holds likely values of each coordinate, such as prior draws and data."""
    shape = (count, f.dims)
    points = scattered(shape, f.logged, rng)
    for k, hint in enumerate(hints):
        if len(hint):
            hinted = rng.random(count) < _HINTED
            points[hinted, k] = rng.choice(hint, hinted.sum())
    return points


def first_look(f: Integrand, hints: list[Array], rng: np.random.Generator) -> tuple[Array, Array]:
    """Survey points and their log densities. If none is possible, a far larger survey is tried."""
    points = cloud(f, hints, survey_size(f), rng)
    values = f(points)
    if values.max() == -np.inf:
        more = cloud(f, hints, int(min(100_000, f.allowance / 20)), rng)
        lines = [_scan(f, base, np.ones(f.dims), hints, rng) for base in more[: 1 + 5 * (f.dims - 1)]]
        points = np.concatenate([points, more, *itertools.chain(*lines)])
        values = f(points)
    return points, values


def find_peaks(f: Integrand, points: Array, values: Array, hints: list[Array], rng: np.random.Generator) -> list[Peak]:
    """The modes that hold more than a negligible share of the mass, largest first."""
    starts, gaps = _hilltops(points, values, np.arcsinh(points))
    peaks = climb(f, starts, _diagonal(gaps), [])
    for turn in range(4):
        best, count = peaks[0], survey_size(f)
        steps = rng.normal(size=(count, f.dims)) * 10 ** rng.uniform(0, 3, (count, 1))
        around = np.concatenate([[peak.centre for peak in peaks], best.centre + steps @ best.frame.T])
        views = _scan(f, best.centre, best.widths, hints, rng)
        views = [np.concatenate([around, *views])] if f.dims == 1 else [around, *views]
        seen = [(view, f(view)) for view in views]
        if f.dims == 1:
            seen = [_resolved(f, *seen[0], 0)] if not turn else seen
        else:
            seen[1:] = [_resolved(f, *line, axis) for axis, line in enumerate(seen[1:])]
        tops = [_hilltops(view, own, np.arcsinh((view - best.centre) / best.widths)) for view, own in seen]
        images = _images(peaks[:4], f.logged)
        starts = np.concatenate([*(top for top, _ in tops), images])
        frames = np.concatenate(
            [*(_diagonal(gap) for _, gap in tops), _diagonal(np.tile(best.widths, (len(images), 1)))]
        )
        before, peaks = peaks, climb(f, starts, frames, peaks)
        if all(any(peak is old or _same(peak, old) for old in before) for peak in peaks):
            return peaks
        if len(peaks) > MOST_PEAKS:
            break
    raise f.failure(f"keeps finding new modes ({len(peaks)} so far)")


def _resolved(f: Integrand, points: Array, values: Array, axis: int) -> tuple[Array, Array]:
    """A line, with its steps halved wherever it ripples, until no new hilltops appear.

    A period or a frequency has hundreds of narrow modes, and any that lies between two points may hold all the mass.
    """
    order = np.unique(points[:, axis], return_index=True)[1]
    points, values, counts = points[order], values[order], list[int]()
    while True:
        padded = np.pad(np.where(values > -np.inf, values, np.nan), 2, constant_values=np.nan)
        sides = [np.fmin(padded[a : a + len(values)], padded[b : b + len(values)]) for a, b in ((0, 1), (3, 4))]
        crest = (values > padded[1:-3]) & (values >= padded[3:-1])
        depth = values.max() - values
        prominent = values - np.maximum(*sides) > _PROMINENT + _ROUNDED * depth
        tops = np.flatnonzero(crest & prominent & (depth < _NOISE))
        counts.append(max([len(tops), *counts]))
        if counts[0] <= _SMOOTH or (len(counts) > 2 and counts[-1] <= _NO_MORE * counts[-3]):
            return points, values
        if (f.dims > 1 and counts[-1] > _RIPPLED) or len(points) > min(_MOST_ON_A_LINE, f.allowance / 4):
            raise f.failure(f"meets more narrow modes than it can resolve ({counts[-1]:,} so far), as with a period")
        reach = np.zeros(len(points) + 1, int)
        for sign in (1, -1):  # a dozen steps either side of each hilltop
            np.add.at(reach, np.clip(tops - 12 * sign, 0, len(points) - 1), sign)
        steps = np.flatnonzero(np.cumsum(reach)[: len(points) - 1])
        middles = points[steps] + (points[steps + 1] - points[steps]) * _NEARLY_HALF
        points, values = np.insert(points, steps + 1, middles, axis=0), np.insert(values, steps + 1, f(middles))


def _diagonal(widths: Array) -> Array:
    return widths[:, :, None] * np.eye(widths.shape[1])


def _images(peaks: list[Peak], logged: Array) -> Array:
    """Where the usual symmetries would put other modes: signs flipped, or labels switched."""
    dims = len(logged)
    orders = [order for order in itertools.permutations(range(dims)) if (logged[list(order)] == logged).all()]
    signs = np.array(list(itertools.product([1, -1], repeat=dims)))
    images = [peak.centre[list(order)] * signs for peak in peaks for order in orders]
    return np.concatenate(images) if dims > 1 else np.empty((0, 1))


def _scan(f: Integrand, base: Array, widths: Array, hints: list[Array], rng: np.random.Generator) -> list[Array]:
    """A line through the base along each axis, with a point on either side of every switch that it crosses."""
    lines = []
    for k, hint in enumerate(hints):
        count = survey_size(f) // f.dims
        along = base[k] + widths[k] * np.sinh(np.linspace(-14, 14, 2 * (count // 8) + 1))
        along = np.unique(np.concatenate([along, rng.permutation(hint)[:count]]))
        line = np.where(np.arange(f.dims) == k, along[:, None], base)
        signs = np.sign(f.switches(line))
        step, which = np.nonzero(signs[:-1] * signs[1:] <= 0) if signs.size else np.empty((2, 0), int)
        crossing = signs[step, which] != signs[step + 1, which]
        step, which = step[crossing][:500], which[crossing][:500]
        roots = switch_roots(f, line[step], k, along[step], along[step + 1], which)
        sides = np.concatenate([roots + side * _BESIDE * (np.abs(roots) + widths[k]) for side in (-1, 1)])
        along = np.unique(np.concatenate([along, sides[np.isfinite(sides)]]))
        lines.append(np.where(np.arange(f.dims) == k, along[:, None], base))
    return lines


def switch_roots(f: Integrand, points: Array, axis: int, low: Array, high: Array, which: Array) -> Array:
    """Move each point along the axis, between low and high, to where its own switch function is zero."""
    if not len(points):
        return np.empty(0)

    def value(x: Array, row: Array) -> Array:
        rows = row.astype(int)
        moved = np.where(np.arange(f.dims) == axis, x[:, None], points[rows])
        return np.asarray(f.switches(moved)[np.arange(len(rows)), which[rows]])

    return np.asarray(elementwise.find_root(value, (low, high), args=(np.arange(len(points)),), maxiter=200).x)


def _hilltops(points: Array, values: Array, coordinates: Array) -> tuple[Array, Array]:
    """The highest points that stand above their neighbours, and how far apart points are around them."""
    varying = np.flatnonzero(np.ptp(points, axis=0) > 0)
    if len(varying) == 1:
        order = np.unique(points[:, varying[0]], return_index=True)[1]
        points, values = points[order], values[order]
        near = np.clip(np.arange(len(order))[:, None] + np.array([-1, 1]), 0, len(order) - 1)
        padded = np.concatenate([[-np.inf], values, [-np.inf]])
        tops, most = (values > padded[:-2]) & (values >= padded[2:]), 200 if points.shape[1] == 1 else 12
    else:
        near = KDTree(coordinates).query(coordinates, k=min(len(points), 4 * points.shape[1] + 3))[1]
        tops, most = (values >= values[near].max(axis=1)) & (values > -np.inf), 16
    chosen = np.flatnonzero(tops)
    chosen = chosen[np.argsort(-values[chosen])[:most]]
    gaps = np.abs(points[near[chosen]] - points[chosen, None]).mean(axis=1)
    return points[chosen], np.where(gaps > 0, np.maximum(gaps / 2, _BESIDE * np.abs(points[chosen])), _FIRST_WIDTH)


def climb(f: Integrand, starts: Array, frames: Array, known: list[Peak]) -> list[Peak]:
    """The known peaks, and those that are reached from the starts."""
    peaks, x, height = list(known), starts, f(starts)
    for iteration in range(60):
        alive = height > -np.inf
        for peak in peaks:
            alive &= (peak.distance(x) > 1) | (height > peak.height + 0.5)
        x, frames, height = x[alive], frames[alive], height[alive]
        if not len(x):
            break
        moved = climbing.step(f, x, frames, height, damped=iteration >= 20)
        x, frames, height, gain = moved.points, moved.frames, moved.heights, moved.gains
        settled = moved.level & (moved.fitted | (iteration >= 24)) | (iteration == 59)
        for i in sorted(np.flatnonzero(settled), key=lambda i: -height[i]):
            if all(peak.distance(x[i]) > 1 or height[i] > peak.height + 0.5 for peak in peaks):
                own = climbing.widen(f, x[[i]], frames[[i]], height[[i]])[0] if iteration >= 24 else frames[i]
                found = Peak(x[i], own, float(height[i]))
                peaks = [found, *(peak for peak in peaks if found.distance(peak.centre) > 1 or _narrower(peak, found))]
        hopeless = height + _PATIENCE * gain < max([height.max(), *(peak.height for peak in peaks)]) - _FAR_BELOW
        height = np.where(settled | (hopeless & (iteration >= 8)), -np.inf, height)
    if not peaks:
        raise f.failure("found no mode: the density may rise without end")
    peaks.sort(key=lambda peak: -peak.log_mass)
    return [peak for peak in peaks if peak.log_mass >= peaks[0].log_mass - NEGLIGIBLE - 5]


def _same(peak: Peak, old: Peak) -> bool:
    """On a skewed or flat top, each round can stop at another point of one mode."""
    return bool(old.distance(peak.centre) < 3 and peak.height < old.height + 0.5)


def _narrower(peak: Peak, other: Peak) -> bool:
    return bool(peak.height > other.height - 0.5 and peak.distance(other.centre) > 3)
