"""A cluster in its non-centred form (`fit/standardise.py`), and the way back to the model's own.

Where a variable and its scale are both outer, a mixture of Student-t's cannot follow their funnel into its neck.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from answerkey.inference.common.arrays import Array, rows_of
from answerkey.inference.errors import Unsuited
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.flat import Density, side_by_side, to_leaves, variables_of
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.solve.blocks.block import Cluster
from answerkey.inference.solve.witness.sampled import rewritten

_CHECKED = 3  # draws at which the density is checked against the model's
# How far a round trip moves a standardised value. Points with the first, at a scale of about 1e-15 of the location,
# are ruled out. That may lose mass if more than the given share of the draws have the second, at about 1e-12.
_LOST, _NEARLY_LOST, _MOST_NEARLY_LOST = 0.1, 1e-4, 1e-3


def counterpart(cluster: Cluster, whole: Graph, standardised: Sequence[str]) -> Cluster:
    """The same variables and factors, from another form of the whole model."""
    latents = {name: whole.latents[name] for name in cluster.latents}
    latents |= {name: _resolved(latents[name]) for name in standardised}
    factors = [x for x in whole.factors if x.name in {own.name for own in cluster.factors}]
    return Cluster(latents, factors, split_graph(replace(whole, latents=latents, factors=factors)))


def _resolved(latent: Latent) -> Latent:
    """With no density where its standardised value is lost in rounding, and would be taken for a likely one."""
    values = {latent.name: latent.value}
    again = ex.substitute(latent.forward, lambda x: values.get(x.detail) if x.op == "leaf" else None)
    allowed = apply("mul", _LOST, apply("add", 1.0, apply("abs", latent.leaf)))
    kept = apply("lt", apply("abs", apply("sub", again, latent.leaf)), allowed)
    return replace(latent, log_jacobian=ex.total([latent.log_jacobian, apply("switch", kept, 0.0, -np.inf)]))


def as_written(graph: Graph, form: Cluster, leaves: Mapping[str, Array]) -> dict[str, Array]:
    """The graph's leaves, from draws of the form's. Raises Unsuited unless the form's density was the graph's."""
    latents, values = form.latents, variables_of(form.latents, leaves)
    density = Density.of(replace(graph, latents=latents, factors=form.factors))
    points, variables = (rows_of(x, slice(_CHECKED)) for x in (leaves, values))
    maps = {name: (x.leaf, x.value) for name, x in latents.items()}
    rewritten.vouch(graph, maps, points, density(density.flatten(points)), variables, likely=True)
    again = to_leaves(latents, values)
    moved = side_by_side(again[name] - leaves[name] for name, x in latents.items() if x.link == "other")
    if (~(np.abs(moved) < _NEARLY_LOST)).any(axis=1).mean() > _MOST_NEARLY_LOST:
        raise Unsuited("a scale is so near to zero that its variables are lost in rounding")
    return to_leaves(graph.latents, values)
