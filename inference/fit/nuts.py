"""`pm.sample()` with its defaults, as most people run it. `mcmc` is tuned, and can be right where this is not.

`numpyro` and `blackjax` are the same call, with NUTS from those libraries.
"""

from functools import partial
from typing import Any

import xarray as xr

from answerkey.inference.fit.commas import hidden, with_commas, without_commas
from answerkey.inference.fit.options import CHAINS, DRAWS, TARGET_ACCEPT, Fitter, Sampling
from answerkey.inference.fit.recording import recorded
from answerkey.inference.fit.refusals import library
from answerkey.inference.fit.samplers import sample_pymc


def prepare(model: Any, sampling: Sampling, nuts_sampler: str | None = None) -> Fitter:
    """Unlike the other methods, this compiles on every run, since `pm.sample` does."""
    options = sampling.only(["draws", "tune", "chains", "target_accept"]).given | {"nuts_sampler": nuts_sampler}
    if not model.continuous_value_vars:  # there is no NUTS step to take it
        options.pop("target_accept", None)
    names = recorded(model, (sampling.chains or CHAINS) * (sampling.draws or DRAWS))

    def run(seed: int) -> xr.DataTree:
        with library():
            tree = sample_pymc(without_commas(model), random_seed=seed, var_names=hidden(names), **options)
        attrs = with_commas(tree)["posterior"].attrs
        sampler = attrs["inference_library"]
        attrs["sampler"] = f"pm.sample, by {'its step methods' if sampler == 'pymc' else sampler}"
        if model.continuous_value_vars:
            attrs["target_accept"] = sampling.target_accept or TARGET_ACCEPT
        return tree

    return run


numpyro, blackjax = partial(prepare, nuts_sampler="numpyro"), partial(prepare, nuts_sampler="blackjax")
