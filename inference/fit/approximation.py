"""The form of every approximation here: q(x, z) = N(x; mean, root rootᵀ) ∏ᵢ Categorical(zᵢ), and its ELBO.

x holds the continuous variables on the unconstrained scale, and z the discrete scalars. The evidence lower bound is

    ELBO = E_q[log p(x, z, y)] + entropy(q) = log p(y) − KL(q ‖ posterior)

(Blei et al. 2017). The entropy has a closed form. The expectation is an average over x = mean + root ε at fixed normal
points ε, found by randomised quasi-Monte Carlo with antithetic pairs and moment matching. The discrete states are
summed over where they are few, and otherwise drawn by Latin hypercube sampling.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from scipy import special
from scipy.stats import qmc

from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import CannotFit
from answerkey.inference.fit.options import CHAINS, Sampling
from answerkey.inference.fit.target import Target
from answerkey.inference.graph.flat import build_tree
from answerkey.inference.montecarlo.replicates import standard_error

LARGEST_FULL = 1000  # dimensions for which a full covariance is ever formed
_DESIGN_WORK = 4e6  # nanoseconds for one pass over a design; a cheap density gets more points
_MOST_LISTED = 2**16  # joint states times points, up to which the states are summed over rather than drawn
_EDGE = 1e-10  # keeps a uniform off 0 and 1, whose normal quantiles are infinite


@dataclass(frozen=True)
class Gaussian:
    mean: Array
    root: Array  # a matrix whose product with its transpose is the covariance, or a vector of sds

    def points(self, noise: Array) -> Array:
        return np.asarray(self.mean + (noise @ self.root.T if self.root.ndim == 2 else noise * self.root))

    @property
    def log_det(self) -> float:
        return float(np.linalg.slogdet(self.root)[1] if self.root.ndim == 2 else np.log(self.root).sum())

    @property
    def entropy(self) -> float:
        return self.log_det + len(self.mean) * (1 + LOG_2PI) / 2

    @property
    def sd(self) -> Array:
        return np.linalg.norm(self.root, axis=1) if self.root.ndim == 2 else self.root


@dataclass(frozen=True)
class Factors:
    """For each discrete scalar, its states and their probabilities."""

    states: list[Array] = field(default_factory=list)
    chances: list[Array] = field(default_factory=list)

    @property
    def entropy(self) -> float:
        return float(sum(special.entr(chance).sum() for chance in self.chances))

    def pick(self, uniforms: Array) -> tuple[Array, Array]:
        """The joint states at these quantiles, and their log probabilities."""
        states, log_q = np.empty(uniforms.shape, int), np.zeros(len(uniforms))
        for i, (own, chance) in enumerate(zip(self.states, self.chances)):
            running = np.cumsum(chance)
            index = np.searchsorted(running, uniforms[:, i] * running[-1], side="right")
            states[:, i], log_q = own[index], log_q + np.log(chance[index])
        return states, log_q

    def listed(self, points: int) -> tuple[Array, Array] | None:
        """Every joint state and its probability, if there are few enough to cross with so many points."""
        sizes = [len(own) for own in self.states]
        if sizes and math.prod(sizes) * points > _MOST_LISTED:
            return None
        index = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
        states, weights = np.empty(index.shape[::-1], int), np.ones(index.shape[1])
        for i, own in enumerate(index):
            states[:, i], weights = self.states[i][own], weights * self.chances[i][own]
        return states, weights


@dataclass(frozen=True)
class Design:
    """Fixed base points for expectations under an approximation: normal for x, and uniform for the states."""

    noise: Array
    uniforms: Array

    @classmethod
    def for_target(cls, target: Target, rng: np.random.Generator, least: int = 128) -> "Design":
        """Antithetic Sobol normals with exact first and second moments, so any quadratic is averaged exactly."""
        dims, scalars = target.dims, len(target.start_state)
        wanted = max(least, 3 * dims if dims <= LARGEST_FULL else 0, min(2048, _DESIGN_WORK / (target.cost + 500)))
        power = int(np.ceil(np.log2(wanted / 2)))
        sobol = 0 < dims <= LARGEST_FULL
        cube = qmc.Sobol(dims, rng=rng).random_base2(power) if sobol else rng.random((2**power, dims))
        noise = special.ndtri(np.clip(cube, _EDGE, 1 - _EDGE))
        noise = np.concatenate([noise, -noise])
        if dims <= LARGEST_FULL:
            noise = np.linalg.solve(np.linalg.cholesky(noise.T @ noise / len(noise)), noise.T).T
        noise /= noise.std(axis=0)
        return cls(noise, qmc.LatinHypercube(scalars, rng=rng).random(len(noise)) if scalars else noise[:, :0])

    def layout(self, factors: Factors) -> tuple[Array, Array, Array]:
        """Noise, states and weights, a row for each evaluation: all states at each point, or else one drawn."""
        noise = self.noise if self.noise.size else self.noise[:1]
        listed = factors.listed(len(noise))
        if listed is None:
            return self.noise, factors.pick(self.uniforms)[0], np.full(len(self.noise), 1 / len(self.noise))
        states, weights = (x[listed[1] > 0] for x in listed)
        each = len(noise)
        return np.tile(noise, (len(states), 1)), np.repeat(states, each, axis=0), np.repeat(weights / each, each)

    def elbo(self, target: Target, gaussian: Gaussian, factors: Factors) -> float:
        noise, states, weights = self.layout(factors)
        return float(weights @ target.logp(gaussian.points(noise), states)) + gaussian.entropy + factors.entropy


def require_small(target: Target) -> None:
    if (dims := target.dims) > LARGEST_FULL:
        raise CannotFit(f"it keeps a full covariance, for up to {LARGEST_FULL:,} dimensions; this model has {dims:,}.")


def fresh_elbo(target: Target, gaussian: Gaussian, factors: Factors, seed: int) -> tuple[float, float]:
    """The ELBO and its standard error, on designs that trained no fit. For a Gaussian posterior it is exact."""
    rng = np.random.default_rng([seed, 1])
    values = [Design.for_target(target, rng).elbo(target, gaussian, factors) for _ in range(8)]
    return float(np.mean(values)), float(standard_error(np.array(values)))


def as_tree(
    target: Target,
    gaussian: Gaussian,
    factors: Factors,
    seed: int,
    sampling: Sampling,
    trace: Array | None = None,
    **attrs: Any,
) -> xr.DataTree:
    """Draws from the approximation, with its ELBO, and its parameters in a group named `approximation`."""
    rng = np.random.default_rng([seed, 2])
    noise = rng.standard_normal((sampling.count, target.dims))
    states, log_q = factors.pick(rng.random((sampling.count, len(factors.states))))
    log_q -= gaussian.log_det + (np.square(noise).sum(axis=1) + target.dims * LOG_2PI) / 2
    elbo, elbo_se = fresh_elbo(target, gaussian, factors, seed)
    attrs |= {"independent": 1, "elbo": elbo, "elbo_se": elbo_se}
    points = gaussian.points(noise)
    leaves, stats = target.natural(points, states), {"lp": target.logp(points, states), "log_q": log_q}
    tree = build_tree(Axes.of(target.symbolic.model), target.graph, leaves, sampling.chains or CHAINS, attrs, stats)
    fitted = xr.Dataset()
    if target.dims:
        fitted.coords["parameter"] = target.labels
        fitted["mean"], fitted["sd"] = ("parameter", gaussian.mean), ("parameter", gaussian.sd)
    if target.dims and gaussian.root.ndim == 2:
        fitted["covariance"] = ("parameter", "other"), gaussian.root @ gaussian.root.T
    if factors.states:
        labelled = zip(target.state_labels, factors.states)
        fitted.coords["state"] = [f"{label} = {state}" for label, own in labelled for state in own]
        fitted["probability"] = "state", np.concatenate(factors.chances)
    if trace is not None:
        fitted["elbo"] = "step", trace
    tree["approximation"] = xr.DataTree(fitted)
    return tree
