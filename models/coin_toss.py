"""Tossing a coin

A few tosses can mislead maximum likelihood badly. A prior tempers it, and the posterior says how much doubt is left.
"""

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from scipy import special, stats

from answerkey.inference.checking import Comparison
from answerkey.models import Binary, Lesson, Picture, Question, Shape, Story, run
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

    def curves(ax: Axes, _: Comparison) -> None:
        x = np.linspace(0, 1, 601)
        ax.plot(x, stats.beta(a, b).pdf(x), **plots.style("prior"))
        ax.plot(x, x**h * (1 - x) ** (n - h), **plots.style("likelihood"))
        ax.plot(x, posterior.pdf(x), **plots.style("exact", label="posterior"))
        ax.set(xlabel="chance of heads", ylabel="density, or likelihood")

    def updates(ax: Axes, _: Comparison) -> None:
        ax.plot(running[:2000], marker="o" if n < 40 else None, **plots.style("exact"))
        ax.set(xlabel="tosses seen", ylabel="p(next toss is heads)", ylim=(0, 1))
        ax.locator_params(axis="x", integer=True)

    return Lesson(
        model,
        story=STORY.given(n=n, h=h, a=a, b=b),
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
        pictures=[
            Picture(
                "Prior, likelihood and posterior",
                "The posterior is the product of the other two, scaled to an area of 1. The likelihood's own area is "
                "not 1: it is no distribution over the chance of heads.",
                curves,
            ),
            Picture(
                "Toss by toss",
                "Each posterior is the next prior, and the end result is that of updating all at once."
                + " These are the first 2,000 tosses." * (n >= 2000),
                updates,
            ),
        ],
    )


STORY = Story(
    question=r"""
A coin is tossed {{ n }} time{{ "s" if n > 1 }}, and lands heads {{ h }} time{{ "s" if h != 1 }}. What is the chance
that the next toss is heads?

Maximum likelihood answers with the share of heads so far, which is {{ (h / n) | ratio }}.
{% if h == n or h == 0 %}It claims that the coin will *never* land {{ "tails" if h else "heads" }}, which few would
bet on. {% endif %}It takes no account of what we knew about coins beforehand, or of how many tosses there were.
""",
    model=r"""
Call the coin's chance of heads $\mu$. We do not know it, so we give it a prior. Given $\mu$, the tosses are
independent:

$$\mu \sim \text{Beta}(a, b) \qquad \text{toss}_n \sim \text{Bernoulli}(\mu)$$

Read $\sim$ as "is distributed as". A Beta$(a, b)$ prior acts like $a$ heads and $b$ tails seen beforehand. Here
$a = {{ a }}$ and $b = {{ b }}$, and in the code $\mu$ is `heads`.
""",
    by_hand=r"""
**Bayes' rule** says that the posterior is proportional to the likelihood times the prior. For data $D$ with $h$ heads
in $n$ tosses, both are powers of $\mu$ and $1 - \mu$:

$$p(D \mid \mu) = \mu^{h} (1 - \mu)^{n - h} \qquad p(\mu) \propto \mu^{a - 1} (1 - \mu)^{b - 1}$$

Multiplying them adds the powers, so the posterior is a Beta again, with the counts added on:

$$p(\mu \mid D) = \text{Beta}(a + h,\; b + n - h)$$

That is Beta({{ (a + h) | digits(10) }}, {{ (b + n - h) | digits(10) }}). The chance of heads next is its mean,
$(a + h) / (a + b + n)$, which is **{{ ((a + h) / (a + b + n)) | ratio }}**. The constant that scales the product to an
area of 1 is the evidence, a ratio of Beta functions:

$$p(D) = \frac{B(a + h,\; b + n - h)}{B(a, b)}$$
""",
    fits=r"""
One smooth unknown is as easy as a posterior gets. A Gaussian would spill past 0 and 1, so the variational fits work on
the log odds, $\ln(\mu / (1 - \mu))$. On that scale a Beta is nearly Gaussian, unless one of its two counts is small.
""",
    further=r"""
- Start from a flat prior, with `answerkey lectures coin-toss --set a=1 --set b=1`. Where is the posterior's peak?
- Be sure that the coin is fair, with `answerkey lectures coin-toss --set a=50 --set b=50`. How far do the data move
  you?
- Toss a coin of your own, and give `--data` a file with a column `toss` of H and T.
""",
)

if __name__ == "__main__":
    run(__file__)
