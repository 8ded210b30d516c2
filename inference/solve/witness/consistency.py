"""Check that the moments which users get agree with three other calculations of them.

1. Each closed form's mean, variance and CDF are compared with a numerical integral of its own density.
2. The overall means and sds are compared with a second sum over the weighted nodes.
3. They are compared with the answer's own draws, by z-tests.
"""

from collections.abc import Mapping

import numpy as np

from answerkey.inference.common.arrays import EPSILON, TINY, Array, with_elements
from answerkey.inference.common.thresholds import MOMENT_SIGMAS, MOMENT_TOLERANCE
from answerkey.inference.errors import NoExactAnswer, listing
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.laws import LINKS, Law, moments_of
from answerkey.inference.posterior.mixture import PartPosterior

_MOST_DRAWS, _FEWEST_DRAWS = 2000, 24
_DRAWING = 2e7  # nanoseconds, about
_HALF_SUM = 1e-3  # the error of a trapezoid sum that stops at the centre
_MOST_LAWS = 16  # scalars of one family whose moment rule is tried
_MOST_RESUMMED = 2e6  # numbers; beyond this only the draws hold the sum over the nodes
_STEPS = np.linspace(-9, 9, 721)  # of asinh of a law's standard score


def vouch(mixture: PartPosterior, others: Mapping[str, Array]) -> None:
    """`others` holds one point of the cluster, for the scalars that belong to other parts."""
    for law in mixture.example.laws():
        columns = np.arange(len(law.scalars))[:: 1 + len(law.scalars) // _MOST_LAWS]
        if law.link and not _follows_its_density(law.select(columns)):
            raise _refusal(mixture, "their own densities")
    given, endless = mixture.given, mixture.scalars[~np.isfinite(mixture.sd)]
    for name in given.scalars:  # a sum over finitely many states has every moment
        if given.latents[name].discrete and np.isin(given.positions[name], endless).any():
            raise _refusal(mixture, f"the range of {name}")
    if len(mixture.nodes.weights) * len(mixture.scalars) <= _MOST_RESUMMED and not _follows_its_nodes(mixture):
        raise _refusal(mixture, "the weighted nodes")
    if not _follows_its_draws(mixture, others):
        raise _refusal(mixture, "the answer's own draws")


def _refusal(mixture: PartPosterior, what: str) -> NoExactAnswer:
    return NoExactAnswer(
        f"The moments found for {listing(mixture.given.scalars)} do not agree with {what}, so they are not trusted. "
        "Centring and scaling the variables may help."
    )


def _follows_its_density(law: Law) -> bool:
    """Integrate 1, z and z² by the trapezoid rule, where z is the claimed standard score, and expect 1, 0 and 1.

    Where the rule does not converge, as for a very skewed law, the check is left to the draws.
    """
    (centre, width), (mean, variance) = law.spread(), law.moments()
    s = centre + width * np.sinh(_STEPS)[:, None]
    masses = np.nan_to_num(np.exp(law.log_pdf(s)) * width * np.cosh(_STEPS)[:, None] * (_STEPS[1] - _STEPS[0]))
    z = (LINKS[law.link][1](s) - mean) / np.sqrt(variance)
    terms = np.where(masses > 0, masses * np.array([z**0, z, z**2]), 0)
    fine, coarse = terms.sum(axis=1), 2 * terms[:, ::2].sum(axis=1)
    underflowing = np.where(masses < np.sqrt(TINY), np.abs(terms), 0).max(axis=1)
    edge = underflowing + np.abs(terms[:, [0, -1]]).sum(axis=1)
    settled = (np.abs(fine - coarse) + edge + np.abs(fine[0] - 1)).max(axis=0) < MOMENT_TOLERANCE / 100
    settled &= (np.abs(mean) * EPSILON < MOMENT_TOLERANCE / 100 * np.sqrt(variance))[0]
    settled &= np.isfinite(variance[0])
    middle = len(_STEPS) // 2
    below = masses[:middle].sum(axis=0) + masses[middle] / 2  # good to the square of the step
    wrong = (np.abs(fine - [[1], [0], [1]]) > MOMENT_TOLERANCE).any(axis=0)
    wrong |= np.abs(law.cdf(centre)[0] - below) > _HALF_SUM
    return not (settled & wrong).any()


def _follows_its_nodes(mixture: PartPosterior) -> bool:
    """By the laws of total expectation and total variance."""
    first, second = np.zeros((2, len(mixture.scalars)))
    for rows, laws in mixture.laws():
        mean, variance = moments_of(laws)
        used = mixture.nodes.weights[rows] > 0
        weights, shift = mixture.nodes.weights[rows][used], mean[used] - mixture.mean
        first, second = first + weights @ shift, second + weights @ (shift**2 + variance[used])
    unit = np.where(np.isfinite(mixture.sd), mixture.sd, np.abs(mixture.mean) + 1)
    gaps = np.fmax(np.abs(first), np.where(np.isfinite(mixture.sd), np.abs(np.sqrt(second) - mixture.sd), 0))
    given, nodes = mixture.given, mixture.nodes
    plain = {name: nodes.weights @ x for name, x in given.values(nodes.points, nodes.states).items()}
    for name, mean in (plain | {name: x @ given.windows[name].states for name, x in mixture.tables.items()}).items():
        own = mixture.columns(given.positions[name])  # these need no moment rule
        gaps[own] = np.fmax(gaps[own], np.abs(mean - mixture.mean[own]))
    gaps = np.where(np.isfinite(mixture.mean), gaps, 0)
    return not (gaps > MOMENT_TOLERANCE * unit + _rounding(mixture)).any()


def _rounding(mixture: PartPosterior) -> Array:
    """A scalar that is all but fixed is known only as well as floats of its size allow."""
    return np.asarray(np.sqrt(EPSILON) * np.abs(mixture.mean) * (mixture.sd < np.sqrt(EPSILON) * np.abs(mixture.mean)))


def _follows_its_draws(mixture: PartPosterior, others: Mapping[str, Array]) -> bool:
    """The draws' standard scores must have a mean of zero, and a clipped mean square of at most one."""
    given = mixture.given
    program = Program([given.latents[name].value for name in given.scalars])
    solving = given.cost * (len(mixture.nodes.weights) > 1) * mixture.integral.draw_cost
    each = solving + 30 * program.width + program.cost
    count = int(np.clip(_DRAWING / each, _FEWEST_DRAWS, _MOST_DRAWS))
    drawn = mixture.draw(count, np.random.default_rng(1))
    leaves = {**others, **{name: with_elements(others[name][0], given.scalars[name], x) for name, x in drawn.items()}}
    values = [x.reshape(count, -1)[:, given.elements[n]] for n, x in zip(given.scalars, program.over(leaves, count))]
    own = mixture.columns(np.concatenate([given.positions[name] for name in given.scalars]))
    sd = (mixture.sd + _rounding(mixture))[own]
    z = (np.hstack(values) - mixture.mean[own]) / sd
    z = z[:, np.isfinite(sd) & (sd > 0)]
    # Draws can miss variance that lies far out, so only too much of it is a fault.
    shifted = np.abs(z.mean(axis=0)) > MOMENT_SIGMAS * np.sqrt(np.maximum(z.var(axis=0), 1) / count)
    squares = np.minimum(z**2, 9)
    spread = squares.mean(axis=0) - 1 > MOMENT_SIGMAS * np.sqrt(np.maximum(squares.var(axis=0), 4) / count)
    return not (shifted | spread).any()
