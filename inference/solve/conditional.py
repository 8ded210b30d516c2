"""The collapsed density of one part of a model, and the conditional posterior of what was integrated out.

A node is a point x in the continuous coordinates, with a joint state s of the listed discrete variables. At a batch of
nodes this gives the log weight log p(x, s, y) = log ∫ p(z, x, s, y) dz, and the closed form of p(z | x, s, y). The
blocks share no factor, so their log integrals are added to the terms that hold no z.
"""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import EPSILON, Array, chunks, log_sum, with_elements
from answerkey.inference.errors import NoExactAnswer, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.graph.support import Window
from answerkey.inference.posterior.forms import Drawn, Form, Leaves, Solved
from answerkey.inference.posterior.laws import Law
from answerkey.inference.solve.blocks.block import Block, Cluster, Task, Terms, chosen_elements
from answerkey.inference.solve.plan import Part

_GENERIC = np.array([0.31, -0.23, 0.17])  # a point at which no coefficient is likely to vanish by accident
_OVERHEAD = 200  # nanoseconds for each node
_LEAST_ERROR = 1e-14  # a few dozen roundings


class Conditional:
    """With `careful`, each block uses its most robust algebra. `starts` places each variable among all scalars."""

    def __init__(
        self, cluster: Cluster, part: Part, windows: Mapping[str, Window], starts: Mapping[str, int], *, careful: bool
    ) -> None:
        self.cluster, self.part, self.windows, self.careful = cluster, part, windows, careful
        self.elements, self.starts, self._first_state = part.elements, starts, 0
        self.scalars, self.continuous, self.listed, self.dims = part.scalars, part.continuous, part.listed, part.dims
        latents = self.latents = cluster.latents
        self.positions = {name: starts[name] + own for name, own in part.elements.items()}
        self.reference = {
            name: np.full((1, 1, *x.leaf.shape), windows[name].low if x.discrete else 0.0)
            for name, x in latents.items()
        }
        self._radices = [windows[name].count for name, own in self.listed.items() for _ in own]
        self.states = math.prod(self._radices)
        self.moving = any(latents[name].value.leaves & self.listed.keys() for name in self.continuous)  # with the state
        middle = np.ravel_multi_index([[n // 2] for n in self._radices], self._radices) if self.listed else [0]
        example = self.leaves(np.resize(_GENERIC, (1, self.dims)), np.array(middle))
        self.blocks: list[Block] = []
        self.plain_terms = self._unsummed_terms = part.terms
        self._continuous_blocks: list[Block] = []
        for family in dict.fromkeys(part.families[name] for name in part.scalars if name in part.families):
            own = {name: x for name, x in part.scalars.items() if part.families.get(name) is family}
            terms = [(term, rows) for term, rows in part.terms if not term.expr.leaves.isdisjoint(own)]
            task = Task(cluster, own, part.elements, self.positions, terms, windows, example, careful)
            self.blocks.append(family(task))
            if own.keys().isdisjoint(windows):
                self._continuous_blocks.append(self.blocks[-1])
                self._unsummed_terms = _without(self._unsummed_terms, own if family.takes_terms else {})
            self.plain_terms = _without(self.plain_terms, own if family.takes_terms else {})
        self._plain = _totals(self.plain_terms)
        self._values = Program([latents[name].value for name in (*self.continuous, *self.listed)])
        self.cost = _OVERHEAD + self._plain.cost + sum(block.cost for block in self.blocks)
        self.condition = max((block.condition for block in self.blocks), default=1.0)
        self.width = self._plain.width + sum(block.width for block in self.blocks)

    def leaves(self, points: Array, states: Array) -> dict[str, Array]:
        """Every leaf of the cluster, at the nodes. Those that the nodes do not set are at reference values."""
        leaves = dict(self.reference)
        states = states + self._first_state
        digits = np.stack(np.unravel_index(states, self._radices), axis=1) if self.listed else states
        for variables, columns in ((self.continuous, points), (self.listed, digits)):
            start = 0
            for name, own in variables.items():
                low = self.windows[name].low if name in self.listed else 0
                leaves[name] = self.place(name, columns[:, None, start : start + len(own)] + low)
                start += len(own)
        return leaves

    def place(self, name: str, values: Array) -> Array:
        """A variable's whole leaf, from (node, draw, scalar) values of this part's scalars of it."""
        reference, own = self.reference[name], self.scalars[name]
        if len(own) < reference.size:
            return with_elements(reference[0, 0], own, values)
        return values.reshape(*values.shape[:2], *reference.shape[2:])

    def in_state(self, state: int) -> "Conditional":
        """The same part with one listed state alone, which is then its state 0."""
        alone = copy.copy(self)
        alone.states, alone._first_state = 1, state
        return alone

    def possible_states(self) -> Array:
        """Those that the terms in the listed variables alone do not rule out."""
        own = [(term, rows) for term, rows in self.part.terms if term.expr.leaves <= self.listed.keys()]
        total, walls = _totals(own)(self.leaves(np.zeros((self.states, self.dims)), np.arange(self.states)))
        return np.flatnonzero(np.broadcast_to((total != -np.inf) & (walls != -np.inf), (self.states, 1)))

    def solve(self, points: Array, states: Array) -> Solved:
        solved = self._solve(self.leaves(points, states), len(states), self.blocks, self._plain)
        return Solved(solved.leaves, solved.log_weight, [*solved.forms, _OnNodes(self, solved.leaves, len(states))])

    def joint(self, points: Array, states: Mapping[str, Array]) -> Solved:
        """With every discrete scalar set, as (node, scalar), inside its window or not. None is summed out."""
        leaves = self.leaves(points, np.zeros(len(points), int))
        leaves |= {name: self.place(name, x[:, None]) for name, x in states.items()}
        return self._solve(leaves, len(points), self._continuous_blocks, self._unsummed)

    @cached_property
    def _unsummed(self) -> Program:
        return _totals(self._unsummed_terms) if len(self._continuous_blocks) < len(self.blocks) else self._plain

    @property
    def joint_cost(self) -> float:
        return _OVERHEAD + self._unsummed.cost + sum(block.cost for block in self._continuous_blocks)

    @property
    def joint_width(self) -> int:
        return self._unsummed.width + sum(block.width for block in self._continuous_blocks)

    def _solve(self, leaves: dict[str, Array], count: int, blocks: list[Block], rest: Program) -> Solved:
        forms = [block.solve(leaves, count) for block in blocks]
        anchors = {name: self.place(name, x) for form in forms for name, x in form.anchor().items()}
        total, walls = rest(leaves | anchors)
        log_weight = sum((form.log_weight for form in forms), np.zeros(count) + total[:, 0])
        return Solved(leaves, np.where(walls[:, 0] == -np.inf, -np.inf, log_weight), forms)

    def batches(self, points: Array, states: Array, budget: float = CACHE_SIZED) -> Iterator[tuple[slice, Solved]]:
        for rows in chunks(len(states), self.width, budget):
            yield rows, self.solve(points[rows], states[rows])

    def crossed(self, points: Array) -> tuple[Array, Array]:
        """Every state at every point."""
        return np.repeat(points, self.states, axis=0), np.tile(np.arange(self.states), len(points))

    def log_weights(self, points: Array) -> Array:
        """The log of the unnormalised marginal density of each point and state, as (point, state)."""
        result = np.empty((len(points), self.states))
        for run in chunks(len(points), self.states):
            found = [solved.log_weight for _, solved in self.batches(*self.crossed(points[run]))]
            result[run] = np.concatenate(found).reshape(-1, self.states)
        return without_failed_states(result)

    def log_density(self, points: Array) -> Array:
        """At each point, with the listed states summed out."""
        runs = chunks(len(points), self.states)
        return np.concatenate([np.empty(0), *(log_sum(self.log_weights(points[run]), 1) for run in runs)])

    def values(self, points: Array, states: Array) -> dict[str, Array]:
        """The variables that the nodes set, as (node, element)."""
        return self.values_at(self.leaves(points, states))

    def values_at(self, leaves: Leaves) -> dict[str, Array]:
        found = zip((*self.continuous, *self.listed), self._values(leaves))
        return {name: x.reshape(len(x), -1)[:, self.part.elements[name]] for name, x in found}

    def rounding(self, log_normaliser: float) -> float:
        """The error that no rule can go below: the blocks' own, and that of log weights rounded at their own size."""
        if EPSILON * abs(log_normaliser) > thresholds.EXACT_ERROR:
            raise NoExactAnswer(
                f"The log density of {listing(self.scalars)} is about {log_normaliser:.1g}, where rounding hides its "
                "shape. The data lie very far from what the model expects: rescale them, or widen the priors."
            )
        return max(_LEAST_ERROR, EPSILON * abs(log_normaliser), *(block.error for block in self.blocks))

    def describe(self) -> list[str]:
        steps = [line for block in self.blocks for line in block.describe([*self.continuous, *self.listed])]
        if self.listed:
            steps.append(f"All {self.states:,} states of {listing(self.listed)} are enumerated.")
        return steps + [
            f"The sum over {name} runs from {window.low:,} to {window.high:,}; the rest is negligible."
            for name in self.scalars
            if (window := self.windows.get(name)) and window.open
        ]


@dataclass(frozen=True)
class _OnNodes(Form):
    """The variables that a node sets, which given it are certain."""

    given: Conditional
    leaves: Leaves
    count: int

    @property
    def log_weight(self) -> Array:
        return np.zeros(self.count)

    def _own(self, name: str) -> Array:
        return self.leaves[name].reshape(self.count, 1, -1)[:, :, self.given.scalars[name]]

    def laws(self) -> list[Law]:
        values = self.given.values_at(self.leaves).items()
        return [Law(self.given.positions[name], x.astype(float), np.zeros(x.shape)) for name, x in values]

    def draw(self, each: int, rng: np.random.Generator, breadth: float | None) -> Drawn:
        names = (*self.given.continuous, *self.given.listed)
        return {name: np.repeat(self._own(name), each, axis=1) for name in names}, np.zeros((self.count, each))

    def tables(self, weights: Array) -> dict[str, Array]:
        windows = {name: self.given.windows[name] for name in self.given.listed}
        return {
            name: np.array([np.bincount(x - window.low, weights, window.count) for x in self._own(name)[:, 0].T])
            for name, window in windows.items()
        }


def without_failed_states(log_weights: Array) -> Array:
    """Of (point, state, ...). A state whose weight is NaN counts as impossible, unless all at that point are NaN."""
    failed = np.isnan(log_weights)
    return np.where(failed & ~failed.all(axis=1, keepdims=True), -np.inf, log_weights)


def _without(terms: Terms, names: Mapping[str, Array]) -> Terms:
    return [(term, rows) for term, rows in terms if term.expr.leaves.isdisjoint(names)]


def _totals(terms: Terms) -> Program:
    """The sum of the terms, and that of the constraints among them. A broken constraint gives −∞ even beside a NaN."""
    return Program([_total(terms), _total([pair for pair in terms if pair[0].expr.op == "wall"])])


def _total(terms: Terms) -> ex.Expr:
    sums = [ex.reduce("sum", expr) for expr in chosen_elements(terms)]
    return reduce(partial(apply, "add"), sorted(sums, key=lambda x: len(x.leaves)), ex.constant(0.0))
