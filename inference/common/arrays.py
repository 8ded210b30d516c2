"""Array types and small numerical routines that every layer uses: log-sum-exp, categorical draws and batching."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from answerkey.inference.common.thresholds import BATCH, HELD

type Array = NDArray[Any]  # of any dtype
type Matrix = Any  # one of SciPy's sparse arrays, which have no types, or a dense one in its place
type Shape = tuple[int, ...]

EPSILON = float(np.finfo(float).eps)
TINY = float(np.finfo(float).tiny)
LARGEST_LOG = 700.0  # beyond it an exponential overflows, and its reciprocal starts to lose digits
LOG_2PI = float(np.log(2 * np.pi))


def is_short(values: Array, axis: int) -> bool:
    """Whether NumPy would be slow along this axis of a large array, as it is over a likelihood's few categories."""
    return 1 < values.shape[axis] <= 8 and values.size > 1000 and math.prod(values.shape[axis:]) <= 16


def log_sum(values: Array, axis: int | Shape | None = None) -> Array:
    """log Σ exp(x), as m + log Σ exp(x − m) with m the largest x, so that nothing overflows.

    SciPy's `logsumexp` costs ten times as much on the small arrays that the solver passes by the thousand.
    """
    if isinstance(axis, int) and is_short(values, axis):
        values, axis = np.ascontiguousarray(np.moveaxis(values, axis, 0)), 0
    top = np.max(values, axis=axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis)


def chunks(count: int, cost: float, budget: float = BATCH) -> Iterator[slice]:
    """Cut `count` items, each of which takes `cost` numbers of memory, into runs that fit the budget."""
    step = max(1, int(budget // max(cost, 1)))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def how_many(size: float, fewest: float, most: float, budget: float = HELD) -> int:
    """The count of items, each of `size` numbers, that fit the budget, but within these bounds."""
    return int(np.clip(budget / max(size, 1), fewest, most))


def by_halves(
    function: Callable[[slice], Array], count: int, failed: Callable[[int], Array], *errors: type[Exception]
) -> Array:
    """`function(rows)` for all the rows, where one bad row makes a whole batch raise one of the errors.

    Such a batch is halved until the bad rows stand alone. `failed(row)` takes the place of each, as (1, ...).
    """

    def attempt(start: int, stop: int) -> Array:
        with contextlib.suppress(*errors):
            return function(slice(start, stop))
        if stop - start <= 1:
            return failed(start)[: stop - start]
        middle = (start + stop + 1) // 2
        return np.concatenate([attempt(start, middle), attempt(middle, stop)])

    return attempt(0, count)


def rows_of(arrays: Mapping[str, Array], rows: slice | Array) -> dict[str, Array]:
    """Of each array. One of length one stands for all the rows, and is kept."""
    return {name: x[rows] if len(x) > 1 else x for name, x in arrays.items()}


def with_elements(base: Array, positions: Array, values: Array) -> Array:
    """A copy of `base` for each row of `values`, which is (..., position), with those flat positions set to it."""
    copies = np.tile(base.ravel(), (*values.shape[:-1], 1))
    copies[..., positions] = values
    return copies.reshape(values.shape[:-1] + base.shape)


def end_to_end(sizes: Mapping[str, int]) -> dict[str, Array]:
    """The positions of each array's elements, when arrays of these sizes are flattened and joined."""
    return {name: np.arange(end - size, end) for (name, size), end in zip(sizes.items(), accumulate(sizes.values()))}


def labels(name: str, shape: Shape) -> list[str]:
    """Positional labels of a variable's scalars: `w[0]`, `w[1]` and so on."""
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)] if shape else [name]


def label_text(label: object) -> str:
    """A coordinate's label or a datum as people write it, which for a date is without its midnight."""
    return re.sub(r"[ T]00:00:00[.0]*$", "", str(label))


def choose(log_weights: Array, rng: np.random.Generator) -> Array:
    """Draw one index along the last axis, in proportion to exp(log_weights).

    This is the Gumbel-max trick: with independent standard Gumbel noise added to each log weight, the largest falls at
    an index with just that probability. The weights need not be normalised.
    """
    return np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=-1)


@functools.cache
def _thread_pools() -> Any:
    return ThreadpoolController()


@contextlib.contextmanager
def numerics() -> Iterator[None]:
    """Silence NumPy's floating-point warnings, and keep BLAS to one thread.

    Overflow and NaN are expected in the tails, and are checked for. More threads only slow down small matrices.
    """
    with np.errstate(all="ignore"), _thread_pools().limit(limits=1, user_api="blas"):
        yield
