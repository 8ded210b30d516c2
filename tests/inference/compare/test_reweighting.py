import numpy as np
import pymc as pm
import pytest
from pytest import approx
from scipy import stats

import answerkey as ak
from answerkey.inference.compare.reweighting import Reweighting
from answerkey.inference.posterior.answer import solution_of
from answerkey.inference.solve.reference import find


def located(prior, response=lambda x: x, y=1.0, noise=1.0):
    with pm.Model() as model:
        pm.Normal("y", response(prior()), noise, observed=y)
    return model


def reweighted(old, new):
    return find(new, rungs=[Reweighting(solution_of(ak.exact(old)))]).answer()


def test_a_nearby_prior_gives_the_conjugate_answer():
    found = reweighted(located(lambda: pm.Normal("x", 0, 2)), located(lambda: pm.Normal("x", 0.5, 1)))
    assert found.method == "reweighting" and 0 < found.error < 0.01
    assert found.mean[0] == approx(0.75, abs=4 * found.error) and found.sd[0] == approx(0.5**0.5, abs=4 * found.error)
    assert found.log_evidence == approx(stats.norm.logpdf(1, 0.5, 2**0.5), abs=4 * found.log_normaliser_error)
    assert found.evaluate("quantile", np.array([[0.975]])).item() == approx(0.75 + 1.96 * 0.5**0.5, abs=0.04)


def test_ratios_with_no_variance_are_refused():
    with pytest.raises(ak.NoExactAnswer, match="too uneven"):
        reweighted(located(lambda: pm.Normal("x", 0, 0.3)), located(lambda: pm.Normal("x", 0, 3)))


def test_a_wider_support_is_refused_although_the_ratios_are_constant():
    with pytest.raises(ak.NoExactAnswer, match="rules out"):
        reweighted(located(lambda: pm.Uniform("x", 0, 2)), located(lambda: pm.Uniform("x", -1, 3)))


def test_a_mode_that_only_the_new_prior_allows_is_refused():
    old, new = (located(lambda m=m: pm.Normal("x", m, 1), abs, 5.0, 0.05) for m in (5, 0))
    with pytest.raises(ak.NoExactAnswer, match="mass near x = -"):
        reweighted(old, new)


def test_a_faint_tail_that_no_draw_reaches_is_refused():
    """The likelihood levels off 12 nats below its peak, so under a wide prior most of the variance lies out there."""

    def model_with(sd):
        with pm.Model() as model:
            x = pm.Normal("x", 0, sd)
            pm.Potential("plateau", pm.math.logaddexp(-(x**2) / 2, -12))
        return model

    assert reweighted(model_with(3), model_with(4)).sd[0] == approx((16 / 17) ** 0.5, abs=0.01)
    with pytest.raises(ak.NoExactAnswer, match="tail in x"):
        reweighted(model_with(3), model_with(100))
