"""The posterior predictive distribution at new data, and a grade of each fit's own predictions."""

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, Shape, numerics
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.thresholds import MATERIAL
from answerkey.inference.common.trees import quiet
from answerkey.inference.errors import BadInput, NoExactAnswer, OutOfTime, Unreadable, listing
from answerkey.inference.extension.new_data import require_one_order
from answerkey.inference.extension.witness import POINTS
from answerkey.inference.fit.registry import require_method
from answerkey.inference.fitting import fit
from answerkey.inference.grade import expected
from answerkey.inference.grade.draws import read
from answerkey.inference.grade.equivalence import Equivalence, Margins
from answerkey.inference.grade.layout import Layout
from answerkey.inference.graph.flat import FlatLayout
from answerkey.inference.montecarlo.replicates import REPLICATES, levels_of
from answerkey.inference.posterior.answer import Posterior, model_for, solution_of
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.query.asking import ReportedTable, budgeted, truth_for
from answerkey.inference.query.estimates import FEWEST_DRAWS, MOST_NUMBERS, RareStates, Summaries, from_draws
from answerkey.inference.query.existence import PROBES
from answerkey.inference.query.forward import Undrawable
from answerkey.inference.query.quantities import VarNames
from answerkey.inference.query.summaries import summarise
from answerkey.inference.solve.reference import SECONDS
from answerkey.inference.whatif.asked import Asked
from answerkey.inference.whatif.forecast import Forecast

MOST_PREDICTED = 10_000  # scalars, at the fewest draws
MOST_SUMMED_UP = 50_000  # new scalars under quantities; one round of their draws then takes 200 MB
MOST_DRAWS = 2**17  # which put the error of a normal 95% interval's end below 0.01 sd
_ROUNDS = 8  # each adds an equal part of every replicate, so that the work can stop after any of them
_MOST_SLOW_DRAWS, _SLOW_ROUNDS = 2**15, 64  # where they are made one at a time
_TRUTH_SHARE = 0.8  # of the time, for finding the truth
_GRACE = 0.25  # of the time, by which the checks and the first round may overrun it, as there is no answer without them
_GRADED = 0.95  # the interval whose ends a fit must place within MATERIAL sds of the true prediction, as its mean


@dataclass(frozen=True)
class PredictedByFit:
    """A fit's own predictions, beside the true ones."""

    found: Summaries
    rows: pd.DataFrame  # each scalar's gap and verdict
    verdict: str
    reasons: list[str]


@dataclass(frozen=True)
class Prediction:
    truth: Posterior
    found: Summaries
    shapes: dict[str, Shape]  # of the predicted variables
    inputs: dict[str, Array]
    draws: int
    ci_prob: float
    seed: int
    notes: list[str]
    fits: dict[str, PredictedByFit]
    row_labels: dict[str, list[Any]]  # the user's, along each variable's first axis
    continues: bool  # a series or a process
    name: str = "model"

    @property
    def places(self) -> dict[str, Array]:
        return FlatLayout(self.shapes).positions

    @property
    def table(self) -> pd.DataFrame:
        table = self.found.table(median=self.found.lacks_a_mean)
        return pd.concat([table, *(x.rows.add_prefix(f"{name}_") for name, x in self.fits.items())], axis=1)


def predict(
    truth: Any,
    data: Any,
    *,
    var_names: VarNames | None = None,
    coords: Mapping[str, Sequence[Any]] | None = None,
    fits: Any = None,
    ci_prob: float = 0.95,
    seed: int = 1,
    seconds: float = SECONDS,
    progress: Callable[[str], None] | None = None,
) -> pd.DataFrame:
    """Predict the observed variables, and the Deterministics that depend on the data, at new data.

    The new rows follow the old ones, and what the old data fixed, such as a mean that centres a predictor, stays fixed.
    A new group's effect is drawn from the model's own population of groups. The model is never changed.

    Parameters
    ----------
    truth : Posterior, pymc.Model or bambi.Model
        A truth from `exact` or `reference`; or a model, which is solved first.
    data : dict or pandas.DataFrame
        For a PyMC model, the new values of each `pm.Data` that changes, by name. For a Bambi model, the new rows.
    var_names : str, sequence of str, or dict, optional
        Predict only these quantities, which are over the new rows and may read other columns of the new data, as
        "sum(p * people) / sum(people)" does. A dict gives them names.
    coords : dict, optional
        For a PyMC model, the new labels of each dimension that changes. An element with an old label keeps its
        posterior, and one with a new label is a new group. Rows need no labels.
    fits : dict, or list of str, optional
        Fits whose predictions are graded: by name, any draws that `grade` takes; or the names of methods to run.
    ci_prob : float, default 0.95
        The probability of the equal-tailed intervals.
    seed : int, default 1
        Seed of whatever is sampled.
    seconds : float, default 600
        Wall-clock time, in seconds, for the truth and its predictions. It may be overrun by a quarter, to
        reach a first answer. Any fits take their own time.
    progress : callable, optional
        Called with each line of progress, as a str. By default a terminal or a notebook shows a bar.

    Returns
    -------
    pandas.DataFrame
        A row for each scalar, such as "y[0]". The columns are `mean`, `sd`, `lower` and `upper`, and `error`, their
        largest error in the scalar's own units. A moment that does not exist, or may not, is NaN or inf, and if a mean
        is so then there is a column `median`. Each fit adds `NAME_gap`, the most by which its mean or an end of its 95%
        interval is off, in true sds, and `NAME_verdict`, which tests that against 0.25. `answerkey.report` takes the
        table.

    Raises
    ------
    BadInput
        If the new data lack a column or do not fit the model, or the truth was loaded without its model.
    NoExactAnswer
        If the model has no truth; if new rows cannot be drawn given its variables, as in a `pm.ZeroSumNormal`; if the
        prediction fails one of its checks; or if the time runs out before there is one.

    Warns
    -----
    UserWarning
        If the time runs short, so that the errors are larger.

    Examples
    --------
    The slope's posterior is N(1, 1/3), so at x = 3 a new y has mean 3 and variance 9/3 + 1.

    >>> import pymc as pm
    >>> import answerkey as ak
    >>> with pm.Model() as model:
    ...     x = pm.Data("x", [1.0, -1.0])
    ...     y = pm.Normal("y", pm.Normal("w", 0, 1) * x, 1, observed=[2.0, -1.0])
    >>> ak.predict(model, {"x": [3.0]})[["mean", "sd"]].round(1)
          mean   sd
    y[0]   3.0  2.0
    """
    levels = levels_of(ci_prob)
    model, fits = model_for(truth, "a prediction"), _named(fits)
    with budgeted("reading the new data", seed, seconds, progress) as budget:
        with budget.enforced("reading the new data"):
            forecast = _forecast(model, data, coords, var_names)
        truth = truth_for(truth, model, seed, budget.share(_TRUTH_SHARE))
        solution, rng = solution_of(truth), np.random.default_rng(seed)
        try:
            with numerics():
                true = _TruePredictions.of(forecast, solution, rng, budget, _GRACE * seconds)
                found = true.summaries(ci_prob, budget.deadline)
                graded = found if ci_prob == _GRADED or not fits else true.summaries(_GRADED, budget.deadline)
            judged = {}
            for name, given in fits.items():
                budget.say(f"predicting from {name}")
                judged[name] = true.judge(fit(model, name, seed) if given is None else given, graded, levels, rng)
        except Unreadable as error:
            raise NoExactAnswer(f"The model cannot be evaluated at the new data: {error}.") from error
    for message in true.warnings:
        warnings.warn(message, stacklevel=2)
    notes = [*true.warnings, *true.forecast.extension.notes, *_notes(found)]
    continues = any(x.continued for x in true.forecast.extension.twins)
    result = Prediction(
        truth, found, forecast.shapes, forecast.inputs, len(true.draws), ci_prob, seed, notes, judged,
        forecast.row_labels, continues,
    )  # fmt: skip
    return ReportedTable.of(result)


def _named(fits: Any) -> dict[str, Any]:
    """Each fit's draws, or None for a method that is to be run."""
    if isinstance(fits, dict):
        for method in (name for name, x in fits.items() if x is None):
            require_method(method)
        return {str(name): x for name, x in fits.items()}
    if not isinstance(methods := [fits] if isinstance(fits, str) else () if fits is None else fits, list | tuple):
        raise BadInput('Give fits by name, as {"mine": draws}, or as a list of methods such as ["mcmc", "laplace"].')
    return _named(dict.fromkeys(map(str, methods)))


def _forecast(model: Any, data: Any, coords: Any, var_names: VarNames | None) -> Forecast:
    forecast = Forecast.of(model, data, coords) if var_names is None else Asked.about(var_names, model, data, coords)
    require_one_order(data, coords)
    if (size := sum(x.size for x in forecast.targets.values())) > MOST_PREDICTED:
        rows = next(iter(forecast.shapes.values()))[:1] or (1,)
        raise BadInput(
            f"This would predict {size:,} scalars, and the limit is {MOST_PREDICTED:,}. Give the new data in parts of "
            f"up to {max(MOST_PREDICTED * rows[0] // size, 1):,} rows."
        )
    size = sum(math.prod(map(len, x.places)) for x in forecast.extension.twins)
    if var_names is not None and size > MOST_SUMMED_UP:
        raise BadInput(f"These quantities sum up {size:,} scalars, and the limit is {MOST_SUMMED_UP:,}.")
    return forecast


def _notes(found: Summaries) -> list[str]:
    notes = []
    no_mean, no_sd = (~np.isfinite(found[x]) for x in ("mean", "sd"))
    for what, lacking in [("mean or sd", no_mean), ("sd", no_sd & ~no_mean)]:
        if lacking.any():
            names = listing(np.array(found.labels)[lacking], 4)
            notes.append(f"No {what} is given for {names}: the tail is so heavy that there may be none.")
    return notes


@dataclass(frozen=True)
class _TruePredictions:
    forecast: Forecast
    truth: Distribution
    draws: Array  # (draw, scalar), replicate after replicate
    orders: Array
    rare: RareStates
    in_rare: Array  # the predictions at its points
    seed: int
    warnings: list[str]

    @classmethod
    def of(
        cls, forecast: Forecast, truth: Distribution, rng: np.random.Generator, budget: Budget, grace: float
    ) -> "_TruePredictions":
        with budget.within(budget.left + grace).enforced("making the prediction"):
            some = truth.replicated(FEWEST_DRAWS, rng).values
            probes = truth.variables(some[rng.integers(len(some), size=PROBES)])
            forecast = forecast.witnessed([{name: x[i] for name, x in probes.items()} for i in range(POINTS)])
            most, parts = (_MOST_SLOW_DRAWS, _SLOW_ROUNDS) if forecast.simulator.is_slow else (MOST_DRAWS, _ROUNDS)
            count = int(np.clip(MOST_NUMBERS / (forecast.width + truth.size), FEWEST_DRAWS, most))
            pool = truth.replicated(count, rng).values.reshape(REPLICATES, -1, truth.size)
            # A pool that is smaller than that is used several times over, each time with new noise.
            each = count // REPLICATES if forecast.simulator.fresh else pool.shape[1]
            pool = pool[:, np.arange(each // parts * parts) % pool.shape[1]]
            orders = forecast.orders(truth, probes, truth.variables(np.concatenate(pool)))
            rare = RareStates.beside(truth, np.concatenate(pool), rng)
            in_rare = np.empty((0, len(orders)))
            if len(rare.points):
                in_rare = forecast.draw(truth.variables(rare.points), rng)

            def one_round(number: int) -> Array:
                budget.report("predicting", number / parts, "")
                drawn = forecast.draw(truth.variables(np.concatenate(pool[:, number::parts])), rng)
                return drawn.reshape(REPLICATES, -1, drawn.shape[1])

            rounds = [one_round(0)]
        with contextlib.suppress(OutOfTime), budget.enforced("predicting"):
            while len(rounds) < parts:
                rounds.append(one_round(len(rounds)))
        draws = np.concatenate(rounds, axis=1).reshape(-1, len(orders))
        if (undefined := np.isnan(draws).any(axis=0)).any():
            names = listing(np.array(forecast.labels)[undefined])
            raise BadInput(f"At the new data, {names} is undefined for some values that the posterior allows.")
        cautions = []
        if len(rounds) < parts:
            cautions.append(
                f"The time ran out after {len(draws):,} draws of the predictions, so their errors are larger."
            )
        return cls(forecast, truth, draws, orders, rare, in_rare, int(rng.integers(2**31)), cautions)

    def _summarise(self, draws: Array, own: Array, levels: Array) -> Summaries:
        return from_draws([self.forecast.labels[i] for i in own], draws[:, own], levels, self.orders[own])

    def summaries(self, ci_prob: float, deadline: float) -> Summaries:
        """A Deterministic in which nothing is drawn is a quantity like any other, and may be known exactly."""
        parts = []
        for name, own in FlatLayout(self.forecast.shapes).positions.items():
            if self.truth.exact and (estimand := self.forecast.estimand(name)):
                parts.append(summarise(self.truth, [estimand], ci_prob, self.seed, deadline))
            else:
                found = self._summarise(self.draws, own, levels_of(ci_prob))
                kind = self.forecast.targets[name].kind
                parts.append(self.rare.allowed_for(found, self.in_rare[:, own], kind, len(self.draws)))
        return Summaries.joining(parts)

    def judge(self, given: Any, true: Summaries, levels: Array, rng: np.random.Generator) -> PredictedByFit:
        """Each of the fit's draws makes one prediction, so that its chains stay chains."""
        names = self.forecast.names
        with quiet(), numerics():
            draws = read(given, Layout(self.truth.shapes, names))
            leaves = {name: x.astype(names.leaves[name].dtype) for name, x in draws.pooled.items()}
            try:
                values = self.forecast.draw(leaves, rng)
            except Undrawable as error:  # which the truth's draws did not cause
                rows = pd.DataFrame({"gap": np.nan, "verdict": "differs"}, true.labels)
                reason = f"Its draws give no prediction, as the true ones do: {error}"
                return PredictedByFit(Summaries.blank(true.labels), rows, "differs", [reason])
            sample = draws.sample(values.reshape(*draws.size, -1), np.zeros(values.shape[1], bool))
            some = self.draws[rng.permutation(len(self.draws))[: expected.DRAWS]]
            null = expected.from_draws(true.labels, some, self.truth.ess)
            margins = Margins.of(true, null, MATERIAL)
            test = Equivalence(null, sample, MATERIAL, self.truth.ess, False, margins=margins)
            whole = np.resize(values, (-(-len(values) // REPLICATES) * REPLICATES, values.shape[1]))
            found = self._summarise(whole, np.arange(values.shape[1]), levels)
            return PredictedByFit(found, test.by_scalar, test.verdict, [str(x) for x in test.findings])
