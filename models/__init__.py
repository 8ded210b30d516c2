"""The lecture examples, and what a script needs to declare one. docs/own-examples.md explains how."""

import runpy
import sys

from answerkey.inference.teach.script import Lesson, Picture, Question, Spare, Story, Table, scale_warning
from answerkey.models.inputs import Binary, Column, Counts, Numbers, Points, Positive, Probability, Shape

__all__ = [
    "Binary", "Column", "Counts", "Lesson", "Numbers", "Picture", "Points", "Positive", "Probability", "Question",
    "Shape", "Spare", "Story", "Table", "run", "scale_warning",
]  # fmt: skip


def run(script: str) -> None:
    """Hand a script over to the command line, as `answerkey lectures SCRIPT` with the same options."""
    sys.argv[1:1] = ["lectures", script]
    runpy.run_module("answerkey", run_name="__main__")
