"""Tell a library's refusal of a model from a fault of our own, which must not pass for one."""

import contextlib
from collections.abc import Iterator

from answerkey.inference.common.errors import CannotFit, first_line
from answerkey.inference.graph.opaque import culprit, in_words


@contextlib.contextmanager
def library() -> Iterator[None]:
    """Only calls to PyMC, PyTensor and nutpie belong in this block. These are the errors with which they refuse a
    model that they cannot differentiate, start or evaluate."""
    try:
        yield
    except Exception as error:
        if (op := culprit(error)) is not None:  # a user's code may raise anything
            raise CannotFit(f"the operation {op} fails at some values of the variables ({in_words(error)}).") from error
        if not isinstance(error, ArithmeticError | RuntimeError | TypeError | ValueError | IndexError):
            raise
        raise CannotFit(f"{first_line(error)}.") from error
