"""Operations that only PyTensor's own code can evaluate, one member of a batch at a time."""

import contextlib
import functools
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pytensor import gradient
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.traversal import applys_between, toposort
from pytensor.graph.utils import MethodNotDefined

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.budget import tick
from answerkey.inference.common.killable import killably
from answerkey.inference.common.thresholds import HELD
from answerkey.inference.errors import Unreadable, first_line
from answerkey.inference.graph.expr import Expr

_TRIALS = (0.5, 1.0, 2.0, 10.0, 0.0, -0.5)  # inputs at which to learn the results' shapes, until one works
_noted: ContextVar[set[str] | None] = ContextVar("noted", default=None)


@contextlib.contextmanager
def carrying_on() -> Iterator[set[str]]:
    """In this block every operation gives NaN where it raises, and its name is added to the set. Not for a truth."""
    token = _noted.set(names := set[str]())
    try:
        yield names
    finally:
        _noted.reset(token)


def is_foreign(op: Any) -> bool:
    """Whether it runs code that is neither PyTensor's nor PyMC's."""
    op = getattr(op, "core_op", getattr(op, "scalar_op", op))
    if inner := getattr(op, "inner_outputs", None):
        return any(is_foreign(node.op) for node in applys_between([], inner))
    return type(op).__name__ == "FromFunctionOp" or not type(op).__module__.startswith(("pytensor.", "pymc."))


def culprit(error: BaseException) -> Any:
    """The user's operation from whose code this error came, or None."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((x for x in owners if isinstance(x, Op) and is_foreign(x)), None)


def in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}" if str(error).strip() else type(error).__name__


def perform(node: Any, values: Sequence[Any]) -> list[Any]:
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(values), cells)
    return [cell[0] for cell in cells]


@dataclass(frozen=True)
class _Raised:
    """What is kept of an error, which may not survive the way back from another process."""

    words: str
    invalid: bool  # whether it only means an invalid parameter, as a singular matrix does


class Subgraph:
    """One or more of PyTensor's operations, as a function of those of their inputs that are arrays.

    Where it raises, so does its caller, unless it is `excused`: see `failures.py`.
    """

    def __init__(self, inputs: Mapping[Any, Any], outputs: Sequence[Any]) -> None:
        self._inputs = [x.type() for x in inputs]
        twins = {x: x if isinstance(x, Constant) else new for x, new in zip(inputs, self._inputs)}
        nodes = list(toposort(outputs, blockers=list(inputs)))
        for node in nodes:  # clone_replace fails on the frozen nodes of an inner graph
            twin = Apply(node.op, [twins[x] for x in node.inputs], [x.type() for x in node.outputs])
            twins.update(zip(node.outputs, twin.outputs))
        self._outputs = [twins[x] for x in outputs]
        self._objects = {i: x for i, x in enumerate(inputs.values()) if not isinstance(x, Expr)}
        self._varying = [isinstance(x, Expr) and bool(x.leaves) for x in inputs.values()]
        ops = [node.op for node in nodes]
        self._alone = len(ops) == 1 and type(ops[0]).__name__ != "Elemwise"  # whose own code needs preparing
        self._loops = any(hasattr(op, "inner_outputs") or type(op).__name__ == "IfElse" for op in ops)
        self.foreign = any(map(is_foreign, ops))
        self.name = str(next(filter(is_foreign, ops), ops[0]))
        self._compiled: dict[int | None, Any] = {}  # the function itself under None, and each output's pullback
        self.excused, self.failures, self.reason = False, 0, ""
        size = sum(x.size for x, varies in zip(inputs.values(), self._varying) if varies)
        self.failed = deque[Array](maxlen=1 + int(HELD) // (size + 16))  # an array's header counts as 16 numbers
        self.visited: list[Array] | None = None  # every input is added to this, while it is a list

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}, "failed": deque(maxlen=self.failed.maxlen)}

    def examples(self, args: Sequence[Expr]) -> list[Any]:
        """The results at any inputs on which it runs."""
        failures = []
        for trial in _TRIALS if any(self._varying) else _TRIALS[:1]:
            with np.errstate(all="ignore"):
                (results,) = self._each(Subgraph._attempt, [[_example(x, trial) for x in args]])
            if not isinstance(results, _Raised):
                return list(results)
            failures.append(results)
        raise Unreadable(f"its operation {self.name} fails ({failures[0].words})")

    def __call__(self, members: Sequence[Sequence[Array]]) -> Iterator[list[Any] | None]:
        """The results at each member's values, or None where it has none."""
        for values, results in zip(members, self._each(Subgraph._attempt, members)):
            if self.visited is not None:
                self.visited.append(self._flat(values))
            if isinstance(results, _Raised) and not results.invalid:
                self._note(results, values)
            yield None if isinstance(results, _Raised) else results

    def pullbacks(self, index: int, members: Sequence[Sequence[Array]]) -> Iterator[list[Array | None] | None]:
        """Each member is a cotangent of the output at this index, and then the values. It gives the vector-Jacobian
        product for each argument, or None for an integer or a constant; or just None if PyTensor has no gradient.
        """
        return self._each(Subgraph._pullback, [(index, *member) for member in members])

    def _each(self, method: Callable[..., Any], calls: Iterable[Sequence[Any]]) -> Iterator[Any]:
        if self.foreign:
            yield from killably(method, self, calls)
            return
        for call in calls:
            tick()
            yield method(self, *call)

    def _attempt(self, *values: Array) -> list[Any] | _Raised:
        try:
            return self._evaluate(self._typed(values))
        except Exception as error:  # a user's code may raise anything
            invalid = not self.foreign and isinstance(error, np.linalg.LinAlgError | ArithmeticError)
            return _Raised(in_words(error), invalid)

    def _note(self, failure: _Raised, values: Sequence[Array]) -> None:
        self.reason = f"the operation {self.name} fails at some values of the variables ({failure.words})"
        if (noted := _noted.get()) is not None:
            noted.add(self.name)
        elif not self.excused:
            raise Unreadable(self.reason)
        self.failures += 1
        self.failed.append(self._flat(values))

    def _pullback(self, index: int, cotangent: Array, *values: Array) -> list[Array | None] | None:
        real = [x for x, varies in zip(self._inputs, self._varying) if varies and x.type.dtype[0] == "f"]
        if index not in self._compiled:
            self._compiled[index] = self._differentiate(self._outputs[index], real)
        if (function := self._compiled[index]) is None:
            return None
        try:
            slopes = function(np.array(cotangent, self._outputs[index].type.dtype), *self._typed(values))
        except Exception:  # a user's code may raise anything; the value's own evaluation reports it
            slopes = [np.nan] * len(real)
        found = dict(zip(real, slopes))
        return [np.zeros(np.shape(value)) + found[x] if x in found else None for x, value in zip(self._arrays, values)]

    def _differentiate(self, output: Any, real: list[Any]) -> Any:
        if output.type.dtype[0] != "f" or not real:
            return None
        cotangent = output.type()
        try:
            slopes = gradient.pullback(output, real, cotangent, disconnected_inputs="ignore")
        except (NotImplementedError, MethodNotDefined, gradient.NullTypeGradError):
            return None
        return self._compile([cotangent, *self._inputs], slopes)

    @functools.cached_property
    def _arrays(self) -> list[Any]:
        return [x for i, x in enumerate(self._inputs) if i not in self._objects]

    def _typed(self, values: Sequence[Array]) -> list[Any]:
        supplied = iter(values)
        return [
            self._objects[i] if i in self._objects else np.array(next(supplied), x.type.dtype)
            for i, x in enumerate(self._inputs)
        ]

    def _flat(self, values: Sequence[Array]) -> Array:
        return np.concatenate([x.ravel() for x, own in zip(self._typed(values), self._varying) if own], dtype=float)

    def _evaluate(self, typed: list[Any]) -> list[Any]:
        if self._alone and not self._loops:
            node, given = self._outputs[0].owner, dict(zip(self._inputs, typed))
            results = perform(node, [x.data if isinstance(x, Constant) else given[x] for x in node.inputs])
            return [results[x.index] for x in self._outputs]
        if None not in self._compiled:
            self._compiled[None] = self._compile(self._inputs, self._outputs)
        return list(self._compiled[None](*typed))

    def _compile(self, inputs: list[Any], outputs: Any) -> Any:
        """By PyMC, which turns a failed check of a parameter into −∞. Only a loop repays Numba's seconds."""
        mode = "NUMBA" if self._loops else "FAST_COMPILE"
        return pm.compile(inputs, outputs, mode=mode, on_unused_input="ignore", accept_inplace=True)


def _example(arg: Expr, trial: float) -> Array:
    if not arg.leaves:
        return np.asarray(arg.detail)
    if arg.kind != "f":
        return np.full(arg.shape, True if arg.kind == "b" else int(trial))
    square = len(arg.shape) > 1 and arg.shape[-1] == arg.shape[-2]
    return np.broadcast_to(2 * trial * np.eye(arg.shape[-1]) if square else trial, arg.shape)
