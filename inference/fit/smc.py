"""`smc`: sequential Monte Carlo, as `pm.sample_smc` runs it.

Particles drawn from the prior are reweighted, resampled and moved as the likelihood's power rises from 0 to 1. So they
can weigh modes between which no chain would pass, and the weights give an estimate of the evidence.
"""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from answerkey.inference.fit.options import CHAINS, Fitter, Sampling
from answerkey.inference.fit.refusals import library


def prepare(model: Any, sampling: Sampling) -> Fitter:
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
        by_stage = {name: (("chain", "stage"), _padded(x)) for name, x in stats.items() if x.dtype == object}
        tree["sample_stats"] = xr.DataTree(stats.drop_vars(by_stage).assign(by_stage))
    return tree


def _padded(stages: xr.DataArray) -> Any:
    return pd.DataFrame([np.hstack([*np.ravel(row)]) for row in stages.transpose("chain", ...).values]).to_numpy(float)
