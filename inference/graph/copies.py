"""Copies of a PyMC model. PyMC's own refuse a model in which any variable has an `initval`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import clone_replace

UNFIT = (TypeError, ValueError, IndexError, AssertionError, NotImplementedError)  # how PyTensor turns a shape down


def view(model: Any, **attributes: Any) -> Any:
    """A model that shares its variables and data with this one, but for the given attributes. It is only to be read."""
    twin = object.__new__(type(model))  # copy.copy would call PyMC's own copy
    vars(twin).update(vars(model), **attributes)
    return twin


def rebuilt(model: Any, change: Callable[[Any], Any] = lambda m: m.copy()) -> Any:
    """The new model that `change` makes of this one, with the initial values of the free variables that remain."""
    result = change(view(model, rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values)))
    free = {rv.name: rv for rv in result.free_RVs}
    twins = {x: result[name] for name, x in model.named_vars.items() if name in result.named_vars}
    for rv, initval in model.rvs_to_initial_values.items():
        if initval is not None and rv.name in free:
            symbolic = isinstance(initval, Variable)  # it may read a pm.Data, of which the new model has its own
            own = clone_replace(initval, twins, rebuild_strict=False) if symbolic else initval
            result.rvs_to_initial_values[free[rv.name]] = own
    return result


def unsized(values: Any) -> Any:
    """A constant whose type does not hold its length, so that operations built for the old length take it."""
    return pytensor.shared(np.asarray(values))


def resized(rv: Any, inputs: Sequence[Any], size: Any) -> Any:
    """A random variable of the same kind, with these inputs in place of its own, and of another size."""
    node = rv.owner
    size = pt.as_tensor([unsized(n) for n in size], dtype="int64") if isinstance(size, tuple) else size
    if hasattr(node.op, "base_rv_op"):  # a truncated variable builds its base at the old size first
        inputs = [size if old is node.op.base_rv_op.size_param(node) else new for old, new in zip(node.inputs, inputs)]
    draft = Apply(node.op, list(inputs), [x.type() for x in node.outputs]).outputs[rv.index]
    new = change_dist_size(draft, size)
    swaps = dict(zip(node.inputs, inputs))  # a CustomDist goes back to the parameters that it was first given
    if all(swaps.get(x, x) is x for x in new.owner.inputs):
        return new
    return new.owner.op.make_node(*(swaps.get(x, x) for x in new.owner.inputs)).outputs[new.index]


def rename(model: Any, old: str, new: str) -> None:
    """In place, so only for a copy. PyMC has no way of its own. The variables keep their order."""
    variable, others = model[old], list(model.named_vars.values())
    variable.name = new
    if (value := model.rvs_to_values.get(variable)) is not None:
        value.name = new + value.name.removeprefix(old)
    model.named_vars.clear()
    for other in others:
        model.named_vars[other.name] = other
    if old in model.named_vars_to_dims:
        model.named_vars_to_dims[new] = model.named_vars_to_dims.pop(old)
