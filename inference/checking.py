"""The whole job: find a model's true posterior, fit the model, and grade the fits."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from answerkey.inference.common import trees
from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.notebook import Shown
from answerkey.inference.common.progress import News, Say, shown
from answerkey.inference.errors import BadInput, CannotFit, NoExactAnswer
from answerkey.inference.fit.ahead import HeadStart
from answerkey.inference.fit.options import Sampling, require_seed
from answerkey.inference.fit.registry import DEFAULT_METHODS
from answerkey.inference.fit.standardise import non_centred as non_centred_copy
from answerkey.inference.fitting import AnyMethod, Methods, fit_by, labelled
from answerkey.inference.grade.diagnostics import origin_of
from answerkey.inference.grade.draws import read
from answerkey.inference.grade.layout import Layout, Named
from answerkey.inference.grade.scope import Terms, Tolerance
from answerkey.inference.grade.verdict import Grade, grade_on, ungraded
from answerkey.inference.graph.model import on_all_data, read_model
from answerkey.inference.posterior.answer import Posterior
from answerkey.inference.posterior.stored import attach
from answerkey.inference.query.quantities import VarNames
from answerkey.inference.solve.reference import SECONDS, Need, find


@dataclass(frozen=True)
class Comparison(Shown):
    """What `check` returns: a model's true posterior, its fits and their grades.

    `answerkey.report` writes it out as a page, and a notebook shows it as one.

    Attributes
    ----------
    name : str
        The model's name in a report.
    model : pymc.Model
        The model that was solved and fitted.
    seed : int
        The seed of the fits, and of a sampled reference.
    exact : Posterior or None
        The truth, if it is exact.
    refusal : str or None
        Why there is no exact answer, if one was sought.
    fits : dict of str to xarray.DataTree
        Each fit's draws, by the name of its method or the name under which it was given.
    grades : dict of str to Grade
        Each fit's grade, by the same names. Without a truth, each verdict is "ungraded".
    methods : list of str
        The methods that were asked for. Any other name in `fits` is that of draws that were given.
    skipped : dict of str to str
        The methods that could not fit the model, and any given draws that were skipped, each with the reason.
    reference : Posterior or None
        The truth that the fits were graded against, exact or not.
    no_reference : str or None
        Why no reference could be made, if one was sought.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 1, observed=[1.0, 2.0, 3.0])
    >>> result = ak.check(model, methods=["laplace"], draws=500, chains=2)
    >>> result.reference.method, list(result.fits), result.skipped
    ('closed form', ['laplace'], {})
    >>> result.draws("mu")["laplace"].shape
    (1000,)
    """

    name: str
    model: Any = field(repr=False)
    seed: int
    exact: Posterior | None = field(repr=False)
    refusal: str | None
    fits: dict[str, xr.DataTree] = field(repr=False)
    grades: dict[str, Grade]
    methods: list[str]
    skipped: dict[str, str]
    reference: Posterior | None = field(default=None, repr=False)
    no_reference: str | None = None

    def draws(self, variable: str) -> dict[str, Array]:
        """Each fit's draws of one variable, with the chains laid end to end.

        Parameters
        ----------
        variable : str
            A whole variable that every fit has, such as "w".

        Returns
        -------
        dict of str to numpy.ndarray
            By the fit's name, an array of shape (chains × draws, *the variable's shape).
        """
        return {name: trees.pooled(fit, variable) for name, fit in self.fits.items()}


def given_label(label: str, methods: Collection[str]) -> str:
    """The name under which given draws are graded, which must not be that of a fit made here."""
    return f"{label} (given)" if label in methods else label


def check(
    model: Any = None,
    seed: int = 1,
    *,
    methods: Methods = DEFAULT_METHODS,
    fits: Mapping[str, Any] | None = None,
    name: str = "model",
    progress: Say | None = None,
    reference: bool | Posterior = True,
    var_names: VarNames | None = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    target_accept: float | None = None,
    steps: int | None = None,
    non_centred: str | Sequence[str] | None = None,
    tolerance: Tolerance = None,
    seconds: float = SECONDS,
    skip_unreadable: bool = False,
) -> Comparison:
    """Find a model's true posterior, fit the model by each method, and grade every fit against the truth.

    Where there is no truth to be had, the fits are still made, and have ArviZ's diagnostics but no verdict.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        The model, with its data. It is not changed. Inside ``with model:`` it may be left out.
    seed : int, default 1
        Seed of the fits and of a sampled reference, from 0 to 2**63 - 1.
    methods : sequence or mapping, default ("mcmc", "advi", "meanfield", "fullrank")
        The methods to fit by: names that `answerkey.fit` lists, or functions of a model and a seed. A mapping gives
        each a name. It may be empty. A method that cannot fit the model is recorded in the result's `skipped`.
    fits : mapping of str to draws, optional
        Your own draws to grade as well, by name, in any form that `answerkey.grade` takes. A name that is also in
        `methods` gets " (given)" after it.
    name : str, default "model"
        The model's name in a report.
    progress : callable, optional
        Called with a str as each step proceeds. By default a terminal or a notebook shows the latest.
    reference : bool or Posterior, default True
        True takes the exact posterior if there is one, and otherwise samples a reference. False takes only an exact
        one. A truth from `exact`, `reference` or `load` is used instead, once it is shown to be of this model.
    var_names : str, sequence of str, or dict, optional
        Base the verdicts on only these quantities, such as "w", "w[0]" or "exp(w[1])". A dict gives them names.
    draws : int, optional
        The number of draws in each chain of each fit. This and the next five are by default left to each method, and
        do not concern a function.
    tune : int, optional
        The number of tuning steps in each chain. It concerns MCMC alone.
    chains : int, optional
        The number of chains of each fit.
    target_accept : float, optional
        The acceptance probability that NUTS is tuned to, strictly between 0 and 1. It concerns MCMC alone.
    steps : int, optional
        The number of gradient steps of "advi".
    non_centred : str or sequence of str, optional
        Variables to fit as (x − location) / scale.
    tolerance : float or dict of str to float, optional
        The error to forgive, as for `answerkey.grade`: in posterior sds, or for each quantity in its own units.
    seconds : float, default 600
        The most time to spend on finding a truth.
    skip_unreadable : bool, default False
        Record any of `fits` that cannot be read in the result's `skipped`, and grade the others, if there are any.

    Returns
    -------
    Comparison
        The truth, the fits and their grades.

    Raises
    ------
    InvalidPosterior
        If the posterior is improper, or the data are impossible under the model.
    BadInput
        If a method, a name or a setting is not valid, if given draws cannot be read, or if `reference` is the truth
        of another model or of other data.

    Examples
    --------
    This posterior is Gaussian, so Laplace's approximation is right. Draws from the prior are not.

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 1, observed=[1.0, 2.0, 3.0])
    >>> import numpy as np
    >>> prior = {"mu": np.random.default_rng(0).normal(size=(4, 1000))}
    >>> result = ak.check(model, methods=["laplace"], fits={"prior": prior})
    >>> {name: grade.verdict for name, grade in result.grades.items()}
    {'laplace': 'agrees', 'prior': 'differs'}
    """
    chosen = labelled(methods)
    terms = Terms.of(tolerance, var_names)
    sampling = Sampling(draws, tune, chains, target_accept, steps, non_centred)
    require_seed(seed)
    plain = on_all_data(model)
    if sampling.non_centred:  # so that a wrong name is reported before any work
        non_centred_copy(plain, read_model(plain), sampling.non_centred)
    offered = {given_label(label, chosen): x for label, x in (fits or {}).items()}
    every, grades, skipped = dict[str, xr.DataTree](), dict[str, Grade](), dict[str, str]()

    @contextlib.contextmanager
    def reading(label: str) -> Iterator[None]:
        try:
            yield
        except BadInput as fault:
            if not skip_unreadable:
                raise
            skipped[label] = str(fault)
            if offered.keys() <= skipped.keys():
                raise BadInput(" ".join(f"{x}: {skipped[x]}" for x in offered)) from fault

    given = read_given(plain, offered, terms.names, reading)

    def add(label: str, tree: xr.DataTree) -> None:
        if truth:
            grades[label] = grade_on(tree, truth, terms)
        else:
            first = next((x for x in grades.items() if x[0] in chosen), None)
            grades[label] = ungraded(read(tree, Layout.of_model(plain), terms.names), terms.names, first)
        every[label] = tree
        say(News(f"{label}: {grades[label].verdict}"))

    early = HeadStart()
    grading = bool(chosen or given)
    with shown(progress) as say, contextlib.ExitStack() as stack:
        with early.during(stack, plain, chosen.values(), seed, sampling):
            truth, refusal, no_reference = seek_truth(plain, seed, reference, seconds, say, grading=grading)
        if truth and grading:
            say(News(f"truth: {truth.method}"))
        for label, method in sorted(chosen.items(), key=lambda x: x[1] in early):
            say(f"fitting by {label}")
            try:
                tree = early.take(method)
                if tree is None:
                    tree = fit_by(model if callable(method) else plain, method, seed, sampling)
            except CannotFit as reason:
                skipped[label] = str(reason)
                say(News(f"{label}: not run"))
            else:
                add(label, tree)
        say("grading")
        for label, tree in given.items():
            with reading(label):
                add(label, tree)
    every = {label: every[label] for label in (*chosen, *given) if label in every}  # in the order asked for
    skipped = {label: skipped[label] for label in (*chosen, *offered) if label in skipped}
    grades = _beside_each_other(every, grades, chosen)
    exact = truth if truth and truth.is_exact else None
    return Comparison(name, plain, seed, exact, refusal, every, grades, list(chosen), skipped, truth, no_reference)


def _beside_each_other(
    fits: Mapping[str, xr.DataTree], grades: Mapping[str, Grade], chosen: Mapping[str, AnyMethod]
) -> dict[str, Grade]:
    """Each remedy learns from the other fits. Given ones may be different people's, so none speaks of another."""
    fared = {label: (origin_of(tree).recipe, grades[label]) for label, tree in fits.items()}
    refused = [method for label, method in chosen.items() if label not in fits and isinstance(method, str)]
    result = {}
    for label in fits:
        seen = {other: x for other, x in fared.items() if label in chosen or other in (label, *chosen)}
        result[label] = grades[label].beside(seen, refused)
    return result


def read_given(
    model: Any, fits: Mapping[str, Any], names: Named | None, reading: Callable[[str], Any] = contextlib.nullcontext
) -> dict[str, xr.DataTree]:
    """Read the user's own draws first, so that a fault in them or in the names is reported before any sampling."""
    if not fits and names is None:
        return {}
    with trees.quiet(), numerics():
        layout = Layout.of_model(model)
        quantities = [] if names is None else layout.named(names)
        given = {}
        for label, source in fits.items():
            with reading(label):
                draws = read(source, layout, names)
                for quantity in quantities:
                    draws.of(quantity)
                given[label] = draws.tree
    return given


def seek_truth(
    model: Any, seed: int, reference: bool | Posterior, seconds: float, say: Say, *, grading: bool = True
) -> tuple[Posterior | None, str | None, str | None]:
    """The one truth for all of a model's fits; why it is not exact; and why none could be sampled either."""
    if isinstance(reference, Posterior):
        return attach(reference, model), None, None
    if not isinstance(reference, bool):
        raise BadInput(
            f"reference is True, False, or what answerkey.reference or answerkey.load gave; got {reference!r}."
        )
    outcome = find(model, seed, need=Need(exact=not reference, marginals=grading), seconds=seconds, progress=say)
    if isinstance(outcome.found, NoExactAnswer):
        why = str(outcome.found)
        return (None, outcome.not_exact, why) if reference else (None, outcome.not_exact or why, None)
    return outcome.truth(), outcome.not_exact, None
