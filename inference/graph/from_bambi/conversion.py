"""A Bambi model as a PyMC model whose names mean what they mean in Bambi's results.

Bambi samples the intercept at the predictors' means, and moves it to zero afterwards under the same name. Here the
sampled one is `Intercept_centred`, and `Intercept` is a Deterministic.
"""

import copy
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from answerkey.inference.errors import BadInput, first_line
from answerkey.inference.graph.copies import rebuilt, rename

CENTRED = "_centred"
ROWS = "__obs__"  # a dimension that every model of Bambi's has
REJECTED = (ValueError, TypeError, KeyError, IndexError, AssertionError)  # how formulae and Bambi turn data down

SOURCES = weakref.WeakKeyDictionary[Any, Any]()  # the Bambi model of each PyMC one; weak, so it is never pickled


def is_bambi(model: Any) -> bool:
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def is_converted(model: Any) -> bool:
    return bool(description(model))


def description(model: Any) -> str:
    """Bambi's own account of the model that this one was made from: its formula, family, links and priors."""
    return str(getattr(model, "_from_bambi", ""))


def account(spec: Any) -> str:
    return str(spec).partition("\n------")[0]  # below that line are only hints


def built_model(model: Any) -> Any:
    """The PyMC model inside a Bambi one, if it has been built. Any other model is returned as it is."""
    return (model.backend and model.backend.model) if is_bambi(model) else model


def reported_name(name: str) -> str:
    """Bambi reports `x`, and drops `x_offset` or `x_centred`, from which it was made."""
    return name.removesuffix(CENTRED).removesuffix("_offset")


def made_draws(attrs: Mapping[Any, Any]) -> bool:
    """Whether Bambi has been through the draws that have these attributes."""
    return attrs.get("modeling_interface") == "bambi"


def fitted_rows(model: Any) -> pd.DataFrame | None:
    """The rows of the user's table that were fitted, with their index. None for a model that is not Bambi's."""
    return rows_of(SOURCES[model]) if model in SOURCES else None


def weights_of(model: Any) -> Any:
    """What each row's log likelihood is multiplied by, under `weighted(y, w)`. Otherwise 1."""
    response = SOURCES[model].response_term if model in SOURCES else None
    return response.term.data[:, 1] if response and response.is_weighted else 1


def rows_of(spec: Any) -> pd.DataFrame:
    designs = [part.component.design for part in spec.backend.distributional_components.values()]
    read = {name for design in designs for name in design.model.var_names}
    return spec.data.dropna(subset=[name for name in spec.data if name in read])


def as_distribution(prior: Any) -> Any:
    """A `bambi.Prior` as a PyMC distribution. Anything else is returned as it is."""
    if "bambi" not in sys.modules or not isinstance(prior, sys.modules["bambi"].Prior):
        return prior
    if any(isinstance(x, type(prior)) for x in prior.args.values()):
        raise BadInput(f"The prior {prior} has a prior of its own. Replace that one instead, by its variable's name.")
    family = prior.dist or getattr(pm, prior.name, None)
    if not hasattr(family, "dist"):
        raise BadInput(f"{prior.name} is not one of PyMC's distributions.")
    try:
        return family.dist(**prior.args)  # type: ignore[union-attr]
    except (TypeError, ValueError) as error:
        raise BadInput(f"The prior {prior} cannot be built: {error}") from error


def as_pymc(spec: Any) -> Any:
    """A copy; the user's model is left as it is, built or not."""
    if not spec.built:
        spec = copy.copy(spec)
        try:
            spec.build()
        except REJECTED as error:
            raise BadInput(f"Bambi cannot build this model: {first_line(error)}.") from error
    model = rebuilt(spec.backend.model)
    model._from_bambi, SOURCES[model] = account(spec), spec
    if spec.family.name in ("cumulative", "sratio"):
        _as_chances_of_levels(model, spec.backend.distributional_components["p"].component.alias or "p")
    _fill_rows(model)
    for part in spec.backend.distributional_components.values():
        if part.design_matrix_without_intercept is None:  # nothing was centred
            continue
        name = _name(part.component.intercept_term)
        centred, dims = model[name], model.named_vars_to_dims.get(name)
        slopes = [model[_name(term)] for term in part.component.common_terms.values()]
        stacked = pt.concatenate([x if x.ndim > centred.ndim else x[np.newaxis] for x in slopes])
        rename(model, name, name + CENTRED)
        shift = pt.dot(part.design_matrix_without_intercept.mean(axis=0), stacked)
        pm.Deterministic(name, centred - shift, model=model, dims=dims)
    return model


def _name(term: Any) -> str:
    return str(term.alias or term.name)


def _as_chances_of_levels(model: Any, name: str) -> None:
    """An ordinal model's p has a column for each threshold in Bambi's graph, but each level's chance in its results."""
    response = model.observed_RVs[0]
    (chances,) = response.owner.op.dist_params(response.owner)
    model.named_vars[name] = chances.copy(name)
    model.deterministics = [model[x.name] for x in model.deterministics]


def _fill_rows(model: Any) -> None:
    """A parameter with an intercept alone has one value, but a label for each row."""
    for old in model.deterministics:
        if model.named_vars_to_dims.get(old.name, [None])[0] == ROWS and old.type.shape[:1] == (1,):
            new = pt.repeat(old, model.dim_lengths[ROWS], axis=0)
            new.name = old.name
            model.named_vars[new.name] = new
    model.deterministics = [model[x.name] for x in model.deterministics]
