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
from answerkey.models.inputs import Binary, Column, Counts, Numbers, Points, Positive, Probability, Shape

__all__ = [
    "Binary", "Column", "Counts", "Exercise", "Lesson", "Numbers", "Picture", "Points", "Positive", "Probability",
    "Question", "Shape", "Slider", "Spare", "Story", "Table", "run", "scale_warning",
]  # fmt: skip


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
