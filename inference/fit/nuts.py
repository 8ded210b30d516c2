"""`pm.sample()` with its defaults, as most people run it. `mcmc` is tuned, and can be right where this is not."""

from collections.abc import Callable
from typing import Any

import pymc as pm
import xarray as xr

from answerkey.inference.fit.options import CHAINS, DRAWS, TARGET_ACCEPT, Sampling
from answerkey.inference.fit.recording import recorded, whole
from answerkey.inference.fit.refusals import library


def prepare(model: Any, sampling: Sampling) -> Callable[[int], xr.DataTree]:
    """Unlike the other methods, this compiles on every run, since `pm.sample` does."""
    options = sampling.given
    if not model.continuous_value_vars:  # there is no NUTS step to take it
        options.pop("target_accept", None)
    names = recorded(model, (sampling.chains or CHAINS) * (sampling.draws or DRAWS))

    def run(seed: int) -> xr.DataTree:
        with library():
            tree: xr.DataTree = pm.sample(
                model=model, random_seed=seed, var_names=names, progressbar=False, compute_convergence_checks=False,
                **options,
            )  # fmt: skip
        attrs = whole(tree, sampling.draws or DRAWS, sampling.chains)["posterior"].attrs
        attrs["sampler"] = f"pm.sample, by {'nutpie' if attrs['inference_library'] == 'nutpie' else 'its step methods'}"
        if model.continuous_value_vars:
            attrs["target_accept"] = sampling.target_accept or TARGET_ACCEPT
        return tree

    return run
