"""Imports run one way, and a fit never sees the answer."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("inference", {"inference"}),
        ("reports", {"inference", "reports"}),
        ("models", {"inference", "reports", "models"}),
    ],
)
def test_imports_run_one_way(folder, allowed):
    nodes = [node for path in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    names = [
        f"{node.module}.{alias.name}" for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names
    ]
    names += [f"{alias.name}." for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {name.split(".")[1] for name in names if name.startswith("answerkey.")} == allowed


def test_fits_never_import_the_solver():
    code = "import sys, answerkey.inference.fit.methods; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "answerkey.inference.fit.ep" in loaded and "answerkey.inference.solve" not in loaded
    assert not any("inference.solve" in path.read_text() for path in (ROOT / "inference/fit").glob("*.py"))
