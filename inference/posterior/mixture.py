"""The posterior of one part: a weighted mixture of closed forms, and all that follows from it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from answerkey.inference.common import limits
from answerkey.inference.common.arrays import Array, choose, chunks, log_sum
from answerkey.inference.common.errors import ImpossibleData, InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.posterior.laws import Law
from answerkey.inference.solve.conditional import Conditional, Solved
from answerkey.inference.solve.integrate.quadrature.integrand import Peak
from answerkey.inference.solve.integrate.quadrature.preparation import MOMENTS_BUDGET, Quadrature, solve_by_quadrature


@dataclass(frozen=True)
class Nodes:
    points: Array
    states: Array
    weights: Array
    coarse: Array  # the weights of the same rule at half the resolution


class Mixture:
    def __init__(self, given: Conditional) -> None:
        self.given = given
        self.quadrature: Quadrature | None = solve_by_quadrature(given) if given.dims else None
        self.nodes, self.log_normaliser = self._weigh()
        self._kept: list[Law] | None = None
        self.tables: dict[str, Array] = {}  # each discrete variable's probabilities, as (scalar, state)
        self.error = max(1e-14, given.gaussian.algebra.error() if given.gaussian else 0.0)
        if len(self.nodes.weights) > 1 or self.quadrature:  # the nodes' log weights are rounded at their own size
            self.error = max(self.error, float(np.finfo(float).eps * abs(self.log_normaliser)))
        if self.error > limits.ERROR and abs(self.log_normaliser) > 1e10:
            raise NoExactAnswer(
                f"The log density of {listing(given.part.scalars)} is about {self.log_normaliser:.1g}, where "
                "rounding hides its shape. The data lie very far from what the model expects: "
                "rescale them, or widen the priors."
            )
        if given.part.scalars:
            self._summarise()

    def _weigh(self) -> tuple[Nodes, float]:
        given = self.given
        if self.quadrature is None:
            points, coarse, log_weights = np.empty((1, 0)), np.ones(1), given.log_weights(np.empty((1, 0)))
            log_normaliser = float(log_sum(log_weights))
            _require_finite(given, log_normaliser)
            log_shares = log_weights - log_normaliser
        else:
            rule, log_normaliser = self.quadrature.moment_rule, self.quadrature.rule.log_mass
            used = rule.log_weights > (log_normaliser - 40 if rule is self.quadrature.rule else -np.inf)
            points, coarse, log_weights = rule.points[used], rule.coarse[used], rule.log_weights[used, None]
            log_shares = given.log_weights(points) if given.states > 1 else np.zeros((len(points), 1))
            log_shares -= log_sum(log_shares, 1)[:, None]
            log_weights = log_weights + log_shares
        point, states = np.nonzero(log_shares > (-60 if given.dims else -700))
        weights = np.exp(log_weights[point, states] - log_sum(log_weights[point, states]))
        weights /= weights.sum()
        rough = weights * coarse[point]
        return Nodes(points[point], states, weights, rough / rough.sum()), log_normaliser

    def solved(self) -> Iterator[tuple[slice, Solved]]:
        return self.given.batches(self.nodes.points, self.nodes.states, MOMENTS_BUDGET)

    def laws(self) -> Iterator[tuple[slice, list[Law]]]:
        """Every scalar's distribution at each run of nodes; from memory if it fits there."""
        if self._kept is not None:
            for rows in chunks(len(self.nodes.weights), len(self.scalars), 4e5):
                yield rows, [replace(law, a=law.a[rows], b=law.b[rows]) for law in self._kept]
        else:
            yield from ((rows, self.given.laws(solved)) for rows, solved in self.solved())

    def _summarise(self) -> None:
        given, nodes = self.given, self.nodes
        both = np.stack([nodes.weights, nodes.coarse])
        heaviest = nodes.weights.argmax()
        example = given.laws(given.solve(nodes.points[[heaviest]], nodes.states[[heaviest]]))
        self.families = [(law.family, law.scalars) for law in example]
        self.scalars = np.concatenate([law.scalars for law in example])
        centre = np.nan_to_num(np.hstack([law.moments()[0] for law in example])[0], posinf=0)
        first, second, kept = np.zeros((2, len(centre))), np.zeros((2, len(centre))), []
        positive = np.ones(len(centre), bool)
        for rows, solved in self.solved():
            laws = given.laws(solved)
            if len(nodes.weights) * len(centre) <= 4e7:
                kept.append(laws)
            mean, variance = (np.hstack(x) for x in zip(*(law.moments() for law in laws)))
            first += _weighted(both[:, rows], mean - centre)
            second += _weighted(both[:, rows], (mean - centre) ** 2 + variance)
            positive &= (mean >= 0).all(axis=0) & np.concatenate(
                [np.full(len(law.scalars), law.family != "normal") for law in laws]
            )
            self._tabulate(solved, nodes.weights[rows])
        if kept:
            self._kept = [
                replace(same[0], a=np.vstack([x.a for x in same]), b=np.vstack([x.b for x in same]))
                for same in zip(*kept)
            ]
        exists = np.isfinite([first[0], second[0]]) & (self.quadrature.exists if self.quadrature else True)
        sd = np.sqrt(np.maximum(second - first**2, 0))
        self.mean = np.where(exists[0], centre + first[0], np.where(positive, np.inf, np.nan))
        self.sd = np.where(exists[1], sd[0], np.where(exists[0], np.inf, np.nan))
        if self.quadrature:
            unit = np.where(exists[1], sd[0], np.abs(first[0]) + np.abs(centre)) + 1e-9 * np.abs(centre) + 1e-300
            discrete = np.isin(self.scalars, [i for name in self.tables for i in given.positions[name]])
            gaps = np.where(exists, np.abs([first[0] - first[1], sd[0] - sd[1]]) / np.maximum(unit, 1e-3 * discrete), 0)
            # Doubling the resolution about squares the error of these rules; the power 1.5 leaves a margin.
            errors = [self.quadrature.rule.error, self.quadrature.moment_rule.error, gaps.max() ** 1.5]
            self.error = float(np.max([self.error, *errors]))
        if not self.error <= limits.ERROR or np.isnan(first[0][exists[0]]).any():
            raise NoExactAnswer(
                f"The moments of {listing(given.part.scalars)} have an estimated error of {self.error:.1g} sds, above "
                f"the limit of {limits.ERROR:g}. Centre and scale the predictors, or use lighter-tailed priors."
            )

    def _tabulate(self, solved: Solved, weights: Array) -> None:
        given = self.given
        tables = {
            name: np.tensordot(weights, x, 1)
            for name, x in (solved.network.marginals() if solved.network else {}).items()
        }
        for name, values in given.values(solved.leaves).items():
            if name in given.listed:
                window = given.windows[name]
                tables[name] = np.array([np.bincount(x - window.low, weights, window.count) for x in values.T])
        self.tables = {name: self.tables.get(name, 0) + table for name, table in tables.items()}

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Independent draws of the part's leaf scalars, as (draw, scalar)."""
        given, nodes, parts = self.given, self.nodes, []
        if self.quadrature is None and len(nodes.weights) <= 64:
            for node, each in enumerate(rng.multinomial(count, nodes.weights)):
                if each:
                    parts.append(given.draw(given.solve(nodes.points[[node]], nodes.states[[node]]), each, rng)[0])
            order = rng.permutation(count)
        else:
            if self.quadrature is None:
                points, states = np.empty((count, 0)), rng.choice(nodes.states, count, p=nodes.weights)
            else:
                points = self.quadrature.rule.draw(count, rng)
                runs = chunks(count, given.states) if given.states > 1 else ()
                states = np.concatenate(
                    [choose(given.log_weights(points[run]), rng) for run in runs] or [np.zeros(count, int)]
                )
            parts = [given.draw(solved, 1, rng)[0] for _, solved in given.batches(points, states, 1e6)]
            order = np.arange(count)
        return {
            name: np.concatenate([part[name].reshape(-1, len(own)) for part in parts])[order]
            for name, own in given.part.scalars.items()
        }

    def value_of(self, name: str, element: int) -> Callable[[Array], Array]:
        """One element of a quadrature variable, as a function of points."""
        return lambda points: self.given.values(self.given.leaves(points, np.zeros(len(points), int)))[name][:, element]

    @cached_property
    def modes(self) -> list[tuple[Array, float]]:
        """Each mode's point and mass. A node belongs to the mode whose local bell is highest there."""
        if self.quadrature is None:
            return []
        rule, peaks = self.quadrature.rule, list[Peak]()
        for peak in sorted(self.quadrature.peaks, key=lambda peak: -peak.height):  # with no dip between, two are one
            paths = (self.given.log_density(np.linspace(peak.centre, other.centre, 50)) for other in peaks)
            if not any((path > peak.height - 0.02).all() for path in paths):
                peaks.append(peak)
        if self.given.dims == 1:  # on a line, the modes part exactly where the density is lowest
            order = np.argsort([peak.centre[0] for peak in peaks])
            between = [np.linspace(peaks[i].centre, peaks[j].centre, 400) for i, j in itertools.pairwise(order)]
            cuts = [line[np.nan_to_num(self.given.log_density(line), nan=-np.inf).argmin(), 0] for line in between]
            masses = np.diff([0, *(rule.marginal[0].cdf(cut) for cut in cuts), 1])[np.argsort(order)]
        else:
            owner = np.argmax([peak.height - peak.distance(rule.points) ** 2 / 2 for peak in peaks], axis=0)
            masses = np.bincount(owner, np.exp(rule.log_weights - rule.log_mass), len(peaks))
        return sorted(
            ((peak.centre, float(mass)) for peak, mass in zip(peaks, masses) if mass > 1e-9), key=lambda x: -x[1]
        )


def _weighted(weights: Array, values: Array) -> Array:
    """weights @ values, except that a weight of zero cancels an infinity."""
    infinite = np.isinf(values)
    if not infinite.any():
        return weights @ values
    return np.where((weights > 0) @ infinite, np.inf, weights @ np.where(infinite, 0, values))


def _require_finite(given: Conditional, log_normaliser: float) -> None:
    names = listing(given.part.scalars)
    if log_normaliser == np.inf:
        raise InvalidPosterior(
            f"The posterior is improper: in some states nothing determines {names}. Use proper priors."
        )
    if log_normaliser == -np.inf:
        seen = [site.name for site in given.cluster.sites if site.role != "latent"]
        raise ImpossibleData(
            f"The data are impossible: the model gives {listing(seen) or 'them'} probability zero, whatever "
            f"{names} may be."
        )
    if np.isnan(log_normaliser):
        raise NoExactAnswer(
            f"The density of {names} is not a number. Look for NaN in the data and for invalid parameters."
        )
