"""Hold an answer to the mass in a funnel's neck, which is too narrow for a proposal or a step that suits the bulk.

As a scale falls, its children close in on their prior's centre, and the data cease to tell their values apart. So in
the neck they can be drawn from their prior, and weighed by the other terms of the density.

The test takes the answer's draws that are nearest to the neck, and makes one step of iterated sampling-importance-
resampling from each (Andrieu, Lee and Vihola 2018). That leaves the posterior unchanged. If it carries the draws
further in, then the answer stops short. A step that mixes badly only understates what is lacking.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import TINY, Array
from answerkey.inference.errors import Unsuited
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.model import Latent, summands
from answerkey.inference.graph.prior import Prior
from answerkey.inference.solve.witness.sampled.claims import Claims, ZeroOnFailure, at_least

_NEAR = 0.2  # the share of the draws that are moved
_DEEP = np.array([0.01, 0.025, 0.05, 0.1])  # shares that mark the neck; a few deep draws may lie beyond a gap
_DRAWS, _CANDIDATES, _ROUNDS = 16, 8, 16  # in a round, and for each draw; rounds go on while a fault is suspected
_GENEROUS = 0.25  # of the chances, about two standard errors of one round; it is added while deciding to go on
_REACH = 1.5  # the candidates' mean depth, in spreads of the scale's leaf; a half-normal's log has a tail of about 1
_COMPARED = 128  # draws, over which a scalar is compared with its children's log density
_NARROWS = 0.3  # a correlation of the two; a scale has 0.7 or more, and chance gives under 0.3 in 128 draws
_MOST_NECKS = 8  # that are tested, the clearest first


def vouch_necks(claims: Claims, prior: Prior, rng: np.random.Generator) -> None:
    """Raises Unsuited if the answer has too few draws in a neck."""
    for neck in sorted(_necks(claims, prior), key=lambda x: -abs(x.correlation))[:_MOST_NECKS]:
        chances = np.empty((0, len(_DEEP)))
        for done in range(1, _ROUNDS + 1):
            chances = np.vstack([chances, neck.chances(rng)])
            if not neck.is_lacking(chances.mean(axis=0) * (1 + _GENEROUS / done)):
                break
        else:
            if neck.is_lacking(at_least(chances)):
                label = claims.density.labels[neck.column]
                raise Unsuited(f"{label} makes a funnel, whose neck has mass that the draws lack")


def _necks(claims: Claims, prior: Prior) -> Iterator["_Neck"]:
    """The scalars along which their children's log density rises, so that the children narrow."""
    latents, draws = claims.graph.latents, claims.draws[:_COMPARED]
    drawable = {name: x for name, x in latents.items() if prior.has_own(name) and not (x.discrete or x.handmade)}
    for name, parent in latents.items():
        children = {other: x for other, x in drawable.items() if other != name and name in x.prior.logp.leaves}
        if parent.discrete or not children:
            continue
        log_priors = _density(claims, summands(children, [x.prior for x in children.values()]))(draws)
        columns, sound = claims.density.positions[name], np.isfinite(log_priors)
        own, others = (x - x.mean(axis=0) for x in (draws[sound][:, columns], log_priors[sound]))
        correlations = others @ own / (np.linalg.norm(others) * np.linalg.norm(own, axis=0))
        for i in np.flatnonzero(np.abs(correlations) > _NARROWS):
            yield _Neck(claims, prior, children, int(columns[i]), float(correlations[i]))


def _density(claims: Claims, terms: list[ex.Expr]) -> ZeroOnFailure:
    return ZeroOnFailure(list(claims.density.leaves.values()), ex.total(terms))


@dataclass(frozen=True)
class _Neck:
    claims: Claims
    prior: Prior
    children: dict[str, Latent]
    column: int  # of the scale, among the flat leaves
    correlation: float  # its sign is the direction of the neck

    @cached_property
    def _other_terms(self) -> ZeroOnFailure:
        """All but the children's priors, which cancel against the proposal."""
        graph = self.claims.graph
        latents = {name: x for name, x in graph.latents.items() if name not in self.children}
        return _density(self.claims, summands(latents, [x for x in graph.factors if x.name not in self.children]))

    @cached_property
    def _near(self) -> Array:
        """The draws that are nearest to the neck, the deepest first."""
        draws = self.claims.draws
        order = np.argsort(-np.sign(self.correlation) * draws[:, self.column])
        return np.asarray(draws[order[: int(np.ceil(_NEAR * len(draws)))]])

    def chances(self, rng: np.random.Generator) -> Array:
        """As (draw, mark), for some of those draws, evenly spaced: the chance that one step ends beyond the mark."""
        near, column, density = self._near, self.column, self.claims.density
        edge, unit = near[-1, column], np.sign(self.correlation) * _REACH * self.claims.unit[column]
        chosen = near[((np.arange(_DRAWS) + rng.random()) * len(near) / _DRAWS).astype(int)]
        candidates = np.tile(chosen, (_CANDIDATES, 1))
        candidates[:, column] = edge + unit * rng.exponential(size=len(candidates))
        for name in self.children:
            drawn = self.prior.redraw(name, candidates, rng)
            candidates[:, density.columns[name]] = drawn.reshape(len(candidates), -1)
        points = np.vstack([chosen, candidates])
        depths = (points[:, column] - edge) / unit
        log_weights = np.where(np.isfinite(points).all(axis=1), self._other_terms(points) + depths, -np.inf)
        weights = np.nan_to_num(special.softmax(log_weights.reshape(-1, _DRAWS), axis=0))
        marks = (near[(len(near) * _DEEP / _NEAR).astype(int), column] - edge) / unit
        return np.asarray((weights[:, :, None] * (depths.reshape(-1, _DRAWS, 1) > marks)).sum(axis=0))

    def is_lacking(self, chances: Array) -> bool:
        """The odds of ending beyond a mark give the mass there, against that of the other draws that were moved."""
        odds = (_NEAR - _DEEP) / (1 - _DEEP) * chances / np.maximum(1 - chances, TINY)
        return bool(self.claims.too_few(odds / (1 + odds), _DEEP, self.claims.ess, _MOST_NECKS).any())
