"""What a release stored must open in every later one."""

import json
import shutil
from pathlib import Path

from pytest import approx

STORED = Path(__file__).parents[1] / "stored/format-1"


def fields(value, path=()):
    if not isinstance(value, dict):
        return {path}
    return {field for key, item in value.items() for field in fields(item, (*path, key))}


def test_format_1_keeps_its_fields_and_stays_in_the_index(cli):
    shutil.copytree(STORED / "fruit-box", "out/earlier")
    old, new = (
        json.loads((STORED / "fruit-box/results.json").read_text()),
        json.loads(cli("lectures", "fruit-box", "--json").out),
    )
    assert fields(old) <= fields(new) and new["answers"] == approx(old["answers"])
    assert "earlier/report.html" in Path("out/index.html").read_text()
