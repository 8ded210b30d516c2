"""The settings and columns that a script's `lesson` takes, found where possible without importing PyMC."""

import ast
import contextlib
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from answerkey.inference.errors import BadInput

type Parameters = Mapping[str, inspect.Parameter]

_QUICK_IMPORTS = ("typing", "pydantic", "answerkey.models")
_BUILT_IN = {"bool", "float", "int", "str"}


class _NotPlain(Exception):
    pass


def _bindings(tree: ast.Module, name: str) -> list[ast.stmt]:
    """The script's statements that may give this name a value at module level."""

    def binds(node: ast.AST) -> bool:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            return node.name == name
        if isinstance(node, ast.alias):
            return (node.asname or node.name) in (name, "*")
        if isinstance(node, ast.Name):
            return node.id == name and isinstance(node.ctx, ast.Store)
        return any(map(binds, ast.iter_child_nodes(node)))

    return [statement for statement in tree.body if binds(statement)]


def _value(tree: ast.Module, expression: ast.expr, within: tuple[str, ...] = ()) -> Any:
    """An annotation that rests on nothing but quick imports, and on plain assignments of those."""
    scope = {}
    for name in {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}:
        match _bindings(tree, name):
            case [ast.ImportFrom(module=str(module), names=names)] if module in _QUICK_IMPORTS:
                wanted = next((x.name for x in names if x.asname == name), name)
                scope[name] = getattr(__import__(module, fromlist=[wanted]), wanted)
            case [ast.Assign(targets=[ast.Name()], value=value)] if name not in within:
                scope[name] = _value(tree, value, (*within, name))
            case [] if name in _BUILT_IN:
                pass
            case _:
                raise _NotPlain
    return eval(compile(ast.Expression(expression), "<annotation>", "eval"), scope)


def read_parameters(script: Path) -> Parameters | None:
    """From the script's text alone, or None if it must be run. A default that is no constant is given as `...`."""
    # Running the script meets any of these errors again, and then names the user's line.
    with contextlib.suppress(_NotPlain, OSError, SyntaxError, AttributeError, TypeError, ValueError):
        tree = ast.parse(script.read_bytes())
        match _bindings(tree, "lesson"):
            case [ast.FunctionDef(args=ast.arguments(args=names, defaults=defaults, kwonlyargs=[]), decorator_list=[])]:
                found = {}
                for argument, default in zip(names, defaults, strict=True):
                    if argument.annotation is None or isinstance(argument.annotation, ast.Constant):
                        raise _NotPlain
                    found[argument.arg] = inspect.Parameter(
                        argument.arg,
                        inspect.Parameter.KEYWORD_ONLY,
                        default=default.value if isinstance(default, ast.Constant) else ...,
                        annotation=_value(tree, argument.annotation),
                    )
                return found
    return None


class Script:
    """A lecture's script, which is run at most once in each process that needs it."""

    def __init__(self, path: Path) -> None:
        self.path, self._names = path, dict[str, Any]()

    def __reduce__(self) -> tuple[Callable[[Path], "Script"], tuple[Path]]:
        return Script, (self.path,)

    def names(self) -> dict[str, Any]:
        from answerkey.scripts import run_script

        self._names = self._names or run_script(self.path)
        if not callable(self._names.get("lesson")):
            raise BadInput(
                f"{self.path} defines no function named lesson. For a plain PyMC model, use answerkey check."
            )
        return self._names

    def parameters(self) -> Parameters:
        from answerkey.scripts import users_code

        function = self.names()["lesson"]
        with users_code(self.path):
            found = inspect.signature(function, eval_str=True).parameters
        if bare := [key for key, x in found.items() if x.default is x.empty]:
            raise BadInput(f"In {self.path}, the argument {bare[0]} of lesson needs a default.")
        return found
