"""Find a part's modes, read what its tails allow, and choose rules for its density and its moments."""

from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common import limits
from answerkey.inference.common.arrays import Array, chunks, labels, log_sum
from answerkey.inference.common.errors import InvalidPosterior, NothingFound, listing
from answerkey.inference.graph.ancestral import numbers_in, prior_draws
from answerkey.inference.posterior.laws import LINKS
from answerkey.inference.posterior.mixture import MOMENTS_BUDGET
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.integrate.quadrature import tails
from answerkey.inference.solve.integrate.quadrature.integrand import NEGLIGIBLE, Integrand, Peak, Rule
from answerkey.inference.solve.integrate.quadrature.peaks import climb, find_peaks, first_look
from answerkey.inference.solve.integrate.quadrature.rules import integrate
from answerkey.inference.solve.integrate.quadrature.switches import switches

_PRIOR_DRAWS, _MOST_DRAWN, _MOST_NUMBERS = 300, 1e5, 1500  # hints, and the scalars drawn for them
_LEAST_NODES = 17  # along each axis, which no rule does with less
_EDGE_SHARE = 3e-7  # of a moment; about as much again lies beyond the outermost nodes
_EDGE_NODES = 60  # that are sampled for it
_RUNAWAY = 50  # a log or a logit at which a mode is more likely the end of a climb up an improper tail
_FELT = 21  # nats below a moment within which a ray's point adds to it
_UNDERFLOW = 700  # nats below the mass at which a point has no weight that a float holds
_HEAVY = 30.0  # a moment that reaches this many nats below the mass needs nodes of its own


@dataclass(frozen=True)
class Rules:
    integrand: Integrand
    peaks: list[Peak]
    rule: Rule  # for the density itself
    moment_rule: Rule  # the same, unless a moment's tail reaches further
    exists: Array  # (2, scalar): whether each mean and variance does, in the order of the part's laws


@dataclass(frozen=True)
class Search:
    given: Conditional
    integrand: Integrand
    peaks: list[Peak]


def search(given: Conditional) -> Search:
    rng = np.random.default_rng(0)
    logged = np.array([not given.latents[name].unbounded for name, own in given.continuous.items() for _ in own])
    f = Integrand(given.log_density, logged, listing(given.continuous), given.cost * given.states, switches(given))
    f.require_room(_LEAST_NODES**f.dims)
    hints = _hints(given, rng)
    points, values = first_look(f, hints, rng)
    if values.max() == -np.inf:
        raise NothingFound(f"No value of {f.subject} was found at which the density is positive.")
    possible = points[values > -np.inf]
    if _doubtful(given):  # a climb would run off along an improper tail, so read the tails from an ordinary point first
        _require_proper_from(given, f, possible)
    peaks = find_peaks(f, points, values, hints, rng)
    if not _doubtful(given) and (np.abs(peaks[0].centre[logged]) > _RUNAWAY).any():
        _require_proper_from(given, f, possible)
    return Search(given, f, peaks)


def _doubtful(given: Conditional) -> bool:
    """Whether anything but the likelihood of degenerate data could make the posterior improper."""
    potentials = any(site.role == "potential" for site in given.cluster.sites)
    return potentials or any(latent.improper or latent.handmade for latent in given.latents.values())


def find_rules(found: Search) -> Rules:
    given, f, peaks = found.given, found.integrand, found.peaks
    centre = _features(given, peaks[0].centre[None], None)[2][0]
    fan, along = tails.follow(f, peaks[0], lambda points: np.column_stack(_features(given, points, centre)[:2]))
    mass, second = along[..., :1], along[..., 1:]
    of_mass = tails.read(f, fan, mass)
    _require_proper(given, f, of_mass)
    # A closed form's moment can be infinite at some nodes. Where they have weight, the final sum is infinite too.
    share = np.where(second == np.inf, mass + fan.log_volumes[..., None] - of_mass.log_total, -np.inf).max(axis=(0, 1))
    second = np.where(share > -NEGLIGIBLE, -np.inf, np.where(second == np.inf, np.nan, second))
    readings = [tails.read(f, fan, mass + second * power, mass) for power in (0.5, 1.0)]
    exists = ~np.array([readings[0].diverges, readings[0].diverges | readings[1].diverges | (share > -NEGLIGIBLE)])
    if (exists[1] & (share > -_UNDERFLOW)).any():
        raise f.failure("cannot tell whether a variance exists, since it overflows or is infinite far out in a tail")
    lost = max(float(of_mass.lost[0]), float(np.where(exists, [x.lost for x in readings], 0).max()) / 2)
    if not lost <= limits.ERROR / 2:
        raise f.failure("cannot follow a tail that is still heavy where floating-point numbers give out")
    rule = integrate(f, peaks)
    rule = replace(rule, error=max(rule.error, 2 * lost))
    powers = exists.sum(axis=0) / 2
    totals = np.where(exists[1], readings[1].log_total, readings[0].log_total) - of_mass.log_total
    reach = mass + fan.log_volumes[..., None] - of_mass.log_total
    heavy = ((reach + powers * second - totals > -_FELT) & (reach < -_HEAVY)).any(axis=(0, 1)) & (powers > 0)
    heavy |= (_at_the_edge(given, rule, centre, powers, totals) > _EDGE_SHARE) & (powers > 0)
    if not heavy.any():
        return Rules(f, peaks, rule, rule, exists)

    def tilt(log_second: Array) -> Array:
        relative = np.logaddexp(0, log_second[:, heavy] - totals[heavy] / powers[heavy])
        return log_sum(relative * powers[heavy], 1)

    def tilted(points: Array) -> Array:
        log_density, log_second, _ = _features(given, points, centre)
        return log_density + tilt(log_second)

    g = replace(f, function=tilted, cost=2 * f.cost)
    far = fan.points.reshape(-1, f.dims)
    starts = np.concatenate([[peak.centre for peak in peaks], far[np.argsort(-g(far))[:2]]])
    wide = integrate(g, climb(g, starts, np.array([*(peak.frame for peak in peaks), *[peaks[0].frame] * 2]), []))
    wide = replace(wide, log_weights=wide.log_weights - tilt(_features(given, wide.points, centre)[1]))
    return Rules(f, peaks, rule, wide, exists)


def _at_the_edge(given: Conditional, rule: Rule, centre: Array, powers: Array, totals: Array) -> Array:
    """The share of each scalar's highest moment that the rule's outermost nodes hold. Rays can step over it."""
    edge = np.flatnonzero(rule.log_weights < rule.log_weights.max() - NEGLIGIBLE)
    step = 1 + len(edge) // _EDGE_NODES
    if not len(edge):
        return np.zeros(len(powers))
    terms = powers * _features(given, rule.points[edge[::step]], centre)[1] - totals
    return np.asarray(step * np.nansum(np.exp(terms + rule.log_weights[edge[::step], None] - rule.log_mass), axis=0))


def _require_proper_from(given: Conditional, f: Integrand, points: Array) -> None:
    ordinary = Peak(points[np.abs(np.arcsinh(points)).sum(axis=1).argmin()], np.eye(f.dims), 0.0)
    _require_proper(given, f, tails.read(f, *tails.follow(f, ordinary, lambda x: given.log_density(x)[:, None])))


def _features(given: Conditional, points: Array, centre: Array | None) -> tuple[Array, Array, Array]:
    """At each point: the log density, each scalar's log second moment about the centre, and its mean."""
    results = []
    for run in chunks(len(points), given.states * given.width, MOMENTS_BUDGET):
        parts = []
        for _, solved in given.batches(*given.crossed(points[run]), MOMENTS_BUDGET):
            parts.append((solved.log_weight[:, None], *solved.moments()))
        log_weight, mean, variance = (np.vstack(x).reshape(run.stop - run.start, given.states, -1) for x in zip(*parts))
        if given.states > 1:
            log_weight = np.where(
                np.isnan(log_weight) & ~np.isnan(log_weight).all(axis=1, keepdims=True), -np.inf, log_weight
            )
        total = log_sum(log_weight, 1)
        shares = np.exp(log_weight - total[:, None])
        square = np.where(np.isinf(mean), np.inf, (mean - (0 if centre is None else centre)) ** 2 + variance)
        second, average = (
            np.where(shares > 0, shares * x, 0).sum(axis=1) for x in (square, np.where(np.isinf(mean), 0, mean))
        )
        results.append((total[:, 0], np.log(second), average))
    log_density, log_second, average = (np.concatenate(x) for x in zip(*results))
    return log_density, log_second, average


def _require_proper(given: Conditional, f: Integrand, reading: tails.Reading) -> None:
    if not reading.diverges[0]:
        return
    seen = any(site.role == "observed" for site in given.cluster.sites)
    moving = np.repeat(list(given.continuous), [*map(len, given.continuous.values())])[reading.direction[0] != 0]
    # A chain of transforms can stretch a proper prior into a ridge that is level for longer than any ray.
    stretched = all(x.constrained and not (x.unbounded or x.improper) for x in map(given.latents.__getitem__, moving))
    if stretched or not (_doubtful(given) or (seen and reading.proved[0])):
        raise f.failure("cannot follow a tail that is still heavy where floating-point numbers give out")
    names = [
        (labels(name, given.latents[name].leaf.shape)[i], given.latents[name].link)
        for name, own in given.continuous.items()
        for i in own
    ]
    moves = [
        f"{label} {'grows' if step > 0 else 'falls to zero' if link == 'log' else 'falls'}"
        for (label, link), step in zip(names, reading.direction[0])
        if step
    ]
    raise InvalidPosterior(
        f"The posterior is improper: its density does not die away fast enough as {listing(moves)}, so its integral "
        "is infinite. Use a prior that rules that region out, or add data."
    )


def _hints(given: Conditional, rng: np.random.Generator) -> list[Array]:
    """For each coordinate, prior draws and the model's own numbers: a narrow mode usually sits on one of them."""
    numbers = rng.permutation(numbers_in(term.expr for term, _ in given.part.terms))[:_MOST_NUMBERS]
    ancestors = set(given.continuous)
    for name, latent in reversed(given.latents.items()):
        ancestors |= latent.prior.logp.leaves if name in ancestors else set()
    latents = {name: x for name, x in given.latents.items() if name in ancestors}
    count = int(np.clip(_MOST_DRAWN / sum(x.leaf.size for x in latents.values()), 8, _PRIOR_DRAWS))
    draws, hints = prior_draws(latents, given.windows, count, rng), []
    for name, own in given.continuous.items():
        latent = latents[name]
        inward = LINKS[latent.link][0](numbers) if latent.link in LINKS else numbers
        inward = inward if latent.link in LINKS or latent.ordered else rng.logistic(size=_PRIOR_DRAWS)
        hints += [np.append(draws[name].reshape(count, -1)[:, i], inward[np.isfinite(inward)]) for i in own]
    return hints
