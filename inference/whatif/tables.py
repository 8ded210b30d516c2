"""What `sensitivity` and `predict` share: a truth to start from, and a result that is a DataFrame with a page."""

from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.common.budget import Budget
from answerkey.inference.common.notebook import Shown
from answerkey.inference.errors import BadInput
from answerkey.inference.posterior.answer import Posterior, model_of
from answerkey.inference.query.estimates import FIGURES, Summaries
from answerkey.inference.solve.reference import find


class ReportedTable(Shown, pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that also holds, as `about`, what its page needs. Rounding and copying keep that."""

    _metadata = ["about"]  # noqa: RUF012  (pandas would otherwise take it for a column)

    @classmethod
    def of(cls, about: Any, table: pd.DataFrame | None = None) -> "ReportedTable":
        found = cls(about.table if table is None else table)
        found.about = about
        return found

    def round(self, *args: Any, **options: Any) -> "ReportedTable":
        return self.of(self.about, super().round(*args, **options))

    def copy(self, deep: bool = True) -> "ReportedTable":
        return self.of(self.about, super().copy(deep))

    def _repr_html_(self) -> str | None:
        """Once it has been edited or rounded, it is shown as any table is."""
        return super()._repr_html_() if self.equals(self.about.table) else pd.DataFrame(self)._repr_html_()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is pickled as a plain table, since `about` holds a model."""
        return pd.DataFrame, (pd.DataFrame(self),)


def model_for(truth: Any, purpose: str) -> Any:
    model = model_of(truth)
    if model is None:
        raise BadInput(f"A loaded truth has no model, which {purpose} needs. Use load(path, model).")
    return model


def truth_for(truth: Any, model: Any, seed: int, budget: Budget) -> Posterior:
    if isinstance(truth, Posterior):
        return truth
    with budget.enforced("finding the truth"):
        return find(model, seed, seconds=budget.left, progress=budget.say).truth()


def columns(found: Summaries) -> dict[str, Any]:
    """The error is of what the table shows, which has a median only if a mean is missing."""
    names = ["mean", "sd", "lower", "upper"]
    shown = names if np.isfinite(found["mean"]).all() else FIGURES
    return {**{x: found[x] for x in names}, "error": np.fmax.reduce(found.errors[[FIGURES.index(x) for x in shown]])}
