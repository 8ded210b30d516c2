"""A die, a coin and a table of counts

Joint, marginal and conditional probabilities are all ratios of counts in one table: the sum and product rules.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from matplotlib.axes import Axes
from scipy import stats

from answerkey.inference.checking import Comparison
from answerkey.models import Counts, Exercise, Lesson, Picture, Question, Shape, Slider, Story, Table, run
from answerkey.reports import plots

THROWS = pd.DataFrame({"tail": [3, 4, 2, 5, 1, 5], "head": [2, 2, 4, 2, 4, 1]}, index=list("123456"))
NINE_BY_TWO = pd.DataFrame(
    {"Y = 1": [3, 6, 8, 7, 4, 2, 1, 0, 0], "Y = 2": [0, 0, 1, 2, 4, 6, 8, 5, 3]}, index=list("123456789")
)


def histograms(counts: Any, name: str, rows: str) -> list[Picture]:
    def draw(shares: Any, ax: Axes, _: Comparison) -> None:
        plots.bars(ax, list(shares.index), {str(column): shares[column] for column in shares.columns[:4]})
        ax.set(xlabel=rows, ylabel="probability")

    joint, cut = counts / counts.to_numpy().sum(), " The first four columns are drawn." * (counts.shape[1] > 4)
    return [
        Picture(f"Joint, {name}", "All the cells together add up to 1." + cut, partial(draw, joint)),
        Picture(
            f"Marginal, {name}",
            "The sum rule: add the joint bars of each row.",
            partial(draw, joint.sum(axis=1).to_frame("any column")),
        ),
        Picture(
            f"Conditional, {name}",
            "Given a column: its joint bars, scaled to add up to 1." + cut,
            partial(draw, joint / joint.sum()),
        ),
    ]


def lesson(counts: Counts = THROWS, a: Shape = 1) -> Lesson:
    n, total = counts.to_numpy(), counts.to_numpy().sum()
    names = [f"{row}, {column}" for row in counts.index for column in counts.columns]
    with pm.Model(coords={"cell": names}) as model:
        cells = pm.Dirichlet("cells", np.full(n.size, a), dims="cell")
        pm.Multinomial("counts", total, cells, observed=n.ravel())

    with pm.Model() as tally:  # one of the recorded throws, picked at random
        cell = pm.Categorical("cell", n.ravel() / total)
        for name, index in zip(("row", "column"), np.indices(n.shape)):
            pm.Deterministic(name, pt.as_tensor(index.ravel())[cell])

    def update(a: float) -> Any:
        """The textbook formula: add the counts to the prior's."""
        return stats.dirichlet(a + n.ravel())

    def chances(ax: Axes, _: Comparison, a: float = a) -> dict[str, float]:
        mean, sd, places = update(a).mean(), np.sqrt(update(a).var()), np.arange(n.size)
        ax.bar(places, n.ravel() / total, color="#cccccc", label="share of the counts")
        ax.errorbar(places, mean, sd, fmt="o", color="black", markersize=4, label="posterior mean ± 1 sd")
        step = 1 + n.size // 14
        ax.set_xticks(places[::step], [name[:16] for name in names[::step]], rotation=60)
        ax.set(xlabel="cell", ylabel="chance")
        top = n.argmax()
        return {f"share of ({names[top]})": n.max() / total, "its posterior mean": mean[top], "its sd": sd[top]}

    posterior = update(a)
    rows, columns, last = counts.index, counts.columns, n.shape[1] - 1
    r3, r5, r6 = (min(i, len(n) - 1) for i in (2, 4, 5))
    pictures = histograms(counts, "of the counts", "face of the die" if counts is THROWS else "row")
    if counts is THROWS:
        beside = histograms(NINE_BY_TWO, "of the second table", "X")
        pictures = [picture for pair in zip(pictures, beside) for picture in pair]
    pictures += [
        Picture(
            "The chances behind the counts",
            "The prior pulls every cell towards an equal share, and the more so the more it counts for.",
            chances,
            sliders=[Slider("a", "The prior's count in each cell, a", [0.1, 0.3, 1, 3, 10, 30, 100])],
        )
    ]
    return Lesson(
        model,
        story=STORY.given(default=counts is THROWS, n=n, total=total, a=a, i=r6, row=rows[r6], column=columns[0]),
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
            Question(f"the same of ({names[-1]})", posterior.mean()[-1], "E(cells[-1])"),
            Question(
                "log evidence",
                stats.dirichlet_multinomial.logpmf(n.ravel(), np.full(n.size, a), total),
                "log_evidence()",
            ),
        ],
        pictures=pictures,
        tables=[
            Table(
                "The counts", f"N = {total:,} in all.", counts.reset_index(names=" "), "counts.csv", section="question"
            ),
            *[Table("The second table", "Made-up counts.", NINE_BY_TWO.reset_index(names="X"), folded=True)]
            * (counts is THROWS),
        ],
    )


STORY = Story(
    question=r"""
{% if default %}A die is thrown and a coin is tossed, {{ total }} times over, and each pair is tallied in a table: a row
for each face, and a column for each side.{% else %}A table tallies {{ total }} observations, in {{ n.shape[0] }} rows
and {{ n.shape[1] }} columns.{% endif %} If we pick one of them at random, how likely is it to be in the row
"{{ row }}"? And how likely, if we are told that it is in the column "{{ column }}"?

Counts only estimate the chances behind them, so there is a second question: how well?
""",
    model=r"""
Each cell has an unknown chance $\theta_{ij}$, and the chances add up to 1. The **Dirichlet** is the Beta distribution
for more than two outcomes, and the **Multinomial** counts how often each came up in $N$ tries:

$$\theta \sim \text{Dirichlet}(a) \qquad n \sim \text{Multinomial}(N, \theta)$$

The prior acts like $a = {{ a }}$ already tallied in every cell. In the code, $\theta$ is `cells`.
""",
    by_hand=r"""
With $X$ for the row and $Y$ for the column, the **joint** probability of a cell is its share of the whole table. The
**sum rule** adds along a row, to give the **marginal** probability of that row:

$$p(x_i, y_j) = \frac{n_{ij}}{N} \qquad p(x_i) = \sum_j p(x_i, y_j)$$

A **conditional** probability is a cell's share of its own column. Rearranged, that is the **product rule**:

$$p(x_i \mid y_j) = \frac{n_{ij}}{\sum_k n_{kj}} \qquad p(x_i, y_j) = p(x_i \mid y_j)\, p(y_j)$$

So the row "{{ row }}" has probability **{{ n[i].sum() }}/{{ total }}**{% if n.T[0].sum() %}, and given "{{ column }}"
it has **{{ n[i, 0] }}/{{ n.T[0].sum() }}**{% endif %}. As for the chances behind the table, the posterior just adds
the counts to the prior's:

$$p(\theta \mid n) = \text{Dirichlet}(a + n)$$

{% if default %}A die tells us little about a coin. So the pictures also show a second, made-up table for contrast, in
which $X$ runs from 1 to 9 and $Y$ is 1 or 2. There a high $X$ goes with $Y = 2$, and the two conditional distributions
lie far apart.{% endif %}
""",
    fits=r"""
The chances must add up to 1, so they cannot be independent. PyMC maps them to free numbers first, in a way that makes
the last cell depend on all of those at once. A mean-field fit cannot keep their errors from adding up there, so the
last cell is the one that it tends to get most wrong.
""",
    exercises=[
        Exercise(
            "The die showed a 3. What is the chance that the coin showed a head?",
            "Keep only the row for 3, which holds {{ n[2].sum() }} throws. Of those, {{ n[2, 1] }} are heads, so the "
            "chance is **{{ p | ratio }}**. Without the die it was {{ head | ratio }}.",
            asks={"p": "p(head given 3)", "head": "p(head)"},
        ),
        Exercise(
            "Let the prior count for $a = 10$ in every cell. What is the posterior mean of the chance of (6, head)?",
            "The cell has {{ a }} + {{ n[-1, -1] }}, out of {{ n.size }} × {{ a }} + {{ total }} in all. That is "
            "**{{ p | digits(3) }}**: far from its share of the counts, {{ (n[-1, -1] / total) | digits(3) }}, and "
            "near the prior's {{ (1 / n.size) | digits(3) }}.",
            "a=10",
            {"p": "the same of (6, head)"},
        ),
    ],
    further="Give `--data` any two-way table of counts, with its labels down the left and along the top.",
)

if __name__ == "__main__":
    run(__file__)
