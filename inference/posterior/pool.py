"""A posterior held as its moments, their standard errors, and a pool of equally weighted joint draws.

Importance sampling, the long run and a saved file all give one. Its CDFs and quantiles are the empirical ones of the
draws. The pool is made of independent replicates, whose spread gives the Monte Carlo error of anything found from it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from answerkey.inference.common.arrays import Array, chunks
from answerkey.inference.common.thresholds import HELD, MOMENT_SIGMAS
from answerkey.inference.common.trees import Axes
from answerkey.inference.graph.flat import build_tree, flat_values
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.montecarlo.replicates import REPLICATES, ReplicatedDraws
from answerkey.inference.posterior.distribution import Distribution, Modes
from answerkey.inference.posterior.solution import Solution

_FEWEST_DRAWS, _MOST_DRAWS = 2**12, 2**18
_RARE = 0.1  # a discrete scalar with a smaller sd leaves its usual state too seldom to be tested
_CONSTANT = 1e-9  # of its mean; the scores of a scalar with a smaller sd are mostly rounding
_CLIPPED = 25  # squared standard scores are capped here, at five sds
_LEAST_NOISE = 0.1  # in a squared score, since those of a fair coin do not vary at all
_NARROWER = 0.8  # of the variance; the rest may lie in a tail that the draws did not reach
NORMAL_IQR = 1.35  # sds; the errors of a scalar with no sd are measured in its interquartile range over this
DISCRETE_UNIT = 0.05  # a discrete scalar's errors are measured in its sd, or in this if that is smaller


def room_for(scalars: int, error: float) -> int:
    """The draws in each replicate: enough to add little to the error, if memory allows."""
    wanted = np.clip(min(3 / error**2, HELD / scalars), _FEWEST_DRAWS, _MOST_DRAWS)
    return int(2 ** round(np.log2(wanted))) // REPLICATES


@dataclass(frozen=True)
class Figures:
    """All that a rung knows of a piece besides its draws."""

    method: str
    log_normaliser: float | None
    log_normaliser_error: float | None
    mean: Array
    sd: Array
    errors: Array  # of each mean and each sd, in sds
    ess: float  # the effective sample size of the pool
    modes: list[Modes]
    steps: list[str]
    work: float = 0.0  # that it took to find, in `Program`'s nanoseconds
    set_aside: Array | None = None  # (point, scalar): places that the rung saw, and judged to hold no mass


@dataclass(frozen=True)
class Piece:
    """Variables that are independent of all others. The draws of their leaves run replicate after replicate."""

    latents: Mapping[str, Latent]
    leaves: Mapping[str, Array]
    figures: Figures


def piece_of(solution: Solution, room: int, rng: np.random.Generator) -> Piece:
    count = REPLICATES * room
    figures = Figures(
        solution.method, solution.log_normaliser, solution.log_normaliser_error, solution.mean, solution.sd,
        solution.errors, count, solution.modes, solution.describe().splitlines(),
    )  # fmt: skip
    return Piece(solution.graph.latents, solution.draw(count, rng), figures)


def existing(mean: Array, sd: Array, orders: Array) -> tuple[Array, Array]:
    """Without the moments that do not exist. `orders` says how many do, up to two."""
    return np.where(orders > 0, mean, np.nan), np.where(orders > 1, sd, np.where(orders > 0, np.inf, np.nan))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Pooled(Distribution):
    values: Array  # (draw, scalar), replicate after replicate
    found_modes: Sequence[Modes] = ()
    steps: Sequence[str] = ()
    work: float = 0.0  # these two are as in `Figures`
    set_aside: Array | None = None

    @classmethod
    def joining(cls, graph: Graph, pieces: Sequence[Piece], constant: float, axes: Axes) -> "Pooled":
        """`constant` is the log of the factors that involve no variable. The last piece names the method."""
        places = [np.concatenate([graph.positions[name] for name in piece.latents]) for piece in pieces]
        order = np.argsort(np.concatenate(places))
        parts = [piece.figures for piece in pieces]
        values = flat_values(graph.latents, {name: x for piece in pieces for name, x in piece.leaves.items()})
        mean = np.concatenate([x.mean for x in parts])[order]
        logs = [x.log_normaliser for x in parts if x.log_normaliser is not None]
        log_error = float(np.linalg.norm([x.log_normaliser_error or 0 for x in parts]))
        return cls(
            method=parts[-1].method,
            shapes={name: x.value.shape for name, x in graph.latents.items()},
            discrete=graph.discrete,
            mean=np.where(np.isnan(mean) & (values.min(axis=0) >= 0), np.inf, mean),
            sd=np.concatenate([x.sd for x in parts])[order],
            errors=np.hstack([x.errors for x in parts])[:, order],
            log_normaliser=constant + float(sum(logs)) if len(logs) == len(parts) else None,
            log_normaliser_error=log_error if len(logs) == len(parts) else None,
            ess=min(x.ess for x in parts),
            axes=axes,
            values=values,
            found_modes=[replace(m, scalars=own[m.scalars]) for x, own in zip(parts, places) for m in x.modes],
            steps=list(dict.fromkeys(step for x in parts for step in x.steps)),
            work=sum(x.work for x in parts),
            set_aside=parts[0].set_aside if len(parts) == 1 else None,
        )

    @classmethod
    def of_draws(cls, method: str, graph: Graph, draws: ReplicatedDraws) -> "Pooled":
        """With the moments and errors of these draws of the graph's scalars, and no normaliser."""
        (mean, sd), errors = draws.moments()
        unit = np.maximum(sd, DISCRETE_UNIT * graph.discrete)
        pool = draws.resampled()
        return cls(
            method=method,
            shapes={name: x.value.shape for name, x in graph.latents.items()},
            discrete=graph.discrete,
            mean=mean,
            sd=sd,
            errors=errors / np.where(unit > 0, unit, np.inf),
            log_normaliser=None,
            log_normaliser_error=None,
            ess=pool.ess,
            values=pool.values,
        )

    def amended(self, errors: Array, rounding: float, steps: list[str]) -> "Pooled":
        """With further errors, of the means and sds and of the log normaliser, and further lines of derivation."""
        log_error = None if self.log_normaliser_error is None else float(np.hypot(self.log_normaliser_error, rounding))
        errors = np.hypot(self.errors, errors)
        return replace(self, errors=errors, log_normaliser_error=log_error, steps=[*self.steps, *steps])

    @property
    def modes(self) -> list[Modes]:
        return list(self.found_modes)

    def describe(self) -> str:
        return "\n".join(self.steps)

    def inconsistent(self) -> int | None:
        """A scalar whose stated mean or sd its draws contradict, by z-tests on their standard scores; or None."""
        for run in chunks(self.size, len(self.values)):
            with np.errstate(all="ignore"):
                # Clipped scores have a standard error whatever the tails, and can only understate the spread.
                mean, sd = self.mean[run], self.sd[run]
                usable = np.isfinite(sd) & (sd > np.maximum(_RARE * self.discrete[run], _CONSTANT * np.abs(mean)))
                scores = np.where(usable, (self.values[:, run] - mean) / sd, 0)
            noise, squares = MOMENT_SIGMAS / np.sqrt(self.ess), np.minimum(scores**2, _CLIPPED)
            shifted = np.abs(scores.mean(axis=0)) > noise * np.maximum(scores.std(axis=0), 1)
            wider = squares.mean(axis=0) > 1 + noise * (squares.std(axis=0) + _LEAST_NOISE)
            light = (squares.max(axis=0) < _CLIPPED) & (squares.mean(axis=0) > 0) & (np.abs(scores).max(axis=0) > 2)
            narrower = light & (squares.mean(axis=0) < _NARROWER - noise * squares.std(axis=0))
            if (odd := np.flatnonzero(shifted | wider | narrower)).size:
                return int(run.start + odd[0])
        return None

    def rows(self, count: int, rng: np.random.Generator) -> Array:
        """Rows of the pool in a random order. None is used twice until all have been used."""
        rounds = -(-count // len(self.values))
        return np.concatenate([rng.permutation(len(self.values)) for _ in range(rounds)])[:count]

    def flat_draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.values[self.rows(count, rng)]

    def replicated(self, most: int, rng: np.random.Generator, *, whole_pool: bool = False) -> ReplicatedDraws:
        pool = ReplicatedDraws(self.values, self.ess)
        return pool if whole_pool else pool.thinned(most)

    def tree(self, draws: int, chains: int, rng: np.random.Generator, attrs: dict[str, Any]) -> xr.DataTree:
        rows = self.rows(draws * chains, rng)
        variables = self.variables(self.values[rows])
        if self.natural is not None:
            return build_tree(self.axes, self.natural, variables, chains, attrs)
        variables |= {name: x[rows] for name, x in self.stored.items()}
        return xr.DataTree.from_dict({"posterior": self.axes.in_chains(variables, chains).assign_attrs(attrs)})

    def evaluate(self, function: str, x: Array, scalars: Array | None = None) -> Array:
        scalars = np.arange(self.size) if scalars is None else scalars
        x = np.broadcast_to(np.asarray(x, float), (len(x), len(scalars)))
        result = np.empty(x.shape)
        for i, scalar in enumerate(scalars):
            ranked = np.sort(self.values[:, scalar])
            if function == "quantile":
                result[:, i] = np.quantile(ranked, x[:, i].clip(0, 1), method="inverted_cdf")
            elif function == "cdf":
                result[:, i] = np.searchsorted(ranked, x[:, i], "right") / len(ranked)
            elif self.discrete[scalar]:
                counts = np.searchsorted(ranked, x[:, i], "right") - np.searchsorted(ranked, x[:, i])
                result[:, i] = counts / len(ranked)
            else:
                result[:, i] = _density(ranked, x[:, i], self.ess)
        return result

    def _covariance(self, scalars: Array) -> Array:
        """The draws give the correlations, and the sds are the answer's own."""
        sd, own = self.sd[scalars], self.values[:, scalars]
        with np.errstate(all="ignore"):
            white = np.nan_to_num((own - own.mean(axis=0)) / own.std(axis=0), posinf=0, neginf=0)
            result: Array = white.T @ white / len(white) * np.outer(sd, sd)
            result[~np.isfinite(np.outer(sd + 1, sd + 1))] = np.nan
        np.fill_diagonal(result, sd**2)
        return result

    def project(self, scalars: Array, matrix: Array) -> tuple[Array, Array]:
        sd = (self.values[:, scalars] @ matrix.T).std(axis=0)
        return matrix @ self.mean[scalars], np.where(np.isfinite(self.sd[scalars]).all(), sd, np.nan)


def _density(ranked: Array, x: Array, ess: float) -> Array:
    """A kernel density estimate with a nearest-neighbour bandwidth, which shrinks as n^(−1/5) in the effective size.

    The kernel is a sum of three boxes, cut off at the ends of the draws so that no mass leaks beyond a bound.
    """
    count = len(ranked)
    near = max(int(count * ess**-0.2 / 4), 2)
    place = np.searchsorted(ranked, x)
    # The narrowest stretch of `near` draws that is close to x sets the width, so that each mode has its own.
    starts = np.clip(place[:, None] + np.array([-near, -near // 2, 0]), 0, count - 1 - near)
    iqr = ranked[3 * count // 4] - ranked[count // 4]
    half = np.minimum(2 * (ranked[starts + near] - ranked[starts]).min(axis=1), 2 * iqr * ess**-0.2)[:, None]
    half = half * np.array([0.4, 0.7, 1.0])
    low, high = np.maximum(x[:, None] - half, ranked[0]), np.minimum(x[:, None] + half, ranked[-1])
    with np.errstate(all="ignore"):
        found = (np.searchsorted(ranked, high) - np.searchsorted(ranked, low)).sum(axis=1) / (high - low).sum(axis=1)
    return np.where((x >= ranked[0]) & (x <= ranked[-1]), np.nan_to_num(found, posinf=0) / count, 0)
