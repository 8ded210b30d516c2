"""A model that is written with `pymc.dims`, as the same model in plain tensors, which is all that the rest reads.

PyTensor's own rewrites lower each variable's graph. The copy keeps the names, the dims in their order and the coords,
and its pm.Data share their storage with the original's.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import Interval, Transform, _default_transform
from pymc.pytensorf import constant_fold
from pytensor.compile import SharedVariable, ViewOp, optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant, FunctionGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.random.type import XRandomGeneratorType, as_rng
from pytensor.xtensor.type import XTensorType

type Twins = dict[Any, Any]  # from a variable of the original to the plain one that stands for it


def has_dims(model: Any) -> bool:
    return any(isinstance(x.type, XTensorType) for x in ancestors(model.named_vars.values()))


def as_plain(model: Any) -> Any:
    """The model itself if it has no dims, or if some of them cannot be lowered: PyMC's samplers may still fit that."""
    if not has_dims(model):
        return model
    try:
        plain = _copied(model)
    except (NotImplementedError, TypeError, ValueError):  # how PyMC and PyTensor refuse a graph
        return model
    return model if has_dims(plain) else plain


def _copied(model: Any) -> Any:
    """The variables are copied in their order, which has parents before their children."""
    plain, twins = pm.Model(model=None, check_bounds=model.check_bounds), dict[Any, Any]()
    plain.coords.update(model.coords)
    for name, variable in model.named_vars.items():
        if variable not in twins:
            twins |= _converted(variable, model, twins)
        twin = twins[variable]
        twin.name = name
        if variable in model.observed_RVs:
            data = twin.tag.observations = _lowered([model.rvs_to_values[variable]], twins)[0]
            plain.create_value_var(twin, transform=None, default_transform=None, value_var=data)
        elif variable in model.free_RVs:
            transform = _transform(model.rvs_to_transforms[variable], variable, twin)
            plain.create_value_var(twin, transform=transform, default_transform=None)
            start = model.rvs_to_initial_values[variable]
            symbolic = isinstance(start, pytensor.graph.Variable)
            plain.rvs_to_initial_values[twin] = _lowered([start], twins)[0] if symbolic else start
        plain.add_named_variable(twin, model.named_vars_to_dims.get(name) or None)
    for role in ("free_RVs", "observed_RVs", "deterministics", "potentials", "data_vars"):
        getattr(plain, role).extend(twins[x] for x in getattr(model, role))
    plain.dim_lengths.update({dim: _lowered([x], twins)[0] for dim, x in model.dim_lengths.items()})
    return plain


def _converted(variable: Any, model: Any, twins: Twins) -> Twins:
    if variable.owner is None:
        return {variable: _plain_root(variable)}
    if variable not in model.basic_RVs:
        return {variable: _lowered([variable], twins)[0].copy()}  # it may be no more than a name for another
    if not isinstance(variable.type, XTensorType):
        halves = [x for x in variable.owner.outputs if x in model.basic_RVs]  # an imputed variable has two
        return dict(zip(halves, _lowered(halves, twins)))
    twin = _as_family(_lowered([variable], twins)[0])
    return {variable: _as_custom(variable, twins) if twin is None else twin}


def _plain_root(x: Any) -> Any:
    if isinstance(x.type, XRandomGeneratorType):
        return pytensor.shared(np.random.default_rng())
    if not isinstance(x.type, XTensorType):
        return x
    kind = pt.TensorType(x.type.dtype, x.type.shape)
    if isinstance(x, SharedVariable):
        return TensorSharedVariable(type=kind, value=None, strict=None, container=x.container, name=x.name)
    return pt.constant(x.data, dtype=x.type.dtype) if isinstance(x, Constant) else kind()


def _dressed(plain: Any, like: Any) -> Any:
    if isinstance(like.type, XRandomGeneratorType):
        return as_rng(plain)
    return as_xtensor(plain, dims=like.type.dims) if isinstance(like.type, XTensorType) else plain


def _lowered(outputs: Sequence[Any], twins: Mapping[Any, Any], inline: bool = False) -> list[Any]:
    """In plain tensors, over the twins. Stand-ins take their place meanwhile, so that no rewrite copies them."""
    boundary = [x for x in ancestors(outputs, blockers=twins) if x in twins or x.owner is None]
    inputs = {x: twins[x] if x in twins else _plain_root(x) for x in boundary}
    stand_ins = {x: twin if isinstance(twin, Constant) else twin.type() for x, twin in inputs.items()}
    cut = _over(outputs, {x: _dressed(new, x) for x, new in stand_ins.items()})
    graph = FunctionGraph(outputs=[x.values if isinstance(x.type, XTensorType) else x for x in cut], clone=False)
    for name in ("inline_ofg_expansion_xtensor", "lower_xtensor") if inline else ("lower_xtensor",):
        optdb.query(f"+{name}").rewrite(graph)
    return _over(graph.outputs, {new: inputs[x] for x, new in stand_ins.items()})


def _over(outputs: Sequence[Any], inputs: Twins) -> list[Any]:
    """A copy over other inputs, which `clone_replace` would copy too; and without views, which no rewrite lowers."""
    copies = dict(inputs)
    for node in toposort(outputs, blockers=list(inputs)):
        copy = node.clone_with_new_inputs([copies.get(x, x) for x in node.inputs], strict=False)
        copies.update(zip(node.outputs, copy.inputs if type(node.op) is ViewOp else copy.outputs))
    return [copies.get(x, x) for x in outputs]


def _as_family(rv: Any) -> Any:
    """The plain distribution that it is, or None. A transposition of its batch axes moves to its parameters."""
    order = list(range(rv.ndim))
    while isinstance(rv.owner.op, DimShuffle) and rv.owner.op.is_transpose:
        order, rv = [rv.owner.op.shuffle[i] for i in order], rv.owner.inputs[0]
    node, op = rv.owner, rv.owner.op
    if not isinstance(op, RandomVariable | pm.SymbolicRandomVariable):
        return None
    if order == sorted(order):
        return rv
    batch = rv.ndim - op.ndim_supp
    if order[batch:] != list(range(batch, rv.ndim)):
        return None
    params = [
        pt.atleast_Nd(x, n=batch + core).transpose(*order[:batch], *range(batch, batch + core))
        for x, core in zip(op.dist_params(node), op.ndims_params)
    ]
    size = op.size_param(node)
    size = pt.stack([size[i] for i in order[:batch]]) if hasattr(size, "ndim") else size
    return op.make_node(node.inputs[0], size, *params).default_output()


def _as_custom(rv: Any, twins: Twins) -> Any:
    """Any other distribution, such as a censored one, as a CustomDist with the same draws and the same density."""
    below = [x for x in ancestors([rv], blockers=twins) if x in twins or isinstance(x, SharedVariable)]
    parents = [x for x in below if not isinstance(x.type, RandomType | XRandomGeneratorType)]
    stand_ins, value = [x.type() for x in parents], rv.type()
    cut = _over([rv], dict(zip(parents, stand_ins)))[0]
    logp = pm.logp(cut, value)
    elementwise = logp.ndim == rv.ndim
    if not elementwise:
        logp = logp.sum()
    elif isinstance(logp.type, XTensorType):
        logp = logp.transpose(*rv.dims)

    def over(output: Any, params: Sequence[Any], at: Any = None) -> Any:
        given = dict(zip(stand_ins, params)) | ({} if at is None else {value: at})
        return _lowered([output], given, inline=output is cut)[0]

    def start(twin: Any, size: Any, *params: Any) -> Any:
        compound = isinstance(cut.owner.op, OpFromGraph)
        return over(support_point(cut), params) if compound else support_point(over(cut, params))

    return pm.CustomDist.dist(
        *_lowered(parents, twins),
        dist=lambda *params: over(cut, params[:-1]),
        logp=lambda at, *params: over(logp, params, at),
        support_point=start,
        ndim_supp=0 if elementwise else rv.ndim,
    )


def _transform(given: Any, rv: Any, twin: Any) -> Any:
    """The plain distribution's own, where that has the same range, since the closed forms know those."""
    if given is None or not isinstance(rv.type, XTensorType):
        return given
    default = _default_transform(twin.owner.op, twin)
    if isinstance(default, Interval) and type(given).__name__ == "IntervalTransform":
        lower, upper = default.args_fn(*twin.owner.inputs)
        same = _is_limit(given.lower, lower, -np.inf, rv.dims) and _is_limit(given.upper, upper, np.inf, rv.dims)
    else:
        same = type(given).__name__ == type(default).__name__
    return default if same else _ByDims(given, rv.dims)


def _is_limit(constant: Any, limit: Any, unbounded: float, dims: tuple[str, ...]) -> bool:
    """Whether a constant with dims is this limit of a plain interval, which is None where there is none."""
    aligned = constant.expand_dims([x for x in dims if x not in constant.dims]).transpose(*dims)
    equal = pt.eq(_lowered([aligned], {})[0], unbounded if limit is None else limit).all()
    folded = constant_fold([equal], raise_not_constant=False)[0]
    return isinstance(folded, np.ndarray) and bool(folded)


class _ByDims(Transform):  # type: ignore[misc]
    """A transform of `pymc.dims`, for plain tensors whose axes are these dims."""

    def __init__(self, transform: Any, dims: tuple[str, ...]) -> None:
        self._transform, self._dims, self.name = transform, dims, transform.name

    def _apply(self, method: Any, value: Any) -> Any:
        named = as_xtensor(value.type(), dims=self._dims).type()
        result = method(named)
        return _lowered([result.transpose(*(x for x in self._dims if x in result.dims))], {named: value})[0]

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self._apply(self._transform.forward, value)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self._apply(self._transform.backward, value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self._apply(self._transform.log_jac_det, value).sum()
