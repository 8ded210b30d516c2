"""Inspect a compound distribution, such as a mixture or a censored one, for point masses and improper components."""

from collections.abc import Collection, Iterator
from typing import Any

from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from answerkey.inference.graph.ops import SHAPES, family, is_random, op_name

_IMPROPER = {"Flat", "HalfFlat"}
_WITHOUT_CONSTANT = {"CAR", "ICAR"}
_WITH_ATOMS = {"Censored", "DiracDelta", "Hurdle"}
# No stretch of numbers is sent to one point by these, so what had a density still has one.
_SPREADING = {
    "Add", "Sub", "Mul", "TrueDiv", "Neg", "Reciprocal", "Abs", "Sqr", "Sqrt", "Pow", "Identity", "Exp", "Exp2",
    "Expm1", "Log", "Log2", "Log10", "Log1p", "Log1mexp", "Sigmoid", "Softplus", "Sinh", "Cosh", "Tanh", "ArcSinh",
    "ArcCosh", "ArcTanh", "Erf", "Erfc", "Erfcx", "Erfinv", "Erfcinv", "Second", "Cast", "Switch",
}  # fmt: skip


def _ops(outputs: Collection[Any], rvs: Collection[Any]) -> Iterator[Any]:
    """All that makes the outputs, inner graphs included, back to the model's other random variables."""
    others = set(rvs).difference(outputs)
    for variable in ancestors(outputs, blockers=others):
        if variable.owner and variable not in others:
            yield variable.owner.op
            yield from _ops(getattr(variable.owner.op, "inner_outputs", ()), ())


def _is_kind(op: Any, *prefixes: str) -> bool:
    return any(kind.__name__.startswith(prefixes) for kind in type(op).__mro__)


def is_improper(rv: Any, rvs: Collection[Any]) -> bool:
    return any(family(op) in _IMPROPER for op in _ops([rv], rvs))


def lacks_constant(rv: Any, rvs: Collection[Any]) -> bool:
    """Whether PyMC leaves the normalising constant out of some of its density."""
    return any(family(op) in _WITHOUT_CONSTANT for op in _ops([rv], rvs))


def is_handmade(rv: Any, rvs: Collection[Any]) -> bool:
    """Whether some of its density may be the user's own formula, which need not have a finite integral."""
    return any(_is_kind(op, "CustomDist", "DensityDist") for op in _ops([rv], rvs))


def has_atoms(rv: Any, rvs: Collection[Any]) -> bool:
    """Whether a continuous variable may put probability on single points, which no density describes."""
    if rv.dtype[0] != "f":
        return False
    return any(
        family(op) in _WITH_ATOMS or (_is_kind(op, "CustomSymbolicDistRV") and _collapses(op.inner_outputs))
        for op in set(_ops([rv], rvs))
    )


def _collapses(outputs: Collection[Any]) -> bool:
    """Whether a user's graph does anything to its random numbers that is not known to keep them spread out."""
    spread: dict[Any, bool] = {}  # of each variable that is random: whether it has a density

    def visit(variable: Any) -> bool | None:
        node = variable.owner
        if variable in spread or node is None or op_name(variable) in SHAPES:
            return spread.get(variable)
        if is_random(variable) or hasattr(node.op, "inner_outputs"):
            arrays = [x for x in getattr(node.op, "inner_outputs", ()) if hasattr(x, "dtype")]
            looped = type(node.op).__name__ == "Scan" and _collapses(arrays)
            spread[variable] = variable.dtype[0] == "f" and not looped
            return spread[variable]
        inputs = [visit(x) for x in node.inputs]
        if all(x is None for x in inputs):
            return None
        name = type(node.op.scalar_op).__name__ if isinstance(node.op, Elemwise) else ""
        if name in ("Switch", "Second"):
            kept = all(inputs[1:])
        elif type(node.op).__name__ in ("Join", "MakeVector"):
            kept = all(own for own, x in zip(inputs, node.inputs) if own is not None or x.dtype[0] == "f")
        else:
            kept = any(inputs) and (not name or name in _SPREADING) and (name != "Mul" or False not in inputs)
        spread[variable] = kept and variable.dtype[0] == "f"
        return spread[variable]

    return any(visit(x) is False for x in outputs if getattr(x, "dtype", " ")[0] == "f")
