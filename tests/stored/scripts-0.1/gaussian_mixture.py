"""A mixture of two Gaussians

Either component could explain either cluster, so the posterior of the two means has two modes. Most fits find only one.

The first component has a known `weight`, and both have sd `sigma`. Unequal weights make one labelling likelier than
the other, but not certain. The default data are illustrative.
"""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from pydantic import Field
from scipy import stats

from answerkey.inference import brute
from answerkey.models import Column, Lesson, Picture, Positive, Question, run, scale_warning
from answerkey.reports import plots

X = np.array([-3.1, -2.4, -1.9, -2.8, -1.2, 1.4, 2.9, 2.2, 1.7, 3.3, 2.5, 1.9])


def lesson(
    x: Annotated[Any, Column(most_rows=2000)] = X,
    weight: Annotated[float, Field(gt=0, lt=1)] = 0.4,
    sigma: Positive = 1,
    prior_sd: Positive = 5,
) -> Lesson:
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, prior_sd, shape=2)
        pm.NormalMixture("x", [weight, 1 - weight], mu, sigma, observed=x)

    # The textbook formula: Bayes' rule on a grid, over the middle of the two means and the gap between them
    def log_joint(middle: Any, gap: Any) -> Any:
        means = np.stack([middle - gap / 2, middle + gap / 2])
        first, second = -(((x - means[..., None]) / sigma) ** 2) / 2 - np.log(sigma * np.sqrt(2 * np.pi))
        return stats.norm.logpdf(means, 0, prior_sd).sum(axis=0) + np.logaddexp(
            np.log(weight) + first, np.log1p(-weight) + second
        ).sum(axis=-1)

    reach = np.abs(x).max() + 10 * prior_sd
    (middle, gap), chances, log_evidence = brute.grid(log_joint, (-reach, reach), (-2 * reach, 2 * reach), cost=len(x))
    means = brute.Mixture(chances, np.column_stack([middle - gap / 2, middle + gap / 2]))

    def modes(ax: Any, result: Any) -> None:
        grid = np.linspace(x.min() - 2 * sigma, x.max() + 2 * sigma, 120)
        heights = np.array([log_joint((grid + second) / 2, second - grid) for second in grid])
        for name, draws in result.draws("mu").items():
            ax.plot(*draws[::16].T, ".", markersize=3, color=plots.colour(name), label=name)
        ax.contour(
            grid, grid, heights - heights.max(), [-6, -3, -1.5], colors="black", linestyles="solid", linewidths=0.8
        )
        ax.set(xlabel="mu[0]", ylabel="mu[1]", aspect="equal")

    return Lesson(
        model,
        maths=[r"p(x \mid \mu) = \pi\, N(x \mid \mu_0, \sigma^2) + (1 - \pi)\, N(x \mid \mu_1, \sigma^2)"],
        moments={"mu": means.moments()},
        questions=[
            Question("mass of the mode with mu[0] < mu[1]", chances[gap > 0].sum(), "mu[0] < mu[1]"),
            Question("mass of the mode with mu[0] > mu[1]", chances[gap < 0].sum(), "mu[0] > mu[1]"),
            Question("posterior mean of mu[0]", means.moments()[0][0], "E(mu[0])"),
            Question("log evidence", log_evidence, "log_evidence()"),
        ],
        notes=[
            "Each MCMC chain stays in the mode that it starts near, so the share of draws in a mode counts chains, "
            "not probability."
        ],
        warnings=scale_warning("x", x, prior_sd / 4, "Rescale x, or set sigma and prior_sd to suit it."),
        pictures=[
            Picture(
                "Both modes",
                "Black contours are the exact posterior, and dots are draws. "
                "A colour seen in only one mode has missed the other.",
                modes,
            )
        ],
    )


if __name__ == "__main__":
    run(__file__)
