"""An operation that raises, as a user's ODE solver may at extreme parameters, leaves the density unknown there.

Searches and quadratures go far into the tails, so they must be able to carry on. Their answer stands only if the
failures prove to lie far from the mass of the posterior, and outside most of the prior.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import FAILURE_SHARE, FAILURE_STRETCH
from answerkey.inference.errors import InvalidPosterior, NoExactAnswer, NothingFound, Unreadable
from answerkey.inference.graph import support
from answerkey.inference.graph.ancestral import prior_draws
from answerkey.inference.graph.expr import Expr, walk
from answerkey.inference.graph.flat import FlatLayout, to_leaves
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.opaque import Subgraph
from answerkey.inference.graph.program import Program

type Draw = Callable[[int, np.random.Generator], Mapping[str, Array]]  # so many draws of the leaves, along one axis

_DRAWS = 1000  # which reach about 3.2 sds each way
_PRIOR_DRAWS = 300  # enough to tell FAILURE_SHARE from twice as much
_ADVICE = "Bound the variables to where it works, or have it return a value there"


@contextlib.contextmanager
def excusing(graph: Graph, roots: Sequence[Expr] | None = None) -> Iterator[Callable[[Draw], None]]:
    """In this block, an operation in the density (or in `roots`) gives NaN where it raises.

    Call what is yielded with the answer's draws. It raises Unreadable, naming the operation, if mass may have been
    lost. If it passes, the operations stay excused, so that the answer can go on to find its quantiles.
    """
    whole = roots is None
    if roots is None:
        roots = [*(x.logp for x in graph.factors), *(x.log_jacobian for x in graph.latents.values())]
    found = {own: x for own, x in _subgraphs(roots).items() if _has_tails(graph, x)}
    before, passed = {own: own.excused for own in found}, False

    def vouch(draw: Draw) -> None:
        nonlocal passed
        for own, expr in found.items():
            if own.foreign or own.failed:  # a compiled sampler's failures are not recorded
                _require_far(own, expr, draw)
                if whole and expr.leaves.isdisjoint(graph.improper_priors):
                    _require_rare(graph, own, expr)
        passed = True

    for own in found:
        own.excused = True
    try:
        yield vouch
    except (NoExactAnswer, InvalidPosterior) as refusal:
        if reason := next((own.reason for own in found if own.failed and not before[own]), None):
            if isinstance(refusal, InvalidPosterior | NothingFound):  # it took the failures for a density of zero
                raise Unreadable(f"{reason}. {_ADVICE}") from refusal
            refusal.args = (f"{str(refusal).rstrip('.')}. Also, {reason}.",)
        raise
    finally:
        for own in found:
            own.excused = passed or before[own]


def among(graph: Graph, values: Array) -> Draw:
    """From draws that are at hand, as (draw, scalar) on the variables' own scales."""
    latents = graph.latents
    layout = FlatLayout({n: x.value.shape for n, x in latents.items()}, {n: x.leaf.dtype for n, x in latents.items()})
    return lambda count, rng: to_leaves(latents, layout.unflatten(values[rng.permutation(len(values))[:count]]))


def excuse(graph: Graph, roots: Sequence[Expr], draw: Draw) -> None:
    """For functions of a posterior that is known already, such as Deterministics. Raises Unreadable."""
    with excusing(graph, roots) as vouch:
        vouch(draw)


def _subgraphs(roots: Sequence[Expr]) -> dict[Subgraph, Expr]:
    """Each with an expression that runs it, which for one inside a loop is the loop."""
    found: dict[Subgraph, Expr] = {}
    for expr in walk(roots):
        if expr.op == "opaque":
            subgraph, _ = expr.detail
            found[subgraph] = expr
        elif expr.op == "scan":
            found |= dict.fromkeys(_subgraphs(expr.detail.step.outputs), expr)
    return found


def _has_tails(graph: Graph, expr: Expr) -> bool:
    """A category says nothing of the density in the next one, so no failure that depends on one is far away."""
    families = {x.prior.family for name, x in graph.latents.items() if name in expr.leaves and x.discrete}
    return families <= {"Poisson", "NegBinomial", "Geometric"}


def _require_far(own: Subgraph, expr: Expr, draw: Draw) -> None:
    """No failure may lie in the box that the operation's inputs fill, on draws that are stretched from their median."""
    rng, program = np.random.default_rng(0), Program([expr])
    leaves = {name: _stretched(x, rng) for name, x in draw(_DRAWS, rng).items() if name in expr.leaves}
    before = own.failures
    visited = _visit(own, program, leaves)
    low, high = np.fmin.reduce(visited), np.fmax.reduce(visited)
    if own.failures > before or any(((x >= low) & (x <= high)).all() for x in own.failed):
        raise Unreadable(f"{own.reason}, near enough to the posterior that mass may be lost. {_ADVICE}")


def _require_rare(graph: Graph, own: Subgraph, expr: Expr) -> None:
    prior = prior_draws(graph.latents, support.windows(graph.latents), _PRIOR_DRAWS, np.random.default_rng(0))
    before = own.failures
    Program([expr]).over(prior, _PRIOR_DRAWS)
    if own.failures - before > FAILURE_SHARE * _PRIOR_DRAWS:
        raise Unreadable(f"{own.reason}, on so much of the prior that a mode may be lost. {_ADVICE}")


def _visit(own: Subgraph, program: Program, leaves: Mapping[str, Array]) -> Array:
    """The operation's inputs at these leaves, as (call, number)."""
    own.visited = visited = list[Array]()
    try:
        program.over(leaves, max(map(len, leaves.values())))
    finally:
        own.visited = None
    return np.array(visited)


def _stretched(draws: Array, rng: np.random.Generator) -> Array:
    wide = np.median(draws, axis=0) * (1 - FAILURE_STRETCH) + FAILURE_STRETCH * draws
    if draws.dtype.kind == "f":
        return np.asarray(wide)
    states = np.rint(wide).astype(int) + rng.integers(-1, 2, draws.shape)
    return np.asarray(np.maximum(states, np.minimum(draws.min(axis=0), 1)))
