"""Split a model into independent parts, and decide which variables of each have closed forms."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph

from answerkey.inference.common import limits
from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import NoExactAnswer, listing
from answerkey.inference.graph.affine import obstacles
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.model import Graph, Latent, Site
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import Term
from answerkey.inference.solve.blocks.conjugacy import Conflict, conjugate_candidates

GAUSSIAN, CONJUGATE, QUADRATURE, LISTED, SUMMED = "gaussian", "conjugate", "quadrature", "listed", "summed"
_NODES = [1, 1e3, 2e4, 3e5]  # typical, by number of dimensions


@dataclass(frozen=True)
class Part:
    """Scalars that are independent of all others.

    LISTED variables are discrete ones that a closed form depends on, so each joint state is a node. SUMMED ones are
    eliminated within each node.
    """

    roles: dict[str, str]
    scalars: dict[str, Array]  # positions in each variable's leaf
    elements: dict[str, Array]  # positions in the variable itself, which for a simplex has one more
    terms: list[tuple[Term, Array | None]]

    def having(self, *roles: str) -> dict[str, Array]:
        return {name: own for name, own in self.scalars.items() if self.roles[name] in roles}

    @property
    def dims(self) -> int:
        return sum(map(len, self.having(QUADRATURE).values()))

    def log_states(self, windows: Mapping[str, Window]) -> float:
        return sum(len(own) * math.log(windows[name].count) for name, own in self.having(LISTED).items())


@dataclass(frozen=True)
class Cluster:
    """Variables that are linked to each other and to no others, with their factors."""

    latents: dict[str, Latent]
    sites: list[Site]
    terms: list[Term]

    def plans(self, windows: Mapping[str, Window]) -> Iterator[list[Part]]:
        """Ways to solve the cluster within the limits, cheapest first."""
        assignments = self._assignments(windows)
        # Finding independent parts takes a pass over the data, which a plan with one dimension or none can do without.
        simple = [roles for roles in assignments if not windows.keys() & roles.keys() and self._whole(roles).dims <= 1]
        yield from sorted(([self._whole(roles)] for roles in simple), key=lambda parts: parts[0].dims)
        options = [self._parts(roles) for roles in assignments if roles not in simple]
        costs = [sum(_cost(part, windows) for part in parts) for parts in options]
        if not simple and min(costs) == np.inf:
            raise _beyond_reach(options, windows)
        yield from (options[i] for i in np.argsort(costs, kind="stable") if costs[i] < np.inf)

    def _assignments(self, windows: Mapping[str, Window]) -> list[dict[str, str]]:
        gaussian, conflicts = self._gaussian_candidates()
        conjugate, more = conjugate_candidates(self.latents, self.sites)
        candidates = dict.fromkeys(conjugate, CONJUGATE) | dict.fromkeys(gaussian, GAUSSIAN)
        conjugate -= gaussian
        # Only products part two Gaussian variables, but a shared factor parts a Gaussian from a conjugate one.
        conflicts = [(left & gaussian, right & gaussian) for left, right in conflicts]
        conflicts += [(left & conjugate, right & conjugate) for left, right in more]
        conflicts += [(site.logp.leaves & conjugate, site.logp.leaves & gaussian) for site in self.sites]
        rivals: dict[str, set[str]] = defaultdict(set)
        for left, right in conflicts:
            for one, other in ((left, right), (right, left)):
                for name in one & candidates.keys():
                    rivals[name] |= other
        discrete = {name for name, latent in self.latents.items() if latent.discrete}
        large = {name for name in discrete if self.latents[name].leaf.size * math.log(windows[name].count) > 7}
        by_size = sorted((n for n in self.latents if n in candidates), key=lambda name: -self.latents[name].leaf.size)
        orders = [sorted(by_size, key=lambda name: candidates[name] != first) for first in (GAUSSIAN, CONJUGATE)]
        found = []
        for avoided in (set[str](), large, discrete):
            barred = self._neighbours(avoided)
            for order in (*orders, by_size, orders[0][::-1], []):
                closed: set[str] = set()
                for name in order:
                    if name not in barred and name not in rivals[name] and rivals[name].isdisjoint(closed):
                        closed.add(name)
                listed = self._neighbours(closed)
                roles = {
                    name: candidates[name]
                    if name in closed
                    else QUADRATURE
                    if name not in discrete
                    else LISTED
                    if name in listed
                    else SUMMED
                    for name in self.latents
                }
                if roles not in found:
                    found.append(roles)
        return found

    def _neighbours(self, names: set[str]) -> set[str]:
        return {name for site in self.sites if not names.isdisjoint(site.logp.leaves) for name in site.logp.leaves}

    def _gaussian_candidates(self) -> tuple[set[str], list[Conflict]]:
        """Variables in which the log density is a sum of weighted squares and linear terms."""
        bent, products = obstacles([term.residual or term.expr for term in self.terms])
        for term in self.terms:
            if term.weight is not None:
                convex = not term.weight.leaves and (term.weight.detail > 0).any()
                bent |= term.expr.leaves if convex else term.weight.leaves
        usable = {n for n, x in self.latents.items() if not x.discrete and x.link in ("identity", "log", "linear")}
        for name, latent in self.latents.items():
            bent |= latent.value.leaves - {name}
        return usable - bent, products

    def _whole(self, roles: dict[str, str]) -> Part:
        return Part(
            roles,
            {name: np.arange(latent.leaf.size) for name, latent in self.latents.items()},
            {name: np.arange(latent.value.size) for name, latent in self.latents.items()},
            [(term, None) for term in self.terms],
        )

    def _parts(self, roles: dict[str, str]) -> list[Part]:
        whole = self._whole(roles)
        on_nodes = whole.having(QUADRATURE, LISTED)
        if sum(map(len, on_nodes.values())) <= 1:
            return [whole]
        scalars, elements, rows = self._labels
        # Parts that need no nodes are solved together, as are rows that involve no variable after all.
        needy: Array = np.unique(np.concatenate([scalars[name] for name in on_nodes]))
        if len(needy) == 1:
            return [whole]
        if (
            max(np.bincount(np.concatenate([scalars[n] for n in on_nodes if roles[n] == QUADRATURE] or [[0]])))
            > limits.DIMENSIONS
        ):
            needy = [np.bincount(np.concatenate([scalars[n] for n in on_nodes if roles[n] == QUADRATURE])).argmax()]
        parts = []
        for label in [*needy, None]:

            def chosen(labels: Array, label: int | None = label) -> Array:
                return np.flatnonzero(~np.isin(labels, needy) if label is None else labels == label)

            own = {name: found for name, labels in scalars.items() if len(found := chosen(labels))}
            terms = [(term, found) for term, labels in zip(self.terms, rows) if len(found := chosen(labels))]
            if own or terms:
                parts.append(Part(roles, own, {name: chosen(elements[name]) for name in own}, terms))
        return parts

    @cached_property
    def _labels(self) -> tuple[dict[str, Array], dict[str, Array], list[Array]]:
        """The independent group of each leaf scalar, of each variable's elements, and of each term's elements."""
        latents = list(self.latents.values())
        starts = np.cumsum([0, *(latent.leaf.size for latent in latents)])
        roots = [*(latent.value for latent in latents), *(term.expr for term in self.terms)]
        links = sparse.vstack(patterns(roots, {x.leaf: start for x, start in zip(latents, starts)}, starts[-1]), "csr")
        links.eliminate_zeros()
        counts = np.diff(links.indptr)
        first = np.append(links.indices, 0)[links.indptr[:-1]]
        star = sparse.csr_array(
            (np.ones(links.nnz, bool), (np.repeat(first, counts), links.indices)), (starts[-1],) * 2
        )
        labels = csgraph.connected_components(star, directed=False)[1]
        rows = np.split(np.where(counts > 0, labels[first], -1), np.cumsum([root.size for root in roots])[:-1])
        # A fixed element, such as a zero of a Cholesky factor, goes with its variable's first scalar.
        elements = {x.name: np.where(own < 0, labels[start], own) for x, own, start in zip(latents, rows, starts)}
        return dict(zip(self.latents, np.split(labels, starts[1:-1]))), elements, rows[len(latents) :]


def clusters(graph: Graph, terms: Iterable[Term]) -> list[Cluster]:
    groups = DisjointSet(graph.latents)
    links = [site.logp.leaves for site in graph.sites] + [latent.value.leaves for latent in graph.latents.values()]
    for first, *others in filter(None, links):
        for other in others:
            groups.merge(first, other)
    found: dict[str, Cluster] = defaultdict(lambda: Cluster({}, [], []))
    for name, latent in graph.latents.items():
        found[groups[name]].latents[name] = latent
    homes = {}
    for site in graph.sites:
        if site.logp.leaves or site.role == "latent":
            homes[site.name] = found[groups[min(site.logp.leaves, default=site.name)]]
            homes[site.name].sites.append(site)
    for term in terms:
        if term.site in homes:
            homes[term.site].terms.append(term)
    return list(found.values())


def _cost(part: Part, windows: Mapping[str, Window]) -> float:
    states = part.log_states(windows)
    if part.dims > limits.DIMENSIONS or states > math.log(limits.STATES) + 1e-9:
        return np.inf
    nodes = _NODES[part.dims] * math.exp(states)
    return nodes if nodes <= 4 * limits.NODES else np.inf


def _beyond_reach(options: Sequence[list[Part]], windows: Mapping[str, Window]) -> NoExactAnswer:
    worst = [max(parts, key=lambda part: (_cost(part, windows), part.dims)) for parts in options]
    part = min(worst, key=lambda part: part.dims)
    if part.dims > limits.DIMENSIONS:
        names = [name if len(own) == 1 else f"{name} ({len(own):,})" for name, own in part.having(QUADRATURE).items()]
        return NoExactAnswer(
            f"No closed form was found for {listing(names)}, which leaves {part.dims:,} continuous dimensions; "
            f"quadrature reaches {limits.DIMENSIONS}. Fix {part.dims - limits.DIMENSIONS:,} of them at known values, "
            "or bring them into closed form: Normal priors that enter Normal likelihoods linearly, or conjugate priors."
        )
    closed = part.having(GAUSSIAN, CONJUGATE)
    return NoExactAnswer(
        f"The closed forms of {listing(closed)} depend on the discrete {listing(part.having(LISTED))}, whose "
        f"10^{part.log_states(windows) / math.log(10):.1f} joint states are too many to list (the limit is "
        f"{limits.STATES:,}, and fewer beside quadrature). Use fewer discrete variables, or leave at most "
        f"{limits.DIMENSIONS} continuous dimensions, so that the discrete ones can be summed one by one."
    )
