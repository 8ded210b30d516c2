"""The same questions as `beliefs` answers, by counting a fit's draws."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.program import Program


class Unanswerable(Exception):
    """Draws from the posterior cannot answer this."""


@dataclass(frozen=True)
class Sampled:
    leaves: Mapping[str, Array]
    estimated_evidence: float | None = None

    def _values(self, *exprs: Expr) -> list[Array]:
        return Program(exprs).over(self.leaves, len(next(iter(self.leaves.values()))))

    def given(self, event: Expr) -> "Sampled":
        (kept,) = self._values(event)
        if not kept.any():
            raise Unanswerable
        return Sampled({name: x[kept] for name, x in self.leaves.items()})

    def log_evidence(self) -> float:
        if self.estimated_evidence is None:
            raise Unanswerable
        return self.estimated_evidence

    def expect(self, x: Expr) -> float:
        return float(self._values(x)[0].mean())

    probability = expect

    def covariance(self, a: Expr, b: Expr) -> float:
        return float(np.cov(self._values(a, b))[0, 1])

    def quantile(self, x: Expr, level: float) -> float:
        return float(np.quantile(self._values(x)[0].astype(float), level, method="inverted_cdf"))
