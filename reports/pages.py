"""Self-contained HTML pages. Jinja escapes everything that a user wrote."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from latex2mathml.converter import convert
from markupsafe import Markup

from answerkey.inference.calibrate.run import Calibration
from answerkey.inference.checking import Comparison
from answerkey.inference.grade import diagnostics
from answerkey.inference.teach import curves
from answerkey.inference.teach.lesson import Taught
from answerkey.reports import figures, plots, results, words

MOST_ROWS, MOST_SAMPLERS = 25, 3


def _prose(text: str) -> Markup:
    """A docstring's `names` as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(Markup.escape(text))))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("answerkey.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "number": words.number,
    "maths": lambda latex: Markup(convert(latex, display="block")),
    "prose": _prose,
}
_templates.globals |= {
    "words": words,
    "colour": plots.colour,
    "versions": results.versions,
    "complaints": diagnostics.complaints,
}


def _model_lines(model: Any) -> list[tuple[str, str]]:
    """Each variable's name and distribution, as PyMC prints them."""
    lines = []
    for rv in model.basic_RVs[:MOST_ROWS]:
        text = rv.str_repr() if hasattr(rv, "str_repr") else ""
        lines.append((rv.name, text.rpartition(" ~ ")[2][:200] + (", observed" if rv in model.observed_RVs else "")))
    return lines


def _fit(result: Comparison, name: str) -> dict[str, Any]:
    tree, grade = result.fits[name], result.grades[name]
    fitted = tree["approximation"].to_dataset() if "approximation" in tree else {}
    parameters = [
        pd.DataFrame({key: fitted[key].to_series() for key in keys})
        for keys in (["mean", "sd"], ["probability"])
        if keys[0] in fitted
    ]
    return {
        "name": name,
        "grade": grade,
        "worst": curves.worst_first(grade.table)[:MOST_ROWS],
        "trace": figures.elbo_trace(name, fitted["elbo"].values) if "elbo" in fitted else None,
        "parameters": [table[:MOST_ROWS] for table in parameters],
    }


def _tidied(summary: pd.DataFrame) -> pd.DataFrame:
    """A centre that is zero but for rounding is shown as zero. Quantiles piled against zero keep their digits."""
    noise = 1e-12 * np.minimum(-summary["2.5%"], summary["97.5%"])
    return summary.mask(summary.abs().lt(noise, axis=0), 0.0)


def comparison_page(result: Comparison, taught: Taught | None, answers: Sequence[str]) -> str:
    samplers = [name for name, fit in result.fits.items() if not diagnostics.is_independent(fit)][:MOST_SAMPLERS]
    with figures.drawing():
        pictures = taught.lesson.pictures if taught and result.exact else ()
        return _templates.get_template("report.html").render(
            result=result,
            taught=taught,
            answers=answers,
            title=taught.title if taught else result.name,
            seed=result.seed,
            warnings=results.warnings_of(result, taught),
            model_lines=_model_lines(result.model),
            summary=_tidied(result.exact.summary(MOST_ROWS)) if result.exact else None,
            pictures=[
                figures.figure(x.title, x.reading, partial(lambda x, ax: x.draw(ax, result), x)) for x in pictures
            ],
            densities=figures.densities(result),
            fits=[_fit(result, name) for name in result.fits],
            arviz=[
                *(x for name in samplers for x in figures.sampler_plots(result, name)),
                *figures.predictive_plots(result),
            ],
            most_rows=MOST_ROWS,
        )


def calibration_page(result: Calibration) -> str:
    with figures.drawing():
        template = _templates.get_template("calibration.html")
        return template.render(
            result=result,
            title=f"Calibration of {result.name}",
            seed=result.seed,
            plots=figures.rank_plots(result),
            most_rows=MOST_ROWS,
        )


def index_page(entries: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
    """From each lecture's folder name and its results.json."""
    return _templates.get_template("index.html").render(
        entries=entries, title="Probability for machine learning, checked", seed=None
    )
