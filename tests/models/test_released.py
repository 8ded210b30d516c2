"""A user's copy of a released lecture script keeps working, with all that it imports."""

import ast
import importlib
import inspect
import json
from pathlib import Path

import pytest

from answerkey import lessons
from answerkey.course import COURSE, Inputs
from helpers import answers_of

STORED = Path(__file__).parents[1] / "stored"
RELEASED = STORED / "scripts-3349369"

SIGNATURES = {
    "reports.plots": "style(name) colour(name) OTHERS band(ax,x,mean,sd,name) bars(ax,names,heights) "
    "ellipse(ax,mean,covariance,name) histograms(ax,draws,edges) scatter(ax,x,y,x_label,y_label)",
    "inference.brute": "grid(log_density,ranges,cost) Mixture(chances,means,variances) Spectrum(design,t)",
    "inference.least_squares": "weights(design,t,ridge) rms(errors) noise_precision(design,t) "
    "fold_rms(design,t,number,ridge) loo_rms(design,t,ridge)",
    "inference.curves": "predictive(posterior,name,design)",
    "inference.selection": "compare(models,folds,seed)",
    "inference.errors": "BadInput",
    "models.polynomial_regression": "powers(x,order) regression(x,t,order,alpha,beta) Formula(design,t,alpha,beta) "
    "Order warnings(x,t,order,alpha)",
    "models": "Lesson(model,maths,moments,questions,pictures,tables,notes,warnings,methods) "
    "Question(label,formula,query,given,on,fits,solver) Picture(title,reading,draw) Table(title,reading,rows,file) "
    "Column(kind,fewest_rows,most_rows,least,whole) scale_warning(name,values,scale,remedy,centre) run(script) "
    "Numbers Binary Counts Positive Probability Shape Points",
}


@pytest.mark.parametrize("module", SIGNATURES)
def test_what_the_released_manual_names_keeps_its_arguments(module):
    for text in SIGNATURES[module].split():
        call = ast.parse(text, mode="eval").body
        found = getattr(importlib.import_module(f"answerkey.{module}"), text.partition("(")[0])
        if isinstance(call, ast.Call):
            parameters, old = inspect.signature(found).parameters, [x.id for x in call.args]
            assert list(parameters)[: len(old)] == old
            assert all(
                x.default is not x.empty or x.kind == x.VAR_KEYWORD for x in list(parameters.values())[len(old) :]
            )


@pytest.mark.parametrize("name", COURSE)
def test_a_released_script_still_meets_its_formula(name):
    lesson = lessons.read(RELEASED / f"{name.replace('-', '_')}.py", Inputs()).build()
    assert len(answers_of(lesson)) == len(lesson.questions)


@pytest.mark.parametrize(
    ("script", "picture"),
    [("polynomial_regression", "The predictive band"), ("fruit_box", "Which box"), ("high_dimensions", "thin shell")],
)
def test_a_released_script_runs_whole(cli, script, picture):
    run = cli("lectures", RELEASED / f"{script}.py", "--method", "fullrank", "--json")
    assert run.status == 0 and json.loads(run.out)["fits"]["fullrank"]["verdict"] == "agrees"
    page = Path("out", script.replace("_", "-"), "report.html").read_text(encoding="utf-8")
    assert picture in page and "<math" in page
