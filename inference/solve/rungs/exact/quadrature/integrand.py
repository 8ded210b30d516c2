"""What quadrature works with: the log integrand, the places where it may break, and a rule of nodes and weights."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.errors import NoExactAnswer, TooMuchWork, Unsettled
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.program import Program
from answerkey.inference.solve.conditional import Conditional
from answerkey.inference.solve.rungs.exact.quadrature.curve import Curve

_LARGEST_LOG, _LARGEST = 300.0, 1e110  # coordinates beyond which the square of a variable overflows
NEGLIGIBLE = 25.0  # nats below the whole at which mass is ignored
_MOST_SWITCHES = 600  # that are kept, evenly spaced among all
_COMPARING = {"lt", "gt", "le", "ge", "maximum", "minimum"}
_BREAKING_AT_ZERO = {"abs", "sign", "log", "sqrt"}
_ROUNDING = 1e-14  # a switch that is this small at every trial point is identically zero


def no_switches(points: Array) -> Array:
    return np.empty((len(points), 0))


@dataclass
class LogIntegrand:
    """A log density at points of shape (count, dims), with a count of its evaluations against an allowance.

    `function` returns NaN where it cannot be computed.
    """

    function: Callable[[Array], Array]
    logged: Array  # which coordinates are logs or logits of their variables
    subject: str  # the variables' names, for messages
    cost: float  # of one point, in nanoseconds, roughly
    switches: Callable[[Array], Array] = no_switches  # smooth functions whose zeros may be kinks or jumps
    spent: int = field(default=0, init=False)

    @property
    def dims(self) -> int:
        return len(self.logged)

    @property
    def allowance(self) -> float:
        return min(thresholds.NODES, thresholds.WORK / self.cost)

    def within_range(self, points: Array) -> Array:
        return (np.abs(points) <= np.where(self.logged, _LARGEST_LOG, _LARGEST)).all(axis=-1)

    def __call__(self, points: Array) -> Array:
        """The log density, with −∞ wherever it cannot be computed. `tails` checks that no mass lies there."""
        flat = points.reshape(-1, self.dims)
        self.spent += len(flat)
        self.require_room(0)
        inside = self.within_range(flat)
        values = np.full(len(flat), -np.inf)
        if inside.any():
            values[inside] = self.function(flat[inside])
        return np.where(np.isfinite(values), values, -np.inf).reshape(points.shape[:-1])

    def require_room(self, nodes: float) -> None:
        """Refuse if so many more evaluations would exceed the allowance."""
        if self.spent + nodes > self.allowance:
            raise self.failure(f"does not settle within the limit of {int(self.allowance):,} nodes", TooMuchWork)

    def failure(self, what: str, kind: type[Unsettled] = Unsettled) -> NoExactAnswer:
        return kind(
            f"Quadrature over {self.subject} {what}. Fix one of these variables, or give them lighter-tailed priors "
            "or a form in which they are less strongly dependent."
        )


@dataclass(frozen=True)
class Rule:
    """Nodes whose weights include the density. `coarse` weights give every integral again at half the resolution."""

    points: Array
    log_weights: Array
    coarse: Array  # the coarse weight of each node, as a multiple of its weight
    error: float
    marginal: list[Curve]  # of the first coordinate; their masses add up to one
    draw: Callable[[int, np.random.Generator], Array]
    kind: str
    draw_cost: float = 1.0  # in evaluations of the density

    @property
    def log_mass(self) -> float:
        return float(log_sum(self.log_weights))


def switches(given: Conditional) -> Callable[[Array], Array]:
    """Where the density may have a kink or a jump: a function from points to its switches, as (point, switch).

    A switch is zero at such a place. It is a − b for a comparison, a maximum or a clip, and the argument of an absolute
    value, a sign, a log or a square root.
    """
    found, settled = [], given.continuous.keys() | (given.listed.keys() if given.states == 1 else set())
    for expr in ex.walk(term.expr for term, _ in given.part.terms):
        if expr.leaves <= settled and not expr.leaves.isdisjoint(given.continuous):
            first = expr.args[0] if expr.args else expr
            if expr.op in _COMPARING or expr.op == "clip":
                bounds = [x for x in expr.args[1:] if x.leaves or np.isfinite(x.detail).any()]
                found += [apply("sub", first, bound, kind="f") for bound in bounds]
            elif expr.op in _BREAKING_AT_ZERO:
                found.append(first)
    found = [x for x in found if not _never_negative(x)]
    if not found:
        return no_switches
    everything = ex.take(found, np.arange(sum(x.size for x in found)))

    def evaluate(program: Program, points: Array) -> Array:
        leaves = given.leaves(points, np.zeros(len(points), int))
        return program.over({name: x[:, 0] for name, x in leaves.items()}, len(points))[0]

    trial = evaluate(Program([everything]), np.random.default_rng(0).normal(size=(3, given.dims)))
    distinct = np.unique(np.nan_to_num(trial), axis=1, return_index=True)[1]
    # A simplex's sum, less one, is zero but for rounding, and is no place where the density breaks.
    distinct = distinct[~(np.abs(trial[:, distinct]) < _ROUNDING).all(axis=0)]
    if not len(distinct):
        return no_switches
    distinct = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), _MOST_SWITCHES)).astype(int)]
    program = Program([ex.take([everything], distinct)])
    return lambda points: evaluate(program, points)


def _never_negative(expr: ex.Expr) -> bool:
    if expr.op in ("reshape", "take", "mul", "truediv", "add", "sum", "reciprocal", "pow", "sign"):
        return all(map(_never_negative, expr.args[:1] if expr.op == "pow" else expr.args))
    if expr.op == "constant":
        return bool((expr.detail >= 0).all())
    return expr.op in ("exp", "sigmoid", "abs", "sqr", "sqrt", "softplus")
