"""Grade draws against an exact posterior."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.common.errors import BadInput, listing
from answerkey.inference.common.trees import quiet
from answerkey.inference.grade import diagnostics as arviz
from answerkey.inference.grade import reasons
from answerkey.inference.grade.draws import as_tree, flatten
from answerkey.inference.grade.expected import Reference, reference_for
from answerkey.inference.grade.significance import Finding, findings
from answerkey.inference.posterior.answer import ExactPosterior, solution_of

APPROXIMATION_TOLERANCE = 0.1
UNSEEN = 6.0  # standard errors that an error in a mean must reach to be caught almost surely: 0.3 sd at an ESS of 400


@dataclass(frozen=True)
class Grade:
    verdict: str  # "agrees", "differs" or "inconclusive"; "ungraded" where there is no exact answer
    reasons: list[str]
    table: pd.DataFrame = field(repr=False)
    diagnostics: dict[str, float] = field(repr=False)
    tolerance: float = field(default=0.0, repr=False)

    def __str__(self) -> str:
        return "\n".join([self.verdict, *(f"- {reason}" for reason in self.reasons)])


def summarise(tree: xr.DataTree, draws: Array, names: list[str]) -> tuple[pd.DataFrame, dict[str, float]]:
    """The draws' own moments and diagnostics."""
    with quiet(), numerics():
        table = arviz.scalar_diagnostics(tree, draws)
        table.insert(0, "mean", draws.mean(axis=(0, 1)))
        table.insert(1, "sd", draws.std(axis=(0, 1), ddof=1))
        return table.set_axis(names), arviz.fit_diagnostics(tree, table)


def grade(fit: Any, exact: ExactPosterior, tolerance: float | None = None) -> Grade:
    """Grade a DataTree, a netCDF file or a dict of arrays.

    `tolerance` is the error to forgive: by default 0.1 for answerkey's approximations, and 0 for all other draws.
    """
    if not isinstance(exact, ExactPosterior):
        raise BadInput(
            f"grade takes the draws, then the result of answerkey.exact; got {type(exact).__name__} for the latter."
        )
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise BadInput(f"The tolerance must be zero or more; got {tolerance}.")
    solution = solution_of(exact)
    shapes = {name: latent.value.shape for name, latent in solution.graph.latents.items()}
    tree = as_tree(fit, shapes, solution.axes)
    draws, attrs, names = flatten(tree, shapes, solution.axes), tree["posterior"].attrs, solution.graph.labels
    tolerance = APPROXIMATION_TOLERANCE * bool(attrs.get("approximate")) if tolerance is None else tolerance
    if (fixed := np.flatnonzero(solution.sd == 0)).size:  # rounding in an element that never varies is no error
        own, value = draws[:, :, fixed], solution.mean[fixed]
        draws[:, :, fixed] = np.where(np.isclose(own, value, rtol=1e-12, atol=1e-12), value, own)
    table, found = summarise(tree, draws, names)
    with quiet(), numerics():
        table.insert(0, "exact_mean", solution.mean)
        table.insert(1, "exact_sd", solution.sd)
        unit = np.where(np.isfinite(solution.sd) & (solution.sd > 0), solution.sd, np.nan)
        table.insert(4, "mean_error", (table["mean"] - solution.mean) / unit)
        table.insert(5, "sd_ratio", table["sd"] / unit)
        verdict, sentences, faults = _judge(reference_for(exact), tree, draws, table, found, tolerance)
    table["differs"] = np.isin(
        np.arange(len(names)), [i for fault in faults if fault.kind != "density" for i in fault.scalars]
    )
    if attrs.get("converged") == 0:
        sentences.insert(0, "The optimiser did not converge.")
    return Grade(verdict, sentences, table, _worst_errors(table) | found | _divergence(attrs, exact), tolerance)


def _worst_errors(table: pd.DataFrame) -> dict[str, float]:
    ratios = table["sd_ratio"].dropna()
    if ratios.empty:
        return {}
    furthest = ratios.max() if ratios.max() * ratios.min() > 1 else ratios.min()
    return {"mean_error": float(table["mean_error"].abs().max()), "sd_ratio": float(furthest)}


def _divergence(attrs: dict[Any, Any], exact: ExactPosterior) -> dict[str, float]:
    """KL(q‖p) = log normaliser − ELBO, split into what the family cannot do and what the optimiser left undone."""
    found = {
        name: float(attrs[name])
        for name in ("elbo", "log_evidence", "sweeps", "damping", "moment_gap")
        if name in attrs
    }
    if "elbo" in attrs:
        kl = exact.log_normaliser - attrs["elbo"]
        if kl > -6 * attrs["elbo_se"] - 1e-3:  # otherwise the fit is of some other model, and has no KL from this one
            found |= {"kl": max(kl, 0.0), "kl_se": float(attrs["elbo_se"])}
    if "kl" in found and "family_elbo" in attrs:
        limit = float(np.clip(exact.log_normaliser - attrs["family_elbo"], 0, found["kl"]))
        found |= {"kl_family": limit, "kl_optimiser": found["kl"] - limit}
    return found


def _judge(
    reference: Reference,
    tree: xr.DataTree,
    draws: Array,
    table: pd.DataFrame,
    found: dict[str, float],
    tolerance: float,
) -> tuple[str, list[str], list[Finding]]:
    solution, names, count = reference.solution, table.index.to_numpy(), draws.shape[0] * draws.shape[1]
    broken = ~np.isfinite(draws).all(axis=(0, 1))
    if broken.any():
        return (
            "differs",
            [
                f"The draws of {listing(names[broken])} hold NaN or infinite values. "
                "Look for an overflow in the sampler."
            ],
            [],
        )
    broken = solution.discrete & (draws != np.round(draws)).any(axis=(0, 1))
    if broken.any():
        return (
            "differs",
            [f"The draws of {listing(names[broken])} are not whole numbers, but the model's are. Check their names."],
            [],
        )
    if draws.shape[1] < 8:
        return (
            "inconclusive",
            [f"Each chain has only {draws.shape[1]} draws. Run longer; arrays must be (chain, draw, ...)."],
            [],
        )
    independent = arviz.is_independent(tree)
    constant = np.ptp(draws, axis=(0, 1)) == 0
    sizes = np.full(len(names), float(count)) if independent else table["ess_bulk"].fillna(count).to_numpy()
    # An indicator's own ESS is too hopeful when a chain has visited the tail only a few times, so it is capped.
    faults = findings(
        reference,
        draws,
        tolerance,
        None if independent else np.minimum(1.25 * sizes, count),
        bool(tree["posterior"].attrs.get("approximate")),
    )
    elsewhere = np.ones(len(names))
    if (own := np.flatnonzero(constant & solution.discrete)).size:
        elsewhere[own] = 1 - solution.evaluate("pdf", draws[0, :1][:, own], own)[0]
    stuck = constant & (elsewhere * count > 7) & (solution.sd != 0) & (not independent)
    notes = (
        [f"The draws of {listing(names[stuck])} never move, though the posterior does: the sampler is stuck."]
        if stuck.any()
        else []
    )
    if faults:
        advice = reasons.remedy(faults, reference, draws, tree["posterior"].attrs, found)
        return "differs", [*notes, *reasons.describe(faults, reference, draws), advice], faults
    notes += _doubts(table, sizes, independent, tolerance)
    if notes:
        if found.get("divergences"):
            notes.append(
                f"{found['divergences']:.0f} transitions diverged, as they do in the neck of a funnel. "
                "Try a non-centred form."
            )
        return (
            "inconclusive",
            ["No error stands out from the Monte Carlo noise, but these draws could hide one.", *notes],
            [],
        )
    subject = (
        "Means, spreads, tails and correlations" if np.isfinite(solution.mean).all() else "Quantiles and correlations"
    )
    subject = (
        subject
        if len(names) > 1
        else subject.replace(", tails and correlations", " and tails").replace(" and correlations", "")
    )
    within = f"to within the tolerance of {tolerance:g}" if tolerance else "to within Monte Carlo error"
    bound = tolerance + UNSEEN / np.sqrt(sizes.min())
    return (
        "agrees",
        [f"{subject} match the exact posterior {within}. An unseen error in a mean is at most about {bound:.2f} sd."],
        [],
    )


def _doubts(table: pd.DataFrame, sizes: Array, independent: bool, tolerance: float) -> list[str]:
    """Why draws in which no error was found still cannot be vouched for."""
    doubts = []
    if sizes.min() < arviz.LEAST_ESS:
        doubts.append(
            f"The bulk ESS of {table.index[sizes.argmin()]} is {sizes.min():.0f}, below {arviz.LEAST_ESS}. "
            "Run longer, or reparametrise."
        )
    if not independent and table["r_hat"].max() > arviz.RHAT_LIMIT:
        doubts.append(
            f"R-hat of {table['r_hat'].idxmax()} is {table['r_hat'].max():.2f}: "
            "the chains disagree, and may be stuck or in different modes."
        )
    wild = (table["mean_error"].abs() > tolerance + 0.3) | (table["sd_ratio"] > 10 + tolerance)
    if wild.any() and not doubts:
        doubts.append(
            f"A few wild draws of {listing(table.index[wild])} pull its moments far off. Look for them in the trace."
        )
    return doubts
