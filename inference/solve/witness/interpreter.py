"""Evaluate PyTensor graphs by each operation's own Python code: nothing is compiled, and no kernel of ours runs."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RNGConsumerOp

from answerkey.inference.common.arrays import EPSILON, Array
from answerkey.inference.common.budget import tick
from answerkey.inference.common.killable import killably
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.lower import chosen_entry, inferred_lengths
from answerkey.inference.graph.opaque import is_foreign

# How NumPy, SciPy and PyTensor refuse values at which an operation is not defined.
UNDEFINED = (ArithmeticError, AssertionError, IndexError, ValueError, np.linalg.LinAlgError)
_UNROUNDED = {"Switch", "Second", "Identity", "Neg", "Abs", "Sign", "Clip", "Maximum", "Minimum", "Floor", "Ceil"}
_CARRYING = {"CheckParameterValue", "Alloc", "DimShuffle", "SpecifyShape", "Sum"}  # terms pass through these
_ROUNDING_OPS = {"Elemwise", "Dot", "Blockwise", "Sum", "CumOp", "Cholesky", "SolveTriangular", "Softmax", "Scan"}


class Interpreter:
    """`data` holds the values that shared variables had when the model was read.

    With `jitter`, each rounded result is moved by a few roundings more, which shows how many digits survive.
    """

    def __init__(self, data: Mapping[Any, Any], jitter: np.random.Generator | None = None) -> None:
        self.data, self.jitter = data, jitter
        self._fixed: dict[Any, Any] = {}  # what no given value reaches, which serves every point

    def __call__(self, output: Any, values: dict[Any, Any]) -> Any:
        """`values` holds those of the inputs, and gains all that is worked out from them."""
        tick()
        stack, fixed = [output], self._fixed
        while stack:
            variable = stack[-1]
            node = variable.owner
            if variable in values or variable in fixed:
                stack.pop()
            elif node is None:
                fixed[variable] = self._root(variable)
            elif type(node.op).__name__ == "Shape" and _is_undrawn(node.inputs[0], values):
                values[variable] = self._shape(node.inputs[0], values)
            elif type(node.op).__name__ == "IfElse":  # only the branch that is taken is evaluated
                branch = 1 if self(node.inputs[0], values) else 1 + node.op.n_outs
                values[variable] = self(node.inputs[branch + variable.index], values)
            elif (entry := chosen_entry(variable)) is not None:
                values[variable] = self(entry, values)
            elif missing := [x for x in node.inputs if x not in values and x not in fixed]:
                stack += missing
            else:
                home = values if any(x in values for x in node.inputs) else fixed
                home.update(zip(node.outputs, self._run(node, [values.get(x, fixed.get(x)) for x in node.inputs])))
        return values.get(output, fixed.get(output))

    def rounding(self, output: Any, values: dict[Any, Any]) -> float:
        """Of the sum of an evaluated log density, from the sizes of the terms that are added and subtracted in it."""
        sizes = self._sizes(output, values)
        return EPSILON / 2 * float(np.sum(sizes, where=np.isfinite(sizes)))

    def _sizes(self, variable: Any, values: dict[Any, Any]) -> Array:
        node = variable.owner
        op = node and node.op
        name = type(op.scalar_op if isinstance(op, Elemwise) else op).__name__
        if name in ("Add", "Sub", "Neg"):
            return np.asarray(functools.reduce(np.add, (self._sizes(x, values) for x in node.inputs)))
        if name == "Switch":
            return np.where(self(node.inputs[0], values), *(self._sizes(x, values) for x in node.inputs[1:]))
        if name in _CARRYING:
            rest = [self(x, values) for x in node.inputs[1:]]
            return np.asarray(np.abs(self._run(node, [np.asarray(self._sizes(node.inputs[0], values)), *rest])[0]))
        return np.asarray(np.abs(self(variable, values)), float)

    def _root(self, variable: Any) -> Any:
        if isinstance(variable, Constant):
            return variable.data
        read = self.data.get(variable)
        return read.detail.astype(variable.dtype, copy=False) if isinstance(read, Expr) else variable.get_value()

    def _shape(self, variable: Any, values: dict[Any, Any]) -> Array:
        return np.array([self(length, values) for length in inferred_lengths(variable)], int)

    def _run(self, node: Any, inputs: list[Any]) -> list[Any]:
        op = node.op
        if type(op).__name__ == "CheckParameterValue":  # PyMC turns these into −∞ when it compiles
            return [np.where(all(np.all(x) for x in inputs[1:]), inputs[0], -np.inf)]
        if isinstance(op, OpFromGraph):
            inner = dict(zip(op.inner_inputs, inputs))
            return [self(output, inner) for output in op.inner_outputs]
        results = next(killably(_results_if_any, node, [inputs])) if is_foreign(op) else _results(node, inputs)
        if results is None:
            raise ValueError(f"{op} is not defined at these values.")
        rounds = type(op).__name__ in _ROUNDING_OPS and type(getattr(op, "scalar_op", op)).__name__ not in _UNROUNDED
        return [jittered(x, self.jitter) for x in results] if self.jitter and rounds else list(results)


def _results_if_any(node: Any, *inputs: Any) -> Any:
    try:
        return _results(node, list(inputs))
    except Exception:  # a user's code may raise anything
        return None


def _results(node: Any, inputs: list[Any]) -> Any:
    op = node.op
    if hasattr(getattr(op, "core_op", op), "inner_outputs"):
        return _in_python(node)(*inputs)
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    if isinstance(op, Elemwise) and node.inputs[0].dtype[0] != "f" == node.outputs[0].dtype[0]:
        _prepare(node)
    op.perform(node, inputs, cells)
    return [cell[0] for cell in cells]


def _is_undrawn(variable: Any, values: Mapping[Any, Any]) -> bool:
    return variable not in values and variable.owner is not None and isinstance(variable.owner.op, RNGConsumerOp)


@functools.lru_cache(maxsize=4096)
def _prepare(node: Any) -> None:
    """Or NumPy would take the log of an 8-bit integer in 16 bits."""
    node.op.prepare_node(node, None, None, "py")


@functools.lru_cache(maxsize=32)
def _in_python(node: Any) -> Any:
    """An operation with a graph inside it, such as a Scan, under PyTensor's Python linker."""
    inputs = [x.type() for x in node.inputs]
    outputs = node.op.make_node(*inputs).outputs
    return pytensor.function(inputs, outputs, mode=Mode("py", None), on_unused_input="ignore", accept_inplace=True)


def jittered(x: Any, rng: np.random.Generator) -> Any:
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f":
        return x
    kind = np.finfo(x.dtype)
    roundings = rng.choice([-3, -2, 2, 3], x.shape)  # of unequal sizes, or two would too often cancel
    moved = x * (1 + kind.eps * roundings) + kind.tiny  # an underflow might have been more than zero
    return np.asarray(moved, x.dtype)
