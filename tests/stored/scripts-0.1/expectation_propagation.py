"""Expectation propagation and the clutter problem

Find a signal when a share of the readings are clutter. The posterior is no Gaussian, and each approximation picks a
different one.

EP matches the mean and variance, Laplace matches the peak, and a variational fit stays inside the posterior. This is
the problem of Bishop's section 10.7.1, with illustrative data.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from pydantic import Field
from scipy import stats

from answerkey.inference import brute
from answerkey.models import Column, Lesson, Picture, Positive, Question, run, scale_warning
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
    mean, sd = brute.Mixture(chances, points).moments()

    def tails(ax: Any, result: Any) -> None:
        grid = mean + sd * np.linspace(-6, 6, 300)
        ax.semilogy(grid, result.exact.pdf("theta", grid), **plots.style("exact"))
        for name, draws in result.draws("theta").items():
            if name != "mcmc":
                ax.plot(grid, stats.norm.pdf(grid, draws.mean(), draws.std()), **plots.style(name))
        ax.set(xlabel="theta", ylabel="density, on a log scale", ylim=(1e-4 / sd, 1 / sd))

    return Lesson(
        model,
        maths=[
            r"p(x \mid \theta) = (1 - w)\, N(x \mid \theta, 1) + w\, N(x \mid 0, a)",
            r"p(\theta) = N(\theta \mid 0, b)",
        ],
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
                "Gaussians against the truth",
                "On a log scale a Gaussian is a parabola. The exact posterior has heavier tails, since every "
                "reading might be clutter.",
                tails,
            )
        ],
        methods=["mcmc", "advi", "fullrank", "laplace", "ep"],
    )


if __name__ == "__main__":
    run(__file__)
