"""A fingerprint of a model: its log density at a truth's draws and at points far from them.

A truth belongs to a model only if these values agree. The far points show a change of support that the draws do not.
A model that is still at hand has a snapshot too, since `pm.set_data` and `with model:` change it in place.
"""

import hashlib
import pickle
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from answerkey.inference.common.arrays import LARGEST_LOG, Array, by_halves, numerics, rows_of
from answerkey.inference.common.thresholds import STORED_NATS, STORED_SHARE
from answerkey.inference.errors import BadInput, Unreadable, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.ancestral import numbers_in, scattered
from answerkey.inference.graph.flat import to_leaves
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.distribution import Distribution

ANOTHER = "The reference belongs to another model"
_NEAR, _FAR, _FEWEST = 256, 2048, 8  # points
_COST = 1e8  # of each of the two sets, in `Program`'s nanoseconds
_MOST_NUMBERS = 5e5  # in the far points: 4 MB of a file
_LOG_STEPS = -1, 3  # powers of ten, in posterior sds
_ROUND_TRIP = 1e-6  # relative: far above the rounding of a transform and its inverse
# Away from the draws, rounding grows as the density falls, as in log(1 − p), and ends in underflow.
_FAR_NATS, _FAR_SHARE = 1e-3, 0.05
_ON_A_BOUND = 0.01  # of the draws: rounding may put a few where a transform has no inverse


class AnotherModel(BadInput):
    """A truth is not that of this model, or of the model as it now is."""


def _affordable(natural: Graph, most: float) -> int:
    return int(max(min(_COST / (Program([natural.log_density()]).cost + 1), most), _FEWEST))


def at_each(program: Program, values: Mapping[str, Array]) -> Array:
    """As (output, point), for scalar outputs. NaN where one cannot be evaluated, as at an index out of range."""

    def at(rows: slice) -> Array:
        return np.array(program.over(rows_of(values, rows), rows.stop - rows.start), float).T

    def output_by_output(row: int) -> Array:
        if len(program.outputs) == 1:
            return np.full((1, 1), np.nan)
        return np.hstack([at_each(Program([x]), rows_of(values, slice(row, row + 1))) for x in program.outputs])

    return by_halves(at, max(map(len, values.values())), output_by_output, Unreadable).T


class ExtendedDensity:
    """A model's log density at any points at all. It is −∞ wherever the model has none."""

    def __init__(self, graph: Graph) -> None:
        # A state that its own prior rules out goes no further, as it may be used as an index.
        priors = [ex.reduce("sum", x.prior.logp) for x in graph.latents.values() if x.discrete]
        self._stages = [Program([x]) for x in (*priors, graph.log_density())]

    def __call__(self, leaves: Mapping[str, Array]) -> Array:
        count = len(next(iter(leaves.values())))
        rows, found = np.arange(count), np.full(count, -np.inf)
        for program in self._stages:
            values = at_each(program, {name: x[rows] for name, x in leaves.items()})[0]
            rows, values = rows[values > -np.inf], values[values > -np.inf]
            if not len(rows):
                break
        found[rows] = values
        return found


def obeys_transforms(graph: Graph, variables: Mapping[str, Array]) -> Array:
    """Which points keep the constraints that only a transform imposes. The others do not survive a round trip."""
    count = len(next(iter(variables.values())))
    kept = np.ones(count, bool)
    if cut := [x for x in graph.latents.values() if x.constrained]:
        for latent, back in zip(cut, Program([x.value for x in cut]).over(to_leaves(graph.latents, variables), count)):
            given, back = variables[latent.name].reshape(count, -1), back.reshape(count, -1)
            kept &= np.abs(back - given).max(axis=1) <= _ROUND_TRIP * (1 + np.abs(given).max(axis=1))
    return kept


def _far_density(natural: Graph, graph: Graph, variables: Mapping[str, Array]) -> Array:
    """The log density, which is −∞ wherever the model has none. `graph` is the model with its transforms."""
    return np.where(obeys_transforms(graph, variables), ExtendedDensity(natural)(variables), -np.inf)


def _near_density(natural: Graph, variables: Mapping[str, Array], count: int) -> Array:
    return Program([natural.log_density()]).over({name: x[:count] for name, x in variables.items()}, count)[0]


def _near_prior(natural: Graph, variables: Mapping[str, Array], count: int) -> Array:
    return _near_density(replace(natural, factors=[x.prior for x in natural.latents.values()]), variables, count)


def _far_points(truth: Distribution, draws: Array, models: Sequence[Graph]) -> Array:
    """Draws in which one scalar, one variable or everything is moved: by a step of any length, to its negative, to a
    value of any size, or next to a constant of these models, where a bound would be."""
    rng = np.random.default_rng(0)
    count = _affordable(models[0], min(_FAR, _MOST_NUMBERS / truth.size))
    starts = draws[rng.integers(len(draws), size=count)]
    numbers = numbers_in(factor.logp for x in models for factor in x.factors if factor.role != "observed")
    spread = np.maximum(draws.std(axis=0), truth.discrete)
    steps = spread * rng.normal(size=starts.shape) * 10 ** rng.uniform(*_LOG_STEPS, (count, 1))
    beside = rng.choice(numbers, (count, 1)) + spread * rng.normal(size=starts.shape)
    moves = [starts + steps, starts + steps, -starts, scattered(starts.shape, False, rng), beside]
    moved = np.choose(rng.integers(len(moves), size=(count, 1)), moves)
    points = np.where(some_of([x.size for x in truth.positions.values()], count, rng), moved, starts)
    return np.where(truth.discrete, points.round(), points)


@dataclass(frozen=True)
class Fingerprint:
    constrained: list[str]  # by a transform, which the density does not show
    near: Array  # the log density at the first draws
    far: tuple[Array, Array] | None  # points as (point, scalar), and the log density there; early files have none
    prior: Array | None = None  # the prior's share of `near`, on which the evidence hangs; nor have they this

    @classmethod
    def of(cls, truth: Distribution, graph: Graph, draws: Array, others: Sequence[Graph] = ()) -> "Fingerprint":
        """`graph` is the truth's model with its transforms. The far points also try the constants of the `others`."""
        natural = truth.natural
        assert natural is not None  # the caller has the model
        with numerics():
            near = _near_density(natural, truth.variables(draws), _affordable(natural, _NEAR))
            prior = _near_prior(natural, truth.variables(draws), len(near))
            points = _far_points(truth, draws, [natural, *others])
            far = points, _far_density(natural, graph, truth.variables(points))
        return cls([name for name, x in graph.latents.items() if x.constrained], near, far, prior)

    def require_match(self, truth: Distribution, draws: Array, natural: Graph, graph: Graph) -> None:
        """Raises AnotherModel unless this other model has the same log density, at the draws and away from them."""
        variables = truth.variables(draws)
        near = _near_density(natural, variables, len(self.near))
        if odd := sorted({name for name, x in graph.latents.items() if x.constrained} ^ {*self.constrained}):
            raise AnotherModel(f"{ANOTHER}: only one of the two constrains {listing(odd)}.")
        if _changed(near, self.near):
            raise AnotherModel(
                f"{ANOTHER}, or to other data: the log density at its draws has changed. Make a new one."
            )
        if self.prior is not None and _changed(_near_prior(natural, variables, len(near)), self.prior):
            raise AnotherModel(f"{ANOTHER}: the posterior is the same, but the prior is not. Make a new one.")
        if obeys_transforms(graph, variables).mean() < 1 - _ON_A_BOUND:
            raise AnotherModel(f"{ANOTHER}: this one's transforms rule out some of its draws.")
        if self.far and _differ(_far_density(natural, graph, truth.variables(self.far[0])), self.far[1], near):
            raise AnotherModel(
                f"{ANOTHER}: the support, or the log density away from its draws, has changed. Make a new one."
            )


def _changed(found: Array, expected: Array) -> bool:
    return not np.allclose(found, expected, STORED_SHARE, STORED_NATS, equal_nan=True)


def _differ(found: Array, expected: Array, at_draws: Array) -> bool:
    finite = at_draws[np.isfinite(at_draws)]
    lowest = finite.min() if finite.size else 0.0
    ours, theirs = (np.clip(lowest - x, -LARGEST_LOG, LARGEST_LOG) for x in (found, expected))  # nats below the draws
    allowed = _FAR_NATS + STORED_SHARE * abs(lowest) + _FAR_SHARE * np.minimum(ours, theirs).clip(0)
    return bool((np.abs(ours - theirs) > allowed).any())


def some_of(sizes: Sequence[int], count: int, rng: np.random.Generator) -> Array:
    """Masks as (point, scalar), of one scalar, one variable or everything. A small variable gets its share of turns."""
    owners, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes])
    variable = rng.integers(len(sizes), size=(count, 1))
    scalar = rng.integers(starts[variable], starts[variable + 1])
    reach = rng.choice(3, (count, 1), p=[0.6, 0.2, 0.2])
    return np.asarray((np.arange(len(owners)) == scalar) | ((reach > 0) & (owners == variable)) | (reach > 1))


class Snapshot:
    """What a PyMC model held when it was solved."""

    def __init__(self, model: Any, graphs: Iterable[Graph]) -> None:
        """The graphs are given the present data, since they read a Deterministic only when it is first needed."""
        self._model, self._factors = model, _factors(model)
        roots = ancestors([*model.named_vars.values(), *(model.rvs_to_values[rv] for rv in model.observed_RVs)])
        shared = [x for x in roots if isinstance(x, SharedVariable) and not isinstance(x.type, RandomType)]
        self._digests = {x: _digest(x) for x in shared}
        for graph in graphs:
            for variable in shared:
                with suppress(Unreadable):  # whatever depends on it will say so when it is read
                    lower([variable], graph.known)

    def require_unchanged(self) -> None:
        changed = [x.name or "a shared variable" for x, digest in self._digests.items() if _digest(x) != digest]
        changed += sorted({name for name, _ in self._factors ^ _factors(self._model)})
        if changed:
            raise AnotherModel(
                f"The model has changed since this truth was found, in {listing(changed)}. "
                "Find the truth again, or put the model back as it was."
            )


def _factors(model: Any) -> set[tuple[str, Any]]:
    return {(x.name, x) for x in [*model.basic_RVs, *model.potentials]}


def _digest(variable: Any) -> bytes:
    value = variable.get_value(borrow=True)
    plain = (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
    return hashlib.sha256(pickle.dumps(plain)).digest()
