"""Checks on a solved cluster that do not rely on the reasoning which solved it."""

from collections.abc import Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.common.errors import NoExactAnswer, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.support import FAR_STATES, Window
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.solve.blocks.block import Cluster

_POINTS = 6
REMAINDER = 1e-11  # the share of the mass, weighted for second moments, that a sum over counts may leave out


def verify(cluster: Cluster, mixtures: Sequence[Mixture]) -> dict[str, Array]:
    """Check that log p(θ, data) − log q(θ | node) is the node's log weight, with p PyMC's own, unsplit density.

    Returns the points θ, which are close to posterior draws.
    """
    rng = np.random.default_rng(0)
    leaves = {name: np.zeros((_POINTS, x.leaf.size), x.leaf.dtype) for name, x in cluster.latents.items()}
    claimed, condition = np.zeros(_POINTS), 1.0
    for mixture in mixtures:
        given, nodes = mixture.given, mixture.nodes
        chosen = rng.choice(len(nodes.weights), _POINTS, p=nodes.weights)
        each = _POINTS if len(nodes.weights) == 1 else 1
        chosen = chosen[: _POINTS // each]
        solved = given.solve(nodes.points[chosen], nodes.states[chosen])
        drawn, log_density = solved.draw(each, rng, 1.0)
        claimed += (solved.log_weight[:, None] + log_density).ravel()
        condition = max(condition, given.condition)
        for name, values in drawn.items():
            leaves[name][:, given.scalars[name]] = values.reshape(_POINTS, -1)
    leaves = {name: x.reshape(_POINTS, *cluster.latents[name].leaf.shape) for name, x in leaves.items()}
    factors = [*(site.logp for site in cluster.sites), *(x.log_jacobian for x in cluster.latents.values())]
    found = np.array(Program([ex.reduce("sum", factor) for factor in factors]).over(leaves, _POINTS))
    # An ill-conditioned design costs PyMC's own density digits, whatever the solver does.
    allowed = 2e-6 + 1e-10 * np.abs(found).sum(axis=0) + 2e3 * np.finfo(float).eps * condition
    gap = np.abs(found.sum(axis=0) - claimed)
    if not (gap <= allowed).all():
        raise NoExactAnswer(
            f"The closed form derived for {listing(cluster.latents)} differs from PyMC's own density by "
            f"{gap.max():.2g} nats, so it is not trusted. Centring and scaling the data may help."
        )
    return leaves


def wider_windows(
    cluster: Cluster, mixtures: Sequence[Mixture], windows: Mapping[str, Window], points: Mapping[str, Array]
) -> dict[str, Window]:
    """New windows for the counts whose sums leave too much out, at their edges or far beyond them."""
    wider = {}
    for name, latent in cluster.latents.items():
        window = windows.get(name)
        if window is None or not (window.open_low or window.open_high):
            continue
        table = np.vstack([mixture.tables[name] for mixture in mixtures if name in mixture.tables])
        squares = (window.states - (table @ window.states)[:, None]) ** 2
        weighted = table * (1 + squares / np.maximum((table * squares).sum(axis=1, keepdims=True), 1e-3))
        edge = max(1, window.count // 12)
        far = _far_states(cluster, name, window, points, latent.leaf.size)
        down = window.open_low and (weighted[:, :edge].sum(axis=1).max() > REMAINDER or (far < window.low).any())
        up = window.open_high and (weighted[:, -edge:].sum(axis=1).max() > REMAINDER or (far > window.high).any())
        if down or up:
            wider[name] = window.widened(bool(down), bool(up))
    return wider


def _far_states(cluster: Cluster, name: str, window: Window, points: Mapping[str, Array], size: int) -> Array:
    """States outside the window at which the joint density, with all else at posterior draws, is not negligible."""
    latent = cluster.latents[name]
    factors = [ex.reduce("sum", site.logp) for site in cluster.sites if name in site.logp.leaves]
    joint, prior = Program(factors), Program([ex.reduce("sum", latent.prior.logp)])
    constants = [x.detail.ravel()[:200] for x in ex.walk(factors) if x.op == "constant"]
    numbers = np.concatenate([[0], *constants]).astype(float)
    numbers = np.add.outer(numbers[np.abs(numbers) < 1e15].astype(int), [-1, 0, 1]).ravel()
    steps = FAR_STATES[:: 1 + size // 10]
    states = np.unique(np.concatenate([window.high + steps, window.low - steps, numbers]))
    states = states[(states > window.high) | ((states < window.low) & (states >= window.floor))]
    here = np.sum(joint.over(points, _POINTS), axis=0)
    heavy = np.zeros(len(states), bool)
    for scalar in range(size):
        ratios = np.full((_POINTS, len(states)), -np.inf)
        for i in range(_POINTS):
            moved = np.repeat(points[name][i].reshape(1, -1), len(states), axis=0)
            moved[:, scalar] = states
            leaves = {other: x[[i]] for other, x in points.items()} | {name: moved.reshape(-1, *latent.leaf.shape)}
            possible = prior.over(leaves, len(states))[0] > -np.inf
            if possible.any():
                leaves[name] = leaves[name][possible]
                ratios[i, possible] = np.sum(joint.over(leaves, possible.sum()), axis=0) - here[i]
        heavy |= log_sum(np.nan_to_num(ratios, nan=-np.inf), 0) > np.log(1e3 * REMAINDER)
    return states[heavy]
