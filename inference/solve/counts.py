"""Truncate the sum over an unbounded count, and widen it until what it leaves out is negligible.

The range that is summed is the count's window. The model is solved, the answer is tested for mass at and beyond the
window's ends, and the model is solved again with a wider window if there is any. The exact rung and importance sampling
share that loop, and the probes of far states. They differ in how they see mass at the ends: the first in its table of
probabilities (`wider_windows`), and the second in its draws (`wider_by_draws`).
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from answerkey.inference.common.arrays import Array, log_sum, with_elements
from answerkey.inference.common.thresholds import COUNT_REMAINDER
from answerkey.inference.errors import ImpossibleData, NothingFound, Unsuited, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.ancestral import LARGEST_STATE, numbers_in, prior_draws
from answerkey.inference.graph.model import summands
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.support import FAR_STATES, Window
from answerkey.inference.posterior.mixture import PartPosterior, whole_leaves
from answerkey.inference.solve.blocks.block import Cluster
from answerkey.inference.solve.possible import refute

type Windows = Mapping[str, Window]

LONGEST_SUM = 2**20  # states in one window
_FAR_REMAINDER = 1e-8  # of the mass, in one state beyond a window, whose weight is judged from a few draws
_LEAST_VARIANCE = 1e-3  # a floor for the weighting, since a state that is all but certain has no variance
_DRAWS = 6  # of the other variables, at which far states are probed
_PRIOR_DRAWS = 400  # a count whose parents are sampled can have mass wherever they may take it
_CHEAP = 1000  # states of all of a variable's scalars, up to which a window covers its prior without being asked
_RELEVANT = 20.0  # nats below the least likely of the answer's draws, within which a point from the prior counts


def _open_windows(cluster: Cluster, windows: Windows) -> dict[str, Window]:
    """Those of the cluster's counts that may have possible states beyond them."""
    return {name: x for name in cluster.latents if (x := windows.get(name)) and x.open}


def solve_widening[T](
    cluster: Cluster,
    windows: Windows,
    solve: Callable[[Windows], tuple[T, Windows]],
    may_repeat: Callable[[T, int], bool],
    may_search: Callable[[Window], bool],
) -> T:
    """Call `solve`, which returns an answer and the windows that must be wider, until there are none of those.

    `may_repeat` says whether another solve can be afforded, given the last answer and the number of solves so far.
    If no point has a positive density, the possible states may all lie further out, as when a count must exceed what
    was observed. Each window of which `may_search` holds is then doubled twice.
    """
    solves = 0
    while True:
        solves += 1
        try:
            answer, wider = solve(windows)
        except (ImpossibleData, NothingFound) as refusal:
            unbounded = _open_windows(cluster, windows)
            if isinstance(refusal, ImpossibleData) and not unbounded:  # every state was tried
                raise
            refute(cluster, windows)
            if not (wider := {name: x.doubled().doubled() for name, x in unbounded.items() if may_search(x)}):
                raise NothingFound(
                    f"No value of {listing(cluster.latents)} was found at which the density is positive. Check the "
                    "data against the supports of the distributions."
                ) from refusal
        else:
            if not wider:
                return answer
            if max(x.count for x in wider.values()) > LONGEST_SUM or not may_repeat(answer, solves):
                raise Unsuited(
                    f"The sum over {listing(wider)} still leaves mass out after "
                    f"{max(windows[name].count for name in wider):,} states. "
                    "Give it an upper bound, with pm.Truncated or pm.DiscreteUniform."
                )
        windows = {**windows, **wider}


def wider_windows(cluster: Cluster, mixtures: Sequence[PartPosterior], windows: Windows) -> dict[str, Window]:
    """New windows for the counts that have too much mass in the last twelfth of their tables, or far beyond them.

    Each state is weighted by what it adds to the variances, since those depend on the tail more than the mass does.
    """
    names = _open_windows(cluster, windows).keys()
    if not names:
        return {}
    weighted = [(x.tables, _weighted_tables(x)) for x in mixtures if x.tables.keys() & names]
    points, wider = _draws(cluster, mixtures), {}
    for name in names:
        window, edge = windows[name], max(1, windows[name].count // 12)
        table, others = (np.vstack([pair[i][name] for pair in weighted if name in pair[i]]) for i in (0, 1))
        squares = (window.states - (table @ window.states)[:, None]) ** 2
        table = others + table * squares / np.maximum((table * squares).sum(axis=1, keepdims=True), _LEAST_VARIANCE)
        beyond = _far_states(cluster, name, window, points).tolist()
        if window.open_low and table[:, :edge].sum(axis=1).max() > COUNT_REMAINDER:
            beyond.append(window.low - window.count // 2 - 1)
        if window.open_high and table[:, -edge:].sum(axis=1).max() > COUNT_REMAINDER:
            beyond.append(window.high + window.count // 2 + 1)
        if beyond:
            wider[name] = window.widened(np.array(beyond))
    return wider


def _weighted_tables(mixture: PartPosterior) -> dict[str, Array]:
    """The tables with each node weighted up by what it adds to any variance, such as that of a count's child."""
    tables: dict[str, Array] = {}
    for rows, solved in mixture.solved():
        mean, variance = solved.moments()
        shares = np.nan_to_num(((mean - mixture.mean) ** 2 + variance) / mixture.sd**2, posinf=0)
        weights = mixture.nodes.weights[rows] * (1 + shares.max(axis=1))
        for form in solved.forms:
            tables |= {name: tables.get(name, 0) + table for name, table in form.tables(weights).items()}
    return tables


def _draws(cluster: Cluster, mixtures: Sequence[PartPosterior]) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    drawn = {x: x.solved_at_random(_DRAWS, rng).draw(1, rng, 1.0)[0] for x in mixtures}
    return whole_leaves(cluster.latents, _DRAWS, drawn)


def _far_states(cluster: Cluster, name: str, window: Window, points: Mapping[str, Array]) -> Array:
    """States outside the window at which the joint density, with all else at posterior draws, is not negligible."""
    latent = cluster.latents[name]
    factors = [x for x in summands(cluster.latents, cluster.factors) if name in x.leaves]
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
            moved = with_elements(points[name][i], np.array([scalar]), states[:, None])
            leaves = {other: x[[i]] for other, x in points.items()} | {name: moved}
            possible = np.flatnonzero(prior.over(leaves, len(states))[0] > -np.inf)
            if len(possible):
                leaves[name] = leaves[name][possible]
                ratios[i, possible] = np.sum(joint.over(leaves, len(possible)), axis=0) - here[i]
        ratios = log_sum(np.where(np.isnan(ratios), -np.inf, ratios), 0)
        heavy |= ratios > np.log(_FAR_REMAINDER) + max(ratios.max(), 0)  # relative to the best state of all
    return np.asarray(states[heavy])


def windows_over_the_prior(cluster: Cluster, windows: Windows, rng: np.random.Generator) -> dict[str, Window]:
    """Windows that hold draws from the prior, where that is cheap."""
    if not (unbounded := _open_windows(cluster, windows)):
        return {}
    drawn = prior_draws(cluster.latents, windows, _PRIOR_DRAWS, rng)
    wider = {name: x.widened(drawn[name].ravel()) for name, x in unbounded.items()}
    return {name: x for name, x in wider.items() if x.count * cluster.latents[name].leaf.size <= _CHEAP}


def wider_by_draws(
    cluster: Cluster, windows: Windows, leaves: Mapping[str, Array], rng: np.random.Generator
) -> dict[str, Window]:
    """New windows for the counts that have draws in the outer quarter of theirs, or mass beyond."""
    found = {}
    for name, window in _open_windows(cluster, windows).items():
        far = _far_states(cluster, name, window, {n: own[:_DRAWS] for n, own in leaves.items()})
        seen = np.concatenate([far, _from_the_prior(cluster, name, windows, leaves, rng), np.unique(leaves[name])])
        down = window.open_low and seen.min() < window.low + window.count // 4
        up = window.open_high and seen.max() > window.high - window.count // 4
        if down or up:
            ends = [window.low - window.count * down, window.high + window.count * up]
            found[name] = window.widened(np.append(seen, ends))
    return found


def _from_the_prior(
    cluster: Cluster, name: str, windows: Windows, leaves: Mapping[str, Array], rng: np.random.Generator
) -> Array:
    """States beyond the window that are about as likely as the answer's draws, once their parents have moved too."""
    density = Program(summands(cluster.latents, cluster.factors))
    drawn = prior_draws(cluster.latents, windows, _PRIOR_DRAWS, rng)
    held = {n: x[:_PRIOR_DRAWS] for n, x in leaves.items()}
    crossed = held | {n: drawn[n] for n in cluster.latents[name].prior.logp.leaves}
    least, *logps = (np.sum(density.over(x, _PRIOR_DRAWS), axis=0) for x in (held, drawn, crossed))
    states: Array = drawn[name][np.fmax(*logps) > least.min() - _RELEVANT].ravel()
    return states[(states < windows[name].low) | (states > windows[name].high)]
