"""Grade draws against a truth, or describe them by their diagnostics where there is none.

The steps are: line the draws up with the model (`draws`), choose the scalars (`scope`), test them (`significance`,
`support`, `deterministics`, `evidence`), reach a verdict (`assessment`, or `equivalence` for a tolerance in a
quantity's own units), and explain it (`causes`).
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.errors import BadInput
from answerkey.inference.common.trees import quiet
from answerkey.inference.fit.options import settings_of
from answerkey.inference.grade import deterministics, evidence, rounding, scope
from answerkey.inference.grade.assessment import Assessment, untestable
from answerkey.inference.grade.causes import Case
from answerkey.inference.grade.diagnostics import complaints, fit_diagnostics
from answerkey.inference.grade.draws import ROUNDING, Draws, read
from answerkey.inference.grade.equivalence import Equivalence, Margins
from answerkey.inference.grade.expected import Expected, PreparedTruth
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.geometry import Geometry
from answerkey.inference.grade.origin import origin_of
from answerkey.inference.grade.relabel import relabelled
from answerkey.inference.grade.result import Grade
from answerkey.inference.grade.support import Support
from answerkey.inference.grade.terms import Terms, Tolerance
from answerkey.inference.graph import from_bambi
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.phrases import LONG_RUN

__all__ = ["Grade", "grade", "ungraded"]

APPROXIMATION_TOLERANCE = 0.1


@dataclass(frozen=True)
class _Prepared:
    key: PreparedTruth
    support: Support | None
    geometry: Geometry


_prepared: "weakref.WeakKeyDictionary[Posterior, _Prepared]" = weakref.WeakKeyDictionary()


def _prepare(truth: Posterior) -> _Prepared:
    """Once for each truth, however many fits are graded."""
    if truth not in _prepared:
        key = PreparedTruth(truth)
        support = Support(key, truth.model) if key.layout.natural else None
        _prepared[truth] = _Prepared(key, support, Geometry(key, truth.model))
    return _prepared[truth]


def grade(
    fit: Any, exact: Posterior, tolerance: Tolerance = None, *, var_names: str | Sequence[str] | None = None
) -> Grade:
    """Test whether draws come from the true posterior.

    Parameters
    ----------
    fit : DataTree, Dataset, DataFrame, dict, path, list of paths, or (array, names)
        The draws, named as the model names its variables, each on its own scale. A dict's arrays are
        (chain, draw, ...) or (draw, ...). Paths are of one netCDF file, or of CmdStan's CSV files. An array with names
        is emcee's (step, walker, parameter).
    exact : Posterior
        The truth, from `answerkey.exact`, `answerkey.reference` or `answerkey.load`.
    tolerance : float or dict of str to float, optional
        The error to forgive: in posterior sds for a mean, as a fraction for an sd, and as a difference for a
        probability or a correlation. By default 0.1 for answerkey's approximations, and 0 for all other draws.

        A dict gives each quantity's tolerance in its own units, and only its keys are graded. The verdict is then
        "agrees" only if the mean and the 2.5% and 97.5% points of each are shown to be within it.
    var_names : str or sequence of str, optional
        The quantities that the verdict is about: free variables, Deterministics, scalars such as "w[0]", or
        expressions such as "exp(w[1])". By default, every free variable and the Deterministics that the draws hold.

    Returns
    -------
    Grade
        Its ``verdict`` is "differs" if some error is significantly above the tolerance; otherwise "inconclusive" if
        the draws are too few or too poorly mixed to tell; otherwise "agrees". Its ``reasons`` say why.

    Raises
    ------
    BadInput
        If the draws cannot be read or do not match the model's variables, or another argument is not valid.

    Examples
    --------
    >>> import answerkey as ak
    >>> import numpy as np
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[2.0])
    >>> truth = ak.exact(model)  # a normal with mean 1 and variance 1/2
    >>> draws = np.random.default_rng(0).normal(1, 0.5**0.5, size=(4, 1000))
    >>> ak.grade({"mu": draws}, truth).verdict
    'agrees'
    >>> ak.grade({"mu": draws + 0.2}, truth).verdict
    'differs'
    >>> ak.grade({"mu": draws + 0.2}, truth, tolerance=0.5).verdict
    'agrees'
    >>> ak.grade({"mu": draws + 0.2}, truth, tolerance={"exp(mu)": 0.1}).verdict
    'differs'
    """
    if not isinstance(exact, Posterior):
        raise BadInput(
            "grade takes the draws, then the result of answerkey.exact or answerkey.reference; "
            f"got {type(exact).__name__} for the latter."
        )
    return grade_on(fit, exact, Terms.of(tolerance, var_names))


def grade_on(fit: Any, truth: Posterior, terms: Terms) -> Grade:
    with quiet(), numerics():
        return _grade(read(fit, _prepare(truth).key.layout, terms.names), truth, terms)


def _grade(draws: Draws, truth: Posterior, terms: Terms) -> Grade:
    ready, names, origin = _prepare(truth), terms.names, origin_of(draws.tree)
    usual = APPROXIMATION_TOLERANCE * bool(draws.attrs.get("approximate"))
    tolerance = usual if terms.tolerance is None else terms.tolerance
    chosen = scope.choose(draws, names, ready.key)
    notes, figures = evidence.compare(draws.tree, truth, tolerance)
    if names is not None or terms.equivalence:  # the evidence is none of the named quantities
        notes = [replace(x, kind="evidence aside") if x.role == "error" else x for x in notes]
    if terms.equivalence:
        assessment: Assessment = _equate(chosen, truth, terms)
    else:
        assessment = _assess(chosen, draws, truth, tolerance, [x for x in notes if x.role == "error"])
        if names is None and not assessment.errors and (detached := deterministics.detached(chosen.quantities, draws)):
            assessment = replace(assessment, known=[*assessment.known, *detached])
    if assessment.errors and _moved_by_bambi(draws, truth):
        raise BadInput(
            "Bambi moves the intercept after sampling, so its draws are not those of model.backend.model. "
            "Give answerkey the Bambi model itself."
        )
    figures = _worst(assessment.table) | fit_diagnostics(draws.tree, assessment.table) | figures
    odd, divergence = evidence.divergence(draws.attrs, truth)
    figures |= divergence
    findings = [*assessment.findings, *(x for x in notes if x.role != "error"), *odd, *chosen.notes]
    if origin.converged is False and assessment.verdict == "agrees":
        findings.insert(0, found("stopped close"))
    if origin.approximate and assessment.errors and terms.tolerance is None and not usual:
        findings.append(found("approximation", words=origin.words, usual=APPROXIMATION_TOLERANCE))
    findings += _extent(assessment, chosen, draws, truth, names, usual if terms.by_quantity else tolerance)
    inner, funnel = None, ready.geometry.funnel
    if assessment.verdict != "agrees":
        swap = relabelled(assessment, chosen.quantities)
        findings += Case(assessment, chosen.quantities, draws, origin, ready.geometry, figures, swap).explain()
        if swap:
            inner = swap.assessment.grade(swap.assessment.findings, _worst(swap.assessment.table))
            detail = "".join(f": {x[0].lower()}{x[1:]}" for x in inner.said("error", "doubt")[:1]) or "."
            findings.append(found("relabelled", name=swap.key, verdict=inner.verdict, detail=detail))
    elif funnel and funnel.label in assessment.table.index:
        findings.append(found("neck reached", **funnel.fields(draws.pooled)))
    if figures.get("divergences") and not any(x.kind == "divergences" for x in findings):
        findings.append(found("diverged", count=figures["divergences"]))
    details = {"var_names": names, "relabelled": inner, "tolerances": terms.by_quantity, "origin": origin.words}
    return assessment.grade(findings, figures, settings=settings_of(draws.tree), **details)


def _equate(chosen: scope.Scope, truth: Posterior, terms: Terms) -> Equivalence:
    key = _prepare(truth).key
    expected = key.expected(chosen.quantities)
    _snap(chosen.sample.values, expected)
    expected = rounding.allow(chosen.sample.values, expected).truth
    margins = Margins.of(key.summaries(chosen.quantities), expected, terms.margins(chosen.labels, key.layout))
    return Equivalence(
        expected, chosen.sample, terms.tolerance or 0.0, key.solution.ess, truth.is_exact, margins=margins
    )


def _assess(chosen: scope.Scope, draws: Draws, truth: Posterior, tolerance: float, known: list[Finding]) -> Assessment:
    ready = _prepare(truth)
    expected, densities = ready.key.expected(chosen.quantities), None
    _snap(chosen.sample.values, expected)
    rounded = rounding.allow(chosen.sample.values, expected)
    expected, tolerance, known = rounded.truth, max(tolerance, rounded.tolerance), [*known, *rounded.findings]
    if ready.support and not untestable(expected, chosen.sample.values):
        pooled = draws.pooled
        whole = {x.name: pooled[x.name] for x in chosen.quantities if x.free and len(x.elements) == x.size}
        impossible, densities = ready.support.examine(whole, tolerance)
        known = [*impossible, *known]
    # One scalar has no joint distribution to test.
    densities = densities if ready.key.solution.size > 1 and not rounded.findings else None
    return Assessment(expected, chosen.sample, tolerance, ready.key.solution.ess, truth.is_exact, densities, known)


def _snap(values: Array, truth: Expected) -> None:
    """Rounding in an element that never varies is no error."""
    fixed, sds = np.flatnonzero(truth.sd == 0), truth.sd[np.isfinite(truth.sd) & (truth.sd > 0)]
    own, value = values[:, :, fixed], truth.mean[fixed]
    close = np.isclose(own, value, rtol=ROUNDING, atol=ROUNDING * sds.min(initial=1.0))
    values[:, :, fixed] = np.where(close, value, own)


def _moved_by_bambi(draws: Draws, truth: Posterior) -> bool:
    """The bare PyMC model does not say how far Bambi moved the intercept, so a mismatch may be no fault of the fit."""
    layout = draws.layout
    converted = from_bambi.is_converted(truth.model) or any(x.endswith(from_bambi.CENTRED) for x in layout.shapes)
    return from_bambi.made_draws(draws.attrs) and from_bambi.ROWS in layout.axes.coords and not converted


def _extent(
    assessment: Assessment,
    chosen: scope.Scope,
    draws: Draws,
    truth: Posterior,
    names: list[str] | None,
    tolerance: float,
) -> list[Finding]:
    """How far the verdict reaches."""
    findings = [found("long run")] if truth.method == LONG_RUN and not draws.attrs.get("approximate") else []
    findings += [] if draws.layout.natural else [found("no model")]
    if names is not None:
        if assessment.verdict == "agrees" and not draws.lacking and not _moved_by_bambi(draws, truth):
            overall = _assess(scope.choose(draws, None, _prepare(truth).key), draws, truth, tolerance, [])
            if overall.errors:
                others = list(overall.table.index[overall.table["differs"]]) or ["its joint distribution"]
                return [found("good enough", names=names, others=others), *findings]
        return [found("named", names=names), *findings]
    if assessment.rejections and all(doubt.kind == "wild" for doubt in assessment.doubts):
        sound = [x.name for x in chosen.quantities if not x.free and not assessment.table["differs"][x.labels].any()]
        findings += [found("sound parts", names=sound)] if sound else []
    return findings


def _worst(table: pd.DataFrame) -> dict[str, float]:
    ratios = table["sd_ratio"].dropna()
    if ratios.empty:
        return {}
    furthest = ratios.max() if ratios.max() * ratios.min() > 1 else ratios.min()
    return {"mean_error": float(table["mean_error"].abs().max()), "sd_ratio": float(furthest)}


def ungraded(draws: Draws, names: list[str] | None, beside: tuple[str, Grade] | None) -> Grade:
    """With no truth: ArviZ's diagnostics, and how far the draws lie from another fit's."""
    with quiet(), numerics():
        chosen = scope.choose(draws, names, None)
        table = chosen.sample.table.set_axis(chosen.labels)
        figures = fit_diagnostics(draws.tree, table) | evidence.compare(draws.tree, None, 0)[1]
    objections = complaints(figures)
    findings = [found("objections", objections=objections) if objections else found("no objection")]
    findings = [found("unconverged"), *findings] if draws.attrs.get("converged") == 0 else findings
    if beside:
        other = beside[1].table
        unit = other["sd"].where(other["sd"] > 0)
        shifts, ratios = ((table["mean"] - other["mean"]) / unit).abs().dropna(), table["sd"] / unit
        if not shifts.empty:
            sizes = {"shift": shifts.max(), "low": ratios.min(), "high": ratios.max()}
            findings.append(found("gap", other=beside[0], name=shifts.idxmax(), **sizes))
    settings, values, origin = settings_of(draws.tree), chosen.sample.values, origin_of(draws.tree).words
    return Grade("ungraded", findings, table, figures, values, settings=settings, var_names=names, origin=origin)
