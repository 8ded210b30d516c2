"""Whether a function of the variables has a mean and a variance. Draws always give numbers, even where none exist.

The *order* of a scalar is the number of its moments that are sure to exist. These tests can only lower it.
"""

from collections.abc import Callable, Mapping

import numpy as np

from answerkey.inference.common.arrays import TINY, Array
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Graph
from answerkey.inference.posterior.distribution import Distribution
from answerkey.inference.posterior.pool import Pooled
from answerkey.inference.query.far_tails import beyond_draws

LIGHT = 17  # the order of a tail with no sign of a power law; _FAR to twice the largest other order is still a float
PROBES = 256  # draws that are moved out into a tail
_FAR = 1e8  # the factor by which draws are moved, twice
_STEP = 0.25  # to which a power of growth is rounded, since a logarithm seems to grow at a power of 0.04 there


class ForwardDraws(Pooled):
    """Draws of a prior, of whose scalars the orders are known."""

    orders: Array


def orders_of(truth: Distribution) -> dict[str, Array]:
    """Of each variable. Unless it was drawn forwards, a truth knows of two moments, and the rest are presumed."""
    count = np.isfinite([truth.mean, truth.sd]).sum(axis=0)
    flat = truth.orders if isinstance(truth, ForwardDraws) else np.where(count < 2, count, LIGHT)
    found = {name: flat[own].reshape(truth.shapes[name]) for name, own in truth.positions.items()}
    # A loaded truth's Deterministics have lost their formulas, so each is taken to be as heavy as any variable.
    stored = truth.deterministics if isinstance(truth, Pooled) and truth.natural is None else {}
    return found | {name: np.full(x.shape[1:], flat.min()) for name, x in stored.items()}


def orders_by_density(graph: Graph | None, expr: Expr, draws: Mapping[str, Array]) -> Array:
    """The order of each element, as far as these draws of the variables can estimate its moments.

    One is lost if more of it lies beyond the draws than among them. A loaded truth has no density to show that.
    """
    if graph is None:
        return np.full(expr.size, LIGHT)
    count = (beyond_draws(graph, expr, draws) < 1).sum(axis=0)
    return np.where(count < 2, count, LIGHT)


def orders_by_growth(
    function: Callable[[Mapping[str, Array]], Array], leaves: Mapping[str, Array], orders: Mapping[str, Array]
) -> Array:
    """The order of each element of a function, from draws of its leaves and their own orders.

    If it grows as |θ|^p in a scalar θ of order m, then its k-th moment is sure to exist only for kp ≤ m, whatever the
    draws show. The power p is estimated far out in the tail.
    """
    rng, some = np.random.default_rng(0), {name: own[:PROBES] for name, own in leaves.items()}
    found = np.array(LIGHT)
    for order in {int(x) for own in orders.values() for x in np.unique(own)} - {LIGHT}:
        moved = {name: (own == order) & (rng.random(some[name].shape) < 0.5) for name, own in orders.items()}
        near, far = (
            function(some | {n: np.where(own, some[n] * factor, some[n]) for n, own in moved.items() if own.any()})
            for factor in (_FAR, _FAR**2)
        )
        ratio = (np.abs(far * 1.0).max(axis=0) + TINY) / (np.abs(near * 1.0).max(axis=0) + TINY)
        power = _STEP * np.round(np.nan_to_num(np.log(ratio), nan=np.inf) / np.log(_FAR) / _STEP)
        found = np.minimum(found, np.where(power > 0, order // np.maximum(power, _STEP), LIGHT).astype(int))
    return found
