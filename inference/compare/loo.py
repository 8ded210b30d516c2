"""Leave-one-out cross-validation (LOO): the log predictive density of each datum, or group, given all the others.

Beside it stands ArviZ's estimate by Pareto-smoothed importance sampling (PSIS; Vehtari et al. 2017). That gets its
draws from the truth, so any fault is its own and not a sampler's.
"""

import numbers
import warnings
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import loky
import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, log_sum, numerics
from answerkey.inference.common.budget import tick
from answerkey.inference.common.notebook import Shown
from answerkey.inference.common.thresholds import (
    LOO_TOLERANCE,
    PSIS_SIGMAS,
    REFERENCE_ESS,
    UNRELIABLE_K,
)
from answerkey.inference.common.trees import quiet
from answerkey.inference.compare.held_out import HeldOut, declared
from answerkey.inference.compare.reweighting import REWEIGHTING
from answerkey.inference.compare.routes import SOLVED_AGAIN, UnitDensities, densities
from answerkey.inference.errors import BadInput, listing
from answerkey.inference.montecarlo.tails import pareto_smoothed
from answerkey.inference.posterior.answer import Posterior, model_for, solution_of
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.phrases import CLOSED_FORM
from answerkey.inference.query.asking import budgeted
from answerkey.inference.solve.reference import SECONDS, find

_PSIS_DRAWS = 4000  # as a default run of MCMC gives
_TRUTH = 0.5  # of the time, for finding the truth


@dataclass(frozen=True)
class Psis:
    elpd: Array  # of each unit
    k_hat: Array
    error: float  # of the sum: its Monte Carlo error, by the delta method

    @classmethod
    def of(cls, data: HeldOut, solution: Distribution, seed: int) -> "Psis":
        elpd, k_hat = np.full((2, len(data.index)), np.nan)
        if not data.has_terms:
            return cls(elpd, k_hat, np.nan)
        draws = solution.flat_draws(_PSIS_DRAWS, np.random.default_rng(seed))
        logp = data.log_likelihood(data.leaves(solution, draws))
        influence = np.zeros(_PSIS_DRAWS)
        with quiet():
            for i, own in enumerate(logp.T):
                tick()
                log_weights, k_hat[i] = pareto_smoothed(-own)
                elpd[i] = log_sum(log_weights + own)
                influence += np.exp(log_weights) * np.expm1(own - elpd[i])
        return cls(elpd, k_hat, float(np.linalg.norm(influence) * np.sqrt(1 + _PSIS_DRAWS / solution.ess)))

    def verdict(self, elpd: float, error: float) -> str:
        """Against the true sum, which has this error."""
        gap = abs(self.elpd.sum() - elpd)
        if np.isnan(gap):
            return "ungraded"
        if gap + error <= LOO_TOLERANCE:
            return "agrees"
        return "differs" if gap > LOO_TOLERANCE + PSIS_SIGMAS * np.hypot(self.error, error) else "inconclusive"


@dataclass(frozen=True, repr=False)
class LeaveOneOut(Shown):
    """The true leave-one-out predictive densities of a model, beside ArviZ's estimates of them. `loo` makes one.

    Attributes
    ----------
    elpd : float
        The expected log pointwise predictive density: the sum of the table's `elpd`, in nats. Larger is better. It is
        NaN if any is missing.
    se : float
        Its standard error over the data, as ArviZ gives it: how much it would vary from one data set to another.
    error : float
        Its numerical error, as a standard error.
    table : pandas.DataFrame
        A row for each datum, as "y[0]", or for each group, in order of first appearance. `elpd` is its log predictive
        density given all the others, with the numerical `error`. `psis` and `k_hat` are ArviZ's estimate and Pareto k,
        or NaN where it has none. With `after`, the rows are in order of time, and each is given only the earlier ones.
    data : pandas.DataFrame
        The same rows' values, labels and predictors, as far as the model shows them.
    after : int or None
        As it was given.
    psis_verdict : str
        On the sum of `psis`: "agrees" if it is within 0.1 of `elpd`, with `error` to spare; "differs" if it is beyond
        that by 3 Monte Carlo errors; "ungraded" if `elpd` is NaN; and otherwise "inconclusive".
    reasons : list of str
        The grounds for that verdict.
    methods : pandas.Series
        How each row was found: "closed form", "reweighting" or "solved again"; or "" if it was not.
    missing : dict
        For each row that has no value, why.
    derivation : str
        How the values were found and checked, a step on each line.
    warnings : list of str
        Anything that a user of the values should know.
    truth : Posterior
        The posterior given all the data.
    name : str
        The heading of its report.
    seed : int
        The seed that was used.

    Examples
    --------
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[0.0, 1.0, 2.0])
    >>> found = ak.loo(model)
    >>> found.table["elpd"].round(2).tolist(), found.psis_verdict
    ([-1.44, -1.1, -2.1], 'agrees')
    """

    elpd: float
    se: float
    error: float
    table: pd.DataFrame
    data: pd.DataFrame
    after: int | None
    psis_verdict: str
    reasons: list[str]
    methods: pd.Series
    missing: dict[Any, str]
    derivation: str
    warnings: list[str]
    truth: Posterior
    name: str
    seed: int

    def __repr__(self) -> str:
        heading = f"elpd {self.elpd:.2f}, with se {self.se:.2f} over the data and numerical error {self.error:.1g}"
        verdict = f"PSIS {self.psis_verdict}: {' '.join(self.reasons)}"
        return "\n".join([heading, verdict, *self.warnings, self.table.to_string(max_rows=10)])


def loo(
    truth: Any = None,
    by: Any = None,
    *,
    after: int | None = None,
    var_name: str | None = None,
    likelihood: Collection[str] = (),
    as_prior: Collection[str] = (),
    seed: int = 1,
    seconds: float = SECONDS,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Callable[[str], None] | None = None,
) -> LeaveOneOut:
    """Find the true leave-one-out predictive density of each datum or group, and grade ArviZ's PSIS against it.

    A closed form is used where there is one. Otherwise the truth's draws are reweighted, with the effects that belong
    to what is left out integrated out. Where that cannot be shown to be safe, the model is solved again. If
    all the data are one vector of a process or a series, its elements are the data.

    Parameters
    ----------
    truth : Posterior, pymc.Model or bambi.Model
        A truth from `exact` or `reference`; or a model, which is solved first. Inside `with model:`, that model.
    by : array_like, str or dict, optional
        A label for each datum, so that the data with one label are left out together, and their joint density is
        found. A str names a pm.Data that holds the labels, a dimension of the data, a column of a Bambi model's
        data, or a free variable with an element for each group. Labels follow your rows through the masks and
        splits that the model shows. A dict gives each likelihood, by name, the labels of its own data.
    after : int, optional
        Predict each datum from this position on, counted from 0, given only those before it. With `by`, the labels
        are times, as numbers or dates, and this counts the distinct times.
    var_name : str, optional
        The observed variable whose data are left out. By default all are, one variable after another.
    likelihood : str or collection of str, optional
        The Potentials that are likelihood, with one element for each datum.
    as_prior : str or collection of str, optional
        The Potentials that are prior. One that reads data, or an array of constants, must be named in one of the two.
        Any others count as prior.
    seed : int, default 1
        Seed of all that is sampled.
    seconds : float, default 600
        Wall-clock time, after which the rows that are still to be found are left missing.
    scheduler : str, optional
        Address of a Dask scheduler, such as "tcp://HOST:8786", on which to solve the model again.
    workers : int, optional
        Without one, the most local processes for that. By default, one for each core.
    progress : callable, optional
        Called with each line of progress, as a str. By default a terminal or a notebook shows a bar.

    Returns
    -------
    LeaveOneOut
        The sum `elpd`, its `se` over the data and its numerical `error`, a `table` of the rows, and `psis_verdict`.

    Raises
    ------
    BadInput
        If the labels do not match the data, a name is unknown, there are fewer than 2 or more than 10,000 data or
        groups, a datum also enters the model elsewhere, as a lag does, a Potential is not named that must be, or the
        truth was loaded without its model. With `after`, also if the order in time is not known, or later data would
        still enter the model.
    NoExactAnswer
        If the model has no truth that can be found in the time.
    InvalidPosterior
        If the posterior is improper, or the data are impossible under the model.

    Warns
    -----
    UserWarning
        For each of the result's `warnings`, as when some rows are missing.

    Examples
    --------
    Under a uniform prior, a head has probability 1/2 after a head and a tail, and a tail has 1/4 after two heads.

    >>> import numpy as np
    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     y = pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 1, 0])
    >>> np.exp(ak.loo(model).table["elpd"]).round(6).tolist()
    [0.5, 0.5, 0.25]
    >>> np.exp(ak.loo(model, by=["early", "early", "late"]).table["elpd"]).round(3).to_dict()
    {'early': 0.167, 'late': 0.25}
    """
    if workers is not None and not (isinstance(workers, numbers.Integral) and workers >= 1):
        raise BadInput(f"There must be at least 1 worker; got {workers!r}.")
    model = model_for(truth, "leaving out its data")
    likelihood, as_prior = declared(likelihood, as_prior, [model])
    with budgeted("leaving out the data in turn", seed, seconds, progress, scheduler) as budget:
        with budget.enforced("reading the model"):
            data = HeldOut.of(model, by, var_name, likelihood, after)
            unnamed = data.undeclared(likelihood, as_prior)
            data.require_separable()
            rows = data.shown()
        if not isinstance(truth, Posterior) or solution_of(truth).ess < REFERENCE_ESS:
            truth = find(model, seed, seconds=_TRUTH * seconds, scheduler=scheduler, progress=budget.say).truth()
        with budget.enforced("running PSIS"), numerics():
            estimate = Psis.of(data, solution_of(truth), seed)
        found = densities(data, solution_of(truth), budget, seed, workers or loky.cpu_count())
    elpd = float(found.elpd.sum())
    notes = [found.why_missing(data.index)] if found.missing else []
    if unnamed:
        notes.append(f"The Potential {listing(unnamed)} counts as prior. If it is likelihood, name it in `likelihood`.")
    for message in notes:
        warnings.warn(message, stacklevel=2)
    columns = {"elpd": found.elpd, "error": found.errors, "psis": estimate.elpd, "k_hat": estimate.k_hat}
    verdict = estimate.verdict(elpd, found.error)
    return LeaveOneOut(
        elpd=elpd,
        se=spread_of_sum(found.elpd),
        error=found.error,
        table=pd.DataFrame(columns, data.index),
        data=rows,
        after=data.after,
        psis_verdict=verdict,
        reasons=_reasons(data, found, estimate, verdict),
        methods=pd.Series(found.routes, data.index, name="method"),
        missing={data.index[i]: reason for i, reason in sorted(found.missing.items())},
        derivation=_derivation(data, found),
        warnings=[*truth.warnings, *notes],
        truth=truth,
        name=model.name or "model",
        seed=seed,
    )


def spread_of_sum(terms: Array) -> float:
    """The standard error of a sum of exchangeable terms, as ArviZ gives it."""
    return float(np.sqrt(len(terms) * terms.var(ddof=1)))


def _reasons(data: HeldOut, found: UnitDensities, estimate: Psis, verdict: str) -> list[str]:
    gaps, total = estimate.elpd - found.elpd, estimate.elpd.sum()
    if verdict == "ungraded":
        reasons = ["There is no true sum to hold it to." if found.missing else "ArviZ gives no estimate."]
    else:
        side, noise = "above" if gaps.sum() > 0 else "below", np.hypot(estimate.error, found.error)
        judgement = {
            "agrees": "That is too little to matter.",
            "differs": f"That is more than its Monte Carlo error of {noise:.2g} can explain.",
            "inconclusive": f"Its Monte Carlo error is {noise:.2g}, so that may be only noise.",
        }[verdict]
        figure = f"{total:,.2f}".replace("-", "−")
        reasons = [f"PSIS gives {figure}, which is {abs(gaps.sum()):.2f} {side} the true value. {judgement}"]
    if (np.abs(gaps) > LOO_TOLERANCE).any():
        worst = int(np.nanargmax(np.abs(gaps)))
        reasons.append(
            f"It is furthest off for {data.name(worst)}, by {abs(gaps[worst]):.2f}, where its Pareto k is "
            f"{estimate.k_hat[worst]:.2f}."
        )
    if high := int((estimate.k_hat > UNRELIABLE_K).sum()):
        reasons.append(f"Its k is above {UNRELIABLE_K} for {data.some(high)}, so ArviZ would warn.")
    return reasons


def _derivation(data: HeldOut, found: UnitDensities) -> str:
    effects = f", with their own elements of {listing(found.effects)} integrated out" if found.effects else ""
    ways = {
        CLOSED_FORM: "the regression's closed form gives the value.",
        REWEIGHTING: f"the truth's draws were reweighted{effects}. The weights have a light tail, and no mass was "
        "found beyond the draws.",
        SOLVED_AGAIN: "the model was solved again without it, and its evidence compared with the whole model's.",
    }
    if data.after is not None:
        ways[SOLVED_AGAIN] = "the evidence of the data up to it was compared with that of the data before it."
    counts = Counter(found.routes)
    steps = [f"For {data.some(counts[route])}, {how}" for route, how in ways.items() if counts[route]]
    if data.joint and data.has_terms:
        steps.insert(0, "The data are one Gaussian vector, so a datum's likelihood is its density given the others.")
    return "\n".join(steps)
