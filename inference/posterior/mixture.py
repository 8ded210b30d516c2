"""The posterior of one independent part, as a mixture over nodes xᵢ with weights wᵢ of the closed forms p(z | xᵢ, y).

Its moments follow from the laws of total expectation and total variance:

    E z = Σ wᵢ E[z | xᵢ],    Var z = Σ wᵢ (Var[z | xᵢ] + (E[z | xᵢ] − E z)²).

A draw takes x from its marginal posterior, and then z from its conditional.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from answerkey.inference.common.arrays import EPSILON, TINY, Array, chunks
from answerkey.inference.common.thresholds import MEMORY
from answerkey.inference.errors import NoExactAnswer, listing
from answerkey.inference.graph.model import Latent
from answerkey.inference.posterior.forms import Given, Solved
from answerkey.inference.posterior.integral import Integral
from answerkey.inference.posterior.laws import Law, moments_of

MOMENTS_BUDGET = 2e7  # large batches, since a long band is inverted by a Python loop along it
_LAWS_BUDGET, _DRAWS_BUDGET, _COVARIANCE_BUDGET = 4e5, 1e6, 1e7  # numbers in one batch of each
_MOST_KEPT = MEMORY / 2  # parameters of laws that stay in memory; more are worked out again when needed
_FEW_NODES = 64  # up to so many, draws are made node by node
_LEAST_DISCRETE_SD = 1e-3  # a state that is all but certain has no sd to measure an error by
_FIXED = 16 * EPSILON  # the relative sd of an element that only rounding moves
_LEAST_RELATIVE_SD = 1e-9  # of its mean: the least unit of error, for an element that is fixed but for rounding


class PartPosterior:
    def __init__(self, given: Given, integral: Integral) -> None:
        self.given, self.integral, self.nodes = given, integral, integral.nodes
        self._kept: list[Law] | None = None
        self.tables: dict[str, Array] = {}  # each discrete variable's probabilities, as (scalar, state)
        self.error = integral.error
        if given.scalars:
            self.example = self.solved_at(self.nodes.weights.argmax(keepdims=True))
            self.scalars = np.concatenate([law.scalars for law in self.example.laws()])
            self._summarise()

    def solved(self) -> Iterator[tuple[slice, Solved]]:
        return self.given.batches(self.nodes.points, self.nodes.states, MOMENTS_BUDGET)

    def solved_at(self, rows: Array) -> Solved:
        return self.given.solve(self.nodes.points[rows], self.nodes.states[rows])

    def solved_at_random(self, count: int, rng: np.random.Generator) -> Solved:
        """At nodes that are chosen by their weights."""
        return self.solved_at(rng.choice(len(self.nodes.weights), count, p=self.nodes.weights))

    def laws(self) -> Iterator[tuple[slice, list[Law]]]:
        """Every scalar's distribution at each run of nodes; from memory if it fits there."""
        if self._kept is None:
            return ((rows, solved.laws()) for rows, solved in self.solved())
        kept, runs = self._kept, chunks(len(self.nodes.weights), len(self.scalars), _LAWS_BUDGET)
        return ((rows, [law.at(rows) for law in kept]) for rows in runs)

    def columns(self, positions: Array) -> Array:
        """Where some of the model's scalars stand in this part's `mean` and `sd`."""
        order = np.argsort(self.scalars)
        return order[np.searchsorted(self.scalars[order], positions)]

    def _summarise(self) -> None:
        """Find the means and sds, and their errors. Sums are taken about the heaviest node's means, to keep digits."""
        nodes, centre = self.nodes, np.nan_to_num(self.example.moments()[0][0], posinf=0)
        first, second = np.zeros((2, len(nodes.rows), len(centre)))
        kept = []
        closed = np.concatenate([np.full(len(law.scalars), bool(law.link)) for law in self.example.laws()])
        positive = np.concatenate([np.full(len(law.scalars), law.link != "identity") for law in self.example.laws()])
        for rows, solved in self.solved():
            laws = solved.laws()
            if len(nodes.weights) * len(centre) <= _MOST_KEPT:
                kept.append(laws)
            mean, variance = moments_of(laws)
            first += _weighted(nodes.rows[:, rows], mean - centre)
            second += _weighted(nodes.rows[:, rows], (mean - centre) ** 2 + variance)
            positive &= (mean >= 0).all(axis=0)
            for form in solved.forms:
                self.tables |= {n: self.tables.get(n, 0) + x for n, x in form.tables(nodes.weights[rows]).items()}
        if kept:
            self._kept = [
                replace(same[0], a=np.vstack([x.a for x in same]), b=np.vstack([x.b for x in same]))
                for same in zip(*kept)
            ]
        exists = np.isfinite([first[0], second[0]]) & self.integral.exists
        sd = np.sqrt(np.maximum(second - first**2, 0))
        self.mean = np.where(exists[0], centre + first[0], np.where(positive, np.inf, np.nan))
        self.sd = np.where(exists[1], sd[0], np.where(exists[0], np.inf, np.nan))
        discrete = np.isin(self.scalars, [i for name in self.tables for i in self.given.positions[name]])
        unit = np.where(exists[1], sd[0], np.abs(first[0]) + np.abs(centre)) + _LEAST_RELATIVE_SD * np.abs(centre)
        unit = np.maximum(unit, np.where(discrete, _LEAST_DISCRETE_SD, TINY))
        self.errors = np.where(exists, nodes.error(np.stack([first, sd], axis=1), unit), 0)  # of each mean and sd
        varies = exists[1] & ~discrete & ((sd[0] > _FIXED * np.abs(centre)) | closed)
        self.errors[0] += np.where(varies & (sd[0] > 0), EPSILON / 2 * np.abs(self.mean) / sd[0], 0)
        self.error = float(np.max([self.error, self.errors.max()]))
        if not self.error <= self.integral.largest_error:
            raise NoExactAnswer(
                f"The moments of {listing(self.given.scalars)} have an estimated error of {self.error:.1g} sds, above "
                f"the limit of {self.integral.largest_error:g}. Centre and scale the predictors, or use lighter-tailed "
                "priors."
            )

    def covariance(self, wanted: Array) -> Array:
        """Among sorted scalars of this part: that of the conditional means, plus the mean conditional covariance."""
        nodes, columns, width = self.nodes, self.columns(wanted), self.given.width
        total = np.zeros((len(wanted), len(wanted)))
        budget = _COVARIANCE_BUDGET * width / (width + len(self.scalars) ** 2 + len(wanted) ** 2)
        for rows, solved in self.given.batches(nodes.points, nodes.states, budget):
            weights, means = nodes.weights[rows], solved.moments()[0][:, columns]
            shifted = means - self.mean[columns]
            total += (shifted.T * weights) @ shifted + sum(x.covariance(weights, wanted, means) for x in solved.forms)
        sd = self.sd[columns]
        total[~np.isfinite(np.outer(sd + 1, sd + 1))] = np.nan
        np.fill_diagonal(total, sd**2)
        return total

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Independent draws of the part's leaf scalars, as (draw, scalar)."""
        given, nodes = self.given, self.nodes
        if not given.continuous and len(nodes.weights) <= _FEW_NODES:
            shares = enumerate(rng.multinomial(count, nodes.weights))
            parts = [self.solved_at(np.array([node])).draw(each, rng)[0] for node, each in shares if each]
            order = rng.permutation(count)
        else:
            batches = given.batches(*self.integral.draw(count, rng), _DRAWS_BUDGET)
            parts, order = [solved.draw(1, rng)[0] for _, solved in batches], np.arange(count)
        return {
            name: np.concatenate([part[name].reshape(-1, len(own)) for part in parts])[order]
            for name, own in given.scalars.items()
        }


def whole_leaves(
    latents: Mapping[str, Latent], count: int, by_part: Mapping[PartPosterior, Mapping[str, Array]]
) -> dict[str, Array]:
    """As (draw, ...), from so many draws of each part's own scalars."""
    leaves = {name: np.zeros((count, x.leaf.size), x.leaf.dtype) for name, x in latents.items()}
    for part, drawn in by_part.items():
        for name, values in drawn.items():
            leaves[name][:, part.given.scalars[name]] = values.reshape(count, values.shape[-1])
    return {name: x.reshape(count, *latents[name].leaf.shape) for name, x in leaves.items()}


def _weighted(weights: Array, values: Array) -> Array:
    """weights @ values, except that a weight of zero cancels an infinity."""
    infinite = np.isinf(values)
    if not infinite.any():
        return np.asarray(weights @ values)
    return np.where((weights > 0) @ infinite, np.inf, weights @ np.where(infinite, 0, values))
