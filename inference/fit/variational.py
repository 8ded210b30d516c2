"""`meanfield` and `fullrank`: Gaussian variational inference with a deterministic objective.

The ELBO's expectation is replaced by an average over fixed points, as in deterministic ADVI (Giordano et al. 2024).
This sample average approximation is a smooth function of the Gaussian's parameters, so L-BFGS can maximise it, and
its gradient tells whether it has converged. With x = mean + root ε and g = ∇ log p(x, y), the reparametrisation
gradients of the expectation are E[g] for the mean and E[g εᵀ] for the root.

Each round works in coordinates whitened by the fit so far, so scale and correlation do not slow it. Where the
posterior has several modes, the optimum is a local one.

Rounds alternate with coordinate ascent (CAVI) on any categorical factors. With the others held fixed, the ELBO is
largest at qᵢ(zᵢ) ∝ exp E[log p(x, z, y)], where the expectation is over all variables but zᵢ (Blei et al. 2017). Each
such update raises the ELBO, so sweeps lead to a local optimum.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import CannotFit
from answerkey.inference.fit.approximation import LARGEST_FULL, Design, Factors, Gaussian, as_tree, require_small
from answerkey.inference.fit.laplace import find_mode, minimise
from answerkey.inference.fit.options import Sampling
from answerkey.inference.fit.target import Target, uncompiled
from answerkey.inference.graph.support import windows

_SWEEP_WORK = 2e10  # nanoseconds for one sweep
_NEGLIGIBLE = 1e-14  # a smaller chance is dropped, so that a forbidden state cannot make the ELBO −∞
_ROUNDS = 60
_FLAT = 1e-4  # the gradient at an optimum, in nats for each sd
_STALLED, _KINK = 1e-7, 0.05  # at a kink the gradient never vanishes, but the ELBO stops rising
_SETTLED, _SETTLED_IF_DRAWN = 1e-6, 5e-3  # a sweep's change in a probability; drawn states leave noise
_NEAR = 0.5  # after a shorter move the whitening still holds, so the last gradient can be trusted
_FIRST_SD = 0.1  # narrow, so that a start seldom reaches where the density is zero


def _first_factors(target: Target, design: Design) -> list[Factors]:
    """Two starts: all states alike, and one possible joint state, which suits models that forbid some combinations."""
    if not target.state_names:
        return [Factors()]
    found = windows(target.graph.latents)
    states = [found[name].doubled().states for name in target.state_names]
    if sum(map(len, states)) * len(design.noise) * (target.cost + 100) > _SWEEP_WORK:
        raise CannotFit(f"its {len(states):,} discrete scalars have too many states for coordinate ascent.")
    even = Factors(states, [np.full(len(own), 1 / len(own)) for own in states])
    tried = np.vstack([target.start_state, even.pick(np.random.default_rng(0).random((2000, len(states))))[0]])
    best = tried[target.logp(np.tile(target.start, (len(tried), 1)), tried).argmax()]
    certain = [np.eye(1, len(own), np.abs(own - state).argmin())[0] for own, state in zip(states, best)]
    return [even, Factors(states, certain)]


def _ascend(target: Target, design: Design, gaussian: Gaussian, factors: Factors) -> Factors:
    """Set each factor in turn to exp E[log p], with the others held fixed."""
    noise = design.noise if target.dims else design.noise[:1]
    listed, chances = factors.listed(len(noise)), list(factors.chances)
    if listed is None:
        points = gaussian.points(design.noise)
        for i, own in enumerate(factors.states):
            states = np.tile(replace(factors, chances=chances).pick(design.uniforms)[0], (len(own), 1))
            states[:, i] = np.repeat(own, len(points))
            logp = target.logp(np.tile(points, (len(own), 1)), states)
            chances[i] = _normalise(logp.reshape(len(own), -1).mean(axis=1), chances[i])
        return replace(factors, chances=chances)
    logp = target.logp(np.tile(gaussian.points(noise), (len(listed[0]), 1)), np.repeat(listed[0], len(noise), axis=0))
    table = logp.reshape(*map(len, factors.states), -1).mean(axis=-1)
    for _ in range(5 if target.dims else 1):
        for i in range(len(chances)):
            expected = np.moveaxis(table, i, 0)
            for chance in reversed(chances[:i] + chances[i + 1 :]):
                expected = expected[..., chance > 0] @ chance[chance > 0]
            chances[i] = _normalise(expected, chances[i])
    return replace(factors, chances=chances)


def _normalise(log_chance: Array, otherwise: Array) -> Array:
    if log_chance.max() == -np.inf:
        return otherwise
    chance: Array = special.softmax(log_chance)
    chance[chance <= _NEGLIGIBLE] = 0
    return chance / float(chance.sum())


@dataclass(frozen=True)
class Optimum:
    gaussian: Gaussian
    factors: Factors
    trace: list[float]
    converged: bool


def _improve(
    target: Target, design: Design, q: Gaussian, factors: Factors, mean_root: Array | None, trace: list[float]
) -> tuple[Gaussian, float]:
    """One round of L-BFGS in whitened coordinates. Returns the new Gaussian, and the largest gradient in them.

    A mean-field fit cannot whiten a correlated posterior, so its mean may move along the columns of `mean_root`, the
    Laplace approximation's covariance root.
    """
    dims, full = target.dims, q.root.ndim == 2
    below = np.tril_indices(dims if full else 0, -1)
    noise, states, weights = design.layout(factors)
    shift = Gaussian(q.mean, q.root if mean_root is None else mean_root)  # maps a step to the new mean

    def unpack(x: Array) -> tuple[Gaussian, Array]:
        scales, mean = np.exp(x[dims : 2 * dims]), shift.points(x[:dims])
        if not full:
            return Gaussian(mean, q.root * scales), scales
        change = np.diag(scales)
        change[below] = x[2 * dims :]
        return Gaussian(mean, q.root @ change), scales

    def objective(x: Array) -> tuple[float, Array]:
        moved, scales = unpack(x)
        values, gradients = target.logp_and_gradient(moved.points(noise), states)
        gradients *= weights[:, None]
        expected_gradient = gradients.sum(axis=0)
        of_mean = expected_gradient @ shift.root if shift.root.ndim == 2 else expected_gradient * shift.root
        spread = (gradients @ q.root).T @ noise if full else (gradients * noise).sum(axis=0) * q.root
        of_scales = (np.diag(spread) if full else spread) * scales + 1  # the 1 is the entropy's gradient
        gradient = np.concatenate([of_mean, of_scales, spread[below] if full else np.empty(0)])
        return -(weights @ values + x[dims : 2 * dims].sum()), -gradient

    gains: list[float] = []
    bounds = [(None, None)] * dims + [(-2, 2)] * dims + [(None, None)] * len(below[0])
    found = minimise(
        objective, len(bounds), 30 if full or mean_root is not None else 100, bounds=bounds,
        callback=lambda intermediate_result: gains.append(-intermediate_result.fun),
    )  # fmt: skip
    trace += [q.entropy + factors.entropy - found.first + gain for gain in [0.0, *gains]]
    gradient = found.jac if 0 < np.abs(found.x).max() < _NEAR else found.first_gradient
    return unpack(found.x)[0], float(np.abs(gradient).max())


def _optimise(target: Target, design: Design, q: Gaussian, factors: Factors, mean_root: Array | None) -> Optimum | None:
    """None if the ELBO is −∞ at the start, however narrow the Gaussian is made."""
    for _ in range(8):
        factors = _ascend(target, design, q, factors) if factors.states else factors
        trace = [design.elbo(target, q, factors)]
        if np.isfinite(trace[0]):
            break
        q = Gaussian(q.mean, q.root / 10)
    else:
        return None
    only_a_table = not target.dims and factors.listed(1) is not None  # whose sweeps cost almost nothing
    for _ in range(20 * _ROUNDS if only_a_table else _ROUNDS):
        before, slope, moved = trace[-1], 0.0, 0.0
        if target.dims:
            q, slope = _improve(target, design, q, factors, mean_root, trace)
        if factors.states:
            old, factors = factors, _ascend(target, design, q, factors)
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
    for factors in _first_factors(target, design):
        likeliest = np.array([[own[chance.argmax()] for own, chance in zip(factors.states, factors.chances)]], int)
        mode = find_mode(target, rng, likeliest) if 0 < dims <= LARGEST_FULL else None
        initial = Gaussian(target.start, _FIRST_SD * (np.eye(dims) if full else np.ones(dims)))
        starts: list[tuple[Gaussian, Array | None]] = [(initial, None)]
        if mode and mode.converged:
            root = mode.gaussian.root
            narrow = Gaussian(mode.gaussian.mean, 1 / np.linalg.norm(np.linalg.inv(root), axis=0))
            starts.insert(0, (mode.gaussian, None) if full else (narrow, root))
        if start is not None:
            starts.append((start, None))
        for q, mean_root in starts:
            if optimum := _optimise(target, design, q, factors, mean_root):
                found.append(optimum)
                if optimum.converged and start is None:
                    break
    if not found:
        raise CannotFit("every Gaussian that it tried puts mass where the model's density is zero.")
    return max(found, key=lambda optimum: optimum.trace[-1])


def fit(target: Target, sampling: Sampling, seed: int, *, full: bool) -> xr.DataTree:
    if full:
        require_small(target)
    found = best_fit(target, seed, full=full)
    trace, converged = np.array(found.trace), int(found.converged)
    tree = as_tree(target, found.gaussian, found.factors, seed, sampling, trace, converged=converged)
    if converged:
        tree["posterior"].attrs["family_elbo"] = tree["posterior"].attrs["elbo"]
    return tree


meanfield, fullrank = uncompiled(partial(fit, full=False)), uncompiled(partial(fit, full=True))
