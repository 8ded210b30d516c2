"""What a lecture's script declares. Nothing here imports PyMC, so that its inputs can be checked at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from answerkey.inference.common.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

    from answerkey.inference.checking import Comparison

# How far data may lie from the prior's scale without a warning. A wide prior does less harm than a narrow one.
_SMALLER, _LARGER = 1e-3, 20


@dataclass(frozen=True)
class Question:
    """`formula` is the textbook's answer, or NaN where there is none. `query` puts the same question to the solver."""

    label: str
    formula: float
    query: str | None = None
    given: str | None = None
    on: Any = None  # another model to put the query to
    fits: bool = False  # put it to the lesson's own fits as well, although `on` is another model
    solver: float | None = None  # in place of a query: the solver's number, where the script got it itself


@dataclass(frozen=True)
class Picture:
    title: str
    reading: str  # one line on how to read it
    draw: Callable[[Any, "Comparison"], object]  # given matplotlib axes and the results
    section: Literal["question", "by_hand", "fits"] = "by_hand"  # the part of the story that it stands in


@dataclass(frozen=True)
class Table:
    title: str
    reading: str
    rows: "pd.DataFrame | Callable[[Comparison], pd.DataFrame]"
    file: str | None = None  # the name of a CSV file to write it to as well
    folded: bool = False  # shown only when the reader opens it
    section: Literal["question", "by_hand"] = "by_hand"


@dataclass(frozen=True)
class Story:
    """A page's text, part by part: Markdown with $maths$, filled in by Jinja from the facts."""

    question: str = ""
    model: str = ""
    by_hand: str = ""
    fits: str = ""
    further: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)

    def given(self, **facts: Any) -> "Story":
        return replace(self, facts=facts)


@dataclass(frozen=True)
class Spare:
    """The same model in other variables, for data on which the solver declines it as first written."""

    build: Callable[[], Any]
    warning: str


@dataclass(frozen=True)
class Lesson:
    model: Any
    maths: Sequence[str] = ()  # lines of LaTeX
    moments: Mapping[str, tuple[ArrayLike, ArrayLike]] = field(
        default_factory=dict
    )  # the formula's mean and sd, by variable
    questions: Sequence[Question] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    methods: Sequence[str] = ("mcmc", "advi", "meanfield", "fullrank")
    story: Story | None = None
    spare: Spare | None = None


def scale_warning(name: str, values: Array, scale: float, remedy: str, centre: float = 0.0) -> list[str]:
    """A warning, if the data are far from the scale that the prior was chosen for."""
    size = float(np.sqrt(np.mean(np.square(np.asarray(values) - centre))))
    if _SMALLER * scale <= size <= _LARGER * scale or not size:
        return []
    return [
        f"The values of {name} are about {size:.3g} from {centre:g}, but the prior suits about {scale:.3g}. On data "
        "so far from its scale the prior dominates: the answer is right for this model, yet may say more of the "
        f"prior than of the data. {remedy}"
    ]
