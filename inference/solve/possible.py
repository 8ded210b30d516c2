"""Refusals that need no solving: models with no density, and proofs that the data are impossible."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import ImpossibleData, NoExactAnswer, listing
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.ranges import ranges
from answerkey.inference.graph.support import Window, leaf_ranges
from answerkey.inference.graph.terms import Term
from answerkey.inference.solve.blocks.block import Cluster

_MOST_BOXES = 4096
_MOST_CUT = 4  # scalars whose ranges are cut into pieces; with more, there is one box
_MOST_NUMBERS = 2e7  # in all the arrays of one proof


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


def refute(cluster: Cluster, windows: Mapping[str, Window]) -> None:
    """Raises ImpossibleData if the leaves can be covered by boxes, in each of which some term is −∞ throughout."""
    latents, exprs = cluster.latents, [term.expr for term in cluster.terms]
    boxes = leaf_ranges(latents, {name: windows[name] for name in latents if name in windows})
    names = [name for name, latent in latents.items() for _ in range(min(latent.leaf.size, _MOST_CUT + 1))]
    if len(names) <= _MOST_CUT:
        pieces = int(min(_MOST_BOXES, _MOST_NUMBERS / (Program(exprs).cost + 1) + 1) ** (1 / len(names)))
        ends = np.array(list(itertools.product(*(_pieces(windows.get(name), pieces) for name in names))))
        for name, latent in latents.items():
            own = ends[:, [other == name for other in names]]
            low, high = (own[..., side].reshape(-1, 1, *latent.leaf.shape) for side in (0, 1))
            boxes[name] = low, high
    dead = [(high == -np.inf).reshape(len(high), -1).any(axis=1) for _, high in ranges(exprs, boxes)]
    if np.any(np.broadcast_arrays(*dead), axis=0).all():
        alone = [term.site for term, own in zip(cluster.terms, dead) if own.all()]
        seen = [site.name for site in cluster.sites if site.role != "latent"]
        raise ImpossibleData(
            f"The data are impossible: {listing(dict.fromkeys(alone or seen)) or 'the model'} has probability zero at "
            f"every value of {listing(latents)}. Check the data against the supports of the distributions."
        )


def _pieces(window: Window | None, count: int) -> Array:
    """Ranges that cover a scalar's leaf, as (piece, end)."""
    if window is None:
        edges = np.concatenate([[-np.inf], np.sinh(np.linspace(-1, 1, count - 1) * math.log(count)), [np.inf]])
        return np.column_stack([edges[:-1], edges[1:]])
    starts = np.unique(np.linspace(window.low, window.high, count).round())
    return np.column_stack([[window.bounds[0], *starts[1:]], [*(starts[1:] - 1), window.bounds[1]]])
