"""A model as a page shows it: the Python that made it, its distributions, or Bambi's description."""

import ast
import linecache
import re
import sysconfig
import textwrap
from pathlib import Path
from typing import Any

from pymc.printing import str_for_dist

from answerkey.inference.graph import from_bambi
from answerkey.reports.panels import cut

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
    """From the calls that PyTensor notes on each variable. Empty if a library made it, or its script is gone."""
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


def distributions_of(model: Any, most: int) -> list[tuple[str, str]]:
    """Each variable's name and distribution, as PyMC prints them."""
    lines = []
    for rv in model.basic_RVs[:most]:
        text = cut(str_for_dist(rv).rpartition(" ~ ")[2], LONGEST_LINE)
        lines.append((rv.name, text + (", observed" if rv in model.observed_RVs else "")))
    return lines


def bambi_description(model: Any) -> str:
    """Bambi's description, with less indentation, so that it fits a phone."""
    head, title, priors = from_bambi.description(model).partition("Priors:")
    lines = [line.strip() for line in head.splitlines()] + [title]
    lines += [re.sub(r"(?<!\S) {4}(?= *\S)", " ", line).rstrip() for line in priors.splitlines()]
    return "\n".join(filter(None, lines))
