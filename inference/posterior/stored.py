"""Load a saved truth, and tell whether a truth belongs to a model."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np

from answerkey.inference.common import netcdf
from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.errors import BadInput, Unreadable, listing
from answerkey.inference.common.trees import Axes
from answerkey.inference.graph.model import Graph, on_all_data, read_model
from answerkey.inference.posterior import invariance, probes, storage
from answerkey.inference.posterior.answer import Posterior, far_probes_of, model_of, solution_of
from answerkey.inference.posterior.pool import Pooled

# Nats, and a share of the log density. Another version of a library changes less; another datum changes more.
_ABSOLUTE, _RELATIVE = 1e-6, 1e-11
# Away from the draws, rounding grows as the density falls, as in log(1 − p), and ends in underflow.
_FAR_NATS, _FAR_SHARE, _DEEPEST = 1e-3, 0.05, 700.0
_LIVE_DRAWS = 4096
_ON_A_BOUND = 0.01  # of the draws: rounding may put a few where a transform has no inverse


def load(path: str | os.PathLike[str]) -> Posterior:
    """Read a truth that `Posterior.save` wrote.

    The file holds the moments and a pool of draws, but no model. So the result can grade draws, or be the `reference`
    of `check`, but it cannot predict new data. Its CDFs, its quantiles and its answers to queries come from the pool.

    Parameters
    ----------
    path : str or path-like
        The netCDF file.

    Returns
    -------
    Posterior
        The truth, whose `model` is None.

    Raises
    ------
    BadInput
        If the file is missing, is damaged, is not a saved truth, or is in the format of a later release.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1)
    ...     y = pm.Bernoulli("y", p, observed=[1, 1, 0])
    >>> ak.exact(model).save("coin.nc")
    >>> truth = ak.load("coin.nc")
    >>> round(float(truth.mean()["p"]), 6)  # of Beta(3, 2)
    0.6
    >>> truth.model is None
    True
    """
    if not Path(path).is_file():
        raise BadInput(f"There is no file {path}.")
    try:
        file = netcdf.read(Path(path))
        saved = storage.from_tree(file.tree, verified=file.verified)
    except BadInput:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise BadInput(
            f"{path} is not a saved truth, or is damaged. `answerkey reference` and `truth.save` write one."
        ) from error
    truth = Posterior(None, saved.pool, saved.far)
    truth.log_evidence, truth.warnings = saved.log_evidence, saved.warnings
    return truth


def attach(truth: Posterior, model: Any) -> Posterior:
    """The truth with its model. Raises BadInput if it was made for another model, or for other data."""
    model, solution = on_all_data(model), solution_of(truth)
    if model_of(truth) is model:
        return truth
    try:
        natural, graph = read_model(model, unconstrained=False), read_model(model)
    except Unreadable as error:
        raise BadInput(f"The reference cannot be checked against this model. {error}.") from error
    shapes = {name: latent.value.shape for name, latent in natural.latents.items()}
    if odd := [name for name in shapes | solution.shapes if shapes.get(name) != solution.shapes.get(name)]:
        raise BadInput(
            f"The reference belongs to another model: {listing(odd)} is missing from one, or differs in shape."
        )
    if list(shapes) != list(solution.shapes):
        raise BadInput("The reference belongs to a model whose variables come in another order. Make a new one.")
    try:
        _require_same_posterior(truth, natural, graph)
    except Unreadable as error:
        raise BadInput(f"The reference belongs to another model: at its draws, {error}.") from error
    solution = copy.copy(solution)
    solution.natural, solution.graph = natural, graph
    solution.axes = Axes.of(model)
    attached = Posterior(model, solution)
    attached.log_evidence = None if solution.evidence_fault else truth.log_evidence
    attached.warnings = list(dict.fromkeys([*attached.warnings, *truth.warnings]))
    if truth.model is None and far_probes_of(truth) is None and not invariance.chains_for(graph):
        attached.warnings.append(
            "The reference was saved by an earlier version, and could be checked against this model only at its own "
            "draws. If the model's support has changed since, make a new one."
        )
    return attached


def _require_same_posterior(truth: Posterior, natural: Graph, graph: Graph) -> None:
    """The densities must agree at the draws and away from them, and the model must have no mass that the draws lack."""
    solution = solution_of(truth)
    draws = (
        solution.values if isinstance(solution, Pooled) else solution.flat_draws(_LIVE_DRAWS, np.random.default_rng(0))
    )
    variables = solution.variables(draws)
    if solution.natural is None:
        assert isinstance(solution, Pooled) and solution.probes is not None  # it was loaded
        expected, far = solution.probes, far_probes_of(truth)
    else:
        own = read_model(truth.model)
        expected = storage.probe(solution.natural, own, variables)
        far = probes.far_probes(solution, draws, own, [natural])
    found = storage.probe(natural, graph, variables, len(expected.log_density))
    if odd := sorted({*found.constrained} ^ {*expected.constrained}):
        raise BadInput(f"The reference belongs to another model: only one of the two constrains {listing(odd)}.")
    if not np.allclose(found.log_density, expected.log_density, _RELATIVE, _ABSOLUTE, equal_nan=True):
        raise BadInput(
            "The reference belongs to another model, or to other data: the log density at its draws has changed. "
            "Make a new one."
        )
    with numerics():
        inside = probes.obeys_transforms(graph, variables).mean()
    if inside < 1 - _ON_A_BOUND:
        raise BadInput("The reference belongs to another model: this one's transforms rule out some of its draws.")
    if far and _differ(
        probes.far_density(natural, graph, solution.variables(far.points)), far.log_density, found.log_density
    ):
        raise BadInput(
            "The reference belongs to another model: the support, or the log density away from its draws, has changed. "
            "Make a new one."
        )
    if names := invariance.drifting(graph, variables, solution.ess):
        raise BadInput(
            f"The reference belongs to another model: this one has mass in {listing(names)} that the reference lacks, "
            "as when a support has widened. Make a new one."
        )


def _differ(found: Array, expected: Array, at_draws: Array) -> bool:
    finite = at_draws[np.isfinite(at_draws)]
    lowest = finite.min() if finite.size else 0.0
    ours, theirs = (np.clip(lowest - x, -_DEEPEST, _DEEPEST) for x in (found, expected))  # nats below the draws
    allowed = _FAR_NATS + _RELATIVE * abs(lowest) + _FAR_SHARE * np.minimum(ours, theirs).clip(0)
    return bool((np.abs(ours - theirs) > allowed).any())
