"""Which moments exist. Chains that never go far out give a figure for every one."""

from collections.abc import Mapping

import numpy as np

from answerkey.inference.common.arrays import TINY, Array, chunks
from answerkey.inference.graph.ancestral import to_leaf
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import flat_values
from answerkey.inference.posterior.pool import unflatten
from answerkey.inference.solve.integrate.importance import tails
from answerkey.inference.solve.integrate.importance.climb import Peak

_MOST_AXES = 50  # coordinates, of the smallest variables, that are followed out: each costs 20 densities


def orders(graph: Graph, draws: Mapping[str, Array]) -> Array:
    """How many moments of each scalar exist, up to two. `draws` are a few of the variables themselves."""
    latents, density = graph.latents.values(), Program([graph.log_density()])
    parts: dict[str, Array] = {}
    for name, latent in graph.latents.items():
        parts[name] = to_leaf(latent, draws[name], parts).astype(latent.leaf.dtype)
    leaves = np.hstack([x.reshape(len(x), -1) for x in parts.values()], dtype=float)
    sizes = [x.leaf.size for x in latents]
    usable = np.flatnonzero(np.repeat([not x.discrete for x in latents], sizes) & np.isfinite(leaves).all(axis=0))
    moved = usable[np.argsort(np.repeat(sizes, sizes)[usable], kind="stable")[:_MOST_AXES]]
    if not moved.size:
        return np.full(len(graph.labels), 2)

    def weigh(points: Array) -> tuple[Array, Array]:
        heights, values = [], []
        for run in chunks(len(points), density.width):
            whole = np.tile(leaves[0], (len(points[run]), 1))
            whole[:, moved] = points[run]
            own = unflatten(graph.latents, whole)
            heights.append(density.over(own, len(whole))[0])
            values.append(flat_values(graph.latents, own))
        return np.concatenate(heights), (np.vstack(values) - values[0][0]) ** 2

    peak = Peak(leaves[0, moved], np.diag(leaves[:, moved].std(axis=0) + TINY), 0.0)
    owners = np.repeat(list(graph.latents), sizes)[moved]
    return tails.orders_about(weigh, peak, owners, tails.bounded(latents)[moved], ridges=True)
