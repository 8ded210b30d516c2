"""An exact posterior, as the product of its independent parts, over the flat vector of the model's scalars.

The parts' log normalising constants add, and scalars of different parts have no covariance.
"""

import itertools
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import Array, numerics
from answerkey.inference.errors import NoExactAnswer, listing
from answerkey.inference.explain.derive import by_name
from answerkey.inference.explain.maths import resolving
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import build_tree, flat_values
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import Distribution, Modes
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.laws import Law
from answerkey.inference.posterior.marginals import Marginals, MixtureMarginals, marginals_of
from answerkey.inference.posterior.mixture import PartPosterior, whole_leaves
from answerkey.inference.posterior.phrases import CLOSED_FORM

_HUGE = 1e9  # no float holds a larger log normaliser to 1e-5 nats, so its error counts in billionths of itself
_MOST_STEPS = 12  # lines of a derivation


class Combination(MixtureMarginals):
    """Linear combinations of jointly Gaussian scalars."""

    def on_nodes(self, expr: Expr) -> Array | None:
        """An expression's value at each node, if the points settle it."""
        if not expr.leaves <= self.mixture.given.continuous.keys():
            return None
        program, shape = Program([expr]), expr.shape
        parts = [(len(x.log_weight), program(x.leaves)[0][:, 0]) for _, x in self.mixture.solved()]
        return np.concatenate([np.broadcast_to(values, (count, *shape)) for count, values in parts])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Solution(Distribution):
    graph: Graph
    log_normaliser: float
    log_normaliser_error: float
    _mixtures: list[PartPosterior]

    @classmethod
    def of(cls, graph: Graph, mixtures: Sequence[PartPosterior], constant: float, rounding: float) -> "Solution":
        """`constant` is the log of the factors that involve no variable; `rounding` is that of the log density."""
        parts = [mixture for mixture in mixtures if mixture.given.scalars]
        size = len(graph.discrete)
        if sum(len(part.scalars) for part in parts) != size:
            raise NoExactAnswer(f"The parts found for {listing(graph.latents)} do not cover every element once.")
        figures = np.empty((4, size))
        for part in parts:
            figures[:, part.scalars] = [part.mean, part.sd, *part.errors]
        log_normaliser = constant + sum(mixture.integral.log_normaliser for mixture in mixtures)
        roughest = max((x.integral for x in mixtures), key=lambda x: (x.largest_error, x.method != CLOSED_FORM))
        return cls(
            method=roughest.method,
            exact=roughest.largest_error <= thresholds.EXACT_ERROR,
            shapes={name: latent.value.shape for name, latent in graph.latents.items()},
            discrete=graph.discrete,
            mean=figures[0],
            sd=figures[1],
            errors=figures[2:],
            least_error=max(rounding / max(1.0, abs(log_normaliser) / _HUGE), *(x.error for x in mixtures)),
            log_normaliser=log_normaliser,
            log_normaliser_error=float(np.linalg.norm([rounding, *(x.integral.error for x in mixtures)])),
            graph=graph,
            _mixtures=parts,
        )

    @property
    def analytic(self) -> "Solution":
        return self

    def independent(self, some: Set[str], others: Set[str]) -> bool:
        """Whether no part of the posterior holds variables of both sets."""
        parts = (mixture.given.scalars.keys() for mixture in self._mixtures)
        return not any(names & some and names & others for names in parts)

    def states(self, scalar: int) -> Array:
        """Those of a discrete scalar that were summed over."""
        given = next(mixture.given for mixture in self._mixtures if scalar in mixture.scalars)
        return next(given.windows[name].states for name, own in given.positions.items() if scalar in own)

    @cached_property
    def _marginals(self) -> tuple[list[Marginals], Array]:
        """The groups of scalars, and each scalar's group and column."""
        groups = [group for mixture in self._mixtures for group in marginals_of(mixture)]
        homes = np.empty((2, self.size), int)
        for i, group in enumerate(groups):
            homes[0, group.scalars], homes[1, group.scalars] = i, np.arange(len(group.scalars))
        return groups, homes

    @cached_property
    def modes(self) -> list[Modes]:
        found = []
        with numerics():
            for mixture in self._mixtures:
                if own := mixture.integral.modes():
                    given, (points, states, masses) = mixture.given, map(np.array, zip(*own))
                    both = given.positions, given.values(points, states)
                    scalars, places = (np.hstack([x[name] for name in given.continuous]) for x in both)
                    found.append(Modes(scalars, places, masses))
        return found

    def evaluate(self, function: str, x: Array, scalars: Array | None = None) -> Array:
        groups, homes = self._marginals
        group, column = homes if scalars is None else homes[:, scalars]
        x = np.broadcast_to(np.asarray(x, float), (len(x), len(group)))
        result = np.empty(x.shape)
        with numerics():
            for i in np.unique(group):
                result[:, group == i] = getattr(groups[i], function)(x[:, group == i], column[group == i])
        return result

    def _covariance(self, scalars: Array) -> Array:
        wanted, back = np.unique(scalars, return_inverse=True)
        result = np.zeros((len(wanted), len(wanted)))
        with numerics():
            for mixture in self._mixtures:
                own = np.flatnonzero(np.isin(wanted, mixture.scalars))
                if len(own):
                    result[np.ix_(own, own)] = mixture.covariance(wanted[own])
        return result[np.ix_(back, back)]

    def combinations(self, scalars: Array, matrix: Array) -> Combination | None:
        """The distributions of matrix @ scalars, if those all lie in one Gaussian block."""
        with numerics():
            for mixture in self._mixtures:
                for i, form in enumerate(mixture.example.forms):
                    if form.combine(scalars, matrix[:1]):
                        return Combination(mixture, partial(_combine, i, scalars, matrix))
        return None

    def project(self, scalars: Array, matrix: Array) -> tuple[Array, Array]:
        """The means and sds of matrix @ scalars. A Gaussian block keeps their digits where covariances cancel."""
        found = self.combinations(scalars, matrix) if np.isfinite(self.sd[scalars]).all() else None
        if found is None:
            return matrix @ self.mean[scalars], np.sqrt(((matrix @ self.covariance(scalars)) * matrix).sum(axis=1))
        with numerics():
            weights, (means, variances) = found.nodes.weights, found.at_nodes()
        mean = weights @ means
        return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Independent draws of every leaf."""
        with numerics():
            return whole_leaves(self.graph.latents, count, {x: x.draw(count, rng) for x in self._mixtures})

    def flat_draws(self, count: int, rng: np.random.Generator) -> Array:
        return flat_values(self.graph.latents, self.draw(count, rng))

    def tree(self, draws: int, chains: int, rng: np.random.Generator, attrs: dict[str, Any]) -> xr.DataTree:
        return build_tree(self.axes, self.graph, self.draw(draws * chains, rng), chains, attrs)

    def steps(self) -> list[str]:
        """What the solver did."""
        with numerics():
            counts = Counter(line for x in self._mixtures for line in [*x.given.describe(), *x.integral.describe()])
        lines = [line if count == 1 else f"{line} ({count} parts like this.)" for line, count in counts.items()]
        if len(lines) > _MOST_STEPS:
            lines[_MOST_STEPS:] = [f"There are {len(lines) - _MOST_STEPS:,} more steps of these kinds."]
        if len(self._mixtures) > 1:
            lines.insert(0, f"The model splits into {len(self._mixtures):,} independent parts, solved one by one.")
        return lines

    def describe(self) -> str:
        with numerics(), resolving(self.mean, self.sd) as digits:
            named = by_name(self.natural, self.graph, self.evaluate, digits) if self.natural else iter(())
            laws = list(itertools.islice(named, _MOST_STEPS))
        witness = "An independent check (the witness) compared this with PyTensor's own density, and sought lost mass."
        return "\n".join([*laws, *self.steps(), witness])


def _combine(form: int, scalars: Array, matrix: Array, solved: Solved) -> Law:
    law = solved.forms[form].combine(scalars, matrix)
    assert law is not None  # it did at another node
    return law
