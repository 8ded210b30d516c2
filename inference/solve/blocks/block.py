"""The interface of a family of closed forms. A new family is one such class, and a line in `plan.py`.

Given the other variables x, a block returns log ∫ p(z, x, y) dz over its own variables z, and the law p(z | x, y).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from answerkey.inference.common.arrays import Array
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.model import Factor, Latent
from answerkey.inference.graph.support import Window
from answerkey.inference.graph.terms import Term
from answerkey.inference.posterior.forms import Form, Leaves

type Conflict = tuple[frozenset[str], frozenset[str]]
type Rows = Array | None  # the elements of a term that belong to a part; None for all of them
type Terms = Sequence[tuple[Term, Rows]]


def chosen_elements(terms: Terms) -> list[ex.Expr]:
    return [term.expr if rows is None else ex.take([term.expr], rows) for term, rows in terms]


@dataclass(frozen=True)
class Cluster:
    """Variables that are linked to each other and to no others, with their factors."""

    latents: dict[str, Latent]
    factors: list[Factor]
    terms: list[Term]

    @property
    def movers(self) -> set[str]:
        """The variables on which another's support depends. A node must fix those, so no family may offer them."""
        return {other for name, latent in self.latents.items() for other in latent.value.leaves - {name}}


@dataclass(frozen=True)
class Offer:
    """Variables that a family can integrate out given all others, and pairs of sets that it cannot take together."""

    names: set[str]
    conflicts: Sequence[Conflict] = ()


@dataclass(frozen=True)
class Task:
    """The scalars of one part that the plan gave to a family, and the terms that involve them."""

    cluster: Cluster
    scalars: dict[str, Array]  # positions in each variable's leaf
    elements: Mapping[str, Array]  # positions in the variable itself, which for a simplex has one more
    positions: Mapping[str, Array]  # of those elements, among all the model's scalars
    terms: Terms
    windows: Mapping[str, Window]
    example: Leaves  # an ordinary node
    careful: bool  # whether a quicker algebra has already failed


class Block(Protocol):
    takes_terms: ClassVar[bool] = True  # if not, the task's terms are evaluated at the form's anchor
    cost: float  # roughly the nanoseconds that one node takes
    width: int  # numbers in memory for each node
    error: float = 0.0  # from rounding, in sds
    condition: float = 1.0  # by how much the model's own density magnifies rounding
    has_fallback: bool = False  # whether a careful task would be solved differently

    def __init__(self, task: Task) -> None: ...

    @staticmethod
    def offer(cluster: Cluster) -> Offer: ...

    def solve(self, leaves: Leaves, count: int) -> Form:
        """At `count` nodes. The block's own leaves are zero, or the lowest state."""

    def describe(self, nodes: Sequence[str]) -> list[str]:
        """In sentences, given the variables that the nodes set."""
