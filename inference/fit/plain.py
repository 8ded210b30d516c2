"""Other libraries' methods, with their defaults, as their users run them."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from answerkey.inference.common.arrays import Array
from answerkey.inference.fit.options import CHAINS, TARGET_ACCEPT, Fitter, Sampling
from answerkey.inference.fit.samplers import hidden, library, recorded, sample_pymc, with_commas, without_commas


def nuts(model: Any, sampling: Sampling, nuts_sampler: str | None = None) -> Fitter:
    """`pm.sample()`, or the same call with another library's NUTS. `mcmc` is tuned, and can be right where this is not.

    Unlike the other methods, this compiles on every run, since `pm.sample` does.
    """
    options = sampling.only(["draws", "tune", "chains", "target_accept"]).given | {"nuts_sampler": nuts_sampler}
    if not model.continuous_value_vars:  # there is no NUTS step to take it
        options.pop("target_accept", None)
    names = recorded(model, sampling.count)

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


numpyro, blackjax = partial(nuts, nuts_sampler="numpyro"), partial(nuts, nuts_sampler="blackjax")


def smc(model: Any, sampling: Sampling) -> Fitter:
    """Sequential Monte Carlo, by `pm.sample_smc`.

    Particles drawn from the prior are reweighted, resampled and moved as the likelihood's power rises from 0 to 1. So
    they can weigh modes between which no chain would pass, and the weights give an estimate of the evidence.
    """
    settings = {"chains": CHAINS} | sampling.only(["draws", "chains"]).given

    def run(seed: int) -> xr.DataTree:
        with library():
            tree: xr.DataTree = pm.sample_smc(
                model=model, cores=1, random_seed=seed, progressbar=False, compute_convergence_checks=False, **settings
            )
        return with_stages(tree)

    return run


def with_stages(tree: xr.DataTree) -> xr.DataTree:
    """The tree itself. Chains take different numbers of stages, which PyMC keeps as lists that no file could hold."""
    stats = tree["sample_stats"].to_dataset() if "sample_stats" in tree else xr.Dataset()
    if "log_marginal_likelihood" in stats:
        by_stage = {name: (("chain", "stage"), padded(x)) for name, x in stats.items() if x.dtype == object}
        tree["sample_stats"] = xr.DataTree(stats.drop_vars(by_stage).assign(by_stage))
    return tree


def padded(stages: xr.DataArray) -> Array:
    """As (chain, stage), with NaN after a chain's last."""
    by_chain = stages.transpose("chain", ...).values if "chain" in stages.dims else [stages.values]
    return np.asarray(pd.DataFrame([np.hstack([np.empty(0), *np.ravel(row)]) for row in by_chain]), float)


def pathfinder(model: Any, sampling: Sampling) -> Fitter:
    """pymc-extras' multi-path Pathfinder (Zhang et al. 2022).

    Each path of L-BFGS gives a Gaussian, and the draws are importance-resampled from all of those.
    """
    from pymc_extras.inference import fit_pathfinder

    count, chains = sampling.count, sampling.chains or CHAINS

    def run(seed: int) -> xr.DataTree:
        with library():  # as by default, each path makes as many draws as are kept
            tree: xr.DataTree = fit_pathfinder(
                model, num_draws=count, num_draws_per_path=count, random_seed=seed, parallel=False, progressbar=False
            )
        # They come in one chain, in which those of high weight tend to be first.
        rows = xr.DataArray(np.random.default_rng(seed).permutation(count).reshape(chains, -1), dims=("chain", "draw"))
        flat = tree["posterior"].to_dataset().isel(chain=0, drop=True).drop_vars("draw").rename_dims(draw="row")
        posterior = flat.isel(row=rows).assign_coords(chain=range(chains), draw=range(count // chains))
        tree["posterior"] = xr.DataTree(posterior.assign_attrs(independent=1))
        return tree

    return run
