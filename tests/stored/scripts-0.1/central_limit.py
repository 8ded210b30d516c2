"""The central limit theorem

The mean of several throws of even a lopsided die is close to Gaussian, and closer with more throws.

Throws of 1, 1, 1 and 6 average 2.25. The fits go the other way: given that mean, seen with noise, what were the
throws? They then depend on each other, since one high throw forces the others low. The die is illustrative.
"""

from functools import partial, reduce
from typing import Annotated, Any

import numpy as np
import pymc as pm
from pydantic import Field
from scipy import special, stats

from answerkey.models import Lesson, Picture, Positive, Question, run
from answerkey.reports import plots

FACES, DIE = np.arange(1, 7), np.array([0.4, 0.1, 0.1, 0.1, 0.1, 0.2])
MEAN, SD = DIE @ FACES, np.sqrt(DIE @ FACES**2 - (DIE @ FACES) ** 2)


def totals(n: int) -> tuple[Any, Any]:
    """The possible sums of n throws, and their probabilities."""
    return np.arange(n, 6 * n + 1), reduce(np.convolve, [DIE] * n, np.ones(1))


def limit(n: int, ax: Any, result: Any) -> None:
    sums, chances = totals(n)
    sampled = np.random.default_rng(result.seed).choice(FACES, (4000, n), p=DIE).sum(axis=1)
    ax.bar(
        sums / n,
        np.bincount(sampled - n, minlength=len(sums)) / 4000,
        0.8 / n,
        color="#cccccc",
        label="4,000 sampled means",
    )
    ax.plot(sums / n, chances, ".", color="black", label="exact")
    x = np.linspace(1, 6, 300)
    ax.plot(x, stats.norm(MEAN, SD / np.sqrt(n)).pdf(x) / n, **plots.style("Gaussian limit"))
    ax.set(xlabel=f"mean of {n} throws" if n > 1 else "one throw", ylabel="probability")


def lesson(
    n: Annotated[int, Field(ge=1, le=7)] = 4, mean: Annotated[float, Field(ge=1, le=6)] = 2.25, noise: Positive = 0.3
) -> Lesson:
    with pm.Model() as model:
        throws = pm.Categorical("throws", np.append(0, DIE), shape=n)  # state 0 is impossible, so states are faces
        pm.Normal("seen", throws.mean(), noise, observed=mean)

    # The textbook formula: the first throw, against the sum of the others
    others, chances = totals(n - 1)
    logs = np.log(np.outer(DIE, chances)) + stats.norm.logpdf(mean, np.add.outer(FACES, others) / n, noise)
    first = special.softmax(logs).sum(axis=1)
    sums, prior = totals(n)
    return Lesson(
        model,
        maths=[r"\bar{x} = \frac{1}{n} \sum_i x_i \;\to\; N\left(\mu, \frac{\sigma^2}{n}\right)"],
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
            Picture(
                f"n = {count}",
                "Dots are exact, bars are sampled, and the curve is the Gaussian with the same mean and variance.",
                partial(limit, count),
            )
            for count in sorted({1, n, 10, 30})
        ],
    )


if __name__ == "__main__":
    run(__file__)
