"""The significance tests behind a verdict. Each compares one feature of the draws with its true value.

The features are each scalar's mean and log sd, the first two moments of its normal scores, and its CDF at five
points; the strongest correlations; and the normal score of the joint log density. The null hypothesis is that the
error is within the tolerance. Most are z tests,

    z = (|estimate − truth| − tolerance) / √(variance / ESS + the truth's own variance),

which rest on the central limit theorem for Markov chains. The ESS is that of the feature's own series. The variances
of a log sd, (kurtosis − 1) / 4, and of a correlation come from the delta method. A CDF's value has a binomial test on
the effective counts. By Bonferroni's correction, each of m tests has the two-sided level GRADE_LEVEL / m, so right
draws fail any with a chance of about GRADE_LEVEL at most, however the tests depend on each other.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import ESS_CAP, ESS_DISCOUNT, GRADE_LEVEL
from answerkey.inference.grade import diagnostics
from answerkey.inference.grade.diagnostics import Sample
from answerkey.inference.grade.expected import CUTS, DRAWS, STEP, Expected

_INDICATORS = np.array([3, 6, 11, 16, 19])  # edges near the 3%, 12%, 50%, 88% and 97% points
_LEAST_KURTOSIS = 1.5  # of nearly two-valued draws, the sd's error is of second order, and the usual formula gives 0
_LEAST_VARIANCE = 1e-12  # so that rounding is never significant
_LEAST_SHARE = 1e-6  # a smaller error in a probability may be the solver's
_UNSEEN_DRAWS = 3  # what never came up in n true draws may still have a probability of 3 / n
_NEARLY_CONSTANT = 0.98  # a scalar with this much mass in one bin has no usable correlations
_SAME_DENSITY = 1e-6, 1e-9  # absolute and relative: equal log densities must share a bin, whatever their rounding
_MOST_PAIRS, _MOST_PAIRED = 60, 400


@dataclass(frozen=True)
class Rejection:
    """A feature whose error is significantly above the tolerance."""

    kind: str  # "mean", "sd", "location", "spread", "share", "correlation" or "density"
    scalars: tuple[int, ...]
    found: float
    expected: float
    edge: float


@dataclass(frozen=True)
class Densities:
    """The joint log density at the draws, and at true draws."""

    found: Array
    true: Array


@dataclass(frozen=True)
class _Test:
    """One kind of feature, over several scalars or pairs."""

    kind: str
    scalars: Array  # (test, 1 or 2)
    found: Array
    expected: Array
    z: Callable[[Array], Array]  # of each test's effective sample size
    series: Array  # (chain, draw, test) values, whose ESS that is
    edges: Array | float = np.nan


def rejections(
    truth: Expected, sample: Sample, tolerance: float, truth_ess: float, densities: Densities | None
) -> list[Rejection]:
    """`truth_ess` is the effective sample size of the source of the true draws."""
    tests = list(_tests(truth, sample, tolerance, truth_ess))
    tests += [_density_test(densities, sample.values, truth_ess)] if densities else []
    threshold = -special.ndtri(GRADE_LEVEL / 2 / sum(len(test.found) for test in tests))
    result = []
    for test in tests:
        sizes = np.full(len(test.found), sample.max_ess)
        if not sample.independent:  # an ESS is costly, so find it only where its upper bound would reject
            sizes = np.minimum(sizes, ESS_CAP * sample.sizes[test.scalars].max(axis=1))
            suspects = np.flatnonzero(test.z(sizes) > threshold)
            if len(suspects):
                sizes[suspects] = np.fmin(sizes[suspects], diagnostics.ess(test.series[:, :, suspects].astype(float)))
            sizes *= ESS_DISCOUNT
        edges = np.broadcast_to(test.edges, sizes.shape)
        result += [
            Rejection(test.kind, tuple(test.scalars[i].tolist()), test.found[i], test.expected[i], edges[i])
            for i in np.flatnonzero(test.z(sizes) > threshold)
        ]
    return result


def _excess(error: Array, tolerance: Array | float, variance: Array, noise: Array, sizes: Array) -> Array:
    """Standard errors by which an error exceeds its tolerance. `noise` is the variance of the true value."""
    return np.asarray(np.nan_to_num((np.abs(error) - tolerance) / np.sqrt(variance / sizes + noise + _LEAST_VARIANCE)))


def sd_is_tested(truth: Expected, sample: Sample) -> Array:
    """A chain may not yet have visited a heavy tail, so its sd is tested only where the tails are light."""
    return truth.has_sd & ~truth.discrete if sample.approximate else truth.light_tailed


def _tests(truth: Expected, sample: Sample, tolerance: float, truth_ess: float) -> Iterator[_Test]:
    draws, bins, over = sample.values, truth.bins, (0, 1)
    index = bins.index(draws)
    scores = bins.score(index)

    # Variances are the larger of the true and the sample's, which keeps skewed features from raising false alarms.
    own = np.flatnonzero(truth.has_sd)
    errors = (draws[:, :, own] - truth.mean[own]) / truth.sd[own]
    z = partial(_excess, errors.mean(over), tolerance, np.maximum(errors.var(over), 1), truth.mean_noise[own])
    yield _Test("mean", own[:, None], errors.mean(over), 0 * own, z, errors)

    own = np.flatnonzero(sd_is_tested(truth, sample))
    squares = ((draws[:, :, own] - draws[:, :, own].mean(over)) / truth.sd[own]) ** 2
    ratio = np.sqrt(squares.mean(over))
    least = 3 if sample.approximate else np.maximum(truth.kurtosis[own], _LEAST_KURTOSIS)
    kurtosis = np.fmax((squares**2).mean(over) / ratio**4, least)
    margin = np.where(ratio > 1, np.log1p(tolerance), -np.log1p(-min(tolerance, 1)))
    z = partial(_excess, np.log(ratio), margin, (kurtosis - 1) / 4, truth.sd_noise[own])
    yield _Test("sd", own[:, None], ratio, 0 * own + 1, z, squares)

    # With a tolerance, scores stand in only for the moments that cannot be tested themselves.
    for kind, power, wanted in (("location", 1, ~truth.has_sd), ("spread", 2, ~truth.light_tailed & ~truth.discrete)):
        own = np.flatnonzero(wanted | (tolerance == 0))
        values, true = scores[:, :, own] ** power, bins.scores[:, own] ** power
        expected, found = (bins.chances[:, own] * true).sum(axis=0), values.mean(over)
        variance = np.maximum((bins.chances[:, own] * (true - expected) ** 2).sum(axis=0), values.var(over))
        z = partial(_excess, found - expected, (1 + tolerance) ** power - 1, variance, variance * truth.noise[own])
        yield _Test(kind, own[:, None], found, expected, z, values)

    for edge in _INDICATORS:
        yield _share_test(index <= edge, bins.below[edge], bins.edges[edge], tolerance, truth.noise)
    if sample.paired.sum() > 1:
        yield _correlation_test(truth, sample, scores, tolerance, truth_ess)


def _share_test(inside: Array, expected: Array, edges: Array, tolerance: float, noise: Array) -> _Test:
    """An exact binomial test on the effective counts."""
    found, slack = inside.mean(axis=(0, 1)), tolerance + _LEAST_SHARE + _UNSEEN_DRAWS * noise
    low, high = np.clip(expected - slack, 0, 1), np.clip(expected + slack, 0, 1)

    def z(sizes: Array) -> Array:
        hits, others = (share / (1 / sizes + noise) for share in (found, 1 - found))
        too_many = np.where(found > high, special.betainc(hits, others + 1, high), 1)
        too_few = np.where(found < low, special.betainc(others, hits + 1, 1 - low), 1)
        return np.asarray(-special.ndtri(np.minimum(too_many, too_few)))

    return _Test("share", np.arange(len(found))[:, None], found, expected, z, inside, edges)


def standardised(x: Array) -> Array:
    return np.asarray(np.nan_to_num((x - x.mean(axis=0)) / x.std(axis=0), posinf=0, neginf=0))


def iqr(x: Array) -> Array:
    """Along axis 0. SciPy's costs far more on the small arrays that the search for a funnel passes by the hundred."""
    return np.asarray(np.ptp(np.quantile(x, [0.25, 0.75], axis=0), axis=0))


def _correlation_test(truth: Expected, sample: Sample, scores: Array, tolerance: float, truth_ess: float) -> _Test:
    """The most correlated pairs are chosen on some true draws and measured on the others, to avoid selection bias."""
    used = np.flatnonzero(sample.paired & (truth.bins.chances.max(axis=0) < _NEARLY_CONSTANT))
    used = used[(used // 20) % (1 + len(used) // _MOST_PAIRED) == 0]  # of a large model, runs of neighbours
    light, rows = truth.light_tailed[used], int(min(2 * DRAWS, truth_ess))  # beyond that, a reference repeats its draws
    both = np.where(light, truth.draws[:rows, used], truth.scores[:rows, used])
    choosers, theirs = map(standardised, np.split(both, [len(both) // 5]))
    ours = standardised(np.concatenate(np.where(light, sample.values[:, :, used], scores[:, :, used])))
    above = np.array(np.triu_indices(len(used), 1))
    strongest = np.argsort(-np.abs(choosers.T @ choosers)[*above], kind="stable")[:_MOST_PAIRS]
    first, second = above[0, strongest], above[1, strongest]

    def influence(x: Array) -> tuple[Array, Array]:
        products = x[:, first] * x[:, second]
        return products.mean(axis=0), products - products.mean(axis=0) * (x[:, first] ** 2 + x[:, second] ** 2) / 2

    (found, terms), (expected, true_terms) = influence(ours), influence(theirs)
    variance = np.maximum(terms.var(axis=0), true_terms.var(axis=0))
    z = partial(_excess, found - expected, tolerance, variance, variance * (1 / len(theirs) + 1 / truth_ess))
    pairs = np.column_stack([used[first], used[second]])
    return _Test("correlation", pairs, found, expected, z, terms.reshape(*scores.shape[:2], len(pairs)))


def _density_test(densities: Densities, draws: Array, truth_ess: float) -> _Test:
    """The joint log density, as a score. It sees dependence that no marginal or correlation shows."""
    ours, theirs = densities.found.reshape(*draws.shape[:2], 1), densities.true
    edges = np.quantile(theirs, special.ndtr(CUTS), method="inverted_cdf")
    edges += _SAME_DENSITY[0] + _SAME_DENSITY[1] * np.abs(edges)
    values, true = (STEP * (np.searchsorted(edges, x) - len(CUTS) / 2) for x in (ours, theirs))
    variance = np.maximum(values.var(axis=(0, 1)), true.var())
    error = values.mean(axis=(0, 1)) - true.mean()
    z = partial(_excess, error, 0, variance, variance * (1 / len(true) + 1 / truth_ess))
    everything = np.arange(draws.shape[2])[None]
    return _Test("density", everything, np.median(ours, axis=(0, 1)), np.median(theirs)[None], z, values)
