"""From a model's graph to the mixtures that make up its posterior."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from answerkey.inference.common.errors import ImpossibleData, NoExactAnswer, listing
from answerkey.inference.graph import support
from answerkey.inference.graph.expr import walk
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.solve.blocks.gaussian.banded import BandedBlock
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.plan import Cluster, Part, clusters
from answerkey.inference.solve.verify import verify, wider_windows

_LONGEST_SUM = 2**20


def solve(graph: Graph) -> tuple[list[Mixture], float]:
    """The mixture of each independent part, and the log of the factors that involve no variable."""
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
    terms = split_graph(graph)
    for site in graph.sites:
        if site.value is not None and not site.value.leaves and not np.isfinite(site.value.detail).all():
            raise ImpossibleData(f"The data are impossible: {site.name} holds NaN or an infinite value.")
    for term in terms:
        if not term.expr.leaves and not np.isfinite(term.expr.detail).all():
            raise ImpossibleData(
                f"The data are impossible: {term.site} has probability zero whatever the variables are. One of its "
                "values lies outside its distribution's support, or one of its parameters is invalid."
            )
    constant = sum(
        float(site.logp.detail.sum()) for site in graph.sites if not site.logp.leaves and site.role != "latent"
    )
    sizes = [latent.value.size for latent in graph.latents.values()]
    starts = dict(zip(graph.latents, np.cumsum([0, *sizes]).tolist()))
    windows = support.windows(graph.latents)
    return [x for cluster in clusters(graph, terms) for x in _solve_cluster(cluster, windows, starts)], constant


def _solve_cluster(cluster: Cluster, windows: dict[str, Window], starts: Mapping[str, int]) -> list[Mixture]:
    """Solve, and while a sum over counts leaves too much out, lengthen it and solve again."""
    while True:
        unbounded = {n: x for n in cluster.latents if (x := windows.get(n)) and (x.open_low or x.open_high)}
        mixtures: list[Mixture] = []
        try:
            mixtures, wider = _best_plan(cluster, windows, starts)
        except ImpossibleData:
            # The possible states may all lie beyond the window, as when a count must exceed what was observed.
            numbers = [
                x.detail for x in walk(site.logp for site in cluster.sites) if x.op == "constant" and x.kind == "i"
            ]
            reach = 2 * max((np.abs(x).max(initial=0) for x in numbers), default=0) + 500
            wider = {name: x.widened(x.open_low, x.open_high) for name, x in unbounded.items() if x.high < reach}
            if not wider:
                raise
        if not wider:
            return mixtures
        work = sum(x.given.cost * len(x.nodes.weights) for x in mixtures)
        if max(window.count for window in wider.values()) > _LONGEST_SUM or work > 1.5e9:
            raise NoExactAnswer(
                f"The sum over {listing(wider)} still leaves mass out after "
                f"{max(x.count for x in unbounded.values()):,} states. "
                "Give it an upper bound, with pm.Truncated or pm.DiscreteUniform."
            )
        windows = windows | wider


def _best_plan(
    cluster: Cluster, windows: Mapping[str, Window], starts: Mapping[str, int]
) -> tuple[list[Mixture], dict[str, Window]]:
    refusals: list[NoExactAnswer] = []
    dims = math.inf
    for parts in itertools.islice(cluster.plans(windows), 3):
        if max(part.dims for part in parts) > dims:  # more dimensions will not mend a quadrature that failed
            continue
        try:
            mixtures = [_solve_part(cluster, part, windows, starts) for part in parts]
            return mixtures, wider_windows(cluster, mixtures, windows, verify(cluster, mixtures))
        except NoExactAnswer as refusal:
            refusals.append(refusal)
            dims = 0 if str(refusal).startswith("Quadrature") else dims
    raise refusals[0]


def _solve_part(cluster: Cluster, part: Part, windows: Mapping[str, Window], starts: Mapping[str, int]) -> Mixture:
    given = Conditional(cluster, part, windows, starts, banded=True)
    try:
        return Mixture(given)
    except NoExactAnswer:
        block = given.gaussian
        if not (block and isinstance(block.algebra, BandedBlock) and block.system.size <= 300):
            raise
    return Mixture(Conditional(cluster, part, windows, starts, banded=False))  # slower, but it never loses digits
