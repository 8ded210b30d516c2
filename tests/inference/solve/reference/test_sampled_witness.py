"""Each of the witness's searches by itself, on answers that are known to lack a mode, and on right ones."""

import warnings
from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from random_models import sampled_sabotage
from random_models.nested_grids import log_student
from random_models.sampled_sabotage import Stubborn
from rungs import forced
from scipy import special, stats

import answerkey as ak
from answerkey.inference.errors import SeveralModes
from answerkey.inference.posterior.pool import Pooled
from answerkey.inference.solve.reference import find
from answerkey.inference.solve.witness.sampled import modes, scan, witness

DRAWS = 4096


def offered(model, draws, log_normaliser, *before, moments=None):
    """The policy's truth, from a rung that hands out these independent draws of x."""
    mean, sd = moments or (draws.mean(axis=0), draws.std(axis=0))
    errors = np.full((2, draws.shape[1]), DRAWS**-0.5)
    answer = Pooled(
        method="planted", shapes={"x": draws.shape[1:]}, discrete=np.zeros(draws.shape[1], bool), values=draws,
        mean=mean, sd=sd, errors=errors, ess=DRAWS,
        log_normaliser=log_normaliser, log_normaliser_error=log_normaliser and 0.01,
    )  # fmt: skip
    return find(model, rungs=[*before, Stubborn(answer)], error=0.02).truth()


def two_modes(dims, share, far, together):
    """A posterior N(0, 1) with a share of N(far, 1), in all scalars together or in each; and draws of it."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, far, shape=dims)
        parts = [pm.logp(pm.Normal.dist(centre), x) for centre in (0, far)]
        near, away = (own.sum() for own in parts) if together else parts
        mixed = pt.logaddexp(np.log1p(-share) + near, np.log(share) + away)
        pm.Potential("shape", mixed.sum() - pm.logp(pm.Normal.dist(0, far), x).sum())
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(DRAWS, dims))
    return model, noise, noise + far * (rng.random((DRAWS, 1 if together else dims)) < share)


@pytest.mark.parametrize(("count", "vagueness", "lost"), [(60, 3.0, True), (60, 1.0, False), (400, 3.0, False)])
def test_a_faint_tail_that_holds_a_variance(count, vagueness, lost):
    """The draws are right, but under the vague prior a few data leave nearly all the variance beyond any of them."""
    y, logs = stats.t.ppf((np.arange(count) + 0.5) / count, 3.5), np.arange(-2, 36, 0.002)
    with pm.Model() as model:
        pm.StudentT("y", pm.LogNormal("x", 1, vagueness, shape=1), observed=y)
    grid = np.exp(logs)
    density = log_student(y[:, None], grid).sum(axis=0) + stats.norm.logpdf(logs, 1, vagueness)
    weights = special.softmax(density)
    draws = np.random.default_rng(0).choice(grid, (DRAWS, 1), p=weights)
    sd = np.sqrt(np.cov(grid, aweights=weights, ddof=0))
    assert (sd > 1.5 * draws.std()) == lost
    if lost:
        with pytest.raises(ak.NoExactAnswer, match=r"x\[0\] has a faint, far tail"):
            offered(model, draws, None)
    else:
        assert offered(model, draws, None).error < 0.02


def sd_of_a_sine_hierarchys_scale(y, law):
    """By a grid over the scale, and one over each group. Beyond a scale of 8, a group's phase is uniform."""
    scales, phases = np.geomspace(1e-3, 1e8, 600), np.linspace(-np.pi, np.pi, 200, endpoint=False)
    turns = 2 * np.pi * np.arange(-8, 9)[:, None, None]
    wrapped = special.softmax(
        special.logsumexp(stats.norm.logpdf(phases + turns, 0, np.minimum(scales, 8)[:, None]), axis=0), axis=1
    )
    likelihood = np.log(wrapped @ stats.norm.pdf(y, np.sin(phases)[:, None], 0.2)).sum(axis=1)
    return np.sqrt(np.cov(scales, aweights=special.softmax(likelihood + law.logpdf(scales) + np.log(scales)), ddof=0))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["sd", "precision", "non-centred", "narrow prior"])
def test_a_wide_scale_at_which_the_likelihood_levels_off(form):
    """Under the vague prior, a billionth of the mass holds most of the scale's variance."""
    y = np.array([6, -10, 2, 12, -4, 8, -7, 5, 1, -2, 3, -6, 9, -11, 4, -8, 10, -5, 7, 0]) / 20
    with pm.Model() as model:
        if form == "precision":
            scale = pm.LogNormal("s", 0, 4) ** -0.5
        else:
            scale = pm.HalfNormal("s") if form == "narrow prior" else pm.LogNormal("s", 0, 2)
        phase = scale * pm.Normal("z", shape=20) if form == "non-centred" else pm.Normal("phase", 0, scale, shape=20)
        pm.Normal("y", pt.sin(phase), 0.2, observed=y)
    narrow, vague = (sd_of_a_sine_hierarchys_scale(y, law) for law in (stats.halfnorm(), stats.lognorm(2)))
    assert vague > 2 * narrow
    if form == "narrow prior":
        assert forced("importance sampling", model, error=0.05).std()["s"] == pytest.approx(narrow, rel=0.1)
    else:
        with pytest.raises(ak.NoExactAnswer, match="far tail of s"):
            forced("importance sampling", model, error=0.05)


@pytest.fixture
def only(monkeypatch):
    def keep(search):
        if search != "scan":
            monkeypatch.setattr(witness, "scan", lambda claims, *_: scan.Scanned(claims.draws[:0], 0))
        if search != "ascent":
            monkeypatch.setattr(modes.MissedModeSearch, "vouch", lambda *_: None)
        if search != "tempering":
            monkeypatch.setattr(witness, "temper", lambda *args: (-np.inf, args[2][:0]))

    return keep


@pytest.mark.parametrize(
    ("search", "dims", "share", "together", "normalised"),
    [
        ("scan", 30, 0.002, False, True),
        ("scan", 1, 0.1, False, False),
        ("ascent", 6, 0.05, True, True),
        ("ascent", 6, 0.05, True, False),
        ("ascent", 20, 0.3, True, True),
        ("tempering", 6, 1 - 1e-6, True, True),
    ],
)
def test_a_lost_mode_is_refused_and_a_held_one_is_not(only, monkeypatch, search, dims, share, together, normalised):
    only(search)
    model, lacking, right = two_modes(dims, share, 12.0, together)
    moments = None if together else (np.full(dims, 12 * share), np.full(dims, np.sqrt(1 + 144 * share * (1 - share))))
    if dims == 20:  # as in a large model, only the coordinates that move are annealed
        monkeypatch.setattr(modes, "_MOST_FREE", 8)
        model, right = in_few_scalars(dims, share), np.hstack([right[:, :6], lacking[:, 6:]])
    kept = np.log1p(-share) * (1 if together else dims)
    with pytest.raises(ak.NoExactAnswer, match=r"finds mass near x"):
        offered(model, lacking, kept if normalised else None)
    assert (
        "no mass that the answer lacks"
        in offered(model, right, 0.0 if normalised else None, moments=moments).derivation
    )


def in_few_scalars(dims, share):
    with pm.Model() as model:
        x = pm.Normal("x", 0, np.where(np.arange(dims) < 6, 12, 1))
        near, away, prior = (pm.logp(pm.Normal.dist(*law), x[:6]).sum() for law in ((0, 1), (12, 1), (0, 12)))
        pm.Potential("shape", pt.logaddexp(np.log1p(-share) + near, np.log(share) + away) - prior)
    return model


def test_a_far_mode_with_no_draws_may_still_be_in_the_moments():
    share, far = 1e-5, 300.0
    model, lacking, _ = two_modes(1, share, far, False)
    with pytest.raises(ak.NoExactAnswer, match="finds mass"):
        offered(model, lacking, 0.0)
    with mock.patch.object(Pooled, "inconsistent", lambda _: None):  # it allows a fifth of the variance to be unseen
        offered(model, lacking, 0.0, moments=(np.array([share * far]), np.sqrt([1 + share * far**2])))


def test_mass_too_slight_to_object_to_is_added_to_the_error():
    model, lacking, _ = two_modes(1, 3e-7, 300.0, False)
    lacking = stats.zscore(lacking)
    with pytest.warns(UserWarning, match="above the 0.02 asked for"):
        assert offered(model, lacking, 0.0).error > np.hypot(DRAWS**-0.5, 0.007)


def test_the_reason_for_an_earlier_refusal_is_kept():
    refusing = Stubborn(None)
    refusing.solve = mock.Mock(side_effect=SeveralModes("it has several peaks"))
    model, _, right = two_modes(2, 0.3, 3.0, True)
    derivation = offered(model, right, None, refusing).derivation
    assert "it has several peaks" in derivation and "tempering" in derivation


@pytest.mark.parametrize(
    ("fault", "seed"), [("drop_an_outer_mode", 1), ("drop_a_groups_mode", 1), ("drop_a_fields_mode", 8)]
)
def test_a_planted_fault_that_changes_the_answer_is_refused(fault, seed):
    assert sampled_sabotage.outcome(getattr(sampled_sabotage, fault), seed)[1] == "refused"


@pytest.mark.parametrize("fault", [sampled_sabotage.hold_the_chains, sampled_sabotage.non_centre_wrongly])
@pytest.mark.slow
def test_a_fault_planted_in_the_long_run_is_refused(fault, monkeypatch):
    if fault is sampled_sabotage.non_centre_wrongly:  # on a busy machine, no seed has an answer in the usual time
        monkeypatch.setattr(sampled_sabotage, "SECONDS", 150)
    outcomes = (sampled_sabotage.outcome(fault, seed)[1] for seed in range(1000, 1010))
    assert next(filter(None, outcomes)) == "refused"


@pytest.mark.parametrize(
    ("dims", "narrow", "summed"), [(2, 0.01, False), (3, 0.03, False), (6, 0.5, False), (4, 0.1, True)]
)
def test_a_narrow_component_that_a_broad_one_hides(dims, narrow, summed):
    """Ascent reaches the narrow mode from under a hundredth of the prior, and no axis or constant points to it."""
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(dims, dims)))[0]
    shift = np.array([7.0, -9, 4, 11, -6, 8])[:dims]
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10, shape=dims)
        parts = [pm.MvNormal.dist(turn @ x - own, sd**2 * np.eye(dims)) for own, sd in ((0, 1), (turn @ shift, narrow))]
        if summed:
            pm.Potential("y", pm.math.logaddexp(*(pm.logp(own, np.zeros(dims)) for own in parts)))
        else:
            pm.Mixture("y", [0.5, 0.5], parts, observed=np.zeros(dims))
    masses = [stats.norm.pdf(own, 0, np.hypot(10, sd)).prod() for own, sd in ((0 * shift, 1), (shift, narrow))]
    truth = ak.reference(model, error=0.03)
    mean = masses[1] / sum(masses) * shift / (1 + narrow**2 / 100)
    assert (np.abs(truth.mean()["x"] - mean) < (5 * truth.error + 1e-4) * truth.std()["x"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [1101, 2061, 1057], ids=["a mirror mode but for one group", "many small modes", "a wide scale"]
)
def test_lost_modes_that_are_hard_to_weigh(seed, monkeypatch):
    monkeypatch.setattr(sampled_sabotage, "RUNG_2_SECONDS", 300)
    assert sampled_sabotage.outcome(sampled_sabotage.drop_a_groups_mode, seed)[1] == "refused"


def in_two_classes(rng, count):
    """The neck is at small scales, and the effects have no non-centred form."""
    y = np.array([0.3, -0.5, 0.1, 0.6, -0.2])
    with pm.Model() as model:
        top = pm.HalfNormal("top", 0.5)
        pm.Normal("y", pm.NormalMixture("x", [0.5, 0.5], top * [-1, 1], top, shape=5), 0.5, observed=y)
    top = np.abs(rng.normal(0, 0.5, (count, 1)))
    x = top * rng.normal(rng.choice([-1, 1], (count, 5)))
    return model, np.hstack([top, x]), stats.norm.logpdf(y, x, 0.5).sum(axis=1), top[:, 0]


def with_a_concentration(rng, count):
    """The neck is at large concentrations."""
    y = np.array([4, 5, 6, 5, 3])
    with pm.Model() as model:
        top = pm.LogNormal("top", 3, 1)
        pm.Binomial("y", 10, pm.Beta("x", top, top, shape=5), observed=y)
    top = rng.lognormal(3, 1, (count, 1))
    x = rng.beta(top, top, (count, 5))
    return model, np.hstack([top, x]), stats.binom.logpmf(y, 10, x).sum(axis=1), -top[:, 0]


@pytest.mark.parametrize("funnel", [in_two_classes, with_a_concentration])
@pytest.mark.parametrize("lost", [0, 0.08])
def test_draws_that_stop_short_of_a_funnels_neck_are_refused(funnel, lost, monkeypatch):
    """The draws are resampled from the prior's. The checks of far tails could object too, so they are off."""
    for name in ("vouch_tails", "vouch_collapsed_tails"):
        monkeypatch.setattr(witness, name, lambda *_: None)
    rng = np.random.default_rng(0)
    model, values, log_likelihood, width = funnel(rng, 100 * DRAWS)
    weights = special.softmax(log_likelihood)
    weights *= width >= np.quantile(width, lost, weights=weights, method="inverted_cdf")
    draws = rng.choice(values, DRAWS, p=weights / weights.sum())
    answer = Pooled(
        method="planted", shapes={"top": (), "x": (5,)}, discrete=np.zeros(6, bool), values=draws, ess=DRAWS,
        mean=draws.mean(axis=0), sd=draws.std(axis=0), errors=np.full((2, 6), DRAWS**-0.5),
        log_normaliser=None, log_normaliser_error=None,
    )  # fmt: skip
    found = find(model, rungs=[Stubborn(answer)], error=0.02).found
    assert isinstance(found, ak.NoExactAnswer) == bool(lost)
    assert not lost or "top makes a funnel" in str(found)


@pytest.mark.parametrize("reach", [np.inf, 8, 5, 3])
def test_a_tail_in_which_one_level_leaves_its_datum(reach):
    """The levels are independent Student-t's, and x are their steps. The draws stop at `reach` scales."""
    with pm.Model() as model:
        pm.StudentT("y", nu=5, mu=pm.Flat("x", shape=6).cumsum(), sigma=0.1, observed=np.zeros(6))
    quantiles = (np.random.default_rng(0).permuted(np.tile(np.arange(DRAWS), (6, 1)), axis=1).T + 0.5) / DRAWS
    cut = stats.t.cdf(-reach, 5)
    draws = np.diff(0.1 * stats.t.ppf(cut + (1 - 2 * cut) * quantiles, 5), axis=1, prepend=0)
    short = 0.1 * np.sqrt(2 * stats.t.var(5)) / draws[:, 1:].std() - 1
    if reach == 3:
        assert short > 0.1
        with pytest.raises(ak.NoExactAnswer, match="widens x"):
            offered(model, draws, None)
    else:
        with warnings.catch_warnings(action="ignore"):
            assert short / 2 < offered(model, draws, None).error < max(2 * short, 0.03)
