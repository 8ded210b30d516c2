"""Translate PyTensor graphs into expressions."""

import functools
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.subtensor import BaseSubtensor

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import Unreadable
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import FUNCTIONS, apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.indexing import lower_indexing
from answerkey.inference.graph.opaque import Subgraph, is_foreign, perform
from answerkey.inference.graph.ops import SHAPES, is_random, op_name
from answerkey.inference.graph.ranges import ranges
from answerkey.inference.graph.scan import lower_scan

type Known = dict[Any, Any]  # PyTensor variable to expression, or to a Python object where it is no array
type Lengths = tuple[int | None, ...]  # a shape, with None where a length can vary with a latent variable

_UNCHANGED = {"SpecifyShape", "DeepCopyOp", "TensorFromScalar", "ScalarFromTensor", "CpuContiguous"}
_REARRANGING = {"Join", "MakeVector"}
_REARRANGING_FIRST = {"Alloc", "Repeat", "ExtractDiag", "Split"}  # the other inputs only say how
_RESHAPING = {"Reshape", "JoinDims", "SplitDims"}
_CHOOSING = {"Switch", "Second", "Identity", "Clip", "Maximum", "Minimum", "Sign"}  # these cannot overflow
_REDUCTIONS = {"Add": "sum", "Mul": "prod", "Maximum": "max", "Minimum": "min", "AND": "all", "OR": "any"}


@dataclass(frozen=True, eq=False)
class Ragged:
    """An array whose shape can vary, as that of a masked array does, or of a loop that ends on a condition."""

    variable: Any
    inputs: Known  # the nearest variables of fixed shape from which it is worked out
    shape: Lengths

    @functools.cached_property
    def fused(self) -> Any:
        """As one opaque expression, which raises Unreadable when it is evaluated if its shape does vary."""
        return _lower_opaque(self.inputs, [self.variable])[0]


def lower(variables: Sequence[Any], known: Known) -> list[Expr]:
    """Lower the variables. `known` must hold every random variable and input below them, and gains the rest."""
    stack = list(variables)
    while stack:
        variable = stack[-1]
        node = variable.owner
        if variable in known:
            stack.pop()
        elif node is None:
            known[variable] = _root(variable)
        elif is_random(variable) or op_name(variable) == "MinibatchOp":
            raise Unreadable(
                f"it draws random numbers from {type(node.op).__name__}, which is no variable of the model"
            )
        elif type(node.op).__name__ == "Shape" and _needs_a_draw(node.inputs[0], known):
            known[variable] = ex.constant(np.array(shape_of(node.inputs[0], known), dtype=int))
        elif (entry := chosen_entry(variable)) is not None:
            known[variable] = lower([entry], known)[0]
        elif missing := [x for x in node.inputs if x not in known]:
            stack += missing
        else:
            known.update(zip(node.outputs, _lower_node(node, [known[x] for x in node.inputs])))
    return [known[x].fused if isinstance(known[x], Ragged) else known[x] for x in variables]


def chosen_entry(variable: Any) -> Any:
    """The b of `stack([a, b])[1]`, or None. The others go unread, as a multivariate walk of PyMC's requires."""
    stacked, *key = variable.owner.inputs or [None]
    if type(variable.owner.op).__name__ != "Subtensor" or variable.ndim:
        return None
    if len(key) != 1 or not isinstance(key[0], Constant):
        return None
    return stacked.owner.inputs[int(key[0].data)] if op_name(stacked) == "MakeVector" else None


def _needs_a_draw(variable: Any, known: Known) -> bool:
    """Whether it depends on a random variable that is not known, as a mixture's components are not."""
    unknown = walk([variable], lambda x: x.owner.inputs if x.owner and x not in known else ())
    return any(is_random(x) and x not in known for x in unknown)


def inferred_lengths(variable: Any) -> list[Any]:
    """PyTensor's variables for a shape, which do not read the variable itself."""
    node = variable.owner
    if None not in variable.type.shape:
        return [pt.as_tensor(length) for length in variable.type.shape]
    shapes = [  # an axis is broadcast only if its length is known to be one
        tuple(x.shape[axis] if n is None else pt.constant(n, dtype="int64") for axis, n in enumerate(x.type.shape))
        if hasattr(x.type, "shape") and hasattr(x, "shape")
        else None
        for x in node.inputs
    ]
    return [pt.as_tensor(length) for length in node.op.infer_shape(node, shapes)[variable.index]]


def shape_of(variable: Any, known: Known) -> tuple[int, ...]:
    """The shape of a random variable, or of a function of one, without drawing from it."""
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    lengths = lower(inferred_lengths(variable), known)
    if any(length.leaves for length in lengths):
        raise Unreadable(f"the shape of {variable.name} depends on a latent variable")
    return tuple(int(length.detail) for length in lengths)


def _root(variable: Any) -> Any:
    if not isinstance(variable, Constant | SharedVariable):
        raise Unreadable(f"it depends on {variable}, which has no value")
    value = variable.data if isinstance(variable, Constant) else variable.get_value(borrow=False)
    return _wrap(value)


def _wrap(value: Any) -> Any:
    return ex.constant(value) if isinstance(value, np.ndarray | np.generic | int | float) else value


def _lower_node(node: Any, args: list[Any]) -> list[Any]:
    op = node.op
    core = op.core_op if isinstance(op, Blockwise) else op
    name, x = type(core).__name__, args[0]
    if not all(isinstance(arg, Expr) for arg in args):
        return _lower_unknown(node, args)
    if isinstance(op, Elemwise) and len(node.outputs) == 1 and not is_foreign(op):
        return [_narrowed(_lower_elemwise(op.scalar_op, args, _kind(node.outputs[0])), node)]
    if name == "IfElse":
        pairs = list(zip(args[1 : 1 + op.n_outs], args[1 + op.n_outs :]))
        if not x.leaves:
            return [one if x.detail else other for one, other in pairs]
        if all(one.shape == other.shape for one, other in pairs):
            return [apply("switch", x, *pair) for pair in pairs]
    if op is core and (found := _lower_plain(node, name, args)) is not None:
        return found
    if name == "Scan" and op is core and (found := lower_scan(node, args, lower)) is not None:
        return found
    if (found := _lower_stackable(node, core, args)) is not None:
        return found
    return _lower_unknown(node, args)


def _lower_stackable(node: Any, core: Any, args: list[Expr]) -> list[Expr] | None:
    """Operations that may be wrapped in a Blockwise, which applies its `core` to stacks of arguments."""
    name, x = type(core).__name__, args[0]
    if name == "SplineWrapper":
        return [apply("spline", x, function=core.spline, kind="f")]
    if name == "Dot":
        return [_narrowed(_lower_dot(*args), node)]
    if name == "Cholesky":
        factor = ex.make("cholesky", [x], x.shape, "f")
        return [factor if core.lower else ex.take([factor], ex.positions(x.shape).swapaxes(-1, -2))]
    if name == "MatrixInverse":
        return [ex.make("inverse", [x], x.shape, "f")]
    if name == "SolveTriangular" and not core.unit_diagonal:
        right = ex.reshape(args[1], (*args[1].shape, 1)) if core.b_ndim == 1 else args[1]
        shape = (*np.broadcast_shapes(x.shape[:-2], right.shape[:-2]), *right.shape[-2:])
        solved = ex.make("solve", ex.align([x, right]), shape, "f", core.lower)
        return [ex.reshape(solved, shape[:-1]) if core.b_ndim == 1 else solved]
    if isinstance(core, OpFromGraph):
        inputs, outputs = core.inner_inputs, core.inner_outputs
        if node.op is not core:
            inputs = [outer.type() for outer in node.inputs]
            outputs = vectorize_graph(outputs, dict(zip(core.inner_inputs, inputs)))
        return lower(outputs, dict(zip(inputs, args)))
    return None


def _lower_plain(node: Any, name: str, args: list[Expr]) -> list[Expr] | None:
    op, x = node.op, args[0]
    if name in _UNCHANGED or (isinstance(op, TypeCastingOp) and len(args) == 1):
        return [x]
    if name == "DimShuffle":
        shape = tuple(1 if axis == "x" else x.shape[axis] for axis in op.new_order)
        if list(op.shuffle) == sorted(op.shuffle):
            return [ex.reshape(x, shape)]
        order = [*op.shuffle, *op.drop]
        moved = (
            ex.take([x], ex.positions(x.shape).transpose(order)) if x.leaves else ex.constant(x.detail.transpose(order))
        )
        return [ex.reshape(moved, shape)]
    if name == "CheckParameterValue":
        return [ex.check(x, functools.reduce(functools.partial(apply, "and"), args[1:]))]
    if name in ("Assert", "CheckAndRaise") and all(condition.equals(1) for condition in args[1:]):
        return [x]
    if name in SHAPES:
        return [ex.constant(np.array(x.shape, dtype=int)[getattr(op, "i", ...)])]
    if name == "AllocEmpty" and not any(arg.leaves for arg in args):
        return [ex.constant(np.zeros([int(arg.detail) for arg in args], op.dtype))]
    if isinstance(op, CAReduce) and type(op.scalar_op).__name__ in _REDUCTIONS:
        return [_narrowed(ex.reduce(_REDUCTIONS[type(op.scalar_op).__name__], x, op.axis), node)]
    if name == "LogSumExp":
        return [ex.reduce("logsumexp", x, op.axis)]
    if name == "LogAddExp" and len(args) == 2:
        return [apply("logaddexp", *args)]
    if name == "CumOp" and op.mode == "add":
        return [_narrowed(ex.cumsum(x, op.axis), node)]
    if isinstance(op, BaseSubtensor):
        found = lower_indexing(op, args)
        return None if found is None else [found]
    if name in _REARRANGING | _REARRANGING_FIRST | _RESHAPING:
        return _lower_rearrangement(node, name, args)
    return None


def _lower_rearrangement(node: Any, name: str, args: list[Expr]) -> list[Expr] | None:
    """Learn where the operation puts each element by running it on the elements' positions."""
    count = len(args) if name in _REARRANGING else 1
    sources, how = args[:count], args[count:]
    if any(arg.leaves for arg in how) or not any(source.leaves for source in sources):
        return None
    if name == "MakeVector":
        return [ex.take(sources, np.arange(count))]
    starts = np.cumsum([0, *(source.size for source in sources)])
    numbered = [start + ex.positions(source.shape) for start, source in zip(starts, sources)]
    if name == "Join":
        return [ex.take(sources, np.concatenate(numbered, axis=node.op.axis))]
    if name == "Alloc":
        return [ex.broadcast(sources[0], tuple(int(arg.detail) for arg in how))]
    return [ex.take(sources, index.astype(int)) for index in perform(node, [*numbered, *(arg.detail for arg in how)])]


def _lower_dot(left: Expr, right: Expr) -> Expr:
    if left.leaves and right.leaves and left.shape[-2:] == right.shape[:-3:-1] == (1, left.size):
        inner = apply("mul", ex.reshape(left, (left.size,)), ex.reshape(right, (left.size,)))
        return ex.reshape(ex.reduce("sum", inner), (*left.shape[:-1], 1))  # so that x·x is seen as a sum of squares
    return ex.matmul(left, right)


def _kind(variable: Any) -> str:
    kind: str = np.dtype(variable.type.dtype).kind.replace("u", "i")
    if kind not in "fib" or variable.type.dtype in ("float16", "uint64"):
        raise Unreadable(f"it computes with {variable.type.dtype} numbers")
    return kind


def _narrowed(x: Expr, node: Any) -> Expr:
    """Expressions hold 64 bits, but PyTensor's narrower integers wrap round, and its Booleans add up to one at most."""
    dtype = np.dtype(node.outputs[0].type.dtype)
    if dtype.kind == "b":
        return x if x.kind == "b" else apply("neq", x, 0)
    if dtype.kind == "f" or dtype == np.int64 or type(getattr(node.op, "scalar_op", None)).__name__ in _CHOOSING:
        return x
    (low, high), limits = ranges([x], {})[0], np.iinfo(dtype)
    if (low >= limits.min).all() and (high <= limits.max).all():
        return x
    return apply("wrap", x, function=functools.partial(np.ndarray.astype, dtype=dtype), kind="i")


def _lower_elemwise(scalar_op: Any, args: list[Expr], kind: str) -> Expr:
    name = type(scalar_op).__name__.lower()
    if name == "second":
        return ex.broadcast(args[1], np.broadcast_shapes(args[0].shape, args[1].shape))
    if name == "identity" or (name == "cast" and args[0].kind == kind):
        return args[0]
    if name in ("add", "mul", "maximum", "minimum"):
        return functools.reduce(lambda a, b: apply(name, a, b, kind=kind), args)
    if name in FUNCTIONS:
        return apply(name, *args, kind=kind)
    return apply(name, *args, function=_numpy_function(scalar_op, len(args)), kind=kind)


def _numpy_function(scalar_op: Any, arity: int) -> Callable[..., Array]:
    path, inputs, _ = getattr(scalar_op, "nfunc_spec", None) or ("", 0, 0)
    if inputs != arity:
        return np.vectorize(scalar_op.impl, otypes=[float])
    function: Callable[..., Array] = pkgutil.resolve_name(path if "." in path else f"numpy.{path}")
    return function


def _lower_opaque(inputs: Known, outputs: Sequence[Any]) -> list[Any]:
    """Operations of which nothing is known. They can be evaluated, but no closed form reaches through them."""
    subgraph, arrays = Subgraph(inputs, outputs), [arg for arg in inputs.values() if isinstance(arg, Expr)]
    examples = subgraph.examples(arrays)
    if not any(arg.leaves for arg in arrays):
        return [_wrap(example) for example in examples]
    if not all(isinstance(example, np.ndarray | np.generic) for example in examples):
        raise Unreadable(f"its operation {subgraph.name} returns something other than an array")
    return [ex.make("opaque", arrays, x.shape, _kind(outputs[i]), (subgraph, i)) for i, x in enumerate(examples)]


def _lower_unknown(node: Any, args: list[Any]) -> list[Any]:
    """As opaque expressions; but a result whose shape can vary waits to be fused with the operations that use it."""
    inputs = dict(zip(node.inputs, args))
    shapes, after_ragged = _shapes(node, inputs), any(isinstance(arg, Ragged) for arg in args)
    if not after_ragged and not any(None in shape for shape in shapes):
        return _lower_opaque(inputs, node.outputs)
    boundary: Known = {}
    for x, arg in inputs.items():
        boundary |= arg.inputs if isinstance(arg, Ragged) else {x: arg}
    results = [Ragged(x, boundary, shape) for x, shape in zip(node.outputs, shapes)]
    return [x if None in x.shape else x.fused for x in results]


def _shapes(node: Any, inputs: Known) -> list[Lengths]:
    """Of the outputs, by PyTensor's shape inference. Only whether a length is None is to be relied on."""
    static = [tuple(getattr(x.type, "shape", ())) for x in node.outputs]
    ragged = any(isinstance(arg, Ragged) for arg in inputs.values())
    if not ragged and not any(isinstance(arg, Expr) and arg.leaves for arg in inputs.values()):
        return [() for _ in static]
    if not any(None in shape for shape in static):
        return static
    given = [
        tuple(pt.lscalar() if n is None else pt.constant(n, dtype="int64") for n in inputs[x].shape)
        if hasattr(inputs[x], "shape")
        else None
        for x in node.inputs
    ]
    try:
        inferred = node.op.infer_shape(node, given)
    except (AttributeError, NotImplementedError, ShapeError, TypeError):  # it has none, or one for an older PyTensor
        return static if ragged or not is_foreign(node.op) else [() for _ in static]
    return [
        tuple(_length(node, found[axis], inputs) if n is None else n for axis, n in enumerate(shape))
        for shape, found in zip(static, inferred)
    ]


def _length(node: Any, symbolic: Any, inputs: Known) -> int | None:
    symbolic = pt.as_tensor(symbolic)
    if any(x.owner is node or isinstance(inputs.get(x), Ragged) for x in ancestors([symbolic], blockers=inputs)):
        return None
    try:
        length = lower([symbolic], dict(inputs))[0]
    except Unreadable:  # it depends on a length that varies
        return None
    return None if length.leaves else int(length.detail)
