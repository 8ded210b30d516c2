"""Short tables for the terminal, from what results.json holds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from answerkey.reports.words import number

_SHADES = {"agrees": "green", "differs": "red", "inconclusive": "yellow"}
_MOST_ROWS = 25


def _table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for i, header in enumerate(headers):
        table.add_column(header, justify="right" if i else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell, _SHADES.get(cell, "")) for cell in row))
    console.print(table)


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(text, style), soft_wrap=True)


def show(console: Console, results: Mapping[str, Any], *, reasons: bool) -> None:
    say(console, results["name"], "bold")
    exact, fits = results["exact"], results["fits"]
    if exact:
        say(
            console,
            f"Exact by {exact['method']}; log evidence {number(exact['log_evidence'], 8, 'none (improper prior)')}",
        )
    if exact and reasons:
        rows = [
            (name, *(number(x[key], 6, "none") for key in ("mean", "sd"))) for name, x in exact["variables"].items()
        ]
        _table(console, ("variable", "exact mean", "exact sd"), rows[:_MOST_ROWS])
        if len(rows) > _MOST_ROWS:
            say(console, f"… and {len(rows) - _MOST_ROWS:,} more in results.json")
        if not fits:
            say(console, exact["derivation"])
    if fits:
        keys = {"mean_error": "worst mean (sds)", "sd_ratio": "worst sd (ratio)", "kl": "KL"} if exact else {}
        cells = (
            (name, fit["verdict"], *(number(fit["diagnostics"].get(key), 3) for key in keys), number(fit["seconds"], 2))
            for name, fit in fits.items()
        )
        _table(console, ("fit", "verdict", *keys.values(), "seconds"), cells)
    for name, fit in fits.items():
        if reasons and fit["verdict"] != "agrees":
            say(console, f"{name}: {' '.join(fit['reasons'])}")
    for reason in results.get("skipped", {}).values():
        say(console, f"Not run: {reason}")
    if results["answers"]:
        _table(
            console,
            ("question", "answer"),
            ((label, number(x, 7, "undefined")) for label, x in results["answers"].items()),
        )
    for warning in results.get("warnings", ()):
        say(console, f"Warning: {warning}", "yellow")
