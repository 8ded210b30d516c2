"""Tossing a coin

A few tosses can mislead maximum likelihood badly. A prior tempers it, and the posterior says how much doubt is left.
"""

from typing import Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from scipy import special, stats

from answerkey.inference.checking import Comparison
from answerkey.models import Binary, Exercise, Lesson, Picture, Question, Shape, Slider, Story, run
from answerkey.reports import plots

TOSSES = np.array([1, 1, 1])


def update(a: float, b: float, heads: int, tails: int) -> Any:
    """The textbook formula: add the counts to the prior's."""
    return stats.beta(a + heads, b + tails)


def lesson(toss: Binary = TOSSES, a: Shape = 2, b: Shape = 2) -> Lesson:
    with pm.Model() as model:
        heads = pm.Beta("heads", a, b)
        pm.Bernoulli("toss", heads, observed=toss)

    n, h = len(toss), toss.sum()
    posterior = update(a, b, h, n - h)
    log_evidence = special.betaln(a + h, b + n - h) - special.betaln(a, b)
    running = (a + np.append(0, np.cumsum(toss))) / (a + b + np.arange(n + 1))  # p(heads) after each toss
    stepwise = np.log(np.where(toss, running[:-1], 1 - running[:-1])).sum()

    def curves(
        ax: Axes, _: Comparison, heads: int = h, tails: int = n - h, strength: float = a + b
    ) -> dict[str, float]:
        x, prior = np.linspace(0, 1, 601)[1:-1], (strength * a / (a + b), strength * b / (a + b))
        updated, log_likelihood = update(*prior, heads, tails), special.xlogy(heads, x) + special.xlog1py(tails, -x)
        before, after = stats.beta.pdf(x, *prior), updated.pdf(x)
        top = 3 * np.ceil(max(before.max(), after.max(), 1) / 3)
        ax.plot(x, before / top, **plots.style("prior"))
        ax.plot(x, np.exp(log_likelihood - log_likelihood.max()) / top, **plots.style("likelihood"))
        ax.plot(x, after / top, **plots.style("exact", label="posterior"))
        ax.set(xlabel="chance of heads", ylabel="density, or likelihood")
        plots.own_scale(ax, top)
        return {
            "p(next toss is heads)": updated.mean(),
            "the same, by maximum likelihood": heads / (heads + tails) if heads + tails else np.nan,
            "p(the coin favours heads)": updated.sf(0.5),
        }

    def in_turn(ax: Axes, _: Comparison) -> None:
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
                "The posterior is the product of the other two, scaled to an area of 1. The likelihood is drawn with a "
                "peak of 1. It is no distribution over the chance of heads, so its area need not be 1. The vertical "
                "scale grows to hold the curves.",
                curves,
                sliders=[
                    Slider("heads", "Heads seen", [0, 1, 3, 5, 10, 20]),
                    Slider("tails", "Tails seen", [0, 1, 3, 5, 10, 20]),
                    Slider("strength", "The prior's strength, a + b", [2, 4, 10, 40]),
                ],
            ),
            Picture(
                "Toss by toss",
                "Each posterior is the next prior, and the end result is that of updating all at once."
                + " These are the first 2,000 tosses." * (n >= 2000),
                in_turn,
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
    exercises=[
        Exercise(
            "Start from a flat prior, $a = b = 1$, and see {{ h }} heads in {{ n }}. Where is the posterior's peak? "
            "Is that also the chance of heads next?",
            "No. The posterior is Beta({{ a + h }}, {{ b + n - h }}), which has the likelihood's shape and so peaks at "
            "{{ peak }}. But a prediction takes the mean: ({{ a }} + {{ h }}) / ({{ a + b }} + {{ n }}) = "
            "**{{ p | ratio }}**.",
            "a=1 b=1",
            {"p": "p(next toss is heads)", "peak": "maximum-likelihood chance of heads"},
        ),
        Exercise(
            "Be nearly sure that the coin is fair, with $a = b = 50$. How far do the same tosses move you?",
            "Hardly at all: from 0.5 to ({{ a }} + {{ h }}) / ({{ a + b }} + {{ n }}) = **{{ p | digits(3) }}**. The "
            "prior counts for {{ a + b }} tosses, and the data for only {{ n }}.",
            "a=50 b=50",
            {"p": "p(next toss is heads)"},
        ),
        Exercise(
            "Before any toss, how probable were three heads in a row? A coin known to be fair would give 1/8.",
            "Multiply the chance of each head, given those before it: {{ a }}/{{ a + b }} × {{ a + 1 }}/{{ a + b + 1 }}"
            " × {{ a + 2 }}/{{ a + b + 2 }} = **{{ p | ratio }}**. That is the evidence. It is above 1/8 because each "
            "head makes the next more likely.",
            asks={"p": "evidence"},
        ),
    ],
    further="Toss a coin of your own, and give `--data` a file with a column `toss` of H and T.",
)

if __name__ == "__main__":
    run(__file__)
