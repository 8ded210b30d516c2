"""results.json. docs/reference.md describes each field; within a format, fields may be added but never changed."""

import math
from collections.abc import Mapping
from importlib import metadata
from typing import Any, Required, TypedDict

import numpy as np

from answerkey.inference import intervals
from answerkey.inference.curves import free_labels
from answerkey.inference.grade.verdict import Grade
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.reports import words

FORMAT = 1

type ByLabel = Mapping[str, Mapping[str, Any]]  # a table's rows, each by its columns' names
type InOrder = list[dict[str, Any]]  # the same, where the rows have no labels


class TruthRecord(TypedDict):
    method: str
    is_exact: bool
    log_evidence: float | None
    log_evidence_error: float | None
    no_evidence: str | None
    log_prior_mass: float | None
    log_normaliser: float | None
    log_normaliser_error: float | None
    error: float
    derivation: str
    variables: ByLabel


class FitRecord(TypedDict, total=False):
    """A calibrated method has only the first three."""

    verdict: Required[str]
    seconds: Required[float | None]
    reasons: Required[list[str]]
    gist: str
    tolerance: float | None
    tolerances: Mapping[str, float] | None
    origin: str | None
    remedy: Mapping[str, Any] | None
    settings: Mapping[str, Any]
    var_names: list[str] | dict[str, str] | None
    diagnostics: Mapping[str, float]
    variables: ByLabel


class CalibrationRecord(TypedDict):
    method: str
    replicates: int
    failures: int
    resumed: int
    remedy: str | None
    quantities: ByLabel
    ranks: dict[str, list[float]]


class RecommendationRecord(TypedDict):
    summary: str
    method: str | None
    code: str | None
    var_names: list[str] | dict[str, str] | None
    tolerance: float
    tolerances: dict[str, float] | None
    tries: InOrder
    variables: ByLabel | None


class LooRecord(TypedDict):
    elpd: float
    se: float
    error: float
    psis_verdict: str
    reasons: list[str]
    derivation: str
    after: int | None
    unit: str
    rows: InOrder


class ComparisonRecord(TypedDict):
    after: int | None
    unit: str | None
    conclusions: list[str]
    models: ByLabel
    references: dict[str, TruthRecord]


class SensitivityRecord(TypedDict):
    ci_prob: float
    conclusions: list[str]
    notes: list[str]
    priors: ByLabel


class PredictionRecord(TypedDict):
    ci_prob: float
    draws: int
    notes: list[str]
    predictions: ByLabel
    fits: ByLabel


class Results(TypedDict, total=False):
    """The whole file, but for `command`, `earlier_files`, `headline` and `models`, which are added as it is written."""

    format: Required[int]
    name: Required[str]
    seed: Required[int | None]
    versions: Required[dict[str, str]]
    exact: Required[TruthRecord | None]
    reference: Required[TruthRecord | None]
    fits: Required[dict[str, FitRecord]]
    answers: Required[Mapping[str, float]]
    accuracy: ByLabel
    intervals: ByLabel
    refusal: str | None
    no_reference: str | None
    skipped: dict[str, str]
    warnings: list[str]
    title: str
    summary: str
    inputs: dict[str, str]
    tables: dict[str, InOrder]
    calibration: CalibrationRecord
    recommendation: RecommendationRecord
    loo: LooRecord
    comparison: ComparisonRecord
    sensitivity: SensitivityRecord
    prediction: PredictionRecord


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


def frame(name: str, seed: int | None, truth: Posterior | None = None) -> Results:
    """The fields that every run has."""
    record = of_truth(truth) if truth else None
    found: Results = {
        "format": FORMAT,
        "name": name,
        "seed": seed,
        "versions": versions(),
        "exact": record if truth and truth.is_exact else None,
        "reference": record,
        "fits": {},
        "answers": {},
    }
    return found | {"warnings": truth.warnings} if truth else found


def _no_evidence(truth: Posterior) -> str | None:
    if truth.log_evidence is not None:
        return None
    if truth.log_normaliser is None:
        return "the log evidence could not be estimated, as bridge sampling failed on this run"
    if fault := solution_of(truth).evidence_fault:
        return f"no evidence ({fault})"
    return "the log evidence is unknown, as the prior's mass could not be found"


def of_truth(truth: Posterior) -> TruthRecord:
    solution = solution_of(truth)
    return {
        "method": truth.method,
        "is_exact": truth.is_exact,
        "log_evidence": truth.log_evidence,
        "log_evidence_error": truth.log_evidence_error,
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


def of_grade(grade: Grade, seconds: float | None) -> FitRecord:
    table = intervals.of_fit(grade)
    return {
        "verdict": grade.verdict,
        "seconds": seconds,
        "reasons": grade.reasons,
        "gist": " ".join(filter(None, [words.gist(grade), *grade.said("remedy")])),
        "tolerance": grade.tolerance,
        "tolerances": grade.tolerances,
        "origin": grade.origin,
        "remedy": {"method": grade.remedy.method, **grade.remedy.sampling.given} if grade.remedy else None,
        "settings": grade.settings,
        "var_names": grade.var_names,
        "diagnostics": grade.diagnostics,
        "variables": table.drop(columns=[x for x in table if x.startswith("exact_")]).to_dict("index"),
    }
