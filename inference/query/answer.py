"""Answer a query about a model's true posterior, or about a fit's draws.

`language` parses the query. It is then evaluated under an `ExactMeasure`; failing that, under the exact marginal of the
few scalars that it names; and failing that, by Monte Carlo with a standard error.
"""

import ast
import copy
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

import xarray as xr

from answerkey.inference.common.arrays import numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.trees import pooled
from answerkey.inference.errors import BadInput, NoExactAnswer, Unreadable, listing
from answerkey.inference.posterior.answer import Posterior, model_for, model_of, solution_of
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.phrases import CLOSED_FORM
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.query.asking import budgeted, truth_for
from answerkey.inference.query.evaluation import Evaluation
from answerkey.inference.query.exact import ExactMeasure, Impossible, vouch_for
from answerkey.inference.query.existence import Infinite, MayBeInfinite
from answerkey.inference.query.language import Reader, calls, names_in, parse, variable_of
from answerkey.inference.query.marginal import restate
from answerkey.inference.query.monte_carlo import DRAWN, EmpiricalMeasure, Unanswerable, estimate
from answerkey.inference.query.names import Names
from answerkey.inference.query.new_datum import with_new_data
from answerkey.inference.query.prior import exact_prior, predictive_of, prior_of
from answerkey.inference.solve.exact import solve_model
from answerkey.inference.solve.problem import read_graph
from answerkey.inference.solve.reference import SECONDS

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


@dataclass(frozen=True)
class _Question:
    """A query and its condition, as syntax."""

    asked: ast.expr
    condition: ast.expr | None

    @classmethod
    def of(cls, event: str, given: str | None) -> "_Question":
        return cls(parse(event), None if given is None else parse(given))

    @property
    def parts(self) -> list[ast.expr]:
        return [self.asked, self.condition] if self.condition else [self.asked]

    @property
    def names(self) -> set[str]:
        return {name for x in self.parts for name in names_in(x)}

    @property
    def new(self) -> list[str]:
        """The observed variables of which it asks for one more datum."""
        new = [x for part in self.parts for x in ast.walk(part) if calls(x, "new") and variable_of(x)]
        return sorted({variable_of(x.args[0]) or "" for x in new})

    def with_priors(self, values: Iterable[float]) -> "_Question":
        """With these numbers in place of the outermost calls of prior()."""
        asked = copy.deepcopy(self.asked)
        return replace(self, asked=_Constants(dict(zip(_priors_in(asked), values))).visit(asked))

    @property
    def outside_priors(self) -> "_Question":
        return self.with_priors(itertools.repeat(0.0))

    def released(self, model: Any) -> set[str]:
        """The observed variables that it names outside prior(), which it treats as unknown."""
        return set() if model is None else {rv.name for rv in model.observed_RVs} & self.outside_priors.names


class _Constants(ast.NodeTransformer):
    def __init__(self, values: dict[ast.Call, float]) -> None:
        self.values = values

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return ast.Constant(self.values[node]) if node in self.values else self.generic_visit(node)


def _priors_in(node: ast.AST) -> list[ast.Call]:
    """The outermost calls of prior()."""
    if calls(node, "prior"):
        return [node]
    return [call for child in ast.iter_child_nodes(node) for call in _priors_in(child)]


def _require_some_data(model: Any, release: set[str], question: _Question) -> None:
    """y[0] > 1 looks like a question about one datum, but it leaves all of y out."""
    if name := min(release.intersection(question.new), default=None):
        raise BadInput(f"Naming {name} leaves out the data that new({name}) is given. Write numbers, or data(...).")
    if not release or len(release) < len(model.observed_RVs):
        return
    several = {x.name for x in read_graph(model).factors if x.name in release and x.value and x.value.size > 1}
    for x in (x for part in question.outside_priors.parts for x in ast.walk(part)):
        if isinstance(x, ast.Subscript) and (name := variable_of(x)) in several:
            raise BadInput(
                f"Naming {ast.unparse(x)} leaves out all of {name}, and then no observed variable is left. For one "
                f"more datum, given the old ones, write new({name}). To ask without the data, write prior(...)."
            )


def needs_truth(model: Any, event: str, given: str | None = None) -> bool:
    """Whether `query` would use a truth of the whole model."""
    question = _Question.of(event, given)
    return not calls(question.asked, "prior") and not question.released(model_of(model))


def _ask(solution: Solution, model: Any, names: Names, question: _Question) -> Evaluation:
    """Exactly: under the whole posterior, or else under the marginal of the scalars that the query names."""
    condition, asked = question.condition, question.asked
    vouch_for(solution, question.names)
    measure = ExactMeasure(solution, partial(exact_prior, model, question.names))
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
    text: str
    budget: Budget
    seed: int

    def about_prior(self, call: ast.Call, condition: ast.expr | None) -> Answer:
        if len(call.args) != 1 or call.keywords:
            raise BadInput(f"prior takes 1 argument(s), not {len(call.args) + len(call.keywords)}.")
        question = _Question(call.args[0], condition)
        inner = [self.about_prior(x, condition) for x in _priors_in(question.asked)]
        prior = prior_of(self.extended, question.names, self.budget, self.seed)
        return replace(self.answer(prior, question, inner), question=self.text)

    def answer(self, solution: Distribution, question: _Question, priors: Sequence[Answer]) -> Answer:
        """Each prior() is replaced by its value. One from draws is also moved by its error, to see what follows."""

        def at(moved: Answer | None) -> Answer:
            values = (x.value + x.error if x is moved else x.value for x in priors)
            return self._answer(solution, question.with_priors(values))

        found = at(None)
        if drawn := [x for x in priors if not x.is_exact]:
            error = math.hypot(found.error, *(at(x).value - found.value for x in drawn))
            method = drawn[0].method if found.is_exact else found.method
            return Answer(found.question, found.value, None, error, method, False)
        closed = all(x.method == CLOSED_FORM for x in priors)
        return found if closed else replace(found, fraction=None, error=max(x.error for x in (found, *priors)))

    def _answer(self, solution: Distribution, question: _Question) -> Answer:
        """Exactly if possible, and otherwise from draws."""
        names, text, refusal = Names.of(solution, self.model), self.text, None
        if solution.analytic:
            try:
                with self.budget.enforced("solving the query"):
                    result = _ask(solution.analytic, self.extended, names, question)
            except MayBeInfinite:
                raise
            except NoExactAnswer as reason:
                refusal = reason
            else:
                closed = solution.method == CLOSED_FORM and not isinstance(result.value, bool)
                fraction = as_fraction(result.value) if closed else None
                error = max(solution.error * max(abs(result.value), 1), result.gap)
                return Answer(f"p({text})" if result.is_event else text, result.value, fraction, error, solution.method)

        def ask(measure: EmpiricalMeasure) -> tuple[float, bool]:
            result = Evaluation(measure, names, question.condition, question.asked)
            return result.value, result.is_event

        try:
            value, error, is_event = estimate(solution, ask, self.seed)
        except NoExactAnswer as reason:
            raise (refusal or reason) from None
        method = DRAWN if solution.exact else solution.method
        return Answer(f"p({text})" if is_event else text, value, None, error, method, False)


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
    question = _Question.of(event, given)
    if question.condition and _priors_in(question.condition):
        raise BadInput("prior() belongs in the query, and not in its condition.")
    prior_calls, new = _priors_in(question.asked), question.new
    model = model_for(posterior, "new()" if new else "prior()") if new or prior_calls else model_of(posterior)
    text = " given ".join(x.strip() for x in (event, given) if x)
    release = question.released(model)
    try:
        with budgeted("answering a query", seed, seconds, progress) as budget, numerics():
            asking = _Asking(model, with_new_data(model, new) if new else model, text, budget, seed)
            priors = [asking.about_prior(call, question.condition) for call in prior_calls]
            if calls(question.asked, "prior"):
                return priors[0]
            _require_some_data(model, release, question)
            truth = truth_for(posterior, model, seed, budget, release)
            if truth is posterior:  # one that was found just now has issued its own
                for message in truth.warnings:
                    warnings.warn(message, stacklevel=2)
            budget.say("answering a query")
            solution = solution_of(truth)
            if new:
                solution = predictive_of(solution, asking.extended, release, budget, seed)
            answer = asking.answer(solution, question, priors)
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
    question = _Question.of(event, given)
    if question.released(exact.model) or question.new:
        return None
    names = Names.of(solution_of(exact), exact.model)
    leaves = {name: pooled(fit, name).astype(x.dtype) for name, x in names.leaves.items()}
    measure = EmpiricalMeasure(leaves, fit["posterior"].attrs.get("log_evidence"))
    try:
        with numerics():
            return Evaluation(measure, names, question.condition, question.asked).value
    except Unanswerable:
        return None
