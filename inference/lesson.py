"""Forwards an import path that released lecture scripts use."""

from answerkey.inference.teach.script import Lesson, Picture, Question, Table, scale_warning

__all__ = ["Lesson", "Picture", "Question", "Table", "scale_warning"]
