"""The entry to importance sampling. Each cluster of variables that is independent of the rest is solved by itself:
exactly if that is cheap, and otherwise by sampling. The posterior is the product of the clusters' posteriors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import log_sum
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import NoExactAnswer, listing
from answerkey.inference.graph import support
from answerkey.inference.graph.flat import unflatten
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.distribution import Modes
from answerkey.inference.posterior.phrases import IMPORTANCE
from answerkey.inference.posterior.pool import Figures, Piece, Pooled, existing, piece_of, room_for
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.blocks.block import Cluster
from answerkey.inference.solve.counts import Windows, solve_widening, wider_by_draws, windows_over_the_prior
from answerkey.inference.solve.plan import clusters
from answerkey.inference.solve.problem import Problem, Rung
from answerkey.inference.solve.rungs.importance.attempts import integrate
from answerkey.inference.solve.rungs.importance.non_centred import as_written
from answerkey.inference.solve.rungs.importance.sampler import SampledCluster
from answerkey.inference.solve.rungs.importance.starts import SearchRegion

_WIDENINGS = 8  # of a sum over counts; each at least doubles it
_LONGEST_SEARCH = 5000  # states, up to which a window is widened only because nothing in it was possible
_MODE_DRAWS = 512  # in each replicate, from which the modes' masses are found


@dataclass(frozen=True)
class ImportanceRung(Rung):
    exactly: Callable[[Graph, float], Solution] | None = None  # for a cluster and an error; without it, all is sampled
    rival: Callable[[Graph, float], float] | None = None  # the next rung's work, beyond which this one is passed over
    name = IMPORTANCE

    @property
    def fallback(self) -> Rung | None:
        return replace(self, rival=None) if self.rival else None

    def solve(self, problem: Problem, budget: Budget) -> Pooled:
        graph, rng = problem.graph, np.random.default_rng([problem.seed, *map(len, problem.lost.values())])
        room = room_for(len(graph.labels), budget.error)
        pieces, hard, found = list[Piece](), list[Cluster](), clusters(graph, split_graph(graph))
        for cluster in found:
            try:
                if self.exactly is None or len(found) == 1:
                    hard.append(cluster)
                else:
                    pieces.append(piece_of(self.exactly(_alone(graph, cluster), budget.error), room, rng))
            except NoExactAnswer:
                hard.append(cluster)
        allowed = self.rival(graph, budget.error) if self.rival and not problem.lost else np.inf
        for done, cluster in enumerate(hard):
            share = budget.share(min(1.5 / (len(hard) - done), 1))
            region = SearchRegion(_alone(graph, cluster), problem.lost, problem.non_centred)
            pieces.append(_sample(cluster, region, room, share, allowed, rng))
        return Pooled.joining(graph, pieces, graph.log_constant, Axes.of(problem.model))


def _alone(graph: Graph, cluster: Cluster) -> Graph:
    return replace(graph, latents=cluster.latents, factors=cluster.factors)


def _sample(
    cluster: Cluster, region: SearchRegion, room: int, budget: Budget, allowed: float, rng: np.random.Generator
) -> Piece:
    windows = support.windows(cluster.latents)
    windows |= windows_over_the_prior(cluster, windows, rng)
    windows |= {n: x.widened(region.lost[n].ravel()) for n, x in windows.items() if x.open and n in region.lost}

    def sample(windows: Windows) -> tuple[Piece, Windows]:
        found = integrate(cluster, windows, region, room, budget, int(rng.integers(2**62)), allowed)
        integrand = found.adapted.integrand
        leaves = unflatten(integrand.given.latents, found.draws.reshape(REPLICATES * room, -1))
        leaves = as_written(integrand.written, integrand.given.cluster, leaves) if integrand.written else leaves
        return Piece(cluster.latents, leaves, _figures(found)), wider_by_draws(cluster, windows, leaves, rng)

    return solve_widening(cluster, windows, sample, lambda _, n: n < _WIDENINGS, lambda x: x.count <= _LONGEST_SEARCH)


def _figures(found: SampledCluster) -> Figures:
    """The estimates in the model's own units. Resampling the pool adds its variance to that of the weights."""
    estimate, scales = found.estimate, found.estimate.scales
    mean, sd = existing(scales.centre + scales.unit * estimate.mean, scales.unit * estimate.sd, scales.orders)
    return Figures(
        method=IMPORTANCE,
        log_normaliser=estimate.log_normaliser,
        log_normaliser_error=float(estimate.errors[0]),
        mean=mean,
        sd=sd,
        errors=estimate.scaled_errors[1:].reshape(2, -1),
        ess=1 / (1 / estimate.size + 1 / found.draws[..., 0].size),
        modes=_modes(found),
        steps=_steps(found),
        work=estimate.nodes * found.adapted.integrand.cost,
    )


def _modes(found: SampledCluster) -> list[Modes]:
    """Each mode's mass is its mean share of the proposal's density over the posterior draws."""
    adapted, given = found.adapted, found.adapted.integrand.given
    if adapted.proposal is None:
        return []
    parts = adapted.proposal.by_mode(adapted.integrand.points_of(np.concatenate(found.draws[:, :_MODE_DRAWS])))
    masses = np.nanmean(np.exp(parts - log_sum(parts, 0)), axis=1)
    order = [i for i in np.argsort(-masses) if masses[i] > 1 / parts.shape[1]]
    centres = adapted.integrand.coordinates.outward(np.array([adapted.modes[i].centre for i in order]))[0]
    values = given.values(centres, np.zeros(len(order), int))
    scalars, places = (np.hstack([x[name] for name in given.continuous]) for x in (given.positions, values))
    return [Modes(scalars, places, masses[order])]


def _steps(found: SampledCluster) -> list[str]:
    integrand, estimate, modes = found.adapted.integrand, found.estimate, len(found.adapted.modes)
    steps, outer = integrand.given.describe(), listing(integrand.given.continuous)
    if integrand.inner:
        steps.append(f"{f'Given {outer}, the' if outer else 'The'} values of {integrand.inner.describe()}.")
    if outer:
        steps.append(
            f"{'That leaves' if steps else 'The solver takes'} {outer}, integrated in {integrand.dims} "
            f"dimension{'s' * (integrand.dims > 1)} by importance sampling, around "
            f"{'one mode' if modes == 1 else f'{modes} modes'}."
        )
    return [
        *steps,
        f"The {estimate.nodes:,} nodes have an effective size of {estimate.size:,.0f}. The errors are the spread of "
        f"{REPLICATES} replicates, from two independent adaptations that agree.",
    ]
