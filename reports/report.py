"""The protocol of a report: one result as results.json, a page and files, in a notebook and in the terminal.

Pages are self-contained HTML. Jinja escapes everything that a user wrote.
"""

import html
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jinja2

from answerkey.inference.errors import listing
from answerkey.inference.fit.registry import METHODS
from answerkey.inference.grade import diagnostics
from answerkey.inference.grade.written import distribution_of
from answerkey.reports import figures, folder, plots, prose, results, source, terminal, words
from answerkey.reports.folder import Files
from answerkey.reports.results import Results, strict

type Page = tuple[str, dict[str, Any]]  # a template's name, and its facts

_DRAWS_FILES = [f"{name}.nc" for name in (*METHODS, "reference")]

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("answerkey.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "number": words.number,
    "listing": listing,
    "ratio": prose.ratio,
    "maths": prose.maths,
    "code": prose.code,
    "tell": prose.tell,
    "typed": prose.typed,
    "with_code": prose.with_code,
}
_templates.globals |= {
    "words": words,
    "source": source,
    "distribution_of": distribution_of,
    "colour": plots.colour,
    "versions": results.versions,
    "complaints": diagnostics.complaints,
    "most_rows": words.MOST_ROWS,
}
_templates.globals["parts"] = _templates.get_template("parts.html").module


def render(template: str, **facts: Any) -> str:
    return _templates.get_template(template).render(facts)


@dataclass
class Report[R](ABC):
    """A subclass says what is shown of one kind of result, and `dispatch.report_of` chooses among them."""

    result: R
    beside: ClassVar[dict[str, str]] = {}  # the files that the terminal names, by their headings

    @abstractmethod
    def results(self) -> Results: ...

    @abstractmethod
    def page(self) -> Page:
        """Its template also gets `result`, `label`, the names of the `files`, and as `stored` all of results.json."""

    def headline(self) -> str:
        """Its answer in a sentence, for the index of its model. That shows any verdicts by itself."""
        return ""

    def label(self, text: str) -> str:
        """With labels in place of positions."""
        return text

    def files(self) -> Files:
        """What lies beside report.html and results.json."""
        return {}

    def notebook(self) -> str:
        """HTML that a notebook styles."""
        return html.escape(str(self.result))

    def in_terminal(self, stored: Mapping[str, Any]) -> None:
        """`stored` is what results.json holds."""
        terminal.show(stored, reasons=True, label=self.label)

    def write(
        self, out: Path, command: Sequence[str] = (), also: Files | None = None, models: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Returns what results.json holds.

        `command` is what followed `answerkey` on the command line, if anything. The `models` are those whose indexes
        lie beside the folder.
        """
        found = self.results()
        files = {**self.files(), **(also or {})}
        with folder.writing(out):
            earlier = [name for name in _DRAWS_FILES if name not in files and (out / name).is_file()]
        typed = words.command(command) if command else None
        whole = {**found, "command": typed, "earlier_files": earlier, "headline": self.headline(), "models": models}
        shared = {"result": self.result, "label": self.label, "files": ["results.json", *files], "stored": whole}
        with figures.drawing():
            template, facts = self.page()
            page = render(template, **(shared | facts))
        stored = dict(strict(whole))
        text = json.dumps(stored, indent=1, allow_nan=False) + "\n"
        folder.replace_files(out, {**files, "report.html": page, "results.json": text})
        return stored
