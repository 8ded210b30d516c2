"""Find the linear predictors through which a likelihood sees a Gaussian field, and fit a quadratic in each.

The derivatives are finite differences. Elements that share no row of the likelihood are moved at once (a colouring), so
a few evaluations serve for all.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import SeveralModes, Unsuited, listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import affine_in
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.program import Program
from answerkey.inference.graph.terms import Term
from answerkey.inference.posterior.forms import Leaves
from answerkey.inference.solve.search.modes import covering, line_modes

_MOST_COLOURS = 64
_SCAN = np.sinh(np.linspace(-5, 5, 41))  # sds
_OVER_THE_PRIOR, _MOST_MODES = 64, 4  # further points of a scan, and the modes of one element that are refined
_ON_THE_WAY = (0.1, 0.3, 0.5, 0.7, 0.9)  # fractions of the way to a second mode, at which a dip is looked for
_DIP, _DEEPEST = 0.5, 20.0  # nats: a dip that parts two modes, and the depth below which the second holds no mass
_CONVEX = 0.05  # nats per sd; a smaller rise in the slope may be rounding
_REACH, _UNREACHED = 5.0, 0.02  # sds beyond which about one draw in 1,000 lands, and the mass that may lie there in all
_PINNING = 1.3  # times a pseudo-observation's share of the precision, which is known only from a few dozen draws
STEP = 0.05  # predictors are log odds, log rates or standardised residuals, for which this is a small difference
_MOST_DRIVERS = 16  # scalars of the likelihood's own parameters, up to which the targets move with them
_SLIGHT = 1e-4  # the least curvature, relative to the slope, so that a straight stretch still has a finite target


def is_gaussian(term: Term, field: Collection[str]) -> bool:
    """Whether the term is linear in the field, or a concave quadratic."""
    if term.expr.leaves.isdisjoint(field):
        return True
    if term.weight is not None:
        convex = not term.weight.leaves and (term.weight.detail > 0).any()
        if convex or not term.weight.leaves.isdisjoint(field):
            return False
    body = term.residual or term.expr
    return affine_in([body], field).get(body, True)


def _predictors(terms: Sequence[Term], field: Collection[str]) -> list[Expr]:
    """The largest affine expressions, less fixed maps that only copy or rescale their elements."""
    roots = [term.expr for term in terms if term.expr.op != "wall"]
    affine, rows = affine_in(roots, field), max((root.size for root in roots), default=0)
    found: dict[Expr, None] = {}
    for predictor in (x for expr, ok in affine.items() if not ok for x in expr.args if affine.get(x)):
        while len(moving := [x for x in predictor.args if x in affine]) == 1:
            fixed = sum(bool(x.leaves) for x in predictor.args) == 1
            copied = predictor.size > max(rows, moving[0].size)  # as one predictor is set against every cut point
            if not (predictor.elementwise or predictor.op in ("reshape", "take")) or not (fixed or copied):
                break
            predictor = moving[0]
        found[predictor] = None
    return list(found)


class Likelihood:
    """The terms that are not Gaussian in the field, as a function of the predictors."""

    def __init__(self, terms: Sequence[Term], field: Collection[str]) -> None:
        self.names, self.predictors = listing(field), _predictors(terms, field)
        if not self.predictors:
            raise Unsuited(f"no smooth likelihood involves {self.names}")
        self._predict = Program(self.predictors)
        self._leaves = {x: ex.leaf(f"predictor {x.serial}", x.shape) for x in self.predictors}
        self._ends = np.cumsum([x.size for x in self.predictors])
        smooth = [term.expr for term in terms if term.expr.op != "wall"]
        rows = ex.substitute(ex.take(smooth, np.arange(sum(x.size for x in smooth))), self._leaves.get)
        total = ex.substitute(ex.total([x.expr for x in terms]), self._leaves.get)
        self._rows, self._total = Program([rows]), Program([total])
        self.drivers = [x for x in self._rows.leaves if x.kind == "f" and x not in self._leaves.values()]
        starts = {leaf: end - leaf.size for leaf, end in zip(self._leaves.values(), self._ends)}
        links = sparse.csc_array(patterns([rows], starts, self._ends[-1])[0]).astype(float)
        links.eliminate_zeros()
        self._shared = bool(links.sum(axis=1).max() > 1)
        self._colours = [
            (own, links[:, own].T.tocsr()) for leaf, start in starts.items() for own in self._colour(leaf, start, links)
        ]

    @staticmethod
    def joins(terms: Sequence[Term], field: Collection[str], name: str) -> bool:
        """Whether one more variable enters the field's predictors linearly, and the likelihood in no other way."""
        before, after = _predictors(terms, field), _predictors(terms, [*field, name])
        return all(name not in x.leaves or not x.leaves.isdisjoint(field) for x in after) and len(after) <= len(before)

    def _colour(self, leaf: Expr, start: int, links: sparse.csc_array) -> list[Array]:
        """Sets of a predictor's elements that share no row, and so can be moved at once."""
        places = start + ex.positions(leaf.shape)
        by_axis = (list(np.moveaxis(places, axis, 0).reshape(n, -1)) for axis, n in enumerate(leaf.shape))
        for sets in ([places.ravel()], *sorted(by_axis, key=len), list(places.reshape(-1, 1))):
            if len(sets) <= _MOST_COLOURS and all(links[:, own].sum(axis=1).max() <= 1 for own in sets):
                return sets
        raise Unsuited(f"the likelihood ties too many elements of {self.names} together")

    def predict(self, leaves: Leaves) -> Array:
        """Every predictor, as (node, draw, element)."""
        parts = [x.reshape(*x.shape[:2], -1) for x in self._predict(leaves)]
        if len(parts) == 1:
            return parts[0]
        batch = np.broadcast_shapes(*(x.shape[:2] for x in parts))
        return np.concatenate([np.broadcast_to(x, (*batch, x.shape[2])) for x in parts], axis=2)

    def _with(self, leaves: Leaves, predictors: Array) -> Leaves:
        parts = zip(self._leaves.values(), np.split(predictors, self._ends[:-1], axis=2))
        return {**leaves, **{leaf.detail: x.reshape(*x.shape[:2], *leaf.shape) for leaf, x in parts}}

    def total(self, leaves: Leaves, predictors: Array) -> Array:
        return self._total(self._with(leaves, predictors))[0]

    def _changes(self, leaves: Leaves, predictors: Array, steps: Sequence[Array] | Array) -> Array:
        """What the log likelihood gains when one element alone takes each step, for every element."""
        (here,) = self._rows(self._with(leaves, predictors))
        gains = np.zeros((len(steps), *here.shape[:2], predictors.shape[2]))
        for own, adder in self._colours:
            for gain, step in zip(gains, steps):
                moved = predictors.copy()
                moved[:, :, own] += step[own]
                change = self._rows(self._with(leaves, moved))[0] - here
                gain[:, :, own] = (adder @ change.reshape(-1, change.shape[2]).T).T.reshape(*change.shape[:2], -1)
        return gains

    def derivatives(self, leaves: Leaves, predictors: Array, step: Array) -> tuple[Array, Array]:
        """The slope, and the downward curvature, in each element."""
        up, down = self._changes(leaves, predictors, [step, -step])
        return (up - down) / (2 * step), -(up + down) / step**2

    def require_one_mode(self, leaves: Leaves, centre: Array, sd: Array, prior: Leaves) -> None:
        """A likelihood that falls and then rises again, as in a predictor's square, can give the field more modes. So
        each element is scanned over the range that draws from the `prior` give it.

        So can a likelihood that is not concave, if several elements compete for a row, as the means of a mixture do.
        """

        def gains(_: object, steps: Array) -> Array:
            return self._scan(leaves, centre, steps[0])[None]

        modes = line_modes(gains, self._grid(centre, sd, prior)[None], _MOST_MODES)
        # A local maximum is a second mode if the likelihood dips between it and the field's present value.
        lows = np.min([gains(0, share * modes.centre) for share in _ON_THE_WAY], axis=0)
        dips = (np.minimum(modes.log_density, 0) > lows + _DIP) & (modes.log_density > -_DEEPEST)
        if dips.any() or (self._shared and _convex(self._scan(leaves, centre, _SCAN[:, None] * sd)).any()):
            raise SeveralModes(f"the likelihood of {self.names} has several modes")

    def _grid(self, centre: Array, sd: Array, prior: Leaves) -> Array:
        """Steps from the centre, as (point, element): close to it, widening to the prior's range, and all over that."""
        wide = self.predict({name: x[:, None] for name, x in prior.items()})[:, 0] - centre
        np.nan_to_num(wide, copy=False)
        far = np.sinh(np.linspace(-1, 1, len(_SCAN))[:, None] * np.arcsinh(np.abs(wide).max(axis=0) / sd)) * sd
        return np.vstack([_SCAN[:, None] * sd, far, covering(wide, _OVER_THE_PRIOR)])

    def require_light_tails(self, leaves: Leaves, centre: Array, sd: Array, slope: Array, curvature: Array) -> None:
        """An element that is pinned by a likelihood with heavy tails, such as Student's t, has mass that Gaussian draws
        seldom reach. The weights then have no variance, and a short run may not show it.

        Each element's marginal is taken as the Gaussian with its pseudo-observation replaced by the true likelihood.
        """
        gains, steps = self._scan(leaves, centre, _SCAN[:, None] * sd), _SCAN[:, None]
        others = np.maximum(1 - _PINNING * np.maximum(curvature, 0) * sd**2, 0)
        masses = gains - slope * sd * steps - others * steps**2 / 2 + np.log(np.gradient(_SCAN))[:, None]
        beyond = special.softmax(masses, axis=0)[np.abs(_SCAN) > _REACH].sum(axis=0)
        if np.nansum(beyond[_convex(gains)]) > _UNREACHED:
            raise Unsuited(f"the likelihood of {self.names} has tails too heavy for a Gaussian approximation")

    def _scan(self, leaves: Leaves, centre: Array, steps: Array) -> Array:
        found = self._changes(leaves, centre[None, None], steps)[:, 0, 0]
        return np.where(np.isfinite(found), found, -np.inf)


def _convex(gains: Array) -> Array:
    """Whether each element's log likelihood bends upwards anywhere along the scan."""
    bends = np.diff(np.diff(gains, axis=0) / np.diff(_SCAN)[:, None], axis=0)
    return np.asarray((np.isfinite(bends) & (bends > _CONVEX)).any(axis=0))


@dataclass(frozen=True)
class Drift:
    """How the targets move with one of the likelihood's own variables, such as its cut points or its dispersion."""

    leaf: Expr
    centre: Array
    rates: Array  # (scalar of the leaf, element)


@dataclass(frozen=True)
class PseudoData:
    """Gaussian pseudo-observations, −precision / 2 · (predictor − target)², with the predictors laid end to end.

    With slope g and downward curvature h at the predictor's value η, the target is η + g / h and the precision is h,
    as in iteratively reweighted least squares (Shephard and Pitt 1997).
    """

    predictors: list[Expr]
    precision: Array
    target: Array
    drifts: list[Drift]

    @classmethod
    def matching(
        cls, likelihood: Likelihood, leaves: Leaves, centre: Array, slope: Array, curvature: Array
    ) -> "PseudoData":
        precision = np.maximum(curvature, _SLIGHT * np.minimum(slope**2, np.abs(slope)))
        usable = (precision > 0) & np.isfinite(precision + slope)
        drifts = [
            Drift(leaf, middle, np.where(usable & np.isfinite(pulls), pulls / precision, 0))
            for leaf, middle, pulls in _pulls(likelihood, leaves, centre)
        ]
        target = np.where(usable, centre + slope / precision, 0)
        return cls(likelihood.predictors, np.where(usable, precision, 0), target, drifts)

    def total(self, leaves: Leaves, predictors: Array) -> Array:
        residuals = predictors - self.target
        for drift in self.drifts:
            own = leaves[drift.leaf.detail]
            residuals = residuals - (own.reshape(*own.shape[:2], -1) - drift.centre) @ drift.rates
        return np.asarray(np.square(residuals) @ (-self.precision / 2))

    def terms(self) -> Iterator[Term]:
        start = 0
        for predictor in self.predictors:
            own, start = start + ex.positions(predictor.shape), start + predictor.size
            residual = apply("sub", predictor, ex.constant(self.target[own]))
            weight = ex.constant(-self.precision[own] / 2)
            for drift in self.drifts:
                for i, (centre, rates) in enumerate(zip(drift.centre, drift.rates)):
                    moved = apply("sub", ex.take([drift.leaf], np.array(i)), centre)
                    residual = apply("sub", residual, apply("mul", moved, ex.constant(rates[own])))
            yield Term("", apply("mul", weight, apply("sqr", residual)), weight, residual)


def _pulls(likelihood: Likelihood, leaves: Leaves, centre: Array) -> Iterator[tuple[Expr, Array, Array]]:
    """For each parameter that the likelihood sees directly: its mean, and the slopes' derivatives in it there."""
    if sum(leaf.size for leaf in likelihood.drivers) > _MOST_DRIVERS:
        return
    middle = {
        name: x.mean(axis=(0, 1), keepdims=True) if x.dtype.kind == "f" else x[:1, :1] for name, x in leaves.items()
    }
    for leaf in likelihood.drivers:
        steps = STEP * np.vstack([np.eye(leaf.size), -np.eye(leaf.size)]).reshape(-1, 1, *leaf.shape)
        moved, here = middle | {leaf.detail: middle[leaf.detail] + steps}, np.tile(centre, (len(steps), 1, 1))
        up, down = np.split(likelihood.derivatives(moved, here, np.full(len(centre), STEP))[0][:, 0], 2)
        yield leaf, middle[leaf.detail].ravel(), (up - down) / (2 * STEP)
