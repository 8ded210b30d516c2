"""A Gaussian times independent categorical factors: the form that every approximation here takes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from scipy import special
from scipy.stats import qmc

from answerkey.inference.common.arrays import LOG_2PI, Array
from answerkey.inference.fit.options import CHAINS, DRAWS, Sampling
from answerkey.inference.fit.target import Target

LARGEST_FULL = 1000  # dimensions for which a full covariance is ever formed
_DESIGN_WORK = 4e6  # nanoseconds for one pass over a design; a cheap density gets more points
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
        if np.prod([float(len(own)) for own in self.states]) * points > 2**16 and self.states:
            return None
        index = (
            np.indices([len(own) for own in self.states]).reshape(len(self.states), -1)
            if self.states
            else np.empty((0, 1), int)
        )
        states, weights = np.empty(index.shape[::-1], int), np.ones(index.shape[1])
        for i, own in enumerate(index):
            states[:, i], weights = self.states[i][own], weights * self.chances[i][own]
        return states, weights


@dataclass(frozen=True)
class Design:
    """Fixed points that stand in for the expectation under an approximation."""

    noise: Array
    uniforms: Array

    @classmethod
    def for_target(cls, target: Target, rng: np.random.Generator, least: int = 128) -> "Design":
        """Antithetic Sobol normals with exact first and second moments, so any quadratic is averaged exactly."""
        dims, scalars = target.dims, len(target.start_state)
        wanted = max(least, 3 * dims if dims <= LARGEST_FULL else 0, min(2048, _DESIGN_WORK / (target.cost + 500)))
        power = int(np.ceil(np.log2(wanted / 2)))
        cube = (
            qmc.Sobol(dims, rng=rng).random_base2(power) if 0 < dims <= LARGEST_FULL else rng.random((2**power, dims))
        )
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
        return (
            np.tile(noise, (len(states), 1)),
            np.repeat(states, len(noise), axis=0),
            np.repeat(weights / len(noise), len(noise)),
        )

    def elbo(self, target: Target, gaussian: Gaussian, factors: Factors) -> float:
        noise, states, weights = self.layout(factors)
        return float(weights @ target.logp(gaussian.points(noise), states)) + gaussian.entropy + factors.entropy


def fresh_elbo(target: Target, gaussian: Gaussian, factors: Factors, seed: int) -> tuple[float, float]:
    """The ELBO and its standard error, on designs that trained no fit. For a Gaussian posterior it is exact."""
    rng = np.random.default_rng([seed, 1])
    values = [Design.for_target(target, rng).elbo(target, gaussian, factors) for _ in range(8)]
    return float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(len(values)))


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
    chains = sampling.chains or CHAINS
    rng, count = np.random.default_rng([seed, 2]), chains * (sampling.draws or DRAWS)
    noise = rng.standard_normal((count, target.dims))
    states, log_q = factors.pick(rng.random((count, len(factors.states))))
    log_q -= gaussian.log_det + (np.square(noise).sum(axis=1) + target.dims * LOG_2PI) / 2
    elbo, elbo_se = fresh_elbo(target, gaussian, factors, seed)
    attrs |= {"independent": 1, "approximate": 1, "elbo": elbo, "elbo_se": elbo_se}
    tree: xr.DataTree = target.tree(gaussian.points(noise), states, log_q, chains, attrs)
    fitted = xr.Dataset()
    if target.dims:
        fitted = xr.Dataset(
            {"mean": ("parameter", gaussian.mean), "sd": ("parameter", gaussian.sd)}, {"parameter": target.labels}
        )
    if target.dims and gaussian.root.ndim == 2:
        fitted["covariance"] = ("parameter", "other"), gaussian.root @ gaussian.root.T
    if factors.states:
        fitted.coords["state"] = [
            f"{label} = {state}" for label, own in zip(target.state_labels, factors.states) for state in own
        ]
        fitted["probability"] = "state", np.concatenate(factors.chances)
    if trace is not None:
        fitted["elbo"] = "step", trace
    tree["approximation"] = xr.DataTree(fitted)
    return tree
