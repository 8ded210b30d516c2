"""Integrate out the effects that belong to what is left out, before the draws are reweighted.

A random effect that rests on a few rows moves far when one of them goes, so the ratio 1 / L, with L the likelihood of
what is left out, often has no variance. Its expectation given the other variables θ has the same mean, and is far
steadier (Li et al. 2015). Where the effects u fall into small groups that are independent given θ, that expectation is
a product of small integrals.

Each is found by conditional importance sampling. Some nodes uⱼ come from a proposal q, and the posterior draw's own
value is one more. With aⱼ = γ(uⱼ, θ) / q(uⱼ | θ), the ratio Σ (aⱼ / Lⱼ) / Σ aⱼ has the right mean, for any proposal and
any number of nodes (Andrieu et al. 2018). Half the nodes come from the effects' prior, which covers where they go
without their data. The others come from a Student-t that is fitted to the draws.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from answerkey.inference.common.arrays import Array, Matrix, choose, chunks, log_sum
from answerkey.inference.common.budget import Budget
from answerkey.inference.compare.held_out import HeldOut
from answerkey.inference.compare.provenance import pointwise
from answerkey.inference.errors import Unreadable, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.ancestral import plain_draws
from answerkey.inference.graph.dependence import patterns, summing
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import layout_of, side_by_side
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.montecarlo.proposal import student_log_density

_FEW_UNITS = 16  # an effect that rests on more of them hardly moves when one is left out
_LARGEST_GROUP = 5  # scalars; a few dozen nodes do not fill more dimensions
_NODES, _MORE_NODES, _DISCRETE_NODES = 12, 8, 48  # for one scalar; for each further one; and from the prior alone
_FREEDOM = 4.0  # of the Student-t
_PREDICTORS = 32  # scalars on which its centre depends; few enough that no one draw moves it
IMPOSSIBLE = -1e8  # a log likelihood that stands for −∞, and can be taken from a sum again with eight decimals left
_REPORTS = 5  # lines of progress
_MISSED = np.log(1e-3)  # of the own node's weight; if the others together have less, they all missed the posterior


@dataclass(frozen=True)
class Ratios:
    log: Array  # (draw, unit): the ratio of the posterior without the unit to the whole one, up to a constant
    bias: Array  # of each unit: a bound on the share of its mean ratio that the draws cannot show
    leaves: Mapping[str, Array]  # with the effects of each draw's chosen unit drawn again, as if it were left out


@dataclass(frozen=True)
class _StudentProposal:
    """Its centre is linear in some other variables, and its scale is the residuals' covariance within each group."""

    centres: Array  # (draw, scalar)
    root: Matrix
    inverse: Matrix

    @classmethod
    def fit(cls, effects: Array, others: Array, groups: Array) -> "_StudentProposal":
        design = np.column_stack([np.ones(len(effects)), others - others.mean(axis=0)])
        centres = design @ np.linalg.lstsq(design, effects)[0]
        order, residuals = np.argsort(groups, kind="stable"), effects - centres
        members = np.split(order, np.cumsum(np.bincount(groups))[:-1])
        roots = [np.linalg.qr(residuals[:, own] / np.sqrt(len(effects)), mode="r") for own in members]
        back = np.argsort(order)
        both = (sparse.block_diag(list(map(sparse.coo_array, x)), "csr") for x in (roots, map(np.linalg.inv, roots)))
        return cls(centres, *(x[back][:, back] for x in both))

    def draw(self, rows: slice, count: int, rng: np.random.Generator) -> Array:
        centres = self.centres[rows, None]
        scores = rng.standard_t(_FREEDOM, (len(centres), count, centres.shape[2]))
        return np.asarray(centres + _times(scores, self.root))

    def log_density(self, rows: slice, points: Array) -> Array:
        """A term for each scalar."""
        scores = _times(points - self.centres[rows, None], self.inverse)
        return np.asarray(student_log_density(scores**2, _FREEDOM) - np.log(np.abs(self.root.diagonal())))


def _times(values: Array, matrix: Matrix) -> Array:
    """Along the last axis."""
    return np.asarray((values.reshape(-1, values.shape[-1]) @ matrix).reshape(*values.shape[:-1], -1))


class OwnEffects:
    """Some variables, and the groups into which their scalars fall given all others."""

    def __init__(self, data: HeldOut, latents: Mapping[str, Latent]) -> None:
        self.data, self.latents = data, latents
        self._layout = layout_of(x.leaf for x in latents.values())
        factors, others = data.graph.factors, [x for name, x in data.graph.latents.items() if name not in latents]
        priors = [y for x in latents.values() for y in (x.prior.logp, x.log_jacobian)]
        rest = [x.logp for x in factors if x.name not in latents and x not in data.factors]
        self._parts = [data.rows, self._joined(priors), self._joined([*rest, *(x.log_jacobian for x in others)])]
        starts = {x.leaf: self._layout.columns[name].start for name, x in latents.items()}
        links = [x.astype(float) for x in patterns(self._parts, starts, self._layout.dims)]
        self.count, self.groups = csgraph.connected_components(sum(x.T @ x for x in links) > 0, directed=False)
        self.dims = int(np.bincount(self.groups).max())
        self._homes = [self.groups[sparse.csr_array(x).argmax(axis=1)] for x in links]  # any, for a row with no effect

    def _joined(self, parts: list[Expr]) -> Expr:
        own = [ex.constant(0.0), *(pointwise(x) for x in parts if not x.leaves.isdisjoint(self.latents))]
        return ex.take(own, np.arange(sum(x.size for x in own)))

    @classmethod
    def of(cls, data: HeldOut) -> "OwnEffects | None":
        """Take variables greedily while their groups stay small, beginning with those that rest on the fewest units."""
        shares, by_unit = dict[str, float](), summing(data.units, len(data.index))
        for name, x in data.graph.latents.items():
            if name in data.rows.leaves and x.leaf.size > 1 and x.prior.params and not (x.improper or x.constrained):
                with suppress(Unreadable):  # its elements have too many links even to list
                    counts = (by_unit @ patterns([data.rows], {x.leaf: 0}, x.leaf.size)[0]).sum(axis=0)
                    if ((counts > 0) & (counts <= _FEW_UNITS)).any():
                        shares[name] = counts.mean()
        found = None
        for name in sorted(shares, key=shares.__getitem__):
            names = {name, *(found.latents if found else ())}
            with suppress(Unreadable):
                trial = cls(data, {n: x for n, x in data.graph.latents.items() if n in names})
                found = trial if trial.count > 1 and trial.dims <= _LARGEST_GROUP else found
        return found

    @property
    def _discrete(self) -> bool:
        return any(x.discrete for x in self.latents.values())

    @property
    def nodes(self) -> int:
        return _DISCRETE_NODES if self._discrete else _NODES + _MORE_NODES * (self.dims - 1)

    @cached_property
    def _pieces(self) -> tuple[Array, Array, Array]:
        """A piece is the rows that a unit has in a group. Returns each piece's unit and group, and each row's piece."""
        keys, pieces = np.unique(self.data.units * self.count + self._homes[0], return_inverse=True)
        return *np.divmod(keys, self.count), pieces

    def _from_prior(self, leaves: Mapping[str, Array], count: int, rng: np.random.Generator) -> Array:
        draws = len(next(iter(leaves.values())))
        needed = frozenset().union(*(x.prior.logp.leaves for x in self.latents.values())) - self.latents.keys()
        parents = {name: np.repeat(leaves[name], count, axis=0) for name in needed}
        for name, latent in self.latents.items():
            parents[name] = plain_draws(latent, parents, draws * count, rng).astype(latent.leaf.dtype)
        return self._layout.flatten(parents).reshape(draws, count, -1)

    def ratios(self, leaves: Mapping[str, Array], chosen: Array, budget: Budget, rng: np.random.Generator) -> Ratios:
        """At draws of the posterior, each of which has a chosen unit."""
        effects = self._layout.flatten(leaves)
        others = sorted((x for name, x in leaves.items() if name not in self.latents), key=np.size)
        predictors = side_by_side([np.empty((len(chosen), 0)), *others])[:, :_PREDICTORS]
        fitted = None if self._discrete else _StudentProposal.fit(effects, predictors, self.groups)
        program = Program(self._parts)
        units, groups, pieces = self._pieces
        to_piece = summing(pieces, len(units), float).T
        to_unit = summing(units, len(self.data.index), float).T
        add_pieces, add_priors, add_rest, add_scalars = (
            summing(x, self.count, float).T for x in (groups, *self._homes[1:], self.groups)
        )  # each over a group
        found = np.empty((len(chosen), len(self.data.index)))
        missed = np.zeros(self.count)
        half = self.nodes // 2
        for run in chunks(len(chosen), self.nodes * program.width, CACHE_SIZED):
            if _REPORTS * run.start // len(chosen) < _REPORTS * run.stop // len(chosen):
                budget.report("reweighting", run.stop / len(chosen), f"integrating out {listing(self.latents)}")
            outer = {name: x[run] for name, x in leaves.items()}
            drawn = fitted.draw(run, half, rng) if fitted else self._from_prior(outer, half, rng)
            points = np.concatenate([effects[run, None], self._from_prior(outer, half, rng), drawn], axis=1)
            at_nodes = {name: x[:, None] for name, x in outer.items()} | self._layout.unflatten(points)
            rows, prior, rest = program(at_nodes)
            likelihood = _times(np.fmax(rows, IMPOSSIBLE), to_piece)
            prior = _times(prior, add_priors)
            second = _times(fitted.log_density(run, points), add_scalars) if fitted else prior
            proposal = np.logaddexp(prior, second)
            weights = np.fmax(_times(likelihood, add_pieces) + _times(rest, add_rest) + prior - proposal, -np.inf)
            # The draw's own value takes the place of a node from one half, with the chance that it came from that half.
            first = np.log(rng.random(prior[:, 0].shape)) < prior[:, 0] - proposal[:, 0]
            weights[:, 1][first] = weights[:, -1][~first] = -np.inf
            without = weights[:, :, groups] - likelihood
            found[run] = _times(log_sum(without, 1) - log_sum(weights, 1)[:, groups], to_unit)
            found[run][~(weights[:, 0] > IMPOSSIBLE / 2).all(axis=1)] = np.nan
            lost = ~np.isfinite(prior[:, 1 : half + 1]).all(axis=1)  # a draw of a vague prior can round onto its bound
            missed += (lost | (log_sum(weights[:, 1:], 1) < weights[:, 0] + _MISSED)).sum(axis=0)
            draw, piece = np.nonzero(chosen[run, None] == units)
            nodes = np.zeros(first.shape, int)
            nodes[draw, groups[piece]] = choose(without[draw, :, piece], rng)
            effects[run] = np.take_along_axis(points, nodes[:, None, self.groups], 1)[:, 0]
        return Ratios(found, missed[groups] @ to_unit / len(chosen), {**leaves, **self._layout.unflatten(effects)})
