"""Findings in words: the variable, the size of the error, and the likely remedy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.grade.expected import Reference
from answerkey.inference.grade.significance import Finding

_TOPICS = {"mean": "centre", "location": "centre", "sd": "width", "spread": "width"}


def _sentence(finding: Finding, names: Sequence[str], reference: Reference, draws: Array) -> str:
    scalar, found, expected = finding.scalars[0], finding.found, finding.expected
    name, solution = names[scalar], reference.solution
    if finding.kind == "mean":
        mean = solution.mean[scalar]
        return (
            f"The mean of {name} is {abs(found):.3g} posterior sds too {'high' if found > 0 else 'low'}: "
            f"{mean + found * solution.sd[scalar]:.4g} against {mean:.4g}."
        )
    if finding.kind == "sd":
        share = f"{100 * found:.3g}% of" if found < 2 else f"{found:.3g} times"
        return (
            f"The sd of {name} is {share} the exact one: "
            f"{found * solution.sd[scalar]:.3g} against {solution.sd[scalar]:.3g}."
        )
    if finding.kind == "location":
        medians = np.median(draws[:, :, scalar]), np.median(reference.draws[:, scalar])
        return (
            f"The draws of {name} lie too {'high' if found > expected else 'low'}, by {abs(found - expected):.2g} "
            f"sds on a normal scale: median {medians[0]:.3g} against about {medians[1]:.3g}."
        )
    if finding.kind == "spread":
        return (
            f"The draws of {name} reach {100 * np.sqrt(found / expected):.3g}% as far from the exact median as they "
            "should, on a normal scale."
        )
    if finding.kind == "share":
        side, found, expected = (
            ("at or below", found, expected) if expected <= 0.5 else ("above", 1 - found, 1 - expected)
        )
        return (
            f"{found:.1%} of the draws of {name} lie {side} {finding.edge:.4g}, where the exact posterior has "
            f"{expected:.1%}."
        )
    if finding.kind == "correlation":
        return (
            f"The correlation of {name} and {names[finding.scalars[1]]} is {found:.2f}, where it should be "
            f"{expected:.2f}."
        )
    return (
        f"The draws' joint log density is off, with median {found:.4g} against {expected:.4g}, so the variables do "
        "not move together as they should."
    )


def describe(findings: Sequence[Finding], reference: Reference, draws: Array) -> list[str]:
    """The worst finding on each topic, and how many others there are."""
    names, topics = reference.solution.graph.labels, dict[str, list[Finding]]()
    for finding in findings:
        topics.setdefault(_TOPICS.get(finding.kind, finding.kind), []).append(finding)
    sentences = []
    for group in topics.values():
        worst = max(group, key=lambda finding: (finding.kind in ("mean", "sd"), abs(finding.found - finding.expected)))
        others = len({finding.scalars for finding in group}) - 1
        unit = "pair" if worst.kind == "correlation" else "scalar"
        more = f" Likewise {others:,} other {unit}{'s' * (others > 1)}." if others else ""
        sentences.append(_sentence(worst, names, reference, draws) + more)
    return sentences


def _missed_mode(reference: Reference, draws: Array) -> str | None:
    flat, names = draws.reshape(-1, draws.shape[2]), reference.solution.graph.labels
    for modes in reference.solution.modes:
        scalars, places, masses = modes.scalars, modes.places, modes.masses
        if len(masses) < 2:
            continue
        scale = np.ptp(places, axis=0) + 1e-9 * np.abs(places).max(axis=0) + reference.draws[:, scalars].std(axis=0)
        nearest = np.square((flat[:, None, scalars] - places) / scale).sum(axis=2).argmin(axis=1)
        shares = np.bincount(nearest, minlength=len(masses)) / len(flat)
        worst = (masses - shares).argmax()
        if masses[worst] - shares[worst] > 0.02:
            where = ", ".join(f"{names[i]} = {x:.3g}" for i, x in zip(scalars, places[worst]))
            return (
                f"The posterior has {len(masses)} modes. The one near {where} holds {masses[worst]:.0%} of the mass "
                f"but {shares[worst]:.0%} of the draws."
            )
    return None


def remedy(
    findings: Sequence[Finding],
    reference: Reference,
    draws: Array,
    attrs: Mapping[Any, Any],
    diagnostics: Mapping[str, float],
) -> str:
    method, kinds = attrs.get("method"), {finding.kind for finding in findings}
    if missed := _missed_mode(reference, draws):
        return (
            f"{missed} Neither a Gaussian nor NUTS crosses between modes: break the symmetry in the model, or use SMC."
        )
    if attrs.get("converged") == 0:
        return "Likely remedy: optimise for longer, or use meanfield or fullrank, which run until they converge."
    if method in ("meanfield", "advi", "fullrank") and "correlation" in kinds:
        if reference.solution.discrete.any():
            return (
                "This family gives each discrete variable a factor of its own, so it cannot show how they depend on "
                "each other. Use MCMC."
            )
        if method != "fullrank":
            return (
                "A mean-field fit treats the variables as independent. These are correlated, and it can stay inside "
                "the posterior only by being too narrow. Use fullrank or MCMC."
            )
    if method in ("meanfield", "advi") and draws.shape[2] > 1:
        return (
            "No Gaussian that is independent on the unconstrained scale has this posterior's shape. "
            "Try fullrank or MCMC."
        )
    if attrs.get("approximate"):
        return (
            "No Gaussian on the unconstrained scale has this posterior's shape. Use MCMC, or reparametrise the model."
        )
    if diagnostics.get("divergences"):
        return (
            f"{diagnostics['divergences']:.0f} transitions diverged, so the sampler cannot enter part of the "
            "posterior, often the neck of a funnel. Use a non-centred form, or raise target_accept."
        )
    if kinds <= {"correlation", "density"}:
        return (
            "The marginals look right but the joint does not. "
            "Check that each draw's variables come from the same iteration."
        )
    return (
        "Likely causes: a forgotten Jacobian, other data or priors than this model's, or chains that never reach "
        "part of the posterior. Check the sampler's density against the model's, then run longer."
    )
