"""Iterated adaptive Clenshaw–Curtis quadrature, for one dimension and for densities with kinks, jumps or many modes.

The integral over d coordinates is d nested integrals along lines, each in t = asinh((x − centre) / scale). A line is
cut into panels. On each panel the integrand is interpolated at 17 Chebyshev points, and the polynomial is integrated
exactly (Clenshaw and Curtis 1960). The last three Chebyshev coefficients estimate the error. A panel is split if that
is too large, or at a known kink, and panels are added at a line's ends while mass remains there.

The rule includes each panel's ends, so a jump cannot hide between the last node and the edge, as it can from
Gauss–Kronrod. All the lines of one level are refined together, so the density is always called on large batches.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import interpolate

from answerkey.inference.common.arrays import EPSILON, TINY, Array, log_sum
from answerkey.inference.solve.rungs.exact.quadrature import curve
from answerkey.inference.solve.rungs.exact.quadrature.integrand import NEGLIGIBLE, LogIntegrand, Rule
from answerkey.inference.solve.rungs.exact.quadrature.modes import switch_zeros
from answerkey.inference.solve.search.newton import LocalMode

DEGREE = 16  # of the polynomial on a panel; even, so that every second node gives a coarser rule
TOLERANCES = {1: 1e-12, 2: 3e-9, 3: 2e-7, 4: 1e-6}  # of one panel, as a share of the whole integral
STRETCH = 3.0  # sds within which t is about linear in x
_NEAR = 8  # sds from a mode within which a line gets first panels around it
_FIRST_EDGES = {True: [-30, -14, -8, -5, -2.5, 0, 2.5, 5, 8, 14, 30], False: [-8, -4, 0, 4, 8]}  # sds; on a line or not
# Those of the first panels; in three dimensions, half the fewest that have sufficed.
_LEAST_NODES = {1: 68, 2: 68**2, 3: 2e6, 4: 68**4}
_NOISE = 1e-8  # of a small panel's own mass: an error below this is rounding, which no split cures
_NARROWEST = 1e-13  # relative width of a panel whose nodes are still distinct
_DEEPEST_MAXIMUM = 1e7  # nats below what matters, beyond which a local maximum is only rounding
_LOG_STEPS = (-1.5, 1)  # the range of the Metropolis proposals' scales, as powers of ten in sds
_METROPOLIS_STEPS = 40  # after which hardly a draw is still on its node


def _rule(degree: int) -> tuple[Array, Array, Array]:
    """Nodes on [0, 1], the map from values to Chebyshev coefficients, and the weights."""
    nodes = -np.cos(np.pi * np.arange(degree + 1) / degree)
    transform = np.linalg.inv(chebyshev.chebvander(nodes, degree))
    moments = np.zeros(degree + 1)
    moments[::2] = 1 / (1 - np.arange(0, degree + 1, 2) ** 2)
    return (nodes + 1) / 2, transform, moments @ transform


_NODES, _TRANSFORM, _WEIGHTS = _rule(DEGREE)
_NODES = np.clip(_NODES, 1e-10, 1 - 1e-10)  # an end that lies on a jump takes the value from its own side
_COARSE = np.zeros(DEGREE + 1)
_COARSE[::2] = _rule(DEGREE // 2)[2] / _WEIGHTS[::2]
_POWERS = np.stack([
    np.pad(chebyshev.Chebyshev.basis(n, [0, 1]).convert(kind=np.polynomial.Polynomial).coef, (0, DEGREE - n))
    for n in range(DEGREE + 1)
])  # fmt: skip


class _Nodes(NamedTuple):
    """Innermost nodes, each with the line that it belongs to."""

    line: Array
    points: Array
    log_weights: Array
    coarse: Array


class _Panels(NamedTuple):
    """Intervals of t, each with the line that it belongs to."""

    line: Array
    low: Array
    high: Array


def panel_rule(f: LogIntegrand, modes: list[LocalMode]) -> Rule:
    """The tolerance is a share of the total mass, which is first guessed by Laplace's method."""
    f.require_room(_LEAST_NODES[f.dims])
    guess = float(log_sum(np.array([mode.log_mass for mode in modes])))
    for _ in range(3):
        nested = _NestedRule(f, modes, guess)
        masses, nodes = nested.integrate(np.empty((1, 0)), np.zeros(1))
        if masses[0] > guess - 3:  # otherwise the tolerance, a share of the guess, was too loose
            break
        guess = masses[0] if masses[0] > -np.inf else guess - 30
    else:
        raise f.failure("found no stable value of the normalising constant")
    marginal = [nested.marginal(masses[0])]
    error = float(np.exp(nested.log_error - masses[0])) + 10 * (f.dims - 1) * TOLERANCES[f.dims]
    draw = partial(_draw_line, marginal) if f.dims == 1 else partial(_draw_by_metropolis, f, modes, nodes)
    kind, draw_cost = "adaptive Clenshaw–Curtis panels", 1 if f.dims == 1 else _METROPOLIS_STEPS
    return Rule(nodes.points, nodes.log_weights, nodes.coarse, error, marginal, draw, kind, draw_cost)


class _NestedRule:
    """The recursion over coordinates. A line fixes the outer coordinates, and runs along the next one."""

    def __init__(self, f: LogIntegrand, modes: list[LocalMode], log_mass: float) -> None:
        self.f, self.modes, self.log_mass = f, modes, log_mass
        self.lowers = [mode.lower for mode in modes]
        self.log_error = -np.inf
        self.outermost: list[tuple[Array, Array, Array]] = []
        self.noise = 200 * EPSILON * abs(modes[0].log_density)
        steps = np.random.default_rng(0).normal(size=(4, 1, f.dims)) * modes[0].widths
        moved = modes[0].centre + steps * (1 + np.concatenate([np.zeros((1, f.dims)), np.eye(f.dims)]))
        values = f.switches(moved.reshape(-1, f.dims)).reshape(4, f.dims + 1, -1)
        depends = (np.nan_to_num(values[:, 1:]) != np.nan_to_num(values[:, :1])).any(axis=0)
        self.switch_level = (depends * np.arange(f.dims)[:, None]).max(axis=0)  # the innermost coordinate of each

    def _start(self, outer: Array) -> tuple[Array, float, _Panels]:
        """Each line's centre and the lines' scale, and first panels around every mode that the line passes near."""
        level = outer.shape[1]
        sds = np.array(_FIRST_EDGES[self.f.dims == 1])
        centres, distances = [], []
        for mode, lower in zip(self.modes, self.lowers):
            z = np.linalg.solve(lower[:level, :level], (outer - mode.centre[:level]).T).T
            distances.append(np.linalg.norm(z, axis=1))
            centres.append(self._centres(outer, mode, z @ lower[level:, :level].T, distances[-1]))
        nearest = np.argmin(distances, axis=0)
        centre = np.array(centres)[nearest, np.arange(len(outer))]
        scale = float(STRETCH * self.lowers[0][level, level])
        edges = []
        for i, (own, distance, lower) in enumerate(zip(centres, distances, self.lowers)):
            t = np.arcsinh(((own - centre)[:, None] + sds * lower[level, level]) / scale)
            edges.append(np.where(((distance < _NEAR) | (nearest == i))[:, None], t, np.nan))
        ends = np.sort(np.hstack(edges), axis=1)
        line, column = np.nonzero(ends[:, 1:] > ends[:, :-1])
        return centre, scale, _Panels(line, ends[line, column], ends[line, column + 1])

    def _centres(self, outer: Array, mode: LocalMode, shifts: Array, distances: Array) -> Array:
        """Where on each line the mode's ridge is expected: the conditional mean of its Laplace approximation.

        Far out in a heavy tail the ridge may level off instead, so the better of the two guesses is taken there.
        """
        inner, far = mode.centre[outer.shape[1] :], np.flatnonzero(distances > _NEAR)
        if len(far):
            options = shifts[far] * np.array([np.ones(len(far)), 1 / distances[far]])[..., None]
            logps = self.f(np.concatenate([np.tile(outer[far], (2, 1, 1)), inner + options], axis=2))
            shifts[far] = options[logps.argmax(axis=0), np.arange(len(far))]
        return np.asarray(inner[0] + shifts[:, 0])

    def integrate(self, outer: Array, log_outer: Array) -> tuple[Array, _Nodes]:
        """Integrate over the remaining coordinates on each line. `log_outer` is the weight that the line will get."""
        count, level = outer.shape
        centre, scale, panels = self._start(outer)
        masses, tops = np.full(count, -np.inf), np.full(count, -np.inf)
        first, last = np.full(count, np.inf), np.full(count, -np.inf)
        kept: list[_Nodes] = []
        for depth in range(90):
            if not len(panels.line):
                break
            line, width = panels.line, panels.high - panels.low
            t = panels.low[:, None] + width[:, None] * _NODES
            along = centre[line, None] + scale * np.sinh(t)
            log_step = np.log(scale * np.cosh(t))
            points = np.concatenate([np.repeat(outer[line], DEGREE + 1, axis=0), along.reshape(-1, 1)], axis=1)
            if level == self.f.dims - 1:
                inner = self.f(points)
                nodes = _Nodes(np.arange(len(points)), points, inner, np.ones(len(points)))
            else:
                inner, nodes = self.integrate(points, (log_outer[line, None] + log_step).ravel())
            values = inner.reshape(t.shape) + log_step
            top = values.max(axis=1)
            np.maximum.at(tops, line, top)
            with np.errstate(divide="ignore"):
                scaled = np.exp(values - np.where(top > -np.inf, top, 0)[:, None])
                mass = np.log(scaled @ _WEIGHTS * width) + top
                error = np.log(np.abs(scaled @ _TRANSFORM[-3:].T).sum(axis=1) * width / 16) + top
            if level == 0:
                self.log_mass = max(self.log_mass, float(log_sum(np.append(mass[error < mass - 5], masses))))
            floor = self.log_mass - log_outer[line]
            rough = error > np.maximum(floor + np.log(TOLERANCES[self.f.dims]), mass + np.log(self.noise + TINY))
            rough &= (depth < 5) | (error > mass + np.log(_NOISE))
            rough |= _may_hide_a_mode(values, tops[line], floor - NEGLIGIBLE)
            cuts = self._cuts(points, level, rough | (self.f.dims == 1) | (depth < 4), rough)
            cuts = np.arcsinh((cuts - centre[line]) / scale)
            at_switch = (cuts > t[:, 0]) & (cuts < t[:, -1])
            split = (rough | at_switch) & (width > _NARROWEST * (1 + np.abs(panels.low))) & (depth < 89)
            done = ~split
            np.logaddexp.at(masses, line[done], mass[done])
            if level == 0:
                self.outermost.append((panels.low[done], panels.high[done], values[done]))
                self.log_error = float(log_sum(np.append(error[done], self.log_error)))
            panel, node = np.divmod(nodes.line, DEGREE + 1)
            weights = nodes.log_weights + (log_step + np.log(width[:, None] * _WEIGHTS))[panel, node]
            keep = done[panel] & (weights > floor[panel] - NEGLIGIBLE - 15)
            coarse = nodes.coarse * _COARSE[node]
            kept.append(_Nodes(line[panel[keep]], nodes.points[keep], weights[keep], coarse[keep]))
            cut = np.where(at_switch, cuts, panels.low + width / 2)[split]
            following = [_Panels(line[split], panels.low[split], cut), _Panels(line[split], cut, panels.high[split])]
            following += _extensions(panels, values, first, last, tops, floor - NEGLIGIBLE)
            panels = _Panels(*map(np.concatenate, zip(*following)))
        return masses, _Nodes(*map(np.concatenate, zip(*kept)))

    def _cuts(self, points: Array, level: int, wanted: Array, rough: Array) -> Array:
        """For each panel, the zero of a switch inside it, or NaN. Where switches are many, only rough panels count.

        Where a switch seems to cross zero twice, it is the point between, so that each half has one zero.
        """
        cuts = np.full(len(wanted), np.nan)
        mine = np.flatnonzero(self.switch_level == level)
        chosen = np.flatnonzero(wanted if self.f.dims == 1 or len(mine) <= 8 else rough)
        if not len(mine) or not len(chosen):
            return cuts
        ends = points.reshape(len(wanted), DEGREE + 1, -1)[chosen][:, [0, -1, DEGREE // 2]]
        rest = np.broadcast_to(self.modes[0].centre[level + 1 :], (*ends.shape[:2], self.f.dims - level - 1))
        ends = np.concatenate([ends, rest], axis=2)
        with np.errstate(all="ignore"):
            low, high, middle = (self.f.switches(ends[:, side])[:, mine] for side in range(3))
            a, b, m = ends[:, :, level].T[:, :, None]
            cuts[chosen] = _turning_point(a, b, m, low, high, middle)
            crossing = np.sign(low) * np.sign(high) < 0
            off_centre = np.where(crossing, np.nan_to_num(np.abs(low / (low - high) - 0.5)), np.inf)
        crossed = off_centre.min(axis=1) < np.inf
        ends, which = ends[crossed], mine[off_centre.argmin(axis=1)[crossed]]
        cuts[chosen[crossed]] = switch_zeros(self.f, ends[:, 0], level, ends[:, 0, level], ends[:, 1, level], which)
        return cuts

    def marginal(self, log_mass: float) -> curve.Curve:
        """The density of the first coordinate, from the polynomials of the outermost panels."""
        low, high, values = (np.concatenate(part) for part in zip(*self.outermost))
        order = np.argsort(low)
        powers = (np.exp(values[order] - log_mass) @ _TRANSFORM.T) @ _POWERS
        powers /= (high - low)[order, None] ** np.arange(DEGREE + 1)
        polynomial = interpolate.PPoly(powers.T[::-1], np.append(low[order], high.max()))
        return curve.Curve(polynomial, self.modes[0].centre[0], STRETCH * self.lowers[0][0, 0])


def _turning_point(a: Array, b: Array, m: Array, at_a: Array, at_b: Array, at_m: Array) -> Array:
    """Of the first parabola in each row, through values at a, b and m, that turns beyond zero between a and b; or NaN.

    A line that grazes a curved edge, such as a disc's, is inside it for less than the spacing of the nodes.
    """
    slope = (at_b - at_a) / (b - a)
    bend = ((at_m - at_a) / (m - a) - slope) / (m - b)
    turn = (a + b) / 2 - slope / (2 * bend)
    beyond = (at_a + (turn - a) * (slope + bend * (turn - b))) * at_a < 0
    return np.asarray(
        np.fmin.reduce(np.where(beyond & (at_a * at_b > 0) & (a < turn) & (turn < b), turn, np.nan), axis=1)
    )


def _may_hide_a_mode(values: Array, line_top: Array, floor: Array) -> Array:
    """Whether a node's log density so far exceeds a neighbour's that a mode which matters could lie between them."""
    padded = np.pad(values, ((0, 0), (1, 1)), constant_values=-np.inf)
    before, after = padded[:, :-2], padded[:, 2:]
    is_maximum = (values >= before) & (values >= after) & (values > floor[:, None] - _DEEPEST_MAXIMUM)
    is_maximum[:, [0, -1]] &= values[:, [0, -1]] >= line_top[:, None]
    with np.errstate(invalid="ignore"):
        drop = np.maximum(*(np.where(side > -np.inf, values - side, 0) for side in (before, after)))
        return (is_maximum & (drop > 4) & (values + drop > floor[:, None])).any(axis=1)


def _extensions(panels: _Panels, values: Array, first: Array, last: Array, tops: Array, floor: Array) -> list[_Panels]:
    """New panels beyond each line's ends, while mass remains there, the density rises, or none has been found."""
    line, found = panels.line, []
    for side, reach, edge, end, inner in ((-1, first, panels.low, 0, 1), (1, last, panels.high, -1, -2)):
        previous = reach.copy()
        (np.minimum if side < 0 else np.maximum).at(reach, line, edge)
        outermost = (edge == reach[line]) & (edge != previous[line])
        lost = (tops[line] == -np.inf) & (np.abs(edge) < 12)
        wanted = (values[:, end] > floor) | (values[:, end] > values[:, inner]) | lost
        grow = outermost & wanted & (np.abs(edge) < 300)
        beyond = edge[grow] + side * np.clip(np.abs(edge[grow]) / 2, 1, 20)
        found.append(_Panels(line[grow], np.minimum(edge[grow], beyond), np.maximum(edge[grow], beyond)))
    return found


def _draw_line(marginal: list[curve.Curve], count: int, rng: np.random.Generator) -> Array:
    """Draws by inversion of the CDF."""
    return curve.quantile(marginal, rng.random(count))[:, None]


def _draw_by_metropolis(
    f: LogIntegrand, modes: list[LocalMode], nodes: _Nodes, count: int, rng: np.random.Generator
) -> Array:
    """Start each draw at a node chosen by weight, and move it by random-walk Metropolis steps of many scales.

    The weighted nodes already approximate the posterior, which the steps leave invariant. They only remove the grid.
    """
    weights = np.exp(nodes.log_weights - log_sum(nodes.log_weights))
    points = nodes.points[rng.choice(len(weights), count, p=weights / weights.sum())]
    logps = f.function(points)
    roots = np.array([mode.root for mode in modes])
    for _ in range(_METROPOLIS_STEPS):
        steps = np.einsum("nij,nj->ni", roots[rng.integers(len(roots), size=count)], rng.normal(size=points.shape))
        moved = points + steps * 10 ** rng.uniform(*_LOG_STEPS, (count, 1))
        proposed = f.function(moved)
        accept = np.isfinite(proposed) & (proposed - logps > np.log(rng.random(count)))
        points, logps = np.where(accept[:, None], moved, points), np.where(accept, proposed, logps)
    return points
