"""Load a saved truth, and tell whether a truth belongs to a model."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from answerkey.inference.common.errors import BadInput, Unreadable, listing
from answerkey.inference.common.trees import Axes
from answerkey.inference.graph.model import on_all_data, read_model
from answerkey.inference.posterior import storage
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.inference.posterior.distribution import PriorMass
from answerkey.inference.posterior.pool import Pooled

# Nats, and a share of the log density. Another version of a library changes less; another datum changes more.
_ABSOLUTE, _RELATIVE = 1e-6, 1e-11
_LIVE_PROBES = 256


def load(path: str | os.PathLike[str]) -> Posterior:
    """Read what `truth.save` wrote. The result has no model, and is enough to grade with."""
    if not Path(path).is_file():
        raise BadInput(f"There is no file {path}.")
    try:
        saved = storage.from_tree(xr.load_datatree(path, engine="h5netcdf"))
    except BadInput:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise BadInput(
            f"{path} is not a saved truth, or is damaged. `answerkey reference` and `truth.save` write one."
        ) from error
    if saved.log_evidence is None or saved.pool.log_normaliser is None:
        saved.pool.prior_mass = PriorMass(None)
    else:
        saved.pool.prior_mass = PriorMass(saved.pool.log_normaliser - saved.log_evidence)
    truth = Posterior(None, saved.pool)
    truth.log_evidence, truth.warnings = saved.log_evidence, saved.warnings
    return truth


def attach(truth: Posterior, model: Any) -> Posterior:
    """The truth with its model. Raises BadInput if it was made for another model, or for other data."""
    model, solution = on_all_data(model), solution_of(truth)
    try:
        natural = read_model(model, unconstrained=False)
    except Unreadable as error:
        raise BadInput(f"The reference cannot be checked against this model. {error}.") from error
    shapes = {name: latent.value.shape for name, latent in natural.latents.items()}
    if odd := [name for name in shapes | solution.shapes if shapes.get(name) != solution.shapes.get(name)]:
        raise BadInput(
            f"The reference belongs to another model: {listing(odd)} is missing from one, or differs in shape."
        )
    if list(shapes) != list(solution.shapes):
        raise BadInput("The reference belongs to a model whose variables come in another order. Make a new one.")
    if isinstance(solution, Pooled) and solution.probes is not None:
        points, expected = solution.variables(solution.values[: len(solution.probes.log_density)]), solution.probes
    else:
        assert solution.natural is not None  # only a loaded truth can lack it
        points = solution.variables(solution.flat_draws(_LIVE_PROBES, np.random.default_rng(0)))
        expected = storage.probe(truth.model, solution.natural, points)
    try:
        found = storage.probe(model, natural, points, len(expected.log_density))
    except Unreadable as error:
        raise BadInput(f"The reference belongs to another model: at its draws, {error}.") from error
    if odd := sorted({*found.constrained} ^ {*expected.constrained}):
        raise BadInput(f"The reference belongs to another model: only one of the two constrains {listing(odd)}.")
    if not np.allclose(found.log_density, expected.log_density, _RELATIVE, _ABSOLUTE, equal_nan=True):
        raise BadInput(
            "The reference belongs to another model, or to other data: the log density at its draws has changed. "
            "Make a new one."
        )
    solution = copy.copy(solution)
    solution.natural, solution.axes = natural, Axes.of(model)
    attached = Posterior(model, solution)
    attached.log_evidence = truth.log_evidence
    return attached
