"""Expectation propagation and the clutter problem

Find a signal when a share of the readings are clutter. The posterior is no Gaussian, and each approximation picks a
different one.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from pydantic import Field
from scipy import stats

from answerkey.inference import brute
from answerkey.inference.checking import Comparison
from answerkey.models import Column, Lesson, Picture, Positive, Question, Story, run, scale_warning
from answerkey.reports import plots

X = np.array([2.3, -3.9, 1.4, 0.6, 3.1, 5.8, 1.9, -1.7, 2.7, -0.4, 1.1, 3.6, -5.2, 2.0])


def lesson(
    x: Annotated[Any, Column(most_rows=10_000)] = X,
    clutter: Annotated[float, Field(gt=0, lt=1)] = 0.5,
    a: Positive = 10,
    b: Positive = 100,
) -> Lesson:
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, np.sqrt(b))
        pm.Mixture("x", [1 - clutter, clutter], [pm.Normal.dist(theta, 1), pm.Normal.dist(0, np.sqrt(a))], observed=x)

    # The textbook formula: Bayes' rule on a grid
    def log_joint(theta: Any) -> Any:
        signal = np.log1p(-clutter) + stats.norm.logpdf(x, theta[..., None])
        background = np.log(clutter) + stats.norm.logpdf(x, 0, np.sqrt(a))
        return stats.norm.logpdf(theta, 0, np.sqrt(b)) + np.logaddexp(signal, background).sum(axis=-1)

    reach = np.abs(x).max() + 12 * np.sqrt(b)
    (points,), chances, log_evidence = brute.grid(log_joint, (-reach, reach), cost=len(x))
    mean, sd = map(float, brute.Mixture(chances, points).moments())

    def readings(ax: Axes, _: Comparison) -> None:
        grid = np.sort(np.append(np.linspace(x.min() - 1, x.max() + 1, 300), mean + sd * np.linspace(-4, 4, 100)))
        density = np.exp(log_joint(grid) - log_evidence)
        ax.plot(grid, density, **plots.style("posterior"))
        ax.plot(x[:2000], np.full(len(x[:2000]), -density.max() / 25), "|", markersize=12, label="readings")
        ax.set(xlabel="theta", ylabel="density")

    def tails(ax: Axes, result: Comparison) -> None:
        grid = mean + sd * np.linspace(-6, 6, 300)
        ax.semilogy(grid, np.exp(log_joint(grid) - log_evidence), **plots.style("exact"))
        for name, draws in result.draws("theta").items():
            if name not in ("mcmc", "nuts"):
                ax.plot(grid, stats.norm.pdf(grid, draws.mean(), draws.std()), **plots.style(name))
        ax.set(xlabel="theta", ylabel="density, on a log scale", ylim=(1e-4 / sd, 1 / sd))

    return Lesson(
        model,
        story=STORY.given(x=x, default=x is X, w=clutter, a=a, b=b, mean=mean, sd=sd),
        moments={"theta": (mean, sd)},
        questions=[
            Question("posterior mean of theta", mean, "E(theta)"),
            Question("posterior sd of theta", sd, "sd(theta)"),
            Question("p(theta > 0)", chances[points > 0].sum(), "theta > 0"),
            Question("log evidence", log_evidence, "log_evidence()"),
        ],
        warnings=scale_warning("x", x, np.sqrt(a), "Rescale x, or set a and b to suit it."),
        pictures=[
            Picture(
                "The posterior of the signal", "It gathers where readings cluster, and discounts the rest.", readings
            ),
            Picture(
                "Gaussians against the truth",
                "On a log scale a Gaussian is a parabola, so none can follow a heavier tail.",
                tails,
                "fits",
            ),
        ],
        methods=["mcmc", "advi", "fullrank", "laplace", "ep"],
    )


STORY = Story(
    question=r"""
We want to locate a signal from {{ x | length }} {{ "made-up " if default }}reading{{ "s" if x | length > 1 }}:
{{ x | listed }}. About {{ w | percent }} of all readings are clutter, which has nothing to do with the signal, and we
are not told which. Where is it?

This is the problem of section 10.7.1 of Bishop's *Pattern Recognition and Machine Learning*.
""",
    model=r"""
A true reading is Gaussian about the signal $\theta$, with variance 1. With probability $w = {{ w }}$ a reading is
clutter instead, which is Gaussian about 0 with variance $a = {{ a }}$:

$$p(x \mid \theta) = (1 - w)\, \mathcal{N}(x \mid \theta, 1) \allowbreak {} + w\, \mathcal{N}(x \mid 0, a)$$

The prior is $\theta \sim \mathcal{N}(0, b)$, with $b = {{ b }}$.
""",
    by_hand=r"""
Each of the $N$ readings may be signal or clutter, so the posterior is a sum of $2^N$ Gaussians. With one unknown it is
quicker to work out Bayes' rule on a fine grid:

$$p(\theta \mid D) \propto p(\theta) \prod_n p(x_n \mid \theta)$$

That puts the signal at **{{ mean }}**, with an sd of {{ sd | digits(3) }}. Some doubt always remains far from the peak,
since every reading near it might be clutter after all.
""",
    fits=r"""
Three ways to choose one Gaussian give three answers. **Laplace's method** matches the height and curvature of the peak,
and never looks at the tails. VI stays where the posterior is high, and so tends to be a little narrow.
**Expectation propagation** (EP) stands a Gaussian in for each reading's likelihood, and refines those in turn so as to
match the mean and variance of the whole. With a single peak, that often brings it closest on both.
""",
    further=r"""
- Drown the signal, with `answerkey lectures expectation-propagation --set clutter=0.9`.
- Remove nearly all the clutter, with `answerkey lectures expectation-propagation --set clutter=0.01`. What do the far
  readings then do to the answer?
""",
)

if __name__ == "__main__":
    run(__file__)
