"""The lecture examples by name, without importing them, and the inputs that are typed for one."""

import ast
import difflib
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from answerkey.inference.errors import BadInput, listing

PARTS = {
    "A first tour": ("coin-toss", "fruit-box", "gaussian-parameters", "polynomial-regression"),
    "The rules of probability": ("die-coin-table", "flu-network", "fresh-evidence"),
    "Distributions": ("distributions", "gaussian-algebra", "central-limit"),
    "Learning from data": ("likelihood-bias", "model-selection", "high-dimensions"),
    "Hidden variables": ("gaussian-mixture", "probabilistic-pca", "kalman-filter", "expectation-propagation"),
}
COURSE = tuple(name for names in PARTS.values() for name in names)


class Doubt(UserWarning):
    """Something in a data file that was read one way, and could have been meant another."""


@dataclass(frozen=True)
class Inputs:
    """--data, --column and --set, as they were typed."""

    data: Path | None = None
    columns: Sequence[str] = ()
    settings: Sequence[str] = ()


def pairs_of(option: str, texts: Sequence[str], known: Sequence[str], owner: str) -> dict[str, str]:
    """From each NAME=VALUE of --set or --column. The `known` names are those of the `owner`."""
    pairs = {}
    for text in texts:
        name, sign, value = (part.strip() for part in text.partition("="))
        if not (sign and value):
            raise BadInput(f"{option} takes NAME=VALUE; got {text!r}.")
        if name in pairs:
            raise BadInput(f"{option} gives {name} twice.")
        if name not in known:
            kind = "setting" if option == "--set" else "column"
            raise BadInput(f"{owner} has no {kind} {name!r}; it has {listing(known, 12) or 'none'}.")
        pairs[name] = value
    return pairs


def script_of(name: str) -> Path:
    """The script of a lecture, or the user's own if the name ends in .py."""
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise BadInput(f"There is no file {name}.")
        return Path(name)
    if name.replace("_", "-") not in COURSE:
        hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, COURSE, 1))
        raise BadInput(f"There is no lecture {name!r}.{hint} answerkey lectures --list names them all.")
    spec = importlib.util.find_spec("answerkey.models")
    assert spec and spec.origin
    return Path(spec.origin).with_name(f"{name.replace('-', '_')}.py")


def name_of(script: Path) -> str:
    return script.stem.replace("_", "-")


def _paragraphs(script: Path) -> list[str]:
    text = ast.get_docstring(ast.parse(script.read_bytes())) or ""
    return [" ".join(part.split()) for part in text.split("\n\n")]


def title_of(script: Path) -> str:
    return _paragraphs(script)[0]


def syllabus() -> dict[str, dict[str, list[str]]]:
    """By part and by lecture, its title and what it teaches."""
    return {part: {name: _paragraphs(script_of(name))[:2] for name in names} for part, names in PARTS.items()}


def argument_for(script: Path) -> str:
    """What names this script on the command line."""
    return name_of(script) if name_of(script) in COURSE and script == script_of(name_of(script)) else str(script)
