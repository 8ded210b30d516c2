"""Hold a rewritten form of a model, such as a non-centred one, to the model itself.

If x = g(u), the form's log density at u must be the model's at x plus log |det g′(u)|. The Jacobian is found by
differentiating g, and is not taken from the transforms' own word. Each variable depends only on its parents and
itself, so the determinant is the product of one block for each variable.
"""

from collections.abc import Mapping

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.errors import Unsuited
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.flat import Density, to_leaves
from answerkey.inference.graph.gradient import Differentiable
from answerkey.inference.graph.model import Graph

_ABSOLUTE, _RELATIVE = 0.01, 1e-6  # nats; a centred Gaussian process loses so many digits in its Cholesky factor


def vouch(
    graph: Graph,
    maps: Mapping[str, tuple[Expr, Expr]],
    points: Mapping[str, Array],
    log_densities: Array,
    variables: Mapping[str, Array],
    *,
    likely: bool,
) -> None:
    """Raises Unsuited. `maps` has each variable's leaf in the form, and the variable as a function of those leaves.
    At the `points`, the form claims these log densities and these values of the variables. If the points are `likely`
    under the posterior, some must be comparable; points from the prior may all have overflowed."""
    density, inward = Density.of(graph), dict[str, Expr]()
    for name, latent in graph.latents.items():
        known = inward | {name: maps[name][1]}
        inward[name] = ex.substitute(latent.forward, lambda x, known=known: known[x.detail] if x.op == "leaf" else None)  # type: ignore[misc]
    expected = density(density.flatten(to_leaves(graph.latents, variables)))
    for i in range(len(log_densities)):
        here = {name: x[i] for name, x in points.items()}
        expected[i] += sum(_log_det(inward[name], leaf, here) for name, (leaf, _) in maps.items() if leaf.kind == "f")
    gaps = (np.abs(log_densities - expected) - _RELATIVE * np.abs(expected))[np.isfinite(log_densities + expected)]
    if likely and not len(gaps):
        raise Unsuited("the model's own density is zero or undefined where the chains ended")
    # A wrong rewriting is wrong nearly everywhere, while one point deep in a funnel can lose all its digits.
    if len(gaps) and np.median(gaps) > _ABSOLUTE:
        raise Unsuited(f"the density that was sampled differs from the model's own by {np.median(gaps):.2g} nats")


def _log_det(result: Expr, leaf: Expr, point: Mapping[str, Array]) -> float:
    alone = ex.substitute(result, lambda x: ex.constant(point[x.detail]) if x.op == "leaf" and x is not leaf else None)
    diagonal = patterns([alone], {leaf: 0}, leaf.size)[0].count_nonzero() == leaf.size
    seeds = (np.ones((1, leaf.size)) if diagonal else np.eye(leaf.size)).reshape(-1, 1, *alone.shape)
    rows = Differentiable([alone]).pullback({leaf.detail: point[leaf.detail][None, None]}, [seeds])[1][leaf.detail]
    return float(np.log(np.abs(rows)).sum() if diagonal else np.linalg.slogdet(rows.reshape(leaf.size, -1))[1])
