"""Derive a PyMC model's exact posterior, and grade MCMC and variational fits against it."""

import importlib
from typing import TYPE_CHECKING, Any

from answerkey.inference.common.errors import BadInput, InvalidPosterior, NoExactAnswer
from answerkey.inference.common.notebook import Shown

if TYPE_CHECKING:
    from answerkey.inference.calibrate.run import calibrate
    from answerkey.inference.checking import check
    from answerkey.inference.compare.ranking import compare
    from answerkey.inference.fit.methods import fit
    from answerkey.inference.grade.verdict import grade
    from answerkey.inference.posterior.stored import load
    from answerkey.inference.query.answer import query
    from answerkey.inference.solve.exact import exact
    from answerkey.inference.solve.reference import reference
    from answerkey.reports.folder import report

__all__ = [
    "BadInput",
    "InvalidPosterior",
    "NoExactAnswer",
    "calibrate",
    "check",
    "compare",
    "exact",
    "fit",
    "grade",
    "load",
    "query",
    "reference",
    "report",
]

# Imported on first use, so that `answerkey --help` does not wait for PyMC.
_HOMES = {
    "calibrate": "inference.calibrate.run",
    "check": "inference.checking",
    "compare": "inference.compare.ranking",
    "exact": "inference.solve.exact",
    "fit": "inference.fit.methods",
    "grade": "inference.grade.verdict",
    "load": "inference.posterior.stored",
    "query": "inference.query.answer",
    "reference": "inference.solve.reference",
    "report": "reports.folder",
}

Shown.view = lambda result: importlib.import_module("answerkey.reports.pages").notebook_html(result)


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("answerkey.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'answerkey' has no attribute {name!r}")
    return getattr(importlib.import_module(f"answerkey.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
