"""results.json. docs/reference.md describes each field; within a format, fields may be added but never changed."""

import math
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.calibrate.run import Calibration
from answerkey.inference.checking import Comparison
from answerkey.inference.grade.verdict import Grade
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.inference.query.answer import Answer
from answerkey.inference.teach import intervals
from answerkey.inference.teach.curves import free_labels
from answerkey.inference.teach.lesson import Taught
from answerkey.reports import panels

FORMAT = 1
INTERVALS = "intervals.csv"


def versions() -> dict[str, str]:
    return {
        name: metadata.version(name) for name in ("answerkey", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy")
    }


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so a number that does not exist is null."""
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _rows(table: pd.DataFrame) -> Any:
    return table.drop(columns=[x for x in table if x.startswith("exact_")]).to_dict("index")


def frame(name: str, seed: int) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "name": name,
        "seed": seed,
        "versions": versions(),
        "exact": None,
        "reference": None,
        "fits": {},
        "answers": {},
    }


def warnings_of(result: Comparison, taught: Taught | None) -> list[str]:
    return [*(taught.lesson.warnings if taught else ()), *(result.reference.warnings if result.reference else ())]


def _no_evidence(truth: Posterior) -> str | None:
    if truth.log_evidence is not None:
        return None
    if truth.log_normaliser is None:
        return "the log evidence could not be estimated, as bridge sampling failed on this run"
    if fault := solution_of(truth).evidence_fault:
        return f"no evidence ({fault})"
    return "the log evidence is unknown, as the prior's mass could not be found"


def of_truth(truth: Posterior) -> dict[str, Any]:
    solution = solution_of(truth)
    return {
        "method": truth.method,
        "is_exact": truth.is_exact,
        "log_evidence": truth.log_evidence,
        "no_evidence": _no_evidence(truth),
        "log_prior_mass": truth.log_prior_mass,
        "log_normaliser": truth.log_normaliser,
        "log_normaliser_error": truth.log_normaliser_error,
        "error": truth.error,
        "derivation": truth.derivation,
        "variables": {
            label: {"mean": mean, "sd": sd} for label, mean, sd in zip(free_labels(truth), solution.mean, solution.sd)
        },
    }


def _of_grade(grade: Grade) -> dict[str, Any]:
    return {
        "verdict": grade.verdict,
        "reasons": grade.reasons,
        "tolerance": grade.tolerance,
        "tolerances": grade.tolerances,
        "origin": grade.origin,
        "remedy": grade.remedy and {"method": grade.remedy.method, **grade.remedy.sampling.given},
        "settings": grade.settings,
        "var_names": grade.var_names,
        "diagnostics": grade.diagnostics,
        "variables": _rows(intervals.of_fit(grade)),
    }


def of_comparison(result: Comparison, taught: Taught | None) -> dict[str, Any]:
    found = frame(result.name, result.seed)
    found["exact"] = result.exact and of_truth(result.exact)
    found["reference"] = result.reference and of_truth(result.reference)
    true = intervals.of_truth(result)
    found["intervals"] = {} if true is None else true.to_dict("index")
    for name, grade in result.grades.items():
        found["fits"][name] = _of_grade(grade) | {"seconds": result.fits[name]["posterior"].attrs.get("seconds")}
    found |= {"refusal": result.refusal, "no_reference": result.no_reference, "skipped": result.skipped}
    found["warnings"] = warnings_of(result, taught)
    if taught:
        found |= {"title": taught.title, "summary": "".join(taught.introduction[:1]), "inputs": taught.inputs}
        found["answers"] = {row.label: row.value for row in taught.rows}
        found["tables"] = {table.title: rows.to_dict("records") for table, rows in taught.tables}
    return found


def intervals_table(result: Comparison) -> pd.DataFrame:
    """A row for each scalar of the truth, and then of each fit."""
    true = intervals.of_truth(result)
    parts = [] if true is None else [true.assign(source="truth")]
    parts += [intervals.of_fit(x).assign(source=name, verdict=x.verdict) for name, x in result.grades.items()]
    table = pd.concat(parts or [pd.DataFrame()]).rename_axis("quantity").reset_index()
    table["label"] = [panels.coordinates_of(label, result.model) for label in table["quantity"]]
    return table.reindex(columns=["source", "quantity", "label", *intervals.COLUMNS, "verdict"])


def of_answers(answers: Sequence[Answer]) -> dict[str, Any]:
    return {
        "answers": {x.question: x.value for x in answers},
        "accuracy": {x.question: {"method": x.method, "error": x.error} for x in answers},
    }


def of_answer(name: str, seed: int, answer: Answer) -> dict[str, Any]:
    return frame(name, seed) | dict(strict(of_answers([answer]))) | {"warnings": answer.warnings}


def of_calibration(result: Calibration) -> dict[str, Any]:
    fit = {"verdict": result.verdict, "seconds": result.seconds, "reasons": result.reasons}
    details = {
        "method": result.method,
        "replicates": len(result.ranks),
        "failures": result.failures,
        "resumed": result.resumed,
        "remedy": result.remedy,
    }
    details |= {"quantities": _rows(result.table), "ranks": result.ranks.to_dict("list")}
    return frame(result.name, result.seed) | {"fits": {result.method: fit}, "calibration": details}
