"""Answer a query about a model's true posterior, or about a fit's draws."""

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph.traversal import ancestors

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.errors import BadInput, NoExactAnswer, Unreadable
from answerkey.inference.common.progress import shown
from answerkey.inference.common.trees import pooled
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Graph, on_all_data
from answerkey.inference.posterior.answer import ExactPosterior, solution_of
from answerkey.inference.posterior.distribution import CLOSED_FORM, QUADRATURE, Distribution
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.query import information
from answerkey.inference.query.beliefs import Doubtful, Exact, Impossible, Infinite
from answerkey.inference.query.estimated import estimate
from answerkey.inference.query.language import Reader, both, names_in, parse
from answerkey.inference.query.marginal import restate
from answerkey.inference.query.sampled import Sampled, Unanswerable
from answerkey.inference.solve.exact import read_graph, solve_model
from answerkey.inference.solve.reference import estimated
from answerkey.inference.solve.solver import EXACT
from answerkey.inference.solve.witness.density import POINTS, Reading

# The fewest and the most arguments of each statistic.
_STATISTICS = {
    "P": (1, 50), "E": (1, 1), "var": (1, 1), "sd": (1, 1), "cov": (2, 2), "corr": (2, 2), "entropy": (1, 50),
    "kl": (1, 2), "independent": (2, 2), "prior": (1, 1), "log_evidence": (0, 0), "median": (1, 1), "quantile": (2, 2),
}  # fmt: skip


_RELATIVE, _ABSOLUTE = 1e-4, 1e-7  # between a query on the nodes and on half as many, whose own error is far larger
_ROUNDING = 2e-14  # relative, of a closed form


def as_fraction(value: float) -> Fraction | None:
    """The simple fraction that a value is, to rounding. By chance, about one probability in a million has one."""
    if not math.isfinite(value) or abs(value) > 100:
        return None
    fraction = Fraction(value).limit_denominator(10_000)
    return fraction if abs(fraction - value) <= _ROUNDING * abs(value) else None


@dataclass(frozen=True)
class Answer:
    question: str
    value: float  # a bool, for independence
    fraction: Fraction | None
    error: float = 0.0  # a standard error if `method` is not an exact one, and otherwise a rough bound
    method: str = CLOSED_FORM

    def __float__(self) -> float:
        return float(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __str__(self) -> str:
        if isinstance(self.value, bool):
            return f"{self.question}: {'yes' if self.value else 'no'}"
        if self.method not in (CLOSED_FORM, QUADRATURE):
            places = 1 - math.floor(math.log10(self.error)) if 0 < self.error < math.inf else 7
            return f"{self.question} = {round(self.value, places):.12g} ± {self.error:.2g} ({self.method})"
        exactly = f" ({self.fraction})" if self.fraction and self.fraction.denominator > 1 else ""
        return f"{self.question} = {self.value:.7g}{exactly}"


class _Asker:
    gap = 0.0  # to the same answer on half the nodes, where that was worked out

    def __init__(
        self, belief: Exact | Sampled, graph: Graph, model: Any, given: ast.expr | None, asked: ast.expr
    ) -> None:
        self.whole, self.belief, self.given, self.model = belief, belief, given, model
        self.reader = Reader(graph, model, self._statistic, list(_STATISTICS))
        self.others: list[Expr] = []  # variables at all of whose states independent() must hold
        if given is not None and not _calls(asked, "prior"):
            parts = given.elts if isinstance(given, ast.Tuple) else [given]
            bare = [x for x in parts if _calls(asked, "independent") and isinstance(x, ast.Name | ast.Subscript)]
            self.others = self._scalars(bare)
            if len(bare) < len(parts):
                self.belief = belief.given(both([self.reader.event(x) for x in parts if x not in bare]))
        self.value, self.is_event = self._answer(asked)

    def _answer(self, asked: ast.expr) -> tuple[float, bool]:
        if not isinstance(asked, ast.Tuple):
            expr = self.reader.number(asked)
            if not expr.leaves:
                return (bool(expr.detail) if expr.kind == "b" else float(expr.detail)), False
            if expr.kind == "b":
                return self.belief.probability(expr), True
        return self.belief.probability(self.reader.event(asked)), True

    def _scalars(self, nodes: Sequence[ast.expr]) -> list[Expr]:
        return [ex.take([x], np.array(i)) for x in map(self.reader.array, nodes) for i in range(x.size)]

    def _statistic(self, name: str, args: Sequence[ast.expr]) -> float:
        belief, (fewest, most) = self.belief, _STATISTICS[name]
        if not fewest <= len(args) <= most:
            raise BadInput(
                f"{name} takes {fewest if fewest == most else f'{fewest} or more' if most > 2 else '1 or 2'} "
                f"argument(s), not {len(args)}."
            )
        if name == "P":
            return belief.probability(both([self.reader.event(x) for x in args]))
        if name == "log_evidence":
            return belief.log_evidence()
        if name == "E":
            return belief.expect(self.reader.number(args[0]))
        if name in ("median", "quantile"):
            level = self.reader.number(args[1]) if name == "quantile" else ex.constant(0.5)
            if level.leaves or not 0 < level.detail < 1:
                raise BadInput("A quantile's level is a number strictly between 0 and 1.")
            x = self.reader.number(args[0])
            return belief.quantile(x, float(level.detail)) if x.leaves else float(x.detail)
        if name in ("var", "sd", "cov", "corr"):
            a, b = (*map(self.reader.number, args), None)[:2]
            assert a is not None
            value = belief.covariance(a, b or a)
            scale = belief.covariance(a, a) * belief.covariance(b, b) if b and name == "corr" else 1.0
            return float(np.sqrt(value) if name == "sd" else value / np.sqrt(scale))
        if not (isinstance(belief, Exact) and isinstance(self.whole, Exact)):
            raise Unanswerable
        if name == "prior":
            return _Asker(self.whole.prior, self.whole.prior.solution.natural, self.model, self.given, args[0]).value
        if name == "entropy":
            return information.entropy(belief, self._scalars(args))
        if name == "kl":
            other = belief if len(args) == 2 else self.whole.prior
            reader = self.reader if other is belief else Reader(other.solution.natural, self.model, self._statistic, ())
            return information.divergence(belief, self.reader.number(args[0]), other, reader.number(args[-1]))
        return information.independent(belief, self._scalars(args[:1]), self._scalars(args[1:]), self.others)


def _calls(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == name


def _released(model: Any, *nodes: ast.expr | None) -> set[str]:
    return {rv.name for rv in model.observed_RVs} & {name for node in nodes if node for name in names_in(node)}


def _forget(model: Any, solution: Solution, named: set[str]) -> Solution:
    """The prior, in which an observed variable that others depend on is unknown too."""
    children = [*model.free_RVs, *(model[name] for name in named & model.named_vars.keys())]
    release = {rv.name for rv in set(ancestors(children)) & set(model.observed_RVs)}
    same = release <= solution.graph.latents.keys()
    prior = EXACT.solve((solution.graph if same else read_graph(model, release=release)).prior())
    prior.natural = solution.natural if same else read_graph(model, release=release, unconstrained=False)
    prior.prior_mass = solution.prior_mass
    return prior


def _ask(solution: Solution, model: Any, condition: ast.expr | None, asked: ast.expr) -> _Asker:
    named = names_in(asked) | (names_in(condition) if condition else set())
    if derived := named & solution.graph.deterministics.keys():  # the witness has not seen how these are read
        Reading(solution.graph, derived).vouch(solution.draw(POINTS, np.random.default_rng(0)), likely=False)
    try:
        return _Asker(
            Exact(solution, partial(_forget, model, solution, named)), solution.natural, model, condition, asked
        )
    except Infinite:
        raise
    except NoExactAnswer as refusal:
        found = restate(solution, Reader(solution.natural, model, lambda *_: math.nan, ()), [condition, asked])
        solved = [(solve_model(x), x) for x in found.models] if found else []
        askers = [_Asker(Exact(x), x.natural, own, *found.syntax) for x, own in solved] if found else []
        if not askers or not math.isclose(askers[0].value, askers[-1].value, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE):
            kind = Doubtful if isinstance(refusal, Doubtful) else NoExactAnswer
            raise kind(f"The model is solved, but this query on it is beyond reach. {refusal}") from refusal
        if askers[0].is_event and len(askers) > 1 and askers[0].value < _ABSOLUTE:  # it lies beyond the nodes
            raise NoExactAnswer(
                f"This probability is below {_ABSOLUTE:g}, and its digits are beyond reach."
            ) from refusal
        askers[0].gap = abs(askers[0].value - askers[-1].value)
        return askers[0]


def _solution(posterior: Any, model: Any, release: set[str]) -> Distribution:
    if isinstance(posterior, ExactPosterior) and not release:
        return solution_of(posterior)
    try:
        return solve_model(model, release)
    except NoExactAnswer:
        return estimated(model, 1, release)


def _answer(solution: Distribution, model: Any, condition: ast.expr | None, asked: ast.expr, text: str) -> Answer:
    """Exactly if possible, and otherwise from draws."""
    graph, refusal = solution.natural, None
    assert graph is not None  # there is a model
    if isinstance(solution, Solution):
        try:
            asker = _ask(solution, model, condition, asked)
        except (Infinite, Doubtful):
            raise
        except NoExactAnswer as reason:
            refusal = reason
        else:
            value, closed = asker.value, solution.method == CLOSED_FORM and not isinstance(asker.value, bool)
            error = max(solution.error * max(abs(value), 1), asker.gap)
            question = f"p({text})" if asker.is_event else text
            return Answer(question, value, as_fraction(value) if closed else None, error, solution.method)

    def ask(belief: Sampled) -> tuple[float, bool]:
        asker = _Asker(belief, graph, model, condition, asked)
        return asker.value, asker.is_event

    try:
        found = estimate(solution, ask)
    except NoExactAnswer as reason:
        raise (refusal or reason) from None
    method = "independent draws" if solution.method in (CLOSED_FORM, QUADRATURE) else solution.method
    return Answer(f"p({text})" if found.is_event else text, found.value, None, found.error, method)


def query(posterior: Any, event: str, given: str | None = None) -> Answer:
    """Answer a query, such as "0.4 < heads < 0.6" or "E(w[0] ** 2)", on a truth or a PyMC model.

    An observed variable that the query names is released from its observation.
    """
    asked, condition = parse(event), None if given is None else parse(given)
    model = posterior.model if isinstance(posterior, ExactPosterior) else on_all_data(posterior)
    if model is None:
        raise BadInput("A loaded truth has no model, which a query needs. Ask the model itself.")
    try:
        with shown(doing="answering a query"), numerics():
            solution = _solution(posterior, model, _released(model, asked, condition))
            return _answer(solution, model, condition, asked, " given ".join(x.strip() for x in (event, given) if x))
    except Impossible:
        raise BadInput(
            f"The condition {given} has probability zero, or holds nowhere that was searched. "
            "For a continuous variable, give an interval rather than one value."
        ) from None
    except Unreadable as error:
        raise NoExactAnswer(f"The query cannot be evaluated: {error}.") from error


def query_draws(fit: xr.DataTree, exact: ExactPosterior, event: str, given: str | None = None) -> float | None:
    """The same query, by counting a fit's draws. None where draws from the posterior cannot answer it."""
    asked, condition = parse(event), None if given is None else parse(given)
    if _released(exact.model, asked, condition):
        return None
    graph, posterior = solution_of(exact).natural, fit["posterior"]
    assert graph is not None  # there is a model
    leaves = {name: pooled(fit, name).astype(x.leaf.dtype) for name, x in graph.latents.items()}
    try:
        with numerics():
            return _Asker(
                Sampled(leaves, posterior.attrs.get("log_evidence")), graph, exact.model, condition, asked
            ).value
    except Unanswerable:
        return None
