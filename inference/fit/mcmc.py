"""MCMC, tuned: nutpie with a correlated metric, or PyMC's step methods where variables are discrete."""

from collections.abc import Callable
from typing import Any

import nutpie
import pymc as pm
import xarray as xr
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers, patch_nutpie_idata

from answerkey.inference.fit.options import CHAINS, DRAWS, TARGET_ACCEPT, Sampling
from answerkey.inference.fit.recording import recorded, whole
from answerkey.inference.fit.refusals import library

TUNE = 1000
DISCRETE_DRAWS = 2500  # Metropolis steps are worth less than NUTS's, and cost less
_LOW_RANK = 100  # dimensions up to which a correlated metric pays for itself


def prepare(model: Any, sampling: Sampling) -> Callable[[int], xr.DataTree]:
    draws = DISCRETE_DRAWS if model.discrete_value_vars else DRAWS
    settings = {"draws": draws, "tune": TUNE, "chains": CHAINS, "target_accept": TARGET_ACCEPT} | sampling.given
    names = recorded(model, int(settings["draws"] * settings["chains"]))
    return (_prepare_steps if model.discrete_value_vars else _prepare_nutpie)(model, names, **settings)


def _prepare_nutpie(model: Any, names: list[str] | None, **settings: Any) -> Callable[[int], xr.DataTree]:
    with library():
        compiled = nutpie.compile_pymc_model(model, var_names=names)
    shared = [x.name for x in compiled.shared_var_keys]
    metric, words = ("low_rank", "low rank") if compiled.n_dim <= _LOW_RANK else ("diag", "diagonal")

    def run(seed: int) -> xr.DataTree:
        data = {
            x.name: x.get_value()
            for x in compiled.shared_var_keys
            if x in model.data_vars and shared.count(x.name) == 1
        }
        with library():
            tree: xr.DataTree = nutpie.sample(
                compiled.with_data(**data), seed=seed, save_warmup=False, progress_bar=False, adaptation=metric,
                **settings,
            )  # fmt: skip
        patch_nutpie_idata(whole(tree, settings["draws"], settings["chains"]), model, sampling_time=0.0)
        tree["posterior"].attrs.update(sampler="nutpie", metric=words, target_accept=settings["target_accept"])
        return tree

    return run


def _prepare_steps(
    model: Any, names: list[str] | None, target_accept: float, **settings: Any
) -> Callable[[int], xr.DataTree]:
    with library():
        steps, selected = assign_step_methods(model)
        nuts = {"target_accept": target_accept} if pm.NUTS in selected else {}
        step = instantiate_steppers(model, steps, selected, step_kwargs={"nuts": nuts} if nuts else {})
    step = pm.CompoundStep(step) if isinstance(step, list) else step
    untuned = step.sampling_state

    def run(seed: int) -> xr.DataTree:
        step.sampling_state = untuned
        with library():
            tree: xr.DataTree = pm.sample(
                cores=1, step=step, model=model, random_seed=seed, var_names=names, progressbar=False,
                compute_convergence_checks=False, **settings,
            )  # fmt: skip
        tree = whole(tree, settings["draws"], settings["chains"])
        tree["posterior"].attrs.update(nuts, sampler=" and ".join(kind.__name__ for kind in selected))
        return tree

    return run
