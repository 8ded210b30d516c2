"""Choosing a model

Training error always favours the most flexible polynomial. Held-out data, penalties and the evidence each find where
flexibility stops paying.
"""

from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from pydantic import Field

from answerkey.inference import least_squares as ls
from answerkey.inference.checking import Comparison
from answerkey.inference.errors import NoExactAnswer
from answerkey.inference.selection import compare
from answerkey.models import Column, Exercise, Lesson, Picture, Positive, Question, Slider, Story, Table, run
from answerkey.models.polynomial_regression import Formula, powers, regression, turned, warnings
from answerkey.reports import plots
from answerkey.reports.words import TRUST

X = np.linspace(0, 1, 25)
T = np.sin(2 * np.pi * X) + np.random.default_rng(5).normal(0, 0.3, 25)

Rows = Annotated[Any, Column(fewest_rows=5, most_rows=100_000)]


def held_out(design: Any, t: Any, folds: int, ridge: float = 0.0) -> dict[str, float]:
    """RMS errors of least squares."""
    part = np.array(["training", "validation", "training", "test", "training"])[np.arange(len(t)) % 5]
    errors = t - design @ ls.weights(design[part == "training"], t[part == "training"], ridge)
    found = {name: ls.rms(errors[part == name]) for name in ("training", "validation", "test")}
    return found | {"S-fold": ls.fold_rms(design, t, folds, ridge), "leave-one-out": ls.loo_rms(design, t, ridge)}


PSIS = {"loo": "exact leave-one-out", "psis_loo": "PSIS estimate", "psis_error": "its error"}
PSIS |= {"psis_k_hat": "worst k-hat", "psis_verdict": "can it be trusted?"}


def curves(table: Any, label: str, ax: Axes, _: Comparison) -> None:
    """Overfitting can be worse by powers of ten, and then the scale is logarithmic."""
    for shade, marker, name in zip([*plots.OTHERS, "black"], "os^vD", table):
        ax.plot(table[name], marker=marker, markersize=4, linewidth=1.3, color=shade, label=name)
    ax.set(xlabel=table.index.name, ylabel=label)
    ax.locator_params(axis="x", integer=True)
    plots.log_scale(ax)


def lesson(
    x: Rows = X,
    t: Rows = T,
    order: Annotated[int, Field(ge=0, le=15)] = 9,
    alpha: Positive = 0.005,
    beta: Positive = 11.1,
    folds: Annotated[int, Field(ge=2, le=20)] = 4,
) -> Lesson:
    orders = range(order + 1)
    # The textbook formula is that of the lecture on polynomial regression, at each order.
    formulas = [Formula(powers(x, m), t, alpha, beta) for m in orders]
    best = int(np.argmax([formula.log_evidence for formula in formulas]))  # the order that the evidence chooses

    with pm.Model() as model:
        w = pm.Normal("w", 0, tau=alpha, shape=best + 1)
        pm.Normal("t", powers(x, best) @ w, tau=beta, observed=t)
        pm.Deterministic("middle", powers((x.min() + x.max()) / 2, best)[0] @ w)

    try:
        ranked = compare({m: regression(x, t, m, alpha, beta) for m in orders}, folds=folds).sort_index()
    except NoExactAnswer:
        ranked = compare({m: turned(x, t, m, alpha, beta).build() for m in orders}, folds=folds).sort_index()

    errors = pd.DataFrame([held_out(powers(x, m), t, folds) for m in orders]).rename_axis("order")
    ridges = pd.DataFrame(
        [held_out(powers(x, order), t, folds, np.exp(s)) for s in range(-24, 3, 2)],
        pd.Index(range(-24, 3, 2), name="ln λ"),
    )
    ridges["log evidence"] = [formulas[order].with_prior(beta * np.exp(s)).log_evidence for s in ridges.index]
    names = {
        "log_evidence": "log evidence",
        "probability": "probability",
        "aic": "AIC",
        "bic": "BIC",
        "s_fold": "exact S-fold",
        "loo": "exact leave-one-out",
    }
    scores = ranked.filter(names).rename(columns=names).rename_axis("order")
    shown = scores.filter(["log evidence", "AIC", "BIC", "exact leave-one-out"])
    shortfalls = shown.max() - shown

    def data(ax: Axes, _: Comparison, m: int = best) -> dict[str, float]:
        grid, weights = np.linspace(x.min(), x.max(), 200), ls.weights(powers(x, m), t)
        plots.scatter(ax, x, t, "x", "t")
        ax.plot(grid, powers(grid, m) @ weights, color=plots.OTHERS[0], linewidth=2, label="least squares")
        return {
            "error on these points": ls.rms(t - powers(x, m) @ weights),
            "leave-one-out error": errors["leave-one-out"][m],
        }

    def choice(column: Any) -> float:
        return float(column.idxmin()) if column.notna().any() else np.nan

    return Lesson(
        model,
        story=STORY.given(
            count=len(x),
            default=x is X,
            order=order,
            alpha=alpha,
            beta=beta,
            folds=folds,
            best=best,
            by_error=choice(errors["leave-one-out"]),
            by_density=choice(-scores["exact leave-one-out"]) if "loo" in ranked else np.nan,
        ),
        moments={"w": formulas[best].at(np.eye(best + 1), noise=False).moments()},
        questions=[
            Question("best order by evidence", best, solver=ranked["log_evidence"].idxmax()),
            *(Question(f"best order by {name} error", choice(errors[name])) for name in errors.drop(columns="test")),
            *(Question(f"best order by {name}", choice(-scores[name])) for name in scores.filter(["AIC", "BIC"])),
            Question(f"best ln λ at order {order}, by leave-one-out error", choice(ridges["leave-one-out"])),
            *(
                Question(f"log evidence at order {m}", formulas[m].log_evidence, solver=ranked["log_evidence"][m])
                for m in orders
            ),
        ],
        spare=turned(x, t, best, alpha, beta),
        warnings=warnings(x, t, order, alpha),
        pictures=[
            Picture(
                "The data, and a curve of each order",
                "The error on the points that were fitted only falls as the order rises. The error on a point that "
                "was left out falls, and then rises. Both are roots of mean squares.",
                data,
                "question",
                [Slider("m", "The order", orders)],
            ),
            Picture(
                "Errors by order",
                "Lower is better; RMS is the root of the mean squared error. Training error only falls. The others "
                "stop falling once the curve starts to fit noise.",
                partial(curves, errors, "RMS error"),
            ),
            Picture(
                "Scores by order",
                "Each score is shown as its shortfall from its own best, so it chooses the order at which it is 0.",
                partial(curves, shortfalls, "shortfall in log score"),
            ),
            Picture(
                f"Errors by ridge weight, at order {order}",
                "A small λ overfits and a large one flattens the curve.",
                partial(curves, ridges[errors.columns], "RMS error"),
            ),
        ],
        tables=[
            Table(
                "Least-squares errors by order",
                f"RMS errors; S = {folds}. Choose by validation, then quote the test error. "
                "An error is undefined where there are too few rows to fix the weights.",
                errors.reset_index(),
                folded=True,
            ),
            Table(
                "Scores by order",
                "Higher is better. The exact scores are log predictive densities of the Bayesian model. "
                "AIC and BIC are undefined where least squares leaves no residual.",
                scores.reset_index(),
                "scores.csv",
                folded=True,
            ),
            Table(
                "Errors by ridge weight",
                f"At order {order}. The evidence is that of the prior with α = λβ.",
                ridges.reset_index(),
                folded=True,
            ),
            Table(
                "ArviZ's PSIS-LOO, graded",
                "PSIS estimates leave-one-out from a single fit. Yes means an error within 0.1. No means one beyond "
                "that by more than the noise of the draws could explain, and Cannot tell lies between. A k-hat above "
                "0.7 is ArviZ's own warning.",
                ranked.filter(PSIS).rename_axis("order").reset_index(),
                folded=True,
                wording=PSIS | TRUST,
            ),
        ],
    )


STORY = Story(
    question=r"""
We have {{ count }} points{{ ", made by adding noise to sin(2πx)" if default }}, and will fit them with a polynomial.
Which order, from 0 to {{ order }}, should it have?

A higher order can always pass closer to the points that it was fitted to. Past some order it is only following their
noise, and predicts new points worse. That is **overfitting**.
""",
    model=r"""
There is one model for each order. Each has weights $w$ on the powers of $x$, which make up $\phi(x)$. The weights have
a Gaussian prior, and the noise is Gaussian too:

$$w \sim \mathcal{N}(0, \alpha^{-1} I) \qquad t_n \sim \mathcal{N}(w^T \phi(x_n), \beta^{-1})$$

The precisions are $\alpha = {{ alpha }}$ and $\beta = {{ beta }}$. In the code, `order` is only the highest that is
tried. The model that is made, and fitted further down, has the order `best`, which here is **{{ best }}**. `Formula`
and `powers` are those of the lecture on polynomial regression.
""",
    by_hand=r"""
There are three ways to charge for flexibility.

**Hold data out.** Fit on three rows in five, choose the order by its error on a fourth (**validation**), and quote the
error on the fifth (**test**). **S-fold cross-validation** wastes less: it holds out each of $S = {{ folds }}$ parts in
turn. **Leave-one-out** does so for every single point.

**Subtract a penalty** from the best log likelihood, for each of the $M$ parameters: the weights and the noise.

$$\text{AIC} = \ln p(D \mid w_{ML}) - M \qquad \text{BIC} = \ln p(D \mid w_{ML}) - \frac{M}{2} \ln N$$

**Compare the evidence.** A flexible model spreads its probability over many possible data sets, and so has less for the
one that was seen. No penalty needs adding:

$$p(D) = \int p(D \mid w)\, p(w)\, dw$$

Here the evidence chooses order **{{ best }}**.

{% if by_error >= 0 and by_density >= 0 %}Leave-one-out appears twice below. The leave-one-out *error* is each point's
distance from a least-squares curve that was fitted without it. The *exact leave-one-out* score is that point's log
density under the Bayesian model, prior and all. {% if by_error == by_density %}Both choose order {{ by_error }}.
{% else %}They judge different predictors, so they need not agree: the error chooses order {{ by_error }}, and the score
order {{ by_density }}. The prior holds spare weights in check, so they cost the Bayesian model little.
{% endif %}{% endif %}

One can also keep a high order and shrink its weights, by adding
$\lambda$ times their squares to the error. That is **ridge regression**, and $\lambda$ is chosen in the same ways.
""",
    fits=r"""
{% if best and not spare %}The powers of $x$ look much alike, so the weights are strongly correlated, and a mean-field
fit is far too sure of each. That matters for choosing a model too. VI's estimate of the log evidence falls short by the
fit's KL divergence, which grows with the order, so it would favour too simple a model.{% else %}Here the unknowns are
independent Gaussians, so a variational fit that converges can match the posterior perfectly.{% endif %}
""",
    exercises=[
        Exercise(
            r"Widen the prior, with $\alpha = 10^{-8}$. Which scores change, and which order does the evidence choose?",
            "Only the Bayesian scores change, since least squares, AIC and BIC use no prior. A wider prior spreads "
            "each weight's probability more thinly, so each weight costs more. The log evidence of order 9 falls from "
            "{{ before.e | digits(3) }} to {{ e | digits(3) }}, and the choice goes from {{ before.m }} to "
            "**{{ m }}**.",
            "alpha=1e-8",
            {"m": "best order by evidence", "e": "log evidence at order 9"},
        ),
        Exercise(
            r"Claim that the noise is small, with $\beta = 200$. Does the evidence choose a higher order or a lower?",
            "A higher: **{{ m }}**, where it was {{ before.m }}. The noise now has an sd of only "
            "{{ (beta ** -0.5) | digits(1) }}, so the curve must explain wiggles that were really noise.",
            "beta=200",
            {"m": "best order by evidence"},
        ),
    ],
)

if __name__ == "__main__":
    run(__file__)
