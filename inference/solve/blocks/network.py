"""Sum out discrete variables exactly, as in a Bayesian network, a hidden Markov model or the labels of a mixture.

The terms of the log density that hold them are tabulated over the few scalars that each element involves, called its
scope. Variable elimination (`elimination.py`) then sums the product of the tables.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import Array, chunks, end_to_end, log_sum, with_elements
from answerkey.inference.errors import NoExactAnswer, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.dependence import patterns, summing
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import Term
from answerkey.inference.posterior.forms import Drawn, Form, among
from answerkey.inference.posterior.laws import Law
from answerkey.inference.solve.blocks.block import Block, Cluster, Offer, Task, Terms
from answerkey.inference.solve.blocks.elimination import Elimination, Scope, draw_rows

_LEAST_PROBABILITY = 1e-18  # a probability too small to change a covariance


def _flat_terms(terms: Terms) -> ex.Expr:
    """The chosen elements of all the terms, in one vector."""
    starts = np.cumsum([0, *(term.expr.size for term, _ in terms)])
    own = [np.arange(term.expr.size) if rows is None else rows for term, rows in terms]
    return ex.take([term.expr for term, _ in terms], np.concatenate([*map(np.add, starts, own)]))


class _Tabulator:
    """Tabulates terms that involve the same variables.

    A greedy graph colouring gives one colour to scalars that share no element. Those run through their states together,
    so a vector of a thousand binary labels needs two evaluations, and not two thousand.
    """

    def __init__(self, network: "Network", names: Sequence[str], terms: Terms) -> None:
        self.network, self.names = network, names
        flat = _flat_terms(terms)
        self.program = Program([flat])
        row_scopes: list[Scope]
        if all(network.leaves[name].size == 1 for name in names):
            row_scopes = [tuple(sorted(network.ids[name][0] for name in names))] * flat.size
        else:
            starts = np.cumsum([0, *(network.leaves[name].size for name in names)])
            columns = {network.leaves[name]: start for name, start in zip(names, starts)}
            (pattern,) = patterns([flat], columns, starts[-1])
            pattern.eliminate_zeros()
            if np.diff(pattern.indptr).max() > math.log2(thresholds.TABLE):
                raise network.too_large(names, f"one factor ties {np.diff(pattern.indptr).max():,} of them together")
            ids = np.full(starts[-1], -1)
            for name, start in zip(names, starts):
                ids[start + network.scalars[name]] = network.ids[name]
            row_scopes = [tuple(sorted(row.tolist())) for row in np.split(ids[pattern.indices], pattern.indptr[1:-1])]
        numbers = {scope: i for i, scope in enumerate(dict.fromkeys(row_scopes))}
        self.scopes = list(numbers)
        owners = np.array([numbers[scope] for scope in row_scopes])
        self._adder = summing(owners, len(numbers), float) if len(numbers) > 1 else None
        self._colour()

    def _colour(self) -> None:
        network = self.network
        neighbours: dict[int, set[int]] = defaultdict(set)
        for scope in self.scopes:
            for variable in scope:
                neighbours[variable].update(scope)
        self.colours: dict[int, int] = {}
        self.shape: list[int] = []
        for name in self.names:
            first = len(self.shape)
            for variable in network.ids[name].tolist():
                taken = {self.colours.get(other) for other in neighbours[variable]}
                self.colours[variable] = next(c for c in itertools.count(first) if c not in taken)
            self.shape += [network.windows[name].count] * (max(self.colours.values()) + 1 - first)
        self.count = math.prod(self.shape)
        if self.count * len(self.scopes) > thresholds.TABLE:
            raise network.too_large(self.names, f"they need a table of {self.count * len(self.scopes):.3g} cells")

    def __call__(self, leaves: Mapping[str, Array], nodes: int) -> Array:
        """The tables, as (node, an axis for each colour, scope)."""
        network, parts = self.network, []
        for run in chunks(self.count, nodes * self.program.width):
            states = np.unravel_index(np.arange(run.start, run.stop), self.shape)
            moved = {leaf.detail: leaves[leaf.detail] for leaf in self.program.leaves}
            for name in self.names:
                own = np.array([states[self.colours[variable]] for variable in network.ids[name].tolist()])
                own = network.windows[name].low + own.T[None]
                moved[name] = with_elements(leaves[name][0, 0], network.scalars[name], own)
            rows = self.program(moved)[0]
            rows = np.broadcast_to(rows, (len(rows), run.stop - run.start, rows.shape[2]))
            if self._adder is None:
                summed = np.einsum("nsr->ns", rows)
            else:
                summed = (self._adder @ rows.reshape(-1, rows.shape[2]).T).T
            parts.append(summed.reshape(*rows.shape[:2], -1))
        tables = np.concatenate(parts, axis=1)
        return np.where(np.isnan(tables), -np.inf, tables).reshape(len(tables), *self.shape, -1)

    def table(self, tables: Array, position: int) -> Array:
        colours = [self.colours[variable] for variable in self.scopes[position]]
        table = tables[:, *(slice(None) if c in colours else 0 for c in range(len(self.shape))), position]
        return table.transpose(0, *(1 + np.argsort(np.argsort(colours))))


class _Singles(NamedTuple):
    """The one-variable scopes of one colour."""

    colour: int
    name: str
    positions: Array  # among the scopes
    places: Array  # in the variable


class Network(Block):
    def __init__(self, task: Task) -> None:
        scalars, windows, terms = task.scalars, task.windows, task.terms
        self.scalars, self.windows, self.positions = scalars, windows, task.positions
        self.leaves = {name: task.cluster.latents[name].leaf for name in scalars}
        self.ids = end_to_end({name: len(own) for name, own in scalars.items()})
        self.places = [(name, i) for name, own in scalars.items() for i in range(len(own))]
        groups: dict[tuple[str, ...], list[tuple[Term, Array | None]]] = defaultdict(list)
        for term, rows in terms:
            groups[tuple(sorted(name for name in term.expr.leaves if name in scalars))].append((term, rows))
        self._tabulators = [_Tabulator(self, names, members) for names, members in groups.items()]
        joint = list(dict.fromkeys(scope for t in self._tabulators for scope in t.scopes if len(scope) > 1))
        self.linked = sorted({variable for scope in joint for variable in scope})
        self._joint = {scope: i for i, scope in enumerate(joint)}
        sizes = {variable: windows[self.places[variable][0]].count for variable in self.linked}
        self.elimination = Elimination([*joint, *((v,) for v in self.linked)], sizes) if joint else None
        cells = self.elimination.cells if self.elimination else []
        self.largest = max([*cells, *(windows[name].count for name in scalars)])
        if self.largest > thresholds.TABLE or sum(cells) > 8 * thresholds.TABLE:
            raise self.too_large(list(scalars), f"summing them out needs a table of {self.largest:.3g} cells")
        self.width = sum(cells) + sum(t.count * len(t.scopes) for t in self._tabulators)
        self.cost = 30 * self.width + sum(t.count * t.program.cost for t in self._tabulators)
        self._singles = [self._group_singles(t) for t in self._tabulators]

    @staticmethod
    def offer(cluster: Cluster) -> Offer:
        return Offer({name for name, latent in cluster.latents.items() if latent.discrete} - cluster.movers)

    def describe(self, nodes: Sequence[str]) -> list[str]:
        return [
            f"The discrete {listing(self.scalars)} {'is' if len(self.scalars) == 1 else 'are'} summed out by variable "
            f"elimination; the largest table has {self.largest:,} cells."
        ]

    @staticmethod
    def too_large(names: Sequence[str], why: str) -> NoExactAnswer:
        return NoExactAnswer(
            f"The discrete variables {listing(names)} are too entangled: {why}, and the limit is {thresholds.TABLE:,} "
            "cells in a table. Give them fewer states or fewer links, or write a sum as a chain of partial sums."
        )

    def _group_singles(self, tabulator: _Tabulator) -> list[_Singles]:
        groups = defaultdict(list)
        for position, scope in enumerate(tabulator.scopes):
            if len(scope) == 1:
                name, place = self.places[scope[0]]
                groups[tabulator.colours[scope[0]], name].append((position, place))
        return [_Singles(colour, name, *np.array(members).T) for (colour, name), members in groups.items()]

    def solve(self, leaves: Mapping[str, Array], count: int) -> "Summed":
        singles = {name: np.zeros((count, len(own), self.windows[name].count)) for name, own in self.scalars.items()}
        joint = [np.zeros(())] * len(self._joint)
        constant = np.zeros(count)
        for tabulator, groups in zip(self._tabulators, self._singles):
            tables = tabulator(leaves, count)
            for colour, name, positions, places in groups:
                along = tables[:, *(slice(None) if c == colour else 0 for c in range(len(tabulator.shape)))]
                singles[name][:, places] += along[:, :, positions].mT
            for position, scope in enumerate(tabulator.scopes):
                if len(scope) > 1:
                    joint[self._joint[scope]] = joint[self._joint[scope]] + tabulator.table(tables, position)
                elif not scope:
                    constant += tables.reshape(len(tables), -1, tables.shape[-1])[:, 0, position]
        return Summed(self, singles, joint, constant)


@dataclass(frozen=True)
class Summed(Form):
    """The network at a batch of nodes. Scalars with no links are summed together, outside the elimination."""

    network: Network
    singles: dict[str, Array]  # (node, scalar, state)
    joint: list[Array]
    constant: Array

    @cached_property
    def _upward(self) -> tuple[Array, list[Array]]:
        network = self.network
        if network.elimination is None:
            return np.zeros(()), []
        own = [self.singles[name][:, place] for name, place in (network.places[v] for v in network.linked)]
        return network.elimination.upward([*self.joint, *own])

    @cached_property
    def _alone(self) -> dict[str, tuple[Array, Array]]:
        """For each variable, its unlinked scalars and their log totals."""
        linked = np.zeros(len(self.network.places), bool)
        linked[self.network.linked] = True
        places = {name: np.flatnonzero(~linked[ids]) for name, ids in self.network.ids.items()}
        return {name: (own, log_sum(self.singles[name][:, own], 2)) for name, own in places.items() if len(own)}

    @property
    def log_weight(self) -> Array:
        unlinked = sum(totals.sum(axis=1) for _, totals in self._alone.values())
        return np.asarray(self.constant + self._upward[0] + unlinked)

    @cached_property
    def marginals(self) -> dict[str, Array]:
        network, result = self.network, {name: np.zeros_like(table) for name, table in self.singles.items()}
        for name, (own, totals) in self._alone.items():
            result[name][:, own] = np.exp(self.singles[name][:, own] - totals[:, :, None])
        for variable, table in (network.elimination.marginals(self._upward[1]) if network.elimination else {}).items():
            name, place = network.places[variable]
            result[name][:, place] = table
        return result

    def tables(self, weights: Array) -> dict[str, Array]:
        return {name: np.tensordot(weights, table, 1) for name, table in self.marginals.items()}

    def laws(self) -> list[Law]:
        found = []
        for name, table in self.marginals.items():
            states = self.network.windows[name].states
            mean = table @ states
            variance = (table * (states - mean[:, :, None]) ** 2).sum(axis=2)
            found.append(Law(self.network.positions[name], mean, variance))
        return found

    def covariance(self, weights: Array, wanted: Array, means: Array) -> Array:
        """Cov(a, b) = Σₖ P(a = k) (k − E a) (E[b | a = k] − E b), by conditioning each scalar on each of its states."""
        network, total = self.network, np.zeros((len(wanted), len(wanted)))
        own, places = among(np.concatenate([network.positions[name] for name in network.scalars]), wanted)
        for variable, row in zip(own, places):
            name, place = network.places[variable]
            states = network.windows[name].states if variable in network.linked and len(own) > 1 else ()
            for state, value in enumerate(states):
                chance = self.marginals[name][:, place, state]
                if chance.max() > _LEAST_PROBABILITY:
                    moved = np.nan_to_num(np.hstack([x.a for x in self._clamped(name, place, state).laws()]))[:, own]
                    total[row, places] += (weights * chance * (value - means[:, row])) @ (moved - means[:, places])
        return total

    def _clamped(self, name: str, place: int, state: int) -> "Summed":
        table = self.singles[name].copy()
        table[:, place, np.arange(table.shape[2]) != state] = -np.inf
        return Summed(self.network, self.singles | {name: table}, self.joint, self.constant)

    def draw(self, each: int, rng: np.random.Generator, breadth: float | None) -> Drawn:
        network, count = self.network, len(self.constant)
        nodes = np.repeat(np.arange(count), each)
        states = {name: np.zeros((len(nodes), len(own)), int) for name, own in network.scalars.items()}
        log_density = np.zeros(len(nodes))
        if network.elimination:
            drawn, log_density = network.elimination.draw(self._upward[1], nodes, rng)
            for variable, state in drawn.items():
                name, place = network.places[variable]
                states[name][:, place] = state
        for name, (own, totals) in self._alone.items():
            table = (self.singles[name][:, own] - totals[:, :, None]).reshape(count * len(own), -1)
            states[name][:, own], logp = draw_rows(table, nodes[:, None] * len(own) + np.arange(len(own)), rng)
            log_density += logp.sum(axis=1)
        values = {name: (x + network.windows[name].low).reshape(count, each, -1) for name, x in states.items()}
        return values, log_density.reshape(count, each)
