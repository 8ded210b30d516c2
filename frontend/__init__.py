"""Derive a PyMC model's exact posterior, and grade MCMC and variational fits against it."""

import importlib
from typing import TYPE_CHECKING, Any

from answerkey.inference.errors import BadInput, InvalidPosterior, NoExactAnswer

if TYPE_CHECKING:
    from answerkey.inference.exact.posterior import exact

__all__ = ["BadInput", "InvalidPosterior", "NoExactAnswer", "exact"]

# Imported on first use, so that `answerkey --help` does not wait for PyMC.
_HOMES = {
    "exact": "inference.exact.posterior",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'answerkey' has no attribute {name!r}")
    return getattr(importlib.import_module(f"answerkey.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
