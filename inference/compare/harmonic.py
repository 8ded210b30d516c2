"""Leave-one-out by reweighting the truth's own draws, for the units on which that is shown to be safe.

With L the likelihood of a unit, 1 / p(unit | the others) = E[1 / L | all the data] (Gelfand et al. 1992). The ratios
must have a light tail, no mass may lie just beyond the draws, and the witness must find none further off.

To show the witness every unit's posterior would cost as much as solving them all. So it is shown their mixture, the
posterior times Σ p(unit | the others) / L (Silva and Zanella 2022). A mode that one unit alone hides is a mode of
that mixture, in which the unit's term outweighs all others.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.budget import Budget
from answerkey.inference.common.thresholds import LOO_BIAS, MIXTURE_ESS
from answerkey.inference.compare.effects import IMPOSSIBLE, OwnEffects, Ratios
from answerkey.inference.compare.held_out import HeldOut
from answerkey.inference.compare.reweighting import REWEIGHTING
from answerkey.inference.errors import MissedMass, Unsuited
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph import support
from answerkey.inference.graph.concavity import is_concave
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.flat import Density, flat_values
from answerkey.inference.graph.model import Graph, summands
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import split_graph
from answerkey.inference.montecarlo.replicates import ReplicatedDraws, effective_size, resample
from answerkey.inference.montecarlo.tails import MeanRatios
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.pool import Pooled
from answerkey.inference.solve.witness.sampled.witness import SampledWitness

_DRAWS = (2**12, 2**15)  # the fewest and the most
_EVALUATIONS = 3e7  # of a row's likelihood, which set the number of draws between those
_BEYOND = np.log(5)  # nats below a unit's least log likelihood at the draws; the tail of the ratios shows the rest
_LEAVING = 0.25  # about the share of the steps in the right scalar that leave a small region: it is so for a Bernoulli
_ROUNDS = 6  # of objections, after which all units are solved again
_WANTED = 0.01  # sds, or one over the number of units if that is less: a mode that moves an sd so much is an objection


@dataclass(frozen=True)
class Reweighted:
    ratios: MeanRatios
    bias: Array
    safe: Array
    ess: float  # of the draws
    effects: list[str]  # the variables that were integrated out


def reweigh(data: HeldOut, solution: Distribution, wanted: Array, budget: Budget, seed: int) -> Reweighted:
    """For the units that `wanted` marks. Raises NoExactAnswer where a check speaks against them all."""
    rng, effects = np.random.default_rng([seed, 1]), OwnEffects.of(data)
    width = Program([data.rows]).width if data.joint else len(data.units)  # a process has a whole matrix at each draw
    count = np.clip(_EVALUATIONS / width / (effects.nodes if effects else 1), *_DRAWS)
    draws = solution.replicated(2 ** round(np.log2(count)), rng)
    leaves, chosen = data.leaves(solution, draws.values), rng.choice(np.flatnonzero(wanted), len(draws.values))
    if not all(np.isfinite(x).all() for x in leaves.values()):
        raise Unsuited("some draws have rounded onto a bound")
    if effects:
        found = effects.ratios(leaves, chosen, budget, rng)
    else:
        found = Ratios(-data.log_likelihood(leaves), np.zeros(len(wanted)), leaves)
    ratios = MeanRatios.of(found.log, draws.ess)
    held = list(effects.latents) if effects else []
    bias = found.bias + _unseen(data, leaves, held, rng)
    result = Reweighted(ratios, bias, wanted & ratios.sound & (bias < LOO_BIAS), draws.ess, held)
    if not is_concave([x.expr for x in split_graph(data.graph)]):  # or else it is so without any rows too
        weights = np.exp(found.log[np.arange(len(chosen)), chosen] - ratios.log_mean[chosen])
        _Mixture(data, solution, result, found.leaves, chosen, weights, draws.ess).witness(budget, seed)
    return result


def _unseen(data: HeldOut, leaves: Mapping[str, Array], held: Collection[str], rng: np.random.Generator) -> Array:
    """For each unit, about how much of the posterior without it lies just beyond the draws, where it rules that out.

    The largest of uniform data hides such mass, and so does a datum beside a change point. Each draw tries a Metropolis
    step in one scalar, of a variable that is not `held`. At equilibrium, the flow into a region equals the flow out,
    which is the region's mass times the chance of a step that leaves it.
    """
    graph, count = data.graph, len(next(iter(leaves.values())))
    whole = Density.of(graph)
    points, free = whole.flatten(leaves), np.flatnonzero(~np.isin(whole.owners, list(held)))
    if not len(free):
        return np.zeros(len(data.index))
    column, rows = rng.choice(free, count), np.arange(count)
    steps = np.maximum(points.std(axis=0), ~whole.continuous)[column] * 10 ** rng.uniform(-1, 1, count)
    points[rows, column] += np.where(whole.continuous[column], steps, np.ceil(steps)) * rng.choice([-1, 1], count)
    moved = whole.unflatten(points)
    for name, window in support.windows(graph.latents).items():  # a state outside its support may be no valid index
        low, high = window.bounds
        moved[name] = np.where((moved[name] < low) | (moved[name] > high), leaves[name], moved[name])
    others = summands(graph.latents, [x for x in graph.factors if x not in data.factors])
    program = Program([ex.total(others), data.totals])
    (rest, units), (new_rest, new_units) = program.over(leaves, count), program.over(moved, count)
    step, unit = np.nonzero(np.fmax(new_units, IMPOSSIBLE, out=new_units) < units.min(axis=0) - _BEYOND)
    rise = new_rest + new_units.sum(axis=1) - rest - units.sum(axis=1)
    rise = rise[step] - new_units[step, unit] + units[step, unit]
    flow = np.bincount(unit, np.exp(np.minimum(np.fmax(rise, -np.inf), 0)), len(data.index)) / count
    return np.asarray(flow * len(free) / _LEAVING)


def _mixed(data: HeldOut, units: Array, shares: Array) -> Graph:
    """The model whose likelihood is a sum, with these log weights, of the likelihoods without each of some units.

    The other units are summed from both ends. To take one from the total would leave only rounding, far in a tail.
    """
    count, padded = len(data.index), [ex.constant(np.zeros(1)), data.totals]
    before, after = (ex.cumsum(ex.take(padded, np.r_[0, x]), 0) for x in (np.r_[1:count], np.r_[count:1:-1]))
    others = apply("add", ex.take([before], units), ex.take([after], count - 1 - units))
    graph = replace(data.graph, factors=[x for x in data.graph.factors if x not in data.factors])
    return graph.with_factor(ex.reduce("logsumexp", apply("add", others, ex.constant(shares))))


@dataclass(frozen=True)
class _Mixture:
    """Weighted draws of the mixture of the units' posteriors. Each belongs to the component of its chosen unit."""

    data: HeldOut
    solution: Distribution
    found: Reweighted
    leaves: Mapping[str, Array]
    chosen: Array
    weights: Array
    ess: float

    def witness(self, budget: Budget, seed: int) -> None:
        """Marks as unsafe the units that hide the mass which the witness finds, until it finds no more."""
        data, safe, seen = self.data, self.found.safe, self.data.log_likelihood(self.leaves).min(axis=0)
        for attempt in range(_ROUNDS):
            budget.say("searching for modes that a datum hides")
            answer, units = self._answer(), np.flatnonzero(safe)
            shares = -self.found.ratios.log_mean[units] - np.log(len(units))
            try:
                witness = SampledWitness(_mixed(data, units, shares))
                witness.vouch(answer, min(_WANTED, 1 / len(units)), [seed, attempt], [])
                return
            except MissedMass as objection:
                there = data.log_likelihood(objection.points)
                safe[units[(shares - there[:, units]).argmax(axis=1)]] = False
                safe &= (there >= seen).all(axis=0)
        raise Unsuited("the witness keeps finding modes that the draws lack")

    def _answer(self) -> Pooled:
        """It states the moments of its own draws, so that any mode which has none is missing from them. The effects
        get no sd: their modes were integrated over, and each has only a few draws that are free of its data."""
        solution, weights = self.solution, np.where(self.found.safe[self.chosen], self.weights, 0)
        if not (ess := self.ess * float(effective_size(weights)) / len(weights)) > MIXTURE_ESS:
            raise Unsuited("too few units can be reweighted")
        values = flat_values(self.data.graph.latents, self.leaves)[resample(weights)]
        pool = Pooled.of_draws(REWEIGHTING, self.data.graph, ReplicatedDraws(values, ess))
        sd = np.where(np.isfinite(solution.sd), pool.sd, np.inf)
        for name in self.found.effects:
            sd[solution.positions[name]] = np.inf
        errors = np.zeros_like(pool.errors)
        return replace(pool, sd=sd, errors=errors, log_normaliser=solution.log_normaliser, log_normaliser_error=0.0)
