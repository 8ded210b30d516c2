"""How numbers, methods and verdicts are put to a reader."""

import math
import numbers
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from answerkey.inference.common.arrays import label_text
from answerkey.inference.errors import listing
from answerkey.inference.fit.registry import METHODS
from answerkey.inference.grade.findings import to_error
from answerkey.inference.posterior.phrases import LONG_RUN, rescaling

MOST_ROWS = 25  # of a table that is shown
TRUST = {"agrees": "Yes", "differs": "No", "inconclusive": "Cannot tell", "ungraded": "Not graded"}
DIAGNOSTICS = {  # each one's name, and what it means
    "mean_error": ("Worst mean", "Its distance from the true mean, in posterior sds. 0 is right."),
    "sd_ratio": ("Worst sd", "As a share of the true sd. 1 is right."),
    "kl": ("KL", "The divergence of the fit from the posterior, in nats (natural-log units). 0 is right."),
    "kl_se": ("… its standard error", ""),
    "kl_family": ("… the family's limit", "The least that any fit of this shape could reach."),
    "kl_optimiser": ("… the optimiser's shortfall", "The rest, which more steps could remove."),
    "elbo": ("ELBO", "The evidence lower bound, which VI maximises. It is KL short of its ceiling."),
    "log_evidence": ("Its log evidence", "The method's own estimate."),
    "evidence_error": ("… less the true one", ""),
    "r_hat": ("R-hat, largest", "Whether the chains agree with each other. ArviZ asks for below 1.01."),
    "ess_bulk": ("Bulk ESS, smallest", "Effective sample size: how many independent draws these are worth. Over 400."),
    "ess_tail": ("Tail ESS, smallest", "The same at the 5% and 95% quantiles. az.summary uses others, so it differs."),
    "divergences": ("Divergences", "Steps at which the sampler lost its way. There should be none."),
    "bfmi": ("BFMI, smallest", "How freely the sampler moves between centre and tails. Over 0.3."),
    "k_hat": ("PSIS k-hat", "Whether reweighting could mend the fit. Below 0.7; light tails fail it even when close."),
    "sweeps": ("EP sweeps", "Passes through the data."),
    "damping": ("EP damping", "The share of each update that was taken, at the end."),
    "moment_gap": ("EP moment gap", "What the last sweep still changed, in sds."),
}
COLUMNS = {
    "exact_mean": "true mean",
    "exact_sd": "true sd",
    "mean_error": "error in sds",
    "sd_ratio": "sd ratio",
    "r_hat": "R-hat",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "mcse_mean": "MCSE of mean",
    "mcse_sd": "MCSE of sd",
    "lower": "2.5%",
    "upper": "97.5%",
    "exact_lower": "true 2.5%",
    "exact_upper": "true 97.5%",
    "p_value": "p-value",
    "mean_rank": "mean rank",
    "coverage_90": "coverage of 90% intervals",
}
_WORST = {"mean_error": "worst mean (sds)", "sd_ratio": "worst sd (ratio)"}
_UNGRADED = {"r_hat": "R-hat", "ess_bulk": "bulk ESS", "divergences": "divergences"}
_MOST_ASKED = 3  # scalars beside each verdict
_SAID_ONCE = {"match", "within", "unseen", "long run", "named"}  # kinds of finding that many fits would repeat
_PLACES = {"mean", "median", "lower", "upper", "exact_mean", "exact_lower", "exact_upper"}
_LEAST_P = 1e-6  # ArviZ's test rounds much smaller ones to zero
_MOST_DIGITS = 15  # that a float holds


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


def rough(row: Mapping[str, Any], column: str, error: float) -> float:
    """Without the digits that are noise. Where the interval keeps clear of zero, nothing is rounded to zero."""
    clear = (row.get("lower") or 0) * (row.get("upper") or 0) > 0
    return to_error(row[column], min(error, abs(row[column]) / 3) if clear else error)


def cell(row: Mapping[str, Any], column: str, digits: int = 4, missing: str = "–") -> str:
    """A number in a scalar's row. A mean or a quantile gets the digits that it takes to show a tenth of the sd.

    A true figure from draws gets no more than that, since its error is about a hundredth of the sd.
    """
    value, sd = row.get(column), row.get("exact_sd", row.get("sd"))
    if row.get("from_draws") and isinstance(value, float) and (column.startswith("exact_") or "exact_sd" not in row):
        width = (row.get("upper") or 0) - (row.get("lower") or 0)  # about 4 sds, but a heavy tail cannot inflate it
        value = rough(row, column, (sd or 0) / 10 if column.endswith(("mean", "sd")) or not width else width / 40)
    if column in _PLACES and isinstance(value, float) and isinstance(sd, float) and 0 < sd < abs(value) < math.inf:
        digits = min(max(digits, math.floor(math.log10(abs(value))) - math.floor(math.log10(sd)) + 2), _MOST_DIGITS)
    if column == "p_value" and isinstance(value, float) and value < _LEAST_P:
        return f"< {_LEAST_P:f}"
    return number(value, digits, missing)


def as_typed(datum: Any) -> str:
    """A year or a code is not to be rounded."""
    return f"{datum:.7g}" if isinstance(datum, float) else label_text(datum)


def estimate(row: Mapping[str, Any]) -> str:
    """A scalar's mean and 95% interval; or its median, where it has no mean."""
    mean = row["mean"] is not None and math.isfinite(row["mean"])
    centre = cell(row, "mean") if mean else f"median {cell(row, 'median')}"
    return f"{centre} ({cell(row, 'lower')} to {cell(row, 'upper')})"


def gist(grade: Any) -> str:
    """What is particular to one fit, which is nothing for a plain Yes."""
    if grade.verdict == "ungraded":
        return " ".join(grade.reasons)
    return str(replace(grade, findings=[x for x in grade.findings if x.kind not in _SAID_ONCE]).gist)


def at_a_glance(results: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The headers of the figures beside the verdicts; and rows of a name, a verdict and those figures.

    They are the estimates that were asked for, with the truth's; or else each fit's worst errors.
    """
    fits = results["fits"]
    if not (first := next(iter(fits.values()))).get("var_names"):
        known = {key for fit in fits.values() for key in fit.get("diagnostics", ())}
        keys = {key: x for key, x in (_WORST if results["reference"] else _UNGRADED).items() if key in known}
        rows = [
            [name, x["verdict"], *(number(x["diagnostics"].get(key), 4 if key == "r_hat" else 3) for key in keys)]
            for name, x in fits.items()
        ]
        return list(keys.values()), rows
    wrong = {label for fit in fits.values() for label, x in fit["variables"].items() if x.get("differs")}
    labels = [x for x in results["intervals"] or first["variables"] if x in first["variables"]]  # as they were named
    labels = sorted(labels, key=lambda x: x not in wrong)[:_MOST_ASKED]
    sources = [("truth", "", results["intervals"])] if results["intervals"] else []
    sources += [(name, fit["verdict"], fit["variables"]) for name, fit in fits.items()]
    return labels, [[name, verdict, *(estimate(own[x]) for x in labels)] for name, verdict, own in sources]


def scope(results: Mapping[str, Any]) -> str:
    """What the figures beside the verdicts are."""
    first = next(iter(results["fits"].values()))
    if not (named := first.get("var_names")):
        return (
            "Errors are in true posterior sds. A right mean is off by 0, and a right sd has a ratio of 1."
            if results["reference"]
            else ""
        )
    limits, count = first["tolerances"] or {}, len(first["variables"])
    names = [f"{name} (to within {number(limits[name])})" if name in limits else name for name in named]
    rest = f" These are {_MOST_ASKED} of {count:,}; intervals.csv has all." if count > _MOST_ASKED else ""
    return f"The verdicts are on {listing(names, 12)} alone. Each estimate is a mean, with its 95% interval.{rest}"


def description(name: str, other: str = "your draws") -> str:
    return METHODS[name].words if name in METHODS else other


def truth_name(truth: Any) -> str:
    """Only a closed form or a quadrature is ever called exact."""
    return "exact" if truth is None or truth.is_exact else "reference"


def rung(truth: Mapping[str, Any]) -> str:
    """Where the truth came from, and how good it is, from its entry in results.json."""
    method, error, exact = truth["method"], truth["error"], truth["is_exact"]
    size = number(error, 1 if exact else 2)
    if exact:
        return f"Exact by {method}, " + (f"with a numerical error of about {size} sd" if error else "to rounding")
    source = "a long run of MCMC, which may share a sampler's blind spots" if method == LONG_RUN else method
    return f"Reference by {source}; no free variable's mean or sd has a standard error above {size} sd"


def evidence(truth: Mapping[str, Any]) -> str:
    """From the truth's entry in results.json."""
    if truth["log_evidence"] is None:
        return str(truth["no_evidence"])
    error = "" if truth["is_exact"] else f" ± {number(truth['log_evidence_error'], 2)}"
    value = number(truth["log_evidence"], 8 if truth["is_exact"] else 6)
    return f"log evidence {value}{error}{rescaling(truth['log_prior_mass'])}"


def settings(given: Mapping[str, Any], *, independent: bool) -> str:
    """A fit's, in a line. Independent draws are stored as chains, but are none."""
    if independent and {"chains", "draws"} <= given.keys():
        rest = {key: value for key, value in given.items() if key not in ("chains", "draws")}
        given = rest | {"draws": given["chains"] * given["draws"]}
    forms = {
        "sampler": "{}",
        "chains": "{} chains",
        "draws": "{} draws each" if "chains" in given else "{} draws",
        "tune": "{} tuning steps",
        "target_accept": "target acceptance {}",
        "metric": "{} metric",
        "steps": "{} steps",
        "non_centred": "{} non-centred",
        "retuned_after": "retuned after a first run in which {} of the transitions diverged or stalled",
    }
    return ", ".join(forms.get(key, key + " {}").format(number(value)) for key, value in given.items())


def command(arguments: Sequence[str]) -> str:
    return shlex.join(["answerkey", *arguments])


def earlier(files: list[str]) -> str:
    return f"Not from this run, but left from an earlier one: {', '.join(files)}."
