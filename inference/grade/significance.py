"""The significance tests behind a verdict: each compares one feature of the draws with its exact value."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.grade import diagnostics
from answerkey.inference.grade.expected import CUTS, Reference

LEVEL = 0.002  # over all the tests of one grade
_INDICATORS = np.array([3, 6, 11, 16, 19])  # edges near the 3%, 12%, 50%, 88% and 97% points
_ESS_DISCOUNT = 0.85  # an ESS is itself an estimate, and a false alarm is likeliest where it is too high
_LIGHT_TAILED = 9.0  # the kurtosis up to which a sample sd is near enough to normal
_MOST_PAIRS, _MOST_PAIRED = 60, 400


@dataclass(frozen=True)
class Finding:
    """A feature whose error is significantly above the tolerance."""

    kind: str  # "mean", "sd", "location", "spread", "share", "correlation" or "density"
    scalars: tuple[int, ...]
    found: float
    expected: float
    z: float
    edge: float = np.nan


@dataclass(frozen=True)
class _Test:
    """One kind of feature, over several scalars or pairs."""

    kind: str
    scalars: Array  # (test, 1 or 2)
    found: Array
    expected: Array
    z: Callable[[Array], Array]  # of each test's effective sample size
    series: Callable[[Array], Array]  # (chain, draw, test) values of the chosen tests, whose ESS that is
    edges: Array = np.nan


def findings(
    reference: Reference, draws: Array, tolerance: float, ceiling: Array | None, approximate: bool
) -> list[Finding]:
    """`ceiling` bounds the ESS of each scalar's features; None means that the draws are independent."""
    count = draws.shape[0] * draws.shape[1]
    tests = list(_tests(reference, draws, tolerance, approximate))
    threshold = -special.ndtri(LEVEL / 2 / sum(len(test.found) for test in tests))
    result = []
    for test in tests:
        sizes = np.full(len(test.found), float(count))
        if ceiling is not None:  # an ESS is costly, so find it only where the most hopeful one would condemn
            sizes = np.minimum(sizes, ceiling[test.scalars].max(axis=1))
            suspects = np.flatnonzero(test.z(sizes) > threshold)
            if len(suspects):
                sizes[suspects] = np.fmin(sizes[suspects], diagnostics.ess(test.series(suspects).astype(float)))
            sizes *= _ESS_DISCOUNT
        z, edges = test.z(sizes), np.broadcast_to(test.edges, sizes.shape)
        result += [
            Finding(test.kind, tuple(test.scalars[i].tolist()), test.found[i], test.expected[i], z[i], edges[i])
            for i in np.flatnonzero(z > threshold)
        ]
    return result


def _excess(error: Array, tolerance: Array, variance: Array, extra: Array = 0.0) -> Callable[[Array], Array]:
    """Standard errors by which an error exceeds its tolerance. `extra` is the variance of a sampled expected value."""
    return lambda sizes: np.nan_to_num((np.abs(error) - tolerance) / np.sqrt(variance / sizes + extra + 1e-14))


def _tests(reference: Reference, draws: Array, tolerance: float, approximate: bool) -> Iterator[_Test]:
    solution, bins = reference.solution, reference.bins
    index = bins.index(draws)
    scores, over = bins.score(index), (0, 1)
    has_sd = np.isfinite(solution.sd) & (solution.sd > 0)
    light = has_sd & (reference.kurtosis < _LIGHT_TAILED) & ~solution.discrete

    # Variances are the larger of the exact and the sample's, which keeps skewed features from raising false alarms.
    own = np.flatnonzero(has_sd)
    z = (draws[:, :, own] - solution.mean[own]) / solution.sd[own]
    yield _Test(
        "mean",
        own[:, None],
        z.mean(over),
        0 * own,
        _excess(z.mean(over), tolerance, np.maximum(z.var(over), 1)),
        lambda i: z[:, :, i],
    )

    # An approximation has no tails that its draws have yet to show, so its sd can always be tested.
    own = np.flatnonzero(has_sd & ~solution.discrete if approximate else light)
    centred = (draws[:, :, own] - draws[:, :, own].mean(over)) / solution.sd[own]
    ratio = centred.std(over)
    kurtosis = np.fmax((centred**4).mean(over) / ratio**4, 3 if approximate else reference.kurtosis[own])
    margin = np.where(ratio > 1, np.log1p(tolerance), -np.log1p(-min(tolerance, 0.999)))
    yield _Test(
        "sd",
        own[:, None],
        ratio,
        0 * own + 1,
        _excess(np.log(ratio), margin, (kurtosis - 1) / 4),
        lambda i: centred[:, :, i] ** 2,
    )

    # With a tolerance, scores stand in only for the moments that cannot be tested themselves.
    for kind, power, wanted in (("location", 1, ~has_sd), ("spread", 2, ~light & ~solution.discrete)):
        own = np.flatnonzero(wanted | (tolerance == 0))
        values, exact = scores[:, :, own] ** power, bins.scores[:, own] ** power
        expected = (bins.chances[:, own] * exact).sum(axis=0)
        variance = np.maximum((bins.chances[:, own] * (exact - expected) ** 2).sum(axis=0), values.var(over))
        z_of = _excess(values.mean(over) - expected, (1 + tolerance) ** power - 1, variance)
        yield _Test(kind, own[:, None], values.mean(over), expected, z_of, lambda i, values=values: values[:, :, i])  # type: ignore[misc]

    for edge in _INDICATORS:
        yield _share_test(index <= edge, bins.below[edge], bins.edges[edge], tolerance)
    if solution.size > 1:
        yield _correlation_test(reference, draws, scores, light, tolerance)
        if tolerance == 0 and reference.density is not None:
            yield from _density_tests(reference, draws)


def _share_test(inside: Array, expected: Array, edges: Array, tolerance: float) -> _Test:
    """An exact binomial test on the effective counts."""
    found = inside.mean(axis=(0, 1))

    def z(sizes: Array) -> Array:
        low, high = np.clip(expected - tolerance - 1e-6, 0, 1), np.clip(expected + tolerance + 1e-6, 0, 1)
        hits, misses = found * sizes, (1 - found) * sizes
        too_many = np.where(found > high, special.betainc(hits, misses + 1, high), 1)
        too_few = np.where(found < low, special.betainc(misses, hits + 1, 1 - low), 1)
        return -special.ndtri(np.clip(np.minimum(too_many, too_few), 1e-300, 0.5))

    return _Test("share", np.arange(len(found))[:, None], found, expected, z, lambda i: inside[:, :, i], edges)


def _standardised(x: Array) -> Array:
    return np.nan_to_num((x - x.mean(axis=0)) / x.std(axis=0), posinf=0, neginf=0)


def _correlation_test(reference: Reference, draws: Array, scores: Array, light: Array, tolerance: float) -> _Test:
    """The most correlated pairs are chosen on some exact draws and measured on the others, so luck cannot bias them."""
    step = 1 + draws.shape[2] // _MOST_PAIRED
    used = np.flatnonzero(reference.bins.chances.max(axis=0) < 0.98)
    used = used[(used // 20) % step == 0]  # of a large model, runs of neighbours
    exact_scores = reference.bins.score(reference.bins.index(reference.draws))
    both = np.take(np.where(light, reference.draws, exact_scores), used, axis=1)
    choosers, theirs = map(_standardised, np.split(both, [len(both) // 5]))
    ours = _standardised(np.take(np.where(light, np.concatenate(draws), np.concatenate(scores)), used, axis=1))
    above = np.array(np.triu_indices(len(used), 1))
    strongest = np.argsort(-np.abs(choosers.T @ choosers)[*above], kind="stable")[:_MOST_PAIRS]
    first, second = above[0, strongest], above[1, strongest]

    def influence(x: Array) -> tuple[Array, Array]:
        products = x[:, first] * x[:, second]
        return products.mean(axis=0), products - products.mean(axis=0) * (x[:, first] ** 2 + x[:, second] ** 2) / 2

    (found, terms), (expected, exact_terms) = influence(ours), influence(theirs)
    variance = np.maximum(terms.var(axis=0), exact_terms.var(axis=0))
    z = _excess(found - expected, tolerance, variance, variance / len(theirs))
    pairs = np.column_stack([used[first], used[second]])
    return _Test("correlation", pairs, found, expected, z, lambda i: terms[:, i].reshape(*draws.shape[:2], -1))


def _density_tests(reference: Reference, draws: Array) -> Iterator[_Test]:
    """The joint log density, as a score. It sees dependence that no marginal or correlation shows."""
    assert reference.log_density is not None
    ours = np.nan_to_num(reference.log_density_at(draws.reshape(-1, draws.shape[2])), nan=-np.inf).reshape(
        *draws.shape[:2], 1
    )
    edges = np.quantile(reference.log_density, special.ndtr(CUTS), method="inverted_cdf")
    edges += 1e-6 + 1e-9 * np.abs(edges)  # equal densities must share a bin, whatever their rounding
    values, exact = (0.24 * (np.searchsorted(edges, x) - len(CUTS) / 2) for x in (ours, reference.log_density))
    variance = max(values.var(), exact.var())
    z = _excess(values.mean(axis=(0, 1)) - exact.mean(), 0.0, variance, variance / len(exact))
    everything = np.arange(draws.shape[2])[None]
    yield _Test(
        "density", everything, np.median(ours, axis=(0, 1)), np.median(reference.log_density)[None], z, lambda i: values
    )
