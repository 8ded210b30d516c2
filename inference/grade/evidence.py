"""Compare a fit's estimate of the evidence, or its ELBO, with the true log evidence.

Sequential Monte Carlo gives an estimate for each chain. They are averaged on the natural scale, and the error of the
average's log is judged by a t test on the spread of the chains' logs. For an approximation q,
log evidence − ELBO = KL(q ‖ posterior), so the truth's evidence gives the divergence itself (Blei et al. 2017).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy import special, stats

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import EVIDENCE_LEVEL
from answerkey.inference.fit.plain import padded
from answerkey.inference.grade.diagnostics import group_of
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.posterior.answer import Posterior

_MOST_ERRORS = 30  # standard errors: with two chains, the t test alone would forgive nearly anything
_FORGIVEN = 3.0  # nats, over the square of the number of chains, since a few chains can agree by luck
_TRUE_ERRORS = 4  # of the truth's own standard errors
_KL_ERRORS, _KL_ROUNDING = 6, 1e-3  # a KL further below zero is of some other model


def estimates(tree: xr.DataTree) -> Array:
    """Each chain's log evidence. pm.sample_smc leaves a row of stages for each, of any length, the estimate last."""
    if (stages := group_of(tree, "sample_stats").get("log_marginal_likelihood")) is None:
        return np.empty(0)
    return np.array([row[~np.isnan(row)][-1] for row in padded(stages) if not np.isnan(row).all()])


def compare(tree: xr.DataTree, truth: Posterior | None, tolerance: float) -> tuple[list[Finding], dict[str, float]]:
    """What there is to say of an evidence that came with the draws, and the figures for `Grade.diagnostics`."""
    chains = estimates(tree)
    if not len(chains):
        return [], {}
    estimate = float(special.logsumexp(chains) - np.log(len(chains)))  # it is the evidence itself that is unbiased
    if truth is None or truth.log_normaliser is None:
        return [found("evidence untested")], {"log_evidence": estimate}
    # The two differ where a transform truncates the prior, and a sampler may estimate either.
    true = min(
        (x for x in (truth.log_normaliser, truth.log_evidence) if x is not None), key=lambda x: abs(x - estimate)
    )
    allowed = _FORGIVEN / len(chains) ** 2
    if len(chains) > 1 and np.isfinite(chains).all():
        allowed = max(allowed, min(stats.t.isf(EVIDENCE_LEVEL / 2, len(chains) - 1), _MOST_ERRORS) * stats.sem(chains))
    allowed += tolerance + _TRUE_ERRORS * (truth.log_normaliser_error or 0)
    kind = "evidence agrees" if abs(estimate - true) <= allowed else "evidence"
    figures = {"log_evidence": estimate, "evidence_error": estimate - true}
    return [found(kind, estimate=estimate, true=true, allowed=allowed)], figures


def divergence(attrs: Mapping[Any, Any], truth: Posterior) -> tuple[list[Finding], dict[str, float]]:
    """KL(q‖p) = log normaliser − ELBO, split into what the family cannot do and what the optimiser left undone."""
    if "elbo" not in attrs or truth.log_normaliser is None:
        return [], {}
    kl, error = truth.log_normaliser - attrs["elbo"], float(np.hypot(attrs["elbo_se"], truth.log_normaliser_error or 0))
    if not kl > -_KL_ERRORS * error - _KL_ROUNDING:
        high = found("elbo too high", elbo=attrs["elbo"], true=truth.log_normaliser)
        return [high] if kl < 0 else [], {}
    figures = {"kl": max(float(kl), 0.0), "kl_se": error}
    if "family_elbo" in attrs:
        limit = float(np.clip(truth.log_normaliser - attrs["family_elbo"], 0, figures["kl"]))
        figures |= {"kl_family": limit, "kl_optimiser": figures["kl"] - limit}
    return [], figures
