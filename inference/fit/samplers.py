"""The one call to nutpie and the one call to `pm.sample`, for the fitting methods and for the long run.

nutpie runs the No-U-Turn Sampler (NUTS; Hoffman and Gelman 2011). During tuning it adapts a metric, or mass matrix,
that is either diagonal, or diagonal with a low-rank correction that can follow correlations. `pm.sample` chooses a
step method for each variable, and so serves models with discrete ones.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import nutpie
import pymc as pm
import xarray as xr

from answerkey.inference.fit.commas import hidden, without_commas
from answerkey.inference.fit.options import DRAWS

LOW_RANK = 100  # dimensions up to which a low-rank metric saves more time than it costs
STALLED = 0.01  # a transition's mean acceptance, below which its steps are too long for where the chain is
MOST_STALLED = 0.001  # of the draws; chains that miss 1% of a centred random walk's mass stall on 0.4% or more


def compile_nutpie(model: Any, names: Sequence[str] | None) -> Any:
    """It records these variables, or all. Its draws need `with_commas` to get the model's own names back."""
    return nutpie.compile_pymc_model(without_commas(model), var_names=hidden(names))


def is_low_rank(compiled: Any) -> bool:
    return bool(compiled.n_dim <= LOW_RANK)


def sample_nutpie(compiled: Any, *, low_rank: bool, **settings: Any) -> Any:
    """A DataTree; or with `blocking=False`, a sampler that runs in the background."""
    adaptation = "low_rank" if low_rank else "diag"
    with panics_as_errors():
        return nutpie.sample(compiled, save_warmup=False, progress_bar=False, adaptation=adaptation, **settings)


@contextlib.contextmanager
def panics_as_errors() -> Iterator[None]:
    """nutpie raises RuntimeError for a bad gradient at a chain's start, but panics if it meets one on retuning.

    Rust's panic arrives as a BaseException whose class can be neither imported nor pickled.
    """
    try:
        yield
    except BaseException as error:
        if type(error).__module__ != "pyo3_runtime":
            raise
        raise RuntimeError(str(error)) from None


def sample_pymc(model: Any, **settings: Any) -> xr.DataTree:
    """`pm.sample` without its output. Whatever is not among the settings keeps PyMC's default."""
    tree = pm.sample(model=model, progressbar=False, compute_convergence_checks=False, **settings)
    return require_complete(tree, settings.get("draws", DRAWS), settings.get("chains"))


def require_complete(tree: xr.DataTree, draws: int, chains: int | None) -> xr.DataTree:
    """Both samplers catch Ctrl-C and return the draws made so far. This raises the interrupt again."""
    sizes = dict(tree["posterior"].sizes) if "posterior" in tree else {}
    if sizes.get("draw") != draws or chains not in (None, sizes["chain"]):
        raise KeyboardInterrupt
    return tree
