"""Find a PyMC model's true posterior, and grade MCMC and variational fits against it.

A truth is a posterior that is exact, or that has a stated error. A model is a PyMC model or a Bambi one.

check       Find the truth, fit the model by several methods, and grade each fit.
exact       The exact posterior, or a refusal.
reference   The best truth that can be vouched for, exact or sampled.
explain     The working of an exact posterior, as a textbook would print it.
load        A truth that was saved.
fit         Draws by one method.
grade       A verdict on any sampler's draws, against a truth.
recommend   The cheapest way to fit a model that is right for what you report.
query       A posterior probability, an expectation or another statistic.
compare     Models of the same data, ranked by their evidence.
loo         The true leave-one-out predictive density, and a verdict on ArviZ's estimate.
sensitivity How each quantity and the evidence move under other priors.
predict     Predictions at new data, and a grade of any fits' own.
calibrate   Simulation-based calibration of a method, which needs no truth.
report      A page for a result, such as that of `check`.

The results' classes are Posterior, Explanation, Comparison, Grade, Answer, Recommendation, LeaveOneOut and Calibration.
For a test suite there is `answerkey.testing.assert_agrees`, and for writing a worked example, `answerkey.models`.

Examples
--------
>>> import pymc as pm
>>> import answerkey as ak
>>> with pm.Model() as model:
...     mu = pm.Normal("mu", 0, 1)
...     y = pm.Normal("y", mu, 1, observed=[1.0, 2.0, 3.0])
>>> ak.grade(ak.fit(model, "laplace"), ak.exact(model)).verdict
'agrees'
"""

import importlib
from typing import TYPE_CHECKING, Any

from answerkey.inference.errors import BadInput, InvalidPosterior, NoExactAnswer

if TYPE_CHECKING:
    from answerkey.inference.calibrate.run import Calibration, calibrate
    from answerkey.inference.checking import Comparison, check
    from answerkey.inference.compare.loo import LeaveOneOut, loo
    from answerkey.inference.explaining import Explanation, explain
    from answerkey.inference.fitting import fit
    from answerkey.inference.grade.verdict import Grade, grade
    from answerkey.inference.posterior.answer import Posterior
    from answerkey.inference.posterior.stored import load
    from answerkey.inference.query.answer import Answer, query
    from answerkey.inference.recommend import Recommendation, recommend
    from answerkey.inference.selection import compare
    from answerkey.inference.solve.exact import exact
    from answerkey.inference.solve.reference import reference
    from answerkey.inference.whatif.predict import predict
    from answerkey.inference.whatif.sensitivity import sensitivity
    from answerkey.reports.dispatch import report

__all__ = [
    "Answer", "BadInput", "Calibration", "Comparison", "Explanation", "Grade", "InvalidPosterior", "LeaveOneOut",
    "NoExactAnswer", "Posterior", "Recommendation", "calibrate", "check", "compare", "exact", "explain", "fit", "grade",
    "load", "loo", "predict", "query", "recommend", "reference", "report", "sensitivity",
]  # fmt: skip

# Imported on first use, so that `answerkey --help` does not wait for PyMC.
_HOMES = {
    "inference.calibrate.run": ["calibrate", "Calibration"],
    "inference.checking": ["check", "Comparison"],
    "inference.compare.loo": ["loo", "LeaveOneOut"],
    "inference.selection": ["compare"],
    "inference.explaining": ["explain", "Explanation"],
    "inference.fitting": ["fit"],
    "inference.grade.verdict": ["grade", "Grade"],
    "inference.posterior.answer": ["Posterior"],
    "inference.posterior.stored": ["load"],
    "inference.query.answer": ["query", "Answer"],
    "inference.recommend": ["recommend", "Recommendation"],
    "inference.solve.exact": ["exact"],
    "inference.solve.reference": ["reference"],
    "inference.whatif.predict": ["predict"],
    "inference.whatif.sensitivity": ["sensitivity"],
    "reports.dispatch": ["report"],
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("answerkey.testing")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"answerkey.{home}"), name)
    raise AttributeError(f"module 'answerkey' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
