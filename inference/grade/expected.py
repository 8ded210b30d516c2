"""The null hypothesis of the tests: each scalar's true moments and bin probabilities, and their own errors.

A free variable's come from the truth itself. A Deterministic's are Monte Carlo estimates from true draws, and their
sampling variance is added to that of the fit in each test. All are worked out once, and serve every fit.

The normal score of x is Φ⁻¹(F(x)), where F is the true CDF, so right draws of a continuous scalar have standard normal
scores. Binning needs F only at the edges. A bin between the normal quantiles a and b gets its mean score,
(φ(a) − φ(b)) / (Φ(b) − Φ(a)).
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array, how_many
from answerkey.inference.common.trees import pooled
from answerkey.inference.errors import Unreadable
from answerkey.inference.grade.layout import Layout, Quantity
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import FlatLayout, side_by_side
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.inference.query.estimates import Summaries
from answerkey.inference.query.existence import orders_by_density
from answerkey.inference.query.names import Names
from answerkey.inference.query.quantities import Estimand
from answerkey.inference.query.summaries import summarise

STEP = 0.24
CUTS = STEP * np.arange(-11, 12)  # bin edges, as normal quantiles; the eighth either side leaves a tail of 2.7%
_EMPTY, _TOP_SCORE = 1e-9, 4  # a bin with less mass has no mean to speak of, and takes the score of its edge
_DIGITS = 1e-4  # edges are rounded to this share of their size: far coarser than single precision or Stan's six digits
_FINEST = 1e-2  # but to no more than this share of the posterior's width
_TINY, VAST = 1e-30, 1e30  # beyond these, single precision may underflow or overflow
DRAWS = 6000
_FOR_DETERMINISTICS = 24_000  # they are known only through draws, whose noise should be small beside a fit's
_SEED = 2**40  # one that no fit is likely to share
_FAR, _FAR_MASS = 8, 1e-4  # a tail with more mass than this beyond so many sds is heavy
_LIGHT_TAILED = 9.0  # the kurtosis up to which a sample sd is near enough to normal
_NO_MOMENTS = 50  # a kurtosis above which draws cannot estimate a mean and an sd, which may not even exist
_FEW_VALUES = 30  # a Deterministic with no more is treated as discrete
_ONLY_ROUNDING = 1e-12  # a relative spread that is only rounding


@dataclass(frozen=True)
class Bins:
    """A bin's score is the mean normal score within it.

    Scores are bounded and near normal whatever the posterior, so tests on them hold for skewed, discrete and
    heavy-tailed scalars alike.
    """

    edges: Array  # (edge, scalar)
    below: Array  # the probability of being at or below each edge

    @cached_property
    def chances(self) -> Array:
        return np.diff(self.below, axis=0, prepend=0, append=1)

    @cached_property
    def scores(self) -> Array:
        densities = np.exp(-(special.ndtri(self.below) ** 2) / 2) / np.sqrt(2 * np.pi)
        means = -np.diff(densities, axis=0, prepend=0, append=0) / np.maximum(self.chances, _EMPTY)
        edges = special.ndtri(np.clip(np.cumsum(self.chances, axis=0), 0, 1))
        return np.asarray(np.clip(np.where(self.chances > _EMPTY, means, edges), -_TOP_SCORE, _TOP_SCORE))

    def index(self, x: Array) -> Array:
        index = np.zeros(x.shape, np.int8)
        for edge in self.edges:
            index += x > edge
        return index

    def score(self, index: Array) -> Array:
        return np.asarray(self.scores[index, np.arange(index.shape[-1])])


def edges_for(draws: Array, sd: Array) -> Array:
    """Quantiles of true draws, moved up to halfway between round numbers.

    Right draws pile up on round numbers when they underflow to 0, are rounded to 1, or sit on an atom. No edge lies
    near one, so rounding moves no draw to another bin.
    """
    edges = np.quantile(draws, special.ndtr(CUTS), axis=0, method="inverted_cdf")
    edges = np.where(np.abs(edges).min(axis=0) < VAST, np.clip(edges, -VAST, VAST), edges)
    width = np.fmax(np.ptp(edges, axis=0), sd)
    wanted = np.minimum(_DIGITS * np.abs(edges) + _TINY, np.where(width > 0, _FINEST * width, np.inf))
    step = 10.0 ** np.floor(np.log10(wanted))
    moved = (np.ceil(edges / step) + 0.5) * step
    moved[0] = np.where(edges[0] == edges[-1], moved[0] - 2 * step[0], moved[0])  # one value has a bin to itself
    return np.maximum.accumulate(np.where(np.isfinite(moved), moved, edges), axis=0)


@dataclass(frozen=True)
class Expected:
    """Each array's last axis runs over the scalars that are graded."""

    labels: Array
    mean: Array  # NaN or inf where it does not exist, or is not known
    sd: Array
    kurtosis: Array
    discrete: Array
    free: Array
    edges: Array
    below: Array
    draws: Array
    # The truth's own error, as variances: of a mean or an sd, in posterior sds, and of a normal score's mean.
    mean_noise: Array
    sd_noise: Array
    noise: Array

    @property
    def has_sd(self) -> Array:
        return np.asarray(np.isfinite(self.sd) & (self.sd > 0))

    @property
    def light_tailed(self) -> Array:
        """Which scalars' sds and correlations can be tested. The others' normal scores stand in for them."""
        return np.asarray(self.has_sd & (self.kurtosis < _LIGHT_TAILED) & ~self.discrete)

    @cached_property
    def bins(self) -> Bins:
        return Bins(self.edges, self.below)

    @cached_property
    def scores(self) -> Array:
        """Of the true draws."""
        return self.bins.score(self.bins.index(self.draws))


def from_draws(labels: Sequence[str], draws: Array, truth_ess: float, unit: float = 0.0) -> Expected:
    """For what is known only through draws, from a truth with this effective sample size. `unit` is the smallest sd of
    the variables that they were worked out from."""
    mean, sd, size = draws.mean(axis=0), draws.std(axis=0), draws.shape[1]
    values = 1 + (np.diff(np.sort(draws, axis=0), axis=0) != 0).sum(axis=0)
    # A sum that must be 0 or 1 still varies by rounding, which takes few values.
    fixed = (sd <= _ONLY_ROUNDING * np.abs(mean)) | ((sd <= _ONLY_ROUNDING * unit) & (values < len(draws) / 2))
    mean = np.where(fixed, np.median(draws, axis=0), mean)
    draws, sd = np.where(fixed, mean, draws), np.where(fixed, 0, sd)
    kurtosis, discrete = (((draws - mean) / sd) ** 4).mean(axis=0), values <= _FEW_VALUES
    known = discrete | fixed | (kurtosis < _NO_MOMENTS)
    edges, noise = edges_for(draws, sd), np.full(size, 1 / len(draws) + 1 / truth_ess)
    return Expected(
        labels=np.array(labels, object),
        mean=np.where(known, mean, np.nan),
        sd=np.where(known, sd, np.nan),
        kurtosis=kurtosis,
        discrete=discrete,
        free=np.zeros(size, bool),
        edges=edges,
        below=np.array([(draws <= edge).mean(axis=0) for edge in edges]),
        draws=draws,
        mean_noise=noise,
        sd_noise=noise * np.nan_to_num(kurtosis - 1) / 4,
        noise=noise,
    )


class PreparedTruth:
    """One truth, ready to grade with. It holds no reference to the Posterior, so a weak cache can free both."""

    def __init__(self, truth: Posterior) -> None:
        self.solution = solution = solution_of(truth)
        natural, stored = solution.natural, {}
        count = _FOR_DETERMINISTICS if natural is None or natural.deterministics else DRAWS
        count = how_many(solution.size, DRAWS // 3, count)
        if natural is None:
            tree = truth.sample(count, 1, _SEED)
            stored = {str(name): pooled(tree, str(name)).astype(float) for name in tree["posterior"].data_vars}
            self.flat = side_by_side(stored.pop(name) for name in solution.shapes)
        else:
            self.flat = solution.flat_draws(count, np.random.default_rng(_SEED))
        self.free = FlatLayout(solution.shapes).unflatten(self.flat)
        self.layout = Layout(solution.shapes, Names.of(solution, truth.model))
        self._stored = stored
        self._parts: dict[tuple[Quantity, ...], Expected] = {}
        self._summaries: dict[tuple[Quantity, ...], Summaries] = {}

    def _estimand(self, quantity: Quantity) -> Estimand:
        return quantity.expression or quantity.estimand(self.layout.vocabulary[quantity.name])

    def summaries(self, quantities: Sequence[Quantity]) -> Summaries:
        """Each scalar's true mean and interval, as precisely as the truth can give them."""
        if (wanted := tuple(quantities)) not in self._summaries:
            estimands = [self._estimand(x) for x in quantities]
            self._summaries[wanted] = summarise(self.solution, estimands, seed=_SEED)
        return self._summaries[wanted]

    def expected(self, quantities: Sequence[Quantity]) -> Expected:
        """The free variables must come first."""
        if (wanted := tuple(quantities)) not in self._parts:
            free = [x for x in quantities if x.free]
            parts = [*([self._free(free)] if free else []), *(self.derived(x) for x in quantities if not x.free)]
            joined = {x.name: np.concatenate([getattr(y, x.name) for y in parts], axis=-1) for x in fields(Expected)}
            self._parts[wanted] = replace(parts[0], **joined)
        return self._parts[wanted]

    def derived(self, quantity: Quantity) -> Expected:
        """Raises Unreadable if the Deterministic has no distribution to grade against."""
        if (quantity,) not in self._parts:
            stored = self._stored.get(quantity.name)
            draws = self.layout.compute(quantity, self.free | self._stored) if stored is None else quantity.of(stored)
            if np.isnan(draws).any():
                raise Unreadable("it is NaN on part of the posterior")
            unit = float(self.solution.sd.min(initial=1.0, where=self.solution.sd > 0))
            part = from_draws(quantity.labels, draws, self.solution.ess, unit)
            expr = self._estimand(quantity).expr
            exist = orders_by_density(self.solution.graph, expr, self.free) >= 2
            mean, sd = np.where(exist, self._moments(expr, part), np.nan)
            self._parts[quantity,] = replace(part, mean=mean, sd=sd)
        return self._parts[quantity,]

    def _moments(self, expr: Expr, drawn: Expected) -> Array:
        """A multiple of one free scalar has that scalar's own, as it has in a summary. Others have those of draws."""
        solution, moments = self.solution, np.array([drawn.mean, drawn.sd])
        if expr.leaves <= solution.positions.keys() and (affine := coefficients(expr, solution.positions)):
            scalars, matrix, offset = affine
            rows, columns = np.nonzero(matrix * ((np.count_nonzero(matrix, axis=1) == 1) & (drawn.sd > 0))[:, None])
            slope, at = matrix[rows, columns], scalars[columns]
            moments[:, rows] = slope * solution.mean[at] + offset[rows], np.abs(slope) * solution.sd[at]
        return moments

    def _free(self, quantities: Sequence[Quantity]) -> Expected:
        solution = self.solution
        own = np.concatenate([solution.positions[x.name][list(x.elements)] for x in quantities])
        mean, sd, draws = solution.mean[own], solution.sd[own], self.flat[:, own]
        edges = edges_for(draws, sd)
        far = np.nan_to_num(mean + np.array([[-_FAR], [_FAR]]) * sd, posinf=0, neginf=0)
        below, beyond = np.split(solution.evaluate("cdf", np.vstack([edges, far]), own), [len(edges)])
        return Expected(
            labels=np.array(solution.labels, object)[own],
            mean=mean,
            sd=sd,
            kurtosis=_kurtosis(((draws - mean) / sd) ** 2, beyond[0] + 1 - beyond[1], solution.ess),
            discrete=solution.discrete[own],
            free=np.ones(len(own), bool),
            edges=edges,
            below=np.maximum.accumulate(below, axis=0),
            draws=draws,
            mean_noise=np.full(len(own), solution.error**2),
            sd_noise=np.full(len(own), solution.error**2),
            noise=np.full(len(own), 1 / solution.ess),
        )


def _kurtosis(squares: Array, far_mass: Array, truth_ess: float) -> Array:
    """Infinite where a tail is heavy, or holds variance that the draws missed: they would understate it."""
    seen = squares.mean(axis=0) > 1 - 4 * squares.std(axis=0) * np.sqrt(1 / len(squares) + 1 / truth_ess)
    return np.where(seen & (far_mass < _FAR_MASS), (squares**2).mean(axis=0), np.inf)
