"""A lecture as a Jupyter notebook. Its data, model, formula and pictures are the script's own lines."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from answerkey.inference.checking import Comparison
from answerkey.inference.teach.lesson import Taught
from answerkey.reports.listing import Listing, Statement, as_code
from answerkey.reports.prose import fill

FILE = "notebook.ipynb"
_IMPORTS = ["import answerkey as ak", "import arviz as az", "import matplotlib.pyplot as plt", "import pymc as pm"]
_CODE: dict[str, Any] = {"cell_type": "code", "execution_count": None, "outputs": []}

type Cell = str | list[Statement]  # Markdown, or code

_MOMENTS = """
def side_by_side(name, mean, sd):
    draws = idata.posterior[name]
    columns = {
        "mean, by formula": mean,
        "mean of the draws": draws.mean(("chain", "draw")),
        "sd, by formula": sd,
        "sd of the draws": draws.std(("chain", "draw")),
    }
    return pd.DataFrame({key: np.broadcast_to(value, draws.shape[2:]).ravel() for key, value in columns.items()})

pd.concat({name: side_by_side(name, *pair) for name, pair in moments.items()})
"""
_ANSWERS = """
def solved(question):
    if not question.query or np.isnan(question.formula):
        return question.solver
    asked = comparison.reference if question.on is None else question.on
    return ak.query(asked, question.query, question.given).value

pd.DataFrame([(q.label, q.formula, solved(q)) for q in questions], columns=["question", "formula", "solver"])
"""
_SHOW = """
def show(picture, **values):
    ax = plt.figure(figsize=(6, 4)).add_subplot(title=picture.title)
    numbers = picture.draw(ax, comparison, **values)
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    plt.show()
    print(picture.reading)
    if picture.sliders and numbers:
        print(pd.Series(numbers).to_string())

for each in pictures:
    show(each)
"""


def _mcmc(result: Comparison, listing: Listing) -> Iterator[Cell]:
    names = json.dumps([rv.name for rv in result.model.free_RVs])
    yield "## MCMC\n\n`pm.sample` runs several chains, and keeps their draws in `idata.posterior`."
    yield listing.take(f"idata = pm.sample(model=model, chains=4, random_seed={result.seed})")
    yield (
        "ArviZ's diagnostics see only the draws. `r_hat` should be below 1.01 and each `ess` above 400, and the "
        "chains' traces should overlap."
    )
    yield listing.take(f"az.summary(idata, var_names={names})")
    if any(rv.ndim for rv in result.model.free_RVs):
        few = 'first_few = {dim: slice(4) for dim in idata.posterior.dims if dim not in ("chain", "draw")}'
        yield listing.take(f"{few}\naz.plot_trace(idata.isel(first_few), var_names={names});")
    else:
        yield listing.take(f"az.plot_trace(idata, var_names={names});")


def _vi(result: Comparison, listing: Listing) -> Iterator[Cell]:
    yield "## Variational inference"
    if result.model.discrete_value_vars:
        yield (
            "`pm.fit` follows gradients, so it cannot fit discrete unknowns. answerkey's own variational fits can, "
            "and they run in the comparison below."
        )
        return
    yield (
        "`pm.fit` runs ADVI for 10,000 steps, whether or not it has arrived by then. Its loss is a noisy estimate of "
        "minus the ELBO, and should have levelled off."
    )
    yield listing.take(
        f"approximation = pm.fit(model=model, random_seed={result.seed})\n"
        f"idata_vi = approximation.sample(4000, random_seed={result.seed})\n"
        'pd.Series(approximation.hist).rolling(100).mean().plot(xlabel="step", ylabel="loss");'
    )


def _comparison(result: Comparison, taught: Taught, listing: Listing) -> Iterator[Cell]:
    lesson, has_vi = taught.lesson, not result.model.discrete_value_vars
    yield "## The comparison"
    if lesson.moments:
        yield "MCMC's draws should have the formula's mean and sd, to within Monte Carlo error."
        yield listing.take(_MOMENTS)
    yield (
        "answerkey solves the model without the formula, and grades each fit against that. Here `nuts` is "
        f"`pm.sample`'s fit{', and `advi` is that of `pm.fit`' * has_vi}. The others are answerkey's own."
    )
    methods = json.dumps([name for name in lesson.methods if name not in ("mcmc", "nuts", "advi")])
    fits = '{"nuts": idata, "advi": idata_vi}' if has_vi else '{"nuts": idata}'
    mark = "idata_vi.posterior.attrs.update(independent=1, approximate=1)  # these draws are no chain\n" * has_vi
    yield listing.take(f"{mark}comparison = ak.check(model, methods={methods}, fits={fits})\ncomparison")
    if lesson.questions:
        yield "Each `Question` holds the formula's answer, and a query that puts the same question to the solver."
        yield listing.part("questions") + listing.take(_ANSWERS)
    if lesson.pictures:
        yield "## The pictures"
        yield listing.part("pictures")
        yield listing.take(_SHOW)
    for i, picture in [(i, x) for i, x in enumerate(lesson.pictures) if x.sliders][:1]:
        yield "Where the page has a slider, you can give a value by name."
        values = (f"{x.name}={value:g}" for x in picture.sliders for value in list(x.values)[:2][-1:])
        yield listing.take(f"show({', '.join([f'pictures[{i}]', *values])})")


def _cells(result: Comparison, taught: Taught, story: Mapping[str, str]) -> Iterator[Cell]:
    listing = Listing(taught.origin.script, taught.origin.given, _IMPORTS)
    yield "\n\n".join([f"# {taught.title}", *taught.introduction, story["question"]])
    yield (
        f"`answerkey lectures` wrote this notebook as `{result.name}/{FILE}`. Run it where answerkey is installed. "
        "Running the lecture again replaces that file, so save your changes elsewhere."
    )
    yield []  # for the imports, which are known only at the end
    yield "## The data and the settings\n\nChange any of these, and run the cells below again."
    yield listing.arguments()
    yield f"## The model\n\n{story['model']}"
    yield listing.model(taught.spare)
    yield from _mcmc(result, listing)
    yield from _vi(result, listing)
    yield f"## The answer by hand\n\n{story['by_hand']}"
    if taught.lesson.moments:
        yield listing.part("moments") + listing.take("moments")
    yield from _comparison(result, taught, listing)
    if taught.exercises:
        yield "## Try this\n\nEach starts from the lecture's own data and settings."
    for worked in taught.exercises:
        question, working = (fill(x, worked.facts) for x in (worked.exercise.question, worked.exercise.working))
        yield f"{question}\n\n<details><summary>Answer</summary>\n\n{working}\n\n</details>"


def _cell(number: int, cell: Cell) -> dict[str, Any]:
    text = cell.replace(r"\allowbreak", "").strip() if isinstance(cell, str) else as_code(cell)
    kind = {"cell_type": "markdown"} if isinstance(cell, str) else _CODE
    return {**kind, "id": f"cell-{number}", "metadata": {}, "source": text.splitlines(keepends=True)}


def notebook(result: Comparison, taught: Taught, story: Mapping[str, str]) -> str:
    """In nbformat 4.5. `story` has each part as Markdown. Raises NotPlain if the script cannot be unwrapped."""
    cells = list(_cells(result, taught, story))
    imports = [x for cell in cells if not isinstance(cell, str) for x in cell if x.kind == "import"]
    cells = [cell if isinstance(cell, str) else [x for x in cell if x.kind != "import"] for cell in cells]
    cells[2] = imports
    whole = {
        "cells": [_cell(i, cell) for i, cell in enumerate(filter(None, cells))],
        "metadata": {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return json.dumps(whole, indent=1) + "\n"
