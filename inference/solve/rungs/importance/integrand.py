"""The integrand of importance sampling: the marginal density of the outer variables, and all moments given them.

Closed forms and discrete states are summed out exactly. Inner variables are integrated by an unbiased random rule. An
unbiased estimate can stand in for the density in a weight without biasing the result ("importance sampling squared";
Tran et al. 2013).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from answerkey.inference.common.arrays import EPSILON, Array, choose, chunks, log_sum
from answerkey.inference.common.budget import tick
from answerkey.inference.common.thresholds import HELD
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.flat import Density, layout_of
from answerkey.inference.graph.model import Graph, Latent, summands
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.conditional import Conditional, without_failed_states
from answerkey.inference.solve.search.newton import WithGradient

_FEWEST_POINTS = 6  # in a batch, or Python's own time outweighs what the cache saves
# How far a weight may be from the unsplit density: nats that no error here could show, a share of the terms for the
# rounding of their sum, and roundings that a Gaussian block's condition number magnifies.
_GAP, _RELATIVE_GAP, _ROUNDINGS = 1e-4, 1e-10, 2e3


@dataclass(frozen=True)
class CholeskyCoordinates:
    """A change of variables for the Cholesky factors of covariance matrices. Other outer coordinates are left alone.

    PyMC samples a factor's off-diagonal entries as they are, so a row whose sd may be small is a funnel. Here a row is
    the log of its length, which is that sd, and the inverse hyperbolic sines of the ratios that set its direction.
    """

    rows: tuple[slice, ...]  # of packed factors; the last leaf of each is the log of its diagonal entry

    @classmethod
    def of(cls, given: Conditional) -> "CholeskyCoordinates":
        rows, start = list[slice](), 0
        for name, own in given.continuous.items():
            latent = given.latents[name]
            if latent.prior.family == "LKJCholeskyCov" and len(latent.leaf.shape) == 1 and not latent.constrained:
                ends = start + np.cumsum(np.arange(1, int(np.sqrt(2 * len(own))) + 1))
                rows += map(slice, ends[:-1].tolist(), ends[1:].tolist())
            start += len(own)
        return cls(tuple(rows))

    def outward(self, points: Array) -> tuple[Array, Array]:
        """The leaves, and the log Jacobian."""
        leaves, log_jacobian = points.copy(), np.zeros(len(points))
        for row in self.rows:
            log_length = points[:, row.stop - 1].copy()  # of what is left of the row
            for column in range(row.start, row.stop - 1):
                angle = points[:, column]
                log_cosh = np.logaddexp(angle, -angle) - np.log(2)
                leaves[:, column] = np.exp(log_length) * np.tanh(angle)
                log_jacobian += log_length
                log_length -= log_cosh
            leaves[:, row.stop - 1] = log_length
        return leaves, log_jacobian

    def inward(self, leaves: Array) -> Array:
        points = leaves.copy()
        for row in self.rows:
            length = np.exp(leaves[:, row.stop - 1])
            for column in reversed(range(row.start, row.stop - 1)):
                points[:, column] = np.arcsinh(leaves[:, column] / length)
                length = np.hypot(length, leaves[:, column])
            points[:, row.stop - 1] = np.log(length)
        return points


@dataclass(frozen=True)
class InnerNodes:
    """A few values of the inner variables for each outer node. The groups are weighed one by one."""

    leaves: dict[str, Array]  # (node, draw, *leaf shape)
    log_weights: Array  # (node, draw, group); their exponentials average to each group's integral
    log_proposal: Array


class Inner(Protocol):
    """Variables that are integrated numerically, and without bias, given the outer ones."""

    @property
    def groups(self) -> dict[str, Array]:
        """The group of each scalar of each leaf."""

    @property
    def element_groups(self) -> dict[str, Array]:
        """The same for the elements of the variables themselves."""

    @property
    def noise(self) -> int:
        """How many quasi-random coordinates a node can use."""

    @property
    def cost(self) -> float: ...
    @property
    def width(self) -> int: ...

    def nodes(self, leaves: Leaves, count: int, uniforms: Array, rng: np.random.Generator) -> InnerNodes: ...
    def approximate(self, leaves: Leaves, count: int) -> Array:
        """The log integral, without noise but with some bias. It guides the search for modes."""

    def tuned(self, leaves: Leaves, count: int, rng: np.random.Generator) -> "Inner":
        """A copy that suits these outer values: one point, or draws from the posterior."""

    def describe(self) -> str: ...


@dataclass(frozen=True)
class WeightedPoints:
    """At each point: the log mass, the moments of every scalar given the point, and draws of the flattened leaves."""

    log_mass: Array
    mean: Array
    variance: Array
    draws: Array  # (point, draw, leaf scalar)


@dataclass(frozen=True)
class Integrand:
    """Scalars and leaves are in the order of the cluster's variables."""

    given: Conditional
    inner: Inner | None = None
    written: Graph | None = None  # the cluster as the model has it, if this is its non-centred form

    @property
    def dims(self) -> int:
        return self.given.dims

    @property
    def outer(self) -> list[Latent]:
        return [self.given.latents[name] for name in self.given.continuous]

    @property
    def owners(self) -> Array:
        """The name of each outer coordinate's variable."""
        return np.array([x.name for x in self.outer for _ in range(x.leaf.size)], str)

    @property
    def noise(self) -> int:
        return self.inner.noise if self.inner else 0

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that one point takes."""
        return float(self.given.states * (self.given.cost + (self.inner.cost if self.inner else 0)))

    @cached_property
    def coordinates(self) -> CholeskyCoordinates:
        return CholeskyCoordinates.of(self.given)

    @cached_property
    def size(self) -> int:
        return sum(x.value.size for x in self.given.latents.values())

    @cached_property
    def _inner_values(self) -> Program:
        return Program([self.given.latents[name].value for name in (self.inner.groups if self.inner else ())])

    def points_of(self, draws: Array) -> Array:
        """The outer points of draws of all the leaves."""
        owners = layout_of(x.leaf for x in self.given.latents.values()).owners
        return self.coordinates.inward(draws[:, np.isin(owners, self.owners)])

    def tuned(self, points: Array, rng: np.random.Generator) -> "Integrand":
        """A copy whose inner integrator suits these outer points."""
        if self.inner is None:
            return self
        states = np.zeros(len(points), int)
        if self.given.states > 1:  # with every indicator on, if nothing is known yet, so that all variables show
            known = len(points) > 1
            states = choose(self._by_state(points), rng) if known else states + self.given.states - 1
        leaves = self.given.leaves(self.coordinates.outward(points)[0], states)
        return replace(self, inner=self.inner.tuned(leaves, len(points), rng))

    def _runs(self, count: int) -> Iterator[slice]:
        width = self.given.states * (self.given.width + (self.inner.width if self.inner else 0))
        tick(count * self.cost)
        return chunks(count, width, min(max(CACHE_SIZED, _FEWEST_POINTS * width), HELD))

    def _by_state(self, points: Array) -> Array:
        result, (points, log_jacobian) = np.empty((len(points), self.given.states)), self.coordinates.outward(points)
        for run in self._runs(len(points)):
            solved = self.given.solve(*self.given.crossed(points[run]))
            inner = self.inner.approximate(solved.leaves, len(solved.log_weight)) if self.inner else 0.0
            result[run] = (solved.log_weight + inner).reshape(-1, self.given.states)
        result += log_jacobian[:, None]
        return np.where(np.isnan(result), -np.inf, result)

    def log_density(self, points: Array) -> Array:
        """Of the outer variables, roughly. It is −∞ wherever it cannot be computed."""
        found = log_sum(self._by_state(points), 1)
        return np.where(found < np.inf, found, -np.inf)

    @cached_property
    def with_gradient(self) -> WithGradient | None:
        """Where the outer variables are all that there is. What is integrated out has no derivative of its own."""
        given = self.given
        if given.blocks or given.listed or self.inner or self.coordinates.rows:
            return None
        whole = ex.total(summands(given.latents, given.cluster.factors))
        return Density([x.leaf for x in self.outer], whole).with_gradient

    def weigh(self, points: Array, uniforms: Array, rng: np.random.Generator, each: int = 0) -> WeightedPoints:
        """The exponential of the log mass is unbiased. It is NaN where no state can be computed."""
        parts = [self._weigh(points[run], uniforms[run], rng, each) for run in self._runs(len(points))]
        return WeightedPoints(
            *(np.concatenate([getattr(x, name) for x in parts]) for name in WeightedPoints.__annotations__)
        )

    def _weigh(self, points: Array, uniforms: Array, rng: np.random.Generator, each: int) -> WeightedPoints:
        given, states = self.given, self.given.states
        points, log_jacobian = self.coordinates.outward(points)
        solved = given.solve(*given.crossed(points))
        count, log_mass = len(solved.log_weight), solved.log_weight + np.repeat(log_jacobian, states)
        mean, variance = np.empty((2, count, self.size))
        for law in solved.laws():
            mean[:, law.scalars], variance[:, law.scalars] = law.moments()
        drawn = solved.draw(each, rng)[0] if each else {}
        if self.inner:
            nodes = self.inner.nodes(solved.leaves, count, np.repeat(uniforms, states, axis=0), rng)
            totals = log_sum(nodes.log_weights, 1)
            log_mass = log_mass + (totals - np.log(nodes.log_weights.shape[1])).sum(axis=1)
            shares = np.exp(nodes.log_weights - totals[:, None])
            values = self._inner_values({**solved.leaves, **nodes.leaves})
            for (name, groups), value in zip(self.inner.element_groups.items(), values):
                own = self.given.starts[name] + np.arange(len(groups))
                mean[:, own], variance[:, own] = _pooled(shares[:, :, groups], value.reshape(*value.shape[:2], -1), 0)
            drawn |= _draw_inner(self.inner, nodes, shares, each, rng) if each else {}
        draws = np.concatenate([drawn[name] for name in given.latents], axis=2) if each else np.empty((count, 0, 0))
        if states == 1:
            return WeightedPoints(log_mass, mean, variance, draws)
        log_mass = without_failed_states(log_mass.reshape(-1, states))
        total, shape = log_sum(log_mass, 1), (len(points), states, self.size)
        shares = np.exp(log_mass - total[:, None])[:, :, None]
        chosen = choose(np.repeat(log_mass[:, None], each, axis=1), rng) + states * np.arange(len(points))[:, None]
        return WeightedPoints(
            total, *_pooled(shares, mean.reshape(shape), variance.reshape(shape)), draws[chosen, np.arange(each)]
        )

    def gap(self, points: Array, rng: np.random.Generator) -> float:
        """The largest gap between log(weight · proposal) and the whole log density, over its tolerance."""
        given, count = self.given, len(points)
        solved = given.solve(self.coordinates.outward(points)[0], choose(self._by_state(points), rng))
        drawn, log_proposal = solved.draw(1, rng, 1.0)
        claimed = solved.log_weight + log_proposal[:, 0]
        leaves = {name: x.reshape(count, *given.latents[name].leaf.shape) for name, x in drawn.items()}
        if self.inner:
            nodes = self.inner.nodes(solved.leaves, count, rng.random((count, self.noise)), rng)
            best = (nodes.log_weights + nodes.log_proposal).argmax(axis=1)[:, None]
            claimed += np.take_along_axis(nodes.log_weights + nodes.log_proposal, best, 1).sum(axis=(1, 2))
            for name, x in _pick(self.inner, nodes, best).items():
                leaves[name] = x.reshape(count, *given.latents[name].leaf.shape)
        found = np.array(Program(summands(given.latents, given.cluster.factors)).over(leaves, count))
        allowed = _GAP + _RELATIVE_GAP * np.abs(found).sum(axis=0) + _ROUNDINGS * EPSILON * given.condition
        return float(np.max(np.abs(found.sum(axis=0) - claimed) / allowed))


def _pooled(shares: Array, means: Array, variances: Array | float) -> tuple[Array, Array]:
    """The mean and variance of a mixture along axis 1. A share of zero cancels whatever it multiplies."""
    used = shares > 0
    mean = np.where(used, shares * means, 0).sum(axis=1)
    return mean, np.where(used, shares * (variances + (means - mean[:, None]) ** 2), 0).sum(axis=1)


def _draw_inner(
    inner: Inner, nodes: InnerNodes, shares: Array, each: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Sampling-importance-resampling: in each group, choose among the inner nodes by their weights."""
    running, levels = np.cumsum(shares[:, :-1], axis=1), rng.random((len(shares), each, 1, shares.shape[2]))
    return _pick(inner, nodes, (running[:, None] < levels).sum(axis=2))


def _pick(inner: Inner, nodes: InnerNodes, chosen: Array) -> dict[str, Array]:
    """The leaves at the chosen inner node of each group, which is given as (node, draw, group)."""
    return {
        name: np.take_along_axis(x.reshape(*x.shape[:2], -1), chosen[:, :, inner.groups[name]], axis=1)
        for name, x in nodes.leaves.items()
    }
