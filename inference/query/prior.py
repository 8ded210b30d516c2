"""The prior of the variables that a query names: exact if it can be, and otherwise by draws or by the ladder."""

import contextlib
from collections.abc import Set
from dataclasses import replace
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from answerkey.inference.common.budget import Budget
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import BadInput, NoExactAnswer
from answerkey.inference.graph.copies import view
from answerkey.inference.graph.flat import flat_values
from answerkey.inference.graph.model import Graph
from answerkey.inference.montecarlo.replicates import REPLICATES, ReplicatedDraws
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.pool import Pooled, existing, room_for
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.query.estimates import DRAWS_ERROR
from answerkey.inference.query.forward import Simulator, Undrawable
from answerkey.inference.query.monte_carlo import DRAWN
from answerkey.inference.solve.exact import solve_model
from answerkey.inference.solve.problem import read_graph
from answerkey.inference.solve.reference import find

_SLOW_ERROR = 0.014  # sds, which takes 16,384 draws, where those are made one at a time
_EXACT_SHARE = 0.5  # of the time left, so that the other routes have some


def without_data(model: Any, named: Set[str]) -> tuple[Any, set[str]]:
    """The part of the model on which the prior of the named variables depends, and its observed variables.

    Those are taken as unknown. Any other variable integrates to one, unless its density is cut down or handmade.
    """
    latents = read_graph(model).latents
    named = named & model.named_vars.keys() or latents.keys()
    roots = [model[x] for x in {*named, *(name for name, x in latents.items() if x.constrained or x.handmade)}]
    kept = set(ancestors([*roots, *model.potentials]))
    dropped = set(model.basic_RVs) - kept
    for name, latent in latents.items():
        if latent.improper and latent.rv in kept:
            raise BadInput(f"The prior of {name} is improper, so it has no probabilities.")
    lists = {
        key: [x for x in getattr(model, key) if x in kept] for key in ("free_RVs", "observed_RVs", "deterministics")
    }
    part = view(
        model,
        named_vars={name: x for name, x in model.named_vars.items() if x in kept},
        rvs_to_values={rv: x for rv, x in model.rvs_to_values.items() if rv not in dropped},
        **lists,
    )
    if not part.free_RVs:  # an observed variable with no parents; a model needs a free one
        part.free_RVs, part.observed_RVs = part.observed_RVs, []
    return part, {rv.name for rv in part.observed_RVs}


def exact_prior(model: Any, named: Set[str]) -> Solution:
    return solve_model(*without_data(model, named))


def prior_of(model: Any, named: Set[str], budget: Budget, seed: int) -> Distribution:
    part, release = without_data(model, named)
    with contextlib.suppress(NoExactAnswer), budget.share(_EXACT_SHARE).enforced("solving the prior"):
        return solve_model(part, release)
    graph = read_graph(part, release=release)
    # Draws that are made forwards know nothing of a Potential or an ordering.
    if not part.potentials and not any(x.constrained for x in graph.latents.values()):
        with contextlib.suppress(Undrawable):
            return _drawn(graph, read_graph(part, release=release, unconstrained=False), Axes.of(model), seed)
    with budget.enforced("solving the prior"):
        return find(part, seed, release=release, seconds=budget.left, progress=budget.say).answer()


def _drawn(graph: Graph, natural: Graph, axes: Axes, seed: int) -> Pooled:
    shapes = {name: x.value.shape for name, x in natural.latents.items()}
    simulator = Simulator(natural, graph, {name: np.ones(shape, bool) for name, shape in shapes.items()})
    count = REPLICATES * room_for(len(natural.discrete), _SLOW_ERROR if simulator.is_slow else DRAWS_ERROR)
    leaves = simulator.draw({}, count, np.random.default_rng(seed))
    orders = np.hstack([x.ravel() for x in simulator.orders(leaves, {}, [x.value for x in natural.latents.values()])])
    pool = Pooled.of_draws(DRAWN, natural, ReplicatedDraws(flat_values(natural.latents, leaves), count))
    mean, sd = existing(pool.mean, pool.sd, orders)
    pool = replace(pool, mean=mean, sd=sd, orders=orders, log_normaliser=0.0, log_normaliser_error=0.0)
    return pool.with_model(graph, natural, axes, pool.prior_mass)
