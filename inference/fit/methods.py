"""Fit a model by any method in `registry`, and turn a method's failure into a refusal that gives the reason."""

import contextlib
import json
import pkgutil
import time
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np
import xarray as xr
from packaging.requirements import Requirement

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.trees import pooled, quiet
from answerkey.inference.errors import CannotFit, Unreadable, listing
from answerkey.inference.fit.options import Fitter, Sampling
from answerkey.inference.fit.registry import METHODS, Method, require_method
from answerkey.inference.fit.standardise import non_centred
from answerkey.inference.graph.failures import excuse
from answerkey.inference.graph.flat import to_leaves
from answerkey.inference.graph.model import on_all_data, read_model
from answerkey.inference.graph.opaque import carrying_on

_PREPARE = {name: pkgutil.resolve_name(f"{__package__}.{method.function}") for name, method in METHODS.items()}


@contextlib.contextmanager
def _refusing(method: str) -> Iterator[None]:
    """Name the method in any refusal. A LinAlgError comes from a singular curvature, and is a refusal too."""
    try:
        with quiet(), numerics():
            yield
    except (CannotFit, Unreadable, np.linalg.LinAlgError) as error:
        raise CannotFit(f"{method} cannot serve this model: {error}") from error


def require_installed(method: Method) -> None:
    if method.requires is None:
        return
    wanted, advice = Requirement(method.requires), f'Install it with `pip install "{method.requires}"`.'
    try:
        version = metadata.version(wanted.name)
    except metadata.PackageNotFoundError:
        raise CannotFit(f"{method.name} needs the package {wanted.name}. {advice}") from None
    if not wanted.specifier.contains(version, prereleases=True):
        raise CannotFit(f"{method.name} needs {method.requires} to work with PyMC, and this is {version}. {advice}")


def prepare(model: Any, method: str, sampling: Sampling | None = None) -> Fitter:
    """Compile once, and return a function of the seed that reads the model's pm.Data afresh on each call."""
    record, model = require_method(method), on_all_data(model)
    sampling = (sampling or Sampling()).only(record.takes)
    require_installed(record)
    with carrying_on(), _refusing(method):
        if record.continuous and (discrete := model.discrete_value_vars):
            raise CannotFit(f"it needs every variable to be continuous, and {discrete[0].name} is discrete.")
        if sampling.non_centred:
            model = non_centred(model, read_model(model), sampling.non_centred)
        return partial(_run, model, record, _PREPARE[method](model, sampling))


def _run(model: Any, method: Method, run: Fitter, seed: int) -> xr.DataTree:
    """An optimiser may step to where a user's operation raises. The fit stands if its own draws stay far from there."""
    with _refusing(method.name):
        with carrying_on() as failing:
            try:
                tree: xr.DataTree = run(int(seed))
            except CannotFit as refusal:
                if not failing:
                    raise
                operations = listing(sorted(failing))
                raise CannotFit(f"{refusal} The operation {operations} fails at some values.") from refusal
        if failing:
            graph = read_model(model)
            leaves = to_leaves(graph.latents, {name: pooled(tree, name) for name in graph.latents})
            excuse(graph, [graph.log_density()], lambda count, rng: leaves)
    if method.approximate:
        tree["posterior"].attrs["approximate"] = 1
    return tree


def fit_with(model: Any, method: str, seed: int, sampling: Sampling) -> xr.DataTree:
    start = time.perf_counter()
    tree: xr.DataTree = prepare(model, method, sampling)(seed)
    remedy = json.loads(tree["posterior"].attrs.pop("answerkey_remedy", "{}"))
    asked = json.dumps(sampling.only(METHODS[method].takes).given | remedy)
    tree["posterior"].attrs.update(method=method, answerkey_settings=asked, seconds=time.perf_counter() - start)
    return tree
