"""From a PyMC model to its posterior: read, solve, label."""

import warnings
from collections.abc import Collection
from typing import Any

from answerkey.inference.common.errors import NoExactAnswer, Unreadable
from answerkey.inference.common.progress import shown
from answerkey.inference.common.trees import Axes
from answerkey.inference.graph.model import Graph, on_all_data, read_model
from answerkey.inference.posterior.answer import ExactPosterior
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.evidence import prior_mass
from answerkey.inference.solve.solver import EXACT, Solver


def read_graph(model: Any, **options: Any) -> Graph:
    try:
        return read_model(model, **options)
    except Unreadable as error:
        raise NoExactAnswer(f"{error}.") from error


def solve_model(model: Any, release: Collection[str] = (), solver: Solver = EXACT) -> Solution:
    """With the observed variables named in `release` taken as unknown."""
    solution = solver.solve(read_graph(model, release=release))
    transformed = any(latent.link != "identity" for latent in solution.graph.latents.values())
    solution.natural = read_graph(model, release=release, unconstrained=False) if transformed else solution.graph
    solution.axes, solution.prior_mass = Axes.of(model), prior_mass(solution.graph)
    return solution


def exact(model: Any) -> ExactPosterior:
    """Derive a PyMC model's posterior. Raises NoExactAnswer or InvalidPosterior, naming the cause."""
    model = on_all_data(model)
    with shown(doing="solving exactly"):
        posterior = ExactPosterior(model, solve_model(model))
    for message in posterior.warnings:
        warnings.warn(message, stacklevel=2)
    return posterior
