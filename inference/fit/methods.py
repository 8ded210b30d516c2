"""The fitting methods, by name."""

import numbers
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import xarray as xr

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.errors import BadInput, CannotFit, Unreadable, listing
from answerkey.inference.common.trees import quiet
from answerkey.inference.fit import advi, ep, laplace, mcmc, variational
from answerkey.inference.graph.model import on_all_data

type Fitter = Callable[[int], xr.DataTree]

# Each does its compiling once, and returns a function of the seed that reads the model's pm.Data afresh.
METHODS: dict[str, Callable[[Any], Fitter]] = {
    "mcmc": mcmc.prepare,
    "advi": advi.prepare,
    "meanfield": partial(variational.prepare, full=False),
    "fullrank": partial(variational.prepare, full=True),
    "laplace": laplace.prepare,
    "ep": ep.prepare,
}
DEFAULT_METHODS = ("mcmc", "advi", "meanfield", "fullrank")
# How PyMC, PyTensor and nutpie refuse a model that they cannot differentiate, start or evaluate.
_REFUSALS = (Unreadable, ArithmeticError, NotImplementedError, RuntimeError, TypeError, ValueError, IndexError)


def require_method(method: str) -> None:
    if method not in METHODS:
        raise BadInput(f"There is no method {method!r}; there are {listing(METHODS)}.")


def require_seed(seed: int) -> None:
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**63):
        raise BadInput(f"The seed must be a whole number from 0 to 2^63 − 1; got {seed}.")


def _guarded[T](method: str, action: Callable[[], T]) -> T:
    try:
        with quiet(), numerics():
            return action()
    except CannotFit as error:
        raise (
            error if str(error).startswith(method) else CannotFit(f"{method} cannot serve this model: {error}")
        ) from None
    except _REFUSALS as error:
        raise CannotFit(f"{method} failed: {(str(error).strip() or type(error).__name__).splitlines()[0]}") from error


def prepare(model: Any, method: str) -> Fitter:
    require_method(method)
    run = _guarded(method, partial(METHODS[method], on_all_data(model)))
    return lambda seed: _guarded(method, partial(run, int(seed)))


def fit(model: Any, method: str = "mcmc", seed: int = 1) -> xr.DataTree:
    """Fit a model by one method. Raises BadInput, with the reason, if the method cannot serve it."""
    require_seed(seed)
    start = time.perf_counter()
    if method == "mcmc":
        tree = _guarded(method, partial(mcmc.run_once, on_all_data(model), int(seed)))
    else:
        tree = prepare(model, method)(seed)
    tree["posterior"].attrs.update(method=method, seconds=time.perf_counter() - start)
    return tree
