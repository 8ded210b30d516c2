"""Name the causes of a verdict other than `agrees`, and the remedy that follows from them.

A cause is named only on evidence that was measured in this fit, and that points the same way as the error. Without
any, there is still a remedy: the next thing that is worth a try.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from answerkey.inference.common.thresholds import DRAWS_ROUNDING
from answerkey.inference.errors import listing
from answerkey.inference.fit.approximation import LARGEST_FULL
from answerkey.inference.fit.options import DRAWS, MOST_DRAWS, STEPS, TARGET_ACCEPT, TUNE
from answerkey.inference.fit.samplers import LOW_RANK
from answerkey.inference.grade import deterministics
from answerkey.inference.grade.assessment import Assessment
from answerkey.inference.grade.diagnostics import group_of
from answerkey.inference.grade.draws import Draws
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.geometry import Funnel, Geometry, stuck_chains
from answerkey.inference.grade.layout import Quantity
from answerkey.inference.grade.relabel import Relabelled
from answerkey.inference.grade.result import Remedy, round_up
from answerkey.inference.grade.written import non_centred_line
from answerkey.inference.graph import from_bambi

_PLAIN = {
    "not finite": "overflow",
    "not whole": "names",
    "copied": "names",
    "outside": "scale",
    "impossible": "scale",
    "detached": "iterations",
}
_MIXING = {"still", "ess", "r_hat"}
_GOOD_FAMILY = 0.02  # nats of KL at the family's best, below which its sds are within about 7%
_NECK_MISSED = 0.7  # of the draws that a funnel's neck should have
_TOWARD_NECK = 2 / 3  # of the draws, ranked from a funnel's mouth
_TARGETS = 0.95, 0.99, 0.999  # of acceptance, to try in turn
_OVERSHOOT = 0.03  # by which the mean acceptance usually lies above its target
_LONGER = 4  # times the draws or the tuning, where nothing says how many
_SPARE_STEPS = 5  # times the fewest steps that could do, since ADVI slows down as it nears the optimum
_MOST_STEPS = 1_000_000  # beyond which an optimiser that converges is far quicker

type Explanation = tuple[list[Finding], Remedy]


@dataclass(frozen=True)
class Case:
    """A fit that did not agree, and all that is known of it."""

    assessment: Assessment
    quantities: Sequence[Quantity]
    draws: Draws
    geometry: Geometry
    figures: Mapping[str, float]
    swap: Relabelled | None

    def explain(self) -> list[Finding]:
        origin = self.draws.origin
        causes, remedy = self._of_any() or (self._of_approximation() if origin.approximate else self._of_sampler())
        if origin.converged is False:
            split = {x: self.figures.get(x) for x in ("kl_optimiser", "kl_family")}
            causes.insert(0, found("optimiser", **split, enough=self.figures.get("kl_family", 0) < _GOOD_FAMILY))
        library = "stan" if origin.stan else None if from_bambi.is_converted(self.geometry.model) else "pymc"
        remedy = remedy if remedy.method or remedy.changes or remedy.advice else Remedy(advice="truth")
        return [*causes, found("remedy", remedy=replace(remedy, before=origin.recipe, library=library))]

    @cached_property
    def _kinds(self) -> set[str]:
        return {x.kind for x in self.assessment.errors or self.assessment.doubts}

    @property
    def _method(self) -> str | None:
        return self.draws.origin.recipe.method if self.draws.origin.recipe else None

    def _of_any(self) -> Explanation | None:
        """The causes that do not depend on the kind of method, the most specific first."""
        assessment, kinds, key = self.assessment, self._kinds, self.geometry.key
        if plain := next((x.kind for x in assessment.errors if x.kind in _PLAIN), None):
            ours = self._method and self.draws.origin.approximate  # a Gaussian can reach over a hard edge
            return [], self._sampler() if ours else Remedy(advice=_PLAIN[plain])
        if kinds == {"evidence"}:
            return [], Remedy(changes=self._draws(_LONGER), advice=None if self._method else "evidence")
        if kinds == {"short"}:
            return [], Remedy(changes={"draws": DRAWS}, advice=None if self._method else "layout")
        if kinds & {"rough", "pooled", "truth too rough"} and not kinds & _MIXING:
            if key.solution.ess == np.inf and "pooled" not in kinds:
                return [], Remedy(advice="tolerance")
            return [], Remedy(advice="reference", about={"error": min(key.solution.error or 1, 0.04) / _LONGER})
        if kinds == {"undecided"}:
            changes = self._draws(assessment.shortfall)
            return [], Remedy(changes=changes, advice=None if changes else "tolerance")
        if name := deterministics.miscomputed(self.quantities, self.draws, assessment):
            return [found("miscomputed", name=name)], Remedy(advice="formula", about={"name": name})
        if assessment.errors and (name := self._other_data()):
            return [found("other data", name=name)], Remedy(advice="data", about={"name": name})
        if self.swap:
            remedy = replace(self._across_modes(), advice="order", about={"name": self.swap.key})
            return [found("swapped", names=self.swap.names)], remedy
        return None

    def _of_approximation(self) -> Explanation:
        assessment, geometry, figures = self.assessment, self.geometry, self.figures
        if not assessment.errors:
            return [], Remedy(changes=self._draws(assessment.shortfall))
        if mode := geometry.missed_mode(self.draws):
            return [mode], self._across_modes()
        causes, unconverged = [], self.draws.origin.converged is False
        if not unconverged or figures.get("kl_family", 0) > figures.get("kl_optimiser", 0):
            causes = self._of_family()
        if unconverged and figures.get("kl_family", np.inf) < _GOOD_FAMILY:
            taken = self.draws.settings.get("steps", STEPS)
            steps = taken + _SPARE_STEPS * self.draws.attrs.get("steps_left", np.inf)
            if steps > _MOST_STEPS:
                return causes, Remedy("meanfield")
            return causes, Remedy(changes={"steps": round_up(max(steps, 2 * taken))})
        if geometry.gaussian and self._method != "fullrank" and geometry.key.solution.size <= LARGEST_FULL:
            return causes, Remedy("fullrank")
        return causes, self._sampler()

    def _of_family(self) -> list[Finding]:
        """What no fit of this family could get right."""
        geometry, errors, table = self.geometry, self.assessment.errors, self.assessment.table
        paired = [x.fields["name"] for x in errors if x.kind == "correlation"]
        too_wide = table["sd_ratio"].get(errors[0].fields.get("name"), 0) > 1 and errors[0].kind != "correlation"
        wrong = [x.name for x in self.quantities if x.free and self.assessment.faults(x)]
        wrong = wrong or list(geometry.key.free)  # an error in a function of the variables may come from any
        lost = None if too_wide else geometry.independence(self.draws, wrong, paired)
        in_funnel = geometry.funnel and {geometry.funnel.name, geometry.funnel.child} & {*wrong}
        funnel = self._funnel() if in_funnel else None
        if funnel and lost and lost.fields["name"] == funnel.fields["name"]:
            return [funnel]  # its scale is too narrow for any Gaussian, however correlated
        shape = funnel or geometry.misshapen(wrong)
        return list(filter(None, [shape, lost] if errors[0].kind in ("mean", "location") else [lost, shape]))

    def _funnel(self, *, troubled: bool = False) -> Finding | None:
        """If the draws miss its neck, or a sampler is `troubled` there."""
        funnel = self.geometry.funnel
        if funnel is None or funnel.name not in self.draws.free:
            return None
        neck = funnel.fields(self.draws)
        return found("funnel", **neck) if troubled or neck["share"] < _NECK_MISSED * neck["true"] else None

    def _diverges_in(self, funnel: Funnel) -> bool:
        """Whether the divergent draws lie toward its neck."""
        if not self.figures.get("divergences") or funnel.name not in self.draws.free:
            return False
        depths, flags = funnel.depths(self.draws), self.draws.tree["sample_stats"]["diverging"]
        diverging = flags.transpose("chain", "draw", missing_dims="ignore").values.ravel() > 0
        return len(diverging) == len(depths) and np.median(depths[diverging]) > np.quantile(depths, _TOWARD_NECK)

    def _of_sampler(self) -> Explanation:
        return self._of_exploration() or self._of_mixing() or self._of_density()

    @cached_property
    def _slow(self) -> list[str]:
        """The scalars with the worst R-hat and ESS, if those are bad."""
        return [x.fields["name"] for x in self.assessment.doubts if x.kind in ("r_hat", "ess")]

    @cached_property
    def _longer(self) -> dict[str, Any]:
        """The change that would make up for too few draws, or for chains that never moved."""
        if "still" in self._kinds:
            return self._tuning()
        return self._draws(self.assessment.shortfall if self._slow or not self.assessment.errors else _LONGER)

    def _divergences(self) -> list[Finding]:
        """They say nothing of a discrete variable's step."""
        table, count = self.assessment.table, self.figures.get("divergences")
        faulty = table["differs"] | table.index.isin(self._slow)
        only_discrete = faulty.any() and self.assessment.truth.discrete[faulty].all()
        return [found("divergences", count=count)] if count and not only_discrete else []

    def _of_exploration(self) -> Explanation | None:
        """The chains did not reach all of the posterior."""
        stuck = stuck_chains(self.assessment, self.draws)
        frozen = stuck and stuck.fields["still"]
        causes = [stuck] if stuck else []
        if not frozen and (mode := self.geometry.missed_mode(self.draws)):
            return [*causes, mode], self._across_modes()
        funnel, diverged = self.geometry.funnel, self._divergences()
        troubled = funnel is not None and (funnel.label in self._slow or self._diverges_in(funnel))
        if (troubled or not stuck) and (neck := self._funnel(troubled=troubled)):
            return [*causes, neck, *diverged], self._in_funnel()
        if frozen:
            return [*causes, *diverged], Remedy(changes=self._tuning() | self._shorter_steps())
        if stuck:
            return [*causes, *diverged], replace(self._across_modes(), advice="starts")
        return (diverged, Remedy(changes=self._longer | self._shorter_steps())) if diverged else None

    def _of_mixing(self) -> Explanation | None:
        """They move too slowly, or are too short."""
        solution, errors = self.geometry.key.solution, self.assessment.errors
        if self._slow and (ridge := self.geometry.ridge(self._slow[0])):
            adapts = not solution.discrete.any() and solution.size <= LOW_RANK  # mcmc's metric follows a ridge
            if adapts and self._method not in ("mcmc", None):
                return [ridge], Remedy("mcmc")
            return [ridge], Remedy(changes=self._longer)
        if self._method == "smc" and errors:
            return [], self._sampler()
        if self._slow or not errors:
            return [], Remedy(changes=self._longer | (self._tuning() if "r_hat" in self._kinds else {}))
        return None

    def _of_density(self) -> Explanation:
        """They mix well and are wrong, so they may be draws of some other density."""
        if self._method:  # PyMC ran it, on the model's own
            return [found("unknown")], Remedy(changes=self._longer | self._shorter_steps())
        if self._kinds <= {"correlation", "density"}:
            return [found("joint")], Remedy(advice="iterations")
        match self.geometry.omissions(self.draws):
            case [one]:
                return [one], Remedy(advice=one.kind, about={"names": listing(one.fields["names"])})
            case [one, other]:
                return [one, other, found("either")], Remedy(advice="density")
        return [found("unknown")], Remedy(advice="density")

    def _other_data(self) -> str | None:
        """An observed variable whose values, as the draws record them, are not the model's."""
        natural, recorded = self.draws.layout.natural, group_of(self.draws.tree, "observed_data").data_vars
        for factor in natural.factors if natural else ():
            if factor.name in recorded and factor.value and not factor.value.leaves:
                theirs, ours = np.ravel(recorded[factor.name]), np.ravel(factor.value.detail)
                numeric = theirs.dtype.kind in "fiub"
                if numeric and (theirs.size != ours.size or not np.allclose(theirs, ours, DRAWS_ROUNDING, 0, True)):
                    return factor.name
        return None

    def _sampler(self) -> Remedy:
        """MCMC, as it would have to be run on this posterior."""
        if names := self.geometry.centred():
            return Remedy("mcmc", {"non_centred": names, "target_accept": _TARGETS[0]})
        return Remedy("mcmc")

    def _across_modes(self) -> Remedy:
        natural = self.draws.layout.natural
        if self._method == "smc":
            return Remedy(changes=self._draws(_LONGER))
        return Remedy(advice="modes") if natural and natural.improper_priors else Remedy("smc")

    def _in_funnel(self) -> Remedy:
        recipe, funnel, natural = self.draws.origin.recipe, self.geometry.funnel, self.draws.layout.natural
        if self._method == "smc":
            return self._sampler()
        assert funnel is not None
        done = list((recipe and recipe.sampling.non_centred) or ())
        names = [x for x in (self.geometry.centred() if natural else funnel.centred) if x not in done]
        if not names:
            return Remedy(changes=self._shorter_steps() | self._draws(min(self.assessment.shortfall, _LONGER)))
        remedy = Remedy(changes={"non_centred": [*done, *names]} | self._shorter_steps())
        if natural and (
            lines := non_centred_line(self.geometry.model, names[0], natural.latents[names[0]].value.shape)
        ):
            return replace(remedy, advice="rewrite", about={"old": lines[0], "new": lines[1]})
        return remedy

    def _draws(self, factor: float) -> dict[str, Any]:
        """No change if that many would be more than a fit may take."""
        wanted = factor * self.draws.settings["draws"]
        fits = 2 * wanted * self.draws.settings["chains"] < MOST_DRAWS  # with room for rounding up, and for tuning
        return {"draws": round_up(wanted)} if fits else {}

    def _tuning(self) -> dict[str, Any]:
        tune = round_up(max(_LONGER * self.draws.settings.get("tune", TUNE), TUNE))
        fits = 8 * tune * self.draws.settings["chains"] < MOST_DRAWS  # with room for the draws
        return {"tune": tune} if fits and self._method != "smc" else {}

    def _shorter_steps(self) -> dict[str, Any]:
        """The next target, for draws by NUTS. One that was not recorded is told from the acceptance itself."""
        if "divergences" not in self.figures:
            return {}
        stats = self.draws.tree["sample_stats"].to_dataset()
        rates = [float(stats[x].mean()) - _OVERSHOOT for x in ("acceptance_rate", "mean_tree_accept") if x in stats]
        target = self.draws.settings.get("target_accept", max([TARGET_ACCEPT, *rates]))
        return next(({"target_accept": x} for x in _TARGETS if x > target), {})
