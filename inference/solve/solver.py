"""The way from a graph to its posterior: plan each cluster, solve its parts, and have the result witnessed."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common import limits
from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.errors import (
    ImpossibleData,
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
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.blocks.block import Block, Cluster
from answerkey.inference.solve.blocks.conjugate import Conjugates
from answerkey.inference.solve.blocks.gaussian.block import GaussianBlock
from answerkey.inference.solve.blocks.network import Network
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.counts import wider_windows
from answerkey.inference.solve.integrate.integrator import Integrator
from answerkey.inference.solve.integrate.quadrature.integrator import Quadrature
from answerkey.inference.solve.integrate.summation import Summation
from answerkey.inference.solve.plan import Part, Planner, clusters
from answerkey.inference.solve.possible import refute, require_density
from answerkey.inference.solve.witness.witness import Witness

_LONGEST_SUM = 2**20
_LONGEST_WORK = 1.5e9  # nanoseconds, about, of a solve that may still be done again with a longer sum
_MOST_PLANS = 3
_LEAST_REACH = 500  # states that are searched for a possible one, even where the model's numbers are small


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
                witness, mixtures = Witness(graph, windows), []
                for cluster in clusters(graph, terms):
                    mixtures += _Attempts(self, cluster, starts, witness).solve(windows)
                rounding = witness.finish()
        except Unreadable as error:
            raise NoExactAnswer(f"The density of {listing(graph.latents)} cannot be evaluated: {error}.") from error
        fixed = [site for site in graph.sites if not site.logp.leaves and site.role != "latent"]
        solution = Solution(graph, mixtures, sum(float(site.logp.detail.sum()) for site in fixed), rounding)
        if not solution.error <= max(mixture.integral.largest_error for mixture in mixtures):
            raise NoExactAnswer(
                f"Rounding alone gives {listing(graph.latents)} an error of {solution.error:.1g}, in sds or in nats of "
                f"the evidence, and the limit is {limits.ERROR:g}. Centre the variables, or use smaller counts."
            )
        return solution


@dataclass(frozen=True)
class _Attempts:
    """The routes that are tried on one cluster, until the witness passes one."""

    solver: Solver
    cluster: Cluster
    starts: Mapping[str, int]
    witness: Witness

    def solve(self, windows: Mapping[str, Window]) -> list[Mixture]:
        """While a sum over counts leaves too much out, lengthen it and solve again."""
        while True:
            mixtures: list[Mixture] = []
            try:
                mixtures, wider = self._best_route(windows)
            except (ImpossibleData, NothingFound) as refusal:
                wider = self._further_out(windows, refusal)
            if not wider:
                return mixtures
            work = sum(x.given.cost * len(x.nodes.weights) for x in mixtures)
            if max(window.count for window in wider.values()) > _LONGEST_SUM or work > _LONGEST_WORK:
                raise NoExactAnswer(
                    f"The sum over {listing(wider)} still leaves mass out after "
                    f"{max(windows[name].count for name in wider):,} states. "
                    "Give it an upper bound, with pm.Truncated or pm.DiscreteUniform."
                )
            windows = {**windows, **wider}

    def _further_out(self, windows: Mapping[str, Window], refusal: Exception) -> dict[str, Window]:
        """The possible states may all lie beyond the windows, as when a count must exceed what was observed."""
        unbounded = {name: x for name in self.cluster.latents if (x := windows.get(name)) and x.open}
        if isinstance(refusal, ImpossibleData) and not unbounded:  # every state was tried
            raise refusal
        refute(self.cluster, windows)
        reach = 2 * np.abs(numbers_in(site.logp for site in self.cluster.sites)).max() + _LEAST_REACH
        wider = {
            name: x.doubled().doubled()
            for name, x in unbounded.items()
            if x.high < reach and 8 * x.count < _LONGEST_SUM
        }
        if not wider:
            raise NothingFound(
                f"No value of {listing(self.cluster.latents)} was found at which the density is positive. Check the "
                "data against the supports of the distributions."
            ) from refusal
        return wider

    def _routes(self, windows: Mapping[str, Window], failed: list[NoExactAnswer]) -> Iterator[list[Conditional]]:
        """Each plan as it stands, and then with more care where that would differ."""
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
            hasty = [any(y.hasty for y in x.blocks) and not isinstance(failed[-1], TooMuchWork) for x in quick]
            slow = [own or (x.part if again else None) for x, own, again in zip(quick, strata, hasty)]
            if any(slow):
                yield [self._given(own, careful=True) if own else x for x, own in zip(quick, slow)]
            dims = 0 if isinstance(failed[-1], Unsettled) else dims

    def _given(self, part: Part, careful: bool) -> Conditional:
        return Conditional(self.cluster, part, part.windows, self.starts, careful=careful)

    def _best_route(self, windows: Mapping[str, Window]) -> tuple[list[Mixture], dict[str, Window]]:
        failed: list[NoExactAnswer] = []
        for route in self._routes(windows, failed):
            mixtures: list[Mixture] = []
            try:
                for given in route:
                    integrator = min(self.solver.integrators, key=lambda x: x.cost(given.dims, given.states))
                    mixtures.append(Mixture(given, integrator.integrate(given)))
                if not (wider := wider_windows(self.cluster, mixtures, windows)):
                    self.witness.vouch(self.cluster.latents, self.cluster.sites, mixtures)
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
