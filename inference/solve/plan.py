"""Factorise a posterior into independent parts, and choose which variables of each to integrate out analytically.

Each family of closed forms (a `Block`) offers the variables that it can integrate out given all others. Not all offers
are compatible: in a·b both factors may be Gaussian given the other, but they are not jointly so. Compatible sets are
built greedily in several orders. What is left must be enumerated, if discrete (it is then called listed), or integrated
numerically, and the plans are ranked by the cost of that.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import NoExactAnswer, listing
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import Term
from answerkey.inference.solve.blocks.block import Block, Cluster, Terms
from answerkey.inference.solve.blocks.conjugate import Conjugates
from answerkey.inference.solve.blocks.gaussian.block import GaussianBlock
from answerkey.inference.solve.blocks.network import Network

type Families = dict[str, type[Block]]  # of the variables in closed form; the nodes set all others

BLOCKS: tuple[type[Block], ...] = (GaussianBlock, Conjugates, Network)  # a variable goes to the first that offers
_MANY_STATES = 7  # the log of the number of joint states beyond which a variable is summed out by preference
_SUMMED_STATES = 10  # so many states of a summed variable cost about as much as one listed state
_COUNTLESS = 600  # a cap on the log of a number of states, so that a float holds it


@dataclass(frozen=True)
class Part:
    """Scalars that are independent of all others in the posterior, with the terms of the log density that hold them."""

    families: Families
    scalars: dict[str, Array]  # positions in each variable's leaf
    elements: dict[str, Array]  # positions in the variable itself, which for a simplex has one more
    terms: Terms
    windows: Mapping[str, Window]

    @property
    def continuous(self) -> dict[str, Array]:
        """The scalars that a node's point sets."""
        return {n: own for n, own in self.scalars.items() if n not in self.families and n not in self.windows}

    @property
    def listed(self) -> dict[str, Array]:
        """Discrete scalars that a closed form depends on, so that each joint state is a node."""
        return {name: own for name, own in self.scalars.items() if name in self.windows and name not in self.families}

    def in_strata(self, latents: Mapping[str, Latent]) -> "Part | None":
        """The same part with discrete variables listed, if they have few enough states for a quadrature in each.

        The parents of the continuous variables are tried first, since it is they that move the conditionals apart.
        """
        parents = {other for name in self.continuous for other in latents[name].prior.logp.leaves}
        for names in (parents & self.windows.keys(), self.windows.keys()):
            part = replace(self, families={name: x for name, x in self.families.items() if name not in names})
            if 1 < part.states <= thresholds.STRATA.get(self.dims, 0):
                return part
        return None

    @property
    def effort(self) -> float:
        """The cost of one node, relative to a node with no discrete variable to sum over."""
        summed = self.scalars.keys() & self.windows.keys() & self.families.keys()
        return 1 + sum(len(self.scalars[name]) * self.windows[name].count for name in summed) / _SUMMED_STATES

    @property
    def dims(self) -> int:
        return sum(map(len, self.continuous.values()))

    @property
    def log_states(self) -> float:
        return sum(len(own) * math.log(self.windows[name].count) for name, own in self.listed.items())

    @property
    def states(self) -> float:
        return float(round(math.exp(min(self.log_states, _COUNTLESS))))


@dataclass(frozen=True)
class Planner:
    cluster: Cluster
    windows: Mapping[str, Window]
    blocks: Sequence[type[Block]]
    cost: Callable[[int, float], float]  # of so many continuous dimensions and listed states

    def plans(self) -> Iterator[list[Part]]:
        """Ways to solve the cluster within the limits, cheapest first."""
        wholes = [self.whole_part(families) for families in self.assignments()]
        # Finding independent parts takes a pass over the data, which a plan with one dimension or none can do without.
        plain = self.windows.keys().isdisjoint(self.cluster.latents)
        simple = [whole for whole in wholes if plain and whole.dims <= 1 and self.cost(whole.dims, 1) < np.inf]
        yield from ([whole] for whole in sorted(simple, key=lambda part: part.dims))
        options = [self._parts(whole) for whole in wholes if not any(whole is other for other in simple)]
        costs = [sum(self.cost(part.dims, part.states) * part.effort for part in parts) for parts in options]
        if not simple and min(costs) == np.inf:
            worst = [max(parts, key=lambda x: (self.cost(x.dims, x.states), x.dims)) for parts in options]
            raise _beyond_reach(min(worst, key=lambda part: part.dims))
        yield from (options[i] for i in np.argsort(costs, kind="stable") if costs[i] < np.inf)

    def _offers(self) -> tuple[Families, dict[str, set[str]]]:
        """The first family that can take each variable, and the variables that cannot be in closed form with it."""
        candidates: Families = {}
        rivals: dict[str, set[str]] = defaultdict(set)
        for family in self.blocks:
            offer = family.offer(self.cluster)
            own = offer.names - candidates.keys()
            # Two families never share a factor.
            conflicts = [(x.logp.leaves & own, x.logp.leaves & candidates.keys()) for x in self.cluster.factors]
            for left, right in [*conflicts, *((left & own, right & own) for left, right in offer.conflicts)]:
                for one, other in ((left, right), (right, left)):
                    for name in one:
                        rivals[name] |= other
            candidates |= dict.fromkeys(own, family)
        return candidates, rivals

    def assignments(self) -> list[Families]:
        """Take variables into closed form greedily, in several orders."""
        (candidates, rivals), latents = self._offers(), self.cluster.latents
        offered = [name for name in latents if name in candidates and name not in rivals[name]]
        discrete = [name for name in offered if latents[name].discrete]
        large = [n for n in discrete if latents[n].leaf.size * math.log(self.windows[n].count) > _MANY_STATES]
        by_size = sorted((n for n in offered if n not in discrete), key=lambda name: -latents[name].leaf.size)
        orders = [sorted(by_size, key=lambda name: candidates[name] is not first) for first in self.blocks]
        found = []
        for first in ([], large, discrete):
            for order in (*orders, by_size, orders[0][::-1], []):
                closed: Families = {}
                for name in (*first, *order, *discrete):
                    if rivals[name].isdisjoint(closed):
                        closed[name] = candidates[name]
                if closed not in found:
                    found.append(closed)
        return found

    def whole_part(self, families: Families) -> Part:
        return Part(
            families,
            {name: np.arange(latent.leaf.size) for name, latent in self.cluster.latents.items()},
            {name: np.arange(latent.value.size) for name, latent in self.cluster.latents.items()},
            [(term, None) for term in self.cluster.terms],
            self.windows,
        )

    def _parts(self, whole: Part) -> list[Part]:
        """Split a plan into its independent parts, each of which needs fewer dimensions or states than the whole."""
        on_nodes = whole.continuous | whole.listed
        if sum(map(len, on_nodes.values())) <= 1:
            return [whole]
        scalars, elements, rows = self._components
        # Parts that need no nodes are solved together, as are rows that involve no variable after all.
        needy = np.unique(np.concatenate([scalars[name] for name in on_nodes]))
        if len(needy) == 1:
            return [whole]
        dims = np.bincount(np.concatenate([np.empty(0, int), *(scalars[n] for n in whole.continuous)]), minlength=1)
        if dims.any() and self.cost(int(dims.max()), 1) == np.inf:  # the plan fails on this part, so spare the others
            needy = dims.argmax(keepdims=True)
        parts = []
        for label in [*needy, None]:

            def chosen(labels: Array, label: int | None = label) -> Array:
                return np.flatnonzero(~np.isin(labels, needy) if label is None else labels == label)

            own = {name: found for name, labels in scalars.items() if len(found := chosen(labels))}
            terms = [(term, found) for term, labels in zip(self.cluster.terms, rows) if len(found := chosen(labels))]
            if own or terms:
                parts.append(Part(whole.families, own, {n: chosen(elements[n]) for n in own}, terms, self.windows))
        return parts

    @cached_property
    def _components(self) -> "Components":
        return components(self.cluster.latents, self.cluster.terms)


class Components(NamedTuple):
    """The number of the component of each variable's leaf scalars and elements, and of each term's elements."""

    scalars: dict[str, Array]
    elements: dict[str, Array]
    rows: list[Array]  # −1 where an element involves none of the variables


def components(latents: Mapping[str, Latent], terms: Sequence[Term]) -> Components:
    """Connected components of the graph that joins scalars which share an element of a term or of a variable."""
    starts = np.cumsum([0, *(x.leaf.size for x in latents.values())])
    roots = [*(x.value for x in latents.values()), *(term.expr for term in terms)]
    columns = {x.leaf: start for x, start in zip(latents.values(), starts)}
    links = sparse.vstack(patterns(roots, columns, starts[-1]), "csr")
    links.eliminate_zeros()
    counts = np.diff(links.indptr)
    first = np.append(links.indices, 0)[links.indptr[:-1]]
    edges = np.repeat(first, counts), links.indices  # from each element's first scalar to all of its others
    star = sparse.csr_array((np.ones(links.nnz, bool), edges), (starts[-1],) * 2)
    labels = csgraph.connected_components(star, directed=False)[1]
    rows = np.split(np.where(counts > 0, labels[first], -1), np.cumsum([root.size for root in roots])[:-1])
    # A fixed element, such as a zero of a Cholesky factor, goes with its variable's first scalar.
    elements = {name: np.where(own < 0, labels[start], own) for name, own, start in zip(latents, rows, starts)}
    return Components(dict(zip(latents, np.split(labels, starts[1:-1]))), elements, rows[len(latents) :])


def clusters(graph: Graph, terms: Iterable[Term]) -> list[Cluster]:
    """Connected components of the factor graph, by whole variables. They are independent in the posterior."""
    groups = DisjointSet(graph.latents)
    links = [x.logp.leaves for x in graph.factors] + [x.value.leaves for x in graph.latents.values()]
    for first, *others in filter(None, links):
        for other in others:
            groups.merge(first, other)
    found: dict[str, Cluster] = defaultdict(lambda: Cluster({}, [], []))
    for name, latent in graph.latents.items():
        found[groups[name]].latents[name] = latent
    homes = {}
    for factor in graph.factors:
        if factor.logp.leaves or factor.role == "latent":
            homes[factor.name] = found[groups[min(factor.logp.leaves, default=factor.name)]]
            homes[factor.name].factors.append(factor)
    for term in terms:
        if term.factor in homes:
            homes[term.factor].terms.append(term)
    return list(found.values())


def _beyond_reach(part: Part) -> NoExactAnswer:
    if part.dims > thresholds.DIMENSIONS:
        names = [name if len(own) == 1 else f"{name} ({len(own):,})" for name, own in part.continuous.items()]
        return NoExactAnswer(
            f"No closed form was found for {listing(names)}, which leaves {part.dims:,} continuous dimensions; "
            f"quadrature reaches {thresholds.DIMENSIONS}. Closed forms need Normal priors that enter Normal "
            "likelihoods linearly, or conjugate priors."
        )
    closed = [name for name in part.scalars if name in part.families]
    return NoExactAnswer(
        f"The closed forms of {listing(closed)} depend on the discrete {listing(part.listed)}, whose "
        f"10^{part.log_states / math.log(10):.1f} joint states are too many to list (the limit is "
        f"{thresholds.STATES:,}, and fewer beside quadrature). Use fewer discrete variables, or leave at most "
        f"{thresholds.DIMENSIONS} continuous dimensions, so that the discrete ones can be summed one by one."
    )
