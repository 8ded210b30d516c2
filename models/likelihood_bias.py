"""The bias of maximum likelihood

The maximum-likelihood variance is too small on average, because it measures spread about the sample's own mean.
Error bars can come from the bootstrap, or from a posterior.
"""

from functools import cache, partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from pydantic import Field
from scipy import special, stats

from answerkey.inference.checking import Comparison
from answerkey.models import Column, Exercise, Lesson, Picture, Question, Slider, Story, Table, run
from answerkey.reports import plots

X = np.array([9.1, 11.4, 10.2, 8.3, 12.6, 9.8, 10.9, 7.7, 10.4, 11.1])


def bias(ax: Axes, result: Comparison) -> None:
    sizes, rng = np.arange(2, 21), np.random.default_rng(result.seed)
    ax.axhline(1, color="grey", linewidth=1, label="the true variance")
    ax.plot(sizes, (sizes - 1) / sizes, **plots.style("exact", label="(N − 1) / N"))
    ax.plot(sizes, [rng.normal(size=(5000, n)).var(axis=1).mean() for n in sizes], "o", label="5,000 simulated samples")
    ax.set(xlabel="sample size, N", ylabel="average estimate of the variance", xticks=sizes[::2])


def estimates(ax: Axes, _: Comparison, size: int) -> dict[str, float]:
    """N times the estimate, over the true variance, has a χ² distribution with N − 1 degrees of freedom."""
    law, grid = stats.chi2(size - 1, scale=1 / size), np.linspace(0.005, 3, 300)
    ax.fill_between(grid, law.pdf(grid), color="#dddddd", label="all estimates")
    ax.axvline(law.mean(), color=plots.OTHERS[1], linewidth=2, label="their average")
    ax.axvline(1, color="black", linestyle=":", label="the truth")
    ax.set(xlabel="estimate, over the true variance", ylabel="density", xlim=(0, 3), ylim=(0, 3))
    return {"average estimate": law.mean(), "p(an estimate is too small)": law.cdf(1)}


def lesson(x: Annotated[Any, Column(fewest_rows=5)] = X, size: Annotated[int, Field(ge=2, le=200)] = 5) -> Lesson:
    with pm.Model() as model:
        mu, log_sigma = pm.Flat("mu"), pm.Flat("log_sigma")
        pm.Normal("x", mu, pm.math.exp(log_sigma), observed=x)

    with pm.Model() as sample:  # from a Gaussian whose variance is 1
        pm.Normal("x", shape=size)

    # The textbook formula
    n = len(x)
    shape, rate = (n - 1) / 2, n * x.var() / 2
    mean, variance = stats.t(n - 1, x.mean(), np.sqrt(x.var() / (n - 1))), stats.invgamma(shape, scale=rate)

    @cache
    def intervals(seed: int) -> Any:
        rows = []
        for name, statistic, law in (("mean", np.mean, mean), ("variance", np.var, variance)):
            resampled = stats.bootstrap(
                (x,), statistic, n_resamples=2000, batch=1 + 10**6 // n, method="percentile", rng=seed
            )
            rows += [
                (name, "bootstrap", statistic(x), *resampled.confidence_interval),
                (name, "posterior", law.median(), *law.interval(0.95)),
            ]
        return pd.DataFrame(rows, columns=["of the", "by the", "estimate", "2.5%", "97.5%"])

    def error_bars(ax: Axes, result: Comparison) -> None:
        ends = {name: np.quantile(np.exp(2 * s), [0.5, 0.025, 0.975]) for name, s in result.draws("log_sigma").items()}
        ends = dict(zip(["bootstrap", "posterior"], intervals(result.seed).to_numpy()[2:, 2:])) | ends
        for name, (middle, low, high) in ends.items():
            ax.plot([low, middle, high], [name] * 3, marker="o", markevery=[1], color=plots.colour(name), linewidth=2)
        ax.set(xlabel="the variance, with its 95% interval", xlim=(0, 1.5 * variance.ppf(0.975)))
        ax.invert_yaxis()

    return Lesson(
        model,
        story=STORY.given(x=x, n=n, default=x is X, size=size, variance=variance),
        moments={
            "mu": (mean.mean(), mean.std()),
            "log_sigma": ((np.log(rate) - special.psi(shape)) / 2, np.sqrt(special.polygamma(1, shape)) / 2),
        },
        questions=[
            Question(
                f"average ML variance over the truth, at N = {size}",
                (size - 1) / size,
                "E(mean((x - mean(x)) ** 2))",
                on=sample,
            ),
            Question("ML variance of these data", x.var()),
            Question("unbiased variance of these data", x.var(ddof=1)),
            Question(
                "p(the true variance is above the ML one)", variance.sf(x.var()), f"exp(2 * log_sigma) > {x.var():.15g}"
            ),
            Question("posterior sd of the mean", mean.std(), "sd(mu)"),
        ],
        pictures=[
            Picture(
                "Every sample's estimate",
                "How the maximum-likelihood variance varies from one sample to the next. As N grows, the estimates "
                "close in on the truth, and so does their average. At N = 2 the density rises without end, out of "
                "the picture.",
                partial(estimates, size=size),
                sliders=[Slider("size", "Sample size, N", [2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100])],
            ),
            Picture("The bias", "Small samples understate the variance most: by half at N = 2.", bias),
            Picture(
                "Two kinds of error bar",
                "The bootstrap inherits the bias, and on few data it falls short at the top. "
                "The bars below those two are the fits'; one that is missing lies off the scale.",
                error_bars,
            ),
        ],
        tables=[
            Table(
                "Bootstrap and posterior",
                "Central 95% intervals; the bootstrap takes 2,000 resamples.",
                lambda result: intervals(result.seed),
            )
        ],
    )


STORY = Story(
    question=r"""
We have {{ n }} {{ "made-up " if default }}measurements: {{ x | listed }}. Maximum likelihood puts their variance at
{{ x.var() }}. Is that a fair estimate of the variance that produced them? And what error bar belongs on it?
""",
    model=r"""
The measurements are Gaussian, with an unknown mean $\mu$ and sd $\sigma$:

$$x_n \sim \mathcal{N}(\mu, \sigma^2) \qquad p(\mu, \ln \sigma) \propto 1$$

The prior is flat in $\mu$ and in $\ln \sigma$, so it favours no place and no scale. It is **improper**: it has no
finite total. The posterior exists all the same, but the evidence does not.
""",
    by_hand=r"""
Maximum likelihood measures spread about the sample's own mean, which lies closer to the sample than the true mean does.
So on average, over many samples of size $N$, it comes out too small. That is its **bias**:

$$\sigma^2_{ML} = \frac{1}{N} \sum_n (x_n - \bar{x})^2 \qquad E[\sigma^2_{ML}] = \frac{N - 1}{N}\, \sigma^2$$

For samples of {{ size }} the factor would be {{ ((size - 1) / size) | ratio }}, and for our {{ n }} it is
{{ ((n - 1) / n) | ratio }}. Dividing by $N - 1$ removes the bias, and gives **{{ x.var(ddof=1) }}**.

For an error bar, the **bootstrap** draws new samples from the data, with replacement, and sees how the estimate varies.
The posterior gives one directly. Under it the variance is an inverse Gamma, with 95% of its mass between
{{ variance.ppf(0.025) | digits(3) }} and {{ variance.ppf(0.975) | digits(3) }}:

$$\sigma^2 \mid D \sim \text{InverseGamma}\left(\tfrac{N - 1}{2}, \tfrac{N \sigma^2_{ML}}{2}\right)$$
""",
    fits=r"""
With few data, the posterior of $\ln \sigma$ leans to the right, and that of $\mu$ has heavy tails. A Gaussian fit trims
both a little, so its interval for the variance tends to be short at the top.
""",
    exercises=[
        Exercise(
            "Take samples of only two. On average, what share of the true variance does maximum likelihood find?",
            "Only **{{ share | ratio }}**. Each point lies half the gap $d$ from their mean, so the estimate is "
            r"$d^2 / 4$. But $d^2$ averages $2 \sigma^2$.",
            "size=2",
            {"share": "average ML variance over the truth, at N = 2"},
        ),
        Exercise(
            "For our {{ n }} measurements, is the true variance as likely to be below the estimate as above it?",
            "No. The posterior's area above {{ x.var() | digits(3) }} is **{{ p | digits(3) }}**. Its median is "
            "{{ variance.median() | digits(3) }}, which is above even the unbiased estimate.",
            asks={"p": "p(the true variance is above the ML one)"},
        ),
    ],
    further="Give `--data` a long column `x`, and watch the two kinds of error bar come together.",
)

if __name__ == "__main__":
    run(__file__)
