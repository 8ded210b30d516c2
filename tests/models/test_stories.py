"""What a lecture says follows its inputs."""

import re

import numpy as np
import pytest

import answerkey as ak
from answerkey.inference.teach.script import Story
from answerkey.reports import prose
from helpers import lesson_of, write_table

COLUMNS = {
    "gaussian-parameters": "x", "polynomial-regression": "x t", "likelihood-bias": "x", "model-selection": "x t",
    "gaussian-mixture": "x", "probabilistic-pca": "x1 x2", "kalman-filter": "y", "expectation-propagation": "x",
    "coin-toss": "toss", "fresh-evidence": "sign", "distributions": "bernoulli binomial uniform exponential gaussian",
}  # fmt: skip


def told(lesson):
    story, facts = lesson.story, {"fits": {}, "spare": False, "truth": "exact"} | lesson.story.facts
    html = "".join(prose.tell(part, facts) for part in (story.question, story.model, story.by_hand, story.fits))
    return " ".join(re.sub("<[^>]*>", "", html).split() + [picture.reading for picture in lesson.pictures])


@pytest.mark.parametrize("name", COLUMNS)
def test_nothing_is_said_of_the_default_data_once_they_are_replaced(name, tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        role: rng.integers(2, size=37) if role in ("toss", "sign", "bernoulli", "binomial") else rng.random(37)
        for role in COLUMNS[name].split()
    }
    text = told(lesson_of(name, data=write_table(tmp_path / "d.csv", **columns)))
    assert " 37 " in text and not re.search(r"made.up|sin\(|never land", text)


@pytest.mark.parametrize(
    ("line", "said", "unsaid"),
    [
        ("coin-toss a=1 b=4", "Beta(4, 4)", "5/7"),
        ("fruit-box fruit=apple", "to its posterior, 2/11", "is an orange"),
        ("gaussian-parameters tau=4", "With the precision known", "Student"),
        ("polynomial-regression order=0", "of order 0", "ridge"),
        ("polynomial-regression order=3 beta=unknown", "Gamma(2, 0.1)", "undefined"),
        ("central-limit n=1", "Throw it 1 time,", "forces"),
    ],
)
def test_the_text_follows_the_settings(line, said, unsaid):
    text = told(lesson_of(*line.split()))
    assert said in text and unsaid not in text


def test_a_fact_is_never_read_as_markup():
    label = "$x$ *a* `b` <i> [c](d) \\"
    assert prose.tell("{{ label }}", {"label": label}) == "<p>$x$ *a* `b` &lt;i&gt; [c](d) \\</p>\n"


def test_a_story_that_lacks_a_fact_names_it():
    with pytest.raises(ak.BadInput, match="'goals' is undefined"):
        prose.tell(Story("{{ goals }} goals").question, {})


def test_a_term_is_explained_once_and_only_where_the_text_does_not():
    glossary = prose.Glossary()
    first = glossary.new_in("<p>Maximum likelihood has no <strong>prior</strong>, <code>mode</code> or sd.</p>")
    assert [term for term, _ in first] == ["maximum likelihood", "sd"]
    assert [term for term, _ in glossary.new_in("<p>The prior's sd, and the likelihood.</p>")] == ["likelihood"]
