"""The fitting methods, by name."""

import pkgutil
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.errors import BadInput, CannotFit, Unreadable
from answerkey.inference.common.progress import shown
from answerkey.inference.common.trees import quiet
from answerkey.inference.fit.options import DEFAULT_METHODS, HOMES, SAMPLERS, Sampling, require_method, require_seed
from answerkey.inference.graph.model import on_all_data

__all__ = ["DEFAULT_METHODS", "METHODS", "Fitter", "fit", "fit_with", "prepare", "require_method", "require_seed"]

type Fitter = Callable[[int], xr.DataTree]

# Each does its compiling once, and returns a function of the seed that reads the model's pm.Data afresh.
METHODS: dict[str, Callable[[Any, Sampling], Fitter]] = {
    name: pkgutil.resolve_name(f"{__package__}.{home}") for name, home in HOMES.items()
}


def _guarded[T](method: str, action: Callable[[], T]) -> T:
    try:
        with quiet(), numerics():
            return action()
    except (CannotFit, Unreadable, np.linalg.LinAlgError) as error:  # the last, from a curvature that is singular
        raise CannotFit(f"{method} cannot serve this model: {error}") from error


def prepare(model: Any, method: str, sampling: Sampling | None = None) -> Fitter:
    require_method(method)
    run = _guarded(method, partial(METHODS[method], on_all_data(model), sampling or Sampling()))
    return lambda seed: _guarded(method, partial(run, int(seed)))


def fit(
    model: Any,
    method: str = "mcmc",
    seed: int = 1,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    target_accept: float | None = None,
) -> xr.DataTree:
    """Fit a model by one method. Raises BadInput, with the reason, if the method cannot serve it."""
    require_method(method)
    if method not in SAMPLERS and (tune, target_accept) != (None, None):
        raise BadInput(f"tune and target_accept are for {' and '.join(SAMPLERS)}; {method} has neither.")
    return fit_with(model, method, seed, Sampling(draws, tune, chains, target_accept))


def fit_with(model: Any, method: str, seed: int, sampling: Sampling) -> xr.DataTree:
    require_seed(seed)
    start = time.perf_counter()
    with shown(doing=f"fitting by {method}"):
        tree = prepare(model, method, sampling)(seed)
    tree["posterior"].attrs.update(method=method, seconds=time.perf_counter() - start)
    return tree
