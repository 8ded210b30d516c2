"""The worked answer: the derivations of `explain/`, each held to the solver, and written out as Markdown."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Shape, labels, log_sum, numerics
from answerkey.inference.common.thresholds import WORKING_AGREEMENT
from answerkey.inference.errors import InvalidPosterior, NoExactAnswer, listing
from answerkey.inference.explain.derive import bayes_table, derivations
from answerkey.inference.explain.families import LAWS, NamedLaw, law_name
from answerkey.inference.explain.maths import Maths, alike, decimal, display, fraction, from_log, resolving
from answerkey.inference.explain.notation import MOST_LINES, Notation, plain, table
from answerkey.inference.explain.reading import Derivation
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.lower import lower
from answerkey.inference.posterior.answer import Posterior, model_for, solution_of
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.solve.exact import exact, solve_graph

_MOST_PARTS = 6  # that are written out
_ROUNDING = 1e-12  # in sds: a mean nearer to zero than this, or than its error, is zero
_DRAWS = 30  # of a new datum, whose law is checked at the least and the greatest
_LONGEST_CODE = 600  # characters that are printed


@dataclass(frozen=True)
class Explanation:
    """The working of an exact posterior. A notebook shows it as mathematics.

    Attributes
    ----------
    laws : dict
        By label, such as "p" or "w[0]": each marginal posterior that has a name, as a frozen `scipy.stats` law.
    predictive : dict
        By observed variable: the frozen `scipy.stats` law of one new datum, where the variable's data are alike.
    table : pandas.DataFrame or None
        Prior, likelihood, joint and posterior, by state, if all the unknowns are discrete and their states are few.
    markdown : str
        The steps, with LaTeX between dollar signs.
    code : str or None
        PyMC lines that declare the joint posterior as a prior inside `with pm.Model():`, if it has a name.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 1])
    >>> print(ak.explain(model).code)
    import pymc as pm
    rate = pm.Gamma('rate', 6, 3)
    """

    _named: dict[str, tuple[NamedLaw, Shape]] = field(repr=False)
    predictive: dict[str, Any]
    table: pd.DataFrame | None
    markdown: str
    code: str | None

    @cached_property
    def laws(self) -> dict[str, Any]:
        named = self._named.items()
        return {x: law.frozen(i) for name, (law, shape) in named for i, x in enumerate(labels(name, shape))}

    def _repr_markdown_(self) -> str:
        return self.markdown


def explain(truth: Any = None) -> Explanation:
    """Show the working of an exact posterior, as a textbook would. Each law is first held to the solver.

    Parameters
    ----------
    truth : Posterior, pymc.Model or bambi.Model, optional
        An exact truth, or a model to solve exactly. Inside `with model:`, that model is the default.

    Returns
    -------
    Explanation
        The steps, and the laws that have a name.

    Raises
    ------
    NoExactAnswer
        If the truth is not exact, or the model is beyond exact reach.
    BadInput
        If the truth was loaded without its model, or that has changed.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     y = pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=[1, 1, 1])
    >>> print(*ak.explain(model).laws["p"].args)
    5.0 2.0
    """
    truth = truth if isinstance(truth, Posterior) else exact(truth)
    model_for(truth, "the working")
    if not truth.is_exact:
        raise NoExactAnswer(f"Only an exact truth has a working, and this one was found by {truth.method}.")
    solution = solution_of(truth)
    if not isinstance(solution, Solution):  # a loaded truth has only draws to hold a law to
        solution = solution_of(exact(truth.model))
    with numerics(), resolving(solution.mean, solution.sd) as digits:
        return _explain(solution, digits)


def _explain(solution: Any, digits: int) -> Explanation:
    graph, notation = solution.natural, Notation(solution.natural)
    parts = derivations(graph, solution.graph, solution.evaluate, notation)
    named = {name: law for part in parts for name, law in part.laws.items()}
    log_evidence = solution.log_evidence
    derived = graph.log_constant + sum(np.sum(x.evidence.log) for x in parts if x.evidence)
    held = log_evidence is not None and _same(derived, log_evidence)
    alone = len(parts) == 1 and not graph.log_constant
    constrained = [name for name, latent in solution.graph.latents.items() if latent.constrained]
    text, predictive = ["### The model", *notation.model(constrained)], dict[str, Any]()
    for part in parts[:_MOST_PARTS]:
        text.append(f"### The {'posterior' if part.laws else 'full conditional'} of {notation.names(part.names)}")
        text += [*part.steps, *_marginals(part, solution, notation)]
        for factor, law in list(part.new.items())[:_MOST_PARTS]:
            if _predicts(solution, factor.name, law):
                same, y = all(map(alike, law.values)), rf"{{{notation.name(factor.name)}}}_{{\text{{new}}}}"
                like = "" if same else " Let it be like datum $i$. The numbers are for one like the first."
                text += [f"**A new datum.**{like}", _stated(y, law)]
                predictive |= {factor.name: law.frozen(0)} if same else {}
        text += _evidence(part.evidence, alone) if part.evidence and held else []
    if omitted := [name for part in parts[_MOST_PARTS:] for name in part.names]:
        text.append(f"The working of {notation.names(omitted)} is left out, for length.")
    states = bayes_table(graph, solution.axes.coords, solution.evaluate)
    rest = [name for name in graph.latents if name not in named]
    if rest:
        text += _rest(rest, solution, notation) if states is None else _states(states)
    if log_evidence is not None:
        text.append(f"In all, the log evidence is ${decimal(log_evidence)}$.")
    lines = [""] if rest else [line for part in parts for line in part.code]
    imports = ["import numpy as np"] if any("np.array(" in line for line in lines) else []
    code = "\n".join([*imports, "import pymc as pm", *lines]) if all(lines) else None
    if code and len(code) < _LONGEST_CODE:
        text += ["### The posterior as the next prior", textwrap.indent(code, "    ")]
    body = "\n\n".join(filter(None, text))
    notes = [f"${law_name(name)}$ takes {note}." for name, (_, note) in LAWS.items() if note and law_name(name) in body]
    if not all(part.laws for part in parts):
        notes.append("The rest are the data, and the other unknowns on which they depend.")
    body += "\n\n" + " ".join(["**Notation.**", *notes, f"Numbers are rounded to {digits} digits.\n"])
    laws = {name: (law, solution.shapes[name]) for name, law in named.items()}
    return Explanation(laws, predictive, None if states is None else np.exp(states), body, code)


def _same(log: float, solved: float) -> bool:
    return bool(np.isclose(log, solved, rtol=1e-10, atol=WORKING_AGREEMENT))  # a large log has that much rounding


def _stated(x: str, law: NamedLaw) -> str:
    return display(f"{x} \\mid \\text{{data}}\n\\sim {law.maths}\n= {law.at(0)}")


def _evidence(evidence: Maths, alone: bool) -> list[str]:
    if np.size(evidence.log) > 1:
        return ["**The evidence** has this factor for each element's data:", display(str(evidence))]
    data = "data" if alone else "these data"
    numbers = f"= {evidence.latex(numbers=True)}\n" if evidence.numeric else ""
    result = f"{numbers}= {from_log(evidence.log.item(), chance=True)}"
    return ["**The evidence.**", display(f"p(\\text{{{data}}})\n= {evidence}"), display(result)]


def _marginals(part: Derivation, solution: Any, notation: Notation) -> Iterator[str]:
    for name, law in list(part.laws.items())[:MOST_LINES]:
        x = notation.name(name)
        if solution.shapes[name]:
            yield f"**The posterior** of each element of ${x}$ is ${law.maths}$."
            yield _moments([name], part.laws, solution, notation)
            continue
        mean, sd = _mean_and_sd(solution, solution.positions[name][0])
        low, high = map(decimal, law.frozen(0).interval(0.95))
        yield f"**The posterior** of ${x}$.\n\n{_stated(x, law)}"
        yield f"Mean {mean}; sd {sd}; central 95% interval ${low}$ to ${high}$."


def _mean_and_sd(solution: Any, scalar: int) -> list[str]:
    mean, sd = solution.mean[scalar], solution.sd[scalar]
    if abs(mean) < max(solution.error, _ROUNDING) * sd < np.inf:
        mean = 0.0
    return ["undefined" if np.isnan(x) else f"${decimal(x)}$" for x in (mean, sd)]


def _rest(names: list[str], solution: Any, notation: Notation) -> list[str]:
    text = f"No named law was found for the posterior of {notation.names(names)}. The solver went this way:"
    steps = "\n".join(f"- {plain(step)}" for step in solution.steps())
    return ["### In numbers", text, steps, _moments(names, {}, solution, notation)]


def _moments(names: list[str], laws: Any, solution: Any, notation: Notation) -> str:
    places = [(name, *own) for name in names for own in enumerate(np.ndindex(solution.shapes[name]))]
    rows, coords = [], solution.axes.coords
    for name, i, index in places[:MOST_LINES]:
        label = f"{{{notation.name(name)}}}_{{{','.join(map(str, index))}}}" if index else notation.name(name)
        words = [plain(coords[dim][j]) for dim, j in zip(solution.axes.names(name, len(index)), index) if dim in coords]
        cells = _mean_and_sd(solution, solution.positions[name][i])
        rows.append([f"${label}$ {', '.join(words)}", *([f"${laws[name].at(i)}$"] if laws else []), *cells])
    more = f"\n\nThese are the first {MOST_LINES} of {len(places):,}." if len(places) > MOST_LINES else ""
    return table(["unknown", *(["law"] if laws else []), "mean", "sd"], rows) + more


def _states(logs: pd.DataFrame) -> Iterator[str]:
    def chance(log: Any) -> str:
        return f"${from_log(float(log_sum(np.ravel(log))), chance=in_fractions)}$"

    shown = logs[logs["posterior"].rank(method="first", ascending=False) <= MOST_LINES]
    in_fractions = all(fraction(x, chance=True) is not None for x in np.exp(shown.to_numpy()).flat)
    rows = [[", ".join(map(plain, np.ravel(x))), *map(chance, row)] for x, row in shown.iterrows()]
    rows.append(["sum", chance(logs["prior"]), "", chance(logs["joint"]), "$1$"])
    yield "### Bayes' table"
    yield "The joint is prior times likelihood. Its sum is the evidence, and dividing by that gives the posterior."
    yield table([", ".join(map(plain, logs.index.names)), *logs.columns], rows)
    yield f"These are the likeliest {len(shown)} of {len(logs):,} states." if len(shown) < len(logs) else ""
    for name in logs.index.names[:_MOST_PARTS] if logs.index.nlevels > 1 else ():
        sums = [f"{chance(own)} for {plain(x)}" for x, own in logs["posterior"].groupby(level=name, sort=False)]
        yield f"Adding up the rows, the posterior of {plain(name)} is {listing(sums, MOST_LINES)}."


def _predicts(solution: Any, name: str, law: NamedLaw) -> bool:
    """Whether, at two points, it is the ratio of the normalisers with and without one more datum like the first."""
    factor = next(x for x in solution.graph.factors if x.name == name)
    if factor.op.ndim_supp or not factor.value.size:
        return False
    first, corner = law.frozen(0), (slice(1),) * len(factor.value.shape)
    params = tuple(ex.take([x], ex.positions(x.shape)[corner]) for x in factor.params)
    draws = first.rvs(_DRAWS, random_state=np.random.default_rng(0))  # a count's quantiles can take minutes
    for point in (draws.min(), draws.max()):
        value = ex.constant(np.full((1,) * len(factor.value.shape), point).astype(factor.value.dtype))
        inputs = dict(zip(factor.source.inputs, [value, ex.constant(np.array(value.shape, int)), *params]))
        datum = replace(factor, name="a new datum", value=value, params=params, source=None, rv=None)
        factors = [*solution.graph.factors, replace(datum, logp=lower([factor.source.output], inputs)[0])]
        try:
            log_ratio = solve_graph(replace(solution.graph, factors=factors)).log_normaliser - solution.log_normaliser
        except (NoExactAnswer, InvalidPosterior):
            return False
        if not _same(first.logpdf(point) if value.kind == "f" else first.logpmf(point), log_ratio):
            return False
    return True
