"""The exact solver: factorise the posterior, integrate each factor of it, and have the witness check the result.

A cluster is a set of variables that shares no factor of the density with any others. For each cluster the planner
proposes which variables to integrate out analytically, and splits the scalars into independent parts. A route is one
plan with a choice of numerical methods. Routes are tried, cheapest first, until the witness passes one.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import numerics
from answerkey.inference.errors import (
    MissedMass,
    NoExactAnswer,
    NothingFound,
    TooMuchWork,
    Unreadable,
    Unsettled,
    listing,
)
from answerkey.inference.graph import support
from answerkey.inference.graph.ancestral import numbers_in
from answerkey.inference.graph.failures import excusing
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.posterior.mixture import PartPosterior
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.blocks.block import Block, Cluster
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.counts import LONGEST_SUM, Windows, solve_widening, wider_windows
from answerkey.inference.solve.plan import BLOCKS, Part, Planner, clusters
from answerkey.inference.solve.possible import require_density
from answerkey.inference.solve.rungs.exact.integrators import Integrator, Quadrature, Summation
from answerkey.inference.solve.witness.witness import Witness

_LONGEST_WORK = 1.5e9  # nanoseconds, about, of a solve that may still be done again with a longer sum
_MOST_PLANS = 3  # that are tried on one cluster
_LEAST_REACH = 500  # states that are searched for a possible one, even where the model's numbers are small


@dataclass(frozen=True)
class Solver:
    """A variable goes to the first of the `blocks` that can integrate it out, and a part to the cheapest integrator."""

    blocks: Sequence[type[Block]] = BLOCKS
    integrators: Sequence[Integrator] = (Summation(), Quadrature())

    def solve(self, graph: Graph) -> Solution:
        try:
            with numerics(), excusing(graph) as vouch:
                terms = split_graph(graph)
                require_density(graph, terms)
                starts = {name: int(own[0]) for name, own in graph.positions.items()}
                windows = support.windows(graph.latents)
                witness, mixtures = Witness(graph, windows), []
                for cluster in clusters(graph, terms):
                    mixtures += _ClusterSolver(self, cluster, starts, witness).solve(windows)
                rounding = witness.finish()
                solution = Solution.of(graph, mixtures, graph.log_constant, rounding)
                vouch(solution.draw)
        except Unreadable as error:
            raise NoExactAnswer(f"The density of {listing(graph.latents)} cannot be evaluated: {error}.") from error
        if not solution.error <= max(mixture.integral.largest_error for mixture in mixtures):
            raise NoExactAnswer(
                f"Rounding alone gives {listing(graph.latents)} an error of {solution.error:.1g}, in sds or in nats of "
                f"the evidence, and the limit is {thresholds.EXACT_ERROR:g}. "
                "Centre the variables, or use smaller counts."
            )
        return solution


@dataclass(frozen=True)
class _ClusterSolver:
    """The routes that are tried on one cluster, until the witness passes one."""

    solver: Solver
    cluster: Cluster
    starts: Mapping[str, int]
    witness: Witness

    def solve(self, windows: Windows) -> list[PartPosterior]:
        def may_repeat(mixtures: list[PartPosterior], _: int) -> bool:
            return sum(x.given.cost * len(x.nodes.weights) for x in mixtures) <= _LONGEST_WORK

        def may_search(window: Window) -> bool:
            reach = 2 * np.abs(numbers_in(x.logp for x in self.cluster.factors)).max() + _LEAST_REACH
            return window.high < reach and 8 * window.count < LONGEST_SUM

        return solve_widening(self.cluster, windows, self._best_route, may_repeat, may_search)

    def _routes(self, windows: Windows, failed: list[NoExactAnswer]) -> Iterator[list[Conditional]]:
        """Each plan with its quickest methods, and then with more robust ones if it has any.

        Those are a separate quadrature in each discrete state, and dense QR in place of banded Cholesky. The caller
        appends each route's refusal to `failed` before it asks for the next.
        """
        solver, dims = self.solver, math.inf
        planner = Planner(self.cluster, windows, solver.blocks, lambda *x: min(y.cost(*x) for y in solver.integrators))
        for parts in itertools.islice(planner.plans(), _MOST_PLANS):
            if max(part.dims for part in parts) > dims:
                continue
            try:
                quick = [self._given(part, careful=False) for part in parts]
            except NoExactAnswer as refusal:
                failed.append(refusal)
                continue
            yield quick
            strata = [None if x.moving else x.part.in_strata(x.latents) for x in quick]
            retry = [any(y.has_fallback for y in x.blocks) and not isinstance(failed[-1], TooMuchWork) for x in quick]
            slow = [own or (x.part if again else None) for x, own, again in zip(quick, strata, retry)]
            if any(slow):
                yield [self._given(own, careful=True) if own else x for x, own in zip(quick, slow)]
            dims = 0 if isinstance(failed[-1], Unsettled) else dims

    def _given(self, part: Part, careful: bool) -> Conditional:
        return Conditional(self.cluster, part, part.windows, self.starts, careful=careful)

    def _best_route(self, windows: Windows) -> tuple[list[PartPosterior], dict[str, Window]]:
        """The parts' posteriors by the first route that succeeds, and wider windows if its sums leave mass out."""
        failed: list[NoExactAnswer] = []
        for route in self._routes(windows, failed):
            mixtures: list[PartPosterior] = []
            try:
                for given in route:
                    integrator = min(self.solver.integrators, key=lambda x: x.cost(given.dims, given.states))
                    mixtures.append(PartPosterior(given, integrator.integrate(given)))
                if not (wider := wider_windows(self.cluster, mixtures, windows)):
                    self.witness.vouch(self.cluster.latents, self.cluster.factors, mixtures)
                return mixtures, wider
            except MissedMass as refusal:
                wider = {name: windows[name].widened(x) for name, x in refusal.states.items() if windows[name].open}
                if wider := {name: x for name, x in wider.items() if x != windows[name]}:
                    return mixtures, wider
                failed.append(refusal)
            except NothingFound:
                raise
            except NoExactAnswer as refusal:
                failed.append(refusal)
        raise failed[0]


EXACT = Solver()
