"""Find the derivations that a model has, and hold their laws to a posterior. Discrete unknowns get Bayes' table."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.common.thresholds import WORKING_AGREEMENT
from answerkey.inference.errors import NoExactAnswer
from answerkey.inference.explain.conjugate import conjugate
from answerkey.inference.explain.families import LAWS
from answerkey.inference.explain.gaussian import gaussian
from answerkey.inference.explain.notation import Notation
from answerkey.inference.explain.reading import Derivation
from answerkey.inference.graph.expr import constant, total
from answerkey.inference.graph.model import Graph, with_ancestors
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.support import windows

_LEVELS = np.array([0.001, 0.1, 0.5, 0.9, 0.999])[:, None]
_MOST_STATES = 10_000  # rows of Bayes' table


def _candidates(graph: Graph, notation: Notation) -> Iterator[Derivation | None]:
    linked = {x: {x} for x, latent in graph.latents.items() if latent.prior.family in ("Normal", "MvNormal", "Flat")}
    for factor in graph.factors:
        group = set[str]().union(*(linked[name] for name in factor.logp.leaves & linked.keys()))
        linked |= dict.fromkeys(group, group)
    for names in dict.fromkeys(map(frozenset, linked.values())):
        yield from gaussian([name for name in linked if name in names], graph, notation)
    for name, latent in graph.latents.items():
        yield conjugate(latent, [x for x in graph.factors if name in x.logp.leaves and x.name != name], notation)


def derivations(graph: Graph, solved: Graph, evaluate: Callable[..., Array], notation: Notation) -> list[Derivation]:
    """Those whose laws have the CDFs that `evaluate` gives. `solved` is the same model with its transforms."""

    def agrees(name: str, law: Any) -> bool:
        points = law.ppf(_LEVELS)
        try:
            cdf = evaluate("cdf", np.nan_to_num(points), graph.positions[name])
        except NoExactAnswer:  # a marginal distribution, which is only derived now, was beyond reach
            return False
        return bool((np.abs(cdf - law.cdf(points)) <= WORKING_AGREEMENT).all())

    constrained = {name for name, latent in solved.latents.items() if latent.constrained}
    # An unknown on which nothing depends, such as a future datum, integrates to one.
    read = [name for x in graph.factors if x.role != "latent" for name in x.logp.leaves]
    handmade = [name for name, latent in graph.latents.items() if latent.handmade]
    kept = with_ancestors(graph.latents, [*read, *constrained, *handmade]) or graph.latents
    pruned = replace(graph, latents=kept, factors=[x for x in graph.factors if x.role != "latent" or x.name in kept])
    found: list[Derivation] = []
    for part in filter(None, _candidates(pruned, notation)):
        fresh = constrained.union(*(x.names for x in found)).isdisjoint(part.names)
        if fresh and all(agrees(name, law.frozen()) for name, law in part.laws.items()):
            found.append(part)
    return found


def by_name(graph: Graph, solved: Graph, evaluate: Callable[..., Array], digits: int) -> Iterator[str]:
    """A plain sentence for each variable whose posterior has a name."""
    for part in derivations(graph, solved, evaluate, Notation(graph)):
        for name, law in part.laws.items():
            meaning = f", which takes {LAWS[law.name][1]}." if LAWS[law.name][1] else "."
            values = ", ".join(f"{x:.{digits}g}" for x in law.values[:, 0])
            first = f"Each element of {name} has a {law.name} posterior; the first is"
            yield f"{first if law.values.shape[1] > 1 else f'The posterior of {name} is'} {law.name}({values}){meaning}"


def bayes_table(graph: Graph, coords: Mapping[str, Any], evaluate: Callable[..., Array]) -> pd.DataFrame | None:
    """The logs of prior, likelihood, joint and posterior, in each state that the prior allows, if those are few."""
    if not graph.discrete.all():
        return None
    ranges = windows(graph.latents)
    owners = [name for name, own in graph.positions.items() for _ in own]
    if any(x.open for x in ranges.values()) or math.prod(ranges[name].count for name in owners) > _MOST_STATES:
        return None
    states = np.array(list(itertools.product(*(ranges[name].states for name in owners))))
    leaves = {x: states[:, own].reshape(-1, *graph.latents[x].value.shape) for x, own in graph.positions.items()}
    sides = ([x.logp for x in graph.factors if (x.role == "latent") == side] for side in (True, False))
    prior, likelihood = Program([total([constant(0.0), *own]) for own in sides]).over(leaves, len(states))
    states, prior, likelihood = (x[prior > -np.inf] for x in (states, prior, likelihood))
    posterior = prior + likelihood - log_sum(prior + likelihood)
    for scalar, own in enumerate(states.T):
        shares = np.bincount(own - own.min(), np.exp(posterior))
        solved = evaluate("pdf", np.arange(own.min(), own.max() + 1)[:, None], np.array([scalar]))[:, 0]
        if not np.allclose(shares, solved, 0, WORKING_AGREEMENT):
            return None
    names = [dict(enumerate(coords.get(f"{name}_states", ()))) for name in owners]
    levels = [[own.get(x, x) for x in row] for own, row in zip(names, states.T)]
    index = pd.MultiIndex.from_arrays(levels, names=graph.labels)
    columns = {"prior": prior, "likelihood": likelihood, "joint": prior + likelihood, "posterior": posterior}
    return pd.DataFrame(columns, index if owners[1:] else index.get_level_values(0))
