"""A normaliser from draws, by bridge sampling (Meng and Wong 1996).

A proposal q is fitted to the first half of each chain: a Gaussian or a Gaussian copula for the continuous
coordinates, and each discrete one's own frequencies. With l = log p − log q and σ the logistic function, log Z is the
root r of

    E_q[σ(l − r)] = E_p[σ(r − l)],

in which fresh draws of q give the left side, and the second half of each chain the right. The terms are bounded, so the
estimate has a variance however poorly the tails of q fit. Its error comes from the two means by the delta method, with
the chains' effective sample size in place of their length (Frühwirth-Schnatter 2004).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy import optimize, special

from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.common.thresholds import ROUGHEST_BRIDGE

MOST_DIMS = 1500  # beyond them, fitting a covariance takes seconds, and it seldom overlaps the posterior
_SHRINKAGES = np.array([1e-12, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 1])  # of the correlations, towards zero
_SCORES = np.linspace(-2.4, 2.4, 7)  # of a copula's knots; a few hundred draws place the outermost
_BRACKET = 50.0  # nats around the median log ratio; with a root further out, p and q do not overlap


@dataclass(frozen=True)
class _GaussianProposal:
    mean: Array
    sd: Array
    axes: Array  # the eigenvectors of the correlation matrix
    variances: Array  # along them

    @classmethod
    def of(cls, points: Array, shrinkage: float = 0.0) -> "_GaussianProposal":
        mean, sd = points.mean(axis=0), points.std(axis=0)
        scores = (points - mean) / sd
        variances, axes = np.linalg.eigh(scores.T @ scores / len(points))
        return cls(mean, sd, axes, variances).shrunk(shrinkage)

    @classmethod
    def cross_validated(cls, points: Array) -> "_GaussianProposal":
        """With the shrinkage under which a fit to half of the chains best predicts the others."""
        one, other = np.array_split(points, 2)
        first = cls.of(one)
        return cls.of(points, max(_SHRINKAGES, key=lambda x: first.shrunk(x).log_density(other).mean()))

    def shrunk(self, share: float) -> "_GaussianProposal":
        return _GaussianProposal(self.mean, self.sd, self.axes, (1 - share) * np.maximum(self.variances, 0) + share)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((count, len(self.mean)))
        return np.asarray(self.mean + self.sd * (noise * np.sqrt(self.variances) @ self.axes.T))

    def log_density(self, points: Array) -> Array:
        squares = np.square((points - self.mean) / self.sd @ self.axes) / self.variances
        return np.asarray(-(squares + np.log(self.variances) + LOG_2PI).sum(axis=1) / 2 - np.log(self.sd).sum())


@dataclass(frozen=True)
class _CopulaProposal:
    """A Gaussian in the coordinates' normal scores, which are linear between quantiles. It follows skew and tails."""

    knots: Array  # (coordinate, score)
    gaussian: _GaussianProposal

    @classmethod
    def of(cls, points: Array) -> "_CopulaProposal":
        knots = np.quantile(points, special.ndtr(_SCORES), axis=0).T
        return cls(knots, _GaussianProposal.cross_validated(_piecewise(points, knots, _SCORES)[0]))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return _piecewise(self.gaussian.draw(count, rng), _SCORES, self.knots)[0]

    def log_density(self, points: Array) -> Array:
        scores, slopes = _piecewise(points, self.knots, _SCORES)
        return np.asarray(self.gaussian.log_density(scores) + np.log(slopes).sum(axis=1))


def _piecewise(points: Array, before: Array, after: Array) -> tuple[Array, Array]:
    """The map that takes each coordinate's knots from `before` to `after`, and goes on straight; and its slopes."""
    before, after = np.broadcast_arrays(before, after)
    piece = np.arange(len(before)), sum(points > knot for knot in before.T[1:-1])
    slopes = (np.diff(after) / np.diff(before))[piece]
    return after[piece] + slopes * (points - before[piece]), slopes


def _proposal(points: Array) -> _GaussianProposal | _CopulaProposal:
    """Whichever kind, fitted to half of the chains, better predicts the others."""
    one, other = np.array_split(points, 2)
    if (np.diff(np.quantile(one, special.ndtr(_SCORES), axis=0), axis=0) > 0).all():
        plain, copula = _GaussianProposal.cross_validated(one), _CopulaProposal.of(one)
        if copula.log_density(other).mean() > plain.log_density(other).mean():
            return _CopulaProposal.of(points)
    return _GaussianProposal.cross_validated(points)


def _log_frequency(sample: Array, values: Array) -> Array:
    ranked = np.sort(sample)
    return np.asarray(
        np.log((np.searchsorted(ranked, values, "right") - np.searchsorted(ranked, values)) / len(sample))
    )


def optimal_bridge(under_q: Array, under_p: Array) -> tuple[float, Array, Array] | None:
    """The root r, and the terms on each side there, from l at draws of q and of p. None if the two do not overlap."""

    def sides(r: float) -> tuple[Array, Array]:
        return special.expit(under_q - r), special.expit(r - under_p)

    def gap(r: float) -> float:
        left, right = sides(r)
        return float(left.mean() - right.mean())

    low, high = np.median(under_p) + np.array([-_BRACKET, _BRACKET])
    if not (np.isfinite(low) and gap(low) > 0 > gap(high)):
        return None
    root = float(optimize.brentq(gap, low, high))
    return root, *sides(root)


def bridge(
    density: Callable[[Array], Array], chains: Array, continuous: Array, rng: np.random.Generator
) -> tuple[float, float] | None:
    """The log normaliser and its standard error, from draws that are (chain, draw, coordinate).

    None if the proposal overlaps the posterior too little for that error to be trusted.
    """
    fitting, held_out = (np.concatenate(x) for x in np.array_split(chains, 2, axis=1))
    if not (np.isfinite(chains).all() and np.ptp(fitting[:, continuous], axis=0).all()):
        return None  # some draw has rounded onto a bound
    proposal = _proposal(fitting[:, continuous])
    proposed = rng.permuted(fitting, axis=0)
    proposed[:, continuous] = proposal.draw(len(proposed), rng)

    def log_ratio(points: Array) -> Array:
        states = sum(_log_frequency(fitting[:, i], points[:, i]) for i in np.flatnonzero(~continuous))
        return np.asarray(density(points) - proposal.log_density(points[:, continuous]) - states)

    under_q, under_p = log_ratio(proposed), log_ratio(held_out).reshape(len(chains), -1)
    if (joined := optimal_bridge(under_q, under_p)) is None:
        return None
    found, left, right = joined
    error = float(np.sqrt(left.var() / left.size + right.var() / array_stats.ess(right, method="mean")) / left.mean())
    return (found, error) if error < ROUGHEST_BRIDGE else None
