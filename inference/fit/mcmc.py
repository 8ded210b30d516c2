"""`mcmc`: Markov chain Monte Carlo, with settings chosen for the model.

A continuous model gets nutpie's NUTS, with a low-rank metric if it is small. A model with discrete variables gets
PyMC's step methods, which update the variables in turn: NUTS for the continuous ones, and Metropolis or Gibbs steps
for the others.

If transitions diverge or stall, it runs again with the usual remedies (Betancourt and Girolami 2015): a non-centred
form, and a higher target acceptance, which means shorter steps. It changes only the settings that the user left alone,
and judges each run by its own diagnostics.
"""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers, patch_nutpie_idata

from answerkey.inference.common.thresholds import FIT_ESS
from answerkey.inference.common.trees import pooled
from answerkey.inference.errors import CannotFit, Unreadable
from answerkey.inference.fit.options import CHAINS, DRAWS, TARGET_ACCEPT, TUNE, Sampling
from answerkey.inference.fit.samplers import (
    MOST_STALLED,
    STALLED,
    compile_nutpie,
    is_low_rank,
    library,
    recorded,
    require_complete,
    sample_nutpie,
    sample_pymc,
    with_commas,
)
from answerkey.inference.fit.standardise import centred, non_centred
from answerkey.inference.graph.flat import Density, to_leaves
from answerkey.inference.graph.model import read_model

type Sampler = Callable[[int, float], xr.DataTree]  # from a seed and a target acceptance

_DISCRETE_DRAWS = 2500  # a Metropolis step adds less to the ESS than a NUTS step does, and costs less
_TARGETS = (0.9, 0.99)  # the long run's first two; at its last, 0.999, a fit can take a hundred times as long
_SAME_DENSITY = 1e-6  # relative; PyTensor works out some constants in single precision


class Tuned:
    """The method's `Fitter`. Each form of the model is compiled once, when it is first needed."""

    def __init__(self, model: Any, sampling: Sampling) -> None:
        self._model, self._asked = model, sampling
        self._target = sampling.target_accept or TARGET_ACCEPT
        self._as_written = _compiled(model, sampling, self._target)
        self._non_centred: tuple[Any, Sampler] | None = None

    def __call__(self, seed: int) -> xr.DataTree:
        kept = self._as_written(seed, self._target)
        if not (at_first := self._failures(kept)):
            return kept
        for remedy in self._remedies():
            try:
                tree = self._rerun(remedy, seed, kept)
            except (CannotFit, Unreadable):  # the fit in hand stands
                continue
            mixes = self._ess(tree) >= min(self._ess(kept), FIT_ESS)
            if mixes and self._failures(tree) < self._failures(kept):
                kept = tree
                kept["posterior"].attrs.update(answerkey_remedy=json.dumps(remedy.given), retuned_after=at_first)
            if not self._failures(kept):
                break
        return kept

    def _remedies(self) -> Iterator[Sampling]:
        """The form as written comes last, since short steps can quiet a funnel without reaching its neck."""
        names = [] if self._asked.non_centred else self._centred
        targets = [None] if self._asked.target_accept else _TARGETS
        if names:
            yield from (Sampling(target_accept=x, non_centred=names) for x in targets)
        if not self._asked.target_accept:
            yield from (Sampling(target_accept=x) for x in (_TARGETS[-1:] if names else _TARGETS))

    @functools.cached_property
    def _centred(self) -> list[str]:
        try:
            return centred(read_model(self._model))
        except Unreadable:
            return []

    def _rerun(self, remedy: Sampling, seed: int, earlier: xr.DataTree) -> xr.DataTree:
        """With the same seed, so that asking for these settings gives these draws."""
        target = remedy.target_accept or self._target
        if not remedy.non_centred:
            return self._as_written(seed, target)
        if self._non_centred is None:
            copy = non_centred(self._model, read_model(self._model), remedy.non_centred)
            _require_same_density(copy, earlier)
            self._non_centred = copy, _compiled(copy, self._asked, target)
        copy, sampler = self._non_centred
        for data in self._model.data_vars:  # the copy has its own, and calibration changes the original's
            copy[data.name].set_value(data.get_value())
        return sampler(seed, target)

    def _failures(self, tree: xr.DataTree) -> int:
        """The transitions that diverged. Those that stalled count too, if they are many and there may be a funnel."""
        stats = tree["sample_stats"]
        if "diverging" not in stats:
            return 0
        failed = stats["diverging"]
        stalled = stats["mean_tree_accept" if "mean_tree_accept" in stats else "acceptance_rate"] < STALLED
        if stalled.mean() > MOST_STALLED and self._centred:
            failed = failed | stalled
        return int(failed.sum())

    def _ess(self, tree: xr.DataTree) -> float:
        """The smallest bulk ESS of any scalar that moves."""
        each = [array_stats.ess(tree["posterior"][rv.name].values, 0, 1, method="bulk") for rv in self._model.free_RVs]
        return float(np.fmin.reduce(np.concatenate([np.ravel(x) for x in each]), initial=np.inf))


def _require_same_density(copy: Any, tree: xr.DataTree) -> None:
    """PyMC may rewrite a variable's inputs before a transform sees them. So its density is held to ours, at a draw."""
    graph = read_model(copy)
    leaves = to_leaves(graph.latents, {name: pooled(tree, name)[-1:] for name in graph.latents})
    density = Density.of(graph)
    with library():
        theirs = copy.compile_logp(mode="FAST_COMPILE")(
            {copy.rvs_to_values[rv].name: leaves[rv.name][0].astype(rv.dtype) for rv in copy.free_RVs}
        )
    if not np.isclose(theirs, density(density.flatten(leaves))[0], _SAME_DENSITY, _SAME_DENSITY):
        raise CannotFit("PyMC's density of the non-centred form is not the model's.")


def _compiled(model: Any, sampling: Sampling, first_target: float) -> Sampler:
    draws = _DISCRETE_DRAWS if model.discrete_value_vars else DRAWS
    settings = {"draws": draws, "tune": TUNE, "chains": CHAINS} | sampling.only(["draws", "tune", "chains"]).given
    names = recorded(model, settings["draws"] * settings["chains"])
    if model.discrete_value_vars:
        return _by_steps(model, names, first_target, **settings)
    return _by_nutpie(model, names, **settings)


def _by_nutpie(model: Any, names: list[str] | None, **settings: Any) -> Sampler:
    with library():
        compiled = compile_nutpie(model, names)
    shared, low_rank = [x.name for x in compiled.shared_var_keys], is_low_rank(compiled)

    def run(seed: int, target_accept: float) -> xr.DataTree:
        data = {x.name: x.get_value() for x in model.data_vars if shared.count(x.name) == 1}
        with library():
            tree: xr.DataTree = sample_nutpie(
                compiled.with_data(**data), low_rank=low_rank, seed=seed, target_accept=target_accept, **settings
            )
        require_complete(tree, settings["draws"], settings["chains"])
        patch_nutpie_idata(with_commas(tree), model, sampling_time=0.0)
        metric = "low rank" if low_rank else "diagonal"
        tree["posterior"].attrs.update(sampler="nutpie", metric=metric, target_accept=target_accept)
        return tree

    return run


def _by_steps(model: Any, names: list[str] | None, first_target: float, **settings: Any) -> Sampler:
    @functools.cache
    def stepper(target_accept: float) -> tuple[Any, Any]:
        """With its state before any tuning."""
        options = {"nuts": {"target_accept": target_accept}} if pm.NUTS in selected else {}
        step = instantiate_steppers(model, list(steps), selected, step_kwargs=options)
        step = pm.step_methods.CompoundStep(step) if isinstance(step, list) else step
        return step, step.sampling_state

    with library():
        steps, selected = assign_step_methods(model)
        stepper(first_target)  # so that a model that cannot be compiled is refused before any run

    def run(seed: int, target_accept: float) -> xr.DataTree:
        with library():
            step, untuned = stepper(target_accept)
            step.sampling_state = untuned
            tree = sample_pymc(model, cores=1, step=step, random_seed=seed, var_names=names, **settings)
        tree["posterior"].attrs["sampler"] = " and ".join(kind.__name__ for kind in selected)
        if pm.NUTS in selected:
            tree["posterior"].attrs["target_accept"] = target_accept
        return tree

    return run
