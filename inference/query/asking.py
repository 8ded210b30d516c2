"""What the questions to a truth share: a budget, the truth to start from, and a table that has a page."""

import contextlib
import time
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from answerkey.inference.common.budget import Budget, require_seconds
from answerkey.inference.common.notebook import Shown
from answerkey.inference.common.progress import Say, shown
from answerkey.inference.common.thresholds import REFERENCE_ERROR
from answerkey.inference.fit.options import require_seed
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.solve.reference import find


@contextlib.contextmanager
def budgeted(
    doing: str, seed: int, seconds: float, progress: Say | None, scheduler: str | None = None
) -> Iterator[Budget]:
    """Check a user's settings, start the clock, and show the progress."""
    require_seed(seed)
    require_seconds(seconds)
    with shown(progress, doing) as say:
        yield Budget(REFERENCE_ERROR, time.monotonic() + seconds, say, scheduler)


def truth_for(given: Any, model: Any, seed: int, budget: Budget, release: Collection[str] = ()) -> Posterior:
    """The one that was given, unless that is a model, or some observed variables are to be unknown again."""
    if isinstance(given, Posterior) and not release:
        return given
    with budget.enforced("finding the truth"):
        return find(model, seed, release=release, seconds=budget.left, progress=budget.say).truth()


class ReportedTable(Shown, pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that also holds, as `about`, what its page needs. Rounding and copying keep that."""

    _metadata = ["about"]  # noqa: RUF012  (pandas would otherwise take it for a column)

    @classmethod
    def of(cls, about: Any, table: pd.DataFrame | None = None) -> "ReportedTable":
        table = about.table.copy() if table is None else table
        found = cls(table)
        found.about, found.attrs = about, table.attrs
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
        return pd.DataFrame.copy, (super().copy(),)
