"""Elementwise expressions, with the few identities that keep log densities finite far out in the tails."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.expr import Expr, align, broadcast, constant, make, reduce, reshape, take, walk

# Beyond this, the differences of log-gamma values of which densities are made are mostly rounding error.
LARGEST_GAMMA_ARGUMENT = 1e11


def _log_gamma(x: Array) -> Array:
    return np.where(x > LARGEST_GAMMA_ARGUMENT, np.nan, special.gammaln(x))


def _softplus(x: Array) -> Array:
    """As accurate as NumPy's logaddexp, which is not vectorised and takes five times as long."""
    result: Array = np.log1p(np.exp(-np.abs(x)))
    result += np.maximum(x, 0)
    return result


def _sigmoid(x: Array) -> Array:
    return np.reciprocal(1 + np.exp(-np.asarray(x, float)))


def _clip(x: Array, low: Array, high: Array) -> Array:
    """Where the limits cross, PyTensor tests the lower one first; NumPy would let the upper one win."""
    return np.where(x < low, low, np.where(x > high, high, x))


def _log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


TESTS: dict[str, Any] = {
    "lt": np.less, "gt": np.greater, "le": np.less_equal, "ge": np.greater_equal, "eq": np.equal, "neq": np.not_equal,
}  # fmt: skip
EXACT: dict[str, Any] = {  # these keep integers as integers
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs, "sqr": np.square,
    "maximum": np.maximum, "minimum": np.minimum, "clip": _clip, "switch": np.where, "sign": np.sign,
    "and": np.bitwise_and, "or": np.bitwise_or, "invert": np.invert, "cast": np.asarray,
}  # fmt: skip
REAL: dict[str, Any] = {
    "truediv": np.divide, "pow": np.float_power, "exp": np.exp, "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt,
    "reciprocal": partial(np.divide, 1.0), "sigmoid": _sigmoid, "softplus": _softplus,
    "logaddexp": np.logaddexp, "gammaln": _log_gamma, "log1mexp": _log1mexp, "log_ndtr": special.log_ndtr,
}  # fmt: skip
FUNCTIONS = TESTS | EXACT | REAL
_SUMMANDS = {
    "add": (1, 1), "sub": (1, -1), "neg": (-1,), "switch": (0, 1, 1), "check": (1, 0), "sum": (1,), "reshape": (1,),
}  # fmt: skip


def apply(name: str, *inputs: Expr | float, function: Callable[..., Array] | None = None, kind: str = "") -> Expr:
    """The named function of the inputs, which broadcast. `function` and `kind` serve names not listed here."""
    args = align([x if isinstance(x, Expr) else constant(x) for x in inputs])
    shapes = {arg.shape for arg in args}
    shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else args[0].shape
    if not kind:
        kinds = [arg.kind for arg in args[name == "switch" :]]
        kind = "b" if name in TESTS else "f" if name in REAL else max(kinds, key="bif".index)
    if kind != "b" and name not in ("cast", "switch"):  # NumPy would subtract no Booleans, and add them as OR
        args = [apply("cast", arg, kind=kind) if arg.kind == "b" else arg for arg in args]
    if any(arg.leaves for arg in args):
        simpler = _simplify(name, args)
        if simpler is not None and simpler.kind == kind:
            return broadcast(simpler, shape)
    elif name == "gammaln":
        function = special.gammaln
    return make(name, args, shape, kind, function or FUNCTIONS[name])


def _inside(x: Expr, op: str) -> Expr | None:
    """The y for which x is op(y), seeing through rearrangements of elements."""
    if x.op == op:
        return x.args[0]
    if x.op in ("reshape", "take"):
        inner = [found for arg in x.args if (found := _inside(arg, op)) is not None]
        if len(inner) == len(x.args):
            return reshape(inner[0], x.shape) if x.op == "reshape" else take(inner, x.detail)
    return None


def _same(one: Expr, other: Expr) -> bool:
    """Whether the two are one expression, or the same rearrangement of one."""
    if one is other or one.op != other.op or one.op not in ("reshape", "take"):
        return one is other
    alike = one.shape == other.shape and len(one.args) == len(other.args) and np.array_equal(one.detail, other.detail)
    return alike and all(map(_same, one.args, other.args))


def _simplify(name: str, args: list[Expr]) -> Expr | None:
    first, last = args[0], args[-1]
    if name == "switch" and first.op == "constant":
        return args[1] if first.detail.all() else _simplify_choice(*args) if first.detail.any() else last
    if name in ("mul", "and") and first.size == 1 and first.equals(1) and (name == "mul" or last.kind == "b"):
        return last
    if name in ("mul", "truediv", "pow") and last.size == 1 and last.equals(1):
        return first
    if name in ("add", "sub") and last.size == 1 and last.equals(0):
        return first
    if name == "and" and any(arg.equals(0) for arg in args):
        return constant(False)
    if (name == "pow" and last.equals(2)) or (name == "mul" and _same(first, last)):
        return apply("sqr", first)
    if name in ("gt", "ge", "lt", "le") and last.equals(0) and _inside(first, "exp"):
        return constant(name in ("gt", "ge"))
    if ((name == "ge" and last.equals(0)) or (name == "le" and last.equals(1))) and _inside(first, "sigmoid"):
        return constant(True)
    if name == "log":
        return _simplify_log(first)
    if name == "log1p":
        if y := _inside(first, "exp"):
            return apply("softplus", y)
        if negated := _inside(first, "neg"):
            return _log_complement(negated)
    return None


def _simplify_choice(fixed: Expr, one: Expr, other: Expr) -> Expr | None:
    """Choose before a function rather than after it, so that a Bernoulli likelihood takes one softplus a row."""
    if one.op == other.op and one.op in ("neg", "softplus"):
        return apply(one.op, apply("switch", fixed, one.args[0], other.args[0]))
    for negated, plain, sign in ((one, other, -1.0), (other, one, 1.0)):
        if negated.op == "neg" and negated.args[0] is plain:
            return apply("mul", constant(np.where(fixed.detail, sign, -sign)), plain)
    return None


def _simplify_log(x: Expr) -> Expr | None:
    if y := _inside(x, "exp"):
        return y
    if y := _inside(x, "sigmoid"):
        return apply("neg", apply("softplus", apply("neg", y)))
    if y := _inside(x, "erfc"):
        return apply("add", apply("log_ndtr", apply("mul", y, -np.sqrt(2))), np.log(2))
    if x.op == "sub" and x.args[0].equals(1):
        return _log_complement(x.args[1])
    if x.op == "sum" and (y := _inside(x.args[0], "exp")):
        return reduce("logsumexp", y, x.detail)
    if x.op == "add":
        logs = [constant(0.0) if arg.equals(1) else _inside(arg, "exp") for arg in x.args]
        if logs[0] and logs[1]:
            return apply("logaddexp", logs[0], logs[1])
    return None


def _log_complement(x: Expr) -> Expr | None:
    """log(1 − x), where there is a form that does not round x to one first."""
    if y := _inside(x, "sigmoid"):
        return apply("neg", apply("softplus", y))
    if y := _inside(x, "exp"):
        return apply("log1mexp", y)
    return None


def with_sound_normalisers(logp: Expr, truncated: bool) -> Expr:
    """The same log density, but NaN where the log probability that normalises a truncation is too large to subtract.

    Far beyond the limit, it and the untruncated log density agree in every digit, and their rounding makes false modes.
    A normaliser is what a `truncated` family subtracts, or any log of a normal CDF that is subtracted.
    """
    parts = walk([logp])
    signs, new = {logp: 1}, dict[Expr, Expr]()
    for x in reversed(parts):
        if x not in signs or not x.leaves:
            continue
        if signs[x] < 0 and (truncated or (x.op in ("switch", "log_ndtr") and _holds_normal_tail(x))):
            new[x] = apply("normaliser", x, function=_normaliser, kind="f")
        else:
            signs |= {arg: signs[x] * sign for arg, sign in zip(x.args, _signs(x)) if sign}
    for x in parts:
        if x in signs and x not in new and any(arg in new for arg in x.args):
            new[x] = make(x.op, [new.get(arg, arg) for arg in x.args], x.shape, x.kind, x.detail)
    return new.get(logp, logp)


def _signs(x: Expr) -> tuple[int, ...]:
    """With which each argument is added to the result, or 0 for one that is no summand."""
    if x.op == "mul":
        return tuple(0 if other.leaves else -1 if (other.detail < 0).any() else 1 for other in reversed(x.args))
    return _SUMMANDS.get(x.op, ())


def _holds_normal_tail(x: Expr) -> bool:
    return any(part.op in ("erfcx", "log_ndtr") for part in walk([x]))


def _normaliser(log_probability: Array) -> Array:
    return np.where(log_probability < -LARGEST_GAMMA_ARGUMENT, np.nan, log_probability)
