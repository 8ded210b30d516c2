"""From a PyMC model to its exact posterior, with no other rung to fall back on."""

import warnings
from collections.abc import Callable, Collection
from typing import Any

from answerkey.inference.common.progress import shown
from answerkey.inference.graph.model import Factor, Graph, on_all_data
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.distribution import PriorMass
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.problem import Problem
from answerkey.inference.solve.rungs.exact.evidence import prior_mass
from answerkey.inference.solve.rungs.exact.rung import solve_exactly
from answerkey.inference.solve.rungs.exact.solver import EXACT, Solver


def solve_model(model: Any, release: Collection[str] = (), solver: Solver = EXACT) -> Solution:
    """The exact posterior, with the observed variables named in `release` taken as unknown."""
    return solve_exactly(Problem(model, release=release), solver)


def solve_graph(graph: Graph) -> Solution:
    """For a model that a query or a comparison has changed, as by a condition or a datum left out."""
    return EXACT.solve(graph)


def solve_prior_mass(graph: Graph, potentials: Collection[Factor]) -> PriorMass:
    """For a comparison in which the user has declared these Potentials to be prior."""
    return prior_mass(graph, potentials)


def exact(model: Any = None, *, progress: Callable[[str], None] | None = None) -> Posterior:
    """Derive a model's posterior without sampling, or decline.

    Gaussian, conjugate and discrete variables are integrated out in closed form. Up to three other continuous
    dimensions in each independent part of the model are integrated by quadrature. An answer whose estimated error is
    above 1e-5 is declined. For a model beyond this reach, use `reference`.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        The model, with its data. It is not changed. Inside `with model:`, that model is the default.
    progress : callable, optional
        Called with each line of progress, as a str. By default a terminal or a notebook shows the latest.

    Returns
    -------
    Posterior
        The truth, with `is_exact` True.

    Raises
    ------
    NoExactAnswer
        If the model is beyond exact reach, or the answer fails a check. The message names the cause.
    InvalidPosterior
        If the posterior is improper, or the data are impossible under the model.
    BadInput
        If `model` is not a model with free variables.

    Warns
    -----
    UserWarning
        For each of the truth's `warnings`, as when the data seem to be broadcast by mistake.

    Examples
    --------
    Two heads and a tail turn a uniform prior into Beta(3, 2), whose mean is 3/5 and whose sd is 1/5.

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1)
    ...     y = pm.Bernoulli("y", p, observed=[1, 1, 0])
    >>> truth = ak.exact(model)
    >>> round(float(truth.mean()["p"]), 6), round(float(truth.std()["p"]), 6)
    (0.6, 0.2)
    """
    model = on_all_data(model)
    with shown(progress) as say:
        say("solving exactly")
        posterior = Posterior(model, solve_model(model))
    for message in posterior.warnings:
        warnings.warn(message, stacklevel=2)
    return posterior
