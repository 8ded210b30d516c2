"""A reference from MCMC: settle scattered chains, run them on until the error is small, and refuse on any doubt."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import LONG_RUN
from answerkey.inference.posterior.pool import REPLICATES, Figures, Piece, unflatten
from answerkey.inference.solve.budget import Budget, OutOfTime, Unsuited
from answerkey.inference.solve.long_run.chains import Chain, Nuts, Sampler, Settings, Steps
from answerkey.inference.solve.long_run.standardise import non_centred

CHAINS = REPLICATES // 2
RHAT = 1.01  # as in posteriordb
LEAST_ESS = 1000  # out of time; below it R-hat and the stated errors are themselves too noisy to trust
_PILOT = Settings(tune=400, draws=150, target_accept=0.9)
_ACCEPTANCES = (0.9, 0.99, 0.999)
_PILOT_RHAT = 1.5  # chains this far apart are in different modes, and no length of run will mend that
_REACHES = (2.0, 1.0, 3.0, 2.0)  # of the starts; Stan's is 2
_STRANDED = 30.0  # nats, and as many again as there are scalars, below the best chain's typical log density
_MOST_NUMBERS = 8e7
_HEAVY_K = 0.5  # Pareto's k of a scalar, from which its variance does not exist


def long_run(model: Any, graph: Graph, natural: Graph, room: int, budget: Budget, seed: int) -> Piece:
    """Its leaves are the variables themselves. Raises Unsuited or OutOfTime."""
    rng, refusal = np.random.default_rng(seed), None
    for sampler, form, acceptance in _attempts(model, graph, budget):
        try:
            return _attempt(sampler, form, acceptance, natural, room, budget, rng)
        except _Diverged as diverged:
            refusal = diverged
        except OutOfTime:
            if refusal is None:
                raise
            break
    raise Unsuited(str(refusal))


class _Diverged(Exception):
    """Another form of the model, or shorter steps, may do better."""


def _attempts(model: Any, graph: Graph, budget: Budget) -> Iterator[tuple[Sampler, str, float]]:
    kind = Steps if model.discrete_value_vars else Nuts
    forms = {" in a non-centred form": non_centred(model, graph), "": model}
    samplers: dict[str, Sampler] = {}
    for acceptance in _ACCEPTANCES:
        for form, own in forms.items():
            if own is not None:
                budget.tick()
                if form not in samplers:
                    budget.report(LONG_RUN, 0, "compiling")
                    try:
                        samplers[form] = kind(own, list(graph.latents))
                    except NotImplementedError as error:  # PyTensor's word for an operation with no gradient
                        raise Unsuited(f"the model cannot be compiled for NUTS ({error})") from error
                yield samplers[form], form, acceptance


def _run(
    sampler: Sampler, starts: list[Any], settings: Settings, budget: Budget, rng: np.random.Generator, doing: str
) -> list[Chain]:
    def watch(done: float) -> None:
        budget.tick()
        budget.report(LONG_RUN, done, doing)

    return sampler.run(starts, settings, rng, watch)


def _settle(
    sampler: Sampler, pilot: Settings, natural: Graph, budget: Budget, rng: np.random.Generator
) -> tuple[list[Chain], int]:
    """Short chains that have found the bulk of the posterior, and how many others were stranded far below it."""
    density, chains, tried = Program([natural.log_density()]), list[Chain](), 0
    for attempt in range(6):
        count = CHAINS - len(chains) + attempt
        starts = [sampler.scattered(rng, _REACHES[i % len(_REACHES)] / (1 + attempt / 2)) for i in range(count)]
        chains, tried = chains + _run(sampler, starts, pilot, budget, rng, "settling the chains"), tried + count
        chains = [x for x in chains if np.ptp(x.values, axis=0).any()]
        heights = [np.median(density.over(unflatten(natural.latents, x.values), pilot.draws)[0]) for x in chains]
        chains = [x for x, own in zip(chains, heights) if own > np.nanmax(heights) - _STRANDED - x.values.shape[1]]
        if len(chains) >= CHAINS:
            return chains, tried - len(chains)
    raise _Diverged("most chains never left their starting points")


def _attempt(
    sampler: Sampler, form: str, acceptance: float, natural: Graph, room: int, budget: Budget, rng: np.random.Generator
) -> Piece:
    began, pilot = time.monotonic(), replace(_PILOT, target_accept=acceptance)
    chains, stranded = _settle(sampler, pilot, natural, budget, rng)
    pace = (time.monotonic() - began) / (len(chains) + stranded) * CHAINS / (pilot.tune + pilot.draws)
    values, kept = np.array([x.values for x in chains]), None
    wanted, most = 1 / budget.error**2, int(_MOST_NUMBERS / CHAINS / values.shape[2])
    while True:
        if divergences := sum(x.divergences for x in chains):
            raise _Diverged(f"{divergences:,} transitions diverged, even at a target acceptance of {acceptance}")
        rhat, ess, errors = _diagnose(values, _discrete(natural))
        if rhat.max() > _PILOT_RHAT:
            raise Unsuited(f"chains from different starts disagree about {natural.labels[rhat.argmax()]}")
        short = max(wanted / ess, (errors.max() / budget.error) ** 2, 1.5 * (rhat.max() >= RHAT))
        have = 0 if kept is None else kept.shape[1]
        tune = 1000 if pace * 5000 < budget.left else 500
        more = int(min(max(1.15 * short * values.shape[1] - have, 1000), most - have, 0.8 * budget.left / pace - tune))
        if kept is not None and (short <= 1 or more < max(have / 4, 250)):
            break
        began, settings = time.monotonic(), Settings(tune, max(min(more, 20 * values.shape[1]), 250), acceptance)
        doing = f"{CHAINS} chains of {have + settings.draws:,} draws"
        try:
            chains = _run(sampler, [x.end for x in chains[:CHAINS]], settings, budget, rng, doing)
        except OutOfTime:
            if kept is None:
                raise
            break
        if len(chains) < CHAINS:
            raise Unsuited("some chains failed")
        pace, fresh = (time.monotonic() - began) / (tune + settings.draws), np.array([x.values for x in chains])
        values = kept = fresh if kept is None else np.concatenate([kept, fresh], axis=1)
    if not rhat.max() < RHAT or ess < min(LEAST_ESS, wanted):
        raise Unsuited(
            f"the chains had not mixed in the time allowed: R-hat of {natural.labels[rhat.argmax()]} is "
            f"{rhat.max():.3f}, and the least ESS is {ess:,.0f}"
        )
    steps = [
        f"{CHAINS} separately seeded chains{form}, from scattered starts, each made {values.shape[1]:,} draws. The "
        f"least ESS is {ess:,.0f}, R-hat is at most {rhat.max():.3f}, and no transition diverged.",
        *([f"Other chains ({stranded}) stuck far below the posterior's bulk, and were replaced."] * bool(stranded)),
        "This reference is MCMC too: it can miss whatever all of its chains miss.",
    ]
    return _piece(natural, values, errors, ess, room, steps)


def _discrete(graph: Graph) -> Array:
    return np.concatenate([np.full(x.value.size, x.discrete) for x in graph.latents.values()])


def _diagnose(values: Array, discrete: Array) -> tuple[Array, float, Array]:
    """R-hat of each scalar, the least bulk ESS, and the errors of the means and sds, in sds."""
    rhat, ess, errors = np.ones(values.shape[2]), np.inf, np.zeros((2, values.shape[2]))
    for i in np.flatnonzero(np.ptp(values, axis=(0, 1)) > 1e-12 * np.abs(values[0, 0])):
        own = values[:, :, i]
        unit = max(own.std(), 0.05 * discrete[i])
        rhat[i] = array_stats.rhat(own, method="z_scale" if discrete[i] else "rank")
        ess = min(ess, float(array_stats.ess(own, method="bulk")))
        errors[:, i] = [array_stats.mcse(own, method=method) / unit for method in ("mean", "sd")]
    return np.nan_to_num(rhat, nan=np.inf), min(ess, values[:, :, 0].size), np.nan_to_num(errors)


def _piece(natural: Graph, values: Array, errors: Array, ess: float, room: int, steps: list[str]) -> Piece:
    mean, sd, discrete = values.mean(axis=(0, 1)), values.std(axis=(0, 1)), _discrete(natural)
    for i in np.flatnonzero((errors[1] > 3 / np.sqrt(ess)) & ~discrete):  # only a heavy tail makes an sd this noisy
        k = float(array_stats.pareto_khat(np.abs(values[:, :, i] - np.median(values[:, :, i])), tail="right"))
        if k > _HEAVY_K:
            raise Unsuited(f"the tail of {natural.labels[i]} is too heavy for its sd to be found (Pareto k = {k:.2f})")
    each = 2 * min(room, values.shape[1] // 2)
    pool = values[:, np.arange(each) * values.shape[1] // each].reshape(-1, values.shape[2])
    worth = ess if each == values.shape[1] else 1 / (1 / ess + 1 / len(pool))
    figures = Figures(LONG_RUN, None, None, mean, sd, errors, worth, [], steps)
    return Piece(natural.latents, unflatten(natural.latents, pool), figures)
