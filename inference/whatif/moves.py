"""What moved between two rows of a table of sensitivity, and the sentences that say so.

A conclusion is a record of figures from the table. Its words come last, and add nothing to those figures.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import EXACT_ERROR, MATERIAL, MOVE_SIGMAS
from answerkey.inference.errors import listing
from answerkey.inference.grade.findings import to_error
from answerkey.inference.query.estimates import FIGURES, SD, Summaries

_WORDS = {"mean": "mean", "median": "median", "lower": "lower end", "upper": "upper end"}
_DIGITS = range(4, 16)  # significant ones, of which a sentence has enough to show two of a move


def quoted(labels: Sequence[str]) -> str:
    return listing(f"“{label}”" for label in labels)


@dataclass(frozen=True)
class Move:
    """Of one figure in the table, from the row as written to that under another prior."""

    prior: str
    quantity: str
    figure: str  # its column
    before: float
    after: float
    size: float  # in sds as written; without an sd, in those of a normal with the same interval
    error: float  # of the size
    has_sd: bool

    def __str__(self) -> str:
        gap = abs(self.after - self.before)
        digits = next((n for n in _DIGITS if abs(self.before) * 10.0 ** (2 - n) <= gap), _DIGITS[-1])
        noise = self.error * gap / self.size if self.size else 0.0  # in the quantity's own units
        before, after = (f"{to_error(x, noise):.{digits}g}" for x in (self.before, self.after))
        subject = f"under {quoted([self.prior])}, the {_WORDS[self.figure]} of {self.quantity}"
        if self.size <= min(MOVE_SIGMAS * self.error, EXACT_ERROR):  # it is only numerical error
            return f"{subject} stays at {self.before:.4g}"
        if before == after:
            return f"{subject} stays at about {before}"
        size = f", by {float(f'{self.size:.2g}'):,g} sd" if self.has_sd and math.isfinite(self.size) else ""
        return f"{subject} moves from {before} to {after}{size}"


@dataclass(frozen=True)
class Moves:
    """Of each centre and each end of an interval, under one prior. A centre is a mean, or without one a median."""

    prior: str
    before: Summaries
    after: Summaries
    sizes: Array  # (figure, scalar), as in a Move; −∞ for a figure that is not compared
    errors: Array

    @classmethod
    def between(cls, prior: str, before: Summaries, after: Summaries, normal_width: float, rounding: Array) -> "Moves":
        """`normal_width` is that of a normal's interval in sds. A move within each scalar's `rounding` is none."""
        unit = np.where(np.isfinite(before["sd"]), before["sd"], (before["upper"] - before["lower"]) / normal_width)
        has_mean = np.isfinite(before["mean"]) & np.isfinite(after["mean"])
        compared = {"mean": has_mean, "sd": np.zeros_like(has_mean), "median": ~has_mean}
        used = np.array([compared.get(figure, np.ones_like(has_mean)) for figure in FIGURES])
        with np.errstate(divide="ignore", invalid="ignore"):
            gaps, noise = np.abs(after.values - before.values), np.hypot(after.errors, before.errors)
            sizes, errors = (np.where(x > rounding, x / unit, 0) for x in (gaps, noise))
            of_unit = np.nan_to_num(sizes * before.errors[SD] / unit, posinf=np.inf)
            # What was constant may be an event that no draw met. Its move is sure only if it is so in its new sds.
            sure = gaps - MOVE_SIGMAS * noise > MATERIAL * after["sd"]
            errors = np.where(np.isinf(sizes), np.where(sure, 0, np.inf), np.hypot(errors, of_unit))
        return cls(prior, before, after, np.where(used, sizes, -np.inf), np.where(used, errors, 0))

    @property
    def least(self) -> Array:
        with np.errstate(invalid="ignore"):  # a quantity that was constant has infinite moves, and infinite errors
            return np.asarray(np.fmax(self.sizes - MOVE_SIGMAS * self.errors, -np.inf))

    @property
    def most(self) -> Array:
        return np.asarray(self.sizes + MOVE_SIGMAS * self.errors)

    @property
    def hanging(self) -> Array:
        """Which scalars are shown to move materially."""
        return np.asarray(self.least.max(axis=0) > MATERIAL)

    @property
    def is_open(self) -> bool:
        """Whether the errors leave it open if anything hangs on this prior."""
        return bool(self.least.max() <= MATERIAL < self.most.max())

    def largest(self, by: Array) -> Move:
        row, i = np.unravel_index(by.argmax(), by.shape)
        before, after = (float(x.values[row, i]) for x in (self.before, self.after))
        return Move(
            self.prior, self.before.labels[i], FIGURES[row], before, after,
            float(self.sizes[row, i]), float(self.errors[row, i]), bool(np.isfinite(self.before["sd"][i])),
        )  # fmt: skip


@dataclass(frozen=True)
class Hangs:
    """Some quantities move materially when the prior of some variables is changed."""

    quantities: list[str]
    variables: list[str]
    move: Move  # the one that is most surely large
    holds_zero: bool | None  # whether that quantity's interval then does, if that is a change

    @classmethod
    def of(cls, moves: Moves, variables: Sequence[str]) -> "Hangs":
        order = [i for i in np.argsort(-moves.least.max(axis=0), kind="stable") if moves.hanging[i]]
        move = moves.largest(moves.least)
        i = moves.before.labels.index(move.quantity)
        before, after = (bool(x["lower"][i] <= 0 <= x["upper"][i]) for x in (moves.before, moves.after))
        quantities = list(dict.fromkeys(moves.before.labels[i] for i in order))
        return cls(quantities, list(variables), move, None if before == after else after)

    def __str__(self) -> str:
        verb = "hangs" if len(self.quantities) == 1 else "hang"
        zero = {None: "", True: ", and its interval then holds zero", False: ", and its interval no longer holds zero"}
        subject = f"{listing(self.quantities, 4)} {verb} on the prior of {listing(self.variables)}"
        return f"{subject}: {self.move}{zero[self.holds_zero]}."


@dataclass(frozen=True)
class Steady:
    """Every move under these priors is shown to be small."""

    priors: list[str]
    move: Move  # the largest

    def __str__(self) -> str:
        return f"Nothing hangs on {quoted(self.priors)}. The largest move of a centre or an end is small: {self.move}."


@dataclass(frozen=True)
class Undecided:
    move: Move  # the one that could be largest

    def __str__(self) -> str:
        error = f"an error of {self.move.error:.2g} sd" if math.isfinite(self.move.error) else "an unknown error"
        return f"It is open whether {self.move.quantity} hangs on this prior: {self.move}, with {error}."


@dataclass(frozen=True)
class MomentLost:
    """These quantities have this moment as written, but not under another prior."""

    prior: str
    figure: str
    quantities: list[str]

    def __str__(self) -> str:
        return f"Under {quoted([self.prior])}, the {self.figure} of {listing(self.quantities, 4)} may not exist."


@dataclass(frozen=True)
class EvidenceMoves:
    prior: str
    gain: float  # nats

    def __str__(self) -> str:
        return (
            f"The log evidence {'rises' if self.gain > 0 else 'falls'} by {abs(self.gain):.1f} under "
            f"{quoted([self.prior])}, so a comparison of models may hang on that prior."
        )


@dataclass(frozen=True)
class Unanswered:
    prior: str
    reason: str

    def __str__(self) -> str:
        return f"There is no answer under {quoted([self.prior])}. {self.reason}"


type Conclusion = Hangs | Steady | Undecided | MomentLost | EvidenceMoves | Unanswered
