"""Short tables for the terminal, from what results.json holds."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from answerkey.inference.errors import listing
from answerkey.reports import words
from answerkey.reports.words import number

_SHADES = {"agrees": "green", "differs": "red", "inconclusive": "yellow"}
_FIGURES = {"mean_error": "worst mean (sds)", "sd_ratio": "worst sd (ratio)", "kl": "KL"}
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


def _rest(console: Console, count: int) -> None:
    if count > _MOST_ROWS:
        say(console, f"… and {count - _MOST_ROWS:,} more in intervals.csv and results.json")


def _truth(console: Console, truth: Mapping[str, Any], intervals: Mapping[str, Any]) -> None:
    """Under an exact truth, a quantity that is known only through draws is marked."""
    exact, columns = truth["is_exact"], ("mean", "sd", "lower", "upper")
    shown = list(intervals.items())[:_MOST_ROWS]
    rough = {name for name, x in shown if exact and x["from_draws"]}
    rows = (
        (name + " *" * (name in rough), *(words.cell(x, key, 4 if x["from_draws"] else 6, "none") for key in columns))
        for name, x in shown
    )
    kind = "exact" if exact else "reference"
    _table(console, ("variable", f"{kind} mean", f"{kind} sd", "2.5%", "97.5%"), rows)
    _rest(console, len(intervals))
    if rough:
        say(console, "* estimated from draws of the truth")


def _estimates(console: Console, results: Mapping[str, Any], named: Sequence[str]) -> None:
    """Each named scalar, under the truth and under each fit."""
    fits = [(name, fit["variables"]) for name, fit in results["fits"].items()]
    labels, sources = list(fits[0][1]), [("truth", results["intervals"])] * bool(results["intervals"]) + fits
    rows = [
        (label * (i == 0), name, words.estimate(own[label]))
        for label in labels[:_MOST_ROWS]
        for i, (name, own) in enumerate(sources)
    ]
    _table(console, ("quantity", "from", "mean (95% interval)"), rows)
    _rest(console, len(labels))
    limits = next(iter(results["fits"].values()))["tolerances"] or {}
    scope = [f"{name} (to within {number(limits[name])})" if name in limits else name for name in named]
    say(console, f"The verdicts are on {listing(scope, _MOST_ROWS)} alone")


def _verdicts(console: Console, results: Mapping[str, Any]) -> None:
    keys = _FIGURES if results["reference"] else {}
    rows = (
        (name, fit["verdict"], *(number(fit["diagnostics"].get(key), 3) for key in keys), number(fit["seconds"], 2))
        for name, fit in results["fits"].items()
    )
    _table(console, ("fit", "verdict", *keys.values(), "seconds"), rows)


def show(console: Console, results: Mapping[str, Any], *, reasons: bool) -> None:
    heading(console, results)
    truth, fits = results["reference"], results["fits"]
    named = next((fit["var_names"] for fit in fits.values() if fit.get("var_names")), None)
    if named:
        _estimates(console, results, named)
    elif truth and reasons and results.get("intervals"):
        _truth(console, truth, results["intervals"])
    if fits:
        _verdicts(console, results)
    elif truth and reasons:
        say(console, truth["derivation"])
    for name, fit in fits.items():
        if reasons and (fit["verdict"] != "agrees" or named or fit.get("diagnostics", {}).get("divergences")):
            say(console, f"{name}: {' '.join(fit['reasons'])}")
    if remedy := results.get("calibration", {}).get("remedy"):
        say(console, f"What to do: {remedy}")
    for name, reason in results.get("skipped", {}).items():
        say(console, f"{name} was not graded. {reason}")
    if results["answers"]:
        rows = ((label, number(x, 7, "undefined")) for label, x in results["answers"].items())
        _table(console, ("question", "answer"), rows)
    warn(console, results)
