"""Sums over counts with no bound: whether their windows leave too much out."""

from collections.abc import Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.ancestral import LARGEST_STATE, numbers_in
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.support import FAR_STATES, Window
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.solve.blocks.block import Cluster

REMAINDER = 1e-11  # the share of the mass, weighted for second moments, that a sum over counts may leave out
_FAR_REMAINDER = 1e-8  # the same for one far state, whose weight is judged from a few draws
_LEAST_VARIANCE = 1e-3  # a state that is all but certain has none to weight by
_DRAWS = 6


def wider_windows(cluster: Cluster, mixtures: Sequence[Mixture], windows: Mapping[str, Window]) -> dict[str, Window]:
    """New windows for the counts whose sums leave too much out, at their edges or far beyond them."""
    names = [name for name in cluster.latents if name in windows and windows[name].open]
    if not names:
        return {}
    weighted = [(x.tables, _weighted_tables(x)) for x in mixtures if x.tables.keys() & names]
    points, wider = _draws(cluster, mixtures), {}
    for name in names:
        window, edge = windows[name], max(1, windows[name].count // 12)
        table, others = (np.vstack([pair[i][name] for pair in weighted if name in pair[i]]) for i in (0, 1))
        squares = (window.states - (table @ window.states)[:, None]) ** 2
        table = others + table * squares / np.maximum((table * squares).sum(axis=1, keepdims=True), _LEAST_VARIANCE)
        beyond = far_states(cluster, name, window, points).tolist()
        if window.open_low and table[:, :edge].sum(axis=1).max() > REMAINDER:
            beyond.append(window.low - window.count // 2 - 1)
        if window.open_high and table[:, -edge:].sum(axis=1).max() > REMAINDER:
            beyond.append(window.high + window.count // 2 + 1)
        if beyond:
            wider[name] = window.widened(np.array(beyond))
    return wider


def _weighted_tables(mixture: Mixture) -> dict[str, Array]:
    """Each node counts by what it adds to any scalar's variance: a count's tail can hold that of its children."""
    tables: dict[str, Array] = {}
    for rows, solved in mixture.solved():
        mean, variance = solved.moments()
        shares = np.nan_to_num(((mean - mixture.mean) ** 2 + variance) / mixture.sd**2, posinf=0)
        weights = mixture.nodes.weights[rows] * (1 + shares.max(axis=1))
        for form in solved.forms:
            tables |= {name: tables.get(name, 0) + table for name, table in form.tables(weights).items()}
    return tables


def _draws(cluster: Cluster, mixtures: Sequence[Mixture]) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    leaves = {name: np.zeros((_DRAWS, x.leaf.size), x.leaf.dtype) for name, x in cluster.latents.items()}
    for mixture in mixtures:
        nodes = mixture.nodes
        chosen = rng.choice(len(nodes.weights), _DRAWS, p=nodes.weights)
        for name, values in (
            mixture.given.solve(nodes.points[chosen], nodes.states[chosen]).draw(1, rng, 1.0)[0].items()
        ):
            leaves[name][:, mixture.given.scalars[name]] = values[:, 0]
    return {name: x.reshape(_DRAWS, *cluster.latents[name].leaf.shape) for name, x in leaves.items()}


def far_states(cluster: Cluster, name: str, window: Window, points: Mapping[str, Array]) -> Array:
    """States outside the window at which the joint density, with all else at posterior draws, is not negligible."""
    latent = cluster.latents[name]
    factors = [site.logp for site in cluster.sites] + [x.log_jacobian for x in cluster.latents.values()]
    factors = [ex.reduce("sum", factor) for factor in factors if name in factor.leaves]
    joint, prior = Program(factors), Program([ex.reduce("sum", latent.prior.logp)])
    numbers = numbers_in(factors)
    numbers = np.add.outer(numbers[np.abs(numbers) < LARGEST_STATE].astype(int), [-1, 0, 1]).ravel()
    steps = FAR_STATES[:: 1 + latent.leaf.size // 10]
    states = np.unique(np.concatenate([window.high + steps, window.low - steps, numbers]))
    states = states[(states > window.high) | ((states < window.low) & (states >= window.floor))]
    here = np.sum(joint.over(points, _DRAWS), axis=0)
    heavy = np.zeros(len(states), bool)
    for scalar in range(latent.leaf.size):
        ratios = np.full((_DRAWS, len(states)), -np.inf)
        for i in range(_DRAWS):
            moved = np.repeat(points[name][i].reshape(1, -1), len(states), axis=0)
            moved[:, scalar] = states
            leaves = {other: x[[i]] for other, x in points.items()} | {name: moved.reshape(-1, *latent.leaf.shape)}
            possible = np.flatnonzero(prior.over(leaves, len(states))[0] > -np.inf)
            if len(possible):
                leaves[name] = leaves[name][possible]
                ratios[i, possible] = np.sum(joint.over(leaves, len(possible)), axis=0) - here[i]
        ratios = log_sum(np.where(np.isnan(ratios), -np.inf, ratios), 0)
        heavy |= ratios > np.log(_FAR_REMAINDER) + max(ratios.max(), 0)  # beside the best of them, if that is better
    return np.asarray(states[heavy])
