"""What a working says, and what it leaves out when the solver disagrees."""

import math
import re
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest

import answerkey as ak
from answerkey.inference.explain import families, maths


def calls():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 7, 2), observed=[31, 12, 44])
    return model


def test_the_steps_carry_their_numbers():
    found = ak.explain(calls())
    text = " ".join(found.markdown.split())
    assert r"a_N = a_0 + \sum_i {y}_i = 7 + 87 = 94" in text and "b_N = b_0 + N = 2 + 3 = 5" in text
    assert found._repr_markdown_() == found.markdown and found.table is None
    with pm.Model() as again:
        exec(found.code, {})
    assert ak.explain(again).laws["rate"].stats() == pytest.approx((94 / 5, 94 / 25))


@pytest.mark.parametrize(
    ("fault", "kept"),
    [
        ({}, [True, True, True]),
        ({"terms": lambda y, c, k: (y, c * 1.001, c**y / maths.factorial(y))}, [False, False, False]),
        ({"terms": lambda y, c, k: (y, c, c * 1.001 / maths.factorial(y))}, [True, False, True]),
        ({"new": lambda a, b, c, k: ("NegBinomial", a, b / (b + 1.001))}, [True, True, False]),
    ],
)
def test_a_wrong_formula_is_left_out(fault, kept, monkeypatch):
    monkeypatch.setitem(families.LIKELIHOODS, "Poisson", replace(families.LIKELIHOODS["Poisson"], **fault))
    found = ak.explain(calls())
    assert ["rate" in found.laws, "**The evidence" in found.markdown, "y" in found.predictive] == kept


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (5 / 7, r"\frac{5}{7}"),
        (0.25, "0.25"),
        (0.714, "0.714"),
        (1234567, "1234567"),
        (-2e-9, r"-2 \times 10^{-9}"),
    ],
)
def test_numbers(value, text):
    assert maths.number(value) == text


def test_brackets_follow_the_arithmetic():
    a, b = maths.symbol("a", -2), maths.symbol("b", 3)
    found = (a - (b + 1)) * a**2
    assert found.value == -24
    assert found.latex(numbers=True) == r"\left(-2 - \left(3 + 1\right)\right) \, {\left(-2\right)}^{2}"


def test_bayes_table_of_two_unknowns():
    with pm.Model(coords={"box_states": ["blue", "r|d"]}) as model:
        box, lie = pm.Bernoulli("box", 0.4), pm.Bernoulli("lie", 0.1)
        pm.Bernoulli("orange", pm.math.switch(pm.math.neq(box, lie), 0.75, 0.25), observed=1)
    found = ak.explain(model)
    evidence = 0.75 * (0.36 + 0.06) + 0.25 * (0.54 + 0.04)
    assert found.table.loc["r|d", 0].tolist() == pytest.approx([0.36, 0.75, 0.27, 0.27 / evidence])
    assert r"| r\|d, 0 | $\frac{9}{25}$ | $\frac{3}{4}$ |" in found.markdown
    assert r"the posterior of lie is $\frac{81}{92}$ for 0" in found.markdown  # (0.27 + 0.135) / 0.46


def lines_of(model):
    """The working with no spacing or sizing commands."""
    return " ".join(re.sub(r"\\left|\\right|\\,", "", ak.explain(model).markdown).split())


def test_a_partly_conjugate_model_gets_its_conditionals():
    with pm.Model() as model:
        rate = pm.Gamma("r", pm.HalfCauchy("k", 1), 1, shape=2)
        pm.Poisson("y", rate, observed=[3, 5])
    found, text = ak.explain(model), lines_of(model)
    assert found.laws == {} and found.code is None
    assert r"r \mid \text{the rest} \sim \text{Gamma}" in text and "a_0 = k" in text and "leaves k, integrated" in text


def test_a_hierarchy_gets_the_gibbs_samplers_conditionals():
    """Gelman et al. 2013, section 11.6."""
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), tau=pm.Gamma("tau", 2, 2), shape=3)
        pm.Normal("y", theta, 2, observed=[1.0, 4, 2])
    _, of_mu, of_theta, of_tau = lines_of(model).split("### The full conditional")
    assert r"\kappa_N = \kappa_0 + N \tau" in of_mu and r"\kappa_0 m_0 + \tau \sum_i {\theta}_i" in of_mu
    assert r"m_0 = \mu \qquad \kappa_0 = \tau" in of_theta and r"\beta = 0.25" in of_theta
    assert r"b_N = b_0 + \frac{1}{2} \sum_i {({\theta}_i - \mu)}^{2}" in of_tau


def rate():
    return pm.Gamma("r", 2, [3, 3, 7, 9])[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: pm.Poisson("y", pm.Gamma("r", 2, 1), observed=np.array([1, np.nan])), r"\text{Poisson}(r)"),
        (lambda: pm.Poisson("y", rate(), observed=1), r"$\mathbf{x}_{1}$ is $3$, $3$, $7$, $9$"),
        (
            lambda: pm.Truncated("y", pm.Gamma.dist(2, pm.Gamma("r", 2, 1)), lower=0.1, observed=1),
            r"\text{Truncated}(\text{Gamma}(2, r), 0.1, \infty)",
        ),
        (lambda: pm.Potential("tilt", -(pm.Normal("x") ** 4)), r"\mathrm{tilt} = -{x}^{4}"),
        (lambda: pm.Normal("x", [-1, 1], transform=pm.distributions.transforms.ordered), "confined by its transform"),
        (lambda: pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=np.array([], int)), r"= \text{Beta}(2, 2)"),
        (lambda: pm.Poisson("y", pm.Gamma("r", 1, 1) * np.array([0, 1]), observed=[0, 0]), r"= \frac{1}{2}$$"),
        (lambda: pm.Normal("y", pm.Normal("m", 2459000, 1e3), 0.01, observed=2459000.31), "Mean $2459000.31$"),
        (lambda: pm.Poisson("y", pm.Gamma("r", 1, 1), observed=[100] * 9), rf"\exp({-9 * math.lgamma(101):.5g})"),
        (lambda: pm.Normal("y", pm.Normal("m") + 0.1, 1, observed=[0.3, 7.7]), "Write $o = 0.1$"),
        (lambda: pm.Categorical("y", pm.Dirichlet("p", np.ones(3))[::-1], observed=[0, 0, 1]), "n = (0, 1, 2)"),
    ],
)
def test_what_is_written_is_true_of_an_unusual_model(declare, said):
    with pm.Model() as model:
        declare()
    assert said in lines_of(model)


def test_the_derivation_names_each_law():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 2, 1), observed=[1.2, 3.1])
    assert ak.exact(model).derivation.startswith("The posterior of top is Pareto(4, 3.1), which takes an index")


def test_any_name_is_declared_again_by_the_code():
    with pm.Model() as model:
        slopes = pm.Normal("1|a b", shape=2)
        pm.Normal("y", pm.Normal("lambda") + pm.Normal("pm") * np.array([1, 3]) + slopes, 1, observed=[1.0, 2])
    with pm.Model() as again:
        exec(ak.explain(model).code, {})
    assert ak.exact(again).cov().to_numpy() == pytest.approx(ak.exact(model).cov().to_numpy(), abs=1e-9)


def test_large_arrays_are_outlined():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("y", rng.normal(size=(500, 30)) @ pm.Normal("w", shape=30), 1, observed=rng.normal(size=500))
    found = ak.explain(model)
    assert len(found.laws) == 30 and "500 by 30" in found.markdown and len(found.markdown) < 6000


def test_a_truth_must_be_exact_and_have_its_model(tmp_path):
    model = calls()
    ak.exact(model).save(tmp_path / "truth.nc")
    with pytest.raises(ak.BadInput):
        ak.explain(ak.load(tmp_path / "truth.nc"))
    with pm.Model() as wide:
        pm.Bernoulli("y", logit_p=pm.StudentT("w", 5, shape=5).prod(), observed=1)
    with pytest.raises(ak.NoExactAnswer):
        ak.explain(wide)
