"""Expressions: the dozen array operations to which PyTensor's hundreds are reduced.

Shapes are static, and whatever does not depend on a leaf is folded into a constant when it is built.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.common.budget import tick
from answerkey.inference.graph import kernels

_serials, _renumbering = itertools.count(), threading.Lock()


@dataclass(eq=False, repr=False, slots=True)
class Expr:
    """One operation. `op` names a kernel, or else an elementwise function, which is then in `detail`."""

    op: str
    args: tuple["Expr", ...]
    shape: Shape
    kind: str  # "f", "i" or "b", as in NumPy's dtype.kind
    detail: Any
    leaves: frozenset[str]
    serial: int = field(default_factory=lambda: next(_serials))  # arguments are always older than results

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.serial, self.op, self.args, self.shape, self.kind, self.detail, self.leaves)

    def get_parents(self) -> tuple["Expr", ...]:
        """Under PyTensor's name for it, so that both kinds of graph are pickled alike."""
        return self.args

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return kernels.DTYPES[self.kind]

    @property
    def elementwise(self) -> bool:
        return bool(self.args) and self.op not in kernels.KERNELS

    def equals(self, number: float) -> bool:
        """Whether this is a constant whose every element is `number`."""
        return self.op == "constant" and self.size > 0 and bool((self.detail == number).all())


def _unpickled(serial: int, *fields: Any) -> Expr:
    """Whatever is made from now on must be younger than this expression from another process."""
    global _serials
    with _renumbering:
        if next(_serials) <= serial:
            _serials = itertools.count(serial + 1)
    return Expr(*fields, serial=serial)  # type: ignore[misc]


def constant(value: Any) -> Expr:
    array = np.asarray(value)
    kind = array.dtype.kind.replace("u", "i")
    return Expr("constant", (), array.shape, kind, array.astype(kernels.DTYPES[kind], copy=False), frozenset())


def leaf(name: str, shape: Shape, kind: str = "f") -> Expr:
    return Expr("leaf", (), shape, kind, name, frozenset([name]))


def make(op: str, args: Sequence[Expr], shape: Shape, kind: str, detail: Any = None) -> Expr:
    tick()
    leaves: frozenset[str] = frozenset()
    for arg in args:
        leaves = leaves | arg.leaves if leaves and arg.leaves is not leaves else arg.leaves
    expr = Expr(op, tuple(args), shape, kind, detail, leaves)
    if leaves:
        return expr
    with np.errstate(all="ignore"):
        return constant(kernels.run(expr, [arg.detail[None, None] for arg in args])[0, 0])


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Everything the roots are made of, arguments first. The arguments of a `stop` expression are left out."""
    tick()
    seen = set(roots)
    stack = list(seen)
    while stack:
        expr = stack.pop()
        if stop is None or not stop(expr):
            fresh = [arg for arg in expr.args if arg not in seen]
            seen.update(fresh)
            stack += fresh
    return sorted(seen, key=lambda expr: expr.serial)


def substitute(root: Expr, replacement: Callable[[Expr], Expr | None]) -> Expr:
    """The same expression, with every part for which there is a replacement, of the same shape, replaced."""
    new: dict[Expr, Expr] = {}
    for x in walk([root]):
        new[x] = replacement(x) or (
            make(x.op, [new[arg] for arg in x.args], x.shape, x.kind, x.detail) if x.args else x
        )
    return new[root]


def positions(shape: Shape) -> Array:
    """Each element's position in the flattened array."""
    return np.arange(math.prod(shape)).reshape(shape)


def reshape(x: Expr, shape: Shape) -> Expr:
    if x.op == "reshape":
        x = x.args[0]
    return x if shape == x.shape else make("reshape", [x], shape, x.kind)


def take(sources: Sequence[Expr], index: Array) -> Expr:
    """Fixed elements of the sources, which are flattened and laid end to end."""
    index = np.asarray(index)
    if len(sources) > 1:
        starts = np.cumsum([0, *(source.size for source in sources)])
        owner = np.searchsorted(starts, index, side="right") - 1
        used = np.bincount(owner.ravel(), minlength=len(sources)) > 0
        used[0] |= not index.size
        index = index - np.cumsum(np.where(used, 0, np.diff(starts)))[owner]
        sources = list(itertools.compress(sources, used))
    x = sources[0]
    if len(sources) == 1 and x.op == "take":
        return take(x.args, x.detail.ravel()[index])
    if len(sources) == 1 and index.size == x.size and np.array_equal(index.ravel(), np.arange(x.size)):
        return reshape(x, index.shape)
    kind = max((source.kind for source in sources), key="bif".index)
    return make("take", sources, index.shape, kind, index)


def broadcast(x: Expr, shape: Shape) -> Expr:
    if x.op == "constant":
        return constant(np.broadcast_to(x.detail, shape))
    return x if x.shape == shape else take([x], np.broadcast_to(positions(x.shape), shape))


def pick(x: Expr, base: Array, steps: Sequence[tuple[Expr, int, int]]) -> Expr:
    """Elements of `x` chosen by latent integers: position `base` + Σ index · stride, for (index, stride, length)."""
    indices = [index for index, _, _ in steps]
    return make("pick", [x, *indices], base.shape, x.kind, (base, [step[1:] for step in steps]))


def scatter(values: Expr, index: Expr, shape: Shape) -> Expr:
    """An array of zeros to which each value is added at its flat index."""
    return make("scatter", [broadcast(values, index.shape), index], shape, "f")


def total(parts: Sequence[Expr]) -> Expr:
    """The sum of all the elements of all the parts."""
    return reduce("sum", take([reduce("sum", x) for x in parts], np.arange(len(parts))))


def reduce(name: str, x: Expr, axes: Iterable[int] | None = None) -> Expr:
    """`name` is "sum", or another key of `kernels.REDUCERS`."""
    rank = len(x.shape)
    over = tuple(range(rank)) if axes is None or not rank else tuple(sorted(axis % rank for axis in axes))
    shape = tuple(length for axis, length in enumerate(x.shape) if axis not in over)
    kind = {"all": "b", "any": "b", "logsumexp": "f"}.get(name, x.kind.replace("b", "i"))
    if kind == x.kind and all(x.shape[axis] == 1 for axis in over):
        return reshape(x, shape)
    return make(name, [x], shape, kind, over)


def cumsum(x: Expr, axis: int) -> Expr:
    return make("cumsum", [x], x.shape, x.kind.replace("b", "i"), axis % len(x.shape))


def align(args: Sequence[Expr]) -> list[Expr]:
    """Give every argument the same number of axes, as broadcasting would."""
    rank = max(len(arg.shape) for arg in args)
    return [reshape(arg, (1,) * (rank - len(arg.shape)) + arg.shape) if len(arg.shape) < rank else arg for arg in args]


def matmul(left: Expr, right: Expr) -> Expr:
    """The product of two matrices, or of two stacks of them."""
    left, right = align([left, right])
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return make("matmul", [left, right], shape, "f" if "f" in (left.kind, right.kind) else "i")


def check(value: Expr, condition: Expr) -> Expr:
    """A log density that is −∞ throughout unless its parameters meet the condition."""
    if condition.op == "constant":
        return value if condition.detail.all() else constant(np.full(value.shape, -np.inf))
    return make("check", [value, condition], value.shape, "f")
