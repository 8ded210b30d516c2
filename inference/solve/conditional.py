"""One part of a model, given a node: a point in its quadrature coordinates and a state of its listed variables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from answerkey.inference.common.arrays import Array, chunks, log_sum
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import Term
from answerkey.inference.posterior.laws import Law
from answerkey.inference.solve.blocks.conjugate import Conjugate, Updated
from answerkey.inference.solve.blocks.gaussian.block import GaussianBlock
from answerkey.inference.solve.blocks.gaussian.system import Factor
from answerkey.inference.solve.blocks.network import Network, Summed
from answerkey.inference.solve.plan import CONJUGATE, GAUSSIAN, LISTED, QUADRATURE, SUMMED, Cluster, Part

_GENERIC = np.array([0.31, -0.23, 0.17])  # a point at which no coefficient is likely to vanish by accident


@dataclass(frozen=True)
class Solved:
    """The closed forms at a batch of nodes."""

    leaves: dict[str, Array]
    log_weight: Array
    gaussian: Factor | None
    conjugates: list[Updated]
    network: Summed | None


class Conditional:
    def __init__(
        self, cluster: Cluster, part: Part, windows: Mapping[str, Window], starts: Mapping[str, int], *, banded: bool
    ) -> None:
        self.cluster, self.part, self.windows, self.dims = cluster, part, windows, part.dims
        latents = self.latents = cluster.latents
        self.positions = {name: starts[name] + own for name, own in part.elements.items()}
        self.reference = {
            name: np.full((1, 1, *x.leaf.shape), windows[name].low if x.discrete else 0.0)
            for name, x in latents.items()
        }
        self.quadrature, self.listed = part.having(QUADRATURE), part.having(LISTED)
        self._radices = [windows[name].count for name, own in self.listed.items() for _ in own]
        self.states = math.prod(self._radices)
        gaussian, summed = part.having(GAUSSIAN), part.having(SUMMED)
        groups: dict[str, list[tuple[Term, Array | None]]] = {GAUSSIAN: [], SUMMED: [], "": []}
        for term, rows in part.terms:
            roles = {part.roles[name] for name in term.expr.leaves if name in part.scalars}
            groups[GAUSSIAN if GAUSSIAN in roles else SUMMED if SUMMED in roles else ""].append((term, rows))
        self.plain_terms = groups[""]
        walls = [pair for pair in self.plain_terms if pair[0].expr.op == "wall"]
        self._plain = Program([_total(self.plain_terms), _total(walls)])
        self._values = Program([latents[name].value for name in (*self.quadrature, *self.listed)])
        self.conjugates = [Conjugate(latents[name], own, cluster.sites) for name, own in part.having(CONJUGATE).items()]
        self.network = (
            Network(groups[SUMMED], summed, {n: latents[n].leaf for n in summed}, windows) if summed else None
        )
        self.gaussian = None
        if gaussian:
            middle = np.ravel_multi_index([[n // 2] for n in self._radices], self._radices) if self.listed else [0]
            example = self.leaves(_GENERIC[None, : self.dims], np.array(middle))
            self.gaussian = GaussianBlock(groups[GAUSSIAN], gaussian, latents, example, banded=banded)
            self.readouts = {name: self.gaussian.readout(name, part.elements[name]) for name in gaussian}
        workers = [self._plain, *(x.program for x in self.conjugates)]
        workers += [x for x in (self.network, self.gaussian and self.gaussian.algebra) if x]  # type: ignore[misc]
        self.cost = 200 + sum(worker.cost for worker in workers) + 300 * sum(len(x.scalars) for x in self.conjugates)
        self.width = sum(worker.width for worker in workers)

    def leaves(self, points: Array, states: Array) -> dict[str, Array]:
        """Every leaf of the cluster, at the nodes. Those that the nodes do not set are at reference values."""
        leaves = dict(self.reference)
        digits = np.stack(np.unravel_index(states, self._radices), axis=1) if self.listed else states
        for variables, columns in ((self.quadrature, points), (self.listed, digits)):
            start = 0
            for name, own in variables.items():
                low = self.windows[name].low if name in self.listed else 0
                leaves[name] = self.place(name, columns[:, None, start : start + len(own)] + low)
                start += len(own)
        return leaves

    def place(self, name: str, values: Array) -> Array:
        """A variable's whole leaf, from (node, draw, scalar) values of this part's scalars of it."""
        reference, own = self.reference[name], self.part.scalars[name]
        if len(own) < reference.size:
            whole = np.tile(reference.reshape(1, 1, -1), (*values.shape[:2], 1))
            whole[:, :, own] = values
            values = whole
        return values.reshape(*values.shape[:2], *reference.shape[2:])

    def solve(self, points: Array, states: Array) -> Solved:
        count, leaves = len(states), self.leaves(points, states)
        log_weight = np.zeros(count)
        # A conjugate variable is integrated out by p(data) = p(x, data) / p(x | data), which holds at any x.
        updates = [conjugate.update(leaves, count) for conjugate in self.conjugates]
        centred = dict(leaves)
        for conjugate, updated in zip(self.conjugates, updates):
            centre = updated.centre()
            centred[conjugate.latent.name] = self.place(conjugate.latent.name, centre.reshape(count, 1, -1))
            log_weight -= updated.log_density(centre)[:, 0]
        total, walls = self._plain(centred)
        gaussian = self.gaussian.algebra.solve(leaves, count) if self.gaussian else None
        network = self.network.solve(leaves, count) if self.network else None
        log_weight += total[:, 0] + sum(solved.log_weight for solved in (gaussian, network) if solved)
        return Solved(leaves, np.where(walls[:, 0] == -np.inf, -np.inf, log_weight), gaussian, updates, network)

    def batches(self, points: Array, states: Array, budget: float = CACHE_SIZED) -> Iterator[tuple[slice, Solved]]:
        for rows in chunks(len(states), self.width, budget):
            yield rows, self.solve(points[rows], states[rows])

    def crossed(self, points: Array) -> tuple[Array, Array]:
        """Every state at every point."""
        return np.repeat(points, self.states, axis=0), np.tile(np.arange(self.states), len(points))

    def log_weights(self, points: Array) -> Array:
        """By point and state. A state that cannot be computed counts as impossible, unless none can."""
        result = np.empty((len(points), self.states))
        for run in chunks(len(points), self.states):
            found = [solved.log_weight for _, solved in self.batches(*self.crossed(points[run]))]
            result[run] = np.concatenate(found).reshape(-1, self.states)
        broken = np.isnan(result)
        return np.where(broken & ~broken.all(axis=1, keepdims=True), -np.inf, result)

    def log_density(self, points: Array) -> Array:
        runs = chunks(len(points), self.states)
        return np.concatenate([np.empty(0), *(log_sum(self.log_weights(points[run]), 1) for run in runs)])

    def values(self, leaves: Mapping[str, Array]) -> dict[str, Array]:
        """The variables that the nodes set, as (node, element)."""
        names = (*self.quadrature, *self.listed)
        return {
            name: x.reshape(len(x), -1)[:, self.part.elements[name]] for name, x in zip(names, self._values(leaves))
        }

    def laws(self, solved: Solved) -> list[Law]:
        """The distribution of every scalar at each node. Those in closed form come first."""
        laws = [x.law(self.positions[c.latent.name]) for c, x in zip(self.conjugates, solved.conjugates)]
        for link, family in (("log", "lognormal"), ("", "normal")) if solved.gaussian else ():
            names = [name for name in self.readouts if (self.latents[name].link == "log") == bool(link)]
            if names and solved.gaussian:
                readout = sparse.vstack([self.readouts[name] for name in names], format="csr")
                scalars = np.concatenate([self.positions[name] for name in names])
                laws.append(Law(family, scalars, solved.gaussian.mean(readout), solved.gaussian.variance(readout)))
        others = [(name, x.astype(float), np.zeros(x.shape)) for name, x in self.values(solved.leaves).items()]
        for name, table in (solved.network.marginals() if solved.network else {}).items():
            mean = table @ self.windows[name].states
            others.append((name, mean, (table * (self.windows[name].states - mean[:, :, None]) ** 2).sum(axis=2)))
        if others:
            names, means, variances = zip(*others)
            laws.append(
                Law("other", np.concatenate([self.positions[n] for n in names]), np.hstack(means), np.hstack(variances))
            )
        return laws

    def draw(
        self, solved: Solved, each: int, rng: np.random.Generator, tame: bool = False
    ) -> tuple[dict[str, Array], Array]:
        """The part's leaf scalars as (node, draw, scalar), and their log density given the node.

        With `tame`, values are kept near the centre, where PyMC's densities do not round them onto a bound.
        """
        count = len(solved.log_weight)
        drawn = {
            name: np.repeat(solved.leaves[name].reshape(count, 1, -1)[:, :, own], each, axis=1)
            for name, own in (self.quadrature | self.listed).items()
        }
        log_density = np.zeros((count, each))
        for conjugate, updated in zip(self.conjugates, solved.conjugates):
            leaf = updated.draw(each, rng)
            leaf = np.clip(leaf, updated.centre() - 2, updated.centre() + 2) if tame else leaf
            drawn[conjugate.latent.name] = leaf.reshape(count, each, -1)
            log_density += updated.log_density(leaf)
        rest = [self.gaussian.draw(solved.gaussian, each, rng)] if self.gaussian and solved.gaussian else []
        for values, logp in rest + ([solved.network.draw(each, rng)] if solved.network else []):
            drawn |= values
            log_density += logp
        return drawn, log_density


def _total(terms: Sequence[tuple[Term, Array | None]]) -> ex.Expr:
    sums = [ex.reduce("sum", term.expr if rows is None else ex.take([term.expr], rows)) for term, rows in terms]
    return ex.reduce("sum", ex.take([ex.constant(0.0), *sums], np.arange(len(sums) + 1)))
