"""Choose a rule, and check its answer by a route that shares nothing with it."""

from dataclasses import replace

import numpy as np
from scipy import special

from answerkey.inference.common import limits
from answerkey.inference.common.arrays import log_sum
from answerkey.inference.solve.integrate.quadrature.grid import grid_rule
from answerkey.inference.solve.integrate.quadrature.integrand import Integrand, Peak, Rule
from answerkey.inference.solve.integrate.quadrature.panels import panel_rule
from answerkey.inference.solve.integrate.quadrature.peaks import survey_size

_SHARED = 0.1  # of the draws go to all modes alike
_EXCESS = 1.001  # times the rule's mass that six standard errors of the estimate must not clear
_BREADTHS = np.array([1.0, 3.0, 20.0, 300.0])


def integrate(f: Integrand, peaks: list[Peak]) -> Rule:
    rule = grid_rule(replace(f), peaks) if f.dims > 1 else None  # each copy has a fresh allowance
    rule = rule or panel_rule(replace(f), peaks)
    # Floats are too coarse for a mode as narrow as their spacing, which is how a pole appears.
    coarse = [
        np.exp(min(x.log_mass - rule.log_mass, 0)) * (np.spacing(np.abs(x.centre)) / x.widths).max() for x in peaks
    ]
    rule = replace(rule, error=max(rule.error, sum(coarse)))
    if not rule.error <= limits.ERROR:
        raise f.failure(f"has an estimated error of {rule.error:.1g}, above the limit of {limits.ERROR:g}")
    _check_by_importance(replace(f), peaks, rule.log_mass)
    return rule


def integrate_again(f: Integrand, peaks: list[Peak], first: Rule) -> Rule:
    """The same density in other coordinates, which must have the same mass."""
    rule = integrate(f, peaks)
    if abs(rule.log_mass - first.log_mass) > limits.ERROR:
        raise f.failure("gave two different masses in two sets of coordinates")
    return rule


def _check_by_importance(f: Integrand, peaks: list[Peak], log_mass: float) -> None:
    """Refinement cannot see mass that the rule never came near. Draws from broad Cauchy proposals can."""
    rng, count, dims = np.random.default_rng(1), 2 * survey_size(f), f.dims
    shares = np.exp([peak.log_mass - peaks[0].log_mass for peak in peaks]) + _SHARED / len(peaks)
    shares /= shares.sum()
    which = rng.choice(len(peaks), count, p=shares)
    steps = rng.normal(size=(count, dims)) / rng.normal(size=(count, 1)) * rng.choice(_BREADTHS, (count, 1))
    frames, centres = np.array([peak.frame for peak in peaks]), np.array([peak.centre for peak in peaks])
    points = centres[which] + np.einsum("nij,nj->ni", frames[which], steps)
    power = (dims + 1) / 2
    proposal = [
        log_sum(-power * np.log1p((peak.distance(points)[:, None] / _BREADTHS) ** 2) - dims * np.log(_BREADTHS), 1)
        + np.log(share / len(_BREADTHS)) - np.linalg.slogdet(peak.frame)[1]
        for peak, share in zip(peaks, shares)
    ]  # fmt: skip
    log_proposal = log_sum(np.array(proposal), axis=0) + special.gammaln(power) - power * np.log(np.pi)
    ratios = np.exp(np.minimum(f(points) - log_proposal - log_mass, 300))
    # By Markov's inequality a right answer is exceeded a thousandfold at most once in a thousand tries.
    if ratios.mean() > 1000 or ratios.mean() - 6 * ratios.std() / np.sqrt(count) > _EXCESS:
        raise f.failure(f"missed some mass: importance sampling finds {ratios.mean():.3g} times as much")
