"""A model as a page shows it: the Python that made it, or Bambi's description."""

import ast
import linecache
import re
import textwrap
from functools import cache
from typing import Any

from answerkey.inference.grade.written import line_of, syntax_of
from answerkey.inference.graph import from_bambi

MOST_LINES, LONGEST_LINE = 60, 200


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
    parsed = cache(syntax_of)
    for file, line in dict.fromkeys(filter(None, map(line_of, made))):
        if block := _block(parsed(file), line):
            lines = linecache.getlines(file)[block.lineno - 1 : block.end_lineno]
            blocks[file, block.lineno] = textwrap.dedent("".join(lines)).rstrip()
    lines = "\n\n".join(blocks.values()).splitlines()
    shown = [line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]} …" for line in lines[:MOST_LINES]]
    return "\n".join(shown + [f"# … and {len(lines) - MOST_LINES:,} more lines"] * (len(lines) > MOST_LINES))


def bambi_description(model: Any) -> str:
    """Bambi's description, with less indentation, so that it fits a phone."""
    head, title, priors = from_bambi.description(model).partition("Priors:")
    lines = [line.strip() for line in head.splitlines()] + [title]
    lines += [re.sub(r"(?<!\S) {4}(?= *\S)", " ", line).rstrip() for line in priors.splitlines()]
    return "\n".join(filter(None, lines))
