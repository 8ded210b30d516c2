"""Refusals that need no integration: models that have no density, and proofs that data or states have no mass.

The proofs use interval arithmetic (Moore, Kearfott and Cloud 2009), which bounds each term of the log density over a
whole box of values.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import HELD
from answerkey.inference.errors import ImpossibleData, NoExactAnswer, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.ranges import Range, ranges
from answerkey.inference.graph.support import Window, leaf_ranges
from answerkey.inference.graph.terms import Term
from answerkey.inference.solve.blocks.block import Cluster, chosen_elements
from answerkey.inference.solve.conditional import Conditional

_MOST_BOXES = 4096
_MOST_CUT = 4  # scalars whose ranges are cut into pieces; with more, there is one box
_WHOLE_LINE = 711.0  # boxes are cut evenly in asinh of the leaves, and sinh of this is infinite
_PARTS = 8  # of a box, at each cut
_CUTS = 20  # along each axis: 8²⁰ pieces of the line are as narrow as floats can be
_MOST_ALIVE = 20_000  # boxes at a time


def require_density(graph: Graph, terms: Sequence[Term]) -> None:
    """Refuse point masses, empty variables and placeholder priors, and data that a constant term rules out."""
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
    if placeholders := [name for name, latent in graph.latents.items() if _is_placeholder(latent)]:
        raise NoExactAnswer(
            f"The density of {listing(placeholders)} ignores its value, so it is a placeholder for a prior that only "
            "a sampler of its own knows, as with BART. If the prior is meant to be flat, use pm.Flat."
        )
    for factor in graph.factors:
        if factor.value is not None and not factor.value.leaves and not np.isfinite(factor.value.detail).all():
            raise ImpossibleData(f"The data are impossible: {factor.name} holds NaN or an infinite value.")
    for term in terms:
        if not term.expr.leaves and not np.isfinite(term.expr.detail).all():
            raise ImpossibleData(
                f"The data are impossible: {term.factor} has probability zero whatever the variables are. One of its "
                "values lies outside its distribution's support, or one of its parameters is invalid."
            )


def _is_placeholder(latent: Latent) -> bool:
    """No distribution has a constant density on an unbounded support, unless it is declared flat or written by hand."""
    logp = latent.prior.logp
    if latent.improper or latent.handmade or latent.prior.params or not (latent.unbounded or latent.link == "log"):
        return False
    if not logp.size:  # the missing part of a multivariate observation, whose density is with the seen part
        return False
    return latent.name not in logp.leaves or bool(np.equal(*ranges([logp], {})[0]).all())


def refute(cluster: Cluster, windows: Mapping[str, Window]) -> None:
    """Raises ImpossibleData if the leaves can be covered by boxes, in each of which some term is −∞ throughout."""
    latents, exprs = cluster.latents, [term.expr for term in cluster.terms]
    boxes = leaf_ranges(latents, windows)
    names = [name for name, latent in latents.items() for _ in range(min(latent.leaf.size, _MOST_CUT + 1))]
    if len(names) <= _MOST_CUT:
        pieces = int(min(_MOST_BOXES, 4 * HELD / (Program(exprs).cost + 1) + 1) ** (1 / len(names)))
        ends = np.array(list(itertools.product(*(_pieces(windows.get(name), pieces) for name in names))))
        for name, latent in latents.items():
            own = ends[:, [other == name for other in names]]
            low, high = (own[..., side].reshape(-1, 1, *latent.leaf.shape) for side in (0, 1))
            boxes[name] = low, high
    dead = [(high == -np.inf).reshape(len(high), -1).any(axis=1) for _, high in ranges(exprs, boxes)]
    if np.any(np.broadcast_arrays(*dead), axis=0).all():
        alone = [term.factor for term, own in zip(cluster.terms, dead) if own.all()]
        seen = [factor.name for factor in cluster.factors if factor.role != "latent"]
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


def is_empty(given: Conditional) -> bool:
    """Whether the part's density, in its state 0, is proved to be zero at every value of its other variables.

    This is branch and bound: a box on which some term is −∞ throughout is discarded, and the others are subdivided.
    """
    terms = chosen_elements(given.part.terms)
    most = max(_PARTS**2, min(_MOST_ALIVE, 4 * HELD / (Program(terms).cost + 1)))
    low, high = (np.full((1, given.dims), end) for end in (-_WHOLE_LINE, _WHOLE_LINE))
    for cut in range(_CUTS * given.dims):
        alive = np.ones(len(low), bool)
        for _, greatest in ranges(terms, _leaves(given, np.sinh(low), np.sinh(high))):
            alive &= (greatest != -np.inf).reshape(len(greatest), -1).all(axis=1)
        if not alive.any():
            return True
        if alive.sum() * _PARTS > most:
            break
        axis = cut % given.dims
        edges = np.linspace(low[alive, axis], high[alive, axis], _PARTS + 1, axis=1)
        low, high = (np.repeat(x[alive], _PARTS, axis=0) for x in (low, high))
        low[:, axis], high[:, axis] = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    return False


def _leaves(given: Conditional, low: Array, high: Array) -> dict[str, Range]:
    """Ranges of all the leaves, in each box. A scalar that the nodes do not set may take any value."""
    found = leaf_ranges(given.latents, given.windows)
    corners = [given.leaves(x, np.zeros(len(low), int)) for x in (low, high)]
    for name, own in {**given.continuous, **given.listed}.items():
        chosen = np.isin(ex.positions(given.latents[name].leaf.shape), own)
        least, greatest = found.get(name, (-np.inf, np.inf))
        found[name] = np.where(chosen, corners[0][name], least), np.where(chosen, corners[1][name], greatest)
    return found
