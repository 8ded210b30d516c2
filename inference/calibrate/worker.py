"""Fit one simulated data set, and place its truth among the draws. This runs in a worker."""

import functools
import threading
from typing import Any

import cloudpickle
import numpy as np

from answerkey.inference.calibrate.simulate import Replicate, slot
from answerkey.inference.common.errors import CannotFit
from answerkey.inference.common.trees import pooled
from answerkey.inference.fit.methods import Fitter, prepare
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.model import read_model
from answerkey.inference.graph.program import Program

KEPT = 100  # evenly spaced draws, which are near enough to independent
_one_at_a_time = threading.Lock()  # a Dask worker's threads would share the model's data


@functools.lru_cache(maxsize=2)
def _compiled(pickled_model: bytes, method: str) -> tuple[Any, Fitter]:
    model = cloudpickle.loads(pickled_model)
    return model, prepare(model, method)


def rank_truth(pickled_model: bytes, method: str, replicate: Replicate) -> dict[str, Any]:
    """For each scalar and for the log likelihood, a number that is uniform on (0, 1) if the fit is right.

    Raises CannotFit if the method cannot serve the model at all; a failure on this data set alone is returned.
    """
    with _one_at_a_time:
        model, fitter = _compiled(pickled_model, method)
        for rv in model.observed_RVs:
            model[slot(rv.name)].set_value(replicate.values[rv.name])
        try:
            fit = fitter(replicate.seed)
        except CannotFit as error:
            return {"failure": str(error)}
        graph = read_model(model, unconstrained=False)
    leaves = {}
    for name, latent in graph.latents.items():
        draws = pooled(fit, name)
        kept = draws[np.linspace(0, len(draws) - 1, KEPT).astype(int)]
        leaves[name] = np.concatenate([replicate.values[name][None], kept]).astype(latent.leaf.dtype)
    # A fit that ignored the data would give uniform ranks for every variable, but not for the likelihood.
    likelihood = sum(
        Program([ex.reduce("sum", x.logp) for x in graph.sites if x.role == "observed"]).over(leaves, KEPT + 1)
    )
    values = np.column_stack([*(x.reshape(KEPT + 1, -1) for x in leaves.values()), likelihood])
    below, ties = (values[1:] < values[0]).sum(axis=0), (values[1:] == values[0]).sum(axis=0)
    jitter = np.random.default_rng([replicate.seed, 3]).random(len(below))
    return {"ranks": ((below + jitter * (ties + 1)) / (KEPT + 1)).tolist()}
