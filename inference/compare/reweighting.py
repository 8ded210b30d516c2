"""Reweight a truth's draws towards another posterior, and decide whether that can be trusted.

Let the truth have the unnormalised density γ, and the other posterior γ′. With the ratios r = γ′ / γ at draws of the
truth, Z′ / Z is estimated by the mean of r, and an expectation by Σ r f / Σ r (Owen 2013, section 9.2). That can fail
in five ways, and each has its own guard:

1. A pool's draws repeat, or follow each other in chains. So errors are the spread of its independent replicates.
2. The ratios may have no variance, which the Pareto k of their tail shows (Vehtari et al. 2024).
3. γ′ may be positive where γ is zero, as when a bound moves. The ratios then look harmless, so `probes` go and see.
4. γ′ may have a mode where the truth has no draws. No ratio shows that either, so the result goes to the witness.
5. γ′ may have a heavier tail than γ, and keep some of its variance where the draws have run out. The ratios seen may
   still look light. So the weights must add little to the outermost draws, and γ′ is followed out beyond them.
"""

from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.thresholds import ROUGHER_REWEIGHTED
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import Unsuited
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph import support
from answerkey.inference.graph.ancestral import prior_draws
from answerkey.inference.graph.flat import flat_values
from answerkey.inference.graph.model import Graph
from answerkey.inference.montecarlo.replicates import REPLICATES, ReplicatedDraws, standard_error
from answerkey.inference.montecarlo.tails import MeanRatios
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.pool import DISCRETE_UNIT, Pooled, room_for
from answerkey.inference.query.existence import beyond_draws
from answerkey.inference.solve.problem import Problem, Rung
from answerkey.inference.solve.witness.sampled.claims import ZeroOnFailure

REWEIGHTING = "reweighting"
_PROBES = 1024  # of each of three kinds
_DEEP = 30.0  # nats, and as many again as there are scalars; a probe further below the draws shows no mass
_OUTERMOST = 30  # effective draws on each side of a scalar: enough to show how the weights run where the draws end


def probes(graph: Graph, values: Array, rng: np.random.Generator) -> Array:
    """Points around and beyond some draws, as (point, scalar): draws moved by a multiple of the gap between two
    others, draws with one scalar from the prior, and draws of the prior."""
    base, one, other = values[rng.integers(len(values), size=(3, _PROBES))]
    moved = base + 10 ** rng.uniform(-1, 1.5, (_PROBES, 1)) * (one - other)
    wide = flat_values(graph.latents, prior_draws(graph.latents, support.windows(graph.latents), _PROBES, rng))
    swapped = np.arange(values.shape[1]) == rng.integers(values.shape[1], size=(_PROBES, 1))
    return np.vstack([np.where(graph.discrete, moved.round(), moved), np.where(swapped, wide, base), wide])


def _beyond_the_draws(graph: Graph, draws: ReplicatedDraws, answer: Pooled) -> Array:
    """About how far each sd would move, in sds, if the draws reached all of the new posterior's tails."""
    assert draws.weights is not None
    unit = np.maximum(answer.sd, DISCRETE_UNIT * answer.discrete)
    squares = ((draws.values - answer.mean) / np.where(unit > 0, unit, np.inf)) ** 2
    added = (draws.weights[:, None] / draws.weights.mean() - 1) * squares
    low, high = np.quantile(draws.values, [_OUTERMOST / draws.ess, 1 - _OUTERMOST / draws.ess], axis=0)
    at_edges = sum(np.mean(added * side, axis=0).clip(0) for side in (draws.values < low, draws.values > high))
    leaves = [ex.leaf(name, x.value.shape, x.leaf.kind) for name, x in graph.latents.items()]
    far_out = beyond_draws(graph, ex.take(leaves, np.arange(answer.size)), answer.variables(answer.values))[1]
    return np.asarray(np.maximum(at_edges, far_out) / 2)


@dataclass(frozen=True)
class Reweighting(Rung):
    """A rung for a model with the same variables and orderings as one that is solved. The policy has it witnessed."""

    truth: Distribution
    name = REWEIGHTING

    def solve(self, problem: Problem, budget: Budget) -> Pooled:
        truth, rng = self.truth, np.random.default_rng(problem.seed)
        if problem.lost:
            raise Unsuited("the draws do not reach it")
        shapes = [(name, x.value.shape) for name, x in problem.natural.latents.items()]
        if truth.natural is None or shapes != list(truth.shapes.items()):
            raise Unsuited("the draws are of other variables")
        if not np.isfinite(truth.sd).all():
            raise Unsuited("draws cannot show which moments exist")
        budget.say("reweighting the draws")
        draws = truth.replicated(REPLICATES * room_for(truth.size, budget.error), rng)
        old, new = ZeroOnFailure.of(truth.natural), ZeroOnFailure.of(problem.natural)
        log_densities = new(draws.values)
        log_ratios = log_densities - old(draws.values)
        ratios = MeanRatios.of(log_ratios[:, None], draws.ess)
        if not ratios.sound[0]:
            raise Unsuited("the weights are too uneven")
        points = probes(problem.graph, draws.values, rng)
        if ((old(points) == -np.inf) & (new(points) > np.median(log_densities) - _DEEP - truth.size)).any():
            raise Unsuited("the new posterior allows values that the old one rules out")
        draws = replace(draws, weights=np.exp(log_ratios - ratios.log_mean[0]))
        found = Pooled.of_draws(REWEIGHTING, problem.natural, draws)
        if found.error > ROUGHER_REWEIGHTED * max(budget.error, truth.error):
            raise Unsuited(f"the weights leave an error of {found.error:.2g} sd")
        unseen = _beyond_the_draws(problem.graph, draws, found)
        if unseen.max() > max(budget.error, truth.error):
            raise Unsuited(f"the draws do not reach the new posterior's tail in {found.labels[unseen.argmax()]}")
        if truth.log_normaliser is not None:
            log_normaliser = truth.log_normaliser + float(ratios.log_mean[0])
            log_error = float(standard_error(ratios.influence)[0])
            found = replace(found, log_normaliser=log_normaliser, log_normaliser_error=log_error)
        step = f"The draws of another posterior were reweighted, which leaves an effective size of {found.ess:,.0f}."
        found = found.amended(np.array([np.zeros(found.size), unseen]), truth.log_normaliser_error or 0, [step])
        return replace(found, axes=Axes.of(problem.model))
