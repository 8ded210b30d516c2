"""The whole job: find a model's true posterior, fit the model, and grade the fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from answerkey.inference.common import trees
from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.errors import BadInput, CannotFit, NoExactAnswer
from answerkey.inference.common.notebook import Shown
from answerkey.inference.common.progress import Say, shown
from answerkey.inference.fit.methods import fit_with
from answerkey.inference.fit.options import DEFAULT_METHODS, Sampling, require_method, require_seed
from answerkey.inference.grade.draws import read
from answerkey.inference.grade.layout import Layout, variable_shapes
from answerkey.inference.grade.verdict import Grade, as_names, grade, ungraded
from answerkey.inference.graph.model import on_all_data
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.stored import attach
from answerkey.inference.solve.exact import exact
from answerkey.inference.solve.reference import beyond_exact

__all__ = ["Comparison", "check", "given_label", "variable_shapes"]


@dataclass(frozen=True)
class Comparison(Shown):
    """A model's true posterior, its fits and their grades."""

    name: str
    model: Any = field(repr=False)
    seed: int
    exact: Posterior | None = field(repr=False)
    refusal: str | None  # why there is no exact answer
    fits: dict[str, xr.DataTree] = field(repr=False)
    grades: dict[str, Grade]
    methods: list[str]  # those asked for; any other fit was given
    skipped: dict[str, str]  # the methods that could not serve the model, and why
    reference: Posterior | None = field(default=None, repr=False)  # what the fits were graded against
    no_reference: str | None = None  # why one was sought in vain

    def draws(self, variable: str) -> dict[str, Array]:
        """Each fit's draws of one variable, with the chains laid end to end."""
        return {name: trees.pooled(fit, variable) for name, fit in self.fits.items()}


@dataclass(frozen=True)
class _Truth:
    found: Posterior | None
    refusal: str | None = None
    no_reference: str | None = None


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
    progress: Say | None = None,
    reference: bool | Posterior = True,
    var_names: str | Sequence[str] | None = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    target_accept: float | None = None,
) -> Comparison:
    """Solve, fit by each method, and grade those fits and any given ones. Raises InvalidPosterior as `exact` does.

    Without an exact answer it makes a reference, unless `reference` is False or is a truth to use instead.
    """
    methods = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    sampling, names = Sampling(draws, tune, chains, target_accept), as_names(var_names)
    require_seed(seed)
    for method in methods:
        require_method(method)
    model = on_all_data(model)
    given = _read_given(model, {given_label(label, methods): x for label, x in (fits or {}).items()}, names)
    with shown(progress) as say:
        truth = _find_truth(model, seed, reference, say)
        made, skipped = {}, {}
        for method in methods:
            say(f"fitting by {method}")
            try:
                made[method] = fit_with(model, method, seed, sampling)
            except CannotFit as reason:
                skipped[method] = str(reason)
        say("grading")
        try:
            grades = _grade_all(model, made | given, truth.found, names)
        except NoExactAnswer as reason:  # a marginal distribution, which is only derived now, was beyond reach
            truth = _without_exact(model, seed, reference is not False, say, str(reason))
            grades = _grade_all(model, made | given, truth.found, names)
    verdicts = dict.fromkeys(skipped, "not run") | {label: x.verdict for label, x in grades.items()}
    return Comparison(
        name, model, seed, truth.found if truth.found and truth.found.is_exact else None, truth.refusal, made | given,
        {label: x.beside(verdicts) for label, x in grades.items()}, methods, skipped, truth.found, truth.no_reference,
    )  # fmt: skip


def _read_given(model: Any, fits: Mapping[str, Any], names: list[str] | None) -> dict[str, xr.DataTree]:
    """A fault in these, or in the names, should not wait for the sampling."""
    if not fits and names is None:
        return {}
    with trees.quiet(), numerics():
        layout = Layout.of_model(model)
        quantities = [] if names is None else layout.named(names)
        given = {label: read(x, layout, names) for label, x in fits.items()}
        for draws in given.values():
            for quantity in quantities:
                draws.of(quantity)
    return {label: draws.tree for label, draws in given.items()}


def _find_truth(model: Any, seed: int, reference: bool | Posterior, progress: Say) -> _Truth:
    if isinstance(reference, Posterior):
        return _Truth(attach(reference, model))
    if not isinstance(reference, bool):
        raise BadInput(
            f"reference is True, False, or what answerkey.reference or answerkey.load gave; got {reference!r}."
        )
    progress("solving exactly")
    try:
        return _Truth(exact(model))
    except NoExactAnswer as reason:
        return _without_exact(model, seed, reference, progress, str(reason))


def _without_exact(model: Any, seed: int, wanted: bool, progress: Say, refusal: str) -> _Truth:
    try:
        return _Truth(beyond_exact(model, seed, progress=progress) if wanted else None, refusal)
    except NoExactAnswer as reason:
        return _Truth(None, refusal, str(reason))


def _grade_all(
    model: Any, fits: Mapping[str, xr.DataTree], truth: Posterior | None, names: list[str] | None
) -> dict[str, Grade]:
    if truth or not fits:
        return {label: grade(tree, truth, var_names=names) for label, tree in fits.items() if truth}
    layout, grades = Layout.of_model(model), dict[str, Grade]()
    for label, tree in fits.items():
        grades[label] = ungraded(read(tree, layout, names), names, next(iter(grades.items()), None))
    return grades
