"""One quadrature of p(x, y) = Σₛ p(x, s, y), with the discrete states s summed at every point.

Each point of the rule is then split among the states by p(s | x, y), which gives the weighted nodes. The same nodes
with the weights of a rule of half the resolution give every integral a second time, and so its error.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import Array, choose, chunks, log_sum
from answerkey.inference.errors import listing
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.integral import Nodes, ScalarDistribution
from answerkey.inference.posterior.laws import LINKS, Law
from answerkey.inference.posterior.phrases import QUADRATURE
from answerkey.inference.solve.rungs.exact.quadrature import marginals
from answerkey.inference.solve.rungs.exact.quadrature.curve import TransformedMarginal
from answerkey.inference.solve.rungs.exact.quadrature.integrand import NEGLIGIBLE, LogIntegrand
from answerkey.inference.solve.rungs.exact.quadrature.modes import maximise
from answerkey.inference.solve.rungs.exact.quadrature.rules import FoundModes, find_rules, integrate_again
from answerkey.inference.solve.search.newton import LocalMode

_DROPPED_POINT, _DROPPED_STATE = 40, 60  # nats below the whole, and below a point, at which a node is left out
_GAIN = 1.5  # doubling the resolution about squares the error of these rules; this power leaves a margin
_STEP = 1e-3  # sds, for the slope of a closed form's centre
_DIP = 0.02  # nats by which the density must fall between two modes
_LEAST_MODE = 1e-9  # of the mass


def doubling_error(values: Array) -> Array:
    """The error of a quantity on the full rule, from its values on that rule and on the one of half the resolution."""
    return np.asarray(np.abs(values[0] - values[1]) ** _GAIN)


class JointQuadrature:
    """The rules of one part as an `Integral`: weighted nodes, marginals, draws and modes."""

    method, largest_error = QUADRATURE, thresholds.EXACT_ERROR

    def __init__(self, found: FoundModes) -> None:
        self.given = given = found.given
        self.found = found
        self.rule, rule, self.exists = find_rules(found)
        self.draw_cost = self.rule.draw_cost * given.states
        self.log_normaliser = self.rule.log_mass
        self.error = max(given.rounding(self.log_normaliser), self.rule.error, rule.error)
        used = rule.log_weights > (self.log_normaliser - _DROPPED_POINT if rule is self.rule else -np.inf)
        points = rule.points[used]
        log_shares = given.log_weights(points) if given.states > 1 else np.zeros((len(points), 1))
        log_shares -= log_sum(log_shares, 1)[:, None]
        point, states = np.nonzero(log_shares > -_DROPPED_STATE)
        weights = np.exp(rule.log_weights[used][point] + log_shares[point, states] - self.log_normaliser)
        rows = np.stack([weights, weights * rule.coarse[used][point]])
        self.nodes = Nodes(points[point], states, rows / rows.sum(axis=1, keepdims=True), doubling_error)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        points, given = self.rule.draw(count, rng), self.given
        if given.states == 1:
            return points, np.zeros(count, int)
        return points, np.concatenate([choose(given.log_weights(points[x]), rng) for x in chunks(count, given.states)])

    def marginal(self, name: str, element: int) -> ScalarDistribution:
        def variable(points: Array) -> Array:
            return self.given.values(points, np.zeros(len(points), int))[name][:, element]

        given, found, latent = self.given, self.found, self.given.latents[name]
        leaves = [given.latents[other].leaf for other in given.continuous]
        starts = np.cumsum([0, *(leaf.size for leaf in leaves)])
        columns = np.concatenate([start + own for start, own in zip(starts, given.continuous.values())])
        (links,) = patterns([latent.value], dict(zip(leaves, starts)), starts[-1])
        axes = np.flatnonzero(links[[given.elements[name][element]]].toarray()[0, columns])
        return marginals.marginal(found.integrand, found.modes, self.rule, variable, axes, latent.link)

    def integrate_law(self, law: Callable[[Solved], Law]) -> ScalarDistribution:
        """The marginal of a scalar z in closed form, by quadrature of p(z | x, y) p(x, y) over z as well as x."""
        given, found, f = self.given, self.found, self.found.integrand

        def closed_forms(points: Array) -> tuple[Array, Law]:
            parts = [(x.log_weight, law(x)) for _, x in given.batches(*given.crossed(points))]
            columns = zip(*((log_weight, own.a, own.b) for log_weight, own in parts))
            log_weight, a, b = (np.concatenate(x).reshape(len(points), -1) for x in columns)
            return log_weight, replace(parts[0][1], a=a, b=b)

        def density(points: Array) -> Array:
            log_weight, own = closed_forms(points[:, 1:])
            return log_sum(np.nan_to_num(log_weight + own.log_pdf(points[:, :1]), nan=-np.inf, neginf=-np.inf), 1)

        starts, roots = [], []
        for mode in found.modes:
            log_weight, own = closed_forms(mode.centre + np.vstack([np.zeros(f.dims), _STEP * mode.root.T]))
            for state in np.flatnonzero(log_weight[0] > log_weight[0].max() - NEGLIGIBLE)[:50]:
                centre, sd = (x[:, state] for x in own.spread())
                starts.append(np.append(centre[0], mode.centre))
                slope = np.nan_to_num(centre[1:] - centre[0]) / _STEP
                roots.append(np.block([[sd[:1], slope], [np.zeros((f.dims, 1)), mode.root]]))
        logged = np.append(own.link != "identity", f.logged)
        g = LogIntegrand(density, logged, f.subject, 2 * f.cost, lambda p: f.switches(p[:, 1:]))
        rule = integrate_again(g, maximise(g, np.array(starts), np.array(roots)), self.rule)
        return TransformedMarginal(rule.marginal, *LINKS[own.link])

    def modes(self) -> list[tuple[Array, int, float]]:
        """Each mode's point, state and mass. A node goes to the mode whose Laplace approximation is highest there."""
        given, rule, modes = self.given, self.rule, list[LocalMode]()
        # Two maxima are one mode unless the density dips between them.
        for mode in sorted(self.found.modes, key=lambda mode: -mode.log_density):
            paths = (given.log_density(np.linspace(mode.centre, other.centre, 50)) for other in modes)
            if not any((path > mode.log_density - _DIP).all() for path in paths):
                modes.append(mode)
        if given.dims == 1:  # on a line, the modes part exactly where the density is lowest
            order = np.argsort([mode.centre[0] for mode in modes])
            between = [np.linspace(modes[i].centre, modes[j].centre, 400) for i, j in itertools.pairwise(order)]
            cuts = [line[np.nan_to_num(given.log_density(line), nan=-np.inf).argmin(), 0] for line in between]
            masses = np.diff([0, *rule.marginal[0].cdf(np.array(cuts)), 1])[np.argsort(order)]
        else:
            owner = np.argmax([mode.log_density - mode.distance(rule.points) ** 2 / 2 for mode in modes], axis=0)
            masses = np.bincount(owner, np.exp(rule.log_weights - rule.log_mass), len(modes))
        return [(modes[i].centre, 0, float(masses[i])) for i in np.argsort(-masses) if masses[i] > _LEAST_MODE]

    def describe(self) -> list[str]:
        given, count = self.given, len(self.modes()) if len(self.found.modes) > 1 else 1
        return [
            f"{'That leaves' if given.describe() else 'The solver takes'} {listing(given.continuous)}, "
            f"integrated in {given.dims} dimension{'s' * (given.dims > 1)} by {self.rule.kind}, around "
            f"{'one mode' if count == 1 else f'{count} modes'}."
        ]
