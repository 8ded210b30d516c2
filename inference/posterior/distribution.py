"""The interface of a posterior, whichever rung found it: moments, marginals and draws of the flat vector of scalars."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from answerkey.inference.common.arrays import Array, Shape, labels
from answerkey.inference.common.errors import listing
from answerkey.inference.common.trees import Axes
from answerkey.inference.graph.model import Graph, Latent
from answerkey.inference.graph.program import Program
from answerkey.inference.montecarlo.replicates import REPLICATES, ReplicatedDraws

WHOLE_PRIOR = 1e-6  # nats: a log prior mass this near zero is quadrature's error, and moves no printed digit
IMPROPER = "improper prior"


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
        if self.log is None and not self.doubt:
            return self.fault or IMPROPER
        return None


def flat_values(latents: Mapping[str, Latent], leaves: Mapping[str, Array]) -> Array:
    """The variables themselves, as (draw, scalar)."""
    count = len(next(iter(leaves.values())))
    values = Program([x.value for x in latents.values()]).over(leaves, count)
    return np.concatenate([x.reshape(count, -1) for x in values], axis=1, dtype=float)


class Distribution(ABC):
    method: str  # as users see it; nothing branches on it
    exact: bool  # whether it has no sampling error
    shapes: dict[str, Shape]  # of the free variables
    positions: dict[str, Array]
    size: int
    discrete: Array  # which scalars are
    mean: Array
    sd: Array
    errors: Array  # of each mean and each sd, in sds
    error: float
    log_normaliser: float | None
    log_normaliser_error: float | None
    ess: float = np.inf  # the effective sample size of its CDFs, and of all of its draws together
    natural: Graph | None  # the model over the variables themselves, if it is at hand
    graph: Graph | None = None  # and with its transforms
    axes = Axes({}, {})
    prior_mass = PriorMass(0.0)

    def with_model(self, graph: Graph, natural: Graph, axes: Axes, prior_mass: PriorMass) -> Self:
        """The same answer, with all that its users need to know of the model."""
        whole = copy.copy(self)
        whole.graph, whole.natural, whole.axes, whole.prior_mass = graph, natural, axes, prior_mass
        return whole

    @property
    def evidence_fault(self) -> str | None:
        """Why an evidence would have no one meaning, however well it was worked out."""
        return IMPROPER if self.natural and self.natural.improper_priors else self.prior_mass.fault_in(self.natural)

    @property
    def log_evidence(self) -> float | None:
        """Potentials count as they are written, as if they were likelihood."""
        if self.natural is None or self.evidence_fault or self.log_normaliser is None:
            return None
        return None if self.prior_mass.log is None else self.log_normaliser - self.prior_mass.log

    @property
    def evidence_is_comparable(self) -> bool:
        """Whether there is an evidence that may be set against another's. A Potential may be an unnormalised prior."""
        return self.log_evidence is not None and self.natural is not None and not self.natural.potentials

    @cached_property
    def labels(self) -> list[str]:
        return [label for name, shape in self.shapes.items() for label in labels(name, shape)]

    @property
    @abstractmethod
    def modes(self) -> list[Modes]: ...

    @abstractmethod
    def evaluate(self, function: str, x: Array, scalars: Array | None = None) -> Array:
        """The "cdf", "pdf" or "quantile" of the scalars, all by default, at (count, scalar) arguments."""

    @abstractmethod
    def covariance(self, scalars: Array) -> Array: ...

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

    def replicated(self, most: int, rng: np.random.Generator) -> ReplicatedDraws:
        """At most so many draws, from which anything can be estimated with a standard error."""
        count = most // REPLICATES * REPLICATES
        return ReplicatedDraws(self.flat_draws(count, rng), count)

    def variables(self, flat: Array) -> dict[str, Array]:
        """Each variable's draws, from (draw, scalar)."""
        return {
            name: flat[:, own].reshape(-1, *self.shapes[name]).astype(int if self.discrete[own[0]] else float)
            for name, own in self.positions.items()
        }
