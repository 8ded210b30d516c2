"""The way from a graph to its posterior: plan each cluster, solve its parts, and have the result witnessed."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.errors import ImpossibleData, NoExactAnswer, Unreadable, Unsettled, listing
from answerkey.inference.graph import support
from answerkey.inference.graph.expr import walk
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import Term, split_graph
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.blocks.block import Block, Cluster
from answerkey.inference.solve.blocks.conjugate import Conjugates
from answerkey.inference.solve.blocks.gaussian.block import GaussianBlock
from answerkey.inference.solve.blocks.network import Network
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.integrate.integrator import Integrator
from answerkey.inference.solve.integrate.quadrature.integral import Quadrature
from answerkey.inference.solve.integrate.summation import Summation
from answerkey.inference.solve.plan import Part, Planner, clusters
from answerkey.inference.solve.verify import verify, wider_windows

_LONGEST_SUM = 2**20
_LONGEST_WORK = 1.5e9  # nanoseconds, about, of a solve that may still be done again with a longer sum
_MOST_PLANS = 3


@dataclass(frozen=True)
class Solver:
    """A variable goes to the first family that offers to take it, and a part to the cheapest integrator."""

    blocks: Sequence[type[Block]] = (GaussianBlock, Conjugates, Network)
    integrators: Sequence[Integrator] = (Summation(), Quadrature())

    def solve(self, graph: Graph) -> Solution:
        try:
            with numerics():
                terms = split_graph(graph)
                require_density(graph, terms)
                starts = {name: int(own[0]) for name, own in graph.positions.items()}
                windows = support.windows(graph.latents)
                mixtures = [x for own in clusters(graph, terms) for x in self._solve_cluster(own, windows, starts)]
        except Unreadable as error:
            raise NoExactAnswer(f"The density of {listing(graph.latents)} cannot be evaluated: {error}.") from error
        fixed = [site for site in graph.sites if not site.logp.leaves and site.role != "latent"]
        return Solution(graph, mixtures, sum(float(site.logp.detail.sum()) for site in fixed))

    def _solve_cluster(self, cluster: Cluster, windows: dict[str, Window], starts: Mapping[str, int]) -> list[Mixture]:
        """Solve, and while a sum over counts leaves too much out, lengthen it and solve again."""
        while True:
            unbounded = {n: x for n in cluster.latents if (x := windows.get(n)) and x.open}
            mixtures: list[Mixture] = []
            try:
                mixtures, wider = self._best_plan(cluster, windows, starts)
            except ImpossibleData:
                # The possible states may all lie beyond the window, as when a count must exceed what was observed.
                numbers = [
                    x.detail for x in walk(site.logp for site in cluster.sites) if x.op == "constant" and x.kind == "i"
                ]
                reach = 2 * max((np.abs(x).max(initial=0) for x in numbers), default=0) + 500
                wider = {name: x.widened(x.open_low, x.open_high) for name, x in unbounded.items() if x.high < reach}
                if not wider:
                    raise
            if not wider:
                return mixtures
            work = sum(x.given.cost * len(x.nodes.weights) for x in mixtures)
            if max(window.count for window in wider.values()) > _LONGEST_SUM or work > _LONGEST_WORK:
                raise NoExactAnswer(
                    f"The sum over {listing(wider)} still leaves mass out after "
                    f"{max(x.count for x in unbounded.values()):,} states. "
                    "Give it an upper bound, with pm.Truncated or pm.DiscreteUniform."
                )
            windows = windows | wider

    def _best_plan(
        self, cluster: Cluster, windows: Mapping[str, Window], starts: Mapping[str, int]
    ) -> tuple[list[Mixture], dict[str, Window]]:
        refusals: list[NoExactAnswer] = []
        dims = math.inf
        planner = Planner(cluster, windows, self.blocks, lambda *size: min(x.cost(*size) for x in self.integrators))
        for parts in itertools.islice(planner.plans(), _MOST_PLANS):
            if max(part.dims for part in parts) > dims:
                continue
            try:
                mixtures = [self._solve_part(cluster, part, starts) for part in parts]
                return mixtures, wider_windows(cluster, mixtures, windows, verify(cluster, mixtures))
            except NoExactAnswer as refusal:
                refusals.append(refusal)
                dims = 0 if isinstance(refusal, Unsettled) else dims
        raise refusals[0]

    def _solve_part(self, cluster: Cluster, part: Part, starts: Mapping[str, int]) -> Mixture:
        integrator = min(self.integrators, key=lambda x: x.cost(part.dims, part.states))
        given = Conditional(cluster, part, part.windows, starts, careful=False)
        try:
            return Mixture(given, integrator.integrate(given))
        except NoExactAnswer:
            if not any(block.hasty for block in given.blocks):
                raise
        given = Conditional(cluster, part, part.windows, starts, careful=True)
        return Mixture(given, integrator.integrate(given))


EXACT = Solver()


def require_density(graph: Graph, terms: Sequence[Term]) -> None:
    atoms = [name for name, latent in graph.latents.items() if latent.has_atoms]
    if atoms:
        raise NoExactAnswer(
            f"{listing(atoms)} may put probability on single points, as a censored variable does, which no density "
            "describes. Make the uncensored variable the latent one, and clip it in a Deterministic."
        )
    if empty := [name for name, latent in graph.latents.items() if not latent.leaf.size]:
        raise NoExactAnswer(
            f"{listing(empty)} has nothing free to vary, like a simplex or a zero-sum vector of one element. "
            "Make it a constant."
        )
    for site in graph.sites:
        if site.value is not None and not site.value.leaves and not np.isfinite(site.value.detail).all():
            raise ImpossibleData(f"The data are impossible: {site.name} holds NaN or an infinite value.")
    for term in terms:
        if not term.expr.leaves and not np.isfinite(term.expr.detail).all():
            raise ImpossibleData(
                f"The data are impossible: {term.site} has probability zero whatever the variables are. One of its "
                "values lies outside its distribution's support, or one of its parameters is invalid."
            )
