"""How numbers, methods and verdicts are put to a reader."""

import math
import numbers
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from answerkey.inference.grade.verdict import Grade

METHODS = {
    "mcmc": "MCMC, 4 chains",
    "advi": "PyMC's default variational fit",
    "meanfield": "best fit with independent variables",
    "fullrank": "best fit with correlations",
    "laplace": "Gaussian at the mode",
    "ep": "expectation propagation",
}
TRUST = {"agrees": "Yes", "differs": "No", "inconclusive": "Cannot tell", "ungraded": "Not graded"}
DIAGNOSTICS = {
    "mean_error": "Worst mean, in posterior sds",
    "sd_ratio": "Worst sd, as a share of the exact",
    "kl": "KL from the exact posterior, nats",
    "kl_se": "… its standard error",
    "kl_family": "… the family's limit",
    "kl_optimiser": "… the optimiser's shortfall",
    "elbo": "ELBO",
    "log_evidence": "Its estimate of the log evidence",
    "r_hat": "R-hat, largest",
    "ess_bulk": "Bulk ESS, smallest",
    "ess_tail": "Tail ESS, smallest",
    "divergences": "Divergences",
    "bfmi": "BFMI, smallest",
    "k_hat": "PSIS k-hat",
    "sweeps": "EP sweeps",
    "damping": "EP damping, at the end",
    "moment_gap": "EP moment gap, in sds",
}
COLUMNS = {
    "exact_mean": "exact mean",
    "exact_sd": "exact sd",
    "mean_error": "error in sds",
    "sd_ratio": "sd ratio",
    "r_hat": "R-hat",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "mcse_mean": "MCSE of mean",
    "mcse_sd": "MCSE of sd",
    "p_value": "p-value",
    "mean_rank": "mean rank",
    "coverage_90": "coverage of 90% intervals",
}


def number(value: Any, digits: int = 4, missing: str = "–") -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, numbers.Real):
        return missing if value is None else str(value)
    if math.isnan(value):
        return missing
    size = abs(float(value))
    text = f"{float(value):,.0f}" if 10 ** (digits - 1) <= size < 1e9 else f"{float(value) + 0.0:.{digits}g}"
    return text.replace("-", "−").replace("inf", "∞")


def headline(grade: "Grade") -> str:
    """The gist of a grade in a few plain sentences."""
    return grade.gist
