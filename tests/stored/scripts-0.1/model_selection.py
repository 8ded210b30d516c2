"""Choosing a model

Training error always favours the most flexible polynomial. Held-out data, penalties and the evidence each find where
flexibility stops paying.

The model fitted below is the order with the highest evidence. The hold-out scores train on three rows in five, and
validate and test on one each; the other scores use all rows. The default data are 25 noisy points of sin(2πx).
"""

from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from answerkey.inference import least_squares as ls
from answerkey.inference.selection import compare
from answerkey.models import Column, Lesson, Picture, Positive, Question, Table, run
from answerkey.models.polynomial_regression import Formula, Order, powers, regression, warnings
from answerkey.reports import plots

X = np.linspace(0, 1, 25)
T = np.sin(2 * np.pi * X) + np.random.default_rng(5).normal(0, 0.3, 25)

Rows = Annotated[Any, Column(fewest_rows=5, most_rows=100_000)]


def held_out(design: Any, t: Any, folds: int, ridge: float = 0.0) -> dict[str, float]:
    """RMS errors of least squares."""
    part = np.array(["training", "validation", "training", "test", "training"])[np.arange(len(t)) % 5]
    errors = t - design @ ls.weights(design[part == "training"], t[part == "training"], ridge)
    found = {name: ls.rms(errors[part == name]) for name in ("training", "validation", "test")}
    return found | {"S-fold": ls.fold_rms(design, t, folds, ridge), "leave-one-out": ls.loo_rms(design, t, ridge)}


def lesson(
    x: Rows = X,
    t: Rows = T,
    order: Order = 9,
    alpha: Positive = 0.005,
    beta: Positive = 11.1,
    folds: Annotated[int, Field(ge=2, le=20)] = 4,
) -> Lesson:
    orders = range(order + 1)
    models = {m: regression(x, t, m, alpha, beta) for m in orders}
    ranked = compare(models, folds=folds).sort_index()
    formulas = [Formula(powers(x, m), t, alpha, beta) for m in orders]
    best = int(np.argmax([formula.log_evidence for formula in formulas]))

    errors = pd.DataFrame([held_out(powers(x, m), t, folds) for m in orders]).rename_axis("order")
    ridges = pd.DataFrame(
        [held_out(powers(x, order), t, folds, np.exp(s)) for s in range(-24, 3, 2)],
        pd.Index(range(-24, 3, 2), name="ln λ"),
    )
    ridges["log evidence"] = [Formula(powers(x, order), t, beta * np.exp(s), beta).log_evidence for s in ridges.index]
    names = {
        "log_evidence": "log evidence",
        "probability": "probability",
        "aic": "AIC",
        "bic": "BIC",
        "s_fold": "exact S-fold",
        "loo": "exact leave-one-out",
    }
    scores = ranked.filter(names).rename(columns=names).rename_axis("order")
    psis = ranked.filter(["loo", "psis_loo", "psis_error", "psis_k_hat", "psis_verdict"]).rename_axis("order")

    def curves(table: Any, label: str, ax: Any, _: Any) -> None:
        for shade, name in zip([*plots.OTHERS, "black"], table):
            ax.plot(table[name], "o-", markersize=3, color=shade, label=name)
        low, high = np.nanquantile(table, [0.1, 1] if label.startswith("log") else [0, 0.85])
        ax.set(
            xlabel=table.index.name, ylabel=label, ylim=np.nan_to_num([low - (high - low) / 8, high + (high - low) / 8])
        )

    def choice(column: Any) -> float:
        return float(column.idxmin()) if column.notna().any() else np.nan

    return Lesson(
        models[best],
        maths=[
            r"\text{AIC} = \ln p(D \mid w_{ML}) - M",
            r"\text{BIC} = \ln p(D \mid w_{ML}) - \frac{M}{2} \ln N",
            r"p(D) = \int p(D \mid w)\, p(w)\, dw",
        ],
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
        notes=[
            "M counts the weights and β_ML. A score is undefined where its least-squares fit is underdetermined, or "
            "needs β_ML and leaves no residual."
        ],
        warnings=warnings(x, t, order, alpha),
        pictures=[
            Picture(
                "Errors by order",
                "Lower is better. Training error only falls; the others turn up again as the curve starts to "
                "fit noise.",
                partial(curves, errors, "RMS error"),
            ),
            Picture(
                "Scores by order",
                "Higher is better. The evidence penalises flexibility with no held-out data.",
                partial(curves, scores.filter(["log evidence", "AIC", "BIC", "exact leave-one-out"]), "log score"),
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
                f"RMS errors; S = {folds}. Choose by validation, then quote the test error.",
                errors.reset_index(),
            ),
            Table(
                "Scores by order",
                "Higher is better. The exact scores are log predictive densities of the Bayesian model.",
                scores.reset_index(),
                "scores.csv",
            ),
            Table(
                "Errors by ridge weight",
                f"At order {order}. The evidence is that of the prior with α = λβ.",
                ridges.reset_index(),
            ),
            Table(
                "ArviZ's PSIS-LOO, graded",
                "It agrees if within 0.1 of the exact value. A k-hat above 0.7 is ArviZ's own warning.",
                psis.reset_index(),
            ),
        ],
    )


if __name__ == "__main__":
    run(__file__)
