"""Answer a query about a model's true posterior, or about a fit's draws.

`language` parses the query. It is then evaluated under an `ExactMeasure`; failing that, under the exact marginal of the
few scalars that it names; and failing that, by Monte Carlo with a standard error.
"""

import ast
import copy
import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

import xarray as xr

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.budget import Budget, require_seconds
from answerkey.inference.common.progress import shown
from answerkey.inference.common.thresholds import REFERENCE_ERROR
from answerkey.inference.common.trees import pooled
from answerkey.inference.errors import BadInput, NoExactAnswer, Unreadable, listing
from answerkey.inference.fit.options import require_seed
from answerkey.inference.posterior.answer import Posterior, model_of, solution_of
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.phrases import CLOSED_FORM
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.query.evaluation import Evaluation
from answerkey.inference.query.exact import ExactMeasure, Impossible, Infinite, MayBeInfinite, vouch_for
from answerkey.inference.query.language import Reader, calls, names_in, parse, variable_of
from answerkey.inference.query.marginal import restate
from answerkey.inference.query.monte_carlo import DRAWN, EmpiricalMeasure, Unanswerable, estimate
from answerkey.inference.query.names import Names
from answerkey.inference.query.new_datum import with_new_data
from answerkey.inference.query.prior import exact_prior, predictive_of, prior_of
from answerkey.inference.solve.exact import solve_model
from answerkey.inference.solve.problem import read_graph
from answerkey.inference.solve.reference import SECONDS, find

# How far a query on a marginal may move when half the nodes are used. The full rule's error is far smaller than that.
_RELATIVE, _ABSOLUTE = 1e-4, 1e-7
_ROUNDING = 2e-14  # the relative error that rounding leaves in a closed form


def as_fraction(value: float) -> Fraction | None:
    """The simple fraction that a value is, to rounding. By chance, about one probability in a million has one."""
    if not math.isfinite(value) or abs(value) > 100:
        return None
    fraction = Fraction(value).limit_denominator(10_000)
    return fraction if abs(fraction - value) <= _ROUNDING * abs(value) else None


@dataclass(frozen=True)
class Answer:
    """What `query` returns. `float()` and `bool()` give its value, and `str()` gives the question with its answer.

    Attributes
    ----------
    question : str
        The query as it is printed, with any condition.
    value : float or bool
        A probability for an event, and a bool for `independent`. Entropy, KL and the log evidence are in nats, and
        other statistics in the units of their expression.
    fraction : fractions.Fraction or None
        The value as a fraction with a denominator up to 10,000, if it is in closed form and equals one to rounding.
    error : float
        In the units of `value`: a rough bound if the answer is exact, and otherwise a Monte Carlo standard error.
    method : str
        "closed form" or "quadrature" if it is exact. Otherwise "independent draws", which are of an exact posterior
        or of a prior, "importance sampling" or "long run".
    is_exact : bool
        Whether it was found without draws.
    warnings : list of str
        Those of the truth that it was found from.
    left_out : list of str
        The observed variables that the query names, whose data the answer therefore does not use.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1)
    ...     y = pm.Bernoulli("y", p, observed=[1, 1, 0])
    >>> answer = ak.query(model, "E(p)")  # of Beta(3, 2)
    >>> print(answer)
    E(p) = 0.6 (3/5)
    >>> round(float(answer), 6), answer.fraction, answer.method
    (0.6, Fraction(3, 5), 'closed form')
    """

    question: str
    value: float
    fraction: Fraction | None
    error: float = 0.0
    method: str = CLOSED_FORM
    is_exact: bool = True
    warnings: list[str] = field(default_factory=list, compare=False, repr=False)
    left_out: list[str] = field(default_factory=list, repr=False)

    def __float__(self) -> float:
        return float(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __str__(self) -> str:
        return self._stated() + (f", with the data of {listing(self.left_out, 12)} left out" if self.left_out else "")

    def _stated(self) -> str:
        if isinstance(self.value, bool):
            return f"{self.question}: {'yes' if self.value else 'no'}"
        if not self.is_exact:
            places = 1 - math.floor(math.log10(self.error)) if 0 < self.error < math.inf else 7
            return f"{self.question} = {round(self.value, places):.12g} ± {self.error:.2g} ({self.method})"
        exactly = f" ({self.fraction})" if self.fraction and self.fraction.denominator > 1 else ""
        return f"{self.question} = {self.value:.7g}{exactly}"


def _released(model: Any, *nodes: ast.expr | None) -> set[str]:
    """The observed variables that a query names outside prior(), which it treats as unknown."""
    observed = set() if model is None else {rv.name for rv in model.observed_RVs}
    return observed & _named(*map(_without_priors, filter(None, nodes)))


def _require_some_data(model: Any, release: set[str], *nodes: ast.expr | None) -> None:
    """y[0] > 1 looks like a question about one datum, but it leaves all of y out."""
    if name := min(release.intersection(_new_in(*nodes)), default=None):
        raise BadInput(f"Naming {name} leaves out the data that new({name}) is given. Write numbers, or data(...).")
    if not release or len(release) < len(model.observed_RVs):
        return
    parts = [x for node in filter(None, nodes) for x in ast.walk(_without_priors(node))]
    several = {x.name for x in read_graph(model).factors if x.name in release and x.value and x.value.size > 1}
    for x in parts:
        if isinstance(x, ast.Subscript) and (name := variable_of(x)) in several:
            raise BadInput(
                f"Naming {ast.unparse(x)} leaves out all of {name}, and then no observed variable is left. For one "
                f"more datum, given the old ones, write new({name}). To ask without the data, write prior(...)."
            )


def _without_priors(node: ast.expr) -> ast.expr:
    tree = ast.Expression(copy.deepcopy(node))
    return _Constants(dict.fromkeys(_priors_in(tree), 0.0)).visit(tree).body  # type: ignore[no-any-return]


def needs_truth(model: Any, event: str, given: str | None = None) -> bool:
    """Whether `query` would use a truth of the whole model."""
    asked, condition = parse(event), None if given is None else parse(given)
    return not calls(asked, "prior") and not _released(model_of(model), asked, condition)


def _new_in(*nodes: ast.expr | None) -> list[str]:
    """The observed variables of which a query asks for one more datum."""
    parts = [x for node in filter(None, nodes) for x in ast.walk(node) if calls(x, "new") and variable_of(x)]
    return sorted({variable_of(x.args[0]) or "" for x in parts})


def _named(*nodes: ast.expr | None) -> set[str]:
    return {name for node in nodes if node for name in names_in(node)}


def _ask(solution: Solution, model: Any, names: Names, condition: ast.expr | None, asked: ast.expr) -> Evaluation:
    """Exactly: under the whole posterior, or else under the marginal of the scalars that the query names."""
    named = _named(asked, condition)
    vouch_for(solution, named)
    measure = ExactMeasure(solution, partial(exact_prior, model, named))
    try:
        return Evaluation(measure, names, condition, asked)
    except Infinite:
        raise
    except NoExactAnswer as refusal:
        found = restate(solution, Reader(names, lambda *_: math.nan), [condition, asked])
        syntax, models = found or ([], [])
        results = [Evaluation(ExactMeasure(x), Names.of(x), *syntax) for x in map(solve_model, models)]
        if not results or not math.isclose(results[0].value, results[-1].value, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE):
            kind = MayBeInfinite if isinstance(refusal, MayBeInfinite) else NoExactAnswer
            raise kind(f"The model is solved, but this query on it is beyond reach. {refusal}") from refusal
        if results[0].is_event and len(results) > 1 and results[0].value < _ABSOLUTE:  # it lies beyond the nodes
            raise NoExactAnswer(
                f"This probability is below {_ABSOLUTE:g}, and its digits are beyond reach."
            ) from refusal
        results[0].gap = abs(results[0].value - results[-1].value)
        return results[0]


@dataclass(frozen=True)
class _Asking:
    """What all the parts of one query share."""

    model: Any
    extended: Any  # with a variable for each new datum
    condition: ast.expr | None
    text: str
    budget: Budget
    seed: int


def _answer(asking: _Asking, solution: Distribution, asked: ast.expr) -> Answer:
    """Exactly if possible, and otherwise from draws."""
    condition, text = asking.condition, asking.text
    names, refusal = Names.of(solution, asking.model), None
    if solution.analytic:
        try:
            with asking.budget.enforced("solving the query"):
                result = _ask(solution.analytic, asking.extended, names, condition, asked)
        except (Infinite, MayBeInfinite):
            raise
        except NoExactAnswer as reason:
            refusal = reason
        else:
            value, closed = result.value, solution.method == CLOSED_FORM and not isinstance(result.value, bool)
            error = max(solution.error * max(abs(value), 1), result.gap)
            question = f"p({text})" if result.is_event else text
            return Answer(question, value, as_fraction(value) if closed else None, error, solution.method)

    def ask(measure: EmpiricalMeasure) -> tuple[float, bool]:
        result = Evaluation(measure, names, condition, asked)
        return result.value, result.is_event

    try:
        value, error, is_event = estimate(solution, ask, asking.seed)
    except NoExactAnswer as reason:
        raise (refusal or reason) from None
    method = DRAWN if solution.exact else solution.method
    return Answer(f"p({text})" if is_event else text, value, None, error, method, False)


def _truth(asking: _Asking, posterior: Any, release: set[str]) -> Posterior:
    """The one that was given, unless the query names an observed variable. Its warnings are issued either way."""
    if isinstance(posterior, Posterior) and not release:
        for message in posterior.warnings:
            warnings.warn(message, stacklevel=3)
        return posterior
    with (budget := asking.budget).enforced("answering the query"):
        return find(asking.model, asking.seed, release=release, seconds=budget.left, progress=budget.say).truth()


def _priors_in(node: ast.AST) -> list[ast.Call]:
    """The outermost calls of prior()."""
    if calls(node, "prior"):
        return [node]
    return [call for child in ast.iter_child_nodes(node) for call in _priors_in(child)]


def _about_prior(asking: _Asking, call: ast.Call) -> Answer:
    if len(call.args) != 1 or call.keywords:
        raise BadInput(f"prior takes 1 argument(s), not {len(call.args) + len(call.keywords)}.")
    if asking.model is None:
        raise BadInput("A loaded truth has no model, and so no prior. Ask the model itself.")
    (asked,) = call.args
    inner = [_about_prior(asking, x) for x in _priors_in(asked)]
    prior = prior_of(asking.extended, _named(asked, asking.condition), asking.budget, asking.seed)
    found = _with_priors(partial(_answer, asking, prior), asked, inner)
    return replace(found, question=asking.text)


def _with_priors(answer: Callable[[ast.expr], Answer], asked: ast.expr, priors: Sequence[Answer]) -> Answer:
    """Each prior() is replaced by its value. If that came from draws, it is moved by its error to see what follows."""

    def at(moved: Answer | None) -> Answer:
        tree = ast.Expression(copy.deepcopy(asked))
        values = {call: x.value + x.error if x is moved else x.value for call, x in zip(_priors_in(tree), priors)}
        return answer(_Constants(values).visit(tree).body)

    found = at(None)
    if drawn := [x for x in priors if not x.is_exact]:
        error = math.hypot(found.error, *(at(x).value - found.value for x in drawn))
        return Answer(found.question, found.value, None, error, (drawn[0] if found.is_exact else found).method, False)
    closed = all(x.method == CLOSED_FORM for x in priors)
    return found if closed else replace(found, fraction=None, error=max(x.error for x in (found, *priors)))


class _Constants(ast.NodeTransformer):
    def __init__(self, values: dict[ast.Call, float]) -> None:
        self.values = values

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return ast.Constant(self.values[node]) if node in self.values else self.generic_visit(node)


def query(
    posterior: Any,
    event: str,
    given: str | None = None,
    *,
    seed: int = 1,
    seconds: float = SECONDS,
    progress: Callable[[str], None] | None = None,
) -> Answer:
    """Find a posterior probability, an expectation or another statistic.

    The answer is exact where that is within reach. Otherwise it comes from draws, with a standard error.

    Parameters
    ----------
    posterior : Posterior, pymc.Model or bambi.Model
        A truth from `exact`, `reference` or `load`; or a model, which is solved first. A loaded truth answers from its
        draws, so not about priors, entropies or observed variables.
    event : str
        The query, which is parsed and never run as code. An event, such as "0.4 < p < 0.6" or "z == 1 and w[0] > 0",
        gives its probability. The statistics are P, E, var, sd, cov, corr, median, quantile, entropy, kl, independent,
        prior and log_evidence, as in "E(w[0] ** 2)". Expressions may use + - * / **, abs, exp, log, sqrt, sigmoid,
        Phi and lgamma, and sum, mean, min, max, all and any over an array. data(x) is an input's values, at(p, x=1) is
        p with that input set, and new(y) is one more datum. An observed variable that the query or its condition
        names is treated as unknown again, and the answer says so.
    given : str, optional
        An event to condition on. For independent(a, b) it may also name variables, at every state of which the
        independence must hold.
    seed : int, default 1
        Seed of whatever is sampled. A truth that was sampled already has its draws.
    seconds : float, default 600
        Wall-clock time, in seconds, for all the solving that the query needs. After it, draws answer if they can.
    progress : callable, optional
        Called with each line of progress, as a str. By default a terminal or a notebook shows a bar.

    Returns
    -------
    Answer
        The value, with its error and the method that found it.

    Raises
    ------
    BadInput
        If the query cannot be read, or its condition has probability zero; if it names one of several data, and that
        would leave none; or if the truth's model has changed since it was solved.
    NoExactAnswer
        If neither an exact route nor draws can answer, or an expectation may not exist.
    InvalidPosterior
        If the posterior is improper, or the data are impossible under the model.

    Warns
    -----
    UserWarning
        For each of the truth's `warnings`, which the answer also holds.

    Examples
    --------
    The posterior is Beta(3, 2), whose CDF is 4p³ − 3p⁴.

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1)
    ...     y = pm.Bernoulli("y", p, observed=[1, 1, 0])
    >>> truth = ak.exact(model)
    >>> round(ak.query(truth, "p < 0.5").value, 6)  # 5/16
    0.3125
    >>> round(ak.query(truth, "E(p)", given="p < 0.5").value, 4)
    0.36
    """
    asked, condition = parse(event), None if given is None else parse(given)
    model = model_of(posterior)
    require_seed(seed)
    require_seconds(seconds)
    if condition and _priors_in(condition):
        raise BadInput("prior() belongs in the query, and not in its condition.")
    text = " given ".join(x.strip() for x in (event, given) if x)
    release, new = _released(model, asked, condition), _new_in(asked, condition)
    try:
        with shown(progress, "answering a query") as say, numerics():
            extended = with_new_data(model, new) if new else model
            asking = _Asking(
                model, extended, condition, text, Budget(REFERENCE_ERROR, time.monotonic() + seconds, say), seed
            )
            priors = [_about_prior(asking, call) for call in _priors_in(asked)]
            if calls(asked, "prior"):
                return priors[0]
            _require_some_data(model, release, asked, condition)
            truth = _truth(asking, posterior, release)
            say("answering a query")
            solution = solution_of(truth)
            if new:
                solution = predictive_of(solution, extended, release, asking.budget, seed)
            answer = _with_priors(partial(_answer, asking, solution), asked, priors)
            return replace(answer, warnings=list(truth.warnings), left_out=sorted(release))
    except Impossible:
        raise BadInput(
            f"The condition {given} has probability zero, or holds nowhere that was searched. "
            "For a continuous variable, give an interval rather than one value."
        ) from None
    except Unreadable as error:
        raise NoExactAnswer(f"The query cannot be evaluated: {error}.") from error


def query_draws(fit: xr.DataTree, exact: Posterior, event: str, given: str | None = None) -> float | None:
    """The same query, by counting a fit's draws. None where draws from the posterior cannot answer it."""
    asked, condition = parse(event), None if given is None else parse(given)
    if _released(exact.model, asked, condition) or _new_in(asked, condition):
        return None
    graph = solution_of(exact).natural
    assert graph is not None  # there is a model
    leaves = {name: pooled(fit, name).astype(x.leaf.dtype) for name, x in graph.latents.items()}
    measure = EmpiricalMeasure(leaves, fit["posterior"].attrs.get("log_evidence"))
    try:
        with numerics():
            return Evaluation(measure, Names.of(solution_of(exact), exact.model), condition, asked).value
    except Unanswerable:
        return None
