"""Predictions of every family of Bambi's, against Bambi's own `predict` at one fixed value of the variables."""

from importlib import metadata

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import stats

import answerkey as ak
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import Unvouched
from answerkey.inference.graph import from_bambi
from answerkey.inference.graph.program import Program
from answerkey.inference.whatif.forecast import Forecast

bmb = pytest.importorskip("bambi")
pytestmark = pytest.mark.filterwarnings("ignore")

DRAWS = 2000
OLD = pd.DataFrame(
    {
        "x": np.linspace(-1, 1, 9),
        "g": list("aabbbccca"),
        "real": [0.3, 1.2, 0.8, 2.1, 0.5, 1.7, 2.4, 0.9, 1.1],
        "share": np.linspace(0.1, 0.9, 9),
        "count": [0, 3, 1, 0, 4, 2, 5, 1, 2],
        "other": [2, 1, 1, 3, 0, 2, 1, 4, 2],
        "n": [6, 7, 8, 6, 7, 8, 6, 7, 8],
        "yes": list("nynyynnyy"),
        "kind": pd.Categorical(list("pqrpqrrqp"), ordered=True),
        "status": ["none", "right", "none"] * 3,
    }
)
NEW = pd.DataFrame({"x": [0.4, 2.0], "g": ["c", "a"], "n": [40, 3], "count": [9, 1], "other": [5, 0]})
RESPONSES = {
    "real": "asymmetriclaplace exgaussian exponential gamma gaussian hurdle_gamma hurdle_lognormal laplace lognormal t "
    "vonmises wald weibull",
    "count": "hurdle_negativebinomial hurdle_poisson negativebinomial poisson zero_inflated_negativebinomial "
    "zero_inflated_poisson",
    "p(count, n)": "beta_binomial binomial zero_inflated_binomial",
    "share": "beta",
    "yes": "bernoulli",
    "kind": "categorical cumulative sratio",
    "counts(count, other)": "dirichlet_multinomial multinomial",
}
FAMILIES = {family: response for response, families in RESPONSES.items() for family in families.split()}
FORMULAS = [
    ("real ~ scale(x) * g + offset(np.log(n))", "gaussian"),
    ("real ~ bs(x, df=4) + C(g, Sum)", "gaussian"),
    ("real ~ 1", "gaussian"),
    ("real ~ x + (x|g)", "gaussian"),
    (bmb.Formula("real ~ x", "sigma ~ g"), "gaussian"),
    ("censored(real, status) ~ x", "weibull"),
    ("yes['y'] ~ x", "bernoulli"),
]


def test_every_family_is_here():
    assert set(FAMILIES) == set(bmb.defaults.families.BUILTIN_FAMILIES)


def at_one_point(spec):
    """The witnessed forecast, and the same value of the variables as our leaves and as Bambi's posterior."""
    model = from_bambi.as_pymc(spec)
    forecast, rng = Forecast.of(model, NEW, None), np.random.default_rng(0)
    graph = forecast.dims.transformed
    leaves = {name: rng.uniform(0.3, 0.6, (1, *x.leaf.shape)) for name, x in graph.latents.items()}
    named = {name: x.value for name, x in graph.latents.items()}
    named |= {name: graph.deterministic(name) for name in graph.deterministics}
    values = dict(zip(named, Program(list(named.values())).over(leaves, 1)))
    axes = Axes.of(model)
    many = {n: np.repeat(x, DRAWS, 0) for n, x in values.items() if from_bambi.ROWS not in axes.dims.get(n, ())}
    posterior = axes.dataset({n: x[None] for n, x in many.items()}, {"chain": [0], "draw": np.arange(DRAWS)})
    forecast = forecast.witnessed([{name: values[name][0] for name in graph.latents}])
    return forecast, many, xr.DataTree.from_dict({"posterior": posterior})


@pytest.mark.slow
@pytest.mark.parametrize(("formula", "family"), [*((f"{y} ~ x", family) for family, y in FAMILIES.items()), *FORMULAS])
def test_predictions_are_bambis(formula, family):
    spec = bmb.Model(formula, OLD, family=family, link={"mu": "log"} if family in ("gamma", "wald") else None)
    forecast, ours, tree = at_one_point(spec)
    drawn = forecast.draw(ours, np.random.default_rng(1))
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        spec.predict(tree, kind="response", data=NEW, random_seed=2)
    response, *parameters = forecast.shapes
    theirs = [tree["posterior_predictive"][response], *(tree["posterior"][name] for name in parameters)]
    theirs = np.hstack([x.transpose("chain", "draw", "__obs__", ...).values.reshape(DRAWS, -1) for x in theirs])
    size = np.prod(forecast.shapes[response])
    assert drawn[:, size:] == pytest.approx(theirs[:, size:], rel=1e-6)
    assert stats.ks_2samp(drawn[:, :size], theirs[:, :size], method="asymp").pvalue.min() > 1e-5


def test_the_witness_sees_a_drift_from_bambi(monkeypatch):
    predict = bmb.Model.predict

    def drifted(self, tree, data, **options):
        moved = data["x"] * np.where(data.index < len(OLD), 1, 1.01)
        return predict(self, tree, data=data.assign(x=moved), **options)

    monkeypatch.setattr(bmb.Model, "predict", drifted)
    with pytest.raises(Unvouched, match="on mu "):
        at_one_point(bmb.Model("real ~ x", OLD))


@pytest.mark.parametrize("term", ["I(x - np.mean(x))", "I(x - np.max(x))", "I(x >= np.quantile(x, 0.6))"])
def test_a_term_that_is_worked_out_from_all_the_rows_is_refused(term):
    with pytest.raises(ak.NoExactAnswer, match=r"term I\(x"):
        ak.predict(bmb.Model(f"real ~ {term}", OLD), NEW)


def test_a_walk_over_groups_does_not_restart():
    steps = bmb.Prior("GaussianRandomWalk", init_dist=pm.Normal.dist(), sigma=bmb.Prior("HalfNormal", sigma=1))
    spec = bmb.Model("real ~ 0 + (1|g)", OLD, priors={"1|g": steps, "sigma": 1}, noncentered=False)
    with pytest.raises((ak.BadInput, ak.NoExactAnswer), match=r"1\|g"):
        ak.predict(spec, NEW.assign(g="z"))


def test_an_old_bambi_is_named(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda _: "0.20.0")
    with pytest.raises(ak.BadInput, match=r"need Bambi 0\.21"):
        Forecast.of(from_bambi.as_pymc(bmb.Model("real ~ x", OLD)), NEW, None)
