"""Checks that need the model: whether each draw lies in the posterior's support, and its joint log density.

A draw is impossible if some factor of the density is zero there, or if it breaks a constraint such as an ordering.
Rounding can push a right draw just over a boundary, so a draw is forgiven if a small step towards a true draw makes it
possible.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from pymc.distributions import transforms

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import DRAWS_ROUNDING
from answerkey.inference.errors import Unreadable
from answerkey.inference.grade.expected import DRAWS, PreparedTruth
from answerkey.inference.grade.findings import Finding, found
from answerkey.inference.grade.significance import Densities
from answerkey.inference.graph import expr as ex
from answerkey.inference.graph.elementwise import apply
from answerkey.inference.graph.lower import lower
from answerkey.inference.graph.model import Graph
from answerkey.inference.graph.program import Program
from answerkey.inference.posterior.probes import at_each

_MOST_FORGIVEN = 1e-2  # of the posterior's width, however coarse the rounding
_OFF_SURFACE = 1e-3  # relative: how far a draw may lie from a simplex or a zero sum
_ANCHORS = 8  # true draws, towards which a draw on the boundary is nudged
_SAMPLE = 1000  # draws that show what share is impossible


class Support:
    """One truth's factors. One that is zero at some true draw, as by underflow, is not held against a fit."""

    def __init__(self, key: PreparedTruth, model: Any) -> None:
        assert key.layout.natural is not None
        self._layout, graph = key.layout, key.layout.natural
        self._true = {name: x[:DRAWS] for name, x in key.free.items()}
        self._sites = [(site.name, ex.reduce("sum", site.logp)) for site in graph.factors]
        constraints, self._unread = _constraints(graph, model)
        self._factors = [*self._sites, *constraints]
        self._at_true = self._evaluate([expr for _, expr in self._factors], self._true)
        self._continuous = [name for name, latent in graph.latents.items() if not latent.discrete]
        offsets = np.nan_to_num(np.abs(key.solution.mean) / key.solution.sd, posinf=0)
        self._nudge = np.clip(DRAWS_ROUNDING * offsets.max(), DRAWS_ROUNDING, _MOST_FORGIVEN)

    def _evaluate(self, factors: list[ex.Expr], values: Mapping[str, Array]) -> Array:
        """As (factor, draw)."""
        return at_each(Program(factors), self._layout.leaves(values))

    def examine(self, draws: Mapping[str, Array], tolerance: float) -> tuple[list[Finding], Densities | None]:
        """Of the factors that depend on these variables alone: any error, and what could not be checked.

        There are no densities if rounding has spoilt any.
        """
        gaps = [found("unread constraint", name=name, why=why) for name, why in self._unread.items() if name in draws]
        used = [i for i, (_, expr) in enumerate(self._factors) if expr.leaves <= draws.keys()]
        if not used or not draws:
            return gaps, None
        if tolerance:  # then only a large share matters, and the density is not tested
            draws = {name: x[:: 1 + len(x) // _SAMPLE] for name, x in draws.items()}
        values = self._evaluate([self._factors[i][1] for i in used], draws)
        unusable = []
        for i, own in zip(used, values):
            suspects = np.flatnonzero(~(own > -np.inf))
            name, expr = self._factors[i]
            if len(suspects) and not (self._at_true[i] > -np.inf).all():
                unusable.append(name)
            elif len(suspects):
                tried = suspects[:: 1 + len(suspects) // _SAMPLE]
                share = self._beyond_rounding(expr, {k: x[tried] for k, x in draws.items()}) * len(suspects) / len(own)
                if share > tolerance:
                    kind = "outside" if name in draws else "impossible"
                    names = [name] if name in draws else sorted(expr.leaves)
                    error = found(kind, names=names, factor=name, count=round(share * len(own)), total=len(own))
                    return [error, *gaps], None
        gaps += [found("unusable factor", names=list(dict.fromkeys(unusable)))] if unusable else []
        if tolerance or draws.keys() != self._true.keys():
            return gaps, None
        ours, theirs = (x[: len(self._sites)].sum(axis=0) for x in (values, self._at_true))
        if np.isfinite(ours).all() and np.isfinite(theirs).all():
            return gaps, Densities(ours, theirs)
        return [*gaps, found("no density")], None

    def _beyond_rounding(self, factor: ex.Expr, draws: Mapping[str, Array]) -> float:
        """The share of these draws that no small step towards the posterior makes possible."""
        moving: Collection[str] = draws.keys() & self._continuous
        possible = []
        # The mean lies well inside a sparse simplex, where each true draw has some element that is all but zero.
        anchors = {name: [self._true[name].mean(axis=0), *self._true[name][:_ANCHORS]] for name in moving}
        for i in range(1 + _ANCHORS if moving else 1):
            moved = {name: draws[name] + self._nudge * (anchors[name][i] - draws[name]) for name in moving}
            possible.append(self._evaluate([factor], {**draws, **moved})[0] > -np.inf)
        return float(1 - np.any(possible, axis=0).mean())


def _constraints(graph: Graph, model: Any) -> tuple[list[tuple[str, ex.Expr]], dict[str, str]]:
    """An ordering or a simplex is kept by a transform, not by the density. A draw that breaks it does not come back
    from the unconstrained scale as it went. Each factor is −∞ or NaN there.

    Also gives the variables whose constraint cannot be read, and why.
    """
    factors, unread = [], {}
    for rv in (latent.rv for latent in graph.latents.values()):
        transform = model.rvs_to_transforms.get(rv)
        if transform is None:
            continue
        usual = type(transform) is type(transforms._default_transform(rv.owner.op, rv))
        if usual and getattr(rv.owner.op, "ndim_supp", None) == 0:  # a scalar's density knows its own bounds
            continue
        there = transform.forward(rv, *rv.owner.inputs)
        gap = abs(transform.backward(there, *rv.owner.inputs) - rv).max()
        try:
            kept = lower([1.0 * (gap <= _OFF_SURFACE * abs(rv).max())], graph.known)[0]
        except Unreadable as error:
            unread[rv.name] = str(error)
        else:
            factors.append((rv.name, apply("log", kept)))
    return factors, unread
