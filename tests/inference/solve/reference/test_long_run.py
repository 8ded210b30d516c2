"""The third rung is labelled, has an evidence with its error, and weighs its modes or refuses."""

import contextlib
import itertools
import multiprocessing
import threading
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import hard_models
import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from random_models import one_hyperparameter
from random_models.nested_grids import faults
from rungs import forced
from scipy import signal, special, stats

import answerkey as ak
from answerkey.inference.common.budget import Budget
from answerkey.inference.errors import OutOfTime
from answerkey.inference.fit import standardise
from answerkey.inference.posterior.answer import solution_of
from answerkey.inference.solve.problem import Problem
from answerkey.inference.solve.rungs.long_run import chains, parametrisation, run, sampling, survey, workers
from answerkey.inference.solve.rungs.long_run.diagnostics import diagnose, in_crevices, narrowing
from answerkey.inference.solve.rungs.long_run.parametrisation import Parametrisation
from answerkey.inference.solve.rungs.long_run.space import SamplerSpace

long_run = partial(forced, "long run")


@pytest.mark.slow
def test_a_centred_funnel_is_run_non_centred(tmp_path):
    model = hard_models.twins("funnel", 0)[0]
    truth, exact = long_run(model, error=0.03), solution_of(ak.exact(model))
    found = solution_of(truth)
    assert truth.method == "long run" and "bridge sampling" in truth.derivation
    assert abs(truth.log_evidence - exact.log_evidence) < 5 * truth.log_normaliser_error < 0.2
    assert "non-centred" in truth.derivation and "MCMC too" in truth.derivation and truth.error <= 0.03
    assert (np.abs([found.mean - exact.mean, found.sd - exact.sd]) < 5 * found.errors * exact.sd).all()
    truth.save(tmp_path / "key.nc")
    assert ak.load(tmp_path / "key.nc").log_normaliser_error == truth.log_normaliser_error


@pytest.mark.slow
def test_a_random_walk_is_run_non_centred():
    model = hard_models.twins("random walk, as a field", 0)[1]
    truth = long_run(model, error=0.03)
    assert "non-centred" in truth.derivation
    assert max(x.max() for x in hard_models.misses(solution_of(truth), solution_of(ak.exact(model))).values()) < 4.5


@pytest.mark.slow
def test_chains_that_stall_in_a_funnel_are_not_trusted():
    """Centred, they miss the lowest 1% of the step, and need not diverge."""
    model, settings = hard_models.twins("random walk, as a field", 0)[0], chains.Settings(400, 4000, 0.9, True)
    found = chains.Nuts(model, ["step"]).run([np.zeros(51)] * 8, range(8), settings, Budget(0, np.inf))
    with pytest.raises(chains.Unmixed, match="stalled"):
        chains.require_few_stalls(found, settings)


@pytest.mark.slow
def test_a_neck_is_refused_even_if_no_chain_stalls_or_diverges(monkeypatch):
    monkeypatch.setattr(parametrisation, "centred", lambda _: [])
    monkeypatch.setattr(sampling, "require_few_stalls", lambda *_: None)
    monkeypatch.setattr(sampling, "require_no_divergences", lambda *_: None)
    with pytest.raises(ak.NoExactAnswer, match="neck is too narrow"):
        long_run(hard_models.twins("random walk, as a field", 0)[0], error=0.03)


@pytest.mark.slow
def test_an_autoregression_is_run_non_centred():
    case = one_hyperparameter.Case("centred autoregression", (0.3,), 0.8, np.array([3, 2, 4, 3, 5, 1, 3, 3, 2, 4] * 2))
    truth = long_run(case.model(), error=0.03)
    assert "non-centred" in truth.derivation and faults(truth, one_hyperparameter.Oracle(case)) == []


def test_discrete_variables():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("on", 0.5), 1, observed=1.5)
    truth = long_run(model, error=0.04)
    assert float(truth.mean()["on"]) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.05)
    evidence = np.log(stats.norm.pdf(1.5, [0, 1]).mean())
    assert abs(truth.log_evidence - evidence) < 5 * truth.log_normaliser_error < 0.1


def test_in_a_process_that_may_start_no_other(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    with pm.Model() as model:
        pm.Bernoulli("on", 0.25)
    assert float(long_run(model, error=0.05).mean()["on"]) == pytest.approx(0.25, abs=0.08)


def test_a_chain_in_which_nutpie_panics_is_left_out(monkeypatch):
    """Its sampler is then poisoned, and panics at every later call."""
    panic, begun = type("PanicException", (BaseException,), {"__module__": "pyo3_runtime"}), []

    def fail(**_):
        raise panic("bad initial gradient")

    def first_panics(*args, sample=chains.sample_nutpie, **settings):
        begun.append(settings)
        return sample(*args, **settings) if len(begun) > 1 else SimpleNamespace(wait=fail, abort=fail, cancel=fail)

    monkeypatch.setattr(chains, "sample_nutpie", first_panics)
    with pm.Model() as model:
        pm.Normal("x")
    settings = chains.Settings(100, 100, 0.9, False)
    assert len(chains.Nuts(model, ["x"]).run(np.zeros((3, 1)) + 0.1, [1, 2, 3], settings, Budget(0, np.inf))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("clean_rounds", [0, 1])
def test_a_run_that_has_shown_that_it_works_outlasts_its_trial(monkeypatch, clean_rounds):
    """Its one divergence comes after the trial, either in the warm-up or in a later round."""
    outcomes = itertools.chain([None] * clean_rounds, [chains.RareDivergence()], itertools.repeat(None))
    monkeypatch.setattr(sampling, "require_no_divergences", mock.Mock(side_effect=outcomes))
    with pm.Model() as model:
        pm.Normal("x", 3, 2)
    budget = Budget(0.02, time.monotonic() + 300, trial_ends=0)
    with contextlib.nullcontext() if clean_rounds else pytest.raises(OutOfTime):
        assert run.LongRun().solve(Problem(model), budget).mean == pytest.approx(3, abs=0.2)


def test_compiling_is_stopped_at_the_deadline(monkeypatch):
    monkeypatch.setattr(workers, "Compiled", lambda model, names: lambda *call: time.sleep(1e4))
    with pm.Model() as model:
        pm.Normal("x")
    with pytest.raises(ak.NoExactAnswer, match="time ran out while compiling"):
        long_run(model, seconds=2)
    assert not [x for x in multiprocessing.active_children() if "Loky" in x.name]


def two_roots():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0.25, 1) ** 2, 0.05, observed=4.0)
    return model


@pytest.mark.slow
def test_chains_in_different_modes_are_weighed():
    grid = np.linspace(-3, 3, 60_001)
    density = stats.norm.pdf(grid, 0.25) * stats.norm.pdf(4, grid**2, 0.05)
    weights = density / density.sum()
    mean, sd = weights @ grid, np.sqrt(np.cov(grid, aweights=weights, ddof=0))
    truth = long_run(two_roots(), error=0.02)
    assert truth.error <= 0.02 and "2 regions" in truth.derivation
    assert [float(truth.mean()["root"]), float(truth.std()["root"])] == pytest.approx(
        [mean, sd], abs=5 * truth.error * sd
    )
    assert truth.log_evidence == pytest.approx(np.log(np.trapezoid(density, grid)), abs=5 * truth.log_normaliser_error)
    assert truth.cdf("root", 0) == pytest.approx(weights[grid < 0].sum(), abs=0.02)


@pytest.mark.slow
def test_modes_that_cannot_be_weighed_are_a_refusal(monkeypatch):
    monkeypatch.setattr(run, "bridge", lambda *_: None)
    with pytest.raises(ak.NoExactAnswer, match=r"could not be weighed.*disagree about root"):
        long_run(two_roots(), error=0.05)


@pytest.mark.slow
def test_a_mode_that_one_chain_alone_reached_is_a_refusal(monkeypatch):
    sent = []

    def one_below(self, count, rng):
        sent.append(count)
        return [np.array([-2.0 if len(sent) == 1 and i == 0 else 2.0]) for i in range(count)]

    monkeypatch.setattr(Parametrisation, "from_the_prior", one_below)
    monkeypatch.setattr(Parametrisation, "images_of", lambda *_: [])
    with pytest.raises(ak.NoExactAnswer, match=r"only one of .* chains"):
        long_run(two_roots(), error=0.05)


@pytest.mark.slow
def test_a_scale_whose_spike_is_high_and_light():
    """The spike has 0.07% of the mass, and a quarter of the variance. Non-centred chains tend to fall into it."""
    rng = np.random.default_rng(1)
    design = np.linalg.qr(rng.normal(size=(128, 104)))[0]
    seen = design.T @ (design @ rng.laplace(0, 0.55, 104) + rng.normal(size=128))
    with pm.Model() as model:
        log_tau = pm.NormalMixture("log_tau", w=[0.5, 0.5], mu=[-4.5, -0.5], sigma=0.3)
        pm.Normal("y", pm.Laplace("w", 0, pm.math.exp(log_tau), shape=104), 1, observed=seen)
    grid = np.linspace(-6, 1, 1401)
    rate = np.exp(-grid)[:, None]
    rows = (
        np.logaddexp(*(x * rate + special.log_ndtr(-x - rate) for x in (seen, -seen))) + rate**2 / 2 + np.log(rate / 2)
    )
    logs = rows.sum(axis=1) + np.log(stats.norm.pdf(grid[:, None], [-4.5, -0.5], 0.3).mean(axis=1))
    weights = special.softmax(logs)
    mean, sd = weights @ grid, np.sqrt(np.cov(grid, aweights=weights, ddof=0))
    truth = long_run(model, error=0.03, seconds=3000)
    row = truth.summary(["log_tau"]).iloc[0]
    assert [row["mean"], row["sd"]] == pytest.approx([mean, sd], abs=4 * truth.error * sd)
    evidence = special.logsumexp(logs) + np.log(0.005)
    assert truth.log_evidence == pytest.approx(evidence, abs=5 * truth.log_normaliser_error)


def test_regions_fill_the_space_and_a_chain_between_two_joins_them():
    def at(*place):
        return survey.Region((survey.Visit(None, None, np.array(place, float), np.ones(2), None, None, 0.0),))

    corners = [at(0, 0), at(1, 0), at(5, 0), at(0, 20), at(5, 20)]
    regions = survey.partition(corners)
    assert sorted(len(x.pilots) for x in regions) == [1, 1, 1, 2]
    assert all(x.holds(pilot.median) for x in regions for pilot in x.pilots)
    anywhere = np.random.default_rng(0).normal(0, 20, (500, 2))
    assert (np.sum([x.holds(anywhere) for x in regions], axis=0) == 1).all()
    assert sorted(len(x.pilots) for x in survey.partition([*corners, at(3, 0)])) == [1, 1, 4]


@pytest.mark.parametrize(("spread", "low", "high"), [(0.01, 0.5, 1.1), (0.7, 4.5, 7.5)])
def test_the_narrowing_of_a_funnel(spread, low, high):
    """The highest 1% of the draws have their median 2.58 sds down the log scale: exp(2.58 × 0.7) = 6.1."""
    with pm.Model() as model:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("log_scale", 0, spread)), shape=40)
    rng = np.random.default_rng(0)
    log_scale = rng.normal(0, spread, (8, 500, 1))
    values = np.concatenate([log_scale, np.exp(log_scale) * rng.normal(size=(8, 500, 40))], axis=2)
    assert low < narrowing(SamplerSpace(model).density, lambda x: x, values, rng) < high


def test_a_step_into_a_zero_of_the_density_is_told_from_one_into_a_funnel():
    with pm.Model() as crevice:
        pm.Poisson("y", pm.Normal("f", shape=2) ** 2, observed=[1, 3])
    with pm.Model() as funnel:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("log_scale", 0, 3)))
    draws = np.random.default_rng(0).normal(size=(8, 2))
    steps = np.array([[[0.2, 1], [1e-3, 1]], [[1, -2e-3], [1, 9]], [[1, 1], [40, 1]]])
    assert in_crevices(SamplerSpace(crevice).density, steps, draws).tolist() == [True, True, False]
    assert not in_crevices(SamplerSpace(crevice).density, steps * np.nan, draws).any()
    steps = np.array([[[-4, 0.01], [-4, -0.9]], [[-1, 0.3], [-5, 0.3]], [[-7, 1e-4], [-7, 1e-3]]])
    assert not in_crevices(SamplerSpace(funnel).density, steps, draws).any()


@pytest.mark.slow
def test_a_ridge_that_the_chains_never_reach():
    with pytest.raises(ak.NoExactAnswer, match="looks improper"):
        long_run(hard_models.saturating(lambda: pm.HalfFlat("top")), error=0.03)
    found = solution_of(long_run(hard_models.saturating(lambda: pm.HalfCauchy("top", 10)), error=0.03))
    assert np.isfinite(found.mean[0]) and found.sd[0] == found.mean[1] == np.inf and found.error < 0.04


@pytest.mark.slow
def test_a_lost_moment_is_seen_beside_a_bound_that_moves():
    with pm.Model() as model:
        low = pm.Exponential("low", 1)
        pm.Uniform("x", low, low + 1)
        wide = pm.HalfCauchy("wide", 1)
        pm.Potential("seen", pm.math.log(1e-12 + (1 + wide**2) * pm.math.exp(-wide)))
    found = solution_of(long_run(model, error=0.03))
    np.testing.assert_allclose(found.mean, [1, 1.5, np.inf], atol=0.15)


def test_vast_draws_still_have_an_error():
    errors = diagnose(1e150 * np.random.default_rng(0).normal(size=(8, 500, 1)), np.array([False]))[2]
    np.testing.assert_allclose(errors[:, 0], [4000**-0.5, 8000**-0.5], rtol=0.15)


@pytest.mark.parametrize("memory", [-0.5, 0.3, 0.9, 0.995])
def test_the_diagnostics_are_those_of_arviz(memory):
    smooth = signal.lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(8, 400)))
    wider = smooth * np.linspace(1, 2, 8)[:, None]  # only the folded R-hat sees this
    for x, discrete in (
        (smooth, False),
        (np.exp(smooth / smooth.std()), False),
        (wider, False),
        (1.0 * (smooth > 1), True),
    ):
        rhat, ess, errors = diagnose(x[:, :, None], np.array([discrete]))
        assert rhat[0] == pytest.approx(array_stats.rhat(x, method="z_scale" if discrete else "rank"), rel=1e-4)
        assert ess == pytest.approx(min(array_stats.ess(x, method="bulk"), x.size), rel=0.01)
        np.testing.assert_allclose(
            errors[:, 0] * x.std(), [array_stats.mcse(x, method=y) for y in ("mean", "sd")], 0.01
        )


def with_a_precision():
    with pm.Model() as model:
        x = pm.MvNormal("x", np.zeros(2), tau=pm.Gamma("t", 20, 5, initval=4.0) * np.array([[2, 0.5], [0.5, 1]]))
        pm.Normal("y", x, 1, observed=[1.0, -0.5])
    return model


@pytest.mark.slow
def test_a_form_that_is_another_model_is_left_out(monkeypatch):
    monkeypatch.setattr(standardise, "_is_inverse", lambda _: False)  # so a precision is taken for a covariance
    truth = long_run(with_a_precision(), error=0.05)
    assert "non-centred" not in truth.derivation
    np.testing.assert_allclose(truth.std()["x"], [0.356, 0.475], rtol=0.1)  # by quadrature over t


def test_compiled_code_that_is_not_the_model_is_a_refusal(monkeypatch):
    right = chains.compile_nutpie

    def other(model, names):
        with pm.Model() as wider:
            pm.Normal("x", 0, 1.3)
        return right(wider, names)

    monkeypatch.setattr(chains, "compile_nutpie", other)
    with pm.Model() as model:
        pm.Normal("x")
    model.lock = threading.Lock()  # it cannot be pickled, so it is compiled in this process
    with pytest.raises(ak.NoExactAnswer, match="differs from the model's own"):
        long_run(model, error=0.05)


def test_chains_start_from_a_wide_prior():
    with pm.Model() as model:
        pm.Normal("x", 500, 100)
    form, rng = Parametrisation(Problem(model), model, ""), np.random.default_rng(0)
    plain = np.reshape(form.from_the_prior(8, rng)[:5] + form.from_the_prior(160, rng)[:140:7], -1)
    assert stats.kstest(plain, stats.norm(500, 100).cdf).pvalue > 0.01


@pytest.mark.slow
def test_a_low_mode_that_holds_the_mass_is_not_set_aside():
    """The spike is 77 nats above the slab, and has a millionth of its mass."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 2, shape=20)
        spike, slab = (pm.logp(pm.Normal.dist(*law), x).sum() for law in ((0, 0.01), (2, 1)))
        pm.Potential("both", pm.math.logaddexp(spike + np.log(1e-6), slab) - pm.logp(pm.Normal.dist(0, 2), x).sum())
    with pytest.MonkeyPatch.context() as patch:  # half of the chains start in the spike
        right = Parametrisation.from_the_prior
        patch.setattr(
            Parametrisation, "from_the_prior", lambda *x: [y * 0.001 ** (i % 2) for i, y in enumerate(right(*x))]
        )
        np.testing.assert_allclose(long_run(model, error=0.05).mean()["x"], 2, atol=0.2)


@pytest.mark.slow
def test_a_scale_that_depends_on_a_discrete_variable():
    """Its non-centred form has a transform that involves other variables, which PyMC's initial values cannot."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0, 1 + pm.Bernoulli("wide", 0.5)), 1, observed=2.0)
    chances = stats.norm.pdf(2, 0, np.sqrt([2, 5]))
    truth = long_run(model, error=0.05)
    assert "non-centred" in truth.derivation
    assert float(truth.mean()["wide"]) == pytest.approx(chances[1] / chances.sum(), abs=0.1)


def test_a_potential_that_takes_a_prior_away_does_not_look_improper():
    """Far out, the two squares of u cancel and swallow all other terms."""
    with pm.Model() as model:
        scale, u = pm.HalfCauchy("scale", 2.5), pm.Normal("u", shape=3)
        pm.Potential("rescaled", pm.logp(pm.Normal.dist(0, scale), u).sum() - pm.logp(pm.Normal.dist(), u).sum())
        pm.Flat("free")
    ends = list(np.random.default_rng(0).normal(size=(8, 5)))
    with pytest.raises(ak.NoExactAnswer, match=r"far out in free\."):
        SamplerSpace(model).require_proper(ends, ["free"])
    with model:
        pm.Normal("y", model["free"], 1, observed=0.0)
    SamplerSpace(model).require_proper(ends, ["free"])
