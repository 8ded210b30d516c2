"""What a query needs besides a truth: the prior of the variables that it names, or the truth with new data beside it.

Each is exact if it can be, and otherwise drawn forwards. A prior that cannot be drawn from goes down the ladder.
"""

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
from answerkey.inference.montecarlo.replicates import REPLICATES, ReplicatedDraws
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.pool import Pooled, existing, room_for
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.query.estimates import DRAWS_ERROR
from answerkey.inference.query.existence import orders_by_density, orders_of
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
    # Draws that are made forwards know nothing of a Potential or an ordering.
    if not part.potentials and not any(x.constrained for x in read_graph(part, release=release).latents.values()):
        with contextlib.suppress(Undrawable):
            return _drawn(part, release, seed)
    with budget.enforced("solving the prior"):
        return find(part, seed, release=release, seconds=budget.left, progress=budget.say).answer()


def predictive_of(truth: Distribution, model: Any, release: Set[str], budget: Budget, seed: int) -> Distribution:
    """The model is the truth's, with further variables on which no datum depends."""
    if truth.analytic:
        with contextlib.suppress(NoExactAnswer), budget.share(_EXACT_SHARE).enforced("solving for a new datum"):
            return solve_model(model, release)
    return _drawn(model, release, seed, truth)


def _drawn(model: Any, release: Set[str], seed: int, truth: Distribution | None = None) -> Pooled:
    """All the variables, or those that the truth lacks beside its draws of the others."""
    graph, natural = read_graph(model, release=release), read_graph(model, release=release, unconstrained=False)
    known, rng = orders_of(truth) if truth else {}, np.random.default_rng(seed)
    fresh = {name: np.ones(x.value.shape, bool) for name, x in natural.latents.items() if name not in known}
    simulator = Simulator(natural, graph, fresh)
    count = REPLICATES * room_for(len(natural.discrete), _SLOW_ERROR if simulator.is_slow else DRAWS_ERROR)
    old = truth.replicated(count, rng) if truth else ReplicatedDraws(np.empty((count, 0)), count)
    given = truth.variables(old.values) if truth else {}
    leaves, values = simulator.draw(given, len(old.values), rng), [x.value for x in natural.latents.values()]
    by_variable = simulator.orders(leaves, known, values, lambda x: orders_by_density(graph, x, leaves))
    orders = np.hstack([x.ravel() for x in by_variable])
    method = truth.method if truth and not truth.exact else DRAWN
    pool = Pooled.of_draws(method, natural, ReplicatedDraws(flat_values(natural.latents, leaves), old.ess))
    mean, sd = existing(pool.mean, pool.sd, orders)
    log, error = (truth.log_normaliser, truth.log_normaliser_error) if truth else (0.0, 0.0)
    pool = replace(pool, mean=mean, sd=sd, orders=orders, log_normaliser=log, log_normaliser_error=error)
    return pool.with_model(graph, natural, Axes.of(model), (truth or pool).prior_mass)
