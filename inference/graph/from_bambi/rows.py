"""A Bambi model at new rows, as a PyMC model.

Each term is evaluated on the old and the new rows together, and must leave the old ones as they were fitted. Bambi then
builds the model from a copy of itself that holds the new rows, so every family works as it does in the fit. An unseen
group becomes a further level, with an effect of its own. Bambi's own `predict` borrows an old group's.
"""

import contextlib
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from packaging.version import Version

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.trees import Axes, places_among, quiet
from answerkey.inference.errors import BadInput, NoExactAnswer, listing
from answerkey.inference.graph.from_bambi.conversion import (
    REJECTED,
    ROWS,
    SOURCES,
    account,
    as_pymc,
    description,
    rows_of,
)

_LOWEST = Version("0.21")  # the first whose parameters and response have the names that are used here
_AGAIN = 4  # old rows that are given again, for the witness. Bambi also cannot build a model of one row
_SAME = 1e-9  # relative and absolute: a term's value, worked out twice


def source_of(model: Any) -> Any:
    """The Bambi model from which a PyMC one was made, or None."""
    return SOURCES.get(model)


def columns_of(spec: Any) -> dict[str, bool]:
    """The columns that new rows need, and whether each holds labels and not numbers."""
    if Version(installed := metadata.version("bambi")) < _LOWEST:
        raise BadInput(f"Predictions need Bambi {_LOWEST} or later, and this is {installed}. Upgrade it.")
    parts = spec.conditional_parameters.values()
    names = {name for part in parts for term in part.terms.values() for name in term.term.var_names}
    groups = {name for part in parts for x in part.group_specific_terms.values() for name in x.term.factor.var_names}
    if totals := _totals(spec):
        names |= totals.var_names
    return {name: name in groups or not _is_numeric(x) for name, x in spec.data.items() if name in names}


def _is_numeric(column: pd.Series) -> bool:
    return bool(pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column))


def _totals(spec: Any) -> Any:
    """The part of the response that a prediction takes as given: the trials, or counts whose sum is fixed."""
    from formulae.terms import Call  # type: ignore[import-untyped]  # it comes with Bambi
    from formulae.terms.call_resolver import LazyCall  # type: ignore[import-untyped]

    response = spec.response_term
    component = response.term.components[0]
    if response.data.ndim == 1 or _is_coarsened(response) or response.is_constrained:
        return None
    if getattr(spec.family, "KIND", "") == "Multivariate":
        return component
    arguments = [*component.call.args, *component.call.kwargs.values()] if hasattr(component, "call") else []
    if len(arguments) != 2:
        raise NoExactAnswer(f"It is not known which part of {response.name} is to be predicted.")
    trials = Call(LazyCall("I", [component.call.kwargs.get("trials", arguments[1])], {}))
    trials.env = component.env
    return trials


def _is_coarsened(response: Any) -> bool:
    return bool(response.is_censored or response.is_truncated or response.is_weighted)


@dataclass(frozen=True)
class NewRows:
    spec: Any
    model: Any  # PyMC's, over the old rows `again` and then the new
    again: Array
    inputs: pd.DataFrame  # the new rows, as they were understood
    together: pd.DataFrame  # all the old rows, and then the new
    known: Array  # which new rows have no new group

    @classmethod
    def of(cls, model: Any, data: Any) -> "NewRows":
        spec = SOURCES[model]
        wanted, old = columns_of(spec), rows_of(spec)
        if account(spec) != description(model):
            raise BadInput("The Bambi model has changed since its truth was found. Solve it again.")
        if hsgp := [name for part in spec.conditional_parameters.values() for name in part.hsgp_terms]:
            raise NoExactAnswer(f"A Gaussian process term, such as {hsgp[0]}, cannot be carried to new rows.")
        inputs = _understood(old, wanted, data)
        together = pd.DataFrame(
            {name: _after(old[name], inputs[name]) for name in wanted}, range(len(old) + len(inputs))
        )
        again = np.unique(np.linspace(0, len(old) - 1, _AGAIN).astype(int))
        chosen, known = np.r_[again, len(old) : len(together)], np.ones(len(inputs), bool)
        twin = _copy(spec)
        with quiet():
            for name, part in spec.conditional_parameters.items():
                for key, term in part.terms.items():
                    own = twin.parameters[name].terms[key]
                    if key in part.group_specific_terms:
                        known &= _fill_groups(own, term, together, chosen)[len(again) :] < len(term.groups)
                    else:
                        own.data = _extended(term.name, term.term, term.data, together)[chosen]
            _fill_response(twin.response_term, spec, together, chosen)
            return cls(spec, as_pymc(twin), again, inputs, together, known)

    @property
    def names(self) -> list[str]:
        """Of the response, and of the parameters that have a formula."""
        parts = self.spec.conditional_parameters.items()
        return [self.model.observed_RVs[0].name, *(part.alias or name for name, part in parts)]

    @property
    def same_law(self) -> bool:
        """Whether the response is predicted as it was observed."""
        return not _is_coarsened(self.spec.response_term)

    @property
    def notes(self) -> list[str]:
        response, notes = self.spec.response_term, []
        if response.is_censored or response.is_truncated:
            hidden = "censoring" if response.is_censored else "truncation"
            notes.append(f"The response is predicted as it is before any {hidden}.")
        if response.categorical and response.success is None:
            notes.append(f"The response is the position, counted from 0, among {listing(response.levels, 12)}.")
        return notes

    def by_bambi(self, model: Any, draws: Mapping[str, Array]) -> dict[str, Array]:
        """The parameters at the new rows of known groups, by Bambi's `predict`, where that gets the old rows right.

        `draws` holds each variable and Deterministic of the fitted model, as (draw, ...).
        """
        axes, fitted = Axes.of(model), len(self.together) - len(self.inputs)
        given = {name: x[None] for name, x in draws.items() if ROWS not in axes.dims.get(name, ())}
        posterior = axes.dataset(given, {"chain": np.arange(1), "draw": np.arange(len(draws[self.names[1]]))})
        rows = self.together[np.r_[np.ones(fitted, bool), self.known]].reset_index(drop=True)
        try:
            with quiet():
                tree = self.spec.predict(xr.DataTree.from_dict({"posterior": posterior}), data=rows, inplace=False)
        except REJECTED:  # it fails on some models that it can fit, such as those with several offsets
            return {}
        found = {
            name: tree["posterior"][name].transpose("chain", "draw", ROWS, ...).values[0] for name in self.names[1:]
        }
        if self.spec.family.name == "vonmises":  # whose mean it reports within one turn
            del found[self.names[1]]
        old = {name: x[:, :fitted] for name, x in found.items()}
        right = [name for name, x in old.items() if x.shape == draws[name].shape and np.allclose(x, draws[name])]
        return {name: found[name][:, fitted:] for name in right}


def _understood(old: pd.DataFrame, wanted: Mapping[str, bool], data: Any) -> pd.DataFrame:
    """The columns that are needed. A label that reads like an old one is that one, so 308, 308.0 and "308" are one."""
    try:
        given = pd.DataFrame(data if isinstance(data, Mapping | pd.DataFrame) else 0).reset_index(drop=True)
    except ValueError as error:
        raise BadInput("New data for a Bambi model are a DataFrame, or a dict of columns of one length.") from error
    if lacking := [name for name in wanted if list(given.columns).count(name) != 1]:
        raise BadInput(
            f"The new data need one column named {listing(lacking)}; they have {listing(given, 12) or 'none'}."
        )
    if not len(given):
        raise BadInput("The new data have no rows.")
    frame = pd.DataFrame(index=given.index)
    for name, labelled in wanted.items():
        column = given[name]
        if labelled:
            levels = list(old[name].unique())
            places = places_among(levels, list(column))
            column = pd.Series([levels[i] if i >= 0 else x for i, x in zip(places, column)], dtype=object)
        else:  # pandas would count a date's nanoseconds
            numbers = column.astype(str) if column.dtype.kind in "mM" else column
            column = pd.to_numeric(numbers, errors="coerce").replace([np.inf, -np.inf], np.nan)
        if column.isna().any():
            row = int(column.isna().argmax())
            raise BadInput(f"Row {row} of the new data has no usable {name}: it is {given[name][row]}.")
        frame[name] = column
    return frame


def _after(old: pd.Series, new: pd.Series) -> pd.Series:
    """One column of both, of the old type as far as it can be."""
    both = pd.Series([*old, *new], dtype=object).infer_objects()
    if isinstance(old.dtype, pd.CategoricalDtype):
        levels = list(dict.fromkeys([*old.dtype.categories, *new]))
        return both.astype(pd.CategoricalDtype(levels, old.dtype.ordered))
    return both


def _copy(spec: Any) -> Any:
    """One that is not built. It shares the data, and the namespaces of the user's script, which cannot be copied."""
    shared = [spec.data, spec.backend]
    for part in spec.conditional_parameters.values():
        formula = part.design.model
        terms = [*formula.common_terms, *(y for x in formula.group_terms for y in (x.expr, x.factor))]
        components = [x for term in [*terms, spec.response_term.term] for x in getattr(term, "components", ())]
        shared += [part.design.env, *(x.env for x in components if hasattr(x, "env"))]
    twin = copy.deepcopy(spec, {id(x): x for x in shared})
    twin.built, twin.center_predictors = False, False  # the truth's Intercept is that at zero
    return twin


def _evaluated(name: str, evaluate: Callable[[pd.DataFrame], Any], together: pd.DataFrame) -> Array:
    """A part of the formula in the old rows and the new. Further rows, however far out, must leave those alone.

    That the new rows leave the old ones alone is not enough: a threshold such as a mean can move within a gap.
    """
    try:
        values = np.asarray(evaluate(together))
    except REJECTED as error:
        raise BadInput(f"The new data do not fit the term {name}. {error}") from error
    numbers = together.loc[:, [_is_numeric(x) for _, x in together.items()]]
    span = numbers.max() - numbers.min()
    for ends in (numbers.min(), numbers.max(), numbers.min() - span, numbers.max() + span):
        further = together.iloc[np.zeros(len(together), int)].assign(**ends)
        with contextlib.suppress(*REJECTED):  # as where a number is a label
            again = np.asarray(evaluate(pd.concat([together, further], ignore_index=True)))
            if values.ndim and not _is_same(again[: len(values)], values):
                raise _not_by_row(name)
    return values


def _is_same(one: Array, other: Array) -> bool:
    if one.dtype.kind in "fiub" and one.shape == other.shape:
        return np.allclose(one, other, _SAME, _SAME, equal_nan=True)
    return np.array_equal(one, other)


def _not_by_row(name: str) -> NoExactAnswer:
    return NoExactAnswer(
        f"The term {name} is worked out from all the rows together, so new rows would change it. Use center(), "
        "scale(), poly() or bs(), which keep what they learned; or make it a column of the data."
    )


def _extended(name: str, term: Any, fitted: Array, together: pd.DataFrame) -> Array:
    """A term's values in the old rows and the new."""
    return _checked(name, _evaluated(name, term.eval_new_data, together), fitted, len(together))


def _checked(name: str, values: Array, fitted: Array, count: int) -> Array:
    if values.size * len(fitted) != fitted.size * count:
        raise BadInput(f"The term {name} does not have a value for each new row. Make all that it reads a column.")
    values = values.astype(float).reshape(count, *fitted.shape[1:])
    if not np.isfinite(values).all():
        raise BadInput(f"The term {name} is undefined or infinite at some of the new rows.")
    if not _is_same(values[: len(fitted)], fitted):
        raise _not_by_row(name)
    return values


def _fill_groups(twin: Any, term: Any, together: pd.DataFrame, chosen: Array) -> Array:
    """Returns each chosen row's group. Groups are told by the values in the old rows, and not by their labels' text."""
    from formulae.utils import row_khatri_rao_sparse  # type: ignore[import-untyped]

    def labels(part: Any, rows: pd.DataFrame) -> Array:
        column = part.call.eval(rows, part.env) if hasattr(part, "call") else rows[part.name]
        return np.asarray(column.data if hasattr(column, "contrast") else column, object)

    keys = list(zip(*(_evaluated(term.name, partial(labels, x), together) for x in term.term.factor.components)))
    groups = dict(zip(keys, term.group_index))
    if not len(groups) == len(set(zip(keys, term.group_index))) == len(set(term.group_index)):
        raise _not_by_row(term.name)
    unseen = list(dict.fromkeys(key for key in keys if key not in groups))
    groups |= {key: len(term.groups) + i for i, key in enumerate(unseen)}
    twin.term.groups = [*term.groups, *(":".join(str(x).removesuffix(".0") for x in key) for key in unseen)]
    twin.group_index = np.array([groups[keys[i]] for i in chosen])
    twin.term.expr.data = _extended(term.name, term.term.expr, term.predictor, together)[chosen]
    twin.data = row_khatri_rao_sparse(twin.predictor.reshape(len(chosen), -1), twin.group_index, len(twin.groups))
    return np.asarray(twin.group_index)


def _fill_response(twin: Any, spec: Any, together: pd.DataFrame, chosen: Array) -> None:
    """Bambi needs values to build the model with, so each new row has the first old one's, but for its totals."""
    old = spec.response_term
    fitted = old.term.data
    values = fitted[np.where(chosen < len(fitted), chosen, 0)]
    if totals := _totals(spec):
        whole = totals is old.term.components[0]
        counts = _evaluated(old.name, lambda rows: totals.call.eval(rows, totals.env), together)
        counts = counts if counts.ndim else np.full(len(together), counts)
        counts = _checked(old.name, counts, fitted if whole else fitted[:, 1], len(together))[chosen]
        if ((counts < 0) | (counts % 1 != 0)).any():
            raise BadInput("The numbers of trials in the new data must be whole, and not negative.")
        values = (counts if whole else np.column_stack([0 * counts, counts])).astype(int)
    elif _is_coarsened(old):
        twin.is_censored = twin.is_truncated = twin.is_weighted = False
        values = values[:, 0]
    twin.term.data = values
