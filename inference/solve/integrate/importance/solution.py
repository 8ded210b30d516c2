"""The second rung: solve each cluster exactly if that is cheap, and otherwise by importance sampling."""

from dataclasses import replace

import numpy as np

from answerkey.inference.common.arrays import log_sum
from answerkey.inference.common.errors import NoExactAnswer, listing
from answerkey.inference.graph import support
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.posterior.distribution import IMPORTANCE, Modes
from answerkey.inference.posterior.pool import REPLICATES, Figures, Piece, existing, piece_of, unflatten
from answerkey.inference.solve.blocks.block import Cluster
from answerkey.inference.solve.budget import Budget, Unsuited
from answerkey.inference.solve.integrate.importance import windows as counts
from answerkey.inference.solve.integrate.importance.attempts import integrate
from answerkey.inference.solve.integrate.importance.modes import NoPoint
from answerkey.inference.solve.integrate.importance.sampler import Integrated
from answerkey.inference.solve.plan import clusters
from answerkey.inference.solve.possible import refute
from answerkey.inference.solve.solver import Solver

_WIDENINGS = 8  # of a sum over counts; each at least doubles it
_MODE_DRAWS = 512  # in each replicate, from which the modes' masses are found


def sample(graph: Graph, exactly: Solver | None, room: int, budget: Budget, seed: int) -> list[Piece]:
    """Without a solver to try first, every cluster is sampled. Raises Unsuited or OutOfTime."""
    rng, windows = np.random.default_rng(seed), support.windows(graph.latents)
    pieces, hard, found = list[Piece](), list[Cluster](), clusters(graph, split_graph(graph))
    for cluster in found:
        try:
            if exactly is None or len(found) == 1:
                hard.append(cluster)
            else:
                solved = exactly.solve(replace(graph, latents=cluster.latents, sites=cluster.sites))
                pieces.append(piece_of(solved, room, rng))
        except NoExactAnswer:
            hard.append(cluster)
    for done, cluster in enumerate(hard):
        share = budget.share(min(1.5 / (len(hard) - done), 1))
        pieces.append(_sample_cluster(cluster, windows, room, share, rng))
    return pieces


def _sample_cluster(
    cluster: Cluster, windows: dict[str, Window], room: int, budget: Budget, rng: np.random.Generator
) -> Piece:
    windows = windows | counts.covering(cluster, windows, rng)
    for _ in range(_WIDENINGS):
        try:
            found = integrate(cluster, windows, room, budget, int(rng.integers(2**62)))
        except NoPoint:
            refute(cluster, windows)
            if not (wider := counts.blindly(cluster, windows)):
                raise
        else:
            leaves = unflatten(cluster.latents, found.draws.reshape(REPLICATES * room, -1))
            if not (wider := counts.wider(cluster, windows, leaves, rng)):
                return Piece(cluster.latents, leaves, _figures(found))
        windows = windows | wider
    raise Unsuited(f"the sum over {listing(wider)} still leaves mass out; give it an upper bound")


def _figures(found: Integrated) -> Figures:
    estimate, scales = found.estimate, found.estimate.scales
    mean, sd = existing(scales.centre + scales.unit * estimate.mean, scales.unit * estimate.sd, scales.orders)
    return Figures(
        method=IMPORTANCE,
        log_normaliser=estimate.log_normaliser,
        log_normaliser_error=float(estimate.errors[0]),
        mean=mean,
        sd=sd,
        errors=estimate.scaled_errors[1:].reshape(2, -1),
        worth=1 / (1 / estimate.size + 1 / found.draws[..., 0].size),
        modes=_modes(found),
        steps=_steps(found),
    )


def _modes(found: Integrated) -> list[Modes]:
    adapted, given = found.adapted, found.adapted.integrand.given
    if adapted.nodes.proposal is None:
        return []
    parts = adapted.nodes.proposal.by_island(adapted.integrand.points_of(np.concatenate(found.draws[:, :_MODE_DRAWS])))
    masses = np.nanmean(np.exp(parts - log_sum(parts, 0)), axis=1)
    order = [i for i in np.argsort(-masses) if masses[i] > 1 / parts.shape[1]]
    centres = adapted.integrand.chart.outward(np.array([adapted.peaks[i].centre for i in order]))[0]
    values = given.values(centres, np.zeros(len(order), int))
    scalars, places = (np.hstack([x[name] for name in given.continuous]) for x in (given.positions, values))
    return [Modes(scalars, places, masses[order])]


def _steps(found: Integrated) -> list[str]:
    integrand, estimate, modes = found.adapted.integrand, found.estimate, len(found.adapted.peaks)
    steps, outer = integrand.given.describe(), listing(integrand.given.continuous)
    if integrand.inner:
        steps.append(f"Given {outer}, {integrand.inner.describe()}." if outer else f"The {integrand.inner.describe()}.")
    if outer:
        steps.append(
            f"{'That leaves' if steps else 'There is no closed form for'} {outer}, integrated in {integrand.dims} "
            f"dimension{'s' * (integrand.dims > 1)} by importance sampling, around "
            f"{'one mode' if modes == 1 else f'{modes} modes'}."
        )
    return [
        *steps,
        f"The {estimate.nodes:,} nodes have an effective size of {estimate.size:,.0f}. The errors are the spread of "
        f"{REPLICATES} replicates, from two independent adaptations that agree.",
    ]
