"""The distribution that nodes are drawn from: around each mode, a warp of the axes and a mixture of Student-t's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from answerkey.inference.common.arrays import Array, log_sum

_BROAD_SHARE, _BROAD_FREEDOM, _BROAD_SCALE = 0.06, 3.0, 1.6
_STRETCHED_SHARE, _STRETCHED_FREEDOM, _STRETCH = 0.08, 5.0, 3.5


def triangular(frame: Array) -> Array:
    """The Cholesky factor of frame @ frame.T, without the product, which would lose half of the digits."""
    root: Array = np.linalg.qr(frame.T, mode="r").T
    return root * np.where(np.diag(root) < 0, -1, 1)


@dataclass(frozen=True)
class Warp:
    """x = centre + scale · sinh((asinh z + skew) / lightness) along each axis (Jones and Pewsey 2009)."""

    centre: Array
    scale: Array
    skew: Array
    lightness: Array

    @classmethod
    def none(cls, centre: Array, scale: Array) -> "Warp":
        return cls(centre, scale, np.zeros(len(centre)), np.ones(len(centre)))

    def outward(self, z: Array) -> Array:
        x: Array = self.centre + self.scale * np.sinh((np.arcsinh(z) + self.skew) / self.lightness)
        return x

    def inward(self, x: Array) -> tuple[Array, Array]:
        """z, and the log of its Jacobian."""
        y = (x - self.centre) / self.scale
        z = np.sinh(self.lightness * np.arcsinh(y) - self.skew)
        return z, np.log((1 + z * z) / (1 + y * y)).sum(axis=1) / 2 + np.log(self.lightness / self.scale).sum()


@dataclass(frozen=True)
class Bell:
    """A multivariate Student-t."""

    mean: Array
    root: Array  # lower triangular
    freedom: float

    @classmethod
    def fitted(cls, mean: Array, root: Array) -> "Bell":
        """In many dimensions a small number of degrees of freedom wastes most nodes at the wrong radius."""
        return cls(mean, root, 6.0 + 2 * len(mean))

    @cached_property
    def inverse(self) -> Array:
        inverse: Array = linalg.solve_triangular(self.root, np.eye(len(self.mean)), lower=True, check_finite=False)
        return inverse

    def whiten(self, z: Array) -> Array:
        found: Array = (self.inverse @ (z - self.mean).T).T
        return found

    def log_density(self, z: Array) -> Array:
        dims, freedom, white = len(self.mean), self.freedom, self.whiten(z)
        constant = special.gammaln((freedom + dims) / 2) - special.gammaln(freedom / 2)
        constant -= dims / 2 * np.log(freedom * np.pi) + np.log(np.diag(self.root)).sum()
        found: Array = constant - (freedom + dims) / 2 * np.log1p(np.einsum("ij,ij->i", white, white) / freedom)
        return found

    def place(self, uniforms: Array) -> Array:
        radius = np.sqrt(self.freedom / (2 * special.gammaincinv(self.freedom / 2, uniforms[:, :1])))
        z: Array = self.mean + radius * special.ndtri(uniforms[:, 1:]) @ self.root.T
        return z


@dataclass(frozen=True)
class Island:
    """The part of a proposal around one mode. `whole` is one bell over all of it."""

    warp: Warp
    whole: Bell
    bells: tuple[Bell, ...]
    shares: Array
    risky: Array  # axes that may have a long tail which the fitted points did not show, as the log of a scale has

    @cached_property
    def components(self) -> list[tuple[Bell, float]]:
        """With a broad one, and one stretched along each risky axis, which keep the weights bounded in the tails."""
        mean, root = self.whole.mean, self.whole.root
        guards = [(Bell(mean, _BROAD_SCALE * root, _BROAD_FREEDOM), _BROAD_SHARE)]
        for axis in self.risky:
            along = root @ root[axis] / np.linalg.norm(root[axis])
            stretched = triangular(np.column_stack([root, _STRETCH * along]))
            guards.append((Bell(mean, stretched, _STRETCHED_FREEDOM), _STRETCHED_SHARE / len(self.risky)))
        return [*zip(self.bells, (1 - sum(share for _, share in guards)) * self.shares), *guards]


@dataclass(frozen=True)
class Proposal:
    islands: tuple[Island, ...]
    masses: Array

    @property
    def dims(self) -> int:
        return len(self.islands[0].whole.mean)

    @cached_property
    def _shares(self) -> Array:
        """Of every component. They are multiples of a power of ½, so that each gets a whole net of Sobol points."""
        # A light island gets more than its mass, since it moves the moments by more than its mass.
        masses = np.sqrt(self.masses) / np.sqrt(self.masses).sum() + self.masses
        wanted = np.array([mass * share for x, mass in zip(self.islands, masses) for _, share in x.components])
        cells = 2 ** int(np.ceil(np.log2(16 * len(wanted))))
        edges = np.round(np.cumsum([0, *wanted]) / wanted.sum() * (cells - len(wanted)))
        return np.asarray((np.diff(edges) + 1) / cells)

    def place(self, uniforms: Array) -> Array:
        """Points from dims + 2 uniform coordinates: the first picks a component, and the second a radius."""
        points = np.empty((len(uniforms), self.dims))
        chosen = np.searchsorted(np.cumsum(self._shares)[:-1], uniforms[:, 0], side="right")
        for i, (warp, bell) in enumerate((x.warp, bell) for x in self.islands for bell, _ in x.components):
            points[chosen == i] = warp.outward(bell.place(uniforms[chosen == i, 1 : self.dims + 2]))
        return points

    def by_island(self, points: Array) -> Array:
        """Each island's part of the log density, as (island, point)."""
        shares, found = iter(np.log(self._shares)), []
        for island in self.islands:
            z, log_slope = island.warp.inward(points)
            parts = [bell.log_density(z) + next(shares) for bell, _ in island.components]
            found.append(log_sum(np.array(parts), 0) + log_slope)
        return np.where(np.isnan(found), -np.inf, found)

    def log_density(self, points: Array) -> Array:
        return log_sum(self.by_island(points), 0)
