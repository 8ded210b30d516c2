"""Leave-one-out of the random models by brute force, and `ak.loo` held to it.

A hierarchical model is integrated on grids again without each unit. A small model is weighed by draws of its prior.
"""

import warnings
from dataclasses import replace
from itertools import count
from unittest.mock import patch

import numpy as np
import pandas as pd

import answerkey as ak
from answerkey.inference.common.thresholds import EXACT_REFITS
from random_models import generate, hierarchies, nested_grids

PRIOR_DRAWS = 400_000
MOST_CHECKED = 15  # units of a hierarchical model; with more, those with the largest Pareto k, and then no sum
WRONG, HARMLESS = 6.0, 0.01  # a value is wrong if it is off by both so many errors and so many nats


def on_grids(case, out):
    """The log evidence without the rows that `out` marks, and its error."""
    whole = nested_grids.log_likelihood

    def partial(case, b):
        return sum(np.where(own[:, None], 0, whole(replace(case, y=y[None]), b)) for y, own in zip(case.y, out))

    with patch.object(nested_grids, "log_likelihood", partial):
        oracle = nested_grids.Oracle(case)
    return oracle.log_evidence, oracle.error


def hierarchical(seed, seconds):
    """Rows are left out under an even seed, and an effect's rows together under an odd one."""
    case = hierarchies.generate(seed)
    labels = np.indices(case.y.shape)[1] if seed % 2 else np.arange(case.y.size).reshape(case.y.shape)
    truth = ak.reference(case.model(), seed, error=0.015, seconds=seconds)
    found = ak.loo(truth, labels, seed=seed, seconds=seconds, workers=1)
    chosen = found.table.dropna(subset="elpd").sort_values("k_hat").index[-MOST_CHECKED:]
    whole, error = on_grids(case, labels < 0)
    parts = np.reshape([on_grids(case, labels == unit) for unit in chosen], (-1, 2))
    right = pd.DataFrame({"right": whole - parts[:, 0], "slack": np.hypot(error, parts[:, 1])}, chosen)
    return found, right, np.hypot(len(chosen) * error, np.linalg.norm(parts[:, 1]))


def small(seed, seconds):
    """Such a model is quick to solve again, so under an odd seed it is made to try reweighting first."""
    cases = (generate.generate([seed, i]) for i in count())
    case = next(x for x in cases if x.variables[-1].data is not None and np.isfinite(x.variables[-1].data).sum() > 1)
    with patch.dict(EXACT_REFITS, clear=bool(seed % 2)):
        found = ak.loo(case.model(), seed=seed, seconds=seconds, workers=1)
    y, draws = case.variables[-1], case.weigh(PRIOR_DRAWS, np.random.default_rng(seed))[0]
    law, data = y.law(draws), y.data[np.isfinite(y.data)]
    rows = np.broadcast_to((law.logpmf if hasattr(law, "logpmf") else law.logpdf)(data), (PRIOR_DRAWS, len(data)))
    logs = np.array([rows.sum(axis=1), *(np.delete(rows, i, axis=1).sum(axis=1) for i in range(len(data)))])
    weights = np.exp(np.nan_to_num(logs, nan=-np.inf) - (tops := np.nanmax(logs, axis=1))[:, None])
    evidence, weights = tops + np.log(weights.mean(axis=1)), weights / weights.mean(axis=1, keepdims=True)
    influence = (weights[0] - weights[1:]) / np.sqrt(PRIOR_DRAWS)
    right = pd.DataFrame({"right": evidence[0] - evidence[1:], "slack": influence.std(axis=1)}, found.table.index)
    return found, right, influence.sum(axis=0).std()


def judge(kind, seed, seconds=20):
    """A row for each unit, and one for their sum: the `method`, the `gap` from brute force, and that in errors, `z`."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found, right, slack = kind(seed, seconds)
    table = found.table.join(right).join(found.methods)
    if len(right) == len(table) and not found.missing:
        table.loc["sum"] = {"elpd": found.elpd, "error": found.error, "right": right["right"].sum(), "slack": slack}
        table.loc["sum", "method"] = "sum"
    table["gap"] = table["elpd"] - table["right"]
    table["z"] = table["gap"] / (np.hypot(table["error"], table["slack"]) + 1e-12)
    return table.assign(wrong=(table["z"].abs() > WRONG) & (table["gap"].abs() > HARMLESS))
