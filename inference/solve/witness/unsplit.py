"""Check the closed forms against the model's joint density, evaluated whole and not split into terms.

If the variables z were integrated out correctly at a node x, then for every z

    log p(z, x, y) − log p(z | x, y) = log p(x, y),

which is the basic marginal likelihood identity (Chib 1995). The first term comes from the model and the other two from
the answer, so a wrong mean, variance or constant shows as a difference. It is tested at posterior draws. At points far
out in the tails it is tested on one side: the model must have no more density there than the answer claims.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from answerkey.inference.common.arrays import EPSILON, Array
from answerkey.inference.common.thresholds import CLOSED_FORM_NATS
from answerkey.inference.errors import NoExactAnswer, listing
from answerkey.inference.graph.model import Factor, Latent, summands
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.forms import Solved
from answerkey.inference.posterior.mixture import PartPosterior, whole_leaves
from answerkey.inference.solve.witness.components import component_modes
from answerkey.inference.solve.witness.density import POINTS

_RELATIVE = 1e-10  # of the factors' sizes, for sums over many rows
_CONDITIONED = 2e3 * EPSILON  # an ill-conditioned design costs PyMC's own density digits, whatever the solver does
_MOST_FORGIVEN = 0.3  # nats, on that account: with more, the check would say nothing
_FAR_OUT = 30.0  # sds, where a clip or a saturation that was taken for a line would show


class Unsplit:
    """The joint density of one cluster. Making it runs the check, and keeps the posterior draws as `points`."""

    def __init__(self, latents: Mapping[str, Latent], factors: list[Factor], mixtures: list[PartPosterior]) -> None:
        self.latents, self.factors = latents, factors
        self._program = Program(summands(latents, factors))
        self.cost = self._program.cost
        self._forgiven = min(_CONDITIONED * max(x.given.condition for x in mixtures), _MOST_FORGIVEN)
        rng = np.random.default_rng(0)
        batches = {x: x.solved_at_random(POINTS if len(x.nodes.weights) > 1 else 1, rng) for x in mixtures}
        self.points, claims = self._draw(batches, rng, 1.0)
        found, allowed = self.evaluate(self.points)
        self._require(np.abs(found - claims.sum(axis=0)), allowed)
        self.others = dict(zip(mixtures, found[0] - claims[:, 0]))  # what the other parts add, at the first point
        far, claims = self._draw(batches, rng, _FAR_OUT)
        found, allowed = self.evaluate(far)
        self._require(np.nan_to_num(found - claims.sum(axis=0)), allowed * _FAR_OUT**2)

    @cached_property
    def component_modes(self) -> dict[str, Array]:
        """Those of any mixtures. They belong to the whole cluster, so its parts share them."""
        return component_modes(self.latents, self.factors, self.points)

    def _draw(
        self, batches: Mapping[PartPosterior, Solved], rng: np.random.Generator, breadth: float
    ) -> tuple[dict[str, Array], Array]:
        """The leaves, and by part, the log density that the answer claims for them."""
        drawn, claims = {}, []
        for mixture, solved in batches.items():
            drawn[mixture], log_density = solved.draw(POINTS // len(solved.log_weight), rng, breadth)
            claims.append((solved.log_weight[:, None] + log_density).ravel())
        return whole_leaves(self.latents, POINTS, drawn), np.array(claims)

    def evaluate(self, leaves: Mapping[str, Array]) -> tuple[Array, Array]:
        """The log density at each point, and how far from it rounding may put the closed forms."""
        factors = np.array(self._program.over(leaves, max(map(len, leaves.values()))))
        sizes = np.abs(factors).sum(axis=0, where=np.isfinite(factors))
        return factors.sum(axis=0), CLOSED_FORM_NATS + _RELATIVE * sizes + self._forgiven

    def _require(self, gaps: Array, allowed: Array) -> None:
        if not (gaps <= allowed).all():
            raise NoExactAnswer(
                f"The closed form derived for {listing(self.latents)} differs from PyMC's own density by "
                f"{gaps.max():.2g} nats, so it is not trusted. Centring and scaling the data may help."
            )
