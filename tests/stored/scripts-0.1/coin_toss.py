"""Tossing a coin

After three heads in three tosses, maximum likelihood says that the coin always lands heads. A prior tempers that.

The unknown is `heads`, the coin's chance of heads. Its Beta(a, b) prior acts like a heads and b tails seen
beforehand, so the posterior just adds the counts.
"""

from typing import Any

import numpy as np
import pymc as pm
from scipy import special, stats

from answerkey.models import Binary, Lesson, Picture, Question, Shape, run
from answerkey.reports import plots

TOSSES = np.array([1, 1, 1])


def lesson(toss: Binary = TOSSES, a: Shape = 2, b: Shape = 2) -> Lesson:
    with pm.Model() as model:
        heads = pm.Beta("heads", a, b)
        pm.Bernoulli("toss", heads, observed=toss)

    # The textbook formula
    n, h = len(toss), toss.sum()
    posterior = stats.beta(a + h, b + n - h)
    log_evidence = special.betaln(a + h, b + n - h) - special.betaln(a, b)
    running = (a + np.append(0, np.cumsum(toss))) / (a + b + np.arange(n + 1))  # p(heads) after each toss
    stepwise = np.log(np.where(toss, running[:-1], 1 - running[:-1])).sum()

    def curves(ax: Any, _: Any) -> None:
        x = np.linspace(0, 1, 601)
        ax.plot(x, stats.beta(a, b).pdf(x), **plots.style("prior"))
        ax.plot(x, posterior.pdf(x), **plots.style("exact"))
        ax.plot(x, x**h * (1 - x) ** (n - h), **plots.style("likelihood"))
        ax.set(xlabel="chance of heads", ylabel="density, or likelihood")

    def updates(ax: Any, _: Any) -> None:
        ax.plot(running[:2000], marker="o" if n < 40 else None, **plots.style("exact"))
        ax.set(xlabel="tosses seen", ylabel="p(next toss is heads)", ylim=(0, 1))
        ax.locator_params(axis="x", integer=True)

    return Lesson(
        model,
        maths=[
            r"p(D \mid \mu) = \mu^{h} (1 - \mu)^{n - h}, \quad \mu = \text{heads}",
            r"p(\mu \mid D) = \text{Beta}(\mu \mid a + h,\; b + n - h)",
            r"p(D) = \frac{B(a + h,\; b + n - h)}{B(a, b)}",
        ],
        moments={"heads": (posterior.mean(), posterior.std())},
        questions=[
            Question("p(next toss is heads)", posterior.mean(), "E(heads)"),
            Question("the same, updating toss by toss", running[-1], "E(heads)"),
            Question("p(the coin favours heads)", posterior.sf(0.5), "heads > 0.5"),
            Question("maximum-likelihood chance of heads", h / n),
            Question("area under the likelihood", special.beta(h + 1, n - h + 1)),
            Question("evidence", np.exp(log_evidence), "exp(log_evidence())"),
            Question("log evidence", log_evidence, "log_evidence()"),
            Question("log evidence, toss by toss", stepwise, "log_evidence()"),
        ],
        notes=[f"With {h:,} heads in {n:,} tosses, the posterior is Beta({a + h:.10g}, {b + n - h:.10g})."],
        pictures=[
            Picture(
                "Prior, likelihood and posterior",
                "The likelihood is no distribution over the coin's bias: its area is not 1.",
                curves,
            ),
            Picture(
                "Toss by toss",
                "Each posterior is the next prior. The last point is what updating at once gives.",
                updates,
            ),
        ],
    )


if __name__ == "__main__":
    run(__file__)
