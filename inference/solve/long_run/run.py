"""A reference from MCMC: settle scattered chains, run them on until the error is small, and refuse on any doubt."""

import itertools
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from pytensor.gradient import NullTypeGradError
from scipy import stats

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import LONG_RUN, flat_values
from answerkey.inference.posterior.pool import (
    DISCRETE_UNIT,
    NORMAL_IQR,
    REPLICATES,
    Figures,
    Piece,
    existing,
    unflatten,
)
from answerkey.inference.solve.budget import Budget, OutOfTime, Unsuited
from answerkey.inference.solve.integrate.importance.tails import may_be_improper
from answerkey.inference.solve.long_run.chains import Chain, Nuts, Sampler, Settings, Steps
from answerkey.inference.solve.long_run.moments import orders
from answerkey.inference.solve.long_run.space import Space
from answerkey.inference.solve.long_run.standardise import non_centred

CHAINS = REPLICATES // 2
RHAT = 1.01  # as in posteriordb
LEAST_ESS = 1000  # out of time; below it R-hat and the stated errors are themselves too noisy to trust
_PILOTS = [Settings(400, 150, 0.9, True), Settings(300, 100, 0.99, False), Settings(300, 100, 0.999, False)]
_PILOT_RHAT = 1.5  # chains this far apart are in different modes, and no length of run will mend that
_STARTS = [(2, 1), (3, 1), (1, 3), (2, 3), (3, 30), (2, 30), (3, 300), (2, 300)]  # reach and tries; Stan's are 2 and 1
_STRANDED = 30.0  # nats, and as many again as there are scalars, below the best chain's typical log density
_MOST_NUMBERS = 8e7
_SAMPLING = 0.93  # of the time; the rest is for the diagnostics
_HEAVY_K = 0.5  # Pareto's k of a scalar, from which its variance does not exist
_CONSTANT = 1e-12  # of its size; a scalar that moves less moves only by rounding, and has no R-hat
_MARGIN = 1.15  # times the draws that seem needed, since an ESS is noisy
_UNMIXED = 1.5  # times the draws made, while R-hat is too high
_NEXT_RUN = 0.8  # of the time left, since the pace varies


class _Diverged(Exception):
    """Another form of the model, or shorter steps, may do better."""


@dataclass
class _Form:
    """One way to write the model, and where its chains stand once they have settled."""

    model: Any
    words: str
    names: list[str]
    starts: list[Any] = field(default_factory=list)
    stranded: int = 0  # chains that stuck far below the others

    @cached_property
    def space(self) -> Space:
        return Space(self.model)

    @cached_property
    def sampler(self) -> Sampler:
        try:
            return (Nuts if self.space.continuous.all() else Steps)(self.space, self.names)
        except (NotImplementedError, NullTypeGradError) as error:
            raise Unsuited("the model has an operation with no gradient, which NUTS needs") from error


def long_run(model: Any, graph: Graph, natural: Graph, room: int, budget: Budget, seed: int) -> Piece:
    """Its leaves are the variables themselves. Raises Unsuited or OutOfTime."""
    rng, refusal, budget = np.random.default_rng(seed), None, budget.share(_SAMPLING)
    forms = [
        _Form(x, words, list(graph.latents))
        for x, words in ((non_centred(model, graph), " in a non-centred form"), (model, ""))
    ]
    for pilot, form in itertools.product(_PILOTS, (x for x in forms if x.model is not None)):
        try:
            return _with_tails_read(_attempt(form, pilot, natural, room, budget, rng), graph, natural)
        except _Diverged as diverged:
            refusal = diverged
        except OutOfTime:
            if refusal is None:
                raise
            raise Unsuited(f"{refusal}, and the time ran out before a more careful run was done") from None
    raise Unsuited(str(refusal))


def _with_tails_read(piece: Piece, graph: Graph, natural: Graph) -> Piece:
    draws, own = flat_values(natural.latents, piece.leaves), piece.figures
    found = orders(graph, {name: x[:: len(x) // CHAINS] for name, x in piece.leaves.items()})
    unit = np.where(found > 1, 1, stats.iqr(draws, axis=0, scale=NORMAL_IQR) / own.sd)
    mean, sd = existing(own.mean, own.sd, found)
    errors = np.where([found > 0, found > 1], own.errors / unit, 0)
    return replace(piece, figures=replace(own, mean=mean, sd=sd, errors=errors))


def _require_none(divergences: int, settings: Settings) -> None:
    if divergences:
        raise _Diverged(f"{divergences:,} transitions diverged at a target acceptance of {settings.target_accept}")


def _run(
    form: _Form, starts: list[Any], settings: Settings, budget: Budget, rng: np.random.Generator, doing: str
) -> list[Chain]:
    """Only a pilot runs on after a divergence, since the chain may be a stranded one that will be replaced."""

    def watch(done: float, divergences: int) -> None:
        _require_none(0 if settings in _PILOTS else divergences, settings)
        budget.tick()
        budget.report(LONG_RUN, done, doing)

    watch(0, 0)
    return form.sampler.run(starts, settings, rng, watch)


def _settle(form: _Form, pilot: Settings, natural: Graph, budget: Budget, rng: np.random.Generator) -> list[Chain]:
    """Short chains that have found the bulk of the posterior. Those stranded far below it are replaced."""
    density, chains = Program([natural.log_density()]), list[Chain]()
    starts = form.starts or [form.space.scattered(rng, reach, tries) for reach, tries in _STARTS]
    for attempt in range(1, 6):
        count = len(chains) + len(starts)
        chains += _run(form, starts, pilot, budget, rng, "settling the chains")
        chains = [x for x in chains if np.ptp(x.values, axis=0).any() or _discrete(natural).all()]
        heights = [np.median(density.over(unflatten(natural.latents, x.values), len(x.values))[0]) for x in chains]
        chains = [x for x, own in zip(chains, heights) if own > np.nanmax(heights) - _STRANDED - x.values.shape[1]]
        form.stranded += count - len(chains)
        if len(chains) == CHAINS:
            form.starts = [x.end for x in chains]
            return chains
        starts = [form.space.scattered(rng, 2 / attempt, 300) for _ in range(CHAINS - len(chains))]
    raise _Diverged("most chains never left their starting points")


def _attempt(
    form: _Form, pilot: Settings, natural: Graph, room: int, budget: Budget, rng: np.random.Generator
) -> Piece:
    budget.report(LONG_RUN, 0, "compiling")
    kind = "NUTS chains" if isinstance(form.sampler, Nuts) else "chains of PyMC's step methods"
    began, chains = time.monotonic(), _settle(form, pilot, natural, budget, rng)
    pace = (time.monotonic() - began) / (pilot.tune + pilot.draws)
    if may_be_improper(natural.latents.values(), natural.sites):
        form.space.require_proper(form.starts, [n for n, x in natural.latents.items() if x.improper or x.handmade])
    values, kept = np.array([x.values for x in chains]), None
    wanted, most = 1 / budget.error**2, int(_MOST_NUMBERS / CHAINS / values.shape[2])
    while True:
        _require_none(sum(x.divergences for x in chains), pilot)
        rhat, ess, errors = _diagnose(values, _discrete(natural))
        if rhat.max() > _PILOT_RHAT:
            doubt = _Diverged if pilot is _PILOTS[0] else Unsuited
            raise doubt(f"chains from different starts disagree about {natural.labels[rhat.argmax()]}")
        short = max(wanted / ess, (errors.max() / budget.error) ** 2, _UNMIXED * (rhat.max() >= RHAT))
        have = 0 if kept is None else kept.shape[1]
        tune = 1000 if pace * 5000 < budget.left else 500
        needed = max(_MARGIN * short * values.shape[1] - have, 1000)
        more = int(min(needed, most - have, _NEXT_RUN * budget.left / pace - tune))
        if kept is not None and (short <= 1 or more < max(have / 4, 250)):
            break
        began, settings = time.monotonic(), replace(pilot, tune=tune, draws=max(min(more, 20 * values.shape[1]), 250))
        doing = f"{CHAINS} chains of {have + settings.draws:,} draws"
        try:
            chains = _run(form, [x.end for x in chains], settings, budget, rng, doing)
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
        f"{CHAINS} separately seeded {kind}{form.words}, from scattered starts, each made {values.shape[1]:,} draws.",
        f"The least ESS is {ess:,.0f}, R-hat is at most {rhat.max():.3f}, and no transition diverged.",
        *([f"Other chains ({form.stranded}) stuck far below the bulk, and were replaced."] * bool(form.stranded)),
        "This reference is MCMC too: it can miss whatever all of its chains miss.",
    ]
    return _piece(natural, values, errors, ess, room, steps)


def _discrete(graph: Graph) -> Array:
    return np.concatenate([np.full(x.value.size, x.discrete) for x in graph.latents.values()])


def _diagnose(values: Array, discrete: Array) -> tuple[Array, float, Array]:
    """R-hat of each scalar, the least bulk ESS, and the errors of the means and sds, in sds."""
    rhat, ess, errors = np.ones(values.shape[2]), np.inf, np.zeros((2, values.shape[2]))
    for i in np.flatnonzero(np.ptp(values, axis=(0, 1)) > _CONSTANT * np.abs(values[0, 0])):
        own = values[:, :, i]
        largest = np.abs(own).max()  # the error of an sd takes fourth powers, which could overflow
        own = own / largest
        unit = max(own.std(), DISCRETE_UNIT * discrete[i] / largest)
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
