"""The whole job: solve a model exactly, fit it, and grade the fits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import xarray as xr

from answerkey.inference.common import trees
from answerkey.inference.common.arrays import Array, Shape, labels
from answerkey.inference.common.errors import CannotFit, NoExactAnswer
from answerkey.inference.fit.methods import DEFAULT_METHODS, fit, require_method, require_seed
from answerkey.inference.grade import diagnostics
from answerkey.inference.grade.draws import as_tree, flatten
from answerkey.inference.grade.verdict import Grade, grade, summarise
from answerkey.inference.graph.model import on_all_data
from answerkey.inference.posterior.answer import ExactPosterior
from answerkey.inference.solve.exact import exact


@dataclass(frozen=True)
class Comparison:
    """A model's exact posterior, its fits and their grades. Without an exact answer, `refusal` says why."""

    name: str
    model: Any = field(repr=False)
    seed: int
    exact: ExactPosterior | None = field(repr=False)
    refusal: str | None
    fits: dict[str, xr.DataTree] = field(repr=False)
    grades: dict[str, Grade]
    methods: list[str]  # those asked for; any other fit was given
    skipped: dict[str, str]  # the methods that could not serve the model, and why

    def draws(self, variable: str) -> dict[str, Array]:
        """Each fit's draws of one variable, with the chains laid end to end."""
        return {name: trees.pooled(fit, variable) for name, fit in self.fits.items()}


def variable_shapes(model: Any) -> dict[str, Shape]:
    lengths = model.eval_rv_shapes()
    return {rv.name: tuple(map(int, lengths[rv.name])) for rv in model.free_RVs}


def given_label(label: str, methods: Sequence[str]) -> str:
    """The name under which given draws are graded, which must not be that of a fit made here."""
    return f"{label} (given)" if label in methods else label


def check(
    model: Any,
    seed: int = 1,
    *,
    methods: Sequence[str] = DEFAULT_METHODS,
    fits: Mapping[str, Any] | None = None,
    name: str = "model",
    progress: Callable[[str], None] | None = None,
) -> Comparison:
    """Solve, fit by each method, and grade those fits and any given ones. Raises InvalidPosterior as `exact` does."""
    methods = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    say = progress or (lambda step: None)
    require_seed(seed)
    for method in methods:
        require_method(method)
    model = on_all_data(model)
    found: dict[str, xr.DataTree] = {}
    shapes, axes = variable_shapes(model) if fits else {}, trees.Axes.of(model)
    for label, draws in (fits or {}).items():  # a fault in these should not wait for the sampling
        tree = found[given_label(label, methods)] = as_tree(draws, shapes, axes)
        flatten(tree, shapes, axes)
    say("solving exactly")
    answer, refusal, skipped = None, None, {}
    try:
        answer = exact(model)
    except NoExactAnswer as reason:
        refusal = str(reason)
    for method in methods:
        say(f"fitting by {method}")
        try:
            found[method] = fit(model, method, seed)
        except CannotFit as reason:
            skipped[method] = str(reason)
    say("grading")
    found = {label: found[label] for label in sorted(found, key=lambda label: label not in methods)}
    try:
        grades = {label: grade(tree, answer) for label, tree in found.items()} if answer else _ungraded(model, found)
    except NoExactAnswer as reason:  # a marginal distribution, which is only derived now, was beyond reach
        answer, refusal, grades = None, str(reason), _ungraded(model, found)
    return Comparison(name, model, seed, answer, refusal, found, grades, methods, skipped)


def _ungraded(model: Any, fits: Mapping[str, xr.DataTree]) -> dict[str, Grade]:
    """ArviZ's diagnostics of each fit, and how far it lies from the first."""
    shapes, axes = variable_shapes(model), trees.Axes.of(model)
    names = [label for name, shape in shapes.items() for label in labels(name, shape)]
    grades: dict[str, Grade] = {}
    for label, tree in fits.items():
        table, found = summarise(tree, flatten(tree, shapes, axes), names)
        objections = diagnostics.complaints(found)
        reasons = [
            f"ArviZ objects: {', '.join(objections)}."
            if objections
            else "ArviZ's diagnostics raise no objection, which is no proof."
        ]
        attrs = tree["posterior"].attrs
        found |= {name: float(attrs[name]) for name in ("elbo", "log_evidence") if name in attrs}
        if attrs.get("converged") == 0:
            reasons.append("The optimiser did not converge.")
        if grades:
            first = next(iter(grades))
            reasons += _gaps(table, grades[first].table, first)
        grades[label] = Grade("ungraded", reasons, table, found)
    return grades


def _gaps(table: pd.DataFrame, other: pd.DataFrame, name: str) -> list[str]:
    unit = other["sd"].where(other["sd"] > 0)
    shifts, ratios = ((table["mean"] - other["mean"]) / unit).abs().dropna(), (table["sd"] / unit).dropna()
    if shifts.empty:
        return []
    spread = " to ".join(dict.fromkeys(f"{ratio:.0%}" for ratio in (ratios.min(), ratios.max())))
    return [
        f"Its means are up to {shifts.max():.2g} sds from those of {name} (at {shifts.idxmax()}), and its sds are "
        f"{spread} of that fit's. Either may be the wrong one."
    ]
