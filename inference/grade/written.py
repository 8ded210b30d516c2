"""A model as it was written: its lines, from the calls that PyTensor notes on each variable, and its distributions."""

import ast
import linecache
import sysconfig
from pathlib import Path
from typing import Any

import numpy as np
from pymc.logprob.abstract import MeasurableOp
from pymc.printing import str_for_dist
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from answerkey.inference.common.arrays import Shape

_LIBRARIES = [Path(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib")]
_LECTURES = Path(__file__).parents[2] / "models"
_AS_TYPED: dict[str, Any] = {  # PyMC's arguments, where they are not PyTensor's
    "Gamma": lambda alpha, scale: (alpha, 1 / scale),
    "Exponential": lambda scale: (1 / scale,),
    "HalfNormal": lambda _, sigma: (sigma,),
}


def distribution_of(rv: Any) -> str:
    """As PyMC prints it, but with the numbers of a prior that depends on no variable."""
    text, op = str_for_dist(rv).rpartition(" ~ ")[2], rv.owner.op
    parameters = op.dist_params(rv.owner) if isinstance(op, RandomVariable) else []
    if not parameters or any(x.owner and isinstance(x.owner.op, MeasurableOp) for x in ancestors(parameters)):
        return str(text)
    family, values = text.partition("(")[0], [x.eval(mode="FAST_COMPILE") for x in parameters]
    values = _AS_TYPED[family](*values) if family in _AS_TYPED else values
    options: Any = {"threshold": 6, "edgeitems": 2, "separator": ", ", "formatter": {"all": lambda x: f"{x:.4g}"}}
    return f"{family}({', '.join(np.array2string(np.squeeze(x), **options) for x in values)})"


def line_of(variable: Any) -> tuple[str, int] | None:
    """The innermost line of a script, rather than of a library, among the calls that made the variable."""
    for calls in getattr(variable.tag, "trace", ())[:1]:
        for file, line, *_ in reversed(calls):
            if Path(file).is_relative_to(_LECTURES) or not any(map(Path(file).is_relative_to, _LIBRARIES)):
                return file, line
    return None


def syntax_of(file: str) -> ast.Module:
    """Empty if the script is gone, or has been broken since it ran."""
    linecache.checkcache(file)
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return ast.parse("")


def non_centred_line(model: Any, name: str, shape: Shape) -> tuple[str, str] | None:
    """The call that declares a Normal, and what replaces it. None unless it is plain, and the script is at hand."""
    if (place := line_of(model.rvs_to_values[model[name]])) is None:
        return None
    for call in ast.walk(syntax_of(place[0])):
        match call:
            case ast.Call(ast.Attribute(library, "Normal"), [ast.Constant(value=str(own)), *given], keywords):
                if own != name or not call.lineno <= place[1] <= (call.end_lineno or 0):
                    continue
                rest = dict(zip(("mu", "sigma"), given)) | {str(x.arg): x.value for x in keywords}
                mu, sigma = rest.pop("mu", None), rest.pop("sigma", None)
                if sigma is None or rest.keys() - {"dims", "shape"} or f"{name}_z" in model.named_vars:
                    return None
                sizes = [ast.keyword(key, x) for key, x in rest.items()]
                sizes = sizes or [ast.keyword("shape", ast.Constant(shape))]  # type: ignore[arg-type]
                value: ast.expr = ast.BinOp(sigma, ast.Mult(), ast.Call(call.func, [ast.Constant(f"{name}_z")], sizes))
                value = ast.BinOp(mu, ast.Add(), value) if mu else value
                dims = [x for x in sizes if x.arg == "dims"]
                new = ast.Call(ast.Attribute(library, "Deterministic"), [ast.Constant(name), value], dims)
                return ast.unparse(call), ast.unparse(new)
    return None
