"""The central limit theorem

The mean of several throws of even a lopsided die is close to Gaussian, and closer with more throws.
"""

from functools import partial, reduce
from typing import Annotated, Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from pydantic import Field
from scipy import special, stats

from answerkey.inference.checking import Comparison
from answerkey.models import Exercise, Lesson, Picture, Positive, Question, Slider, Story, run
from answerkey.reports import plots

FACES, DIE = np.arange(1, 7), np.array([0.4, 0.1, 0.1, 0.1, 0.1, 0.2])
MEAN, SD = DIE @ FACES, np.sqrt(DIE @ FACES**2 - (DIE @ FACES) ** 2)


def totals(n: int) -> tuple[Any, Any]:
    """The possible sums of n throws, and their probabilities."""
    return np.arange(n, 6 * n + 1), reduce(np.convolve, [DIE] * n, np.ones(1))


def one_throw(ax: Axes, _: Comparison) -> None:
    ax.bar(FACES, DIE, color=plots.OTHERS[0])
    ax.set(xlabel="face", ylabel="probability")


def limit(ax: Axes, result: Comparison, n: int) -> dict[str, float]:
    (sums, chances), gaussian = totals(n), stats.norm(MEAN, SD / np.sqrt(n))
    sampled = np.random.default_rng(result.seed).choice(FACES, (4000, n), p=DIE).mean(axis=1)
    edges, x = (np.append(sums, 6 * n + 1) - 0.5) / n, np.linspace(0.5, 6.5, 300)
    heights = np.histogram(sampled, edges, density=True)[0]
    ax.stairs(heights, edges, fill=True, color="#cccccc", label="4,000 sampled")
    ax.plot(sums / n, chances * n, ".", color="black", label="exact")
    ax.plot(x, gaussian.pdf(x), **plots.style("Gaussian limit"))
    ax.set(xlabel="mean of the throws", ylabel="probability × n")
    gap = np.abs(np.cumsum(chances) - gaussian.cdf(edges[1:])).max()
    return {"sd of the mean": gaussian.std(), "the Gaussian's worst error": gap}


def lesson(
    n: Annotated[int, Field(ge=1, le=7)] = 4, mean: Annotated[float, Field(ge=1, le=6)] = 2.25, noise: Positive = 0.3
) -> Lesson:
    with pm.Model() as model:
        throws = pm.Categorical("throws", np.append(0, DIE), shape=n)
        pm.Normal("seen", throws.mean(), noise, observed=mean)

    # The textbook formula: the first throw, against the sum of the others
    others, chances = totals(n - 1)
    logs = np.log(np.outer(DIE, chances)) + stats.norm.logpdf(mean, np.add.outer(FACES, others) / n, noise)
    first = special.softmax(logs).sum(axis=1)
    sums, prior = totals(n)
    return Lesson(
        model,
        story=STORY.given(n=n, mean=mean, noise=noise, mu=MEAN, sd=SD, six=first[5]),
        moments={"throws": (first @ FACES, np.sqrt(first @ (FACES - first @ FACES) ** 2))},
        questions=[
            Question("the mean of 1, 1, 1 and 6", np.mean([1, 1, 1, 6])),
            Question(f"expected mean of {n} throws", MEAN, f"prior(E(sum(throws) / {n}))"),
            Question("its variance, σ²/n", SD**2 / n, f"prior(var(sum(throws) / {n}))"),
            Question(
                f"p(the mean is at most {mean:g})", prior[sums <= n * mean].sum(), f"prior(sum(throws) <= {n * mean})"
            ),
            Question(
                "the same, by the Gaussian limit", stats.norm(n * MEAN, SD * np.sqrt(n)).cdf(np.floor(n * mean) + 0.5)
            ),
            Question("p(the first throw was a 6, given the mean seen)", first[5], "throws[0] == 6"),
            Question("log evidence", special.logsumexp(logs), "log_evidence()"),
        ],
        pictures=[
            Picture("One throw", "The die is far from Gaussian.", one_throw, "question"),
            Picture(
                "The mean of n throws",
                "Dots are the true chances of each possible mean. Those lie 1/n apart, so each chance is multiplied "
                "by n, to be on the scale of the Gaussian's density. Its error is in the chance of a mean up to any "
                "given value.",
                partial(limit, n=n),
                sliders=[Slider("n", "Throws, n", [1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30])],
            ),
        ],
    )


STORY = Story(
    question=r"""
A made-up, lopsided die shows a one 40% of the time, a six 20% of the time, and each other face 10%. Throw it {{ n }}
time{{ "s" if n > 1 }}, and take the mean. How is that mean distributed?

Then go the other way. The mean is reported as {{ mean }}, give or take {{ noise }}. What were the throws? Many
sets of throws share a mean: 1, 1, 1 and 6 make 2.25, and so do 2, 2, 2 and 3.
""",
    model=r"""
Each throw $x_i$ picks a face with those chances, $\pi$. The report is the mean of the throws plus Gaussian noise, of
sd $s = {{ noise }}$:

$$x_i \sim \text{Categorical}(\pi) \qquad \text{seen} \sim \mathcal{N}(\bar{x}, s^2)$$

PyMC counts states from 0, so the code gives state 0 no chance, and each other state is its face.
""",
    by_hand=r"""
One throw has mean $\mu = {{ mu }}$ and variance $\sigma^2 = {{ sd**2 }}$. The **central limit theorem** says that the
mean of $n$ throws tends to a Gaussian with the same centre and $1/n$ of the variance, whatever the die:

$$\bar{x} = \frac{1}{n} \sum_i x_i \;\to\; \mathcal{N}\left(\mu, \frac{\sigma^2}{n}\right)$$

Its true distribution comes from adding one throw at a time, and counting the ways to reach each total.

To go backwards, Bayes' rule weighs each face of the first throw, and each total of the others, by how well they explain
the report. The posterior chance that the first throw was a six is **{{ six | digits(3) }}**, against a prior of 0.2.
""",
    fits=r"""
{% if n > 1 %}The throws were independent, but given their mean they are not: one high throw forces the others low. A
variational fit keeps each throw independent, so it can hold their mean steady only by all but fixing each one. It picks
one way to make the total, and forgets that the throws could have come in any order.{% else %}With one throw there is
nothing for it to depend on, so a variational fit can match the posterior perfectly.{% endif %}
""",
    exercises=[
        Exercise(
            "Throw the die twice. What is the variance of the mean? How many throws would halve its sd?",
            r"It is $\sigma^2 / n$ = {{ sd**2 }} / {{ n }} = **{{ v }}**. The sd falls as $1 / \sqrt{n}$, so halving "
            "it takes four times as many throws: {{ 4 * n }}.",
            "n=2",
            {"v": "its variance, σ²/n"},
        ),
        Exercise(
            "The mean of {{ n }} throws is reported as {{ mean }}. Was the first a six?",
            "Probably: the chance is **{{ p | digits(3) }}**. The total must be near {{ n * mean }}, and the other "
            "throws can supply at most {{ 6 * (n - 1) }} of that.",
            "mean=5.5",
            {"p": "p(the first throw was a 6, given the mean seen)"},
        ),
        Exercise(
            "Report the mean of {{ mean }} vaguely, give or take {{ noise }}. What is the chance of a six now?",
            "It is **{{ p | digits(3) }}**, nearly the prior's 0.2. Every total fits so vague a report about as well, "
            "so the throws stay nearly independent, and a variational fit has little to lose.",
            "noise=2",
            {"p": "p(the first throw was a 6, given the mean seen)"},
        ),
    ],
)

if __name__ == "__main__":
    run(__file__)
