"""Calls to nutpie and to `pm.sample`, for the fitting methods and the long run, and what a model needs for them.

nutpie runs the No-U-Turn Sampler (NUTS; Hoffman and Gelman 2011). During tuning it adapts a metric, or mass matrix,
that is either diagonal, or diagonal with a low-rank correction that can follow correlations. `pm.sample` chooses a
step method for each variable, and so serves models with discrete ones.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from pymc.pytensorf import constant_fold
from pytensor.graph.traversal import ancestors
from pytensor.tensor import as_tensor

from answerkey.inference.errors import CannotFit, first_line
from answerkey.inference.fit.options import DRAWS
from answerkey.inference.graph.copies import rebuilt, rename
from answerkey.inference.graph.flat import LARGEST_DETERMINISTIC
from answerkey.inference.graph.opaque import culprit, in_words

LOW_RANK = 100  # dimensions up to which a low-rank metric saves more time than it costs
STALLED = 0.01  # a transition's mean acceptance, below which its steps are too long for where the chain is
MOST_STALLED = 0.001  # of the draws; chains that miss 1% of a centred random walk's mass stall on 0.4% or more
_STAND_IN = "\ue000"  # for a comma: from Unicode's private use area, so no name holds it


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


@contextlib.contextmanager
def library() -> Iterator[None]:
    """Turn a library's refusal of a model, which it cannot differentiate, start or evaluate, into CannotFit.

    Only calls to PyMC, PyTensor and nutpie belong in this block, or a fault of our own would pass for a refusal.
    """
    try:
        yield
    except Exception as error:
        if (op := culprit(error)) is not None:  # a user's code may raise anything
            raise CannotFit(f"the operation {op} fails at some values of the variables ({in_words(error)}).") from error
        if not isinstance(error, ArithmeticError | RuntimeError | TypeError | ValueError | IndexError):
            raise
        raise CannotFit(f"{first_line(error)}.") from error


def recorded(model: Any, count: int) -> list[str] | None:
    """The variables, less any Deterministic that is ragged or too large for so many draws. None means all."""
    kept = [x for x in model.deterministics if _size(x, model) * count <= LARGEST_DETERMINISTIC]
    return None if len(kept) == len(model.deterministics) else [x.name for x in (*model.free_RVs, *kept)]


def _size(variable: Any, model: Any) -> float:
    """Infinite if the shape depends on a free variable's value. A user's own op, which need not say, is small."""
    if None not in variable.type.shape:
        return float(np.prod(variable.type.shape))
    lengths = [as_tensor(x) for x in constant_fold(list(variable.shape), raise_not_constant=False)]
    modules = {type(x.owner.op).__module__ for x in ancestors(lengths) if x.owner}
    if not all(module.startswith(("pytensor.tensor", "pymc")) for module in modules):
        return 1.0
    if {x.name for x in ancestors(lengths)} & {rv.name for rv in model.free_RVs}:
        return np.inf
    return float(np.prod([x.eval(mode="FAST_COMPILE") for x in lengths]))


def hidden(names: Sequence[str] | None) -> list[str] | None:
    return None if names is None else [_hide(name) for name in names]


def without_commas(model: Any) -> Any:
    """A copy with a stand-in for each comma, as in Bambi's `bs(x, df=4)`; or the model, if it has none.

    nutpie splits the names of dimensions at commas, and names a variable's own dimensions after the variable.
    The free variables keep their order, and the pm.Data their names.
    """
    named = [x.name for x in (*model.free_RVs, *model.deterministics) if "," in x.name]
    if not named and not any("," in dim for dim in model.coords):
        return model
    copy = rebuilt(model)
    copy.free_RVs = [copy[rv.name] for rv in model.free_RVs]
    for name in named:
        rename(copy, name, _hide(name))
    copy._coords = {_hide(dim): x for dim, x in copy.coords.items()}
    copy._dim_lengths = {_hide(dim): x for dim, x in copy.dim_lengths.items()}
    for name, dims in list(copy.named_vars_to_dims.items()):
        copy.named_vars_to_dims[name] = tuple(dim and _hide(dim) for dim in dims)
    return copy


def with_commas(tree: xr.DataTree) -> xr.DataTree:
    """The tree itself, changed in place."""
    for group in tree.children.values():
        names = map(str, (*group.variables, *group.dims))
        if changed := {x: x.replace(_STAND_IN, ",") for x in names if _STAND_IN in x}:
            group.dataset = group.to_dataset().rename(changed)
    return tree


def _hide(name: str) -> str:
    return name.replace(",", _STAND_IN)
