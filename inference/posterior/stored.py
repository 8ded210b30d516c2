"""Load a saved truth, and tell whether a truth belongs to a model."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from answerkey.inference.common import netcdf
from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.errors import BadInput, Unreadable, listing
from answerkey.inference.common.trees import Axes
from answerkey.inference.graph.model import on_all_data, read_model
from answerkey.inference.posterior import invariance, storage
from answerkey.inference.posterior.answer import Posterior, fingerprint_of, model_of, solution_of
from answerkey.inference.posterior.probes import ANOTHER

_LIVE_DRAWS = 4096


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
    return Posterior(None, saved.pool, saved.fingerprint, warnings=saved.warnings)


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
        raise BadInput(f"{ANOTHER}: {listing(odd)} is missing from one, or differs in shape.")
    if list(shapes) != list(solution.shapes):
        raise BadInput("The reference belongs to a model whose variables come in another order. Make a new one.")
    draws = solution.replicated(_LIVE_DRAWS, np.random.default_rng(0), whole_pool=True).values
    try:
        fingerprint = fingerprint_of(truth, draws, [natural])
        with numerics():
            fingerprint.require_match(solution, draws, natural, graph)
        drifting = invariance.drifting(graph, solution.variables(draws), solution.ess)
    except Unreadable as error:
        raise BadInput(f"{ANOTHER}: at its draws, {error}.") from error
    if drifting:
        raise BadInput(
            f"{ANOTHER}: this one has mass in {listing(drifting)} that the reference lacks, as when a support has "
            "widened. Make a new one."
        )
    warnings = list(truth.warnings)
    if fingerprint.far is None and not invariance.chains_for(graph):
        warnings.append(
            "The reference was saved by an earlier version, and could be checked against this model only at its own "
            "draws. If the model's support has changed since, make a new one."
        )
    return Posterior(model, solution.with_model(graph, natural, Axes.of(model), solution.prior_mass), warnings=warnings)
