"""The target density of the witness's search for missed mass, and what the answer claims to hold at each place.

It is the collapsed density of one part, divided by the answer's normalising constant. Unlike the solver's, it fixes the
discrete variables instead of summing over them, so it can be evaluated at states beyond their windows.
"""

from collections.abc import Mapping

import numpy as np

from answerkey.inference.common.arrays import LARGEST_LOG, Array, chunks, labels, with_elements
from answerkey.inference.errors import MissedMass, NoExactAnswer, listing
from answerkey.inference.graph import ancestral
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.posterior.distribution import squared_scores
from answerkey.inference.posterior.mixture import PartPosterior
from answerkey.inference.solve.witness.newton import BatchedDensity
from answerkey.inference.solve.witness.unsplit import Unsplit

_MOST_DISCRETE = 16  # scalars; with more, no one joint state holds enough mass to notice, so they stay summed
_UNSPLIT_WORK = 1e7  # nanoseconds, about, of the whole density in each batch
_RELEVANT = 20.0  # nats below the answer's own points within which the whole density must agree with the split one
_APART = 1e-3  # nats, beyond rounding: away from the bulk the closed forms keep fewer digits
_BEYOND_THE_EDGE = 1e-6  # of a draw's own probability, at the first state outside a window
# The chances that a perturbed start moves a coordinate, puts it on a constant of the model, or moves a count there.
_SCATTERED, _ON_A_NUMBER, _FAR_STATE = 0.6, 0.4, 0.3
_SMALLEST, _FARTHEST_STATE = 1e-9, 1e9  # of the numbers that starts are put at
_OVERFLOW = 1e100  # a coordinate whose square is at the end of the floats' range
_TOP = 0.99  # a quantile of the log densities that one stray point cannot set
_STRAYS = 0.002  # the share of points, one in a large batch, at which rounding may make the two densities differ
_MOST_EDGES = 64


class WitnessTarget:
    """Points set the continuous variables that have no closed form; states set every discrete one, if they are few."""

    def __init__(self, mixture: PartPosterior, unsplit: Unsplit, prior: Mapping[str, Array]) -> None:
        self.mixture, self.unsplit, self.prior = mixture, unsplit, prior
        self.given = given = mixture.given
        discrete = {name: own for name, own in given.scalars.items() if name in given.windows}
        self.discrete = discrete if sum(map(len, discrete.values())) <= _MOST_DISCRETE else {}
        self.summed = bool(discrete) and not self.discrete
        self.dims = mixture.nodes.points.shape[1]
        windows = [given.windows[name] for name, own in self.discrete.items() for _ in own]
        self.open = np.array([window.open for window in windows], bool)
        self._ends = np.array([(window.low, window.high) for window in windows], int).reshape(-1, 2).T
        self.cost = given.cost * given.states if self.summed else given.joint_cost
        self._priors = [Program([ex.reduce("sum", given.latents[name].prior.logp)]) for name in self.discrete]
        nodes = mixture.nodes
        self.widths = np.sqrt(nodes.weights @ (nodes.points - nodes.weights @ nodes.points) ** 2) / 3 + _SMALLEST / 1000

    def _flat(self, leaves: Mapping[str, Array], scalars: Mapping[str, Array], kind: type) -> Array:
        count = len(next(iter(leaves.values())))
        parts = [leaves[name].reshape(count, -1)[:, own] for name, own in scalars.items()]
        return np.hstack([np.empty((count, 0), kind), *parts])

    def by_name(self, states: Array) -> dict[str, Array]:
        return dict(zip(self.discrete, np.split(states, np.cumsum([*map(len, self.discrete.values())])[:-1], axis=1)))

    def leaves(self, points: Array, states: Array) -> dict[str, Array]:
        """As (point, ...). Scalars of other parts stay at a point of the answer."""
        leaves = {name: x[:1] for name, x in self.unsplit.points.items()}
        cuts = np.cumsum([*map(len, self.given.continuous.values())])[:-1]
        own = dict(zip(self.given.continuous, np.split(points, cuts, axis=1))) | self.by_name(states)
        return leaves | {name: self._place(name, values) for name, values in own.items()}

    def _place(self, name: str, values: Array) -> Array:
        return with_elements(self.unsplit.points[name][0], self.given.scalars[name], values)

    def starts(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The answer's points, also moved past each window's ends; the modes of any mixture's components; prior draws;
        and all of those with scalars scattered."""
        given, own = self.given, self.unsplit.points
        modes = self.unsplit.component_modes if self.dims else {}
        own = own | {name: np.concatenate([own[name], x]) for name, x in modes.items()}
        points, states = (
            np.vstack([self._flat(own, scalars, kind), self._flat(self.prior, scalars, kind)[: count // 2]])
            for scalars, kind in ((given.continuous, float), (self.discrete, int))
        )
        rows = rng.integers(len(points), size=count // 2)
        names = [name for name, scalars in given.continuous.items() for _ in scalars]
        numbers = rng.choice(ancestral.numbers_in(factor.logp for factor in self.unsplit.factors), (len(rows), 1))
        logged = np.array([not given.latents[name].unbounded for name in names], bool)
        wild = ancestral.scattered((len(rows), self.dims), logged, rng)
        on_numbers = np.where(logged, np.log(np.abs(numbers) + _SMALLEST), numbers)
        wild = np.where(rng.random(wild.shape) < _ON_A_NUMBER, on_numbers, wild)
        far = np.clip(numbers + rng.integers(-1, 2, states[rows].shape), -_FARTHEST_STATE, _FARTHEST_STATE).astype(int)
        more = np.where(rng.random(wild.shape) < _SCATTERED, wild, points[rows])
        other = np.where(self.open & (rng.random(far.shape) < _FAR_STATE), far, states[rows])
        edges = [
            np.where(np.arange(len(self.open)) == i, end, states[:3])
            for i, (low, high) in enumerate(self._ends.T)
            for end in (low - 1, high + 1)
        ]
        return np.vstack([points, more, *[points[:3]] * len(edges)]), np.vstack([states, other, *edges])

    def __call__(self, points: Array, states: Array) -> Array:
        """The log density, as a share of the answer's whole mass."""
        given, logps = self.given, np.full(len(points), -np.inf)
        rows = self._possible(points, states)
        if self.summed:
            logps[rows] = given.log_density(points[rows])
        for run in () if self.summed else chunks(len(rows), given.joint_width, CACHE_SIZED):
            logps[rows[run]] = given.joint(points[rows[run]], self.by_name(states[rows[run]])).log_weight
        return np.where(np.isfinite(logps), logps - self.mixture.integral.log_normaliser, -np.inf)

    def _possible(self, points: Array, states: Array) -> Array:
        """The rows that can be tried. A state that its prior all but rules out may index outside an array."""
        rows = np.flatnonzero((np.abs(points) < _OVERFLOW).all(axis=1))
        for program in self._priors if self._outside(states).any() else ():
            if len(rows):
                logp = program.over(self.leaves(points[rows], states[rows]), len(rows))[0]
                rows = rows[(logp > -LARGEST_LOG) | ~self._outside(states[rows])]
        return rows

    def _outside(self, states: Array) -> Array:
        return np.asarray(((states < self._ends[0]) | (states > self._ends[1])).any(axis=1))

    def within(self, states: Array) -> BatchedDensity:
        """The log density for Newton's method, with each run in its own state."""
        return lambda x: self(x.reshape(-1, self.dims), np.repeat(states, x.shape[1], axis=0)).reshape(x.shape[:2])

    def checked(self, points: Array, states: Array, rng: np.random.Generator) -> Array:
        """The log density, checked against the model's joint density at as many of the points as can be afforded."""
        logps, given = self(points, states), self.given
        rows = self._possible(points, states)
        rows = rng.permutation(rows)[: int(_UNSPLIT_WORK / (self.unsplit.cost + 3 * given.joint_cost))]
        if self.summed or not len(rows):
            return logps
        solved = given.joint(points[rows], self.by_name(states[rows]))
        drawn, log_density = solved.draw(1, rng, 1.0)
        leaves = self.leaves(points[rows], states[rows])
        leaves |= {name: self._place(name, x[:, 0]) for name, x in drawn.items()}
        whole, allowed = self.unsplit.evaluate(leaves)
        whole = whole - log_density[:, 0] - self.unsplit.others[self.mixture] - self.mixture.integral.log_normaliser
        relevant = np.isfinite(whole) & (whole > np.quantile(logps, _TOP, method="higher") - _RELEVANT)
        if (relevant & (whole > logps[rows] + allowed + _APART)).mean() > _STRAYS:
            raise NoExactAnswer(
                f"The whole density of {listing(given.scalars)} has mass where the terms that it was split into have "
                "less, so the answer is not trusted. Centring and scaling the data may help."
            )
        return logps

    def probability_bound(self, states: Array) -> Array:
        """An upper bound on the answer's probability of each joint state: the least of its marginal probabilities."""
        tables = [row for name in self.discrete for row in self.mixture.tables[name]]
        inside = np.clip(states, *self._ends) - self._ends[0]
        chances = np.min([np.ones(len(states)), *(row[own] for row, own in zip(tables, inside.T))], axis=0)
        return np.where(self._outside(states), 0.0, chances)

    def node_mass(self, centre: Array, root: Array, reaches: Array) -> Array:
        """The weight of the answer's nodes within each of some Mahalanobis distances of the centre."""
        nodes = self.mixture.nodes
        squares = np.square((nodes.points - centre) @ np.linalg.inv(root).T).sum(axis=1)
        return np.asarray((squares <= reaches[:, None] ** 2) @ nodes.weights)

    def _values(self, points: Array, states: Array) -> tuple[Array, Array]:
        """The scalars that points and states set, by position, and their values."""
        given, names = self.given, [*self.given.continuous, *self.discrete]
        found = Program([given.latents[name].value for name in names]).over(self.leaves(points, states), len(points))
        values = [x.reshape(len(points), -1)[:, given.elements[name]] for name, x in zip(names, found)]
        return np.concatenate([given.positions[name] for name in names]), np.hstack(values)

    def leverage(self, points: Array, states: Array) -> Array:
        """By how much a unit of mass at each place could move the answer's second moments."""
        (scalars, values), mixture = self._values(points, states), self.mixture
        own = mixture.columns(scalars)
        discrete = np.arange(len(own)) >= len(own) - len(self.open)
        return np.asarray(1 + squared_scores(values, mixture.mean[own], mixture.sd[own], discrete).max(1, initial=0))

    def describe(self, point: Array, state: Array) -> str:
        given, names = self.given, [*self.given.continuous, *self.discrete]
        shown = [labels(name, given.latents[name].value.shape)[i] for name in names for i in given.elements[name]]
        return " near " + listing(f"{x} = {y:.4g}" for x, y in zip(shown, self._values(point[None], state[None])[1][0]))

    def vouch_edges(self) -> None:
        """For discrete scalars too many to search: each, alone, must have no mass just beyond its window."""
        given, points = self.given, self.unsplit.points
        first = {name: x[:1] for name, x in points.items()}
        here = self.unsplit.evaluate(first)[0]
        for name in given.scalars.keys() & given.windows.keys():
            window, own = given.windows[name], given.scalars[name][:_MOST_EDGES]
            moved = np.repeat(points[name][:1].reshape(1, -1), 2 * len(own), axis=0)
            ends = np.tile([window.low - 1, window.high + 1], len(own))
            moved[np.arange(len(moved)), np.repeat(own, 2)] = ends
            if window.open:
                usable = np.tile([window.open_low, window.open_high], len(own))
                leaves = first | {name: moved[usable].reshape(-1, *points[name].shape[1:])}
                if (heavy := self.unsplit.evaluate(leaves)[0] - here > np.log(_BEYOND_THE_EDGE)).any():
                    raise MissedMass(f"The sum over {name} stops where it still has mass.", {name: ends[usable][heavy]})
