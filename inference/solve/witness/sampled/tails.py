"""Hold the stated variances to the far tails of conditional densities, which may have no mode and no draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array, chunks, log_sum
from answerkey.inference.common.thresholds import BATCH, SAMPLED_MASS_SIGMAS
from answerkey.inference.errors import Unsuited
from answerkey.inference.graph.model import Latent
from answerkey.inference.graph.prior import Prior
from answerkey.inference.graph.terms import Term
from answerkey.inference.montecarlo.proposal import student_log_density
from answerkey.inference.solve.witness.sampled.claims import Claims, spread
from answerkey.inference.solve.witness.sampled.conditionals import Conditionals, batches
from answerkey.inference.solve.witness.sampled.scan import FAR

_TAIL_POINTS, _TAIL_REACH = 129, 4.0  # of a tail's rule, and times the prior's range: x² moves a log-normal's mass far
_FINEST = 0.03  # of a scalar's spread, since its conditional may be much narrower
_TAIL_DRAWS, _TAIL_SHARES = (16, 1024), 8  # in each pass; a costly scalar gets this part of them, or of the work
_FAINTEST_TAIL = 1e-7  # of a variance, at the first pass's few draws
_ROUNDED = 1e22  # a squared score or growth, beyond which a density such as a Student-t's has lost its digits
_COLLAPSED_POINTS, _COLLAPSED_FINEST = 65, 0.5  # the same rule, coarser, where each point is an integral
_NODES = (16, 256)  # the fewest and the most of one group's integral
_FEWEST_DRAWS, _USUAL_DRAWS, _MOST_DRAWS = 3, 6, 48  # at which such a conditional is worked out
_WILD = 4  # largest estimates, which are left out: one draw in a hundred lies in a tail, and shows a large part
_BINS = 16  # between the quantiles of the answer's draws, and as many for the prior's
_TAIL_SHARE = 0.005  # of the draws, on each side; the rest show their part of a variance with little noise
_PRIOR_DRAWS, _DF = 12, 4.0  # that place a proposal; and its degrees of freedom
_RESOLVED = 1e-5  # of its place; a narrower prior, as of a Beta with vast shapes, has lost the digits of its density


def vouch_tails(claims: Claims, terms: list[Term], prior: Array, work: float, rng: np.random.Generator) -> None:
    """Raises Unsuited if a top-level scalar's stated variance has no room for its tails.

    A faint tail has no mode, and yet may hold most of a variance. The mean of a full conditional's second moment is the
    posterior's, so its part beyond all the answer's draws is what those cannot show. A tail that is so far out moves a
    mean by less than it does an sd.
    """
    for batch in batches(claims, terms, [x for x in claims.graph.latents.values() if _is_top_level(x)]):
        if work < 0:
            break
        if (scalars := batch.scalars) is None:
            continue
        each, farthest = _TAIL_POINTS * batch.terms.cost, claims.squares[:, scalars].max(axis=0, initial=FAR)
        for most in _TAIL_DRAWS:
            count = int(np.clip(work / _TAIL_SHARES / each, most // _TAIL_SHARES, most))
            draws, work = claims.draws[rng.integers(len(claims.draws), size=count)], work - count * each
            runs = chunks(count, _TAIL_POINTS * batch.latent.leaf.size, 2 * BATCH)
            parts = np.concatenate([_tail_parts(batch, draws[run], prior, farthest, rng) for run in runs]).mean(axis=0)
            if not parts.max() > _FAINTEST_TAIL:
                break
        else:
            # In the room that is left.
            noise = SAMPLED_MASS_SIGMAS * claims.squares[:, scalars].std(axis=0) / np.sqrt(claims.ess)
            if (narrow := claims.too_narrow(parts - noise, np.zeros((1, 1), bool), scalars)).any():
                label = claims.answer.labels[scalars[narrow.argmax()]]
                raise Unsuited(f"{label} has a faint, far tail that adds to its variance, and that the draws lack")


def _is_top_level(latent: Latent) -> bool:
    return not latent.discrete and (latent.leaf.size == 1 or set(latent.prior.logp.leaves) <= {latent.name})


def _rule(here: Array, unit: Array, prior: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Points and log weights, as (draw, point, scalar), of the trapezoid rule in t for x = draw + unit · sinh t.

    That is fine near the draw, and still reaches past the prior's range. The draw is the middle point, so a
    conditional that is too narrow for the rule has its tails understated.
    """
    reach = np.arcsinh(_TAIL_REACH * np.abs(prior - here).max(axis=1, keepdims=True) / unit)
    t = reach * np.linspace(-1, 1, count)[:, None] * rng.uniform(0.9, 1.1, (len(here), 1, 1))
    return here + unit * np.sinh(t), np.log(np.cosh(t))


def _tail_parts(batch: Conditionals, draws: Array, prior: Array, farthest: Array, rng: np.random.Generator) -> Array:
    """As (draw, scalar): each conditional's mean squared score beyond `farthest`."""
    here, unit = draws[:, None, batch.columns], _FINEST * batch.claims.unit[batch.columns]
    points, log_widths = _rule(here, unit, prior[:, batch.columns], _TAIL_POINTS, rng)
    squares = batch.squares(draws, points)
    log_weights = np.where(squares < _ROUNDED, batch(draws, points) + log_widths, -np.inf)
    weights = np.nan_to_num(special.softmax(log_weights, axis=1))
    return np.asarray((weights * squares * (squares > farthest)).sum(axis=1))


def vouch_collapsed_tails(
    claims: Claims, terms: list[Term], prior: Prior, wide: Array, work: float, rng: np.random.Generator
) -> None:
    """Raises Unsuited if the variances have no room for a hyperparameter's tails, with its groups integrated out."""
    latents = [x for x in claims.graph.latents.values() if not x.discrete]
    tests = []
    for latent in latents:
        linked = {name for x in terms if latent.name in x.expr.leaves for name in x.expr.leaves}
        hyperparameters = [x.name for x in latents if x.leaf.size == 1 < latent.leaf.size and x.name in linked]
        groups = next(batches(claims, terms, [latent]), None) if hyperparameters else None
        if groups and len(groups.own) == latent.leaf.size and groups.scalars is not None:
            tests += [(name, [x for x in hyperparameters if x != name], groups) for name in hyperparameters]
    for name, others, groups in tests:
        affordable = work / len(tests) / (_USUAL_DRAWS * _COLLAPSED_POINTS * groups.terms.cost)
        held = BATCH / (_COLLAPSED_POINTS * len(groups.own))
        if (nodes := int(min(affordable, held, _NODES[1]))) >= _NODES[0]:
            _Collapsed(name, others, groups, prior, wide, nodes, rng).vouch()


@dataclass(frozen=True)
class _Collapsed:
    """The law of one hyperparameter, with independent groups and their other hyperparameters integrated out.

    Given its groups, a scale cannot go far. Without them it can: where their likelihood has several modes or levels
    off, a wide scale has a little mass, in too many modes to weigh one by one, and much of a variance.

    The integrals are by importance sampling. The draw itself is one of the nodes, so a poor proposal understates the
    tails (Andrieu, Lee and Vihola 2018).
    """

    name: str
    others: list[str]
    groups: Conditionals
    prior: Prior
    wide: Array  # draws of the prior
    nodes: int  # of each group's integral
    rng: np.random.Generator

    def _column(self, name: str) -> int:
        return int(self.groups.claims.density.columns[name].start)

    def vouch(self) -> None:
        """Draws are added for as long as their mean suggests a fault."""
        claims, leaves = self.groups.claims, self.groups.claims.draws[:, self._column(self.name)]
        low, high = np.quantile(leaves, [_TAIL_SHARE, 1 - _TAIL_SHARE])
        inside = ((leaves < low) | (leaves > high))[:, None]
        scalars = np.append(claims.answer.positions[self.name], claims.answer.positions[self.groups.latent.name])
        parts = []
        for draw in claims.draws[:_MOST_DRAWS]:
            points, weights, squares = self._at(draw)
            parts.append(weights * ((points < low) | (points > high)) @ squares)
            generous = np.mean(parts, axis=0) * (1 + _USUAL_DRAWS / len(parts))  # a few estimates tend to fall short
            if len(parts) >= _FEWEST_DRAWS and not claims.widening(generous, inside, scalars).max() > claims.wanted:
                return
        if (narrow := claims.too_narrow(np.sort(parts, axis=0)[:-_WILD].mean(axis=0), inside, scalars)).any():
            raise Unsuited(
                f"a faint, far tail of {self.name}, which the draws lack, adds to the variance of "
                f"{claims.answer.labels[scalars[narrow.argmax()]]}"
            )

    def _at(self, draw: Array) -> tuple[Array, Array, Array]:
        """The rule's points and their probabilities; and there, the mean squared scores of itself and the groups."""
        claims, groups, column = self.groups.claims, self.groups, [self._column(self.name)]
        here, unit = draw[None, None, column], _COLLAPSED_FINEST * claims.unit[column]
        points, log_widths = (x.ravel() for x in _rule(here, unit, self.wide[:, column], _COLLAPSED_POINTS, self.rng))
        moved = np.tile(draw, (len(points), 1))
        moved[:, column] = points[:, None]
        for name in self.others:
            moved[:, self._column(name)], log_bins = self._redrawn(moved[:, self._column(name)], name)
            log_widths += log_bins
        nodes, log_proposal = self._nodes(moved)
        log_densities = groups(moved, nodes)
        log_ratios = np.nan_to_num(log_densities - log_proposal, nan=-np.inf, neginf=-np.inf)
        group_squares = (np.nan_to_num(special.softmax(log_ratios, axis=1)) * groups.squares(moved, nodes)).sum(axis=1)
        # The other terms are read where the groups are likeliest, so that no digits are lost in the difference.
        moved[:, groups.columns] = np.take_along_axis(nodes, log_densities.argmax(axis=1)[:, None], 1)[:, 0]
        others = claims.density(moved) - log_densities.max(axis=1).sum(axis=1)
        log_weights = log_widths + others + log_sum(log_ratios, 1).sum(axis=1)
        values, positions = claims.values(moved), claims.answer.positions
        hyperparameters = np.hstack([values[:, positions[name].ravel()] for name in (self.name, *self.others)])
        growth = np.square(hyperparameters / hyperparameters[len(points) // 2])
        sound = np.isfinite(log_weights) & ~(growth > _ROUNDED).any(axis=1)
        own = claims.scores(values)[:, positions[self.name].ravel()]
        weights = np.nan_to_num(special.softmax(np.where(sound, log_weights, -np.inf)))
        return points, weights, np.nan_to_num(np.hstack([own, group_squares]))

    @cached_property
    def _edges(self) -> dict[str, Array]:
        """For each other hyperparameter: of bins between the answer's quantiles, and the prior's."""
        samples, levels = (self.groups.claims.draws, self.wide), np.linspace(0, 1, _BINS + 1)
        return {
            name: np.unique([np.quantile(x[:, self._column(name)], levels) for x in samples]) for name in self.others
        }

    def _redrawn(self, values: Array, name: str) -> tuple[Array, Array]:
        """New values for all but the middle one, from equally likely bins; and the log widths of their bins."""
        edges = self._edges[name]
        bins, middle = self.rng.integers(len(edges) - 1, size=len(values)), len(values) // 2
        bins[middle] = min(np.searchsorted(edges, values[middle], side="right"), len(edges) - 1) - 1
        drawn = self.rng.uniform(edges[bins], edges[bins + 1])
        return np.where(np.arange(len(values)) == middle, values, drawn), np.log(np.diff(edges)[bins])

    def _nodes(self, moved: Array) -> tuple[Array, Array]:
        """As (point, node, group), with their log density: Student-ts around the answer, and around the prior."""
        claims, columns = self.groups.claims, self.groups.columns
        drawn = self.prior.redraw(self.groups.latent.name, np.tile(moved, (_PRIOR_DRAWS, 1)), self.rng)
        drawn = drawn.reshape(_PRIOR_DRAWS, -1)
        middle, width = (x.reshape(len(moved), 1, -1) for x in (np.median(drawn, axis=0), spread(drawn)))
        width[width < _RESOLVED * (1 + np.abs(middle))] = np.nan
        components = (claims.centre[columns], claims.unit[columns]), (middle, width)
        shape = (len(moved), self.nodes // 2, len(columns))
        nodes = np.hstack([centre + sd * self.rng.standard_t(_DF, shape) for centre, sd in components])
        nodes[len(moved) // 2, 0] = moved[0, columns]
        parts = [student_log_density(np.square((nodes - centre) / sd), _DF) - np.log(sd) for centre, sd in components]
        return nodes, np.logaddexp(*parts)
