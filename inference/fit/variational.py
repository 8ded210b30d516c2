"""`meanfield` and `fullrank`: the best Gaussian of each family, found without stochastic gradients.

The ELBO is averaged over a fixed design, which makes it a smooth function that L-BFGS can maximise. Each round works
in the frame of the fit so far, so scale and correlation cost nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.errors import CannotFit
from answerkey.inference.fit import categorical
from answerkey.inference.fit.approximation import LARGEST_FULL, Design, Factors, Gaussian, as_tree
from answerkey.inference.fit.laplace import find_mode, minimise, require_small
from answerkey.inference.fit.options import Sampling
from answerkey.inference.fit.target import Symbolic, Target

ROUNDS = 60
_FLAT = 1e-4  # the gradient at an optimum, in nats for each sd
_STALLED, _KINK = 1e-7, 0.05  # at a kink the gradient never vanishes, but the ELBO stops rising
_SETTLED, _SETTLED_IF_DRAWN = 1e-6, 5e-3  # a sweep's change in a probability; drawn states leave noise
_NEAR = 0.5  # after a shorter move the frame still holds, so the last gradient can be trusted
_FIRST_SD = 0.1  # narrow, so that a start seldom reaches where the density is zero


@dataclass(frozen=True)
class Optimum:
    gaussian: Gaussian
    factors: Factors
    trace: list[float]
    converged: bool


def _improve(
    target: Target, design: Design, q: Gaussian, factors: Factors, frame: Array | None, trace: list[float]
) -> tuple[Gaussian, float]:
    """One round of L-BFGS. Returns the new Gaussian, and the largest gradient, in its own frame, at the old one."""
    dims, full = target.dims, q.root.ndim == 2
    below = np.tril_indices(dims if full else 0, -1)
    noise, states, weights = design.layout(factors)
    mover = Gaussian(q.mean, q.root if frame is None else frame)  # a mean-field fit's mean moves in a correlated frame

    def unpack(x: Array) -> tuple[Gaussian, Array]:
        scales, mean = np.exp(x[dims : 2 * dims]), mover.points(x[:dims])
        if not full:
            return Gaussian(mean, q.root * scales), scales
        change = np.diag(scales)
        change[below] = x[2 * dims :]
        return Gaussian(mean, q.root @ change), scales

    def objective(x: Array) -> tuple[float, Array]:
        moved, scales = unpack(x)
        values, gradients = target.logp_and_gradient(moved.points(noise), states)
        gradients *= weights[:, None]
        pull = gradients.sum(axis=0)
        of_mean = pull @ mover.root if mover.root.ndim == 2 else pull * mover.root
        spread = (gradients @ q.root).T @ noise if full else (gradients * noise).sum(axis=0) * q.root
        parts: list[Array] = [
            of_mean,
            (np.diag(spread) if full else spread) * scales + 1,
            spread[below] if full else np.empty(0),
        ]
        return -(weights @ values + x[dims : 2 * dims].sum()), -np.concatenate(parts)

    gains: list[float] = []
    bounds = [(None, None)] * dims + [(-2, 2)] * dims + [(None, None)] * len(below[0])
    found = minimise(
        objective, len(bounds), 30 if full or frame is not None else 100, bounds=bounds,
        callback=lambda intermediate_result: gains.append(-intermediate_result.fun),
    )  # fmt: skip
    trace += [q.entropy + factors.entropy - found.first + gain for gain in [0.0, *gains]]
    return unpack(found.x)[0], float(
        np.abs(found.jac if 0 < np.abs(found.x).max() < _NEAR else found.first_gradient).max()
    )


def optimise(target: Target, design: Design, q: Gaussian, factors: Factors, frame: Array | None) -> Optimum | None:
    """None if the ELBO is −∞ at the start, however narrow the Gaussian is made."""
    for _ in range(8):
        factors = categorical.ascend(target, design, q, factors) if factors.states else factors
        trace = [design.elbo(target, q, factors)]
        if np.isfinite(trace[0]):
            break
        q = Gaussian(q.mean, q.root / 10)
    else:
        return None
    for _ in range(ROUNDS if target.dims else 20 * ROUNDS if factors.listed(1) else ROUNDS):
        before, slope, moved = trace[-1], 0.0, 0.0
        if target.dims:
            q, slope = _improve(target, design, q, factors, frame, trace)
        if factors.states:
            old, factors = factors, categorical.ascend(target, design, q, factors)
            moved = max(np.abs(a - b).max() for a, b in zip(old.chances, factors.chances))
            trace.append(design.elbo(target, q, factors))
        exactly = factors.listed(len(design.noise) if target.dims else 1) is not None
        flat = slope < _FLAT or (trace[-1] - before < _STALLED and slope < _KINK)
        if flat and moved < (_SETTLED if exactly else _SETTLED_IF_DRAWN):
            return Optimum(q, factors, trace, converged=True)
        if trace[-1] == before and not factors.states:
            break
    return Optimum(q, factors, trace, converged=False)


def best_fit(target: Target, seed: int, *, full: bool, start: Gaussian | None = None) -> Optimum:
    """From the Laplace fit if there is one, and otherwise, or if that fails, from PyMC's initial point."""
    rng, dims = np.random.default_rng(seed), target.dims
    design, found = Design.for_target(target, rng), []
    for factors in categorical.first_factors(target, design):
        likeliest = np.array([[own[chance.argmax()] for own, chance in zip(factors.states, factors.chances)]], int)
        mode = find_mode(target, rng, likeliest) if 0 < dims <= LARGEST_FULL else None
        starts: list[tuple[Gaussian, Array | None]] = [
            (Gaussian(target.start, _FIRST_SD * (np.eye(dims) if full else np.ones(dims))), None)
        ]
        if mode and mode.converged:
            root = mode.gaussian.root
            narrow = Gaussian(mode.gaussian.mean, 1 / np.linalg.norm(np.linalg.inv(root), axis=0))
            starts.insert(0, (mode.gaussian, None) if full else (narrow, root))
        if start is not None:
            starts.append((start, None))
        for q, frame in starts:
            if optimum := optimise(target, design, q, factors, frame):
                found.append(optimum)
                if optimum.converged and start is None:
                    break
    if not found:
        raise CannotFit("every Gaussian that it tried puts mass where the model's density is zero.")
    return max(found, key=lambda optimum: optimum.trace[-1])


def prepare(model: Any, sampling: Sampling, *, full: bool) -> Callable[[int], xr.DataTree]:
    symbolic = Symbolic(model)

    def run(seed: int) -> xr.DataTree:
        target = Target(symbolic)
        if full:
            require_small(target)
        found = best_fit(target, seed, full=full)
        tree = as_tree(
            target, found.gaussian, found.factors, seed, sampling, np.array(found.trace), converged=int(found.converged)
        )
        if found.converged:
            tree["posterior"].attrs["family_elbo"] = tree["posterior"].attrs["elbo"]
        return tree

    return run


prepare_meanfield, prepare_fullrank = partial(prepare, full=False), partial(prepare, full=True)
