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
_MOST_ROWS, _BELOW_VERDICTS = 25, 8


def table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table(box=None, pad_edge=False)
    for i, header in enumerate(headers):
        grid.add_column(Text(header), justify="right" if i else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(x, _SHADES.get(x, "")) for x in row))
    console.print(grid)


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(text, style), soft_wrap=True)


def paths(out: Path, **others: str) -> None:
    """Where the page is, and any other files by their headings."""
    for heading, file in {"Report": "report.html", **others}.items():
        print(f"{heading}: {out / file}")


def heading(console: Console, results: Mapping[str, Any]) -> None:
    """The model's name, and where its truth came from."""
    say(console, results["name"], "bold")
    if truth := results["reference"]:
        say(console, f"{words.rung(truth['method'], truth['error'], truth['is_exact'])}; {words.evidence(truth)}")


def warn(console: Console, results: Mapping[str, Any]) -> None:
    for warning in results.get("warnings", ()):
        say(console, f"Warning: {warning}", "yellow")
    if results["earlier_files"]:
        say(console, words.earlier(results["earlier_files"]))


def _truth(console: Console, results: Mapping[str, Any], label: Callable[[str], str]) -> None:
    """Under an exact truth, a quantity that is known only through draws is marked."""
    exact, columns = results["reference"]["is_exact"], ("mean", "sd", "lower", "upper")
    shown = list(results["intervals"].items())[: _BELOW_VERDICTS if results["fits"] else _MOST_ROWS]
    rough = {name for name, x in shown if exact and x["from_draws"]}
    rows = ([label(name) + " *" * (name in rough), *(cell(x, key, 6, "none") for key in columns)] for name, x in shown)
    kind = "exact" if exact else "reference"
    table(console, ("variable", f"{kind} mean", f"{kind} sd", "2.5%", "97.5%"), rows)
    if rest := len(results["intervals"]) - len(shown):
        say(console, f"… and {rest:,} more in intervals.csv and results.json")
    if rough:
        say(console, "* estimated from draws of the truth")


def _verdicts(console: Console, results: Mapping[str, Any], label: Callable[[str], str]) -> None:
    headers, rows = words.at_a_glance(results)
    seconds = [number(fit["seconds"], 2) for fit in results["fits"].values()]
    seconds = [""] * (len(rows) - len(seconds)) + seconds  # the truth may stand first
    table(console, ("fit", "verdict", *map(label, headers), "seconds"), ([*row, x] for row, x in zip(rows, seconds)))


def show(console: Console, results: Mapping[str, Any], *, reasons: bool, label: Callable[[str], str] = str) -> None:
    """The verdicts come first. `label` puts labels in place of positions."""
    heading(console, results)
    truth, fits = results["reference"], results["fits"]
    named = any(fit.get("var_names") for fit in fits.values())
    if fits:
        _verdicts(console, results, label)
    if named:
        say(console, label(words.scope(results)))
    for name, fit in fits.items() if reasons else ():
        if text := fit.get("gist", " ".join(fit["reasons"])):
            say(console, f"{name}: {label(text)}")
    if truth and reasons and not named and results.get("intervals"):
        _truth(console, results, label)
    if truth and reasons and not fits:
        say(console, truth["derivation"])
    if remedy := results.get("calibration", {}).get("remedy"):
        say(console, f"What to do: {remedy}")
    for name, reason in results.get("skipped", {}).items():
        say(console, f"{name} was not graded. {reason}")
    if results["answers"]:
        rows = ((label, number(x, 7, "undefined")) for label, x in results["answers"].items())
        table(console, ("question", "answer"), rows)
    warn(console, results)
