import subprocess
import sys
from pathlib import Path

import pytest

from answerkey import lessons, signatures
from answerkey.course import COURSE, Inputs, script_of
from answerkey.lessons import Batch


@pytest.mark.parametrize("name", COURSE)
def test_the_text_of_a_lecture_declares_what_running_it_does(name):
    read, run = signatures.read_parameters(script_of(name)), signatures.Script(script_of(name)).parameters()
    assert {key: (repr(x.annotation), x.default is None) for key, x in read.items()} == {
        key: (repr(x.annotation), x.default is None) for key, x in run.items()
    }


@pytest.mark.parametrize(
    "text",
    [
        "Size = int\nif True:\n    Size = float\ndef lesson(a: Size = 1): ...",
        "from builtins import float as Size\ndef lesson(a: Size = 1): ...",
        "def lesson(a: int = 1): ...\ndef lesson(a: float = 1): ...",
        "def lesson(a=1.0): ...",
        "def lesson(a: 'float' = 1): ...",
    ],
)
def test_a_script_that_is_not_plain_is_run_to_find_out(tmp_path, text):
    (path := tmp_path / "own.py").write_text(text)
    request = lessons.read(path, Inputs(settings=["a=2.5"]))
    assert request.settings(request.script.parameters()) == {"a": 2.5}


def test_a_mistake_in_a_table_is_reported_before_pymc_is_imported(tmp_path):
    (tmp_path / "d.csv").write_text("x,t\n1,oops\n")
    words = ["-X", "importtime", "-m", "answerkey", "lectures", "polynomial-regression", "--data", "d.csv"]
    run = subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 2 and "row 2, column t" in run.stderr and "pytensor" not in run.stderr


@pytest.mark.slow
def test_several_lectures_read_their_inputs_once_and_before_any_work(tmp_path):
    (data := tmp_path / "d.csv").write_text("toss,sign\nH,no\nH,no\n")
    scripts = [script_of("coin-toss"), script_of("fresh-evidence")]
    batch = Batch(Inputs(data), ["meanfield"], 1, tmp_path / "out")
    coin, cap = batch.run(scripts, lambda step: Path(data).unlink(missing_ok=True))
    assert coin["answers"]["p(next toss is heads)"] == pytest.approx(4 / 6)
    assert cap["answers"]["p(lost), after all of them"] == pytest.approx(1 / 17)
