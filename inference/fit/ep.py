"""Expectation propagation (EP; Minka 2001), with parallel damped updates and tilted moments by quadrature.

The posterior must be a Gaussian times factors fᵢ(tᵢ), each of one linear projection tᵢ of the variables. A generalised
linear model with Gaussian priors has that form, since each observation depends only on its linear predictor.

EP replaces each factor by a site approximation exp(shiftᵢ tᵢ − precisionᵢ tᵢ² / 2), which acts as a Gaussian
pseudo-observation of tᵢ. Their product with the Gaussian part is the fit q. In each sweep, for every i at once:

1. The cavity distribution is q's marginal of tᵢ, with site i divided out.
2. The tilted distribution is the cavity times the true factor fᵢ.
3. The site moves part of the way to the one that would give q the tilted mean and variance.

At a fixed point all those moments match. The evidence is estimated by the integral of the Gaussian part times the
sites, each scaled to have the same mass under its cavity as its factor has. EP need not converge, so the fit records
whether it did.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import linalg, sparse

from answerkey.inference.common.arrays import LOG_2PI, TINY, Array, chunks, log_sum
from answerkey.inference.errors import CannotFit
from answerkey.inference.fit.approximation import Factors, Gaussian, as_tree, require_small
from answerkey.inference.fit.options import Sampling
from answerkey.inference.fit.target import Target, uncompiled
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.affine import ONE, dense, forms, is_linear, obstacles
from answerkey.inference.graph.dependence import patterns
from answerkey.inference.graph.flat import FlatLayout, layout_of
from answerkey.inference.graph.model import Factor, Graph, read_model
from answerkey.inference.graph.program import CACHE_SIZED, Program
from answerkey.inference.graph.terms import split

_PARALLEL = 1e-12  # a cosine this near 1 is 1, but for rounding
_DAMPING = 0.6  # the share of each update that is taken, at first
_SWEEPS = 300
_TOLERANCE = 1e-6  # the largest gap between tilted and fitted moments, in sds
_BACK_OFF, _RECOVER, _LEAST_DAMPING = 0.7, 1.05, 0.05  # damping falls fast when the gap grows, and rises slowly
_NODES = np.linspace(-5, 5, 301)[:, None]

type LogFactors = Callable[[Array], Array]  # each factor's log density, at t as (count, factor)


def _matrices(graph: Graph, exprs: list[ex.Expr]) -> list[Array]:
    """Each affine expression as a matrix over [variables, 1]."""
    widths = {name: latent.leaf.size for name, latent in graph.latents.items()} | {None: 1}
    matrices = []
    for expr, form in zip(exprs, forms(exprs, graph.latents)):
        blocks = {name: dense(form[ONE, name]) for name in widths if form and (ONE, name) in form}
        matrices.append(np.hstack([blocks.get(name, np.zeros((expr.size, n))) for name, n in widths.items()]))
    return matrices


def _quadratic(graph: Graph, name: str, logp: ex.Expr) -> Array | None:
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
class _Projected:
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


def _project(graph: Graph, factor: Factor) -> _Projected:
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
    return _Projected(directions, Program([logp]), layout_of(inputs), matrix[:, -1], slopes, shared)


def _read(graph: Graph, dims: int) -> tuple[Array, Array, LogFactors]:
    """The Gaussian part as a quadratic form in [x, 1], and the other factors' directions and log densities."""
    base, others = np.zeros((dims + 1, dims + 1)), []
    for site in graph.factors:
        latent = graph.latents.get(site.name) if site.role == "latent" else None
        form = _quadratic(graph, site.name, site.logp)
        if latent and (form is None or latent.link not in ("identity", "linear") or site.family == "Flat"):
            raise CannotFit(f"it needs a Gaussian prior on every variable, and that of {site.name} is not one.")
        if form is None:
            others.append(_project(graph, site))
        else:
            base += form
    ends = np.cumsum([len(other.directions) for other in others])[:-1]

    def factors(t: Array) -> Array:
        return np.hstack([t[:, :0], *(other(part) for other, part in zip(others, np.split(t, ends, axis=1)))])

    return base, np.vstack([np.empty((0, dims)), *(other.directions for other in others)]), factors


def _tilted(
    factors: LogFactors, cavity_mean: Array, cavity_variance: Array, mean: Array, variance: Array
) -> tuple[Array, Array, Array]:
    """The log mass, mean and variance of each tilted distribution.

    They are sums over an even grid in asinh((t − mean) / sd), which reaches far into the tails. The grid is centred and
    scaled again until it matches the moments that it gives.
    """
    for _ in range(30):
        scale = np.sqrt(variance)
        t = mean + scale * np.sinh(_NODES)
        logs = factors(t) - ((t - cavity_mean) ** 2 / cavity_variance + np.log(cavity_variance) + LOG_2PI) / 2
        logs += np.log(scale * np.cosh(_NODES) * (_NODES[1] - _NODES[0]))
        log_mass = log_sum(logs, 0)
        weights = np.exp(logs - log_mass)
        moved = (weights * t).sum(axis=0)
        spread = np.maximum((weights * (t - moved) ** 2).sum(axis=0), variance / 100)
        fitting = ((np.abs(moved - mean) < 2 * scale) & (spread > variance / 10)).all()
        mean, variance = moved, spread
        if fitting:
            break
    return log_mass, mean, variance


def _combine(base: Array, directions: Array, precisions: Array, shifts: Array) -> tuple[Gaussian, float]:
    """The Gaussian part times the sites, and the log of its integral."""
    lower = np.linalg.cholesky(base[:-1, :-1] + (directions.T * precisions) @ directions)
    root = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
    whitened = (shifts @ directions - base[-1, :-1]) @ root
    q = Gaussian(root @ whitened, root)
    return q, float((whitened @ whitened - base[-1, -1] + len(lower) * LOG_2PI) / 2 + q.log_det)


def fit(target: Target, sampling: Sampling, seed: int) -> xr.DataTree:
    require_small(target)
    base, directions, factors = _read(read_model(target.symbolic.model), target.dims)
    precisions, shifts = np.zeros((2, len(directions)))
    q, log_mass = _combine(base, directions, precisions, shifts)
    damping, gap, live = _DAMPING, np.inf, directions.any(axis=1)
    for sweep in range(1, _SWEEPS + 1):  # noqa: B007 (the count is reported)
        mean, variance = directions @ q.mean, np.where(live, np.square(directions @ q.root).sum(axis=1), 1.0)
        proper = 1 / variance > precisions  # a site whose cavity has a negative variance is not updated in this sweep
        cavity_variance = np.where(proper, 1 / (1 / variance - precisions), variance)
        cavity_mean = np.where(proper, (mean / variance - shifts) * cavity_variance, mean)
        masses, tilted_mean, tilted_variance = _tilted(factors, cavity_mean, cavity_variance, mean, variance)
        if not np.isfinite(masses).all():
            raise CannotFit("it met a factor that is zero wherever its cavity has mass.")
        # Each site's constant makes the cavity times the site have the same mass as the tilted distribution.
        overlaps = np.log(cavity_variance / variance) + cavity_mean**2 / cavity_variance - mean**2 / variance
        log_evidence = float(log_mass + (masses + overlaps / 2).sum())
        shifted = np.abs(tilted_mean - mean) / np.sqrt(variance)
        gaps = np.maximum(shifted, np.abs(np.log(tilted_variance / variance)) / 2)
        before, gap = gap, float(gaps[proper & live].max(initial=0))
        if gap < _TOLERANCE:
            break
        damping = max(_BACK_OFF * damping, _LEAST_DAMPING) if gap > before else min(_RECOVER * damping, _DAMPING)
        step = np.array([1 / tilted_variance - 1 / variance, tilted_mean / tilted_variance - mean / variance])
        step *= proper & live
        for share in damping / 2.0 ** np.arange(40):
            try:
                q, log_mass = _combine(base, directions, precisions + share * step[0], shifts + share * step[1])
            except np.linalg.LinAlgError:
                continue
            precisions, shifts = precisions + share * step[0], shifts + share * step[1]
            break
    report = {"converged": int(gap < _TOLERANCE and proper.all()), "sweeps": sweep, "damping": damping}
    return as_tree(target, q, Factors(), seed, sampling, None, **report, moment_gap=gap, log_evidence=log_evidence)


prepare = uncompiled(fit)
