"""The marginal distribution of one variable, found by integrating again with that variable outermost."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from answerkey.inference.arrays import Array
from answerkey.inference.exact import limits
from answerkey.inference.exact.quadrature import curve
from answerkey.inference.exact.quadrature.integrand import Integrand, Peak, Rule, no_switches
from answerkey.inference.exact.quadrature.integrate import integrate
from answerkey.inference.exact.quadrature.peaks import climb

type Map = Callable[[Array], Array]
LINKS: dict[str, tuple[Map, Map]] = {  # onto the real line, and back
    "identity": (np.asarray, np.asarray),
    "log": (lambda x: np.log(np.maximum(x, 0)), np.exp),
    "logit": (lambda x: special.logit(np.clip(x, 0, 1)), special.expit),
}


@dataclass(frozen=True)
class Marginal:
    """The distribution of outward(s), where s has the density of the curves and `outward` is monotone."""

    curves: list[curve.Curve]
    inward: Map
    outward: Map

    @property
    def _rising(self) -> bool:
        low, high = self.outward(curve.quantile(self.curves, np.array([0.01, 0.99])))
        return bool(high >= low)

    def cdf(self, x: Array) -> Array:
        below = curve.cdf(self.curves, self.inward(x))
        return below if self._rising else 1 - below

    def pdf(self, x: Array) -> Array:
        s = self.inward(x)
        step = 1e-5 * np.maximum(1, 1e-3 * np.abs(s))
        slope = np.abs(self.outward(s + step) - self.outward(s - step)) / (2 * step)
        return np.where(slope > 0, curve.pdf(self.curves, s) / slope, 0.0)

    def quantile(self, levels: Array) -> Array:
        return self.outward(curve.quantile(self.curves, levels if self._rising else 1 - levels))


def marginal(f: Integrand, peaks: list[Peak], rule: Rule, variable: Map, link: str) -> Marginal:
    """`variable` maps points to one scalar of the model, and is monotone in each coordinate that it depends on."""
    centre = peaks[0].centre
    probes = centre + np.eye(f.dims) * np.maximum(peaks[0].widths, 1e-6 * np.abs(centre))
    axes = np.flatnonzero(variable(probes) != variable(centre[None]))
    if len(axes) > 1:
        return _compound(f, peaks, rule, variable, axes)
    axis = int(axes[0]) if len(axes) else 0

    def outward(s: Array) -> Array:
        return variable(np.where(np.arange(f.dims) == axis, np.reshape(s, (-1, 1)), centre)).reshape(np.shape(s))

    def inward(x: Array) -> Array:
        return _invert(outward, x, np.full(np.shape(x), 800.0))[0]

    if axis:
        order = [axis, *(k for k in range(f.dims) if k != axis)]
        back = np.argsort(order)
        turned = Integrand(
            lambda p: f.function(p[:, back]), f.logged[order], f.subject, f.cost, lambda p: f.switches(p[:, back])
        )
        rule = integrate(turned, [Peak(peak.centre[order], peak.frame[order], peak.height) for peak in peaks])
    return Marginal(rule.marginal, *LINKS.get(link, (inward, outward)))


def _invert(function: Map, target: Array, reach: Array) -> tuple[Array, Array]:
    """Solve function(s) = target for |s| ≤ reach by bisection on asinh(s); also whether a solution lies there."""
    low, high = -np.arcsinh(reach), np.arcsinh(reach)
    at_low, at_high = function(-reach), function(reach)
    rising = at_high >= at_low
    for _ in range(58):
        middle = (low + high) / 2
        under = (function(np.sinh(middle)) <= target) == rising
        low, high = np.where(under, middle, low), np.where(under, high, middle)
    return np.sinh((low + high) / 2), (target > np.minimum(at_low, at_high)) & (target < np.maximum(at_low, at_high))


def _compound(f: Integrand, peaks: list[Peak], rule: Rule, variable: Map, axes: Array) -> Marginal:
    """A variable made of several coordinates, as in an ordered vector or a simplex, takes the place of one of them."""
    values = variable(rule.points)
    inward, outward = LINKS["identity" if values.min() < 0 else "log" if values.max() > 1 else "logit"]
    heavy = rule.points[np.argsort(-rule.log_weights)[: len(rule.points) // 4]]
    sample = heavy[np.random.default_rng(0).integers(len(heavy), size=200)]

    def chart(points: Array, axis: int) -> Array:
        return np.column_stack([inward(variable(points)), np.delete(points, axis, axis=1)])

    def unchart(points: Array, axis: int) -> tuple[Array, Array]:
        """The original coordinates, and the log Jacobian: −∞ where the variable cannot take that value."""

        def along(s: Array) -> Array:
            return inward(variable(np.insert(points[:, 1:], axis, s, axis=1)))

        s, reached = _invert(along, points[:, 0], np.full(len(points), 200.0 if f.logged[axis] else 1e30))
        step = 1e-4 * np.maximum(1, 1e-2 * np.abs(s))
        slope = np.abs(along(s + step) - along(s - step)) / (2 * step)
        return np.insert(points[:, 1:], axis, s, axis=1), np.where(reached, -np.log(slope), -np.inf)

    def coverage(axis: int) -> float:
        shuffled = chart(sample, axis)
        shuffled[:, 0] = np.roll(shuffled[:, 0], 1)
        return float(np.isfinite(unchart(shuffled, axis)[1]).mean())

    axis = max(map(int, axes), key=coverage)

    def density(points: Array) -> Array:
        original, log_jacobian = unchart(points, axis)
        return f.function(original) + log_jacobian

    def switches(points: Array) -> Array:
        return f.switches(unchart(points, axis)[0])

    logged = np.append(values.min() >= 0, np.delete(f.logged, axis))
    charted = Integrand(density, logged, f.subject, f.cost + 1000, switches if f.switches(sample).size else no_switches)
    starts = chart(np.array([peak.centre for peak in peaks]), axis)
    frames = np.tile(np.diag(chart(sample, axis).std(axis=0)), (len(peaks), 1, 1))
    again = integrate(charted, climb(charted, starts, frames, []))
    if abs(again.log_mass - rule.log_mass) > limits.ERROR:
        raise f.failure("gave two different masses in two sets of coordinates")
    return Marginal(again.marginal, inward, outward)
