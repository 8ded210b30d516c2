"""The working of an exact truth, as a section of a page."""

import re

from markupsafe import Markup

from answerkey.inference.errors import NoExactAnswer
from answerkey.inference.explaining import explain
from answerkey.inference.posterior.answer import Posterior
from answerkey.reports import prose

FILE = "working.md"


def markdown(truth: Posterior | None) -> str:
    """Empty unless the truth is exact and has its model."""
    try:
        return explain(truth).markdown if truth and truth.model else ""
    except NoExactAnswer:
        return ""


def html(text: str) -> Markup:
    """On a narrow screen, a displayed formula may break at each of its newlines."""
    text = re.sub(r"(?m)^\$\$[^$]*\$\$$", lambda formula: formula[0].replace("\n", r"\allowbreak {}"), text)
    return Markup(f'<div class="working">{prose.render(text)}</div>')
