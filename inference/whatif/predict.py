"""The posterior predictive distribution at new data, and a grade of each fit's own predictions."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array, Shape, end_to_end, numerics
from answerkey.inference.common.budget import Budget, require_seconds
from answerkey.inference.common.errors import BadInput, NoExactAnswer, Unreadable, listing
from answerkey.inference.common.progress import shown
from answerkey.inference.common.trees import Axes, quiet
from answerkey.inference.fit.options import require_seed
from answerkey.inference.fit.registry import require_method
from answerkey.inference.fitting import fit
from answerkey.inference.grade import diagnostics, expected
from answerkey.inference.grade.draws import read
from answerkey.inference.grade.equivalence import Equivalence, Margins
from answerkey.inference.grade.layout import Layout
from answerkey.inference.graph.from_bambi import SOURCES
from answerkey.inference.montecarlo.replicates import REPLICATES
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.query.estimates import FEWEST_DRAWS, MOST_NUMBERS, Summaries, from_draws, levels_of
from answerkey.inference.query.existence import PROBES, orders_of
from answerkey.inference.query.forward import Undrawable
from answerkey.inference.query.names import Names
from answerkey.inference.query.summaries import summarise
from answerkey.inference.query.unseen import RareStates
from answerkey.inference.solve.problem import read_graph
from answerkey.inference.solve.reference import ERROR, SECONDS
from answerkey.inference.whatif.forecast import Forecast
from answerkey.inference.whatif.new_data import at_new_data
from answerkey.inference.whatif.new_frame import at_new_frame
from answerkey.inference.whatif.tables import ReportedTable, columns, model_for, truth_for

TOLERANCE = 0.25  # sds of the true prediction, by which a fit's mean and the ends of its 95% interval may be off
MOST_PREDICTED = 10_000  # scalars, at the fewest draws
_MOST_DRAWS = 2**17  # which put the error of a normal 95% interval's end below 0.01 sd
_MOST_SLOW_DRAWS = 2**15  # where they are made one at a time
_ROUNDS = 8  # each adds an equal part of every replicate, so that the work can stop after any of them
_TRUTH_SHARE = 0.8  # of the time, for finding the truth
_GRADED = 0.95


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
    fits: dict[str, PredictedByFit] = field(default_factory=dict)
    name: str = "model"

    @property
    def places(self) -> dict[str, Array]:
        return _places(self.shapes)

    @property
    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(columns(self.found), self.found.labels)
        table = table if np.isfinite(self.found["mean"]).all() else table.assign(median=self.found["median"])
        return pd.concat([table, *(x.rows.add_prefix(f"{name}_") for name, x in self.fits.items())], axis=1)


def _places(shapes: Mapping[str, Shape]) -> dict[str, Array]:
    return end_to_end({name: math.prod(shape) for name, shape in shapes.items()})


def predict(
    truth: Any,
    data: Any,
    *,
    coords: Mapping[str, Sequence[Any]] | None = None,
    fits: Any = None,
    ci_prob: float = 0.95,
    seed: int = 1,
    seconds: float = SECONDS,
) -> pd.DataFrame:
    """Predict the observed variables, and the Deterministics that depend on the data, at new data.

    A new group's effect is drawn from the model's own population of groups. The model is never changed.

    Parameters
    ----------
    truth : Posterior, pymc.Model or bambi.Model
        A truth from `exact` or `reference`; or a model, which is solved first.
    data : dict or pandas.DataFrame
        For a PyMC model, the new values of each `pm.Data` that changes, by name. For a Bambi model, the new rows.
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
        Wall-clock time, in seconds, for the truth and its predictions. Any fits take their own time.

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
        If the new data lack a column or do not fit the model, or the truth was loaded from a file.
    NoExactAnswer
        If the model has no truth, or new rows cannot be drawn given its variables, as in a Gaussian process.

    Warns
    -----
    UserWarning
        If the model centres its data in a way that the new data change, or the time runs short.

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
    require_seed(seed)
    require_seconds(seconds)
    deadline, model, fits = time.monotonic() + seconds, model_for(truth, "a prediction"), _named(fits)
    with shown(doing="reading the new data") as say:
        forecast, budget = _forecast(model, data, coords), Budget(ERROR, deadline, say)
        truth = truth_for(truth, model, seed, budget.share(_TRUTH_SHARE))
        solution, rng = solution_of(truth), np.random.default_rng(seed)
        try:
            with numerics():
                true = _TruePredictions.of(forecast, solution, rng, budget)
                found = true.summaries(ci_prob, deadline)
                graded = found if ci_prob == _GRADED or not fits else true.summaries(_GRADED, deadline)
            judged = {}
            for name, given in fits.items():
                say(f"predicting from {name}")
                judged[name] = true.judge(fit(model, name, seed) if given is None else given, graded, levels, rng)
        except Unreadable as error:
            raise NoExactAnswer(f"The model cannot be evaluated at the new data: {error}.") from error
    for message in (cautions := [*forecast.future.warnings, *true.warnings]):
        warnings.warn(message, stacklevel=2)
    notes = [*cautions, *forecast.future.notes, *_notes(forecast, found)]
    shapes, inputs = forecast.shapes, forecast.future.inputs
    return ReportedTable.of(Prediction(truth, found, shapes, inputs, len(true.draws), ci_prob, seed, notes, judged))


def _named(fits: Any) -> dict[str, Any]:
    """Each fit's draws, or None for a method that is to be run."""
    if isinstance(fits, dict):
        for method in (name for name, x in fits.items() if x is None):
            require_method(method)
        return {str(name): x for name, x in fits.items()}
    if not isinstance(methods := [fits] if isinstance(fits, str) else () if fits is None else fits, list | tuple):
        raise BadInput('Give fits by name, as {"mine": draws}, or as a list of methods such as ["mcmc", "laplace"].')
    return _named(dict.fromkeys(map(str, methods)))


def _forecast(model: Any, data: Any, coords: Any) -> Forecast:
    natural = read_graph(model, unconstrained=False)
    if model in SOURCES and coords is not None:
        raise BadInput("A Bambi model takes its labels from the new rows, so it needs no coords.")
    future = at_new_frame(SOURCES[model], data) if model in SOURCES else at_new_data(model, natural, data, coords)
    forecast = Forecast.of(Names.of_graph(natural, Axes.of(model)), future)
    if (size := sum(x.size for x in forecast.targets.values())) > MOST_PREDICTED:
        raise BadInput(f"This would predict {size:,} scalars; give the new data in parts of up to {MOST_PREDICTED:,}.")
    forecast.simulator  # noqa: B018  (it refuses what cannot be drawn, before the truth is sought)
    return forecast


def _notes(forecast: Forecast, found: Summaries) -> list[str]:
    notes = [f"Drawn anew from the model, as the data say nothing of it: {x}." for x in forecast.new_elements]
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
        cls, forecast: Forecast, truth: Distribution, rng: np.random.Generator, budget: Budget
    ) -> "_TruePredictions":
        most = _MOST_SLOW_DRAWS if forecast.simulator.is_slow else _MOST_DRAWS
        count = int(np.clip(MOST_NUMBERS / (forecast.width + truth.size), FEWEST_DRAWS, most))
        pool = truth.replicated(count, rng).values.reshape(REPLICATES, -1, truth.size)
        # A pool that is smaller than that is used several times over, each time with new noise.
        pool = pool[:, np.arange(count // REPLICATES // _ROUNDS * _ROUNDS) % pool.shape[1]]
        some = truth.variables(np.concatenate(pool)[rng.integers(pool[..., 0].size, size=PROBES)])
        forecast.require_same_priors(some)
        orders, rounds = forecast.orders(some, orders_of(truth)), list[Array]()
        while len(rounds) < _ROUNDS and (budget.left > 0 or not rounds):
            budget.report("predicting", len(rounds) / _ROUNDS, "")
            drawn = forecast.draw(truth.variables(np.concatenate(pool[:, len(rounds) :: _ROUNDS])), rng)
            rounds.append(drawn.reshape(REPLICATES, -1, drawn.shape[1]))
        draws = np.concatenate(rounds, axis=1).reshape(-1, len(orders))
        if (undefined := np.isnan(draws).any(axis=0)).any():
            names = listing(np.array(forecast.labels)[undefined])
            raise BadInput(f"At the new data, {names} is undefined for some values that the posterior allows.")
        short = f"The time ran out after {len(draws):,} draws of the predictions, so their errors are larger."
        rare = RareStates.beside(truth, np.concatenate(pool), rng)
        in_rare = forecast.draw(truth.variables(rare.points), rng) if len(rare.points) else draws[:0]
        return cls(
            forecast, truth, draws, orders, rare, in_rare, int(rng.integers(2**31)), [short] * (len(rounds) < _ROUNDS)
        )

    def _summarise(self, draws: Array, own: Array, levels: Array) -> Summaries:
        return from_draws([self.forecast.labels[i] for i in own], draws[:, own], levels, self.orders[own])

    def summaries(self, ci_prob: float, deadline: float) -> Summaries:
        """A Deterministic in which nothing is drawn is a quantity like any other, and may be known exactly."""
        parts = []
        for name, own in _places(self.forecast.shapes).items():
            if self.truth.exact and (estimand := self.forecast.estimand(name)):
                parts.append(summarise(self.truth, [estimand], ci_prob, self.seed, deadline))
            else:
                found = self._summarise(self.draws, own, levels_of(ci_prob))
                parts.append(found.allowing_for(self.rare, self.in_rare[:, own]))
        return Summaries.joining(parts)

    def judge(self, given: Any, true: Summaries, levels: Array, rng: np.random.Generator) -> PredictedByFit:
        """Each of the fit's draws makes one prediction, so that its chains stay chains."""
        names = self.forecast.names
        with quiet(), numerics():
            draws = read(given, Layout(self.truth.shapes, names.axes, names.graph))
            leaves = {name: x.astype(names.leaves[name].dtype) for name, x in draws.pooled.items()}
            try:
                values, tree = self.forecast.draw(leaves, rng), draws.tree
            except Undrawable as error:  # which the truth's draws did not cause
                blank, rows = np.full_like(true.values, np.nan), pd.DataFrame({"gap": np.nan}, true.labels)
                reason = f"Its draws give no prediction, as the true ones do: {error}"
                return PredictedByFit(
                    Summaries(true.labels, blank, blank), rows.assign(verdict="differs"), "differs", [reason]
                )
            sample = diagnostics.Sample(
                values.reshape(*next(iter(draws.free.values())).shape[:2], -1), np.zeros(values.shape[1], bool),
                diagnostics.is_independent(tree), bool(draws.attrs.get("approximate")), diagnostics.pool_ess(tree),
            )  # fmt: skip
            some = self.draws[rng.permutation(len(self.draws))[: expected.DRAWS]]
            null = expected.from_draws(true.labels, some, self.truth.ess)
            margins = Margins.of(true, null, TOLERANCE)
            test = Equivalence(null, sample, TOLERANCE, self.truth.ess, False, margins=margins)
            whole = np.resize(values, (-(-len(values) // REPLICATES) * REPLICATES, values.shape[1]))
            found = self._summarise(whole, np.arange(values.shape[1]), levels)
            return PredictedByFit(found, test.by_scalar, test.verdict, [str(x) for x in test.findings])
