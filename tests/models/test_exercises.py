"""The exercises' numbers, and every command that a page tells a student to type."""

import dataclasses
import json
import math
import re
import shlex

import pytest
from pytest import approx

import answerkey as ak
from answerkey import lessons
from answerkey.course import COURSE, Inputs, script_of
from answerkey.inference.errors import FormulaMismatch
from answerkey.inference.teach.lesson import work
from answerkey.models import Exercise
from answerkey.reports import checks, figures, introduction, panels

BY_HAND = {  # the first number that each exercise asks for, in order
    "coin-toss": [4 / 5, 53 / 103, 1 / 5],
    "fruit-box": [2 / 11, 2 / 5, 1 / 4],
    "gaussian-parameters": [12.001**-0.5, 60.9 / 22],
    "die-coin-table": [4 / 6, 11 / 155],
    "fresh-evidence": [1 / (1 + 99 * (4 / 7) ** 6 * 2**2), 0.2],
    "distributions": [math.exp(-0.25) - math.exp(-1.5), 1.1 * 7 / 11],
    "gaussian-algebra": [2 / 3],
    "central-limit": [2],
    "likelihood-bias": [1 / 2],
    "high-dimensions": [0.19, 1 - 0.99**200],
    "gaussian-mixture": [1 / 2],
}


def worked(name, *settings, **changes):
    request = lessons.read(script_of(name), Inputs(settings=settings))
    lesson = request.build()
    return work(dataclasses.replace(lesson, story=dataclasses.replace(lesson.story, **changes)), request.origin())


@pytest.mark.slow
@pytest.mark.parametrize("name", COURSE)
def test_each_command_gives_its_exercises_answer(name, cli, monkeypatch):
    """For speed there is one quick fit, figures are not made into pixels, and the new page gets no exercises."""
    exercises = worked(name)
    for module in (figures, panels, checks):
        monkeypatch.setattr(module, "embed", lambda canvas: "")
    monkeypatch.setattr("answerkey.inference.teach.lesson.work", lambda *_: [])
    firsts = [x.facts[next(iter(x.exercise.asks))] for x in exercises]
    assert len(firsts) >= 2 and firsts[: len(BY_HAND.get(name, ()))] == approx(BY_HAND.get(name, []), rel=1e-8)
    for exercise, first in zip(exercises, firsts):
        if exercise.command[:1] == ["query"]:
            assert list(json.loads(cli(*exercise.command, "--json").out)["answers"].values()) == [approx(first)]
        elif exercise.command:
            run = cli(*exercise.command, "--method", "laplace", "--json")
            assert run.status == 0, run.err
            answers = json.loads(run.out)["answers"]
            assert all(answers[label] == approx(exercise.facts[key]) for key, label in exercise.exercise.asks.items())


@pytest.mark.slow
def test_the_commands_of_the_introduction_run(cli):
    (block,) = re.findall(r"<pre><code>(answerkey .*?)</code>", introduction.page(), re.S)
    listed, changed = (cli(*shlex.split(line)[1:]) for line in block.splitlines())
    assert "coin-toss" in listed.out and changed.status == 0 and "tried/coin-toss/report.html" in changed.out


def test_an_exercise_starts_from_the_lectures_own_settings():
    flat = worked("coin-toss", "b=7")[0]
    assert (flat.facts["p"], flat.facts["before"]["p"]) == approx((4 / 5, 5 / 7))


def test_an_exercise_is_held_to_the_solver(tmp_path):
    text = script_of("coin-toss").read_text(encoding="utf-8").replace("a + heads,", "max(a, 2) + heads,")
    (script := tmp_path / "own.py").write_text(text, encoding="utf-8")  # right at the default a, and wrong at a = 1
    request = lessons.read(script, Inputs())
    with pytest.raises(FormulaMismatch):
        work(request.build(), request.origin())


def test_an_exercise_that_asks_for_no_question_says_so():
    with pytest.raises(ak.BadInput, match=re.escape("asks for 'p(tails)'")):
        worked("coin-toss", exercises=[Exercise("", "", asks={"p": "p(tails)"})])
