"""Set up a part's quadrature: find the modes, decide which integrals are finite, and build rules for them.

A rule that is accurate for ∫ p can stop too soon for ∫ (v − c)² p if the tails are heavy. The moments then get a rule
of their own, built for the tilted density p·t, where t grows like those moments' integrands. Dividing its weights by t
gives a rule for p again, whose nodes reach far enough.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import LARGEST_LOG, Array, chunks, how_many, labels, log_sum
from answerkey.inference.errors import InvalidPosterior, NothingFound, Unsettled, listing
from answerkey.inference.graph.ancestral import numbers_in, prior_draws
from answerkey.inference.graph.model import with_ancestors
from answerkey.inference.montecarlo.proposal import student_log_density, student_scores
from answerkey.inference.posterior.laws import LINKS
from answerkey.inference.posterior.mixture import MOMENTS_BUDGET
from answerkey.inference.solve.conditional import Conditional, without_failed_states
from answerkey.inference.solve.rungs.exact.quadrature import tails
from answerkey.inference.solve.rungs.exact.quadrature.grid import grid_rule
from answerkey.inference.solve.rungs.exact.quadrature.integrand import NEGLIGIBLE, LogIntegrand, Rule, switches
from answerkey.inference.solve.rungs.exact.quadrature.modes import find_modes, first_survey, maximise, survey_size
from answerkey.inference.solve.rungs.exact.quadrature.panels import panel_rule
from answerkey.inference.solve.search.newton import LocalMode
from answerkey.inference.solve.search.tails import may_be_improper

_PRIOR_DRAWS, _MOST_CONSTANTS = 300, 1500  # among the hints of each coordinate
_LEAST_NODES = 17  # along each axis, which no rule does with less
_EDGE_SHARE = 3e-7  # of a moment, that the outermost nodes may hold; about as much again lies beyond them
_EDGE_NODES = 60  # that are sampled for it
_DIVERGED = 50  # a log or a logit at which a mode is more likely where Newton's method ran off along an improper tail
_CONTRIBUTES = 21  # nats below a moment within which a ray's point adds to it
_HEAVY = 30.0  # a moment that reaches this many nats below the mass needs nodes of its own
_SHARED = 0.1  # the weight in the proposal that is shared equally among the modes, whatever their masses
_EXCESS = 1.001  # the estimate, less six standard errors, must not exceed the rule's mass by this factor
_SCALES = np.array([1.0, 3.0, 20.0, 300.0])  # of the proposal's components, in sds of each mode


class Rules(NamedTuple):
    rule: Rule  # for the density itself
    moment_rule: Rule  # the same, unless a moment's tail reaches further
    exists: Array  # (2, scalar): whether each mean and variance does, in the order of the part's laws


@dataclass(frozen=True)
class FoundModes:
    given: Conditional
    integrand: LogIntegrand
    modes: list[LocalMode]


def search(given: Conditional) -> FoundModes:
    """Find the modes of the density of the continuous coordinates, with the listed states summed out."""
    rng = np.random.default_rng(0)
    logged = np.array([not given.latents[name].unbounded for name, own in given.continuous.items() for _ in own])
    f = LogIntegrand(given.log_density, logged, listing(given.continuous), given.cost * given.states, switches(given))
    f.require_room(_LEAST_NODES**f.dims)
    hints = _hints(given, rng)
    points, values = first_survey(f, hints, rng)
    if values.max() == -np.inf:
        raise NothingFound(f"No value of {f.subject} was found at which the density is positive.")
    possible = points[values > -np.inf]
    doubtful = may_be_improper(given.latents.values(), given.cluster.factors)
    if doubtful:  # Newton's method would run off along an improper tail, so test the tails from an ordinary point first
        _require_proper_from(given, f, possible)
    modes = find_modes(f, points, values, hints, rng)
    if not doubtful and (np.abs(modes[0].centre[logged]) > _DIVERGED).any():
        _require_proper_from(given, f, possible)
    return FoundModes(given, f, modes)


def find_rules(found: FoundModes) -> Rules:
    """Raises InvalidPosterior if the posterior is improper, and Unsettled if a tail cannot be followed far enough."""
    given, f, modes = found.given, found.integrand, found.modes
    centre = _conditional_moments(given, modes[0].centre[None], None)[2][0]
    ends = _follow_tails(found, centre)
    try:
        rule = _integrate(f, modes)
    except Unsettled:
        given.rounding(modes[0].log_mass)  # if that is the cause, it is the one to name
        raise
    rule = replace(rule, error=max(rule.error, 2 * ends.lost))
    powers = ends.exists.sum(axis=0) / 2  # of the square, for each scalar's highest moment
    heavy = (ends.far | (_at_the_edge(given, rule, centre, powers, ends.log_moments) > _EDGE_SHARE)) & (powers > 0)
    if not heavy.any():
        return Rules(rule, rule, ends.exists)

    def tilt(log_second: Array) -> Array:
        relative = np.logaddexp(0, log_second[:, heavy] - ends.log_moments[heavy] / powers[heavy])
        return log_sum(relative * powers[heavy], 1)

    def tilted(points: Array) -> Array:
        log_density, log_second, _ = _conditional_moments(given, points, centre)
        return log_density + tilt(log_second)

    g = replace(f, function=tilted, cost=2 * f.cost)
    starts = np.concatenate([[mode.centre for mode in modes], ends.points[np.argsort(-g(ends.points))[:2]]])
    wide = _integrate(g, maximise(g, starts, np.array([mode.root for mode in [*modes, modes[0], modes[0]]])))
    wide = replace(wide, log_weights=wide.log_weights - tilt(_conditional_moments(given, wide.points, centre)[1]))
    return Rules(rule, wide, ends.exists)


class _Tails(NamedTuple):
    points: Array  # of all the rays
    lost: float  # the share of the mass, or of a moment, that lies beyond the range of floats
    exists: Array
    log_moments: Array  # roughly, each scalar's highest that exists
    far: Array  # whether that moment has weight where the density has next to none


def _follow_tails(found: FoundModes, centre: Array) -> _Tails:
    given, f = found.given, found.integrand
    rays, along = tails.follow(f, found.modes[0], lambda x: np.column_stack(_conditional_moments(given, x, centre)[:2]))
    log_density, log_second = along[..., :1], along[..., 1:]
    of_mass = tails.read(f, rays, log_density)
    _require_proper(given, f, of_mass)
    log_shares = log_density + rays.log_volumes[..., None] - of_mass.log_total
    # A closed form's moment can be infinite at some nodes. Where they have weight, the final sum is infinite too.
    log_share_infinite = np.where(log_second == np.inf, log_shares, -np.inf).max(axis=(0, 1))
    infinite = log_share_infinite > -NEGLIGIBLE
    log_second = np.where(infinite, -np.inf, np.where(log_second == np.inf, np.nan, log_second))
    of_mean, of_square = (tails.read(f, rays, log_density + log_second * power, log_density) for power in (0.5, 1.0))
    exists = ~np.array([of_mean.diverges, of_mean.diverges | of_square.diverges | infinite])
    if (exists[1] & (log_share_infinite > -LARGEST_LOG)).any():
        raise f.failure("cannot tell whether a variance exists, since it overflows or is infinite far out in a tail")
    lost = max(float(of_mass.lost[0]), float(np.where(exists, [of_mean.lost, of_square.lost], 0).max()) / 2)
    if not lost <= thresholds.EXACT_ERROR / 2:
        raise f.failure("cannot follow a tail that is still heavy at the limit of floating-point numbers")
    log_moments = np.where(exists[1], of_square.log_total, of_mean.log_total) - of_mass.log_total
    contributes = log_shares + exists.sum(axis=0) / 2 * log_second - log_moments > -_CONTRIBUTES
    far = (contributes & (log_shares < -_HEAVY)).any(axis=(0, 1))
    return _Tails(rays.points.reshape(-1, f.dims), lost, exists, log_moments, far)


def _at_the_edge(given: Conditional, rule: Rule, centre: Array, powers: Array, totals: Array) -> Array:
    """The share of each scalar's highest finite moment in the rule's outermost nodes, which the rays can miss."""
    edge = np.flatnonzero(rule.log_weights < rule.log_weights.max() - NEGLIGIBLE)
    step = 1 + len(edge) // _EDGE_NODES
    if not len(edge):
        return np.zeros(len(powers))
    terms = powers * _conditional_moments(given, rule.points[edge[::step]], centre)[1] - totals
    return np.asarray(step * np.nansum(np.exp(terms + rule.log_weights[edge[::step], None] - rule.log_mass), axis=0))


def _require_proper_from(given: Conditional, f: LogIntegrand, points: Array) -> None:
    """Test the tails from the point nearest the origin, before any mode is known."""
    ordinary = LocalMode(points[np.abs(np.arcsinh(points)).sum(axis=1).argmin()], np.eye(f.dims), 0.0)
    _require_proper(given, f, tails.read(f, *tails.follow(f, ordinary, lambda x: given.log_density(x)[:, None])))


def _conditional_moments(given: Conditional, points: Array, centre: Array | None) -> tuple[Array, Array, Array]:
    """At each point: the log density, and each scalar's conditional log E(v − centre)² and conditional mean."""
    results = []
    for run in chunks(len(points), given.states * given.width, MOMENTS_BUDGET):
        batches = given.batches(*given.crossed(points[run]), MOMENTS_BUDGET)
        parts = [(solved.log_weight[:, None], *solved.moments()) for _, solved in batches]
        log_weight, mean, variance = (np.vstack(x).reshape(run.stop - run.start, given.states, -1) for x in zip(*parts))
        log_weight = without_failed_states(log_weight)
        total = log_sum(log_weight, 1)
        shares = np.exp(log_weight - total[:, None])
        square = np.where(np.isinf(mean), np.inf, (mean - (0 if centre is None else centre)) ** 2 + variance)
        finite = np.where(np.isinf(mean), 0, mean)
        second, average = (np.where(shares > 0, shares * x, 0).sum(axis=1) for x in (square, finite))
        results.append((total[:, 0], np.log(second), average))
    log_density, log_second, average = (np.concatenate(x) for x in zip(*results))
    return log_density, log_second, average


def _require_proper(given: Conditional, f: LogIntegrand, estimate: tails.TailEstimate) -> None:
    """A tail that does not decay is called improper only if the model can be; otherwise the quadrature is refused."""
    if not estimate.diverges[0]:
        return
    seen = any(factor.role == "observed" for factor in given.cluster.factors)
    axes = [(given.latents[name], i) for name, own in given.continuous.items() for i in own]
    moving = [(x, i, step) for (x, i), step in zip(axes, estimate.direction[0]) if step]
    # A chain of transforms can stretch a proper prior into a ridge that is level for longer than any ray.
    stretched = all(x.constrained and not (x.unbounded or x.improper) for x, _, _ in moving)
    doubtful = may_be_improper(given.latents.values(), given.cluster.factors)
    if stretched or not (doubtful or (seen and estimate.proved[0])):
        raise f.failure("cannot follow a tail that is still heavy at the limit of floating-point numbers")
    moves = [
        f"{labels(x.name, x.leaf.shape)[i]} {'grows' if step > 0 else 'falls to zero' if x.link == 'log' else 'falls'}"
        for x, i, step in moving
    ]
    raise InvalidPosterior(
        f"The posterior is improper: its density does not decay fast enough as {listing(moves)}, so its integral "
        "is infinite. Use a prior that rules that region out, or add data."
    )


def _hints(given: Conditional, rng: np.random.Generator) -> list[Array]:
    """For each coordinate, prior draws and the model's own numbers: a narrow mode usually sits on one of them."""
    numbers = rng.permutation(numbers_in(term.expr for term, _ in given.part.terms))[:_MOST_CONSTANTS]
    latents = with_ancestors(given.latents, given.continuous)
    count = how_many(sum(x.leaf.size for x in latents.values()), 8, _PRIOR_DRAWS, thresholds.BATCH / 20)
    draws, hints = prior_draws(latents, given.windows, count, rng), []
    for name, own in given.continuous.items():
        latent = latents[name]
        inward = LINKS[latent.link][0](numbers) if latent.link in LINKS else numbers
        inward = inward if latent.link in LINKS or latent.ordered else rng.logistic(size=_PRIOR_DRAWS)
        hints += [np.append(draws[name].reshape(count, -1)[:, i], inward[np.isfinite(inward)]) for i in own]
    return hints


def _integrate(f: LogIntegrand, modes: list[LocalMode]) -> Rule:
    """The trapezoid rule is tried first in several dimensions. Panels serve one dimension, and what it declines."""
    rule = grid_rule(replace(f), modes) if f.dims > 1 else None  # each copy has a fresh allowance
    rule = rule or panel_rule(replace(f), modes)
    # A mode is resolved no better than the spacing of floats at it. This also catches a pole of the density.
    shares = np.exp(np.minimum([x.log_mass - rule.log_mass for x in modes], 0))
    spacings = [(np.spacing(np.abs(x.centre)) / x.widths).max() for x in modes]
    rule = replace(rule, error=max(rule.error, sum(shares * spacings)))
    if not rule.error <= thresholds.EXACT_ERROR:
        raise f.failure(f"has an estimated error of {rule.error:.1g}, above the limit of {thresholds.EXACT_ERROR:g}")
    _check_by_importance(replace(f), modes, rule.log_mass)
    return rule


def integrate_again(f: LogIntegrand, modes: list[LocalMode], first: Rule) -> Rule:
    """The same density in other coordinates, which must have the same mass."""
    rule = _integrate(f, modes)
    if abs(rule.log_mass - first.log_mass) > thresholds.EXACT_ERROR:
        raise f.failure("gave two different masses in two sets of coordinates")
    return rule


def _check_by_importance(f: LogIntegrand, modes: list[LocalMode], log_mass: float) -> None:
    """Refinement cannot see mass that the rule never came near, but draws from a broad proposal can.

    The mean of p(x) / q(x) over draws from q is unbiased for the mass. Here q is a mixture of multivariate Cauchy
    distributions at several scales around each mode. The test is one-sided: it refuses only if it finds too much.
    """
    rng, count, dims = np.random.default_rng(1), 2 * survey_size(f), f.dims
    shares = np.exp([mode.log_mass - modes[0].log_mass for mode in modes]) + _SHARED / len(modes)
    shares /= shares.sum()
    which = rng.choice(len(modes), count, p=shares)
    steps = student_scores((count, dims), 1, rng) * rng.choice(_SCALES, (count, 1))
    roots, centres = np.array([mode.root for mode in modes]), np.array([mode.centre for mode in modes])
    points = centres[which] + np.einsum("nij,nj->ni", roots[which], steps)
    squares = (np.array([mode.distance(points) for mode in modes]) / _SCALES[:, None, None]) ** 2
    log_heights = np.log(shares / len(_SCALES)) - np.linalg.slogdet(roots)[1] - dims * np.log(_SCALES)[:, None]
    log_proposal = log_sum(student_log_density(squares, 1, dims) + log_heights[..., None], (0, 1))
    ratios = np.exp(np.minimum(f(points) - log_proposal - log_mass, 300))
    # By Markov's inequality a right answer is exceeded a thousandfold at most once in a thousand tries.
    if ratios.mean() > 1000 or ratios.mean() - 6 * ratios.std() / np.sqrt(count) > _EXCESS:
        raise f.failure(f"missed some mass: importance sampling finds {ratios.mean():.3g} times as much")
