"""The lines of Python that made a model. PyTensor notes on each variable the calls that made it."""

import ast
import linecache
import sysconfig
import textwrap
from pathlib import Path
from typing import Any

MOST_LINES, LONGEST_LINE = 60, 200
_LIBRARIES = [Path(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib")]
_OURS = Path(__file__).parent.parent / "models"


def _places(variable: Any) -> list[tuple[str, int]]:
    """The innermost line of a script, rather than of a library, among the calls that made the variable."""
    return [
        (file, line)
        for calls in getattr(variable.tag, "trace", ())[:1]
        for file, line, *_ in reversed(calls)
        if Path(file).is_relative_to(_OURS) or not any(Path(file).is_relative_to(root) for root in _LIBRARIES)
    ][:1]


def _block(tree: ast.Module, line: int) -> ast.stmt | None:
    """The `with` block around a line; failing that, its function or statement."""
    around = [
        node for node in ast.walk(tree) if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    return next((node for node in around if isinstance(node, ast.With)), around[0] if around else None)


def code_of(model: Any) -> str:
    """Empty where a library built the model, or its script cannot be read."""
    made = [model.rvs_to_values[rv] for rv in model.free_RVs] + model.observed_RVs
    blocks: dict[tuple[str, int], str] = {}
    trees: dict[str, ast.Module | None] = {}
    for file, line in dict.fromkeys(place for variable in made for place in _places(variable)):
        if file not in trees:
            linecache.checkcache(file)
            try:
                trees[file] = ast.parse("".join(linecache.getlines(file)))
            except SyntaxError:  # it has been edited since it ran
                trees[file] = None
        if (tree := trees[file]) and (block := _block(tree, line)):
            lines = linecache.getlines(file)[block.lineno - 1 : block.end_lineno]
            blocks[file, block.lineno] = textwrap.dedent("".join(lines)).rstrip()
    lines = "\n\n".join(blocks.values()).splitlines()
    shown = [line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]} …" for line in lines[:MOST_LINES]]
    return "\n".join(shown + [f"# … and {len(lines) - MOST_LINES:,} more lines"] * (len(lines) > MOST_LINES))
