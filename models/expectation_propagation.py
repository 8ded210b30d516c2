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
from answerkey.models import Column, Exercise, Lesson, Picture, Positive, Question, Slider, Story, run, scale_warning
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
    def log_joint(theta: Any, clutter: float = clutter) -> Any:
        signal = np.log1p(-clutter) + stats.norm.logpdf(x, theta[..., None])
        background = np.log(clutter) + stats.norm.logpdf(x, 0, np.sqrt(a))
        return stats.norm.logpdf(theta, 0, np.sqrt(b)) + np.logaddexp(signal, background).sum(axis=-1)

    def on_a_grid(clutter: float) -> tuple[brute.Mixture, float]:
        reach = np.abs(x).max() + 12 * np.sqrt(b)
        (points,), chances, log_evidence = brute.grid(lambda at: log_joint(at, clutter), (-reach, reach), cost=len(x))
        return brute.Mixture(chances, points), log_evidence

    posterior, log_evidence = on_a_grid(clutter)
    mean, sd = map(float, posterior.moments())

    def readings(ax: Axes, _: Comparison, clutter: float = clutter) -> dict[str, float]:
        found, log_evidence = on_a_grid(clutter)
        mean, sd = map(float, found.moments())
        grid = np.sort(np.append(np.linspace(x.min() - 1, x.max() + 1, 300), mean + sd * np.linspace(-4, 4, 100)))
        grid = grid.clip(x.min() - 1, x.max() + 1)
        ax.plot(grid, np.exp(log_joint(grid, clutter) - log_evidence), **plots.style("posterior"))
        ax.plot(x[:2000], np.zeros(len(x[:2000])), "|", markersize=12, label="readings")
        ax.set(xlabel="theta", ylabel="density", xlim=(x.min() - 1, x.max() + 1))
        return {"posterior mean": mean, "posterior sd": sd, "log evidence": log_evidence}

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
            Question("p(theta > 0)", posterior.chances[posterior.means > 0].sum(), "theta > 0"),
            Question("log evidence", log_evidence, "log_evidence()"),
        ],
        warnings=scale_warning("x", x, np.sqrt(a), "Rescale x, or set a and b to suit it."),
        pictures=[
            Picture(
                "The posterior of the signal",
                "It gathers where readings cluster, and discounts the rest. The higher the log evidence, the better "
                "that share of clutter suits the readings.",
                readings,
                sliders=[Slider("clutter", "Share of clutter, w", [0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.99])],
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
    exercises=[
        Exercise(
            "Drown the signal, with {{ w | percent }} clutter. How sure of it can we be?",
            "The sd grows from {{ before.sd | digits(2) }} to **{{ sd | digits(2) }}**. That all {{ x | length }} "
            "readings are clutter has a prior chance of {{ (w ** (x | length)) | digits(2) }}, and then the signal "
            "could be anywhere that its prior allows.",
            "clutter=0.9",
            {"sd": "posterior sd of theta"},
        ),
        Exercise(
            "Expect almost no clutter, {{ w | percent }}. Do the far readings drag the answer to the plain average, "
            "{{ x.mean() | digits(2) }}?",
            "No: the mean is **{{ mean | digits(3) }}**, where it was {{ before.mean | digits(3) }}. A reading 5 sds "
            "from the signal has a density near $10^{-6}$, so even rare clutter explains it better.",
            "clutter=0.01",
            {"mean": "posterior mean of theta"},
        ),
    ],
    further="Give `--data` readings of your own, in a column `x`.",
)

if __name__ == "__main__":
    run(__file__)
