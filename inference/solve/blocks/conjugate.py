"""Conjugate updates of Beta, Dirichlet, Gamma and InverseGamma variables, at a batch of nodes.

The posterior's parameters, here called cells, are the prior's plus the sufficient statistics of each likelihood. The
variable x is integrated out by the basic marginal likelihood identity (Chib 1995),

    log p(y) = log p(x*, y) − log p(x* | y),

which holds at any x*. The first term is the model's own density, so no likelihood's constant is written out here. The
point x*, called the anchor, is the posterior mode on the unconstrained scale.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from answerkey.inference.common.arrays import Array, log_sum
from answerkey.inference.errors import listing
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import LARGEST_GAMMA_ARGUMENT, apply
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Factor, Latent
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior import laws
from answerkey.inference.posterior.forms import Drawn, Form, Leaves, among
from answerkey.inference.posterior.laws import Law
from answerkey.inference.solve.blocks.block import Block, Cluster, Offer, Task
from answerkey.inference.solve.blocks.conjugacy import SLOTS, conjugate_candidates, family

_LAWS = {"beta": laws.Beta, "dirichlet": laws.Beta, "gamma": laws.Gamma, "inverse gamma": laws.InverseGamma}
_TAME = 2.0  # a test point stays this near the centre, on the link's scale


class Conjugates(Block):
    """All the conjugate variables of one part. They are independent of each other given the node."""

    takes_terms = False

    def __init__(self, task: Task) -> None:
        self.task, cluster = task, task.cluster
        self.members = [Conjugate(cluster.latents[name], own, cluster.factors) for name, own in task.scalars.items()]
        self.cost = sum(x.program.cost + 300 * len(x.scalars) for x in self.members)
        self.width = sum(x.program.width for x in self.members)

    @staticmethod
    def offer(cluster: Cluster) -> Offer:
        return conjugate_candidates(cluster)

    def solve(self, leaves: Leaves, count: int) -> Form:
        return _Updates({x.latent.name: x.update(leaves, count) for x in self.members}, self.task.positions)

    def describe(self, nodes: Sequence[str]) -> list[str]:
        steps, lead = [], f"Given {listing(nodes)}, the" if nodes else "The"
        for member in self.members:
            family = member.kind.title().replace(" ", "")
            children = listing(factor.name for factor in member.children)
            because = f"is conjugate to {children}" if children else "is updated by no likelihood"
            steps.append(f"{lead} prior of {member.latent.name} {because}, so its posterior is {family}.")
        return steps


@dataclass(frozen=True)
class _Updates(Form):
    """Their posteriors. The log weight is −log p(x* | y); the caller adds log p(x*, y) at the anchor."""

    members: dict[str, "Updated"]
    positions: Mapping[str, Array]

    @property
    def log_weight(self) -> Array:
        return np.asarray(-np.sum([x.log_density(x.centre())[:, 0] for x in self.members.values()], axis=0))

    def anchor(self) -> dict[str, Array]:
        return {name: x.centre().reshape(len(x.cells), 1, -1) for name, x in self.members.items()}

    def laws(self) -> list[Law]:
        return [x.law(self.positions[name]) for name, x in self.members.items()]

    def draw(self, each: int, rng: np.random.Generator, breadth: float | None) -> Drawn:
        drawn, log_densities = {}, []
        for name, updated in self.members.items():
            leaf, centre = updated.draw(each, rng), updated.centre()
            leaf = leaf if breadth is None else centre + np.clip(breadth * (leaf - centre), -_TAME, _TAME)
            drawn[name] = leaf.reshape(len(leaf), each, -1)
            log_densities.append(updated.log_density(leaf))
        return drawn, np.sum(log_densities, axis=0)

    def covariance(self, weights: Array, wanted: Array, means: Array) -> Array:
        total = np.zeros((len(wanted), len(wanted)))
        for name, updated in self.members.items():
            if updated.kind == "dirichlet":
                groups = self.positions[name].reshape(-1, updated.cells.shape[-1])
                for positions, block in zip(groups, updated.covariance(weights)):
                    own, places = among(positions, wanted)
                    total[np.ix_(places, places)] += block[np.ix_(own, own)]
        return total


@dataclass(frozen=True)
class Updated:
    """Parameters as (node, group, cell). A Beta's cells are its two shapes; a Gamma's are its shape and rate."""

    kind: str
    cells: Array

    @property
    def _is_gamma(self) -> bool:
        return self.kind.endswith("gamma")

    def _leaf(self, logs: Array) -> Array:
        """The unconstrained values, (..., group, width), of which `logs` are the unnormalised log cells."""
        if self.kind == "dirichlet":
            return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]
        return np.asarray((logs[..., :1] - logs[..., 1:]) * (-1 if self.kind == "inverse gamma" else 1))

    def centre(self) -> Array:
        return self._leaf(np.log(self.cells))[:, None]

    def draw(self, each: int, rng: np.random.Generator) -> Array:
        """From independent Gamma variables, in logs: Gamma(a) has the law of Gamma(a + 1) · U^(1/a)."""
        cells = np.broadcast_to(self.cells[:, None], (len(self.cells), each, *self.cells.shape[1:]))
        cells = np.where(cells > 0, cells, np.nan)  # at an impossible node
        logs = np.log(rng.gamma(cells + 1)) - rng.exponential(size=cells.shape) / cells  # a tiny shape cannot underflow
        if self._is_gamma:
            logs[..., 1] = np.log(cells[..., 1])
        return self._leaf(logs)

    def log_density(self, leaf: Array) -> Array:
        """Of unconstrained values (node, draw, group, width), summed over groups."""
        cells = self.cells[:, None]
        if self.kind == "dirichlet":
            logs = np.concatenate([leaf, -leaf.sum(axis=-1, keepdims=True)], axis=-1)
            each = (cells * (logs - log_sum(logs, -1)[..., None]) - special.gammaln(cells)).sum(axis=-1)
            each += special.gammaln(cells.sum(axis=-1)) + np.log(cells.shape[-1])
        else:
            each = _LAWS[self.kind](np.empty(0), cells[..., 0], cells[..., 1]).log_pdf(leaf[..., 0])
        shapes = cells[..., 0] if self._is_gamma else cells.max(axis=-1)
        return np.where(shapes < LARGEST_GAMMA_ARGUMENT, each, np.nan).sum(axis=-1)

    def law(self, scalars: Array) -> Law:
        if self.kind != "dirichlet":
            return _LAWS[self.kind](scalars, self.cells[..., 0], self.cells[..., 1])
        rest = self.cells.sum(axis=-1, keepdims=True) - self.cells
        return laws.Beta(scalars, self.cells.reshape(len(rest), -1), rest.reshape(len(rest), -1))

    def covariance(self, weights: Array) -> Array:
        """Between the cells of each Dirichlet group, averaged over nodes: (group, cell, cell), less the diagonal."""
        totals = self.cells.sum(axis=-1, keepdims=True)
        scaled = self.cells / (totals * np.sqrt(totals + 1))
        return np.asarray(-np.einsum("n,ngi,ngj->gij", weights, scaled, scaled))


class Conjugate:
    """The update of one variable, as an expression. `scalars` are the positions in its leaf that belong to the part."""

    def __init__(self, latent: Latent, scalars: Array, factors: Iterable[Factor]) -> None:
        self.latent, self.scalars, self.kind = latent, scalars, family(latent) or ""
        self._width = latent.value.shape[-1] if self.kind == "dirichlet" else 2
        self._groups = scalars[:: self._width - 1] // (self._width - 1)
        self.children = [x for x in factors if latent.name in x.logp.leaves and x is not latent.prior]
        size = latent.value.size * (1 if self.kind == "dirichlet" else 2)
        sums = [_prior_cells(latent, self.kind)]
        for factor in self.children:
            cells, rows = _cells(factor.params[SLOTS[factor.family].position], latent, self.kind), factor.logp.shape
            for amount, cell in map(ex.align, _increments(factor, cells)):
                padded = rows if len(cell.shape) == len(rows) else (*rows, 1)
                shape = np.broadcast_shapes(amount.shape, cell.shape, padded)
                added = apply("switch", apply("ge", cell, 0), amount, 0.0)  # nothing, if the variable is not involved
                sums.append(ex.scatter(added, ex.broadcast(apply("maximum", cell, 0), shape), (size,)))
        self.program = Program([functools.reduce(functools.partial(apply, "add"), sums)])

    def update(self, leaves: Mapping[str, Array], count: int) -> Updated:
        """The variable's own leaf must be zero in `leaves`, where c·xᵖ is c."""
        cells = self.program(leaves)[0]
        cells = cells.reshape(len(cells), -1, self._width)[:, self._groups]
        return Updated(self.kind, np.broadcast_to(cells, (count, *cells.shape[1:])))


def _prior_cells(latent: Latent, kind: str) -> Expr:
    params, shape = latent.prior.params, latent.value.shape
    if kind == "dirichlet":
        return ex.reshape(apply("cast", ex.broadcast(params[0], shape), kind="f"), (latent.value.size,))
    one = ex.constant(1.0)
    pair = {"Uniform": [one, one], "Exponential": [one, *params]}.get(latent.prior.family, list(params))
    if kind == "gamma":  # PyTensor's parameter is the scale
        pair[1] = apply("reciprocal", pair[1])
    pair = [apply("cast", ex.broadcast(x, shape), kind="f") for x in pair]
    return ex.take(pair, ex.positions((2, latent.value.size)).T.ravel())


def _cells(param: Expr, latent: Latent, kind: str) -> Expr:
    """The cell that each element of a parameter stands for, or a negative number. It mirrors the parameter's graph."""
    cells = {latent.value: ex.constant(ex.positions(latent.value.shape) * (1 if kind == "dirichlet" else 2))}
    for expr in ex.walk([param], stop=lambda expr: expr is latent.value):
        own = [cells[arg] for arg in expr.args if arg in cells]
        if expr is latent.value or not own or expr.op == "sign":
            continue
        mirrored = [cells.get(arg) or ex.constant(np.full(arg.shape, -2)) for arg in expr.args]
        if expr.op in ("reshape", "take"):
            cells[expr] = ex.make(expr.op, mirrored, expr.shape, "i", expr.detail)
        elif expr.op == "pick":
            cells[expr] = ex.make("pick", [mirrored[0], *expr.args[1:]], expr.shape, "i", expr.detail)
        elif expr.op == "switch":
            cells[expr] = apply("switch", expr.args[0], *mirrored[1:])
        else:
            cells[expr] = ex.broadcast(_other(own[0]) if expr.op == "sub" else own[0], expr.shape)
    return cells[param]


def _other(cell: Expr) -> Expr:
    """The second cell of a pair, given the first, and the other way about."""
    return apply("xor", cell, 1, function=np.bitwise_xor, kind="i")


def _increments(factor: Factor, cell: Expr) -> list[tuple[Expr, Expr]]:
    """What each element of a likelihood adds, and to which cell."""
    assert factor.value is not None
    name, y, params, one = factor.family, factor.value, factor.params, ex.constant(1.0)
    if name == "Multinomial":
        return [(y, cell)]
    if name == "Categorical":
        count = cell.shape[-1]
        base = np.broadcast_to(ex.positions(cell.shape)[..., 0], factor.logp.shape)
        chosen = ex.broadcast(apply("clip", y, 0, count - 1), factor.logp.shape)
        return [(one, ex.pick(cell, base, [(chosen, 1, count)]))]
    slot = SLOTS[name]
    if not slot.power:
        successes = {"Geometric": one, "NegBinomial": params[0]}.get(name, y)
        if name in ("Bernoulli", "Binomial"):
            failures = apply("sub", one if name == "Bernoulli" else params[0], y)
        else:
            failures = apply("sub", y, 1) if name == "Geometric" else y
        return [(successes, cell), (failures, _other(cell))]
    if name in ("Normal", "LogNormal", "HalfNormal"):
        residual = apply("sub", apply("log", y) if name == "LogNormal" else y, params[0])
        shape, rate = ex.constant(0.5), apply("mul", apply("sqr", residual), 0.5)
    else:
        shape = {"Poisson": y, "Exponential": one}.get(name, params[0])
        rate = one if name == "Poisson" else apply("reciprocal", y) if name == "InvGamma" else y
    return [(shape, cell), (apply("mul", rate, apply("pow", params[slot.position], float(slot.power))), _other(cell))]
