"""The self-normalised importance sampling estimate, its standard errors, and the checks that those can be trusted.

With weights w = p / q, a posterior mean is Σ w f / Σ w and the normaliser is the mean of w (Owen 2013, section 9.2).
Here f is a moment given the outer variables, which lowers the variance (Rao-Blackwellisation; Casella and Robert 1996).
Each estimate is a smooth function of the replicates' sums. Its standard error is the sd of the replicates' influence
values over the root of their number: the delta method, or infinitesimal jackknife (Efron 1982).

That error means little if the terms have a heavy tail, which Pareto's k measures (Vehtari et al. 2024).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import EPSILON, Array, log_sum
from answerkey.inference.common.thresholds import FALSE_ALARM, HEAVY_K, UNRELIABLE_K
from answerkey.inference.montecarlo.replicates import standard_error, systematic_resample
from answerkey.inference.montecarlo.tails import pareto_k_of_largest
from answerkey.inference.posterior.pool import DISCRETE_UNIT, NORMAL_IQR
from answerkey.inference.solve.rungs.importance.integrand import Integrand, WeightedPoints

TAIL = 200  # the largest terms that are kept, for Pareto's k
_UNCOUNTED = 1e-12  # of the largest weight: too little to move a moment
_LEAST_UNIT = 1e-12  # of a scalar's size, below which its spread is rounding
_SMALL_TERM = 0.25  # of the error asked for; no single node may move an estimate further unless its tail is light
_MOST_BROKEN = 0.03  # of the nodes; the broad component alone can put this many where the density overflows
_SUSPECTS = 12  # scalars with the largest single terms, for which k is fitted


@dataclass(frozen=True)
class Scales:
    """A pilot estimate of every scalar's centre and spread. Sums are standardised by it, to keep their digits."""

    level: float  # the log normaliser
    centre: Array
    unit: Array
    least_unit: Array
    orders: Array  # how many moments exist, up to two

    @classmethod
    def of(cls, integrand: Integrand, weighted: WeightedPoints, log_weights: Array, orders: Array) -> "Scales":
        weights = np.exp(log_weights - log_weights.max())
        used = weights > _UNCOUNTED
        weights, mean, variance = weights[used] / weights[used].sum(), weighted.mean[used], weighted.variance[used]
        orders = np.minimum(orders, np.isfinite(mean).all(axis=0) * (1 + np.isfinite(variance).all(axis=0)))
        centre = mean[0] + weights @ (mean - mean[0])
        unit = np.sqrt(weights @ ((mean - centre) ** 2 + variance))
        if (heavy := np.flatnonzero(orders < 2)).size:  # with no sd, the quartiles give the unit
            quantile = partial(np.quantile, axis=0, weights=weights, method="inverted_cdf")
            low, centre[heavy], high = quantile(mean[:, heavy], [0.25, 0.5, 0.75])
            within = quantile(variance[:, heavy], 0.5)
            within = np.where(np.isfinite(within), within, centre[heavy] ** 2)
            unit[heavy] = np.sqrt(((high - low) / NORMAL_IQR) ** 2 + within)
        discrete = np.concatenate([np.full(x.value.size, x.discrete) for x in integrand.given.latents.values()])
        least = np.where(discrete, DISCRETE_UNIT, _LEAST_UNIT * np.nan_to_num(np.abs(centre), posinf=0) + 1e-150)
        level = float(log_sum(log_weights) - np.log(len(log_weights)))
        return cls(level, centre, np.maximum(np.nan_to_num(unit, posinf=0), least), least, orders)

    def terms(self, weighted: WeightedPoints) -> tuple[Array, Array]:
        """The first and second moments at each point, standardised; zero where they do not exist."""
        first = (weighted.mean - self.centre) / self.unit
        second = first**2 + weighted.variance / self.unit**2
        return np.where(self.orders > 0, first, 0), np.where(self.orders > 1, second, 0)


@dataclass(frozen=True)
class RunningSums:
    """Of one replicate's weights and weighted moments, with a pool of draws. Memory does not grow with the nodes."""

    nodes: int
    broken: int  # nodes at which the density is not a number
    mass: float
    squared_mass: float
    first: Array
    second: Array
    draws: Array
    weights: Array

    def plus(self, other: "RunningSums") -> "RunningSums":
        return RunningSums(
            self.nodes + other.nodes,
            self.broken + other.broken,
            self.mass + other.mass,
            self.squared_mass + other.squared_mass,
            self.first + other.first,
            self.second + other.second,
            np.vstack([self.draws, other.draws]),
            np.concatenate([self.weights, other.weights]),
        )

    def resampled(self, count: int, rng: np.random.Generator) -> "RunningSums":
        """With so many draws, which share the pool's weight equally. Each draw keeps its expected weight."""
        chosen = systematic_resample(self.weights, count, rng.random())
        return replace(self, draws=self.draws[chosen], weights=np.full(count, self.weights.sum() / count))


@dataclass(frozen=True)
class RatioEstimate:
    """Means and sds are in the units of the scales, and about their centres."""

    scales: Scales
    nodes: int
    broken: float  # the share of the nodes
    mass: float  # summed over them
    size: float  # the effective sample size
    mean: Array
    sd: Array
    influence: Array  # (replicate, quantity): how each replicate alone would move the log normaliser, means and sds

    @classmethod
    def of(cls, sums: Sequence[RunningSums], scales: Scales) -> "RatioEstimate":
        """Sums are pooled before they are divided, so the bias of a ratio is that of all the nodes together."""
        mass, first, second = (np.array([getattr(x, name) for x in sums]) for name in ("mass", "first", "second"))
        mean, square = first.sum(axis=0) / mass.sum(), second.sum(axis=0) / mass.sum()
        sd = np.sqrt(np.maximum(square - mean**2, 0))
        of_mean, of_square = ((x - np.outer(mass, m)) / mass.mean() for x, m in ((first, mean), (second, square)))
        of_sd = np.where(sd > 0, (of_square - 2 * mean * of_mean) / (2 * sd), 0)
        nodes, size = sum(x.nodes for x in sums), mass.sum() ** 2 / sum(x.squared_mass for x in sums)
        influence = np.column_stack([mass / mass.mean() - 1, of_mean, of_sd])
        return cls(scales, nodes, sum(x.broken for x in sums) / nodes, mass.sum(), size, mean, sd, influence)

    @property
    def log_normaliser(self) -> float:
        return self.scales.level + float(np.log(self.mass / self.nodes))

    @property
    def errors(self) -> Array:
        """Of the log normaliser, then the means, then the sds. The log density's own rounding is their floor."""
        spread = standard_error(self.influence)
        return np.asarray(np.hypot(spread, EPSILON * (100 + abs(self.scales.level)) * (spread > 0)))

    @property
    def _units(self) -> Array:
        scales = self.scales
        unit = np.where(scales.orders > 1, np.maximum(self.sd, scales.least_unit / scales.unit), 1)
        return np.concatenate([[1], unit, unit])

    @property
    def scaled_errors(self) -> Array:
        """The same, with those of the moments in sds."""
        return np.asarray(self.errors / self._units)

    @property
    def error(self) -> float:
        """The largest standard error of a mean or an sd, in sds."""
        return float(self.scaled_errors[1:].max())

    def _largest_moves(self, terms: Array) -> Array:
        """How far the largest single term moves the normaliser, and each scalar's highest moment."""
        return np.asarray(terms.max(axis=0) / self.mass / self._units[: terms.shape[1]] ** 2)

    def _pareto(self, terms: Array, wanted: float) -> Array:
        """Pareto's k for the weights, and then for each scalar's highest moment.

        It is fitted only where some term is large. Under a proposal that fits well, the largest terms are all but
        equal, and k would describe only noise.
        """
        shares = self._largest_moves(terms)
        found = np.zeros(terms.shape[1])
        for i in {0, *np.argsort(-shares)[:_SUSPECTS].tolist()}:
            if not shares[i] < _SMALL_TERM * wanted:
                found[i] = pareto_k_of_largest(terms[:, i]) if len(terms) == TAIL else np.inf
        return found

    def failure(self, terms: Array, wanted: float, labels: Sequence[str]) -> str | None:
        """The first check that fails, in words, or None.

        Replicates alternate between the two adaptations, which are compared by t tests with Bonferroni's correction.
        """
        if not np.isfinite(self.influence).all():
            return "the weights overflow"
        if self.broken > _MOST_BROKEN:
            return f"the density is not a number at {self.broken:.0%} of the nodes"
        one, other = self.influence[::2], self.influence[1::2]
        gap = np.abs(one.mean(axis=0) - other.mean(axis=0))
        noise = np.hypot(standard_error(one), standard_error(other))
        limit = -special.stdtrit(len(self.influence) - 2, FALSE_ALARM / (2 * len(gap)))
        if (excess := (gap - limit * noise) / self._units).max() > _SMALL_TERM * wanted:
            subject = ["the normaliser", *labels, *labels][excess.argmax()]
            return f"two independent adaptations disagree about {subject}"
        k = self._pareto(terms, wanted)
        if not k[0] < UNRELIABLE_K:
            return f"the weights have a heavy tail (Pareto k = {k[0]:.2f})"
        # The largest of n estimates exceeds the true k by chance. That is allowed for, unless one node alone moves the
        # estimate by the error asked for.
        chance = (1 + HEAVY_K) / np.sqrt(TAIL) * -special.ndtri(1 / (2 * len(labels)))
        heavy = np.where(k < HEAVY_K + chance * (self._largest_moves(terms) < wanted), 0, k)[1:]
        if heavy.any():
            return f"the moments of {labels[int(heavy.argmax())]} rest on a few nodes (Pareto k = {heavy.max():.2f})"
        return None
