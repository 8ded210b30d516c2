"""Simulation-based calibration (SBC; Talts et al. 2018): a test of a fitting method that needs no true posterior.

Draw parameters θ from the prior, and data y from p(y | θ). Given y, that θ is itself a draw from the posterior. So if a
method's draws are right too, the rank of f(θ) among theirs is uniform, for any test quantity f. The quantities here are
each scalar and the log likelihood, which exposes a fit that ignores the data (Modrák et al. 2023). The ranks of each
get ArviZ's test of uniformity, with a Bonferroni correction for the number of quantities.
"""

import hashlib
import inspect
import numbers
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import loky
import pandas as pd

from answerkey.inference.calibrate import simulate
from answerkey.inference.calibrate.judging import judge, remedy_for
from answerkey.inference.calibrate.pool import Store, run_all
from answerkey.inference.common.arrays import labels
from answerkey.inference.common.notebook import Shown
from answerkey.inference.common.pickling import pickled
from answerkey.inference.common.progress import shown
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import BadInput, CannotFit, listing
from answerkey.inference.fit.options import require_seed
from answerkey.inference.fit.registry import require_method
from answerkey.inference.graph.model import on_all_data

_MOST = 100_000  # replicates


@dataclass(frozen=True)
class Calibration(Shown):
    """What `calibrate` returns. `answerkey.report` writes it out as a page, and a notebook shows it as one.

    Attributes
    ----------
    name : str
        The model's name in a report.
    method : str
        The name of the method, or of the function, that was tested.
    seed : int
        The seed of the simulation.
    verdict : str
        "differs" if some quantity's ranks are not uniform, at a level of 0.01 over all quantities; "agrees" if none is
        shown not to be, in at least 100 fitted replicates; otherwise "inconclusive". It is also "inconclusive" if
        the failures number more than 2% of the fitted replicates.
    reasons : list of str
        Sentences that explain the verdict.
    table : pandas.DataFrame
        A row for each scalar and one for the log likelihood, the least uniform first. The columns are `p_value`, of
        the test of uniformity; `mean_rank`, ideally 0.5; `coverage_90`, the share of central 90% intervals that held
        the simulated value; and `differs`.
    ranks : pandas.DataFrame
        A row for each replicate that was fitted, and a column for each quantity: the rank of its simulated value
        among the draws, scaled to (0, 1).
    failures : int
        The number of replicates that could not be fitted, and are left out.
    resumed : int
        The number of replicates that were read from an earlier run's folder.
    seconds : float
        The wall-clock time that it took, in seconds.
    remedy : str or None
        What to do next, unless the verdict is "agrees".
    model : pymc.Model
        The model that the data were simulated from.

    Examples
    --------
    Five replicates show the form of the result, but are too few for a verdict.

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 1, observed=[1.0, 2.0, 3.0])
    >>> result = ak.calibrate(model, "laplace", replicates=5, workers=1)
    >>> result.verdict, result.failures
    ('inconclusive', 0)
    >>> list(result.ranks.columns), len(result.ranks)
    (['mu', 'log likelihood'], 5)
    """

    name: str
    method: str
    seed: int
    verdict: str
    reasons: list[str]
    table: pd.DataFrame = field(repr=False)
    ranks: pd.DataFrame = field(repr=False)
    failures: int
    resumed: int
    seconds: float
    remedy: str | None = None
    model: Any = field(default=None, repr=False)


def calibrate(
    model: Any,
    method: str | Callable[[Any, int], Any] = "mcmc",
    replicates: int = 200,
    seed: int = 1,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    folder: str | os.PathLike[str] | None = None,
    name: str = "model",
    progress: Callable[[str], None] | None = None,
) -> Calibration:
    """Test a fitting method on a model by simulation-based calibration, which needs no true posterior.

    Each replicate draws parameters from the prior, simulates data from them, and fits those data. If the method is
    right, the rank of each simulated value among the fit's draws is uniform (Talts et al. 2018). So the verdict is
    about an average over the prior, and not about the model's own data.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        A model with observed variables, whose prior can be drawn from: it has no improper prior, no Potential and no
        transform that constrains a variable.
    method : str or callable, default "mcmc"
        A method that `answerkey.fit` lists; or a function of a model and a seed, which returns draws in any form that
        `answerkey.grade` takes. The model that it is given has observed the simulated data.
    replicates : int, default 200
        The number of data sets to simulate, from 1 to 100,000. "agrees" takes at least 100.
    seed : int, default 1
        Seed of the simulation and the fits, from 0 to 2**63 - 1.
    scheduler : str, optional
        Address of a Dask scheduler to fit on, such as "tcp://HOST:8786". By default local processes do the work.
    workers : int, optional
        The number of local processes, by default one for each core. The result does not depend on it.
    folder : str or path-like, optional
        Where to keep each finished replicate, under "replicates". A later call with the same model, method and seed
        resumes from them. By default nothing is written.
    name : str, default "model"
        The model's name in a report.
    progress : callable, optional
        Called with each line of progress, as a str. By default a terminal or a notebook shows the latest.

    Returns
    -------
    Calibration
        The verdict, its reasons and the ranks.

    Raises
    ------
    BadInput
        If the prior cannot be drawn from, if no replicate can be fitted, if the workers cannot be reached or keep
        dying, or if a setting is out of range.

    Examples
    --------
    A sampler that ignores the data, and draws from the prior, is caught by the ranks of the log likelihood.

    >>> import numpy as np
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 0.1, observed=np.zeros(5))
    >>> def from_prior(model, seed):
    ...     return {"mu": np.random.default_rng(seed).normal(size=100)}
    >>> result = ak.calibrate(model, from_prior, replicates=20, workers=1)
    >>> result.verdict, result.table.index[0]
    ('differs', 'log likelihood')
    """
    start = time.perf_counter()
    if not callable(method):
        require_method(method)
    require_seed(seed)
    if not (isinstance(replicates, numbers.Integral) and 1 <= replicates <= _MOST):
        raise BadInput(f"Calibration takes 1 to {_MOST:,} replicates; got {replicates!r}.")
    if not (workers is None or (isinstance(workers, numbers.Integral) and workers >= 1)):
        raise BadInput(f"workers must be a whole number, at least 1; got {workers!r}.")
    store = Store(None if folder is None else Path(folder) / "replicates")
    with quiet():
        model = on_all_data(model)
        slotted = simulate.with_slots(model)
        sent = pickled(method) if callable(method) else method
        drawn = list(simulate.replicates(slotted, _identity(method, sent), replicates, seed, store.former_versions()))
    job = pickled(model if callable(method) else slotted)
    with shown(progress, "calibrating") as say:
        results, resumed = run_all(job, sent, drawn, store, scheduler, workers or loky.cpu_count(), say)
    inherited = _inherited(results, store)
    failures = [result["failure"] for result in results if "failure" in result]
    if len(failures) == replicates:
        raise CannotFit(f"No replicate could be fitted: {' '.join([failures[0], *inherited])}")
    names = [label for rv in model.free_RVs for label in labels(rv.name, drawn[0].values[rv.name].shape)]
    ranks = pd.DataFrame(
        [result["ranks"] for result in results if "ranks" in result], columns=[*names, "log likelihood"]
    )
    verdict, reasons, table = judge(ranks, failures)
    if redrawn := sum(x.redrawn for x in drawn):
        reasons.append(
            f"{redrawn:,} draws from the prior were too extreme to simulate data from, and were drawn again."
        )
    reasons += inherited
    label = getattr(method, "__name__", type(method).__name__) if callable(method) else method
    failed = len(failures)
    remedy, seconds = remedy_for(verdict, method, table, len(ranks), failed), time.perf_counter() - start
    return Calibration(name, label, seed, verdict, reasons, table, ranks, failed, resumed, seconds, remedy, model)


def _inherited(results: list[dict[str, Any]], store: Store) -> list[str]:
    """An upgrade may have changed the method, so a verdict that rests on earlier fits says so."""
    earlier = [result["versions"] for result in results if result["versions"] != store.versions]
    names = sorted({f"{name} {x[name]}" for x in earlier for name in x if x[name] != store.versions.get(name)})
    note = (
        f"{len(earlier):,} of {len(results):,} replicates were fitted under {listing(names)}, and were resumed. "
        f"To test only the installed versions, delete {store.folder} and run again."
    )
    return [note] if earlier else []


def _identity(method: Any, sent: str | bytes) -> str:
    """A method's name, or a hash of a user's function, so that an edited one does not resume from earlier results.

    A function that is pickled by reference has the same pickle after an edit, so its file is hashed too.
    """
    if isinstance(sent, str):
        return sent
    file = Path(getattr(inspect.getmodule(method), "__file__", None) or "")
    return hashlib.sha256(sent + (file.read_bytes() if file.is_file() else b"")).hexdigest()
