"""Bayesian model comparison by the evidence, or marginal likelihood, p(y | M) = ∫ p(y | θ, M) p(θ | M) dθ.

The Bayes factor of two models is the ratio of their evidences. With equal prior odds, a model's posterior probability
is its share of their sum (Kass and Raftery 1995). Such a ratio means something only if each prior and each likelihood
is normalised, and all are densities of the same data with respect to the same measure. Much of this file checks that.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import loky
import numpy as np
import pandas as pd
from scipy import optimize

from answerkey.inference import least_squares
from answerkey.inference.common.arrays import TINY, Array, log_sum, numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.thresholds import REFERENCE_ESS
from answerkey.inference.compare.held_out import MOST_UNITS, HeldOut, declared
from answerkey.inference.compare.labels import imputed
from answerkey.inference.compare.loo import Psis, spread_of_sum
from answerkey.inference.compare.provenance import shuffles
from answerkey.inference.compare.refits import LATE, Refitting
from answerkey.inference.compare.routes import Regression, densities
from answerkey.inference.errors import BadInput, InvalidPosterior, NoExactAnswer, OutOfTime, listing
from answerkey.inference.graph import from_bambi
from answerkey.inference.graph.hidden import has_atoms
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Factor, Graph
from answerkey.inference.posterior.answer import Posterior, model_for, solution_of
from answerkey.inference.posterior.distribution import IMPROPER, Distribution, PriorMass
from answerkey.inference.query.asking import ReportedTable, budgeted
from answerkey.inference.solve.exact import solve_prior_mass
from answerkey.inference.solve.reference import SECONDS, Need, find

_TRUTHS = 0.5  # of the time, for the models' truths, if leave-one-out is to follow
_WORTH_RETRYING = 0.5  # of its time; a model that was refused sooner was not short of it
_COLUMNS = [
    "loo", "loo_se", "loo_error", "loo_diff", "loo_diff_se", "stacking", "s_fold", "aic", "bic", "loo_rms",
    "s_fold_rms", "psis_loo", "psis_error", "psis_k_hat", "psis_verdict",
]  # fmt: skip
_LEAST_WEIGHT = 1e-12  # in stacking, so that no datum is ever impossible
_ROUNDS, _EM_STEPS = 5, 50  # the optimiser can stall at a tiny weight on which a few data depend, and EM frees it
_STACKING_GAP = 1e-6  # nats for each unit, by which the weights' score may fall short of the best


class OtherData(BadInput):
    """Two models' data differ, or cannot be paired."""


@dataclass(frozen=True)
class Ranking:
    """What the page of a comparison needs. The table that `compare` returns has it as `about`."""

    table: pd.DataFrame
    truths: dict[Any, Posterior]
    units: pd.Index | None  # that were left out, if that was asked for
    after: int | None
    seed: int


def compare(
    models: Mapping[Any, Any],
    *,
    folds: int = 4,
    seed: int = 1,
    seconds: float | None = None,
    loo: bool = False,
    by: Any = None,
    after: int | None = None,
    likelihood: Collection[str] = (),
    as_prior: Collection[str] = (),
    progress: Callable[[str], None] | None = None,
) -> pd.DataFrame:
    """Rank models of the same data by their evidence, the marginal likelihood, and by cross-validation.

    Parameters
    ----------
    models : mapping
        From each model's name to a PyMC or Bambi model, or to its truth from `exact` or `reference`. All must observe
        the same values in the same order. Without `loo`, they must have proper priors.
    folds : int, default 4
        The number of folds for cross-validation, at least 2. Row i of the data is in fold i mod `folds`.
    seed : int, default 1
        Seed of all that is sampled.
    seconds : float, optional
        Wall-clock time for all the models together. By default, 600 for each.
    loo : bool, default False
        Give the true leave-one-out score of every model, as `answerkey.loo` finds it, and not only of regressions.
    by : array_like, str or dict, optional
        With `loo`, a label for each datum, so that groups are left out. It is as in `answerkey.loo`.
    after : int, optional
        Score each datum from this position on given only those before it, as `answerkey.loo` does. It implies `loo`.
    likelihood : str or collection of str, optional
        The Potentials that are likelihood, with one element for each datum. They must be normalised, and hold the same
        data in each model, which cannot be checked.
    as_prior : str or collection of str, optional
        The Potentials that are prior. The prior that they make is scaled to a mass of 1.
    progress : callable, optional
        Called with each line of progress, as a str. By default a terminal or a notebook shows a bar.

    Returns
    -------
    pandas.DataFrame
        A row for each model, by name, best first. It always has these columns:

        - log_evidence: in nats.
        - bayes_factor: against the best model.
        - probability: the model's posterior probability, under equal prior odds.

        If some evidence was sampled, there are also:

        - log_evidence_error, method: each one's error, in nats, and how it was found.

        An exactly solved linear-Gaussian regression gets these too, with NaN for a score that is undefined:

        - loo, s_fold: the exact log predictive density of held-out rows, summed, in nats.
        - aic, bic: the maximised log likelihood less a penalty, in nats, so that larger is better.
        - loo_rms, s_fold_rms: the held-out RMS error of least squares, in the data's units.
        - psis_loo, psis_error, psis_k_hat: ArviZ's PSIS-LOO and its gap from `loo`, in nats, and its largest Pareto k.
        - psis_verdict: "agrees" if the gap is within 0.1; "differs" if it is beyond that by 3 Monte Carlo errors;
          "ungraded" if `loo` is NaN; and otherwise "inconclusive".

        `loo` and PSIS stop at 10,000 rows, and the least-squares scores need one noise level and unbounded weights.

        With `loo`, every model gets `loo` and the PSIS columns, and these:

        - loo_se, loo_error: the standard error of `loo` over the data, and its numerical error.
        - loo_diff, loo_diff_se: `loo` less the best model's, and the standard error of that from the paired data.
        - stacking: the weights of the mixture of the models' predictions that has the best `loo`.

        With `after` there are these, but no PSIS, and none of a regression's own scores.

        A model with no evidence is then not refused, and the table is in order of `loo` if there is one such.

        Where a model lacks `loo` or its evidence and others have theirs, the column `note` says why. The same
        reasons, by model, are always in the table's `attrs["missing"]`.

    Raises
    ------
    BadInput
        If the data differ, or an evidence would have no meaning: under an improper prior, an undeclared Potential, a
        CAR or ICAR term, or a cut of a prior that depends on other unknowns. Also if a truth was loaded without
        its model, or a setting is out of range.
    NoExactAnswer
        If a model's posterior, or its evidence, cannot be found in the time.
    InvalidPosterior
        If a posterior is improper, or the data are impossible under a model.

    Examples
    --------
    Three heads in a row have probability 1/4 under a uniform prior, and 1/5 under Beta(2, 2).

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> def coin(a):
    ...     with pm.Model() as model:
    ...         pm.Bernoulli("y", pm.Beta("p", a, a), observed=[1, 1, 1])
    ...     return model
    >>> ak.compare({"peaked": coin(2), "uniform": coin(1)}).round(3)
             log_evidence  bayes_factor  probability
    model
    uniform        -1.386           1.0        0.556
    peaked         -1.609           0.8        0.444
    """
    if not isinstance(models, Mapping) or not models:
        raise BadInput("compare takes a dict of names and models.")
    if not isinstance(folds, int) or folds < 2:
        raise BadInput(f"There must be at least 2 folds; got {folds}.")
    seconds = SECONDS * len(models) if seconds is None else seconds
    loo = loo or after is not None
    if by is not None and not loo:
        raise BadInput("`by` names the groups to leave out, so it needs loo=True.")
    with budgeted("comparing the models", seed, seconds, progress) as budget:
        with budget.enforced("reading the models"):
            read, data = {}, {}
            for name, given in models.items():
                with _naming(name):
                    read[name] = model_for(given, "a comparison")
            likelihood, as_prior = declared(likelihood, as_prior, read.values())
            for name, model in read.items():
                with _naming(name):
                    data[name] = own = HeldOut.of(model, by, likelihood=likelihood, after=after)
                    own.undeclared(likelihood, as_prior)
                    if loo:
                        own.require_separable()
        _require_same_data(data)
        if loo:
            _require_same_units(list(data.values()))
        truths = _truths(models, read, REFERENCE_ESS if loo else 0, budget.share(_TRUTHS if loo else 1), seed)
        solved = {name: (data[name], solution_of(x)) for name, x in truths.items()}
        with budget.enforced("finding the priors' masses"):
            masses = [_prior_mass(name, *both, as_prior, loo) for name, both in solved.items()]
        scores = _predictive(list(solved.values()), folds, budget, seed, loo)
    predictive = pd.DataFrame([x.columns for x in scores]).filter(_COLUMNS)
    table = _evidence([x for _, x in solved.values()], masses).join(predictive)
    notes = {name: f"{mass.fault or ''} {x.note}".strip() for name, mass, x in zip(solved, masses, scores)}
    if "loo" in table and any(notes.values()):
        table["note"] = list(notes.values())
    table.attrs["missing"] = {name: note for name, note in notes.items() if note}
    order = "loo" if table["log_evidence"].isna().any() and "loo" in table else "log_evidence"
    table.index = pd.Index(list(models), name="model", tupleize_cols=False)
    table = table.sort_values(order, ascending=False, kind="stable")
    return ReportedTable.of(Ranking(table, truths, own.index if loo else None, own.after, seed))


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    try:
        yield
    except (BadInput, InvalidPosterior, NoExactAnswer) as error:
        raise type(error)(f"{name}: {error}") from error


def _truths(
    given: Mapping[Any, Any], models: Mapping[Any, Any], least_ess: float, budget: Budget, seed: int
) -> dict[Any, Posterior]:
    """A truth that was given serves, unless it has too few draws. The other models share the time equally.

    One that used its share in vain tries again with what the others leave.
    """
    truths = {name: x for name, x in given.items() if isinstance(x, Posterior) and solution_of(x).ess >= least_ess}
    waiting, retried = deque(name for name in models if name not in truths), set[Any]()
    while waiting:
        seconds = max(budget.left / len(waiting), TINY)
        name = waiting.popleft()
        began = time.monotonic()
        with _naming(name):
            outcome = find(models[name], seed, need=Need(evidence=True), seconds=seconds, progress=budget.say)
            hurried = time.monotonic() - began > _WORTH_RETRYING * seconds and waiting and name not in retried
            if isinstance(outcome.found, NoExactAnswer) and hurried:
                retried.add(name)
                waiting.append(name)
            else:
                truths[name] = Posterior(outcome.model, outcome.answer())
    return {name: truths[name] for name in models}


def _prior_mass(name: Any, data: HeldOut, solution: Distribution, as_prior: list[str], excused: bool) -> PriorMass:
    """What its normaliser is divided by. Why it has no evidence is raised; or, if that is `excused`, is the `fault`."""
    try:
        return _required_mass(name, data, solution, as_prior)
    except (BadInput, NoExactAnswer) as reason:
        if not excused:
            raise
        return PriorMass(None, fault=str(reason))


def _required_mass(name: Any, data: HeldOut, solution: Distribution, as_prior: list[str]) -> PriorMass:
    graph = data.graph
    if solution.log_normaliser is None:
        raise NoExactAnswer(f"{name}: its long run has no evidence, since bridge sampling found none.")
    priors = [x for x in graph.potentials if x.name in as_prior]
    mass = solve_prior_mass(graph, priors) if priors else solution.prior_mass
    if (fault := mass.fault_in(graph)) == IMPROPER:
        improper = graph.improper_priors or [key for key, latent in graph.latents.items() if latent.handmade]
        raise BadInput(
            f"{name} has an improper prior on {listing(improper or [x.name for x in priors])}, so it has no evidence. "
            "Use proper priors."
        )
    if fault:
        raise BadInput(f"{name} has no evidence: {fault}.")
    if mass.doubt:
        raise NoExactAnswer(f"{name}: {mass.doubt}")
    if potentials := [x.name for x in graph.potentials if x not in (*data.factors, *priors) and x.logp.size]:
        raise BadInput(
            f"{name} has the Potential {listing(potentials)}, which may be part of the prior or of the likelihood. "
            "Name it in `as_prior`, or in `likelihood` if it is a normalised one."
        )
    return mass


def _evidence(solutions: list[Distribution], masses: list[PriorMass]) -> pd.DataFrame:
    """While any model lacks an evidence, none has a probability."""
    lacking = [x.log is None for x in masses]
    logs = np.array([x.log_normaliser for x in solutions], float) - np.array([x.log for x in masses], float)
    table = pd.DataFrame({"log_evidence": logs, "bayes_factor": np.exp(logs - np.fmax.reduce(logs))})
    table["probability"] = np.nan if any(lacking) else np.exp(logs - log_sum(logs))
    if not all(x.exact for x in solutions):
        errors = [np.hypot(x.log_normaliser_error or 0, mass.error) for x, mass in zip(solutions, masses)]
        table.insert(1, "log_evidence_error", np.where(lacking, np.nan, errors))
        table["method"] = [x.method for x in solutions]
    return table


def _require_same_data(data: Mapping[Any, HeldOut]) -> None:
    """Only some models show which rows they lack, so all pairs are tried."""
    values = {name: _data(name, x) for name, x in data.items()}
    missing = {name: _missing(x) for name, x in data.items()}
    orders = {name: shuffles(x.graph, x.factors) for name, x in data.items()}
    frames = {name: from_bambi.fitted_rows(x.model) for name, x in data.items()}
    for i, j in combinations(data, 2):
        same_rows = (not missing[i] or missing[j] in ([], missing[i])) and _same_rows(frames[i], frames[j])
        if not (_same(values[j], values[i]) and same_rows and orders[i] == orders[j]):
            raise OtherData(
                f"The data differ between {i} and {j}, so they cannot be compared. "
                "Both must observe the same rows in the same order, and give each value the same weight and the same "
                "kind of term: a density, or a probability, as a count or a censored value has."
            )


def _same_rows(one: pd.DataFrame | None, other: pd.DataFrame | None) -> bool:
    """Two of Bambi's tables must agree in their index, or else in all the columns that they share."""
    if one is None or other is None or one.index.equals(other.index):
        return True
    first, second = (x[one.columns.intersection(other.columns)].reset_index(drop=True) for x in (one, other))
    return bool(first.astype(object).equals(second.astype(object)))


def _missing(data: HeldOut) -> list[list[int]]:
    """For each likelihood in which PyMC imputes some values, their places."""
    return sorted(np.flatnonzero(x).tolist() for x in imputed(data.model, data.graph).values())


def _data(name: Any, data: HeldOut) -> dict[str, Array]:
    """For each likelihood, rows of its values, their terms' kinds and their weights. A Potential shows none."""
    if any(x.value is not None and x.value.leaves for x in data.factors):
        raise BadInput(f"{name} has no fixed, observed data, so it has no evidence to compare.")
    found = {x.name: np.full((3, x.logp.size), -1) for x in data.factors}
    for x in data.factors:
        if x.value:
            rows = x.value.detail, _kinds(x, x.value.detail, data.graph), from_bambi.weights_of(data.model)
            found[x.name] = np.reshape(np.broadcast_arrays(*rows), (3, -1))
    return found


def _kinds(factor: Factor, values: Array, graph: Graph) -> Array:
    """0 for a density, 1 for a probability, and 2 where the graph has point masses at places that it does not show."""
    if values.dtype.kind != "f":
        return np.ones(values.shape)
    if factor.family == "Hurdle":
        return np.where(values == 0, 1.0, 0.0)
    if factor.family == "Censored":
        low, high = lower(factor.rv.owner.inputs[1:], graph.known)
        if not (low.leaves or high.leaves):
            return np.broadcast_to(1.0 * ((values == low.detail) | (values == high.detail)), values.shape)
    return np.full(values.shape, 2.0 * has_atoms(factor.rv, graph.rvs))


def _same(one: Mapping[str, Array], other: Mapping[str, Array]) -> bool:
    """Whether two models' data agree. Variables are matched by name if the names are the same, and else by order."""
    order = one if one.keys() == other.keys() else other
    return bool(np.array_equal(np.hstack(list(one.values())), np.hstack([other[name] for name in order])))


@dataclass
class _Scores:
    """One model's predictive columns: cross-validation, and a regression's information criteria."""

    elpd: Array  # of each unit
    columns: dict[str, Any]
    note: str = LATE  # why some are missing


def _predictive(
    models: Sequence[tuple[HeldOut, Distribution]], folds: int, budget: Budget, seed: int, loo: bool
) -> list[_Scores]:
    """Without `loo`, only regressions are scored, and exactly."""
    found = [_Scores(np.full(len(data.index), np.nan), {"loo": np.nan} if loo else {}) for data, _ in models]
    for i, (data, solution) in enumerate(models):
        share = budget.share(1 / (len(models) - i))
        with suppress(OutOfTime), share.enforced("scoring"), numerics():
            found[i].note = _score(found[i], data, solution, folds, share, seed, loo)
    if loo:
        best = max(found, key=lambda x: np.nan_to_num(x.elpd.sum(), nan=-np.inf))
        for own, weight in zip(found, _stacking(np.array([x.elpd for x in found]))):
            gaps = own.elpd - best.elpd
            own.columns["stacking"] = weight
            own.columns.update(loo_se=spread_of_sum(own.elpd), loo_diff=gaps.sum(), loo_diff_se=spread_of_sum(gaps))
    return found


def _stacking(elpd: Array) -> Array:
    """The weights w that maximise Σᵢ log Σₖ wₖ pₖ(yᵢ | y₋ᵢ), or NaN if any term is missing (Yao et al. 2018).

    Less the weights' sum, the mean score has the same maximum over all w ≥ 0. It is concave, so its slopes bound how
    far short of that a point is.
    """
    unknown = np.full(len(elpd), np.nan)
    if not np.isfinite(elpd).all():
        return unknown
    chances = np.exp(elpd - elpd.max(axis=0))

    def loss(weights: Array) -> tuple[float, Array]:
        mixed = weights @ chances
        return weights.sum() - np.log(mixed).mean(), 1 - (chances / mixed).mean(axis=1)

    weights, bounds = np.full(len(elpd), 1 / len(elpd)), optimize.Bounds(_LEAST_WEIGHT, 1)
    for _ in range(_ROUNDS):
        weights = optimize.minimize(loss, weights, jac=True, method="SLSQP", bounds=bounds, tol=1e-16).x
        for _ in range(_EM_STEPS):
            weights *= 1 - loss(weights)[1]
        if loss(weights)[1].min() > -_STACKING_GAP:
            return np.asarray(weights.round(6))
    return unknown


def _require_same_units(models: Sequence[HeldOut]) -> None:
    """Differences are paired, so the units must be the same, in the same order."""
    first = models[0]
    for data in models[1:]:
        names = [[x.name for x in own.factors] for own in (first, data)]
        is_paired = np.array_equal(data.units_of_values, first.units_of_values)
        if not is_paired or (names[0] != names[1] and {*names[0]} == {*names[1]}):
            raise OtherData(
                "The models must have their data in the same order, and in the same rows and groups, so that their "
                "leave-one-out scores can be paired."
            )


def _score(
    own: _Scores, data: HeldOut, solution: Distribution, folds: int, budget: Budget, seed: int, loo: bool
) -> str:
    """Fills in the columns, and returns the note."""
    regression = Regression.of(solution) if len(data.factors) == 1 and data.after is None else None
    notes: list[str] = []
    if regression:
        own.columns |= regression.least_squares_scores(folds)
    if regression and (reason := HeldOut.by_row(data.model, data.graph, data.factors).why_still_read()):
        own.columns = {name: x for name, x in own.columns.items() if not name.endswith("_rms")}
        notes.append(f"No single rows are held out. {reason}")
        if not loo:
            return notes[0]
    elif regression:
        sets = [np.flatnonzero(out) for out in least_squares.folds(len(data.units), folds)]
        refits = Refitting(data, solution, Need(exact=True), seed).each(sets, budget)
        own.columns["s_fold"] = sum(x.elpd for x in refits)
        if reason := next((x.missing for x in refits if x.missing), None):
            notes.append(f"There is no s_fold, for want of a fold. {reason}")
    elif not loo:
        return "Only an exact linear-Gaussian regression, not read from a file, is scored unasked. Pass loo=True."
    if len(data.index) > MOST_UNITS:
        return " ".join([*notes, f"Leave-one-out stops at {MOST_UNITS:,} rows. Pass loo=True, with folds as `by`."])
    estimate = Psis.of(data, solution, seed)
    found = densities(data, solution, budget, seed, loky.cpu_count() if loo else 1, exactly=not loo)
    total, guess = float(found.elpd.sum()), float(estimate.elpd.sum())
    own.elpd = found.elpd
    own.columns["loo"] = total
    if data.has_terms:
        own.columns.update(psis_loo=guess, psis_error=guess - total, psis_k_hat=np.fmax.reduce(estimate.k_hat))
        own.columns["psis_verdict"] = estimate.verdict(total, found.error)
    if loo:
        own.columns["loo_error"] = found.error
    if found.missing:
        notes.append(found.why_missing(data.index))
    return " ".join(notes)
