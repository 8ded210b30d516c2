"""What every rung is given, and what it must offer."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.budget import Budget
from answerkey.inference.errors import MissedMass, NoExactAnswer, Unreadable, Unsuited
from answerkey.inference.fit import standardise
from answerkey.inference.graph.model import Graph, read_model
from answerkey.inference.posterior.distribution import Distribution


def read_graph(model: Any, **options: Any) -> Graph:
    try:
        return read_model(model, **options)
    except Unreadable as error:
        raise NoExactAnswer(f"{error}.") from error


@dataclass
class Problem:
    """A model, read once, with all that the rungs and the witness have learned of it so far."""

    model: Any
    seed: int = 1
    release: Collection[str] = ()  # observed variables that are taken as unknown
    refusals: list[NoExactAnswer] = field(default_factory=list)
    kept: dict[str, Any] = field(default_factory=dict)  # by a rung, under its name, for its next attempt

    @cached_property
    def graph(self) -> Graph:
        return read_graph(self.model, release=self.release)

    @cached_property
    def natural(self) -> Graph:
        """The same model over the variables themselves, with no transforms."""
        transformed = any(latent.link != "identity" for latent in self.graph.latents.values())
        return read_graph(self.model, release=self.release, unconstrained=False) if transformed else self.graph

    def non_centred(self, names: Sequence[str]) -> Graph:
        """The same model, with these variables standardised."""
        if self.release:
            raise Unsuited("a model with an observed variable taken as unknown has no non-centred form")
        try:
            return read_model(standardise.non_centred(self.model, self.graph, names))
        except Unreadable as error:
            raise Unsuited(str(error)) from error

    @property
    def lost(self) -> dict[str, Array]:
        """The leaves, as (point, ...), at which the witness found mass that an earlier answer lacked."""
        found = [x.points for x in self.refusals if isinstance(x, MissedMass) and x.points]
        return {name: np.concatenate([x[name] for x in found]) for name in (found[0] if found else ())}


class Rung(ABC):
    name: ClassVar[str]
    exact: ClassVar[bool] = False  # if not, the policy has its answer witnessed
    share: ClassVar[float] = 0.25  # of the time left, in which it must show that it works, if another rung is waiting
    least_seconds: ClassVar[float] = 20.0  # for that; a long run takes about as long to compile and warm up

    @property
    def fallback(self) -> "Rung | None":
        """What to try after the next rung, if this one was passed over, or was stopped at the end of its share."""
        return None

    @abstractmethod
    def solve(self, problem: Problem, budget: Budget) -> Distribution:
        """Raises a Refusal if another rung may succeed, and any other NoExactAnswer if none should be tried.

        It should have an answer by the budget's deadline. The policy stops it a little later, whatever it is doing.
        """
