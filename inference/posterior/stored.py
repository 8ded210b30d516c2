"""Load a saved truth, and tell whether a truth belongs to a model.

Its fingerprint must match. Its draws are also held to the model alone, by their invariance under a Markov kernel.
Metropolis steps leave a posterior invariant. So chains that start at a truth's draws still have the distribution of
those draws afterwards, unless the model has mass where the truth has none. Each scalar is tested by a two-sample
Kolmogorov–Smirnov test, and by a binomial test of how many chains left the range of the draws.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from answerkey.inference.common import netcdf
from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.thresholds import STORED_FALSE_ALARM
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.graph.ancestral import numbers_in
from answerkey.inference.graph.flat import side_by_side, to_leaves, unflatten
from answerkey.inference.graph.model import Graph, on_all_data, read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior import storage
from answerkey.inference.posterior.answer import Posterior, fingerprint_of, model_of, solution_of
from answerkey.inference.posterior.probes import ANOTHER, AnotherModel, ExtendedDensity, some_of

_LIVE_DRAWS = 4096
_CHAINS, _FEWEST_CHAINS, _STEPS = 1000, 32, 60
_COST = 2e9  # in `Program`'s nanoseconds
_PER_SCALAR = 100  # nanoseconds to propose a value
_LOG_STEPS = -1, 2  # powers of ten, in sds of the draws
_REFLECTED = 0.3  # of the proposals


def load(path: str | os.PathLike[str], model: Any = None) -> Posterior:
    """Read a truth that `Posterior.save` wrote.

    The file holds the moments and a pool of draws, but no model. By itself it can grade draws, or be the `reference`
    of `check`. With its model it also serves `predict`, `loo` and `sensitivity`, so that the model is solved only once.
    Its CDFs, its quantiles and its answers to queries come from the pool.

    Parameters
    ----------
    path : str or path-like
        The netCDF file.
    model : pymc.Model or bambi.Model, optional
        The model that was solved. It must have the same prior and posterior densities as it had then. Its
        Deterministics, its labels and the order of its rows are taken as they are now.

    Returns
    -------
    Posterior
        The truth. Its `model` is None unless one was given.

    Raises
    ------
    BadInput
        If the file is missing, is damaged, is not a saved truth, or is in the format of a later release; or if it is
        the truth of another model, or of other data.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1)
    ...     y = pm.Bernoulli("y", p, observed=[1, 1, 0])
    >>> ak.exact(model).save("coin.nc")
    >>> truth = ak.load("coin.nc")
    >>> round(float(truth.mean()["p"]), 6)  # of Beta(3, 2)
    0.6
    >>> round(ak.loo(ak.load("coin.nc", model)).elpd, 3)  # log(1/2 × 1/2 × 1/4)
    -2.773
    """
    if not Path(path).is_file():
        raise BadInput(f"There is no file {path}.")
    try:
        file = netcdf.read(Path(path))
        saved = storage.from_tree(file.tree, verified=file.verified)
    except BadInput:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise BadInput(
            f"{path} is not a saved truth, or is damaged. `answerkey reference` and `truth.save` write one."
        ) from error
    truth = Posterior(None, saved.pool, saved.fingerprint, warnings=saved.warnings)
    return truth if model is None else attach(truth, model)


def attach(truth: Posterior, model: Any) -> Posterior:
    """The truth with its model. Raises BadInput if it was made for another model, or for other data."""
    model, solution = on_all_data(model), solution_of(truth)
    if model_of(truth) is model:
        return truth
    try:
        natural, graph = read_model(model, unconstrained=False), read_model(model)
    except Unreadable as error:
        raise BadInput(f"The reference cannot be checked against this model. {error}.") from error
    shapes = {name: latent.value.shape for name, latent in natural.latents.items()}
    if odd := [name for name in shapes | solution.shapes if shapes.get(name) != solution.shapes.get(name)]:
        raise AnotherModel(f"{ANOTHER}: {listing(odd)} is missing from one, or differs in shape.")
    if list(shapes) != list(solution.shapes):
        raise AnotherModel("The reference belongs to a model whose variables come in another order. Make a new one.")
    draws = solution.replicated(_LIVE_DRAWS, np.random.default_rng(0), whole_pool=True).values
    try:
        fingerprint = fingerprint_of(truth, draws, [natural])
        with numerics():
            fingerprint.require_match(solution, draws, natural, graph)
        drifting = _drifting(graph, solution.variables(draws), solution.ess)
    except Unreadable as error:
        raise AnotherModel(f"{ANOTHER}: at its draws, {error}.") from error
    if drifting:
        raise AnotherModel(
            f"{ANOTHER}: this one has mass in {listing(drifting)} that the reference lacks, as when a support has "
            "widened. Make a new one."
        )
    warnings = list(truth.warnings)
    if fingerprint.far is None and not _chains_for(graph):
        warnings.append(
            "The reference was saved by an earlier version, and could be checked against this model only at its own "
            "draws. If the model's support has changed since, make a new one."
        )
    return Posterior(model, solution.with_model(graph, natural, Axes.of(model), solution.prior_mass), warnings=warnings)


def _chains_for(graph: Graph) -> int:
    """As many as are cheap, or none if too few would be."""
    cost = Program([graph.log_density()]).cost + _PER_SCALAR * len(graph.labels)
    count = int(min(_COST / (_STEPS * cost), _CHAINS))
    return count if count >= _FEWEST_CHAINS else 0


def _drifting(graph: Graph, variables: Mapping[str, Array], ess: float) -> list[str]:
    """The variables in which the model's own chains move away from the draws, given their effective sample size."""
    if not (count := _chains_for(graph)):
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
