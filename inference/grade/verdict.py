"""Grade draws against a truth, or describe them by their diagnostics where there is none.

The steps are: line the draws up with the model (`draws`), choose the scalars (`scope`), test them (`significance`,
`support`, `deterministics`, `evidence`), reach a verdict (`assessment`, or `equivalence` for a tolerance in a
quantity's own units), and explain it (`causes`).
"""

import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.thresholds import APPROXIMATION_TOLERANCE
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import BadInput
from answerkey.inference.grade import deterministics, evidence, rounding
from answerkey.inference.grade.assessment import Assessment, untestable
from answerkey.inference.grade.causes import Case
from answerkey.inference.grade.diagnostics import complaints, fit_diagnostics
from answerkey.inference.grade.draws import Draws, read
from answerkey.inference.grade.equivalence import Equivalence, Margins
from answerkey.inference.grade.expected import PreparedTruth
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.geometry import Geometry
from answerkey.inference.grade.layout import Named
from answerkey.inference.grade.relabel import relabelled
from answerkey.inference.grade.result import Grade
from answerkey.inference.grade.scope import Scope, Terms, Tolerance, choose
from answerkey.inference.grade.support import Support
from answerkey.inference.graph import from_bambi
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.phrases import LONG_RUN
from answerkey.inference.query.quantities import VarNames

__all__ = ["Grade", "grade", "ungraded"]


_prepared: "weakref.WeakKeyDictionary[Posterior, tuple[Geometry, Support | None]]" = weakref.WeakKeyDictionary()


def grade(fit: Any, exact: Posterior, tolerance: Tolerance = None, *, var_names: VarNames | None = None) -> Grade:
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
    var_names : str, sequence of str, or dict, optional
        The quantities that the verdict is about: free variables, Deterministics, scalars such as "w[0]", or
        expressions such as "exp(w[1])". By default, every free variable and the Deterministics that the draws hold.
        A dict gives them names, which a dict of tolerances then uses.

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
        if truth not in _prepared:  # once for each truth, however many fits are graded
            key = PreparedTruth(truth)
            _prepared[truth] = Geometry(key, truth.model), Support(key, truth.model) if key.layout.natural else None
        geometry, support = _prepared[truth]
        draws = read(fit, geometry.key.layout, terms.names)
        return _Grading(draws, truth, terms, geometry, support).grade()


class _Grading:
    """One fit, against one truth, on these terms."""

    def __init__(self, draws: Draws, truth: Posterior, terms: Terms, geometry: Geometry, support: Support | None):
        self.draws, self.truth, self.terms = draws, truth, terms
        self.key, self.geometry, self.support = geometry.key, geometry, support
        self.usual_tolerance = APPROXIMATION_TOLERANCE if draws.approximate else 0.0
        self.tolerance = self.usual_tolerance if terms.tolerance is None else terms.tolerance
        self.chosen = choose(draws, terms.names, self.key)

    def grade(self) -> Grade:
        draws, terms = self.draws, self.terms
        of_evidence, evidence_figures = evidence.compare(draws.tree, self.truth, self.tolerance)
        if terms.names is not None or terms.equivalence:  # the evidence is none of the named quantities
            of_evidence = [replace(x, kind="evidence aside") if x.role == "error" else x for x in of_evidence]
        of_elbo, kl_figures = evidence.divergence(draws.attrs, self.truth)

        assessment = self._assessment([x for x in of_evidence if x.role == "error"])
        if assessment.errors and self._moved_by_bambi():
            raise BadInput(
                "Bambi moves the intercept after sampling, so its draws are not those of model.backend.model. "
                "Give answerkey the Bambi model itself."
            )
        table = assessment.table
        figures = _worst(table) | fit_diagnostics(draws.tree, table) | evidence_figures | kl_figures

        findings = [*assessment.findings, *(x for x in of_evidence if x.role != "error"), *of_elbo, *self.chosen.notes]
        if draws.origin.converged is False and assessment.verdict == "agrees":
            findings.insert(0, found("stopped close"))
        if draws.origin.approximate and assessment.errors and terms.tolerance is None and not self.usual_tolerance:
            findings.append(found("approximation", words=draws.origin.words, usual=APPROXIMATION_TOLERANCE))
        explanation, sorted_grade = self._explanation(assessment, figures)
        findings += [*self._extent(assessment), *explanation]
        if figures.get("divergences") and not any(x.kind == "divergences" for x in findings):
            findings.append(found("diverged", count=figures["divergences"]))
        details = {"var_names": terms.names, "tolerances": terms.by_quantity, "origin": draws.origin.words}
        return assessment.grade(findings, figures, settings=draws.settings, relabelled=sorted_grade, **details)

    def _assessment(self, known: list[Finding]) -> Assessment:
        chosen, key = self.chosen, self.key
        if self.terms.equivalence:
            expected = rounding.allow(chosen.sample.values, key.expected(chosen.quantities))[0]
            tolerances = self.terms.margins(chosen.labels, key.layout)
            margins = Margins.of(key.summaries(chosen.quantities), expected, tolerances)
            ess, exact = key.solution.ess, self.truth.is_exact
            return Equivalence(expected, chosen.sample, self.terms.tolerance or 0.0, ess, exact, margins=margins)
        assessment = self._tested(chosen, self.tolerance, known)
        if self.terms.names is not None or assessment.errors:
            return assessment
        detached = deterministics.detached(chosen.quantities, self.draws)
        return replace(assessment, known=[*assessment.known, *detached]) if detached else assessment

    def _tested(self, chosen: Scope, tolerance: float, known: list[Finding]) -> Assessment:
        solution, values = self.key.solution, chosen.sample.values
        expected, forgiven, rounded = rounding.allow(values, self.key.expected(chosen.quantities))
        tolerance = max(tolerance, forgiven)
        impossible, densities = list[Finding](), None
        if self.support and not untestable(expected, values):
            pooled = self.draws.pooled
            whole = {x.name: pooled[x.name] for x in chosen.quantities if x.free and len(x.elements) == x.size}
            impossible, densities = self.support.examine(whole, tolerance)
        if rounded or solution.size == 1:  # one scalar has no joint distribution to test
            densities = None
        known = [*impossible, *known, *rounded]
        return Assessment(expected, chosen.sample, tolerance, solution.ess, self.truth.is_exact, densities, known)

    def _moved_by_bambi(self) -> bool:
        """The bare PyMC model does not say how far Bambi moved the intercept, so a mismatch may be no fault."""
        layout, model = self.draws.layout, self.truth.model
        converted = from_bambi.is_converted(model) or any(x.endswith(from_bambi.CENTRED) for x in layout.shapes)
        return from_bambi.made_draws(self.draws.attrs) and from_bambi.ROWS in layout.axes.coords and not converted

    def _extent(self, assessment: Assessment) -> Iterator[Finding]:
        """How far the verdict reaches."""
        if self.terms.names is not None:
            others = self._wrong_elsewhere() if assessment.verdict == "agrees" else []
            names = list(self.terms.names)
            yield found("good enough", names=names, others=others) if others else found("named", names=names)
        if self.truth.method == LONG_RUN and not self.draws.approximate:
            yield found("long run")
        if not self.draws.layout.natural:
            yield found("no model")
        mixed = all(x.kind == "wild" for x in assessment.doubts)
        sound = [x.name for x in self.chosen.quantities if not (x.free or assessment.faults(x))]
        if self.terms.names is None and assessment.rejections and mixed and sound:
            yield found("sound parts", names=sound)

    def _wrong_elsewhere(self) -> list[str]:
        """What differs if the whole fit is graded, and not only the named quantities."""
        if self.draws.lacking or self._moved_by_bambi():
            return []
        tolerance = self.usual_tolerance if self.terms.by_quantity else self.tolerance
        overall = self._tested(choose(self.draws, None, self.key), tolerance, [])
        if not overall.errors:
            return []
        return list(overall.table.index[overall.table["differs"]]) or ["its joint distribution"]

    def _explanation(self, assessment: Assessment, figures: dict[str, float]) -> tuple[list[Finding], Grade | None]:
        """The causes and the remedy; and where a mixture's labels swap, the grade with its components sorted."""
        if assessment.verdict == "agrees":
            if (funnel := self.geometry.funnel) and funnel.label in assessment.table.index:
                return [found("neck reached", **funnel.fields(self.draws))], None
            return [], None
        swap = relabelled(assessment, self.chosen.quantities)
        case = Case(assessment, self.chosen.quantities, self.draws, self.geometry, figures, swap)
        if swap is None:
            return case.explain(), None
        grade = swap.assessment.grade(swap.assessment.findings, _worst(swap.assessment.table))
        detail = "".join(f": {x[0].lower()}{x[1:]}" for x in grade.said("error", "doubt")[:1]) or "."
        return [*case.explain(), found("relabelled", name=swap.key, verdict=grade.verdict, detail=detail)], grade


def _worst(table: pd.DataFrame) -> dict[str, float]:
    ratios = table["sd_ratio"].dropna()
    if ratios.empty:
        return {}
    furthest = ratios.max() if ratios.max() * ratios.min() > 1 else ratios.min()
    return {"mean_error": float(table["mean_error"].abs().max()), "sd_ratio": float(furthest)}


def ungraded(draws: Draws, names: Named | None, beside: tuple[str, Grade] | None) -> Grade:
    """With no truth: ArviZ's diagnostics, and how far the draws lie from another fit's."""
    with quiet(), numerics():
        chosen = choose(draws, names, None)
        table = chosen.sample.table.set_axis(chosen.labels)
        figures = fit_diagnostics(draws.tree, table) | evidence.compare(draws.tree, None, 0)[1]
    objections = complaints(figures)
    findings = [found("objections", objections=objections) if objections else found("no objection")]
    findings = [found("unconverged"), *findings] if draws.origin.converged is False else findings
    if beside:
        other = beside[1].table
        unit = other["sd"].where(other["sd"] > 0)
        shifts, ratios = ((table["mean"] - other["mean"]) / unit).abs().dropna(), table["sd"] / unit
        if not shifts.empty:
            sizes = {"shift": shifts.max(), "low": ratios.min(), "high": ratios.max()}
            findings.append(found("gap", other=beside[0], name=shifts.idxmax(), **sizes))
    values, origin = chosen.sample.values, draws.origin.words
    return Grade("ungraded", findings, table, figures, values, settings=draws.settings, var_names=names, origin=origin)
