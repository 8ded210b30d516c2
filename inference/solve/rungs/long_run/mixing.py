"""Mix the regions' draws by their masses, into moments with errors and a pool of draws.

The regions' runs are independent, so by the delta method their variances add: for each, those of its own mean and sd,
and that of its log mass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.flat import unflatten
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.distribution import Modes
from answerkey.inference.posterior.phrases import LONG_RUN
from answerkey.inference.posterior.pool import DISCRETE_UNIT, NORMAL_IQR, Figures, Piece, existing
from answerkey.inference.solve.rungs.long_run.chains import CHAINS
from answerkey.inference.solve.rungs.long_run.sampling import RegionDraws
from answerkey.inference.solve.search.tails import orders_at_draws

GRADIENTS = 30  # evaluations of the density that one draw costs, roughly
_EXIT_SHIFT = 3.0  # sds at which a draw beyond a region's border may lie, where no other region's chains go


@dataclass(frozen=True)
class WeighedMode:
    draws: RegionDraws
    log_mass: float | None  # only a mode that is alone can do without
    log_mass_error: float = 0.0


class WeighedModes:
    def __init__(self, modes: Sequence[WeighedMode]) -> None:
        self.modes, self.runs = modes, [x.draws for x in modes]
        self.weights = special.softmax([x.log_mass or 0.0 for x in modes])
        self._noise = np.array([np.hypot(x.log_mass_error, x.draws.exits) for x in modes])
        self._means = np.array([x.values.mean(axis=(0, 1)) for x in self.runs])
        self._sds = np.array([x.values.std(axis=(0, 1)) for x in self.runs])
        self.mean = self.weights @ self._means
        self.sd = np.sqrt(self.weights @ (self._sds**2 + (self._means - self.mean) ** 2))

    @cached_property
    def variances(self) -> Array:
        """What each mode adds to the squared errors, as (mode, mean or sd, scalar)."""
        floor = DISCRETE_UNIT * ~self.runs[0].form.density.continuous
        errors = np.array([np.hypot(x.errors, _EXIT_SHIFT * x.exits) for x in self.runs])
        of_mean, of_sd = errors.swapaxes(0, 1) * np.maximum(self._sds, floor) / self.sd
        shift, width, noise = (self._means - self.mean) / self.sd, self._sds / self.sd, self._noise[:, None]
        in_mean = of_mean**2 + (shift * noise) ** 2
        in_sd = (width * of_sd) ** 2 + (shift * of_mean) ** 2 + ((width**2 + shift**2 - 1) / 2 * noise) ** 2
        scale = self.weights[:, None, None] * self.sd / np.maximum(self.sd, floor)
        return np.asarray(np.nan_to_num(np.stack([in_mean, in_sd], axis=1) * scale**2))

    def piece(self, room: int, steps: list[str], set_aside: Array, rng: np.random.Generator) -> Piece:
        """The moments that exist, and a pool of up to `room` draws in each replicate."""
        problem, weights, pool = self.runs[0].form.problem, self.weights, self._pool(room, rng)
        ess = 1 / (weights**2 @ [1 / x.ess for x in self.runs] + (weights * (1 - weights)) @ self._noise**2)
        if len(pool) < sum(x.values[:, :, 0].size for x in self.runs):
            ess = 1 / (1 / ess + 1 / len(pool))
        latents = problem.natural.latents
        finite = np.min([orders_at_draws(problem.graph, unflatten(latents, x.values[:, 0])) for x in self.runs], axis=0)
        unit = np.where(finite > 1, 1, stats.iqr(pool, axis=0, scale=NORMAL_IQR) / self.sd)
        errors = np.where([finite > 0, finite > 1], np.sqrt(self.variances.sum(axis=0)) / unit, 0)
        masses = [x.log_mass for x in self.modes if x.log_mass is not None]
        order = np.argsort(-weights)
        figures = Figures(
            LONG_RUN,
            float(special.logsumexp(masses)) if masses else None,
            float(np.linalg.norm(weights * self._noise)) if masses else None,
            *existing(self.mean, self.sd, finite),
            errors,
            float(ess),
            [Modes(np.arange(len(self.mean)), self._means[order], weights[order])] if len(order) > 1 else [],
            steps,
            work=sum(GRADIENTS * x.values[:, :, 0].size * x.form.space.density.cost for x in self.runs),
            set_aside=set_aside,
        )
        return Piece(latents, unflatten(latents, pool), figures)

    def _pool(self, room: int, rng: np.random.Generator) -> Array:
        """Each replicate is evenly thinned from one half chain of each mode.

        Its weights are moved at random, so that the spread of the replicates shows their error too.
        """
        halves = [x.values[:, : x.values.shape[1] // 2 * 2].reshape(2 * CHAINS, -1, len(self.mean)) for x in self.runs]
        each = int(min(room, *(x.shape[1] / weight for x, weight in zip(halves, self.weights))))
        moves = stats.zscore(rng.standard_normal((REPLICATES, len(halves))), ddof=1) * np.sqrt(REPLICATES) * self._noise
        shares = special.softmax(np.log(self.weights) + moves, axis=1)
        shares *= self.weights / shares.mean(axis=0)  # the moves would otherwise shift the mean weights a little
        pool = []
        for i, offset in enumerate((rng.permutation(REPLICATES) + rng.random()) / REPLICATES):
            ends = (each * np.cumsum(shares[i])[:-1] / shares[i].sum() + offset).astype(int)
            counts = np.diff(ends, prepend=0, append=each)
            draws = np.vstack([x[i, np.arange(n) * x.shape[1] // max(n, 1)] for x, n in zip(halves, counts)])
            pool.append(rng.permutation(draws) if len(halves) > 1 else draws)
        return np.vstack(pool)
