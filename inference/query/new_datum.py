"""new(y) in a query: one more datum, given the old ones. It is one more free variable, with the law that each has.

Its witness: each old datum, taken as the new one, must have the density that it was fitted with.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.tensor.random.op import RandomVariable

from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.extension.witness import POINTS
from answerkey.inference.graph.ancestral import prior_draws
from answerkey.inference.graph.copies import UNFIT, rebuilt, resized
from answerkey.inference.graph.dimensions import Dimensions, ModelVariable
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Factor, Graph, read_model
from answerkey.inference.graph.program import Program
from answerkey.inference.query.inputs import SAME
from answerkey.inference.solve.problem import read_graph

_SHARES = ("Multinomial", "DirichletMultinomial", "Dirichlet")  # laws under which a lone vector is one datum


def with_new_data(model: Any, names: Sequence[str]) -> Any:
    """A copy of the model with a variable named "new(y)" for each of these observed ones."""
    copy = rebuilt(model)
    dims = Dimensions(copy, read_graph(copy, unconstrained=False))
    observed = {x.name: x for x in dims.observed}
    for name in names:
        if name not in observed:
            raise BadInput(f"new() takes an observed variable, and {name} is none; there are {listing(observed, 12)}.")
        variable = observed[name]
        if variable.node.ndim and not variable.batch and variable.family not in _SHARES:
            raise BadInput(f"{name} is one series or process, so new({name}) would start afresh. Use predict.")
        if parents := [x for x in names if x != name and copy.named_vars.get(x) in dims.read_by([variable.node])]:
            raise BadInput(f"new({name}) is at the old {listing(parents)}, and not at a new one. Use predict.")
        dims.require_whole_law(variable)
        old = next(x for x in dims.natural.factors if x.rv in (variable.node, variable.seen))
        try:
            copy.register_rv(_one_more(dims, variable), f"new({name})")
            _require_same_law(read_model(copy, unconstrained=False), old, f"new({name})")
        except (Unreadable, *UNFIT) as error:
            raise BadInput(
                f"The data of {name} are not shown to be alike, so new({name}) has no one law. Where they have "
                "predictors or effects of their own, use predict."
            ) from error
    return copy


def _one_more(dims: Dimensions, variable: ModelVariable) -> Any:
    """A compound law keeps its parameters, so that one with a value for each datum does not fit."""
    node, inputs = variable.rv.owner, list(variable.rv.owner.inputs)
    if isinstance(node.op, RandomVariable):
        for place, (x, core) in enumerate(zip(node.op.dist_params(node), node.op.ndims_params), start=2):
            if not _is_alike(lower([x], dims.known)[0], x.ndim - core):
                raise Unreadable("a parameter differs between the data")
            inputs[place] = x[(slice(1),) * (x.ndim - core)] if x.ndim > core else x
    return resized(variable.rv, inputs, (1,) * variable.batch)


def _is_alike(x: Expr, axes: int) -> bool:
    """Whether it is proved to be the same all along its first axes."""
    count = math.prod(x.shape[:axes])
    if x.op in ("constant", "take"):
        rows = x.detail.reshape(count, -1)
        return bool((rows == rows[0]).all())
    return count == 1 or (x.elementwise and all(_is_alike(arg, axes) for arg in x.args))


def _require_same_law(natural: Graph, old: Factor, name: str) -> None:
    assert old.value is not None  # it is observed
    new, points = natural.latents[name], prior_draws(natural.latents, {}, POINTS, np.random.default_rng(0))
    for i in range(POINTS):
        point = {key: x[i : i + 1].astype(natural.latents[key].leaf.dtype) for key, x in points.items()}
        fitted, data = Program([old.logp, old.value]).over(point, 1)
        data = data.reshape(-1, *new.leaf.shape)
        (again,) = Program([new.prior.logp]).over(point | {name: data}, len(data))
        is_by_datum = again.size == fitted.size == len(data)
        if not (is_by_datum and np.allclose(again.ravel(), fitted.ravel(), SAME, SAME, equal_nan=True)):
            raise Unreadable("an old datum has another density")
