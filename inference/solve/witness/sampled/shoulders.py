"""Hold the stated variances to the tails along which one row of the density gives way.

Under a heavy-tailed likelihood, a level that one datum pins down may now and then leave it. That is no mode, and has
little mass, but it can hold much of a variance. If several scalars must move to shift that level alone, as in a
non-centred walk, no full conditional shows it.

Such a row has a high leverage, and its direction is F⁻¹g, for its gradient g and the rows' information F = Σ g gᵀ
(compare Cook and Weisberg 1982, ch. 3). A Gibbs step along a fixed line leaves the posterior unchanged, so the mean of
the conditional moments on those lines is the posterior's.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import BATCH, ROUGHEST_ERROR
from answerkey.inference.errors import Unreadable, Unsuited
from answerkey.inference.graph.flat import side_by_side
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import Term
from answerkey.inference.solve.witness.sampled.claims import Claims, at_least, spread

_MOST_DIMS = 80  # for which the rows' gradients are found
_GRADIENT_DRAWS, _STEP = 16, 1e-4  # at which they are; and the differences' step, in spreads
_LEVERAGE = 0.3  # the leverages add up to the dimension, so few rows have more
_SAME = 0.8  # a cosine, above which two rows give one line
_ON_AN_AXIS = 0.9  # of a line's squared length; one scalar's own tail is left to the tests of full conditionals
_TAIL_SHARE = 0.01  # of the draws; the rest show their part of a variance with little noise
_OFFSETS = np.linspace(-1, 1, 49) * np.arcsinh(300)  # a rule's points lie sinh(offset) spreads from a draw
_FIRST_DRAWS, _DRAWS = 4, 128  # on every line; and on those whose tails then seem to matter
_MATTERS = 0.1  # of the error: a first estimate of one line's part of a variance


def vouch_shoulders(claims: Claims, terms: list[Term], work: float, rng: np.random.Generator) -> None:
    """What the sds lack of those tails is added to their errors. Raises Unsuited if that makes them too rough."""
    density = claims.density
    if density.dims > _MOST_DIMS or _GRADIENT_DRAWS * density.dims * density.cost > work:
        return
    if (lines := _lines(claims, terms)) is None:
        return
    first = [lines.parts(i, _FIRST_DRAWS, rng).mean(axis=0).max() for i in range(len(lines.steps))]
    if not (suspects := np.flatnonzero(np.array(first) > _MATTERS * claims.wanted)).size:
        return
    count = int(np.clip(work / (len(suspects) * len(_OFFSETS) * density.cost), 4 * _FIRST_DRAWS, _DRAWS))
    parts = at_least(np.array([lines.parts(i, count, rng) for i in suspects.tolist()]).sum(axis=0))
    inside = np.isin(lines.regions(claims.draws), suspects)[:, None]
    shifts = claims.widening(parts, inside, np.arange(claims.answer.size), excess=1)  # a rule has no bias to allow for
    claims.unconfirmed = np.maximum(claims.unconfirmed, shifts)
    if np.hypot(shifts, claims.answer.errors[1]).max() > max(claims.wanted, ROUGHEST_ERROR):
        label = claims.answer.labels[shifts.argmax()]
        raise Unsuited(f"the draws lack a tail in which several scalars move, and which widens {label}")


@dataclass(frozen=True)
class _RowLines:
    """Both arrays are (line, coordinate). One step moves the line's own score by one, which is its spread."""

    claims: Claims
    steps: Array
    slopes: Array  # of the scores

    def _scores(self, points: Array) -> Array:
        return np.asarray(np.abs((points - self.claims.centre) @ self.slopes.T))

    @cached_property
    def _edge(self) -> float:
        return float(np.quantile(self._scores(self.claims.draws).max(axis=1), 1 - _TAIL_SHARE))

    def regions(self, points: Array) -> Array:
        """The line with each point's largest score, so that no tail counts twice; or −1 for a point in the bulk."""
        scores = self._scores(points)
        return np.where(scores.max(axis=1) > self._edge, scores.argmax(axis=1), -1)

    def parts(self, line: int, count: int, rng: np.random.Generator) -> Array:
        """As (draw, scalar): the mean squared scores in a line's region, by the trapezoid rule along it."""
        claims = self.claims
        draws = claims.draws[rng.integers(len(claims.draws), size=count)]
        points = (draws[:, None] + np.sinh(_OFFSETS)[:, None] * self.steps[line]).reshape(-1, draws.shape[1])
        log_weights = claims.density(points).reshape(count, -1) + np.log(np.cosh(_OFFSETS))
        weights = np.nan_to_num(special.softmax(log_weights, axis=1)).ravel() * (self.regions(points) == line)
        parts = np.where(weights[:, None] > 0, weights[:, None] * claims.scores(claims.values(points)), 0)
        return np.asarray(parts.reshape(count, len(_OFFSETS), -1).sum(axis=1))


def _lines(claims: Claims, terms: list[Term]) -> _RowLines | None:
    """Of the rows with a high leverage, if there are any. The algebra is in units of each coordinate's spread."""
    if (gradients := _row_gradients(claims, terms)) is None:
        return None
    inverse = np.linalg.pinv(np.einsum("dir,djr->ij", gradients, gradients, optimize=True), hermitian=True)
    leverages = (gradients * (inverse @ gradients)).sum(axis=1)  # as (draw, row)
    slopes = np.empty((0, claims.density.dims))
    for row in np.flatnonzero(leverages.sum(axis=0) > _LEVERAGE):
        draw = leverages[:, row].argmax()
        slope = gradients[draw, :, row] / np.sqrt(leverages[draw, row])
        step = inverse @ slope
        if np.square(step).max() < _ON_AN_AXIS * (step @ step) and (np.abs(slopes @ step) < _SAME).all():
            slopes = np.vstack([slopes, slope])
    if not len(slopes):
        return None
    spreads = spread((claims.draws / claims.unit) @ slopes.T)[:, None]
    steps = slopes @ inverse * claims.unit * claims.density.continuous
    return _RowLines(claims, steps * spreads, slopes / claims.unit / spreads)


def _row_gradients(claims: Claims, terms: list[Term]) -> Array | None:
    """As (draw, coordinate, row). None if they are too many to hold, or an operation fails beside a draw."""
    density, exprs = claims.density, [x.expr for x in terms if x.expr.op != "wall"]
    moves = np.vstack([np.zeros(density.dims), np.diag(_STEP * claims.unit * density.continuous)])
    points = (claims.draws[:_GRADIENT_DRAWS, None] + moves).reshape(-1, density.dims)
    if len(points) * sum(x.size for x in exprs) > BATCH:
        return None
    try:
        rows = side_by_side(Program(exprs).over(density.unflatten(points), len(points)))
    except Unreadable:
        return None
    rows = rows.reshape(-1, len(moves), rows.shape[1])
    return np.asarray(np.nan_to_num((rows[:, 1:] - rows[:, :1]) / _STEP, posinf=0, neginf=0))
