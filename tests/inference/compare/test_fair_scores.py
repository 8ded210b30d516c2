"""Scores that would flatter a model or mean nothing: a past that is out of order, and terms that are no densities."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx
from scipy import stats

import answerkey as ak
from answerkey.inference.selection import OtherData

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

Y, T = np.array([1.2, 1.9, 1.4, 2.6, 3.1, 2.7, 3.8, 4.1]), np.arange(8)
DATES = pd.date_range("2024-01-01", periods=8, freq="MS")
MONTHS = [9, 10, 11, 12, 1, 2, 3, 4]
ISO, QUARTERS = list(DATES.strftime("%Y-%m-%d")), [f"{2020 + i // 4}Q{i % 4 + 1}" for i in T]


def built(build, **coords):
    with pm.Model(coords=coords) as model:
        build()
    return model


def trend(y=Y, t=T, **options):
    pm.Normal("y", pm.Normal("b") * t, observed=y, **options)


def walk(y=Y, start=None):
    pm.GaussianRandomWalk("y", pm.Normal("drift"), init_dist=pm.Normal.dist() if start is None else start, observed=y)


def from_the_past():
    """Of the trend's last three data."""
    precision = 1 + np.cumsum(T**2)[4:7]
    return stats.norm.logpdf(Y[5:], T[5:] * np.cumsum(T * Y)[4:7] / precision, np.sqrt(1 + T[5:] ** 2 / precision))


@pytest.mark.parametrize(
    "times", [ISO, QUARTERS, [f"2024-W{7 + i}" for i in T], pd.Categorical(MONTHS, MONTHS, ordered=True)]
)
def test_times_as_text_or_as_ordered_categories(times):
    found = ak.loo(built(lambda: trend(Y[::-1], T[::-1])), times[::-1], after=5)
    assert found.table["elpd"].to_numpy() == approx(from_the_past()) and list(found.table.index) == list(times[5:])


@pytest.mark.parametrize("labels", [ISO, QUARTERS, list(DATES.strftime("%m/%d/%Y")), [("north", x) for x in DATES]])
def test_dates_in_text_must_rise(labels):
    found = ak.loo(built(lambda: trend(dims="row"), row=labels), after=5)
    assert found.table["elpd"].to_numpy() == approx(from_the_past())
    with pytest.raises(ak.BadInput, match="not in order of row"):
        ak.loo(built(lambda: trend(dims="row"), row=labels[::-1]), after=5)


def censored_by_bounds():
    mean, above = pm.Normal("mu"), pm.distributions.transforms.Interval(lower=6.0, upper=None)
    pm.Normal("y", mean, observed=Y)
    pm.Normal("late", mean, default_transform=above)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: trend(t=pm.Data("days", T[::-1])), {"after": 2}, "order of days"),
        (lambda: trend(t=pm.Data("week", T % 4)), {"after": 2}, "order of week"),
        (lambda: pm.Normal("y", pm.Normal("u", dims="year")[T % 4], observed=Y), {"after": 2}, "order of year"),
        (lambda: pm.Normal("y", pm.Normal("z", shape=4).cumsum()[T % 4], observed=Y), {"after": 2}, "the series z"),
        (lambda: walk(Y.reshape(4, 2)), {"after": 1}, "whole series"),
        (lambda: pm.MvNormal("y", pm.Normal("mu"), np.eye(2), observed=Y.reshape(4, 2)), {"after": 1}, "2 axes"),
        (lambda: walk(start=pm.Flat.dist()), {"after": 0}, "flat part"),
        (lambda: walk(Y.reshape(2, 4), pm.Flat.dist()), {}, "flat part"),
        (lambda: trend(total_size=16), {}, "total_size"),
        (censored_by_bounds, {"after": 2}, "bounds on late"),
        (censored_by_bounds, {"by": T // 4}, "bounds on late"),
    ],
)
def test_scores_that_are_refused(build, options, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.loo(built(build, year=range(2020, 2024)), **options)


def test_a_total_size_that_scales_nothing():
    assert ak.loo(built(lambda: trend(total_size=8)), after=5).elpd == approx(from_the_past().sum())


def test_a_flat_start_leaves_forecasts_but_no_evidence():
    truth, steps = ak.exact(built(lambda: walk(start=pm.Flat.dist()))), np.diff(Y)
    assert truth.log_evidence is None
    assert ak.loo(truth, after=1).elpd == approx(stats.multivariate_normal.logpdf(steps, cov=1 + np.eye(7)))
    with pytest.raises(ak.BadInput, match="flat part"):
        ak.compare({"walk": truth, "trend": built(trend)})


def test_bambi_models_must_have_the_same_rows_and_weights():
    bambi = pytest.importorskip("bambi")
    frame = pd.DataFrame({"y": T // 4, "u": np.where(T == 0, np.nan, Y), "v": np.where(T == 3, np.nan, Y), "w": Y})

    def model(formula, rows=frame):
        return bambi.Model(formula, rows, priors={"sigma": 1.0}, dropna=True)

    for formulas in (["y ~ u", "y ~ v"], ["y ~ 1", "weighted(y, w) ~ 1"]):
        with pytest.raises(OtherData):
            ak.compare({x: model(x) for x in formulas})
    renumbered = model("y ~ u", frame[1:].reset_index(drop=True))
    assert ak.compare({"a": model("y ~ u"), "b": renumbered})["probability"].tolist() == approx([0.5, 0.5])


def test_vectors_are_paired_with_groups_of_their_elements():
    y = Y.reshape(4, 2)
    vectors = built(lambda: pm.MvNormal("y", pm.Normal("mu"), np.eye(2), observed=y, dims=("i", "k")), i=T[:4], k=T[:2])
    elements = built(lambda: pm.Normal("y", pm.Normal("mu"), observed=y, dims=("i", "k")), i=T[:4], k=T[:2])
    right = sum(stats.multivariate_normal.logpdf(row - (Y.sum() - row.sum()) / 7, cov=1 / 7 + np.eye(2)) for row in y)
    assert ak.compare({"a": vectors, "b": elements}, loo=True, by="i")["loo"].tolist() == approx([right, right])
