"""The interface of a posterior, whichever rung found it: moments, marginals and draws of the flat vector of scalars."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import Array, Shape
from answerkey.inference.common.trees import Axes
from answerkey.inference.errors import BadInput, listing
from answerkey.inference.graph.flat import FlatLayout
from answerkey.inference.graph.model import Graph
from answerkey.inference.montecarlo.replicates import REPLICATES, ReplicatedDraws

IMPROPER = "improper prior"
_LEAST_DISCRETE_SD = 0.1  # a state that is all but certain has no sd to measure a distance by
_FARTHEST = 1e30  # sds, whose square a float still holds


def squared_scores(values: Array, mean: Array, sd: Array, discrete: Array) -> Array:
    """Squared distances from the means, in sds; zero for a scalar with no sd."""
    unit = np.fmax(sd, _LEAST_DISCRETE_SD * discrete)
    distances = np.abs(values - mean)  # changed in place from here, since there may be millions
    distances /= np.where(np.isfinite(sd) & (unit > 0), unit, np.inf)
    np.minimum(distances, _FARTHEST, out=distances)
    np.fmax(distances, 0, out=distances)  # in place of NaN
    return np.asarray(np.square(distances, out=distances))


@dataclass(frozen=True)
class Modes:
    """Where the modes of one independent part lie, and the mass of each."""

    scalars: Array
    places: Array  # (mode, scalar)
    masses: Array


@dataclass(frozen=True)
class PriorMass:
    """The log evidence is the log normaliser less this. Without it, there is none."""

    log: float | None
    error: float = 0.0
    doubt: str | None = None  # why it could not be found, if it may exist
    fault: str | None = None  # why dividing by it would have no one meaning

    def fault_in(self, graph: Graph | None) -> str | None:
        """Why a model with this prior has no evidence of one meaning, however well it was worked out."""
        if graph and (bare := graph.without_constants):
            return f"PyMC leaves the normalising constant out of the density of {listing(bare)}"
        if graph and (flat := graph.improper_data):
            return f"the density of {listing(flat)} has a flat part, so it is improper"
        if self.log is None and not self.doubt:
            return self.fault or IMPROPER
        return None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Distribution(ABC):
    method: str  # as users see it; nothing branches on it
    exact: bool = False  # whether its moments have no sampling error
    shapes: dict[str, Shape]  # of the free variables
    discrete: Array  # which scalars are
    mean: Array
    sd: Array
    errors: Array  # of each mean and each sd, in sds
    least_error: float = 0.0  # of the whole, as from rounding
    log_normaliser: float | None
    log_normaliser_error: float | None
    ess: float = np.inf  # the effective sample size of its CDFs, and of all of its draws together
    orders: Array | None = None  # how many moments each scalar has, where more is known than its mean and sd show
    natural: Graph | None = None  # the model over the variables themselves, if it is at hand
    graph: Graph | None = None  # and with its transforms
    axes: Axes = field(default_factory=lambda: Axes({}, {}))
    prior_mass: PriorMass = PriorMass(0.0)
    stored: Mapping[str, Array] = field(default_factory=dict)  # with no model: the Deterministics at all of its draws

    def with_model(self, graph: Graph, natural: Graph, axes: Axes, prior_mass: PriorMass) -> Self:
        """The same answer, with all that its users need to know of the model."""
        return replace(self, graph=graph, natural=natural, axes=axes, prior_mass=prior_mass, stored={})

    @property
    def analytic(self) -> Any:
        """Its closed forms and quadratures, as a `Solution`. None if it is held as draws."""
        return None

    @cached_property
    def _layout(self) -> FlatLayout:
        counts = [name for name, own in FlatLayout(self.shapes).columns.items() if self.discrete[own].any()]
        return FlatLayout(self.shapes, dict.fromkeys(counts, int))

    @property
    def size(self) -> int:
        return len(self.mean)

    @property
    def positions(self) -> dict[str, Array]:
        return self._layout.positions

    @property
    def labels(self) -> list[str]:
        return self._layout.labels

    @property
    def error(self) -> float:
        """The largest, in sds."""
        return float(self.errors.max(initial=self.least_error))

    @property
    def evidence_fault(self) -> str | None:
        """Why an evidence would have no one meaning, however well it was worked out."""
        return IMPROPER if self.natural and self.natural.improper_priors else self.prior_mass.fault_in(self.natural)

    @property
    def log_evidence(self) -> float | None:
        """Potentials count as they are written, as if they were likelihood."""
        if self.evidence_fault or self.log_normaliser is None or self.prior_mass.log is None:
            return None
        return self.log_normaliser - self.prior_mass.log

    @property
    def log_evidence_error(self) -> float:
        return float(np.hypot(self.log_normaliser_error or 0, self.prior_mass.error))

    @property
    def evidence_is_comparable(self) -> bool:
        """Whether there is an evidence that may be set against another's. A Potential may be an unnormalised prior."""
        return self.log_evidence is not None and self.natural is not None and not self.natural.potentials

    @property
    @abstractmethod
    def modes(self) -> list[Modes]: ...

    @abstractmethod
    def evaluate(self, function: str, x: Array, scalars: Array | None = None) -> Array:
        """The "cdf", "pdf" or "quantile" of the scalars, all by default, at (count, scalar) arguments."""

    def covariance(self, scalars: Array) -> Array:
        if len(scalars) > thresholds.COVARIANCE:
            raise BadInput(f"A covariance matrix takes up to {thresholds.COVARIANCE:,} scalars, not {len(scalars):,}.")
        return self._covariance(scalars)

    @abstractmethod
    def _covariance(self, scalars: Array) -> Array: ...

    @abstractmethod
    def project(self, scalars: Array, matrix: Array) -> tuple[Array, Array]:
        """The means and sds of matrix @ scalars."""

    @abstractmethod
    def flat_draws(self, count: int, rng: np.random.Generator) -> Array:
        """As (draw, scalar)."""

    @abstractmethod
    def tree(self, draws: int, chains: int, rng: np.random.Generator, attrs: dict[str, Any]) -> xr.DataTree:
        """Draws of the variables and the Deterministics."""

    @abstractmethod
    def describe(self) -> str:
        """How it was found."""

    def replicated(self, most: int, rng: np.random.Generator, *, whole_pool: bool = False) -> ReplicatedDraws:
        """At most so many draws, from which anything can be estimated with a standard error.

        With `whole_pool`, an answer that is held as draws gives them all, since they cost nothing.
        """
        count = most // REPLICATES * REPLICATES
        return ReplicatedDraws(self.flat_draws(count, rng), count)

    def variables(self, flat: Array) -> dict[str, Array]:
        """Each variable's draws, from (draw, scalar)."""
        return self._layout.unflatten(flat.copy())  # so that no caller can write into a pool

    def labelled(self, flat: Array, **leading: Array) -> xr.Dataset:
        """From (..., scalar), with a coordinate for each leading axis."""
        return self.axes.dataset(FlatLayout(self.shapes).unflatten(flat.copy()), leading)
