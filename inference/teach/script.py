"""What a lecture's script declares. Nothing here imports PyMC, so that its inputs can be checked at once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from answerkey.inference.common.arrays import Array
from answerkey.inference.fit.registry import DEFAULT_METHODS

if TYPE_CHECKING:
    import pandas as pd

    from answerkey.inference.checking import Comparison

# How far data may lie from the prior's scale without a warning. A wide prior does less harm than a narrow one.
_SMALLER, _LARGER = 1e-3, 20


@dataclass(frozen=True)
class Question:
    """A question of a lesson, with the textbook's answer and the query that puts it to the solver and to each fit.

    Parameters
    ----------
    label : str
        The question as the page shows it.
    formula : float or bool
        The textbook's answer, which the solver must match. NaN is shown as undefined, and is not checked.
    query : str, optional
        The same question, in the language of `answerkey.query`. Without this or `solver`, the formula stands alone.
    given : str, optional
        The query's condition.
    on : pymc.Model, optional
        Another model to put the query to, in place of the lesson's. The fits are then not asked.
    fits : bool, default False
        Put the query to the lesson's own fits even though `on` is given.
    solver : float, optional
        In place of a query: a number that the script itself got from the solver.

    Examples
    --------
    >>> from scipy import stats
    >>> from answerkey.models import Question
    >>> question = Question("p(the coin favours tails)", stats.beta(3, 2).cdf(0.5), "p < 0.5")
    >>> round(float(question.formula), 4)
    0.3125
    """

    label: str
    formula: float
    query: str | None = None
    given: str | None = None
    on: Any = None
    fits: bool = False
    solver: float | None = None


@dataclass(frozen=True)
class Slider:
    """A control beside a picture. The picture is drawn beforehand at every combination of its sliders' values.

    Parameters
    ----------
    name : str
        An argument of the picture's `draw`. Its default is where the slider starts, and what a printed page shows.
    label : str
        What the page calls it.
    values : collection of float
        The other places at which it stops.

    Examples
    --------
    >>> from answerkey.models import Picture, Slider
    >>> def draw(ax, result, slope=1):
    ...     ax.plot([0, 1], [0, slope])
    ...     return {"height at 1": slope}
    >>> Picture("A line", "It starts at 0.", draw, sliders=[Slider("slope", "The slope", [0, 2])]).sliders[0].name
    'slope'
    """

    name: str
    label: str
    values: Collection[float]


@dataclass(frozen=True)
class Picture:
    """A figure on a lesson's page.

    Parameters
    ----------
    title : str
        Its heading.
    reading : str
        One line on how to read it, which also goes into its alt text.
    draw : callable
        Called with matplotlib axes and the `Comparison`, whose `exact` is here the truth by whatever route.
    section : {"question", "by_hand", "fits"}, default "by_hand"
        The part of the story in which it stands.
    sliders : sequence of Slider, optional
        Controls that move it. `draw` then also takes their values by name, and may return a dict of numbers by label,
        which are shown beside it. All the frames share one pair of axes and the first frame's legend.

    Examples
    --------
    >>> from answerkey.models import Picture
    >>> def draw(ax, result):
    ...     ax.hist(result.draws("p").values(), label=list(result.fits))
    >>> Picture("The bias", "Each fit's draws.", draw, section="fits").section
    'fits'
    """

    title: str
    reading: str
    draw: Callable[..., object]
    section: Literal["question", "by_hand", "fits"] = "by_hand"
    sliders: Sequence[Slider] = ()


@dataclass(frozen=True)
class Table:
    """A table on a lesson's page.

    Parameters
    ----------
    title : str
        Its heading.
    reading : str
        One line on how to read it.
    rows : pandas.DataFrame or callable
        The table, or a function from the `Comparison` to it. One that is a function is left out if there is no truth,
        and an empty one is not shown.
    file : str, optional
        The name of a CSV file in the report's folder, to write it to as well.
    folded : bool, default False
        Whether it is shown only when the reader opens it.
    section : {"question", "by_hand", "fits"}, default "by_hand"
        The part of the story in which it stands.
    wording : mapping of str to str, optional
        What the page shows in place of these headers and cells. The files keep the table as it is.

    Examples
    --------
    >>> import pandas as pd
    >>> from answerkey.models import Table
    >>> rows = pd.DataFrame({"side": ["heads", "tails"], "count": [2, 1]})
    >>> Table("The tosses", "How often each side came up.", rows, file="tosses.csv").rows.shape
    (2, 2)
    """

    title: str
    reading: str
    rows: "pd.DataFrame | Callable[[Comparison], pd.DataFrame]"
    file: str | None = None
    folded: bool = False
    section: Literal["question", "by_hand", "fits"] = "by_hand"
    wording: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Spare:
    """The same model in other variables, for data on which the solver declines it as first written.

    Parameters
    ----------
    build : callable
        Takes no arguments, and returns the other PyMC model. It is called only if that is needed.
    warning : str
        What the page says when the other model was used.

    Examples
    --------
    >>> import pymc as pm
    >>> from answerkey.models import Spare
    >>> def standardised():
    ...     with pm.Model() as model:
    ...         w = pm.Deterministic("w", 1000 * pm.Normal("u", shape=2))
    ...         pm.Normal("y", w, 1, observed=[3.0, 4.0])
    ...     return model
    >>> Spare(standardised, "The weights were rescaled.").build().free_RVs
    [u]
    """

    build: Callable[[], Any]
    warning: str


@dataclass(frozen=True)
class Exercise:
    """A question for the reader, with an answer to unfold.

    The lesson is made again from its own data with these settings, and solved exactly. The solver must match the
    formula there, as it must on the page itself.

    Parameters
    ----------
    question : str
        What is asked, written like a part of a `Story`, whose facts are here those at the exercise's settings.
    working : str
        The answer and a line of working, written in the same way.
    settings : str, optional
        What to change, as `--set` takes it, with spaces between settings.
    asks : mapping of str to str, optional
        The labels of the lesson's questions whose answers the working needs, each under the name that it uses. With
        the name `p`, {{ p }} is the answer at these settings, and {{ before.p }} is the answer at the defaults.

    Examples
    --------
    >>> from answerkey.models import Exercise
    >>> flat = Exercise("What does a flat prior predict?", "It gives {{ p | ratio }}.", "a=1 b=1", {"p": "p(heads)"})
    >>> flat.settings.split()
    ['a=1', 'b=1']
    """

    question: str
    working: str
    settings: str = ""
    asks: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Story:
    """The text of a lesson's page. Each part is Markdown with $LaTeX$, which Jinja fills in from the facts.

    In a text, {{ x }} gives a number to four digits, and the filters `ratio`, `percent`, `digits(n)` and `listed` give
    other forms. The facts `fits`, `truth` and `spare` are always there.

    Parameters
    ----------
    question : str, optional
        What is asked, and of which data.
    model : str, optional
        The model, in words and symbols.
    by_hand : str, optional
        The textbook's derivation.
    fits : str, optional
        What the fits make of it.
    further : str, optional
        What to try or to read next.
    facts : mapping of str to any, optional
        The values that the texts name. `given` sets them.
    exercises : sequence of Exercise, optional
        Questions with answers, which come before `further`.

    Examples
    --------
    >>> from answerkey.models import Story
    >>> story = Story(question="A coin falls heads {{ heads }} times.", by_hand="The mean is {{ mean | ratio }}.")
    >>> story.given(heads=2, mean=0.6).facts
    {'heads': 2, 'mean': 0.6}
    """

    question: str = ""
    model: str = ""
    by_hand: str = ""
    fits: str = ""
    further: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    exercises: Sequence[Exercise] = ()

    def given(self, **facts: Any) -> "Story":
        """Supply the values that the texts name.

        Parameters
        ----------
        **facts
            Each value, under the name that the texts use.

        Returns
        -------
        Story
            A copy with these facts, in place of any that it had.
        """
        return replace(self, facts=facts)


@dataclass(frozen=True)
class Lesson:
    """What a script's function `lesson` returns: a model, the textbook's answers, and the contents of its page.

    Parameters
    ----------
    model : pymc.Model
        The model, with its data.
    maths : sequence of str, optional
        Lines of LaTeX, which follow the story's `by_hand`.
    moments : mapping of str to (array_like, array_like), optional
        The formula's posterior mean and sd of each variable, in its own units. The solver must agree to 1e-8 of the
        larger of the two. A solver that states a larger error is held to that, with a warning.
    questions : sequence of Question, optional
        What to ask of the formula, the solver and the fits.
    pictures : sequence of Picture, optional
        The page's own figures.
    tables : sequence of Table, optional
        The page's own tables.
    notes : sequence of str, optional
        Plain sentences, which follow the story's `by_hand`.
    warnings : sequence of str, optional
        Warnings about these inputs, such as `scale_warning` makes.
    methods : sequence of str, default ("mcmc", "advi", "meanfield", "fullrank")
        The fits to run, unless `--method` names others.
    story : Story, optional
        The page's text.
    spare : Spare, optional
        The same model in other variables, which is used if the solver declines the first.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1)
    ...     y = pm.Bernoulli("y", p, observed=[1, 1, 0])
    >>> from answerkey.models import Lesson, Question
    >>> lesson = Lesson(model, moments={"p": (3 / 5, 1 / 5)}, questions=[Question("p(heads next)", 3 / 5, "E(p)")])
    >>> print(ak.query(lesson.model, lesson.questions[0].query))
    E(p) = 0.6 (3/5)
    """

    model: Any
    maths: Sequence[str] = ()
    moments: Mapping[str, tuple[ArrayLike, ArrayLike]] = field(default_factory=dict)
    questions: Sequence[Question] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    methods: Sequence[str] = DEFAULT_METHODS
    story: Story | None = None
    spare: Spare | None = None


def scale_warning(name: str, values: Array, scale: float, remedy: str, centre: float = 0.0) -> list[str]:
    """A warning for data that are far from the scale for which the prior was chosen.

    Parameters
    ----------
    name : str
        What the warning calls the data.
    values : numpy.ndarray
        The data.
    scale : float
        The distance from `centre` that the prior suits, in the data's units.
    remedy : str
        A sentence that ends the warning, saying what to change.
    centre : float, default 0
        Where the prior is centred, in the data's units.

    Returns
    -------
    list of str
        One warning if the data's RMS distance from `centre` is above 20 times `scale`, or is below a thousandth of it
        but not zero. Otherwise it is empty.

    Examples
    --------
    >>> import numpy as np
    >>> from answerkey.models import scale_warning
    >>> scale_warning("x", np.array([-2.0, 2.0]), 1, "Rescale x.")
    []
    >>> scale_warning("x", np.array([-500.0, 500.0]), 1, "Rescale x.")  # doctest: +ELLIPSIS
    ['The values of x are about 500 from 0, but the prior suits about 1. ... Rescale x.']
    """
    size = float(np.sqrt(np.mean(np.square(np.asarray(values) - centre))))
    if _SMALLER * scale <= size <= _LARGER * scale or not size:
        return []
    return [
        f"The values of {name} are about {size:.3g} from {centre:g}, but the prior suits about {scale:.3g}. On data "
        "so far from its scale the prior dominates: the answer is right for this model, yet may say more of the "
        f"prior than of the data. {remedy}"
    ]
