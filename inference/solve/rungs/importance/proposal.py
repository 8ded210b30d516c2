"""The proposal: a mixture of multivariate Student-t's around each mode, behind a sinh-arcsinh transform of the axes.

Each mode's mixture also has broad, heavy-tailed components with a fixed share. Such a defensive mixture bounds the
weights where the fitted components are too narrow (Hesterberg 1995). A point is weighed against the density of the
whole mixture, whichever component drew it (Owen and Zhou 2000).
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.common.budget import tick
from answerkey.inference.montecarlo.proposal import StudentT, triangular
from answerkey.inference.montecarlo.replicates import effective_size, systematic_resample
from answerkey.inference.solve.search.newton import LocalMode

_BROAD_SHARE, _BROAD_DF, _BROAD_SCALE = 0.06, 3.0, 1.6  # the defensive component over the whole mode
_STRETCHED_DF, _STRETCH = 5.0, 3.5  # those along single axes
_ROUNDING = 0.1  # of a component's sd; a point that rounding moves further gets a density that is not its own
_SCORES = np.linspace(-2.4, 2.4, 13)  # the normal scores of the quantiles that are matched
_SKEWS, _TAIL_WEIGHTS = np.array(
    list(itertools.product(np.linspace(-0.9, 0.9, 19), [0.25, 0.32, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.15]))
).T
_SHAPES = np.sinh((np.arcsinh(_SCORES) + _SKEWS[:, None]) / _TAIL_WEIGHTS[:, None])
_MOST_COMPONENTS = 16  # so many or more are not split again
_FARTHEST = 1e7  # sds; one point beyond leaves a covariance no digits
_MOST_FITTED = 12_000  # points; more are resampled, or the fit would take far longer than a cheap density does
_EM_STEPS = 10
_LEAST_GAIN = 0.02  # nats per point; a smaller gain does not pay for twice the components
_LEAST_SHARE = 1e-3  # of the weight; a component with less would be fitted to a few points, and is dropped
_JITTER = 1e-9  # of each variance, which keeps Cholesky's method clear of rounding


@dataclass(frozen=True)
class SinhArcsinh:
    """x = centre + scale · sinh((asinh z + skew) / tail_weight) along each axis (Jones and Pewsey 2009)."""

    centre: Array
    scale: Array
    skew: Array
    tail_weight: Array

    @classmethod
    def none(cls, centre: Array, scale: Array) -> "SinhArcsinh":
        return cls(centre, scale, np.zeros(len(centre)), np.ones(len(centre)))

    def outward(self, z: Array) -> Array:
        return np.asarray(self.centre + self.scale * np.sinh((np.arcsinh(z) + self.skew) / self.tail_weight))

    def inward(self, x: Array) -> tuple[Array, Array]:
        """z, and the log of its Jacobian."""
        y = (x - self.centre) / self.scale
        z = np.sinh(self.tail_weight * np.arcsinh(y) - self.skew)
        return z, np.log((1 + z * z) / (1 + y * y)).sum(axis=1) / 2 + np.log(self.tail_weight / self.scale).sum()


@dataclass(frozen=True)
class ModeProposal:
    """The part of a proposal around one mode. `overall` is a single Student-t fitted to all of that mode's points."""

    transform: SinhArcsinh
    overall: StudentT
    fitted: tuple[StudentT, ...]
    shares: Array
    stretched: Array  # for each axis, the share of a component for a long tail that the fitted points did not show

    @cached_property
    def components(self) -> list[tuple[StudentT, float]]:
        """Each with its share: the fitted ones, then a broad one, and those that are stretched along an axis."""
        mean, root = self.overall.mean, self.overall.root
        defensive = [(StudentT(mean, _BROAD_SCALE * root, _BROAD_DF), _BROAD_SHARE)]
        for axis in np.flatnonzero(self.stretched):
            along = root @ root[axis] / np.linalg.norm(root[axis])
            stretched = triangular(np.column_stack([root, _STRETCH * along]))
            defensive.append((StudentT(mean, stretched, _STRETCHED_DF), float(self.stretched[axis])))
        return [*zip(self.fitted, (1 - sum(share for _, share in defensive)) * self.shares), *defensive]

    @property
    def resolved(self) -> bool:
        """Whether each component is much wider than the floats' spacing, by a round trip of one sd along each axis.

        The points of a narrower one would be weighed as if another had drawn them, which biases the estimate.
        """
        steps = np.eye(len(self.overall.mean))
        for component in self.fitted:
            z, _ = self.transform.inward(self.transform.outward(component.mean + component.root.T))
            if not np.abs(component.whiten(z) - steps).max() < _ROUNDING:
                return False
        return True


@dataclass(frozen=True)
class Proposal:
    per_mode: tuple[ModeProposal, ...]
    masses: Array

    @property
    def dims(self) -> int:
        return len(self.per_mode[0].overall.mean)

    @cached_property
    def _shares(self) -> Array:
        """Of every component. They are multiples of a power of ½, so that each gets a whole net of Sobol points."""
        # A minor mode gets more than its share of the points, since it is far out and weighs more in the moments.
        masses = np.sqrt(self.masses) / np.sqrt(self.masses).sum() + self.masses
        wanted = np.array([mass * share for x, mass in zip(self.per_mode, masses) for _, share in x.components])
        cells = 2 ** int(np.ceil(np.log2(16 * len(wanted))))
        edges = np.round(np.cumsum([0, *wanted]) / wanted.sum() * (cells - len(wanted)))
        return np.asarray((np.diff(edges) + 1) / cells)

    def place(self, uniforms: Array) -> Array:
        """Points from dims + 2 uniform coordinates: the first picks a component, and the second a radius."""
        points = np.empty((len(uniforms), self.dims))
        chosen = np.searchsorted(np.cumsum(self._shares)[:-1], uniforms[:, 0], side="right")
        components = [(x.transform, component) for x in self.per_mode for component, _ in x.components]
        for i, (transform, component) in enumerate(components):
            points[chosen == i] = transform.outward(component.place(uniforms[chosen == i, 1 : self.dims + 2]))
        return points

    def by_mode(self, points: Array) -> Array:
        """Each mode's part of the log density, as (mode, point)."""
        shares, found = iter(np.log(self._shares)), []
        for local in self.per_mode:
            tick()  # with many modes, their proposals take longer than the model
            z, log_slope = local.transform.inward(points)
            parts = [component.log_density(z) + next(shares) for component, _ in local.components]
            found.append(log_sum(np.array(parts), 0) + log_slope)
        return np.where(np.isnan(found), -np.inf, found)

    def log_density(self, points: Array) -> Array:
        return log_sum(self.by_mode(points), 0)


def _component(mean: Array, root: Array) -> StudentT:
    """In many dimensions a small number of degrees of freedom wastes most nodes at the wrong radius."""
    return StudentT(mean, root, 6.0 + 2 * len(mean))


def around(mode: LocalMode, stretched: Array) -> ModeProposal:
    """A first proposal, from the Laplace approximation at a mode."""
    scale = mode.widths
    component = _component(np.zeros(len(scale)), triangular(mode.root / scale[:, None]))
    return ModeProposal(SinhArcsinh.none(mode.centre, scale), component, (component,), np.ones(1), stretched)


def fit(old: ModeProposal, points: Array, weights: Array, rng: np.random.Generator) -> ModeProposal:
    """Fit one mode's proposal to weighted points, by weighted expectation-maximisation (Cappé et al. 2008).

    The transform of each axis is chosen from a table, to match the points' quantiles. The mixture then starts as one
    Student-t, and its components are split in two for as long as that gains more than their parameters would by
    chance, as in Akaike's criterion. A poor fit costs variance, and never biases the estimate.
    """
    tick()
    if len(points) > _MOST_FITTED:
        chosen, counts = np.unique(systematic_resample(weights, _MOST_FITTED, rng.random()), return_counts=True)
        points, weights = points[chosen], counts.astype(float)
    size, dims = float(effective_size(weights)), points.shape[1]
    if size < 2 * dims + 10:
        return old
    weights, points = weights / weights.sum(), np.asfortranarray(points)  # NumPy is slow along short rows
    options, correlations = [], old.overall.root / np.linalg.norm(old.overall.root, axis=1, keepdims=True)
    for transform, extra in zip(_transforms(points, weights), (0, 2 * dims)):
        z, log_slope = transform.inward(points)
        if not (np.abs(z) < _FARTHEST).all():
            continue
        component = _fit_component(z, weights, _component(np.zeros(dims), correlations), size)
        options.append((weights @ (component.log_density(z) + log_slope) - extra / size, transform, component, z))
    if not options:
        return old
    # Transforming each axis helps where they are nearly independent, but bends a ridge, so the better fit decides.
    best, transform, overall, z = max(options, key=lambda option: np.nan_to_num(option[0], nan=-np.inf))
    if not np.isfinite(best):
        return old
    fitted, shares, score = [overall], np.ones(1), float(weights @ overall.log_density(z))
    parameters = dims * (dims + 3) / 2 + 1
    while len(fitted) < _MOST_COMPONENTS and size > 6 * len(fitted) * parameters:
        more, more_shares, new = _refine(z, weights, *_split(z, weights, fitted, shares, rng), size)
        if new - score < _LEAST_GAIN + (len(more) - len(fitted)) * parameters / size:
            break
        fitted, shares, score = more, more_shares, new
    return ModeProposal(transform, overall, tuple(fitted), shares, old.stretched)


def _transforms(points: Array, weights: Array) -> tuple[SinhArcsinh, SinhArcsinh]:
    """The plain standardisation, and the sinh-arcsinh transform whose quantiles best match the points'."""
    found = np.quantile(points, special.ndtr(_SCORES), axis=0, weights=weights, method="inverted_cdf")
    middle, width = found[len(found) // 2], np.maximum((found[-3] - found[2]) / (2 * _SCORES[-3]), 1e-150)
    found = (found - middle) / width
    trust = 1 / (np.gradient(found, axis=0) ** 2 + 0.01) / (1 + _SCORES[:, None] ** 2 / 2)  # errors count in z
    trust /= trust.sum(axis=0)
    level, shape = (trust * found).sum(axis=0), _SHAPES @ trust
    cross, square = _SHAPES @ (trust * (found - level)), _SHAPES**2 @ trust - shape**2
    best, columns = (cross**2 / square).argmax(axis=0), np.arange(points.shape[1])
    slope = np.maximum(cross / square, 1e-6)[best, columns]
    centre = middle + width * (level - slope * shape[best, columns])
    return SinhArcsinh.none(middle, width), SinhArcsinh(centre, width * slope, _SKEWS[best], _TAIL_WEIGHTS[best])


def _fit_component(z: Array, weights: Array, prior: StudentT, size: float) -> StudentT:
    """The weighted mean, and the covariance shrunk towards its diagonal as if by dims + 2 points.

    With an effective `size` below that, the shape is kept. Otherwise EM would shrink it onto its heaviest point.
    """
    weights, dims = weights / weights.sum(), z.shape[1]
    mean, trust = weights @ z, size / (size + dims + 2)
    if size < dims + 2:
        return _component(mean, prior.root)
    white = prior.inverse @ (z - mean).T * np.sqrt(weights)
    covariance = white @ white.T
    filler = np.diag(np.minimum(np.diag(covariance), 1)) + _JITTER * np.diag(np.diag(covariance)) + 1e-20 * np.eye(dims)
    return _component(mean, prior.root @ np.linalg.cholesky(trust * covariance + (1 - trust) * filler))


def _responsibilities(z: Array, fitted: list[StudentT], shares: Array) -> tuple[Array, Array]:
    tick()
    parts = np.array([component.log_density(z) for component in fitted]) + np.log(shares)[:, None]
    total = log_sum(parts, 0)
    return np.exp(parts - total), total


def _split(
    z: Array, weights: Array, fitted: list[StudentT], shares: Array, rng: np.random.Generator
) -> tuple[list[StudentT], Array]:
    """Split each component along the direction in which its points are most skewed: that of a funnel or a bend."""
    halves = []
    for component, own in zip(fitted, _responsibilities(z, fitted, shares)[0] * weights):
        white = np.clip(component.whiten(z), -4, 4)
        direction = (own / own.sum() * np.square(white).sum(axis=1)) @ white + 0.05 * rng.standard_normal(z.shape[1])
        step = 0.7 * component.root @ direction / np.linalg.norm(direction)
        halves += [_component(component.mean + sign * step, component.root) for sign in (-1, 1)]
    return halves, np.repeat(shares, 2) / 2


def _refine(
    z: Array, weights: Array, fitted: list[StudentT], shares: Array, size: float
) -> tuple[list[StudentT], Array, float]:
    """Weighted expectation-maximisation, and the mean log density that it reaches."""
    for _ in range(_EM_STEPS):
        parts = _responsibilities(z, fitted, shares)[0] * weights
        kept = [(component, own) for component, own in zip(fitted, parts) if own.sum() > _LEAST_SHARE]
        if not kept:
            return fitted, shares, -np.inf
        fitted = [_fit_component(z, own, component, min(float(effective_size(own)), size)) for component, own in kept]
        shares = np.array([own.sum() for _, own in kept])
        shares /= shares.sum()
    return fitted, shares, float(weights @ _responsibilities(z, fitted, shares)[1])
