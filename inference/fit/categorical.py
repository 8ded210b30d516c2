"""Coordinate-ascent variational inference (CAVI) for the categorical factors of a variational fit.

With the other factors held fixed, the ELBO is largest at qᵢ(zᵢ) ∝ exp E[log p(x, z, y)], where the expectation is
over all variables but zᵢ (Blei et al. 2017). Each such update raises the ELBO, so sweeps lead to a local optimum.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import CannotFit
from answerkey.inference.fit.approximation import Design, Factors, Gaussian
from answerkey.inference.fit.target import Target
from answerkey.inference.graph.support import windows

_SWEEP_WORK = 2e10  # nanoseconds for one sweep
_NEGLIGIBLE = 1e-14  # a smaller chance is dropped, so that a forbidden state cannot make the ELBO −∞


def first_factors(target: Target, design: Design) -> list[Factors]:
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


def ascend(target: Target, design: Design, gaussian: Gaussian, factors: Factors) -> Factors:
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
