"""What a lecture's page has beyond the page of any model: its story, pictures, exercises, code and notebook."""

import base64
import contextlib
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from answerkey.inference.checking import Comparison
from answerkey.inference.fit.registry import METHODS
from answerkey.inference.teach.lesson import Taught, as_drawn
from answerkey.inference.teach.script import Picture
from answerkey.reports import figures, listing, notebooks, prose, sliders, words
from answerkey.reports.comparison import ComparisonReport
from answerkey.reports.folder import Files, as_csv
from answerkey.reports.report import Page
from answerkey.reports.results import Results

INTRODUCTION = "how-the-fits-work.html"  # beside the index
MOST_MOVED = 300  # rows of data; with more, the frames would take too long and make the page too large
_SHOWN_IN = {"mcmc": "mcmc", "nuts": "mcmc", "advi": "vi", "fullrank": "vi", "meanfield": "meanfield"}  # its parts
_SECTIONS = ("question", "model", "by_hand", "fits", "further")


def _picture(picture: Picture, result: Comparison, taught: Taught) -> figures.Figure | sliders.Movable:
    given, truth = as_drawn(result), words.truth_name(result.reference)
    if picture.sliders and taught.size <= MOST_MOVED:
        return sliders.movable(picture.title, picture.reading, picture.draw, picture.sliders, given, truth=truth)
    return figures.figure(picture.title, picture.reading, lambda ax: picture.draw(ax, given), truth=truth)


@dataclass
class LectureReport(ComparisonReport):
    taught: Taught

    @cached_property
    def runnable(self) -> str:
        """The model with its imports, data and helpers. Empty if the script cannot be unwrapped."""
        origin = self.taught.origin
        with contextlib.suppress(listing.NotPlain):
            return listing.as_code(listing.Listing(origin.script, origin.given).model(self.taught.spare))
        return ""

    def _story(self, as_html: bool) -> dict[str, str]:
        """A lecture that has no answer by hand gets the derived one."""
        result, story = self.result, self.taught.lesson.story
        verdicts = {name: grade.verdict for name, grade in result.grades.items()}
        facts = {"fits": verdicts, "spare": self.taught.spare, "truth": words.truth_name(result.reference)}
        fill = prose.tell if as_html else prose.fill
        told = {key: fill(getattr(story, key), {**facts, **story.facts}) if story else "" for key in _SECTIONS}
        if not (story and story.by_hand) and self.steps:
            told["by_hand"] = prose.working(self.steps) if as_html else self.steps
        return told

    @cached_property
    def jupyter(self) -> str:
        """Its notebook. Empty if the script cannot be unwrapped."""
        with contextlib.suppress(listing.NotPlain):
            return notebooks.notebook(self.result, self.taught, self._story(as_html=False))
        return ""

    def results(self) -> Results:
        taught, found = self.taught, super().results()
        return {
            **found,
            "warnings": [*taught.lesson.warnings, *found["warnings"]],
            "title": taught.title,
            "summary": "".join(taught.introduction[:1]),
            "inputs": taught.inputs,
            "answers": {row.label: row.value for row in taught.rows},
            "tables": {table.title: rows.to_dict("records") for table, rows in taught.tables},
        }

    def files(self) -> Files:
        taught = self.taught
        found = {table.file: as_csv(rows) for table, rows in taught.tables if table.file}
        if (columns := listing.long_columns(taught.origin.given)) and self.runnable:
            found[listing.DATA_FILE] = as_csv(pd.DataFrame(columns))
        if self.jupyter:
            found[notebooks.FILE] = self.jupyter
        return {**super().files(), **found}

    def page(self) -> Page:
        result, taught = self.result, self.taught
        pictures = [x for x in taught.lesson.pictures if result.reference and (result.fits or x.section != "fits")]
        return "lecture.html", {
            **self.facts(),
            "taught": taught,
            "title": taught.title,
            "story": self._story(as_html=True),
            "pictures": {key: [_picture(x, result, taught) for x in pictures if x.section == key] for key in _SECTIONS},
            "exercises": taught.exercises,
            "runnable": self.runnable,
            # A browser gives a download our choice of name only if the page holds the file.
            "notebook": base64.b64encode(self.jupyter.encode()).decode(),
            "notebook_data": listing.DATA_FILE,
            "introduction": f"../{INTRODUCTION}",
            "guide": {name: f"../{INTRODUCTION}#{_SHOWN_IN.get(name, 'names')}" for name in METHODS},
            "glossary": prose.Glossary(),
        }
