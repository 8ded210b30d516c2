"""What kind of operation made a variable of PyTensor's, and what its inputs are to it."""

from typing import Any

from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.subtensor import unflatten_index_variables
from pytensor.tensor.type import TensorType

SHAPES = ("Shape", "Shape_i")
COPIES = ("ViewOp", "DeepCopyOp", "SpecifyShape", "Identity", "Cast", "TensorFromScalar", "ScalarFromTensor")
# The laws that run along their first axis after the batch, with the input of each that counts the steps.
SERIES = {"RandomWalk": 2, "AutoRegressive": 3, "GARCH11": 5, "EulerMaruyama": 1}


def family(op: Any) -> str:
    """The name of a random variable's law, such as "Normal"."""
    return type(op).__name__.removesuffix("RV").lstrip("_").removeprefix("PyMC")


def op_name(x: Any) -> str:
    """Of the operation that made x, inside any wrapper that applies it to elements or to stacks."""
    op = x.owner and x.owner.op
    return type(op.scalar_op if isinstance(op, Elemwise) else getattr(op, "core_op", op)).__name__


def is_array(x: Any) -> bool:
    return isinstance(x.type, TensorType)


def is_random(x: Any) -> bool:
    return bool(x.owner) and isinstance(x.owner.op, RNGConsumerOp)


def parameters_of(x: Any) -> list[Any]:
    """The arrays among an operation's inputs, but for the one that gives a random variable its size."""
    op, inputs = x.owner.op, [y for y in x.owner.inputs if is_array(y)]
    if not is_random(x):
        return inputs
    if getattr(op, "signature", None):
        return [y for y in op.dist_params(x.owner) if is_array(y)]
    sizes = [y for y in inputs if y.dtype == "int64" and y.type.shape == (x.ndim,) and not is_random(y)]
    return [y for y in inputs if y not in sizes[:1]]


def writes(op: Any) -> bool:
    """Whether it sets or increases x[key]."""
    return hasattr(op, "set_instead_of_inc")


def index_key(node: Any) -> tuple[Any, ...]:
    """What stands between the brackets."""
    return tuple(unflatten_index_variables(node.inputs[1 + writes(node.op) :], node.op.idx_list))


def is_copy(x: Any) -> bool:
    """Whether its numbers are those of its first input, and of one kind, as a table's columns may not be."""
    picks = op_name(x) in ("Subtensor", "AdvancedSubtensor") and x.owner.inputs[0].ndim == 1
    return picks or op_name(x) in (*COPIES, "DimShuffle", "Reshape")


def index_source(index: Any) -> Any:
    """The array from which an index takes its numbers, unchanged."""
    while is_copy(index):
        index = index.owner.inputs[0]
    return index
