"""Tell a library's refusal of a model from a fault of our own, which must not pass for one."""

import contextlib
from collections.abc import Iterator

from answerkey.inference.common.errors import CannotFit


@contextlib.contextmanager
def library() -> Iterator[None]:
    """Only calls to PyMC, PyTensor and nutpie belong in this block. These are the errors with which they refuse a
    model that they cannot differentiate, start or evaluate."""
    try:
        yield
    except (ArithmeticError, RuntimeError, TypeError, ValueError, IndexError) as error:
        raise CannotFit((str(error).strip() or type(error).__name__).splitlines()[0]) from error
