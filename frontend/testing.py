"""One line for a sampler author's test suite."""

from collections.abc import Sequence
from typing import Any

from answerkey.inference.grade.verdict import Grade, grade
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.solve.exact import exact

__all__ = ["assert_agrees"]


def assert_agrees(
    draws: Any, model: Any, tolerance: float | None = None, *, var_names: str | Sequence[str] | None = None
) -> Grade:
    """Raise AssertionError, with the reasons, unless the draws agree with the model's exact posterior.

    `draws` is whatever `answerkey.grade` takes. `model` is a PyMC or Bambi model, its exact posterior, or
    a reference.
    """
    __tracebackhide__ = True
    result = grade(draws, model if isinstance(model, Posterior) else exact(model), tolerance, var_names=var_names)
    if result.verdict != "agrees":
        raise AssertionError(f"The draws are graded: {result}")
    return result
