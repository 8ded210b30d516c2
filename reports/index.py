"""The index of a folder of lectures, with the links from each to its neighbours; and the index of one model's pages."""

import contextlib
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from answerkey.reports import introduction, lectures, results
from answerkey.reports.folder import replace_files
from answerkey.reports.report import render

_NEIGHBOURS = re.compile(r'(?<=<span class="neighbours">).*?(?=</span></nav>)')


@dataclass(frozen=True)
class Entry:
    folder: str
    title: str
    summary: str
    results: Mapping[str, Any] | None  # None if it has not been run


def _stored(folder: Path, field: str) -> dict[str, dict[str, Any]]:
    """What results.json holds in each subfolder, if it has this field."""
    found = {}
    for path in sorted(folder.glob("*/results.json")):
        with contextlib.suppress(OSError, ValueError):  # another program's file of the same name
            own = json.loads(path.read_bytes())
            if isinstance(own, dict) and own.get("format") == results.FORMAT and field in own:
                found[path.parent.name] = own
    return found


def _link_neighbours(folder: Path, entries: Sequence[Entry]) -> None:
    """A page is written before its neighbours may be, so its links to them are brought up to date here."""
    present = [entry for entry in entries if (folder / entry.folder / "report.html").is_file()]
    for before, entry, after in zip([None, *present], present, [*present[1:], None]):
        _link(folder / entry.folder / "report.html", before, after, "../")
    _link(folder / lectures.INTRODUCTION, None, next(iter(present), None), "")


def _link(path: Path, before: Entry | None, after: Entry | None, up: str) -> None:
    page = path.read_text(encoding="utf-8", errors="replace")
    links = render("neighbours.html", before=before, after=after, up=up).replace("\n", "")
    if (linked := links.join(_NEIGHBOURS.split(page))) != page:
        replace_files(path.parent, {path.name: linked})


def _introduction(path: Path) -> dict[str, str]:
    """It takes seconds to make and has no inputs, so a copy that this version made is left as it is."""
    made = f"answerkey {results.versions()['answerkey']},".encode()
    return {} if path.is_file() and made in path.read_bytes() else {path.name: introduction.page()}


def write_model_index(folder: Path, name: str) -> None:
    pages = {place: x for place, x in _stored(folder, "models").items() if name in x["models"]}
    times = {place: datetime.fromtimestamp((folder / place / "results.json").stat().st_mtime) for place in pages}
    replace_files(folder, {f"{name}-index.html": render("pages.html", title=name, pages=pages, times=times)})


def write_index(folder: Path, syllabus: Mapping[str, Mapping[str, Sequence[str]]]) -> Path:
    """Of the course, by part and lecture, and then of any other lecture in the folder, from this run or an earlier."""
    stored = {name: Entry(name, x["title"], x["summary"], x) for name, x in _stored(folder, "title").items()}
    parts = {
        part: [stored.pop(name, Entry(name, title, summary, None)) for name, (title, summary) in own.items()]
        for part, own in syllabus.items()
    }
    parts |= {"Your own examples": list(stored.values())} if stored else {}
    out = "" if folder == Path("out") else f" --out {shlex.quote(str(folder))}"
    index = render(
        "index.html",
        course=parts,
        out=out,
        introduction=lectures.INTRODUCTION,
        title="Probability for machine learning",
    )
    replace_files(folder, {"index.html": index} | _introduction(folder / lectures.INTRODUCTION))
    _link_neighbours(folder, [entry for entries in parts.values() for entry in entries])
    return folder / "index.html"
