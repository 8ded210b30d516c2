"""Check our evaluation of a model against PyTensor's own, at draws from the prior and from the answer.

Each factor's log density, each transform and each log Jacobian is compared, element by element. A difference is allowed
only as far as rounding explains it. That is measured by evaluating PyTensor's graph again with its intermediate results
perturbed in their last digits.
"""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from answerkey.inference.common.arrays import Array
from answerkey.inference.common.thresholds import READING_TOLERANCE
from answerkey.inference.errors import NoExactAnswer, Unreadable
from answerkey.inference.graph.expr import Expr
from answerkey.inference.graph.model import Graph, Latent, Source
from answerkey.inference.graph.program import Program
from answerkey.inference.solve.witness.interpreter import UNDEFINED, Interpreter, jittered

POINTS = 6  # from the answer, and as many from the prior
_MOST_WORK = 2e7  # nanoseconds, about, of our own evaluation of them; on more data there are fewer, but never none
_JITTERS = 3  # perturbed evaluations, where the two differ
_JITTER_MARGIN = 30  # times the largest move that a few roundings caused
_UNDERFLOW = -30.0  # below this log density, PyTensor's plain formulas can round a probability to zero


@dataclass(frozen=True)
class _Item:
    """One quantity to compare: our expression, and the PyTensor graph from which it was translated."""

    words: str
    expr: Expr
    source: Source
    is_density: bool = False


class DensityCheck:
    def __init__(self, graph: Graph, deterministics: Collection[str] = ()) -> None:
        self.graph = graph
        self._items = [_Item(f"density of {x.name}", x.logp, x.source, True) for x in graph.factors if x.source]
        self._items += [
            _Item(f"value of {name}", graph.deterministic(name), Source(graph.deterministics[name]))
            for name in deterministics
        ]
        for name, latent in graph.latents.items():
            if latent.transform is not None:
                free, value, jacobian = _transformed(latent)
                self._items += [
                    _Item(f"support of {name}", latent.value, Source(value, {free: latent.leaf})),
                    _Item(f"Jacobian of {name}", latent.log_jacobian, Source(jacobian, {free: latent.leaf})),
                ]
        self._program = Program([*(x.expr for x in self._items), *(x.value for x in graph.latents.values())])
        self._plain = Interpreter(graph.known)

    def vouch(self, leaves: Mapping[str, Array], *, likely: bool) -> float:
        """Raises NoExactAnswer where the two differ. At `likely` points, returns the log density's rounding error."""
        count = min(len(next(iter(leaves.values()))), 1 + int(_MOST_WORK // (self._program.cost + 1)))
        worst = 0.0
        for i in range(count):
            point = {name: x[i : i + 1] for name, x in leaves.items()}
            try:
                found = [x[0] for x in self._program.over(point, 1)]
            except Unreadable:  # a point from a stand-in for the prior can be outside a support
                if likely:
                    raise
                continue
            natural = found[len(self._items) :]
            given = {x.rv: np.asarray(value, x.rv.dtype) for x, value in zip(self.graph.latents.values(), natural)}
            given |= {x.leaf: point[name][0] for name, x in self.graph.latents.items()}
            rounded, evaluated = 0.0, self._evaluate(self._plain, self._items, given)
            for item, ours, (theirs, values) in zip(self._items, found, evaluated):
                if _apart(ours, theirs, 0.0).any():
                    self._look_closer(item, ours, theirs, given, likely)
                if likely and not i and item.is_density and values:
                    rounded += self._plain.rounding(item.source.output, values)
            worst = max(worst, rounded)
        return worst

    def _evaluate(
        self, interpreter: Interpreter, items: list[_Item], given: Mapping[Any, Any]
    ) -> Iterator[tuple[Array, dict[Any, Any]]]:
        """Each item's value, and all that went into it; NaN where PyTensor has none."""
        model = dict(given)
        for rv, data in self.graph.observed.items():
            value = interpreter(data, model)
            model[rv] = np.asarray(value, rv.dtype) if rv.dtype[0] == "f" else value
        for item in items:
            try:
                bound = {x: model[y] if y in model else interpreter(y, model) for x, y in item.source.inputs.items()}
                values = model | bound if bound else model
                yield np.asarray(interpreter(item.source.output, values), float), values
            except UNDEFINED:
                yield np.full(item.expr.shape, np.nan), {}

    def _look_closer(self, item: _Item, ours: Array, theirs: Array, given: Mapping[Any, Any], likely: bool) -> None:
        """Refuse a difference unless rounding explains it.

        PyTensor's plain formulas lose digits in the tails, where ours are rewritten to keep them.
        """
        moves, rng = np.zeros(theirs.shape), np.random.default_rng(0)
        for _ in range(_JITTERS):
            moved = {key: jittered(x, rng) for key, x in given.items()}  # a variable is rounded too, beside its leaf
            other = next(self._evaluate(Interpreter(self.graph.known, rng), [item], moved))[0]
            moves = np.maximum(moves, np.where(other == theirs, 0, np.nan_to_num(np.abs(other - theirs), nan=np.inf)))
        apart = _apart(ours, theirs, _JITTER_MARGIN * moves)
        if ours.shape == theirs.shape:
            lost = ~np.isfinite(theirs) & ((ours < _UNDERFLOW) | (not item.is_density))
            apart &= ~lost & (likely | ~(np.isnan(ours) | np.isnan(theirs) | (theirs == np.inf)))
        if apart.any():
            pair = np.broadcast_arrays(ours, theirs, apart) if ours.shape == theirs.shape else None
            seen = f" ({pair[0][apart][0]:.12g} against {pair[1][apart][0]:.12g})" if pair else ""
            raise NoExactAnswer(
                f"answerkey's reading of the {item.words} differs from PyTensor's own{seen}, so no answer built on it "
                "is trusted. Write it with plainer operations, in 64-bit numbers."
            )


def _apart(ours: Array, theirs: Array, slack: Array | float) -> Array:
    if ours.size != theirs.size or ours.shape != theirs.shape:  # a Jacobian may come summed, or not
        ours, theirs, slack = ours.sum(), theirs.sum(), np.sum(slack)
    allowed = slack + READING_TOLERANCE * (1 + np.minimum(np.abs(ours), np.abs(theirs)))
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs)) | (np.abs(ours - theirs) <= allowed)
    return np.asarray(~(same | (slack == np.inf)))


def _transformed(latent: Latent) -> tuple[Any, Any, Any]:
    """A stand-in for the leaf, and from PyMC's own transform, the variable and its log Jacobian."""
    kind: Any = type(latent.transform)
    if kind.__name__ in ("LogTransform", "LogOddsTransform"):  # these take nothing from the variable
        return _plain_transform(kind, latent.rv.type)
    inputs = latent.rv.owner.inputs
    free = latent.transform.forward(latent.rv.type(), *inputs).type()
    return free, latent.transform.backward(free, *inputs), latent.transform.log_jac_det(free, *inputs)


@functools.cache
def _plain_transform(kind: Any, tensor: Any) -> tuple[Any, Any, Any]:
    free = tensor()
    return free, kind().backward(free), kind().log_jac_det(free)
