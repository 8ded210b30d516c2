"""The rank statistic of simulation-based calibration, for one replicate. This runs in a worker process.

The method fits the simulated data, and its draws are thinned to L, since autocorrelation would make the ranks of a
right method non-uniform (Talts et al. 2018). If b of them lie below the simulated value and e are equal to it, the
randomised rank is (b + U (e + 1)) / (L + 1), with U uniform on (0, 1). That breaks ties at random, so it is uniform on
(0, 1) for a discrete variable as well.
"""

import functools
import threading
from typing import Any

import numpy as np

from answerkey.inference.calibrate.simulate import Replicate, observing, slot
from answerkey.inference.common.pickling import unpickled
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import CannotFit, listing
from answerkey.inference.fit.methods import prepare
from answerkey.inference.fit.options import Fitter
from answerkey.inference.fitting import call_function
from answerkey.inference.grade.draws import read
from answerkey.inference.grade.layout import Layout
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.flat import side_by_side
from answerkey.inference.graph.program import Program

KEPT = 100  # evenly spaced draws, which are near enough to independent
_one_at_a_time = threading.Lock()  # a Dask worker's threads would share the model's data


@functools.lru_cache(maxsize=2)
def _compiled(pickled_model: bytes, method: str) -> tuple[Any, Fitter]:
    model = unpickled(pickled_model)
    return model, prepare(model, method)


def _with_data(pickled_model: bytes, method: str | bytes, replicate: Replicate) -> tuple[Any, Fitter]:
    """The model that has seen a replicate's data, and what fits it. A user's function starts afresh each time."""
    if isinstance(method, bytes):
        model = observing(unpickled(pickled_model), replicate.values)
        return model, functools.partial(call_function, unpickled(method), model)
    model, fitter = _compiled(pickled_model, method)
    for rv in model.observed_RVs:
        model[slot(rv.name)].set_value(replicate.values[rv.name].astype(rv.dtype))
    return model, fitter


def rank_truth(pickled_model: bytes, method: str | bytes, replicate: Replicate) -> dict[str, Any]:
    """For each scalar and for the log likelihood, a number that is uniform on (0, 1) if the fit is right.

    `method` is a name, or a user's pickled function. Raises BadInput if it cannot serve the model at all, or returns
    something other than its draws; a failure on this data set alone is returned.
    """
    with _one_at_a_time, quiet():
        model, fitter = _with_data(pickled_model, method, replicate)
        layout = Layout.of_model(model)
        try:
            fit = fitter(replicate.seed)
        except CannotFit as error:
            return {"failure": str(error)}
    graph, draws = layout.natural, read(fit, layout).pooled
    assert graph is not None  # a model that cannot be read was refused before any work
    if broken := [name for name, x in draws.items() if np.isnan(x).any()]:
        return {"failure": f"The draws of {listing(broken)} hold NaN."}
    total = len(next(iter(draws.values())))
    kept = np.linspace(0, total - 1, min(KEPT, total)).astype(int)
    leaves = layout.leaves({x: np.concatenate([replicate.values[x][None], draws[x][kept]]) for x in layout.shapes})
    count = len(kept) + 1
    # A fit that ignored the data would give uniform ranks for every variable, but not for the likelihood.
    likelihood = sum(
        Program([ex.reduce("sum", x.logp) for x in graph.factors if x.role == "observed"]).over(leaves, count)
    )
    values = side_by_side([*leaves.values(), np.asarray(likelihood)])
    below, ties = (values[1:] < values[0]).sum(axis=0), (values[1:] == values[0]).sum(axis=0)
    jitter = np.random.default_rng([replicate.seed, 3]).random(len(below))
    return {"ranks": ((below + jitter * (ties + 1)) / count).tolist()}
