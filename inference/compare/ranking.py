"""Rank models of the same data by their evidence."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.common.errors import BadInput, InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.common.progress import shown
from answerkey.inference.compare import prediction
from answerkey.inference.fit.methods import require_seed
from answerkey.inference.graph.broadcasting import broadcast_warnings
from answerkey.inference.graph.hidden import has_atoms
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph, Site, on_all_data
from answerkey.inference.posterior.answer import ExactPosterior, solution_of
from answerkey.inference.posterior.distribution import IMPORTANCE, Distribution
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.exact import solve_model
from answerkey.inference.solve.reference import estimated


def compare(models: Mapping[Any, Any], *, folds: int = 4, seed: int = 1) -> pd.DataFrame:
    """A row for each PyMC model or truth, best first. Model probabilities assume equal prior odds."""
    if not isinstance(models, Mapping) or not models:
        raise BadInput("compare takes a dict of names and models.")
    if not isinstance(folds, int) or folds < 2:
        raise BadInput(f"There must be at least 2 folds; got {folds}.")
    require_seed(seed)
    solutions = {name: _solve(name, model, seed) for name, model in models.items()}
    data = {name: _data(name, _graph(name, solution)) for name, solution in solutions.items()}
    first = next(iter(data))
    for name, own in data.items():
        if not _same(own, data[first]):
            raise BadInput(
                f"The data differ between {first} and {name}, so their evidence cannot be compared. "
                "Both must observe the same values in the same order, and give each value the same kind of term: a "
                "density, or a probability, as a count or a censored value has."
            )
    logs = np.array([solution.log_evidence for solution in solutions.values()])
    table = pd.DataFrame(
        {"log_evidence": logs, "bayes_factor": np.exp(logs - logs.max()), "probability": np.exp(logs - log_sum(logs))}
    )
    if any(x.method == IMPORTANCE for x in solutions.values()):
        errors = [np.hypot(x.log_normaliser_error or 0, x.prior_mass.error) for x in solutions.values()]
        table.insert(1, "log_evidence_error", errors)
        table["method"] = [x.method for x in solutions.values()]
    scores = [prediction.scores(x, folds, seed) if isinstance(x, Solution) else {} for x in solutions.values()]
    table = table.join(pd.DataFrame(scores))
    return table.set_axis(pd.Index(list(models), name="model", tupleize_cols=False)).sort_values(
        "log_evidence", ascending=False, kind="stable"
    )


def _graph(name: Any, solution: Distribution) -> Graph:
    if solution.natural is None:
        raise BadInput(f"{name} is a loaded truth, so its data cannot be checked against the others'. Give its model.")
    return solution.natural


def _with_evidence(model: Any, seed: int) -> Distribution:
    try:
        with shown(doing="solving exactly"):
            solution = solve_model(model)
    except NoExactAnswer:
        return estimated(model, seed, evidence=True)
    return estimated(model, seed, evidence=True) if solution.prior_mass.doubt else solution


def _solve(name: Any, model: Any, seed: int) -> Distribution:
    try:
        solution = solution_of(model) if isinstance(model, ExactPosterior) else _with_evidence(on_all_data(model), seed)
    except (BadInput, InvalidPosterior, NoExactAnswer) as error:
        raise type(error)(f"{name}: {error}") from error
    graph = _graph(name, solution)
    if solution.log_normaliser is None:
        raise NoExactAnswer(f"{name}: a long run gives no evidence.")
    if solution.prior_mass.doubt:
        raise NoExactAnswer(f"{name}: {solution.prior_mass.doubt}")
    if solution.log_evidence is None:
        improper = graph.improper_priors or [key for key, latent in graph.latents.items() if latent.handmade]
        raise BadInput(
            f"{name} has an improper prior on {listing(improper)}, so it has no evidence. Use proper priors."
        )
    if potentials := [site.name for site in graph.sites if site.role == "potential"]:
        raise BadInput(
            f"{name} has the Potential {listing(potentials)}, which may be part of the prior or of the likelihood "
            "and leaves either unnormalised. Write it as a distribution, such as pm.Truncated or pm.CustomDist."
        )
    if bare := [site.name for site in graph.sites if site.family in ("CAR", "ICAR")]:
        raise BadInput(
            f"{name}: PyMC leaves the normalising constant out of the density of {listing(bare)}, so the evidence "
            "would be wrong. Write it as pm.MvNormal with a precision matrix."
        )
    if found := broadcast_warnings(graph):
        raise BadInput(f"{name}: {found[0]}")
    return solution


def _data(name: Any, graph: Graph) -> dict[str, Array]:
    """For each observed variable, a row of its values and a row of the kinds of their terms."""
    sites = [site for site in graph.sites if site.role == "observed"]
    if not sites or any(site.value is None or site.value.leaves for site in sites):
        raise BadInput(f"{name} has no fixed, observed data, so it has no evidence to compare.")
    return {
        x.name: np.stack([x.value.detail.ravel(), _kinds(x, x.value.detail, graph).ravel()]) for x in sites if x.value
    }


def _kinds(site: Site, values: Array, graph: Graph) -> Array:
    """0 for a density, 1 for a probability, and 2 where the graph has point masses at places that it does not show."""
    if values.dtype.kind != "f":
        return np.ones(values.shape)
    if site.family == "Hurdle":
        return np.where(values == 0, 1.0, 0.0)
    if site.family == "Censored":
        low, high = lower(site.rv.owner.inputs[1:], graph.known)
        if not (low.leaves or high.leaves):
            return np.broadcast_to(1.0 * ((values == low.detail) | (values == high.detail)), values.shape)
    return np.full(values.shape, 2.0 * has_atoms(site.rv, {x.rv for x in graph.sites} - {site.rv, None}))


def _same(one: Mapping[str, Array], other: Mapping[str, Array]) -> bool:
    order = one if one.keys() == other.keys() else other
    return bool(np.array_equal(np.hstack(list(one.values())), np.hstack([other[name] for name in order])))
