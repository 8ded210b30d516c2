"""The commands `sensitivity` and `predict`, their files, and the same reports from Python."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import answerkey as ak

LINE = """
import pymc as pm
with pm.Model(coords={"term": ["age", "dose"]}) as model:
    x = pm.Data("X", [[1.0, 0], [0, 1], [0, 1]], dims=("row", "term"))
    shift = pm.Data("shift", [0, 0, 0])
    pm.Normal("y", x @ pm.Normal("<b>w", 0, 1, dims="term") + shift, 1, observed=[8.0, 1, 2])
"""  # the weights' posterior is N(4, 1/2) × N(1, 1/3)


@pytest.fixture
def line(cli):
    Path("line.py").write_text(LINE)
    return cli


def test_sensitivity(line):
    run = line("sensitivity", "line.py", "--var", "<b>w[0]", "--ci-prob", "0.5")
    folder = Path("out/line-sensitivity")
    assert run.status == 0 and "<b>w[age] hangs on the prior of <b>w" in run.out
    assert pd.read_csv(folder / "sensitivity.csv")["mean"].tolist() == pytest.approx([4, 6.4, 1.6])
    found = json.loads((folder / "results.json").read_text())["sensitivity"]["priors"]
    assert found["<b>w wider"]["quantities"]["<b>w[0]"]["sd"] == pytest.approx(0.8**0.5)
    page = (folder / "report.html").read_text()
    assert "<b>w" not in page and ">25%<" in page and "97.5%" not in page


def test_predict(line):
    Path("new.csv").write_text("Planned\n\nAge;mg;note;shift\n0,5;0;a;10\n0;3;b;0\n")
    run = line("predict", "line.py", "--data", "new.csv", "--column", "dose=mg", "--method", "laplace")
    assert run.status == 0, run.err
    table = pd.read_csv("out/line-prediction/predictions.csv", index_col="label")
    assert table[["shift", "mean", "sd"]].to_numpy() == pytest.approx(
        np.array([[10, 12, 1.125**0.5], [0, 3, 2]]), abs=0.03
    )
    found = json.loads(Path("out/line-prediction/results.json").read_text())["prediction"]
    assert found["fits"]["laplace"]["verdict"] == "agrees"
    assert found["predictions"]["y[1]"]["upper"] == pytest.approx(table["upper"]["y[1]"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("age,shift\n1,0\n", "no column 'dose'"),
        ("age,dose,shift\n1,2,0.5\n", "row 2, column shift"),
        ("age,dose,shift\n1,,0\n", "row 2, column dose"),
        ("age,dose,shift\n", "rows"),
    ],
)
def test_a_bad_table_is_refused(line, text, cause):
    Path("new.csv").write_text(text)
    run = line("predict", "line.py", "--data", "new.csv")
    assert run.status == 2 and cause in run.err and not Path("out").exists()


def test_from_python_each_table_has_a_page_and_a_notebook_view(tmp_path):
    with pm.Model() as model:
        pm.Normal("<i>y", pm.Normal("<i>w") * pm.Data("x", [1.0, 2]), observed=[1.0, 2])
    truth = ak.exact(model)
    for table in (ak.sensitivity(truth), ak.predict(truth, {"x": np.arange(9.0)})):
        assert "<img" in (view := table._repr_html_()) and "<i>" not in view
        assert "<img" in ak.report(table, tmp_path).read_text()
        with pytest.raises(ak.BadInput, match="as it was returned"):
            ak.report(table[:1], tmp_path)
        table["mine"] = 1
        assert "mine" in table._repr_html_()


def test_quantities_take_names_and_read_other_columns_of_the_new_rows(line):
    Path("new.csv").write_text("age,dose,shift,People,sex\n1,0,0,30,f\n0,1,2,10,m\n")
    asked = ["share=sum(y * people) / sum(people)", "gap=y[0] - y[1]"]
    run = line("predict", "line.py", "--data", "new.csv", "--var", *asked)
    assert run.status == 0, run.err
    table = pd.read_csv("out/line-prediction/predictions.csv", index_col="label")
    assert table["mean"].to_dict() == pytest.approx({"share": 3.75, "gap": 1}, abs=0.02)
    for command in ("check --method laplace", "recommend --method laplace", "sensitivity"):
        run = line(*command.split(), "--var", "total=sum('<b>w')", "--seed", 1, "line.py")
        assert run.status == 0 and "total" in run.out, run.err
