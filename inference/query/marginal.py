"""Marginalisation of a Gaussian block, for a query that involves only a few of its scalars.

An event on two of ten weights would take all ten out of closed form, and ten dimensions are too many for quadrature.
But given the variables outside the block, any linear combinations of the weights are Gaussian. So their marginal is
the mixture Σₖ wₖ N(mₖ, Σₖ) over the solver's quadrature nodes k, and the query can be put to a small model with that
density. Doing so again with a coarser rule's weights gives the error.
"""

import ast
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from scipy import linalg

from answerkey.inference.common import thresholds
from answerkey.inference.common.arrays import Array
from answerkey.inference.graph.affine import coefficients
from answerkey.inference.posterior.solution import Solution
from answerkey.inference.query.language import ABOUT_DATA, Reader, calls

_MOST_NODES = 3000  # components of the mixture, each of which every evaluation of its density must visit
_SINGULAR = 1e8  # the condition number of scalars so dependent that they have no joint density to speak of
_NEGLIGIBLE = 1e-14  # nodes of a smaller weight are left out of the mixture
_ABOUT_THE_WHOLE = {"kl", "log_evidence"}


class _References(ast.NodeTransformer):
    """Replaces each distinct variable or element by a name of its own."""

    def __init__(self) -> None:
        self.found: dict[str, tuple[str, ast.expr]] = {}
        self.functions: set[str] = set()

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if calls(node, *ABOUT_DATA):
            return self.visit_Name(node)
        self.functions.add(ast.unparse(node.func))
        return ast.Call(node.func, [self.visit(arg) for arg in node.args], node.keywords)

    def visit_Name(self, node: ast.expr) -> ast.expr:
        return ast.Name(self.found.setdefault(ast.unparse(node), (f"x{len(self.found)}", node))[0])

    def visit_Subscript(self, node: ast.expr) -> ast.expr:
        return self.visit_Name(node)


def restate(solution: Solution, reader: Reader, nodes: Sequence[ast.expr | None]) -> tuple[list[Any], list[Any]] | None:
    """The query's syntax in the marginal's names, and that marginal as a model for each row of the nodes' weights.

    None if the query is not about a few scalars of one Gaussian block.
    """
    references = _References()
    rewritten = [node and references.visit(copy.deepcopy(node)) for node in nodes]
    if len(references.found) > thresholds.DIMENSIONS or references.functions & _ABOUT_THE_WHOLE:
        return None
    exprs = [reader.array(node) for _, node in references.found.values()]
    rows = [row for x in exprs if x.size == 1 and (row := coefficients(x, solution.positions)) and len(row[0])]
    if not rows or len(rows) < len(exprs):
        return None
    scalars, matrix = np.concatenate([row[0] for row in rows]), linalg.block_diag(*(row[1] for row in rows))
    if not np.isfinite(solution.sd[scalars]).all() or solution.combinations(scalars, matrix) is None:
        return None
    centre, scale = solution.project(scalars, matrix)
    size, unit = len(rows), matrix / scale[:, None]
    found = solution.combinations(scalars, (unit[:, None] + unit).reshape(size**2, -1))
    if found is None or len(found.nodes.weights) > _MOST_NODES:
        return None
    # The block gives only variances, so use cov(a, b) = (var(a + b) − var(a) − var(b)) / 2.
    sums, spreads = (x.reshape(-1, size, size) for x in found.at_nodes())
    variances = np.diagonal(spreads, axis1=1, axis2=2) / 4
    covariances = (spreads - variances[:, None] - variances[:, :, None]) / 2
    if np.linalg.cond(covariances).max() > _SINGULAR:
        return None
    means, mixed = np.diagonal(sums, axis1=1, axis2=2) / 2 - centre / scale, found.nodes
    names = [name for name, _ in references.found.values()]
    places = list(zip(names, centre + [row[2][0] for row in rows], scale))
    return rewritten, [_model(places, weights, means, covariances) for weights in mixed.rows]


def _model(places: Sequence[tuple[str, float, float]], weights: Array, means: Array, covariances: Array) -> Any:
    """A Gaussian mixture over standardised scalars. `places` has the name, the centre and the scale of each."""
    used = weights > _NEGLIGIBLE
    whiten = np.linalg.inv(np.linalg.cholesky(covariances[used]))
    with pm.Model() as model:
        t = pm.Flat("the scalars of the query", shape=len(places))
        squares = ((whiten * (t - means[used])[:, None]).sum(axis=2) ** 2).sum(axis=1)
        pm.Potential("density", pm.math.logsumexp(np.log(weights[used]) + np.linalg.slogdet(whiten)[1] - squares / 2))
        for i, (name, centre, scale) in enumerate(places):
            pm.Deterministic(name, centre + scale * t[i])
    return model
