"""The lecture examples, and what a script needs to declare one. docs/own-examples.md explains how.

A script defines a function `lesson`, which returns a `Lesson`. Each argument needs a default, and its annotation says
where its value comes from. These are read from the file that `--data` names:

Numbers       The column of the argument's name, as an array. `Column` adds limits.
Binary        The same, as 0 and 1. The cells may be 0/1, H/T, heads/tails, true/false or yes/no.
Counts        The whole file, as a two-way DataFrame of counts.

These, and any other type that pydantic checks, are given with `--set NAME=VALUE`:

Positive      A float above 0.
Probability   A float from 0 to 1.
Shape         A shape of a Beta or a Gamma distribution: a float from 0.01 to 100,000.
Points        A tuple of floats, given as 1,2,3 or as a file with a column x.

Examples
--------
>>> import pymc as pm
>>> from answerkey.models import Binary, Lesson, Shape
>>> def lesson(tosses: Binary = (1, 1, 0), a: Shape = 1) -> Lesson:
...     with pm.Model() as model:
...         pm.Bernoulli("tosses", pm.Beta("p", a, a), observed=tosses)
...     return Lesson(model)
>>> lesson().model.free_RVs
[p]
"""

import runpy
import sys
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from answerkey.inference.teach.script import (
    Exercise,
    Lesson,
    Picture,
    Question,
    Slider,
    Spare,
    Story,
    Table,
    scale_warning,
)

__all__ = [
    "Binary", "Column", "Counts", "Exercise", "Lesson", "Numbers", "Picture", "Points", "Positive", "Probability",
    "Question", "Shape", "Slider", "Spare", "Story", "Table", "run", "scale_warning",
]  # fmt: skip


@dataclass(frozen=True)
class Column:
    """Marks an argument of `lesson` as a column of the `--data` file, and sets limits on it.

    The column has the argument's name, unless `--column` gives another. If the argument's default is None, the file
    need not have it.

    Parameters
    ----------
    kind : {"numbers", "binary", "table"}, default "numbers"
        A column of numbers; a column of two outcomes, read as 0 and 1; or the whole file as a two-way table of
        counts, to which the limits below do not apply.
    fewest_rows : int, default 1
        The least number of rows.
    most_rows : int, optional
        The greatest number of rows.
    least : float, optional
        The smallest value allowed in a column of numbers, in the data's units.
    whole : bool, default False
        Whether a column of numbers must hold whole ones. It is then an array of integers.

    Examples
    --------
    >>> from typing import Annotated, Any, get_args
    >>> from answerkey.models import Column
    >>> Goals = Annotated[Any, Column(least=0, whole=True)]
    >>> def lesson(goals: Goals = (2, 0, 3)): ...
    >>> get_args(Goals)[1]
    Column(kind='numbers', fewest_rows=1, most_rows=None, least=0, whole=True)
    """

    kind: Literal["numbers", "binary", "table"] = "numbers"
    fewest_rows: int = 1
    most_rows: int | None = None
    least: float | None = None
    whole: bool = False


Numbers = Annotated[Any, Column()]
Binary = Annotated[Any, Column("binary")]
Counts = Annotated[Any, Column("table")]

Positive = Annotated[float, Field(gt=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Shape = Annotated[float, Field(ge=0.01, le=1e5)]  # of a Beta or Gamma; beyond these, 8 digits cannot be kept
Points = tuple[float, ...]


def run(script: str) -> None:
    """Hand a script over to the command line, as `answerkey lectures SCRIPT` with the options in `sys.argv`.

    Parameters
    ----------
    script : str
        The path of the script, which is usually `__file__`.

    Raises
    ------
    SystemExit
        When the command ends, with its exit status.

    Examples
    --------
    This script then takes the command's options. Here it refuses a setting, with the status for bad input.

    >>> import pathlib, subprocess, sys
    >>> _ = pathlib.Path("mine.py").write_text('''
    ... from answerkey.models import Positive, run
    ... def lesson(sd: Positive = 1.0): ...
    ... if __name__ == "__main__":
    ...     run(__file__)
    ... ''')
    >>> done = subprocess.run([sys.executable, "mine.py", "--set", "sd=-1"], capture_output=True, text=True)
    >>> done.returncode, "sd must be greater than 0" in done.stderr
    (2, True)
    """
    sys.argv[1:1] = ["lectures", script]
    runpy.run_module("answerkey", run_name="__main__")
