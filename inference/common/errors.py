"""The ways in which answerkey says no."""

from collections.abc import Iterable, Mapping
from typing import Any


class NoExactAnswer(Exception):
    """The posterior may well exist, but deriving it is beyond the solver's reach."""


class Unsettled(NoExactAnswer):
    """An integrator gave up, so a plan that leaves it more dimensions is not worth trying."""


class TooMuchWork(Unsettled):
    """It gave up, or did not start, because of the cost alone."""


class NothingFound(Unsettled):
    """No point with a positive density was found, which does not prove that there is none."""


class MissedMass(NoExactAnswer):
    """The witness found mass that an answer lacks, in these states of its discrete variables."""

    def __init__(self, message: str, states: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.states = states or {}


class InvalidPosterior(Exception):
    """There is no posterior: it is improper, or the data are impossible."""


class ImpossibleData(InvalidPosterior):
    """The density is zero everywhere."""


class BadInput(ValueError):
    """Something the user supplied cannot be used; the message says what, and how to mend it."""


class CannotFit(BadInput):
    """A method does not apply to a model."""


class Unreadable(Exception):
    """Part of a model's graph cannot be evaluated."""


class FormulaMismatch(Exception):
    """A lecture's textbook formula and the solver disagree, so one of them is wrong."""


def listing(names: Iterable[object], limit: int = 6) -> str:
    """Join names for a sentence, cutting a long list short."""
    words = [str(name) for name in names]
    if len(words) > limit:
        return f"{', '.join(words[:limit])} and {len(words) - limit:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
