"""Arithmetic that remembers how it was written, so that a step's symbols, its numbers and its result are one object.

NaN stands for a value that depends on other unknowns. A formula that holds one is shown in symbols alone.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from scipy import special

_digits = ContextVar("digits", default=5)
_LARGEST_LOG = 700  # beyond which a float overflows, or starts to lose digits
_SIMPLE, _SIMPLE_CHANCE = 100, 10_000  # the largest denominator that is shown, and the same for a probability
_ROUNDING = 1e-12  # relative: above that of a few operations, and far below the gaps between those fractions
_MOST_ROWS, _MOST_COLUMNS = 6, 4  # that fit a printed line
SUM, SERIES, PRODUCT, POWER, ATOM = range(5)  # how tightly each binds
MINUS, TIMES, OVER, _RAISED, _ROOT = "#0 - #1", r"#0 \, #1", r"\frac{#0}{#1}", "{#0}^{#1}", r"\sqrt{#0}"
type Operand = Maths | float


@contextlib.contextmanager
def resolving(mean: Any, sd: Any) -> Iterator[int]:
    """Within it, numbers have the digits that it takes to show each mean to a hundredth of its sd."""
    ratios = np.abs(mean) / sd
    digits = int(np.clip(np.ceil(np.log10(ratios[np.isfinite(ratios)].max(initial=1))) + 3, _digits.get(), 15))
    token = _digits.set(digits)
    try:
        yield digits
    finally:
        _digits.reset(token)


def decimal(x: float) -> str:
    digits = _digits.get()
    text = f"{x:.0f}" if 10**digits <= abs(x) < 1 / _ROUNDING else f"{x + 0.0:.{digits}g}"
    return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text).replace("inf", r"\infty")


def fraction(x: float, chance: bool = False) -> Fraction | None:
    """The simple one that it equals, if any."""
    near = Fraction(x if abs(x) < _SIMPLE else 0).limit_denominator(_SIMPLE_CHANCE if chance else _SIMPLE)
    return near if abs(float(near) - x) <= _ROUNDING * abs(x) else None


def from_log(log: float, chance: bool = False) -> str:
    if _LARGEST_LOG < abs(log) < np.inf:
        return rf"\exp({decimal(log)})"
    return number(np.exp(log), chance=True) if chance else decimal(np.exp(log))


def number(value: Any, chance: bool = False) -> str:
    """A simple fraction where decimals would not end, or for a `chance` always. Of a large array, an outline."""
    x = np.asarray(value, float).squeeze()
    if x.ndim == 1 and len(x) <= _MOST_ROWS:
        return rf"\left({', '.join(map(number, x))}\right)"
    if x.ndim == 2 and len(x) <= _MOST_ROWS and x.shape[1] <= _MOST_COLUMNS:
        return r"\begin{pmatrix}" + r" \\ ".join(" & ".join(map(number, row)) for row in x) + r"\end{pmatrix}"
    if x.ndim:
        shape = " by ".join(map(str, x.shape))
        return rf"[\text{{{shape} values, }}{{{decimal(x.min())}}}\text{{ to }}{{{decimal(x.max())}}}]"
    near = fraction(x.item(), chance)
    if near and near.denominator > 1 and (chance or 10 ** _digits.get() % near.denominator):
        return rf"{'-' if x < 0 else ''}\frac{{{abs(near.numerator)}}}{{{near.denominator}}}"
    return decimal(x.item())


@dataclass(frozen=True, eq=False)
class Maths:
    """`template` is LaTeX with #0, #1 for the arguments. A symbol has no arguments, and a plain number no template."""

    template: str
    value: Any
    log: Any  # of a positive value, which may itself overflow
    args: tuple["Maths", ...] = ()
    rank: int = ATOM
    needs: tuple[int, ...] = ()  # the rank below which each argument gets brackets
    by_datum: bool = False
    definition: "Maths | None" = None

    def __add__(self, other: Operand) -> "Maths":
        return self if _is(other, 0) else applied("#0 + #1", np.add, self, other, rank=SUM, needs=(SUM, SERIES))

    def __sub__(self, other: Operand) -> "Maths":
        return self if _is(other, 0) else applied(MINUS, np.subtract, self, other, rank=SUM, needs=(SUM, SERIES))

    def __neg__(self) -> "Maths":
        return applied("-#0", np.negative, self, rank=SUM, needs=(SERIES,))

    def __mul__(self, other: Operand) -> "Maths":
        left, right = sorted((self, literal(other)), key=lambda x: bool(x.template))  # a number comes first
        if _is(left, 1) or _is(right, 1):
            return right if _is(left, 1) else left
        rank = SERIES if right.rank == SERIES else PRODUCT
        return applied(TIMES, np.multiply, left, right, rank=rank, needs=(PRODUCT, SERIES), log=left.log + right.log)

    def __truediv__(self, other: Operand) -> "Maths":
        return self if _is(other, 1) else applied(OVER, np.divide, self, other, log=self.log - literal(other).log)

    def __pow__(self, other: Operand) -> "Maths":
        base, power = self, literal(other)
        if self.template in (_RAISED, _ROOT) and not (self.args[1].template or power.template or power.value % 1):
            base, power = self.args[0], literal(self.args[1].value * power.value)
        template, need = (_ROOT, SUM) if _is(power, 0.5) else (_RAISED, ATOM)
        log = np.where(power.value == 0, 0, base.log * power.value)
        raised = applied(template, np.float_power, base, power, needs=(need,), log=log)
        return base if _is(base, 1) or _is(power, 1) else raised

    def latex(self, numbers: bool = False, least: int = SUM) -> str:
        """With `numbers`, each symbol that has one value is replaced by it. It is bracketed if below rank `least`."""
        text, rank = self.template, self.rank
        if not text or (numbers and not self.args and alike(self.value) and self is not PI):
            log = np.ravel(self.log)[0]
            text = from_log(log) if abs(log) > _LARGEST_LOG else number(self.value.flat[0])
            rank = SUM if text[0] == "-" else PRODUCT if "times" in text else POWER if "frac" in text else ATOM
        elif self.args:
            parts = [x.latex(numbers, need) for x, need in zip(self.args, self.needs + (SUM,) * len(self.args))]
            text = r"#0 \times #1" if text == TIMES and re.match(r"\{?\d|\\frac", parts[1]) else text
            text = r"#0 \cdot #1" if text == TIMES and all(r"\mathrm" in x for x in parts) else text  # two words
            text = re.sub(r"#(\d+)", lambda found: parts[int(found[1])], text)
        return rf"\left({text}\right)" if rank < least else text

    def __str__(self) -> str:
        return self.latex()

    @property
    def numeric(self) -> bool:
        """Whether each of its symbols has one value."""
        return all(x.numeric for x in self.args) if self.args else alike(self.value)


def symbol(text: str, value: Any = np.nan, **fields: Any) -> Maths:
    value = np.asarray(value, float)
    return replace(Maths(text, value, np.log(np.where(value > 0, value, np.nan))), **fields)


def literal(x: Operand) -> Maths:
    return x if isinstance(x, Maths) else symbol("", x)


def let(text: str, definition: Maths) -> Maths:
    return symbol(text, definition.value, log=definition.log, definition=definition)


def defined(text: str, value: Any, formula: Maths | None) -> Maths:
    """A symbol with its value, or with its formula if that value depends on other unknowns."""
    return let(text, formula) if formula and np.isnan(value).any() else symbol(text, value)


def alike(values: Any) -> bool:
    return bool(values.size and (values == values.flat[0]).all())


def _is(x: Operand, value: float) -> bool:
    return not literal(x).template and bool(literal(x).value == value)


def applied(template: str, function: Callable[..., Any], *inputs: Operand, rank: int = POWER, **fields: Any) -> Maths:
    args = tuple(map(literal, inputs))
    value, by_datum = function(*(x.value for x in args)), any(x.by_datum for x in args)
    return symbol(template, value, args=args, rank=rank, by_datum=by_datum, **fields)


def positive(template: str, log: Callable[..., Any], *args: Maths, **fields: Any) -> Maths:
    """A function that is given by its log."""
    found = applied(template, log, *args, **fields)
    return replace(found, value=np.exp(found.value), log=found.value)


def written(name: str, *args: Maths) -> Maths:
    """A function that is only shown."""
    return symbol(rf"{name}\left({', '.join(f'#{i}' for i in range(len(args)))}\right)", args=args, rank=POWER)


ONE, PI = literal(1), symbol(r"\pi", np.pi)
HALF = ONE / 2
ln = partial(applied, r"\ln #0", np.log, rank=PRODUCT, needs=(POWER,))
larger = partial(applied, r"\max\left(#0, #1\right)", np.maximum)
at_least = partial(applied, r"[#0 \ge #1]", np.greater_equal)
exp = partial(positive, r"\exp\left(#0\right)", np.positive)
gamma = partial(positive, r"\Gamma\left(#0\right)", special.gammaln)
beta = partial(positive, r"\mathrm{B}\left(#0, #1\right)", special.betaln)
factorial = partial(positive, "#0!", lambda x: special.gammaln(x + 1), needs=(ATOM,))
choose = partial(positive, r"\binom{#0}{#1}", lambda n, k: -np.log1p(n) - special.betaln(n - k + 1, k + 1))


def equation(x: Maths) -> str:
    """The symbol, its definition in symbols and then in numbers, and its value. A line may break at each newline."""
    sides = [str(x), str(x.definition or x)]
    if x.definition and x.definition.numeric and x.value.size == 1:
        sides.append(x.definition.latex(numbers=True))
    if not np.isnan(x.value).any():
        sides.append(number(x.value.flat[0] if x.value.size > _MOST_ROWS and alike(x.value) else x.value))
    return "\n= ".join(dict.fromkeys(sides))


def display(*equations: str | Maths) -> str:
    """Side by side, as a paragraph of Markdown. A symbol with nothing to equal is left out."""
    texts = [x if isinstance(x, str) else equation(x) for x in equations if isinstance(x, str) or "=" in equation(x)]
    return "$$" + r" \qquad ".join(texts) + "$$" if texts else ""
