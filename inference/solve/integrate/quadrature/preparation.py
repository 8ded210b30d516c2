"""Set a part up for quadrature: where its density may break, where to look for modes, and what its tails allow."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from answerkey.inference.common import limits
from answerkey.inference.common.arrays import Array, chunks, labels, log_sum
from answerkey.inference.common.errors import ImpossibleData, InvalidPosterior, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.mixture import MOMENTS_BUDGET
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.integrate.quadrature import tails
from answerkey.inference.solve.integrate.quadrature.integrand import Integrand, Peak, Rule, no_switches
from answerkey.inference.solve.integrate.quadrature.peaks import climb, find_peaks, first_look
from answerkey.inference.solve.integrate.quadrature.rules import integrate

_MOST_SWITCHES = 600
_HEAVY = 30.0  # a moment that reaches this many nats below the mass needs nodes of its own
_COMPARING = {"lt", "gt", "le", "ge", "maximum", "minimum"}
_BREAKING_AT_ZERO = {"abs", "sign", "log", "sqrt"}


@dataclass(frozen=True)
class Rules:
    integrand: Integrand
    peaks: list[Peak]
    rule: Rule  # for the density itself
    moment_rule: Rule  # the same, unless a moment's tail reaches further
    exists: Array  # (2, scalar): whether each mean and variance does, in the order of the part's laws


def find_rules(given: Conditional) -> Rules:
    rng = np.random.default_rng(0)
    latents = [given.latents[name] for name, own in given.continuous.items() for _ in own]
    logged = np.array(
        [latent.link not in ("identity", "linear") and not _is_ordered(latent.value) for latent in latents]
    )
    f = Integrand(given.log_density, logged, listing(given.continuous), given.cost * given.states, _switches(given))
    hints = _hints(given, rng)
    points, values = first_look(f, hints, rng)
    if values.max() == -np.inf:
        raise _nowhere_possible(given, f, points)
    possible = points[values > -np.inf]
    doubtful = any(site.family in ("Flat", "HalfFlat", "Potential") for site in given.cluster.sites)
    if doubtful:  # a climb would run off along an improper tail, so read the tails from an ordinary point first
        _require_proper_from(given, f, possible)
    peaks = find_peaks(f, points, values, hints, rng)
    if not doubtful and (np.abs(peaks[0].centre[logged]) > 50).any():
        _require_proper_from(given, f, possible)
    centre = _features(given, peaks[0].centre[None], None)[2][0]
    fan, found = tails.follow(f, peaks[0], lambda points: np.column_stack(_features(given, points, centre)[:2]))
    mass, second = found[..., :1], found[..., 1:]
    of_mass = tails.read(f, fan, mass)
    _require_proper(given, of_mass)
    readings = [tails.read(f, fan, mass + second * power) for power in (0.5, 1.0)]
    exists = ~np.array([readings[0].diverges, readings[0].diverges | readings[1].diverges])
    lost = max(float(of_mass.lost[0]), float(np.where(exists, [x.lost for x in readings], 0).max()) / 2)
    if not lost <= limits.ERROR / 2:
        raise f.failure("cannot follow a tail that is still heavy where floating-point numbers give out")
    rule = integrate(f, peaks)
    rule = replace(rule, error=max(rule.error, 2 * lost))
    powers = exists.sum(axis=0) / 2
    totals = np.where(exists[1], readings[1].log_total, readings[0].log_total) - of_mass.log_total
    reach = mass + fan.log_volumes[..., None] - of_mass.log_total
    heavy = ((reach + powers * second - totals > -21) & (reach < -_HEAVY)).any(axis=(0, 1)) & (powers > 0)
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


def _is_ordered(value: ex.Expr) -> bool:
    """Whether a variable is a running sum that starts on the whole real line, as an ordered vector does."""
    return value.op == "cumsum" and value.args[0].op == "take"


def _require_proper_from(given: Conditional, f: Integrand, points: Array) -> None:
    ordinary = Peak(points[np.abs(np.arcsinh(points)).sum(axis=1).argmin()], np.eye(f.dims), 0.0)
    _require_proper(given, tails.read(f, *tails.follow(f, ordinary, lambda x: given.log_density(x)[:, None])))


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
        # A moment that is infinite at every node is left to the final sum, which it makes infinite.
        square = np.where(np.isinf(mean), 0, mean - (0 if centre is None else centre)) ** 2 + np.where(
            np.isinf(variance), 0, variance
        )
        second, average = (
            np.where(shares > 0, shares * x, 0).sum(axis=1) for x in (square, np.where(np.isinf(mean), 0, mean))
        )
        results.append((total[:, 0], np.log(second), average))
    log_density, log_second, average = (np.concatenate(x) for x in zip(*results))
    return log_density, log_second, average


def _require_proper(given: Conditional, reading: tails.Reading) -> None:
    if not reading.diverges[0]:
        return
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


def _nowhere_possible(given: Conditional, f: Integrand, points: Array) -> Exception:
    sample = points[f.within_range(points)][:: max(1, len(points) // 5000)]
    leaves = {name: x[:, 0] for name, x in given.leaves(sample, np.zeros(len(sample), int)).items()}
    fixed = [(term, rows) for term, rows in given.plain_terms if term.expr.leaves <= given.continuous.keys()]
    culprits = {}
    for term, rows in fixed:
        program, possible = Program([term.expr]), np.zeros(term.expr.size, bool)
        for run in chunks(len(sample), term.expr.size):
            values = program.over({n: x[run] if len(x) > 1 else x for n, x in leaves.items()}, run.stop - run.start)[0]
            possible |= (values > -np.inf).any(axis=0).ravel()
        if not possible[slice(None) if rows is None else rows].all():
            culprits[term.site] = True
    if culprits or (f.dims == 1 and not np.isnan(given.log_density(sample)).all()):
        return ImpossibleData(
            f"The data are impossible: {listing(culprits) or 'the model'} has probability zero at every value of "
            f"{f.subject}. Check the data against the supports of the distributions."
        )
    return f.failure("found no point at which the density is positive")


def _switches(given: Conditional) -> Callable[[Array], Array]:
    """The arguments of comparisons, absolute values and the like: the density can only break where one is zero."""
    found = []
    for expr in ex.walk(term.expr for term, _ in given.part.terms):
        if expr.leaves and expr.leaves <= given.continuous.keys():
            first = expr.args[0] if expr.args else expr
            if expr.op in _COMPARING or expr.op == "clip":
                found += [
                    apply("sub", first, other, kind="f")
                    for other in expr.args[1:]
                    if other.leaves or np.isfinite(other.detail).any()
                ]
            elif expr.op in _BREAKING_AT_ZERO:
                found.append(first)
    found = [x for x in found if not _never_negative(x)]
    if not found:
        return no_switches
    everything = ex.take(found, np.arange(sum(x.size for x in found)))

    def evaluate(program: Program, points: Array) -> Array:
        leaves = given.leaves(points, np.zeros(len(points), int))
        return program.over({name: x[:, 0] for name, x in leaves.items()}, len(points))[0]

    trial = evaluate(Program([everything]), np.random.default_rng(0).normal(size=(3, given.dims)))
    distinct = np.unique(np.nan_to_num(trial), axis=1, return_index=True)[1]
    # A simplex's sum, less one, is zero but for rounding, and is no place where the density breaks.
    distinct = distinct[~(np.abs(trial[:, distinct]) < 1e-14).all(axis=0)]
    if not len(distinct):
        return no_switches
    distinct = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), _MOST_SWITCHES)).astype(int)]
    program = Program([ex.take([everything], distinct)])
    return lambda points: evaluate(program, points)


def _never_negative(expr: ex.Expr) -> bool:
    if expr.op in ("reshape", "take", "mul", "truediv", "add", "sum", "reciprocal", "pow", "sign"):
        return all(map(_never_negative, expr.args[:1] if expr.op == "pow" else expr.args))
    return expr.op in ("exp", "sigmoid", "abs", "sqr", "sqrt", "softplus") or (
        expr.op == "constant" and bool((expr.detail >= 0).all())
    )


def _hints(given: Conditional, rng: np.random.Generator) -> list[Array]:
    """For each coordinate, prior draws and the model's own numbers: a narrow mode usually sits on one of them."""
    constants = [
        x.detail.ravel()[:: 1 + x.size // 500]
        for x in ex.walk(t.expr for t, _ in given.part.terms)
        if x.op == "constant"
    ]
    numbers = np.unique(np.concatenate([[1.0], *constants]).astype(float))
    hints = []
    for name, own in given.continuous.items():
        latent, prior = given.latents[name], given.latents[name].prior
        draws = np.empty((0, latent.value.size))
        if prior.params and not any(param.leaves for param in prior.params) and latent.leaf.shape == latent.value.shape:
            params = [
                np.broadcast_to(x.detail, (300, *x.shape)) if prior.op.ndim_supp else x.detail for x in prior.params
            ]
            if not prior.op.ndim_supp:
                draws = prior.op.rng_fn(rng, *params, (300, *latent.value.shape)).reshape(300, -1)
        inward = {"log": np.log, "logit": special.logit, "identity": np.asarray}.get(latent.link)
        for i in own:
            natural = np.concatenate([draws[:, i], rng.permutation(numbers)[:1500]])
            hint = inward(natural) if inward else natural if _is_ordered(latent.value) else rng.logistic(size=600)
            hints.append(hint[np.isfinite(hint)])
    return hints
