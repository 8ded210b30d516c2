"""One quadrature over all the listed states together: its rules as weighted nodes, marginals, draws and modes."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from answerkey.inference.common import limits
from answerkey.inference.common.arrays import Array, choose, chunks, log_sum
from answerkey.inference.common.errors import listing
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.posterior.distribution import QUADRATURE
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.integral import Distribution, Nodes
from answerkey.inference.posterior.laws import LINKS, Law
from answerkey.inference.solve.integrate.quadrature import charts
from answerkey.inference.solve.integrate.quadrature.distributions import Marginal
from answerkey.inference.solve.integrate.quadrature.integrand import NEGLIGIBLE, Integrand, Peak
from answerkey.inference.solve.integrate.quadrature.peaks import climb
from answerkey.inference.solve.integrate.quadrature.preparation import Search, find_rules
from answerkey.inference.solve.integrate.quadrature.rules import integrate_again

_DROPPED_POINT, _DROPPED_STATE = 40, 60  # nats below the whole, and below a point, at which a node is left out
_GAIN = 1.5  # doubling the resolution about squares the error of these rules; this power leaves a margin
_STEP = 1e-3  # sds, for the slope of a closed form's centre
_DIP = 0.02  # nats by which the density must fall between two modes
_LEAST_MODE = 1e-9  # of the mass


def doubling_error(values: Array) -> Array:
    return np.asarray(np.abs(values[0] - values[1]) ** _GAIN)


class Integrated:
    method, largest_error = QUADRATURE, limits.ERROR
    COMB = 1e-6  # a larger error in a CDF shows that the nodes lie too far apart for the closed form between them

    def __init__(self, search: Search) -> None:
        self.given, self.found = given, found = search.given, find_rules(search)
        self.draw_cost = found.rule.draw_cost * given.states
        self.log_normaliser, self.exists, rule = found.rule.log_mass, found.exists, found.moment_rule
        self.error = max(given.rounding(self.log_normaliser), found.rule.error, rule.error)
        used = rule.log_weights > (self.log_normaliser - _DROPPED_POINT if rule is found.rule else -np.inf)
        points = rule.points[used]
        log_shares = given.log_weights(points) if given.states > 1 else np.zeros((len(points), 1))
        log_shares -= log_sum(log_shares, 1)[:, None]
        point, states = np.nonzero(log_shares > -_DROPPED_STATE)
        weights = np.exp(rule.log_weights[used][point] + log_shares[point, states] - self.log_normaliser)
        rows = np.stack([weights, weights * rule.coarse[used][point]])
        self.nodes = Nodes(points[point], states, rows / rows.sum(axis=1, keepdims=True), doubling_error)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        points, given = self.found.rule.draw(count, rng), self.given
        if given.states == 1:
            return points, np.zeros(count, int)
        return points, np.concatenate([choose(given.log_weights(points[x]), rng) for x in chunks(count, given.states)])

    def marginal(self, name: str, element: int) -> Distribution:
        def variable(points: Array) -> Array:
            return self.given.values(points, np.zeros(len(points), int))[name][:, element]

        given, found, latent = self.given, self.found, self.given.latents[name]
        leaves = [given.latents[other].leaf for other in given.continuous]
        starts = np.cumsum([0, *(leaf.size for leaf in leaves)])
        columns = np.concatenate([start + own for start, own in zip(starts, given.continuous.values())])
        (links,) = patterns([latent.value], dict(zip(leaves, starts)), starts[-1])
        axes = np.flatnonzero(links[[given.elements[name][element]]].toarray()[0, columns])
        return charts.marginal(found.integrand, found.peaks, found.rule, variable, axes, latent.link)

    def resolve(self, law: Callable[[Solved], Law], gap: float) -> Distribution | None:
        return self.integrate_law(law) if gap > self.COMB else None

    def integrate_law(self, law: Callable[[Solved], Law]) -> Distribution:
        """Make a scalar with a closed form one more dimension of quadrature."""
        given, found, f = self.given, self.found, self.found.integrand

        def closed_forms(points: Array) -> tuple[Array, Law]:
            parts = [(x.log_weight, law(x)) for _, x in given.batches(*given.crossed(points))]
            log_weight, a, b = (
                np.concatenate(x).reshape(len(points), -1) for x in zip(*((w, own.a, own.b) for w, own in parts))
            )
            return log_weight, replace(parts[0][1], a=a, b=b)

        def density(points: Array) -> Array:
            log_weight, own = closed_forms(points[:, 1:])
            return log_sum(np.nan_to_num(log_weight + own.log_pdf(points[:, :1]), nan=-np.inf, neginf=-np.inf), 1)

        starts, frames = [], []
        for peak in found.peaks:
            log_weight, own = closed_forms(peak.centre + np.vstack([np.zeros(f.dims), _STEP * peak.frame.T]))
            for state in np.flatnonzero(log_weight[0] > log_weight[0].max() - NEGLIGIBLE)[:50]:
                centre, sd = (x[:, state] for x in own.spread())
                starts.append(np.append(centre[0], peak.centre))
                slope = np.nan_to_num(centre[1:] - centre[0]) / _STEP
                frames.append(np.block([[sd[:1], slope], [np.zeros((f.dims, 1)), peak.frame]]))
        logged = np.append(own.link != "identity", f.logged)
        g = Integrand(density, logged, f.subject, 2 * f.cost, lambda p: f.switches(p[:, 1:]))
        rule = integrate_again(g, climb(g, np.array(starts), np.array(frames), []), found.rule)
        return Marginal(rule.marginal, *LINKS[own.link])

    def modes(self) -> list[tuple[Array, int, float]]:
        """A node belongs to the mode whose local bell is highest there."""
        given, rule, peaks = self.given, self.found.rule, list[Peak]()
        for peak in sorted(self.found.peaks, key=lambda peak: -peak.height):  # with no dip between, two are one
            paths = (given.log_density(np.linspace(peak.centre, other.centre, 50)) for other in peaks)
            if not any((path > peak.height - _DIP).all() for path in paths):
                peaks.append(peak)
        if given.dims == 1:  # on a line, the modes part exactly where the density is lowest
            order = np.argsort([peak.centre[0] for peak in peaks])
            between = [np.linspace(peaks[i].centre, peaks[j].centre, 400) for i, j in itertools.pairwise(order)]
            cuts = [line[np.nan_to_num(given.log_density(line), nan=-np.inf).argmin(), 0] for line in between]
            masses = np.diff([0, *rule.marginal[0].cdf(np.array(cuts)), 1])[np.argsort(order)]
        else:
            owner = np.argmax([peak.height - peak.distance(rule.points) ** 2 / 2 for peak in peaks], axis=0)
            masses = np.bincount(owner, np.exp(rule.log_weights - rule.log_mass), len(peaks))
        return [(peaks[i].centre, 0, float(masses[i])) for i in np.argsort(-masses) if masses[i] > _LEAST_MODE]

    def describe(self) -> list[str]:
        given, modes = self.given, len(self.modes()) if len(self.found.peaks) > 1 else 1
        return [
            f"{'That leaves' if given.describe() else 'There is no closed form for'} {listing(given.continuous)}, "
            f"integrated in {given.dims} dimension{'s' * (given.dims > 1)} by {self.found.rule.kind}, around "
            f"{'one mode' if modes == 1 else f'{modes} modes'}."
        ]
