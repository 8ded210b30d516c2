"""Covariances within a part: that of the conditional means, plus the mean of the conditional covariances."""

import numpy as np
from scipy import sparse

from answerkey.inference.common.arrays import Array, chunks
from answerkey.inference.posterior.mixture import Mixture
from answerkey.inference.solve.conditional import Conditional, Solved


def covariance(mixture: Mixture, wanted: Array) -> Array:
    """Among the wanted scalars, which are sorted positions in the model and all belong to this part."""
    given, nodes = mixture.given, mixture.nodes
    order = np.argsort(mixture.scalars)
    columns = order[np.searchsorted(mixture.scalars[order], wanted)]
    total = np.zeros((len(wanted), len(wanted)))
    size = given.gaussian.system.size if given.gaussian else 0
    for rows, solved in given.batches(
        nodes.points, nodes.states, 1e7 * given.width / (given.width + size**2 + len(wanted) ** 2)
    ):
        weights = nodes.weights[rows]
        means = np.hstack([law.moments()[0] for law in given.laws(solved)])[:, columns]
        shifted = means - mixture.mean[columns]
        total += (shifted.T * weights) @ shifted
        _add_gaussian(total, given, solved, weights, wanted, means)
        _add_network(total, given, solved, weights, wanted, means)
        for conjugate, updated in zip(given.conjugates, solved.conjugates):
            if updated.kind == "dirichlet":
                groups = given.positions[conjugate.latent.name].reshape(-1, updated.cells.shape[-1])
                for positions, block in zip(groups, updated.covariance(weights)):
                    own, places = _among(positions, wanted)
                    total[np.ix_(places, places)] += block[np.ix_(own, own)]
    sd = mixture.sd[columns]
    total[~np.isfinite(np.outer(sd + 1, sd + 1))] = np.nan
    np.fill_diagonal(total, sd**2)
    return total


def _among(positions: Array, wanted: Array) -> tuple[Array, Array]:
    """Which of the positions are wanted, and where they stand among the wanted."""
    own = np.flatnonzero(np.isin(positions, wanted))
    return own, np.searchsorted(wanted, positions[own])


def _add_gaussian(
    total: Array, given: Conditional, solved: Solved, weights: Array, wanted: Array, means: Array
) -> None:
    if given.gaussian is None or solved.gaussian is None:
        return
    own, places = _among(np.concatenate([given.positions[name] for name in given.readouts]), wanted)
    readout = sparse.vstack(list(given.readouts.values()), format="csr")[own]
    logged = np.concatenate([np.full(x.shape[0], given.latents[n].link == "log") for n, x in given.readouts.items()])[
        own
    ]
    size, within = given.gaussian.system.size, np.zeros((len(weights), len(own), len(own)))
    for run in chunks(size, size * len(weights)):
        basis = np.eye(run.stop - run.start, size, run.start)
        root = solved.gaussian.colour(np.tile(basis, (len(weights), 1, 1)))
        root = (readout @ root.reshape(-1, size).T).T.reshape(len(weights), len(basis), -1)
        within += root.mT @ root
    scale = np.where(logged, means[:, places], 1)
    within = np.where(np.outer(logged, logged), np.expm1(within), within) * scale[:, :, None] * scale[:, None]
    total[np.ix_(places, places)] += np.tensordot(weights, within, 1)


def _add_network(total: Array, given: Conditional, solved: Solved, weights: Array, wanted: Array, means: Array) -> None:
    """Clamp each linked scalar to each of its states, and see where the others' means go."""
    if given.network is None or solved.network is None:
        return
    network = given.network
    own, places = _among(np.concatenate([given.positions[name] for name in network.scalars]), wanted)
    marginals = solved.network.marginals()
    for variable, row in zip(own, places):
        name, place = network.places[variable]
        for state, value in enumerate(
            given.windows[name].states if variable in network.linked and len(own) > 1 else ()
        ):
            chance = marginals[name][:, place, state]
            if chance.max() > 1e-18:
                tables = solved.network.clamped(name, place, state).marginals()
                moved = np.nan_to_num(np.hstack([x @ given.windows[n].states for n, x in tables.items()]))[:, own]
                total[row, places] += (weights * chance * (value - means[:, row])) @ (moved - means[:, places])
