"""Test draws against a model alone, by their invariance under a Markov kernel.

Metropolis steps leave a posterior invariant. So chains that start at a truth's draws still have the distribution of
those draws afterwards, unless the model has mass where the truth has none. Each scalar is tested by a two-sample
Kolmogorov–Smirnov test, and by a binomial test of how many chains left the range of the draws.
"""

from collections.abc import Mapping

import numpy as np
from scipy import stats

from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.thresholds import STORED_FALSE_ALARM
from answerkey.inference.graph.ancestral import numbers_in
from answerkey.inference.graph.flat import side_by_side, to_leaves, unflatten
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.probes import ExtendedDensity, some_of

_CHAINS, _FEWEST_CHAINS, _STEPS = 1000, 32, 60
_COST = 2e9  # in `Program`'s nanoseconds
_PER_SCALAR = 100  # nanoseconds to propose a value
_LOG_STEPS = -1, 2  # powers of ten, in sds of the draws
_REFLECTED = 0.3  # of the proposals


def chains_for(graph: Graph) -> int:
    """As many as are cheap, or none if too few would be."""
    cost = Program([graph.log_density()]).cost + _PER_SCALAR * len(graph.labels)
    count = int(min(_COST / (_STEPS * cost), _CHAINS))
    return count if count >= _FEWEST_CHAINS else 0


def drifting(graph: Graph, variables: Mapping[str, Array], ess: float) -> list[str]:
    """The variables in which the model's own chains move away from the draws, given their effective sample size."""
    if not (count := chains_for(graph)):
        return []
    rng = np.random.default_rng(0)
    with numerics():
        draws = side_by_side(to_leaves(graph.latents, variables).values())
        ends = _metropolis(graph, draws, draws[rng.choice(len(draws), count, replace=False)], rng)
    ess, size = min(ess, len(draws)), draws.shape[1]
    # A draw that was rounded onto a bound has no place on this scale, so the chains may differ by the share of those.
    lost = 1 - np.isfinite(draws).mean(axis=0)
    centre = _centre(draws)
    draws, ends = (np.where(np.isfinite(x), x, centre) for x in (draws, ends))
    # The range of n draws leaves out more than −log(level) / n at one end with a probability below the level.
    beyond = np.maximum((ends < draws.min(axis=0)).sum(axis=0), (ends > draws.max(axis=0)).sum(axis=0))
    escaped = beyond > stats.binom.isf(
        STORED_FALSE_ALARM, count, np.minimum(lost - np.log(STORED_FALSE_ALARM) / ess, 1)
    )
    # Kolmogorov and Smirnov's distance, against its asymptotic critical value.
    distances = stats.ks_2samp(ends, draws, axis=0, method="asymp").statistic
    shifted = distances > lost + np.sqrt(np.log(2 * size / STORED_FALSE_ALARM) / 2 * (1 / count + 1 / ess))
    owners = np.repeat(list(graph.latents), [x.leaf.size for x in graph.latents.values()])
    return list(dict.fromkeys(owners[escaped | shifted].tolist()))


def _centre(draws: Array) -> Array:
    return np.asarray(np.median(np.nan_to_num(draws, posinf=0, neginf=0), axis=0))


def _metropolis(graph: Graph, draws: Array, points: Array, rng: np.random.Generator) -> Array:
    """Run one chain from each point.

    Each proposal is symmetric: a random-walk step of any scale, or a reflection that carries the draws' centre to its
    negative or to one of the model's constants.
    """
    latents, density, count = graph.latents, ExtendedDensity(graph), len(points)
    sizes = [x.leaf.size for x in latents.values()]
    discrete = np.repeat([x.discrete for x in latents.values()], sizes)
    smooth = np.repeat([not x.has_atoms for x in latents.values()], sizes)
    centre = _centre(draws)
    spread = np.maximum(np.where(np.isfinite(draws), draws, centre).std(axis=0), discrete)
    numbers = numbers_in(factor.logp for factor in graph.factors if factor.role != "observed")
    current = density(unflatten(latents, points))
    for _ in range(_STEPS):
        steps = spread * rng.normal(size=points.shape) * 10 ** rng.uniform(*_LOG_STEPS, (count, 1))
        mirrors = (centre + rng.choice(numbers, (count, 1))) * rng.integers(2, size=(count, 1))
        moved = np.where(rng.random((count, 1)) < _REFLECTED, mirrors - points, points + steps)
        moved = np.where(discrete, np.floor(moved + 0.5), moved)
        proposed = np.where(some_of(sizes, count, rng) & smooth, moved, points)
        found = density(unflatten(latents, proposed))
        accepted = np.isfinite(found) & np.isfinite(current) & (found - current > -rng.exponential(size=count))
        points, current = np.where(accepted[:, None], proposed, points), np.where(accepted, found, current)
    return points
