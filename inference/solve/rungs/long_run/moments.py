"""Decide whether each scalar's mean and variance exist, from how fast the posterior's tails decay.

Draws always have a finite mean and sd, even where the posterior has neither. E|x|ᵏ is finite only if |x|ᵏ times the
density is integrable, so that product is followed outwards from a draw, along axes and ridges (see `search.tails`).
"""

from collections.abc import Mapping

import numpy as np

from answerkey.inference.common.arrays import TINY, Array, chunks
from answerkey.inference.graph.flat import Density, flat_values, to_leaves
from answerkey.inference.graph.model import Graph
from answerkey.inference.solve.search import tails
from answerkey.inference.solve.search.newton import LocalMode

_MOST_AXES = 50  # coordinates, of the smallest variables, that are followed out: each costs 20 densities


def orders(graph: Graph, draws: Mapping[str, Array]) -> Array:
    """How many moments of each scalar exist, up to two. `draws` are a few of the variables themselves."""
    latents, density = graph.latents.values(), Density.of(graph)
    leaves = density.flatten(to_leaves(graph.latents, draws))
    sizes = [x.leaf.size for x in latents]
    usable = np.flatnonzero(density.continuous & np.isfinite(leaves).all(axis=0))
    moved = usable[np.argsort(np.repeat(sizes, sizes)[usable], kind="stable")[:_MOST_AXES]]
    if not moved.size:
        return np.full(len(graph.labels), 2)

    def evaluate(points: Array) -> tuple[Array, Array]:
        log_densities, values = [], []
        for run in chunks(len(points), density.program.width):
            whole = np.tile(leaves[0], (len(points[run]), 1))
            whole[:, moved] = points[run]
            log_densities.append(density(whole))
            values.append(flat_values(graph.latents, density.unflatten(whole)))
        return np.concatenate(log_densities), (np.vstack(values) - values[0][0]) ** 2

    centre = LocalMode(leaves[0, moved], np.diag(leaves[:, moved].std(axis=0) + TINY), 0.0)
    owners = density.owners[moved]
    return tails.orders_about(evaluate, centre, owners, tails.bounded(latents)[moved], ridges=True)
