"""Run separately seeded chains, each from a start of its own, and stop them when the time is up."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from pymc.initial_point import make_initial_point_fn

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.trees import quiet

_LOW_RANK = 100  # dimensions up to which a correlated metric pays for itself
_POLL = 0.2  # seconds between looks at the clock


@dataclass(frozen=True)
class Settings:
    tune: int
    draws: int
    target_accept: float


@dataclass(frozen=True)
class Chain:
    values: Array  # (draw, scalar)
    divergences: int
    end: Any  # a start from which to go on


class Sampler(Protocol):
    def scattered(self, rng: np.random.Generator, reach: float) -> Any:
        """PyMC's own start, moved by up to `reach` along every unconstrained axis."""

    def run(
        self, starts: Sequence[Any], settings: Settings, rng: np.random.Generator, watch: Callable[[float], None]
    ) -> list[Chain]:
        """Chains that cannot start are left out. `watch` is told the share that is done, and may raise."""


def _flat(tree: xr.DataTree, names: Sequence[str]) -> Array:
    parts = [tree["posterior"][name].values[0] for name in names]
    return np.hstack([x.reshape(len(x), -1) for x in parts], dtype=float)


class Nuts:
    def __init__(self, model: Any, names: Sequence[str]) -> None:
        self._names, self._compiled = names, nutpie.compile_pymc_model(model, var_names=list(names), jitter_rvs=set())

    def scattered(self, rng: np.random.Generator, reach: float) -> Any:
        start = self._compiled.initial_point_func(int(rng.integers(2**31)))
        return start + rng.uniform(-reach, reach, len(start))

    def run(
        self, starts: Sequence[Any], settings: Settings, rng: np.random.Generator, watch: Callable[[float], None]
    ) -> list[Chain]:
        done, running, chains = np.zeros(len(starts)), [], []

        def begin(i: int) -> Any:
            def note(progress: Any) -> None:
                done[i] = progress[0].finished_draws / progress[0].total_draws

            return nutpie.sample(
                dataclasses.replace(self._compiled, initial_point_func=lambda seed: starts[i].copy()),
                **dataclasses.asdict(settings), chains=1, seed=int(rng.integers(2**31)), save_warmup=False,
                store_unconstrained=True, blocking=False, progress_bar=False, progress_callback=note,
                adaptation="low_rank" if self._compiled.n_dim <= _LOW_RANK else "diag",
            )  # fmt: skip

        try:
            running.extend(map(begin, range(len(starts))))
            while running:
                watch(float(done.mean()))
                try:
                    tree = running[0].wait(timeout=_POLL)
                except TimeoutError:
                    continue
                except RuntimeError:  # the density or its gradient is not finite at this start
                    running.pop(0)
                    continue
                running.pop(0)
                stats = tree["sample_stats"]
                end = np.array(stats["unconstrained_draw"].values[0, -1])
                chains.append(Chain(_flat(tree, self._names), int(stats["diverging"].sum()), end))
        finally:
            for sampler in running:
                sampler.cancel()
        return chains


class Steps:
    """PyMC's own step methods, for a model with discrete variables."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        self._model, self._names = model, names
        self._start = make_initial_point_fn(model=model, return_transformed=True)

    def scattered(self, rng: np.random.Generator, reach: float) -> Any:
        start = self._start(int(rng.integers(2**31)))
        return {n: x + rng.uniform(-reach, reach, x.shape) if x.dtype.kind == "f" else x for n, x in start.items()}

    def run(
        self, starts: Sequence[Any], settings: Settings, rng: np.random.Generator, watch: Callable[[float], None]
    ) -> list[Chain]:
        total, ends = settings.tune + settings.draws, {}

        def note(trace: Any, draw: Any) -> None:
            ends[draw.chain] = dict(draw.point)
            if not draw.draw_idx % 50:
                watch((draw.chain + draw.draw_idx / total) / len(starts))

        usable, smooth = [], bool(self._model.continuous_value_vars)
        for start in starts:
            with contextlib.suppress(pm.exceptions.SamplingError):
                self._model.check_start_vals(start)
                usable.append(start)
        if not usable:
            return []
        with quiet():
            tree = pm.sample(
                settings.draws, tune=settings.tune, chains=len(usable), cores=1, initvals=usable, model=self._model,
                random_seed=int(rng.integers(2**31)), progressbar=False, compute_convergence_checks=False,
                callback=note, var_names=list(self._names), nuts_sampler="pymc",
                **({"nuts": {"target_accept": settings.target_accept}} if smooth else {}),
            )  # fmt: skip
        if (tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"]) != (len(usable), settings.draws):
            raise KeyboardInterrupt  # PyMC answers Ctrl-C by returning what it has so far
        parts = [tree.isel(chain=[i]) for i in range(len(usable))]
        return [
            Chain(_flat(x, self._names), int(x["sample_stats"]["diverging"].sum()) if smooth else 0, ends[i])
            for i, x in enumerate(parts)
        ]
