"""MCMC: nutpie, or PyMC's step methods where variables are discrete."""

from collections.abc import Callable
from typing import Any

import nutpie
import pymc as pm
import xarray as xr
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers, patch_nutpie_idata

from answerkey.inference.fit.refusals import library

CHAINS, TUNE, DRAWS = 4, 1000, 1000
DISCRETE_DRAWS = 2500  # Metropolis steps are worth less than NUTS's, and cost less
_LOW_RANK = 100  # dimensions up to which a correlated metric pays for itself


def prepare(model: Any) -> Callable[[int], xr.DataTree]:
    return _prepare_steps(model) if model.discrete_value_vars else _prepare_nutpie(model)


def _whole(tree: xr.DataTree, draws: int) -> xr.DataTree:
    """Both samplers answer Ctrl-C by returning what they have so far."""
    if (
        "posterior" not in tree
        or dict(tree["posterior"].sizes).get("draw") != draws
        or tree["posterior"].sizes["chain"] != CHAINS
    ):
        raise KeyboardInterrupt
    return tree


def _prepare_nutpie(model: Any) -> Callable[[int], xr.DataTree]:
    with library():
        compiled = nutpie.compile_pymc_model(model)
    names = [x.name for x in compiled.shared_var_keys]

    def run(seed: int) -> xr.DataTree:
        data = {
            x.name: x.get_value() for x in compiled.shared_var_keys if x in model.data_vars and names.count(x.name) == 1
        }
        with library():
            tree: xr.DataTree = nutpie.sample(
                compiled.with_data(**data), draws=DRAWS, tune=TUNE, chains=CHAINS, seed=seed, save_warmup=False,
                progress_bar=False, adaptation="low_rank" if compiled.n_dim <= _LOW_RANK else "diag",
            )  # fmt: skip
        patch_nutpie_idata(_whole(tree, DRAWS), model, sampling_time=0.0)
        return tree

    return run


def _prepare_steps(model: Any) -> Callable[[int], xr.DataTree]:
    with library():
        step = instantiate_steppers(model, *assign_step_methods(model))
    step = pm.CompoundStep(step) if isinstance(step, list) else step
    untuned = step.sampling_state

    def run(seed: int) -> xr.DataTree:
        step.sampling_state = untuned
        with library():
            tree = pm.sample(
                DISCRETE_DRAWS, tune=TUNE, chains=CHAINS, cores=1, step=step, model=model, random_seed=seed,
                progressbar=False, compute_convergence_checks=False,
            )  # fmt: skip
        return _whole(tree, DISCRETE_DRAWS)

    return run
