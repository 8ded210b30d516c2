"""Names that an exact posterior does not have yet, and that a reference shares with it."""
# mypy: ignore-errors

import numpy as np

from answerkey.inference.common.errors import NoExactAnswer
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.answer import ExactPosterior
from answerkey.inference.posterior.solution import Solution

try:
    from answerkey.inference.posterior.stored import attach, load
    from answerkey.inference.solve.reference import beyond_exact, reference
except ImportError:

    def beyond_exact(*_, **__):
        raise NoExactAnswer("There is no other way to a reference.")

    attach = load = reference = beyond_exact

__all__ = ["attach", "beyond_exact", "load", "reference"]


def _flat_draws(self, count, rng):
    values = Program([x.value for x in self.graph.latents.values()]).over(self.draw(count, rng), count)
    return np.concatenate([x.reshape(count, -1) for x in values], axis=1, dtype=float)


if not hasattr(Solution, "flat_draws"):
    Solution.flat_draws, Solution.worth = _flat_draws, np.inf
    Solution.shapes = property(lambda self: {name: x.value.shape for name, x in self.graph.latents.items()})
    Solution.labels = property(lambda self: self.graph.labels)
    ExactPosterior.is_exact, ExactPosterior.log_normaliser_error = True, 0.0
