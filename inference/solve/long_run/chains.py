"""Run separately seeded chains, each from a start of its own, and stop them when the time is up."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import nutpie
import pymc as pm
import xarray as xr

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.trees import quiet
from answerkey.inference.solve.budget import OutOfTime
from answerkey.inference.solve.long_run.space import Space

type Watch = Callable[[float, int], None]  # is told the share that is done and the divergences known, and may raise

_LOW_RANK = 100  # dimensions up to which a correlated metric pays for itself
_FEWEST_DRAWS = 100  # that are worth keeping from an unfinished run
_POLL = 0.2  # seconds between looks at the clock


@dataclass(frozen=True)
class Settings:
    tune: int
    draws: int
    target_accept: float
    correlated: bool  # whether the metric may be: that is much quicker, but a funnel upsets it


@dataclass(frozen=True)
class Chain:
    values: Array  # (draw, scalar)
    divergences: int
    end: Array  # in the sampler's space


class Sampler(Protocol):
    def run(self, starts: Sequence[Array], settings: Settings, rng: np.random.Generator, watch: Watch) -> list[Chain]:
        """Chains that cannot start are left out. Out of time, they are cut short, or OutOfTime is raised."""


def _flat(tree: xr.DataTree, names: Sequence[str]) -> Array:
    parts = [tree["posterior"].to_dataset()[name].values[0] for name in names]
    return np.hstack([x.reshape(len(x), -1) for x in parts], dtype=float)


def _chain(tree: xr.DataTree, names: Sequence[str], end: Array) -> Chain:
    stats = tree["sample_stats"]
    return Chain(_flat(tree, names), int(stats["diverging"].sum()) if "diverging" in stats else 0, end)


class Nuts:
    def __init__(self, space: Space, names: Sequence[str]) -> None:
        self._names, self._compiled = names, nutpie.compile_pymc_model(space.model, var_names=list(names))

    def run(self, starts: Sequence[Array], settings: Settings, rng: np.random.Generator, watch: Watch) -> list[Chain]:
        (done, diverged), running, trees = np.zeros((2, len(starts)), int), list[Any](), []

        def begin(i: int) -> Any:
            def note(progress: Any) -> None:
                done[i], diverged[i] = progress[0].finished_draws, progress[0].divergences  # none of tuning's

            return nutpie.sample(
                dataclasses.replace(self._compiled, initial_point_func=lambda seed: starts[i].copy()),
                tune=settings.tune, draws=settings.draws, target_accept=settings.target_accept, chains=1,
                seed=int(rng.integers(2**31)), save_warmup=False, store_unconstrained=True, blocking=False,
                progress_bar=False, progress_callback=note,
                adaptation="low_rank" if settings.correlated and self._compiled.n_dim <= _LOW_RANK else "diag",
            )  # fmt: skip

        try:
            running.extend(map(begin, range(len(starts))))
            while running:
                watch(float(done.mean() / (settings.tune + settings.draws)), int(diverged.sum()))
                try:
                    trees.append(running[0].wait(timeout=_POLL))
                except TimeoutError:
                    continue
                except RuntimeError:  # the density or its gradient is not finite at this start
                    pass
                running.pop(0)
        except OutOfTime:
            if done.min() < settings.tune + _FEWEST_DRAWS:
                raise
            while running:
                trees.append(running.pop().abort())
        finally:
            for sampler in running:
                sampler.cancel()
        trees = [x.isel(draw=slice(min(x["posterior"].sizes["draw"] for x in trees))) for x in trees]
        return [_chain(x, self._names, np.array(x["sample_stats"]["unconstrained_draw"].values[0, -1])) for x in trees]


class Steps:
    """PyMC's own step methods, for a model with discrete variables."""

    def __init__(self, space: Space, names: Sequence[str]) -> None:
        self._space, self._names = space, names

    def run(self, starts: Sequence[Array], settings: Settings, rng: np.random.Generator, watch: Watch) -> list[Chain]:
        space, total, ends = self._space, settings.tune + settings.draws, {}
        usable = [space.point(x) for x in starts if np.isfinite(space.log_density(x[None])[0])]

        def note(trace: Any, draw: Any) -> None:
            if draw.draw_idx == total - 1:
                ends[draw.chain] = space.flat(draw.point)
            if not draw.draw_idx % 50:
                watch((draw.chain + draw.draw_idx / total) / len(usable), 0)

        if not usable:
            return []
        with quiet():
            tree = pm.sample(
                settings.draws, tune=settings.tune, chains=len(usable), cores=1, initvals=usable, model=space.model,
                random_seed=int(rng.integers(2**31)), progressbar=False, compute_convergence_checks=False,
                callback=note, var_names=list(self._names), nuts_sampler="pymc",
                **({"nuts": {"target_accept": settings.target_accept}} if space.continuous.any() else {}),
            )  # fmt: skip
        if len(ends) < len(usable):
            raise KeyboardInterrupt  # PyMC answers Ctrl-C by returning what it has so far
        return [_chain(tree.isel(chain=[i]), self._names, end) for i, end in ends.items()]
