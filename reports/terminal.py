"""Short tables for the terminal, from what results.json holds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from answerkey.reports import words
from answerkey.reports.words import cell, number

_SHADES = {"agrees": "green", "differs": "red", "inconclusive": "yellow"}
_BELOW_VERDICTS = 8  # rows of the truth


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table(box=None, pad_edge=False)
    for i, header in enumerate(headers):
        grid.add_column(Text(header), justify="right" if i else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(x, _SHADES.get(x, "")) for x in row))
    Console().print(grid)


def say(text: str, style: str = "") -> None:
    Console().print(Text(text, style), soft_wrap=True)


def paths(out: Path, **others: str) -> None:
    """Where the page is, and any other files by their headings."""
    for heading, file in {"Report": "report.html", **others}.items():
        print(f"{heading}: {out / file}")


def heading(results: Mapping[str, Any]) -> None:
    """The model's name, and where its truth came from."""
    say(results["name"], "bold")
    if truth := results["reference"]:
        say(f"{words.rung(truth)}; {words.evidence(truth)}")


def warn(results: Mapping[str, Any]) -> None:
    for warning in results.get("warnings", ()):
        say(f"Warning: {warning}", "yellow")
    if results["earlier_files"]:
        say(words.earlier(results["earlier_files"]))


def _truth(results: Mapping[str, Any], label: Callable[[str], str]) -> None:
    """Under an exact truth, a quantity that is known only through draws is marked."""
    exact, columns = results["reference"]["is_exact"], ("mean", "sd", "lower", "upper")
    shown = list(results["intervals"].items())[: _BELOW_VERDICTS if results["fits"] else words.MOST_ROWS]
    rough = {name for name, x in shown if exact and x["from_draws"]}
    rows = ([label(name) + " *" * (name in rough), *(cell(x, key, 6, "none") for key in columns)] for name, x in shown)
    kind = "exact" if exact else "reference"
    table(("variable", f"{kind} mean", f"{kind} sd", "2.5%", "97.5%"), rows)
    if rest := len(results["intervals"]) - len(shown):
        say(f"… and {rest:,} more in intervals.csv and results.json")
    if rough:
        say("* estimated from draws of the truth")


def _verdicts(results: Mapping[str, Any], label: Callable[[str], str]) -> None:
    headers, rows = words.at_a_glance(results)
    seconds = [number(fit["seconds"], 2) for fit in results["fits"].values()]
    seconds = [""] * (len(rows) - len(seconds)) + seconds  # the truth may stand first
    table(("fit", "verdict", *map(label, headers), "seconds"), ([*row, x] for row, x in zip(rows, seconds)))


def show(results: Mapping[str, Any], *, reasons: bool, label: Callable[[str], str] = str) -> None:
    """The verdicts come first. `label` puts labels in place of positions."""
    heading(results)
    truth, fits = results["reference"], results["fits"]
    named = any(fit.get("var_names") for fit in fits.values())
    if fits:
        _verdicts(results, label)
    if named:
        say(label(words.scope(results)))
    for name, fit in fits.items() if reasons else ():
        if text := fit.get("gist", " ".join(fit["reasons"])):
            say(f"{name}: {label(text)}")
    if truth and reasons and not named and results.get("intervals"):
        _truth(results, label)
    if truth and reasons and not fits:
        say(truth["derivation"])
    if remedy := results.get("calibration", {}).get("remedy"):
        say(f"What to do: {remedy}")
    for name, reason in results.get("skipped", {}).items():
        say(f"{name} was not graded. {reason}")
    if results["answers"]:
        rows = ((label, number(x, 7, "undefined")) for label, x in results["answers"].items())
        table(("question", "answer"), rows)
    warn(results)
