"""Turn draws of a graph's leaves into a DataTree."""

import warnings
from collections.abc import Mapping
from typing import Any

import xarray as xr

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import Unreadable
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program

LARGEST_DETERMINISTIC = 200_000_000  # numbers over all draws; a larger one is left out


def build_tree(
    axes: Axes,
    graph: Graph,
    leaves: Mapping[str, Array],
    chains: int,
    attrs: Mapping[str, Any],
    stats: Mapping[str, Array] | None = None,
) -> xr.DataTree:
    """A tree of the variables, the Deterministics and the data, from draws of the graph's leaves."""
    count = len(next(iter(leaves.values())))
    outputs = {name: latent.value for name, latent in graph.latents.items()}
    values = dict(zip(outputs, Program(list(outputs.values())).over(leaves, count)))
    for name in graph.deterministics:
        try:
            if (expr := graph.deterministic(name)).size * count <= LARGEST_DETERMINISTIC:
                values[name] = Program([expr]).over(leaves, count)[0]
        except Unreadable as error:  # a ragged one shows it only when it is evaluated
            warnings.warn(f"The Deterministic {name} is left out: {error}.", stacklevel=3)
    groups = {
        group: axes.in_chains(members, chains)
        for group, members in (("posterior", values), ("sample_stats", stats))
        if members
    }
    data = {
        factor.name: factor.value.detail
        for factor in graph.factors
        if factor.role == "observed" and factor.value and not factor.value.leaves
    }
    if data:
        groups["observed_data"] = axes.dataset(data, {})
    groups["posterior"].attrs.update(attrs)
    return xr.DataTree.from_dict(groups)
