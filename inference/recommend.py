"""The cheapest way to fit a model that is right for what a user reports.

Methods are tried from cheap to dear, following each grade's own remedy, until one agrees with the truth twice.
Every verdict is a test of equivalence, so a short run cannot win by being too noisy to fail. Of many tries, one may
pass by luck; so a try that agrees is run again with a fresh seed, and only that second run is handed out.
"""

import inspect
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from answerkey.inference.checking import read_given, seek_truth
from answerkey.inference.common.budget import require_seconds
from answerkey.inference.common.notebook import Shown
from answerkey.inference.common.progress import News, Say, shown
from answerkey.inference.common.thresholds import MEMORY
from answerkey.inference.errors import BadInput, CannotFit, NoExactAnswer, listing
from answerkey.inference.fit.options import CHAINS, Sampling, require_seed
from answerkey.inference.fit.registry import METHODS, Recipe
from answerkey.inference.fit.samplers import recorded, without_commas
from answerkey.inference.fitting import AnyMethod, Methods, fit_by, labelled
from answerkey.inference.grade.findings import graded_figures
from answerkey.inference.grade.result import Grade
from answerkey.inference.grade.scope import Terms, Tolerance
from answerkey.inference.grade.verdict import grade_on
from answerkey.inference.graph.model import on_all_data
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.query.quantities import VarNames
from answerkey.inference.solve.reference import SECONDS

# ADVI is left out: it is right only where `meanfield` is, which is cheaper.
CANDIDATES = ("laplace", "meanfield", "fullrank", "nuts", "mcmc", "smc")
_MOST_REMEDIES = 4  # for one method
_MOST_NUMBERS = MEMORY / 2  # in the graded draws of one try, of which grading holds several copies
_EXCEPTIONS = ("by median", "tie", "thinned", "left out")  # kinds of finding that limit what a Yes covers
_FOR_TRUTH = 2 / 3  # of the seconds


@dataclass(frozen=True)
class Recommendation(Shown):
    """What `recommend` returns: each try, and the cheapest that agreed with the truth twice.

    `answerkey.report` writes it out as a page, and `print` gives the table and the code.

    Attributes
    ----------
    name : str
        The model's name in a report.
    seed : int
        The seed of the first try, and of a sampled reference.
    summary : str
        The advice, in a few sentences.
    table : pandas.DataFrame
        A row for each try, in order: ``method``, ``settings``, ``seed``, ``seconds``, ``verdict`` (also "not run"),
        whether it is a ``confirmation`` of the row above, and the ``reason``.
    method : str or None
        The winner's name. This and the next three are None if nothing agreed.
    fit : xarray.DataTree or None
        The winner's draws, from the run that confirmed it.
    grade : Grade or None
        The grade of those draws.
    code : str or None
        Python that makes `fit` from `model`, with its imports and its seed.
    reference : Posterior
        The truth that the tries were graded against.
    var_names : list of str, dict or None
        The quantities that the verdicts are about, if any were named.
    tolerance : float or dict of str to float
        The error that was forgiven: in posterior sds, or by quantity in its own units.

    Examples
    --------
    >>> import answerkey as ak
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[2.0])
    >>> advice = ak.recommend(model)
    >>> advice.table[["method", "seed", "verdict", "confirmation"]]
        method  seed verdict  confirmation
    0  laplace     1  agrees         False
    1  laplace     2  agrees          True
    """

    name: str
    seed: int
    summary: str
    table: pd.DataFrame = field(repr=False)
    method: str | None
    fit: xr.DataTree | None = field(repr=False)
    grade: Grade | None = field(repr=False)
    code: str | None
    reference: Posterior = field(repr=False)
    var_names: list[str] | dict[str, str] | None = field(repr=False)
    tolerance: float | dict[str, float] = field(repr=False)

    def __str__(self) -> str:
        table = self.table.drop(columns="reason").to_string(index=False, float_format="{:.2g}".format, na_rep="–")
        return "\n\n".join(filter(None, [table, self.summary, self.code]))


@dataclass(frozen=True)
class _Try:
    label: str
    method: AnyMethod
    sampling: Sampling
    seed: int
    fit: xr.DataTree
    grade: Grade

    @property
    def seconds(self) -> float:
        return float(self.fit["posterior"].attrs["seconds"])


@dataclass
class _Search:
    model: Any
    truth: Posterior
    terms: Terms
    seed: int
    deadline: float
    say: Say
    rows: list[dict[str, Any]] = field(default_factory=list)
    hurried: bool = False  # whether anything was left untried for lack of time

    def pursue(self, label: str, method: AnyMethod) -> _Try | None:
        """The confirming run of one method, with its remedies applied; None if it cannot be made to agree."""
        # pm.sample would take as many chains as there are cores, so its code would differ between machines.
        sampler = isinstance(method, str) and not METHODS[method].approximate and method not in ("mcmc", "smc")
        sampling, expected = Sampling(chains=CHAINS if sampler else None), 0.0
        for _ in range(1 + _MOST_REMEDIES):
            if self.rows and time.monotonic() + 2 * expected > self.deadline:
                self.hurried = True
                return None
            last = self._run(label, method, sampling, confirmation=False)
            if last and last.grade.verdict == "agrees":
                last = self._run(label, method, sampling, confirmation=True)
            if last is None or last.grade.verdict == "agrees":
                return last
            remedy = last.grade.remedy
            if remedy is None or remedy.method != method:  # any other method has its own turn
                return None
            sampling, settings = remedy.sampling, last.grade.settings
            growth = {x: (getattr(sampling, x) or 0) / float(settings.get(x, math.inf)) for x in ("draws", "steps")}
            if growth["draws"] * last.grade.draws.size > _MOST_NUMBERS:
                return None
            expected = last.seconds * max(1, *growth.values()) ** 0.5  # much of a first run is compiling or optimising
        return None

    def _run(self, label: str, method: AnyMethod, sampling: Sampling, *, confirmation: bool) -> _Try | None:
        seed, settings = (self.seed + len(self.rows)) % 2**63, sampling.in_words()
        title = f"{label} ({settings})" if settings else label
        row = {"method": label, "settings": settings, "seed": seed, "seconds": math.nan, "verdict": "not run"}
        self.say(f"{'confirming' if confirmation else 'trying'} {title}")
        try:
            fit = fit_by(self.model, method, seed, sampling)
        except CannotFit as refusal:
            made, reason = None, str(refusal)
        else:
            made = _Try(label, method, sampling, seed, fit, grade_on(fit, self.truth, self.terms))
            row |= {"seconds": made.seconds, "verdict": made.grade.verdict}
            findings = [x for x in made.grade.findings if x.kind != "named"]  # the summary says that once for all
            reason = replace(made.grade, findings=findings).gist
        self.rows.append(row | {"confirmation": confirmation, "reason": reason})
        self.say(News(f"{title}{', again' * confirmation}: {row['verdict']}"))
        return made


def recommend(
    model: Any = None,
    *,
    var_names: VarNames | None = None,
    tolerance: Tolerance = 0.25,
    methods: Methods | None = None,
    reference: bool | Posterior = True,
    seed: int = 1,
    seconds: float = SECONDS,
    name: str = "model",
    progress: Say | None = None,
) -> Recommendation:
    """Find the cheapest way to fit a model that is right for what you report.

    Methods are tried from cheap to dear. Each gets the remedies that its grade names, such as more draws, a higher
    target acceptance or a non-centred variable. A try that agrees must agree again on a fresh seed.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        The model, with its data. It is not changed. Inside ``with model:`` it may be left out.
    var_names : str, sequence of str, or dict, optional
        What you report, such as "w", "w[0]" or "exp(w[1])". By default, every variable and Deterministic.
        A dict gives them names.
    tolerance : float or dict of str to float, default 0.25
        How far each quantity's mean, and each end of its 95% interval, may be from the truth. A number is in posterior
        sds. A dict gives each quantity's in its own units, and only its keys are graded.
    methods : sequence or mapping, optional
        The candidates, as for `answerkey.check`: by default "laplace", "meanfield", "fullrank", "nuts", "mcmc" and
        "smc". Named methods are tried in order of their usual cost, until one wins. Every function is tried too, and
        wins if it agrees in less time.
    reference : bool or Posterior, default True
        The truth, as for `answerkey.check`.
    seed : int, default 1
        The seed of the first try. Each later one takes the next number.
    seconds : float, default 600
        The time for the truth, which may take two thirds of it, and the tries. A try that has begun is finished.
    name : str, default "model"
        The model's name in a report.
    progress : callable, optional
        Called with a str as each step proceeds. By default a terminal or a notebook shows the latest.

    Returns
    -------
    Recommendation
        Its ``table`` has each try, and its ``code`` makes the winner's ``fit``. If nothing agreed, there is no fit
        and no code.

    Raises
    ------
    NoExactAnswer
        If there is no truth to grade against.
    InvalidPosterior
        If the posterior is improper, or the data are impossible under the model.
    BadInput
        If a method, a quantity or a setting is not valid.

    Examples
    --------
    >>> import answerkey as ak
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[2.0])
    >>> print(ak.recommend(model, var_names="mu").code)
    import answerkey as ak
    <BLANKLINE>
    fit = ak.fit(model, "laplace", seed=2)
    """
    chosen = labelled(CANDIDATES if methods is None else methods)
    terms = Terms.of(tolerance, var_names, equivalence=True)
    if not chosen:
        raise BadInput("methods names nothing to try.")
    require_seed(seed)
    require_seconds(seconds)
    own, deadline = on_all_data(model), time.monotonic() + seconds
    model = own if model is None else model
    read_given(own, {}, terms.names)
    with shown(progress) as say:
        truth, *reasons = seek_truth(own, seed, reference, _FOR_TRUTH * seconds, say)
        if truth is None:
            raise NoExactAnswer(" ".join(filter(None, reasons)))
        say(News(f"truth: {truth.method}"))
        search = _Search(model, truth, terms, int(seed), deadline, say)
        named = sorted((METHODS[x].cost, label, x) for label, x in chosen.items() if isinstance(x, str))
        first = next(filter(None, (search.pursue(label, method) for _, label, method in named)), None)
        others = [search.pursue(label, method) for label, method in chosen.items() if callable(method)]
    best = min(filter(None, [first, *others]), key=lambda x: x.seconds, default=None)
    if best is None:
        code = None
    elif isinstance(best.method, str):
        code = _code_for(Recipe(best.method, best.sampling), best.seed, own, own is model)
    else:
        code = _code_calling(best.method, best.label, best.seed)
    label, fit, grade = (best.label, best.fit, best.grade) if best else (None, None, None)
    return Recommendation(
        name, seed, _summary(best, terms, search.hurried), pd.DataFrame(search.rows), label, fit, grade, code,
        truth, terms.names, terms.by_quantity or terms.tolerance or 0.0,
    )  # fmt: skip


def _summary(best: _Try | None, terms: Terms, hurried: bool) -> str:
    """It claims what the winner's grade tested, and gives that grade's own exceptions."""
    subject = listing(terms.names) if terms.names else "every unknown"
    within = "the tolerance" if terms.by_quantity else f"{terms.tolerance:g} sd of the truth"
    if best is None:
        time_out = " The time ran out before all were tried, so more seconds may help." if hurried else ""
        return (
            f"No fit was shown to have {subject} within {within}.{time_out} Take the draws from the truth itself "
            "instead: `truth.sample()`, where `truth = ak.reference(model)`."
        )
    graded = next(x.fields for x in best.grade.findings if x.kind == "within")
    settings = best.sampling.in_words()
    sentences = [
        f"Use {best.label}, with {settings}." if settings else f"Use {best.label}.",
        f"On two seeds, it had the {graded_figures(**graded)} of {subject} within {within}.",
        *(str(x) for x in best.grade.findings if x.kind in _EXCEPTIONS),
    ]
    if 0 < len(graded["by_mean_alone"]) < graded["count"]:
        sentences.append(f"Only the mean was graded for {listing(graded['by_mean_alone'])}, with at most two values.")
    return " ".join(sentences)


def _code_for(recipe: Recipe, seed: int, model: Any, as_given: bool) -> str:
    """Plain PyMC, unless the method, or a model that answerkey had to adapt, needs `ak.fit`."""
    call = recipe.pymc_call(seed)
    if call and as_given and without_commas(model) is model and recorded(model, recipe.sampling.count) is None:
        return f"import pymc as pm\n\nwith model:\n    fit = {call}\n"
    return f"import answerkey as ak\n\nfit = {recipe.own_call(seed)}\n"


def _code_calling(function: Callable[..., Any], label: str, seed: int) -> str:
    """With its import, if it is a plain function at the top of a file other than the one that is running."""
    name, home = getattr(function, "__qualname__", ""), inspect.getmodule(function)
    file = Path(function.__code__.co_filename) if inspect.isfunction(function) else Path()
    module = home.__name__ if home else file.stem  # a script that the command line ran is no module
    if name.isidentifier() and file.is_file() and module != "__main__" and module.replace(".", "").isidentifier():
        return f"import answerkey as ak\nfrom {module} import {name}\n\nfit = ak.fit(model, {name}, seed={seed})\n"
    name = next(x for x in (name, label, "method") if x.isidentifier())
    return f"import answerkey as ak\n\nfit = ak.fit(model, {name}, seed={seed})  # {name} is your own function\n"
