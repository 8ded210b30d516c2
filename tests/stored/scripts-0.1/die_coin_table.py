"""A die, a coin and a table of counts

Joint, marginal and conditional probabilities are all ratios of counts in one table: the sum and product rules.

Counts only estimate the chances behind them. A Dirichlet prior over the cells gives a posterior that says how well.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from answerkey.models import Counts, Lesson, Picture, Question, Shape, Table, run
from answerkey.reports import plots

THROWS = pd.DataFrame({"tail": [3, 4, 2, 5, 1, 5], "head": [2, 2, 4, 2, 4, 1]}, index=list("123456"))
NINE_BY_TWO = pd.DataFrame(
    {"Y = 1": [3, 6, 8, 7, 4, 2, 1, 0, 0], "Y = 2": [0, 0, 1, 2, 4, 6, 8, 5, 3]}, index=list("123456789")
)


def histograms(counts: Any, name: str) -> list[Picture]:
    def draw(shares: Any, ax: Any, _: Any) -> None:
        plots.bars(ax, list(shares.index), {str(column): shares[column] for column in shares.columns[:4]})
        ax.set(xlabel="row", ylabel="probability")

    joint = counts / counts.to_numpy().sum()
    return [
        Picture(
            f"Joint, {name}", "All the bars together add up to 1 (up to four columns are drawn).", partial(draw, joint)
        ),
        Picture(
            f"Marginal, {name}",
            "The sum rule: add the joint bars of each row.",
            partial(draw, joint.sum(axis=1).to_frame("any column")),
        ),
        Picture(
            f"Conditional, {name}",
            "Given a column: its joint bars, scaled to add up to 1.",
            partial(draw, joint / joint.sum()),
        ),
    ]


def lesson(counts: Counts = THROWS, a: Shape = 1) -> Lesson:
    n, total = counts.to_numpy(), counts.to_numpy().sum()
    with pm.Model() as model:
        cells = pm.Dirichlet("cells", np.full(n.size, a))
        pm.Multinomial("counts", total, cells, observed=n.ravel())

    with pm.Model() as tally:  # one of the recorded throws, picked at random
        cell = pm.Categorical("cell", n.ravel() / total)
        for name, index in zip(("row", "column"), np.indices(n.shape)):
            pm.Deterministic(name, pt.as_tensor(index.ravel())[cell])

    # The textbook formula
    posterior = stats.dirichlet(a + n.ravel())
    rows, columns, last = counts.index, counts.columns, n.shape[1] - 1
    r3, r5, r6 = (min(i, len(n) - 1) for i in (2, 4, 5))
    return Lesson(
        model,
        maths=[
            r"p(x_i, y_j) = \frac{n_{ij}}{N}, \quad p(x_i) = \sum_j p(x_i, y_j)",
            r"p(x_i, y_j) = p(y_j \mid x_i)\, p(x_i)",
            r"p(\text{cells} \mid n) = \text{Dirichlet}(a + n)",
        ],
        moments={"cells": (posterior.mean(), np.sqrt(posterior.var()))},
        questions=[
            Question(f"p({rows[0]}, {columns[0]})", n[0, 0] / total, "row == 0 and column == 0", on=tally),
            Question(
                f"p({rows[r5]}, {columns[last]})", n[r5, last] / total, f"row == {r5} and column == {last}", on=tally
            ),
            Question(f"p({rows[r6]})", n[r6].sum() / total, f"row == {r6}", on=tally),
            Question(
                f"p({columns[last]})" + " as a column" * (columns[last] == rows[r6]),
                n[:, last].sum() / total,
                f"column == {last}",
                on=tally,
            ),
            Question(
                f"p({columns[last]} given {rows[r3]})",
                n[r3, last] / n[r3].sum(),
                f"column == {last}",
                f"row == {r3}",
                on=tally,
            ),
            Question(
                f"p({rows[r6]} given {columns[0]})", n[r6, 0] / n[:, 0].sum(), f"row == {r6}", "column == 0", on=tally
            ),
            Question(f"posterior mean of the chance of ({rows[0]}, {columns[0]})", posterior.mean()[0], "E(cells[0])"),
            Question(
                "log evidence",
                stats.dirichlet_multinomial.logpmf(n.ravel(), np.full(n.size, a), total),
                "log_evidence()",
            ),
        ],
        notes=["The scalars cells[0], cells[1] and so on run along each row of the table in turn."],
        pictures=histograms(counts, "this table")
        + (histograms(NINE_BY_TWO, "an illustrative 9 × 2 table") if counts is THROWS else []),
        tables=[Table("The counts", f"N = {total:,} in all.", counts.reset_index(names=" "), "counts.csv")],
    )


if __name__ == "__main__":
    run(__file__)
