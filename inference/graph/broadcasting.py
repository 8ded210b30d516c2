"""Detect a likelihood in which broadcasting counts each datum many times, as an (n, 1) mean against n data does."""

from answerkey.inference.graph.expr import Expr, walk
from answerkey.inference.graph.model import Graph


def broadcast_warnings(graph: Graph) -> list[str]:
    """A column of data against a row of means makes a square of terms, which is rarely what was meant."""
    found = []
    for factor in graph.factors:
        if factor.role == "observed" and factor.value is not None:
            terms, data = factor.logp.size, factor.value.size
        elif factor.role == "potential":
            terms, data = _first_square(factor.logp)
        else:
            continue
        if terms > data:
            found.append(
                f"Broadcasting gives {factor.name} {terms:,} likelihood terms for {data:,} data values, so each value "
                "counts several times. If that is not meant, check the shapes: (n, 1) against (n,) makes (n, n)."
            )
    return found


def _first_square(logp: Expr) -> tuple[int, int]:
    """The sizes of a Potential's first difference of a column and a row, and of the one that is data; or zeros."""
    parts = walk([logp])
    if any(x.op == "logsumexp" for x in parts):  # a mixture has such a table by design
        return 0, 0
    for x in parts:
        if x.op == "sub" and len(x.shape) == 2 and all(1 < arg.size < x.size for arg in x.args):
            for arg in x.args:
                if not arg.leaves:
                    return x.size, arg.size
    return 0, 0
