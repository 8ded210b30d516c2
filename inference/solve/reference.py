"""`reference`: check what was asked, climb the ladder, and label the answer."""

import numbers
import time
import warnings
from collections.abc import Callable, Collection
from typing import Any

from answerkey.inference.common.errors import BadInput
from answerkey.inference.common.progress import Say, shown
from answerkey.inference.fit.methods import require_seed
from answerkey.inference.graph.model import on_all_data
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.solve.budget import Budget
from answerkey.inference.solve.ladder import Ladder

ERROR, SECONDS = 0.01, 600


def estimated(model: Any, seed: int, release: Collection[str] = (), *, evidence: bool = False) -> Distribution:
    """The lower rungs with their defaults, for a query or a comparison. With `evidence`, a long run is of no use."""
    with shown() as say:
        ladder = Ladder(model, seed, Budget(ERROR, time.monotonic() + SECONDS, say), release)
        return ladder.climb(from_exact=False, to_long_run=not evidence)


def _climb(
    model: Any, seed: int, error: float, seconds: float, scheduler: str | None, progress: Say | None, exact: bool
) -> Posterior:
    require_seed(seed)
    if not (isinstance(error, numbers.Real) and 0 < error <= 1):
        raise BadInput(f"The error is in posterior sds, and must be above 0 and at most 1; got {error!r}.")
    if not (isinstance(seconds, numbers.Real) and seconds > 0):
        raise BadInput(f"The seconds must be above 0; got {seconds!r}.")
    model = on_all_data(model)
    with shown(progress) as say:
        budget = Budget(float(error), time.monotonic() + float(seconds), say, scheduler)
        truth = Posterior(model, Ladder(model, seed, budget).climb(from_exact=exact))
    if truth.error > error and not truth.is_exact:
        truth.warnings.append(
            f"The reference stopped at an error of {truth.error:.2g} sd, above the {error:g} asked for."
        )
    for message in truth.warnings:
        warnings.warn(message, stacklevel=3)
    return truth


def reference(
    model: Any,
    seed: int = 1,
    *,
    error: float = ERROR,
    seconds: float = SECONDS,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Posterior:
    """The best answer that can be vouched for, with its error. `method` says which rung it came from.

    It refines until no mean or sd has a standard error above `error` posterior sds, or `seconds` are used up.
    Raises NoExactAnswer if no rung passes its checks, and InvalidPosterior as `exact` does.
    """
    return _climb(model, seed, error, seconds, scheduler, progress, exact=True)


def beyond_exact(
    model: Any,
    seed: int = 1,
    *,
    error: float = ERROR,
    seconds: float = SECONDS,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Posterior:
    """As `reference`, for a caller whom `exact` has already refused."""
    return _climb(model, seed, error, seconds, scheduler, progress, exact=False)
