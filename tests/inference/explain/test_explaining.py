"""What a working says, and what it leaves out when the solver disagrees."""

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


def test_a_partly_conjugate_model_gets_its_conditionals():
    with pm.Model() as model:
        rate = pm.Gamma("r", pm.HalfCauchy("k", 1), 1, shape=2)
        pm.Poisson("y", rate, observed=[3, 5])
    found = ak.explain(model)
    assert found.laws == {} and found.code is None
    assert r"r \mid \text{the rest} \sim \text{Gamma}" in found.markdown and "a_0 =" not in found.markdown
    assert "numerically over $k$." in found.markdown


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
