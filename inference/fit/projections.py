"""Read a model's density as a Gaussian times factors that each depend on one linear projection of the variables.

That is the form that expectation propagation needs. A generalised linear model with Gaussian priors has it: each
observation's likelihood depends only on its linear predictor.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from answerkey.inference.common.arrays import TINY, Array, chunks
from answerkey.inference.errors import CannotFit
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import ONE, dense, forms, is_linear, obstacles
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.flat import FlatLayout, layout_of
from answerkey.inference.graph.model import Factor, Graph
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.graph.terms import split

_PARALLEL = 1e-12  # a cosine this near 1 is 1, but for rounding


def _matrices(graph: Graph, exprs: list[ex.Expr]) -> list[Array]:
    """Each affine expression as a matrix over [variables, 1]."""
    widths = {name: latent.leaf.size for name, latent in graph.latents.items()} | {None: 1}
    matrices = []
    for expr, form in zip(exprs, forms(exprs, graph.latents)):
        blocks = {name: dense(form[ONE, name]) for name in widths if form and (ONE, name) in form}
        matrices.append(np.hstack([blocks.get(name, np.zeros((expr.size, n))) for name, n in widths.items()]))
    return matrices


def quadratic(graph: Graph, name: str, logp: ex.Expr) -> Array | None:
    """The symmetric M for which the log density is −½ [x, 1]ᵀ M [x, 1], if there is one."""
    terms = list(split(name, logp))
    bent, products = obstacles([term.residual or term.expr for term in terms])
    if bent or products or any(term.weight and term.weight.leaves for term in terms):
        return None
    size = 1 + sum(latent.leaf.size for latent in graph.latents.values())
    total = np.zeros((size, size))
    bodies = [ex.broadcast(term.residual or term.expr, term.expr.shape) for term in terms]
    for term, matrix in zip(terms, _matrices(graph, bodies)):
        if term.weight:
            total -= 2 * (matrix.T * np.broadcast_to(term.weight.detail, term.expr.shape).ravel()) @ matrix
        else:
            total[-1] -= matrix.sum(axis=0)
            total[:, -1] -= matrix.sum(axis=0)
    return total


@dataclass(frozen=True)
class Projected:
    """A site's elements as functions of t = directions @ x, one number for each element."""

    directions: Array
    program: Program
    inputs: FlatLayout
    offsets: Array  # of the inputs' elements, laid end to end
    slopes: sparse.csr_array  # (element, input element): how each input moves with each element's t
    shared: bool  # whether some input serves several elements, which must then be evaluated one at a time

    def __call__(self, t: Array) -> Array:
        """Log factors at t, (count, element)."""
        result = np.empty(t.shape)
        for rows in chunks(len(t), self.program.width * (t.shape[1] if self.shared else 1), CACHE_SIZED):
            steps = t[rows, :, None] * self.slopes.toarray() if self.shared else (t[rows] @ self.slopes)[:, None]
            values = self.program(self.inputs.unflatten(self.offsets + steps))[0].reshape(*steps.shape[:2], -1)
            result[rows] = np.diagonal(values, axis1=1, axis2=2) if self.shared else values[:, 0]
        return np.where(np.isnan(result), -np.inf, result)


def _cut_at_affine_parts(logp: ex.Expr) -> tuple[list[ex.Expr], list[ex.Expr], ex.Expr]:
    """Its largest affine parts, a new leaf for each, and the same log density over those leaves."""
    affine: set[ex.Expr] = set()
    for expr in ex.walk([logp]):
        moving = [i for i, arg in enumerate(expr.args) if arg.leaves]
        linear = moving and all(expr.args[i] in affine and is_linear(expr, i) for i in moving)
        if expr.op == "leaf" or (linear and (len(moving) == 1 or expr.op not in ("mul", "matmul"))):
            affine.add(expr)
    frontier = [expr for expr in ex.walk([logp], stop=affine.__contains__) if expr in affine]
    rebuilt = {expr: ex.leaf(f"input {i}", expr.shape) for i, expr in enumerate(frontier)}
    inputs = list(rebuilt.values())
    for expr in ex.walk([logp], stop=affine.__contains__):
        if expr.leaves and expr not in affine:
            args = [rebuilt.get(arg, arg) for arg in expr.args]
            rebuilt[expr] = ex.make(expr.op, args, expr.shape, expr.kind, expr.detail)
    return frontier, inputs, rebuilt[logp]


def project(graph: Graph, factor: Factor) -> Projected:
    logp = factor.logp
    while logp.op in ("check", "sum", "reshape"):  # a failed check gives NaN or −∞ in its own element as well
        logp = logp.args[0]
    frontier, inputs, logp = _cut_at_affine_parts(logp)
    matrix = np.vstack(_matrices(graph, frontier))
    (uses,) = patterns([logp], dict(zip(inputs, np.cumsum([0, *(x.size for x in inputs)]))), len(matrix))
    lengths = np.linalg.norm(matrix[:, :-1], axis=1)
    slopes = sparse.csr_array(uses).multiply(lengths).tocsr()
    slopes.eliminate_zeros()
    longest = slopes.argmax(axis=1)
    directions = matrix[longest, :-1] / np.maximum(lengths[longest], TINY)[:, None]
    directions[np.diff(slopes.indptr) == 0] = 0  # an element that depends on no variable
    element, used = np.repeat(np.arange(logp.size), np.diff(slopes.indptr)), slopes.indices
    slopes.data = (matrix[used, :-1] * directions[element]).sum(axis=1)
    if (np.abs(slopes.data) < lengths[used] * (1 - _PARALLEL)).any():
        raise CannotFit(
            f"it needs each factor to depend on one linear projection, and {factor.name} depends on several."
        )
    shared = len(set(used)) < len(used)
    return Projected(directions, Program([logp]), layout_of(inputs), matrix[:, -1], slopes, shared)
