"""Gradients of expressions on batches of points, by reverse-mode automatic differentiation.

One pass forward keeps every value. One pass backward multiplies each result's cotangent, the derivative of the output
with respect to it, by the operation's own Jacobian. A cotangent of zero cancels whatever it multiplies, so an infinity
in the branch that a switch did not take does no harm. PyTensor's symbolic gradient has neither that property nor a
batched form for a Scan, which it would have to compile.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from answerkey.inference.common.arrays import EPSILON, Array, Shape
from answerkey.inference.common.budget import tick
from answerkey.inference.graph import kernels
from answerkey.inference.graph.dependence import summing
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.program import Program

type Cotangents = Sequence[Array | None]  # one for each argument

_STEP = 6e-6  # relative, of a central difference: the cube root of the rounding error, which balances the two errors
_ROUNDINGS = 10  # in the last place, by which two values of a special function may be off together
_BLURRED = 1e-8  # the share of a difference that rounding may take, before a longer step is tried
_ERF = 2 / np.sqrt(np.pi)  # the slope of erf at zero

# The partial derivatives of elementwise functions, from the result and the arguments. Any other, or None, is left to
# central differences, so every function that has a pole, a jump or an edge away from zero must be here.
_PARTIALS: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    "sqr": (lambda y, x: 2 * x,),
    "abs": (lambda y, x: np.sign(x),),
    "exp": (lambda y, x: y,),
    "log": (lambda y, x: 1 / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "sqrt": (lambda y, x: 0.5 / y,),
    "reciprocal": (lambda y, x: -y * y,),
    "sigmoid": (lambda y, x: y * special.expit(-x),),
    "softplus": (lambda y, x: -np.expm1(-y),),
    "gammaln": (lambda y, x: special.digamma(x),),
    "log1mexp": (lambda y, x: -1 / np.expm1(-x),),
    "log_ndtr": (lambda y, x: _ERF / np.sqrt(2) / special.erfcx(-x / np.sqrt(2)),),
    "sin": (lambda y, x: np.cos(x),),
    "cos": (lambda y, x: -np.sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "tanh": (lambda y, x: np.cosh(x) ** -2.0,),
    "expm1": (lambda y, x: np.exp(x),),
    "arcsin": (lambda y, x: ((1 - x) * (1 + x)) ** -0.5,),
    "arccos": (lambda y, x: -(((1 - x) * (1 + x)) ** -0.5),),
    "arctan": (lambda y, x: 1 / (1 + x * x),),
    "arctanh": (lambda y, x: 1 / ((1 - x) * (1 + x)),),
    "arccosh": (lambda y, x: ((x - 1) * (x + 1)) ** -0.5,),
    "erf": (lambda y, x: _ERF * np.exp(-x * x),),
    "erfc": (lambda y, x: -_ERF * np.exp(-x * x),),
    "erfinv": (lambda y, x: np.exp(y * y) / _ERF,),
    "erfcinv": (lambda y, x: -np.exp(y * y) / _ERF,),
    "gamma": (lambda y, x: y * special.digamma(x),),
    "psi": (lambda y, x: special.polygamma(1, x),),
    "gammainc": (None, lambda y, a, x: stats.gamma.pdf(x, a)),
    "gammaincc": (None, lambda y, a, x: -stats.gamma.pdf(x, a)),
    "gammaincinv": (None, lambda y, a, p: 1 / stats.gamma.pdf(y, a)),
    "gammainccinv": (None, lambda y, a, p: -1 / stats.gamma.pdf(y, a)),
    "betainc": (None, None, lambda y, a, b, x: np.exp(stats.beta.logpdf(x, a, b))),
    "betaincinv": (None, None, lambda y, a, b, p: np.exp(-stats.beta.logpdf(y, a, b))),
    "arctan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "mod": (lambda y, a, b: 1.0, lambda y, a, b: -np.floor_divide(a, b)),
    "mul": (lambda y, a, b: b, lambda y, a, b: a),
    "truediv": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "pow": (lambda y, a, b: b * np.float_power(a, b - (b != 0)), lambda y, a, b: special.xlogy(y, a)),
    "logaddexp": (lambda y, a, b: special.expit(a - b), lambda y, a, b: special.expit(b - a)),
    "maximum": (lambda y, a, b: a >= b, lambda y, a, b: a < b),
    "minimum": (lambda y, a, b: a <= b, lambda y, a, b: a > b),
    "clip": (lambda y, x, *_: y == x, lambda y, x, a, b: x < a, lambda y, x, a, b: (x >= a) & (x > b)),
}
_SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,), "cast": (1,), "normaliser": (1,)}
_STEPWISE = {"sign", "floor", "ceil", "trunc", "roundhalftoeven", "roundhalfawayfromzero", "intdiv", "wall"}


class Differentiable(Program):
    def __init__(self, outputs: Sequence[Expr]) -> None:
        super().__init__(outputs)
        self._moving = {x for x in self.leaves if x.kind == "f"}  # whatever has a derivative
        for expr, args, _ in self._steps:
            if expr.kind == "f" and expr.op not in _STEPWISE and not self._moving.isdisjoint(args):
                self._moving.add(expr)
        self._prepared: dict[Expr, Any] = {}

    def pullback(self, leaves: Mapping[str, Array], seeds: Sequence[Array]) -> tuple[list[Array], dict[str, Array]]:
        """The outputs, and the gradient of Σ seed · output in each leaf that it has one in. Arrays carry the kernels'
        two batch axes, and the seeds have the whole batch."""
        tick()
        values = self._constants | {expr: leaves[expr.detail] for expr in self.leaves}
        totals: dict[Expr, Array] = {}

        def add(exprs: Sequence[Expr], cotangents: Cotangents) -> None:
            for expr, own in zip(exprs, cotangents):
                if own is not None and expr in self._moving:
                    own = _unbroadcast(own, expr.shape)
                    totals[expr] = totals[expr] + own if expr in totals else own

        with np.errstate(all="ignore"):
            for expr, args, _ in self._steps:
                values[expr] = kernels.run(expr, [values[arg] for arg in args])
            add(self._results, seeds)
            for expr, args, _ in reversed(self._steps):
                if expr in totals:
                    wanted = [arg in self._moving for arg in args]
                    add(args, self._back(expr, totals.pop(expr), values[expr], [values[x] for x in args], wanted))
        gradients: dict[str, Array] = {}
        for leaf, own in totals.items():
            gradients[leaf.detail] = gradients.get(leaf.detail, 0) + own
        return [values[output] for output in self._results], gradients

    def _back(self, expr: Expr, bar: Array, y: Array, xs: list[Array], wanted: list[bool]) -> Cotangents:
        op, x = expr.op, xs[0]
        if expr.elementwise:
            return [_elementwise(expr, i, bar, y, xs) if own else None for i, own in enumerate(wanted)]
        if op in kernels.REDUCERS:
            bar, y = (np.expand_dims(own, tuple(axis + 2 for axis in expr.detail)) for own in (bar, y))
            if op == "sum":
                return [np.broadcast_to(bar, (*bar.shape[:2], *x.shape[2:]))]
            return [_times(bar, _of_reduction(op, x, y, tuple(axis + 2 for axis in expr.detail)))]
        if op == "take":
            if expr not in self._prepared:
                self._prepared[expr] = summing(expr.detail, sum(arg.size for arg in expr.args), float)
            flat = (self._prepared[expr] @ bar.reshape(bar.shape[0] * bar.shape[1], expr.size).T).T
            parts = np.split(flat, np.cumsum([arg.size for arg in expr.args])[:-1], axis=1)
            return [own.reshape(*bar.shape[:2], *arg.shape) for own, arg in zip(parts, expr.args)]
        if op == "matmul":
            pairs = (bar, xs[1].mT), (x.mT, bar)
            return [kernels.KERNELS[op](expr, *pair) if own else None for pair, own in zip(pairs, wanted)]
        if op == "scan":
            if expr not in self._prepared:
                self._prepared[expr] = Differentiable(expr.detail.step.outputs)
            return _scan(expr.detail, self._prepared[expr], bar, y, xs)
        return _opaque(expr, bar, xs, wanted) if op == "opaque" else _RULES[op](expr, bar, y, *xs)


def _unbroadcast(bar: Array, shape: Shape) -> Array:
    axes = tuple(i + 2 for i, length in enumerate(shape) if length == 1 != bar.shape[i + 2])
    return np.asarray(bar.sum(axis=axes, keepdims=True)) if axes else bar


def _times(bar: Array, partial: Array) -> Array:
    product = bar * partial
    return np.where((bar == 0) | (partial == 0), 0.0, product) if np.isnan(product.sum()) else product


def _elementwise(expr: Expr, i: int, bar: Array, y: Array, xs: list[Array]) -> Array | None:
    if expr.op in _SIGNS:
        return bar if _SIGNS[expr.op][i] > 0 else -bar
    if expr.op == "switch":
        return None if i == 0 else np.where(xs[0], bar, 0.0) if i == 1 else np.where(xs[0], 0.0, bar)
    if expr.op in _PARTIALS and (derivative := _PARTIALS[expr.op][i]):
        return _times(bar, derivative(y, *xs))
    return _times(bar, _central_difference(lambda step: expr.detail(*xs[:i], xs[i] + step, *xs[i + 1 :]), xs[i]))


def _central_difference(moved: Callable[[Array], Array], x: Array) -> Array:
    """The slope of `moved`, a function of the step from x.

    A step in proportion to x suits a scale, but near zero it is lost in rounding. There the step for x = 1 is taken,
    if the two slopes agree to within that rounding.
    """
    step = _STEP * np.where(x == 0, 1, np.abs(x))
    up, down = moved(step), moved(-step)
    slope = (up - down) / (2 * step)
    rounding = _ROUNDINGS * EPSILON * np.abs(up) / step
    blurred = (rounding >= _BLURRED * np.abs(slope)) & (step < _STEP)
    if not blurred.any():
        return np.asarray(slope)
    step = np.full(step.shape, _STEP)
    longer = (moved(step) - moved(-step)) / (2 * step)
    return np.asarray(np.where(blurred & (np.abs(longer - slope) <= rounding), longer, slope))


def _of_reduction(op: str, x: Array, y: Array, axes: tuple[int, ...]) -> Array:
    """The partial derivatives of a product, a log-sum-exp or an extreme, whose ties share it equally."""
    if op != "prod":
        shares = np.exp(x - y) if op == "logsumexp" else x == y
        return np.asarray(shares / shares.sum(axis=axes, keepdims=True))
    if y.all():
        return np.asarray(y / x)
    smallest = np.abs(x) == np.abs(x).min(axis=axes, keepdims=True)
    alone = smallest & (smallest.sum(axis=axes, keepdims=True) == 1)
    others = np.where(alone, 1, x).prod(axis=axes, keepdims=True)
    return np.asarray(np.where(alone, others, np.where(y == 0, 0, y / x)))


def _pick(expr: Expr, bar: Array, y: Array, x: Array, *indices: Array) -> Cotangents:
    source = expr.args[0]
    places = kernels.run(expr, [np.arange(source.size).reshape(1, 1, *source.shape), *indices]).astype(int)
    return [kernels.KERNELS["scatter"](source, bar, places)]


def _scatter(expr: Expr, bar: Array, y: Array, values: Array, index: Array) -> Cotangents:
    taken = np.take_along_axis(kernels.flatten(bar), kernels.flatten(index), axis=2)
    return [taken.reshape(*taken.shape[:2], *index.shape[2:])]


def _solve(expr: Expr, bar: Array, y: Array, matrix: Array, right: Array) -> Cotangents:
    solved = kernels.solve_triangular(matrix.mT, bar, not expr.detail)
    return [(np.tril if expr.detail else np.triu)(-solved @ y.mT) if expr.args[0].leaves else None, solved]


def _cholesky(expr: Expr, bar: Array, root: Array, x: Array) -> Cotangents:
    """For a matrix of which only the lower triangle is read."""
    half = np.tri(x.shape[-1]) - np.eye(x.shape[-1]) / 2
    inner = kernels.solve_triangular(root.mT, half * (root.mT @ np.tril(bar)), False)
    whole = kernels.solve_triangular(root.mT, inner.mT, False)
    return [half * (whole + whole.mT)]


_RULES: dict[str, Callable[..., Cotangents]] = {
    "reshape": lambda expr, bar, y, x: [bar.reshape(*bar.shape[:2], *x.shape[2:])],
    "cumsum": lambda expr, bar, y, x: [np.flip(np.flip(bar, expr.detail + 2).cumsum(expr.detail + 2), expr.detail + 2)],
    "check": lambda expr, bar, y, *_: [np.where(y == -np.inf, 0.0, bar)],
    "inverse": lambda expr, bar, y, x: [-y.mT @ bar @ y.mT],
    "pick": _pick,
    "scatter": _scatter,
    "solve": _solve,
    "cholesky": _cholesky,
}


def _scan(loop: Any, step: Differentiable, bar: Array, y: Array, xs: list[Array]) -> Cotangents:
    """Backpropagation through time. The result holds every state's history, so only single steps are run again."""
    first, last = len(loop.sequences), len(loop.sequences) + len(loop.states)
    leads = [x.shape[2] for x in xs[first:last]] + [0] * (len(step.outputs) - len(loop.states))
    ends = np.cumsum([(lead + loop.steps) * x.size for lead, x in zip(leads, step.outputs)])[:-1]
    pasts, bars = (
        [x.reshape(*x.shape[:2], -1, *out.shape) for x, out in zip(np.split(flat, ends, axis=2), step.outputs)]
        for flat in (y, np.array(bar))
    )
    found = [np.zeros((*bar.shape[:2], *x.shape[2:])) for x in xs]
    fixed = dict(zip(loop.fixed, zip(xs[last:], found[last:])))
    for i in reversed(range(loop.steps)):
        places = fixed | {name: (x[:, :, i], own[:, :, i, ...]) for name, x, own in zip(loop.sequences, xs, found)}
        for taps, lead, past, own, out in zip(loop.states, leads, pasts, bars, step.outputs):
            for name, tap in taps.items():
                places[name] = past[:, :, lead + i + tap].astype(out.dtype), own[:, :, lead + i + tap, ...]
        seeds = [own[:, :, lead + i] for lead, own in zip(leads, bars)]
        for name, gradient in step.pullback({name: x for name, (x, _) in places.items()}, seeds)[1].items():
            places[name][1][...] += gradient
    found[first:last] = [own[:, :, :lead] for lead, own in zip(leads[: len(loop.states)], bars)]
    return found


def _opaque(expr: Expr, bar: Array, xs: list[Array], wanted: list[bool]) -> Cotangents:
    """By the operation's own gradient, one member of the batch at a time, or else by central differences."""
    found = [np.zeros((*bar.shape[:2], *x.shape[2:])) if own else None for x, own in zip(xs, wanted)]
    subgraph, index = expr.detail
    members = kernels.members([bar, *xs])
    slopes = subgraph.pullbacks(index, members)
    for (i, j), (cotangent, *member), own in zip(np.ndindex(bar.shape[:2]), members, slopes):
        for k, total in enumerate(found):
            if total is not None:
                total[i, j] = _differences(expr, k, cotangent, member) if own is None else own[k]
    return found


def _differences(expr: Expr, k: int, bar: Array, member: list[Array]) -> Array:
    x, others = member[k], [own[None, None] for own in member]

    def moved(steps: Array) -> Array:
        """As (element of x that is moved, element of the result)."""
        points = x + np.diag(steps.ravel()).reshape(x.size, 1, *x.shape)
        return kernels.run(expr, [*others[:k], points, *others[k + 1 :]]).reshape(x.size, -1)

    return np.asarray(_times(bar.ravel(), _central_difference(moved, x.reshape(-1, 1))).sum(axis=1)).reshape(x.shape)
