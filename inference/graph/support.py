"""The whole numbers that a discrete variable can take."""

from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import Program

_COUNTS = {"Poisson", "NegBinomial", "Geometric", "Binomial", "BetaBinomial", "HyperGeometric", "Multinomial"}
FAR_STATES = np.unique(np.geomspace(1, 1e9, 1000).astype(int))


@dataclass(frozen=True)
class Window:
    """The states low, ..., high. An open end may have possible states beyond it."""

    low: int
    high: int
    open_low: bool = False
    open_high: bool = False
    floor: float = -np.inf

    @property
    def open(self) -> bool:
        return self.open_low or self.open_high

    @property
    def count(self) -> int:
        return self.high - self.low + 1

    @property
    def states(self) -> Array:
        return np.arange(self.low, self.high + 1)

    def widened(self, down: bool, up: bool) -> "Window":
        low = int(max(self.floor, self.low - self.count * down))
        return replace(self, low=low, high=self.high + self.count * up, open_low=self.open_low and low > self.floor)


def windows(latents: dict[str, Latent]) -> dict[str, Window]:
    """A window for each discrete variable: its support if that is fixed, and otherwise the bulk of its prior."""
    found: dict[str, Window] = {}
    typical: dict[str, Array] = {}
    for name, latent in latents.items():
        state: float = 0.0
        if latent.discrete:
            found[name] = _fixed_support(latent) or _scan(latent, typical)
            state = (found[name].low + found[name].high) // 2
        typical[name] = np.full((1, *latent.leaf.shape), state)
    return found


def _fixed_support(latent: Latent) -> Window | None:
    family, params = latent.prior.family, latent.prior.params
    if family == "Bernoulli":
        return Window(0, 1)
    if family == "Categorical":
        return Window(0, params[0].shape[-1] - 1)
    if family == "DiscreteUniform" and not (params[0].leaves or params[1].leaves):
        return Window(int(params[0].detail.min()), int(params[1].detail.max()))
    if family in ("Binomial", "BetaBinomial", "Multinomial") and params and not params[0].leaves:
        return Window(0, int(params[0].detail.max()))
    return None


def _scan(latent: Latent, typical: dict[str, Array]) -> Window:
    floor = 0 if latent.prior.family in _COUNTS else -np.inf
    states = np.concatenate([-FAR_STATES[::-1] if floor < 0 else [], [0], FAR_STATES]).astype(int)
    program = Program([latent.prior.logp])
    trial = np.broadcast_to(states.reshape(-1, *[1] * len(latent.leaf.shape)), (len(states), *latent.leaf.shape))
    others = {x.detail: typical.get(x.detail, np.zeros((1, *x.shape), x.dtype)) for x in program.leaves}
    logp = np.nan_to_num(program.over(others | {latent.name: trial}, len(states))[0], nan=-np.inf, neginf=-np.inf)
    logp = logp.reshape(len(states), -1)
    bulk = np.flatnonzero((logp > logp.max(axis=0) - 36).any(axis=1))
    low, high = (states[max(bulk[0] - 1, 0)], states[min(bulk[-1] + 1, len(states) - 1)]) if bulk.size else (0, 16)
    margin = 2 + (high - low) // 6
    low = int(max(floor, low - margin))
    return Window(low, int(high + margin), open_low=low > floor, open_high=True, floor=floor)
