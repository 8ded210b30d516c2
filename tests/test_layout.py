"""Imports run one way, with no circles. A fit never sees the answer, and the witness never sees how it was found."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ["inference", "reports", "models", "frontend"]
PARTS = [
    "errors",
    "common",
    "tables",
    "montecarlo",
    "graph",
    "explain",
    "fit",
    "posterior",
    "solve",
    "explaining",
    "extension",
    "query",
    "grade",
    "fitting",
    "least_squares",
    "compare",
    "selection",
    "whatif",
    "calibrate",
    "checking",
    "recommend",
    "curves",
    "intervals",
    "convergence",
    "brute",
    "teach",
]


def module_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["answerkey", *(x for x in parts if x not in ("frontend", "__init__"))])


FILES = {module_of(path): path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}


def imports_of(path):
    """Our own modules that it imports anywhere, for types alone too."""
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        names |= {name if (name := f"{node.module}.{alias.name}") in FILES else node.module for alias in node.names}
    return names & FILES.keys()


# The methods of results that call upwards, each by an import inside the method.
UPWARD = {
    "answerkey.inference.common.notebook": "answerkey.reports.dispatch",
    "answerkey.inference.posterior.answer": "answerkey.inference.query.summaries",
}
IMPORTS = {module: imports_of(path) - {UPWARD.get(module)} for module, path in FILES.items()}


def used_by(prefix):
    return {
        name for module, names in IMPORTS.items() if f"{module}.".startswith(f"answerkey.{prefix}.") for name in names
    }


@pytest.mark.parametrize("folder", FOLDERS[:-1])
def test_folders_import_only_those_below_them(folder):
    assert {name.split(".")[1] for name in used_by(folder)} == set(FOLDERS[: FOLDERS.index(folder) + 1])


@pytest.mark.parametrize("part", PARTS)
def test_parts_import_only_those_before_them(part):
    assert {name.split(".")[2] for name in used_by(f"inference.{part}")} <= set(PARTS[: PARTS.index(part) + 1])


@pytest.mark.parametrize("module", UPWARD)
def test_an_upward_import_waits_until_it_is_called(module):
    body = ast.parse(FILES[module].read_bytes()).body
    assert UPWARD[module] not in {node.module for node in body if isinstance(node, ast.ImportFrom)}


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_bytes()) for path in FILES.values()]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_there_are_no_circles():
    order = graphlib.TopologicalSorter({module: names - {module} for module, names in IMPORTS.items()}).static_order()
    assert set(order) == FILES.keys()


def test_every_file_has_a_room():
    assert {name.split(".")[2] for name in FILES if name.startswith("answerkey.inference.")} == set(PARTS)


@pytest.mark.parametrize("rung", ["exact", "importance", "long_run"])
def test_no_rung_imports_another(rung):
    assert {name.split(".")[4] for name in used_by(f"inference.solve.rungs.{rung}") if ".rungs." in name} == {rung}


def test_the_witness_knows_no_block_no_rung_and_no_search_of_theirs():
    inside = {name for name in used_by("inference.solve.witness") if ".solve." in name}
    assert inside and all(".solve.witness." in name for name in inside)


@pytest.mark.parametrize(
    "user",
    [
        *(f"inference.{x}" for x in ("query", "grade", "compare", "selection", "curves", "intervals", "teach")),
        "reports",
    ],
)
def test_users_of_an_answer_never_look_behind_it(user):
    assert not [name for name in used_by(user) if ".solve.blocks" in name or ".solve.rungs" in name]
    assert not [name for name in used_by(user) if name.endswith((".mixture", ".forms", ".integral"))]


def test_fits_never_import_an_answer():
    code = "import sys, answerkey.inference.fit.methods; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "answerkey.inference.fit.ep" in loaded and "answerkey.inference.posterior" not in loaded


def changes_at_import(source):
    """The lines that, on import, set something inside one of our other modules, and so can hide a call upwards."""
    tree = ast.parse(source)
    ours = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("answerkey"):
            ours |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.Import):
            ours |= {alias.asname or "answerkey" for alias in node.names if alias.name.startswith("answerkey")}

    def is_ours(node):
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        return isinstance(node, ast.Name) and node.id in ours

    lines, stack = set(), [tree]
    while stack:
        node = stack.pop()
        match node:
            case (
                ast.Attribute(target, ctx=ast.Store())
                | ast.Subscript(target, ctx=ast.Store())
                | ast.Call(ast.Name("setattr"), [target, *_])
                | ast.Expr(ast.Call(ast.Attribute(target)))  # such as HOOKS.append(view)
            ) if is_ours(target):
                lines.add(node.lineno)
        is_guard = isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
        if not (is_guard or isinstance(node, ast.FunctionDef | ast.Lambda)):
            stack += ast.iter_child_nodes(node)
    return sorted(lines)


@pytest.mark.parametrize("line", ["low.view = f", "low.HOOKS['x'] = f", "setattr(low, 'x', f)", "low.HOOKS.append(f)"])
def test_a_hidden_call_upwards_would_be_seen(line):
    assert changes_at_import(f"from answerkey.inference import low\n{line}\ndef later():\n    {line}") == [2]


def test_no_module_changes_another_on_import():
    found = {module: changes_at_import(path.read_bytes()) for module, path in FILES.items()}
    assert {module: lines for module, lines in found.items() if lines} == {}
