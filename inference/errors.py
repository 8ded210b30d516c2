"""The exceptions that answerkey raises. Three are public: BadInput, InvalidPosterior and NoExactAnswer.

The subclasses say why a method was refused, so that a caller can choose the next one without reading a message.
"""

from collections.abc import Iterable, Mapping
from typing import Any


class NoExactAnswer(Exception):
    """The posterior, or the answer to a query, may well exist, but no method could find one that passes its checks.

    The message names the cause. Where `exact` raises this, `reference` may still succeed.

    Attributes
    ----------
    reasons : dict of str to str
        From `reference`: why each rung that was tried gave no answer, by its name, which is "exact route",
        "importance sampling" or "long run". It is empty if the model was refused before any rung could judge it.

    Examples
    --------
    Four coupled dimensions with no closed form are one too many for quadrature.

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     w = pm.Laplace("w", 0, 1, shape=4)
    ...     y = pm.Bernoulli("y", logit_p=w.sum(), observed=1)
    >>> try:
    ...     ak.exact(model)
    ... except ak.NoExactAnswer:
    ...     print("beyond exact reach")
    beyond exact reach
    """

    def __init__(self, *args: object, reasons: Mapping[str, str] | None = None) -> None:
        super().__init__(*args)
        self.reasons = dict(reasons or {})


class Refusal(NoExactAnswer):
    """One way to the posterior gave up, and another may succeed. The subclass is the kind, and its fields the data."""


class Unsuited(Refusal):
    """A method does not suit the model, or failed one of its own checks."""


class WorkersDied(Unsuited):
    """Fresh workers were lost again and again before they finished a task, perhaps for lack of memory."""


class SeveralModes(Unsuited):
    """The posterior has modes that a method cannot hold together."""


class OutOfTime(Refusal):
    """The time ran out, or the work was interrupted. `more` estimates the further seconds that were needed."""

    def __init__(self, message: str, more: float | None = None) -> None:
        super().__init__(message)
        self.more = more


class Unsettled(Refusal):
    """An integrator gave up, so a plan that leaves it more dimensions is not worth trying."""


class TooMuchWork(Unsettled):
    """It gave up, or did not start, because of the cost alone."""


class NothingFound(Unsettled):
    """No point with a positive density was found, which does not prove that there is none."""


class PassedOver(TooMuchWork):
    """A rung may well succeed, but at far more cost than the next one is likely to have."""


class MissedMass(Refusal):
    """The witness found mass that an answer lacks: in these `states` of some discrete variables, or at these `points`,
    which give every variable's unconstrained values as (point, ...)."""

    def __init__(
        self, message: str, states: Mapping[str, Any] | None = None, points: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.states, self.points = states or {}, points or {}


class LooksImproper(NoExactAnswer):
    """No lower rung should be tried: a sampler might never notice."""


class Unvouched(NoExactAnswer):
    """The witness of a prediction objects to the extended model."""


class InvalidPosterior(Exception):
    """There is no posterior: its integral is infinite, or the data are impossible under the model.

    The model must be changed. No other method would help.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     n = pm.DiscreteUniform("n", 1, 3)
    ...     heads = pm.Binomial("heads", n, 0.5, observed=5)
    >>> try:
    ...     ak.exact(model)
    ... except ak.InvalidPosterior:
    ...     print("three tosses cannot give five heads")
    three tosses cannot give five heads
    """


class ImpossibleData(InvalidPosterior):
    """The density is zero everywhere."""


class BadInput(ValueError):
    """An argument, a file or a model cannot be used. The message says which, and why. It is a ValueError.

    Examples
    --------
    >>> import answerkey as ak
    >>> try:
    ...     ak.exact("model.py")
    ... except ak.BadInput as error:
    ...     print(error)
    Expected a PyMC model, got str.
    """


class Ambiguous(BadInput):
    """New data or labels could mean two things."""


class CannotFit(BadInput):
    """A method does not apply to a model."""


class Unreadable(Exception):
    """Part of a model's graph cannot be evaluated."""


class FormulaMismatch(Exception):
    """A lecture's textbook formula and the solver disagree, so one of them is wrong."""


def first_line(error: BaseException) -> str:
    """Of a library's message, with no full stop, to go into a sentence of ours. With no message, the error's class."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def listing(names: Iterable[object], limit: int = 6) -> str:
    """Join names for a sentence, cutting a long list short."""
    words = [str(name) for name in names]
    if len(words) > limit:
        return f"{', '.join(words[:limit])} and {len(words) - limit:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
