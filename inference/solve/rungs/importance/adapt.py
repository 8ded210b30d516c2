"""Adaptive importance sampling by mixture population Monte Carlo (Cappé et al. 2008).

The first proposal has a Student-t at each mode, shaped by the Laplace approximation. Each round draws from the
proposal, weighs the points, and refits the proposal to them. While the weights are too uneven to fit to, they are
tempered. The rounds end when the relative effective sample size (ESS) is high, or has stopped rising.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.stats import qmc

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.common.thresholds import HELD
from answerkey.inference.errors import Unsuited, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.flat import unflatten, variables_of
from answerkey.inference.graph.model import summands
from answerkey.inference.graph.program import Program
from answerkey.inference.montecarlo.replicates import effective_size
from answerkey.inference.solve.rungs.importance.estimate import Scales
from answerkey.inference.solve.rungs.importance.integrand import Integrand, WeightedPoints
from answerkey.inference.solve.rungs.importance.modes import Exploration, NoPoint
from answerkey.inference.solve.rungs.importance.proposal import Proposal, around, fit
from answerkey.inference.solve.rungs.importance.starts import StartingPoints
from answerkey.inference.solve.search import tails
from answerkey.inference.solve.search.newton import LocalMode, evaluations

_ROUNDS = 14  # at most; a proposal that is still poor by then is left to the checks
_USUAL_STEPS, _USUAL_ROUNDS = 200, 5  # of Newton's method over all starts, and of fitting
_FEWEST_RUNS = 15  # a whole adaptation takes at least so many times the work of its first run of Newton's method
_REMEMBERED = 3  # rounds whose points are fitted to
_GOOD, _PERFECT = 0.6, 0.8  # relative ESSs above which more rounds do not pay: after a refit, and before any
_HOPELESS = 0.01  # a relative ESS so low that the tail of the weights would never be seen
_STALLED = 1.15  # a smaller factor of gain in the relative ESS is none
_SURE = 300  # an ESS that is large enough to measure such a gain
_MOST_DEFENSIVE = 40  # stretched components; with more, each gets too few nodes to help
_BOUNDED_SHARE, _EVERY_SHARE = 0.08, 0.16  # of the nodes, for those along bounded variables' axes, and along every axis
_FEW_AXES = 4  # up to so many, the broad component sends enough nodes far along each
_TUNING_DRAWS = 32  # of the outer variables, at which the inner integrator is tuned
_BITS = 30  # of a Sobol' point, which is then moved to its cell's middle so that it is never zero
_OTHER_MODE = 7.0  # nats; a point where a mode's part of the proposal is smaller than this is another mode's
_UNFITTED = 1e-6  # of the largest weight: too little to move a fit
_RAY_MODES = 3  # the heaviest modes, from which the tails are followed


@dataclass(frozen=True)
class Adaptation:
    integrand: Integrand
    proposal: Proposal | None  # None where there are no outer variables
    modes: list[LocalMode]
    scales: Scales
    relative_ess: float  # the effective sample size per node


@dataclass(frozen=True)
class _Round:
    points: Array
    log_weights: Array  # tilted towards the points that weigh most in the moments


def adapt(
    integrand: Integrand, starts_from: StartingPoints, known: list[LocalMode], effort: int, allowed: float, seed: int
) -> Adaptation:
    """Find the modes, beginning with any that are `known`, and fit a proposal.

    More `effort` means more starts, more points in a round, and no stop before the fit has ceased to improve. Raises
    PassedOver as soon as it is clear that the work would be more than is `allowed`.
    """
    rng = np.random.default_rng(seed)
    integrand, modes = _explore(integrand, starts_from, known, effort, allowed, rng)
    proposal = _first_proposal(integrand, modes)
    _require_decay(integrand, modes)
    orders = np.minimum(_orders(integrand, modes), _orders_as_written(integrand, proposal, rng))
    count = _round_size(integrand, effort) * max(len(modes), 1) ** 0.75
    most = min(8 * count, 2 * HELD / integrand.size)
    rounds: list[_Round] = []
    relative_sizes: list[float] = []
    while True:
        nodes = 2 ** round(np.log2(max(min(count, most), 64)))
        points, weighted = weigh_nodes(integrand, proposal, int(rng.integers(2**62)), 0, nodes, 0)
        log_weights = np.where(weighted.log_mass < np.inf, weighted.log_mass, -np.inf)
        if not np.isfinite(log_weights).any():
            raise NoPoint("the density is zero at every node")
        scales = Scales.of(integrand, weighted, log_weights, orders)
        tilted = log_weights + _tilt(scales, weighted, log_weights)
        rounds = [*rounds, _Round(points, tilted)][-_REMEMBERED:]
        ess = _ess(tilted)
        relative_sizes.append(ess / nodes)
        good = effort == 1 and _is_good(relative_sizes, integrand)
        stalled = _has_stalled(relative_sizes) and (ess > _SURE or count >= most)
        if good or stalled or len(relative_sizes) == _ROUNDS:
            break
        if len(relative_sizes) in (1, 3):
            typical = rng.choice(nodes, _TUNING_DRAWS, p=_tempered(log_weights, _TUNING_DRAWS))
            integrand = integrand.tuned(points[typical], rng)
        if proposal:
            proposal = _refit(proposal, rounds, rng)
        if len(relative_sizes) > 1 and ess < 30 * len(modes) * (integrand.dims + 1) ** 1.5:
            count *= 2
    _require_decay(integrand, modes, points[np.argsort(-log_weights)[:8]])
    # No round will try out a last fit, so it needs ten effective points for each of its parameters.
    if proposal and ess > 10 * len(modes) * (integrand.dims + 1) ** 2:
        proposal = _refit(proposal, rounds, rng)
    relative_ess = _ess(log_weights) / nodes
    if not (relative_ess > _HOPELESS and all(part.resolved for part in (proposal.per_mode if proposal else ()))):
        raise Unsuited(f"no proposal was found that fits {listing(integrand.given.latents)}")
    return Adaptation(integrand, proposal, modes, scales, relative_ess)


def weigh_nodes(
    integrand: Integrand, proposal: Proposal | None, seed: int, start: int, count: int, each: int
) -> tuple[Array, WeightedPoints]:
    """Points `start` to `start + count` of a scrambled Sobol' sequence, placed by the proposal, with their log
    weights and conditional moments, and `each` draws of all the variables."""
    sobol = qmc.Sobol(integrand.dims + 2 + integrand.noise, bits=_BITS, rng=seed)
    uniforms = (sobol.fast_forward(start) if start else sobol).random(count) + 0.5 ** (_BITS + 1)
    points = proposal.place(uniforms) if proposal else np.empty((count, 0))
    weighted = integrand.weigh(points, uniforms[:, integrand.dims + 2 :], np.random.default_rng([seed, start]), each)
    if proposal:
        log_proposal = proposal.log_density(points)
        weighted.log_mass[:] = np.where(np.isfinite(log_proposal), weighted.log_mass - log_proposal, -np.inf)
    return points, weighted


def _first_proposal(integrand: Integrand, modes: list[LocalMode]) -> Proposal | None:
    if not modes:
        return None
    # The log of a scale often has a long tail, and among many axes any may have one that the broad component misses.
    stretched = np.zeros(integrand.dims)
    every = np.full(integrand.dims, integrand.dims > _FEW_AXES)
    for axes, share in ((tails.bounded(integrand.outer), _BOUNDED_SHARE), (every, _EVERY_SHARE)):
        if 0 < axes.sum() * len(modes) <= _MOST_DEFENSIVE:
            stretched += share * axes / axes.sum()
    return Proposal(tuple(around(x, stretched) for x in modes), special.softmax([x.log_mass for x in modes]))


def _ess(log_weights: Array) -> float:
    return float(effective_size(np.exp(log_weights - log_weights.max()))) if np.isfinite(log_weights).any() else 0.0


def _is_good(relative_sizes: list[float], integrand: Integrand) -> bool:
    """An inner integrator is not tuned to the posterior until after the first round."""
    if len(relative_sizes) > 1:
        return relative_sizes[-1] > _GOOD
    return not integrand.inner and relative_sizes[-1] > _PERFECT


def _has_stalled(relative_sizes: list[float]) -> bool:
    return len(relative_sizes) > 3 and max(relative_sizes[-2:]) < _STALLED * max(relative_sizes[:-2])


def _round_size(integrand: Integrand, effort: int) -> float:
    """Where a point takes under 30 microseconds, more points cost less than more rounds."""
    return float(max(1024 if integrand.cost < 3e4 else 512, 64 * integrand.dims) * effort**1.25)


def usual_work(integrand: Integrand, effort: int) -> float:
    """Of one adaptation, in estimated nanoseconds."""
    steps = _USUAL_STEPS * evaluations(integrand.dims, integrand.with_gradient is not None)
    return integrand.cost * (steps + _USUAL_ROUNDS * _round_size(integrand, effort))


def _tilt(scales: Scales, weighted: WeightedPoints, log_weights: Array) -> Array:
    """The log of the factor by which the best proposal differs from the posterior.

    To estimate E f by self-normalised importance sampling, the best proposal is the posterior times |f − E f| (Owen
    2013, section 9.2). Here f stands for 1 and for every standardised first and second moment, joined as a root mean
    square in which the noisiest count most.
    """
    first, second = scales.terms(weighted)
    squares = np.nan_to_num(np.hstack([first**2, np.where(scales.orders > 1, second - 1, 0) ** 2 / 4]), posinf=1e200)
    weights = np.exp(log_weights - log_weights.max())
    importance = np.minimum(weights[weights > 0] @ squares[weights > 0] / weights.sum(), 1e100) ** 2 + 1e-100
    return np.asarray(np.log1p(squares @ (importance / importance.sum())) / 2)


def _explore(
    integrand: Integrand,
    starts_from: StartingPoints,
    known: list[LocalMode],
    effort: int,
    allowed: float,
    rng: np.random.Generator,
) -> tuple[Integrand, list[LocalMode]]:
    """Find the modes. The inner approximation is tuned at the first mode, which it moves, so the two alternate.

    Only once it is tuned is the cost of a point known, and only the first run shows how many points a run takes.
    """
    if integrand.inner:
        jitter = 0.2 * np.minimum(starts_from.scale, 1) * rng.normal(size=(1, integrand.dims))
        integrand = integrand.tuned(starts_from.centre + jitter, rng)
    if not integrand.dims:
        return integrand, []
    if integrand.inner:
        best = Exploration(integrand, starts_from, rng, allowed / _FEWEST_RUNS).from_prior(1)[:1]
        for _ in range(4):
            if not best:
                raise Unsuited("no mode was found")
            before = best[0].centre
            integrand = integrand.tuned(before[None], rng)
            best = Exploration(integrand, starts_from, rng).polish(best)
            if best and best[0].distance(before) < 1:
                break
        known = known + best
    return integrand, Exploration(integrand, starts_from, rng).everywhere(known, effort)


def _tempered(log_weights: Array, size: float) -> Array:
    """The weights, raised to the highest power up to one that leaves them an ESS of `size`, and normalised."""
    for power in 0.7 ** np.arange(80):
        if _ess(power * log_weights) >= min(size, np.isfinite(log_weights).sum() / 4):
            break
    return np.asarray(special.softmax(power * log_weights))


def _refit(proposal: Proposal, rounds: list[_Round], rng: np.random.Generator) -> Proposal:
    """Share each point's weight among the modes, and refit each mode's part. Rounds count by their ESSs."""
    weights, masses = [], []  # of each round: as (mode, point), and by mode
    for one in rounds:
        parts = proposal.by_mode(one.points)
        log_shares = np.nan_to_num(parts - log_sum(parts, 0), nan=-np.inf)
        shared = one.log_weights + log_shares
        masses.append(special.softmax(log_sum(shared, 1)))
        near = np.where(log_shares > -_OTHER_MODE, shared, -np.inf)
        weights.append([_ess(x) * _tempered(x, 8 * proposal.dims + 20) if _ess(x) else np.zeros(len(x)) for x in near])
    points, per_mode = np.vstack([x.points for x in rounds]), []
    for local, mode_weights in zip(proposal.per_mode, np.hstack(weights)):
        used = mode_weights > _UNFITTED * mode_weights.max()
        per_mode.append(fit(local, points[used], mode_weights[used], rng) if used.any() else local)
    return Proposal(tuple(per_mode), np.mean(masses, axis=0))


def _orders(integrand: Integrand, modes: list[LocalMode]) -> Array:
    """How many moments of each scalar exist, up to two, as far as rays show. Inner variables have fixed noise on a ray,
    so that neighbouring points compare."""

    def weigh(points: Array) -> tuple[Array, Array]:
        x = integrand.weigh(points, np.full((len(points), integrand.noise), 0.6), np.random.default_rng(0), 0)
        return x.log_mass, (x.mean - x.mean[0]) ** 2 + x.variance

    logged = tails.bounded(integrand.outer)
    orders = [tails.orders_about(weigh, x, integrand.owners, logged, ridges=x is modes[0]) for x in modes[:_RAY_MODES]]
    return np.asarray(np.min([np.full(integrand.size, 2), *orders], axis=0))


def _orders_as_written(integrand: Integrand, proposal: Proposal | None, rng: np.random.Generator) -> Array | int:
    """A scale that grows while its variables stay put runs along an axis only in the model's own form."""
    if integrand.written is None:
        return 2
    weighted = weigh_nodes(integrand, proposal, int(rng.integers(2**62)), 0, 2 * _TUNING_DRAWS, 1)[1]
    heaviest = np.argsort(-np.nan_to_num(weighted.log_mass, nan=-np.inf))[:_TUNING_DRAWS]
    latents = integrand.given.latents
    variables = variables_of(latents, unflatten(latents, weighted.draws[heaviest, 0]))
    return tails.orders_at_draws(integrand.written, variables)


def _require_decay(integrand: Integrand, modes: list[LocalMode], heaviest: Array | None = None) -> None:
    """Raises LooksImproper if the density levels off along a ray: one towards the `heaviest` nodes, if those are
    given, and otherwise any of the usual ones."""
    given, outer = integrand.given, integrand.outer
    if not tails.may_be_improper(given.latents.values(), given.cluster.factors):
        return
    flat = np.isin(integrand.owners, [x.name for x in outer if x.improper or x.handmade])
    # The other factors hold variables that are integrated out, and have no value on a ray.
    on_rays = [x for x in summands(given.latents, given.cluster.factors) if x.leaves <= given.continuous.keys()]
    factors = Program([ex.constant(0.0), *on_rays])

    def density(points: Array) -> Array:
        leaves = given.leaves(integrand.coordinates.outward(points)[0], np.zeros(len(points), int))
        terms = factors.over({name: x[:, 0] for name, x in leaves.items()}, len(points))
        return tails.unless_cancelled(integrand.log_density(points), terms)

    for mode in modes[:_RAY_MODES]:
        tails.require_falling(density, mode, heaviest, integrand.owners, tails.bounded(outer), flat)
