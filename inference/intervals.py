"""The estimates and 95% intervals that a report lists, of the truth and of each fit."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from answerkey.inference.checking import Comparison
from answerkey.inference.common.arrays import Array, how_many, numerics
from answerkey.inference.common.thresholds import EXACT_ERROR
from answerkey.inference.errors import BadInput, NoExactAnswer
from answerkey.inference.grade.layout import Named
from answerkey.inference.grade.verdict import Grade
from answerkey.inference.montecarlo.replicates import levels_of
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.inference.query.estimates import FIGURES, QUANTILES
from answerkey.inference.query.names import Names
from answerkey.inference.query.quantities import resolve
from answerkey.inference.query.summaries import summarise

_LEVELS = levels_of(0.95)
_MOST_SOLVED = 200  # free scalars of an exact truth whose quantiles are solved for, the smallest variables' first
_DRAWS = 2000, 24_000  # the range of the count of draws for the others
_ERROR = 0.015  # posterior sds: that of a derived quantity's draws, which would otherwise take longer than the fits
_SECONDS = 10  # for solving again for the quantities in `also`; draws then serve, and are marked so
_ROUNDING = 1e-12  # of a distribution's width


def _quantiles(draws: Array, index: Sequence[str]) -> pd.DataFrame:
    with numerics():
        found = np.quantile(draws, _LEVELS, axis=0, method="inverted_cdf")
    return pd.DataFrame(found.T, index, list(FIGURES[QUANTILES]))


def of_fit(grade: Grade) -> pd.DataFrame:
    """Its table, with each scalar's median and interval."""
    found = _quantiles(np.concatenate(grade.draws), grade.table.index)
    return grade.table.join(found.drop(columns=grade.table.columns, errors="ignore"))


def named_in(result: Comparison) -> Named | None:
    """The quantities that the verdicts are about, if any were named."""
    return next((grade.var_names for grade in result.grades.values() if grade.var_names), None)


def of_truth(result: Comparison, also: Sequence[str] = ()) -> pd.DataFrame | None:
    """Every free scalar and every graded one, and what people read in their place, such as Bambi's effects.

    Those that were named come first, and then those that people read, the smallest variables first. `from_draws` marks
    the rows that are Monte Carlo estimates. The quantities in `also` come last.
    """
    if (truth := result.reference) is None:
        return None
    parts = [_summary(truth, named_in(result) or [], also)]
    for grade in result.grades.values():
        if grade.truth_draws is not None and (new := ~grade.table.index.isin(pd.concat(parts).index)).any():
            table = _quantiles(grade.truth_draws[:, new], grade.table.index[new])
            parts.append(table.assign(mean=grade.table["exact_mean"], sd=grade.table["exact_sd"], from_draws=True))
    table = pd.concat(parts)
    for grade in list(result.grades.values())[::-1]:  # two sets of draws would give a page two true values
        graded = grade.table[["exact_mean", "exact_sd"]].set_axis(["mean", "sd"], axis=1)
        table.update(graded[table["from_draws"].reindex(graded.index, fill_value=False).to_numpy(bool)])
    return table


def _free(truth: Posterior) -> pd.DataFrame:
    """Each quantile of an exact truth is the root of a sum over its nodes, so for a large model most are from draws."""
    solution = solution_of(truth)
    solved = np.concatenate(sorted(solution.positions.values(), key=len))[: _MOST_SOLVED if truth.is_exact else None]
    quantiles = np.empty((solution.size, len(_LEVELS)))
    try:
        quantiles[solved] = solution.evaluate("quantile", _LEVELS[:, None], solved).T
    except NoExactAnswer:  # a marginal distribution, which is only derived now, was beyond reach
        solved = solved[:0]
    if (rest := ~np.isin(np.arange(solution.size), solved)).any():
        count = how_many(solution.size, *_DRAWS)
        quantiles[rest] = _quantiles(solution.flat_draws(count, np.random.default_rng(1)), solution.labels)[rest]
    columns = dict(zip(FIGURES, [solution.mean, solution.sd, *quantiles.T]))
    return pd.DataFrame(columns | {"from_draws": rest | (solution.analytic is None)}, solution.labels)


def _summary(truth: Posterior, named: Named, also: Sequence[str]) -> pd.DataFrame:
    solution, names, free = solution_of(truth), Names.of(solution_of(truth), truth.model), _free(truth)
    readable = names.readable(solution.shapes)
    parts, labels = [free], {name: list(free.index[own]) for name, own in solution.positions.items()}
    formulas = named if isinstance(named, dict) else {}
    if derived := {x: formulas.get(x, x) for x in (*named, *readable, *also) if x not in labels}:
        with contextlib.suppress(BadInput, NoExactAnswer):  # then a grade's own true draws serve
            estimands = resolve(derived, names)
            deadline = time.monotonic() + _SECONDS if also else -math.inf
            found = summarise(solution, estimands, deadline=deadline, error=_ERROR)
            table = pd.DataFrame(found.values.T, found.labels, list(FIGURES))
            rough = found.error > EXACT_ERROR * (table["upper"] - table["lower"])  # then it is that of draws
            parts.append(table.assign(from_draws=rough | (not truth.is_exact)))
            labels |= {name: x.labels for name, x in zip(derived, estimands)}
    table = pd.concat(parts)
    table = table[~table.index.duplicated()]
    sizes = Counter(name.partition("[")[0] for name in readable for _ in labels.get(name, ()))
    order = [*named, *sorted(readable, key=lambda name: sizes[name.partition("[")[0]])]
    table = table.loc[list(dict.fromkeys([*(x for name in order for x in labels.get(name, ())), *table.index]))]
    # A centre that is zero but for rounding is zero. Quantiles piled against zero keep their digits.
    noise = _ROUNDING * np.minimum(-table["lower"], table["upper"])
    return table.assign(**{x: table[x].mask(table[x].abs() < noise, 0.0) for x in ("mean", "median")})
