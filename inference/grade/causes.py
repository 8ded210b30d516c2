"""Why a fit did not agree, and what to do about it. A remedy follows from the cause."""

from collections.abc import Mapping, Sequence

import numpy as np

from answerkey.inference.common.errors import Unreadable
from answerkey.inference.grade import shapes
from answerkey.inference.grade.draws import Draws
from answerkey.inference.grade.expected import Key
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.judge import Trial
from answerkey.inference.grade.layout import Quantity
from answerkey.inference.grade.relabel import Relabelled

_PLAIN = {
    "not finite": "overflow",
    "not whole": "names",
    "copied": "names",
    "outside": "scale",
    "impossible": "scale",
    "detached": "iterations",
}
_GOOD_FAMILY = 0.05  # nats of KL at the family's best, below which optimising for longer can be enough
_NECK_MISSED = 0.7  # of the draws that a funnel's neck should have
_MISCOMPUTED = 0.01  # sds, in most draws: more than rounding can do


def _remedy(draws: Draws, action: str | None, *methods: str) -> Finding:
    return found("remedy", action=action, untried=[x for x in methods if x != draws.attrs.get("method")], worked=[])


def explain(
    trial: Trial,
    quantities: Sequence[Quantity],
    draws: Draws,
    key: Key,
    figures: Mapping[str, float],
    swap: Relabelled | None,
    funnel: shapes.Funnel | None,
) -> list[Finding]:
    kinds = {x.kind for x in trial.errors} or {x.kind for x in trial.doubts}
    if plain := next((x.kind for x in trial.errors if x.kind in _PLAIN), None):
        return [_remedy(draws, _PLAIN[plain])]
    for kind, action in (("evidence", "evidence"), ("short", "short"), ("rough", "reference")):
        if kinds == {kind}:
            return [_remedy(draws, action)]
    if name := _miscomputed(trial, quantities, draws):
        return [found("miscomputed", name=name), _remedy(draws, "formula")]
    if swap:
        return [found("swapped", names=swap.names), _remedy(draws, "order")]
    diverged = [found("divergences", count=figures["divergences"])] if figures.get("divergences") else []
    posterior = draws.tree["posterior"].to_dataset()
    stuck = shapes.stuck_chains(trial, posterior["chain"].values.tolist() if "chain" in posterior.dims else [0])
    causes = [stuck] if stuck else []
    if not stuck and (mode := shapes.missed_mode(key, draws.pooled)):
        return [mode, _remedy(draws, "modes")]
    if draws.attrs.get("converged") == 0 and figures.get("kl_family", 0) < _GOOD_FAMILY:
        return [_remedy(draws, "optimise", "meanfield", "fullrank")]
    if funnel and funnel.name in draws.free and (funnel.centred or not trial.sample.independent):
        neck = funnel.fields(draws.pooled)
        doubted = any(x.fields.get("name") == funnel.label for x in trial.doubts)
        if diverged or doubted or (neck["share"] < _NECK_MISSED * neck["true"] and not stuck):
            action = "funnel" if trial.sample.independent else "funnel steps" if funnel.centred else "steps"
            return [*causes, found("funnel", **neck), *diverged, _remedy(draws, action)]
    if causes or diverged:
        return [*causes, *diverged, _remedy(draws, "starts" if causes else "steps")]
    if not trial.errors:
        return [_remedy(draws, "longer", *["mcmc"] * (draws.attrs.get("method") == "nuts"))]
    if trial.sample.approximate:
        return _of_family(draws, key, "correlation" in kinds)
    if kinds <= {"correlation", "density"}:
        return [found("joint"), _remedy(draws, "iterations")]
    return [found("unknown"), _remedy(draws, "density")]


def _of_family(draws: Draws, key: Key, correlated: bool) -> list[Finding]:
    method = draws.attrs.get("method")
    if correlated and key.solution.discrete.any() and method in ("meanfield", "fullrank"):
        return [found("discrete factors"), _remedy(draws, None, "mcmc")]
    if method in ("meanfield", "advi") and key.solution.size > 1:
        return [found("independence" if correlated else "independent shape"), _remedy(draws, None, "fullrank", "mcmc")]
    return [found("shape"), _remedy(draws, None, "mcmc")]


def _miscomputed(trial: Trial, quantities: Sequence[Quantity], draws: Draws) -> str | None:
    """A Deterministic that differs, and is not the model's function of the free variables beside it."""
    ends = np.cumsum([len(x.elements) for x in quantities])
    for quantity, own in zip(quantities, np.split(np.arange(ends[-1]), ends[:-1])):
        if quantity.free or not draws.free or not trial.table["differs"].iloc[own].any():
            continue
        try:
            again = draws.layout.compute(quantity, draws.pooled)
        except Unreadable:
            continue
        gaps = np.abs(np.concatenate(trial.sample.values[:, :, own]) - again)
        if (np.median(gaps, axis=0) > _MISCOMPUTED * again.std(axis=0) + np.spacing(np.abs(again).max(axis=0))).any():
            return quantity.name
    return None
